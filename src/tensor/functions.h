// Functions of one value, applied to each element.
#pragma once

#include "kernels/elementwise.h"
#include "tensor/tape.h"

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

// Ends an op that is nothing but a function.
TK__PRIVATE tk_tensor tk__end_with_function(tk_context *tk, tk_scope op, tk__function_kind kind,
                                            float parameter, float upper_bound, tk_tensor x) {
    tk__function function = {kind, parameter, upper_bound};
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    TK__TRACE(tk, TK__OP_FUNCTION, function, x);
    return tk__op_end(tk, op, tk__apply_function(tk, function, input));
}

TK_API tk_tensor tk_abs(tk_context *tk, tk_tensor x) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__end_with_function(tk, op, TK__ABS, 0, 0, x);
}

TK_API tk_tensor tk_exp(tk_context *tk, tk_tensor x) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__end_with_function(tk, op, TK__EXP, 0, 0, x);
}

TK_API tk_tensor tk_log(tk_context *tk, tk_tensor x) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__end_with_function(tk, op, TK__LOG, 0, 0, x);
}

TK_API tk_tensor tk_sqrt(tk_context *tk, tk_tensor x) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__end_with_function(tk, op, TK__SQRT, 0, 0, x);
}

TK_API tk_tensor tk_pow(tk_context *tk, tk_tensor x, float exponent) {
    tk_scope op = tk__op_begin(tk, __func__);
    if (!tk__check_range(tk, "the exponent", exponent, -TK__MAX_EXPONENT, TK__MAX_EXPONENT))
        return TK_NO_TENSOR;
    return tk__end_with_function(tk, op, TK__POW, exponent, 0, x);
}

TK_API tk_tensor tk_leaky_relu(tk_context *tk, tk_tensor x, float slope) {
    tk_scope op = tk__op_begin(tk, __func__);
    if (!tk__check_range(tk, "the slope", slope, -FLT_MAX, FLT_MAX))
        return TK_NO_TENSOR;
    return tk__end_with_function(tk, op, TK__LEAKY_RELU, slope, 0, x);
}

TK_API tk_tensor tk_clamp(tk_context *tk, tk_tensor x, const tk_clamp_desc *desc) {
    TK__OPTIONS(tk_clamp_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    double low = tk__optional_or(options.min, -INFINITY);
    double high = tk__optional_or(options.max, INFINITY);
    if (!tk__check(tk, low <= high, TK_ERR_ARGUMENT, "min is %g, but must be at most max, %g", low,
                   high))
        return TK_NO_TENSOR;
    return tk__end_with_function(tk, op, TK__CLAMP, (float)low, (float)high, x);
}
