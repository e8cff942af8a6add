// The Unigram model of SentencePiece: a word becomes the tokens with the best sum of scores.
#pragma once

#include "data/tokenizers/vocabulary.h"

#define TK__UNIGRAM_MIB 8 // of all tokens together, so that a node's number fits in 24 bits

// The trie is a hash table, in which a node's number is its slot. Slot 0 is the root.
typedef struct tk__trie_node {
    uint32_t edge; // the parent's number, and a byte; 0 in a free slot
    int32_t token; // the id and one, or 0 if no token ends here
} tk__trie_node;

// The model's table holds the nodes, each id's score, and the score of an unknown character.
TK__PRIVATE double *tk__unigram_scores(const tk__token_model *model) {
    return (double *)model->table + model->table_mask + 1;
}

// The slot of the node along this edge, or the free one for it.
static inline uint32_t tk__trie_slot(const tk__token_model *model, uint32_t edge) {
    const tk__trie_node *nodes = (const tk__trie_node *)model->table;
    uint32_t at = edge * 2654435761u >> 8 & model->table_mask;
    while (at == 0 || (nodes[at].edge != 0 && nodes[at].edge != edge))
        at = (at + 1) & model->table_mask;
    return at;
}

// The best way to a byte of the word, by its last token.
typedef struct tk__unigram_path {
    double score;
    int32_t length; // 0 until there is a way
    int32_t id;
} tk__unigram_path;

static inline void tk__offer_path(tk__unigram_path *from, int32_t length, int32_t id,
                                  double score) {
    tk__unigram_path path = {from->score + score, length, id};
    if (from[length].length == 0 || path.score > from[length].score)
        from[length] = path;
}

TK__PRIVATE void tk__find_best_paths(const tk__token_model *model, const char *word, int32_t size,
                                     tk__unigram_path *best) {
    const tk__trie_node *nodes = (const tk__trie_node *)model->table;
    const double *scores = tk__unigram_scores(model);
    for (size_t next = 0; next < (size_t)size;) {
        int32_t start = (int32_t)next;
        tk__take_character(word, (size_t)size, &next);
        bool is_known = false;
        uint32_t node = 0;
        for (int32_t end = start + 1; end <= size; end++) {
            node = tk__trie_slot(model, node << 8 | (unsigned char)word[end - 1]);
            int32_t id = nodes[node].token - 1;
            if (nodes[node].edge == 0)
                break;
            if (id >= 0)
                tk__offer_path(best + start, end - start, id, scores[id]);
            is_known = is_known || (id >= 0 && (size_t)end == next);
        }
        if (!is_known)
            tk__offer_path(best + start, (int32_t)next - start, model->unknown,
                           scores[model->vocabulary.count]);
    }
}

TK__PRIVATE void tk__add_unknown_run(tk_context *tk, const tk__token_model *model, const char *word,
                                     int32_t start, int32_t end, tk__pieces *out) {
    int32_t id = tk__find_token(&model->vocabulary, word + start, (size_t)(end - start));
    if (id < 0 && model->has_byte_fallback && tk__add_byte_tokens(tk, model, word, start, end, out))
        return;
    if (tk__check(tk, model->unknown >= 0, TK_ERR_ARGUMENT,
                  "the tokenizer has no token for \"%.*s\", and no unk_id",
                  (int)tk__min(end - start, 40), word + start))
        tk__add_piece(tk, out, id < 0 ? model->unknown : id, start, end);
}

TK__PRIVATE void tk__split_by_unigram(tk_context *tk, const tk__token_model *model,
                                      const char *word, int32_t size, tk__pieces *out) {
    tk__unigram_path *best = TK__NEW(tk, tk__unigram_path, (int64_t)size + 1);
    if (!best)
        return;
    tk__find_best_paths(model, word, size, best);
    // Turn the best path round, so that each token is noted at its start.
    tk__unigram_path token = best[size];
    for (int32_t at = size; at > 0;) {
        at -= token.length;
        tk__unigram_path before = best[at];
        best[at] = token;
        token = before;
    }
    for (int32_t start = 0, end = 0; start < size; start = end) {
        bool is_unknown = best[start].id == model->unknown;
        end = start + best[start].length;
        while (is_unknown && end < size && best[end].id == model->unknown)
            end += best[end].length;
        if (is_unknown)
            tk__add_unknown_run(tk, model, word, start, end, out);
        else
            tk__add_piece(tk, out, best[start].id, start, end);
    }
    tk__free(tk, best);
}

TK__PRIVATE void tk__fill_unigram(const tk__json *tokens, tk__token_model *model) {
    tk__trie_node *nodes = (tk__trie_node *)model->table;
    double *scores = tk__unigram_scores(model);
    double lowest = tokens[3].number;
    int32_t count = 0;
    TK__FOR_ITEMS (pair, tokens) {
        uint32_t node = 0;
        for (const char *byte = pair[1].text; *byte; byte++) {
            uint32_t edge = node << 8 | (unsigned char)*byte;
            node = tk__trie_slot(model, edge);
            nodes[node].edge = edge;
        }
        scores[count++] = pair[2].number;
        nodes[node].token = count;
        lowest = fmin(lowest, pair[2].number);
    }
    scores[count] = lowest - 10;
}

TK__PRIVATE bool tk__read_unigram(tk_context *tk, const tk__input *input, const tk__json *json,
                                  tk__token_model *model) {
    const tk__json *tokens = tk__json_member(json, "vocab", TK__JSON_ARRAY);
    const tk__json *unknown = tk__json_member(json, "unk_id", TK__JSON_NUMBER);
    model->split = tk__split_by_unigram;
    model->unknown = tk__natural_number(unknown);
    model->has_byte_fallback = tk__flag_or(json, "byte_fallback", false);
    if (!tokens || tokens->count == 0)
        return tk__bad_input(tk, input, "needs %s for Unigram", "a list of tokens and scores");
    if (unknown && (model->unknown < 0 || model->unknown >= tokens->count))
        return tk__bad_input(tk, input, "has the unk_id %s, but %lld tokens",
                             tk__number(unknown->number).text, (long long)tokens->count);
    int64_t bytes = 1;
    TK__FOR_ITEMS (pair, tokens)
        bytes += (int64_t)strlen(pair[1].text);
    if (bytes > (int64_t)TK__UNIGRAM_MIB << 20)
        return tk__bad_input(tk, input, "has more than %d MiB of tokens", TK__UNIGRAM_MIB);
    int64_t slots = 4;
    while (slots <= bytes + bytes / 2)
        slots *= 2;
    model->table_mask = (uint32_t)(slots - 1);
    model->table = TK__NEW(tk, double, slots + tokens->count + 1); // a node has a double's size
    if (model->table)
        tk__fill_unigram(tokens, model);
    return model->table != NULL;
}
