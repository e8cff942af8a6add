// What tokenizers ask about a character. A `code` is a code point, from 0 to 0x10ffff.
#pragma once

#include "data/tokenizers/unicode_tables.h"

enum {
    TK__LETTER = 1,              // category L
    TK__NUMBER = 2,              // N
    TK__WHITE_SPACE = 4,         // the property White_Space
    TK__WORD_CHARACTER = 8,      // \w: Alphabetic, M, Nd, Pc and the two joiners
    TK__PUNCTUATION = 16,        // P, which leaves out such ASCII signs as $ and +
    TK__CONTROL = 32,            // Cc, Cf and Co, with tabs and line ends
    TK__MARK = 64,               // M
    TK__NONSPACING_MARK = 128,   // Mn
    TK__GRAPHEME_ALONE = 256,    // grapheme breaks: Control, CR and LF
    TK__GRAPHEME_EXTEND = 512,   // Extend, ZWJ and SpacingMark
    TK__GRAPHEME_PREPEND = 1024, // Prepend
    TK__PICTOGRAPH = 2048        // Extended_Pictographic
};

// The tables are strings, which are short and compile quickly: numbers of `width` digits in base
// 64, counted from '0'. They come in rows because C promises no strings beyond 4095 bytes.
typedef const char (*tk__unicode_table)[TK__UNICODE_ROW + 1];

TK__PRIVATE long tk__unicode_entry(tk__unicode_table table, long index, int width) {
    size_t place = (size_t)(index * width);
    const char *digits = table[place / TK__UNICODE_ROW] + place % TK__UNICODE_ROW;
    long value = 0;
    for (int i = 0; i < width; i++)
        value = value * 64 + (digits[i] - '0');
    return value;
}

TK__PRIVATE int tk__flags_beyond_ascii(long code) {
    if (code >= 0xf0000) // private use
        return (code & 0xffff) < 0xfffe ? TK__CONTROL : 0;
    if (code >= 0xe0100 && code <= 0xe01ef) // variation selectors
        return TK__MARK | TK__NONSPACING_MARK | TK__WORD_CHARACTER | TK__GRAPHEME_EXTEND;
    if (code >= 0xe0020 && code <= 0xe007f) // tags
        return TK__CONTROL | TK__GRAPHEME_EXTEND;
    if (code >= TK__UNICODE_END)
        return (code >> 12 == 0xe0 ? TK__GRAPHEME_ALONE : 0) | (code == 0xe0001 ? TK__CONTROL : 0);
    long twig = tk__unicode_entry(tk__unicode_trunk, code >> 7, 2);
    long leaf = tk__unicode_entry(tk__unicode_twigs, twig * 16 + (code >> 3 & 15), 2);
    return tk__unicode_kind_flags[tk__unicode_entry(tk__unicode_leaves, leaf * 8 + (code & 7), 1)];
}

// Those of the flags above that the character has.
TK__PRIVATE int tk__unicode_flags(long code) {
    return code < 128 ? tk__unicode_ascii_flags[code] : tk__flags_beyond_ascii(code);
}

// Whether it has any of the flags.
TK__PRIVATE bool tk__unicode_is(long code, int flags) {
    return (tk__unicode_flags(code) & flags) != 0;
}

// Copies the last record whose first field is at most `code`, or else the first record.
TK__PRIVATE void tk__unicode_record(tk__unicode_table table, long count, int fields, long code,
                                    long *record) {
    long low = 0;
    while (count > 1) {
        long half = count / 2;
        low += tk__unicode_entry(table, (low + half) * fields, 3) <= code ? half : 0;
        count -= half;
    }
    for (int i = 0; i < fields; i++)
        record[i] = tk__unicode_entry(table, low * fields + i, 3);
}

// Only U+0130 becomes two characters: this gives its "i", which U+0307 is to follow.
TK__PRIVATE long tk__small_letter(long code) {
    if (code < 128)
        return code >= 'A' && code <= 'Z' ? code + 32 : code;
    long run[3];
    tk__unicode_record(tk__unicode_capitals, TK__UNICODE_CAPITALS, 3, code, run);
    long shift = run[2] - run[0]; // 1 where capitals and small letters take turns
    bool is_capital = code >= run[0] && code <= run[1] && (shift != 1 || (code - run[0]) % 2 == 0);
    return is_capital ? code + shift : code;
}

TK__PRIVATE int tk__combining_class(long code) {
    long run[2] = {0, 0};
    if (tk__unicode_is(code, TK__MARK))
        tk__unicode_record(tk__unicode_classes, TK__UNICODE_CLASSES, 2, code, run);
    return (int)run[1];
}

// A Hangul syllable is one of 19 leading consonants, 21 vowels and 28 endings, the first empty.
enum {
    TK__HANGUL = 0xac00,
    TK__HANGUL_END = TK__HANGUL + 19 * 21 * 28,
    TK__HANGUL_LEAD = 0x1100,
    TK__HANGUL_VOWEL = 0x1161,
    TK__HANGUL_ENDING = 0x11a7
};

// The full canonical decomposition, which may be the character itself. Returns its length.
TK__PRIVATE int tk__decompose(long code, long parts[4]) {
    parts[0] = code;
    if (code < 0xc0 || (code >= 0x3100 && code < TK__HANGUL))
        return 1;
    if (code >= TK__HANGUL && code < TK__HANGUL_END) {
        long index = code - TK__HANGUL;
        parts[0] = TK__HANGUL_LEAD + index / (21L * 28);
        parts[1] = TK__HANGUL_VOWEL + index / 28 % 21;
        parts[2] = TK__HANGUL_ENDING + index % 28;
        return index % 28 == 0 ? 2 : 3;
    }
    long record[3];
    tk__unicode_record(tk__unicode_pairs, TK__UNICODE_PAIRS, 3, code, record);
    if (record[0] == code) {
        int count = tk__decompose(record[1], parts); // the second never decomposes
        parts[count] = record[2];
        return count + 1;
    }
    tk__unicode_record(tk__unicode_singles, TK__UNICODE_SINGLES, 2, code, record);
    return record[0] == code ? tk__decompose(record[1], parts) : 1;
}

// The character that NFC makes of two, or 0.
TK__PRIVATE long tk__compose(long first, long second) {
    long lead = first - TK__HANGUL_LEAD;
    long vowel = second - TK__HANGUL_VOWEL;
    long ending = second - TK__HANGUL_ENDING;
    if (lead >= 0 && lead < 19 && vowel >= 0 && vowel < 21)
        return TK__HANGUL + (lead * 21 + vowel) * 28;
    if (first >= TK__HANGUL && first < TK__HANGUL_END && ending > 0 && ending < 28)
        return (first - TK__HANGUL) % 28 == 0 ? first + ending : 0;
    long high = tk__unicode_is(second, TK__MARK) ? TK__UNICODE_COMPOSED : 0;
    for (long low = 0; low < high;) {
        long middle = (low + high) / 2;
        long at = tk__unicode_entry(tk__unicode_composed, middle, 2) * 3;
        long order = tk__unicode_entry(tk__unicode_pairs, at + 1, 3) - first;
        if (order == 0)
            order = tk__unicode_entry(tk__unicode_pairs, at + 2, 3) - second;
        if (order == 0)
            return tk__unicode_entry(tk__unicode_pairs, at, 3);
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}
