// Sizing a new model before it is built. No saved weights show whether its config is honest, so it
// is first made with tensors that have shapes but no values.
#pragma once

#include "base/cpu.h"
#include "config/model_folder.h"
#include "nn/weights.h"

#define TK__MOST_NEW_VALUES 2e9

typedef struct tk__sizing {
    tk__allowance allowance;
    double bytes; // of the parameters so far; a tied one counts once
    tk__allowance *outer;
    bool detect_nan;
} tk__sizing;

TK__PRIVATE tk__allowance tk__new_model_allowance(void) {
    tk__allowance allowance = {TK__MOST_SAVED_WEIGHTS, TK__MOST_NEW_VALUES, true, false,
                               "passes the limit of 2 billion values or 10000 tensors"};
    return allowance;
}

// Until tk__end_sizing, only constructors that leave their weights' values alone may run.
TK__PRIVATE void tk__begin_sizing(tk_context *tk, tk__sizing *sizing) {
    sizing->allowance = tk__new_model_allowance();
    sizing->allowance.only_counts = true;
    sizing->bytes = 0;
    sizing->outer = tk->allowance;
    sizing->detect_nan = tk->detect_nan;
    tk->allowance = &sizing->allowance;
    tk->detect_nan = false;
}

// Counts a module without values, and releases it.
TK__PRIVATE void tk__add_to_sizing(tk__sizing *sizing, tk_module *module) {
    sizing->bytes += (double)tk_parameter_count(module) * (double)sizeof(float);
    tk_release(module);
}

// Linux grants more than it has, and kills the process later. Zero on other systems.
TK__PRIVATE double tk__machine_memory(void) {
    long long kibibytes = strtoll(tk__system_line("/proc/meminfo", "MemTotal:").text, NULL, 10) +
                          strtoll(tk__system_line("/proc/meminfo", "SwapTotal:").text, NULL, 10);
    return 1024 * (double)kibibytes;
}

TK__PRIVATE bool tk__check_room(tk_context *tk, double bytes, const char *what, double room) {
    return tk__check(
        tk, room == 0 || (double)tk->in_use + bytes <= room, TK_ERR_MEMORY,
        "out of memory: the model's %lld bytes, with %zu in use, would pass %s of %lld",
        (long long)bytes, tk->in_use, what, (long long)room);
}

// Returns whether the model may be built.
TK__PRIVATE bool tk__end_sizing(tk_context *tk, const tk__sizing *sizing) {
    double bytes = sizing->bytes;
    tk->allowance = sizing->outer;
    tk->detect_nan = sizing->detect_nan;
    return !tk_failed(tk) &&
           tk__check_room(tk, bytes, "the memory limit", (double)tk->heap->limit) &&
           tk__check_room(tk, bytes, "the buffer's size", (double)tk->heap->buffer.size) &&
           (bytes < 1e8 || tk__check_room(tk, bytes, "the machine's memory", tk__machine_memory()));
}
