// The checkpoint saver: intervals, rotation, auto-resume, failures and signals.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

#include <sys/wait.h>

static const double scores[] = {0, 3, 9, 4, 8, 1, 4, 2}; // by the batch count

static void log_score(tk_state *state, void *user) {
    (void)user;
    tk_log_metric(state->trainer, "eval/score", scores[state->time.batch % 8]);
}

// The files are called by their batch count, unless the desc says otherwise.
static tk_trainer *saving_run(tk_context *tk, const char *run, const char *duration,
                              const char *eval_interval, tk_checkpoint_saver_desc saver) {
    tk_trainer_desc desc = tiny_run(tk, duration);
    desc.run_name = scratch_path(run);
    desc.eval_interval = eval_interval;
    desc.optimizer = tk_sgd(tk, &(tk_sgd_desc){.momentum = 0.5});
    saver.filename = saver.filename ? saver.filename : "{batch}";
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_hook(trainer, &(tk_hook_desc){.event = TK_EVENT_EVAL_END, .function = log_score});
    tk_add_callback(trainer, tk_checkpoint_saver(tk, &saver));
    return trainer;
}

static const char *checkpoint_path(const char *run, const char *name) {
    char path[200];
    snprintf(path, sizeof path, "%s/checkpoints/%s", run, name);
    return scratch_path(path);
}

// The batch counts that have a file, and then where the link points.
static const char *saved_batches(const char *run) {
    static char text[200];
    text[0] = 0;
    int count = 0;
    for (int batch = 0; batch < 20; batch++) {
        char name[20];
        snprintf(name, sizeof name, "%d", batch);
        if (read_file(checkpoint_path(run, name)).size == 0)
            continue;
        append(text, sizeof text, name);
        append(text, sizeof text, " ");
        count++;
    }
    char target[300] = ">";
    count += readlink(checkpoint_path(run, "latest-rank0.safetensors"), target + 1, 298) > 0;
#ifdef __EMSCRIPTEN__ // its readlink adds the link's folder
    const char *slash = strrchr(target, '/');
    if (slash)
        memmove(target + 1, slash + 1, strlen(slash));
#endif
    append(text, sizeof text, target);
    CHECK_THAT(count_files(checkpoint_path(run, "")) == count, "stray files in %s", run);
    return text;
}

static double weight_of(tk_context *tk, tk_trainer *trainer) {
    return tiny_weight(tk, tk_trainer_state(trainer)->model);
}

TEST(the_saver_keeps_the_last_and_the_best) {
    const struct {
        tk_checkpoint_saver_desc saver;
        const char *eval_interval;
        const char *left;
    } cases[] = {
        {{0}, "1ep", "3 6 7 >7"},
        {{.interval = "2ba", .latest_filename = ""}, "1ep", "2 4 6 7 >"},
        {{.interval = "7ba"}, "1ep", "7 >7"},
        {{.interval = "0ep"}, "1ep", ">"},
        {{.interval = "1ba", .keep = TK_SET(2)}, "0ep", "6 7 >7"},
        {{.interval = "1ba", .keep = TK_SET(0)}, "1ba", ">"},
        {{.interval = "1ba", .keep = TK_SET(3), .monitor = "eval/score"}, "1ba", "2 6 7 >7"},
        {{.interval = "1ba", .keep = TK_SET(1), .monitor = "eval/score"}, "1ba", "2 7 >7"},
        {{.interval = "1ba", .keep = TK_SET(1), .monitor = "eval/score"}, "1ep", "6 7 >7"},
        {{.interval = "1ba", .keep = TK_SET(2), .monitor = "eval/score", .goal = TK_GOAL_MINIMIZE},
         "1ep",
         "6 7 >7"},
        {{.interval = "0ep", .top_k = 3, .monitor = "eval/score"}, "1ba", "2 4 6 >6"},
        {{.interval = "0ep", .top_k = -1, .monitor = "eval/score"}, "2ba", "2 4 6 7 >7"},
        {{.interval = "0ep", .top_k = 1, .monitor = "eval/score", .goal = TK_GOAL_MINIMIZE},
         "2ba",
         "7 >7"},
        {{.keep = TK_SET(2), .top_k = 2, .monitor = "eval/score"}, "1ba", "2 4 6 7 >7"},
    };
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        char run[20];
        snprintf(run, sizeof run, "rotation%d", i);
        tk_checkpoint_saver_desc saver = cases[i / 2].saver;
        saver.in_background = i % 2;
        tk_fit(saving_run(tk, run, "7ba", cases[i / 2].eval_interval, saver));
        CHECK_THAT(strcmp(saved_batches(run), cases[i / 2].left) == 0, "%s: %s", run,
                   saved_batches(run));
    }
}

TEST(the_saver_names_its_files_and_protects_those_of_an_earlier_run) {
    tk_trainer_desc desc = tiny_run(tk, "2ep");
    desc.run_name = scratch_path("named");
    for (int run = 0; run < 3; run++) {
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        tk_add_callback(
            trainer, tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.overwrite = run == 2}));
        tk_fit(trainer);
        if (run == 1)
            CHECK_ERROR(tk, TK_ERR_FILE, "ep2-ba6-rank0.safetensors\" is from later in a run");
    }
    CHECK(read_file(checkpoint_path("named", "ep1-ba3-rank0.safetensors")).size > 0);
    CHECK(count_files(checkpoint_path("named", "")) == 3);
    tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.weights_only = true, .auto_resume = true});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "auto_resume needs more");
    tk_fit(saving_run(tk, "misspelt", "1ep", NULL,
                      (tk_checkpoint_saver_desc){.monitor = "eval/scor"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT,
                "\"eval/scor\" has not been logged; the metrics are: eval/loss, ");
}

static void cut_file(const char *path, long size) {
    CHECK(truncate(path, size) == 0);
}

TEST(auto_resume_takes_the_newest_whole_checkpoint_and_says_what_it_skipped) {
    tk_checkpoint_saver_desc saver = {
        .interval = "1ba", .keep = TK_SET(3), .auto_resume = true, .in_background = true};
    tk_trainer *whole = saving_run(tk, "unbroken", "12ba", "0ep", saver);
    tk_fit(whole);
    tk_fit(saving_run(tk, "broken", "10ba", "0ep", saver));
    cut_file(checkpoint_path("broken", "10"), 500);
    cut_file(checkpoint_path("broken", "9"), 0);
    write_file("broken/checkpoints/11.0123abcd.tmp", "half", 4);
    tk_trainer *resumed = saving_run(tk, "broken", "12ba", "0ep", saver);
    tk_add_callback(resumed, tk_checkpoint_loader(tk, &(tk_checkpoint_loader_desc){
                                                          .load.source.path = "overridden"}));
    tk_fit(resumed);
    CHECK(weight_of(tk, resumed) == weight_of(tk, whole));
    CHECK(strstr(printed(), "/10\" is cut off") && strstr(printed(), "/9\" is cut off"));
    CHECK(strstr(printed(), "/8\", at batch 8\n"));
    CHECK_TEXT(saved_batches("broken"), "10 11 12 >12");

    tk_trainer *finished = saving_run(tk, "broken", "12ba", "0ep", saver);
    tk_fit(finished);
    CHECK(weight_of(tk, finished) == weight_of(tk, whole));
    CHECK(tk_latest(finished, "train/loss") == tk_latest(whole, "train/loss"));
}

TEST(auto_resume_follows_the_run_that_overwrote_and_never_starts_over_unasked) {
    tk_fit(saving_run(tk, "again", "3ep", NULL, (tk_checkpoint_saver_desc){0}));
    tk_fit(saving_run(tk, "again", "1ba", NULL, (tk_checkpoint_saver_desc){.overwrite = true}));
    tk_trainer *resumed =
        saving_run(tk, "again", "3ep", NULL, (tk_checkpoint_saver_desc){.auto_resume = true});
    CHECK(tk_advance(resumed) && tk_trainer_state(resumed)->time.batch == 2);

    tk_fit(saving_run(tk, "ruined", "1ep", NULL, (tk_checkpoint_saver_desc){0}));
    cut_file(checkpoint_path("ruined", "3"), 100);
    tk_fit(saving_run(tk, "ruined", "1ep", NULL, (tk_checkpoint_saver_desc){.auto_resume = true}));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "cannot resume");
    CHECK(read_file(checkpoint_path("ruined", "3")).size == 100);
}

TEST(a_full_disk_fails_the_run_and_spares_the_earlier_checkpoint) {
    for (int background = 0; background < 2; background++) {
        const char *run = background ? "full-behind" : "full";
        tk_checkpoint_saver_desc saver = {
            .keep = TK_SET(1), .auto_resume = true, .in_background = background};
        tk_trainer *trainer = saving_run(tk, run, "1ep", "0ep", saver);
        tk_fit(trainer);
        contents earlier = read_file(checkpoint_path(run, "3"));
        tk_set_duration(trainer, "2ep");
        rlim_t limit = limit_file_size(1000);
        tk_fit(trainer);
        limit_file_size(limit);
        CHECK_ERROR(tk, TK_ERR_FILE, "checkpoints/6\": File too large");
        CHECK_TEXT(saved_batches(run), "3 >3");
        contents now = read_file(checkpoint_path(run, "3"));
        CHECK(memcmp(&now, &earlier, sizeof now) == 0);
        tk_trainer *other =
            saving_run(tk, background ? "roomy-behind" : "roomy", "2ep", "0ep", saver);
        tk_fit(other);
        tk_fit(trainer);
        CHECK_TEXT(saved_batches(run), "6 >6");
        CHECK(weight_of(tk, trainer) == weight_of(tk, other));
    }
}

TEST(a_read_only_folder_fails_before_any_training) {
    tk_trainer *trainer = saving_run(tk, "read-only", "1ep", NULL, (tk_checkpoint_saver_desc){0});
    tk_fit(trainer);
    chmod(checkpoint_path("read-only", ""), 0555);
    tk_set_duration(trainer, "2ep");
    if (drop_privileges()) {
        tk_fit(trainer);
        regain_privileges();
        CHECK_ERROR(tk, TK_ERR_FILE, "Permission denied");
        CHECK(tk_trainer_state(trainer)->time.batch == 3);
        CHECK_TEXT(saved_batches("read-only"), "3 >3");
    } else {
        skip_test("root may write anywhere");
    }
    chmod(checkpoint_path("read-only", ""), 0755);
}

static void send_signal(tk_state *state, void *user) {
    (void)state;
    raise(*(int *)user);
}

static volatile sig_atomic_t host_signals;

static void host_handler(int number) {
    host_signals = number;
}

TEST(a_signal_finishes_the_step_saves_and_stops) {
    tk_checkpoint_saver_desc saver = {
        .interval = "9ep", .auto_resume = true, .in_background = true, .stop_on_signal = true};
    tk_trainer *whole = saving_run(tk, "calm", "2ep", NULL, saver);
    tk_fit(whole);
    int numbers[] = {SIGINT, SIGTERM};
    for (int i = 0; i < 2; i++) {
        const char *run = i ? "terminated" : "interrupted";
        void (*before)(int) = signal(numbers[i], host_handler);
        tk_trainer *trainer = saving_run(tk, run, "2ep", NULL, saver);
        tk_add_hook(trainer,
                    &(tk_hook_desc){TK_EVENT_AFTER_FORWARD, send_signal, &numbers[i], .once = 4});
        tk_fit(trainer);
        CHECK_ERROR(tk, TK_ERR_INTERRUPTED, i ? "SIGTERM came; saved" : "SIGINT came; saved");
        CHECK_TEXT(saved_batches(run), "4 >4");
        CHECK(host_signals == 0 && signal(numbers[i], before) == host_handler);
        trainer = saving_run(tk, run, "2ep", NULL, saver);
        tk_fit(trainer);
        CHECK(weight_of(tk, trainer) == weight_of(tk, whole));
    }
}

TEST(a_signal_in_the_last_evaluation_is_not_lost) {
    int number = SIGTERM;
    tk_trainer *trainer = saving_run(tk, "late-signal", "2ba", NULL,
                                     (tk_checkpoint_saver_desc){.stop_on_signal = true});
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_EVAL_START, send_signal, &number, .once = 1});
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_INTERRUPTED, "SIGTERM came; saved");
}

TEST(a_second_signal_of_the_other_kind_ends_the_process) {
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = 1});
        tk_trainer_desc desc = tiny_run(own, "1ep");
        desc.progress = TK_PROGRESS_NONE;
        tk_trainer *trainer = tk_trainer_create(own, &desc);
        tk_checkpoint_saver_desc saver = {.folder = scratch_path("twice"), .stop_on_signal = true};
        tk_add_callback(trainer, tk_checkpoint_saver(own, &saver));
        tk_advance(trainer);
        raise(SIGINT);
        raise(SIGTERM);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
}

static double saved_weight(tk_context *tk, const char *run, const char *name) {
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    tk_checkpoint_desc load = {.source.path = checkpoint_path(run, name), .weights_only = true};
    tk_load_checkpoint(tk_trainer_create(tk, &desc), &load);
    return tiny_weight(tk, desc.model);
}

TEST(the_saver_never_puts_a_worse_file_in_place_of_the_best) {
    tk_fit(saving_run(tk, "each", "7ba", "0ep", (tk_checkpoint_saver_desc){.interval = "1ba"}));
    const struct {
        const char *interval;
        tk_goal goal;
        const char *best;
    } cases[] = {{"0ep", TK_GOAL_MAXIMIZE, "2"},
                 {"1ep", TK_GOAL_MAXIMIZE, "2"},
                 {"0ep", TK_GOAL_MINIMIZE, "7"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_checkpoint_saver_desc saver = {.filename = "best",
                                          .interval = cases[i].interval,
                                          .top_k = 1,
                                          .monitor = "eval/score",
                                          .goal = cases[i].goal,
                                          .overwrite = true};
        tk_fit(saving_run(tk, "one-name", "7ba", "2ba", saver));
        CHECK(saved_weight(tk, "one-name", "best") == saved_weight(tk, "each", cases[i].best));
    }
    CHECK(strstr(printed(), "no checkpoint at batch 3: it would replace"));
}

TEST(a_saver_of_weights_alone_writes_the_moving_average) {
    tk_trainer *runs[2];
    for (int i = 0; i < 2; i++) {
        tk_checkpoint_saver_desc saver = {.interval = "1ba", .weights_only = i == 1};
        runs[i] = saving_run(tk, i ? "average" : "live", "4ba", NULL, saver);
        tk_add_callback(runs[i], tk_ema(tk, &(tk_ema_desc){.half_life = "2ba"}));
        tk_fit(runs[i]);
    }
    CHECK(weight_of(tk, runs[0]) == weight_of(tk, runs[1]));
    CHECK(saved_weight(tk, "average", "4") == weight_of(tk, runs[1]));
    CHECK(saved_weight(tk, "live", "4") != weight_of(tk, runs[0]));
}

static void rate_swa_highly(tk_state *state, void *user) {
    (void)user;
    tk_log_metric(state->trainer, "eval/score", 100);
}

TEST(the_saver_does_not_credit_a_file_with_the_value_of_later_weights) {
    tk_checkpoint_saver_desc saver = {.interval = "0ep", .top_k = 2, .monitor = "eval/score"};
    tk_trainer *trainer = saving_run(tk, "credit", "3ba", "1ba", saver);
    tk_add_callback(trainer, tk_swa(tk, &(tk_swa_desc){"1ba", "6ba", "1ba", true}));
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_EVAL_END, rate_swa_highly, .once = 4});
    tk_fit(trainer);
    CHECK(tk_latest(trainer, "eval/score") == 100);
    tk_set_duration(trainer, "4ba");
    tk_fit(trainer);
    CHECK_TEXT(saved_batches("credit"), "2 4 >4");
}

TEST(auto_resume_refuses_parts_that_were_added_too_late_for_it) {
    tk_checkpoint_saver_desc saver = {.filename = "{batch}", .auto_resume = true};
    tk_fit(saving_run(tk, "late", "1ep", NULL, saver));
    tk_trainer *trainer = saving_run(tk, "late", "2ep", NULL, saver);
    tk_evaluate(trainer);
    tk_add_callback(trainer, tk_ema(tk, NULL));
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_STATE, "add all callbacks");

    tk_trainer_desc desc = tiny_run(tk, "2ep");
    desc.run_name = scratch_path("late");
    trainer = tk_trainer_create(tk, &desc);
    tk_evaluate(trainer);
    tk_add_callback(trainer, tk_checkpoint_saver(tk, &saver));
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_STATE, "add all callbacks");
    CHECK_TEXT(saved_batches("late"), "3 >3");

    tk_checkpoint_desc load = {.source.path = checkpoint_path("late", "3"), .weights_only = true};
    tk_load_checkpoint(saving_run(tk, "late", "2ep", NULL, saver), &load);
    CHECK(strstr(printed(), "replaced the weights that the run had resumed with"));
}

TEST(auto_resume_without_the_schedule_does_not_keep_its_last_rate) {
    tk_checkpoint_saver_desc saver = {.auto_resume = true};
    tk_trainer *first = saving_run(tk, "unscheduled", "1ep", NULL, saver);
    double rate = tk_lr(tk_trainer_state(first)->optimizers[0]);
    tk_add_callback(first, tk_schedule(tk, &(tk_schedule_desc){.kind = TK_SCHEDULE_LINEAR}));
    tk_fit(first);
    tk_trainer *second = saving_run(tk, "unscheduled", "2ep", NULL, saver);
    tk_fit(second);
    CHECK(tk_lr(tk_trainer_state(second)->optimizers[0]) == rate);
    CHECK(weight_of(tk, second) != weight_of(tk, first));
}

TEST(the_results_describe_the_best_model_also_after_auto_resume) {
    for (int run = 0; run < 2; run++) {
        tk_trainer *trainer = saving_run(tk, "described", "7ba", "1ba",
                                         (tk_checkpoint_saver_desc){.auto_resume = true});
        tk_add_callback(trainer, tk_best_model_callback(
                                     tk, &(tk_best_model_callback_desc){.monitor = "eval/score"}));
        tk_fit(trainer);
        double loss = tk_latest(trainer, "eval/loss");
        CHECK(tk_latest(trainer, "eval/score") == 9);
        tk_evaluate(trainer);
        CHECK(tk_latest(trainer, "eval/loss") == loss);
    }
}
