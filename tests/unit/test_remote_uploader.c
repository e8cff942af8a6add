// The uploader, with folders for buckets and a transport that reaches no network.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

#include <poll.h>

#define POINTER "latest-rank0.safetensors.symlink"

static tk_trainer *start(tk_context *tk, const char *run, const char *duration,
                         tk_checkpoint_saver_desc saver, tk_remote_uploader_desc uploader) {
    char uri[1000];
    snprintf(uri, sizeof uri, "file://%s/", scratch_path("bucket"));
    uploader.bucket_uri = uploader.bucket_uri ? uploader.bucket_uri : uri;
    saver.filename = saver.filename ? saver.filename : "ba{batch}";
    saver.interval = "1ba";
    saver.keep = TK_SET(1);
    tk_trainer_desc desc = tiny_run(tk, duration);
    desc.run_name = scratch_path(run);
    desc.optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 0.1});
    desc.eval.dataset = NULL; // so that no checkpoint stays for being the best
    desc.progress = TK_PROGRESS_NONE;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_checkpoint_saver(tk, &saver));
    tk_add_callback(trainer, tk_remote_uploader(tk, &uploader));
    return trainer;
}

static double finish(tk_context *tk, tk_trainer *trainer) {
    tk_fit(trainer);
    double weight = trainer ? tiny_weight(tk, tk_trainer_state(trainer)->model) : 0;
    tk_release(trainer);
    return weight;
}

static int count_in(const char *text, const char *words) {
    const char *found = strstr(text, words);
    return found ? 1 + count_in(found + 1, words) : 0;
}

static const tk_checkpoint_saver_desc plain_saver = {0};
static const tk_checkpoint_saver_desc resuming = {.auto_resume = true};
static const tk_remote_uploader_desc plain = {0};

TEST(uploader_lets_an_empty_machine_resume) {
    finish(tk, start(tk, "one/run", "2ba", resuming, plain));
    CHECK_ERROR(tk, TK_ERR_FILE, "does not exist: make it or mount it");
    mkdir(scratch_path("bucket"), 0700);
    double unbroken = finish(tk, start(tk, "whole", "5ba", resuming, plain));
    finish(tk, start(tk, "one/run", "2ba", resuming,
                     (tk_remote_uploader_desc){.num_concurrent_uploads = 4}));
    CHECK(count_files(scratch_path("bucket/run/checkpoints")) == 3);
    CHECK(count_files(scratch_path("one/run/uploads")) == 1); // the lock
    tk_trainer *trainer = start(tk, "two/run", "5ba", resuming, plain);
    tk_log_metric(trainer, "x", 1);
    CHECK(trainer && tk_trainer_state(trainer)->time.batch == 2);
    CHECK(finish(tk, trainer) == unbroken && unbroken > 0);
    CHECK_TEXT(read_file(scratch_path("bucket/run/checkpoints/" POINTER)).bytes, "ba5");

    write_file("bucket/run/checkpoints/" POINTER, "ba4\n", 4);
    trainer = start(tk, "three/run", "5ba", resuming, plain);
    tk_log_metric(trainer, "x", 1);
    CHECK(trainer && tk_trainer_state(trainer)->time.batch == 4);
    write_file("bucket/run/checkpoints/" POINTER, "../../whole/checkpoints/ba1", 27);
    finish(tk, start(tk, "four/run", "5ba", resuming, plain));
    CHECK_ERROR(tk, TK_ERR_FILE, "names no checkpoint beside it");

    remove(scratch_path("bucket/run/checkpoints/" POINTER));
    trainer =
        start(tk, "five/run", "5ba", (tk_checkpoint_saver_desc){.filename = "x{batch}"}, plain);
    tk_log_metric(trainer, "x", 1);
    tk_add_callback(trainer,
                    tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.filename = "ba{batch}",
                                                                        .auto_resume = true}));
    finish(tk, trainer);
    CHECK_ERROR(tk, TK_ERR_STATE, "add all callbacks");
}

// An exporter has a saver's turn, and the uploader looks through the savers.
TEST(uploader_takes_no_exporter_for_a_saver) {
    mkdir(scratch_path("bucket"), 0700);
    tk_trainer *trainer = start(tk, "run", "2ba", resuming, plain);
    tk_export_callback_desc desc = {0};
    for (int i = 0; i < TK_MAX_ONNX_AXES; i++)
        desc.onnx.axes[i] = (tk_onnx_axis){"input", 0, "batch"};
    tk_add_callback(trainer, tk_export_callback(tk, &desc));
    tk_fit(trainer);
    tk_log_record(trainer,
                  &(tk_record){TK_RECORD_FILE, "model", .text = scratch_path("run/model.onnx")});
    tk_close(trainer);
    CHECK(read_file(scratch_path("bucket/run/model.onnx")).size > 0);
    CHECK_TEXT(read_file(scratch_path("bucket/run/checkpoints/" POINTER)).bytes, "ba2");
}

TEST(uploader_is_not_held_up_by_a_name_that_no_file_can_have) {
    char name[300];
    snprintf(name, sizeof name, "%0280d", 0);
    tk_trainer *trainer = start(tk, "run", "1ba", plain_saver, (tk_remote_uploader_desc){0});
    const char *names[] = {"first", name, "last"};
    for (int i = 0; i < COUNT_OF(names); i++)
        tk_log_record(trainer,
                      &(tk_record){TK_RECORD_FILE, names[i], .text = write_file("reused", "1", 1)});
    tk_close(trainer);
    CHECK_TEXT(read_file(scratch_path("bucket/run/last")).bytes, "1");
    END_HERE_ON_WEBASSEMBLY("a file in memory may have a name of any length");
    CHECK(strstr(printed(), "no file can be called"));
}

#ifdef _WIN32 // where no name holds a line break, and the tests' own fopen takes no UTF-8
#define ODD_NAME "a +.txt"
#else
#define ODD_NAME "a \xc3\xa9+\n.txt"
#endif

TEST(uploader_copies_logged_files_and_keeps_them_within_the_bucket) {
    tk_trainer *trainer = start(
        tk, "run", "1ba", plain_saver,
        (tk_remote_uploader_desc){.file_path_format_string = "rank{rank}/{remote_file_name}"});
    static const char *const names[] = {ODD_NAME, "/../../b"};
    for (int i = 0; i < 2; i++)
        tk_log_record(trainer, &(tk_record){TK_RECORD_FILE, names[i],
                                            .text = write_file("reused", &"12"[i], 1)});
    for (int i = 0; i < 2; i++)
        tk_log_record(trainer, &(tk_record){TK_RECORD_FILE, "c", .text = scratch_path("absent")});
    tk_close(trainer);
    CHECK_TEXT(read_file(scratch_path("bucket/rank0/run/" ODD_NAME)).bytes, "1");
    CHECK_TEXT(read_file(scratch_path("bucket/rank0/run/b")).bytes, "2");
    CHECK(count_in(printed(), "warning") == 1 && strstr(printed(), "absent"));
}

TEST(uploader_replaces_its_own_objects_but_others_only_with_overwrite) {
    tk_checkpoint_saver_desc saver = {.filename = "last"};
    finish(tk, start(tk, "one/run", "3ba", saver,
                     (tk_remote_uploader_desc){.num_concurrent_uploads = 3}));
    contents first = read_file(scratch_path("one/run/checkpoints/last"));
    CHECK(first.size > 0 && !strstr(printed(), "warning"));
    finish(tk, start(tk, "two/run", "2ba", saver, plain));
    CHECK(count_in(printed(), "set overwrite") == 1);
    CHECK(!memcmp(read_file(scratch_path("bucket/run/checkpoints/last")).bytes, first.bytes,
                  first.size));
    finish(tk, start(tk, "three/run", "2ba", saver, (tk_remote_uploader_desc){.overwrite = true}));
    CHECK(memcmp(read_file(scratch_path("bucket/run/checkpoints/last")).bytes, first.bytes,
                 first.size) != 0);
}

// Takes all uploads but those whose address ends in `refused`. Without that it hangs.
static const char *serve(const tk_http_request *request, void *refused) {
    while (!refused && request->receive("", 0, request->receiver))
        poll(NULL, 0, 2);
    if (!refused || strstr(request->url, refused))
        return "no answer";
    request->receive("HTTP/1.1 200 OK\r\n\r\n", 19, request->receiver);
    return NULL;
}

static tk_remote_uploader_desc troubled(tk_context *tk, const char *refused) {
    tk_set_http_transport(tk, (tk_http_transport){serve, (void *)refused});
    return (tk_remote_uploader_desc){
        "s3://b", {"http://127.0.0.1", "r", "id", "hush", .num_attempts = 1}, .overwrite = true};
}

TEST(uploader_leaves_to_the_next_run_what_a_hanging_server_did_not_take) {
    tk_remote_uploader_desc uploader = troubled(tk, NULL);
    uploader.shutdown_timeout = TK_SET(0.02);
    CHECK(finish(tk, start(tk, "run", "4ba", plain_saver, uploader)) > 0);
    CHECK(count_in(printed(), "warning") == 1 && strstr(printed(), "time to finish ran out"));
    CHECK(read_file(scratch_path("run/checkpoints/ba1")).size == 0);
    finish(tk, start(tk, "run", "4ba", resuming, plain));
    CHECK(count_files(scratch_path("bucket/run/checkpoints")) == 5);
    CHECK_TEXT(read_file(scratch_path("bucket/run/checkpoints/" POINTER)).bytes, "ba4");
}

TEST(uploader_says_why_closing_takes_long) {
#ifdef TRAINKIT_NO_THREADS
    skip_test("without threads, the closing thread does the sending itself");
#else
    tk_remote_uploader_desc uploader = troubled(tk, NULL);
    uploader.shutdown_timeout = TK_SET(1.2);
    finish(tk, start(tk, "run", "1ba", plain_saver, uploader));
    CHECK(count_in(printed(), "sending what waits in") == 1);
#endif
}

TEST(uploader_never_moves_the_pointer_back_for_a_straggler) {
#ifdef TRAINKIT_NO_THREADS
    skip_test("one upload overtakes another only with threads");
#else
    tk_remote_uploader_desc uploader = troubled(tk, "/ba1");
    uploader.num_concurrent_uploads = 2;
    finish(tk, start(tk, "run", "3ba", plain_saver, uploader));
    finish(tk, start(tk, "run", "3ba", resuming, plain));
    CHECK(read_file(scratch_path("bucket/run/checkpoints/ba1")).size > 0);
    CHECK(count_files(scratch_path("bucket/run/checkpoints")) == 1);
#endif
}

TEST(uploader_drops_the_oldest_files_past_its_bound) {
    END_HERE_ON_WEBASSEMBLY("Emscripten has no hard links, so every staged file counts");
    finish(tk, start(tk, "sample", "4ba", plain_saver, plain));
    tk_remote_uploader_desc uploader = troubled(tk, "/");
    uploader.max_staged_bytes =
        (int64_t)read_file(scratch_path("sample/checkpoints/ba4")).size * 3 / 2;
    finish(tk, start(tk, "run", "6ba", plain_saver, uploader));
    CHECK(count_in(printed(), "max_staged_bytes") == 1);
    finish(tk, start(tk, "run", "6ba", resuming, plain));
    // When the sixth was staged, the fifth was still in the run's folder, and one more fitted.
    CHECK(read_file(scratch_path("bucket/run/checkpoints/ba4")).size > 0);
    CHECK(count_files(scratch_path("bucket/run/checkpoints")) == 4);
}

TEST(uploader_checks_its_options) {
    tk_remote_uploader(tk, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "bucket_uri is missing");
    tk_remote_uploader(tk, &(tk_remote_uploader_desc){"file://b", .num_concurrent_uploads = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "num_concurrent_uploads");
    tk_remote_uploader(tk, &(tk_remote_uploader_desc){"file://b", .file_path_format_string = "x"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must be {remote_file_name}");
    tk_remote_uploader(tk, &(tk_remote_uploader_desc){"s3://b", .bucket = {.access_key_id = "id"}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "needs credentials");
}
