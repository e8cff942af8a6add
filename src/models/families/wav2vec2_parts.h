// What wav2vec2 has besides transformer blocks: convolutions from samples to frames, one more that
// stands for positions, and the masking of spans in training.
//
// Sequences pass through the convolutions as images of one row, [B, C, 1, L]. Those are stored with
// their channels last, so nothing is transposed between the layers.
#pragma once

#include "models/families/family.h"
#include "nn/image_layers.h"
#include "nn/norm_layers.h"
#include "tensor/conditions.h"
#include "tensor/slicing.h"

#define TK__MOST_WAVE_CONVS 16

typedef struct tk__span_masking {
    double share; // that the spans would cover if none overlapped
    int length;
    int fewest;
} tk__span_masking;

typedef struct tk__wav2vec2_settings {
    tk__pretrained_settings base;
    tk_transformer_block_desc block;
    int layers;
    bool norms_first;                     // "do_stable_layer_norm"
    int conv_widths[TK__MOST_WAVE_CONVS]; // zero past the last
    int conv_kernels[TK__MOST_WAVE_CONVS];
    int conv_strides[TK__MOST_WAVE_CONVS];
    bool conv_bias;
    int norms_each_conv; // with layer norm; otherwise the first has a group norm
    tk_activation conv_activation;
    int64_t frame_samples; // that one frame depends on
    int64_t frame_step;
    int position_kernel;
    int position_groups;
    float projection_dropout;
    float final_dropout;
    float layerdrop;
    bool masks_spans;
    tk__span_masking time_spans;
    tk__span_masking feature_spans;
    int vocabulary;
    int blank;
    tk_reduction ctc_reduction;
    bool zero_infinity;
    int projector_width;
    bool mixes_layers; // "use_weighted_layer_sum"
} tk__wav2vec2_settings;

// [B, C, 1, L] <-> [B, 1, L, C].
TK__PRIVATE tk_tensor tk__row_to_frames(tk_context *tk, tk_tensor x) {
    return tk_permute(tk, x, TK_AXES(0, 2, 3, 1));
}

TK__PRIVATE tk_tensor tk__frames_to_row(tk_context *tk, tk_tensor x) {
    return tk_permute(tk, x, TK_AXES(0, 3, 1, 2));
}

// A 1-D convolution, with its weight [out, in / groups, K], over a row.
TK__PRIVATE tk_tensor tk__convolve_row(tk_context *tk, tk_tensor x, tk_tensor weight,
                                       tk_tensor bias, tk__conv_options options,
                                       tk__epilogue epilogue) {
    tk_scope op = tk__op_begin(tk, "tk_reshape"); // but the filters keep their layout
    TK__TRACE(tk, TK__OP_RESHAPE, tk__no_settings, weight);
    weight = tk__op_end(tk, op, tk__as_row(tk, tk__float_argument(tk, weight, "the weight")));
    options.rank = 4;
    return tk__fused_conv(tk, x, weight, bias, &options, epilogue, NULL);
}

TK__PRIVATE tk_tensor tk__row_conv_forward(tk_context *tk, tk_module *self, tk_tensor x,
                                           tk__epilogue epilogue) {
    return tk__convolve_row(tk, x, tk__own_weight(self, 0), tk__own_weight(self, 1),
                            *(const tk__conv_options *)self->settings, epilogue);
}

TK__PRIVATE tk_tensor tk__row_layer_norm_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    return tk__frames_to_row(tk, tk__layer_norm_forward(tk, self, tk__row_to_frames(tk, x)));
}

TK__PRIVATE tk_module *tk__new_wave_layer(tk_context *tk, const tk__wav2vec2_settings *settings,
                                          int number) {
    tk_conv1d_layer_desc desc = TK__ZERO;
    desc.inputs = number > 0 ? settings->conv_widths[number - 1] : 1;
    desc.outputs = settings->conv_widths[number];
    desc.kernel = settings->conv_kernels[number];
    desc.stride = settings->conv_strides[number];
    desc.no_bias = !settings->conv_bias;
    tk_module *layer = tk_sequential(tk, NULL, 0);
    tk_module *conv = tk_conv1d_layer(tk, &desc);
    if (conv) {
        conv->forward_fused = tk__row_conv_forward;
        conv->forward_normed = NULL;
    }
    tk__add_part(layer, "conv", conv);
    if (settings->norms_each_conv) {
        tk_norm_layer_desc over_channels = {desc.outputs, 0, false};
        tk_module *norm = tk_layer_norm_layer(tk, &over_channels);
        if (norm)
            norm->forward = tk__row_layer_norm_forward;
        tk__add_part(layer, "norm", norm);
    } else if (number == 0) {
        tk_group_norm_layer_desc over_time = {desc.outputs, desc.outputs, 0};
        tk__add_part(layer, "norm", tk_group_norm_layer(tk, &over_time));
    }
    tk__add_part(layer, "activation", tk_activation_layer(tk, settings->conv_activation));
    return layer;
}

// Adds "feature_encoder", works out the frames' size and step, and returns their width.
TK__PRIVATE int tk__add_feature_encoder(tk_context *tk, tk_module *model,
                                        tk__wav2vec2_settings *settings) {
    tk_module *encoder = tk_sequential(tk, NULL, 0);
    int width = 0;
    settings->frame_samples = 1;
    settings->frame_step = 1;
    for (int i = 0; i < TK__MOST_WAVE_CONVS && !tk_failed(tk); i++) {
        int given = (settings->conv_widths[i] > 0) + (settings->conv_kernels[i] > 0) +
                    (settings->conv_strides[i] > 0);
        if ((given == 0 && i > 0) ||
            !tk__check(tk, given == 3, TK_ERR_FORMAT,
                       "conv_dim, conv_kernel and conv_stride must be equally long, and not empty"))
            break;
        width = settings->conv_widths[i];
        settings->frame_samples += (settings->conv_kernels[i] - 1) * settings->frame_step;
        settings->frame_step *= settings->conv_strides[i];
        tk__check_range(tk, "the product of conv_stride", (double)settings->frame_step, 1, 1 << 30);
        tk__append_layer(encoder, tk__new_wave_layer(tk, settings, i));
    }
    tk__add_part(model, "feature_encoder", encoder);
    return width;
}

// Frames [B, T, width] -> their positions. The weight is magnitude * direction / |direction|, with
// one norm for each tap.
TK__PRIVATE tk_tensor tk__position_conv_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    const tk__conv_options *options = (const tk__conv_options *)self->settings;
    tk_tensor direction = tk_weight(self, "direction");
    tk_reduce_desc for_each_tap = {TK_AXES(0, 1), true};
    tk_tensor norms = tk_sqrt(tk, tk_sum(tk, tk_mul(tk, direction, direction), &for_each_tap));
    tk_tensor weight = tk_mul(tk, direction, tk_div(tk, tk_weight(self, "magnitude"), norms));
    tk_shape shape = tk_shape_of(tk, x);
    x = tk_reshape(tk, x, TK_SHAPE(shape.dims[0], 1, -1, shape.dims[2]));
    x = tk__convolve_row(tk, tk__frames_to_row(tk, x), weight, tk_weight(self, "bias"), *options,
                         tk__no_epilogue);
    x = tk_reshape(tk, tk__row_to_frames(tk, x), TK_SHAPE(shape.dims[0], -1, shape.dims[2]));
    bool has_extra_frame = tk_shape_of(tk, direction).dims[2] % 2 == 0;
    return tk__forward_child(self, "activation",
                             has_extra_frame ? tk_slice(tk, x, 1, 0, -1, 1) : x);
}

TK__PRIVATE tk_module *tk__new_position_conv(tk_context *tk,
                                             const tk__wav2vec2_settings *settings) {
    int width = settings->block.width;
    int kernel = settings->position_kernel;
    int groups = settings->position_groups;
    if (!tk__check(tk, groups > 0 && width % groups == 0, TK_ERR_FORMAT,
                   "a hidden_size of %d does not divide into %d num_conv_pos_embedding_groups",
                   width, groups))
        return NULL;
    tk__conv_options options = tk__conv1d_options(1, kernel / 2, 1, groups, NULL);
    tk_module *layer =
        tk__new_layer(tk, "PositionalConv", tk__position_conv_forward, &options, sizeof options);
    tk__attach_weight(layer, "magnitude", tk__full(tk, TK_SHAPE(1, 1, kernel), 1), true);
    tk__tensor *direction = tk__full(tk, TK_SHAPE(width, width / groups, kernel), 1);
    if (direction)
        direction->layout = TK__FILTER;
    tk__attach_weight(layer, "direction", direction, true);
    tk__attach_weight(layer, "bias", tk__full(tk, TK_SHAPE(width), 0), true);
    tk__add_part(layer, "activation", tk_activation_layer(tk, settings->conv_activation));
    return tk__finish_module(tk, layer);
}

// How many of a row's `length` entries are real. `mask` may be NULL.
TK__PRIVATE int64_t tk__count_real(const int32_t *mask, int64_t row, int64_t length) {
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++)
        count += !mask || mask[row * length + i];
    return count;
}

// Integers [rows, length] that are 1 within random spans, which start at different places and stay
// clear of the padding. The number of spans is rounded at random.
TK__PRIVATE tk_tensor tk__random_spans(tk_context *tk, const tk__span_masking *spans, int64_t rows,
                                       int64_t length, const int32_t *mask) {
    tk__tensor *chosen = tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(rows, length), TK__ROW_MAJOR);
    if (!chosen)
        return TK_NO_TENSOR;
    int32_t *marks = (int32_t *)memset(chosen->data, 0, (size_t)(rows * length) * sizeof(int32_t));
    uint64_t key = tk__next_key(tk, TK__STREAM_OPS);
    for (int64_t row = 0; row < rows; row++) {
        int64_t real = tk__count_real(mask, row, length);
        int64_t starts = real - spans->length + 1;
        int64_t count = (int64_t)(spans->share * (double)real / spans->length +
                                  (double)tk__random_uniform(key, row));
        count = tk__min(tk__max(count, spans->fewest), tk__min(length / spans->length, starts));
        for (int64_t span = 0; span < count; span++) {
            int64_t start = tk__permuted(tk__subkey(key, (uint64_t)row), span, starts);
            for (int i = 0; i < spans->length; i++)
                marks[row * length + start + i] = 1;
        }
    }
    return chosen->handle;
}

// SpecAugment on frames [B, T, width]: spans of time become a learned vector, and spans of
// features zero.
TK__PRIVATE tk_tensor tk__mask_spans(tk_context *tk, tk_module *model, tk_tensor x,
                                     tk_tensor frame_mask) {
    const tk__wav2vec2_settings *settings = (const tk__wav2vec2_settings *)model->settings;
    if (!settings->masks_spans || !tk_is_training(model))
        return x;
    tk_shape shape = tk_shape_of(tk, x);
    int64_t rows = shape.dims[0];
    if (settings->time_spans.share > 0) {
        const int32_t *real = tk_exists(tk, frame_mask) ? tk_ints(tk, frame_mask) : NULL;
        tk_tensor chosen = tk__random_spans(tk, &settings->time_spans, rows, shape.dims[1], real);
        x = tk_where(tk, tk_reshape(tk, chosen, TK_SHAPE(rows, shape.dims[1], 1)),
                     tk_weight(model, "masked_frame"), x);
    }
    if (settings->feature_spans.share > 0) {
        tk_tensor chosen =
            tk__random_spans(tk, &settings->feature_spans, rows, shape.dims[2], NULL);
        x = tk_where(tk, tk_reshape(tk, chosen, TK_SHAPE(rows, 1, shape.dims[2])),
                     tk_full(tk, TK_SHAPE(1), 0), x);
    }
    return x;
}
