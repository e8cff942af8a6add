// Bringing a transcript into the form in which a speech model writes.
#pragma once

#include "api/vocabularies.h"
#include "data/tokenizers/tokenize.h"
#include "tensor/texts.h"

// The capital of a small letter, if the vocabulary has only that; otherwise the letter.
TK__PRIVATE long tk__letter_in_vocabulary(const tk_tokenizer *tokenizer, long code) {
    char letter[8] = TK__ZERO;
    tk__put_utf8(letter, code);
    if (!tokenizer || tk_token_id(tokenizer, letter) >= 0)
        return code;
    long small_form = code == 0x3c2 ? 0x3c3 : code; // the two sigmas have one capital
    for (int32_t id = 0; id < tokenizer->info.vocabulary; id++) {
        const char *token = tk_token_text(tokenizer, id);
        long capital = token && token[0] ? tk__take_code(&token) : 0;
        if (capital && !token[0] && tk__small_letter(capital) == small_form)
            return capital;
    }
    return code;
}

TK__PRIVATE bool tk__has_character(const char *text, long code) {
    while (text && *text) {
        if (tk__take_code(&text) == code)
            return true;
    }
    return false;
}

// As in Python, a capital sigma that ends a word has its own small form.
TK__PRIVATE long tk__small_letter_between(long before, long code, const char *after) {
    bool ends_word = code == 0x3a3 && tk__unicode_is(before, TK__LETTER) &&
                     (!*after || !tk__unicode_is(tk__take_code(&after), TK__LETTER));
    return ends_word ? 0x3c2 : tk__small_letter(code);
}

TK_API const char *tk_clean_transcript(tk_context *tk, const char *text, const char *ignored,
                                       const tk_tokenizer *tokenizer) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, text != NULL, "the text") ||
        !tk__check(tk, tk__is_utf8(text), TK_ERR_ARGUMENT, "the text is not UTF-8"))
        return "";
    char *cleaned =
        (char *)tk__allocate_in_scope(tk, 4 * (uint64_t)strlen(text) + 2); // letters may grow
    if (!cleaned)
        return "";
    char *out = cleaned;
    long before = ' ';
    while (*text || before != ' ') {
        long code = *text ? tk__take_code(&text) : ' ';
        if (tk__unicode_is(code, TK__WHITE_SPACE)) {
            if (before != ' ')
                *out++ = ' ';
            before = ' ';
        } else if (!tk__has_character(ignored, code)) {
            long letter = tk__small_letter_between(before, code, text);
            out = tk__put_utf8(out, tk__letter_in_vocabulary(tokenizer, letter));
            before = code;
        }
    }
    *out = 0;
    return cleaned;
}
