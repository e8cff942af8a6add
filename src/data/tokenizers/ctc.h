// Turning the characters of a speech model back into text.
#pragma once

#include "data/tokenizers/pre_tokenizers.h"

// Drops blanks, makes spaces of the word delimiter, and strips the ends. Repeats stay: they are
// letters here, since tk_ctc_decode has merged those that came from a model's frames.
TK__PRIVATE void tk__apply_ctc_decoder(tk_context *tk, const tk__text_step *step,
                                       const tk__piece *in, int64_t count, tk__pieces *out) {
    int64_t first = out->count;
    for (int64_t at = 0, end = 0; at < count; at = end) {
        end = tk__end_of_word(in, at, count);
        if (tk__match_text(in + at, end - at, step->text) == end - at)
            continue;
        bool is_space = tk__match_text(in + at, end - at, step->word_delimiter) == end - at;
        for (int64_t i = is_space ? end - 1 : at; i < end; i++) {
            int32_t code = is_space ? ' ' : in[i].value;
            if (code != ' ' || out->count > first)
                tk__add_piece(tk, out, step->lowers ? (int32_t)tk__small_letter(code) : code, 0, 0);
        }
    }
    while (out->count > first && out->items[out->count - 1].value == ' ')
        out->count--;
    tk__mark_word(out, first);
}

// "lowercase" is this library's key for wav2vec2's do_lower_case. `tokenizers` ignores it.
TK__PRIVATE void tk__read_ctc_decoder(tk_context *tk, const tk__input *input, const tk__json *json,
                                      tk__text_step *step) {
    step->apply = tk__apply_ctc_decoder;
    step->text = tk__string_or(json, "pad_token", "<pad>");
    step->word_delimiter = tk__string_or(json, "word_delimiter_token", "|");
    step->lowers = tk__flag_or(json, "lowercase", false);
    if (tk__flag_or(json, "cleanup", false))
        (void)tk__tokenizer_lacks(tk, input, "CTC option", "cleanup");
}
