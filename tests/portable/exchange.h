// The run whose checkpoints cross between targets. It needs no files, and compiles as C and C++.
#pragma once

#include "trainkit.h"

#include <string.h>

enum {
    SAMPLES = 64,
    PIXELS = 16,
    BATCHES_BEFORE_SAVING = 6, // within an epoch
    LARGEST_FILE = 1 << 15
};

static float images[SAMPLES][PIXELS];
static int32_t labels[SAMPLES];

// The label of a noisy 4 x 4 image is its brightest row.
static tk_dataset *bright_rows(tk_context *tk) {
    uint32_t noise = 1;
    for (int sample = 0; sample < SAMPLES; sample++) {
        labels[sample] = sample % 4;
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            noise = noise * 1664525u + 1013904223u;
            images[sample][pixel] = (float)(noise >> 24) / 256 + (float)(pixel / 4 == sample % 4);
        }
    }
    static tk_array_dataset_desc desc;
    desc.size = SAMPLES;
    desc.arrays[0].data = images;
    desc.arrays[0].shape = TK_SHAPE(1, 4, 4);
    desc.arrays[1].data = labels;
    desc.arrays[1].dtype = TK_DTYPE_I32;
    return tk_array_dataset(tk, &desc);
}

// Filters are stored in another order than they are saved in, and batch norm has buffers.
static tk_module *new_model(tk_context *tk) {
    static tk_cnn_desc desc;
    desc.image = TK_SHAPE(1, 4, 4);
    desc.channels[0] = 4;
    desc.hidden = 16;
    desc.outputs = 4;
    desc.dropout = 0.1f;
    return tk_cnn(tk, &desc);
}

static tk_trainer *new_trainer(tk_context *tk, tk_module *model) {
    static tk_adam_desc adam;
    adam.lr = 0.01;
    static tk_trainer_desc desc;
    desc.model = model;
    desc.train.dataset = bright_rows(tk);
    desc.train.batch_size = 16;
    desc.train.shuffle = true;
    desc.eval.dataset = desc.train.dataset;
    desc.optimizer = tk_adam(tk, &adam);
    desc.duration = "60ba";
    desc.eval_interval = desc.duration;
    desc.progress = TK_PROGRESS_NONE;
    return tk_trainer_create(tk, &desc);
}

static void hash_weight(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                        void *user) {
    (void)name;
    (void)is_parameter;
    uint32_t *hash = (uint32_t *)user;
    bool is_float = tk_dtype_of(tk, weight) == TK_DTYPE_F32;
    const void *values = is_float ? (const void *)tk_floats(tk, weight) : tk_ints(tk, weight);
    for (int64_t i = 0; values && i < 4 * tk_numel(tk, weight); i++)
        *hash = (*hash ^ ((const unsigned char *)values)[i]) * 16777619u;
}

static double hash_of_weights(tk_module *model) {
    uint32_t hash = 2166136261u;
    tk_visit_weights(model, hash_weight, &hash);
    return hash;
}

// Returns the trainer to save. The checkpoint's results tell its readers what they must find.
static tk_trainer *start_training(tk_context *tk) {
    tk_module *model = new_model(tk);
    tk_trainer *trainer = new_trainer(tk, model);
    for (int batch = 0; batch < BATCHES_BEFORE_SAVING; batch++)
        tk_advance(trainer);
    tk_evaluate(trainer);
    tk_log_metric(trainer, "weights/hash", hash_of_weights(model));
    return trainer;
}

static void finish_training(tk_context *tk, tk_trainer *trainer) {
    double saved_loss = tk_latest(trainer, "eval/loss");
    tk_fit(trainer);
    if (!(tk_latest(trainer, "eval/loss") < saved_loss / 2))
        tk_fail(tk, "the network does not learn");
}

// Loads from `path`, or without one from `bytes`, which are the checkpoint's either way.
static void load_and_finish(tk_context *tk, const char *path, const void *bytes, size_t size) {
    tk_module *model = new_model(tk);
    tk_trainer *trainer = new_trainer(tk, model);
    static tk_checkpoint_desc desc;
    desc.source.path = path;
    desc.source.data = bytes;
    desc.source.size = size;
    tk_load_checkpoint(trainer, &desc);
    if (hash_of_weights(model) != tk_latest(trainer, "weights/hash"))
        tk_fail(tk, "the weights are not those that were saved");

    // The same bytes mean the same weights, moments, time and random state.
    static char ours[LARGEST_FILE];
    if (tk_save_checkpoint_to_memory(trainer, ours, sizeof ours) != size ||
        memcmp(ours, bytes, size) != 0)
        tk_fail(tk, "saving it again gives other bytes");

    double saved_loss = tk_latest(trainer, "eval/loss");
    tk_evaluate(trainer);
    double ratio = tk_latest(trainer, "eval/loss") / saved_loss;
    if (!(ratio > 0.9999 && ratio < 1.0001))
        tk_fail(tk, "the loss is not the one that its writer saw");
    finish_training(tk, trainer);
}
