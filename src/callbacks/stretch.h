// Stretches of a run, for callbacks that act by degrees or at intervals.
#pragma once

#include "train/clock.h"

// How far the run has come between two times, from 0 to 1. If their units differ, `*mark` notes
// where `from` lay in the unit of `to`. It starts as NaN, and belongs in checkpoints.
TK__PRIVATE double tk__share_between(const tk_trainer *trainer, tk__time from, tk__time to,
                                     double *mark) {
    from = tk__finely(trainer, from);
    to = tk__finely(trainer, to);
    if (tk__share_passed(trainer, from) < 1) {
        *mark = (double)NAN;
        return 0;
    }
    double now = tk__elapsed(&trainer->state.time, to.unit);
    if (from.unit == to.unit || from.count == 0)
        *mark = from.count;
    else if (!tk__is_finite(*mark))
        *mark = now;
    return now < to.count ? (now - *mark) / (to.count - *mark) : 1;
}

// The number of the interval that the run is in, or -1 for an interval of zero.
TK__PRIVATE double tk__current_period(const tk_trainer *trainer, tk__time interval) {
    interval = tk__resolved(trainer, interval);
    double now = tk__elapsed(&trainer->state.time, interval.unit);
    return interval.count > 0 ? floor(now / interval.count) : -1;
}

// At BATCH_END: whether this batch passed a multiple of the interval, even of one in epochs.
TK__PRIVATE bool tk__batch_ends_interval(const tk_trainer *trainer, tk__time interval) {
    return tk__is_due(trainer, tk__finely(trainer, interval));
}

TK__PRIVATE bool tk__parse_stretch(tk_context *tk, const char *what, const char *text,
                                   tk__time *time) {
    return tk__parse_time(tk, what, text, time) &&
           tk__check(tk, time->count > 0, TK_ERR_ARGUMENT, "%s is \"%s\", but must be above zero",
                     what, text);
}

// Without an iteration length, any number of iterations would pass in no time.
TK__PRIVATE void tk__check_countable(const tk_trainer *trainer, const tk__time *times, int count) {
    for (int i = 0; i < count && trainer->iteration_length.count == 0; i++) {
        if (times[i].unit == TK__ITERATIONS && times[i].count > 0)
            tk__raise(trainer->object.tk, TK_ERR_ARGUMENT,
                      "it has the time \"%s\", but the trainer has no iteration_length",
                      tk__time_text(times[i]).text);
    }
}
