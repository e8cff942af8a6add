// Going on in the child of a fork, which has our memory and files but none of our other threads.
// Whatever has threads or open files remembers its process, and compares before it relies on them.
#pragma once

#include "base/system/environment.h"
#include "base/thread.h"

#define tk__this_process() ((int)tk__process_id())

// A system call, and so not for an op's usual path.
#define tk__is_inherited(process) ((process) != tk__this_process())

// A lock that a child can take, even if another thread held it at the fork. What it guards must
// make sense wherever that thread was stopped.
typedef struct tk__guard {
    tk__monitor monitor;
    // Atomic; negative while that process makes the monitor anew. It is zero while only one thread
    // has the guard, since that thread cannot hold it as it forks.
    int process;
} tk__guard;

// What a thread knows of its process is the id, or zero if it must ask each time, or this.
#define TK__ASKS_ONCE (-1)

// Call it before a second thread gets the guard.
TK__PRIVATE void tk__share_guard(tk__guard *guard) {
    if (tk__atomic_load(&guard->process) == 0)
        tk__atomic_store(&guard->process, tk__this_process());
}

// For a zeroed guard that any thread may take.
TK__PRIVATE bool tk__guard_init(tk__guard *guard) {
    tk__share_guard(guard);
    return tk__monitor_init(&guard->monitor);
}

// The first of a child's threads to come here replaces the lock, and the others wait for that.
TK__PRIVATE void tk__claim_guard(tk__guard *guard, int *known) {
#if defined(TK__POSIX) && defined(TK__THREADS)
    if (tk__atomic_load(&guard->process) == 0)
        return;
    int ours = known && *known > 0 ? *known : tk__this_process();
    if (known && *known == TK__ASKS_ONCE)
        *known = ours;
    for (int seen; (seen = tk__atomic_load(&guard->process)) != ours;) {
        if (seen != -ours && __sync_bool_compare_and_swap(&guard->process, seen, -ours)) {
            tk__monitor_init(&guard->monitor);
            tk__atomic_store(&guard->process, ours);
        }
        tk__yield();
    }
#endif
    (void)guard;
    (void)known;
}

// `known` is the `process` of the calling thread's context, or NULL.
TK__PRIVATE void tk__take_guard_knowing(tk__guard *guard, int *known) {
    tk__claim_guard(guard, known);
    tk__lock(&guard->monitor);
}

#define tk__take_guard(guard) tk__take_guard_knowing(guard, NULL)

TK__PRIVATE void tk__drop_guard(tk__guard *guard) {
    tk__unlock(&guard->monitor);
}

TK__PRIVATE void tk__guard_destroy(tk__guard *guard) {
    tk__claim_guard(guard, NULL);
    tk__monitor_destroy(&guard->monitor);
}
