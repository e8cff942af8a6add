// The two gradients of a convolution.
#pragma once

#include "kernels/conv.h"

// d_filters = the transposed patches x dy.
TK__PRIVATE void tk__conv_filter_gradient(tk_context *tk, const tk__window *window,
                                          float *d_filters, const float *x, const float *dy,
                                          int64_t outputs) {
    if (tk__takes_winograd(window, outputs)) {
        tk__winograd_filter_gradient(tk, window, d_filters, x, dy, outputs);
    } else if (tk__is_depthwise(window)) {
        tk__window wide = tk__depthwise_window(window, outputs);
        float *images = tk__depthwise_input(tk, window, x, outputs);
        tk__depthwise_filter_gradient(tk, &wide, d_filters, images, dy);
        tk__free(tk, images);
    } else {
        tk__conv_output out = tk__bare_output(d_filters);
        tk__patch_product(tk, window, &out, x, true, dy, outputs);
    }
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
TK__PRIVATE void tk__phase_gradient(tk_context *tk, const tk__window *window,
                                    const tk__conv_output *dx, const float *filters,
                                    const tk__padded *dy, int64_t outputs, int64_t phase_y,
                                    int64_t phase_x) {
    const tk__slide *y = &window->y;
    const tk__slide *x = &window->x;
    tk__phase rows = tk__phase_of(y, phase_y);
    tk__phase columns = tk__phase_of(x, phase_x);
    int64_t channels = window->channels;
    int64_t row_size = x->input * channels;
    tk__axis pixels = {{window->images, rows.inputs, columns.inputs},
                       {y->input * row_size, y->stride * row_size, x->stride * channels}};
    tk__gemm gemm = TK__ZERO;
    gemm.out.c = dx->product.c + phase_y * row_size + phase_x * channels;
    gemm.accumulates = dx->accumulates;
    gemm.c_rows = pixels;
    gemm.columns = channels;
    if (rows.taps * columns.taps * outputs == 0) {
        if (!dx->accumulates)
            tk__parallel(tk, tk__axis_length(&pixels), tk__grain(channels), tk__zero_rows_task,
                         &gemm);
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
TK__PRIVATE void tk__gradient_by_phases(tk_context *tk, const tk__window *window,
                                        const tk__conv_output *dx, const float *filters,
                                        const float *dy, int64_t outputs) {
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

// `dx` is bare. It may accumulate, unless the convolution is depthwise.
TK__PRIVATE void tk__conv_input_gradient(tk_context *tk, const tk__window *window,
                                         const tk__conv_output *dx, const float *filters,
                                         const float *dy, int64_t outputs) {
    int64_t pixels = tk__input_pixels(window);
    if (pixels * window->channels == 0)
        return;
    if (tk__takes_winograd(window, outputs)) {
        tk__winograd_input_gradient(tk, window, dx, filters, dy, outputs);
    } else if (!tk__is_depthwise(window)) {
        tk__gradient_by_phases(tk, window, dx, filters, dy, outputs);
    } else if (!tk__has_multiplier(window, outputs)) {
        tk__depthwise_kernel(tk, window, dx, dy, filters, true);
    } else {
        tk__window wide = tk__depthwise_window(window, outputs);
        tk__conv_output repeated = tk__bare_output(tk__new_floats(tk, pixels * outputs));
        tk__depthwise_kernel(tk, &wide, &repeated, dy, filters, true);
        if (!tk_failed(tk))
            tk__repeat_kernel(tk, tk__sum_repeats_task, dx->product.c, repeated.product.c,
                              pixels * window->channels, outputs / window->channels);
        tk__free(tk, repeated.product.c);
    }
}
