// Transfers between ranks, and waiting for them. All their memory is in blocks of the pool.
//
// A rank that fails takes part in nothing more. It tells the others, whose waiting then ends with
// its message. So code here need not keep the ranks in step after a failure.
#pragma once

#include "api/distributed.h"
#include "base/clock.h"
#include "base/memory.h"

#ifndef TRAINKIT_DISTRIBUTED

// Runs a statement only in a context that has other ranks. Here it is not even compiled.
#define TK__WITH_RANKS(tk, statement) ((void)(tk))

#else

#define TK__WITH_RANKS(tk, statement)                                                              \
    do {                                                                                           \
        if ((tk) && (tk)->job) {                                                                   \
            statement;                                                                             \
        }                                                                                          \
    } while (0)

// MPI counts in ints, and needs spare memory as large as what it sums.
#define TK__LARGEST_TRANSFER ((size_t)1 << 24)

typedef struct tk__group {
    void *handle; // NULL if it has only this rank
    int rank;
    int size;
} tk__group;

typedef struct tk__started_transfer {
    void *handle;
    const void *block; // shared until the transfer is done
} tk__started_transfer;

// The groups of a world that is cut into pipelines. Neighbouring ranks are the stages of one.
typedef struct tk__layout_of_ranks {
    tk__group stages;   // of this replica
    tk__group replicas; // of this stage
    struct tk__layout_of_ranks *next;
} tk__layout_of_ranks;

// What a context with other ranks has.
typedef struct tk__job {
    tk_collectives collectives;
    tk__group world;
    tk__layout_of_ranks *layouts;
    tk__started_transfer *transfers; // under way, the oldest first
    int transfer_count;
    bool is_broken; // for good: tk_clear_error does not mend it

    // While a pipeline or the reduction of gradients is at work.
    struct tk__relay *relay;
    struct tk__buckets *buckets;
} tk__job;

typedef enum tk__transfer_kind {
    TK__SUM_FLOATS,
    TK__GATHER,
    TK__BROADCAST,
    TK__SEND,
    TK__RECEIVE
} tk__transfer_kind;

// Tells the others of the context's failure, if it has one, but once at most.
TK__PRIVATE void tk__share_failure(tk_context *tk) {
    tk__job *job = tk->job;
    if (!tk_failed(tk) || job->is_broken)
        return;
    job->is_broken = true;
    job->collectives.give_up(job->collectives.world, tk->message);
}

TK__PRIVATE bool tk__is_job_sound(tk_context *tk) {
    tk__share_failure(tk);
    return tk__check(tk, !tk->job->is_broken, TK_ERR_STATE,
                     "a rank has failed, and the job cannot go on: start it again");
}

TK__PRIVATE void tk__break_job(tk_context *tk, const char *fallback) {
    const tk_collectives *table = &tk->job->collectives;
    const char *trouble = table->trouble(table->world);
    if (!trouble && !fallback)
        return;
    tk__raise(tk, TK_ERR_SYSTEM, "%s", trouble ? trouble : fallback);
    tk->job->is_broken = trouble != NULL; // all hear of it in the same way
    tk__share_failure(tk);
}

TK__PRIVATE void *tk__call_collective(const tk_collectives *table, tk__transfer_kind kind,
                                      void *group, void *data, size_t size, int peer) {
    switch (kind) {
    case TK__SUM_FLOATS:
        return table->sum(group, (float *)data, size / sizeof(float));
    case TK__GATHER:
        return table->all_gather(group, data, size);
    case TK__BROADCAST:
        return table->broadcast(group, data, size, peer);
    case TK__SEND:
        return table->send(group, data, size, peer);
    default:
        return table->receive(group, data, size, peer);
    }
}

// Starts a transfer of the block's first `size` bytes; for a gather, that is one rank's slot.
// `peer` is the root or the other end. The caller may free the block at once, but not touch it.
TK__PRIVATE void tk__start_transfer(tk_context *tk, tk__transfer_kind kind, const tk__group *group,
                                    const void *block, size_t size, int peer) {
    tk__job *job = tk->job;
    size_t piece = kind == TK__GATHER ? size : TK__LARGEST_TRANSFER;
    for (size_t at = 0; tk__is_job_sound(tk) && group->size > 1 && at < size; at += piece) {
        tk__started_transfer *transfers = (tk__started_transfer *)tk__grow(
            tk, job->transfers, job->transfer_count, sizeof *transfers);
        if (!transfers)
            continue;
        job->transfers = transfers;
        void *handle = tk__call_collective(&job->collectives, kind, group->handle,
                                           (char *)(uintptr_t)block + at,
                                           size - at < piece ? size - at : piece, peer);
        tk__started_transfer transfer = {handle, handle ? tk__share(block) : NULL};
        if (handle)
            transfers[job->transfer_count++] = transfer;
        else
            tk__break_job(tk, "a transfer between ranks could not start");
    }
}

// MPI moves data only while it is called, so long work calls this now and then. Returns whether a
// transfer of `block`, or with NULL of any, is still under way.
TK__PRIVATE bool tk__poll_transfers(tk_context *tk, const void *block) {
    tk__job *job = tk->job;
    bool is_busy = false;
    int left = 0;
    for (int i = 0; i < job->transfer_count; i++) {
        tk__started_transfer transfer = job->transfers[i];
        if (!job->is_broken && job->collectives.is_done(job->collectives.world, transfer.handle)) {
            tk__free(tk, transfer.block);
            continue;
        }
        is_busy = is_busy || !block || transfer.block == block;
        job->transfers[left++] = transfer;
    }
    job->transfer_count = left;
    return is_busy;
}

// The rank that is awaited may need this very core.
TK__PRIVATE void tk__give_way(const tk_context *tk, double seconds_waited) {
#ifdef TK__THREADS
    if (tk->no_spinning || seconds_waited > 0.25)
        tk__sleep(1e-4);
    else
        tk__yield();
#endif
    (void)tk;
    (void)seconds_waited;
}

// Waits for the transfers of `block`, or with NULL for all. Returns false after any failure.
TK__PRIVATE bool tk__await(tk_context *tk, const void *block) {
    double start = tk_seconds();
    while (tk__is_job_sound(tk) && tk__poll_transfers(tk, block)) {
        double waited = tk_seconds() - start;
        if (waited > 0.01)
            tk__break_job(tk, NULL);
        if (waited > 20e-6)
            tk__give_way(tk, waited);
    }
    return !tk_failed(tk);
}

// Starts a transfer, and waits for it.
TK__PRIVATE bool tk__transfer_now(tk_context *tk, tk__transfer_kind kind, const tk__group *group,
                                  const void *block, size_t size, int peer) {
    tk__start_transfer(tk, kind, group, block, size, peer);
    return tk__await(tk, block);
}

#endif
