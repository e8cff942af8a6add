// Checkpoints that cross between targets, as C or C++.
//
//     exchange save FILE       trains a small network for a few batches, and saves it
//     exchange load FILE...    loads each, checks it bit for bit, and trains it to the end
#define TRAINKIT_IMPLEMENTATION
#include "exchange.h"

#include <stdio.h>
#include <string.h>

static void save(tk_context *tk, const char *path) {
    tk_trainer *trainer = start_training(tk);
    tk_save_checkpoint(trainer, path);
    finish_training(tk, trainer);
}

static void load(tk_context *tk, const char *path) {
    static char bytes[LARGEST_FILE];
    FILE *file = fopen(path, "rb");
    size_t size = file ? fread(bytes, 1, sizeof bytes, file) : 0;
    if (file)
        fclose(file);
    load_and_finish(tk, path, bytes, size);
}

int main(int argc, char **argv) {
    if (argc < 3 || (strcmp(argv[1], "save") != 0 && strcmp(argv[1], "load") != 0)) {
        fputs("usage: exchange save FILE, or exchange load FILE...\n", stderr);
        return 2;
    }
    bool is_saving = strcmp(argv[1], "save") == 0;
    int failures = 0;
    for (int i = 2; i < argc; i++) {
        static tk_context_desc desc;
        desc.seed = is_saving ? 1 : 2; // a reader starts from other weights
        tk_context *tk = tk_create(&desc);
        (is_saving ? save : load)(tk, argv[i]);
        printf("%s %s with %s: %s\n", argv[1], argv[i], tk_isa_name(tk),
               tk_failed(tk) ? tk_error(tk) : "ok");
        failures += tk_failed(tk);
        tk_destroy(tk);
    }
    return failures > 0;
}
