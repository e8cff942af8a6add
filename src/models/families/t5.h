// T5 and Flan-T5: an encoder and a decoder that know positions only by a bias on attention.
#pragma once

#include "models/families/seq2seq.h"

#define TK__T5_FIRST_GATED 3 // among the choices of "feed_forward_proj"

// A boolean key whose default depends on other keys.
typedef enum tk__switch {
    TK__SWITCH_AUTO,
    TK__SWITCH_OFF,
    TK__SWITCH_ON
} tk__switch;

typedef struct tk__t5_settings {
    tk__seq2seq_settings seq2seq;
    tk_transformer_block_desc block;
    int feed_forward;
    // Newer configs also spell out what follows from "feed_forward_proj", and then that counts.
    int activation; // a tk_activation plus 1, or zero
    tk__switch is_gated;
    int layers;
    int decoder_layers;
    int buckets;
    int max_distance;
    double initializer_factor;
    tk__switch scales_outputs;
} tk__t5_settings;

// clang-format off
#define TK__T5_KEY(names, member, type, low, high) \
    TK__FIELD(names, tk__t5_settings, member, TK_FIELD_##type, NULL, NULL, NULL, low, high)
#define TK__T5_CHOICE(names, member, choices) \
    TK__CONFIG_CHOICE(tk__t5_settings, names, member, choices)

static const tk_field tk__t5_keys[] = {
    TK__T5_KEY("vocab_size", seq2seq.vocabulary, INT, 1, INT_MAX),
    TK__T5_KEY("d_model|hidden_size", seq2seq.width, INT, 1, INT_MAX),
    TK__T5_KEY("pad_token_id", seq2seq.padding_id, OPTIONAL, 0, INT_MAX),
    TK__T5_KEY("decoder_start_token_id", seq2seq.start_id, OPTIONAL, 0, INT_MAX),
    TK__T5_KEY("num_layers|num_hidden_layers", layers, INT, 1, INT_MAX),
    TK__T5_KEY("num_decoder_layers", decoder_layers, INT, 1, INT_MAX),
    TK__T5_KEY("num_heads|num_attention_heads", block.heads, INT, 1, INT_MAX),
    TK__T5_KEY("d_kv|head_dim", block.head_width, INT, 1, INT_MAX),
    TK__T5_KEY("d_ff", block.hidden, INT, 1, INT_MAX),
    TK__T5_KEY("layer_norm_epsilon", block.epsilon, DOUBLE, TK__ABOVE_ZERO, 1),
    TK__T5_KEY("dropout_rate", block.dropout, FLOAT, 0, 1),
    TK__T5_KEY("relative_attention_num_buckets", buckets, INT, 4, INT_MAX),
    TK__T5_KEY("relative_attention_max_distance", max_distance, INT, 1, INT_MAX),
    TK__T5_KEY("initializer_factor", initializer_factor, DOUBLE, 0, FLT_MAX),
    TK__T5_CHOICE("feed_forward_proj", feed_forward, "relu|gelu|silu|gated-relu|gated-gelu|gated-silu"),
    TK__T5_CHOICE("dense_act_fn", activation, "auto|" TK__ACTIVATION_CHOICES),
    TK__T5_CHOICE("is_gated_act", is_gated, "auto|false|true"),
    TK__T5_CHOICE("scale_decoder_outputs", scales_outputs, "auto|false|true"),
    TK_END_FIELDS,
};

#define TK__T5_NAME(stack, ours, theirs) \
    {stack ".blocks.#." ours, stack ".block.#.layer." theirs, TK__AS_IT_IS}
#define TK__T5_ATTENTION_NAMES(stack, ours, layer, theirs) \
    TK__T5_NAME(stack, ours "_norm", layer ".layer_norm"), \
    TK__T5_NAME(stack, ours ".query", layer "." theirs ".q"), \
    TK__T5_NAME(stack, ours ".key", layer "." theirs ".k"), \
    TK__T5_NAME(stack, ours ".value", layer "." theirs ".v"), \
    TK__T5_NAME(stack, ours ".output", layer "." theirs ".o")
#define TK__T5_STACK_NAMES(stack, mlp) \
    {stack ".relative_bias", stack ".block.0.layer.0.SelfAttention.relative_attention_bias", TK__AS_IT_IS}, \
    TK__T5_ATTENTION_NAMES(stack, "attention", "0", "SelfAttention"), \
    TK__T5_NAME(stack, "mlp_norm", mlp ".layer_norm"), \
    TK__T5_NAME(stack, "mlp.gate", mlp ".DenseReluDense.wi_0"), \
    TK__T5_NAME(stack, "mlp.up", mlp ".DenseReluDense.wi"), \
    TK__T5_NAME(stack, "mlp.down", mlp ".DenseReluDense.wo"), \
    {stack ".norm", stack ".final_layer_norm", TK__AS_IT_IS}

#define TK__T5_GATED_NAMES 2 // the first rows, which only a gated model uses

static const tk__weight_name tk__t5_names[] = {
    TK__T5_NAME("encoder", "mlp.up", "1.DenseReluDense.wi_1"),
    TK__T5_NAME("decoder", "mlp.up", "2.DenseReluDense.wi_1"),
    {"token", "shared|encoder.embed_tokens|decoder.embed_tokens", TK__AS_IT_IS},
    TK__T5_STACK_NAMES("encoder", "1"),
    TK__T5_STACK_NAMES("decoder", "2"),
    TK__T5_ATTENTION_NAMES("decoder", "cross_attention", "1", "EncDecAttention"),
    {"head", "lm_head", TK__AS_IT_IS},
    {"", "encoder.embed_tokens|decoder.embed_tokens", TK__IGNORED}, // copies of "shared"
    {"", "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias", TK__IGNORED},
    {NULL, NULL, TK__AS_IT_IS},
};
// clang-format on

TK__PRIVATE bool tk__switch_or(tk__switch given, bool otherwise) {
    return given == TK__SWITCH_AUTO ? otherwise : given == TK__SWITCH_ON;
}

// `distance` is the key's position less the query's. Near ones have a bucket each, and the buckets
// of far ones grow logarithmically. An encoder gives half of its buckets to each direction.
TK__PRIVATE int32_t tk__relative_bucket(const tk__t5_settings *settings, int64_t distance) {
    bool causal = settings->block.causal;
    int buckets = causal ? settings->buckets : settings->buckets / 2;
    int first = !causal && distance > 0 ? buckets : 0;
    int exact = buckets / 2;
    int64_t steps = causal ? tk__max(-distance, 0) : tk__max(-distance, distance);
    if (steps < exact)
        return first + (int32_t)steps;
    // Each step is rounded to a float, since that decides the distances at a bucket's edge.
    float growth = (float)log((double)((float)steps / (float)exact));
    float share = growth / (float)log((double)settings->max_distance / exact);
    float wide = share * (float)(buckets - exact);
    return first + (int32_t)tk__min(exact + (int64_t)wide, buckets - 1);
}

// The bias [1, heads, T, past + T] that all blocks of a stack add to their scores.
TK__PRIVATE tk_tensor tk__relative_bias(tk_context *tk, tk_module *stack, int64_t length) {
    const tk__t5_settings *settings = (const tk__t5_settings *)stack->settings;
    int64_t past = settings->block.causal ? tk__past_tokens(tk) : 0;
    int64_t keys = past + length;
    int32_t *buckets = (int32_t *)tk__allocate(tk, length * keys, sizeof *buckets);
    if (!buckets)
        return TK_NO_TENSOR;
    for (int64_t t = 0; t < length; t++) {
        for (int64_t s = 0; s < keys; s++) // a diagonal has one distance
            buckets[t * keys + s] = t > 0 && s > 0 ? buckets[(t - 1) * keys + s - 1]
                                                   : tk__relative_bucket(settings, s - past - t);
    }
    tk_tensor ids = tk_from_ints(tk, buckets, TK_SHAPE(1, length, keys));
    tk__free(tk, buckets);
    return tk_permute(tk, tk__forward_child(stack, "relative_bias", ids), TK_AXES(0, 3, 1, 2));
}

TK__PRIVATE void tk__t5_stack_forward(tk_context *tk, tk_module *self, const tk_batch *batch,
                                      tk_batch *outputs) {
    float dropout = ((const tk__t5_settings *)self->settings)->block.dropout;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor x = tk__training_dropout(tk, self, tk_get(tk, batch, "input"), dropout);
    tk_batch fields = *batch;
    tk_put(tk, &fields, "bias", tk__relative_bias(tk, self, tk_shape_of(tk, x).dims[1]));
    x = tk__forward_child(self, "norm",
                          tk__run_blocks(tk, self, scope, x, &fields, tk__read_of_stack(batch), 0));
    tk_put(tk, outputs, "output", tk__training_dropout(tk, self, x, dropout));
}

// A stack keeps a copy of the settings, with its own kind of block.
TK__PRIVATE tk_module *tk__new_t5_stack(tk_context *tk, tk__t5_settings settings, bool decodes) {
    settings.block.causal = decodes;
    settings.block.cross_attention = decodes;
    tk_module *stack = tk__new_module(tk, "T5Stack", &settings, sizeof settings);
    if (!stack)
        return NULL;
    stack->forward_batch = tk__t5_stack_forward;
    tk__add_embedding(tk, stack, "relative_bias", settings.buckets, settings.block.heads, NULL);
    tk__add_blocks(tk, stack, &settings.block, decodes ? settings.decoder_layers : settings.layers);
    tk__add_part(stack, "norm", tk__new_block_norm(tk, &settings.block));
    return tk__finish_module(tk, stack);
}

// Attention does not scale its scores, so the queries start smaller instead.
TK__PRIVATE bool tk__initialize_t5(tk_context *tk, tk_module *model, const char *name,
                                   tk__tensor *weight) {
    const tk__t5_settings *settings = (const tk__t5_settings *)model->settings;
    float factor = (float)settings->initializer_factor;
    bool is_norm = weight->shape.rank == 1;
    double inputs = is_norm ? 1 : (double)weight->shape.dims[1];
    if (strstr(name, ".query."))
        inputs *= settings->block.head_width;
    if (strstr(name, ".relative_bias."))
        inputs = settings->block.width;
    if (strcmp(name, "token.weight") == 0)
        inputs = 1;
    tk__random_kernel(tk, TK__STREAM_WEIGHTS, tk__random_normal, tk__values(weight),
                      tk__numel(weight), is_norm ? factor : 0,
                      is_norm ? 0 : factor / (float)sqrt(inputs));
    return true;
}

// A gated model becomes one of these once it is built, for the names of its weights.
static const tk__family tk__gated_t5_family = {
    "t5", "T5",         "",   sizeof(tk__t5_settings), tk__t5_keys, NULL,
    NULL, tk__t5_names, NULL, tk__initialize_t5};

TK__PRIVATE void tk__build_t5(tk_context *tk, tk_module *model) {
    static const tk_activation activations[] = {TK_ACTIVATION_RELU,      TK_ACTIVATION_GELU,
                                                TK_ACTIVATION_SILU,      TK_ACTIVATION_RELU,
                                                TK_ACTIVATION_GELU_TANH, TK_ACTIVATION_SILU};
    tk__t5_settings *settings = (tk__t5_settings *)model->settings;
    if (!tk__check(
            tk, settings->max_distance > settings->buckets / 2, TK_ERR_ARGUMENT,
            "relative_attention_max_distance is %d, but must be above half of the %d buckets",
            settings->max_distance, settings->buckets))
        return;
    tk_transformer_block_desc *block = &settings->block;
    block->width = settings->seq2seq.width;
    block->activation = settings->activation > 0 ? (tk_activation)(settings->activation - 1)
                                                 : activations[settings->feed_forward];
    block->gated = tk__switch_or(settings->is_gated, settings->feed_forward >= TK__T5_FIRST_GATED);
    block->rms_norm = true;
    block->no_bias = true;
    block->attention_scale = 1;
    block->attention_dropout = block->dropout;
    block->hidden_dropout = block->dropout;
    settings->decoder_layers = tk__int_or(settings->decoder_layers, settings->layers);
    // "tie_word_embeddings" is only the older name of the scaling. The head is tied unless the
    // checkpoint has other values for it.
    tk__pretrained_settings *base = &settings->seq2seq.base;
    if (tk__switch_or(settings->scales_outputs, base->ties_embeddings))
        settings->seq2seq.output_scale = (float)(1 / sqrt((double)block->width));
    base->ties_embeddings = true;
    if (block->gated)
        base->family = &tk__gated_t5_family;
    tk__add_embedding(tk, model, "token", settings->seq2seq.vocabulary, block->width, NULL);
    tk__add_part(model, "encoder", tk__new_t5_stack(tk, *settings, false));
    tk__add_part(model, "decoder", tk__new_t5_stack(tk, *settings, true));
    tk__finish_seq2seq(tk, model, 0);
}

static const tk__family tk__t5_family = {
    "t5",
    "T5",
    "",
    sizeof(tk__t5_settings),
    tk__t5_keys,
    "{\"vocab_size\": 32128, \"d_model\": 512, \"num_layers\": 6, \"num_heads\": 8, \"d_kv\": 64, "
    "\"d_ff\": 2048, \"layer_norm_epsilon\": 1e-6, \"dropout_rate\": 0.1, \"pad_token_id\": 0, "
    "\"decoder_start_token_id\": 0, \"relative_attention_num_buckets\": 32, "
    "\"relative_attention_max_distance\": 128, \"initializer_factor\": 1, \"eos_token_id\": 1}",
    NULL,
    tk__t5_names + TK__T5_GATED_NAMES,
    tk__build_t5,
    tk__initialize_t5,
};
