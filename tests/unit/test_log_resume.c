// Logs across checkpoints. A trainer that is left without being closed stands for a killed run.
#define _XOPEN_SOURCE 700
#include "logs.h"

// Replaces the timing values, so that logs can be compared byte for byte, and logs a name that
// comes late.
static void steady_the_log(tk_state *state, tk_event event, void *user) {
    static const char *const timings[] = {"runtime", "samples_per_second", "steps_per_second"};
    (void)user;
    for (int i = 0; (event == TK_EVENT_EVAL_END || event == TK_EVENT_FIT_END) && i < 3; i++) {
        char name[64];
        snprintf(name, sizeof name, "%s/%s", state->label, timings[i]);
        tk_log_metric(state->trainer, name, 0);
    }
    if (event == TK_EVENT_BATCH_END && state->time.batch == 5)
        tk_log_metric(state->trainer, "'late,\n\"name\"", 1);
}

static tk_trainer *start_try(tk_context *tk, const char *run, const char *checkpoint) {
    tk_trainer *trainer = logged_trainer(tk, run, "3ep", &(tk_log_file_desc){.flush_interval = 1});
    add_hook(tk, trainer, steady_the_log, NULL);
    if (checkpoint)
        tk_load_checkpoint(trainer,
                           &(tk_checkpoint_desc){.source = {.path = scratch_path(checkpoint)}});
    return trainer;
}

static void advance_to(tk_trainer *trainer, int64_t batch) {
    while (tk_trainer_state(trainer)->time.batch < batch && tk_advance(trainer))
        continue;
}

static void save_at(tk_trainer *trainer, int64_t batch, const char *checkpoint) {
    advance_to(trainer, batch);
    tk_save_checkpoint(trainer, scratch_path(checkpoint));
}

static int count_lines(const char *run, int kind) {
    contents log = read_log(run, kind);
    int count = 0;
    for (size_t i = 0; i < log.size; i++)
        count += log.bytes[i] == '\n';
    return count;
}

// The text log has each timing as it was measured, so only its lines are counted.
static void check_same_logs(const char *run, const char *unbroken) {
    CHECK_LOG(run, CSV, read_log(unbroken, CSV).bytes);
    CHECK_LOG(run, JSONL, read_log(unbroken, JSONL).bytes);
    CHECK(count_lines(run, TEXT) == count_lines(unbroken, TEXT));
}

static void cut_logs(const char *run, size_t missing) {
    for (int kind = 0; kind < LOG_KINDS; kind++)
        CHECK(truncate(log_path(run, kind), (off_t)(read_log(run, kind).size - missing)) == 0);
}

TEST(logs_resume_from_any_batch_as_if_unbroken) {
    tk_fit(start_try(tk, "whole", NULL));
    for (int saved = 0; saved < 9; saved++) {
        char run[32];
        snprintf(run, sizeof run, "broken%d", saved);
        tk_trainer *trainer = start_try(tk, run, NULL);
        save_at(trainer, saved, "logs_resume.ckpt");
        advance_to(trainer, saved + 2);
        cut_logs(run, 3);
        advance_to(start_try(tk, run, "logs_resume.ckpt"), 9);
        tk_trainer *last = start_try(tk, run, NULL);
        carry_over(start_try(tk, run, "logs_resume.ckpt"), last);
        tk_fit(last);
        check_same_logs(run, "whole");
    }
}

static void save_every_time(tk_state *state, tk_event event, void *user) {
    if (event != *(tk_event *)user)
        return;
    tk_save_checkpoint(state->trainer, scratch_path("logs_every.ckpt"));
    tk_fail(state->tk, "killed");
}

TEST(logs_resume_again_and_again_at_each_kind_of_checkpoint) {
    tk_fit(start_try(tk, "once", NULL));
    tk_event events[] = {TK_EVENT_BATCH_CHECKPOINT, TK_EVENT_EPOCH_CHECKPOINT};
    for (int i = 0; i < 2; i++) {
        int tries = 0;
        for (bool is_killed = true; is_killed && tries < 20; tries++) {
            tk_trainer *trainer =
                start_try(tk, tk_event_name(events[i]), tries ? "logs_every.ckpt" : NULL);
            add_hook(tk, trainer, save_every_time, &events[i]);
            tk_fit(trainer);
            is_killed = tk_failed(tk) && CHECK_ERROR(tk, TK_ERR_USER, "killed");
        }
        CHECK(tries == (i == 0 ? 10 : 4));
        check_same_logs(tk_event_name(events[i]), "once");
    }
}

TEST(logs_lose_the_columns_that_came_after_the_checkpoint) {
    tk_trainer *trainer = start_try(tk, "narrow", NULL);
    save_at(trainer, 2, "logs_narrow.ckpt");
    contents before = read_log("narrow", CSV);
    tk_fit(trainer);
    CHECK(strstr(read_log("narrow", CSV).bytes, "late"));
    tk_load_checkpoint(trainer,
                       &(tk_checkpoint_desc){.source = {.path = scratch_path("logs_narrow.ckpt")}});
    tk_log_metric(trainer, "train/loss", tk_latest(trainer, "train/loss"));
    tk_close(trainer);
    contents after = read_log("narrow", CSV);
    CHECK(strncmp(after.bytes, before.bytes, before.size) == 0 && has_steps("narrow", 0, 2));
}

TEST(logs_that_are_short_or_missing_go_on_with_what_is_left) {
    save_at(start_try(tk, "short", NULL), 2, "logs_short.ckpt");
    for (int kind = 0; kind < LOG_KINDS; kind++)
        CHECK(truncate(log_path("short", kind), kind == CSV ? 135 : 30) == 0);
    for (int tries = 0; tries < 3; tries++) {
        tk_fit(start_try(tk, "short", "logs_short.ckpt"));
        contents csv = read_log("short", CSV);
        CHECK(counts_up(strstr(csv.bytes, "\n1,") + 1, "", 1, 9));
        CHECK(counts_up(read_log("short", JSONL).bytes, "{\"step\": ", 1, 9));
        for (int kind = 0; tries == 1 && kind < LOG_KINDS; kind++)
            CHECK(remove(log_path("short", kind)) == 0);
    }
}

static void refuse_to_load(tk_archive *archive, void *tk) {
    if (tk_is_loading(archive))
        tk_fail(tk, "refused");
}

static void ignore_record(tk_state *state, const tk_record *record, void *user) {
    (void)state;
    (void)record;
    (void)user;
}

TEST(logs_are_not_cut_by_a_load_that_fails) {
    tk_fit(start_try(tk, "sound", NULL));
    tk_trainer *trainer = start_try(tk, "refused", NULL);
    tk_add_callback(trainer, tk_callback_create(tk, &(tk_callback_desc){.on_record = ignore_record,
                                                                        .persist = refuse_to_load,
                                                                        .user = tk}));
    save_at(trainer, 2, "logs_refused.ckpt");
    tk_fit(trainer);
    tk_load_checkpoint(
        trainer, &(tk_checkpoint_desc){.source = {.path = scratch_path("logs_refused.ckpt")}});
    CHECK_ERROR(tk, TK_ERR_USER, "refused");
    tk_save_checkpoint_to_memory(trainer, NULL, 0);
    tk_close(trainer);
    tk_close(start_try(tk, "refused", "logs_refused.ckpt"));
    check_same_logs("refused", "sound");
}

TEST(logs_keep_their_past_if_the_checkpoint_or_the_load_lacks_the_logger) {
    tk_trainer *trainer = logged_trainer(tk, "closed", "1ep", NULL);
    tk_log_metric(trainer, "=odd,\"name\"", 42);
    tk_fit(trainer);
    tk_close(trainer);
    contents before = read_log("closed", CSV);
    tk_trainer *next = logged_trainer(tk, "closed", "2ep", NULL);
    carry_over(trainer, next);
    tk_fit(next);
    CHECK(has_steps("closed", 0, 6));
    CHECK(strncmp(read_log("closed", CSV).bytes, before.bytes,
                  (size_t)(strstr(before.bytes, "\n3,") - before.bytes)) == 0);

    tk_trainer *last = quiet_trainer(tk, "closed", "3ep");
    carry_over(next, last);
    for (int kind = 0; kind < LOG_KINDS; kind++)
        tk_add_callback(last, log_makers[kind](tk, NULL));
    tk_fit(last);
    CHECK(has_steps("closed", 0, 9) && strstr(read_log("closed", TEXT).bytes, ": 42 \n"));
}

TEST(logs_of_another_kind_or_run_are_not_cut) {
    static const char *const foreign[] = {"step,other\n0,1\n", "{\"other\": 1}\n"};
    for (int kind = CSV; kind <= JSONL; kind++) {
        save_at(start_try(tk, kind ? "mine1" : "mine0", NULL), 2, "logs_mine.ckpt");
        const char *path = write_file("logs_foreign", foreign[kind], strlen(foreign[kind]));
        tk_trainer *trainer = quiet_trainer(tk, "unused", "1ep");
        tk_add_callback(trainer, log_makers[kind](tk, &(tk_log_file_desc){.filename = path}));
        tk_load_checkpoint(
            trainer, &(tk_checkpoint_desc){.source = {.path = scratch_path("logs_mine.ckpt")}});
        tk_fit(trainer);
        CHECK_ERROR(tk, TK_ERR_FILE, "is not this run's log");
        tk_release(trainer);
        CHECK_TEXT(read_file(path).bytes, foreign[kind]);
    }
}

static tk_trainer *with_every_logger(tk_context *tk) {
    tk_trainer *trainer =
        logged_trainer(tk, "starved_logs", "2ba", &(tk_log_file_desc){.overwrite = true});
    tk_add_callback(trainer, tk_console_logger(tk, NULL));
    tk_add_callback(trainer, tk_in_memory_logger(tk));
    return trainer;
}

TEST(loggers_survive_the_refusal_of_any_allocation) {
    int64_t refused = 1;
    for (bool has_failed = true; has_failed && refused < 2000; refused++) {
        counted_heap heap = {.fail_from = refused};
        tk_context *own = tk_create(&(tk_context_desc){
            .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
        tk_trainer *first = with_every_logger(own);
        tk_trainer *second = with_every_logger(own);
        tk_advance(first);
        carry_over(first, second);
        tk_fit(second);
        has_failed = tk_failed(own);
        if (has_failed)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
    CHECK(refused > 100 && refused < 2000 && has_steps("starved_logs", 0, 2));
}
