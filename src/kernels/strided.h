// Kernels that walk arrays by strides: broadcasting arithmetic, and copies that reorder axes.
#pragma once

#include "base/shape.h"
#include "kernels/dispatch.h"

// A shape, and the strides of two arrays along it.
typedef struct tk__walk {
    tk_shape shape;
    tk_shape strides[2];
} tk__walk;

// Merges neighbouring axes that both arrays cross in one stride, so that the last is long.
TK__PRIVATE tk__walk tk__plan_walk(const tk_shape *shape, const tk_shape *first,
                                   const tk_shape *second) {
    tk__walk walk = TK__ZERO;
    int last = 0;
    walk.shape.dims[0] = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        if (size == 1)
            continue;
        bool merges = walk.strides[0].dims[last] == size * first->dims[axis] &&
                      walk.strides[1].dims[last] == size * second->dims[axis];
        if (!merges && walk.shape.dims[last] != 1)
            walk.shape.dims[++last] = 1;
        walk.shape.dims[last] *= size;
        walk.strides[0].dims[last] = first->dims[axis];
        walk.strides[1].dims[last] = second->dims[axis];
    }
    walk.shape.rank = last + 1;
    return walk;
}

// Where both arrays are at the walk's element number `position`. Returns how many elements are
// left along the last axis.
TK__PRIVATE int64_t tk__locate(const tk__walk *walk, int64_t position, int64_t offsets[2]) {
    int64_t left = 0;
    offsets[0] = 0;
    offsets[1] = 0;
    for (int axis = walk->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = walk->shape.dims[axis];
        int64_t index = axis > 0 ? position % size : position;
        position = axis > 0 ? position / size : 0;
        offsets[0] += index * walk->strides[0].dims[axis];
        offsets[1] += index * walk->strides[1].dims[axis];
        if (left == 0)
            left = size - index;
    }
    return left;
}

TK__PRIVATE int64_t tk__last_stride(const tk__walk *walk, int array) {
    return walk->strides[array].dims[walk->shape.rank - 1];
}

// Each run along the last axis costs a tk__locate, which short ones do not pay back.
TK__PRIVATE bool tk__has_short_runs(const tk__walk *walk) {
    return walk->shape.dims[walk->shape.rank - 1] < 16 && tk__count(&walk->shape) >= 4096;
}

typedef struct tk__arithmetic_job {
    const tk_context *tk;
    tk__arithmetic op;
    float *out;
    const float *a;
    const float *b;
    tk__walk walk;
} tk__arithmetic_job;

TK__TASK(tk__arithmetic_task, tk__arithmetic_job) {
    int64_t a_step = tk__last_stride(&job->walk, 0);
    int64_t b_step = tk__last_stride(&job->walk, 1);
    while (begin < end) {
        int64_t offsets[2];
        int64_t count = tk__min(tk__locate(&job->walk, begin, offsets), end - begin);
        tk__simd(job->tk, arithmetic)(job->op, job->out + begin, job->a + offsets[0], a_step,
                                      job->b + offsets[1], b_step, count);
        begin += count;
    }
}

// out = a op b. The three shapes have one rank, and an operand's axes of size 1 are broadcast.
TK__PRIVATE void tk__broadcast_kernel(tk_context *tk, tk__arithmetic op, float *out,
                                      const tk_shape *shape, const float *a,
                                      const tk_shape *a_shape, const float *b,
                                      const tk_shape *b_shape) {
    tk_shape a_strides = tk__strides(a_shape);
    tk_shape b_strides = tk__strides(b_shape);
    tk__arithmetic_job job = {tk, op, out, a, b, tk__plan_walk(shape, &a_strides, &b_strides)};
    if (tk->op_watcher && tk__has_short_runs(&job.walk))
        tk__take_slow_path(tk, TK__SLOW_SHORT_RUNS);
    tk__parallel(tk, tk__count(shape), 2 * TK__GRAIN, tk__arithmetic_task, &job);
}

// out = a op b, all of `count` elements.
TK__PRIVATE void tk__arithmetic_kernel(tk_context *tk, tk__arithmetic op, float *out,
                                       const float *a, const float *b, int64_t count) {
    tk_shape shape = TK_SHAPE(count);
    tk__broadcast_kernel(tk, op, out, &shape, a, &shape, b, &shape);
}

TK__PRIVATE void tk__scale_kernel(tk_context *tk, float *out, const float *x, float factor,
                                  int64_t count) {
    tk_shape shape = TK_SHAPE(count);
    tk_shape one = TK_SHAPE(1);
    tk__broadcast_kernel(tk, TK__MUL, out, &shape, x, &shape, &factor, &one);
}

#define TK__TRANSPOSE_BLOCK 32 // columns
#define TK__TRANSPOSE_ROWS 256

typedef struct tk__permute_job {
    const tk_context *tk;
    float *target;
    const float *source;
    tk__walk walk; // of the source and the target
    // For transposing: the source's last axis, which the walk crosses in blocks, and the target's.
    int64_t columns;
    int64_t target_stride;
    int64_t rows;
    int64_t source_stride;
} tk__permute_job;

TK__TASK(tk__copy_runs_task, tk__permute_job) {
    while (begin < end) {
        int64_t offsets[2];
        int64_t count = tk__min(tk__locate(&job->walk, begin, offsets), end - begin);
        memcpy(job->target + offsets[1], job->source + offsets[0], (size_t)count * sizeof(float));
        begin += count;
    }
}

// An item is a piece of the rows of a block of columns.
TK__TASK(tk__transpose_task, tk__permute_job) {
    int64_t pieces = tk__ceil_div(job->rows, TK__TRANSPOSE_ROWS);
    int64_t blocks = tk__ceil_div(job->columns, TK__TRANSPOSE_BLOCK);
    for (int64_t item = begin; item < end; item++) {
        int64_t offsets[2];
        int64_t first =
            (blocks - tk__locate(&job->walk, item / pieces, offsets)) * TK__TRANSPOSE_BLOCK;
        int64_t columns = tk__min(TK__TRANSPOSE_BLOCK, job->columns - first);
        int64_t row = item % pieces * TK__TRANSPOSE_ROWS;
        tk__simd(job->tk, transpose)(job->target + offsets[1] + row, job->target_stride,
                                     job->source + offsets[0] + row * job->source_stride,
                                     job->source_stride,
                                     tk__min(TK__TRANSPOSE_ROWS, job->rows - row), columns);
    }
}

// The walk that fills a target whose axis i is the source's axis order[i].
TK__PRIVATE tk__walk tk__plan_permutation(const tk_shape *source_shape, const tk_axes *order) {
    tk_shape strides = tk__strides(source_shape);
    tk_shape shape = tk__reordered(source_shape, order);
    tk_shape source_strides = tk__reordered(&strides, order);
    tk_shape target_strides = tk__strides(&shape);
    return tk__plan_walk(&shape, &source_strides, &target_strides);
}

// Whether the permutation leaves every value where it is, as when it moves an axis of size 1.
TK__PRIVATE bool tk__moves_nothing(const tk__walk *walk) {
    return walk->shape.rank == 1 || tk__count(&walk->shape) == 0;
}

// Carries out a planned permutation of 4-byte values.
TK__PRIVATE void tk__permute_kernel(tk_context *tk, void *target, const void *source,
                                    const tk__walk *walk) {
    tk__permute_job job = {tk, (float *)target, (const float *)source, *walk, 0, 0, 0, 0};
    if (tk__moves_nothing(walk) || tk__last_stride(walk, 0) == 1) {
        tk__parallel(tk, tk__count(&walk->shape), 2 * TK__GRAIN, tk__copy_runs_task, &job);
        return;
    }
    int last = walk->shape.rank - 1;
    int dense = 0;
    while (walk->strides[0].dims[dense] != 1)
        dense++;
    job.columns = walk->shape.dims[dense];
    job.target_stride = walk->strides[1].dims[dense];
    job.rows = walk->shape.dims[last];
    job.source_stride = walk->strides[0].dims[last];
    job.walk.shape.dims[dense] = 1;
    job.walk.shape.dims[last] = tk__ceil_div(job.columns, TK__TRANSPOSE_BLOCK);
    job.walk.strides[0].dims[last] = TK__TRANSPOSE_BLOCK;
    job.walk.strides[1].dims[last] = TK__TRANSPOSE_BLOCK * job.target_stride;
    int64_t items = tk__count(&job.walk.shape) * tk__ceil_div(job.rows, TK__TRANSPOSE_ROWS);
    int64_t item_size =
        tk__min(job.rows, TK__TRANSPOSE_ROWS) * tk__min(job.columns, TK__TRANSPOSE_BLOCK);
    tk__parallel(tk, items, tk__grain(item_size), tk__transpose_task, &job);
}
