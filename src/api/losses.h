// Loss functions.
#pragma once

#include "api/ops.h"

typedef enum tk_reduction {
    TK_REDUCE_MEAN,
    TK_REDUCE_SUM,
    TK_REDUCE_NONE
} tk_reduction;

typedef struct tk_cross_entropy_desc {
    tk_reduction reduction;
    tk_optional ignore_label; ///< default -100; such rows add nothing, and are not counted
} tk_cross_entropy_desc;

/// Softmax and the negative log-likelihood in one pass, for logits [N, classes, ...] and integer
/// labels [N, ...].
TK_API tk_tensor tk_cross_entropy(tk_context *tk, tk_tensor logits, tk_tensor labels,
                                  const tk_cross_entropy_desc *desc);

/// The squared difference of two tensors of one shape.
TK_API tk_tensor tk_mse(tk_context *tk, tk_tensor x, tk_tensor target, tk_reduction reduction);
