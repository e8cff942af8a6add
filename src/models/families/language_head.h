// The head of a model that predicts the next token.
#pragma once

#include "models/families/heads.h"

// Adds the linear layer "head", from hidden states to logits, and sets the loss. If the config says
// so, its weight is that of the embedding "token".
TK__PRIVATE void tk__add_language_head(tk_context *tk, tk_module *model) {
    tk_shape shape = tk_shape_of(tk, tk_weight(model, "token.weight")); // [vocabulary, width]
    tk__add_projection(tk, model, "head", (int)shape.dims[1], (int)shape.dims[0], true);
    if (((const tk__pretrained_settings *)model->settings)->ties_embeddings)
        tk_tie_weights(model, "head.weight", "token.weight");
    model->loss.function = tk__token_loss;
}

// Runs the linear layer `name`, with deferred logits if it can. `bias` is optional, and only for a
// layer that has none.
TK__PRIVATE tk_tensor tk__head_logits(tk_context *tk, tk_module *self, const char *name,
                                      tk_tensor states, tk_tensor bias) {
    tk_module *head = tk_child(self, name);
    tk_tensor logits = TK_NO_TENSOR;
    if (head && head->forward_fused == tk__linear_forward && tk__is_unwatched(head)) {
        const char *outer = tk__enter_module(tk, head, &states, 1);
        logits = tk__defer_logits(tk, states, tk__own_weight(head, 0),
                                  bias.generation != 0 ? bias : tk__own_weight(head, 1));
        tk__leave_module(tk, head, outer, &logits, 1);
        tk__blame(tk, head);
    }
    if (logits.generation != 0)
        return logits;
    logits = tk_forward(head, states);
    return bias.generation != 0 ? tk_add(tk, logits, bias) : logits;
}

// From hidden states [B, T, width] to logits [B, T, vocabulary], unless the model has no head.
// Its buffer "logits_bias" is added, if it has one.
TK__PRIVATE tk_tensor tk__language_output(tk_context *tk, tk_module *self, tk_tensor states) {
    if (((const tk__pretrained_settings *)self->settings)->head == TK_HEAD_NONE)
        return states;
    const tk__member *bias = tk__find_member(self, "logits_bias", strlen("logits_bias"));
    tk_tensor logits = tk__head_logits(tk, self, "head", tk__states_for_logits(tk, states),
                                       tk__handle(bias ? bias->weight : NULL));
    return tk__as_token_logits(tk, logits);
}
