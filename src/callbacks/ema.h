// The exponential moving average of the weights.
#pragma once

#include "api/algorithms.h"
#include "callbacks/stretch.h"
#include "callbacks/weight_average.h"

typedef struct tk__ema {
    tk__weight_average average; // its time is in the half-life's unit
    tk__time half_life;
    double decay; // if not zero, it stands in for the half-life
    tk__time interval;
    tk__time start;
} tk__ema;

// The decay follows from the time that has really passed, so the two units need not be the same.
TK__PRIVATE void tk__update_ema(tk__ema *self, const tk_state *state) {
    if (tk__share_passed(state->trainer, self->start) < 1 ||
        !tk__batch_ends_interval(state->trainer, self->interval))
        return;
    tk__time half_life = tk__finely(state->trainer, self->half_life);
    double now = tk__elapsed(&state->time, half_life.unit);
    if (!tk__check(state->tk, now > 0 || half_life.unit != TK__TOKENS, TK_ERR_ARGUMENT,
                   "half_life is in tokens, but the batch has none: give count_tokens"))
        return;
    double half_lives = fmax(now - self->average.updated_at, 0) / half_life.count;
    tk__update_average(state->tk, &self->average, 1 - tk__double_or(self->decay, exp2(-half_lives)),
                       now);
}

TK__PRIVATE void tk__ema_event(tk_state *state, tk_event event, void *user) {
    tk__ema *self = (tk__ema *)user;
    tk__weight_average *average = &self->average;
    if (event == TK_EVENT_INIT)
        tk__start_average(state->tk, average, state->model);
    if (event == TK_EVENT_FIT_START) {
        tk__time times[3] = {self->half_life, self->interval, self->start};
        tk__check_countable(state->trainer, times, TK__COUNT_OF(times));
    }
    if (event == TK_EVENT_AFTER_FIT || event == TK_EVENT_FIT_START ||
        (event == TK_EVENT_FAILURE && state->trainer->is_ending))
        average->is_final = event == TK_EVENT_AFTER_FIT;
    // A pass that fails has no last event of its own, so any event outside a pass will do.
    bool pass_is_over = event == TK_EVENT_EVAL_AFTER_ALL || event == TK_EVENT_PREDICT_END ||
                        !state->trainer->is_evaluating;
    if (event == TK_EVENT_AFTER_FIT || event == TK_EVENT_EVAL_BEFORE_ALL ||
        event == TK_EVENT_PREDICT_START)
        tk__show_average(average);
    else if (pass_is_over && !average->is_final)
        tk__restore_live_weights(state->tk, average);
    if (event == TK_EVENT_BATCH_END)
        tk__update_ema(self, state);
}

// Gives the model its average, or the live weights again. For use within a fit, outside a pass.
TK__PRIVATE void tk__show_emas(const tk_trainer *trainer, bool shows) {
    TK__FOR_CALLBACKS (callback, trainer) {
        if (callback->desc.on_event != tk__ema_event)
            continue;
        tk__weight_average *average = &((tk__ema *)callback->desc.user)->average;
        if (shows)
            tk__show_average(average);
        else
            tk__restore_live_weights(trainer->object.tk, average);
    }
}

TK_API tk_callback *tk_ema(tk_context *tk, const tk_ema_desc *desc) {
    TK__OPTIONS(tk_ema_desc, options, desc);
    tk__enter(tk, __func__);
    tk__ema *self = (tk__ema *)tk__new_averager(tk, sizeof *self, "EMA", tk__ema_event);
    if (!self)
        return NULL;
    self->decay = options.decay;
    tk__check_beta(tk, "decay", options.decay);
    if (options.half_life && options.decay != 0)
        tk__raise(tk, TK_ERR_ARGUMENT, "give half_life or decay, but not both");
    tk__parse_stretch(tk, "half_life", tk__text_or(options.half_life, "1000ba"), &self->half_life);
    tk__parse_stretch(tk, "interval", tk__text_or(options.interval, "1ba"), &self->interval);
    tk__parse_time(tk, "start", tk__text_or(options.start, "0ba"), &self->start);
    return (tk_callback *)tk__finish_object(tk, self);
}
