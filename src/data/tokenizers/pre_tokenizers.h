// Pre-tokenizers, which cut a text into words.
#pragma once

#include "data/tokenizers/patterns.h"

// What becomes of a match, in the order of tk__read_behavior.
enum {
    TK__ISOLATED,
    TK__REMOVED,
    TK__JOINS_PREVIOUS,
    TK__JOINS_NEXT,
    TK__CONTIGUOUS
};

enum {
    TK__PREPEND_NEVER,
    TK__PREPEND_FIRST,
    TK__PREPEND_ALWAYS
};

TK__PRIVATE void tk__split_by_pattern(tk_context *tk, const tk__text_step *step,
                                      const tk__piece *in, int64_t count, tk__pieces *out) {
    int behavior = step->behavior;
    bool did_match = true;
    if (!tk__reserve_pieces(tk, out, count))
        return;
    for (int64_t at = 0; at < count;) {
        int64_t length = tk__match_pattern(step, in + at, count - at);
        bool matches = length > 0;
        bool is_delimiter = matches != step->is_inverted;
        bool joins = matches == did_match
                         ? !matches || behavior == TK__CONTIGUOUS
                         : behavior == (is_delimiter ? TK__JOINS_PREVIOUS : TK__JOINS_NEXT);
        bool is_kept = !is_delimiter || behavior != TK__REMOVED;
        length = tk__max(length, 1);
        for (int64_t i = 0; is_kept && i < length; i++) {
            out->items[out->count] = in[at + i];
            out->items[out->count++].word = i == 0 && !joins;
        }
        did_match = matches;
        at += length;
    }
}

// Spaces go, and each sign is a word.
TK__PRIVATE void tk__split_as_bert(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                   int64_t count, tk__pieces *out) {
    bool has_ended = true;
    if (!tk__reserve_pieces(tk, out, count))
        return;
    for (int64_t at = 0; at < count; at++) {
        bool is_space = tk__unicode_is(in[at].value, TK__WHITE_SPACE);
        bool is_sign = tk__match_pattern(step, in + at, 1) > 0;
        out->items[out->count] = in[at];
        out->items[out->count].word = has_ended || is_sign;
        out->count += !is_space;
        has_ended = is_space || is_sign;
    }
}

// The printable character that stands for a byte: itself, or else the next free one from U+0100.
static inline int32_t tk__byte_to_character(int byte) {
    return byte <= 32                   ? 256 + byte
           : byte >= 127 && byte <= 160 ? 162 + byte
           : byte == 173                ? 323
                                        : byte;
}

TK__PRIVATE void tk__split_into_bytes(tk_context *tk, const tk__text_step *step,
                                      const tk__piece *in, int64_t count, tk__pieces *out) {
    tk__pieces spaced = TK__ZERO;
    if (step->adds_prefix_space && in[0].value != ' ' &&
        tk__reserve_pieces(tk, &spaced, count + 1)) {
        tk__add_piece(tk, &spaced, ' ', in[0].start, in[0].end);
        memcpy(spaced.items + 1, in, (size_t)count++ * sizeof *in);
        in = spaced.items;
    }
    for (int64_t at = 0; at < count && !tk_failed(tk);) {
        int64_t end = step->uses_gpt2_pattern ? at + tk__match_gpt2(in + at, count - at) : count;
        int64_t first = out->count;
        for (; at < end; at++) {
            char bytes[4];
            for (char *byte = bytes, *last = tk__put_utf8(bytes, in[at].value); byte < last; byte++)
                tk__add_piece(tk, out, tk__byte_to_character((unsigned char)*byte), in[at].start,
                              in[at].end);
        }
        tk__mark_word(out, first);
    }
    tk__free(tk, spaced.items);
}

TK__PRIVATE void tk__mark_spaces(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                 int64_t count, tk__pieces *out) {
    int32_t mark = step->mark;
    bool prepends = step->prepend_scheme == TK__PREPEND_ALWAYS ||
                    (step->prepend_scheme == TK__PREPEND_FIRST && in[0].start == 0);
    if (!tk__reserve_pieces(tk, out, count + 1))
        return;
    if (prepends && in[0].value != ' ' && in[0].value != mark)
        tk__add_piece(tk, out, mark, in[0].start, in[0].end);
    for (int64_t at = 0; at < count; at++) {
        int32_t code = in[at].value == ' ' ? mark : in[at].value;
        tk__add_piece(tk, out, code, in[at].start, in[at].end);
        out->items[out->count - 1].word = code == mark && step->mark_starts_word;
    }
}

TK__PRIVATE int32_t tk__first_character(const char *text) {
    size_t at = 0;
    return tk__take_character(text, SIZE_MAX, &at);
}

// For the pre-tokenizer and for the decoder.
TK__PRIVATE void tk__read_metaspace(tk_context *tk, const tk__input *input, const tk__json *json,
                                    tk__text_step *step) {
    const char *scheme = tk__string_or(json, "prepend_scheme", "always");
    step->mark = tk__first_character(tk__string_or(json, "replacement", "\xe2\x96\x81"));
    step->mark_starts_word = tk__flag_or(json, "split", true);
    if (!tk__flag_or(json, "add_prefix_space", true) || strcmp(scheme, "never") == 0)
        step->prepend_scheme = TK__PREPEND_NEVER;
    else if (strcmp(scheme, "first") == 0)
        step->prepend_scheme = TK__PREPEND_FIRST;
    else if (strcmp(scheme, "always") == 0)
        step->prepend_scheme = TK__PREPEND_ALWAYS;
    else
        (void)tk__tokenizer_lacks(tk, input, "prepend_scheme", scheme);
}

TK__PRIVATE int tk__read_behavior(tk_context *tk, const tk__input *input, const tk__json *json) {
    static const char names[][20] = {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                     "Contiguous"};
    const char *name = tk__string_or(json, "behavior", names[0]);
    for (int i = 0; i <= TK__CONTIGUOUS; i++) {
        if (strcmp(name, names[i]) == 0)
            return i;
    }
    return tk__tokenizer_lacks(tk, input, "behavior", name);
}

TK__PRIVATE void tk__set_split(tk__text_step *step, int pattern, int behavior, bool is_inverted) {
    step->apply = tk__split_by_pattern;
    step->pattern = pattern;
    step->behavior = behavior;
    step->is_inverted = is_inverted;
}

TK__PRIVATE void tk__read_pre_tokenizer(tk_context *tk, const tk__input *input,
                                        const tk__json *json, const char *type,
                                        tk__text_step *step) {
    if (strcmp(type, "ByteLevel") == 0) {
        step->apply = tk__split_into_bytes;
        step->adds_prefix_space = tk__flag_or(json, "add_prefix_space", true);
        step->uses_gpt2_pattern = tk__flag_or(json, "use_regex", true);
    } else if (strcmp(type, "BertPreTokenizer") == 0) {
        step->apply = tk__split_as_bert;
        step->pattern = TK__MATCH_PUNCTUATION;
    } else if (strcmp(type, "Metaspace") == 0) {
        step->apply = tk__mark_spaces;
        tk__read_metaspace(tk, input, json, step);
    } else if (strcmp(type, "Whitespace") == 0) {
        tk__set_split(step, TK__MATCH_RUN, TK__REMOVED, true);
    } else if (strcmp(type, "WhitespaceSplit") == 0) {
        tk__set_split(step, TK__MATCH_SPACE, TK__REMOVED, false);
    } else if (strcmp(type, "Digits") == 0) {
        bool is_each = tk__flag_or(json, "individual_digits", false);
        tk__set_split(step, TK__MATCH_DIGIT, is_each ? TK__ISOLATED : TK__CONTIGUOUS, false);
    } else if (strcmp(type, "Punctuation") == 0) {
        tk__set_split(step, TK__MATCH_PUNCTUATION, tk__read_behavior(tk, input, json), false);
    } else if (strcmp(type, "Split") == 0) {
        int pattern = tk__read_split_pattern(tk, input, json, step);
        tk__set_split(step, pattern, tk__read_behavior(tk, input, json),
                      tk__flag_or(json, "invert", false));
    }
}
