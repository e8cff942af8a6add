// Copies of 4-byte values, of either type, between a whole [outer, length, inner] and a part
// [outer, count, inner] of it: evenly spaced entries, or those that indices name.
#pragma once

#include "kernels/strided.h"

// The part takes the entries first, first + step and so on of the middle axis.
typedef struct tk__section {
    int64_t outer;
    int64_t length;
    int64_t inner;
    int64_t count;
    int64_t first;
    int64_t step;
} tk__section;

typedef struct tk__spaced_copy_job {
    float *target;
    const float *source;
    tk__walk walk; // of the source and the target
} tk__spaced_copy_job;

TK__TASK(tk__spaced_copy_task, tk__spaced_copy_job) {
    int64_t source_step = tk__last_stride(&job->walk, 0);
    int64_t target_step = tk__last_stride(&job->walk, 1);
    while (begin < end) {
        int64_t offsets[2];
        int64_t count = tk__min(tk__locate(&job->walk, begin, offsets), end - begin);
        const float *source = job->source + offsets[0];
        float *target = job->target + offsets[1];
        if (source_step == 1 && target_step == 1) {
            memcpy(target, source, (size_t)count * sizeof(float));
        } else {
            for (int64_t i = 0; i < count; i++)
                memcpy(target + i * target_step, source + i * source_step, sizeof(float));
        }
        begin += count;
    }
}

typedef enum tk__section_direction {
    TK__WHOLE_TO_PART,
    TK__PART_TO_WHOLE
} tk__section_direction;

TK__PRIVATE void tk__section_kernel(tk_context *tk, tk__section_direction direction, void *target,
                                    const void *source, const tk__section *section) {
    int64_t inner = section->inner;
    tk_shape shape = TK_SHAPE(section->outer, section->count, inner);
    if (tk__count(&shape) == 0)
        return;
    tk_shape part = tk__strides(&shape);
    tk_shape whole = TK_SHAPE(section->length * inner, section->step * inner, 1);
    bool reads_whole = direction == TK__WHOLE_TO_PART;
    int64_t start = section->first * inner;
    tk__spaced_copy_job job = {(float *)target + (reads_whole ? 0 : start),
                               (const float *)source + (reads_whole ? start : 0),
                               reads_whole ? tk__plan_walk(&shape, &whole, &part)
                                           : tk__plan_walk(&shape, &part, &whole)};
    tk__parallel(tk, tk__count(&shape), 2 * TK__GRAIN, tk__spaced_copy_task, &job);
}

typedef struct tk__fill_value_job {
    float *target;
    const void *value;
} tk__fill_value_job;

// Each copy doubles what is filled, so that memcpy does the work in long runs.
TK__TASK(tk__fill_value_task, tk__fill_value_job) {
    const int64_t cached = 4096;
    float *target = job->target + begin;
    memcpy(target, job->value, sizeof(float));
    for (int64_t filled = 1; filled < end - begin;) {
        int64_t more = tk__min(tk__min(filled, cached), end - begin - filled);
        memcpy(target + filled, target, (size_t)more * sizeof(float));
        filled += more;
    }
}

// Fills `target` with `count` copies of the four bytes at `value`.
TK__PRIVATE void tk__fill_value_kernel(tk_context *tk, void *target, const void *value,
                                       int64_t count) {
    tk__fill_value_job job = {(float *)target, value};
    tk__parallel(tk, count, 4 * TK__GRAIN, tk__fill_value_task, &job);
}

#define TK__GATHER_COLUMNS 64

typedef struct tk__gather_job {
    tk__section_direction direction;
    float *target;
    const float *source;
    const int32_t *indices;
    tk__section section;
} tk__gather_job;

// An item is a block of columns at one outer index. No two items touch the same element of the
// whole, so repeated indices add up in a fixed order.
TK__TASK(tk__gather_task, tk__gather_job) {
    int64_t inner = job->section.inner;
    int64_t blocks = tk__ceil_div(inner, TK__GATHER_COLUMNS);
    for (int64_t item = begin; item < end; item++) {
        int64_t column = item % blocks * TK__GATHER_COLUMNS;
        int64_t columns = tk__min(TK__GATHER_COLUMNS, inner - column);
        int64_t whole = item / blocks * job->section.length * inner + column;
        int64_t part = item / blocks * job->section.count * inner + column;
        for (int64_t row = 0; row < job->section.count; row++, part += inner) {
            for (int64_t c = 0; c < columns; c++) {
                int64_t picked = whole + job->indices[part + c] * inner + c;
                if (job->direction == TK__WHOLE_TO_PART)
                    memcpy(job->target + part + c, job->source + picked, sizeof(float));
                else
                    job->target[picked] += job->source[part + c];
            }
        }
    }
}

// `indices`, in the part's shape, take the place of the section's first and step. On the way to
// the whole, the values are floats and are added.
TK__PRIVATE void tk__gather_kernel(tk_context *tk, tk__section_direction direction, void *target,
                                   const void *source, const void *indices,
                                   const tk__section *section) {
    tk__gather_job job = {direction, (float *)target, (const float *)source,
                          (const int32_t *)indices, *section};
    int64_t items = section->outer * tk__ceil_div(section->inner, TK__GATHER_COLUMNS);
    int64_t item_size = section->count * tk__min(section->inner, TK__GATHER_COLUMNS);
    tk__parallel(tk, items, tk__grain(2 * item_size), tk__gather_task, &job);
}
