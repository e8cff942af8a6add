// Texts without their padding. In place of [texts, length, width], a packed tensor is
// [1, rows, width]: one span of each text's positions after another.
#pragma once

#include "kernels/dispatch.h"

// A text's positions from `first` up to `end`. Position t is in row `origin + t`.
typedef struct tk__text_span {
    int64_t first;
    int64_t end;
    int64_t origin;
} tk__text_span;

// One block, in which a span for each text follows. Wherever one is optional, NULL stands for the
// padded form.
typedef struct tk__packing {
    int64_t texts;
    int64_t length;
    int64_t rows;
} tk__packing;

TK__PRIVATE tk__text_span tk__span_of_text(const tk__packing *packing, int64_t text,
                                           int64_t length) {
    tk__text_span whole = {0, length, text * length};
    return packing ? ((const tk__text_span *)(const void *)(packing + 1))[text] : whole;
}

// The text that has this row.
TK__PRIVATE int64_t tk__text_of_row(const tk__packing *packing, int64_t length, int64_t row) {
    if (!packing)
        return row / length;
    int64_t low = 0;
    for (int64_t high = packing->texts - 1; low < high;) {
        int64_t middle = (low + high) / 2;
        tk__text_span span = tk__span_of_text(packing, middle, length);
        if (row < span.origin + span.end)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

typedef struct tk__repack_job {
    int64_t length;
    int64_t width;
    const tk__packing *from;
    const tk__packing *to;
    const float *source;
    float *target;
} tk__repack_job;

// Each of the target's rows is the source's for that position, or zeros if the source has none.
TK__TASK(tk__repack_task, tk__repack_job) {
    size_t size = (size_t)job->width * sizeof(float);
    for (int64_t row = begin; row < end; row++) {
        int64_t text = tk__text_of_row(job->to, job->length, row);
        int64_t position = row - tk__span_of_text(job->to, text, job->length).origin;
        tk__text_span from = tk__span_of_text(job->from, text, job->length);
        float *target = job->target + row * job->width;
        if (position >= from.first && position < from.end)
            memcpy(target, job->source + (from.origin + position) * job->width, size);
        else
            memset(target, 0, size);
    }
}

TK__PRIVATE void tk__repack_kernel(tk_context *tk, const tk__repack_job *job, int64_t rows) {
    tk__parallel(tk, rows, tk__grain(job->width), tk__repack_task, job);
}
