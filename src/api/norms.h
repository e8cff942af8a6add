// Normalisation.
#pragma once

#include "api/ops.h"

typedef struct tk_batch_norm_desc {
    tk_tensor weight;       ///< [C]; default: ones
    tk_tensor bias;         ///< [C]; default: zeros
    tk_tensor running_mean; ///< [C]; updated in training, needed in evaluation
    tk_tensor running_var;
    bool eval;            ///< uses the running statistics instead of the batch's
    tk_optional momentum; ///< default 0.1
    double epsilon;       ///< default 1e-5
} tk_batch_norm_desc;

/// Normalises each channel of x [N, C, ...].
TK_API tk_tensor tk_batch_norm(tk_context *tk, tk_tensor x, const tk_batch_norm_desc *desc);

typedef struct tk_layer_norm_desc {
    tk_tensor weight; ///< [width]; default: ones
    tk_tensor bias;   ///< [width]; default: zeros
    double epsilon;   ///< default 1e-5
} tk_layer_norm_desc;

/// Gives each row of x [..., width] a mean of 0 and a variance of 1.
TK_API tk_tensor tk_layer_norm(tk_context *tk, tk_tensor x, const tk_layer_norm_desc *desc);

/// Divides each row of x [..., width] by its root mean square.
TK_API tk_tensor tk_rms_norm(tk_context *tk, tk_tensor x, const tk_layer_norm_desc *desc);
