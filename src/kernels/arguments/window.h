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
    int64_t dilation; // the distance between taps; 1 in pooling
    bool is_adaptive; // the windows share the input out evenly, and `kernel` is a bound
} tk__slide;

// A window over images stored as [N, H, W, C].
typedef struct tk__window {
    int64_t images;
    int64_t channels;
    tk__slide y;
    tk__slide x;
    int64_t groups; // of a convolution
} tk__window;

typedef struct tk__range {
    int64_t begin;
    int64_t end;
} tk__range;

// The first position that an output reads, which is negative in the padding.
TK__PRIVATE int64_t tk__window_start(const tk__slide *slide, int64_t output) {
    return output * slide->stride - slide->padding;
}

// How far a window reaches, from its first tap to its last.
TK__PRIVATE int64_t tk__window_extent(const tk__slide *slide) {
    return (slide->kernel - 1) * slide->dilation + 1;
}

// The real inputs that an output of pooling reads.
TK__PRIVATE tk__range tk__inputs_of(const tk__slide *slide, int64_t output) {
    int64_t start = tk__window_start(slide, output);
    tk__range range = {tk__max(start, 0), tk__min(start + slide->kernel, slide->input)};
    if (slide->is_adaptive) {
        range.begin = output * slide->input / slide->output;
        range.end = tk__ceil_div((output + 1) * slide->input, slide->output);
    }
    return range;
}

// The outputs whose windows lie a stride apart and reach no padding. The range may be empty.
TK__PRIVATE tk__range tk__whole_windows(const tk__slide *slide) {
    int64_t starts = slide->is_adaptive ? 0 : slide->padding + slide->input - slide->kernel + 1;
    tk__range range = {tk__ceil_div(slide->padding, slide->stride),
                       tk__ceil_div(tk__max(starts, 0), slide->stride)};
    return range;
}

#define TK__SMALL_WINDOW 9

// The pixels of a window, listed so that a loop over them can be unrolled. The rest of the list
// names the first pixel again, which cannot change a maximum.
typedef struct tk__small_window {
    int64_t offsets[TK__SMALL_WINDOW];
} tk__small_window;

TK__PRIVATE tk__small_window tk__list_pixels(const tk__window *window, int64_t height) {
    tk__small_window list = TK__ZERO;
    for (int64_t y = 0; y < height; y++) {
        for (int64_t x = 0; x < window->x.kernel; x++)
            list.offsets[y * window->x.kernel + x] = (y * window->x.input + x) * window->channels;
    }
    return list;
}

// One term of a weighted sum along an axis.
typedef struct tk__tap {
    int64_t source;
    float weight;
} tk__tap;

// Target t is the sum of taps[starts[t]] up to taps[starts[t + 1]].
typedef struct tk__tap_table {
    int64_t sources;
    int64_t targets;
    int64_t *starts;
    tk__tap *taps;
} tk__tap_table;

#define TK__DEPTHWISE_ROWS 5

// For each channel, c[r] = start[r] + the sum over k of a[r][a_depth[k]] * b[b_depth[k]]. Every
// one of those is a pixel: a run of `channels` values.
typedef struct tk__depthwise_strip {
    const float *a[TK__DEPTHWISE_ROWS];
    float *c[TK__DEPTHWISE_ROWS];
    const float *start[TK__DEPTHWISE_ROWS]; // NULL for zeros
    const float *b;
    const int64_t *a_depth;
    const int64_t *b_depth;
    int64_t depth;
    int64_t channels;
    bool relu;
} tk__depthwise_strip;
