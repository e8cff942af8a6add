// The profiler, which records a profile of some of a trainer's batches.
#pragma once

#include "api/profile.h"
#include "api/speed.h"

/// In batches, from the start of each epoch or from where the run was resumed: `skip_first`, and
/// then cycles of `wait`, `warmup` and `active`.
typedef struct tk_profiler_schedule {
    int skip_first;
    int wait;
    tk_optional warmup; ///< default 1
    int active;         ///< default 4
    tk_optional repeat; ///< the cycles in an epoch; default 1, and 0 is endless
} tk_profiler_schedule;

typedef enum tk_profiler_action {
    TK_PROFILER_SKIP,
    TK_PROFILER_WARMUP, ///< it records, and throws that away
    TK_PROFILER_ACTIVE,
    TK_PROFILER_ACTIVE_AND_SAVE ///< the last of a cycle or of an epoch
} tk_profiler_action;

typedef struct tk_profiler_desc {
    tk_profiler_schedule schedule;
    const char *folder;             ///< default "{run_name}/traces"
    const char *filename;           ///< default "ep{epoch}-ba{batch}-rank{rank}.json"
    bool overwrite;                 ///< the folder need not be empty
    tk_optional num_traces_to_keep; ///< besides "merged_trace.json"; default -1, which is all
    bool no_files;
    bool print_ops;    ///< prints each cycle's table of ops
    bool print_report; ///< prints each cycle's metrics report
    bool log_tags;     ///< sends the report's values to the loggers
    int max_spans;     ///< in a cycle's trace; default 100,000
    /// Your own trace handler, which gets each cycle's profile.
    void (*on_trace)(tk_state *state, tk_profile *profile, void *user);
    void *user;
} tk_profiler_desc;

/// Records events, callbacks and ops on a schedule, and writes a Chrome trace for each cycle.
TK_API tk_callback *tk_profiler(tk_context *tk, const tk_profiler_desc *desc);

/// What a profiler does with the current batch, from BEFORE_DATALOADER on.
TK_API tk_profiler_action tk_profiler_action_of(tk_callback *profiler);

/// A profiler's profile, which holds its latest cycle and lives as long as it does.
TK_API tk_profile *tk_profile_of(tk_callback *profiler);
