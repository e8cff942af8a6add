// Max pooling over [N, H, W, C].
#pragma once

#include "kernels/dispatch.h"

typedef struct tk__pooling_job {
    const tk_context *tk;
    const tk__window *window;
    float *target;
    const float *source;
    float *winners;            // written by max pooling that will have a backward pass
    const float *past_winners; // read by that pass
    tk__gradient_line norm;    // optional: what that pass adds to; the windows must leave no gaps
} tk__pooling_job;

TK__PRIVATE int64_t tk__image_size(const tk__window *window) {
    return window->y.input * window->x.input * window->channels;
}

TK__TASK(tk__pooling_task, tk__pooling_job) {
    const tk__window *window = job->window;
    for (int64_t row = begin; row < end; row++) {
        const float *image = job->source + row / window->y.output * tk__image_size(window);
        int64_t at = row * window->x.output * window->channels;
        int64_t out_y = row % window->y.output;
        float *winners = job->winners ? job->winners + at : NULL;
        tk__simd(job->tk, max_pool_row)(window, job->target + at, winners, image, out_y);
    }
}

// About how many rows of outputs the first `pixels` of the images give. For all, it is exact.
TK__PRIVATE int64_t tk__rows_pooled_by(const tk__window *window, int64_t pixels) {
    return pixels / window->x.input * window->y.output / window->y.input;
}

TK__PRIVATE void tk__pooling_kernel(tk_context *tk, const tk__window *window, float *y,
                                    float *winners, const float *x) {
    tk__pooling_job job = {tk, window, y, x, winners, NULL, TK__ZERO};
    int64_t row_work = window->x.input * window->channels * window->y.kernel;
    tk__parallel(tk, window->images * window->y.output, tk__grain(row_work), tk__pooling_task,
                 &job);
}

// Whether every input lies in some window.
TK__PRIVATE bool tk__windows_cover(const tk__slide *slide) {
    return slide->stride <= slide->kernel &&
           tk__inputs_of(slide, slide->output - 1).end == slide->input;
}

TK__PRIVATE bool tk__has_gaps(const tk__window *window) {
    return !tk__windows_cover(&window->y) || !tk__windows_cover(&window->x);
}

// Windows may overlap, so an item is a row of the input. The first window to reach a pixel writes
// it, so rows are zeroed only if the windows leave gaps.
TK__TASK(tk__unpooling_task, tk__pooling_job) {
    const tk__window *window = job->window;
    int64_t height = window->y.input;
    int64_t row_size = window->x.input * window->channels;
    for (int64_t image = begin / height; image * height < end; image++) {
        tk__range rows = {tk__max(begin - image * height, 0),
                          tk__min(end - image * height, height)};
        float *dx = job->target + image * tk__image_size(window);
        tk__gradient_line norm = job->norm;
        norm.x = norm.x ? norm.x + image * tk__image_size(window) : NULL;
        if (tk__has_gaps(window))
            memset(dx + rows.begin * row_size, 0,
                   (size_t)((rows.end - rows.begin) * row_size) * sizeof(float));
        for (int64_t out_y = 0; out_y < window->y.output; out_y++) {
            int64_t at = (image * window->y.output + out_y) * window->x.output * window->channels;
            const float *winners = job->past_winners + at;
            tk__simd(job->tk, unpool_row)(window, dx, job->source + at, winners, out_y, rows, norm);
        }
    }
}

TK__PRIVATE void tk__unpooling_kernel(tk_context *tk, const tk__window *window, float *dx,
                                      const float *winners, const float *dy) {
    tk__pooling_job job = {tk, window, dx, dy, NULL, winners, TK__ZERO};
    tk__parallel(tk, window->images * window->y.input,
                 tk__grain(window->x.input * window->channels), tk__unpooling_task, &job);
}
