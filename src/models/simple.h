// Small ready-made models. Each is a sequence, so its weights are named "0.weight" and so on.
#pragma once

#include "api/models.h"
#include "nn/image_layers.h"
#include "nn/norm_layers.h"
#include "nn/sequential.h"

TK__PRIVATE void tk__append_linear(tk_context *tk, tk_module *model, int inputs, int outputs) {
    tk_linear_layer_desc linear = {inputs, outputs, false};
    tk__append_layer(model, tk_linear_layer(tk, &linear));
}

TK__PRIVATE void tk__append_hidden(tk_context *tk, tk_module *model, int inputs, int outputs,
                                   tk_activation activation, float dropout) {
    tk__append_linear(tk, model, inputs, outputs);
    tk__append_layer(model, tk_activation_layer(tk, activation));
    if (dropout != 0)
        tk__append_layer(model, tk_dropout_layer(tk, dropout));
}

TK__PRIVATE void tk__append_conv3x3(tk_context *tk, tk_module *model, int inputs, int outputs,
                                    int stride, bool no_bias) {
    tk_conv2d_layer_desc conv = TK__ZERO;
    conv.inputs = inputs;
    conv.outputs = outputs;
    conv.stride[0] = stride;
    conv.padding[0] = 1;
    conv.no_bias = no_bias;
    tk__append_layer(model, tk_conv2d_layer(tk, &conv));
}

TK__PRIVATE tk_tensor tk__mlp_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    int inputs = *(const int *)self->settings;
    const tk__tensor *x = tk__find(tk, input);
    if (x && x->shape.rank > 2 && tk__span(&x->shape, 1, x->shape.rank) == inputs)
        input = tk__flatten_forward(tk, self, input);
    return tk__sequential_forward(tk, self, input);
}

TK_API tk_module *tk_mlp(tk_context *tk, const tk_mlp_desc *desc) {
    TK__OPTIONS(tk_mlp_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "inputs", options.inputs) ||
        !tk__check_positive(tk, "outputs", options.outputs))
        return NULL;
    int width = options.inputs;
    tk_module *model = tk__new_layer(tk, "MLP", tk__mlp_forward, &width, sizeof width);
    for (int i = 0; i < TK_MAX_WIDTHS && options.hidden[i] != 0; width = options.hidden[i++])
        tk__append_hidden(tk, model, width, options.hidden[i], options.activation, options.dropout);
    tk__append_linear(tk, model, width, options.outputs);
    return tk__seal(tk, model, &options, sizeof options);
}

TK_API tk_module *tk_cnn(tk_context *tk, const tk_cnn_desc *desc) {
    TK__OPTIONS(tk_cnn_desc, options, desc);
    tk_shape image = options.image;
    if (!tk__enter(tk, __func__) || !tk__check_shape(tk, &image) ||
        !tk__check_positive(tk, "outputs", options.outputs) ||
        !tk__check(tk, image.rank == 3 && image.dims[0] <= INT_MAX, TK_ERR_SHAPE,
                   "the image is %s, but must be [C, H, W]", tk__shape_text(&image).text))
        return NULL;
    if (options.channels[0] == 0) {
        options.channels[0] = 32;
        options.channels[1] = 64;
    }
    tk_module *model = tk__new_layer(tk, "CNN", tk__sequential_forward, NULL, 0);
    for (int i = 0; i < TK_MAX_WIDTHS && options.channels[i] != 0; i++) {
        tk_batch_norm_layer_desc norm = {options.channels[i], TK__ZERO, 0};
        tk__append_conv3x3(tk, model, (int)image.dims[0], options.channels[i], 1, true);
        tk__append_layer(model, tk_batch_norm_layer(tk, &norm));
        tk__append_layer(model, tk_activation_layer(tk, TK_ACTIVATION_RELU));
        tk__append_layer(model, tk_max_pool2d_layer(tk, NULL));
        image = TK_SHAPE(options.channels[i], image.dims[1] / 2, image.dims[2] / 2);
    }
    double features = (double)image.dims[0] * (double)image.dims[1] * (double)image.dims[2];
    if (tk__enter(tk, __func__) &&
        tk__check(tk, features >= 1 && features <= INT_MAX, TK_ERR_SHAPE,
                  "the stages leave %s of the image %s", tk__shape_text(&image).text,
                  tk__shape_text(&options.image).text)) {
        int hidden = tk__int_or(options.hidden, 128);
        tk__append_layer(model, tk_flatten_layer(tk));
        tk__append_hidden(tk, model, (int)features, hidden, TK_ACTIVATION_RELU, options.dropout);
        tk__append_linear(tk, model, hidden, options.outputs);
    }
    return tk__seal(tk, model, &options, sizeof options);
}

TK_API tk_module *tk_simple_model(tk_context *tk, const tk_simple_model_desc *desc) {
    TK__OPTIONS(tk_simple_model_desc, options, desc);
    if (!tk__enter(tk, __func__))
        return NULL;
    int hidden = tk__int_or(options.hidden, 8);
    tk_module *model = tk__new_layer(tk, "SimpleModel", tk__sequential_forward, NULL, 0);
    tk__append_layer(model, tk_global_avg_pool_layer(tk));
    tk__append_hidden(tk, model, tk__int_or(options.features, 1), hidden, TK_ACTIVATION_RELU, 0);
    tk__append_linear(tk, model, hidden, tk__int_or(options.classes, 2));
    tk__append_layer(model, tk_softmax_layer(tk, -1));
    return tk__seal(tk, model, &options, sizeof options);
}

TK_API tk_module *tk_simple_conv_model(tk_context *tk, const tk_simple_conv_model_desc *desc) {
    TK__OPTIONS(tk_simple_conv_model_desc, options, desc);
    if (!tk__enter(tk, __func__))
        return NULL;
    tk_module *model = tk__new_layer(tk, "SimpleConvModel", tk__sequential_forward, NULL, 0);
    tk__append_conv3x3(tk, model, tk__int_or(options.channels, 3), 8, 2, false);
    tk__append_conv3x3(tk, model, 8, 4, 2, false);
    tk__append_layer(model, tk_global_avg_pool_layer(tk));
    tk__append_linear(tk, model, 4, 16);
    tk__append_linear(tk, model, 16, tk__int_or(options.classes, 2));
    return tk__seal(tk, model, &options, sizeof options);
}
