// GPT-2: learned positions, and causal blocks with their norms first.
#pragma once

#include "models/families/blocks.h"
#include "models/families/language_head.h"

typedef struct tk__gpt2_settings {
    tk__pretrained_settings base;
    int vocabulary;
    int positions;
    int layers;
    tk_transformer_block_desc block;
    float embedding_dropout;
    bool scales_by_width; // of a head
    bool scales_by_layer;
} tk__gpt2_settings;

// clang-format off
#define TK__GPT2_KEY(names, member, type, low, high) \
    TK__FIELD(names, tk__gpt2_settings, member, TK_FIELD_##type, NULL, NULL, NULL, low, high)

static const tk_field tk__gpt2_keys[] = {
    TK__GPT2_KEY("vocab_size", vocabulary, INT, 1, INT_MAX),
    TK__GPT2_KEY("n_positions|max_position_embeddings", positions, INT, 1, INT_MAX),
    TK__GPT2_KEY("n_layer|num_hidden_layers", layers, INT, 1, INT_MAX),
    TK__GPT2_KEY("n_embd|hidden_size", block.width, INT, 1, INT_MAX),
    TK__GPT2_KEY("n_head|num_attention_heads", block.heads, INT, 1, INT_MAX),
    TK__GPT2_KEY("n_inner", block.hidden, INT, 1, INT_MAX),
    TK__GPT2_KEY("layer_norm_epsilon", block.epsilon, DOUBLE, TK__ABOVE_ZERO, 1),
    TK__GPT2_KEY("resid_pdrop", block.dropout, FLOAT, 0, 1),
    TK__GPT2_KEY("attn_pdrop", block.attention_dropout, FLOAT, 0, 1),
    TK__GPT2_KEY("embd_pdrop", embedding_dropout, FLOAT, 0, 1),
    TK__GPT2_KEY("scale_attn_weights", scales_by_width, BOOL, 0, 0),
    TK__GPT2_KEY("scale_attn_by_inverse_layer_idx", scales_by_layer, BOOL, 0, 0),
    TK__CONFIG_CHOICE(tk__gpt2_settings, "activation_function", block.activation,
                      TK__ACTIVATION_CHOICES),
    TK_END_FIELDS,
};
// clang-format on

static const tk__weight_name tk__gpt2_names[] = {
    {"token", "~wte", TK__AS_IT_IS},
    {"position", "~wpe", TK__AS_IT_IS},
    {"blocks.#.attention_norm", "~h.#.ln_1", TK__AS_IT_IS},
    {"blocks.#.attention.query", "~h.#.attn.c_attn", TK__FIRST_THIRD},
    {"blocks.#.attention.key", "~h.#.attn.c_attn", TK__SECOND_THIRD},
    {"blocks.#.attention.value", "~h.#.attn.c_attn", TK__LAST_THIRD},
    {"blocks.#.attention.output", "~h.#.attn.c_proj", TK__TRANSPOSED},
    {"blocks.#.mlp_norm", "~h.#.ln_2", TK__AS_IT_IS},
    {"blocks.#.mlp.up", "~h.#.mlp.c_fc", TK__TRANSPOSED},
    {"blocks.#.mlp.down", "~h.#.mlp.c_proj", TK__TRANSPOSED},
    {"norm", "~ln_f", TK__AS_IT_IS},
    {"head", "lm_head", TK__AS_IT_IS},
    {"", "~h.#.attn.bias|~h.#.attn.masked_bias", TK__IGNORED}, // the causal mask
    {NULL, NULL, TK__AS_IT_IS},
};

TK__PRIVATE void tk__gpt2_forward_batch(tk_context *tk, tk_module *self, const tk_batch *batch,
                                        tk_batch *outputs) {
    const tk__gpt2_settings *settings = (const tk__gpt2_settings *)self->settings;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor x =
        tk__embed_with_positions(tk, self, tk_get(tk, batch, "input"), settings->positions);
    tk_batch fields = TK__ZERO;
    tk__positions_read read = tk__token_fields(tk, self, batch, &fields);
    x = tk__training_dropout(tk, self, x, settings->embedding_dropout);
    x = tk__run_blocks(tk, self, scope, x, &fields, read, 0);
    x = tk__forward_child(self, "norm", x);
    tk_put(tk, outputs, "output", tk__language_output(tk, self, x));
}

TK__PRIVATE void tk__build_gpt2(tk_context *tk, tk_module *model) {
    const tk__gpt2_settings *settings = (const tk__gpt2_settings *)model->settings;
    tk_transformer_block_desc block = settings->block;
    block.causal = true;
    if (!tk__complete_block_options(tk, &block))
        return;
    model->forward = tk__forward_as_batch;
    model->forward_batch = tk__gpt2_forward_batch;
    model->language.positions = settings->positions;
    model->language.can_cache = true;
    tk__add_part(model, "token", tk__new_gpt_embedding(tk, settings->vocabulary, block.width));
    tk__add_part(model, "position", tk__new_gpt_embedding(tk, settings->positions, block.width));
    tk_module *blocks = tk_sequential(tk, NULL, 0);
    for (int i = 0; i < settings->layers && !tk_failed(tk); i++) {
        block.attention_scale = settings->scales_by_width ? 1 / sqrt((double)block.head_width) : 1;
        block.attention_scale /= settings->scales_by_layer ? i + 1 : 1;
        tk__append_layer(blocks, tk_transformer_block(tk, &block));
    }
    tk__add_part(model, "blocks", blocks);
    tk__add_part(model, "norm", tk__new_block_norm(tk, &block));
    if (settings->base.head != TK_HEAD_NONE)
        tk__add_language_head(tk, model);
}

// Each block adds twice to the states, so the layers that do it start smaller in a deeper model.
TK__PRIVATE bool tk__initialize_gpt2(tk_context *tk, tk_module *model, const char *name,
                                     tk__tensor *weight) {
    const tk__gpt2_settings *settings = (const tk__gpt2_settings *)model->settings;
    if (!strstr(name, ".output.weight") && !strstr(name, ".down.weight"))
        return false;
    double deviation = settings->base.initializer_range / sqrt(2.0 * settings->layers);
    tk__random_kernel(tk, TK__STREAM_WEIGHTS, tk__random_normal, tk__values(weight),
                      tk__numel(weight), 0, (float)deviation);
    return true;
}

static const tk__family tk__gpt2_family = {
    "gpt2",
    "GPT2",
    "transformer.",
    sizeof(tk__gpt2_settings),
    tk__gpt2_keys,
    "{\"vocab_size\": 50257, \"n_positions\": 1024, \"n_layer\": 12, \"n_embd\": 768, "
    "\"n_head\": 12, \"activation_function\": \"gelu_new\", \"resid_pdrop\": 0.1, "
    "\"attn_pdrop\": 0.1, \"embd_pdrop\": 0.1, \"scale_attn_weights\": true, "
    "\"eos_token_id\": 50256}",
    "{\"add_cross_attention\": false}",
    tk__gpt2_names,
    tk__build_gpt2,
    tk__initialize_gpt2,
};
