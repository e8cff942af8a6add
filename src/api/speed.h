// Callbacks that log how fast a run goes, and how long it has left.
#pragma once

#include "api/callback.h"

typedef enum tk_time_unit {
    TK_TIME_HOURS,
    TK_TIME_SECONDS,
    TK_TIME_MINUTES,
    TK_TIME_DAYS
} tk_time_unit;

typedef struct tk_speed_monitor_desc {
    int window_size;   ///< the batches that a rate covers; default 100, at most 100,000
    double peak_flops; ///< of one rank, a second; turns on "throughput/device/mfu"
    tk_time_unit time_unit;
} tk_speed_monitor_desc;

/// Logs "time/train", "time/val" and "time/total" after each batch, and once the window is full
/// "throughput/batches_per_sec" and the same for samples, tokens and flops.
TK_API tk_callback *tk_speed_monitor(tk_context *tk, const tk_speed_monitor_desc *desc);

typedef struct tk_runtime_estimator_desc {
    tk_optional skip_batches; ///< the first ones, which are slower; default 1
    tk_time_unit time_unit;
} tk_runtime_estimator_desc;

/// Logs "time/remaining_estimate" after each batch: training and evaluations at the pace so far.
TK_API tk_callback *tk_runtime_estimator(tk_context *tk, const tk_runtime_estimator_desc *desc);
