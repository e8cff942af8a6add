// Prints how many augmented images a second a loader with two workers delivers from a folder.
// Arguments: the folder; 224 for a random resized crop, or 32 for pad-and-crop; the epochs.
#if __has_include(<stb/stb_image.h>) && !defined(__clang_analyzer__)
#define STB_IMAGE_IMPLEMENTATION
#include <stb/stb_image.h>
#endif
#include "trainkit.h"

#include <stdio.h>
#include <stdlib.h>

static void read_epoch(tk_context *tk, tk_loader *loader) {
    for (bool more = true; more;) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch batch;
        more = tk_next_batch(loader, &batch);
        tk_scope_end(tk, scope);
    }
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s FOLDER SIZE EPOCHS\n", argv[0]);
        return 2;
    }
    int size = (int)strtol(argv[2], NULL, 10);
    long epochs = strtol(argv[3], NULL, 10);
    tk_image_folder_dataset_desc folder = {.folder = argv[1],
                                           .transform = {.size = size, .flip = true}};
    folder.transform.crop = size > 32 ? TK_CROP_RANDOM_RESIZED : TK_CROP_RANDOM;
    folder.transform.padding = size > 32 ? 0 : 4;

    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_dataset *images = tk_image_folder_dataset(tk, &folder);
    tk_loader *loader = tk_loader_create(
        tk, &(tk_loader_desc){.dataset = images, .batch_size = 32, .shuffle = true, .workers = 2});
    read_epoch(tk, loader); // warms up
    double start = tk_seconds();
    for (long epoch = 0; epoch < epochs; epoch++)
        read_epoch(tk, loader);
    printf("%.1f\n", (double)(epochs * tk_dataset_size(images)) / (tk_seconds() - start));
    int status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
