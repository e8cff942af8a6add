// Several processes that train one model. See docs/distributed.md.
//
// TRAINKIT_MPI compiles this for MPI, and TRAINKIT_DISTRIBUTED for collectives of your own. With
// neither, a process is rank 0 of 1.
#pragma once

#include "api/context.h"

#if defined(TRAINKIT_MPI) && !defined(TRAINKIT_DISTRIBUTED)
#define TRAINKIT_DISTRIBUTED
#endif

/// This process's number, from 0.
TK_API int tk_rank(const tk_context *tk);

/// The number of ranks.
TK_API int tk_world_size(const tk_context *tk);

/// Replaces each value with its sum over all ranks, which must all call this.
TK_API void tk_sum_over_ranks(tk_context *tk, double *values, int count);

/// How ranks reach each other. A group is your own handle for some of the ranks, which count from 0
/// within it. Only the context's thread calls these functions.
typedef struct tk_collectives {
    int rank;
    int world_size;
    int cores;   ///< this rank's share of its host's; default: all that it may use
    void *world; ///< the group of all ranks

    /// These five start a transfer of 1 byte to 1 GiB, and return your handle for it at once, or
    /// NULL if they cannot. Several may be under way. All ranks of a group start the first three in
    /// the same order, and messages between two ranks arrive in the order in which they were sent.
    /// `sum` works in place, and gives all ranks the same bits.
    void *(*sum)(void *group, float *values, size_t count);
    /// `slots` has `size` bytes for each rank, and this rank's are filled in.
    void *(*all_gather)(void *group, void *slots, size_t size);
    void *(*broadcast)(void *group, void *data, size_t size, int root);
    void *(*send)(void *group, const void *data, size_t size, int to);
    void *(*receive)(void *group, void *data, size_t size, int from);
    /// Moves the transfer on without waiting. Once it has said true, the handle is not used again.
    bool (*is_done)(void *world, void *transfer);

    /// The group of the ranks that give the same `color`, in their order, or NULL. All call it.
    void *(*split)(void *world, int color);
    /// Tells the others that this rank has failed, without waiting for them.
    void (*give_up)(void *world, const char *why);
    /// NULL, or why transfers may never end, such as "rank 2 failed: " and what it gave up with.
    const char *(*trouble)(void *world);
    /// Frees all groups. Returns false if an unfinished transfer may still touch its memory.
    bool (*close)(void *world);
} tk_collectives;

#ifdef TRAINKIT_MPI
// Only the C interface is used, so C++ need not link MPI's bindings.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>

/// The collectives of a communicator, for tk_context_desc. All its ranks must call this, after
/// MPI_Init. It works on a duplicate, so your own messages are safe. The context closes it.
TK_API tk_collectives tk_mpi_collectives(MPI_Comm communicator);
#endif
