// Activation checkpointing. The module runs as usual, and then one node takes the place of all
// that it put on the tape. In the backward pass that node runs the module again.
#pragma once

#include "nn/module.h"
#include "tensor/packing.h"

// What one module or one weight was when the first run began.
typedef struct tk__past {
    tk_module *module;
    bool training;
    int evaluations;
    int observers; // always 0: they have seen the first run

    tk__tensor *weight;
    void *data; // shared, so it costs nothing unless the weight changes
    bool needs_grad;
} tk__past;

typedef struct tk__replay {
    tk_module *module;
    tk__random_state random;
    tk__past *items;
    int count;
    bool takes_batch; // it ran forward_batch, not forward
    tk_batch inputs;  // for their names
    tk__packings packed;
} tk__replay;

TK__PRIVATE void tk__run_module(tk_context *tk, const tk__replay *replay, const tk_batch *batch,
                                tk_batch *outputs) {
    outputs->count = 0;
    if (tk_failed(tk))
        return;
    if (replay->takes_batch)
        replay->module->forward_batch(tk, replay->module, batch, outputs);
    else
        outputs->tensors[outputs->count++] =
            replay->module->forward(tk, replay->module, batch->tensors[0]);
}

TK__PRIVATE tk__past *tk__add_past(tk_context *tk, tk__replay *replay) {
    tk__past past = TK__ZERO;
    tk__past *items = (tk__past *)tk__grow(tk, replay->items, replay->count, sizeof past);
    if (!items)
        return NULL;
    replay->items = items;
    items[replay->count] = past;
    return &items[replay->count++];
}

TK__PRIVATE void tk__remember_module(tk_context *tk, tk__replay *replay, tk_module *module) {
    tk__past *past = tk__add_past(tk, replay);
    if (!past)
        return;
    past->module = module;
    past->training = module->training;
    past->evaluations = module->evaluations;
    tk__use(module);
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__remember_module(tk, replay, member->child);
        past = member->weight ? tk__add_past(tk, replay) : NULL;
        if (!past)
            continue;
        past->weight = member->weight;
        past->data = tk__share(member->weight->data);
        past->needs_grad = member->weight->needs_grad;
        member->weight->owners++;
    }
}

TK__PRIVATE void tk__forget_replay(tk_context *tk, const tk__replay *replay) {
    for (int i = 0; i < replay->count; i++) {
        tk__free(tk, replay->items[i].data);
        if (replay->items[i].weight)
            tk__disown(tk, replay->items[i].weight);
        tk__stop_using(replay->items[i].module);
    }
    tk__free(tk, replay->items);
    tk__free_packings(tk, &replay->packed);
}

TK__PRIVATE void tk__release_replay(tk_context *tk, tk__node *node) {
    tk__forget_replay(tk, TK__SETTINGS(tk__replay, node));
}

TK__PRIVATE void tk__swap_with_present(tk__past *past) {
    tk__past then = *past;
    if (then.module) {
        past->training = then.module->training;
        past->evaluations = then.module->evaluations;
        past->observers = then.module->observers;
        then.module->training = then.training;
        then.module->evaluations = then.evaluations;
        then.module->observers = then.observers;
    } else {
        past->data = then.weight->data;
        past->needs_grad = then.weight->needs_grad;
        then.weight->data = then.data;
        then.weight->needs_grad = then.needs_grad;
    }
}

// Runs the module in its past state. What that does to buffers, such as a batch norm's running
// statistics, goes with that state. Swapping back in reverse order is right for shared parts too.
TK__PRIVATE tk__tensor *tk__run_again(tk_context *tk, const tk__replay *replay,
                                      const tk_batch *batch) {
    const char *call = tk->call;
    tk__random_state random = tk->random;
    tk__packings packed = tk->packed;
    bool was_enabled = tk_set_grad_enabled(tk, true);
    tk->random = replay->random;
    tk->packed = replay->packed;
    for (int i = 0; i < replay->count; i++)
        tk__swap_with_present(&replay->items[i]);
    tk_batch outputs;
    tk__run_module(tk, replay, batch, &outputs);
    for (int i = replay->count; i-- > 0;)
        tk__swap_with_present(&replay->items[i]);
    tk->random = random;
    tk->packed = packed;
    tk_set_grad_enabled(tk, was_enabled);
    tk__enter(tk, call);
    return tk__float_argument(tk, outputs.count > 0 ? outputs.tensors[0] : TK_NO_TENSOR,
                              "the recomputed output");
}

// A stand-in for an input of the first run, which collects that input's gradient.
TK__PRIVATE tk__tensor *tk__input_again(tk_context *tk, const tk__node *node, int index) {
    const tk__tensor *input = node->inputs[index];
    tk__tensor *x = input ? tk__wrap(tk, tk__share(node->saved[index]), input->dtype, input->shape,
                                     input->layout)
                          : NULL;
    if (x) {
        x->needs_grad = node->wants_grad[index];
        x->references++; // its gradient is read later, even if the module drops it
    }
    return x;
}

TK__PRIVATE void tk__recompute_backward(tk_context *tk, tk__node *node) {
    const tk__replay *replay = TK__SETTINGS(tk__replay, node);
    tk_scope scope = tk_scope_begin(tk);
    tk_batch batch = replay->inputs;
    tk__tensor *inputs[TK_MAX_OP_INPUTS] = {NULL};
    for (int i = 0; i < batch.count; i++) {
        inputs[i] = tk__input_again(tk, node, i);
        batch.tensors[i] = tk__handle(inputs[i]);
    }
    tk__tensor *y = tk_failed(tk) ? NULL : tk__run_again(tk, replay, &batch);
    if (y && tk__check(tk, tk__same_shape(&y->shape, &node->output->shape), TK_ERR_STATE,
                       "a checkpointed module gave %s at first, but %s when it ran again",
                       tk__shape_of(node->output).text, tk__shape_of(y).text))
        y = tk__in_layout(tk, y, node->output->layout);
    if (y && !tk_failed(tk)) {
        tk__drop_temporaries(tk, scope, &y->handle, 1);
        tk__run_backward(tk, scope, y, (float *)tk__share(node->grad));
    }
    tk__blame(tk, replay->module);
    for (int i = 0; i < batch.count; i++) {
        if (inputs[i])
            tk__give_gradient(tk, node, i, (float *)tk__share(inputs[i]->grad));
        tk__unreference(tk, inputs[i]);
    }
    tk_scope_end(tk, scope);
}

// Whether `y` is all that still leads into the tape made since `scope` began. An observed layer's
// output, for one, would too.
TK__PRIVATE bool tk__is_only_way_in(const tk_context *tk, tk_scope scope, const tk__tensor *y) {
    if (!y || !y->needs_grad || y->serial < scope.first)
        return false;
    for (const tk__tensor *x = tk->tape->newest_tensor; x && x->serial >= scope.first;
         x = x->older) {
        if (x != y && x->needs_grad)
            return false;
    }
    return true;
}

// Puts one node in the place of all since `scope` began. It takes `replay` over, if it is made.
TK__PRIVATE bool tk__collapse_tape(tk_context *tk, tk_scope scope, const tk__replay *replay,
                                   tk__tensor *y) {
    if (!tk__enter(tk, "tk_forward") || !tk__is_only_way_in(tk, scope, y))
        return false;
    int count = replay->inputs.count;
    tk__tensor *inputs[TK_MAX_OP_INPUTS] = {NULL};
    for (int i = 0; i < count; i++)
        inputs[i] = tk__find(tk, replay->inputs.tensors[i]);
    tk__free_nodes_since(tk, scope.first);
    tk__node *node =
        tk__add_node(tk, tk__recompute_backward, y, inputs, count, replay, sizeof *replay);
    if (!node)
        return false;
    node->release = tk__release_replay;
    for (int i = 0; i < count; i++)
        node->saved[i] = inputs[i] ? tk__share(inputs[i]->data) : NULL;
    return true;
}

TK__PRIVATE void tk__checkpointed_forward(tk_context *tk, tk_module *self, bool takes_batch,
                                          const tk_batch *batch, tk_batch *outputs) {
    tk__replay replay = {self, tk->random, NULL, 0, takes_batch, *batch, tk->packed};
    if (tk->no_grad) {
        tk__run_module(tk, &replay, batch, outputs);
        return;
    }
    tk__share(replay.packed.rows);
    tk__share(replay.packed.input);
    tk__share(replay.packed.memory);
    if (tk__check(tk, batch->count <= TK_MAX_OP_INPUTS, TK_ERR_ARGUMENT,
                  "a checkpointed module takes at most %d fields, not %d", TK_MAX_OP_INPUTS,
                  batch->count))
        tk__remember_module(tk, &replay, self);
    tk_scope scope = tk_scope_begin(tk);
    tk__run_module(tk, &replay, batch, outputs);
    tk__drop_temporaries(tk, scope, outputs->tensors, outputs->count);
    if (outputs->count == 0 ||
        !tk__collapse_tape(tk, scope, &replay, tk__find(tk, outputs->tensors[0])))
        tk__forget_replay(tk, &replay);
}

TK_API void tk_set_activation_checkpointing(tk_module *module, bool enabled) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (tk && (module->forward_batch || tk__check_has_forward(tk, module)) &&
        tk__check(tk, !enabled || !module->is_open, TK_ERR_STATE,
                  "%s spans several stages of a pipeline", module->type))
        module->forward_checkpointed = enabled ? tk__checkpointed_forward : NULL;
}
