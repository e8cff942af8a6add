// Dropping the outputs before the backward pass. Cross-entropy can then write its gradient over the
// logits, which for a language model are the largest block of a step.
#pragma once

#include "api/monitors.h"
#include "train/events.h"

typedef struct tk__free_outputs {
    tk_callback base;
    tk_scope forward; // an output from before it, such as an input or a weight, is another's
} tk__free_outputs;

TK__PRIVATE void tk__free_outputs_event(tk_state *state, tk_event event, void *user) {
    tk__free_outputs *self = (tk__free_outputs *)user;
    tk_context *tk = state->tk;
    if (event == TK_EVENT_BEFORE_FORWARD)
        self->forward = tk_scope_begin(tk);
    if (event != TK_EVENT_AFTER_LOSS)
        return;
    for (int i = 0; i < state->outputs.count; i++) {
        tk__tensor *output = tk__find_unread(tk, state->outputs.tensors[i]);
        if (output && output->serial >= self->forward.first && !output->keeps_grad &&
            output != tk__find(tk, state->loss))
            tk__drop(tk, output);
    }
    state->outputs.count = 0;
}

TK_API tk_callback *tk_free_outputs_callback(tk_context *tk) {
    tk__enter(tk, __func__);
    return (tk_callback *)TK__NEW_CALLBACK(tk, tk__free_outputs, "FreeOutputs", TK__TURN_CALLBACK,
                                           tk__free_outputs_event);
}
