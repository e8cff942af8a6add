// Early stopping.
#pragma once

#include "train/archive.h"
#include "train/watch.h"

typedef struct tk__early_stopper {
    tk_callback base;
    tk__watch watch;
    double min_delta;
    tk__time patience;
    double best;
    double best_time; // in the patience's unit
} tk__early_stopper;

TK__PRIVATE void tk__early_stopper_event(tk_state *state, tk_event event, void *user) {
    tk__early_stopper *self = (tk__early_stopper *)user;
    double value;
    if (!tk__watch_reads(&self->watch, state, event, self->patience.unit > TK__EPOCHS, &value))
        return;
    tk__time patience = tk__resolved(state->trainer, self->patience);
    double now = tk__elapsed(&state->time, patience.unit);
    if (tk__is_better(&self->watch, value, self->best, self->min_delta)) {
        self->best = value;
        self->best_time = now;
    }
    tk__time waited = {ceil(now - self->best_time), patience.unit};
    if (now - self->best_time > patience.count)
        tk__stop_because(state->trainer,
                         tk__format("%s has not improved for %s", self->watch.name.text,
                                    tk__time_text(waited).text));
}

TK__PRIVATE void tk__early_stopper_persist(tk_archive *archive, void *user) {
    tk__early_stopper *self = (tk__early_stopper *)user;
    tk_archive_numbers(archive, "best", &self->best, 1);
    tk_archive_numbers(archive, "best_time", &self->best_time, 1);
}

TK_API tk_callback *tk_early_stopper(tk_context *tk, const tk_early_stopper_desc *desc) {
    TK__OPTIONS(tk_early_stopper_desc, options, desc);
    tk__enter(tk, __func__);
    tk__early_stopper *self = TK__NEW_CALLBACK(tk, tk__early_stopper, "EarlyStopper",
                                               TK__TURN_CALLBACK, tk__early_stopper_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__early_stopper_persist;
    self->min_delta = fabs(options.min_delta);
    self->best = (double)NAN;
    tk__start_watch(tk, &self->watch, options.monitor, options.goal);
    tk__parse_time(tk, "patience", tk__text_or(options.patience, "1ep"), &self->patience);
    tk__check_range(tk, "min_delta", self->min_delta, 0, DBL_MAX);
    return (tk_callback *)tk__finish_object(tk, self);
}
