// What the tests of failing allocations and files share. tests/portable/checks/faults.sh builds
// them, since they need a linker that has --wrap.
#pragma once

#include "../unit/check.h"

#include <stdatomic.h>
#include <time.h>

// Operation number `first` fails; with `lasts`, so do all after it. Zero is none.
typedef struct fault {
    int64_t first;
    bool lasts;
    _Atomic int64_t count; // of the operations so far
    const char *operation; // the first that failed
} fault;

// Counts an operation, and returns whether it is to fail.
static inline bool strikes(fault *plan, const char *operation) {
    int64_t number = ++plan->count;
    if (number == plan->first)
        plan->operation = operation;
    return number == plan->first || (plan->lasts && plan->first > 0 && number > plan->first);
}

// failing_files.c: while this is set, the C library's file functions follow it, and fail with EIO.
extern fault *file_fault;
extern atomic_int mapped_files;
extern atomic_int getpid_calls;
extern struct timespec stopped_clock;
extern void (*after_rename)(const char *path); // optional
// If set, no thread starts, and this gets what each would have been given.
extern void (*instead_of_thread)(void *argument);

// no_pool.c: from now on each of the context's requests goes to its allocator.
void bypass_pool(tk_context *tk);
// Moves a new courier's context from malloc to an allocator that frees with free(). Returns the
// bytes that it holds already.
size_t take_over_courier(void *courier, tk_allocator allocator, bool bypasses_pool);

// whole_runs.c: each reads from "in" and works in "out", in the current folder.
typedef struct whole_run {
    const char *name;
    void (*prepare)(tk_context *tk); // writes the inputs, and the first half of the run
    void (*finish)(tk_context *tk);
    bool sends; // its couriers get no threads, so that they fail in a fixed order, at its close
} whole_run;

// remote_run.c
void prepare_remote(tk_context *tk);
void finish_remote(tk_context *tk);

extern const whole_run whole_runs[4];
