// The registry's entries for the monitors.
#pragma once

#include "callbacks/activation_monitor.h"
#include "callbacks/free_outputs.h"
#include "callbacks/lr_monitor.h"
#include "callbacks/memory_monitor.h"
#include "callbacks/memory_snapshot.h"
#include "callbacks/nan_monitor.h"
#include "callbacks/oom_observer.h"
#include "callbacks/optimizer_monitor.h"
#include "config/tables/entry.h"

static const tk_field tk__optimizer_monitor_fields[] = {
    TK_FIELD(tk_optimizer_monitor_desc, batch_log_interval, INT,
             "batches between logs; default 10"),
    TK_FIELD(tk_optimizer_monitor_desc, only_gradients, BOOL,
             "leave out weights, steps and moments"),
    TK_END_FIELDS,
};

static const tk_field tk__activation_monitor_fields[] = {
    TK_FIELD(tk_activation_monitor_desc, interval, TEXT, "the time between logs; default 25ba"),
    TK_FIELD(tk_activation_monitor_desc, ignore_module_types, TEXT,
             "parts of the names or types of modules to leave out"),
    TK_END_FIELDS,
};

static const tk_field tk__memory_monitor_fields[] = {
    TK_FIELD(tk_memory_monitor_desc, memory_keys, TEXT, "each as key or key=name; default all"),
    TK_END_FIELDS,
};

#define TK__MEMORY_RECORDER_FIELDS(desc)                                                           \
    TK_FIELD(desc, max_entries, INT, "the latest allocations and frees to keep; default 100000"),  \
        TK_FIELD(desc, folder, TEXT, "default {run_name}/torch_traces"),                           \
        TK_FIELD(desc, filename, TEXT, "the files' name, without an ending"),                      \
        TK_FIELD(desc, overwrite, BOOL, "accept a folder that is not empty")

static const tk_field tk__memory_snapshot_fields[] = {
    TK_FIELD(tk_memory_snapshot_desc, skip_batches, OPTIONAL, "batches to wait first; default 1"),
    TK_FIELD(tk_memory_snapshot_desc, interval, TEXT, "how long to record; default 3ba"),
    TK__MEMORY_RECORDER_FIELDS(tk_memory_snapshot_desc),
    TK_END_FIELDS,
};

static const tk_field tk__oom_observer_fields[] = {
    TK__MEMORY_RECORDER_FIELDS(tk_oom_observer_desc),
    TK_END_FIELDS,
};

TK__PLAIN_MAKER(lr_monitor)
TK__PLAIN_MAKER(nan_monitor)
TK__PLAIN_MAKER(free_outputs_callback)
TK__MAKER(optimizer_monitor, tk_optimizer_monitor_desc)
TK__MAKER(activation_monitor, tk_activation_monitor_desc)
TK__MAKER(memory_monitor, tk_memory_monitor_desc)
TK__MAKER(memory_snapshot, tk_memory_snapshot_desc)
TK__MAKER(oom_observer, tk_oom_observer_desc)

static TK__UNUSED const tk_registration tk__monitors_entries[] = {
    TK__PLAIN_ENTRY("callback", "LRMonitor", lr_monitor, "logs the learning rates"),
    TK__PLAIN_ENTRY("callback", "NaNMonitor", nan_monitor, "fails when a loss is NaN"),
    TK__PLAIN_ENTRY("callback", "FreeOutputs", free_outputs_callback,
                    "frees the outputs before backward"),
    TK__ENTRY("callback", "OptimizerMonitor", optimizer_monitor, tk_optimizer_monitor_desc,
              tk__optimizer_monitor_fields, "logs the norms of gradients and steps", NULL),
    TK__ENTRY("callback", "ActivationMonitor", activation_monitor, tk_activation_monitor_desc,
              tk__activation_monitor_fields, "logs what passes through each module", NULL),
    TK__ENTRY("callback", "MemoryMonitor", memory_monitor, tk_memory_monitor_desc,
              tk__memory_monitor_fields, "logs how much memory is in use", NULL),
    TK__ENTRY("callback", "MemorySnapshot", memory_snapshot, tk_memory_snapshot_desc,
              tk__memory_snapshot_fields, "shows what a few batches use memory for", NULL),
    TK__ENTRY("callback", "OOMObserver", oom_observer, tk_oom_observer_desc,
              tk__oom_observer_fields, "shows what held the memory when it ran out", NULL),
    TK__END_ENTRIES,
};
