// What models with an encoder and a decoder share. Their children are the embedding "token" and
// the stacks "encoder" and "decoder", whose forward pass the family gives.
#pragma once

#include "models/families/blocks.h"
#include "models/families/language_head.h"
#include "tensor/conditions.h"
#include "tensor/rearrange.h"

// The settings of these families start with this.
typedef struct tk__seq2seq_settings {
    tk__pretrained_settings base;
    int vocabulary;
    int width;
    tk_optional padding_id;
    tk_optional start_id; // the decoder's first token
    float output_scale;   // of the decoder's states before the head; zero for none
} tk__seq2seq_settings;

// The decoder's input in training: the start token, and then the target [B, T] but for its last
// token, with padding for each ignored one.
TK__PRIVATE tk_tensor tk__shifted_right(tk_context *tk, const tk__seq2seq_settings *settings,
                                        tk_tensor target) {
    if (!tk__check_token_ids(tk, target, "the target", 0) ||
        !tk__check(tk, settings->start_id.set && settings->padding_id.set, TK_ERR_ARGUMENT,
                   "the batch needs a \"decoder_input\", since the config has no %s",
                   settings->start_id.set ? "pad_token_id" : "decoder_start_token_id"))
        return TK_NO_TENSOR;
    const int32_t ignored = TK__IGNORED_LABEL;
    tk_shape shape = tk_shape_of(tk, target);
    tk_tensor ids =
        tk_slice(tk, tk_pad(tk, target, 1, 1, 0, settings->start_id.value), 1, 0, -1, 1);
    // tk_where takes no integers, so each id is paired with the padding, and one of them picked.
    ids = tk_reshape(tk, ids, TK_SHAPE(shape.dims[0], shape.dims[1], 1));
    tk_tensor is_ignored =
        tk_compare(tk, ids, TK_COMPARE_EQUAL, tk_from_ints(tk, &ignored, TK_SHAPE(1)));
    tk_tensor pairs = tk_pad(tk, ids, 2, 0, 1, settings->padding_id.value);
    return tk_reshape(tk, tk_gather(tk, pairs, 2, is_ignored), shape);
}

// What will be read of a stack's output. The field "skips" says that it is the tokens alone, and as
// a field it also reaches a stack that is recomputed.
TK__PRIVATE tk__positions_read tk__read_of_stack(const tk_batch *fields) {
    return tk__find_field(fields, "skips") >= 0 ? TK__READS_TOKENS : TK__READS_ALL;
}

// Embeds the ids, and runs a stack on them. It takes the fields of tk_transformer_block.
TK__PRIVATE tk_tensor tk__run_stack(tk_context *tk, tk_module *self, const char *name,
                                    tk_tensor ids, tk_batch *fields) {
    tk_batch outputs;
    if (!tk__check_token_ids(tk, ids, tk__format("the %s's input", name).text,
                             self->language.positions))
        return TK_NO_TENSOR;
    if (tk__read_by_caller(tk, self) == TK__READS_TOKENS)
        tk_put(tk, fields, "skips", ids);
    tk_put(tk, fields, "input", tk__forward_child(self, "token", ids));
    tk_forward_batch(tk_child(self, name), fields, &outputs);
    return tk_get(tk, &outputs, "output");
}

// The encoder's states [B, S, width].
TK__PRIVATE tk_tensor tk__encode_source(tk_context *tk, tk_module *self, const tk_batch *batch) {
    tk_batch fields = TK__ZERO;
    tk__pass_field(tk, batch, "attention_mask", &fields, "mask");
    return tk__run_stack(tk, self, "encoder", tk_get(tk, batch, "input"), &fields);
}

// The decoder's states [B, T, width].
TK__PRIVATE tk_tensor tk__decode_target(tk_context *tk, tk_module *self, const tk_batch *batch,
                                        tk_tensor memory) {
    const tk__seq2seq_settings *settings = (const tk__seq2seq_settings *)self->settings;
    tk_tensor ids = tk__find_field(batch, "decoder_input") >= 0
                        ? tk_get(tk, batch, "decoder_input")
                        : tk__shifted_right(tk, settings, tk_get(tk, batch, "target"));
    tk_batch fields = TK__ZERO;
    tk_put(tk, &fields, "memory", memory);
    tk__pass_field(tk, batch, "attention_mask", &fields, "memory_mask");
    tk__pass_field(tk, batch, "decoder_attention_mask", &fields, "mask");
    if (tk__read_by_caller(tk, self) == TK__READS_TOKENS)
        tk__pass_field(tk, batch, "target", &fields, "target");
    return tk__run_stack(tk, self, "decoder", ids, &fields);
}

TK__PRIVATE tk_tensor tk__seq2seq_logits(tk_context *tk, tk_module *self, tk_tensor states) {
    const tk__seq2seq_settings *settings = (const tk__seq2seq_settings *)self->settings;
    if (settings->output_scale != 0)
        states = tk_scale(tk, states, settings->output_scale);
    return tk__language_output(tk, self, states);
}

TK__PRIVATE void tk__seq2seq_forward(tk_context *tk, tk_module *self, const tk_batch *batch,
                                     tk_batch *outputs) {
    const tk__seq2seq_settings *settings = (const tk__seq2seq_settings *)self->settings;
    tk_tensor memory = tk__find_field(batch, "memory") >= 0 ? tk_get(tk, batch, "memory")
                                                            : tk__encode_source(tk, self, batch);
    if (tk__find_field(batch, "decoder_input") >= 0 || tk__find_field(batch, "target") >= 0) {
        tk_tensor states = tk__decode_target(tk, self, batch, memory);
        bool has_head = settings->base.head != TK_HEAD_NONE;
        tk_put(tk, outputs, "output", has_head ? tk__seq2seq_logits(tk, self, states) : states);
    }
    tk_put(tk, outputs, "memory", memory);
}

// Completes a model that has its embedding and its stacks. `positions` is zero for no limit.
TK__PRIVATE void tk__finish_seq2seq(tk_context *tk, tk_module *model, int positions) {
    model->forward_batch = tk__seq2seq_forward;
    model->language.positions = positions;
    model->language.can_cache = true;
    model->language.has_encoder = true;
    if (((const tk__pretrained_settings *)model->settings)->head != TK_HEAD_NONE)
        tk__add_language_head(tk, model);
}
