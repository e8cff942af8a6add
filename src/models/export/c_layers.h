// The layers of a C export: those that call kernels, and batch norm, which mostly vanishes.
#pragma once

#include "models/export/c_program.h"

// Element `i` of a constant that may be absent.
TK__PRIVATE double tk__c_constant_or(const tk__graph *graph, int value, int64_t i, double absent) {
    return value == TK__ABSENT ? absent : (double)((const float *)graph->values[value].data)[i];
}

// Whether all but the first of its inputs are known before the model runs.
TK__PRIVATE bool tk__c_has_fixed_weights(const tk__graph *graph, const tk__graph_node *node) {
    for (int i = 1; i < node->input_count; i++) {
        if (node->inputs[i] != TK__ABSENT && !graph->values[node->inputs[i]].data)
            return false;
    }
    return true;
}

// Batch norm after y = weight x + bias is a layer of that same form. This writes its weight
// [channels, ...] and its bias. Without a `layer` they are each channel's scale and shift.
TK__PRIVATE void tk__c_fold(tk__c_program *program, const tk__graph_node *layer,
                            const tk__graph_node *norm, tk__text names[2]) {
    const tk__graph *graph = program->graph;
    int weight = layer ? layer->inputs[1] : TK__ABSENT;
    int bias = layer ? layer->inputs[2] : TK__ABSENT;
    int64_t channels = tk__c_count(program, norm->inputs[3]);
    int64_t size = layer ? tk__c_count(program, weight) : channels;
    float *folded = tk__new_floats(program->tk, size + channels);
    names[0] = tk__format("folded%d_weight", program->node);
    names[1] = tk__format("folded%d_bias", program->node);
    if (!folded)
        return;
    for (int64_t c = 0; c < channels; c++) {
        double variance = tk__c_constant_or(graph, norm->inputs[4], c, 1);
        double scale = tk__c_constant_or(graph, norm->inputs[1], c, 1) /
                       sqrt(variance + norm->settings.norm.epsilon);
        double shift =
            tk__c_constant_or(graph, bias, c, 0) - tk__c_constant_or(graph, norm->inputs[3], c, 0);
        for (int64_t i = c * (size / channels); i < (c + 1) * (size / channels); i++)
            folded[i] = (float)(scale * tk__c_constant_or(graph, weight, i, 1));
        folded[size + c] = (float)(scale * shift + tk__c_constant_or(graph, norm->inputs[2], c, 0));
    }
    tk__c_add_floats(&program->constants, names[0].text, folded, size);
    tk__c_add_floats(&program->constants, names[1].text, folded + size, channels);
    tk__free(program->tk, folded);
}

// Names the weight and the bias of a linear layer or a convolution. A batch norm that alone reads
// its result is folded in, and then finds its own result made.
TK__PRIVATE void tk__c_layer_weights(tk__c_program *program, const tk__graph_node *node,
                                     tk__text names[2]) {
    const tk__graph *graph = program->graph;
    const tk__c_value *result = &program->values[node->outputs[0]];
    const tk__graph_node *user = result->uses == 1 && result->last_user < graph->node_count
                                     ? &graph->nodes[result->last_user]
                                     : NULL;
    if (user && user->kind == TK__OP_BATCH_NORM && tk__c_has_fixed_weights(graph, user) &&
        tk__c_has_fixed_weights(graph, node) &&
        (node->kind == TK__OP_CONV || tk__c_shape(program, node->outputs[0])->rank == 2)) {
        tk__c_fold(program, node, user, names);
        tk__c_keep(program, user->outputs[0], result->slot);
        return;
    }
    names[0] = tk__c_array(program, node->inputs[1]);
    names[1] = tk__c_array(program, node->inputs[2]);
}

TK__PRIVATE void tk__c_batch_norm(tk__c_program *program, const tk__graph_node *node) {
    if (!tk__c_has_fixed_weights(program->graph, node)) {
        tk__c_refuse(program, " with weights that depend on the input");
        return;
    }
    const tk_shape *shape = tk__c_shape(program, node->inputs[0]);
    tk__text names[2];
    tk__c_fold(program, NULL, node, names);
    tk__c_walk walks[4] = {tk__c_walk_of(tk__c_result(program, 1), shape, shape->rank),
                           tk__c_walk_of(tk__c_array(program, node->inputs[0]), shape, shape->rank),
                           tk__c_walk_along(names[0], 1), tk__c_walk_along(names[1], 1)};
    tk__c_loop(program, shape, "#0 = #1 * #2 + #3", walks, 4);
}

// Starts a call of a kernel whose first arguments are the result `y` and the node's first input.
TK__PRIVATE void tk__c_call(tk__c_program *program, tk__c_kernel kernel, const char *name,
                            tk__text y) {
    int x = program->graph->nodes[program->node].inputs[0];
    program->needs[kernel] = true;
    tk__c_print(&program->body, "    %s(%s, %s, ", name, y.text, tk__c_array(program, x).text);
}

TK__PRIVATE void tk__c_linear(tk__c_program *program, const tk__graph_node *node) {
    const int64_t *dims = tk__c_shape(program, node->inputs[1])->dims;
    tk__text weights[2];
    program->needs[TK__C_DOT] = true;
    tk__c_call(program, TK__C_LINEAR, "linear", tk__c_result(program, 0));
    tk__c_layer_weights(program, node, weights);
    tk__c_print(&program->body, "%s, %s, %d, %d, %d);\n", weights[0].text, weights[1].text,
                tk__c_count(program, node->inputs[0]) / (int)dims[1], (int)dims[1], (int)dims[0]);
}

// Writes the two axes of a node's window, and returns their name. A signal is an image of one row.
// An adaptive window has no settings, and so the size 0.
TK__PRIVATE tk__text tk__c_window(tk__c_program *program, const tk__graph_node *node) {
    const tk__window_settings *window = &node->settings.window;
    const tk_shape *x = tk__c_shape(program, node->inputs[0]);
    const tk_shape *y = tk__c_shape(program, node->outputs[0]);
    tk__text axes[2] = {tk__format("1, 1, 1, 1, 0, 1")};
    for (int i = 4 - x->rank; i < 2; i++) {
        int64_t in = x->dims[x->rank - 2 + i];
        int64_t out = y->dims[x->rank - 2 + i];
        if ((window->kernel[i] ? in + 2 * window->padding[i] : (in + 1) * out) > INT32_MAX)
            tk__c_refuse(program, ": its window is too large for 32 bits");
        axes[i] =
            tk__format("%d, %d, %d, %d, %d, %d", (int)in, (int)out, (int)window->kernel[i],
                       (int)window->stride[i], (int)window->padding[i], (int)window->dilation[i]);
    }
    tk__text name = tk__format("window%d", program->node);
    program->needs[TK__C_WINDOW] = true;
    tk__c_print(&program->constants, "static const axis %s[2] = {{%s}, {%s}};\n\n", name.text,
                axes[0].text, axes[1].text);
    return name;
}

TK__PRIVATE bool tk__c_check_one_sample(tk__c_program *program, const tk__graph_node *node) {
    if (tk__c_shape(program, node->inputs[0])->dims[0] != 1)
        tk__c_refuse(program, " where one sample has become several");
    return !tk_failed(program->tk);
}

TK__PRIVATE void tk__c_conv(tk__c_program *program, const tk__graph_node *node) {
    if (!tk__c_check_one_sample(program, node))
        return;
    tk__text weights[2];
    tk__c_call(program, TK__C_CONV, "conv", tk__c_result(program, 0));
    tk__c_layer_weights(program, node, weights);
    tk__c_print(&program->body, "%s, %s, %d, %d, %d, %s);\n", weights[0].text, weights[1].text,
                (int)tk__c_shape(program, node->inputs[0])->dims[1],
                (int)tk__c_shape(program, node->outputs[0])->dims[1],
                (int)node->settings.window.groups, tk__c_window(program, node).text);
}

TK__PRIVATE void tk__c_pool(tk__c_program *program, const tk__graph_node *node) {
    bool is_max = node->kind == TK__OP_MAX_POOL || node->kind == TK__OP_ADAPTIVE_MAX_POOL;
    bool counts_padding = node->kind == TK__OP_AVG_POOL && !node->settings.window.excludes_padding;
    tk__c_call(program, TK__C_POOL, "pool", tk__c_result(program, 0));
    tk__c_print(&program->body, "POOL_%s%s, %d, %s);\n", is_max ? "MAX" : "MEAN",
                counts_padding ? "_WITH_PADDING" : "",
                (int)tk__span(tk__c_shape(program, node->inputs[0]), 0, 2),
                tk__c_window(program, node).text);
}

TK__PRIVATE void tk__c_softmax(tk__c_program *program, const tk__graph_node *node) {
    const tk_shape *shape = tk__c_shape(program, node->inputs[0]);
    int axis = node->settings.axis;
    tk__c_call(program, TK__C_SOFTMAX, "softmax", tk__c_result(program, 1));
    tk__c_print(&program->body, "%d, %d, %d, %d);\n", (int)tk__span(shape, 0, axis),
                (int)shape->dims[axis], (int)tk__span(shape, axis + 1, shape->rank),
                node->kind == TK__OP_LOG_SOFTMAX);
}

// Layer, RMS and group norm.
TK__PRIVATE void tk__c_norm(tk__c_program *program, const tk__graph_node *node) {
    const tk_shape *shape = tk__c_shape(program, node->inputs[0]);
    bool has_groups = node->kind == TK__OP_GROUP_NORM;
    int axis = has_groups ? 1 : shape->rank - 1;
    int64_t rows = tk__span(shape, 0, axis) * (has_groups ? node->settings.norm.groups : 1);
    tk__text y = tk__c_result(program, tk__c_has_fixed_weights(program->graph, node));
    tk__c_call(program, TK__C_NORM, "normalise", y);
    tk__c_print(&program->body, "%d, %d, %s, %d);\n", (int)rows, (int)(tk__count(shape) / rows),
                tk__c_float((float)node->settings.norm.epsilon).text,
                node->kind != TK__OP_RMS_NORM);
    for (int i = 1; i < node->input_count; i++) {
        tk__c_walk walks[2] = {tk__c_walk_of(y, shape, shape->rank),
                               tk__c_walk_along(tk__c_array(program, node->inputs[i]), axis)};
        if (node->inputs[i] != TK__ABSENT)
            tk__c_loop(program, shape, i == 1 ? "#0 *= #1" : "#0 += #1", walks, 2);
    }
}

// The hidden state (0) or the cell state (1) of all levels and directions, set to where it starts.
TK__PRIVATE int tk__c_first_state(tk__c_program *program, const tk__graph_node *node, int which) {
    const tk__stack_settings *stack = &node->settings.recurrent;
    int size = stack->layers * stack->directions * stack->hidden;
    int slot = tk__c_new_slot(program, size);
    int given = node->inputs[2 + which];
    tk__c_keep(program, node->outputs[1 + which], slot);
    if (given == TK__ABSENT)
        tk__c_print(&program->body, "    memset(t%d, 0, ", slot);
    else
        tk__c_print(&program->body, "    memcpy(t%d, %s, ", slot, tk__c_array(program, given).text);
    tk__c_print(&program->body, "%d * sizeof(float));\n", size);
    return slot;
}

// Level-and-direction number `index`, from the array `x` to the slot `y`.
TK__PRIVATE void tk__c_direction(tk__c_program *program, const tk__graph_node *node, int index,
                                 const char *x, int y, const int states[2]) {
    const tk__stack_settings *stack = &node->settings.recurrent;
    const int *weights = node->inputs + 4 + 4 * (int64_t)index;
    int steps = (int)tk__c_shape(program, node->inputs[0])->dims[1];
    int inputs = (int)tk__c_shape(program, weights[0])->dims[1];
    int width = stack->hidden;
    int direction = index % stack->directions;
    tk__c_text *body = &program->body;
    if (direction == 0)
        tk__c_print(body, "    for (int step = 0; step < %d; step++) {\n", steps);
    else
        tk__c_print(body, "    for (int step = %d; step >= 0; step--) {\n", steps - 1);
    tk__c_add(body, "        static const float *const weights[] = {\n");
    for (int i = 0; i < 4; i++)
        tk__c_print(body, "            %s,\n", tk__c_array(program, weights[i]).text);
    tk__c_print(body, "        };\n        float *y = t%d + step * %d + %d, *h = t%d + %d;\n", y,
                stack->directions * width, direction * width, states[0], index * width);
    tk__c_print(body, "        %s_step(y, %s + step * %d, h, weights, %d, %d",
                node->kind == TK__OP_LSTM ? "lstm" : "gru", x, inputs, inputs, width);
    if (node->kind == TK__OP_LSTM)
        tk__c_print(body, ", t%d + %d", states[1], index * width);
    tk__c_print(body, ");\n        memcpy(h, y, %d * sizeof(float));\n    }\n", width);
}

TK__PRIVATE void tk__c_recurrent(tk__c_program *program, const tk__graph_node *node) {
    const tk__stack_settings *stack = &node->settings.recurrent;
    bool is_lstm = node->kind == TK__OP_LSTM;
    if (!tk__c_check_one_sample(program, node))
        return;
    program->needs[TK__C_SIGMOID] = true;
    program->needs[TK__C_DOT] = true;
    program->needs[is_lstm ? TK__C_LSTM : TK__C_GRU] = true;
    int states[2] = {tk__c_first_state(program, node, 0), 0};
    if (is_lstm)
        states[1] = tk__c_first_state(program, node, 1);
    // The levels write to two arrays in turn, the last of them to the result.
    int size = tk__c_count(program, node->outputs[0]);
    int turns[2] = {tk__c_new_slot(program, size), 0};
    if (stack->layers > 1)
        turns[1] = tk__c_new_slot(program, size);
    tk__c_keep(program, node->outputs[0], turns[0]);
    tk__text x = tk__c_array(program, node->inputs[0]);
    for (int level = 0; level < stack->layers; level++) {
        int y = turns[(stack->layers - 1 - level) % 2];
        for (int i = 0; i < stack->directions; i++)
            tk__c_direction(program, node, level * stack->directions + i, x.text, y, states);
        x = tk__format("t%d", y);
    }
}
