// What each logger writes.
#define _XOPEN_SOURCE 700
#include "logs.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

static void log_at(tk_trainer *trainer, int step, const char *name, double value) {
    tk_log_record(trainer, &(tk_record){.name = name, .value = value, .step = TK_SET(step)});
}

static void log_other_kinds(tk_context *tk, tk_trainer *trainer) {
    static const char *const headings[] = {"prompt", "generation"};
    static const char *const cells[] = {"a", "b\n\"c\"", "\033[m", "\xff"};
    tk_log_record(trainer,
                  &(tk_record){.kind = TK_RECORD_HYPERPARAMETER, .name = "act", .text = "relu"});
    tk_log_record(trainer,
                  &(tk_record){.kind = TK_RECORD_HYPERPARAMETER, .name = "lr", .value = 2e-5});
    tk_log_record(
        trainer,
        &(tk_record){.kind = TK_RECORD_TABLE, .name = "texts", .table = {2, 2, headings, cells}});
    tk_log_record(trainer, &(tk_record){.kind = TK_RECORD_IMAGES,
                                        .name = "seen",
                                        .images = tk_full(tk, TK_SHAPE(2, 1, 3, 4), 0)});
    tk_log_record(trainer, &(tk_record){.kind = TK_RECORD_FILE, .name = "saved", .text = "a/b"});
}

#define OTHER_KINDS                                                                                \
    "[table]: texts: [{\"prompt\": \"a\", \"generation\": \"b\\n\\\"c\\\"\"}, "                    \
    "{\"prompt\": \"\\u001b[m\", \"generation\": \"\\\\xff\"}]\n"                                  \
    "[images]: seen: [2, 1, 3, 4]\n"                                                               \
    "[file]: saved: \"a/b\"\n"

TEST(loggers_write_their_formats) {
    tk_trainer *trainer = logged_trainer(tk, "formats", "1ep", NULL);
    log_at(trainer, 0, "a", 1);
    log_at(trainer, 0, "a", 0.1);
    log_other_kinds(tk, trainer);
    log_at(trainer, 2, "=b,\"c\"\n", NAN);
    log_at(trainer, 3, "step", -INFINITY);
    log_at(trainer, 3, "\xc3\xa9\xff", 1e300);
    log_at(trainer, 3, "a", INFINITY);
    tk_close(trainer);
    CHECK_LOG("formats", CSV,
              "step,a,\"'=b,\"\"c\"\"\n\",metric/step,\xc3\xa9\\xff\n"
              "0,0.1,,,\n2,,NaN,,\n3,Infinity,,-Infinity,1e+300\n");
    CHECK_LOG("formats", JSONL,
              "{\"step\": 0, \"a\": 0.1}\n"
              "{\"step\": 2, \"=b,\\\"c\\\"\\n\": \"NaN\"}\n"
              "{\"step\": 3, \"a\": \"Infinity\", \"metric/step\": \"-Infinity\", "
              "\"\xc3\xa9\\\\xff\": 1e+300}\n");
    CHECK_LOG(
        "formats", TEXT,
        "[metric][batch=0]: a: 1 \n[metric][batch=0]: a: 0.1000 \n"
        "[hyperparameter]: act: \"relu\" \n[hyperparameter]: lr: 2.0000e-05 \n" OTHER_KINDS
        "[metric][batch=2]: =b,\\\"c\\\"\\n: NaN \n[metric][batch=3]: step: -Infinity \n"
        "[metric][batch=3]: \xc3\xa9\\\\xff: 1.0000e+300 \n[metric][batch=3]: a: Infinity \n");
    CHECK(count_files(log_folder("formats")) == 3);
}

TEST(no_logger_is_given_a_secret_hyperparameter) {
    tk_trainer *trainer = logged_trainer(tk, "secrets", "1ba", NULL);
    const tk_record records[] = {
        {TK_RECORD_HYPERPARAMETER, "hub_token", .text = "sesame"},
        {TK_RECORD_HYPERPARAMETER, "server", .text = "https://me:sesame@example.org"},
        {TK_RECORD_HYPERPARAMETER, "password", .value = 918273},
        {TK_RECORD_HYPERPARAMETER, "tokenizer", .text = "bytes"},
    };
    for (int i = 0; i < COUNT_OF(records); i++)
        tk_log_record(trainer, &records[i]);
    tk_fit(trainer);
    contents log = read_log("secrets", TEXT);
    CHECK(!strstr(log.bytes, "sesame") && !strstr(log.bytes, "918273"));
    CHECK(strstr(log.bytes, "hub_token: \"(hidden)\"") &&
          strstr(log.bytes, "tokenizer: \"bytes\""));
}

TEST(loggers_of_rows_do_not_go_back) {
    tk_trainer *trainer = logged_trainer(tk, "back", "1ep", NULL);
    log_at(trainer, 5, "a", 1);
    log_at(trainer, 4, "b", 1);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"b\" is logged at step 4");
}

TEST(loggers_give_a_step_one_row_over_fits_and_evaluations) {
    tk_trainer *trainer = logged_trainer(tk, "again", "1ep", NULL);
    tk_fit(trainer);
    CHECK(has_steps("again", 0, 3));
    CHECK(strstr(read_log("again", JSONL).bytes, "\"train/loss\": 2.5}\n{\"step\": 1, "));
    tk_evaluate(trainer);
    CHECK(has_steps("again", 0, 3));
    tk_set_duration(trainer, "2ep");
    tk_fit(trainer);
    tk_close(trainer);
    CHECK(has_steps("again", 0, 6));
}

static void fail_at_step_five(tk_state *state, tk_event event, void *user) {
    (void)user;
    if (event == TK_EVENT_BEFORE_FORWARD && state->time.batch == 5)
        tk_fail(state->tk, "broken");
}

TEST(loggers_flush_at_the_interval_at_ends_and_at_failures) {
    tk_trainer *trainer =
        logged_trainer(tk, "flushed", "3ep", &(tk_log_file_desc){.flush_interval = 2});
    add_hook(tk, trainer, fail_at_step_five, NULL);
    tk_advance(trainer);
    CHECK_LOG("flushed", JSONL, "");
    tk_advance(trainer);
    CHECK(has_steps("flushed", 0, 1));
    tk_advance(trainer);
    CHECK(has_steps("flushed", 0, 3) && strstr(read_log("flushed", TEXT).bytes, "eval/loss"));
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_USER, "broken");
    CHECK(has_steps("flushed", 0, 5));
}

TEST(loggers_replace_a_log_only_with_overwrite) {
    for (int kind = 0; kind < LOG_KINDS; kind++) {
        tk_log_file_desc desc = {.filename = write_file("logs_taken", "old\n", 4)};
        for (int tries = 0; tries < 2; tries++) {
            tk_trainer *trainer = quiet_trainer(tk, "taken_run", "1ba");
            tk_add_callback(trainer, log_makers[kind](tk, &desc));
            tk_fit(trainer);
            if (!desc.overwrite)
                CHECK_ERROR(tk, TK_ERR_FILE, "taken\" exists");
            tk_release(trainer);
            CHECK(!strstr(read_file(desc.filename).bytes, "old\n") == desc.overwrite);
            desc.overwrite = true;
        }
    }
}

TEST(loggers_check_their_options) {
    CHECK(!tk_csv_logger(tk, &(tk_log_file_desc){.flush_interval = -1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_csv_logger: flush_interval is -1");
    CHECK(!tk_file_logger(tk, &(tk_log_file_desc){.filename = ""}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "filename is missing");
    CHECK(!tk_console_logger(tk, &(tk_console_logger_desc){.log_interval = "often"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "log_interval is \"often\"");
    tk_release(tk_jsonl_logger(tk, NULL));
    tk_release(tk_console_logger(tk, NULL));
    write_file("logs_no_folder", "", 0);
    tk_fit(logged_trainer(tk, "no_folder", "1ba", NULL));
    CHECK_ERROR(tk, TK_ERR_FILE, "no_folder/metrics.csv");
}

// A limit on the size of files stands in for a full disk.
TEST(loggers_report_a_full_disk_and_go_on_once_there_is_room) {
    tk_fit(logged_trainer(tk, "roomy", "3ep", NULL));
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    for (int kind = 0; kind < LOG_KINDS; kind++) {
        tk_trainer *trainer = quiet_trainer(tk, "full", "3ep");
        tk_add_callback(trainer, log_makers[kind](tk, NULL));
        void (*handler)(int) = signal(SIGXFSZ, SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){600, before.rlim_max});
        tk_fit(trainer);
        setrlimit(RLIMIT_FSIZE, &before);
        signal(SIGXFSZ, handler);
        CHECK(strstr(tk_error(tk), "cannot write"));
        CHECK_ERROR(tk, TK_ERR_FILE, log_path("full", kind));
        tk_fit(trainer);
        tk_close(trainer);
    }
    CHECK(has_steps("full", 0, 9) && count_files(log_folder("full")) == 3);
}

TEST(loggers_write_to_a_pipe_but_for_csv) {
    CHECK(mkfifo(log_folder("pipe"), 0600) == 0);
    int reader = open(log_folder("pipe"), O_RDONLY | O_NONBLOCK);
    tk_trainer *trainer = quiet_trainer(tk, "piped", "1ep");
    tk_add_callback(trainer,
                    tk_jsonl_logger(tk, &(tk_log_file_desc){.filename = log_folder("pipe")}));
    tk_fit(trainer);
    tk_evaluate(trainer);
    tk_close(trainer);
    contents output = {0};
    CHECK(read(reader, output.bytes, sizeof output.bytes - 1) > 0);
    CHECK(counts_up(output.bytes, "{\"step\": ", 0, 3));
    trainer = quiet_trainer(tk, "piped", "1ep");
    tk_add_callback(trainer,
                    tk_csv_logger(tk, &(tk_log_file_desc){.filename = log_folder("pipe")}));
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_FILE, "must be a regular file");
    close(reader);
}

static void log_many(tk_state *state, tk_event event, void *user) {
    (void)user;
    for (int i = 0; event == TK_EVENT_BATCH_END && i < 40; i++) {
        char name[32];
        snprintf(name, sizeof name, "layer%d", i);
        tk_log_metric(state->trainer, name, i);
    }
}

TEST(loggers_allocate_nothing_in_the_steady_state) {
    tk_trainer *trainer = logged_trainer(tk, "steady", "1000ep", NULL);
    add_hook(tk, trainer, log_many, NULL);
    for (int i = 0; i < 30; i++)
        tk_advance(trainer);
    uint64_t calls = tk_memory(tk).allocator_calls;
    for (int i = 0; i < 60; i++)
        tk_advance(trainer);
    CHECK(tk_memory(tk).allocator_calls == calls);
    CHECK(strstr(read_log("steady", JSONL).bytes, "\"layer38\": 38, \"layer39\": 39"));
}

TEST(the_in_memory_logger_keeps_histories) {
    tk_trainer *first = quiet_trainer(tk, "memory", "1ep");
    tk_trainer *second = quiet_trainer(tk, "memory", "1ep");
    tk_callback *logger = tk_in_memory_logger(tk);
    tk_add_callback(first, tk_in_memory_logger(tk));
    tk_add_callback(second, logger);
    tk_log_metric(second, "forgotten", 1);
    tk_advance(first);
    carry_over(first, second);
    CHECK(tk_metric_history(logger, "train/loss").count == 1);
    tk_fit(second);
    tk_close(second);
    // The weight goes from 0 to 0.3 and 0.94.
    const double losses[] = {2.5, (2.7 * 2.7 + 3.7 * 3.7) / 2, 4.06 * 4.06};
    tk_history history = tk_metric_history(logger, "train/loss");
    for (int i = 0; CHECK(history.count == 3) && i < 3; i++) {
        CHECK_NEAR(history.points[i].value, losses[i], 1e-5);
        CHECK(history.points[i].step == i && history.points[i].time.sample == 2 * i);
    }
    CHECK(tk_metric_history(logger, "forgotten").count == 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "train/loss");
    tk_metric_history(tk_early_stopper(tk, NULL), "train/loss");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "not an InMemoryLogger");
}

static tk_trainer *console_trainer(tk_context *tk, const char *duration, const char *interval) {
    tk_trainer *trainer = quiet_trainer(tk, "console", duration);
    tk_add_callback(trainer,
                    tk_console_logger(tk, &(tk_console_logger_desc){.log_interval = interval}));
    return trainer;
}

TEST(the_console_logger_prints_blocks) {
    tk_trainer *trainer = console_trainer(tk, "2ep", "4ba");
    log_other_kinds(tk, trainer);
    CHECK_TEXT(printed(), OTHER_KINDS);
    tk_fit(trainer);
    CHECK(strstr(printed(), "\n******************************\nConfig:\nact: \"relu\"\n"));
    CHECK(strstr(printed(), "******************************\n[epoch=1][batch=1/3]:\n"));
    CHECK(strstr(printed(), "\t Train train/loss: 2.5000\n[Eval batch=1/3] Eval on eval data\n"
                            "[Eval batch=2/3] Eval on eval data\n"
                            "[Eval batch=3/3] Eval on eval data:\n\t Eval eval/loss: 3.5575\n"));
    CHECK(strstr(printed(), "\n[epoch=2][batch=1/3]:\n") && !strstr(printed(), "[batch=2/3]"));
    CHECK(strstr(printed(), "\n[epoch=2][batch=3/3]:\n") &&
          !strstr(printed(), "[epoch=1][batch=3"));
}

TEST(the_console_logger_follows_other_units_and_resumes) {
    tk_trainer *first = console_trainer(tk, "10ba", "3ep");
    tk_trainer *second = console_trainer(tk, "10ba", "3ep");
    for (int i = 0; i < 4; i++)
        tk_advance(first);
    tk_log_metric(first, "waiting", 7);
    carry_over(first, second);
    tk_fit(second);
    CHECK(strstr(printed(), "\n[batch=3/10]:\n") && !strstr(printed(), "[batch=6/10]"));
    CHECK(strstr(printed(), "\n[batch=9/10]:\n") && strstr(printed(), "\n[batch=10/10]:\n"));
    CHECK(strstr(printed(), "\t Train waiting: 7\n"));
}

static bool next_of_three(tk_context *tk, tk_batch *sample, void *user) {
    tk_put(tk, sample, "input", tk_full(tk, TK_SHAPE(1), 1));
    tk_put(tk, sample, "target", tk_full(tk, TK_SHAPE(1), 1));
    return ++*(int *)user <= 3;
}

static void restart_three(tk_context *tk, int64_t epoch, void *user) {
    (void)tk;
    (void)epoch;
    *(int *)user = 0;
}

TEST(console_logger_claims_no_length_for_a_stream) {
    int counts[2];
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    desc.train.dataset =
        tk_stream_dataset(tk, &(tk_stream_dataset_desc){next_of_three, restart_three, &counts[0]});
    desc.eval.dataset =
        tk_stream_dataset(tk, &(tk_stream_dataset_desc){next_of_three, restart_three, &counts[1]});
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_console_logger(tk, NULL));
    tk_fit(trainer);
    CHECK(strstr(printed(), "[epoch=1][batch=2]:") && strstr(printed(), "[Eval batch=2/2]"));
    CHECK(!strstr(printed(), "/0]") && !strstr(printed(), "/1]"));
}
