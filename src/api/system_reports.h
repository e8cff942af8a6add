// Callbacks that report on the machine: its load, and its time to reach a goal.
#pragma once

#include "api/callback.h"

typedef struct tk_system_metrics_monitor_desc {
    const char *disk_path;   ///< any path on the disk to report on; default "/"
    const char *proc_folder; ///< where Linux's process file system is; default "/proc"
} tk_system_metrics_monitor_desc;

/// Logs the use of the CPUs, memory, disk and network as each batch of training, evaluation or
/// prediction starts. What the system does not tell is left out.
TK_API tk_callback *tk_system_metrics_monitor(tk_context *tk,
                                              const tk_system_metrics_monitor_desc *desc);

typedef struct tk_mlperf_callback_desc {
    const char *root_folder; ///< default "{run_name}/mlperf"
    int index;               ///< the number of this run within the submission
    const char *benchmark;   ///< "resnet" (the default), or "bert", which counts in samples
    tk_optional target;      ///< the accuracy to exceed; default 0.759
    const char *monitor;     ///< the evaluator's accuracy; default "eval/accuracy"
    const char *division;    ///< "open", the only one
    const char *submitter;   ///< default "trainkit"
    const char *system_name; ///< default: made from the CPU's name
    const char *status;      ///< "onprem" (the default), "cloud" or "preview"
    bool cache_cleared;      ///< logs that you emptied the system's caches, as the rules demand
    bool exit_at_target;
} tk_mlperf_callback_desc;

/// Writes "systems/SYSTEM.json" and the log "results/SYSTEM/BENCHMARK/result_INDEX.txt" of an
/// MLPerf training submission. The fit fails if another run's log is there.
TK_API tk_callback *tk_mlperf_callback(tk_context *tk, const tk_mlperf_callback_desc *desc);
