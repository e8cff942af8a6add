// Ready-made layers. Each keeps its desc as its settings, and its weights in a known order.
#pragma once

#include "api/layers.h"
#include "nn/recipe.h"
#include "tensor/access.h"

typedef tk_tensor (*tk__forward_function)(tk_context *tk, tk_module *self, tk_tensor input);

TK__PRIVATE tk_module *tk__new_layer(tk_context *tk, const char *type, tk__forward_function forward,
                                     const void *settings, size_t settings_size) {
    tk_module *layer = tk__new_module(tk, type, settings, settings_size);
    if (layer)
        layer->forward = forward;
    return layer;
}

TK__PRIVATE tk_module *tk__finish_module(tk_context *tk, tk_module *module) {
    return (tk_module *)tk__finish_object(tk, module);
}

// The layer's weight number `index`, or no tensor if it has fewer.
TK__PRIVATE tk_tensor tk__own_weight(const tk_module *layer, int index) {
    return tk__handle(index < layer->member_count ? layer->members[index].weight : NULL);
}

TK__PRIVATE tk_tensor tk__forward_unfused(tk_context *tk, tk_module *self, tk_tensor input) {
    return self->forward_fused(tk, self, input, tk__no_epilogue);
}

// PyTorch's default: weight and bias are uniform within 1 / sqrt(the inputs of one output).
TK__PRIVATE void tk__add_weight_and_bias(tk_context *tk, tk_module *layer, tk_shape shape,
                                         tk__layout layout, bool has_bias) {
    if (!tk__check_shape(tk, &shape))
        return;
    float bound = 1 / sqrtf((float)tk__span(&shape, 1, shape.rank));
    tk__tensor *weight =
        tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_uniform, shape, -bound, 2 * bound);
    if (weight)
        weight->layout = layout; // random values have no order to keep
    tk__attach_weight(layer, "weight", weight, true);
    if (has_bias)
        tk__attach_weight(layer, "bias",
                          tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_uniform,
                                            TK_SHAPE(shape.dims[0]), -bound, 2 * bound),
                          true);
}

TK__PRIVATE tk_tensor tk__linear_forward(tk_context *tk, tk_module *self, tk_tensor input,
                                         tk__epilogue epilogue) {
    return tk__fused_linear(tk, input, tk__own_weight(self, 0), tk__own_weight(self, 1), epilogue);
}

TK_API tk_module *tk_linear_layer(tk_context *tk, const tk_linear_layer_desc *desc) {
    TK__OPTIONS(tk_linear_layer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "inputs", options.inputs) ||
        !tk__check_positive(tk, "outputs", options.outputs))
        return NULL;
    tk_module *layer = tk__new_layer(tk, "Linear", tk__forward_unfused, NULL, 0);
    if (!layer)
        return NULL;
    layer->forward_fused = tk__linear_forward;
    tk__add_weight_and_bias(tk, layer, TK_SHAPE(options.outputs, options.inputs), TK__ROW_MAJOR,
                            !options.no_bias);
    return tk__seal(tk, layer, &options, sizeof options);
}

typedef struct tk__activation_info {
    const char *type;
    tk_tensor (*op)(tk_context *tk, tk_tensor x);
} tk__activation_info;

TK__PRIVATE tk_tensor tk__standard_leaky_relu(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, "tk_leaky_relu", TK_ACTIVATION_LEAKY_RELU, x);
}

// In the order of tk_activation.
static const tk__activation_info tk__activations[] = {
    {"ReLU", tk_relu},          {"Sigmoid", tk_sigmoid},
    {"Tanh", tk_tanh},          {"GELU", tk_gelu},
    {"GELUTanh", tk_gelu_tanh}, {"SiLU", tk_silu},
    {"ReLU6", tk_relu6},        {"LeakyReLU", tk__standard_leaky_relu},
};

TK__PRIVATE tk_tensor tk__activation_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk__activations[self->as_epilogue.activation].op(tk, input);
}

TK_API tk_module *tk_activation_layer(tk_context *tk, tk_activation activation) {
    if (!tk__enter(tk, __func__) ||
        !tk__check_range(tk, "the activation", activation, 0, TK__COUNT_OF(tk__activations) - 1))
        return NULL;
    tk_module *layer =
        tk__new_layer(tk, tk__activations[activation].type, tk__activation_forward, NULL, 0);
    tk__epilogue epilogue = {true, activation};
    if (layer)
        layer->as_epilogue = epilogue;
    return tk__seal(tk, layer, &activation, sizeof activation);
}

TK__PRIVATE tk_tensor tk__dropout_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_dropout(tk, input, tk_is_training(self) ? *(const float *)self->settings : 0);
}

TK_API tk_module *tk_dropout_layer(tk_context *tk, float probability) {
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "the probability", probability, 0, 1))
        return NULL;
    tk_optional option = TK_SET((double)probability);
    tk_module *layer =
        tk__new_layer(tk, "Dropout", tk__dropout_forward, &probability, sizeof probability);
    return tk__seal(tk, layer, &option, sizeof option);
}

// The shape of an input [N, C, ...], or a rank of 0 after a failure.
TK__PRIVATE tk_shape tk__batched_shape(tk_context *tk, tk_tensor input) {
    const tk__tensor *x = tk__argument(tk, input, "the input");
    return x && tk__check_form(tk, x, x->shape.rank >= 2, "the input", "[N, C, ...]")
               ? x->shape
               : tk__scalar_shape();
}

TK__PRIVATE tk_tensor tk__flatten_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    (void)self;
    tk_shape shape = tk__batched_shape(tk, input);
    return tk_reshape(tk, input, TK_SHAPE(shape.dims[0], tk__span(&shape, 1, shape.rank)));
}

TK_API tk_module *tk_flatten_layer(tk_context *tk) {
    tk__enter(tk, __func__);
    tk_module *layer = tk__new_layer(tk, "Flatten", tk__flatten_forward, NULL, 0);
    return tk__seal(tk, layer, NULL, 0);
}

TK__PRIVATE tk_tensor tk__softmax_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_softmax(tk, input, *(const int *)self->settings);
}

TK_API tk_module *tk_softmax_layer(tk_context *tk, int axis) {
    tk__enter(tk, __func__);
    tk_optional option = TK_SET((double)axis);
    tk_module *layer = tk__new_layer(tk, "Softmax", tk__softmax_forward, &axis, sizeof axis);
    return tk__seal(tk, layer, &option, sizeof option);
}
