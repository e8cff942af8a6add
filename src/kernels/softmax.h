// Softmax, its logarithm, cross-entropy and sampling over the rows of x [rows, classes]. Each row
// is shifted by its largest value first, so that no logit is too large.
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
            tk__simd(job->tk, softmax_backward)(out, x, job->dy + at, classes);
            continue;
        }
        float largest = tk__simd(job->tk, largest)(x, classes);
        float share = 1 / tk__simd(job->tk, shifted_exp)(out, x, classes, largest, 1);
        tk__simd(job->tk, arithmetic)(TK__MUL, out, out, 1, &share, 0, classes);
    }
}

// Without `dy`, the softmax of `x`. With it, the input's gradient, where `x` is the softmax.
TK__PRIVATE void tk__softmax_kernel(tk_context *tk, float *out, const float *x, const float *dy,
                                    int64_t rows, int64_t classes) {
    tk__softmax_job job = {tk, out, x, dy, classes};
    tk__parallel(tk, rows, tk__grain(4 * classes), tk__softmax_task, &job);
}

TK__TASK(tk__log_softmax_task, tk__softmax_job) {
    int64_t classes = job->classes;
    for (int64_t at = begin * classes; at < end * classes; at += classes) {
        float *out = job->out + at;
        const float *x = job->x + at;
        if (job->dy) {
            tk__simd(job->tk, log_softmax_backward)(out, x, job->dy + at, classes);
            continue;
        }
        float largest = tk__simd(job->tk, largest)(x, classes);
        float log_sum = logf(tk__simd(job->tk, shifted_exp)(NULL, x, classes, largest, 1));
        // One at a time, because a huge `largest` would swallow `log_sum`.
        tk__simd(job->tk, arithmetic)(TK__SUB, out, x, 1, &largest, 0, classes);
        tk__simd(job->tk, arithmetic)(TK__SUB, out, out, 1, &log_sum, 0, classes);
    }
}

// The same for the logarithm of the softmax.
TK__PRIVATE void tk__log_softmax_kernel(tk_context *tk, float *out, const float *x, const float *dy,
                                        int64_t rows, int64_t classes) {
    tk__softmax_job job = {tk, out, x, dy, classes};
    tk__parallel(tk, rows, tk__grain(4 * classes), tk__log_softmax_task, &job);
}

typedef struct tk__categorical_job {
    const tk_context *tk;
    int32_t *choices;
    const float *logits;
    int64_t classes;
    uint64_t key;
} tk__categorical_job;

// Lays the weights end to end, and finds the one at `position`, from 0 up to 1. The sums are
// doubles, so that a rare class late in a long row keeps its chance. -1 if a weight is NaN.
TK__PRIVATE int32_t tk__weighted_choice(const float *weights, int64_t count, double position) {
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += (double)weights[i];
    double passed = 0;
    for (int64_t i = 0; i < count; i++) {
        passed += (double)weights[i];
        if (passed > position * total)
            return (int32_t)i;
    }
    return -1;
}

TK__TASK(tk__categorical_task, tk__categorical_job) {
    float *weights = (float *)tk__scratch(job->tk, thread);
    for (int64_t row = begin; row < end; row++) {
        const float *logits = job->logits + row * job->classes;
        float largest = tk__simd(job->tk, largest)(logits, job->classes);
        tk__simd(job->tk, shifted_exp)(weights, logits, job->classes, largest, 1);
        double position = (double)(tk__subkey(job->key, (uint64_t)row) >> 16) / (1LL << 48);
        job->choices[row] = tk__weighted_choice(weights, job->classes, position);
    }
}

// Draws a class for each row, or gives -1 for one that has no softmax.
TK__PRIVATE void tk__categorical_kernel(tk_context *tk, int32_t *choices, const float *logits,
                                        int64_t rows, int64_t classes) {
    if (!tk__reserve_scratch(tk, (uint64_t)classes * sizeof(float)))
        return;
    tk__categorical_job job = {tk, choices, logits, classes, tk__next_key(tk, TK__STREAM_OPS)};
    tk__parallel(tk, rows, tk__grain(8 * classes), tk__categorical_task, &job);
}

typedef struct tk__entropy_job {
    const tk_context *tk;
    const float *logits;
    const int32_t *labels;
    int64_t classes;
    int32_t ignored;
    float *normalizers; // [rows, 2]: the largest logit, and the sum of the shifted exponentials
    float *out;         // the rows' losses, or the logits' gradient, which may overwrite them
    const float *d_losses;
} tk__entropy_job;

TK__TASK(tk__entropy_task, tk__entropy_job) {
    for (int64_t row = begin; row < end; row++) {
        job->out[row] = 0;
        if (job->labels[row] == job->ignored)
            continue;
        const float *logits = job->logits + row * job->classes;
        float largest = tk__simd(job->tk, largest)(logits, job->classes);
        float sum = tk__simd(job->tk, shifted_exp)(NULL, logits, job->classes, largest, 1);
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
        tk__simd(job->tk, shifted_exp)(out, job->logits + row * job->classes, job->classes,
                                       normalizer[0], grad / normalizer[1]);
        out[job->labels[row]] -= grad;
    }
}

TK__PRIVATE void tk__entropy_kernel(tk_context *tk, const tk__entropy_job *job, int64_t rows) {
    tk__parallel(tk, rows, tk__grain(4 * job->classes),
                 job->d_losses ? tk__entropy_backward_task : tk__entropy_task, job);
}
