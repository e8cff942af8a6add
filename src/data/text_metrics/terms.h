// How each metric cuts a text into terms, the words or characters that it compares.
#pragma once

#include "api/text_metrics.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/text_metrics/stemmer.h"
#include "data/tokenizers/unicode.h"
#include "data/word_set.h"

#define TK__MAX_SCORED_BYTES (1 << 20)

typedef struct tk__terms {
    tk__lexicon *lexicon; // shared by the texts that are compared
    int32_t *ids;
    bool *ends_line; // for ROUGE: whether a newline follows the term
    int count;
} tk__terms;

// No terms yet, and room for `most`.
TK__PRIVATE tk__terms tk__new_terms(tk_context *tk, tk__lexicon *lexicon, int64_t most) {
    tk__terms terms = {lexicon, TK__NEW(tk, int32_t, most), TK__NEW(tk, bool, most), 0};
    return terms;
}

TK__PRIVATE void tk__free_terms(tk_context *tk, const tk__terms *terms) {
    tk__free(tk, terms->ids);
    tk__free(tk, terms->ends_line);
}

// Adds the bytes from `start` to `end`, if there are any.
TK__PRIVATE void tk__add_term(tk_context *tk, tk__terms *terms, const char *start,
                              const char *end) {
    tk__cell cell = {start, (size_t)(end - start)};
    int32_t id = end > start ? tk__number_word(tk, terms->lexicon, cell) : -1;
    if (id >= 0)
        terms->ids[terms->count++] = id;
}

// The metrics are defined in Python, where the four ASCII separators are white space too.
TK__PRIVATE bool tk__is_python_space(long code) {
    return (code >= 0x1c && code <= 0x1f) || tk__unicode_is(code, TK__WHITE_SPACE);
}

TK__PRIVATE bool tk__is_ascii_sign(long code) {
    return code > ' ' && code < 127 && !tk__unicode_is(code, TK__LETTER | TK__NUMBER);
}

// Copies the text without the white space at its end, and returns the end of the copy.
TK__PRIVATE char *tk__copy_trimmed(const char *text, char *copy) {
    size_t length = 0;
    for (const char *at = text; *at;) {
        if (!tk__is_python_space(tk__take_code(&at)))
            length = (size_t)(at - text);
    }
    memcpy(copy, text, length);
    copy[length] = 0;
    return copy + length;
}

// In place, so the replacement must not be longer.
TK__PRIVATE void tk__replace_all(char *text, const char *from, const char *to) {
    char *out = text;
    while (*text) {
        if (*text == *from && tk__starts_with(text, from)) {
            text += strlen(from);
            for (const char *at = to; *at; at++)
                *out++ = *at;
        } else {
            *out++ = *text++;
        }
    }
    *out = 0;
}

// `room`, here and below, has three bytes for each one of the text and its closing zero.
TK__PRIVATE void tk__squad_terms(tk_context *tk, tk__terms *terms, const char *text, char *room) {
    char *out = room;
    char *run = room; // the start of the latest letters and digits
    for (long code = -1; code != 0;) {
        code = tk__take_code(&text);
        if (tk__is_ascii_sign(code))
            continue;
        bool ends_run = !tk__unicode_is(code, TK__LETTER | TK__NUMBER);
        *out = 0;
        if (ends_run && (!strcmp(run, "a") || !strcmp(run, "an") || !strcmp(run, "the")))
            memset(run, ' ', strlen(run));
        // Both small sigmas count as one, so that it does not matter which a capital becomes.
        long lower = code == 0x3c2 ? 0x3c3 : tk__small_letter(code);
        out = tk__put_utf8(out, tk__is_python_space(code) ? ' ' : lower);
        if (code == 0x130)
            out = tk__put_utf8(out, 0x307);
        run = ends_run || code == 0x130 ? out : run;
    }
    for (const char *at = room; *at; at += strspn(at, " ")) {
        const char *start = at;
        at += strcspn(at, " ");
        tk__add_term(tk, terms, start, at);
    }
}

TK__PRIVATE void tk__rouge_terms(tk_context *tk, tk__terms *terms, const char *text, char *room) {
    tk__stem word = {NULL, 0};
    word.letters = room;
    for (long code = -1; code != 0;) {
        code = tk__take_code(&text);
        long lower = tk__small_letter(code);
        bool is_kept = lower < 128 && tk__unicode_is(lower, TK__LETTER | TK__NUMBER);
        if (is_kept)
            room[word.length++] = (char)lower;
        if (is_kept && code != 0x130) // whose dot follows the "i", and ends the word
            continue;
        tk__stem_word(&word);
        tk__add_term(tk, terms, room, room + word.length);
        word.length = 0;
        if (terms->count > 0 && (code == '\n' || code == 0))
            terms->ends_line[terms->count - 1] = true;
    }
}

// The "13a" tokens of WMT's scoring script.
TK__PRIVATE void tk__bleu_terms(tk_context *tk, tk__terms *terms, const char *text, char *room) {
    static const char replaced[][2][10] = {{"<skipped>", ""}, {"-\n", ""},   {"&quot;", "\""},
                                           {"&amp;", "&"},    {"&lt;", "<"}, {"&gt;", ">"}};
    tk__copy_trimmed(text, room);
    for (size_t i = 0; i < sizeof replaced / sizeof *replaced; i++)
        tk__replace_all(room, replaced[i][0], replaced[i][1]);
    const char *start = room;
    const char *at = room;
    // A period or comma is cut off with the character before it, unless that is a digit or has
    // just been cut off in this way itself. Failing that, it is cut off if no digit follows.
    bool is_paired = false;
    while (*at) {
        const char *here = at;
        bool follows_digit = at > room && tk__is_digit(at[-1]);
        long code = tk__take_code(&at);
        bool is_stop = code == '.' || code == ',';
        is_paired = is_stop && !follows_digit && !is_paired;
        bool is_alone = is_stop       ? is_paired || !tk__is_digit(*at)
                        : code == '-' ? follows_digit
                                      : code != '\'' && tk__is_ascii_sign(code);
        if (is_alone || tk__is_python_space(code)) {
            tk__add_term(tk, terms, start, here);
            tk__add_term(tk, terms, here, is_alone ? at : here);
            start = at;
        }
    }
    tk__add_term(tk, terms, start, at);
}

// The white space at the start of a text: returns its end, and counts its characters.
TK__PRIVATE const char *tk__pass_white_space(const char *text, int *count) {
    *count = 0;
    for (const char *next = text; tk__is_python_space(tk__take_code(&next)); text = next)
        ++*count;
    return text;
}

// As in jiwer, a space or any two white characters part words, but a lone tab or newline does not.
TK__PRIVATE void tk__transcript_terms(tk_context *tk, tk__terms *terms, const char *text,
                                      char *room, bool by_character) {
    int spaces;
    const char *end = tk__copy_trimmed(tk__pass_white_space(text, &spaces), room);
    const char *start = room;
    for (const char *at = room; at < end;) {
        const char *next = by_character ? at : tk__pass_white_space(at, &spaces);
        bool is_gap = !by_character && (spaces > 1 || *at == ' ');
        if (next == at)
            tk__take_code(&next);
        if (by_character || is_gap) {
            tk__add_term(tk, terms, start, is_gap ? at : next);
            start = next;
        }
        at = next;
    }
    tk__add_term(tk, terms, start, end);
}

TK__PRIVATE tk__terms tk__terms_of(tk_context *tk, tk__lexicon *lexicon, tk_text_metric metric,
                                   const char *text, const char *what) {
    int64_t size = text ? (int64_t)strlen(text) : 0;
    tk__terms terms = {lexicon, NULL, NULL, 0};
    if (!tk__check_given(tk, text != NULL, what) ||
        !tk__check(tk, size <= TK__MAX_SCORED_BYTES, TK_ERR_ARGUMENT,
                   "%s has %lld bytes, but may have %d", what, (long long)size,
                   TK__MAX_SCORED_BYTES))
        return terms;
    terms = tk__new_terms(tk, lexicon, size);
    char *room = TK__NEW(tk, char, 3 * (size + 1));
    if (room && terms.ids && terms.ends_line) {
        if (metric == TK_METRIC_SQUAD || metric == TK_METRIC_SQUAD_V2)
            tk__squad_terms(tk, &terms, text, room);
        else if (metric == TK_METRIC_ROUGE)
            tk__rouge_terms(tk, &terms, text, room);
        else if (metric == TK_METRIC_BLEU)
            tk__bleu_terms(tk, &terms, text, room);
        else
            tk__transcript_terms(tk, &terms, text, room, metric == TK_METRIC_CER);
    }
    tk__free(tk, room);
    return terms;
}
