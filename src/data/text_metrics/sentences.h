// A simple sentence splitter, for ROUGE-Lsum.
#pragma once

#include "data/text_metrics/terms.h"
#include "tensor/tensor.h"
#include "tensor/texts.h"

// Whether a period after these letters is that of an initial or a title.
TK__PRIVATE bool tk__is_abbreviation(const char *start, const char *end) {
    if (end - start > 4)
        return false;
    const char *second = start;
    bool is_initial = tk__unicode_is(tk__take_code(&second), TK__LETTER) && second == end;
    tk__text word = tk__lowercase(tk__format(" %.*s ", (int)(end - start), start).text);
    return is_initial || strstr(" mr mrs ms dr prof st jr sr vs ", word.text);
}

TK_API const char *tk_split_sentences(tk_context *tk, const char *text) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, text != NULL, "the text"))
        return "";
    size_t size = strlen(text) + 1;
    char *copy = (char *)tk__allocate_in_scope(tk, size);
    if (!copy)
        return "";
    memcpy(copy, text, size);
    const char *word = text; // the start of the latest letters, digits and apostrophes
    bool has_ended = false;
    for (const char *at = text; *at;) {
        const char *here = at;
        long code = tk__take_code(&at);
        if (has_ended && (code == ' ' || code == '\t'))
            copy[here - text] = '\n';
        bool is_apostrophe = code == '\'' || code == 0x2019;
        bool closes = is_apostrophe || code == 0x201d || code == 0xbb || strchr("\")]", *here);
        if (!closes)
            has_ended = code == '.' ? !tk__is_abbreviation(word, here) : code == '!' || code == '?';
        if (!tk__unicode_is(code, TK__LETTER | TK__NUMBER) && !(is_apostrophe && word < here))
            word = at;
    }
    return copy;
}
