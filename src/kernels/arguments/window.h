// Sliding windows, and which inputs and outputs they connect.
#pragma once

#include "api/ops.h"
#include "base/platform.h"

// How a window slides along one axis of an image.
typedef struct tk__slide {
    int64_t input;
    int64_t output;
    int64_t kernel;
    int64_t stride;
    int64_t padding;
} tk__slide;

// A window over images stored as [N, H, W, C].
typedef struct tk__window {
    int64_t images;
    int64_t channels;
    tk__slide y;
    tk__slide x;
} tk__window;

typedef struct tk__range {
    int64_t begin;
    int64_t end;
} tk__range;

// The first position that an output reads, which is negative in the padding.
TK__PRIVATE int64_t tk__window_start(const tk__slide *slide, int64_t output) {
    return output * slide->stride - slide->padding;
}

// The real inputs that an output reads.
TK__PRIVATE tk__range tk__inputs_of(const tk__slide *slide, int64_t output) {
    int64_t start = tk__window_start(slide, output);
    tk__range range = {tk__max(start, 0), tk__min(start + slide->kernel, slide->input)};
    return range;
}
