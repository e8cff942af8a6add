// Softmax and cross-entropy over the rows of x [rows, classes]. Each row is shifted by its
// largest value first, so that no logit is too large.
#pragma once

#include "kernels/dispatch.h"

typedef struct tk__softmax_job {
    const tk_context *tk;
    float *out;
    const float *x;
    const float *dy;
    int64_t classes;
} tk__softmax_job;

TK__TASK(tk__softmax_task, tk__softmax_job) {
    int64_t classes = job->classes;
    for (int64_t at = begin * classes; at < end * classes; at += classes) {
        float *out = job->out + at;
        const float *x = job->x + at;
        if (job->dy) {
            TK__SIMD(job->tk, softmax_backward)(out, x, job->dy + at, classes);
            continue;
        }
        float largest = TK__SIMD(job->tk, largest)(x, classes);
        float share = 1 / TK__SIMD(job->tk, shifted_exp)(out, x, classes, largest, 1);
        TK__SIMD(job->tk, arithmetic)(TK__MUL, out, out, 1, &share, 0, classes);
    }
}

// Without `dy`, the softmax of `x`. With it, the input's gradient, where `x` is the softmax.
TK__PRIVATE void tk__softmax_kernel(tk_context *tk, float *out, const float *x, const float *dy,
                                    int64_t rows, int64_t classes) {
    tk__softmax_job job = {tk, out, x, dy, classes};
    tk__parallel(tk, rows, tk__grain(4 * classes), tk__softmax_task, &job);
}

typedef struct tk__entropy_job {
    const tk_context *tk;
    const float *logits;
    const int32_t *labels;
    int64_t classes;
    int32_t ignored;
    float *normalizers; // [rows, 2]: the largest logit, and the sum of the shifted exponentials
    float *out;         // the rows' losses, or the logits' gradient
    const float *d_losses;
} tk__entropy_job;

TK__TASK(tk__entropy_task, tk__entropy_job) {
    for (int64_t row = begin; row < end; row++) {
        job->out[row] = 0;
        if (job->labels[row] == job->ignored)
            continue;
        const float *logits = job->logits + row * job->classes;
        float largest = TK__SIMD(job->tk, largest)(logits, job->classes);
        float sum = TK__SIMD(job->tk, shifted_exp)(NULL, logits, job->classes, largest, 1);
        job->normalizers[2 * row] = largest;
        job->normalizers[2 * row + 1] = sum;
        job->out[row] = (largest - logits[job->labels[row]]) + logf(sum);
    }
}

// The gradient is the softmax, less one at the label.
TK__TASK(tk__entropy_backward_task, tk__entropy_job) {
    for (int64_t row = begin; row < end; row++) {
        float *out = job->out + row * job->classes;
        if (job->labels[row] == job->ignored) {
            memset(out, 0, (size_t)job->classes * sizeof(float));
            continue;
        }
        const float *normalizer = job->normalizers + 2 * row;
        float grad = job->d_losses[row];
        TK__SIMD(job->tk, shifted_exp)
        (out, job->logits + row * job->classes, job->classes, normalizer[0], grad / normalizer[1]);
        out[job->labels[row]] -= grad;
    }
}

TK__PRIVATE void tk__entropy_kernel(tk_context *tk, const tk__entropy_job *job, int64_t rows) {
    tk__parallel(tk, rows, tk__grain(4 * job->classes),
                 job->d_losses ? tk__entropy_backward_task : tk__entropy_task, job);
}
