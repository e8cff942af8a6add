// The heads on the encoder of BERT and its kin.
#pragma once

#include "models/families/encoder.h"
#include "models/families/language_head.h"

// The states [texts, T, width] -> [texts, width].
TK__PRIVATE tk_tensor tk__read_first_token(tk_context *tk, tk_module *self, tk_tensor states) {
    const tk__bert_settings *settings = tk__bert_of(self);
    tk__first_token_layer layer = settings->first_token_layer;
    tk_tensor x =
        tk_reshape(tk, tk_slice(tk, states, 1, 0, 1, 1), TK_SHAPE(-1, settings->block.width));
    if (layer == TK__NEW_TANH_LAYER)
        x = tk__training_dropout(tk, self, x, settings->head_dropout);
    x = tk__forward_child(self, layer == TK__POOLER ? "pooler" : "pre_classifier", x);
    return layer == TK__NEW_RELU_LAYER ? tk_relu(tk, x) : tk_tanh(tk, x);
}

TK__PRIVATE tk_tensor tk__masked_word_logits(tk_context *tk, tk_module *self, tk_tensor x) {
    const tk__bert_settings *settings = tk__bert_of(self);
    tk_activation activation =
        settings->has_gelu_head ? TK_ACTIVATION_GELU : settings->block.activation;
    x = tk__activations[activation].op(tk, tk__forward_child(self, "transform", x));
    x = tk__forward_child(self, "transform_norm", x);
    if (!settings->base.ties_embeddings)
        return tk__head_logits(tk, self, "decoder", x, TK_NO_TENSOR);
    return tk__vocabulary_logits(tk, x, tk_weight(self, "token.weight"),
                                 tk_weight(self, "decoder_bias"));
}

// Each head's last layer has a name of its own, since checkpoints name them differently.
TK__PRIVATE const char *tk__classifier_name(tk_head head) {
    return head == TK_HEAD_TOKEN_CLASSIFICATION ? "token_classifier"
           : head == TK_HEAD_MULTIPLE_CHOICE    ? "choice_classifier"
           : head == TK_HEAD_QUESTION_ANSWERING ? "answer_classifier"
                                                : "classifier";
}

TK__PRIVATE bool tk__reads_first_token(const tk__bert_settings *settings) {
    tk_head head = settings->base.head;
    return head == TK_HEAD_SEQUENCE_CLASSIFICATION || head == TK_HEAD_MULTIPLE_CHOICE ||
           (head == TK_HEAD_NONE && settings->first_token_layer == TK__POOLER);
}

TK__PRIVATE void tk__bert_forward_batch(tk_context *tk, tk_module *self, const tk_batch *batch,
                                        tk_batch *outputs) {
    const tk__bert_settings *settings = tk__bert_of(self);
    tk_head head = settings->base.head;
    tk_tensor x = tk__bert_states(tk, self, batch);
    if (head == TK_HEAD_NONE) {
        tk_put(tk, outputs, "output", x);
        if (tk__reads_first_token(settings))
            tk_put(tk, outputs, "pooled", tk__read_first_token(tk, self, x));
        return;
    }
    if (head == TK_HEAD_MASKED_LM) {
        tk_put(tk, outputs, "output", tk__as_token_logits(tk, tk__masked_word_logits(tk, self, x)));
        return;
    }
    if (head == TK_HEAD_SEQUENCE_CLASSIFICATION)
        tk__note_problem_type(tk, self, batch);
    if (tk__reads_first_token(settings))
        x = tk__read_first_token(tk, self, x);
    x = tk__training_dropout(tk, self, x, settings->head_dropout);
    x = tk__forward_child(self, tk__classifier_name(head), x);
    tk_shape ids = tk_shape_of(tk, tk_get(tk, batch, "input"));
    tk_shape rows = TK_SHAPE(ids.dims[0], ids.dims[1]);
    if (head == TK_HEAD_MULTIPLE_CHOICE)
        x = tk_reshape(tk, x, rows);
    tk_put(tk, outputs, "output",
           head == TK_HEAD_TOKEN_CLASSIFICATION ? tk__as_token_logits(tk, x) : x);
    for (int end = 0; head == TK_HEAD_QUESTION_ANSWERING && end < 2; end++)
        tk_put(tk, outputs, end ? "end_logits" : "start_logits",
               tk_reshape(tk, tk_slice(tk, x, 2, end, end + 1, 1), rows));
}

TK__PRIVATE void tk__add_masked_word_head(tk_context *tk, tk_module *model) {
    const tk__bert_settings *settings = tk__bert_of(model);
    int width = settings->block.width;
    tk__add_projection(tk, model, "transform", width, width, false);
    tk__add_part(model, "transform_norm", tk__new_block_norm(tk, &settings->block));
    if (!settings->base.ties_embeddings) {
        tk__add_projection(tk, model, "decoder", width, settings->vocabulary, false);
        return;
    }
    tk_scope scope = tk_scope_begin(tk);
    tk_add_parameter(model, "decoder_bias", tk_full(tk, TK_SHAPE(settings->vocabulary), 0));
    tk_scope_end(tk, scope);
}

// Builds the whole model, once the family has made its choices in the settings.
TK__PRIVATE void tk__build_bert_kin(tk_context *tk, tk_module *model) {
    const tk__bert_settings *settings = tk__bert_of(model);
    tk_head head = settings->base.head;
    int width = settings->block.width;
    int classes = settings->base.labels;
    model->forward = tk__forward_as_batch;
    model->forward_batch = tk__bert_forward_batch;
    tk__add_bert_encoder(tk, model);
    if (tk__reads_first_token(settings))
        tk__add_projection(tk, model,
                           settings->first_token_layer == TK__POOLER ? "pooler" : "pre_classifier",
                           width, width, false);
    if (head == TK_HEAD_NONE)
        return;
    model->loss.function = tk__token_loss;
    if (head == TK_HEAD_MASKED_LM) {
        tk__add_masked_word_head(tk, model);
        return;
    }
    if (head == TK_HEAD_SEQUENCE_CLASSIFICATION) {
        model->loss = tk__classification_loss(&settings->base);
    } else if (head == TK_HEAD_MULTIPLE_CHOICE) {
        model->loss.function = tk__single_label_loss;
        classes = 1;
    } else if (head == TK_HEAD_QUESTION_ANSWERING) {
        model->loss.function = tk__answer_loss;
        classes = 2;
    }
    tk__add_projection(tk, model, tk__classifier_name(head), width, classes, false);
}
