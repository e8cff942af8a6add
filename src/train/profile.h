// Recording a profile. It takes all its memory when it is made, so recording cannot fail.
#pragma once

#include "api/profile.h"
#include "base/bytes.h"
#include "base/object.h"
#include "base/op_watcher.h"

#define TK__MAX_SERIES 200
#define TK__SERIES_SAMPLES 1024
#define TK__CPU_SAMPLE_TIME 500000000 // nanoseconds

typedef enum tk__series_kind {
    TK__SERIES_OF_OP,
    TK__SERIES_OF_PHASE,
    TK__SERIES_OF_BYTES
} tk__series_kind;

// All the measurements of one thing. Times are in nanoseconds.
typedef struct tk__series {
    tk__series_kind kind;
    bool is_backward;
    char name[TK_MAX_NAME + sizeof "_backward"];
    size_t stem; // the name's length without that ending
    int64_t count;
    double total;
    double flops;
    int64_t slow_calls;
    int64_t slow_paths[TK__SLOW_PATHS];
    double samples[TK__SERIES_SAMPLES]; // the latest, in a ring
} tk__series;

// One entry of the trace: a span, or a reading of the CPU's use if it has no category.
typedef struct tk__trace_span {
    const char *category;
    const char *owner; // a callback's name, or NULL
    const char *name;
    int64_t start;
    int64_t end;
    double value; // an op's flops, or the percentage
    int64_t epoch;
    int64_t batch; // -1 without a trainer
} tk__trace_span;

struct tk_profile {
    tk__object object;
    tk__op_watcher watcher;
    int64_t recorded_time; // before `watcher.since`
    tk__series *series;
    int series_count;

    tk__trace_span *spans;
    int span_count;
    int max_spans;
    int64_t dropped_spans;
    int64_t epoch; // for the spans to come
    int64_t batch;

    clock_t cpu_mark; // the process's time at `cpu_marked_at`
    int64_t cpu_marked_at;
    int64_t cpu_sampled_at;

    // What the program was last given.
    tk_op_stats table[TK__MAX_SERIES];
    tk__bytes text;
    tk__bytes tags;
};

TK_API double tk_flops(const tk_context *tk) {
    return tk ? tk->flops : 0;
}

TK__PRIVATE bool tk__is_recording(const tk_profile *profile) {
    return profile->object.tk->op_watcher == &profile->watcher;
}

TK__PRIVATE double tk__recorded_seconds(tk_profile *profile) {
    int64_t time = profile->recorded_time;
    if (tk__is_recording(profile))
        time += tk__read_watcher_clock(&profile->watcher) - profile->watcher.since;
    return 1e-9 * (double)time;
}

// The last series takes all that find no room, as the op "other".
TK__PRIVATE tk__series *tk__series_named(tk_profile *profile, tk__series_kind kind,
                                         const char *name, bool is_backward) {
    size_t stem = strlen(name);
    tk__series *series = profile->series;
    for (; series < profile->series + profile->series_count; series++) {
        if (series->stem == stem && series->kind == kind && series->is_backward == is_backward &&
            memcmp(series->name, name, stem) == 0)
            return series;
    }
    if (profile->series_count == TK__MAX_SERIES)
        return series - 1;
    bool is_last = ++profile->series_count == TK__MAX_SERIES;
    memset(series, 0, offsetof(tk__series, samples));
    series->kind = is_last ? TK__SERIES_OF_OP : kind;
    series->is_backward = is_backward && !is_last;
    series->stem = stem;
    tk__snprintf(series->name, sizeof series->name, "%s%s", is_last ? "other" : name,
                 series->is_backward ? "_backward" : "");
    return series;
}

TK__PRIVATE void tk__add_to_series(tk__series *series, double value) {
    series->samples[series->count++ % TK__SERIES_SAMPLES] = value;
    series->total += value;
}

// The texts must last as long as the profile's spans.
TK__PRIVATE void tk__add_trace_span(tk_profile *profile, const char *category, const char *owner,
                                    const char *name, int64_t start, int64_t end, double value) {
    tk__trace_span span = {category, owner, name,           start,
                           end,      value, profile->epoch, profile->batch};
    if (profile->span_count < profile->max_spans)
        profile->spans[profile->span_count++] = span;
    else
        profile->dropped_spans++;
}

// The process's use since the last mark, where 100 is one core.
TK__PRIVATE void tk__sample_cpu_use(tk_profile *profile) {
    int64_t now = profile->watcher.now;
    clock_t used = tk__cpu_clock();
    double seconds = (double)(used - profile->cpu_mark) / (double)CLOCKS_PER_SEC;
    double percent = 1e11 * fmax(seconds, 0) / (double)(now - profile->cpu_marked_at);
    tk__add_trace_span(profile, NULL, NULL, "cpu", now, now, round(percent));
    profile->cpu_mark = used;
    profile->cpu_marked_at = now;
    profile->cpu_sampled_at = now;
}

TK__PRIVATE void tk__sample_cpu_use_if_due(tk_profile *profile) {
    if (profile->watcher.now - profile->cpu_marked_at >= TK__CPU_SAMPLE_TIME)
        tk__sample_cpu_use(profile);
}

TK__PRIVATE void tk__profile_op(void *user, const tk__finished_op *op) {
    tk_profile *profile = (tk_profile *)user;
    const char *name = tk__starts_with(op->name, "tk_") ? op->name + 3 : op->name;
    tk__add_to_series(profile->series, (double)profile->object.tk->in_use);
    tk__series *series = tk__series_named(profile, TK__SERIES_OF_OP, name, op->is_backward);
    tk__add_to_series(series, (double)op->self_time);
    series->flops += op->flops;
    series->slow_calls += op->slow_paths != 0;
    for (int path = 0; path < TK__SLOW_PATHS; path++)
        series->slow_paths[path] += op->slow_paths >> path & 1;
    tk__add_trace_span(profile, "op", NULL, series->name, op->start, op->end, op->flops);
    tk__sample_cpu_use_if_due(profile);
}

// The clock goes on. The first series is always that of the memory.
TK__PRIVATE void tk__empty_profile(tk_profile *profile) {
    profile->recorded_time = 0;
    profile->series_count = 0;
    profile->span_count = 0;
    profile->dropped_spans = 0;
    tk__series_named(profile, TK__SERIES_OF_BYTES, "MemoryInUse", false);
}

TK__PRIVATE void tk__start_recording(tk_profile *profile) {
    tk_context *tk = profile->object.tk;
    if (tk__is_recording(profile) ||
        !tk__check(tk, !tk->op_watcher, TK_ERR_STATE,
                   "another profile is recording: pause it with tk_set_profiling, or release it"))
        return;
    tk->op_watcher = &profile->watcher;
    profile->watcher.forward_name = NULL;
    profile->watcher.since = tk__read_watcher_clock(&profile->watcher);
    profile->cpu_mark = tk__cpu_clock();
    profile->cpu_marked_at = profile->watcher.since;
}

TK__PRIVATE void tk__stop_recording(tk_profile *profile) {
    if (!tk__is_recording(profile))
        return;
    int64_t now = tk__read_watcher_clock(&profile->watcher);
    profile->recorded_time += now - profile->watcher.since;
    profile->object.tk->op_watcher = NULL;
}

// The same with a last reading of the CPU's use, so that a short recording has one too.
TK__PRIVATE void tk__pause_profile(tk_profile *profile) {
    bool was_recording = tk__is_recording(profile);
    tk__stop_recording(profile);
    if (was_recording && profile->watcher.now - profile->cpu_sampled_at >= TK__CPU_SAMPLE_TIME)
        tk__sample_cpu_use(profile);
}

TK__PRIVATE void tk__destroy_profile(void *object) {
    tk_profile *profile = (tk_profile *)object;
    tk_context *tk = profile->object.tk;
    if (tk__is_recording(profile))
        tk->op_watcher = NULL;
    tk__discard(tk, profile->series);
    tk__discard(tk, profile->spans);
    tk__bytes_free(tk, &profile->text);
    tk__bytes_free(tk, &profile->tags);
}

// It is not yet recording.
TK__PRIVATE tk_profile *tk__new_profile(tk_context *tk, int max_spans) {
    tk_profile *profile = !tk_failed(tk) && tk__check_range(tk, "max_spans", max_spans, 0, 1e8)
                              ? TK__NEW_OBJECT(tk, tk_profile, tk__destroy_profile)
                              : NULL;
    if (!profile)
        return NULL;
    profile->watcher.notice = tk__profile_op;
    profile->watcher.user = profile;
    profile->watcher.origin = tk_seconds();
    profile->batch = -1;
    profile->cpu_sampled_at = -TK__CPU_SAMPLE_TIME;
    profile->max_spans = tk__int_or(max_spans, 100000);
    profile->spans = (tk__trace_span *)tk__allocate(tk, profile->max_spans, sizeof(tk__trace_span));
    profile->series = (tk__series *)tk__allocate(tk, TK__MAX_SERIES, sizeof(tk__series));
    if (profile->series)
        tk__empty_profile(profile);
    return (tk_profile *)tk__finish_object(tk, profile);
}

TK_API tk_profile *tk_profile_create(tk_context *tk, const tk_profile_desc *desc) {
    tk__enter(tk, __func__);
    tk_profile *profile = tk__new_profile(tk, desc ? desc->max_spans : 0);
    if (profile)
        tk__start_recording(profile);
    return (tk_profile *)tk__finish_object(tk, profile);
}

TK_API void tk_set_profiling(tk_profile *profile, bool enabled) {
    if (profile && !enabled)
        tk__pause_profile(profile);
    else if (tk__enter_object(profile, __func__))
        tk__start_recording(profile);
}

// Ends the text that has been built for the program.
TK__PRIVATE const char *tk__finish_profile_text(tk_context *tk, tk_profile *profile) {
    tk__bytes_add(tk, &profile->text, "", 1);
    return tk_failed(tk) ? "" : (const char *)profile->text.data;
}
