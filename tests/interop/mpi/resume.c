// Trains a small GPT-2 with checkpoints, and goes on from the newest if there is one.
//
//     resume FOLDER STAGES GLOBAL_BATCH SIGNAL_AFTER CONFIG_OVERRIDES
//
// Rank N's run is FOLDER/N. The last rank gets SIGTERM after SIGNAL_AFTER batches, unless that is
// 0. At the end it saves the model, and each rank prints its exit status and peak memory.
#include "trainkit.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SAMPLES = 24,
    LENGTH = 8
};

static void send_signal(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_BATCH_START && state->time.batch + 1 == *(int *)user &&
        tk_rank(state->tk) == tk_world_size(state->tk) - 1)
        raise(SIGTERM);
}

static tk_dataset *texts(tk_context *tk) {
    static int32_t tokens[SAMPLES * LENGTH + 1];
    for (int i = 0; i <= SAMPLES * LENGTH; i++)
        tokens[i] = i * i % 31;
    return tk_array_dataset(
        tk, &(tk_array_dataset_desc){
                SAMPLES,
                {{.data = tokens, .dtype = TK_DTYPE_I32, .shape = TK_SHAPE(LENGTH)},
                 {.data = tokens + 1, .dtype = TK_DTYPE_I32, .shape = TK_SHAPE(LENGTH)}}});
}

int main(int argc, char **argv) {
    if (argc != 6)
        return 2;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    int stages = atoi(argv[2]);
    int signal_after = atoi(argv[4]);
    char folder[1000];
    snprintf(folder, sizeof folder, "%s/%d", argv[1], tk_rank(tk));
    tk_pretrained_desc gpt = {TK_HEAD_CAUSAL_LM, .config_overrides = argv[5], .from_scratch = true};
    tk_module *model = tk_from_pretrained(tk, "gpt2", &gpt).model;
    int batch_size = atoi(argv[3]) * stages / tk_world_size(tk);
    tk_trainer *trainer = tk_trainer_create(
        tk, &(tk_trainer_desc){.model = model,
                               .train = {texts(tk), batch_size, .shuffle = true},
                               .optimizer = tk_sgd(tk, &(tk_sgd_desc){.momentum = 0.9}),
                               .duration = "2ep",
                               .progress = TK_PROGRESS_NONE,
                               .run_name = folder,
                               .microbatch_size = 2,
                               .pipeline_stages = stages});
    tk_add_callback(trainer, tk_callback_create(tk, &(tk_callback_desc){.on_event = send_signal,
                                                                        .user = &signal_after}));
    tk_add_callback(trainer, tk_schedule(tk, &(tk_schedule_desc){.kind = TK_SCHEDULE_COSINE}));
    tk_add_callback(trainer,
                    tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.auto_resume = true,
                                                                        .stop_on_signal = true}));
    tk_advance(trainer);
    printf("rank %d is at batch %lld\n", tk_rank(tk),
           (long long)tk_trainer_state(trainer)->time.batch);
    tk_fit(trainer);
    tk_save_model(model, folder);
    int status = tk_exit_status(tk);
    printf("rank %d status %d peak %zu\n", tk_rank(tk), status, tk_memory(tk).peak_reserved);
    fflush(stdout);
    tk_destroy(tk);
    return status;
}
