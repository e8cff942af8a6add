// Sweeps over many parameters: an optimizer step, a blend, clipping, and the gradients' norm. All
// parameters form one job, so small ones cost no trip to the pool.
#pragma once

#include "kernels/dispatch.h"

typedef struct tk__update_job {
    const tk_context *tk;
    const tk__update *updates;
} tk__update_job;

TK__PRIVATE void tk__apply_rule(const tk_context *tk, const tk__update *update, int64_t begin,
                                int64_t end) {
    switch (update->rule) {
    case TK__RULE_SGD:
        tk__simd(tk, sgd)(*update, begin, end);
        break;
    case TK__RULE_ADAM:
        tk__simd(tk, adam)(*update, begin, end);
        break;
    case TK__RULE_RMSPROP:
        tk__simd(tk, rmsprop)(*update, begin, end);
        break;
    case TK__RULE_BLEND:
        tk__simd(tk, blend)(*update, begin, end);
        break;
    case TK__RULE_CLIP:
        tk__simd(tk, clip)(*update, begin, end);
        break;
    }
}

TK__PRIVATE bool tk__chunk_moves(const tk__update *update, int64_t at) {
    bool *has_moved = &update->has_moved[at / TK__RESTING_CHUNK];
    const char *bytes = (const char *)(update->gradient + at);
    size_t size = (size_t)tk__min(TK__RESTING_CHUNK, update->count - at) * sizeof(float);
    if (!*has_moved && (update->decay != 0 || bytes[0] || memcmp(bytes, bytes + 1, size - 1) != 0))
        *has_moved = true;
    return *has_moved;
}

// Most rows of a large embedding have never had a gradient, and Adam only shrinks those. A chunk
// belongs to the task that has its first element.
TK__PRIVATE void tk__apply_rule_to_chunks(const tk_context *tk, const tk__update *update,
                                          int64_t begin, int64_t end) {
    tk__update shrinking = *update;
    shrinking.rule = TK__RULE_CLIP;
    shrinking.limit = INFINITY;
    for (int64_t at = tk__round_up(begin, TK__RESTING_CHUNK), next; at < end; at = next) {
        bool moves = tk__chunk_moves(update, at);
        next = at + TK__RESTING_CHUNK;
        while (next < end && tk__chunk_moves(update, next) == moves)
            next += TK__RESTING_CHUNK;
        if (moves || update->shrink != 1)
            tk__apply_rule(tk, moves ? update : &shrinking, at, tk__min(next, update->count));
    }
}

// `begin` and `end` count through all the parameters' elements, one parameter after another.
TK__TASK(tk__update_task, tk__update_job) {
    for (const tk__update *update = job->updates; end > 0; update++) {
        int64_t first = tk__max(begin, 0);
        int64_t stop = tk__min(end, update->count);
        if (first < stop && update->has_moved)
            tk__apply_rule_to_chunks(job->tk, update, first, stop);
        else if (first < stop)
            tk__apply_rule(job->tk, update, first, stop);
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

typedef struct tk__zero_job {
    float *values;
} tk__zero_job;

TK__TASK(tk__zero_task, tk__zero_job) {
    memset(job->values + begin, 0, (size_t)(end - begin) * sizeof(float));
}

// `values` may be NULL. In new memory most of the time goes to page faults, which threads can
// share.
TK__PRIVATE float *tk__zero_kernel(tk_context *tk, float *values, int64_t count) {
    tk__zero_job job = {values};
    if (values)
        tk__parallel(tk, count, TK__HUGE_PAGE / sizeof(float), tk__zero_task, &job);
    return values;
}

#define TK__NORM_CHUNK 4096

typedef struct tk__gradient_norm_job {
    const tk_context *tk;
    const tk__update *updates;
    double *sums; // for each chunk
} tk__gradient_norm_job;

// An exploding gradient, which is what clipping is for, may have squares too large for a float.
TK__PRIVATE double tk__chunk_squares(const tk_context *tk, const float *x, int64_t count) {
    double sum = (double)tk__simd(tk, squared_norm)(x, count);
    if (tk__is_finite(sum))
        return sum;
    sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)x[i] * (double)x[i];
    return sum;
}

// `begin` and `end` count through all the gradients' chunks.
TK__TASK(tk__gradient_norm_task, tk__gradient_norm_job) {
    int64_t first = 0; // the number of this gradient's first chunk
    for (const tk__update *update = job->updates; first < end; update++) {
        int64_t next = first + tk__ceil_div(update->count, TK__NORM_CHUNK);
        for (int64_t chunk = tk__max(begin, first); chunk < tk__min(end, next); chunk++) {
            int64_t at = (chunk - first) * TK__NORM_CHUNK;
            job->sums[chunk] = tk__chunk_squares(job->tk, update->gradient + at,
                                                 tk__min(TK__NORM_CHUNK, update->count - at));
        }
        first = next;
    }
}

// The 2-norm of all the updates' gradients. Chunks of a fixed length are added in order.
TK__PRIVATE double tk__gradient_norm_kernel(tk_context *tk, const tk__update *updates, int count) {
    int64_t chunks = 0;
    for (int i = 0; i < count; i++)
        chunks += tk__ceil_div(updates[i].count, TK__NORM_CHUNK);
    tk__gradient_norm_job job = {tk, updates, TK__NEW(tk, double, chunks)};
    if (!job.sums)
        return (double)NAN;
    tk__parallel(tk, chunks, 4 * tk__grain(TK__NORM_CHUNK), tk__gradient_norm_task, &job);
    double sum = 0;
    for (int64_t chunk = 0; chunk < chunks; chunk++)
        sum += job.sums[chunk];
    tk__free(tk, job.sums);
    return sqrt(sum);
}
