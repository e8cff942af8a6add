// Rotary positions over x [B, T, heads, 2 * half].
#pragma once

#include "kernels/dispatch.h"

typedef struct tk__rotary_job {
    const tk_context *tk;
    int64_t tokens; // B * T
    int64_t length;
    int64_t heads;
    int64_t half;
    const float *turns; // [T, 2, half]
    float direction;    // -1 turns back, which is the backward pass
    float *y;
    const float *x;
} tk__rotary_job;

// Each position's angles are the last one's plus a step, so one sine and cosine serve a column.
TK__PRIVATE void tk__fill_turns(float *turns, int64_t length, int64_t half, double base,
                                int64_t offset) {
    for (int64_t i = 0; i < half; i++) {
        double step = pow(base, -(double)i / (double)half);
        double step_cosine = cos(step);
        double step_sine = sin(step);
        double cosine = cos(step * (double)offset);
        double sine = sin(step * (double)offset);
        for (int64_t t = 0; t < length; t++) {
            turns[2 * t * half + i] = (float)cosine;
            turns[(2 * t + 1) * half + i] = (float)sine;
            double next_cosine = cosine * step_cosine - sine * step_sine;
            sine = sine * step_cosine + cosine * step_sine;
            cosine = next_cosine;
        }
    }
}

TK__TASK(tk__rotary_task, tk__rotary_job) {
    int64_t width = 2 * job->half;
    for (int64_t token = begin; token < end; token++) {
        const float *turns = job->turns + token % job->length * width;
        for (int64_t at = token * job->heads * width; at < (token + 1) * job->heads * width;
             at += width)
            tk__simd(job->tk, rotate)(job->y + at, job->x + at, turns, job->half, job->direction);
    }
}

TK__PRIVATE void tk__rotary_kernel(tk_context *tk, const tk__rotary_job *job) {
    tk__parallel(tk, job->tokens, tk__grain(2 * job->heads * job->half), tk__rotary_task, job);
}
