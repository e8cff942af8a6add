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
extern struct timespec stopped_clock;
extern void (*after_rename)(const char *path); // optional

// no_pool.c: from now on each of the context's requests goes to its allocator.
void bypass_pool(tk_context *tk);

// whole_runs.c: each reads from "in" and works in "out", in the current folder.
typedef struct whole_run {
    const char *name;
    void (*prepare)(tk_context *tk); // writes the inputs, and the first half of the run
    void (*finish)(tk_context *tk);
} whole_run;

extern const whole_run whole_runs[3];
