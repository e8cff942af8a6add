// Logging the allocator's counters.
#pragma once

#include "api/monitors.h"
#include "train/results.h"

static const char *const tk__memory_keys[] = {
    "current_allocated_mem", "current_active_mem", "current_inactive_mem",
    "current_reserved_mem",  "peak_allocated_mem", "peak_active_mem",
    "peak_inactive_mem",     "peak_reserved_mem",  "alloc_retries"};

typedef struct tk__memory_monitor {
    tk_callback base;
    char names[TK__COUNT_OF(tk__memory_keys)][TK_MAX_NAME]; // empty for a key that is left out
    tk__memory_watcher watcher;
    size_t waiting; // in the pool's size classes
    size_t peak_inactive;
    size_t peak_active;
    size_t retries;
} tk__memory_monitor;

// All else that is reserved is active.
TK__PRIVATE size_t tk__inactive_bytes(const tk__memory_monitor *self) {
    return self->waiting + self->base.object.tk->own_heap.idle;
}

TK__PRIVATE void tk__update_memory_peaks(tk__memory_monitor *self) {
    size_t inactive = tk__inactive_bytes(self);
    size_t active = tk_memory(self->base.object.tk).reserved - inactive;
    if (active > self->peak_active)
        self->peak_active = active;
    if (inactive > self->peak_inactive)
        self->peak_inactive = inactive;
}

TK__PRIVATE void tk__memory_monitor_notice(void *user, tk__memory_change change,
                                           const tk__block *block, size_t size) {
    tk__memory_monitor *self = (tk__memory_monitor *)user;
    (void)block;
    if (change == TK__BLOCK_FREED)
        self->waiting += size + TK__BLOCK_OVERHEAD;
    else if (change == TK__BLOCK_REUSED)
        self->waiting -= size + TK__BLOCK_OVERHEAD;
    else if (change == TK__POOL_TRIMMED)
        self->waiting = 0;
    else if (change == TK__REQUEST_RETRIED)
        self->retries++;
    tk__update_memory_peaks(self);
}

TK__PRIVATE void tk__start_memory_monitor(tk_context *tk, tk__memory_monitor *self) {
    self->waiting = 0;
    for (int size_class = 0; size_class < TK__SIZE_CLASSES; size_class++) {
        for (const tk__block *block = tk->free_blocks[size_class]; block; block = block->next_free)
            self->waiting += block->capacity + TK__BLOCK_OVERHEAD;
    }
    self->peak_active = tk->peak_in_use; // it has been at least that
    tk__set_memory_watcher(tk, &self->watcher, true);
}

// To five significant digits.
TK__PRIVATE double tk__gigabytes(size_t bytes) {
    return tk__strtod(tk__format("%.4e", (double)bytes / 1e9).text, NULL);
}

TK__PRIVATE void tk__memory_monitor_event(tk_state *state, tk_event event, void *user) {
    tk__memory_monitor *self = (tk__memory_monitor *)user;
    if (event == TK_EVENT_INIT)
        tk__start_memory_monitor(state->tk, self);
    if (event != TK_EVENT_AFTER_TRAIN_BATCH)
        return;
    tk_memory_stats stats = tk_memory(state->tk);
    tk__update_memory_peaks(self);
    size_t inactive = tk__inactive_bytes(self);
    double values[] = {tk__gigabytes(stats.in_use),
                       tk__gigabytes(stats.reserved - inactive),
                       tk__gigabytes(inactive),
                       tk__gigabytes(stats.reserved),
                       tk__gigabytes(stats.peak_in_use),
                       tk__gigabytes(self->peak_active),
                       tk__gigabytes(self->peak_inactive),
                       tk__gigabytes(stats.peak_reserved),
                       (double)self->retries};
    for (int key = 0; key < TK__COUNT_OF(values); key++) {
        if (self->names[key][0])
            tk__log_under(state->trainer, "memory", self->names[key], values[key]);
    }
}

TK__PRIVATE void tk__memory_monitor_close(tk_context *tk, void *user) {
    tk__set_memory_watcher(tk, &((tk__memory_monitor *)user)->watcher, false);
}

// `choice` is "key" or "key=name".
TK__PRIVATE bool tk__choose_memory_key(tk_context *tk, tk__memory_monitor *self,
                                       const char *choice) {
    size_t length = strcspn(choice, "=");
    tk__text known = TK__ZERO;
    for (int key = 0; key < TK__COUNT_OF(tk__memory_keys); key++) {
        if (strlen(tk__memory_keys[key]) == length && tk__starts_with(choice, tk__memory_keys[key]))
            return tk__copy_name(tk, self->names[key],
                                 choice[length] ? choice + length + 1 : choice);
        tk__append_item(&known, tk__memory_keys[key]);
    }
    return tk__fail(tk, TK_ERR_ARGUMENT, "memory_keys has \"%.100s\", but the keys are: %s", choice,
                    known.text);
}

TK_API tk_callback *tk_memory_monitor(tk_context *tk, const tk_memory_monitor_desc *desc) {
    TK__OPTIONS(tk_memory_monitor_desc, options, desc);
    tk__enter(tk, __func__);
    tk__memory_monitor *self = TK__NEW_CALLBACK(tk, tk__memory_monitor, "MemoryMonitor",
                                                TK__TURN_CALLBACK, tk__memory_monitor_event);
    if (!self)
        return NULL;
    self->base.desc.close = tk__memory_monitor_close;
    self->watcher.notice = tk__memory_monitor_notice;
    self->watcher.user = self;
    int chosen = 0;
    for (int i = 0; i < TK_MAX_MONITOR_NAMES; i++)
        chosen += options.memory_keys[i] && tk__choose_memory_key(tk, self, options.memory_keys[i]);
    for (int key = 0; chosen == 0 && key < TK__COUNT_OF(tk__memory_keys); key++)
        tk__copy_name(tk, self->names[key], tk__memory_keys[key]);
    return (tk_callback *)tk__finish_object(tk, self);
}
