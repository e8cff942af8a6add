// Reports on running out of memory. They are written from within the allocator, since by the next
// event the failed step has freed its blocks.
#pragma once

#include "api/monitors.h"
#include "base/print.h"
#include "callbacks/memory/recorder.h"

static const tk__memory_file tk__oom_files[] = {
    {"_snapshot.json", tk__report_memory_data},
    {"_trace_plot.html", tk__report_trace_page},
    {"_segment_plot.html", tk__report_segment_page},
    {"_segment_flamegraph.svg", tk__report_segment_flames},
    {"_memory_flamegraph.svg", tk__report_memory_flames},
    {NULL, NULL}};

typedef struct tk__oom_observer {
    tk__memory_recorder recorder;
    tk__memory_watcher watcher;
    bool has_reported; // since the last event

    // In the ledger's context.
    void *reserve; // given back for writing the files, in case malloc itself has run out
    char *stem;    // of the latest files, until the loggers have been told
} tk__oom_observer;

// `request` is zero if it is not known.
TK__PRIVATE void tk__report_oom(tk__oom_observer *self, const char *error, size_t request) {
    tk__ledger *ledger = &self->recorder.ledger;
    const tk_trainer *trainer = ledger->state->trainer;
    tk_context *own = ledger->own;
    tk__discard(own, self->reserve);
    self->reserve = NULL;
    self->has_reported = true;
    bool has_gaps = tk_failed(own); // the ledger has missed blocks, and its error must stay
    tk__memory_report report = TK__ZERO;
    report.ledger = ledger;
    report.error = error;
    report.requester = request > 0 ? tk__present_origin(ledger) : NULL;
    report.request = (int64_t)request;
    tk__free(own, self->stem);
    self->stem = tk__write_memory_files(&self->recorder, &report, tk__oom_files);
    if (!self->stem)
        tk__print_line(trainer->object.tk, tk__format("%s", tk_error(own)));
    else if (trainer->desc.progress != TK_PROGRESS_NONE)
        tk__print_line(trainer->object.tk,
                       tk__format("out of memory: see %s_trace_plot.html", self->stem));
    if (!has_gaps)
        tk_clear_error(own);
}

// A refusal while the run reports a failure or closes must not replace the report on its cause.
TK__PRIVATE void tk__oom_observer_notice(void *user, tk__memory_change change,
                                         const tk__block *block, size_t size) {
    tk__oom_observer *self = (tk__oom_observer *)user;
    const tk_state *state = self->recorder.ledger.state;
    (void)block;
    if (change == TK__REQUEST_REFUSED && !state->error && !state->trainer->is_closed)
        tk__report_oom(self, tk_error(state->tk), size);
}

TK__PRIVATE void tk__oom_observer_event(tk_state *state, tk_event event, void *user) {
    tk__oom_observer *self = (tk__oom_observer *)user;
    if (!tk__keep_recording_memory(&self->recorder, state, event))
        return;
    tk_context *own = self->recorder.ledger.own;
    if (event == TK_EVENT_INIT && !self->reserve && !tk_failed(own)) {
        // A megabyte for the pages, and room for the trace as text. It can do without.
        self->reserve = tk__allocate(own, (1 << 20) + 64 * (int64_t)self->recorder.max_entries, 1);
        tk_clear_error(own);
    }
    tk__set_memory_watcher(state->tk, &self->watcher, true);
    // Our allocator did not see it: a loader's worker failed, or a size was beyond all bounds.
    if (event == TK_EVENT_FAILURE && !self->has_reported && strstr(state->error, "out of memory"))
        tk__report_oom(self, state->error, 0);
    self->has_reported = false;
    // With TK_AUTO_MICROBATCH a later failure replaces the files, so they are finished only when
    // the fit is.
    if (self->stem && (event == TK_EVENT_FAILURE || event == TK_EVENT_AFTER_FIT)) {
        char *stem = self->stem;
        self->stem = NULL;
        tk__log_memory_files(&self->recorder, stem, tk__oom_files);
        tk__free(own, stem);
    }
}

TK__PRIVATE void tk__oom_observer_close(tk_context *tk, void *user) {
    tk__oom_observer *self = (tk__oom_observer *)user;
    tk__set_memory_watcher(tk, &self->watcher, false);
    tk__free(self->recorder.ledger.own, self->reserve);
    tk__free(self->recorder.ledger.own, self->stem);
    tk__close_ledger(&self->recorder.ledger);
}

TK_API tk_callback *tk_oom_observer(tk_context *tk, const tk_oom_observer_desc *desc) {
    TK__OPTIONS(tk_oom_observer_desc, options, desc);
    tk__enter(tk, __func__);
    tk__oom_observer *self = TK__NEW_CALLBACK(tk, tk__oom_observer, "OOMObserver",
                                              TK__TURN_CALLBACK, tk__oom_observer_event);
    if (!self)
        return NULL;
    self->recorder.base.desc.close = tk__oom_observer_close;
    self->recorder.base.after_fork = tk__oom_observer_close;
    self->recorder.base.writes_files = true;
    self->watcher.notice = tk__oom_observer_notice;
    self->watcher.user = self;
    tk__set_up_memory_recorder(tk, &self->recorder, options.folder,
                               tk__text_or(options.filename, "rank{rank}_oom"), options.max_entries,
                               options.overwrite);
    return (tk_callback *)tk__finish_object(tk, self);
}
