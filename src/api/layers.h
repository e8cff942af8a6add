// Ready-made layers. Weights have PyTorch's names, shapes and initial distributions.
#pragma once

#include "api/module.h"

typedef struct tk_linear_layer_desc {
    int inputs;
    int outputs;
    bool no_bias;
} tk_linear_layer_desc;

/// tk_linear with the parameters "weight" and "bias".
TK_API tk_module *tk_linear_layer(tk_context *tk, const tk_linear_layer_desc *desc);

/// An activation as a layer.
TK_API tk_module *tk_activation_layer(tk_context *tk, tk_activation activation);

/// tk_dropout in training mode; nothing in evaluation.
TK_API tk_module *tk_dropout_layer(tk_context *tk, float probability);

/// [N, ...] -> [N, everything else].
TK_API tk_module *tk_flatten_layer(tk_context *tk);

/// tk_softmax as a layer.
TK_API tk_module *tk_softmax_layer(tk_context *tk, int axis);

/// Runs `count` layers in order, as its children "0", "1" and so on; tk_add_child appends more.
/// An activation runs in one pass with the layer before it, where that is faster.
TK_API tk_module *tk_sequential(tk_context *tk, tk_module *const *layers, int count);
