// A context's place among the ranks: joining them, their groups, and leaving them.
#pragma once

#include "base/ranks/messages.h"

TK_API int tk_rank(const tk_context *tk) {
    return tk ? tk->rank : 0;
}

TK_API int tk_world_size(const tk_context *tk) {
    return tk && tk->world_size > 0 ? tk->world_size : 1;
}

TK_API void tk_sum_over_ranks(tk_context *tk, double *values, int count) {
    if (tk__enter(tk, __func__) && tk__check_range(tk, "the count", count, 0, INT_MAX))
        tk__check_given(tk, values || count == 0, "the array of values");
    TK__WITH_RANKS(tk, tk__sum_doubles(tk, &tk->job->world, __func__, values, count));
}

#ifndef TRAINKIT_DISTRIBUTED

#define tk__join_job(tk, table)                                                                    \
    tk__raise(tk, TK_ERR_ARGUMENT,                                                                 \
              "collectives need a build with TRAINKIT_DISTRIBUTED or TRAINKIT_MPI")

#else

TK__PRIVATE bool tk__check_collectives(tk_context *tk, const tk_collectives *table) {
    const char *trouble =
        table->world_size == 0 && table->trouble ? table->trouble(table->world) : NULL;
    return tk__check(tk, !trouble, TK_ERR_SYSTEM, "%s", trouble) &&
           tk__check_given(tk,
                           table->sum && table->all_gather && table->broadcast && table->send &&
                               table->receive && table->is_done && table->split && table->give_up &&
                               table->trouble && table->close,
                           "a function of the collectives") &&
           tk__check_positive(tk, "world_size", table->world_size) &&
           tk__check_range(tk, "rank", table->rank, 0, table->world_size - 1);
}

// Takes the collectives over, even if this fails or `tk` is NULL. A world of one rank makes no job.
TK__PRIVATE void tk__join_job(tk_context *tk, const tk_collectives *table) {
    if (tk && tk__check_collectives(tk, table)) {
        tk->cores = (int)tk__max(table->cores, 0);
        if (table->world_size > 1 && !tk_failed(tk))
            tk->job = TK__NEW(tk, tk__job, 1);
    }
    if (!tk || !tk->job) {
        if (tk_failed(tk) && table->give_up)
            table->give_up(table->world, tk_error(tk));
        if (table->close)
            table->close(table->world);
        return;
    }
    tk__group world = {table->world, table->rank, table->world_size};
    tk->job->collectives = *table;
    tk->job->world = world;
    tk->rank = table->rank;
    tk->world_size = table->world_size;
}

// The blocks of transfers that could not be ended are never freed.
TK__PRIVATE void tk__leave_job(tk_context *tk) {
    tk__job *job = tk->job;
    tk__enter(tk, "tk_destroy"); // the last call's name may have gone with a callback
    tk__await(tk, NULL);
    bool is_quiet = job->collectives.close(job->collectives.world);
    for (int i = 0; is_quiet && i < job->transfer_count; i++)
        tk__free(tk, job->transfers[i].block);
    while (job->layouts) {
        tk__layout_of_ranks *next = job->layouts->next;
        tk__free(tk, job->layouts);
        job->layouts = next;
    }
    tk__free(tk, job->transfers);
    tk__free(tk, job);
    tk->job = NULL;
}

TK__PRIVATE tk__group tk__split_world(tk_context *tk, int color, int rank, int size) {
    tk__job *job = tk->job;
    tk__group group = {NULL, rank, size};
    if (size == job->world.size)
        return job->world;
    if (size > 1 && tk__meet(tk, &job->world, "the making of groups"))
        group.handle = job->collectives.split(job->world.handle, color);
    if (size > 1 && !group.handle)
        tk__break_job(tk, "the ranks could not be split into groups");
    return group;
}

// All ranks must call it, with a divisor of their number. NULL after a failure.
TK__PRIVATE const tk__layout_of_ranks *tk__lay_out_ranks(tk_context *tk, int stages) {
    tk__layout_of_ranks *layout = tk->job->layouts;
    while (layout && layout->stages.size != stages)
        layout = layout->next;
    if (layout)
        return layout;
    int stage = tk->rank % stages;
    int replica = tk->rank / stages;
    layout = TK__NEW(tk, tk__layout_of_ranks, 1);
    if (!layout)
        return NULL;
    layout->stages = tk__split_world(tk, replica, stage, stages);
    layout->replicas = tk__split_world(tk, stage, replica, tk->world_size / stages);
    layout->next = tk->job->layouts;
    tk->job->layouts = layout;
    return tk_failed(tk) ? NULL : layout;
}

#endif
