// A small run in which one rank can be told to go wrong.
#include "trainkit.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct options {
    enum {
        NONE,
        HOOK,
        KILL,
        EXIT,
        STALL, // a failure that the others never come to hear of
        SLEEP,
        RETURN,
        SETUP,
        CREATE,
        MEMORY,
        ABSENT,
        PREDICT, // while the others sum gradients or wait for activations
        FORWARD,
        PAUSE // for longer than TK__MPI_PATIENCE, which is no fault
    } fault;
    int culprit;
} options;

static const tk_field option_fields[] = {
    TK_CHOICE_FIELD(options, fault,
                    "none|hook|kill|exit|stall|sleep|return|setup|create|memory|absent|predict|"
                    "forward|pause",
                    "what goes wrong"),
    TK_FIELD(options, culprit, INT, "on which rank"),
    TK_END_FIELDS,
};

enum {
    FAULTY_BATCH = 5
};

static void go_wrong(tk_state *state, void *user) {
    const options *given = user;
    if (state->time.batch != FAULTY_BATCH)
        return;
    if (given->fault == HOOK || given->fault == STALL)
        tk_fail(state->tk, "the hook gave up");
    if (given->fault == KILL)
        raise(SIGKILL);
    if (given->fault == EXIT)
        exit(0);
    if (given->fault == SLEEP)
        sleep(600);
    if (given->fault == PAUSE)
        sleep(3);
    if (given->fault == PREDICT)
        tk_predict(state->trainer, &(tk_loader_desc){.dataset = tk_argmax_dataset(state->tk, NULL)},
                   NULL, NULL);
    if (given->fault == FORWARD)
        tk_forward_batch(state->model, &state->batch, &(tk_batch){0});
}

static void *no_memory(size_t size, void *user) {
    (void)size;
    (void)user;
    return NULL;
}

static void release_nothing(void *memory, size_t size, void *user) {
    (void)memory;
    (void)size;
    (void)user;
}

static void train(tk_context *tk, const tk_run_flags *run, options *given) {
    if (given->fault == SETUP)
        tk_fail(tk, "the data is missing");
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 10, .hidden = {16, 16}, .outputs = 10});
    tk_trainer_desc desc = {
        .model = model,
        .train = {.dataset = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 640}),
                  .shuffle = true},
    };
    tk_trainer *trainer = tk_trainer_from_flags(tk, run, &desc);
    tk_hook_desc hook = {.event = TK_EVENT_BATCH_START, .function = go_wrong, .user = given};
    tk_add_hook(trainer, &hook);
    int batches = 0;
    for (bool goes_on = true; goes_on; batches++) {
        if (given->fault == RETURN && batches == FAULTY_BATCH)
            return;
        goes_on = tk_advance(trainer);
    }
    if (run->output_dir)
        tk_save_run(model, tk_all_results(trainer), run->output_dir);
    if (!tk_failed(tk))
        printf("rank %d of %d: %d threads, %d batches\n", tk_rank(tk), tk_world_size(tk),
               tk_threads(tk), batches);
}

int main(int argc, char **argv) {
    options given = {.fault = NONE};
    tk_run_flags run = {.max_steps = 8, .save_steps = 2, .logging_steps = 8};
    tk_flags_desc flags = {.run = &run, .fields = option_fields, .values = &given};
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank != given.culprit && given.fault == STALL)
        given.fault = SLEEP;
    else if (rank != given.culprit)
        given.fault = NONE;
    if (given.fault == ABSENT)
        return 0;
    tk_context_desc desc = {.threads = given.fault == CREATE ? -1 : run.threads};
    if (given.fault == MEMORY)
        desc.allocator = (tk_allocator){.allocate = no_memory, .release = release_nothing};
    tk_context *tk = tk_create(&desc);
    train(tk, &run, &given);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
