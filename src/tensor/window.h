// Checks and sizes for ops that slide a window over images.
#pragma once

#include "api/images.h"
#include "kernels/arguments/window.h"
#include "tensor/arguments.h"
#include "tensor/graph.h"

// Entry `axis` of a {height, width} pair, where a zero width repeats the height.
TK__PRIVATE int tk__from_pair(const int pair[2], int axis, int fallback) {
    return tk__int_or(pair[axis], tk__int_or(pair[0], fallback));
}

TK__PRIVATE int tk__padding_from_pair(const int pair[2], int axis) {
    int zeros = tk__from_pair(pair, axis, 0);
    return zeros == TK_NO_PADDING ? 0 : zeros;
}

TK__PRIVATE bool tk__repeats_padding(const int pair[2]) {
    return pair[0] > 0 && pair[1] == 0;
}

// For a padding {height, 0} that is too much for the width, and so was likely not meant to repeat.
TK__PRIVATE bool tk__fail_repeated(tk_context *tk, const char *what, int64_t padding,
                                   const char *limit, int64_t width) {
    return tk__fail(tk, TK_ERR_ARGUMENT,
                    "%s {%d, 0} means {%d, %d}, but %s is only %lld wide: for none along the "
                    "width, write {%d, TK_NO_PADDING}",
                    what, (int)padding, (int)padding, (int)padding, limit, (long long)width,
                    (int)padding);
}

TK__PRIVATE tk__slide tk__slide_of(int64_t kernel, int stride, int padding, int dilation) {
    tk__slide slide = {0, 0, kernel, stride, padding, dilation, false};
    return slide;
}

TK__PRIVATE bool tk__check_slide(tk_context *tk, const tk__slide *slide) {
    return tk__check_positive(tk, "the kernel size", slide->kernel) &&
           tk__check_range(tk, "the stride", (double)slide->stride, 1, 65536) &&
           tk__check_range(tk, "the padding", (double)slide->padding, 0, 65536) &&
           tk__check_range(tk, "the dilation", (double)slide->dilation, 1, 65536);
}

// A sequence [N, C, L] is an image of one row.
TK__PRIVATE tk_shape tk__as_image(tk_shape shape) {
    return shape.rank == 3 ? tk__insert_axis(shape, 2, 1) : shape;
}

TK__PRIVATE bool tk__fail_too_small(tk_context *tk, const tk__tensor *x, const tk__window *window) {
    long long height = tk__window_extent(&window->y);
    long long width = tk__window_extent(&window->x);
    tk__text size = x->shape.rank == 3 ? tk__format("%lld-wide", width)
                                       : tk__format("%lld x %lld", height, width);
    bool is_dilated = height > window->y.kernel || width > window->x.kernel;
    return tk__fail(tk, TK_ERR_SHAPE, "the input %s is too small for a %s kernel%s",
                    tk__shape_of(x).text, size.text, is_dilated ? " (after dilation)" : "");
}

// Completes `window`, whose slides lack only their sizes, for x [N, C, H, W] or [N, C, L].
TK__PRIVATE bool tk__fit_window(tk_context *tk, const tk__tensor *x, tk__window *window) {
    if (!tk__check_slide(tk, &window->y) || !tk__check_slide(tk, &window->x))
        return false;
    tk_shape padded = tk__as_image(x->shape);
    tk__slide *slides[] = {&window->y, &window->x};
    for (int axis = 0; axis < 2; axis++) {
        tk__slide *slide = slides[axis];
        slide->input = padded.dims[2 + axis];
        padded.dims[2 + axis] += 2 * slide->padding;
        if (slide->input == 0 || padded.dims[2 + axis] < tk__window_extent(slide))
            return tk__fail_too_small(tk, x, window);
        slide->output = (padded.dims[2 + axis] - tk__window_extent(slide)) / slide->stride + 1;
    }
    window->images = x->shape.dims[0];
    window->channels = x->shape.dims[1];
    return tk__check_shape(tk, &padded);
}

// The adaptive windows that turn x [N, C, H, W] into [N, C, height, width].
TK__PRIVATE bool tk__resizing_window(tk_context *tk, const tk__tensor *x, int64_t height,
                                     int64_t width, tk__window *window) {
    tk__slide *slides[] = {&window->y, &window->x};
    for (int axis = 0; axis < 2; axis++) {
        int64_t input = x->shape.dims[2 + axis];
        int64_t output = axis == 0 ? height : width;
        if (!tk__check(tk, input > 0 && input <= INT_MAX, TK_ERR_SHAPE,
                       "the input is %s, but its height and width must be from 1 to 2^31 - 1",
                       tk__shape_of(x).text) ||
            !tk__check_range(tk, "the output size", (double)output, 1, INT_MAX))
            return false;
        int64_t longest = tk__ceil_div(input, output) + (input % output != 0);
        tk__slide slide = {input, output, longest, 1, 0, 1, true};
        *slides[axis] = slide;
    }
    window->images = x->shape.dims[0];
    window->channels = x->shape.dims[1];
    return true;
}

static inline tk__window_settings tk__traced_window(const tk__window *window) {
    tk__window_settings settings = {{window->y.kernel, window->x.kernel},
                                    {window->y.stride, window->x.stride},
                                    {window->y.padding, window->x.padding},
                                    {window->y.dilation, window->x.dilation},
                                    {0, 0},
                                    window->groups,
                                    false};
    return settings;
}

TK__PRIVATE tk__tensor *tk__image_argument(tk_context *tk, tk_tensor handle) {
    tk__tensor *x = tk__float_argument(tk, handle, "the input");
    return x && tk__check_form(tk, x, x->shape.rank == 4, "the input", "[N, C, H, W]") ? x : NULL;
}

TK__PRIVATE tk__tensor *tk__new_window_output(tk_context *tk, const tk__window *window,
                                              int64_t channels) {
    return tk__new_tensor(tk, TK_DTYPE_F32,
                          TK_SHAPE(window->images, channels, window->y.output, window->x.output),
                          TK__CHANNELS_LAST);
}
