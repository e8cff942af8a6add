// What the heads of all families share: their losses, which are those of `transformers`.
#pragma once

#include "models/families/family.h"
#include "models/gpt.h"
#include "tensor/slicing.h"

// "output" [B, classes] against the integers "target" [B].
TK__PRIVATE void tk__single_label_loss(tk_context *tk, const tk_batch *batch,
                                       const tk_batch *outputs, tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor logits = tk_get(tk, outputs, "output");
    tk_tensor target = tk_get(tk, batch, "target");
    if (tk__typed_argument(tk, target, TK_DTYPE_I32, "the target"))
        tk__add_entropy_term(tk, terms, logits, tk_reshape(tk, target, TK_SHAPE(-1)),
                             tk__peek(tk, batch, TK__SMOOTHING_FIELD));
}

// "output" [B, labels] against floats from 0 to 1 in that shape.
TK__PRIVATE void tk__multi_label_loss(tk_context *tk, const tk_batch *batch,
                                      const tk_batch *outputs, tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor logits = tk_get(tk, outputs, "output");
    tk_binary_cross_entropy_desc summed = {TK_REDUCE_SUM, TK_NO_TENSOR};
    tk_tensor sum =
        tk_binary_cross_entropy(tk, logits, tk__regression_target(tk, batch, logits), &summed);
    tk_add_loss_term(tk, terms, "binary_cross_entropy", sum, (double)tk_numel(tk, logits), 1);
}

TK__PRIVATE void tk__regression_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                     tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor output = tk_get(tk, outputs, "output");
    if (tk_dtype_of(tk, tk_get(tk, batch, "target")) == TK_DTYPE_I32)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "the target holds classes, but a head of one label, or for regression, needs "
                  "floats; a classifier needs at least two classes");
    tk_tensor sum =
        tk_mse_loss(tk, output, tk__regression_target(tk, batch, output), TK_REDUCE_SUM);
    tk_add_loss_term(tk, terms, "mse", sum, (double)tk_numel(tk, output), 1);
}

TK__PRIVATE void tk__loss_by_target(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                    tk_loss_terms *terms, void *user) {
    bool has_floats = tk_dtype_of(tk, tk_get(tk, batch, "target")) == TK_DTYPE_F32;
    (has_floats ? tk__multi_label_loss : tk__single_label_loss)(tk, batch, outputs, terms, user);
}

// The loss of a head that classifies a whole text, image or recording.
TK__PRIVATE tk_loss tk__classification_loss(const tk__pretrained_settings *settings) {
    tk_loss loss = {settings->labels == 1 ? tk__regression_loss : tk__loss_by_target, NULL};
    if (settings->problem_type == TK__PROBLEM_REGRESSION)
        loss.function = tk__regression_loss;
    if (settings->problem_type == TK__PROBLEM_SINGLE_LABEL)
        loss.function = tk__single_label_loss;
    if (settings->problem_type == TK__PROBLEM_MULTI_LABEL)
        loss.function = tk__multi_label_loss;
    return loss;
}

// A saved model must know how to read its logits. Where the config does not say, the first target
// does, as in transformers. A forward pass calls this.
TK__PRIVATE void tk__note_problem_type(const tk_context *tk, tk_module *model,
                                       const tk_batch *batch) {
    tk__pretrained_settings *settings = (tk__pretrained_settings *)model->settings;
    const tk__tensor *target = tk__peek(tk, batch, "target");
    if (settings->problem_type == TK__PROBLEM_BY_TARGET && target && target->dtype == TK_DTYPE_F32)
        settings->problem_type =
            settings->labels == 1 ? TK__PROBLEM_REGRESSION : TK__PROBLEM_MULTI_LABEL;
}

// Tells metrics that these logits are [B, T, classes]. Their loss is tk__token_loss.
TK__PRIVATE tk_tensor tk__as_token_logits(tk_context *tk, tk_tensor logits) {
    tk__tensor *found = tk__find_unread(tk, logits);
    if (found)
        found->has_classes_last = true;
    return logits;
}

// "output" [B, T, 2] against "target" [B, 2], the first and the last token of each answer. A
// position past the input, as after truncation, is ignored like -100.
TK__PRIVATE void tk__answer_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                 tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor logits = tk_get(tk, outputs, "output");
    tk_shape shape = tk_shape_of(tk, logits);
    tk_shape pairs = TK_SHAPE(shape.dims[0], 2);
    const tk__tensor *target =
        tk__typed_argument(tk, tk_get(tk, batch, "target"), TK_DTYPE_I32, "the target");
    if (!target || !tk__check_form(tk, target, tk__same_shape(&target->shape, &pairs), "the target",
                                   "[batch, 2], the first and the last token of each answer"))
        return;
    for (int end = 0; end < 2; end++) {
        tk__tensor *places =
            tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(shape.dims[0]), TK__ROW_MAJOR);
        if (!places)
            return;
        int counted = 0;
        for (int64_t row = 0; row < shape.dims[0]; row++) {
            int32_t place = ((const int32_t *)target->data)[2 * row + end];
            place = place < shape.dims[1] ? place : TK__IGNORED_LABEL;
            ((int32_t *)places->data)[row] = place;
            counted += place != TK__IGNORED_LABEL;
        }
        tk_cross_entropy_desc summed = TK__ZERO;
        summed.reduction = TK_REDUCE_SUM;
        tk_tensor scores = tk_get(tk, outputs, end ? "end_logits" : "start_logits");
        tk_add_loss_term(tk, terms, end ? "end" : "start",
                         tk_cross_entropy(tk, scores, places->handle, &summed), counted, 0.5);
    }
}
