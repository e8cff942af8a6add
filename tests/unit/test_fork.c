// The child of a fork goes on with what it inherited, and leaves the parent's files alone.
#define _XOPEN_SOURCE 700
#include "check.h"

#if defined(__linux__) && !defined(TRAINKIT_NO_THREADS) && !defined(__TINYC__)

#include "busy_run.h"
#include "fake_server.h"

#include <ftw.h>
#include <stdatomic.h>
#include <sys/wait.h>

// Returns true in the child, which a hang kills. The parent waits for it to end well.
static bool is_child(void) {
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        return true;
    }
    int status = -1;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK_THAT(status == 0, "the child ended with status %#x", (unsigned)status);
    return false;
}

// It flushes all streams, as exit does.
static void end_child(tk_context *tk, bool went_well) {
    if (tk_failed(tk))
        printf("in the child: %s\n", tk_error(tk));
    went_well = went_well && !tk_failed(tk);
    tk_destroy(tk);
    fflush(NULL);
    _exit(!went_well);
}

static double first_weights(tk_context *tk, const tk_trainer *trainer) {
    static const float input[] = {1, 2, 3};
    tk_tensor x = tk_from_floats(tk, input, TK_SHAPE(1, 3));
    const float *logits = tk_floats(tk, tk_forward(tk_trainer_state(trainer)->model, x));
    return logits ? (double)logits[0] + (double)logits[1] * 3 : (double)NAN;
}

TEST(fork_gives_the_child_a_pool_of_its_own) {
    if (!needs_proc())
        return;
    for (int way = 0; way < 8; way++) {
        bool rests = way & 1;
        bool works = way & 2;
        tk_context *own = tk_create(&(tk_context_desc){.threads = 3, .no_spinning = way & 4});
        uint64_t expected = threaded_work(own);
        poll(NULL, 0, rests ? 10 : 0);
        if (is_child()) {
            bool is_same = true;
            for (int i = 0; works && i < 300 && (i < 3 || process_status("Threads:") < 3); i++)
                is_same = is_same && threaded_work(own) == expected;
            end_child(own, is_same && process_status("Threads:") == (works ? 3 : 1));
        }
        CHECK(threaded_work(own) == expected);
        tk_destroy(own);
    }
}

// A worker that is let through the gate stops within the allocator, and so holds the heap's lock.
enum {
    GATE_OPEN,
    GATE_SHUT,
    GATE_LETS_THROUGH,
    GATE_HOLDS_LOCK
};
static atomic_int gate;

static void *allocate_behind_gate(size_t size, void *user) {
    (void)user;
    if (size > 1000000 && gate == GATE_LETS_THROUGH)
        gate = GATE_HOLDS_LOCK;
    while (size > 1000000 && gate == GATE_HOLDS_LOCK)
        poll(NULL, 0, 1);
    return malloc(size);
}

static void release_behind_gate(void *memory, size_t size, void *user) {
    (void)size;
    (void)user;
    free(memory);
}

static void get_behind_gate(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    (void)user;
    while (index == 9 && gate == GATE_SHUT)
        poll(NULL, 0, 1);
    if (index == 9)
        tk_full(tk, TK_SHAPE(300000), 0);
    tk_put(tk, sample, "input", FLOATS(tk, TK_SHAPE(3), (float)index / 16, 1, -1));
    tk_put(tk, sample, "target", INTS(tk, (tk_shape){0}, (int32_t)(index % 3)));
}

static tk_trainer *gated_run(tk_context *tk) {
    tk_trainer_desc desc = small_run(tk, NULL, "2ep");
    tk_dataset *data = tk_function_dataset(tk, &(tk_function_dataset_desc){32, get_behind_gate, 0});
    desc.train =
        (tk_loader_desc){.dataset = tk_cached_dataset(data, NULL), .batch_size = 4, .workers = 2};
    return tk_trainer_create(tk, &desc);
}

TEST(fork_while_a_loaders_worker_holds_a_lock) {
    if (!needs_proc())
        return;
    gate = GATE_OPEN;
    tk_trainer *undisturbed = gated_run(tk);
    tk_fit(undisturbed);
    double expected = first_weights(tk, undisturbed);

    tk_context *own = tk_create(&(tk_context_desc){
        .threads = 2, .allocator = {allocate_behind_gate, release_behind_gate, NULL}});
    tk_trainer *trainer = gated_run(own);
    gate = GATE_SHUT;
    tk_advance(trainer);
    gate = GATE_LETS_THROUGH;
    while (gate != GATE_HOLDS_LOCK)
        poll(NULL, 0, 1);
    for (int trains = 0; trains < 2; trains++) {
        if (!is_child())
            continue;
        gate = GATE_OPEN;
        if (trains)
            tk_fit(trainer);
        end_child(own, !trains || first_weights(own, trainer) == expected);
    }
    gate = GATE_OPEN;
    tk_fit(trainer);
    CHECK(first_weights(own, trainer) == expected);
    tk_destroy(own);
}

static uint64_t folder_hash;

static int hash_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)kind;
    (void)place;
    uint64_t hash = (uint64_t)status->st_size * 1000003 + status->st_ino;
    hash = hash * 1000003 + (uint64_t)status->st_mtim.tv_nsec;
    while (*path)
        hash = hash * 31 + (unsigned char)*path++;
    folder_hash += hash;
    return 0;
}

// It changes if any file is added, removed, replaced or written to.
static uint64_t hash_of_folder(const char *name) {
    folder_hash = 0;
    CHECK(nftw(scratch_path(name), hash_entry, 16, FTW_PHYS) == 0);
    return folder_hash;
}

static tk_trainer *run_with_files(tk_context *tk, const char *name) {
    tk_trainer_desc desc = small_run(tk, scratch_path(name), "2ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    add_file_loggers(tk, trainer);
    tk_callback *others[] = {
        tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.keep = TK_SET(1)}),
        tk_best_model_callback(
            tk, &(tk_best_model_callback_desc){.path = "{run_name}/best.safetensors"}),
        tk_export_callback(tk, NULL), tk_profiler(tk, NULL),
        tk_console_logger(tk, &(tk_console_logger_desc){.log_interval = "100ba"})};
    for (int i = 0; i < COUNT_OF(others); i++)
        tk_add_callback(trainer, others[i]);
    return trainer;
}

TEST(fork_leaves_the_logs_and_checkpoints_to_the_parent) {
    if (!needs_proc())
        return;
    keep_scratch_in_memory();
    tk_trainer *trainer = run_with_files(tk, "run");
    tk_summary_writer *writer =
        tk_summary_writer_create(tk, &(tk_summary_writer_desc){.log_dir = scratch_path("run/own")});
    advance_by(trainer, 3);
    tk_write_text_summary(writer, "note", "it waits in memory", 0);
    uint64_t before = hash_of_folder("run");
    size_t said = strlen(printed());
    if (is_child()) {
        tk_close(trainer);
        end_child(tk, strlen(printed()) == said);
    }
    if (is_child()) {
        tk_log_metric(trainer, "child", 1);
        tk_add_callback(
            trainer, tk_csv_logger(tk, &(tk_log_file_desc){.filename = scratch_path("child.csv")}));
        tk_fit(trainer);
        end_child(tk, count_of_text(printed(), "only the parent runs") == 1 &&
                          strstr(printed(), "CheckpointSaver, "));
    }
    if (is_child()) {
        tk_fit(trainer);
        end_child(tk, tk_trainer_state(trainer)->time.batch == 32);
    }
    CHECK(hash_of_folder("run") == before);
    CHECK(count_of_text(read_file(scratch_path("child.csv")).bytes, "\n") > 29);
    tk_fit(trainer);
    tk_close(trainer);
    CHECK(count_of_text(read_file(scratch_path("run/metrics.jsonl")).bytes, "\"train/loss\"") ==
          32);
    CHECK(!strstr(printed(), "after a fork"));
}

TEST(fork_before_the_first_step_gives_the_child_the_loggers) {
    if (!needs_proc())
        return;
    keep_scratch_in_memory();
    tk_trainer *trainer = run_with_files(tk, "run");
    if (is_child()) {
        tk_fit(trainer);
        end_child(tk, !strstr(printed(), "after a fork"));
    }
    CHECK(count_of_text(read_file(scratch_path("run/metrics.jsonl")).bytes, "\"train/loss\"") ==
          32);
}

// Workers, the checkpoint's writer and the couriers are wherever the fork happens to find them.
TEST(fork_after_every_step_of_a_run_with_background_threads) {
#ifdef __SANITIZE_ADDRESS__
    skip_test("AddressSanitizer's own allocator may be locked at a fork");
    return;
#endif
    if (!needs_proc())
        return;
    keep_scratch_in_memory();
    fake_server *server = serve_fake(tk);
    tk_trainer_desc desc = small_run(tk, scratch_path("run"), "20ba");
    desc.train.workers = 2;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_checkpoint_saver(
                                 tk, &(tk_checkpoint_saver_desc){.filename = "{batch}.safetensors",
                                                                 .interval = "1ba",
                                                                 .in_background = true}));
    tk_add_callback(trainer,
                    tk_mlflow_logger(tk, &(tk_mlflow_logger_desc){.tracking_uri = FAKE_URI}));
    char bucket[2100];
    snprintf(bucket, sizeof bucket, "file://%s", scratch_path("bucket"));
    tk_add_callback(trainer,
                    tk_remote_uploader(tk, &(tk_remote_uploader_desc){.bucket_uri = bucket}));
    while (tk_advance(trainer)) {
        if (is_child()) {
            tk_fit(trainer);
            end_child(tk, tk_trainer_state(trainer)->time.batch == 20);
        }
    }
    tk_close(trainer);
    CHECK(count_of_text(server->log, "FINISHED") == 1 && !strstr(server->log, "KILLED"));
    CHECK_THAT(!strstr(printed(), "warning"), "%s", printed());
    CHECK(count_files(scratch_path("run/checkpoints")) == 21);
    desc = small_run(tk, NULL, "20ba");
    tk_trainer *reader = tk_trainer_create(tk, &desc);
    for (int batch = 1; batch <= 20; batch++) {
        char name[64];
        snprintf(name, sizeof name, "run/checkpoints/%d.safetensors", batch);
        tk_load_checkpoint(reader, &(tk_checkpoint_desc){.source = {.path = scratch_path(name)}});
        CHECK(tk_trainer_state(reader)->time.batch == batch);
    }
}

#else

TEST(fork) {
    skip_test("it needs Linux and threads");
}

#endif
