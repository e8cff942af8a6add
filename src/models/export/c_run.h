// From a graph to the run function of a C export.
#pragma once

#include "api/c_export.h"
#include "models/export/c_layers.h"
#include "models/export/c_loops.h"

TK__PRIVATE void tk__c_layer(tk__c_program *program, const tk__graph_node *node) {
    switch (node->kind) {
    case TK__OP_LINEAR:
        tk__c_linear(program, node);
        break;
    case TK__OP_BATCH_NORM:
        if (program->values[node->outputs[0]].slot)
            tk__c_add(&program->body, "    // It is folded into the weights before it.\n");
        else
            tk__c_batch_norm(program, node);
        break;
    case TK__OP_LAYER_NORM:
    case TK__OP_RMS_NORM:
    case TK__OP_GROUP_NORM:
        tk__c_norm(program, node);
        break;
    case TK__OP_CONV:
        tk__c_conv(program, node);
        break;
    case TK__OP_MAX_POOL:
    case TK__OP_AVG_POOL:
    case TK__OP_ADAPTIVE_MAX_POOL:
    case TK__OP_ADAPTIVE_AVG_POOL:
        tk__c_pool(program, node);
        break;
    case TK__OP_LSTM:
    case TK__OP_GRU:
        tk__c_recurrent(program, node);
        break;
    default:
        tk__c_refuse(program, "");
    }
}

TK__PRIVATE void tk__c_op(tk__c_program *program, const tk__graph_node *node) {
    const tk__op_settings *settings = &node->settings;
    switch (node->kind) {
    case TK__OP_ADD:
    case TK__OP_SUB:
    case TK__OP_MUL:
    case TK__OP_DIV:
        tk__c_elementwise(program, node,
                          tk__format("#1 %c #2", "+-*/"[node->kind - TK__OP_ADD]).text);
        break;
    case TK__OP_MAXIMUM:
        tk__c_elementwise(program, node, "#1 > #2 || isnan(#1) ? #1 : #2");
        break;
    case TK__OP_MINIMUM:
        tk__c_elementwise(program, node, "#1 < #2 || isnan(#1) ? #1 : #2");
        break;
    case TK__OP_SCALE:
        tk__c_elementwise(program, node,
                          tk__format("#1 * %s", tk__c_float(settings->factor).text).text);
        break;
    case TK__OP_FUNCTION:
        tk__c_elementwise(program, node, tk__c_function(&settings->function).text);
        break;
    case TK__OP_ACTIVATION:
        tk__c_activation(program, node);
        break;
    case TK__OP_SOFTMAX:
    case TK__OP_LOG_SOFTMAX:
        tk__c_softmax(program, node);
        break;
    case TK__OP_SUM:
    case TK__OP_MEAN:
    case TK__OP_MAX:
        tk__c_reduce(program, node);
        break;
    case TK__OP_RESHAPE:
        tk__c_keep(program, node->outputs[0], program->values[node->inputs[0]].slot);
        break;
    case TK__OP_PERMUTE:
    case TK__OP_SLICE:
        tk__c_pick(program, node);
        break;
    case TK__OP_CONCAT:
    case TK__OP_PAD:
        tk__c_place(program, node);
        break;
    case TK__OP_MATMUL:
        tk__c_matmul(program, node);
        break;
    default:
        tk__c_layer(program, node);
    }
}

// Returns the number of weights that the value adds to the export.
TK__PRIVATE int64_t tk__c_note_use(tk__c_program *program, int index) {
    if (index == TK__ABSENT)
        return 0;
    const tk__graph_value *value = &program->graph->values[index];
    int64_t size = tk__count(&value->shape);
    if (value->dtype != TK_DTYPE_F32)
        tk__c_refuse(program, ", which has no tensors of integers");
    if (size == 0 || size > TK__C_MAX_WORK)
        tk__c_refuse(program, ": a tensor must have from 1 to 2^28 elements");
    program->values[index].last_user = program->node;
    return program->values[index].uses++ == 0 && value->data ? size : 0;
}

// The result of an op on weights alone is known already, and is written as a constant.
TK__PRIVATE bool tk__c_has_work(const tk__graph *graph, const tk__graph_node *node) {
    return !graph->values[node->outputs[0]].data;
}

TK__PRIVATE void tk__c_survey(tk__c_program *program) {
    const tk__graph *graph = program->graph;
    int64_t weights = 0;
    for (program->node = 0; program->node < graph->node_count; program->node++) {
        const tk__graph_node *node = &graph->nodes[program->node];
        if (!tk__c_has_work(graph, node))
            continue;
        for (int i = 0; i < node->input_count; i++)
            weights += tk__c_note_use(program, node->inputs[i]);
        tk__c_note_use(program, node->outputs[0]);
        program->values[node->outputs[0]].uses = 0;
    }
    program->values[graph->outputs[0]].last_user = graph->node_count;
    if (weights > TK__C_MAX_WEIGHTS)
        tk__raise(program->tk, TK_ERR_ARGUMENT,
                  "the model has %lld weights, but the limit for C is %d", (long long)weights,
                  TK__C_MAX_WEIGHTS);
}

// Writes one of the two lists, with `neutral` where it is NULL or zero.
TK__PRIVATE tk__c_walk tk__c_channel_values(tk__c_program *program, const char *name,
                                            const float *given, int count, float neutral,
                                            int axis) {
    float *values = tk__new_floats(program->tk, count);
    for (int i = 0; values && i < count; i++) {
        values[i] = given && given[i] != 0 ? given[i] : neutral;
        tk__check_range(program->tk, name, (double)values[i], neutral != 0 ? 1e-30 : -1e30, 1e30);
    }
    if (values)
        tk__c_add_floats(&program->constants, name, values, count);
    tk__free(program->tk, values);
    tk__c_walk walk = tk__c_walk_along(tk__format("%s", name), axis);
    walk.strides.dims[axis] = count > 1;
    return walk;
}

// The graph's input is its first value.
TK__PRIVATE void tk__c_standardise(tk__c_program *program, const tk_c_export_desc *desc) {
    tk_shape shape = tk__with_rank(*tk__c_shape(program, 0), 2);
    int axis = desc->channels_last ? shape.rank - 1 : 1;
    int channels = tk__int_or(desc->channels, 1);
    if (!tk__check(program->tk, channels == 1 || channels == shape.dims[axis], TK_ERR_SHAPE,
                   "mean and deviation are for %d channels, but the input %s has %lld", channels,
                   tk__shape_text(&shape).text, (long long)shape.dims[axis]))
        return;
    program->node = 0;
    tk__c_keep(program, 0, tk__c_new_slot(program, tk__count(&shape)));
    tk__c_walk walks[4];
    walks[0] = tk__c_walk_of(tk__c_array(program, 0), &shape, shape.rank);
    walks[1] = tk__c_walk_of(tk__format("input"), &shape, shape.rank);
    walks[2] = tk__c_channel_values(program, "input_mean", desc->mean, channels, 0, axis);
    walks[3] = tk__c_channel_values(program, "input_deviation", desc->deviation, channels, 1, axis);
    tk__c_add(&program->body, "\n");
    tk__c_loop(program, &shape, "#0 = (#1 - #2) / #3", walks, 4);
}

TK__PRIVATE void tk__c_write_body(tk__c_program *program, const tk_c_export_desc *desc) {
    const tk__graph *graph = program->graph;
    tk__c_text *body = &program->body;
    if (desc->mean || desc->deviation)
        tk__c_standardise(program, desc);
    for (int n = 0; n < graph->node_count && !tk_failed(program->tk); n++) {
        const tk__graph_node *node = &graph->nodes[n];
        if (!tk__c_has_work(graph, node))
            continue;
        program->node = n;
        tk__c_print(body, "\n    // %s%s", node->op, node->layer[0] ? " in layer " : "");
        if (node->layer[0])
            tk__c_add_string(body, node->layer);
        tk__c_print(body, " -> %s\n", tk__shape_text(tk__c_shape(program, node->outputs[0])).text);
        tk__c_op(program, node);
    }
}

// The output's slot is the caller's array, and takes no room. Returns the working buffer's size.
TK__PRIVATE int64_t tk__c_declare_slots(tk__c_program *program, tk__c_text *source) {
    int output = program->values[program->graph->outputs[0]].slot;
    if (output == 0) {
        tk__c_add(source, "    memcpy(output, input, $_OUTPUT_SIZE * sizeof(float));\n");
    } else {
        tk__c_print(source, "    float *const t%d = output;\n", output);
        program->slots[output - 1] = program->slots[--program->slot_count];
    }
    if (program->slot_count == 0) {
        tk__c_add(source, "    (void)work;\n");
        return 1;
    }
    int64_t size = tk__place_c_slots(program->slots, program->slot_count);
    for (const tk__c_slot *slot = program->slots; slot < program->slots + program->slot_count;
         slot++)
        tk__c_print(source, "    float *const t%d = work + %lld; // [%lld]\n", slot->number,
                    (long long)slot->offset, (long long)slot->size);
    if (size > TK__C_MAX_WORK)
        tk__raise(program->tk, TK_ERR_ARGUMENT,
                  "the model needs %lld floats to work in, but the limit for C is %d",
                  (long long)size, TK__C_MAX_WORK);
    return size;
}

// Adds the kernels, the weights and the function to `source`. Returns the working buffer's size.
TK__PRIVATE int64_t tk__write_c_run(tk__c_text *source, const tk__graph *graph,
                                    const tk_c_export_desc *desc) {
    tk_context *tk = source->tk;
    tk__c_text empty = {tk, source->name, TK__ZERO};
    tk__c_program program = TK__ZERO;
    program.tk = tk;
    program.graph = graph;
    program.constants = empty;
    program.body = empty;
    program.values = TK__NEW(tk, tk__c_value, graph->value_count);
    if (program.values)
        tk__c_survey(&program);
    if (!tk_failed(tk))
        tk__c_write_body(&program, desc);
    for (int kernel = 0; kernel < TK__C_KERNELS; kernel++)
        tk__c_add(source, program.needs[kernel] ? tk__c_kernels[kernel] : "");
    tk__c_add_part(source, &program.constants);
    tk__c_add(source, "void @_run(const float *input, float *output, float *work) {\n");
    int64_t size = tk_failed(tk) ? 0 : tk__c_declare_slots(&program, source);
    tk__c_add_part(source, &program.body);
    tk__c_add(source, "}\n");
    tk__bytes_free(tk, &program.constants.bytes);
    tk__bytes_free(tk, &program.body.bytes);
    tk__free(tk, program.slots);
    tk__free(tk, program.values);
    return size;
}
