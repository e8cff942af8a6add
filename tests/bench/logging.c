// Each turn has a trainer of its own, so that no sending goes on into a turn without loggers. The
// times are means, not medians, since the cost comes in bursts.
#include "logging.h"

#include <stdio.h>

enum {
    SAMPLES = 6400,
    TURNS = 4
};

static double mean_step_seconds(tk_context *tk, tk_trainer_desc desc, bool logs, double seconds) {
    desc.optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 1e-5, .weight_decay = 0.01});
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    if (logs) {
        tk_add_callback(trainer, tk_tensorboard_logger(tk, NULL));
        tk_add_callback(trainer, tk_mlflow_logger(tk, NULL));
    }
    tk_advance(trainer);
    int steps = 0;
    double start = tk_seconds();
    for (; steps == 0 || (tk_seconds() < start + seconds && !tk_failed(tk)); steps++)
        tk_advance(trainer);
    double mean = (tk_seconds() - start) / steps;
    tk_stop(trainer);
    tk_advance(trainer);
    tk_release(trainer);
    tk_release(desc.optimizer);
    return mean;
}

void time_logging(tk_context *tk, tk_module *model, int batch_size, double seconds) {
    tk_random_dataset_desc images = {SAMPLES, TK_SHAPE(1, 28, 28), .classes = 10};
    tk_trainer_desc desc = {
        .model = model,
        .train = {.dataset = tk_random_image_dataset(tk, &images), .batch_size = batch_size},
        .duration = "10000ep",
        .progress = TK_PROGRESS_NONE,
    };
    double totals[2] = {0, 0};
    for (int turn = 0; turn < TURNS; turn++) {
        bool logs = turn == 1 || turn == 2; // in this order a steady drift cancels
        char name[16];
        snprintf(name, sizeof name, "turn-%d", turn);
        desc.run_name = name;
        totals[logs] += mean_step_seconds(tk, desc, logs, seconds);
    }
    if (!tk_failed(tk))
        printf("logging plain_ms=%.4f ratio=%.4f\n", 1e3 * totals[0] / 2, totals[1] / totals[0]);
}
