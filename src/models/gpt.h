// A language model built like GPT-2.
#pragma once

#include "api/models.h"
#include "nn/decoding.h"
#include "nn/loss.h"
#include "nn/transformer.h"
#include "tensor/deferred_logits.h"

// The sum [B, T, width] of the embeddings "token" and "position", which has `positions` rows.
TK__PRIVATE tk_tensor tk__embed_with_positions(tk_context *tk, tk_module *self, tk_tensor ids,
                                               int positions) {
    const tk__tensor *input = tk__argument(tk, ids, "the input");
    if (!input ||
        !tk__check_form(tk, input, input->shape.rank == 2, "the input", "ids [batch, length]"))
        return TK_NO_TENSOR;
    int64_t length = input->shape.dims[1];
    if (!tk__check(tk, length <= positions, TK_ERR_SHAPE,
                   "the input has %lld tokens, but the model has %d positions", (long long)length,
                   positions))
        return TK_NO_TENSOR;
    tk_tensor tokens = tk__forward_child(self, "token", ids);
    return tk_add(tk, tokens, tk__forward_child(self, "position", tk__positions(tk, length)));
}

TK__PRIVATE tk_tensor tk__gpt_forward(tk_context *tk, tk_module *self, tk_tensor ids) {
    const tk_gpt_desc *options = (const tk_gpt_desc *)self->settings;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor x = tk__embed_with_positions(tk, self, ids, options->positions);
    x = tk__training_dropout(tk, self, x, options->dropout);
    tk__drop_temporaries(tk, scope, &x, 1); // or a pipeline would send them along
    x = tk__forward_child(self, "blocks", x);
    x = tk__forward_child(self, "norm", tk__states_for_logits(tk, x));
    return tk__vocabulary_logits(tk, x, tk_weight(self, "token.weight"), TK_NO_TENSOR);
}

TK__PRIVATE tk_module *tk__new_gpt_embedding(tk_context *tk, int count, int width) {
    tk_embedding_layer_desc embedding = {count, width, TK__ZERO, 0.02f};
    return tk_embedding_layer(tk, &embedding);
}

TK_API tk_module *tk_gpt(tk_context *tk, const tk_gpt_desc *desc) {
    TK__OPTIONS(tk_gpt_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "vocabulary", options.vocabulary) ||
        !tk__check_positive(tk, "positions", options.positions) ||
        !tk__check_positive(tk, "layers", options.layers) ||
        !tk__check_range(tk, "layers", options.layers, 1, 1000))
        return NULL;
    tk_transformer_block_desc block = TK__ZERO;
    block.width = options.width;
    block.heads = options.heads;
    block.activation = TK_ACTIVATION_GELU_TANH;
    block.causal = true;
    block.dropout = options.dropout;
    block.attention_dropout = options.dropout;
    if (!tk__complete_block_options(tk, &block))
        return NULL;

    tk_module *model = tk__new_layer(tk, "GPT", tk__gpt_forward, &options, sizeof options);
    if (model) {
        model->loss.function = tk__token_loss;
        model->language.positions = options.positions;
        model->language.can_cache = true;
    }
    tk__add_part(model, "token", tk__new_gpt_embedding(tk, options.vocabulary, options.width));
    tk__add_part(model, "position", tk__new_gpt_embedding(tk, options.positions, options.width));
    tk__add_blocks(tk, model, &block, options.layers);
    tk__add_part(model, "norm", tk__new_block_norm(tk, &block));
    return tk__seal(tk, model, &options, sizeof options);
}
