// The encoder that BERT, DistilBERT and RoBERTa share: embeddings, and blocks with the norm last.
#pragma once

#include "models/families/blocks.h"
#include "tensor/conditions.h"
#include "tensor/matmul.h"
#include "tensor/reduce.h"

// How a head for a whole text reads its first token.
typedef enum tk__first_token_layer {
    TK__POOLER,         // tanh(linear), a part of the pretrained model
    TK__NEW_TANH_LAYER, // dropout, tanh(linear)
    TK__NEW_RELU_LAYER
} tk__first_token_layer;

typedef struct tk__bert_settings {
    tk__pretrained_settings base;
    tk_transformer_block_desc block;
    int vocabulary;
    int positions;
    int token_types; // zero if it has no such embedding
    int layers;
    tk_optional pad_id;
    tk_optional classifier_dropout;
    float answer_dropout;
    bool has_sinusoids; // as the first values of the positions
    // The rest is the family's choice.
    bool counts_real_tokens; // for positions, which then start after the pad id
    tk__first_token_layer first_token_layer;
    bool has_gelu_head; // for masked words, whatever the blocks use
    float head_dropout;
} tk__bert_settings;

#define TK__BERT_KEY(name, member, type)                                                           \
    TK__FIELD(name, tk__bert_settings, member, TK_FIELD_##type, "", NULL, NULL, 0, 0)
#define TK__BERT_SIZE_KEY(name, member, most)                                                      \
    TK__FIELD(name, tk__bert_settings, member, TK_FIELD_INT, "", NULL, NULL, 1, most)
#define TK__BERT_DROPOUT_KEY(name, member, type)                                                   \
    TK__FIELD(name, tk__bert_settings, member, TK_FIELD_##type, "", NULL, NULL, 0, 1)
#define TK__BERT_ACTIVATION_KEY(name)                                                              \
    TK__FIELD(name, tk__bert_settings, block.activation, TK_FIELD_CHOICE, "",                      \
              TK__ACTIVATION_CHOICES, NULL, 0, 0)

TK__PRIVATE tk__bert_settings *tk__bert_of(const tk_module *model) {
    return (tk__bert_settings *)model->settings;
}

// Floats: 1 where the comparison holds, and 0 elsewhere.
TK__PRIVATE tk_tensor tk__indicator(tk_context *tk, tk_tensor a, tk_comparison comparison,
                                    tk_tensor b) {
    return tk_where(tk, tk_compare(tk, a, comparison, b), tk_full(tk, TK_SHAPE(1), 1),
                    tk_full(tk, TK_SHAPE(1), 0));
}

// RoBERTa's positions [B, T]: the pad id for padding, and for the n-th real token n more. They are
// found by ops, so that an exported model finds them too.
TK__PRIVATE tk_tensor tk__real_token_positions(tk_context *tk, const tk__bert_settings *settings,
                                               tk_tensor ids) {
    int32_t pad_id = (int32_t)settings->pad_id.value;
    float *numbers = tk_failed(tk) ? NULL : TK__NEW(tk, float, settings->positions);
    for (int i = 0; numbers && i < settings->positions; i++)
        numbers[i] = (float)(i - pad_id);
    tk_tensor count_at_position = tk_from_floats(tk, numbers, TK_SHAPE(settings->positions));
    tk__free(tk, numbers);

    tk_shape shape = tk_shape_of(tk, ids);
    tk_shape row = TK_SHAPE(shape.dims[0], 1, shape.dims[1]);
    tk_shape column = TK_SHAPE(shape.dims[0], shape.dims[1], 1);
    tk_tensor is_real = tk__indicator(tk, tk_reshape(tk, ids, row), TK_COMPARE_NOT_EQUAL,
                                      tk_from_ints(tk, &pad_id, TK_SHAPE(1)));
    tk_tensor from_one =
        tk_slice(tk, count_at_position, 0, pad_id + 1, pad_id + 1 + shape.dims[1], 1);
    tk_tensor places = tk_mul(tk, is_real, from_one); // 0 for padding
    tk_tensor up_to_here =
        tk__indicator(tk, places, TK_COMPARE_LESS_EQUAL, tk_reshape(tk, places, column));
    tk_tensor counts = tk_matmul(tk, up_to_here, tk_reshape(tk, is_real, column), NULL);
    // No op makes integers of floats, so each count is looked up.
    return tk_argmax(tk, tk__indicator(tk, counts, TK_COMPARE_EQUAL, count_at_position), -1);
}

// A field in the shape of the ids, as rows [texts, T], or no tensor if the batch has none.
TK__PRIVATE tk_tensor tk__token_rows(tk_context *tk, const tk_batch *batch, const char *name,
                                     tk_shape shape) {
    tk_tensor field = tk__optional_field(batch, name);
    const tk__tensor *x =
        field.generation != 0 ? tk__typed_argument(tk, field, TK_DTYPE_I32, name) : NULL;
    if (!x || !tk__check_has_shape(tk, x, &shape, name))
        return TK_NO_TENSOR;
    return shape.rank == 2 ? field : tk_reshape(tk, field, TK_SHAPE(-1, shape.dims[2]));
}

TK__PRIVATE tk_tensor tk__bert_embed(tk_context *tk, tk_module *self, const tk_batch *batch,
                                     tk_shape shape) {
    const tk__bert_settings *settings = tk__bert_of(self);
    tk_tensor ids = tk__token_rows(tk, batch, "input", shape);
    tk_tensor x = tk__forward_child(self, "token", ids);
    if (settings->token_types > 0) {
        int32_t first_type = 0;
        tk_tensor types = tk__token_rows(tk, batch, "token_type_ids", shape);
        if (types.generation == 0)
            types = tk_from_ints(tk, &first_type, TK_SHAPE(1));
        x = tk_add(tk, x, tk__forward_child(self, "token_type", types));
    }
    tk_tensor positions = settings->counts_real_tokens
                              ? tk__real_token_positions(tk, settings, ids)
                              : tk__positions(tk, shape.dims[shape.rank - 1]);
    x = tk_add(tk, x, tk__forward_child(self, "position", positions));
    return tk__training_dropout(tk, self, tk__forward_child(self, "norm", x),
                                settings->block.dropout);
}

// The hidden states [texts, T, width]. T may be 1 if the head reads only the first token.
TK__PRIVATE tk_tensor tk__bert_states(tk_context *tk, tk_module *self, const tk_batch *batch) {
    tk_head head = tk__bert_of(self)->base.head;
    bool has_choices = head == TK_HEAD_MULTIPLE_CHOICE;
    const tk__tensor *ids = tk__argument(tk, tk_get(tk, batch, "input"), "the input");
    if (!ids ||
        !tk__check_form(tk, ids, ids->shape.rank == 2 + has_choices, "the input",
                        has_choices ? "ids [batch, choices, length]" : "ids [batch, length]"))
        return TK_NO_TENSOR;
    tk_shape shape = ids->shape;
    int64_t length = shape.dims[shape.rank - 1];
    if (!tk__check(tk, length <= self->language.positions, TK_ERR_SHAPE,
                   "the input has %lld tokens, but the model takes at most %d", (long long)length,
                   self->language.positions))
        return TK_NO_TENSOR;

    tk_batch fields = TK__ZERO;
    tk_tensor mask = tk__token_rows(tk, batch, "attention_mask", shape);
    tk__positions_read read = TK__READS_ALL;
    if (head == TK_HEAD_SEQUENCE_CLASSIFICATION || has_choices)
        read = TK__READS_FIRST;
    if (head == TK_HEAD_TOKEN_CLASSIFICATION || head == TK_HEAD_MASKED_LM)
        read = tk__token_fields(tk, self, batch, &fields);
    if (mask.generation != 0)
        tk_put(tk, &fields, "mask", mask);
    tk_scope scope = tk_scope_begin(tk);
    return tk__run_blocks(tk, self, scope, tk__bert_embed(tk, self, batch, shape), &fields, read,
                          0);
}

TK__PRIVATE void tk__add_bert_embedding(tk_context *tk, tk_module *model, const char *name,
                                        int count, bool has_padding) {
    const tk__bert_settings *settings = tk__bert_of(model);
    tk__add_embedding(tk, model, name, count, settings->block.width,
                      has_padding ? &settings->pad_id : NULL);
}

TK__PRIVATE void tk__add_bert_encoder(tk_context *tk, tk_module *model) {
    tk__bert_settings *settings = tk__bert_of(model);
    if (settings->pad_id.set &&
        !tk__check_range(tk, "pad_token_id", settings->pad_id.value, 0, settings->vocabulary - 1))
        return;
    int unused = settings->counts_real_tokens ? (int)settings->pad_id.value + 1 : 0;
    if (!tk__check_range(tk, "max_position_embeddings", settings->positions, unused + 1, INT_MAX))
        return;
    model->language.positions = settings->positions - unused;
    settings->block.post_norm = true;
    tk__add_bert_embedding(tk, model, "token", settings->vocabulary, true);
    tk__add_bert_embedding(tk, model, "position", settings->positions,
                           settings->counts_real_tokens);
    if (settings->token_types > 0)
        tk__add_bert_embedding(tk, model, "token_type", settings->token_types, false);
    tk__add_part(model, "norm", tk__new_block_norm(tk, &settings->block));
    tk__add_blocks(tk, model, &settings->block, settings->layers);
}
