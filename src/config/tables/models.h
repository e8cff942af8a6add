// The registry's entries for the ready-made models.
#pragma once

#include "api/models.h"
#include "config/tables/entry.h"

#define TK__ACTIVATION_NAMES "relu|sigmoid|tanh|gelu|gelu_tanh|silu|relu6|leaky_relu"

static const tk_field tk__mlp_fields[] = {
    TK_FIELD(tk_mlp_desc, inputs, INT, "values in a sample"),
    TK_POSITIVE_FIELD(tk_mlp_desc, hidden, INT, "the widths of the hidden layers"),
    TK_FIELD(tk_mlp_desc, outputs, INT, "classes, or values to predict"),
    TK_CHOICE_FIELD(tk_mlp_desc, activation, TK__ACTIVATION_NAMES, "default relu"),
    TK_FIELD(tk_mlp_desc, dropout, FLOAT, "after each activation"),
    TK_END_FIELDS,
};

static const tk_field tk__cnn_fields[] = {
    TK_FIELD(tk_cnn_desc, image, SHAPE, "channels, height and width"),
    TK_POSITIVE_FIELD(tk_cnn_desc, channels, INT, "of each stage; default [32 64]"),
    TK_FIELD(tk_cnn_desc, hidden, INT, "the classifier's width; default 128"),
    TK_FIELD(tk_cnn_desc, outputs, INT, "classes"),
    TK_FIELD(tk_cnn_desc, dropout, FLOAT, "before the last layer"),
    TK_END_FIELDS,
};

static const tk_field tk__simple_model_fields[] = {
    TK_FIELD(tk_simple_model_desc, features, INT, "default 1"),
    TK_FIELD(tk_simple_model_desc, hidden, INT, "default 8"),
    TK_FIELD(tk_simple_model_desc, classes, INT, "default 2"),
    TK_END_FIELDS,
};

static const tk_field tk__simple_conv_model_fields[] = {
    TK_FIELD(tk_simple_conv_model_desc, channels, INT, "of the images; default 3"),
    TK_FIELD(tk_simple_conv_model_desc, classes, INT, "default 2"),
    TK_END_FIELDS,
};

static const tk_field tk__resnet_fields[] = {
    TK_FIELD(tk_resnet_desc, depth, INT, "18 (the default), 34, 50, 101 or 152"),
    TK_FIELD(tk_resnet_desc, channels, INT, "of the images; default 3"),
    TK_FIELD(tk_resnet_desc, width, INT, "the channels of the first stage; default 64"),
    TK_FIELD(tk_resnet_desc, outputs, INT, "classes"),
    TK_END_FIELDS,
};

static const tk_field tk__gpt_fields[] = {
    TK_FIELD(tk_gpt_desc, vocabulary, INT, "the number of token ids"),
    TK_FIELD(tk_gpt_desc, positions, INT, "the longest sequence"),
    TK_FIELD(tk_gpt_desc, layers, INT, "transformer blocks"),
    TK_FIELD(tk_gpt_desc, width, INT, "of the embeddings"),
    TK_FIELD(tk_gpt_desc, heads, INT, "of attention; default 1"),
    TK_FIELD(tk_gpt_desc, dropout, FLOAT, "its probability"),
    TK_END_FIELDS,
};

TK__MAKER(mlp, tk_mlp_desc)
TK__MAKER(cnn, tk_cnn_desc)
TK__MAKER(simple_model, tk_simple_model_desc)
TK__MAKER(simple_conv_model, tk_simple_conv_model_desc)
TK__MAKER(resnet, tk_resnet_desc)
TK__MAKER(gpt, tk_gpt_desc)

static TK__UNUSED const tk_registration tk__models_entries[] = {
    TK__ENTRY("model", "MLP", mlp, tk_mlp_desc, tk__mlp_fields, "linear layers and activations",
              "{\"inputs\": 10, \"outputs\": 10}"),
    TK__ENTRY("model", "CNN", cnn, tk_cnn_desc, tk__cnn_fields, "a small image classifier",
              "{\"image\": [1, 28, 28], \"outputs\": 10}"),
    TK__ENTRY("model", "SimpleModel", simple_model, tk_simple_model_desc, tk__simple_model_fields,
              "a tiny model for testing a pipeline", NULL),
    TK__ENTRY("model", "SimpleConvModel", simple_conv_model, tk_simple_conv_model_desc,
              tk__simple_conv_model_fields, "the same with convolutions", NULL),
    TK__ENTRY("model", "ResNet", resnet, tk_resnet_desc, tk__resnet_fields,
              "a residual network for images", "{\"outputs\": 10}"),
    TK__ENTRY("model", "GPT", gpt, tk_gpt_desc, tk__gpt_fields, "a language model like GPT-2",
              "{\"vocabulary\": 256, \"positions\": 64, \"layers\": 2, \"width\": 32}"),
    TK__END_ENTRIES,
};
