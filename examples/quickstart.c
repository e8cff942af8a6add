// The first program: a small network learns which of ten numbers is the largest.
//
//     cc -O2 quickstart.c -lm -pthread && ./a.out
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>

int main(int argc, char **argv) {
    tk_run_flags run = {
        .output_dir = "runs/quickstart",
        .per_device_train_batch_size = 32,
        .per_device_eval_batch_size = 250,
        .num_train_epochs = 10,
        .learning_rate = 1e-3,
        .save_total_limit = 2,
        .report_to = "csv,html",
    };
    tk_flags_desc flags = {.about = "Trains a small network on generated data.", .run = &run};
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;

    // No call needs its own check: after a failure the others do nothing.
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});
    tk_dataset *train = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 6400, .seed = 1});
    tk_dataset *test = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 1000, .seed = 2});
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 10, .hidden = {64, 32}, .outputs = 10});

    tk_trainer_desc desc = {
        .model = model,
        .train = {.dataset = train, .shuffle = true},
        .eval = {.dataset = test},
    };
    // The flags give the batch sizes, the duration, an AdamW optimizer, checkpoints and logs.
    tk_trainer *trainer = tk_trainer_from_flags(tk, &run, &desc);
    tk_add_callback(trainer,
                    tk_early_stopper(tk, &(tk_early_stopper_desc){.monitor = "eval/accuracy"}));
    tk_fit(trainer);
    tk_save_run(model, tk_all_results(trainer), run.output_dir);

    double accuracy = tk_latest(trainer, "eval/accuracy");
    status = tk_exit_status(tk); // prints the error, if there is one
    if (status == 0)
        printf("accuracy %.3f\n", accuracy);
    tk_destroy(tk);
    return status;
}
