// The texts that are being written, and the forward pass that gives the logits of their next
// tokens.
//
// With a cache, shorter texts are padded on the left, so that all end in the last column. Without
// one they are padded on the right: a causal model's logits at a text's last token depend on
// nothing after it, so a user's model needs no mask and no shifted positions.
#pragma once

#include "models/generation/cache.h"
#include "models/generation/settings.h"
#include "tensor/access.h"

// A row of the batch: a prompt, or a decoder's start token, and what has been added to it.
typedef struct tk__draft {
    int32_t *tokens; // may be shared with other drafts
    int64_t length;
    int32_t addition; // a token that has been chosen and is not among them yet, or -1
    int32_t parent;   // its row in the last pass
    int request;
    float score; // of a beam: the sum of its log-probabilities
} tk__draft;

// One prompt, and the search for its continuation.
typedef struct tk__request {
    tk__draft prompt;
    int64_t first_length; // of its drafts. The next two also count from their start.
    int64_t min_length;
    int64_t max_length;
    uint64_t key; // of its draws
    tk__draft result;
    float *ended_scores; // of the best beams that have ended, from the best down
    int ended;
} tk__request;

typedef struct tk__draft_list {
    tk__draft *items;
    int64_t count;
} tk__draft_list;

typedef struct tk__generation {
    tk_module *model;
    tk__generate_settings settings;
    tk__request *requests;
    tk__draft_list rows; // those of a request lie together
    tk__draft_list next_rows;
    tk__key_cache cache;
    tk_batch encoded; // what a decoder needs of its encoder
} tk__generation;

TK__PRIVATE void tk__add_draft(tk_context *tk, tk__draft_list *list, const tk__draft *draft) {
    tk__draft *items = (tk__draft *)tk__grow(tk, list->items, list->count, sizeof *items);
    if (!items)
        return;
    list->items = items;
    items[list->count++] = *draft;
    tk__share(draft->tokens);
}

TK__PRIVATE void tk__clear_drafts(tk_context *tk, tk__draft_list *list) {
    for (int64_t row = 0; row < list->count; row++)
        tk__free(tk, list->items[row].tokens);
    tk__free(tk, list->items);
    memset(list, 0, sizeof *list);
}

// Moves the addition to the tokens. Only a draft that shares them has to copy them.
TK__PRIVATE void tk__settle_draft(tk_context *tk, tk__draft *draft) {
    void *own = draft->addition < 0 ? NULL : tk__unshared(tk, draft->tokens, draft->length);
    if (!own)
        return;
    void *grown = tk__grow(tk, own, draft->length, sizeof(int32_t));
    draft->tokens = (int32_t *)(grown ? grown : own);
    if (grown)
        draft->tokens[draft->length++] = draft->addition;
    draft->addition = -1;
}

// The last tokens of some drafts: [rows, length] each, and all NULL after a failure.
typedef struct tk__padded_drafts {
    const tk__tensor *ids;
    const tk__tensor *mask;
    const tk__tensor *positions; // counted from the start of each draft's `window`
} tk__padded_drafts;

TK__PRIVATE tk__padded_drafts tk__pad_drafts(tk_context *tk, const tk__draft_list *rows,
                                             int64_t window, int64_t most, bool pads_left) {
    int64_t length = 0;
    for (int64_t row = 0; row < rows->count; row++)
        length = tk__max(length, tk__min(rows->items[row].length, most));
    tk_shape shape = TK_SHAPE(rows->count, length);
    tk__padded_drafts padded = TK__ZERO;
    const tk__tensor *ids = tk__new_tensor(tk, TK_DTYPE_I32, shape, TK__ROW_MAJOR);
    const tk__tensor *mask = tk__new_tensor(tk, TK_DTYPE_I32, shape, TK__ROW_MAJOR);
    padded.positions = tk__new_tensor(tk, TK_DTYPE_I32, shape, TK__ROW_MAJOR);
    if (!padded.positions)
        return padded;
    padded.ids = ids;
    padded.mask = mask;
    for (int64_t at = 0; at < rows->count * length; at++) {
        const tk__draft *draft = &rows->items[at / length];
        int64_t taken = pads_left ? length : tk__min(draft->length, most);
        int64_t t = draft->length - taken + at % length;
        bool is_token = t >= 0 && t < draft->length;
        ((int32_t *)ids->data)[at] = is_token ? draft->tokens[t] : 0;
        ((int32_t *)mask->data)[at] = is_token;
        ((int32_t *)padded.positions->data)[at] =
            is_token ? (int32_t)(t - tk__max(draft->length - window, 0)) : 0;
    }
    return padded;
}

// Runs the encoder on the rows, which still hold the prompts, and starts them anew for the decoder.
TK__PRIVATE void tk__encode_drafts(tk_context *tk, tk__generation *run) {
    tk__padded_drafts prompts = tk__pad_drafts(tk, &run->rows, INT_MAX, INT_MAX, false);
    if (!prompts.ids)
        return;
    tk_batch batch = {2, {prompts.ids->handle, prompts.mask->handle}, {"input", "attention_mask"}};
    tk_batch outputs;
    tk->unseen_padding = run->model;
    tk_forward_batch(run->model, &batch, &outputs);
    tk->unseen_padding = NULL;
    tk_put(tk, &run->encoded, "memory", tk_get(tk, &outputs, "memory"));
    tk_put(tk, &run->encoded, "attention_mask", prompts.mask->handle);
    tk__start_token_table(tk, &run->cache.memory, prompts.mask);
    for (int64_t row = 0; row < run->rows.count && !tk_failed(tk); row++) {
        tk__draft *draft = &run->rows.items[row];
        draft->length = 0;
        draft->addition = (int32_t)run->settings.options.start_token.value;
        tk__settle_draft(tk, draft);
    }
}

// Prepares the cache for a pass over the rows' last tokens. Returns false if the pass must take
// their whole windows: at the start, and when a window slides, which changes every position.
TK__PRIVATE bool tk__advance_cache(tk_context *tk, tk__generation *run) {
    tk__key_cache *cache = &run->cache;
    if (cache->own.length >= run->settings.options.window)
        tk__clear_key_cache(tk, cache);
    int32_t *parents = cache->own.places ? TK__NEW(tk, int32_t, run->rows.count) : NULL;
    if (!parents)
        return false;
    for (int64_t row = 0; row < run->rows.count; row++)
        parents[row] = run->rows.items[row].parent;
    tk__follow_parents(tk, &cache->own, parents, run->rows.count, true);
    tk__follow_parents(tk, &cache->memory, parents, run->rows.count, false);
    tk__free(tk, parents);
    return true;
}

// Row-major logits [rows, length, vocabulary]. With a cache, the length is 1.
TK__PRIVATE const tk__tensor *tk__draft_logits(tk_context *tk, tk__generation *run) {
    const tk__language_traits *language = &run->model->language;
    int window = run->settings.options.window;
    bool is_cached = tk__advance_cache(tk, run);
    tk__padded_drafts input =
        tk__pad_drafts(tk, &run->rows, window, is_cached ? 1 : window, language->can_cache);
    if (!input.ids)
        return NULL;
    int64_t length = language->can_cache ? 1 : input.ids->shape.dims[1];
    tk_batch batch = run->encoded;
    tk_batch outputs;
    tk_put(tk, &batch, language->has_encoder ? "decoder_input" : "input", input.ids->handle);
    if (language->can_cache && !is_cached) {
        tk__start_token_table(tk, &run->cache.own, input.mask);
        run->cache.first_mask = input.mask->handle;
    }
    if (language->can_cache)
        tk__forward_with_cache(tk, run->model, &run->cache, input.positions, &batch, &outputs);
    else
        tk_forward_batch(run->model, &batch, &outputs);
    tk_tensor output = tk_get(tk, &outputs, "output");
    tk__enter(tk, "tk_generate");
    const tk__tensor *logits = tk__float_argument(tk, output, "the model's output");
    if (!logits)
        return NULL;
    const int64_t *dims = logits->shape.dims;
    bool fits = logits->shape.rank == 3 && dims[0] == run->rows.count && dims[1] == length &&
                dims[2] > 0 && dims[2] <= INT32_MAX;
    return tk__check_form(tk, logits, fits, "the model's output", "[batch, length, vocabulary]")
               ? tk__snapshot(tk, logits)
               : NULL;
}

// The logits [vocabulary] of the token after a row's last.
TK__PRIVATE const float *tk__next_logits(const tk__generation *run, const tk__tensor *logits,
                                         int64_t row) {
    const int64_t *dims = logits->shape.dims;
    int64_t last = tk__min(run->rows.items[row].length, dims[1]) - 1;
    return tk__values(logits) + (row * dims[1] + last) * dims[2];
}
