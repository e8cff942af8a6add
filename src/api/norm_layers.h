// Normalising layers.
#pragma once

#include "api/module.h"
#include "api/norms.h"

typedef struct tk_batch_norm_layer_desc {
    int channels;
    tk_optional momentum; ///< default 0.1
    double epsilon;       ///< default 1e-5
} tk_batch_norm_layer_desc;

/// tk_batch_norm with "weight", "bias", "running_mean", "running_var" and "num_batches_tracked".
TK_API tk_module *tk_batch_norm_layer(tk_context *tk, const tk_batch_norm_layer_desc *desc);
typedef struct tk_norm_layer_desc {
    int width;
    double epsilon; ///< default 1e-5
    bool no_bias;
} tk_norm_layer_desc;

/// tk_layer_norm with the parameters "weight" and "bias".
TK_API tk_module *tk_layer_norm_layer(tk_context *tk, const tk_norm_layer_desc *desc);

/// tk_rms_norm with the parameter "weight".
TK_API tk_module *tk_rms_norm_layer(tk_context *tk, const tk_norm_layer_desc *desc);
