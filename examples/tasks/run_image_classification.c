// Teaches ViT or ResNet to tell which class a picture shows. Each set is a folder with a folder for
// each class; a test set may also be just a folder of pictures. See docs/tasks/media.md.
//
//     apt install libstb-dev
//     cc -O2 -I../.. run_image_classification.c -o run_image_classification -lm -pthread
//     ./run_image_classification --model_name_or_path microsoft/resnet-50 --train_dir pets
//         --ignore_mismatched_sizes --do_train --do_eval --output_dir runs/pets
//
// To read JPEG and PNG, stb_image.h comes before trainkit.h. Without it, only PNM files work.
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
#include <string.h>

typedef struct options {
    double train_val_split;
    int image_size;
    bool augment;
    const char *column_name;
} options;

static const tk_field option_fields[] = {
    TK_RANGE_FIELD(options, train_val_split, DOUBLE, 0, 0.99,
                   "the share of --train_dir to evaluate on, without --validation_dir"),
    TK_RANGE_FIELD(options, image_size, INT, 1, 4096,
                   "the side of what the model sees; default: its preprocessor's"),
    TK_FIELD(options, augment, BOOL, "train on random crops and mirror images"),
    TK_NAMED_FIELD("image_column_name|label_column_name", options, column_name, TEXT,
                   "has no effect, since folders have no columns"),
    TK_END_FIELDS,
};

// Only paths are kept, and a picture is decoded whenever a batch needs it. But each header is read
// now, so that a bad file does not end the run an hour later.
static tk_dataset *find_pictures(tk_context *tk, const tk_task_flags *task, tk_task_set set) {
    tk_image_folder_dataset_desc desc = {
        .folder = tk_task_file(tk, task, set),
        .may_be_flat = set == TK_TASK_TEST,
        .check_files = true,
    };
    return desc.folder ? tk_image_folder_dataset(tk, &desc) : NULL;
}

// ResNet averages over all places of its last layer, so any size will do. ViT learns a vector for
// each place of a patch, so its size is settled when it is made.
static tk_pretrained load_model(tk_context *tk, tk_task_flags task, int side, tk_texts classes) {
    if (!task.model_name_or_path && !task.model_type && !task.config_name)
        task.model_name_or_path = "google/vit-base-patch16-224-in21k";
    if (side > 0 && !task.model_name_or_path && task.model_type && !strcmp(task.model_type, "vit"))
        task.config_overrides = tk_format_text(tk, "image_size=%d,%s", side,
                                               task.config_overrides ? task.config_overrides : "");
    tk_pretrained made = tk_classifier_from_flags(tk, &task, TK_HEAD_IMAGE_CLASSIFICATION, classes);
    if (side > 0)
        tk_set_image_size(made.model, side);
    return made;
}

static void classify(tk_context *tk, const tk_flags_desc *flags, const tk_task_flags *task) {
    const options *given = (const options *)flags->values;
    tk_dataset *sets[TK_TASK_SETS];
    for (int set = 0; set < TK_TASK_SETS; set++)
        sets[set] = find_pictures(tk, task, (tk_task_set)set);
    tk_task_desc desc = {
        .pretrained = load_model(tk, *task, given->image_size, tk_class_names(sets[TK_TASK_TRAIN])),
        .cap_at_random = true, // the first pictures are all of one class
    };

    // The split comes before the transforms, since its two sides get different ones.
    if (sets[TK_TASK_TRAIN] && !task->validation_file && given->train_val_split > 0) {
        tk_split split = tk_stratified_split(sets[TK_TASK_TRAIN], given->train_val_split,
                                             (uint64_t)flags->run->seed);
        sets[TK_TASK_TRAIN] = split.train;
        sets[TK_TASK_VALIDATION] = split.eval;
    }

    // Each sample becomes "input" [3, side, side], normalised as when the model was pretrained.
    // Training sees another part of a picture in each epoch, and so cannot learn it by heart.
    for (int set = 0; set < TK_TASK_SETS; set++) {
        bool varies = set == TK_TASK_TRAIN && given->augment;
        tk_image_transform transform = tk_pretrained_image_transform(desc.pretrained.model, varies);
        desc.sets[set] = sets[set] ? tk_transformed_dataset(sets[set], &transform) : NULL;
    }
    tk_run_task(tk, flags, &desc);
}

int main(int argc, char **argv) {
    options given = {.train_val_split = 0.15, .augment = true};
    tk_run_flags run;
    tk_task_flags task;
    tk_flags_desc flags = {
        .about = "Trains, evaluates and runs an image classifier on a folder for each class.",
        .run = &run,
        .fields = option_fields,
        .values = &given,
    };
    tk_add_task_flags(&flags, &task);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;

    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});
    if (given.column_name)
        tk_print_line(tk,
                      "%s: --image_column_name and --label_column_name have no effect: folders "
                      "have no columns",
                      argv[0]);
    classify(tk, &flags, &task);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
