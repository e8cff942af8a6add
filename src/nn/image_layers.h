// Layers for images.
#pragma once

#include "api/image_layers.h"
#include "nn/layers.h"
#include "tensor/conv.h"
#include "tensor/pooling.h"
#include "tensor/reduce.h"

TK__PRIVATE tk_tensor tk__conv2d_forward(tk_context *tk, tk_module *self, tk_tensor input,
                                         tk__epilogue epilogue) {
    return tk__fused_conv2d(tk, input, tk__own_weight(self, 0), tk__own_weight(self, 1),
                            (const tk_conv2d_desc *)self->settings, epilogue);
}

TK_API tk_module *tk_conv2d_layer(tk_context *tk, const tk_conv2d_layer_desc *desc) {
    TK__OPTIONS(tk_conv2d_layer_desc, options, desc);
    int height = tk__from_pair(options.kernel, 0, 3);
    int width = tk__from_pair(options.kernel, 1, 3);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "inputs", options.inputs) ||
        !tk__check_positive(tk, "outputs", options.outputs) ||
        !tk__check_positive(tk, "the kernel size", tk__min(height, width)))
        return NULL;
    tk_conv2d_desc op = {{options.stride[0], options.stride[1]},
                         {options.padding[0], options.padding[1]}};
    tk_module *layer = tk__new_layer(tk, "Conv2d", tk__forward_unfused, &op, sizeof op);
    if (!layer)
        return NULL;
    layer->forward_fused = tk__conv2d_forward;
    tk__add_weight_and_bias(tk, layer, TK_SHAPE(options.outputs, options.inputs, height, width),
                            TK__FILTER, !options.no_bias);
    return tk__finish_module(tk, layer);
}

TK__PRIVATE tk_tensor tk__max_pool_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_max_pool2d(tk, input, (const tk_pool2d_desc *)self->settings);
}

TK_API tk_module *tk_max_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc) {
    tk__enter(tk, __func__);
    return tk__new_layer(tk, "MaxPool2d", tk__max_pool_forward, desc, sizeof *desc);
}

TK__PRIVATE tk_tensor tk__avg_pool_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_avg_pool2d(tk, input, (const tk_pool2d_desc *)self->settings);
}

TK_API tk_module *tk_avg_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc) {
    tk__enter(tk, __func__);
    return tk__new_layer(tk, "AvgPool2d", tk__avg_pool_forward, desc, sizeof *desc);
}

TK__PRIVATE tk_tensor tk__global_pool_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    (void)self;
    tk_reduce_desc reduce = TK__ZERO;
    for (int axis = tk__batched_shape(tk, input).rank - 1; axis >= 2; axis--)
        reduce.axes.dims[reduce.axes.rank++] = axis;
    return reduce.axes.rank > 0 ? tk_mean(tk, input, &reduce) : input;
}

TK_API tk_module *tk_global_avg_pool_layer(tk_context *tk) {
    tk__enter(tk, __func__);
    return tk__new_layer(tk, "GlobalAvgPool", tk__global_pool_forward, NULL, 0);
}
