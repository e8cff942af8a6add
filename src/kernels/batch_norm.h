// Batch norm over x [rows, channels]. Sums are made for chunks of rows whose size depends on the
// shape alone, and then added up in order.
#pragma once

#include "kernels/pooling.h"
#include "kernels/reduce.h"

typedef struct tk__channel_job {
    const tk_context *tk;
    tk__channel_map map;
    int64_t rows;
    const float *x;
    const float *dy;
    const float *extra; // the shortcut, the ReLU's output, or the gradient's line
    float *sums;        // [chunks, 2, channels]
    float *out;
    const tk__pooling_job *pooling;
} tk__channel_job;

TK__PRIVATE int64_t tk__chunk_rows(int64_t channels) {
    return channels <= 64 ? 256 : 64;
}

TK__TASK(tk__channel_sums_task, tk__channel_job) {
    int64_t channels = job->map.channels;
    for (int64_t chunk = begin; chunk < end; chunk++) {
        int64_t first = chunk * tk__chunk_rows(channels);
        int64_t rows = tk__min(tk__chunk_rows(channels), job->rows - first);
        const float *x = job->x + first * channels;
        float *sums = job->sums + 2 * chunk * channels;
        memset(sums, 0, 2 * (size_t)channels * sizeof(float));
        const float *dy = job->dy ? job->dy + first * channels : NULL;
        if (job->extra) {
            float *gated = job->out + first * channels;
            tk__simd(job->tk, activate_backward)(
                TK_ACTIVATION_RELU, gated, job->extra + first * channels, dy, rows * channels);
            dy = gated;
        }
        if (dy)
            tk__simd(job->tk, channel_gradient_sums)(&job->map, sums, x, dy, rows);
        else
            tk__simd(job->tk, channel_moments)(sums, x, rows, channels);
        if (job->pooling)
            tk__pooling_task(job->pooling, tk__rows_pooled_by(job->pooling->window, first),
                             tk__rows_pooled_by(job->pooling->window, first + rows), thread);
    }
}

// Fills job->sums, for tk__free. Returns the number of chunks.
TK__PRIVATE int64_t tk__sum_chunks(tk_context *tk, tk__channel_job *job) {
    int64_t channels = job->map.channels;
    int64_t chunks = tk__ceil_div(job->rows, tk__chunk_rows(channels));
    job->sums = tk__new_floats(tk, 2 * chunks * channels);
    if (job->sums)
        tk__parallel(tk, chunks, tk__grain(tk__chunk_rows(channels) * channels),
                     tk__channel_sums_task, job);
    return chunks;
}

// Each chunk was measured from its own first row. This moves them all to the very first row, in
// double precision.
TK__TASK(tk__merge_moments_task, tk__channel_job) {
    int64_t channels = job->map.channels;
    int64_t chunk_rows = tk__chunk_rows(channels);
    for (int64_t c = begin; c < end; c++) {
        double sum = 0;
        double squares = 0;
        const float *sums = job->sums + c;
        for (int64_t first = 0; first < job->rows; first += chunk_rows) {
            double rows = (double)tk__min(chunk_rows, job->rows - first);
            double shift = (double)job->x[first * channels + c] - (double)job->x[c];
            sum += (double)sums[0] + rows * shift;
            squares += (double)sums[channels] + shift * (2 * (double)sums[0] + rows * shift);
            sums += 2 * channels;
        }
        double mean = sum / (double)job->rows;
        double variance = squares / (double)job->rows - mean * mean;
        job->out[c] = (float)((double)job->x[c] + mean);
        job->out[channels + c] = variance < 0 ? 0 : (float)variance;
    }
}

// moments [2, channels] gets the means and the biased variances. A `pooling` of x, if given, is
// done in the same pass.
TK__PRIVATE void tk__moments_kernel(tk_context *tk, float *moments, const float *x, int64_t rows,
                                    int64_t channels, const tk__pooling_job *pooling) {
    tk__channel_job job = {
        tk, {channels, NULL, NULL, NULL, false}, rows, x, NULL, NULL, NULL, moments, pooling};
    int64_t chunks = tk__sum_chunks(tk, &job);
    if (job.sums)
        tk__parallel(tk, channels, tk__grain(4 * chunks), tk__merge_moments_task, &job);
    tk__free(tk, job.sums);
}

// sums [2, channels] gets the sums of dy and of dy * (x - mean). Given the output `y` of a ReLU, dy
// first passes back through that, into `gated`.
TK__PRIVATE void tk__gradient_sums_kernel(tk_context *tk, const tk__channel_map *map, float *sums,
                                          const float *x, const float *dy, const float *y,
                                          float *gated, int64_t rows) {
    tk__channel_job job = {tk, *map, rows, x, dy, y, NULL, gated, NULL};
    int64_t chunks = tk__sum_chunks(tk, &job);
    if (job.sums)
        tk__sum_kernel(tk, sums, job.sums, 1, chunks, 2 * map->channels);
    tk__free(tk, job.sums);
}

TK__TASK(tk__map_channels_task, tk__channel_job) {
    int64_t at = begin * job->map.channels;
    tk__simd(job->tk, map_channels)(&job->map, job->out + at, job->x + at,
                                    job->extra ? job->extra + at : NULL, end - begin,
                                    job->map.channels);
}

TK__PRIVATE void tk__map_channels_kernel(tk_context *tk, const tk__channel_map *map, float *y,
                                         const float *x, const float *shortcut, int64_t rows) {
    tk__channel_job job = {tk, *map, rows, x, NULL, shortcut, NULL, y, NULL};
    tk__parallel(tk, rows, tk__grain(map->channels), tk__map_channels_task, &job);
}

TK__TASK(tk__channel_gradient_task, tk__channel_job) {
    int64_t at = begin * job->map.channels;
    tk__simd(job->tk, channel_input_gradient)(&job->map, job->extra, job->out + at, job->x + at,
                                              job->dy + at, end - begin);
}

// dx = scale * dy + line[0] + line[1] * (x - mean), where line is [2, channels].
TK__PRIVATE void tk__channel_gradient_kernel(tk_context *tk, const tk__channel_map *map,
                                             const float *line, float *dx, const float *x,
                                             const float *dy, int64_t rows) {
    tk__channel_job job = {tk, *map, rows, x, dy, line, NULL, dx, NULL};
    tk__parallel(tk, rows, tk__grain(map->channels), tk__channel_gradient_task, &job);
}
