// WordPiece, which takes the longest token that fits again and again, and whole words.
#pragma once

#include "data/tokenizers/vocabulary.h"

TK__PRIVATE void tk__look_up_word(tk_context *tk, const tk__token_model *model, const char *word,
                                  int32_t size, tk__pieces *out) {
    int32_t id = tk__find_token(&model->vocabulary, word, (size_t)size);
    if (id >= 0)
        tk__add_piece(tk, out, id, 0, size);
    else
        tk__add_unknown_token(tk, model, word, 0, size, out);
}

// The id of the longest token at word[start..*end), whose end it sets, or -1.
TK__PRIVATE int32_t tk__longest_token(const tk__token_model *model, const char *word, int32_t size,
                                      int32_t start, int32_t *end) {
    *end = (int32_t)tk__min(size, start + (int64_t)model->vocabulary.longest);
    for (; *end > start; --*end) {
        if (*end < size && (word[*end] & 0xc0) == 0x80)
            continue;
        int32_t id = tk__find_joined_token(&model->vocabulary, start > 0 ? model->prefix : "",
                                           word + start, (size_t)(*end - start));
        if (id >= 0)
            return id;
    }
    return -1;
}

// A word that is too long, or of which any part has no token, is unknown as a whole.
TK__PRIVATE void tk__split_into_word_pieces(tk_context *tk, const tk__token_model *model,
                                            const char *word, int32_t size, tk__pieces *out) {
    int64_t first = out->count;
    int32_t characters = 0;
    for (int32_t at = 0; at < size; at++)
        characters += (word[at] & 0xc0) != 0x80;
    for (int32_t start = 0, end = 0; start < size; start = end) {
        int32_t id = characters <= model->longest_word
                         ? tk__longest_token(model, word, size, start, &end)
                         : -1;
        if (id < 0) {
            out->count = first;
            tk__add_unknown_token(tk, model, word, 0, size, out);
            return;
        }
        tk__add_piece(tk, out, id, start, end);
    }
}

TK__PRIVATE void tk__read_word_piece(const tk__json *json, tk__token_model *model) {
    const tk__json *longest = tk__json_member(json, "max_input_chars_per_word", TK__JSON_NUMBER);
    model->split = tk__split_into_word_pieces;
    model->prefix = tk__string_or(json, "continuing_subword_prefix", "##");
    model->longest_word = tk__natural_number(longest) >= 0 ? tk__natural_number(longest) : 100;
}
