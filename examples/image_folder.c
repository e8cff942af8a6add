// Trains a classifier on your own pictures, which lie in one folder for each class:
//
//     pets/cat/001.jpg, pets/cat/002.png, pets/dog/rex.JPG, ...
//
//     apt install libstb-dev
//     cc -O2 image_folder.c -lm -pthread && ./a.out --train_dir pets --image_size 64
//
// To read JPEG and PNG, include stb_image.h before trainkit.h. Without it, only PNM files work.
#ifndef __clang_analyzer__ // stb is not ours to lint
#define STB_IMAGE_IMPLEMENTATION
#if __has_include("stb_image.h")
#include "stb_image.h"
#elif __has_include(<stb/stb_image.h>)
#include <stb/stb_image.h>
#endif
#endif

#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>

typedef struct options {
    const char *train_dir;
    const char *validation_dir;
    double train_val_split;
    int image_size;
    bool cache;
    enum {
        CNN,
        RESNET
    } model;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, train_dir, TEXT, "holds a folder of images for each class"),
    TK_FIELD(options, validation_dir, TEXT, "another; default: a part of train_dir"),
    TK_POSITIVE_FIELD(options, train_val_split, DOUBLE, "the size of that part"),
    TK_RANGE_FIELD(options, image_size, INT, 8, 1024, "the side of what the network sees"),
    TK_FIELD(options, cache, BOOL, "keep the decoded images in memory"),
    TK_CHOICE_FIELD(options, model, "cnn|resnet", "the network"),
    TK_END_FIELDS,
};

// The images as they are, in all their sizes.
static tk_split find_images(tk_context *tk, const options *options, int seed) {
    tk_image_folder_dataset_desc desc = {.folder = options->train_dir, .cache = options->cache};
    tk_dataset *images = tk_image_folder_dataset(tk, &desc);
    if (!options->validation_dir)
        return tk_random_split(images, options->train_val_split, (uint64_t)seed);
    desc.folder = options->validation_dir;
    desc.classes_of = images; // the labels stay right even if this folder lacks a class
    return (tk_split){images, tk_image_folder_dataset(tk, &desc)};
}

static tk_module *make_model(tk_context *tk, const options *options, int classes) {
    if (options->model == RESNET)
        return tk_resnet(tk, &(tk_resnet_desc){.outputs = classes});
    tk_shape image = TK_SHAPE(3, options->image_size, options->image_size);
    return tk_cnn(tk,
                  &(tk_cnn_desc){.image = image, .channels = {32, 64, 128}, .outputs = classes});
}

static double train(tk_context *tk, const tk_run_flags *run, const options *options) {
    // Training sees another part of each picture in each epoch, so it cannot learn them by heart.
    tk_image_transform varied = {
        .size = options->image_size,
        .crop = TK_CROP_RANDOM_RESIZED,
        .min_area = 0.6f,
        .flip = true,
        .brightness = 0.2f,
        .mean = {0.5f},
        .deviation = {0.25f},
    };
    // Evaluation always sees the square in the middle.
    tk_image_transform plain = {
        .shorter_side = options->image_size,
        .size = options->image_size,
        .crop = TK_CROP_CENTER,
        .mean = {0.5f},
        .deviation = {0.25f},
    };
    tk_split images = find_images(tk, options, run->seed);
    int classes = tk_class_count(images.train);
    for (int label = 0; label < classes; label++)
        printf("class %d is %s\n", label, tk_class_name(images.train, label));

    tk_trainer_desc desc = {
        .model = make_model(tk, options, classes),
        .train = {.dataset = tk_transformed_dataset(images.train, &varied), .shuffle = true},
        .eval = {.dataset = tk_transformed_dataset(images.eval, &plain)},
    };
    tk_set_label_names(desc.model, tk_class_names(images.train)); // saved with the model
    tk_trainer *trainer = tk_trainer_from_flags(tk, run, &desc);
    tk_fit(trainer);
    tk_save_run(desc.model, tk_all_results(trainer), run->output_dir);
    return tk_latest(trainer, "eval/accuracy");
}

int main(int argc, char **argv) {
    options options = {.train_val_split = 0.15, .image_size = 32};
    tk_run_flags run = {
        .output_dir = "runs/image_folder",
        .per_device_train_batch_size = 32,
        .per_device_eval_batch_size = 32,
        .num_train_epochs = 15,
        .learning_rate = 1e-3,
        .lr_scheduler_type = TK_LR_LINEAR,
        .dataloader_num_workers = 2,
        .save_total_limit = 2,
        .report_to = "csv,html",
    };
    tk_flags_desc flags = {
        .about = "Trains an image classifier on a folder for each class.",
        .run = &run,
        .fields = option_fields,
        .values = &options,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (!options.train_dir) {
        fprintf(stderr, "%s: --train_dir is missing\n", argv[0]);
        return 2;
    }

    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});
    double accuracy = train(tk, &run, &options);
    status = tk_exit_status(tk); // prints the error, if there is one
    if (status == 0)
        printf("validation accuracy %.4f\n", accuracy);
    tk_destroy(tk);
    return status;
}
