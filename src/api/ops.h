// Operations. Each has PyTorch's meaning, makes a new tensor and is recorded on the tape.
#pragma once

#include "api/tensor.h"

/// a + b. The four arithmetic ops broadcast, as in NumPy.
TK_API tk_tensor tk_add(tk_context *tk, tk_tensor a, tk_tensor b);

/// a - b.
TK_API tk_tensor tk_sub(tk_context *tk, tk_tensor a, tk_tensor b);

/// a * b, element by element.
TK_API tk_tensor tk_mul(tk_context *tk, tk_tensor a, tk_tensor b);

/// a / b.
TK_API tk_tensor tk_div(tk_context *tk, tk_tensor a, tk_tensor b);

/// x * factor.
TK_API tk_tensor tk_scale(tk_context *tk, tk_tensor x, float factor);

/// Names an activation, for layers and models.
typedef enum tk_activation {
    TK_ACT_RELU,
    TK_ACT_SIGMOID,
    TK_ACT_TANH,
    TK_ACT_GELU,
    TK_ACT_GELU_TANH,
    TK_ACT_SILU
} tk_activation;

/// max(x, 0).
TK_API tk_tensor tk_relu(tk_context *tk, tk_tensor x);

/// 1 / (1 + exp(-x)).
TK_API tk_tensor tk_sigmoid(tk_context *tk, tk_tensor x);

/// The hyperbolic tangent.
TK_API tk_tensor tk_tanh(tk_context *tk, tk_tensor x);

/// x times the normal distribution function of x.
TK_API tk_tensor tk_gelu(tk_context *tk, tk_tensor x);

/// The approximation of GELU through tanh, as in GPT-2.
TK_API tk_tensor tk_gelu_tanh(tk_context *tk, tk_tensor x);

/// x * sigmoid(x).
TK_API tk_tensor tk_silu(tk_context *tk, tk_tensor x);

/// exp(x), scaled to sum to 1 along `axis`.
TK_API tk_tensor tk_softmax(tk_context *tk, tk_tensor x, int axis);

/// Zeroes each element with `probability`, and scales the others to keep the mean.
TK_API tk_tensor tk_dropout(tk_context *tk, tk_tensor x, float probability);

typedef struct tk_reduce_desc {
    tk_axes axes; ///< default: all
    bool keepdim; ///< leaves the reduced axes in the shape, with size 1
} tk_reduce_desc;

/// The sum over some axes.
TK_API tk_tensor tk_sum(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc);

/// The mean over some axes.
TK_API tk_tensor tk_mean(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc);

/// The index of the largest value along `axis`, the first on a tie, as integers.
TK_API tk_tensor tk_argmax(tk_context *tk, tk_tensor x, int axis);

/// The same values in another shape. One size may be -1, and is then worked out.
TK_API tk_tensor tk_reshape(tk_context *tk, tk_tensor x, tk_shape shape);

/// Reorders the axes: axis i of the result is axis order[i] of `x`.
TK_API tk_tensor tk_permute(tk_context *tk, tk_tensor x, tk_axes order);
