// The speed monitor and the runtime estimator, by identities that hold at any speed.
#include "tiny_run.h"

typedef struct timeline {
    tk_timestamp times[13]; // after each count of batches
    double estimates[13];
    double rates[13];
    double evaluations[13];
    int evaluated;
    char unit[20];
} timeline;

static void note_times(tk_state *state, tk_event event, void *user) {
    timeline *line = user;
    if (event == TK_EVENT_BATCH_END)
        line->times[state->time.batch] = state->time;
    if (event == TK_EVENT_EVAL_END)
        line->evaluations[line->evaluated++] = state->eval_time.seconds;
}

static void note_values(tk_state *state, const tk_record *record, void *user) {
    timeline *line = user;
    if (strcmp(record->name, "time/remaining_estimate") == 0)
        line->estimates[state->time.batch] = record->value;
    if (strcmp(record->name, "throughput/batches_per_sec") == 0)
        line->rates[state->time.batch] = record->value;
    if (strcmp(record->name, "time/remaining_estimate_unit") == 0)
        snprintf(line->unit, sizeof line->unit, "%s", record->text);
}

static tk_trainer *timed_trainer(tk_context *tk, tk_trainer_desc desc, tk_callback *callback,
                                 timeline *line) {
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, callback);
    tk_add_callback(trainer, tk_callback_create(tk, &(tk_callback_desc){.on_event = note_times,
                                                                        .on_record = note_values,
                                                                        .user = line}));
    return trainer;
}

static double seconds_between(const timeline *line, int first, int last) {
    return line->times[last].seconds - line->times[first].seconds;
}

#define CHECK_RATIO(value, expected) CHECK_NEAR((value) / (expected), 1, 1e-9)

static int64_t seven_tokens(tk_context *tk, const tk_batch *batch, void *user) {
    (void)tk, (void)batch, (void)user;
    return 7;
}

TEST(speed_monitor_rates_cover_the_window_without_evaluations) {
    timeline line = {0};
    tk_trainer_desc desc = tiny_run(tk, "5ba");
    desc.count_tokens = seven_tokens;
    tk_trainer *trainer = timed_trainer(
        tk, desc, tk_speed_monitor(tk, &(tk_speed_monitor_desc){3, 1e6, TK_TIME_MINUTES}), &line);
    tk_fit(trainer);
    CHECK(line.rates[3] == 0);
    CHECK_RATIO(line.rates[4], 3 / seconds_between(&line, 1, 4));
    // The last three batches have 1, 2 and 2 samples, and each costs two multiply-adds.
    double seconds = seconds_between(&line, 2, 5);
    CHECK_RATIO(tk_latest(trainer, "throughput/samples_per_sec"), 5 / seconds);
    CHECK_RATIO(tk_latest(trainer, "throughput/device/tokens_per_sec"), 21 / seconds);
    CHECK_RATIO(tk_latest(trainer, "throughput/flops_per_sec"), 20 / seconds);
    CHECK_RATIO(tk_latest(trainer, "throughput/device/mfu"), 20e-6 / seconds);
    double evaluating = tk_latest(trainer, "time/val");
    CHECK(60 * evaluating >= line.evaluations[0]);
    CHECK_RATIO(tk_latest(trainer, "time/train"), line.times[5].seconds / 60);
    CHECK_RATIO(tk_latest(trainer, "time/total"), line.times[5].seconds / 60 + evaluating);
}

TEST(speed_monitor_resumes_its_window_and_logs_only_what_it_knows) {
    timeline line = {0};
    tk_trainer *first = timed_trainer(tk, tiny_run(tk, "4ba"), tk_speed_monitor(tk, NULL), &line);
    tk_trainer *second =
        timed_trainer(tk, tiny_run(tk, "5ba"),
                      tk_speed_monitor(tk, &(tk_speed_monitor_desc){.window_size = 2}), &line);
    tk_fit(first);
    carry_over(first, second);
    tk_fit(second);
    CHECK_RATIO(line.rates[5], 2 / seconds_between(&line, 3, 5));
    CHECK_RATIO(tk_latest(second, "time/train"), line.times[5].seconds / 3600);
    tk_latest(second, "throughput/tokens_per_sec");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has not been logged");
    tk_latest(second, "throughput/device/mfu");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has not been logged");
}

TEST(speed_estimate_is_the_pace_so_far_and_the_evaluations_left) {
    timeline line = {0};
    tk_runtime_estimator_desc desc = {.time_unit = TK_TIME_SECONDS};
    tk_trainer *first =
        timed_trainer(tk, tiny_run(tk, "11ba"), tk_runtime_estimator(tk, &desc), &line);
    tk_trainer *second =
        timed_trainer(tk, tiny_run(tk, "11ba"), tk_runtime_estimator(tk, &desc), &line);
    for (int batch = 0; batch < 7; batch++)
        tk_advance(first);
    carry_over(first, second);
    tk_fit(second);
    // Evaluations follow the batches 3, 6, 9 and 11.
    const double *took = line.evaluations;
    CHECK(line.estimates[1] == 0);
    CHECK_RATIO(line.estimates[2], seconds_between(&line, 1, 2) * 9);
    CHECK_RATIO(line.estimates[4], seconds_between(&line, 1, 4) / 3 * 7 + 3 * took[0]);
    CHECK_RATIO(line.estimates[6], seconds_between(&line, 1, 6) + 3 * took[0]);
    CHECK_RATIO(line.estimates[9], seconds_between(&line, 1, 9) / 8 * 2 + 2 * took[1]);
    CHECK_RATIO(line.estimates[11], (took[1] + took[2]) / 2);
    CHECK_TEXT(line.unit, "seconds");
}

TEST(speed_estimate_follows_a_duration_in_samples) {
    timeline line = {0};
    tk_trainer_desc desc = tiny_run(tk, "10sp");
    desc.eval_interval = "0ep";
    tk_fit(timed_trainer(
        tk, desc, tk_runtime_estimator(tk, &(tk_runtime_estimator_desc){TK_SET(0), TK_TIME_DAYS}),
        &line));
    CHECK_RATIO(line.estimates[1], line.times[1].seconds * 4 / 86400);
    CHECK_RATIO(line.estimates[3], line.times[3].seconds / 86400);
}

TEST(speed_callbacks_refuse_bad_options) {
    CHECK(!tk_speed_monitor(tk, &(tk_speed_monitor_desc){.window_size = -1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "window_size");
    tk_speed_monitor(tk, &(tk_speed_monitor_desc){.peak_flops = NAN});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "peak_flops");
    tk_runtime_estimator(tk, &(tk_runtime_estimator_desc){.time_unit = (tk_time_unit)4});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "time_unit");
    tk_runtime_estimator(tk, &(tk_runtime_estimator_desc){.skip_batches = TK_SET(-1)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "skip_batches");
}
