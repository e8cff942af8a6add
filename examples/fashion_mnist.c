// A real image classifier: 70,000 pictures of clothes, 28 x 28 pixels, in ten classes.
// The data is Zalando's Fashion-MNIST (github.com/zalandoresearch/fashion-mnist). On Debian:
//
//     apt install dataset-fashion-mnist
//     cc -O2 fashion_mnist.c -lm -pthread && ./a.out --model cnn
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>
#include <string.h>

enum {
    PATH_SIZE = 4096,
    CLASSES = 10
};

static const char *const clothes[CLASSES] = {"T-shirt/top", "Trouser",   "Pullover", "Dress",
                                             "Coat",        "Sandal",    "Shirt",    "Sneaker",
                                             "Bag",         "Ankle boot"};

// The files are published gzipped. If one has been unpacked, that is taken instead.
static const char *find_file(tk_context *tk, char *path, const char *folder, const char *part,
                             const char *name) {
    if (snprintf(path, PATH_SIZE, "%s/%s-%s.gz", folder, part, name) >= PATH_SIZE) {
        tk_fail(tk, "--data_dir is too long");
        return path;
    }
    char *ending = strrchr(path, '.');
    *ending = 0;
    FILE *unpacked = fopen(path, "rb");
    if (unpacked)
        fclose(unpacked);
    else
        *ending = '.';
    return path;
}

static tk_dataset *load(tk_context *tk, const char *folder, const char *part) {
    char images[PATH_SIZE];
    char labels[PATH_SIZE];
    tk_idx_dataset_desc files = {
        .inputs.path = find_file(tk, images, folder, part, "images-idx3-ubyte"),
        .targets.path = find_file(tk, labels, folder, part, "labels-idx1-ubyte"),
    };
    return tk_idx_dataset(tk, &files);
}

static tk_module *make_model(tk_context *tk, bool is_cnn) {
    if (is_cnn)
        return tk_cnn(tk, &(tk_cnn_desc){.image = TK_SHAPE(1, 28, 28), .outputs = CLASSES});
    return tk_mlp(tk, &(tk_mlp_desc){.inputs = 28 * 28, .hidden = {256, 128}, .outputs = CLASSES});
}

static double train(tk_context *tk, const tk_run_flags *run, const char *folder, bool is_cnn) {
    tk_dataset *train_set = load(tk, folder, "train");
    tk_dataset *test_set = load(tk, folder, "t10k");
    tk_module *model = make_model(tk, is_cnn);
    if (strstr(folder, "fashion")) // other sets in these files have other classes
        tk_set_label_names(model, (tk_texts){CLASSES, clothes});
    tk_print_summary(model);

    tk_trainer_desc desc = {
        .model = model,
        .train = {.dataset = train_set, .shuffle = true},
        .eval = {.dataset = test_set},
    };
    tk_trainer *trainer = tk_trainer_from_flags(tk, run, &desc);
    tk_add_callback(trainer, tk_image_visualizer(tk, NULL)); // samples for report.html
    tk_fit(trainer);
    tk_save_run(model, tk_all_results(trainer), run->output_dir);
    return tk_latest(trainer, "eval/accuracy");
}

typedef struct options {
    const char *data_dir;
    enum {
        MLP,
        CNN
    } model;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, data_dir, TEXT, "the folder with the four IDX files"),
    TK_CHOICE_FIELD(options, model, "mlp|cnn", "the network"),
    TK_END_FIELDS,
};

int main(int argc, char **argv) {
    options options = {.data_dir = "/usr/share/datasets/fashion-mnist", .model = CNN};
    tk_run_flags run = {
        .per_device_train_batch_size = 64,
        .per_device_eval_batch_size = 64,
        .num_train_epochs = 5,
        .learning_rate = 2e-3,
        .lr_scheduler_type = TK_LR_LINEAR, // smaller and smaller steps gain about a point
        .save_total_limit = 2,
        .report_to = "csv,html",
    };
    tk_flags_desc flags = {
        .about = "Trains an image classifier on Fashion-MNIST, or on any set in MNIST's files.",
        .run = &run,
        .fields = option_fields,
        .values = &options,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (!run.output_dir) // one for each network, since a folder's checkpoints are resumed
        run.output_dir = options.model == CNN ? "runs/fashion_mnist_cnn" : "runs/fashion_mnist_mlp";

    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});
    double accuracy = train(tk, &run, options.data_dir, options.model == CNN);
    status = tk_exit_status(tk); // prints the error, if there is one
    if (status == 0)
        printf("test accuracy %.4f\n", accuracy);
    tk_destroy(tk);
    return status;
}
