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

// Along one axis, the inputs phase, phase + stride, ... all meet the same taps of the filter,
// first_tap, first_tap + tap_step, ..., and from one tap to the next the output steps back.
typedef struct tk__phase {
    int64_t inputs;
    int64_t taps;
    int64_t first_tap;
    int64_t tap_step;
    int64_t first_output; // of the first input, at the first tap
    int64_t output_step;
} tk__phase;

TK__PRIVATE tk__phase tk__phase_of(const tk__slide *slide, int64_t phase) {
    tk__phase result = TK__ZERO;
    result.inputs = tk__ceil_div(slide->input - phase, slide->stride);
    // Downwards, so that the first tap is the last one found.
    for (int64_t tap = slide->kernel - 1; tap >= 0; tap--) {
        int64_t start = phase + slide->padding - tap * slide->dilation;
        if (start % slide->stride != 0)
            continue;
        if (result.taps++ > 0) {
            result.tap_step = result.first_tap - tap;
            result.output_step = start / slide->stride - result.first_output;
        }
        result.first_tap = tap;
        result.first_output = start / slide->stride;
    }
    return result;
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

// A pixel is a run of channels. `sources` lists those that a tap meets along a row.
typedef struct tk__depthwise_tap {
    const float *const *sources;
    float *weights; // only read, unless they are a gradient
} tk__depthwise_tap;

// For each channel, target i = bias + the sum over the taps of sources[i * step] * weights.
typedef struct tk__depthwise_row {
    const tk__depthwise_tap *taps;
    const tk__depthwise_tap *taps_end;
    bool has_triples; // the step is 1, and the taps come in threes with neighbouring sources
    bool is_gradient; // the targets are given, and the weights get their gradient added
    int64_t step;
    float *targets;
    int64_t target_stride;
    int64_t count;
    int64_t channels;
    const float *bias; // optional
    bool relu;
    const float *ahead[5]; // runs of `count` pixels that will be needed soon
    int ahead_count;
} tk__depthwise_row;
