// BERT.
#pragma once

#include "models/families/encoder_heads.h"

static const tk_field tk__bert_keys[] = {
    TK__BERT_SIZE_KEY("vocab_size", vocabulary, INT_MAX),
    TK__BERT_SIZE_KEY("max_position_embeddings", positions, 1 << 24),
    TK__BERT_SIZE_KEY("type_vocab_size", token_types, INT_MAX),
    TK__BERT_SIZE_KEY("num_hidden_layers", layers, 4096),
    TK__BERT_SIZE_KEY("hidden_size", block.width, INT_MAX),
    TK__BERT_SIZE_KEY("num_attention_heads", block.heads, INT_MAX),
    TK__BERT_SIZE_KEY("intermediate_size", block.hidden, INT_MAX),
    TK__BERT_ACTIVATION_KEY("hidden_act"),
    TK__BERT_KEY("layer_norm_eps", block.epsilon, DOUBLE),
    TK__BERT_KEY("pad_token_id", pad_id, OPTIONAL),
    TK__BERT_DROPOUT_KEY("hidden_dropout_prob", block.dropout, FLOAT),
    TK__BERT_DROPOUT_KEY("attention_probs_dropout_prob", block.attention_dropout, FLOAT),
    TK__BERT_DROPOUT_KEY("classifier_dropout", classifier_dropout, OPTIONAL),
    TK_END_FIELDS,
};

// RoBERTa has these too.
#define TK__BERT_DEFAULTS                                                                          \
    "\"max_position_embeddings\": 512, \"type_vocab_size\": 2, \"num_hidden_layers\": 12, "        \
    "\"hidden_size\": 768, \"num_attention_heads\": 12, \"intermediate_size\": 3072, "             \
    "\"hidden_act\": \"gelu\", \"layer_norm_eps\": 1e-12, \"hidden_dropout_prob\": 0.1, "          \
    "\"attention_probs_dropout_prob\": 0.1, \"tie_word_embeddings\": true"

#define TK__BERT_FIXED                                                                             \
    "{\"is_decoder\": false, \"add_cross_attention\": false, "                                     \
    "\"position_embedding_type\": \"absolute\"}"

// clang-format off
#define TK__BERT_NAMES \
    {"token", "~embeddings.word_embeddings", TK__AS_IT_IS}, \
    {"position", "~embeddings.position_embeddings", TK__AS_IT_IS}, \
    {"token_type", "~embeddings.token_type_embeddings", TK__AS_IT_IS}, \
    {"norm", "~embeddings.LayerNorm", TK__AS_IT_IS}, \
    {"blocks.#.attention.query", "~encoder.layer.#.attention.self.query", TK__AS_IT_IS}, \
    {"blocks.#.attention.key", "~encoder.layer.#.attention.self.key", TK__AS_IT_IS}, \
    {"blocks.#.attention.value", "~encoder.layer.#.attention.self.value", TK__AS_IT_IS}, \
    {"blocks.#.attention.output", "~encoder.layer.#.attention.output.dense", TK__AS_IT_IS}, \
    {"blocks.#.attention_norm", "~encoder.layer.#.attention.output.LayerNorm", TK__AS_IT_IS}, \
    {"blocks.#.mlp.up", "~encoder.layer.#.intermediate.dense", TK__AS_IT_IS}, \
    {"blocks.#.mlp.down", "~encoder.layer.#.output.dense", TK__AS_IT_IS}, \
    {"blocks.#.mlp_norm", "~encoder.layer.#.output.LayerNorm", TK__AS_IT_IS}, \
    {"pooler", "~pooler.dense", TK__AS_IT_IS}, \
    {"token_classifier", "classifier", TK__AS_IT_IS}, \
    {"choice_classifier", "classifier", TK__AS_IT_IS}, \
    {"answer_classifier", "qa_outputs", TK__AS_IT_IS}, \
    {"", "~embeddings.position_ids", TK__IGNORED}
// clang-format on

static const tk__weight_name tk__bert_names[] = {
    TK__BERT_NAMES,
    {"classifier", "classifier", TK__AS_IT_IS},
    {"transform", "cls.predictions.transform.dense", TK__AS_IT_IS},
    {"transform_norm", "cls.predictions.transform.LayerNorm", TK__AS_IT_IS},
    {"decoder_bias", "cls.predictions.bias|cls.predictions.decoder.bias", TK__AS_IT_IS},
    {"decoder.bias", "cls.predictions.decoder.bias|cls.predictions.bias", TK__AS_IT_IS},
    {"decoder", "cls.predictions.decoder", TK__AS_IT_IS},
    {"", "cls.predictions.decoder|cls.predictions.bias", TK__IGNORED}, // copies of tied weights
    {NULL, NULL, TK__AS_IT_IS},
};

TK__PRIVATE void tk__build_bert(tk_context *tk, tk_module *model) {
    tk__bert_settings *settings = tk__bert_of(model);
    if (settings->base.head != TK_HEAD_QUESTION_ANSWERING)
        settings->head_dropout =
            (float)tk__optional_or(settings->classifier_dropout, settings->block.dropout);
    tk__build_bert_kin(tk, model);
}

static const tk__family tk__bert_family = {
    "bert",         "Bert",
    "bert.",        sizeof(tk__bert_settings),
    tk__bert_keys,  "{\"vocab_size\": 30522, \"pad_token_id\": 0, " TK__BERT_DEFAULTS "}",
    TK__BERT_FIXED, tk__bert_names,
    tk__build_bert, NULL,
};
