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
