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
    int process; // atomic; negative while that process makes the monitor anew
} tk__guard;

TK__PRIVATE bool tk__guard_init(tk__guard *guard) {
    guard->process = tk__this_process();
    return tk__monitor_init(&guard->monitor);
}

// The first of a child's threads to come here replaces the lock, and the others wait for that.
TK__PRIVATE void tk__claim_guard(tk__guard *guard) {
#if defined(TK__POSIX) && defined(TK__THREADS)
    int ours = tk__this_process();
    for (int seen; (seen = tk__atomic_load(&guard->process)) != ours;) {
        if (seen != -ours && __sync_bool_compare_and_swap(&guard->process, seen, -ours)) {
            tk__monitor_init(&guard->monitor);
            tk__atomic_store(&guard->process, ours);
        }
        tk__yield();
    }
#endif
    (void)guard;
}

TK__PRIVATE void tk__take_guard(tk__guard *guard) {
    tk__claim_guard(guard);
    tk__lock(&guard->monitor);
}

TK__PRIVATE void tk__drop_guard(tk__guard *guard) {
    tk__unlock(&guard->monitor);
}

TK__PRIVATE void tk__guard_destroy(tk__guard *guard) {
    tk__claim_guard(guard);
    tk__monitor_destroy(&guard->monitor);
}
