// x [rows, depth] times the transpose of w [columns, depth], for a few rows: a linear layer on a
// small batch. The GEMM would spend more on transposing w than on the product, so each element is a
// dot product instead. Threads share out the rows of w, as they do in its gradient and its update.
#pragma once

#include "kernels/gemm.h"

#define TK__THIN_ROWS 32

typedef struct tk__thin_product {
    const tk_context *tk;
    const float *x;
    const float *w;
    tk__product_output out;
    int64_t rows;
    int64_t columns;
    int64_t depth;
} tk__thin_product;

// Adding up the lanes needs depth to pay for it. More rows pay for the transposition, unless w is a
// single tile, which each thread would transpose for itself.
TK__PRIVATE bool tk__is_thin(const tk__thin_product *job) {
    int64_t most_rows =
        job->columns <= tk__simd(job->tk, tile_columns) ? TK__THIN_ROWS : tk__simd(job->tk, lanes);
    return job->rows > 0 && job->rows <= most_rows && job->depth >= 16 * job->rows;
}

TK__TASK(tk__thin_product_task, tk__thin_product) {
    const tk__product_output *out = &job->out;
    int64_t first = begin * TK__TILE_ROWS;
    int64_t last = tk__min(end * TK__TILE_ROWS, job->columns);
    for (int64_t column = first; column < last; column += TK__TILE_ROWS) {
        const float *w[TK__TILE_ROWS];
        float dots[TK__THIN_ROWS][TK__TILE_ROWS];
        for (int64_t j = 0; j < TK__TILE_ROWS; j++)
            w[j] = job->w + tk__min(column + j, last - 1) * job->depth;
        tk__simd(job->tk, dot_strip)(dots[0], job->x, w, job->rows, job->depth);
        for (int64_t j = column; j < tk__min(column + TK__TILE_ROWS, last); j++) {
            float bias = out->bias ? out->bias[j] : 0;
            for (int64_t r = 0; r < job->rows; r++)
                out->c[r * job->columns + j] = dots[r][j - column] + bias;
        }
    }
    for (int64_t at = first; out->activated && at < job->rows * job->columns; at += job->columns)
        tk__simd(job->tk, activate)(out->activation, out->activated + at, out->c + at,
                                    last - first);
}

// Neighbouring tasks write to the same cache lines of the result, so there is one for each thread.
TK__PRIVATE void tk__thin_product_kernel(tk_context *tk, const tk__thin_product *job) {
    tk->flops += 2 * (double)job->rows * (double)job->columns * (double)job->depth;
    int64_t strips = tk__ceil_div(job->columns, TK__TILE_ROWS);
    int64_t worth =
        tk__ceil_div(TK__TASK_PRODUCTS, TK__TILE_ROWS * tk__max(job->rows, 4) * job->depth);
    tk__parallel(tk, strips, tk__max(worth, strips / tk->threads), tk__thin_product_task, job);
}
