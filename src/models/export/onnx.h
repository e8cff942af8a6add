// Exporting to ONNX: the traced graph is translated node by node.
#pragma once

#include "models/export/onnx_images.h"
#include "models/export/onnx_losses.h"
#include "models/export/onnx_sequences.h"

// Products, norms, images, sequences and losses.
TK__PRIVATE int tk__translate_layer_op(tk__translation *t) {
    tk__op_kind kind = t->node->kind;
    switch (kind) {
    case TK__OP_MATMUL:
        return tk__translate_matmul(t);
    case TK__OP_LINEAR:
        return tk__translate_linear(t);
    case TK__OP_EMBEDDING:
        return tk__onnx_gather(&t->onnx, tk__operand(t, 1), tk__operand(t, 0), 0);
    case TK__OP_ATTENTION:
        return tk__translate_attention(t);
    case TK__OP_ROTARY:
        return tk__translate_rotary(t);
    case TK__OP_BATCH_NORM:
        return tk__translate_batch_norm(t);
    case TK__OP_LAYER_NORM:
        return tk__translate_layer_norm(t);
    case TK__OP_RMS_NORM:
        return tk__translate_rms_norm(t);
    case TK__OP_GROUP_NORM:
        return tk__translate_group_norm(t);
    case TK__OP_CONV:
    case TK__OP_CONV_TRANSPOSE:
        return tk__translate_conv(t, kind == TK__OP_CONV_TRANSPOSE);
    case TK__OP_MAX_POOL:
    case TK__OP_AVG_POOL:
        return tk__translate_pool(t, kind == TK__OP_AVG_POOL);
    case TK__OP_ADAPTIVE_MAX_POOL:
    case TK__OP_ADAPTIVE_AVG_POOL:
        return tk__translate_adaptive_pool(t, kind == TK__OP_ADAPTIVE_AVG_POOL);
    case TK__OP_UPSAMPLE:
        return tk__translate_upsample(t);
    case TK__OP_LSTM:
    case TK__OP_GRU:
        return tk__translate_recurrent(t);
    case TK__OP_MSE:
    case TK__OP_L1:
    case TK__OP_HUBER:
        return tk__translate_distance(t);
    case TK__OP_BINARY_CROSS_ENTROPY:
        return tk__translate_binary_entropy(t);
    case TK__OP_CROSS_ENTROPY:
        return tk__translate_cross_entropy(t);
    default:
        tk__raise(t->tk, TK_ERR_ARGUMENT, "ONNX has no form of %s", tk__node_text(t->node).text);
        return TK__ONNX_NONE;
    }
}

TK__PRIVATE int tk__translate_node(tk__translation *t) {
    static const char *const arithmetic[] = {"Add", "Sub", "Mul", "Div"};
    tk__onnx *onnx = &t->onnx;
    tk__op_kind kind = t->node->kind;
    const tk__op_settings *settings = &t->node->settings;
    int x = tk__operand(t, 0);
    switch (kind) {
    case TK__OP_ADD:
    case TK__OP_SUB:
    case TK__OP_MUL:
    case TK__OP_DIV:
        return tk__onnx_op2(onnx, arithmetic[kind - TK__OP_ADD], x, tk__operand(t, 1));
    case TK__OP_MAXIMUM:
    case TK__OP_MINIMUM:
        return tk__onnx_op2(onnx, kind == TK__OP_MAXIMUM ? "Max" : "Min", x, tk__operand(t, 1));
    case TK__OP_CAST:
        return tk__onnx_cast(onnx, x,
                             tk__onnx_type_of(t->graph->values[t->node->outputs[0]].dtype));
    case TK__OP_SCALE:
        return tk__onnx_with(onnx, "Mul", x, (double)settings->factor);
    case TK__OP_FUNCTION:
        return tk__onnx_function(onnx, settings->function, x);
    case TK__OP_ACTIVATION:
        return tk__onnx_activation(onnx, settings->activation, x);
    case TK__OP_COMPARE:
        return tk__translate_compare(t);
    case TK__OP_WHERE:
        return tk__onnx_op3(onnx, "Where", tk__onnx_cast(onnx, x, TK__ONNX_BOOL), tk__operand(t, 1),
                            tk__operand(t, 2));
    case TK__OP_SOFTMAX:
        return tk__onnx_along(onnx, "Softmax", x, TK__ONNX_NONE, settings->axis);
    case TK__OP_LOG_SOFTMAX:
        return tk__onnx_along(onnx, "LogSoftmax", x, TK__ONNX_NONE, settings->axis);
    case TK__OP_ARGMAX:
        x = tk__onnx_along(onnx, "ArgMax", x, TK__ONNX_NONE, settings->axis);
        tk__onnx_set_int(onnx, "keepdims", 0);
        return x;
    case TK__OP_SUM:
        return tk__translate_reduce(t, "ReduceSum");
    case TK__OP_MEAN:
        return tk__translate_reduce(t, "ReduceMean");
    case TK__OP_MAX:
        return tk__translate_reduce(t, "ReduceMax");
    case TK__OP_RESHAPE:
        return tk__translate_reshape(t);
    case TK__OP_PERMUTE:
        return tk__translate_permute(t);
    case TK__OP_SLICE:
        return tk__translate_slice(t);
    case TK__OP_CONCAT:
        return tk__translate_concat(t);
    case TK__OP_PAD:
        return tk__translate_pad(t);
    case TK__OP_GATHER:
        return tk__onnx_along(onnx, "GatherElements", x, tk__operand(t, 1), settings->axis);
    default:
        return tk__translate_layer_op(t);
    }
}

// A dynamic axis has the label whose sizes it has, or else a name of its own.
TK__PRIVATE void tk__declare_value(tk__translation *t, bool is_output, int value, int id) {
    const tk__graph_value *x = &t->graph->values[value];
    tk__text labels[TK_MAX_RANK];
    memset(labels, 0, sizeof labels);
    for (int axis = 0; axis < x->shape.rank && !tk_failed(t->tk); axis++) {
        if (!tk__is_dynamic(t, value, axis))
            continue;
        tk__sizes sizes = tk__sizes_of(t, value, axis);
        labels[axis] = tk__format("%s_axis_%d", t->onnx.names[id], axis);
        for (int label = 0; label < t->probes.label_count; label++) {
            if (tk__same_sizes(&sizes, &t->probes.label_sizes[label]))
                labels[axis] = tk__format("%s", t->probes.labels[label]);
        }
    }
    tk__onnx_declare(&t->onnx, is_output, id, x->dtype, &x->shape, labels);
}

// Inputs have the first claim to their names, then outputs, then weights.
TK__PRIVATE void tk__name_values(tk__translation *t, int *outputs) {
    const tk__graph *graph = t->graph;
    for (int i = 0; i < graph->value_count; i++) {
        t->ids[i] = TK__ONNX_NONE;
        if (graph->values[i].role != TK__VALUE_INPUT)
            continue;
        tk__bind_value(t, i, tk__onnx_named(&t->onnx, graph->values[i].name));
        tk__declare_value(t, false, i, t->ids[i]);
    }
    for (int i = 0; i < graph->output_count; i++) {
        outputs[i] = tk__onnx_named(&t->onnx, graph->output_names[i]);
        tk__declare_value(t, true, graph->outputs[i], outputs[i]);
    }
    for (int i = 0; i < graph->value_count; i++) {
        const tk__graph_value *x = &graph->values[i];
        if (x->role == TK__VALUE_WEIGHT)
            t->ids[i] = tk__onnx_add_array(&t->onnx, tk__onnx_named(&t->onnx, x->name), x->dtype,
                                           x->shape, x->data);
    }
}

TK__PRIVATE void tk__translate_graph(tk__translation *t) {
    const tk__graph *graph = t->graph;
    int outputs[TK_MAX_FIELDS] = {0};
    tk__name_values(t, outputs);
    for (int n = 0; n < graph->node_count && !tk_failed(t->tk); n++) {
        t->node = &graph->nodes[n];
        t->onnx.layer = t->node->layer;
        for (int i = 0; i < t->node->input_count; i++)
            tk__translated(t, t->node->inputs[i]);
        tk__bind_value(t, t->node->outputs[0], tk__translate_node(t));
    }
    t->node = NULL;
    t->onnx.layer = "";
    for (int i = 0; i < graph->output_count; i++) {
        int result = tk__translated(t, graph->outputs[i]);
        tk__onnx_begin_node(&t->onnx, "Identity", &result, 1);
        tk__onnx_put_name(&t->onnx, &t->onnx.nodes, 2, outputs[i]);
    }
}

// A file is opened only once the model is known to be fit for it.
TK__PRIVATE void tk__export_onnx(tk_context *tk, tk_module *model, const tk_batch *sample,
                                 const tk_onnx_desc *desc, const char *path, tk__output *output) {
    TK__OPTIONS(tk_onnx_desc, options, desc);
    tk__translation *t = tk__check_batch(tk, sample) ? TK__NEW(tk, tk__translation, 1) : NULL;
    if (!t)
        return;
    t->tk = tk;
    t->onnx.tk = tk;
    t->graph = &t->probes.graphs[0];
    if (tk__run_probes(tk, &t->probes, model, sample, &options))
        t->ids = TK__NEW(tk, int, t->graph->value_count);
    if (t->ids)
        tk__translate_graph(t);
    if (!tk_failed(tk) && (!path || tk__output_open(tk, path, output)))
        tk__onnx_write(&t->onnx, model->type, output);
    tk__output_close(tk, output);
    tk__onnx_free(&t->onnx);
    for (int probe = 0; probe < t->probes.count; probe++)
        tk__free_graph(tk, &t->probes.graphs[probe]);
    tk__free(tk, t->axes);
    tk__free(tk, t->ids);
    tk__free(tk, t);
}

TK_API void tk_export_onnx(tk_module *model, const tk_batch *sample, const char *path,
                           const tk_onnx_desc *desc) {
    tk_context *tk = tk__enter_object(model, __func__);
    tk__output output = TK__ZERO;
    if (tk && tk__check_given(tk, path && path[0], "the path") && tk->rank == 0)
        tk__export_onnx(tk, model, sample, desc, path, &output);
}

TK_API size_t tk_export_onnx_to_memory(tk_module *model, const tk_batch *sample, void *buffer,
                                       size_t capacity, const tk_onnx_desc *desc) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk)
        return 0;
    tk__output output = tk__memory_output(buffer, capacity);
    tk__export_onnx(tk, model, sample, desc, NULL, &output);
    return tk__finish_memory_output(tk, &output, "the model");
}
