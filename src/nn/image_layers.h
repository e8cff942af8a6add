// Layers for images.
#pragma once

#include "api/image_layers.h"
#include "nn/norm_layers.h"
#include "tensor/conv.h"
#include "tensor/pooling.h"
#include "tensor/reduce.h"
#include "tensor/resample.h"

TK__PRIVATE tk_tensor tk__conv_forward(tk_context *tk, tk_module *self, tk_tensor input,
                                       tk__epilogue epilogue) {
    return tk__fused_conv(tk, input, tk__own_weight(self, 0), tk__own_weight(self, 1),
                          (const tk__conv_options *)self->settings, epilogue, NULL);
}

TK__PRIVATE bool tk__will_record_weights(const tk_context *tk, const tk_module *layer) {
    TK__FOR_MEMBERS (member, layer) {
        if (tk__will_record(tk, member->weight))
            return true;
    }
    return false;
}

// A convolution's forward_normed.
TK__PRIVATE bool tk__conv_then_norm(tk_context *tk, tk_module *self, tk_tensor *x,
                                    const tk_module *norm, bool relu, tk_tensor shortcut) {
    const tk__conv_options *options = (const tk__conv_options *)self->settings;
    const tk_shape *filters = &self->members[0].weight->shape;
    if (norm->forward_fused != tk__batch_norm_forward || tk_is_training(norm) ||
        options->is_transposed || (options->groups > 1 && filters->dims[1] > 1) ||
        norm->members[0].weight->shape.dims[0] != filters->dims[0] || !tk__is_unwatched(self) ||
        !tk__is_unwatched(norm) || tk__will_record(tk, tk__find(tk, *x)) ||
        tk__will_record(tk, tk__find(tk, shortcut)) || tk__will_record_weights(tk, self) ||
        tk__will_record_weights(tk, norm))
        return false;
    tk__folded_norm folded = {tk__batch_norm_options(norm), relu, shortcut};
    const char *outer = tk__enter_module(tk, self, x, 1);
    *x = tk__fused_conv(tk, *x, tk__own_weight(self, 0), tk__own_weight(self, 1), options,
                        tk__no_epilogue, &folded);
    tk__leave_module(tk, self, outer, x, 1);
    tk__blame(tk, self);
    return true;
}

// PyTorch's default, also when the weight is transposed: uniform within 1 / sqrt(weight[0]'s size).
TK__PRIVATE void tk__add_conv_weights(tk_context *tk, tk_module *layer, tk_shape shape, int outputs,
                                      bool has_bias) {
    tk__add_weight_and_bias(tk, layer, shape, TK__FILTER, false);
    if (!has_bias || tk_failed(tk))
        return;
    float bound = 1 / sqrtf((float)tk__span(&shape, 1, shape.rank));
    tk__tensor *bias = tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_uniform,
                                         TK_SHAPE(outputs), -bound, 2 * bound);
    tk__attach_weight(layer, "bias", bias, true);
}

// A 1-D layer gives its kernel size as both `height` and `width`.
TK__PRIVATE tk_module *tk__conv_layer(tk_context *tk, const char *type, tk__conv_options op,
                                      int inputs, int outputs, int height, int width,
                                      bool no_bias) {
    if (tk_failed(tk) || !tk__check_positive(tk, "inputs", inputs) ||
        !tk__check_positive(tk, "outputs", outputs) ||
        !tk__check_positive(tk, "the kernel size", tk__min(height, width)) ||
        !tk__check_conv_options(tk, &op) || !tk__check_repeated_padding(tk, &op, width))
        return NULL;
    if (!tk__check(tk, inputs % op.groups == 0 && outputs % op.groups == 0, TK_ERR_ARGUMENT,
                   "%d inputs and %d outputs do not divide into %d groups", inputs, outputs,
                   op.groups))
        return NULL;
    tk_module *layer = tk__new_layer(tk, type, tk__forward_unfused, &op, sizeof op);
    if (!layer)
        return NULL;
    layer->forward_fused = tk__conv_forward;
    layer->forward_normed = tk__conv_then_norm;
    tk_shape shape = op.is_transposed ? TK_SHAPE(inputs, outputs / op.groups, height, width)
                                      : TK_SHAPE(outputs, inputs / op.groups, height, width);
    tk__add_conv_weights(tk, layer, op.rank == 4 ? shape : tk__remove_axis(shape, 2), outputs,
                         !no_bias);
    return tk__finish_module(tk, layer);
}

TK_API tk_module *tk_conv2d_layer(tk_context *tk, const tk_conv2d_layer_desc *desc) {
    TK__OPTIONS(tk_conv2d_layer_desc, options, desc);
    tk__enter(tk, __func__);
    tk__conv_options op =
        tk__conv2d_options(options.stride, options.padding, options.dilation, options.groups, NULL);
    int height = tk__from_pair(options.kernel, 0, 3);
    int width = tk__from_pair(options.kernel, 1, 3);
    tk_module *layer = tk__conv_layer(tk, "Conv2d", op, options.inputs, options.outputs, height,
                                      width, options.no_bias);
    return tk__seal(tk, layer, &options, sizeof options);
}

TK_API tk_module *tk_conv1d_layer(tk_context *tk, const tk_conv1d_layer_desc *desc) {
    TK__OPTIONS(tk_conv1d_layer_desc, options, desc);
    tk__enter(tk, __func__);
    tk__conv_options op =
        tk__conv1d_options(options.stride, options.padding, options.dilation, options.groups, NULL);
    int kernel = tk__int_or(options.kernel, 3);
    tk_module *layer = tk__conv_layer(tk, "Conv1d", op, options.inputs, options.outputs, kernel,
                                      kernel, options.no_bias);
    return tk__seal(tk, layer, &options, sizeof options);
}

TK_API tk_module *tk_conv_transpose2d_layer(tk_context *tk,
                                            const tk_conv_transpose2d_layer_desc *desc) {
    TK__OPTIONS(tk_conv_transpose2d_layer_desc, options, desc);
    tk__enter(tk, __func__);
    tk__conv_options op = tk__conv2d_options(options.stride, options.padding, options.dilation,
                                             options.groups, options.output_padding);
    int height = tk__from_pair(options.kernel, 0, 3);
    int width = tk__from_pair(options.kernel, 1, 3);
    tk_module *layer = tk__conv_layer(tk, "ConvTranspose2d", op, options.inputs, options.outputs,
                                      height, width, options.no_bias);
    return tk__seal(tk, layer, &options, sizeof options);
}

TK_API tk_module *tk_conv_transpose1d_layer(tk_context *tk,
                                            const tk_conv_transpose1d_layer_desc *desc) {
    TK__OPTIONS(tk_conv_transpose1d_layer_desc, options, desc);
    tk__enter(tk, __func__);
    tk__conv_options op = tk__conv1d_options(options.stride, options.padding, options.dilation,
                                             options.groups, &options.output_padding);
    int kernel = tk__int_or(options.kernel, 3);
    tk_module *layer = tk__conv_layer(tk, "ConvTranspose1d", op, options.inputs, options.outputs,
                                      kernel, kernel, options.no_bias);
    return tk__seal(tk, layer, &options, sizeof options);
}

TK__PRIVATE tk_tensor tk__max_pool_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_max_pool2d(tk, input, (const tk_pool2d_desc *)self->settings);
}

TK_API tk_module *tk_max_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc) {
    tk__enter(tk, __func__);
    tk_module *layer = tk__new_layer(tk, "MaxPool2d", tk__max_pool_forward, desc, sizeof *desc);
    if (layer)
        layer->is_max_pool = true;
    return tk__seal(tk, layer, desc, sizeof *desc);
}

TK__PRIVATE tk_tensor tk__avg_pool_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_avg_pool2d(tk, input, (const tk_pool2d_desc *)self->settings);
}

TK_API tk_module *tk_avg_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc) {
    tk__enter(tk, __func__);
    tk_module *layer = tk__new_layer(tk, "AvgPool2d", tk__avg_pool_forward, desc, sizeof *desc);
    return tk__seal(tk, layer, desc, sizeof *desc);
}

TK__PRIVATE tk_tensor tk__adaptive_max_pool_forward(tk_context *tk, tk_module *self,
                                                    tk_tensor input) {
    return tk_adaptive_max_pool2d(tk, input, (const tk_adaptive_pool2d_desc *)self->settings);
}

TK_API tk_module *tk_adaptive_max_pool2d_layer(tk_context *tk,
                                               const tk_adaptive_pool2d_desc *desc) {
    tk__enter(tk, __func__);
    tk_module *layer =
        tk__new_layer(tk, "AdaptiveMaxPool2d", tk__adaptive_max_pool_forward, desc, sizeof *desc);
    return tk__seal(tk, layer, desc, sizeof *desc);
}

TK__PRIVATE tk_tensor tk__adaptive_avg_pool_forward(tk_context *tk, tk_module *self,
                                                    tk_tensor input) {
    return tk_adaptive_avg_pool2d(tk, input, (const tk_adaptive_pool2d_desc *)self->settings);
}

TK_API tk_module *tk_adaptive_avg_pool2d_layer(tk_context *tk,
                                               const tk_adaptive_pool2d_desc *desc) {
    tk__enter(tk, __func__);
    tk_module *layer =
        tk__new_layer(tk, "AdaptiveAvgPool2d", tk__adaptive_avg_pool_forward, desc, sizeof *desc);
    return tk__seal(tk, layer, desc, sizeof *desc);
}

TK__PRIVATE tk_tensor tk__upsample_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_upsample2d(tk, input, (const tk_upsample2d_desc *)self->settings);
}

TK_API tk_module *tk_upsample2d_layer(tk_context *tk, const tk_upsample2d_desc *desc) {
    tk__enter(tk, __func__);
    tk_module *layer = tk__new_layer(tk, "Upsample", tk__upsample_forward, desc, sizeof *desc);
    return tk__seal(tk, layer, desc, sizeof *desc);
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
    tk_module *layer = tk__new_layer(tk, "GlobalAvgPool", tk__global_pool_forward, NULL, 0);
    return tk__seal(tk, layer, NULL, 0);
}
