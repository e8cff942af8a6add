// Upsampling, and the weighted sums of pixels that it shares with average pooling.
#pragma once

#include "kernels/resample.h"
#include "tensor/rearrange.h"
#include "tensor/window.h"

typedef struct tk__resampling {
    tk__window window;
    tk__blend blend;
} tk__resampling;

TK__PRIVATE void tk__resample_backward(tk_context *tk, tk__node *node) {
    const tk__resampling *settings = TK__SETTINGS(tk__resampling, node);
    float *dx = tk__new_gradient(tk, node, 0);
    if (dx)
        tk__resample_kernel(tk, &settings->window, settings->blend, true, dx, node->grad);
    tk__give_gradient(tk, node, 0, dx);
}

TK__PRIVATE tk__tensor *tk__resample(tk_context *tk, tk__tensor *x, const tk__window *window,
                                     tk__blend blend) {
    x = tk__in_layout(tk, x, TK__CHANNELS_LAST);
    tk__tensor *y = tk__new_window_output(tk, window, window->channels);
    tk__resampling settings = {*window, blend};
    tk__record(tk, tk__resample_backward, y, &x, 1, &settings, sizeof settings);
    if (!tk_failed(tk))
        tk__resample_kernel(tk, window, blend, false, tk__values(y), tk__values(x));
    return y;
}

TK__PRIVATE bool tk__upsampling_window(tk_context *tk, const tk__tensor *x,
                                       const tk_upsample2d_desc *options, tk__window *window) {
    bool has_size = options->size[0] != 0 || options->size[1] != 0;
    bool has_scale = options->scale[0] != 0 || options->scale[1] != 0;
    if (!tk__check(tk, !has_size || !has_scale, TK_ERR_ARGUMENT,
                   "give a size or a scale, not both"))
        return false;
    int64_t sizes[2];
    for (int axis = 0; axis < 2; axis++) {
        int scale = tk__from_pair(options->scale, axis, 2);
        if (!tk__check_range(tk, "the scale", scale, 1, 65536))
            return false;
        sizes[axis] =
            has_size ? tk__from_pair(options->size, axis, 0) : scale * x->shape.dims[2 + axis];
    }
    return tk__resizing_window(tk, x, sizes[0], sizes[1], window);
}

TK_API tk_tensor tk_upsample2d(tk_context *tk, tk_tensor x, const tk_upsample2d_desc *desc) {
    TK__OPTIONS(tk_upsample2d_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__image_argument(tk, x);
    tk__window window = TK__ZERO;
    if (!input || !tk__upsampling_window(tk, input, &options, &window) ||
        !tk__check_range(tk, "the mode", options.mode, 0, TK_UPSAMPLE_BILINEAR))
        return TK_NO_TENSOR;
    bool is_nearest = options.mode == TK_UPSAMPLE_NEAREST;
    if (!tk__check(tk, !is_nearest || !options.align_corners, TK_ERR_ARGUMENT,
                   "align_corners needs the mode TK_UPSAMPLE_BILINEAR"))
        return TK_NO_TENSOR;
    tk__upsample_settings traced = {options.mode, options.align_corners};
    TK__TRACE(tk, TK__OP_UPSAMPLE, traced, x);
    tk__blend linear = options.align_corners ? TK__LINEAR_BETWEEN_CORNERS : TK__LINEAR;
    return tk__op_end(tk, op, tk__resample(tk, input, &window, is_nearest ? TK__NEAREST : linear));
}
