// The registry's entries for "Sequential", and for the layers of its list. Saved models
// use these names, so they must never change.
#pragma once

#include "api/group_norm.h"
#include "api/image_layers.h"
#include "api/layers.h"
#include "api/norm_layers.h"
#include "api/recurrent_layers.h"
#include "api/transformer.h"
#include "base/object.h"
#include "config/tables/models.h"

#define TK__LONGEST_SEQUENCE 1024

typedef struct tk__sequence_config {
    tk_module *layers[TK__LONGEST_SEQUENCE];
    const char *names[TK__LONGEST_SEQUENCE];
} tk__sequence_config;

// For the constructors that take one value in place of a desc. That value is also their recipe.
typedef union tk__layer_config {
    tk_optional probability;
    tk_optional axis;
    tk_activation function;
} tk__layer_config;

static const tk_field tk__sequential_fields[] = {
    TK_OBJECT_FIELD(tk__sequence_config, layers, "layer|model", "run in this order"),
    TK_FIELD(tk__sequence_config, names, TEXT, "of the layers; default 0, 1 and so on"),
    TK_END_FIELDS,
};

static const tk_field tk__activation_layer_fields[] = {
    TK_CHOICE_FIELD(tk__layer_config, function, TK__ACTIVATION_NAMES, "default relu"),
    TK_END_FIELDS,
};

static const tk_field tk__dropout_layer_fields[] = {
    TK_RANGE_FIELD(tk__layer_config, probability, OPTIONAL, 0, 1, "of each value; default 0.5"),
    TK_END_FIELDS,
};

static const tk_field tk__softmax_layer_fields[] = {
    TK_RANGE_FIELD(tk__layer_config, axis, OPTIONAL, -TK_MAX_RANK, TK_MAX_RANK, "default -1"),
    TK_END_FIELDS,
};

static const tk_field tk__linear_layer_fields[] = {
    TK_FIELD(tk_linear_layer_desc, inputs, INT, "the width before"),
    TK_FIELD(tk_linear_layer_desc, outputs, INT, "the width after"),
    TK_FIELD(tk_linear_layer_desc, no_bias, BOOL, "leave out the bias"),
    TK_END_FIELDS,
};

// The reader knows these by their range: see tk__is_padding_pair.
#define TK__PADDING_FIELD(desc, member, help)                                                      \
    TK_RANGE_FIELD(desc, member, INT, TK_NO_PADDING, 65536, help)

#define TK__CONV_FIELDS(desc)                                                                      \
    TK_FIELD(desc, inputs, INT, "the channels before"),                                            \
        TK_FIELD(desc, outputs, INT, "the channels after"),                                        \
        TK_FIELD(desc, kernel, INT, "one number, or one for each axis; default 3"),                \
        TK_FIELD(desc, stride, INT, "default 1"),                                                  \
        TK__PADDING_FIELD(desc, padding, "on each side"),                                          \
        TK_FIELD(desc, no_bias, BOOL, "leave out the bias"),                                       \
        TK_FIELD(desc, dilation, INT, "default 1"), TK_FIELD(desc, groups, INT, "default 1")

static const tk_field tk__conv1d_layer_fields[] = {
    TK__CONV_FIELDS(tk_conv1d_layer_desc),
    TK_END_FIELDS,
};

static const tk_field tk__conv2d_layer_fields[] = {
    TK__CONV_FIELDS(tk_conv2d_layer_desc),
    TK_END_FIELDS,
};

static const tk_field tk__conv_transpose1d_layer_fields[] = {
    TK__CONV_FIELDS(tk_conv_transpose1d_layer_desc),
    TK__PADDING_FIELD(tk_conv_transpose1d_layer_desc, output_padding, "added to the far end"),
    TK_END_FIELDS,
};

static const tk_field tk__conv_transpose2d_layer_fields[] = {
    TK__CONV_FIELDS(tk_conv_transpose2d_layer_desc),
    TK__PADDING_FIELD(tk_conv_transpose2d_layer_desc, output_padding, "added to the far end"),
    TK_END_FIELDS,
};

static const tk_field tk__pool2d_fields[] = {
    TK_FIELD(tk_pool2d_desc, kernel, INT, "one number or two; default 2"),
    TK_FIELD(tk_pool2d_desc, stride, INT, "default: the kernel"),
    TK__PADDING_FIELD(tk_pool2d_desc, padding, "at most half the kernel"),
    TK_FIELD(tk_pool2d_desc, exclude_padding, BOOL, "from averages"),
    TK_END_FIELDS,
};

static const tk_field tk__batch_norm_layer_fields[] = {
    TK_FIELD(tk_batch_norm_layer_desc, channels, INT, "the size of the second axis"),
    TK_FIELD(tk_batch_norm_layer_desc, momentum, OPTIONAL, "default 0.1"),
    TK_FIELD(tk_batch_norm_layer_desc, epsilon, DOUBLE, "default 1e-5"),
    TK_END_FIELDS,
};

static const tk_field tk__norm_layer_fields[] = {
    TK_FIELD(tk_norm_layer_desc, width, INT, "the size of the last axis"),
    TK_FIELD(tk_norm_layer_desc, epsilon, DOUBLE, "default 1e-5"),
    TK_FIELD(tk_norm_layer_desc, no_bias, BOOL, "leave out the bias"),
    TK_END_FIELDS,
};

static const tk_field tk__adaptive_pool2d_fields[] = {
    TK_FIELD(tk_adaptive_pool2d_desc, size, INT, "of the output; default 1"),
    TK_END_FIELDS,
};

static const tk_field tk__upsample2d_fields[] = {
    TK_FIELD(tk_upsample2d_desc, size, INT, "of the output"),
    TK_FIELD(tk_upsample2d_desc, scale, INT, "in place of a size; default 2"),
    TK_CHOICE_FIELD(tk_upsample2d_desc, mode, "nearest|bilinear", "default nearest"),
    TK_FIELD(tk_upsample2d_desc, align_corners, BOOL, "bilinear only"),
    TK_END_FIELDS,
};

static const tk_field tk__group_norm_layer_fields[] = {
    TK_FIELD(tk_group_norm_layer_desc, groups, INT, "default 1"),
    TK_FIELD(tk_group_norm_layer_desc, channels, INT, "the size of the second axis"),
    TK_FIELD(tk_group_norm_layer_desc, epsilon, DOUBLE, "default 1e-5"),
    TK_END_FIELDS,
};

static const tk_field tk__embedding_layer_fields[] = {
    TK_FIELD(tk_embedding_layer_desc, count, INT, "of different ids"),
    TK_FIELD(tk_embedding_layer_desc, width, INT, "of each row"),
    TK_FIELD(tk_embedding_layer_desc, padding_id, OPTIONAL, "a row that is not trained"),
    TK_FIELD(tk_embedding_layer_desc, deviation, FLOAT, "of the initial values; default 1"),
    TK_END_FIELDS,
};

static const tk_field tk__recurrent_layer_fields[] = {
    TK_FIELD(tk_recurrent_layer_desc, inputs, INT, "the width of each step"),
    TK_FIELD(tk_recurrent_layer_desc, hidden, INT, "the width of the state"),
    TK_FIELD(tk_recurrent_layer_desc, layers, INT, "stacked; default 1"),
    TK_FIELD(tk_recurrent_layer_desc, dropout, FLOAT, "between the layers"),
    TK_FIELD(tk_recurrent_layer_desc, bidirectional, BOOL, "also run backwards"),
    TK_FIELD(tk_recurrent_layer_desc, no_bias, BOOL, "leave out the bias"),
    TK_END_FIELDS,
};

static const tk_field tk__transformer_block_fields[] = {
    TK_FIELD(tk_transformer_block_desc, width, INT, "of each token"),
    TK_FIELD(tk_transformer_block_desc, heads, INT, "default 1"),
    TK_FIELD(tk_transformer_block_desc, key_heads, INT, "default: heads"),
    TK_FIELD(tk_transformer_block_desc, head_width, INT, "default: width / heads"),
    TK_FIELD(tk_transformer_block_desc, hidden, INT, "default 4 * width"),
    TK_CHOICE_FIELD(tk_transformer_block_desc, activation, TK__ACTIVATION_NAMES, "default relu"),
    TK_FIELD(tk_transformer_block_desc, gated, BOOL, "as in Llama"),
    TK_FIELD(tk_transformer_block_desc, rms_norm, BOOL, "instead of layer norm"),
    TK_FIELD(tk_transformer_block_desc, post_norm, BOOL, "as in BERT"),
    TK_FIELD(tk_transformer_block_desc, epsilon, DOUBLE, "default 1e-5"),
    TK_FIELD(tk_transformer_block_desc, no_bias, BOOL, "leave out the bias"),
    TK_FIELD(tk_transformer_block_desc, causal, BOOL, "see no later token"),
    TK_FIELD(tk_transformer_block_desc, rotary_base, DOUBLE, "turns on rotary positions"),
    TK_FIELD(tk_transformer_block_desc, attention_scale, DOUBLE, "default 1 / sqrt(head_width)"),
    TK_FIELD(tk_transformer_block_desc, cross_attention, BOOL, "also attend to a memory"),
    TK_FIELD(tk_transformer_block_desc, dropout, FLOAT, "on what each part adds"),
    TK_FIELD(tk_transformer_block_desc, attention_dropout, FLOAT, "on the attention weights"),
    TK_FIELD(tk_transformer_block_desc, hidden_dropout, FLOAT, "after the activation"),
    TK_END_FIELDS,
};

TK__PRIVATE void *tk__make_sequential(tk_context *tk, const void *desc, void *user) {
    const tk__sequence_config *config = (const tk__sequence_config *)desc;
    tk_module *sequence = tk_sequential(tk, NULL, 0);
    (void)user;
    for (int i = 0; i < TK__LONGEST_SEQUENCE && (config->layers[i] || config->names[i]); i++)
        tk_add_child(sequence, tk__text_or(config->names[i], tk__format("%d", i).text),
                     config->layers[i]);
    return tk__finish_object(tk, sequence);
}

TK__PRIVATE void *tk__make_activation_layer(tk_context *tk, const void *desc, void *user) {
    (void)user;
    return tk_activation_layer(tk, ((const tk__layer_config *)desc)->function);
}

TK__PRIVATE void *tk__make_dropout_layer(tk_context *tk, const void *desc, void *user) {
    tk_optional probability = ((const tk__layer_config *)desc)->probability;
    (void)user;
    return tk_dropout_layer(tk, (float)tk__optional_or(probability, 0.5));
}

TK__PRIVATE void *tk__make_softmax_layer(tk_context *tk, const void *desc, void *user) {
    double axis = tk__optional_or(((const tk__layer_config *)desc)->axis, -1);
    (void)user;
    if (axis != floor(axis))
        tk__raise(tk, TK_ERR_ARGUMENT, "the axis must be a whole number");
    return tk_softmax_layer(tk, (int)axis);
}

TK__MAKER(linear_layer, tk_linear_layer_desc)
TK__MAKER(conv2d_layer, tk_conv2d_layer_desc)
TK__MAKER(max_pool2d_layer, tk_pool2d_desc)
TK__MAKER(avg_pool2d_layer, tk_pool2d_desc)
TK__MAKER(batch_norm_layer, tk_batch_norm_layer_desc)
TK__MAKER(layer_norm_layer, tk_norm_layer_desc)
TK__MAKER(conv1d_layer, tk_conv1d_layer_desc)
TK__MAKER(conv_transpose1d_layer, tk_conv_transpose1d_layer_desc)
TK__MAKER(conv_transpose2d_layer, tk_conv_transpose2d_layer_desc)
TK__MAKER(adaptive_max_pool2d_layer, tk_adaptive_pool2d_desc)
TK__MAKER(adaptive_avg_pool2d_layer, tk_adaptive_pool2d_desc)
TK__MAKER(upsample2d_layer, tk_upsample2d_desc)
TK__MAKER(group_norm_layer, tk_group_norm_layer_desc)
TK__MAKER(rms_norm_layer, tk_norm_layer_desc)
TK__MAKER(embedding_layer, tk_embedding_layer_desc)
TK__MAKER(lstm_layer, tk_recurrent_layer_desc)
TK__MAKER(gru_layer, tk_recurrent_layer_desc)
TK__MAKER(transformer_block, tk_transformer_block_desc)
TK__PLAIN_MAKER(global_avg_pool_layer)
TK__PLAIN_MAKER(flatten_layer)

static TK__UNUSED const tk_registration tk__layers_entries[] = {
    TK__ENTRY("model", "Sequential", sequential, tk__sequence_config, tk__sequential_fields,
              "a list of layers", "{\"layers\": [\"Flatten\", \"ReLU\"]}"),
    TK__ENTRY("layer", "Linear", linear_layer, tk_linear_layer_desc, tk__linear_layer_fields,
              "a matrix and a bias", "{\"inputs\": 10, \"outputs\": 10}"),
    TK__ENTRY("layer", "Activation|ReLU", activation_layer, tk__layer_config,
              tk__activation_layer_fields, "a function of each value", NULL),
    TK__ENTRY("layer", "Dropout", dropout_layer, tk__layer_config, tk__dropout_layer_fields,
              "zeroes values at random in training", NULL),
    TK__ENTRY("layer", "Conv2d", conv2d_layer, tk_conv2d_layer_desc, tk__conv2d_layer_fields,
              "a convolution of images", "{\"inputs\": 3, \"outputs\": 8}"),
    TK__ENTRY("layer", "MaxPool2d", max_pool2d_layer, tk_pool2d_desc, tk__pool2d_fields,
              "the largest value of each window", NULL),
    TK__ENTRY("layer", "AvgPool2d", avg_pool2d_layer, tk_pool2d_desc, tk__pool2d_fields,
              "the mean of each window", NULL),
    TK__ENTRY("layer", "BatchNorm", batch_norm_layer, tk_batch_norm_layer_desc,
              tk__batch_norm_layer_fields, "normalises each channel", "{\"channels\": 8}"),
    TK__ENTRY("layer", "LayerNorm", layer_norm_layer, tk_norm_layer_desc, tk__norm_layer_fields,
              "normalises the last axis", "{\"width\": 8}"),
    TK__ENTRY("layer", "Conv1d", conv1d_layer, tk_conv1d_layer_desc, tk__conv1d_layer_fields,
              "a convolution of sequences", "{\"inputs\": 3, \"outputs\": 8}"),
    TK__ENTRY("layer", "ConvTranspose1d", conv_transpose1d_layer, tk_conv_transpose1d_layer_desc,
              tk__conv_transpose1d_layer_fields, "its transpose",
              "{\"inputs\": 3, \"outputs\": 8}"),
    TK__ENTRY("layer", "ConvTranspose2d", conv_transpose2d_layer, tk_conv_transpose2d_layer_desc,
              tk__conv_transpose2d_layer_fields, "the same for images",
              "{\"inputs\": 3, \"outputs\": 8}"),
    TK__ENTRY("layer", "AdaptiveMaxPool2d", adaptive_max_pool2d_layer, tk_adaptive_pool2d_desc,
              tk__adaptive_pool2d_fields, "max pooling to a given size", NULL),
    TK__ENTRY("layer", "AdaptiveAvgPool2d", adaptive_avg_pool2d_layer, tk_adaptive_pool2d_desc,
              tk__adaptive_pool2d_fields, "average pooling to a given size", NULL),
    TK__ENTRY("layer", "Upsample", upsample2d_layer, tk_upsample2d_desc, tk__upsample2d_fields,
              "resizes images", NULL),
    TK__ENTRY("layer", "GroupNorm", group_norm_layer, tk_group_norm_layer_desc,
              tk__group_norm_layer_fields, "normalises groups of channels", "{\"channels\": 8}"),
    TK__ENTRY("layer", "RMSNorm", rms_norm_layer, tk_norm_layer_desc, tk__norm_layer_fields,
              "scales the last axis", "{\"width\": 8}"),
    TK__ENTRY("layer", "Embedding", embedding_layer, tk_embedding_layer_desc,
              tk__embedding_layer_fields, "a row for each id", "{\"count\": 10, \"width\": 8}"),
    TK__ENTRY("layer", "LSTM", lstm_layer, tk_recurrent_layer_desc, tk__recurrent_layer_fields,
              "a recurrent layer", "{\"inputs\": 3, \"hidden\": 8}"),
    TK__ENTRY("layer", "GRU", gru_layer, tk_recurrent_layer_desc, tk__recurrent_layer_fields,
              "a lighter one", "{\"inputs\": 3, \"hidden\": 8}"),
    TK__ENTRY("layer", "TransformerBlock", transformer_block, tk_transformer_block_desc,
              tk__transformer_block_fields, "attention and a feed-forward network",
              "{\"width\": 8}"),
    TK__ENTRY("layer", "Softmax", softmax_layer, tk__layer_config, tk__softmax_layer_fields,
              "probabilities along an axis", NULL),
    TK__PLAIN_ENTRY("layer", "GlobalAvgPool", global_avg_pool_layer, "the mean of each channel"),
    TK__PLAIN_ENTRY("layer", "Flatten", flatten_layer, "makes each sample one row"),
    TK__END_ENTRIES,
};
