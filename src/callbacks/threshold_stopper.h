// Stopping at a goal.
#pragma once

#include "train/watch.h"

typedef struct tk__threshold_stopper {
    tk_callback base;
    tk__watch watch;
    double threshold;
    bool stop_on_batch;
} tk__threshold_stopper;

TK__PRIVATE void tk__threshold_stopper_event(tk_state *state, tk_event event, void *user) {
    const tk__threshold_stopper *self = (const tk__threshold_stopper *)user;
    double value;
    if (tk__watch_reads(&self->watch, state, event, self->stop_on_batch, &value) &&
        tk__is_better(&self->watch, value, self->threshold, 0))
        tk__stop_because(state->trainer, tk__format("%s is %g, past %g", self->watch.name.text,
                                                    value, self->threshold));
}

TK_API tk_callback *tk_threshold_stopper(tk_context *tk, const tk_threshold_stopper_desc *desc) {
    TK__OPTIONS(tk_threshold_stopper_desc, options, desc);
    tk__enter(tk, __func__);
    tk__threshold_stopper *self = TK__NEW_CALLBACK(tk, tk__threshold_stopper, "ThresholdStopper",
                                                   TK__TURN_CALLBACK, tk__threshold_stopper_event);
    if (!self)
        return NULL;
    self->threshold = options.threshold;
    self->stop_on_batch = options.stop_on_batch;
    tk__start_watch(tk, &self->watch, options.monitor, options.goal);
    tk__check_range(tk, "the threshold", options.threshold, -FLT_MAX, FLT_MAX);
    return (tk_callback *)tk__finish_object(tk, self);
}
