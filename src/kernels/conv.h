// Convolution and its two gradients, each as a GEMM over a zero-padded image. Images are
// [N, H, W, C] and filters [KH, KW, in, out], so the channels are the GEMM's contiguous columns.
// The most common filters take a shorter way: see winograd.h.
#pragma once

#include "kernels/elementwise.h"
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

// y [pixels, out] = patches [pixels, KH * KW * in] x filters [KH * KW * in, out].
TK__PRIVATE tk__gemm tk__patch_product(const tk__window *window, const tk__padded *x,
                                       const float *filters, int64_t outputs) {
    int64_t channels = window->channels;
    tk__axis pixels = {
        {window->images, window->y.output, window->x.output},
        {x->image_stride, window->y.stride * x->row_stride, window->x.stride * channels}};
    tk__axis patch = {{window->y.kernel, window->x.kernel, channels}, {x->row_stride, channels, 1}};
    tk__gemm gemm = tk__matrix_product(NULL, x->data, false, filters, false,
                                       tk__axis_length(&pixels), outputs, tk__axis_length(&patch));
    gemm.a_rows = pixels;
    gemm.a_depth = patch;
    return gemm;
}

TK__PRIVATE void tk__conv_kernel(tk_context *tk, const tk__window *window,
                                 const tk__product_output *out, const float *x,
                                 const float *filters, int64_t outputs) {
    if (tk__suits_winograd(window, outputs)) {
        tk_shape shape = TK_SHAPE(window->images * window->y.output * window->x.output, outputs);
        tk_shape row = TK_SHAPE(1, outputs);
        tk__winograd_forward(tk, window, out->c, x, filters, outputs);
        if (out->bias)
            tk__broadcast_kernel(tk, TK__ADD, out->c, &shape, out->c, &shape, out->bias, &row);
        if (out->activated)
            tk__activation_kernel(tk, out->activation, out->activated, out->c, NULL,
                                  tk__count(&shape));
        return;
    }
    tk__padded padded = tk__pad_input(tk, window, x);
    tk__gemm gemm = tk__patch_product(window, &padded, filters, outputs);
    gemm.out = *out;
    if (padded.data)
        tk__gemm_kernel(tk, &gemm);
    tk__free(tk, padded.data);
}

// d_filters = the transposed patches x dy.
TK__PRIVATE void tk__conv_filter_gradient(tk_context *tk, const tk__window *window,
                                          float *d_filters, const float *x, const float *dy,
                                          int64_t outputs) {
    if (tk__suits_winograd(window, outputs)) {
        tk__winograd_filter_gradient(tk, window, d_filters, x, dy, outputs);
        return;
    }
    tk__padded padded = tk__pad_input(tk, window, x);
    if (!padded.data)
        return;
    tk__gemm forward = tk__patch_product(window, &padded, NULL, outputs);
    tk__gemm gemm = tk__matrix_product(d_filters, padded.data, true, dy, false,
                                       tk__axis_length(&forward.a_depth), outputs,
                                       tk__axis_length(&forward.a_rows));
    gemm.a_rows = forward.a_depth;
    gemm.a_depth = forward.a_rows;
    tk__gemm_kernel(tk, &gemm);
    tk__free(tk, padded.data);
}

// Along one axis, the inputs phase, phase + stride, ... all meet the same taps of the filter,
// first_tap, first_tap + stride, ..., and from one tap to the next the output steps back by one.
typedef struct tk__phase {
    int64_t inputs;
    int64_t taps;
    int64_t first_tap;
    int64_t first_output; // of the first input, at the first tap
} tk__phase;

TK__PRIVATE tk__phase tk__phase_of(const tk__slide *slide, int64_t phase) {
    tk__phase result;
    result.inputs = tk__ceil_div(slide->input - phase, slide->stride);
    result.first_tap = (phase + slide->padding) % slide->stride;
    result.taps = tk__ceil_div(slide->kernel - result.first_tap, slide->stride);
    result.first_output = (phase + slide->padding) / slide->stride;
    return result;
}

// How far the phases reach past both ends of the outputs.
TK__PRIVATE tk__border tk__gradient_border(const tk__slide *slide) {
    tk__border border;
    border.begin = tk__max(slide->kernel - 1 - slide->padding, 0) / slide->stride;
    border.end =
        tk__max((slide->input - 1 + slide->padding) / slide->stride + 1 - slide->output, 0);
    return border;
}

// Each phase of dx is a dense convolution of dy, so nothing is scattered or added twice.
TK__PRIVATE void tk__conv_input_gradient(tk_context *tk, const tk__window *window, float *dx,
                                         const float *filters, const float *dy, int64_t outputs) {
    if (tk__suits_winograd(window, outputs)) {
        tk__winograd_input_gradient(tk, window, dx, filters, dy, outputs);
        return;
    }
    const tk__slide *y = &window->y;
    const tk__slide *x = &window->x;
    int64_t channels = window->channels;
    int64_t tap_size = channels * outputs;
    tk__border y_border = tk__gradient_border(y);
    tk__border x_border = tk__gradient_border(x);
    tk__padded padded = tk__pad_images(
        tk, dy, TK_SHAPE(window->images, y->output, x->output, outputs), y_border, x_border);
    for (int64_t phase_y = 0; padded.data && phase_y < tk__min(y->stride, y->input); phase_y++) {
        for (int64_t phase_x = 0; phase_x < tk__min(x->stride, x->input); phase_x++) {
            tk__phase rows = tk__phase_of(y, phase_y);
            tk__phase columns = tk__phase_of(x, phase_x);
            bool has_taps = rows.taps * columns.taps > 0;
            int64_t first_dy = (rows.first_output + y_border.begin) * padded.row_stride +
                               (columns.first_output + x_border.begin) * outputs;
            int64_t first_tap = (rows.first_tap * x->kernel + columns.first_tap) * tap_size;
            tk__gemm gemm = {
                padded.data + first_dy,
                {{window->images, rows.inputs, columns.inputs},
                 {padded.image_stride, padded.row_stride, outputs}},
                {{rows.taps, columns.taps, outputs}, {-padded.row_stride, -outputs, 1}},
                filters + (has_taps ? first_tap : 0),
                {{rows.taps, columns.taps, outputs},
                 {y->stride * x->kernel * tap_size, x->stride * tap_size, 1}},
                outputs,
                {dx + (phase_y * x->input + phase_x) * channels, NULL, NULL, TK_ACT_RELU},
                {{window->images, rows.inputs, columns.inputs},
                 {y->input * x->input * channels, y->stride * x->input * channels,
                  x->stride * channels}},
                channels,
            };
            tk__gemm_kernel(tk, &gemm);
        }
    }
    tk__free(tk, padded.data);
}
