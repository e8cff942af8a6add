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
    int dilation[2];
    int groups;
} tk_conv2d_layer_desc;

/// tk_conv2d with the parameters "weight" and "bias".
TK_API tk_module *tk_conv2d_layer(tk_context *tk, const tk_conv2d_layer_desc *desc);

typedef struct tk_conv1d_layer_desc {
    int inputs; ///< channels
    int outputs;
    int kernel; ///< default 3
    int stride;
    int padding;
    bool no_bias;
    int dilation;
    int groups;
} tk_conv1d_layer_desc;

/// tk_conv1d with the parameters "weight" and "bias".
TK_API tk_module *tk_conv1d_layer(tk_context *tk, const tk_conv1d_layer_desc *desc);

typedef struct tk_conv_transpose2d_layer_desc {
    int inputs; ///< channels
    int outputs;
    int kernel[2]; ///< default 3
    int stride[2];
    int padding[2];
    bool no_bias;
    int dilation[2];
    int groups;
    int output_padding[2];
} tk_conv_transpose2d_layer_desc;

/// tk_conv_transpose2d with the parameters "weight" and "bias".
TK_API tk_module *tk_conv_transpose2d_layer(tk_context *tk,
                                            const tk_conv_transpose2d_layer_desc *desc);

typedef struct tk_conv_transpose1d_layer_desc {
    int inputs; ///< channels
    int outputs;
    int kernel; ///< default 3
    int stride;
    int padding;
    bool no_bias;
    int dilation;
    int groups;
    int output_padding;
} tk_conv_transpose1d_layer_desc;

/// tk_conv_transpose1d with the parameters "weight" and "bias".
TK_API tk_module *tk_conv_transpose1d_layer(tk_context *tk,
                                            const tk_conv_transpose1d_layer_desc *desc);

/// tk_max_pool2d as a layer.
TK_API tk_module *tk_max_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc);

/// tk_avg_pool2d as a layer.
TK_API tk_module *tk_avg_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc);

/// tk_adaptive_max_pool2d as a layer.
TK_API tk_module *tk_adaptive_max_pool2d_layer(tk_context *tk, const tk_adaptive_pool2d_desc *desc);

/// tk_adaptive_avg_pool2d as a layer.
TK_API tk_module *tk_adaptive_avg_pool2d_layer(tk_context *tk, const tk_adaptive_pool2d_desc *desc);

/// tk_upsample2d as a layer.
TK_API tk_module *tk_upsample2d_layer(tk_context *tk, const tk_upsample2d_desc *desc);

/// The mean of each channel: [N, C, ...] -> [N, C].
TK_API tk_module *tk_global_avg_pool_layer(tk_context *tk);
