// BART: an encoder and a decoder with learned positions, and a norm after each residual.
#pragma once

#include "models/families/seq2seq.h"

#define TK__BART_UNUSED_POSITIONS 2 // the first rows of each table of positions

typedef struct tk__bart_stack {
    int layers;
    int heads;
    int hidden;
    float layerdrop;
} tk__bart_stack;

typedef struct tk__bart_settings {
    tk__seq2seq_settings seq2seq;
    tk_transformer_block_desc block;
    tk__bart_stack stacks[2]; // the encoder and the decoder
    int positions;
    bool scales_embeddings;
} tk__bart_settings;

// clang-format off
#define TK__BART_KEY(names, member, type, low, high) \
    TK__FIELD(names, tk__bart_settings, member, TK_FIELD_##type, NULL, NULL, NULL, low, high)

static const tk_field tk__bart_keys[] = {
    TK__BART_KEY("vocab_size", seq2seq.vocabulary, INT, 1, INT_MAX),
    TK__BART_KEY("d_model|hidden_size", seq2seq.width, INT, 1, INT_MAX),
    TK__BART_KEY("pad_token_id", seq2seq.padding_id, OPTIONAL, 0, INT_MAX),
    TK__BART_KEY("decoder_start_token_id", seq2seq.start_id, OPTIONAL, 0, INT_MAX),
    TK__BART_KEY("init_std", seq2seq.base.initializer_range, DOUBLE, 0, FLT_MAX),
    TK__BART_KEY("max_position_embeddings", positions, INT, 1, INT_MAX - TK__BART_UNUSED_POSITIONS),
    TK__BART_KEY("scale_embedding", scales_embeddings, BOOL, 0, 0),
    TK__BART_KEY("encoder_layers", stacks[0].layers, INT, 1, INT_MAX),
    TK__BART_KEY("decoder_layers", stacks[1].layers, INT, 1, INT_MAX),
    TK__BART_KEY("encoder_attention_heads", stacks[0].heads, INT, 1, INT_MAX),
    TK__BART_KEY("decoder_attention_heads", stacks[1].heads, INT, 1, INT_MAX),
    TK__BART_KEY("encoder_ffn_dim", stacks[0].hidden, INT, 1, INT_MAX),
    TK__BART_KEY("decoder_ffn_dim", stacks[1].hidden, INT, 1, INT_MAX),
    TK__BART_KEY("encoder_layerdrop", stacks[0].layerdrop, FLOAT, 0, 1),
    TK__BART_KEY("decoder_layerdrop", stacks[1].layerdrop, FLOAT, 0, 1),
    TK__BART_KEY("dropout", block.dropout, FLOAT, 0, 1),
    TK__BART_KEY("attention_dropout", block.attention_dropout, FLOAT, 0, 1),
    TK__BART_KEY("activation_dropout", block.hidden_dropout, FLOAT, 0, 1),
    TK__CONFIG_CHOICE(tk__bart_settings, "activation_function", block.activation,
                      TK__ACTIVATION_CHOICES),
    TK_END_FIELDS,
};

#define TK__BART_NAME(stack, ours, theirs) \
    {stack ".blocks.#." ours, "~" stack ".layers.#." theirs, TK__AS_IT_IS}
#define TK__BART_ATTENTION_NAMES(stack, ours, theirs) \
    TK__BART_NAME(stack, ours "_norm", theirs "_layer_norm"), \
    TK__BART_NAME(stack, ours ".query", theirs ".q_proj"), \
    TK__BART_NAME(stack, ours ".key", theirs ".k_proj"), \
    TK__BART_NAME(stack, ours ".value", theirs ".v_proj"), \
    TK__BART_NAME(stack, ours ".output", theirs ".out_proj")
#define TK__BART_STACK_NAMES(stack) \
    {stack ".position", "~" stack ".embed_positions", TK__AS_IT_IS}, \
    {stack ".norm", "~" stack ".layernorm_embedding", TK__AS_IT_IS}, \
    TK__BART_ATTENTION_NAMES(stack, "attention", "self_attn"), \
    TK__BART_NAME(stack, "mlp_norm", "final_layer_norm"), \
    TK__BART_NAME(stack, "mlp.up", "fc1"), \
    TK__BART_NAME(stack, "mlp.down", "fc2")

static const tk__weight_name tk__bart_names[] = {
    {"token", "~shared|~encoder.embed_tokens|~decoder.embed_tokens", TK__AS_IT_IS},
    TK__BART_STACK_NAMES("encoder"),
    TK__BART_STACK_NAMES("decoder"),
    TK__BART_ATTENTION_NAMES("decoder", "cross_attention", "encoder_attn"),
    {"head", "lm_head", TK__AS_IT_IS},
    {"logits_bias", "final_logits_bias", TK__AS_IT_IS},
    {"", "final_logits_bias", TK__IGNORED}, // often left out, and then zeros
    {"", "~encoder.embed_tokens|~decoder.embed_tokens|~encoder.version|~decoder.version", TK__IGNORED},
    {NULL, NULL, TK__AS_IT_IS},
};
// clang-format on

TK__PRIVATE tk_tensor tk__bart_position_rows(tk_context *tk, int64_t length) {
    tk_tensor positions = tk__positions(tk, length);
    int64_t count = tk_numel(tk, positions);
    const int32_t *places = tk_ints(tk, positions);
    int32_t *rows = places ? (int32_t *)tk__allocate(tk, count, sizeof *rows) : NULL;
    if (!rows)
        return TK_NO_TENSOR;
    for (int64_t i = 0; i < count; i++)
        rows[i] = places[i] + TK__BART_UNUSED_POSITIONS;
    tk_tensor ids = tk_from_ints(tk, rows, tk_shape_of(tk, positions));
    tk__free(tk, rows);
    return ids;
}

TK__PRIVATE void tk__bart_stack_forward(tk_context *tk, tk_module *self, const tk_batch *batch,
                                        tk_batch *outputs) {
    const tk__bart_settings *settings = (const tk__bart_settings *)self->settings;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor x = tk_get(tk, batch, "input");
    if (settings->scales_embeddings)
        x = tk_scale(tk, x, (float)sqrt((double)settings->block.width));
    tk_tensor rows = tk__bart_position_rows(tk, tk_shape_of(tk, x).dims[1]);
    x = tk__forward_child(self, "norm", tk_add(tk, x, tk__forward_child(self, "position", rows)));
    x = tk__training_dropout(tk, self, x, settings->block.dropout);
    float layerdrop = settings->stacks[settings->block.causal].layerdrop;
    tk_batch fields = *batch;
    tk_put(tk, outputs, "output",
           tk__run_blocks(tk, self, scope, x, &fields, tk__read_of_stack(batch), layerdrop));
}

// A stack keeps a copy of the settings, with its own kind of block.
TK__PRIVATE tk_module *tk__new_bart_stack(tk_context *tk, tk__bart_settings settings,
                                          bool decodes) {
    settings.block.heads = settings.stacks[decodes].heads;
    settings.block.hidden = settings.stacks[decodes].hidden;
    settings.block.causal = decodes;
    settings.block.cross_attention = decodes;
    tk_module *stack = tk__new_module(tk, "BartStack", &settings, sizeof settings);
    if (!stack)
        return NULL;
    stack->forward_batch = tk__bart_stack_forward;
    tk__add_embedding(tk, stack, "position", settings.positions + TK__BART_UNUSED_POSITIONS,
                      settings.block.width, NULL);
    tk__add_part(stack, "norm", tk__new_block_norm(tk, &settings.block));
    tk__add_blocks(tk, stack, &settings.block, settings.stacks[decodes].layers);
    return tk__finish_module(tk, stack);
}

TK__PRIVATE void tk__build_bart(tk_context *tk, tk_module *model) {
    tk__bart_settings *settings = (tk__bart_settings *)model->settings;
    tk__seq2seq_settings *shared = &settings->seq2seq;
    settings->block.width = shared->width;
    settings->block.post_norm = true;
    tk__add_embedding(tk, model, "token", shared->vocabulary, shared->width, &shared->padding_id);
    tk__add_part(model, "encoder", tk__new_bart_stack(tk, *settings, false));
    tk__add_part(model, "decoder", tk__new_bart_stack(tk, *settings, true));
    tk__finish_seq2seq(tk, model, settings->positions);
    if (shared->base.head != TK_HEAD_NONE)
        tk_add_buffer(model, "logits_bias", tk_full(tk, TK_SHAPE(1, shared->vocabulary), 0));
}

static const tk__family tk__bart_family = {
    "bart",
    "Bart",
    "model.",
    sizeof(tk__bart_settings),
    tk__bart_keys,
    "{\"vocab_size\": 50265, \"d_model\": 1024, \"max_position_embeddings\": 1024, "
    "\"encoder_layers\": 12, \"encoder_attention_heads\": 16, \"encoder_ffn_dim\": 4096, "
    "\"decoder_layers\": 12, \"decoder_attention_heads\": 16, \"decoder_ffn_dim\": 4096, "
    "\"activation_function\": \"gelu\", \"dropout\": 0.1, \"pad_token_id\": 1, "
    "\"decoder_start_token_id\": 2, \"eos_token_id\": 2}",
    "{\"tie_word_embeddings\": true}",
    tk__bart_names,
    tk__build_bart,
    NULL,
};
