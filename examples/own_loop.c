// Training without the trainer: next batch, forward, backward, step. The data is in our own
// arrays: points on three spirals, which no straight line can tell apart.
//
//     cc -O2 own_loop.c -lm -pthread && ./a.out
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <math.h>
#include <stdio.h>

enum {
    POINTS = 3000,
    SPIRALS = 3
};

static tk_dataset *spirals(tk_context *tk) {
    static float points[POINTS][2]; // the dataset borrows these
    static int32_t labels[POINTS];
    for (int i = 0; i < POINTS; i++) {
        labels[i] = i % SPIRALS;
        float radius = 0.2f + 2.0f * (float)i / POINTS;
        float angle = 4 * radius + 6.2832f * (float)labels[i] / SPIRALS;
        points[i][0] = radius * cosf(angle);
        points[i][1] = radius * sinf(angle);
    }
    tk_array_dataset_desc desc = {
        .size = POINTS,
        .arrays = {{.name = "input", .data = points, .shape = TK_SHAPE(2)},
                   {.name = "target", .data = labels, .dtype = TK_DTYPE_I32}},
    };
    return tk_array_dataset(tk, &desc);
}

// Returns the batch's loss. Every tensor made in the scope goes back to the pool at its end.
static double train_step(tk_context *tk, tk_module *model, tk_optimizer *optimizer,
                         tk_loader *loader, double max_norm) {
    tk_scope scope = tk_scope_begin(tk);
    tk_batch batch;
    if (!tk_next_batch(loader, &batch))
        tk_next_batch(loader, &batch); // an epoch ended, so take the next one's first
    tk_tensor logits = tk_forward(model, tk_get(tk, &batch, "input")); // [batch, SPIRALS]
    tk_tensor loss = tk_cross_entropy(tk, logits, tk_get(tk, &batch, "target"), NULL);
    tk_zero_grad(optimizer);
    tk_backward(tk, loss);
    if (max_norm > 0)
        tk_clip_grad_norm(optimizer, max_norm);
    tk_step(optimizer);
    double value = tk_item(tk, loss);
    tk_scope_end(tk, scope);
    return value;
}

static double evaluate(tk_context *tk, tk_module *model, tk_loader *loader) {
    tk_metric *accuracy = tk_accuracy(tk);
    tk_set_training(model, false);
    tk_set_grad_enabled(tk, false);
    for (int64_t left = tk_batch_count(loader); left > 0; left--) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch batch;
        tk_batch outputs;
        tk_next_batch(loader, &batch);
        tk_forward_batch(model, &batch, &outputs);
        tk_metric_update(accuracy, &batch, &outputs);
        tk_scope_end(tk, scope);
    }
    tk_set_grad_enabled(tk, true);
    tk_set_training(model, true);
    double value = tk_metric_value(accuracy, NULL);
    tk_release(accuracy);
    tk_loader_seek(loader, (tk_loader_position){0, 0});
    return value;
}

static double train(tk_context *tk, const tk_run_flags *run) {
    tk_split data = tk_random_split(spirals(tk), 0.2, 1);
    tk_module *model =
        tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .hidden = {64, 64}, .outputs = SPIRALS});

    // Accumulation stands for a larger batch, and here that fits in memory at once.
    int batch_size = (int)fmin(
        (double)run->per_device_train_batch_size * run->gradient_accumulation_steps, POINTS);
    tk_loader *loader =
        tk_loader_create(tk, &(tk_loader_desc){.dataset = data.train,
                                               .batch_size = batch_size,
                                               .shuffle = true,
                                               .drop_last = run->dataloader_drop_last,
                                               .workers = run->dataloader_num_workers});
    tk_loader *eval_loader = tk_loader_create(
        tk, &(tk_loader_desc){.dataset = data.eval, .batch_size = run->per_device_eval_batch_size});
    tk_optimizer *optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = run->learning_rate,
                                                            .beta1 = run->adam_beta1,
                                                            .beta2 = run->adam_beta2,
                                                            .epsilon = run->adam_epsilon,
                                                            .weight_decay = run->weight_decay,
                                                            .no_decay_on_vectors = true});
    tk_optimize(optimizer, model, NULL);

    int64_t steps = run->max_steps > 0
                        ? run->max_steps
                        : (int64_t)ceil(run->num_train_epochs * (double)tk_batch_count(loader));
    tk_progress *progress = tk_progress_create(
        tk, &(tk_progress_desc){.label = "train", .total = steps, .unit = "steps"});
    double loss = 0;
    for (int64_t step = 1; step <= steps && !tk_failed(tk); step++) {
        loss = train_step(tk, model, optimizer, loader, run->max_grad_norm);
        tk_progress_update(progress, step, "loss %.4f", loss);
        if (run->eval_steps > 0 && step % run->eval_steps == 0)
            printf("step %lld: accuracy %.3f\n", (long long)step, evaluate(tk, model, eval_loader));
    }
    tk_progress_finish(progress, "loss %.4f", loss);

    double accuracy = evaluate(tk, model, eval_loader);
    tk_result results[] = {{"train/loss", loss}, {"eval/accuracy", accuracy}};
    tk_save_run(model, (tk_results){results, 2}, run->output_dir);
    return accuracy;
}

static bool asks_for_a_trainer(const tk_run_flags *run) {
    return run->lr_scheduler_type != TK_LR_CONSTANT || run->warmup_steps > 0 ||
           run->warmup_ratio > 0 || run->save_steps > 0 || run->resume_from_checkpoint ||
           run->load_best_model_at_end || run->report_to || run->logging_steps > 0 ||
           run->device_iterations > 1 || run->loss_scaling != 1 || run->replication_factor > 0 ||
           run->pipeline_stages > 0 || run->split_edges;
}

int main(int argc, char **argv) {
    tk_run_flags run = {
        .output_dir = "runs/own_loop",
        .per_device_train_batch_size = 32,
        .per_device_eval_batch_size = 200,
        .num_train_epochs = 30,
        .learning_rate = 3e-3,
    };
    tk_flags_desc flags = {.about = "Learns three spirals, in a hand-written loop.", .run = &run};
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (asks_for_a_trainer(&run))
        fprintf(stderr, "ignoring the flags for schedules, checkpoints, logs, ranks and loss "
                        "scaling: they need the trainer\n");

    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});
    double accuracy = train(tk, &run);
    status = tk_exit_status(tk); // prints the error, if there is one
    if (status == 0)
        printf("accuracy %.3f\n", accuracy);
    tk_destroy(tk);
    return status;
}
