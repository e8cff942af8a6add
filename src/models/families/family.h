// A family of pretrained models, as a description: its config keys, the names of its weights, and
// how it is put together from the shared blocks.
#pragma once

#include "api/pretrained.h"
#include "nn/decoding.h"
#include "nn/kept_files.h"
#include "nn/transformer.h"

typedef enum tk__problem_type {
    TK__PROBLEM_BY_TARGET, // one label is regression; float targets are several labels
    TK__PROBLEM_REGRESSION,
    TK__PROBLEM_SINGLE_LABEL,
    TK__PROBLEM_MULTI_LABEL
} tk__problem_type;

// The settings of every family's model start with this, which the loader fills in.
typedef struct tk__pretrained_settings {
    const struct tk__family *family;
    tk_head head;
    int labels;
    tk__problem_type problem_type;
    bool ties_embeddings;     // "tie_word_embeddings"
    double initializer_range; // the deviation of new weights; default 0.02
    char source[400];         // the checkpoint's name, for adapters; empty if there is none
} tk__pretrained_settings;

typedef enum tk__stored_as {
    TK__AS_IT_IS,
    TK__TRANSPOSED,
    // The first, second and last third along the last axis, transposed if it is a matrix.
    TK__FIRST_THIRD,
    TK__SECOND_THIRD,
    TK__LAST_THIRD,
    TK__IGNORED // `theirs` may be in a file, and is not worth a remark
} tk__stored_as;

// Both are the dotted name of a weight, or of a module and then stand for all within it. Each #
// is a number, the same on both sides. The first row that matches counts.
typedef struct tk__weight_name {
    const char *ours;
    // With any older names after bars. A leading ~ is the family's prefix, which a model without a
    // head goes without.
    const char *theirs;
    tk__stored_as form;
} tk__weight_name;

typedef struct tk__family {
    const char *model_type;   // "bert"
    const char *class_prefix; // "Bert", as in "BertForMaskedLM"
    const char *prefix;       // "bert."
    size_t settings_size;
    // From config.json to the settings. Other keys are passed over, and so is a null, which leaves
    // zero. Numbers, booleans, choices and lists only: the settings are plain data. A group is an
    // object with more such keys, whose offsets also count from the start of the settings.
    const tk_field *keys;
    const char *defaults; // a JSON object: what transformers takes for a key that is left out
    const char *fixed;    // a JSON object: options that are implemented for this value only
    const tk__weight_name *names; // ending with NULLs
    // Checks the settings, adds the parts, ties weights, and sets forward_batch, loss and language.
    void (*build)(tk_context *tk, tk_module *model);
    // Optional: gives a weight that is not in the checkpoint its first values. False leaves it to
    // the usual rule: normal matrices and filters, zero biases, and norms that change nothing.
    bool (*initialize)(tk_context *tk, tk_module *model, const char *name, tk__tensor *weight);
} tk__family;

// Hugging Face's names for the values of tk_activation, for a TK_FIELD_CHOICE.
#define TK__ACTIVATION_CHOICES "relu|sigmoid|tanh|gelu|gelu_new|silu|relu6|leaky_relu"

#define TK__CONFIG_CHOICE(settings, names, member, choices)                                        \
    TK__FIELD(names, settings, member, TK_FIELD_CHOICE, NULL, choices, NULL, 0, 0)

// The usual keys for the size of a transformer, whose settings have a `block` and its `layers`.
// clang-format off
#define TK__CONFIG_SIZE(settings, name, member, most) \
    TK__FIELD(name, settings, member, TK_FIELD_INT, NULL, NULL, NULL, 1, most)
#define TK__CONFIG_BLOCK_KEYS(settings) \
    TK__CONFIG_SIZE(settings, "hidden_size", block.width, 1 << 20), \
    TK__CONFIG_SIZE(settings, "num_hidden_layers", layers, 1000), \
    TK__CONFIG_SIZE(settings, "num_attention_heads", block.heads, 1 << 20), \
    TK__CONFIG_SIZE(settings, "intermediate_size", block.hidden, 1 << 24), \
    TK__CONFIG_CHOICE(settings, "hidden_act", block.activation, TK__ACTIVATION_CHOICES)
// clang-format on
