// The embedding layer and the transformer block.
#pragma once

#include "api/transformer.h"
#include "nn/decoding.h"
#include "nn/norm_layers.h"
#include "nn/parts.h"
#include "tensor/arithmetic.h"
#include "tensor/embedding.h"
#include "tensor/packing.h"
#include "tensor/rotary.h"

TK__PRIVATE tk_tensor tk__embedding_forward(tk_context *tk, tk_module *self, tk_tensor ids) {
    return tk_embedding(tk, ids, tk__own_weight(self, 0),
                        (const tk_embedding_desc *)self->settings);
}

TK_API tk_module *tk_embedding_layer(tk_context *tk, const tk_embedding_layer_desc *desc) {
    TK__OPTIONS(tk_embedding_layer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "count", options.count) ||
        !tk__check_positive(tk, "width", options.width) ||
        !tk__check_range(tk, "deviation", options.deviation, 0, FLT_MAX) ||
        !tk__check_padding_id(tk, options.padding_id, options.count))
        return NULL;
    tk_embedding_desc op = {options.padding_id};
    tk_module *layer = tk__new_layer(tk, "Embedding", tk__embedding_forward, &op, sizeof op);
    tk__tensor *weight = tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_normal,
                                           TK_SHAPE(options.count, options.width), 0,
                                           (float)tk__double_or(options.deviation, 1));
    if (weight && op.padding_id.set && !tk__only_counts(tk))
        memset(tk__values(weight) + (int64_t)op.padding_id.value * options.width, 0,
               (size_t)options.width * sizeof(float));
    tk__attach_weight(layer, "weight", weight, true);
    return tk__seal(tk, layer, &options, sizeof options);
}

TK__PRIVATE tk_tensor tk__optional_field(const tk_batch *batch, const char *name) {
    int field = tk__find_field(batch, name);
    return field >= 0 ? batch->tensors[field] : TK_NO_TENSOR;
}

// The block and its parts all keep the block's desc, with its defaults filled in.
TK__PRIVATE const tk_transformer_block_desc *tk__block_options(const tk_module *self) {
    return (const tk_transformer_block_desc *)self->settings;
}

TK__PRIVATE tk_tensor tk__with_positions(tk_context *tk, tk_tensor x, int heads, double base) {
    tk_rotary_desc rotary = {heads, base, (int)tk__past_tokens(tk)};
    if (base == 0)
        return x;
    x = tk_rotary(tk, tk__repack(tk, x, tk->packed.rows, NULL), &rotary);
    return tk__repack(tk, x, NULL, tk->packed.rows);
}

// Takes "input", "mask", "bias", and "memory" if the keys come from elsewhere.
TK__PRIVATE void tk__attention_forward(tk_context *tk, tk_module *self, const tk_batch *batch,
                                       tk_batch *outputs) {
    const tk_transformer_block_desc *options = tk__block_options(self);
    tk_tensor x = tk_get(tk, batch, "input");
    tk_tensor source = options->cross_attention ? tk_get(tk, batch, "memory") : x;
    const tk__packing *queries = tk->packed.rows;
    const tk__packing *keys = options->cross_attention ? tk->packed.memory : tk->packed.input;
    if (!options->cross_attention)
        x = tk__repack(tk, x, keys, queries);
    tk_tensor query = tk__with_positions(tk, tk__forward_child(self, "query", x), options->heads,
                                         options->rotary_base);
    tk_tensor key = TK_NO_TENSOR;
    tk_tensor value = TK_NO_TENSOR;
    tk->packed.rows = keys;
    if (!options->cross_attention || tk__past_tokens(tk) == 0) { // a cache keeps the memory's
        key = tk__with_positions(tk, tk__forward_child(self, "key", source), options->key_heads,
                                 options->rotary_base);
        value = tk__forward_child(self, "value", source);
    }
    tk->packed.rows = queries;
    tk_attention_desc attention = {options->heads,
                                   options->causal,
                                   0,
                                   tk__optional_field(batch, "mask"),
                                   tk__optional_field(batch, "bias"),
                                   options->attention_scale,
                                   tk_is_training(self) ? options->attention_dropout : 0};
    tk_tensor mixed =
        tk->decoding
            ? tk->decoding->attend(tk, query, key, value, &attention, options->cross_attention)
            : tk__packed_attention(tk, query, key, value, &attention, queries, keys);
    tk_put(tk, outputs, "output", tk__forward_child(self, "output", mixed));
}

TK__PRIVATE tk_tensor tk__feed_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    const tk_transformer_block_desc *options = tk__block_options(self);
    tk_module *first = tk_child(self, options->gated ? "gate" : "up");
    tk_module *activation = tk_child(self, "activation");
    if (!first || !activation)
        return TK_NO_TENSOR;
    tk_tensor hidden = tk__can_fuse(first, activation)
                           ? tk__forward_together(tk, first, x, activation, NULL)
                           : tk_forward(activation, tk_forward(first, x));
    if (options->gated)
        hidden = tk_mul(tk, hidden, tk__forward_child(self, "up", x));
    return tk__forward_child(self, "down",
                             tk__training_dropout(tk, self, hidden, options->hidden_dropout));
}

// Runs the child `name` on x and the other `fields`, with its norm and its residual connection.
// x is packed as `from`, and the result as the context's rows.
TK__PRIVATE tk_tensor tk__residual_step(tk_context *tk, tk_module *self, const char *name,
                                        const char *norm, tk_tensor x, const tk__packing *from,
                                        tk_batch *fields) {
    const tk_transformer_block_desc *options = tk__block_options(self);
    tk_scope scope = tk_scope_begin(tk);
    tk_batch outputs;
    tk_put(tk, fields, "input", options->post_norm ? x : tk__forward_child(self, norm, x));
    tk_module *part = tk_child(self, name);
    tk_forward_batch(part, fields, &outputs);
    x = tk__repack(tk, x, from, tk->packed.rows);
    float dropout = part ? tk__block_options(part)->dropout : 0; // DistilBERT's parts differ
    x = tk_add(tk, x, tk__training_dropout(tk, self, tk_get(tk, &outputs, "output"), dropout));
    if (options->post_norm)
        x = tk__forward_child(self, norm, x);
    tk__drop_temporaries(tk, scope, &x, 1);
    return x;
}

TK__PRIVATE void tk__block_forward_batch(tk_context *tk, tk_module *self, const tk_batch *batch,
                                         tk_batch *outputs) {
    tk_batch fields = *batch;
    tk_tensor x = tk__residual_step(tk, self, "attention", "attention_norm",
                                    tk_get(tk, batch, "input"), tk->packed.input, &fields);
    fields.count = 0;
    if (tk__block_options(self)->cross_attention) {
        tk_put(tk, &fields, "memory", tk_get(tk, batch, "memory"));
        if (tk__find_field(batch, "memory_mask") >= 0)
            tk_put(tk, &fields, "mask", tk_get(tk, batch, "memory_mask"));
        x = tk__residual_step(tk, self, "cross_attention", "cross_attention_norm", x,
                              tk->packed.rows, &fields);
    }
    tk_put(tk, outputs, "output",
           tk__residual_step(tk, self, "mlp", "mlp_norm", x, tk->packed.rows, &fields));
}

TK__PRIVATE tk_module *tk__new_attention(tk_context *tk, tk_transformer_block_desc options,
                                         bool crosses) {
    options.cross_attention = crosses;
    options.causal = options.causal && !crosses;
    options.rotary_base = crosses ? 0 : options.rotary_base;
    tk_module *attention = tk__new_module(tk, "Attention", &options, sizeof options);
    if (attention)
        attention->forward_batch = tk__attention_forward;
    tk__add_projection(tk, attention, "query", options.width, options.heads * options.head_width,
                       options.no_bias);
    tk__add_projection(tk, attention, "key", options.width, options.key_heads * options.head_width,
                       options.no_bias);
    tk__add_projection(tk, attention, "value", options.width,
                       options.key_heads * options.head_width, options.no_bias);
    tk__add_projection(tk, attention, "output", options.heads * options.head_width, options.width,
                       options.no_bias);
    return tk__finish_module(tk, attention);
}

TK__PRIVATE tk_module *tk__new_feed_forward(tk_context *tk,
                                            const tk_transformer_block_desc *options) {
    tk_module *mlp = tk__new_layer(tk, "FeedForward", tk__feed_forward, options, sizeof *options);
    if (options->gated)
        tk__add_projection(tk, mlp, "gate", options->width, options->hidden, options->no_bias);
    tk__add_projection(tk, mlp, "up", options->width, options->hidden, options->no_bias);
    tk__add_part(mlp, "activation", tk_activation_layer(tk, options->activation));
    tk__add_projection(tk, mlp, "down", options->hidden, options->width, options->no_bias);
    return tk__finish_module(tk, mlp);
}

TK__PRIVATE tk_module *tk__new_block_norm(tk_context *tk,
                                          const tk_transformer_block_desc *options) {
    tk_norm_layer_desc norm = {options->width, options->epsilon, options->no_bias};
    return options->rms_norm ? tk_rms_norm_layer(tk, &norm) : tk_layer_norm_layer(tk, &norm);
}

TK__PRIVATE bool tk__complete_block_options(tk_context *tk, tk_transformer_block_desc *options) {
    options->heads = tk__int_or(options->heads, 1);
    options->key_heads = tk__int_or(options->key_heads, options->heads);
    if (!tk__check_range(tk, "width", options->width, 1, 1 << 28) ||
        !tk__check_positive(tk, "heads", options->heads) ||
        !tk__check_positive(tk, "key_heads", options->key_heads))
        return false;
    bool splits = options->head_width != 0 || options->width % options->heads == 0;
    options->head_width = tk__int_or(options->head_width, options->width / options->heads);
    options->hidden = tk__int_or(options->hidden, 4 * options->width);
    return tk__check(tk, splits, TK_ERR_ARGUMENT, "a width of %d does not split into %d heads",
                     options->width, options->heads) &&
           tk__check(tk, options->heads % options->key_heads == 0, TK_ERR_ARGUMENT,
                     "%d heads do not split into groups for %d key_heads", options->heads,
                     options->key_heads) &&
           tk__check_range(tk, "heads * head_width", (double)options->heads * options->head_width,
                           1, INT_MAX) &&
           tk__check_positive(tk, "hidden", options->hidden) &&
           tk__check_range(tk, "epsilon", options->epsilon, 0, FLT_MAX) &&
           tk__check_range(tk, "rotary_base", options->rotary_base, 0, DBL_MAX) &&
           tk__check(tk, options->rotary_base == 0 || options->head_width % 2 == 0, TK_ERR_ARGUMENT,
                     "rotary positions need an even head_width, not %d", options->head_width) &&
           tk__check_range(tk, "attention_scale", options->attention_scale, -FLT_MAX, FLT_MAX) &&
           tk__check_range(tk, "dropout", options->dropout, 0, 1) &&
           tk__check_range(tk, "attention_dropout", options->attention_dropout, 0, 1) &&
           tk__check_range(tk, "hidden_dropout", options->hidden_dropout, 0, 1);
}

// The options are complete. Those of the feed-forward network differ only in `mlp_has_no_bias`.
TK__PRIVATE tk_module *tk__assemble_block(tk_context *tk, tk_transformer_block_desc options,
                                          bool mlp_has_no_bias) {
    tk_module *block =
        tk__new_layer(tk, "TransformerBlock", tk__forward_as_batch, &options, sizeof options);
    if (block)
        block->forward_batch = tk__block_forward_batch;
    tk__add_part(block, "attention_norm", tk__new_block_norm(tk, &options));
    tk__add_part(block, "attention", tk__new_attention(tk, options, false));
    if (options.cross_attention) {
        tk__add_part(block, "cross_attention_norm", tk__new_block_norm(tk, &options));
        tk__add_part(block, "cross_attention", tk__new_attention(tk, options, true));
    }
    tk__add_part(block, "mlp_norm", tk__new_block_norm(tk, &options));
    options.no_bias = mlp_has_no_bias;
    tk__add_part(block, "mlp", tk__new_feed_forward(tk, &options));
    return tk__finish_module(tk, block);
}

TK_API tk_module *tk_transformer_block(tk_context *tk, const tk_transformer_block_desc *desc) {
    TK__OPTIONS(tk_transformer_block_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__complete_block_options(tk, &options))
        return NULL;
    return tk__seal(tk, tk__assemble_block(tk, options, options.no_bias), &options, sizeof options);
}

// Adds the child "blocks".
TK__PRIVATE void tk__add_blocks(tk_context *tk, tk_module *module,
                                const tk_transformer_block_desc *block, int count) {
    tk_module *blocks = tk_sequential(tk, NULL, 0);
    for (int i = 0; i < count && !tk_failed(tk); i++)
        tk__append_layer(blocks, tk_transformer_block(tk, block));
    tk__add_part(module, "blocks", blocks);
}
