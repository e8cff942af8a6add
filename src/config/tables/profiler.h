// The registry's entries for the profiler and the speed monitors.
#pragma once

#include "callbacks/profiler.h"
#include "callbacks/runtime_estimator.h"
#include "callbacks/speed_monitor.h"
#include "config/tables/entry.h"

#define TK__TIME_UNIT_FIELD(desc)                                                                  \
    TK_CHOICE_FIELD(desc, time_unit, "hours|seconds|minutes|days", "of the times that it logs")

static const tk_field tk__profiler_schedule_fields[] = {
    TK_FIELD(tk_profiler_schedule, skip_first, INT, "the batches before an epoch's first cycle"),
    TK_FIELD(tk_profiler_schedule, wait, INT, "the batches that each cycle skips"),
    TK_FIELD(tk_profiler_schedule, warmup, OPTIONAL, "those that it throws away; default 1"),
    TK_FIELD(tk_profiler_schedule, active, INT, "those that it keeps; default 4"),
    TK_FIELD(tk_profiler_schedule, repeat, OPTIONAL, "cycles an epoch; default 1, 0 is endless"),
    TK_END_FIELDS,
};

static const tk_field tk__profiler_fields[] = {
    TK_GROUP_FIELD(tk_profiler_desc, schedule, tk__profiler_schedule_fields, "when to record"),
    TK_FIELD(tk_profiler_desc, folder, TEXT, "default {run_name}/traces"),
    TK_FIELD(tk_profiler_desc, filename, TEXT, "default ep{epoch}-ba{batch}-rank{rank}.json"),
    TK_FIELD(tk_profiler_desc, overwrite, BOOL, "the folder need not be empty"),
    TK_FIELD(tk_profiler_desc, num_traces_to_keep, OPTIONAL, "default -1, which is all"),
    TK_FIELD(tk_profiler_desc, no_files, BOOL, "write no traces"),
    TK_FIELD(tk_profiler_desc, print_ops, BOOL, "print each cycle's table of ops"),
    TK_FIELD(tk_profiler_desc, print_report, BOOL, "print each cycle's metrics report"),
    TK_FIELD(tk_profiler_desc, log_tags, BOOL, "send the report's values to the loggers"),
    TK_FIELD(tk_profiler_desc, max_spans, INT, "in a cycle's trace; default 100000"),
    TK_END_FIELDS,
};

static const tk_field tk__speed_monitor_fields[] = {
    TK_FIELD(tk_speed_monitor_desc, window_size, INT, "the batches in a rate; default 100"),
    TK_FIELD(tk_speed_monitor_desc, peak_flops, DOUBLE, "the machine's, a second, for the mfu"),
    TK__TIME_UNIT_FIELD(tk_speed_monitor_desc),
    TK_END_FIELDS,
};

static const tk_field tk__runtime_estimator_fields[] = {
    TK_FIELD(tk_runtime_estimator_desc, skip_batches, OPTIONAL, "not counted; default 1"),
    TK__TIME_UNIT_FIELD(tk_runtime_estimator_desc),
    TK_END_FIELDS,
};

TK__MAKER(profiler, tk_profiler_desc)
TK__MAKER(speed_monitor, tk_speed_monitor_desc)
TK__MAKER(runtime_estimator, tk_runtime_estimator_desc)

static TK__UNUSED const tk_registration tk__profiler_entries[] = {
    TK__ENTRY("callback", "Profiler", profiler, tk_profiler_desc, tk__profiler_fields,
              "writes traces of events, callbacks and ops", NULL),
    TK__ENTRY("callback", "SpeedMonitor", speed_monitor, tk_speed_monitor_desc,
              tk__speed_monitor_fields, "logs throughput and the time spent", NULL),
    TK__ENTRY("callback", "RuntimeEstimator", runtime_estimator, tk_runtime_estimator_desc,
              tk__runtime_estimator_fields, "logs the time that is left", NULL),
    TK__END_ENTRIES,
};
