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

typedef struct tk_matmul_desc {
    bool transpose_a; ///< `a` is stored as [K, M]
    bool transpose_b; ///< `b` is stored as [N, K]
} tk_matmul_desc;

/// The matrix product [M, K] x [K, N] -> [M, N].
TK_API tk_tensor tk_matmul(tk_context *tk, tk_tensor a, tk_tensor b, const tk_matmul_desc *desc);

/// x [..., in], weight [out, in] and an optional bias [out] -> [..., out].
TK_API tk_tensor tk_linear(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias);

/// Pairs are {height, width}. A zero width repeats the height, so {2} is 2 x 2; for padding
/// along one axis alone, write TK_NO_PADDING for the other.
#define TK_NO_PADDING (-1)

typedef struct tk_conv2d_desc {
    int stride[2]; ///< default 1
    int padding[2];
} tk_conv2d_desc;

/// x [N, in, H, W], weight [out, in, KH, KW] and an optional bias [out] -> [N, out, OH, OW].
TK_API tk_tensor tk_conv2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv2d_desc *desc);

typedef struct tk_pool2d_desc {
    int kernel[2];  ///< default 2
    int stride[2];  ///< default: the kernel
    int padding[2]; ///< at most half the kernel
} tk_pool2d_desc;

/// The largest value in each window of x [N, C, H, W].
TK_API tk_tensor tk_max_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc);

/// The mean of each window of x [N, C, H, W]. Padding counts as zeros.
TK_API tk_tensor tk_avg_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc);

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

#define TK_MAX_OP_INPUTS 8

/// What the two functions of your own op see. All arrays are row-major. The functions work on
/// these arrays alone: of the library they may call tk_fail, and nothing else.
typedef struct tk_op_call {
    tk_context *tk;
    const void *settings;
    const float *inputs[TK_MAX_OP_INPUTS];     ///< NULL for an integer input
    const int32_t *integers[TK_MAX_OP_INPUTS]; ///< NULL for a float input
    tk_shape shapes[TK_MAX_OP_INPUTS];
    float *output; ///< forward fills it; backward may read it
    int64_t output_count;
    const float *output_grad;             ///< in backward
    float *input_grads[TK_MAX_OP_INPUTS]; ///< in backward: zeroed, or NULL where none is wanted
} tk_op_call;

typedef struct tk_op_desc {
    const char *name; ///< for error messages
    tk_tensor inputs[TK_MAX_OP_INPUTS];
    tk_shape shape; ///< of the output
    void (*forward)(const tk_op_call *call);
    void (*backward)(const tk_op_call *call); ///< without it the result is cut from the tape
    const void *settings;                     ///< copied, for both functions to read
    size_t settings_size;
} tk_op_desc;

/// Runs your own op, and records it on the tape.
TK_API tk_tensor tk_custom_op(tk_context *tk, const tk_op_desc *desc);
