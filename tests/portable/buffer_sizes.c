// Whether one target's dry runs are enough for another, over seeded models of many kinds.
//
//     buffer_sizes COUNT    prints a line for each model, with the bytes that it needs
//     buffer_sizes          reads such lines, and trains each model in a buffer of just that size
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>
#include <stdlib.h>

static char memory[1 << 24];
static uint32_t noise;

static int draw(int low, int high) {
    noise = noise * 1664525u + 1013904223u;
    return low + (int)((noise >> 8) % (uint32_t)(high - low + 1));
}

// Each draw has its own statement, since C leaves the order within an initialiser open.
static tk_module *any_model(tk_context *tk, int kind, tk_array_dataset_desc *data) {
    int width = draw(1, 12);
    int side = draw(4, 8);
    int depth = draw(1, 2);
    int classes = draw(2, 20);
    data->arrays[0].shape = TK_SHAPE(1, side, side);
    if (kind == 0)
        return tk_mlp(
            tk,
            &(tk_mlp_desc){side * side, {9 * width, (depth - 1) * side}, classes, .dropout = 0.1f});
    if (kind == 1)
        return tk_cnn(
            tk, &(tk_cnn_desc){
                    TK_SHAPE(1, side, side), {width, (depth - 1) * side}, 2 * side, classes, 0});
    data->arrays[0].shape = data->arrays[1].shape = TK_SHAPE(side);
    data->arrays[0].dtype = TK_DTYPE_I32;
    return tk_gpt(tk, &(tk_gpt_desc){classes, side, depth, 2 * width, 2, 0});
}

static void train(tk_context *tk, uint32_t seed) {
    static const int32_t zeros[64 * 64];
    static char checkpoint[1 << 20];
    noise = seed * 2654435761u;
    tk_array_dataset_desc data = {draw(9, 24),
                                  {{.data = zeros}, {.data = zeros, .dtype = TK_DTYPE_I32}}};
    tk_trainer_desc desc = {.duration = "2ep", .progress = TK_PROGRESS_NONE};
    desc.model = any_model(tk, (int)(seed % 3), &data);
    desc.train.dataset = desc.eval.dataset = tk_array_dataset(tk, &data);
    desc.train.batch_size = draw(2, 16);
    desc.train.shuffle = draw(0, 1);
    desc.accumulation_steps = draw(1, 2);
    desc.optimizer = draw(0, 1) ? tk_adam(tk, NULL) : NULL;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    if (draw(0, 1))
        tk_add_callback(trainer, tk_ema(tk, NULL));
    tk_fit(trainer);
    if (draw(0, 1)) {
        size_t size = tk_save_checkpoint_to_memory(trainer, checkpoint, sizeof checkpoint);
        tk_load_checkpoint(trainer,
                           &(tk_checkpoint_desc){.source = {.data = checkpoint, .size = size}});
    }
}

// Ends the program if the run fails.
static size_t needed_within(size_t size, uint32_t seed) {
    tk_context *tk = tk_create(&(tk_context_desc){
        .threads = 1, .max_isa = TK_ISA_SCALAR, .buffer = memory + seed % 64, .buffer_size = size});
    train(tk, seed);
    size_t needed = tk_memory(tk).buffer_needed;
    if (tk_failed(tk)) {
        fprintf(stderr, "model %u: %s\n", (unsigned)seed, tk_error(tk));
        exit(1);
    }
    tk_destroy(tk);
    return needed;
}

int main(int argc, char **argv) {
    if (argc > 1) {
        for (uint32_t seed = 0; seed < strtoul(argv[1], NULL, 10); seed++)
            printf("%zu\n", needed_within(sizeof memory - 64, seed));
        return 0;
    }
    double lowest = 1e9;
    double highest = 0;
    uint32_t seed = 0;
    for (char line[32]; fgets(line, sizeof line, stdin); seed++) {
        size_t size = strtoul(line, NULL, 10);
        double share = (double)needed_within(size, seed) / (double)size;
        lowest = share < lowest ? share : lowest;
        highest = share > highest ? share : highest;
    }
    printf("%u models fit, and need %.3f to %.3f of their sizes\n", (unsigned)seed, lowest,
           highest);
    return seed == 0 || highest > 1;
}
