// Convolution, as a GEMM over a zero-padded image. Images are [N, H, W, C] and filters
// [KH, KW, in, out], so the channels are the GEMM's contiguous columns.
//
// With groups the filters are [KH, KW, in / groups, out], and each group is the same product, moved
// along the channels. The most common filters take shorter ways: see winograd.h and depthwise.h.
#pragma once

#include "kernels/depthwise.h"
#include "kernels/elementwise.h"
#include "kernels/strided.h"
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

TK__PRIVATE bool tk__is_depthwise(const tk__window *window) {
    return window->groups > 1 && window->channels == window->groups;
}

// A depthwise convolution with several outputs for each channel. It runs as a plain depthwise
// one, over images whose channels are repeated.
TK__PRIVATE bool tk__has_multiplier(const tk__window *window, int64_t outputs) {
    return tk__is_depthwise(window) && outputs > window->groups;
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

// The images with a channel for each output, as a block for tk__free.
TK__PRIVATE float *tk__depthwise_input(tk_context *tk, const tk__window *window, const float *x,
                                       int64_t outputs) {
    if (!tk__has_multiplier(window, outputs))
        return (float *)tk__share(x);
    float *repeated = tk__new_floats(tk, tk__input_pixels(window) * outputs);
    if (repeated)
        tk__repeat_kernel(tk, tk__repeat_task, repeated, x,
                          tk__input_pixels(window) * window->channels, outputs / window->channels);
    return repeated;
}

// Runs `gemm`, the first group's product, for every group. From one group to the next, A moves on
// by `a_step` values, B by `b_step`, and C by its columns.
TK__PRIVATE void tk__run_groups(tk_context *tk, tk__gemm *gemm, int64_t groups, int64_t a_step,
                                int64_t b_step) {
    if (groups > 1)
        tk__take_slow_path(tk, TK__SLOW_GROUP_BY_GROUP);
    gemm->extra_batches = groups - 1;
    gemm->batch_strides[0] = a_step;
    gemm->batch_strides[1] = b_step;
    gemm->batch_strides[2] = gemm->columns;
    tk__gemm_kernel(tk, gemm);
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

// out [rows, outputs] = the patches, or their transpose, x b [depth, outputs]. With groups, `out`
// must be bare.
TK__PRIVATE void tk__patch_product(tk_context *tk, const tk__window *window,
                                   const tk__conv_output *out, const float *x, bool transposed,
                                   const float *b, int64_t outputs) {
    tk__padded padded = tk__pad_input(tk, window, x);
    if (!padded.data)
        return;
    tk__axis corners = tk__patch_corners(window, &padded);
    tk__axis values = tk__patch_values(window, &padded);
    tk__axis rows = transposed ? values : corners;
    tk__axis depth = transposed ? corners : values;
    tk__gemm gemm = tk__matrix_product(NULL, padded.data, transposed, b, false,
                                       tk__axis_length(&rows), outputs, tk__axis_length(&depth));
    gemm.a_rows = rows;
    gemm.a_depth = depth;
    gemm.out = out->product;
    gemm.finish = out->norm ? tk__finish_pixels : NULL;
    gemm.finish_job = out;
    gemm.columns = outputs / window->groups;
    tk__run_groups(tk, &gemm, window->groups, window->channels / window->groups, gemm.columns);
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
                                 const tk__conv_output *out, const float *x, const float *filters,
                                 int64_t outputs) {
    if (tk__takes_winograd(window, outputs)) {
        tk__winograd_kernel(tk, window, out, x, filters, outputs, false);
    } else if (tk__is_depthwise(window)) {
        tk__window wide = tk__depthwise_window(window, outputs);
        float *images = tk__depthwise_input(tk, window, x, outputs);
        tk__depthwise_kernel(tk, &wide, out, images, filters, false);
        tk__free(tk, images);
    } else if (window->groups > 1) {
        tk__conv_output bare = tk__bare_output(out->product.c);
        tk__patch_product(tk, window, &bare, x, false, filters, outputs);
        tk__finish_product(tk, &out->product, window->images * window->y.output * window->x.output,
                           outputs);
    } else {
        tk__patch_product(tk, window, out, x, false, filters, outputs);
    }
}
