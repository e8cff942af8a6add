// wav2vec2's heads: the CTC loss, and pooling frames to classify a recording.
#pragma once

#include "models/families/heads.h"
#include "models/families/wav2vec2_parts.h"
#include "tensor/ctc.h"

// Moves each target's labels to its front, and counts them. As in transformers, blanks are padding
// like -100.
TK__PRIVATE tk_tensor tk__pack_ctc_targets(tk_context *tk, const tk__tensor *target, int blank,
                                           tk_tensor *lengths) {
    int64_t rows = target->shape.dims[0];
    int64_t most = target->shape.dims[1];
    tk__tensor *packed = tk__from_array(tk, TK_DTYPE_I32, target->data, target->shape);
    tk__tensor *counts = tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(rows), TK__ROW_MAJOR);
    for (int64_t row = 0; packed && counts && row < rows; row++) {
        int32_t *labels = (int32_t *)packed->data + row * most;
        int32_t count = 0;
        for (int64_t i = 0; i < most; i++) {
            if (labels[i] != TK__IGNORED_LABEL && labels[i] != blank)
                labels[count++] = labels[i];
        }
        ((int32_t *)counts->data)[row] = count;
    }
    *lengths = tk__handle(counts);
    return tk__handle(packed);
}

// The real frames in each row of a mask [B, T], as integers [B].
TK__PRIVATE tk_tensor tk__frame_counts(tk_context *tk, const tk__tensor *mask) {
    int64_t frames = mask->shape.dims[1];
    const int32_t *real = (const int32_t *)mask->data;
    tk__tensor *counts =
        tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(mask->shape.dims[0]), TK__ROW_MAJOR);
    for (int64_t row = 0; counts && row < mask->shape.dims[0]; row++) {
        int64_t count = tk__count_real(real, row, frames);
        tk__check(tk, tk__count_real(real + row * frames, 0, count) == count, TK_ERR_ARGUMENT,
                  "the CTC loss needs the padding after each recording, and not before it");
        ((int32_t *)counts->data)[row] = (int32_t)count;
    }
    return tk__handle(counts);
}

// "output" [B, T, classes] against "target" [B, labels]. `user` is the model's settings.
TK__PRIVATE void tk__wav2vec2_ctc_loss(tk_context *tk, const tk_batch *batch,
                                       const tk_batch *outputs, tk_loss_terms *terms, void *user) {
    const tk__wav2vec2_settings *settings = (const tk__wav2vec2_settings *)user;
    const tk__tensor *target =
        tk__typed_argument(tk, tk_get(tk, batch, "target"), TK_DTYPE_I32, "the target");
    if (!target || !tk__check_form(tk, target, target->shape.rank == 2, "the target",
                                   "[batch, labels], padded with -100"))
        return;
    tk_ctc_loss_desc ctc = {settings->ctc_reduction, TK_NO_TENSOR, TK_NO_TENSOR, settings->blank,
                            settings->zero_infinity};
    double rows = ctc.reduction == TK_REDUCE_MEAN ? (double)target->shape.dims[0] : 1;
    tk_tensor labels = tk__pack_ctc_targets(tk, target, ctc.blank, &ctc.target_lengths);
    const tk__tensor *mask = tk__peek(tk, outputs, "frame_mask");
    if (mask)
        ctc.input_lengths = tk__frame_counts(tk, mask);
    tk_tensor log_probs = tk_log_softmax(tk, tk_get(tk, outputs, "output"), 2);
    tk_tensor loss = tk_ctc_loss(tk, tk_permute(tk, log_probs, TK_AXES(1, 0, 2)), labels, &ctc);
    tk_add_loss_term(tk, terms, "ctc", tk_scale(tk, loss, (float)rows), rows, 1);
}

// Zeroes the frames [B, T, width] that are padding.
TK__PRIVATE tk_tensor tk__without_padding(tk_context *tk, tk_tensor x, tk_tensor frame_mask) {
    tk_tensor column =
        tk_reshape(tk, frame_mask, TK_SHAPE(tk_shape_of(tk, frame_mask).dims[0], -1, 1));
    return tk_where(tk, column, x, tk_full(tk, TK_SHAPE(1), 0));
}

// The mean of the real frames: [B, T, width] -> [B, width].
TK__PRIVATE tk_tensor tk__mean_of_frames(tk_context *tk, tk_tensor x, tk_tensor frame_mask) {
    tk_reduce_desc over_time = {TK_AXES(1), false};
    if (!tk_exists(tk, frame_mask))
        return tk_mean(tk, x, &over_time);
    tk_tensor ones = tk__without_padding(tk, tk_full(tk, TK_SHAPE(1), 1), frame_mask);
    tk_clamp_desc at_least_one = {TK_SET(1), TK__ZERO};
    return tk_div(tk, tk_sum(tk, tk__without_padding(tk, x, frame_mask), &over_time),
                  tk_clamp(tk, tk_sum(tk, ones, &over_time), &at_least_one));
}

TK__PRIVATE tk_tensor tk__run_wav2vec2_head(tk_context *tk, tk_module *model, tk_tensor x,
                                            tk_tensor frame_mask) {
    const tk__wav2vec2_settings *settings = (const tk__wav2vec2_settings *)model->settings;
    if (settings->base.head == TK_HEAD_NONE)
        return x;
    if (settings->base.head == TK_HEAD_CTC)
        return tk__forward_child(model, "ctc_head",
                                 tk__training_dropout(tk, model, x, settings->final_dropout));
    // The projector is linear, so it may as well come after the mean.
    x = tk__forward_child(model, "projector", tk__mean_of_frames(tk, x, frame_mask));
    return tk__forward_child(model, "classifier", x);
}

TK__PRIVATE void tk__add_wav2vec2_head(tk_context *tk, tk_module *model) {
    const tk__wav2vec2_settings *settings = (const tk__wav2vec2_settings *)model->settings;
    int width = settings->block.width;
    if (settings->base.head == TK_HEAD_CTC) {
        tk__check_positive(tk, "vocab_size", settings->vocabulary);
        tk__check_range(tk, "pad_token_id", settings->blank, 0, settings->vocabulary - 1);
        tk__add_projection(tk, model, "ctc_head", width, settings->vocabulary, false);
        model->loss.function = tk__wav2vec2_ctc_loss;
        model->loss.user = model->settings;
    } else if (settings->base.head != TK_HEAD_NONE) {
        if (settings->mixes_layers)
            tk__attach_weight(model, "layer_weights",
                              tk__full(tk, TK_SHAPE(settings->layers + 1), 0), true);
        tk__add_projection(tk, model, "projector", width, settings->projector_width, false);
        tk__add_projection(tk, model, "classifier", settings->projector_width,
                           settings->base.labels, false);
        model->loss.function = tk__single_label_loss;
    }
}
