// Matrix products.
#pragma once

#include "api/ops.h"

typedef struct tk_matmul_desc {
    bool transpose_a; ///< `a` is stored as [K, M]
    bool transpose_b; ///< `b` is stored as [N, K]
} tk_matmul_desc;

/// The matrix product [M, K] x [K, N] -> [M, N].
TK_API tk_tensor tk_matmul(tk_context *tk, tk_tensor a, tk_tensor b, const tk_matmul_desc *desc);

/// x [..., in], weight [out, in] and an optional bias [out] -> [..., out].
TK_API tk_tensor tk_linear(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias);
