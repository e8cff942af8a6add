// Ready-made layers and models. Weights have PyTorch's names, shapes and initial distributions.
#pragma once

#include "api/module.h"

typedef struct tk_linear_layer_desc {
    int inputs;
    int outputs;
    bool no_bias;
} tk_linear_layer_desc;

/// tk_linear with the parameters "weight" and "bias".
TK_API tk_module *tk_linear_layer(tk_context *tk, const tk_linear_layer_desc *desc);

typedef struct tk_conv2d_layer_desc {
    int inputs; ///< channels
    int outputs;
    int kernel[2]; ///< default 3; pairs as in tk_conv2d_desc
    int stride[2];
    int padding[2];
    bool no_bias;
} tk_conv2d_layer_desc;

/// tk_conv2d with the parameters "weight" and "bias".
TK_API tk_module *tk_conv2d_layer(tk_context *tk, const tk_conv2d_layer_desc *desc);

typedef struct tk_batch_norm_layer_desc {
    int channels;
    tk_optional momentum; ///< default 0.1
    double epsilon;       ///< default 1e-5
} tk_batch_norm_layer_desc;

/// tk_batch_norm with "weight", "bias", "running_mean", "running_var" and "num_batches_tracked".
TK_API tk_module *tk_batch_norm_layer(tk_context *tk, const tk_batch_norm_layer_desc *desc);

/// An activation as a layer.
TK_API tk_module *tk_activation_layer(tk_context *tk, tk_activation activation);

/// tk_dropout in training mode; nothing in evaluation.
TK_API tk_module *tk_dropout_layer(tk_context *tk, float probability);

/// tk_max_pool2d as a layer.
TK_API tk_module *tk_max_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc);

/// tk_avg_pool2d as a layer.
TK_API tk_module *tk_avg_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc);

/// The mean of each channel: [N, C, ...] -> [N, C].
TK_API tk_module *tk_global_avg_pool_layer(tk_context *tk);

/// [N, ...] -> [N, everything else].
TK_API tk_module *tk_flatten_layer(tk_context *tk);

/// tk_softmax as a layer.
TK_API tk_module *tk_softmax_layer(tk_context *tk, int axis);

/// Runs `count` layers in order, as its children "0", "1" and so on; tk_add_child appends more.
/// An activation runs in one pass with the layer before it, where that is faster.
TK_API tk_module *tk_sequential(tk_context *tk, tk_module *const *layers, int count);

#define TK_MAX_STAGES 8

typedef struct tk_mlp_desc {
    int inputs;
    int hidden[TK_MAX_STAGES]; ///< widths, up to the first zero
    int outputs;
    tk_activation activation; ///< default ReLU
    float dropout;            ///< after each activation
} tk_mlp_desc;

/// A sequence of linear layers and activations. A batch whose samples have several axes and
/// `inputs` values in all, such as images, is flattened first.
TK_API tk_module *tk_mlp(tk_context *tk, const tk_mlp_desc *desc);

typedef struct tk_cnn_desc {
    tk_shape image;              ///< [C, H, W]
    int channels[TK_MAX_STAGES]; ///< of each stage, up to the first zero; default {32, 64}
    int hidden;                  ///< the classifier's width; default 128
    int outputs;
    float dropout; ///< before the last layer
} tk_cnn_desc;

/// Stages of 3 x 3 convolution, batch norm, ReLU and 2 x 2 max pooling, then two linear layers.
TK_API tk_module *tk_cnn(tk_context *tk, const tk_cnn_desc *desc);

typedef struct tk_simple_model_desc {
    int features; ///< default 1
    int hidden;   ///< default 8
    int classes;  ///< default 2
} tk_simple_model_desc;

/// A tiny model for testing a pipeline: global average pool, linear, ReLU, linear, softmax.
TK_API tk_module *tk_simple_model(tk_context *tk, const tk_simple_model_desc *desc);

typedef struct tk_simple_conv_model_desc {
    int channels; ///< default 3
    int classes;  ///< default 2
} tk_simple_conv_model_desc;

/// The same for images: two 3 x 3 convolutions of stride 2, global average pool, two linear layers.
TK_API tk_module *tk_simple_conv_model(tk_context *tk, const tk_simple_conv_model_desc *desc);
