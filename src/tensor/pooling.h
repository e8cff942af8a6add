// Max and average pooling.
#pragma once

#include "kernels/pooling.h"
#include "tensor/rearrange.h"
#include "tensor/window.h"

TK__PRIVATE void tk__pooling_backward(tk_context *tk, tk__node *node) {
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
        *slides[axis] = tk__slide_of(kernel, options.stride, kernel, options.padding, axis);
        // A float numbers the places of a window exactly up to 2^24.
        if (!tk__check_range(tk, "the kernel size", kernel, 1, 4096))
            return false;
        if (!tk__check(tk, 2 * slides[axis]->padding <= kernel, TK_ERR_ARGUMENT,
                       "the padding %lld is more than half the kernel size %d",
                       (long long)slides[axis]->padding, kernel))
            return false;
    }
    return tk__fit_window(tk, x, window);
}

TK__PRIVATE tk_tensor tk__pooling_op(tk_context *tk, const char *name, bool takes_max,
                                     tk_tensor input, const tk_pool2d_desc *desc) {
    tk_scope op = tk__op_begin(tk, name);
    tk__tensor *x = tk__image_argument(tk, input);
    tk__window window;
    if (!x || !tk__pooling_window(tk, x, desc, &window))
        return TK_NO_TENSOR;
    x = tk__in_layout(tk, x, TK__CHANNELS_LAST);
    tk__tensor *y = tk__new_window_output(tk, &window, window.channels);
    tk__node *node = tk__record(tk, tk__pooling_backward, y, &x, 1, &window, sizeof window);
    float *winners = node && takes_max ? tk__new_floats(tk, tk__numel(y)) : NULL;
    if (node)
        node->saved[0] = winners;
    if (!tk_failed(tk))
        tk__pooling_kernel(tk, &window, takes_max, tk__values(y), winners, tk__values(x));
    return tk__op_end(tk, op, y);
}

TK_API tk_tensor tk_max_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc) {
    return tk__pooling_op(tk, __func__, true, x, desc);
}

TK_API tk_tensor tk_avg_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc) {
    return tk__pooling_op(tk, __func__, false, x, desc);
}
