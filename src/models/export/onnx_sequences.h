// Attention, rotary positions and recurrent layers in ONNX.
#pragma once

#include "models/export/onnx_ops.h"

// offset, offset + 1, ... for each step of an operand [B, T, features], as a column [T, 1].
TK__PRIVATE int tk__translate_steps(tk__translation *t, int input, int offset) {
    tk__onnx *onnx = &t->onnx;
    int length = tk__follow_size(t, tk__sizes_of(t, t->node->inputs[input], 1));
    int steps = tk__onnx_maybe(onnx, "Add", tk__onnx_range(onnx, length), offset);
    return tk__onnx_on_axes(onnx, "Unsqueeze", steps, TK_AXES(1));
}

// An operand [B, T, own_heads * width] as [B, heads, T, width], each head repeated for its group.
TK__PRIVATE int tk__translate_heads(tk__translation *t, int input, int64_t own_heads) {
    tk__onnx *onnx = &t->onnx;
    int heads = t->node->settings.attention.heads;
    int64_t width = tk__fixed_size(t, t->node->inputs[input], 2) / own_heads;
    int x = tk__onnx_reshape(onnx, tk__operand(t, input), TK_SHAPE(0, 0, own_heads, width));
    x = tk__onnx_transpose(onnx, x, TK_AXES(0, 2, 1, 3));
    if (own_heads == heads)
        return x;
    int sources = tk__onnx_range(onnx, tk__onnx_list(onnx, TK_SHAPE(heads)));
    sources = tk__onnx_op2(onnx, "Div", sources, tk__onnx_int(onnx, heads / own_heads));
    return tk__onnx_gather(onnx, x, sources, 1);
}

// Softmax over the keys that each query may see, for scores [B, heads, T, S].
TK__PRIVATE int tk__translate_attention_weights(tk__translation *t, int scores) {
    tk__onnx *onnx = &t->onnx;
    int bias = tk__operand(t, 3);
    int mask = tk__operand(t, 4);
    bool is_causal = t->node->settings.attention.causal;
    if (!is_causal && bias == TK__ONNX_NONE && mask == TK__ONNX_NONE)
        return tk__onnx_op1(onnx, "Softmax", scores);
    int hidden = tk__onnx_float(onnx, -INFINITY);
    scores = tk__onnx_maybe(onnx, "Add", scores, bias);
    if (is_causal) {
        int queries = tk__translate_steps(t, 0, TK__FOLLOW_SETTING(t, attention.query_offset));
        int keys =
            tk__onnx_transpose(onnx, tk__translate_steps(t, 1, TK__ONNX_NONE), TK_AXES(1, 0));
        int is_seen = tk__onnx_op2(onnx, "LessOrEqual", keys, queries);
        scores = tk__onnx_op3(onnx, "Where", is_seen, scores, hidden);
    }
    if (mask != TK__ONNX_NONE) {
        int is_seen = tk__onnx_on_axes(onnx, "Unsqueeze", mask, TK_AXES(1, 2));
        is_seen = tk__onnx_cast(onnx, is_seen, TK__ONNX_BOOL);
        scores = tk__onnx_op3(onnx, "Where", is_seen, scores, hidden);
    }
    int weights = tk__onnx_op1(onnx, "Softmax", scores);
    if (bias == TK__ONNX_NONE && mask == TK__ONNX_NONE)
        return weights;
    // A query that sees no key gets zeros, where Softmax has given NaN.
    int largest = tk__onnx_reduce(onnx, "ReduceMax", scores, TK_AXES(-1), true);
    int is_blind = tk__onnx_op2(onnx, "Equal", largest, hidden);
    return tk__onnx_op3(onnx, "Where", is_blind, tk__onnx_float(onnx, 0), weights);
}

TK__PRIVATE int tk__translate_attention(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    const tk__attention_settings *attention = &t->node->settings.attention;
    int64_t width = tk__operand_value(t, 0)->shape.dims[2] / attention->heads;
    int64_t key_heads = tk__operand_value(t, 1)->shape.dims[2] / width;
    int query = tk__translate_heads(t, 0, attention->heads);
    query = tk__onnx_with(onnx, "Mul", query, (double)attention->scale);
    int key = tk__onnx_transpose(onnx, tk__translate_heads(t, 1, key_heads), TK_AXES(0, 1, 3, 2));
    int weights = tk__translate_attention_weights(t, tk__onnx_op2(onnx, "MatMul", query, key));
    int y = tk__onnx_op2(onnx, "MatMul", weights, tk__translate_heads(t, 2, key_heads));
    y = tk__onnx_transpose(onnx, y, TK_AXES(0, 2, 1, 3));
    return tk__onnx_reshape(onnx, y, TK_SHAPE(0, 0, tk__fixed_size(t, t->node->outputs[0], 2)));
}

// The angles [T, 1, half]. Late positions need doubles until the whole turns are taken off.
TK__PRIVATE int tk__translate_angles(tk__translation *t, int64_t half) {
    tk__onnx *onnx = &t->onnx;
    const double whole_turn = 6.283185307179586;
    double *speeds = TK__NEW(t->tk, double, half);
    for (int64_t i = 0; speeds && i < half; i++)
        speeds[i] = pow(t->node->settings.rotary.base, -(double)i / (double)half);
    int y = tk__translate_steps(t, 0, TK__FOLLOW_SETTING(t, rotary.offset));
    y = tk__onnx_cast(onnx, y, TK__ONNX_DOUBLE);
    y = tk__onnx_op2(onnx, "Mul", y,
                     tk__onnx_constant(onnx, TK__ONNX_DOUBLE, TK_SHAPE(half), speeds));
    tk__free(t->tk, speeds);
    y = tk__onnx_op2(onnx, "Mod", y,
                     tk__onnx_constant(onnx, TK__ONNX_DOUBLE, tk__scalar_shape(), &whole_turn));
    tk__onnx_set_int(onnx, "fmod", 1);
    return tk__onnx_on_axes(onnx, "Unsqueeze", tk__onnx_cast(onnx, y, TK__ONNX_FLOAT), TK_AXES(1));
}

TK__PRIVATE int tk__translate_rotary(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    int heads = t->node->settings.rotary.heads;
    int64_t features = tk__fixed_size(t, t->node->inputs[0], 2);
    int64_t half = features / heads / 2;
    int angles = tk__translate_angles(t, half);
    int cosine = tk__onnx_op1(onnx, "Cos", angles);
    int sine = tk__onnx_op1(onnx, "Sin", angles);
    int x = tk__onnx_reshape(onnx, tk__operand(t, 0), TK_SHAPE(0, 0, heads, 2 * half));
    int halves[2];
    int turned[2];
    for (int i = 0; i < 2; i++)
        halves[i] = tk__onnx_slice(onnx, x, 3, i * half, (i + 1) * half);
    for (int i = 0; i < 2; i++) {
        int own = tk__onnx_op2(onnx, "Mul", halves[i], cosine);
        int other = tk__onnx_op2(onnx, "Mul", halves[1 - i], sine);
        turned[i] = tk__onnx_op2(onnx, i == 0 ? "Sub" : "Add", own, other);
    }
    return tk__onnx_reshape(onnx, tk__onnx_concat(onnx, turned, 2, 3), TK_SHAPE(0, 0, features));
}

// Weight number `part` of a level, for all directions: [directions, gates * hidden, ...]. The file
// keeps PyTorch's order of the gates, and the graph turns that into ONNX's.
TK__PRIVATE int tk__translate_gates(tk__translation *t, int level, int part) {
    tk__onnx *onnx = &t->onnx;
    const tk__stack_settings *stack = &t->node->settings.recurrent;
    tk_axes order = t->node->kind == TK__OP_LSTM ? TK_AXES(0, 3, 1, 2) : TK_AXES(1, 0, 2);
    int64_t rows = (int64_t)order.rank * stack->hidden;
    int directions[2] = {0, 0};
    for (int i = 0; i < stack->directions; i++) {
        int x = tk__operand(t, 4 + 4 * (level * stack->directions + i) + part);
        x = tk__onnx_reshape(onnx, x, TK_SHAPE(order.rank, -1));
        x = tk__onnx_gather(onnx, x, tk__onnx_list(onnx, order), 0);
        directions[i] =
            tk__onnx_reshape(onnx, x, part < 2 ? TK_SHAPE(1, rows, -1) : TK_SHAPE(1, rows));
    }
    return tk__onnx_concat(onnx, directions, stack->directions, 0);
}

// One level, from and to [T, N, features]. Its last states are appended to `states`.
TK__PRIVATE int tk__translate_level(tk__translation *t, int x, int lengths, int level,
                                    int states[2]) {
    tk__onnx *onnx = &t->onnx;
    const tk__stack_settings *stack = &t->node->settings.recurrent;
    bool is_lstm = t->node->kind == TK__OP_LSTM;
    int64_t directions = stack->directions;
    int inputs[] = {x, 0, 0, TK__ONNX_NONE, lengths, TK__ONNX_NONE, TK__ONNX_NONE};
    int weights[4] = {0};
    bool has_bias = tk__operand(t, 6) != TK__ONNX_NONE;
    for (int part = 0; part < (has_bias ? 4 : 2); part++)
        weights[part] = tk__translate_gates(t, level, part);
    inputs[1] = weights[0];
    inputs[2] = weights[1];
    if (has_bias)
        inputs[3] = tk__onnx_concat(onnx, weights + 2, 2, 1);
    for (int i = 0; i < 2; i++) {
        if (tk__operand(t, 2 + i) != TK__ONNX_NONE)
            inputs[5 + i] = tk__onnx_slice(onnx, tk__operand(t, 2 + i), 0, level * directions,
                                           (level + 1) * directions);
    }
    int y = tk__onnx_node(onnx, is_lstm ? "LSTM" : "GRU", inputs, is_lstm ? 7 : 6);
    int last[2] = {tk__onnx_add_output(onnx), 0};
    if (is_lstm)
        last[1] = tk__onnx_add_output(onnx);
    else
        tk__onnx_set_int(onnx, "linear_before_reset", 1);
    tk__onnx_set_int(onnx, "hidden_size", stack->hidden);
    tk__onnx_set_text(onnx, "direction", directions == 2 ? "bidirectional" : "forward");
    for (int i = 0; i < 2 && t->node->outputs[1 + i] != TK__ABSENT; i++)
        states[i] = level > 0 ? tk__onnx_along(onnx, "Concat", states[i], last[i], 0) : last[i];
    y = tk__onnx_transpose(onnx, y, TK_AXES(0, 2, 1, 3));
    return tk__onnx_reshape(onnx, y, TK_SHAPE(0, 0, directions * stack->hidden));
}

// A sequence of length 0 keeps the state that it started from. ONNX leaves that open.
TK__PRIVATE int tk__translate_last_state(tk__translation *t, int first, int last) {
    tk__onnx *onnx = &t->onnx;
    if (tk__operand(t, 1) == TK__ONNX_NONE)
        return last;
    int has_steps = tk__onnx_cast(onnx, tk__operand(t, 1), TK__ONNX_BOOL);
    has_steps = tk__onnx_on_axes(onnx, "Unsqueeze", has_steps, TK_AXES(1));
    return tk__onnx_op3(onnx, "Where", has_steps, last,
                        first != TK__ONNX_NONE ? first : tk__onnx_float(onnx, 0));
}

TK__PRIVATE int tk__translate_recurrent(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    int lengths = tk__operand(t, 1);
    if (lengths != TK__ONNX_NONE)
        lengths = tk__onnx_cast(onnx, lengths, TK__ONNX_INT32);
    int states[2] = {0, 0};
    int x = tk__onnx_transpose(onnx, tk__operand(t, 0), TK_AXES(1, 0, 2));
    for (int level = 0; level < t->node->settings.recurrent.layers; level++)
        x = tk__translate_level(t, x, lengths, level, states);
    for (int i = 0; i < 2 && t->node->outputs[1 + i] != TK__ABSENT; i++)
        tk__bind_value(t, t->node->outputs[1 + i],
                       tk__translate_last_state(t, tk__operand(t, 2 + i), states[i]));
    return tk__onnx_transpose(onnx, x, TK_AXES(1, 0, 2));
}
