// Convolution and its two gradients, each as a GEMM over a zero-padded image. Images are
// [N, H, W, C] and filters [KH, KW, in, out], so the channels are the GEMM's contiguous columns.
// The most common filters take a shorter way: see winograd.h. With groups the filters are
// [KH, KW, in / groups, out], and each group is the same product, moved along the channels.
#pragma once

#include "kernels/depthwise.h"
#include "kernels/winograd.h"

// Images inside a border of zeros.
typedef struct tk__padded {
    const float *data; // a block, for tk__free
    int64_t row_stride;
    int64_t image_stride;
} tk__padded;

// The `begin` zeros before an axis, and the `end` zeros after it.
typedef tk__range tk__border;

typedef struct tk__pad_job {
    float *target;
    const float *source;
    int64_t height;
    int64_t row_size;
    tk__border rows;
    tk__border floats; // around each row
} tk__pad_job;

TK__TASK(tk__pad_task, tk__pad_job) {
    int64_t padded_height = job->rows.begin + job->height + job->rows.end;
    int64_t padded_size = job->floats.begin + job->row_size + job->floats.end;
    for (int64_t row = begin; row < end; row++) {
        float *target = job->target + row * padded_size;
        int64_t y = row % padded_height - job->rows.begin;
        if (y < 0 || y >= job->height) {
            memset(target, 0, (size_t)padded_size * sizeof(float));
            continue;
        }
        const float *source = job->source + (row / padded_height * job->height + y) * job->row_size;
        memset(target, 0, (size_t)job->floats.begin * sizeof(float));
        memcpy(target + job->floats.begin, source, (size_t)job->row_size * sizeof(float));
        memset(target + padded_size - job->floats.end, 0, (size_t)job->floats.end * sizeof(float));
    }
}

// `x` is a block with the shape [N, H, W, C]. Without a border it is shared, not copied.
TK__PRIVATE tk__padded tk__pad_images(tk_context *tk, const float *x, tk_shape shape,
                                      tk__border y_border, tk__border x_border) {
    int64_t channels = shape.dims[3];
    int64_t height = y_border.begin + shape.dims[1] + y_border.end;
    int64_t width = x_border.begin + shape.dims[2] + x_border.end;
    tk__padded padded = {NULL, width * channels, height * width * channels};
    if (height == shape.dims[1] && width == shape.dims[2]) {
        padded.data = (const float *)tk__share(x);
        return padded;
    }
    tk__border floats = {x_border.begin * channels, x_border.end * channels};
    tk__pad_job job = {tk__new_floats(tk, shape.dims[0] * padded.image_stride),
                       x,
                       shape.dims[1],
                       shape.dims[2] * channels,
                       y_border,
                       floats};
    if (job.target)
        tk__parallel(tk, shape.dims[0] * height, tk__grain(padded.row_stride), tk__pad_task, &job);
    padded.data = job.target;
    return padded;
}

TK__PRIVATE tk__padded tk__pad_input(tk_context *tk, const tk__window *window, const float *x) {
    tk__border y_border = {window->y.padding, window->y.padding};
    tk__border x_border = {window->x.padding, window->x.padding};
    return tk__pad_images(
        tk, x, TK_SHAPE(window->images, window->y.input, window->x.input, window->channels),
        y_border, x_border);
}

TK__PRIVATE bool tk__takes_winograd(const tk__window *window, int64_t outputs) {
    return window->groups == 1 && window->y.dilation == 1 && window->x.dilation == 1 &&
           tk__suits_winograd(window, outputs);
}

// A depthwise convolution with several outputs for each channel. It runs as a plain depthwise
// one, over images whose channels are repeated.
TK__PRIVATE bool tk__has_multiplier(const tk__window *window, int64_t outputs) {
    return window->groups > 1 && window->channels == window->groups && outputs > window->groups;
}

TK__PRIVATE void tk__note_slow_convolution(tk_context *tk, const tk__window *window,
                                           int64_t outputs) {
    if (tk__has_multiplier(window, outputs))
        tk__take_slow_path(tk, TK__SLOW_REPEATED_OPERAND);
    // Only where a few channels less would take it: an image's three colours never could.
    tk__window rounded = *window;
    rounded.channels -= rounded.channels % 16;
    if (!tk__takes_winograd(window, outputs) &&
        tk__takes_winograd(&rounded, outputs - outputs % 16))
        tk__take_slow_path(tk, TK__SLOW_NO_WINOGRAD);
}

TK__PRIVATE tk__window tk__depthwise_window(const tk__window *window, int64_t channels) {
    tk__window result = *window;
    result.channels = channels;
    result.groups = channels;
    return result;
}

TK__PRIVATE int64_t tk__input_pixels(const tk__window *window) {
    return window->images * window->y.input * window->x.input;
}

// The padded images for a product with the filters. Widens `window` if it has a multiplier.
TK__PRIVATE tk__padded tk__prepare_input(tk_context *tk, tk__window *window, const float *x,
                                         int64_t outputs) {
    if (!tk__has_multiplier(window, outputs))
        return tk__pad_input(tk, window, x);
    tk__padded padded = TK__ZERO;
    float *repeated = tk__new_floats(tk, tk__input_pixels(window) * outputs);
    if (!repeated)
        return padded;
    tk__repeat_kernel(tk, tk__repeat_task, repeated, x, tk__input_pixels(window) * window->channels,
                      outputs / window->channels);
    *window = tk__depthwise_window(window, outputs);
    padded = tk__pad_input(tk, window, repeated);
    tk__free(tk, repeated);
    return padded;
}

// Runs `gemm`, the first group's product, for every group. From one group to the next, A moves on
// by `a_step` values, B by `b_step`, and C by its columns.
TK__PRIVATE void tk__run_groups(tk_context *tk, const tk__gemm *gemm, int64_t groups,
                                int64_t a_step, int64_t b_step) {
    if (groups > 1 && a_step == 1 && b_step == 1 && gemm->columns == 1) {
        tk__depthwise_kernel(tk, gemm, groups);
        return;
    }
    if (groups > 1)
        tk__take_slow_path(tk, TK__SLOW_GROUP_BY_GROUP);
    for (int64_t group = 0; group < groups && !tk_failed(tk); group++) {
        tk__gemm moved = *gemm;
        moved.a += group * a_step;
        moved.b += group * b_step;
        moved.out.c += group * gemm->columns;
        if (moved.out.bias)
            moved.out.bias += group * gemm->columns;
        if (moved.out.activated)
            moved.out.activated += group * gemm->columns;
        tk__gemm_kernel(tk, &moved);
    }
}

// The first pixel of every patch.
TK__PRIVATE tk__axis tk__patch_corners(const tk__window *window, const tk__padded *x) {
    tk__axis corners = {
        {window->images, window->y.output, window->x.output},
        {x->image_stride, window->y.stride * x->row_stride, window->x.stride * window->channels}};
    return corners;
}

// The values that one group has in a patch.
TK__PRIVATE tk__axis tk__patch_values(const tk__window *window, const tk__padded *x) {
    tk__axis values = {
        {window->y.kernel, window->x.kernel, window->channels / window->groups},
        {window->y.dilation * x->row_stride, window->x.dilation * window->channels, 1}};
    return values;
}

// out [rows, outputs] = the patches, or their transpose, x b [depth, outputs].
TK__PRIVATE void tk__patch_product(tk_context *tk, tk__window window, const tk__product_output *out,
                                   const float *x, bool transposed, const float *b,
                                   int64_t outputs) {
    tk__padded padded = tk__prepare_input(tk, &window, x, outputs);
    if (!padded.data)
        return;
    tk__axis corners = tk__patch_corners(&window, &padded);
    tk__axis values = tk__patch_values(&window, &padded);
    tk__axis rows = transposed ? values : corners;
    tk__axis depth = transposed ? corners : values;
    tk__gemm gemm = tk__matrix_product(NULL, padded.data, transposed, b, false,
                                       tk__axis_length(&rows), outputs, tk__axis_length(&depth));
    gemm.a_rows = rows;
    gemm.a_depth = depth;
    gemm.out = *out;
    gemm.columns = outputs / window.groups;
    tk__run_groups(tk, &gemm, window.groups, window.channels / window.groups, gemm.columns);
    tk__free(tk, padded.data);
}

// Applies the bias and the activation to a bare product [rows, columns].
TK__PRIVATE void tk__finish_product(tk_context *tk, const tk__product_output *out, int64_t rows,
                                    int64_t columns) {
    tk_shape shape = TK_SHAPE(rows, columns);
    tk_shape row = TK_SHAPE(1, columns);
    if (out->bias)
        tk__broadcast_kernel(tk, TK__ADD, out->c, &shape, out->c, &shape, out->bias, &row);
    if (out->activated)
        tk__activation_kernel(tk, out->activation, out->activated, out->c, NULL, rows * columns);
}

// y [pixels, out] = patches [pixels, KH * KW * in] x filters [KH * KW * in, out].
TK__PRIVATE void tk__conv_kernel(tk_context *tk, const tk__window *window,
                                 const tk__product_output *out, const float *x,
                                 const float *filters, int64_t outputs) {
    if (tk__takes_winograd(window, outputs)) {
        tk__winograd_forward(tk, window, out->c, x, filters, outputs);
        tk__finish_product(tk, out, window->images * window->y.output * window->x.output, outputs);
        return;
    }
    tk__patch_product(tk, *window, out, x, false, filters, outputs);
}

TK__PRIVATE tk__product_output tk__bare_output(float *c) {
    tk__product_output out = TK__ZERO;
    out.c = c;
    return out;
}

// d_filters = the transposed patches x dy.
TK__PRIVATE void tk__conv_filter_gradient(tk_context *tk, const tk__window *window,
                                          float *d_filters, const float *x, const float *dy,
                                          int64_t outputs) {
    tk__product_output out = tk__bare_output(d_filters);
    if (tk__takes_winograd(window, outputs))
        tk__winograd_filter_gradient(tk, window, d_filters, x, dy, outputs);
    else
        tk__patch_product(tk, *window, &out, x, true, dy, outputs);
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

// How far the phases reach past both ends of the outputs.
TK__PRIVATE tk__border tk__gradient_border(const tk__slide *slide) {
    tk__border border;
    border.begin = tk__max(tk__window_extent(slide) - 1 - slide->padding, 0) / slide->stride;
    int64_t last = (slide->input - 1 + slide->padding) / slide->stride;
    border.end = tk__max(last + 1 - slide->output, 0);
    return border;
}

// Zeroes rows of a product's C.
TK__TASK(tk__zero_rows_task, tk__gemm) {
    int64_t offsets[64];
    for (int64_t first = begin; first < end; first += 64) {
        int64_t count = tk__min(64, end - first);
        tk__axis_offsets(&job->c_rows, first, count, offsets);
        for (int64_t r = 0; r < count; r++)
            memset(job->out.c + offsets[r], 0, (size_t)job->columns * sizeof(float));
    }
}

// One phase of dx. `dy` points at the first real output, inside its border.
TK__PRIVATE void tk__phase_gradient(tk_context *tk, const tk__window *window, float *dx,
                                    const float *filters, const tk__padded *dy, int64_t outputs,
                                    int64_t phase_y, int64_t phase_x) {
    const tk__slide *y = &window->y;
    const tk__slide *x = &window->x;
    tk__phase rows = tk__phase_of(y, phase_y);
    tk__phase columns = tk__phase_of(x, phase_x);
    int64_t channels = window->channels;
    int64_t row_size = x->input * channels;
    tk__axis pixels = {{window->images, rows.inputs, columns.inputs},
                       {y->input * row_size, y->stride * row_size, x->stride * channels}};
    tk__gemm gemm = TK__ZERO;
    gemm.out.c = dx + phase_y * row_size + phase_x * channels;
    gemm.c_rows = pixels;
    gemm.columns = channels;
    if (rows.taps * columns.taps * outputs == 0) {
        tk__parallel(tk, tk__axis_length(&pixels), tk__grain(channels), tk__zero_rows_task, &gemm);
        return;
    }
    int64_t group_outputs = outputs / window->groups;
    int64_t tap_size = channels / window->groups * outputs;
    tk__axis dy_pixels = {{window->images, rows.inputs, columns.inputs},
                          {dy->image_stride, dy->row_stride, outputs}};
    tk__axis dy_taps = {{rows.taps, columns.taps, group_outputs},
                        {-rows.output_step * dy->row_stride, -columns.output_step * outputs, 1}};
    tk__axis filter_taps = {{rows.taps, columns.taps, group_outputs},
                            {rows.tap_step * x->kernel * tap_size, columns.tap_step * tap_size, 1}};
    gemm.a = dy->data + (rows.first_output * dy->row_stride + columns.first_output * outputs);
    gemm.a_rows = dy_pixels;
    gemm.a_depth = dy_taps;
    gemm.b = filters + (rows.first_tap * x->kernel + columns.first_tap) * tap_size;
    gemm.b_depth = filter_taps;
    gemm.b_column_stride = outputs;
    gemm.columns = channels / window->groups;
    tk__run_groups(tk, &gemm, window->groups, group_outputs, group_outputs);
}

// Each phase of dx is a dense convolution of dy, so nothing is scattered or added twice.
TK__PRIVATE void tk__gradient_by_phases(tk_context *tk, const tk__window *window, float *dx,
                                        const float *filters, const float *dy, int64_t outputs) {
    const tk__slide *y = &window->y;
    const tk__slide *x = &window->x;
    tk__border y_border = tk__gradient_border(y);
    tk__border x_border = tk__gradient_border(x);
    tk__padded padded = tk__pad_images(
        tk, dy, TK_SHAPE(window->images, y->output, x->output, outputs), y_border, x_border);
    if (!padded.data)
        return;
    tk__padded inside = padded;
    inside.data += y_border.begin * padded.row_stride + x_border.begin * outputs;
    for (int64_t phase_y = 0; phase_y < tk__min(y->stride, y->input); phase_y++) {
        for (int64_t phase_x = 0; phase_x < tk__min(x->stride, x->input); phase_x++)
            tk__phase_gradient(tk, window, dx, filters, &inside, outputs, phase_y, phase_x);
    }
    tk__free(tk, padded.data);
}

TK__PRIVATE void tk__conv_input_gradient(tk_context *tk, const tk__window *window, float *dx,
                                         const float *filters, const float *dy, int64_t outputs) {
    int64_t pixels = tk__input_pixels(window);
    if (pixels * window->channels == 0)
        return;
    if (tk__takes_winograd(window, outputs)) {
        tk__winograd_input_gradient(tk, window, dx, filters, dy, outputs);
        return;
    }
    if (!tk__has_multiplier(window, outputs)) {
        tk__gradient_by_phases(tk, window, dx, filters, dy, outputs);
        return;
    }
    tk__window wide = tk__depthwise_window(window, outputs);
    float *d_repeated = tk__new_floats(tk, pixels * outputs);
    if (d_repeated)
        tk__gradient_by_phases(tk, &wide, d_repeated, filters, dy, outputs);
    if (!tk_failed(tk))
        tk__repeat_kernel(tk, tk__sum_repeats_task, dx, d_repeated, pixels * window->channels,
                          outputs / window->channels);
    tk__free(tk, d_repeated);
}
