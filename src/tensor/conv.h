// Convolution.
#pragma once

#include "kernels/conv.h"
#include "tensor/linear.h"
#include "tensor/window.h"

typedef struct tk__conv {
    tk__window window;
    int64_t outputs;
    tk__epilogue epilogue;
} tk__conv;

TK__PRIVATE void tk__conv_backward(tk_context *tk, tk__node *node) {
    const tk__conv *conv = TK__SETTINGS(tk__conv, node);
    const tk__window *window = &conv->window;
    int64_t pixels = window->images * window->y.output * window->x.output;
    if (!tk__undo_epilogue(tk, node, conv->epilogue, pixels, conv->outputs))
        return;

    float *d_filters = tk__new_gradient(tk, node, TK__RIGHT);
    if (d_filters)
        tk__conv_filter_gradient(tk, window, d_filters, tk__saved(node, TK__LEFT), node->grad,
                                 conv->outputs);
    tk__give_gradient(tk, node, TK__RIGHT, d_filters);

    float *dx = tk__new_gradient(tk, node, TK__LEFT);
    if (dx && pixels > 0)
        tk__conv_input_gradient(tk, window, dx, tk__saved(node, TK__RIGHT), node->grad,
                                conv->outputs);
    tk__give_gradient(tk, node, TK__LEFT, dx);
}

TK__PRIVATE tk_tensor tk__fused_conv2d(tk_context *tk, tk_tensor input, tk_tensor weight,
                                       tk_tensor bias, const tk_conv2d_desc *desc,
                                       tk__epilogue epilogue) {
    TK__OPTIONS(tk_conv2d_desc, options, desc);
    tk_scope op = tk__op_begin(tk, "tk_conv2d");
    tk__tensor *x = tk__image_argument(tk, input);
    tk__tensor *w = tk__float_argument(tk, weight, "the weight");
    if (!x || !w || !tk__check_form(tk, w, w->shape.rank == 4, "the weight", "[out, in, KH, KW]"))
        return TK_NO_TENSOR;
    if (!tk__check(tk, x->shape.dims[1] == w->shape.dims[1], TK_ERR_SHAPE,
                   "the input %s has %lld channels, but the weight %s takes %lld",
                   tk__shape_of(x).text, (long long)x->shape.dims[1], tk__shape_of(w).text,
                   (long long)w->shape.dims[1]))
        return TK_NO_TENSOR;
    tk__conv conv = TK__ZERO;
    conv.window.y = tk__slide_of(w->shape.dims[2], options.stride, 1, options.padding, 0);
    conv.window.x = tk__slide_of(w->shape.dims[3], options.stride, 1, options.padding, 1);
    conv.outputs = w->shape.dims[0];
    conv.epilogue = epilogue;
    if (!tk__fit_window(tk, x, &conv.window))
        return TK_NO_TENSOR;

    tk__tensor *inputs[] = {tk__in_layout(tk, x, TK__CHANNELS_LAST),
                            tk__in_layout(tk, w, TK__FILTER),
                            tk__optional_vector(tk, bias, conv.outputs, "the bias")};
    tk__tensor *y = tk__new_window_output(tk, &conv.window, conv.outputs);
    tk__node *node = tk__record(tk, tk__conv_backward, y, inputs, 3, &conv, sizeof conv);
    tk__product_output out = tk__prepare_product(tk, node, epilogue, y, inputs);
    if (!tk_failed(tk))
        tk__conv_kernel(tk, &conv.window, &out, tk__values(inputs[TK__LEFT]),
                        tk__values(inputs[TK__RIGHT]), conv.outputs);
    return tk__op_end(tk, op, y);
}

TK_API tk_tensor tk_conv2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv2d_desc *desc) {
    return tk__fused_conv2d(tk, x, weight, bias, desc, tk__no_epilogue);
}
