// Many short texts: stored in large blocks, and numbered by a hash set as they first appear.
#pragma once

#include "base/memory.h"
#include "base/random.h"
#include "formats/cell.h"

// Stands just before each stored text, unaligned.
typedef struct tk__word_head {
    unsigned number : 28;
    unsigned kind : 4; // a tk__cell_kind
} tk__word_head;

#define TK__MAX_WORDS ((1 << 28) - 1)

typedef struct tk__word_store {
    void **newest_block; // each block starts with the address of the one before
    size_t used;
    size_t size;
} tk__word_store;

static inline tk__word_head tk__word_tag(const char *word) {
    tk__word_head head;
    memcpy(&head, word - sizeof head, sizeof head);
    return head;
}

// A copy with a zero after it, or NULL.
TK__PRIVATE const char *tk__store_word(tk_context *tk, tk__word_store *store, tk__cell cell,
                                       int number, tk__cell_kind kind) {
    tk__word_head head = {(unsigned)number & TK__MAX_WORDS, (unsigned)kind & 15};
    size_t needed = sizeof head + cell.length + 1;
    if (needed > store->size - store->used) {
        int64_t usual = tk__min(2 * (int64_t)store->size + 1024, 1 << 20);
        size_t size = (size_t)tk__max(usual, (int64_t)(needed + sizeof(void *)));
        void **block = (void **)tk__allocate(tk, 1, size);
        if (!block)
            return NULL;
        *block = store->newest_block;
        store->newest_block = block;
        store->used = sizeof *block;
        store->size = size;
    }
    char *word = (char *)store->newest_block + store->used + sizeof head;
    store->used += needed;
    memcpy(word - sizeof head, &head, sizeof head);
    memcpy(word, cell.text, cell.length);
    word[cell.length] = 0;
    return word;
}

TK__PRIVATE void tk__free_word_store(tk_context *tk, tk__word_store *store) {
    while (store->newest_block) {
        void **block = store->newest_block;
        store->newest_block = (void **)*block;
        tk__discard(tk, block);
    }
}

typedef struct tk__word_slot {
    const char *word;
    uint32_t length;
    uint32_t hash;
} tk__word_slot;

typedef struct tk__word_set {
    tk__word_slot *slots; // a power of two of them, at most half in use
    uint32_t capacity;
    int count;
} tk__word_set;

static inline uint32_t tk__hash_cell(tk__cell cell) {
    uint64_t hash = cell.length;
    uint64_t part = 0;
    size_t at = 0;
    for (; at + 8 <= cell.length; at += 8) {
        memcpy(&part, cell.text + at, 8);
        hash = tk__subkey(hash, part);
    }
    for (; at < cell.length; at++)
        part = part << 8 | (unsigned char)cell.text[at];
    return (uint32_t)tk__subkey(hash, part);
}

TK__PRIVATE bool tk__widen_word_set(tk_context *tk, tk__word_set *set) {
    uint32_t capacity = set->capacity ? 2 * set->capacity : 8;
    tk__word_slot *slots = tk__check(tk, set->count < TK__MAX_WORDS / 2, TK_ERR_FORMAT,
                                     "a column has more than %d categories", set->count)
                               ? TK__NEW(tk, tk__word_slot, capacity)
                               : NULL;
    if (!slots)
        return false;
    for (uint32_t old = 0; old < set->capacity; old++) {
        uint32_t at = set->slots[old].hash & (capacity - 1);
        while (set->slots[old].word && slots[at].word)
            at = (at + 1) & (capacity - 1);
        if (set->slots[old].word)
            slots[at] = set->slots[old];
    }
    tk__discard(tk, set->slots);
    set->slots = slots;
    set->capacity = capacity;
    return true;
}

// The slot that holds this text, or the free one for it. NULL on failure.
static inline tk__word_slot *tk__find_word(tk_context *tk, tk__word_set *set, tk__cell cell) {
    if (2 * (uint32_t)set->count >= set->capacity && !tk__widen_word_set(tk, set))
        return NULL;
    uint32_t hash = tk__hash_cell(cell);
    for (uint32_t at = hash;; at++) {
        tk__word_slot *slot = &set->slots[at & (set->capacity - 1)];
        if (!slot->word) {
            slot->hash = hash;
            slot->length = (uint32_t)cell.length;
            return slot;
        }
        if (slot->hash == hash && slot->length == cell.length &&
            memcmp(slot->word, cell.text, cell.length) == 0)
            return slot;
    }
}

// A set with a store of its own. It numbers texts from 0, as they first come.
typedef struct tk__lexicon {
    tk__word_set set;
    tk__word_store store;
} tk__lexicon;

// The number of a text, which is added if it is new; or -1 after a failure.
TK__PRIVATE int32_t tk__number_word(tk_context *tk, tk__lexicon *lexicon, tk__cell cell) {
    tk__word_slot *slot = tk_failed(tk) ? NULL : tk__find_word(tk, &lexicon->set, cell);
    if (slot && !slot->word)
        slot->word = tk__store_word(tk, &lexicon->store, cell, lexicon->set.count++, TK__CELL_WORD);
    return slot && slot->word ? (int32_t)tk__word_tag(slot->word).number : -1;
}

TK__PRIVATE void tk__free_lexicon(tk_context *tk, tk__lexicon *lexicon) {
    tk__discard(tk, lexicon->set.slots);
    tk__free_word_store(tk, &lexicon->store);
}
