// Max and average pooling, with fixed or adaptive windows.
#pragma once

#include "kernels/pooling.h"
#include "tensor/resample.h"

TK__PRIVATE void tk__max_pool_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__new_gradient(tk, node, 0);
    if (dx)
        tk__unpooling_kernel(tk, TK__SETTINGS(tk__window, node), dx, tk__saved(node, 0),
                             node->grad);
    tk__give_gradient(tk, node, 0, dx);
}

TK__PRIVATE bool tk__pooling_window(tk_context *tk, const tk__tensor *x, const tk_pool2d_desc *desc,
                                    tk__window *window) {
    TK__OPTIONS(tk_pool2d_desc, options, desc);
    tk__slide *slides[] = {&window->y, &window->x};
    for (int axis = 0; axis < 2; axis++) {
        int kernel = tk__from_pair(options.kernel, axis, 2);
        *slides[axis] = tk__slide_of(kernel, tk__from_pair(options.stride, axis, kernel),
                                     tk__padding_from_pair(options.padding, axis), 1);
        if (!tk__check_range(tk, "the kernel size", kernel, 1, 4096))
            return false;
        if (axis == 1 && tk__repeats_padding(options.padding) && 2 * window->x.padding > kernel)
            return tk__fail_repeated(tk, "the padding", window->x.padding, "the kernel", kernel);
        if (!tk__check(tk, 2 * slides[axis]->padding <= kernel, TK_ERR_ARGUMENT,
                       "the padding %lld is more than half the kernel size %d",
                       (long long)slides[axis]->padding, kernel))
            return false;
    }
    return tk__fit_window(tk, x, window);
}

TK__PRIVATE bool tk__adaptive_window(tk_context *tk, const tk__tensor *x,
                                     const tk_adaptive_pool2d_desc *desc, tk__window *window) {
    TK__OPTIONS(tk_adaptive_pool2d_desc, options, desc);
    return tk__resizing_window(tk, x, tk__from_pair(options.size, 0, 1),
                               tk__from_pair(options.size, 1, 1), window);
}

TK__PRIVATE tk__tensor *tk__max_pool(tk_context *tk, tk__tensor *x, const tk__window *window) {
    // A float numbers the places of a window exactly up to 2^24.
    if (!tk__check(tk, window->y.kernel * window->x.kernel <= 1 << 24, TK_ERR_SHAPE,
                   "the windows over %s have more than 2^24 pixels", tk__shape_of(x).text))
        return NULL;
    x = tk__in_layout(tk, x, TK__CHANNELS_LAST);
    tk__tensor *y = tk__new_window_output(tk, window, window->channels);
    tk__node *node = tk__record(tk, tk__max_pool_backward, y, &x, 1, window, sizeof *window);
    float *winners = node ? tk__new_floats(tk, tk__numel(y)) : NULL;
    if (node)
        node->saved[0] = winners;
    if (!tk_failed(tk))
        tk__pooling_kernel(tk, window, tk__values(y), winners, tk__values(x));
    return y;
}

TK_API tk_tensor tk_max_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__image_argument(tk, x);
    tk__window window = TK__ZERO;
    if (!input || !tk__pooling_window(tk, input, desc, &window))
        return TK_NO_TENSOR;
    tk__window_settings traced = tk__traced_window(&window);
    TK__TRACE(tk, TK__OP_MAX_POOL, traced, x);
    return tk__op_end(tk, op, tk__max_pool(tk, input, &window));
}

TK_API tk_tensor tk_avg_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__image_argument(tk, x);
    tk__window window = TK__ZERO;
    if (!input || !tk__pooling_window(tk, input, desc, &window))
        return TK_NO_TENSOR;
    tk__blend blend = desc && desc->exclude_padding ? TK__MEAN_OF_INPUTS : TK__MEAN_WITH_PADDING;
    tk__window_settings traced = tk__traced_window(&window);
    traced.excludes_padding = blend == TK__MEAN_OF_INPUTS;
    TK__TRACE(tk, TK__OP_AVG_POOL, traced, x);
    return tk__op_end(tk, op, tk__resample(tk, input, &window, blend));
}

TK_API tk_tensor tk_adaptive_max_pool2d(tk_context *tk, tk_tensor x,
                                        const tk_adaptive_pool2d_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__image_argument(tk, x);
    tk__window window = TK__ZERO;
    if (!input || !tk__adaptive_window(tk, input, desc, &window))
        return TK_NO_TENSOR;
    TK__TRACE(tk, TK__OP_ADAPTIVE_MAX_POOL, tk__no_settings, x);
    return tk__op_end(tk, op, tk__max_pool(tk, input, &window));
}

TK_API tk_tensor tk_adaptive_avg_pool2d(tk_context *tk, tk_tensor x,
                                        const tk_adaptive_pool2d_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__image_argument(tk, x);
    tk__window window = TK__ZERO;
    if (!input || !tk__adaptive_window(tk, input, desc, &window))
        return TK_NO_TENSOR;
    TK__TRACE(tk, TK__OP_ADAPTIVE_AVG_POOL, tk__no_settings, x);
    return tk__op_end(tk, op, tk__resample(tk, input, &window, TK__MEAN_OF_INPUTS));
}
