// The profiler's schedule, handlers and files. tests/interop/test_profiler.py reads the traces.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

typedef struct profiled_run {
    tk_trainer *trainer;
    tk_module *model;
    tk_callback *profiler;
    char actions[100]; // a letter for each batch, and the steps in each profile
    int64_t fails_at;  // a batch, counted from 1
} profiled_run;

static void note_action(tk_state *state, tk_event event, void *user) {
    static const char *const letters[] = {"-", "w", "a", "S"};
    profiled_run *run = user;
    if (event == TK_EVENT_BATCH_END)
        append(run->actions, sizeof run->actions, letters[tk_profiler_action_of(run->profiler)]);
    if (event == TK_EVENT_AFTER_FORWARD && state->time.batch + 1 == run->fails_at) {
        run->fails_at = 0;
        tk_fail(state->tk, "a bad batch");
    }
}

static void note_steps(tk_state *state, tk_profile *profile, void *user) {
    profiled_run *run = user;
    tk_op_table table = tk_profile_ops(profile);
    CHECK(state->trainer == run->trainer && profile == tk_profile_of(run->profiler));
    for (int i = 0; i < table.count; i++) {
        if (strcmp(table.ops[i].name, "optimizer_step") == 0)
            append(run->actions, sizeof run->actions,
                   (char[]){(char)('0' + table.ops[i].calls), 0});
    }
}

// Five batches in an epoch. Without a folder it writes no files.
static void start_run(tk_context *tk, profiled_run *run, const char *duration,
                      tk_profiler_desc desc) {
    tk_trainer_desc settings = tiny_run(tk, duration);
    settings.train.batch_size = 1;
    desc.no_files = !desc.folder;
    desc.on_trace = note_steps;
    desc.user = run;
    desc.max_spans = 1000;
    *run = (profiled_run){.trainer = tk_trainer_create(tk, &settings),
                          .model = settings.model,
                          .profiler = tk_profiler(tk, &desc)};
    tk_add_callback(run->trainer, run->profiler);
    add_hook(tk, run->trainer, note_action, run);
}

static void check_schedule(tk_context *tk, tk_profiler_schedule schedule, const char *duration,
                           const char *expected) {
    profiled_run run;
    start_run(tk, &run, duration, (tk_profiler_desc){.schedule = schedule});
    tk_fit(run.trainer);
    CHECK_TEXT(run.actions, expected);
    tk_release(run.trainer);
}

static const tk_profiler_schedule every_batch = {
    .warmup = {.set = true, .value = 0}, .active = 1, .repeat = {.set = true, .value = 0}};

TEST(profiler_schedule_gives_each_batch_its_action) {
    check_schedule(tk, (tk_profiler_schedule){0}, "2ep", "waaaS4waaaS4");
    check_schedule(tk, (tk_profiler_schedule){0}, "3ba", "waa2");
    check_schedule(tk, (tk_profiler_schedule){.skip_first = 1, .wait = 1}, "2ep", "--waS2--waS2");
    check_schedule(tk, (tk_profiler_schedule){.active = 1}, "7ba", "wS1---wS1");
    check_schedule(tk, (tk_profiler_schedule){.active = 1, .repeat = TK_SET(0)}, "6ba", "wS1wS1ww");
    check_schedule(tk,
                   (tk_profiler_schedule){.warmup = TK_SET(0), .active = 2, .repeat = TK_SET(2)},
                   "1ep", "aS2aS2-");
    check_schedule(tk, (tk_profiler_schedule){.skip_first = 5}, "1ep", "-----");
}

TEST(profiler_starts_its_schedule_anew_on_resuming_and_changes_no_weight) {
    profiled_run first, second;
    tk_profiler_desc desc = {.schedule.active = 1};
    start_run(tk, &first, "2ba", desc);
    start_run(tk, &second, "2ep", desc);
    tk_fit(first.trainer);
    carry_over(first.trainer, second.trainer);
    tk_fit(second.trainer);
    CHECK_TEXT(second.actions, "wS1-wS1---");
    tk_trainer_desc plain = tiny_run(tk, "2ep");
    plain.train.batch_size = 1;
    tk_fit(tk_trainer_create(tk, &plain));
    CHECK(tiny_weight(tk, plain.model) == tiny_weight(tk, second.model));
}

TEST(profiler_keeps_the_newest_traces_across_a_resume) {
    profiled_run first, second;
    tk_profiler_desc desc = {every_batch, scratch_path("traces_kept"),
                             .num_traces_to_keep = TK_SET(2)};
    start_run(tk, &first, "3ba", desc);
    start_run(tk, &second, "4ba", desc);
    tk_fit(first.trainer);
    CHECK(count_files(scratch_path("traces_kept")) == 3);
    carry_over(first.trainer, second.trainer);
    tk_fit(second.trainer);
    CHECK(count_files(scratch_path("traces_kept")) == 3);
    CHECK(strstr(read_file(scratch_path("traces_kept/ep0-ba3-rank0.json")).bytes, "\"batch\": 2}"));
    CHECK(strstr(read_file(scratch_path("traces_kept/ep0-ba4-rank0.json")).bytes, "\"batch\": 3}"));
    CHECK(strstr(read_file(scratch_path("traces_kept/merged_trace.json")).bytes, "\"batch\": 0}"));

    desc = (tk_profiler_desc){every_batch, scratch_path("traces_one"), "t.json",
                              .num_traces_to_keep = TK_SET(1)};
    start_run(tk, &first, "3ba", desc);
    tk_fit(first.trainer);
    CHECK(strstr(read_file(scratch_path("traces_one/t.json")).bytes, "\"batch\": 2}"));
}

TEST(profiler_wants_an_empty_folder_unless_it_may_overwrite) {
    profiled_run run;
    tk_profiler_desc desc = {every_batch, scratch_path("traces_twice"),
                             .num_traces_to_keep = TK_SET(0)};
    start_run(tk, &run, "1ba", desc);
    tk_fit(run.trainer);
    CHECK(count_files(desc.folder) == 1);
    start_run(tk, &run, "2ba", desc);
    tk_fit(run.trainer);
    CHECK_ERROR(tk, TK_ERR_FILE, "is not empty");
    desc.overwrite = true;
    desc.schedule.skip_first = 1;
    start_run(tk, &run, "2ba", desc);
    tk_fit(run.trainer);
    contents merged = read_file(scratch_path("traces_twice/merged_trace.json"));
    CHECK(strstr(merged.bytes, "\"batch\": 1}") && !strstr(merged.bytes, "\"batch\": 0}"));
}

TEST(profiler_saves_what_it_has_at_a_failure_and_at_closing) {
    profiled_run run;
    start_run(tk, &run, "1ep", (tk_profiler_desc){.folder = scratch_path("traces_failing")});
    run.fails_at = 3;
    tk_fit(run.trainer);
    CHECK_ERROR(tk, TK_ERR_USER, "a bad batch");
    CHECK(read_file(scratch_path("traces_failing/failed-ep0-ba2-rank0.json")).size > 0);
    tk_advance(run.trainer);
    tk_close(run.trainer);
    tk_close(run.trainer);
    CHECK_TEXT(run.actions, "wa1a1");
    CHECK(read_file(scratch_path("traces_failing/ep0-ba3-rank0.json")).size > 0);
    CHECK(tk_profile_create(tk, NULL) != NULL);
}

static void keep_batch_count(tk_state *state, const tk_record *record, void *user) {
    if (strcmp(record->name, "phase/batch__TotalSamples") == 0 && state->time.batch == 5)
        *(double *)user = record->value;
}

TEST(profiler_prints_and_logs_when_asked) {
    profiled_run run;
    double batches = 0;
    start_run(tk, &run, "1ep",
              (tk_profiler_desc){.print_ops = true, .print_report = true, .log_tags = true});
    tk_add_callback(run.trainer,
                    tk_callback_create(
                        tk, &(tk_callback_desc){.on_record = keep_batch_count, .user = &batches}));
    tk_fit(run.trainer);
    CHECK(batches == 4);
    CHECK(strstr(printed(), "\noptimizer_step ") && strstr(printed(), "Metric: MemoryInUse\n"));
}

TEST(profiler_refuses_bad_options) {
    CHECK(!tk_profiler(tk, &(tk_profiler_desc){.schedule.active = -1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "active is -1");
    tk_profiler(tk, &(tk_profiler_desc){.schedule.warmup = TK_SET(0.5)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "whole number");
    tk_profiler(tk, &(tk_profiler_desc){.filename = "merged_trace.json"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "merged trace");
    CHECK(!tk_profile_of(tk_speed_monitor(tk, NULL)));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must be a Profiler");
    profiled_run run;
    start_run(tk, &run, "1ep", (tk_profiler_desc){0});
    tk_add_callback(run.trainer, tk_profiler(tk, &(tk_profiler_desc){.no_files = true}));
    tk_fit(run.trainer);
    CHECK_ERROR(tk, TK_ERR_STATE, "a profiler already");
    tk_release(run.trainer);
}

TEST(profiler_and_speed_callbacks_survive_each_refused_allocation) {
    bool was_refused = true;
    for (int refused = 2; was_refused; refused++) {
        counted_heap heap = {.fail_from = refused};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_trainer_desc settings = tiny_run(own, "2ba");
        settings.progress = TK_PROGRESS_NONE;
        tk_trainer *trainer = tk_trainer_create(own, &settings);
        tk_add_callback(
            trainer,
            tk_profiler(own, &(tk_profiler_desc){every_batch, scratch_path("traces_starved"),
                                                 .overwrite = true, .num_traces_to_keep = TK_SET(1),
                                                 .log_tags = true}));
        tk_add_callback(trainer, tk_speed_monitor(own, &(tk_speed_monitor_desc){.window_size = 1}));
        tk_add_callback(trainer, tk_runtime_estimator(own, NULL));
        tk_fit(trainer);
        was_refused = tk_failed(own);
        if (was_refused)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
