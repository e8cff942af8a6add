// The tokens by id and by text, and the model that cuts a word into them.
#pragma once

#include "data/tokenizers/pieces.h"

#define TK__MAX_TOKEN_ID ((1 << 22) - 1)

typedef struct tk__token_slot {
    const char *text; // NULL in a free slot
    uint32_t size;
    int32_t id;
} tk__token_slot;

typedef struct tk__vocabulary {
    const char **texts; // by id, with NULL for a gap; borrowed
    int32_t count;      // the largest id and one
    int32_t capacity;
    tk__token_slot *slots; // a power of two of them, at most half in use
    uint32_t mask;
    size_t longest; // in bytes
} tk__vocabulary;

// FNV-1a, which can go on from a prefix.
static inline uint32_t tk__hash_token(uint32_t hash, const char *text, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (unsigned char)text[i]) * 16777619u;
    return hash;
}

// The slot of the token that is `head` and then `tail`, or the free one for it.
static inline tk__token_slot *tk__token_slot_of(const tk__vocabulary *vocabulary, const char *head,
                                                size_t head_size, const char *tail, size_t size) {
    uint32_t hash = tk__hash_token(tk__hash_token(2166136261u, head, head_size), tail, size);
    for (uint32_t at = hash ^ hash >> 15;; at++) {
        tk__token_slot *slot = &vocabulary->slots[at & vocabulary->mask];
        if (!slot->text ||
            (slot->size == head_size + size && memcmp(slot->text, head, head_size) == 0 &&
             memcmp(slot->text + head_size, tail, size) == 0))
            return slot;
    }
}

// The id of the token that is `head` and then `size` bytes of `tail`, or -1.
TK__PRIVATE int32_t tk__find_joined_token(const tk__vocabulary *vocabulary, const char *head,
                                          const char *tail, size_t size) {
    const tk__token_slot *slot = tk__token_slot_of(vocabulary, head, strlen(head), tail, size);
    return slot->text ? slot->id : -1;
}

TK__PRIVATE int32_t tk__find_token(const tk__vocabulary *vocabulary, const char *text,
                                   size_t size) {
    return tk__find_joined_token(vocabulary, "", text, size);
}

// Makes room for `tokens` calls of tk__add_token, with ids below `capacity`.
TK__PRIVATE bool tk__start_vocabulary(tk_context *tk, tk__vocabulary *vocabulary, int64_t tokens,
                                      int32_t capacity) {
    int64_t slots = 2;
    while (slots < 2 * tokens + 1)
        slots *= 2;
    vocabulary->mask = (uint32_t)(slots - 1);
    vocabulary->capacity = capacity;
    vocabulary->texts = TK__NEW(tk, const char *, capacity);
    vocabulary->slots = vocabulary->texts ? TK__NEW(tk, tk__token_slot, slots) : NULL;
    return vocabulary->slots != NULL;
}

// Of two tokens with one text or one id, the later is found.
TK__PRIVATE void tk__add_token(tk__vocabulary *vocabulary, const char *text, int32_t id) {
    size_t size = strlen(text);
    tk__token_slot slot = {text, (uint32_t)size, id};
    *tk__token_slot_of(vocabulary, "", 0, text, size) = slot;
    vocabulary->texts[id] = text;
    vocabulary->count = (int32_t)tk__max(vocabulary->count, id + 1);
    vocabulary->longest = (size_t)tk__max((int64_t)vocabulary->longest, (int64_t)size);
}

TK__PRIVATE void tk__free_vocabulary(tk_context *tk, tk__vocabulary *vocabulary) {
    tk__discard(tk, (const void *)vocabulary->texts);
    tk__discard(tk, vocabulary->slots);
}

// Reads an object of ids, or an array of [token, score] in the order of the ids.
TK__PRIVATE bool tk__read_vocabulary(tk_context *tk, const tk__input *input, const tk__json *json,
                                     tk__vocabulary *vocabulary) {
    bool is_list = json->kind == TK__JSON_ARRAY;
    int32_t count = 0;
    TK__FOR_ITEMS (item, json) {
        bool is_pair = item->kind == TK__JSON_ARRAY && item->count == 2 &&
                       item[1].kind == TK__JSON_STRING && item[2].kind == TK__JSON_NUMBER;
        int32_t id = !is_list ? tk__natural_number(item) : is_pair ? count : -1;
        if (id < 0 || id > TK__MAX_TOKEN_ID)
            return tk__bad_input(tk, input, "needs %s from 0 to %d at byte %zu",
                                 is_list ? "a token and a score, for an id" : "an id",
                                 TK__MAX_TOKEN_ID, item->at);
        count = (int32_t)tk__max(count, id + 1);
    }
    if (!tk__start_vocabulary(tk, vocabulary, json->count, count))
        return false;
    TK__FOR_ITEMS (item, json)
        tk__add_token(vocabulary, is_list ? item[1].text : item->key,
                      is_list ? vocabulary->count : (int32_t)item->number);
    return true;
}

// `split` adds the tokens of a word to `out`, each with its range of bytes within the word. The
// word is sound UTF-8, not empty, and without a closing zero. Models are shared by threads, so
// their working memory comes from `tk`.
typedef struct tk__token_model {
    void (*split)(tk_context *tk, const struct tk__token_model *model, const char *word,
                  int32_t size, tk__pieces *out);
    tk__vocabulary vocabulary; // without the added tokens; read before the rest of the model
    int32_t unknown;           // an id, or -1
    bool drops_unknowns;
    bool fuses_unknowns;
    bool has_byte_fallback; // a character without a token becomes tokens such as <0xE2>
    bool ignores_merges;
    const char *prefix; // of a token that continues a word
    const char *suffix; // of one that ends it
    int32_t longest_word;
    void *table; // one block, which the tokenizer frees; optional
    uint32_t table_mask;
} tk__token_model;

TK__PRIVATE void tk__add_unknown_token(tk_context *tk, const tk__token_model *model,
                                       const char *word, int32_t start, int32_t end,
                                       tk__pieces *out) {
    if (tk__check(tk, model->unknown >= 0, TK_ERR_ARGUMENT,
                  "the vocabulary lacks \"%.*s\", and has no token for the unknown",
                  (int)tk__min(end - start, 100), word + start))
        tk__add_piece(tk, out, model->unknown, start, end);
}

// Adds a token such as <0xE2> for each byte of word[start..end), or none if one is missing.
TK__PRIVATE bool tk__add_byte_tokens(tk_context *tk, const tk__token_model *model, const char *word,
                                     int32_t start, int32_t end, tk__pieces *out) {
    int64_t count = out->count;
    for (int32_t at = start; at < end; at++) {
        tk__text token = tk__format("<0x%02X>", (unsigned char)word[at]);
        int32_t id = tk__find_token(&model->vocabulary, token.text, 6);
        if (id < 0) {
            out->count = count;
            return false;
        }
        tk__add_piece(tk, out, id, start, end);
    }
    return true;
}
