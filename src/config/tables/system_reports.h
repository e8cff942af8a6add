// The registry's entries for reports on the machine.
#pragma once

#include "callbacks/mlperf.h"
#include "callbacks/system_metrics_monitor.h"
#include "config/tables/entry.h"

static const tk_field tk__system_monitor_fields[] = {
    TK_FIELD(tk_system_metrics_monitor_desc, disk_path, TEXT, "a path on the disk; default /"),
    TK_FIELD(tk_system_metrics_monitor_desc, proc_folder, TEXT, "default /proc"),
    TK_END_FIELDS,
};

static const tk_field tk__mlperf_fields[] = {
    TK_FIELD(tk_mlperf_callback_desc, root_folder, TEXT, "default {run_name}/mlperf"),
    TK_FIELD(tk_mlperf_callback_desc, index, INT, "the run's number within the submission"),
    TK_FIELD(tk_mlperf_callback_desc, benchmark, TEXT, "resnet or bert"),
    TK_FIELD(tk_mlperf_callback_desc, target, OPTIONAL, "the accuracy to exceed; default 0.759"),
    TK_FIELD(tk_mlperf_callback_desc, monitor, TEXT, "the accuracy; default eval/accuracy"),
    TK_FIELD(tk_mlperf_callback_desc, division, TEXT, "only open"),
    TK_FIELD(tk_mlperf_callback_desc, submitter, TEXT, "the organization"),
    TK_FIELD(tk_mlperf_callback_desc, system_name, TEXT, "default: from the CPU's name"),
    TK_FIELD(tk_mlperf_callback_desc, status, TEXT, "onprem, cloud or preview"),
    TK_FIELD(tk_mlperf_callback_desc, cache_cleared, BOOL, "you have emptied the system's caches"),
    TK_FIELD(tk_mlperf_callback_desc, exit_at_target, BOOL, "stop once the target is passed"),
    TK_END_FIELDS,
};

TK__MAKER(system_metrics_monitor, tk_system_metrics_monitor_desc)
TK__MAKER(mlperf_callback, tk_mlperf_callback_desc)

static TK__UNUSED const tk_registration tk__system_reports_entries[] = {
    TK__ENTRY("callback", "SystemMetricsMonitor", system_metrics_monitor,
              tk_system_metrics_monitor_desc, tk__system_monitor_fields,
              "logs the use of the CPUs, memory, disk and network", NULL),
    TK__ENTRY("callback", "MLPerfCallback", mlperf_callback, tk_mlperf_callback_desc,
              tk__mlperf_fields, "writes the files of an MLPerf submission", NULL),
    TK__END_ENTRIES,
};
