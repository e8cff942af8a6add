// Group norm.
#pragma once

#include "api/module.h"

typedef struct tk_group_norm_desc {
    int groups;       ///< must divide C; default 1
    tk_tensor weight; ///< [C]; default: ones
    tk_tensor bias;   ///< [C]; default: zeros
    double epsilon;   ///< default 1e-5
} tk_group_norm_desc;

/// Normalises each group of channels in each sample of x [N, C, ...]. With C groups this is
/// instance norm.
TK_API tk_tensor tk_group_norm(tk_context *tk, tk_tensor x, const tk_group_norm_desc *desc);

typedef struct tk_group_norm_layer_desc {
    int groups; ///< default 1
    int channels;
    double epsilon; ///< default 1e-5
} tk_group_norm_layer_desc;

/// tk_group_norm with the parameters "weight" and "bias".
TK_API tk_module *tk_group_norm_layer(tk_context *tk, const tk_group_norm_layer_desc *desc);
