// Ranks as threads of one process, so that a test of several ranks needs no MPI.
#pragma once

#include "check.h"

enum {
    MOST_RANKS = 8
};

typedef void rank_function(tk_context *tk, void *user);

// Calls `run` in a thread for each rank, with a context of one thread. The test fails if a context
// is left with an error or leaks, or if the ranks wait for each other in vain. In a build without
// threads or without TRAINKIT_DISTRIBUTED it counts the test as skipped, and returns false.
bool run_ranks(int world_size, rank_function *run, void *user);

// The same, with a desc for each rank. A rank that is given an allocator is not checked for leaks.
bool run_ranks_with(int world_size, const tk_context_desc *descs, rank_function *run, void *user);

// How often this rank has called `sum`.
extern _Thread_local int sums_started;
