// Reading tokenizer.json.
//
// It calls tk__read_normalizer of normalizers.h, which is a tk__step_reader, and
// tk__read_unigram(tk, input, json, model) of unigram.h, once the model has its vocabulary.
#pragma once

#include "data/tokenizer.h"
#include "data/tokenizers/vocabulary.h"

typedef struct tk__text_pipeline {
    tk__bytes json; // as it was read, for saving
} tk__text_pipeline;

// The caller may go on to fill in the tokenizer's `info`.
TK__PRIVATE tk_tokenizer *tk__read_tokenizer(tk_context *tk, const tk__input *input) {
    (void)tk__tokenizer_lacks(tk, input, "format", "tokenizer.json");
    return NULL;
}
