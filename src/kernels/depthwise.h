// Depthwise convolution and its gradients. Each channel has a product of its own with a single
// column, and the operands of neighbouring channels lie side by side. So the offsets of the first
// channel's tk__gemm serve them all, and a vector runs across the channels.
#pragma once

#include "kernels/elementwise.h"
#include "kernels/gemm.h"

#define TK__DEPTHWISE_BLOCK_ROWS (12 * TK__DEPTHWISE_ROWS)
#define TK__DEPTHWISE_BLOCK_DEPTH 32
#define TK__DEPTHWISE_PIECE_DEPTH 512

typedef struct tk__depthwise_job {
    const tk_context *tk;
    tk__gemm gemm;
    int64_t channels;
    int64_t rows;
    int64_t depth;
    int64_t piece_depth; // each piece of the depth is summed into its own copy of C
} tk__depthwise_job;

// Runs `count` rows from `first` over the block of the depth that the strip holds.
TK__PRIVATE void tk__depthwise_rows(const tk__depthwise_job *job, tk__depthwise_strip *strip,
                                    float *c, int64_t first, int64_t count, bool accumulates) {
    int64_t a_rows[TK__DEPTHWISE_BLOCK_ROWS];
    int64_t c_rows[TK__DEPTHWISE_BLOCK_ROWS];
    tk__axis_offsets(&job->gemm.a_rows, first, count, a_rows);
    tk__axis_offsets(&job->gemm.c_rows, first, count, c_rows);
    for (int64_t row = 0; row < count; row += TK__DEPTHWISE_ROWS) {
        for (int64_t r = 0; r < TK__DEPTHWISE_ROWS; r++) {
            strip->a[r] = job->gemm.a + a_rows[tk__min(row + r, count - 1)];
            strip->c[r] = c + c_rows[tk__min(row + r, count - 1)];
            strip->start[r] = accumulates ? strip->c[r] : job->gemm.out.bias;
        }
        tk__simd(job->tk, depthwise_sums)(strip);
    }
}

// An item is a block of rows in one piece of the depth.
TK__TASK(tk__depthwise_task, tk__depthwise_job) {
    const tk__gemm *gemm = &job->gemm;
    int64_t a_depth[TK__DEPTHWISE_BLOCK_DEPTH];
    int64_t b_depth[TK__DEPTHWISE_BLOCK_DEPTH];
    tk__depthwise_strip strip = TK__ZERO;
    strip.b = gemm->b;
    strip.a_depth = a_depth;
    strip.b_depth = b_depth;
    strip.channels = job->channels;
    int64_t blocks = tk__ceil_div(job->rows, TK__DEPTHWISE_BLOCK_ROWS);
    for (int64_t item = begin; item < end; item++) {
        int64_t row = item % blocks * TK__DEPTHWISE_BLOCK_ROWS;
        int64_t count = tk__min(TK__DEPTHWISE_BLOCK_ROWS, job->rows - row);
        int64_t start = item / blocks * job->piece_depth;
        int64_t stop = tk__min(start + job->piece_depth, job->depth);
        float *c = gemm->out.c + item / blocks * job->rows * job->channels;
        for (int64_t k = start; k < stop; k += TK__DEPTHWISE_BLOCK_DEPTH) {
            strip.depth = tk__min(TK__DEPTHWISE_BLOCK_DEPTH, stop - k);
            strip.relu = k + strip.depth == stop && gemm->out.activated &&
                         gemm->out.activation == TK_ACT_RELU;
            tk__axis_offsets(&gemm->a_depth, k, strip.depth, a_depth);
            tk__axis_offsets(&gemm->b_depth, k, strip.depth, b_depth);
            tk__depthwise_rows(job, &strip, c, row, count, k > start);
        }
    }
}

// `gemm` is the first channel's product. If it has an activation, C must be dense.
TK__PRIVATE void tk__depthwise_kernel(tk_context *tk, const tk__gemm *gemm, int64_t channels) {
    const tk__product_output *out = &gemm->out;
    int64_t rows = tk__axis_length(&gemm->a_rows);
    int64_t depth = tk__axis_length(&gemm->a_depth);
    // The filters' gradient has few rows and a long depth, so it is summed in pieces. With no
    // images it has no pieces, whose sum is zero.
    bool is_cut = tk__is_line(&gemm->c_rows) && gemm->c_rows.strides[2] == channels && !out->bias &&
                  !out->activated &&
                  (depth == 0 || (depth > rows && depth > TK__DEPTHWISE_PIECE_DEPTH));
    tk__depthwise_job job = {tk,   *gemm, channels,
                             rows, depth, is_cut ? TK__DEPTHWISE_PIECE_DEPTH : depth};
    int64_t pieces = tk__ceil_div(depth, job.piece_depth);
    if (is_cut)
        job.gemm.out.c = tk__new_floats(tk, pieces * rows * channels);
    if (!job.gemm.out.c)
        return;
    int64_t item_work = tk__min(rows, TK__DEPTHWISE_BLOCK_ROWS) * job.piece_depth * channels;
    tk__parallel(tk, pieces * tk__ceil_div(rows, TK__DEPTHWISE_BLOCK_ROWS),
                 tk__ceil_div(TK__TASK_PRODUCTS, item_work + 1), tk__depthwise_task, &job);
    if (is_cut) {
        tk__sum_kernel(tk, out->c, job.gemm.out.c, 1, pieces, rows * channels);
        tk__free(tk, job.gemm.out.c);
    }
    if (out->activated && out->activation != TK_ACT_RELU)
        tk__activation_kernel(tk, out->activation, out->activated, out->c, NULL, rows * channels);
}

typedef struct tk__repeat_job {
    float *target;
    const float *source;
    int64_t copies;
} tk__repeat_job;

// [count] -> [count, copies].
TK__TASK(tk__repeat_task, tk__repeat_job) {
    for (int64_t i = begin; i < end; i++) {
        for (int64_t copy = 0; copy < job->copies; copy++)
            job->target[i * job->copies + copy] = job->source[i];
    }
}

// [count, copies] -> [count].
TK__TASK(tk__sum_repeats_task, tk__repeat_job) {
    for (int64_t i = begin; i < end; i++) {
        float sum = 0;
        for (int64_t copy = 0; copy < job->copies; copy++)
            sum += job->source[i * job->copies + copy];
        job->target[i] = sum;
    }
}

// Runs one of the two tasks above.
TK__PRIVATE void tk__repeat_kernel(tk_context *tk, tk__task task, float *target,
                                   const float *source, int64_t count, int64_t copies) {
    tk__repeat_job job = {target, source, copies};
    tk__parallel(tk, count, tk__grain(copies), task, &job);
}
