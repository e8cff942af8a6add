// Throughput over a sliding window of batches.
#pragma once

#include "train/results.h"
#include "train/saved_fields.h"
#include "train/time_unit.h"

static const char *const tk__throughput_names[] = {"batches_per_sec", "samples_per_sec",
                                                   "tokens_per_sec", "flops_per_sec"};

// The counters after a batch, in the order of those names.
enum {
    TK__SPEED_BATCHES,
    TK__SPEED_SAMPLES,
    TK__SPEED_TOKENS,
    TK__SPEED_FLOPS,
    TK__SPEED_SECONDS,
    TK__SPEED_COUNTERS
};

typedef struct tk__speed_monitor {
    tk_callback base;
    tk_speed_monitor_desc desc;
    tk__bytes readings;  // doubles [batches in a row, TK__SPEED_COUNTERS], oldest first
    double batch_flops;  // of training alone, without what evaluations and callbacks do after it
    double step_started; // the context's flops at that time
} tk__speed_monitor;

// Adds a reading. Returns the oldest if the window is full, and otherwise NULL.
TK__PRIVATE const double *tk__slide_speed_window(tk_context *tk, tk__speed_monitor *self,
                                                 double now[TK__SPEED_COUNTERS]) {
    tk__bytes *readings = &self->readings;
    size_t size = TK__SPEED_COUNTERS * sizeof *now;
    size_t window = (size_t)self->desc.window_size;
    size_t count = readings->size / size;
    const double *last =
        count > 0 ? (const double *)(void *)(readings->data + (count - 1) * size) : NULL;
    // A checkpoint without this monitor's state, for one, makes the time jump.
    bool follows = last && last[TK__SPEED_BATCHES] + 1 == now[TK__SPEED_BATCHES];
    size_t kept = !follows ? 0 : count < window ? count : window;
    if (follows) {
        now[TK__SPEED_FLOPS] += last[TK__SPEED_FLOPS];
        memmove(readings->data, readings->data + (count - kept) * size, kept * size);
    }
    readings->size = kept * size;
    tk__bytes_add(tk, readings, now, size);
    return kept == window && !tk_failed(tk) ? (const double *)(void *)readings->data : NULL;
}

TK__PRIVATE void tk__log_throughput(tk_state *state, tk__speed_monitor *self) {
    const tk_timestamp *time = &state->time;
    double devices = tk_world_size(state->tk);
    TK__WITH_RANKS(state->tk, tk__sum_doubles(state->tk, &state->tk->job->world,
                                              "the count of flops", &self->batch_flops, 1));
    double now[] = {(double)time->batch, (double)time->sample, (double)time->token,
                    self->batch_flops, time->seconds};
    const double *then = tk__slide_speed_window(state->tk, self, now);
    double seconds = then ? time->seconds - then[TK__SPEED_SECONDS] : 0;
    for (int i = 0; seconds > 0 && i < TK__SPEED_SECONDS; i++) {
        double rate = (now[i] - then[i]) / seconds;
        if (now[i] == 0)
            continue;
        tk__log_under(state->trainer, "throughput", tk__throughput_names[i], rate);
        tk__log_under(state->trainer, "throughput/device", tk__throughput_names[i], rate / devices);
        if (i == TK__SPEED_FLOPS && self->desc.peak_flops > 0)
            tk_log_metric(state->trainer, "throughput/device/mfu",
                          rate / devices / self->desc.peak_flops);
    }
}

TK__PRIVATE void tk__speed_monitor_event(tk_state *state, tk_event event, void *user) {
    tk__speed_monitor *self = (tk__speed_monitor *)user;
    if (event == TK_EVENT_BATCH_START)
        self->batch_flops = 0;
    if (event == TK_EVENT_BEFORE_TRAIN_BATCH)
        self->step_started = state->tk->flops;
    if (event == TK_EVENT_AFTER_TRAIN_BATCH)
        self->batch_flops += state->tk->flops - self->step_started;
    if (event != TK_EVENT_BATCH_END)
        return;
    tk__log_throughput(state, self);
    double unit = tk__time_unit_seconds[self->desc.time_unit];
    double training = state->time.seconds / unit;
    double evaluating = state->trainer->eval_seconds / unit;
    tk_log_metric(state->trainer, "time/train", training);
    tk_log_metric(state->trainer, "time/val", evaluating);
    tk_log_metric(state->trainer, "time/total", training + evaluating);
}

TK__PRIVATE void tk__speed_monitor_persist(tk_archive *archive, void *user) {
    static const tk__saved_field fields[] = {
        {"batches", TK_DTYPE_F64, TK__SPEED_BATCHES * sizeof(double)},
        {"samples", TK_DTYPE_F64, TK__SPEED_SAMPLES * sizeof(double)},
        {"tokens", TK_DTYPE_F64, TK__SPEED_TOKENS * sizeof(double)},
        {"flops", TK_DTYPE_F64, TK__SPEED_FLOPS * sizeof(double)},
        {"seconds", TK_DTYPE_F64, TK__SPEED_SECONDS * sizeof(double)},
        TK__END_SAVED_FIELDS,
    };
    tk__archive_rows(archive, fields, &((tk__speed_monitor *)user)->readings,
                     TK__SPEED_COUNTERS * sizeof(double));
}

TK__PRIVATE void tk__destroy_speed_monitor(tk_context *tk, void *user) {
    tk__bytes_free(tk, &((tk__speed_monitor *)user)->readings);
}

TK_API tk_callback *tk_speed_monitor(tk_context *tk, const tk_speed_monitor_desc *desc) {
    TK__OPTIONS(tk_speed_monitor_desc, options, desc);
    options.window_size = tk__int_or(options.window_size, 100);
    if (!tk__enter(tk, __func__) ||
        !tk__check_range(tk, "window_size", options.window_size, 1, 1e5) ||
        !tk__check_range(tk, "peak_flops", options.peak_flops, 0, DBL_MAX) ||
        !tk__check_time_unit(tk, options.time_unit))
        return NULL;
    tk__speed_monitor *self = TK__NEW_CALLBACK(tk, tk__speed_monitor, "SpeedMonitor",
                                               TK__TURN_CALLBACK, tk__speed_monitor_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__speed_monitor_persist;
    self->base.destroy = tk__destroy_speed_monitor;
    self->desc = options;
    return &self->base;
}
