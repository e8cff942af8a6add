// Max and average pooling over [N, H, W, C].
#pragma once

#include "kernels/dispatch.h"

typedef struct tk__pooling_job {
    const tk_context *tk;
    const tk__window *window;
    bool takes_max;
    float *target;
    const float *source;
    float *winners;            // written by max pooling that will have a backward pass
    const float *past_winners; // read by that pass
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
        if (job->takes_max)
            TK__SIMD(job->tk, max_pool_row)
        (window, job->target + at, job->winners ? job->winners + at : NULL, image, out_y);
        else TK__SIMD(job->tk, avg_pool_row)(window, job->target + at, image, out_y);
    }
}

TK__PRIVATE void tk__pooling_kernel(tk_context *tk, const tk__window *window, bool takes_max,
                                    float *y, float *winners, const float *x) {
    tk__pooling_job job = {tk, window, takes_max, y, x, winners, NULL};
    int64_t row_work = window->x.input * window->channels * window->y.kernel;
    tk__parallel(tk, window->images * window->y.output, tk__grain(row_work), tk__pooling_task,
                 &job);
}

// Windows may overlap, so a task takes whole images. It zeroes each row of dx just before the
// first window reaches it, while the row can stay in the cache.
TK__TASK(tk__unpooling_task, tk__pooling_job) {
    const tk__window *window = job->window;
    int64_t row_size = window->x.input * window->channels;
    for (int64_t image = begin; image < end; image++) {
        float *dx = job->target + image * tk__image_size(window);
        int64_t zeroed = 0;
        for (int64_t out_y = 0; out_y < window->y.output; out_y++) {
            int64_t reach = out_y + 1 < window->y.output ? tk__inputs_of(&window->y, out_y).end
                                                         : window->y.input;
            memset(dx + zeroed * row_size, 0,
                   (size_t)((reach - zeroed) * row_size) * sizeof(float));
            zeroed = reach;
            int64_t at = (image * window->y.output + out_y) * window->x.output * window->channels;
            TK__SIMD(job->tk, unpool_row)
            (window, dx, job->source + at, job->takes_max ? job->past_winners + at : NULL, out_y);
        }
    }
}

TK__PRIVATE void tk__unpooling_kernel(tk_context *tk, const tk__window *window, float *dx,
                                      const float *winners, const float *dy) {
    tk__pooling_job job = {tk, window, winners != NULL, dx, dy, NULL, winners};
    tk__parallel(tk, window->images, tk__grain(tk__image_size(window)), tk__unpooling_task, &job);
}
