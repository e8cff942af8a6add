// RoBERTa: BERT with other positions, and another head for whole texts.
#pragma once

#include "models/families/bert.h"

static const tk__weight_name tk__roberta_names[] = {
    TK__BERT_NAMES,
    {"pre_classifier", "classifier.dense", TK__AS_IT_IS},
    {"classifier", "classifier.out_proj", TK__AS_IT_IS},
    {"transform", "lm_head.dense", TK__AS_IT_IS},
    {"transform_norm", "lm_head.layer_norm", TK__AS_IT_IS},
    {"decoder_bias", "lm_head.bias|lm_head.decoder.bias", TK__AS_IT_IS},
    {"decoder.bias", "lm_head.decoder.bias|lm_head.bias", TK__AS_IT_IS},
    {"decoder", "lm_head.decoder", TK__AS_IT_IS},
    {"", "lm_head.decoder|lm_head.bias", TK__IGNORED}, // copies of tied weights
    {NULL, NULL, TK__AS_IT_IS},
};

TK__PRIVATE void tk__build_roberta(tk_context *tk, tk_module *model) {
    tk__bert_settings *settings = tk__bert_of(model);
    settings->counts_real_tokens = true;
    if (settings->base.head == TK_HEAD_SEQUENCE_CLASSIFICATION)
        settings->first_token_layer = TK__NEW_TANH_LAYER;
    if (settings->base.head == TK_HEAD_MULTIPLE_CHOICE)
        settings->classifier_dropout.set = false;
    settings->has_gelu_head = true;
    if (tk__check(tk, settings->pad_id.set, TK_ERR_FORMAT, "RoBERTa needs a pad_token_id"))
        tk__build_bert(tk, model);
}

static const tk__family tk__roberta_family = {
    "roberta",         "Roberta",
    "roberta.",        sizeof(tk__bert_settings),
    tk__bert_keys,     "{\"vocab_size\": 50265, \"pad_token_id\": 1, " TK__BERT_DEFAULTS "}",
    TK__BERT_FIXED,    tk__roberta_names,
    tk__build_roberta, NULL,
};
