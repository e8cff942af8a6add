// Where the time goes: a profile records the ops of its context, with or without a trainer.
#pragma once

#include "api/records.h"

/// The times and operations of a context's ops.
typedef struct tk_profile tk_profile;

/// The operations of all matrix products, convolutions, attention and recurrent layers so far,
/// forward and backward: two for each multiply-add of the direct method. It needs no profile.
TK_API double tk_flops(const tk_context *tk);

typedef struct tk_profile_desc {
    int max_spans; ///< of the trace, at 64 bytes each; default 100,000. The table has no end.
} tk_profile_desc;

/// Makes a profile that is recording. Only one of a context's profiles can be at a time.
TK_API tk_profile *tk_profile_create(tk_context *tk, const tk_profile_desc *desc);

/// Pauses the recording, or goes on with it.
TK_API void tk_set_profiling(tk_profile *profile, bool enabled);

typedef struct tk_op_stats {
    const char *name; ///< such as "linear", "linear_backward" or "optimizer_step"
    int64_t calls;
    int64_t slow_calls; ///< that took a slow path
    double seconds;     ///< without the ops within it, as are the flops
    double flops;
} tk_op_stats;

typedef struct tk_op_table {
    const tk_op_stats *ops; ///< the one with the most time first
    int count;
    double seconds; ///< of the recording, in ops or not
} tk_op_table;

/// The figures of each op so far, valid until the next call for this profile.
TK_API tk_op_table tk_profile_ops(tk_profile *profile);

/// Prints that table, with each op's share of the time and its GFLOP/s.
TK_API void tk_print_profile(tk_profile *profile);

/// The metrics report: percentiles of times and sizes, and counters such as "aten::conv2d" of the
/// ops that took a slow path. Valid until the next call for this profile; empty after a failure.
TK_API const char *tk_profile_report(tk_profile *profile);

/// The report's values under names such as "op/linear__Percentile_50_sec", and "aten_ops_sum".
/// Valid until the next call for this profile.
TK_API tk_results tk_profile_tags(tk_profile *profile);

/// The spans as a Chrome trace in JSON, valid like the report.
TK_API const char *tk_profile_trace(tk_profile *profile);

/// Writes that trace to a file, for Perfetto or chrome://tracing.
TK_API void tk_save_trace(tk_profile *profile, const char *path);
