// Samples per second, smoothed and over all time, as torch_xla's RateTracker has them.
#pragma once

#include "api/progress.h"
#include "base/clock.h"
#include "base/object.h"
#include "base/print.h"

struct tk_rate_tracker {
    tk__object object; // unused in the trainer's own
    double (*clock)(void *user);
    void *user;
    double smoothing;
    double start;
    double samples;
    // Since the smoothed rate was last asked for.
    double lap_start;
    double lap_samples;
    bool has_rate;
    double rate;
};

TK__PRIVATE double tk__rate_clock(const tk_rate_tracker *tracker) {
    return tracker->clock ? tracker->clock(tracker->user) : tk_seconds();
}

TK__PRIVATE void tk__start_rates(tk_context *tk, tk_rate_tracker *tracker,
                                 const tk_rate_tracker_desc *desc) {
    const char *variable = tk__text_or(tk__getenv("RATE_TRACKER_SMOOTHING"), "");
    bool is_from_variable = !desc->smoothing.set && variable[0];
    double smoothing = tk__optional_or(desc->smoothing, 0.4);
    if (is_from_variable && !tk__parse_number(variable, strlen(variable), &smoothing))
        tk__raise(tk, TK_ERR_ARGUMENT, "RATE_TRACKER_SMOOTHING is \"%s\", not a number", variable);
    if (!tk__check_range(tk, is_from_variable ? "RATE_TRACKER_SMOOTHING" : "smoothing", smoothing,
                         0, 1) ||
        tk_failed(tk))
        return;
    tracker->clock = desc->clock;
    tracker->user = desc->user;
    tracker->smoothing = smoothing;
    tracker->start = tk__rate_clock(tracker);
    tracker->lap_start = tracker->start;
    tracker->has_rate = false;
}

TK__PRIVATE void tk__count_for_rates(tk_rate_tracker *tracker, int64_t samples) {
    tracker->samples += (double)samples;
    tracker->lap_samples += (double)samples;
}

TK__PRIVATE double tk__smoothed_rate(tk_rate_tracker *tracker) {
    double now = tk__rate_clock(tracker);
    double lap = now > tracker->lap_start ? tracker->lap_samples / (now - tracker->lap_start) : 0;
    double kept = tracker->has_rate ? tracker->smoothing : 0;
    tracker->rate = (1 - kept) * lap + kept * tracker->rate;
    tracker->has_rate = true;
    tracker->lap_start = now;
    tracker->lap_samples = 0;
    return tracker->rate;
}

TK__PRIVATE double tk__global_rate(const tk_rate_tracker *tracker) {
    double seconds = tk__rate_clock(tracker) - tracker->start;
    return seconds > 0 ? tracker->samples / seconds : 0;
}

TK_API tk_rate_tracker *tk_rate_tracker_create(tk_context *tk, const tk_rate_tracker_desc *desc) {
    TK__OPTIONS(tk_rate_tracker_desc, options, desc);
    tk_rate_tracker *tracker =
        tk__enter(tk, __func__) ? TK__NEW_OBJECT(tk, tk_rate_tracker, NULL) : NULL;
    if (tracker)
        tk__start_rates(tk, tracker, &options);
    return (tk_rate_tracker *)tk__finish_object(tk, tracker);
}

TK_API void tk_rate_tracker_add(tk_rate_tracker *tracker, int64_t samples) {
    tk_context *tk = tk__enter_object(tracker, __func__);
    if (tk && tk__check_range(tk, "the number of samples", (double)samples, 0, DBL_MAX))
        tk__count_for_rates(tracker, samples);
}

TK_API double tk_smoothed_rate(tk_rate_tracker *tracker) {
    return tk__enter_object(tracker, __func__) ? tk__smoothed_rate(tracker) : 0;
}

TK_API double tk_global_rate(const tk_rate_tracker *tracker) {
    return tk__enter_object(tracker, __func__) ? tk__global_rate(tracker) : 0;
}
