// Layers for images.
#pragma once

#include "api/images.h"
#include "api/module.h"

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

/// tk_max_pool2d as a layer.
TK_API tk_module *tk_max_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc);

/// tk_avg_pool2d as a layer.
TK_API tk_module *tk_avg_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc);

/// The mean of each channel: [N, C, ...] -> [N, C].
TK_API tk_module *tk_global_avg_pool_layer(tk_context *tk);
