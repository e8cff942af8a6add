// Checks and sizes for ops that slide a window over images.
#pragma once

#include "api/images.h"
#include "kernels/arguments/window.h"
#include "tensor/tensor.h"

// Entry `axis` of a {height, width} pair, where a zero width repeats the height.
TK__PRIVATE int tk__from_pair(const int pair[2], int axis, int fallback) {
    return tk__int_or(pair[axis], tk__int_or(pair[0], fallback));
}

TK__PRIVATE tk__slide tk__slide_of(int64_t kernel, const int stride[2], int default_stride,
                                   const int padding[2], int axis) {
    int zeros = tk__from_pair(padding, axis, 0);
    tk__slide slide = {0, 0, kernel, tk__from_pair(stride, axis, default_stride),
                       zeros == TK_NO_PADDING ? 0 : zeros};
    return slide;
}

// Completes `window`, whose slides have their kernel, stride and padding, for x [N, C, H, W].
TK__PRIVATE bool tk__fit_window(tk_context *tk, const tk__tensor *x, tk__window *window) {
    tk_shape padded = x->shape;
    tk__slide *slides[] = {&window->y, &window->x};
    for (int axis = 0; axis < 2; axis++) {
        tk__slide *slide = slides[axis];
        if (!tk__check_positive(tk, "the kernel size", slide->kernel) ||
            !tk__check_range(tk, "the stride", (double)slide->stride, 1, 65536) ||
            !tk__check_range(tk, "the padding", (double)slide->padding, 0, 65536))
            return false;
        slide->input = x->shape.dims[2 + axis];
        padded.dims[2 + axis] += 2 * slide->padding;
        if (slide->input == 0 || padded.dims[2 + axis] < slide->kernel)
            return tk__fail(tk, TK_ERR_SHAPE, "the input %s is too small for a %lld x %lld kernel",
                            tk__shape_of(x).text, (long long)window->y.kernel,
                            (long long)window->x.kernel);
        slide->output = (padded.dims[2 + axis] - slide->kernel) / slide->stride + 1;
    }
    window->images = x->shape.dims[0];
    window->channels = x->shape.dims[1];
    return tk__check_shape(tk, &padded);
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
