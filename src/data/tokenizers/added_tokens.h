// Added tokens, which are found in a text before the model sees it.
#pragma once

#include "data/tokenizers/unicode.h"
#include "data/tokenizers/vocabulary.h"

typedef struct tk__added_token {
    int32_t id;
    bool is_single_word; // not next to a word character
    bool strips_left;    // takes the spaces before it along
    bool strips_right;
    tk__piece *characters;
    int64_t count;
} tk__added_token;

typedef struct tk__added_tokens {
    tk__added_token *tokens; // in the order of a dictionary
    int64_t count;
    bool may_start[256]; // by the low byte of a first character
} tk__added_tokens;

TK__PRIVATE int tk__compare_added_tokens(const void *left, const void *right) {
    const tk__added_token *a = (const tk__added_token *)left;
    const tk__added_token *b = (const tk__added_token *)right;
    for (int64_t i = 0; i < a->count && i < b->count; i++) {
        if (a->characters[i].value != b->characters[i].value)
            return a->characters[i].value - b->characters[i].value;
    }
    return a->count != b->count ? (a->count > b->count) - (a->count < b->count) : a->id - b->id;
}

// The first token from `low` on whose character at `depth` is at least `code`.
TK__PRIVATE int64_t tk__first_added_token(const tk__added_token *tokens, int64_t low, int64_t high,
                                          int64_t depth, int32_t code) {
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (tokens[middle].count <= depth || tokens[middle].characters[depth].value < code)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// The longest token that `in` starts with, or NULL. Each character narrows the sorted range.
TK__PRIVATE const tk__added_token *tk__longest_added_token(const tk__added_tokens *set,
                                                           const tk__piece *in, int64_t count) {
    const tk__added_token *longest = NULL;
    int64_t low = 0;
    int64_t high = set->count;
    for (int64_t depth = 0; depth < count && low < high; depth++) {
        low = tk__first_added_token(set->tokens, low, high, depth, in[depth].value);
        high = tk__first_added_token(set->tokens, low, high, depth, in[depth].value + 1);
        if (low < high && set->tokens[low].count == depth + 1)
            longest = &set->tokens[low];
    }
    return longest;
}

// A token's characters, with any spaces that it takes along. No token: an empty range at the end.
typedef struct tk__added_match {
    const tk__added_token *token;
    int64_t start;
    int64_t end;
} tk__added_match;

TK__PRIVATE tk__added_match tk__next_added_token(const tk__added_tokens *set, const tk__piece *in,
                                                 int64_t from, int64_t count) {
    for (int64_t start = from; start < count; start++) {
        const tk__added_token *token = set->may_start[in[start].value & 255]
                                           ? tk__longest_added_token(set, in + start, count - start)
                                           : NULL;
        if (!token)
            continue;
        int64_t end = start + token->count;
        if (token->is_single_word &&
            ((start > 0 && tk__unicode_is(in[start - 1].value, TK__WORD_CHARACTER)) ||
             (end < count && tk__unicode_is(in[end].value, TK__WORD_CHARACTER)))) {
            start = end - 1;
            continue;
        }
        while (token->strips_left && start > from &&
               tk__unicode_is(in[start - 1].value, TK__WHITE_SPACE))
            start--;
        while (token->strips_right && end < count && tk__unicode_is(in[end].value, TK__WHITE_SPACE))
            end++;
        tk__added_match match = {token, start, end};
        return match;
    }
    tk__added_match none = {NULL, count, count};
    return none;
}

// Takes over `characters`, which are the token as it is to be found.
TK__PRIVATE void tk__keep_added_token(tk_context *tk, tk__added_tokens *set, const tk__json *json,
                                      int32_t id, tk__pieces characters) {
    void *tokens = characters.count > 0 && !tk_failed(tk)
                       ? tk__grow(tk, set->tokens, set->count, sizeof *set->tokens)
                       : NULL;
    if (!tokens) {
        tk__free(tk, characters.items);
        return;
    }
    tk__added_token token = {id,
                             tk__flag_or(json, "single_word", false),
                             tk__flag_or(json, "lstrip", false),
                             tk__flag_or(json, "rstrip", false),
                             characters.items,
                             characters.count};
    set->tokens = (tk__added_token *)tokens;
    set->tokens[set->count++] = token;
    set->may_start[characters.items[0].value & 255] = true;
}

TK__PRIVATE void tk__free_added_tokens(tk_context *tk, tk__added_tokens *set) {
    for (int64_t i = 0; i < set->count; i++)
        tk__free(tk, set->tokens[i].characters);
    tk__free(tk, set->tokens);
}
