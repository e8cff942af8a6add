// The plain ops in ONNX. Each function translates the node in hand, and returns its result.
#pragma once

#include "models/export/onnx_constants.h"

TK__PRIVATE int tk__operand(const tk__translation *t, int input) {
    int value = t->node->inputs[input];
    return value == TK__ABSENT ? TK__ONNX_NONE : t->ids[value];
}

TK__PRIVATE const tk__graph_value *tk__operand_value(const tk__translation *t, int input) {
    return &t->graph->values[t->node->inputs[input]];
}

TK__PRIVATE int tk__operand_rank(const tk__translation *t, int input) {
    return tk__operand_value(t, input)->shape.rank;
}

// An op on x and a float.
TK__PRIVATE int tk__onnx_with(tk__onnx *onnx, const char *type, int x, double value) {
    return tk__onnx_op2(onnx, type, x, tk__onnx_float(onnx, value));
}

// An op on x and an optional operand, without which it does nothing.
TK__PRIVATE int tk__onnx_maybe(tk__onnx *onnx, const char *type, int x, int operand) {
    return operand != TK__ONNX_NONE ? tk__onnx_op2(onnx, type, x, operand) : x;
}

// An op whose second input lists axes.
TK__PRIVATE int tk__onnx_on_axes(tk__onnx *onnx, const char *type, int x, tk_axes axes) {
    return tk__onnx_op2(onnx, type, x, tk__onnx_list(onnx, axes));
}

// An op with the attribute "axis".
TK__PRIVATE int tk__onnx_along(tk__onnx *onnx, const char *type, int x, int second, int axis) {
    int y = tk__onnx_op2(onnx, type, x, second);
    tk__onnx_set_int(onnx, "axis", axis);
    return y;
}

TK__PRIVATE int tk__onnx_transpose(tk__onnx *onnx, int x, tk_axes order) {
    if (order.rank < 2)
        return x;
    int y = tk__onnx_op1(onnx, "Transpose", x);
    tk__onnx_set_ints(onnx, "perm", order.dims, order.rank);
    return y;
}

// No axes means all. At this opset, only ReduceSum takes them as an input.
TK__PRIVATE int tk__onnx_reduce(tk__onnx *onnx, const char *type, int x, tk_axes axes, bool keeps) {
    bool takes_input = axes.rank > 0 && strcmp(type, "ReduceSum") == 0;
    int y = takes_input ? tk__onnx_on_axes(onnx, type, x, axes) : tk__onnx_op1(onnx, type, x);
    if (axes.rank > 0 && !takes_input)
        tk__onnx_set_ints(onnx, "axes", axes.dims, axes.rank);
    tk__onnx_set_int(onnx, "keepdims", keeps);
    return y;
}

TK__PRIVATE int tk__onnx_slice(tk__onnx *onnx, int x, int axis, int64_t begin, int64_t end) {
    int inputs[] = {x, tk__onnx_list(onnx, TK_SHAPE(begin)), 0, 0};
    inputs[2] = tk__onnx_list(onnx, TK_SHAPE(end));
    inputs[3] = tk__onnx_list(onnx, TK_AXES(axis));
    return tk__onnx_node(onnx, "Slice", inputs, TK__COUNT_OF(inputs));
}

// An optional vector [C], shaped to broadcast against [N, C, ...] of that rank.
TK__PRIVATE int tk__onnx_per_channel(tk__onnx *onnx, int vector, int rank) {
    tk_shape shape = tk__with_rank(tk__scalar_shape(), rank - 1);
    shape.dims[0] = -1;
    return vector != TK__ONNX_NONE ? tk__onnx_reshape(onnx, vector, shape) : vector;
}

TK__PRIVATE int tk__onnx_function(tk__onnx *onnx, tk__function function, int x) {
    if (function.kind == TK__POW)
        return tk__onnx_with(onnx, "Pow", x, (double)function.parameter);
    if (function.kind == TK__CLAMP) {
        int low = tk__onnx_float(onnx, (double)function.parameter);
        return tk__onnx_op3(onnx, "Clip", x, low,
                            tk__onnx_float(onnx, (double)function.upper_bound));
    }
    if (function.kind == TK__LEAKY_RELU) {
        int y = tk__onnx_op1(onnx, "LeakyRelu", x);
        tk__onnx_set_float(onnx, "alpha", (double)function.parameter);
        return y;
    }
    if (function.kind == TK__ABS)
        return tk__onnx_op1(onnx, "Abs", x);
    static const char *const types[] = {"Exp", "Log", "Sqrt"};
    return tk__onnx_op1(onnx, types[function.kind], x);
}

// x * (1 + curve) / 2, where the curve is erf(x / sqrt(2)) or its approximation.
TK__PRIVATE int tk__onnx_gelu(tk__onnx *onnx, int x, bool approximates) {
    int curve;
    if (approximates) {
        int cubic = tk__onnx_with(onnx, "Mul", tk__onnx_with(onnx, "Pow", x, 3), 0.044715);
        curve = tk__onnx_with(onnx, "Mul", tk__onnx_op2(onnx, "Add", x, cubic), 0.7978845608028654);
    } else {
        curve = tk__onnx_with(onnx, "Div", x, sqrt(2));
    }
    curve = tk__onnx_with(onnx, "Add", tk__onnx_op1(onnx, approximates ? "Tanh" : "Erf", curve), 1);
    return tk__onnx_with(onnx, "Mul", tk__onnx_op2(onnx, "Mul", x, curve), 0.5);
}

TK__PRIVATE int tk__onnx_activation(tk__onnx *onnx, tk_activation activation, int x) {
    const tk__function relu6 = {TK__CLAMP, 0, 6};
    const tk__function leaky = {TK__LEAKY_RELU, TK__LEAKY_SLOPE, 0};
    switch (activation) {
    case TK_ACTIVATION_RELU:
        return tk__onnx_op1(onnx, "Relu", x);
    case TK_ACTIVATION_SIGMOID:
        return tk__onnx_op1(onnx, "Sigmoid", x);
    case TK_ACTIVATION_TANH:
        return tk__onnx_op1(onnx, "Tanh", x);
    case TK_ACTIVATION_GELU:
    case TK_ACTIVATION_GELU_TANH:
        return tk__onnx_gelu(onnx, x, activation == TK_ACTIVATION_GELU_TANH);
    case TK_ACTIVATION_SILU:
        return tk__onnx_op2(onnx, "Mul", x, tk__onnx_op1(onnx, "Sigmoid", x));
    case TK_ACTIVATION_RELU6:
    case TK_ACTIVATION_LEAKY_RELU:
        return tk__onnx_function(onnx, activation == TK_ACTIVATION_RELU6 ? relu6 : leaky, x);
    }
    return TK__ONNX_NONE;
}

TK__PRIVATE int tk__translate_compare(tk__translation *t) {
    static const char *const types[] = {"Equal",       "Equal",   "Less",
                                        "LessOrEqual", "Greater", "GreaterOrEqual"};
    tk_comparison comparison = t->node->settings.comparison;
    int y = tk__onnx_op2(&t->onnx, types[comparison], tk__operand(t, 0), tk__operand(t, 1));
    if (comparison == TK_COMPARE_NOT_EQUAL)
        y = tk__onnx_op1(&t->onnx, "Not", y);
    return tk__onnx_cast(&t->onnx, y, TK__ONNX_INT64);
}

TK__PRIVATE int tk__translate_reduce(tk__translation *t, const char *type) {
    const tk__reduce_settings *reduce = &t->node->settings.reduce;
    tk_axes axes = TK__ZERO;
    for (int axis = 0; axis < TK_MAX_RANK; axis++) {
        if (reduce->is_reduced[axis])
            axes.dims[axes.rank++] = axis;
    }
    return tk__onnx_reduce(&t->onnx, type, tk__operand(t, 0), axes, reduce->keepdim);
}

TK__PRIVATE int tk__translate_reshape(tk__translation *t) {
    int result = t->node->outputs[0];
    bool may_be_empty = false;
    for (int probe = 0; probe < t->probes.count; probe++)
        may_be_empty =
            may_be_empty || tk__count(&t->probes.graphs[probe].values[result].shape) == 0;
    int shape = tk__follow_shape(t, result, !may_be_empty);
    int y = tk__onnx_op2(&t->onnx, "Reshape", tk__operand(t, 0), shape);
    if (may_be_empty)
        tk__onnx_set_int(&t->onnx, "allowzero", 1);
    return y;
}

TK__PRIVATE int tk__translate_permute(tk__translation *t) {
    tk_axes order = {tk__operand_rank(t, 0), {0}};
    memcpy(order.dims, t->node->settings.order, sizeof order.dims);
    return tk__onnx_transpose(&t->onnx, tk__operand(t, 0), order);
}

TK__PRIVATE int tk__translate_slice(tk__translation *t) {
    const tk__slice_settings *slice = &t->node->settings.slice;
    int inputs[5] = {tk__operand(t, 0), TK__FOLLOW_SETTING(t, slice.begin)};
    inputs[2] = TK__FOLLOW_SETTING(t, slice.end);
    inputs[3] = tk__onnx_list(&t->onnx, TK_AXES(slice->axis));
    inputs[4] = tk__onnx_list(&t->onnx, TK_SHAPE(tk__min(slice->step, TK__MAX_ELEMENTS)));
    return tk__onnx_node(&t->onnx, "Slice", inputs, TK__COUNT_OF(inputs));
}

TK__PRIVATE int tk__translate_concat(tk__translation *t) {
    int count = t->node->input_count;
    int *parts = TK__NEW(t->tk, int, count);
    for (int i = 0; parts && i < count; i++)
        parts[i] = tk__operand(t, i);
    int y = parts ? tk__onnx_concat(&t->onnx, parts, count, t->node->settings.axis) : TK__ONNX_NONE;
    tk__free(t->tk, parts);
    return y;
}

// The pads are what comes before each axis, and then what comes after each.
TK__PRIVATE int tk__translate_pad(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    const tk__pad_settings *pad = &t->node->settings.pad;
    int rank = tk__operand_rank(t, 0);
    int zero = rank > 1 ? tk__onnx_list(onnx, TK_SHAPE(0)) : TK__ONNX_NONE;
    int pads[2 * TK_MAX_RANK];
    for (int i = 0; i < TK__COUNT_OF(pads); i++)
        pads[i] = zero;
    pads[pad->axis] = TK__FOLLOW_SETTING(t, pad.before);
    pads[rank + pad->axis] = TK__FOLLOW_SETTING(t, pad.after);
    int value = tk__operand_value(t, 0)->dtype == TK_DTYPE_F32
                    ? tk__onnx_float(onnx, pad->value)
                    : tk__onnx_int(onnx, (int64_t)pad->value);
    return tk__onnx_op3(onnx, "Pad", tk__operand(t, 0), tk__onnx_concat(onnx, pads, 2 * rank, 0),
                        value);
}

TK__PRIVATE int tk__translate_matmul(tk__translation *t) {
    int operands[] = {tk__operand(t, 0), tk__operand(t, 1)};
    for (int i = 0; i < 2; i++) {
        if (!t->node->settings.transposes[i])
            continue;
        tk_axes order = tk__identity_order(tk__operand_rank(t, i));
        order.dims[order.rank - 2]++;
        order.dims[order.rank - 1]--;
        operands[i] = tk__onnx_transpose(&t->onnx, operands[i], order);
    }
    return tk__onnx_node(&t->onnx, "MatMul", operands, 2);
}

TK__PRIVATE int tk__translate_linear(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    if (tk__operand_rank(t, 0) == 2) {
        int y = tk__onnx_op3(onnx, "Gemm", tk__operand(t, 0), tk__operand(t, 1), tk__operand(t, 2));
        tk__onnx_set_int(onnx, "transB", 1);
        return y;
    }
    int weight = tk__onnx_transpose(onnx, tk__operand(t, 1), TK_AXES(1, 0));
    int product = tk__onnx_op2(onnx, "MatMul", tk__operand(t, 0), weight);
    return tk__onnx_maybe(onnx, "Add", product, tk__operand(t, 2));
}
