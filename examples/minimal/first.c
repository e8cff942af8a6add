// A small network learns which of ten numbers is the largest.
//
//     cc -O2 first.c -lm -pthread && ./a.out
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>

int main(void) {
    tk_context *tk = tk_create(NULL);
    tk_argmax_desc train = {.size = 6400, .classes = 10, .seed = 1};
    tk_argmax_desc test = {.size = 1000, .classes = 10, .seed = 2};

    tk_trainer_desc desc = {
        .model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 10, .hidden = {64, 32}, .outputs = 10}),
        .train = {.dataset = tk_argmax_dataset(tk, &train), .batch_size = 32, .shuffle = true},
        .eval = {.dataset = tk_argmax_dataset(tk, &test)},
        .optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 1e-3}),
        .duration = "10ep",
    };
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_early_stopper_desc stopping = {.monitor = "eval/accuracy"};
    tk_add_callback(trainer, tk_early_stopper(tk, &stopping));
    tk_fit(trainer);

    bool failed = tk_failed(tk);
    if (failed)
        fprintf(stderr, "%s\n", tk_error(tk));
    else
        printf("accuracy %.3f\n", tk_latest(trainer, "eval/accuracy"));
    tk_destroy(tk);
    return failed;
}
