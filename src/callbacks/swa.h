// Stochastic weight averaging.
#pragma once

#include "api/algorithms.h"
#include "callbacks/norm_statistics.h"
#include "callbacks/stretch.h"
#include "callbacks/weight_average.h"

typedef struct tk__swa {
    tk__weight_average average; // its time is in batches
    tk__time start;
    tk__time end;
    tk__time interval;
    bool averages_statistics;
} tk__swa;

// Once at most for a batch count.
TK__PRIVATE void tk__add_to_swa(tk__weight_average *average, const tk_state *state) {
    double now = (double)state->time.batch;
    if (average->updates <= 0 || average->updated_at != now)
        tk__update_average(state->tk, average, 1 / (fmax((double)average->updates, 0) + 1), now);
}

// After a failure the model keeps its own weights, and the next batch tries again.
TK__PRIVATE void tk__finish_swa(tk__swa *self, const tk_state *state) {
    tk__add_to_swa(&self->average, state);
    tk__show_average(&self->average);
    if (!self->averages_statistics && !tk_failed(state->tk))
        tk__measure_norm_statistics(state);
    if (tk_failed(state->tk)) {
        tk__restore_live_weights(state->tk, &self->average);
        return;
    }
    tk__forget_average(state->tk, &self->average);
    self->average.is_final = true;
    // Whatever they saw at this batch count, it was not these weights.
    for (int i = 0; i < state->trainer->evaluator_count; i++)
        state->trainer->evaluators[i]->evaluated_at = -1;
}

TK__PRIVATE void tk__swa_after_batch(tk__swa *self, const tk_state *state) {
    const tk_trainer *trainer = state->trainer;
    bool has_started = tk__share_passed(trainer, self->start) >= 1;
    if (has_started && tk__share_passed(trainer, self->end) >= 1) {
        if (!self->average.is_final)
            tk__finish_swa(self, state);
        return;
    }
    self->average.is_final = false; // a longer duration may have moved the range
    if (!has_started)
        tk__forget_average(state->tk, &self->average);
    else if (tk__batch_ends_interval(trainer, self->interval))
        tk__add_to_swa(&self->average, state);
}

TK__PRIVATE void tk__swa_event(tk_state *state, tk_event event, void *user) {
    tk__swa *self = (tk__swa *)user;
    if (event == TK_EVENT_INIT)
        tk__start_average(state->tk, &self->average, state->model);
    if (event == TK_EVENT_FIT_START) {
        tk__time times[3] = {self->start, self->end, self->interval};
        tk__check_countable(state->trainer, times, TK__COUNT_OF(times));
    }
    if (event == TK_EVENT_BATCH_END)
        tk__swa_after_batch(self, state);
    if (event == TK_EVENT_FIT_END && self->average.updates > 0) // the run ends within the range
        tk__finish_swa(self, state);
}

TK_API tk_callback *tk_swa(tk_context *tk, const tk_swa_desc *desc) {
    TK__OPTIONS(tk_swa_desc, options, desc);
    tk__enter(tk, __func__);
    tk__swa *self = (tk__swa *)tk__new_averager(tk, sizeof *self, "SWA", tk__swa_event);
    if (!self)
        return NULL;
    self->averages_statistics = options.average_statistics;
    tk__parse_time(tk, "start", tk__text_or(options.start, "0.7dur"), &self->start);
    tk__parse_time(tk, "end", tk__text_or(options.end, "0.97dur"), &self->end);
    tk__parse_stretch(tk, "interval", tk__text_or(options.interval, "1ep"), &self->interval);
    if (self->start.unit == self->end.unit && self->start.count >= self->end.count)
        tk__raise(tk, TK_ERR_ARGUMENT, "start is %s, but must be before the end, %s",
                  tk__time_text(self->start).text, tk__time_text(self->end).text);
    return (tk_callback *)tk__finish_object(tk, self);
}
