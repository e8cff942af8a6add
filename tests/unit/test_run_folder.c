// A run's folder in transformers' layout.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

#include <sys/wait.h>

static tk_run_flags flags_for(const char *folder) {
    static char path[1024];
    snprintf(path, sizeof path, "%s", scratch_path(folder));
    return (tk_run_flags){.output_dir = path,
                          .per_device_train_batch_size = 2,
                          .max_steps = 8,
                          .learning_rate = 0.1,
                          .logging_steps = 3,
                          .eval_steps = 2,
                          .save_steps = 2,
                          .transformers_layout = true};
}

static void die(tk_state *state, void *user) {
    (void)state;
    (void)user;
    _exit(0);
}

static tk_trainer *trainer_for(tk_context *tk, tk_run_flags flags) {
    tk_trainer_desc desc = tiny_run(tk, NULL);
    return tk_trainer_from_flags(tk, &flags, &desc);
}

static tk_trainer *fit(tk_context *tk, tk_run_flags flags) {
    tk_trainer *trainer = trainer_for(tk, flags);
    tk_fit(trainer);
    tk_close(trainer);
    return trainer;
}

// The process ends without a word as that batch starts.
static void fit_until_killed(tk_run_flags flags, int batch) {
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = 1, .print = print_nothing});
        tk_trainer *trainer = trainer_for(own, flags);
        tk_add_hook(trainer,
                    &(tk_hook_desc){.event = TK_EVENT_BATCH_START, .function = die, .once = batch});
        tk_fit(trainer);
        _exit(1);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static bool exists(const char *name) {
    return access(scratch_path(name), F_OK) == 0;
}

static bool holds(const char *name, const char *words) {
    return strstr(read_file(scratch_path(name)).bytes, words) != NULL;
}

// The number after the first `key` of a file.
static double number_in(const char *name, const char *key) {
    contents file = read_file(scratch_path(name));
    const char *at = strstr(file.bytes, key);
    return at ? strtod(at + strlen(key) + strlen("\": "), NULL) : (double)NAN;
}

// With blanks for the times and the folder's name.
static contents steady_state(const char *name) {
    static const char *const keys[] = {"runtime\"", "second\"", "checkpoint\""};
    contents file = read_file(scratch_path(name));
    for (int i = 0; i < COUNT_OF(keys); i++) {
        for (char *at = strstr(file.bytes, keys[i]); at; at = strstr(at + 1, keys[i]))
            memmove(at, strchr(at, ','), strlen(strchr(at, ',')) + 1);
    }
    return file;
}

static void note_loss(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_BATCH_END)
        ((double *)user)[state->time.batch - 1] = tk_latest(state->trainer, "train/loss");
}

TEST(a_run_leaves_the_files_of_transformers) {
    double losses[8];
    tk_run_flags flags = flags_for("out");
    tk_trainer *trainer = trainer_for(tk, flags);
    add_hook(tk, trainer, note_loss, losses);
    tk_fit(trainer);
    tk_log_metric(trainer, "eval/perplexity", 7);
    tk_save_results(tk, tk_all_results(trainer), flags.output_dir);
    CHECK(count_files(scratch_path("out/checkpoint-2")) == 5 && !exists("out/.checkpoint.tmp"));
    CHECK(tiny_weight(tk, tk_load_model(tk, scratch_path("out/checkpoint-8"), NULL)) ==
          tiny_weight(tk, tk_trainer_state(trainer)->model));
    CHECK(number_in("out/checkpoint-4/trainer_state.json", "global_step") == 4);
    CHECK_NEAR(number_in("out/checkpoint-4/trainer_state.json", "epoch"), 4 / 3.0, 1e-12);
    CHECK_NEAR(number_in("out/trainer_state.json", "\"loss"),
               (losses[0] + losses[1] + losses[2]) / 3, 1e-9);
    double sum = 0;
    for (int i = 0; i < 8; i++)
        sum += losses[i];
    CHECK_NEAR(number_in("out/trainer_state.json", "train_loss"), sum / 8, 1e-9);
    CHECK_NEAR(number_in("out/train_results.json", "train_loss"), sum / 8, 1e-9);
    CHECK(number_in("out/eval_results.json", "eval_perplexity") == 7);
    CHECK(!holds("out/eval_results.json", "train") && !exists("out/predict_results.json"));

    tk_result later[] = {{"predict/f1", 0.5}, {"eval_loss", NAN}};
    tk_save_results(tk, (tk_results){later, 2}, flags.output_dir);
    CHECK(number_in("out/all_results.json", "train_samples") == 5);
    CHECK(number_in("out/all_results.json", "predict_f1") == 0.5);
    CHECK(holds("out/all_results.json", "\"eval_loss\": null") &&
          !holds("out/all_results.json", "perplexity"));
    write_file("out/train_results.json", "{", 1);
    tk_save_results(tk, (tk_results){later, 2}, flags.output_dir);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "train_results.json");
}

TEST(a_resumed_run_has_the_history_of_an_unbroken_one) {
    for (int by_epoch = 0; by_epoch < 2; by_epoch++) {
        contents whole;
        for (int killed_at = 0; killed_at <= 7; killed_at += killed_at == 0 ? 1 : 3) {
            char name[64];
            snprintf(name, sizeof name, "out%d%d", by_epoch, killed_at);
            tk_run_flags flags = flags_for(name);
            flags.report_to = "csv";
            flags.save_total_limit = 2;
            flags.logging_steps = flags.eval_steps = by_epoch ? 0 : 3;
            if (killed_at > 0)
                fit_until_killed(flags, killed_at);
            fit(tk, flags);
            append(name, sizeof name, "/trainer_state.json");
            if (killed_at == 0)
                whole = steady_state(name);
            CHECK(strstr(whole.bytes, "\"loss\"") && strstr(whole.bytes, "\"eval_loss\""));
            CHECK_TEXT(steady_state(name).bytes, whole.bytes);
            fit(tk, flags);
            CHECK_TEXT(steady_state(name).bytes, whole.bytes);
        }
    }
}

TEST(a_resume_takes_the_highest_whole_folder_or_the_one_given) {
    tk_run_flags flags = flags_for("out");
    flags.max_steps = 12;
    fit(tk, flags);
    remove(scratch_path("out/checkpoint-12/checkpoint.safetensors"));
    mkdir(scratch_path("out/.checkpoint.tmp"), 0777);
    write_file("out/.checkpoint.tmp/half", "x", 1);
    fit(tk, flags);
    CHECK(strstr(printed(), "checkpoint-10/checkpoint.safetensors\", at batch 10"));
    CHECK(count_files(scratch_path("out/checkpoint-12")) == 5 && !exists("out/.checkpoint.tmp"));

    flags = flags_for("other");
    flags.resume_from_checkpoint = scratch_path("out/checkpoint-4");
    fit(tk, flags);
    CHECK(!exists("other/checkpoint-4") && exists("other/checkpoint-6"));
    flags = flags_for("third");
    flags.max_steps = 14;
    flags.resume_from_checkpoint = scratch_path("out");
    fit(tk, flags);
    CHECK(!exists("third/checkpoint-10") && exists("third/checkpoint-14"));
    remove(scratch_path("out/checkpoint-2/checkpoint.safetensors"));
    flags.resume_from_checkpoint = scratch_path("out/checkpoint-2");
    CHECK(!trainer_for(tk, flags));
    CHECK_ERROR(tk, TK_ERR_FILE, "checkpoint-2\" has no checkpoint.safetensors");
}

TEST(a_folder_with_files_but_no_checkpoint_is_refused) {
    tk_run_flags flags = flags_for("out");
    flags.save_strategy = TK_STRATEGY_NO;
    mkdir(flags.output_dir, 0777);
    write_file("out/notes", "x", 1);
    CHECK(!trainer_for(tk, flags));
    CHECK_ERROR(tk, TK_ERR_FILE, "give --overwrite_output_dir");
    CHECK(count_files(flags.output_dir) == 1);
    flags.overwrite_output_dir = true;
    fit(tk, flags);
    CHECK(exists("out/notes") && holds("out/trainer_state.json", "checkpoint\": null"));
    flags.overwrite_output_dir = false;
    CHECK(!trainer_for(tk, flags));
    CHECK_ERROR(tk, TK_ERR_FILE, "is not empty");
}

TEST(an_overwritten_run_is_never_resumed) {
    for (int killed_at = 1; killed_at <= 3; killed_at += 2) {
        tk_run_flags flags = flags_for(killed_at == 1 ? "early" : "late");
        fit(tk, flags);
        flags.overwrite_output_dir = true;
        fit_until_killed(flags, killed_at);
        flags.overwrite_output_dir = false;
        tk_trainer *trainer = trainer_for(tk, flags);
        tk_advance(trainer);
        CHECK(tk_trainer_state(trainer)->time.batch == killed_at);
        tk_fit(trainer);
    }
}

TEST(the_limit_spares_the_best_and_the_files_of_others) {
    tk_run_flags flags = flags_for("out");
    flags.save_total_limit = 3;
    flags.metric_for_best_model = "samples"; // always a tie
    fit_until_killed(flags, 7);
    write_file("out/checkpoint-4/notes", "x", 1);
    write_file("out/checkpoint-6/.notes", "x", 1);
    flags.max_steps = 10;
    flags.save_total_limit = 1;
    fit(tk, flags);
    CHECK(holds("out/trainer_state.json", "out/checkpoint-2\""));
    CHECK(number_in("out/trainer_state.json", "best_metric") == 5);
    CHECK(count_files(scratch_path("out/checkpoint-2")) == 5 && exists("out/checkpoint-10"));
    CHECK(count_files(scratch_path("out/checkpoint-4")) == 1 && exists("out/checkpoint-4/notes"));
    CHECK(count_files(scratch_path("out/checkpoint-6")) == 1 && exists("out/checkpoint-6/.notes"));
    CHECK(!exists("out/checkpoint-8") && !exists("out/.checkpoint.tmp"));
}

TEST(a_full_disk_leaves_no_half_folder) {
    tk_run_flags flags = flags_for("out");
    rlim_t usual = limit_file_size(1000);
    fit(tk, flags);
    limit_file_size(usual);
    CHECK_ERROR(tk, TK_ERR_FILE, "checkpoint.safetensors");
    CHECK(!exists("out/checkpoint-2"));
    fit(tk, flags);
    CHECK(count_files(scratch_path("out/checkpoint-2")) == 5);
}

static tk_trainer *trainer_with_saver(tk_context *tk, const char *duration, const char *filename) {
    tk_trainer_desc desc = tiny_run(tk, duration);
    desc.run_name = scratch_path("run");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer,
                    tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.filename = filename,
                                                                        .keep = TK_SET(1),
                                                                        .auto_resume = true}));
    return trainer;
}

TEST(a_savers_filename_may_have_one_folder) {
    tk_fit(trainer_with_saver(tk, "1ep", "step{batch}/state"));
    tk_fit(trainer_with_saver(tk, "2ep", "step{batch}/state"));
    CHECK(strstr(printed(), "step3/state\", at batch 3"));
    CHECK(!exists("run/checkpoints/step3") && exists("run/checkpoints/latest-rank0.safetensors"));
    const char *const bad[] = {"a/b/c", "../b", "/b", "a/", "a/..", "{run_name}"};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        tk_fit(trainer_with_saver(tk, "1ep", bad[i]));
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must be FILE or FOLDER/FILE");
    }
}

TEST(the_uploader_refuses_folders) {
    char uri[1100];
    snprintf(uri, sizeof uri, "file://%s", scratch_path("bucket"));
    tk_trainer *trainer = trainer_with_saver(tk, "1ep", "step{batch}/state");
    tk_add_callback(trainer, tk_remote_uploader(tk, &(tk_remote_uploader_desc){.bucket_uri = uri}));
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "whose filename has a folder");
    tk_run_flags flags = flags_for("out");
    flags.bucket_uri = uri;
    CHECK(!trainer_for(tk, flags));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "--bucket_uri cannot");
}

TEST(a_run_folder_survives_the_refusal_of_any_allocation) {
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        char name[32];
        snprintf(name, sizeof name, "out%d", refused);
        counted_heap heap = {.fail_from = refused};
        tk_context *own = tk_create(&(tk_context_desc){
            .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
        tk_run_flags flags = flags_for(name);
        flags.max_steps = 2;
        flags.save_steps = 1;
        flags.save_total_limit = 1;
        tk_trainer *trainer = fit(own, flags);
        tk_save_results(own, tk_all_results(trainer), flags.output_dir);
        was_refused = tk_failed(own);
        if (was_refused)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
