// Sums, maxima and argmax over the middle axis of x [outer, length, inner].
#pragma once

#include "kernels/dispatch.h"

#define TK__FOLD_COLUMNS 512

typedef struct tk__fold_job {
    const tk_context *tk;
    tk__arithmetic op; // TK__ADD or TK__LARGER
    float *out;        // [outer, chunks, inner]
    const float *x;
    int64_t length;
    int64_t inner;
    int64_t chunk_length;
    int64_t chunks;
    int64_t column_blocks;
} tk__fold_job;

// out[c] = the sum or the largest of x[r][c] over r.
TK__PRIVATE void tk__fold_rows(const tk__fold_job *job, float *out, const float *x, int64_t rows,
                               int64_t columns) {
    const tk_context *tk = job->tk;
    if (job->inner == 1) {
        *out = (job->op == TK__ADD ? tk__simd(tk, sum) : tk__simd(tk, largest_or_nan))(x, rows);
    } else if (job->op == TK__ADD) {
        tk__simd(tk, sum_rows)(out, x, job->inner, rows, columns);
    } else {
        memcpy(out, x, (size_t)columns * sizeof(float));
        for (int64_t row = 1; row < rows; row++)
            tk__simd(tk, arithmetic)(TK__LARGER, out, out, 1, x + row * job->inner, 1, columns);
    }
}

TK__TASK(tk__fold_task, tk__fold_job) {
    for (int64_t item = begin; item < end; item++) {
        int64_t chunk = item / job->column_blocks;
        int64_t column = item % job->column_blocks * TK__FOLD_COLUMNS;
        int64_t first = chunk % job->chunks * job->chunk_length;
        int64_t rows = tk__min(job->chunk_length, job->length - first);
        const float *x = job->x + (chunk / job->chunks * job->length + first) * job->inner + column;
        tk__fold_rows(job, job->out + chunk * job->inner + column, x, rows,
                      tk__min(TK__FOLD_COLUMNS, job->inner - column));
    }
}

// Folds chunks of a fixed length, and then their results. That keeps the rounding error of a sum
// small, and the same for any number of threads.
TK__PRIVATE void tk__fold_kernel(tk_context *tk, tk__arithmetic op, float *out, const float *x,
                                 int64_t outer, int64_t length, int64_t inner) {
    int64_t chunk_length = inner == 1 ? 1024 : 128;
    int64_t chunks = tk__max(tk__ceil_div(length, chunk_length), 1);
    float *partials = chunks > 1 ? tk__new_floats(tk, outer * chunks * inner) : out;
    if (!partials)
        return;
    tk__fold_job job = {tk,
                        op,
                        partials,
                        x,
                        length,
                        inner,
                        chunk_length,
                        chunks,
                        tk__ceil_div(inner, TK__FOLD_COLUMNS)};
    int64_t item_size = tk__min(length, chunk_length) * tk__min(inner, TK__FOLD_COLUMNS);
    tk__parallel(tk, outer * chunks * job.column_blocks, tk__grain(item_size), tk__fold_task, &job);
    if (chunks == 1)
        return;
    tk__fold_kernel(tk, op, out, partials, outer, chunks, inner);
    tk__free(tk, partials);
}

TK__PRIVATE void tk__sum_kernel(tk_context *tk, float *sums, const float *x, int64_t outer,
                                int64_t length, int64_t inner) {
    tk__fold_kernel(tk, TK__ADD, sums, x, outer, length, inner);
}

typedef struct tk__argmax_job {
    int32_t *indices;
    const float *x;
    int64_t length;
    int64_t inner;
} tk__argmax_job;

// As in PyTorch, a NaN is larger than everything.
TK__TASK(tk__argmax_task, tk__argmax_job) {
    for (int64_t item = begin; item < end; item++) {
        const float *x = job->x + item / job->inner * job->length * job->inner + item % job->inner;
        int64_t best = 0;
        for (int64_t i = 1; i < job->length && !tk__is_nan(x[best * job->inner]); i++) {
            if (x[i * job->inner] > x[best * job->inner] || tk__is_nan(x[i * job->inner]))
                best = i;
        }
        job->indices[item] = (int32_t)best;
    }
}

TK__PRIVATE void tk__argmax_kernel(tk_context *tk, int32_t *indices, const float *x, int64_t outer,
                                   int64_t length, int64_t inner) {
    tk__argmax_job job = {indices, x, length, inner};
    tk__take_slow_path(tk, TK__SLOW_PLAIN_C);
    tk__parallel(tk, outer * inner, tk__grain(length), tk__argmax_task, &job);
}
