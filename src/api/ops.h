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

/// The larger of a and b, element by element. They broadcast, and share the gradient on a tie.
TK_API tk_tensor tk_maximum(tk_context *tk, tk_tensor a, tk_tensor b);

/// The smaller, in the same way.
TK_API tk_tensor tk_minimum(tk_context *tk, tk_tensor a, tk_tensor b);

/// x * factor.
TK_API tk_tensor tk_scale(tk_context *tk, tk_tensor x, float factor);

/// The absolute value.
TK_API tk_tensor tk_abs(tk_context *tk, tk_tensor x);

/// e to the power x.
TK_API tk_tensor tk_exp(tk_context *tk, tk_tensor x);

/// The natural logarithm.
TK_API tk_tensor tk_log(tk_context *tk, tk_tensor x);

/// The square root.
TK_API tk_tensor tk_sqrt(tk_context *tk, tk_tensor x);

/// x to the power `exponent`. Negative values need a whole exponent, or give NaN.
TK_API tk_tensor tk_pow(tk_context *tk, tk_tensor x, float exponent);

typedef struct tk_clamp_desc {
    tk_optional min; ///< default: no lower bound
    tk_optional max; ///< default: no upper bound
} tk_clamp_desc;

/// Moves values that lie outside the bounds onto them. Only those strictly inside get a gradient.
TK_API tk_tensor tk_clamp(tk_context *tk, tk_tensor x, const tk_clamp_desc *desc);

typedef enum tk_comparison {
    TK_COMPARE_EQUAL,
    TK_COMPARE_NOT_EQUAL,
    TK_COMPARE_LESS,
    TK_COMPARE_LESS_EQUAL,
    TK_COMPARE_GREATER,
    TK_COMPARE_GREATER_EQUAL
} tk_comparison;

/// Integers: 1 where the comparison holds, and 0 elsewhere. `a` and `b` have one type, either of
/// the two, and broadcast.
TK_API tk_tensor tk_compare(tk_context *tk, tk_tensor a, tk_comparison comparison, tk_tensor b);

/// The floats `a` where the integer `condition` is not 0, and `b` elsewhere. All three broadcast.
TK_API tk_tensor tk_where(tk_context *tk, tk_tensor condition, tk_tensor a, tk_tensor b);

/// `x` as TK_DTYPE_F32 or TK_DTYPE_I32. Floats are rounded toward zero, and one that no int32_t can
/// hold is an error. No gradient passes through integers.
TK_API tk_tensor tk_cast(tk_context *tk, tk_tensor x, tk_dtype dtype);

/// Names an activation, for layers and models.
typedef enum tk_activation {
    TK_ACTIVATION_RELU,
    TK_ACTIVATION_SIGMOID,
    TK_ACTIVATION_TANH,
    TK_ACTIVATION_GELU,
    TK_ACTIVATION_GELU_TANH,
    TK_ACTIVATION_SILU,
    TK_ACTIVATION_RELU6,
    TK_ACTIVATION_LEAKY_RELU ///< with the slope 0.01
} tk_activation;

/// max(x, 0).
TK_API tk_tensor tk_relu(tk_context *tk, tk_tensor x);

/// min(max(x, 0), 6).
TK_API tk_tensor tk_relu6(tk_context *tk, tk_tensor x);

/// x where it is positive, and slope * x elsewhere.
TK_API tk_tensor tk_leaky_relu(tk_context *tk, tk_tensor x, float slope);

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

/// The logarithm of tk_softmax, which stays finite where that rounds to zero.
TK_API tk_tensor tk_log_softmax(tk_context *tk, tk_tensor x, int axis);

/// Zeroes each element with `probability`, and scales the others to keep the mean.
TK_API tk_tensor tk_dropout(tk_context *tk, tk_tensor x, float probability);

/// Draws a class from the softmax of each row of `logits` [..., classes], as integers [...].
/// A logit of minus infinity rules its class out.
TK_API tk_tensor tk_sample_categorical(tk_context *tk, tk_tensor logits);

/// mean + deviation * normal noise, so gradients reach both, as with PyTorch's rsample. The two
/// broadcast, and each element of the result has its own noise.
TK_API tk_tensor tk_sample_normal(tk_context *tk, tk_tensor mean, tk_tensor deviation);

typedef struct tk_reduce_desc {
    tk_axes axes; ///< default: all
    bool keepdim; ///< leaves the reduced axes in the shape, with size 1
} tk_reduce_desc;

/// The sum over some axes.
TK_API tk_tensor tk_sum(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc);

/// The mean over some axes.
TK_API tk_tensor tk_mean(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc);

/// The largest value over some axes, as torch.amax: values that tie share the gradient evenly.
TK_API tk_tensor tk_max(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc);

/// The index of the largest value along `axis`, the first on a tie, as integers.
TK_API tk_tensor tk_argmax(tk_context *tk, tk_tensor x, int axis);

/// The same values in another shape. One size may be -1, and is then worked out.
TK_API tk_tensor tk_reshape(tk_context *tk, tk_tensor x, tk_shape shape);

/// Reorders the axes: axis i of the result is axis order[i] of `x`.
TK_API tk_tensor tk_permute(tk_context *tk, tk_tensor x, tk_axes order);

/// Python's x[begin:end:step] along `axis`. Negative indices count from the end, and those out of
/// range are clipped, so an `end` of INT64_MAX takes the rest. `step` is at least 1. This and the
/// next three ops take integer tensors too.
TK_API tk_tensor tk_slice(tk_context *tk, tk_tensor x, int axis, int64_t begin, int64_t end,
                          int64_t step);

/// Joins `count` tensors of one type, whose shapes differ only along `axis`.
TK_API tk_tensor tk_concat(tk_context *tk, const tk_tensor *parts, int count, int axis);

/// Lengthens `axis` by `before` entries in front and `after` behind, which hold `value`.
TK_API tk_tensor tk_pad(tk_context *tk, tk_tensor x, int axis, int64_t before, int64_t after,
                        double value);

/// Picks along `axis`: for axis 1 of a matrix, y[i][j] = x[i][indices[i][j]]. The result has the
/// shape of `indices`, which has the rank of `x` and is no larger on the other axes.
TK_API tk_tensor tk_gather(tk_context *tk, tk_tensor x, int axis, tk_tensor indices);
