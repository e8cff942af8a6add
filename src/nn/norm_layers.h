// Normalising layers.
#pragma once

#include "api/norm_layers.h"
#include "nn/layers.h"
#include "tensor/batch_norm.h"
#include "tensor/group_norm.h"
#include "tensor/layer_norm.h"

TK__PRIVATE tk_batch_norm_desc tk__batch_norm_options(const tk_module *self) {
    const tk_batch_norm_layer_desc *settings = (const tk_batch_norm_layer_desc *)self->settings;
    tk_batch_norm_desc op = {tk__own_weight(self, 0), tk__own_weight(self, 1),
                             tk__own_weight(self, 2), tk__own_weight(self, 3),
                             !tk_is_training(self),   settings->momentum,
                             settings->epsilon};
    return op;
}

TK__PRIVATE tk_tensor tk__run_batch_norm(tk_context *tk, tk_module *self, tk_tensor input,
                                         tk__norm_tail tail) {
    tk_batch_norm_desc op = tk__batch_norm_options(self);
    tk_tensor output = tk__fused_batch_norm(tk, input, &op, tail);
    tk__tensor *batches = self->members[4].weight;
    if (!op.eval && !tk_failed(tk) && tk__make_writable(tk, batches))
        *(int32_t *)batches->data += *(int32_t *)batches->data < INT32_MAX;
    return output;
}

TK__PRIVATE tk_tensor tk__batch_norm_forward(tk_context *tk, tk_module *self, tk_tensor input,
                                             tk__epilogue epilogue) {
    tk__norm_tail tail = {epilogue.activates, TK_NO_TENSOR, NULL};
    return tk__run_batch_norm(tk, self, input, tail);
}

// The norm, a ReLU and then the max pooling layer `pool`: in one op, if the weights allow it.
TK__PRIVATE tk_tensor tk__batch_norm_then_pool(tk_context *tk, tk_module *self, tk_tensor input,
                                               tk_module *pool) {
    const tk__tensor *x = tk__find(tk, input);
    const tk__tensor *weight = self->members[0].weight;
    const tk_pool2d_desc *options = (const tk_pool2d_desc *)pool->settings;
    bool fuses = x && x->shape.rank == 4;
    for (int axis = 0; fuses && axis < 2; axis++)
        fuses = x->shape.dims[2 + axis] >= tk__from_pair(options->kernel, axis, 2);
    for (int64_t c = 0; fuses && c < weight->shape.dims[0]; c++)
        fuses = tk__values(weight)[c] > 0;
    tk__norm_tail tail = {true, TK_NO_TENSOR, fuses ? options : NULL};
    tk_tensor output = tk__run_batch_norm(tk, self, input, tail);
    return fuses ? output : tk_forward(pool, output);
}

TK_API tk_module *tk_batch_norm_layer(tk_context *tk, const tk_batch_norm_layer_desc *desc) {
    TK__OPTIONS(tk_batch_norm_layer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "channels", options.channels) ||
        !tk__check_batch_norm_options(tk, options.momentum, options.epsilon))
        return NULL;
    tk_module *layer =
        tk__new_layer(tk, "BatchNorm", tk__forward_unfused, &options, sizeof options);
    if (!layer)
        return NULL;
    layer->forward_fused = tk__batch_norm_forward;
    layer->forward_pooled = tk__batch_norm_then_pool;
    layer->fuses_only_relu = true;
    const int32_t zero = 0;
    tk_shape shape = TK_SHAPE(options.channels);
    tk__attach_weight(layer, "weight", tk__full(tk, shape, 1), true);
    tk__attach_weight(layer, "bias", tk__full(tk, shape, 0), true);
    tk__attach_weight(layer, "running_mean", tk__full(tk, shape, 0), false);
    tk__attach_weight(layer, "running_var", tk__full(tk, shape, 1), false);
    tk__attach_weight(layer, "num_batches_tracked",
                      tk__from_array(tk, TK_DTYPE_I32, &zero, tk__scalar_shape()), false);
    return tk__seal(tk, layer, &options, sizeof options);
}

TK__PRIVATE tk_layer_norm_desc tk__row_norm_options(const tk_module *self) {
    tk_layer_norm_desc op = {tk__own_weight(self, 0), tk__own_weight(self, 1),
                             *(const double *)self->settings};
    return op;
}

TK__PRIVATE tk_tensor tk__layer_norm_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    tk_layer_norm_desc op = tk__row_norm_options(self);
    return tk_layer_norm(tk, input, &op);
}

TK__PRIVATE tk_tensor tk__rms_norm_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    tk_layer_norm_desc op = tk__row_norm_options(self);
    return tk_rms_norm(tk, input, &op);
}

TK__PRIVATE tk_module *tk__new_row_norm(tk_context *tk, bool centres,
                                        const tk_norm_layer_desc *desc) {
    TK__OPTIONS(tk_norm_layer_desc, options, desc);
    if (!tk__check_positive(tk, "width", options.width) ||
        !tk__check_range(tk, "epsilon", options.epsilon, 0, FLT_MAX))
        return NULL;
    tk_module *layer = tk__new_layer(tk, centres ? "LayerNorm" : "RMSNorm",
                                     centres ? tk__layer_norm_forward : tk__rms_norm_forward,
                                     &options.epsilon, sizeof options.epsilon);
    tk__attach_weight(layer, "weight", tk__full(tk, TK_SHAPE(options.width), 1), true);
    if (centres && !options.no_bias)
        tk__attach_weight(layer, "bias", tk__full(tk, TK_SHAPE(options.width), 0), true);
    return tk__seal(tk, layer, &options, sizeof options);
}

TK_API tk_module *tk_layer_norm_layer(tk_context *tk, const tk_norm_layer_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_row_norm(tk, true, desc) : NULL;
}

TK_API tk_module *tk_rms_norm_layer(tk_context *tk, const tk_norm_layer_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_row_norm(tk, false, desc) : NULL;
}

TK__PRIVATE tk_tensor tk__group_norm_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    const tk_group_norm_layer_desc *settings = (const tk_group_norm_layer_desc *)self->settings;
    tk_group_norm_desc op = {settings->groups, tk__own_weight(self, 0), tk__own_weight(self, 1),
                             settings->epsilon};
    return tk_group_norm(tk, input, &op);
}

TK_API tk_module *tk_group_norm_layer(tk_context *tk, const tk_group_norm_layer_desc *desc) {
    TK__OPTIONS(tk_group_norm_layer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "channels", options.channels) ||
        !tk__check_group_norm_options(tk, options.channels, tk__int_or(options.groups, 1),
                                      options.epsilon))
        return NULL;
    tk_module *layer =
        tk__new_layer(tk, "GroupNorm", tk__group_norm_forward, &options, sizeof options);
    if (!layer)
        return NULL;
    tk__attach_weight(layer, "weight", tk__full(tk, TK_SHAPE(options.channels), 1), true);
    tk__attach_weight(layer, "bias", tk__full(tk, TK_SHAPE(options.channels), 0), true);
    return tk__seal(tk, layer, &options, sizeof options);
}
