// Decoders, which turn the spellings of tokens back into text. Each token is a word to them.
#pragma once

#include "data/tokenizers/ctc.h"
#include "data/tokenizers/normalizers.h"
#include "data/tokenizers/pre_tokenizers.h"

TK__PRIVATE void tk__bytes_add_characters(tk_context *tk, tk__bytes *bytes, const tk__piece *in,
                                          int64_t count) {
    if (tk_failed(tk) || !tk__bytes_reserve(tk, bytes, 4 * (uint64_t)count + 1))
        return;
    char *end = (char *)bytes->data + bytes->size;
    for (int64_t i = 0; i < count; i++)
        end = tk__put_utf8(end, in[i].value);
    *end = 0;
    bytes->size = (size_t)(end - (char *)bytes->data);
}

// Replaces within the characters from `first` on. `to` is ASCII, and no longer than `from`.
TK__PRIVATE void tk__shrink_matches(tk__pieces *text, int64_t first, const char *from,
                                    const char *to) {
    int64_t kept = first;
    for (int64_t at = first; at < text->count;) {
        int64_t length = tk__match_text(text->items + at, text->count - at, from);
        for (const char *letter = to; length > 0 && *letter; letter++)
            text->items[kept++].value = (unsigned char)*letter;
        if (length == 0)
            text->items[kept++].value = text->items[at++].value;
        at += length;
    }
    text->count = kept;
}

// Takes out the spaces that English does not write. Only WordPiece's decoder contracts "do not".
TK__PRIVATE void tk__tidy_spaces(tk__pieces *text, int64_t first, bool contracts) {
    static const char pairs[][2][8] = {{" .", "."},     {" ?", "?"},           {" !", "!"},
                                       {" ,", ","},     {" ' ", "'"},          {" n't", "n't"},
                                       {" 'm", "'m"},   {" do not", " don't"}, {" 's", "'s"},
                                       {" 've", "'ve"}, {" 're", "'re"}};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        if (contracts || strcmp(pairs[i][0], " do not") != 0)
            tk__shrink_matches(text, first, pairs[i][0], pairs[i][1]);
    }
}

// The inverse of tk__byte_to_character, or -1.
static inline int tk__character_to_byte(int32_t code) {
    int byte = code < 256 ? code : code <= 288 ? code - 256 : code <= 322 ? code - 162 : 173;
    return tk__byte_to_character(byte) == code ? byte : -1;
}

// A token with any character that is no byte's, such as an added one, stands for itself.
TK__PRIVATE void tk__decode_byte_level(tk_context *tk, const tk__text_step *step,
                                       const tk__piece *in, int64_t count, tk__pieces *out) {
    (void)step;
    tk__bytes bytes = TK__ZERO;
    for (int64_t at = 0, end = 0; at < count; at = end) {
        end = tk__end_of_word(in, at, count);
        int64_t known = at;
        while (known < end && tk__character_to_byte(in[known].value) >= 0)
            known++;
        if (known < end)
            tk__bytes_add_characters(tk, &bytes, in + at, end - at);
        for (; known == end && at < end; at++) {
            uint8_t byte = (uint8_t)tk__character_to_byte(in[at].value);
            tk__bytes_add(tk, &bytes, &byte, 1);
        }
    }
    for (size_t at = 0; at < bytes.size;)
        tk__add_piece(tk, out, tk__take_character((const char *)bytes.data, bytes.size, &at), 0, 0);
    tk__bytes_free(tk, &bytes);
}

// The step's text is the prefix of a token that continues a word.
TK__PRIVATE void tk__decode_word_pieces(tk_context *tk, const tk__text_step *step,
                                        const tk__piece *in, int64_t count, tk__pieces *out) {
    for (int64_t at = 0, end = 0; at < count; at = end) {
        end = tk__end_of_word(in, at, count);
        int64_t first = out->count;
        int64_t prefix = at > 0 ? tk__match_text(in + at, end - at, step->text) : 0;
        if (at > 0 && prefix == 0 && step->text[0])
            tk__add_piece(tk, out, ' ', 0, 0);
        tk__copy_characters(tk, in + at + prefix, end - at - prefix, out);
        if (step->tidies)
            tk__tidy_spaces(out, first, true);
        tk__mark_word(out, first);
    }
}

// Undoes tk__mark_spaces.
TK__PRIVATE void tk__decode_marked_spaces(tk_context *tk, const tk__text_step *step,
                                          const tk__piece *in, int64_t count, tk__pieces *out) {
    int64_t bare = step->prepend_scheme == TK__PREPEND_NEVER ? 0 : tk__end_of_word(in, 0, count);
    for (int64_t at = 0; at < count; at++) {
        bool is_mark = in[at].value == step->mark;
        int64_t first = out->count;
        if (!is_mark || at >= bare)
            tk__add_piece(tk, out, is_mark ? ' ' : in[at].value, 0, 0);
        if (in[at].word)
            tk__mark_word(out, first);
    }
}

// The step's text is the suffix of a token that ends a word.
TK__PRIVATE void tk__decode_suffixes(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                     int64_t count, tk__pieces *out) {
    for (int64_t at = 0, end = 0; at < count; at = end) {
        end = tk__end_of_word(in, at, count);
        int64_t first = out->count;
        tk__copy_characters(tk, in + at, end - at, out);
        tk__shrink_matches(out, first, step->text, end < count ? " " : "");
        tk__mark_word(out, first);
    }
}

// The byte of a token such as <0xE2>, or -1.
TK__PRIVATE int tk__byte_of_token(const tk__piece *in, int64_t count) {
    if (count != 6 || tk__match_text(in, count, "<0x") == 0 || in[5].value != '>' ||
        (in[3].value | in[4].value) > 127)
        return -1;
    char digits[3] = {(char)in[3].value, (char)in[4].value, 0};
    return strspn(digits, "0123456789abcdefABCDEF") == 2 ? (int)strtol(digits, NULL, 16) : -1;
}

// Empties a run of bytes into `out`. If it is not UTF-8 as a whole, each becomes U+FFFD.
TK__PRIVATE void tk__add_byte_run(tk_context *tk, tk__bytes *run, tk__pieces *out) {
    int64_t first = out->count;
    bool is_sound = true;
    for (size_t at = 0; at < run->size;) {
        size_t start = at;
        int32_t code = tk__take_character((const char *)run->data, run->size, &at);
        is_sound = is_sound && (code != 0xfffd || (at - start == 3 && run->data[start] == 0xef));
        tk__add_piece(tk, out, code, 0, 0);
    }
    out->count = is_sound ? out->count : first;
    for (size_t at = 0; !is_sound && at < run->size; at++)
        tk__add_piece(tk, out, 0xfffd, 0, 0);
    tk__mark_word(out, first);
    run->size = 0;
}

TK__PRIVATE void tk__decode_byte_tokens(tk_context *tk, const tk__text_step *step,
                                        const tk__piece *in, int64_t count, tk__pieces *out) {
    (void)step;
    tk__bytes run = TK__ZERO;
    for (int64_t at = 0, end = 0; at < count; at = end) {
        end = tk__end_of_word(in, at, count);
        int value = tk__byte_of_token(in + at, end - at);
        uint8_t byte = (uint8_t)value;
        if (value >= 0) {
            tk__bytes_add(tk, &run, &byte, 1);
            continue;
        }
        tk__add_byte_run(tk, &run, out);
        int64_t first = out->count;
        tk__copy_characters(tk, in + at, end - at, out);
        tk__mark_word(out, first);
    }
    tk__add_byte_run(tk, &run, out);
    tk__bytes_free(tk, &run);
}

TK__PRIVATE void tk__decode_stripped(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                     int64_t count, tk__pieces *out) {
    int64_t start = 0;
    int64_t end = count;
    while (start < count && start < step->most_at_start && in[start].value == step->stripped)
        start++;
    while (end > start && count - end < step->most_at_end && in[end - 1].value == step->stripped)
        end--;
    tk__copy_characters(tk, in + start, end - start, out);
}

TK__PRIVATE void tk__read_decoder(tk_context *tk, const tk__input *input, const tk__json *json,
                                  const char *type, tk__text_step *step) {
    step->takes_all_words = true;
    if (strcmp(type, "ByteLevel") == 0) {
        step->apply = tk__decode_byte_level;
    } else if (strcmp(type, "WordPiece") == 0) {
        step->apply = tk__decode_word_pieces;
        step->text = tk__string_or(json, "prefix", "##");
        step->tidies = tk__flag_or(json, "cleanup", true);
    } else if (strcmp(type, "Metaspace") == 0) {
        step->apply = tk__decode_marked_spaces;
        tk__read_metaspace(tk, input, json, step);
    } else if (strcmp(type, "BPEDecoder") == 0) {
        step->apply = tk__decode_suffixes;
        step->text = tk__string_or(json, "suffix", "</w>");
    } else if (strcmp(type, "CTC") == 0) {
        tk__read_ctc_decoder(tk, input, json, step);
    } else if (strcmp(type, "ByteFallback") == 0) {
        step->apply = tk__decode_byte_tokens;
    } else if (strcmp(type, "Fuse") == 0) { // all as one word, and nothing stripped
        step->apply = tk__decode_stripped;
    } else if (strcmp(type, "Strip") == 0) {
        step->takes_all_words = false;
        step->apply = tk__decode_stripped;
        step->stripped = tk__first_character(tk__string_or(json, "content", " "));
        step->most_at_start = tk__natural_number(tk__json_member(json, "start", TK__JSON_NUMBER));
        step->most_at_end = tk__natural_number(tk__json_member(json, "stop", TK__JSON_NUMBER));
    } else if (strcmp(type, "Replace") == 0) {
        step->takes_all_words = false;
        tk__read_normalizer(tk, input, json, type, step);
    }
}
