// An optimizer step. All parameters form one job, so small ones cost no trip to the pool.
#pragma once

#include "kernels/dispatch.h"

typedef struct tk__update_job {
    const tk_context *tk;
    const tk__update *updates;
} tk__update_job;

// `begin` and `end` count through all the parameters' elements, one parameter after another.
TK__TASK(tk__update_task, tk__update_job) {
    for (const tk__update *update = job->updates; end > 0; update++) {
        int64_t first = tk__max(begin, 0);
        int64_t stop = tk__min(end, update->count);
        if (first < stop && update->rule == TK__RULE_ADAM)
            TK__SIMD(job->tk, adam)(*update, first, stop);
        else if (first < stop)
            TK__SIMD(job->tk, sgd)(*update, first, stop);
        begin -= update->count;
        end -= update->count;
    }
}

TK__PRIVATE void tk__update_kernel(tk_context *tk, const tk__update *updates, int count) {
    int64_t elements = 0;
    for (int i = 0; i < count; i++)
        elements += updates[i].count;
    tk__update_job job = {tk, updates};
    tk__parallel(tk, elements, TK__GRAIN, tk__update_task, &job);
}
