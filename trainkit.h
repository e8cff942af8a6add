// trainkit.h: train neural networks on a CPU, from one header.
//
// In exactly one C or C++ file, write
//
//     #define TRAINKIT_IMPLEMENTATION
//     #include "trainkit.h"
//
// and build with `cc -O2 program.c -lm -pthread`. The SIMD code is chosen at run time.
//
// - A tk_context owns everything, and tk_destroy frees it all.
// - Options come in tk_*_desc structs, where zero means the default and NULL means all defaults.
// - Errors stick: after the first, calls do nothing, so check tk_failed and tk_error once.
// - Tensors belong to the innermost scope. Shapes mean what they mean in PyTorch.
//
// TRAINKIT_STATIC keeps every function inside the including file. TRAINKIT_NO_THREADS builds
// without threads.
//
// This file is joined from the parts in src/ by `make`: change those, not this.
// SPDX-License-Identifier: MIT OR Unlicense

#ifndef TRAINKIT_H
#define TRAINKIT_H

// ===== api/common.h ==============================================================================
// The version, linkage and the small types that every area shares.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TRAINKIT_VERSION "0.1.0"

#if defined(__GNUC__)
#define TK__UNUSED __attribute__((unused))
#define TK__PRINTF(text, first) __attribute__((format(printf, text, first)))
#else
#define TK__UNUSED
#define TK__PRINTF(text, first)
#endif

#if defined(TRAINKIT_STATIC)
#define TK_API static TK__UNUSED
#elif defined(__cplusplus)
#define TK_API extern "C"
#else
#define TK_API extern
#endif

/// An option whose default is not zero, although zero is a useful value. Give it with TK_SET.
typedef struct tk_optional {
    bool set;
    double value;
} tk_optional;

#ifdef __cplusplus
#define TK_SET(value) (tk_optional{true, static_cast<double>(value)})
#else
#define TK_SET(value) ((tk_optional){true, (value)})
#endif

/// Where a reader finds its bytes: the file at `path`, or else `size` bytes at `data`.
typedef struct tk_source {
    const char *path;
    const void *data;
    size_t size;
} tk_source;

/// The room for the name of a field, a layer or a metric, with its closing zero.
#define TK_MAX_NAME 48

// ===== api/context.h =============================================================================
// The context: it owns everything, holds the first error and runs the threads.

/// A context serves one thread at a time. Two contexts share nothing.
typedef struct tk_context tk_context;

typedef enum tk_error_code {
    TK_ERR_NONE,
    TK_ERR_ARGUMENT, ///< a value out of range, or a name that does not exist
    TK_ERR_SHAPE,    ///< tensors whose shapes or types do not fit
    TK_ERR_STATE,    ///< a call at the wrong time, or an expired tensor
    TK_ERR_MEMORY,   ///< the allocator or the memory limit refused
    TK_ERR_FILE,     ///< a file could not be read or written
    TK_ERR_FORMAT,   ///< a file is damaged, cut off or of another kind
    TK_ERR_NUMERIC,  ///< a NaN was detected, or a gradient check failed
    TK_ERR_SYSTEM,   ///< the operating system refused a thread or a lock
    TK_ERR_USER      ///< raised by tk_fail
} tk_error_code;

/// Instruction sets, from the narrowest to the widest.
typedef enum tk_isa {
    TK_ISA_BEST,
    TK_ISA_SCALAR,
    TK_ISA_NEON,
    TK_ISA_AVX2,
    TK_ISA_AVX512
} tk_isa;

/// A replacement for malloc and free. Give both functions or neither. A loader's workers call
/// them too, but never two threads at once.
typedef struct tk_allocator {
    void *(*allocate)(size_t size, void *user);
    void (*release)(void *memory, size_t size, void *user);
    void *user;
} tk_allocator;

typedef struct tk_context_desc {
    int threads;         ///< at most 1024; default: the cores that this process may use
    uint64_t seed;       ///< decides initial weights, dropout and shuffling
    tk_isa max_isa;      ///< the widest set to use; the variable TRAINKIT_ISA caps it too
    size_t memory_limit; ///< bytes held from the allocator at one time; default: no limit
    tk_allocator allocator;
    void (*print)(const char *text, void *user); ///< takes all output; default: stderr
    void *print_user;
} tk_context_desc;

/// Freed blocks wait in a pool for the next step, so `reserved` is more than `in_use`.
typedef struct tk_memory_stats {
    size_t in_use; ///< bytes in live blocks, without those of loaders' workers
    size_t peak_in_use;
    size_t reserved; ///< bytes held from the allocator, the workers' included
    size_t peak_reserved;
    uint64_t allocator_calls; ///< requests that the pool could not serve itself
} tk_memory_stats;

/// Makes a context. Returns NULL only when memory is out; every function accepts that.
TK_API tk_context *tk_create(const tk_context_desc *desc);

/// Frees the context and all that it made.
TK_API void tk_destroy(tk_context *tk);

/// Frees a module, optimizer, dataset, loader, metric, callback, trainer or progress bar before
/// its context goes. One that another object still uses lives on until that object goes.
/// Do not release an object from within its own callback or forward function.
TK_API void tk_release(void *object);

/// Whether a call has failed. From then on calls do nothing, and return NULL, zero or no tensor.
TK_API bool tk_failed(const tk_context *tk);

/// The message of the first failure, or "" when there is none.
TK_API const char *tk_error(const tk_context *tk);

/// The kind of the first failure.
TK_API tk_error_code tk_error_kind(const tk_context *tk);

/// Forgets the failure, so that calls work again.
TK_API void tk_clear_error(tk_context *tk);

/// Fails the context from your own code (a hook, a dataset, an op), with a printf-style message.
TK_API void tk_fail(tk_context *tk, const char *format, ...) TK__PRINTF(2, 3);

/// The number of threads that ops use.
TK_API int tk_threads(const tk_context *tk);

/// The instruction set in use: "scalar", "neon", "avx2" or "avx512".
TK_API const char *tk_isa_name(const tk_context *tk);

/// The allocator's counters.
TK_API tk_memory_stats tk_memory(tk_context *tk);

/// Seconds on a steady clock with an arbitrary start.
TK_API double tk_seconds(void);

// ===== api/tensor.h ==============================================================================
// Tensors, their scopes and their gradients.

#define TK_MAX_RANK 6

/// Tensors hold F32 or I32. Arrays and files may hold any of these, and are converted.
typedef enum tk_dtype {
    TK_DTYPE_F32,
    TK_DTYPE_I32,
    TK_DTYPE_F64,
    TK_DTYPE_F16,
    TK_DTYPE_BF16,
    TK_DTYPE_I64,
    TK_DTYPE_I16,
    TK_DTYPE_I8,
    TK_DTYPE_U8
} tk_dtype;

/// Write one as TK_SHAPE(32, 784). A zeroed shape is that of a scalar.
typedef struct tk_shape {
    int rank;
    int64_t dims[TK_MAX_RANK];
} tk_shape;

#ifdef __cplusplus
extern "C++" {
template <typename... Dims> inline tk_shape tk__make_shape(Dims... dims) {
    return tk_shape{static_cast<int>(sizeof...(dims)), {static_cast<int64_t>(dims)...}};
}
}
#define TK_SHAPE(...) tk__make_shape(__VA_ARGS__)
#else
#define TK_SHAPE(...)                                                                              \
    ((tk_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#endif

/// A list of axes. Negative ones count from the end.
typedef tk_shape tk_axes;
#define TK_AXES(...) TK_SHAPE(__VA_ARGS__)

/// A handle, passed by value. Using one whose scope has ended is an error, never a crash.
/// A tensor is a value: writing to one never changes another that was made from it.
typedef struct tk_tensor {
    uint32_t slot;
    uint32_t generation;
} tk_tensor;

/// No tensor: an absent bias, an absent gradient, or the result of a failed call.
#ifdef __cplusplus
#define TK_NO_TENSOR (tk_tensor{0, 0})
#else
#define TK_NO_TENSOR ((tk_tensor){0, 0})
#endif

/// Whether `x` is a live tensor of this context.
TK_API bool tk_exists(const tk_context *tk, tk_tensor x);

/// A tensor with a copy of `values`, in row-major order.
TK_API tk_tensor tk_from_floats(tk_context *tk, const float *values, tk_shape shape);

/// An integer tensor, for labels and ids, with a copy of `values`.
TK_API tk_tensor tk_from_ints(tk_context *tk, const int32_t *values, tk_shape shape);

/// A tensor filled with `value`.
TK_API tk_tensor tk_full(tk_context *tk, tk_shape shape, float value);

/// Uniform random values from `low` up to `high`.
TK_API tk_tensor tk_uniform(tk_context *tk, tk_shape shape, float low, float high);

/// Normally distributed random values.
TK_API tk_tensor tk_normal(tk_context *tk, tk_shape shape, float mean, float deviation);

/// The shape of `x`. Images are [N, C, H, W].
TK_API tk_shape tk_shape_of(tk_context *tk, tk_tensor x);

/// TK_DTYPE_F32 or TK_DTYPE_I32.
TK_API tk_dtype tk_dtype_of(tk_context *tk, tk_tensor x);

/// The number of elements in `x`.
TK_API int64_t tk_numel(tk_context *tk, tk_tensor x);

/// The value of a tensor with one element, of either type. NaN after a failure.
TK_API double tk_item(tk_context *tk, tk_tensor x);

/// The values that `x` has now, in row-major order, valid until the innermost scope ends.
TK_API const float *tk_floats(tk_context *tk, tk_tensor x);

/// The same for an integer tensor.
TK_API const int32_t *tk_ints(tk_context *tk, tk_tensor x);

/// Gives `x` the values of `values`, which has its shape and type. Not recorded on the tape.
TK_API void tk_assign(tk_context *tk, tk_tensor x, tk_tensor values);

typedef struct tk_scope {
    uint64_t first;
} tk_scope;

/// Opens a scope. Tensors made outside every scope last as long as the context.
TK_API tk_scope tk_scope_begin(tk_context *tk);

/// Frees the tensors and the tape made since `scope` began. Works after a failure too.
TK_API void tk_scope_end(tk_context *tk, tk_scope scope);

/// A tensor with the values of `x`, cut from the tape, that lives in no scope.
TK_API tk_tensor tk_keep(tk_context *tk, tk_tensor x);

/// Frees a kept tensor, or any other ahead of its scope. Weights go with their module instead.
TK_API void tk_drop(tk_context *tk, tk_tensor x);

/// A tensor with the values of `x`, cut from the tape.
TK_API tk_tensor tk_detach(tk_context *tk, tk_tensor x);

/// Asks for the gradient of `x`, an input or an intermediate result, and returns `x`. Call it
/// before `x` is used. Parameters have theirs without asking.
TK_API tk_tensor tk_require_grad(tk_context *tk, tk_tensor x);

/// Turns recording on the tape on or off, and returns the previous setting.
TK_API bool tk_set_grad_enabled(tk_context *tk, bool enabled);

/// Adds the gradient of `loss`, which has one element, to every tensor that wants it. This uses
/// up the part of the tape that leads to `loss`, so add several losses first.
TK_API void tk_backward(tk_context *tk, tk_tensor loss);

/// The gradient that `x` has now, or no tensor when it has none.
TK_API tk_tensor tk_grad(tk_context *tk, tk_tensor x);

#define TK_MAX_FIELDS 16

/// Named tensors: a sample, a batch, or the outputs of a model. Start from a zeroed one.
/// The ready-made parts use the names "input", "target" and "output".
typedef struct tk_batch {
    int count;
    tk_tensor tensors[TK_MAX_FIELDS];
    char names[TK_MAX_FIELDS][TK_MAX_NAME];
} tk_batch;

/// Adds a field to `batch`, or replaces the one of that name.
TK_API void tk_put(tk_context *tk, tk_batch *batch, const char *name, tk_tensor x);

/// The field called `name`. A missing one is an error that lists those that exist.
TK_API tk_tensor tk_get(tk_context *tk, const tk_batch *batch, const char *name);

// ===== api/ops.h =================================================================================
// Operations. Each has PyTorch's meaning, makes a new tensor and is recorded on the tape.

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
    TK_EQUAL,
    TK_NOT_EQUAL,
    TK_LESS,
    TK_LESS_EQUAL,
    TK_GREATER,
    TK_GREATER_EQUAL
} tk_comparison;

/// Integers: 1 where the comparison holds, and 0 elsewhere. `a` and `b` have one type, either of
/// the two, and broadcast.
TK_API tk_tensor tk_compare(tk_context *tk, tk_tensor a, tk_comparison comparison, tk_tensor b);

/// The floats `a` where the integer `condition` is not 0, and `b` elsewhere. All three broadcast.
TK_API tk_tensor tk_where(tk_context *tk, tk_tensor condition, tk_tensor a, tk_tensor b);

/// Names an activation, for layers and models.
typedef enum tk_activation {
    TK_ACT_RELU,
    TK_ACT_SIGMOID,
    TK_ACT_TANH,
    TK_ACT_GELU,
    TK_ACT_GELU_TANH,
    TK_ACT_SILU,
    TK_ACT_RELU6,
    TK_ACT_LEAKY_RELU ///< with the slope 0.01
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

// ===== api/matrix.h ==============================================================================
// Matrix products, embeddings and attention.

typedef struct tk_matmul_desc {
    bool transpose_a; ///< `a` is stored as [..., K, M]
    bool transpose_b; ///< `b` is stored as [..., N, K]
} tk_matmul_desc;

/// The matrix product [..., M, K] x [..., K, N] -> [..., M, N]. The leading axes broadcast. A
/// vector counts as one row on the left and as one column on the right, and that axis is dropped.
TK_API tk_tensor tk_matmul(tk_context *tk, tk_tensor a, tk_tensor b, const tk_matmul_desc *desc);

/// x [..., in], weight [out, in] and an optional bias [out] -> [..., out].
TK_API tk_tensor tk_linear(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias);

typedef struct tk_embedding_desc {
    tk_optional padding_id; ///< this row gets no gradient
} tk_embedding_desc;

/// The rows of weight [count, width] that the integers in `ids` [...] name: [..., width].
TK_API tk_tensor tk_embedding(tk_context *tk, tk_tensor ids, tk_tensor weight,
                              const tk_embedding_desc *desc);

typedef struct tk_attention_desc {
    int heads;   ///< of the query; default 1. Narrower keys have fewer, each shared by a group.
    bool causal; ///< query t sees the keys up to t + query_offset
    int query_offset; ///< the number of earlier keys, when they come from a cache
    tk_tensor mask;   ///< integers [B, S]: zero for the keys that are padding
    tk_tensor bias;   ///< added to the scores [B, heads, T, S]; all axes but the last broadcast
    double scale;     ///< of the scores; default 1 / sqrt(a head's width)
    float dropout;    ///< on the attention weights
} tk_attention_desc;

/// softmax(query x key' * scale + bias) x value for each head, in tiles, so that the scores are
/// never stored. The heads lie side by side, as a linear layer makes them: query [B, T, heads * D],
/// key [B, S, key heads * D] and value [B, S, key heads * E] -> [B, T, heads * E]. A query that may
/// see no key gives zeros.
TK_API tk_tensor tk_attention(tk_context *tk, tk_tensor query, tk_tensor key, tk_tensor value,
                              const tk_attention_desc *desc);

typedef struct tk_rotary_desc {
    int heads;   ///< default 1
    double base; ///< default 10000
    int offset;  ///< the position of the first token
} tk_rotary_desc;

/// Rotary positions for queries or keys [B, T, heads * D], as in Llama: within a head, the pair
/// (i, i + D / 2) turns by the angle position / base^(2i / D).
TK_API tk_tensor tk_rotary(tk_context *tk, tk_tensor x, const tk_rotary_desc *desc);

// ===== api/images.h ==============================================================================
// Ops over images: convolution, pooling and upsampling.

/// Pairs are {height, width}. A zero width repeats the height, so {2} is 2 x 2; for padding
/// along one axis alone, write TK_NO_PADDING for the other.
#define TK_NO_PADDING (-1)

typedef struct tk_conv2d_desc {
    int stride[2]; ///< default 1
    int padding[2];
    int dilation[2]; ///< the distance between the filter's taps; default 1
    int groups;      ///< of channels, each convolved by itself; default 1; `in` is depthwise
} tk_conv2d_desc;

/// x [N, in, H, W], weight [out, in / groups, KH, KW] and an optional bias [out]
/// -> [N, out, OH, OW].
TK_API tk_tensor tk_conv2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv2d_desc *desc);

typedef struct tk_conv1d_desc {
    int stride; ///< default 1
    int padding;
    int dilation; ///< default 1
    int groups;   ///< default 1
} tk_conv1d_desc;

/// x [N, in, L], weight [out, in / groups, K] and an optional bias [out] -> [N, out, OL].
TK_API tk_tensor tk_conv1d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv1d_desc *desc);

typedef struct tk_conv_transpose2d_desc {
    int stride[2];         ///< default 1
    int padding[2];        ///< cut from both ends of the output
    int dilation[2];       ///< default 1
    int groups;            ///< default 1
    int output_padding[2]; ///< added to its far end; less than the stride or the dilation
} tk_conv_transpose2d_desc;

/// x [N, in, H, W], weight [in, out / groups, KH, KW] and an optional bias [out]
/// -> [N, out, OH, OW], where
/// OH = (H - 1) * stride - 2 * padding + (KH - 1) * dilation + output_padding + 1.
TK_API tk_tensor tk_conv_transpose2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                                     const tk_conv_transpose2d_desc *desc);

/// As tk_conv_transpose2d_desc, for one axis.
typedef struct tk_conv_transpose1d_desc {
    int stride;
    int padding;
    int dilation;
    int groups;
    int output_padding;
} tk_conv_transpose1d_desc;

/// x [N, in, L], weight [in, out / groups, K] and an optional bias [out] -> [N, out, OL].
TK_API tk_tensor tk_conv_transpose1d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                                     const tk_conv_transpose1d_desc *desc);

typedef struct tk_pool2d_desc {
    int kernel[2];        ///< default 2
    int stride[2];        ///< default: the kernel
    int padding[2];       ///< at most half the kernel
    bool exclude_padding; ///< from averages: PyTorch's count_include_pad=False
} tk_pool2d_desc;

/// The largest value in each window of x [N, C, H, W].
TK_API tk_tensor tk_max_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc);

/// The mean of each window of x [N, C, H, W]. Padding counts as zeros, unless it is excluded.
TK_API tk_tensor tk_avg_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc);

typedef struct tk_adaptive_pool2d_desc {
    int size[2]; ///< of the output; default 1
} tk_adaptive_pool2d_desc;

/// Max pooling of x [N, C, H, W], with the windows that give an output of the size asked for.
TK_API tk_tensor tk_adaptive_max_pool2d(tk_context *tk, tk_tensor x,
                                        const tk_adaptive_pool2d_desc *desc);

/// Average pooling of x [N, C, H, W], with the windows that give an output of the size asked for.
TK_API tk_tensor tk_adaptive_avg_pool2d(tk_context *tk, tk_tensor x,
                                        const tk_adaptive_pool2d_desc *desc);

typedef enum tk_upsample_mode {
    TK_UPSAMPLE_NEAREST,
    TK_UPSAMPLE_BILINEAR
} tk_upsample_mode;

/// Give a size or a scale, not both.
typedef struct tk_upsample2d_desc {
    int size[2];  ///< of the output, which may also be smaller than the input
    int scale[2]; ///< default 2
    tk_upsample_mode mode;
    bool align_corners; ///< bilinear only: lines up the corner pixels' centres, not their edges
} tk_upsample2d_desc;

/// Resizes x [N, C, H, W], as PyTorch's interpolate does.
TK_API tk_tensor tk_upsample2d(tk_context *tk, tk_tensor x, const tk_upsample2d_desc *desc);

// ===== api/norms.h ===============================================================================
// Normalisation.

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

// ===== api/losses.h ==============================================================================
// Loss functions.

typedef enum tk_reduction {
    TK_REDUCE_MEAN,
    TK_REDUCE_SUM,
    TK_REDUCE_NONE
} tk_reduction;

typedef struct tk_cross_entropy_desc {
    tk_reduction reduction;
    tk_optional ignore_label; ///< default -100; such rows add nothing, and are not counted
    tk_tensor class_weights;  ///< [classes]; a mean over labels divides by the sum of their weights
    float label_smoothing;    ///< the share of each target that is spread evenly over the classes
} tk_cross_entropy_desc;

/// Softmax and the negative log-likelihood in one pass, for logits [N, classes, ...]. The labels
/// are integers [N, ...], or probabilities in the shape of the logits. If the logits are dropped
/// before tk_backward, their gradient can reuse their memory.
TK_API tk_tensor tk_cross_entropy(tk_context *tk, tk_tensor logits, tk_tensor labels,
                                  const tk_cross_entropy_desc *desc);

typedef struct tk_binary_cross_entropy_desc {
    tk_reduction reduction;
    tk_tensor pos_weight; ///< scales the loss of positive targets; broadcasts to the logits
} tk_binary_cross_entropy_desc;

/// The cross-entropy between sigmoid(logits) and a target of the same shape, with floats from 0
/// to 1. PyTorch calls it binary_cross_entropy_with_logits.
TK_API tk_tensor tk_binary_cross_entropy(tk_context *tk, tk_tensor logits, tk_tensor target,
                                         const tk_binary_cross_entropy_desc *desc);

/// The squared difference of two tensors of one shape.
TK_API tk_tensor tk_mse(tk_context *tk, tk_tensor x, tk_tensor target, tk_reduction reduction);

/// The absolute difference of two tensors of one shape.
TK_API tk_tensor tk_l1(tk_context *tk, tk_tensor x, tk_tensor target, tk_reduction reduction);

typedef struct tk_huber_desc {
    tk_reduction reduction;
    float delta; ///< default 1
} tk_huber_desc;

/// Half the squared difference up to a difference of delta, and a straight line beyond it.
TK_API tk_tensor tk_huber(tk_context *tk, tk_tensor x, tk_tensor target, const tk_huber_desc *desc);

typedef struct tk_ctc_desc {
    tk_reduction reduction;   ///< the mean divides each loss by its target's length first
    tk_tensor input_lengths;  ///< integers [N]; default: all are T
    tk_tensor target_lengths; ///< integers [N]; default: all are S
    int blank;                ///< the class that stands for no label
    bool zero_infinity; ///< a target that cannot be aligned gives 0, not infinity and NaN gradients
} tk_ctc_desc;

/// Connectionist temporal classification: minus the log of the probability of all the ways in which
/// `log_probs` [T, N, classes] can spell the integer `targets` [N, S]. As in PyTorch, the gradient
/// takes for granted that `log_probs` comes from tk_log_softmax.
TK_API tk_tensor tk_ctc(tk_context *tk, tk_tensor log_probs, tk_tensor targets,
                        const tk_ctc_desc *desc);

// ===== api/custom.h ==============================================================================
// Your own ops.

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

// ===== api/debug.h ===============================================================================
// Tools for finding out why a model does not learn.

/// Prints the type, shape and values of `x`. Long axes show their first and last three entries.
TK_API void tk_print(tk_context *tk, tk_tensor x);

/// While on, the first op whose result or gradient holds a NaN fails the context with its name
/// (and, in the forward pass, its layer). This reads every result once more, so it is slow.
TK_API void tk_detect_nan(tk_context *tk, bool enabled);

typedef struct tk_gradient_check_desc {
    tk_tensor (*function)(tk_context *tk, const tk_tensor *inputs, void *user);
    void *user;
    tk_tensor inputs[TK_MAX_OP_INPUTS]; ///< integer ones are passed on, and not checked
    double step;                        ///< of the central differences; default 1e-2
    double tolerance;                   ///< default 1e-2
} tk_gradient_check_desc;

/// Compares the tape's gradients of `function` with finite differences, element by element.
/// Returns the largest error, as a share of that input's largest gradient (or of 0.01, if that
/// is more); past the tolerance it fails the context and names the element. Keep inputs small,
/// and a step away from kinks such as ReLU's.
TK_API double tk_check_gradients(tk_context *tk, const tk_gradient_check_desc *desc);

// ===== api/module.h ==============================================================================
// Modules: named weights and a forward function. A model is a module made of others.

typedef struct tk_module tk_module;

#define TK_MAX_LOSS_TERMS 8

/// One part of a loss, worth coefficient * sum / denominator. Batches of unequal size can be
/// weighted rightly because the sum and the denominator stay apart.
typedef struct tk_loss_term {
    char name[TK_MAX_NAME];
    tk_tensor sum;
    double denominator;
    double coefficient;
} tk_loss_term;

typedef struct tk_loss_terms {
    int count;
    tk_loss_term terms[TK_MAX_LOSS_TERMS];
} tk_loss_terms;

/// A loss: it calls tk_add_loss_term once for each of its parts.
typedef struct tk_loss {
    void (*function)(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                     tk_loss_terms *terms, void *user);
    void *user;
} tk_loss;

/// Adds a term whose `sum` has one element. A term with denominator 0 is worth 0.
TK_API void tk_add_loss_term(tk_context *tk, tk_loss_terms *terms, const char *name, tk_tensor sum,
                             double denominator, double coefficient);

typedef struct tk_module_desc {
    const char *type; ///< shown in the summary; default "Module"
    tk_tensor (*forward)(tk_context *tk, tk_module *self, tk_tensor input);
    /// For several inputs or outputs. Default: "output" is forward of "input".
    void (*forward_batch)(tk_context *tk, tk_module *self, const tk_batch *batch,
                          tk_batch *outputs);
    /// Default: "output" against "target", by cross-entropy for integers and MSE for floats.
    tk_loss loss;
    const void *settings; ///< copied; see tk_module_settings
    size_t settings_size;
} tk_module_desc;

/// Makes your own module, in training mode. Add its weights and children next.
TK_API tk_module *tk_module_create(tk_context *tk, const tk_module_desc *desc);

/// The module's own copy of the settings in its desc.
TK_API void *tk_module_settings(tk_module *module);

/// Adds a weight that is trained, starting from `initial`, and returns it. Names have no dots.
TK_API tk_tensor tk_add_parameter(tk_module *module, const char *name, tk_tensor initial);

/// Adds a weight that is saved but not trained, and returns it.
TK_API tk_tensor tk_add_buffer(tk_module *module, const char *name, tk_tensor initial);

/// Makes `child` a part of `module`, which frees it when it goes itself. Returns `child`.
TK_API tk_module *tk_add_child(tk_module *module, const char *name, tk_module *child);

/// The descendant with a dotted name such as "encoder.0".
TK_API tk_module *tk_child(tk_module *module, const char *name);

/// The parameter or buffer with a dotted name such as "0.weight", in PyTorch's shape. Read it
/// with tk_floats and set it with tk_assign.
TK_API tk_tensor tk_weight(tk_module *module, const char *name);

typedef void (*tk_weight_visitor)(tk_context *tk, const char *name, tk_tensor weight,
                                  bool is_parameter, void *user);

/// Calls `visit` for every parameter and buffer, a module's own before its children's.
TK_API void tk_visit_weights(tk_module *module, tk_weight_visitor visit, void *user);

/// The number of values in the parameters, frozen ones included. Tied ones count once.
TK_API int64_t tk_parameter_count(tk_module *module);

/// Freezes or thaws parameters. Frozen ones get no gradient and no step, but are still saved.
/// `names` is NULL for all, or a dotted name of a parameter or a child in which * stands for any
/// text: "encoder", "blocks.*.norm", "*bias". Matching nothing is an error.
TK_API void tk_set_frozen(tk_module *module, const char *names, bool frozen);

/// Makes the parameter `name` the very tensor that `source_name` is, of the same shape. It then
/// has one gradient and one optimizer state. Tie before calling tk_optimize.
TK_API void tk_tie_weights(tk_module *module, const char *name, const char *source_name);

/// A deep copy, with the same modes, frozen parameters, ties and shared children, but without
/// gradients or observers. Settings are copied byte for byte, so keep no handles in them.
TK_API tk_module *tk_clone(tk_module *module);

/// Moves each parameter of `target` the part `share` of the way to that of `source`, and copies
/// the buffers. A share of 1 copies all exactly; 0.001 keeps a moving average with decay 0.999.
/// Names and shapes must match. After a failure the target is as it was.
TK_API void tk_blend_weights(tk_module *target, tk_module *source, double share);

/// Runs the module. Only the result stays in the caller's scope.
TK_API tk_tensor tk_forward(tk_module *module, tk_tensor input);

/// Runs the module on named inputs, and fills `outputs`.
TK_API void tk_forward_batch(tk_module *module, const tk_batch *batch, tk_batch *outputs);

/// Makes the module remember its output (its first, if it has several), also from deep within a
/// model (see tk_child). An observed layer is not fused with its neighbours.
TK_API void tk_set_observed(tk_module *module, bool observed);

/// The latest output of an observed module, which lasts as long as the scope of that pass. It can
/// be a part of a loss, and if it is on the tape, tk_grad has its gradient after tk_backward.
TK_API tk_tensor tk_observed_output(tk_module *module);

/// Trades time for memory: the forward pass keeps only the module's inputs, and tk_backward runs
/// the module again, with the random numbers, modes and weights of the first run. Buffers change
/// only once. Use it on each block of a deep model. A block with an observed layer inside, or with
/// several outputs that have gradients, keeps all.
TK_API void tk_set_activation_checkpointing(tk_module *module, bool enabled);

/// Switches the module and its children between training and evaluation, which dropout and
/// batch norm tell apart. Recording on the tape is separate: see tk_set_grad_enabled.
TK_API void tk_set_training(tk_module *module, bool training);

/// Whether the module is in training mode.
TK_API bool tk_is_training(const tk_module *module);

/// Prints a table of the layers, their weights' shapes and their parameter counts.
TK_API void tk_print_summary(tk_module *module);

/// Writes all weights as a safetensors file. Missing folders are made, and an older file is
/// replaced only once the new one is whole. A tied weight is stored under its first name only.
TK_API void tk_save_weights(tk_module *module, const char *path);

/// Writes the same bytes to `buffer`, and returns their number. With a NULL buffer it only counts.
TK_API size_t tk_save_weights_to_memory(tk_module *module, void *buffer, size_t capacity);

/// Reads all weights from a safetensors file, converting their types. Names and shapes must
/// match the module's, both ways; a tied weight needs one of its names, or equal values under
/// several. After a failure the module is as it was.
TK_API void tk_load_weights(tk_module *module, const char *path);

/// The same from bytes in memory.
TK_API void tk_load_weights_from_memory(tk_module *module, const void *data, size_t size);

// ===== api/layers.h ==============================================================================
// Ready-made layers. Weights have PyTorch's names, shapes and initial distributions.

typedef struct tk_linear_layer_desc {
    int inputs;
    int outputs;
    bool no_bias;
} tk_linear_layer_desc;

/// tk_linear with the parameters "weight" and "bias".
TK_API tk_module *tk_linear_layer(tk_context *tk, const tk_linear_layer_desc *desc);

/// An activation as a layer.
TK_API tk_module *tk_activation_layer(tk_context *tk, tk_activation activation);

/// tk_dropout in training mode; nothing in evaluation.
TK_API tk_module *tk_dropout_layer(tk_context *tk, float probability);

/// [N, ...] -> [N, everything else].
TK_API tk_module *tk_flatten_layer(tk_context *tk);

/// tk_softmax as a layer.
TK_API tk_module *tk_softmax_layer(tk_context *tk, int axis);

/// Runs `count` layers in order, as its children "0", "1" and so on; tk_add_child appends more.
/// An activation runs in one pass with the layer before it, where that is faster.
TK_API tk_module *tk_sequential(tk_context *tk, tk_module *const *layers, int count);

// ===== api/image_layers.h ========================================================================
// Layers for images.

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

// ===== api/norm_layers.h =========================================================================
// Normalising layers.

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

// ===== api/group_norm.h ==========================================================================
// Group norm.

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

// ===== api/recurrent_layers.h ====================================================================
// Recurrent layers. Sequences are batch-first: [N, T, features].

typedef struct tk_recurrent_layer_desc {
    int inputs;
    int hidden;
    int layers;    ///< stacked; default 1, at most 1024
    float dropout; ///< between the layers, in training mode
    bool bidirectional;
    bool no_bias;
} tk_recurrent_layer_desc;

/// An LSTM with PyTorch's parameters: "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0",
/// then "weight_ih_l0_reverse" and so on. tk_forward starts from a state of zeros, and gives the
/// last layer's output at every step: [N, T, inputs] -> [N, T, directions * hidden].
TK_API tk_module *tk_lstm_layer(tk_context *tk, const tk_recurrent_layer_desc *desc);

/// A GRU, likewise.
TK_API tk_module *tk_gru_layer(tk_context *tk, const tk_recurrent_layer_desc *desc);

/// Each is [layers * directions, N, hidden]. No tensor stands for zeros.
typedef struct tk_recurrent_state {
    tk_tensor hidden;
    tk_tensor cell; ///< only an LSTM has one
} tk_recurrent_state;

/// tk_forward for an LSTM or GRU, with two optional extras. `lengths` has N integers from 0 to T:
/// steps past a sequence's length are not read, and give zeros. `state` is the state to start
/// from, and is replaced by that at each sequence's end, which is on the tape like the result.
TK_API tk_tensor tk_forward_recurrent(tk_module *layer, tk_tensor input, tk_tensor lengths,
                                      tk_recurrent_state *state);

// ===== api/transformer.h =========================================================================
// The layers of transformers.

typedef struct tk_embedding_layer_desc {
    int count; ///< of different ids
    int width;
    tk_optional padding_id; ///< this row starts as zeros, and is not trained
    float deviation;        ///< of the initial, normal values; default 1
} tk_embedding_layer_desc;

/// tk_embedding with the parameter "weight".
TK_API tk_module *tk_embedding_layer(tk_context *tk, const tk_embedding_layer_desc *desc);

typedef struct tk_transformer_block_desc {
    int width;
    int heads;      ///< default 1
    int key_heads;  ///< fewer make grouped attention; default: `heads`
    int head_width; ///< default: width / heads
    int hidden;     ///< the feed-forward width; default 4 * width
    tk_activation activation;
    bool gated;     ///< down(activation(gate(x)) * up(x)), as in Llama
    bool rms_norm;  ///< instead of layer norm
    bool post_norm; ///< norm(x + f(x)) as in BERT, instead of x + f(norm(x))
    double epsilon; ///< of the norms; default 1e-5
    bool no_bias;   ///< in the linear layers and the norms
    bool causal;
    double rotary_base;     ///< if not zero, turns on rotary positions
    double attention_scale; ///< default 1 / sqrt(head_width)
    bool cross_attention;   ///< also attends to "memory", after attending to itself
    float dropout;          ///< on what each part adds to x
    float attention_dropout;
    float hidden_dropout; ///< after the activation
} tk_transformer_block_desc;

/// Self-attention, perhaps cross-attention, and a feed-forward network, each with a norm and a
/// residual connection. tk_forward takes x [B, T, width]. tk_forward_batch takes it as "input",
/// with the optional fields "mask" [B, T] and "bias" of tk_attention_desc, and "memory"
/// [B, S, width] with its "memory_mask".
///
/// The children are "attention" and "cross_attention" (each with "query", "key", "value" and
/// "output"), "mlp" (with "gate", "up" and "down"), and for each of these its norm, such as
/// "attention_norm".
TK_API tk_module *tk_transformer_block(tk_context *tk, const tk_transformer_block_desc *desc);

// ===== api/models.h ==============================================================================
// Ready-made models.

#define TK_MAX_STAGES 8

typedef struct tk_mlp_desc {
    int inputs;
    int hidden[TK_MAX_STAGES]; ///< widths, up to the first zero
    int outputs;
    tk_activation activation; ///< default ReLU
    float dropout;            ///< after each activation
} tk_mlp_desc;

/// A sequence of linear layers and activations. A batch whose samples have several axes and
/// `inputs` values in all, such as images, is flattened first.
TK_API tk_module *tk_mlp(tk_context *tk, const tk_mlp_desc *desc);

typedef struct tk_cnn_desc {
    tk_shape image;              ///< [C, H, W]
    int channels[TK_MAX_STAGES]; ///< of each stage, up to the first zero; default {32, 64}
    int hidden;                  ///< the classifier's width; default 128
    int outputs;
    float dropout; ///< before the last layer
} tk_cnn_desc;

/// Stages of 3 x 3 convolution, batch norm, ReLU and 2 x 2 max pooling, then two linear layers.
TK_API tk_module *tk_cnn(tk_context *tk, const tk_cnn_desc *desc);

typedef struct tk_simple_model_desc {
    int features; ///< default 1
    int hidden;   ///< default 8
    int classes;  ///< default 2
} tk_simple_model_desc;

/// A tiny model for testing a pipeline: global average pool, linear, ReLU, linear, softmax.
TK_API tk_module *tk_simple_model(tk_context *tk, const tk_simple_model_desc *desc);

typedef struct tk_simple_conv_model_desc {
    int channels; ///< default 3
    int classes;  ///< default 2
} tk_simple_conv_model_desc;

/// The same for images: two 3 x 3 convolutions of stride 2, global average pool, two linear layers.
TK_API tk_module *tk_simple_conv_model(tk_context *tk, const tk_simple_conv_model_desc *desc);

typedef struct tk_resnet_desc {
    int depth;    ///< 18 (the default), 34, 50, 101 or 152
    int channels; ///< of the images; default 3
    int width;    ///< the channels of the first stage; default 64
    int outputs;
} tk_resnet_desc;

/// A residual network for images of any size, with torchvision's structure and weight names.
TK_API tk_module *tk_resnet(tk_context *tk, const tk_resnet_desc *desc);

typedef struct tk_gpt_desc {
    int vocabulary;
    int positions; ///< the longest sequence
    int layers;
    int width;
    int heads; ///< default 1
    float dropout;
} tk_gpt_desc;

/// A language model built like GPT-2: ids [B, T] -> logits [B, T, vocabulary], through the token
/// embedding again. Its loss is the cross-entropy against "target" [B, T], the next tokens.
TK_API tk_module *tk_gpt(tk_context *tk, const tk_gpt_desc *desc);

// ===== api/optimizer.h ===========================================================================
// Optimizers, with PyTorch's update rules.

typedef struct tk_optimizer tk_optimizer;

typedef struct tk_sgd_desc {
    double lr; ///< default 0.1
    double momentum;
    double weight_decay;
    bool nesterov; ///< needs momentum
} tk_sgd_desc;

/// Stochastic gradient descent.
TK_API tk_optimizer *tk_sgd(tk_context *tk, const tk_sgd_desc *desc);

typedef struct tk_adam_desc {
    double lr;                ///< default 1e-3
    tk_optional beta1;        ///< default 0.9
    tk_optional beta2;        ///< default 0.999
    double epsilon;           ///< default 1e-8
    double weight_decay;      ///< default 0, also for AdamW, where PyTorch has 0.01
    bool no_decay_on_vectors; ///< spares biases and the weights of norms, as is usual
} tk_adam_desc;

typedef tk_adam_desc tk_adamw_desc;

/// Adam. Weight decay is added to the gradient.
TK_API tk_optimizer *tk_adam(tk_context *tk, const tk_adam_desc *desc);

/// AdamW. Weight decay shrinks the weights directly.
TK_API tk_optimizer *tk_adamw(tk_context *tk, const tk_adamw_desc *desc);

typedef struct tk_rmsprop_desc {
    double lr;         ///< default 0.01
    tk_optional alpha; ///< the decay of the mean square; default 0.99
    double epsilon;    ///< default 1e-8
    double momentum;
    double weight_decay;
    bool centered; ///< divides by the gradient's deviation, not by its root mean square
} tk_rmsprop_desc;

/// RMSprop.
TK_API tk_optimizer *tk_rmsprop(tk_context *tk, const tk_rmsprop_desc *desc);

/// A group of parameters with a rate or a decay of their own.
typedef struct tk_optimize_desc {
    const char *names;        ///< as for tk_set_frozen; default: all
    tk_optional lr_scale;     ///< their rate is this times tk_lr; default 1
    tk_optional weight_decay; ///< default: the optimizer's; no_decay_on_vectors still holds
} tk_optimize_desc;

/// Puts parameters of `module` in the optimizer's care. Call it once for each group: a parameter
/// that is there already keeps its state, and takes those options that are set. A trainer calls
/// it for its whole model, if its optimizer has no parameters.
TK_API void tk_optimize(tk_optimizer *optimizer, tk_module *module, const tk_optimize_desc *desc);

/// Forgets the gradients of the optimizer's parameters.
TK_API void tk_zero_grad(tk_optimizer *optimizer);

/// Scales the gradients of the optimizer's parameters so that their joint 2-norm is at most
/// `max_norm`, which may be INFINITY. Returns the norm that they had, or NaN after a failure.
TK_API double tk_clip_grad_norm(tk_optimizer *optimizer, double max_norm);

/// Clamps each element of those gradients to the range from -`limit` to `limit`.
TK_API void tk_clip_grad_value(tk_optimizer *optimizer, double limit);

/// Updates every parameter that has a gradient and is not frozen.
TK_API void tk_step(tk_optimizer *optimizer);

/// The learning rate.
TK_API double tk_lr(const tk_optimizer *optimizer);

/// Changes the learning rate, from the next step on. Groups keep their ratios to it.
TK_API void tk_set_lr(tk_optimizer *optimizer, double lr);

// ===== api/data.h ================================================================================
// Datasets, which are numbered samples, and loaders, which turn them into batches.

typedef struct tk_dataset tk_dataset;
typedef struct tk_loader tk_loader;

/// One field of every sample, stored sample after sample.
typedef struct tk_array {
    const char *name; ///< default: "input" for the first array, "target" for the second
    const void *data; ///< borrowed: it must outlive the dataset
    tk_dtype dtype;   ///< float types give float tensors, integer types integer ones
    tk_shape shape;   ///< of one sample; default: a scalar
    float scale;      ///< if not zero, gives floats times this, such as 1 / 255.0f for pixels
} tk_array;

typedef struct tk_array_dataset_desc {
    int64_t size;
    tk_array arrays[TK_MAX_FIELDS];
} tk_array_dataset_desc;

/// A dataset over your own arrays, without a copy.
TK_API tk_dataset *tk_array_dataset(tk_context *tk, const tk_array_dataset_desc *desc);

typedef struct tk_function_dataset_desc {
    int64_t size;
    /// Puts the fields of one sample, made in the context given. With workers it runs on several
    /// threads at once. Under a loader, random ops in it depend on the seeds, the epoch and `index`
    /// alone.
    void (*get)(tk_context *tk, int64_t index, tk_batch *sample, void *user);
    void *user;
} tk_function_dataset_desc;

/// A dataset whose samples your function makes.
TK_API tk_dataset *tk_function_dataset(tk_context *tk, const tk_function_dataset_desc *desc);

typedef struct tk_idx_dataset_desc {
    tk_source inputs;  ///< floats; unsigned bytes are scaled to 0..1; [H, W] becomes [1, H, W]
    tk_source targets; ///< optional
} tk_idx_dataset_desc;

/// "input" and "target" from IDX files, the format of MNIST, plain or gzip. It keeps a copy.
TK_API tk_dataset *tk_idx_dataset(tk_context *tk, const tk_idx_dataset_desc *desc);

typedef struct tk_random_dataset_desc {
    int64_t size;   ///< default 100
    tk_shape shape; ///< of one input; each kind has its default
    int classes;    ///< default 2; for text the vocabulary, default 10
    uint64_t seed;
} tk_random_dataset_desc;

/// Normal inputs (default [1, 1, 1]) and unrelated labels: it tests a pipeline, and cannot be
/// learnt.
TK_API tk_dataset *tk_random_classification_dataset(tk_context *tk,
                                                    const tk_random_dataset_desc *desc);

/// Normal inputs (default [1, 1, 1]) and unrelated normal targets [1].
TK_API tk_dataset *tk_random_regression_dataset(tk_context *tk, const tk_random_dataset_desc *desc);

/// Images (default [3, 32, 32]) with pixels from 0 to 1, and unrelated labels.
TK_API tk_dataset *tk_random_image_dataset(tk_context *tk, const tk_random_dataset_desc *desc);

/// The same images, with a label for each pixel [H, W].
TK_API tk_dataset *tk_random_segmentation_dataset(tk_context *tk,
                                                  const tk_random_dataset_desc *desc);

/// Token ids (default [8]). The target at each position is the next token.
TK_API tk_dataset *tk_random_text_dataset(tk_context *tk, const tk_random_dataset_desc *desc);

typedef struct tk_argmax_desc {
    int64_t size; ///< default 100
    int classes;  ///< default 10
    uint64_t seed;
} tk_argmax_desc;

/// Normal inputs [classes], labelled with the index of their largest value. It can be learnt.
TK_API tk_dataset *tk_argmax_dataset(tk_context *tk, const tk_argmax_desc *desc);

/// The samples at `indices`, in that order. With NULL indices, the first `count`.
TK_API tk_dataset *tk_subset(tk_dataset *dataset, const int64_t *indices, int64_t count);

typedef struct tk_split {
    tk_dataset *train;
    tk_dataset *eval;
} tk_split;

/// Deals the samples at random into two sets, neither empty, with `eval_fraction` in the second.
TK_API tk_split tk_random_split(tk_dataset *dataset, double eval_fraction, uint64_t seed);

/// The number of samples.
TK_API int64_t tk_dataset_size(const tk_dataset *dataset);

/// Fills `sample` with the fields of one sample, in the innermost scope.
TK_API void tk_dataset_get(tk_dataset *dataset, int64_t index, tk_batch *sample);

typedef struct tk_loader_desc {
    tk_dataset *dataset;
    int batch_size; ///< default 32
    bool shuffle;   ///< in a new order each epoch
    bool drop_last; ///< leaves out a short last batch
    uint64_t seed;  ///< joins the context's seed
    int workers;    ///< threads that prepare batches ahead, at most 64; no effect on the batches
    /// Makes a batch of `count` samples, in the context given. Default: tk_stack_samples.
    void (*collate)(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch,
                    void *user);
    void *collate_user;
} tk_loader_desc;

/// All that a loader needs to go on where another stopped.
typedef struct tk_loader_position {
    int64_t epoch;
    int64_t sample; ///< how many of this epoch have been handed out
} tk_loader_position;

/// Makes a loader, at the start of epoch 0.
TK_API tk_loader *tk_loader_create(tk_context *tk, const tk_loader_desc *desc);

/// Fills `batch` in the innermost scope. At the end of an epoch it returns false once, and the
/// next call starts the next epoch. It returns false after a failure too.
TK_API bool tk_next_batch(tk_loader *loader, tk_batch *batch);

/// The number of batches in an epoch.
TK_API int64_t tk_batch_count(const tk_loader *loader);

/// Where the loader is.
TK_API tk_loader_position tk_loader_tell(const tk_loader *loader);

/// Moves the loader, at no cost for the samples that it passes.
TK_API void tk_loader_seek(tk_loader *loader, tk_loader_position position);

/// Stacks each field of the samples along a new first axis.
TK_API void tk_stack_samples(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch);

// ===== api/metric.h ==============================================================================
// Metrics. A metric adds each batch to a few counts, and works its value out from them.

typedef struct tk_metric tk_metric;

typedef struct tk_metric_desc {
    const char *name;
    int counts; ///< how many it keeps; default 2
    void (*update)(tk_context *tk, const tk_batch *batch, const tk_batch *outputs, double *counts,
                   void *user);
    double (*compute)(const double *counts, void *user); ///< default: counts[0] / counts[1]
    void *user;
} tk_metric_desc;

/// Makes your own metric.
TK_API tk_metric *tk_metric_create(tk_context *tk, const tk_metric_desc *desc);

/// "accuracy": the share of "target" labels at which "output" [N, classes, ...] is largest.
/// The label -100 is left out.
TK_API tk_metric *tk_accuracy(tk_context *tk);

/// "mae": the mean absolute difference between "output" and "target".
TK_API tk_metric *tk_mean_absolute_error(tk_context *tk);

/// Adds a batch to the counts.
TK_API void tk_metric_update(tk_metric *metric, const tk_batch *batch, const tk_batch *outputs);

/// The value over the batches since the last reset.
TK_API double tk_metric_value(const tk_metric *metric);

/// Zeroes the counts.
TK_API void tk_metric_reset(tk_metric *metric);

// ===== api/progress.h ============================================================================
// Progress printing, for the trainer and for your own loops.

typedef struct tk_progress tk_progress;

typedef struct tk_progress_desc {
    const char *label;
    int64_t total;    ///< zero if unknown
    const char *unit; ///< what is counted, for the rate; default "it"
    double interval;  ///< seconds between updates; default 0.1 on a terminal, otherwise 10
} tk_progress_desc;

/// Starts a display. On a terminal it is a bar that fits the width, with the rate and the time
/// left, in colour unless NO_COLOR is set. Elsewhere it is plain lines.
TK_API tk_progress *tk_progress_create(tk_context *tk, const tk_progress_desc *desc);

/// Reports that `done` of the total are done, with a printf-style note such as "loss %.4f", or
/// NULL. It is cheap to call at every step.
TK_API void tk_progress_update(tk_progress *progress, int64_t done, const char *format, ...)
    TK__PRINTF(3, 4);

/// Prints the closing line, with a note or NULL, and releases the display.
TK_API void tk_progress_finish(tk_progress *progress, const char *format, ...) TK__PRINTF(2, 3);

// ===== api/trainer.h =============================================================================
// The trainer: the loop, evaluation, and callbacks on its events.

typedef struct tk_trainer tk_trainer;
typedef struct tk_callback tk_callback;

#define TK_MAX_METRICS 8

typedef struct tk_trainer_desc {
    tk_module *model;
    tk_loader_desc train;
    tk_loader_desc eval;     ///< optional; its batch size defaults to that of `train`
    tk_optimizer *optimizer; ///< default: SGD with a rate of 0.1
    tk_loss loss;            ///< default: the model's
    /// Logged as "eval/NAME". Default: accuracy, for a classifier with no loss of its own.
    tk_metric *metrics[TK_MAX_METRICS];
    bool train_metrics; ///< also logs the metrics over each training epoch, as "train/NAME"
    /// A whole number of epochs, batches or samples: "10ep", "500ba", "1e6sp". Default "1ep".
    const char *duration;
    const char *eval_interval;    ///< default "1ep"; "0ep" is never. The run's end counts too.
    const char *iteration_length; ///< in epochs; turns on the ITERATION events
    bool no_progress;
} tk_trainer_desc;

/// Makes a trainer. It shares the model, datasets and optimizer, and on success takes over the
/// metrics.
TK_API tk_trainer *tk_trainer_create(tk_context *tk, const tk_trainer_desc *desc);

/// Trains until the duration is over, a callback stops the run, or something fails. Calling
/// it again goes on from there. It puts the model in training mode, and leaves it so.
TK_API void tk_fit(tk_trainer *trainer);

/// Evaluates now, and logs "eval/loss" and the metrics.
TK_API void tk_evaluate(tk_trainer *trainer);

typedef void (*tk_prediction_visitor)(tk_context *tk, const tk_batch *batch,
                                      const tk_batch *outputs, void *user);

/// Runs the model in evaluation mode over one epoch of `data`, and shows `visit` each batch.
TK_API void tk_predict(tk_trainer *trainer, const tk_loader_desc *data, tk_prediction_visitor visit,
                       void *user);

/// Ends the run after the current batch. The last evaluation still happens.
TK_API void tk_stop(tk_trainer *trainer);

/// Records a value under a name such as "train/noise", for tk_latest and for stoppers.
TK_API void tk_log_metric(tk_trainer *trainer, const char *name, double value);

/// The last value logged under `name`. An unknown name is an error that lists the known ones.
TK_API double tk_latest(tk_trainer *trainer, const char *name);

typedef struct tk_result {
    const char *name;
    double value;
} tk_result;

typedef struct tk_results {
    const tk_result *items;
    int count;
} tk_results;

/// The last value of everything logged, valid until the trainer logs again.
TK_API tk_results tk_all_results(const tk_trainer *trainer);

/// Writes "model.safetensors" and "all_results.json" into `folder`. In the JSON keys a slash
/// becomes an underscore.
TK_API void tk_save_run(tk_module *model, tk_results results, const char *folder);

/// In the order in which they happen. docs/training.md says what is valid at each.
typedef enum tk_event {
    TK_EVENT_INIT,
    TK_EVENT_BEFORE_LOAD,
    TK_EVENT_AFTER_LOAD,
    TK_EVENT_FIT_START,
    TK_EVENT_ITERATION_START,
    TK_EVENT_EPOCH_START,
    TK_EVENT_BEFORE_DATALOADER,
    TK_EVENT_AFTER_DATALOADER,
    TK_EVENT_BATCH_START,
    TK_EVENT_BEFORE_TRAIN_BATCH,
    TK_EVENT_BEFORE_FORWARD,
    TK_EVENT_AFTER_FORWARD,
    TK_EVENT_BEFORE_LOSS,
    TK_EVENT_AFTER_LOSS,
    TK_EVENT_BEFORE_BACKWARD,
    TK_EVENT_AFTER_BACKWARD,
    TK_EVENT_AFTER_TRAIN_BATCH,
    TK_EVENT_BATCH_END,
    TK_EVENT_BATCH_CHECKPOINT,
    TK_EVENT_EPOCH_END,
    TK_EVENT_EPOCH_CHECKPOINT,
    TK_EVENT_ITERATION_END,
    TK_EVENT_ITERATION_CHECKPOINT,
    TK_EVENT_FIT_END,
    TK_EVENT_EVAL_STANDALONE_START,
    TK_EVENT_EVAL_BEFORE_ALL,
    TK_EVENT_EVAL_START,
    TK_EVENT_EVAL_BATCH_START,
    TK_EVENT_EVAL_BEFORE_FORWARD,
    TK_EVENT_EVAL_AFTER_FORWARD,
    TK_EVENT_EVAL_BATCH_END,
    TK_EVENT_EVAL_END,
    TK_EVENT_EVAL_AFTER_ALL,
    TK_EVENT_EVAL_STANDALONE_END,
    TK_EVENT_PREDICT_START,
    TK_EVENT_PREDICT_BATCH_START,
    TK_EVENT_PREDICT_BEFORE_FORWARD,
    TK_EVENT_PREDICT_AFTER_FORWARD,
    TK_EVENT_PREDICT_BATCH_END,
    TK_EVENT_PREDICT_END
} tk_event;

/// The event's name in lower case, such as "batch_end".
TK_API const char *tk_event_name(tk_event event);

/// How much has been done. The counters advance just before the event that ends their unit.
typedef struct tk_timestamp {
    int64_t iteration;
    int64_t epoch;
    int64_t batch;
    int64_t sample;
    int64_t batch_in_epoch;
    int64_t sample_in_epoch;
} tk_timestamp;

/// What a callback sees. It may change `batch`, `outputs` and `loss`; the rest is for reading.
typedef struct tk_state {
    tk_context *tk;
    tk_trainer *trainer;
    tk_module *model;
    tk_optimizer *optimizer;
    const char *label; ///< "train", "eval" or "predict"
    tk_timestamp time;
    tk_timestamp eval_time; ///< within the current evaluation or prediction
    int64_t total_batches;  ///< that the duration comes to
    tk_batch batch;
    tk_batch outputs;
    tk_tensor loss;
} tk_state;

typedef struct tk_callback_desc {
    void (*on_event)(tk_state *state, tk_event event, void *user);
    void (*close)(void *user); ///< optional; called once, when the callback is freed
    void *user;
} tk_callback_desc;

/// Makes your own callback.
TK_API tk_callback *tk_callback_create(tk_context *tk, const tk_callback_desc *desc);

/// Hands a callback to one trainer. Callbacks run in the order added, but in reverse at INIT.
TK_API void tk_add_callback(tk_trainer *trainer, tk_callback *callback);

typedef enum tk_goal {
    TK_GOAL_AUTO, ///< minimise if the name holds "loss", "error", "perplexity", "mae" or "mse"
    TK_GOAL_MINIMIZE,
    TK_GOAL_MAXIMIZE
} tk_goal;

typedef struct tk_early_stopper_desc {
    const char *monitor; ///< default "eval/loss"
    tk_goal goal;
    double min_delta;     ///< a gain must be more than this to count
    const char *patience; ///< default "1ep"
} tk_early_stopper_desc;

/// Stops the run when more than `patience` has passed since the monitored value was best.
TK_API tk_callback *tk_early_stopper(tk_context *tk, const tk_early_stopper_desc *desc);

// ===== api/flags.h ===============================================================================
// Command-line flags for training programs, named as in Hugging Face's scripts.

/// The flags that every training program takes. Fill in your defaults, then parse.
typedef struct tk_run_flags {
    const char *output_dir;
    int threads;
    int seed;
    int per_device_train_batch_size;
    int per_device_eval_batch_size;
    double num_train_epochs; ///< may have a fraction
    int max_steps;           ///< if positive, overrides the epochs
    double learning_rate;
    double weight_decay; ///< never on biases or the weights of norms
    tk_optional adam_beta1;
    tk_optional adam_beta2;
    double adam_epsilon;
    int eval_steps; ///< batches between evaluations; default: an epoch
    bool dataloader_drop_last;
    int dataloader_num_workers;
} tk_run_flags;

/// One of your own flags. Point exactly one of the four targets at a variable with its default.
typedef struct tk_flag {
    const char *name; ///< without the dashes
    const char *help;
    const char **text;
    int *integer;
    double *number;
    bool *boolean;       ///< given bare, or with true or false
    const char *choices; ///< for text: the values allowed, as "mlp|cnn"
    bool positive;       ///< for numbers: refuses zero and less
} tk_flag;

#define TK_MAX_FLAGS 32

typedef struct tk_flags_desc {
    const char *about; ///< the first line of the help
    tk_run_flags *run; ///< optional
    tk_flag flags[TK_MAX_FLAGS];
} tk_flags_desc;

/// Reads "--name value" and "--name=value"; a unique prefix of a name will do, and the last
/// value wins. Returns true if the program should go on. Otherwise it has printed the help
/// (`exit_status` is 0) or what is wrong (2).
TK_API bool tk_parse_flags(int argc, char **argv, const tk_flags_desc *desc, int *exit_status);

/// Fills in the loaders' options, the duration and an AdamW optimizer from the flags. Give `desc`
/// its training set first. The duration's text lives as long as the context.
TK_API void tk_apply_flags(tk_context *tk, const tk_run_flags *run, tk_trainer_desc *desc);

#endif // TRAINKIT_H

#if defined(TRAINKIT_IMPLEMENTATION) && !defined(TK__IMPLEMENTED)
#define TK__IMPLEMENTED

// ===== base/platform.h ===========================================================================
// What differs between compilers and systems, and the helpers that every part uses.

#include <errno.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#error "trainkit.h needs a little-endian CPU"
#endif

#if defined(__unix__) || defined(__APPLE__)
#define TK__POSIX 1
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#if defined(TK__POSIX) && defined(__GNUC__) && !defined(TRAINKIT_NO_THREADS)
#define TK__THREADS 1
#endif

#if defined(__GNUC__) && defined(__x86_64__)
#define TK__X86 1
#elif defined(__GNUC__) && defined(__aarch64__)
#define TK__ARM64 1
#endif

#define TK__PRIVATE static TK__UNUSED

#ifdef __cplusplus
// clang-format off
#define TK__ZERO {}
#else
#define TK__ZERO {0}
// clang-format on
#endif

#define TK__COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// Declares `name` as a copy of `*desc`, or as all zeros if `desc` is NULL.
#define TK__OPTIONS(type, name, desc)                                                              \
    type name;                                                                                     \
    tk__copy_or_zero(&(name), desc, sizeof(type))

TK__PRIVATE void tk__copy_or_zero(void *target, const void *source, size_t size) {
    if (source)
        memcpy(target, source, size);
    else
        memset(target, 0, size);
}

TK__PRIVATE int64_t tk__min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

TK__PRIVATE int64_t tk__max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

TK__PRIVATE int64_t tk__ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

TK__PRIVATE int64_t tk__round_up(int64_t value, int64_t multiple) {
    return tk__ceil_div(value, multiple) * multiple;
}

TK__PRIVATE int tk__int_or(int value, int fallback) {
    return value != 0 ? value : fallback;
}

TK__PRIVATE double tk__double_or(double value, double fallback) {
    return value != 0 ? value : fallback;
}

TK__PRIVATE double tk__optional_or(tk_optional option, double fallback) {
    return option.set ? option.value : fallback;
}

TK__PRIVATE const char *tk__text_or(const char *text, const char *fallback) {
    return text ? text : fallback;
}

// These two look at the bits, because -ffast-math lets the compiler assume that isnan is false.
TK__PRIVATE bool tk__is_nan(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & 0x7fffffffu) > 0x7f800000u;
}

TK__PRIVATE bool tk__is_finite(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits >> 52 & 0x7ff) != 0x7ff;
}

// ===== base/thread.h =============================================================================
// Threads, locks and atomics. Without threads, locks do nothing and no thread ever starts.

#ifdef TK__THREADS

#include <pthread.h>
#include <sched.h>

typedef pthread_t tk__thread;

// A lock with one condition to wait for.
typedef struct tk__monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} tk__monitor;

TK__PRIVATE bool tk__monitor_init(tk__monitor *monitor) {
    if (pthread_mutex_init(&monitor->mutex, NULL) != 0)
        return false;
    if (pthread_cond_init(&monitor->changed, NULL) == 0)
        return true;
    pthread_mutex_destroy(&monitor->mutex);
    return false;
}

TK__PRIVATE void tk__monitor_destroy(tk__monitor *monitor) {
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->mutex);
}

TK__PRIVATE bool tk__thread_start(tk__thread *thread, void *(*run)(void *), void *argument) {
    return pthread_create(thread, NULL, run, argument) == 0;
}

#define tk__thread_join(thread) pthread_join(thread, NULL)
#define tk__yield() sched_yield()
#define tk__lock(monitor) pthread_mutex_lock(&(monitor)->mutex)
#define tk__unlock(monitor) pthread_mutex_unlock(&(monitor)->mutex)
#define tk__wait(monitor) pthread_cond_wait(&(monitor)->changed, &(monitor)->mutex)
#define tk__notify_all(monitor) pthread_cond_broadcast(&(monitor)->changed)

// Builtins, since _Atomic is not C++. tk__atomic_add returns the new value.
#define tk__atomic_load(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define tk__atomic_store(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
#define tk__atomic_add(place, value) __atomic_add_fetch(place, value, __ATOMIC_SEQ_CST)

#else

typedef int tk__thread;
typedef int tk__monitor;

#define tk__monitor_init(monitor) ((void)(monitor), true)
#define tk__monitor_destroy(monitor) ((void)(monitor))
#define tk__thread_start(thread, run, argument)                                                    \
    ((void)(thread), (void)(run), (void)(argument), false)
#define tk__thread_join(thread) ((void)(thread))
#define tk__yield() ((void)0)
#define tk__lock(monitor) ((void)(monitor))
#define tk__unlock(monitor) ((void)(monitor))
#define tk__wait(monitor) ((void)(monitor))
#define tk__notify_all(monitor) ((void)(monitor))
#define tk__atomic_load(place) (*(place))
#define tk__atomic_store(place, value) (*(place) = (value))
#define tk__atomic_add(place, value) (*(place) += (value))

#endif

// ===== base/state.h ==============================================================================
// What a context holds. The other parts of this layer each manage a piece of it.

#define TK__SIZE_CLASSES 288

// The allocator and its budget, which a context shares with its loaders' workers.
typedef struct tk__heap {
    tk__monitor lock;
    tk_allocator allocator;
    size_t limit;
    size_t reserved;
    size_t peak_reserved;
    uint64_t calls;
} tk__heap;

// Weights draw from their own stream, so that a dropout layer does not change them.
typedef enum tk__stream {
    TK__STREAM_WEIGHTS,
    TK__STREAM_OPS,
    TK__STREAM_COUNT
} tk__stream;

typedef struct tk__random_state {
    uint64_t seed;
    uint64_t draws[TK__STREAM_COUNT];
} tk__random_state;

struct tk_context {
    tk_error_code error;
    char message[640];
    const char *call; // the public function that is running, for messages
    bool error_has_layer;

    tk__heap own_heap;
    tk__heap *heap;
    struct tk__block *free_blocks[TK__SIZE_CLASSES];
    size_t in_use;
    size_t peak_in_use;

    tk_isa isa;
    int threads;
    struct tk__pool *pool;
    char *scratch;
    size_t scratch_per_thread;

    tk__random_state random;
    struct tk__object *newest_object;

    // The tensor layer attaches the tape when it first needs one.
    struct tk__tape *tape;
    void (*destroy_tape)(tk_context *tk);
    bool no_grad;
    bool detect_nan;

    void (*print)(const char *text, void *user);
    void *print_user;
    bool line_is_open; // a progress bar is on the last line, and the next text must erase it
};

// ===== base/text.h ===============================================================================
// Short texts in fixed buffers, and numbers that read the same in every locale.
// Returned by value, so that it can be an argument: printf("%s", tk__number(x).text).

typedef struct tk__text {
    char text[400];
} tk__text;

// Appends what fits. A text that was cut ends in dots.
TK__PRIVATE void tk__append_list(tk__text *line, const char *format, va_list arguments) {
    size_t used = strlen(line->text);
    size_t room = sizeof line->text - used;
    int wanted = vsnprintf(line->text + used, room, format, arguments);
    if (wanted > 0 && (size_t)wanted >= room)
        memcpy(line->text + sizeof line->text - 4, "...", 4);
}

TK__PRIVATE TK__PRINTF(2, 3) void tk__append(tk__text *line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tk__append_list(line, format, arguments);
    va_end(arguments);
}

TK__PRIVATE TK__PRINTF(1, 2) tk__text tk__format(const char *format, ...) {
    tk__text line;
    line.text[0] = 0;
    va_list arguments;
    va_start(arguments, format);
    tk__append_list(&line, format, arguments);
    va_end(arguments);
    return line;
}

// Appends to a list of the form "a, b, c".
TK__PRIVATE void tk__append_item(tk__text *list, const char *item) {
    tk__append(list, "%s%s", list->text[0] ? ", " : "", item);
}

// Names from users and files must not steer the terminal that shows them.
TK__PRIVATE void tk__blank_control_bytes(char *text) {
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            *text = ' ';
    }
}

TK__PRIVATE bool tk__is_digit(int character) {
    return character >= '0' && character <= '9';
}

TK__PRIVATE tk__text tk__lowercase(const char *text) {
    tk__text lower = tk__format("%s", text);
    for (char *at = lower.text; *at; at++) {
        if (*at >= 'A' && *at <= 'Z')
            *at = (char)(*at - 'A' + 'a');
    }
    return lower;
}

TK__PRIVATE tk__text tk__decimal_point(void) {
    tk__text half = tk__format("%.1f", 0.5);
    return tk__format("%.*s", (int)strlen(half.text) - 2, half.text + 1);
}

TK__PRIVATE tk__text tk__replace_first(const char *text, const char *from, const char *to) {
    const char *found = strstr(text, from);
    if (!found)
        return tk__format("%s", text);
    return tk__format("%.*s%s%s", (int)(found - text), text, to, found + strlen(from));
}

// Reads a finite decimal number with a point that fills all `length` bytes.
TK__PRIVATE bool tk__parse_number(const char *text, size_t length, double *value) {
    if (length == 0 || length > 350)
        return false;
    tk__text copy = tk__format("%.*s", (int)length, text);
    if (strspn(copy.text, "0123456789+-.eE") != length)
        return false;
    tk__text local = tk__replace_first(copy.text, ".", tk__decimal_point().text);
    char *end;
    *value = strtod(local.text, &end);
    return *end == 0 && tk__is_finite(*value);
}

// The shortest text, with a point, that reads back as `value`.
TK__PRIVATE tk__text tk__number(double value) {
    tk__text local = tk__format("%.15g", value);
    for (int digits = 16; digits <= 17 && strtod(local.text, NULL) != value; digits++)
        local = tk__format("%.*g", digits, value);
    return tk__replace_first(local.text, tk__decimal_point().text, ".");
}

// ===== base/error.h ==============================================================================
// Sticky errors: the first failure stays in the context, and later calls do nothing.

TK_API bool tk_failed(const tk_context *tk) {
    return !tk || tk->error != TK_ERR_NONE;
}

TK_API const char *tk_error(const tk_context *tk) {
    return tk ? tk->message : "tk_create: out of memory";
}

TK_API tk_error_code tk_error_kind(const tk_context *tk) {
    return tk ? tk->error : TK_ERR_MEMORY;
}

TK_API void tk_clear_error(tk_context *tk) {
    if (!tk)
        return;
    tk->error = TK_ERR_NONE;
    tk->message[0] = 0;
    tk->error_has_layer = false;
}

// Starts a public function. Returns false if it should do nothing.
TK__PRIVATE bool tk__enter(tk_context *tk, const char *call) {
    if (tk_failed(tk))
        return false;
    tk->call = call;
    return true;
}

TK__PRIVATE void tk__extend_error_list(tk_context *tk, const char *format, va_list arguments) {
    size_t used = strlen(tk->message);
    vsnprintf(tk->message + used, sizeof tk->message - used, format, arguments);
    tk__blank_control_bytes(tk->message);
}

// Adds to the message, as the failure passes a caller that knows more.
TK__PRIVATE TK__PRINTF(2, 3) void tk__extend_error(tk_context *tk, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tk__extend_error_list(tk, format, arguments);
    va_end(arguments);
}

TK__PRIVATE TK__PRINTF(3, 4) void tk__raise(tk_context *tk, tk_error_code code, const char *format,
                                            ...) {
    if (tk_failed(tk))
        return;
    tk->error = code;
    tk__extend_error(tk, "%s: ", tk->call);
    va_list arguments;
    va_start(arguments, format);
    tk__extend_error_list(tk, format, arguments);
    va_end(arguments);
}

// Both are expressions, false on failure, so that checks chain with &&. The message's arguments
// are worked out only when it is needed.
#define tk__fail(tk, code, ...) (tk__raise(tk, code, __VA_ARGS__), false)
#define tk__check(tk, holds, code, ...) ((holds) || tk__fail(tk, code, __VA_ARGS__))

TK_API void tk_fail(tk_context *tk, const char *format, ...) {
    if (tk_failed(tk))
        return;
    tk->error = TK_ERR_USER;
    va_list arguments;
    va_start(arguments, format);
    tk__extend_error_list(tk, tk__text_or(format, "tk_fail"), arguments);
    va_end(arguments);
}

TK__PRIVATE bool tk__check_given(tk_context *tk, bool given, const char *what) {
    return tk__check(tk, given, TK_ERR_ARGUMENT, "%s is missing", what);
}

TK__PRIVATE bool tk__check_range(tk_context *tk, const char *what, double value, double low,
                                 double high) {
    if (tk__is_finite(value) && value >= low && value <= high)
        return true;
    if (high >= DBL_MAX)
        return tk__fail(tk, TK_ERR_ARGUMENT, "%s is %g, but must be at least %g", what, value, low);
    return tk__fail(tk, TK_ERR_ARGUMENT, "%s is %g, but must be from %g to %g", what, value, low,
                    high);
}

TK__PRIVATE bool tk__check_positive(tk_context *tk, const char *what, int64_t value) {
    return tk__check(tk, value > 0, TK_ERR_ARGUMENT, "%s is %lld, but must be at least 1", what,
                     (long long)value);
}

// Copies a name that is neither empty nor too long.
TK__PRIVATE bool tk__copy_name(tk_context *tk, char target[TK_MAX_NAME], const char *name) {
    if (!tk__check_given(tk, name && name[0], "the name"))
        return false;
    size_t length = strlen(name);
    if (length >= TK_MAX_NAME)
        return tk__fail(tk, TK_ERR_ARGUMENT, "the name \"%.100s\" is longer than %d bytes", name,
                        TK_MAX_NAME - 1);
    memmove(target, name, length + 1);
    return true;
}

// ===== base/memory.h =============================================================================
// The pooled allocator. A freed block waits on the list of its size class, so a step that
// repeats the one before never reaches the system's allocator. Blocks are aligned to a cache
// line and counted, so that tensors and the tape can share them.

#if defined(__SANITIZE_ADDRESS__)
#define TK__ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TK__ASAN 1
#endif
#endif

// AddressSanitizer cannot see into a pool unless it is told what is free.
#ifdef TK__ASAN
#include <sanitizer/asan_interface.h>
#define tk__forbid(memory, size) ASAN_POISON_MEMORY_REGION(memory, size)
#define tk__allow(memory, size) ASAN_UNPOISON_MEMORY_REGION(memory, size)
#else
#define tk__forbid(memory, size) ((void)0)
#define tk__allow(memory, size) ((void)0)
#endif

#define TK__CACHE_LINE 64
#define TK__MAX_BYTES (SIZE_MAX / 4 < (1ull << 43) ? (uint64_t)(SIZE_MAX / 4) : 1ull << 43)

// Stands just before the memory that it describes.
typedef struct tk__block {
    struct tk__block *next_free;
    void *allocation;
    size_t capacity;
    int size_class;
    int references;
} tk__block;

#define TK__BLOCK_OVERHEAD (sizeof(tk__block) + TK__CACHE_LINE)

TK__PRIVATE tk__block *tk__block_of(const void *memory) {
    return (tk__block *)(uintptr_t)memory - 1;
}

// Eight classes to each doubling, so at most an eighth of a large block is unused.
TK__PRIVATE int tk__size_class(size_t size, size_t *capacity) {
    size_t last = size > 0 ? size - 1 : 0;
    int shift = 6;
    while (last >> shift >= 16)
        shift++;
    *capacity = ((last >> shift) + 1) << shift;
    return (shift - 6) * 8 + (int)(last >> shift);
}

TK__PRIVATE void *tk__heap_allocate(tk__heap *heap, size_t size) {
    void *memory = NULL;
    tk__lock(&heap->lock);
    if (heap->limit == 0 || heap->reserved + size <= heap->limit) {
        heap->calls++;
        memory = heap->allocator.allocate(size, heap->allocator.user);
    }
    if (memory)
        heap->reserved += size;
    if (heap->reserved > heap->peak_reserved)
        heap->peak_reserved = heap->reserved;
    tk__unlock(&heap->lock);
    return memory;
}

TK__PRIVATE void tk__heap_release(tk__heap *heap, tk__block *block) {
    size_t size = block->capacity + TK__BLOCK_OVERHEAD;
    tk__allow(block + 1, block->capacity);
    tk__lock(&heap->lock);
    heap->reserved -= size;
    heap->allocator.release(block->allocation, size, heap->allocator.user);
    tk__unlock(&heap->lock);
}

// Gives every waiting block back to the allocator. Returns whether there were any.
TK__PRIVATE bool tk__trim(tk_context *tk) {
    bool trimmed = false;
    for (int size_class = 0; size_class < TK__SIZE_CLASSES; size_class++) {
        while (tk->free_blocks[size_class]) {
            tk__block *block = tk->free_blocks[size_class];
            tk->free_blocks[size_class] = block->next_free;
            tk__heap_release(tk->heap, block);
            trimmed = true;
        }
    }
    return trimmed;
}

TK_API tk_memory_stats tk_memory(tk_context *tk) {
    tk_memory_stats stats = TK__ZERO;
    if (!tk)
        return stats;
    stats.in_use = tk->in_use;
    stats.peak_in_use = tk->peak_in_use;
    tk__lock(&tk->heap->lock);
    stats.reserved = tk->heap->reserved;
    stats.peak_reserved = tk->heap->peak_reserved;
    stats.allocator_calls = tk->heap->calls;
    tk__unlock(&tk->heap->lock);
    return stats;
}

TK__PRIVATE void tk__raise_out_of_memory(tk_context *tk, size_t size) {
    size_t held = tk_memory(tk).reserved;
    size_t limit = tk->heap->limit;
    if (limit != 0 && held + size > limit)
        tk__raise(
            tk, TK_ERR_MEMORY,
            "out of memory: %zu more bytes, with %zu held, would pass the memory limit of %zu",
            size, held, limit);
    else
        tk__raise(tk, TK_ERR_MEMORY,
                  "out of memory: the allocator refused %zu bytes, with %zu held", size, held);
}

TK__PRIVATE tk__block *tk__new_block(tk_context *tk, size_t capacity, int size_class) {
    size_t size = capacity + TK__BLOCK_OVERHEAD;
    char *allocation = (char *)tk__heap_allocate(tk->heap, size);
    if (!allocation && tk__trim(tk))
        allocation = (char *)tk__heap_allocate(tk->heap, size);
    if (!allocation) {
        tk__raise_out_of_memory(tk, size);
        return NULL;
    }
    char *memory = allocation + TK__BLOCK_OVERHEAD;
    tk__block *block = tk__block_of(memory - (uintptr_t)memory % TK__CACHE_LINE);
    block->allocation = allocation;
    block->capacity = capacity;
    block->size_class = size_class;
    tk__forbid(block + 1, capacity);
    return block;
}

// Uninitialised memory for `count` items. On failure it sets the error and returns NULL.
TK__PRIVATE void *tk__allocate(tk_context *tk, int64_t count, size_t item_size) {
    if (count < 0 || (double)count * (double)item_size > (double)TK__MAX_BYTES) {
        tk__raise(tk, TK_ERR_MEMORY, "out of memory: %lld items of %zu bytes are too many",
                  (long long)count, item_size);
        return NULL;
    }
    size_t size = (size_t)count * item_size;
    size_t capacity;
    int size_class = tk__size_class(size, &capacity);
    tk__block *block = tk->free_blocks[size_class];
    if (block)
        tk->free_blocks[size_class] = block->next_free;
    else
        block = tk__new_block(tk, capacity, size_class);
    if (!block)
        return NULL;
    block->references = 1;
    tk->in_use += capacity;
    if (tk->in_use > tk->peak_in_use)
        tk->peak_in_use = tk->in_use;
    tk__allow(block + 1, size);
    return block + 1;
}

TK__PRIVATE void *tk__allocate_zeroed(tk_context *tk, int64_t count, size_t item_size) {
    void *memory = tk__allocate(tk, count, item_size);
    if (memory)
        memset(memory, 0, (size_t)count * item_size);
    return memory;
}

#define TK__NEW(tk, type, count) ((type *)tk__allocate_zeroed(tk, count, sizeof(type)))

TK__PRIVATE float *tk__new_floats(tk_context *tk, int64_t count) {
    return (float *)tk__allocate(tk, count, sizeof(float));
}

TK__PRIVATE void *tk__duplicate(tk_context *tk, const void *source, size_t size) {
    void *copy = tk__allocate(tk, 1, size);
    if (copy)
        tk__copy_or_zero(copy, source, size);
    return copy;
}

// Adds an owner. Each owner calls tk__free.
TK__PRIVATE void *tk__share(const void *memory) {
    if (memory)
        tk__block_of(memory)->references++;
    return (void *)(uintptr_t)memory;
}

TK__PRIVATE bool tk__is_shared(const void *memory) {
    return tk__block_of(memory)->references > 1;
}

TK__PRIVATE void tk__free(tk_context *tk, const void *memory) {
    if (!memory)
        return;
    tk__block *block = tk__block_of(memory);
    if (--block->references > 0)
        return;
    tk->in_use -= block->capacity;
    tk__forbid(memory, block->capacity);
    block->next_free = tk->free_blocks[block->size_class];
    tk->free_blocks[block->size_class] = block;
}

// Frees an unshared block whose size will not be asked for again, such as a file's, past the pool.
TK__PRIVATE void tk__discard(tk_context *tk, const void *memory) {
    if (!memory)
        return;
    tk->in_use -= tk__block_of(memory)->capacity;
    tk__heap_release(tk->heap, tk__block_of(memory));
}

// Makes room for item number `used` in a growing array. Returns the array, which may have moved,
// or NULL with the old one intact.
TK__PRIVATE void *tk__grow(tk_context *tk, void *items, int64_t used, size_t item_size) {
    size_t size = (size_t)used * item_size;
    if (items && size + item_size <= tk__block_of(items)->capacity) {
        tk__allow(items, size + item_size);
        return items;
    }
    void *larger = tk__allocate(tk, 2 * used + 4, item_size);
    if (larger && items) {
        memcpy(larger, items, size);
        tk__free(tk, items);
    }
    return larger;
}

// Makes sure that each thread has `size` bytes of scratch memory, which lasts for one kernel.
TK__PRIVATE bool tk__reserve_scratch(tk_context *tk, size_t size) {
    if (size <= tk->scratch_per_thread)
        return true;
    size = (size_t)tk__round_up((int64_t)size, TK__CACHE_LINE);
    tk__discard(tk, tk->scratch);
    tk->scratch = (char *)tk__allocate(tk, tk->threads, size);
    tk->scratch_per_thread = tk->scratch ? size : 0;
    return tk->scratch != NULL;
}

TK__PRIVATE void *tk__scratch(const tk_context *tk, int thread) {
    return tk->scratch + (size_t)thread * tk->scratch_per_thread;
}

// ===== base/object.h =============================================================================
// Ownership. Every public handle starts with a tk__object, which counts its users: the program,
// until it calls tk_release, and any other object that needs it.

typedef struct tk__object {
    tk_context *tk;
    void (*destroy)(void *object); // frees what the object holds, but not the object
    int users;
    bool held_by_program;
    struct tk__object *older; // the context's list of all that the program holds
    struct tk__object *newer;
} tk__object;

TK__PRIVATE void *tk__new_object(tk_context *tk, size_t size, void (*destroy)(void *)) {
    tk__object *object = (tk__object *)tk__allocate_zeroed(tk, 1, size);
    if (!object)
        return NULL;
    object->tk = tk;
    object->destroy = destroy;
    object->users = 1;
    object->held_by_program = true;
    object->older = tk->newest_object;
    if (object->older)
        object->older->newer = object;
    tk->newest_object = object;
    return object;
}

#define TK__NEW_OBJECT(tk, type, destroy) ((type *)tk__new_object(tk, sizeof(type), destroy))

// Starts a public function of an object. Returns its context, or NULL if it should do nothing.
TK__PRIVATE tk_context *tk__enter_object(const void *handle, const char *call) {
    tk_context *tk = handle ? ((const tk__object *)handle)->tk : NULL;
    return tk__enter(tk, call) ? tk : NULL;
}

TK__PRIVATE bool tk__check_object(tk_context *tk, const void *handle, const char *what) {
    return tk__check_given(tk, handle != NULL, what) &&
           tk__check(tk, ((const tk__object *)handle)->tk == tk, TK_ERR_ARGUMENT,
                     "%s belongs to another context", what);
}

TK__PRIVATE void tk__use(void *handle) {
    if (handle)
        ((tk__object *)handle)->users++;
}

TK__PRIVATE void tk__stop_using(void *handle) {
    tk__object *object = (tk__object *)handle;
    if (!object || --object->users > 0)
        return;
    if (object->destroy)
        object->destroy(object);
    tk__free(object->tk, object);
}

TK_API void tk_release(void *object) {
    tk__object *self = (tk__object *)object;
    if (!self || !self->held_by_program)
        return;
    self->held_by_program = false;
    if (self->older)
        self->older->newer = self->newer;
    if (self->newer)
        self->newer->older = self->older;
    else
        self->tk->newest_object = self->older;
    tk__stop_using(self);
}

// Takes an object over from the program, so that it goes when its new user does.
TK__PRIVATE void tk__adopt(void *handle) {
    tk__use(handle);
    tk_release(handle);
}

// Ends a constructor: a half-made object is released, and the program gets NULL.
TK__PRIVATE void *tk__finish_object(tk_context *tk, void *handle) {
    if (!tk_failed(tk))
        return handle;
    tk_release(handle);
    return NULL;
}

// ===== base/clock.h ==============================================================================
// The clock behind rates and spinning.

TK_API double tk_seconds(void) {
    struct timespec now;
    // Strict C11 hides the steady clock, and a header cannot undo that after the first #include.
#ifdef CLOCK_MONOTONIC
    clock_gettime(CLOCK_MONOTONIC, &now);
#else
    timespec_get(&now, TIME_UTC);
#endif
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// ===== base/cpu.h ================================================================================
// What the CPU can do, how many cores the process may use, and the floating-point mode.

#ifdef TK__X86
#include <cpuid.h>

// A CPU's wide registers are usable only if the OS saves them too, which XGETBV tells.
TK__PRIVATE tk_isa tk__x86_isa(unsigned leaf1_ecx, unsigned leaf7_ebx, unsigned saved_registers) {
    const unsigned fma_and_avx = 1u << 12 | 1u << 28;
    bool has_avx2 = (leaf1_ecx & fma_and_avx) == fma_and_avx && (leaf7_ebx & 1u << 5);
    if (!has_avx2 || (saved_registers & 0x06) != 0x06)
        return TK_ISA_SCALAR;
    bool has_avx512 = (leaf7_ebx & 1u << 16) && (saved_registers & 0xe6) == 0xe6;
    return has_avx512 ? TK_ISA_AVX512 : TK_ISA_AVX2;
}
#endif

TK__PRIVATE tk_isa tk__detect_isa(void) {
#if defined(TK__EMULATED_AVX512)
    return TK_ISA_AVX512;
#elif defined(TK__X86)
    const unsigned has_xgetbv = 1u << 27;
    unsigned leaf1_ecx = 0;
    unsigned leaf7_ebx = 0;
    unsigned saved_registers = 0;
    unsigned unused[3];
    __get_cpuid(1, &unused[0], &unused[1], &leaf1_ecx, &unused[2]);
    __get_cpuid_count(7, 0, &unused[0], &leaf7_ebx, &unused[1], &unused[2]);
    if (leaf1_ecx & has_xgetbv)
        __asm__ volatile("xgetbv" : "=a"(saved_registers), "=d"(unused[0]) : "c"(0));
    return tk__x86_isa(leaf1_ecx, leaf7_ebx, saved_registers);
#elif defined(TK__ARM64)
    return TK_ISA_NEON;
#else
    return TK_ISA_SCALAR;
#endif
}

// The widest set that `available` includes and `cap` allows.
TK__PRIVATE tk_isa tk__cap_isa(tk_isa available, tk_isa cap) {
    if (cap == TK_ISA_BEST || cap >= available)
        return available;
    return cap == TK_ISA_NEON ? TK_ISA_SCALAR : cap;
}

// The first line of a system file that starts with `key`, without the key; or "".
TK__PRIVATE tk__text tk__system_line(const char *path, const char *key) {
    tk__text line;
    tk__text found = TK__ZERO;
    FILE *file = fopen(path, "r");
    if (!file)
        return found;
    while (!found.text[0] && fgets(line.text, sizeof line.text, file)) {
        if (strncmp(line.text, key, strlen(key)) == 0)
            found = tk__format("%s", line.text + strlen(key));
    }
    fclose(file);
    found.text[strcspn(found.text, "\n")] = 0;
    return found;
}

// Whether a list such as "0-3,8" holds `cpu`. With a negative `cpu`, how many it holds.
TK__PRIVATE int tk__count_in_cpu_list(const char *list, long cpu) {
    long count = 0;
    while (*list) {
        char *end;
        long first = strtol(list, &end, 10);
        if (end == list)
            break;
        long last = *end == '-' ? strtol(end + 1, &end, 10) : first;
        count += cpu < 0 ? last - first + 1 : cpu >= first && cpu <= last;
        list = *end == ',' ? end + 1 : end;
    }
    return (int)count;
}

// Hyperthreads share one core's arithmetic units, so a pair of allowed siblings counts once.
TK__PRIVATE int tk__count_cores(const char *allowed) {
    int cores = 0;
    int left = tk__count_in_cpu_list(allowed, -1);
    for (long cpu = 0; left > 0 && cpu < 8192; cpu++) {
        if (!tk__count_in_cpu_list(allowed, cpu))
            continue;
        left--;
        tk__text path =
            tk__format("/sys/devices/system/cpu/cpu%ld/topology/thread_siblings_list", cpu);
        tk__text siblings = tk__system_line(path.text, "");
        long first = siblings.text[0] ? strtol(siblings.text, NULL, 10) : cpu;
        cores += first == cpu || !tk__count_in_cpu_list(allowed, first);
    }
    return cores;
}

// The cores that a cgroup's "QUOTA PERIOD" pays for. "max" and -1 mean no limit.
TK__PRIVATE int tk__cores_in_quota(const char *quota_and_period) {
    char *end;
    long long quota = strtoll(quota_and_period, &end, 10);
    long long period = strtoll(end, NULL, 10);
    return quota > 0 && period > 0 ? (int)tk__min(tk__ceil_div(quota, period), INT_MAX) : INT_MAX;
}

TK__PRIVATE int tk__cgroup_cores(void) {
    tk__text version1 =
        tk__format("%s %s", tk__system_line("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "").text,
                   tk__system_line("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "").text);
    int64_t cores = tk__cores_in_quota(version1.text);
    // In version 2 any group between the process's own and the root may set the limit.
    tk__text group = tk__format("/%s", tk__system_line("/proc/self/cgroup", "0::/").text);
    for (char *end = group.text + strlen(group.text); end; end = strrchr(group.text, '/')) {
        *end = 0;
        tk__text path = tk__format("/sys/fs/cgroup%s/cpu.max", group.text);
        cores = tk__min(cores, tk__cores_in_quota(tk__system_line(path.text, "").text));
    }
    return (int)cores;
}

TK__PRIVATE int tk__available_cores(void) {
    int64_t cores = 1;
#ifdef _SC_NPROCESSORS_ONLN
    cores = sysconf(_SC_NPROCESSORS_ONLN);
#endif
#ifdef __linux__
    int allowed = tk__count_cores(tk__system_line("/proc/self/status", "Cpus_allowed_list:").text);
    if (allowed > 0)
        cores = tk__min(cores, allowed);
    cores = tk__min(cores, tk__cgroup_cores());
#endif
    return (int)tk__max(cores, 1);
}

// Kernels round to nearest and treat denormals, which are up to a hundred times slower, as zero.
#if defined(TK__X86)
#define TK__KERNEL_FLOAT_MODE 0x9fc0u
#else
#define TK__KERNEL_FLOAT_MODE (1u << 24)
#endif

// Sets this thread's floating-point mode, and returns the one before.
TK__PRIVATE uint64_t tk__swap_float_mode(uint64_t mode) {
#if defined(TK__X86)
    uint32_t before;
    uint32_t after = (uint32_t)mode;
    __asm__ volatile("stmxcsr %0\n\tldmxcsr %1" : "=m"(before) : "m"(after) : "memory");
    return before;
#elif defined(TK__ARM64)
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(mode) : "memory");
    return before;
#else
    return mode;
#endif
}

// Tells the core that this thread is only waiting.
TK__PRIVATE void tk__pause(void) {
#if defined(TK__X86)
    __asm__ volatile("pause");
#elif defined(TK__ARM64)
    __asm__ volatile("yield");
#endif
}

// ===== base/pool.h ===============================================================================
// The thread pool. A job is cut into tasks, and each thread starts on its own share of them, so
// that it meets the same data in its cache at every step. One that runs out takes from the
// others, so a thread that is asleep or descheduled holds nobody up.

#define TK__MAX_THREADS 1024
#define TK__TASKS_PER_THREAD 8
#define TK__SPIN_SECONDS 200e-6

// About how many cheap elements are worth handing to another thread.
#define TK__GRAIN 8192

// Does items `begin` up to `end` of a job. `thread` selects scratch memory, never arithmetic.
typedef void (*tk__task)(const void *job, int64_t begin, int64_t end, int thread);

typedef struct tk__worker {
    int next_task; // atomic
    int end_task;
    struct tk__pool *pool;
    tk__thread thread;
    char own_cache_line[TK__CACHE_LINE];
} tk__worker;

typedef struct tk__pool {
    // The job, which changes only while none is open and nobody is inside.
    tk__task task;
    const void *job;
    int64_t count;
    int64_t items_per_task;
    unsigned open_job; // atomic: the job's number, or zero
    unsigned last_job;
    int stopping; // atomic
    char own_cache_line[TK__CACHE_LINE];
    int inside;   // atomic: the workers that may be reading the job
    int sleepers; // atomic

    tk__monitor monitor;
    int threads;
    int started;
    tk__worker *workers; // the first stands for the caller
} tk__pool;

TK__PRIVATE void tk__pool_run_tasks(tk__pool *pool, int thread) {
    for (int turn = 0; turn < pool->threads; turn++) {
        tk__worker *share = &pool->workers[(thread + turn) % pool->threads];
        while (tk__atomic_load(&share->next_task) < share->end_task) {
            int task = tk__atomic_add(&share->next_task, 1) - 1;
            if (task >= share->end_task)
                break;
            int64_t begin = task * pool->items_per_task;
            pool->task(pool->job, begin, tk__min(begin + pool->items_per_task, pool->count),
                       thread);
        }
    }
}

// One round of busy waiting. Now and then it offers the core to a thread with real work, and
// returns true.
TK__PRIVATE bool tk__spin(unsigned round) {
    tk__pause();
    if (round % 256 != 0)
        return false;
    tk__yield();
    return true;
}

TK__PRIVATE bool tk__pool_has_news(tk__pool *pool, unsigned done) {
    unsigned job = tk__atomic_load(&pool->open_job);
    return (job != 0 && job != done) || tk__atomic_load(&pool->stopping);
}

// Waking a thread takes longer than many ops, so a worker spins for a moment before it sleeps.
TK__PRIVATE void tk__pool_await(tk__pool *pool, unsigned done) {
    double start = tk_seconds();
    for (unsigned round = 1; !tk__pool_has_news(pool, done); round++) {
        if (!tk__spin(round) || fabs(tk_seconds() - start) < TK__SPIN_SECONDS)
            continue;
        tk__lock(&pool->monitor);
        tk__atomic_add(&pool->sleepers, 1);
        if (!tk__pool_has_news(pool, done))
            tk__wait(&pool->monitor);
        tk__atomic_add(&pool->sleepers, -1);
        tk__unlock(&pool->monitor);
        start = tk_seconds();
    }
}

TK__PRIVATE void *tk__worker_main(void *argument) {
    tk__worker *self = (tk__worker *)argument;
    tk__pool *pool = self->pool;
    unsigned done = 0;
    tk__swap_float_mode(TK__KERNEL_FLOAT_MODE);
    while (!tk__atomic_load(&pool->stopping)) {
        // Step inside first and look second: the caller closes first and looks second.
        tk__atomic_add(&pool->inside, 1);
        unsigned job = tk__atomic_load(&pool->open_job);
        if (job != 0) {
            tk__pool_run_tasks(pool, (int)(self - pool->workers));
            done = job;
        }
        tk__atomic_add(&pool->inside, -1);
        tk__pool_await(pool, done);
    }
    return NULL;
}

TK__PRIVATE void tk__pool_wake(tk__pool *pool) {
    tk__lock(&pool->monitor);
    tk__notify_all(&pool->monitor);
    tk__unlock(&pool->monitor);
}

TK__PRIVATE void tk__pool_destroy(tk_context *tk) {
    tk__pool *pool = tk->pool;
    if (!pool)
        return;
    tk__atomic_store(&pool->stopping, 1);
    tk__pool_wake(pool);
    for (int thread = 1; thread < pool->started; thread++)
        tk__thread_join(pool->workers[thread].thread);
    tk__monitor_destroy(&pool->monitor);
    tk__free(tk, pool->workers);
    tk__free(tk, pool);
    tk->pool = NULL;
}

TK__PRIVATE void tk__pool_create(tk_context *tk, int threads) {
    tk__pool *pool = TK__NEW(tk, tk__pool, 1);
    tk__worker *workers = TK__NEW(tk, tk__worker, threads);
    if (!pool || !workers ||
        !tk__check(tk, tk__monitor_init(&pool->monitor), TK_ERR_SYSTEM, "cannot make a lock")) {
        tk__free(tk, workers);
        tk__free(tk, pool);
        return;
    }
    tk->pool = pool;
    pool->workers = workers;
    pool->threads = threads;
    for (pool->started = 1; pool->started < threads; pool->started++) {
        tk__worker *worker = &workers[pool->started];
        worker->pool = pool;
        if (!tk__thread_start(&worker->thread, tk__worker_main, worker)) {
            tk__raise(tk, TK_ERR_SYSTEM, "cannot start thread %d of %d", pool->started + 1,
                      threads);
            tk__pool_destroy(tk);
            return;
        }
    }
    tk->threads = threads;
}

TK__PRIVATE void tk__pool_deal(tk__pool *pool, int64_t count, int64_t tasks) {
    pool->count = count;
    pool->items_per_task = tk__ceil_div(count, tasks);
    // Tasks over many elements start on a cache line.
    if (pool->items_per_task > 256)
        pool->items_per_task = tk__round_up(pool->items_per_task, 16);
    tasks = tk__ceil_div(count, pool->items_per_task);
    for (int thread = 0; thread < pool->threads; thread++) {
        pool->workers[thread].next_task = (int)tk__ceil_div(tasks * thread, pool->threads);
        pool->workers[thread].end_task = (int)tk__ceil_div(tasks * (thread + 1), pool->threads);
    }
}

TK__PRIVATE void tk__pool_run(tk__pool *pool) {
    pool->last_job = pool->last_job % UINT_MAX + 1;
    tk__atomic_store(&pool->open_job, pool->last_job);
    if (tk__atomic_load(&pool->sleepers) > 0)
        tk__pool_wake(pool);
    tk__pool_run_tasks(pool, 0);
    tk__atomic_store(&pool->open_job, 0u);
    for (unsigned round = 1; tk__atomic_load(&pool->inside) > 0; round++)
        tk__spin(round);
}

// Runs `task` over `count` items, at least `grain` at a time. Where the cuts fall depends on the
// thread count, so an item's result must not depend on them.
TK__PRIVATE void tk__parallel(tk_context *tk, int64_t count, int64_t grain, tk__task task,
                              const void *job) {
    if (count <= 0)
        return;
    uint64_t callers_mode = tk__swap_float_mode(TK__KERNEL_FLOAT_MODE);
    int64_t tasks = tk__min(count / tk__max(grain, 1), (int64_t)tk->threads * TK__TASKS_PER_THREAD);
    if (tasks > tk->threads && tasks < count)
        tasks -= tasks % tk->threads;
    if (tasks > 1 && tk->pool) {
        tk->pool->task = task;
        tk->pool->job = job;
        tk__pool_deal(tk->pool, count, tasks);
        tk__pool_run(tk->pool);
    } else {
        task(job, 0, count, 0);
    }
    tk__swap_float_mode(callers_mode);
}

// The grain for items of `elements` cheap elements each.
TK__PRIVATE int64_t tk__grain(int64_t elements) {
    return tk__ceil_div(TK__GRAIN, tk__max(elements, 1));
}

// ===== base/context.h ============================================================================
// Making and destroying contexts.

static const char *const tk__isa_names[] = {"best", "scalar", "neon", "avx2", "avx512"};

TK__PRIVATE void *tk__malloc(size_t size, void *user) {
    (void)user;
    return malloc(size);
}

TK__PRIVATE void tk__malloc_release(void *memory, size_t size, void *user) {
    (void)size;
    (void)user;
    free(memory);
}

TK__PRIVATE void tk__choose_isa(tk_context *tk, tk_isa cap) {
    if (!tk__check_range(tk, "max_isa", cap, TK_ISA_BEST, TK_ISA_AVX512))
        return;
    tk->isa = tk__cap_isa(tk__detect_isa(), cap);
    const char *variable = getenv("TRAINKIT_ISA");
    if (!variable || !variable[0])
        return;
    for (int isa = TK_ISA_SCALAR; isa <= TK_ISA_AVX512; isa++) {
        if (strcmp(tk__lowercase(variable).text, tk__isa_names[isa]) == 0) {
            tk->isa = tk__cap_isa(tk->isa, (tk_isa)isa);
            return;
        }
    }
    tk__raise(tk, TK_ERR_ARGUMENT,
              "TRAINKIT_ISA is \"%s\", but must be scalar, neon, avx2 or avx512", variable);
}

TK__PRIVATE void tk__start_threads(tk_context *tk, int threads) {
    if (tk_failed(tk) || !tk__check_range(tk, "threads", threads, 0, TK__MAX_THREADS))
        return;
#ifdef TK__THREADS
    if (threads == 0)
        threads = (int)tk__min(tk__available_cores(), TK__MAX_THREADS);
    if (threads > 1)
        tk__pool_create(tk, threads);
#endif
}

TK_API tk_context *tk_create(const tk_context_desc *desc) {
    TK__OPTIONS(tk_context_desc, options, desc);
    tk_allocator allocator = options.allocator;
    bool is_partial = !allocator.allocate != !allocator.release;
    if (!allocator.allocate || is_partial) {
        allocator.allocate = tk__malloc;
        allocator.release = tk__malloc_release;
    }
    tk_context *tk = (tk_context *)allocator.allocate(sizeof *tk, allocator.user);
    if (!tk)
        return NULL;
    memset(tk, 0, sizeof *tk);
    tk->heap = &tk->own_heap;
    if (!tk__monitor_init(&tk->heap->lock)) {
        allocator.release(tk, sizeof *tk, allocator.user);
        return NULL;
    }
    tk->heap->allocator = allocator;
    tk->heap->limit = options.memory_limit;
    tk->heap->reserved = sizeof *tk;
    tk->heap->peak_reserved = sizeof *tk;
    tk->heap->calls = 1;
    tk->call = __func__;
    tk->isa = TK_ISA_SCALAR;
    tk->threads = 1;
    tk->random.seed = options.seed;
    tk->print = options.print;
    tk->print_user = options.print_user;
    if (is_partial)
        tk__raise(tk, TK_ERR_ARGUMENT, "the allocator needs both allocate and release");
    tk__choose_isa(tk, options.max_isa);
    tk__start_threads(tk, options.threads);
    return tk;
}

// Makes a zeroed `worker` a one-thread context that draws on the budget of `tk`.
TK__PRIVATE void tk__init_worker_context(const tk_context *tk, tk_context *worker) {
    worker->heap = tk->heap;
    worker->isa = tk->isa;
    worker->threads = 1;
    worker->detect_nan = tk->detect_nan;
    worker->print = tk->print;
    worker->print_user = tk->print_user;
}

// Frees all that a context holds, but not the context.
TK__PRIVATE void tk__empty_context(tk_context *tk) {
    while (tk->newest_object)
        tk_release(tk->newest_object);
    if (tk->tape)
        tk->destroy_tape(tk);
    tk__pool_destroy(tk);
    tk__free(tk, tk->scratch);
    tk__trim(tk);
}

TK_API void tk_destroy(tk_context *tk) {
    if (!tk)
        return;
    tk__empty_context(tk);
    tk_allocator allocator = tk->heap->allocator;
    tk__monitor_destroy(&tk->heap->lock);
    allocator.release(tk, sizeof *tk, allocator.user);
}

TK_API int tk_threads(const tk_context *tk) {
    return tk ? tk->threads : 0;
}

TK_API const char *tk_isa_name(const tk_context *tk) {
    return tk__isa_names[tk ? tk->isa : TK_ISA_SCALAR];
}

// ===== base/bytes.h ==============================================================================
// A growing run of bytes: a file's contents, or text being built.

typedef struct tk__bytes {
    uint8_t *data;
    size_t size;
    size_t capacity;
} tk__bytes;

TK__PRIVATE void tk__bytes_free(tk_context *tk, tk__bytes *bytes) {
    tk__discard(tk, bytes->data);
    memset(bytes, 0, sizeof *bytes);
}

// Makes room for `extra` more bytes.
TK__PRIVATE bool tk__bytes_reserve(tk_context *tk, tk__bytes *bytes, size_t extra) {
    if (bytes->data && extra <= bytes->capacity - bytes->size)
        return true;
    int64_t capacity = tk__max((int64_t)bytes->size + (int64_t)extra, 2 * (int64_t)bytes->capacity);
    uint8_t *data = (uint8_t *)tk__allocate(tk, capacity, 1);
    if (!data)
        return false;
    if (bytes->data)
        memcpy(data, bytes->data, bytes->size);
    tk__discard(tk, bytes->data);
    bytes->data = data;
    bytes->capacity = (size_t)capacity;
    return true;
}

// Does nothing once the context has failed, so a writer checks once, at its end.
TK__PRIVATE void tk__bytes_add(tk_context *tk, tk__bytes *bytes, const void *data, size_t size) {
    if (tk_failed(tk) || !tk__bytes_reserve(tk, bytes, size))
        return;
    memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
}

TK__PRIVATE void tk__bytes_add_text(tk_context *tk, tk__bytes *bytes, const char *text) {
    tk__bytes_add(tk, bytes, text, strlen(text));
}

// `head`, `middle` and `tail` as one string, for tk__free.
TK__PRIVATE char *tk__concatenate(tk_context *tk, const char *head, const char *middle,
                                  const char *tail) {
    size_t size = strlen(head) + strlen(middle) + strlen(tail) + 1;
    char *text = (char *)tk__allocate(tk, 1, size);
    if (text)
        snprintf(text, size, "%s%s%s", head, middle, tail);
    return text;
}

// ===== base/random.h =============================================================================
// The counter-based generator. A random number is a hash of where it is needed (seed, stream,
// draw, sample, element), so threads can make any part of a tensor in any order.
// The multipliers of the finalisers of MurmurHash3, which the SIMD dropout kernel uses too.

#define TK__HASH_FIRST 0x85ebca6bu
#define TK__HASH_SECOND 0xc2b2ae35u

// The uses of a seed besides the context's streams. One seed may serve them all.
enum {
    TK__USE_DATASET = TK__STREAM_COUNT,
    TK__USE_SPLIT,
    TK__USE_LOADER
};

// A key for one part of what `key` stands for: a step of the SplitMix64 sequence.
TK__PRIVATE uint64_t tk__subkey(uint64_t key, uint64_t part) {
    uint64_t bits = key + (part + 1) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    return bits ^ bits >> 31;
}

// The key of one use of a seed. Hashing the seed first keeps neighbouring seeds unrelated.
TK__PRIVATE uint64_t tk__seed_key(uint64_t seed, uint64_t use) {
    return tk__subkey(tk__subkey(0, seed), use);
}

// The key of the next draw from a stream.
TK__PRIVATE uint64_t tk__next_key(tk_context *tk, tk__stream stream) {
    return tk__subkey(tk__seed_key(tk->random.seed, (uint64_t)stream), tk->random.draws[stream]++);
}

// In [0, 1), in steps of 2^-24.
TK__PRIVATE float tk__random_uniform(uint64_t key, int64_t element) {
    return (float)(tk__subkey(key, (uint64_t)element) >> 40) * (1.0f / 16777216);
}

// The Box-Muller transform of two halves of one hash.
TK__PRIVATE float tk__random_normal(uint64_t key, int64_t element) {
    uint64_t bits = tk__subkey(key, (uint64_t)element);
    float radius = (float)((bits >> 32) + 1) * (1.0f / 4294967296.0f);
    float turn = (float)(bits & 0xffffff) * (1.0f / 16777216);
    return sqrtf(-2 * logf(radius)) * cosf(6.2831853f * turn);
}

TK__PRIVATE int32_t tk__random_below(uint64_t key, int64_t element, int32_t limit) {
    return (int32_t)(tk__subkey(key, (uint64_t)element) % (uint64_t)limit);
}

// Entry `index` of a random permutation of 0 .. count-1, with no table: a Feistel network
// permutes the next power of four, and is applied again until the result is in range.
TK__PRIVATE int64_t tk__permuted(uint64_t key, int64_t index, int64_t count) {
    int half_bits = 3; // narrower halves mix too slowly
    while ((uint64_t)count > 1ull << 2 * half_bits)
        half_bits++;
    uint64_t mask = (1ull << half_bits) - 1;
    uint64_t value = (uint64_t)index;
    do {
        for (uint64_t round = 0; round < 8; round++) {
            uint64_t right = value & mask;
            uint64_t left = value >> half_bits;
            value = right << half_bits | ((left + tk__subkey(key, right * 8 + round)) & mask);
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

// ===== base/file.h ===============================================================================
// Reading whole files, and replacing files atomically.

#if defined(TK__POSIX) && !defined(__cplusplus)
extern int fileno(FILE *file); // strict C11 hides the declaration
#endif

// glibc and musl read "e" as: child processes do not inherit this file.
#ifdef __linux__
#define TK__NO_INHERIT "e"
#else
#define TK__NO_INHERIT ""
#endif

// The contents of a tk_source. `name` is for messages; `owned` holds the bytes, if they are ours.
typedef struct tk__input {
    const char *name;
    const uint8_t *data;
    size_t size;
    tk__bytes owned;
} tk__input;

TK__PRIVATE bool tk__file_error(tk_context *tk, const char *action, const char *path) {
    return tk__fail(tk, TK_ERR_FILE, "cannot %s \"%s\": %s", action, path, strerror(errno));
}

// A hint only: a pipe has no size, and a file may grow.
TK__PRIVATE size_t tk__expected_size(FILE *file) {
#ifdef TK__POSIX
    struct stat status;
    if (fstat(fileno(file), &status) == 0 && status.st_size > 0)
        return (size_t)tk__min(status.st_size, (int64_t)TK__MAX_BYTES);
#endif
    (void)file;
    return 4096;
}

TK__PRIVATE bool tk__read_file(tk_context *tk, const char *path, tk__bytes *bytes) {
    FILE *file = fopen(path, "rb" TK__NO_INHERIT);
    if (!file)
        return tk__file_error(tk, "open", path);
    size_t wanted = tk__expected_size(file) + 1;
    while (!feof(file) && !ferror(file) && tk__bytes_reserve(tk, bytes, wanted)) {
        bytes->size += fread(bytes->data + bytes->size, 1, bytes->capacity - bytes->size, file);
        wanted = 1;
    }
    if (ferror(file))
        tk__file_error(tk, "read", path);
    fclose(file);
    return !tk_failed(tk);
}

// Makes `bytes` the input's contents, in place of those that it had.
TK__PRIVATE void tk__input_own(tk_context *tk, tk__input *input, tk__bytes bytes) {
    tk__bytes_free(tk, &input->owned);
    input->owned = bytes;
    input->data = bytes.data;
    input->size = bytes.size;
}

// Fills a zeroed input. Free its `owned` afterwards, also after a failure.
TK__PRIVATE bool tk__input_open(tk_context *tk, tk_source source, tk__input *input) {
    input->name = tk__text_or(source.path, "(memory)");
    input->data = (const uint8_t *)source.data;
    input->size = source.size;
    if (!source.path)
        return tk__check_given(tk, source.data != NULL, "the path or the data");
    tk__bytes bytes = TK__ZERO;
    bool is_read = tk__read_file(tk, source.path, &bytes);
    tk__input_own(tk, input, bytes);
    return is_read;
}

#define tk__bad_input(tk, input, format, ...)                                                      \
    tk__fail(tk, TK_ERR_FORMAT, "\"%s\" " format, (input)->name, __VA_ARGS__)

// Where a writer's bytes go: a file under a temporary name, or a buffer, or nowhere but `size`.
typedef struct tk__output {
    const char *path;
    char *temporary;
    FILE *file;
    uint8_t *buffer;
    size_t capacity;
    size_t size;
} tk__output;

// Returns the errno of the last folder that was refused, or 0. That matters only if the file
// cannot be made either.
TK__PRIVATE int tk__make_parent_folders(char *path) {
    int refusal = 0;
#ifdef TK__POSIX
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        if (mkdir(path, 0777) != 0 && errno != EEXIST && errno != ENOENT)
            refusal = errno;
        *slash = '/';
    }
#endif
    (void)path;
    return refusal;
}

// A pipe or a device must be written to, never replaced.
TK__PRIVATE bool tk__is_replaceable(const char *path) {
#ifdef TK__POSIX
    struct stat status;
    return stat(path, &status) != 0 || S_ISREG(status.st_mode);
#else
    (void)path;
    return true;
#endif
}

// A private file stays private when it is replaced. Some file systems have no permissions to set.
TK__PRIVATE void tk__copy_permissions(const char *from, const char *to) {
#ifdef TK__POSIX
    struct stat status;
    if (stat(from, &status) == 0)
        chmod(to, status.st_mode & 0777);
#endif
    (void)from;
    (void)to;
}

TK__PRIVATE bool tk__open_temporary(tk_context *tk, tk__output *output) {
    uint64_t unique = tk__subkey((uintptr_t)tk, (uint64_t)(tk_seconds() * 1e9));
    output->temporary =
        tk__concatenate(tk, output->path, tk__format(".%08x", (unsigned)unique).text, ".tmp");
    if (!output->temporary)
        return false;
    int refusal = tk__make_parent_folders(output->temporary);
    output->file = fopen(output->temporary, "wbx" TK__NO_INHERIT);
    if (output->file)
        tk__copy_permissions(output->path, output->temporary);
    else if (errno == ENOENT && refusal != 0)
        errno = refusal;
    return output->file || tk__file_error(tk, "create", output->path);
}

// Starts a zeroed output to a file. Always finish with tk__output_close.
TK__PRIVATE bool tk__output_open(tk_context *tk, const char *path, tk__output *output) {
    if (!tk__check_given(tk, path && path[0], "the path"))
        return false;
    output->path = path;
    if (tk__is_replaceable(path))
        return tk__open_temporary(tk, output);
    output->file = fopen(path, "wb" TK__NO_INHERIT);
    return output->file || tk__file_error(tk, "write", path);
}

TK__PRIVATE void tk__output_write(tk_context *tk, tk__output *output, const void *data,
                                  size_t size) {
    if (tk_failed(tk))
        return;
    if (output->file && fwrite(data, 1, size, output->file) != size)
        tk__file_error(tk, "write", output->path);
    if (output->buffer && output->size + size <= output->capacity)
        memcpy(output->buffer + output->size, data, size);
    output->size += size;
}

TK__PRIVATE bool tk__flush_to_disk(FILE *file) {
    if (fflush(file) != 0)
        return false;
#ifdef TK__POSIX
    return fsync(fileno(file)) == 0 || errno == EINVAL; // some file systems cannot sync
#else
    return true;
#endif
}

// Gives the file its real name if all went well, and removes it otherwise.
TK__PRIVATE void tk__output_close(tk_context *tk, tk__output *output) {
    if (output->file) {
        if (!tk_failed(tk) && !tk__flush_to_disk(output->file))
            tk__file_error(tk, "write", output->path);
        if (fclose(output->file) != 0)
            tk__file_error(tk, "write", output->path);
    }
    if (output->file && output->temporary) {
        if (!tk_failed(tk) && rename(output->temporary, output->path) != 0)
            tk__file_error(tk, "replace", output->path);
        if (tk_failed(tk))
            remove(output->temporary);
    }
    tk__free(tk, output->temporary);
}

// ===== base/print.h ==============================================================================
// All output goes through here, to stderr or to the host's print function.

TK__PRIVATE void tk__print_raw(tk_context *tk, const char *text) {
    if (tk->print) {
        tk->print(text, tk->print_user);
    } else {
        fputs(text, stderr);
        fflush(stderr);
    }
}

TK__PRIVATE void tk__erase_open_line(tk_context *tk) {
    if (tk->line_is_open)
        tk__print_raw(tk, "\r\033[K");
    tk->line_is_open = false;
}

TK__PRIVATE void tk__print_line(tk_context *tk, tk__text line) {
    char ended[sizeof line.text + 1];
    tk__blank_control_bytes(line.text);
    snprintf(ended, sizeof ended, "%s\n", line.text);
    tk__erase_open_line(tk);
    tk__print_raw(tk, ended);
}

// The width of the terminal that shows the output, or zero if there is none that can redraw.
TK__PRIVATE int tk__terminal_width(const tk_context *tk) {
#ifdef TK__POSIX
    struct winsize size;
    if (tk->print || !isatty(STDERR_FILENO) || strcmp(tk__text_or(getenv("TERM"), ""), "dumb") == 0)
        return 0;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
#else
    (void)tk;
    return 0;
#endif
}

// ===== base/shape.h ==============================================================================
// Arithmetic on shapes.
// More than any memory holds, and far from overflowing 64 bits.

#define TK__MAX_ELEMENTS ((int64_t)1 << 40)

TK__PRIVATE tk_shape tk__scalar_shape(void) {
    tk_shape shape = TK__ZERO;
    return shape;
}

// The product of the sizes of axes `first` up to `end`.
TK__PRIVATE int64_t tk__span(const tk_shape *shape, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++)
        count *= shape->dims[axis];
    return count;
}

TK__PRIVATE int64_t tk__count(const tk_shape *shape) {
    return tk__span(shape, 0, shape->rank);
}

TK__PRIVATE bool tk__same_shape(const tk_shape *a, const tk_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(int64_t)) == 0;
}

TK__PRIVATE tk__text tk__shape_text(const tk_shape *shape) {
    tk__text text = tk__format("[");
    for (int axis = 0; axis < shape->rank; axis++)
        tk__append(&text, "%s%lld", axis > 0 ? ", " : "", (long long)shape->dims[axis]);
    tk__append(&text, "]");
    return text;
}

TK__PRIVATE bool tk__check_rank(tk_context *tk, int rank) {
    return tk__check(tk, rank >= 0 && rank <= TK_MAX_RANK, TK_ERR_SHAPE,
                     "a shape has %d axes, but the limit is %d", rank, TK_MAX_RANK);
}

// After this check, no product of the shape's sizes can overflow.
TK__PRIVATE bool tk__check_shape(tk_context *tk, const tk_shape *shape) {
    if (!tk__check_rank(tk, shape->rank))
        return false;
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0)
            return tk__fail(tk, TK_ERR_SHAPE, "the shape %s has a negative size",
                            tk__shape_text(shape).text);
        count *= (double)tk__max(shape->dims[axis], 1);
    }
    return tk__check(tk, count <= (double)TK__MAX_ELEMENTS, TK_ERR_SHAPE,
                     "the shape %s has more than 2^40 elements", tk__shape_text(shape).text);
}

// Turns a possibly negative axis into its index.
TK__PRIVATE bool tk__resolve_axis(tk_context *tk, const tk_shape *shape, int64_t axis, int *index) {
    if (axis < -shape->rank || axis >= shape->rank)
        return tk__fail(tk, TK_ERR_SHAPE, "the shape %s has no axis %lld",
                        tk__shape_text(shape).text, (long long)axis);
    *index = (int)(axis < 0 ? axis + shape->rank : axis);
    return true;
}

// The shape must have room for one more axis.
TK__PRIVATE tk_shape tk__insert_axis(tk_shape shape, int axis, int64_t size) {
    for (int later = shape.rank; later > axis; later--)
        shape.dims[later] = shape.dims[later - 1];
    shape.dims[axis] = size;
    shape.rank++;
    return shape;
}

TK__PRIVATE tk_shape tk__remove_axis(tk_shape shape, int axis) {
    shape.rank--;
    for (int later = axis; later < shape.rank; later++)
        shape.dims[later] = shape.dims[later + 1];
    shape.dims[shape.rank] = 0;
    return shape;
}

// Puts axes of size 1 in front, as broadcasting does.
TK__PRIVATE tk_shape tk__with_rank(tk_shape shape, int rank) {
    while (shape.rank < rank)
        shape = tk__insert_axis(shape, 0, 1);
    return shape;
}

// Entry i of the result is entry order[i] of `list`.
TK__PRIVATE tk_shape tk__reordered(const tk_shape *list, const tk_axes *order) {
    tk_shape result = *list;
    for (int axis = 0; axis < list->rank; axis++)
        result.dims[axis] = list->dims[order->dims[axis]];
    return result;
}

TK__PRIVATE tk_axes tk__identity_order(int rank) {
    tk_axes order = TK__ZERO;
    for (; order.rank < rank; order.rank++)
        order.dims[order.rank] = order.rank;
    return order;
}

TK__PRIVATE tk_axes tk__inverse_order(const tk_axes *order) {
    tk_axes inverse = *order;
    for (int axis = 0; axis < order->rank; axis++)
        inverse.dims[order->dims[axis]] = axis;
    return inverse;
}

// The row-major stride of each axis, and 0 for an axis of size 1, which then broadcasts.
TK__PRIVATE tk_shape tk__strides(const tk_shape *shape) {
    tk_shape strides = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        strides.dims[axis] = shape->dims[axis] == 1 ? 0 : tk__span(shape, axis + 1, shape->rank);
    return strides;
}

// ===== formats/dtype.h ===========================================================================
// The element types of arrays and files, and their conversion to those of tensors.

typedef struct tk__dtype_info {
    const char *name; // as in safetensors
    size_t size;
    bool is_float;
} tk__dtype_info;

// In the order of tk_dtype.
static const tk__dtype_info tk__dtypes[] = {
    {"F32", 4, true},  {"I32", 4, false}, {"F64", 8, true}, {"F16", 2, true}, {"BF16", 2, true},
    {"I64", 8, false}, {"I16", 2, false}, {"I8", 1, false}, {"U8", 1, false},
};

// Reads a little-endian number from any address.
TK__PRIVATE uint64_t tk__little_endian(const uint8_t *bytes, size_t size) {
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

TK__PRIVATE float tk__from_half(uint32_t bits) {
    int exponent = (int)(bits >> 10 & 31);
    uint32_t fraction = bits & 1023;
    float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                 : exponent == 0 ? ldexpf((float)fraction, -24)
                                 : ldexpf((float)(fraction + 1024), exponent - 25);
    return bits >> 15 ? -size : size;
}

TK__PRIVATE double tk__decode(const uint8_t *bytes, tk_dtype dtype) {
    uint64_t bits = tk__little_endian(bytes, tk__dtypes[dtype].size);
    uint32_t single_bits = (uint32_t)(dtype == TK_DTYPE_BF16 ? bits << 16 : bits);
    float single;
    double wide;
    memcpy(&single, &single_bits, sizeof single);
    memcpy(&wide, &bits, sizeof wide);
    switch (dtype) {
    case TK_DTYPE_F32:
    case TK_DTYPE_BF16:
        return (double)single;
    case TK_DTYPE_F64:
        return wide;
    case TK_DTYPE_F16:
        return (double)tk__from_half(single_bits);
    case TK_DTYPE_I64:
        return (double)(int64_t)bits;
    case TK_DTYPE_I32:
        return (int32_t)bits;
    case TK_DTYPE_I16:
        return (int16_t)bits;
    case TK_DTYPE_I8:
        return (int8_t)bits;
    default:
        return (double)bits;
    }
}

TK__PRIVATE void tk__decode_floats(float *out, const uint8_t *bytes, tk_dtype dtype, int64_t count,
                                   float scale) {
    if (dtype == TK_DTYPE_F32 && scale == 1) {
        memcpy(out, bytes, (size_t)count * sizeof(float));
        return;
    }
    int64_t done = 0;
    // Pixels are the common case. Compilers turn this loop of fixed length into vector code.
    for (; dtype == TK_DTYPE_U8 && done + 16 <= count; done += 16) {
        uint8_t pixels[16];
        memcpy(pixels, bytes + done, sizeof pixels);
        for (int i = 0; i < 16; i++)
            out[done + i] = (float)pixels[i] * scale;
    }
    for (; done < count; done++)
        out[done] = (float)tk__decode(bytes + (size_t)done * tk__dtypes[dtype].size, dtype) * scale;
}

// For integer types. `name` is the array's, for the message about a value that is too large.
TK__PRIVATE bool tk__decode_ints(tk_context *tk, int32_t *out, const uint8_t *bytes, tk_dtype dtype,
                                 int64_t count, const char *name) {
    for (int64_t i = 0; i < count; i++) {
        double value = tk__decode(bytes + (size_t)i * tk__dtypes[dtype].size, dtype);
        if (value < INT32_MIN || value > INT32_MAX)
            return tk__fail(tk, TK_ERR_ARGUMENT,
                            "\"%s\" holds %.0f, which does not fit a 32-bit integer", name, value);
        out[i] = (int32_t)value;
    }
    return true;
}

// ===== formats/inflate.h =========================================================================
// Decompression of DEFLATE (RFC 1951).

#define TK__LONGEST_CODE 15
#define TK__QUICK_BITS 10
#define TK__MOST_SYMBOLS 288
#define TK__LONGEST_MATCH 258

// A canonical Huffman code. Short codes, the frequent ones, are found in one look-up.
typedef struct tk__huffman {
    uint16_t quick[1 << TK__QUICK_BITS]; // symbol * 16 + length, or 0 for a longer code
    uint16_t counts[TK__LONGEST_CODE + 1];
    uint16_t symbols[TK__MOST_SYMBOLS]; // by length, then by value
} tk__huffman;

typedef struct tk__inflater {
    tk_context *tk;
    const uint8_t *data;
    size_t size;
    size_t position; // in bits; it may pass the end, where the input reads as zeros
    tk__bytes *out;
    size_t start; // of this stream in `out`
    tk__huffman literals;
    tk__huffman distances;
} tk__inflater;

TK__PRIVATE bool tk__ran_out(const tk__inflater *in) {
    return (in->position + 7) / 8 > in->size;
}

// The next 25 bits or more.
static inline uint32_t tk__peek_bits(const tk__inflater *in) {
    size_t byte = in->position / 8;
    uint32_t bits = 0;
    if (byte + 4 <= in->size)
        memcpy(&bits, in->data + byte, 4);
    else if (byte < in->size)
        memcpy(&bits, in->data + byte, in->size - byte);
    return bits >> in->position % 8;
}

static inline int tk__take_bits(tk__inflater *in, int count) {
    uint32_t bits = tk__peek_bits(in) & ((1u << count) - 1);
    in->position += (size_t)count;
    return (int)bits;
}

// Returns false if the lengths promise more codes than exist.
TK__PRIVATE bool tk__build_huffman(tk__huffman *huffman, const uint8_t *lengths, int count) {
    memset(huffman, 0, sizeof *huffman);
    unsigned code = 0;
    int placed = 0;
    for (int length = 1; length <= TK__LONGEST_CODE; length++, code *= 2) {
        for (int symbol = 0; symbol < count; symbol++) {
            if (lengths[symbol] != length)
                continue;
            if (code >> length)
                return false;
            huffman->counts[length]++;
            huffman->symbols[placed++] = (uint16_t)symbol;
            unsigned reversed = 0; // codes arrive with their highest bit first
            for (int bit = 0; bit < length; bit++)
                reversed |= (code >> bit & 1) << (length - 1 - bit);
            for (; length <= TK__QUICK_BITS && reversed < 1 << TK__QUICK_BITS;
                 reversed += 1u << length)
                huffman->quick[reversed] = (uint16_t)(symbol * 16 + length);
            code++;
        }
    }
    return true;
}

// The next symbol, or -1 for bits that are no code.
static inline int tk__take_symbol(tk__inflater *in, const tk__huffman *huffman) {
    int entry = huffman->quick[tk__peek_bits(in) % (1u << TK__QUICK_BITS)];
    if (entry != 0) {
        in->position += (size_t)(entry % 16);
        return entry / 16;
    }
    int rank = 0; // of the bits so far among the codes of their length
    int shorter = 0;
    for (int length = 1; length <= TK__LONGEST_CODE; length++) {
        rank = 2 * rank + tk__take_bits(in, 1);
        if (rank < huffman->counts[length])
            return huffman->symbols[shorter + rank];
        rank -= huffman->counts[length];
        shorter += huffman->counts[length];
    }
    return -1;
}

// Lengths and distances are coded alike: after the first 2 * `group` symbols, each `group` more
// cover ranges twice as wide, and extra bits pick the value.
static inline int tk__take_in_range(tk__inflater *in, int symbol, int group) {
    if (symbol < 2 * group)
        return symbol;
    int extra = symbol / group - 1;
    return ((group + symbol % group) << extra) + tk__take_bits(in, extra);
}

TK__PRIVATE bool tk__inflate_symbols(tk__inflater *in) {
    tk__bytes *out = in->out;
    while (!tk__ran_out(in)) {
        if (out->capacity - out->size < TK__LONGEST_MATCH &&
            !tk__bytes_reserve(in->tk, out, TK__LONGEST_MATCH))
            return false;
        int symbol = tk__take_symbol(in, &in->literals);
        if (symbol < 0 || symbol == 256 || symbol > 285)
            return symbol == 256;
        if (symbol < 256) {
            out->data[out->size++] = (uint8_t)symbol;
            continue;
        }
        int length = symbol == 285 ? TK__LONGEST_MATCH : 3 + tk__take_in_range(in, symbol - 257, 4);
        symbol = tk__take_symbol(in, &in->distances);
        if (symbol < 0 || symbol > 29)
            return false;
        int distance = 1 + tk__take_in_range(in, symbol, 2);
        if ((size_t)distance > out->size - in->start)
            return false;
        uint8_t *target = out->data + out->size;
        for (int i = 0; i < length; i++)
            target[i] = target[i - distance]; // the copy may overlap what it writes
        out->size += (size_t)length;
    }
    return false;
}

TK__PRIVATE bool tk__use_fixed_codes(tk__inflater *in) {
    uint8_t lengths[TK__MOST_SYMBOLS];
    for (int symbol = 0; symbol < TK__MOST_SYMBOLS; symbol++)
        lengths[symbol] = symbol < 144 || symbol >= 280 ? 8 : symbol < 256 ? 9 : 7;
    tk__build_huffman(&in->literals, lengths, TK__MOST_SYMBOLS);
    memset(lengths, 5, 32);
    return tk__build_huffman(&in->distances, lengths, 32);
}

// The code lengths of a dynamic block are themselves Huffman coded, with runs.
TK__PRIVATE bool tk__read_codes(tk__inflater *in) {
    static const uint8_t order[19] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                      11, 4,  12, 3, 13, 2, 14, 1, 15};
    uint8_t lengths[TK__MOST_SYMBOLS + 32] = {0};
    int literals = 257 + tk__take_bits(in, 5);
    int total = literals + 1 + tk__take_bits(in, 5);
    int listed = 4 + tk__take_bits(in, 4);
    for (int i = 0; i < listed; i++)
        lengths[order[i]] = (uint8_t)tk__take_bits(in, 3);
    if (!tk__build_huffman(&in->literals, lengths, 19))
        return false;
    for (int done = 0; done < total;) {
        int symbol = tk__take_symbol(in, &in->literals);
        if (symbol < 0 || (symbol == 16 && done == 0))
            return false;
        int value = symbol < 16 ? symbol : symbol == 16 ? lengths[done - 1] : 0;
        int run = symbol < 16   ? 1
                  : symbol < 18 ? 3 + tk__take_bits(in, symbol - 14)
                                : 11 + tk__take_bits(in, 7);
        if (done + run > total)
            return false;
        memset(lengths + done, value, (size_t)run);
        done += run;
    }
    return tk__build_huffman(&in->literals, lengths, literals) &&
           tk__build_huffman(&in->distances, lengths + literals, total - literals);
}

TK__PRIVATE bool tk__copy_stored_block(tk__inflater *in) {
    in->position = (in->position + 7) / 8 * 8;
    size_t length = (size_t)tk__take_bits(in, 16);
    if ((length ^ (size_t)tk__take_bits(in, 16)) != 0xffff)
        return false;
    in->position += 8 * length;
    if (tk__ran_out(in))
        return false;
    tk__bytes_add(in->tk, in->out, in->data + in->position / 8 - length, length);
    return !tk_failed(in->tk);
}

// Appends the stream that starts at byte `*offset` to `out`, and moves `*offset` past it. On bad
// data it returns false and sets no error; `*offset` then passes `size` if the data ended early.
TK__PRIVATE bool tk__inflate(tk_context *tk, const uint8_t *data, size_t size, size_t *offset,
                             tk__bytes *out) {
    tk__inflater in;
    in.tk = tk;
    in.data = data;
    in.size = size;
    in.position = 8 * *offset;
    in.out = out;
    in.start = out->size;
    bool is_sound = true;
    for (bool is_last = false; is_sound && !is_last;) {
        is_last = tk__take_bits(&in, 1) != 0;
        int kind = tk__take_bits(&in, 2);
        if (kind == 0)
            is_sound = tk__copy_stored_block(&in);
        else
            is_sound = kind != 3 && (kind == 1 ? tk__use_fixed_codes(&in) : tk__read_codes(&in)) &&
                       tk__inflate_symbols(&in);
    }
    *offset = (in.position + 7) / 8;
    return is_sound && !tk__ran_out(&in);
}

// ===== formats/gzip.h ============================================================================
// Reading gzip (RFC 1952): one or more DEFLATE streams, each with a header and a checksum.
// Four bytes at a time: tables[n] is the effect of a byte that n more follow.

TK__PRIVATE uint32_t tk__crc32(const uint8_t *data, size_t size) {
    uint32_t tables[4][256];
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 32; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320u : 0);
            tables[bit / 8][byte] = crc;
        }
    }
    uint32_t crc = 0xffffffffu;
    size_t done = 0;
    for (; done + 4 <= size; done += 4) {
        crc ^= (uint32_t)tk__little_endian(data + done, 4);
        crc = tables[3][crc & 255] ^ tables[2][crc >> 8 & 255] ^ tables[1][crc >> 16 & 255] ^
              tables[0][crc >> 24];
    }
    for (; done < size; done++)
        crc = crc >> 8 ^ tables[0][(crc ^ data[done]) & 255];
    return ~crc;
}

// Also if the input ends within the two bytes that mark a member.
TK__PRIVATE bool tk__is_gzip_at(const tk__input *input, size_t at) {
    return at < input->size && input->data[at] == 0x1f &&
           (at + 1 == input->size || input->data[at + 1] == 0x8b);
}

// Where the stream starts, after the header at `at` and its optional parts. May pass the end.
TK__PRIVATE size_t tk__skip_gzip_header(const tk__input *input, size_t at) {
    enum {
        has_checksum = 2,
        has_extra = 4,
        has_name = 8,
        has_comment = 16
    };
    int flags = at + 3 < input->size ? input->data[at + 3] : 0;
    at += 10;
    if ((flags & has_extra) && at + 2 <= input->size)
        at += 2 + (size_t)tk__little_endian(input->data + at, 2);
    for (int text = has_name; text <= has_comment; text *= 2) {
        while ((flags & text) && at < input->size && input->data[at] != 0)
            at++;
        at += (flags & text) != 0;
    }
    return flags & has_checksum ? at + 2 : at;
}

TK__PRIVATE bool tk__gunzip_member(tk_context *tk, const tk__input *input, size_t *at,
                                   tk__bytes *out) {
    size_t start = out->size;
    // DEFLATE is method 8. The top three flags are reserved, and could change the header's length.
    if (*at + 4 <= input->size && (input->data[*at + 2] != 8 || input->data[*at + 3] >= 32))
        return tk__bad_input(tk, input, "is damaged: bad gzip header at byte %zu", *at);
    *at = tk__skip_gzip_header(input, *at);
    bool is_sound = tk__inflate(tk, input->data, input->size, at, out);
    if (*at + (is_sound ? 8 : 0) > input->size)
        return tk__bad_input(tk, input, "is cut off: its gzip data ends early, after %zu bytes",
                             input->size);
    if (!is_sound)
        return tk__bad_input(tk, input, "is damaged: bad gzip data near byte %zu", *at);
    uint64_t trailer =
        (uint64_t)(out->size - start) << 32 | tk__crc32(out->data + start, out->size - start);
    *at += 8;
    return trailer == tk__little_endian(input->data + *at - 8, 8) ||
           tk__bad_input(tk, input, "is damaged: the gzip checksum at byte %zu does not match",
                         *at - 8);
}

// If the input is gzip, replaces its contents with what they unpack to.
TK__PRIVATE bool tk__gunzip_if_needed(tk_context *tk, tk__input *input) {
    if (!tk__is_gzip_at(input, 0))
        return true;
    // The last four bytes claim the size. They are trusted only as far as is plausible.
    int64_t claimed =
        input->size >= 4 ? (int64_t)tk__little_endian(input->data + input->size - 4, 4) : 0;
    tk__bytes out = TK__ZERO;
    bool is_sound = tk__bytes_reserve(
        tk, &out, (size_t)tk__min(claimed, 8 * (int64_t)input->size) + TK__LONGEST_MATCH);
    size_t at = 0;
    while (is_sound && tk__is_gzip_at(input, at))
        is_sound = tk__gunzip_member(tk, input, &at, &out);
    while (is_sound && at < input->size && input->data[at] == 0)
        at++; // tapes and some archivers pad with zeros
    if (is_sound && at < input->size)
        is_sound = tk__bad_input(tk, input,
                                 "is damaged: other data follows the gzip data at byte %zu", at);
    tk__input_own(tk, input, out);
    return is_sound;
}

// ===== formats/idx.h =============================================================================
// Reading IDX: two zero bytes, a type, a rank, the sizes and the values, all big-endian.

typedef struct tk__idx {
    tk__input input; // always owns its bytes
    tk_dtype dtype;
    tk_shape shape;
    const uint8_t *values; // little-endian by now
} tk__idx;

TK__PRIVATE bool tk__idx_dtype(int code, tk_dtype *dtype) {
    switch (code) {
    case 8:
        *dtype = TK_DTYPE_U8;
        return true;
    case 9:
        *dtype = TK_DTYPE_I8;
        return true;
    case 11:
        *dtype = TK_DTYPE_I16;
        return true;
    case 12:
        *dtype = TK_DTYPE_I32;
        return true;
    case 13:
        *dtype = TK_DTYPE_F32;
        return true;
    case 14:
        *dtype = TK_DTYPE_F64;
        return true;
    default:
        return false;
    }
}

TK__PRIVATE void tk__swap_bytes(uint8_t *values, size_t size, size_t width) {
    for (size_t first = 0; width > 1 && first < size; first += width) {
        for (size_t low = first, high = first + width - 1; low < high; low++, high--) {
            uint8_t byte = values[low];
            values[low] = values[high];
            values[high] = byte;
        }
    }
}

TK__PRIVATE bool tk__parse_idx(tk_context *tk, tk__idx *idx) {
    const tk__input *input = &idx->input;
    uint8_t *bytes = input->owned.data;
    if (input->size >= 4 &&
        (bytes[0] != 0 || bytes[1] != 0 || !tk__idx_dtype(bytes[2], &idx->dtype)))
        return tk__bad_input(tk, input, "is not an IDX file: it starts with %02x %02x %02x %02x",
                             bytes[0], bytes[1], bytes[2], bytes[3]);
    int rank = input->size >= 4 ? bytes[3] : 1;
    size_t header = 4 + 4 * (size_t)rank;
    if (rank < 1 || rank > TK_MAX_RANK)
        return tk__bad_input(tk, input, "has %d axes, but must have from 1 to %d", rank,
                             TK_MAX_RANK);
    if (input->size < header)
        return tk__bad_input(tk, input, "is cut off: its %zu bytes are less than an IDX header",
                             input->size);

    size_t width = tk__dtypes[idx->dtype].size;
    double needed = (double)width;
    tk__swap_bytes(bytes + 4, header - 4, 4);
    for (idx->shape.rank = 0; idx->shape.rank < rank; idx->shape.rank++) {
        idx->shape.dims[idx->shape.rank] =
            (int64_t)tk__little_endian(bytes + 4 + 4 * (size_t)idx->shape.rank, 4);
        needed *= (double)idx->shape.dims[idx->shape.rank];
    }
    size_t found = input->size - header;
    if (needed != (double)found)
        return tk__bad_input(tk, input, "is %s: the shape %s needs %.0f bytes, but it holds %zu",
                             needed > (double)found ? "cut off" : "too long",
                             tk__shape_text(&idx->shape).text, needed, found);
    if (found == 0)
        return tk__bad_input(tk, input, "is empty: its shape is %s",
                             tk__shape_text(&idx->shape).text);
    tk__swap_bytes(bytes + header, found, width);
    idx->values = bytes + header;
    return true;
}

// Fills a zeroed `idx`. Free its input's bytes afterwards, also after a failure.
TK__PRIVATE bool tk__read_idx(tk_context *tk, tk_source source, tk__idx *idx) {
    tk__input *input = &idx->input;
    if (!tk__input_open(tk, source, input) || !tk__gunzip_if_needed(tk, input))
        return false;
    if (!input->owned.data) {
        tk__bytes copy = TK__ZERO;
        tk__bytes_add(tk, &copy, input->data, input->size);
        tk__input_own(tk, input, copy);
    }
    return !tk_failed(tk) && tk__parse_idx(tk, idx);
}

// ===== base/utf8.h ===============================================================================
// UTF-8.
// The length of the well-formed UTF-8 character at `text`, or 0.

TK__PRIVATE size_t tk__utf8_length(const char *text) {
    int lead = (unsigned char)text[0];
    size_t length = lead < 0x80   ? 1
                    : lead < 0xc2 ? 0
                    : lead < 0xe0 ? 2
                    : lead < 0xf0 ? 3
                    : lead < 0xf5 ? 4
                                  : 0;
    for (size_t i = 1; i < length; i++) {
        int byte = (unsigned char)text[i];
        int low = i == 1 && lead == 0xe0 ? 0xa0 : i == 1 && lead == 0xf0 ? 0x90 : 0x80;
        int high = i == 1 && lead == 0xed ? 0x9f : i == 1 && lead == 0xf4 ? 0x8f : 0xbf;
        if (byte < low || byte > high)
            return 0;
    }
    return length;
}

// Writes one character, and returns the place after it.
TK__PRIVATE char *tk__put_utf8(char *out, long code) {
    int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    *out++ = (char)(more == 0 ? code : 0xff80 >> more | code >> 6 * more);
    while (more-- > 0)
        *out++ = (char)(0x80 | (code >> 6 * more & 63));
    return out;
}

// ===== formats/json.h ============================================================================
// Reading JSON (RFC 8259) into a flat tree.

#define TK__JSON_DEPTH 64

typedef enum tk__json_kind {
    TK__JSON_NULL,
    TK__JSON_BOOLEAN,
    TK__JSON_NUMBER,
    TK__JSON_STRING,
    TK__JSON_ARRAY,
    TK__JSON_OBJECT
} tk__json_kind;

// Values lie in the order of the text, so a container's first item comes right after it.
typedef struct tk__json {
    tk__json_kind kind;
    const char *key; // within an object
    const char *text;
    double number; // 0 or 1 for a boolean
    int64_t count; // of items
    int64_t span;  // this value and all inside it
} tk__json;

typedef struct tk__json_document {
    tk__json *values; // the first is the root
    int64_t count;
    char *strings; // decoded; never longer than the text
} tk__json_document;

#define TK__FOR_ITEMS(item, container)                                                             \
    for (const tk__json *item = (container) + 1; item < (container) + (container)->span;           \
         item += item->span)

// The member of an object that has this key and kind, or NULL.
TK__PRIVATE const tk__json *tk__json_member(const tk__json *object, const char *key,
                                            tk__json_kind kind) {
    TK__FOR_ITEMS (item, object) {
        if (item->key && strcmp(item->key, key) == 0)
            return item->kind == kind ? item : NULL;
    }
    return NULL;
}

typedef struct tk__json_parser {
    tk_context *tk;
    const tk__input *input;
    size_t at;
    size_t end;
    tk__json_document *document;
    char *next_string;
} tk__json_parser;

TK__PRIVATE bool tk__json_expected(const tk__json_parser *parser, const char *what) {
    return tk__bad_input(parser->tk, parser->input, "has bad JSON at byte %zu: expected %s",
                         parser->at, what);
}

// The next byte, or -1 at the end.
TK__PRIVATE int tk__json_peek(const tk__json_parser *parser) {
    return parser->at < parser->end ? parser->input->data[parser->at] : -1;
}

TK__PRIVATE bool tk__json_take(tk__json_parser *parser, const char *word) {
    size_t length = strlen(word);
    bool matches = parser->end - parser->at >= length &&
                   memcmp(parser->input->data + parser->at, word, length) == 0;
    parser->at += matches ? length : 0;
    return matches;
}

// Skips any of the bytes in `set`, and returns how many.
TK__PRIVATE size_t tk__json_skip(tk__json_parser *parser, const char *set) {
    size_t start = parser->at;
    while (tk__json_peek(parser) > 0 && strchr(set, tk__json_peek(parser)))
        parser->at++;
    return parser->at - start;
}

TK__PRIVATE bool tk__json_take_token(tk__json_parser *parser, const char *token) {
    tk__json_skip(parser, " \t\r\n");
    return tk__json_take(parser, token);
}

// The four hex digits after "\u", or -1.
TK__PRIVATE long tk__json_code_unit(tk__json_parser *parser) {
    size_t start = parser->at;
    if (tk__json_skip(parser, "0123456789abcdefABCDEF") < 4)
        return -1;
    parser->at = start + 4;
    return strtol(tk__format("%.4s", (const char *)parser->input->data + start).text, NULL, 16);
}

// After a backslash. Strings end with a zero byte here, so \u0000 is refused.
TK__PRIVATE bool tk__json_escape(tk__json_parser *parser) {
    static const char letters[] = "\"\\/bfnrt";
    const char *letter = tk__json_peek(parser) > 0 ? strchr(letters, tk__json_peek(parser)) : NULL;
    if (letter) {
        parser->at++;
        *parser->next_string++ = "\"\\/\b\f\n\r\t"[letter - letters];
        return true;
    }
    long code = tk__json_take(parser, "u") ? tk__json_code_unit(parser) : -1;
    if (code >> 10 == 0xd800 >> 10 && tk__json_take(parser, "\\u")) {
        long low = tk__json_code_unit(parser);
        code = low >> 10 == 0xdc00 >> 10 ? 0x10000 + (code & 1023) * 1024 + (low & 1023) : -1;
    }
    if (code <= 0 || code >> 11 == 0xd800 >> 11)
        return tk__json_expected(parser, "a valid escape");
    parser->next_string = tk__put_utf8(parser->next_string, code);
    return true;
}

// After the opening quote.
TK__PRIVATE bool tk__json_string(tk__json_parser *parser, const char **text) {
    *text = parser->next_string;
    for (int byte = tk__json_peek(parser); byte >= ' '; byte = tk__json_peek(parser)) {
        parser->at++;
        if (byte != '\\')
            *parser->next_string++ = (char)(byte == '"' ? 0 : byte);
        else if (!tk__json_escape(parser))
            return false;
        if (byte == '"')
            return true;
    }
    return tk__json_expected(parser, "a closing quote");
}

TK__PRIVATE bool tk__json_number(tk__json_parser *parser, double *number) {
    const char *digits = "0123456789";
    size_t start = parser->at;
    tk__json_take(parser, "-");
    bool is_sound = tk__json_take(parser, "0") || tk__json_skip(parser, digits) > 0;
    if (is_sound && tk__json_take(parser, "."))
        is_sound = tk__json_skip(parser, digits) > 0;
    if (is_sound && tk__json_skip(parser, "eE") > 0)
        tk__json_skip(parser, "+-0123456789");
    is_sound = is_sound && tk__parse_number((const char *)parser->input->data + start,
                                            parser->at - start, number);
    return is_sound || tk__json_expected(parser, "a value");
}

TK__PRIVATE bool tk__json_value(tk__json_parser *parser, const char *key, int depth);

// After the opening bracket.
TK__PRIVATE bool tk__json_items(tk__json_parser *parser, tk__json *container, int depth) {
    bool has_keys = container->kind == TK__JSON_OBJECT;
    const char *closing = has_keys ? "}" : "]";
    if (depth >= TK__JSON_DEPTH)
        return tk__json_expected(parser, "at most 64 levels of nesting");
    if (tk__json_take_token(parser, closing))
        return true;
    do {
        const char *key = NULL;
        if (has_keys && !(tk__json_take_token(parser, "\"") && tk__json_string(parser, &key) &&
                          tk__json_take_token(parser, ":")))
            return tk__json_expected(parser, "a key and a colon");
        if (!tk__json_value(parser, key, depth + 1))
            return false;
        container->count++;
    } while (tk__json_take_token(parser, ","));
    return tk__json_take_token(parser, closing) ||
           tk__json_expected(parser, "a comma or a closing bracket");
}

TK__PRIVATE bool tk__json_value(tk__json_parser *parser, const char *key, int depth) {
    tk__json_document *document = parser->document;
    tk__json *values =
        (tk__json *)tk__grow(parser->tk, document->values, document->count, sizeof *values);
    if (!values)
        return false;
    document->values = values;
    int64_t index = document->count++;
    tk__json value = {TK__JSON_NULL, key, NULL, 0, 0, 0};
    bool is_sound = true;
    if (tk__json_take_token(parser, "{") || tk__json_take(parser, "[")) {
        value.kind = parser->input->data[parser->at - 1] == '{' ? TK__JSON_OBJECT : TK__JSON_ARRAY;
        is_sound = tk__json_items(parser, &value, depth);
    } else if (tk__json_take(parser, "\"")) {
        value.kind = TK__JSON_STRING;
        is_sound = tk__json_string(parser, &value.text);
    } else if (tk__json_take(parser, "true")) {
        value.kind = TK__JSON_BOOLEAN;
        value.number = 1;
    } else if (tk__json_take(parser, "false")) {
        value.kind = TK__JSON_BOOLEAN;
    } else if (!tk__json_take(parser, "null")) {
        value.kind = TK__JSON_NUMBER;
        is_sound = tk__json_number(parser, &value.number);
    }
    value.span = document->count - index;
    document->values[index] = value;
    return is_sound;
}

TK__PRIVATE void tk__json_free(tk_context *tk, tk__json_document *document) {
    tk__discard(tk, document->values);
    tk__discard(tk, document->strings);
}

// Reads bytes `begin` up to `end` into a zeroed document. Free it also after a failure.
TK__PRIVATE bool tk__json_parse(tk_context *tk, const tk__input *input, size_t begin, size_t end,
                                tk__json_document *document) {
    document->strings = (char *)tk__allocate(tk, 1, end - begin);
    tk__json_parser parser = {tk, input, begin, end, document, document->strings};
    if (!document->strings || !tk__json_value(&parser, NULL, 0))
        return false;
    tk__json_skip(&parser, " \t\r\n");
    return parser.at == end || tk__json_expected(&parser, "the end");
}

// ===== formats/json_write.h ======================================================================
// Writing the strings and numbers of JSON.
// JSON must be UTF-8, so other text is an error.

TK__PRIVATE void tk__json_add_string(tk_context *tk, tk__bytes *json, const char *text) {
    tk__bytes_add_text(tk, json, "\"");
    for (const char *at = text; *at;) {
        size_t length = tk__utf8_length(at);
        if (!tk__check(tk, length > 0, TK_ERR_ARGUMENT, "the name \"%s\" is not UTF-8", text))
            return;
        if (*at == '"' || *at == '\\' || (unsigned char)*at < ' ')
            tk__bytes_add_text(tk, json, tk__format("\\u%04x", (unsigned)*at).text);
        else
            tk__bytes_add(tk, json, at, length);
        at += length;
    }
    tk__bytes_add_text(tk, json, "\"");
}

// JSON has no NaN or infinity, so those become null.
TK__PRIVATE void tk__json_add_number(tk_context *tk, tk__bytes *json, double value) {
    tk__bytes_add_text(tk, json, tk__is_finite(value) ? tk__number(value).text : "null");
}

// ===== formats/safetensors.h =====================================================================
// The safetensors format: the length of a JSON header, the header, and the tensors back to back.

#define TK__LARGEST_HEADER 100000000

typedef struct tk__stored_tensor {
    const char *name;
    tk_dtype dtype;
    tk_shape shape;
    uint64_t begin; // within the data
    uint64_t end;
} tk__stored_tensor;

typedef struct tk__safetensors {
    tk__json_document header;
    const uint8_t *data;
    tk__stored_tensor *tensors; // sorted by name
    size_t count;
} tk__safetensors;

// Reads an array of at most TK_MAX_RANK whole numbers that are not negative.
TK__PRIVATE bool tk__json_sizes(const tk__json *array, tk_shape *sizes) {
    if (!array || array->count > TK_MAX_RANK)
        return false;
    sizes->rank = 0;
    TK__FOR_ITEMS (item, array) {
        if (item->kind != TK__JSON_NUMBER || item->number < 0 || item->number > 9e15 ||
            item->number != floor(item->number))
            return false;
        sizes->dims[sizes->rank++] = (int64_t)item->number;
    }
    return true;
}

TK__PRIVATE bool tk__read_stored_tensor(tk_context *tk, const tk__input *input,
                                        const tk__json *entry, tk__stored_tensor *tensor) {
    const tk__json *dtype = tk__json_member(entry, "dtype", TK__JSON_STRING);
    tk_shape offsets;
    if (!dtype ||
        !tk__json_sizes(tk__json_member(entry, "shape", TK__JSON_ARRAY), &tensor->shape) ||
        !tk__json_sizes(tk__json_member(entry, "data_offsets", TK__JSON_ARRAY), &offsets) ||
        offsets.rank != 2)
        return tk__bad_input(
            tk, input,
            "is damaged: \"%s\" needs a dtype, a shape of at most %d axes, and two data_offsets",
            entry->key, TK_MAX_RANK);
    int type = 0;
    while (type < TK__COUNT_OF(tk__dtypes) && strcmp(tk__dtypes[type].name, dtype->text) != 0)
        type++;
    if (type == TK__COUNT_OF(tk__dtypes))
        return tk__bad_input(tk, input, "stores \"%s\" as %s, which cannot be read", entry->key,
                             dtype->text);
    tensor->name = entry->key;
    tensor->dtype = (tk_dtype)type;
    tensor->begin = (uint64_t)offsets.dims[0];
    tensor->end = (uint64_t)offsets.dims[1];
    double needed = (double)tk__dtypes[type].size;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        needed *= (double)tensor->shape.dims[axis];
    return needed == (double)(offsets.dims[1] - offsets.dims[0]) ||
           tk__bad_input(tk, input, "is damaged: \"%s\" is %s %s, but has the data_offsets %s",
                         entry->key, dtype->text, tk__shape_text(&tensor->shape).text,
                         tk__shape_text(&offsets).text);
}

TK__PRIVATE int tk__by_place(const void *first, const void *second) {
    const tk__stored_tensor *a = (const tk__stored_tensor *)first;
    const tk__stored_tensor *b = (const tk__stored_tensor *)second;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

TK__PRIVATE int tk__by_name(const void *first, const void *second) {
    return strcmp(((const tk__stored_tensor *)first)->name,
                  ((const tk__stored_tensor *)second)->name);
}

// The tensors must fill the data exactly, and have different names.
TK__PRIVATE bool tk__check_stored_tensors(tk_context *tk, const tk__input *input,
                                          tk__safetensors *file, size_t data_size) {
    qsort(file->tensors, file->count, sizeof *file->tensors, tk__by_place);
    uint64_t end = 0;
    for (size_t i = 0; i < file->count; end = file->tensors[i++].end) {
        if (file->tensors[i].begin != end)
            return tk__bad_input(
                tk, input, "is damaged: \"%s\" overlaps the tensor before it, or leaves a gap",
                file->tensors[i].name);
    }
    if (end != data_size)
        return tk__bad_input(tk, input, "is %s: its tensors take %llu bytes, but it holds %zu",
                             end > data_size ? "cut off" : "too long", (unsigned long long)end,
                             data_size);
    qsort(file->tensors, file->count, sizeof *file->tensors, tk__by_name);
    for (size_t i = 1; i < file->count; i++) {
        if (tk__by_name(&file->tensors[i - 1], &file->tensors[i]) == 0)
            return tk__bad_input(tk, input, "is damaged: it names \"%s\" twice",
                                 file->tensors[i].name);
    }
    return true;
}

TK__PRIVATE bool tk__read_header_size(tk_context *tk, const tk__input *input, size_t *size) {
    if (input->size < 10)
        return tk__bad_input(
            tk, input, "is cut off: its %zu bytes are less than a safetensors header", input->size);
    uint64_t claimed = tk__little_endian(input->data, 8);
    if (input->data[8] != '{' || claimed > TK__LARGEST_HEADER) {
        bool is_pickle =
            memcmp(input->data, "PK", 2) == 0 || memcmp(input->data, "\x80\x02", 2) == 0;
        return tk__bad_input(
            tk, input, "is not a safetensors file%s",
            is_pickle ? "; if torch.save wrote it, use safetensors.torch.save_file instead" : "");
    }
    *size = (size_t)claimed;
    return *size <= input->size - 8 ||
           tk__bad_input(tk, input, "is cut off: its header takes %zu bytes, but it holds %zu",
                         *size, input->size - 8);
}

TK__PRIVATE void tk__safetensors_free(tk_context *tk, tk__safetensors *file) {
    tk__json_free(tk, &file->header);
    tk__discard(tk, file->tensors);
}

// Fills a zeroed `file`, which points into the input. Free it also after a failure.
TK__PRIVATE bool tk__read_safetensors(tk_context *tk, const tk__input *input,
                                      tk__safetensors *file) {
    size_t size = 0;
    if (!tk__read_header_size(tk, input, &size) ||
        !tk__json_parse(tk, input, 8, 8 + size, &file->header))
        return false;
    const tk__json *root = file->header.values;
    file->data = input->data + 8 + size;
    file->tensors = TK__NEW(tk, tk__stored_tensor, root->count);
    if (!file->tensors)
        return false;
    TK__FOR_ITEMS (entry, root) {
        if (strcmp(entry->key, "__metadata__") != 0 &&
            !tk__read_stored_tensor(tk, input, entry, &file->tensors[file->count++]))
            return false;
    }
    return tk__check_stored_tensors(tk, input, file, input->size - 8 - size);
}

TK__PRIVATE const tk__stored_tensor *tk__find_stored(const tk__safetensors *file,
                                                     const char *name) {
    tk__stored_tensor wanted = TK__ZERO;
    wanted.name = name;
    return (const tk__stored_tensor *)bsearch(&wanted, file->tensors, file->count, sizeof wanted,
                                              tk__by_name);
}

// Writes all that comes before the values. Only the tensors' names, types and shapes are read.
TK__PRIVATE void tk__write_safetensors_header(tk_context *tk, tk__output *output,
                                              const tk__stored_tensor *tensors, int64_t count) {
    tk__bytes json = TK__ZERO;
    tk__bytes_add_text(tk, &json, "{\"__metadata__\":{\"format\":\"pt\"}");
    long long offset = 0;
    for (const tk__stored_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        long long end =
            offset + tk__count(&tensor->shape) * (long long)tk__dtypes[tensor->dtype].size;
        tk__bytes_add_text(tk, &json, ",");
        tk__json_add_string(tk, &json, tensor->name);
        tk__bytes_add_text(
            tk, &json,
            tk__format(":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%lld,%lld]}",
                       tk__dtypes[tensor->dtype].name, tk__shape_text(&tensor->shape).text, offset,
                       end)
                .text);
        offset = end;
    }
    // Spaces align the values, for readers that map the file.
    tk__bytes_add(tk, &json, "}       ", 8 - json.size % 8);
    uint64_t size = json.size;
    tk__output_write(tk, output, &size, sizeof size);
    tk__output_write(tk, output, json.data, json.size);
    tk__bytes_free(tk, &json);
}

// ===== kernels/attention.h =======================================================================
// Attention in tiles: a block of queries meets the keys a block at a time, under a running
// softmax. The backward pass works the scores out again from two numbers saved for each query.

//
// Tiles are transposed, [keys, queries]. So the softmax needs no sums across lanes, and keys and
// values are the broadcast side of every product, which reads them where they lie.

// ===== kernels/gemm.h ============================================================================
// The matrix product C = A x B, which also does convolutions.

//
// The element A[m][k] is at a[offset of row m + offset of depth k], and each offset comes from up
// to three nested loops. A plain matrix, a transposed one and the patches of an image are all of
// that form, so none is copied to make it so. Each task keeps a block of B in the L2 cache,
// packed tile by tile, and runs strips of six rows of A across it.

// ===== kernels/arguments/elementwise.h ===========================================================
// The kinds of elementwise loops.

typedef enum tk__arithmetic {
    TK__ADD,
    TK__SUB,
    TK__MUL,
    TK__DIV,
    TK__LARGER,     // the larger of a and b; NaN if either is
    TK__EQUAL,      // 1 where a == b, and 0 elsewhere
    TK__KEEP_IF,    // a where b is not 0, and 0 elsewhere; unlike a product, this stops a NaN
    TK__KEEP_UNLESS // a where b is 0, and 0 elsewhere
} tk__arithmetic;

#define TK__LEAKY_SLOPE 0.01f

typedef enum tk__function_kind {
    TK__EXP,
    TK__LOG,
    TK__SQRT,
    TK__POW,        // x to the power `parameter`
    TK__CLAMP,      // from `parameter` to `upper_bound`
    TK__LEAKY_RELU, // with the slope `parameter`
    TK__ABS,
    TK__HUBER,   // with the threshold `parameter`
    TK__SOFTPLUS // log(1 + exp(parameter * x))
} tk__function_kind;

// A function of one value. Unlike an activation it may have parameters, and no layer fuses it.
typedef struct tk__function {
    tk__function_kind kind;
    float parameter;
    float upper_bound;
} tk__function;

// ===== kernels/arguments/gemm.h ==================================================================
// What the GEMM tile works on.

#define TK__TILE_ROWS 6

// A strip of C, TK__TILE_ROWS high at most: C[r][j] (+)= sum over k of A[r][k] * B[k][j].
typedef struct tk__panel {
    const float *a[TK__TILE_ROWS]; // surplus rows repeat a real one
    const int64_t *a_depth;        // A[r][k] is a[r][a_depth[k]]
    const float *b;                // may be read up to a whole vector past the last column
    int64_t b_depth_stride;
    int64_t b_tile_stride; // from one tile's columns to the next's
    float *c[TK__TILE_ROWS];
    int64_t rows;
    int64_t columns;
    int64_t depth;
    const float *bias; // for each column; optional
    bool accumulate;
    bool relu;
} tk__panel;

// ===== kernels/arguments/norm.h ==================================================================
// What the loops of norms work on.
// y = (x - mean) * scale + bias for each channel, and then perhaps ReLU.

typedef struct tk__channel_map {
    int64_t channels;
    const float *mean;
    const float *scale;
    const float *bias;
    bool relu;
} tk__channel_map;
// Layer norm, or RMS norm if it does not centre.
typedef struct tk__row_norm {
    int64_t width;
    const float *weight; // optional
    const float *bias;   // optional
    float epsilon;
    bool centres;
} tk__row_norm;

// ===== kernels/arguments/recurrent.h =============================================================
// What the gate loops of an LSTM or a GRU work on: one step of one sequence.
// A step keeps four vectors for the backward pass. An LSTM's are its gates i, f, g and o. A GRU's
// are its gates r, z and n, and the part of n's argument that r multiplies.

#define TK__KEPT_GATES 4

typedef struct tk__cell_step {
    int64_t width;
    float *gates;             // come as the input's projection, and leave as what is kept
    const float *from_hidden; // the hidden state's projection
    float *hidden;            // updated in place
    float *cell;              // likewise, for an LSTM
} tk__cell_step;

typedef struct tk__cell_gradients {
    int64_t width;
    const float *gates;
    const float *before; // the step: an LSTM's cell state, or a GRU's hidden state
    const float *d_output;
    float *d_hidden; // in place; leaves without the part that goes through the recurrent weight
    float *d_cell;   // in place, for an LSTM
    float *d_from_input;
    float *d_from_hidden; // for a GRU; an LSTM's two projections have the same gradient
} tk__cell_gradients;

// ===== kernels/arguments/update.h ================================================================
// What an optimizer update works on.

typedef enum tk__update_rule {
    TK__RULE_SGD,
    TK__RULE_ADAM,
    TK__RULE_RMSPROP,
    TK__RULE_BLEND, // moves `weights` the part `rate` of the way to `gradient`
    TK__RULE_CLIP   // multiplies `weights` by `shrink`, and clamps them to `limit`
} tk__update_rule;

// One parameter's part in an optimizer step.
typedef struct tk__update {
    tk__update_rule rule;
    float *weights;
    const float *gradient;
    float *first_moment; // or the velocity, which is NULL without momentum
    float *second_moment;
    float *mean_gradient; // for centered RMSprop
    int64_t count;
    float rate;
    float decay;  // added to the gradient, times the weight
    float shrink; // multiplies the weight
    float beta1;  // or the momentum
    float gain1;  // 1 - beta1, worked out in double precision
    float beta2;
    float gain2;
    float epsilon;
    float limit;
    bool nesterov;
} tk__update;

// ===== kernels/arguments/window.h ================================================================
// Sliding windows, and which inputs and outputs they connect.
// How a window slides along one axis of an image.

typedef struct tk__slide {
    int64_t input;
    int64_t output;
    int64_t kernel;
    int64_t stride;
    int64_t padding;
    int64_t dilation; // the distance between taps; 1 in pooling
    bool is_adaptive; // the windows share the input out evenly, and `kernel` is a bound
} tk__slide;

// A window over images stored as [N, H, W, C].
typedef struct tk__window {
    int64_t images;
    int64_t channels;
    tk__slide y;
    tk__slide x;
    int64_t groups; // of a convolution
} tk__window;

typedef struct tk__range {
    int64_t begin;
    int64_t end;
} tk__range;

// The first position that an output reads, which is negative in the padding.
TK__PRIVATE int64_t tk__window_start(const tk__slide *slide, int64_t output) {
    return output * slide->stride - slide->padding;
}

// How far a window reaches, from its first tap to its last.
TK__PRIVATE int64_t tk__window_extent(const tk__slide *slide) {
    return (slide->kernel - 1) * slide->dilation + 1;
}

// The real inputs that an output of pooling reads.
TK__PRIVATE tk__range tk__inputs_of(const tk__slide *slide, int64_t output) {
    int64_t start = tk__window_start(slide, output);
    tk__range range = {tk__max(start, 0), tk__min(start + slide->kernel, slide->input)};
    if (slide->is_adaptive) {
        range.begin = output * slide->input / slide->output;
        range.end = tk__ceil_div((output + 1) * slide->input, slide->output);
    }
    return range;
}

// The outputs whose windows lie a stride apart and reach no padding. The range may be empty.
TK__PRIVATE tk__range tk__whole_windows(const tk__slide *slide) {
    int64_t starts = slide->is_adaptive ? 0 : slide->padding + slide->input - slide->kernel + 1;
    tk__range range = {tk__ceil_div(slide->padding, slide->stride),
                       tk__ceil_div(tk__max(starts, 0), slide->stride)};
    return range;
}

#define TK__SMALL_WINDOW 9

// The pixels of a window, listed so that a loop over them can be unrolled. The rest of the list
// names the first pixel again, which cannot change a maximum.
typedef struct tk__small_window {
    int64_t offsets[TK__SMALL_WINDOW];
} tk__small_window;

TK__PRIVATE tk__small_window tk__list_pixels(const tk__window *window, int64_t height) {
    tk__small_window list = TK__ZERO;
    for (int64_t y = 0; y < height; y++) {
        for (int64_t x = 0; x < window->x.kernel; x++)
            list.offsets[y * window->x.kernel + x] = (y * window->x.input + x) * window->channels;
    }
    return list;
}

// One term of a weighted sum along an axis.
typedef struct tk__tap {
    int64_t source;
    float weight;
} tk__tap;

// Target t is the sum of taps[starts[t]] up to taps[starts[t + 1]].
typedef struct tk__tap_table {
    int64_t sources;
    int64_t targets;
    int64_t *starts;
    tk__tap *taps;
} tk__tap_table;

#define TK__DEPTHWISE_ROWS 5

// For each channel, c[r] = start[r] + the sum over k of a[r][a_depth[k]] * b[b_depth[k]]. Every
// one of those is a pixel: a run of `channels` values.
typedef struct tk__depthwise_strip {
    const float *a[TK__DEPTHWISE_ROWS];
    float *c[TK__DEPTHWISE_ROWS];
    const float *start[TK__DEPTHWISE_ROWS]; // NULL for zeros
    const float *b;
    const int64_t *a_depth;
    const int64_t *b_depth;
    int64_t depth;
    int64_t channels;
    bool relu;
} tk__depthwise_strip;

// ===== kernels/arguments/winograd.h ==============================================================
// The constants of Winograd convolution.
// The matrices of Winograd convolution, for output tiles of 2 x 2 and of 4 x 4.

typedef enum tk__winograd_matrix {
    TK__INPUT_2,
    TK__FILTER_2,
    TK__OUTPUT_2,
    TK__INPUT_4,
    TK__FILTER_4,
    TK__OUTPUT_4,
    TK__FILTER_4_TRANSPOSED,
    TK__OUTPUT_4_TRANSPOSED
} tk__winograd_matrix;

// Each row evaluates a polynomial at one of the points 0, 1, -1 (and 2, -2) and infinity, or
// interpolates from them. See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
// clang-format off
static const float tk__winograd_matrices[6][6][6] = {
    {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
    {{1, 0, 0}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0, 0, 1}},
    {{1, 1, 1, 0}, {0, 1, -1, -1}},
    {{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
     {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}},
    {{0.25f, 0, 0}, {-1 / 6.0f, -1 / 6.0f, -1 / 6.0f}, {-1 / 6.0f, 1 / 6.0f, -1 / 6.0f},
     {1 / 24.0f, 1 / 12.0f, 1 / 6.0f}, {1 / 24.0f, -1 / 12.0f, 1 / 6.0f}, {0, 0, 1}},
    {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}},
};
// clang-format on

// ===== kernels/vector/names.h ====================================================================
// The vector layer's vocabulary. Each instruction set defines these names with its own suffix,
// and the loops in kernels/simd are written once, in terms of them.

//
// A set also defines tk__isa(name), which adds its suffix; TK__TARGET, the attribute that lets
// the compiler use it in one function; TK__LANES, the floats in a vector; TK__TILE_VECTORS, the
// width of a GEMM tile; and TK__SQUARE, the side of the block that it can transpose.

#define tk__vec tk__isa(vec)
#define tk__vset tk__isa(vset)
#define tk__vload tk__isa(vload)
#define tk__vstore tk__isa(vstore)
#define tk__vload_part tk__isa(vload_part)   // the first `count` lanes, and zeros
#define tk__vstore_part tk__isa(vstore_part) // the first `count` lanes
#define tk__vadd tk__isa(vadd)
#define tk__vsub tk__isa(vsub)
#define tk__vmul tk__isa(vmul)
#define tk__vdiv tk__isa(vdiv)
#define tk__vfma tk__isa(vfma) // a * b + c
#define tk__vsqrt tk__isa(vsqrt)
#define tk__vmax tk__isa(vmax)               // a NaN in the second argument comes through
#define tk__vmin tk__isa(vmin)               // likewise
#define tk__vif_greater tk__isa(vif_greater) // a > b ? yes : no
#define tk__vif_equal tk__isa(vif_equal)     // a == b ? yes : no
#define tk__vround tk__isa(vround)
#define tk__vpow2 tk__isa(vpow2) // 2^n for whole n up to 127; 0 at -127
#define tk__vsum tk__isa(vsum)   // across the lanes
#define tk__vtranspose tk__isa(vtranspose)

// Vectors of unsigned 32-bit integers, for hashing.
#define tk__bits tk__isa(bits)
#define tk__bset tk__isa(bset)
#define tk__bload tk__isa(bload)
#define tk__badd tk__isa(badd)
#define tk__bmul tk__isa(bmul)
#define tk__bxor tk__isa(bxor)
#define tk__bshift tk__isa(bshift) // right, by a constant
#define tk__bfloat tk__isa(bfloat) // converts values below 2^31
#define tk__vbits tk__isa(vbits)   // the bits of floats, unchanged

// Built on the above, in simd/math.h.
#define tk__vget tk__isa(vget)
#define tk__vput tk__isa(vput)
#define tk__vmask tk__isa(vmask)
#define tk__vexp tk__isa(vexp)
#define tk__vabs tk__isa(vabs)
#define tk__vlarger tk__isa(vlarger)
#define tk__vlog tk__isa(vlog)
#define tk__vsigmoid tk__isa(vsigmoid)
#define tk__vtanh tk__isa(vtanh)
#define tk__vnormal_cdf tk__isa(vnormal_cdf)

#define TK__KERNEL static TK__UNUSED TK__TARGET

#if defined(__clang__)
#define TK__INLINE static inline __attribute__((always_inline, unused)) TK__TARGET
#define TK__UNROLL _Pragma("unroll")
#elif defined(__GNUC__)
#define TK__INLINE static inline __attribute__((always_inline, unused)) TK__TARGET
#define TK__UNROLL _Pragma("GCC unroll 16")
#else
#define TK__INLINE static inline
#define TK__UNROLL
#endif

#ifdef __GNUC__
#define tk__prefetch(address) __builtin_prefetch(address)
#else
#define tk__prefetch(address) ((void)0)
#endif

static const uint32_t tk__lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// ===== kernels/vector/scalar.h ===================================================================
// The vector layer in plain C: a vector of one lane.

#define tk__isa(name) tk__##name##_scalar
#define TK__TARGET
#define TK__LANES 1
#define TK__TILE_VECTORS 2
#define TK__SQUARE 1

typedef float tk__vec;
typedef uint32_t tk__bits;

#define tk__vset_scalar(value) (value)
#define tk__vload_scalar(source) (*(source))
#define tk__vstore_scalar(target, value) ((void)(*(target) = (value)))
#define tk__vload_part_scalar(source, count) 0.0f
#define tk__vstore_part_scalar(target, value, count) ((void)0)
#define tk__vadd_scalar(a, b) ((a) + (b))
#define tk__vsub_scalar(a, b) ((a) - (b))
#define tk__vmul_scalar(a, b) ((a) * (b))
#define tk__vdiv_scalar(a, b) ((a) / (b))
#define tk__vfma_scalar(a, b, c) ((a) * (b) + (c))
#define tk__vsqrt_scalar sqrtf
#define tk__vif_greater_scalar(a, b, yes, no) ((a) > (b) ? (yes) : (no))
#define tk__vif_equal_scalar(a, b, yes, no) ((a) == (b) ? (yes) : (no))
#define tk__vsum_scalar(value) (value)
#define tk__bset_scalar(value) (value)
#define tk__bload_scalar(source) (*(source))
#define tk__badd_scalar(a, b) ((a) + (b))
#define tk__bmul_scalar(a, b) ((a) * (b))
#define tk__bxor_scalar(a, b) ((a) ^ (b))
#define tk__bshift_scalar(a, places) ((a) >> (places))
#define tk__bfloat_scalar(a) ((float)(a))

TK__INLINE float tk__vmax(float a, float b) {
    return a > b ? a : b;
}

TK__INLINE float tk__vmin(float a, float b) {
    return a < b ? a : b;
}

// For small values only. A NaN gives 0.
TK__INLINE float tk__vround(float value) {
    return tk__is_nan(value) ? 0 : (float)(int32_t)(value + (value < 0 ? -0.5f : 0.5f));
}

TK__INLINE float tk__vpow2(float power) {
    uint32_t bits = (uint32_t)((int32_t)power + 127) << 23;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TK__INLINE uint32_t tk__vbits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TK__INLINE void tk__vtranspose(float *target, int64_t target_stride, const float *source,
                               int64_t source_stride) {
    (void)target_stride;
    (void)source_stride;
    memcpy(target, source, sizeof(float));
}

// ===== kernels/simd/math.h =======================================================================
// Ragged ends, and the functions that activations are made of. The polynomials are minimax fits
// from tools/fit_polynomials.py.

#define TK__READING_MATH

// Loads a vector, or the `left` values that remain. With this and tk__vput a loop needs no
// separate tail, so an element gets the same arithmetic wherever a task ends.
TK__INLINE tk__vec tk__vget(const float *source, int64_t left) {
    return left >= TK__LANES ? tk__vload(source) : tk__vload_part(source, left);
}

TK__INLINE void tk__vput(float *target, tk__vec value, int64_t left) {
    if (left >= TK__LANES)
        tk__vstore(target, value);
    else
        tk__vstore_part(target, value, left);
}

// Puts `fill` in the lanes past the `left` values that remain.
TK__INLINE tk__vec tk__vmask(tk__vec value, int64_t left, float fill) {
    if (left >= TK__LANES)
        return value;
    tk__vec lanes = tk__bfloat(tk__bload(tk__lane_numbers));
    return tk__vif_greater(tk__vset((float)left), lanes, value, tk__vset(fill));
}

// exp(x) = 2^n * exp(r), where r = x - n ln 2 is small. Gives 0 below -87 and infinity above 88.7.
TK__INLINE tk__vec tk__vexp(tk__vec x) {
    x = tk__vmin(tk__vset(89.0f), tk__vmax(tk__vset(-87.4f), x));
    tk__vec n = tk__vround(tk__vmul(x, tk__vset(1.44269504f)));
    tk__vec r = tk__vfma(n, tk__vset(-0.693145752f), x); // the leading 16 bits of ln 2: exact
    r = tk__vfma(n, tk__vset(-1.42860677e-6f), r);
    // The polynomial is doubled and the power halved, since 2^128 is no float.
    tk__vec sum = tk__vfma(r, tk__vset(2 * 1.381316933e-3f), tk__vset(2 * 8.369413518e-3f));
    sum = tk__vfma(sum, r, tk__vset(2 * 4.166845608e-2f));
    sum = tk__vfma(sum, r, tk__vset(2 * 1.666651484e-1f));
    sum = tk__vfma(sum, r, tk__vset(2 * 4.999999305e-1f));
    sum = tk__vfma(sum, r, tk__vset(2.0f));
    sum = tk__vfma(sum, r, tk__vset(2.0f));
    return tk__vmul(sum, tk__vpow2(tk__vsub(n, tk__vset(1.0f))));
}

TK__INLINE tk__vec tk__vabs(tk__vec x) {
    return tk__vmax(tk__vsub(tk__vset(0.0f), x), x);
}

// Like tk__vmax, but a NaN in either argument comes through.
TK__INLINE tk__vec tk__vlarger(tk__vec a, tk__vec b) {
    return tk__vif_equal(a, a, tk__vmax(a, b), a);
}

// x = 2^n * m with m near 1, and log(m) = 2 atanh(s), where s = (m - 1) / (m + 1) is so small that
// five terms of Taylor's series are enough.
TK__INLINE tk__vec tk__vlog(tk__vec x) {
    tk__vec zero = tk__vset(0.0f);
    tk__vec one = tk__vset(1.0f);
    tk__vec n = tk__vsub(tk__bfloat(tk__bshift(tk__vbits(x), 23)), tk__vset(127.0f));
    tk__bits fraction = tk__bshift(tk__bmul(tk__vbits(x), tk__bset(1u << 9)), 9);
    tk__vec m = tk__vfma(tk__bfloat(fraction), tk__vset(FLT_EPSILON), one);
    tk__vec root_two = tk__vset(1.41421356f);
    n = tk__vif_greater(m, root_two, tk__vadd(n, one), n);
    m = tk__vif_greater(m, root_two, tk__vmul(m, tk__vset(0.5f)), m);
    tk__vec s = tk__vdiv(tk__vsub(m, one), tk__vadd(m, one));
    tk__vec square = tk__vmul(s, s);
    tk__vec sum = tk__vfma(square, tk__vset(2.0f / 9), tk__vset(2.0f / 7));
    sum = tk__vfma(sum, square, tk__vset(2.0f / 5));
    sum = tk__vfma(sum, square, tk__vset(2.0f / 3));
    sum = tk__vfma(sum, square, tk__vset(2.0f));
    tk__vec y = tk__vfma(n, tk__vset(0.693147181f), tk__vmul(sum, s));
    y = tk__vif_greater(tk__vset(INFINITY), x, y, x); // infinity and NaN stay as they are
    y = tk__vif_greater(zero, x, tk__vset(NAN), y);
    return tk__vif_equal(x, zero, tk__vset(-INFINITY), y);
}

TK__INLINE tk__vec tk__vsigmoid(tk__vec x) {
    tk__vec one = tk__vset(1.0f);
    return tk__vdiv(one, tk__vadd(one, tk__vexp(tk__vsub(tk__vset(0.0f), x))));
}

// 2 sigmoid(2x) - 1 cancels near zero, where a polynomial takes over.
TK__INLINE tk__vec tk__vtanh(tk__vec x) {
    tk__vec square = tk__vmul(x, x);
    tk__vec sum = tk__vfma(square, tk__vset(-5.704933962e-3f), tk__vset(2.063904187e-2f));
    sum = tk__vfma(sum, square, tk__vset(-5.373970187e-2f));
    sum = tk__vfma(sum, square, tk__vset(1.333144205e-1f));
    sum = tk__vfma(sum, square, tk__vset(-3.333328194e-1f));
    tk__vec inner = tk__vfma(tk__vmul(sum, square), x, x);
    tk__vec outer = tk__vfma(tk__vsigmoid(tk__vadd(x, x)), tk__vset(2.0f), tk__vset(-1.0f));
    return tk__vif_greater(tk__vset(0.625f * 0.625f), square, inner, outer);
}

// The normal distribution function, given bell = exp(-x^2 / 2). Its tail is the bell times a
// polynomial in 1 / (1 + |x| / 4).
TK__INLINE tk__vec tk__vnormal_cdf(tk__vec x, tk__vec bell) {
    tk__vec one = tk__vset(1.0f);
    tk__vec t = tk__vdiv(one, tk__vfma(tk__vabs(x), tk__vset(0.25f), one));
    tk__vec sum = tk__vfma(t, tk__vset(-9.534543698e-2f), tk__vset(3.586816176e-1f));
    sum = tk__vfma(sum, t, tk__vset(-2.989342539e-1f));
    sum = tk__vfma(sum, t, tk__vset(3.124872614e-1f));
    sum = tk__vfma(sum, t, tk__vset(7.867676870e-3f));
    sum = tk__vfma(sum, t, tk__vset(1.169706407e-1f));
    sum = tk__vfma(sum, t, tk__vset(9.827248061e-2f));
    tk__vec tail = tk__vmul(tk__vmul(sum, t), bell);
    return tk__vif_greater(x, tk__vset(0.0f), tk__vsub(one, tail), tail);
}

// ===== kernels/simd/attention.h ==================================================================
// The steps of attention between its products. A tile of scores is [keys, queries], with rows
// `stride` apart and padded to whole vectors, so each lane follows one query down the keys.
// Turns scores into exp(score - the largest so far). When the largest rises, what has been summed
// under the old one shrinks to match: `sums`, and the `width` rows of `outputs`.

TK__KERNEL void tk__isa(running_softmax)(float *scores, int64_t keys, int64_t queries,
                                         int64_t stride, float *largest, float *sums,
                                         float *outputs, int64_t width) {
    for (int64_t q = 0; q < queries; q += TK__LANES) {
        tk__vec before = tk__vload(largest + q);
        tk__vec best = before;
        for (int64_t k = 0; k < keys; k++)
            best = tk__vmax(tk__vload(scores + k * stride + q), best);
        tk__vec shrink = tk__vexp(tk__vsub(before, best));
        tk__vec sum = tk__vmul(tk__vload(sums + q), shrink);
        for (float *score = scores + q; score < scores + keys * stride; score += stride) {
            tk__vec weight = tk__vexp(tk__vsub(tk__vload(score), best));
            sum = tk__vadd(sum, weight);
            tk__vstore(score, weight);
        }
        for (float *output = outputs + q; output < outputs + width * stride; output += stride)
            tk__vstore(output, tk__vmul(tk__vload(output), shrink));
        tk__vstore(largest + q, best);
        tk__vstore(sums + q, sum);
    }
}

// Turns `scores` into the weights P again, and their gradient into the scores': P * (dP - delta).
TK__KERNEL void tk__isa(score_gradients)(float *scores, float *gradients, int64_t keys,
                                         int64_t queries, int64_t stride, const float *largest,
                                         const float *shares, const float *deltas) {
    for (int64_t q = 0; q < queries; q += TK__LANES) {
        tk__vec best = tk__vload(largest + q);
        tk__vec share = tk__vload(shares + q);
        tk__vec delta = tk__vload(deltas + q);
        for (int64_t at = q; at < keys * stride; at += stride) {
            tk__vec weight = tk__vmul(tk__vexp(tk__vsub(tk__vload(scores + at), best)), share);
            tk__vstore(scores + at, weight);
            tk__vstore(gradients + at,
                       tk__vmul(weight, tk__vsub(tk__vload(gradients + at), delta)));
        }
    }
}

TK__KERNEL float tk__isa(dot)(const float *a, const float *b, int64_t count) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES)
        sum = tk__vfma(tk__vget(a + i, count - i), tk__vget(b + i, count - i), sum);
    return tk__vsum(sum);
}

// Turns the pairs (i, i + half) of one head. `turns` is [2, half]: the cosines, then the sines.
TK__KERNEL void tk__isa(rotate)(float *y, const float *x, const float *turns, int64_t half,
                                float direction) {
    for (int64_t i = 0; i < half; i += TK__LANES) {
        int64_t left = half - i;
        tk__vec cosine = tk__vget(turns + i, left);
        tk__vec sine = tk__vmul(tk__vget(turns + half + i, left), tk__vset(direction));
        tk__vec first = tk__vget(x + i, left);
        tk__vec second = tk__vget(x + half + i, left);
        tk__vput(y + i, tk__vsub(tk__vmul(first, cosine), tk__vmul(second, sine)), left);
        tk__vput(y + half + i, tk__vfma(second, cosine, tk__vmul(first, sine)), left);
    }
}

// ===== kernels/simd/batch_norm.h =================================================================
// Batch norm over x [rows, channels], with a vector across the channels.
// Adds up d and d^2 in sums [2, channels], where d = x - the first row. Measured from a real
// value like this, a large mean does not swamp the variance.

TK__KERNEL void tk__isa(channel_moments)(float *sums, const float *x, int64_t rows,
                                         int64_t channels) {
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec origin = tk__vget(x + c, left);
            tk__vec sum = tk__vget(sums + c, left);
            tk__vec squares = tk__vget(sums + channels + c, left);
            for (int64_t r = first; r < end; r++) {
                tk__vec d = tk__vsub(tk__vget(x + r * channels + c, left), origin);
                sum = tk__vadd(sum, d);
                squares = tk__vfma(d, d, squares);
            }
            tk__vput(sums + c, sum, left);
            tk__vput(sums + channels + c, squares, left);
        }
    }
}

// `shortcut`, if given, is added before the ReLU.
TK__KERNEL void tk__isa(map_channels)(const tk__channel_map *map, float *y, const float *x,
                                      const float *shortcut, int64_t rows) {
    int64_t channels = map->channels;
    tk__vec lowest = tk__vset(map->relu ? 0.0f : -INFINITY);
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec value = tk__vfma(tk__vsub(tk__vget(x + at, left), mean), scale, bias);
                if (shortcut)
                    value = tk__vadd(value, tk__vget(shortcut + at, left));
                tk__vput(y + at, tk__vmax(lowest, value), left);
            }
        }
    }
}

// The gradient behind the ReLU, if there is one. Its input is worked out again, not stored.
TK__INLINE tk__vec tk__isa(ungate)(bool relu, tk__vec grad, tk__vec centred, tk__vec scale,
                                   tk__vec bias) {
    tk__vec zero = tk__vset(0.0f);
    return relu ? tk__vif_greater(tk__vfma(centred, scale, bias), zero, grad, zero) : grad;
}

// Adds up dy and dy * (x - mean) in sums [2, channels].
TK__KERNEL void tk__isa(channel_gradient_sums)(const tk__channel_map *map, float *sums,
                                               const float *x, const float *dy, int64_t rows) {
    int64_t channels = map->channels;
    bool relu = map->relu;
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            tk__vec sum = tk__vget(sums + c, left);
            tk__vec products = tk__vget(sums + channels + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec centred = tk__vsub(tk__vget(x + at, left), mean);
                tk__vec grad = tk__isa(ungate)(relu, tk__vget(dy + at, left), centred, scale, bias);
                sum = tk__vadd(sum, grad);
                products = tk__vfma(grad, centred, products);
            }
            tk__vput(sums + c, sum, left);
            tk__vput(sums + channels + c, products, left);
        }
    }
}

// dx = scale * dy + line[0] + line[1] * (x - mean), where line is [2, channels].
TK__KERNEL void tk__isa(channel_input_gradient)(const tk__channel_map *map, const float *line,
                                                float *dx, const float *x, const float *dy,
                                                int64_t rows) {
    int64_t channels = map->channels;
    bool relu = map->relu;
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            tk__vec intercept = tk__vget(line + c, left);
            tk__vec slope = tk__vget(line + channels + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec centred = tk__vsub(tk__vget(x + at, left), mean);
                tk__vec grad = tk__isa(ungate)(relu, tk__vget(dy + at, left), centred, scale, bias);
                tk__vput(dx + at, tk__vfma(grad, scale, tk__vfma(centred, slope, intercept)), left);
            }
        }
    }
}

// ===== kernels/simd/depthwise.h ==================================================================
// Depthwise convolution, with a vector across the channels.
// `vectors` (a constant, 1 or 2) of channels from `c` on, each with up to `left` of them. Every
// row is read before any is written, so a short strip can repeat its last row.

TK__INLINE void tk__isa(depthwise_tile)(const tk__depthwise_strip *strip, int64_t c,
                                        int64_t vectors, int64_t left) {
    tk__vec sums[2][TK__DEPTHWISE_ROWS];
    TK__UNROLL
    for (int64_t i = 0; i < vectors * TK__DEPTHWISE_ROWS; i++) {
        const float *start = strip->start[i / vectors];
        int64_t at = c + i % vectors * TK__LANES;
        sums[i % vectors][i / vectors] = start ? tk__vget(start + at, left) : tk__vset(0.0f);
    }
    for (int64_t k = 0; k < strip->depth; k++) {
        TK__UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            tk__vec b = tk__vget(strip->b + (strip->b_depth[k] + c) + v * TK__LANES, left);
            int64_t at = strip->a_depth[k] + c;
            TK__UNROLL
            for (int r = 0; r < TK__DEPTHWISE_ROWS; r++)
                sums[v][r] =
                    tk__vfma(tk__vget(strip->a[r] + at + v * TK__LANES, left), b, sums[v][r]);
        }
    }
    tk__vec lowest = tk__vset(strip->relu ? 0.0f : -INFINITY);
    TK__UNROLL
    for (int64_t i = 0; i < vectors * TK__DEPTHWISE_ROWS; i++) {
        float *target = strip->c[i / vectors] + c + i % vectors * TK__LANES;
        tk__vput(target, tk__vmax(lowest, sums[i % vectors][i / vectors]), left);
    }
}

TK__KERNEL void tk__isa(depthwise_sums)(const tk__depthwise_strip *strip) {
    const int64_t pair = 2 * (int64_t)TK__LANES;
    int64_t c = 0;
    for (; c + pair <= strip->channels; c += pair)
        tk__isa(depthwise_tile)(strip, c, 2, TK__LANES);
    for (; c < strip->channels; c += TK__LANES)
        tk__isa(depthwise_tile)(strip, c, 1, strip->channels - c);
}

// ===== kernels/simd/elementwise.h ================================================================
// Arithmetic, activations, functions and dropout over runs of floats. A result may overwrite an
// input.
// The kinds of tk__arithmetic that choose between values.

TK__INLINE tk__vec tk__isa(choice)(tk__arithmetic op, tk__vec a, tk__vec b) {
    tk__vec zero = tk__vset(0.0f);
    if (op == TK__LARGER)
        return tk__vlarger(a, b);
    if (op == TK__EQUAL)
        return tk__vif_equal(a, b, tk__vset(1.0f), zero);
    return op == TK__KEEP_IF ? tk__vif_equal(b, zero, zero, a) : tk__vif_equal(b, zero, a, zero);
}

// A step of 0 repeats that operand's first value.
TK__KERNEL void tk__isa(arithmetic)(tk__arithmetic op, float *out, const float *a, int64_t a_step,
                                    const float *b, int64_t b_step, int64_t count) {
    tk__vec a_first = tk__vset(a[0]);
    tk__vec b_first = tk__vset(b[0]);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec x = a_step ? tk__vget(a + i, count - i) : a_first;
        tk__vec y = b_step ? tk__vget(b + i, count - i) : b_first;
        if (op == TK__ADD)
            x = tk__vadd(x, y);
        else if (op == TK__MUL)
            x = tk__vmul(x, y);
        else if (op == TK__SUB)
            x = tk__vsub(x, y);
        else if (op == TK__DIV)
            x = tk__vdiv(x, y);
        else
            x = tk__isa(choice)(op, x, y);
        tk__vput(out + i, x, count - i);
    }
}

TK__INLINE tk__vec tk__isa(bell)(tk__vec x) {
    return tk__vexp(tk__vmul(tk__vmul(x, x), tk__vset(-0.5f)));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), and 2u = x * (p + q x^2).
#define TK__GELU_P 1.595769122f
#define TK__GELU_Q (TK__GELU_P * 0.044715f)

TK__INLINE tk__vec tk__isa(gelu_gate)(tk__vec x) {
    return tk__vsigmoid(
        tk__vmul(x, tk__vfma(tk__vmul(x, x), tk__vset(TK__GELU_Q), tk__vset(TK__GELU_P))));
}

TK__INLINE tk__vec tk__isa(clamp)(tk__vec x, float low, float high) {
    return tk__vmin(tk__vset(high), tk__vmax(tk__vset(low), x));
}

// `grad` strictly between the bounds, and 0 elsewhere.
TK__INLINE tk__vec tk__isa(clamp_gradient)(tk__vec x, float low, float high, tk__vec grad) {
    if (low > -INFINITY)
        grad = tk__vif_greater(x, tk__vset(low), grad, tk__vset(0.0f));
    return high < INFINITY ? tk__vif_greater(tk__vset(high), x, grad, tk__vset(0.0f)) : grad;
}

// `value` where x is positive, and `slope` times it elsewhere.
TK__INLINE tk__vec tk__isa(leak)(tk__vec x, tk__vec value, float slope) {
    return tk__vif_greater(x, tk__vset(0.0f), value, tk__vmul(value, tk__vset(slope)));
}

TK__INLINE tk__vec tk__isa(activation)(tk_activation kind, tk__vec x) {
    switch (kind) {
    case TK_ACT_RELU:
        return tk__vmax(tk__vset(0.0f), x);
    case TK_ACT_RELU6:
        return tk__isa(clamp)(x, 0, 6);
    case TK_ACT_LEAKY_RELU:
        return tk__isa(leak)(x, x, TK__LEAKY_SLOPE);
    case TK_ACT_SIGMOID:
        return tk__vsigmoid(x);
    case TK_ACT_TANH:
        return tk__vtanh(x);
    case TK_ACT_GELU:
        return tk__vmul(x, tk__vnormal_cdf(x, tk__isa(bell)(x)));
    case TK_ACT_GELU_TANH:
        return tk__vmul(x, tk__isa(gelu_gate)(x));
    default:
        return tk__vmul(x, tk__vsigmoid(x));
    }
}

// The slope of x * gate, where gate = sigmoid(u) and u has the slope `inner`.
TK__INLINE tk__vec tk__isa(gated_slope)(tk__vec x, tk__vec gate, tk__vec inner) {
    tk__vec gate_slope = tk__vmul(gate, tk__vsub(tk__vset(1.0f), gate));
    return tk__vfma(tk__vmul(x, gate_slope), inner, gate);
}

// `saved` is the output for the ReLUs, sigmoid and tanh, and the input for the others.
TK__INLINE tk__vec tk__isa(activation_gradient)(tk_activation kind, tk__vec saved, tk__vec grad) {
    tk__vec one = tk__vset(1.0f);
    tk__vec square = tk__vmul(saved, saved);
    switch (kind) {
    case TK_ACT_RELU:
        return tk__vif_greater(saved, tk__vset(0.0f), grad, tk__vset(0.0f));
    case TK_ACT_RELU6:
        return tk__isa(clamp_gradient)(saved, 0, 6, grad);
    case TK_ACT_LEAKY_RELU:
        return tk__isa(leak)(saved, grad, TK__LEAKY_SLOPE);
    case TK_ACT_SIGMOID:
        return tk__vmul(grad, tk__vmul(saved, tk__vsub(one, saved)));
    case TK_ACT_TANH:
        return tk__vmul(grad, tk__vsub(one, square));
    case TK_ACT_GELU: {
        tk__vec bell = tk__isa(bell)(saved);
        tk__vec density = tk__vmul(bell, tk__vset(0.398942280f));
        return tk__vmul(grad, tk__vfma(saved, density, tk__vnormal_cdf(saved, bell)));
    }
    case TK_ACT_GELU_TANH: {
        tk__vec inner = tk__vfma(square, tk__vset(3 * TK__GELU_Q), tk__vset(TK__GELU_P));
        return tk__vmul(grad, tk__isa(gated_slope)(saved, tk__isa(gelu_gate)(saved), inner));
    }
    default:
        return tk__vmul(grad, tk__isa(gated_slope)(saved, tk__vsigmoid(saved), one));
    }
}

// ReLU is so cheap that the switch would cost more, so its whole vectors have their own loop.
TK__KERNEL void tk__isa(activate)(tk_activation kind, float *y, const float *x, int64_t count) {
    int64_t i = 0;
    for (; kind == TK_ACT_RELU && i + TK__LANES <= count; i += TK__LANES)
        tk__vstore(y + i, tk__isa(activation)(TK_ACT_RELU, tk__vload(x + i)));
    for (; i < count; i += TK__LANES)
        tk__vput(y + i, tk__isa(activation)(kind, tk__vget(x + i, count - i)), count - i);
}

TK__KERNEL void tk__isa(activate_backward)(tk_activation kind, float *dx, const float *saved,
                                           const float *dy, int64_t count) {
    int64_t i = 0;
    for (; kind == TK_ACT_RELU && i + TK__LANES <= count; i += TK__LANES)
        tk__vstore(dx + i, tk__isa(activation_gradient)(TK_ACT_RELU, tk__vload(saved + i),
                                                        tk__vload(dy + i)));
    for (; i < count; i += TK__LANES) {
        int64_t left = count - i;
        tk__vput(
            dx + i,
            tk__isa(activation_gradient)(kind, tk__vget(saved + i, left), tk__vget(dy + i, left)),
            left);
    }
}

// A whole power is made by repeated squaring, which suits negative x too.
TK__KERNEL tk__vec tk__isa(power)(tk__vec x, float exponent) {
    int32_t whole = (int32_t)exponent;
    if ((float)whole != exponent)
        return tk__vexp(tk__vmul(tk__vlog(x), tk__vset(exponent)));
    tk__vec product = tk__vset(1.0f);
    for (int32_t bits = abs(whole); bits > 0; bits >>= 1) {
        if (bits & 1)
            product = tk__vmul(product, x);
        x = tk__vmul(x, x);
    }
    return whole < 0 ? tk__vdiv(tk__vset(1.0f), product) : product;
}

// max(x, 0) + log(1 + exp(-|x|)). What the rounding of that sum loses is added back, so that a
// tiny result keeps its digits.
TK__INLINE tk__vec tk__isa(softplus)(tk__vec x) {
    tk__vec one = tk__vset(1.0f);
    tk__vec small = tk__vexp(tk__vsub(tk__vset(0.0f), tk__vabs(x)));
    tk__vec sum = tk__vadd(one, small);
    tk__vec lost = tk__vsub(small, tk__vsub(sum, one));
    return tk__vadd(tk__vmax(tk__vset(0.0f), x), tk__vadd(tk__vlog(sum), lost));
}

TK__INLINE tk__vec tk__isa(function_value)(tk__function f, tk__vec x) {
    switch (f.kind) {
    case TK__EXP:
        return tk__vexp(x);
    case TK__LOG:
        return tk__vlog(x);
    case TK__SQRT:
        return tk__vsqrt(x);
    case TK__POW:
        return tk__isa(power)(x, f.parameter);
    case TK__CLAMP:
        return tk__isa(clamp)(x, f.parameter, f.upper_bound);
    case TK__LEAKY_RELU:
        return tk__isa(leak)(x, x, f.parameter);
    case TK__ABS:
        return tk__vabs(x);
    case TK__HUBER: {
        tk__vec slope = tk__isa(clamp)(x, -f.parameter, f.parameter);
        return tk__vmul(slope, tk__vfma(slope, tk__vset(-0.5f), x));
    }
    default:
        return tk__isa(softplus)(tk__vmul(x, tk__vset(f.parameter)));
    }
}

// `saved` is the output for exp and sqrt, and the input for the others.
TK__INLINE tk__vec tk__isa(function_gradient)(tk__function f, tk__vec saved, tk__vec grad) {
    tk__vec zero = tk__vset(0.0f);
    tk__vec parameter = tk__vset(f.parameter);
    switch (f.kind) {
    case TK__EXP:
        return tk__vmul(grad, saved);
    case TK__LOG:
        return tk__vdiv(grad, saved);
    case TK__SQRT:
        return tk__vdiv(grad, tk__vadd(saved, saved));
    case TK__POW:
        if (f.parameter == 0)
            return zero;
        return tk__vmul(grad, tk__vmul(parameter, tk__isa(power)(saved, f.parameter - 1)));
    case TK__CLAMP:
        return tk__isa(clamp_gradient)(saved, f.parameter, f.upper_bound, grad);
    case TK__LEAKY_RELU:
        return tk__isa(leak)(saved, grad, f.parameter);
    case TK__ABS:
        return tk__vif_equal(saved, zero, zero, tk__isa(leak)(saved, grad, -1.0f));
    case TK__HUBER:
        return tk__vmul(grad, tk__isa(clamp)(saved, -f.parameter, f.parameter));
    default:
        return tk__vmul(tk__vmul(grad, parameter), tk__vsigmoid(tk__vmul(saved, parameter)));
    }
}

// Without `dy`, the function of `x`. With it, the input's gradient, where `x` was saved.
TK__KERNEL void tk__isa(apply_function)(tk__function f, float *out, const float *x, const float *dy,
                                        int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec value = tk__vget(x + i, count - i);
        if (dy)
            value = tk__isa(function_gradient)(f, value, tk__vget(dy + i, count - i));
        else
            value = tk__isa(function_value)(f, value);
        tk__vput(out + i, value, count - i);
    }
}

TK__INLINE tk__bits tk__isa(scramble)(tk__bits bits) {
    bits = tk__bmul(tk__bxor(bits, tk__bshift(bits, 16)), tk__bset(TK__HASH_FIRST));
    return tk__bmul(tk__bxor(bits, tk__bshift(bits, 13)), tk__bset(TK__HASH_SECOND));
}

// Whether an element is dropped is a hash of `key` and its number, counted from `first`. So the
// backward pass is this same function on the gradient, and no mask is stored.
TK__KERNEL void tk__isa(dropout)(float *y, const float *x, int64_t count, uint64_t key,
                                 int64_t first, float probability) {
    tk__vec threshold = tk__vset(probability * 16777216);
    tk__vec gain = tk__vset(probability < 1 ? 1 / (1 - probability) : 0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__bits bits = tk__badd(tk__bload(tk__lane_numbers),
                                 tk__bset((uint32_t)(key + (uint64_t)(first + i))));
        bits =
            tk__isa(scramble)(tk__bxor(tk__isa(scramble)(bits), tk__bset((uint32_t)(key >> 32))));
        tk__vec factor =
            tk__vif_greater(threshold, tk__bfloat(tk__bshift(bits, 8)), tk__vset(0.0f), gain);
        tk__vput(y + i, tk__vmul(tk__vget(x + i, count - i), factor), count - i);
    }
}

// ===== kernels/simd/gemm.h =======================================================================
// The inner loops of every matrix product and convolution.

static const int64_t tk__isa(lanes) = TK__LANES;
static const int64_t tk__isa(tile_columns) = (int64_t)TK__LANES * TK__TILE_VECTORS;

// One tile of C, held in registers while k runs. Each step loads `vectors` vectors of B and
// broadcasts `rows` values of A, for rows * vectors multiply-adds. Both counts are constants
// where this is inlined, so the loops over them unroll and `sums` never touches memory.
TK__INLINE void tk__isa(gemm_tile)(const tk__panel *panel, const float *b, int64_t column, int rows,
                                   int vectors) {
    tk__vec sums[TK__TILE_ROWS][TK__TILE_VECTORS];
    const float *a[TK__TILE_ROWS];
    int64_t left = panel->columns - column;
    TK__UNROLL
    for (int r = 0; r < rows; r++) {
        a[r] = panel->a[r];
        TK__UNROLL
        for (int v = 0; v < vectors; v++) {
            sums[r][v] = tk__vset(0.0f);
            if (v * TK__LANES % 16 == 0)
                tk__prefetch(panel->c[r] + column + v * TK__LANES);
        }
    }

    const int64_t *end = panel->a_depth + panel->depth;
    for (const int64_t *offset = panel->a_depth; offset < end; offset++) {
        tk__vec b_row[TK__TILE_VECTORS];
        TK__UNROLL
        for (int v = 0; v < vectors; v++)
            b_row[v] = tk__vload(b + v * TK__LANES);
        TK__UNROLL
        for (int r = 0; r < rows; r++) {
            tk__vec a_value = tk__vset(a[r][*offset]);
            TK__UNROLL
            for (int v = 0; v < vectors; v++)
                sums[r][v] = tk__vfma(a_value, b_row[v], sums[r][v]);
        }
        b += panel->b_depth_stride;
    }

    int64_t real_rows = panel->rows;
    bool accumulate = panel->accumulate;
    tk__vec lowest = tk__vset(panel->relu ? 0.0f : -INFINITY);
    TK__UNROLL
    for (int v = 0; v < vectors; v++) {
        int64_t at = column + v * TK__LANES;
        int64_t count = v < vectors - 1 ? TK__LANES : left - v * TK__LANES;
        tk__vec bias = panel->bias ? tk__vget(panel->bias + at, count) : tk__vset(0.0f);
        TK__UNROLL
        for (int r = 0; r < rows; r++) {
            if (r >= real_rows)
                continue;
            tk__vec sum =
                tk__vadd(sums[r][v], accumulate ? tk__vget(panel->c[r] + at, count) : bias);
            tk__vput(panel->c[r] + at, tk__vmax(lowest, sum), count);
        }
    }
}

TK__INLINE void tk__isa(gemm_tiles)(const tk__panel *panel, int rows) {
    const float *b = panel->b;
    for (int64_t column = 0; column < panel->columns; column += tk__isa(tile_columns)) {
        int64_t left = panel->columns - column;
        if (left > (TK__TILE_VECTORS - 1) * TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, TK__TILE_VECTORS);
#if TK__TILE_VECTORS == 4
        else if (left > 2 * TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, 3);
        else if (left > TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, 2);
#endif
        else
            tk__isa(gemm_tile)(panel, b, column, rows, 1);
        b += panel->b_tile_stride;
    }
}

TK__KERNEL void tk__isa(gemm_panel)(const tk__panel *panel) {
    if (panel->rows > 4)
        tk__isa(gemm_tiles)(panel, TK__TILE_ROWS);
    else if (panel->rows > 2)
        tk__isa(gemm_tiles)(panel, 4);
    else
        tk__isa(gemm_tiles)(panel, 2);
}

// Copies `depth` rows of B, which start at b[offsets[k]], as [tile][k][tile_columns].
TK__KERNEL void tk__isa(pack_rows)(float *packed, const float *b, const int64_t *offsets,
                                   int64_t depth, int64_t columns) {
    const int64_t width = tk__isa(tile_columns);
    for (int64_t k = 0; k < depth; k++) {
        const float *row = b + offsets[k];
        float *target = packed + k * width;
        for (int64_t column = 0; column < columns; column += width) {
            TK__UNROLL
            for (int v = 0; v < TK__TILE_VECTORS; v++) {
                int64_t at = column + v * TK__LANES;
                if (at < columns)
                    tk__vstore(target + v * TK__LANES, tk__vget(row + at, columns - at));
            }
            target += depth * width;
        }
    }
}

// target[c][r] = source[r][c]. It moves bits only, so it serves integers too.
TK__KERNEL void tk__isa(transpose)(float *target, int64_t target_stride, const float *source,
                                   int64_t source_stride, int64_t rows, int64_t columns) {
    int64_t square_rows = rows - rows % TK__SQUARE;
    int64_t square_columns = columns - columns % TK__SQUARE;
    for (int64_t r = 0; r < square_rows; r += TK__SQUARE) {
        for (int64_t c = 0; c < square_columns; c += TK__SQUARE)
            tk__vtranspose(target + c * target_stride + r, target_stride,
                           source + r * source_stride + c, source_stride);
    }
    for (int64_t r = square_columns < columns ? 0 : square_rows; r < rows; r++) {
        for (int64_t c = r < square_rows ? square_columns : 0; c < columns; c++)
            memcpy(target + c * target_stride + r, source + r * source_stride + c, sizeof(float));
    }
}

// ===== kernels/simd/layer_norm.h =================================================================
// Layer norm and RMS norm for one row. `stats` is its mean and 1 / its deviation. The mean is
// measured from the row's first value, so that a large one loses no precision.

TK__INLINE tk__vec tk__isa(centred)(const float *x, int64_t left, tk__vec origin, tk__vec mean) {
    return tk__vmask(tk__vsub(tk__vsub(tk__vget(x, left), origin), mean), left, 0.0f);
}

TK__KERNEL void tk__isa(norm_row)(tk__row_norm norm, float *y, float *stats, const float *x) {
    int64_t width = norm.width;
    tk__vec origin = tk__vset(norm.centres ? x[0] : 0.0f);
    tk__vec zero = tk__vset(0.0f);
    tk__vec sum = zero;
    for (int64_t i = 0; norm.centres && i < width; i += TK__LANES)
        sum = tk__vadd(sum, tk__isa(centred)(x + i, width - i, origin, zero));
    stats[0] = tk__vsum(sum) / (float)width;
    tk__vec mean = tk__vset(stats[0]);
    sum = zero;
    for (int64_t i = 0; i < width; i += TK__LANES) {
        tk__vec d = tk__isa(centred)(x + i, width - i, origin, mean);
        sum = tk__vfma(d, d, sum);
    }
    stats[1] = 1 / sqrtf(tk__vsum(sum) / (float)width + norm.epsilon);
    tk__vec inverse = tk__vset(stats[1]);
    for (int64_t i = 0; i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec value = tk__vmul(tk__isa(centred)(x + i, left, origin, mean), inverse);
        if (norm.weight)
            value = tk__vmul(value, tk__vget(norm.weight + i, left));
        if (norm.bias)
            value = tk__vadd(value, tk__vget(norm.bias + i, left));
        tk__vput(y + i, value, left);
    }
}

// With n the normalised row and g = dy * weight, dx = (g - mean(g) - n * mean(g n)) / deviation.
// Adds dy * n and dy to sums [2, width]. Either of `dx` and `sums` may be NULL.
TK__KERNEL void tk__isa(norm_row_backward)(tk__row_norm norm, float *dx, float *sums,
                                           const float *stats, const float *x, const float *dy) {
    int64_t width = norm.width;
    tk__vec origin = tk__vset(norm.centres ? x[0] : 0.0f);
    tk__vec mean = tk__vset(stats[0]);
    tk__vec inverse = tk__vset(stats[1]);
    tk__vec total = tk__vset(0.0f);
    tk__vec along = tk__vset(0.0f);
    for (int64_t i = 0; i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec n = tk__vmul(tk__isa(centred)(x + i, left, origin, mean), inverse);
        tk__vec g = tk__vget(dy + i, left);
        if (sums) {
            tk__vput(sums + i, tk__vfma(g, n, tk__vget(sums + i, left)), left);
            tk__vput(sums + width + i, tk__vadd(g, tk__vget(sums + width + i, left)), left);
        }
        if (norm.weight)
            g = tk__vmul(g, tk__vget(norm.weight + i, left));
        total = tk__vadd(total, g);
        along = tk__vfma(g, n, along);
    }
    total = tk__vset(norm.centres ? tk__vsum(total) / (float)width : 0.0f);
    along = tk__vset(-tk__vsum(along) * stats[1] / (float)width);
    for (int64_t i = 0; dx && i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec g = tk__vget(dy + i, left);
        if (norm.weight)
            g = tk__vmul(g, tk__vget(norm.weight + i, left));
        g = tk__vfma(tk__isa(centred)(x + i, left, origin, mean), along, tk__vsub(g, total));
        tk__vput(dx + i, tk__vmul(g, inverse), left);
    }
}

// ===== kernels/simd/pooling.h ====================================================================
// Max pooling for one row of outputs, with a vector across the channels. `image` and `d_image`
// are [H, W, C]; the other arrays are that row, [OW, C]. A winner is the place of a maximum among
// the real pixels of its window, as a float.
// Any window, whose first pixel is `corner`. As in PyTorch, the first of equal values wins, and a
// NaN beats everything.

TK__INLINE void tk__isa(max_of_window)(const tk__window *window, float *out, float *winners,
                                       const float *corner, int64_t height, int64_t width) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    for (int64_t c = 0; c < channels; c += TK__LANES) {
        int64_t left = channels - c;
        tk__vec best = tk__vset(-INFINITY);
        tk__vec place = tk__vset(0.0f);
        tk__vec winner = place;
        for (int64_t y = 0; y < height; y++) {
            for (int64_t x = 0; x < width; x++) {
                tk__vec value = tk__vget(corner + y * row_stride + x * channels + c, left);
                winner = tk__vif_greater(value, best, place, winner);
                winner = tk__vif_equal(value, value, winner, place);
                best = tk__vif_equal(value, value, tk__vmax(value, best), value);
                place = tk__vadd(place, tk__vset(1.0f));
            }
        }
        tk__vput(out + c, best, left);
        if (winners)
            tk__vput(winners + c, winner, left);
    }
}

// The outputs `run`, whose windows are whole and have at most `count` pixels, a constant. The
// last vector of channels overlaps the one before, so that every load is whole. Looking for NaNs
// would double the work, so this only sums the values, and returns false if the sum is a NaN.
TK__INLINE bool tk__isa(max_of_lists)(const tk__window *window, const tk__small_window *list,
                                      int count, tk__range run, float *out, float *winners,
                                      const float *row) {
    int64_t channels = window->channels;
    int64_t step = window->x.stride * channels;
    int64_t start = tk__window_start(&window->x, run.begin) * channels;
    tk__vec zero = tk__vset(0.0f);
    tk__vec total = zero;
    for (int64_t at = run.begin * channels; at < run.end * channels;
         at += channels, start += step) {
        for (int64_t next = 0; next < channels; next += TK__LANES) {
            int64_t c = tk__min(next, channels - TK__LANES);
            const float *corner = row + start + c;
            tk__vec best = tk__vload(corner);
            tk__vec sum = best;
            tk__vec winner = zero;
            TK__UNROLL
            for (int i = 1; i < count; i++) {
                tk__vec value = tk__vload(corner + list->offsets[i]);
                winner = tk__vif_greater(value, best, tk__vset((float)i), winner);
                best = tk__vmax(value, best);
                sum = tk__vadd(sum, value);
            }
            total = tk__vadd(total, sum);
            tk__vstore(out + at + c, best);
            if (winners)
                tk__vstore(winners + at + c, winner);
        }
    }
    return !tk__is_nan(tk__vsum(total));
}

// `winners` may be NULL.
TK__KERNEL void tk__isa(max_pool_row)(const tk__window *window, float *out, float *winners,
                                      const float *image, int64_t out_y) {
    int64_t channels = window->channels;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    int64_t height = ys.end - ys.begin;
    int64_t pixels = height * window->x.kernel;
    const float *row = image + ys.begin * window->x.input * channels;
    tk__range whole = tk__whole_windows(&window->x);
    bool did_whole = false;
    if (pixels <= TK__SMALL_WINDOW && channels >= TK__LANES) {
        tk__small_window list = tk__list_pixels(window, height);
        did_whole = pixels <= 4 ? tk__isa(max_of_lists)(window, &list, 4, whole, out, winners, row)
                                : tk__isa(max_of_lists)(window, &list, TK__SMALL_WINDOW, whole, out,
                                                        winners, row);
    }
    for (int64_t out_x = 0; out_x < window->x.output; out_x++) {
        if (did_whole && out_x >= whole.begin && out_x < whole.end)
            continue;
        tk__range xs = tk__inputs_of(&window->x, out_x);
        float *best = out + out_x * channels;
        float *winner = winners ? winners + out_x * channels : NULL;
        const float *corner = row + xs.begin * channels;
        tk__isa(max_of_window)(window, best, winner, corner, height, xs.end - xs.begin);
    }
}

// Writes or adds to one pixel the gradients of the channels that it won, as number `place`.
TK__INLINE void tk__isa(unpool_pixel)(float *pixel, bool adds, const float *grads,
                                      const float *winners, tk__vec place, int64_t channels) {
    tk__vec zero = tk__vset(0.0f);
    int64_t c = 0;
    for (; c + TK__LANES <= channels; c += TK__LANES) {
        tk__vec part = tk__vif_equal(tk__vload(winners + c), place, tk__vload(grads + c), zero);
        tk__vstore(pixel + c, adds ? tk__vadd(tk__vload(pixel + c), part) : part);
    }
    int64_t left = channels - c;
    if (left == 0)
        return;
    tk__vec part =
        tk__vif_equal(tk__vget(winners + c, left), place, tk__vget(grads + c, left), zero);
    tk__vput(pixel + c, adds ? tk__vadd(tk__vget(pixel + c, left), part) : part, left);
}

// Hands each output's gradient to its winner. Call it for the rows in order: it adds to the
// pixels that earlier windows have reached, and writes the others.
TK__KERNEL void tk__isa(unpool_row)(const tk__window *window, float *d_image, const float *d_out,
                                    const float *winners, int64_t out_y) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    tk__slide slide = window->x;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    int64_t reached_y = out_y > 0 ? tk__inputs_of(&window->y, out_y - 1).end : 0;
    int64_t reached_x = 0;
    for (int64_t out_x = 0; out_x < slide.output; out_x++) {
        tk__range xs = tk__inputs_of(&slide, out_x);
        tk__vec place = tk__vset(0.0f);
        for (int64_t y = ys.begin; y < ys.end; y++) {
            for (int64_t x = xs.begin; x < xs.end; x++) {
                float *pixel = d_image + y * row_stride + x * channels;
                bool adds = y < reached_y || x < reached_x;
                tk__isa(unpool_pixel)(pixel, adds, d_out, winners, place, channels);
                place = tk__vadd(place, tk__vset(1.0f));
            }
        }
        reached_x = xs.end;
        d_out += channels;
        winners += channels;
    }
}

// ===== kernels/simd/recurrent.h ==================================================================
// The gates of an LSTM and a GRU, and their gradients, for one step of one sequence.
// gates = sigmoid(gates + from_hidden).

TK__KERNEL void tk__isa(open_gates)(float *gates, const float *from_hidden, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec sum =
            tk__vadd(tk__vget(gates + i, count - i), tk__vget(from_hidden + i, count - i));
        tk__vput(gates + i, tk__vsigmoid(sum), count - i);
    }
}

// The gradients behind a sigmoid and a tanh, from their results.
TK__INLINE tk__vec tk__isa(behind_sigmoid)(tk__vec grad, tk__vec y) {
    return tk__vmul(grad, tk__vmul(y, tk__vsub(tk__vset(1.0f), y)));
}

TK__INLINE tk__vec tk__isa(behind_tanh)(tk__vec grad, tk__vec y) {
    return tk__vmul(grad, tk__vsub(tk__vset(1.0f), tk__vmul(y, y)));
}

// cell = f * cell + i * g, and hidden = o * tanh(cell).
TK__KERNEL void tk__isa(lstm_step)(tk__cell_step step) {
    int64_t width = step.width;
    tk__isa(open_gates)(step.gates, step.from_hidden, 2 * width);
    tk__isa(open_gates)(step.gates + 3 * width, step.from_hidden + 3 * width, width);
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        float *gates = step.gates + at;
        tk__vec g = tk__vtanh(tk__vadd(tk__vget(gates + 2 * width, left),
                                       tk__vget(step.from_hidden + 2 * width + at, left)));
        tk__vec kept = tk__vmul(tk__vget(gates + width, left), tk__vget(step.cell + at, left));
        tk__vec cell = tk__vfma(tk__vget(gates, left), g, kept);
        tk__vput(gates + 2 * width, g, left);
        tk__vput(step.cell + at, cell, left);
        tk__vput(step.hidden + at, tk__vmul(tk__vget(gates + 3 * width, left), tk__vtanh(cell)),
                 left);
    }
}

TK__KERNEL void tk__isa(lstm_step_backward)(tk__cell_gradients step) {
    int64_t width = step.width;
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        tk__vec i = tk__vget(step.gates + at, left);
        tk__vec f = tk__vget(step.gates + width + at, left);
        tk__vec g = tk__vget(step.gates + 2 * width + at, left);
        tk__vec o = tk__vget(step.gates + 3 * width + at, left);
        tk__vec before = tk__vget(step.before + at, left);
        tk__vec squashed = tk__vtanh(tk__vfma(i, g, tk__vmul(f, before)));
        tk__vec d_hidden =
            tk__vadd(tk__vget(step.d_hidden + at, left), tk__vget(step.d_output + at, left));
        tk__vec d_cell = tk__vadd(tk__vget(step.d_cell + at, left),
                                  tk__isa(behind_tanh)(tk__vmul(d_hidden, o), squashed));
        float *d_gates = step.d_from_input + at;
        tk__vput(d_gates, tk__isa(behind_sigmoid)(tk__vmul(d_cell, g), i), left);
        tk__vput(d_gates + width, tk__isa(behind_sigmoid)(tk__vmul(d_cell, before), f), left);
        tk__vput(d_gates + 2 * width, tk__isa(behind_tanh)(tk__vmul(d_cell, i), g), left);
        tk__vput(d_gates + 3 * width, tk__isa(behind_sigmoid)(tk__vmul(d_hidden, squashed), o),
                 left);
        tk__vput(step.d_cell + at, tk__vmul(d_cell, f), left);
        tk__vput(step.d_hidden + at, tk__vset(0.0f), left);
    }
}

// n = tanh(the input's part + r * the hidden state's part), and hidden = n + z * (hidden - n).
TK__KERNEL void tk__isa(gru_step)(tk__cell_step step) {
    int64_t width = step.width;
    tk__isa(open_gates)(step.gates, step.from_hidden, 2 * width);
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        float *gates = step.gates + at;
        tk__vec recalled = tk__vget(step.from_hidden + 2 * width + at, left);
        tk__vec n =
            tk__vtanh(tk__vfma(tk__vget(gates, left), recalled, tk__vget(gates + 2 * width, left)));
        tk__vec gap = tk__vsub(tk__vget(step.hidden + at, left), n);
        tk__vput(gates + 2 * width, n, left);
        tk__vput(gates + 3 * width, recalled, left);
        tk__vput(step.hidden + at, tk__vfma(tk__vget(gates + width, left), gap, n), left);
    }
}

TK__KERNEL void tk__isa(gru_step_backward)(tk__cell_gradients step) {
    int64_t width = step.width;
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        tk__vec r = tk__vget(step.gates + at, left);
        tk__vec z = tk__vget(step.gates + width + at, left);
        tk__vec n = tk__vget(step.gates + 2 * width + at, left);
        tk__vec recalled = tk__vget(step.gates + 3 * width + at, left);
        tk__vec gap = tk__vsub(tk__vget(step.before + at, left), n);
        tk__vec d_hidden =
            tk__vadd(tk__vget(step.d_hidden + at, left), tk__vget(step.d_output + at, left));
        tk__vec d_n = tk__isa(behind_tanh)(tk__vmul(d_hidden, tk__vsub(tk__vset(1.0f), z)), n);
        tk__vput(step.d_from_input + at, tk__isa(behind_sigmoid)(tk__vmul(d_n, recalled), r), left);
        tk__vput(step.d_from_input + width + at,
                 tk__isa(behind_sigmoid)(tk__vmul(d_hidden, gap), z), left);
        tk__vput(step.d_from_input + 2 * width + at, d_n, left);
        tk__vput(step.d_from_hidden + 2 * width + at, tk__vmul(d_n, r), left);
        tk__vput(step.d_hidden + at, tk__vmul(d_hidden, z), left);
    }
    memcpy(step.d_from_hidden, step.d_from_input, (size_t)(2 * width) * sizeof(float));
}

// ===== kernels/simd/reduce.h =====================================================================
// Sums, maxima, softmax, and sums of probabilities that are held as logarithms.

TK__KERNEL float tk__isa(sum)(const float *x, int64_t count) {
    // Two sums take turns, so that an addition does not wait for the one before it.
    tk__vec even = tk__vset(0.0f);
    tk__vec odd = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec sum = tk__vadd(even, tk__vget(x + i, count - i));
        even = odd;
        odd = sum;
    }
    return tk__vsum(tk__vadd(even, odd));
}

// sums[c] = the sum over r of x[r][c].
TK__KERNEL void tk__isa(sum_rows)(float *sums, const float *x, int64_t stride, int64_t rows,
                                  int64_t columns) {
    memset(sums, 0, (size_t)columns * sizeof(float));
    for (int64_t first = 0; first < rows; first += 4) {
        int64_t end = tk__min(first + 4, rows);
        for (int64_t c = 0; c < columns; c += TK__LANES) {
            tk__vec sum = tk__vget(sums + c, columns - c);
            for (int64_t r = first; r < end; r++)
                sum = tk__vadd(sum, tk__vget(x + r * stride + c, columns - c));
            tk__vput(sums + c, sum, columns - c);
        }
    }
}

// May miss a NaN, which the callers meet again when they subtract the result.
TK__KERNEL float tk__isa(largest)(const float *x, int64_t count) {
    tk__vec best = tk__vset(-INFINITY);
    int64_t i = 0;
    // Four vectors are compared among themselves first, which need not wait for `best`.
    for (; i + 4 * TK__LANES <= count; i += 4 * TK__LANES) {
        tk__vec front = tk__vmax(tk__vload(x + i), tk__vload(x + i + TK__LANES));
        tk__vec back = tk__vmax(tk__vload(x + i + 2 * TK__LANES), tk__vload(x + i + 3 * TK__LANES));
        best = tk__vmax(tk__vmax(front, back), best);
    }
    for (; i < count; i += TK__LANES)
        best = tk__vmax(tk__vmask(tk__vget(x + i, count - i), count - i, -INFINITY), best);
    float lanes[TK__LANES];
    tk__vstore(lanes, best);
    for (int lane = 1; lane < TK__LANES; lane++)
        lanes[0] = lanes[lane] > lanes[0] ? lanes[lane] : lanes[0];
    return lanes[0];
}

// Slower than `largest`, but gives NaN if there is one.
TK__KERNEL float tk__isa(largest_or_nan)(const float *x, int64_t count) {
    tk__vec best = tk__vset(-INFINITY);
    for (int64_t i = 0; i < count; i += TK__LANES)
        best = tk__vlarger(tk__vmask(tk__vget(x + i, count - i), count - i, -INFINITY), best);
    float lanes[TK__LANES];
    tk__vstore(lanes, best);
    for (int lane = 1; lane < TK__LANES; lane++)
        lanes[0] = lanes[lane] > lanes[0] || tk__is_nan(lanes[lane]) ? lanes[lane] : lanes[0];
    return lanes[0];
}

// Returns the sum of exp(x - shift), and stores the terms times `factor` unless `y` is NULL.
TK__KERNEL float tk__isa(shifted_exp)(float *y, const float *x, int64_t count, float shift,
                                      float factor) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec term = tk__vexp(tk__vsub(tk__vget(x + i, count - i), tk__vset(shift)));
        sum = tk__vadd(sum, tk__vmask(term, count - i, 0.0f));
        if (y)
            tk__vput(y + i, tk__vmul(term, tk__vset(factor)), count - i);
    }
    return tk__vsum(sum);
}

// dx = y * (dy - the sum of y * dy).
TK__KERNEL void tk__isa(softmax_backward)(float *dx, const float *y, const float *dy,
                                          int64_t count) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES)
        sum = tk__vfma(tk__vget(y + i, count - i), tk__vget(dy + i, count - i), sum);
    sum = tk__vset(tk__vsum(sum));
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec centred = tk__vsub(tk__vget(dy + i, count - i), sum);
        tk__vput(dx + i, tk__vmul(tk__vget(y + i, count - i), centred), count - i);
    }
}

// dx = dy - exp(y) * the sum of dy.
TK__KERNEL void tk__isa(log_softmax_backward)(float *dx, const float *y, const float *dy,
                                              int64_t count) {
    tk__vec minus_sum = tk__vset(-tk__isa(sum)(dy, count));
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec share = tk__vexp(tk__vget(y + i, count - i));
        tk__vput(dx + i, tk__vfma(share, minus_sum, tk__vget(dy + i, count - i)), count - i);
    }
}

// out[i] = log(exp(x[i]) + exp(x[i + step]) + exp(x[i + 2 step] + gates[i])).
TK__KERNEL void tk__isa(log_add_neighbours)(float *out, const float *x, int64_t step,
                                            const float *gates, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        int64_t left = count - i;
        tk__vec terms[] = {tk__vget(x + i, left), tk__vget(x + i + step, left),
                           tk__vadd(tk__vget(x + i + 2 * step, left), tk__vget(gates + i, left))};
        // The shift stays finite even if all three are minus infinity.
        tk__vec shift =
            tk__vmax(tk__vmax(terms[0], terms[1]), tk__vmax(terms[2], tk__vset(-FLT_MAX)));
        tk__vec sum = tk__vset(0.0f);
        for (int term = 0; term < 3; term++)
            sum = tk__vadd(sum, tk__vexp(tk__vsub(terms[term], shift)));
        tk__vput(out + i, tk__vadd(shift, tk__vlog(sum)), left);
    }
}

// ===== kernels/simd/resample.h ===================================================================
// Weighted sums of pixels, with a vector across the channels.
// Resamples the row `source` [sources, C] along its width, and adds it, times `row_weight`, to
// `target` [targets, C].

TK__KERNEL void tk__isa(add_resampled_row)(const tk__tap_table *table, float *target,
                                           const float *source, float row_weight,
                                           int64_t channels) {
    for (int64_t x = 0; x < table->targets; x++, target += channels) {
        const tk__tap *end = table->taps + table->starts[x + 1];
        for (const tk__tap *tap = table->taps + table->starts[x]; tap < end; tap++) {
            const float *pixel = source + tap->source * channels;
            tk__vec weight = tk__vset(row_weight * tap->weight);
            for (int64_t c = 0; c < channels; c += TK__LANES) {
                int64_t left = channels - c;
                tk__vec sum =
                    tk__vfma(tk__vget(pixel + c, left), weight, tk__vget(target + c, left));
                tk__vput(target + c, sum, left);
            }
        }
    }
}

// ===== kernels/simd/update.h =====================================================================
// Optimizer updates: decay, moments and the step in one sweep over elements `begin` up to `end`.
// The settings come by value, so that the compiler knows that no store changes them.

TK__KERNEL void tk__isa(sgd)(tk__update update, int64_t begin, int64_t end) {
    tk__vec momentum = tk__vset(update.beta1);
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec step =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
        if (update.first_moment) {
            tk__vec velocity = tk__vfma(tk__vget(update.first_moment + i, left), momentum, step);
            tk__vput(update.first_moment + i, velocity, left);
            step = update.nesterov ? tk__vfma(velocity, momentum, step) : velocity;
        }
        tk__vput(update.weights + i, tk__vfma(step, tk__vset(-update.rate), weight), left);
    }
}

// The bias corrections are already part of `rate` and `epsilon`.
TK__KERNEL void tk__isa(adam)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec grad =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
        tk__vec first = tk__vmul(tk__vget(update.first_moment + i, left), tk__vset(update.beta1));
        tk__vec second = tk__vmul(tk__vget(update.second_moment + i, left), tk__vset(update.beta2));
        first = tk__vfma(grad, tk__vset(update.gain1), first);
        second = tk__vfma(tk__vmul(grad, grad), tk__vset(update.gain2), second);
        tk__vec step = tk__vdiv(first, tk__vadd(tk__vsqrt(second), tk__vset(update.epsilon)));
        weight = tk__vfma(step, tk__vset(-update.rate), tk__vmul(weight, tk__vset(update.shrink)));
        tk__vput(update.first_moment + i, first, left);
        tk__vput(update.second_moment + i, second, left);
        tk__vput(update.weights + i, weight, left);
    }
}

TK__KERNEL void tk__isa(rmsprop)(tk__update update, int64_t begin, int64_t end) {
    tk__vec gain = tk__vset(update.gain2);
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec grad =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
        tk__vec square = tk__vmul(tk__vget(update.second_moment + i, left), tk__vset(update.beta2));
        square = tk__vfma(tk__vmul(grad, grad), gain, square);
        tk__vput(update.second_moment + i, square, left);
        if (update.mean_gradient) {
            tk__vec mean = tk__vget(update.mean_gradient + i, left);
            mean = tk__vfma(tk__vsub(grad, mean), gain, mean);
            tk__vput(update.mean_gradient + i, mean, left);
            // Rounding can take the variance of a steady gradient below zero.
            square = tk__vmax(tk__vset(0.0f), tk__vsub(square, tk__vmul(mean, mean)));
        }
        tk__vec step = tk__vdiv(grad, tk__vadd(tk__vsqrt(square), tk__vset(update.epsilon)));
        if (update.first_moment) {
            step = tk__vfma(tk__vget(update.first_moment + i, left), tk__vset(update.beta1), step);
            tk__vput(update.first_moment + i, step, left);
        }
        tk__vput(update.weights + i, tk__vfma(step, tk__vset(-update.rate), weight), left);
    }
}

TK__KERNEL void tk__isa(blend)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        tk__vec weight = tk__vget(update.weights + i, end - i);
        tk__vec gap = tk__vsub(tk__vget(update.gradient + i, end - i), weight);
        tk__vput(update.weights + i, tk__vfma(gap, tk__vset(update.rate), weight), end - i);
    }
}

TK__KERNEL void tk__isa(clip)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        tk__vec value = tk__vmul(tk__vget(update.weights + i, end - i), tk__vset(update.shrink));
        value = tk__vmin(tk__vset(update.limit), tk__vmax(tk__vset(-update.limit), value));
        tk__vput(update.weights + i, value, end - i);
    }
}

TK__KERNEL float tk__isa(squared_norm)(const float *x, int64_t count) {
    // Two sums take turns, so that an addition does not wait for the one before it.
    tk__vec even = tk__vset(0.0f);
    tk__vec odd = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec value = tk__vget(x + i, count - i);
        tk__vec sum = tk__vfma(value, value, even);
        even = odd;
        odd = sum;
    }
    return tk__vsum(tk__vadd(even, odd));
}

// ===== kernels/simd/winograd.h ===================================================================
// The transforms of Winograd convolution: out = M in M', for a small constant matrix M.
// out = M in, for one line of vectors. Inlined with constants, the zeros of M cost nothing.

TK__INLINE void tk__isa(winograd_line)(tk__vec *out, const tk__vec *in, int matrix, bool transposed,
                                       int outputs, int inputs) {
    TK__UNROLL
    for (int o = 0; o < outputs; o++) {
        bool has_term = false;
        TK__UNROLL
        for (int i = 0; i < inputs; i++) {
            float factor = transposed ? tk__winograd_matrices[matrix][i][o]
                                      : tk__winograd_matrices[matrix][o][i];
            if (factor == 0)
                continue;
            if (!has_term)
                out[o] = factor == 1 ? in[i] : tk__vmul(in[i], tk__vset(factor));
            else if (factor == 1)
                out[o] = tk__vadd(out[o], in[i]);
            else if (factor == -1)
                out[o] = tk__vsub(out[o], in[i]);
            else
                out[o] = tk__vfma(in[i], tk__vset(factor), out[o]);
            has_term = true;
        }
    }
}

// Transforms `lines` lines, whose places each point at `count` floats, a whole number of vectors.
TK__INLINE void tk__isa(winograd_lines)(float *const *targets, float *const *sources, int lines,
                                        int64_t count, int matrix, bool transposed, int outputs,
                                        int inputs) {
    for (int line = 0; line < lines; line++, sources += 6, targets += 6) {
        // Local copies, which no store can change.
        float *from[6];
        float *to[6];
        TK__UNROLL
        for (int i = 0; i < 6; i++) {
            from[i] = i < inputs ? sources[i] : NULL;
            to[i] = i < outputs ? targets[i] : NULL;
        }
        for (int64_t c = 0; c < count; c += TK__LANES) {
            tk__vec in[6];
            tk__vec out[6];
            TK__UNROLL
            for (int i = 0; i < inputs; i++)
                in[i] = tk__vload(from[i] + c);
            tk__isa(winograd_line)(out, in, matrix, transposed, outputs, inputs);
            TK__UNROLL
            for (int o = 0; o < outputs; o++)
                tk__vstore(to[o] + c, out[o]);
        }
    }
}

// One side of the transform. `targets` and `sources` are tables [lines][6].
TK__KERNEL void tk__isa(winograd_pass)(tk__winograd_matrix matrix, float *const *targets,
                                       float *const *sources, int lines, int64_t count) {
    switch (matrix) {
    case TK__INPUT_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__INPUT_2, false, 4, 4);
        break;
    case TK__FILTER_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_2, false, 4, 3);
        break;
    case TK__OUTPUT_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_2, false, 2, 4);
        break;
    case TK__INPUT_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__INPUT_4, false, 6, 6);
        break;
    case TK__FILTER_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_4, false, 6, 3);
        break;
    case TK__OUTPUT_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_4, false, 4, 6);
        break;
    case TK__FILTER_4_TRANSPOSED:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_4, true, 3, 6);
        break;
    default:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_4, true, 6, 4);
    }
}

// ===== kernels/vector/end.h ======================================================================
// Makes way for the next instruction set.

#undef tk__isa
#undef TK__TARGET
#undef TK__LANES
#undef TK__TILE_VECTORS
#undef TK__SQUARE

// ===== kernels/vector/avx2.h =====================================================================
// The vector layer for AVX2 with FMA: 8 lanes, 16 registers.

#ifdef TK__X86

// GCC 12 warns about its own AVX-512 intrinsics in C++.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#define tk__isa(name) tk__##name##_avx2
#define TK__TARGET __attribute__((target("avx2,fma")))
#define TK__LANES 8
#define TK__TILE_VECTORS 2
#define TK__SQUARE 8

typedef __m256 tk__vec;
typedef __m256i tk__bits;

#define tk__vset_avx2 _mm256_set1_ps
#define tk__vload_avx2 _mm256_loadu_ps
#define tk__vstore_avx2 _mm256_storeu_ps
#define tk__vadd_avx2 _mm256_add_ps
#define tk__vsub_avx2 _mm256_sub_ps
#define tk__vmul_avx2 _mm256_mul_ps
#define tk__vdiv_avx2 _mm256_div_ps
#define tk__vfma_avx2 _mm256_fmadd_ps
#define tk__vsqrt_avx2 _mm256_sqrt_ps
#define tk__vmax_avx2 _mm256_max_ps
#define tk__vmin_avx2 _mm256_min_ps
#define tk__vif_greater_avx2(a, b, yes, no)                                                        \
    _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_GT_OQ))
#define tk__vif_equal_avx2(a, b, yes, no) _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_EQ_OQ))
#define tk__vround_avx2(a) _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#define tk__bset_avx2(value) _mm256_set1_epi32((int)(value))
#define tk__bload_avx2(source) _mm256_loadu_si256((const __m256i *)(const void *)(source))
#define tk__badd_avx2 _mm256_add_epi32
#define tk__bmul_avx2 _mm256_mullo_epi32
#define tk__bxor_avx2 _mm256_xor_si256
#define tk__bshift_avx2 _mm256_srli_epi32
#define tk__vbits_avx2 _mm256_castps_si256
#define tk__bfloat_avx2 _mm256_cvtepi32_ps

TK__INLINE __m256 tk__vload_part(const float *source, int64_t count) {
    return _mm256_maskload_ps(source,
                              _mm256_cmpgt_epi32(tk__bset(count), tk__bload(tk__lane_numbers)));
}

// In pieces of 4, 2 and 1, because the masked store is very slow on AMD.
TK__INLINE void tk__vstore_part(float *target, __m256 value, int64_t count) {
    __m128 rest = _mm256_castps256_ps128(value);
    if (count & 4) {
        _mm_storeu_ps(target, rest);
        rest = _mm256_extractf128_ps(value, 1);
        target += 4;
    }
    if (count & 2) {
        memcpy(target, &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
        target += 2;
    }
    if (count & 1)
        _mm_store_ss(target, rest);
}

TK__INLINE __m256 tk__vpow2(__m256 power) {
    __m256i exponent = _mm256_add_epi32(_mm256_cvtps_epi32(power), _mm256_set1_epi32(127));
    return _mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23));
}

TK__INLINE float tk__vsum(__m256 value) {
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

// Rows r and r + 4 are loaded into one register, which leaves two 4 x 4 transposes side by side.
TK__INLINE void tk__vtranspose(float *target, int64_t target_stride, const float *source,
                               int64_t source_stride) {
    TK__UNROLL
    for (int column = 0; column < 8; column += 4) {
        __m256 rows[4];
        TK__UNROLL
        for (int row = 0; row < 4; row++) {
            const float *upper = source + row * source_stride + column;
            rows[row] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(upper)),
                                             _mm_loadu_ps(upper + 4 * source_stride), 1);
        }
        __m256 left01 = _mm256_unpacklo_ps(rows[0], rows[1]);
        __m256 left23 = _mm256_unpacklo_ps(rows[2], rows[3]);
        __m256 right01 = _mm256_unpackhi_ps(rows[0], rows[1]);
        __m256 right23 = _mm256_unpackhi_ps(rows[2], rows[3]);
        float *out = target + column * target_stride;
        _mm256_storeu_ps(out, _mm256_shuffle_ps(left01, left23, 0x44));
        _mm256_storeu_ps(out + target_stride, _mm256_shuffle_ps(left01, left23, 0xee));
        _mm256_storeu_ps(out + 2 * target_stride, _mm256_shuffle_ps(right01, right23, 0x44));
        _mm256_storeu_ps(out + 3 * target_stride, _mm256_shuffle_ps(right01, right23, 0xee));
    }
}

#endif

// ===== kernels/vector/neon.h =====================================================================
// The vector layer for NEON on AArch64: 4 lanes, 32 registers.

#ifdef TK__ARM64

#include <arm_neon.h>

#define tk__isa(name) tk__##name##_neon
#define TK__TARGET
#define TK__LANES 4
#define TK__TILE_VECTORS 4
#define TK__SQUARE 4

typedef float32x4_t tk__vec;
typedef uint32x4_t tk__bits;

#define tk__vset_neon vdupq_n_f32
#define tk__vload_neon vld1q_f32
#define tk__vstore_neon vst1q_f32
#define tk__vadd_neon vaddq_f32
#define tk__vsub_neon vsubq_f32
#define tk__vmul_neon vmulq_f32
#define tk__vdiv_neon vdivq_f32
#define tk__vfma_neon(a, b, c) vfmaq_f32(c, a, b)
#define tk__vsqrt_neon vsqrtq_f32
#define tk__vmax_neon vmaxq_f32
#define tk__vmin_neon vminq_f32
#define tk__vif_greater_neon(a, b, yes, no) vbslq_f32(vcgtq_f32(a, b), yes, no)
#define tk__vif_equal_neon(a, b, yes, no) vbslq_f32(vceqq_f32(a, b), yes, no)
#define tk__vround_neon vrndnq_f32
#define tk__vsum_neon vaddvq_f32
#define tk__bset_neon vdupq_n_u32
#define tk__bload_neon vld1q_u32
#define tk__badd_neon vaddq_u32
#define tk__bmul_neon vmulq_u32
#define tk__bxor_neon veorq_u32
#define tk__bshift_neon vshrq_n_u32
#define tk__vbits_neon vreinterpretq_u32_f32
#define tk__bfloat_neon vcvtq_f32_u32

TK__INLINE float32x4_t tk__vload_part(const float *source, int64_t count) {
    float32x4_t value = vld1q_lane_f32(source, vdupq_n_f32(0), 0);
    if (count > 1)
        value = vld1q_lane_f32(source + 1, value, 1);
    if (count > 2)
        value = vld1q_lane_f32(source + 2, value, 2);
    return value;
}

TK__INLINE void tk__vstore_part(float *target, float32x4_t value, int64_t count) {
    vst1q_lane_f32(target, value, 0);
    if (count > 1)
        vst1q_lane_f32(target + 1, value, 1);
    if (count > 2)
        vst1q_lane_f32(target + 2, value, 2);
}

TK__INLINE float32x4_t tk__vpow2(float32x4_t power) {
    int32x4_t exponent = vaddq_s32(vcvtq_s32_f32(power), vdupq_n_s32(127));
    return vreinterpretq_f32_s32(vshlq_n_s32(exponent, 23));
}

TK__INLINE void tk__vtranspose(float *target, int64_t target_stride, const float *source,
                               int64_t source_stride) {
    float32x4x2_t even = vzipq_f32(vld1q_f32(source), vld1q_f32(source + 2 * source_stride));
    float32x4x2_t odd =
        vzipq_f32(vld1q_f32(source + source_stride), vld1q_f32(source + 3 * source_stride));
    TK__UNROLL
    for (int half = 0; half < 2; half++) {
        float32x4x2_t columns = vzipq_f32(even.val[half], odd.val[half]);
        vst1q_f32(target + 2 * half * target_stride, columns.val[0]);
        vst1q_f32(target + (2 * half + 1) * target_stride, columns.val[1]);
    }
}

#endif

// ===== kernels/dispatch.h ========================================================================
// Compiles the SIMD loops for each instruction set of this platform, and picks one at run time.
// A platform has at most one of the next two.

#ifdef tk__isa

// ===== kernels/simd/math.h =======================================================================
// Ragged ends, and the functions that activations are made of. The polynomials are minimax fits
// from tools/fit_polynomials.py.

#define TK__READING_MATH

// Loads a vector, or the `left` values that remain. With this and tk__vput a loop needs no
// separate tail, so an element gets the same arithmetic wherever a task ends.
TK__INLINE tk__vec tk__vget(const float *source, int64_t left) {
    return left >= TK__LANES ? tk__vload(source) : tk__vload_part(source, left);
}

TK__INLINE void tk__vput(float *target, tk__vec value, int64_t left) {
    if (left >= TK__LANES)
        tk__vstore(target, value);
    else
        tk__vstore_part(target, value, left);
}

// Puts `fill` in the lanes past the `left` values that remain.
TK__INLINE tk__vec tk__vmask(tk__vec value, int64_t left, float fill) {
    if (left >= TK__LANES)
        return value;
    tk__vec lanes = tk__bfloat(tk__bload(tk__lane_numbers));
    return tk__vif_greater(tk__vset((float)left), lanes, value, tk__vset(fill));
}

// exp(x) = 2^n * exp(r), where r = x - n ln 2 is small. Gives 0 below -87 and infinity above 88.7.
TK__INLINE tk__vec tk__vexp(tk__vec x) {
    x = tk__vmin(tk__vset(89.0f), tk__vmax(tk__vset(-87.4f), x));
    tk__vec n = tk__vround(tk__vmul(x, tk__vset(1.44269504f)));
    tk__vec r = tk__vfma(n, tk__vset(-0.693145752f), x); // the leading 16 bits of ln 2: exact
    r = tk__vfma(n, tk__vset(-1.42860677e-6f), r);
    // The polynomial is doubled and the power halved, since 2^128 is no float.
    tk__vec sum = tk__vfma(r, tk__vset(2 * 1.381316933e-3f), tk__vset(2 * 8.369413518e-3f));
    sum = tk__vfma(sum, r, tk__vset(2 * 4.166845608e-2f));
    sum = tk__vfma(sum, r, tk__vset(2 * 1.666651484e-1f));
    sum = tk__vfma(sum, r, tk__vset(2 * 4.999999305e-1f));
    sum = tk__vfma(sum, r, tk__vset(2.0f));
    sum = tk__vfma(sum, r, tk__vset(2.0f));
    return tk__vmul(sum, tk__vpow2(tk__vsub(n, tk__vset(1.0f))));
}

TK__INLINE tk__vec tk__vabs(tk__vec x) {
    return tk__vmax(tk__vsub(tk__vset(0.0f), x), x);
}

// Like tk__vmax, but a NaN in either argument comes through.
TK__INLINE tk__vec tk__vlarger(tk__vec a, tk__vec b) {
    return tk__vif_equal(a, a, tk__vmax(a, b), a);
}

// x = 2^n * m with m near 1, and log(m) = 2 atanh(s), where s = (m - 1) / (m + 1) is so small that
// five terms of Taylor's series are enough.
TK__INLINE tk__vec tk__vlog(tk__vec x) {
    tk__vec zero = tk__vset(0.0f);
    tk__vec one = tk__vset(1.0f);
    tk__vec n = tk__vsub(tk__bfloat(tk__bshift(tk__vbits(x), 23)), tk__vset(127.0f));
    tk__bits fraction = tk__bshift(tk__bmul(tk__vbits(x), tk__bset(1u << 9)), 9);
    tk__vec m = tk__vfma(tk__bfloat(fraction), tk__vset(FLT_EPSILON), one);
    tk__vec root_two = tk__vset(1.41421356f);
    n = tk__vif_greater(m, root_two, tk__vadd(n, one), n);
    m = tk__vif_greater(m, root_two, tk__vmul(m, tk__vset(0.5f)), m);
    tk__vec s = tk__vdiv(tk__vsub(m, one), tk__vadd(m, one));
    tk__vec square = tk__vmul(s, s);
    tk__vec sum = tk__vfma(square, tk__vset(2.0f / 9), tk__vset(2.0f / 7));
    sum = tk__vfma(sum, square, tk__vset(2.0f / 5));
    sum = tk__vfma(sum, square, tk__vset(2.0f / 3));
    sum = tk__vfma(sum, square, tk__vset(2.0f));
    tk__vec y = tk__vfma(n, tk__vset(0.693147181f), tk__vmul(sum, s));
    y = tk__vif_greater(tk__vset(INFINITY), x, y, x); // infinity and NaN stay as they are
    y = tk__vif_greater(zero, x, tk__vset(NAN), y);
    return tk__vif_equal(x, zero, tk__vset(-INFINITY), y);
}

TK__INLINE tk__vec tk__vsigmoid(tk__vec x) {
    tk__vec one = tk__vset(1.0f);
    return tk__vdiv(one, tk__vadd(one, tk__vexp(tk__vsub(tk__vset(0.0f), x))));
}

// 2 sigmoid(2x) - 1 cancels near zero, where a polynomial takes over.
TK__INLINE tk__vec tk__vtanh(tk__vec x) {
    tk__vec square = tk__vmul(x, x);
    tk__vec sum = tk__vfma(square, tk__vset(-5.704933962e-3f), tk__vset(2.063904187e-2f));
    sum = tk__vfma(sum, square, tk__vset(-5.373970187e-2f));
    sum = tk__vfma(sum, square, tk__vset(1.333144205e-1f));
    sum = tk__vfma(sum, square, tk__vset(-3.333328194e-1f));
    tk__vec inner = tk__vfma(tk__vmul(sum, square), x, x);
    tk__vec outer = tk__vfma(tk__vsigmoid(tk__vadd(x, x)), tk__vset(2.0f), tk__vset(-1.0f));
    return tk__vif_greater(tk__vset(0.625f * 0.625f), square, inner, outer);
}

// The normal distribution function, given bell = exp(-x^2 / 2). Its tail is the bell times a
// polynomial in 1 / (1 + |x| / 4).
TK__INLINE tk__vec tk__vnormal_cdf(tk__vec x, tk__vec bell) {
    tk__vec one = tk__vset(1.0f);
    tk__vec t = tk__vdiv(one, tk__vfma(tk__vabs(x), tk__vset(0.25f), one));
    tk__vec sum = tk__vfma(t, tk__vset(-9.534543698e-2f), tk__vset(3.586816176e-1f));
    sum = tk__vfma(sum, t, tk__vset(-2.989342539e-1f));
    sum = tk__vfma(sum, t, tk__vset(3.124872614e-1f));
    sum = tk__vfma(sum, t, tk__vset(7.867676870e-3f));
    sum = tk__vfma(sum, t, tk__vset(1.169706407e-1f));
    sum = tk__vfma(sum, t, tk__vset(9.827248061e-2f));
    tk__vec tail = tk__vmul(tk__vmul(sum, t), bell);
    return tk__vif_greater(x, tk__vset(0.0f), tk__vsub(one, tail), tail);
}

// ===== kernels/simd/attention.h ==================================================================
// The steps of attention between its products. A tile of scores is [keys, queries], with rows
// `stride` apart and padded to whole vectors, so each lane follows one query down the keys.
// Turns scores into exp(score - the largest so far). When the largest rises, what has been summed
// under the old one shrinks to match: `sums`, and the `width` rows of `outputs`.

TK__KERNEL void tk__isa(running_softmax)(float *scores, int64_t keys, int64_t queries,
                                         int64_t stride, float *largest, float *sums,
                                         float *outputs, int64_t width) {
    for (int64_t q = 0; q < queries; q += TK__LANES) {
        tk__vec before = tk__vload(largest + q);
        tk__vec best = before;
        for (int64_t k = 0; k < keys; k++)
            best = tk__vmax(tk__vload(scores + k * stride + q), best);
        tk__vec shrink = tk__vexp(tk__vsub(before, best));
        tk__vec sum = tk__vmul(tk__vload(sums + q), shrink);
        for (float *score = scores + q; score < scores + keys * stride; score += stride) {
            tk__vec weight = tk__vexp(tk__vsub(tk__vload(score), best));
            sum = tk__vadd(sum, weight);
            tk__vstore(score, weight);
        }
        for (float *output = outputs + q; output < outputs + width * stride; output += stride)
            tk__vstore(output, tk__vmul(tk__vload(output), shrink));
        tk__vstore(largest + q, best);
        tk__vstore(sums + q, sum);
    }
}

// Turns `scores` into the weights P again, and their gradient into the scores': P * (dP - delta).
TK__KERNEL void tk__isa(score_gradients)(float *scores, float *gradients, int64_t keys,
                                         int64_t queries, int64_t stride, const float *largest,
                                         const float *shares, const float *deltas) {
    for (int64_t q = 0; q < queries; q += TK__LANES) {
        tk__vec best = tk__vload(largest + q);
        tk__vec share = tk__vload(shares + q);
        tk__vec delta = tk__vload(deltas + q);
        for (int64_t at = q; at < keys * stride; at += stride) {
            tk__vec weight = tk__vmul(tk__vexp(tk__vsub(tk__vload(scores + at), best)), share);
            tk__vstore(scores + at, weight);
            tk__vstore(gradients + at,
                       tk__vmul(weight, tk__vsub(tk__vload(gradients + at), delta)));
        }
    }
}

TK__KERNEL float tk__isa(dot)(const float *a, const float *b, int64_t count) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES)
        sum = tk__vfma(tk__vget(a + i, count - i), tk__vget(b + i, count - i), sum);
    return tk__vsum(sum);
}

// Turns the pairs (i, i + half) of one head. `turns` is [2, half]: the cosines, then the sines.
TK__KERNEL void tk__isa(rotate)(float *y, const float *x, const float *turns, int64_t half,
                                float direction) {
    for (int64_t i = 0; i < half; i += TK__LANES) {
        int64_t left = half - i;
        tk__vec cosine = tk__vget(turns + i, left);
        tk__vec sine = tk__vmul(tk__vget(turns + half + i, left), tk__vset(direction));
        tk__vec first = tk__vget(x + i, left);
        tk__vec second = tk__vget(x + half + i, left);
        tk__vput(y + i, tk__vsub(tk__vmul(first, cosine), tk__vmul(second, sine)), left);
        tk__vput(y + half + i, tk__vfma(second, cosine, tk__vmul(first, sine)), left);
    }
}

// ===== kernels/simd/batch_norm.h =================================================================
// Batch norm over x [rows, channels], with a vector across the channels.
// Adds up d and d^2 in sums [2, channels], where d = x - the first row. Measured from a real
// value like this, a large mean does not swamp the variance.

TK__KERNEL void tk__isa(channel_moments)(float *sums, const float *x, int64_t rows,
                                         int64_t channels) {
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec origin = tk__vget(x + c, left);
            tk__vec sum = tk__vget(sums + c, left);
            tk__vec squares = tk__vget(sums + channels + c, left);
            for (int64_t r = first; r < end; r++) {
                tk__vec d = tk__vsub(tk__vget(x + r * channels + c, left), origin);
                sum = tk__vadd(sum, d);
                squares = tk__vfma(d, d, squares);
            }
            tk__vput(sums + c, sum, left);
            tk__vput(sums + channels + c, squares, left);
        }
    }
}

// `shortcut`, if given, is added before the ReLU.
TK__KERNEL void tk__isa(map_channels)(const tk__channel_map *map, float *y, const float *x,
                                      const float *shortcut, int64_t rows) {
    int64_t channels = map->channels;
    tk__vec lowest = tk__vset(map->relu ? 0.0f : -INFINITY);
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec value = tk__vfma(tk__vsub(tk__vget(x + at, left), mean), scale, bias);
                if (shortcut)
                    value = tk__vadd(value, tk__vget(shortcut + at, left));
                tk__vput(y + at, tk__vmax(lowest, value), left);
            }
        }
    }
}

// The gradient behind the ReLU, if there is one. Its input is worked out again, not stored.
TK__INLINE tk__vec tk__isa(ungate)(bool relu, tk__vec grad, tk__vec centred, tk__vec scale,
                                   tk__vec bias) {
    tk__vec zero = tk__vset(0.0f);
    return relu ? tk__vif_greater(tk__vfma(centred, scale, bias), zero, grad, zero) : grad;
}

// Adds up dy and dy * (x - mean) in sums [2, channels].
TK__KERNEL void tk__isa(channel_gradient_sums)(const tk__channel_map *map, float *sums,
                                               const float *x, const float *dy, int64_t rows) {
    int64_t channels = map->channels;
    bool relu = map->relu;
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            tk__vec sum = tk__vget(sums + c, left);
            tk__vec products = tk__vget(sums + channels + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec centred = tk__vsub(tk__vget(x + at, left), mean);
                tk__vec grad = tk__isa(ungate)(relu, tk__vget(dy + at, left), centred, scale, bias);
                sum = tk__vadd(sum, grad);
                products = tk__vfma(grad, centred, products);
            }
            tk__vput(sums + c, sum, left);
            tk__vput(sums + channels + c, products, left);
        }
    }
}

// dx = scale * dy + line[0] + line[1] * (x - mean), where line is [2, channels].
TK__KERNEL void tk__isa(channel_input_gradient)(const tk__channel_map *map, const float *line,
                                                float *dx, const float *x, const float *dy,
                                                int64_t rows) {
    int64_t channels = map->channels;
    bool relu = map->relu;
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            tk__vec intercept = tk__vget(line + c, left);
            tk__vec slope = tk__vget(line + channels + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec centred = tk__vsub(tk__vget(x + at, left), mean);
                tk__vec grad = tk__isa(ungate)(relu, tk__vget(dy + at, left), centred, scale, bias);
                tk__vput(dx + at, tk__vfma(grad, scale, tk__vfma(centred, slope, intercept)), left);
            }
        }
    }
}

// ===== kernels/simd/depthwise.h ==================================================================
// Depthwise convolution, with a vector across the channels.
// `vectors` (a constant, 1 or 2) of channels from `c` on, each with up to `left` of them. Every
// row is read before any is written, so a short strip can repeat its last row.

TK__INLINE void tk__isa(depthwise_tile)(const tk__depthwise_strip *strip, int64_t c,
                                        int64_t vectors, int64_t left) {
    tk__vec sums[2][TK__DEPTHWISE_ROWS];
    TK__UNROLL
    for (int64_t i = 0; i < vectors * TK__DEPTHWISE_ROWS; i++) {
        const float *start = strip->start[i / vectors];
        int64_t at = c + i % vectors * TK__LANES;
        sums[i % vectors][i / vectors] = start ? tk__vget(start + at, left) : tk__vset(0.0f);
    }
    for (int64_t k = 0; k < strip->depth; k++) {
        TK__UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            tk__vec b = tk__vget(strip->b + (strip->b_depth[k] + c) + v * TK__LANES, left);
            int64_t at = strip->a_depth[k] + c;
            TK__UNROLL
            for (int r = 0; r < TK__DEPTHWISE_ROWS; r++)
                sums[v][r] =
                    tk__vfma(tk__vget(strip->a[r] + at + v * TK__LANES, left), b, sums[v][r]);
        }
    }
    tk__vec lowest = tk__vset(strip->relu ? 0.0f : -INFINITY);
    TK__UNROLL
    for (int64_t i = 0; i < vectors * TK__DEPTHWISE_ROWS; i++) {
        float *target = strip->c[i / vectors] + c + i % vectors * TK__LANES;
        tk__vput(target, tk__vmax(lowest, sums[i % vectors][i / vectors]), left);
    }
}

TK__KERNEL void tk__isa(depthwise_sums)(const tk__depthwise_strip *strip) {
    const int64_t pair = 2 * (int64_t)TK__LANES;
    int64_t c = 0;
    for (; c + pair <= strip->channels; c += pair)
        tk__isa(depthwise_tile)(strip, c, 2, TK__LANES);
    for (; c < strip->channels; c += TK__LANES)
        tk__isa(depthwise_tile)(strip, c, 1, strip->channels - c);
}

// ===== kernels/simd/elementwise.h ================================================================
// Arithmetic, activations, functions and dropout over runs of floats. A result may overwrite an
// input.
// The kinds of tk__arithmetic that choose between values.

TK__INLINE tk__vec tk__isa(choice)(tk__arithmetic op, tk__vec a, tk__vec b) {
    tk__vec zero = tk__vset(0.0f);
    if (op == TK__LARGER)
        return tk__vlarger(a, b);
    if (op == TK__EQUAL)
        return tk__vif_equal(a, b, tk__vset(1.0f), zero);
    return op == TK__KEEP_IF ? tk__vif_equal(b, zero, zero, a) : tk__vif_equal(b, zero, a, zero);
}

// A step of 0 repeats that operand's first value.
TK__KERNEL void tk__isa(arithmetic)(tk__arithmetic op, float *out, const float *a, int64_t a_step,
                                    const float *b, int64_t b_step, int64_t count) {
    tk__vec a_first = tk__vset(a[0]);
    tk__vec b_first = tk__vset(b[0]);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec x = a_step ? tk__vget(a + i, count - i) : a_first;
        tk__vec y = b_step ? tk__vget(b + i, count - i) : b_first;
        if (op == TK__ADD)
            x = tk__vadd(x, y);
        else if (op == TK__MUL)
            x = tk__vmul(x, y);
        else if (op == TK__SUB)
            x = tk__vsub(x, y);
        else if (op == TK__DIV)
            x = tk__vdiv(x, y);
        else
            x = tk__isa(choice)(op, x, y);
        tk__vput(out + i, x, count - i);
    }
}

TK__INLINE tk__vec tk__isa(bell)(tk__vec x) {
    return tk__vexp(tk__vmul(tk__vmul(x, x), tk__vset(-0.5f)));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), and 2u = x * (p + q x^2).
#define TK__GELU_P 1.595769122f
#define TK__GELU_Q (TK__GELU_P * 0.044715f)

TK__INLINE tk__vec tk__isa(gelu_gate)(tk__vec x) {
    return tk__vsigmoid(
        tk__vmul(x, tk__vfma(tk__vmul(x, x), tk__vset(TK__GELU_Q), tk__vset(TK__GELU_P))));
}

TK__INLINE tk__vec tk__isa(clamp)(tk__vec x, float low, float high) {
    return tk__vmin(tk__vset(high), tk__vmax(tk__vset(low), x));
}

// `grad` strictly between the bounds, and 0 elsewhere.
TK__INLINE tk__vec tk__isa(clamp_gradient)(tk__vec x, float low, float high, tk__vec grad) {
    if (low > -INFINITY)
        grad = tk__vif_greater(x, tk__vset(low), grad, tk__vset(0.0f));
    return high < INFINITY ? tk__vif_greater(tk__vset(high), x, grad, tk__vset(0.0f)) : grad;
}

// `value` where x is positive, and `slope` times it elsewhere.
TK__INLINE tk__vec tk__isa(leak)(tk__vec x, tk__vec value, float slope) {
    return tk__vif_greater(x, tk__vset(0.0f), value, tk__vmul(value, tk__vset(slope)));
}

TK__INLINE tk__vec tk__isa(activation)(tk_activation kind, tk__vec x) {
    switch (kind) {
    case TK_ACT_RELU:
        return tk__vmax(tk__vset(0.0f), x);
    case TK_ACT_RELU6:
        return tk__isa(clamp)(x, 0, 6);
    case TK_ACT_LEAKY_RELU:
        return tk__isa(leak)(x, x, TK__LEAKY_SLOPE);
    case TK_ACT_SIGMOID:
        return tk__vsigmoid(x);
    case TK_ACT_TANH:
        return tk__vtanh(x);
    case TK_ACT_GELU:
        return tk__vmul(x, tk__vnormal_cdf(x, tk__isa(bell)(x)));
    case TK_ACT_GELU_TANH:
        return tk__vmul(x, tk__isa(gelu_gate)(x));
    default:
        return tk__vmul(x, tk__vsigmoid(x));
    }
}

// The slope of x * gate, where gate = sigmoid(u) and u has the slope `inner`.
TK__INLINE tk__vec tk__isa(gated_slope)(tk__vec x, tk__vec gate, tk__vec inner) {
    tk__vec gate_slope = tk__vmul(gate, tk__vsub(tk__vset(1.0f), gate));
    return tk__vfma(tk__vmul(x, gate_slope), inner, gate);
}

// `saved` is the output for the ReLUs, sigmoid and tanh, and the input for the others.
TK__INLINE tk__vec tk__isa(activation_gradient)(tk_activation kind, tk__vec saved, tk__vec grad) {
    tk__vec one = tk__vset(1.0f);
    tk__vec square = tk__vmul(saved, saved);
    switch (kind) {
    case TK_ACT_RELU:
        return tk__vif_greater(saved, tk__vset(0.0f), grad, tk__vset(0.0f));
    case TK_ACT_RELU6:
        return tk__isa(clamp_gradient)(saved, 0, 6, grad);
    case TK_ACT_LEAKY_RELU:
        return tk__isa(leak)(saved, grad, TK__LEAKY_SLOPE);
    case TK_ACT_SIGMOID:
        return tk__vmul(grad, tk__vmul(saved, tk__vsub(one, saved)));
    case TK_ACT_TANH:
        return tk__vmul(grad, tk__vsub(one, square));
    case TK_ACT_GELU: {
        tk__vec bell = tk__isa(bell)(saved);
        tk__vec density = tk__vmul(bell, tk__vset(0.398942280f));
        return tk__vmul(grad, tk__vfma(saved, density, tk__vnormal_cdf(saved, bell)));
    }
    case TK_ACT_GELU_TANH: {
        tk__vec inner = tk__vfma(square, tk__vset(3 * TK__GELU_Q), tk__vset(TK__GELU_P));
        return tk__vmul(grad, tk__isa(gated_slope)(saved, tk__isa(gelu_gate)(saved), inner));
    }
    default:
        return tk__vmul(grad, tk__isa(gated_slope)(saved, tk__vsigmoid(saved), one));
    }
}

// ReLU is so cheap that the switch would cost more, so its whole vectors have their own loop.
TK__KERNEL void tk__isa(activate)(tk_activation kind, float *y, const float *x, int64_t count) {
    int64_t i = 0;
    for (; kind == TK_ACT_RELU && i + TK__LANES <= count; i += TK__LANES)
        tk__vstore(y + i, tk__isa(activation)(TK_ACT_RELU, tk__vload(x + i)));
    for (; i < count; i += TK__LANES)
        tk__vput(y + i, tk__isa(activation)(kind, tk__vget(x + i, count - i)), count - i);
}

TK__KERNEL void tk__isa(activate_backward)(tk_activation kind, float *dx, const float *saved,
                                           const float *dy, int64_t count) {
    int64_t i = 0;
    for (; kind == TK_ACT_RELU && i + TK__LANES <= count; i += TK__LANES)
        tk__vstore(dx + i, tk__isa(activation_gradient)(TK_ACT_RELU, tk__vload(saved + i),
                                                        tk__vload(dy + i)));
    for (; i < count; i += TK__LANES) {
        int64_t left = count - i;
        tk__vput(
            dx + i,
            tk__isa(activation_gradient)(kind, tk__vget(saved + i, left), tk__vget(dy + i, left)),
            left);
    }
}

// A whole power is made by repeated squaring, which suits negative x too.
TK__KERNEL tk__vec tk__isa(power)(tk__vec x, float exponent) {
    int32_t whole = (int32_t)exponent;
    if ((float)whole != exponent)
        return tk__vexp(tk__vmul(tk__vlog(x), tk__vset(exponent)));
    tk__vec product = tk__vset(1.0f);
    for (int32_t bits = abs(whole); bits > 0; bits >>= 1) {
        if (bits & 1)
            product = tk__vmul(product, x);
        x = tk__vmul(x, x);
    }
    return whole < 0 ? tk__vdiv(tk__vset(1.0f), product) : product;
}

// max(x, 0) + log(1 + exp(-|x|)). What the rounding of that sum loses is added back, so that a
// tiny result keeps its digits.
TK__INLINE tk__vec tk__isa(softplus)(tk__vec x) {
    tk__vec one = tk__vset(1.0f);
    tk__vec small = tk__vexp(tk__vsub(tk__vset(0.0f), tk__vabs(x)));
    tk__vec sum = tk__vadd(one, small);
    tk__vec lost = tk__vsub(small, tk__vsub(sum, one));
    return tk__vadd(tk__vmax(tk__vset(0.0f), x), tk__vadd(tk__vlog(sum), lost));
}

TK__INLINE tk__vec tk__isa(function_value)(tk__function f, tk__vec x) {
    switch (f.kind) {
    case TK__EXP:
        return tk__vexp(x);
    case TK__LOG:
        return tk__vlog(x);
    case TK__SQRT:
        return tk__vsqrt(x);
    case TK__POW:
        return tk__isa(power)(x, f.parameter);
    case TK__CLAMP:
        return tk__isa(clamp)(x, f.parameter, f.upper_bound);
    case TK__LEAKY_RELU:
        return tk__isa(leak)(x, x, f.parameter);
    case TK__ABS:
        return tk__vabs(x);
    case TK__HUBER: {
        tk__vec slope = tk__isa(clamp)(x, -f.parameter, f.parameter);
        return tk__vmul(slope, tk__vfma(slope, tk__vset(-0.5f), x));
    }
    default:
        return tk__isa(softplus)(tk__vmul(x, tk__vset(f.parameter)));
    }
}

// `saved` is the output for exp and sqrt, and the input for the others.
TK__INLINE tk__vec tk__isa(function_gradient)(tk__function f, tk__vec saved, tk__vec grad) {
    tk__vec zero = tk__vset(0.0f);
    tk__vec parameter = tk__vset(f.parameter);
    switch (f.kind) {
    case TK__EXP:
        return tk__vmul(grad, saved);
    case TK__LOG:
        return tk__vdiv(grad, saved);
    case TK__SQRT:
        return tk__vdiv(grad, tk__vadd(saved, saved));
    case TK__POW:
        if (f.parameter == 0)
            return zero;
        return tk__vmul(grad, tk__vmul(parameter, tk__isa(power)(saved, f.parameter - 1)));
    case TK__CLAMP:
        return tk__isa(clamp_gradient)(saved, f.parameter, f.upper_bound, grad);
    case TK__LEAKY_RELU:
        return tk__isa(leak)(saved, grad, f.parameter);
    case TK__ABS:
        return tk__vif_equal(saved, zero, zero, tk__isa(leak)(saved, grad, -1.0f));
    case TK__HUBER:
        return tk__vmul(grad, tk__isa(clamp)(saved, -f.parameter, f.parameter));
    default:
        return tk__vmul(tk__vmul(grad, parameter), tk__vsigmoid(tk__vmul(saved, parameter)));
    }
}

// Without `dy`, the function of `x`. With it, the input's gradient, where `x` was saved.
TK__KERNEL void tk__isa(apply_function)(tk__function f, float *out, const float *x, const float *dy,
                                        int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec value = tk__vget(x + i, count - i);
        if (dy)
            value = tk__isa(function_gradient)(f, value, tk__vget(dy + i, count - i));
        else
            value = tk__isa(function_value)(f, value);
        tk__vput(out + i, value, count - i);
    }
}

TK__INLINE tk__bits tk__isa(scramble)(tk__bits bits) {
    bits = tk__bmul(tk__bxor(bits, tk__bshift(bits, 16)), tk__bset(TK__HASH_FIRST));
    return tk__bmul(tk__bxor(bits, tk__bshift(bits, 13)), tk__bset(TK__HASH_SECOND));
}

// Whether an element is dropped is a hash of `key` and its number, counted from `first`. So the
// backward pass is this same function on the gradient, and no mask is stored.
TK__KERNEL void tk__isa(dropout)(float *y, const float *x, int64_t count, uint64_t key,
                                 int64_t first, float probability) {
    tk__vec threshold = tk__vset(probability * 16777216);
    tk__vec gain = tk__vset(probability < 1 ? 1 / (1 - probability) : 0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__bits bits = tk__badd(tk__bload(tk__lane_numbers),
                                 tk__bset((uint32_t)(key + (uint64_t)(first + i))));
        bits =
            tk__isa(scramble)(tk__bxor(tk__isa(scramble)(bits), tk__bset((uint32_t)(key >> 32))));
        tk__vec factor =
            tk__vif_greater(threshold, tk__bfloat(tk__bshift(bits, 8)), tk__vset(0.0f), gain);
        tk__vput(y + i, tk__vmul(tk__vget(x + i, count - i), factor), count - i);
    }
}

// ===== kernels/simd/gemm.h =======================================================================
// The inner loops of every matrix product and convolution.

static const int64_t tk__isa(lanes) = TK__LANES;
static const int64_t tk__isa(tile_columns) = (int64_t)TK__LANES * TK__TILE_VECTORS;

// One tile of C, held in registers while k runs. Each step loads `vectors` vectors of B and
// broadcasts `rows` values of A, for rows * vectors multiply-adds. Both counts are constants
// where this is inlined, so the loops over them unroll and `sums` never touches memory.
TK__INLINE void tk__isa(gemm_tile)(const tk__panel *panel, const float *b, int64_t column, int rows,
                                   int vectors) {
    tk__vec sums[TK__TILE_ROWS][TK__TILE_VECTORS];
    const float *a[TK__TILE_ROWS];
    int64_t left = panel->columns - column;
    TK__UNROLL
    for (int r = 0; r < rows; r++) {
        a[r] = panel->a[r];
        TK__UNROLL
        for (int v = 0; v < vectors; v++) {
            sums[r][v] = tk__vset(0.0f);
            if (v * TK__LANES % 16 == 0)
                tk__prefetch(panel->c[r] + column + v * TK__LANES);
        }
    }

    const int64_t *end = panel->a_depth + panel->depth;
    for (const int64_t *offset = panel->a_depth; offset < end; offset++) {
        tk__vec b_row[TK__TILE_VECTORS];
        TK__UNROLL
        for (int v = 0; v < vectors; v++)
            b_row[v] = tk__vload(b + v * TK__LANES);
        TK__UNROLL
        for (int r = 0; r < rows; r++) {
            tk__vec a_value = tk__vset(a[r][*offset]);
            TK__UNROLL
            for (int v = 0; v < vectors; v++)
                sums[r][v] = tk__vfma(a_value, b_row[v], sums[r][v]);
        }
        b += panel->b_depth_stride;
    }

    int64_t real_rows = panel->rows;
    bool accumulate = panel->accumulate;
    tk__vec lowest = tk__vset(panel->relu ? 0.0f : -INFINITY);
    TK__UNROLL
    for (int v = 0; v < vectors; v++) {
        int64_t at = column + v * TK__LANES;
        int64_t count = v < vectors - 1 ? TK__LANES : left - v * TK__LANES;
        tk__vec bias = panel->bias ? tk__vget(panel->bias + at, count) : tk__vset(0.0f);
        TK__UNROLL
        for (int r = 0; r < rows; r++) {
            if (r >= real_rows)
                continue;
            tk__vec sum =
                tk__vadd(sums[r][v], accumulate ? tk__vget(panel->c[r] + at, count) : bias);
            tk__vput(panel->c[r] + at, tk__vmax(lowest, sum), count);
        }
    }
}

TK__INLINE void tk__isa(gemm_tiles)(const tk__panel *panel, int rows) {
    const float *b = panel->b;
    for (int64_t column = 0; column < panel->columns; column += tk__isa(tile_columns)) {
        int64_t left = panel->columns - column;
        if (left > (TK__TILE_VECTORS - 1) * TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, TK__TILE_VECTORS);
#if TK__TILE_VECTORS == 4
        else if (left > 2 * TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, 3);
        else if (left > TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, 2);
#endif
        else
            tk__isa(gemm_tile)(panel, b, column, rows, 1);
        b += panel->b_tile_stride;
    }
}

TK__KERNEL void tk__isa(gemm_panel)(const tk__panel *panel) {
    if (panel->rows > 4)
        tk__isa(gemm_tiles)(panel, TK__TILE_ROWS);
    else if (panel->rows > 2)
        tk__isa(gemm_tiles)(panel, 4);
    else
        tk__isa(gemm_tiles)(panel, 2);
}

// Copies `depth` rows of B, which start at b[offsets[k]], as [tile][k][tile_columns].
TK__KERNEL void tk__isa(pack_rows)(float *packed, const float *b, const int64_t *offsets,
                                   int64_t depth, int64_t columns) {
    const int64_t width = tk__isa(tile_columns);
    for (int64_t k = 0; k < depth; k++) {
        const float *row = b + offsets[k];
        float *target = packed + k * width;
        for (int64_t column = 0; column < columns; column += width) {
            TK__UNROLL
            for (int v = 0; v < TK__TILE_VECTORS; v++) {
                int64_t at = column + v * TK__LANES;
                if (at < columns)
                    tk__vstore(target + v * TK__LANES, tk__vget(row + at, columns - at));
            }
            target += depth * width;
        }
    }
}

// target[c][r] = source[r][c]. It moves bits only, so it serves integers too.
TK__KERNEL void tk__isa(transpose)(float *target, int64_t target_stride, const float *source,
                                   int64_t source_stride, int64_t rows, int64_t columns) {
    int64_t square_rows = rows - rows % TK__SQUARE;
    int64_t square_columns = columns - columns % TK__SQUARE;
    for (int64_t r = 0; r < square_rows; r += TK__SQUARE) {
        for (int64_t c = 0; c < square_columns; c += TK__SQUARE)
            tk__vtranspose(target + c * target_stride + r, target_stride,
                           source + r * source_stride + c, source_stride);
    }
    for (int64_t r = square_columns < columns ? 0 : square_rows; r < rows; r++) {
        for (int64_t c = r < square_rows ? square_columns : 0; c < columns; c++)
            memcpy(target + c * target_stride + r, source + r * source_stride + c, sizeof(float));
    }
}

// ===== kernels/simd/layer_norm.h =================================================================
// Layer norm and RMS norm for one row. `stats` is its mean and 1 / its deviation. The mean is
// measured from the row's first value, so that a large one loses no precision.

TK__INLINE tk__vec tk__isa(centred)(const float *x, int64_t left, tk__vec origin, tk__vec mean) {
    return tk__vmask(tk__vsub(tk__vsub(tk__vget(x, left), origin), mean), left, 0.0f);
}

TK__KERNEL void tk__isa(norm_row)(tk__row_norm norm, float *y, float *stats, const float *x) {
    int64_t width = norm.width;
    tk__vec origin = tk__vset(norm.centres ? x[0] : 0.0f);
    tk__vec zero = tk__vset(0.0f);
    tk__vec sum = zero;
    for (int64_t i = 0; norm.centres && i < width; i += TK__LANES)
        sum = tk__vadd(sum, tk__isa(centred)(x + i, width - i, origin, zero));
    stats[0] = tk__vsum(sum) / (float)width;
    tk__vec mean = tk__vset(stats[0]);
    sum = zero;
    for (int64_t i = 0; i < width; i += TK__LANES) {
        tk__vec d = tk__isa(centred)(x + i, width - i, origin, mean);
        sum = tk__vfma(d, d, sum);
    }
    stats[1] = 1 / sqrtf(tk__vsum(sum) / (float)width + norm.epsilon);
    tk__vec inverse = tk__vset(stats[1]);
    for (int64_t i = 0; i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec value = tk__vmul(tk__isa(centred)(x + i, left, origin, mean), inverse);
        if (norm.weight)
            value = tk__vmul(value, tk__vget(norm.weight + i, left));
        if (norm.bias)
            value = tk__vadd(value, tk__vget(norm.bias + i, left));
        tk__vput(y + i, value, left);
    }
}

// With n the normalised row and g = dy * weight, dx = (g - mean(g) - n * mean(g n)) / deviation.
// Adds dy * n and dy to sums [2, width]. Either of `dx` and `sums` may be NULL.
TK__KERNEL void tk__isa(norm_row_backward)(tk__row_norm norm, float *dx, float *sums,
                                           const float *stats, const float *x, const float *dy) {
    int64_t width = norm.width;
    tk__vec origin = tk__vset(norm.centres ? x[0] : 0.0f);
    tk__vec mean = tk__vset(stats[0]);
    tk__vec inverse = tk__vset(stats[1]);
    tk__vec total = tk__vset(0.0f);
    tk__vec along = tk__vset(0.0f);
    for (int64_t i = 0; i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec n = tk__vmul(tk__isa(centred)(x + i, left, origin, mean), inverse);
        tk__vec g = tk__vget(dy + i, left);
        if (sums) {
            tk__vput(sums + i, tk__vfma(g, n, tk__vget(sums + i, left)), left);
            tk__vput(sums + width + i, tk__vadd(g, tk__vget(sums + width + i, left)), left);
        }
        if (norm.weight)
            g = tk__vmul(g, tk__vget(norm.weight + i, left));
        total = tk__vadd(total, g);
        along = tk__vfma(g, n, along);
    }
    total = tk__vset(norm.centres ? tk__vsum(total) / (float)width : 0.0f);
    along = tk__vset(-tk__vsum(along) * stats[1] / (float)width);
    for (int64_t i = 0; dx && i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec g = tk__vget(dy + i, left);
        if (norm.weight)
            g = tk__vmul(g, tk__vget(norm.weight + i, left));
        g = tk__vfma(tk__isa(centred)(x + i, left, origin, mean), along, tk__vsub(g, total));
        tk__vput(dx + i, tk__vmul(g, inverse), left);
    }
}

// ===== kernels/simd/pooling.h ====================================================================
// Max pooling for one row of outputs, with a vector across the channels. `image` and `d_image`
// are [H, W, C]; the other arrays are that row, [OW, C]. A winner is the place of a maximum among
// the real pixels of its window, as a float.
// Any window, whose first pixel is `corner`. As in PyTorch, the first of equal values wins, and a
// NaN beats everything.

TK__INLINE void tk__isa(max_of_window)(const tk__window *window, float *out, float *winners,
                                       const float *corner, int64_t height, int64_t width) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    for (int64_t c = 0; c < channels; c += TK__LANES) {
        int64_t left = channels - c;
        tk__vec best = tk__vset(-INFINITY);
        tk__vec place = tk__vset(0.0f);
        tk__vec winner = place;
        for (int64_t y = 0; y < height; y++) {
            for (int64_t x = 0; x < width; x++) {
                tk__vec value = tk__vget(corner + y * row_stride + x * channels + c, left);
                winner = tk__vif_greater(value, best, place, winner);
                winner = tk__vif_equal(value, value, winner, place);
                best = tk__vif_equal(value, value, tk__vmax(value, best), value);
                place = tk__vadd(place, tk__vset(1.0f));
            }
        }
        tk__vput(out + c, best, left);
        if (winners)
            tk__vput(winners + c, winner, left);
    }
}

// The outputs `run`, whose windows are whole and have at most `count` pixels, a constant. The
// last vector of channels overlaps the one before, so that every load is whole. Looking for NaNs
// would double the work, so this only sums the values, and returns false if the sum is a NaN.
TK__INLINE bool tk__isa(max_of_lists)(const tk__window *window, const tk__small_window *list,
                                      int count, tk__range run, float *out, float *winners,
                                      const float *row) {
    int64_t channels = window->channels;
    int64_t step = window->x.stride * channels;
    int64_t start = tk__window_start(&window->x, run.begin) * channels;
    tk__vec zero = tk__vset(0.0f);
    tk__vec total = zero;
    for (int64_t at = run.begin * channels; at < run.end * channels;
         at += channels, start += step) {
        for (int64_t next = 0; next < channels; next += TK__LANES) {
            int64_t c = tk__min(next, channels - TK__LANES);
            const float *corner = row + start + c;
            tk__vec best = tk__vload(corner);
            tk__vec sum = best;
            tk__vec winner = zero;
            TK__UNROLL
            for (int i = 1; i < count; i++) {
                tk__vec value = tk__vload(corner + list->offsets[i]);
                winner = tk__vif_greater(value, best, tk__vset((float)i), winner);
                best = tk__vmax(value, best);
                sum = tk__vadd(sum, value);
            }
            total = tk__vadd(total, sum);
            tk__vstore(out + at + c, best);
            if (winners)
                tk__vstore(winners + at + c, winner);
        }
    }
    return !tk__is_nan(tk__vsum(total));
}

// `winners` may be NULL.
TK__KERNEL void tk__isa(max_pool_row)(const tk__window *window, float *out, float *winners,
                                      const float *image, int64_t out_y) {
    int64_t channels = window->channels;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    int64_t height = ys.end - ys.begin;
    int64_t pixels = height * window->x.kernel;
    const float *row = image + ys.begin * window->x.input * channels;
    tk__range whole = tk__whole_windows(&window->x);
    bool did_whole = false;
    if (pixels <= TK__SMALL_WINDOW && channels >= TK__LANES) {
        tk__small_window list = tk__list_pixels(window, height);
        did_whole = pixels <= 4 ? tk__isa(max_of_lists)(window, &list, 4, whole, out, winners, row)
                                : tk__isa(max_of_lists)(window, &list, TK__SMALL_WINDOW, whole, out,
                                                        winners, row);
    }
    for (int64_t out_x = 0; out_x < window->x.output; out_x++) {
        if (did_whole && out_x >= whole.begin && out_x < whole.end)
            continue;
        tk__range xs = tk__inputs_of(&window->x, out_x);
        float *best = out + out_x * channels;
        float *winner = winners ? winners + out_x * channels : NULL;
        const float *corner = row + xs.begin * channels;
        tk__isa(max_of_window)(window, best, winner, corner, height, xs.end - xs.begin);
    }
}

// Writes or adds to one pixel the gradients of the channels that it won, as number `place`.
TK__INLINE void tk__isa(unpool_pixel)(float *pixel, bool adds, const float *grads,
                                      const float *winners, tk__vec place, int64_t channels) {
    tk__vec zero = tk__vset(0.0f);
    int64_t c = 0;
    for (; c + TK__LANES <= channels; c += TK__LANES) {
        tk__vec part = tk__vif_equal(tk__vload(winners + c), place, tk__vload(grads + c), zero);
        tk__vstore(pixel + c, adds ? tk__vadd(tk__vload(pixel + c), part) : part);
    }
    int64_t left = channels - c;
    if (left == 0)
        return;
    tk__vec part =
        tk__vif_equal(tk__vget(winners + c, left), place, tk__vget(grads + c, left), zero);
    tk__vput(pixel + c, adds ? tk__vadd(tk__vget(pixel + c, left), part) : part, left);
}

// Hands each output's gradient to its winner. Call it for the rows in order: it adds to the
// pixels that earlier windows have reached, and writes the others.
TK__KERNEL void tk__isa(unpool_row)(const tk__window *window, float *d_image, const float *d_out,
                                    const float *winners, int64_t out_y) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    tk__slide slide = window->x;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    int64_t reached_y = out_y > 0 ? tk__inputs_of(&window->y, out_y - 1).end : 0;
    int64_t reached_x = 0;
    for (int64_t out_x = 0; out_x < slide.output; out_x++) {
        tk__range xs = tk__inputs_of(&slide, out_x);
        tk__vec place = tk__vset(0.0f);
        for (int64_t y = ys.begin; y < ys.end; y++) {
            for (int64_t x = xs.begin; x < xs.end; x++) {
                float *pixel = d_image + y * row_stride + x * channels;
                bool adds = y < reached_y || x < reached_x;
                tk__isa(unpool_pixel)(pixel, adds, d_out, winners, place, channels);
                place = tk__vadd(place, tk__vset(1.0f));
            }
        }
        reached_x = xs.end;
        d_out += channels;
        winners += channels;
    }
}

// ===== kernels/simd/recurrent.h ==================================================================
// The gates of an LSTM and a GRU, and their gradients, for one step of one sequence.
// gates = sigmoid(gates + from_hidden).

TK__KERNEL void tk__isa(open_gates)(float *gates, const float *from_hidden, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec sum =
            tk__vadd(tk__vget(gates + i, count - i), tk__vget(from_hidden + i, count - i));
        tk__vput(gates + i, tk__vsigmoid(sum), count - i);
    }
}

// The gradients behind a sigmoid and a tanh, from their results.
TK__INLINE tk__vec tk__isa(behind_sigmoid)(tk__vec grad, tk__vec y) {
    return tk__vmul(grad, tk__vmul(y, tk__vsub(tk__vset(1.0f), y)));
}

TK__INLINE tk__vec tk__isa(behind_tanh)(tk__vec grad, tk__vec y) {
    return tk__vmul(grad, tk__vsub(tk__vset(1.0f), tk__vmul(y, y)));
}

// cell = f * cell + i * g, and hidden = o * tanh(cell).
TK__KERNEL void tk__isa(lstm_step)(tk__cell_step step) {
    int64_t width = step.width;
    tk__isa(open_gates)(step.gates, step.from_hidden, 2 * width);
    tk__isa(open_gates)(step.gates + 3 * width, step.from_hidden + 3 * width, width);
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        float *gates = step.gates + at;
        tk__vec g = tk__vtanh(tk__vadd(tk__vget(gates + 2 * width, left),
                                       tk__vget(step.from_hidden + 2 * width + at, left)));
        tk__vec kept = tk__vmul(tk__vget(gates + width, left), tk__vget(step.cell + at, left));
        tk__vec cell = tk__vfma(tk__vget(gates, left), g, kept);
        tk__vput(gates + 2 * width, g, left);
        tk__vput(step.cell + at, cell, left);
        tk__vput(step.hidden + at, tk__vmul(tk__vget(gates + 3 * width, left), tk__vtanh(cell)),
                 left);
    }
}

TK__KERNEL void tk__isa(lstm_step_backward)(tk__cell_gradients step) {
    int64_t width = step.width;
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        tk__vec i = tk__vget(step.gates + at, left);
        tk__vec f = tk__vget(step.gates + width + at, left);
        tk__vec g = tk__vget(step.gates + 2 * width + at, left);
        tk__vec o = tk__vget(step.gates + 3 * width + at, left);
        tk__vec before = tk__vget(step.before + at, left);
        tk__vec squashed = tk__vtanh(tk__vfma(i, g, tk__vmul(f, before)));
        tk__vec d_hidden =
            tk__vadd(tk__vget(step.d_hidden + at, left), tk__vget(step.d_output + at, left));
        tk__vec d_cell = tk__vadd(tk__vget(step.d_cell + at, left),
                                  tk__isa(behind_tanh)(tk__vmul(d_hidden, o), squashed));
        float *d_gates = step.d_from_input + at;
        tk__vput(d_gates, tk__isa(behind_sigmoid)(tk__vmul(d_cell, g), i), left);
        tk__vput(d_gates + width, tk__isa(behind_sigmoid)(tk__vmul(d_cell, before), f), left);
        tk__vput(d_gates + 2 * width, tk__isa(behind_tanh)(tk__vmul(d_cell, i), g), left);
        tk__vput(d_gates + 3 * width, tk__isa(behind_sigmoid)(tk__vmul(d_hidden, squashed), o),
                 left);
        tk__vput(step.d_cell + at, tk__vmul(d_cell, f), left);
        tk__vput(step.d_hidden + at, tk__vset(0.0f), left);
    }
}

// n = tanh(the input's part + r * the hidden state's part), and hidden = n + z * (hidden - n).
TK__KERNEL void tk__isa(gru_step)(tk__cell_step step) {
    int64_t width = step.width;
    tk__isa(open_gates)(step.gates, step.from_hidden, 2 * width);
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        float *gates = step.gates + at;
        tk__vec recalled = tk__vget(step.from_hidden + 2 * width + at, left);
        tk__vec n =
            tk__vtanh(tk__vfma(tk__vget(gates, left), recalled, tk__vget(gates + 2 * width, left)));
        tk__vec gap = tk__vsub(tk__vget(step.hidden + at, left), n);
        tk__vput(gates + 2 * width, n, left);
        tk__vput(gates + 3 * width, recalled, left);
        tk__vput(step.hidden + at, tk__vfma(tk__vget(gates + width, left), gap, n), left);
    }
}

TK__KERNEL void tk__isa(gru_step_backward)(tk__cell_gradients step) {
    int64_t width = step.width;
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        tk__vec r = tk__vget(step.gates + at, left);
        tk__vec z = tk__vget(step.gates + width + at, left);
        tk__vec n = tk__vget(step.gates + 2 * width + at, left);
        tk__vec recalled = tk__vget(step.gates + 3 * width + at, left);
        tk__vec gap = tk__vsub(tk__vget(step.before + at, left), n);
        tk__vec d_hidden =
            tk__vadd(tk__vget(step.d_hidden + at, left), tk__vget(step.d_output + at, left));
        tk__vec d_n = tk__isa(behind_tanh)(tk__vmul(d_hidden, tk__vsub(tk__vset(1.0f), z)), n);
        tk__vput(step.d_from_input + at, tk__isa(behind_sigmoid)(tk__vmul(d_n, recalled), r), left);
        tk__vput(step.d_from_input + width + at,
                 tk__isa(behind_sigmoid)(tk__vmul(d_hidden, gap), z), left);
        tk__vput(step.d_from_input + 2 * width + at, d_n, left);
        tk__vput(step.d_from_hidden + 2 * width + at, tk__vmul(d_n, r), left);
        tk__vput(step.d_hidden + at, tk__vmul(d_hidden, z), left);
    }
    memcpy(step.d_from_hidden, step.d_from_input, (size_t)(2 * width) * sizeof(float));
}

// ===== kernels/simd/reduce.h =====================================================================
// Sums, maxima, softmax, and sums of probabilities that are held as logarithms.

TK__KERNEL float tk__isa(sum)(const float *x, int64_t count) {
    // Two sums take turns, so that an addition does not wait for the one before it.
    tk__vec even = tk__vset(0.0f);
    tk__vec odd = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec sum = tk__vadd(even, tk__vget(x + i, count - i));
        even = odd;
        odd = sum;
    }
    return tk__vsum(tk__vadd(even, odd));
}

// sums[c] = the sum over r of x[r][c].
TK__KERNEL void tk__isa(sum_rows)(float *sums, const float *x, int64_t stride, int64_t rows,
                                  int64_t columns) {
    memset(sums, 0, (size_t)columns * sizeof(float));
    for (int64_t first = 0; first < rows; first += 4) {
        int64_t end = tk__min(first + 4, rows);
        for (int64_t c = 0; c < columns; c += TK__LANES) {
            tk__vec sum = tk__vget(sums + c, columns - c);
            for (int64_t r = first; r < end; r++)
                sum = tk__vadd(sum, tk__vget(x + r * stride + c, columns - c));
            tk__vput(sums + c, sum, columns - c);
        }
    }
}

// May miss a NaN, which the callers meet again when they subtract the result.
TK__KERNEL float tk__isa(largest)(const float *x, int64_t count) {
    tk__vec best = tk__vset(-INFINITY);
    int64_t i = 0;
    // Four vectors are compared among themselves first, which need not wait for `best`.
    for (; i + 4 * TK__LANES <= count; i += 4 * TK__LANES) {
        tk__vec front = tk__vmax(tk__vload(x + i), tk__vload(x + i + TK__LANES));
        tk__vec back = tk__vmax(tk__vload(x + i + 2 * TK__LANES), tk__vload(x + i + 3 * TK__LANES));
        best = tk__vmax(tk__vmax(front, back), best);
    }
    for (; i < count; i += TK__LANES)
        best = tk__vmax(tk__vmask(tk__vget(x + i, count - i), count - i, -INFINITY), best);
    float lanes[TK__LANES];
    tk__vstore(lanes, best);
    for (int lane = 1; lane < TK__LANES; lane++)
        lanes[0] = lanes[lane] > lanes[0] ? lanes[lane] : lanes[0];
    return lanes[0];
}

// Slower than `largest`, but gives NaN if there is one.
TK__KERNEL float tk__isa(largest_or_nan)(const float *x, int64_t count) {
    tk__vec best = tk__vset(-INFINITY);
    for (int64_t i = 0; i < count; i += TK__LANES)
        best = tk__vlarger(tk__vmask(tk__vget(x + i, count - i), count - i, -INFINITY), best);
    float lanes[TK__LANES];
    tk__vstore(lanes, best);
    for (int lane = 1; lane < TK__LANES; lane++)
        lanes[0] = lanes[lane] > lanes[0] || tk__is_nan(lanes[lane]) ? lanes[lane] : lanes[0];
    return lanes[0];
}

// Returns the sum of exp(x - shift), and stores the terms times `factor` unless `y` is NULL.
TK__KERNEL float tk__isa(shifted_exp)(float *y, const float *x, int64_t count, float shift,
                                      float factor) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec term = tk__vexp(tk__vsub(tk__vget(x + i, count - i), tk__vset(shift)));
        sum = tk__vadd(sum, tk__vmask(term, count - i, 0.0f));
        if (y)
            tk__vput(y + i, tk__vmul(term, tk__vset(factor)), count - i);
    }
    return tk__vsum(sum);
}

// dx = y * (dy - the sum of y * dy).
TK__KERNEL void tk__isa(softmax_backward)(float *dx, const float *y, const float *dy,
                                          int64_t count) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES)
        sum = tk__vfma(tk__vget(y + i, count - i), tk__vget(dy + i, count - i), sum);
    sum = tk__vset(tk__vsum(sum));
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec centred = tk__vsub(tk__vget(dy + i, count - i), sum);
        tk__vput(dx + i, tk__vmul(tk__vget(y + i, count - i), centred), count - i);
    }
}

// dx = dy - exp(y) * the sum of dy.
TK__KERNEL void tk__isa(log_softmax_backward)(float *dx, const float *y, const float *dy,
                                              int64_t count) {
    tk__vec minus_sum = tk__vset(-tk__isa(sum)(dy, count));
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec share = tk__vexp(tk__vget(y + i, count - i));
        tk__vput(dx + i, tk__vfma(share, minus_sum, tk__vget(dy + i, count - i)), count - i);
    }
}

// out[i] = log(exp(x[i]) + exp(x[i + step]) + exp(x[i + 2 step] + gates[i])).
TK__KERNEL void tk__isa(log_add_neighbours)(float *out, const float *x, int64_t step,
                                            const float *gates, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        int64_t left = count - i;
        tk__vec terms[] = {tk__vget(x + i, left), tk__vget(x + i + step, left),
                           tk__vadd(tk__vget(x + i + 2 * step, left), tk__vget(gates + i, left))};
        // The shift stays finite even if all three are minus infinity.
        tk__vec shift =
            tk__vmax(tk__vmax(terms[0], terms[1]), tk__vmax(terms[2], tk__vset(-FLT_MAX)));
        tk__vec sum = tk__vset(0.0f);
        for (int term = 0; term < 3; term++)
            sum = tk__vadd(sum, tk__vexp(tk__vsub(terms[term], shift)));
        tk__vput(out + i, tk__vadd(shift, tk__vlog(sum)), left);
    }
}

// ===== kernels/simd/resample.h ===================================================================
// Weighted sums of pixels, with a vector across the channels.
// Resamples the row `source` [sources, C] along its width, and adds it, times `row_weight`, to
// `target` [targets, C].

TK__KERNEL void tk__isa(add_resampled_row)(const tk__tap_table *table, float *target,
                                           const float *source, float row_weight,
                                           int64_t channels) {
    for (int64_t x = 0; x < table->targets; x++, target += channels) {
        const tk__tap *end = table->taps + table->starts[x + 1];
        for (const tk__tap *tap = table->taps + table->starts[x]; tap < end; tap++) {
            const float *pixel = source + tap->source * channels;
            tk__vec weight = tk__vset(row_weight * tap->weight);
            for (int64_t c = 0; c < channels; c += TK__LANES) {
                int64_t left = channels - c;
                tk__vec sum =
                    tk__vfma(tk__vget(pixel + c, left), weight, tk__vget(target + c, left));
                tk__vput(target + c, sum, left);
            }
        }
    }
}

// ===== kernels/simd/update.h =====================================================================
// Optimizer updates: decay, moments and the step in one sweep over elements `begin` up to `end`.
// The settings come by value, so that the compiler knows that no store changes them.

TK__KERNEL void tk__isa(sgd)(tk__update update, int64_t begin, int64_t end) {
    tk__vec momentum = tk__vset(update.beta1);
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec step =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
        if (update.first_moment) {
            tk__vec velocity = tk__vfma(tk__vget(update.first_moment + i, left), momentum, step);
            tk__vput(update.first_moment + i, velocity, left);
            step = update.nesterov ? tk__vfma(velocity, momentum, step) : velocity;
        }
        tk__vput(update.weights + i, tk__vfma(step, tk__vset(-update.rate), weight), left);
    }
}

// The bias corrections are already part of `rate` and `epsilon`.
TK__KERNEL void tk__isa(adam)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec grad =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
        tk__vec first = tk__vmul(tk__vget(update.first_moment + i, left), tk__vset(update.beta1));
        tk__vec second = tk__vmul(tk__vget(update.second_moment + i, left), tk__vset(update.beta2));
        first = tk__vfma(grad, tk__vset(update.gain1), first);
        second = tk__vfma(tk__vmul(grad, grad), tk__vset(update.gain2), second);
        tk__vec step = tk__vdiv(first, tk__vadd(tk__vsqrt(second), tk__vset(update.epsilon)));
        weight = tk__vfma(step, tk__vset(-update.rate), tk__vmul(weight, tk__vset(update.shrink)));
        tk__vput(update.first_moment + i, first, left);
        tk__vput(update.second_moment + i, second, left);
        tk__vput(update.weights + i, weight, left);
    }
}

TK__KERNEL void tk__isa(rmsprop)(tk__update update, int64_t begin, int64_t end) {
    tk__vec gain = tk__vset(update.gain2);
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec grad =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
        tk__vec square = tk__vmul(tk__vget(update.second_moment + i, left), tk__vset(update.beta2));
        square = tk__vfma(tk__vmul(grad, grad), gain, square);
        tk__vput(update.second_moment + i, square, left);
        if (update.mean_gradient) {
            tk__vec mean = tk__vget(update.mean_gradient + i, left);
            mean = tk__vfma(tk__vsub(grad, mean), gain, mean);
            tk__vput(update.mean_gradient + i, mean, left);
            // Rounding can take the variance of a steady gradient below zero.
            square = tk__vmax(tk__vset(0.0f), tk__vsub(square, tk__vmul(mean, mean)));
        }
        tk__vec step = tk__vdiv(grad, tk__vadd(tk__vsqrt(square), tk__vset(update.epsilon)));
        if (update.first_moment) {
            step = tk__vfma(tk__vget(update.first_moment + i, left), tk__vset(update.beta1), step);
            tk__vput(update.first_moment + i, step, left);
        }
        tk__vput(update.weights + i, tk__vfma(step, tk__vset(-update.rate), weight), left);
    }
}

TK__KERNEL void tk__isa(blend)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        tk__vec weight = tk__vget(update.weights + i, end - i);
        tk__vec gap = tk__vsub(tk__vget(update.gradient + i, end - i), weight);
        tk__vput(update.weights + i, tk__vfma(gap, tk__vset(update.rate), weight), end - i);
    }
}

TK__KERNEL void tk__isa(clip)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        tk__vec value = tk__vmul(tk__vget(update.weights + i, end - i), tk__vset(update.shrink));
        value = tk__vmin(tk__vset(update.limit), tk__vmax(tk__vset(-update.limit), value));
        tk__vput(update.weights + i, value, end - i);
    }
}

TK__KERNEL float tk__isa(squared_norm)(const float *x, int64_t count) {
    // Two sums take turns, so that an addition does not wait for the one before it.
    tk__vec even = tk__vset(0.0f);
    tk__vec odd = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec value = tk__vget(x + i, count - i);
        tk__vec sum = tk__vfma(value, value, even);
        even = odd;
        odd = sum;
    }
    return tk__vsum(tk__vadd(even, odd));
}

// ===== kernels/simd/winograd.h ===================================================================
// The transforms of Winograd convolution: out = M in M', for a small constant matrix M.
// out = M in, for one line of vectors. Inlined with constants, the zeros of M cost nothing.

TK__INLINE void tk__isa(winograd_line)(tk__vec *out, const tk__vec *in, int matrix, bool transposed,
                                       int outputs, int inputs) {
    TK__UNROLL
    for (int o = 0; o < outputs; o++) {
        bool has_term = false;
        TK__UNROLL
        for (int i = 0; i < inputs; i++) {
            float factor = transposed ? tk__winograd_matrices[matrix][i][o]
                                      : tk__winograd_matrices[matrix][o][i];
            if (factor == 0)
                continue;
            if (!has_term)
                out[o] = factor == 1 ? in[i] : tk__vmul(in[i], tk__vset(factor));
            else if (factor == 1)
                out[o] = tk__vadd(out[o], in[i]);
            else if (factor == -1)
                out[o] = tk__vsub(out[o], in[i]);
            else
                out[o] = tk__vfma(in[i], tk__vset(factor), out[o]);
            has_term = true;
        }
    }
}

// Transforms `lines` lines, whose places each point at `count` floats, a whole number of vectors.
TK__INLINE void tk__isa(winograd_lines)(float *const *targets, float *const *sources, int lines,
                                        int64_t count, int matrix, bool transposed, int outputs,
                                        int inputs) {
    for (int line = 0; line < lines; line++, sources += 6, targets += 6) {
        // Local copies, which no store can change.
        float *from[6];
        float *to[6];
        TK__UNROLL
        for (int i = 0; i < 6; i++) {
            from[i] = i < inputs ? sources[i] : NULL;
            to[i] = i < outputs ? targets[i] : NULL;
        }
        for (int64_t c = 0; c < count; c += TK__LANES) {
            tk__vec in[6];
            tk__vec out[6];
            TK__UNROLL
            for (int i = 0; i < inputs; i++)
                in[i] = tk__vload(from[i] + c);
            tk__isa(winograd_line)(out, in, matrix, transposed, outputs, inputs);
            TK__UNROLL
            for (int o = 0; o < outputs; o++)
                tk__vstore(to[o] + c, out[o]);
        }
    }
}

// One side of the transform. `targets` and `sources` are tables [lines][6].
TK__KERNEL void tk__isa(winograd_pass)(tk__winograd_matrix matrix, float *const *targets,
                                       float *const *sources, int lines, int64_t count) {
    switch (matrix) {
    case TK__INPUT_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__INPUT_2, false, 4, 4);
        break;
    case TK__FILTER_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_2, false, 4, 3);
        break;
    case TK__OUTPUT_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_2, false, 2, 4);
        break;
    case TK__INPUT_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__INPUT_4, false, 6, 6);
        break;
    case TK__FILTER_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_4, false, 6, 3);
        break;
    case TK__OUTPUT_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_4, false, 4, 6);
        break;
    case TK__FILTER_4_TRANSPOSED:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_4, true, 3, 6);
        break;
    default:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_4, true, 6, 4);
    }
}

// ===== kernels/vector/end.h ======================================================================
// Makes way for the next instruction set.

#undef tk__isa
#undef TK__TARGET
#undef TK__LANES
#undef TK__TILE_VECTORS
#undef TK__SQUARE
#endif

// ===== kernels/vector/avx512.h ===================================================================
// The vector layer for AVX-512F: 16 lanes, 32 registers. It follows avx2.h, and borrows from it.

#ifdef TK__X86

#include <immintrin.h>

#define tk__isa(name) tk__##name##_avx512
#ifdef TK__EMULATED_AVX512 // the tests replace the intrinsics, on CPUs without them
#define TK__TARGET __attribute__((target("avx2,fma")))
#else
#define TK__TARGET __attribute__((target("avx512f,avx2,fma")))
#endif
#define TK__LANES 16
#define TK__TILE_VECTORS 4
#define TK__SQUARE 8

typedef __m512 tk__vec;
typedef __m512i tk__bits;

#define tk__first_lanes(count) ((__mmask16)((1u << (count)) - 1))

#define tk__vset_avx512 _mm512_set1_ps
#define tk__vload_avx512 _mm512_loadu_ps
#define tk__vstore_avx512 _mm512_storeu_ps
#define tk__vload_part_avx512(source, count) _mm512_maskz_loadu_ps(tk__first_lanes(count), source)
#define tk__vstore_part_avx512(target, value, count)                                               \
    _mm512_mask_storeu_ps(target, tk__first_lanes(count), value)
#define tk__vadd_avx512 _mm512_add_ps
#define tk__vsub_avx512 _mm512_sub_ps
#define tk__vmul_avx512 _mm512_mul_ps
#define tk__vdiv_avx512 _mm512_div_ps
#define tk__vfma_avx512 _mm512_fmadd_ps
#define tk__vsqrt_avx512 _mm512_sqrt_ps
#define tk__vmax_avx512 _mm512_max_ps
#define tk__vmin_avx512 _mm512_min_ps
#define tk__vif_greater_avx512(a, b, yes, no)                                                      \
    _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), no, yes)
#define tk__vif_equal_avx512(a, b, yes, no)                                                        \
    _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ), no, yes)
#define tk__vround_avx512(a) _mm512_cvtepi32_ps(_mm512_cvtps_epi32(a))
#define tk__vsum_avx512 _mm512_reduce_add_ps
#define tk__vtranspose_avx512 tk__vtranspose_avx2
#define tk__bset_avx512(value) _mm512_set1_epi32((int)(value))
#define tk__bload_avx512 _mm512_loadu_si512
#define tk__badd_avx512 _mm512_add_epi32
#define tk__bmul_avx512 _mm512_mullo_epi32
#define tk__bxor_avx512 _mm512_xor_si512
#define tk__bshift_avx512 _mm512_srli_epi32
#define tk__vbits_avx512 _mm512_castps_si512
#define tk__bfloat_avx512 _mm512_cvtepi32_ps

TK__INLINE __m512 tk__vpow2(__m512 power) {
    __m512i exponent = _mm512_add_epi32(_mm512_cvtps_epi32(power), _mm512_set1_epi32(127));
    return _mm512_castsi512_ps(_mm512_slli_epi32(exponent, 23));
}

#endif
#ifdef tk__isa

// ===== kernels/simd/math.h =======================================================================
// Ragged ends, and the functions that activations are made of. The polynomials are minimax fits
// from tools/fit_polynomials.py.

#define TK__READING_MATH

// Loads a vector, or the `left` values that remain. With this and tk__vput a loop needs no
// separate tail, so an element gets the same arithmetic wherever a task ends.
TK__INLINE tk__vec tk__vget(const float *source, int64_t left) {
    return left >= TK__LANES ? tk__vload(source) : tk__vload_part(source, left);
}

TK__INLINE void tk__vput(float *target, tk__vec value, int64_t left) {
    if (left >= TK__LANES)
        tk__vstore(target, value);
    else
        tk__vstore_part(target, value, left);
}

// Puts `fill` in the lanes past the `left` values that remain.
TK__INLINE tk__vec tk__vmask(tk__vec value, int64_t left, float fill) {
    if (left >= TK__LANES)
        return value;
    tk__vec lanes = tk__bfloat(tk__bload(tk__lane_numbers));
    return tk__vif_greater(tk__vset((float)left), lanes, value, tk__vset(fill));
}

// exp(x) = 2^n * exp(r), where r = x - n ln 2 is small. Gives 0 below -87 and infinity above 88.7.
TK__INLINE tk__vec tk__vexp(tk__vec x) {
    x = tk__vmin(tk__vset(89.0f), tk__vmax(tk__vset(-87.4f), x));
    tk__vec n = tk__vround(tk__vmul(x, tk__vset(1.44269504f)));
    tk__vec r = tk__vfma(n, tk__vset(-0.693145752f), x); // the leading 16 bits of ln 2: exact
    r = tk__vfma(n, tk__vset(-1.42860677e-6f), r);
    // The polynomial is doubled and the power halved, since 2^128 is no float.
    tk__vec sum = tk__vfma(r, tk__vset(2 * 1.381316933e-3f), tk__vset(2 * 8.369413518e-3f));
    sum = tk__vfma(sum, r, tk__vset(2 * 4.166845608e-2f));
    sum = tk__vfma(sum, r, tk__vset(2 * 1.666651484e-1f));
    sum = tk__vfma(sum, r, tk__vset(2 * 4.999999305e-1f));
    sum = tk__vfma(sum, r, tk__vset(2.0f));
    sum = tk__vfma(sum, r, tk__vset(2.0f));
    return tk__vmul(sum, tk__vpow2(tk__vsub(n, tk__vset(1.0f))));
}

TK__INLINE tk__vec tk__vabs(tk__vec x) {
    return tk__vmax(tk__vsub(tk__vset(0.0f), x), x);
}

// Like tk__vmax, but a NaN in either argument comes through.
TK__INLINE tk__vec tk__vlarger(tk__vec a, tk__vec b) {
    return tk__vif_equal(a, a, tk__vmax(a, b), a);
}

// x = 2^n * m with m near 1, and log(m) = 2 atanh(s), where s = (m - 1) / (m + 1) is so small that
// five terms of Taylor's series are enough.
TK__INLINE tk__vec tk__vlog(tk__vec x) {
    tk__vec zero = tk__vset(0.0f);
    tk__vec one = tk__vset(1.0f);
    tk__vec n = tk__vsub(tk__bfloat(tk__bshift(tk__vbits(x), 23)), tk__vset(127.0f));
    tk__bits fraction = tk__bshift(tk__bmul(tk__vbits(x), tk__bset(1u << 9)), 9);
    tk__vec m = tk__vfma(tk__bfloat(fraction), tk__vset(FLT_EPSILON), one);
    tk__vec root_two = tk__vset(1.41421356f);
    n = tk__vif_greater(m, root_two, tk__vadd(n, one), n);
    m = tk__vif_greater(m, root_two, tk__vmul(m, tk__vset(0.5f)), m);
    tk__vec s = tk__vdiv(tk__vsub(m, one), tk__vadd(m, one));
    tk__vec square = tk__vmul(s, s);
    tk__vec sum = tk__vfma(square, tk__vset(2.0f / 9), tk__vset(2.0f / 7));
    sum = tk__vfma(sum, square, tk__vset(2.0f / 5));
    sum = tk__vfma(sum, square, tk__vset(2.0f / 3));
    sum = tk__vfma(sum, square, tk__vset(2.0f));
    tk__vec y = tk__vfma(n, tk__vset(0.693147181f), tk__vmul(sum, s));
    y = tk__vif_greater(tk__vset(INFINITY), x, y, x); // infinity and NaN stay as they are
    y = tk__vif_greater(zero, x, tk__vset(NAN), y);
    return tk__vif_equal(x, zero, tk__vset(-INFINITY), y);
}

TK__INLINE tk__vec tk__vsigmoid(tk__vec x) {
    tk__vec one = tk__vset(1.0f);
    return tk__vdiv(one, tk__vadd(one, tk__vexp(tk__vsub(tk__vset(0.0f), x))));
}

// 2 sigmoid(2x) - 1 cancels near zero, where a polynomial takes over.
TK__INLINE tk__vec tk__vtanh(tk__vec x) {
    tk__vec square = tk__vmul(x, x);
    tk__vec sum = tk__vfma(square, tk__vset(-5.704933962e-3f), tk__vset(2.063904187e-2f));
    sum = tk__vfma(sum, square, tk__vset(-5.373970187e-2f));
    sum = tk__vfma(sum, square, tk__vset(1.333144205e-1f));
    sum = tk__vfma(sum, square, tk__vset(-3.333328194e-1f));
    tk__vec inner = tk__vfma(tk__vmul(sum, square), x, x);
    tk__vec outer = tk__vfma(tk__vsigmoid(tk__vadd(x, x)), tk__vset(2.0f), tk__vset(-1.0f));
    return tk__vif_greater(tk__vset(0.625f * 0.625f), square, inner, outer);
}

// The normal distribution function, given bell = exp(-x^2 / 2). Its tail is the bell times a
// polynomial in 1 / (1 + |x| / 4).
TK__INLINE tk__vec tk__vnormal_cdf(tk__vec x, tk__vec bell) {
    tk__vec one = tk__vset(1.0f);
    tk__vec t = tk__vdiv(one, tk__vfma(tk__vabs(x), tk__vset(0.25f), one));
    tk__vec sum = tk__vfma(t, tk__vset(-9.534543698e-2f), tk__vset(3.586816176e-1f));
    sum = tk__vfma(sum, t, tk__vset(-2.989342539e-1f));
    sum = tk__vfma(sum, t, tk__vset(3.124872614e-1f));
    sum = tk__vfma(sum, t, tk__vset(7.867676870e-3f));
    sum = tk__vfma(sum, t, tk__vset(1.169706407e-1f));
    sum = tk__vfma(sum, t, tk__vset(9.827248061e-2f));
    tk__vec tail = tk__vmul(tk__vmul(sum, t), bell);
    return tk__vif_greater(x, tk__vset(0.0f), tk__vsub(one, tail), tail);
}

// ===== kernels/simd/attention.h ==================================================================
// The steps of attention between its products. A tile of scores is [keys, queries], with rows
// `stride` apart and padded to whole vectors, so each lane follows one query down the keys.
// Turns scores into exp(score - the largest so far). When the largest rises, what has been summed
// under the old one shrinks to match: `sums`, and the `width` rows of `outputs`.

TK__KERNEL void tk__isa(running_softmax)(float *scores, int64_t keys, int64_t queries,
                                         int64_t stride, float *largest, float *sums,
                                         float *outputs, int64_t width) {
    for (int64_t q = 0; q < queries; q += TK__LANES) {
        tk__vec before = tk__vload(largest + q);
        tk__vec best = before;
        for (int64_t k = 0; k < keys; k++)
            best = tk__vmax(tk__vload(scores + k * stride + q), best);
        tk__vec shrink = tk__vexp(tk__vsub(before, best));
        tk__vec sum = tk__vmul(tk__vload(sums + q), shrink);
        for (float *score = scores + q; score < scores + keys * stride; score += stride) {
            tk__vec weight = tk__vexp(tk__vsub(tk__vload(score), best));
            sum = tk__vadd(sum, weight);
            tk__vstore(score, weight);
        }
        for (float *output = outputs + q; output < outputs + width * stride; output += stride)
            tk__vstore(output, tk__vmul(tk__vload(output), shrink));
        tk__vstore(largest + q, best);
        tk__vstore(sums + q, sum);
    }
}

// Turns `scores` into the weights P again, and their gradient into the scores': P * (dP - delta).
TK__KERNEL void tk__isa(score_gradients)(float *scores, float *gradients, int64_t keys,
                                         int64_t queries, int64_t stride, const float *largest,
                                         const float *shares, const float *deltas) {
    for (int64_t q = 0; q < queries; q += TK__LANES) {
        tk__vec best = tk__vload(largest + q);
        tk__vec share = tk__vload(shares + q);
        tk__vec delta = tk__vload(deltas + q);
        for (int64_t at = q; at < keys * stride; at += stride) {
            tk__vec weight = tk__vmul(tk__vexp(tk__vsub(tk__vload(scores + at), best)), share);
            tk__vstore(scores + at, weight);
            tk__vstore(gradients + at,
                       tk__vmul(weight, tk__vsub(tk__vload(gradients + at), delta)));
        }
    }
}

TK__KERNEL float tk__isa(dot)(const float *a, const float *b, int64_t count) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES)
        sum = tk__vfma(tk__vget(a + i, count - i), tk__vget(b + i, count - i), sum);
    return tk__vsum(sum);
}

// Turns the pairs (i, i + half) of one head. `turns` is [2, half]: the cosines, then the sines.
TK__KERNEL void tk__isa(rotate)(float *y, const float *x, const float *turns, int64_t half,
                                float direction) {
    for (int64_t i = 0; i < half; i += TK__LANES) {
        int64_t left = half - i;
        tk__vec cosine = tk__vget(turns + i, left);
        tk__vec sine = tk__vmul(tk__vget(turns + half + i, left), tk__vset(direction));
        tk__vec first = tk__vget(x + i, left);
        tk__vec second = tk__vget(x + half + i, left);
        tk__vput(y + i, tk__vsub(tk__vmul(first, cosine), tk__vmul(second, sine)), left);
        tk__vput(y + half + i, tk__vfma(second, cosine, tk__vmul(first, sine)), left);
    }
}

// ===== kernels/simd/batch_norm.h =================================================================
// Batch norm over x [rows, channels], with a vector across the channels.
// Adds up d and d^2 in sums [2, channels], where d = x - the first row. Measured from a real
// value like this, a large mean does not swamp the variance.

TK__KERNEL void tk__isa(channel_moments)(float *sums, const float *x, int64_t rows,
                                         int64_t channels) {
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec origin = tk__vget(x + c, left);
            tk__vec sum = tk__vget(sums + c, left);
            tk__vec squares = tk__vget(sums + channels + c, left);
            for (int64_t r = first; r < end; r++) {
                tk__vec d = tk__vsub(tk__vget(x + r * channels + c, left), origin);
                sum = tk__vadd(sum, d);
                squares = tk__vfma(d, d, squares);
            }
            tk__vput(sums + c, sum, left);
            tk__vput(sums + channels + c, squares, left);
        }
    }
}

// `shortcut`, if given, is added before the ReLU.
TK__KERNEL void tk__isa(map_channels)(const tk__channel_map *map, float *y, const float *x,
                                      const float *shortcut, int64_t rows) {
    int64_t channels = map->channels;
    tk__vec lowest = tk__vset(map->relu ? 0.0f : -INFINITY);
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec value = tk__vfma(tk__vsub(tk__vget(x + at, left), mean), scale, bias);
                if (shortcut)
                    value = tk__vadd(value, tk__vget(shortcut + at, left));
                tk__vput(y + at, tk__vmax(lowest, value), left);
            }
        }
    }
}

// The gradient behind the ReLU, if there is one. Its input is worked out again, not stored.
TK__INLINE tk__vec tk__isa(ungate)(bool relu, tk__vec grad, tk__vec centred, tk__vec scale,
                                   tk__vec bias) {
    tk__vec zero = tk__vset(0.0f);
    return relu ? tk__vif_greater(tk__vfma(centred, scale, bias), zero, grad, zero) : grad;
}

// Adds up dy and dy * (x - mean) in sums [2, channels].
TK__KERNEL void tk__isa(channel_gradient_sums)(const tk__channel_map *map, float *sums,
                                               const float *x, const float *dy, int64_t rows) {
    int64_t channels = map->channels;
    bool relu = map->relu;
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            tk__vec sum = tk__vget(sums + c, left);
            tk__vec products = tk__vget(sums + channels + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec centred = tk__vsub(tk__vget(x + at, left), mean);
                tk__vec grad = tk__isa(ungate)(relu, tk__vget(dy + at, left), centred, scale, bias);
                sum = tk__vadd(sum, grad);
                products = tk__vfma(grad, centred, products);
            }
            tk__vput(sums + c, sum, left);
            tk__vput(sums + channels + c, products, left);
        }
    }
}

// dx = scale * dy + line[0] + line[1] * (x - mean), where line is [2, channels].
TK__KERNEL void tk__isa(channel_input_gradient)(const tk__channel_map *map, const float *line,
                                                float *dx, const float *x, const float *dy,
                                                int64_t rows) {
    int64_t channels = map->channels;
    bool relu = map->relu;
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            tk__vec intercept = tk__vget(line + c, left);
            tk__vec slope = tk__vget(line + channels + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec centred = tk__vsub(tk__vget(x + at, left), mean);
                tk__vec grad = tk__isa(ungate)(relu, tk__vget(dy + at, left), centred, scale, bias);
                tk__vput(dx + at, tk__vfma(grad, scale, tk__vfma(centred, slope, intercept)), left);
            }
        }
    }
}

// ===== kernels/simd/depthwise.h ==================================================================
// Depthwise convolution, with a vector across the channels.
// `vectors` (a constant, 1 or 2) of channels from `c` on, each with up to `left` of them. Every
// row is read before any is written, so a short strip can repeat its last row.

TK__INLINE void tk__isa(depthwise_tile)(const tk__depthwise_strip *strip, int64_t c,
                                        int64_t vectors, int64_t left) {
    tk__vec sums[2][TK__DEPTHWISE_ROWS];
    TK__UNROLL
    for (int64_t i = 0; i < vectors * TK__DEPTHWISE_ROWS; i++) {
        const float *start = strip->start[i / vectors];
        int64_t at = c + i % vectors * TK__LANES;
        sums[i % vectors][i / vectors] = start ? tk__vget(start + at, left) : tk__vset(0.0f);
    }
    for (int64_t k = 0; k < strip->depth; k++) {
        TK__UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            tk__vec b = tk__vget(strip->b + (strip->b_depth[k] + c) + v * TK__LANES, left);
            int64_t at = strip->a_depth[k] + c;
            TK__UNROLL
            for (int r = 0; r < TK__DEPTHWISE_ROWS; r++)
                sums[v][r] =
                    tk__vfma(tk__vget(strip->a[r] + at + v * TK__LANES, left), b, sums[v][r]);
        }
    }
    tk__vec lowest = tk__vset(strip->relu ? 0.0f : -INFINITY);
    TK__UNROLL
    for (int64_t i = 0; i < vectors * TK__DEPTHWISE_ROWS; i++) {
        float *target = strip->c[i / vectors] + c + i % vectors * TK__LANES;
        tk__vput(target, tk__vmax(lowest, sums[i % vectors][i / vectors]), left);
    }
}

TK__KERNEL void tk__isa(depthwise_sums)(const tk__depthwise_strip *strip) {
    const int64_t pair = 2 * (int64_t)TK__LANES;
    int64_t c = 0;
    for (; c + pair <= strip->channels; c += pair)
        tk__isa(depthwise_tile)(strip, c, 2, TK__LANES);
    for (; c < strip->channels; c += TK__LANES)
        tk__isa(depthwise_tile)(strip, c, 1, strip->channels - c);
}

// ===== kernels/simd/elementwise.h ================================================================
// Arithmetic, activations, functions and dropout over runs of floats. A result may overwrite an
// input.
// The kinds of tk__arithmetic that choose between values.

TK__INLINE tk__vec tk__isa(choice)(tk__arithmetic op, tk__vec a, tk__vec b) {
    tk__vec zero = tk__vset(0.0f);
    if (op == TK__LARGER)
        return tk__vlarger(a, b);
    if (op == TK__EQUAL)
        return tk__vif_equal(a, b, tk__vset(1.0f), zero);
    return op == TK__KEEP_IF ? tk__vif_equal(b, zero, zero, a) : tk__vif_equal(b, zero, a, zero);
}

// A step of 0 repeats that operand's first value.
TK__KERNEL void tk__isa(arithmetic)(tk__arithmetic op, float *out, const float *a, int64_t a_step,
                                    const float *b, int64_t b_step, int64_t count) {
    tk__vec a_first = tk__vset(a[0]);
    tk__vec b_first = tk__vset(b[0]);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec x = a_step ? tk__vget(a + i, count - i) : a_first;
        tk__vec y = b_step ? tk__vget(b + i, count - i) : b_first;
        if (op == TK__ADD)
            x = tk__vadd(x, y);
        else if (op == TK__MUL)
            x = tk__vmul(x, y);
        else if (op == TK__SUB)
            x = tk__vsub(x, y);
        else if (op == TK__DIV)
            x = tk__vdiv(x, y);
        else
            x = tk__isa(choice)(op, x, y);
        tk__vput(out + i, x, count - i);
    }
}

TK__INLINE tk__vec tk__isa(bell)(tk__vec x) {
    return tk__vexp(tk__vmul(tk__vmul(x, x), tk__vset(-0.5f)));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), and 2u = x * (p + q x^2).
#define TK__GELU_P 1.595769122f
#define TK__GELU_Q (TK__GELU_P * 0.044715f)

TK__INLINE tk__vec tk__isa(gelu_gate)(tk__vec x) {
    return tk__vsigmoid(
        tk__vmul(x, tk__vfma(tk__vmul(x, x), tk__vset(TK__GELU_Q), tk__vset(TK__GELU_P))));
}

TK__INLINE tk__vec tk__isa(clamp)(tk__vec x, float low, float high) {
    return tk__vmin(tk__vset(high), tk__vmax(tk__vset(low), x));
}

// `grad` strictly between the bounds, and 0 elsewhere.
TK__INLINE tk__vec tk__isa(clamp_gradient)(tk__vec x, float low, float high, tk__vec grad) {
    if (low > -INFINITY)
        grad = tk__vif_greater(x, tk__vset(low), grad, tk__vset(0.0f));
    return high < INFINITY ? tk__vif_greater(tk__vset(high), x, grad, tk__vset(0.0f)) : grad;
}

// `value` where x is positive, and `slope` times it elsewhere.
TK__INLINE tk__vec tk__isa(leak)(tk__vec x, tk__vec value, float slope) {
    return tk__vif_greater(x, tk__vset(0.0f), value, tk__vmul(value, tk__vset(slope)));
}

TK__INLINE tk__vec tk__isa(activation)(tk_activation kind, tk__vec x) {
    switch (kind) {
    case TK_ACT_RELU:
        return tk__vmax(tk__vset(0.0f), x);
    case TK_ACT_RELU6:
        return tk__isa(clamp)(x, 0, 6);
    case TK_ACT_LEAKY_RELU:
        return tk__isa(leak)(x, x, TK__LEAKY_SLOPE);
    case TK_ACT_SIGMOID:
        return tk__vsigmoid(x);
    case TK_ACT_TANH:
        return tk__vtanh(x);
    case TK_ACT_GELU:
        return tk__vmul(x, tk__vnormal_cdf(x, tk__isa(bell)(x)));
    case TK_ACT_GELU_TANH:
        return tk__vmul(x, tk__isa(gelu_gate)(x));
    default:
        return tk__vmul(x, tk__vsigmoid(x));
    }
}

// The slope of x * gate, where gate = sigmoid(u) and u has the slope `inner`.
TK__INLINE tk__vec tk__isa(gated_slope)(tk__vec x, tk__vec gate, tk__vec inner) {
    tk__vec gate_slope = tk__vmul(gate, tk__vsub(tk__vset(1.0f), gate));
    return tk__vfma(tk__vmul(x, gate_slope), inner, gate);
}

// `saved` is the output for the ReLUs, sigmoid and tanh, and the input for the others.
TK__INLINE tk__vec tk__isa(activation_gradient)(tk_activation kind, tk__vec saved, tk__vec grad) {
    tk__vec one = tk__vset(1.0f);
    tk__vec square = tk__vmul(saved, saved);
    switch (kind) {
    case TK_ACT_RELU:
        return tk__vif_greater(saved, tk__vset(0.0f), grad, tk__vset(0.0f));
    case TK_ACT_RELU6:
        return tk__isa(clamp_gradient)(saved, 0, 6, grad);
    case TK_ACT_LEAKY_RELU:
        return tk__isa(leak)(saved, grad, TK__LEAKY_SLOPE);
    case TK_ACT_SIGMOID:
        return tk__vmul(grad, tk__vmul(saved, tk__vsub(one, saved)));
    case TK_ACT_TANH:
        return tk__vmul(grad, tk__vsub(one, square));
    case TK_ACT_GELU: {
        tk__vec bell = tk__isa(bell)(saved);
        tk__vec density = tk__vmul(bell, tk__vset(0.398942280f));
        return tk__vmul(grad, tk__vfma(saved, density, tk__vnormal_cdf(saved, bell)));
    }
    case TK_ACT_GELU_TANH: {
        tk__vec inner = tk__vfma(square, tk__vset(3 * TK__GELU_Q), tk__vset(TK__GELU_P));
        return tk__vmul(grad, tk__isa(gated_slope)(saved, tk__isa(gelu_gate)(saved), inner));
    }
    default:
        return tk__vmul(grad, tk__isa(gated_slope)(saved, tk__vsigmoid(saved), one));
    }
}

// ReLU is so cheap that the switch would cost more, so its whole vectors have their own loop.
TK__KERNEL void tk__isa(activate)(tk_activation kind, float *y, const float *x, int64_t count) {
    int64_t i = 0;
    for (; kind == TK_ACT_RELU && i + TK__LANES <= count; i += TK__LANES)
        tk__vstore(y + i, tk__isa(activation)(TK_ACT_RELU, tk__vload(x + i)));
    for (; i < count; i += TK__LANES)
        tk__vput(y + i, tk__isa(activation)(kind, tk__vget(x + i, count - i)), count - i);
}

TK__KERNEL void tk__isa(activate_backward)(tk_activation kind, float *dx, const float *saved,
                                           const float *dy, int64_t count) {
    int64_t i = 0;
    for (; kind == TK_ACT_RELU && i + TK__LANES <= count; i += TK__LANES)
        tk__vstore(dx + i, tk__isa(activation_gradient)(TK_ACT_RELU, tk__vload(saved + i),
                                                        tk__vload(dy + i)));
    for (; i < count; i += TK__LANES) {
        int64_t left = count - i;
        tk__vput(
            dx + i,
            tk__isa(activation_gradient)(kind, tk__vget(saved + i, left), tk__vget(dy + i, left)),
            left);
    }
}

// A whole power is made by repeated squaring, which suits negative x too.
TK__KERNEL tk__vec tk__isa(power)(tk__vec x, float exponent) {
    int32_t whole = (int32_t)exponent;
    if ((float)whole != exponent)
        return tk__vexp(tk__vmul(tk__vlog(x), tk__vset(exponent)));
    tk__vec product = tk__vset(1.0f);
    for (int32_t bits = abs(whole); bits > 0; bits >>= 1) {
        if (bits & 1)
            product = tk__vmul(product, x);
        x = tk__vmul(x, x);
    }
    return whole < 0 ? tk__vdiv(tk__vset(1.0f), product) : product;
}

// max(x, 0) + log(1 + exp(-|x|)). What the rounding of that sum loses is added back, so that a
// tiny result keeps its digits.
TK__INLINE tk__vec tk__isa(softplus)(tk__vec x) {
    tk__vec one = tk__vset(1.0f);
    tk__vec small = tk__vexp(tk__vsub(tk__vset(0.0f), tk__vabs(x)));
    tk__vec sum = tk__vadd(one, small);
    tk__vec lost = tk__vsub(small, tk__vsub(sum, one));
    return tk__vadd(tk__vmax(tk__vset(0.0f), x), tk__vadd(tk__vlog(sum), lost));
}

TK__INLINE tk__vec tk__isa(function_value)(tk__function f, tk__vec x) {
    switch (f.kind) {
    case TK__EXP:
        return tk__vexp(x);
    case TK__LOG:
        return tk__vlog(x);
    case TK__SQRT:
        return tk__vsqrt(x);
    case TK__POW:
        return tk__isa(power)(x, f.parameter);
    case TK__CLAMP:
        return tk__isa(clamp)(x, f.parameter, f.upper_bound);
    case TK__LEAKY_RELU:
        return tk__isa(leak)(x, x, f.parameter);
    case TK__ABS:
        return tk__vabs(x);
    case TK__HUBER: {
        tk__vec slope = tk__isa(clamp)(x, -f.parameter, f.parameter);
        return tk__vmul(slope, tk__vfma(slope, tk__vset(-0.5f), x));
    }
    default:
        return tk__isa(softplus)(tk__vmul(x, tk__vset(f.parameter)));
    }
}

// `saved` is the output for exp and sqrt, and the input for the others.
TK__INLINE tk__vec tk__isa(function_gradient)(tk__function f, tk__vec saved, tk__vec grad) {
    tk__vec zero = tk__vset(0.0f);
    tk__vec parameter = tk__vset(f.parameter);
    switch (f.kind) {
    case TK__EXP:
        return tk__vmul(grad, saved);
    case TK__LOG:
        return tk__vdiv(grad, saved);
    case TK__SQRT:
        return tk__vdiv(grad, tk__vadd(saved, saved));
    case TK__POW:
        if (f.parameter == 0)
            return zero;
        return tk__vmul(grad, tk__vmul(parameter, tk__isa(power)(saved, f.parameter - 1)));
    case TK__CLAMP:
        return tk__isa(clamp_gradient)(saved, f.parameter, f.upper_bound, grad);
    case TK__LEAKY_RELU:
        return tk__isa(leak)(saved, grad, f.parameter);
    case TK__ABS:
        return tk__vif_equal(saved, zero, zero, tk__isa(leak)(saved, grad, -1.0f));
    case TK__HUBER:
        return tk__vmul(grad, tk__isa(clamp)(saved, -f.parameter, f.parameter));
    default:
        return tk__vmul(tk__vmul(grad, parameter), tk__vsigmoid(tk__vmul(saved, parameter)));
    }
}

// Without `dy`, the function of `x`. With it, the input's gradient, where `x` was saved.
TK__KERNEL void tk__isa(apply_function)(tk__function f, float *out, const float *x, const float *dy,
                                        int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec value = tk__vget(x + i, count - i);
        if (dy)
            value = tk__isa(function_gradient)(f, value, tk__vget(dy + i, count - i));
        else
            value = tk__isa(function_value)(f, value);
        tk__vput(out + i, value, count - i);
    }
}

TK__INLINE tk__bits tk__isa(scramble)(tk__bits bits) {
    bits = tk__bmul(tk__bxor(bits, tk__bshift(bits, 16)), tk__bset(TK__HASH_FIRST));
    return tk__bmul(tk__bxor(bits, tk__bshift(bits, 13)), tk__bset(TK__HASH_SECOND));
}

// Whether an element is dropped is a hash of `key` and its number, counted from `first`. So the
// backward pass is this same function on the gradient, and no mask is stored.
TK__KERNEL void tk__isa(dropout)(float *y, const float *x, int64_t count, uint64_t key,
                                 int64_t first, float probability) {
    tk__vec threshold = tk__vset(probability * 16777216);
    tk__vec gain = tk__vset(probability < 1 ? 1 / (1 - probability) : 0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__bits bits = tk__badd(tk__bload(tk__lane_numbers),
                                 tk__bset((uint32_t)(key + (uint64_t)(first + i))));
        bits =
            tk__isa(scramble)(tk__bxor(tk__isa(scramble)(bits), tk__bset((uint32_t)(key >> 32))));
        tk__vec factor =
            tk__vif_greater(threshold, tk__bfloat(tk__bshift(bits, 8)), tk__vset(0.0f), gain);
        tk__vput(y + i, tk__vmul(tk__vget(x + i, count - i), factor), count - i);
    }
}

// ===== kernels/simd/gemm.h =======================================================================
// The inner loops of every matrix product and convolution.

static const int64_t tk__isa(lanes) = TK__LANES;
static const int64_t tk__isa(tile_columns) = (int64_t)TK__LANES * TK__TILE_VECTORS;

// One tile of C, held in registers while k runs. Each step loads `vectors` vectors of B and
// broadcasts `rows` values of A, for rows * vectors multiply-adds. Both counts are constants
// where this is inlined, so the loops over them unroll and `sums` never touches memory.
TK__INLINE void tk__isa(gemm_tile)(const tk__panel *panel, const float *b, int64_t column, int rows,
                                   int vectors) {
    tk__vec sums[TK__TILE_ROWS][TK__TILE_VECTORS];
    const float *a[TK__TILE_ROWS];
    int64_t left = panel->columns - column;
    TK__UNROLL
    for (int r = 0; r < rows; r++) {
        a[r] = panel->a[r];
        TK__UNROLL
        for (int v = 0; v < vectors; v++) {
            sums[r][v] = tk__vset(0.0f);
            if (v * TK__LANES % 16 == 0)
                tk__prefetch(panel->c[r] + column + v * TK__LANES);
        }
    }

    const int64_t *end = panel->a_depth + panel->depth;
    for (const int64_t *offset = panel->a_depth; offset < end; offset++) {
        tk__vec b_row[TK__TILE_VECTORS];
        TK__UNROLL
        for (int v = 0; v < vectors; v++)
            b_row[v] = tk__vload(b + v * TK__LANES);
        TK__UNROLL
        for (int r = 0; r < rows; r++) {
            tk__vec a_value = tk__vset(a[r][*offset]);
            TK__UNROLL
            for (int v = 0; v < vectors; v++)
                sums[r][v] = tk__vfma(a_value, b_row[v], sums[r][v]);
        }
        b += panel->b_depth_stride;
    }

    int64_t real_rows = panel->rows;
    bool accumulate = panel->accumulate;
    tk__vec lowest = tk__vset(panel->relu ? 0.0f : -INFINITY);
    TK__UNROLL
    for (int v = 0; v < vectors; v++) {
        int64_t at = column + v * TK__LANES;
        int64_t count = v < vectors - 1 ? TK__LANES : left - v * TK__LANES;
        tk__vec bias = panel->bias ? tk__vget(panel->bias + at, count) : tk__vset(0.0f);
        TK__UNROLL
        for (int r = 0; r < rows; r++) {
            if (r >= real_rows)
                continue;
            tk__vec sum =
                tk__vadd(sums[r][v], accumulate ? tk__vget(panel->c[r] + at, count) : bias);
            tk__vput(panel->c[r] + at, tk__vmax(lowest, sum), count);
        }
    }
}

TK__INLINE void tk__isa(gemm_tiles)(const tk__panel *panel, int rows) {
    const float *b = panel->b;
    for (int64_t column = 0; column < panel->columns; column += tk__isa(tile_columns)) {
        int64_t left = panel->columns - column;
        if (left > (TK__TILE_VECTORS - 1) * TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, TK__TILE_VECTORS);
#if TK__TILE_VECTORS == 4
        else if (left > 2 * TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, 3);
        else if (left > TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, 2);
#endif
        else
            tk__isa(gemm_tile)(panel, b, column, rows, 1);
        b += panel->b_tile_stride;
    }
}

TK__KERNEL void tk__isa(gemm_panel)(const tk__panel *panel) {
    if (panel->rows > 4)
        tk__isa(gemm_tiles)(panel, TK__TILE_ROWS);
    else if (panel->rows > 2)
        tk__isa(gemm_tiles)(panel, 4);
    else
        tk__isa(gemm_tiles)(panel, 2);
}

// Copies `depth` rows of B, which start at b[offsets[k]], as [tile][k][tile_columns].
TK__KERNEL void tk__isa(pack_rows)(float *packed, const float *b, const int64_t *offsets,
                                   int64_t depth, int64_t columns) {
    const int64_t width = tk__isa(tile_columns);
    for (int64_t k = 0; k < depth; k++) {
        const float *row = b + offsets[k];
        float *target = packed + k * width;
        for (int64_t column = 0; column < columns; column += width) {
            TK__UNROLL
            for (int v = 0; v < TK__TILE_VECTORS; v++) {
                int64_t at = column + v * TK__LANES;
                if (at < columns)
                    tk__vstore(target + v * TK__LANES, tk__vget(row + at, columns - at));
            }
            target += depth * width;
        }
    }
}

// target[c][r] = source[r][c]. It moves bits only, so it serves integers too.
TK__KERNEL void tk__isa(transpose)(float *target, int64_t target_stride, const float *source,
                                   int64_t source_stride, int64_t rows, int64_t columns) {
    int64_t square_rows = rows - rows % TK__SQUARE;
    int64_t square_columns = columns - columns % TK__SQUARE;
    for (int64_t r = 0; r < square_rows; r += TK__SQUARE) {
        for (int64_t c = 0; c < square_columns; c += TK__SQUARE)
            tk__vtranspose(target + c * target_stride + r, target_stride,
                           source + r * source_stride + c, source_stride);
    }
    for (int64_t r = square_columns < columns ? 0 : square_rows; r < rows; r++) {
        for (int64_t c = r < square_rows ? square_columns : 0; c < columns; c++)
            memcpy(target + c * target_stride + r, source + r * source_stride + c, sizeof(float));
    }
}

// ===== kernels/simd/layer_norm.h =================================================================
// Layer norm and RMS norm for one row. `stats` is its mean and 1 / its deviation. The mean is
// measured from the row's first value, so that a large one loses no precision.

TK__INLINE tk__vec tk__isa(centred)(const float *x, int64_t left, tk__vec origin, tk__vec mean) {
    return tk__vmask(tk__vsub(tk__vsub(tk__vget(x, left), origin), mean), left, 0.0f);
}

TK__KERNEL void tk__isa(norm_row)(tk__row_norm norm, float *y, float *stats, const float *x) {
    int64_t width = norm.width;
    tk__vec origin = tk__vset(norm.centres ? x[0] : 0.0f);
    tk__vec zero = tk__vset(0.0f);
    tk__vec sum = zero;
    for (int64_t i = 0; norm.centres && i < width; i += TK__LANES)
        sum = tk__vadd(sum, tk__isa(centred)(x + i, width - i, origin, zero));
    stats[0] = tk__vsum(sum) / (float)width;
    tk__vec mean = tk__vset(stats[0]);
    sum = zero;
    for (int64_t i = 0; i < width; i += TK__LANES) {
        tk__vec d = tk__isa(centred)(x + i, width - i, origin, mean);
        sum = tk__vfma(d, d, sum);
    }
    stats[1] = 1 / sqrtf(tk__vsum(sum) / (float)width + norm.epsilon);
    tk__vec inverse = tk__vset(stats[1]);
    for (int64_t i = 0; i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec value = tk__vmul(tk__isa(centred)(x + i, left, origin, mean), inverse);
        if (norm.weight)
            value = tk__vmul(value, tk__vget(norm.weight + i, left));
        if (norm.bias)
            value = tk__vadd(value, tk__vget(norm.bias + i, left));
        tk__vput(y + i, value, left);
    }
}

// With n the normalised row and g = dy * weight, dx = (g - mean(g) - n * mean(g n)) / deviation.
// Adds dy * n and dy to sums [2, width]. Either of `dx` and `sums` may be NULL.
TK__KERNEL void tk__isa(norm_row_backward)(tk__row_norm norm, float *dx, float *sums,
                                           const float *stats, const float *x, const float *dy) {
    int64_t width = norm.width;
    tk__vec origin = tk__vset(norm.centres ? x[0] : 0.0f);
    tk__vec mean = tk__vset(stats[0]);
    tk__vec inverse = tk__vset(stats[1]);
    tk__vec total = tk__vset(0.0f);
    tk__vec along = tk__vset(0.0f);
    for (int64_t i = 0; i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec n = tk__vmul(tk__isa(centred)(x + i, left, origin, mean), inverse);
        tk__vec g = tk__vget(dy + i, left);
        if (sums) {
            tk__vput(sums + i, tk__vfma(g, n, tk__vget(sums + i, left)), left);
            tk__vput(sums + width + i, tk__vadd(g, tk__vget(sums + width + i, left)), left);
        }
        if (norm.weight)
            g = tk__vmul(g, tk__vget(norm.weight + i, left));
        total = tk__vadd(total, g);
        along = tk__vfma(g, n, along);
    }
    total = tk__vset(norm.centres ? tk__vsum(total) / (float)width : 0.0f);
    along = tk__vset(-tk__vsum(along) * stats[1] / (float)width);
    for (int64_t i = 0; dx && i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec g = tk__vget(dy + i, left);
        if (norm.weight)
            g = tk__vmul(g, tk__vget(norm.weight + i, left));
        g = tk__vfma(tk__isa(centred)(x + i, left, origin, mean), along, tk__vsub(g, total));
        tk__vput(dx + i, tk__vmul(g, inverse), left);
    }
}

// ===== kernels/simd/pooling.h ====================================================================
// Max pooling for one row of outputs, with a vector across the channels. `image` and `d_image`
// are [H, W, C]; the other arrays are that row, [OW, C]. A winner is the place of a maximum among
// the real pixels of its window, as a float.
// Any window, whose first pixel is `corner`. As in PyTorch, the first of equal values wins, and a
// NaN beats everything.

TK__INLINE void tk__isa(max_of_window)(const tk__window *window, float *out, float *winners,
                                       const float *corner, int64_t height, int64_t width) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    for (int64_t c = 0; c < channels; c += TK__LANES) {
        int64_t left = channels - c;
        tk__vec best = tk__vset(-INFINITY);
        tk__vec place = tk__vset(0.0f);
        tk__vec winner = place;
        for (int64_t y = 0; y < height; y++) {
            for (int64_t x = 0; x < width; x++) {
                tk__vec value = tk__vget(corner + y * row_stride + x * channels + c, left);
                winner = tk__vif_greater(value, best, place, winner);
                winner = tk__vif_equal(value, value, winner, place);
                best = tk__vif_equal(value, value, tk__vmax(value, best), value);
                place = tk__vadd(place, tk__vset(1.0f));
            }
        }
        tk__vput(out + c, best, left);
        if (winners)
            tk__vput(winners + c, winner, left);
    }
}

// The outputs `run`, whose windows are whole and have at most `count` pixels, a constant. The
// last vector of channels overlaps the one before, so that every load is whole. Looking for NaNs
// would double the work, so this only sums the values, and returns false if the sum is a NaN.
TK__INLINE bool tk__isa(max_of_lists)(const tk__window *window, const tk__small_window *list,
                                      int count, tk__range run, float *out, float *winners,
                                      const float *row) {
    int64_t channels = window->channels;
    int64_t step = window->x.stride * channels;
    int64_t start = tk__window_start(&window->x, run.begin) * channels;
    tk__vec zero = tk__vset(0.0f);
    tk__vec total = zero;
    for (int64_t at = run.begin * channels; at < run.end * channels;
         at += channels, start += step) {
        for (int64_t next = 0; next < channels; next += TK__LANES) {
            int64_t c = tk__min(next, channels - TK__LANES);
            const float *corner = row + start + c;
            tk__vec best = tk__vload(corner);
            tk__vec sum = best;
            tk__vec winner = zero;
            TK__UNROLL
            for (int i = 1; i < count; i++) {
                tk__vec value = tk__vload(corner + list->offsets[i]);
                winner = tk__vif_greater(value, best, tk__vset((float)i), winner);
                best = tk__vmax(value, best);
                sum = tk__vadd(sum, value);
            }
            total = tk__vadd(total, sum);
            tk__vstore(out + at + c, best);
            if (winners)
                tk__vstore(winners + at + c, winner);
        }
    }
    return !tk__is_nan(tk__vsum(total));
}

// `winners` may be NULL.
TK__KERNEL void tk__isa(max_pool_row)(const tk__window *window, float *out, float *winners,
                                      const float *image, int64_t out_y) {
    int64_t channels = window->channels;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    int64_t height = ys.end - ys.begin;
    int64_t pixels = height * window->x.kernel;
    const float *row = image + ys.begin * window->x.input * channels;
    tk__range whole = tk__whole_windows(&window->x);
    bool did_whole = false;
    if (pixels <= TK__SMALL_WINDOW && channels >= TK__LANES) {
        tk__small_window list = tk__list_pixels(window, height);
        did_whole = pixels <= 4 ? tk__isa(max_of_lists)(window, &list, 4, whole, out, winners, row)
                                : tk__isa(max_of_lists)(window, &list, TK__SMALL_WINDOW, whole, out,
                                                        winners, row);
    }
    for (int64_t out_x = 0; out_x < window->x.output; out_x++) {
        if (did_whole && out_x >= whole.begin && out_x < whole.end)
            continue;
        tk__range xs = tk__inputs_of(&window->x, out_x);
        float *best = out + out_x * channels;
        float *winner = winners ? winners + out_x * channels : NULL;
        const float *corner = row + xs.begin * channels;
        tk__isa(max_of_window)(window, best, winner, corner, height, xs.end - xs.begin);
    }
}

// Writes or adds to one pixel the gradients of the channels that it won, as number `place`.
TK__INLINE void tk__isa(unpool_pixel)(float *pixel, bool adds, const float *grads,
                                      const float *winners, tk__vec place, int64_t channels) {
    tk__vec zero = tk__vset(0.0f);
    int64_t c = 0;
    for (; c + TK__LANES <= channels; c += TK__LANES) {
        tk__vec part = tk__vif_equal(tk__vload(winners + c), place, tk__vload(grads + c), zero);
        tk__vstore(pixel + c, adds ? tk__vadd(tk__vload(pixel + c), part) : part);
    }
    int64_t left = channels - c;
    if (left == 0)
        return;
    tk__vec part =
        tk__vif_equal(tk__vget(winners + c, left), place, tk__vget(grads + c, left), zero);
    tk__vput(pixel + c, adds ? tk__vadd(tk__vget(pixel + c, left), part) : part, left);
}

// Hands each output's gradient to its winner. Call it for the rows in order: it adds to the
// pixels that earlier windows have reached, and writes the others.
TK__KERNEL void tk__isa(unpool_row)(const tk__window *window, float *d_image, const float *d_out,
                                    const float *winners, int64_t out_y) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    tk__slide slide = window->x;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    int64_t reached_y = out_y > 0 ? tk__inputs_of(&window->y, out_y - 1).end : 0;
    int64_t reached_x = 0;
    for (int64_t out_x = 0; out_x < slide.output; out_x++) {
        tk__range xs = tk__inputs_of(&slide, out_x);
        tk__vec place = tk__vset(0.0f);
        for (int64_t y = ys.begin; y < ys.end; y++) {
            for (int64_t x = xs.begin; x < xs.end; x++) {
                float *pixel = d_image + y * row_stride + x * channels;
                bool adds = y < reached_y || x < reached_x;
                tk__isa(unpool_pixel)(pixel, adds, d_out, winners, place, channels);
                place = tk__vadd(place, tk__vset(1.0f));
            }
        }
        reached_x = xs.end;
        d_out += channels;
        winners += channels;
    }
}

// ===== kernels/simd/recurrent.h ==================================================================
// The gates of an LSTM and a GRU, and their gradients, for one step of one sequence.
// gates = sigmoid(gates + from_hidden).

TK__KERNEL void tk__isa(open_gates)(float *gates, const float *from_hidden, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec sum =
            tk__vadd(tk__vget(gates + i, count - i), tk__vget(from_hidden + i, count - i));
        tk__vput(gates + i, tk__vsigmoid(sum), count - i);
    }
}

// The gradients behind a sigmoid and a tanh, from their results.
TK__INLINE tk__vec tk__isa(behind_sigmoid)(tk__vec grad, tk__vec y) {
    return tk__vmul(grad, tk__vmul(y, tk__vsub(tk__vset(1.0f), y)));
}

TK__INLINE tk__vec tk__isa(behind_tanh)(tk__vec grad, tk__vec y) {
    return tk__vmul(grad, tk__vsub(tk__vset(1.0f), tk__vmul(y, y)));
}

// cell = f * cell + i * g, and hidden = o * tanh(cell).
TK__KERNEL void tk__isa(lstm_step)(tk__cell_step step) {
    int64_t width = step.width;
    tk__isa(open_gates)(step.gates, step.from_hidden, 2 * width);
    tk__isa(open_gates)(step.gates + 3 * width, step.from_hidden + 3 * width, width);
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        float *gates = step.gates + at;
        tk__vec g = tk__vtanh(tk__vadd(tk__vget(gates + 2 * width, left),
                                       tk__vget(step.from_hidden + 2 * width + at, left)));
        tk__vec kept = tk__vmul(tk__vget(gates + width, left), tk__vget(step.cell + at, left));
        tk__vec cell = tk__vfma(tk__vget(gates, left), g, kept);
        tk__vput(gates + 2 * width, g, left);
        tk__vput(step.cell + at, cell, left);
        tk__vput(step.hidden + at, tk__vmul(tk__vget(gates + 3 * width, left), tk__vtanh(cell)),
                 left);
    }
}

TK__KERNEL void tk__isa(lstm_step_backward)(tk__cell_gradients step) {
    int64_t width = step.width;
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        tk__vec i = tk__vget(step.gates + at, left);
        tk__vec f = tk__vget(step.gates + width + at, left);
        tk__vec g = tk__vget(step.gates + 2 * width + at, left);
        tk__vec o = tk__vget(step.gates + 3 * width + at, left);
        tk__vec before = tk__vget(step.before + at, left);
        tk__vec squashed = tk__vtanh(tk__vfma(i, g, tk__vmul(f, before)));
        tk__vec d_hidden =
            tk__vadd(tk__vget(step.d_hidden + at, left), tk__vget(step.d_output + at, left));
        tk__vec d_cell = tk__vadd(tk__vget(step.d_cell + at, left),
                                  tk__isa(behind_tanh)(tk__vmul(d_hidden, o), squashed));
        float *d_gates = step.d_from_input + at;
        tk__vput(d_gates, tk__isa(behind_sigmoid)(tk__vmul(d_cell, g), i), left);
        tk__vput(d_gates + width, tk__isa(behind_sigmoid)(tk__vmul(d_cell, before), f), left);
        tk__vput(d_gates + 2 * width, tk__isa(behind_tanh)(tk__vmul(d_cell, i), g), left);
        tk__vput(d_gates + 3 * width, tk__isa(behind_sigmoid)(tk__vmul(d_hidden, squashed), o),
                 left);
        tk__vput(step.d_cell + at, tk__vmul(d_cell, f), left);
        tk__vput(step.d_hidden + at, tk__vset(0.0f), left);
    }
}

// n = tanh(the input's part + r * the hidden state's part), and hidden = n + z * (hidden - n).
TK__KERNEL void tk__isa(gru_step)(tk__cell_step step) {
    int64_t width = step.width;
    tk__isa(open_gates)(step.gates, step.from_hidden, 2 * width);
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        float *gates = step.gates + at;
        tk__vec recalled = tk__vget(step.from_hidden + 2 * width + at, left);
        tk__vec n =
            tk__vtanh(tk__vfma(tk__vget(gates, left), recalled, tk__vget(gates + 2 * width, left)));
        tk__vec gap = tk__vsub(tk__vget(step.hidden + at, left), n);
        tk__vput(gates + 2 * width, n, left);
        tk__vput(gates + 3 * width, recalled, left);
        tk__vput(step.hidden + at, tk__vfma(tk__vget(gates + width, left), gap, n), left);
    }
}

TK__KERNEL void tk__isa(gru_step_backward)(tk__cell_gradients step) {
    int64_t width = step.width;
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        tk__vec r = tk__vget(step.gates + at, left);
        tk__vec z = tk__vget(step.gates + width + at, left);
        tk__vec n = tk__vget(step.gates + 2 * width + at, left);
        tk__vec recalled = tk__vget(step.gates + 3 * width + at, left);
        tk__vec gap = tk__vsub(tk__vget(step.before + at, left), n);
        tk__vec d_hidden =
            tk__vadd(tk__vget(step.d_hidden + at, left), tk__vget(step.d_output + at, left));
        tk__vec d_n = tk__isa(behind_tanh)(tk__vmul(d_hidden, tk__vsub(tk__vset(1.0f), z)), n);
        tk__vput(step.d_from_input + at, tk__isa(behind_sigmoid)(tk__vmul(d_n, recalled), r), left);
        tk__vput(step.d_from_input + width + at,
                 tk__isa(behind_sigmoid)(tk__vmul(d_hidden, gap), z), left);
        tk__vput(step.d_from_input + 2 * width + at, d_n, left);
        tk__vput(step.d_from_hidden + 2 * width + at, tk__vmul(d_n, r), left);
        tk__vput(step.d_hidden + at, tk__vmul(d_hidden, z), left);
    }
    memcpy(step.d_from_hidden, step.d_from_input, (size_t)(2 * width) * sizeof(float));
}

// ===== kernels/simd/reduce.h =====================================================================
// Sums, maxima, softmax, and sums of probabilities that are held as logarithms.

TK__KERNEL float tk__isa(sum)(const float *x, int64_t count) {
    // Two sums take turns, so that an addition does not wait for the one before it.
    tk__vec even = tk__vset(0.0f);
    tk__vec odd = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec sum = tk__vadd(even, tk__vget(x + i, count - i));
        even = odd;
        odd = sum;
    }
    return tk__vsum(tk__vadd(even, odd));
}

// sums[c] = the sum over r of x[r][c].
TK__KERNEL void tk__isa(sum_rows)(float *sums, const float *x, int64_t stride, int64_t rows,
                                  int64_t columns) {
    memset(sums, 0, (size_t)columns * sizeof(float));
    for (int64_t first = 0; first < rows; first += 4) {
        int64_t end = tk__min(first + 4, rows);
        for (int64_t c = 0; c < columns; c += TK__LANES) {
            tk__vec sum = tk__vget(sums + c, columns - c);
            for (int64_t r = first; r < end; r++)
                sum = tk__vadd(sum, tk__vget(x + r * stride + c, columns - c));
            tk__vput(sums + c, sum, columns - c);
        }
    }
}

// May miss a NaN, which the callers meet again when they subtract the result.
TK__KERNEL float tk__isa(largest)(const float *x, int64_t count) {
    tk__vec best = tk__vset(-INFINITY);
    int64_t i = 0;
    // Four vectors are compared among themselves first, which need not wait for `best`.
    for (; i + 4 * TK__LANES <= count; i += 4 * TK__LANES) {
        tk__vec front = tk__vmax(tk__vload(x + i), tk__vload(x + i + TK__LANES));
        tk__vec back = tk__vmax(tk__vload(x + i + 2 * TK__LANES), tk__vload(x + i + 3 * TK__LANES));
        best = tk__vmax(tk__vmax(front, back), best);
    }
    for (; i < count; i += TK__LANES)
        best = tk__vmax(tk__vmask(tk__vget(x + i, count - i), count - i, -INFINITY), best);
    float lanes[TK__LANES];
    tk__vstore(lanes, best);
    for (int lane = 1; lane < TK__LANES; lane++)
        lanes[0] = lanes[lane] > lanes[0] ? lanes[lane] : lanes[0];
    return lanes[0];
}

// Slower than `largest`, but gives NaN if there is one.
TK__KERNEL float tk__isa(largest_or_nan)(const float *x, int64_t count) {
    tk__vec best = tk__vset(-INFINITY);
    for (int64_t i = 0; i < count; i += TK__LANES)
        best = tk__vlarger(tk__vmask(tk__vget(x + i, count - i), count - i, -INFINITY), best);
    float lanes[TK__LANES];
    tk__vstore(lanes, best);
    for (int lane = 1; lane < TK__LANES; lane++)
        lanes[0] = lanes[lane] > lanes[0] || tk__is_nan(lanes[lane]) ? lanes[lane] : lanes[0];
    return lanes[0];
}

// Returns the sum of exp(x - shift), and stores the terms times `factor` unless `y` is NULL.
TK__KERNEL float tk__isa(shifted_exp)(float *y, const float *x, int64_t count, float shift,
                                      float factor) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec term = tk__vexp(tk__vsub(tk__vget(x + i, count - i), tk__vset(shift)));
        sum = tk__vadd(sum, tk__vmask(term, count - i, 0.0f));
        if (y)
            tk__vput(y + i, tk__vmul(term, tk__vset(factor)), count - i);
    }
    return tk__vsum(sum);
}

// dx = y * (dy - the sum of y * dy).
TK__KERNEL void tk__isa(softmax_backward)(float *dx, const float *y, const float *dy,
                                          int64_t count) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES)
        sum = tk__vfma(tk__vget(y + i, count - i), tk__vget(dy + i, count - i), sum);
    sum = tk__vset(tk__vsum(sum));
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec centred = tk__vsub(tk__vget(dy + i, count - i), sum);
        tk__vput(dx + i, tk__vmul(tk__vget(y + i, count - i), centred), count - i);
    }
}

// dx = dy - exp(y) * the sum of dy.
TK__KERNEL void tk__isa(log_softmax_backward)(float *dx, const float *y, const float *dy,
                                              int64_t count) {
    tk__vec minus_sum = tk__vset(-tk__isa(sum)(dy, count));
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec share = tk__vexp(tk__vget(y + i, count - i));
        tk__vput(dx + i, tk__vfma(share, minus_sum, tk__vget(dy + i, count - i)), count - i);
    }
}

// out[i] = log(exp(x[i]) + exp(x[i + step]) + exp(x[i + 2 step] + gates[i])).
TK__KERNEL void tk__isa(log_add_neighbours)(float *out, const float *x, int64_t step,
                                            const float *gates, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        int64_t left = count - i;
        tk__vec terms[] = {tk__vget(x + i, left), tk__vget(x + i + step, left),
                           tk__vadd(tk__vget(x + i + 2 * step, left), tk__vget(gates + i, left))};
        // The shift stays finite even if all three are minus infinity.
        tk__vec shift =
            tk__vmax(tk__vmax(terms[0], terms[1]), tk__vmax(terms[2], tk__vset(-FLT_MAX)));
        tk__vec sum = tk__vset(0.0f);
        for (int term = 0; term < 3; term++)
            sum = tk__vadd(sum, tk__vexp(tk__vsub(terms[term], shift)));
        tk__vput(out + i, tk__vadd(shift, tk__vlog(sum)), left);
    }
}

// ===== kernels/simd/resample.h ===================================================================
// Weighted sums of pixels, with a vector across the channels.
// Resamples the row `source` [sources, C] along its width, and adds it, times `row_weight`, to
// `target` [targets, C].

TK__KERNEL void tk__isa(add_resampled_row)(const tk__tap_table *table, float *target,
                                           const float *source, float row_weight,
                                           int64_t channels) {
    for (int64_t x = 0; x < table->targets; x++, target += channels) {
        const tk__tap *end = table->taps + table->starts[x + 1];
        for (const tk__tap *tap = table->taps + table->starts[x]; tap < end; tap++) {
            const float *pixel = source + tap->source * channels;
            tk__vec weight = tk__vset(row_weight * tap->weight);
            for (int64_t c = 0; c < channels; c += TK__LANES) {
                int64_t left = channels - c;
                tk__vec sum =
                    tk__vfma(tk__vget(pixel + c, left), weight, tk__vget(target + c, left));
                tk__vput(target + c, sum, left);
            }
        }
    }
}

// ===== kernels/simd/update.h =====================================================================
// Optimizer updates: decay, moments and the step in one sweep over elements `begin` up to `end`.
// The settings come by value, so that the compiler knows that no store changes them.

TK__KERNEL void tk__isa(sgd)(tk__update update, int64_t begin, int64_t end) {
    tk__vec momentum = tk__vset(update.beta1);
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec step =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
        if (update.first_moment) {
            tk__vec velocity = tk__vfma(tk__vget(update.first_moment + i, left), momentum, step);
            tk__vput(update.first_moment + i, velocity, left);
            step = update.nesterov ? tk__vfma(velocity, momentum, step) : velocity;
        }
        tk__vput(update.weights + i, tk__vfma(step, tk__vset(-update.rate), weight), left);
    }
}

// The bias corrections are already part of `rate` and `epsilon`.
TK__KERNEL void tk__isa(adam)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec grad =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
        tk__vec first = tk__vmul(tk__vget(update.first_moment + i, left), tk__vset(update.beta1));
        tk__vec second = tk__vmul(tk__vget(update.second_moment + i, left), tk__vset(update.beta2));
        first = tk__vfma(grad, tk__vset(update.gain1), first);
        second = tk__vfma(tk__vmul(grad, grad), tk__vset(update.gain2), second);
        tk__vec step = tk__vdiv(first, tk__vadd(tk__vsqrt(second), tk__vset(update.epsilon)));
        weight = tk__vfma(step, tk__vset(-update.rate), tk__vmul(weight, tk__vset(update.shrink)));
        tk__vput(update.first_moment + i, first, left);
        tk__vput(update.second_moment + i, second, left);
        tk__vput(update.weights + i, weight, left);
    }
}

TK__KERNEL void tk__isa(rmsprop)(tk__update update, int64_t begin, int64_t end) {
    tk__vec gain = tk__vset(update.gain2);
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec grad =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
        tk__vec square = tk__vmul(tk__vget(update.second_moment + i, left), tk__vset(update.beta2));
        square = tk__vfma(tk__vmul(grad, grad), gain, square);
        tk__vput(update.second_moment + i, square, left);
        if (update.mean_gradient) {
            tk__vec mean = tk__vget(update.mean_gradient + i, left);
            mean = tk__vfma(tk__vsub(grad, mean), gain, mean);
            tk__vput(update.mean_gradient + i, mean, left);
            // Rounding can take the variance of a steady gradient below zero.
            square = tk__vmax(tk__vset(0.0f), tk__vsub(square, tk__vmul(mean, mean)));
        }
        tk__vec step = tk__vdiv(grad, tk__vadd(tk__vsqrt(square), tk__vset(update.epsilon)));
        if (update.first_moment) {
            step = tk__vfma(tk__vget(update.first_moment + i, left), tk__vset(update.beta1), step);
            tk__vput(update.first_moment + i, step, left);
        }
        tk__vput(update.weights + i, tk__vfma(step, tk__vset(-update.rate), weight), left);
    }
}

TK__KERNEL void tk__isa(blend)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        tk__vec weight = tk__vget(update.weights + i, end - i);
        tk__vec gap = tk__vsub(tk__vget(update.gradient + i, end - i), weight);
        tk__vput(update.weights + i, tk__vfma(gap, tk__vset(update.rate), weight), end - i);
    }
}

TK__KERNEL void tk__isa(clip)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        tk__vec value = tk__vmul(tk__vget(update.weights + i, end - i), tk__vset(update.shrink));
        value = tk__vmin(tk__vset(update.limit), tk__vmax(tk__vset(-update.limit), value));
        tk__vput(update.weights + i, value, end - i);
    }
}

TK__KERNEL float tk__isa(squared_norm)(const float *x, int64_t count) {
    // Two sums take turns, so that an addition does not wait for the one before it.
    tk__vec even = tk__vset(0.0f);
    tk__vec odd = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec value = tk__vget(x + i, count - i);
        tk__vec sum = tk__vfma(value, value, even);
        even = odd;
        odd = sum;
    }
    return tk__vsum(tk__vadd(even, odd));
}

// ===== kernels/simd/winograd.h ===================================================================
// The transforms of Winograd convolution: out = M in M', for a small constant matrix M.
// out = M in, for one line of vectors. Inlined with constants, the zeros of M cost nothing.

TK__INLINE void tk__isa(winograd_line)(tk__vec *out, const tk__vec *in, int matrix, bool transposed,
                                       int outputs, int inputs) {
    TK__UNROLL
    for (int o = 0; o < outputs; o++) {
        bool has_term = false;
        TK__UNROLL
        for (int i = 0; i < inputs; i++) {
            float factor = transposed ? tk__winograd_matrices[matrix][i][o]
                                      : tk__winograd_matrices[matrix][o][i];
            if (factor == 0)
                continue;
            if (!has_term)
                out[o] = factor == 1 ? in[i] : tk__vmul(in[i], tk__vset(factor));
            else if (factor == 1)
                out[o] = tk__vadd(out[o], in[i]);
            else if (factor == -1)
                out[o] = tk__vsub(out[o], in[i]);
            else
                out[o] = tk__vfma(in[i], tk__vset(factor), out[o]);
            has_term = true;
        }
    }
}

// Transforms `lines` lines, whose places each point at `count` floats, a whole number of vectors.
TK__INLINE void tk__isa(winograd_lines)(float *const *targets, float *const *sources, int lines,
                                        int64_t count, int matrix, bool transposed, int outputs,
                                        int inputs) {
    for (int line = 0; line < lines; line++, sources += 6, targets += 6) {
        // Local copies, which no store can change.
        float *from[6];
        float *to[6];
        TK__UNROLL
        for (int i = 0; i < 6; i++) {
            from[i] = i < inputs ? sources[i] : NULL;
            to[i] = i < outputs ? targets[i] : NULL;
        }
        for (int64_t c = 0; c < count; c += TK__LANES) {
            tk__vec in[6];
            tk__vec out[6];
            TK__UNROLL
            for (int i = 0; i < inputs; i++)
                in[i] = tk__vload(from[i] + c);
            tk__isa(winograd_line)(out, in, matrix, transposed, outputs, inputs);
            TK__UNROLL
            for (int o = 0; o < outputs; o++)
                tk__vstore(to[o] + c, out[o]);
        }
    }
}

// One side of the transform. `targets` and `sources` are tables [lines][6].
TK__KERNEL void tk__isa(winograd_pass)(tk__winograd_matrix matrix, float *const *targets,
                                       float *const *sources, int lines, int64_t count) {
    switch (matrix) {
    case TK__INPUT_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__INPUT_2, false, 4, 4);
        break;
    case TK__FILTER_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_2, false, 4, 3);
        break;
    case TK__OUTPUT_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_2, false, 2, 4);
        break;
    case TK__INPUT_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__INPUT_4, false, 6, 6);
        break;
    case TK__FILTER_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_4, false, 6, 3);
        break;
    case TK__OUTPUT_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_4, false, 4, 6);
        break;
    case TK__FILTER_4_TRANSPOSED:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_4, true, 3, 6);
        break;
    default:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_4, true, 6, 4);
    }
}

// ===== kernels/vector/end.h ======================================================================
// Makes way for the next instruction set.

#undef tk__isa
#undef TK__TARGET
#undef TK__LANES
#undef TK__TILE_VECTORS
#undef TK__SQUARE
#endif

// tk__simd(tk, sum)(x, count) calls that loop in the context's instruction set. There is no table
// of functions, so the linker can drop the loops that a program never uses.
#if defined(TK__X86)
#define tk__simd(tk, name)                                                                         \
    ((tk)->isa == TK_ISA_AVX512 ? tk__##name##_avx512                                              \
     : (tk)->isa == TK_ISA_AVX2 ? tk__##name##_avx2                                                \
                                : tk__##name##_scalar)
#elif defined(TK__ARM64)
#define tk__simd(tk, name) ((tk)->isa == TK_ISA_NEON ? tk__##name##_neon : tk__##name##_scalar)
#else
#define tk__simd(tk, name) ((void)(tk), tk__##name##_scalar)
#endif

// Declares a task for tk__parallel whose body sees `job` as a const `type` *, with `begin`, `end`
// and `thread`.
#define TK__TASK(name, type)                                                                       \
    static void name##_body(const type *job, int64_t begin, int64_t end, int thread);              \
    TK__PRIVATE void name(const void *job, int64_t begin, int64_t end, int thread) {               \
        name##_body((const type *)job, begin, end, thread);                                        \
    }                                                                                              \
    static void name##_body(const type *job, int64_t begin, int64_t end, int thread TK__UNUSED)

// ===== kernels/reduce.h ==========================================================================
// Sums, maxima and argmax over the middle axis of x [outer, length, inner].

#define TK__FOLD_COLUMNS 512

typedef struct tk__fold_job {
    const tk_context *tk;
    tk__arithmetic op; // TK__ADD or TK__LARGER
    float *out;        // [outer, chunks, inner]
    const float *x;
    int64_t length;
    int64_t inner;
    int64_t chunk_length;
    int64_t chunks;
    int64_t column_blocks;
} tk__fold_job;

// out[c] = the sum or the largest of x[r][c] over r.
TK__PRIVATE void tk__fold_rows(const tk__fold_job *job, float *out, const float *x, int64_t rows,
                               int64_t columns) {
    const tk_context *tk = job->tk;
    if (job->inner == 1) {
        *out = (job->op == TK__ADD ? tk__simd(tk, sum) : tk__simd(tk, largest_or_nan))(x, rows);
    } else if (job->op == TK__ADD) {
        tk__simd(tk, sum_rows)(out, x, job->inner, rows, columns);
    } else {
        memcpy(out, x, (size_t)columns * sizeof(float));
        for (int64_t row = 1; row < rows; row++)
            tk__simd(tk, arithmetic)(TK__LARGER, out, out, 1, x + row * job->inner, 1, columns);
    }
}

TK__TASK(tk__fold_task, tk__fold_job) {
    for (int64_t item = begin; item < end; item++) {
        int64_t chunk = item / job->column_blocks;
        int64_t column = item % job->column_blocks * TK__FOLD_COLUMNS;
        int64_t first = chunk % job->chunks * job->chunk_length;
        int64_t rows = tk__min(job->chunk_length, job->length - first);
        const float *x = job->x + (chunk / job->chunks * job->length + first) * job->inner + column;
        tk__fold_rows(job, job->out + chunk * job->inner + column, x, rows,
                      tk__min(TK__FOLD_COLUMNS, job->inner - column));
    }
}

// Folds chunks of a fixed length, and then their results. That keeps the rounding error of a sum
// small, and the same for any number of threads.
TK__PRIVATE void tk__fold_kernel(tk_context *tk, tk__arithmetic op, float *out, const float *x,
                                 int64_t outer, int64_t length, int64_t inner) {
    int64_t chunk_length = inner == 1 ? 1024 : 128;
    int64_t chunks = tk__max(tk__ceil_div(length, chunk_length), 1);
    float *partials = chunks > 1 ? tk__new_floats(tk, outer * chunks * inner) : out;
    if (!partials)
        return;
    tk__fold_job job = {tk,
                        op,
                        partials,
                        x,
                        length,
                        inner,
                        chunk_length,
                        chunks,
                        tk__ceil_div(inner, TK__FOLD_COLUMNS)};
    int64_t item_size = tk__min(length, chunk_length) * tk__min(inner, TK__FOLD_COLUMNS);
    tk__parallel(tk, outer * chunks * job.column_blocks, tk__grain(item_size), tk__fold_task, &job);
    if (chunks == 1)
        return;
    tk__fold_kernel(tk, op, out, partials, outer, chunks, inner);
    tk__free(tk, partials);
}

TK__PRIVATE void tk__sum_kernel(tk_context *tk, float *sums, const float *x, int64_t outer,
                                int64_t length, int64_t inner) {
    tk__fold_kernel(tk, TK__ADD, sums, x, outer, length, inner);
}

typedef struct tk__argmax_job {
    int32_t *indices;
    const float *x;
    int64_t length;
    int64_t inner;
} tk__argmax_job;

// As in PyTorch, a NaN is larger than everything.
TK__TASK(tk__argmax_task, tk__argmax_job) {
    for (int64_t item = begin; item < end; item++) {
        const float *x = job->x + item / job->inner * job->length * job->inner + item % job->inner;
        int64_t best = 0;
        for (int64_t i = 1; i < job->length && !tk__is_nan(x[best * job->inner]); i++) {
            if (x[i * job->inner] > x[best * job->inner] || tk__is_nan(x[i * job->inner]))
                best = i;
        }
        job->indices[item] = (int32_t)best;
    }
}

TK__PRIVATE void tk__argmax_kernel(tk_context *tk, int32_t *indices, const float *x, int64_t outer,
                                   int64_t length, int64_t inner) {
    tk__argmax_job job = {indices, x, length, inner};
    tk__parallel(tk, outer * inner, tk__grain(length), tk__argmax_task, &job);
}

#define TK__BLOCK_ROWS (8 * TK__TILE_ROWS)
#define TK__BLOCK_COLUMNS 128
#define TK__BLOCK_DEPTH 512
#define TK__TASK_ROWS 1536
#define TK__TASK_PRODUCTS 65536 // multiply-adds that are worth another thread

// A block of an operand that spans no more than this stays in the L2 cache without packing.
#define TK__COMPACT_FLOATS 36864

// An index that runs over three nested loops, the outermost first.
typedef struct tk__axis {
    int64_t sizes[3];
    int64_t strides[3];
} tk__axis;

TK__PRIVATE tk__axis tk__line(int64_t size, int64_t stride) {
    tk__axis axis = {{1, 1, size}, {0, 0, stride}};
    return axis;
}

TK__PRIVATE int64_t tk__axis_length(const tk__axis *axis) {
    return axis->sizes[0] * axis->sizes[1] * axis->sizes[2];
}

TK__PRIVATE bool tk__is_line(const tk__axis *axis) {
    return axis->sizes[0] == 1 && axis->sizes[1] == 1;
}

TK__PRIVATE void tk__axis_offsets(const tk__axis *axis, int64_t first, int64_t count,
                                  int64_t *offsets) {
    int64_t inner = first % axis->sizes[2];
    int64_t middle = first / axis->sizes[2] % axis->sizes[1];
    int64_t outer = first / axis->sizes[2] / axis->sizes[1];
    int64_t stride = axis->strides[2];
    for (int64_t done = 0; done < count;) {
        int64_t offset = outer * axis->strides[0] + middle * axis->strides[1] + inner * stride;
        for (int64_t end = tk__min(done + axis->sizes[2] - inner, count); done < end;
             offset += stride)
            offsets[done++] = offset;
        inner = 0;
        if (++middle == axis->sizes[1]) {
            middle = 0;
            outer++;
        }
    }
}

// Where a product goes, and what follows it in the same pass.
typedef struct tk__product_output {
    float *c;
    const float *bias; // for each column; optional
    float *activated;  // if given, gets the activation of C; for ReLU it is C itself
    tk_activation activation;
} tk__product_output;

typedef struct tk__gemm {
    const float *a;
    tk__axis a_rows;
    tk__axis a_depth;
    const float *b;
    tk__axis b_depth;
    int64_t b_column_stride; // this or the innermost stride of b_depth is 1
    tk__product_output out;
    tk__axis c_rows;
    int64_t columns;
    bool accumulates;         // adds to C instead of replacing it; not with a bias
    int64_t extra_batches;    // further products of the same shape; not with an activation
    int64_t batch_strides[3]; // of A, B and C
} tk__gemm;

// The product of row-major matrices [rows, depth] and [depth, columns], either stored transposed.
TK__PRIVATE tk__gemm tk__matrix_product(float *c, const float *a, bool a_transposed, const float *b,
                                        bool b_transposed, int64_t rows, int64_t columns,
                                        int64_t depth) {
    tk__gemm gemm = TK__ZERO;
    gemm.a = a;
    gemm.a_rows = tk__line(rows, a_transposed ? 1 : depth);
    gemm.a_depth = tk__line(depth, a_transposed ? rows : 1);
    gemm.b = b;
    gemm.b_depth = tk__line(depth, b_transposed ? 1 : columns);
    gemm.b_column_stride = b_transposed ? depth : 1;
    gemm.out.c = c;
    gemm.c_rows = tk__line(rows, columns);
    gemm.columns = columns;
    gemm.batch_strides[0] = rows * depth;
    gemm.batch_strides[1] = depth * columns;
    gemm.batch_strides[2] = rows * columns;
    return gemm;
}

// Writes the offsets 0, stride, 2 * stride, ... to `memory`, for a panel's a_depth.
TK__PRIVATE const int64_t *tk__fill_offsets(void *memory, int64_t count, int64_t stride) {
    int64_t *offsets = (int64_t *)memory;
    for (int64_t k = 0; k < count; k++)
        offsets[k] = k * stride;
    return offsets;
}

// A whole product on this thread, for kernels whose operands are in the cache already. The panel
// has everything but the rows.
TK__PRIVATE void tk__run_strips(const tk_context *tk, tk__panel *panel, int64_t rows,
                                const float *a, int64_t a_stride, float *c, int64_t c_stride) {
    for (int64_t first = 0; first < rows; first += TK__TILE_ROWS) {
        panel->rows = tk__min(TK__TILE_ROWS, rows - first);
        for (int64_t r = 0; r < TK__TILE_ROWS; r++) {
            panel->a[r] = a + tk__min(first + r, rows - 1) * a_stride;
            panel->c[r] = c + tk__min(first + r, rows - 1) * c_stride;
        }
        tk__simd(tk, gemm_panel)(panel);
    }
}

// How a product is cut. The cuts along the depth decide the order of the additions, so they
// depend on the shape alone; the cuts of rows and columns may follow the thread count.
typedef struct tk__gemm_plan {
    const tk_context *tk;
    tk__gemm gemm;
    int64_t rows;
    int64_t depth;
    int64_t pieces; // of the depth, each summed into its own copy of C
    int64_t piece_depth;
    int64_t block_depth;
    int64_t task_rows;
    int64_t task_columns;
    bool packs_a;
    bool packs_b;
} tk__gemm_plan;

// A task's scratch memory.
typedef struct tk__gemm_buffers {
    float *b;
    float *a;
    int64_t *a_depth;
    int64_t *b_depth;
    int64_t *packed_depth; // the offsets within a packed strip of A
} tk__gemm_buffers;

// Lays the buffers out in `scratch`, unless that is NULL. Returns the bytes that they take.
TK__PRIVATE size_t tk__gemm_lay_out(const tk__gemm_plan *plan, void *scratch,
                                    tk__gemm_buffers *buffers) {
    int64_t b_size = plan->packs_b ? plan->block_depth * plan->task_columns : 0;
    int64_t a_size = plan->packs_a ? plan->block_depth * TK__BLOCK_ROWS : 0;
    if (scratch) {
        buffers->b = (float *)scratch;
        buffers->a = buffers->b + b_size;
        buffers->a_depth = (int64_t *)(void *)(buffers->a + a_size);
        buffers->b_depth = buffers->a_depth + plan->block_depth;
        buffers->packed_depth = buffers->b_depth + plan->block_depth;
    }
    return (size_t)(b_size + a_size) * sizeof(float) +
           3 * (size_t)plan->block_depth * sizeof(int64_t);
}

// Packs a B whose depth is contiguous, one unbroken run of the depth at a time.
TK__PRIVATE void tk__pack_transposed(const tk__gemm_plan *plan, const tk__gemm_buffers *buffers,
                                     const float *b, int64_t first, int64_t depth,
                                     int64_t columns) {
    int64_t width = tk__simd(plan->tk, tile_columns);
    int64_t stride = plan->gemm.b_column_stride;
    int64_t run_length = plan->gemm.b_depth.sizes[2];
    for (int64_t column = 0; column < columns; column += width) {
        float *tile = buffers->b + column * depth;
        int64_t count = tk__min(width, columns - column);
        if (count < width)
            memset(tile, 0, (size_t)(depth * width) * sizeof(float));
        for (int64_t k = 0; k < depth;) {
            int64_t run = tk__min(run_length - (first + k) % run_length, depth - k);
            tk__simd(plan->tk, transpose)(tile + k * width, width,
                                          b + column * stride + buffers->b_depth[k], stride, count,
                                          run);
            k += run;
        }
    }
}

// Points the panel at the block of B that starts at depth `first` and at `column`.
TK__PRIVATE void tk__gemm_load_b(const tk__gemm_plan *plan, const tk__gemm_buffers *buffers,
                                 tk__panel *panel, int64_t first, int64_t column) {
    const tk__gemm *gemm = &plan->gemm;
    const float *b = gemm->b + column * gemm->b_column_stride;
    int64_t width = tk__simd(plan->tk, tile_columns);
    if (!plan->packs_b) {
        panel->b_depth_stride = gemm->b_depth.strides[2];
        panel->b_tile_stride = width;
        panel->b = b + first * panel->b_depth_stride;
        return;
    }
    tk__axis_offsets(&gemm->b_depth, first, panel->depth, buffers->b_depth);
    if (gemm->b_column_stride == 1)
        tk__simd(plan->tk, pack_rows)(buffers->b, b, buffers->b_depth, panel->depth,
                                      panel->columns);
    else
        tk__pack_transposed(plan, buffers, b, first, panel->depth, panel->columns);
    panel->b = buffers->b;
    panel->b_depth_stride = width;
    panel->b_tile_stride = width * panel->depth;
}

// Copies a block of A as [strip][k][TK__TILE_ROWS], and redirects `rows` to the copy. Without
// this, an A with strided depth would cost a cache line at every k, again for every tile.
TK__PRIVATE void tk__pack_a(const tk__gemm_buffers *buffers, const float *a, int64_t *rows,
                            int64_t count, int64_t depth) {
    bool is_dense[TK__BLOCK_ROWS / TK__TILE_ROWS];
    int64_t strips = tk__ceil_div(count, TK__TILE_ROWS);
    for (int64_t strip = 0; strip < strips; strip++) {
        int64_t first = strip * TK__TILE_ROWS;
        is_dense[strip] = first + TK__TILE_ROWS <= count;
        for (int64_t r = 1; is_dense[strip] && r < TK__TILE_ROWS; r++)
            is_dense[strip] = rows[first + r] == rows[first] + r;
    }
    // With k outermost, each cache line of A is fetched once.
    for (int64_t k = 0; k < depth; k++) {
        const float *source = a + buffers->a_depth[k];
        const float *ahead = a + buffers->a_depth[tk__min(k + 8, depth - 1)];
        for (int64_t strip = 0; strip < strips; strip++) {
            int64_t first = strip * TK__TILE_ROWS;
            float *target = buffers->a + first * depth + k * TK__TILE_ROWS;
            tk__prefetch(ahead + rows[first]);
            if (is_dense[strip]) {
                memcpy(target, source + rows[first], TK__TILE_ROWS * sizeof(float));
                continue;
            }
            for (int64_t r = first; r < tk__min(first + TK__TILE_ROWS, count); r++)
                target[r - first] = source[rows[r]];
        }
    }
    for (int64_t r = 0; r < count; r++)
        rows[r] = (r - r % TK__TILE_ROWS) * depth + r % TK__TILE_ROWS;
}

// Runs `count` rows from `first` across the block of B that the panel holds. `c` points at the
// panel's first column.
TK__PRIVATE void tk__gemm_rows(const tk__gemm_plan *plan, const tk__gemm_buffers *buffers,
                               tk__panel *panel, float *c, int64_t first, int64_t count,
                               bool activates) {
    const tk__gemm *gemm = &plan->gemm;
    int64_t a_rows[TK__BLOCK_ROWS];
    int64_t c_rows[TK__BLOCK_ROWS];
    tk__axis_offsets(&gemm->a_rows, first, count, a_rows);
    tk__axis_offsets(&gemm->c_rows, first, count, c_rows);
    if (plan->packs_a)
        tk__pack_a(buffers, gemm->a, a_rows, count, panel->depth);
    const float *a = plan->packs_a ? buffers->a : gemm->a;
    panel->relu = activates && gemm->out.activation == TK_ACT_RELU;
    for (int64_t row = 0; row < count; row += TK__TILE_ROWS) {
        panel->rows = tk__min(TK__TILE_ROWS, count - row);
        for (int64_t r = 0; r < TK__TILE_ROWS; r++) {
            panel->a[r] = a + a_rows[tk__min(row + r, count - 1)];
            panel->c[r] = c + c_rows[tk__min(row + r, count - 1)];
        }
        tk__simd(plan->tk, gemm_panel)(panel);
        for (int64_t r = 0; activates && !panel->relu && r < panel->rows; r++)
            tk__simd(plan->tk, activate)(gemm->out.activation,
                                         gemm->out.activated + (panel->c[r] - gemm->out.c),
                                         panel->c[r], panel->columns);
    }
}

TK__PRIVATE void tk__gemm_block(const tk__gemm_plan *plan, const tk__gemm_buffers *buffers,
                                int64_t piece, int64_t first_row, int64_t column) {
    const tk__gemm *gemm = &plan->gemm;
    float *c = gemm->out.c + piece * plan->rows * gemm->columns + column;
    int64_t end_row = tk__min(first_row + plan->task_rows, plan->rows);
    int64_t start = piece * plan->piece_depth;
    int64_t end = tk__min(start + plan->piece_depth, plan->depth);
    tk__panel panel;
    panel.columns = tk__min(plan->task_columns, gemm->columns - column);
    panel.a_depth = plan->packs_a ? buffers->packed_depth : buffers->a_depth;
    for (int64_t k = start; k < end; k += plan->block_depth) {
        panel.depth = tk__min(plan->block_depth, end - k);
        panel.accumulate = k > start || gemm->accumulates;
        panel.bias = gemm->out.bias && k == 0 ? gemm->out.bias + column : NULL;
        tk__axis_offsets(&gemm->a_depth, k, panel.depth, buffers->a_depth);
        tk__gemm_load_b(plan, buffers, &panel, k, column);
        bool activates = gemm->out.activated && k + panel.depth == end;
        for (int64_t row = first_row; row < end_row; row += TK__BLOCK_ROWS)
            tk__gemm_rows(plan, buffers, &panel, c, row, tk__min(TK__BLOCK_ROWS, end_row - row),
                          activates);
    }
}

TK__TASK(tk__gemm_task, tk__gemm_plan) {
    tk__gemm_buffers buffers = TK__ZERO;
    tk__gemm_lay_out(job, tk__scratch(job->tk, thread), &buffers);
    if (job->packs_a)
        tk__fill_offsets(buffers.packed_depth, job->block_depth, TK__TILE_ROWS);
    int64_t row_blocks = tk__ceil_div(job->rows, job->task_rows);
    int64_t column_blocks = tk__ceil_div(job->gemm.columns, job->task_columns);
    int64_t blocks = row_blocks * column_blocks;
    tk__gemm_plan plan = *job;
    for (int64_t item = begin; item < end; item++) {
        int64_t batch = item / blocks / job->pieces;
        plan.gemm.a = job->gemm.a + batch * job->gemm.batch_strides[0];
        plan.gemm.b = job->gemm.b + batch * job->gemm.batch_strides[1];
        plan.gemm.out.c = job->gemm.out.c + batch * job->gemm.batch_strides[2];
        int64_t row = item % blocks / column_blocks * job->task_rows;
        tk__gemm_block(&plan, &buffers, item / blocks % job->pieces, row,
                       item % column_blocks * job->task_columns);
    }
}

// A small C with a long depth, as in a convolution's weight gradient, offers few tasks. It is
// summed in pieces instead.
TK__PRIVATE void tk__gemm_cut_depth(tk__gemm_plan *plan) {
    const tk__gemm *gemm = &plan->gemm;
    bool is_plain = tk__is_line(&gemm->c_rows) && gemm->c_rows.strides[2] == gemm->columns &&
                    !gemm->out.activated && gemm->extra_batches == 0;
    int64_t most =
        is_plain ? tk__min(plan->depth / 1024, (1 << 18) / (plan->rows * gemm->columns)) : 1;
    int64_t pieces = 1;
    while (2 * pieces <= tk__min(most, 64))
        pieces *= 2;
    plan->piece_depth = tk__ceil_div(plan->depth, pieces);
    plan->pieces = tk__ceil_div(plan->depth, plan->piece_depth);
    int64_t even =
        tk__ceil_div(plan->piece_depth, tk__ceil_div(plan->piece_depth, TK__BLOCK_DEPTH));
    plan->block_depth = tk__min(tk__round_up(even, 8), plan->piece_depth);
}

// Reading B where it lies saves a copy, if it is compact or few strips will cross it.
TK__PRIVATE bool tk__gemm_needs_packed_b(const tk__gemm_plan *plan) {
    const tk__gemm *gemm = &plan->gemm;
    if (gemm->b_column_stride != 1 || !tk__is_line(&gemm->b_depth) ||
        gemm->columns % tk__simd(plan->tk, lanes) != 0)
        return true;
    bool is_compact = plan->block_depth * gemm->b_depth.strides[2] <= TK__COMPACT_FLOATS;
    return !is_compact && plan->rows > 2 * TK__TILE_ROWS;
}

// Cuts C into blocks until every thread has an equal number. Another cut of the rows packs B once
// more, and one of the columns reads A once more, so the longer side is cut.
TK__PRIVATE int64_t tk__gemm_cut_c(tk__gemm_plan *plan, int64_t threads) {
    int64_t width = tk__simd(plan->tk, tile_columns);
    int64_t strips = tk__ceil_div(plan->rows, TK__TILE_ROWS);
    int64_t tiles = tk__ceil_div(plan->gemm.columns, width);
    int64_t row_cuts = tk__ceil_div(plan->rows, TK__TASK_ROWS);
    int64_t column_cuts = tk__ceil_div(plan->gemm.columns, TK__BLOCK_COLUMNS);
    for (;;) {
        plan->task_rows = tk__ceil_div(strips, row_cuts) * TK__TILE_ROWS;
        plan->task_columns = tk__ceil_div(tiles, column_cuts) * width;
        int64_t tasks = (plan->gemm.extra_batches + 1) * plan->pieces *
                        tk__ceil_div(plan->rows, plan->task_rows) *
                        tk__ceil_div(plan->gemm.columns, plan->task_columns);
        bool can_cut_rows = row_cuts < strips;
        bool can_cut_columns = column_cuts < tiles;
        if (tasks % threads == 0 || tasks >= TK__TASKS_PER_THREAD * threads ||
            (!can_cut_rows && !can_cut_columns))
            return tasks;
        bool prefers_rows = !plan->packs_b || plan->task_rows > 2 * plan->task_columns;
        if (can_cut_rows && (prefers_rows || !can_cut_columns))
            row_cuts++;
        else
            column_cuts++;
    }
}

// With no depth to sum over, C is its bias.
TK__PRIVATE void tk__gemm_without_depth(tk__gemm *gemm) {
    static const float zero = 0;
    gemm->a = &zero;
    gemm->a_rows = tk__line(tk__axis_length(&gemm->a_rows), 0);
    gemm->a_depth = tk__line(1, 1);
    gemm->b = &zero;
    gemm->b_depth = tk__line(1, 1);
    gemm->b_column_stride = 0;
    gemm->batch_strides[0] = 0;
    gemm->batch_strides[1] = 0;
}

TK__PRIVATE void tk__gemm_kernel(tk_context *tk, const tk__gemm *gemm) {
    tk__gemm_plan plan = TK__ZERO;
    plan.tk = tk;
    plan.gemm = *gemm;
    plan.rows = tk__axis_length(&gemm->a_rows);
    if (plan.rows == 0 || gemm->columns == 0 || gemm->extra_batches < 0)
        return;
    if (tk__axis_length(&gemm->a_depth) == 0)
        tk__gemm_without_depth(&plan.gemm);
    plan.depth = tk__axis_length(&plan.gemm.a_depth);
    tk__gemm_cut_depth(&plan);
    plan.packs_b = tk__gemm_needs_packed_b(&plan);
    double worth = (double)plan.rows * (double)gemm->columns * (double)plan.depth *
                   (double)(gemm->extra_batches + 1) / TK__TASK_PRODUCTS;
    int64_t threads = worth < tk->threads ? tk__max((int64_t)worth, 1) : tk->threads;
    int64_t tasks = tk__gemm_cut_c(&plan, threads);
    plan.packs_a = plan.block_depth * gemm->a_depth.strides[2] > TK__COMPACT_FLOATS / 4;
    if (!tk__reserve_scratch(tk, tk__gemm_lay_out(&plan, NULL, NULL)))
        return;

    int64_t grain = threads > 1 ? 1 : tasks;
    if (plan.pieces == 1) {
        tk__parallel(tk, tasks, grain, tk__gemm_task, &plan);
        return;
    }
    // What C holds already is one more piece of the sum.
    int64_t size = plan.rows * gemm->columns;
    float *pieces = tk__new_floats(tk, (plan.pieces + gemm->accumulates) * size);
    if (!pieces)
        return;
    if (gemm->accumulates)
        memcpy(pieces + plan.pieces * size, gemm->out.c, (size_t)size * sizeof(float));
    plan.gemm.out.c = pieces;
    plan.gemm.accumulates = false;
    tk__parallel(tk, tasks, grain, tk__gemm_task, &plan);
    tk__sum_kernel(tk, gemm->out.c, pieces, 1, plan.pieces + gemm->accumulates, size);
    tk__free(tk, pieces);
}

#define TK__KEY_BLOCK (16 * TK__TILE_ROWS)

typedef struct tk__attention {
    const tk_context *tk;
    int64_t batches;
    int64_t heads;
    int64_t key_heads;
    int64_t queries;
    int64_t keys;
    int64_t width; // of a head of the queries and keys
    int64_t value_width;
    bool causal;
    int64_t query_offset;
    float scale;
    float dropout;
    uint64_t dropout_key;
    int64_t bias_strides[3]; // for the batch, the head and the query; 0 where it broadcasts

    const float *query;
    const float *key;
    const float *value;
    const int32_t *mask; // optional
    const float *bias;   // optional
    float *output;
    float *stats; // [B, heads, 2, T]: the largest score, and 1 / the sum of the weights

    // For the backward pass. The last four are optional.
    const float *d_output;
    float *d_query;
    float *d_key;
    float *d_value;
    float *d_bias;
} tk__attention;

// A task's place in the work, and its scratch memory.
typedef struct tk__attender {
    const tk__attention *job;
    int64_t batch;
    int64_t head;
    int64_t first_query;
    int64_t queries;
    int64_t first_key;
    int64_t keys;

    int64_t stride;       // of the rows of all that has a column for each query
    float *query_columns; // [width, queries], scaled
    float *grad_columns;  // [value_width, queries]: the output's gradient
    float *sum_columns;   // the output, or the queries' gradient, so far
    float *scores;        // [keys, queries]
    float *d_scores;
    float *largest;
    float *sums;
    float *deltas;
    int64_t row_stride; // of the next two, which have a row for each query
    float *query_rows;  // scaled
    float *grad_rows;
    const int64_t *unit_offsets;
    const int64_t *key_offsets;
    const int64_t *value_offsets;
} tk__attender;

TK__PRIVATE int64_t tk__query_block(const tk__attention *job) {
    return tk__max(tk__simd(job->tk, tile_columns), 32);
}

TK__PRIVATE int64_t tk__padded_head_width(const tk__attention *job) {
    return tk__round_up(tk__max(job->width, job->value_width), 16);
}

TK__PRIVATE bool tk__reserve_attention_scratch(tk_context *tk, const tk__attention *job) {
    int64_t width = tk__padded_head_width(job);
    int64_t floats = (5 * width + 2 * TK__KEY_BLOCK + 3) * tk__query_block(job);
    return tk__reserve_scratch(tk, (size_t)floats * sizeof(float) +
                                       (size_t)(width + 3 * TK__KEY_BLOCK) * sizeof(int64_t));
}

TK__PRIVATE tk__attender tk__new_attender(const tk__attention *job, int thread) {
    tk__attender a = TK__ZERO;
    a.job = job;
    a.stride = tk__query_block(job);
    a.row_stride = tk__padded_head_width(job);
    int64_t block = a.row_stride * a.stride;
    a.query_columns = (float *)tk__scratch(job->tk, thread);
    a.grad_columns = a.query_columns + block;
    a.sum_columns = a.grad_columns + block;
    a.query_rows = a.sum_columns + block;
    a.grad_rows = a.query_rows + block;
    a.scores = a.grad_rows + block;
    a.d_scores = a.scores + TK__KEY_BLOCK * a.stride;
    a.largest = a.d_scores + TK__KEY_BLOCK * a.stride;
    a.sums = a.largest + a.stride;
    a.deltas = a.sums + a.stride;
    int64_t *offsets = (int64_t *)(void *)(a.deltas + a.stride);
    memset(a.query_columns, 0,
           (size_t)((char *)offsets - (char *)a.query_columns)); // the padding stays finite
    a.key_offsets = tk__fill_offsets(offsets, TK__KEY_BLOCK, job->key_heads * job->width);
    a.value_offsets =
        tk__fill_offsets(offsets + TK__KEY_BLOCK, TK__KEY_BLOCK, job->key_heads * job->value_width);
    a.unit_offsets = tk__fill_offsets(offsets + 2 * TK__KEY_BLOCK, a.row_stride + TK__KEY_BLOCK, 1);
    return a;
}

// Where the block of queries starts in an array [B, T, heads * width].
TK__PRIVATE int64_t tk__query_at(const tk__attender *a, int64_t width) {
    return ((a->batch * a->job->queries + a->first_query) * a->job->heads + a->head) * width;
}

// Where the block of keys starts in an array [B, S, key_heads * width].
TK__PRIVATE int64_t tk__key_at(const tk__attender *a, int64_t width) {
    const tk__attention *job = a->job;
    return ((a->batch * job->keys + a->first_key) * job->key_heads +
            a->head / (job->heads / job->key_heads)) *
           width;
}

TK__PRIVATE int64_t tk__bias_at(const tk__attender *a) {
    const int64_t *strides = a->job->bias_strides;
    return a->batch * strides[0] + a->head * strides[1] + a->first_query * strides[2] +
           a->first_key;
}

TK__PRIVATE float *tk__query_stats(const tk__attender *a) {
    return a->job->stats + (a->batch * a->job->heads + a->head) * 2 * a->job->queries +
           a->first_query;
}

// Moves to the block of keys at `first`. Returns false if the queries can see none from there on.
TK__PRIVATE bool tk__move_to_keys(tk__attender *a, int64_t first) {
    const tk__attention *job = a->job;
    int64_t end = job->causal ? tk__min(job->keys, a->first_query + a->queries + job->query_offset)
                              : job->keys;
    a->first_key = first;
    a->keys = tk__min(TK__KEY_BLOCK, end - first);
    return a->keys > 0;
}

TK__PRIVATE void tk__scale_floats(const tk__attender *a, float *out, const float *x, float factor,
                                  int64_t count) {
    tk__simd(a->job->tk, arithmetic)(TK__MUL, out, x, 1, &factor, 0, count);
}

// Transposes the block of queries of `source` [B, T, heads * width] into `columns`.
TK__PRIVATE void tk__load_columns(const tk__attender *a, float *columns, const float *source,
                                  int64_t width) {
    if (a->queries < a->stride)
        memset(columns, 0, (size_t)(width * a->stride) * sizeof(float));
    tk__simd(a->job->tk, transpose)(columns, a->stride, source + tk__query_at(a, width),
                                    a->job->heads * width, a->queries, width);
}

TK__PRIVATE void tk__store_columns(const tk__attender *a, float *target, const float *columns,
                                   int64_t width) {
    tk__simd(a->job->tk, transpose)(target + tk__query_at(a, width), a->job->heads * width, columns,
                                    a->stride, width, a->queries);
}

TK__PRIVATE tk__panel tk__attention_panel(const tk__attender *a, const int64_t *offsets,
                                          int64_t depth, const float *b, int64_t b_stride,
                                          int64_t columns, bool accumulate) {
    tk__panel panel = TK__ZERO;
    panel.a_depth = offsets;
    panel.depth = depth;
    panel.b = b;
    panel.b_depth_stride = b_stride;
    panel.b_tile_stride = tk__simd(a->job->tk, tile_columns);
    panel.columns = columns;
    panel.accumulate = accumulate;
    return panel;
}

TK__PRIVATE int64_t tk__padded_queries(const tk__attender *a) {
    return tk__round_up(a->queries, tk__simd(a->job->tk, lanes));
}

// tile [keys, queries] = the keys or values [keys, width] x columns [width, queries].
TK__PRIVATE void tk__keys_times_columns(const tk__attender *a, float *tile, const float *keys,
                                        int64_t width, const float *columns) {
    tk__panel panel = tk__attention_panel(a, a->unit_offsets, width, columns, a->stride,
                                          tk__padded_queries(a), false);
    tk__run_strips(a->job->tk, &panel, a->keys, keys + tk__key_at(a, width),
                   a->job->key_heads * width, tile, a->stride);
}

// sum_columns [width, queries] += the transposed keys or values x tile [keys, queries].
TK__PRIVATE void tk__add_weighted_keys(const tk__attender *a, const float *keys,
                                       const int64_t *offsets, int64_t width, const float *tile) {
    tk__panel panel =
        tk__attention_panel(a, offsets, a->keys, tile, a->stride, tk__padded_queries(a), true);
    tk__run_strips(a->job->tk, &panel, width, keys + tk__key_at(a, width), 1, a->sum_columns,
                   a->stride);
}

// The gradient of the keys or values [keys, width] += tile [keys, queries] x rows [queries, width].
TK__PRIVATE void tk__add_to_keys(const tk__attender *a, float *d_keys, int64_t width,
                                 const float *tile, const float *rows) {
    tk__panel panel =
        tk__attention_panel(a, a->unit_offsets, a->queries, rows, a->row_stride, width, true);
    tk__run_strips(a->job->tk, &panel, a->keys, tile, a->stride, d_keys + tk__key_at(a, width),
                   a->job->key_heads * width);
}

TK__PRIVATE void tk__compute_scores(const tk__attender *a) {
    const tk__attention *job = a->job;
    tk__keys_times_columns(a, a->scores, job->key, job->width, a->query_columns);
    if (job->bias) {
        memset(a->d_scores, 0, (size_t)(a->keys * a->stride) * sizeof(float));
        tk__simd(job->tk, transpose)(a->d_scores, a->stride, job->bias + tk__bias_at(a),
                                     job->bias_strides[2], a->queries, a->keys);
        tk__simd(job->tk, arithmetic)(TK__ADD, a->scores, a->scores, 1, a->d_scores, 1,
                                      a->keys * a->stride);
    }
    for (int64_t k = 0; k < a->keys; k++) {
        int64_t key = a->first_key + k;
        int64_t blind = job->causal ? key - job->query_offset - a->first_query
                                    : 0; // the queries that must not see it
        if (job->mask && !job->mask[a->batch * job->keys + key])
            blind = a->queries;
        for (int64_t q = 0; q < blind; q++)
            a->scores[k * a->stride + q] = -INFINITY;
    }
}

TK__PRIVATE void tk__drop_weights(const tk__attender *a, float *tile) {
    const tk__attention *job = a->job;
    if (job->dropout == 0)
        return;
    uint64_t head_key =
        tk__subkey(tk__subkey(job->dropout_key, (uint64_t)a->batch), (uint64_t)a->head);
    for (int64_t k = 0; k < a->keys; k++) {
        float *row = tile + k * a->stride;
        tk__simd(job->tk, dropout)(row, row, a->queries,
                                   tk__subkey(head_key, (uint64_t)(a->first_key + k)),
                                   a->first_query, job->dropout);
    }
}

TK__PRIVATE void tk__start_queries(tk__attender *a, int64_t first) {
    const tk__attention *job = a->job;
    a->first_query = first;
    a->queries = tk__min(a->stride, job->queries - first);
    tk__load_columns(a, a->query_columns, job->query, job->width);
    tk__scale_floats(a, a->query_columns, a->query_columns, job->scale, job->width * a->stride);
    memset(a->sum_columns, 0, (size_t)(a->row_stride * a->stride) * sizeof(float));
    for (int64_t q = 0; q < a->stride; q++) {
        a->largest[q] = -FLT_MAX; // finite, so that a masked score minus it is no NaN
        a->sums[q] = 0;
    }
}

TK__PRIVATE void tk__attend(tk__attender *a) {
    const tk__attention *job = a->job;
    for (int64_t key = 0; tk__move_to_keys(a, key); key += TK__KEY_BLOCK) {
        tk__compute_scores(a);
        tk__simd(job->tk, running_softmax)(a->scores, a->keys, a->queries, a->stride, a->largest,
                                           a->sums, a->sum_columns, key > 0 ? job->value_width : 0);
        tk__drop_weights(a, a->scores);
        tk__add_weighted_keys(a, job->value, a->value_offsets, job->value_width, a->scores);
    }
    float *stats = tk__query_stats(a);
    float *shares = stats + job->queries;
    for (int64_t q = 0; q < a->queries; q++) {
        stats[q] = a->largest[q];
        shares[q] = a->sums[q] == 0 ? 0 : 1 / a->sums[q];
    }
    for (float *row = a->sum_columns; row < a->sum_columns + job->value_width * a->stride;
         row += a->stride)
        tk__simd(job->tk, arithmetic)(TK__MUL, row, row, 1, shares, 1, a->queries);
    tk__store_columns(a, job->output, a->sum_columns, job->value_width);
}

TK__TASK(tk__attention_task, tk__attention) {
    tk__attender a = tk__new_attender(job, thread);
    int64_t blocks = tk__ceil_div(job->queries, a.stride);
    for (int64_t item = begin; item < end; item++) {
        a.batch = item / blocks / job->heads;
        a.head = item / blocks % job->heads;
        tk__start_queries(&a, item % blocks * a.stride);
        tk__attend(&a);
    }
}

TK__PRIVATE void tk__attention_kernel(tk_context *tk, const tk__attention *job) {
    int64_t items = job->batches * job->heads * tk__ceil_div(job->queries, tk__query_block(job));
    if (tk__reserve_attention_scratch(tk, job))
        tk__parallel(tk, items, tk__grain(4 * job->keys * job->width), tk__attention_task, job);
}

// ===== kernels/attention_backward.h ==============================================================
// The gradients of attention. With the weights P and delta = the sum of output * its gradient:
// dV = P' dO, dP = dO V', dS = P * (dP - delta), dQ = dS K and dK = dS' Q.

TK__PRIVATE void tk__load_output_gradient(const tk__attender *a) {
    const tk__attention *job = a->job;
    const float *stats = tk__query_stats(a);
    tk__load_columns(a, a->grad_columns, job->d_output, job->value_width);
    for (int64_t q = 0; q < a->queries; q++) {
        int64_t at = tk__query_at(a, job->value_width) + q * job->heads * job->value_width;
        const float *query = job->query + tk__query_at(a, job->width) + q * job->heads * job->width;
        memcpy(a->grad_rows + q * a->row_stride, job->d_output + at,
               (size_t)job->value_width * sizeof(float));
        tk__scale_floats(a, a->query_rows + q * a->row_stride, query, job->scale, job->width);
        a->deltas[q] =
            tk__simd(job->tk, dot)(job->output + at, job->d_output + at, job->value_width);
        a->largest[q] = stats[q];
        a->sums[q] = stats[job->queries + q];
    }
}

TK__PRIVATE void tk__add_to_bias(const tk__attender *a) {
    for (int64_t q = 0; q < a->queries; q++) {
        float *row = a->job->d_bias + tk__bias_at(a) + q * a->job->bias_strides[2];
        for (int64_t k = 0; k < a->keys; k++)
            row[k] += a->d_scores[k * a->stride + q];
    }
}

TK__PRIVATE void tk__attend_backward(tk__attender *a) {
    const tk__attention *job = a->job;
    tk__load_output_gradient(a);
    for (int64_t key = 0; tk__move_to_keys(a, key); key += TK__KEY_BLOCK) {
        tk__compute_scores(a);
        tk__keys_times_columns(a, a->d_scores, job->value, job->value_width, a->grad_columns);
        tk__drop_weights(a, a->d_scores);
        tk__simd(job->tk, score_gradients)(a->scores, a->d_scores, a->keys, a->queries, a->stride,
                                           a->largest, a->sums, a->deltas);
        tk__drop_weights(a, a->scores);
        if (job->d_value)
            tk__add_to_keys(a, job->d_value, job->value_width, a->scores, a->grad_rows);
        if (job->d_key)
            tk__add_to_keys(a, job->d_key, job->width, a->d_scores, a->query_rows);
        if (job->d_query)
            tk__add_weighted_keys(a, job->key, a->key_offsets, job->width, a->d_scores);
        if (job->d_bias)
            tk__add_to_bias(a);
    }
    if (!job->d_query)
        return;
    tk__scale_floats(a, a->sum_columns, a->sum_columns, job->scale, job->width * a->stride);
    tk__store_columns(a, job->d_query, a->sum_columns, job->width);
}

TK__PRIVATE void tk__zero_key_head(tk__attender *a, float *d_keys, int64_t width) {
    for (a->first_key = 0; d_keys && a->first_key < a->job->keys; a->first_key++)
        memset(d_keys + tk__key_at(a, width), 0, (size_t)width * sizeof(float));
}

// All that adds to one gradient must be in one task: the heads that share a key head, and the
// batches and heads that share a bias.
TK__PRIVATE int64_t tk__batches_per_task(const tk__attention *job) {
    return job->d_bias && job->bias_strides[0] == 0 ? job->batches : 1;
}

TK__PRIVATE int64_t tk__heads_per_task(const tk__attention *job) {
    return job->d_bias && job->bias_strides[1] == 0 ? job->heads : job->heads / job->key_heads;
}

TK__TASK(tk__attention_backward_task, tk__attention) {
    tk__attender a = tk__new_attender(job, thread);
    int64_t batches = tk__batches_per_task(job);
    int64_t heads = tk__heads_per_task(job);
    for (int64_t pair = begin * batches * heads; pair < end * batches * heads; pair++) {
        int64_t item = pair / (batches * heads);
        a.batch = item / (job->heads / heads) * batches + pair / heads % batches;
        a.head = item % (job->heads / heads) * heads + pair % heads;
        if (a.head % (job->heads / job->key_heads) == 0) {
            tk__zero_key_head(&a, job->d_key, job->width);
            tk__zero_key_head(&a, job->d_value, job->value_width);
        }
        for (int64_t first = 0; first < job->queries; first += a.stride) {
            tk__start_queries(&a, first);
            tk__attend_backward(&a);
        }
    }
}

// `d_bias` must start as zeros.
TK__PRIVATE void tk__attention_backward_kernel(tk_context *tk, const tk__attention *job) {
    if (job->batches == 0 || !tk__reserve_attention_scratch(tk, job))
        return;
    int64_t items =
        job->batches / tk__batches_per_task(job) * (job->heads / tk__heads_per_task(job));
    tk__parallel(tk, items, tk__grain(tk__min(job->queries, 64) * job->keys * job->width / 2),
                 tk__attention_backward_task, job);
}

// ===== kernels/batch_norm.h ======================================================================
// Batch norm over x [rows, channels]. Sums are made for chunks of rows whose size depends on the
// shape alone, and then added up in order.

typedef struct tk__channel_job {
    const tk_context *tk;
    tk__channel_map map;
    int64_t rows;
    const float *x;
    const float *dy;
    const float *extra; // the shortcut, or the gradient's line
    float *sums;        // [chunks, 2, channels]
    float *out;
} tk__channel_job;

TK__PRIVATE int64_t tk__chunk_rows(int64_t channels) {
    return channels <= 64 ? 256 : 64;
}

TK__TASK(tk__channel_sums_task, tk__channel_job) {
    int64_t channels = job->map.channels;
    for (int64_t chunk = begin; chunk < end; chunk++) {
        int64_t first = chunk * tk__chunk_rows(channels);
        int64_t rows = tk__min(tk__chunk_rows(channels), job->rows - first);
        const float *x = job->x + first * channels;
        float *sums = job->sums + 2 * chunk * channels;
        memset(sums, 0, 2 * (size_t)channels * sizeof(float));
        if (job->dy)
            tk__simd(job->tk, channel_gradient_sums)(&job->map, sums, x, job->dy + first * channels,
                                                     rows);
        else
            tk__simd(job->tk, channel_moments)(sums, x, rows, channels);
    }
}

// Fills job->sums, for tk__free. Returns the number of chunks.
TK__PRIVATE int64_t tk__sum_chunks(tk_context *tk, tk__channel_job *job) {
    int64_t channels = job->map.channels;
    int64_t chunks = tk__ceil_div(job->rows, tk__chunk_rows(channels));
    job->sums = tk__new_floats(tk, 2 * chunks * channels);
    if (job->sums)
        tk__parallel(tk, chunks, tk__grain(tk__chunk_rows(channels) * channels),
                     tk__channel_sums_task, job);
    return chunks;
}

// Each chunk was measured from its own first row. This moves them all to the very first row, in
// double precision.
TK__TASK(tk__merge_moments_task, tk__channel_job) {
    int64_t channels = job->map.channels;
    int64_t chunk_rows = tk__chunk_rows(channels);
    for (int64_t c = begin; c < end; c++) {
        double sum = 0;
        double squares = 0;
        const float *sums = job->sums + c;
        for (int64_t first = 0; first < job->rows; first += chunk_rows) {
            double rows = (double)tk__min(chunk_rows, job->rows - first);
            double shift = (double)job->x[first * channels + c] - (double)job->x[c];
            sum += (double)sums[0] + rows * shift;
            squares += (double)sums[channels] + shift * (2 * (double)sums[0] + rows * shift);
            sums += 2 * channels;
        }
        double mean = sum / (double)job->rows;
        double variance = squares / (double)job->rows - mean * mean;
        job->out[c] = (float)((double)job->x[c] + mean);
        job->out[channels + c] = variance < 0 ? 0 : (float)variance;
    }
}

// moments [2, channels] gets the means and the biased variances.
TK__PRIVATE void tk__moments_kernel(tk_context *tk, float *moments, const float *x, int64_t rows,
                                    int64_t channels) {
    tk__channel_job job = {tk,     {channels, NULL, NULL, NULL, false}, rows, x, NULL, NULL, NULL,
                           moments};
    int64_t chunks = tk__sum_chunks(tk, &job);
    if (job.sums)
        tk__parallel(tk, channels, tk__grain(4 * chunks), tk__merge_moments_task, &job);
    tk__free(tk, job.sums);
}

// sums [2, channels] gets the sums of dy and of dy * (x - mean).
TK__PRIVATE void tk__gradient_sums_kernel(tk_context *tk, const tk__channel_map *map, float *sums,
                                          const float *x, const float *dy, int64_t rows) {
    tk__channel_job job = {tk, *map, rows, x, dy, NULL, NULL, NULL};
    int64_t chunks = tk__sum_chunks(tk, &job);
    if (job.sums)
        tk__sum_kernel(tk, sums, job.sums, 1, chunks, 2 * map->channels);
    tk__free(tk, job.sums);
}

TK__TASK(tk__map_channels_task, tk__channel_job) {
    int64_t at = begin * job->map.channels;
    tk__simd(job->tk, map_channels)(&job->map, job->out + at, job->x + at,
                                    job->extra ? job->extra + at : NULL, end - begin);
}

TK__PRIVATE void tk__map_channels_kernel(tk_context *tk, const tk__channel_map *map, float *y,
                                         const float *x, const float *shortcut, int64_t rows) {
    tk__channel_job job = {tk, *map, rows, x, NULL, shortcut, NULL, y};
    tk__parallel(tk, rows, tk__grain(map->channels), tk__map_channels_task, &job);
}

TK__TASK(tk__channel_gradient_task, tk__channel_job) {
    int64_t at = begin * job->map.channels;
    tk__simd(job->tk, channel_input_gradient)(&job->map, job->extra, job->out + at, job->x + at,
                                              job->dy + at, end - begin);
}

// dx = scale * dy + line[0] + line[1] * (x - mean), where line is [2, channels].
TK__PRIVATE void tk__channel_gradient_kernel(tk_context *tk, const tk__channel_map *map,
                                             const float *line, float *dx, const float *x,
                                             const float *dy, int64_t rows) {
    tk__channel_job job = {tk, *map, rows, x, dy, line, NULL, dx};
    tk__parallel(tk, rows, tk__grain(map->channels), tk__channel_gradient_task, &job);
}

// ===== kernels/elementwise.h =====================================================================
// Activations, functions, dropout and random fills, spread over the threads.
// Whether the gradient is worked out from the activation's output, which the next layer keeps
// anyway, rather than from its input.

TK__PRIVATE bool tk__saves_output(tk_activation kind) {
    return kind == TK_ACT_RELU || kind == TK_ACT_SIGMOID || kind == TK_ACT_TANH ||
           kind == TK_ACT_RELU6 || kind == TK_ACT_LEAKY_RELU;
}

typedef struct tk__activation_job {
    const tk_context *tk;
    tk_activation kind;
    float *out;
    const float *x;
    const float *grad;
} tk__activation_job;

TK__TASK(tk__activation_task, tk__activation_job) {
    if (job->grad)
        tk__simd(job->tk, activate_backward)(job->kind, job->out + begin, job->x + begin,
                                             job->grad + begin, end - begin);
    else
        tk__simd(job->tk, activate)(job->kind, job->out + begin, job->x + begin, end - begin);
}

// Without `grad`, the activation of `x`. With it, the input's gradient, where `x` was saved.
TK__PRIVATE void tk__activation_kernel(tk_context *tk, tk_activation kind, float *out,
                                       const float *x, const float *grad, int64_t count) {
    tk__activation_job job = {tk, kind, out, x, grad};
    tk__parallel(tk, count, kind == TK_ACT_RELU ? 2 * TK__GRAIN : TK__GRAIN / 2,
                 tk__activation_task, &job);
}

typedef struct tk__function_job {
    const tk_context *tk;
    tk__function function;
    float *out;
    const float *x;
    const float *grad;
} tk__function_job;

TK__TASK(tk__function_task, tk__function_job) {
    const float *grad = job->grad ? job->grad + begin : NULL;
    tk__simd(job->tk, apply_function)(job->function, job->out + begin, job->x + begin, grad,
                                      end - begin);
}

// `x` and `grad` are as for an activation.
TK__PRIVATE void tk__function_kernel(tk_context *tk, tk__function function, float *out,
                                     const float *x, const float *grad, int64_t count) {
    tk__function_job job = {tk, function, out, x, grad};
    tk__parallel(tk, count, TK__GRAIN / 2, tk__function_task, &job);
}

typedef struct tk__dropout_mask {
    uint64_t key;
    int64_t sample_size;
    float probability;
} tk__dropout_mask;

typedef struct tk__dropout_job {
    const tk_context *tk;
    const tk__dropout_mask *mask;
    float *y;
    const float *x;
} tk__dropout_job;

TK__TASK(tk__dropout_task, tk__dropout_job) {
    const tk__dropout_mask *mask = job->mask;
    while (begin < end) {
        int64_t first = begin % mask->sample_size;
        int64_t count = tk__min(mask->sample_size - first, end - begin);
        uint64_t key = tk__subkey(mask->key, (uint64_t)(begin / mask->sample_size));
        tk__simd(job->tk, dropout)(job->y + begin, job->x + begin, count, key, first,
                                   mask->probability);
        begin += count;
    }
}

TK__PRIVATE void tk__dropout_kernel(tk_context *tk, const tk__dropout_mask *mask, float *y,
                                    const float *x, int64_t count) {
    tk__dropout_job job = {tk, mask, y, x};
    tk__parallel(tk, count, TK__GRAIN, tk__dropout_task, &job);
}

typedef struct tk__random_job {
    float (*draw)(uint64_t key, int64_t element);
    uint64_t key;
    float *out;
    float offset;
    float scale;
} tk__random_job;

TK__TASK(tk__random_task, tk__random_job) {
    for (int64_t i = begin; i < end; i++)
        job->out[i] = job->offset + job->scale * job->draw(job->key, i);
}

// out = offset + scale * draw, with the next key of `stream`.
TK__PRIVATE void tk__random_kernel(tk_context *tk, tk__stream stream,
                                   float (*draw)(uint64_t, int64_t), float *out, int64_t count,
                                   float offset, float scale) {
    tk__random_job job = {draw, tk__next_key(tk, stream), out, offset, scale};
    tk__parallel(tk, count, TK__GRAIN / 8, tk__random_task, &job);
}

// ===== kernels/depthwise.h =======================================================================
// Depthwise convolution and its gradients. Each channel has a product of its own with a single
// column, and the operands of neighbouring channels lie side by side. So the offsets of the first
// channel's tk__gemm serve them all, and a vector runs across the channels.

#define TK__DEPTHWISE_BLOCK_ROWS (12 * TK__DEPTHWISE_ROWS)
#define TK__DEPTHWISE_BLOCK_DEPTH 32
#define TK__DEPTHWISE_PIECE_DEPTH 512

typedef struct tk__depthwise_job {
    const tk_context *tk;
    tk__gemm gemm;
    int64_t channels;
    int64_t rows;
    int64_t depth;
    int64_t piece_depth; // each piece of the depth is summed into its own copy of C
} tk__depthwise_job;

// Runs `count` rows from `first` over the block of the depth that the strip holds.
TK__PRIVATE void tk__depthwise_rows(const tk__depthwise_job *job, tk__depthwise_strip *strip,
                                    float *c, int64_t first, int64_t count, bool accumulates) {
    int64_t a_rows[TK__DEPTHWISE_BLOCK_ROWS];
    int64_t c_rows[TK__DEPTHWISE_BLOCK_ROWS];
    tk__axis_offsets(&job->gemm.a_rows, first, count, a_rows);
    tk__axis_offsets(&job->gemm.c_rows, first, count, c_rows);
    for (int64_t row = 0; row < count; row += TK__DEPTHWISE_ROWS) {
        for (int64_t r = 0; r < TK__DEPTHWISE_ROWS; r++) {
            strip->a[r] = job->gemm.a + a_rows[tk__min(row + r, count - 1)];
            strip->c[r] = c + c_rows[tk__min(row + r, count - 1)];
            strip->start[r] = accumulates ? strip->c[r] : job->gemm.out.bias;
        }
        tk__simd(job->tk, depthwise_sums)(strip);
    }
}

// An item is a block of rows in one piece of the depth.
TK__TASK(tk__depthwise_task, tk__depthwise_job) {
    const tk__gemm *gemm = &job->gemm;
    int64_t a_depth[TK__DEPTHWISE_BLOCK_DEPTH];
    int64_t b_depth[TK__DEPTHWISE_BLOCK_DEPTH];
    tk__depthwise_strip strip = TK__ZERO;
    strip.b = gemm->b;
    strip.a_depth = a_depth;
    strip.b_depth = b_depth;
    strip.channels = job->channels;
    int64_t blocks = tk__ceil_div(job->rows, TK__DEPTHWISE_BLOCK_ROWS);
    for (int64_t item = begin; item < end; item++) {
        int64_t row = item % blocks * TK__DEPTHWISE_BLOCK_ROWS;
        int64_t count = tk__min(TK__DEPTHWISE_BLOCK_ROWS, job->rows - row);
        int64_t start = item / blocks * job->piece_depth;
        int64_t stop = tk__min(start + job->piece_depth, job->depth);
        float *c = gemm->out.c + item / blocks * job->rows * job->channels;
        for (int64_t k = start; k < stop; k += TK__DEPTHWISE_BLOCK_DEPTH) {
            strip.depth = tk__min(TK__DEPTHWISE_BLOCK_DEPTH, stop - k);
            strip.relu = k + strip.depth == stop && gemm->out.activated &&
                         gemm->out.activation == TK_ACT_RELU;
            tk__axis_offsets(&gemm->a_depth, k, strip.depth, a_depth);
            tk__axis_offsets(&gemm->b_depth, k, strip.depth, b_depth);
            tk__depthwise_rows(job, &strip, c, row, count, k > start);
        }
    }
}

// `gemm` is the first channel's product. If it has an activation, C must be dense.
TK__PRIVATE void tk__depthwise_kernel(tk_context *tk, const tk__gemm *gemm, int64_t channels) {
    const tk__product_output *out = &gemm->out;
    int64_t rows = tk__axis_length(&gemm->a_rows);
    int64_t depth = tk__axis_length(&gemm->a_depth);
    // The filters' gradient has few rows and a long depth, so it is summed in pieces. With no
    // images it has no pieces, whose sum is zero.
    bool is_cut = tk__is_line(&gemm->c_rows) && gemm->c_rows.strides[2] == channels && !out->bias &&
                  !out->activated &&
                  (depth == 0 || (depth > rows && depth > TK__DEPTHWISE_PIECE_DEPTH));
    tk__depthwise_job job = {tk,   *gemm, channels,
                             rows, depth, is_cut ? TK__DEPTHWISE_PIECE_DEPTH : depth};
    int64_t pieces = tk__ceil_div(depth, job.piece_depth);
    if (is_cut)
        job.gemm.out.c = tk__new_floats(tk, pieces * rows * channels);
    if (!job.gemm.out.c)
        return;
    int64_t item_work = tk__min(rows, TK__DEPTHWISE_BLOCK_ROWS) * job.piece_depth * channels;
    tk__parallel(tk, pieces * tk__ceil_div(rows, TK__DEPTHWISE_BLOCK_ROWS),
                 tk__ceil_div(TK__TASK_PRODUCTS, item_work + 1), tk__depthwise_task, &job);
    if (is_cut) {
        tk__sum_kernel(tk, out->c, job.gemm.out.c, 1, pieces, rows * channels);
        tk__free(tk, job.gemm.out.c);
    }
    if (out->activated && out->activation != TK_ACT_RELU)
        tk__activation_kernel(tk, out->activation, out->activated, out->c, NULL, rows * channels);
}

typedef struct tk__repeat_job {
    float *target;
    const float *source;
    int64_t copies;
} tk__repeat_job;

// [count] -> [count, copies].
TK__TASK(tk__repeat_task, tk__repeat_job) {
    for (int64_t i = begin; i < end; i++) {
        for (int64_t copy = 0; copy < job->copies; copy++)
            job->target[i * job->copies + copy] = job->source[i];
    }
}

// [count, copies] -> [count].
TK__TASK(tk__sum_repeats_task, tk__repeat_job) {
    for (int64_t i = begin; i < end; i++) {
        float sum = 0;
        for (int64_t copy = 0; copy < job->copies; copy++)
            sum += job->source[i * job->copies + copy];
        job->target[i] = sum;
    }
}

// Runs one of the two tasks above.
TK__PRIVATE void tk__repeat_kernel(tk_context *tk, tk__task task, float *target,
                                   const float *source, int64_t count, int64_t copies) {
    tk__repeat_job job = {target, source, copies};
    tk__parallel(tk, count, tk__grain(copies), task, &job);
}

// ===== kernels/winograd.h ========================================================================
// Winograd convolution, for 3 x 3 filters at stride 1. Tiles of the image and the filters are
// transformed so that their convolution becomes a product place by place; summed over the
// channels, that is one small GEMM for each place. Tiles of 2 x 2 outputs need 16 products
// instead of 36, and tiles of 4 x 4 need 36 instead of 144.

//
// The larger tiles have about ten times the rounding error. That is harmless in a gradient, but
// in the forward pass it would tip ReLUs and maxima, so that pass keeps to the smaller ones.

// ===== kernels/strided.h =========================================================================
// Kernels that walk arrays by strides: broadcasting arithmetic, and copies that reorder axes.
// A shape, and the strides of two arrays along it.

typedef struct tk__walk {
    tk_shape shape;
    tk_shape strides[2];
} tk__walk;

// Merges neighbouring axes that both arrays cross in one stride, so that the last is long.
TK__PRIVATE tk__walk tk__plan_walk(const tk_shape *shape, const tk_shape *first,
                                   const tk_shape *second) {
    tk__walk walk = TK__ZERO;
    int last = 0;
    walk.shape.dims[0] = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        if (size == 1)
            continue;
        bool merges = walk.strides[0].dims[last] == size * first->dims[axis] &&
                      walk.strides[1].dims[last] == size * second->dims[axis];
        if (!merges && walk.shape.dims[last] != 1)
            walk.shape.dims[++last] = 1;
        walk.shape.dims[last] *= size;
        walk.strides[0].dims[last] = first->dims[axis];
        walk.strides[1].dims[last] = second->dims[axis];
    }
    walk.shape.rank = last + 1;
    return walk;
}

// Where both arrays are at the walk's element number `position`. Returns how many elements are
// left along the last axis.
TK__PRIVATE int64_t tk__locate(const tk__walk *walk, int64_t position, int64_t offsets[2]) {
    int64_t left = 0;
    offsets[0] = 0;
    offsets[1] = 0;
    for (int axis = walk->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = walk->shape.dims[axis];
        int64_t index = axis > 0 ? position % size : position;
        position = axis > 0 ? position / size : 0;
        offsets[0] += index * walk->strides[0].dims[axis];
        offsets[1] += index * walk->strides[1].dims[axis];
        if (left == 0)
            left = size - index;
    }
    return left;
}

TK__PRIVATE int64_t tk__last_stride(const tk__walk *walk, int array) {
    return walk->strides[array].dims[walk->shape.rank - 1];
}

typedef struct tk__arithmetic_job {
    const tk_context *tk;
    tk__arithmetic op;
    float *out;
    const float *a;
    const float *b;
    tk__walk walk;
} tk__arithmetic_job;

TK__TASK(tk__arithmetic_task, tk__arithmetic_job) {
    int64_t a_step = tk__last_stride(&job->walk, 0);
    int64_t b_step = tk__last_stride(&job->walk, 1);
    while (begin < end) {
        int64_t offsets[2];
        int64_t count = tk__min(tk__locate(&job->walk, begin, offsets), end - begin);
        tk__simd(job->tk, arithmetic)(job->op, job->out + begin, job->a + offsets[0], a_step,
                                      job->b + offsets[1], b_step, count);
        begin += count;
    }
}

// out = a op b. The three shapes have one rank, and an operand's axes of size 1 are broadcast.
TK__PRIVATE void tk__broadcast_kernel(tk_context *tk, tk__arithmetic op, float *out,
                                      const tk_shape *shape, const float *a,
                                      const tk_shape *a_shape, const float *b,
                                      const tk_shape *b_shape) {
    tk_shape a_strides = tk__strides(a_shape);
    tk_shape b_strides = tk__strides(b_shape);
    tk__arithmetic_job job = {tk, op, out, a, b, tk__plan_walk(shape, &a_strides, &b_strides)};
    tk__parallel(tk, tk__count(shape), 2 * TK__GRAIN, tk__arithmetic_task, &job);
}

// out = a op b, all of `count` elements.
TK__PRIVATE void tk__arithmetic_kernel(tk_context *tk, tk__arithmetic op, float *out,
                                       const float *a, const float *b, int64_t count) {
    tk_shape shape = TK_SHAPE(count);
    tk__broadcast_kernel(tk, op, out, &shape, a, &shape, b, &shape);
}

TK__PRIVATE void tk__scale_kernel(tk_context *tk, float *out, const float *x, float factor,
                                  int64_t count) {
    tk_shape shape = TK_SHAPE(count);
    tk_shape one = TK_SHAPE(1);
    tk__broadcast_kernel(tk, TK__MUL, out, &shape, x, &shape, &factor, &one);
}

#define TK__TRANSPOSE_BLOCK 32

typedef struct tk__permute_job {
    const tk_context *tk;
    float *target;
    const float *source;
    tk__walk walk; // of the source and the target
    // For transposing: the source's last axis, which the walk crosses in blocks, and the target's.
    int64_t columns;
    int64_t target_stride;
    int64_t rows;
    int64_t source_stride;
} tk__permute_job;

TK__TASK(tk__copy_runs_task, tk__permute_job) {
    while (begin < end) {
        int64_t offsets[2];
        int64_t count = tk__min(tk__locate(&job->walk, begin, offsets), end - begin);
        memcpy(job->target + offsets[1], job->source + offsets[0], (size_t)count * sizeof(float));
        begin += count;
    }
}

TK__TASK(tk__transpose_task, tk__permute_job) {
    int64_t blocks = tk__ceil_div(job->columns, TK__TRANSPOSE_BLOCK);
    for (int64_t item = begin; item < end; item++) {
        int64_t offsets[2];
        int64_t first = (blocks - tk__locate(&job->walk, item, offsets)) * TK__TRANSPOSE_BLOCK;
        int64_t columns = tk__min(TK__TRANSPOSE_BLOCK, job->columns - first);
        tk__simd(job->tk, transpose)(job->target + offsets[1], job->target_stride,
                                     job->source + offsets[0], job->source_stride, job->rows,
                                     columns);
    }
}

// The walk that fills a target whose axis i is the source's axis order[i].
TK__PRIVATE tk__walk tk__plan_permutation(const tk_shape *source_shape, const tk_axes *order) {
    tk_shape strides = tk__strides(source_shape);
    tk_shape shape = tk__reordered(source_shape, order);
    tk_shape source_strides = tk__reordered(&strides, order);
    tk_shape target_strides = tk__strides(&shape);
    return tk__plan_walk(&shape, &source_strides, &target_strides);
}

// Whether the permutation leaves every value where it is, as when it moves an axis of size 1.
TK__PRIVATE bool tk__moves_nothing(const tk__walk *walk) {
    return walk->shape.rank == 1 || tk__count(&walk->shape) == 0;
}

// Carries out a planned permutation of 4-byte values.
TK__PRIVATE void tk__permute_kernel(tk_context *tk, void *target, const void *source,
                                    const tk__walk *walk) {
    tk__permute_job job = {tk, (float *)target, (const float *)source, *walk, 0, 0, 0, 0};
    if (tk__moves_nothing(walk) || tk__last_stride(walk, 0) == 1) {
        tk__parallel(tk, tk__count(&walk->shape), 2 * TK__GRAIN, tk__copy_runs_task, &job);
        return;
    }
    int last = walk->shape.rank - 1;
    int dense = 0;
    while (walk->strides[0].dims[dense] != 1)
        dense++;
    job.columns = walk->shape.dims[dense];
    job.target_stride = walk->strides[1].dims[dense];
    job.rows = walk->shape.dims[last];
    job.source_stride = walk->strides[0].dims[last];
    job.walk.shape.dims[dense] = 1;
    job.walk.shape.dims[last] = tk__ceil_div(job.columns, TK__TRANSPOSE_BLOCK);
    job.walk.strides[0].dims[last] = TK__TRANSPOSE_BLOCK;
    job.walk.strides[1].dims[last] = TK__TRANSPOSE_BLOCK * job.target_stride;
    int64_t item_size = job.rows * tk__min(job.columns, TK__TRANSPOSE_BLOCK);
    tk__parallel(tk, tk__count(&job.walk.shape), tk__grain(item_size), tk__transpose_task, &job);
}

#define TK__WINOGRAD_BLOCK 64 // channels that are transformed at a time
#define TK__WINOGRAD_TILES 48 // tiles that are multiplied at a time

// The transforms pay off with enough channels and pixels. They work in whole vectors.
TK__PRIVATE bool tk__suits_winograd(const tk__window *window, int64_t outputs) {
    const tk__slide *y = &window->y;
    const tk__slide *x = &window->x;
    bool is_plain_3x3 = y->kernel == 3 && x->kernel == 3 && y->stride == 1 && x->stride == 1;
    return is_plain_3x3 && window->channels % 16 == 0 && outputs % 16 == 0 &&
           window->channels * outputs >= 1024 && tk__min(y->output, x->output) >= 4 &&
           window->images * y->output * x->output >= 192;
}

// Images [N, H, W, C], cut into overlapping squares.
typedef struct tk__tiling {
    float *data; // only read, unless it is the output
    int64_t height;
    int64_t width;
    int64_t channels;
    int64_t top; // the first square starts this far above the image
    int64_t left;
} tk__tiling;

typedef struct tk__winograd_job {
    const tk_context *tk;
    tk__tiling x;
    tk__tiling y;
    float *filters; // [3, 3, in, out]; for their gradient, one copy for each piece
    bool is_flipped;
    int tile; // 2 or 4
    int64_t tiles_down;
    int64_t tiles_across;
    int64_t tiles;
    int64_t piece_tiles; // a task's
} tk__winograd_job;

// A task's tables of places [6][6], and the memory that a transform passes through.
typedef struct tk__transform_tables {
    const tk_context *tk;
    float *in[36];  // by column, then row
    float *out[36]; // by row, then column
    float *halfway_by_column[36];
    float *halfway_by_row[36];
    float *zeros; // stands for the padding
    float *sink;  // takes the outputs that fall outside the image
} tk__transform_tables;

#define TK__TRANSFORM_FLOATS (38 * TK__WINOGRAD_BLOCK)

// Returns the rest of the scratch memory.
TK__PRIVATE float *tk__init_tables(tk__transform_tables *t, const tk_context *tk, int thread) {
    float *scratch = (float *)tk__scratch(tk, thread);
    t->tk = tk;
    for (int place = 0; place < 36; place++) {
        t->halfway_by_column[place] = scratch + place * TK__WINOGRAD_BLOCK;
        t->halfway_by_row[place % 6 * 6 + place / 6] = t->halfway_by_column[place];
    }
    t->zeros = scratch + 36 * TK__WINOGRAD_BLOCK;
    t->sink = t->zeros + TK__WINOGRAD_BLOCK;
    memset(t->zeros, 0, TK__WINOGRAD_BLOCK * sizeof(float));
    return scratch + TK__TRANSFORM_FLOATS;
}

// From a square of side `inputs` to one of side `outputs`: down the columns, then along the rows.
TK__PRIVATE void tk__transform(tk__transform_tables *t, tk__winograd_matrix matrix, int inputs,
                               int outputs, int64_t channels) {
    tk__simd(t->tk, winograd_pass)(matrix, t->halfway_by_column, t->in, inputs, channels);
    tk__simd(t->tk, winograd_pass)(matrix, t->out, t->halfway_by_row, outputs, channels);
}

// Points a table at evenly spaced places.
TK__PRIVATE void tk__point_at_grid(float **table, float *first, int side, int64_t line_stride,
                                   int64_t stride) {
    for (int line = 0; line < side; line++) {
        for (int i = 0; i < side; i++)
            table[line * 6 + i] = first + line * line_stride + i * stride;
    }
}

// Points the input's or the output's table at the pixels of a tile, from `channel` on.
TK__PRIVATE void tk__point_at_tile(tk__transform_tables *t, bool is_input,
                                   const tk__winograd_job *job, const tk__tiling *images,
                                   int64_t tile, int side, int64_t channel) {
    int64_t left = tile % job->tiles_across * job->tile - images->left;
    int64_t top = tile / job->tiles_across % job->tiles_down * job->tile - images->top;
    int64_t image = tile / job->tiles_across / job->tiles_down;
    int64_t row_stride = images->width * images->channels;
    int64_t corner =
        (image * images->height + top) * row_stride + left * images->channels + channel;
    for (int row = 0; row < side; row++) {
        bool has_row = top + row >= 0 && top + row < images->height;
        for (int column = 0; column < side; column++) {
            bool exists = has_row && left + column >= 0 && left + column < images->width;
            float *pixel =
                exists     ? images->data + (corner + row * row_stride + column * images->channels)
                : is_input ? t->zeros
                           : t->sink;
            *(is_input ? &t->in[column * 6 + row] : &t->out[row * 6 + column]) = pixel;
        }
    }
}

// One matrix for each place of the transformed square. The gap keeps them from sharing cache sets.
typedef struct tk__planes {
    float *data;
    int64_t row_stride;
    int64_t stride;
} tk__planes;

TK__PRIVATE int64_t tk__plane_size(int64_t rows, int64_t columns) {
    return rows * columns + 16;
}

// Takes the planes' memory from `*scratch`.
TK__PRIVATE tk__planes tk__take_planes(float **scratch, int side, int64_t rows, int64_t columns) {
    tk__planes planes = {*scratch, columns, tk__plane_size(rows, columns)};
    *scratch += side * side * planes.stride;
    return planes;
}

// Transforms `count` tiles, and the channels in `range`, into the rows of `planes`.
TK__PRIVATE void tk__transform_tiles(tk__transform_tables *t, const tk__winograd_job *job,
                                     tk__winograd_matrix matrix, const tk__tiling *images,
                                     tk__range tiles, tk__range channels,
                                     const tk__planes *planes) {
    int side = job->tile + 2;
    int inputs = matrix == TK__OUTPUT_4_TRANSPOSED ? job->tile : side;
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        for (int64_t c = channels.begin; c < channels.end; c += TK__WINOGRAD_BLOCK) {
            tk__point_at_tile(t, true, job, images, tile, inputs, c);
            float *row =
                planes->data + (tile - tiles.begin) * planes->row_stride + (c - channels.begin);
            tk__point_at_grid(t->out, row, side, side * planes->stride, planes->stride);
            tk__transform(t, matrix, inputs, side, tk__min(TK__WINOGRAD_BLOCK, channels.end - c));
        }
    }
}

// c (+)= a x b in every plane. `panel` has the sizes; row r of `a` starts at a[r * a_row_stride].
TK__PRIVATE void tk__multiply_planes(const tk__winograd_job *job, tk__panel *panel, int64_t rows,
                                     const tk__planes *a, int64_t a_row_stride, const tk__planes *b,
                                     const tk__planes *c) {
    panel->b_depth_stride = b->row_stride;
    panel->b_tile_stride = tk__simd(job->tk, tile_columns);
    for (int plane = 0; plane < (job->tile + 2) * (job->tile + 2); plane++) {
        panel->b = b->data + plane * b->stride;
        tk__run_strips(job->tk, panel, rows, a->data + plane * a->stride, a_row_stride,
                       c->data + plane * c->stride, c->row_stride);
    }
}

TK__PRIVATE tk__range tk__block_of_range(int64_t block, int64_t size, int64_t total) {
    tk__range range = {block * size, tk__min((block + 1) * size, total)};
    return range;
}

TK__PRIVATE void tk__transform_filters(tk__transform_tables *t, const tk__winograd_job *job,
                                       tk__range outputs, const tk__planes *planes) {
    int side = job->tile + 2;
    int64_t tap = job->x.channels * job->y.channels;
    int64_t step = job->is_flipped ? -tap : tap;
    for (int64_t c = 0; c < job->x.channels; c++) {
        float *first =
            job->filters + (job->is_flipped ? 8 * tap : 0) + c * job->y.channels + outputs.begin;
        tk__point_at_grid(t->in, first, 3, step, 3 * step);
        tk__point_at_grid(t->out, planes->data + c * planes->row_stride, side,
                          side * planes->stride, planes->stride);
        tk__transform(t, job->tile == 2 ? TK__FILTER_2 : TK__FILTER_4, 3, side,
                      outputs.end - outputs.begin);
    }
}

// A task makes a block of output channels for a piece of the tiles.
TK__TASK(tk__winograd_task, tk__winograd_job) {
    tk__transform_tables t;
    int side = job->tile + 2;
    tk__range inputs = {0, job->x.channels};
    float *scratch = tk__init_tables(&t, job->tk, thread);
    int64_t width = tk__min(TK__WINOGRAD_BLOCK, job->y.channels);
    tk__planes filters = tk__take_planes(&scratch, side, inputs.end, width);
    tk__planes x = tk__take_planes(&scratch, side, TK__WINOGRAD_TILES, inputs.end + 16);
    tk__planes y = tk__take_planes(&scratch, side, TK__WINOGRAD_TILES, width);
    tk__panel panel = TK__ZERO;
    panel.a_depth = tk__fill_offsets(scratch, inputs.end, 1);
    panel.depth = inputs.end;
    int64_t pieces = tk__ceil_div(job->tiles, job->piece_tiles);
    for (int64_t item = begin; item < end; item++) {
        tk__range outputs = tk__block_of_range(item / pieces, width, job->y.channels);
        tk__range piece = tk__block_of_range(item % pieces, job->piece_tiles, job->tiles);
        panel.columns = outputs.end - outputs.begin;
        if (item == begin || item % pieces == 0)
            tk__transform_filters(&t, job, outputs, &filters);
        for (int64_t first = piece.begin; first < piece.end; first += TK__WINOGRAD_TILES) {
            tk__range tiles = {first, tk__min(first + TK__WINOGRAD_TILES, piece.end)};
            tk__transform_tiles(&t, job, job->tile == 2 ? TK__INPUT_2 : TK__INPUT_4, &job->x, tiles,
                                inputs, &x);
            tk__multiply_planes(job, &panel, tiles.end - first, &x, x.row_stride, &filters, &y);
            for (int64_t tile = first; tile < tiles.end; tile++) {
                tk__point_at_grid(t.in, y.data + (tile - first) * y.row_stride, side, y.stride,
                                  side * y.stride);
                tk__point_at_tile(&t, false, job, &job->y, tile, job->tile, outputs.begin);
                tk__transform(&t, job->tile == 2 ? TK__OUTPUT_2 : TK__OUTPUT_4, side, job->tile,
                              panel.columns);
            }
        }
    }
}

TK__PRIVATE void tk__count_tiles(tk__winograd_job *job, int64_t images, int tile) {
    job->tile = tile;
    job->tiles_down = tk__ceil_div(job->y.height, tile);
    job->tiles_across = tk__ceil_div(job->y.width, tile);
    job->tiles = images * job->tiles_down * job->tiles_across;
}

TK__PRIVATE tk__winograd_job tk__winograd_job_of(const tk_context *tk, const tk__window *window,
                                                 const float *x, const float *y, int64_t outputs) {
    tk__winograd_job job = TK__ZERO;
    tk__tiling inputs = {(float *)(uintptr_t)x, window->y.input,   window->x.input,
                         window->channels,      window->y.padding, window->x.padding};
    tk__tiling results = {(float *)(uintptr_t)y, window->y.output, window->x.output, outputs, 0, 0};
    job.tk = tk;
    job.x = inputs;
    job.y = results;
    return job;
}

TK__PRIVATE void tk__run_winograd(tk_context *tk, tk__winograd_job *job) {
    int64_t inputs = job->x.channels;
    int64_t width = tk__min(TK__WINOGRAD_BLOCK, job->y.channels);
    int64_t plane = tk__plane_size(inputs, width) +
                    tk__plane_size(TK__WINOGRAD_TILES, inputs + 16) +
                    tk__plane_size(TK__WINOGRAD_TILES, width);
    int64_t floats = TK__TRANSFORM_FLOATS + (job->tile + 2) * (job->tile + 2) * plane + 2 * inputs;
    if (!tk__reserve_scratch(tk, (size_t)floats * sizeof(float)))
        return;
    // Every piece transforms its filters anew, so there are no more than the threads need.
    int64_t blocks = tk__ceil_div(job->y.channels, width);
    int64_t pieces =
        tk__min(tk__ceil_div(4 * (int64_t)tk->threads, blocks),
                tk__max(job->tiles / (2 * TK__WINOGRAD_TILES), tk__ceil_div(tk->threads, blocks)));
    job->piece_tiles = tk__round_up(tk__ceil_div(job->tiles, pieces), TK__TILE_ROWS);
    tk__parallel(tk, blocks * tk__ceil_div(job->tiles, job->piece_tiles), 1, tk__winograd_task,
                 job);
}

TK__PRIVATE void tk__winograd_forward(tk_context *tk, const tk__window *window, float *y,
                                      const float *x, const float *filters, int64_t outputs) {
    tk__winograd_job job = tk__winograd_job_of(tk, window, x, y, outputs);
    job.filters = (float *)(uintptr_t)filters;
    tk__count_tiles(&job, window->images, 2);
    tk__run_winograd(tk, &job);
}

// dx is the convolution of dy with the filters, turned half round and with their channels swapped.
TK__PRIVATE void tk__winograd_input_gradient(tk_context *tk, const tk__window *window, float *dx,
                                             const float *filters, const float *dy,
                                             int64_t outputs) {
    tk__window back = {window->images, outputs, window->y, window->x, 1};
    tk__slide *slides[] = {&back.y, &back.x};
    for (int axis = 0; axis < 2; axis++) {
        tk__slide forward = *slides[axis];
        slides[axis]->input = forward.output;
        slides[axis]->output = forward.input;
        slides[axis]->padding = 2 - forward.padding;
    }
    tk__winograd_job job = tk__winograd_job_of(tk, &back, dy, dx, window->channels);
    tk_shape shape = TK_SHAPE(9, window->channels, outputs);
    tk_axes order = TK_AXES(0, 2, 1);
    tk__walk swap = tk__plan_permutation(&shape, &order);
    job.filters = tk__new_floats(tk, tk__count(&shape));
    if (!job.filters)
        return;
    tk__permute_kernel(tk, job.filters, filters, &swap);
    job.is_flipped = true;
    tk__count_tiles(&job, window->images, 4);
    if (job.tiles < TK__WINOGRAD_TILES)
        tk__count_tiles(&job, window->images, 2);
    tk__run_winograd(tk, &job);
    tk__free(tk, job.filters);
}

// A task sums a block of input by output channels over a piece of the tiles, while still in the
// transformed space, and transforms only the sum back.
TK__TASK(tk__winograd_filter_task, tk__winograd_job) {
    tk__transform_tables t;
    float *scratch = tk__init_tables(&t, job->tk, thread);
    int64_t height = tk__min(TK__WINOGRAD_BLOCK, job->x.channels);
    int64_t width = tk__min(TK__WINOGRAD_BLOCK, job->y.channels);
    tk__planes sums = tk__take_planes(&scratch, 6, height, width);
    tk__planes x = tk__take_planes(&scratch, 6, TK__WINOGRAD_TILES, height);
    tk__planes dy = tk__take_planes(&scratch, 6, TK__WINOGRAD_TILES, width);
    tk__panel panel = TK__ZERO;
    panel.a_depth = tk__fill_offsets(scratch, TK__WINOGRAD_TILES, x.row_stride);
    int64_t across = tk__ceil_div(job->y.channels, width);
    int64_t blocks = tk__ceil_div(job->x.channels, height) * across;
    int64_t tap = job->x.channels * job->y.channels;
    for (int64_t item = begin; item < end; item++) {
        tk__range inputs = tk__block_of_range(item % blocks / across, height, job->x.channels);
        tk__range outputs = tk__block_of_range(item % across, width, job->y.channels);
        tk__range piece = tk__block_of_range(item / blocks, job->piece_tiles, job->tiles);
        panel.columns = outputs.end - outputs.begin;
        for (int64_t first = piece.begin; first < piece.end; first += TK__WINOGRAD_TILES) {
            tk__range tiles = {first, tk__min(first + TK__WINOGRAD_TILES, piece.end)};
            tk__transform_tiles(&t, job, TK__INPUT_4, &job->x, tiles, inputs, &x);
            tk__transform_tiles(&t, job, TK__OUTPUT_4_TRANSPOSED, &job->y, tiles, outputs, &dy);
            panel.depth = tiles.end - first;
            panel.accumulate = first > piece.begin;
            tk__multiply_planes(job, &panel, inputs.end - inputs.begin, &x, 1, &dy, &sums);
        }
        for (int64_t c = inputs.begin; c < inputs.end; c++) {
            tk__point_at_grid(t.in, sums.data + (c - inputs.begin) * width, 6, sums.stride,
                              6 * sums.stride);
            tk__point_at_grid(
                t.out, job->filters + item / blocks * 9 * tap + c * job->y.channels + outputs.begin,
                3, 3 * tap, tap);
            tk__transform(&t, TK__FILTER_4_TRANSPOSED, 6, 3, panel.columns);
        }
    }
}

TK__PRIVATE void tk__winograd_filter_gradient(tk_context *tk, const tk__window *window,
                                              float *d_filters, const float *x, const float *dy,
                                              int64_t outputs) {
    tk__winograd_job job = tk__winograd_job_of(tk, window, x, dy, outputs);
    tk__count_tiles(&job, window->images, 4);
    int64_t blocks = tk__ceil_div(window->channels, TK__WINOGRAD_BLOCK) *
                     tk__ceil_div(outputs, TK__WINOGRAD_BLOCK);
    int64_t pieces = 1; // by the shape alone, since they are summed
    while (pieces * blocks < 32 && job.tiles / pieces >= 4 * TK__WINOGRAD_TILES)
        pieces *= 2;
    job.piece_tiles = tk__ceil_div(job.tiles, pieces);
    pieces = tk__ceil_div(job.tiles, job.piece_tiles);
    int64_t size = 9 * window->channels * outputs;
    int64_t plane = tk__plane_size(TK__WINOGRAD_BLOCK, TK__WINOGRAD_BLOCK) +
                    2 * tk__plane_size(TK__WINOGRAD_TILES, TK__WINOGRAD_BLOCK);
    if (!tk__reserve_scratch(tk,
                             (size_t)(TK__TRANSFORM_FLOATS + 36 * plane + 2 * TK__WINOGRAD_TILES) *
                                 sizeof(float)))
        return;
    job.filters = pieces > 1 ? tk__new_floats(tk, pieces * size) : d_filters;
    if (!job.filters)
        return;
    tk__parallel(tk, pieces * blocks, 1, tk__winograd_filter_task, &job);
    if (pieces == 1)
        return;
    tk__sum_kernel(tk, d_filters, job.filters, 1, pieces, size);
    tk__free(tk, job.filters);
}

// ===== kernels/conv.h ============================================================================
// Convolution and its two gradients, each as a GEMM over a zero-padded image. Images are
// [N, H, W, C] and filters [KH, KW, in, out], so the channels are the GEMM's contiguous columns.
// The most common filters take a shorter way: see winograd.h. With groups the filters are
// [KH, KW, in / groups, out], and each group is the same product, moved along the channels.
// Images inside a border of zeros.

typedef struct tk__padded {
    const float *data; // a block, for tk__free
    int64_t row_stride;
    int64_t image_stride;
} tk__padded;

// The `begin` zeros before an axis, and the `end` zeros after it.
typedef tk__range tk__border;

typedef struct tk__pad_job {
    float *target;
    const float *source;
    int64_t height;
    int64_t row_size;
    tk__border rows;
    tk__border floats; // around each row
} tk__pad_job;

TK__TASK(tk__pad_task, tk__pad_job) {
    int64_t padded_height = job->rows.begin + job->height + job->rows.end;
    int64_t padded_size = job->floats.begin + job->row_size + job->floats.end;
    for (int64_t row = begin; row < end; row++) {
        float *target = job->target + row * padded_size;
        int64_t y = row % padded_height - job->rows.begin;
        if (y < 0 || y >= job->height) {
            memset(target, 0, (size_t)padded_size * sizeof(float));
            continue;
        }
        const float *source = job->source + (row / padded_height * job->height + y) * job->row_size;
        memset(target, 0, (size_t)job->floats.begin * sizeof(float));
        memcpy(target + job->floats.begin, source, (size_t)job->row_size * sizeof(float));
        memset(target + padded_size - job->floats.end, 0, (size_t)job->floats.end * sizeof(float));
    }
}

// `x` is a block with the shape [N, H, W, C]. Without a border it is shared, not copied.
TK__PRIVATE tk__padded tk__pad_images(tk_context *tk, const float *x, tk_shape shape,
                                      tk__border y_border, tk__border x_border) {
    int64_t channels = shape.dims[3];
    int64_t height = y_border.begin + shape.dims[1] + y_border.end;
    int64_t width = x_border.begin + shape.dims[2] + x_border.end;
    tk__padded padded = {NULL, width * channels, height * width * channels};
    if (height == shape.dims[1] && width == shape.dims[2]) {
        padded.data = (const float *)tk__share(x);
        return padded;
    }
    tk__border floats = {x_border.begin * channels, x_border.end * channels};
    tk__pad_job job = {tk__new_floats(tk, shape.dims[0] * padded.image_stride),
                       x,
                       shape.dims[1],
                       shape.dims[2] * channels,
                       y_border,
                       floats};
    if (job.target)
        tk__parallel(tk, shape.dims[0] * height, tk__grain(padded.row_stride), tk__pad_task, &job);
    padded.data = job.target;
    return padded;
}

TK__PRIVATE tk__padded tk__pad_input(tk_context *tk, const tk__window *window, const float *x) {
    tk__border y_border = {window->y.padding, window->y.padding};
    tk__border x_border = {window->x.padding, window->x.padding};
    return tk__pad_images(
        tk, x, TK_SHAPE(window->images, window->y.input, window->x.input, window->channels),
        y_border, x_border);
}

TK__PRIVATE bool tk__takes_winograd(const tk__window *window, int64_t outputs) {
    return window->groups == 1 && window->y.dilation == 1 && window->x.dilation == 1 &&
           tk__suits_winograd(window, outputs);
}

// A depthwise convolution with several outputs for each channel. It runs as a plain depthwise
// one, over images whose channels are repeated.
TK__PRIVATE bool tk__has_multiplier(const tk__window *window, int64_t outputs) {
    return window->groups > 1 && window->channels == window->groups && outputs > window->groups;
}

TK__PRIVATE tk__window tk__depthwise_window(const tk__window *window, int64_t channels) {
    tk__window result = *window;
    result.channels = channels;
    result.groups = channels;
    return result;
}

TK__PRIVATE int64_t tk__input_pixels(const tk__window *window) {
    return window->images * window->y.input * window->x.input;
}

// The padded images for a product with the filters. Widens `window` if it has a multiplier.
TK__PRIVATE tk__padded tk__prepare_input(tk_context *tk, tk__window *window, const float *x,
                                         int64_t outputs) {
    if (!tk__has_multiplier(window, outputs))
        return tk__pad_input(tk, window, x);
    tk__padded padded = TK__ZERO;
    float *repeated = tk__new_floats(tk, tk__input_pixels(window) * outputs);
    if (!repeated)
        return padded;
    tk__repeat_kernel(tk, tk__repeat_task, repeated, x, tk__input_pixels(window) * window->channels,
                      outputs / window->channels);
    *window = tk__depthwise_window(window, outputs);
    padded = tk__pad_input(tk, window, repeated);
    tk__free(tk, repeated);
    return padded;
}

// Runs `gemm`, the first group's product, for every group. From one group to the next, A moves on
// by `a_step` values, B by `b_step`, and C by its columns.
TK__PRIVATE void tk__run_groups(tk_context *tk, const tk__gemm *gemm, int64_t groups,
                                int64_t a_step, int64_t b_step) {
    if (groups > 1 && a_step == 1 && b_step == 1 && gemm->columns == 1) {
        tk__depthwise_kernel(tk, gemm, groups);
        return;
    }
    for (int64_t group = 0; group < groups && !tk_failed(tk); group++) {
        tk__gemm moved = *gemm;
        moved.a += group * a_step;
        moved.b += group * b_step;
        moved.out.c += group * gemm->columns;
        if (moved.out.bias)
            moved.out.bias += group * gemm->columns;
        if (moved.out.activated)
            moved.out.activated += group * gemm->columns;
        tk__gemm_kernel(tk, &moved);
    }
}

// The first pixel of every patch.
TK__PRIVATE tk__axis tk__patch_corners(const tk__window *window, const tk__padded *x) {
    tk__axis corners = {
        {window->images, window->y.output, window->x.output},
        {x->image_stride, window->y.stride * x->row_stride, window->x.stride * window->channels}};
    return corners;
}

// The values that one group has in a patch.
TK__PRIVATE tk__axis tk__patch_values(const tk__window *window, const tk__padded *x) {
    tk__axis values = {
        {window->y.kernel, window->x.kernel, window->channels / window->groups},
        {window->y.dilation * x->row_stride, window->x.dilation * window->channels, 1}};
    return values;
}

// out [rows, outputs] = the patches, or their transpose, x b [depth, outputs].
TK__PRIVATE void tk__patch_product(tk_context *tk, tk__window window, const tk__product_output *out,
                                   const float *x, bool transposed, const float *b,
                                   int64_t outputs) {
    tk__padded padded = tk__prepare_input(tk, &window, x, outputs);
    if (!padded.data)
        return;
    tk__axis corners = tk__patch_corners(&window, &padded);
    tk__axis values = tk__patch_values(&window, &padded);
    tk__axis rows = transposed ? values : corners;
    tk__axis depth = transposed ? corners : values;
    tk__gemm gemm = tk__matrix_product(NULL, padded.data, transposed, b, false,
                                       tk__axis_length(&rows), outputs, tk__axis_length(&depth));
    gemm.a_rows = rows;
    gemm.a_depth = depth;
    gemm.out = *out;
    gemm.columns = outputs / window.groups;
    tk__run_groups(tk, &gemm, window.groups, window.channels / window.groups, gemm.columns);
    tk__free(tk, padded.data);
}

// Applies the bias and the activation to a bare product [rows, columns].
TK__PRIVATE void tk__finish_product(tk_context *tk, const tk__product_output *out, int64_t rows,
                                    int64_t columns) {
    tk_shape shape = TK_SHAPE(rows, columns);
    tk_shape row = TK_SHAPE(1, columns);
    if (out->bias)
        tk__broadcast_kernel(tk, TK__ADD, out->c, &shape, out->c, &shape, out->bias, &row);
    if (out->activated)
        tk__activation_kernel(tk, out->activation, out->activated, out->c, NULL, rows * columns);
}

// y [pixels, out] = patches [pixels, KH * KW * in] x filters [KH * KW * in, out].
TK__PRIVATE void tk__conv_kernel(tk_context *tk, const tk__window *window,
                                 const tk__product_output *out, const float *x,
                                 const float *filters, int64_t outputs) {
    if (tk__takes_winograd(window, outputs)) {
        tk__winograd_forward(tk, window, out->c, x, filters, outputs);
        tk__finish_product(tk, out, window->images * window->y.output * window->x.output, outputs);
        return;
    }
    tk__patch_product(tk, *window, out, x, false, filters, outputs);
}

TK__PRIVATE tk__product_output tk__bare_output(float *c) {
    tk__product_output out = TK__ZERO;
    out.c = c;
    return out;
}

// d_filters = the transposed patches x dy.
TK__PRIVATE void tk__conv_filter_gradient(tk_context *tk, const tk__window *window,
                                          float *d_filters, const float *x, const float *dy,
                                          int64_t outputs) {
    tk__product_output out = tk__bare_output(d_filters);
    if (tk__takes_winograd(window, outputs))
        tk__winograd_filter_gradient(tk, window, d_filters, x, dy, outputs);
    else
        tk__patch_product(tk, *window, &out, x, true, dy, outputs);
}

// Along one axis, the inputs phase, phase + stride, ... all meet the same taps of the filter,
// first_tap, first_tap + tap_step, ..., and from one tap to the next the output steps back.
typedef struct tk__phase {
    int64_t inputs;
    int64_t taps;
    int64_t first_tap;
    int64_t tap_step;
    int64_t first_output; // of the first input, at the first tap
    int64_t output_step;
} tk__phase;

TK__PRIVATE tk__phase tk__phase_of(const tk__slide *slide, int64_t phase) {
    tk__phase result = TK__ZERO;
    result.inputs = tk__ceil_div(slide->input - phase, slide->stride);
    // Downwards, so that the first tap is the last one found.
    for (int64_t tap = slide->kernel - 1; tap >= 0; tap--) {
        int64_t start = phase + slide->padding - tap * slide->dilation;
        if (start % slide->stride != 0)
            continue;
        if (result.taps++ > 0) {
            result.tap_step = result.first_tap - tap;
            result.output_step = start / slide->stride - result.first_output;
        }
        result.first_tap = tap;
        result.first_output = start / slide->stride;
    }
    return result;
}

// How far the phases reach past both ends of the outputs.
TK__PRIVATE tk__border tk__gradient_border(const tk__slide *slide) {
    tk__border border;
    border.begin = tk__max(tk__window_extent(slide) - 1 - slide->padding, 0) / slide->stride;
    int64_t last = (slide->input - 1 + slide->padding) / slide->stride;
    border.end = tk__max(last + 1 - slide->output, 0);
    return border;
}

// Zeroes rows of a product's C.
TK__TASK(tk__zero_rows_task, tk__gemm) {
    int64_t offsets[64];
    for (int64_t first = begin; first < end; first += 64) {
        int64_t count = tk__min(64, end - first);
        tk__axis_offsets(&job->c_rows, first, count, offsets);
        for (int64_t r = 0; r < count; r++)
            memset(job->out.c + offsets[r], 0, (size_t)job->columns * sizeof(float));
    }
}

// One phase of dx. `dy` points at the first real output, inside its border.
TK__PRIVATE void tk__phase_gradient(tk_context *tk, const tk__window *window, float *dx,
                                    const float *filters, const tk__padded *dy, int64_t outputs,
                                    int64_t phase_y, int64_t phase_x) {
    const tk__slide *y = &window->y;
    const tk__slide *x = &window->x;
    tk__phase rows = tk__phase_of(y, phase_y);
    tk__phase columns = tk__phase_of(x, phase_x);
    int64_t channels = window->channels;
    int64_t row_size = x->input * channels;
    tk__axis pixels = {{window->images, rows.inputs, columns.inputs},
                       {y->input * row_size, y->stride * row_size, x->stride * channels}};
    tk__gemm gemm = TK__ZERO;
    gemm.out.c = dx + phase_y * row_size + phase_x * channels;
    gemm.c_rows = pixels;
    gemm.columns = channels;
    if (rows.taps * columns.taps * outputs == 0) {
        tk__parallel(tk, tk__axis_length(&pixels), tk__grain(channels), tk__zero_rows_task, &gemm);
        return;
    }
    int64_t group_outputs = outputs / window->groups;
    int64_t tap_size = channels / window->groups * outputs;
    tk__axis dy_pixels = {{window->images, rows.inputs, columns.inputs},
                          {dy->image_stride, dy->row_stride, outputs}};
    tk__axis dy_taps = {{rows.taps, columns.taps, group_outputs},
                        {-rows.output_step * dy->row_stride, -columns.output_step * outputs, 1}};
    tk__axis filter_taps = {{rows.taps, columns.taps, group_outputs},
                            {rows.tap_step * x->kernel * tap_size, columns.tap_step * tap_size, 1}};
    gemm.a = dy->data + (rows.first_output * dy->row_stride + columns.first_output * outputs);
    gemm.a_rows = dy_pixels;
    gemm.a_depth = dy_taps;
    gemm.b = filters + (rows.first_tap * x->kernel + columns.first_tap) * tap_size;
    gemm.b_depth = filter_taps;
    gemm.b_column_stride = outputs;
    gemm.columns = channels / window->groups;
    tk__run_groups(tk, &gemm, window->groups, group_outputs, group_outputs);
}

// Each phase of dx is a dense convolution of dy, so nothing is scattered or added twice.
TK__PRIVATE void tk__gradient_by_phases(tk_context *tk, const tk__window *window, float *dx,
                                        const float *filters, const float *dy, int64_t outputs) {
    const tk__slide *y = &window->y;
    const tk__slide *x = &window->x;
    tk__border y_border = tk__gradient_border(y);
    tk__border x_border = tk__gradient_border(x);
    tk__padded padded = tk__pad_images(
        tk, dy, TK_SHAPE(window->images, y->output, x->output, outputs), y_border, x_border);
    if (!padded.data)
        return;
    tk__padded inside = padded;
    inside.data += y_border.begin * padded.row_stride + x_border.begin * outputs;
    for (int64_t phase_y = 0; phase_y < tk__min(y->stride, y->input); phase_y++) {
        for (int64_t phase_x = 0; phase_x < tk__min(x->stride, x->input); phase_x++)
            tk__phase_gradient(tk, window, dx, filters, &inside, outputs, phase_y, phase_x);
    }
    tk__free(tk, padded.data);
}

TK__PRIVATE void tk__conv_input_gradient(tk_context *tk, const tk__window *window, float *dx,
                                         const float *filters, const float *dy, int64_t outputs) {
    int64_t pixels = tk__input_pixels(window);
    if (pixels * window->channels == 0)
        return;
    if (tk__takes_winograd(window, outputs)) {
        tk__winograd_input_gradient(tk, window, dx, filters, dy, outputs);
        return;
    }
    if (!tk__has_multiplier(window, outputs)) {
        tk__gradient_by_phases(tk, window, dx, filters, dy, outputs);
        return;
    }
    tk__window wide = tk__depthwise_window(window, outputs);
    float *d_repeated = tk__new_floats(tk, pixels * outputs);
    if (d_repeated)
        tk__gradient_by_phases(tk, &wide, d_repeated, filters, dy, outputs);
    if (!tk_failed(tk))
        tk__repeat_kernel(tk, tk__sum_repeats_task, dx, d_repeated, pixels * window->channels,
                          outputs / window->channels);
    tk__free(tk, d_repeated);
}

// ===== kernels/pooling.h =========================================================================
// Max pooling over [N, H, W, C].

typedef struct tk__pooling_job {
    const tk_context *tk;
    const tk__window *window;
    float *target;
    const float *source;
    float *winners;            // written by max pooling that will have a backward pass
    const float *past_winners; // read by that pass
} tk__pooling_job;

TK__PRIVATE int64_t tk__image_size(const tk__window *window) {
    return window->y.input * window->x.input * window->channels;
}

TK__TASK(tk__pooling_task, tk__pooling_job) {
    const tk__window *window = job->window;
    for (int64_t row = begin; row < end; row++) {
        const float *image = job->source + row / window->y.output * tk__image_size(window);
        int64_t at = row * window->x.output * window->channels;
        int64_t out_y = row % window->y.output;
        float *winners = job->winners ? job->winners + at : NULL;
        tk__simd(job->tk, max_pool_row)(window, job->target + at, winners, image, out_y);
    }
}

TK__PRIVATE void tk__pooling_kernel(tk_context *tk, const tk__window *window, float *y,
                                    float *winners, const float *x) {
    tk__pooling_job job = {tk, window, y, x, winners, NULL};
    int64_t row_work = window->x.input * window->channels * window->y.kernel;
    tk__parallel(tk, window->images * window->y.output, tk__grain(row_work), tk__pooling_task,
                 &job);
}

// Whether every input lies in some window.
TK__PRIVATE bool tk__windows_cover(const tk__slide *slide) {
    return slide->stride <= slide->kernel &&
           tk__inputs_of(slide, slide->output - 1).end == slide->input;
}

// Windows may overlap, so a task takes whole images. The first window to reach a pixel writes it,
// so an image is zeroed only if the windows leave gaps.
TK__TASK(tk__unpooling_task, tk__pooling_job) {
    const tk__window *window = job->window;
    bool has_gaps = !tk__windows_cover(&window->y) || !tk__windows_cover(&window->x);
    for (int64_t image = begin; image < end; image++) {
        float *dx = job->target + image * tk__image_size(window);
        if (has_gaps)
            memset(dx, 0, (size_t)tk__image_size(window) * sizeof(float));
        for (int64_t out_y = 0; out_y < window->y.output; out_y++) {
            int64_t at = (image * window->y.output + out_y) * window->x.output * window->channels;
            const float *winners = job->past_winners + at;
            tk__simd(job->tk, unpool_row)(window, dx, job->source + at, winners, out_y);
        }
    }
}

TK__PRIVATE void tk__unpooling_kernel(tk_context *tk, const tk__window *window, float *dx,
                                      const float *winners, const float *dy) {
    tk__pooling_job job = {tk, window, dx, dy, NULL, winners};
    tk__parallel(tk, window->images, tk__grain(tk__image_size(window)), tk__unpooling_task, &job);
}

// ===== kernels/softmax.h =========================================================================
// Softmax, its logarithm, cross-entropy and sampling over the rows of x [rows, classes]. Each row
// is shifted by its largest value first, so that no logit is too large.

typedef struct tk__softmax_job {
    const tk_context *tk;
    float *out;
    const float *x;
    const float *dy;
    int64_t classes;
} tk__softmax_job;

TK__TASK(tk__softmax_task, tk__softmax_job) {
    int64_t classes = job->classes;
    for (int64_t at = begin * classes; at < end * classes; at += classes) {
        float *out = job->out + at;
        const float *x = job->x + at;
        if (job->dy) {
            tk__simd(job->tk, softmax_backward)(out, x, job->dy + at, classes);
            continue;
        }
        float largest = tk__simd(job->tk, largest)(x, classes);
        float share = 1 / tk__simd(job->tk, shifted_exp)(out, x, classes, largest, 1);
        tk__simd(job->tk, arithmetic)(TK__MUL, out, out, 1, &share, 0, classes);
    }
}

// Without `dy`, the softmax of `x`. With it, the input's gradient, where `x` is the softmax.
TK__PRIVATE void tk__softmax_kernel(tk_context *tk, float *out, const float *x, const float *dy,
                                    int64_t rows, int64_t classes) {
    tk__softmax_job job = {tk, out, x, dy, classes};
    tk__parallel(tk, rows, tk__grain(4 * classes), tk__softmax_task, &job);
}

TK__TASK(tk__log_softmax_task, tk__softmax_job) {
    int64_t classes = job->classes;
    for (int64_t at = begin * classes; at < end * classes; at += classes) {
        float *out = job->out + at;
        const float *x = job->x + at;
        if (job->dy) {
            tk__simd(job->tk, log_softmax_backward)(out, x, job->dy + at, classes);
            continue;
        }
        float largest = tk__simd(job->tk, largest)(x, classes);
        float log_sum = logf(tk__simd(job->tk, shifted_exp)(NULL, x, classes, largest, 1));
        // One at a time, because a huge `largest` would swallow `log_sum`.
        tk__simd(job->tk, arithmetic)(TK__SUB, out, x, 1, &largest, 0, classes);
        tk__simd(job->tk, arithmetic)(TK__SUB, out, out, 1, &log_sum, 0, classes);
    }
}

// The same for the logarithm of the softmax.
TK__PRIVATE void tk__log_softmax_kernel(tk_context *tk, float *out, const float *x, const float *dy,
                                        int64_t rows, int64_t classes) {
    tk__softmax_job job = {tk, out, x, dy, classes};
    tk__parallel(tk, rows, tk__grain(4 * classes), tk__log_softmax_task, &job);
}

typedef struct tk__categorical_job {
    const tk_context *tk;
    int32_t *choices;
    const float *logits;
    int64_t classes;
    uint64_t key;
} tk__categorical_job;

// Lays the weights end to end, and finds the one at `position`, from 0 up to 1. The sums are
// doubles, so that a rare class late in a long row keeps its chance. -1 if a weight is NaN.
TK__PRIVATE int32_t tk__weighted_choice(const float *weights, int64_t count, double position) {
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += (double)weights[i];
    double passed = 0;
    for (int64_t i = 0; i < count; i++) {
        passed += (double)weights[i];
        if (passed > position * total)
            return (int32_t)i;
    }
    return -1;
}

TK__TASK(tk__categorical_task, tk__categorical_job) {
    float *weights = (float *)tk__scratch(job->tk, thread);
    for (int64_t row = begin; row < end; row++) {
        const float *logits = job->logits + row * job->classes;
        float largest = tk__simd(job->tk, largest)(logits, job->classes);
        tk__simd(job->tk, shifted_exp)(weights, logits, job->classes, largest, 1);
        double position = (double)(tk__subkey(job->key, (uint64_t)row) >> 16) * 0x1p-48;
        job->choices[row] = tk__weighted_choice(weights, job->classes, position);
    }
}

// Draws a class for each row, or gives -1 for one that has no softmax.
TK__PRIVATE void tk__categorical_kernel(tk_context *tk, int32_t *choices, const float *logits,
                                        int64_t rows, int64_t classes) {
    if (!tk__reserve_scratch(tk, (size_t)classes * sizeof(float)))
        return;
    tk__categorical_job job = {tk, choices, logits, classes, tk__next_key(tk, TK__STREAM_OPS)};
    tk__parallel(tk, rows, tk__grain(8 * classes), tk__categorical_task, &job);
}

typedef struct tk__entropy_job {
    const tk_context *tk;
    const float *logits;
    const int32_t *labels;
    int64_t classes;
    int32_t ignored;
    float *normalizers; // [rows, 2]: the largest logit, and the sum of the shifted exponentials
    float *out;         // the rows' losses, or the logits' gradient, which may overwrite them
    const float *d_losses;
} tk__entropy_job;

TK__TASK(tk__entropy_task, tk__entropy_job) {
    for (int64_t row = begin; row < end; row++) {
        job->out[row] = 0;
        if (job->labels[row] == job->ignored)
            continue;
        const float *logits = job->logits + row * job->classes;
        float largest = tk__simd(job->tk, largest)(logits, job->classes);
        float sum = tk__simd(job->tk, shifted_exp)(NULL, logits, job->classes, largest, 1);
        job->normalizers[2 * row] = largest;
        job->normalizers[2 * row + 1] = sum;
        job->out[row] = (largest - logits[job->labels[row]]) + logf(sum);
    }
}

// The gradient is the softmax, less one at the label.
TK__TASK(tk__entropy_backward_task, tk__entropy_job) {
    for (int64_t row = begin; row < end; row++) {
        float *out = job->out + row * job->classes;
        if (job->labels[row] == job->ignored) {
            memset(out, 0, (size_t)job->classes * sizeof(float));
            continue;
        }
        const float *normalizer = job->normalizers + 2 * row;
        float grad = job->d_losses[row];
        tk__simd(job->tk, shifted_exp)(out, job->logits + row * job->classes, job->classes,
                                       normalizer[0], grad / normalizer[1]);
        out[job->labels[row]] -= grad;
    }
}

TK__PRIVATE void tk__entropy_kernel(tk_context *tk, const tk__entropy_job *job, int64_t rows) {
    tk__parallel(tk, rows, tk__grain(4 * job->classes),
                 job->d_losses ? tk__entropy_backward_task : tk__entropy_task, job);
}

// ===== kernels/update.h ==========================================================================
// Sweeps over many parameters: an optimizer step, a blend, clipping, and the gradients' norm. All
// parameters form one job, so small ones cost no trip to the pool.

typedef struct tk__update_job {
    const tk_context *tk;
    const tk__update *updates;
} tk__update_job;

TK__PRIVATE void tk__apply_rule(const tk_context *tk, const tk__update *update, int64_t begin,
                                int64_t end) {
    switch (update->rule) {
    case TK__RULE_SGD:
        tk__simd(tk, sgd)(*update, begin, end);
        break;
    case TK__RULE_ADAM:
        tk__simd(tk, adam)(*update, begin, end);
        break;
    case TK__RULE_RMSPROP:
        tk__simd(tk, rmsprop)(*update, begin, end);
        break;
    case TK__RULE_BLEND:
        tk__simd(tk, blend)(*update, begin, end);
        break;
    case TK__RULE_CLIP:
        tk__simd(tk, clip)(*update, begin, end);
        break;
    }
}

// `begin` and `end` count through all the parameters' elements, one parameter after another.
TK__TASK(tk__update_task, tk__update_job) {
    for (const tk__update *update = job->updates; end > 0; update++) {
        int64_t first = tk__max(begin, 0);
        int64_t stop = tk__min(end, update->count);
        if (first < stop)
            tk__apply_rule(job->tk, update, first, stop);
        begin -= update->count;
        end -= update->count;
    }
}

TK__PRIVATE void tk__update_kernel(tk_context *tk, const tk__update *updates, int count) {
    int64_t elements = 0;
    for (int i = 0; i < count; i++)
        elements += updates[i].count;
    tk__update_job job = {tk, updates};
    tk__parallel(tk, elements, TK__GRAIN, tk__update_task, &job);
}

#define TK__NORM_CHUNK 4096

typedef struct tk__gradient_norm_job {
    const tk_context *tk;
    const tk__update *updates;
    double *sums; // for each chunk
} tk__gradient_norm_job;

// An exploding gradient, which is what clipping is for, may have squares too large for a float.
TK__PRIVATE double tk__chunk_squares(const tk_context *tk, const float *x, int64_t count) {
    double sum = (double)tk__simd(tk, squared_norm)(x, count);
    if (tk__is_finite(sum))
        return sum;
    sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)x[i] * (double)x[i];
    return sum;
}

// `begin` and `end` count through all the gradients' chunks.
TK__TASK(tk__gradient_norm_task, tk__gradient_norm_job) {
    int64_t first = 0; // the number of this gradient's first chunk
    for (const tk__update *update = job->updates; first < end; update++) {
        int64_t next = first + tk__ceil_div(update->count, TK__NORM_CHUNK);
        for (int64_t chunk = tk__max(begin, first); chunk < tk__min(end, next); chunk++) {
            int64_t at = (chunk - first) * TK__NORM_CHUNK;
            job->sums[chunk] = tk__chunk_squares(job->tk, update->gradient + at,
                                                 tk__min(TK__NORM_CHUNK, update->count - at));
        }
        first = next;
    }
}

// The 2-norm of all the updates' gradients. Chunks of a fixed length are added in order.
TK__PRIVATE double tk__gradient_norm_kernel(tk_context *tk, const tk__update *updates, int count) {
    int64_t chunks = 0;
    for (int i = 0; i < count; i++)
        chunks += tk__ceil_div(updates[i].count, TK__NORM_CHUNK);
    tk__gradient_norm_job job = {tk, updates, TK__NEW(tk, double, chunks)};
    if (!job.sums)
        return (double)NAN;
    tk__parallel(tk, chunks, 4 * tk__grain(TK__NORM_CHUNK), tk__gradient_norm_task, &job);
    double sum = 0;
    for (int64_t chunk = 0; chunk < chunks; chunk++)
        sum += job.sums[chunk];
    tk__free(tk, job.sums);
    return sqrt(sum);
}

// ===== tensor/tensor.h ===========================================================================
// Tensors, and the table that turns handles into them.
// How a tensor's values lie in memory. Users see only the logical, row-major order.

typedef enum tk__layout {
    TK__ROW_MAJOR,
    TK__CHANNELS_LAST, // images [N, C, H, W], stored as [N, H, W, C]
    TK__FILTER         // filters [out, in, KH, KW], stored as [KH, KW, in, out]
} tk__layout;

// The values go when the handle is dropped. The rest stays while a node of the tape refers to it.
// Blocks are shared freely and copied on writing, so what a node has saved never changes.
typedef struct tk__tensor {
    tk_tensor handle;
    tk_dtype dtype;
    tk__layout layout;
    tk_shape shape;
    void *data;
    float *grad;     // in the same layout; NULL when absent
    bool needs_grad; // it is, or was made from, a tensor that keeps its gradient
    bool keeps_grad; // a parameter, or marked by tk_require_grad
    bool is_spent;   // the node that made it has had its backward pass
    int references;  // the handle, and nodes
    int owners;      // modules and optimizers, if it is a weight
    uint64_t serial; // when it was made, in a scope; zero outside scopes
    struct tk__tensor *older;
    struct tk__tensor *newer;
} tk__tensor;

#define TK__MAX_SAVED (TK_MAX_OP_INPUTS + 2)

// One op on the tape. The op's settings follow it in memory.
typedef struct tk__node {
    const char *op;
    void (*backward)(tk_context *tk, struct tk__node *node);
    void (*release)(tk_context *tk, struct tk__node *node); // frees what the settings hold, if any
    tk__tensor *output;
    tk__tensor *inputs[TK_MAX_OP_INPUTS];
    bool wants_grad[TK_MAX_OP_INPUTS];
    const void *saved[TK__MAX_SAVED]; // the blocks that backward will read
    float *grad;                      // the output's, during backward
    uint64_t serial;
    struct tk__node *older;
} tk__node;

typedef struct tk__slot {
    tk__tensor *tensor;
    uint32_t generation;
    uint32_t next_free; // counted from 1
} tk__slot;

// Tensors and nodes are listed in the order of their making, so a scope is just a serial number.
typedef struct tk__tape {
    tk__slot *slots;
    uint32_t slot_count;
    uint32_t first_free; // counted from 1
    uint64_t serial;
    tk__tensor *newest_tensor;
    tk__node *newest_node;
} tk__tape;

TK__PRIVATE int64_t tk__numel(const tk__tensor *x) {
    return tk__count(&x->shape);
}

TK__PRIVATE float *tk__values(const tk__tensor *x) {
    return x ? (float *)x->data : NULL;
}

TK__PRIVATE tk__text tk__shape_of(const tk__tensor *x) {
    return tk__shape_text(&x->shape);
}

TK__PRIVATE tk_tensor tk__handle(const tk__tensor *x) {
    return x ? x->handle : TK_NO_TENSOR;
}

// Stored axis i is the logical axis order[i].
TK__PRIVATE tk_axes tk__storage_order(tk__layout layout, int rank) {
    if (layout == TK__ROW_MAJOR)
        return tk__identity_order(rank);
    return layout == TK__CHANNELS_LAST ? TK_AXES(0, 2, 3, 1) : TK_AXES(2, 3, 1, 0);
}

TK__PRIVATE tk_shape tk__stored_shape(const tk__tensor *x) {
    tk_axes order = tk__storage_order(x->layout, x->shape.rank);
    return tk__reordered(&x->shape, &order);
}

TK__PRIVATE void tk__unreference(tk_context *tk, tk__tensor *x) {
    if (!x || --x->references > 0)
        return;
    tk__free(tk, x->grad);
    tk__free(tk, x);
}

TK__PRIVATE void tk__leave_scope(tk_context *tk, tk__tensor *x) {
    if (x->serial == 0)
        return;
    x->serial = 0;
    if (x->older)
        x->older->newer = x->newer;
    if (x->newer)
        x->newer->older = x->older;
    else
        tk->tape->newest_tensor = x->older;
}

TK__PRIVATE void tk__drop(tk_context *tk, tk__tensor *x) {
    tk__slot *slot = &tk->tape->slots[x->handle.slot];
    slot->tensor = NULL;
    slot->generation = slot->generation % UINT32_MAX + 1;
    slot->next_free = tk->tape->first_free;
    tk->tape->first_free = x->handle.slot + 1;
    tk__leave_scope(tk, x);
    tk__free(tk, x->data);
    x->data = NULL;
    tk__unreference(tk, x);
}

TK__PRIVATE void tk__free_node(tk_context *tk, tk__node *node) {
    if (node->release)
        node->release(tk, node);
    for (int i = 0; i < TK__MAX_SAVED; i++)
        tk__free(tk, node->saved[i]);
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++)
        tk__unreference(tk, node->inputs[i]);
    tk__unreference(tk, node->output);
    tk__free(tk, node->grad);
    tk__free(tk, node);
}

TK__PRIVATE void tk__free_nodes_since(tk_context *tk, uint64_t serial) {
    while (tk->tape->newest_node && tk->tape->newest_node->serial >= serial) {
        tk__node *node = tk->tape->newest_node;
        tk->tape->newest_node = node->older;
        tk__free_node(tk, node);
    }
}

TK__PRIVATE void tk__destroy_tape(tk_context *tk) {
    tk__free_nodes_since(tk, 0);
    for (uint32_t slot = 0; slot < tk->tape->slot_count; slot++) {
        if (tk->tape->slots[slot].tensor)
            tk__drop(tk, tk->tape->slots[slot].tensor);
    }
    tk__free(tk, tk->tape->slots);
    tk__free(tk, tk->tape);
    tk->tape = NULL;
}

TK__PRIVATE bool tk__ensure_free_slot(tk_context *tk) {
    if (!tk->tape)
        tk->tape = TK__NEW(tk, tk__tape, 1);
    tk__tape *tape = tk->tape;
    if (!tape || tape->first_free)
        return tape != NULL;
    tk->destroy_tape = tk__destroy_tape;
    tk__slot *slots = (tk__slot *)tk__grow(tk, tape->slots, tape->slot_count, sizeof *slots);
    if (!slots)
        return false;
    // Generations start apart in each context, so that another's handle is not taken for ours.
    tk__slot slot = {NULL, (uint32_t)tk__subkey((uintptr_t)tk, tape->slot_count) | 1, 0};
    slots[tape->slot_count++] = slot;
    tape->slots = slots;
    tape->first_free = tape->slot_count;
    return true;
}

// A tensor in the innermost scope that takes the block `data` over, even if this fails.
TK__PRIVATE tk__tensor *tk__wrap(tk_context *tk, void *data, tk_dtype dtype, tk_shape shape,
                                 tk__layout layout) {
    tk__tensor *x =
        data && !tk_failed(tk) && tk__ensure_free_slot(tk) ? TK__NEW(tk, tk__tensor, 1) : NULL;
    if (!x) {
        tk__free(tk, data);
        return NULL;
    }
    tk__tape *tape = tk->tape;
    tk__slot *slot = &tape->slots[tape->first_free - 1];
    x->handle.slot = tape->first_free - 1;
    x->handle.generation = slot->generation;
    tape->first_free = slot->next_free;
    slot->tensor = x;
    x->dtype = dtype;
    x->layout = layout;
    x->shape = shape;
    x->data = data;
    x->references = 1;
    x->serial = ++tape->serial;
    x->older = tape->newest_tensor;
    if (x->older)
        x->older->newer = x;
    tape->newest_tensor = x;
    return x;
}

// Its values are uninitialised. Both types take four bytes.
TK__PRIVATE tk__tensor *tk__new_tensor(tk_context *tk, tk_dtype dtype, tk_shape shape,
                                       tk__layout layout) {
    if (tk_failed(tk) || !tk__check_shape(tk, &shape))
        return NULL;
    return tk__wrap(tk, tk__new_floats(tk, tk__count(&shape)), dtype, shape, layout);
}

TK__PRIVATE tk__tensor *tk__new_like(tk_context *tk, const tk__tensor *x) {
    return x ? tk__new_tensor(tk, TK_DTYPE_F32, x->shape, x->layout) : NULL;
}

TK__PRIVATE tk__tensor *tk__detached(tk_context *tk, const tk__tensor *x) {
    return x ? tk__wrap(tk, tk__share(x->data), x->dtype, x->shape, x->layout) : NULL;
}

// Returns a block with the same `count` values and no other owner, in place of `block`. After a
// failure it returns NULL, and `block` is still the caller's.
TK__PRIVATE void *tk__unshared(tk_context *tk, void *block, int64_t count) {
    if (!tk__is_shared(block))
        return block;
    void *copy = tk__duplicate(tk, block, (size_t)count * sizeof(float));
    if (copy)
        tk__free(tk, block);
    return copy;
}

// Call this before changing a tensor's values in place.
TK__PRIVATE bool tk__make_writable(tk_context *tk, tk__tensor *x) {
    void *data = tk__unshared(tk, x->data, tk__numel(x));
    if (data)
        x->data = data;
    return data != NULL;
}

TK__PRIVATE void tk__disown(tk_context *tk, tk__tensor *weight) {
    if (--weight->owners == 0)
        tk__drop(tk, weight);
}

TK__PRIVATE tk__tensor *tk__find(const tk_context *tk, tk_tensor x) {
    if (!tk || !tk->tape || x.slot >= tk->tape->slot_count)
        return NULL;
    const tk__slot *slot = &tk->tape->slots[x.slot];
    return slot->generation == x.generation ? slot->tensor : NULL;
}

// The tensor behind an argument, which messages call `what`. NULL after any failure.
TK__PRIVATE tk__tensor *tk__argument(tk_context *tk, tk_tensor handle, const char *what) {
    if (tk_failed(tk) || !tk__check_given(tk, handle.generation != 0, what))
        return NULL;
    tk__tensor *x = tk__find(tk, handle);
    if (!x)
        tk__raise(tk, TK_ERR_STATE,
                  "%s has expired: its scope ended, it was dropped, or it is another context's "
                  "(tk_keep makes a tensor outlive its scope)",
                  what);
    return x;
}

TK__PRIVATE const char *tk__kind_of_values(tk_dtype dtype) {
    return dtype == TK_DTYPE_F32 ? "floats" : "integers";
}

TK__PRIVATE tk__tensor *tk__typed_argument(tk_context *tk, tk_tensor handle, tk_dtype dtype,
                                           const char *what) {
    tk__tensor *x = tk__argument(tk, handle, what);
    if (!x || x->dtype == dtype)
        return x;
    tk__raise(tk, TK_ERR_SHAPE, "%s %s must hold %s, not %s", what, tk__shape_of(x).text,
              tk__kind_of_values(dtype), tk__kind_of_values(x->dtype));
    return NULL;
}

TK__PRIVATE tk__tensor *tk__float_argument(tk_context *tk, tk_tensor handle, const char *what) {
    return tk__typed_argument(tk, handle, TK_DTYPE_F32, what);
}

// An optional vector of `length` floats, such as a bias. Check tk_failed afterwards.
TK__PRIVATE tk__tensor *tk__optional_vector(tk_context *tk, tk_tensor handle, int64_t length,
                                            const char *what) {
    tk__tensor *x = handle.generation != 0 ? tk__float_argument(tk, handle, what) : NULL;
    if (x && (x->shape.rank != 1 || x->shape.dims[0] != length))
        tk__raise(tk, TK_ERR_SHAPE, "%s is %s, but must be [%lld]", what, tk__shape_of(x).text,
                  (long long)length);
    return x;
}

// `form` describes the expected shape, as "[N, C, H, W]".
TK__PRIVATE bool tk__check_form(tk_context *tk, const tk__tensor *x, bool fits, const char *what,
                                const char *form) {
    return tk__check(tk, fits, TK_ERR_SHAPE, "%s is %s, but must be %s", what, tk__shape_of(x).text,
                     form);
}

// ===== tensor/scope.h ============================================================================
// How long tensors live.

TK_API tk_scope tk_scope_begin(tk_context *tk) {
    tk_scope scope = {tk && tk->tape ? tk->tape->serial + 1 : 1};
    return scope;
}

TK_API void tk_scope_end(tk_context *tk, tk_scope scope) {
    if (!tk || !tk->tape || scope.first == 0)
        return;
    tk__free_nodes_since(tk, scope.first);
    while (tk->tape->newest_tensor && tk->tape->newest_tensor->serial >= scope.first)
        tk__drop(tk, tk->tape->newest_tensor);
}

// Drops the tensors made since `scope` began, but for the results and those whose gradient
// somebody wants to read. The tape stays, and holds on to just the values that it needs.
TK__PRIVATE void tk__drop_temporaries(tk_context *tk, tk_scope scope, const tk_tensor *results,
                                      int count) {
    tk__tensor *x = tk && tk->tape ? tk->tape->newest_tensor : NULL;
    while (x && x->serial >= scope.first) {
        tk__tensor *older = x->older;
        bool stays = x->keeps_grad;
        for (int i = 0; i < count; i++)
            stays = stays || tk__find(tk, results[i]) == x;
        if (!stays)
            tk__drop(tk, x);
        x = older;
    }
}

TK_API bool tk_exists(const tk_context *tk, tk_tensor x) {
    return tk__find(tk, x) != NULL;
}

TK_API tk_tensor tk_detach(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return TK_NO_TENSOR;
    return tk__handle(tk__detached(tk, tk__argument(tk, x, "the tensor")));
}

TK_API tk_tensor tk_keep(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return TK_NO_TENSOR;
    tk__tensor *kept = tk__detached(tk, tk__argument(tk, x, "the tensor"));
    if (kept)
        tk__leave_scope(tk, kept);
    return tk__handle(kept);
}

TK_API void tk_drop(tk_context *tk, tk_tensor x) {
    tk__tensor *tensor = tk__find(tk, x);
    if (tensor && tensor->owners == 0)
        tk__drop(tk, tensor);
    else if (tensor && tk__enter(tk, __func__))
        tk__raise(tk, TK_ERR_ARGUMENT, "the tensor is a weight: release its module instead");
}

// ===== tensor/tape.h =============================================================================
// Recording ops, and the backward pass: the tape is walked from the newest node to the oldest,
// and each node whose output has a gradient hands gradients to its inputs.

TK_API bool tk_set_grad_enabled(tk_context *tk, bool enabled) {
    if (!tk)
        return false;
    bool before = !tk->no_grad;
    tk->no_grad = !enabled;
    return before;
}

TK_API void tk_detect_nan(tk_context *tk, bool enabled) {
    if (tk)
        tk->detect_nan = enabled;
}

TK__PRIVATE bool tk__holds_nan(const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (tk__is_nan(values[i]))
            return true;
    }
    return false;
}

TK__PRIVATE bool tk__will_record(const tk_context *tk, const tk__tensor *input) {
    return input && input->needs_grad && !tk->no_grad;
}

// The same as tk__record, but whether or not an input needs a gradient.
TK__PRIVATE tk__node *tk__add_node(tk_context *tk, void (*backward)(tk_context *, tk__node *),
                                   tk__tensor *output, tk__tensor *const *inputs, int count,
                                   const void *settings, size_t settings_size) {
    tk__node *node = (tk__node *)tk__allocate_zeroed(tk, 1, sizeof *node + settings_size);
    if (!node)
        return NULL;
    tk__copy_or_zero(node + 1, settings, settings_size);
    for (int i = 0; i < count; i++) {
        if (!inputs[i])
            continue;
        node->inputs[i] = inputs[i];
        node->wants_grad[i] = inputs[i]->needs_grad;
        inputs[i]->references++;
    }
    node->op = tk->call;
    node->backward = backward;
    node->output = output;
    output->references++;
    output->needs_grad = true;
    node->serial = ++tk->tape->serial;
    node->older = tk->tape->newest_node;
    tk->tape->newest_node = node;
    return node;
}

// Puts an op on the tape with a copy of its settings. Returns NULL if no input needs a gradient;
// otherwise the caller saves what `backward` will read. Inputs may be NULL.
TK__PRIVATE tk__node *tk__record(tk_context *tk, void (*backward)(tk_context *, tk__node *),
                                 tk__tensor *output, tk__tensor *const *inputs, int count,
                                 const void *settings, size_t settings_size) {
    bool is_needed = false;
    for (int i = 0; i < count; i++)
        is_needed = is_needed || tk__will_record(tk, inputs[i]);
    if (!output || !is_needed || tk_failed(tk))
        return NULL;
    return tk__add_node(tk, backward, output, inputs, count, settings, settings_size);
}

#define TK__SETTINGS(type, node) ((const type *)(const void *)((node) + 1))

TK__PRIVATE const float *tk__saved(const tk__node *node, int index) {
    return (const float *)node->saved[index];
}

// A block for the gradient of an input, or NULL if it wants none or memory is out.
TK__PRIVATE float *tk__new_gradient(tk_context *tk, const tk__node *node, int input) {
    if (!node->wants_grad[input] || tk_failed(tk))
        return NULL;
    return tk__new_floats(tk, tk__numel(node->inputs[input]));
}

// A block for a gradient that is worked out element by element from the output's: that very
// block if nobody else has it, since it is in the cache.
TK__PRIVATE float *tk__reuse_gradient(tk_context *tk, const tk__node *node) {
    if (!tk__is_shared(node->grad))
        return (float *)tk__share(node->grad);
    return tk__new_floats(tk, tk__numel(node->output));
}

// Takes the block `grad` over. The first gradient of a tensor is moved in; later ones are added.
TK__PRIVATE void tk__accumulate(tk_context *tk, tk__tensor *x, float *grad) {
    if (x->is_spent)
        tk__raise(tk, TK_ERR_STATE,
                  "an earlier backward pass has used up this part of the tape: add the losses and "
                  "call it once, or detach the shared tensor");
    if (!x->grad && !tk_failed(tk)) {
        x->grad = grad;
        return;
    }
    float *sum = NULL;
    if (!tk_failed(tk))
        sum =
            tk__is_shared(x->grad) ? tk__new_floats(tk, tk__numel(x)) : (float *)tk__share(x->grad);
    if (sum) {
        tk__arithmetic_kernel(tk, TK__ADD, sum, x->grad, grad, tk__numel(x));
        tk__free(tk, x->grad);
        x->grad = sum;
    }
    tk__free(tk, grad);
}

// Hands the block `grad`, which may be NULL, to an input.
TK__PRIVATE void tk__give_gradient(tk_context *tk, const tk__node *node, int input, float *grad) {
    if (!grad)
        return;
    tk__tensor *x = node->inputs[input];
    if (!node->wants_grad[input]) {
        tk__free(tk, grad);
        return;
    }
    if (tk->detect_nan && !tk_failed(tk) && tk__holds_nan(grad, tk__numel(x)))
        tk__raise(tk, TK_ERR_NUMERIC, "%s made a NaN in the gradient of its input %d, %s", node->op,
                  input, tk__shape_of(x).text);
    tk__accumulate(tk, x, grad);
}

// Runs the nodes since `scope` began that lie behind `root`, whose gradient is the block `seed`.
// Each is freed as soon as it has run. After a failure they are still freed, with their
// half-made gradients.
TK__PRIVATE void tk__run_backward(tk_context *tk, tk_scope scope, tk__tensor *root, float *seed) {
    if (!seed)
        return;
    tk__accumulate(tk, root, seed);
    tk__node **link = &tk->tape->newest_node;
    while (*link && (*link)->serial >= scope.first) {
        tk__node *node = *link;
        tk__tensor *output = node->output;
        if (!output->grad) {
            link = &node->older;
            continue;
        }
        *link = node->older;
        node->grad = output->grad;
        output->grad = output->keeps_grad ? (float *)tk__share(node->grad) : NULL;
        output->is_spent = true;
        if (!tk_failed(tk))
            node->backward(tk, node);
        tk__free_node(tk, node);
    }
}

TK_API void tk_backward(tk_context *tk, tk_tensor loss) {
    if (!tk__enter(tk, __func__))
        return;
    tk__tensor *root = tk__float_argument(tk, loss, "the loss");
    if (!root || !tk__check_form(tk, root, tk__numel(root) == 1, "the loss", "a single value"))
        return;
    if (!tk__check(tk, root->needs_grad, TK_ERR_STATE,
                   "the loss depends on no parameter, or was made with gradients disabled"))
        return;
    const float one = 1;
    tk_scope whole_tape = {1};
    tk__run_backward(tk, whole_tape, root, (float *)tk__duplicate(tk, &one, sizeof one));
}

TK_API tk_tensor tk_require_grad(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return TK_NO_TENSOR;
    tk__tensor *tensor = tk__float_argument(tk, x, "the tensor");
    if (!tensor)
        return TK_NO_TENSOR;
    tensor->needs_grad = true;
    tensor->keeps_grad = true;
    return x;
}

TK_API tk_tensor tk_grad(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return TK_NO_TENSOR;
    tk__tensor *tensor = tk__argument(tk, x, "the tensor");
    if (!tensor)
        return TK_NO_TENSOR;
    return tk__handle(
        tk__wrap(tk, tk__share(tensor->grad), TK_DTYPE_F32, tensor->shape, tensor->layout));
}

TK__PRIVATE void tk__pass_through(tk_context *tk, tk__node *node) {
    tk__give_gradient(tk, node, 0, (float *)tk__share(node->grad));
}

// The same stored values, seen in another shape or layout.
TK__PRIVATE tk__tensor *tk__view(tk_context *tk, tk__tensor *x, tk_shape shape, tk__layout layout) {
    tk__tensor *y = tk__wrap(tk, tk__share(x->data), x->dtype, shape, layout);
    tk__record(tk, tk__pass_through, y, &x, 1, NULL, 0);
    return y;
}

// A public op runs between these two. Its helpers pass NULL on after a failure, and whatever they
// make but the result is dropped at the end.
TK__PRIVATE tk_scope tk__op_begin(tk_context *tk, const char *name) {
    tk__enter(tk, name);
    return tk_scope_begin(tk);
}

TK__PRIVATE tk_tensor tk__op_end(tk_context *tk, tk_scope op, tk__tensor *result) {
    if (result && result->serial < op.first)
        result = tk__view(tk, result, result->shape, result->layout);
    if (result && tk->detect_nan && !tk_failed(tk) && result->dtype == TK_DTYPE_F32 &&
        tk__holds_nan(tk__values(result), tk__numel(result)))
        tk__raise(tk, TK_ERR_NUMERIC, "the result %s holds a NaN", tk__shape_of(result).text);
    if (tk_failed(tk)) {
        tk_scope_end(tk, op);
        return TK_NO_TENSOR;
    }
    tk_tensor handle = tk__handle(result);
    tk__drop_temporaries(tk, op, &handle, 1);
    return handle;
}

// ===== tensor/rearrange.h ========================================================================
// Ops that move values without changing them: reshaping, permuting, and changes of layout.

TK__PRIVATE void tk__rearrange_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__new_gradient(tk, node, 0);
    if (!dx)
        return;
    tk_shape shape = tk__stored_shape(node->output);
    tk_axes back = tk__inverse_order(TK__SETTINGS(tk_axes, node));
    tk__walk walk = tk__plan_permutation(&shape, &back);
    tk__permute_kernel(tk, dx, node->grad, &walk);
    tk__give_gradient(tk, node, 0, dx);
}

// Axis i of the result is axis order[i] of `x`, and it is stored in `layout`.
TK__PRIVATE tk__tensor *tk__rearrange(tk_context *tk, tk__tensor *x, tk_axes order,
                                      tk__layout layout) {
    if (!x)
        return NULL;
    tk_shape shape = tk__reordered(&x->shape, &order);
    tk_axes source_order = tk__storage_order(x->layout, shape.rank);
    tk_axes target_order = tk__storage_order(layout, shape.rank);
    tk_axes stored_at = tk__inverse_order(&source_order);
    tk_axes logical = tk__reordered(&order, &target_order);
    tk_axes stored = tk__reordered(&stored_at, &logical);
    tk_shape source_shape = tk__stored_shape(x);
    tk__walk walk = tk__plan_permutation(&source_shape, &stored);
    if (tk__moves_nothing(&walk))
        return tk__view(tk, x, shape, layout);
    tk__tensor *y = tk__new_tensor(tk, x->dtype, shape, layout);
    if (!y)
        return NULL;
    tk__permute_kernel(tk, y->data, x->data, &walk);
    tk__record(tk, tk__rearrange_backward, y, &x, 1, &stored, sizeof stored);
    return y;
}

// `x` itself if it is stored that way already.
TK__PRIVATE tk__tensor *tk__in_layout(tk_context *tk, tk__tensor *x, tk__layout layout) {
    if (!x || x->layout == layout)
        return x;
    return tk__rearrange(tk, x, tk__identity_order(x->shape.rank), layout);
}

TK__PRIVATE tk__tensor *tk__row_major(tk_context *tk, tk__tensor *x) {
    return tk__in_layout(tk, x, TK__ROW_MAJOR);
}

TK__PRIVATE tk__tensor *tk__reshape(tk_context *tk, tk__tensor *x, tk_shape shape) {
    if (!x || tk__same_shape(&x->shape, &shape))
        return x;
    x = tk__row_major(tk, x);
    return x ? tk__view(tk, x, shape, TK__ROW_MAJOR) : NULL;
}

// x [N, C, ...] in a form that is stored as [everything else, C].
TK__PRIVATE tk__tensor *tk__channels_innermost(tk_context *tk, tk__tensor *x) {
    if (x->shape.rank == 2)
        return x;
    if (x->shape.rank != 4)
        x = tk__reshape(
            tk, x,
            TK_SHAPE(x->shape.dims[0], x->shape.dims[1], 1, tk__span(&x->shape, 2, x->shape.rank)));
    return tk__in_layout(tk, x, TK__CHANNELS_LAST);
}

// Works out a size of -1, and checks that the element counts agree.
TK__PRIVATE bool tk__complete_shape(tk_context *tk, const tk__tensor *x, tk_shape *shape) {
    if (!tk__check_rank(tk, shape->rank))
        return false;
    tk_shape asked = *shape;
    int open = 0;
    while (open < shape->rank && shape->dims[open] != -1)
        open++;
    if (open < shape->rank)
        shape->dims[open] = 1;
    if (!tk__check_shape(tk, shape))
        return false;
    if (open < shape->rank && tk__count(shape) > 0)
        shape->dims[open] = tk__numel(x) / tk__count(shape);
    return tk__check(tk, tk__count(shape) == tk__numel(x), TK_ERR_SHAPE,
                     "the %lld elements of %s do not fit the shape %s", (long long)tk__numel(x),
                     tk__shape_of(x).text, tk__shape_text(&asked).text);
}

TK_API tk_tensor tk_reshape(tk_context *tk, tk_tensor x, tk_shape shape) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__argument(tk, x, "the input");
    if (!input || !tk__complete_shape(tk, input, &shape))
        return TK_NO_TENSOR;
    return tk__op_end(tk, op, tk__reshape(tk, input, shape));
}

// Turns negative axes into indices, and checks that none is named twice.
TK__PRIVATE bool tk__resolve_axes(tk_context *tk, const tk_shape *shape, tk_axes *axes) {
    if (!tk__check_rank(tk, axes->rank))
        return false;
    bool is_named[TK_MAX_RANK] = {false};
    for (int i = 0; i < axes->rank; i++) {
        int axis = 0;
        if (!tk__resolve_axis(tk, shape, axes->dims[i], &axis))
            return false;
        if (!tk__check(tk, !is_named[axis], TK_ERR_ARGUMENT, "axis %d is named twice", axis))
            return false;
        is_named[axis] = true;
        axes->dims[i] = axis;
    }
    return true;
}

TK_API tk_tensor tk_permute(tk_context *tk, tk_tensor x, tk_axes order) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__argument(tk, x, "the input");
    if (!input || !tk__resolve_axes(tk, &input->shape, &order))
        return TK_NO_TENSOR;
    if (!tk__check(tk, order.rank == input->shape.rank, TK_ERR_SHAPE,
                   "the order %s must name every axis of %s", tk__shape_text(&order).text,
                   tk__shape_of(input).text))
        return TK_NO_TENSOR;
    return tk__op_end(tk, op, tk__rearrange(tk, input, order, TK__ROW_MAJOR));
}

// ===== tensor/access.h ===========================================================================
// Making tensors, and reading and writing their values.

TK__PRIVATE tk__tensor *tk__from_array(tk_context *tk, tk_dtype dtype, const void *values,
                                       tk_shape shape) {
    tk__tensor *x = tk__new_tensor(tk, dtype, shape, TK__ROW_MAJOR);
    if (x && tk__numel(x) > 0 && tk__check_given(tk, values != NULL, "the array of values"))
        memcpy(x->data, values, (size_t)tk__numel(x) * sizeof(float));
    return x;
}

TK_API tk_tensor tk_from_floats(tk_context *tk, const float *values, tk_shape shape) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__from_array(tk, TK_DTYPE_F32, values, shape));
}

TK_API tk_tensor tk_from_ints(tk_context *tk, const int32_t *values, tk_shape shape) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__from_array(tk, TK_DTYPE_I32, values, shape));
}

TK__PRIVATE tk__tensor *tk__full(tk_context *tk, tk_shape shape, float value) {
    tk__tensor *x = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    float *values = tk__values(x);
    for (int64_t left = x ? tk__numel(x) : 0; left > 0; left--)
        *values++ = value;
    return x;
}

TK_API tk_tensor tk_full(tk_context *tk, tk_shape shape, float value) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__full(tk, shape, value));
}

TK__PRIVATE tk__tensor *tk__random_tensor(tk_context *tk, tk__stream stream,
                                          float (*draw)(uint64_t, int64_t), tk_shape shape,
                                          float offset, float scale) {
    tk__tensor *x = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    if (x)
        tk__random_kernel(tk, stream, draw, tk__values(x), tk__numel(x), offset, scale);
    return x;
}

TK_API tk_tensor tk_uniform(tk_context *tk, tk_shape shape, float low, float high) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(
        tk, op, tk__random_tensor(tk, TK__STREAM_OPS, tk__random_uniform, shape, low, high - low));
}

TK_API tk_tensor tk_normal(tk_context *tk, tk_shape shape, float mean, float deviation) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(
        tk, op, tk__random_tensor(tk, TK__STREAM_OPS, tk__random_normal, shape, mean, deviation));
}

// Starts a public function that looks at one tensor.
TK__PRIVATE tk__tensor *tk__enter_tensor(tk_context *tk, tk_tensor x, const char *call) {
    return tk__enter(tk, call) ? tk__argument(tk, x, "the tensor") : NULL;
}

TK_API tk_shape tk_shape_of(tk_context *tk, tk_tensor x) {
    const tk__tensor *tensor = tk__enter_tensor(tk, x, __func__);
    return tensor ? tensor->shape : tk__scalar_shape();
}

TK_API tk_dtype tk_dtype_of(tk_context *tk, tk_tensor x) {
    const tk__tensor *tensor = tk__enter_tensor(tk, x, __func__);
    return tensor ? tensor->dtype : TK_DTYPE_F32;
}

TK_API int64_t tk_numel(tk_context *tk, tk_tensor x) {
    const tk__tensor *tensor = tk__enter_tensor(tk, x, __func__);
    return tensor ? tk__numel(tensor) : 0;
}

// Stored element number `index`, of either type.
TK__PRIVATE double tk__element(const tk__tensor *x, int64_t index) {
    return x->dtype == TK_DTYPE_F32 ? (double)tk__values(x)[index]
                                    : (double)((const int32_t *)x->data)[index];
}

TK_API double tk_item(tk_context *tk, tk_tensor x) {
    const tk__tensor *tensor = tk__enter_tensor(tk, x, __func__);
    if (!tensor ||
        !tk__check_form(tk, tensor, tk__numel(tensor) == 1, "the tensor", "a single value"))
        return (double)NAN;
    return tk__element(tensor, 0);
}

// A row-major tensor off the tape that holds on to the values that `x` has now.
TK__PRIVATE tk__tensor *tk__snapshot(tk_context *tk, const tk__tensor *x) {
    return tk__row_major(tk, tk__detached(tk, x));
}

TK_API const float *tk_floats(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return NULL;
    return tk__values(tk__snapshot(tk, tk__float_argument(tk, x, "the tensor")));
}

TK_API const int32_t *tk_ints(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return NULL;
    const tk__tensor *snapshot =
        tk__snapshot(tk, tk__typed_argument(tk, x, TK_DTYPE_I32, "the tensor"));
    return snapshot ? (const int32_t *)snapshot->data : NULL;
}

// `values` has the shape, type and layout of `x`.
TK__PRIVATE void tk__take_values(tk_context *tk, tk__tensor *x, const tk__tensor *values) {
    void *data = tk__share(values->data);
    tk__free(tk, x->data);
    x->data = data;
}

TK_API void tk_assign(tk_context *tk, tk_tensor x, tk_tensor values) {
    tk_scope scope = tk__op_begin(tk, __func__);
    tk__tensor *target = tk__argument(tk, x, "the target");
    tk__tensor *source =
        target ? tk__typed_argument(tk, values, target->dtype, "the source") : NULL;
    if (!source || !tk__check_form(tk, source, tk__same_shape(&source->shape, &target->shape),
                                   "the source", tk__shape_of(target).text))
        return;
    source = tk__in_layout(tk, tk__detached(tk, source), target->layout);
    if (source)
        tk__take_values(tk, target, source);
    tk_scope_end(tk, scope);
}

// ===== tensor/batch.h ============================================================================
// Named tensors.
// The field's index, or -1.

TK__PRIVATE int tk__find_field(const tk_batch *batch, const char *name) {
    for (int field = 0; field < batch->count; field++) {
        if (strcmp(batch->names[field], name) == 0)
            return field;
    }
    return -1;
}

// The field's tensor, or NULL if it is missing or has expired.
TK__PRIVATE tk__tensor *tk__peek(const tk_context *tk, const tk_batch *batch, const char *name) {
    int field = tk__find_field(batch, name);
    return field < 0 ? NULL : tk__find(tk, batch->tensors[field]);
}

TK__PRIVATE bool tk__check_batch(tk_context *tk, const tk_batch *batch) {
    return tk__check_given(tk, batch != NULL, "the batch") &&
           tk__check(tk, batch->count >= 0 && batch->count <= TK_MAX_FIELDS, TK_ERR_ARGUMENT,
                     "the batch claims %d fields: start from a zeroed one", batch->count);
}

TK_API void tk_put(tk_context *tk, tk_batch *batch, const char *name, tk_tensor x) {
    if (!tk__enter(tk, __func__) || !tk__check_batch(tk, batch) ||
        !tk__check_given(tk, name != NULL, "the name") || !tk__argument(tk, x, name))
        return;
    int field = tk__find_field(batch, name);
    if (field < 0) {
        if (!tk__check(tk, batch->count < TK_MAX_FIELDS, TK_ERR_ARGUMENT,
                       "no room for \"%s\": a batch has at most %d fields", name, TK_MAX_FIELDS))
            return;
        if (!tk__copy_name(tk, batch->names[batch->count], name))
            return;
        field = batch->count++;
    }
    batch->tensors[field] = x;
}

TK__PRIVATE tk__text tk__field_names(const tk_batch *batch) {
    tk__text names = TK__ZERO;
    for (int field = 0; field < batch->count; field++)
        tk__append_item(&names, batch->names[field]);
    return batch->count > 0 ? names : tk__format("none");
}

TK_API tk_tensor tk_get(tk_context *tk, const tk_batch *batch, const char *name) {
    if (!tk__enter(tk, __func__) || !tk__check_batch(tk, batch) ||
        !tk__check_given(tk, name != NULL, "the name"))
        return TK_NO_TENSOR;
    int field = tk__find_field(batch, name);
    if (field >= 0)
        return batch->tensors[field];
    tk__raise(tk, TK_ERR_ARGUMENT, "the batch has no field \"%s\"; it has: %s", name,
              tk__field_names(batch).text);
    return TK_NO_TENSOR;
}

// ===== kernels/norm_pool.h =======================================================================
// The input gradient of batch norm, ReLU and max pooling in one. An image gets the pooled
// gradients and then the norm's own part while it is still in the cache.

typedef struct tk__norm_pool_job {
    tk__pooling_job unpooling;
    tk__channel_map centring; // the norm's means, and a scale of 1
    const float *line;
    const float *x;
} tk__norm_pool_job;

TK__TASK(tk__norm_pool_task, tk__norm_pool_job) {
    const tk__window *window = job->unpooling.window;
    for (int64_t image = begin; image < end; image++) {
        int64_t at = image * tk__image_size(window);
        float *dx = job->unpooling.target + at;
        tk__unpooling_task(&job->unpooling, image, image + 1, thread);
        tk__simd(job->unpooling.tk, channel_input_gradient)(
            &job->centring, job->line, dx, job->x + at, dx, window->y.input * window->x.input);
    }
}

// `maxima` and `winners` are the pooled x and its places; `dy` has their shape. For `line`, see
// tk__channel_gradient_kernel.
TK__PRIVATE void tk__norm_pool_gradient_kernel(tk_context *tk, const tk__window *window,
                                               const tk__channel_map *map, const float *line,
                                               float *dx, const float *x, const float *maxima,
                                               const float *winners, const float *dy) {
    int64_t channels = map->channels;
    int64_t rows = window->images * window->y.output * window->x.output;
    float *constants = TK__NEW(tk, float, 3 * channels); // a line of zeros, then a row of ones
    float *d_maxima = tk__new_floats(tk, rows * channels);
    if (constants && d_maxima) {
        float *ones = constants + 2 * channels;
        for (int64_t c = 0; c < channels; c++)
            ones[c] = 1;
        tk__channel_gradient_kernel(tk, map, constants, d_maxima, maxima, dy, rows);
        tk__norm_pool_job job = {{tk, window, dx, d_maxima, NULL, winners},
                                 {channels, map->mean, ones, constants, false},
                                 line,
                                 x};
        tk__parallel(tk, window->images, tk__grain(tk__image_size(window)), tk__norm_pool_task,
                     &job);
    }
    tk__free(tk, d_maxima);
    tk__free(tk, constants);
}

// ===== tensor/activation.h =======================================================================
// Activations, softmax and dropout.
// Replaces the node's gradient with the one behind an activation.

TK__PRIVATE bool tk__undo_activation(tk_context *tk, tk__node *node, tk_activation kind,
                                     const float *saved) {
    float *grad = tk__reuse_gradient(tk, node);
    if (!grad)
        return false;
    tk__activation_kernel(tk, kind, grad, saved, node->grad, tk__numel(node->output));
    tk__free(tk, node->grad);
    node->grad = grad;
    return true;
}

TK__PRIVATE void tk__activation_backward(tk_context *tk, tk__node *node) {
    if (tk__undo_activation(tk, node, *TK__SETTINGS(tk_activation, node), tk__saved(node, 0)))
        tk__pass_through(tk, node);
}

TK__PRIVATE tk_tensor tk__activation_op(tk_context *tk, const char *name, tk_activation kind,
                                        tk_tensor input) {
    tk_scope op = tk__op_begin(tk, name);
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    tk__tensor *y = tk__new_like(tk, x);
    if (!y)
        return TK_NO_TENSOR;
    tk__activation_kernel(tk, kind, tk__values(y), tk__values(x), NULL, tk__numel(x));
    tk__node *node = tk__record(tk, tk__activation_backward, y, &x, 1, &kind, sizeof kind);
    if (node)
        node->saved[0] = tk__share(tk__saves_output(kind) ? y->data : x->data);
    return tk__op_end(tk, op, y);
}

TK_API tk_tensor tk_relu(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACT_RELU, x);
}

TK_API tk_tensor tk_relu6(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACT_RELU6, x);
}

TK_API tk_tensor tk_sigmoid(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACT_SIGMOID, x);
}

TK_API tk_tensor tk_tanh(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACT_TANH, x);
}

TK_API tk_tensor tk_gelu(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACT_GELU, x);
}

TK_API tk_tensor tk_gelu_tanh(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACT_GELU_TANH, x);
}

TK_API tk_tensor tk_silu(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACT_SILU, x);
}

// tk__softmax_kernel or tk__log_softmax_kernel.
typedef void (*tk__softmax_variant)(tk_context *tk, float *out, const float *x, const float *dy,
                                    int64_t rows, int64_t classes);

TK__PRIVATE void tk__softmax_backward(tk_context *tk, tk__node *node) {
    tk__softmax_variant kernel = *TK__SETTINGS(tk__softmax_variant, node);
    const tk_shape *shape = &node->output->shape;
    float *dx = tk__reuse_gradient(tk, node);
    if (dx)
        kernel(tk, dx, tk__saved(node, 0), node->grad, tk__span(shape, 0, shape->rank - 1),
               shape->dims[shape->rank - 1]);
    tk__give_gradient(tk, node, 0, dx);
}

TK__PRIVATE tk__tensor *tk__softmax_along(tk_context *tk, tk__softmax_variant kernel, tk__tensor *x,
                                          int axis) {
    if (!x || !tk__resolve_axis(tk, &x->shape, axis, &axis))
        return NULL;
    int last = x->shape.rank - 1;
    tk_axes order =
        tk__insert_axis(tk__remove_axis(tk__identity_order(last + 1), axis), last, axis);
    tk__tensor *rows = tk__rearrange(tk, x, order, TK__ROW_MAJOR);
    tk__tensor *y = tk__new_like(tk, rows);
    if (!y)
        return NULL;
    kernel(tk, tk__values(y), tk__values(rows), NULL, tk__span(&y->shape, 0, last),
           y->shape.dims[last]);
    tk__node *node = tk__record(tk, tk__softmax_backward, y, &rows, 1, &kernel, sizeof kernel);
    if (node)
        node->saved[0] = tk__share(y->data);
    return tk__rearrange(tk, y, tk__inverse_order(&order), x->layout);
}

TK_API tk_tensor tk_softmax(tk_context *tk, tk_tensor x, int axis) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    return tk__op_end(tk, op, tk__softmax_along(tk, tk__softmax_kernel, input, axis));
}

TK_API tk_tensor tk_log_softmax(tk_context *tk, tk_tensor x, int axis) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    return tk__op_end(tk, op, tk__softmax_along(tk, tk__log_softmax_kernel, input, axis));
}

TK__PRIVATE void tk__dropout_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__reuse_gradient(tk, node);
    if (dx)
        tk__dropout_kernel(tk, TK__SETTINGS(tk__dropout_mask, node), dx, node->grad,
                           tk__numel(node->output));
    tk__give_gradient(tk, node, 0, dx);
}

TK_API tk_tensor tk_dropout(tk_context *tk, tk_tensor x, float probability) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    if (!input || !tk__check_range(tk, "the probability", probability, 0, 1))
        return TK_NO_TENSOR;
    if (probability == 0)
        return tk__op_end(tk, op, input);
    tk__tensor *y = tk__new_like(tk, input);
    if (!y)
        return TK_NO_TENSOR;
    int64_t sample_size = tk__span(&y->shape, y->shape.rank > 1, y->shape.rank);
    tk__dropout_mask mask = {tk__next_key(tk, TK__STREAM_OPS), sample_size, probability};
    tk__dropout_kernel(tk, &mask, tk__values(y), tk__values(input), tk__numel(y));
    tk__record(tk, tk__dropout_backward, y, &input, 1, &mask, sizeof mask);
    return tk__op_end(tk, op, y);
}

// ===== kernels/resample.h ========================================================================
// Average pooling and upsampling over [N, H, W, C]. Each makes an output pixel as a weighted sum
// of input pixels, and a weight is the product of one for the row and one for the column. So a
// table for each axis describes the op, and the transposed tables describe its gradient.

typedef enum tk__blend {
    TK__MEAN_WITH_PADDING,
    TK__MEAN_OF_INPUTS,
    TK__NEAREST,
    TK__LINEAR,
    TK__LINEAR_BETWEEN_CORNERS
} tk__blend;

// The inputs that make one output. The first has a weight of its own.
typedef struct tk__mixture {
    tk__range inputs;
    float first_weight;
    float weight;
} tk__mixture;

// Interpolates at a position that may lie between two inputs.
TK__PRIVATE tk__mixture tk__mixture_at(double position, int64_t inputs) {
    int64_t first = tk__min((int64_t)position, inputs - 1);
    float past = first + 1 < inputs && position > 0 ? (float)(position - (double)first) : 0;
    tk__mixture mixture = {{first, first + 1 + (past > 0)}, 1 - past, past};
    return mixture;
}

TK__PRIVATE tk__mixture tk__mixture_of(tk__blend blend, const tk__slide *slide, int64_t output) {
    double inputs = (double)slide->input;
    double outputs = (double)slide->output;
    if (blend == TK__NEAREST) {
        // In single precision, whose rounding decides which pixel PyTorch takes.
        float scale = (float)(inputs / outputs);
        return tk__mixture_at((double)floorf((float)output * scale), slide->input);
    }
    if (blend == TK__LINEAR)
        return tk__mixture_at(((double)output + 0.5) * inputs / outputs - 0.5, slide->input);
    if (blend == TK__LINEAR_BETWEEN_CORNERS)
        return tk__mixture_at(output > 0 ? (double)output * (inputs - 1) / (outputs - 1) : 0,
                              slide->input);
    tk__range range = tk__inputs_of(slide, output);
    float share =
        1 / (float)(blend == TK__MEAN_OF_INPUTS ? range.end - range.begin : slide->kernel);
    tk__mixture mean = {range, share, share};
    return mean;
}

// Sorts the taps by their target, by counting. Free both arrays, also after a failure.
TK__PRIVATE tk__tap_table tk__list_taps(tk_context *tk, tk__blend blend, const tk__slide *slide,
                                        bool transposed) {
    tk__tap_table table = TK__ZERO;
    table.sources = transposed ? slide->output : slide->input;
    table.targets = transposed ? slide->input : slide->output;
    table.starts = TK__NEW(tk, int64_t, table.targets + 2);
    if (!table.starts)
        return table;
    // next[t] is where the next tap of target t goes. It ends as starts[t + 1].
    int64_t *next = table.starts + 1;
    for (int64_t output = 0; output < slide->output; output++) {
        tk__range inputs = tk__mixture_of(blend, slide, output).inputs;
        for (int64_t input = inputs.begin; input < inputs.end; input++)
            next[(transposed ? input : output) + 1]++;
    }
    for (int64_t target = 0; target < table.targets; target++)
        next[target + 1] += next[target];
    table.taps = TK__NEW(tk, tk__tap, next[table.targets]);
    for (int64_t output = 0; table.taps && output < slide->output; output++) {
        tk__mixture mixture = tk__mixture_of(blend, slide, output);
        for (int64_t input = mixture.inputs.begin; input < mixture.inputs.end; input++) {
            tk__tap *tap = &table.taps[next[transposed ? input : output]++];
            tap->source = transposed ? output : input;
            tap->weight = input == mixture.inputs.begin ? mixture.first_weight : mixture.weight;
        }
    }
    return table;
}

typedef struct tk__resample_job {
    const tk_context *tk;
    tk__tap_table y;
    tk__tap_table x;
    int64_t channels;
    float *target;
    const float *source;
} tk__resample_job;

TK__TASK(tk__resample_task, tk__resample_job) {
    int64_t target_size = job->x.targets * job->channels;
    int64_t source_size = job->x.sources * job->channels;
    for (int64_t row = begin; row < end; row++) {
        float *target = job->target + row * target_size;
        const float *image = job->source + row / job->y.targets * job->y.sources * source_size;
        const int64_t *starts = job->y.starts + row % job->y.targets;
        memset(target, 0, (size_t)target_size * sizeof(float));
        for (int64_t i = starts[0]; i < starts[1]; i++) {
            const float *source = image + job->y.taps[i].source * source_size;
            float weight = job->y.taps[i].weight;
            tk__simd(job->tk, add_resampled_row)(&job->x, target, source, weight, job->channels);
        }
    }
}

// Makes y from x or, `transposed`, dx from dy.
TK__PRIVATE void tk__resample_kernel(tk_context *tk, const tk__window *window, tk__blend blend,
                                     bool transposed, float *target, const float *source) {
    if (window->images * window->channels == 0)
        return;
    tk__resample_job job = {tk,
                            tk__list_taps(tk, blend, &window->y, transposed),
                            tk__list_taps(tk, blend, &window->x, transposed),
                            window->channels,
                            target,
                            source};
    int64_t row_work = tk__max(job.x.sources, job.x.targets) * job.channels *
                       tk__ceil_div(job.y.sources, job.y.targets);
    if (job.y.taps && job.x.taps)
        tk__parallel(tk, window->images * job.y.targets, tk__grain(row_work), tk__resample_task,
                     &job);
    tk__free(tk, job.y.starts);
    tk__free(tk, job.y.taps);
    tk__free(tk, job.x.starts);
    tk__free(tk, job.x.taps);
}

// ===== tensor/window.h ===========================================================================
// Checks and sizes for ops that slide a window over images.
// Entry `axis` of a {height, width} pair, where a zero width repeats the height.

TK__PRIVATE int tk__from_pair(const int pair[2], int axis, int fallback) {
    return tk__int_or(pair[axis], tk__int_or(pair[0], fallback));
}

TK__PRIVATE int tk__padding_from_pair(const int pair[2], int axis) {
    int zeros = tk__from_pair(pair, axis, 0);
    return zeros == TK_NO_PADDING ? 0 : zeros;
}

TK__PRIVATE tk__slide tk__slide_of(int64_t kernel, int stride, int padding, int dilation) {
    tk__slide slide = {0, 0, kernel, stride, padding, dilation, false};
    return slide;
}

TK__PRIVATE bool tk__check_slide(tk_context *tk, const tk__slide *slide) {
    return tk__check_positive(tk, "the kernel size", slide->kernel) &&
           tk__check_range(tk, "the stride", (double)slide->stride, 1, 65536) &&
           tk__check_range(tk, "the padding", (double)slide->padding, 0, 65536) &&
           tk__check_range(tk, "the dilation", (double)slide->dilation, 1, 65536);
}

// A sequence [N, C, L] is an image of one row.
TK__PRIVATE tk_shape tk__as_image(tk_shape shape) {
    return shape.rank == 3 ? tk__insert_axis(shape, 2, 1) : shape;
}

TK__PRIVATE bool tk__fail_too_small(tk_context *tk, const tk__tensor *x, const tk__window *window) {
    long long height = tk__window_extent(&window->y);
    long long width = tk__window_extent(&window->x);
    tk__text size = x->shape.rank == 3 ? tk__format("%lld-wide", width)
                                       : tk__format("%lld x %lld", height, width);
    bool is_dilated = height > window->y.kernel || width > window->x.kernel;
    return tk__fail(tk, TK_ERR_SHAPE, "the input %s is too small for a %s kernel%s",
                    tk__shape_of(x).text, size.text, is_dilated ? " (after dilation)" : "");
}

// Completes `window`, whose slides lack only their sizes, for x [N, C, H, W] or [N, C, L].
TK__PRIVATE bool tk__fit_window(tk_context *tk, const tk__tensor *x, tk__window *window) {
    if (!tk__check_slide(tk, &window->y) || !tk__check_slide(tk, &window->x))
        return false;
    tk_shape padded = tk__as_image(x->shape);
    tk__slide *slides[] = {&window->y, &window->x};
    for (int axis = 0; axis < 2; axis++) {
        tk__slide *slide = slides[axis];
        slide->input = padded.dims[2 + axis];
        padded.dims[2 + axis] += 2 * slide->padding;
        if (slide->input == 0 || padded.dims[2 + axis] < tk__window_extent(slide))
            return tk__fail_too_small(tk, x, window);
        slide->output = (padded.dims[2 + axis] - tk__window_extent(slide)) / slide->stride + 1;
    }
    window->images = x->shape.dims[0];
    window->channels = x->shape.dims[1];
    return tk__check_shape(tk, &padded);
}

// The adaptive windows that turn x [N, C, H, W] into [N, C, height, width].
TK__PRIVATE bool tk__resizing_window(tk_context *tk, const tk__tensor *x, int64_t height,
                                     int64_t width, tk__window *window) {
    tk__slide *slides[] = {&window->y, &window->x};
    for (int axis = 0; axis < 2; axis++) {
        int64_t input = x->shape.dims[2 + axis];
        int64_t output = axis == 0 ? height : width;
        if (!tk__check(tk, input > 0 && input <= INT_MAX, TK_ERR_SHAPE,
                       "the input is %s, but its height and width must be from 1 to 2^31 - 1",
                       tk__shape_of(x).text) ||
            !tk__check_range(tk, "the output size", (double)output, 1, INT_MAX))
            return false;
        int64_t longest = tk__ceil_div(input, output) + (input % output != 0);
        tk__slide slide = {input, output, longest, 1, 0, 1, true};
        *slides[axis] = slide;
    }
    window->images = x->shape.dims[0];
    window->channels = x->shape.dims[1];
    return true;
}

TK__PRIVATE tk__tensor *tk__image_argument(tk_context *tk, tk_tensor handle) {
    tk__tensor *x = tk__float_argument(tk, handle, "the input");
    return x && tk__check_form(tk, x, x->shape.rank == 4, "the input", "[N, C, H, W]") ? x : NULL;
}

TK__PRIVATE tk__tensor *tk__new_window_output(tk_context *tk, const tk__window *window,
                                              int64_t channels) {
    return tk__new_tensor(tk, TK_DTYPE_F32,
                          TK_SHAPE(window->images, channels, window->y.output, window->x.output),
                          TK__CHANNELS_LAST);
}

// ===== tensor/resample.h =========================================================================
// Upsampling, and the weighted sums of pixels that it shares with average pooling.

typedef struct tk__resampling {
    tk__window window;
    tk__blend blend;
} tk__resampling;

TK__PRIVATE void tk__resample_backward(tk_context *tk, tk__node *node) {
    const tk__resampling *settings = TK__SETTINGS(tk__resampling, node);
    float *dx = tk__new_gradient(tk, node, 0);
    if (dx)
        tk__resample_kernel(tk, &settings->window, settings->blend, true, dx, node->grad);
    tk__give_gradient(tk, node, 0, dx);
}

TK__PRIVATE tk__tensor *tk__resample(tk_context *tk, tk__tensor *x, const tk__window *window,
                                     tk__blend blend) {
    x = tk__in_layout(tk, x, TK__CHANNELS_LAST);
    tk__tensor *y = tk__new_window_output(tk, window, window->channels);
    tk__resampling settings = {*window, blend};
    tk__record(tk, tk__resample_backward, y, &x, 1, &settings, sizeof settings);
    if (!tk_failed(tk))
        tk__resample_kernel(tk, window, blend, false, tk__values(y), tk__values(x));
    return y;
}

TK__PRIVATE bool tk__upsampling_window(tk_context *tk, const tk__tensor *x,
                                       const tk_upsample2d_desc *options, tk__window *window) {
    bool has_size = options->size[0] != 0 || options->size[1] != 0;
    bool has_scale = options->scale[0] != 0 || options->scale[1] != 0;
    if (!tk__check(tk, !has_size || !has_scale, TK_ERR_ARGUMENT,
                   "give a size or a scale, not both"))
        return false;
    int64_t sizes[2];
    for (int axis = 0; axis < 2; axis++) {
        int scale = tk__from_pair(options->scale, axis, 2);
        if (!tk__check_range(tk, "the scale", scale, 1, 65536))
            return false;
        sizes[axis] =
            has_size ? tk__from_pair(options->size, axis, 0) : scale * x->shape.dims[2 + axis];
    }
    return tk__resizing_window(tk, x, sizes[0], sizes[1], window);
}

TK_API tk_tensor tk_upsample2d(tk_context *tk, tk_tensor x, const tk_upsample2d_desc *desc) {
    TK__OPTIONS(tk_upsample2d_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__image_argument(tk, x);
    tk__window window = TK__ZERO;
    if (!input || !tk__upsampling_window(tk, input, &options, &window) ||
        !tk__check_range(tk, "the mode", options.mode, 0, TK_UPSAMPLE_BILINEAR))
        return TK_NO_TENSOR;
    bool is_nearest = options.mode == TK_UPSAMPLE_NEAREST;
    if (!tk__check(tk, !is_nearest || !options.align_corners, TK_ERR_ARGUMENT,
                   "align_corners needs the mode TK_UPSAMPLE_BILINEAR"))
        return TK_NO_TENSOR;
    tk__blend linear = options.align_corners ? TK__LINEAR_BETWEEN_CORNERS : TK__LINEAR;
    return tk__op_end(tk, op, tk__resample(tk, input, &window, is_nearest ? TK__NEAREST : linear));
}

// ===== tensor/pooling.h ==========================================================================
// Max and average pooling, with fixed or adaptive windows.

TK__PRIVATE void tk__max_pool_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__new_gradient(tk, node, 0);
    if (dx)
        tk__unpooling_kernel(tk, TK__SETTINGS(tk__window, node), dx, tk__saved(node, 0),
                             node->grad);
    tk__give_gradient(tk, node, 0, dx);
}

TK__PRIVATE bool tk__pooling_window(tk_context *tk, const tk__tensor *x, const tk_pool2d_desc *desc,
                                    tk__window *window) {
    TK__OPTIONS(tk_pool2d_desc, options, desc);
    tk__slide *slides[] = {&window->y, &window->x};
    for (int axis = 0; axis < 2; axis++) {
        int kernel = tk__from_pair(options.kernel, axis, 2);
        *slides[axis] = tk__slide_of(kernel, tk__from_pair(options.stride, axis, kernel),
                                     tk__padding_from_pair(options.padding, axis), 1);
        if (!tk__check_range(tk, "the kernel size", kernel, 1, 4096))
            return false;
        if (!tk__check(tk, 2 * slides[axis]->padding <= kernel, TK_ERR_ARGUMENT,
                       "the padding %lld is more than half the kernel size %d",
                       (long long)slides[axis]->padding, kernel))
            return false;
    }
    return tk__fit_window(tk, x, window);
}

TK__PRIVATE bool tk__adaptive_window(tk_context *tk, const tk__tensor *x,
                                     const tk_adaptive_pool2d_desc *desc, tk__window *window) {
    TK__OPTIONS(tk_adaptive_pool2d_desc, options, desc);
    return tk__resizing_window(tk, x, tk__from_pair(options.size, 0, 1),
                               tk__from_pair(options.size, 1, 1), window);
}

TK__PRIVATE tk__tensor *tk__max_pool(tk_context *tk, tk__tensor *x, const tk__window *window) {
    // A float numbers the places of a window exactly up to 2^24.
    if (!tk__check(tk, window->y.kernel * window->x.kernel <= 1 << 24, TK_ERR_SHAPE,
                   "the windows over %s have more than 2^24 pixels", tk__shape_of(x).text))
        return NULL;
    x = tk__in_layout(tk, x, TK__CHANNELS_LAST);
    tk__tensor *y = tk__new_window_output(tk, window, window->channels);
    tk__node *node = tk__record(tk, tk__max_pool_backward, y, &x, 1, window, sizeof *window);
    float *winners = node ? tk__new_floats(tk, tk__numel(y)) : NULL;
    if (node)
        node->saved[0] = winners;
    if (!tk_failed(tk))
        tk__pooling_kernel(tk, window, tk__values(y), winners, tk__values(x));
    return y;
}

TK_API tk_tensor tk_max_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__image_argument(tk, x);
    tk__window window = TK__ZERO;
    if (!input || !tk__pooling_window(tk, input, desc, &window))
        return TK_NO_TENSOR;
    return tk__op_end(tk, op, tk__max_pool(tk, input, &window));
}

TK_API tk_tensor tk_avg_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__image_argument(tk, x);
    tk__window window = TK__ZERO;
    if (!input || !tk__pooling_window(tk, input, desc, &window))
        return TK_NO_TENSOR;
    tk__blend blend = desc && desc->exclude_padding ? TK__MEAN_OF_INPUTS : TK__MEAN_WITH_PADDING;
    return tk__op_end(tk, op, tk__resample(tk, input, &window, blend));
}

TK_API tk_tensor tk_adaptive_max_pool2d(tk_context *tk, tk_tensor x,
                                        const tk_adaptive_pool2d_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__image_argument(tk, x);
    tk__window window = TK__ZERO;
    if (!input || !tk__adaptive_window(tk, input, desc, &window))
        return TK_NO_TENSOR;
    return tk__op_end(tk, op, tk__max_pool(tk, input, &window));
}

TK_API tk_tensor tk_adaptive_avg_pool2d(tk_context *tk, tk_tensor x,
                                        const tk_adaptive_pool2d_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__image_argument(tk, x);
    tk__window window = TK__ZERO;
    if (!input || !tk__adaptive_window(tk, input, desc, &window))
        return TK_NO_TENSOR;
    return tk__op_end(tk, op, tk__resample(tk, input, &window, TK__MEAN_OF_INPUTS));
}

// ===== tensor/batch_norm.h =======================================================================
// Batch norm, alone or with what usually follows it.
// The rows of a block [4, channels]. The kernel leaves the variance in the second, which then
// becomes 1 / sqrt(variance + epsilon).

enum {
    TK__NORM_MEAN,
    TK__NORM_INVERSE,
    TK__NORM_SCALE,
    TK__NORM_BIAS,
    TK__NORM_ROWS
};

// What follows the norm in the same op. The last two come only with the ReLU, and not together.
typedef struct tk__norm_tail {
    bool relu;
    tk_tensor shortcut; // added before the ReLU
    // Max pooling after the ReLU, for positive weights only. Then the norm keeps the order of
    // values, so it is enough to pool first and to normalise the maxima.
    const tk_pool2d_desc *pool;
} tk__norm_tail;

// The inputs of a node, and its saved blocks.
enum {
    TK__NORM_X,
    TK__NORM_WEIGHT_INPUT,
    TK__NORM_BIAS_INPUT,
    TK__NORM_SHORTCUT,
    TK__NORM_INPUTS
};
enum {
    TK__NORM_TABLE = TK__NORM_X + 1,
    TK__NORM_MAPPED,
    TK__NORM_OUTPUT,
    TK__NORM_WINNERS
};

typedef struct tk__batch_norm {
    int64_t rows;
    int64_t channels;
    bool eval;
    bool relu;
    bool pools;
    tk__window window;
} tk__batch_norm;

TK__PRIVATE tk__channel_map tk__batch_norm_map(const tk__batch_norm *norm, const float *table) {
    int64_t channels = norm->channels;
    tk__channel_map map = {channels, table, table + TK__NORM_SCALE * channels,
                           table + TK__NORM_BIAS * channels, norm->relu};
    return map;
}

// Gives the weight and the bias their gradients. Then it turns `sums` into the line of
// tk__channel_gradient_kernel: in training every input moved the mean and the variance, which
// takes the mean of dy and its part along (x - mean) out of dx.
TK__PRIVATE void tk__use_gradient_sums(tk_context *tk, const tk__node *node, const float *scale,
                                       float *sums) {
    const tk__batch_norm *norm = TK__SETTINGS(tk__batch_norm, node);
    int64_t channels = norm->channels;
    const float *inverse = tk__saved(node, TK__NORM_TABLE) + TK__NORM_INVERSE * channels;
    float *d_weight = tk__new_gradient(tk, node, TK__NORM_WEIGHT_INPUT);
    float *d_bias = tk__new_gradient(tk, node, TK__NORM_BIAS_INPUT);
    float share = norm->eval || norm->rows == 0 ? 0 : -1 / (float)norm->rows;
    for (int64_t c = 0; !tk_failed(tk) && c < channels; c++) {
        if (d_bias)
            d_bias[c] = sums[c];
        if (d_weight)
            d_weight[c] = sums[channels + c] * inverse[c];
        sums[c] *= share * scale[c];
        sums[channels + c] *= share * scale[c] * inverse[c] * inverse[c];
    }
    tk__give_gradient(tk, node, TK__NORM_WEIGHT_INPUT, d_weight);
    tk__give_gradient(tk, node, TK__NORM_BIAS_INPUT, d_bias);
}

TK__PRIVATE void tk__batch_norm_backward(tk_context *tk, tk__node *node) {
    const tk__batch_norm *norm = TK__SETTINGS(tk__batch_norm, node);
    const float *x = tk__saved(node, TK__NORM_X);
    const float *mapped = tk__saved(node, TK__NORM_MAPPED); // x, or its maxima
    tk__channel_map map = tk__batch_norm_map(norm, tk__saved(node, TK__NORM_TABLE));
    if (node->inputs[TK__NORM_SHORTCUT]) {
        // Only the saved output tells where the ReLU was open.
        if (!tk__undo_activation(tk, node, TK_ACT_RELU, tk__saved(node, TK__NORM_OUTPUT)))
            return;
        map.relu = false;
        tk__give_gradient(tk, node, TK__NORM_SHORTCUT, (float *)tk__share(node->grad));
    }
    float *sums = tk__new_floats(tk, 2 * norm->channels);
    if (!sums)
        return;
    tk__gradient_sums_kernel(tk, &map, sums, mapped, node->grad,
                             tk__numel(node->output) / tk__max(norm->channels, 1));
    tk__use_gradient_sums(tk, node, map.scale, sums);
    float *dx = NULL;
    if (node->wants_grad[TK__NORM_X] && !tk_failed(tk))
        dx = norm->pools ? tk__new_gradient(tk, node, TK__NORM_X) : tk__reuse_gradient(tk, node);
    if (dx && norm->pools)
        tk__norm_pool_gradient_kernel(tk, &norm->window, &map, sums, dx, x, mapped,
                                      tk__saved(node, TK__NORM_WINNERS), node->grad);
    else if (dx)
        tk__channel_gradient_kernel(tk, &map, sums, dx, x, node->grad, norm->rows);
    tk__free(tk, sums);
    tk__give_gradient(tk, node, TK__NORM_X, dx);
}

TK__PRIVATE void tk__blend_into(tk__tensor *running, const float *batch, double batch_factor,
                                double momentum) {
    float *values = tk__values(running);
    for (int64_t c = 0; c < running->shape.dims[0]; c++)
        values[c] = (float)((1 - momentum) * (double)values[c] +
                            momentum * batch_factor * (double)batch[c]);
}

// Puts the means and variances in `table`, and updates the running ones in training.
TK__PRIVATE bool tk__batch_statistics(tk_context *tk, const tk__batch_norm *norm,
                                      const tk_batch_norm_desc *options, const tk__tensor *x,
                                      float *table) {
    int64_t channels = norm->channels;
    tk__tensor *mean = tk__optional_vector(tk, options->running_mean, channels, "the running mean");
    tk__tensor *variance =
        tk__optional_vector(tk, options->running_var, channels, "the running variance");
    if (tk_failed(tk))
        return false;
    if ((norm->eval || mean || variance) &&
        !tk__check_given(tk, mean && variance, "the running mean or variance"))
        return false;
    if (norm->eval) {
        memcpy(table, mean->data, (size_t)channels * sizeof(float));
        memcpy(table + channels, variance->data, (size_t)channels * sizeof(float));
        return true;
    }
    if (norm->rows == 0) {
        // An empty batch has no moments. These keep the table finite, and so the gradients zero.
        for (int64_t c = 0; c < channels; c++) {
            table[c] = 0;
            table[channels + c] = 1;
        }
        return true;
    }
    tk__moments_kernel(tk, table, tk__values(x), norm->rows, channels);
    if (mean && !tk_failed(tk) && tk__make_writable(tk, mean) && tk__make_writable(tk, variance)) {
        double momentum = tk__optional_or(options->momentum, 0.1);
        tk__blend_into(mean, table, 1, momentum);
        tk__blend_into(variance, table + channels, (double)norm->rows / (double)(norm->rows - 1),
                       momentum);
    }
    return !tk_failed(tk);
}

TK__PRIVATE void tk__complete_norm_table(float *table, int64_t channels, double epsilon,
                                         const float *weight, const float *bias) {
    float *inverse = table + TK__NORM_INVERSE * channels;
    for (int64_t c = 0; c < channels; c++) {
        inverse[c] = (float)(1 / sqrt((double)inverse[c] + epsilon));
        table[TK__NORM_SCALE * channels + c] = weight ? weight[c] * inverse[c] : inverse[c];
        table[TK__NORM_BIAS * channels + c] = bias ? bias[c] : 0;
    }
}

TK__PRIVATE bool tk__check_batch_norm_options(tk_context *tk, tk_optional momentum,
                                              double epsilon) {
    return tk__check_range(tk, "momentum", tk__optional_or(momentum, 0), 0, 1) &&
           tk__check_range(tk, "epsilon", epsilon, 0, DBL_MAX);
}

// The block that the norm is applied to: x, or its maxima.
TK__PRIVATE float *tk__values_to_map(tk_context *tk, const tk__batch_norm *norm, tk__node *node,
                                     const tk__tensor *x, int64_t outputs) {
    if (!norm->pools)
        return (float *)tk__share(x->data);
    float *maxima = tk__new_floats(tk, outputs);
    float *winners = node ? tk__new_floats(tk, outputs) : NULL;
    if (node)
        node->saved[TK__NORM_WINNERS] = winners;
    if (!tk_failed(tk))
        tk__pooling_kernel(tk, &norm->window, maxima, winners, tk__values(x));
    return maxima;
}

TK__PRIVATE tk__tensor *tk__normalize_batch(tk_context *tk, const tk__batch_norm *norm,
                                            const tk_batch_norm_desc *options,
                                            tk__tensor *const *inputs) {
    const tk__tensor *x = inputs[TK__NORM_X];
    tk__tensor *y = norm->pools ? tk__new_window_output(tk, &norm->window, norm->channels)
                                : tk__new_like(tk, x);
    if (!x || !y)
        return NULL;
    tk__node *node =
        tk__record(tk, tk__batch_norm_backward, y, inputs, TK__NORM_INPUTS, norm, sizeof *norm);
    float *table = tk__new_floats(tk, TK__NORM_ROWS * norm->channels);
    float *mapped = tk__values_to_map(tk, norm, node, x, tk__numel(y));
    if (table && tk__batch_statistics(tk, norm, options, x, table)) {
        tk__complete_norm_table(table, norm->channels, tk__double_or(options->epsilon, 1e-5),
                                tk__values(inputs[TK__NORM_WEIGHT_INPUT]),
                                tk__values(inputs[TK__NORM_BIAS_INPUT]));
        tk__channel_map map = tk__batch_norm_map(norm, table);
        tk__map_channels_kernel(tk, &map, tk__values(y), mapped,
                                tk__values(inputs[TK__NORM_SHORTCUT]),
                                tk__numel(y) / tk__max(norm->channels, 1));
    }
    if (node) {
        node->saved[TK__NORM_X] = tk__share(x->data);
        node->saved[TK__NORM_TABLE] = tk__share(table);
        node->saved[TK__NORM_MAPPED] = tk__share(mapped);
        node->saved[TK__NORM_OUTPUT] = inputs[TK__NORM_SHORTCUT] ? tk__share(y->data) : NULL;
    }
    tk__free(tk, mapped);
    tk__free(tk, table);
    return y;
}

TK__PRIVATE tk_tensor tk__fused_batch_norm(tk_context *tk, tk_tensor input,
                                           const tk_batch_norm_desc *desc, tk__norm_tail tail) {
    TK__OPTIONS(tk_batch_norm_desc, options, desc);
    tk_scope op = tk__op_begin(tk, "tk_batch_norm");
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    if (!x || !tk__check_form(tk, x, x->shape.rank >= 2, "the input", "[N, C, ...]") ||
        !tk__check_batch_norm_options(tk, options.momentum, options.epsilon))
        return TK_NO_TENSOR;
    tk_shape shape = x->shape;
    tk__batch_norm norm = {shape.dims[0] * tk__span(&shape, 2, shape.rank),
                           shape.dims[1],
                           options.eval,
                           tail.relu,
                           tail.pool != NULL,
                           TK__ZERO};
    if (tail.pool && !tk__pooling_window(tk, x, tail.pool, &norm.window))
        return TK_NO_TENSOR;
    if (!tk__check(tk, norm.eval || norm.rows != 1, TK_ERR_SHAPE,
                   "training needs more than one value for each channel, but the input is %s "
                   "(drop_last leaves out a short last batch)",
                   tk__shape_of(x).text))
        return TK_NO_TENSOR;
    tk__tensor *inputs[TK__NORM_INPUTS] = {tk__channels_innermost(tk, x)};
    inputs[TK__NORM_WEIGHT_INPUT] =
        tk__optional_vector(tk, options.weight, norm.channels, "the weight");
    inputs[TK__NORM_BIAS_INPUT] = tk__optional_vector(tk, options.bias, norm.channels, "the bias");
    if (tk_failed(tk))
        tk__extend_error(tk, " for the input %s", tk__shape_of(x).text);
    tk__tensor *added = tail.shortcut.generation != 0
                            ? tk__float_argument(tk, tail.shortcut, "the shortcut")
                            : NULL;
    if (added && tk__check_form(tk, added, tk__same_shape(&added->shape, &shape), "the shortcut",
                                tk__shape_of(x).text))
        inputs[TK__NORM_SHORTCUT] = tk__channels_innermost(tk, added);
    tk__tensor *y = tk__normalize_batch(tk, &norm, &options, inputs);
    return tk__op_end(tk, op, tail.pool ? y : tk__reshape(tk, y, shape));
}

TK_API tk_tensor tk_batch_norm(tk_context *tk, tk_tensor x, const tk_batch_norm_desc *desc) {
    tk__norm_tail nothing = {false, TK_NO_TENSOR, NULL};
    return tk__fused_batch_norm(tk, x, desc, nothing);
}

// ===== kernels/conditions.h ======================================================================
// Comparisons, and masks made from their results.
// How two values can relate. A NaN is unordered with everything.

enum {
    TK__IS_UNORDERED = 1 << 0,
    TK__IS_LESS = 1 << 1,
    TK__IS_GREATER = 1 << 2,
    TK__IS_EQUAL = 1 << 3
};

// For each tk_comparison, the relations in which it holds.
static const int tk__accepted_relations[] = {
    TK__IS_EQUAL,   TK__IS_LESS | TK__IS_GREATER | TK__IS_UNORDERED,
    TK__IS_LESS,    TK__IS_LESS | TK__IS_EQUAL,
    TK__IS_GREATER, TK__IS_GREATER | TK__IS_EQUAL,
};

typedef struct tk__compare_job {
    int accepted;
    bool holds_floats;
    int32_t *out;
    const void *a;
    const void *b;
    tk__walk walk;
} tk__compare_job;

// A double holds either type exactly.
static inline double tk__compared_value(const void *values, bool holds_floats, int64_t index) {
    return holds_floats ? (double)((const float *)values)[index]
                        : (double)((const int32_t *)values)[index];
}

TK__TASK(tk__compare_task, tk__compare_job) {
    int64_t a_step = tk__last_stride(&job->walk, 0);
    int64_t b_step = tk__last_stride(&job->walk, 1);
    int accepted = job->accepted;
    while (begin < end) {
        int64_t offsets[2];
        int64_t count = tk__min(tk__locate(&job->walk, begin, offsets), end - begin);
        for (int64_t i = 0; i < count; i++) {
            double a = tk__compared_value(job->a, job->holds_floats, offsets[0] + i * a_step);
            double b = tk__compared_value(job->b, job->holds_floats, offsets[1] + i * b_step);
            // The number of the relation's bit, without a branch that the data would decide.
            int relation = (a <= b) + 2 * (a >= b);
            job->out[begin + i] = accepted >> relation & 1;
        }
        begin += count;
    }
}

// `shapes` are those of `out`, `a` and `b`, and broadcast as in tk__broadcast_kernel.
TK__PRIVATE void tk__compare_kernel(tk_context *tk, tk_comparison comparison, tk_dtype dtype,
                                    int32_t *out, const void *a, const void *b,
                                    const tk_shape shapes[3]) {
    tk_shape a_strides = tk__strides(&shapes[1]);
    tk_shape b_strides = tk__strides(&shapes[2]);
    tk__compare_job job = {tk__accepted_relations[comparison],
                           dtype == TK_DTYPE_F32,
                           out,
                           a,
                           b,
                           tk__plan_walk(&shapes[0], &a_strides, &b_strides)};
    tk__parallel(tk, tk__count(&shapes[0]), TK__GRAIN / 2, tk__compare_task, &job);
}

typedef struct tk__condition_job {
    float *mask;
    const int32_t *condition;
} tk__condition_job;

TK__TASK(tk__condition_task, tk__condition_job) {
    for (int64_t i = begin; i < end; i++)
        job->mask[i] = (float)job->condition[i];
}

// Turns a condition into floats, which TK__KEEP_IF and TK__KEEP_UNLESS can read.
TK__PRIVATE void tk__condition_kernel(tk_context *tk, float *mask, const int32_t *condition,
                                      int64_t count) {
    tk__condition_job job = {mask, condition};
    tk__parallel(tk, count, TK__GRAIN, tk__condition_task, &job);
}

// ===== tensor/reduce.h ===========================================================================
// Sums, means, maxima and argmax.
// Folds the block `x` with TK__ADD or TK__LARGER over the axes on which `target` has size 1, one
// run of neighbouring axes at a time. Returns a block: `x` again if there are none.

TK__PRIVATE float *tk__fold_to_shape(tk_context *tk, tk__arithmetic op, const float *x,
                                     tk_shape shape, const tk_shape *target) {
    float *folded = (float *)tk__share(x);
    for (int end = shape.rank; folded && end > 0; end--) {
        int first = end;
        while (first > 0 && target->dims[first - 1] == 1)
            first--;
        int64_t length = tk__span(&shape, first, end);
        if (length == 1)
            continue;
        int64_t outer = tk__span(&shape, 0, first);
        int64_t inner = tk__span(&shape, end, shape.rank);
        float *smaller = tk__new_floats(tk, outer * inner);
        if (smaller)
            tk__fold_kernel(tk, op, smaller, folded, outer, length, inner);
        tk__free(tk, folded);
        folded = smaller;
        for (int axis = first; axis < end; axis++)
            shape.dims[axis] = 1;
    }
    return folded;
}

TK__PRIVATE float *tk__sum_to_shape(tk_context *tk, const float *x, tk_shape shape,
                                    const tk_shape *target) {
    return tk__fold_to_shape(tk, TK__ADD, x, shape, target);
}

// Every element that went into a sum gets the sum's gradient.
TK__PRIVATE void tk__sum_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__new_gradient(tk, node, 0);
    if (!dx)
        return;
    tk_shape shape = tk__stored_shape(node->inputs[0]);
    tk_shape sums = tk__stored_shape(node->output);
    tk_shape ones = tk__with_rank(tk__scalar_shape(), shape.rank);
    tk__broadcast_kernel(tk, TK__MUL, dx, &shape, node->grad, &sums, TK__SETTINGS(float, node),
                         &ones);
    tk__give_gradient(tk, node, 0, dx);
}

// `factor` times the sum over the axes on which `kept` has size 1.
TK__PRIVATE tk__tensor *tk__scaled_sum(tk_context *tk, tk__tensor *x, tk_shape kept, float factor) {
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, kept, x->layout);
    if (!y)
        return NULL;
    tk_shape target = tk__stored_shape(y);
    float *sums = tk__sum_to_shape(tk, tk__values(x), tk__stored_shape(x), &target);
    if (sums)
        tk__scale_kernel(tk, tk__values(y), sums, factor, tk__numel(y));
    tk__free(tk, sums);
    tk__record(tk, tk__sum_backward, y, &x, 1, &factor, sizeof factor);
    return y;
}

// `factor` times the sum of everything, as a scalar.
TK__PRIVATE tk__tensor *tk__total(tk_context *tk, tk__tensor *x, float factor) {
    if (!x)
        return NULL;
    tk_shape ones = tk__with_rank(tk__scalar_shape(), x->shape.rank);
    return tk__reshape(tk, tk__scaled_sum(tk, x, ones, factor), tk__scalar_shape());
}

// The mean of nothing is NaN, as in PyTorch.
TK__PRIVATE float tk__reciprocal(double count) {
    return count != 0 ? (float)(1 / count) : NAN;
}

// Finds the shape after a reduction: `kept` with sizes of 1, and `result` as the desc wants it.
TK__PRIVATE bool tk__reduced_shapes(tk_context *tk, const tk__tensor *x, const tk_reduce_desc *desc,
                                    tk_shape *kept, tk_shape *result) {
    TK__OPTIONS(tk_reduce_desc, options, desc);
    if (options.axes.rank == 0)
        options.axes = tk__identity_order(x->shape.rank);
    if (!tk__resolve_axes(tk, &x->shape, &options.axes))
        return false;
    *kept = x->shape;
    *result = x->shape;
    for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
        for (int i = 0; i < options.axes.rank; i++) {
            if (options.axes.dims[i] != axis)
                continue;
            kept->dims[axis] = 1;
            *result = tk__remove_axis(*result, axis);
        }
    }
    if (options.keepdim)
        *result = *kept;
    return true;
}

TK__PRIVATE tk__tensor *tk__sum(tk_context *tk, tk__tensor *x, const tk_reduce_desc *desc,
                                bool averages) {
    tk_shape kept;
    tk_shape result;
    if (!x || !tk__reduced_shapes(tk, x, desc, &kept, &result))
        return NULL;
    int64_t terms = tk__numel(x) / tk__max(tk__count(&kept), 1);
    return tk__reshape(
        tk, tk__scaled_sum(tk, x, kept, averages ? tk__reciprocal((double)terms) : 1), result);
}

TK_API tk_tensor tk_sum(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__sum(tk, tk__float_argument(tk, x, "the input"), desc, false));
}

TK_API tk_tensor tk_mean(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__sum(tk, tk__float_argument(tk, x, "the input"), desc, true));
}

// The elements that equal their maximum share its gradient.
TK__PRIVATE void tk__max_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__new_gradient(tk, node, 0);
    if (!dx)
        return;
    tk_shape shape = tk__stored_shape(node->inputs[0]);
    tk_shape maxima = tk__stored_shape(node->output);
    tk__broadcast_kernel(tk, TK__EQUAL, dx, &shape, tk__saved(node, 0), &shape, tk__saved(node, 1),
                         &maxima);
    float *ties = tk__sum_to_shape(tk, dx, shape, &maxima);
    float *shares = ties ? tk__reuse_gradient(tk, node) : NULL;
    if (shares) {
        tk__arithmetic_kernel(tk, TK__DIV, shares, node->grad, ties, tk__count(&maxima));
        tk__broadcast_kernel(tk, TK__MUL, dx, &shape, dx, &shape, shares, &maxima);
    }
    tk__free(tk, shares);
    tk__free(tk, ties);
    tk__give_gradient(tk, node, 0, dx);
}

TK_API tk_tensor tk_max(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    tk_shape kept;
    tk_shape result;
    if (!input || !tk__reduced_shapes(tk, input, desc, &kept, &result))
        return TK_NO_TENSOR;
    for (int axis = 0; axis < kept.rank; axis++) {
        if (!tk__check(tk, input->shape.dims[axis] >= kept.dims[axis], TK_ERR_SHAPE,
                       "axis %d of %s is empty, so it has no largest value", axis,
                       tk__shape_of(input).text))
            return TK_NO_TENSOR;
    }
    tk_axes order = tk__storage_order(input->layout, kept.rank);
    tk_shape target = tk__reordered(&kept, &order);
    float *maxima =
        tk__fold_to_shape(tk, TK__LARGER, tk__values(input), tk__stored_shape(input), &target);
    tk__tensor *y = tk__wrap(tk, maxima, TK_DTYPE_F32, kept, input->layout);
    tk__node *node = tk__record(tk, tk__max_backward, y, &input, 1, NULL, 0);
    if (node) {
        node->saved[0] = tk__share(input->data);
        node->saved[1] = tk__share(maxima);
    }
    return tk__op_end(tk, op, tk__reshape(tk, y, result));
}

TK__PRIVATE tk__tensor *tk__argmax(tk_context *tk, tk__tensor *x, int axis) {
    if (!x || !tk__resolve_axis(tk, &x->shape, axis, &axis))
        return NULL;
    tk_shape shape = x->shape;
    if (!tk__check(tk, shape.dims[axis] > 0 && shape.dims[axis] <= INT32_MAX, TK_ERR_SHAPE,
                   "axis %d of %s must have from 1 to 2^31 - 1 entries", axis,
                   tk__shape_of(x).text))
        return NULL;
    x = tk__row_major(tk, tk__detached(tk, x));
    tk__tensor *indices =
        tk__new_tensor(tk, TK_DTYPE_I32, tk__remove_axis(shape, axis), TK__ROW_MAJOR);
    if (indices)
        tk__argmax_kernel(tk, (int32_t *)indices->data, tk__values(x), tk__span(&shape, 0, axis),
                          shape.dims[axis], tk__span(&shape, axis + 1, shape.rank));
    return indices;
}

TK_API tk_tensor tk_argmax(tk_context *tk, tk_tensor x, int axis) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__argmax(tk, tk__float_argument(tk, x, "the input"), axis));
}

// ===== tensor/arithmetic.h =======================================================================
// Broadcasting arithmetic.

TK__PRIVATE bool tk__broadcast_shape(tk_context *tk, const tk_shape *a, const tk_shape *b,
                                     tk_shape *result) {
    *result = tk__with_rank(*a, b->rank);
    tk_shape other = tk__with_rank(*b, a->rank);
    for (int axis = 0; axis < result->rank; axis++) {
        if (result->dims[axis] == 1)
            result->dims[axis] = other.dims[axis];
        else if (other.dims[axis] != 1 && other.dims[axis] != result->dims[axis])
            return tk__fail(tk, TK_ERR_SHAPE, "the shapes %s and %s do not broadcast",
                            tk__shape_text(a).text, tk__shape_text(b).text);
    }
    return true;
}

// An operand with the rank and the layout of the result.
TK__PRIVATE tk__tensor *tk__aligned(tk_context *tk, tk__tensor *x, int rank, tk__layout layout) {
    return tk__in_layout(tk, tk__reshape(tk, x, tk__with_rank(x->shape, rank)), layout);
}

// Aligns both operands, and returns an uninitialised tensor for their result.
TK__PRIVATE tk__tensor *tk__new_broadcast(tk_context *tk, tk_dtype dtype, tk__tensor **a,
                                          tk__tensor **b) {
    tk_shape shape;
    if (!*a || !*b || !tk__broadcast_shape(tk, &(*a)->shape, &(*b)->shape, &shape))
        return NULL;
    tk__layout layout = (*a)->layout != TK__ROW_MAJOR ? (*a)->layout : (*b)->layout;
    if (shape.rank != 4)
        layout = TK__ROW_MAJOR;
    *a = tk__aligned(tk, *a, shape.rank, layout);
    *b = tk__aligned(tk, *b, shape.rank, layout);
    return *a && *b ? tk__new_tensor(tk, dtype, shape, layout) : NULL;
}

// Returns the block `grad` op `operand`, in the output's shape, and frees `grad`.
TK__PRIVATE float *tk__combine_gradient(tk_context *tk, const tk__node *node, float *grad,
                                        tk__arithmetic op, const float *operand,
                                        tk_shape operand_shape) {
    tk_shape shape = tk__stored_shape(node->output);
    float *result = grad ? tk__new_floats(tk, tk__count(&shape)) : NULL;
    if (result)
        tk__broadcast_kernel(tk, op, result, &shape, grad, &shape, operand, &operand_shape);
    tk__free(tk, grad);
    return result;
}

// A broadcast operand was used many times, so its gradient is a sum. Frees `grad`.
TK__PRIVATE void tk__give_broadcast_gradient(tk_context *tk, const tk__node *node, int input,
                                             float *grad) {
    tk_shape target = tk__stored_shape(node->inputs[input]);
    float *sums = tk__sum_to_shape(tk, grad, tk__stored_shape(node->output), &target);
    tk__free(tk, grad);
    tk__give_gradient(tk, node, input, sums);
}

TK__PRIVATE void tk__arithmetic_backward(tk_context *tk, tk__node *node) {
    const float minus_one = -1;
    tk__arithmetic op = *TK__SETTINGS(tk__arithmetic, node);
    tk_shape a_shape = tk__stored_shape(node->inputs[0]);
    tk_shape b_shape = tk__stored_shape(node->inputs[1]);
    if (node->wants_grad[0]) {
        float *da = (float *)tk__share(node->grad);
        if (op != TK__ADD && op != TK__SUB)
            da = tk__combine_gradient(tk, node, da, op, tk__saved(node, 1), b_shape);
        tk__give_broadcast_gradient(tk, node, 0, da);
    }
    if (!node->wants_grad[1])
        return;
    // For a division this comes to -grad * a / b / b.
    float *db = (float *)tk__share(node->grad);
    if (op == TK__MUL || op == TK__DIV)
        db = tk__combine_gradient(tk, node, db, TK__MUL, tk__saved(node, 0), a_shape);
    for (int twice = 0; op == TK__DIV && twice < 2; twice++)
        db = tk__combine_gradient(tk, node, db, TK__DIV, tk__saved(node, 1), b_shape);
    if (op == TK__SUB || op == TK__DIV)
        db = tk__combine_gradient(tk, node, db, TK__MUL, &minus_one,
                                  tk__with_rank(tk__scalar_shape(), b_shape.rank));
    tk__give_broadcast_gradient(tk, node, 1, db);
}

// One of the four arithmetic ops, or TK__KEEP_IF or TK__KEEP_UNLESS with a constant `b`.
TK__PRIVATE tk__tensor *tk__combine(tk_context *tk, tk__arithmetic op, tk__tensor *a,
                                    tk__tensor *b) {
    tk__tensor *y = tk__new_broadcast(tk, TK_DTYPE_F32, &a, &b);
    if (!y)
        return NULL;
    tk_shape stored[] = {tk__stored_shape(y), tk__stored_shape(a), tk__stored_shape(b)};
    tk__broadcast_kernel(tk, op, tk__values(y), &stored[0], tk__values(a), &stored[1],
                         tk__values(b), &stored[2]);
    tk__tensor *inputs[] = {a, b};
    tk__node *node = tk__record(tk, tk__arithmetic_backward, y, inputs, 2, &op, sizeof op);
    if (node && op != TK__ADD && op != TK__SUB) {
        node->saved[0] = b->needs_grad ? tk__share(a->data) : NULL;
        node->saved[1] = a->needs_grad || op == TK__DIV ? tk__share(b->data) : NULL;
    }
    return y;
}

// x * factor: a sum over no axes.
TK__PRIVATE tk__tensor *tk__times(tk_context *tk, tk__tensor *x, float factor) {
    return x ? tk__scaled_sum(tk, x, x->shape, factor) : NULL;
}

TK__PRIVATE tk_tensor tk__arithmetic_op(tk_context *tk, const char *name, tk__arithmetic kind,
                                        tk_tensor a, tk_tensor b) {
    tk_scope op = tk__op_begin(tk, name);
    tk__tensor *first = tk__float_argument(tk, a, "the first operand");
    return tk__op_end(
        tk, op, tk__combine(tk, kind, first, tk__float_argument(tk, b, "the second operand")));
}

TK_API tk_tensor tk_add(tk_context *tk, tk_tensor a, tk_tensor b) {
    return tk__arithmetic_op(tk, __func__, TK__ADD, a, b);
}

TK_API tk_tensor tk_sub(tk_context *tk, tk_tensor a, tk_tensor b) {
    return tk__arithmetic_op(tk, __func__, TK__SUB, a, b);
}

TK_API tk_tensor tk_mul(tk_context *tk, tk_tensor a, tk_tensor b) {
    return tk__arithmetic_op(tk, __func__, TK__MUL, a, b);
}

TK_API tk_tensor tk_div(tk_context *tk, tk_tensor a, tk_tensor b) {
    return tk__arithmetic_op(tk, __func__, TK__DIV, a, b);
}

TK_API tk_tensor tk_scale(tk_context *tk, tk_tensor x, float factor) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__times(tk, tk__float_argument(tk, x, "the input"), factor));
}

// ===== tensor/conditions.h =======================================================================
// Making conditions, and choosing by them.

TK_API tk_tensor tk_compare(tk_context *tk, tk_tensor a, tk_comparison comparison, tk_tensor b) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *first = tk__detached(tk, tk__argument(tk, a, "the first operand"));
    if (!first || !tk__check_range(tk, "the comparison", comparison, TK_EQUAL, TK_GREATER_EQUAL))
        return tk__op_end(tk, op, NULL);
    tk__tensor *second =
        tk__detached(tk, tk__typed_argument(tk, b, first->dtype, "the second operand"));
    tk__tensor *y = tk__new_broadcast(tk, TK_DTYPE_I32, &first, &second);
    if (y) {
        tk_shape stored[] = {tk__stored_shape(y), tk__stored_shape(first),
                             tk__stored_shape(second)};
        tk__compare_kernel(tk, comparison, first->dtype, (int32_t *)y->data, first->data,
                           second->data, stored);
    }
    return tk__op_end(tk, op, y);
}

// Each side is zeroed where it is not chosen, and the two are added. Broadcasting and the
// gradients then come from the arithmetic ops.
TK_API tk_tensor tk_where(tk_context *tk, tk_tensor condition, tk_tensor a, tk_tensor b) {
    tk_scope op = tk__op_begin(tk, __func__);
    const tk__tensor *chooser = tk__typed_argument(tk, condition, TK_DTYPE_I32, "the condition");
    tk__tensor *first = tk__float_argument(tk, a, "the first choice");
    tk__tensor *second = tk__float_argument(tk, b, "the second choice");
    tk__tensor *mask = tk__new_like(tk, chooser);
    if (!mask)
        return TK_NO_TENSOR;
    tk__condition_kernel(tk, tk__values(mask), (const int32_t *)chooser->data, tk__numel(mask));
    first = tk__combine(tk, TK__KEEP_IF, first, mask);
    second = tk__combine(tk, TK__KEEP_UNLESS, second, mask);
    return tk__op_end(tk, op, tk__combine(tk, TK__ADD, first, second));
}

// ===== tensor/linear.h ===========================================================================
// The product behind tk_matmul and tk_linear, and the bias and activation that a product can take
// on.
// What follows a product within the same pass over its output.

typedef struct tk__epilogue {
    bool activates;
    tk_activation activation;
} tk__epilogue;

static const tk__epilogue tk__no_epilogue = {false, TK_ACT_RELU};

// The places of a product's operands in a node, both among the inputs and the saved blocks.
enum {
    TK__LEFT,
    TK__RIGHT,
    TK__BIAS,
    TK__BEFORE_ACTIVATION = TK__BIAS
};

// Saves in `node`, which may be NULL, what the backward pass of a product will read. Returns where
// the kernel should write.
TK__PRIVATE tk__product_output tk__prepare_product(tk_context *tk, tk__node *node,
                                                   tk__epilogue epilogue, const tk__tensor *y,
                                                   tk__tensor *const inputs[3]) {
    tk__product_output out = {tk__values(y), tk__values(inputs[TK__BIAS]),
                              epilogue.activates ? tk__values(y) : NULL, epilogue.activation};
    if (!node)
        return out;
    // Each operand's gradient needs only the other operand.
    node->saved[TK__LEFT] = node->wants_grad[TK__RIGHT] ? tk__share(inputs[TK__LEFT]->data) : NULL;
    node->saved[TK__RIGHT] = node->wants_grad[TK__LEFT] ? tk__share(inputs[TK__RIGHT]->data) : NULL;
    if (epilogue.activates) {
        out.c = tk__saves_output(epilogue.activation) ? (float *)tk__share(y->data)
                                                      : tk__new_floats(tk, tk__numel(y));
        node->saved[TK__BEFORE_ACTIVATION] = out.c;
    }
    return out;
}

// Leaves the gradient of the bare product in the node, and gives the bias its own.
TK__PRIVATE bool tk__undo_epilogue(tk_context *tk, tk__node *node, tk__epilogue epilogue,
                                   int64_t rows, int64_t columns) {
    if (epilogue.activates &&
        !tk__undo_activation(tk, node, epilogue.activation, tk__saved(node, TK__BEFORE_ACTIVATION)))
        return false;
    float *d_bias = tk__new_gradient(tk, node, TK__BIAS);
    if (d_bias)
        tk__sum_kernel(tk, d_bias, node->grad, 1, rows, columns);
    tk__give_gradient(tk, node, TK__BIAS, d_bias);
    return !tk_failed(tk);
}

typedef struct tk__product {
    int64_t rows;
    int64_t columns;
    int64_t depth;
    bool a_transposed;
    bool b_transposed;
    tk__epilogue epilogue;
    int64_t batches;
} tk__product;

// For kernels that can add to a gradient. If the input has one already, this returns that very
// block, made writable, and sets `adds`; otherwise a new one. Then call tk__finish_gradient.
TK__PRIVATE float *tk__gradient_to_add_to(tk_context *tk, const tk__node *node, int input,
                                          bool *adds) {
    tk__tensor *x = node->inputs[input];
    *adds = node->wants_grad[input] && x->grad && !x->is_spent && !tk_failed(tk);
    if (!*adds)
        return tk__new_gradient(tk, node, input);
    float *grad = (float *)tk__unshared(tk, x->grad, tk__numel(x));
    if (grad)
        x->grad = grad;
    return grad;
}

// After a failure, a gradient that was there before stays where it is.
TK__PRIVATE void tk__finish_gradient(tk_context *tk, const tk__node *node, int input, float *grad,
                                     bool adds) {
    if (adds && (tk_failed(tk) || !tk->detect_nan))
        return;
    if (adds)
        node->inputs[input]->grad = NULL; // to be given again, and so checked
    tk__give_gradient(tk, node, input, grad);
}

TK__PRIVATE void tk__give_product(tk_context *tk, const tk__node *node, int input, tk__gemm gemm) {
    gemm.extra_batches = TK__SETTINGS(tk__product, node)->batches - 1;
    gemm.out.c = tk__gradient_to_add_to(tk, node, input, &gemm.accumulates);
    if (gemm.out.c)
        tk__gemm_kernel(tk, &gemm);
    tk__finish_gradient(tk, node, input, gemm.out.c, gemm.accumulates);
}

// For C = A B, dA = dC B' and dB = A' dC. An operand that is stored transposed gets the transpose.
TK__PRIVATE void tk__product_backward(tk_context *tk, tk__node *node) {
    tk__product p = *TK__SETTINGS(tk__product, node);
    if (!tk__undo_epilogue(tk, node, p.epilogue, p.rows, p.columns))
        return;
    const float *a = tk__saved(node, TK__LEFT);
    const float *b = tk__saved(node, TK__RIGHT);
    const float *dc = node->grad;

    tk__gemm da =
        p.a_transposed
            ? tk__matrix_product(NULL, b, p.b_transposed, dc, true, p.depth, p.rows, p.columns)
            : tk__matrix_product(NULL, dc, false, b, !p.b_transposed, p.rows, p.depth, p.columns);
    tk__gemm db =
        p.b_transposed
            ? tk__matrix_product(NULL, dc, true, a, p.a_transposed, p.columns, p.depth, p.rows)
            : tk__matrix_product(NULL, a, !p.a_transposed, dc, false, p.depth, p.columns, p.rows);
    tk__give_product(tk, node, TK__LEFT, da);
    tk__give_product(tk, node, TK__RIGHT, db);
}

TK__PRIVATE tk__tensor *tk__multiply(tk_context *tk, const tk__product *p,
                                     tk__tensor *const inputs[3], tk_shape shape) {
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    if (!y)
        return NULL;
    tk__gemm gemm = tk__matrix_product(NULL, tk__values(inputs[TK__LEFT]), p->a_transposed,
                                       tk__values(inputs[TK__RIGHT]), p->b_transposed, p->rows,
                                       p->columns, p->depth);
    gemm.extra_batches = p->batches - 1;
    tk__node *node = tk__record(tk, tk__product_backward, y, inputs, 3, p, sizeof *p);
    gemm.out = tk__prepare_product(tk, node, p->epilogue, y, inputs);
    if (!tk_failed(tk))
        tk__gemm_kernel(tk, &gemm);
    return y;
}

TK__PRIVATE tk_tensor tk__fused_linear(tk_context *tk, tk_tensor input, tk_tensor weight,
                                       tk_tensor bias, tk__epilogue epilogue) {
    tk_scope op = tk__op_begin(tk, "tk_linear");
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    tk__tensor *w = tk__float_argument(tk, weight, "the weight");
    if (!x || !w || !tk__check_form(tk, x, x->shape.rank >= 1, "the input", "[..., in]") ||
        !tk__check_form(tk, w, w->shape.rank == 2, "the weight", "[out, in]"))
        return TK_NO_TENSOR;
    tk_shape shape = x->shape;
    int last = shape.rank - 1;
    tk__product p = {
        tk__span(&shape, 0, last), w->shape.dims[0], w->shape.dims[1], false, true, epilogue, 1};
    if (!tk__check(tk, shape.dims[last] == p.depth, TK_ERR_SHAPE,
                   "the input %s has %lld features, but the weight %s takes %lld",
                   tk__shape_of(x).text, (long long)shape.dims[last], tk__shape_of(w).text,
                   (long long)p.depth))
        return TK_NO_TENSOR;
    shape.dims[last] = p.columns;
    tk__tensor *inputs[] = {tk__row_major(tk, x), w,
                            tk__optional_vector(tk, bias, p.columns, "the bias")};
    return tk__op_end(tk, op, tk__multiply(tk, &p, inputs, shape));
}

TK_API tk_tensor tk_linear(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias) {
    return tk__fused_linear(tk, x, weight, bias, tk__no_epilogue);
}

// ===== tensor/conv.h =============================================================================
// Convolution, plain and transposed, in one and two dimensions. A sequence is an image of one row.
// A transposed convolution is the input gradient of a plain one with the same weight, so the two
// use the same kernels with the roles of input and output swapped.
// Any of the four descs, with its defaults filled in.

typedef struct tk__conv_options {
    int rank; // of the input and the weight
    bool is_transposed;
    int groups;
    tk__slide slides[2]; // without their sizes
    int output_padding[2];
} tk__conv_options;

// `output_padding` is NULL for a plain convolution.
TK__PRIVATE tk__conv_options tk__conv2d_options(const int stride[2], const int padding[2],
                                                const int dilation[2], int groups,
                                                const int *output_padding) {
    tk__conv_options options = TK__ZERO;
    options.rank = 4;
    options.is_transposed = output_padding != NULL;
    options.groups = tk__int_or(groups, 1);
    for (int axis = 0; axis < 2; axis++) {
        options.slides[axis] =
            tk__slide_of(1, tk__from_pair(stride, axis, 1), tk__padding_from_pair(padding, axis),
                         tk__from_pair(dilation, axis, 1));
        if (output_padding)
            options.output_padding[axis] = tk__padding_from_pair(output_padding, axis);
    }
    return options;
}

TK__PRIVATE tk__conv_options tk__conv1d_options(int stride, int padding, int dilation, int groups,
                                                const int *output_padding) {
    tk__conv_options options = TK__ZERO;
    options.rank = 3;
    options.is_transposed = output_padding != NULL;
    options.groups = tk__int_or(groups, 1);
    options.slides[0] = tk__slide_of(1, 1, 0, 1);
    options.slides[1] = tk__slide_of(1, tk__int_or(stride, 1), padding, tk__int_or(dilation, 1));
    options.output_padding[1] = output_padding ? *output_padding : 0;
    return options;
}

TK__PRIVATE bool tk__check_conv_options(tk_context *tk, const tk__conv_options *options) {
    for (int axis = 0; axis < 2; axis++) {
        const tk__slide *slide = &options->slides[axis];
        if (!tk__check_slide(tk, slide) ||
            !tk__check_range(tk, "the output padding", options->output_padding[axis], 0,
                             (double)tk__max(slide->stride, slide->dilation) - 1))
            return false;
    }
    return tk__check_positive(tk, "groups", options->groups);
}

TK__PRIVATE bool tk__check_conv_operands(tk_context *tk, const tk__conv_options *options,
                                         const tk__tensor *x, const tk__tensor *w) {
    static const char *const weight_forms[2][2] = {
        {"[out, in / groups, K]", "[out, in / groups, KH, KW]"},
        {"[in, out / groups, K]", "[in, out / groups, KH, KW]"}};
    bool is_2d = options->rank == 4;
    if (!tk__check_form(tk, x, x->shape.rank == options->rank, "the input",
                        is_2d ? "[N, C, H, W]" : "[N, C, L]") ||
        !tk__check_form(tk, w, w->shape.rank == options->rank, "the weight",
                        weight_forms[options->is_transposed][is_2d]))
        return false;
    int groups = options->groups;
    // With no more groups than filters, the product below cannot overflow.
    if (!tk__check(tk, groups == 1 || (w->shape.dims[0] > 0 && w->shape.dims[0] % groups == 0),
                   TK_ERR_SHAPE, "the first axis of the weight %s does not divide into %d groups",
                   tk__shape_of(w).text, groups))
        return false;
    int64_t channels = options->is_transposed ? w->shape.dims[0] : w->shape.dims[1] * groups;
    return tk__check(tk, x->shape.dims[1] == channels, TK_ERR_SHAPE,
                     "the input %s has %lld channels, but the weight %s takes %lld%s",
                     tk__shape_of(x).text, (long long)x->shape.dims[1], tk__shape_of(w).text,
                     (long long)channels,
                     groups > 1 ? tk__format(" in %d groups", groups).text : "");
}

// `window` and `outputs` always describe the plain convolution.
typedef struct tk__conv {
    tk__window window;
    int64_t outputs;
    bool is_transposed;
    tk__epilogue epilogue;
} tk__conv;

// As tk__fit_window, where `x` has the size of the window's output.
TK__PRIVATE bool tk__fit_transposed_window(tk_context *tk, const tk__tensor *x,
                                           const int output_padding[2], tk__window *window) {
    tk__slide *slides[] = {&window->y, &window->x};
    for (int axis = 0; axis < 2; axis++) {
        tk__slide *slide = slides[axis];
        if (!tk__check_slide(tk, slide))
            return false;
        slide->output = tk__as_image(x->shape).dims[2 + axis];
        slide->input = tk__window_start(slide, slide->output - 1) + tk__window_extent(slide) -
                       slide->padding + output_padding[axis];
        if (!tk__check(tk, slide->output > 0 && slide->input > 0, TK_ERR_SHAPE,
                       "the input %s leaves no output with the padding %lld", tk__shape_of(x).text,
                       (long long)slide->padding))
            return false;
    }
    window->images = x->shape.dims[0];
    return true;
}

TK__PRIVATE bool tk__plan_conv(tk_context *tk, const tk__conv_options *options, const tk__tensor *x,
                               const tk__tensor *w, tk__conv *conv) {
    if (!tk__check_conv_options(tk, options) || !tk__check_conv_operands(tk, options, x, w))
        return false;
    tk_shape filters = tk__as_image(w->shape);
    tk__window *window = &conv->window;
    window->y = options->slides[0];
    window->x = options->slides[1];
    window->y.kernel = filters.dims[2];
    window->x.kernel = filters.dims[3];
    window->groups = options->groups;
    window->channels = filters.dims[1] * options->groups;
    conv->outputs = filters.dims[0];
    conv->is_transposed = options->is_transposed;
    if (conv->is_transposed ? !tk__fit_transposed_window(tk, x, options->output_padding, window)
                            : !tk__fit_window(tk, x, window))
        return false;
    // This bounds the padded copies that the kernels make, so none of their offsets overflows.
    tk_shape largest =
        TK_SHAPE(window->images, tk__max(window->channels, conv->outputs),
                 window->y.input + 2 * window->y.padding, window->x.input + 2 * window->x.padding);
    return tk__check_shape(tk, &largest);
}

TK__PRIVATE void tk__conv_backward(tk_context *tk, tk__node *node) {
    const tk__conv *conv = TK__SETTINGS(tk__conv, node);
    const tk__window *window = &conv->window;
    const tk_shape *shape = &node->output->shape;
    if (!tk__undo_epilogue(tk, node, conv->epilogue, shape->dims[0] * tk__span(shape, 2, 4),
                           shape->dims[1]))
        return;
    const float *x = tk__saved(node, TK__LEFT);
    const float *filters = tk__saved(node, TK__RIGHT);
    const float *dy = node->grad;

    float *d_filters = tk__new_gradient(tk, node, TK__RIGHT);
    if (d_filters && conv->is_transposed)
        tk__conv_filter_gradient(tk, window, d_filters, dy, x, conv->outputs);
    else if (d_filters)
        tk__conv_filter_gradient(tk, window, d_filters, x, dy, conv->outputs);
    tk__give_gradient(tk, node, TK__RIGHT, d_filters);

    float *dx = tk__new_gradient(tk, node, TK__LEFT);
    tk__product_output out = tk__bare_output(dx);
    if (dx && conv->is_transposed)
        tk__conv_kernel(tk, window, &out, dy, filters, conv->outputs);
    else if (dx)
        tk__conv_input_gradient(tk, window, dx, filters, dy, conv->outputs);
    tk__give_gradient(tk, node, TK__LEFT, dx);
}

TK__PRIVATE tk__tensor *tk__image_in_layout(tk_context *tk, tk__tensor *x, tk__layout layout) {
    return tk__in_layout(tk, tk__reshape(tk, x, tk__as_image(x->shape)), layout);
}

TK__PRIVATE tk__tensor *tk__convolve(tk_context *tk, const tk__conv *conv, tk__tensor *x,
                                     tk__tensor *w, tk_tensor bias) {
    const tk__window *window = &conv->window;
    tk_shape shape =
        conv->is_transposed
            ? TK_SHAPE(window->images, window->channels, window->y.input, window->x.input)
            : TK_SHAPE(window->images, conv->outputs, window->y.output, window->x.output);
    tk__tensor *inputs[] = {tk__image_in_layout(tk, x, TK__CHANNELS_LAST),
                            tk__image_in_layout(tk, w, TK__FILTER),
                            tk__optional_vector(tk, bias, shape.dims[1], "the bias")};
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__CHANNELS_LAST);
    tk__node *node = tk__record(tk, tk__conv_backward, y, inputs, 3, conv, sizeof *conv);
    tk__product_output out = tk__prepare_product(tk, node, conv->epilogue, y, inputs);
    if (tk_failed(tk))
        return NULL;
    const float *images = tk__values(inputs[TK__LEFT]);
    const float *filters = tk__values(inputs[TK__RIGHT]);
    if (conv->is_transposed) {
        tk__conv_input_gradient(tk, window, out.c, filters, images, conv->outputs);
        tk__finish_product(tk, &out, tk__input_pixels(window), window->channels);
    } else {
        tk__conv_kernel(tk, window, &out, images, filters, conv->outputs);
    }
    return y;
}

TK__PRIVATE tk_tensor tk__fused_conv(tk_context *tk, tk_tensor input, tk_tensor weight,
                                     tk_tensor bias, const tk__conv_options *options,
                                     tk__epilogue epilogue) {
    static const char *const names[2][2] = {{"tk_conv1d", "tk_conv2d"},
                                            {"tk_conv_transpose1d", "tk_conv_transpose2d"}};
    tk_scope op = tk__op_begin(tk, names[options->is_transposed][options->rank == 4]);
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    tk__tensor *w = tk__float_argument(tk, weight, "the weight");
    tk__conv conv = TK__ZERO;
    conv.epilogue = epilogue;
    if (!x || !w || !tk__plan_conv(tk, options, x, w, &conv))
        return TK_NO_TENSOR;
    tk__tensor *y = tk__convolve(tk, &conv, x, w, bias);
    if (y && options->rank == 3)
        y = tk__reshape(tk, y, tk__remove_axis(y->shape, 2));
    return tk__op_end(tk, op, y);
}

TK_API tk_tensor tk_conv2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv2d_desc *desc) {
    TK__OPTIONS(tk_conv2d_desc, given, desc);
    tk__conv_options options =
        tk__conv2d_options(given.stride, given.padding, given.dilation, given.groups, NULL);
    return tk__fused_conv(tk, x, weight, bias, &options, tk__no_epilogue);
}

TK_API tk_tensor tk_conv1d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv1d_desc *desc) {
    TK__OPTIONS(tk_conv1d_desc, given, desc);
    tk__conv_options options =
        tk__conv1d_options(given.stride, given.padding, given.dilation, given.groups, NULL);
    return tk__fused_conv(tk, x, weight, bias, &options, tk__no_epilogue);
}

TK_API tk_tensor tk_conv_transpose2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                                     const tk_conv_transpose2d_desc *desc) {
    TK__OPTIONS(tk_conv_transpose2d_desc, given, desc);
    tk__conv_options options = tk__conv2d_options(given.stride, given.padding, given.dilation,
                                                  given.groups, given.output_padding);
    return tk__fused_conv(tk, x, weight, bias, &options, tk__no_epilogue);
}

TK_API tk_tensor tk_conv_transpose1d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                                     const tk_conv_transpose1d_desc *desc) {
    TK__OPTIONS(tk_conv_transpose1d_desc, given, desc);
    tk__conv_options options = tk__conv1d_options(given.stride, given.padding, given.dilation,
                                                  given.groups, &given.output_padding);
    return tk__fused_conv(tk, x, weight, bias, &options, tk__no_epilogue);
}

// ===== kernels/ctc.h =============================================================================
// Connectionist temporal classification, by the forward-backward algorithm (Graves et al., 2006).

//
// A target of L labels has 2L + 1 states: its labels, with blanks around and between them. At each
// time a path stays in its state, moves to the next, or skips a blank between different labels.
// Probabilities are held as logarithms, and each time's are shifted to a largest of 0, so that a
// long input loses no digits.

// The impossible states on either side of a row, which spare the loops their edge cases.
#define TK__CTC_MARGIN 2

typedef struct tk__ctc_job {
    const tk_context *tk;
    const float *log_probs;        // [times, samples, classes]
    const int32_t *targets;        // [samples, most_labels]
    const int32_t *input_lengths;  // [samples], or NULL
    const int32_t *target_lengths; // likewise
    int64_t times;
    int64_t samples;
    int64_t classes;
    int64_t most_labels;
    int32_t blank;
    bool zero_infinity;
    float *arrivals; // [samples, times, 2 most_labels + 1]: all paths from the start into a state
    float *out;      // the samples' losses, or the gradient
    const float *d_losses;
} tk__ctc_job;

// One sample, and a thread's three rows of states.
typedef struct tk__ctc_lattice {
    const tk__ctc_job *job;
    int64_t sample;
    int64_t times;
    int64_t states;
    float *skips; // 0 where a path may come from two states back, and else minus infinity
    float *front; // the paths up to and including the latest time
    float *spare;
} tk__ctc_lattice;

TK__PRIVATE int64_t tk__ctc_length(const int32_t *lengths, int64_t sample, int64_t most) {
    return lengths ? lengths[sample] : most;
}

TK__PRIVATE int64_t tk__ctc_row_size(const tk__ctc_job *job) {
    return 2 * job->most_labels + 1 + 2 * TK__CTC_MARGIN;
}

TK__PRIVATE int32_t tk__ctc_class(const tk__ctc_lattice *lattice, int64_t state) {
    const tk__ctc_job *job = lattice->job;
    return state % 2 ? job->targets[lattice->sample * job->most_labels + state / 2] : job->blank;
}

// Where the sample's classes at `time` start, in the input and in its gradient.
TK__PRIVATE int64_t tk__ctc_frame(const tk__ctc_lattice *lattice, int64_t time) {
    return (time * lattice->job->samples + lattice->sample) * lattice->job->classes;
}

TK__PRIVATE float *tk__ctc_arrivals(const tk__ctc_lattice *lattice, int64_t time) {
    const tk__ctc_job *job = lattice->job;
    return job->arrivals + (lattice->sample * job->times + time) * (2 * job->most_labels + 1);
}

// The front starts with no path in any state.
TK__PRIVATE tk__ctc_lattice tk__ctc_begin(const tk__ctc_job *job, int64_t sample, int thread) {
    int64_t size = tk__ctc_row_size(job);
    float *rows = (float *)tk__scratch(job->tk, thread);
    for (int64_t i = 0; i < 2 * size; i++)
        rows[i] = -INFINITY;
    rows += TK__CTC_MARGIN;
    int64_t times = tk__ctc_length(job->input_lengths, sample, job->times);
    int64_t states = 2 * tk__ctc_length(job->target_lengths, sample, job->most_labels) + 1;
    tk__ctc_lattice lattice = {job, sample, times, states, rows, rows + size, rows + 2 * size};
    for (int64_t state = 3; state < states; state += 2) {
        if (tk__ctc_class(&lattice, state) != tk__ctc_class(&lattice, state - 2))
            lattice.skips[state] = 0;
    }
    return lattice;
}

// Moves the front on to `time`, in the direction 1 or -1. `arrivals` gets the paths into each
// state, before the state's class is scored. Returns the shift that was taken off the front.
TK__PRIVATE float tk__ctc_advance(const tk__ctc_lattice *lattice, int64_t time, int direction,
                                  float *arrivals) {
    const tk_context *tk = lattice->job->tk;
    const float *scores = lattice->job->log_probs + tk__ctc_frame(lattice, time);
    const float *skips = direction > 0 ? lattice->skips : lattice->skips + 2;
    float *front = lattice->front;
    tk__simd(tk, log_add_neighbours)(arrivals, front, -direction, skips, lattice->states);
    for (int64_t state = 0; state < lattice->states; state++)
        front[state] = arrivals[state] + scores[tk__ctc_class(lattice, state)];
    float shift = fmaxf(tk__simd(tk, largest)(front, lattice->states), -FLT_MAX);
    tk__simd(tk, arithmetic)(TK__SUB, front, front, 1, &shift, 0, lattice->states);
    return shift;
}

TK__TASK(tk__ctc_task, tk__ctc_job) {
    for (int64_t sample = begin; sample < end; sample++) {
        tk__ctc_lattice lattice = tk__ctc_begin(job, sample, thread);
        lattice.front[0] = 0;
        double shifts = 0;
        for (int64_t time = 0; time < lattice.times; time++) {
            float *arrivals = job->arrivals ? tk__ctc_arrivals(&lattice, time) : lattice.spare;
            shifts += (double)tk__ctc_advance(&lattice, time, 1, arrivals);
        }
        // A path ends in the last label or the last blank: those that could enter that blank next.
        int64_t last = lattice.states - 1;
        float ending;
        tk__simd(job->tk, log_add_neighbours)(&ending, lattice.front + last, -1,
                                              lattice.skips + last, 1);
        bool is_zeroed = job->zero_infinity && ending == -INFINITY;
        job->out[sample] = is_zeroed ? 0 : (float)-(shifts + (double)ending);
    }
}

// The gradient at one time is each class's probability, less the share of the paths that use it.
// The front holds the paths from this time to the end.
TK__PRIVATE void tk__ctc_frame_gradient(const tk__ctc_lattice *lattice, int64_t time) {
    const tk__ctc_job *job = lattice->job;
    const tk_context *tk = job->tk;
    int64_t frame = tk__ctc_frame(lattice, time);
    int64_t states = lattice->states;
    float *out = job->out + frame;
    float *paths = lattice->spare;
    tk__simd(tk, arithmetic)(TK__ADD, paths, tk__ctc_arrivals(lattice, time), 1, lattice->front, 1,
                             states);
    float largest = tk__simd(tk, largest_or_nan)(paths, states);
    if (largest == -INFINITY) {
        for (int64_t c = 0; c < job->classes; c++)
            out[c] = job->zero_infinity ? 0 : NAN;
        return;
    }
    float grad = job->d_losses[lattice->sample];
    float share = grad / tk__simd(tk, shifted_exp)(paths, paths, states, largest, 1);
    tk__simd(tk, shifted_exp)(out, job->log_probs + frame, job->classes, 0, grad);
    for (int64_t state = 0; state < states; state++)
        out[tk__ctc_class(lattice, state)] -= share * paths[state];
}

TK__TASK(tk__ctc_backward_task, tk__ctc_job) {
    for (int64_t sample = begin; sample < end; sample++) {
        tk__ctc_lattice lattice = tk__ctc_begin(job, sample, thread);
        lattice.front[lattice.states - 1] = 0;
        for (int64_t time = lattice.times; time < job->times; time++)
            memset(job->out + tk__ctc_frame(&lattice, time), 0,
                   (size_t)job->classes * sizeof(float));
        for (int64_t time = lattice.times - 1; time >= 0; time--) {
            tk__ctc_advance(&lattice, time, -1, lattice.spare);
            tk__ctc_frame_gradient(&lattice, time);
        }
    }
}

// Without `d_losses`, the losses; `arrivals` may then be NULL. With it, the gradient.
TK__PRIVATE void tk__ctc_kernel(tk_context *tk, const tk__ctc_job *job) {
    int64_t size = tk__ctc_row_size(job);
    if (job->samples == 0 || !tk__reserve_scratch(tk, 3 * (size_t)size * sizeof(float)))
        return;
    int64_t sample_size = 16 * tk__min(job->times, TK__GRAIN) * size;
    tk__parallel(tk, job->samples, tk__grain(sample_size),
                 job->d_losses ? tk__ctc_backward_task : tk__ctc_task, job);
}

// ===== tensor/functions.h ========================================================================
// Functions of one value, applied to each element.
// The whole part of an exponent must fit an int32_t.

#define TK__MAX_EXPONENT 1e9

TK__PRIVATE void tk__function_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__reuse_gradient(tk, node);
    if (dx)
        tk__function_kernel(tk, *TK__SETTINGS(tk__function, node), dx, tk__saved(node, 0),
                            node->grad, tk__numel(node->output));
    tk__give_gradient(tk, node, 0, dx);
}

TK__PRIVATE tk__tensor *tk__apply_function(tk_context *tk, tk__function function, tk__tensor *x) {
    tk__tensor *y = tk__new_like(tk, x);
    if (!y)
        return NULL;
    tk__function_kernel(tk, function, tk__values(y), tk__values(x), NULL, tk__numel(x));
    tk__node *node = tk__record(tk, tk__function_backward, y, &x, 1, &function, sizeof function);
    bool saves_output = function.kind == TK__EXP || function.kind == TK__SQRT;
    if (node)
        node->saved[0] = tk__share(saves_output ? y->data : x->data);
    return y;
}

// For the functions with at most one parameter.
TK__PRIVATE tk__tensor *tk__apply(tk_context *tk, tk__function_kind kind, float parameter,
                                  tk__tensor *x) {
    tk__function function = {kind, parameter, 0};
    return tk__apply_function(tk, function, x);
}

TK_API tk_tensor tk_exp(tk_context *tk, tk_tensor x) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__apply(tk, TK__EXP, 0, tk__float_argument(tk, x, "the input")));
}

TK_API tk_tensor tk_log(tk_context *tk, tk_tensor x) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__apply(tk, TK__LOG, 0, tk__float_argument(tk, x, "the input")));
}

TK_API tk_tensor tk_sqrt(tk_context *tk, tk_tensor x) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__apply(tk, TK__SQRT, 0, tk__float_argument(tk, x, "the input")));
}

TK_API tk_tensor tk_pow(tk_context *tk, tk_tensor x, float exponent) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    if (!tk__check_range(tk, "the exponent", exponent, -TK__MAX_EXPONENT, TK__MAX_EXPONENT))
        return TK_NO_TENSOR;
    return tk__op_end(tk, op, tk__apply(tk, TK__POW, exponent, input));
}

TK_API tk_tensor tk_leaky_relu(tk_context *tk, tk_tensor x, float slope) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    if (!tk__check_range(tk, "the slope", slope, -FLT_MAX, FLT_MAX))
        return TK_NO_TENSOR;
    return tk__op_end(tk, op, tk__apply(tk, TK__LEAKY_RELU, slope, input));
}

TK_API tk_tensor tk_clamp(tk_context *tk, tk_tensor x, const tk_clamp_desc *desc) {
    TK__OPTIONS(tk_clamp_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    double low = tk__optional_or(options.min, -INFINITY);
    double high = tk__optional_or(options.max, INFINITY);
    if (!tk__check(tk, low <= high, TK_ERR_ARGUMENT, "min is %g, but must be at most max, %g", low,
                   high))
        return TK_NO_TENSOR;
    tk__function clamp = {TK__CLAMP, (float)low, (float)high};
    return tk__op_end(tk, op, tk__apply_function(tk, clamp, input));
}

// ===== tensor/loss.h =============================================================================
// Loss functions.

#define TK__IGNORED_LABEL (-100)

TK__PRIVATE tk__tensor *tk__reduce_losses(tk_context *tk, tk__tensor *losses,
                                          tk_reduction reduction, double denominator) {
    if (!losses || !tk__check_range(tk, "the reduction", reduction, TK_REDUCE_MEAN, TK_REDUCE_NONE))
        return NULL;
    if (reduction == TK_REDUCE_NONE)
        return losses;
    return tk__total(tk, losses, reduction == TK_REDUCE_MEAN ? tk__reciprocal(denominator) : 1);
}

// The same, where every loss counts once.
TK__PRIVATE tk__tensor *tk__reduce_each(tk_context *tk, tk__tensor *losses,
                                        tk_reduction reduction) {
    return losses ? tk__reduce_losses(tk, losses, reduction, (double)tk__numel(losses)) : NULL;
}

TK__PRIVATE tk__tensor *tk__logits_argument(tk_context *tk, tk_tensor logits) {
    tk__tensor *x = tk__float_argument(tk, logits, "the logits tensor");
    return x && tk__check_form(tk, x, x->shape.rank >= 2, "the logits tensor", "[N, classes, ...]")
               ? x
               : NULL;
}

// A target must have the prediction's shape. They do not broadcast, since [N, 1] against [N]
// would silently give [N, N].
TK__PRIVATE tk__tensor *tk__target_argument(tk_context *tk, tk_tensor target, const tk__tensor *x) {
    tk__tensor *wanted = tk__float_argument(tk, target, "the target");
    if (!x || !wanted ||
        !tk__check(tk, tk__same_shape(&x->shape, &wanted->shape), TK_ERR_SHAPE,
                   "the prediction is %s, but the target is %s", tk__shape_of(x).text,
                   tk__shape_of(wanted).text))
        return NULL;
    return wanted;
}

// Checks the labels against the logits [N, classes, ...]. Returns how many count, or -1.
TK__PRIVATE int64_t tk__count_labels(tk_context *tk, const tk__tensor *logits,
                                     const tk__tensor *labels, int32_t ignored) {
    if (!logits || !labels)
        return -1;
    tk_shape expected = tk__remove_axis(logits->shape, 1);
    if (!tk__check(tk, tk__same_shape(&labels->shape, &expected), TK_ERR_SHAPE,
                   "the labels are %s, but the logits %s need %s", tk__shape_of(labels).text,
                   tk__shape_of(logits).text, tk__shape_text(&expected).text))
        return -1;
    const int32_t *values = (const int32_t *)labels->data;
    int64_t classes = logits->shape.dims[1];
    int64_t counted = 0;
    for (int64_t i = 0, count = tk__numel(labels); i < count; i++) {
        if (values[i] == ignored)
            continue;
        if (!tk__check(tk, values[i] >= 0 && values[i] < classes, TK_ERR_ARGUMENT,
                       "label %d at position %lld is out of range: the logits have %lld classes, 0 "
                       "to %lld",
                       (int)values[i], (long long)i, (long long)classes, (long long)classes - 1))
            return -1;
        counted++;
    }
    return counted;
}

TK__PRIVATE void tk__cross_entropy_backward(tk_context *tk, tk__node *node) {
    tk__entropy_job job = *TK__SETTINGS(tk__entropy_job, node);
    // Over a vocabulary the logits are the largest block of a step, so reuse them if nobody else
    // has them.
    job.out =
        tk__is_shared(job.logits) ? tk__new_gradient(tk, node, 0) : (float *)tk__share(job.logits);
    job.d_losses = node->grad;
    if (job.out)
        tk__entropy_kernel(tk, &job, tk__numel(node->output));
    tk__give_gradient(tk, node, 0, job.out);
}

// The loss at each label. `counted` gets the number of those that are not ignored.
TK__PRIVATE tk__tensor *tk__cross_entropies(tk_context *tk, tk_tensor logits, tk_tensor labels,
                                            int32_t ignored, int64_t *counted) {
    tk__tensor *x = tk__logits_argument(tk, logits);
    tk__tensor *targets =
        tk__row_major(tk, tk__typed_argument(tk, labels, TK_DTYPE_I32, "the labels tensor"));
    *counted = tk__count_labels(tk, x, targets, ignored);
    if (*counted < 0)
        return NULL;
    x = tk__channels_innermost(tk, x);
    tk__tensor *losses = tk__new_like(tk, targets);
    float *normalizers = losses ? tk__new_floats(tk, 2 * tk__numel(losses)) : NULL;
    if (!normalizers)
        return NULL;
    tk__entropy_job job = {tk,
                           tk__values(x),
                           (const int32_t *)targets->data,
                           x->shape.dims[1],
                           ignored,
                           normalizers,
                           tk__values(losses),
                           NULL};
    tk__entropy_kernel(tk, &job, tk__numel(losses));
    tk__node *node = tk__record(tk, tk__cross_entropy_backward, losses, &x, 1, &job, sizeof job);
    if (node) {
        node->saved[0] = tk__share(job.logits);
        node->saved[1] = tk__share(job.labels);
        node->saved[2] = tk__share(normalizers);
    }
    tk__free(tk, normalizers);
    return losses;
}

// The arguments of tk_cross_entropy, checked.
typedef struct tk__entropy_terms {
    tk__tensor *logits;
    tk__tensor *weights; // [classes], or NULL
    float smoothing;
    int32_t ignored;
} tk__entropy_terms;

// -log(softmax(logits)) * class weights * `targets`, summed over the classes and multiplied by
// `factor`. Without targets, every class has a target of 1.
TK__PRIVATE tk__tensor *tk__soft_entropies(tk_context *tk, const tk__entropy_terms *terms,
                                           tk__tensor *targets, float factor) {
    tk_shape shape = terms->logits->shape;
    tk__tensor *logs = tk__softmax_along(tk, tk__log_softmax_kernel, terms->logits, 1);
    if (targets)
        logs = tk__combine(tk, TK__MUL, logs, targets);
    if (terms->weights) {
        tk_shape along_classes = tk__with_rank(tk__scalar_shape(), shape.rank);
        along_classes.dims[1] = shape.dims[1];
        logs = tk__combine(tk, TK__MUL, logs, tk__reshape(tk, terms->weights, along_classes));
    }
    shape.dims[1] = 1;
    return logs ? tk__reshape(tk, tk__scaled_sum(tk, logs, shape, -factor),
                              tk__remove_axis(shape, 1))
                : NULL;
}

// The part of a smoothed target that every class gets.
TK__PRIVATE float tk__even_share(const tk__entropy_terms *terms) {
    return terms->smoothing / (float)tk__max(terms->logits->shape.dims[1], 1);
}

TK__PRIVATE tk__tensor *tk__probability_loss(tk_context *tk, const tk__entropy_terms *terms,
                                             tk_tensor probabilities, tk_reduction reduction) {
    tk__tensor *targets = tk__target_argument(tk, probabilities, terms->logits);
    if (terms->smoothing > 0)
        targets = tk__combine(tk, TK__ADD, tk__times(tk, targets, 1 - terms->smoothing),
                              tk__full(tk, tk__scalar_shape(), tk__even_share(terms)));
    return targets ? tk__reduce_each(tk, tk__soft_entropies(tk, terms, targets, 1), reduction)
                   : NULL;
}

// Each label's entry in `weights`, or else 1, and 0 for an ignored one. `total` gets their sum.
TK__PRIVATE tk__tensor *tk__label_weights(tk_context *tk, const tk__tensor *labels,
                                          const float *weights, int32_t ignored, double *total) {
    tk__tensor *picked = tk__new_like(tk, labels);
    *total = 0;
    for (int64_t i = 0, count = picked ? tk__numel(picked) : 0; i < count; i++) {
        int32_t label = ((const int32_t *)labels->data)[i];
        float weight = label == ignored ? 0 : weights ? weights[label] : 1;
        tk__values(picked)[i] = weight;
        *total += (double)weight;
    }
    return picked;
}

TK__PRIVATE tk__tensor *tk__label_loss(tk_context *tk, const tk__entropy_terms *terms,
                                       tk_tensor labels, tk_reduction reduction) {
    int64_t counted;
    tk__tensor *losses =
        tk__cross_entropies(tk, terms->logits->handle, labels, terms->ignored, &counted);
    if (!losses)
        return NULL;
    const tk__tensor *classes = tk__find(tk, labels);
    double denominator = (double)counted;
    if (terms->weights)
        losses = tk__combine(tk, TK__MUL, losses,
                             tk__label_weights(tk, classes, tk__values(terms->weights),
                                               terms->ignored, &denominator));
    if (terms->smoothing > 0) {
        double unused;
        tk__tensor *is_counted = tk__label_weights(tk, classes, NULL, terms->ignored, &unused);
        tk__tensor *spread = tk__soft_entropies(tk, terms, NULL, tk__even_share(terms));
        spread = tk__combine(tk, TK__KEEP_IF, spread, is_counted);
        losses = tk__combine(tk, TK__ADD, tk__times(tk, losses, 1 - terms->smoothing), spread);
    }
    return tk__reduce_losses(tk, losses, reduction, denominator);
}

TK_API tk_tensor tk_cross_entropy(tk_context *tk, tk_tensor logits, tk_tensor labels,
                                  const tk_cross_entropy_desc *desc) {
    TK__OPTIONS(tk_cross_entropy_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    double ignored = tk__optional_or(options.ignore_label, TK__IGNORED_LABEL);
    tk__tensor *x = tk__logits_argument(tk, logits);
    const tk__tensor *targets = tk__argument(tk, labels, "the labels tensor");
    if (!x || !targets || !tk__check_range(tk, "ignore_label", ignored, INT32_MIN, INT32_MAX) ||
        !tk__check_range(tk, "label_smoothing", options.label_smoothing, 0, 1))
        return TK_NO_TENSOR;
    tk__tensor *weights =
        tk__optional_vector(tk, options.class_weights, x->shape.dims[1], "class_weights");
    tk__entropy_terms terms = {x, tk__detached(tk, weights), options.label_smoothing,
                               (int32_t)ignored};
    if (targets->dtype == TK_DTYPE_I32)
        return tk__op_end(tk, op, tk__label_loss(tk, &terms, labels, options.reduction));
    if (!tk__check(tk, ignored < 0, TK_ERR_ARGUMENT,
                   "ignore_label is %g, but the labels are probabilities", ignored))
        return TK_NO_TENSOR;
    return tk__op_end(tk, op, tk__probability_loss(tk, &terms, labels, options.reduction));
}

// `losses` times pos_weight, which must not change their shape.
TK__PRIVATE tk__tensor *tk__weigh_positives(tk_context *tk, tk__tensor *losses,
                                            tk_tensor pos_weight) {
    tk__tensor *weights = tk__float_argument(tk, pos_weight, "pos_weight");
    tk__tensor *weighted = tk__combine(tk, TK__MUL, losses, tk__detached(tk, weights));
    if (!weighted || !tk__check(tk, tk__same_shape(&weighted->shape, &losses->shape), TK_ERR_SHAPE,
                                "pos_weight %s does not broadcast to the logits %s",
                                tk__shape_of(weights).text, tk__shape_of(losses).text))
        return NULL;
    return weighted;
}

// -log(sigmoid(x)) is softplus(-x), and -log(1 - sigmoid(x)) is softplus(x). Keeping the two terms
// apart avoids a difference of large numbers.
TK_API tk_tensor tk_binary_cross_entropy(tk_context *tk, tk_tensor logits, tk_tensor target,
                                         const tk_binary_cross_entropy_desc *desc) {
    TK__OPTIONS(tk_binary_cross_entropy_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *x = tk__float_argument(tk, logits, "the logits tensor");
    tk__tensor *yes = tk__target_argument(tk, target, x);
    if (!yes)
        return TK_NO_TENSOR;
    yes = tk__in_layout(tk, yes, x->layout);
    tk__tensor *no = tk__combine(tk, TK__SUB, tk__full(tk, tk__scalar_shape(), 1), yes);
    if (options.pos_weight.generation != 0)
        yes = tk__weigh_positives(tk, yes, options.pos_weight);
    tk__tensor *positives = tk__combine(tk, TK__MUL, tk__apply(tk, TK__SOFTPLUS, -1, x), yes);
    tk__tensor *negatives = tk__combine(tk, TK__MUL, tk__apply(tk, TK__SOFTPLUS, 1, x), no);
    tk__tensor *losses = tk__combine(tk, TK__ADD, positives, negatives);
    return tk__op_end(tk, op, tk__reduce_each(tk, losses, options.reduction));
}

// x - target.
TK__PRIVATE tk__tensor *tk__residuals(tk_context *tk, tk_tensor input, tk_tensor target) {
    tk__tensor *x = tk__float_argument(tk, input, "the prediction");
    return tk__combine(tk, TK__SUB, x, tk__target_argument(tk, target, x));
}

TK_API tk_tensor tk_mse(tk_context *tk, tk_tensor x, tk_tensor target, tk_reduction reduction) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *residuals = tk__residuals(tk, x, target);
    tk__tensor *squares = tk__combine(tk, TK__MUL, residuals, residuals);
    return tk__op_end(tk, op, tk__reduce_each(tk, squares, reduction));
}

TK_API tk_tensor tk_l1(tk_context *tk, tk_tensor x, tk_tensor target, tk_reduction reduction) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *losses = tk__apply(tk, TK__ABS, 0, tk__residuals(tk, x, target));
    return tk__op_end(tk, op, tk__reduce_each(tk, losses, reduction));
}

TK_API tk_tensor tk_huber(tk_context *tk, tk_tensor x, tk_tensor target,
                          const tk_huber_desc *desc) {
    TK__OPTIONS(tk_huber_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    if (!tk__check_range(tk, "delta", options.delta, 0, DBL_MAX))
        return TK_NO_TENSOR;
    float delta = (float)tk__double_or(options.delta, 1);
    tk__tensor *losses = tk__apply(tk, TK__HUBER, delta, tk__residuals(tk, x, target));
    return tk__op_end(tk, op, tk__reduce_each(tk, losses, options.reduction));
}

// ===== tensor/ctc.h ==============================================================================
// The CTC loss, for sequences whose alignment with their labels is unknown.
// Optional lengths [samples], each from 0 to `most`. Check tk_failed afterwards.

TK__PRIVATE const int32_t *tk__ctc_lengths_argument(tk_context *tk, tk_tensor handle,
                                                    int64_t samples, int64_t most,
                                                    const char *what) {
    const tk__tensor *lengths =
        handle.generation != 0 ? tk__typed_argument(tk, handle, TK_DTYPE_I32, what) : NULL;
    if (!lengths ||
        !tk__check_form(tk, lengths, lengths->shape.rank == 1 && lengths->shape.dims[0] == samples,
                        what, tk__format("[%lld]", (long long)samples).text))
        return NULL;
    const int32_t *values = (const int32_t *)lengths->data;
    for (int64_t i = 0; i < samples; i++) {
        if (!tk__check(tk, values[i] >= 0 && values[i] <= most, TK_ERR_ARGUMENT,
                       "%s[%lld] is %d, but must be from 0 to %lld", what, (long long)i,
                       (int)values[i], (long long)most))
            return NULL;
    }
    return values;
}

// What lies past a target's length is padding, and may be anything.
TK__PRIVATE bool tk__check_ctc_labels(tk_context *tk, const tk__ctc_job *job) {
    for (int64_t sample = 0; sample < job->samples; sample++) {
        int64_t length = tk__ctc_length(job->target_lengths, sample, job->most_labels);
        for (int64_t i = 0; i < length; i++) {
            int32_t label = job->targets[sample * job->most_labels + i];
            if (!tk__check(
                    tk, label >= 0 && label < job->classes && label != job->blank, TK_ERR_ARGUMENT,
                    "targets[%lld][%lld] is %d, but must be from 0 to %lld and not the blank, %d",
                    (long long)sample, (long long)i, (int)label, (long long)job->classes - 1,
                    (int)job->blank))
                return false;
        }
    }
    return true;
}

// Checks the arguments, and fills in the job's inputs.
TK__PRIVATE bool tk__plan_ctc(tk_context *tk, const tk__tensor *x, const tk__tensor *targets,
                              const tk_ctc_desc *options, tk__ctc_job *job) {
    if (!tk__check_form(tk, x, x->shape.rank == 3, "log_probs", "[T, N, classes]"))
        return false;
    job->tk = tk;
    job->log_probs = tk__values(x);
    job->times = x->shape.dims[0];
    job->samples = x->shape.dims[1];
    job->classes = x->shape.dims[2];
    if (!tk__check_form(
            tk, targets, targets->shape.rank == 2 && targets->shape.dims[0] == job->samples,
            "the targets tensor", tk__format("[%lld, S]", (long long)job->samples).text) ||
        !tk__check_range(tk, "blank", options->blank, 0, (double)job->classes - 1))
        return false;
    job->targets = (const int32_t *)targets->data;
    job->most_labels = targets->shape.dims[1];
    job->blank = options->blank;
    job->zero_infinity = options->zero_infinity;
    job->input_lengths = tk__ctc_lengths_argument(tk, options->input_lengths, job->samples,
                                                  job->times, "input_lengths");
    job->target_lengths = tk__ctc_lengths_argument(tk, options->target_lengths, job->samples,
                                                   job->most_labels, "target_lengths");
    return !tk_failed(tk) && tk__check_ctc_labels(tk, job);
}

TK__PRIVATE void tk__ctc_backward(tk_context *tk, tk__node *node) {
    tk__ctc_job job = *TK__SETTINGS(tk__ctc_job, node);
    job.out = tk__new_gradient(tk, node, 0);
    job.d_losses = node->grad;
    if (job.out)
        tk__ctc_kernel(tk, &job);
    tk__give_gradient(tk, node, 0, job.out);
}

TK__PRIVATE tk__tensor *tk__ctc_losses(tk_context *tk, tk__tensor *x, tk__ctc_job job) {
    if (tk__will_record(tk, x)) {
        tk_shape lattices = TK_SHAPE(job.samples, job.times, 2 * job.most_labels + 1);
        job.arrivals = tk__values(tk__new_tensor(tk, TK_DTYPE_F32, lattices, TK__ROW_MAJOR));
    }
    tk__tensor *losses = tk__new_tensor(tk, TK_DTYPE_F32, TK_SHAPE(job.samples), TK__ROW_MAJOR);
    if (!losses)
        return NULL;
    job.out = tk__values(losses);
    tk__ctc_kernel(tk, &job);
    tk__node *node = tk__record(tk, tk__ctc_backward, losses, &x, 1, &job, sizeof job);
    const void *blocks[] = {job.log_probs, job.targets, job.input_lengths, job.target_lengths,
                            job.arrivals};
    for (int i = 0; node && i < TK__COUNT_OF(blocks); i++)
        node->saved[i] = tk__share(blocks[i]);
    return losses;
}

// Divides each loss by the length of its target, or by 1 for an empty one.
TK__PRIVATE tk__tensor *tk__ctc_per_label(tk_context *tk, tk__tensor *losses,
                                          const tk__ctc_job *job) {
    tk__tensor *lengths = tk__new_like(tk, losses);
    for (int64_t i = 0; lengths && i < job->samples; i++)
        tk__values(lengths)[i] =
            (float)tk__max(tk__ctc_length(job->target_lengths, i, job->most_labels), 1);
    return tk__combine(tk, TK__DIV, losses, lengths);
}

TK_API tk_tensor tk_ctc(tk_context *tk, tk_tensor log_probs, tk_tensor targets,
                        const tk_ctc_desc *desc) {
    TK__OPTIONS(tk_ctc_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *x = tk__float_argument(tk, log_probs, "log_probs");
    const tk__tensor *labels = tk__typed_argument(tk, targets, TK_DTYPE_I32, "the targets tensor");
    tk__ctc_job job = TK__ZERO;
    if (!x || !labels || !tk__plan_ctc(tk, x, labels, &options, &job))
        return TK_NO_TENSOR;
    tk__tensor *losses = tk__ctc_losses(tk, x, job);
    if (options.reduction == TK_REDUCE_MEAN)
        losses = tk__ctc_per_label(tk, losses, &job);
    return tk__op_end(tk, op, tk__reduce_each(tk, losses, options.reduction));
}

// ===== tensor/custom.h ===========================================================================
// Users' own ops.
// A node saves the inputs in their own places, and then these.

enum {
    TK__CUSTOM_OUTPUT = TK_MAX_OP_INPUTS,
    TK__CUSTOM_SETTINGS
};

typedef struct tk__custom {
    char name[TK_MAX_NAME];
    void (*backward)(const tk_op_call *call);
    tk_op_call call;
} tk__custom;

TK__PRIVATE void tk__custom_backward(tk_context *tk, tk__node *node) {
    const tk__custom *custom = TK__SETTINGS(tk__custom, node);
    tk_op_call call = custom->call;
    call.output_grad = node->grad;
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++) {
        if (node->wants_grad[i])
            call.input_grads[i] = TK__NEW(tk, float, tk__numel(node->inputs[i]));
    }
    if (!tk_failed(tk))
        custom->backward(&call);
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++)
        tk__give_gradient(tk, node, i, call.input_grads[i]);
}

TK__PRIVATE void tk__gather_custom_inputs(tk_context *tk, const tk_op_desc *desc,
                                          tk__tensor **inputs, tk_op_call *call) {
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++) {
        if (desc->inputs[i].generation != 0)
            inputs[i] = tk__row_major(tk, tk__argument(tk, desc->inputs[i], "an input"));
        if (!inputs[i])
            continue;
        call->shapes[i] = inputs[i]->shape;
        if (inputs[i]->dtype == TK_DTYPE_F32)
            call->inputs[i] = tk__values(inputs[i]);
        else
            call->integers[i] = (const int32_t *)inputs[i]->data;
    }
}

TK__PRIVATE void tk__record_custom(tk_context *tk, const tk__custom *custom, tk__tensor *y,
                                   tk__tensor *const *inputs) {
    tk__node *node =
        tk__record(tk, tk__custom_backward, y, inputs, TK_MAX_OP_INPUTS, custom, sizeof *custom);
    if (!node)
        return;
    node->op = TK__SETTINGS(tk__custom, node)->name;
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++)
        node->saved[i] = inputs[i] ? tk__share(inputs[i]->data) : NULL;
    node->saved[TK__CUSTOM_OUTPUT] = tk__share(y->data);
    node->saved[TK__CUSTOM_SETTINGS] = tk__share(custom->call.settings);
}

TK_API tk_tensor tk_custom_op(tk_context *tk, const tk_op_desc *desc) {
    TK__OPTIONS(tk_op_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__custom custom;
    memset(&custom, 0, sizeof custom);
    if (tk_failed(tk) || !tk__check_given(tk, options.forward != NULL, "the forward function") ||
        !tk__copy_name(tk, custom.name, tk__text_or(options.name, "your op")))
        return TK_NO_TENSOR;
    tk__tensor *inputs[TK_MAX_OP_INPUTS] = {NULL};
    tk__gather_custom_inputs(tk, &options, inputs, &custom.call);
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, options.shape, TK__ROW_MAJOR);
    custom.backward = options.backward;
    custom.call.tk = tk;
    custom.call.settings = y ? tk__duplicate(tk, options.settings, options.settings_size) : NULL;
    if (custom.call.settings) {
        custom.call.output = tk__values(y);
        custom.call.output_count = tk__numel(y);
        options.forward(&custom.call);
        if (options.backward)
            tk__record_custom(tk, &custom, y, inputs);
    }
    tk__free(tk, custom.call.settings);
    tk_tensor result = tk__op_end(tk, op, y);
    if (tk_failed(tk))
        tk__extend_error(tk, " (in %s)", custom.name);
    return result;
}

// ===== tensor/debug.h ============================================================================
// Printing tensors, and checking gradients against finite differences.

#define TK__PRINTED_EDGE 3

// The entry of an axis that is printed after `index`.
TK__PRIVATE int64_t tk__next_printed(int64_t index, int64_t size) {
    bool skips = size > 2 * TK__PRINTED_EDGE + 2 && index == TK__PRINTED_EDGE - 1;
    return skips ? size - TK__PRINTED_EDGE : index + 1;
}

// Adds the part of `x` from `axis` on that starts at element `first`. Full lines are printed, and
// the last stays in `line`.
TK__PRIVATE void tk__print_part(tk_context *tk, const tk__tensor *x, int axis, int64_t first,
                                tk__text *line) {
    if (axis == x->shape.rank) {
        tk__append(line, x->dtype == TK_DTYPE_F32 ? "%10.4g" : "%6.0f", tk__element(x, first));
        return;
    }
    int64_t size = x->shape.dims[axis];
    bool is_row = axis == x->shape.rank - 1;
    tk__append(line, "[");
    for (int64_t i = 0; i < size; i = tk__next_printed(i, size)) {
        tk__print_part(tk, x, axis + 1, first + i * tk__span(&x->shape, axis + 1, x->shape.rank),
                       line);
        if (i == size - 1)
            break;
        tk__append(line, tk__next_printed(i, size) > i + 1 ? ", ...," : ",");
        if (is_row)
            continue;
        tk__print_line(tk, *line);
        *line = tk__format("%*s", axis + 1, "");
    }
    tk__append(line, "]");
}

TK_API void tk_print(tk_context *tk, tk_tensor x) {
    tk_scope scope = tk_scope_begin(tk);
    const tk__tensor *tensor = tk__snapshot(tk, tk__enter_tensor(tk, x, __func__));
    if (tensor) {
        tk__print_line(tk, tk__format("%s %s", tensor->dtype == TK_DTYPE_F32 ? "float32" : "int32",
                                      tk__shape_of(tensor).text));
        tk__text line = TK__ZERO;
        tk__print_part(tk, tensor, 0, 0, &line);
        tk__print_line(tk, line);
    }
    tk_scope_end(tk, scope);
}

// The function's output is reduced to one number, its product with fixed random weights.
typedef struct tk__gradient_check {
    tk_gradient_check_desc options;
    tk__random_state random; // replayed for every run, so that dropout keeps its mask
} tk__gradient_check;

TK__PRIVATE float tk__probe_weight(int64_t element) {
    return tk__random_normal(0, element);
}

TK__PRIVATE tk__tensor *tk__run_checked_function(tk_context *tk, const tk__gradient_check *check) {
    if (tk_failed(tk))
        return NULL;
    tk->random = check->random;
    tk_tensor output = check->options.function(tk, check->options.inputs, check->options.user);
    tk__enter(tk, "tk_check_gradients");
    return tk__row_major(tk, tk__float_argument(tk, output, "the function's result"));
}

TK__PRIVATE double tk__probe(tk_context *tk, const tk__gradient_check *check, tk__tensor *x,
                             int64_t element, float value) {
    if (!tk__make_writable(tk, x))
        return 0;
    tk__values(x)[element] = value;
    tk_scope scope = tk_scope_begin(tk);
    const tk__tensor *y = tk__run_checked_function(tk, check);
    double sum = 0;
    for (int64_t i = y ? tk__numel(y) : 0; i-- > 0;)
        sum += tk__element(y, i) * (double)tk__probe_weight(i);
    tk_scope_end(tk, scope);
    return sum;
}

TK__PRIVATE double tk__check_input_gradient(tk_context *tk, const tk__gradient_check *check,
                                            tk__tensor *x, int input) {
    double largest = 0.01;
    double worst = 0;
    for (int64_t i = 0; x->grad && i < tk__numel(x); i++)
        largest = fmax(largest, fabs((double)x->grad[i]));
    for (int64_t i = 0; i < tk__numel(x) && !tk_failed(tk); i++) {
        float value = tk__values(x)[i];
        float above = value + (float)check->options.step;
        float below = value - (float)check->options.step;
        double rise = tk__probe(tk, check, x, i, above) - tk__probe(tk, check, x, i, below);
        tk__values(x)[i] = value;
        double measured = rise / ((double)above - (double)below);
        double claimed = x->grad ? (double)x->grad[i] : 0;
        double error = fabs(measured - claimed) / largest;
        worst = fmax(worst, error);
        if (!tk__is_finite(error) || error > check->options.tolerance)
            tk__raise(tk, TK_ERR_NUMERIC,
                      "input %d, element %lld: the tape gives %g, but finite differences give %g",
                      input, (long long)i, claimed, measured);
    }
    return worst;
}

// Runs the function and its backward pass. Parameters that it uses gain gradients too.
TK__PRIVATE void tk__fill_claimed_gradients(tk_context *tk, const tk__gradient_check *check) {
    tk_scope scope = tk_scope_begin(tk);
    tk__tensor *y = tk__run_checked_function(tk, check);
    float *seed = y && y->needs_grad ? tk__new_floats(tk, tk__numel(y)) : NULL;
    for (int64_t i = 0; seed && i < tk__numel(y); i++)
        seed[i] = tk__probe_weight(i);
    tk__run_backward(tk, scope, y, seed);
    tk_scope_end(tk, scope);
}

TK_API double tk_check_gradients(tk_context *tk, const tk_gradient_check_desc *desc) {
    TK__OPTIONS(tk_gradient_check_desc, options, desc);
    tk_scope scope = tk__op_begin(tk, __func__);
    if (tk_failed(tk) || !tk__check_given(tk, options.function != NULL, "the function"))
        return (double)NAN;
    options.step = tk__double_or(options.step, 1e-2);
    options.tolerance = tk__double_or(options.tolerance, 1e-2);
    tk__tensor *copies[TK_MAX_OP_INPUTS] = {NULL};
    bool has_floats = false;
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++) {
        if (options.inputs[i].generation != 0)
            copies[i] = tk__snapshot(tk, tk__argument(tk, options.inputs[i], "an input"));
        options.inputs[i] = tk__handle(copies[i]);
        if (!copies[i] || copies[i]->dtype != TK_DTYPE_F32)
            continue;
        copies[i]->needs_grad = true;
        has_floats = true;
    }
    (void)tk__check_given(tk, has_floats, "a float input");
    tk__gradient_check check = {options, tk->random};
    bool was_enabled = tk_set_grad_enabled(tk, true);
    tk__fill_claimed_gradients(tk, &check);
    tk_set_grad_enabled(tk, false);
    double worst = 0;
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++) {
        if (copies[i] && copies[i]->needs_grad)
            worst = fmax(worst, tk__check_input_gradient(tk, &check, copies[i], i));
    }
    tk_set_grad_enabled(tk, was_enabled);
    tk_scope_end(tk, scope);
    return worst;
}

// ===== kernels/embedding.h =======================================================================
// Looking rows up in a table [count, width], and adding gradients back to them.

typedef struct tk__embedding_job {
    const tk_context *tk;
    const int32_t *ids;
    int64_t id_count;
    int64_t width;
    int64_t padding_id;
    float *target;
    const float *source;
    bool adds; // to a gradient that is there already
} tk__embedding_job;

TK__TASK(tk__look_up_task, tk__embedding_job) {
    for (int64_t i = begin; i < end; i++)
        memcpy(job->target + i * job->width, job->source + job->ids[i] * job->width,
               (size_t)job->width * sizeof(float));
}

TK__PRIVATE void tk__embedding_kernel(tk_context *tk, const tk__embedding_job *job) {
    tk__parallel(tk, job->id_count, tk__grain(job->width), tk__look_up_task, job);
}

// A task owns a range of the table's rows, so a repeated id is added up by one thread, in order.
TK__TASK(tk__add_to_rows_task, tk__embedding_job) {
    int64_t width = job->width;
    if (!job->adds)
        memset(job->target + begin * width, 0, (size_t)((end - begin) * width) * sizeof(float));
    for (int64_t i = 0; width > 0 && i < job->id_count; i++) {
        int64_t id = job->ids[i];
        if (id < begin || id >= end || id == job->padding_id)
            continue;
        float *row = job->target + id * width;
        tk__simd(job->tk, arithmetic)(TK__ADD, row, row, 1, job->source + i * width, 1, width);
    }
}

TK__PRIVATE void tk__embedding_backward_kernel(tk_context *tk, const tk__embedding_job *job,
                                               int64_t rows) {
    int64_t work_per_row = job->width * (1 + job->id_count / tk__max(rows, 1));
    tk__parallel(tk, rows, tk__grain(work_per_row / 4), tk__add_to_rows_task, job);
}

// ===== tensor/embedding.h ========================================================================
// Embeddings.

TK__PRIVATE void tk__embedding_backward(tk_context *tk, tk__node *node) {
    tk__embedding_job job = *TK__SETTINGS(tk__embedding_job, node);
    job.target = tk__gradient_to_add_to(tk, node, 0, &job.adds);
    job.source = node->grad;
    if (job.target)
        tk__embedding_backward_kernel(tk, &job, node->inputs[0]->shape.dims[0]);
    tk__finish_gradient(tk, node, 0, job.target, job.adds);
}

TK__PRIVATE bool tk__check_ids(tk_context *tk, const tk__tensor *ids, int64_t rows) {
    const int32_t *values = (const int32_t *)ids->data;
    for (int64_t i = 0, count = tk__numel(ids); i < count; i++) {
        if (values[i] < 0 || values[i] >= rows)
            return tk__fail(tk, TK_ERR_ARGUMENT,
                            "id %d at position %lld is out of range: the table has %lld rows",
                            (int)values[i], (long long)i, (long long)rows);
    }
    return true;
}

TK__PRIVATE bool tk__check_padding_id(tk_context *tk, tk_optional id, int64_t rows) {
    return !id.set || tk__check_range(tk, "padding_id", id.value, 0, (double)rows - 1);
}

TK_API tk_tensor tk_embedding(tk_context *tk, tk_tensor ids, tk_tensor weight,
                              const tk_embedding_desc *desc) {
    TK__OPTIONS(tk_embedding_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *table = tk__float_argument(tk, weight, "the weight");
    tk__tensor *rows =
        tk__row_major(tk, tk__typed_argument(tk, ids, TK_DTYPE_I32, "the ids tensor"));
    if (!table || !rows ||
        !tk__check_form(tk, table, table->shape.rank == 2, "the weight", "[count, width]") ||
        !tk__check_rank(tk, rows->shape.rank + 1) ||
        !tk__check_padding_id(tk, options.padding_id, table->shape.dims[0]) ||
        !tk__check_ids(tk, rows, table->shape.dims[0]))
        return tk__op_end(tk, op, NULL);
    int64_t width = table->shape.dims[1];
    tk__tensor *y = tk__new_tensor(
        tk, TK_DTYPE_F32, tk__insert_axis(rows->shape, rows->shape.rank, width), TK__ROW_MAJOR);
    tk__embedding_job job = {tk,
                             (const int32_t *)rows->data,
                             tk__numel(rows),
                             width,
                             (int64_t)tk__optional_or(options.padding_id, -1),
                             tk__values(y),
                             tk__values(table),
                             false};
    if (y)
        tk__embedding_kernel(tk, &job);
    tk__node *node = tk__record(tk, tk__embedding_backward, y, &table, 1, &job, sizeof job);
    if (node)
        node->saved[0] = tk__share(job.ids);
    return tk__op_end(tk, op, y);
}

// ===== kernels/layer_norm.h ======================================================================
// Layer norm and RMS norm over x [rows, width].

#define TK__NORM_CHUNK_ROWS 32

typedef struct tk__row_norm_job {
    const tk_context *tk;
    tk__row_norm norm;
    int64_t rows;
    const float *x;
    float *stats; // [rows, 2]
    float *out;   // y, or dx
    const float *dy;
    float *sums; // [chunks, 2, width]
} tk__row_norm_job;

TK__TASK(tk__row_norm_task, tk__row_norm_job) {
    for (int64_t row = begin; row < end; row++) {
        int64_t at = row * job->norm.width;
        tk__simd(job->tk, norm_row)(job->norm, job->out + at, job->stats + 2 * row, job->x + at);
    }
}

TK__PRIVATE void tk__row_norm_kernel(tk_context *tk, const tk__row_norm_job *job) {
    tk__parallel(tk, job->rows, tk__grain(2 * job->norm.width), tk__row_norm_task, job);
}

TK__TASK(tk__row_norm_backward_task, tk__row_norm_job) {
    int64_t width = job->norm.width;
    for (int64_t row = begin * TK__NORM_CHUNK_ROWS;
         row < tk__min(end * TK__NORM_CHUNK_ROWS, job->rows); row++) {
        float *sums = job->sums ? job->sums + row / TK__NORM_CHUNK_ROWS * 2 * width : NULL;
        if (sums && row % TK__NORM_CHUNK_ROWS == 0)
            memset(sums, 0, 2 * (size_t)width * sizeof(float));
        float *dx = job->out ? job->out + row * width : NULL;
        tk__simd(job->tk, norm_row_backward)(job->norm, dx, sums, job->stats + 2 * row,
                                             job->x + row * width, job->dy + row * width);
    }
}

// `d_parameters` [2, width], if given, gets the gradients of the weight and the bias.
TK__PRIVATE void tk__row_norm_backward_kernel(tk_context *tk, tk__row_norm_job job,
                                              float *d_parameters) {
    int64_t chunks = tk__ceil_div(job.rows, TK__NORM_CHUNK_ROWS);
    job.sums = d_parameters ? tk__new_floats(tk, chunks * 2 * job.norm.width) : NULL;
    if (tk_failed(tk))
        return;
    tk__parallel(tk, chunks, tk__grain(2 * TK__NORM_CHUNK_ROWS * job.norm.width),
                 tk__row_norm_backward_task, &job);
    if (d_parameters)
        tk__sum_kernel(tk, d_parameters, job.sums, 1, chunks, 2 * job.norm.width);
    tk__free(tk, job.sums);
}

// ===== tensor/layer_norm.h =======================================================================
// Layer norm and RMS norm.

TK__PRIVATE void tk__row_norm_backward(tk_context *tk, tk__node *node) {
    tk__row_norm_job job = *TK__SETTINGS(tk__row_norm_job, node);
    int64_t width = job.norm.width;
    job.dy = node->grad;
    job.out = node->wants_grad[0] ? tk__reuse_gradient(tk, node) : NULL;
    float *sums = node->wants_grad[1] || node->wants_grad[2] ? tk__new_floats(tk, 2 * width) : NULL;
    if (!tk_failed(tk))
        tk__row_norm_backward_kernel(tk, job, sums);
    tk__give_gradient(tk, node, 0, job.out);
    for (int input = 1; sums && input <= 2; input++) {
        float *grad = tk__new_gradient(tk, node, input);
        if (grad)
            memcpy(grad, sums + (input - 1) * width, (size_t)width * sizeof(float));
        tk__give_gradient(tk, node, input, grad);
    }
    tk__free(tk, sums);
}

TK__PRIVATE tk_tensor tk__row_norm_op(tk_context *tk, const char *name, bool centres,
                                      tk_tensor input, const tk_layer_norm_desc *desc) {
    TK__OPTIONS(tk_layer_norm_desc, options, desc);
    tk_scope op = tk__op_begin(tk, name);
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    int64_t width = x && x->shape.rank > 0 ? x->shape.dims[x->shape.rank - 1] : 0;
    if (!x || !tk__check_form(tk, x, width > 0, "the input", "[..., width]") ||
        !tk__check_range(tk, "epsilon", options.epsilon, 0, FLT_MAX))
        return TK_NO_TENSOR;
    tk__tensor *weight = tk__optional_vector(tk, options.weight, width, "the weight");
    tk__tensor *bias = tk__optional_vector(tk, options.bias, width, "the bias");
    if (tk_failed(tk))
        tk__extend_error(tk, " for the input %s", tk__shape_of(x).text);
    tk__tensor *inputs[] = {tk__row_major(tk, x), weight, bias};
    tk__tensor *y = tk__new_like(tk, inputs[0]);
    int64_t rows = tk__numel(x) / width;
    float *stats = y ? tk__new_floats(tk, 2 * rows) : NULL;
    if (!stats)
        return tk__op_end(tk, op, NULL);
    tk__row_norm norm = {width, tk__values(weight), tk__values(bias),
                         (float)tk__double_or(options.epsilon, 1e-5), centres};
    tk__row_norm_job job = {tk,    norm,          rows, tk__values(inputs[0]),
                            stats, tk__values(y), NULL, NULL};
    tk__row_norm_kernel(tk, &job);
    tk__node *node = tk__record(tk, tk__row_norm_backward, y, inputs, 3, &job, sizeof job);
    if (node) {
        node->saved[0] = tk__share(job.x);
        node->saved[1] = tk__share(norm.weight);
        node->saved[2] = tk__share(stats);
    }
    tk__free(tk, stats);
    return tk__op_end(tk, op, y);
}

TK_API tk_tensor tk_layer_norm(tk_context *tk, tk_tensor x, const tk_layer_norm_desc *desc) {
    return tk__row_norm_op(tk, __func__, true, x, desc);
}

TK_API tk_tensor tk_rms_norm(tk_context *tk, tk_tensor x, const tk_layer_norm_desc *desc) {
    return tk__row_norm_op(tk, __func__, false, x, desc);
}

// ===== tensor/matmul.h ===========================================================================
// The public matrix product, with PyTorch's rules for vectors and for batches.
// All axes but the last two.

TK__PRIVATE tk_shape tk__batch_axes(const tk__tensor *x) {
    tk_shape shape = x->shape;
    shape.rank -= 2;
    return shape;
}

TK__PRIVATE tk_shape tk__with_matrix_axes(tk_shape batch, int64_t rows, int64_t columns) {
    return tk__insert_axis(tk__insert_axis(batch, batch.rank, rows), batch.rank + 1, columns);
}

// Repeats the matrices of `x` to fill the batch. Multiplying by ones does that, gradient and all.
TK__PRIVATE tk__tensor *tk__fill_batch_axes(tk_context *tk, tk__tensor *x, tk_shape batch) {
    tk_shape own = tk__batch_axes(x);
    if (tk__count(&own) != tk__count(&batch))
        x = tk__combine(tk, TK__MUL, x, tk__full(tk, tk__with_matrix_axes(batch, 1, 1), 1));
    return tk__row_major(tk, x);
}

TK__PRIVATE tk__tensor *tk__batched_product(tk_context *tk, tk__tensor *a, tk__tensor *b,
                                            tk_matmul_desc options) {
    if (!a || !b)
        return NULL;
    const int64_t *a_sizes = a->shape.dims + a->shape.rank - 2;
    const int64_t *b_sizes = b->shape.dims + b->shape.rank - 2;
    tk__product p = {a_sizes[options.transpose_a],
                     b_sizes[!options.transpose_b],
                     a_sizes[!options.transpose_a],
                     options.transpose_a,
                     options.transpose_b,
                     tk__no_epilogue,
                     1};
    tk_shape a_batch = tk__batch_axes(a);
    tk_shape b_batch = tk__batch_axes(b);
    tk_shape batch;
    if (!tk__check(tk, b_sizes[options.transpose_b] == p.depth, TK_ERR_SHAPE,
                   "the inner sizes of %s%s x %s%s differ", tk__shape_of(a).text,
                   p.a_transposed ? " transposed" : "", tk__shape_of(b).text,
                   p.b_transposed ? " transposed" : "") ||
        !tk__broadcast_shape(tk, &a_batch, &b_batch, &batch))
        return NULL;
    tk_shape shape = tk__with_matrix_axes(batch, p.rows, p.columns);
    if (!tk__check_shape(tk, &shape))
        return NULL;
    // Matrices that all meet the same B are one tall matrix.
    bool stacks = tk__count(&b_batch) == 1 && !p.a_transposed;
    if (stacks)
        p.rows *= tk__count(&batch);
    else
        p.batches = tk__count(&batch);
    tk__tensor *inputs[] = {tk__fill_batch_axes(tk, a, batch),
                            tk__fill_batch_axes(tk, b, stacks ? b_batch : batch), NULL};
    return tk__multiply(tk, &p, inputs, shape);
}

TK__PRIVATE tk__tensor *tk__matmul_operand(tk_context *tk, tk_tensor handle, const char *what) {
    tk__tensor *x = tk__float_argument(tk, handle, what);
    return x && tk__check_form(tk, x, x->shape.rank > 0, what, "a vector or matrices") ? x : NULL;
}

TK_API tk_tensor tk_matmul(tk_context *tk, tk_tensor a, tk_tensor b, const tk_matmul_desc *desc) {
    TK__OPTIONS(tk_matmul_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *left = tk__matmul_operand(tk, a, "the first operand");
    tk__tensor *right = tk__matmul_operand(tk, b, "the second operand");
    if (!left || !right)
        return TK_NO_TENSOR;
    bool is_row = left->shape.rank == 1;
    bool is_column = right->shape.rank == 1;
    options.transpose_a = options.transpose_a && !is_row;
    options.transpose_b = options.transpose_b && !is_column;
    if (is_row)
        left = tk__reshape(tk, left, TK_SHAPE(1, tk__numel(left)));
    if (is_column)
        right = tk__reshape(tk, right, TK_SHAPE(tk__numel(right), 1));
    tk__tensor *y = tk__batched_product(tk, left, right, options);
    if (y && is_row)
        y = tk__reshape(tk, y, tk__remove_axis(y->shape, y->shape.rank - 2));
    if (y && is_column)
        y = tk__reshape(tk, y, tk__remove_axis(y->shape, y->shape.rank - 1));
    return tk__op_end(tk, op, y);
}

// ===== kernels/rotary.h ==========================================================================
// Rotary positions over x [B, T, heads, 2 * half].

typedef struct tk__rotary_job {
    const tk_context *tk;
    int64_t tokens; // B * T
    int64_t length;
    int64_t heads;
    int64_t half;
    const float *turns; // [T, 2, half]
    float direction;    // -1 turns back, which is the backward pass
    float *y;
    const float *x;
} tk__rotary_job;

// Each position's angles are the last one's plus a step, so one sine and cosine serve a column.
TK__PRIVATE void tk__fill_turns(float *turns, int64_t length, int64_t half, double base,
                                int64_t offset) {
    for (int64_t i = 0; i < half; i++) {
        double step = pow(base, -(double)i / (double)half);
        double step_cosine = cos(step);
        double step_sine = sin(step);
        double cosine = cos(step * (double)offset);
        double sine = sin(step * (double)offset);
        for (int64_t t = 0; t < length; t++) {
            turns[2 * t * half + i] = (float)cosine;
            turns[(2 * t + 1) * half + i] = (float)sine;
            double next_cosine = cosine * step_cosine - sine * step_sine;
            sine = sine * step_cosine + cosine * step_sine;
            cosine = next_cosine;
        }
    }
}

TK__TASK(tk__rotary_task, tk__rotary_job) {
    int64_t width = 2 * job->half;
    for (int64_t token = begin; token < end; token++) {
        const float *turns = job->turns + token % job->length * width;
        for (int64_t at = token * job->heads * width; at < (token + 1) * job->heads * width;
             at += width)
            tk__simd(job->tk, rotate)(job->y + at, job->x + at, turns, job->half, job->direction);
    }
}

TK__PRIVATE void tk__rotary_kernel(tk_context *tk, const tk__rotary_job *job) {
    tk__parallel(tk, job->tokens, tk__grain(2 * job->heads * job->half), tk__rotary_task, job);
}

// ===== tensor/attention.h ========================================================================
// Attention.

enum {
    TK__QUERY,
    TK__KEY,
    TK__VALUE,
    TK__SCORE_BIAS,
    TK__ATTENTION_INPUTS
};

TK__PRIVATE void tk__attention_backward(tk_context *tk, tk__node *node) {
    tk__attention job = *TK__SETTINGS(tk__attention, node);
    job.d_output = node->grad;
    job.d_query = tk__new_gradient(tk, node, TK__QUERY);
    job.d_key = tk__new_gradient(tk, node, TK__KEY);
    job.d_value = tk__new_gradient(tk, node, TK__VALUE);
    if (node->wants_grad[TK__SCORE_BIAS])
        job.d_bias = TK__NEW(tk, float, tk__numel(node->inputs[TK__SCORE_BIAS]));
    if (!tk_failed(tk))
        tk__attention_backward_kernel(tk, &job);
    float *grads[] = {job.d_query, job.d_key, job.d_value, job.d_bias};
    for (int input = 0; input < TK__ATTENTION_INPUTS; input++)
        tk__give_gradient(tk, node, input, grads[input]);
}

// A tensor [B, T, heads * D].
TK__PRIVATE tk__tensor *tk__heads_argument(tk_context *tk, tk_tensor handle, const char *what) {
    tk__tensor *x = tk__float_argument(tk, handle, what);
    return x && tk__check_form(tk, x, x->shape.rank == 3 && x->shape.dims[2] > 0, what,
                               "[batch, length, heads * width]")
               ? x
               : NULL;
}

TK__PRIVATE bool tk__size_attention(tk_context *tk, tk__attention *job, tk__tensor *const *inputs,
                                    int heads) {
    const int64_t *query = inputs[TK__QUERY]->shape.dims;
    const int64_t *key = inputs[TK__KEY]->shape.dims;
    const int64_t *value = inputs[TK__VALUE]->shape.dims;
    job->batches = query[0];
    job->queries = query[1];
    job->keys = key[1];
    job->heads = heads;
    job->width = tk__max(query[2] / heads, 1);
    job->key_heads = tk__max(key[2] / job->width, 1);
    job->value_width = value[2] / job->key_heads;
    bool fits = key[0] == query[0] && value[0] == query[0] && value[1] == key[1] &&
                query[2] % heads == 0 && key[2] % job->width == 0 && heads % job->key_heads == 0 &&
                value[2] % job->key_heads == 0;
    return tk__check(tk, fits, TK_ERR_SHAPE,
                     "the query %s with %d heads does not fit the key %s and the value %s",
                     tk__shape_of(inputs[TK__QUERY]).text, heads,
                     tk__shape_of(inputs[TK__KEY]).text, tk__shape_of(inputs[TK__VALUE]).text);
}

TK__PRIVATE tk__tensor *tk__attach_score_bias(tk_context *tk, tk__attention *job,
                                              tk_tensor handle) {
    tk__tensor *bias = handle.generation != 0
                           ? tk__row_major(tk, tk__float_argument(tk, handle, "the bias"))
                           : NULL;
    if (!bias)
        return NULL;
    tk_shape scores = TK_SHAPE(job->batches, job->heads, job->queries, job->keys);
    tk_shape shape = tk__with_rank(bias->shape, 4);
    bool fits = shape.rank == 4 && shape.dims[3] == job->keys;
    for (int axis = 0; axis < 3; axis++) {
        fits = fits && (shape.dims[axis] == 1 || shape.dims[axis] == scores.dims[axis]);
        job->bias_strides[axis] = tk__strides(&shape).dims[axis];
    }
    job->bias = tk__values(bias);
    return tk__check(tk, fits, TK_ERR_SHAPE, "the bias %s does not broadcast to the scores %s",
                     tk__shape_of(bias).text, tk__shape_text(&scores).text)
               ? bias
               : NULL;
}

TK__PRIVATE void tk__attach_key_mask(tk_context *tk, tk__attention *job, tk_tensor handle) {
    const tk__tensor *mask =
        handle.generation != 0 ? tk__typed_argument(tk, handle, TK_DTYPE_I32, "the mask") : NULL;
    tk_shape shape = TK_SHAPE(job->batches, job->keys);
    if (mask && tk__check_form(tk, mask, tk__same_shape(&mask->shape, &shape), "the mask",
                               tk__shape_text(&shape).text))
        job->mask = (const int32_t *)mask->data;
}

TK__PRIVATE tk__tensor *tk__run_attention(tk_context *tk, tk__attention *job,
                                          tk__tensor *const *inputs) {
    tk__tensor *y = tk__new_tensor(
        tk, TK_DTYPE_F32, TK_SHAPE(job->batches, job->queries, job->heads * job->value_width),
        TK__ROW_MAJOR);
    job->stats = y ? tk__new_floats(tk, 2 * job->batches * job->heads * job->queries) : NULL;
    if (!job->stats)
        return NULL;
    job->tk = tk;
    job->query = tk__values(inputs[TK__QUERY]);
    job->key = tk__values(inputs[TK__KEY]);
    job->value = tk__values(inputs[TK__VALUE]);
    job->output = tk__values(y);
    if (job->dropout > 0)
        job->dropout_key = tk__next_key(tk, TK__STREAM_OPS);
    tk__attention_kernel(tk, job);
    tk__node *node =
        tk__record(tk, tk__attention_backward, y, inputs, TK__ATTENTION_INPUTS, job, sizeof *job);
    const void *blocks[] = {job->query, job->key,    job->value, job->mask,
                            job->bias,  job->output, job->stats};
    for (int i = 0; node && i < TK__COUNT_OF(blocks); i++)
        node->saved[i] = tk__share(blocks[i]);
    tk__free(tk, job->stats);
    return y;
}

TK_API tk_tensor tk_attention(tk_context *tk, tk_tensor query, tk_tensor key, tk_tensor value,
                              const tk_attention_desc *desc) {
    TK__OPTIONS(tk_attention_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *inputs[TK__ATTENTION_INPUTS] = {tk__heads_argument(tk, query, "the query")};
    inputs[TK__KEY] = tk__heads_argument(tk, key, "the key");
    inputs[TK__VALUE] = tk__heads_argument(tk, value, "the value");
    int heads = tk__int_or(options.heads, 1);
    tk__attention job = TK__ZERO;
    if (!inputs[TK__QUERY] || !inputs[TK__KEY] || !inputs[TK__VALUE] ||
        !tk__check_positive(tk, "heads", heads) ||
        !tk__check_range(tk, "dropout", options.dropout, 0, 1) ||
        !tk__check_range(tk, "scale", options.scale, -FLT_MAX, FLT_MAX) ||
        !tk__check_range(tk, "query_offset", options.query_offset, 0, INT_MAX) ||
        !tk__size_attention(tk, &job, inputs, heads))
        return TK_NO_TENSOR;
    job.causal = options.causal;
    job.query_offset = options.query_offset;
    job.scale = (float)tk__double_or(options.scale, 1 / sqrt((double)job.width));
    job.dropout = options.dropout;
    inputs[TK__SCORE_BIAS] = tk__attach_score_bias(tk, &job, options.bias);
    tk__attach_key_mask(tk, &job, options.mask);
    return tk__op_end(tk, op, tk__run_attention(tk, &job, inputs));
}

// ===== tensor/rotary.h ===========================================================================
// Rotary positions.

TK__PRIVATE void tk__rotary_backward(tk_context *tk, tk__node *node) {
    tk__rotary_job job = *TK__SETTINGS(tk__rotary_job, node);
    job.direction = -1;
    job.x = node->grad;
    job.y = tk__reuse_gradient(tk, node);
    if (job.y)
        tk__rotary_kernel(tk, &job);
    tk__give_gradient(tk, node, 0, job.y);
}

TK_API tk_tensor tk_rotary(tk_context *tk, tk_tensor x, const tk_rotary_desc *desc) {
    TK__OPTIONS(tk_rotary_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__heads_argument(tk, x, "the input");
    int64_t heads = tk__int_or(options.heads, 1);
    if (!input || !tk__check_positive(tk, "heads", heads) ||
        !tk__check_range(tk, "the base", options.base, 0, DBL_MAX) ||
        !tk__check(tk, input->shape.dims[2] % (2 * heads) == 0, TK_ERR_SHAPE,
                   "the input %s does not split into %lld heads of an even width",
                   tk__shape_of(input).text, (long long)heads))
        return TK_NO_TENSOR;
    const int64_t *size = input->shape.dims;
    tk__tensor *y = tk__new_like(tk, input);
    float *turns = y ? tk__new_floats(tk, size[1] * size[2] / heads) : NULL;
    tk__rotary_job job = {tk,    size[0] * size[1],   size[1],
                          heads, size[2] / heads / 2, turns,
                          1,     tk__values(y),       tk__values(input)};
    if (turns) {
        tk__fill_turns(turns, job.length, job.half, tk__double_or(options.base, 10000),
                       options.offset);
        tk__rotary_kernel(tk, &job);
    }
    tk__node *node = tk__record(tk, tk__rotary_backward, y, &input, 1, &job, sizeof job);
    if (node)
        node->saved[0] = tk__share(turns);
    tk__free(tk, turns);
    return tk__op_end(tk, op, y);
}

// ===== tensor/sampling.h =========================================================================
// Drawing from distributions that tensors describe.

TK_API tk_tensor tk_sample_categorical(tk_context *tk, tk_tensor logits) {
    tk_scope op = tk__op_begin(tk, __func__);
    const tk__tensor *x = tk__snapshot(tk, tk__float_argument(tk, logits, "the logits tensor"));
    int64_t classes = x && x->shape.rank > 0 ? x->shape.dims[x->shape.rank - 1] : 0;
    if (!x || !tk__check_form(tk, x, classes > 0 && classes <= INT32_MAX, "the logits tensor",
                              "[..., classes], with from 1 to 2^31 - 1 classes"))
        return tk__op_end(tk, op, NULL);
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_I32, tk__remove_axis(x->shape, x->shape.rank - 1),
                                   TK__ROW_MAJOR);
    if (!y)
        return tk__op_end(tk, op, NULL);
    int32_t *choices = (int32_t *)y->data;
    int64_t rows = tk__numel(y);
    tk__categorical_kernel(tk, choices, tk__values(x), rows, classes);
    for (int64_t row = 0; row < rows && !tk_failed(tk); row++) {
        if (choices[row] < 0)
            tk__raise(tk, TK_ERR_NUMERIC,
                      "row %lld of the logits %s holds a NaN or infinity, or rules out every class",
                      (long long)row, tk__shape_of(x).text);
    }
    return tk__op_end(tk, op, y);
}

TK_API tk_tensor tk_sample_normal(tk_context *tk, tk_tensor mean, tk_tensor deviation) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *centre = tk__float_argument(tk, mean, "the mean");
    tk__tensor *spread = tk__float_argument(tk, deviation, "the deviation");
    tk_shape shape;
    if (!centre || !spread || !tk__broadcast_shape(tk, &centre->shape, &spread->shape, &shape))
        return TK_NO_TENSOR;
    const float *deviations = tk__values(spread);
    for (int64_t i = 0, count = tk__numel(spread); i < count; i++) {
        if (!tk__check(tk, deviations[i] >= 0, TK_ERR_ARGUMENT,
                       "a deviation is %g, but must be at least 0", (double)deviations[i]))
            return TK_NO_TENSOR;
    }
    tk__tensor *noise = tk__random_tensor(tk, TK__STREAM_OPS, tk__random_normal, shape, 0, 1);
    return tk__op_end(tk, op,
                      tk__combine(tk, TK__ADD, centre, tk__combine(tk, TK__MUL, spread, noise)));
}

// ===== kernels/slicing.h =========================================================================
// Copies of 4-byte values, of either type, between a whole [outer, length, inner] and a part
// [outer, count, inner] of it: evenly spaced entries, or those that indices name.
// The part takes the entries first, first + step and so on of the middle axis.

typedef struct tk__section {
    int64_t outer;
    int64_t length;
    int64_t inner;
    int64_t count;
    int64_t first;
    int64_t step;
} tk__section;

typedef struct tk__spaced_copy_job {
    float *target;
    const float *source;
    tk__walk walk; // of the source and the target
} tk__spaced_copy_job;

TK__TASK(tk__spaced_copy_task, tk__spaced_copy_job) {
    int64_t source_step = tk__last_stride(&job->walk, 0);
    int64_t target_step = tk__last_stride(&job->walk, 1);
    while (begin < end) {
        int64_t offsets[2];
        int64_t count = tk__min(tk__locate(&job->walk, begin, offsets), end - begin);
        const float *source = job->source + offsets[0];
        float *target = job->target + offsets[1];
        if (source_step == 1 && target_step == 1) {
            memcpy(target, source, (size_t)count * sizeof(float));
        } else {
            for (int64_t i = 0; i < count; i++)
                memcpy(target + i * target_step, source + i * source_step, sizeof(float));
        }
        begin += count;
    }
}

typedef enum tk__section_direction {
    TK__WHOLE_TO_PART,
    TK__PART_TO_WHOLE
} tk__section_direction;

TK__PRIVATE void tk__section_kernel(tk_context *tk, tk__section_direction direction, void *target,
                                    const void *source, const tk__section *section) {
    int64_t inner = section->inner;
    tk_shape shape = TK_SHAPE(section->outer, section->count, inner);
    if (tk__count(&shape) == 0)
        return;
    tk_shape part = tk__strides(&shape);
    tk_shape whole = TK_SHAPE(section->length * inner, section->step * inner, 1);
    bool reads_whole = direction == TK__WHOLE_TO_PART;
    int64_t start = section->first * inner;
    tk__spaced_copy_job job = {(float *)target + (reads_whole ? 0 : start),
                               (const float *)source + (reads_whole ? start : 0),
                               reads_whole ? tk__plan_walk(&shape, &whole, &part)
                                           : tk__plan_walk(&shape, &part, &whole)};
    tk__parallel(tk, tk__count(&shape), 2 * TK__GRAIN, tk__spaced_copy_task, &job);
}

typedef struct tk__fill_value_job {
    float *target;
    const void *value;
} tk__fill_value_job;

// Each copy doubles what is filled, so that memcpy does the work in long runs.
TK__TASK(tk__fill_value_task, tk__fill_value_job) {
    const int64_t cached = 4096;
    float *target = job->target + begin;
    memcpy(target, job->value, sizeof(float));
    for (int64_t filled = 1; filled < end - begin;) {
        int64_t more = tk__min(tk__min(filled, cached), end - begin - filled);
        memcpy(target + filled, target, (size_t)more * sizeof(float));
        filled += more;
    }
}

// Fills `target` with `count` copies of the four bytes at `value`.
TK__PRIVATE void tk__fill_value_kernel(tk_context *tk, void *target, const void *value,
                                       int64_t count) {
    tk__fill_value_job job = {(float *)target, value};
    tk__parallel(tk, count, 4 * TK__GRAIN, tk__fill_value_task, &job);
}

#define TK__GATHER_COLUMNS 64

typedef struct tk__gather_job {
    tk__section_direction direction;
    float *target;
    const float *source;
    const int32_t *indices;
    tk__section section;
} tk__gather_job;

// An item is a block of columns at one outer index. No two items touch the same element of the
// whole, so repeated indices add up in a fixed order.
TK__TASK(tk__gather_task, tk__gather_job) {
    int64_t inner = job->section.inner;
    int64_t blocks = tk__ceil_div(inner, TK__GATHER_COLUMNS);
    for (int64_t item = begin; item < end; item++) {
        int64_t column = item % blocks * TK__GATHER_COLUMNS;
        int64_t columns = tk__min(TK__GATHER_COLUMNS, inner - column);
        int64_t whole = item / blocks * job->section.length * inner + column;
        int64_t part = item / blocks * job->section.count * inner + column;
        for (int64_t row = 0; row < job->section.count; row++, part += inner) {
            for (int64_t c = 0; c < columns; c++) {
                int64_t picked = whole + job->indices[part + c] * inner + c;
                if (job->direction == TK__WHOLE_TO_PART)
                    memcpy(job->target + part + c, job->source + picked, sizeof(float));
                else
                    job->target[picked] += job->source[part + c];
            }
        }
    }
}

// `indices`, in the part's shape, take the place of the section's first and step. On the way to
// the whole, the values are floats and are added.
TK__PRIVATE void tk__gather_kernel(tk_context *tk, tk__section_direction direction, void *target,
                                   const void *source, const void *indices,
                                   const tk__section *section) {
    tk__gather_job job = {direction, (float *)target, (const float *)source,
                          (const int32_t *)indices, *section};
    int64_t items = section->outer * tk__ceil_div(section->inner, TK__GATHER_COLUMNS);
    int64_t item_size = section->count * tk__min(section->inner, TK__GATHER_COLUMNS);
    tk__parallel(tk, items, tk__grain(2 * item_size), tk__gather_task, &job);
}

// ===== tensor/slicing.h ==========================================================================
// Taking tensors apart and putting them together along one axis. All but tk_gather work in the
// layout that they are given.
// `count` neighbouring entries from `first` on, along the logical `axis` of `whole`.

TK__PRIVATE tk__section tk__section_of(const tk__tensor *whole, int axis, int64_t first,
                                       int64_t count) {
    tk_shape shape = tk__stored_shape(whole);
    tk_axes order = tk__storage_order(whole->layout, shape.rank);
    int stored = (int)tk__inverse_order(&order).dims[axis];
    tk__section section = {tk__span(&shape, 0, stored),
                           shape.dims[stored],
                           tk__span(&shape, stored + 1, shape.rank),
                           count,
                           first,
                           1};
    return section;
}

// For tk_slice, and for tk_gather, which saves its indices. What was not taken has a gradient of 0.
TK__PRIVATE void tk__section_backward(tk_context *tk, tk__node *node) {
    const float zero = 0;
    const tk__section *section = TK__SETTINGS(tk__section, node);
    float *dx = tk__new_gradient(tk, node, 0);
    if (!dx)
        return;
    tk__fill_value_kernel(tk, dx, &zero, tk__numel(node->inputs[0]));
    if (node->saved[0])
        tk__gather_kernel(tk, TK__PART_TO_WHOLE, dx, node->grad, node->saved[0], section);
    else
        tk__section_kernel(tk, TK__PART_TO_WHOLE, dx, node->grad, section);
    tk__give_gradient(tk, node, 0, dx);
}

// `count` entries along `axis`, all in range. `x` itself if that is all of them.
TK__PRIVATE tk__tensor *tk__take_section(tk_context *tk, tk__tensor *x, int axis, int64_t first,
                                         int64_t count, int64_t step) {
    if (!x || count == x->shape.dims[axis])
        return x;
    tk_shape shape = x->shape;
    shape.dims[axis] = count;
    tk__tensor *y = tk__new_tensor(tk, x->dtype, shape, x->layout);
    if (!y)
        return NULL;
    tk__section section = tk__section_of(x, axis, first, count);
    section.step = count > 1 ? step : 1; // a step that is never taken may be huge
    tk__section_kernel(tk, TK__WHOLE_TO_PART, y->data, x->data, &section);
    tk__record(tk, tk__section_backward, y, &x, 1, &section, sizeof section);
    return y;
}

TK__PRIVATE int64_t tk__clip_index(int64_t index, int64_t length) {
    return index < 0 ? tk__max(index + length, 0) : tk__min(index, length);
}

TK_API tk_tensor tk_slice(tk_context *tk, tk_tensor x, int axis, int64_t begin, int64_t end,
                          int64_t step) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__argument(tk, x, "the input");
    if (!input || !tk__resolve_axis(tk, &input->shape, axis, &axis) ||
        !tk__check_positive(tk, "the step", step))
        return TK_NO_TENSOR;
    begin = tk__clip_index(begin, input->shape.dims[axis]);
    end = tk__clip_index(end, input->shape.dims[axis]);
    int64_t count = end > begin ? (end - begin - 1) / step + 1 : 0;
    return tk__op_end(tk, op, tk__take_section(tk, input, axis, begin, count, step));
}

TK__PRIVATE void tk__place_part_backward(tk_context *tk, tk__node *node) {
    float *d_part = tk__new_gradient(tk, node, 1);
    if (d_part)
        tk__section_kernel(tk, TK__WHOLE_TO_PART, d_part, node->grad,
                           TK__SETTINGS(tk__section, node));
    tk__give_gradient(tk, node, 1, d_part);
    tk__pass_through(tk, node);
}

// Writes `part` into the unfinished `whole`, and returns the tensor to go on with. A node has only
// a few inputs, so each part gets its own, whose output is another view of the whole. The whole's
// gradient passes down that chain, and each part copies its share.
TK__PRIVATE tk__tensor *tk__place_part(tk_context *tk, tk__tensor *whole, tk__tensor *part,
                                       int axis, int64_t first) {
    part = tk__in_layout(tk, part, whole->layout);
    if (!part)
        return NULL;
    tk__section section = tk__section_of(whole, axis, first, part->shape.dims[axis]);
    tk__section_kernel(tk, TK__PART_TO_WHOLE, whole->data, part->data, &section);
    if (!tk__will_record(tk, part))
        return whole;
    tk__tensor *inputs[] = {whole, part};
    tk__tensor *view = tk__detached(tk, whole);
    tk__record(tk, tk__place_part_backward, view, inputs, 2, &section, sizeof section);
    return view;
}

// Checks the parts against the first, and returns an uninitialised tensor that has room for all.
TK__PRIVATE tk__tensor *tk__new_whole(tk_context *tk, const tk__tensor *first,
                                      const tk_tensor *parts, int count, int axis) {
    tk_shape shape = first->shape;
    tk__layout layout = first->layout;
    tk_shape across = tk__remove_axis(shape, axis);
    for (int i = 1; i < count; i++) {
        const tk__tensor *part = tk__typed_argument(tk, parts[i], first->dtype, "a part");
        if (!part)
            return NULL;
        bool fits = part->shape.rank == shape.rank;
        tk_shape other = fits ? tk__remove_axis(part->shape, axis) : across;
        if (!tk__check(tk, fits && tk__same_shape(&other, &across), TK_ERR_SHAPE,
                       "part %d is %s and part 0 is %s, but they may differ only along axis %d", i,
                       tk__shape_of(part).text, tk__shape_of(first).text, axis))
            return NULL;
        shape.dims[axis] += part->shape.dims[axis];
        if (!tk__check_shape(tk, &shape))
            return NULL;
        if (layout == TK__ROW_MAJOR)
            layout = part->layout;
    }
    return tk__new_tensor(tk, first->dtype, shape, layout);
}

TK__PRIVATE tk__tensor *tk__join_parts(tk_context *tk, const tk_tensor *parts, int count,
                                       int axis) {
    const tk__tensor *first = tk__argument(tk, parts[0], "a part");
    if (!first || !tk__resolve_axis(tk, &first->shape, axis, &axis))
        return NULL;
    tk__tensor *whole = tk__new_whole(tk, first, parts, count, axis);
    int64_t filled = 0;
    for (int i = 0; whole && i < count; i++) {
        tk__tensor *part = tk__find(tk, parts[i]);
        whole = tk__place_part(tk, whole, part, axis, filled);
        filled += part->shape.dims[axis];
    }
    return whole;
}

TK_API tk_tensor tk_concat(tk_context *tk, const tk_tensor *parts, int count, int axis) {
    tk_scope op = tk__op_begin(tk, __func__);
    if (!tk__check_positive(tk, "the count", count) ||
        !tk__check_given(tk, parts != NULL, "the array of parts"))
        return TK_NO_TENSOR;
    return tk__op_end(tk, op, tk__join_parts(tk, parts, count, axis));
}

// A tensor like `x`, but with `count` entries along `axis` that all hold `value`.
TK__PRIVATE tk_tensor tk__constant_border(tk_context *tk, const tk__tensor *x, int axis,
                                          int64_t count, double value) {
    tk_shape shape = x->shape;
    shape.dims[axis] = count;
    tk__tensor *border = tk__new_tensor(tk, x->dtype, shape, x->layout);
    if (border && x->dtype == TK_DTYPE_F32) {
        float real = (float)value;
        tk__fill_value_kernel(tk, border->data, &real, tk__numel(border));
    } else if (border) {
        int32_t whole = (int32_t)value;
        tk__fill_value_kernel(tk, border->data, &whole, tk__numel(border));
    }
    return tk__handle(border);
}

TK_API tk_tensor tk_pad(tk_context *tk, tk_tensor x, int axis, int64_t before, int64_t after,
                        double value) {
    tk_scope op = tk__op_begin(tk, __func__);
    const tk__tensor *input = tk__argument(tk, x, "the input");
    if (!input || !tk__resolve_axis(tk, &input->shape, axis, &axis) ||
        !tk__check_range(tk, "the padding", (double)tk__min(before, after), 0, DBL_MAX))
        return TK_NO_TENSOR;
    bool is_integer = value >= INT32_MIN && value <= INT32_MAX && value == floor(value);
    if (!tk__check(tk, is_integer || input->dtype == TK_DTYPE_F32, TK_ERR_ARGUMENT,
                   "the value is %g, but the input holds 32-bit integers", value))
        return TK_NO_TENSOR;
    tk_tensor front = tk__constant_border(tk, input, axis, before, value);
    tk_tensor parts[] = {front, x, tk__constant_border(tk, input, axis, after, value)};
    return tk__op_end(tk, op, tk__join_parts(tk, parts, TK__COUNT_OF(parts), axis));
}

TK__PRIVATE bool tk__check_gather(tk_context *tk, const tk__tensor *x, int axis,
                                  const tk__tensor *indices) {
    bool fits = indices->shape.rank == x->shape.rank;
    for (int other = 0; fits && other < x->shape.rank; other++)
        fits = other == axis || indices->shape.dims[other] <= x->shape.dims[other];
    if (!tk__check(
            tk, fits, TK_ERR_SHAPE,
            "the indices %s must have the rank of the input %s, and be larger only along axis %d",
            tk__shape_of(indices).text, tk__shape_of(x).text, axis))
        return false;
    const int32_t *values = (const int32_t *)indices->data;
    for (int64_t i = 0, count = tk__numel(indices); i < count; i++) {
        if (!tk__check(tk, values[i] >= 0 && values[i] < x->shape.dims[axis], TK_ERR_ARGUMENT,
                       "index %d at position %lld is out of range for axis %d of %s",
                       (int)values[i], (long long)i, axis, tk__shape_of(x).text))
            return false;
    }
    return true;
}

TK_API tk_tensor tk_gather(tk_context *tk, tk_tensor x, int axis, tk_tensor indices) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__argument(tk, x, "the input");
    const tk__tensor *picks =
        tk__row_major(tk, tk__typed_argument(tk, indices, TK_DTYPE_I32, "the indices tensor"));
    if (!input || !picks || !tk__resolve_axis(tk, &input->shape, axis, &axis) ||
        !tk__check_gather(tk, input, axis, picks))
        return tk__op_end(tk, op, NULL);
    // Cut the input down to the indices on the other axes, so that both have one outer and inner.
    for (int other = 0; other < picks->shape.rank; other++) {
        if (other != axis)
            input = tk__take_section(tk, input, other, 0, picks->shape.dims[other], 1);
    }
    input = tk__row_major(tk, input);
    tk__tensor *y = input ? tk__new_tensor(tk, input->dtype, picks->shape, TK__ROW_MAJOR) : NULL;
    if (!y)
        return tk__op_end(tk, op, NULL);
    tk__section section = tk__section_of(input, axis, 0, picks->shape.dims[axis]);
    tk__gather_kernel(tk, TK__WHOLE_TO_PART, y->data, input->data, picks->data, &section);
    tk__node *node = tk__record(tk, tk__section_backward, y, &input, 1, &section, sizeof section);
    if (node)
        node->saved[0] = tk__share(picks->data);
    return tk__op_end(tk, op, y);
}

// ===== nn/module.h ===============================================================================
// Modules: their tree, their names and their forward pass.
// A child, a parameter or a buffer.

typedef struct tk__member {
    char name[TK_MAX_NAME];
    tk_module *child;
    tk__tensor *weight;
    bool is_parameter;
} tk__member;

struct tk_module {
    tk__object object;
    char type[TK_MAX_NAME];
    tk_tensor (*forward)(tk_context *tk, tk_module *self, tk_tensor input);
    void (*forward_batch)(tk_context *tk, tk_module *self, const tk_batch *batch,
                          tk_batch *outputs);
    tk_loss loss;
    void *settings; // plain data, so that a clone can copy it
    size_t settings_size;
    tk__member *members;
    int member_count;
    tk_module *parent; // the first that took it, for naming it in messages
    bool training;
    int evaluations; // in progress; they override `training` without forgetting it

    // For pairing neighbours in a sequence: what this layer is, and what it can take on.
    tk__epilogue as_epilogue;
    tk_tensor (*forward_fused)(tk_context *tk, tk_module *self, tk_tensor input,
                               tk__epilogue epilogue);
    bool fuses_only_relu;
    bool is_max_pool;
    tk_tensor (*forward_pooled)(tk_context *tk, tk_module *self, tk_tensor input,
                                tk_module *pool); // with a ReLU between

    int observers;      // of its output
    tk_tensor observed; // its latest output, while it has observers
    // With activation checkpointing, tk_forward calls this in place of `forward`.
    void (*forward_checkpointed)(tk_context *tk, tk_module *self, bool takes_batch,
                                 const tk_batch *batch, tk_batch *outputs);
};

#define TK__FOR_MEMBERS(member, module)                                                            \
    for (tk__member *member = (module)->members;                                                   \
         (module)->member_count > 0 && member < (module)->members + (module)->member_count;        \
         member++)

// Whether the layer's own output may be skipped. The search for a NaN needs each op on its own.
TK__PRIVATE bool tk__is_unwatched(const tk_module *layer) {
    return layer->observers == 0 && !layer->forward_checkpointed && !layer->object.tk->detect_nan;
}

TK__PRIVATE void tk__destroy_module(void *object) {
    tk_module *module = (tk_module *)object;
    tk_context *tk = module->object.tk;
    TK__FOR_MEMBERS (member, module) {
        if (member->weight)
            tk__disown(tk, member->weight);
        if (member->child && member->child->parent == module)
            member->child->parent = NULL;
        tk__stop_using(member->child);
    }
    tk__free(tk, module->members);
    tk__free(tk, module->settings);
}

TK__PRIVATE tk_module *tk__new_module(tk_context *tk, const char *type, const void *settings,
                                      size_t settings_size) {
    tk_module *module = tk_failed(tk) ? NULL : TK__NEW_OBJECT(tk, tk_module, tk__destroy_module);
    if (!module)
        return NULL;
    module->training = true;
    module->settings = tk__duplicate(tk, settings, settings_size);
    module->settings_size = settings_size;
    tk__copy_name(tk, module->type, type);
    return (tk_module *)tk__finish_object(tk, module);
}

TK_API tk_module *tk_module_create(tk_context *tk, const tk_module_desc *desc) {
    TK__OPTIONS(tk_module_desc, options, desc);
    if (!tk__enter(tk, __func__))
        return NULL;
    tk_module *module = tk__new_module(tk, tk__text_or(options.type, "Module"), options.settings,
                                       options.settings_size);
    if (!module)
        return NULL;
    module->forward = options.forward;
    module->forward_batch = options.forward_batch;
    module->loss = options.loss;
    return module;
}

TK_API void *tk_module_settings(tk_module *module) {
    return module ? module->settings : NULL;
}

TK__PRIVATE tk__member *tk__find_member(const tk_module *module, const char *name, size_t length) {
    TK__FOR_MEMBERS (member, module) {
        if (strncmp(member->name, name, length) == 0 && member->name[length] == 0)
            return member;
    }
    return NULL;
}

// A new, empty member. The caller fills it in at once.
TK__PRIVATE tk__member *tk__add_member(tk_module *module, const char *name) {
    tk_context *tk = module->object.tk;
    tk__member member = TK__ZERO;
    if (!tk__copy_name(tk, member.name, name) ||
        !tk__check(tk, !strchr(name, '.'), TK_ERR_ARGUMENT, "the name \"%s\" has a dot", name) ||
        !tk__check(tk, !tk__find_member(module, name, strlen(name)), TK_ERR_ARGUMENT,
                   "%s has a \"%s\" already", module->type, name))
        return NULL;
    tk__member *members =
        (tk__member *)tk__grow(tk, module->members, module->member_count, sizeof member);
    if (!members)
        return NULL;
    module->members = members;
    members[module->member_count] = member;
    return &members[module->member_count++];
}

// Makes `weight` itself a member, and takes it out of its scope.
TK__PRIVATE tk__tensor *tk__attach_weight(tk_module *module, const char *name, tk__tensor *weight,
                                          bool is_parameter) {
    tk__member *member = weight ? tk__add_member(module, name) : NULL;
    if (!member)
        return NULL;
    member->weight = weight;
    member->is_parameter = is_parameter;
    weight->needs_grad = is_parameter;
    weight->keeps_grad = is_parameter;
    weight->owners++;
    tk__leave_scope(module->object.tk, weight);
    return weight;
}

TK_API tk_tensor tk_add_parameter(tk_module *module, const char *name, tk_tensor initial) {
    tk_context *tk = tk__enter_object(module, __func__);
    return tk__handle(tk__attach_weight(
        module, name, tk__detached(tk, tk__float_argument(tk, initial, "the initial value")),
        true));
}

TK_API tk_tensor tk_add_buffer(tk_module *module, const char *name, tk_tensor initial) {
    tk_context *tk = tk__enter_object(module, __func__);
    return tk__handle(tk__attach_weight(
        module, name, tk__detached(tk, tk__argument(tk, initial, "the initial value")), false));
}

TK__PRIVATE bool tk__contains(const tk_module *module, const tk_module *wanted) {
    TK__FOR_MEMBERS (member, module) {
        if (member->child && tk__contains(member->child, wanted))
            return true;
    }
    return module == wanted;
}

TK__PRIVATE tk_module *tk__attach_child(tk_module *module, const char *name, tk_module *child) {
    tk__member *member = tk__add_member(module, name);
    if (!member)
        return NULL;
    member->child = child;
    if (!child->parent)
        child->parent = module;
    tk__adopt(child);
    return child;
}

TK_API tk_module *tk_add_child(tk_module *module, const char *name, tk_module *child) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || !tk__check_object(tk, child, "the child") ||
        !tk__check(tk, !tk__contains(child, module), TK_ERR_ARGUMENT,
                   "a module cannot be a part of itself"))
        return NULL;
    return tk__attach_child(module, name, child);
}

// Follows a dotted name to a child or to a weight.
TK__PRIVATE tk__member *tk__look_up(tk_context *tk, const tk_module *module, const char *name,
                                    bool wants_child) {
    if (!tk || !tk__check_given(tk, name != NULL, "the name"))
        return NULL;
    const char *rest = name;
    tk__member *found = tk__find_member(module, rest, strcspn(rest, "."));
    while (found && found->child && strchr(rest, '.')) {
        module = found->child;
        rest = strchr(rest, '.') + 1;
        found = tk__find_member(module, rest, strcspn(rest, "."));
    }
    if (found && !strchr(rest, '.') && (found->child != NULL) == wants_child)
        return found;
    tk__text names = TK__ZERO;
    TK__FOR_MEMBERS (member, module) {
        tk__append_item(&names, tk__format("%.*s%s", (int)(rest - name), name, member->name).text);
    }
    tk__raise(tk, TK_ERR_ARGUMENT, "there is no %s \"%s\"; %s has: %s",
              wants_child ? "child" : "weight", name, module->type,
              names.text[0] ? names.text : "nothing");
    return NULL;
}

TK_API tk_module *tk_child(tk_module *module, const char *name) {
    const tk__member *member = tk__look_up(tk__enter_object(module, __func__), module, name, true);
    return member ? member->child : NULL;
}

TK_API tk_tensor tk_weight(tk_module *module, const char *name) {
    const tk__member *member = tk__look_up(tk__enter_object(module, __func__), module, name, false);
    return tk__handle(member ? member->weight : NULL);
}

TK_API void tk_set_training(tk_module *module, bool training) {
    if (!module)
        return;
    module->training = training;
    TK__FOR_MEMBERS (member, module) {
        tk_set_training(member->child, training);
    }
}

TK_API bool tk_is_training(const tk_module *module) {
    return module && module->training && module->evaluations <= 0;
}

// +1 before an evaluation and -1 after it, which leaves each layer in the mode that it had.
TK__PRIVATE void tk__count_evaluation(tk_module *module, int change) {
    module->evaluations += change;
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__count_evaluation(member->child, change);
    }
}

// The module's dotted name within the outermost module that holds it.
TK__PRIVATE tk__text tk__path_of(const tk_module *module) {
    tk__text path = TK__ZERO;
    for (; module->parent; module = module->parent) {
        const tk__member *member = module->parent->members;
        while (member->child != module)
            member++;
        path = tk__format("%s%s%s", member->name, path.text[0] ? "." : "", path.text);
    }
    return path;
}

// The innermost module that a failure passes adds its name to the message.
TK__PRIVATE void tk__blame(tk_context *tk, const tk_module *module) {
    if (!tk_failed(tk) || tk->error_has_layer)
        return;
    tk->error_has_layer = true;
    if (module->parent)
        tk__extend_error(tk, " (in layer \"%s\", %s)", tk__path_of(module).text, module->type);
    else
        tk__extend_error(tk, " (in %s)", module->type);
}

TK__PRIVATE bool tk__check_has_forward(tk_context *tk, const tk_module *module) {
    return tk__check(tk, module->forward != NULL, TK_ERR_ARGUMENT, "%s has no forward function",
                     module->type);
}

TK_API void tk_set_observed(tk_module *module, bool observed) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || (!module->forward_batch && !tk__check_has_forward(tk, module)))
        return;
    module->observers = observed;
    module->observed = TK_NO_TENSOR;
}

TK_API tk_tensor tk_observed_output(tk_module *module) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk ||
        !tk__check(tk, module->observed.generation != 0, TK_ERR_STATE,
                   "%s has not run while observed: call tk_set_observed first", module->type))
        return TK_NO_TENSOR;
    return tk__handle(tk__argument(tk, module->observed, "the output"));
}

// Every output of a module passes through this. An observed one goes on as a view that keeps its
// gradient, and so also outlives the temporaries of the modules around it.
TK__PRIVATE tk_tensor tk__show_observers(tk_context *tk, tk_module *module, tk_tensor output) {
    tk__tensor *y = module->observers > 0 ? tk__find(tk, output) : NULL;
    tk__tensor *view = y ? tk__view(tk, y, y->shape, y->layout) : NULL;
    if (!view)
        return output;
    view->keeps_grad = true;
    module->observed = view->handle;
    return view->handle;
}

TK__PRIVATE tk_tensor tk__checkpoint_one(tk_context *tk, tk_module *module, tk_tensor input) {
    tk_batch batch = {1, {input}, {"input"}};
    tk_batch outputs;
    module->forward_checkpointed(tk, module, false, &batch, &outputs);
    return outputs.count > 0 ? outputs.tensors[0] : TK_NO_TENSOR;
}

TK_API tk_tensor tk_forward(tk_module *module, tk_tensor input) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || !tk__check_has_forward(tk, module))
        return TK_NO_TENSOR;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor output = module->forward_checkpointed ? tk__checkpoint_one(tk, module, input)
                                                    : module->forward(tk, module, input);
    if (tk__enter(tk, __func__))
        tk__argument(tk, output, "the result of the forward function");
    output = tk__show_observers(tk, module, output);
    tk__blame(tk, module);
    if (tk_failed(tk))
        output = TK_NO_TENSOR;
    tk__drop_temporaries(tk, scope, &output, 1);
    return output;
}

TK_API void tk_forward_batch(tk_module *module, const tk_batch *batch, tk_batch *outputs) {
    if (outputs)
        outputs->count = 0;
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || !tk__check_batch(tk, batch) ||
        !tk__check_given(tk, outputs != NULL, "the place for the outputs"))
        return;
    if (!module->forward_batch) {
        tk_put(tk, outputs, "output", tk_forward(module, tk_get(tk, batch, "input")));
        return;
    }
    tk_scope scope = tk_scope_begin(tk);
    if (module->forward_checkpointed)
        module->forward_checkpointed(tk, module, true, batch, outputs);
    else
        module->forward_batch(tk, module, batch, outputs);
    if (outputs->count > 0)
        outputs->tensors[0] = tk__show_observers(tk, module, outputs->tensors[0]);
    tk__blame(tk, module);
    tk__drop_temporaries(tk, scope, outputs->tensors, outputs->count);
}

// ===== nn/weights.h ==============================================================================
// A module's weights under their dotted names: listing, choosing, freezing and tying them.

typedef struct tk__named_weight {
    char name[256];
    tk__tensor *tensor;
    bool is_parameter;
    bool is_repeat; // the same tensor came earlier, under another name
    int first;      // the place in the list of the tensor's first name
} tk__named_weight;

typedef struct tk__weight_list {
    tk__named_weight *items; // for tk__free
    int count;
} tk__weight_list;

TK__PRIVATE void tk__list_weight(tk_context *tk, tk__weight_list *list, const char *name,
                                 const tk__member *member) {
    tk__named_weight item = TK__ZERO;
    if (!tk__check(tk, strlen(name) < sizeof item.name, TK_ERR_ARGUMENT,
                   "the name \"%s\" is longer than 255 bytes", name))
        return;
    memcpy(item.name, name, strlen(name));
    item.tensor = member->weight;
    item.is_parameter = member->is_parameter;
    while (item.first < list->count && list->items[item.first].tensor != item.tensor)
        item.first++;
    item.is_repeat = item.first < list->count;
    tk__named_weight *items =
        (tk__named_weight *)tk__grow(tk, list->items, list->count, sizeof item);
    if (!items)
        return;
    items[list->count++] = item;
    list->items = items;
}

TK__PRIVATE void tk__list_weights_under(tk_context *tk, tk__weight_list *list,
                                        const tk_module *module, const char *prefix) {
    TK__FOR_MEMBERS (member, module) {
        if (member->weight)
            tk__list_weight(tk, list, tk__format("%s%s", prefix, member->name).text, member);
    }
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__list_weights_under(tk, list, member->child,
                                   tk__format("%s%s.", prefix, member->name).text);
    }
}

// In the order of PyTorch's state_dict. After a failure the list is empty.
TK__PRIVATE tk__weight_list tk__list_weights(tk_context *tk, const tk_module *module) {
    tk__weight_list list = TK__ZERO;
    if (!tk_failed(tk))
        tk__list_weights_under(tk, &list, module, "");
    if (tk_failed(tk))
        list.count = 0;
    return list;
}

TK_API void tk_visit_weights(tk_module *module, tk_weight_visitor visit, void *user) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || !tk__check_given(tk, visit != NULL, "the visitor"))
        return;
    tk__weight_list list = tk__list_weights(tk, module);
    for (int i = 0; i < list.count && !tk_failed(tk); i++)
        visit(tk, list.items[i].name, list.items[i].tensor->handle, list.items[i].is_parameter,
              user);
    tk__free(tk, list.items);
}

TK_API int64_t tk_parameter_count(tk_module *module) {
    tk_context *tk = tk__enter_object(module, __func__);
    tk__weight_list list = tk__list_weights(tk, module);
    int64_t count = 0;
    for (int i = 0; i < list.count; i++) {
        if (list.items[i].is_parameter && !list.items[i].is_repeat)
            count += tk__numel(list.items[i].tensor);
    }
    tk__free(tk, list.items);
    return count;
}

// Whether `pattern` matches all of `name`, or all of it up to a dot.
TK__PRIVATE bool tk__name_matches(const char *pattern, const char *name) {
    const char *after_star = NULL;
    const char *star_end = NULL; // in the name; it moves on each time that the rest fails to match
    while (*pattern || (*name && *name != '.')) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = name;
        } else if (*pattern && *pattern == *name) {
            pattern++;
            name++;
        } else if (after_star && *star_end) {
            pattern = after_star;
            name = ++star_end;
        } else {
            return false;
        }
    }
    return true;
}

// The parameters that `pattern` matches, or all if it is NULL. A tied one may come twice.
TK__PRIVATE tk__weight_list tk__choose_parameters(tk_context *tk, const tk_module *module,
                                                  const char *pattern) {
    tk__weight_list list = tk__list_weights(tk, module);
    int count = 0;
    for (int i = 0; i < list.count; i++) {
        if (list.items[i].is_parameter &&
            (!pattern || tk__name_matches(pattern, list.items[i].name)))
            list.items[count++] = list.items[i];
    }
    list.count = count;
    if (pattern && count == 0 && !tk_failed(tk))
        tk__raise(tk, TK_ERR_ARGUMENT, "no parameter of %s matches \"%.200s\"", module->type,
                  pattern);
    return list;
}

TK_API void tk_set_frozen(tk_module *module, const char *names, bool frozen) {
    tk_context *tk = tk__enter_object(module, __func__);
    tk__weight_list list = tk__choose_parameters(tk, module, names);
    for (int i = 0; i < list.count; i++) {
        tk__tensor *weight = list.items[i].tensor;
        if (weight->needs_grad != frozen)
            continue; // it is that way already
        weight->needs_grad = !frozen;
        tk__free(tk, weight->grad);
        weight->grad = NULL;
    }
    tk__free(tk, list.items);
}

TK_API void tk_tie_weights(tk_module *module, const char *name, const char *source_name) {
    tk_context *tk = tk__enter_object(module, __func__);
    tk__member *target = tk__look_up(tk, module, name, false);
    const tk__member *source = target ? tk__look_up(tk, module, source_name, false) : NULL;
    if (!source ||
        !tk__check(tk, target->is_parameter && source->is_parameter, TK_ERR_ARGUMENT,
                   "\"%s\" is a buffer, but only parameters can be tied",
                   target->is_parameter ? source_name : name) ||
        !tk__check(tk, tk__same_shape(&target->weight->shape, &source->weight->shape), TK_ERR_SHAPE,
                   "\"%s\" is %s, but \"%s\" is %s", name, tk__shape_of(target->weight).text,
                   source_name, tk__shape_of(source->weight).text))
        return;
    source->weight->owners++;
    tk__disown(tk, target->weight);
    target->weight = source->weight;
}

// ===== nn/optimizer.h ============================================================================
// SGD, Adam, AdamW and RMSprop.

#define TK__MOMENTS 3

// A parameter and its state, which has the parameter's layout and is made at its first step.
typedef struct tk__optimized {
    tk__tensor *weight;
    double lr_scale;
    double weight_decay;
    float *moments[TK__MOMENTS]; // the first, the second, and the mean gradient
    int64_t steps;
} tk__optimized;

typedef struct tk__optimizer_settings {
    tk__update_rule rule;
    double lr;
    double beta1; // or the momentum
    double beta2; // or RMSprop's alpha
    double epsilon;
    double weight_decay;
    bool decouples_decay;
    bool nesterov;
    bool centered;
    bool no_decay_on_vectors;
} tk__optimizer_settings;

struct tk_optimizer {
    tk__object object;
    tk__optimizer_settings settings;
    tk__optimized *parameters;
    int count;
};

TK__PRIVATE void tk__destroy_optimizer(void *object) {
    tk_optimizer *optimizer = (tk_optimizer *)object;
    tk_context *tk = optimizer->object.tk;
    for (int i = 0; i < optimizer->count; i++) {
        for (int moment = 0; moment < TK__MOMENTS; moment++)
            tk__free(tk, optimizer->parameters[i].moments[moment]);
        tk__disown(tk, optimizer->parameters[i].weight);
    }
    tk__free(tk, optimizer->parameters);
}

TK__PRIVATE tk_optimizer *tk__new_optimizer(tk_context *tk,
                                            const tk__optimizer_settings *settings) {
    if (!tk__check_range(tk, "lr", settings->lr, 0, DBL_MAX) ||
        !tk__check_range(tk, "weight_decay", settings->weight_decay, 0, DBL_MAX) ||
        !tk__check_range(tk, "epsilon", settings->epsilon, 0, DBL_MAX))
        return NULL;
    tk_optimizer *optimizer = TK__NEW_OBJECT(tk, tk_optimizer, tk__destroy_optimizer);
    if (optimizer)
        optimizer->settings = *settings;
    return optimizer;
}

TK_API tk_optimizer *tk_sgd(tk_context *tk, const tk_sgd_desc *desc) {
    TK__OPTIONS(tk_sgd_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "momentum", options.momentum, 0, 1) ||
        !tk__check(tk, !options.nesterov || options.momentum > 0, TK_ERR_ARGUMENT,
                   "nesterov needs a momentum above 0"))
        return NULL;
    tk__optimizer_settings settings = TK__ZERO;
    settings.rule = TK__RULE_SGD;
    settings.lr = tk__double_or(options.lr, 0.1);
    settings.beta1 = options.momentum;
    settings.weight_decay = options.weight_decay;
    settings.nesterov = options.nesterov;
    return tk__new_optimizer(tk, &settings);
}

TK__PRIVATE bool tk__check_beta(tk_context *tk, const char *name, double beta) {
    return tk__check(tk, beta >= 0 && beta < 1, TK_ERR_ARGUMENT,
                     "%s is %g, but must be at least 0 and below 1", name, beta);
}

TK__PRIVATE tk_optimizer *tk__new_adam(tk_context *tk, const tk_adam_desc *desc,
                                       bool decouples_decay) {
    TK__OPTIONS(tk_adam_desc, options, desc);
    tk__optimizer_settings settings = TK__ZERO;
    settings.rule = TK__RULE_ADAM;
    settings.lr = tk__double_or(options.lr, 1e-3);
    settings.beta1 = tk__optional_or(options.beta1, 0.9);
    settings.beta2 = tk__optional_or(options.beta2, 0.999);
    settings.epsilon = tk__double_or(options.epsilon, 1e-8);
    settings.weight_decay = options.weight_decay;
    settings.decouples_decay = decouples_decay;
    settings.no_decay_on_vectors = options.no_decay_on_vectors;
    if (!tk__check_beta(tk, "beta1", settings.beta1) ||
        !tk__check_beta(tk, "beta2", settings.beta2))
        return NULL;
    return tk__new_optimizer(tk, &settings);
}

TK_API tk_optimizer *tk_adam(tk_context *tk, const tk_adam_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_adam(tk, desc, false) : NULL;
}

TK_API tk_optimizer *tk_adamw(tk_context *tk, const tk_adamw_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_adam(tk, desc, true) : NULL;
}

TK_API tk_optimizer *tk_rmsprop(tk_context *tk, const tk_rmsprop_desc *desc) {
    TK__OPTIONS(tk_rmsprop_desc, options, desc);
    tk__optimizer_settings settings = TK__ZERO;
    settings.rule = TK__RULE_RMSPROP;
    settings.lr = tk__double_or(options.lr, 0.01);
    settings.beta1 = options.momentum;
    settings.beta2 = tk__optional_or(options.alpha, 0.99);
    settings.epsilon = tk__double_or(options.epsilon, 1e-8);
    settings.weight_decay = options.weight_decay;
    settings.centered = options.centered;
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "momentum", options.momentum, 0, 1) ||
        !tk__check_beta(tk, "alpha", settings.beta2))
        return NULL;
    return tk__new_optimizer(tk, &settings);
}

// The optimizer's entry for `weight`, which is added if it is new. There must be room for it.
TK__PRIVATE tk__optimized *tk__take_parameter(tk_optimizer *optimizer, tk__tensor *weight) {
    for (int i = 0; i < optimizer->count; i++) {
        if (optimizer->parameters[i].weight == weight)
            return &optimizer->parameters[i];
    }
    tk__optimized *parameter = &optimizer->parameters[optimizer->count++];
    parameter->weight = weight;
    parameter->lr_scale = 1;
    parameter->weight_decay = optimizer->settings.weight_decay;
    weight->owners++;
    return parameter;
}

TK_API void tk_optimize(tk_optimizer *optimizer, tk_module *module, const tk_optimize_desc *desc) {
    TK__OPTIONS(tk_optimize_desc, options, desc);
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (!tk || !tk__check_object(tk, module, "the module") ||
        !tk__check_range(tk, "lr_scale", tk__optional_or(options.lr_scale, 1), 0, DBL_MAX) ||
        !tk__check_range(tk, "weight_decay", tk__optional_or(options.weight_decay, 0), 0, DBL_MAX))
        return;
    tk__weight_list list = tk__choose_parameters(tk, module, options.names);
    tk__optimized *parameters = TK__NEW(tk, tk__optimized, optimizer->count + list.count);
    if (parameters) {
        tk__copy_or_zero(parameters, optimizer->parameters,
                         (size_t)optimizer->count * sizeof *parameters);
        tk__free(tk, optimizer->parameters);
        optimizer->parameters = parameters;
    }
    for (int i = 0; parameters && i < list.count; i++) {
        tk__optimized *parameter = tk__take_parameter(optimizer, list.items[i].tensor);
        parameter->lr_scale = tk__optional_or(options.lr_scale, parameter->lr_scale);
        parameter->weight_decay = tk__optional_or(options.weight_decay, parameter->weight_decay);
    }
    tk__free(tk, list.items);
}

TK_API void tk_zero_grad(tk_optimizer *optimizer) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    for (int i = 0; tk && i < optimizer->count; i++) {
        tk__tensor *weight = optimizer->parameters[i].weight;
        tk__free(tk, weight->grad);
        weight->grad = NULL;
    }
}

TK__PRIVATE bool tk__check_has_parameters(tk_context *tk, const tk_optimizer *optimizer) {
    return tk__check(tk, optimizer->count > 0, TK_ERR_STATE,
                     "the optimizer has no parameters: give it some with tk_optimize");
}

// One that was frozen between the forward and the backward pass has a gradient all the same.
TK__PRIVATE bool tk__will_step(const tk__optimized *parameter) {
    return parameter->weight->grad && parameter->weight->needs_grad;
}

// Does all that can fail, so that a step changes every parameter or none.
TK__PRIVATE bool tk__prepare_update(tk_context *tk, const tk__optimizer_settings *settings,
                                    tk__optimized *parameter) {
    bool is_needed[TK__MOMENTS] = {settings->rule == TK__RULE_ADAM || settings->beta1 > 0,
                                   settings->rule != TK__RULE_SGD, settings->centered};
    for (int i = 0; i < TK__MOMENTS; i++) {
        if (is_needed[i] && !parameter->moments[i])
            parameter->moments[i] = TK__NEW(tk, float, tk__numel(parameter->weight));
    }
    return !tk_failed(tk) && tk__make_writable(tk, parameter->weight);
}

TK__PRIVATE tk__update tk__next_update(const tk__optimizer_settings *settings,
                                       tk__optimized *parameter) {
    double steps = (double)++parameter->steps;
    // Adam's bias corrections, moved out of the loop over the elements.
    bool is_adam = settings->rule == TK__RULE_ADAM;
    double first_correction = is_adam ? 1 - pow(settings->beta1, steps) : 1;
    double root_correction = is_adam ? sqrt(1 - pow(settings->beta2, steps)) : 1;
    double decay = settings->no_decay_on_vectors && parameter->weight->shape.rank < 2
                       ? 0
                       : parameter->weight_decay;
    double lr = settings->lr * parameter->lr_scale;
    tk__update update = TK__ZERO;
    update.rule = settings->rule;
    update.weights = tk__values(parameter->weight);
    update.gradient = parameter->weight->grad;
    update.first_moment = parameter->moments[0];
    update.second_moment = parameter->moments[1];
    update.mean_gradient = parameter->moments[2];
    update.count = tk__numel(parameter->weight);
    update.rate = (float)(lr * root_correction / first_correction);
    update.decay = settings->decouples_decay ? 0 : (float)decay;
    update.shrink = settings->decouples_decay ? (float)(1 - lr * decay) : 1;
    update.beta1 = (float)settings->beta1;
    update.gain1 = (float)(1 - settings->beta1);
    update.beta2 = (float)settings->beta2;
    update.gain2 = (float)(1 - settings->beta2);
    update.epsilon = (float)(settings->epsilon * root_correction);
    update.nesterov = settings->nesterov;
    return update;
}

TK_API void tk_step(tk_optimizer *optimizer) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (!tk || !tk__check_has_parameters(tk, optimizer))
        return;
    for (int i = 0; i < optimizer->count; i++) {
        if (tk__will_step(&optimizer->parameters[i]) &&
            !tk__prepare_update(tk, &optimizer->settings, &optimizer->parameters[i]))
            return;
    }
    tk__update *updates = (tk__update *)tk__allocate(tk, optimizer->count, sizeof *updates);
    int count = 0;
    for (int i = 0; updates && i < optimizer->count; i++) {
        if (tk__will_step(&optimizer->parameters[i]))
            updates[count++] = tk__next_update(&optimizer->settings, &optimizer->parameters[i]);
    }
    tk__update_kernel(tk, updates, count);
    tk__free(tk, updates);
}

TK_API double tk_lr(const tk_optimizer *optimizer) {
    return optimizer ? optimizer->settings.lr : 0;
}

TK_API void tk_set_lr(tk_optimizer *optimizer, double lr) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (tk && tk__check_range(tk, "lr", lr, 0, DBL_MAX))
        optimizer->settings.lr = lr;
}

// ===== nn/clipping.h =============================================================================
// Clipping gradients, by their joint norm or element by element.
// An entry for each parameter, for tk__free. Those that will not step have no elements.

TK__PRIVATE tk__update *tk__list_gradients(tk_context *tk, const tk_optimizer *optimizer) {
    tk__update *updates = TK__NEW(tk, tk__update, optimizer->count);
    for (int i = 0; updates && i < optimizer->count; i++) {
        const tk__optimized *parameter = &optimizer->parameters[i];
        updates[i].gradient = parameter->weight->grad;
        updates[i].count = tk__will_step(parameter) ? tk__numel(parameter->weight) : 0;
    }
    return updates;
}

// Multiplies the gradients by `factor` and clamps them: all of them, or after a failure none.
TK__PRIVATE void tk__clip_gradients(tk_context *tk, tk_optimizer *optimizer, float factor,
                                    float limit) {
    tk__update *updates = tk__list_gradients(tk, optimizer);
    for (int i = 0; updates && i < optimizer->count; i++) {
        if (updates[i].count == 0)
            continue;
        tk__tensor *weight = optimizer->parameters[i].weight;
        updates[i].weights = (float *)tk__unshared(tk, weight->grad, updates[i].count);
        if (!updates[i].weights)
            break;
        weight->grad = updates[i].weights;
        updates[i].rule = TK__RULE_CLIP;
        updates[i].shrink = factor;
        updates[i].limit = limit;
    }
    if (updates && !tk_failed(tk))
        tk__update_kernel(tk, updates, optimizer->count);
    tk__free(tk, updates);
}

TK_API double tk_clip_grad_norm(tk_optimizer *optimizer, double max_norm) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (!tk ||
        !tk__check(tk, max_norm >= 0, TK_ERR_ARGUMENT, "max_norm is %g, but must be at least 0",
                   max_norm) ||
        !tk__check_has_parameters(tk, optimizer))
        return (double)NAN;
    tk__update *updates = tk__list_gradients(tk, optimizer);
    double norm = updates ? tk__gradient_norm_kernel(tk, updates, optimizer->count) : 0;
    tk__free(tk, updates);
    double factor = max_norm / (norm + 1e-6);
    if (!tk_failed(tk) && factor < 1)
        tk__clip_gradients(tk, optimizer, (float)factor, INFINITY);
    return tk_failed(tk) ? (double)NAN : norm;
}

TK_API void tk_clip_grad_value(tk_optimizer *optimizer, double limit) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (tk && tk__check_range(tk, "the limit", limit, 0, (double)FLT_MAX) &&
        tk__check_has_parameters(tk, optimizer))
        tk__clip_gradients(tk, optimizer, 1, (float)limit);
}

// ===== nn/clone.h ================================================================================
// Cloning a module, and blending one module's weights into another's.

typedef struct tk__twin {
    const void *original;
    void *copy;
} tk__twin;

// The modules and weights that have been copied, so that one with two names is copied once.
typedef struct tk__twins {
    tk__twin *items;
    int count;
} tk__twins;

TK__PRIVATE void *tk__find_twin(const tk__twins *twins, const void *original) {
    for (int i = 0; i < twins->count; i++) {
        if (twins->items[i].original == original)
            return twins->items[i].copy;
    }
    return NULL;
}

TK__PRIVATE void tk__add_twin(tk_context *tk, tk__twins *twins, const void *original, void *copy) {
    tk__twin twin = {original, copy};
    tk__twin *items = (tk__twin *)tk__grow(tk, twins->items, twins->count, sizeof twin);
    if (!items)
        return;
    items[twins->count++] = twin;
    twins->items = items;
}

// The two weights share their values until one of them is written to.
TK__PRIVATE void tk__clone_weight(tk_context *tk, tk__twins *twins, tk_module *clone,
                                  const tk__member *member) {
    tk__tensor *twin = (tk__tensor *)tk__find_twin(twins, member->weight);
    tk__tensor *weight = tk__attach_weight(
        clone, member->name, twin ? twin : tk__detached(tk, member->weight), member->is_parameter);
    if (!weight)
        return;
    weight->needs_grad = member->weight->needs_grad;
    if (!twin)
        tk__add_twin(tk, twins, member->weight, weight);
}

// Copies all fields, whatever kind of layer it is, and then resets those that are its own.
TK__PRIVATE tk_module *tk__clone_without_members(tk_context *tk, const tk_module *module) {
    tk_module *clone = tk__new_module(tk, module->type, module->settings, module->settings_size);
    if (!clone)
        return NULL;
    tk_module fields = *module;
    fields.object = clone->object;
    fields.settings = clone->settings;
    fields.members = NULL;
    fields.member_count = 0;
    fields.parent = NULL;
    fields.evaluations = 0;
    fields.observers = 0;
    fields.observed = TK_NO_TENSOR;
    *clone = fields;
    return clone;
}

TK__PRIVATE tk_module *tk__clone(tk_context *tk, tk__twins *twins, const tk_module *module) {
    tk_module *clone = (tk_module *)tk__find_twin(twins, module);
    if (clone)
        return clone;
    clone = tk__clone_without_members(tk, module);
    for (int i = 0; clone && !tk_failed(tk) && i < module->member_count; i++) {
        const tk__member *member = &module->members[i];
        if (member->weight) {
            tk__clone_weight(tk, twins, clone, member);
            continue;
        }
        tk_module *child = tk__clone(tk, twins, member->child);
        if (child && !tk__attach_child(clone, member->name, child))
            tk_release(child);
    }
    if (!tk_failed(tk))
        tk__add_twin(tk, twins, module, clone);
    return (tk_module *)tk__finish_object(tk, clone);
}

TK_API tk_module *tk_clone(tk_module *module) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk)
        return NULL;
    tk_scope scope = tk_scope_begin(tk);
    tk__twins twins = TK__ZERO;
    tk_module *clone = tk__clone(tk, &twins, module);
    tk__free(tk, twins.items);
    tk_scope_end(tk, scope);
    return clone;
}

TK__PRIVATE bool tk__check_same_weights(tk_context *tk, const tk__weight_list *targets,
                                        const tk__weight_list *sources) {
    for (int i = 0; i < targets->count && i < sources->count; i++) {
        const tk__named_weight *a = &targets->items[i];
        const tk__named_weight *b = &sources->items[i];
        if (strcmp(a->name, b->name) != 0 || a->tensor->dtype != b->tensor->dtype ||
            !tk__same_shape(&a->tensor->shape, &b->tensor->shape))
            return tk__fail(tk, TK_ERR_SHAPE,
                            "the target has \"%s\" (%s %s) where the source has \"%s\" (%s %s)",
                            a->name, tk__kind_of_values(a->tensor->dtype),
                            tk__shape_of(a->tensor).text, b->name,
                            tk__kind_of_values(b->tensor->dtype), tk__shape_of(b->tensor).text);
    }
    return tk__check(tk, targets->count == sources->count, TK_ERR_SHAPE,
                     "the target has %d weights, but the source has %d", targets->count,
                     sources->count);
}

// Everything that can fail comes first, so that the weights change all together or not at all.
TK__PRIVATE void tk__blend_weights(tk_context *tk, const tk__weight_list *targets,
                                   const tk__weight_list *sources, double share) {
    tk__update *blends = TK__NEW(tk, tk__update, targets->count);
    tk_tensor *copies = TK__NEW(tk, tk_tensor, targets->count);
    for (int i = 0; blends && copies && i < targets->count; i++) {
        if (targets->items[i].is_repeat)
            continue;
        tk__tensor *target = targets->items[i].tensor;
        const tk__tensor *values =
            tk__in_layout(tk, tk__detached(tk, sources->items[i].tensor), target->layout);
        if (share == 1 || !targets->items[i].is_parameter) {
            copies[i] = tk__handle(values);
        } else if (values && tk__make_writable(tk, target)) {
            blends[i].rule = TK__RULE_BLEND;
            blends[i].weights = tk__values(target);
            blends[i].gradient = tk__values(values);
            blends[i].count = tk__numel(target);
            blends[i].rate = (float)share;
        }
    }
    if (blends && !tk_failed(tk))
        tk__update_kernel(tk, blends, targets->count);
    for (int i = 0; copies && !tk_failed(tk) && i < targets->count; i++) {
        const tk__tensor *values = tk__find(tk, copies[i]);
        if (values)
            tk__take_values(tk, targets->items[i].tensor, values);
    }
    tk__free(tk, copies);
    tk__free(tk, blends);
}

TK_API void tk_blend_weights(tk_module *target, tk_module *source, double share) {
    tk_context *tk = tk__enter_object(target, __func__);
    if (!tk || !tk__check_object(tk, source, "the source") ||
        !tk__check_range(tk, "the share", share, 0, 1))
        return;
    tk_scope scope = tk_scope_begin(tk);
    tk__weight_list targets = tk__list_weights(tk, target);
    tk__weight_list sources = tk__list_weights(tk, source);
    if (!tk_failed(tk) && tk__check_same_weights(tk, &targets, &sources))
        tk__blend_weights(tk, &targets, &sources, share);
    tk__free(tk, sources.items);
    tk__free(tk, targets.items);
    tk_scope_end(tk, scope);
}

// ===== nn/layers.h ===============================================================================
// Ready-made layers. Each keeps its desc as its settings, and its weights in a known order.

typedef tk_tensor (*tk__forward_function)(tk_context *tk, tk_module *self, tk_tensor input);

TK__PRIVATE tk_module *tk__new_layer(tk_context *tk, const char *type, tk__forward_function forward,
                                     const void *settings, size_t settings_size) {
    tk_module *layer = tk__new_module(tk, type, settings, settings_size);
    if (layer)
        layer->forward = forward;
    return layer;
}

TK__PRIVATE tk_module *tk__finish_module(tk_context *tk, tk_module *module) {
    return (tk_module *)tk__finish_object(tk, module);
}

// The layer's weight number `index`, or no tensor if it has fewer.
TK__PRIVATE tk_tensor tk__own_weight(const tk_module *layer, int index) {
    return tk__handle(index < layer->member_count ? layer->members[index].weight : NULL);
}

TK__PRIVATE tk_tensor tk__forward_unfused(tk_context *tk, tk_module *self, tk_tensor input) {
    return self->forward_fused(tk, self, input, tk__no_epilogue);
}

// PyTorch's default: weight and bias are uniform within 1 / sqrt(the inputs of one output).
TK__PRIVATE void tk__add_weight_and_bias(tk_context *tk, tk_module *layer, tk_shape shape,
                                         tk__layout layout, bool has_bias) {
    if (!tk__check_shape(tk, &shape))
        return;
    float bound = 1 / sqrtf((float)tk__span(&shape, 1, shape.rank));
    tk__tensor *weight =
        tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_uniform, shape, -bound, 2 * bound);
    if (weight)
        weight->layout = layout; // random values have no order to keep
    tk__attach_weight(layer, "weight", weight, true);
    if (has_bias)
        tk__attach_weight(layer, "bias",
                          tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_uniform,
                                            TK_SHAPE(shape.dims[0]), -bound, 2 * bound),
                          true);
}

TK__PRIVATE tk_tensor tk__linear_forward(tk_context *tk, tk_module *self, tk_tensor input,
                                         tk__epilogue epilogue) {
    return tk__fused_linear(tk, input, tk__own_weight(self, 0), tk__own_weight(self, 1), epilogue);
}

TK_API tk_module *tk_linear_layer(tk_context *tk, const tk_linear_layer_desc *desc) {
    TK__OPTIONS(tk_linear_layer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "inputs", options.inputs) ||
        !tk__check_positive(tk, "outputs", options.outputs))
        return NULL;
    tk_module *layer = tk__new_layer(tk, "Linear", tk__forward_unfused, NULL, 0);
    if (!layer)
        return NULL;
    layer->forward_fused = tk__linear_forward;
    tk__add_weight_and_bias(tk, layer, TK_SHAPE(options.outputs, options.inputs), TK__ROW_MAJOR,
                            !options.no_bias);
    return tk__finish_module(tk, layer);
}

typedef struct tk__activation_info {
    const char *type;
    tk_tensor (*op)(tk_context *tk, tk_tensor x);
} tk__activation_info;

TK__PRIVATE tk_tensor tk__standard_leaky_relu(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, "tk_leaky_relu", TK_ACT_LEAKY_RELU, x);
}

// In the order of tk_activation.
static const tk__activation_info tk__activations[] = {
    {"ReLU", tk_relu},          {"Sigmoid", tk_sigmoid},
    {"Tanh", tk_tanh},          {"GELU", tk_gelu},
    {"GELUTanh", tk_gelu_tanh}, {"SiLU", tk_silu},
    {"ReLU6", tk_relu6},        {"LeakyReLU", tk__standard_leaky_relu},
};

TK__PRIVATE tk_tensor tk__activation_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk__activations[self->as_epilogue.activation].op(tk, input);
}

TK_API tk_module *tk_activation_layer(tk_context *tk, tk_activation activation) {
    if (!tk__enter(tk, __func__) ||
        !tk__check_range(tk, "the activation", activation, 0, TK__COUNT_OF(tk__activations) - 1))
        return NULL;
    tk_module *layer =
        tk__new_layer(tk, tk__activations[activation].type, tk__activation_forward, NULL, 0);
    tk__epilogue epilogue = {true, activation};
    if (layer)
        layer->as_epilogue = epilogue;
    return layer;
}

TK__PRIVATE tk_tensor tk__dropout_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_dropout(tk, input, tk_is_training(self) ? *(const float *)self->settings : 0);
}

TK_API tk_module *tk_dropout_layer(tk_context *tk, float probability) {
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "the probability", probability, 0, 1))
        return NULL;
    return tk__new_layer(tk, "Dropout", tk__dropout_forward, &probability, sizeof probability);
}

// The shape of an input [N, C, ...], or a rank of 0 after a failure.
TK__PRIVATE tk_shape tk__batched_shape(tk_context *tk, tk_tensor input) {
    const tk__tensor *x = tk__argument(tk, input, "the input");
    return x && tk__check_form(tk, x, x->shape.rank >= 2, "the input", "[N, C, ...]")
               ? x->shape
               : tk__scalar_shape();
}

TK__PRIVATE tk_tensor tk__flatten_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    (void)self;
    tk_shape shape = tk__batched_shape(tk, input);
    return tk_reshape(tk, input, TK_SHAPE(shape.dims[0], tk__span(&shape, 1, shape.rank)));
}

TK_API tk_module *tk_flatten_layer(tk_context *tk) {
    tk__enter(tk, __func__);
    return tk__new_layer(tk, "Flatten", tk__flatten_forward, NULL, 0);
}

TK__PRIVATE tk_tensor tk__softmax_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_softmax(tk, input, *(const int *)self->settings);
}

TK_API tk_module *tk_softmax_layer(tk_context *tk, int axis) {
    tk__enter(tk, __func__);
    return tk__new_layer(tk, "Softmax", tk__softmax_forward, &axis, sizeof axis);
}

// ===== kernels/group_norm.h ======================================================================
// Group norm over x [samples, rows, channels]. Within a sample it maps each channel as batch norm
// does, so it uses the same loops over the same chunks of rows; only the statistics differ.

typedef struct tk__group_norm {
    int64_t samples;
    int64_t rows;
    int64_t channels;
    int64_t groups;
    double epsilon;
} tk__group_norm;

// The rows of each sample's table, which have a value for each channel. A float cannot hold a
// large mean closely enough, so what rounding took from it is kept beside it.
enum {
    TK__GROUP_MEAN,
    TK__GROUP_MEAN_REST,
    TK__GROUP_INVERSE, // 1 / sqrt(variance + epsilon)
    TK__GROUP_SCALE,
    TK__GROUP_BIAS,
    TK__GROUP_ROWS
};

typedef struct tk__group_job {
    const tk_context *tk;
    tk__group_norm norm;
    int64_t chunks; // of one sample
    const float *x;
    const float *dy; // NULL in the forward pass
    const float *weight;
    const float *bias;
    const float *tables; // [samples, TK__GROUP_ROWS, channels]
    float *new_tables;   // the same, while they are made
    float *sums;         // [samples, chunks, 2, channels]
    float *totals;       // [samples, 2, channels]
    float *lines;        // [samples, 2, channels]; see channel_input_gradient
    float *out;
} tk__group_job;

typedef struct tk__group_chunk {
    int64_t at; // its offset in x
    int64_t rows;
    tk__channel_map map;
} tk__group_chunk;

TK__PRIVATE tk__group_chunk tk__group_chunk_of(const tk__group_job *job, int64_t item) {
    int64_t channels = job->norm.channels;
    int64_t sample = item / job->chunks;
    int64_t first = item % job->chunks * tk__chunk_rows(channels);
    const float *table = job->tables + sample * TK__GROUP_ROWS * channels;
    tk__group_chunk chunk = TK__ZERO;
    chunk.at = (sample * job->norm.rows + first) * channels;
    chunk.rows = tk__min(tk__chunk_rows(channels), job->norm.rows - first);
    chunk.map.channels = channels;
    chunk.map.mean = table + TK__GROUP_MEAN * channels;
    chunk.map.scale = table + TK__GROUP_SCALE * channels;
    chunk.map.bias = table + TK__GROUP_BIAS * channels;
    return chunk;
}

TK__TASK(tk__group_sums_task, tk__group_job) {
    int64_t channels = job->norm.channels;
    for (int64_t item = begin; item < end; item++) {
        tk__group_chunk chunk = tk__group_chunk_of(job, item);
        const float *x = job->x + chunk.at;
        float *sums = job->sums + 2 * item * channels;
        memset(sums, 0, 2 * (size_t)channels * sizeof(float));
        if (job->dy) {
            const float *dy = job->dy + chunk.at;
            tk__simd(job->tk, channel_gradient_sums)(&chunk.map, sums, x, dy, chunk.rows);
        } else {
            tk__simd(job->tk, channel_moments)(sums, x, chunk.rows, channels);
        }
    }
}

// Each channel of each chunk was measured from its own first value. This moves them all to the
// group's first value, in double precision. Returns the mean.
TK__PRIVATE double tk__group_moments(const tk__group_job *job, int64_t sample, tk__range group,
                                     double *variance) {
    int64_t channels = job->norm.channels;
    double origin = (double)job->x[sample * job->norm.rows * channels + group.begin];
    double sum = 0;
    double squares = 0;
    for (int64_t item = sample * job->chunks; item < (sample + 1) * job->chunks; item++) {
        tk__group_chunk chunk = tk__group_chunk_of(job, item);
        const float *sums = job->sums + 2 * item * channels;
        double rows = (double)chunk.rows;
        for (int64_t c = group.begin; c < group.end; c++) {
            double shift = (double)job->x[chunk.at + c] - origin;
            sum += (double)sums[c] + rows * shift;
            squares += (double)sums[channels + c] + shift * (2 * (double)sums[c] + rows * shift);
        }
    }
    double count = (double)(job->norm.rows * (group.end - group.begin));
    double spread = (squares - sum * sum / count) / count;
    *variance = spread < 0 ? 0 : spread;
    return origin + sum / count;
}

// The channels of an item among [samples, groups].
TK__PRIVATE tk__range tk__group_channels(const tk__group_norm *norm, int64_t item) {
    int64_t size = norm->channels / norm->groups;
    tk__range range = {item % norm->groups * size, (item % norm->groups + 1) * size};
    return range;
}

TK__TASK(tk__group_tables_task, tk__group_job) {
    int64_t channels = job->norm.channels;
    for (int64_t item = begin; item < end; item++) {
        int64_t sample = item / job->norm.groups;
        tk__range group = tk__group_channels(&job->norm, item);
        double variance = 0;
        double mean = tk__group_moments(job, sample, group, &variance);
        float rest = (float)(mean - (double)(float)mean);
        float inverse = (float)(1 / sqrt(variance + job->norm.epsilon));
        float *table = job->new_tables + sample * TK__GROUP_ROWS * channels;
        for (int64_t c = group.begin; c < group.end; c++) {
            float scale = job->weight ? job->weight[c] * inverse : inverse;
            table[TK__GROUP_MEAN * channels + c] = (float)mean;
            table[TK__GROUP_MEAN_REST * channels + c] = rest;
            table[TK__GROUP_INVERSE * channels + c] = inverse;
            table[TK__GROUP_SCALE * channels + c] = scale;
            table[TK__GROUP_BIAS * channels + c] = (job->bias ? job->bias[c] : 0) - rest * scale;
        }
    }
}

// Turns the totals of dy * (x - mean) into those of dy * the normalised x. Every input moved its
// group's mean and variance; the lines take those two parts out of dx.
TK__TASK(tk__group_lines_task, tk__group_job) {
    int64_t channels = job->norm.channels;
    for (int64_t item = begin; item < end; item++) {
        int64_t sample = item / job->norm.groups;
        tk__range group = tk__group_channels(&job->norm, item);
        const float *table = job->tables + sample * TK__GROUP_ROWS * channels;
        float rest = table[TK__GROUP_MEAN_REST * channels + group.begin];
        float inverse = table[TK__GROUP_INVERSE * channels + group.begin];
        float *totals = job->totals + 2 * sample * channels;
        double sum = 0;
        double products = 0;
        for (int64_t c = group.begin; c < group.end; c++) {
            double scale = (double)table[TK__GROUP_SCALE * channels + c];
            totals[channels + c] = (totals[channels + c] - rest * totals[c]) * inverse;
            sum += scale * (double)totals[c];
            products += scale * (double)totals[channels + c];
        }
        double count = (double)(job->norm.rows * (group.end - group.begin));
        double slope = -products / count * (double)inverse;
        float *line = job->lines + 2 * sample * channels;
        for (int64_t c = group.begin; c < group.end; c++) {
            line[c] = (float)(-sum / count - slope * (double)rest);
            line[channels + c] = (float)slope;
        }
    }
}

TK__TASK(tk__group_map_task, tk__group_job) {
    for (int64_t item = begin; item < end; item++) {
        tk__group_chunk chunk = tk__group_chunk_of(job, item);
        const float *x = job->x + chunk.at;
        float *out = job->out + chunk.at;
        if (job->dy) {
            const float *line = job->lines + item / job->chunks * 2 * job->norm.channels;
            const float *dy = job->dy + chunk.at;
            tk__simd(job->tk, channel_input_gradient)(&chunk.map, line, out, x, dy, chunk.rows);
        } else {
            tk__simd(job->tk, map_channels)(&chunk.map, out, x, NULL, chunk.rows);
        }
    }
}

// Free its sums afterwards.
TK__PRIVATE tk__group_job tk__new_group_job(tk_context *tk, const tk__group_norm *norm, float *out,
                                            const float *tables, const float *x) {
    tk__group_job job = TK__ZERO;
    job.tk = tk;
    job.norm = *norm;
    job.chunks = tk__ceil_div(norm->rows, tk__chunk_rows(norm->channels));
    job.x = x;
    job.tables = tables;
    job.sums = tk__new_floats(tk, norm->samples * job.chunks * 2 * norm->channels);
    job.out = out;
    return job;
}

TK__PRIVATE void tk__for_each_chunk(tk_context *tk, tk__task task, const tk__group_job *job) {
    int64_t rows = tk__min(job->norm.rows, tk__chunk_rows(job->norm.channels));
    tk__parallel(tk, job->norm.samples * job->chunks, tk__grain(rows * job->norm.channels), task,
                 job);
}

TK__PRIVATE void tk__for_each_group(tk_context *tk, tk__task task, const tk__group_job *job) {
    int64_t work = 8 * job->chunks * (job->norm.channels / job->norm.groups);
    tk__parallel(tk, job->norm.samples * job->norm.groups, tk__grain(work), task, job);
}

// Fills `y` and `tables`. The weight and the bias may be NULL.
TK__PRIVATE void tk__group_norm_kernel(tk_context *tk, const tk__group_norm *norm, float *y,
                                       float *tables, const float *x, const float *weight,
                                       const float *bias) {
    tk__group_job job = tk__new_group_job(tk, norm, y, tables, x);
    if (!job.sums)
        return;
    job.weight = weight;
    job.bias = bias;
    job.new_tables = tables;
    tk__for_each_chunk(tk, tk__group_sums_task, &job);
    tk__for_each_group(tk, tk__group_tables_task, &job);
    tk__for_each_chunk(tk, tk__group_map_task, &job);
    tk__free(tk, job.sums);
}

// d_affine [2, channels] gets the gradients of the bias and the weight. It or `dx` may be NULL.
TK__PRIVATE void tk__group_norm_gradients(tk_context *tk, const tk__group_norm *norm, float *dx,
                                          float *d_affine, const float *tables, const float *x,
                                          const float *dy) {
    int64_t pair = 2 * norm->channels;
    tk__group_job job = tk__new_group_job(tk, norm, dx, tables, x);
    job.dy = dy;
    job.totals = tk__new_floats(tk, norm->samples * pair);
    job.lines = tk__new_floats(tk, norm->samples * pair);
    if (!tk_failed(tk)) {
        tk__for_each_chunk(tk, tk__group_sums_task, &job);
        tk__sum_kernel(tk, job.totals, job.sums, norm->samples, job.chunks, pair);
    }
    if (!tk_failed(tk)) {
        tk__for_each_group(tk, tk__group_lines_task, &job);
        if (dx)
            tk__for_each_chunk(tk, tk__group_map_task, &job);
        if (d_affine)
            tk__sum_kernel(tk, d_affine, job.totals, 1, norm->samples, pair);
    }
    tk__free(tk, job.sums);
    tk__free(tk, job.totals);
    tk__free(tk, job.lines);
}

// ===== tensor/group_norm.h =======================================================================
// Group norm.
// The node's inputs are x, the weight and the bias; it saves x and the tables.

TK__PRIVATE void tk__group_norm_backward(tk_context *tk, tk__node *node) {
    const tk__group_norm *norm = TK__SETTINGS(tk__group_norm, node);
    int64_t channels = norm->channels;
    bool wants_affine = node->wants_grad[1] || node->wants_grad[2];
    float *d_affine = wants_affine ? tk__new_floats(tk, 2 * channels) : NULL;
    float *dx = node->wants_grad[0] ? tk__reuse_gradient(tk, node) : NULL;
    if (tk__saved(node, 0))
        tk__group_norm_gradients(tk, norm, dx, d_affine, tk__saved(node, 1), tk__saved(node, 0),
                                 node->grad);
    else if (d_affine) // only the bias learns
        tk__sum_kernel(tk, d_affine, node->grad, 1, norm->samples * norm->rows, channels);
    tk__give_gradient(tk, node, 0, dx);
    for (int input = 1; d_affine && input <= 2; input++) {
        float *grad = tk__new_gradient(tk, node, input);
        if (grad)
            memcpy(grad, d_affine + (input == 1 ? channels : 0), (size_t)channels * sizeof(float));
        tk__give_gradient(tk, node, input, grad);
    }
    tk__free(tk, d_affine);
}

TK__PRIVATE bool tk__check_group_norm_options(tk_context *tk, int64_t channels, int groups,
                                              double epsilon) {
    return tk__check_positive(tk, "groups", groups) &&
           tk__check(tk, channels % groups == 0, TK_ERR_SHAPE,
                     "%lld channels do not divide into %d groups", (long long)channels, groups) &&
           tk__check_range(tk, "epsilon", epsilon, 0, DBL_MAX);
}

TK_API tk_tensor tk_group_norm(tk_context *tk, tk_tensor x, const tk_group_norm_desc *desc) {
    TK__OPTIONS(tk_group_norm_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    int groups = tk__int_or(options.groups, 1);
    if (!input || !tk__check_form(tk, input, input->shape.rank >= 2, "the input", "[N, C, ...]") ||
        !tk__check_group_norm_options(tk, input->shape.dims[1], groups, options.epsilon))
        return TK_NO_TENSOR;
    tk_shape shape = input->shape;
    // An empty input has no statistics, so it counts as no samples.
    tk__group_norm norm = {tk__numel(input) > 0 ? shape.dims[0] : 0,
                           tk__span(&shape, 2, shape.rank), shape.dims[1], groups,
                           tk__double_or(options.epsilon, 1e-5)};
    tk__tensor *weight = tk__optional_vector(tk, options.weight, norm.channels, "the weight");
    tk__tensor *bias = tk__optional_vector(tk, options.bias, norm.channels, "the bias");
    tk__tensor *inputs[] = {tk__channels_innermost(tk, input), weight, bias};
    tk__tensor *y = tk__new_like(tk, inputs[0]);
    float *tables = y ? tk__new_floats(tk, norm.samples * TK__GROUP_ROWS * norm.channels) : NULL;
    if (tables)
        tk__group_norm_kernel(tk, &norm, tk__values(y), tables, tk__values(inputs[0]),
                              tk__values(weight), tk__values(bias));
    tk__node *node = tk__record(tk, tk__group_norm_backward, y, inputs, 3, &norm, sizeof norm);
    if (node && (node->wants_grad[0] || node->wants_grad[1])) {
        node->saved[0] = tk__share(inputs[0]->data);
        node->saved[1] = tk__share(tables);
    }
    tk__free(tk, tables);
    return tk__op_end(tk, op, tk__reshape(tk, y, shape));
}

// ===== nn/group_norm.h ===========================================================================
// The group norm layer.

TK__PRIVATE tk_tensor tk__group_norm_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    const tk_group_norm_layer_desc *settings = (const tk_group_norm_layer_desc *)self->settings;
    tk_group_norm_desc op = {settings->groups, tk__own_weight(self, 0), tk__own_weight(self, 1),
                             settings->epsilon};
    return tk_group_norm(tk, input, &op);
}

TK_API tk_module *tk_group_norm_layer(tk_context *tk, const tk_group_norm_layer_desc *desc) {
    TK__OPTIONS(tk_group_norm_layer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "channels", options.channels) ||
        !tk__check_group_norm_options(tk, options.channels, tk__int_or(options.groups, 1),
                                      options.epsilon))
        return NULL;
    tk_module *layer =
        tk__new_layer(tk, "GroupNorm", tk__group_norm_forward, &options, sizeof options);
    if (!layer)
        return NULL;
    tk__attach_weight(layer, "weight", tk__full(tk, TK_SHAPE(options.channels), 1), true);
    tk__attach_weight(layer, "bias", tk__full(tk, TK_SHAPE(options.channels), 0), true);
    return tk__finish_module(tk, layer);
}

// ===== nn/image_layers.h =========================================================================
// Layers for images.

TK__PRIVATE tk_tensor tk__conv_forward(tk_context *tk, tk_module *self, tk_tensor input,
                                       tk__epilogue epilogue) {
    return tk__fused_conv(tk, input, tk__own_weight(self, 0), tk__own_weight(self, 1),
                          (const tk__conv_options *)self->settings, epilogue);
}

// PyTorch's default, also when the weight is transposed: uniform within 1 / sqrt(weight[0]'s size).
TK__PRIVATE void tk__add_conv_weights(tk_context *tk, tk_module *layer, tk_shape shape, int outputs,
                                      bool has_bias) {
    tk__add_weight_and_bias(tk, layer, shape, shape.rank == 4 ? TK__FILTER : TK__ROW_MAJOR, false);
    if (!has_bias || tk_failed(tk))
        return;
    float bound = 1 / sqrtf((float)tk__span(&shape, 1, shape.rank));
    tk__tensor *bias = tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_uniform,
                                         TK_SHAPE(outputs), -bound, 2 * bound);
    tk__attach_weight(layer, "bias", bias, true);
}

// A 1-D layer gives its kernel size as both `height` and `width`.
TK__PRIVATE tk_module *tk__conv_layer(tk_context *tk, const char *type, tk__conv_options op,
                                      int inputs, int outputs, int height, int width,
                                      bool no_bias) {
    if (tk_failed(tk) || !tk__check_positive(tk, "inputs", inputs) ||
        !tk__check_positive(tk, "outputs", outputs) ||
        !tk__check_positive(tk, "the kernel size", tk__min(height, width)) ||
        !tk__check_conv_options(tk, &op))
        return NULL;
    if (!tk__check(tk, inputs % op.groups == 0 && outputs % op.groups == 0, TK_ERR_ARGUMENT,
                   "%d inputs and %d outputs do not divide into %d groups", inputs, outputs,
                   op.groups))
        return NULL;
    tk_module *layer = tk__new_layer(tk, type, tk__forward_unfused, &op, sizeof op);
    if (!layer)
        return NULL;
    layer->forward_fused = tk__conv_forward;
    tk_shape shape = op.is_transposed ? TK_SHAPE(inputs, outputs / op.groups, height, width)
                                      : TK_SHAPE(outputs, inputs / op.groups, height, width);
    tk__add_conv_weights(tk, layer, op.rank == 4 ? shape : tk__remove_axis(shape, 2), outputs,
                         !no_bias);
    return tk__finish_module(tk, layer);
}

TK_API tk_module *tk_conv2d_layer(tk_context *tk, const tk_conv2d_layer_desc *desc) {
    TK__OPTIONS(tk_conv2d_layer_desc, options, desc);
    tk__enter(tk, __func__);
    tk__conv_options op =
        tk__conv2d_options(options.stride, options.padding, options.dilation, options.groups, NULL);
    int height = tk__from_pair(options.kernel, 0, 3);
    int width = tk__from_pair(options.kernel, 1, 3);
    return tk__conv_layer(tk, "Conv2d", op, options.inputs, options.outputs, height, width,
                          options.no_bias);
}

TK_API tk_module *tk_conv1d_layer(tk_context *tk, const tk_conv1d_layer_desc *desc) {
    TK__OPTIONS(tk_conv1d_layer_desc, options, desc);
    tk__enter(tk, __func__);
    tk__conv_options op =
        tk__conv1d_options(options.stride, options.padding, options.dilation, options.groups, NULL);
    int kernel = tk__int_or(options.kernel, 3);
    return tk__conv_layer(tk, "Conv1d", op, options.inputs, options.outputs, kernel, kernel,
                          options.no_bias);
}

TK_API tk_module *tk_conv_transpose2d_layer(tk_context *tk,
                                            const tk_conv_transpose2d_layer_desc *desc) {
    TK__OPTIONS(tk_conv_transpose2d_layer_desc, options, desc);
    tk__enter(tk, __func__);
    tk__conv_options op = tk__conv2d_options(options.stride, options.padding, options.dilation,
                                             options.groups, options.output_padding);
    int height = tk__from_pair(options.kernel, 0, 3);
    int width = tk__from_pair(options.kernel, 1, 3);
    return tk__conv_layer(tk, "ConvTranspose2d", op, options.inputs, options.outputs, height, width,
                          options.no_bias);
}

TK_API tk_module *tk_conv_transpose1d_layer(tk_context *tk,
                                            const tk_conv_transpose1d_layer_desc *desc) {
    TK__OPTIONS(tk_conv_transpose1d_layer_desc, options, desc);
    tk__enter(tk, __func__);
    tk__conv_options op = tk__conv1d_options(options.stride, options.padding, options.dilation,
                                             options.groups, &options.output_padding);
    int kernel = tk__int_or(options.kernel, 3);
    return tk__conv_layer(tk, "ConvTranspose1d", op, options.inputs, options.outputs, kernel,
                          kernel, options.no_bias);
}

TK__PRIVATE tk_tensor tk__max_pool_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_max_pool2d(tk, input, (const tk_pool2d_desc *)self->settings);
}

TK_API tk_module *tk_max_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc) {
    tk__enter(tk, __func__);
    tk_module *layer = tk__new_layer(tk, "MaxPool2d", tk__max_pool_forward, desc, sizeof *desc);
    if (layer)
        layer->is_max_pool = true;
    return layer;
}

TK__PRIVATE tk_tensor tk__avg_pool_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_avg_pool2d(tk, input, (const tk_pool2d_desc *)self->settings);
}

TK_API tk_module *tk_avg_pool2d_layer(tk_context *tk, const tk_pool2d_desc *desc) {
    tk__enter(tk, __func__);
    return tk__new_layer(tk, "AvgPool2d", tk__avg_pool_forward, desc, sizeof *desc);
}

TK__PRIVATE tk_tensor tk__adaptive_max_pool_forward(tk_context *tk, tk_module *self,
                                                    tk_tensor input) {
    return tk_adaptive_max_pool2d(tk, input, (const tk_adaptive_pool2d_desc *)self->settings);
}

TK_API tk_module *tk_adaptive_max_pool2d_layer(tk_context *tk,
                                               const tk_adaptive_pool2d_desc *desc) {
    tk__enter(tk, __func__);
    return tk__new_layer(tk, "AdaptiveMaxPool2d", tk__adaptive_max_pool_forward, desc,
                         sizeof *desc);
}

TK__PRIVATE tk_tensor tk__adaptive_avg_pool_forward(tk_context *tk, tk_module *self,
                                                    tk_tensor input) {
    return tk_adaptive_avg_pool2d(tk, input, (const tk_adaptive_pool2d_desc *)self->settings);
}

TK_API tk_module *tk_adaptive_avg_pool2d_layer(tk_context *tk,
                                               const tk_adaptive_pool2d_desc *desc) {
    tk__enter(tk, __func__);
    return tk__new_layer(tk, "AdaptiveAvgPool2d", tk__adaptive_avg_pool_forward, desc,
                         sizeof *desc);
}

TK__PRIVATE tk_tensor tk__upsample_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    return tk_upsample2d(tk, input, (const tk_upsample2d_desc *)self->settings);
}

TK_API tk_module *tk_upsample2d_layer(tk_context *tk, const tk_upsample2d_desc *desc) {
    tk__enter(tk, __func__);
    return tk__new_layer(tk, "Upsample", tk__upsample_forward, desc, sizeof *desc);
}

TK__PRIVATE tk_tensor tk__global_pool_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    (void)self;
    tk_reduce_desc reduce = TK__ZERO;
    for (int axis = tk__batched_shape(tk, input).rank - 1; axis >= 2; axis--)
        reduce.axes.dims[reduce.axes.rank++] = axis;
    return reduce.axes.rank > 0 ? tk_mean(tk, input, &reduce) : input;
}

TK_API tk_module *tk_global_avg_pool_layer(tk_context *tk) {
    tk__enter(tk, __func__);
    return tk__new_layer(tk, "GlobalAvgPool", tk__global_pool_forward, NULL, 0);
}

// ===== nn/loss.h =================================================================================
// Losses as sums of named terms, and the default loss.

TK_API void tk_add_loss_term(tk_context *tk, tk_loss_terms *terms, const char *name, tk_tensor sum,
                             double denominator, double coefficient) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, terms != NULL, "the list of terms"))
        return;
    const tk__tensor *value = tk__float_argument(tk, sum, "the sum");
    if (!value || !tk__check_form(tk, value, tk__numel(value) == 1, "the sum", "a single value") ||
        !tk__check_range(tk, "the denominator", denominator, 0, DBL_MAX) ||
        !tk__check_range(tk, "the coefficient", coefficient, -FLT_MAX, FLT_MAX) ||
        !tk__check(tk, terms->count >= 0 && terms->count < TK_MAX_LOSS_TERMS, TK_ERR_ARGUMENT,
                   "a loss has at most %d terms", TK_MAX_LOSS_TERMS))
        return;
    tk_loss_term *term = &terms->terms[terms->count];
    if (!tk__copy_name(tk, term->name, name))
        return;
    for (const tk_loss_term *other = terms->terms; other < term; other++) {
        if (!tk__check(tk, strcmp(other->name, name) != 0, TK_ERR_ARGUMENT,
                       "two terms are called \"%s\"", name))
            return;
    }
    term->sum = sum;
    term->denominator = denominator;
    term->coefficient = coefficient;
    terms->count++;
}

// A regression's target, with [N] made [N, 1] if the output is that.
TK__PRIVATE tk_tensor tk__regression_target(tk_context *tk, const tk_batch *batch,
                                            tk_tensor output) {
    tk_tensor target = tk_get(tk, batch, "target");
    const tk__tensor *wanted = tk__find(tk, target);
    const tk__tensor *x = tk__find(tk, output);
    bool is_column =
        x && wanted && x->shape.rank == 2 && x->shape.dims[1] == 1 && wanted->shape.rank == 1;
    return is_column ? tk_reshape(tk, target, TK_SHAPE(-1, 1)) : target;
}

TK__PRIVATE void tk__default_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                  tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor output = tk_get(tk, outputs, "output");
    tk_tensor target = tk_get(tk, batch, "target");
    if (tk_dtype_of(tk, target) == TK_DTYPE_F32) {
        tk_tensor sum = tk_mse(tk, output, tk__regression_target(tk, batch, output), TK_REDUCE_SUM);
        tk_add_loss_term(tk, terms, "mse", sum, (double)tk_numel(tk, target), 1);
        return;
    }
    int64_t counted;
    tk_scope op = tk__op_begin(tk, "tk_cross_entropy");
    tk_tensor sum = tk__op_end(
        tk, op,
        tk__total(tk, tk__cross_entropies(tk, output, target, TK__IGNORED_LABEL, &counted), 1));
    tk_add_loss_term(tk, terms, "cross_entropy", sum, (double)counted, 1);
}

TK__PRIVATE double tk__term_factor(double coefficient, double denominator) {
    return denominator > 0 ? coefficient / denominator : 0;
}

// Runs a loss, and returns the value of all its terms together.
TK__PRIVATE tk_tensor tk__compute_loss(tk_context *tk, tk_loss loss, const tk_batch *batch,
                                       const tk_batch *outputs, tk_loss_terms *terms) {
    terms->count = 0;
    if (tk_failed(tk))
        return TK_NO_TENSOR;
    const char *call = tk->call;
    (loss.function ? loss.function : tk__default_loss)(tk, batch, outputs, terms, loss.user);
    if (tk__enter(tk, call) && terms->count == 0)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "the loss function added no term: it must call tk_add_loss_term");
    tk_tensor total = TK_NO_TENSOR;
    for (int i = 0; i < terms->count; i++) {
        const tk_loss_term *term = &terms->terms[i];
        tk_tensor value =
            tk_scale(tk, term->sum, (float)tk__term_factor(term->coefficient, term->denominator));
        total = i == 0 ? value : tk_add(tk, total, value);
    }
    return total;
}

// ===== nn/metric.h ===============================================================================
// Metrics.

struct tk_metric {
    tk__object object;
    char name[TK_MAX_NAME];
    tk_metric_desc desc;
    double *counts;
};

TK__PRIVATE void tk__destroy_metric(void *object) {
    tk_metric *metric = (tk_metric *)object;
    tk__free(metric->object.tk, metric->counts);
}

TK_API tk_metric *tk_metric_create(tk_context *tk, const tk_metric_desc *desc) {
    TK__OPTIONS(tk_metric_desc, options, desc);
    options.counts = tk__int_or(options.counts, 2);
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, options.update != NULL, "the update function") ||
        !tk__check_range(tk, "counts", options.counts, options.compute ? 1 : 2, INT_MAX))
        return NULL;
    tk_metric *metric = TK__NEW_OBJECT(tk, tk_metric, tk__destroy_metric);
    if (!metric)
        return NULL;
    metric->desc = options;
    metric->desc.name = metric->name;
    metric->counts = TK__NEW(tk, double, options.counts);
    tk__copy_name(tk, metric->name, options.name);
    return (tk_metric *)tk__finish_object(tk, metric);
}

// A trainer keeps counts of its own, one set for training and one for evaluation.
TK__PRIVATE void tk__update_counts(const tk_metric *metric, double *counts, const tk_batch *batch,
                                   const tk_batch *outputs) {
    tk_context *tk = metric->object.tk;
    if (tk_failed(tk))
        return;
    tk_scope scope = tk_scope_begin(tk);
    bool was_enabled = tk_set_grad_enabled(tk, false);
    metric->desc.update(tk, batch, outputs, counts, metric->desc.user);
    if (tk_failed(tk))
        tk__extend_error(tk, " (in the metric \"%s\")", metric->name);
    tk_set_grad_enabled(tk, was_enabled);
    tk_scope_end(tk, scope);
}

TK__PRIVATE double tk__value_of_counts(const tk_metric *metric, const double *counts) {
    if (metric->desc.compute)
        return metric->desc.compute(counts, metric->desc.user);
    return counts[1] != 0 ? counts[0] / counts[1] : (double)NAN;
}

TK_API void tk_metric_update(tk_metric *metric, const tk_batch *batch, const tk_batch *outputs) {
    tk_context *tk = tk__enter_object(metric, __func__);
    if (tk && tk__check_batch(tk, batch) && tk__check_batch(tk, outputs))
        tk__update_counts(metric, metric->counts, batch, outputs);
}

TK_API double tk_metric_value(const tk_metric *metric) {
    return tk__enter_object(metric, __func__) ? tk__value_of_counts(metric, metric->counts)
                                              : (double)NAN;
}

TK_API void tk_metric_reset(tk_metric *metric) {
    if (metric)
        memset(metric->counts, 0, (size_t)metric->desc.counts * sizeof(double));
}

// Whether accuracy means anything for this batch.
TK__PRIVATE bool tk__is_classification(const tk_context *tk, const tk_batch *batch,
                                       const tk_batch *outputs) {
    const tk__tensor *target = tk__peek(tk, batch, "target");
    const tk__tensor *output = tk__peek(tk, outputs, "output");
    if (!target || !output || target->dtype != TK_DTYPE_I32 || output->dtype != TK_DTYPE_F32 ||
        output->shape.rank < 2 || output->shape.dims[1] < 2)
        return false;
    tk_shape expected = tk__remove_axis(output->shape, 1);
    return tk__same_shape(&target->shape, &expected);
}

TK__PRIVATE void tk__update_accuracy(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                     double *counts, void *user) {
    (void)user;
    tk_tensor output = tk_get(tk, outputs, "output");
    tk_tensor target = tk_get(tk, batch, "target");
    tk__enter(tk, "tk_accuracy");
    tk__tensor *logits = tk__float_argument(tk, output, "the output");
    const tk__tensor *labels =
        tk__row_major(tk, tk__typed_argument(tk, target, TK_DTYPE_I32, "the target"));
    int64_t counted = tk__count_labels(tk, logits, labels, TK__IGNORED_LABEL);
    const tk__tensor *guesses = counted >= 0 ? tk__argmax(tk, logits, 1) : NULL;
    if (!guesses)
        return;
    for (int64_t i = tk__numel(labels); i-- > 0;)
        counts[0] += tk__element(guesses, i) == tk__element(labels, i);
    counts[1] += (double)counted;
}

TK_API tk_metric *tk_accuracy(tk_context *tk) {
    tk_metric_desc desc = {"accuracy", 2, tk__update_accuracy, NULL, NULL};
    return tk_metric_create(tk, &desc);
}

TK__PRIVATE void tk__update_absolute_error(tk_context *tk, const tk_batch *batch,
                                           const tk_batch *outputs, double *counts, void *user) {
    (void)user;
    tk_tensor output = tk_get(tk, outputs, "output");
    tk_tensor target = tk__regression_target(tk, batch, output);
    tk__enter(tk, "tk_mean_absolute_error");
    const tk__tensor *residuals = tk__residuals(tk, output, target);
    if (!residuals)
        return;
    for (int64_t i = tk__numel(residuals); i-- > 0;)
        counts[0] += fabs(tk__element(residuals, i));
    counts[1] += (double)tk__numel(residuals);
}

TK_API tk_metric *tk_mean_absolute_error(tk_context *tk) {
    tk_metric_desc desc = {"mae", 2, tk__update_absolute_error, NULL, NULL};
    return tk_metric_create(tk, &desc);
}

// ===== nn/norm_layers.h ==========================================================================
// Normalising layers.

TK__PRIVATE tk_tensor tk__run_batch_norm(tk_context *tk, tk_module *self, tk_tensor input,
                                         tk__norm_tail tail) {
    const tk_batch_norm_layer_desc *settings = (const tk_batch_norm_layer_desc *)self->settings;
    tk_batch_norm_desc op = {tk__own_weight(self, 0), tk__own_weight(self, 1),
                             tk__own_weight(self, 2), tk__own_weight(self, 3),
                             !tk_is_training(self),   settings->momentum,
                             settings->epsilon};
    tk_tensor output = tk__fused_batch_norm(tk, input, &op, tail);
    tk__tensor *batches = self->members[4].weight;
    if (!op.eval && !tk_failed(tk) && tk__make_writable(tk, batches))
        *(int32_t *)batches->data += *(int32_t *)batches->data < INT32_MAX;
    return output;
}

TK__PRIVATE tk_tensor tk__batch_norm_forward(tk_context *tk, tk_module *self, tk_tensor input,
                                             tk__epilogue epilogue) {
    tk__norm_tail tail = {epilogue.activates, TK_NO_TENSOR, NULL};
    return tk__run_batch_norm(tk, self, input, tail);
}

// The norm, a ReLU and then the max pooling layer `pool`: in one op, if the weights allow it.
TK__PRIVATE tk_tensor tk__batch_norm_then_pool(tk_context *tk, tk_module *self, tk_tensor input,
                                               tk_module *pool) {
    const tk__tensor *x = tk__find(tk, input);
    const tk__tensor *weight = self->members[0].weight;
    const tk_pool2d_desc *options = (const tk_pool2d_desc *)pool->settings;
    bool fuses = x && x->shape.rank == 4;
    for (int axis = 0; fuses && axis < 2; axis++)
        fuses = x->shape.dims[2 + axis] >= tk__from_pair(options->kernel, axis, 2);
    for (int64_t c = 0; fuses && c < weight->shape.dims[0]; c++)
        fuses = tk__values(weight)[c] > 0;
    tk__norm_tail tail = {true, TK_NO_TENSOR, fuses ? options : NULL};
    tk_tensor output = tk__run_batch_norm(tk, self, input, tail);
    return fuses ? output : tk_forward(pool, output);
}

TK_API tk_module *tk_batch_norm_layer(tk_context *tk, const tk_batch_norm_layer_desc *desc) {
    TK__OPTIONS(tk_batch_norm_layer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "channels", options.channels) ||
        !tk__check_batch_norm_options(tk, options.momentum, options.epsilon))
        return NULL;
    tk_module *layer =
        tk__new_layer(tk, "BatchNorm", tk__forward_unfused, &options, sizeof options);
    if (!layer)
        return NULL;
    layer->forward_fused = tk__batch_norm_forward;
    layer->forward_pooled = tk__batch_norm_then_pool;
    layer->fuses_only_relu = true;
    const int32_t zero = 0;
    tk_shape shape = TK_SHAPE(options.channels);
    tk__attach_weight(layer, "weight", tk__full(tk, shape, 1), true);
    tk__attach_weight(layer, "bias", tk__full(tk, shape, 0), true);
    tk__attach_weight(layer, "running_mean", tk__full(tk, shape, 0), false);
    tk__attach_weight(layer, "running_var", tk__full(tk, shape, 1), false);
    tk__attach_weight(layer, "num_batches_tracked",
                      tk__from_array(tk, TK_DTYPE_I32, &zero, tk__scalar_shape()), false);
    return tk__finish_module(tk, layer);
}

TK__PRIVATE tk_layer_norm_desc tk__row_norm_options(const tk_module *self) {
    tk_layer_norm_desc op = {tk__own_weight(self, 0), tk__own_weight(self, 1),
                             *(const double *)self->settings};
    return op;
}

TK__PRIVATE tk_tensor tk__layer_norm_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    tk_layer_norm_desc op = tk__row_norm_options(self);
    return tk_layer_norm(tk, input, &op);
}

TK__PRIVATE tk_tensor tk__rms_norm_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    tk_layer_norm_desc op = tk__row_norm_options(self);
    return tk_rms_norm(tk, input, &op);
}

TK__PRIVATE tk_module *tk__new_row_norm(tk_context *tk, bool centres,
                                        const tk_norm_layer_desc *desc) {
    TK__OPTIONS(tk_norm_layer_desc, options, desc);
    if (!tk__check_positive(tk, "width", options.width) ||
        !tk__check_range(tk, "epsilon", options.epsilon, 0, FLT_MAX))
        return NULL;
    tk_module *layer = tk__new_layer(tk, centres ? "LayerNorm" : "RMSNorm",
                                     centres ? tk__layer_norm_forward : tk__rms_norm_forward,
                                     &options.epsilon, sizeof options.epsilon);
    tk__attach_weight(layer, "weight", tk__full(tk, TK_SHAPE(options.width), 1), true);
    if (centres && !options.no_bias)
        tk__attach_weight(layer, "bias", tk__full(tk, TK_SHAPE(options.width), 0), true);
    return tk__finish_module(tk, layer);
}

TK_API tk_module *tk_layer_norm_layer(tk_context *tk, const tk_norm_layer_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_row_norm(tk, true, desc) : NULL;
}

TK_API tk_module *tk_rms_norm_layer(tk_context *tk, const tk_norm_layer_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_row_norm(tk, false, desc) : NULL;
}

// ===== nn/recompute.h ============================================================================
// Activation checkpointing. The module runs as usual, and then one node takes the place of all
// that it put on the tape. In the backward pass that node runs the module again.
// What one module or one weight was when the first run began.

typedef struct tk__past {
    tk_module *module;
    bool training;
    int evaluations;
    int observers; // always 0: they have seen the first run

    tk__tensor *weight;
    void *data; // shared, so it costs nothing unless the weight changes
    bool needs_grad;
} tk__past;

typedef struct tk__replay {
    tk_module *module;
    tk__random_state random;
    tk__past *items;
    int count;
    bool takes_batch; // it ran forward_batch, not forward
    tk_batch inputs;  // for their names
} tk__replay;

TK__PRIVATE void tk__run_module(tk_context *tk, const tk__replay *replay, const tk_batch *batch,
                                tk_batch *outputs) {
    outputs->count = 0;
    if (tk_failed(tk))
        return;
    if (replay->takes_batch)
        replay->module->forward_batch(tk, replay->module, batch, outputs);
    else
        outputs->tensors[outputs->count++] =
            replay->module->forward(tk, replay->module, batch->tensors[0]);
}

TK__PRIVATE tk__past *tk__add_past(tk_context *tk, tk__replay *replay) {
    tk__past past = TK__ZERO;
    tk__past *items = (tk__past *)tk__grow(tk, replay->items, replay->count, sizeof past);
    if (!items)
        return NULL;
    replay->items = items;
    items[replay->count] = past;
    return &items[replay->count++];
}

TK__PRIVATE void tk__remember_module(tk_context *tk, tk__replay *replay, tk_module *module) {
    tk__past *past = tk__add_past(tk, replay);
    if (!past)
        return;
    past->module = module;
    past->training = module->training;
    past->evaluations = module->evaluations;
    tk__use(module);
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__remember_module(tk, replay, member->child);
        past = member->weight ? tk__add_past(tk, replay) : NULL;
        if (!past)
            continue;
        past->weight = member->weight;
        past->data = tk__share(member->weight->data);
        past->needs_grad = member->weight->needs_grad;
        member->weight->owners++;
    }
}

TK__PRIVATE void tk__forget_replay(tk_context *tk, const tk__replay *replay) {
    for (int i = 0; i < replay->count; i++) {
        tk__free(tk, replay->items[i].data);
        if (replay->items[i].weight)
            tk__disown(tk, replay->items[i].weight);
        tk__stop_using(replay->items[i].module);
    }
    tk__free(tk, replay->items);
}

TK__PRIVATE void tk__release_replay(tk_context *tk, tk__node *node) {
    tk__forget_replay(tk, TK__SETTINGS(tk__replay, node));
}

TK__PRIVATE void tk__swap_with_present(tk__past *past) {
    tk__past then = *past;
    if (then.module) {
        past->training = then.module->training;
        past->evaluations = then.module->evaluations;
        past->observers = then.module->observers;
        then.module->training = then.training;
        then.module->evaluations = then.evaluations;
        then.module->observers = then.observers;
    } else {
        past->data = then.weight->data;
        past->needs_grad = then.weight->needs_grad;
        then.weight->data = then.data;
        then.weight->needs_grad = then.needs_grad;
    }
}

// Runs the module in its past state. What that does to buffers, such as a batch norm's running
// statistics, goes with that state. Swapping back in reverse order is right for shared parts too.
TK__PRIVATE tk__tensor *tk__run_again(tk_context *tk, const tk__replay *replay,
                                      const tk_batch *batch) {
    const char *call = tk->call;
    tk__random_state random = tk->random;
    bool was_enabled = tk_set_grad_enabled(tk, true);
    tk->random = replay->random;
    for (int i = 0; i < replay->count; i++)
        tk__swap_with_present(&replay->items[i]);
    tk_batch outputs;
    tk__run_module(tk, replay, batch, &outputs);
    for (int i = replay->count; i-- > 0;)
        tk__swap_with_present(&replay->items[i]);
    tk->random = random;
    tk_set_grad_enabled(tk, was_enabled);
    tk__enter(tk, call);
    return tk__float_argument(tk, outputs.count > 0 ? outputs.tensors[0] : TK_NO_TENSOR,
                              "the recomputed output");
}

// A stand-in for an input of the first run, which collects that input's gradient.
TK__PRIVATE tk__tensor *tk__input_again(tk_context *tk, const tk__node *node, int index) {
    const tk__tensor *input = node->inputs[index];
    tk__tensor *x = input ? tk__wrap(tk, tk__share(node->saved[index]), input->dtype, input->shape,
                                     input->layout)
                          : NULL;
    if (x) {
        x->needs_grad = node->wants_grad[index];
        x->references++; // its gradient is read later, even if the module drops it
    }
    return x;
}

TK__PRIVATE void tk__recompute_backward(tk_context *tk, tk__node *node) {
    const tk__replay *replay = TK__SETTINGS(tk__replay, node);
    tk_scope scope = tk_scope_begin(tk);
    tk_batch batch = replay->inputs;
    tk__tensor *inputs[TK_MAX_OP_INPUTS] = {NULL};
    for (int i = 0; i < batch.count; i++) {
        inputs[i] = tk__input_again(tk, node, i);
        batch.tensors[i] = tk__handle(inputs[i]);
    }
    tk__tensor *y = tk_failed(tk) ? NULL : tk__run_again(tk, replay, &batch);
    if (y && tk__check(tk, tk__same_shape(&y->shape, &node->output->shape), TK_ERR_STATE,
                       "a checkpointed module gave %s at first, but %s when it ran again",
                       tk__shape_of(node->output).text, tk__shape_of(y).text))
        y = tk__in_layout(tk, y, node->output->layout);
    if (y && !tk_failed(tk)) {
        tk__drop_temporaries(tk, scope, &y->handle, 1);
        tk__run_backward(tk, scope, y, (float *)tk__share(node->grad));
    }
    tk__blame(tk, replay->module);
    for (int i = 0; i < batch.count; i++) {
        if (inputs[i])
            tk__give_gradient(tk, node, i, (float *)tk__share(inputs[i]->grad));
        tk__unreference(tk, inputs[i]);
    }
    tk_scope_end(tk, scope);
}

// Whether `y` is all that still leads into the tape made since `scope` began. An observed layer's
// output, for one, would too.
TK__PRIVATE bool tk__is_only_way_in(const tk_context *tk, tk_scope scope, const tk__tensor *y) {
    if (!y || !y->needs_grad || y->serial < scope.first)
        return false;
    for (const tk__tensor *x = tk->tape->newest_tensor; x && x->serial >= scope.first;
         x = x->older) {
        if (x != y && x->needs_grad)
            return false;
    }
    return true;
}

// Puts one node in the place of all since `scope` began. It takes `replay` over, if it is made.
TK__PRIVATE bool tk__collapse_tape(tk_context *tk, tk_scope scope, const tk__replay *replay,
                                   tk__tensor *y) {
    if (!tk__enter(tk, "tk_forward") || !tk__is_only_way_in(tk, scope, y))
        return false;
    int count = replay->inputs.count;
    tk__tensor *inputs[TK_MAX_OP_INPUTS] = {NULL};
    for (int i = 0; i < count; i++)
        inputs[i] = tk__find(tk, replay->inputs.tensors[i]);
    tk__free_nodes_since(tk, scope.first);
    tk__node *node =
        tk__add_node(tk, tk__recompute_backward, y, inputs, count, replay, sizeof *replay);
    if (!node)
        return false;
    node->release = tk__release_replay;
    for (int i = 0; i < count; i++)
        node->saved[i] = inputs[i] ? tk__share(inputs[i]->data) : NULL;
    return true;
}

TK__PRIVATE void tk__checkpointed_forward(tk_context *tk, tk_module *self, bool takes_batch,
                                          const tk_batch *batch, tk_batch *outputs) {
    tk__replay replay = {self, tk->random, NULL, 0, takes_batch, *batch};
    if (tk->no_grad) {
        tk__run_module(tk, &replay, batch, outputs);
        return;
    }
    if (tk__check(tk, batch->count <= TK_MAX_OP_INPUTS, TK_ERR_ARGUMENT,
                  "a checkpointed module takes at most %d fields, not %d", TK_MAX_OP_INPUTS,
                  batch->count))
        tk__remember_module(tk, &replay, self);
    tk_scope scope = tk_scope_begin(tk);
    tk__run_module(tk, &replay, batch, outputs);
    tk__drop_temporaries(tk, scope, outputs->tensors, outputs->count);
    if (outputs->count == 0 ||
        !tk__collapse_tape(tk, scope, &replay, tk__find(tk, outputs->tensors[0])))
        tk__forget_replay(tk, &replay);
}

TK_API void tk_set_activation_checkpointing(tk_module *module, bool enabled) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (tk && (module->forward_batch || tk__check_has_forward(tk, module)))
        module->forward_checkpointed = enabled ? tk__checkpointed_forward : NULL;
}

// ===== kernels/recurrent.h =======================================================================
// The loop over time of an LSTM or a GRU. Sequences do not depend on each other, so each thread
// takes its share of the batch through all the steps, and never waits for another. The recurrent
// weight is packed for the GEMM tile once, before the loop.
// One layer in one direction.

typedef struct tk__recurrence {
    int64_t batch;
    int64_t steps;
    int64_t width;
    bool is_lstm;
    bool is_reversed;
} tk__recurrence;

// The size of the projection of an input or a hidden state.
TK__PRIVATE int64_t tk__gates_width(const tk__recurrence *plan) {
    return (plan->is_lstm ? 4 : 3) * plan->width;
}

// The backward pass uses `output`, `hidden` and `cell` for their gradients, and only reads the
// first.
typedef struct tk__recurrent_job {
    const tk_context *tk;
    tk__recurrence plan;
    const int32_t *lengths; // [N]; optional
    float *gates;           // [N, T, TK__KEPT_GATES * width]
    float *hidden_before;   // each step, [N, T, width]; optional
    float *cell_before;     // likewise
    float *output;          // [N, T, width]
    float *hidden;          // [N, width], from the first state to the last
    float *cell;
    const float *bias;    // the recurrent one; optional
    float *from_hidden;   // [N, gates]: room for one step
    float *d_from_input;  // [N, T, gates]
    float *d_from_hidden; // the same block, for an LSTM
    bool wants_d_hidden;  // of the first state

    tk__panel weight; // packed
    int64_t groups;   // of sequences, one for each thread
} tk__recurrent_job;

TK__PRIVATE bool tk__is_padding(const int32_t *lengths, int64_t sequence, int64_t time) {
    return lengths && time >= lengths[sequence];
}

// Copies row `from` of `source`, or zeros if that is NULL, to row `to` of an optional `target`.
TK__PRIVATE void tk__set_row(float *target, int64_t to, const float *source, int64_t from,
                             int64_t width) {
    if (target)
        tk__copy_or_zero(target + to * width, source ? source + from * width : NULL,
                         (size_t)width * sizeof(float));
}

// C (+)= A x the packed weight, in blocks that stay in the cache while the rows cross them.
TK__PRIVATE void tk__times_recurrent_weight(const tk__recurrent_job *job, int64_t rows,
                                            const float *a, int64_t a_stride, float *c) {
    const tk__panel *whole = &job->weight;
    int64_t tile = whole->b_depth_stride;
    tk__panel block = *whole;
    for (int64_t column = 0; column < whole->columns; column += tile) {
        block.columns = tk__min(tile, whole->columns - column);
        for (int64_t k = 0; k < whole->depth; k += TK__BLOCK_DEPTH) {
            block.depth = tk__min(TK__BLOCK_DEPTH, whole->depth - k);
            block.b = whole->b + column * whole->depth + k * tile;
            block.accumulate = whole->accumulate || k > 0;
            block.bias = job->bias && k == 0 ? job->bias + column : NULL;
            tk__run_strips(job->tk, &block, rows, a + k, a_stride, c + column, whole->columns);
        }
    }
}

TK__PRIVATE void tk__advance_sequence(const tk__recurrent_job *job, int64_t sequence,
                                      int64_t time) {
    int64_t width = job->plan.width;
    int64_t row = sequence * job->plan.steps + time;
    bool is_padding = tk__is_padding(job->lengths, sequence, time);
    tk__set_row(job->hidden_before, row, job->hidden, sequence, width);
    tk__set_row(job->cell_before, row, job->cell, sequence, width);
    tk__cell_step step = {width, job->gates + row * TK__KEPT_GATES * width,
                          job->from_hidden + sequence * tk__gates_width(&job->plan),
                          job->hidden + sequence * width, job->cell + sequence * width};
    if (!is_padding && job->plan.is_lstm)
        tk__simd(job->tk, lstm_step)(step);
    else if (!is_padding)
        tk__simd(job->tk, gru_step)(step);
    tk__set_row(job->output, row, is_padding ? NULL : job->hidden, sequence, width);
}

TK__TASK(tk__recurrent_task, tk__recurrent_job) {
    const tk__recurrence *plan = &job->plan;
    int64_t first = plan->batch * begin / job->groups;
    int64_t stop = plan->batch * end / job->groups;
    for (int64_t step = 0; step < plan->steps; step++) {
        tk__times_recurrent_weight(job, stop - first, job->hidden + first * plan->width,
                                   plan->width, job->from_hidden + first * tk__gates_width(plan));
        for (int64_t sequence = first; sequence < stop; sequence++)
            tk__advance_sequence(job, sequence, plan->is_reversed ? plan->steps - 1 - step : step);
    }
}

// Padding has gradients of zero, and lets those of the state pass.
TK__PRIVATE void tk__rewind_sequence(const tk__recurrent_job *job, int64_t sequence, int64_t time) {
    int64_t width = job->plan.width;
    int64_t gates = tk__gates_width(&job->plan);
    int64_t row = sequence * job->plan.steps + time;
    if (tk__is_padding(job->lengths, sequence, time)) {
        tk__set_row(job->d_from_input, row, NULL, 0, gates);
        tk__set_row(job->d_from_hidden, row, NULL, 0, gates);
        return;
    }
    const float *before = job->plan.is_lstm ? job->cell_before : job->hidden_before;
    tk__cell_gradients step = {width,
                               job->gates + row * TK__KEPT_GATES * width,
                               before + row * width,
                               job->output + row * width,
                               job->hidden + sequence * width,
                               job->cell + sequence * width,
                               job->d_from_input + row * gates,
                               job->d_from_hidden + row * gates};
    if (job->plan.is_lstm)
        tk__simd(job->tk, lstm_step_backward)(step);
    else
        tk__simd(job->tk, gru_step_backward)(step);
}

TK__TASK(tk__recurrent_backward_task, tk__recurrent_job) {
    const tk__recurrence *plan = &job->plan;
    int64_t gates = tk__gates_width(plan);
    int64_t first = plan->batch * begin / job->groups;
    int64_t stop = plan->batch * end / job->groups;
    for (int64_t step = plan->steps; step-- > 0;) {
        int64_t time = plan->is_reversed ? plan->steps - 1 - step : step;
        for (int64_t sequence = first; sequence < stop; sequence++)
            tk__rewind_sequence(job, sequence, time);
        if (step > 0 || job->wants_d_hidden)
            tk__times_recurrent_weight(job, stop - first,
                                       job->d_from_hidden + (first * plan->steps + time) * gates,
                                       plan->steps * gates, job->hidden + first * plan->width);
    }
}

// Packs `weight` [gates, width] as [tile][k][tile_columns], transposed for the forward pass. Free
// the panel's `b` and `a_depth`, also after a failure.
TK__PRIVATE tk__panel tk__pack_recurrent_weight(tk_context *tk, const tk__recurrence *plan,
                                                const float *weight, bool is_backward) {
    int64_t tile = tk__simd(tk, tile_columns);
    tk__panel panel = TK__ZERO;
    panel.depth = is_backward ? tk__gates_width(plan) : plan->width;
    panel.columns = is_backward ? plan->width : tk__gates_width(plan);
    panel.b_depth_stride = tile;
    panel.accumulate = is_backward;
    float *packed = TK__NEW(tk, float, tk__round_up(panel.columns, tile) * panel.depth);
    int64_t *offsets = TK__NEW(tk, int64_t, panel.depth);
    panel.b = packed;
    panel.a_depth = offsets;
    if (!packed || !offsets)
        return panel;
    if (is_backward) {
        tk__fill_offsets(offsets, panel.depth, plan->width);
        tk__simd(tk, pack_rows)(packed, weight, offsets, panel.depth, panel.columns);
    }
    for (int64_t column = 0; !is_backward && column < panel.columns; column += tile) {
        int64_t count = tk__min(tile, panel.columns - column);
        int64_t at = column * panel.depth;
        tk__simd(tk, transpose)(packed + at, tile, weight + at, panel.depth, count, panel.depth);
    }
    tk__fill_offsets(offsets, panel.depth, 1);
    return panel;
}

TK__PRIVATE void tk__recurrent_kernel(tk_context *tk, tk__recurrent_job *job, const float *weight,
                                      bool is_backward) {
    job->tk = tk;
    job->weight = tk__pack_recurrent_weight(tk, &job->plan, weight, is_backward);
    job->groups = tk__min(job->plan.batch, tk->threads);
    if (!tk_failed(tk))
        tk__parallel(tk, job->groups, 1,
                     is_backward ? tk__recurrent_backward_task : tk__recurrent_task, job);
    tk__free(tk, job->weight.b);
    tk__free(tk, job->weight.a_depth);
}

// ===== tensor/recurrent.h ========================================================================
// One layer of an LSTM or a GRU in one direction, as one op. A node has one output, so the result
// is flat: the outputs [N, T, width], then the last hidden state and cell state, [N, width] each.
// The op's inputs. The first three are saved in their own places.

enum {
    TK__RNN_INPUT,
    TK__RNN_WEIGHT_IH,
    TK__RNN_WEIGHT_HH,
    TK__RNN_BIAS_IH,
    TK__RNN_BIAS_HH,
    TK__RNN_HIDDEN,
    TK__RNN_CELL,
    TK__RNN_INPUTS
};

// The other saved blocks.
enum {
    TK__RNN_GATES = TK__RNN_WEIGHT_HH + 1,
    TK__RNN_HIDDEN_BEFORE,
    TK__RNN_CELL_BEFORE,
    TK__RNN_LENGTHS
};

typedef struct tk__recurrent_op {
    tk__recurrence plan;
    int64_t index; // of this layer and direction, along the first axis of the states
} tk__recurrent_op;

// The gradients of a projection [rows, gates] = x W' + b, for the node's inputs `weight` and
// `bias`.
TK__PRIVATE void tk__projection_backward(tk_context *tk, const tk__node *node, int weight, int bias,
                                         const float *x, const float *d_projection) {
    const tk__recurrence *plan = &TK__SETTINGS(tk__recurrent_op, node)->plan;
    const int64_t *dims = node->inputs[weight]->shape.dims;
    int64_t rows = plan->batch * plan->steps;
    float *d_weight = tk__new_gradient(tk, node, weight);
    tk__gemm gemm =
        tk__matrix_product(d_weight, d_projection, true, x, false, dims[0], dims[1], rows);
    if (d_weight)
        tk__gemm_kernel(tk, &gemm);
    tk__give_gradient(tk, node, weight, d_weight);
    float *d_bias = tk__new_gradient(tk, node, bias);
    if (d_bias)
        tk__sum_kernel(tk, d_bias, d_projection, 1, rows, dims[0]);
    tk__give_gradient(tk, node, bias, d_bias);
}

TK__PRIVATE void tk__give_state_gradient(tk_context *tk, const tk__node *node, int input,
                                         const float *d_state) {
    const tk__recurrent_op *op = TK__SETTINGS(tk__recurrent_op, node);
    float *grad =
        node->wants_grad[input] ? TK__NEW(tk, float, tk__numel(node->inputs[input])) : NULL;
    tk__set_row(grad, op->index, d_state, 0, op->plan.batch * op->plan.width);
    tk__give_gradient(tk, node, input, grad);
}

// What follows the loop over time: one product for each gradient, over all the steps.
TK__PRIVATE void tk__give_recurrent_gradients(tk_context *tk, const tk__node *node,
                                              const tk__recurrent_job *job) {
    float *dx = tk__new_gradient(tk, node, TK__RNN_INPUT);
    const int64_t *dims = node->inputs[TK__RNN_WEIGHT_IH]->shape.dims;
    tk__gemm gemm =
        tk__matrix_product(dx, job->d_from_input, false, tk__saved(node, TK__RNN_WEIGHT_IH), false,
                           job->plan.batch * job->plan.steps, dims[1], dims[0]);
    if (dx)
        tk__gemm_kernel(tk, &gemm);
    tk__give_gradient(tk, node, TK__RNN_INPUT, dx);
    tk__projection_backward(tk, node, TK__RNN_WEIGHT_IH, TK__RNN_BIAS_IH,
                            tk__saved(node, TK__RNN_INPUT), job->d_from_input);
    tk__projection_backward(tk, node, TK__RNN_WEIGHT_HH, TK__RNN_BIAS_HH, job->hidden_before,
                            job->d_from_hidden);
    tk__give_state_gradient(tk, node, TK__RNN_HIDDEN, job->hidden);
    tk__give_state_gradient(tk, node, TK__RNN_CELL, job->cell);
}

// Points the job at the three parts of the op's result, or of its gradient.
TK__PRIVATE void tk__lay_out_recurrent_result(tk__recurrent_job *job, float *result) {
    int64_t state_size = job->plan.batch * job->plan.width;
    job->output = result;
    job->hidden = result + job->plan.steps * state_size;
    job->cell = job->hidden + state_size;
}

TK__PRIVATE void tk__recurrent_backward(tk_context *tk, tk__node *node) {
    float *grad = (float *)tk__unshared(tk, node->grad, tk__numel(node->output));
    if (!grad)
        return;
    node->grad = grad;
    tk__recurrent_job job = TK__ZERO;
    job.plan = TK__SETTINGS(tk__recurrent_op, node)->plan;
    tk__lay_out_recurrent_result(&job, grad);
    job.lengths = (const int32_t *)node->saved[TK__RNN_LENGTHS];
    job.gates = (float *)tk__saved(node, TK__RNN_GATES);
    job.hidden_before = (float *)tk__saved(node, TK__RNN_HIDDEN_BEFORE);
    job.cell_before = (float *)tk__saved(node, TK__RNN_CELL_BEFORE);
    job.wants_d_hidden = node->wants_grad[TK__RNN_HIDDEN];
    int64_t size = job.plan.batch * job.plan.steps * tk__gates_width(&job.plan);
    job.d_from_input = tk__new_floats(tk, size);
    job.d_from_hidden =
        job.plan.is_lstm ? (float *)tk__share(job.d_from_input) : tk__new_floats(tk, size);
    tk__recurrent_kernel(tk, &job, tk__saved(node, TK__RNN_WEIGHT_HH), true);
    if (!tk_failed(tk))
        tk__give_recurrent_gradients(tk, node, &job);
    tk__free(tk, job.d_from_hidden);
    tk__free(tk, job.d_from_input);
}

// The block of x [N, T, features] with zeros as padding. A NaN there would reach the gradient of
// the weight, even though it is multiplied by zero.
TK__PRIVATE const void *tk__with_zero_padding(tk_context *tk, const tk__tensor *x,
                                              const int32_t *lengths) {
    if (!lengths)
        return tk__share(x->data);
    float *copy = tk__new_floats(tk, tk__numel(x));
    int64_t steps = x->shape.dims[1];
    for (int64_t row = 0; row < x->shape.dims[0] * steps; row++) {
        bool is_padding = tk__is_padding(lengths, row / steps, row % steps);
        tk__set_row(copy, row, is_padding ? NULL : tk__values(x), row, x->shape.dims[2]);
    }
    return copy;
}

// Saves what the backward pass will read, and has the job fill in the states before each step.
TK__PRIVATE void tk__save_recurrence(tk_context *tk, tk__node *node, tk__recurrent_job *job) {
    int64_t size = job->plan.batch * job->plan.steps * job->plan.width;
    if (job->plan.is_lstm)
        job->cell_before = tk__new_floats(tk, size);
    if (!job->plan.is_lstm || node->wants_grad[TK__RNN_WEIGHT_HH])
        job->hidden_before = tk__new_floats(tk, size);
    if (node->wants_grad[TK__RNN_WEIGHT_IH])
        node->saved[TK__RNN_INPUT] =
            tk__with_zero_padding(tk, node->inputs[TK__RNN_INPUT], job->lengths);
    if (node->wants_grad[TK__RNN_INPUT])
        node->saved[TK__RNN_WEIGHT_IH] = tk__share(node->inputs[TK__RNN_WEIGHT_IH]->data);
    node->saved[TK__RNN_WEIGHT_HH] = tk__share(node->inputs[TK__RNN_WEIGHT_HH]->data);
    node->saved[TK__RNN_GATES] = tk__share(job->gates);
    node->saved[TK__RNN_HIDDEN_BEFORE] = job->hidden_before;
    node->saved[TK__RNN_CELL_BEFORE] = job->cell_before;
    node->saved[TK__RNN_LENGTHS] = tk__share(job->lengths);
}

// The caller has checked all shapes. The biases, the states and `lengths` may be NULL.
TK__PRIVATE tk__tensor *tk__recur(tk_context *tk, const tk__recurrent_op *op,
                                  tk__tensor *const inputs[TK__RNN_INPUTS],
                                  const tk__tensor *lengths) {
    const tk__recurrence *plan = &op->plan;
    int64_t rows = plan->batch * plan->steps;
    int64_t state_size = plan->batch * plan->width;
    tk__tensor *result =
        tk__new_tensor(tk, TK_DTYPE_F32, TK_SHAPE(plan->steps + 2, state_size), TK__ROW_MAJOR);
    if (!result)
        return NULL;
    tk__recurrent_job job = TK__ZERO;
    job.plan = *plan;
    tk__lay_out_recurrent_result(&job, tk__values(result));
    tk__set_row(job.hidden, 0, tk__values(inputs[TK__RNN_HIDDEN]), op->index, state_size);
    tk__set_row(job.cell, 0, tk__values(inputs[TK__RNN_CELL]), op->index, state_size);
    job.lengths = lengths ? (const int32_t *)lengths->data : NULL;
    job.bias = tk__values(inputs[TK__RNN_BIAS_HH]);
    job.gates = tk__new_floats(tk, rows * TK__KEPT_GATES * plan->width);
    job.from_hidden = tk__new_floats(tk, plan->batch * tk__gates_width(plan));
    tk__node *node =
        tk__record(tk, tk__recurrent_backward, result, inputs, TK__RNN_INPUTS, op, sizeof *op);
    if (node)
        tk__save_recurrence(tk, node, &job);

    const tk__tensor *weight = inputs[TK__RNN_WEIGHT_IH];
    tk__gemm gemm =
        tk__matrix_product(job.gates, tk__values(inputs[TK__RNN_INPUT]), false, tk__values(weight),
                           true, rows, weight->shape.dims[0], weight->shape.dims[1]);
    gemm.c_rows = tk__line(rows, TK__KEPT_GATES * plan->width);
    gemm.out.bias = tk__values(inputs[TK__RNN_BIAS_IH]);
    if (!tk_failed(tk))
        tk__gemm_kernel(tk, &gemm);
    tk__recurrent_kernel(tk, &job, tk__values(inputs[TK__RNN_WEIGHT_HH]), false);
    tk__free(tk, job.from_hidden);
    tk__free(tk, job.gates);
    return tk_failed(tk) ? NULL : result;
}

// Takes a matrix [rows, widths[i]] from offsets[i] within each of two tensors, and puts the two
// side by side. This cuts up the op's results, and joins those of directions and of layers.
typedef struct tk__splice {
    int64_t rows;
    int64_t offsets[2];
    int64_t widths[2];
} tk__splice;

TK__PRIVATE void tk__copy_spliced(const tk__splice *splice, int side, float *joined, float *source,
                                  bool is_backward) {
    int64_t width = splice->widths[side];
    for (int64_t row = 0; source && row < splice->rows; row++) {
        float *to =
            joined + row * (splice->widths[0] + splice->widths[1]) + side * splice->widths[0];
        float *from = source + splice->offsets[side] + row * width;
        memcpy(is_backward ? from : to, is_backward ? to : from, (size_t)width * sizeof(float));
    }
}

TK__PRIVATE void tk__splice_backward(tk_context *tk, tk__node *node) {
    for (int side = 0; side < 2; side++) {
        float *grad =
            node->wants_grad[side] ? TK__NEW(tk, float, tk__numel(node->inputs[side])) : NULL;
        tk__copy_spliced(TK__SETTINGS(tk__splice, node), side, node->grad, grad, true);
        tk__give_gradient(tk, node, side, grad);
    }
}

// A source of width 0 may be NULL.
TK__PRIVATE tk__tensor *tk__spliced(tk_context *tk, const tk__splice *splice,
                                    tk__tensor *const sources[2], tk_shape shape) {
    tk__tensor *joined = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    for (int side = 0; joined && side < 2; side++)
        tk__copy_spliced(splice, side, tk__values(joined), tk__values(sources[side]), false);
    tk__record(tk, tk__splice_backward, joined, sources, 2, splice, sizeof *splice);
    return joined;
}

// ===== nn/recurrent_layers.h =====================================================================
// LSTM and GRU layers: their weights, and the stacking of layers and directions.

#define TK__MAX_RECURRENT_LAYERS 1024

typedef struct tk__recurrent_settings {
    tk_recurrent_layer_desc desc;
    int directions;
    bool is_lstm;
} tk__recurrent_settings;

// One call of a layer. Each pair of states is the hidden state and the cell state.
typedef struct tk__recurrent_pass {
    const tk_module *layer;
    const tk__recurrent_settings *settings;
    const tk__tensor *lengths;
    tk__tensor *first_states[2];
    tk__tensor *last_states[2]; // of the layers and directions so far
    int wanted_states;          // 0, or as many as this kind of layer has
} tk__recurrent_pass;

TK__PRIVATE const tk__tensor *tk__sequence_lengths(tk_context *tk, tk_tensor handle,
                                                   const tk__tensor *x) {
    const tk__tensor *lengths =
        handle.generation != 0 ? tk__typed_argument(tk, handle, TK_DTYPE_I32, "lengths") : NULL;
    tk_shape shape = TK_SHAPE(x->shape.dims[0]);
    if (!lengths || !tk__check_form(tk, lengths, tk__same_shape(&lengths->shape, &shape), "lengths",
                                    tk__shape_text(&shape).text))
        return NULL;
    for (int64_t i = 0; i < shape.dims[0]; i++)
        tk__check_range(tk, "a length", tk__element(lengths, i), 0, (double)x->shape.dims[1]);
    return lengths;
}

TK__PRIVATE tk__tensor *tk__first_state(tk_context *tk, tk_tensor handle, tk_shape shape,
                                        const char *what) {
    tk__tensor *state = handle.generation != 0 ? tk__float_argument(tk, handle, what) : NULL;
    return state && tk__check_form(tk, state, tk__same_shape(&state->shape, &shape), what,
                                   tk__shape_text(&shape).text)
               ? state
               : NULL;
}

// Checks the arguments and fills `pass`. Returns the input.
TK__PRIVATE tk__tensor *tk__begin_recurrent_pass(tk_context *tk, tk__recurrent_pass *pass,
                                                 tk_tensor input, tk_tensor lengths,
                                                 const tk_recurrent_state *state) {
    const tk__recurrent_settings *settings = pass->settings;
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    if (!x ||
        !tk__check_form(tk, x, x->shape.rank == 3 && x->shape.dims[2] == settings->desc.inputs,
                        "the input", tk__format("[N, T, %d]", settings->desc.inputs).text))
        return NULL;
    pass->lengths = tk__sequence_lengths(tk, lengths, x);
    if (!state)
        return x;
    if (!tk__check(tk, settings->is_lstm || state->cell.generation == 0, TK_ERR_ARGUMENT,
                   "a GRU has no cell state"))
        return NULL;
    int count = settings->desc.layers * settings->directions;
    tk_shape shape = TK_SHAPE(count, x->shape.dims[0], settings->desc.hidden);
    pass->first_states[0] = tk__first_state(tk, state->hidden, shape, "the hidden state");
    pass->first_states[1] = tk__first_state(tk, state->cell, shape, "the cell state");
    pass->wanted_states = settings->is_lstm ? 2 : 1;
    return x;
}

// Runs layer-and-direction number `index`, and appends its last states to the pass's.
TK__PRIVATE tk__tensor *tk__run_direction(tk_context *tk, tk__recurrent_pass *pass, tk__tensor *x,
                                          int index) {
    const tk__recurrent_settings *settings = pass->settings;
    tk__recurrence plan = {x->shape.dims[0], x->shape.dims[1], settings->desc.hidden,
                           settings->is_lstm, index % settings->directions == 1};
    tk__recurrent_op op = {plan, index};
    tk__tensor *inputs[TK__RNN_INPUTS] = {x};
    int weights = settings->desc.no_bias ? 2 : 4;
    for (int i = 0; i < weights; i++)
        inputs[TK__RNN_WEIGHT_IH + i] = pass->layer->members[index * weights + i].weight;
    inputs[TK__RNN_HIDDEN] = pass->first_states[0];
    inputs[TK__RNN_CELL] = pass->first_states[1];
    tk__tensor *result = tk__recur(tk, &op, inputs, pass->lengths);
    int64_t size = plan.batch * plan.width;
    for (int i = 0; result && i < pass->wanted_states; i++) {
        tk__splice append = {1, {0, (plan.steps + i) * size}, {index * size, size}};
        tk__tensor *sources[] = {pass->last_states[i], result};
        pass->last_states[i] =
            tk__spliced(tk, &append, sources, TK_SHAPE(index + 1, plan.batch, plan.width));
    }
    return result;
}

TK__PRIVATE tk__tensor *tk__run_recurrent_level(tk_context *tk, tk__recurrent_pass *pass,
                                                tk__tensor *x, int level) {
    int directions = pass->settings->directions;
    int64_t width = pass->settings->desc.hidden;
    tk__tensor *results[2] = {NULL, NULL};
    for (int i = 0; i < directions; i++)
        results[i] = tk__run_direction(tk, pass, x, level * directions + i);
    const int64_t *dims = x->shape.dims;
    tk__splice outputs = {dims[0] * dims[1], {0, 0}, {width, (directions - 1) * width}};
    return tk__spliced(tk, &outputs, results, TK_SHAPE(dims[0], dims[1], directions * width));
}

// The caller drops the temporaries.
TK__PRIVATE tk_tensor tk__run_recurrent_layer(tk_context *tk, const tk_module *layer,
                                              tk_tensor input, tk_tensor lengths,
                                              tk_recurrent_state *state) {
    const char *call = tk->call;
    tk__recurrent_pass pass = TK__ZERO;
    pass.layer = layer;
    pass.settings = (const tk__recurrent_settings *)layer->settings;
    const tk_recurrent_layer_desc *desc = &pass.settings->desc;
    tk__tensor *x = tk__begin_recurrent_pass(tk, &pass, input, lengths, state);
    for (int level = 0; x && level < desc->layers; level++) {
        if (level > 0 && tk_is_training(layer))
            x = tk__find(tk, tk_dropout(tk, x->handle, desc->dropout));
        x = x && tk__enter(tk, call) ? tk__run_recurrent_level(tk, &pass, x, level) : NULL;
    }
    if (state && !tk_failed(tk)) {
        state->hidden = tk__handle(pass.last_states[0]);
        state->cell = tk__handle(pass.last_states[1]);
    }
    return tk__handle(x);
}

TK__PRIVATE tk_tensor tk__recurrent_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    tk_scope op = tk_scope_begin(tk);
    return tk__op_end(tk, op,
                      tk__find(tk, tk__run_recurrent_layer(tk, self, input, TK_NO_TENSOR, NULL)));
}

TK_API tk_tensor tk_forward_recurrent(tk_module *layer, tk_tensor input, tk_tensor lengths,
                                      tk_recurrent_state *state) {
    tk_context *tk = tk__enter_object(layer, __func__);
    if (!tk || !tk__check(tk, layer->forward == tk__recurrent_forward, TK_ERR_ARGUMENT,
                          "the layer is a %s, but must be an LSTM or a GRU", layer->type))
        return TK_NO_TENSOR;
    tk_scope scope = tk_scope_begin(tk);
    TK__OPTIONS(tk_recurrent_state, next, state);
    tk_tensor output = tk__run_recurrent_layer(tk, layer, input, lengths, state ? &next : NULL);
    output = tk__show_observers(tk, layer, output);
    tk__blame(tk, layer);
    if (tk_failed(tk)) {
        tk_scope_end(tk, scope);
        return TK_NO_TENSOR;
    }
    tk_tensor results[] = {output, next.hidden, next.cell};
    tk__drop_temporaries(tk, scope, results, TK__COUNT_OF(results));
    if (state)
        *state = next;
    return output;
}

// As in PyTorch, all are uniform within 1 / sqrt(hidden).
TK__PRIVATE void tk__add_recurrent_weights(tk_context *tk, tk_module *layer, int level,
                                           bool is_reversed) {
    static const char *const names[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    const tk__recurrent_settings *settings = (const tk__recurrent_settings *)layer->settings;
    int64_t width = settings->desc.hidden;
    int64_t gates = (settings->is_lstm ? 4 : 3) * width;
    int64_t inputs = level == 0 ? settings->desc.inputs : settings->directions * width;
    tk_shape shapes[] = {TK_SHAPE(gates, inputs), TK_SHAPE(gates, width), TK_SHAPE(gates),
                         TK_SHAPE(gates)};
    float bound = 1 / sqrtf((float)width);
    for (int i = 0; i < (settings->desc.no_bias ? 2 : 4); i++) {
        tk__text name = tk__format("%s_l%d%s", names[i], level, is_reversed ? "_reverse" : "");
        tk__tensor *weight = tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_uniform,
                                               shapes[i], -bound, 2 * bound);
        tk__attach_weight(layer, name.text, weight, true);
    }
}

TK__PRIVATE tk_module *tk__new_recurrent_layer(tk_context *tk, const tk_recurrent_layer_desc *desc,
                                               bool is_lstm) {
    TK__OPTIONS(tk_recurrent_layer_desc, options, desc);
    options.layers = tk__int_or(options.layers, 1);
    if (!tk__check_positive(tk, "inputs", options.inputs) ||
        !tk__check_positive(tk, "hidden", options.hidden) ||
        !tk__check_range(tk, "layers", options.layers, 1, TK__MAX_RECURRENT_LAYERS) ||
        !tk__check_range(tk, "dropout", (double)options.dropout, 0, 1))
        return NULL;
    tk__recurrent_settings settings = {options, options.bidirectional ? 2 : 1, is_lstm};
    tk_module *layer = tk__new_layer(tk, is_lstm ? "LSTM" : "GRU", tk__recurrent_forward, &settings,
                                     sizeof settings);
    for (int i = 0; layer && i < options.layers * settings.directions; i++)
        tk__add_recurrent_weights(tk, layer, i / settings.directions, i % settings.directions == 1);
    return tk__finish_module(tk, layer);
}

TK_API tk_module *tk_lstm_layer(tk_context *tk, const tk_recurrent_layer_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_recurrent_layer(tk, desc, true) : NULL;
}

TK_API tk_module *tk_gru_layer(tk_context *tk, const tk_recurrent_layer_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_recurrent_layer(tk, desc, false) : NULL;
}

// ===== nn/sequential.h ===========================================================================
// The sequential container, which runs a layer and the activation after it as one op. Batch norm
// also takes on max pooling.

TK__PRIVATE bool tk__can_fuse(const tk_module *layer, const tk_module *next) {
    return layer->forward_fused && next && next->as_epilogue.activates && tk__is_unwatched(layer) &&
           tk__is_unwatched(next) &&
           (!layer->fuses_only_relu || next->as_epilogue.activation == TK_ACT_RELU);
}

TK__PRIVATE tk_module *tk__layer_at(const tk_module *sequence, int index) {
    return index < sequence->member_count ? sequence->members[index].child : NULL;
}

TK__PRIVATE tk_tensor tk__sequential_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    tk_scope scope = tk_scope_begin(tk);
    for (int i = 0; i < self->member_count && !tk_failed(tk); i++) {
        tk_module *layer = self->members[i].child;
        const tk_module *next = tk__layer_at(self, i + 1);
        tk_module *third = tk__layer_at(self, i + 2);
        if (layer && tk__can_fuse(layer, next)) {
            bool pools =
                layer->forward_pooled && third && third->is_max_pool && tk__is_unwatched(third);
            x = pools ? layer->forward_pooled(tk, layer, x, third)
                      : layer->forward_fused(tk, layer, x, next->as_epilogue);
            tk__blame(tk, layer);
            i += pools ? 2 : 1;
        } else if (layer) {
            x = tk_forward(layer, x);
        }
        tk__drop_temporaries(tk, scope, &x, 1);
    }
    return x;
}

// Adds a layer under the next number. It is released if that fails.
TK__PRIVATE void tk__append_layer(tk_module *sequence, tk_module *layer) {
    if (!sequence || !tk_add_child(sequence, tk__format("%d", sequence->member_count).text, layer))
        tk_release(layer);
}

TK_API tk_module *tk_sequential(tk_context *tk, tk_module *const *layers, int count) {
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "the count", count, 0, INT_MAX) ||
        !tk__check_given(tk, layers || count == 0, "the array of layers"))
        return NULL;
    for (int i = 0; i < count; i++) {
        if (!tk__check_object(tk, layers[i], tk__format("layer %d", i).text))
            return NULL;
    }
    tk_module *sequence = tk__new_layer(tk, "Sequential", tk__sequential_forward, NULL, 0);
    for (int i = 0; sequence && i < count; i++)
        tk_add_child(sequence, tk__format("%d", i).text, layers[i]);
    return tk__finish_module(tk, sequence);
}

// ===== nn/summary.h ==============================================================================
// The printed table of a model's layers.

#define TK__SUMMARY_ROW "%-*s%-*s %-16s %12s  %s"
#define TK__SUMMARY_NAME_WIDTH 20

// 1234567 as "1,234,567".
TK__PRIVATE tk__text tk__with_commas(int64_t count) {
    if (count < 1000)
        return tk__format("%d", (int)count);
    return tk__format("%s,%03d", tk__with_commas(count / 1000).text, (int)(count % 1000));
}

TK__PRIVATE void tk__print_layer(tk_context *tk, tk_module *module, const char *name, int indent) {
    tk__text shapes = TK__ZERO;
    TK__FOR_MEMBERS (member, module) {
        if (member->is_parameter)
            tk__append_item(&shapes,
                            tk__format("%s %s%s", member->name, tk__shape_of(member->weight).text,
                                       member->weight->needs_grad ? "" : " frozen")
                                .text);
    }
    int64_t count = tk_parameter_count(module);
    if (tk_failed(tk))
        return;
    int width = (int)tk__max(TK__SUMMARY_NAME_WIDTH - indent, 0);
    tk__text row = tk__format(TK__SUMMARY_ROW, indent, "", width, name, module->type,
                              count > 0 ? tk__with_commas(count).text : "", shapes.text);
    for (size_t end = strlen(row.text); end > 0 && row.text[end - 1] == ' '; end--)
        row.text[end - 1] = 0;
    tk__print_line(tk, row);
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__print_layer(tk, member->child, member->name, indent + 2);
    }
}

TK_API void tk_print_summary(tk_module *module) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk)
        return;
    tk__print_line(tk, tk__format(TK__SUMMARY_ROW, 0, "", TK__SUMMARY_NAME_WIDTH, "layer", "type",
                                  "parameters", "shapes"));
    tk__print_layer(tk, module, "(model)", 0);
}

// ===== nn/parts.h ================================================================================
// Helpers for ready-made modules that are built from named parts.

TK__PRIVATE tk_tensor tk__forward_child(tk_module *self, const char *name, tk_tensor x) {
    return tk_forward(tk_child(self, name), x);
}

// Adds a child that was made for `module`, and releases it if that fails.
TK__PRIVATE void tk__add_part(tk_module *module, const char *name, tk_module *part) {
    if (!tk_add_child(module, name, part))
        tk_release(part);
}

TK__PRIVATE tk_tensor tk__training_dropout(tk_context *tk, const tk_module *self, tk_tensor x,
                                           float probability) {
    return probability > 0 && tk_is_training(self) ? tk_dropout(tk, x, probability) : x;
}

TK__PRIVATE void tk__add_projection(tk_context *tk, tk_module *module, const char *name, int inputs,
                                    int outputs, bool no_bias) {
    tk_linear_layer_desc linear = {inputs, outputs, no_bias};
    tk__add_part(module, name, tk_linear_layer(tk, &linear));
}

// ===== nn/transformer.h ==========================================================================
// The embedding layer and the transformer block.

TK__PRIVATE tk_tensor tk__embedding_forward(tk_context *tk, tk_module *self, tk_tensor ids) {
    return tk_embedding(tk, ids, tk__own_weight(self, 0),
                        (const tk_embedding_desc *)self->settings);
}

TK_API tk_module *tk_embedding_layer(tk_context *tk, const tk_embedding_layer_desc *desc) {
    TK__OPTIONS(tk_embedding_layer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "count", options.count) ||
        !tk__check_positive(tk, "width", options.width) ||
        !tk__check_range(tk, "deviation", options.deviation, 0, FLT_MAX) ||
        !tk__check_padding_id(tk, options.padding_id, options.count))
        return NULL;
    tk_embedding_desc op = {options.padding_id};
    tk_module *layer = tk__new_layer(tk, "Embedding", tk__embedding_forward, &op, sizeof op);
    tk__tensor *weight = tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_normal,
                                           TK_SHAPE(options.count, options.width), 0,
                                           (float)tk__double_or(options.deviation, 1));
    if (weight && op.padding_id.set)
        memset(tk__values(weight) + (int64_t)op.padding_id.value * options.width, 0,
               (size_t)options.width * sizeof(float));
    tk__attach_weight(layer, "weight", weight, true);
    return tk__finish_module(tk, layer);
}

TK__PRIVATE tk_tensor tk__optional_field(const tk_batch *batch, const char *name) {
    int field = tk__find_field(batch, name);
    return field >= 0 ? batch->tensors[field] : TK_NO_TENSOR;
}

// The block and its parts all keep the block's desc, with its defaults filled in.
TK__PRIVATE const tk_transformer_block_desc *tk__block_options(const tk_module *self) {
    return (const tk_transformer_block_desc *)self->settings;
}

TK__PRIVATE tk_tensor tk__with_positions(tk_context *tk, tk_tensor x, int heads, double base) {
    tk_rotary_desc rotary = {heads, base, 0};
    return base != 0 ? tk_rotary(tk, x, &rotary) : x;
}

// Takes "input", "mask", "bias", and "memory" if the keys come from elsewhere.
TK__PRIVATE void tk__attention_forward(tk_context *tk, tk_module *self, const tk_batch *batch,
                                       tk_batch *outputs) {
    const tk_transformer_block_desc *options = tk__block_options(self);
    tk_tensor x = tk_get(tk, batch, "input");
    tk_tensor source = options->cross_attention ? tk_get(tk, batch, "memory") : x;
    tk_tensor query = tk__with_positions(tk, tk__forward_child(self, "query", x), options->heads,
                                         options->rotary_base);
    tk_tensor key = tk__with_positions(tk, tk__forward_child(self, "key", source),
                                       options->key_heads, options->rotary_base);
    tk_attention_desc attention = {options->heads,
                                   options->causal,
                                   0,
                                   tk__optional_field(batch, "mask"),
                                   tk__optional_field(batch, "bias"),
                                   options->attention_scale,
                                   tk_is_training(self) ? options->attention_dropout : 0};
    tk_tensor mixed =
        tk_attention(tk, query, key, tk__forward_child(self, "value", source), &attention);
    tk_put(tk, outputs, "output", tk__forward_child(self, "output", mixed));
}

TK__PRIVATE tk_tensor tk__feed_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    const tk_transformer_block_desc *options = tk__block_options(self);
    tk_module *first = tk_child(self, options->gated ? "gate" : "up");
    tk_module *activation = tk_child(self, "activation");
    if (!first || !activation)
        return TK_NO_TENSOR;
    tk_tensor hidden = tk__can_fuse(first, activation)
                           ? first->forward_fused(tk, first, x, activation->as_epilogue)
                           : tk_forward(activation, tk_forward(first, x));
    if (options->gated)
        hidden = tk_mul(tk, hidden, tk__forward_child(self, "up", x));
    return tk__forward_child(self, "down",
                             tk__training_dropout(tk, self, hidden, options->hidden_dropout));
}

// Runs the child `name` on x and the other `fields`, with its norm and its residual connection.
TK__PRIVATE tk_tensor tk__residual_step(tk_context *tk, tk_module *self, const char *name,
                                        const char *norm, tk_tensor x, tk_batch *fields) {
    const tk_transformer_block_desc *options = tk__block_options(self);
    tk_scope scope = tk_scope_begin(tk);
    tk_batch outputs;
    tk_put(tk, fields, "input", options->post_norm ? x : tk__forward_child(self, norm, x));
    tk_forward_batch(tk_child(self, name), fields, &outputs);
    x = tk_add(tk, x,
               tk__training_dropout(tk, self, tk_get(tk, &outputs, "output"), options->dropout));
    if (options->post_norm)
        x = tk__forward_child(self, norm, x);
    tk__drop_temporaries(tk, scope, &x, 1);
    return x;
}

TK__PRIVATE void tk__block_forward_batch(tk_context *tk, tk_module *self, const tk_batch *batch,
                                         tk_batch *outputs) {
    tk_batch fields = *batch;
    tk_tensor x = tk__residual_step(tk, self, "attention", "attention_norm",
                                    tk_get(tk, batch, "input"), &fields);
    fields.count = 0;
    if (tk__block_options(self)->cross_attention) {
        tk_put(tk, &fields, "memory", tk_get(tk, batch, "memory"));
        if (tk__find_field(batch, "memory_mask") >= 0)
            tk_put(tk, &fields, "mask", tk_get(tk, batch, "memory_mask"));
        x = tk__residual_step(tk, self, "cross_attention", "cross_attention_norm", x, &fields);
    }
    tk_put(tk, outputs, "output", tk__residual_step(tk, self, "mlp", "mlp_norm", x, &fields));
}

TK__PRIVATE tk_tensor tk__block_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    tk_batch batch;
    tk_batch outputs;
    batch.count = 0;
    outputs.count = 0;
    tk_put(tk, &batch, "input", x);
    tk__block_forward_batch(tk, self, &batch, &outputs);
    return tk_get(tk, &outputs, "output");
}

TK__PRIVATE tk_module *tk__new_attention(tk_context *tk, tk_transformer_block_desc options,
                                         bool crosses) {
    options.cross_attention = crosses;
    options.causal = options.causal && !crosses;
    options.rotary_base = crosses ? 0 : options.rotary_base;
    tk_module *attention = tk__new_module(tk, "Attention", &options, sizeof options);
    if (attention)
        attention->forward_batch = tk__attention_forward;
    tk__add_projection(tk, attention, "query", options.width, options.heads * options.head_width,
                       options.no_bias);
    tk__add_projection(tk, attention, "key", options.width, options.key_heads * options.head_width,
                       options.no_bias);
    tk__add_projection(tk, attention, "value", options.width,
                       options.key_heads * options.head_width, options.no_bias);
    tk__add_projection(tk, attention, "output", options.heads * options.head_width, options.width,
                       options.no_bias);
    return tk__finish_module(tk, attention);
}

TK__PRIVATE tk_module *tk__new_feed_forward(tk_context *tk,
                                            const tk_transformer_block_desc *options) {
    tk_module *mlp = tk__new_layer(tk, "FeedForward", tk__feed_forward, options, sizeof *options);
    if (options->gated)
        tk__add_projection(tk, mlp, "gate", options->width, options->hidden, options->no_bias);
    tk__add_projection(tk, mlp, "up", options->width, options->hidden, options->no_bias);
    tk__add_part(mlp, "activation", tk_activation_layer(tk, options->activation));
    tk__add_projection(tk, mlp, "down", options->hidden, options->width, options->no_bias);
    return tk__finish_module(tk, mlp);
}

TK__PRIVATE tk_module *tk__new_block_norm(tk_context *tk,
                                          const tk_transformer_block_desc *options) {
    tk_norm_layer_desc norm = {options->width, options->epsilon, options->no_bias};
    return options->rms_norm ? tk_rms_norm_layer(tk, &norm) : tk_layer_norm_layer(tk, &norm);
}

TK__PRIVATE bool tk__complete_block_options(tk_context *tk, tk_transformer_block_desc *options) {
    options->heads = tk__int_or(options->heads, 1);
    options->key_heads = tk__int_or(options->key_heads, options->heads);
    if (!tk__check_range(tk, "width", options->width, 1, 1 << 28) ||
        !tk__check_positive(tk, "heads", options->heads) ||
        !tk__check_positive(tk, "key_heads", options->key_heads))
        return false;
    bool splits = options->head_width != 0 || options->width % options->heads == 0;
    options->head_width = tk__int_or(options->head_width, options->width / options->heads);
    options->hidden = tk__int_or(options->hidden, 4 * options->width);
    return tk__check(tk, splits, TK_ERR_ARGUMENT, "a width of %d does not split into %d heads",
                     options->width, options->heads) &&
           tk__check(tk, options->heads % options->key_heads == 0, TK_ERR_ARGUMENT,
                     "%d heads do not split into groups for %d key_heads", options->heads,
                     options->key_heads) &&
           tk__check_range(tk, "heads * head_width", (double)options->heads * options->head_width,
                           1, INT_MAX) &&
           tk__check_positive(tk, "hidden", options->hidden) &&
           tk__check_range(tk, "epsilon", options->epsilon, 0, FLT_MAX) &&
           tk__check_range(tk, "rotary_base", options->rotary_base, 0, DBL_MAX) &&
           tk__check(tk, options->rotary_base == 0 || options->head_width % 2 == 0, TK_ERR_ARGUMENT,
                     "rotary positions need an even head_width, not %d", options->head_width) &&
           tk__check_range(tk, "attention_scale", options->attention_scale, -FLT_MAX, FLT_MAX) &&
           tk__check_range(tk, "dropout", options->dropout, 0, 1) &&
           tk__check_range(tk, "attention_dropout", options->attention_dropout, 0, 1) &&
           tk__check_range(tk, "hidden_dropout", options->hidden_dropout, 0, 1);
}

TK_API tk_module *tk_transformer_block(tk_context *tk, const tk_transformer_block_desc *desc) {
    TK__OPTIONS(tk_transformer_block_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__complete_block_options(tk, &options))
        return NULL;
    tk_module *block =
        tk__new_layer(tk, "TransformerBlock", tk__block_forward, &options, sizeof options);
    if (block)
        block->forward_batch = tk__block_forward_batch;
    tk__add_part(block, "attention_norm", tk__new_block_norm(tk, &options));
    tk__add_part(block, "attention", tk__new_attention(tk, options, false));
    if (options.cross_attention) {
        tk__add_part(block, "cross_attention_norm", tk__new_block_norm(tk, &options));
        tk__add_part(block, "cross_attention", tk__new_attention(tk, options, true));
    }
    tk__add_part(block, "mlp_norm", tk__new_block_norm(tk, &options));
    tk__add_part(block, "mlp", tk__new_feed_forward(tk, &options));
    return tk__finish_module(tk, block);
}

// ===== nn/weight_files.h =========================================================================
// Saving and loading a module's weights as safetensors, in PyTorch's layouts.
// A tied weight is written once, under its first name, as safetensors.torch.load_model expects.

TK__PRIVATE void tk__write_weights(tk_context *tk, const tk_module *module, tk__output *output) {
    tk__weight_list list = tk__list_weights(tk, module);
    tk__stored_tensor *stored = TK__NEW(tk, tk__stored_tensor, list.count);
    int count = 0;
    for (int i = 0; stored && i < list.count; i++) {
        if (list.items[i].is_repeat)
            continue;
        stored[count].name = list.items[i].name;
        stored[count].dtype = list.items[i].tensor->dtype;
        stored[count++].shape = list.items[i].tensor->shape;
    }
    if (stored)
        tk__write_safetensors_header(tk, output, stored, count);
    for (int i = 0; i < list.count; i++) {
        if (list.items[i].is_repeat)
            continue;
        tk_scope scope = tk_scope_begin(tk);
        const tk__tensor *values = tk__snapshot(tk, list.items[i].tensor);
        if (values)
            tk__output_write(tk, output, values->data, (size_t)tk__numel(values) * sizeof(float));
        tk_scope_end(tk, scope);
    }
    tk__free(tk, stored);
    tk__free(tk, list.items);
}

TK_API void tk_save_weights(tk_module *module, const char *path) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk)
        return;
    tk__output output = TK__ZERO;
    if (tk__output_open(tk, path, &output))
        tk__write_weights(tk, module, &output);
    tk__output_close(tk, &output);
}

TK_API size_t tk_save_weights_to_memory(tk_module *module, void *buffer, size_t capacity) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk)
        return 0;
    tk__output output = TK__ZERO;
    output.buffer = (uint8_t *)buffer;
    output.capacity = capacity;
    tk__write_weights(tk, module, &output);
    if (buffer && output.size > capacity)
        tk__raise(tk, TK_ERR_ARGUMENT, "the weights take %zu bytes, but the buffer has %zu",
                  output.size, capacity);
    return tk_failed(tk) ? 0 : output.size;
}

TK__PRIVATE bool tk__check_stored_weight(tk_context *tk, const tk__input *input,
                                         const tk__stored_tensor *stored,
                                         const tk__tensor *weight) {
    return tk__check(tk, tk__same_shape(&stored->shape, &weight->shape), TK_ERR_SHAPE,
                     "\"%s\" has \"%s\" as %s, but the model has it as %s", input->name,
                     stored->name, tk__shape_text(&stored->shape).text,
                     tk__shape_of(weight).text) &&
           tk__check(tk, tk__dtypes[stored->dtype].is_float == (weight->dtype == TK_DTYPE_F32),
                     TK_ERR_SHAPE, "\"%s\" has \"%s\" as %s, but the model has %s there",
                     input->name, stored->name, tk__dtypes[stored->dtype].name,
                     tk__kind_of_values(weight->dtype));
}

// Whether the file has weight number `index` under any of its names.
TK__PRIVATE bool tk__is_stored(const tk__safetensors *file, const tk__weight_list *list,
                               int index) {
    for (int i = index; i < list->count; i++) {
        if (list->items[i].first == index && tk__find_stored(file, list->items[i].name))
            return true;
    }
    return false;
}

TK__PRIVATE bool tk__check_weights_match(tk_context *tk, const tk__input *input,
                                         const tk__safetensors *file, const tk__weight_list *list) {
    tk__text missing = TK__ZERO;
    tk__text unused = TK__ZERO;
    bool *is_used = TK__NEW(tk, bool, (int64_t)file->count);
    for (int i = 0; is_used && i < list->count; i++) {
        const tk__stored_tensor *stored = tk__find_stored(file, list->items[i].name);
        if (stored)
            is_used[stored - file->tensors] =
                tk__check_stored_weight(tk, input, stored, list->items[i].tensor);
        else if (!tk__is_stored(file, list, list->items[i].first))
            tk__append_item(&missing, tk__format("\"%s\"", list->items[i].name).text);
    }
    for (size_t i = 0; is_used && i < file->count; i++) {
        if (!is_used[i])
            tk__append_item(&unused, tk__format("\"%s\"", file->tensors[i].name).text);
    }
    tk__free(tk, is_used);
    if (missing.text[0] || unused.text[0])
        tk__raise(tk, TK_ERR_SHAPE,
                  "\"%s\" is of another model. It lacks: %.200s. The model lacks: %.200s",
                  input->name, missing.text[0] ? missing.text : "nothing",
                  unused.text[0] ? unused.text : "nothing");
    return !tk_failed(tk);
}

// The stored values as a tensor of the weight's type and layout. NULL if the name is absent.
TK__PRIVATE tk__tensor *tk__decode_weight(tk_context *tk, const tk__safetensors *file,
                                          const tk__named_weight *weight) {
    const tk__stored_tensor *stored = tk__find_stored(file, weight->name);
    if (!stored)
        return NULL;
    const uint8_t *bytes = file->data + stored->begin;
    tk__tensor *x = tk__new_tensor(tk, weight->tensor->dtype, stored->shape, TK__ROW_MAJOR);
    if (!x)
        return NULL;
    if (x->dtype == TK_DTYPE_F32)
        tk__decode_floats(tk__values(x), bytes, stored->dtype, tk__numel(x), 1);
    else
        tk__decode_ints(tk, (int32_t *)x->data, bytes, stored->dtype, tk__numel(x), stored->name);
    return tk__in_layout(tk, x, weight->tensor->layout);
}

// Everything that can fail comes first, so that the weights change all together or not at all.
TK__PRIVATE void tk__replace_weights(tk_context *tk, const tk__safetensors *file,
                                     const tk__weight_list *list) {
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor *decoded = TK__NEW(tk, tk_tensor, list->count);
    for (int i = 0; decoded && i < list->count; i++) {
        int first = list->items[i].first;
        const tk__tensor *values = tk__decode_weight(tk, file, &list->items[i]);
        const tk__tensor *earlier = tk__find(tk, decoded[first]);
        if (!earlier)
            decoded[first] = tk__handle(values);
        else if (values && memcmp(values->data, earlier->data,
                                  (size_t)tk__numel(values) * sizeof(float)) != 0)
            tk__raise(tk, TK_ERR_SHAPE,
                      "\"%s\" is tied to \"%s\", but the file gives them different values",
                      list->items[i].name, list->items[first].name);
    }
    for (int i = 0; decoded && !tk_failed(tk) && i < list->count; i++)
        tk__take_values(tk, list->items[i].tensor, tk__find(tk, decoded[list->items[i].first]));
    tk__free(tk, decoded);
    tk_scope_end(tk, scope);
}

TK__PRIVATE void tk__load_weights(tk_context *tk, const tk_module *module, tk_source source) {
    if (!tk)
        return;
    tk__input input = TK__ZERO;
    tk__safetensors file = TK__ZERO;
    tk__weight_list list = tk__list_weights(tk, module);
    if (tk__input_open(tk, source, &input) && tk__read_safetensors(tk, &input, &file) &&
        tk__check_weights_match(tk, &input, &file, &list))
        tk__replace_weights(tk, &file, &list);
    tk__safetensors_free(tk, &file);
    tk__bytes_free(tk, &input.owned);
    tk__free(tk, list.items);
    tk__trim(tk); // the old weights would otherwise wait in the pool for good
}

TK_API void tk_load_weights(tk_module *module, const char *path) {
    tk_source source = {path, NULL, 0};
    tk__load_weights(tk__enter_object(module, __func__), module, source);
}

TK_API void tk_load_weights_from_memory(tk_module *module, const void *data, size_t size) {
    tk_source source = {NULL, data, size};
    tk__load_weights(tk__enter_object(module, __func__), module, source);
}

// ===== data/dataset.h ============================================================================
// What every dataset has in common, users' own, and subsets.

typedef struct tk__field {
    char name[TK_MAX_NAME];
    tk_dtype dtype;
    tk_shape shape; // of one sample
} tk__field;

// A dataset is of one of three kinds.
struct tk_dataset {
    tk__object object;
    int64_t size;

    // With fields of fixed shapes, `fill` writes a sample straight into its rows of the batch.
    // Workers call it at once, so it changes nothing else.
    void (*fill)(tk_context *tk, const tk_dataset *self, int64_t index, void *const *rows);
    tk__field fields[TK_MAX_FIELDS];
    int field_count;

    // The user's function.
    void (*get)(tk_context *tk, int64_t index, tk_batch *sample, void *user);
    void *user;

    // A subset. Without indices it is the parent's first samples.
    tk_dataset *parent;
    int64_t *indices;
};

TK__PRIVATE bool tk__check_dataset_size(tk_context *tk, int64_t size) {
    return tk__check(tk, size > 0, TK_ERR_ARGUMENT, "the dataset is empty: its size is %lld",
                     (long long)size) &&
           tk__check_range(tk, "the dataset's size", (double)size, 1, (double)TK__MAX_ELEMENTS);
}

// `object_size` is that of a struct that starts with a tk_dataset.
TK__PRIVATE tk_dataset *tk__new_dataset(tk_context *tk, size_t object_size, void (*destroy)(void *),
                                        int64_t size) {
    tk_dataset *dataset = tk__check_dataset_size(tk, size)
                              ? (tk_dataset *)tk__new_object(tk, object_size, destroy)
                              : NULL;
    if (dataset)
        dataset->size = size;
    return dataset;
}

TK__PRIVATE tk_dataset *tk__finish_dataset(tk_context *tk, tk_dataset *dataset) {
    return (tk_dataset *)tk__finish_object(tk, dataset);
}

TK__PRIVATE bool tk__add_field(tk_dataset *dataset, const char *name, tk_dtype dtype,
                               tk_shape shape) {
    tk_context *tk = dataset->object.tk;
    tk__field *field = &dataset->fields[dataset->field_count];
    if (!tk__copy_name(tk, field->name, name) || !tk__check_shape(tk, &shape) ||
        !tk__check(tk, shape.rank < TK_MAX_RANK, TK_ERR_SHAPE,
                   "\"%s\" has %d axes, which leaves none for the batch", name, shape.rank))
        return false;
    for (const tk__field *other = dataset->fields; other < field; other++) {
        if (!tk__check(tk, strcmp(other->name, name) != 0, TK_ERR_ARGUMENT,
                       "two fields are called \"%s\"", name))
            return false;
    }
    field->dtype = dtype;
    field->shape = shape;
    dataset->field_count++;
    return true;
}

// Follows subsets down to the dataset that has the samples.
TK__PRIVATE const tk_dataset *tk__resolve_sample(const tk_dataset *dataset, int64_t *index) {
    for (; dataset->parent; dataset = dataset->parent)
        *index = dataset->indices ? dataset->indices[*index] : *index;
    return dataset;
}

// Makes a tensor for each fixed field: of `count` samples, or of one with no batch axis if
// `count` is 0. `rows` gets their starts.
TK__PRIVATE bool tk__new_fields(tk_context *tk, const tk_dataset *dataset, int64_t count,
                                tk_batch *batch, void **rows) {
    for (batch->count = 0; batch->count < dataset->field_count; batch->count++) {
        const tk__field *field = &dataset->fields[batch->count];
        const tk__tensor *x = tk__new_tensor(
            tk, field->dtype, count > 0 ? tk__insert_axis(field->shape, 0, count) : field->shape,
            TK__ROW_MAJOR);
        if (!x)
            return false;
        memcpy(batch->names[batch->count], field->name, TK_MAX_NAME);
        batch->tensors[batch->count] = x->handle;
        rows[batch->count] = x->data;
    }
    return true;
}

TK__PRIVATE void tk__blame_sample(tk_context *tk, int64_t index) {
    if (tk_failed(tk))
        tk__extend_error(tk, " (in sample %lld)", (long long)index);
}

// One sample of a dataset that is no subset, made in `tk`, which may be a worker's.
TK__PRIVATE void tk__load_sample(tk_context *tk, const tk_dataset *dataset, int64_t index,
                                 tk_batch *sample) {
    void *rows[TK_MAX_FIELDS];
    sample->count = 0;
    if (dataset->fill) {
        if (tk__new_fields(tk, dataset, 0, sample, rows))
            dataset->fill(tk, dataset, index, rows);
    } else {
        const char *call = tk->call;
        dataset->get(tk, index, sample, dataset->user);
        if (tk__enter(tk, call) && sample->count == 0)
            tk__raise(tk, TK_ERR_ARGUMENT,
                      "the dataset's function put no field: it must call tk_put");
    }
    tk__blame_sample(tk, index);
}

TK__PRIVATE bool tk__check_index(tk_context *tk, const tk_dataset *dataset, int64_t index) {
    return tk__check(tk, index >= 0 && index < dataset->size, TK_ERR_ARGUMENT,
                     "index %lld is out of range: the dataset has %lld samples", (long long)index,
                     (long long)dataset->size);
}

TK_API void tk_dataset_get(tk_dataset *dataset, int64_t index, tk_batch *sample) {
    if (sample)
        sample->count = 0;
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk || !tk__check_given(tk, sample != NULL, "the place for the sample") ||
        !tk__check_index(tk, dataset, index))
        return;
    const tk_dataset *source = tk__resolve_sample(dataset, &index);
    tk__load_sample(tk, source, index, sample);
}

TK_API int64_t tk_dataset_size(const tk_dataset *dataset) {
    return dataset ? dataset->size : 0;
}

TK_API tk_dataset *tk_function_dataset(tk_context *tk, const tk_function_dataset_desc *desc) {
    TK__OPTIONS(tk_function_dataset_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, options.get != NULL, "the get function"))
        return NULL;
    tk_dataset *dataset = tk__new_dataset(tk, sizeof *dataset, NULL, options.size);
    if (!dataset)
        return NULL;
    dataset->get = options.get;
    dataset->user = options.user;
    return dataset;
}

TK__PRIVATE void tk__destroy_subset(void *object) {
    tk_dataset *subset = (tk_dataset *)object;
    tk__free(subset->object.tk, subset->indices);
    tk__stop_using(subset->parent);
}

TK__PRIVATE tk_dataset *tk__new_subset(tk_context *tk, tk_dataset *parent, int64_t size,
                                       bool has_indices) {
    tk_dataset *subset = tk__new_dataset(tk, sizeof *subset, tk__destroy_subset, size);
    if (!subset)
        return NULL;
    subset->parent = parent;
    tk__use(parent);
    if (has_indices)
        subset->indices = TK__NEW(tk, int64_t, size);
    return tk__finish_dataset(tk, subset);
}

TK_API tk_dataset *tk_subset(tk_dataset *dataset, const int64_t *indices, int64_t count) {
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk || (!indices && count > 0 && !tk__check_index(tk, dataset, count - 1)))
        return NULL;
    tk_dataset *subset = tk__new_subset(tk, dataset, count, indices != NULL);
    for (int64_t i = 0; subset && indices && i < count && tk__check_index(tk, dataset, indices[i]);
         i++)
        subset->indices[i] = indices[i];
    return tk__finish_dataset(tk, subset);
}

TK_API tk_split tk_random_split(tk_dataset *dataset, double eval_fraction, uint64_t seed) {
    tk_split none = {NULL, NULL};
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk ||
        !tk__check(tk, eval_fraction > 0 && eval_fraction < 1, TK_ERR_ARGUMENT,
                   "eval_fraction is %g, but must be between 0 and 1", eval_fraction) ||
        !tk__check(tk, dataset->size > 1, TK_ERR_ARGUMENT,
                   "a dataset of one sample cannot be split"))
        return none;
    int64_t size = dataset->size;
    int64_t held_out =
        tk__min(tk__max((int64_t)llround(eval_fraction * (double)size), 1), size - 1);
    tk_split split = {tk__new_subset(tk, dataset, size - held_out, true), NULL};
    split.eval = tk__new_subset(tk, dataset, held_out, true);
    if (!split.train || !split.eval) {
        tk_release(split.train);
        return none;
    }
    for (int64_t i = 0; i < size; i++) {
        int64_t *place =
            i < held_out ? &split.eval->indices[i] : &split.train->indices[i - held_out];
        *place = tk__permuted(tk__seed_key(seed, TK__USE_SPLIT), i, size);
    }
    return split;
}

// ===== data/arrays.h =============================================================================
// Datasets over arrays: the user's, or those of IDX files.

typedef struct tk__array_dataset {
    tk_dataset base;
    tk_array arrays[TK_MAX_FIELDS];
    tk__idx files[2]; // which own the arrays, if they came from IDX
} tk__array_dataset;

TK__PRIVATE void tk__destroy_array_dataset(void *object) {
    tk__array_dataset *dataset = (tk__array_dataset *)object;
    for (int i = 0; i < 2; i++)
        tk__bytes_free(dataset->base.object.tk, &dataset->files[i].input.owned);
}

TK__PRIVATE void tk__fill_from_arrays(tk_context *tk, const tk_dataset *self, int64_t index,
                                      void *const *rows) {
    for (int i = 0; i < self->field_count; i++) {
        const tk_array *array = &((const tk__array_dataset *)self)->arrays[i];
        int64_t count = tk__count(&array->shape);
        const uint8_t *bytes =
            (const uint8_t *)array->data + (size_t)(index * count) * tk__dtypes[array->dtype].size;
        if (self->fields[i].dtype == TK_DTYPE_F32)
            tk__decode_floats((float *)rows[i], bytes, array->dtype, count,
                              array->scale != 0 ? array->scale : 1);
        else
            tk__decode_ints(tk, (int32_t *)rows[i], bytes, array->dtype, count,
                            self->fields[i].name);
    }
}

TK__PRIVATE tk__array_dataset *tk__new_array_dataset(tk_context *tk, int64_t size) {
    tk_dataset *dataset =
        tk__new_dataset(tk, sizeof(tk__array_dataset), tk__destroy_array_dataset, size);
    if (dataset)
        dataset->fill = tk__fill_from_arrays;
    return (tk__array_dataset *)dataset;
}

TK__PRIVATE void tk__add_array(tk_context *tk, tk__array_dataset *dataset, const tk_array *array) {
    int index = dataset->base.field_count;
    const char *name = tk__text_or(array->name, index == 0   ? "input"
                                                : index == 1 ? "target"
                                                             : NULL);
    if (tk_failed(tk) ||
        !tk__check(tk, name != NULL, TK_ERR_ARGUMENT, "array %d needs a name", index) ||
        !tk__check_range(tk, "the dtype", array->dtype, 0, TK__COUNT_OF(tk__dtypes) - 1))
        return;
    bool gives_floats = tk__dtypes[array->dtype].is_float || array->scale != 0;
    dataset->arrays[index] = *array;
    tk__add_field(&dataset->base, name, gives_floats ? TK_DTYPE_F32 : TK_DTYPE_I32, array->shape);
}

TK_API tk_dataset *tk_array_dataset(tk_context *tk, const tk_array_dataset_desc *desc) {
    TK__OPTIONS(tk_array_dataset_desc, options, desc);
    tk__array_dataset *dataset =
        tk__enter(tk, __func__) ? tk__new_array_dataset(tk, options.size) : NULL;
    if (!dataset)
        return NULL;
    int count = TK_MAX_FIELDS;
    while (count > 1 && !options.arrays[count - 1].data && !options.arrays[count - 1].name)
        count--;
    for (int i = 0; i < count; i++) {
        if (tk__check(tk, options.arrays[i].data != NULL, TK_ERR_ARGUMENT, "array %d has no data",
                      i))
            tk__add_array(tk, dataset, &options.arrays[i]);
    }
    return tk__finish_dataset(tk, &dataset->base);
}

TK__PRIVATE tk_array tk__array_of_idx(const tk__idx *idx) {
    tk_array array = {NULL, idx->values, idx->dtype, tk__remove_axis(idx->shape, 0), 0};
    return array;
}

TK_API tk_dataset *tk_idx_dataset(tk_context *tk, const tk_idx_dataset_desc *desc) {
    TK__OPTIONS(tk_idx_dataset_desc, options, desc);
    tk__array_dataset *dataset = tk__enter(tk, __func__) ? tk__new_array_dataset(tk, 1) : NULL;
    if (!dataset)
        return NULL;
    tk__idx *inputs = &dataset->files[0];
    tk__idx *targets = &dataset->files[1];
    if (tk__read_idx(tk, options.inputs, inputs)) {
        tk_array array = tk__array_of_idx(inputs);
        array.scale = array.dtype == TK_DTYPE_U8 ? 1 / 255.0f : 1;
        if (array.shape.rank == 2)
            array.shape = tk__insert_axis(array.shape, 0, 1);
        dataset->base.size = inputs->shape.dims[0];
        tk__add_array(tk, dataset, &array);
    }
    if (!tk_failed(tk) && (options.targets.path || options.targets.data) &&
        tk__read_idx(tk, options.targets, targets) &&
        tk__check(tk, targets->shape.dims[0] == dataset->base.size, TK_ERR_SHAPE,
                  "\"%s\" has %lld samples, but \"%s\" has %lld", inputs->input.name,
                  (long long)dataset->base.size, targets->input.name,
                  (long long)targets->shape.dims[0])) {
        tk_array array = tk__array_of_idx(targets);
        tk__add_array(tk, dataset, &array);
    }
    return tk__finish_dataset(tk, &dataset->base);
}

// ===== data/collate.h ============================================================================
// Making the batch at a position. It depends on nothing but the recipe and the position, so any
// thread can make any batch, and a saved position is two numbers.

typedef struct tk__recipe {
    tk_loader_desc desc;
    uint64_t key;
    int64_t epoch_samples; // without a last batch that is dropped
} tk__recipe;

// The size of the batch at `position`: zero at the end of an epoch. A seek may have left the
// position off the multiples of the batch size.
TK__PRIVATE int tk__samples_at(const tk__recipe *recipe, tk_loader_position position) {
    int64_t left = recipe->desc.dataset->size - position.sample;
    if (left >= recipe->desc.batch_size)
        return recipe->desc.batch_size;
    return recipe->desc.drop_last ? 0 : (int)left;
}

TK__PRIVATE tk__tensor *tk__sample_field(tk_context *tk, const tk_batch *samples, int index,
                                         const char *name) {
    const tk_batch *sample = &samples[index];
    if (!tk__check_batch(tk, sample))
        return NULL;
    int field = tk__find_field(sample, name);
    if (!tk__check(tk, field >= 0 && sample->count == samples->count, TK_ERR_SHAPE,
                   "sample %d of the batch has the fields %s, but the first has %s", index,
                   tk__field_names(sample).text, tk__field_names(samples).text))
        return NULL;
    return tk__row_major(tk, tk__detached(tk, tk__argument(tk, sample->tensors[field], name)));
}

TK__PRIVATE tk__tensor *tk__stack_field(tk_context *tk, const tk_batch *samples, int count,
                                        const char *name) {
    const tk__tensor *first = tk__sample_field(tk, samples, 0, name);
    if (!first || !tk__check_rank(tk, first->shape.rank + 1))
        return NULL;
    tk__tensor *stack =
        tk__new_tensor(tk, first->dtype, tk__insert_axis(first->shape, 0, count), TK__ROW_MAJOR);
    size_t size = (size_t)tk__numel(first) * sizeof(float);
    for (int i = 0; stack && i < count; i++) {
        const tk__tensor *x = tk__sample_field(tk, samples, i, name);
        if (!x ||
            !tk__check(tk, x->dtype == first->dtype && tk__same_shape(&x->shape, &first->shape),
                       TK_ERR_SHAPE,
                       "\"%s\" is %s %s in sample %d of the batch, but %s %s in the first; a "
                       "collate function can pad them",
                       name, tk__kind_of_values(x->dtype), tk__shape_of(x).text, i,
                       tk__kind_of_values(first->dtype), tk__shape_of(first).text))
            return NULL;
        memcpy((char *)stack->data + (size_t)i * size, x->data, size);
    }
    return stack;
}

TK_API void tk_stack_samples(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch) {
    if (batch)
        batch->count = 0;
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "the count", count) ||
        !tk__check_batch(tk, samples) || !tk__check_batch(tk, batch))
        return;
    for (int field = 0; field < samples->count; field++) {
        tk_scope op = tk__op_begin(tk, __func__);
        tk_put(tk, batch, samples->names[field],
               tk__op_end(tk, op, tk__stack_field(tk, samples, count, samples->names[field])));
    }
}

// The parts of an epoch's key.
enum {
    TK__KEY_ORDER,
    TK__KEY_SAMPLES,
    TK__KEY_BATCHES
};

TK__PRIVATE uint64_t tk__epoch_key(const tk__recipe *recipe, int64_t epoch, int part) {
    return tk__subkey(tk__subkey(recipe->key, (uint64_t)epoch), (uint64_t)part);
}

// Finds the sample that comes `offset` after `position`. Returns the dataset that has it.
TK__PRIVATE const tk_dataset *tk__pick_sample(const tk__recipe *recipe, tk_loader_position position,
                                              int offset, int64_t *index) {
    *index = position.sample + offset;
    if (recipe->desc.shuffle)
        *index = tk__permuted(tk__epoch_key(recipe, position.epoch, TK__KEY_ORDER), *index,
                              recipe->desc.dataset->size);
    return tk__resolve_sample(recipe->desc.dataset, index);
}

TK__PRIVATE void tk__fill_batch(tk_context *tk, const tk__recipe *recipe, const tk_dataset *source,
                                tk_loader_position position, tk_batch *batch) {
    int count = tk__samples_at(recipe, position);
    void *rows[TK_MAX_FIELDS];
    if (!tk__new_fields(tk, source, count, batch, rows))
        return;
    for (int i = 0; i < count && !tk_failed(tk); i++) {
        int64_t index;
        tk__pick_sample(recipe, position, i, &index);
        source->fill(tk, source, index, rows);
        tk__blame_sample(tk, index);
        for (int field = 0; field < source->field_count; field++)
            rows[field] = (float *)rows[field] + tk__count(&source->fields[field].shape);
    }
}

TK__PRIVATE void tk__reseed(tk_context *tk, uint64_t key, int64_t number) {
    memset(&tk->random, 0, sizeof tk->random);
    tk->random.seed = tk__subkey(key, (uint64_t)number);
}

TK__PRIVATE void tk__collate_batch(tk_context *tk, const tk__recipe *recipe,
                                   tk_loader_position position, tk_batch *batch) {
    int count = tk__samples_at(recipe, position);
    tk_batch *samples = (tk_batch *)tk__allocate(tk, count, sizeof *samples);
    tk__random_state callers_random = tk->random;
    for (int i = 0; samples && i < count && !tk_failed(tk); i++) {
        int64_t index;
        const tk_dataset *source = tk__pick_sample(recipe, position, i, &index);
        tk__reseed(tk, tk__epoch_key(recipe, position.epoch, TK__KEY_SAMPLES), index);
        tk__load_sample(tk, source, index, &samples[i]);
    }
    tk__reseed(tk, tk__epoch_key(recipe, position.epoch, TK__KEY_BATCHES), position.sample);
    if (!tk_failed(tk) && recipe->desc.collate)
        recipe->desc.collate(tk, samples, count, batch, recipe->desc.collate_user);
    else
        tk_stack_samples(tk, samples, count, batch);
    tk->random = callers_random;
    tk__free(tk, samples);
}

// Fills `batch` in `tk`, which may be a worker's.
TK__PRIVATE void tk__make_batch(tk_context *tk, const tk__recipe *recipe,
                                tk_loader_position position, tk_batch *batch) {
    tk_scope scope = tk__op_begin(tk, "tk_next_batch");
    bool was_enabled = tk_set_grad_enabled(tk, false);
    int64_t index = 0;
    const tk_dataset *source = tk__resolve_sample(recipe->desc.dataset, &index);
    batch->count = 0;
    if (source->fill && !recipe->desc.collate)
        tk__fill_batch(tk, recipe, source, position, batch);
    else
        tk__collate_batch(tk, recipe, position, batch);
    if (tk__enter(tk, "tk_next_batch") && batch->count == 0)
        tk__raise(tk, TK_ERR_ARGUMENT, "the collate function put no field: it must call tk_put");
    for (int field = 0; field < batch->count; field++)
        tk__argument(tk, batch->tensors[field], batch->names[field]);
    tk_set_grad_enabled(tk, was_enabled);
    tk__drop_temporaries(tk, scope, batch->tensors, batch->count);
}

// ===== data/prefetch.h ===========================================================================
// Workers that make batches ahead. Batches take turns in a ring of slots, each with a context of
// its own, which belongs to a worker until the batch is ready and then to the loader's caller.
// Workers never run ahead into the next epoch, so between epochs nobody reads the dataset.

#define TK__MAX_WORKERS 64

typedef struct tk__prefetch_slot {
    tk_context context;
    tk_batch batch;
    bool is_ready;
} tk__prefetch_slot;

typedef struct tk__prefetcher {
    const tk__recipe *recipe;
    tk__prefetch_slot *slots;
    int slot_count;
    tk__thread threads[TK__MAX_WORKERS];
    int started;

    tk__monitor monitor;     // guards the rest, and the slots' is_ready
    tk_loader_position next; // of the batch to hand to a worker next
    int64_t issued;
    int64_t taken;
    bool stopping;
} tk__prefetcher;

TK__PRIVATE void *tk__prefetch_main(void *argument) {
    tk__prefetcher *self = (tk__prefetcher *)argument;
    tk__lock(&self->monitor);
    while (!self->stopping) {
        if (self->issued - self->taken == self->slot_count ||
            tk__samples_at(self->recipe, self->next) == 0) {
            tk__wait(&self->monitor);
            continue;
        }
        tk__prefetch_slot *slot = &self->slots[self->issued++ % self->slot_count];
        tk_loader_position position = self->next;
        self->next.sample += tk__samples_at(self->recipe, position);
        tk__unlock(&self->monitor);

        tk_scope everything = {1};
        tk_scope_end(&slot->context, everything);
        tk__make_batch(&slot->context, self->recipe, position, &slot->batch);

        tk__lock(&self->monitor);
        slot->is_ready = true;
        tk__notify_all(&self->monitor);
    }
    tk__unlock(&self->monitor);
    return NULL;
}

TK__PRIVATE void tk__prefetcher_destroy(tk_context *tk, tk__prefetcher *self) {
    if (!self)
        return;
    tk__lock(&self->monitor);
    self->stopping = true;
    tk__notify_all(&self->monitor);
    tk__unlock(&self->monitor);
    for (int i = 0; i < self->started; i++)
        tk__thread_join(self->threads[i]);
    for (int i = 0; i < self->slot_count; i++)
        tk__empty_context(&self->slots[i].context);
    tk__monitor_destroy(&self->monitor);
    tk__free(tk, self->slots);
    tk__free(tk, self);
}

TK__PRIVATE tk__prefetcher *tk__prefetcher_create(tk_context *tk, const tk__recipe *recipe,
                                                  tk_loader_position position) {
    int workers = recipe->desc.workers;
    tk__prefetcher *self = TK__NEW(tk, tk__prefetcher, 1);
    if (!self ||
        !tk__check(tk, tk__monitor_init(&self->monitor), TK_ERR_SYSTEM, "cannot make a lock")) {
        tk__free(tk, self);
        return NULL;
    }
    self->recipe = recipe;
    self->next = position;
    self->slots = TK__NEW(tk, tk__prefetch_slot, 2 * (int64_t)workers);
    for (; self->slots && self->slot_count < 2 * workers; self->slot_count++)
        tk__init_worker_context(tk, &self->slots[self->slot_count].context);
    while (self->slots && self->started < workers &&
           tk__thread_start(&self->threads[self->started], tk__prefetch_main, self))
        self->started++;
    if (tk__check(tk, self->started == workers, TK_ERR_SYSTEM, "cannot start worker %d of %d",
                  self->started + 1, workers))
        return self;
    tk__prefetcher_destroy(tk, self);
    return NULL;
}

// Copies a worker's batch, or its error, into `tk`.
TK__PRIVATE void tk__copy_from_slot(tk_context *tk, const tk__prefetch_slot *slot,
                                    tk_batch *batch) {
    if (tk_failed(&slot->context)) {
        tk->error = slot->context.error;
        memcpy(tk->message, slot->context.message, sizeof tk->message);
        return;
    }
    *batch = slot->batch;
    for (int field = 0; field < batch->count; field++) {
        const tk__tensor *x = tk__find(&slot->context, batch->tensors[field]);
        void *copy = tk__duplicate(tk, x->data, (size_t)tk__numel(x) * sizeof(float));
        batch->tensors[field] = tk__handle(tk__wrap(tk, copy, x->dtype, x->shape, x->layout));
    }
}

// Waits for the batch at `position`, which follows the last one taken or starts the next epoch.
TK__PRIVATE void tk__prefetcher_take(tk_context *tk, tk__prefetcher *self,
                                     tk_loader_position position, tk_batch *batch) {
    tk__lock(&self->monitor);
    tk__prefetch_slot *slot = &self->slots[self->taken % self->slot_count];
    if (self->next.epoch != position.epoch) {
        self->next = position;
        tk__notify_all(&self->monitor);
    }
    while (!slot->is_ready)
        tk__wait(&self->monitor);
    tk__unlock(&self->monitor);

    tk__copy_from_slot(tk, slot, batch);
    if (tk_failed(tk))
        return;

    tk__lock(&self->monitor);
    slot->is_ready = false;
    self->taken++;
    tk__notify_all(&self->monitor);
    tk__unlock(&self->monitor);
}

// ===== data/loader.h =============================================================================
// The loader: a recipe for batches, and a position.

struct tk_loader {
    tk__object object;
    tk__recipe recipe;
    tk_loader_position position;
    tk__prefetcher *prefetcher; // from the first batch on, if there are workers
};

// They start again at the next batch.
TK__PRIVATE void tk__stop_workers(tk_loader *loader) {
    tk__prefetcher_destroy(loader->object.tk, loader->prefetcher);
    loader->prefetcher = NULL;
}

TK__PRIVATE void tk__destroy_loader(void *object) {
    tk_loader *loader = (tk_loader *)object;
    tk__stop_workers(loader);
    tk__stop_using(loader->recipe.desc.dataset);
}

TK__PRIVATE tk_loader *tk__new_loader(tk_context *tk, const tk_loader_desc *desc,
                                      const char *what) {
    TK__OPTIONS(tk_loader_desc, options, desc);
    options.batch_size = tk__int_or(options.batch_size, 32);
    if (tk_failed(tk) || !tk__check_object(tk, options.dataset, what) ||
        !tk__check_positive(tk, "batch_size", options.batch_size) ||
        !tk__check_range(tk, "workers", options.workers, 0, TK__MAX_WORKERS))
        return NULL;
#ifndef TK__THREADS
    options.workers = 0;
#endif
    int64_t size = options.dataset->size;
    tk__recipe recipe = {options,
                         tk__subkey(tk__seed_key(tk->random.seed, TK__USE_LOADER), options.seed),
                         options.drop_last ? size - size % options.batch_size : size};
    if (!tk__check(tk, recipe.epoch_samples > 0, TK_ERR_ARGUMENT,
                   "drop_last leaves no batch: %s has %lld samples, and batch_size is %d", what,
                   (long long)size, options.batch_size))
        return NULL;
    tk_loader *loader = TK__NEW_OBJECT(tk, tk_loader, tk__destroy_loader);
    if (!loader)
        return NULL;
    loader->recipe = recipe;
    tk__use(options.dataset);
    return loader;
}

TK_API tk_loader *tk_loader_create(tk_context *tk, const tk_loader_desc *desc) {
    tk__enter(tk, __func__);
    return tk__new_loader(tk, desc, "the dataset");
}

TK__PRIVATE bool tk__is_at_epoch_end(const tk_loader *loader) {
    return tk__samples_at(&loader->recipe, loader->position) == 0;
}

TK__PRIVATE void tk__start_next_epoch(tk_loader *loader) {
    loader->position.epoch++;
    loader->position.sample = 0;
}

TK_API bool tk_next_batch(tk_loader *loader, tk_batch *batch) {
    if (batch)
        batch->count = 0;
    tk_context *tk = tk__enter_object(loader, __func__);
    if (!tk || !tk__check_batch(tk, batch))
        return false;
    if (tk__is_at_epoch_end(loader)) {
        tk__start_next_epoch(loader);
        return false;
    }
    if (loader->recipe.desc.workers > 0 && !loader->prefetcher)
        loader->prefetcher = tk__prefetcher_create(tk, &loader->recipe, loader->position);
    if (loader->prefetcher)
        tk__prefetcher_take(tk, loader->prefetcher, loader->position, batch);
    else if (!tk_failed(tk))
        tk__make_batch(tk, &loader->recipe, loader->position, batch);
    if (tk_failed(tk)) {
        tk__stop_workers(loader); // the position stays, so the same batch can be tried again
        batch->count = 0;
        return false;
    }
    loader->position.sample += tk__samples_at(&loader->recipe, loader->position);
    return true;
}

TK_API int64_t tk_batch_count(const tk_loader *loader) {
    return loader ? tk__ceil_div(loader->recipe.epoch_samples, loader->recipe.desc.batch_size) : 0;
}

TK_API tk_loader_position tk_loader_tell(const tk_loader *loader) {
    tk_loader_position start = {0, 0};
    return loader ? loader->position : start;
}

TK_API void tk_loader_seek(tk_loader *loader, tk_loader_position position) {
    tk_context *tk = tk__enter_object(loader, __func__);
    if (!tk || !tk__check_range(tk, "the epoch", (double)position.epoch, 0, 1e18) ||
        !tk__check_range(tk, "the sample", (double)position.sample, 0,
                         (double)loader->recipe.desc.dataset->size))
        return;
    if (position.epoch != loader->position.epoch || position.sample != loader->position.sample)
        tk__stop_workers(loader);
    loader->position = position;
}

// ===== data/random.h =============================================================================
// Random datasets. A sample is a function of the seed and its index, so none is stored.

typedef enum tk__random_kind {
    TK__RANDOM_CLASSIFICATION,
    TK__RANDOM_REGRESSION,
    TK__RANDOM_IMAGE,
    TK__RANDOM_SEGMENTATION,
    TK__RANDOM_TEXT,
    TK__RANDOM_ARGMAX
} tk__random_kind;

typedef struct tk__random_dataset {
    tk_dataset base;
    tk__random_kind kind;
    uint64_t key;
    int32_t classes;
} tk__random_dataset;

TK__PRIVATE int32_t tk__index_of_largest(const float *values, int64_t count) {
    int32_t best = 0;
    for (int32_t i = 1; i < count; i++)
        best = values[i] > values[best] ? i : best;
    return best;
}

// The targets' random numbers follow the inputs', and for text overlap them, shifted by one.
TK__PRIVATE void tk__fill_at_random(tk_context *tk, const tk_dataset *self, int64_t index,
                                    void *const *rows) {
    (void)tk;
    const tk__random_dataset *dataset = (const tk__random_dataset *)self;
    tk__random_kind kind = dataset->kind;
    uint64_t key = tk__subkey(dataset->key, (uint64_t)index);
    int64_t inputs = tk__count(&self->fields[0].shape);
    bool is_image = kind == TK__RANDOM_IMAGE || kind == TK__RANDOM_SEGMENTATION;
    for (int64_t i = 0; i < inputs; i++) {
        if (kind == TK__RANDOM_TEXT)
            ((int32_t *)rows[0])[i] = tk__random_below(key, i, dataset->classes);
        else
            ((float *)rows[0])[i] =
                is_image ? tk__random_uniform(key, i) : tk__random_normal(key, i);
    }
    int64_t first = kind == TK__RANDOM_TEXT ? 1 : inputs;
    for (int64_t i = 0, targets = tk__count(&self->fields[1].shape); i < targets; i++) {
        if (kind == TK__RANDOM_REGRESSION)
            ((float *)rows[1])[i] = tk__random_normal(key, first + i);
        else if (kind == TK__RANDOM_ARGMAX)
            ((int32_t *)rows[1])[i] = tk__index_of_largest((const float *)rows[0], inputs);
        else
            ((int32_t *)rows[1])[i] = tk__random_below(key, first + i, dataset->classes);
    }
}

TK__PRIVATE tk_shape tk__random_target_shape(tk__random_kind kind, tk_shape input) {
    if (kind == TK__RANDOM_SEGMENTATION)
        return tk__remove_axis(input, 0);
    if (kind == TK__RANDOM_REGRESSION)
        return TK_SHAPE(1);
    return kind == TK__RANDOM_TEXT ? input : tk__scalar_shape();
}

TK__PRIVATE tk_dataset *tk__new_random_dataset(tk_context *tk, const char *call,
                                               tk__random_kind kind,
                                               const tk_random_dataset_desc *desc,
                                               tk_shape default_shape) {
    TK__OPTIONS(tk_random_dataset_desc, options, desc);
    int classes = tk__int_or(options.classes, kind == TK__RANDOM_TEXT ? 10 : 2);
    tk_shape shape = options.shape.rank != 0 ? options.shape : default_shape;
    if (!tk__enter(tk, call) || !tk__check_positive(tk, "classes", classes))
        return NULL;
    tk__random_dataset *dataset = (tk__random_dataset *)tk__new_dataset(
        tk, sizeof *dataset, NULL, options.size != 0 ? options.size : 100);
    if (!dataset)
        return NULL;
    dataset->base.fill = tk__fill_at_random;
    dataset->kind = kind;
    dataset->key = tk__seed_key(options.seed, TK__USE_DATASET);
    dataset->classes = classes;
    if (tk__add_field(&dataset->base, "input",
                      kind == TK__RANDOM_TEXT ? TK_DTYPE_I32 : TK_DTYPE_F32, shape))
        tk__add_field(&dataset->base, "target",
                      kind == TK__RANDOM_REGRESSION ? TK_DTYPE_F32 : TK_DTYPE_I32,
                      tk__random_target_shape(kind, shape));
    return tk__finish_dataset(tk, &dataset->base);
}

TK_API tk_dataset *tk_random_classification_dataset(tk_context *tk,
                                                    const tk_random_dataset_desc *desc) {
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_CLASSIFICATION, desc, TK_SHAPE(1, 1, 1));
}

TK_API tk_dataset *tk_random_regression_dataset(tk_context *tk,
                                                const tk_random_dataset_desc *desc) {
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_REGRESSION, desc, TK_SHAPE(1, 1, 1));
}

TK_API tk_dataset *tk_random_image_dataset(tk_context *tk, const tk_random_dataset_desc *desc) {
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_IMAGE, desc, TK_SHAPE(3, 32, 32));
}

TK_API tk_dataset *tk_random_segmentation_dataset(tk_context *tk,
                                                  const tk_random_dataset_desc *desc) {
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_SEGMENTATION, desc, TK_SHAPE(3, 32, 32));
}

TK_API tk_dataset *tk_random_text_dataset(tk_context *tk, const tk_random_dataset_desc *desc) {
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_TEXT, desc, TK_SHAPE(8));
}

TK_API tk_dataset *tk_argmax_dataset(tk_context *tk, const tk_argmax_desc *desc) {
    TK__OPTIONS(tk_argmax_desc, options, desc);
    int classes = tk__int_or(options.classes, 10);
    tk_random_dataset_desc random = {options.size, TK_SHAPE(classes), classes, options.seed};
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_ARGMAX, &random, random.shape);
}

// ===== models/gpt.h ==============================================================================
// A language model built like GPT-2.
// 0, 1, ..., length - 1.

TK__PRIVATE tk_tensor tk__positions(tk_context *tk, int64_t length) {
    tk__tensor *positions = tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(length), TK__ROW_MAJOR);
    for (int32_t t = 0; positions && t < length; t++)
        ((int32_t *)positions->data)[t] = t;
    return tk__handle(positions);
}

TK__PRIVATE tk_tensor tk__gpt_forward(tk_context *tk, tk_module *self, tk_tensor ids) {
    const tk_gpt_desc *options = (const tk_gpt_desc *)self->settings;
    const tk__tensor *input = tk__argument(tk, ids, "the input");
    if (!input ||
        !tk__check_form(tk, input, input->shape.rank == 2, "the input", "ids [batch, length]"))
        return TK_NO_TENSOR;
    int64_t length = input->shape.dims[1];
    if (!tk__check(tk, length <= options->positions, TK_ERR_SHAPE,
                   "the input has %lld tokens, but the model has %d positions", (long long)length,
                   options->positions))
        return TK_NO_TENSOR;
    tk_tensor tokens = tk__forward_child(self, "token", ids);
    tk_tensor x =
        tk_add(tk, tokens, tk__forward_child(self, "position", tk__positions(tk, length)));
    x = tk__forward_child(self, "blocks", tk__training_dropout(tk, self, x, options->dropout));
    x = tk__forward_child(self, "norm", x);
    return tk_linear(tk, x, tk_weight(self, "token.weight"), TK_NO_TENSOR);
}

// The default loss, with every token as a sample.
TK__PRIVATE void tk__token_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                tk_loss_terms *terms, void *user) {
    tk_tensor logits = tk_get(tk, outputs, "output");
    tk_shape shape = tk_shape_of(tk, logits);
    tk_shape ids = TK_SHAPE(shape.dims[0], shape.dims[1]);
    // Once flattened, a transposed target would fit too, and pair the wrong tokens.
    const tk__tensor *target = tk__argument(tk, tk_get(tk, batch, "target"), "the target");
    if (!target || !tk__enter(tk, "tk_gpt") ||
        !tk__typed_argument(tk, target->handle, TK_DTYPE_I32, "the target") ||
        !tk__check_form(tk, target, tk__same_shape(&target->shape, &ids), "the target",
                        tk__shape_text(&ids).text))
        return;
    tk_batch tokens;
    tokens.count = 0;
    tk_put(tk, &tokens, "output", tk_reshape(tk, logits, TK_SHAPE(-1, shape.dims[2])));
    tk_put(tk, &tokens, "target", tk_reshape(tk, target->handle, TK_SHAPE(-1)));
    tk__default_loss(tk, &tokens, &tokens, terms, user);
}

TK__PRIVATE tk_module *tk__new_gpt_embedding(tk_context *tk, int count, int width) {
    tk_embedding_layer_desc embedding = {count, width, {false, 0}, 0.02f};
    return tk_embedding_layer(tk, &embedding);
}

TK_API tk_module *tk_gpt(tk_context *tk, const tk_gpt_desc *desc) {
    TK__OPTIONS(tk_gpt_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "vocabulary", options.vocabulary) ||
        !tk__check_positive(tk, "positions", options.positions) ||
        !tk__check_positive(tk, "layers", options.layers))
        return NULL;
    tk_transformer_block_desc block = TK__ZERO;
    block.width = options.width;
    block.heads = options.heads;
    block.activation = TK_ACT_GELU_TANH;
    block.causal = true;
    block.dropout = options.dropout;
    block.attention_dropout = options.dropout;
    if (!tk__complete_block_options(tk, &block))
        return NULL;

    tk_module *model = tk__new_layer(tk, "GPT", tk__gpt_forward, &options, sizeof options);
    if (model)
        model->loss.function = tk__token_loss;
    tk__add_part(model, "token", tk__new_gpt_embedding(tk, options.vocabulary, options.width));
    tk__add_part(model, "position", tk__new_gpt_embedding(tk, options.positions, options.width));
    tk_module *blocks = tk_sequential(tk, NULL, 0);
    for (int i = 0; i < options.layers && !tk_failed(tk); i++)
        tk__append_layer(blocks, tk_transformer_block(tk, &block));
    tk__add_part(model, "blocks", blocks);
    tk__add_part(model, "norm", tk__new_block_norm(tk, &block));
    return tk__finish_module(tk, model);
}

// ===== models/resnet.h ===========================================================================
// Residual networks.

static const char *const tk__resnet_convs[] = {"conv1", "conv2", "conv3"};
static const char *const tk__resnet_norms[] = {"bn1", "bn2", "bn3"};

// The settings hold the number of convolutions. The last one's norm also adds the shortcut.
TK__PRIVATE tk_tensor tk__residual_block_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    int convs = *(const int *)self->settings;
    tk_tensor shortcut = tk__find_member(self, "downsample", strlen("downsample"))
                             ? tk__forward_child(self, "downsample", x)
                             : x;
    for (int i = 0; i < convs; i++) {
        x = tk__forward_child(self, tk__resnet_convs[i], x);
        tk_module *norm = tk_child(self, tk__resnet_norms[i]);
        if (norm && tk__is_unwatched(norm)) {
            tk__norm_tail tail = {true, i == convs - 1 ? shortcut : TK_NO_TENSOR, NULL};
            x = tk__run_batch_norm(tk, norm, x, tail);
        } else {
            x = tk_forward(norm, x);
            x = tk_relu(tk, i == convs - 1 ? tk_add(tk, x, shortcut) : x);
        }
    }
    return x;
}

TK__PRIVATE void tk__add_conv_and_norm(tk_context *tk, tk_module *module, const char *conv_name,
                                       const char *norm_name, int inputs, int outputs, int kernel,
                                       int stride) {
    tk_conv2d_layer_desc conv = TK__ZERO;
    conv.inputs = inputs;
    conv.outputs = outputs;
    conv.kernel[0] = kernel;
    conv.stride[0] = stride;
    conv.padding[0] = kernel / 2;
    conv.no_bias = true;
    tk_batch_norm_layer_desc norm = {outputs, {false, 0}, 0};
    tk__add_part(module, conv_name, tk_conv2d_layer(tk, &conv));
    tk__add_part(module, norm_name, tk_batch_norm_layer(tk, &norm));
}

// Two 3 x 3 convolutions, or a bottleneck: 1 x 1 down to `width`, 3 x 3, and 1 x 1 up again.
TK__PRIVATE tk_module *tk__new_residual_block(tk_context *tk, int inputs, int width, int outputs,
                                              int stride) {
    bool is_bottleneck = outputs != width;
    int convs = is_bottleneck ? 3 : 2;
    tk_module *block = tk__new_layer(tk, is_bottleneck ? "Bottleneck" : "BasicBlock",
                                     tk__residual_block_forward, &convs, sizeof convs);
    for (int i = 0; i < convs; i++) {
        int kernel = is_bottleneck && i != 1 ? 1 : 3;
        tk__add_conv_and_norm(tk, block, tk__resnet_convs[i], tk__resnet_norms[i],
                              i == 0 ? inputs : width, i == convs - 1 ? outputs : width, kernel,
                              i == convs - 2 ? stride : 1);
    }
    if (inputs != outputs || stride != 1) {
        tk_module *downsample = tk_sequential(tk, NULL, 0);
        tk__add_conv_and_norm(tk, downsample, "0", "1", inputs, outputs, 1, stride);
        tk__add_part(block, "downsample", downsample);
    }
    return tk__finish_module(tk, block);
}

// Each row is a depth, and the blocks of its four stages.
static const int tk__resnet_plans[][5] = {
    {18, 2, 2, 2, 2}, {34, 3, 4, 6, 3}, {50, 3, 4, 6, 3}, {101, 3, 4, 23, 3}, {152, 3, 8, 36, 3}};

// Returns the channels that the last stage gives.
TK__PRIVATE int tk__add_resnet_stages(tk_context *tk, tk_module *model, const int *plan,
                                      int width) {
    int inputs = width;
    for (int number = 1; number <= 4; number++, width *= 2) {
        int outputs = plan[0] >= 50 ? 4 * width : width;
        tk_module *stage = tk_sequential(tk, NULL, 0);
        for (int i = 0; i < plan[number]; i++, inputs = outputs)
            tk__append_layer(stage, tk__new_residual_block(tk, inputs, width, outputs,
                                                           number > 1 && i == 0 ? 2 : 1));
        tk__add_part(model, tk__format("layer%d", number).text, stage);
    }
    return inputs;
}

TK_API tk_module *tk_resnet(tk_context *tk, const tk_resnet_desc *desc) {
    TK__OPTIONS(tk_resnet_desc, options, desc);
    int width = tk__int_or(options.width, 64);
    const int *plan = NULL;
    for (int i = 0; i < TK__COUNT_OF(tk__resnet_plans); i++)
        plan = tk__resnet_plans[i][0] == tk__int_or(options.depth, 18) ? tk__resnet_plans[i] : plan;
    if (!tk__enter(tk, __func__) ||
        !tk__check(tk, plan != NULL, TK_ERR_ARGUMENT,
                   "the depth is %d, but must be 18, 34, 50, 101 or 152", options.depth) ||
        !tk__check_range(tk, "width", width, 1, 65536) ||
        !tk__check_positive(tk, "channels", tk__int_or(options.channels, 3)) ||
        !tk__check_positive(tk, "outputs", options.outputs))
        return NULL;
    tk_pool2d_desc pool = TK__ZERO;
    pool.kernel[0] = 3;
    pool.stride[0] = 2;
    pool.padding[0] = 1;
    tk_module *model = tk__new_layer(tk, "ResNet", tk__sequential_forward, NULL, 0);
    tk__add_conv_and_norm(tk, model, "conv1", "bn1", tk__int_or(options.channels, 3), width, 7, 2);
    tk__add_part(model, "relu", tk_activation_layer(tk, TK_ACT_RELU));
    tk__add_part(model, "maxpool", tk_max_pool2d_layer(tk, &pool));
    int features = tk__add_resnet_stages(tk, model, plan, width);
    tk__add_part(model, "avgpool", tk_global_avg_pool_layer(tk));
    tk__add_projection(tk, model, "fc", features, options.outputs, false);
    return tk__finish_module(tk, model);
}

// ===== models/simple.h ===========================================================================
// Small ready-made models. Each is a sequence, so its weights are named "0.weight" and so on.

TK__PRIVATE void tk__append_linear(tk_context *tk, tk_module *model, int inputs, int outputs) {
    tk_linear_layer_desc linear = {inputs, outputs, false};
    tk__append_layer(model, tk_linear_layer(tk, &linear));
}

TK__PRIVATE void tk__append_hidden(tk_context *tk, tk_module *model, int inputs, int outputs,
                                   tk_activation activation, float dropout) {
    tk__append_linear(tk, model, inputs, outputs);
    tk__append_layer(model, tk_activation_layer(tk, activation));
    if (dropout != 0)
        tk__append_layer(model, tk_dropout_layer(tk, dropout));
}

TK__PRIVATE void tk__append_conv3x3(tk_context *tk, tk_module *model, int inputs, int outputs,
                                    int stride, bool no_bias) {
    tk_conv2d_layer_desc conv = TK__ZERO;
    conv.inputs = inputs;
    conv.outputs = outputs;
    conv.stride[0] = stride;
    conv.padding[0] = 1;
    conv.no_bias = no_bias;
    tk__append_layer(model, tk_conv2d_layer(tk, &conv));
}

TK__PRIVATE tk_tensor tk__mlp_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    int inputs = *(const int *)self->settings;
    const tk__tensor *x = tk__find(tk, input);
    if (x && x->shape.rank > 2 && tk__span(&x->shape, 1, x->shape.rank) == inputs)
        input = tk__flatten_forward(tk, self, input);
    return tk__sequential_forward(tk, self, input);
}

TK_API tk_module *tk_mlp(tk_context *tk, const tk_mlp_desc *desc) {
    TK__OPTIONS(tk_mlp_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "inputs", options.inputs) ||
        !tk__check_positive(tk, "outputs", options.outputs))
        return NULL;
    int width = options.inputs;
    tk_module *model = tk__new_layer(tk, "MLP", tk__mlp_forward, &width, sizeof width);
    for (int i = 0; i < TK_MAX_STAGES && options.hidden[i] != 0; width = options.hidden[i++])
        tk__append_hidden(tk, model, width, options.hidden[i], options.activation, options.dropout);
    tk__append_linear(tk, model, width, options.outputs);
    return tk__finish_module(tk, model);
}

TK_API tk_module *tk_cnn(tk_context *tk, const tk_cnn_desc *desc) {
    TK__OPTIONS(tk_cnn_desc, options, desc);
    tk_shape image = options.image;
    if (!tk__enter(tk, __func__) || !tk__check_shape(tk, &image) ||
        !tk__check_positive(tk, "outputs", options.outputs) ||
        !tk__check(tk, image.rank == 3 && image.dims[0] <= INT_MAX, TK_ERR_SHAPE,
                   "the image is %s, but must be [C, H, W]", tk__shape_text(&image).text))
        return NULL;
    if (options.channels[0] == 0) {
        options.channels[0] = 32;
        options.channels[1] = 64;
    }
    tk_module *model = tk__new_layer(tk, "CNN", tk__sequential_forward, NULL, 0);
    for (int i = 0; i < TK_MAX_STAGES && options.channels[i] != 0; i++) {
        tk_batch_norm_layer_desc norm = {options.channels[i], {false, 0}, 0};
        tk__append_conv3x3(tk, model, (int)image.dims[0], options.channels[i], 1, true);
        tk__append_layer(model, tk_batch_norm_layer(tk, &norm));
        tk__append_layer(model, tk_activation_layer(tk, TK_ACT_RELU));
        tk__append_layer(model, tk_max_pool2d_layer(tk, NULL));
        image = TK_SHAPE(options.channels[i], image.dims[1] / 2, image.dims[2] / 2);
    }
    double features = (double)image.dims[0] * (double)image.dims[1] * (double)image.dims[2];
    if (tk__enter(tk, __func__) &&
        tk__check(tk, features >= 1 && features <= INT_MAX, TK_ERR_SHAPE,
                  "the stages leave %s of the image %s", tk__shape_text(&image).text,
                  tk__shape_text(&options.image).text)) {
        int hidden = tk__int_or(options.hidden, 128);
        tk__append_layer(model, tk_flatten_layer(tk));
        tk__append_hidden(tk, model, (int)features, hidden, TK_ACT_RELU, options.dropout);
        tk__append_linear(tk, model, hidden, options.outputs);
    }
    return tk__finish_module(tk, model);
}

TK_API tk_module *tk_simple_model(tk_context *tk, const tk_simple_model_desc *desc) {
    TK__OPTIONS(tk_simple_model_desc, options, desc);
    if (!tk__enter(tk, __func__))
        return NULL;
    int hidden = tk__int_or(options.hidden, 8);
    tk_module *model = tk__new_layer(tk, "SimpleModel", tk__sequential_forward, NULL, 0);
    tk__append_layer(model, tk_global_avg_pool_layer(tk));
    tk__append_hidden(tk, model, tk__int_or(options.features, 1), hidden, TK_ACT_RELU, 0);
    tk__append_linear(tk, model, hidden, tk__int_or(options.classes, 2));
    tk__append_layer(model, tk_softmax_layer(tk, -1));
    return tk__finish_module(tk, model);
}

TK_API tk_module *tk_simple_conv_model(tk_context *tk, const tk_simple_conv_model_desc *desc) {
    TK__OPTIONS(tk_simple_conv_model_desc, options, desc);
    if (!tk__enter(tk, __func__))
        return NULL;
    tk_module *model = tk__new_layer(tk, "SimpleConvModel", tk__sequential_forward, NULL, 0);
    tk__append_conv3x3(tk, model, tk__int_or(options.channels, 3), 8, 2, false);
    tk__append_conv3x3(tk, model, 8, 4, 2, false);
    tk__append_layer(model, tk_global_avg_pool_layer(tk));
    tk__append_linear(tk, model, 4, 16);
    tk__append_linear(tk, model, 16, tk__int_or(options.classes, 2));
    return tk__finish_module(tk, model);
}

// ===== train/progress.h ==========================================================================
// The progress display.

#define TK__WIDEST_BAR 25
#define TK__NARROWEST_BAR 5
#define TK__PLAIN_INTERVAL 10.0

struct tk_progress {
    tk__object object; // only its context is used by the trainer's own displays
    char label[100];
    char unit[TK_MAX_NAME];
    int64_t total;
    int64_t first; // done before the display started
    int64_t done;
    bool on_terminal;
    double interval;
    double start;
    double next_update;
};

TK__PRIVATE void tk__start_progress(tk_progress *progress, const tk_progress_desc *desc,
                                    int64_t done) {
    snprintf(progress->label, sizeof progress->label, "%.99s", tk__text_or(desc->label, ""));
    snprintf(progress->unit, sizeof progress->unit, "%.47s", tk__text_or(desc->unit, "it"));
    progress->total = desc->total;
    progress->first = done;
    progress->done = done;
    progress->on_terminal = tk__terminal_width(progress->object.tk) > 0;
    progress->interval =
        tk__double_or(desc->interval, progress->on_terminal ? 0.1 : TK__PLAIN_INTERVAL);
    progress->start = tk_seconds();
    progress->next_update =
        progress->on_terminal ? progress->start : progress->start + progress->interval;
}

TK__PRIVATE tk__text tk__duration_text(double seconds) {
    if (seconds < 59.95)
        return tk__format("%.1fs", seconds);
    long long whole = llround(fmin(seconds, 1e12));
    if (whole < 3600)
        return tk__format("%lld:%02lld", whole / 60, whole % 60);
    return tk__format("%lld:%02lld:%02lld", whole / 3600, whole / 60 % 60, whole % 60);
}

// Cuts `text` to at most `width` cells, and returns those that it takes. Characters of three or
// four bytes count as wide, which may leave the line short but never lets it wrap.
TK__PRIVATE int tk__cut_to_width(char *text, int width) {
    int cells = 0;
    while (*text) {
        size_t length = tk__utf8_length(text);
        int wider = cells + (length > 2 ? 2 : 1);
        if (wider > width)
            break;
        cells = wider;
        text += length > 0 ? length : 1;
    }
    *text = 0;
    return cells;
}

TK__PRIVATE bool tk__has_variable(const char *name) {
    return tk__text_or(getenv(name), "")[0] != 0;
}

TK__PRIVATE bool tk__terminal_takes_utf8(void) {
    const char *variable = tk__has_variable("LC_ALL")     ? "LC_ALL"
                           : tk__has_variable("LC_CTYPE") ? "LC_CTYPE"
                                                          : "LANG";
    return strstr(tk__lowercase(tk__text_or(getenv(variable), "")).text, "utf") != NULL;
}

TK__PRIVATE tk__text tk__bar_text(const tk_progress *progress, int cells) {
    bool has_color = !tk__has_variable("NO_COLOR");
    bool has_lines = tk__terminal_takes_utf8();
    int filled = (int)(cells * fmin((double)progress->done / (double)progress->total, 1));
    tk__text bar = tk__format("  %s", has_color ? "\033[32m" : "");
    for (int cell = 0; cell < filled; cell++)
        tk__append(&bar, "%s", has_lines ? "\xe2\x94\x81" : "#");
    tk__append(&bar, "%s", has_color ? "\033[0;2m" : "");
    for (int cell = filled; cell < cells; cell++)
        tk__append(&bar, "%s", has_lines ? "\xe2\x94\x80" : "-");
    tk__append(&bar, "%s", has_color ? "\033[0m" : "");
    return bar;
}

// All that follows the bar. As `brevity` rises the count goes, which the bar shows too, and then
// the rate.
TK__PRIVATE tk__text tk__progress_figures(const tk_progress *progress, const char *note,
                                          bool is_final, int brevity) {
    double seconds = fmax(tk_seconds() - progress->start, 1e-9);
    double rate = (double)(progress->done - progress->first) / seconds;
    tk__text total = tk__format("%lld", (long long)progress->total);
    tk__text text = TK__ZERO;
    if (progress->total <= 0)
        tk__append(&text, "  %lld", (long long)progress->done);
    else if (brevity < 1)
        tk__append(&text, "  %*lld/%s", (int)strlen(total.text), (long long)progress->done,
                   total.text);
    if (brevity < 2)
        tk__append(&text, "  %.*f %s/s", rate < 10 ? 2 : rate < 100 ? 1 : 0, rate, progress->unit);
    if (is_final || progress->total <= 0)
        tk__append(&text, "  %s", tk__duration_text(seconds).text);
    else if (rate > 0)
        tk__append(
            &text, "  %s left",
            tk__duration_text((double)tk__max(progress->total - progress->done, 0) / rate).text);
    if (note[0])
        tk__append(&text, "  %s", note);
    tk__blank_control_bytes(text.text);
    return text;
}

TK__PRIVATE tk__text tk__plain_progress(const tk_progress *progress, const char *note,
                                        bool is_final) {
    tk__text figures = tk__progress_figures(progress, note, is_final, 0);
    return tk__format("%s%s", progress->label, figures.text + (progress->label[0] ? 0 : 2));
}

// Redraws the last line, and measures the terminal each time, since it may have been resized.
// The last column stays free, because some terminals wrap when it is written.
TK__PRIVATE void tk__draw_progress(const tk_progress *progress, const char *note, bool is_final) {
    tk_context *tk = progress->object.tk;
    int room = tk__terminal_width(tk) - 1;
    tk__text label = tk__format("%s", progress->label);
    tk__blank_control_bytes(label.text);
    room -= tk__cut_to_width(label.text, room);
    tk__text figures;
    int wanted = progress->total > 0 ? TK__NARROWEST_BAR + 2 : 0;
    int spare = -1;
    for (int brevity = 0; brevity <= 2 && spare < wanted; brevity++) {
        figures = tk__progress_figures(progress, note, is_final, brevity);
        spare = room - tk__cut_to_width(figures.text, INT_MAX);
    }
    if (!is_final)
        tk__cut_to_width(figures.text, room); // the closing line may wrap, and so keeps its note
    int cells = progress->total > 0 ? (int)tk__min(spare - 2, TK__WIDEST_BAR) : 0;
    char line[3 * sizeof(tk__text) + 8];
    snprintf(line, sizeof line, "\r%s%s%s\033[K%s", label.text,
             cells >= TK__NARROWEST_BAR ? tk__bar_text(progress, cells).text : "", figures.text,
             is_final ? "\n" : "");
    tk__print_raw(tk, line);
    tk->line_is_open = !is_final;
}

TK__PRIVATE void tk__show_progress(tk_progress *progress, const char *note, bool is_final) {
    if (progress->on_terminal)
        tk__draw_progress(progress, note, is_final);
    else
        tk__print_line(progress->object.tk, tk__plain_progress(progress, note, is_final));
    progress->next_update = tk_seconds() + progress->interval;
}

TK__PRIVATE void tk__destroy_progress(void *object) {
    tk__erase_open_line(((tk_progress *)object)->object.tk);
}

TK_API tk_progress *tk_progress_create(tk_context *tk, const tk_progress_desc *desc) {
    TK__OPTIONS(tk_progress_desc, options, desc);
    tk_progress *progress =
        tk__enter(tk, __func__) ? TK__NEW_OBJECT(tk, tk_progress, tk__destroy_progress) : NULL;
    if (progress)
        tk__start_progress(progress, &options, 0);
    return progress;
}

TK_API void tk_progress_update(tk_progress *progress, int64_t done, const char *format, ...) {
    if (!tk__enter_object(progress, __func__))
        return;
    progress->done = tk__max(done, 0);
    if (tk_seconds() < progress->next_update)
        return;
    tk__text note = TK__ZERO;
    va_list arguments;
    va_start(arguments, format);
    tk__append_list(&note, tk__text_or(format, ""), arguments);
    va_end(arguments);
    tk__show_progress(progress, note.text, false);
}

TK_API void tk_progress_finish(tk_progress *progress, const char *format, ...) {
    tk__text note = TK__ZERO;
    va_list arguments;
    va_start(arguments, format);
    tk__append_list(&note, tk__text_or(format, ""), arguments);
    va_end(arguments);
    if (tk__enter_object(progress, __func__))
        tk__show_progress(progress, note.text, true);
    tk_release(progress);
}

// ===== train/time.h ==============================================================================
// Lengths of training time, such as "10ep", and the intervals that they mark.

typedef enum tk__unit {
    TK__EPOCHS,
    TK__BATCHES,
    TK__SAMPLES
} tk__unit;

static const char *const tk__unit_names[] = {"ep", "ba", "sp"};

typedef struct tk__time {
    int64_t count;
    tk__unit unit;
} tk__time;

// `what` is the option that holds the text. A bare number counts epochs.
TK__PRIVATE bool tk__parse_time(tk_context *tk, const char *what, const char *text,
                                tk__time *time) {
    tk__text lower = tk__lowercase(text);
    size_t length = strlen(lower.text);
    size_t digits = length;
    time->unit = TK__EPOCHS;
    for (int unit = 0; unit < TK__COUNT_OF(tk__unit_names) && length > 2; unit++) {
        if (strcmp(lower.text + length - 2, tk__unit_names[unit]) != 0)
            continue;
        time->unit = (tk__unit)unit;
        digits = length - 2;
    }
    double count = 0;
    if (!tk__parse_number(lower.text, digits, &count) || count != floor(count) || count < 0 ||
        count > 1e15)
        return tk__fail(tk, TK_ERR_ARGUMENT,
                        "%s is \"%s\", but must be a whole number of epochs, batches or samples, "
                        "as in \"10ep\", \"500ba\" or \"1e6sp\"",
                        what, text);
    time->count = (int64_t)count;
    return true;
}

TK__PRIVATE int64_t tk__elapsed(const tk_timestamp *now, tk__unit unit) {
    return unit == TK__EPOCHS ? now->epoch : unit == TK__BATCHES ? now->batch : now->sample;
}

// Whether a multiple of the interval lies between the two moments. A batch may jump over one.
TK__PRIVATE bool tk__crosses(tk__time interval, const tk_timestamp *before,
                             const tk_timestamp *now) {
    return interval.count > 0 && tk__elapsed(before, interval.unit) / interval.count !=
                                     tk__elapsed(now, interval.unit) / interval.count;
}

TK__PRIVATE void tk__count_batch(tk_timestamp *time, int64_t samples) {
    time->batch++;
    time->batch_in_epoch++;
    time->sample += samples;
    time->sample_in_epoch += samples;
}

// ===== train/trainer.h ===========================================================================
// What a trainer holds, and how it is made.

struct tk_callback {
    tk__object object;
    tk_callback_desc desc;
    tk_trainer *trainer;
    bool is_initialized;
    tk_callback *next;
};

// A loss term, summed over batches.
typedef struct tk__term_total {
    char name[TK_MAX_NAME];
    double sum; // times the coefficient, which may differ from batch to batch
    double denominator;
} tk__term_total;

// The losses and metrics of an epoch or of an evaluation so far.
typedef struct tk__tally {
    tk__term_total terms[TK_MAX_LOSS_TERMS];
    int term_count;
    double *counts[TK_MAX_METRICS];
    bool has_metrics;
} tk__tally;

// The trainer's progress displays, one for training and one for evaluating or predicting.
typedef struct tk__report {
    bool is_on;
    tk_progress displays[2];
    bool is_open[2];
    // In a log, the closing lines of one batch count are a round: all printed, or all held back.
    int64_t rounds;
    int64_t round_batch;
    bool shows_round;
    double last_shown; // seconds
    tk__text held[2];
} tk__report;

struct tk_trainer {
    tk__object object;
    tk_state state;
    tk_loader *train_loader;
    tk_loader *eval_loader;
    tk_loss loss;
    tk_metric *metrics[TK_MAX_METRICS];
    int metric_count;
    bool guesses_metrics; // the only metric is accuracy, to be used where it applies
    bool train_metrics;
    tk__time duration;
    tk__time eval_interval;
    tk__time iteration_length;
    tk_callback *first_callback;

    bool is_initialized;
    bool is_fitting;
    bool is_evaluating; // or predicting
    bool stops;
    int64_t evaluated_at; // a batch count, or -1
    double train_seconds;
    tk__tally epoch_tally;
    tk__tally eval_tally;
    tk_result *results;
    int result_count;
    tk__report report;
};

TK__PRIVATE void tk__destroy_trainer(void *object) {
    tk_trainer *trainer = (tk_trainer *)object;
    tk_context *tk = trainer->object.tk;
    while (trainer->first_callback) {
        tk_callback *callback = trainer->first_callback;
        trainer->first_callback = callback->next;
        tk__stop_using(callback);
    }
    for (int i = 0; i < trainer->metric_count; i++) {
        tk__free(tk, trainer->epoch_tally.counts[i]);
        tk__free(tk, trainer->eval_tally.counts[i]);
        tk__stop_using(trainer->metrics[i]);
    }
    for (int i = 0; i < trainer->result_count; i++)
        tk__free(tk, trainer->results[i].name);
    tk__free(tk, trainer->results);
    tk__stop_using(trainer->train_loader);
    tk__stop_using(trainer->eval_loader);
    tk__stop_using(trainer->state.optimizer);
    tk__stop_using(trainer->state.model);
}

TK__PRIVATE void tk__add_metric(tk_context *tk, tk_trainer *trainer, tk_metric *metric) {
    if (!metric || !tk__check_object(tk, metric, "a metric"))
        return;
    for (int i = 0; i < trainer->metric_count; i++) {
        if (strcmp(trainer->metrics[i]->name, metric->name) == 0)
            tk__raise(tk, TK_ERR_ARGUMENT, "two metrics are called \"%s\"", metric->name);
    }
    if (tk_failed(tk))
        return;
    int index = trainer->metric_count++;
    tk__use(metric);
    trainer->metrics[index] = metric;
    trainer->epoch_tally.counts[index] = TK__NEW(tk, double, metric->desc.counts);
    trainer->eval_tally.counts[index] = TK__NEW(tk, double, metric->desc.counts);
}

TK__PRIVATE void tk__set_up_metrics(tk_context *tk, tk_trainer *trainer,
                                    const tk_trainer_desc *desc) {
    for (int i = 0; i < TK_MAX_METRICS; i++)
        tk__add_metric(tk, trainer, desc->metrics[i]);
    // A model with a loss of its own may have its classes on another axis.
    trainer->guesses_metrics = trainer->metric_count == 0 && !desc->model->loss.function;
    tk_metric *guess = trainer->guesses_metrics ? tk_accuracy(tk) : NULL;
    tk__add_metric(tk, trainer, guess);
    tk_release(guess);
}

TK__PRIVATE void tk__set_up_times(tk_context *tk, tk_trainer *trainer,
                                  const tk_trainer_desc *desc) {
    tk__parse_time(tk, "duration", tk__text_or(desc->duration, "1ep"), &trainer->duration);
    tk__parse_time(tk, "eval_interval", tk__text_or(desc->eval_interval, "1ep"),
                   &trainer->eval_interval);
    tk__parse_time(tk, "iteration_length", tk__text_or(desc->iteration_length, "0ep"),
                   &trainer->iteration_length);
    if (trainer->iteration_length.unit != TK__EPOCHS)
        tk__raise(tk, TK_ERR_ARGUMENT, "iteration_length is \"%s\", but must be in epochs",
                  desc->iteration_length);
}

TK__PRIVATE int64_t tk__batches_in(tk__time time, const tk_loader *loader) {
    const tk__recipe *recipe = &loader->recipe;
    int64_t per_epoch = tk_batch_count(loader);
    if (time.unit == TK__EPOCHS)
        return time.count <= INT64_MAX / per_epoch ? time.count * per_epoch : INT64_MAX;
    if (time.unit == TK__BATCHES)
        return time.count;
    return time.count / recipe->epoch_samples * per_epoch +
           tk__ceil_div(time.count % recipe->epoch_samples, recipe->desc.batch_size);
}

// A trainer that only evaluates or predicts needs no training set.
TK__PRIVATE void tk__set_up_loaders(tk_context *tk, tk_trainer *trainer, tk_trainer_desc *desc) {
    desc->eval.batch_size = tk__int_or(desc->eval.batch_size, desc->train.batch_size);
    if (desc->train.dataset)
        trainer->train_loader = tk__new_loader(tk, &desc->train, "the training set");
    if (desc->eval.dataset)
        trainer->eval_loader = tk__new_loader(tk, &desc->eval, "the evaluation set");
    tk__adopt(trainer->train_loader);
    tk__adopt(trainer->eval_loader);
    if (trainer->train_loader)
        trainer->state.total_batches = tk__batches_in(trainer->duration, trainer->train_loader);
}

TK__PRIVATE void tk__set_up_optimizer(tk_context *tk, tk_trainer *trainer, tk_optimizer *given) {
    tk_optimizer *optimizer = given ? given : tk_sgd(tk, NULL);
    if (given)
        tk__use(optimizer);
    else
        tk__adopt(optimizer);
    trainer->state.optimizer = optimizer;
    if (optimizer && optimizer->count == 0)
        tk_optimize(optimizer, trainer->state.model, NULL);
}

TK_API tk_trainer *tk_trainer_create(tk_context *tk, const tk_trainer_desc *desc) {
    TK__OPTIONS(tk_trainer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_object(tk, options.model, "the model") ||
        (options.optimizer && !tk__check_object(tk, options.optimizer, "the optimizer")))
        return NULL;
    tk_trainer *trainer = TK__NEW_OBJECT(tk, tk_trainer, tk__destroy_trainer);
    if (!trainer)
        return NULL;
    tk__use(options.model);
    trainer->state.tk = tk;
    trainer->state.trainer = trainer;
    trainer->state.model = options.model;
    trainer->state.label = "train";
    trainer->loss = options.loss.function ? options.loss : options.model->loss;
    trainer->train_metrics = options.train_metrics;
    trainer->evaluated_at = -1;
    trainer->report.is_on = !options.no_progress;
    tk__set_up_times(tk, trainer, &options);
    tk__set_up_loaders(tk, trainer, &options);
    tk__set_up_metrics(tk, trainer, &options);
    tk__set_up_optimizer(tk, trainer, options.optimizer);
    // After a failure the program keeps its metrics, so that it can try the same desc again.
    for (int i = 0; !tk_failed(tk) && i < TK_MAX_METRICS; i++)
        tk_release(options.metrics[i]);
    return (tk_trainer *)tk__finish_object(tk, trainer);
}

// ===== train/events.h ============================================================================
// Callbacks, and the sending of events to them.
// In the order of tk_event.

static const char *const tk__event_names[] = {
    "init",
    "before_load",
    "after_load",
    "fit_start",
    "iteration_start",
    "epoch_start",
    "before_dataloader",
    "after_dataloader",
    "batch_start",
    "before_train_batch",
    "before_forward",
    "after_forward",
    "before_loss",
    "after_loss",
    "before_backward",
    "after_backward",
    "after_train_batch",
    "batch_end",
    "batch_checkpoint",
    "epoch_end",
    "epoch_checkpoint",
    "iteration_end",
    "iteration_checkpoint",
    "fit_end",
    "eval_standalone_start",
    "eval_before_all",
    "eval_start",
    "eval_batch_start",
    "eval_before_forward",
    "eval_after_forward",
    "eval_batch_end",
    "eval_end",
    "eval_after_all",
    "eval_standalone_end",
    "predict_start",
    "predict_batch_start",
    "predict_before_forward",
    "predict_after_forward",
    "predict_batch_end",
    "predict_end",
};

TK_API const char *tk_event_name(tk_event event) {
    return (unsigned)event < TK__COUNT_OF(tk__event_names) ? tk__event_names[event] : "unknown";
}

TK__PRIVATE void tk__destroy_callback(void *object) {
    const tk_callback *callback = (const tk_callback *)object;
    if (callback->desc.close)
        callback->desc.close(callback->desc.user);
}

// `size` is that of a struct that starts with a tk_callback. Its `user` is that struct.
TK__PRIVATE tk_callback *tk__new_callback(tk_context *tk, size_t size,
                                          void (*on_event)(tk_state *, tk_event, void *)) {
    tk_callback *callback = (tk_callback *)tk__new_object(tk, size, tk__destroy_callback);
    tk_callback_desc desc = {on_event, NULL, callback};
    if (callback)
        callback->desc = desc;
    return callback;
}

TK_API tk_callback *tk_callback_create(tk_context *tk, const tk_callback_desc *desc) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, desc && desc->on_event, "on_event"))
        return NULL;
    tk_callback *callback = tk__new_callback(tk, sizeof *callback, NULL);
    if (callback)
        callback->desc = *desc;
    return callback;
}

TK__PRIVATE void tk__send(tk_trainer *trainer, const tk_callback *callback, tk_event event) {
    if (!tk_failed(trainer->object.tk))
        callback->desc.on_event(&trainer->state, event, callback->desc.user);
}

TK__PRIVATE void tk__emit(tk_trainer *trainer, tk_event event) {
    for (const tk_callback *callback = trainer->first_callback; callback; callback = callback->next)
        tk__send(trainer, callback, event);
}

// From the last callback back to this one. Each gets INIT until it has once gone well.
TK__PRIVATE void tk__initialize_from(tk_trainer *trainer, tk_callback *callback) {
    if (!callback)
        return;
    tk__initialize_from(trainer, callback->next);
    if (callback->is_initialized)
        return;
    callback->is_initialized = true; // it may call the trainer, and so come here again
    tk__send(trainer, callback, TK_EVENT_INIT);
    callback->is_initialized = !tk_failed(trainer->object.tk);
}

// Callbacks are added after the trainer is made, so its first events wait for its first use.
TK__PRIVATE void tk__initialize(tk_trainer *trainer) {
    bool was_initialized = trainer->is_initialized;
    trainer->is_initialized = true;
    tk__initialize_from(trainer, trainer->first_callback);
    if (was_initialized)
        return;
    tk__emit(trainer, TK_EVENT_BEFORE_LOAD);
    tk__emit(trainer, TK_EVENT_AFTER_LOAD);
    trainer->is_initialized = !tk_failed(trainer->object.tk);
}

TK_API void tk_add_callback(tk_trainer *trainer, tk_callback *callback) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_object(tk, callback, "the callback") ||
        !tk__check(tk, !callback->trainer, TK_ERR_STATE,
                   "the callback belongs to a trainer already"))
        return;
    tk_callback **link = &trainer->first_callback;
    while (*link)
        link = &(*link)->next;
    *link = callback;
    callback->trainer = trainer;
    tk__adopt(callback);
    if (trainer->is_initialized)
        tk__initialize_from(trainer, callback);
}

// Ends a batch's scope, and leaves no expired handles in the state.
TK__PRIVATE void tk__end_batch_scope(tk_state *state, tk_scope scope) {
    tk_scope_end(state->tk, scope);
    state->batch.count = 0;
    state->outputs.count = 0;
    state->loss = TK_NO_TENSOR;
}

// ===== train/results.h ===========================================================================
// Logged values: adding them up over batches, looking them up, and saving them.

TK__PRIVATE tk_result *tk__find_result(const tk_trainer *trainer, const char *name) {
    for (int i = 0; i < trainer->result_count; i++) {
        if (strcmp(trainer->results[i].name, name) == 0)
            return &trainer->results[i];
    }
    return NULL;
}

TK_API void tk_log_metric(tk_trainer *trainer, const char *name, double value) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_given(tk, name && name[0], "the name"))
        return;
    tk_result *known = tk__find_result(trainer, name);
    if (known) {
        known->value = value;
        return;
    }
    tk_result *results =
        (tk_result *)tk__grow(tk, trainer->results, trainer->result_count, sizeof *results);
    if (!results)
        return;
    trainer->results = results;
    tk_result result = {(const char *)tk__duplicate(tk, name, strlen(name) + 1), value};
    if (result.name)
        results[trainer->result_count++] = result;
}

TK__PRIVATE double tk__latest(tk_context *tk, const tk_trainer *trainer, const char *name) {
    const tk_result *result = tk__find_result(trainer, name);
    if (result)
        return result->value;
    tk__text names = TK__ZERO;
    for (int i = 0; i < trainer->result_count; i++)
        tk__append_item(&names, trainer->results[i].name);
    tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" has not been logged; these have: %s", name,
              names.text[0] ? names.text : "none");
    return (double)NAN;
}

TK_API double tk_latest(tk_trainer *trainer, const char *name) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    return tk && tk__check_given(tk, name != NULL, "the name") ? tk__latest(tk, trainer, name)
                                                               : (double)NAN;
}

TK_API tk_results tk_all_results(const tk_trainer *trainer) {
    tk_results results = {trainer ? trainer->results : NULL, trainer ? trainer->result_count : 0};
    return results;
}

TK__PRIVATE void tk__log_under(tk_trainer *trainer, const char *label, const char *name,
                               double value) {
    tk_log_metric(trainer, tk__format("%s/%s", label, name).text, value);
}

TK__PRIVATE void tk__log_speed(tk_trainer *trainer, const char *label, const tk_timestamp *done,
                               double seconds) {
    tk__log_under(trainer, label, "runtime", seconds);
    tk__log_under(trainer, label, "samples_per_second", (double)done->sample / seconds);
    tk__log_under(trainer, label, "steps_per_second", (double)done->batch / seconds);
}

TK__PRIVATE void tk__reset_tally(const tk_trainer *trainer, tk__tally *tally) {
    tally->term_count = 0;
    tally->has_metrics = false;
    for (int i = 0; i < trainer->metric_count; i++)
        memset(tally->counts[i], 0, (size_t)trainer->metrics[i]->desc.counts * sizeof(double));
}

TK__PRIVATE void tk__tally_terms(tk_context *tk, tk__tally *tally, const tk_loss_terms *terms) {
    for (const tk_loss_term *term = terms->terms; term < terms->terms + terms->count; term++) {
        tk__term_total *total = tally->terms;
        while (total < tally->terms + tally->term_count && strcmp(total->name, term->name) != 0)
            total++;
        if (total == tally->terms + tally->term_count) {
            if (!tk__check(tk, tally->term_count < TK_MAX_LOSS_TERMS, TK_ERR_ARGUMENT,
                           "the loss's terms have more than %d names", TK_MAX_LOSS_TERMS))
                return;
            memset(total, 0, sizeof *total);
            memcpy(total->name, term->name, strlen(term->name));
            tally->term_count++;
        }
        if (term->denominator > 0)
            total->sum += term->coefficient * tk_item(tk, term->sum);
        total->denominator += term->denominator;
    }
}

TK__PRIVATE void tk__tally_metrics(const tk_trainer *trainer, tk__tally *tally) {
    const tk_state *state = &trainer->state;
    if (trainer->guesses_metrics &&
        !tk__is_classification(state->tk, &state->batch, &state->outputs))
        return;
    tally->has_metrics = true;
    for (int i = 0; i < trainer->metric_count; i++)
        tk__update_counts(trainer->metrics[i], tally->counts[i], &state->batch, &state->outputs);
}

TK__PRIVATE double tk__term_value(const tk__term_total *total) {
    return total->denominator > 0 ? total->sum / total->denominator : 0;
}

TK__PRIVATE double tk__mean_loss(const tk__tally *tally) {
    double loss = 0;
    for (int i = 0; i < tally->term_count; i++)
        loss += tk__term_value(&tally->terms[i]);
    return loss;
}

// Logs the loss as `loss_name`, each of several terms under that, and the metrics.
TK__PRIVATE void tk__log_tally(tk_trainer *trainer, const tk__tally *tally, const char *label,
                               const char *loss_name) {
    tk_log_metric(trainer, loss_name, tk__mean_loss(tally));
    for (int i = 0; tally->term_count > 1 && i < tally->term_count; i++)
        tk__log_under(trainer, loss_name, tally->terms[i].name, tk__term_value(&tally->terms[i]));
    for (int i = 0; tally->has_metrics && i < trainer->metric_count; i++)
        tk__log_under(trainer, label, trainer->metrics[i]->name,
                      tk__value_of_counts(trainer->metrics[i], tally->counts[i]));
}

TK__PRIVATE void tk__add_result_to_json(tk_context *tk, tk__bytes *json, const tk_result *result) {
    char *key = tk__check_given(tk, result->name != NULL, "a result's name")
                    ? tk__concatenate(tk, result->name, "", "")
                    : NULL;
    if (!key)
        return;
    for (char *slash = strchr(key, '/'); slash; slash = strchr(slash, '/'))
        *slash = '_';
    tk__json_add_string(tk, json, key);
    tk__bytes_add_text(tk, json, ": ");
    tk__json_add_number(tk, json, result->value);
    tk__free(tk, key);
}

TK__PRIVATE void tk__save_results(tk_context *tk, tk_results results, const char *path) {
    tk__bytes json = TK__ZERO;
    tk__bytes_add_text(tk, &json, "{");
    for (int i = 0; i < results.count; i++) {
        tk__bytes_add_text(tk, &json, i > 0 ? ",\n    " : "\n    ");
        tk__add_result_to_json(tk, &json, &results.items[i]);
    }
    tk__bytes_add_text(tk, &json, "\n}\n");
    tk__output output = TK__ZERO;
    if (!tk_failed(tk) && tk__output_open(tk, path, &output))
        tk__output_write(tk, &output, json.data, json.size);
    tk__output_close(tk, &output);
    tk__bytes_free(tk, &json);
}

TK_API void tk_save_run(tk_module *model, tk_results results, const char *folder) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk || !tk__check_given(tk, folder && folder[0], "the folder") ||
        !tk__check_given(tk, results.items || results.count <= 0, "the array of results"))
        return;
    char *model_path = tk__concatenate(tk, folder, "/", "model.safetensors");
    char *results_path = tk__concatenate(tk, folder, "/", "all_results.json");
    tk_save_weights(model, model_path);
    if (tk__enter(tk, __func__))
        tk__save_results(tk, results, results_path);
    tk__free(tk, model_path);
    tk__free(tk, results_path);
}

// ===== train/report.h ============================================================================
// The trainer's progress: a display for each epoch, or one for the run if its duration is not in
// epochs, and one for each evaluation.
// A log shows this many rounds whatever the duration, since a stopper may end the run soon.

#define TK__FIRST_ROUNDS 20

enum {
    TK__TRAIN_DISPLAY,
    TK__EVAL_DISPLAY
};

TK__PRIVATE void tk__open_display(tk_trainer *trainer, int which, const char *label, int64_t done,
                                  int64_t total) {
    tk__report *report = &trainer->report;
    if (!report->is_on)
        return;
    // Labels of one width keep the bars in line.
    int width = (int)strlen(report->displays[TK__TRAIN_DISPLAY].label);
    tk__text padded = tk__format("%-*s", which == TK__EVAL_DISPLAY ? width : 0, label);
    tk_progress_desc desc = {padded.text, total, "batches", 0};
    report->displays[which].object.tk = trainer->object.tk;
    tk__start_progress(&report->displays[which], &desc, done);
    report->is_open[which] = true;
}

TK__PRIVATE double tk__percent_done(const tk_trainer *trainer, int64_t batch) {
    return floor(100 * (double)batch / (double)trainer->state.total_batches);
}

// Whether a log shows the closing lines of this moment: those of the first rounds, then one round
// for each percent of the run, and more if they are slow to come.
TK__PRIVATE bool tk__shows_round(tk_trainer *trainer) {
    tk__report *report = &trainer->report;
    int64_t batch = trainer->state.time.batch;
    if (report->rounds > 0 && batch == report->round_batch)
        return report->shows_round;
    report->shows_round =
        ++report->rounds <= TK__FIRST_ROUNDS ||
        tk__percent_done(trainer, batch) > tk__percent_done(trainer, report->round_batch) ||
        tk_seconds() - report->last_shown >= TK__PLAIN_INTERVAL;
    report->round_batch = batch;
    memset(report->held, 0, sizeof report->held);
    if (report->shows_round)
        report->last_shown = tk_seconds();
    return report->shows_round;
}

TK__PRIVATE tk__text tk__tally_note(const tk_trainer *trainer, const tk__tally *tally) {
    tk__text note = TK__ZERO;
    if (!tally)
        return note;
    tk__append(&note, "loss %.4f", tk__mean_loss(tally));
    for (int i = 0; tally->has_metrics && i < trainer->metric_count; i++)
        tk__append(&note, "  %s %.4f", trainer->metrics[i]->name,
                   tk__value_of_counts(trainer->metrics[i], tally->counts[i]));
    return note;
}

TK__PRIVATE void tk__close_display(tk_trainer *trainer, int which, const tk__tally *tally) {
    tk__report *report = &trainer->report;
    tk_progress *display = &report->displays[which];
    bool was_open = report->is_open[which];
    report->is_open[which] = false;
    if (!was_open || tk_failed(trainer->object.tk))
        return;
    tk__text note = tk__tally_note(trainer, tally);
    if (display->on_terminal || !trainer->is_fitting || tk__shows_round(trainer))
        tk__show_progress(display, note.text, true);
    else
        report->held[which] = tk__plain_progress(display, note.text, true);
}

// Within an epoch no closing line stands above an evaluation to say when it was.
TK__PRIVATE void tk__open_pass_display(tk_trainer *trainer, const char *label, int64_t total) {
    tk__text text = tk__format("%s", label);
    if (trainer->report.is_open[TK__TRAIN_DISPLAY])
        tk__append(&text, " at %lldba", (long long)trainer->state.time.batch);
    tk__open_display(trainer, TK__EVAL_DISPLAY, text.text, 0, total);
}

TK__PRIVATE void tk__open_train_display(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    if (trainer->report.is_open[TK__TRAIN_DISPLAY] || !trainer->report.is_on)
        return;
    if (trainer->duration.unit != TK__EPOCHS) {
        tk__open_display(trainer, TK__TRAIN_DISPLAY, "train", time->batch,
                         trainer->state.total_batches);
        return;
    }
    tk__text epochs = tk__format("%lld", (long long)trainer->duration.count);
    tk__text label = tk__format("epoch %*lld/%s", (int)strlen(epochs.text),
                                (long long)time->epoch + 1, epochs.text);
    tk__open_display(trainer, TK__TRAIN_DISPLAY, label.text, time->batch_in_epoch,
                     tk_batch_count(trainer->train_loader));
}

// The live loss is the mean so far, which is steadier to read than the last batch's.
TK__PRIVATE void tk__advance_display(tk_trainer *trainer, int which, const tk__tally *tally) {
    tk_progress *display = &trainer->report.displays[which];
    if (!trainer->report.is_open[which])
        return;
    if (tally)
        tk_progress_update(display, display->done + 1, "loss %.4f", tk__mean_loss(tally));
    else
        tk_progress_update(display, display->done + 1, NULL);
}

// A log always ends with the last lines, and a terminal with no half-drawn bar.
TK__PRIVATE void tk__flush_report(tk_trainer *trainer) {
    tk__erase_open_line(trainer->object.tk);
    tk__report *report = &trainer->report;
    for (int which = 0; which < 2; which++) {
        if (report->held[which].text[0])
            tk__print_line(trainer->object.tk, report->held[which]);
    }
    memset(report->held, 0, sizeof report->held);
    report->shows_round = true;
}

// ===== train/evaluate.h ==========================================================================
// Evaluation and prediction: one pass over a loader, in evaluation mode and off the tape.

typedef struct tk__pass {
    tk_loader *loader;
    const char *label;
    tk_event start; // the five events after it follow in one order, for both kinds of pass
    tk__tally *tally;
    tk_prediction_visitor visit;
    void *user;
} tk__pass;

enum {
    TK__PASS_BATCH_START = 1,
    TK__PASS_BEFORE_FORWARD,
    TK__PASS_AFTER_FORWARD,
    TK__PASS_BATCH_END,
    TK__PASS_END
};

TK__PRIVATE void tk__emit_in_pass(tk_trainer *trainer, const tk__pass *pass, int offset) {
    tk__emit(trainer, (tk_event)((int)pass->start + offset));
}

// Fills the state's batch, and returns the number of its samples.
TK__PRIVATE int64_t tk__fetch_batch(tk_state *state, tk_loader *loader) {
    int64_t before = loader->position.sample;
    tk_next_batch(loader, &state->batch);
    return loader->position.sample - before;
}

TK__PRIVATE void tk__run_pass_batch(tk_trainer *trainer, const tk__pass *pass) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk_scope scope = tk_scope_begin(tk);
    int64_t samples = tk__fetch_batch(state, pass->loader);
    tk__emit_in_pass(trainer, pass, TK__PASS_BATCH_START);
    tk__emit_in_pass(trainer, pass, TK__PASS_BEFORE_FORWARD);
    tk_forward_batch(state->model, &state->batch, &state->outputs);
    tk__emit_in_pass(trainer, pass, TK__PASS_AFTER_FORWARD);
    if (pass->tally && tk__enter(tk, "tk_evaluate")) {
        tk_loss_terms terms;
        state->loss = tk__compute_loss(tk, trainer->loss, &state->batch, &state->outputs, &terms);
        tk__tally_terms(tk, pass->tally, &terms);
        tk__tally_metrics(trainer, pass->tally);
    }
    if (pass->visit && !tk_failed(tk))
        pass->visit(tk, &state->batch, &state->outputs, pass->user);
    tk__count_batch(&state->eval_time, samples);
    tk__advance_display(trainer, TK__EVAL_DISPLAY, pass->tally);
    tk__emit_in_pass(trainer, pass, TK__PASS_BATCH_END);
    tk__end_batch_scope(state, scope);
}

TK__PRIVATE void tk__log_evaluation(tk_trainer *trainer, double seconds) {
    tk__log_tally(trainer, &trainer->eval_tally, "eval", "eval/loss");
    tk_log_metric(trainer, "eval/samples", (double)trainer->state.eval_time.sample);
    tk__log_speed(trainer, "eval", &trainer->state.eval_time, seconds);
}

// A callback may start a pass in the middle of a training batch, so the state is put back after.
TK__PRIVATE void tk__run_pass(tk_trainer *trainer, const tk__pass *pass) {
    tk_state *state = &trainer->state;
    tk_state before = *state;
    double start = tk_seconds();
    tk_loader_position beginning = {0, 0};
    tk_loader_seek(pass->loader, beginning);
    bool was_enabled = tk_set_grad_enabled(state->tk, false);
    tk__count_evaluation(state->model, +1);
    state->label = pass->label;
    memset(&state->eval_time, 0, sizeof state->eval_time);

    tk__emit(trainer, pass->start);
    tk__open_pass_display(trainer, pass->label, tk_batch_count(pass->loader));
    while (!tk_failed(state->tk) && !tk__is_at_epoch_end(pass->loader))
        tk__run_pass_batch(trainer, pass);
    tk__stop_workers(pass->loader);
    if (pass->tally && !tk_failed(state->tk))
        tk__log_evaluation(trainer, tk_seconds() - start);
    tk__close_display(trainer, TK__EVAL_DISPLAY, pass->tally);
    tk__erase_open_line(state->tk);
    tk__emit_in_pass(trainer, pass, TK__PASS_END);

    tk__count_evaluation(state->model, -1);
    tk_set_grad_enabled(state->tk, was_enabled);
    before.eval_time = state->eval_time;
    *state = before;
    if (trainer->is_fitting)
        trainer->train_seconds -= tk_seconds() - start;
}

TK__PRIVATE void tk__evaluate(tk_trainer *trainer) {
    tk__pass pass = {trainer->eval_loader, "eval", TK_EVENT_EVAL_START,
                     &trainer->eval_tally, NULL,   NULL};
    trainer->is_evaluating = true;
    tk__reset_tally(trainer, pass.tally);
    tk__emit(trainer, TK_EVENT_EVAL_BEFORE_ALL);
    tk__run_pass(trainer, &pass);
    tk__emit(trainer, TK_EVENT_EVAL_AFTER_ALL);
    trainer->is_evaluating = false;
}

TK__PRIVATE bool tk__check_not_evaluating(tk_context *tk, const tk_trainer *trainer) {
    return tk__check(tk, !trainer->is_evaluating, TK_ERR_STATE,
                     "the trainer is evaluating or predicting already");
}

TK_API void tk_evaluate(tk_trainer *trainer) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk ||
        !tk__check_given(tk, trainer->eval_loader != NULL, "the evaluation set (eval.dataset)") ||
        !tk__check_not_evaluating(tk, trainer))
        return;
    tk__initialize(trainer);
    trainer->is_evaluating = true;
    tk__emit(trainer, TK_EVENT_EVAL_STANDALONE_START);
    tk__evaluate(trainer);
    tk__emit(trainer, TK_EVENT_EVAL_STANDALONE_END);
}

TK_API void tk_predict(tk_trainer *trainer, const tk_loader_desc *data, tk_prediction_visitor visit,
                       void *user) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_not_evaluating(tk, trainer))
        return;
    tk__pass pass = {tk__new_loader(tk, data, "the dataset"),
                     "predict",
                     TK_EVENT_PREDICT_START,
                     NULL,
                     visit,
                     user};
    if (!pass.loader)
        return;
    tk__initialize(trainer);
    trainer->is_evaluating = true;
    tk__run_pass(trainer, &pass);
    trainer->is_evaluating = false;
    tk_release(pass.loader);
}

// ===== train/fit.h ===============================================================================
// The training loop.

TK_API void tk_stop(tk_trainer *trainer) {
    if (trainer)
        trainer->stops = true;
}

TK__PRIVATE void tk__evaluate_if(tk_trainer *trainer, bool is_due) {
    if (!is_due || !trainer->eval_loader || tk_failed(trainer->object.tk))
        return;
    trainer->evaluated_at = trainer->state.time.batch;
    tk__evaluate(trainer);
}

TK__PRIVATE bool tk__is_between_iterations(const tk_trainer *trainer) {
    return trainer->iteration_length.count > 0 &&
           trainer->state.time.epoch % trainer->iteration_length.count == 0;
}

TK__PRIVATE void tk__start_epoch(tk_trainer *trainer) {
    if (tk__is_between_iterations(trainer))
        tk__emit(trainer, TK_EVENT_ITERATION_START);
    tk__reset_tally(trainer, &trainer->epoch_tally);
    tk__emit(trainer, TK_EVENT_EPOCH_START);
}

TK__PRIVATE void tk__log_epoch(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    tk__log_tally(trainer, &trainer->epoch_tally, "train", "train/epoch_loss");
    tk_log_metric(trainer, "epoch",
                  (double)time->epoch +
                      (double)time->batch_in_epoch / (double)tk_batch_count(trainer->train_loader));
}

TK__PRIVATE void tk__end_epoch(tk_trainer *trainer) {
    tk_timestamp *time = &trainer->state.time;
    tk_timestamp before = *time;
    time->epoch++;
    time->batch_in_epoch = 0;
    time->sample_in_epoch = 0;
    tk__start_next_epoch(trainer->train_loader);
    tk__log_epoch(trainer);
    if (trainer->duration.unit == TK__EPOCHS)
        tk__close_display(trainer, TK__TRAIN_DISPLAY, &trainer->epoch_tally);
    tk__emit(trainer, TK_EVENT_EPOCH_END);
    tk__evaluate_if(trainer, tk__crosses(trainer->eval_interval, &before, time));
    tk__emit(trainer, TK_EVENT_EPOCH_CHECKPOINT);
    if (!tk__is_between_iterations(trainer))
        return;
    time->iteration++;
    tk__emit(trainer, TK_EVENT_ITERATION_END);
    tk__emit(trainer, TK_EVENT_ITERATION_CHECKPOINT);
}

TK__PRIVATE void tk__forward_and_backward(tk_trainer *trainer, tk_loss_terms *terms) {
    tk_state *state = &trainer->state;
    tk__emit(trainer, TK_EVENT_BEFORE_FORWARD);
    tk_forward_batch(state->model, &state->batch, &state->outputs);
    tk__emit(trainer, TK_EVENT_AFTER_FORWARD);
    tk__emit(trainer, TK_EVENT_BEFORE_LOSS);
    tk__enter(state->tk, "tk_fit");
    state->loss = tk__compute_loss(state->tk, trainer->loss, &state->batch, &state->outputs, terms);
    tk__emit(trainer, TK_EVENT_AFTER_LOSS);
    tk__emit(trainer, TK_EVENT_BEFORE_BACKWARD);
    tk_backward(state->tk, state->loss);
    tk__emit(trainer, TK_EVENT_AFTER_BACKWARD);
}

TK__PRIVATE void tk__train_batch(tk_trainer *trainer) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk_loss_terms terms;
    tk_scope scope = tk_scope_begin(tk);
    tk__emit(trainer, TK_EVENT_BEFORE_DATALOADER);
    int64_t samples = tk__fetch_batch(state, trainer->train_loader);
    tk__emit(trainer, TK_EVENT_AFTER_DATALOADER);
    tk__emit(trainer, TK_EVENT_BATCH_START);
    tk__emit(trainer, TK_EVENT_BEFORE_TRAIN_BATCH);
    tk_zero_grad(state->optimizer);
    tk__forward_and_backward(trainer, &terms);
    tk_log_metric(trainer, "train/loss", tk_item(tk, state->loss));
    tk__emit(trainer, TK_EVENT_AFTER_TRAIN_BATCH);
    tk_step(state->optimizer);
    if (!tk_failed(tk)) {
        tk__count_batch(&state->time, samples);
        tk__tally_terms(tk, &trainer->epoch_tally, &terms);
        if (trainer->train_metrics)
            tk__tally_metrics(trainer, &trainer->epoch_tally);
        tk__advance_display(trainer, TK__TRAIN_DISPLAY, &trainer->epoch_tally);
        tk__emit(trainer, TK_EVENT_BATCH_END);
    }
    tk__end_batch_scope(state, scope);
}

// One batch, with whatever starts before it and ends after it.
TK__PRIVATE void tk__advance(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    tk_timestamp before = *time;
    if (time->batch_in_epoch == 0)
        tk__start_epoch(trainer);
    tk__open_train_display(trainer);
    // After a failure at the very end of an epoch, only that end is left to do.
    if (!tk__is_at_epoch_end(trainer->train_loader)) {
        tk__train_batch(trainer);
        tk__evaluate_if(trainer, tk__crosses(trainer->eval_interval, &before, time));
        tk__emit(trainer, TK_EVENT_BATCH_CHECKPOINT);
    }
    if (!tk_failed(trainer->object.tk) && tk__is_at_epoch_end(trainer->train_loader))
        tk__end_epoch(trainer);
}

TK__PRIVATE bool tk__has_time_left(const tk_trainer *trainer) {
    return tk__elapsed(&trainer->state.time, trainer->duration.unit) < trainer->duration.count;
}

TK__PRIVATE void tk__end_fit(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    tk__stop_workers(trainer->train_loader);
    tk__close_display(trainer, TK__TRAIN_DISPLAY, &trainer->epoch_tally);
    tk__flush_report(trainer);
    if (time->batch > 0) {
        tk__log_epoch(trainer);
        tk_log_metric(trainer, "train/samples",
                      (double)trainer->train_loader->recipe.desc.dataset->size);
        tk__log_speed(trainer, "train", time, trainer->train_seconds);
    }
    tk__emit(trainer, TK_EVENT_FIT_END);
    trainer->is_fitting = false;
    tk__evaluate_if(trainer,
                    trainer->eval_interval.count > 0 && trainer->evaluated_at != time->batch);
}

TK_API void tk_fit(tk_trainer *trainer) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk ||
        !tk__check_given(tk, trainer->train_loader != NULL, "the training set (train.dataset)") ||
        !tk__check(tk, !trainer->is_fitting && !trainer->is_evaluating, TK_ERR_STATE,
                   "the trainer is running already") ||
        !tk__check(tk, tk__has_time_left(trainer), TK_ERR_STATE,
                   "no time is left: the duration is %lld%s", (long long)trainer->duration.count,
                   tk__unit_names[trainer->duration.unit]))
        return;
    trainer->is_fitting = true;
    trainer->stops = false;
    tk__initialize(trainer);
    // A batch that failed in an earlier call was not counted, and so comes again.
    tk_loader_position position = {trainer->state.time.epoch, trainer->state.time.sample_in_epoch};
    tk_loader_seek(trainer->train_loader, position);
    tk_set_training(trainer->state.model, true);
    bool was_enabled = tk_set_grad_enabled(tk, true);
    double start = tk_seconds();
    tk__emit(trainer, TK_EVENT_FIT_START);
    while (!tk_failed(tk) && !trainer->stops && tk__has_time_left(trainer))
        tk__advance(trainer);
    trainer->train_seconds += tk_seconds() - start;
    tk__end_fit(trainer);
    tk_set_grad_enabled(tk, was_enabled);
}

// ===== callbacks/early_stopper.h =================================================================
// Early stopping.

typedef struct tk__early_stopper {
    tk_callback base;
    tk__text monitor;
    double sign; // makes larger better
    double min_delta;
    tk__time patience;
    bool is_logged_in_batches;
    bool has_best;
    double best;
    int64_t best_time; // in the patience's unit
} tk__early_stopper;

TK__PRIVATE bool tk__smaller_is_better(const char *name) {
    static const char *const words[] = {"loss", "error", "perplexity", "mae", "mse"};
    tk__text lower = tk__lowercase(name);
    for (int i = 0; i < TK__COUNT_OF(words); i++) {
        if (strstr(lower.text, words[i]))
            return true;
    }
    return false;
}

TK__PRIVATE void tk__stop_early(const tk__early_stopper *self, tk_trainer *trainer,
                                int64_t waited) {
    if (trainer->stops || !tk__has_time_left(trainer))
        return;
    tk_stop(trainer);
    if (!trainer->report.is_on)
        return;
    tk__flush_report(trainer);
    tk__print_line(trainer->object.tk,
                   tk__format("stopping early: %s has not improved for %lld%s", self->monitor.text,
                              (long long)waited, tk__unit_names[self->patience.unit]));
}

TK__PRIVATE void tk__check_for_progress(tk__early_stopper *self, tk_state *state) {
    double value = tk__latest(state->tk, state->trainer, self->monitor.text);
    int64_t now = tk__elapsed(&state->time, self->patience.unit);
    if (tk_failed(state->tk))
        return;
    if (tk__is_finite(value) &&
        (!self->has_best || self->sign * (value - self->best) > self->min_delta)) {
        self->has_best = true;
        self->best = value;
        self->best_time = now;
    }
    if (now - self->best_time > self->patience.count)
        tk__stop_early(self, state->trainer, now - self->best_time);
}

TK__PRIVATE void tk__early_stopper_event(tk_state *state, tk_event event, void *user) {
    if (event != TK_EVENT_FIT_START && event != TK_EVENT_BATCH_END && event != TK_EVENT_EPOCH_END &&
        event != TK_EVENT_EVAL_END)
        return;
    tk__early_stopper *self = (tk__early_stopper *)user;
    const tk_trainer *trainer = state->trainer;
    bool watches_eval = strncmp(self->monitor.text, "eval/", 5) == 0;
    if (!trainer->is_fitting || !tk__enter(state->tk, "tk_early_stopper"))
        return;
    if (watches_eval && (!trainer->eval_loader || trainer->eval_interval.count == 0))
        tk__raise(state->tk, TK_ERR_ARGUMENT,
                  "it monitors \"%s\", but the trainer does not evaluate", self->monitor.text);
    // A value that is logged once an epoch is stale between, and cannot improve there.
    if (event == TK_EVENT_BATCH_END && state->time.epoch == 0)
        self->is_logged_in_batches = tk__find_result(trainer, self->monitor.text) != NULL;
    bool checks_batches = self->patience.unit != TK__EPOCHS && self->is_logged_in_batches;
    if (watches_eval
            ? event == TK_EVENT_EVAL_END
            : event == TK_EVENT_EPOCH_END || (event == TK_EVENT_BATCH_END && checks_batches))
        tk__check_for_progress(self, state);
}

TK_API tk_callback *tk_early_stopper(tk_context *tk, const tk_early_stopper_desc *desc) {
    TK__OPTIONS(tk_early_stopper_desc, options, desc);
    tk__time patience;
    if (!tk__enter(tk, __func__) ||
        !tk__parse_time(tk, "patience", tk__text_or(options.patience, "1ep"), &patience) ||
        !tk__check_range(tk, "the goal", options.goal, TK_GOAL_AUTO, TK_GOAL_MAXIMIZE) ||
        !tk__check_range(tk, "min_delta", fabs(options.min_delta), 0, DBL_MAX))
        return NULL;
    tk__early_stopper *self =
        (tk__early_stopper *)tk__new_callback(tk, sizeof *self, tk__early_stopper_event);
    if (!self)
        return NULL;
    self->monitor = tk__format("%s", tk__text_or(options.monitor, "eval/loss"));
    bool minimizes = options.goal == TK_GOAL_AUTO ? tk__smaller_is_better(self->monitor.text)
                                                  : options.goal == TK_GOAL_MINIMIZE;
    self->sign = minimizes ? -1 : 1;
    self->min_delta = fabs(options.min_delta);
    self->patience = patience;
    return &self->base;
}

// ===== config/flags.h ============================================================================
// Parsing flags. It comes before any context, since flags decide the threads and the seed.

#define TK__MAX_COMMON_FLAGS 24

typedef struct tk__flag_rule {
    tk_flag flag; // without a target, it is a switch that is always on
    double low;
    double high;
    bool *was_given; // optional
} tk__flag_rule;

typedef struct tk__flag_table {
    const char *program;
    tk__flag_rule rules[TK_MAX_FLAGS + TK__MAX_COMMON_FLAGS];
    int count;
    bool has_epochs; // on the command line
    bool has_steps;
} tk__flag_table;

TK__PRIVATE tk__flag_rule *tk__add_flag(tk__flag_table *table, const char *name, const char *help,
                                        double low, double high) {
    tk__flag_rule *rule = &table->rules[table->count++];
    rule->flag.name = name;
    rule->flag.help = help;
    rule->low = low;
    rule->high = high;
    return rule;
}

TK__PRIVATE void tk__add_beta_flag(tk__flag_table *table, const char *name, const char *help,
                                   tk_optional *beta, double fallback) {
    tk__flag_rule *rule = tk__add_flag(table, name, help, 0, 0.999999);
    beta->value = tk__optional_or(*beta, fallback);
    rule->flag.number = &beta->value;
    rule->was_given = &beta->set;
}

// So that the help shows what a zero stands for.
TK__PRIVATE void tk__fill_in_defaults(tk_run_flags *run) {
    run->per_device_train_batch_size = tk__int_or(run->per_device_train_batch_size, 32);
    run->num_train_epochs = tk__double_or(run->num_train_epochs, 1);
    run->learning_rate = tk__double_or(run->learning_rate, 1e-3);
    run->adam_epsilon = tk__double_or(run->adam_epsilon, 1e-8);
}

TK__PRIVATE void tk__add_common_flags(tk__flag_table *table, tk_run_flags *run) {
    tk__fill_in_defaults(run);
    tk__add_flag(table, "output_dir", "the folder for the model and the results", 0, 0)->flag.text =
        &run->output_dir;
    tk__add_flag(table, "threads", "threads to train with; 0 is one for each core", 0, 1024)
        ->flag.integer = &run->threads;
    tk__add_flag(table, "seed", "decides the initial weights, shuffling and dropout", 0, INT_MAX)
        ->flag.integer = &run->seed;
    tk__add_flag(table, "per_device_train_batch_size", "samples in a training batch", 1, INT_MAX)
        ->flag.integer = &run->per_device_train_batch_size;
    tk__add_flag(table, "per_device_eval_batch_size", "samples in an evaluation batch", 1, INT_MAX)
        ->flag.integer = &run->per_device_eval_batch_size;
    tk__flag_rule *epochs =
        tk__add_flag(table, "num_train_epochs", "passes over the training set; may have a fraction",
                     DBL_MIN, 1e9);
    epochs->flag.number = &run->num_train_epochs;
    epochs->was_given = &table->has_epochs;
    tk__flag_rule *steps =
        tk__add_flag(table, "max_steps", "if positive, batches to train for instead", -1, INT_MAX);
    steps->flag.integer = &run->max_steps;
    steps->was_given = &table->has_steps;
    tk__add_flag(table, "learning_rate", "AdamW's step size", DBL_MIN, FLT_MAX)->flag.number =
        &run->learning_rate;
    tk__add_flag(table, "weight_decay", "AdamW's decay, not on biases or norms", 0, FLT_MAX)
        ->flag.number = &run->weight_decay;
    tk__add_beta_flag(table, "adam_beta1", "the decay of AdamW's mean gradient", &run->adam_beta1,
                      0.9);
    tk__add_beta_flag(table, "adam_beta2", "the decay of AdamW's mean square", &run->adam_beta2,
                      0.999);
    tk__add_flag(table, "adam_epsilon", "keeps AdamW from dividing by zero", DBL_MIN, FLT_MAX)
        ->flag.number = &run->adam_epsilon;
    tk__add_flag(table, "eval_steps", "batches between evaluations; 0 is an epoch", 0, INT_MAX)
        ->flag.integer = &run->eval_steps;
    tk__add_flag(table, "dataloader_drop_last", "leave out a short last training batch", 0, 0)
        ->flag.boolean = &run->dataloader_drop_last;
    tk__add_flag(table, "dataloader_num_workers", "threads that prepare batches ahead", 0, 64)
        ->flag.integer = &run->dataloader_num_workers;
    tk__add_flag(table, "do_train", "always on", 0, 0);
    tk__add_flag(table, "do_eval", "always on", 0, 0);
    tk__add_flag(table, "overwrite_output_dir", "always on", 0, 0);
}

TK__PRIVATE void tk__print_flag_help(const tk__flag_table *table, const char *about) {
    printf("%s\n\nusage: %s [flags]\n\n", tk__text_or(about, table->program), table->program);
    for (const tk__flag_rule *rule = table->rules; rule < table->rules + table->count; rule++) {
        const tk_flag *flag = &rule->flag;
        const char *value = flag->text      ? tk__text_or(flag->choices, "TEXT")
                            : flag->integer ? "N"
                            : flag->number  ? "X"
                                            : "";
        printf("  %-33s %s", tk__format("--%s %s", flag->name, value).text,
               tk__text_or(flag->help, ""));
        if (flag->text && *flag->text)
            printf(" (%s)", *flag->text);
        // A value that the flag would refuse stands for "not given".
        if (flag->integer && *flag->integer >= rule->low)
            printf(" (%d)", *flag->integer);
        if (flag->number && *flag->number >= rule->low)
            printf(" (%s)", tk__number(*flag->number).text);
        printf("\n");
    }
    printf("  %-33s %s\n", "--help", "show this, with the defaults in brackets");
}

// Prints what is wrong, and returns false.
TK__PRIVATE bool tk__refuse_flag(const tk__flag_table *table, tk__text reason) {
    tk__blank_control_bytes(reason.text);
    fprintf(stderr, "%s: %s (see --help)\n", table->program, reason.text);
    return false;
}

// The flag that has this name, or is the only one to start with it.
TK__PRIVATE const tk__flag_rule *tk__match_flag(const tk__flag_table *table, const char *name,
                                                size_t length) {
    const tk__flag_rule *found = NULL;
    tk__text names = TK__ZERO;
    int matches = 0;
    for (const tk__flag_rule *rule = table->rules; length > 0 && rule < table->rules + table->count;
         rule++) {
        if (strncmp(rule->flag.name, name, length) != 0)
            continue;
        if (rule->flag.name[length] == 0)
            return rule;
        tk__append_item(&names, tk__format("--%s", rule->flag.name).text);
        found = rule;
        matches++;
    }
    if (matches == 0)
        tk__refuse_flag(table, tk__format("there is no flag --%.*s", (int)length, name));
    if (matches > 1)
        tk__refuse_flag(table,
                        tk__format("--%.*s could be any of %s", (int)length, name, names.text));
    return matches == 1 ? found : NULL;
}

TK__PRIVATE bool tk__is_among(const char *word, const char *choices) {
    return !strchr(word, '|') &&
           strstr(tk__format("|%s|", choices).text, tk__format("|%s|", word).text);
}

TK__PRIVATE bool tk__set_number_flag(const tk__flag_table *table, const tk__flag_rule *rule,
                                     const char *value) {
    const tk_flag *flag = &rule->flag;
    double number = 0;
    if (!tk__parse_number(value, strlen(value), &number) ||
        (flag->integer && number != floor(number)))
        return tk__refuse_flag(table, tk__format("--%s takes a %snumber, not \"%s\"", flag->name,
                                                 flag->integer ? "whole " : "", value));
    if (number < rule->low && rule->low == DBL_MIN)
        return tk__refuse_flag(table,
                               tk__format("--%s must be above 0, not %s", flag->name, value));
    if (number < rule->low || number > rule->high)
        return tk__refuse_flag(
            table, tk__format("--%s must be at %s %s, not %s", flag->name,
                              number < rule->low ? "least" : "most",
                              tk__number(number < rule->low ? rule->low : rule->high).text, value));
    if (flag->integer)
        *flag->integer = (int)number;
    else
        *flag->number = number;
    if (rule->was_given)
        *rule->was_given = true;
    return true;
}

// `value` is NULL for a bare flag.
TK__PRIVATE bool tk__set_flag(const tk__flag_table *table, const tk__flag_rule *rule,
                              const char *value) {
    const tk_flag *flag = &rule->flag;
    if ((flag->text || flag->integer || flag->number) && (!value || !value[0]))
        return tk__refuse_flag(table, tk__format("--%s needs a value", flag->name));
    if (flag->integer || flag->number)
        return tk__set_number_flag(table, rule, value);
    if (flag->text) {
        if (flag->choices && !tk__is_among(value, flag->choices))
            return tk__refuse_flag(table, tk__format("--%s must be one of %s, not \"%s\"",
                                                     flag->name, flag->choices, value));
        *flag->text = value;
        return true;
    }
    bool is_on = !value || tk__is_among(tk__lowercase(value).text, "true|1|y|yes");
    if (!is_on && !tk__is_among(tk__lowercase(value).text, "false|0|n|no"))
        return tk__refuse_flag(
            table, tk__format("--%s takes true or false, not \"%s\"", flag->name, value));
    if (flag->boolean)
        *flag->boolean = is_on;
    return flag->boolean || is_on ||
           tk__refuse_flag(table,
                           tk__format("--%s cannot be turned off in this program", flag->name));
}

TK__PRIVATE bool tk__read_arguments(const tk__flag_table *table, int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (strncmp(argv[i], "--", 2) != 0)
            return tk__refuse_flag(table, tk__format("\"%s\" is not a flag", argv[i]));
        const char *name = argv[i] + 2;
        size_t length = strcspn(name, "=");
        const tk__flag_rule *rule = tk__match_flag(table, name, length);
        const char *value = name[length] ? name + length + 1 : NULL;
        if (!value && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0)
            value = argv[++i];
        if (!rule || !tk__set_flag(table, rule, value))
            return false;
    }
    return true;
}

TK_API bool tk_parse_flags(int argc, char **argv, const tk_flags_desc *desc, int *exit_status) {
    TK__OPTIONS(tk_flags_desc, options, desc);
    TK__OPTIONS(tk__flag_table, table, NULL);
    argc = argv ? argc : 0;
    table.program = argc > 0 ? argv[0] : "program";
    for (const tk_flag *flag = options.flags; flag < options.flags + TK_MAX_FLAGS && flag->name;
         flag++) {
        double high = flag->integer ? INT_MAX : DBL_MAX;
        tk__add_flag(&table, NULL, NULL, flag->positive ? DBL_MIN : -high, high)->flag = *flag;
    }
    if (options.run)
        tk__add_common_flags(&table, options.run);
    bool wants_help = false;
    for (int i = 1; i < argc; i++)
        wants_help = wants_help || tk__is_among(argv[i], "--help|-h");
    if (wants_help)
        tk__print_flag_help(&table, options.about);
    bool goes_on = !wants_help && tk__read_arguments(&table, argc, argv);
    // Epochs that the user asks for win over steps that are only the program's default.
    if (options.run && table.has_epochs && !table.has_steps)
        options.run->max_steps = 0;
    if (exit_status)
        *exit_status = goes_on || wants_help ? 0 : 2;
    return goes_on;
}

// ===== config/run.h ==============================================================================
// From the common flags to a trainer's desc.

typedef struct tk__run_times {
    tk__object object;
    char duration[32];
    char eval_interval[32];
} tk__run_times;

TK__PRIVATE void tk__write_duration(tk_context *tk, const tk_run_flags *run,
                                    const tk_loader_desc *train, tk__run_times *times) {
    double epochs = tk__double_or(run->num_train_epochs, 1);
    if (run->max_steps > 0) {
        snprintf(times->duration, sizeof times->duration, "%dba", run->max_steps);
    } else if (epochs == floor(epochs)) {
        snprintf(times->duration, sizeof times->duration, "%.0fep", epochs);
    } else {
        tk_loader *loader = tk__new_loader(tk, train, "the training set");
        snprintf(times->duration, sizeof times->duration, "%.0fba",
                 ceil(epochs * (double)tk_batch_count(loader)));
        tk_release(loader);
    }
}

TK_API void tk_apply_flags(tk_context *tk, const tk_run_flags *run, tk_trainer_desc *desc) {
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, run && desc, "the flags or the trainer's desc"))
        return;
    tk__run_times *times = TK__NEW_OBJECT(tk, tk__run_times, NULL);
    if (!times)
        return;
    desc->train.batch_size = run->per_device_train_batch_size;
    desc->train.drop_last = run->dataloader_drop_last;
    desc->train.workers = run->dataloader_num_workers;
    desc->eval.batch_size = run->per_device_eval_batch_size;
    desc->eval.workers = run->dataloader_num_workers;
    tk__write_duration(tk, run, &desc->train, times);
    desc->duration = times->duration;
    snprintf(times->eval_interval, sizeof times->eval_interval, "%dba", run->eval_steps);
    if (run->eval_steps > 0)
        desc->eval_interval = times->eval_interval;
    tk_adamw_desc adamw = {run->learning_rate, run->adam_beta1,   run->adam_beta2,
                           run->adam_epsilon,  run->weight_decay, true};
    desc->optimizer = tk_adamw(tk, &adamw);
}

#endif // TRAINKIT_IMPLEMENTATION
