// LSTM and GRU layers: their weights, and the stacking of layers and directions.
#pragma once

#include "api/recurrent_layers.h"
#include "nn/layers.h"
#include "tensor/recurrent.h"

#define TK__MAX_RECURRENT_LAYERS 1024

typedef struct tk__recurrent_settings {
    tk_recurrent_layer_desc desc;
    int directions;
    bool is_lstm;
} tk__recurrent_settings;

// One call of a layer. Each pair of states is the hidden state and the cell state.
typedef struct tk__recurrent_pass {
    const tk_module *layer;
    const tk__recurrent_settings *settings;
    const tk__tensor *lengths;
    tk__tensor *first_states[2];
    tk__tensor *last_states[2]; // of the layers and directions so far
    int wanted_states;          // 0, or as many as this kind of layer has
} tk__recurrent_pass;

TK__PRIVATE const tk__tensor *tk__sequence_lengths(tk_context *tk, tk_tensor handle,
                                                   const tk__tensor *x) {
    const tk__tensor *lengths =
        handle.generation != 0 ? tk__typed_argument(tk, handle, TK_DTYPE_I32, "lengths") : NULL;
    tk_shape shape = TK_SHAPE(x->shape.dims[0]);
    if (!lengths || !tk__check_has_shape(tk, lengths, &shape, "lengths"))
        return NULL;
    for (int64_t i = 0; i < shape.dims[0]; i++)
        tk__check_range(tk, "a length", tk__element(lengths, i), 0, (double)x->shape.dims[1]);
    return lengths;
}

TK__PRIVATE tk__tensor *tk__first_state(tk_context *tk, tk_tensor handle, tk_shape shape,
                                        const char *what) {
    tk__tensor *state =
        handle.generation != 0 ? tk__row_major(tk, tk__float_argument(tk, handle, what)) : NULL;
    return state && tk__check_has_shape(tk, state, &shape, what) ? state : NULL;
}

// Checks the arguments and fills `pass`. Returns the input.
TK__PRIVATE tk__tensor *tk__begin_recurrent_pass(tk_context *tk, tk__recurrent_pass *pass,
                                                 tk_tensor input, tk_tensor lengths,
                                                 const tk_recurrent_state *state) {
    const tk__recurrent_settings *settings = pass->settings;
    tk__tensor *x = tk__row_major(tk, tk__float_argument(tk, input, "the input"));
    if (!x ||
        !tk__check_form(tk, x, x->shape.rank == 3 && x->shape.dims[2] == settings->desc.inputs,
                        "the input", tk__format("[N, T, %d]", settings->desc.inputs).text))
        return NULL;
    pass->lengths = tk__sequence_lengths(tk, lengths, x);
    if (!state)
        return x;
    if (!tk__check(tk, settings->is_lstm || state->cell.generation == 0, TK_ERR_ARGUMENT,
                   "a GRU has no cell state"))
        return NULL;
    int count = settings->desc.layers * settings->directions;
    tk_shape shape = TK_SHAPE(count, x->shape.dims[0], settings->desc.hidden);
    pass->first_states[0] = tk__first_state(tk, state->hidden, shape, "the hidden state");
    pass->first_states[1] = tk__first_state(tk, state->cell, shape, "the cell state");
    pass->wanted_states = settings->is_lstm ? 2 : 1;
    return x;
}

// Runs layer-and-direction number `index`, and appends its last states to the pass's.
TK__PRIVATE tk__tensor *tk__run_direction(tk_context *tk, tk__recurrent_pass *pass, tk__tensor *x,
                                          int index) {
    const tk__recurrent_settings *settings = pass->settings;
    tk__recurrence plan = {x->shape.dims[0], x->shape.dims[1], settings->desc.hidden,
                           settings->is_lstm, index % settings->directions == 1};
    tk__recurrent_op op = {plan, index, pass->wanted_states > 0};
    tk__tensor *inputs[TK__RNN_INPUTS] = {x};
    int weights = settings->desc.no_bias ? 2 : 4;
    for (int i = 0; i < weights; i++)
        inputs[TK__RNN_WEIGHT_IH + i] = pass->layer->members[index * weights + i].weight;
    inputs[TK__RNN_HIDDEN] = pass->first_states[0];
    inputs[TK__RNN_CELL] = pass->first_states[1];
    tk__tensor *result = tk__recur(tk, &op, inputs, pass->lengths);
    int64_t size = plan.batch * plan.width;
    for (int i = 0; result && i < pass->wanted_states; i++) {
        tk__splice append = {1, {0, (plan.steps + i) * size}, {index * size, size}};
        tk__tensor *sources[] = {pass->last_states[i], result};
        pass->last_states[i] =
            tk__spliced(tk, &append, sources, TK_SHAPE(index + 1, plan.batch, plan.width));
    }
    return result;
}

TK__PRIVATE tk__tensor *tk__run_recurrent_level(tk_context *tk, tk__recurrent_pass *pass,
                                                tk__tensor *x, int level) {
    int directions = pass->settings->directions;
    int64_t width = pass->settings->desc.hidden;
    tk__tensor *results[2] = {NULL, NULL};
    for (int i = 0; i < directions; i++)
        results[i] = tk__run_direction(tk, pass, x, level * directions + i);
    if (directions == 1 && pass->wanted_states == 0)
        return results[0];
    const int64_t *dims = x->shape.dims;
    tk__splice outputs = {dims[0] * dims[1], {0, 0}, {width, (directions - 1) * width}};
    return tk__spliced(tk, &outputs, results, TK_SHAPE(dims[0], dims[1], directions * width));
}

// To a tracer the whole layer is one op.
TK__PRIVATE void tk__trace_recurrent_layer(tk_context *tk, const tk__recurrent_pass *pass,
                                           tk_tensor input, tk__tensor *output) {
    const tk__recurrent_settings *settings = pass->settings;
    tk__stack_settings traced = {settings->desc.layers, settings->directions,
                                 settings->desc.hidden};
    int count = 4 + 4 * traced.layers * traced.directions;
    tk_tensor *inputs = TK__NEW(tk, tk_tensor, count);
    if (!inputs)
        return;
    inputs[0] = input;
    inputs[1] = tk__handle(pass->lengths);
    inputs[2] = tk__handle(pass->first_states[0]);
    inputs[3] = tk__handle(pass->first_states[1]);
    for (int i = 4, member = 0; i < count; i++) {
        if (i % 4 < 2 || !settings->desc.no_bias)
            inputs[i] = tk__own_weight(pass->layer, member++);
    }
    tk__tensor *results[] = {output, pass->last_states[0], pass->last_states[1]};
    tk->tracer->begin_op(tk, settings->is_lstm ? TK__OP_LSTM : TK__OP_GRU, &traced, sizeof traced,
                         inputs, count);
    tk->tracer->end_op(tk, results, TK__COUNT_OF(results));
    tk__free(tk, inputs);
}

// The caller drops the temporaries.
TK__PRIVATE tk_tensor tk__run_recurrent_layer(tk_context *tk, const tk_module *layer,
                                              tk_tensor input, tk_tensor lengths,
                                              tk_recurrent_state *state) {
    const char *call = tk->call;
    tk__recurrent_pass pass = TK__ZERO;
    pass.layer = layer;
    pass.settings = (const tk__recurrent_settings *)layer->settings;
    const tk_recurrent_layer_desc *desc = &pass.settings->desc;
    tk__tensor *x = tk__begin_recurrent_pass(tk, &pass, input, lengths, state);
    for (int level = 0; x && level < desc->layers; level++) {
        if (level > 0 && tk_is_training(layer))
            x = tk__find(tk, tk_dropout(tk, x->handle, desc->dropout));
        x = x && tk__enter(tk, call) ? tk__run_recurrent_level(tk, &pass, x, level) : NULL;
    }
    if (x && tk->tracer)
        tk__trace_recurrent_layer(tk, &pass, input, x);
    if (state && !tk_failed(tk)) {
        state->hidden = tk__handle(pass.last_states[0]);
        state->cell = tk__handle(pass.last_states[1]);
    }
    return tk__handle(x);
}

TK__PRIVATE tk_tensor tk__recurrent_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    tk_scope op = tk_scope_begin(tk);
    return tk__op_end(tk, op,
                      tk__find(tk, tk__run_recurrent_layer(tk, self, input, TK_NO_TENSOR, NULL)));
}

TK_API tk_tensor tk_forward_recurrent(tk_module *layer, tk_tensor input, tk_tensor lengths,
                                      tk_recurrent_state *state) {
    tk_context *tk = tk__enter_object(layer, __func__);
    if (!tk || !tk__check(tk, layer->forward == tk__recurrent_forward, TK_ERR_ARGUMENT,
                          "the layer is a %s, but must be an LSTM or a GRU", layer->type))
        return TK_NO_TENSOR;
    tk_scope scope = tk_scope_begin(tk);
    TK__OPTIONS(tk_recurrent_state, next, state);
    tk_tensor output = tk__run_recurrent_layer(tk, layer, input, lengths, state ? &next : NULL);
    output = tk__show_observers(tk, layer, output);
    tk__blame(tk, layer);
    if (tk_failed(tk)) {
        tk_scope_end(tk, scope);
        return TK_NO_TENSOR;
    }
    tk_tensor results[3] = {output, next.hidden, next.cell};
    tk__drop_temporaries(tk, scope, results, TK__COUNT_OF(results));
    if (state)
        *state = next;
    return output;
}

// As in PyTorch, all are uniform within 1 / sqrt(hidden).
TK__PRIVATE void tk__add_recurrent_weights(tk_context *tk, tk_module *layer, int level,
                                           bool is_reversed) {
    static const char *const names[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    const tk__recurrent_settings *settings = (const tk__recurrent_settings *)layer->settings;
    int64_t width = settings->desc.hidden;
    int64_t gates = (settings->is_lstm ? 4 : 3) * width;
    int64_t inputs = level == 0 ? settings->desc.inputs : settings->directions * width;
    tk_shape shapes[4] = {TK_SHAPE(gates, inputs), TK_SHAPE(gates, width), TK_SHAPE(gates),
                          TK_SHAPE(gates)};
    float bound = 1 / sqrtf((float)width);
    for (int i = 0; i < (settings->desc.no_bias ? 2 : 4); i++) {
        tk__text name = tk__format("%s_l%d%s", names[i], level, is_reversed ? "_reverse" : "");
        tk__tensor *weight = tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_uniform,
                                               shapes[i], -bound, 2 * bound);
        tk__attach_weight(layer, name.text, weight, true);
    }
}

TK__PRIVATE tk_module *tk__new_recurrent_layer(tk_context *tk, const tk_recurrent_layer_desc *desc,
                                               bool is_lstm) {
    TK__OPTIONS(tk_recurrent_layer_desc, options, desc);
    options.layers = tk__int_or(options.layers, 1);
    if (!tk__check_positive(tk, "inputs", options.inputs) ||
        !tk__check_positive(tk, "hidden", options.hidden) ||
        !tk__check_range(tk, "layers", options.layers, 1, TK__MAX_RECURRENT_LAYERS) ||
        !tk__check_range(tk, "dropout", (double)options.dropout, 0, 1))
        return NULL;
    tk__recurrent_settings settings = {options, options.bidirectional ? 2 : 1, is_lstm};
    tk_module *layer = tk__new_layer(tk, is_lstm ? "LSTM" : "GRU", tk__recurrent_forward, &settings,
                                     sizeof settings);
    for (int i = 0; layer && i < options.layers * settings.directions; i++)
        tk__add_recurrent_weights(tk, layer, i / settings.directions, i % settings.directions == 1);
    return tk__seal(tk, layer, &options, sizeof options);
}

TK_API tk_module *tk_lstm_layer(tk_context *tk, const tk_recurrent_layer_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_recurrent_layer(tk, desc, true) : NULL;
}

TK_API tk_module *tk_gru_layer(tk_context *tk, const tk_recurrent_layer_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_recurrent_layer(tk, desc, false) : NULL;
}
