// Whole runs of real models: they learn, repeat to the bit, and leave the allocator alone.
#include "tiny_run.h"

TEST(an_mlp_learns_argmax) {
    tk_trainer *trainer = tk_trainer_create(
        tk,
        &(tk_trainer_desc){
            .model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 10, .hidden = {64, 32}, .outputs = 10}),
            .train = {tk_argmax_dataset(tk, &(tk_argmax_desc){6400, .seed = 1}), .shuffle = true},
            .eval = {.dataset = tk_argmax_dataset(tk, &(tk_argmax_desc){1000, .seed = 2})},
            .optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 1e-3}),
            .duration = "10ep"});
    tk_fit(trainer);
    double accuracy = tk_latest(trainer, "eval/accuracy");
    CHECK_THAT(accuracy > 0.9, "the accuracy is %g", accuracy);
}

// Each has products and sweeps that are several times what the kernels give one thread.
static tk_module *wide_mlp(tk_context *tk) {
    return tk_mlp(tk,
                  &(tk_mlp_desc){.inputs = 144, .hidden = {600}, .outputs = 5, .dropout = 0.2f});
}

static tk_module *wide_cnn(tk_context *tk) {
    return tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(1, 12, 12), {12, 20}, 30, 5, 0.2f});
}

static tk_trainer *image_trainer(tk_context *tk, tk_module *model, int size, int batch_size,
                                 int workers) {
    tk_dataset *images =
        tk_random_image_dataset(tk, &(tk_random_dataset_desc){size, TK_SHAPE(1, 12, 12), 5, 0});
    return tk_trainer_create(
        tk, &(tk_trainer_desc){.model = model,
                               .train = {images, batch_size, .shuffle = true, .workers = workers},
                               .optimizer = tk_adamw(tk, &(tk_adamw_desc){.weight_decay = 0.1}),
                               .train_metrics = true,
                               .progress = TK_PROGRESS_NONE});
}

// Returns the saved weights, for free().
static void *train_with(tk_module *(*make_model)(tk_context *), tk_context_desc desc,
                        size_t *size) {
    tk_context *tk = tk_create(&desc);
    tk_module *model = make_model(tk);
    tk_fit(image_trainer(tk, model, 64 + 64 + 37, 64, desc.threads - 1));
    *size = tk_save_weights_to_memory(model, NULL, 0);
    void *bytes = malloc(*size + 1);
    tk_save_weights_to_memory(model, bytes, *size);
    CHECK_THAT(!tk_failed(tk), "%s", tk_error(tk));
    tk_destroy(tk);
    return bytes;
}

static void check_repeats(tk_module *(*make_model)(tk_context *)) {
    const tk_context_desc others[] = {{.threads = 2}, {.threads = 5}, {.threads = 2, .seed = 1}};
    size_t size;
    void *expected = train_with(make_model, (tk_context_desc){.threads = 1}, &size);
    for (int i = 0; i < COUNT_OF(others); i++) {
        size_t other_size;
        void *bytes = train_with(make_model, others[i], &other_size);
        bool is_same = size == other_size && memcmp(bytes, expected, size) == 0;
        CHECK_THAT(is_same == (others[i].seed == 0), "case %d", i);
        free(bytes);
    }
    free(expected);
}

TEST(an_mlp_trains_to_the_same_bytes_on_any_threads) {
    check_repeats(wide_mlp);
}

TEST(a_cnn_trains_to_the_same_bytes_on_any_threads) {
    check_repeats(wide_cnn);
}

static void note_allocator_calls(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_BATCH_END)
        ((uint64_t *)user)[state->time.batch] = tk_memory(state->tk).allocator_calls;
}

TEST(a_steady_step_never_calls_the_allocator) {
    for (int run = 0; run < 4; run++) {
        tk_module *model = run % 2 ? wide_cnn(tk) : wide_mlp(tk);
        tk_trainer *trainer = image_trainer(tk, model, 12 * 4, 4, run / 2 * 2);
        uint64_t calls[13] = {0};
        add_hook(tk, trainer, note_allocator_calls, calls);
        tk_fit(trainer);
        // By the fourth batch, two workers have used each of their four slots.
        CHECK(calls[4] > 0 && calls[12] == calls[4]);
    }
}
