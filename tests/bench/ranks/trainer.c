// A workload through the trainer, on as many one-thread ranks as were started. Rank 0 prints the
// line of peer_ddp.py, and the peak memory of the first and the last rank.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "../workloads.h"

#include <stdio.h>
#include <sys/resource.h>

enum {
    SAMPLES = 1 << 15, // in an epoch
    WARM_UP_STEPS = 2
};

typedef struct options {
    int batch;
    double seconds;
    const char *checkpoint;
    int microbatch;
    int stages;
    tk_execution_strategy order;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, batch, INT, "another batch size, for each replica"),
    TK_FIELD(options, seconds, DOUBLE, "about how long to time the workload"),
    TK_FIELD(options, checkpoint, TEXT, "a file to save at the end"),
    TK_FIELD(options, microbatch, INT, "samples in a pass"),
    TK_FIELD(options, stages, INT, "ranks that share a model"),
    TK_CHOICE_FIELD(options, order, "overlapped|sharded", "of the microbatches in stages"),
    TK_END_FIELDS,
};

// The workload's one batch, over and over.
static tk_loader_desc repeated_batch(const workload *work) {
    static int64_t indices[SAMPLES];
    tk_context *tk = work->tk;
    tk_shape shape = tk_shape_of(tk, work->a);
    int rows = or_else((int)shape.dims[0], 1);
    tk_array input = {.shape.rank = shape.rank - 1};
    for (int axis = 1; axis < shape.rank; axis++)
        input.shape.dims[axis - 1] = shape.dims[axis];
    tk_array target = {.data = tk_ints(tk, work->b), .dtype = TK_DTYPE_I32};
    if (tk_numel(tk, work->b) > rows) { // a label for each token
        input.data = tk_ints(tk, work->a);
        input.dtype = TK_DTYPE_I32;
        target.shape = input.shape;
    } else {
        input.data = tk_floats(tk, work->a);
    }
    for (int i = 0; i < SAMPLES; i++)
        indices[i] = i % rows;
    tk_dataset *batch = tk_array_dataset(tk, &(tk_array_dataset_desc){rows, {input, target}});
    return (tk_loader_desc){
        .dataset = tk_subset(batch, indices, SAMPLES), .batch_size = rows, .drop_last = true};
}

// The mean over the steps and the ranks, which so agree on it. A median would hide long waits.
static double seconds_a_step(tk_context *tk, tk_trainer *trainer, int steps) {
    double start = tk_seconds();
    for (int step = 0; step < steps; step++)
        tk_advance(trainer);
    double seconds = tk_seconds() - start;
    tk_sum_over_ranks(tk, &seconds, 1);
    return seconds / tk_world_size(tk) / steps;
}

// The most that one rank has had resident. All ranks ask.
static double peak_megabytes(tk_context *tk, int rank) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    double megabytes = tk_rank(tk) == rank ? (double)usage.ru_maxrss / 1024 : 0;
    tk_sum_over_ranks(tk, &megabytes, 1);
    return megabytes;
}

static void time_training(tk_context *tk, const char *name, const options *options) {
    workload work = {.tk = tk, .batch = options->batch};
    make_workload(&work, name);
    long long parameters = tk_parameter_count(work.model);
    tk_trainer_desc desc = {
        .model = work.model,
        .train = repeated_batch(&work),
        .optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 1e-5, .weight_decay = 0.01}),
        .duration = "10000ep",
        .progress = TK_PROGRESS_NONE,
        .microbatch_size = options->microbatch,
        .pipeline_stages = options->stages,
        .execution_strategy = options->order,
    };
    tk_trainer *trainer = tk_trainer_create(tk, &desc);

    double seconds = 0;
    for (int step = 0; step < WARM_UP_STEPS; step++)
        seconds = seconds_a_step(tk, trainer, 1);
    if (tk_failed(tk))
        return;
    int64_t samples = tk_trainer_state(trainer)->time.sample / WARM_UP_STEPS;
    seconds = seconds_a_step(tk, trainer, 2 + (int)(options->seconds / seconds));
    if (options->checkpoint)
        tk_save_checkpoint(trainer, options->checkpoint);

    double first = peak_megabytes(tk, 0);
    double last = peak_megabytes(tk, tk_world_size(tk) - 1);
    if (!tk_failed(tk) && tk_rank(tk) == 0)
        printf("%s params=%lld samples=%lld step_ms=%.3f first_mb=%.0f last_mb=%.0f\n", name,
               parameters, (long long)samples, 1e3 * seconds, first, last);
}

int main(int argc, char **argv) {
    options options = {.seconds = 3};
    tk_flags_desc flags = {
        .about = "Times one of bench's workloads through the trainer, alone or under mpirun.",
        .usage = "WORKLOAD",
        .fields = option_fields,
        .values = &options,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (!flags.words[0] || flags.words[1]) {
        fprintf(stderr, "name one workload (see --help)\n");
        return 2;
    }
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    time_training(tk, flags.words[0], &options);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
