// A record of the allocations of a few batches.
#pragma once

#include "api/monitors.h"
#include "callbacks/memory/recorder.h"
#include "train/clock.h"

static const tk__memory_file tk__memory_snapshot_files[] = {
    {".json", tk__report_memory_data}, {".html", tk__report_whole_page}, {NULL, NULL}};

typedef struct tk__memory_snapshot {
    tk__memory_recorder recorder;
    double skip_batches;
    tk__time interval;
    double started_at; // in the interval's unit, or -1
    int64_t is_written;
    bool is_tracing; // in this process: a resumed run has only the rest of the interval
} tk__memory_snapshot;

TK__PRIVATE void tk__memory_snapshot_close(tk_context *tk, void *user) {
    tk__memory_snapshot *self = (tk__memory_snapshot *)user;
    (void)tk;
    tk__close_ledger(&self->recorder.ledger);
    self->is_tracing = false;
}

// The ledger is closed even after a failure, so that a fit that goes on starts a sound one.
TK__PRIVATE void tk__write_memory_snapshot(tk_context *tk, tk__memory_snapshot *self) {
    tk_context *own = self->recorder.ledger.own;
    tk__memory_report report = TK__ZERO;
    report.ledger = &self->recorder.ledger;
    char *stem = tk__write_memory_files(&self->recorder, &report, tk__memory_snapshot_files);
    self->is_written = stem != NULL;
    if (stem)
        tk__log_memory_files(&self->recorder, stem, tk__memory_snapshot_files);
    tk__free(own, stem);
    if (!tk_failed(tk)) {
        tk__saved_error error = tk__set_error_aside(own);
        tk__restore_error(tk, &error);
    }
    tk__memory_snapshot_close(tk, self);
}

TK__PRIVATE void tk__memory_snapshot_event(tk_state *state, tk_event event, void *user) {
    tk__memory_snapshot *self = (tk__memory_snapshot *)user;
    tk__ledger *ledger = &self->recorder.ledger;
    if (self->is_written) {
        tk__memory_snapshot_close(state->tk, self); // a checkpoint may have said so just now
        return;
    }
    if (!tk__keep_recording_memory(&self->recorder, state, event))
        return;
    tk__time interval = tk__finely(state->trainer, self->interval);
    double now = tk__elapsed(&state->time, interval.unit);
    if (event == TK_EVENT_BEFORE_DATALOADER && !self->is_tracing &&
        (double)state->time.batch >= self->skip_batches) {
        self->is_tracing = true;
        self->started_at = self->started_at < 0 ? now : self->started_at;
        ledger->trace_start = ledger->entry_count;
        tk__name_weight_blocks(ledger);
    }
    bool is_over = event == TK_EVENT_BATCH_END && now - self->started_at >= interval.count;
    if (self->is_tracing && (is_over || event == TK_EVENT_FIT_END))
        tk__write_memory_snapshot(state->tk, self);
}

TK__PRIVATE void tk__memory_snapshot_persist(tk_archive *archive, void *user) {
    tk__memory_snapshot *self = (tk__memory_snapshot *)user;
    tk__memory_recorder_persist(archive, user);
    tk_archive_numbers(archive, "started_at", &self->started_at, 1);
    tk_archive_integers(archive, "is_written", &self->is_written, 1);
    if (tk_is_loading(archive))
        self->is_tracing = false;
}

TK_API tk_callback *tk_memory_snapshot(tk_context *tk, const tk_memory_snapshot_desc *desc) {
    TK__OPTIONS(tk_memory_snapshot_desc, options, desc);
    tk__enter(tk, __func__);
    tk__memory_snapshot *self = TK__NEW_CALLBACK(tk, tk__memory_snapshot, "MemorySnapshot",
                                                 TK__TURN_CALLBACK, tk__memory_snapshot_event);
    if (!self)
        return NULL;
    self->recorder.base.desc.close = tk__memory_snapshot_close;
    self->recorder.base.after_fork = tk__memory_snapshot_close;
    self->recorder.base.writes_files = true;
    self->skip_batches = tk__optional_or(options.skip_batches, 1);
    self->started_at = -1;
    tk__set_up_memory_recorder(tk, &self->recorder, options.folder,
                               tk__text_or(options.filename, "rank{rank}.{batch}.memory_snapshot"),
                               options.max_entries, options.overwrite);
    self->recorder.base.desc.persist = tk__memory_snapshot_persist;
    tk__check_range(tk, "skip_batches", self->skip_batches, 0, DBL_MAX);
    if (tk__parse_time_in(tk, "interval", tk__text_or(options.interval, "3ba"), TK__BATCHES,
                          &self->interval) &&
        self->interval.count == 0)
        tk__raise(tk, TK_ERR_ARGUMENT, "interval is zero, so nothing would be recorded");
    return (tk_callback *)tk__finish_object(tk, self);
}
