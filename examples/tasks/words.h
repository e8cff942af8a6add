// From a list of words to windows of tokens.
#pragma once

#include "trainkit.h"
#include <stdlib.h>
#include <string.h>

// The tokens of a sentence, in as many windows of `limit` as it takes: fields [windows, T].
// Byte-level tokenizers, such as RoBERTa's, know a word with the space before it, spelt "Ġ".
static inline tk_tokens tokenize_words(tk_context *tk, const tk_tokenizer *tokenizer,
                                       tk_texts words, int limit) {
    tk_tokenize_desc desc = {.no_special_tokens = true};
    tk_tensor probe = tk_tokenize(tk, tokenizer, " a", &desc).ids;
    const int32_t *ids = tk_ints(tk, probe);
    const char *spelling = tk_numel(tk, probe) > 0 && ids ? tk_token_text(tokenizer, ids[0]) : NULL;
    const char *space = spelling && strstr(spelling, "Ġ") ? " " : "";
    const char **spaced = calloc((size_t)words.count + 1, sizeof *spaced);
    for (int i = 0; spaced && i < words.count; i++)
        spaced[i] = tk_format_text(tk, "%s%s", space, words.items[i]);
    desc = (tk_tokenize_desc){.words = spaced, .max_length = limit, .overflow = true};
    tk_tokens windows = tk_tokenize(tk, tokenizer, NULL, &desc);
    free(spaced);
    return windows;
}

// Window number `index` of `field` [windows, T], without its padding.
static inline tk_tensor window_of(tk_context *tk, tk_tokens windows, tk_tensor field,
                                  int64_t index) {
    const int32_t *mask = tk_ints(tk, windows.attention_mask);
    int64_t first = index * tk_shape_of(tk, field).dims[1];
    int64_t end = first + tk_shape_of(tk, field).dims[1];
    while (mask && end > first && !mask[end - 1])
        end--;
    return tk_slice(tk, tk_reshape(tk, field, TK_SHAPE(-1)), 0, first, end, 1);
}
