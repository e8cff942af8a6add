// Hugging Face's ResNet, from the blocks of tk_resnet.
#pragma once

#include "models/families/heads.h"
#include "models/resnet.h"

#define TK__MOST_RESNET_STAGES 8

typedef struct tk__resnet_settings {
    tk__pretrained_settings base;
    int channels;
    int stem_width;
    int widths[TK__MOST_RESNET_STAGES]; // that each stage gives; zero past the last
    int depths[TK__MOST_RESNET_STAGES];
    int is_bottleneck;
    bool strides_in_first_stage;
    bool strides_in_first_conv;
} tk__resnet_settings;

#define TK__RESNET_KEY(name, member, type, low, high)                                              \
    TK__FIELD(name, tk__resnet_settings, member, TK_FIELD_##type, NULL, NULL, NULL, low, high)

static const tk_field tk__resnet_keys[] = {
    TK__RESNET_KEY("num_channels", channels, INT, 1, 65535),
    TK__RESNET_KEY("embedding_size", stem_width, INT, 1, 65536),
    TK__RESNET_KEY("hidden_sizes", widths, INT, 1, 65536),
    TK__RESNET_KEY("depths", depths, INT, 1, 1000),
    TK__CONFIG_CHOICE(tk__resnet_settings, "layer_type", is_bottleneck, "basic|bottleneck"),
    TK__RESNET_KEY("downsample_in_first_stage", strides_in_first_stage, BOOL, 0, 0),
    TK__RESNET_KEY("downsample_in_bottleneck", strides_in_first_conv, BOOL, 0, 0),
    TK_END_FIELDS,
};

static const tk__weight_name tk__resnet_names[] = {
    {"stem.conv1", "~embedder.embedder.convolution", TK__AS_IT_IS},
    {"stem.bn1", "~embedder.embedder.normalization", TK__AS_IT_IS},
    {"stages.#.#.conv1", "~encoder.stages.#.layers.#.layer.0.convolution", TK__AS_IT_IS},
    {"stages.#.#.bn1", "~encoder.stages.#.layers.#.layer.0.normalization", TK__AS_IT_IS},
    {"stages.#.#.conv2", "~encoder.stages.#.layers.#.layer.1.convolution", TK__AS_IT_IS},
    {"stages.#.#.bn2", "~encoder.stages.#.layers.#.layer.1.normalization", TK__AS_IT_IS},
    {"stages.#.#.conv3", "~encoder.stages.#.layers.#.layer.2.convolution", TK__AS_IT_IS},
    {"stages.#.#.bn3", "~encoder.stages.#.layers.#.layer.2.normalization", TK__AS_IT_IS},
    {"stages.#.#.downsample.0", "~encoder.stages.#.layers.#.shortcut.convolution", TK__AS_IT_IS},
    {"stages.#.#.downsample.1", "~encoder.stages.#.layers.#.shortcut.normalization", TK__AS_IT_IS},
    {"classifier", "classifier.1", TK__AS_IT_IS},
    {NULL, NULL, TK__AS_IT_IS},
};

TK__PRIVATE void tk__resnet_family_forward(tk_context *tk, tk_module *self, const tk_batch *batch,
                                           tk_batch *outputs) {
    tk_tensor x = tk__forward_child(self, "stem", tk_get(tk, batch, "input"));
    x = tk__forward_child(self, "stages", x);
    tk_tensor pooled = tk__forward_child(self, "pooler", x);
    if (((const tk__pretrained_settings *)self->settings)->head != TK_HEAD_NONE) {
        tk__note_problem_type(tk, self, batch);
        tk_put(tk, outputs, "output", tk__forward_child(self, "classifier", pooled));
        return;
    }
    tk_put(tk, outputs, "output", x);
    tk_put(tk, outputs, "pooled", pooled);
}

TK__PRIVATE tk_module *tk__new_resnet_stage(tk_context *tk, const tk__resnet_settings *settings,
                                            int number, int inputs) {
    int outputs = settings->widths[number];
    int width = settings->is_bottleneck ? outputs / 4 : outputs;
    int stride = number > 0 || settings->strides_in_first_stage ? 2 : 1;
    tk_module *stage = tk_sequential(tk, NULL, 0);
    for (int i = 0; i < settings->depths[number] && !tk_failed(tk); i++)
        tk__append_layer(stage, tk__new_residual_block(tk, i == 0 ? inputs : outputs, width,
                                                       outputs, i == 0 ? stride : 1,
                                                       settings->strides_in_first_conv));
    return stage;
}

TK__PRIVATE void tk__build_resnet(tk_context *tk, tk_module *model) {
    const tk__resnet_settings *settings = (const tk__resnet_settings *)model->settings;
    for (int i = 0; i < TK__MOST_RESNET_STAGES; i++) {
        int width = settings->widths[i];
        tk__check(tk, (width > 0) == (settings->depths[i] > 0) && settings->widths[0] > 0,
                  TK_ERR_FORMAT, "hidden_sizes and depths must be equally long, and not empty");
        tk__check(tk, !settings->is_bottleneck || width == 0 || width >= 4, TK_ERR_FORMAT,
                  "hidden_sizes has %d, but a bottleneck needs at least 4", width);
    }
    int features = settings->stem_width;
    tk_module *stem = tk_sequential(tk, NULL, 0);
    tk__add_resnet_stem(tk, stem, settings->channels, features);
    tk__add_part(model, "stem", stem);
    tk_module *stages = tk_sequential(tk, NULL, 0);
    for (int i = 0; i < TK__MOST_RESNET_STAGES && settings->widths[i] > 0; i++) {
        tk__append_layer(stages, tk__new_resnet_stage(tk, settings, i, features));
        features = settings->widths[i];
    }
    tk__add_part(model, "stages", stages);
    tk__add_part(model, "pooler", tk_global_avg_pool_layer(tk));
    model->forward_batch = tk__resnet_family_forward;
    if (settings->base.head == TK_HEAD_NONE)
        return;
    tk__add_projection(tk, model, "classifier", features, settings->base.labels, false);
    model->loss = tk__classification_loss(&settings->base);
}

// Filters keep the size of the gradients that pass back through them and a ReLU.
TK__PRIVATE bool tk__initialize_resnet(tk_context *tk, tk_module *model, const char *name,
                                       tk__tensor *weight) {
    (void)model;
    (void)name;
    const tk_shape *shape = &weight->shape;
    if (shape->rank != 4)
        return false;
    float deviation = sqrtf(2 / (float)(shape->dims[0] * tk__span(shape, 2, 4)));
    tk__random_kernel(tk, TK__STREAM_WEIGHTS, tk__random_normal, tk__values(weight),
                      tk__numel(weight), 0, deviation);
    return true;
}

static const tk__family tk__resnet_family = {
    "resnet",
    "ResNet",
    "resnet.",
    sizeof(tk__resnet_settings),
    tk__resnet_keys,
    "{\"num_channels\": 3, \"embedding_size\": 64, \"hidden_sizes\": [256, 512, 1024, 2048],"
    " \"depths\": [3, 4, 6, 3], \"layer_type\": \"bottleneck\"}",
    "{\"hidden_act\": \"relu\"}",
    tk__resnet_names,
    tk__build_resnet,
    tk__initialize_resnet,
};
