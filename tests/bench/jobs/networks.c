// Trains an LSTM on the bytes of a text, or a MobileNet on Fashion-MNIST. The peer is
// peer_small.py.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>

enum {
    PATH_SIZE = 4096,
    BYTES = 256,
    WIDTH = 256,
    LENGTH = 64,
    MOST_TEXT = 1 << 21,
    MOST_LAYERS = 96,
    CLASSES = 10
};

typedef struct options {
    const char *data;
    int eval_samples;
    enum {
        LSTM,
        MOBILENET
    } model;
} options;

static tk_dataset *windows(tk_context *tk, const uint8_t *text, int64_t count) {
    tk_array_dataset_desc desc = {
        .size = count,
        .arrays = {{.data = text, .dtype = TK_DTYPE_U8, .shape = TK_SHAPE(LENGTH)},
                   {.data = text + 1, .dtype = TK_DTYPE_U8, .shape = TK_SHAPE(LENGTH)}},
    };
    return tk_array_dataset(tk, &desc);
}

static tk_tensor run_body(tk_context *tk, tk_module *self, tk_tensor ids) {
    return tk_reshape(tk, tk_forward(tk_child(self, "body"), ids), TK_SHAPE(-1, BYTES));
}

static void next_byte_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                           tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor next = tk_reshape(tk, tk_get(tk, batch, "target"), TK_SHAPE(-1));
    tk_cross_entropy_desc summed = {.reduction = TK_REDUCE_SUM};
    tk_tensor sum = tk_cross_entropy(tk, tk_get(tk, outputs, "output"), next, &summed);
    tk_add_loss_term(tk, terms, "loss", sum, (double)tk_numel(tk, next), 1);
}

// The text's first windows are held out.
static void prepare_lstm(tk_context *tk, const options *given, tk_trainer_desc *desc) {
    static uint8_t text[MOST_TEXT];
    FILE *file = fopen(given->data, "rb");
    int64_t count = file ? ((int64_t)fread(text, 1, sizeof text, file) - 1) / LENGTH : 0;
    if (file)
        fclose(file);
    if (count <= given->eval_samples) {
        tk_fail(tk, "\"%s\" is missing or too short", given->data);
        return;
    }
    desc->eval.dataset = windows(tk, text, given->eval_samples);
    desc->train.dataset =
        windows(tk, text + (int64_t)given->eval_samples * LENGTH, count - given->eval_samples);
    tk_module *layers[] = {
        tk_embedding_layer(tk, &(tk_embedding_layer_desc){.count = BYTES, .width = WIDTH}),
        tk_lstm_layer(tk,
                      &(tk_recurrent_layer_desc){.inputs = WIDTH, .hidden = WIDTH, .layers = 2}),
        tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = WIDTH, .outputs = BYTES}),
    };
    desc->model = tk_module_create(
        tk, &(tk_module_desc){.forward = run_body, .loss.function = next_byte_loss});
    tk_add_child(desc->model, "body", tk_sequential(tk, layers, sizeof layers / sizeof *layers));
}

static tk_module **add_unit(tk_context *tk, tk_module **next, tk_conv2d_layer_desc conv) {
    conv.padding[0] = conv.kernel[0] / 2;
    conv.no_bias = true;
    *next++ = tk_conv2d_layer(tk, &conv);
    *next++ = tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = conv.outputs});
    *next++ = tk_activation_layer(tk, TK_ACTIVATION_RELU);
    return next;
}

// MobileNet v1 at half its width, on images enlarged to 112 x 112.
static tk_module *mobilenet(tk_context *tk) {
    static const int widths[] = {16, 32, 64, 64, 128, 128, 256, 256, 256, 256, 256, 256, 512, 512};
    int count = sizeof widths / sizeof *widths;
    tk_module *layers[MOST_LAYERS] = {tk_upsample2d_layer(tk, &(tk_upsample2d_desc){.scale = {4}})};
    tk_conv2d_layer_desc stem = {.inputs = 1, .outputs = widths[0], .kernel = {3}, .stride = {2}};
    tk_module **next = add_unit(tk, layers + 1, stem);
    for (int i = 1; i < count; i++) {
        int in = widths[i - 1];
        int stride = i > 1 && widths[i] > in ? 2 : 1;
        tk_conv2d_layer_desc depthwise = {
            .inputs = in, .outputs = in, .kernel = {3}, .stride = {stride}, .groups = in};
        tk_conv2d_layer_desc pointwise = {.inputs = in, .outputs = widths[i], .kernel = {1}};
        next = add_unit(tk, next, depthwise);
        next = add_unit(tk, next, pointwise);
    }
    tk_linear_layer_desc head = {.inputs = widths[count - 1], .outputs = CLASSES};
    *next++ = tk_global_avg_pool_layer(tk);
    *next++ = tk_linear_layer(tk, &head);
    return tk_sequential(tk, layers, (int)(next - layers));
}

// The 10,000 test images are plenty for so short a run. The first are held out.
static void prepare_mobilenet(tk_context *tk, const options *given, tk_trainer_desc *desc) {
    static int64_t numbers[10000];
    int64_t count = sizeof numbers / sizeof *numbers;
    for (int64_t i = 0; i < count; i++)
        numbers[i] = i;
    char images[PATH_SIZE];
    char labels[PATH_SIZE];
    snprintf(images, sizeof images, "%s/t10k-images-idx3-ubyte.gz", given->data);
    snprintf(labels, sizeof labels, "%s/t10k-labels-idx1-ubyte.gz", given->data);
    tk_dataset *all =
        tk_idx_dataset(tk, &(tk_idx_dataset_desc){.inputs.path = images, .targets.path = labels});
    desc->eval.dataset = tk_subset(all, numbers, given->eval_samples);
    desc->train.dataset =
        tk_subset(all, numbers + given->eval_samples, count - given->eval_samples);
    desc->model = mobilenet(tk);
}

static const tk_field option_fields[] = {
    TK_CHOICE_FIELD(options, model, "lstm|mobilenet", "the network"),
    TK_FIELD(options, data, TEXT, "a text file, or the folder with Fashion-MNIST"),
    TK_RANGE_FIELD(options, eval_samples, INT, 1, 5000, "how many are held out"),
    TK_END_FIELDS,
};

int main(int argc, char **argv) {
    options given = {.data = "/usr/share/datasets/fashion-mnist", .eval_samples = 512};
    tk_run_flags run = {
        .output_dir = "runs/networks",
        .overwrite_output_dir = true,
        .per_device_train_batch_size = 32,
        .per_device_eval_batch_size = 32,
        .learning_rate = 2e-3,
        .lr_scheduler_type = TK_LR_LINEAR,
        .save_strategy = TK_STRATEGY_NO,
    };
    tk_flags_desc flags = {.about = "Trains an LSTM or a MobileNet from scratch.",
                           .run = &run,
                           .fields = option_fields,
                           .values = &given};
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;

    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});
    tk_trainer_desc desc = {.train.shuffle = true};
    if (given.model == LSTM)
        prepare_lstm(tk, &given, &desc);
    else
        prepare_mobilenet(tk, &given, &desc);
    tk_trainer *trainer = tk_trainer_from_flags(tk, &run, &desc);
    tk_fit(trainer);
    tk_save_run(desc.model, tk_all_results(trainer), run.output_dir);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
