// Running a module once to get its graph.
//
// Nothing becomes a constant by oversight. A tensor is one only if it was there before the run, or
// comes from an op that said so, or from ops on constants alone. Any other is an error.
#pragma once

#include "base/bytes.h"
#include "nn/weights.h"
#include "tensor/access.h"

// A tensor's `traced` is its value's place in the graph plus 1, or 0 if it is unknown, or this.
#define TK__OLDER_THAN_TRACE (-1)

typedef struct tk__trace {
    tk__tracer tracer; // first, so that the context's pointer leads to the rest
    tk__graph *graph;
    tk__weight_list weights;
    bool op_is_open;    // the last node waits for its results
    char **layer_names; // that tk->layer has pointed to
    int layer_count;
    tk_context *tk;
} tk__trace;

TK__PRIVATE tk__trace *tk__running_trace(tk_context *tk) {
    return (tk__trace *)(void *)tk->tracer;
}

TK__PRIVATE void tk__free_graph_node(tk_context *tk, const tk__graph_node *node) {
    tk__free(tk, node->layer);
    tk__free(tk, node->inputs);
}

// Leaves the graph empty.
TK__PRIVATE void tk__free_graph(tk_context *tk, tk__graph *graph) {
    for (int i = 0; i < graph->value_count; i++) {
        tk__free(tk, graph->values[i].name);
        tk__free(tk, graph->values[i].data);
    }
    for (int i = 0; i < graph->node_count; i++)
        tk__free_graph_node(tk, &graph->nodes[i]);
    tk__free(tk, graph->values);
    tk__free(tk, graph->nodes);
    memset(graph, 0, sizeof *graph);
}

// Makes `x` a value of the graph, and returns its place.
TK__PRIVATE int tk__add_graph_value(tk_context *tk, tk__graph *graph, tk__tensor *x,
                                    tk__value_role role, const char *name, bool varies) {
    tk__graph_value *values =
        (tk__graph_value *)tk__grow(tk, graph->values, graph->value_count, sizeof *values);
    if (!values)
        return TK__ABSENT;
    graph->values = values;
    tk_scope scope = tk_scope_begin(tk);
    const tk__tensor *snapshot = varies ? NULL : tk__snapshot(tk, x);
    tk__graph_value value = {role, tk__copy_text(tk, name), x->dtype, x->shape,
                             snapshot ? tk__share(snapshot->data) : NULL};
    tk_scope_end(tk, scope);
    values[graph->value_count++] = value;
    x->traced = graph->value_count;
    return graph->value_count - 1;
}

// The place of the value that `x` holds, or TK__ABSENT.
TK__PRIVATE int tk__traced_value(tk_context *tk, tk__tensor *x) {
    if (!x ||
        !tk__check(tk, x->traced != 0, TK_ERR_ARGUMENT,
                   "the tensor %s was made in a way that cannot be exported", tk__shape_of(x).text))
        return TK__ABSENT;
    if (x->traced != TK__OLDER_THAN_TRACE)
        return x->traced - 1;
    const tk__trace *trace = tk__running_trace(tk);
    for (int i = 0; i < trace->weights.count; i++) {
        if (trace->weights.items[i].tensor == x)
            return tk__add_graph_value(tk, trace->graph, x, TK__VALUE_WEIGHT,
                                       trace->weights.items[i].name, false);
    }
    return tk__add_graph_value(tk, trace->graph, x, TK__VALUE_CONSTANT, NULL, false);
}

TK__PRIVATE void tk__begin_traced_op(tk_context *tk, tk__op_kind kind, const void *settings,
                                     size_t settings_size, const tk_tensor *inputs, int count) {
    tk__trace *trace = tk__running_trace(tk);
    tk__graph *graph = trace->graph;
    if (tk_failed(tk) || !tk__check(tk, !trace->op_is_open, TK_ERR_STATE, "an earlier op failed"))
        return;
    tk__graph_node *nodes =
        (tk__graph_node *)tk__grow(tk, graph->nodes, graph->node_count, sizeof *nodes);
    if (!nodes)
        return;
    graph->nodes = nodes;
    tk__graph_node *node = &nodes[graph->node_count++];
    memset(node, 0, sizeof *node);
    memcpy(&node->settings, settings, settings_size);
    node->kind = kind;
    node->op = kind == TK__OP_LSTM ? "LSTM" : kind == TK__OP_GRU ? "GRU" : tk->call;
    node->layer = tk__copy_text(tk, tk__text_or(tk->layer, ""));
    node->inputs = TK__NEW(tk, int, count);
    for (; node->inputs && node->input_count < count; node->input_count++)
        node->inputs[node->input_count] =
            tk__traced_value(tk, tk__find(tk, inputs[node->input_count]));
    trace->op_is_open = true;
}

TK__PRIVATE void tk__end_traced_op(tk_context *tk, tk__tensor *const *results, int count) {
    tk__trace *trace = tk__running_trace(tk);
    tk__graph *graph = trace->graph;
    // An op that only passes a known tensor on has nothing to tell.
    if (tk_failed(tk) || (!trace->op_is_open && results[0]->traced != 0) ||
        !tk__check(
            tk, trace->op_is_open, TK_ERR_ARGUMENT,
            "this op cannot be exported: no custom op or CTC loss can, nor one that is random "
            "or uses a batch's statistics"))
        return;
    trace->op_is_open = false;
    tk__graph_node *node = &graph->nodes[graph->node_count - 1];
    tk__value_role role = TK__VALUE_CONSTANT;
    bool varies = false;
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == TK__ABSENT)
            continue;
        varies = varies || !graph->values[node->inputs[i]].data;
        if (graph->values[node->inputs[i]].role != TK__VALUE_CONSTANT)
            role = TK__VALUE_RESULT;
    }
    for (int i = 0; i < TK__MAX_RESULTS; i++)
        node->outputs[i] = i < count && results[i]
                               ? tk__add_graph_value(tk, graph, results[i], role, NULL, varies)
                               : TK__ABSENT;
    if (role == TK__VALUE_CONSTANT)
        tk__free_graph_node(tk, &graph->nodes[--graph->node_count]);
}

TK__PRIVATE void tk__check_traced_read(tk_context *tk, const tk__tensor *x) {
    const tk__graph *graph = tk__running_trace(tk)->graph;
    if (x->traced == 0 || (x->traced > 0 && !graph->values[x->traced - 1].data))
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "a forward function that reads values which depend on the input cannot be "
                  "exported: choose with tk_where instead");
}

TK__PRIVATE const char *tk__keep_traced_name(void *user, const char *name) {
    tk__trace *trace = (tk__trace *)user;
    char **names =
        (char **)tk__grow(trace->tk, (void *)trace->layer_names, trace->layer_count, sizeof *names);
    if (!names)
        return NULL;
    trace->layer_names = names;
    return names[trace->layer_count++] = tk__copy_text(trace->tk, name);
}

// Being there is its whole job: layers that are inspected are not fused.
TK__PRIVATE void tk__inspect_nothing(void *user, const tk_module *module, const char *side,
                                     const tk_tensor *tensors, int count) {
    (void)user;
    (void)module;
    (void)side;
    (void)tensors;
    (void)count;
}

TK__PRIVATE void tk__choose_graph_outputs(tk_context *tk, tk__graph *graph, const tk_batch *outputs,
                                          const char *names) {
    tk_batch chosen = TK__ZERO;
    for (const char *at = tk__text_or(names, ""); *at; at += strspn(at, ", ")) {
        tk__text name = tk__format("%.*s", (int)strcspn(at, ", "), at);
        at += strcspn(at, ", ");
        if (name.text[0] && tk__check(tk, tk__find_field(outputs, name.text) >= 0, TK_ERR_ARGUMENT,
                                      "the model has no output \"%s\"; it has: %s", name.text,
                                      tk__field_names(outputs).text))
            tk_put(tk, &chosen, name.text, tk_get(tk, outputs, name.text));
    }
    if (chosen.count > 0)
        outputs = &chosen;
    if (!tk__check(tk, outputs->count > 0, TK_ERR_ARGUMENT, "the model gives no output"))
        return;
    for (int i = 0; i < outputs->count; i++) {
        graph->outputs[i] =
            tk__traced_value(tk, tk__argument(tk, outputs->tensors[i], "an output"));
        tk__copy_name(tk, graph->output_names[i], outputs->names[i]);
    }
    graph->output_count = outputs->count;
}

// Frees the nodes that no output needs, and marks the values that the others use.
TK__PRIVATE void tk__drop_dead_nodes(tk_context *tk, tk__graph *graph, bool *is_needed) {
    for (int i = 0; i < graph->output_count; i++)
        is_needed[graph->outputs[i]] = true;
    int first_kept = graph->node_count;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        tk__graph_node node = graph->nodes[n];
        bool is_live = false;
        for (int i = 0; i < TK__MAX_RESULTS; i++)
            is_live = is_live || (node.outputs[i] != TK__ABSENT && is_needed[node.outputs[i]]);
        for (int i = 0; is_live && i < node.input_count; i++) {
            if (node.inputs[i] != TK__ABSENT)
                is_needed[node.inputs[i]] = true;
        }
        if (is_live)
            graph->nodes[--first_kept] = node;
        else
            tk__free_graph_node(tk, &node);
    }
    graph->node_count -= first_kept;
    for (int n = 0; n < graph->node_count; n++)
        graph->nodes[n] = graph->nodes[first_kept + n];
}

// Moves values from `old` into the graph, unless they are there, and updates the `numbers`.
// places[i] is the new place of old value i, plus 1.
TK__PRIVATE void tk__renumber_values(tk__graph *graph, tk__graph *old, int *places, int *numbers,
                                     int count) {
    for (int i = 0; i < count; i++) {
        int number = numbers[i];
        if (number == TK__ABSENT)
            continue;
        if (places[number] == 0) {
            graph->values[graph->value_count++] = old->values[number];
            memset(&old->values[number], 0, sizeof *old->values);
            places[number] = graph->value_count;
        }
        numbers[i] = places[number] - 1;
    }
}

TK__PRIVATE void tk__prune_graph(tk_context *tk, tk__graph *graph) {
    tk__graph old = TK__ZERO;
    bool *is_needed = TK__NEW(tk, bool, graph->value_count);
    int *places = TK__NEW(tk, int, graph->value_count);
    tk__graph_value *values = TK__NEW(tk, tk__graph_value, graph->value_count);
    old.values = values;
    if (is_needed && places && values) {
        tk__drop_dead_nodes(tk, graph, is_needed);
        old.values = graph->values;
        old.value_count = graph->value_count;
        graph->values = values;
        graph->value_count = 0;
        for (int i = 0; i < old.value_count; i++) {
            int input = is_needed[i] && old.values[i].role == TK__VALUE_INPUT ? i : TK__ABSENT;
            tk__renumber_values(graph, &old, places, &input, 1);
        }
        for (int n = 0; n < graph->node_count; n++) {
            tk__graph_node *node = &graph->nodes[n];
            tk__renumber_values(graph, &old, places, node->inputs, node->input_count);
            tk__renumber_values(graph, &old, places, node->outputs, TK__MAX_RESULTS);
        }
        tk__renumber_values(graph, &old, places, graph->outputs, graph->output_count);
    }
    tk__free_graph(tk, &old);
    tk__free(tk, places);
    tk__free(tk, is_needed);
}

TK__PRIVATE void tk__mark_older_tensors(tk_context *tk) {
    for (uint32_t slot = 0; tk->tape && slot < tk->tape->slot_count; slot++) {
        if (tk->tape->slots[slot].tensor)
            tk->tape->slots[slot].tensor->traced = TK__OLDER_THAN_TRACE;
    }
}

TK__PRIVATE void tk__run_traced(tk_context *tk, tk_module *module, const tk_batch *sample,
                                const char *output_names, tk__graph *graph) {
    const char *call = tk->call;
    tk_scope scope = tk_scope_begin(tk);
    // Each field gets its own handle, since two may be one tensor.
    tk_batch inputs = *sample;
    for (int i = 0; i < sample->count; i++) {
        tk__tensor *x = tk__detached(tk, tk__argument(tk, sample->tensors[i], sample->names[i]));
        if (x)
            tk__add_graph_value(tk, graph, x, TK__VALUE_INPUT, sample->names[i], true);
        inputs.tensors[i] = tk__handle(x);
    }
    tk_batch outputs;
    tk_forward_batch(module, &inputs, &outputs);
    if (tk__enter(tk, call))
        tk__choose_graph_outputs(tk, graph, &outputs, output_names);
    tk__enter(tk, call);
    tk_scope_end(tk, scope);
}

// Fills a zeroed graph with what `module` does to `sample` in evaluation mode. `output_names` has
// commas between them, or is NULL for all. Call tk__free_graph afterwards, also after a failure.
TK__PRIVATE bool tk__trace_module(tk_context *tk, tk_module *module, const tk_batch *sample,
                                  const char *output_names, tk__graph *graph) {
    if (tk_failed(tk) || !tk__check_batch(tk, sample) || !tk__check_not_split(tk, module) ||
        !tk__check(tk, !tk->tracer, TK_ERR_STATE, "another export is running"))
        return false;
    tk__trace trace = {{tk__begin_traced_op, tk__end_traced_op, tk__check_traced_read},
                       graph,
                       tk__list_weights(tk, module),
                       false,
                       NULL,
                       0,
                       tk};
    tk__memory_watcher watcher = {NULL, tk__keep_traced_name, tk__inspect_nothing, &trace, NULL};
    tk__random_state random = tk->random;
    bool had_grad = tk_set_grad_enabled(tk, false);
    tk__count_evaluation(module, 1);
    tk__mark_older_tensors(tk);
    tk__set_memory_watcher(tk, &watcher, true);
    tk->tracer = &trace.tracer;

    tk__run_traced(tk, module, sample, output_names, graph);

    tk->tracer = NULL;
    tk__set_memory_watcher(tk, &watcher, false);
    tk__count_evaluation(module, -1);
    tk_set_grad_enabled(tk, had_grad);
    tk->random = random;
    for (int i = 0; i < trace.layer_count; i++)
        tk__free(tk, trace.layer_names[i]);
    tk__free(tk, (void *)trace.layer_names);
    tk__free(tk, trace.weights.items);
    if (!tk_failed(tk))
        tk__prune_graph(tk, graph);
    return !tk_failed(tk);
}
