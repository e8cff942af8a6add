// Trains tiny models at one global batch, however many ranks there are, for test_mpi_weights.py.
//
// usage: weights DATA OUTPUT [MODEL OPTIMIZER STAGES ORDER]...
// Rank 0 writes each case's weights before and after, and every rank what it has logged.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    GLOBAL_BATCH = 24,
    MICROBATCH = 5, // divides no replica's batch
    CLASSES = 5,
    WORDS_IN_A_CASE = 4
};

typedef struct training {
    const char *data;
    char output[1024]; // the start of its files' paths
    const char *model;
    bool adamw;
    int stages;
    bool sharded;
} training;

typedef struct path {
    char text[1100];
} path;

static path output_path(const training *run, const char *ending) {
    path joined;
    snprintf(joined.text, sizeof joined.text, "%s%s", run->output, ending);
    return joined;
}

static tk_module *plain_cnn(tk_context *tk) {
    tk_module *layers[] = {
        tk_conv2d_layer(tk, &(tk_conv2d_layer_desc){.inputs = 1, .outputs = 4, .padding = {1}}),
        tk_activation_layer(tk, TK_ACTIVATION_RELU),
        tk_max_pool2d_layer(tk, NULL),
        tk_conv2d_layer(tk, &(tk_conv2d_layer_desc){.inputs = 4, .outputs = 6}),
        tk_activation_layer(tk, TK_ACTIVATION_RELU),
        tk_flatten_layer(tk),
        tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 6 * 2 * 2, .outputs = 12}),
        tk_activation_layer(tk, TK_ACTIVATION_RELU),
        tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 12, .outputs = CLASSES}),
    };
    return tk_sequential(tk, layers, sizeof layers / sizeof *layers);
}

static tk_module *make_model(tk_context *tk, const char *name) {
    if (strcmp(name, "mlp") == 0)
        return tk_mlp(tk, &(tk_mlp_desc){.inputs = 12, .hidden = {16, 16, 16}, .outputs = CLASSES});
    if (strcmp(name, "cnn") == 0)
        return plain_cnn(tk);
    if (strcmp(name, "gpt") == 0)
        return tk_gpt(tk, &(tk_gpt_desc){CLASSES, 4, .layers = 3, .width = 16, .heads = 2});
    return tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(1, 8, 8), {4, 6}, .hidden = 12, .outputs = CLASSES});
}

static tk_dataset *read_samples(tk_context *tk, const training *run, const char *part) {
    path file;
    snprintf(file.text, sizeof file.text, "%s/%s-%s.npz", run->data, run->model, part);
    return tk_npy_dataset(tk, &(tk_npy_dataset_desc){.inputs.path = file.text});
}

static void count_labels(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                         double *counts, void *user) {
    (void)outputs;
    (void)user;
    tk_tensor target = tk_get(tk, batch, "target");
    const int32_t *labels = tk_ints(tk, target);
    for (int64_t i = 0; i < tk_numel(tk, target); i++)
        counts[0] += labels[i] >= 0;
}

static double first_count(const double *counts, void *user) {
    (void)user;
    return counts[0];
}

static tk_trainer *make_trainer(tk_context *tk, const training *run, tk_module *model) {
    // With batch norm the peer must see the very batches of each rank.
    bool is_plain = strcmp(run->model, "batch_norm") == 0;
    int batch_size = GLOBAL_BATCH / (tk_world_size(tk) / run->stages);
    tk_metric_desc labels = {.name = "labels", .update = count_labels, .compute = first_count};
    tk_trainer_desc desc = {
        .model = model,
        .train = {read_samples(tk, run, "train"), batch_size, .shuffle = !is_plain},
        .eval = {read_samples(tk, run, "eval"), .batch_size = 64},
        .optimizer = run->adamw ? tk_adamw(tk, &(tk_adamw_desc){.lr = 0.01, .weight_decay = 0.1})
                                : tk_sgd(tk, &(tk_sgd_desc){.lr = 0.05, .momentum = 0.9}),
        .metrics = {tk_accuracy(tk), tk_metric_create(tk, &labels)},
        .duration = "20ba",
        .eval_interval = "0ep",
        .sanity_batches = TK_SET(0),
        .progress = TK_PROGRESS_NONE,
        .microbatch_size = is_plain || tk_world_size(tk) == 1 ? 0 : MICROBATCH,
        .pipeline_stages = run->stages,
        .execution_strategy = run->sharded ? TK_EXECUTION_SHARDED : TK_EXECUTION_PIPELINED,
    };
    return tk_trainer_create(tk, &desc);
}

static void note(FILE *log, tk_trainer *trainer, const char *name) {
    fprintf(log, "%s %.17g\n", name, tk_latest(trainer, name));
}

static void note_step(tk_state *state, void *log) {
    note(log, state->trainer, "train/loss");
    fprintf(log, "samples %lld\n", (long long)state->time.sample);
}

static void train(tk_context *tk, const training *run, FILE *log) {
    tk_module *model = make_model(tk, run->model);
    tk_save_weights(model, output_path(run, "-start.safetensors").text);
    tk_trainer *trainer = make_trainer(tk, run, model);
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_BATCH_END, note_step, .user = log});
    tk_fit(trainer);
    if (!run->adamw) {
        tk_evaluate(trainer);
        note(log, trainer, "eval/loss");
        note(log, trainer, "eval/accuracy");
        note(log, trainer, "eval/labels");
    }
    tk_save_weights(model, output_path(run, ".safetensors").text);
}

static int run_case(const training *run) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1, .seed = 1});
    char ending[32];
    snprintf(ending, sizeof ending, "-rank%d.txt", tk_rank(tk));
    FILE *log = fopen(output_path(run, ending).text, "w");
    if (log)
        train(tk, run, log);
    if (!log || fclose(log) != 0)
        tk_fail(tk, "cannot write %s", output_path(run, ending).text);
    int status = tk_exit_status(tk);
    if (status != 0)
        fprintf(stderr, "in %s\n", run->output);
    tk_destroy(tk);
    return status;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv); // once for all the contexts
    for (int i = 3; i + WORDS_IN_A_CASE <= argc; i += WORDS_IN_A_CASE) {
        char **words = argv + i;
        training run = {
            .data = argv[1],
            .model = words[0],
            .adamw = strcmp(words[1], "adamw") == 0,
            .stages = (int)strtol(words[2], NULL, 10),
            .sharded = strcmp(words[3], "sharded") == 0,
        };
        snprintf(run.output, sizeof run.output, "%s/%s-%s-%s-%s", argv[2], words[0], words[1],
                 words[2], words[3]);
        if (run_case(&run) != 0)
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
    return 0;
}
