// Making tensors, and reading and writing their values.
#pragma once

#include "kernels/elementwise.h"
#include "tensor/rearrange.h"

TK__PRIVATE tk__tensor *tk__from_array(tk_context *tk, tk_dtype dtype, const void *values,
                                       tk_shape shape) {
    tk__tensor *x = tk__new_tensor(tk, dtype, shape, TK__ROW_MAJOR);
    if (x && tk__numel(x) > 0 && tk__check_given(tk, values != NULL, "the array of values"))
        memcpy(x->data, values, (size_t)tk__values_to_fill(tk, &shape) * sizeof(float));
    return x;
}

TK_API tk_tensor tk_from_floats(tk_context *tk, const float *values, tk_shape shape) {
    tk_scope op = tk__op_begin(tk, __func__);
    TK__TRACE(tk, TK__OP_CONSTANT, tk__no_settings, TK_NO_TENSOR);
    return tk__op_end(tk, op, tk__from_array(tk, TK_DTYPE_F32, values, shape));
}

TK_API tk_tensor tk_from_ints(tk_context *tk, const int32_t *values, tk_shape shape) {
    tk_scope op = tk__op_begin(tk, __func__);
    TK__TRACE(tk, TK__OP_CONSTANT, tk__no_settings, TK_NO_TENSOR);
    return tk__op_end(tk, op, tk__from_array(tk, TK_DTYPE_I32, values, shape));
}

TK__PRIVATE tk__tensor *tk__full(tk_context *tk, tk_shape shape, float value) {
    tk__tensor *x = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    float *values = tk__values(x);
    for (int64_t left = x ? tk__values_to_fill(tk, &shape) : 0; left > 0; left--)
        *values++ = value;
    return x;
}

TK_API tk_tensor tk_full(tk_context *tk, tk_shape shape, float value) {
    tk_scope op = tk__op_begin(tk, __func__);
    TK__TRACE(tk, TK__OP_CONSTANT, tk__no_settings, TK_NO_TENSOR);
    return tk__op_end(tk, op, tk__full(tk, shape, value));
}

TK__PRIVATE tk__tensor *tk__random_tensor(tk_context *tk, tk__stream stream,
                                          float (*draw)(uint64_t, int64_t), tk_shape shape,
                                          float offset, float scale) {
    tk__tensor *x = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    bool stays_unset = x && tk->allowance && tk->allowance->leaves_weights_unset &&
                       shape.rank >= 2 && stream == TK__STREAM_WEIGHTS;
    if (x && !stays_unset && !tk__only_counts(tk))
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

TK_API double tk_random(tk_context *tk) {
    if (!tk__enter(tk, __func__) ||
        !tk__check(tk, !tk->tracer, TK_ERR_ARGUMENT, "a random number cannot be exported"))
        return 0;
    return (double)(tk__next_key(tk, TK__STREAM_OPS) >> 11) / 9007199254740992.0; // 2^53
}

// Starts a public function that looks at one tensor.
TK__PRIVATE tk__tensor *tk__enter_tensor(tk_context *tk, tk_tensor x, const char *call) {
    return tk__enter(tk, call) ? tk__argument(tk, x, "the tensor") : NULL;
}

// The whole of one that asks only for the shape or the type.
TK__PRIVATE const tk__tensor *tk__described(tk_context *tk, tk_tensor x, const char *call) {
    const tk__tensor *tensor =
        tk__enter(tk, call) ? tk__unread_argument(tk, x, "the tensor") : NULL;
    tk__leave(tk);
    return tensor;
}

TK_API tk_shape tk_shape_of(tk_context *tk, tk_tensor x) {
    const tk__tensor *tensor = tk__described(tk, x, __func__);
    return tensor ? tensor->shape : tk__scalar_shape();
}

TK_API tk_dtype tk_dtype_of(tk_context *tk, tk_tensor x) {
    const tk__tensor *tensor = tk__described(tk, x, __func__);
    return tensor ? tensor->dtype : TK_DTYPE_F32;
}

TK_API int64_t tk_numel(tk_context *tk, tk_tensor x) {
    const tk__tensor *tensor = tk__described(tk, x, __func__);
    return tensor ? tk__numel(tensor) : 0;
}

// Stored element number `index`, of either type.
TK__PRIVATE double tk__element(const tk__tensor *x, int64_t index) {
    return x->dtype == TK_DTYPE_F32 ? (double)tk__values(x)[index]
                                    : (double)((const int32_t *)x->data)[index];
}

// A tensor whose values the program is about to see. An export could not follow what it does then.
TK__PRIVATE const tk__tensor *tk__exposed(tk_context *tk, const tk__tensor *x) {
    if (x && tk->tracer)
        tk->tracer->read(tk, x);
    return tk_failed(tk) ? NULL : x;
}

TK_API double tk_item(tk_context *tk, tk_tensor x) {
    const tk__tensor *tensor = tk__exposed(tk, tk__enter_tensor(tk, x, __func__));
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
    return tk__values(tk__snapshot(tk, tk__exposed(tk, tk__float_argument(tk, x, "the tensor"))));
}

TK_API const int32_t *tk_ints(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return NULL;
    const tk__tensor *snapshot =
        tk__snapshot(tk, tk__exposed(tk, tk__typed_argument(tk, x, TK_DTYPE_I32, "the tensor")));
    return snapshot ? (const int32_t *)snapshot->data : NULL;
}

// `values` has the shape, type and layout of `x`.
TK__PRIVATE void tk__take_values(tk_context *tk, tk__tensor *x, const tk__tensor *values) {
    void *data = tk__share(values->data);
    tk__free(tk, x->data);
    x->data = data;
    x->has_changed = true;
}

TK_API void tk_assign(tk_context *tk, tk_tensor x, tk_tensor values) {
    tk_scope scope = tk__op_begin(tk, __func__);
    tk__tensor *target = tk__argument(tk, x, "the target");
    tk__tensor *source =
        target ? tk__typed_argument(tk, values, target->dtype, "the source") : NULL;
    if (!source || !tk__check_has_shape(tk, source, &target->shape, "the source"))
        return;
    if (!tk__check(tk, !tk->tracer, TK_ERR_ARGUMENT, "a change in place cannot be exported"))
        return;
    source = tk__in_layout(tk, tk__detached(tk, source), target->layout);
    if (source)
        tk__take_values(tk, target, source);
    tk_scope_end(tk, scope);
}
