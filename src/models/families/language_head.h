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

// From hidden states [B, T, width] to logits [B, T, vocabulary], unless the model has no head.
TK__PRIVATE tk_tensor tk__language_output(tk_context *tk, tk_module *self, tk_tensor states) {
    if (((const tk__pretrained_settings *)self->settings)->head == TK_HEAD_NONE)
        return states;
    states = tk__states_for_logits(tk, states);
    return tk__as_token_logits(tk, tk__forward_child(self, "head", states));
}
