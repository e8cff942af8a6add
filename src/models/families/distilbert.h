// DistilBERT: BERT without token types and pooler, and with names of its own.
#pragma once

#include "models/families/encoder_heads.h"

static const tk_field tk__distilbert_keys[] = {
    TK__BERT_SIZE_KEY("vocab_size", vocabulary, INT_MAX),
    TK__BERT_SIZE_KEY("max_position_embeddings", positions, 1 << 24),
    TK__BERT_SIZE_KEY("n_layers", layers, 4096),
    TK__BERT_SIZE_KEY("dim", block.width, INT_MAX),
    TK__BERT_SIZE_KEY("n_heads", block.heads, INT_MAX),
    TK__BERT_SIZE_KEY("hidden_dim", block.hidden, INT_MAX),
    TK__BERT_ACTIVATION_KEY("activation"),
    TK__BERT_KEY("sinusoidal_pos_embds", has_sinusoids, BOOL),
    TK__BERT_KEY("pad_token_id", pad_id, OPTIONAL),
    TK__BERT_DROPOUT_KEY("dropout", block.dropout, FLOAT),
    TK__BERT_DROPOUT_KEY("attention_dropout", block.attention_dropout, FLOAT),
    TK__BERT_DROPOUT_KEY("seq_classif_dropout", classifier_dropout, OPTIONAL),
    TK__BERT_DROPOUT_KEY("qa_dropout", answer_dropout, FLOAT),
    TK_END_FIELDS,
};

static const tk__weight_name tk__distilbert_names[] = {
    {"token", "~embeddings.word_embeddings", TK__AS_IT_IS},
    {"position", "~embeddings.position_embeddings", TK__AS_IT_IS},
    {"norm", "~embeddings.LayerNorm", TK__AS_IT_IS},
    {"blocks.#.attention.query", "~transformer.layer.#.attention.q_lin", TK__AS_IT_IS},
    {"blocks.#.attention.key", "~transformer.layer.#.attention.k_lin", TK__AS_IT_IS},
    {"blocks.#.attention.value", "~transformer.layer.#.attention.v_lin", TK__AS_IT_IS},
    {"blocks.#.attention.output", "~transformer.layer.#.attention.out_lin", TK__AS_IT_IS},
    {"blocks.#.attention_norm", "~transformer.layer.#.sa_layer_norm", TK__AS_IT_IS},
    {"blocks.#.mlp.up", "~transformer.layer.#.ffn.lin1", TK__AS_IT_IS},
    {"blocks.#.mlp.down", "~transformer.layer.#.ffn.lin2", TK__AS_IT_IS},
    {"blocks.#.mlp_norm", "~transformer.layer.#.output_layer_norm", TK__AS_IT_IS},
    {"pre_classifier", "pre_classifier", TK__AS_IT_IS},
    {"classifier", "classifier", TK__AS_IT_IS},
    {"token_classifier", "classifier", TK__AS_IT_IS},
    {"choice_classifier", "classifier", TK__AS_IT_IS},
    {"answer_classifier", "qa_outputs", TK__AS_IT_IS},
    {"transform", "vocab_transform", TK__AS_IT_IS},
    {"transform_norm", "vocab_layer_norm", TK__AS_IT_IS},
    {"decoder_bias", "vocab_projector.bias", TK__AS_IT_IS},
    {"decoder", "vocab_projector", TK__AS_IT_IS},
    {"", "vocab_projector.weight", TK__IGNORED}, // a copy of the tied weight
    {"", "~embeddings.position_ids", TK__IGNORED},
    {NULL, NULL, TK__AS_IT_IS},
};

TK__PRIVATE void tk__build_distilbert(tk_context *tk, tk_module *model) {
    tk__bert_settings *settings = tk__bert_of(model);
    tk_head head = settings->base.head;
    settings->block.epsilon = 1e-12;
    settings->first_token_layer = TK__NEW_RELU_LAYER;
    settings->head_dropout = head == TK_HEAD_QUESTION_ANSWERING ? settings->answer_dropout
                             : head == TK_HEAD_TOKEN_CLASSIFICATION
                                 ? settings->block.dropout
                                 : (float)settings->classifier_dropout.value;
    tk__build_bert_kin(tk, model);
    // It drops nothing of what attention adds.
    for (int i = 0; i < settings->layers && !tk_failed(tk); i++) {
        tk_module *attention = tk_child(model, tk__format("blocks.%d.attention", i).text);
        ((tk_transformer_block_desc *)attention->settings)->dropout = 0;
    }
}

TK__PRIVATE bool tk__initialize_distilbert(tk_context *tk, tk_module *model, const char *name,
                                           tk__tensor *weight) {
    (void)tk;
    if (!tk__bert_of(model)->has_sinusoids || strcmp(name, "position.weight") != 0)
        return false;
    int64_t width = weight->shape.dims[1];
    for (int64_t i = 0; i < tk__numel(weight); i++) {
        int64_t position = i / width;
        int64_t column = i % width;
        double angle = (double)position / pow(10000, (double)(column - column % 2) / (double)width);
        tk__values(weight)[i] = (float)(column % 2 == 0 ? sin(angle) : cos(angle));
    }
    return true;
}

static const tk__family tk__distilbert_family = {
    "distilbert",
    "DistilBert",
    "distilbert.",
    sizeof(tk__bert_settings),
    tk__distilbert_keys,
    "{\"vocab_size\": 30522, \"max_position_embeddings\": 512, \"n_layers\": 6, \"dim\": 768, "
    "\"n_heads\": 12, \"hidden_dim\": 3072, \"activation\": \"gelu\", \"pad_token_id\": 0, "
    "\"dropout\": 0.1, \"attention_dropout\": 0.1, \"seq_classif_dropout\": 0.2, "
    "\"qa_dropout\": 0.1, \"tie_word_embeddings\": true}",
    "{}",
    tk__distilbert_names,
    tk__build_distilbert,
    tk__initialize_distilbert,
};
