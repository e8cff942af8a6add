// The ops that a C export writes as plain loops: elementwise ones, reductions and copies.
#pragma once

#include "models/export/c_program.h"
#include "tensor/slicing.h"

// Sets each element #0 of the result from those of the inputs, #1 and #2, which broadcast.
TK__PRIVATE void tk__c_elementwise(tk__c_program *program, const tk__graph_node *node,
                                   const char *expression) {
    const tk_shape *shape = tk__c_shape(program, node->outputs[0]);
    tk__c_walk walks[3];
    walks[0] = tk__c_walk_of(tk__c_result(program, node->input_count), shape, shape->rank);
    for (int i = 0; i < node->input_count; i++)
        walks[1 + i] = tk__c_walk_of(tk__c_array(program, node->inputs[i]),
                                     tk__c_shape(program, node->inputs[i]), shape->rank);
    tk__c_loop(program, shape, tk__format("#0 = %s", expression).text, walks,
               1 + node->input_count);
}

TK__PRIVATE void tk__c_activation(tk__c_program *program, const tk__graph_node *node) {
    static const char *const expressions[] = {
        // in the order of tk_activation
        "#1 < 0 ? 0 : #1",
        "sigmoid(#1)",
        "tanhf(#1)",
        "0.5f * #1 * (1 + erff(0.707106781f * #1))",
        "#1 * sigmoid(1.59576912f * #1 * (1 + 0.044715f * #1 * #1))",
        "#1 * sigmoid(#1)",
        "#1 < 0 ? 0 : #1 > 6 ? 6 : #1",
        "#1 < 0 ? 0.01f * #1 : #1",
    };
    const char *expression = expressions[node->settings.activation];
    if (strstr(expression, "sigmoid"))
        program->needs[TK__C_SIGMOID] = true;
    tk__c_elementwise(program, node, expression);
}

TK__PRIVATE tk__text tk__c_function(const tk__function *function) {
    static const char *const names[] = {"expf", "logf", "sqrtf"};
    tk__text parameter = tk__c_float(function->parameter);
    tk__text bound = tk__c_float(function->upper_bound);
    if (function->kind == TK__POW)
        return tk__format("powf(#1, %s)", parameter.text);
    if (function->kind == TK__CLAMP)
        return tk__format("#1 < %s ? %s : #1 > %s ? %s : #1", parameter.text, parameter.text,
                          bound.text, bound.text);
    if (function->kind == TK__LEAKY_RELU)
        return tk__format("#1 < 0 ? %s * #1 : #1", parameter.text);
    if (function->kind == TK__ABS)
        return tk__format("fabsf(#1)");
    return tk__format("%s(#1)", names[function->kind]);
}

TK__PRIVATE void tk__c_reduce(tk__c_program *program, const tk__graph_node *node) {
    const tk_shape *shape = tk__c_shape(program, node->inputs[0]);
    tk_shape kept = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        kept.dims[axis] = node->settings.reduce.is_reduced[axis] ? 1 : shape->dims[axis];
    int64_t size = tk__count(&kept);
    bool is_max = node->kind == TK__OP_MAX;
    tk__text y = tk__c_result(program, 0);
    tk__c_walk walks[2] = {tk__c_walk_of(y, &kept, kept.rank),
                           tk__c_walk_of(tk__c_array(program, node->inputs[0]), shape, kept.rank)};
    tk__c_each(program, y, size, is_max ? "#0 = -INFINITY" : "#0 = 0");
    tk__c_loop(program, shape, is_max ? "#0 = #1 > #0 || isnan(#1) ? #1 : #0" : "#0 += #1", walks,
               2);
    if (node->kind == TK__OP_MEAN)
        tk__c_each(program, y, size,
                   tk__format("#0 /= %d.0f", (int)(tk__count(shape) / size)).text);
}

// A permutation or a slice: the result in order, from the input in other strides.
TK__PRIVATE void tk__c_pick(tk__c_program *program, const tk__graph_node *node) {
    const tk_shape *from = tk__c_shape(program, node->inputs[0]);
    const tk_shape *shape = tk__c_shape(program, node->outputs[0]);
    tk_shape strides = tk__strides(from);
    tk__c_walk walks[2] = {tk__c_walk_of(tk__c_result(program, 0), shape, shape->rank),
                           tk__c_walk_of(tk__c_array(program, node->inputs[0]), from, shape->rank)};
    if (node->kind == TK__OP_PERMUTE) {
        for (int axis = 0; axis < shape->rank; axis++)
            walks[1].strides.dims[axis] = strides.dims[node->settings.order[axis]];
    } else {
        const tk__slice_settings *slice = &node->settings.slice;
        int64_t length = from->dims[slice->axis];
        walks[1].offset = tk__clip_index(slice->begin, length) * strides.dims[slice->axis];
        walks[1].strides.dims[slice->axis] *= tk__min(slice->step, length);
    }
    tk__c_loop(program, shape, "#0 = #1", walks, 2);
}

// Concatenation or padding: each input in order, to its place in the result.
TK__PRIVATE void tk__c_place(tk__c_program *program, const tk__graph_node *node) {
    const tk_shape *shape = tk__c_shape(program, node->outputs[0]);
    bool pads = node->kind == TK__OP_PAD;
    int axis = pads ? (int)node->settings.pad.axis : node->settings.axis;
    int64_t start = pads ? node->settings.pad.before : 0;
    tk__c_walk walks[2];
    walks[0] = tk__c_walk_of(tk__c_result(program, 0), shape, shape->rank);
    if (pads)
        tk__c_each(program, walks[0].array, tk__count(shape),
                   tk__format("#0 = %s", tk__c_float((float)node->settings.pad.value).text).text);
    for (int i = 0; i < node->input_count; i++) {
        const tk_shape *part = tk__c_shape(program, node->inputs[i]);
        walks[0].offset = start * walks[0].strides.dims[axis];
        walks[1] = tk__c_walk_of(tk__c_array(program, node->inputs[i]), part, shape->rank);
        tk__c_loop(program, part, "#0 = #1", walks, 2);
        start += part->dims[axis];
    }
}

// [..., inner] x [inner, columns], as loops over [rows, columns, inner].
TK__PRIVATE void tk__c_matmul(tk__c_program *program, const tk__graph_node *node) {
    const tk_shape *b = tk__c_shape(program, node->inputs[1]);
    if (b->rank != 2 || node->settings.transposes[0]) {
        tk__c_refuse(program, " with transpose_a, or unless b is a matrix");
        return;
    }
    bool is_transposed = node->settings.transposes[1];
    int64_t inner = b->dims[is_transposed];
    int64_t columns = b->dims[!is_transposed];
    tk_shape shape = TK_SHAPE(tk__c_count(program, node->inputs[0]) / inner, columns, inner);
    tk__c_walk walks[] = {
        {tk__c_result(program, 0), TK_SHAPE(columns, 1, 0), 0},
        {tk__c_array(program, node->inputs[0]), TK_SHAPE(inner, 0, 1), 0},
        {tk__c_array(program, node->inputs[1]),
         TK_SHAPE(0, is_transposed ? inner : 1, is_transposed ? 1 : columns), 0},
    };
    tk__c_each(program, walks[0].array, shape.dims[0] * columns, "#0 = 0");
    tk__c_loop(program, &shape, "#0 += #1 * #2", walks, 3);
}
