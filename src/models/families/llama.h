// Llama: causal blocks with rotary positions, grouped heads, RMS norms and a gated feed-forward.
#pragma once

#include "models/families/blocks.h"
#include "models/families/language_head.h"

typedef struct tk__llama_settings {
    tk__pretrained_settings base;
    int vocabulary;
    int positions; // generation stops there; a forward pass has no limit
    int layers;
    tk_optional padding_id;
    tk_transformer_block_desc block;
    int rope_type; // has one choice, so that any other is refused
    bool attention_has_bias;
    bool mlp_has_bias;
} tk__llama_settings;

// clang-format off
#define TK__LLAMA_KEY(names, member, type, low, high) \
    TK__FIELD(names, tk__llama_settings, member, TK_FIELD_##type, NULL, NULL, NULL, low, high)
#define TK__LLAMA_CHOICE(names, member, choices) \
    TK__CONFIG_CHOICE(tk__llama_settings, names, member, choices)

static const tk_field tk__rope_keys[] = {
    TK__LLAMA_CHOICE("rope_type|type", rope_type, "default"),
    TK__LLAMA_KEY("rope_theta", block.rotary_base, DOUBLE, TK__ABOVE_ZERO, FLT_MAX),
    TK_END_FIELDS,
};

static const tk_field tk__llama_keys[] = {
    TK__LLAMA_KEY("vocab_size", vocabulary, INT, 1, INT_MAX),
    TK__LLAMA_KEY("max_position_embeddings", positions, INT, 1, INT_MAX),
    TK__LLAMA_KEY("num_hidden_layers", layers, INT, 1, INT_MAX),
    TK__LLAMA_KEY("pad_token_id", padding_id, OPTIONAL, 0, 0),
    TK__LLAMA_KEY("hidden_size", block.width, INT, 1, INT_MAX),
    TK__LLAMA_KEY("intermediate_size", block.hidden, INT, 1, INT_MAX),
    TK__LLAMA_KEY("num_attention_heads", block.heads, INT, 1, INT_MAX),
    TK__LLAMA_KEY("num_key_value_heads", block.key_heads, INT, 1, INT_MAX),
    TK__LLAMA_KEY("head_dim", block.head_width, INT, 1, INT_MAX),
    TK__LLAMA_KEY("rms_norm_eps", block.epsilon, DOUBLE, TK__ABOVE_ZERO, 1),
    TK__LLAMA_KEY("attention_dropout", block.attention_dropout, FLOAT, 0, 1),
    TK__LLAMA_KEY("attention_bias", attention_has_bias, BOOL, 0, 0),
    TK__LLAMA_KEY("mlp_bias", mlp_has_bias, BOOL, 0, 0),
    TK__LLAMA_CHOICE("hidden_act", block.activation, TK__ACTIVATION_CHOICES),
    // Version 5 of transformers moved the base into a group, where it counts if both are given.
    TK__LLAMA_KEY("rope_theta", block.rotary_base, DOUBLE, TK__ABOVE_ZERO, FLT_MAX),
    TK__FIELD("rope_parameters", tk__llama_settings, block, TK_FIELD_GROUP, NULL, NULL, tk__rope_keys, 0, 0),
    TK__FIELD("rope_scaling", tk__llama_settings, block, TK_FIELD_GROUP, NULL, NULL, tk__rope_keys, 0, 0),
    TK_END_FIELDS,
};
// clang-format on

static const tk__weight_name tk__llama_names[] = {
    {"token", "~embed_tokens", TK__AS_IT_IS},
    {"blocks.#.attention_norm", "~layers.#.input_layernorm", TK__AS_IT_IS},
    {"blocks.#.attention.query", "~layers.#.self_attn.q_proj", TK__AS_IT_IS},
    {"blocks.#.attention.key", "~layers.#.self_attn.k_proj", TK__AS_IT_IS},
    {"blocks.#.attention.value", "~layers.#.self_attn.v_proj", TK__AS_IT_IS},
    {"blocks.#.attention.output", "~layers.#.self_attn.o_proj", TK__AS_IT_IS},
    {"blocks.#.mlp_norm", "~layers.#.post_attention_layernorm", TK__AS_IT_IS},
    {"blocks.#.mlp.gate", "~layers.#.mlp.gate_proj", TK__AS_IT_IS},
    {"blocks.#.mlp.up", "~layers.#.mlp.up_proj", TK__AS_IT_IS},
    {"blocks.#.mlp.down", "~layers.#.mlp.down_proj", TK__AS_IT_IS},
    {"norm", "~norm", TK__AS_IT_IS},
    {"head", "lm_head", TK__AS_IT_IS},
    {"", "~layers.#.self_attn.rotary_emb.inv_freq", TK__IGNORED},
    {NULL, NULL, TK__AS_IT_IS},
};

TK__PRIVATE void tk__llama_forward_batch(tk_context *tk, tk_module *self, const tk_batch *batch,
                                         tk_batch *outputs) {
    tk_tensor ids = tk_get(tk, batch, "input");
    if (!tk__check_token_ids(tk, ids, "the input", 0))
        return;
    tk_batch fields = TK__ZERO;
    tk__positions_read read = tk__token_fields(tk, self, batch, &fields);
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor x =
        tk__run_blocks(tk, self, scope, tk__forward_child(self, "token", ids), &fields, read, 0);
    x = tk__forward_child(self, "norm", x);
    tk_put(tk, outputs, "output", tk__language_output(tk, self, x));
}

TK__PRIVATE void tk__build_llama(tk_context *tk, tk_module *model) {
    const tk__llama_settings *settings = (const tk__llama_settings *)model->settings;
    tk_transformer_block_desc block = settings->block;
    block.causal = true;
    block.gated = true;
    block.rms_norm = true;
    block.no_bias = !settings->attention_has_bias;
    block.rotary_base = tk__double_or(block.rotary_base, 10000);
    if (!tk__complete_block_options(tk, &block))
        return;
    model->forward = tk__forward_as_batch;
    model->forward_batch = tk__llama_forward_batch;
    model->language.positions = settings->positions;
    model->language.can_cache = true;
    tk__add_embedding(tk, model, "token", settings->vocabulary, block.width, &settings->padding_id);
    tk_module *blocks = tk_sequential(tk, NULL, 0);
    for (int i = 0; i < settings->layers && !tk_failed(tk); i++)
        tk__append_layer(blocks, tk__assemble_block(tk, block, !settings->mlp_has_bias));
    tk__add_part(model, "blocks", blocks);
    tk__add_part(model, "norm", tk__new_block_norm(tk, &block));
    if (settings->base.head != TK_HEAD_NONE)
        tk__add_language_head(tk, model);
}

static const tk__family tk__llama_family = {
    "llama",
    "Llama",
    "model.",
    sizeof(tk__llama_settings),
    tk__llama_keys,
    "{\"vocab_size\": 32000, \"max_position_embeddings\": 2048, \"num_hidden_layers\": 32, "
    "\"hidden_size\": 4096, \"intermediate_size\": 11008, \"num_attention_heads\": 32, "
    "\"rms_norm_eps\": 1e-6, \"hidden_act\": \"silu\", \"tie_word_embeddings\": false, "
    "\"eos_token_id\": 2}",
    NULL,
    tk__llama_names,
    tk__build_llama,
    NULL,
};
