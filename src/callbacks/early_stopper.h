// Early stopping.
#pragma once

#include "train/fit.h"

typedef struct tk__early_stopper {
    tk_callback base;
    tk__text monitor;
    double sign; // makes larger better
    double min_delta;
    tk__time patience;
    bool is_logged_in_batches;
    bool has_best;
    double best;
    int64_t best_time; // in the patience's unit
} tk__early_stopper;

TK__PRIVATE bool tk__smaller_is_better(const char *name) {
    static const char *const words[] = {"loss", "error", "perplexity", "mae", "mse"};
    tk__text lower = tk__lowercase(name);
    for (int i = 0; i < TK__COUNT_OF(words); i++) {
        if (strstr(lower.text, words[i]))
            return true;
    }
    return false;
}

TK__PRIVATE void tk__stop_early(const tk__early_stopper *self, tk_trainer *trainer,
                                int64_t waited) {
    if (trainer->stops || !tk__has_time_left(trainer))
        return;
    tk_stop(trainer);
    if (!trainer->report.is_on)
        return;
    tk__flush_report(trainer);
    tk__print_line(trainer->object.tk,
                   tk__format("stopping early: %s has not improved for %lld%s", self->monitor.text,
                              (long long)waited, tk__unit_names[self->patience.unit]));
}

TK__PRIVATE void tk__check_for_progress(tk__early_stopper *self, tk_state *state) {
    double value = tk__latest(state->tk, state->trainer, self->monitor.text);
    int64_t now = tk__elapsed(&state->time, self->patience.unit);
    if (tk_failed(state->tk))
        return;
    if (tk__is_finite(value) &&
        (!self->has_best || self->sign * (value - self->best) > self->min_delta)) {
        self->has_best = true;
        self->best = value;
        self->best_time = now;
    }
    if (now - self->best_time > self->patience.count)
        tk__stop_early(self, state->trainer, now - self->best_time);
}

TK__PRIVATE void tk__early_stopper_event(tk_state *state, tk_event event, void *user) {
    if (event != TK_EVENT_FIT_START && event != TK_EVENT_BATCH_END && event != TK_EVENT_EPOCH_END &&
        event != TK_EVENT_EVAL_END)
        return;
    tk__early_stopper *self = (tk__early_stopper *)user;
    const tk_trainer *trainer = state->trainer;
    bool watches_eval = strncmp(self->monitor.text, "eval/", 5) == 0;
    if (!trainer->is_fitting || !tk__enter(state->tk, "tk_early_stopper"))
        return;
    if (watches_eval && (!trainer->eval_loader || trainer->eval_interval.count == 0))
        tk__raise(state->tk, TK_ERR_ARGUMENT,
                  "it monitors \"%s\", but the trainer does not evaluate", self->monitor.text);
    // A value that is logged once an epoch is stale between, and cannot improve there.
    if (event == TK_EVENT_BATCH_END && state->time.epoch == 0)
        self->is_logged_in_batches = tk__find_result(trainer, self->monitor.text) != NULL;
    bool checks_batches = self->patience.unit != TK__EPOCHS && self->is_logged_in_batches;
    if (watches_eval
            ? event == TK_EVENT_EVAL_END
            : event == TK_EVENT_EPOCH_END || (event == TK_EVENT_BATCH_END && checks_batches))
        tk__check_for_progress(self, state);
}

TK_API tk_callback *tk_early_stopper(tk_context *tk, const tk_early_stopper_desc *desc) {
    TK__OPTIONS(tk_early_stopper_desc, options, desc);
    tk__time patience;
    if (!tk__enter(tk, __func__) ||
        !tk__parse_time(tk, "patience", tk__text_or(options.patience, "1ep"), &patience) ||
        !tk__check_range(tk, "the goal", options.goal, TK_GOAL_AUTO, TK_GOAL_MAXIMIZE) ||
        !tk__check_range(tk, "min_delta", fabs(options.min_delta), 0, DBL_MAX))
        return NULL;
    tk__early_stopper *self =
        (tk__early_stopper *)tk__new_callback(tk, sizeof *self, tk__early_stopper_event);
    if (!self)
        return NULL;
    self->monitor = tk__format("%s", tk__text_or(options.monitor, "eval/loss"));
    bool minimizes = options.goal == TK_GOAL_AUTO ? tk__smaller_is_better(self->monitor.text)
                                                  : options.goal == TK_GOAL_MINIMIZE;
    self->sign = minimizes ? -1 : 1;
    self->min_delta = fabs(options.min_delta);
    self->patience = patience;
    return &self->base;
}
