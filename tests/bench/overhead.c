// The two loops share the model, the optimizer and the data, and take turns every few steps, so
// that a change in the machine's speed hits both.
#include "overhead.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    SAMPLES = 6400,
    FEATURES = 784,
    STEPS_IN_A_TURN = 20,
    MOST_TURNS = 1 << 16
};

static void step_by_hand(tk_context *tk, tk_loader *loader, tk_module *model,
                         tk_optimizer *optimizer) {
    tk_scope scope = tk_scope_begin(tk);
    tk_batch batch;
    if (!tk_next_batch(loader, &batch))
        tk_next_batch(loader, &batch);
    tk_zero_grad(optimizer);
    tk_tensor logits = tk_forward(model, tk_get(tk, &batch, "input"));
    tk_backward(tk, tk_cross_entropy(tk, logits, tk_get(tk, &batch, "target"), NULL));
    tk_step(optimizer);
    tk_scope_end(tk, scope);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_of(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    return values[count / 2];
}

void time_overhead(tk_context *tk, tk_module *model, int batch_size, double seconds) {
    static double by_hand[MOST_TURNS];
    static double ratios[MOST_TURNS];
    tk_tensor inputs = tk_normal(tk, TK_SHAPE(SAMPLES, FEATURES), 0, 1);
    tk_tensor labels = tk_argmax(tk, tk_normal(tk, TK_SHAPE(SAMPLES, 10), 0, 1), 1);
    tk_dataset *data = tk_array_dataset(
        tk, &(tk_array_dataset_desc){SAMPLES,
                                     {{.data = tk_floats(tk, inputs), .shape = TK_SHAPE(FEATURES)},
                                      {.data = tk_ints(tk, labels), .dtype = TK_DTYPE_I32}}});
    tk_trainer_desc desc = {
        .model = model,
        .train = {.dataset = data, .batch_size = batch_size, .shuffle = true},
        .optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 1e-5, .weight_decay = 0.01}),
        .duration = "10000ep",
    };
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    desc.train.seed = 1; // or one loop would find the other's samples in the cache
    tk_loader *loader = tk_loader_create(tk, &desc.train);
    int turns = 0;
    for (double end = tk_seconds() + seconds;
         turns == 0 || (tk_seconds() < end && turns < MOST_TURNS); turns++) {
        double start = tk_seconds();
        for (int step = 0; step < STEPS_IN_A_TURN; step++)
            step_by_hand(tk, loader, model, desc.optimizer);
        double middle = tk_seconds();
        for (int step = 0; step < STEPS_IN_A_TURN; step++)
            tk_advance(trainer);
        by_hand[turns] = middle - start;
        ratios[turns] = (tk_seconds() - middle) / by_hand[turns];
    }
    if (!tk_failed(tk))
        printf("trainer by_hand_ms=%.4f ratio=%.4f\n",
               1e3 * median_of(by_hand, turns) / STEPS_IN_A_TURN, median_of(ratios, turns));
}
