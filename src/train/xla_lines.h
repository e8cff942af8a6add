// Progress in the lines that torch_xla prints, and the rate tracker behind them.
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

// Scripts read these lines, so the point is a point in every locale.
TK__PRIVATE void tk__add_xla_field(tk__text *line, const char *start, int decimals,
                                   tk_optional number) {
    if (!number.set)
        return;
    tk__text local = tk__format("%.*f", decimals, number.value);
    tk__append(line, "%s%s", start, tk__with_point(local).text);
}

TK__PRIVATE void tk__add_time_of_day(tk__text *line) {
    struct tm local;
    if (tk__split_time((time_t)tk__unix_seconds(), true, &local))
        tk__append(line, " Time=%02d:%02d:%02d", local.tm_hour, local.tm_min, local.tm_sec);
}

TK__PRIVATE tk__text tk__xla_training_line(const tk_training_update *update) {
    tk__text line = tk__format("| Training Device=CPU");
    tk__add_xla_field(&line, "/", 0, update->ordinal);
    tk__add_xla_field(&line, " Epoch=", 0, update->epoch);
    tk__append(&line, " Step=%lld", (long long)update->step);
    tk__add_xla_field(&line, " Loss=", 5, TK_SET(update->loss));
    tk__add_xla_field(&line, " Rate=", 2, TK_SET(update->rate));
    tk__add_xla_field(&line, " GlobalRate=", 2, TK_SET(update->global_rate));
    tk__add_time_of_day(&line);
    return line;
}

TK__PRIVATE tk__text tk__xla_test_line(const tk_test_update *update) {
    tk__text line = tk__format("| Test Device=CPU");
    tk__add_xla_field(&line, "/", 0, update->ordinal);
    tk__add_xla_field(&line, " Step=", 0, update->step);
    tk__add_xla_field(&line, " Epoch=", 0, update->epoch);
    tk__add_xla_field(&line, " Accuracy=", 2, update->accuracy);
    tk__add_time_of_day(&line);
    return line;
}

TK_API void tk_print_training_update(tk_context *tk, const tk_training_update *update) {
    TK__OPTIONS(tk_training_update, values, update);
    if (tk__enter(tk, __func__))
        tk__print_line_to(tk, TK__STDOUT, tk__xla_training_line(&values));
}

TK_API void tk_print_test_update(tk_context *tk, const tk_test_update *update) {
    TK__OPTIONS(tk_test_update, values, update);
    if (tk__enter(tk, __func__))
        tk__print_line_to(tk, TK__STDOUT, tk__xla_test_line(&values));
}
