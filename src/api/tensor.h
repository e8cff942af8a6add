// Tensors, their scopes and their gradients.
#pragma once

#include "api/context.h"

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
    TK_DTYPE_U8,
    TK_DTYPE_U16,
    TK_DTYPE_U32,
    TK_DTYPE_U64,
    TK_DTYPE_BOOL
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

/// A tensor filled with `value`. One of TK_SHAPE(1) serves as a constant in ops that broadcast.
TK_API tk_tensor tk_full(tk_context *tk, tk_shape shape, float value);

/// Uniform random values from `low` up to `high`.
TK_API tk_tensor tk_uniform(tk_context *tk, tk_shape shape, float low, float high);

/// Normally distributed random values.
TK_API tk_tensor tk_normal(tk_context *tk, tk_shape shape, float mean, float deviation);

/// One uniform number, at least 0 and below 1, for your own code: (int)(tk_random(tk) * n) picks
/// one of n. It follows the context's seed, and checkpoints resume it. Zero after a failure.
TK_API double tk_random(tk_context *tk);

/// The shape of `x`. Images are [N, C, H, W].
TK_API tk_shape tk_shape_of(tk_context *tk, tk_tensor x);

/// TK_DTYPE_F32 or TK_DTYPE_I32.
TK_API tk_dtype tk_dtype_of(tk_context *tk, tk_tensor x);

/// The number of elements in `x`.
TK_API int64_t tk_numel(tk_context *tk, tk_tensor x);

/// The value of a tensor with one element, of either type. NaN after a failure.
TK_API double tk_item(tk_context *tk, tk_tensor x);

/// The values that `x` has now, in row-major order, valid until the innermost scope ends. NULL
/// after a failure.
TK_API const float *tk_floats(tk_context *tk, tk_tensor x);

/// The same for an integer tensor.
TK_API const int32_t *tk_ints(tk_context *tk, tk_tensor x);

/// Gives `x` the values of `values`, which has its shape and type. Not recorded on the tape.
TK_API void tk_assign(tk_context *tk, tk_tensor x, tk_tensor values);

/// Marks where a scope began.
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
