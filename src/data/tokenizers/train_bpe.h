// Learning the merges of a byte-level BPE. The commonest pair of tokens becomes a token, again and
// again. A merge visits only the places where its pair stands, and recounts only their neighbours.
#pragma once

#include "data/tokenizers/bpe_corpus.h"

// Counts the pair that starts at the symbol `at`, if any, or with a `sign` of -1 takes it back.
TK__PRIVATE void tk__count_bpe_pair(tk__bpe_trainer *trainer, int32_t at, int sign) {
    tk_context *tk = trainer->tk;
    const tk__bpe_symbol *symbols = TK__ITEMS(tk__bpe_symbol, trainer->symbols);
    if (tk_failed(tk) || at < 0 || symbols[at].next < 0)
        return;
    int32_t place_number = (int32_t)(trainer->places.size / sizeof(tk__bpe_place));
    tk__bpe_place place = {at, -1};
    tk__bpe_pair fresh = {
        0, 0, {symbols[at].token, symbols[symbols[at].next].token}, place_number, -1};
    int32_t known = trainer->pair_numbers.set.count;
    int32_t number = tk__number_key(tk, &trainer->pair_numbers, fresh.tokens, sizeof fresh.tokens);
    if (number == known)
        tk__bytes_add(tk, &trainer->pairs, &fresh, sizeof fresh);
    if (sign > 0)
        tk__bytes_add(tk, &trainer->places, &place, sizeof place);
    if (tk_failed(tk))
        return;
    tk__bpe_pair *pair = TK__ITEMS(tk__bpe_pair, trainer->pairs) + number;
    pair->count += sign * TK__ITEMS(int64_t, trainer->word_counts)[symbols[at].word];
    if (sign > 0 && pair->last_place >= 0)
        TK__ITEMS(tk__bpe_place, trainer->places)[pair->last_place].next = place_number;
    if (sign > 0)
        pair->last_place = place_number;
}

// Of two pairs that are equally common, the one with the lower ids goes first.
TK__PRIVATE bool tk__pair_goes_first(const tk__bpe_pair *a, const tk__bpe_pair *b) {
    if (a->queued_count != b->queued_count)
        return a->queued_count > b->queued_count;
    return a->tokens[0] != b->tokens[0] ? a->tokens[0] < b->tokens[0] : a->tokens[1] < b->tokens[1];
}

TK__PRIVATE void tk__queue_pair(tk__bpe_trainer *trainer, int32_t number) {
    tk__bpe_pair *pairs = TK__ITEMS(tk__bpe_pair, trainer->pairs);
    size_t at = trainer->heap.size / sizeof number;
    if (tk_failed(trainer->tk) || pairs[number].count <= 0 ||
        !tk__bytes_reserve(trainer->tk, &trainer->heap, sizeof number))
        return;
    int32_t *heap = TK__ITEMS(int32_t, trainer->heap);
    trainer->heap.size += sizeof number;
    pairs[number].queued_count = pairs[number].count;
    for (; at > 0 && tk__pair_goes_first(pairs + number, pairs + heap[(at - 1) / 2]);
         at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = number;
}

TK__PRIVATE int32_t tk__take_first_pair(tk__bpe_trainer *trainer) {
    const tk__bpe_pair *pairs = TK__ITEMS(tk__bpe_pair, trainer->pairs);
    int32_t *heap = TK__ITEMS(int32_t, trainer->heap);
    int32_t first = heap[0];
    trainer->heap.size -= sizeof first;
    size_t count = trainer->heap.size / sizeof first;
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child +=
            child + 1 < count && tk__pair_goes_first(pairs + heap[child + 1], pairs + heap[child]);
        if (!tk__pair_goes_first(pairs + heap[child], pairs + heap[count]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    return first;
}

// Notes the merge, and returns the id of the token that it makes.
TK__PRIVATE int32_t tk__add_merged_token(tk__bpe_trainer *trainer, const int32_t tokens[2]) {
    trainer->spelling.size = 0;
    for (int i = 0; i < 2; i++) {
        tk__bytes_add_text(trainer->tk, &trainer->spelling, trainer->tokens.keys[tokens[i]]);
        tk__bytes_add_text(trainer->tk, &trainer->merges, trainer->tokens.keys[tokens[i]]);
        tk__bytes_add_text(trainer->tk, &trainer->merges, i == 0 ? " " : "\n");
    }
    return tk__number_key(trainer->tk, &trainer->tokens, trainer->spelling.data,
                          trainer->spelling.size);
}

TK__PRIVATE void tk__merge_everywhere(tk__bpe_trainer *trainer, tk__bpe_pair pair) {
    tk__bpe_symbol *symbols = TK__ITEMS(tk__bpe_symbol, trainer->symbols);
    int32_t token = tk__add_merged_token(trainer, pair.tokens);
    for (int32_t next = pair.first_place; next >= 0 && !tk_failed(trainer->tk);) {
        tk__bpe_place place = TK__ITEMS(tk__bpe_place, trainer->places)[next];
        tk__bpe_symbol *left = symbols + place.symbol;
        next = place.next;
        if (left->token != pair.tokens[0] || left->next < 0 ||
            symbols[left->next].token != pair.tokens[1])
            continue;
        tk__count_bpe_pair(trainer, left->previous, -1);
        tk__count_bpe_pair(trainer, left->next, -1);
        symbols[left->next].token = -1;
        left->token = token;
        left->next = symbols[left->next].next;
        if (left->next >= 0)
            symbols[left->next].previous = place.symbol;
        tk__count_bpe_pair(trainer, left->previous, 1);
        tk__count_bpe_pair(trainer, place.symbol, 1);
    }
}

TK__PRIVATE void tk__learn_merges(tk__bpe_trainer *trainer, int vocabulary, int min_frequency) {
    for (size_t at = 0; at < trainer->symbols.size / sizeof(tk__bpe_symbol); at++)
        tk__count_bpe_pair(trainer, (int32_t)at, 1);
    for (int32_t queued = 0; trainer->tokens.set.count < vocabulary;) {
        while (queued < trainer->pair_numbers.set.count)
            tk__queue_pair(trainer, queued++);
        if (tk_failed(trainer->tk) || trainer->heap.size == 0)
            return;
        int32_t number = tk__take_first_pair(trainer);
        tk__bpe_pair pair = TK__ITEMS(tk__bpe_pair, trainer->pairs)[number];
        if (pair.count != pair.queued_count)
            tk__queue_pair(trainer, number);
        else if (pair.count < min_frequency)
            return;
        else
            tk__merge_everywhere(trainer, pair);
    }
}
