// x [rows, depth] times the transpose of w [columns, depth], where w is much the larger: a linear
// layer on a small batch. The GEMM would spend much of its time on fetching and transposing w.
//
// Here w is read once, where it lies. A task cuts its rows of w into six streams and goes down
// them side by side, since long streams are what a CPU fetches from memory before it is asked.
// With a few rows of x each element is a dot product. With more, x is transposed, and the GEMM's
// tile works out the transpose of the result.
#pragma once

#include "kernels/gemm.h"

#define TK__DOT_ROWS 32
#define TK__THIN_ROWS 128
#define TK__THIN_DEPTH 1024 // that a tile sums in one go

// A w of this many floats does not stay in the L2 cache, and an x of twice as many hardly does.
#define TK__LARGE_FLOATS 131072

typedef struct tk__thin_product {
    const tk_context *tk;
    const float *x;
    const float *w;
    tk__product_output out;
    int64_t rows;
    int64_t columns;
    int64_t depth;
} tk__thin_product;

// Rows that fill most of a vector do better with the tile, unless w is small.
TK__PRIVATE bool tk__takes_tiles(const tk__thin_product *job) {
    int64_t lanes = tk__simd(job->tk, lanes);
    return job->rows > lanes - lanes / 4 && job->rows <= TK__THIN_ROWS &&
           job->columns * job->depth >= TK__LARGE_FLOATS &&
           job->rows * job->depth <= 2 * TK__LARGE_FLOATS &&
           4 * tk__round_up(job->rows, lanes) <= tk__min(job->columns, job->depth);
}

// Adding up the lanes of a dot product needs depth to pay for it. More rows pay for the GEMM's
// transposition, unless w is a single tile, which each thread would transpose for itself.
TK__PRIVATE bool tk__is_thin(const tk__thin_product *job) {
    int64_t most_rows =
        job->columns <= tk__simd(job->tk, tile_columns) ? TK__DOT_ROWS : tk__simd(job->tk, lanes);
    return tk__takes_tiles(job) ||
           (job->rows > 0 && job->rows <= most_rows && job->depth >= 16 * job->rows);
}

typedef struct tk__thin_plan {
    tk__thin_product product;
    float *transposed; // x as [tile][depth][width], or NULL for dot products
    int64_t width;
    int64_t padded_rows;
} tk__thin_plan;

TK__TASK(tk__transpose_input_task, tk__thin_plan) {
    const tk__thin_product *p = &job->product;
    int64_t first = begin * TK__LINE_FLOATS;
    int64_t depth = tk__min(end * TK__LINE_FLOATS, p->depth) - first;
    for (int64_t row = 0; row < p->rows; row += job->width) {
        float *tile = job->transposed + row * p->depth + first * job->width;
        int64_t count = tk__min(job->width, p->rows - row);
        if (count < job->width)
            memset(tile, 0, (size_t)(depth * job->width) * sizeof(float));
        tk__simd(p->tk, transpose)(tile, job->width, p->x + row * p->depth + first, p->depth, count,
                                   depth);
    }
}

// The columns from `first` up to `last`, in streams of `length`.
TK__PRIVATE void tk__thin_dots(const tk__thin_product *p, int64_t first, int64_t last,
                               int64_t length) {
    for (int64_t column = first; column < first + length; column++) {
        const float *w[TK__TILE_ROWS];
        float dots[TK__DOT_ROWS][TK__TILE_ROWS];
        int64_t places[TK__TILE_ROWS]; // a stream that has run out repeats the last column
        TK__UNROLL
        for (int j = 0; j < TK__TILE_ROWS; j++) {
            places[j] = tk__min(column + j * length, last - 1);
            w[j] = p->w + places[j] * p->depth;
        }
        tk__simd(p->tk, dot_strip)(dots[0], p->x, w, p->rows, p->depth);
        for (int64_t r = 0; r < p->rows; r++) {
            TK__UNROLL
            for (int j = 0; j < TK__TILE_ROWS; j++)
                p->out.c[r * p->columns + places[j]] = dots[r][j];
        }
    }
}

// Likewise. `sums` is [stream][TK__LINE_FLOATS][padded_rows]: it collects columns of the result
// until each row gets a cache line's worth.
TK__PRIVATE void tk__thin_tiles(const tk__thin_plan *plan, int64_t first, int64_t last,
                                int64_t length, float *sums) {
    const tk__thin_product *p = &plan->product;
    int64_t stream_size = TK__LINE_FLOATS * plan->padded_rows;
    tk__panel panel = TK__ZERO;
    panel.a_depth =
        tk__fill_offsets(sums + TK__TILE_ROWS * stream_size, tk__min(TK__THIN_DEPTH, p->depth), 1);
    panel.b_depth_stride = plan->width;
    panel.b_tile_stride = plan->width * p->depth;
    panel.rows = TK__TILE_ROWS;
    panel.columns = plan->padded_rows;
    for (int64_t start = first; start < first + length; start += TK__LINE_FLOATS) {
        int64_t count = tk__min(TK__LINE_FLOATS, first + length - start);
        for (int64_t i = 0; i < count; i++) {
            for (int64_t k = 0; k < p->depth; k += TK__THIN_DEPTH) {
                for (int64_t j = 0; j < TK__TILE_ROWS; j++) {
                    panel.a[j] = p->w + tk__min(start + j * length + i, last - 1) * p->depth + k;
                    panel.c[j] = sums + j * stream_size + i * plan->padded_rows;
                }
                panel.b = plan->transposed + k * plan->width;
                panel.depth = tk__min(TK__THIN_DEPTH, p->depth - k);
                panel.accumulate = k > 0;
                tk__simd(p->tk, gemm_panel)(&panel);
            }
        }
        for (int64_t j = 0, at = start; j < TK__TILE_ROWS && at < last; j++, at += length)
            tk__simd(p->tk, transpose)(p->out.c + at, p->columns, sums + j * stream_size,
                                       plan->padded_rows, tk__min(count, last - at), p->rows);
    }
}

TK__TASK(tk__thin_product_task, tk__thin_plan) {
    const tk__thin_product *p = &job->product;
    const tk__product_output *out = &p->out;
    int64_t first = begin * TK__TILE_ROWS;
    int64_t count = tk__min(end * TK__TILE_ROWS, p->columns) - first;
    if (job->transposed)
        tk__thin_tiles(job, first, first + count, end - begin, (float *)tk__scratch(p->tk, thread));
    else
        tk__thin_dots(p, first, first + count, end - begin);
    for (int64_t at = first; at < p->rows * p->columns; at += p->columns) {
        if (out->bias)
            tk__simd(p->tk, arithmetic)(TK__ADD, out->c + at, out->c + at, 1, out->bias + first, 1,
                                        count);
        if (out->activated)
            tk__simd(p->tk, activate)(out->activation, out->activated + at, out->c + at, count);
    }
}

// Returns false if memory runs out.
TK__PRIVATE bool tk__transpose_input(tk_context *tk, tk__thin_plan *plan) {
    const tk__thin_product *p = &plan->product;
    plan->padded_rows = tk__round_up(p->rows, tk__simd(tk, lanes));
    plan->width = tk__min(plan->padded_rows, tk__simd(tk, tile_columns));
    size_t sums = (size_t)plan->padded_rows * TK__TILE_ROWS * TK__CACHE_LINE;
    if (tk__reserve_scratch(tk, sums + TK__THIN_DEPTH * sizeof(int64_t)))
        plan->transposed = tk__new_floats(tk, tk__round_up(p->rows, plan->width) * p->depth);
    if (plan->transposed)
        tk__parallel(tk, tk__ceil_div(p->depth, TK__LINE_FLOATS),
                     tk__grain(p->rows * TK__LINE_FLOATS), tk__transpose_input_task, plan);
    return plan->transposed != NULL;
}

// Streams should be long, and neighbouring tasks write to the same cache lines of the result. So a
// thread gets more than one task only if w is tall. A small product stays on the caller, since
// moving x and the result between cores would take longer than it does.
TK__PRIVATE void tk__thin_product_kernel(tk_context *tk, const tk__thin_product *job) {
    tk->flops += 2 * (double)job->rows * (double)job->columns * (double)job->depth;
    tk__thin_plan plan = {*job, NULL, 0, 0};
    if (tk__takes_tiles(job) && !tk__transpose_input(tk, &plan))
        return;
    int64_t strips = tk__ceil_div(job->columns, TK__TILE_ROWS);
    int64_t worth =
        tk__ceil_div(TK__TASK_PRODUCTS, TK__TILE_ROWS * tk__max(job->rows, 4) * job->depth);
    int64_t grain = tk__max(worth, tk__min(strips / tk->threads, 64));
    bool is_small = job->columns * job->depth < 2 * TK__TASK_PRODUCTS / tk__max(job->rows, 1);
    tk__parallel(tk, strips, is_small ? strips : grain, tk__thin_product_task, &plan);
    tk__free(tk, plan.transposed);
}

// The product of a linear layer of any shape, by whichever kernel suits it.
TK__PRIVATE void tk__linear_kernel(tk_context *tk, const tk__thin_product *job) {
    if (tk__is_thin(job)) {
        tk__thin_product_kernel(tk, job);
        return;
    }
    tk__gemm gemm =
        tk__matrix_product(NULL, job->x, false, job->w, true, job->rows, job->columns, job->depth);
    gemm.out = job->out;
    tk__counted_gemm(tk, &gemm);
}
