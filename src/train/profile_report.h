// A profile's metrics report, in the format of torch_xla: as text, and as tags for loggers.
#pragma once

#include "train/profile.h"

// In the order of tk__slow_path.
static const char *const tk__slow_path_names[TK__SLOW_PATHS] = {
    "layout_change", "short_runs",   "group_by_group", "repeated_operand",
    "no_winograd",   "idle_threads", "plain_c"};

// Both forms are written by one walk over the series.
typedef struct tk__metrics_report {
    tk_context *tk;
    tk__bytes *text; // the report, or else the tags' names back to back
    tk__bytes *tags; // of tk_result; NULL for the text
    double seconds;
} tk__metrics_report;

// As "01s002ms003.400us", from the first unit that is not zero.
TK__PRIVATE tk__text tk__nanoseconds_text(double nanoseconds) {
    static const char *const units[] = {"d", "h", "m", "s", "ms"};
    static const long long lengths[] = {86400000000000, 3600000000000, 60000000000, 1000000000,
                                        1000000};
    long long left = llround(nanoseconds);
    tk__text text = TK__ZERO;
    for (int i = 0; i < TK__COUNT_OF(units); i++) {
        if (left >= lengths[i] || text.text[0])
            tk__append(&text, "%0*lld%s", 1 + (int)strlen(units[i]), left / lengths[i], units[i]);
        left %= lengths[i];
    }
    tk__append(&text, "%03lld.%03lldus", left / 1000, left % 1000);
    return text;
}

// As "1.50MB", in steps of 1024.
TK__PRIVATE tk__text tk__report_size_text(double bytes) {
    static const char *const units[] = {"B", "KB", "MB", "GB", "TB", "PB"};
    int unit = 0;
    for (; bytes >= 1024 && unit < TK__COUNT_OF(units) - 1; unit++)
        bytes /= 1024;
    long long hundredths = llround(100 * bytes);
    return tk__format("%lld.%02lld%s", hundredths / 100, hundredths % 100, units[unit]);
}

// The name is pointed to later, once the text no longer moves.
TK__PRIVATE void tk__add_report_tag(const tk__metrics_report *report, tk__text name, double value) {
    tk_result tag = {NULL, value};
    tk__bytes_add(report->tk, report->text, name.text, strlen(name.text) + 1);
    tk__bytes_add(report->tk, report->tags, &tag, sizeof tag);
}

TK__PRIVATE void tk__add_report_text(const tk__metrics_report *report, tk__text text) {
    tk__bytes_add_text(report->tk, report->text, text.text);
}

// A time in seconds or a size in megabytes.
TK__PRIVATE void tk__add_measured_tag(const tk__metrics_report *report, const tk__series *series,
                                      tk__text name, double value) {
    bool is_size = series->kind == TK__SERIES_OF_BYTES;
    tk__append(&name, "%s", is_size ? "_mb" : "_sec");
    tk__add_report_tag(report, name, value / (is_size ? 1048576 : 1e9));
}

TK__PRIVATE tk__text tk__measure_text(const tk__series *series, double value) {
    return series->kind == TK__SERIES_OF_BYTES ? tk__report_size_text(value)
                                               : tk__nanoseconds_text(value);
}

TK__PRIVATE int tk__by_rising_sample(const void *a, const void *b) {
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
}

TK__PRIVATE void tk__report_percentiles(const tk__metrics_report *report, const tk__series *series,
                                        const char *name) {
    static const int percents[] = {1, 5, 10, 20, 50, 80, 90, 95, 99};
    double sorted[TK__SERIES_SAMPLES];
    size_t count = (size_t)tk__min(series->count, TK__SERIES_SAMPLES);
    memcpy(sorted, series->samples, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, tk__by_rising_sample);
    for (int i = 0; i < TK__COUNT_OF(percents); i++) {
        double value = sorted[(size_t)percents[i] * count / 100];
        if (report->tags)
            tk__add_measured_tag(report, series, tk__format("%s__Percentile_%d", name, percents[i]),
                                 value);
        else
            tk__add_report_text(report, tk__format("%d%%=%s%s", percents[i],
                                                   tk__measure_text(series, value).text,
                                                   i + 1 < TK__COUNT_OF(percents) ? "; " : "\n"));
    }
}

TK__PRIVATE void tk__report_series(const tk__metrics_report *report, const tk__series *series) {
    static const char *const prefixes[] = {"op/", "phase/", ""};
    tk__text name = tk__format("%s%s", prefixes[series->kind], series->name);
    double count = (double)series->count;
    tk__blank_control_bytes(name.text);
    if (report->tags) {
        tk__add_report_tag(report, tk__format("%s__TotalSamples", name.text), count);
        tk__add_measured_tag(report, series, tk__format("%s__Accumulator", name.text),
                             series->total);
    } else {
        tk__add_report_text(
            report, tk__format("Metric: %s\n  TotalSamples: %.0f\n  Accumulator: %s\n"
                               "  ValueRate: %s / second\n  Rate: %s / second\n  Percentiles: ",
                               name.text, count, tk__measure_text(series, series->total).text,
                               tk__measure_text(series, series->total / report->seconds).text,
                               tk__number(round(1e3 * count / report->seconds) / 1e3).text));
    }
    tk__report_percentiles(report, series, name.text);
}

// A counter at zero is left out.
TK__PRIVATE void tk__report_counter(const tk__metrics_report *report, tk__text name,
                                    int64_t value) {
    tk__blank_control_bytes(name.text);
    if (value > 0 && report->tags)
        tk__add_report_tag(report, tk__format("%s__Value", name.text), (double)value);
    else if (value > 0)
        tk__add_report_text(
            report, tk__format("Counter: %s\n  Value: %lld\n", name.text, (long long)value));
}

TK__PRIVATE void tk__write_metrics_report(tk_profile *profile, tk__bytes *tags) {
    tk__metrics_report report = {profile->object.tk, &profile->text, tags,
                                 tk__recorded_seconds(profile)};
    const tk__series *end = profile->series + profile->series_count;
    int64_t slow_calls = 0;
    profile->text.size = 0;
    for (const tk__series *series = profile->series; series < end; series++) {
        if (series->count > 0)
            tk__report_series(&report, series);
    }
    for (const tk__series *series = profile->series; series < end; series++) {
        slow_calls += series->slow_calls;
        tk__report_counter(&report, tk__format("aten::%s", series->name), series->slow_calls);
        for (int path = 0; path < TK__SLOW_PATHS; path++)
            tk__report_counter(&report,
                               tk__format("%s::%s", tk__slow_path_names[path], series->name),
                               series->slow_paths[path]);
    }
    tk__report_counter(&report, tk__format("DroppedSpans"), profile->dropped_spans);
    if (tags)
        tk__add_report_tag(&report, tk__format("aten_ops_sum"), (double)slow_calls);
}

TK_API const char *tk_profile_report(tk_profile *profile) {
    tk_context *tk = tk__enter_object(profile, __func__);
    if (!tk)
        return "";
    tk__write_metrics_report(profile, NULL);
    return tk__finish_profile_text(tk, profile);
}

TK_API tk_results tk_profile_tags(tk_profile *profile) {
    tk_context *tk = tk__enter_object(profile, __func__);
    tk_results results = {NULL, 0};
    if (!tk)
        return results;
    profile->tags.size = 0;
    tk__write_metrics_report(profile, &profile->tags);
    tk_result *tags = (tk_result *)(void *)profile->tags.data;
    const char *name = (const char *)profile->text.data;
    results.items = tags;
    results.count = tk_failed(tk) ? 0 : (int)(profile->tags.size / sizeof *tags);
    for (int i = 0; i < results.count; i++) {
        tags[i].name = name;
        name += strlen(name) + 1;
    }
    return results;
}
