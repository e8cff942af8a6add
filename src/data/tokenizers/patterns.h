// The patterns that cut a text into words. There is no engine for regular expressions: each known
// one is a function.
#pragma once

#include "data/tokenizers/pieces.h"
#include "data/tokenizers/unicode.h"

enum {
    TK__MATCH_SPACE,
    TK__MATCH_DIGIT,
    TK__MATCH_PUNCTUATION,
    TK__MATCH_TEXT,
    TK__MATCH_RUN, // of word characters, or of signs
    TK__MATCH_GPT2,
    TK__MATCH_LLAMA,
    TK__MATCH_QWEN
};

// The number of characters in `text` if `in` starts with it, and otherwise 0.
TK__PRIVATE int64_t tk__match_text(const tk__piece *in, int64_t count, const char *text) {
    int64_t length = 0;
    for (size_t at = 0; text[at]; length++) {
        if (length == count || in[length].value != tk__take_character(text, SIZE_MAX, &at))
            return 0;
    }
    return length;
}

// A letter, a number, a space, or 0 for a sign.
static inline int tk__character_class(tk__piece character) {
    return tk__unicode_flags(character.value) & (TK__LETTER | TK__NUMBER | TK__WHITE_SPACE);
}

static inline int64_t tk__end_of_class(const tk__piece *in, int64_t at, int64_t count, int kind) {
    while (at < count && tk__character_class(in[at]) == kind)
        at++;
    return at;
}

TK__PRIVATE int64_t tk__match_contraction(const tk__piece *in, int64_t count, bool in_any_case) {
    static const char endings[][3] = {"s", "t", "m", "d", "re", "ve", "ll"};
    if (in[0].value != '\'')
        return 0;
    tk__piece next[2];
    int64_t size = tk__min(count - 1, 2);
    for (int64_t i = 0; i < size; i++) {
        int32_t code = in[i + 1].value; // U+017F is the long s
        next[i].value = !in_any_case ? code : code == 0x17f ? 's' : code | 32;
    }
    for (int i = 0; i < 7; i++) {
        if (tk__match_text(next, size, endings[i]) > 0)
            return i < 4 ? 2 : 3;
    }
    return 0;
}

// Spaces before a word leave their last one to it.
TK__PRIVATE int64_t tk__match_spaces(const tk__piece *in, int64_t count) {
    int64_t end = tk__end_of_class(in, 0, count, TK__WHITE_SPACE);
    return end < count && end > 1 ? end - 1 : end;
}

TK__PRIVATE int64_t tk__match_gpt2(const tk__piece *in, int64_t count) {
    int64_t length = tk__match_contraction(in, count, false);
    if (length > 0)
        return length;
    int64_t first = count > 1 && in[0].value == ' ';
    int kind = tk__character_class(in[first]);
    return kind == TK__WHITE_SPACE ? tk__match_spaces(in, count)
                                   : tk__end_of_class(in, first, count, kind);
}

static inline bool tk__is_line_break(tk__piece character) {
    return character.value == '\r' || character.value == '\n';
}

TK__PRIVATE int64_t tk__match_llama(const tk__piece *in, int64_t count, int64_t most_digits) {
    int64_t end = tk__match_contraction(in, count, true);
    if (end > 0)
        return end;
    int kind = tk__character_class(in[0]);
    int next = count > 1 ? tk__character_class(in[1]) : TK__WHITE_SPACE;
    if (kind == TK__NUMBER)
        return tk__end_of_class(in, 1, tk__min(count, most_digits), TK__NUMBER);
    if (kind == TK__LETTER || (next == TK__LETTER && !tk__is_line_break(in[0])))
        return tk__end_of_class(in, 1, count, TK__LETTER);
    if (kind == 0 || (in[0].value == ' ' && next == 0)) {
        end = tk__end_of_class(in, 1, count, 0);
        while (end < count && tk__is_line_break(in[end]))
            end++;
        return end;
    }
    end = tk__end_of_class(in, 0, count, TK__WHITE_SPACE);
    while (end > 0 && !tk__is_line_break(in[end - 1]))
        end--;
    return end > 0 ? end : tk__match_spaces(in, count);
}

TK__PRIVATE int64_t tk__match_run(const tk__piece *in, int64_t count) {
    int mask = TK__WORD_CHARACTER | TK__WHITE_SPACE;
    int kind = tk__unicode_flags(in[0].value) & mask;
    int64_t end = 0;
    while (kind != TK__WHITE_SPACE && end < count &&
           (tk__unicode_flags(in[end].value) & mask) == kind)
        end++;
    return end;
}

// The length of the match at the start of `in`, or 0.
static inline int64_t tk__match_pattern(const tk__text_step *step, const tk__piece *in,
                                        int64_t count) {
    int32_t code = in[0].value;
    switch (step->pattern) {
    case TK__MATCH_SPACE:
        return tk__unicode_is(code, TK__WHITE_SPACE);
    case TK__MATCH_DIGIT:
        return tk__unicode_is(code, TK__NUMBER);
    case TK__MATCH_PUNCTUATION: // with all the signs of ASCII
        return code > ' ' && code < 127 ? tk__character_class(in[0]) == 0
                                        : tk__unicode_is(code, TK__PUNCTUATION);
    case TK__MATCH_TEXT: // an empty one cuts everywhere
        return step->text[0] ? tk__match_text(in, count, step->text) : 1;
    case TK__MATCH_RUN:
        return tk__match_run(in, count);
    case TK__MATCH_GPT2:
        return tk__match_gpt2(in, count);
    default:
        return tk__match_llama(in, count, step->pattern == TK__MATCH_LLAMA ? 3 : 1);
    }
}

#define TK__LLAMA_PATTERN(digits)                                                                  \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}" digits                     \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

TK__PRIVATE int tk__read_split_pattern(tk_context *tk, const tk__input *input, const tk__json *json,
                                       tk__text_step *step) {
    const tk__json *pattern = tk__json_member(json, "pattern", TK__JSON_OBJECT);
    step->text = pattern ? tk__string_or(pattern, "String", NULL) : NULL;
    if (step->text)
        return TK__MATCH_TEXT;
    const char *regex = pattern ? tk__string_or(pattern, "Regex", "") : "";
    if (strcmp(regex, "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+"
                      "|\\s+(?!\\S)|\\s+") == 0)
        return TK__MATCH_GPT2;
    if (strcmp(regex, TK__LLAMA_PATTERN("{1,3}")) == 0)
        return TK__MATCH_LLAMA;
    if (strcmp(regex, TK__LLAMA_PATTERN("")) == 0)
        return TK__MATCH_QWEN;
    return tk__tokenizer_lacks(tk, input, "Split pattern", regex);
}
