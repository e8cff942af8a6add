// Activations, functions, dropout and random fills, spread over the threads.
#pragma once

#include "kernels/packing.h"

// Whether the gradient is worked out from the activation's output, which the next layer keeps
// anyway, rather than from its input.
TK__PRIVATE bool tk__saves_output(tk_activation kind) {
    return kind == TK_ACTIVATION_RELU || kind == TK_ACTIVATION_SIGMOID ||
           kind == TK_ACTIVATION_TANH || kind == TK_ACTIVATION_RELU6 ||
           kind == TK_ACTIVATION_LEAKY_RELU;
}

typedef struct tk__activation_job {
    const tk_context *tk;
    tk_activation kind;
    float *out;
    const float *x;
    const float *grad;
} tk__activation_job;

TK__TASK(tk__activation_task, tk__activation_job) {
    if (job->grad)
        tk__simd(job->tk, activate_backward)(job->kind, job->out + begin, job->x + begin,
                                             job->grad + begin, end - begin);
    else
        tk__simd(job->tk, activate)(job->kind, job->out + begin, job->x + begin, end - begin);
}

// Without `grad`, the activation of `x`. With it, the input's gradient, where `x` was saved.
TK__PRIVATE void tk__activation_kernel(tk_context *tk, tk_activation kind, float *out,
                                       const float *x, const float *grad, int64_t count) {
    tk__activation_job job = {tk, kind, out, x, grad};
    tk__parallel(tk, count, kind == TK_ACTIVATION_RELU ? 2 * TK__GRAIN : TK__GRAIN / 2,
                 tk__activation_task, &job);
}

typedef struct tk__function_job {
    const tk_context *tk;
    tk__function function;
    float *out;
    const float *x;
    const float *grad;
} tk__function_job;

TK__TASK(tk__function_task, tk__function_job) {
    const float *grad = job->grad ? job->grad + begin : NULL;
    tk__simd(job->tk, apply_function)(job->function, job->out + begin, job->x + begin, grad,
                                      end - begin);
}

// `x` and `grad` are as for an activation.
TK__PRIVATE void tk__function_kernel(tk_context *tk, tk__function function, float *out,
                                     const float *x, const float *grad, int64_t count) {
    tk__function_job job = {tk, function, out, x, grad};
    tk__parallel(tk, count, TK__GRAIN / 2, tk__function_task, &job);
}

typedef struct tk__dropout_mask {
    uint64_t key;
    int64_t sample_size; // of a row, if there is a packing
    float probability;
    const tk__packing *packing; // optional; values get the mask that they would have with padding
} tk__dropout_mask;

typedef struct tk__dropout_job {
    const tk_context *tk;
    const tk__dropout_mask *mask;
    float *y;
    const float *x;
} tk__dropout_job;

TK__TASK(tk__dropout_task, tk__dropout_job) {
    const tk__dropout_mask *mask = job->mask;
    while (begin < end) {
        int64_t sample = tk__text_of_row(mask->packing, 1, begin / mask->sample_size);
        tk__text_span span = tk__span_of_text(mask->packing, sample, 1);
        int64_t first = begin - span.origin * mask->sample_size;
        int64_t count = tk__min(span.end * mask->sample_size - first, end - begin);
        uint64_t key = tk__subkey(mask->key, (uint64_t)sample);
        tk__simd(job->tk, dropout)(job->y + begin, job->x + begin, count, key, first,
                                   mask->probability);
        begin += count;
    }
}

TK__PRIVATE void tk__dropout_kernel(tk_context *tk, const tk__dropout_mask *mask, float *y,
                                    const float *x, int64_t count) {
    tk__dropout_job job = {tk, mask, y, x};
    tk__parallel(tk, count, TK__GRAIN, tk__dropout_task, &job);
}

typedef struct tk__random_job {
    float (*draw)(uint64_t key, int64_t element);
    uint64_t key;
    float *out;
    float offset;
    float scale;
} tk__random_job;

TK__TASK(tk__random_task, tk__random_job) {
    for (int64_t i = begin; i < end; i++)
        job->out[i] = job->offset + job->scale * job->draw(job->key, i);
}

// out = offset + scale * draw, with the next key of `stream`.
TK__PRIVATE void tk__random_kernel(tk_context *tk, tk__stream stream,
                                   float (*draw)(uint64_t, int64_t), float *out, int64_t count,
                                   float offset, float scale) {
    tk__random_job job = {draw, tk__next_key(tk, stream), out, offset, scale};
    tk__parallel(tk, count, TK__GRAIN / 8, tk__random_task, &job);
}
