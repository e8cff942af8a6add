// The normalisers of tokenizer.json. Each character keeps its place in the original text.
#pragma once

#include "data/tokenizers/charsmap.h"
#include "data/tokenizers/pre_tokenizers.h"

TK__PRIVATE void tk__add_small_letter(tk_context *tk, tk__pieces *out, tk__piece piece) {
    tk__add_piece(tk, out, (int32_t)tk__small_letter(piece.value), piece.start, piece.end);
    if (piece.value == 0x130)
        tk__add_piece(tk, out, 0x307, piece.start, piece.end);
}

TK__PRIVATE void tk__apply_lowercase(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                     int64_t count, tk__pieces *out) {
    (void)step;
    for (int64_t i = 0; i < count; i++)
        tk__add_small_letter(tk, out, in[i]);
}

TK__PRIVATE void tk__apply_strip_accents(tk_context *tk, const tk__text_step *step,
                                         const tk__piece *in, int64_t count, tk__pieces *out) {
    (void)step;
    for (int64_t i = 0; i < count; i++) {
        if (!tk__unicode_is(in[i].value, TK__MARK))
            tk__add_piece(tk, out, in[i].value, in[i].start, in[i].end);
    }
}

TK__PRIVATE void tk__apply_strip(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                 int64_t count, tk__pieces *out) {
    int64_t at = 0;
    while (step->strips_left && at < count && tk__unicode_is(in[at].value, TK__WHITE_SPACE))
        at++;
    while (step->strips_right && at < count && tk__unicode_is(in[count - 1].value, TK__WHITE_SPACE))
        count--;
    tk__copy_characters(tk, in + at, count - at, out);
}

TK__PRIVATE void tk__apply_prepend(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                   int64_t count, tk__pieces *out) {
    tk__add_characters(tk, out, step->text, in[0].start, in[0].end);
    tk__copy_characters(tk, in, count, out);
}

// How many characters at the start of `in` are to be replaced.
TK__PRIVATE int64_t tk__replaced_length(const tk__text_step *step, const tk__piece *in,
                                        int64_t count) {
    if (step->fewest_spaces == 0)
        return tk__match_text(in, count, step->text);
    int64_t length = step->any_white_space ? tk__end_of_class(in, 0, count, TK__WHITE_SPACE) : 0;
    while (length < count && in[length].value == ' ')
        length++;
    return length >= step->fewest_spaces ? length : 0;
}

// A replacement has the place of the last character that it replaces.
TK__PRIVATE void tk__apply_replace(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                   int64_t count, tk__pieces *out) {
    for (int64_t at = 0; at < count; at++) {
        int64_t length = tk__replaced_length(step, in + at, count - at);
        at += tk__max(length - 1, 0);
        if (length > 0)
            tk__add_characters(tk, out, step->replacement, in[at].start, in[at].end);
        else
            tk__add_piece(tk, out, in[at].value, in[at].start, in[at].end);
    }
}

TK__PRIVATE void tk__read_replace(tk_context *tk, const tk__input *input, const tk__json *json,
                                  tk__text_step *step) {
    static const char *const runs[] = {" +", " {2,}", "\\s+", "\\s{2,}"};
    const tk__json *pattern = tk__json_member(json, "pattern", TK__JSON_OBJECT);
    const char *regex = pattern ? tk__string_or(pattern, "Regex", NULL) : NULL;
    step->apply = tk__apply_replace;
    step->text = pattern ? tk__string_or(pattern, "String", "") : "";
    step->replacement = tk__string_or(json, "content", NULL);
    for (int i = 0; regex && i < 4; i++) {
        if (strcmp(regex, runs[i]) == 0) {
            step->fewest_spaces = 1 + i % 2;
            step->any_white_space = i >= 2;
        }
    }
    if (regex && step->fewest_spaces == 0)
        (void)tk__tokenizer_lacks(tk, input, "pattern", regex);
    else if (!step->replacement || !(regex || step->text[0]))
        (void)tk__bad_input(tk, input, "needs a pattern and a content at byte %zu", json->at);
}

// The blocks as `tokenizers` has them, with its gap at the start of extension E.
TK__PRIVATE bool tk__is_ideograph(int32_t code) {
    if (code < 0x20000)
        return (code >= 0x3400 && code <= 0x4dbf) || (code >= 0x4e00 && code <= 0x9fff) ||
               (code >= 0xf900 && code <= 0xfaff);
    return code <= 0x2a6df || (code >= 0x2a700 && code <= 0x2b81f) ||
           (code >= 0x2b920 && code <= 0x2ceaf) || (code >= 0x2f800 && code <= 0x2fa1f);
}

TK__PRIVATE void tk__clean_for_bert(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                    int64_t count, tk__pieces *out) {
    for (int64_t i = 0; i < count; i++) {
        int32_t code = in[i].value;
        if (step->cleans) {
            int flags = tk__unicode_flags(code);
            bool is_layout = code == '\t' || code == '\n' || code == '\r';
            if (code == 0xfffd || (flags & TK__CONTROL && !is_layout))
                continue;
            code = flags & TK__WHITE_SPACE ? ' ' : code;
        }
        bool is_spaced = step->spaces_ideographs && tk__is_ideograph(code);
        if (is_spaced)
            tk__add_piece(tk, out, ' ', in[i].start, in[i].end);
        tk__add_piece(tk, out, code, in[i].start, in[i].end);
        if (is_spaced)
            tk__add_piece(tk, out, ' ', in[i].start, in[i].end);
    }
}

TK__PRIVATE void tk__apply_bert(tk_context *tk, const tk__text_step *step, const tk__piece *in,
                                int64_t count, tk__pieces *out) {
    bool strips = step->strips_accents;
    tk__pieces clean = TK__ZERO;
    tk__pieces decomposed = TK__ZERO;
    tk__clean_for_bert(tk, step, in, count, &clean);
    if (strips) {
        tk__add_decomposed(tk, clean.items, clean.count, &decomposed);
        tk__align_changes(clean.items, clean.count, &decomposed, 0);
    }
    const tk__pieces *text = strips ? &decomposed : &clean;
    for (int64_t i = 0; i < text->count; i++) {
        tk__piece piece = text->items[i];
        if (strips && tk__unicode_is(piece.value, TK__NONSPACING_MARK))
            continue;
        if (step->lowers)
            tk__add_small_letter(tk, out, piece);
        else
            tk__add_piece(tk, out, piece.value, piece.start, piece.end);
    }
    tk__free(tk, clean.items);
    tk__free(tk, decomposed.items);
}

// A tk__step_reader.
TK__PRIVATE void tk__read_normalizer(tk_context *tk, const tk__input *input, const tk__json *json,
                                     const char *type, tk__text_step *step) {
    if (strcmp(type, "BertNormalizer") == 0) {
        bool lowers = tk__flag_or(json, "lowercase", true);
        step->apply = tk__apply_bert;
        step->cleans = tk__flag_or(json, "clean_text", true);
        step->spaces_ideographs = tk__flag_or(json, "handle_chinese_chars", true);
        step->strips_accents = tk__flag_or(json, "strip_accents", lowers);
        step->lowers = lowers;
    } else if (strcmp(type, "NFD") == 0 || strcmp(type, "NFC") == 0) {
        step->apply = tk__apply_normal_form;
        step->composes = type[2] == 'C';
    } else if (strcmp(type, "Lowercase") == 0) {
        step->apply = tk__apply_lowercase;
    } else if (strcmp(type, "StripAccents") == 0) {
        step->apply = tk__apply_strip_accents;
    } else if (strcmp(type, "Strip") == 0) {
        step->apply = tk__apply_strip;
        step->strips_left = tk__flag_or(json, "strip_left", true);
        step->strips_right = tk__flag_or(json, "strip_right", true);
    } else if (strcmp(type, "Prepend") == 0) {
        step->apply = tk__apply_prepend;
        step->text = tk__string_or(json, "prepend", "");
    } else if (strcmp(type, "Replace") == 0) {
        tk__read_replace(tk, input, json, step);
    } else if (strcmp(type, "Precompiled") == 0) {
        tk__read_charsmap(tk, input, json, step);
    }
}
