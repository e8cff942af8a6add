// Callbacks that watch the rates, the gradients, the activations and the memory of a run.
#pragma once

#include "api/stoppers.h"

/// After each batch, logs the rate of the next as "lr-OPTIMIZER/groupI". Parameters with the same
/// lr_scale and weight decay are a group. A second optimizer of one type is "lr-SGD-1".
TK_API tk_callback *tk_lr_monitor(tk_context *tk);

/// Fails the run with TK_ERR_NUMERIC, before the weights change, if a loss is NaN. Infinity passes.
TK_API tk_callback *tk_nan_monitor(tk_context *tk);

/// Drops the model's outputs once the loss is known, so that the backward pass can use their
/// memory. Train metrics still work, but later events find `state->outputs` empty.
TK_API tk_callback *tk_free_outputs_callback(tk_context *tk);

typedef struct tk_optimizer_monitor_desc {
    int batch_log_interval; ///< default 10
    bool only_gradients;    ///< also spares the copy of the weights that measuring a step takes
} tk_optimizer_monitor_desc;

/// Logs "l2_norm/grad/global", and "l2_norm/{grad,param,update,moment}/NAME" for each parameter.
TK_API tk_callback *tk_optimizer_monitor(tk_context *tk, const tk_optimizer_monitor_desc *desc);

#define TK_MAX_MONITOR_NAMES 16

typedef struct tk_activation_monitor_desc {
    const char *interval; ///< default "25ba"; a bare number is batches
    /// Leaves out a module if its dotted name or its type holds one of these texts.
    const char *ignore_module_types[TK_MAX_MONITOR_NAMES];
} tk_activation_monitor_desc;

/// Logs "activations/{l2_norm,average,kurtosis,max}/MODULE_{input,output}.I" for the first
/// microbatch of each interval. That pass fuses no layers, which can change its rounding.
TK_API tk_callback *tk_activation_monitor(tk_context *tk, const tk_activation_monitor_desc *desc);

typedef struct tk_memory_monitor_desc {
    /// The values to log, each as "peak_reserved_mem" or, to rename it, "peak_reserved_mem=peak".
    /// Default: all.
    const char *memory_keys[TK_MAX_MONITOR_NAMES];
} tk_memory_monitor_desc;

/// Before each optimizer step, logs
/// "memory/{current,peak}_{allocated,active,inactive,reserved}_mem" in gigabytes, and
/// "memory/alloc_retries". docs/monitors.md says what each means.
TK_API tk_callback *tk_memory_monitor(tk_context *tk, const tk_memory_monitor_desc *desc);

typedef struct tk_memory_snapshot_desc {
    tk_optional skip_batches; ///< default 1
    const char *interval;     ///< how long to record; default "3ba"; a bare number is batches
    int max_entries;          ///< the latest allocations and frees to keep; default 100000
    const char *folder;       ///< default "{run_name}/torch_traces"
    const char *filename;     ///< without an ending; default "rank{rank}.{batch}.memory_snapshot"
    bool overwrite;           ///< accepts a folder that is not empty
} tk_memory_snapshot_desc;

/// Records which module and op each block is for, and writes that once, as ".json" and ".html".
/// Its records come from malloc, not from the context's allocator.
TK_API tk_callback *tk_memory_snapshot(tk_context *tk, const tk_memory_snapshot_desc *desc);

typedef struct tk_oom_observer_desc {
    int max_entries;      ///< the latest allocations and frees to keep; default 100000
    const char *folder;   ///< default "{run_name}/torch_traces"
    const char *filename; ///< without an ending; default "rank{rank}_oom"
    bool overwrite;       ///< accepts a folder that is not empty
} tk_oom_observer_desc;

/// When memory runs out, writes the request that failed and the blocks that were live, as data,
/// plots and flame graphs. Its records come from malloc, and a failure to write is only printed.
TK_API tk_callback *tk_oom_observer(tk_context *tk, const tk_oom_observer_desc *desc);
