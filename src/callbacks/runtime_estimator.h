// An estimate of the time that a run has left.
#pragma once

#include "train/archive.h"
#include "train/clock.h"
#include "train/results.h"
#include "train/time_unit.h"

typedef struct tk__runtime_estimator {
    tk_callback base;
    double skip_batches;
    tk_time_unit unit;
    double batches_seen;
    double start[TK__SECONDS + 1]; // the time in each unit after the skipped batches

    // For each evaluator. The first evaluation is slower, and counts only while it is the only one.
    double evaluations[TK_MAX_EVALUATORS];
    double mean_seconds[TK_MAX_EVALUATORS];
} tk__runtime_estimator;

// At BATCH_END: the one that may follow this batch, those to come, and the one at the run's end.
TK__PRIVATE double tk__evaluations_left(const tk_trainer *trainer, tk__time interval) {
    const tk_state *state = &trainer->state;
    tk__time fine = tk__finely(trainer, interval);
    if (fine.count == 0)
        return 0;
    double whole = tk__elapsed(&state->time, fine.unit) / state->fraction_done;
    double all = ceil(whole / fine.count * (1 - 1e-14)); // a rounding error must not add one
    double done = floor(tk__elapsed(&trainer->previous, fine.unit) / fine.count);
    double batches_left = round((double)state->time.batch * (1 / state->fraction_done - 1));
    return fmin(fmax(all - done, 1), batches_left + 1);
}

TK__PRIVATE void tk__log_remaining_time(tk_state *state, const tk__runtime_estimator *self) {
    const tk_trainer *trainer = state->trainer;
    tk__time duration = tk__finely(trainer, trainer->duration);
    double now = tk__elapsed(&state->time, duration.unit);
    double progress = now - self->start[duration.unit];
    if (progress <= 0 || state->fraction_done == 0)
        return;
    double pace = (state->time.seconds - self->start[TK__SECONDS]) / progress;
    double seconds = pace * fmax(duration.count - now, 0);
    for (int i = 0; i < trainer->evaluator_count; i++)
        seconds +=
            self->mean_seconds[i] * tk__evaluations_left(trainer, trainer->evaluators[i]->interval);
    tk_log_metric(state->trainer, "time/remaining_estimate",
                  seconds / tk__time_unit_seconds[self->unit]);
}

TK__PRIVATE void tk__time_evaluation(const tk_state *state, tk__runtime_estimator *self) {
    for (int i = 0; i < state->trainer->evaluator_count; i++) {
        if (state->label != state->trainer->evaluators[i]->name)
            continue;
        double counted = fmax(self->evaluations[i]++, 1);
        self->mean_seconds[i] += (state->eval_time.seconds - self->mean_seconds[i]) / counted;
    }
}

TK__PRIVATE void tk__runtime_estimator_event(tk_state *state, tk_event event, void *user) {
    tk__runtime_estimator *self = (tk__runtime_estimator *)user;
    if (event == TK_EVENT_FIT_START)
        tk__send_value(state->trainer, TK_RECORD_HYPERPARAMETER, "time/remaining_estimate_unit", 0,
                       tk__time_unit_names[self->unit]);
    if (event == TK_EVENT_BATCH_START && self->batches_seen <= self->skip_batches) {
        for (int unit = 0; unit <= TK__SECONDS; unit++)
            self->start[unit] = tk__elapsed(&state->time, (tk__unit)unit);
    }
    if (event == TK_EVENT_BATCH_END && ++self->batches_seen > self->skip_batches)
        tk__log_remaining_time(state, self);
    if (event == TK_EVENT_EVAL_END && state->trainer->is_scheduled)
        tk__time_evaluation(state, self);
}

TK__PRIVATE void tk__runtime_estimator_persist(tk_archive *archive, void *user) {
    tk__runtime_estimator *self = (tk__runtime_estimator *)user;
    tk_archive_numbers(archive, "batches_seen", &self->batches_seen, 1);
    for (int unit = 0; unit <= TK__SECONDS; unit++)
        tk_archive_numbers(archive, tk__format("start.%s", tk__unit_names[unit]).text,
                           &self->start[unit], 1);
    for (int i = 0; i < self->base.trainer->evaluator_count; i++) {
        const char *name = self->base.trainer->evaluators[i]->name;
        tk_archive_numbers(archive, tk__format("evaluations.%s", name).text, &self->evaluations[i],
                           1);
        tk_archive_numbers(archive, tk__format("mean_seconds.%s", name).text,
                           &self->mean_seconds[i], 1);
    }
}

TK_API tk_callback *tk_runtime_estimator(tk_context *tk, const tk_runtime_estimator_desc *desc) {
    TK__OPTIONS(tk_runtime_estimator_desc, options, desc);
    double skip_batches = tk__optional_or(options.skip_batches, 1);
    if (!tk__enter(tk, __func__) ||
        !tk__check_whole_number(tk, "skip_batches", skip_batches, 0, DBL_MAX) ||
        !tk__check_time_unit(tk, options.time_unit))
        return NULL;
    tk__runtime_estimator *self = TK__NEW_CALLBACK(tk, tk__runtime_estimator, "RuntimeEstimator",
                                                   TK__TURN_CALLBACK, tk__runtime_estimator_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__runtime_estimator_persist;
    self->skip_batches = skip_batches;
    self->unit = options.time_unit;
    return &self->base;
}
