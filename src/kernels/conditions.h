// Comparisons, and masks made from their results.
#pragma once

#include "kernels/strided.h"

// How two values can relate. A NaN is unordered with everything.
enum {
    TK__IS_UNORDERED = 1 << 0,
    TK__IS_LESS = 1 << 1,
    TK__IS_GREATER = 1 << 2,
    TK__IS_EQUAL = 1 << 3
};

// For each tk_comparison, the relations in which it holds.
static const int tk__accepted_relations[] = {
    TK__IS_EQUAL,   TK__IS_LESS | TK__IS_GREATER | TK__IS_UNORDERED,
    TK__IS_LESS,    TK__IS_LESS | TK__IS_EQUAL,
    TK__IS_GREATER, TK__IS_GREATER | TK__IS_EQUAL,
};

typedef struct tk__compare_job {
    int accepted;
    bool holds_floats;
    int32_t *out;
    const void *a;
    const void *b;
    tk__walk walk;
} tk__compare_job;

// A double holds either type exactly.
static inline double tk__compared_value(const void *values, bool holds_floats, int64_t index) {
    return holds_floats ? (double)((const float *)values)[index]
                        : (double)((const int32_t *)values)[index];
}

TK__TASK(tk__compare_task, tk__compare_job) {
    int64_t a_step = tk__last_stride(&job->walk, 0);
    int64_t b_step = tk__last_stride(&job->walk, 1);
    int accepted = job->accepted;
    while (begin < end) {
        int64_t offsets[2];
        int64_t count = tk__min(tk__locate(&job->walk, begin, offsets), end - begin);
        for (int64_t i = 0; i < count; i++) {
            double a = tk__compared_value(job->a, job->holds_floats, offsets[0] + i * a_step);
            double b = tk__compared_value(job->b, job->holds_floats, offsets[1] + i * b_step);
            // The number of the relation's bit, without a branch that the data would decide.
            int relation = (a <= b) + 2 * (a >= b);
            job->out[begin + i] = accepted >> relation & 1;
        }
        begin += count;
    }
}

// `shapes` are those of `out`, `a` and `b`, and broadcast as in tk__broadcast_kernel.
TK__PRIVATE void tk__compare_kernel(tk_context *tk, tk_comparison comparison, tk_dtype dtype,
                                    int32_t *out, const void *a, const void *b,
                                    const tk_shape shapes[3]) {
    tk_shape a_strides = tk__strides(&shapes[1]);
    tk_shape b_strides = tk__strides(&shapes[2]);
    tk__compare_job job = {tk__accepted_relations[comparison],
                           dtype == TK_DTYPE_F32,
                           out,
                           a,
                           b,
                           tk__plan_walk(&shapes[0], &a_strides, &b_strides)};
    tk__take_slow_path(tk, TK__SLOW_PLAIN_C);
    tk__parallel(tk, tk__count(&shapes[0]), TK__GRAIN / 2, tk__compare_task, &job);
}

typedef struct tk__to_floats_job {
    float *out;
    const int32_t *integers;
} tk__to_floats_job;

TK__TASK(tk__to_floats_task, tk__to_floats_job) {
    for (int64_t i = begin; i < end; i++)
        job->out[i] = (float)job->integers[i];
}

// As floats, a condition is a mask that TK__KEEP_IF and TK__KEEP_UNLESS can read.
TK__PRIVATE void tk__to_floats_kernel(tk_context *tk, float *out, const int32_t *integers,
                                      int64_t count) {
    tk__to_floats_job job = {out, integers};
    tk__parallel(tk, count, TK__GRAIN, tk__to_floats_task, &job);
}
