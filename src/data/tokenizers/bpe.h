// Byte-pair encoding: a word starts as its characters, and the lowest-ranked pair merges first.
#pragma once

#include "data/tokenizers/vocabulary.h"

typedef struct tk__merge {
    int32_t left;
    int32_t right;
    int32_t rank; // from 1; 0 in a free slot
    int32_t merged;
} tk__merge;

// The slot of a pair in the model's hash table, or the free one for it.
static inline tk__merge *tk__merge_slot(const tk__token_model *model, int32_t left, int32_t right) {
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * 0x9e3779b97f4a7c15u;
    for (uint32_t at = (uint32_t)(hash >> 38);; at++) {
        tk__merge *slot = (tk__merge *)model->table + (at & model->table_mask);
        if (slot->rank == 0 || (slot->left == left && slot->right == right))
            return slot;
    }
}

// The tokens of a word, in a list that merges shorten.
typedef struct tk__bpe_link {
    int32_t previous; // -1 at the start
    int32_t next;
    int32_t rank; // of the merge with the next, or 0
    int32_t merged;
} tk__bpe_link;

typedef struct tk__bpe_word {
    tk__piece *tokens;
    int32_t count;
    tk__bpe_link *links;
    uint64_t *heap; // a rank and then a place, so that the leftmost of equal pairs is first
    int64_t waiting;
} tk__bpe_word;

static inline void tk__offer_merge(const tk__token_model *model, tk__bpe_word *word, int32_t at) {
    tk__bpe_link *link = &word->links[at];
    link->rank = 0;
    if (link->next == word->count)
        return;
    const tk__merge *merge =
        tk__merge_slot(model, word->tokens[at].value, word->tokens[link->next].value);
    if (merge->rank == 0)
        return;
    link->rank = merge->rank;
    link->merged = merge->merged;
    uint64_t key = (uint64_t)merge->rank << 32 | (uint32_t)at;
    int64_t hole = word->waiting++;
    for (; hole > 0 && word->heap[(hole - 1) / 2] > key; hole = (hole - 1) / 2)
        word->heap[hole] = word->heap[(hole - 1) / 2];
    word->heap[hole] = key;
}

static inline uint64_t tk__take_best_merge(tk__bpe_word *word) {
    uint64_t *heap = word->heap;
    uint64_t best = heap[0];
    uint64_t last = heap[--word->waiting];
    int64_t hole = 0;
    for (int64_t child = 1; child < word->waiting; child = 2 * hole + 1) {
        child += child + 1 < word->waiting && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = last;
    return best;
}

// Returns the number of tokens that are left.
TK__PRIVATE int32_t tk__merge_tokens(const tk__token_model *model, tk__bpe_word *word) {
    for (int32_t at = 0; at < word->count; at++) {
        word->links[at].previous = at - 1;
        word->links[at].next = at + 1;
        tk__offer_merge(model, word, at);
    }
    while (word->waiting > 0) {
        uint64_t key = tk__take_best_merge(word);
        int32_t at = (int32_t)(key & INT32_MAX);
        tk__bpe_link *link = &word->links[at];
        if (link->rank != (int32_t)(key >> 32)) // one of the two has merged since
            continue;
        word->tokens[at].value = link->merged;
        word->tokens[at].end = word->tokens[link->next].end;
        word->links[link->next].rank = 0;
        link->next = word->links[link->next].next;
        if (link->next < word->count)
            word->links[link->next].previous = at;
        tk__offer_merge(model, word, at);
        if (link->previous >= 0)
            tk__offer_merge(model, word, link->previous);
    }
    int32_t kept = 0;
    for (int32_t at = 0; at < word->count; at = word->links[at].next)
        word->tokens[kept++] = word->tokens[at];
    return kept;
}

TK__PRIVATE int32_t tk__find_bpe_character(const tk__token_model *model, const char *word,
                                           int32_t size, int32_t at, int32_t end) {
    const char *prefix = at > 0 ? model->prefix : "";
    if (end < size || !model->suffix[0])
        return tk__find_joined_token(&model->vocabulary, prefix, word + at, (size_t)(end - at));
    tk__text token = tk__format("%s%.*s%s", prefix, (int)(end - at), word + at, model->suffix);
    return tk__find_token(&model->vocabulary, token.text, strlen(token.text));
}

// With no "unk_token", an unknown character is left out. As in Hugging Face's library, the offsets
// of the rest of its word then move up.
TK__PRIVATE void tk__add_bpe_characters(tk_context *tk, const tk__token_model *model,
                                        const char *word, int32_t size, tk__pieces *out) {
    int32_t lost = 0;
    bool was_unknown = false;
    for (size_t next = 0; next < (size_t)size && !tk_failed(tk);) {
        int32_t at = (int32_t)next;
        tk__take_character(word, (size_t)size, &next);
        int32_t end = (int32_t)next;
        int32_t id = tk__find_bpe_character(model, word, size, at, end);
        bool is_unknown = id < 0 && !(model->has_byte_fallback &&
                                      tk__add_byte_tokens(tk, model, word, at, end, out));
        if (is_unknown && model->drops_unknowns)
            lost += end - at;
        else if (is_unknown && was_unknown && model->fuses_unknowns)
            out->items[out->count - 1].end = end;
        else if (is_unknown)
            tk__add_unknown_token(tk, model, word, at, end, out);
        else if (id >= 0)
            tk__add_piece(tk, out, id, at - lost, end - lost);
        was_unknown = is_unknown;
    }
}

TK__PRIVATE void tk__split_by_merges(tk_context *tk, const tk__token_model *model, const char *word,
                                     int32_t size, tk__pieces *out) {
    int32_t whole =
        model->ignores_merges ? tk__find_token(&model->vocabulary, word, (size_t)size) : -1;
    if (whole >= 0) {
        tk__add_piece(tk, out, whole, 0, size);
        return;
    }
    int64_t first = out->count;
    tk__add_bpe_characters(tk, model, word, size, out);
    int64_t count = out->count - first;
    if (count < 2 || tk_failed(tk))
        return;
    // The heap starts with a key for each pair, and a merge takes one and adds at most two.
    uint64_t *heap = (uint64_t *)tk__allocate(tk, count, 2 * sizeof *heap + sizeof(tk__bpe_link));
    if (!heap)
        return;
    tk__bpe_word state = {out->items + first, (int32_t)count, (tk__bpe_link *)(heap + 2 * count),
                          heap, 0};
    out->count = first + tk__merge_tokens(model, &state);
    tk__free(tk, heap);
}

// Reads "left right" or ["left", "right"].
TK__PRIVATE bool tk__read_merge(const tk__token_model *model, const tk__json *json, int32_t rank) {
    bool is_pair = json->kind == TK__JSON_ARRAY && json->count == 2 && json[1].text && json[2].text;
    const char *space = json->text ? strchr(json->text, ' ') : NULL;
    if (!is_pair && !space)
        return false;
    const char *left = is_pair ? json[1].text : json->text;
    const char *right = is_pair ? json[2].text : space + 1;
    size_t left_size = is_pair ? strlen(left) : (size_t)(space - left);
    const char *rest = right + (tk__starts_with(right, model->prefix) ? strlen(model->prefix) : 0);
    const tk__vocabulary *vocabulary = &model->vocabulary;
    const tk__token_slot *both = tk__token_slot_of(vocabulary, left, left_size, rest, strlen(rest));
    tk__merge merge = {tk__find_token(vocabulary, left, left_size),
                       tk__find_token(vocabulary, right, strlen(right)), rank, both->id};
    if (merge.left < 0 || merge.right < 0 || !both->text)
        return false;
    *tk__merge_slot(model, merge.left, merge.right) = merge;
    return true;
}

TK__PRIVATE void tk__read_bpe(tk_context *tk, const tk__input *input, const tk__json *json,
                              tk__token_model *model) {
    const tk__json *dropout = tk__json_member(json, "dropout", TK__JSON_NUMBER);
    const tk__json *merges = tk__json_member(json, "merges", TK__JSON_ARRAY);
    if ((dropout && dropout->number != 0 && !tk__tokenizer_lacks(tk, input, "option", "dropout")) ||
        (!merges && !tk__bad_input(tk, input, "has no list of %s", "\"merges\"")))
        return;
    model->split = tk__split_by_merges;
    model->prefix = tk__string_or(json, "continuing_subword_prefix", "");
    model->suffix = tk__string_or(json, "end_of_word_suffix", "");
    model->drops_unknowns = !tk__string_or(json, "unk_token", NULL);
    model->fuses_unknowns = tk__flag_or(json, "fuse_unk", false);
    model->has_byte_fallback = tk__flag_or(json, "byte_fallback", false);
    model->ignores_merges = tk__flag_or(json, "ignore_merges", false);
    while (model->table_mask <= 2 * merges->count)
        model->table_mask = 2 * model->table_mask + 1;
    model->table = TK__NEW(tk, tk__merge, (int64_t)model->table_mask + 1);
    int32_t rank = 0;
    TK__FOR_ITEMS (item, merges) {
        if (tk_failed(tk) || (item->text && tk__starts_with(item->text, "#version")))
            continue;
        if (!tk__read_merge(model, item, ++rank))
            (void)tk__bad_input(tk, input,
                                "has a merge, number %d, that does not join two of its "
                                "tokens into a third",
                                (int)rank);
    }
}
