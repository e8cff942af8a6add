// The registry's entries for "Sequential", and for the common layers of its list.
#pragma once

#include "api/image_layers.h"
#include "api/layers.h"
#include "api/norm_layers.h"
#include "config/tables/models.h"

// For the constructors that take no desc.
typedef struct tk__layer_config {
    tk_module *layers[128];
    tk_activation function;
    tk_optional probability;
} tk__layer_config;

static const tk_field tk__sequential_fields[] = {
    TK_OBJECT_FIELD(tk__layer_config, layers, "layer|model", "run in this order"),
    TK_END_FIELDS,
};

static const tk_field tk__activation_layer_fields[] = {
    TK_CHOICE_FIELD(tk__layer_config, function, TK__ACTIVATION_CHOICES, "default relu"),
    TK_END_FIELDS,
};

static const tk_field tk__dropout_layer_fields[] = {
    TK_RANGE_FIELD(tk__layer_config, probability, OPTIONAL, 0, 1, "of each value; default 0.5"),
    TK_END_FIELDS,
};

static const tk_field tk__linear_layer_fields[] = {
    TK_FIELD(tk_linear_layer_desc, inputs, INT, "the width before"),
    TK_FIELD(tk_linear_layer_desc, outputs, INT, "the width after"),
    TK_FIELD(tk_linear_layer_desc, no_bias, BOOL, "leave out the bias"),
    TK_END_FIELDS,
};

static const tk_field tk__conv2d_layer_fields[] = {
    TK_FIELD(tk_conv2d_layer_desc, inputs, INT, "the channels before"),
    TK_FIELD(tk_conv2d_layer_desc, outputs, INT, "the channels after"),
    TK_FIELD(tk_conv2d_layer_desc, kernel, INT, "one number or two; default 3"),
    TK_FIELD(tk_conv2d_layer_desc, stride, INT, "default 1"),
    TK_FIELD(tk_conv2d_layer_desc, padding, INT, "zeros on each side"),
    TK_FIELD(tk_conv2d_layer_desc, no_bias, BOOL, "leave out the bias"),
    TK_FIELD(tk_conv2d_layer_desc, dilation, INT, "default 1"),
    TK_FIELD(tk_conv2d_layer_desc, groups, INT, "default 1"),
    TK_END_FIELDS,
};

static const tk_field tk__pool2d_fields[] = {
    TK_FIELD(tk_pool2d_desc, kernel, INT, "one number or two; default 2"),
    TK_FIELD(tk_pool2d_desc, stride, INT, "default: the kernel"),
    TK_FIELD(tk_pool2d_desc, padding, INT, "at most half the kernel"),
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

TK__PRIVATE void *tk__make_sequential(tk_context *tk, const void *desc, void *user) {
    const tk__layer_config *config = (const tk__layer_config *)desc;
    int count = 0;
    (void)user;
    while (count < TK__COUNT_OF(config->layers) && config->layers[count])
        count++;
    return tk_sequential(tk, config->layers, count);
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

TK__MAKER(linear_layer, tk_linear_layer_desc)
TK__MAKER(conv2d_layer, tk_conv2d_layer_desc)
TK__MAKER(max_pool2d_layer, tk_pool2d_desc)
TK__MAKER(avg_pool2d_layer, tk_pool2d_desc)
TK__MAKER(batch_norm_layer, tk_batch_norm_layer_desc)
TK__MAKER(layer_norm_layer, tk_norm_layer_desc)
TK__PLAIN_MAKER(global_avg_pool_layer)
TK__PLAIN_MAKER(flatten_layer)

static TK__UNUSED const tk_registration tk__layers_entries[] = {
    TK__ENTRY("model", "Sequential", sequential, tk__layer_config, tk__sequential_fields,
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
    TK__PLAIN_ENTRY("layer", "GlobalAvgPool", global_avg_pool_layer, "the mean of each channel"),
    TK__PLAIN_ENTRY("layer", "Flatten", flatten_layer, "makes each sample one row"),
    TK__END_ENTRIES,
};
