// wav2vec2: convolutions turn samples into frames, and a transformer runs over those.
#pragma once

#include "models/families/blocks.h"
#include "models/families/wav2vec2_heads.h"

#define TK__WAV2VEC2_KEY(name, member, type, low, high)                                            \
    TK__FIELD(name, tk__wav2vec2_settings, member, TK_FIELD_##type, NULL, NULL, NULL, low, high)

static const tk_field tk__wav2vec2_keys[] = {
    TK__CONFIG_BLOCK_KEYS(tk__wav2vec2_settings),
    TK__WAV2VEC2_KEY("hidden_dropout", block.dropout, FLOAT, 0, 1),
    TK__WAV2VEC2_KEY("activation_dropout", block.hidden_dropout, FLOAT, 0, 1),
    TK__WAV2VEC2_KEY("attention_dropout", block.attention_dropout, FLOAT, 0, 1),
    TK__WAV2VEC2_KEY("layer_norm_eps", block.epsilon, DOUBLE, TK__ABOVE_ZERO, 1),
    TK__WAV2VEC2_KEY("do_stable_layer_norm", norms_first, BOOL, 0, 0),
    TK__WAV2VEC2_KEY("conv_dim", conv_widths, INT, 1, 65536),
    TK__WAV2VEC2_KEY("conv_kernel", conv_kernels, INT, 1, 65536),
    TK__WAV2VEC2_KEY("conv_stride", conv_strides, INT, 1, 65536),
    TK__WAV2VEC2_KEY("conv_bias", conv_bias, BOOL, 0, 0),
    TK__CONFIG_CHOICE(tk__wav2vec2_settings, "feat_extract_norm", norms_each_conv, "group|layer"),
    TK__CONFIG_CHOICE(tk__wav2vec2_settings, "feat_extract_activation", conv_activation,
                      TK__ACTIVATION_CHOICES),
    TK__WAV2VEC2_KEY("num_conv_pos_embeddings", position_kernel, INT, 1, 65536),
    TK__WAV2VEC2_KEY("num_conv_pos_embedding_groups", position_groups, INT, 1, 65536),
    TK__WAV2VEC2_KEY("feat_proj_dropout", projection_dropout, FLOAT, 0, 1),
    TK__WAV2VEC2_KEY("final_dropout", final_dropout, FLOAT, 0, 1),
    TK__WAV2VEC2_KEY("layerdrop", layerdrop, FLOAT, 0, 1),
    TK__WAV2VEC2_KEY("apply_spec_augment", masks_spans, BOOL, 0, 0),
    TK__WAV2VEC2_KEY("mask_time_prob", time_spans.share, DOUBLE, 0, 1),
    TK__WAV2VEC2_KEY("mask_time_length", time_spans.length, INT, 1, INT_MAX),
    TK__WAV2VEC2_KEY("mask_time_min_masks", time_spans.fewest, INT, 0, INT_MAX),
    TK__WAV2VEC2_KEY("mask_feature_prob", feature_spans.share, DOUBLE, 0, 1),
    TK__WAV2VEC2_KEY("mask_feature_length", feature_spans.length, INT, 1, INT_MAX),
    TK__WAV2VEC2_KEY("mask_feature_min_masks", feature_spans.fewest, INT, 0, INT_MAX),
    TK__WAV2VEC2_KEY("vocab_size", vocabulary, INT, 1, 1 << 24),
    TK__WAV2VEC2_KEY("pad_token_id", blank, INT, 0, INT_MAX),
    TK__CONFIG_CHOICE(tk__wav2vec2_settings, "ctc_loss_reduction", ctc_reduction, "mean|sum"),
    TK__WAV2VEC2_KEY("ctc_zero_infinity", zero_infinity, BOOL, 0, 0),
    TK__WAV2VEC2_KEY("classifier_proj_size", projector_width, INT, 1, 1 << 20),
    TK__WAV2VEC2_KEY("use_weighted_layer_sum", mixes_layers, BOOL, 0, 0),
    TK_END_FIELDS,
};

static const tk__weight_name tk__wav2vec2_names[] = {
    {"feature_encoder.#.conv", "~feature_extractor.conv_layers.#.conv", TK__AS_IT_IS},
    {"feature_encoder.#.norm", "~feature_extractor.conv_layers.#.layer_norm", TK__AS_IT_IS},
    {"feature_norm", "~feature_projection.layer_norm", TK__AS_IT_IS},
    {"projection", "~feature_projection.projection", TK__AS_IT_IS},
    {"masked_frame", "~masked_spec_embed", TK__AS_IT_IS},
    {"positions.magnitude",
     "~encoder.pos_conv_embed.conv.parametrizations.weight.original0|"
     "~encoder.pos_conv_embed.conv.weight_g",
     TK__AS_IT_IS},
    {"positions.direction",
     "~encoder.pos_conv_embed.conv.parametrizations.weight.original1|"
     "~encoder.pos_conv_embed.conv.weight_v",
     TK__AS_IT_IS},
    {"positions.bias", "~encoder.pos_conv_embed.conv.bias", TK__AS_IT_IS},
    {"norm", "~encoder.layer_norm", TK__AS_IT_IS},
    {"blocks.#.attention_norm", "~encoder.layers.#.layer_norm", TK__AS_IT_IS},
    {"blocks.#.attention.query", "~encoder.layers.#.attention.q_proj", TK__AS_IT_IS},
    {"blocks.#.attention.key", "~encoder.layers.#.attention.k_proj", TK__AS_IT_IS},
    {"blocks.#.attention.value", "~encoder.layers.#.attention.v_proj", TK__AS_IT_IS},
    {"blocks.#.attention.output", "~encoder.layers.#.attention.out_proj", TK__AS_IT_IS},
    {"blocks.#.mlp_norm", "~encoder.layers.#.final_layer_norm", TK__AS_IT_IS},
    {"blocks.#.mlp.up", "~encoder.layers.#.feed_forward.intermediate_dense", TK__AS_IT_IS},
    {"blocks.#.mlp.down", "~encoder.layers.#.feed_forward.output_dense", TK__AS_IT_IS},
    {"ctc_head", "lm_head", TK__AS_IT_IS},
    {NULL, NULL, TK__AS_IT_IS},
};

// Samples [B, L] -> frames [B, T, width].
TK__PRIVATE tk_tensor tk__wav2vec2_frames(tk_context *tk, tk_module *self, tk_tensor samples) {
    const tk__wav2vec2_settings *settings = (const tk__wav2vec2_settings *)self->settings;
    const tk__tensor *input = tk__float_argument(tk, samples, "the input");
    if (!input ||
        !tk__check_form(
            tk, input, input->shape.rank == 2 && input->shape.dims[1] >= settings->frame_samples,
            "the input",
            tk__format("[batch, at least %lld samples]", (long long)settings->frame_samples).text))
        return TK_NO_TENSOR;
    int64_t rows = input->shape.dims[0];
    tk_tensor x = tk_reshape(tk, samples, TK_SHAPE(rows, 1, 1, -1));
    x = tk__row_to_frames(tk, tk__forward_child(self, "feature_encoder", x));
    x = tk_reshape(tk, x, TK_SHAPE(rows, -1, tk_shape_of(tk, x).dims[3]));
    x = tk__forward_child(self, "projection", tk__forward_child(self, "feature_norm", x));
    return tk__training_dropout(tk, self, x, settings->projection_dropout);
}

// A frame is real if the last sample that it depends on is. No tensor if the batch has no mask.
TK__PRIVATE tk_tensor tk__frame_mask(tk_context *tk, const tk__wav2vec2_settings *settings,
                                     const tk_batch *batch) {
    if (tk__find_field(batch, "attention_mask") < 0)
        return TK_NO_TENSOR;
    tk_shape shape = tk_shape_of(tk, tk_get(tk, batch, "input"));
    const tk__tensor *mask = tk__typed_argument(tk, tk_get(tk, batch, "attention_mask"),
                                                TK_DTYPE_I32, "the attention_mask");
    if (!mask || !tk__check_has_shape(tk, mask, &shape, "the attention_mask"))
        return TK_NO_TENSOR;
    return tk_slice(tk, mask->handle, 1, settings->frame_samples - 1, INT64_MAX,
                    settings->frame_step);
}

// Adds the hidden states after `depth` blocks to `mixture`, by their share. It may be no tensor.
TK__PRIVATE tk_tensor tk__mix_layer(tk_context *tk, tk_tensor mixture, tk_tensor x,
                                    tk_tensor shares, int depth) {
    x = tk_mul(tk, x, tk_slice(tk, shares, 0, depth, depth + 1, 1));
    return depth > 0 ? tk_add(tk, mixture, x) : x;
}

// The weighted sum of the states before and after each block. As in transformers 5, there is no
// final norm.
TK__PRIVATE tk_tensor tk__mix_blocks(tk_context *tk, tk_module *self, tk_tensor x,
                                     tk_batch *fields) {
    const tk__wav2vec2_settings *settings = (const tk__wav2vec2_settings *)self->settings;
    bool drops = settings->layerdrop > 0 && tk_is_training(self);
    uint64_t key = drops ? tk__next_key(tk, TK__STREAM_OPS) : 0;
    tk_tensor shares = tk_softmax(tk, tk_weight(self, "layer_weights"), 0);
    tk_tensor mixture = TK_NO_TENSOR;
    tk_scope scope = tk_scope_begin(tk);
    for (int i = 0; i < settings->layers && !tk_failed(tk); i++) {
        mixture = tk__mix_layer(tk, mixture, x, shares, i);
        if (drops && tk__random_uniform(key, i) < settings->layerdrop)
            continue;
        tk_batch outputs;
        tk_put(tk, fields, "input", x);
        tk_forward_batch(tk__layer_at(tk_child(self, "blocks"), i), fields, &outputs);
        x = tk_get(tk, &outputs, "output");
        tk_tensor kept[2] = {x, mixture};
        tk__drop_temporaries(tk, scope, kept, TK__COUNT_OF(kept));
    }
    return tk__mix_layer(tk, mixture, x, shares, settings->layers);
}

TK__PRIVATE tk_tensor tk__wav2vec2_blocks(tk_context *tk, tk_module *self, tk_tensor x,
                                          tk_tensor frame_mask) {
    const tk__wav2vec2_settings *settings = (const tk__wav2vec2_settings *)self->settings;
    bool classifies = settings->base.head == TK_HEAD_AUDIO_CLASSIFICATION;
    tk_batch fields = TK__ZERO;
    if (tk_exists(tk, frame_mask))
        tk_put(tk, &fields, "mask", frame_mask);
    if (classifies && settings->mixes_layers)
        return tk__mix_blocks(tk, self, x, &fields);
    tk__positions_read read = classifies ? TK__READS_TOKENS : tk__read_by_caller(tk, self);
    x = tk__run_blocks(tk, self, tk_scope_begin(tk), x, &fields, read, settings->layerdrop);
    return settings->norms_first ? tk__forward_child(self, "norm", x) : x;
}

TK__PRIVATE void tk__wav2vec2_forward(tk_context *tk, tk_module *self, const tk_batch *batch,
                                      tk_batch *outputs) {
    const tk__wav2vec2_settings *settings = (const tk__wav2vec2_settings *)self->settings;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor x = tk__wav2vec2_frames(tk, self, tk_get(tk, batch, "input"));
    tk_tensor frame_mask = tk__frame_mask(tk, settings, batch);
    x = tk__mask_spans(tk, self, x, frame_mask);
    if (tk_exists(tk, frame_mask))
        x = tk__without_padding(tk, x, frame_mask);
    x = tk_add(tk, x, tk__forward_child(self, "positions", x));
    if (!settings->norms_first)
        x = tk__forward_child(self, "norm", x);
    x = tk__training_dropout(tk, self, x, settings->block.dropout);
    tk_tensor kept[2] = {x, frame_mask};
    tk__drop_temporaries(tk, scope, kept, TK__COUNT_OF(kept));
    x = tk__wav2vec2_blocks(tk, self, x, frame_mask);
    tk_put(tk, outputs, "output", tk__run_wav2vec2_head(tk, self, x, frame_mask));
    if (tk_exists(tk, frame_mask) && settings->base.head != TK_HEAD_AUDIO_CLASSIFICATION)
        tk_put(tk, outputs, "frame_mask", frame_mask);
}

TK__PRIVATE void tk__build_wav2vec2(tk_context *tk, tk_module *model) {
    tk__wav2vec2_settings *settings = (tk__wav2vec2_settings *)model->settings;
    int width = settings->block.width;
    settings->block.post_norm = !settings->norms_first;
    tk__check_positive(tk, "mask_time_length", settings->time_spans.length);
    tk__check_positive(tk, "mask_feature_length", settings->feature_spans.length);
    tk_norm_layer_desc norm = {tk__add_feature_encoder(tk, model, settings),
                               settings->block.epsilon, false};
    tk__add_part(model, "feature_norm", tk_layer_norm_layer(tk, &norm));
    tk__add_projection(tk, model, "projection", norm.width, width, false);
    if (settings->time_spans.share > 0 || settings->feature_spans.share > 0)
        tk__attach_weight(model, "masked_frame", tk__full(tk, TK_SHAPE(width), 0), true);
    tk__add_part(model, "positions", tk__new_position_conv(tk, settings));
    tk__add_part(model, "norm", tk__new_block_norm(tk, &settings->block));
    tk__add_blocks(tk, model, &settings->block, settings->layers);
    tk__add_wav2vec2_head(tk, model);
    model->forward_batch = tk__wav2vec2_forward;
}

TK__PRIVATE bool tk__initialize_wav2vec2(tk_context *tk, tk_module *model, const char *name,
                                         tk__tensor *weight) {
    const tk__wav2vec2_settings *settings = (const tk__wav2vec2_settings *)model->settings;
    double width = settings->block.width;
    double position_deviation = 2 / sqrt(settings->position_kernel * width);
    double inputs = (double)tk__span(&weight->shape, 1, weight->shape.rank);
    float (*draw)(uint64_t, int64_t) = tk__random_normal;
    double offset = 0;
    double scale = 0;
    if (strcmp(name, "masked_frame") == 0) {
        draw = tk__random_uniform;
        scale = 1;
    } else if (strcmp(name, "positions.magnitude") == 0) { // the direction's expected norm
        offset = position_deviation * width / sqrt(settings->position_groups);
    } else if (strcmp(name, "positions.direction") == 0) {
        scale = position_deviation;
    } else if (strcmp(name, "projection.weight") == 0) {
        scale = sqrt(1 / (3 * inputs));
    } else if (weight->shape.rank == 3) { // filters that keep the size of the signal
        scale = sqrt(2 / inputs);
    } else {
        return false;
    }
    tk__random_kernel(tk, TK__STREAM_WEIGHTS, draw, tk__values(weight), tk__numel(weight),
                      (float)offset, (float)scale);
    return true;
}

static const tk__family tk__wav2vec2_family = {
    "wav2vec2",
    "Wav2Vec2",
    "wav2vec2.",
    sizeof(tk__wav2vec2_settings),
    tk__wav2vec2_keys,
    "{\"hidden_size\": 768, \"num_hidden_layers\": 12, \"num_attention_heads\": 12,"
    " \"intermediate_size\": 3072, \"hidden_act\": \"gelu\", \"hidden_dropout\": 0.1,"
    " \"activation_dropout\": 0.1, \"attention_dropout\": 0.1, \"layer_norm_eps\": 1e-5,"
    " \"conv_dim\": [512, 512, 512, 512, 512, 512, 512], \"conv_kernel\": [10, 3, 3, 3, 3, 2, 2],"
    " \"conv_stride\": [5, 2, 2, 2, 2, 2, 2], \"feat_extract_activation\": \"gelu\","
    " \"num_conv_pos_embeddings\": 128, \"num_conv_pos_embedding_groups\": 16,"
    " \"final_dropout\": 0.1, \"layerdrop\": 0.1, \"apply_spec_augment\": true,"
    " \"mask_time_prob\": 0.05, \"mask_time_length\": 10, \"mask_time_min_masks\": 2,"
    " \"mask_feature_length\": 10, \"vocab_size\": 32, \"ctc_loss_reduction\": \"sum\","
    " \"classifier_proj_size\": 256}",
    "{\"add_adapter\": false, \"adapter_attn_dim\": null}",
    tk__wav2vec2_names,
    tk__build_wav2vec2,
    tk__initialize_wav2vec2,
};
