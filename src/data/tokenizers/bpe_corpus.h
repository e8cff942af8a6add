// The state of BPE training, and its first step: counting the distinct words of a text.
#pragma once

#include "data/tokenizers/pre_tokenizers.h"
#include "data/word_set.h"
#include "formats/text_stream.h"

#define TK__BPE_MIB 40 // of distinct words, so that a word set can number all pairs

// Numbers its keys as they first come.
typedef struct tk__numbering {
    tk__word_set set;
    tk__word_store store;
    const char **keys; // by number, each with a zero after it
} tk__numbering;

// -1 on failure.
TK__PRIVATE int32_t tk__number_key(tk_context *tk, tk__numbering *numbering, const void *key,
                                   size_t size) {
    tk__cell cell = {(const char *)key, size};
    tk__word_slot *slot = tk_failed(tk) ? NULL : tk__find_word(tk, &numbering->set, cell);
    if (!slot || slot->word)
        return slot ? (int32_t)tk__word_tag(slot->word).number : -1;
    int number = numbering->set.count;
    void *keys = tk__grow(tk, (void *)numbering->keys, number, sizeof(char *));
    if (!keys)
        return -1;
    numbering->keys = (const char **)keys;
    slot->word = tk__store_word(tk, &numbering->store, cell, number, (tk__cell_kind)0);
    numbering->keys[number] = slot->word;
    return slot->word ? numbering->set.count++ : -1;
}

TK__PRIVATE void tk__free_numbering(tk_context *tk, tk__numbering *numbering) {
    tk__discard(tk, numbering->set.slots);
    tk__free_word_store(tk, &numbering->store);
    tk__discard(tk, (const void *)numbering->keys);
}

// A token within one of the distinct words.
typedef struct tk__bpe_symbol {
    int32_t token; // -1 once it is merged into the one before
    int32_t word;
    int32_t previous; // -1 at the word's ends
    int32_t next;
} tk__bpe_symbol;

// A pair's places form a list, from left to right. Merges leave some of them out of date.
typedef struct tk__bpe_place {
    int32_t symbol;
    int32_t next;
} tk__bpe_place;

typedef struct tk__bpe_pair {
    int64_t count;
    int64_t queued_count; // what the heap is ordered by; counts only fall after that
    int32_t tokens[2];
    int32_t first_place;
    int32_t last_place;
} tk__bpe_pair;

// Each tk__bytes is an array of the type beside it.
typedef struct tk__bpe_trainer {
    tk_context *tk;
    tk__numbering tokens;
    tk__numbering words;
    tk__numbering pair_numbers;
    int32_t byte_tokens[324]; // by the character that stands for the byte
    tk__pieces characters;
    tk__pieces split;
    tk__bytes word_counts; // int64_t
    tk__bytes symbols;     // tk__bpe_symbol
    tk__bytes places;      // tk__bpe_place
    tk__bytes pairs;       // tk__bpe_pair
    tk__bytes heap;        // int32_t, the numbers of pairs
    tk__bytes spelling;    // char
    tk__bytes merges;      // char, as in merges.txt
} tk__bpe_trainer;

#define TK__ITEMS(type, bytes) ((type *)(void *)(bytes).data)

// The special tokens come first, and then the bytes in the order of their characters.
TK__PRIVATE void tk__add_byte_alphabet(tk__bpe_trainer *trainer) {
    for (int code = 0; code < 324; code++) {
        char text[4];
        size_t size = (size_t)(tk__put_utf8(text, code) - text);
        if (code > 255 || tk__byte_to_character(code) == code)
            trainer->byte_tokens[code] = tk__number_key(trainer->tk, &trainer->tokens, text, size);
    }
}

TK__PRIVATE void tk__count_bpe_word(tk__bpe_trainer *trainer, const tk__piece *word, int64_t size) {
    tk_context *tk = trainer->tk;
    if (!tk__bytes_reserve(tk, &trainer->spelling, 2 * (size_t)size))
        return;
    char *text = (char *)trainer->spelling.data;
    char *end = text;
    for (int64_t i = 0; i < size; i++)
        end = tk__put_utf8(end, word[i].value);
    int32_t known = trainer->words.set.count;
    int32_t number = tk__number_key(tk, &trainer->words, text, (size_t)(end - text));
    if (number < known) {
        if (number >= 0)
            TK__ITEMS(int64_t, trainer->word_counts)[number]++;
        return;
    }
    int64_t once = 1;
    int32_t first = (int32_t)(trainer->symbols.size / sizeof(tk__bpe_symbol));
    if (!tk__check(tk, first + size <= (int64_t)TK__BPE_MIB << 20, TK_ERR_ARGUMENT,
                   "the text has more than %d MiB of distinct words", TK__BPE_MIB))
        return;
    tk__bytes_add(tk, &trainer->word_counts, &once, sizeof once);
    for (int32_t i = 0; i < size; i++) {
        tk__bpe_symbol symbol = {trainer->byte_tokens[word[i].value], number,
                                 i > 0 ? first + i - 1 : -1, i + 1 < size ? first + i + 1 : -1};
        tk__bytes_add(tk, &trainer->symbols, &symbol, sizeof symbol);
    }
}

TK__PRIVATE void tk__count_bpe_text(tk__bpe_trainer *trainer, const char *text, size_t size) {
    tk__text_step step = TK__ZERO;
    tk__pieces *characters = &trainer->characters;
    tk__pieces *split = &trainer->split;
    step.uses_gpt2_pattern = true;
    characters->count = 0;
    split->count = 0;
    for (size_t at = 0; at < size && !tk_failed(trainer->tk);)
        tk__add_piece(trainer->tk, characters, tk__take_character(text, size, &at), 0, 0);
    if (characters->count > 0)
        tk__split_into_bytes(trainer->tk, &step, characters->items, characters->count, split);
    for (int64_t at = 0, end = 0; at < split->count && !tk_failed(trainer->tk); at = end) {
        end = tk__end_of_word(split->items, at, split->count);
        tk__count_bpe_word(trainer, split->items + at, end - at);
    }
}

// Line by line. One of more than a MiB is cut, before a space if it has one.
TK__PRIVATE void tk__count_bpe_file(tk__bpe_trainer *trainer, const char *path) {
    tk__text_stream stream = TK__ZERO;
    tk_source source = TK__ZERO;
    source.path = path;
    tk__open_text(trainer->tk, path, source, TK_ENCODING_AUTO, &stream);
    while (!tk_failed(trainer->tk) && !(stream.is_at_end && stream.at == stream.text.size)) {
        const char *text = tk__stream_text(&stream);
        const char *end = strchr(text, '\n');
        size_t size = end ? (size_t)(end + 1 - text) : stream.text.size - stream.at;
        if (!end && stream.problem) {
            (void)tk__bad_input(trainer->tk, &stream.input, "is not text at line %lld: %s",
                                (long long)stream.line, "it has a zero byte, or mixes encodings");
        } else if (!end && !stream.is_at_end && size < 1 << 20) {
            tk__extend_text(&stream);
        } else {
            const char *space = end || stream.is_at_end ? NULL : strrchr(text + 1, ' ');
            size = space ? (size_t)(space - text) : size;
            tk__count_bpe_text(trainer, text, size);
            stream.at += size;
            stream.line += end != NULL;
        }
    }
    tk__close_text(&stream);
}

TK__PRIVATE void tk__free_bpe_trainer(tk__bpe_trainer *trainer) {
    tk__bytes *arrays[] = {&trainer->word_counts, &trainer->symbols, &trainer->places,
                           &trainer->pairs,       &trainer->heap,    &trainer->spelling,
                           &trainer->merges};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        tk__bytes_free(trainer->tk, arrays[i]);
    tk__free_numbering(trainer->tk, &trainer->tokens);
    tk__free_numbering(trainer->tk, &trainer->words);
    tk__free_numbering(trainer->tk, &trainer->pair_numbers);
    tk__free(trainer->tk, trainer->characters.items);
    tk__free(trainer->tk, trainer->split.items);
}
