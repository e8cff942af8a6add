// What the ops tell a profile. While there is none, each function here is one branch.
//
// Ops may return early, so nothing here waits for an end. A forward op holds no other, and the
// watcher remembers just the last that began. All that can hold ops is timed by a stopwatch on
// the caller's stack. Either way the profile hears only of finished work, and that always nests.
#pragma once

#include "base/clock.h"
#include "base/state.h"

typedef enum tk__slow_path {
    TK__SLOW_LAYOUT_CHANGE,
    TK__SLOW_SHORT_RUNS,
    TK__SLOW_GROUP_BY_GROUP,
    TK__SLOW_REPEATED_OPERAND,
    TK__SLOW_NO_WINOGRAD,
    TK__SLOW_IDLE_THREADS,
    TK__SLOW_PLAIN_C,
    TK__SLOW_PATHS
} tk__slow_path;

// Times are in nanoseconds on the watcher's clock.
typedef struct tk__stopwatch {
    const struct tk__op_watcher *watcher; // NULL unless it runs
    int64_t start;
    int64_t claimed_time; // the watcher's, at the start
    double unclaimed_flops;
    unsigned outer_slow_paths;
} tk__stopwatch;

typedef struct tk__finished_op {
    const char *name;
    bool is_backward;
    int64_t start;
    int64_t end;
    int64_t self_time; // without the ops within it, as are the flops
    double flops;
    unsigned slow_paths; // a bit for each
} tk__finished_op;

typedef struct tk__op_watcher {
    void (*notice)(void *user, const tk__finished_op *op);
    void *user;
    double origin; // the tk_seconds at which its clock read zero
    int64_t now;
    int64_t since;        // it has watched without a break from this time on
    int64_t claimed_time; // by finished ops, so what it gains during an op is not that op's own
    double claimed_flops;
    unsigned slow_paths; // of the innermost op

    // The forward op that began last, and the start of its scope.
    tk__stopwatch forward;
    const char *forward_name;
    uint64_t forward_scope;
} tk__op_watcher;

// No two readings are the same, even on a coarse clock or one that is set back.
TK__PRIVATE int64_t tk__read_watcher_clock(tk__op_watcher *watcher) {
    watcher->now = tk__max((int64_t)((tk_seconds() - watcher->origin) * 1e9), watcher->now + 1);
    return watcher->now;
}

static inline void tk__take_slow_path(tk_context *tk, tk__slow_path path) {
    if (tk->op_watcher)
        tk->op_watcher->slow_paths |= 1u << path;
}

TK__PRIVATE void tk__start_stopwatch(tk_context *tk, tk__stopwatch *stopwatch) {
    tk__op_watcher *watcher = tk->op_watcher;
    stopwatch->watcher = watcher;
    if (!watcher)
        return;
    stopwatch->claimed_time = watcher->claimed_time;
    stopwatch->unclaimed_flops = tk->flops - watcher->claimed_flops;
    stopwatch->outer_slow_paths = watcher->slow_paths;
    stopwatch->start = tk__read_watcher_clock(watcher);
    watcher->slow_paths = 0;
    watcher->forward_name = NULL;
}

// An op that failed, or was watched only in part, is left out.
TK__PRIVATE void tk__stop_stopwatch(tk_context *tk, const tk__stopwatch *stopwatch,
                                    const char *name, bool is_backward) {
    tk__op_watcher *watcher = tk->op_watcher;
    if (!watcher || stopwatch->watcher != watcher || stopwatch->start < watcher->since)
        return;
    tk__finished_op op;
    op.name = name;
    op.is_backward = is_backward;
    op.start = stopwatch->start;
    op.end = tk__read_watcher_clock(watcher);
    op.self_time = op.end - op.start - (watcher->claimed_time - stopwatch->claimed_time);
    op.flops = tk->flops - watcher->claimed_flops - stopwatch->unclaimed_flops;
    op.slow_paths = watcher->slow_paths;
    if (op.flops > 0 && tk->isa == TK_ISA_SCALAR)
        op.slow_paths |= 1u << TK__SLOW_PLAIN_C;
    watcher->claimed_time += op.self_time;
    watcher->claimed_flops += op.flops;
    watcher->slow_paths = stopwatch->outer_slow_paths;
    watcher->forward_name = NULL;
    if (tk->error == TK_ERR_NONE)
        watcher->notice(watcher->user, &op);
}

// `name` must last until the op ends.
TK__PRIVATE void tk__watch_forward_op(tk_context *tk, const char *name, uint64_t scope) {
    if (!tk || !tk->op_watcher)
        return;
    tk__start_stopwatch(tk, &tk->op_watcher->forward);
    tk->op_watcher->forward_name = name;
    tk->op_watcher->forward_scope = scope;
}

TK__PRIVATE void tk__finish_forward_op(tk_context *tk, uint64_t scope) {
    const tk__op_watcher *watcher = tk ? tk->op_watcher : NULL;
    if (watcher && watcher->forward_name && watcher->forward_scope == scope)
        tk__stop_stopwatch(tk, &watcher->forward, watcher->forward_name, false);
}
