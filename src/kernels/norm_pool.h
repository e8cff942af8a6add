// The input gradient of batch norm, ReLU and max pooling in one. An image gets the pooled
// gradients and the norm's own part in one pass, or in two if the windows leave gaps.
#pragma once

#include "kernels/batch_norm.h"
#include "kernels/pooling.h"

typedef struct tk__norm_pool_job {
    tk__pooling_job unpooling;
    tk__channel_map centring; // the norm's means, and a scale of 1
    const float *line;
    const float *x;
} tk__norm_pool_job;

TK__TASK(tk__norm_pool_task, tk__norm_pool_job) {
    const tk__window *window = job->unpooling.window;
    for (int64_t row = begin, stop; row < end; row = stop) {
        stop = tk__min(tk__round_up(row + 1, window->y.input), end);
        int64_t at = row * window->x.input * window->channels;
        float *dx = job->unpooling.target + at;
        tk__unpooling_task(&job->unpooling, row, stop, thread);
        tk__simd(job->unpooling.tk, channel_input_gradient)(
            &job->centring, job->line, dx, job->x + at, dx, (stop - row) * window->x.input);
    }
}

TK__PRIVATE bool tk__halves(const tk__slide *slide) {
    return slide->kernel == 2 && slide->stride == 2 && slide->padding == 0 && slide->input % 2 == 0;
}

// Whether the windows cut the images into squares of 2 x 2. Then no winners need be kept.
TK__PRIVATE bool tk__pools_squares(const tk__window *window) {
    return tk__halves(&window->y) && tk__halves(&window->x);
}

typedef struct tk__squares_job {
    const tk_context *tk;
    const tk__channel_map *map;
    const float *line;
    float *dx;
    const float *x;
    const float *dy;
    int64_t width; // of dy
} tk__squares_job;

TK__TASK(tk__squares_task, tk__squares_job) {
    for (int64_t row = begin; row < end; row++) {
        int64_t at = row * job->width * job->map->channels;
        tk__simd(job->tk, norm_pool_squares)(job->map, job->line, job->dx + 4 * at, job->x + 4 * at,
                                             job->dy + at, job->width);
    }
}

// `maxima` and `winners` are the pooled x and its places; `dy` has their shape. For `line`, see
// tk__channel_gradient_kernel. Unless the windows leave gaps, dx may be x.
TK__PRIVATE void tk__norm_pool_gradient_kernel(tk_context *tk, const tk__window *window,
                                               const tk__channel_map *map, const float *line,
                                               float *dx, const float *x, const float *maxima,
                                               const float *winners, const float *dy) {
    int64_t channels = map->channels;
    if (tk__pools_squares(window)) {
        tk__squares_job job = {tk, map, line, dx, x, dy, window->x.output};
        tk__parallel(tk, window->images * window->y.output, tk__grain(4 * job.width * channels),
                     tk__squares_task, &job);
        return;
    }
    int64_t rows = window->images * window->y.output * window->x.output;
    float *constants = tk__new_zeros(tk, 3 * channels); // a line of zeros, then a row of ones
    float *d_maxima = tk__new_floats(tk, rows * channels);
    if (constants && d_maxima) {
        float *ones = constants + 2 * channels;
        for (int64_t c = 0; c < channels; c++)
            ones[c] = 1;
        tk__channel_gradient_kernel(tk, map, constants, d_maxima, maxima, dy, rows);
        tk__norm_pool_job job = {{tk, window, dx, d_maxima, NULL, winners, TK__ZERO},
                                 {channels, map->mean, ones, constants, false},
                                 line,
                                 x};
        tk__gradient_line own_part = {x, map->mean, line};
        int64_t input_rows = window->images * window->y.input;
        int64_t grain = tk__grain(window->x.input * channels);
        if (tk__has_gaps(window)) {
            tk__parallel(tk, input_rows, grain, tk__norm_pool_task, &job);
        } else {
            job.unpooling.norm = own_part;
            tk__parallel(tk, input_rows, grain, tk__unpooling_task, &job.unpooling);
        }
    }
    tk__free(tk, d_maxima);
    tk__free(tk, constants);
}
