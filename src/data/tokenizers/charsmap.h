// SentencePiece's precompiled table of replacements, which T5 uses in place of NFKC.
#pragma once

#include "data/tokenizers/normal_forms.h"
#include "formats/base64.h"
#include "formats/dtype.h"

// The table is a double-array trie over UTF-8, and then the replacements, each ended by a zero. A
// unit of the trie holds the byte that leads to it, the flag 256 if a key ends there, and the
// offset of its children. The child for the byte 0 holds the place of that key's replacement.
typedef struct tk__charsmap {
    const uint32_t *units;
    uint32_t unit_count;
    const char *replacements;
} tk__charsmap;

TK__PRIVATE uint32_t tk__children_offset(uint32_t unit) {
    return unit >> 10 << (unit & 512 ? 8 : 0);
}

// The replacement for the shortest key that these characters start with, or NULL. As in
// `tokenizers`, only one character, or several in less than six bytes, can have one.
TK__PRIVATE const char *tk__charsmap_find(const tk__charsmap *map, const tk__piece *in,
                                          int64_t count) {
    char key[12];
    char *end = key;
    for (int64_t i = 0; i < count && end < key + 6; i++)
        end = tk__put_utf8(end, in[i].value);
    uint32_t at = tk__children_offset(map->units[0]);
    for (const char *byte = key; end < key + 6 && byte < end && *byte; byte++) {
        at ^= (unsigned char)*byte;
        uint32_t unit = at < map->unit_count ? map->units[at] : 0;
        if ((unit & 0x800000ff) != (unsigned char)*byte)
            return NULL;
        at ^= tk__children_offset(unit);
        if (unit & 256)
            return map->replacements + (map->units[at] & INT32_MAX);
    }
    return NULL;
}

// The length of the first grapheme. It lacks the rules for Hangul, flags and Indic conjuncts,
// which join only characters that are too long to share a key.
TK__PRIVATE int64_t tk__grapheme_length(const tk__piece *in, int64_t count) {
    int before = tk__unicode_flags(in[0].value);
    if (before & TK__GRAPHEME_ALONE)
        return in[0].value == '\r' && count > 1 && in[1].value == '\n' ? 2 : 1;
    bool is_emoji = (before & TK__PICTOGRAPH) != 0;
    int64_t length = 1;
    for (; length < count; length++) {
        int next = tk__unicode_flags(in[length].value);
        bool joins_emoji = is_emoji && in[length - 1].value == 0x200d && next & TK__PICTOGRAPH;
        bool joins = joins_emoji || next & TK__GRAPHEME_EXTEND || before & TK__GRAPHEME_PREPEND;
        if (!joins || next & TK__GRAPHEME_ALONE)
            break;
        before = next;
    }
    return length;
}

// Puts `text` in the place of `count` characters, and notes the change for tk__align_changes.
TK__PRIVATE void tk__add_replacement(tk_context *tk, const char *text, int64_t count,
                                     tk__pieces *out, int64_t first) {
    int64_t even = out->count + count;
    tk__add_characters(tk, out, text, 0, 0);
    for (int64_t i = even; i < out->count; i++)
        out->items[i].word = 1;
    if (out->count < even && out->count > first)
        out->items[out->count - 1].word -= (int32_t)(even - out->count);
}

TK__PRIVATE void tk__apply_charsmap(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                    int64_t count, tk__pieces *out) {
    const uint32_t *words = (const uint32_t *)step->table;
    tk__charsmap map = {words + 1, words[0] / 4, (const char *)(words + 1) + words[0]};
    int64_t first = out->count;
    for (int64_t at = 0, end = 0; at < count;) {
        int64_t length = at < end ? 1 : tk__grapheme_length(in + at, count - at);
        end = tk__max(end, at + length);
        const char *text = tk__charsmap_find(&map, in + at, length);
        if (!text && length > 1) { // then its characters, one by one
            length = 1;
            text = tk__charsmap_find(&map, in + at, 1);
        }
        if (text)
            tk__add_replacement(tk, text, length, out, first);
        else
            tk__add_piece(tk, out, in[at].value, 0, 0);
        at += length;
    }
    tk__align_changes(in, count, out, first);
}

// Returns the number of bytes, or 0 if the text is not base64.
TK__PRIVATE size_t tk__decode_base64(const char *text, uint8_t *bytes) {
    static const char digits[] = TK__BASE64_DIGITS;
    size_t length = strspn(text, digits);
    size_t size = 0;
    uint32_t bits = 0;
    for (size_t i = 0; i < length; i++) {
        bits = bits << 6 | (uint32_t)(strchr(digits, text[i]) - digits);
        if (i % 4 > 0)
            bytes[size++] = (uint8_t)(bits >> (6 - i % 4 * 2));
    }
    return text[length + strspn(text + length, "=")] ? 0 : size;
}

// Turns the first word, which is the trie's size, and the units into numbers. Returns whether
// every key leads to a replacement within the table.
TK__PRIVATE bool tk__prepare_charsmap(uint32_t *words, size_t size) {
    size_t trie_size = size < 8 ? 0 : (size_t)tk__little_endian((const uint8_t *)words, 4);
    if (trie_size == 0 || trie_size % 4 != 0 || trie_size > size - 4)
        return false;
    for (size_t i = 0; i <= trie_size / 4; i++)
        words[i] = (uint32_t)tk__little_endian((const uint8_t *)(words + i), 4);
    const uint32_t *units = words + 1;
    for (uint32_t i = 0; i < trie_size / 4; i++) {
        uint32_t leaf = i ^ tk__children_offset(units[i]);
        if ((units[i] & 0x80000100) == 256 &&
            (leaf >= trie_size / 4 || (units[leaf] & INT32_MAX) >= size - 4 - trie_size))
            return false;
    }
    return true;
}

TK__PRIVATE void tk__read_charsmap(tk_context *tk, const tk__input *input, const tk__json *json,
                                   tk__text_step *step) {
    const char *text = tk__string_or(json, "precompiled_charsmap", "");
    step->apply = tk__apply_charsmap;
    step->table = TK__NEW(tk, uint8_t, (int64_t)strlen(text) + 1); // so a zero ends it
    if (step->table && !tk__prepare_charsmap((uint32_t *)step->table,
                                             tk__decode_base64(text, (uint8_t *)step->table)))
        (void)tk__bad_input(tk, input, "has a damaged precompiled_charsmap: %s",
                            "it is not base64, or points outside itself");
}
