// The key-value cache. A first pass takes whole texts, padded on the left, and each later one takes
// one token for each row. Between passes, rows may be dropped, repeated and reordered.
#pragma once

#include "kernels/cached_attention.h"
#include "nn/decoding.h"
#include "tensor/attention.h"

typedef struct tk__cached_layer {
    tk__cached_pass *passes; // the cache shares their blocks
    int64_t pass_count;
    int64_t key_width;
} tk__cached_layer;

typedef struct tk__key_cache {
    tk__decoding decoding; // first, so that the context's pointer is also one to the cache
    tk__token_table own;
    tk_tensor first_mask;     // of its own tokens, during the first pass
    tk__token_table memory;   // the encoder's tokens
    tk__cached_layer *layers; // in the order in which they run
    int64_t layer_count;
    int64_t next_layer;
} tk__key_cache;

TK__PRIVATE void tk__clear_key_cache(tk_context *tk, tk__key_cache *cache) {
    for (int64_t i = 0; i < cache->layer_count; i++) {
        for (int64_t pass = 0; pass < cache->layers[i].pass_count; pass++) {
            tk__free(tk, cache->layers[i].passes[pass].keys);
            tk__free(tk, cache->layers[i].passes[pass].values);
        }
        tk__free(tk, cache->layers[i].passes);
    }
    tk__free(tk, cache->layers);
    tk__free(tk, cache->own.places);
    tk__free(tk, cache->memory.places);
    memset(cache, 0, sizeof *cache);
}

// Fills an empty table for the first pass, from its `mask` [rows, length].
TK__PRIVATE void tk__start_token_table(tk_context *tk, tk__token_table *table,
                                       const tk__tensor *mask) {
    table->length = mask->shape.dims[1];
    table->first_length = table->length;
    table->places = TK__NEW(tk, int32_t, tk__numel(mask));
    for (int64_t i = 0; table->places && i < tk__numel(mask); i++)
        table->places[i] = ((const int32_t *)mask->data)[i] ? (int32_t)i : -1;
}

// Each row goes on from the row `parents[row]` of the last pass, with a new token if it `grows`.
TK__PRIVATE void tk__follow_parents(tk_context *tk, tk__token_table *table, const int32_t *parents,
                                    int64_t rows, bool grows) {
    int64_t length = table->length + grows;
    int32_t *places = table->places ? TK__NEW(tk, int32_t, rows * length) : NULL;
    if (!places)
        return;
    for (int32_t row = 0; row < rows; row++) {
        memcpy(places + row * length, table->places + parents[row] * table->length,
               (size_t)table->length * sizeof(int32_t));
        if (grows)
            places[(row + 1) * length - 1] = row;
    }
    tk__free(tk, table->places);
    table->places = places;
    table->length = length;
}

TK__PRIVATE tk__cached_layer *tk__next_cached_layer(tk_context *tk, tk__key_cache *cache) {
    if (cache->next_layer == cache->layer_count) {
        void *layers = tk__grow(tk, cache->layers, cache->layer_count, sizeof *cache->layers);
        if (!layers)
            return NULL;
        cache->layers = (tk__cached_layer *)layers;
        memset(&cache->layers[cache->layer_count++], 0, sizeof *cache->layers);
    }
    return &cache->layers[cache->next_layer++];
}

TK__PRIVATE void tk__cache_pass(tk_context *tk, tk__cached_layer *layer, tk_tensor key,
                                tk_tensor value) {
    const tk__tensor *keys = tk__heads_argument(tk, key, "the key");
    const tk__tensor *values = tk__heads_argument(tk, value, "the value");
    void *passes = keys && values
                       ? tk__grow(tk, layer->passes, layer->pass_count, sizeof *layer->passes)
                       : NULL;
    if (!passes)
        return;
    tk__cached_pass pass = {(const float *)tk__share(keys->data),
                            (const float *)tk__share(values->data)};
    layer->passes = (tk__cached_pass *)passes;
    layer->passes[layer->pass_count++] = pass;
    layer->key_width = keys->shape.dims[2];
}

// The query is [rows, 1, heads * width].
TK__PRIVATE tk_tensor tk__attend_to_table(tk_context *tk, const tk__tensor *query,
                                          const tk__cached_layer *layer,
                                          const tk__token_table *table,
                                          const tk_attention_desc *desc) {
    tk_scope op = tk__op_begin(tk, "tk_attention");
    tk__cached_attention job = {TK__ZERO, table, layer->passes};
    tk__attention *a = &job.attention;
    a->tk = tk;
    a->batches = query->shape.dims[0];
    a->heads = desc->heads;
    a->queries = 1;
    a->keys = table->length;
    a->width = query->shape.dims[2] / a->heads;
    a->key_heads = layer->key_width / a->width;
    a->scale = (float)tk__double_or(desc->scale, 1 / sqrt((double)a->width));
    a->query = tk__values(query);
    tk__attach_score_bias(tk, a, desc->bias);
    tk__tensor *y = tk__new_like(tk, query);
    a->output = tk__values(y);
    tk__count_attention(tk, a, 2 * a->width);
    if (y)
        tk__cached_attention_kernel(tk, &job);
    return tk__op_end(tk, op, y);
}

TK__PRIVATE tk_tensor tk__attend_with_cache(tk_context *tk, tk_tensor query, tk_tensor key,
                                            tk_tensor value, tk_attention_desc *desc,
                                            bool crosses) {
    tk__key_cache *cache = (tk__key_cache *)tk->decoding;
    bool is_first_pass = cache->decoding.past == 0;
    const tk__tensor *queries = tk__heads_argument(tk, query, "the query");
    tk__cached_layer *layer = queries ? tk__next_cached_layer(tk, cache) : NULL;
    if (layer && (is_first_pass || !crosses))
        tk__cache_pass(tk, layer, key, value);
    if (!layer || tk_failed(tk) ||
        !tk__check(tk, layer->pass_count > 0, TK_ERR_STATE,
                   "cannot generate if a stage begins at a cross-attention's key or value"))
        return TK_NO_TENSOR;
    if (!is_first_pass)
        return tk__attend_to_table(tk, queries, layer, crosses ? &cache->memory : &cache->own,
                                   desc);
    if (!crosses)
        desc->mask = cache->first_mask;
    return tk_attention(tk, query, key, value, desc);
}

// Runs the model on new tokens that are at `positions`, and are the last columns of the table.
TK__PRIVATE void tk__forward_with_cache(tk_context *tk, tk_module *model, tk__key_cache *cache,
                                        const tk__tensor *positions, const tk_batch *batch,
                                        tk_batch *outputs) {
    tk__decoding decoding = {cache->own.length - positions->shape.dims[1], positions->handle,
                             tk__attend_with_cache};
    cache->decoding = decoding;
    cache->next_layer = 0;
    tk->decoding = &cache->decoding;
    tk_forward_batch(model, batch, outputs);
    tk->decoding = NULL;
}
