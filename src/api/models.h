// Ready-made models.
#pragma once

#include "api/module.h"

/// The most hidden layers of a tk_mlp, and stages of a tk_cnn.
#define TK_MAX_WIDTHS 8

typedef struct tk_mlp_desc {
    int inputs;
    int hidden[TK_MAX_WIDTHS]; ///< widths, up to the first zero
    int outputs;
    tk_activation activation; ///< default ReLU
    float dropout;            ///< after each activation
} tk_mlp_desc;

/// A sequence of linear layers and activations. A batch whose samples have several axes and
/// `inputs` values in all, such as images, is flattened first.
TK_API tk_module *tk_mlp(tk_context *tk, const tk_mlp_desc *desc);

typedef struct tk_cnn_desc {
    tk_shape image;              ///< [C, H, W]
    int channels[TK_MAX_WIDTHS]; ///< of each stage, up to the first zero; default {32, 64}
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

typedef struct tk_resnet_desc {
    int depth;    ///< 18 (the default), 34, 50, 101 or 152
    int channels; ///< of the images; default 3
    int width;    ///< the channels of the first stage; default 64
    int outputs;
} tk_resnet_desc;

/// A residual network for images of any size, with torchvision's structure and weight names.
TK_API tk_module *tk_resnet(tk_context *tk, const tk_resnet_desc *desc);

typedef struct tk_gpt_desc {
    int vocabulary;
    int positions; ///< the longest sequence
    int layers;    ///< at most 1000
    int width;
    int heads; ///< default 1
    float dropout;
} tk_gpt_desc;

/// A language model built like GPT-2: ids [B, T] -> logits [B, T, vocabulary], through the token
/// embedding again. Its loss is the cross-entropy against "target" [B, T], the next tokens.
TK_API tk_module *tk_gpt(tk_context *tk, const tk_gpt_desc *desc);
