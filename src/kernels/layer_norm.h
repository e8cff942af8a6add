// Layer norm and RMS norm over x [rows, width].
#pragma once

#include "kernels/reduce.h"

#define TK__NORM_CHUNK_ROWS 32

typedef struct tk__row_norm_job {
    const tk_context *tk;
    tk__row_norm norm;
    int64_t rows;
    const float *x;
    float *stats; // [rows, 2]
    float *out;   // y, or dx
    const float *dy;
    float *sums;            // [chunks, 2, width]
    const float *dx_so_far; // optional: is added to dx
    bool has_stats;
} tk__row_norm_job;

TK__TASK(tk__row_norm_task, tk__row_norm_job) {
    for (int64_t row = begin; row < end; row++) {
        int64_t at = row * job->norm.width;
        if (!job->has_stats)
            tk__simd(job->tk, row_stats)(job->norm, job->stats + 2 * row, job->x + at);
        tk__simd(job->tk, norm_row)(job->norm, job->out + at, job->stats + 2 * row, job->x + at);
    }
}

TK__PRIVATE void tk__row_norm_kernel(tk_context *tk, const tk__row_norm_job *job) {
    tk__parallel(tk, job->rows, tk__grain(2 * job->norm.width), tk__row_norm_task, job);
}

TK__TASK(tk__row_norm_backward_task, tk__row_norm_job) {
    int64_t width = job->norm.width;
    for (int64_t row = begin * TK__NORM_CHUNK_ROWS;
         row < tk__min(end * TK__NORM_CHUNK_ROWS, job->rows); row++) {
        float *sums = job->sums ? job->sums + row / TK__NORM_CHUNK_ROWS * 2 * width : NULL;
        if (sums && row % TK__NORM_CHUNK_ROWS == 0)
            memset(sums, 0, 2 * (size_t)width * sizeof(float));
        float *dx = job->out ? job->out + row * width : NULL;
        const float *so_far = job->dx_so_far ? job->dx_so_far + row * width : NULL;
        tk__simd(job->tk, norm_row_backward)(job->norm, dx, so_far, sums, job->stats + 2 * row,
                                             job->x + row * width, job->dy + row * width);
    }
}

// `d_parameters` [2, width], if given, gets the gradients of the weight and the bias.
TK__PRIVATE void tk__row_norm_backward_kernel(tk_context *tk, tk__row_norm_job job,
                                              float *d_parameters) {
    int64_t chunks = tk__ceil_div(job.rows, TK__NORM_CHUNK_ROWS);
    job.sums = d_parameters ? tk__new_floats(tk, chunks * 2 * job.norm.width) : NULL;
    if (tk_failed(tk))
        return;
    tk__parallel(tk, chunks, tk__grain(2 * TK__NORM_CHUNK_ROWS * job.norm.width),
                 tk__row_norm_backward_task, &job);
    if (d_parameters)
        tk__sum_kernel(tk, d_parameters, job.sums, 1, chunks, 2 * job.norm.width);
    tk__free(tk, job.sums);
}
