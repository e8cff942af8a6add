// Gradient clipping, EMA, SWA and layer freezing, and all algorithms together.
#include "tiny_run.h"

static tk_trainer *trainer_with(tk_context *tk, tk_trainer_desc desc, tk_callback *algorithm) {
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, algorithm);
    return trainer;
}

static double weight_of(tk_trainer *trainer) {
    const tk_state *state = tk_trainer_state(trainer);
    return tiny_weight(state->tk, state->model);
}

// The first gradients of 0.5 * x - 0 are -2 for the weight and for the bias.
TEST(gradient_clipping_limits_norm_value_or_ratio_over_all_optimizers) {
    const double weight_steps[] = {0.1 / sqrt(2), 0.1, 0.1 * 0.01 * 0.5};
    const double bias_steps[] = {0.1 / sqrt(2), 0.1, 0.1 * 0.01 * 1e-3};
    for (int kind = 0; kind < 3; kind++) {
        tk_trainer_desc desc = tiny_run(tk, "1ba");
        desc.model = tk_linear_layer(tk, &(tk_linear_layer_desc){1, 1, false});
        desc.loss_scale = 64;
        tk_assign(tk, tk_weight(desc.model, "weight"), tk_full(tk, TK_SHAPE(1, 1), 0.5f));
        tk_assign(tk, tk_weight(desc.model, "bias"), tk_full(tk, TK_SHAPE(1), 0));
        desc.optimizer = tk_sgd(tk, NULL);
        tk_optimizer *second = tk_sgd(tk, NULL);
        tk_optimize(desc.optimizer, desc.model, &(tk_optimize_desc){.names = "weight"});
        tk_optimize(second, desc.model, &(tk_optimize_desc){.names = "bias"});
        tk_trainer *trainer = trainer_with(
            tk, desc, tk_gradient_clipping(tk, &(tk_gradient_clipping_desc){.kind = kind}));
        tk_add_optimizer(trainer, second);
        tk_fit(trainer);
        CHECK_NEAR(tk_latest(trainer, "train/grad_norm"), sqrt(8), 1e-6);
        CHECK_NEAR(weight_of(trainer), 0.5 + weight_steps[kind], 1e-6);
        CHECK_NEAR(tk_item(tk, tk_weight(desc.model, "bias")) / bias_steps[kind], 1, 1e-5);
    }
}

// After each batch of the tiny run. A step takes the weight a fifth of the way to the mean target.
static const double live[] = {0, 0.3, 0.94, 1.752, 1.7016, 2.06128, 2.649024};

static double tiny_loss(double weight) {
    return (weight - 3) * (weight - 3) + 2;
}

static double halving_average(int batches) {
    return batches == 1 ? live[1] : (halving_average(batches - 1) + live[batches]) / 2;
}

static tk_trainer *averaging_run(tk_context *tk, const char *duration) {
    return trainer_with(tk, tiny_run(tk, duration), tk_ema(tk, &(tk_ema_desc){.half_life = "1ba"}));
}

static void note_output(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                        void *user) {
    (void)batch;
    *(double *)user = tk_floats(tk, tk_get(tk, outputs, "output"))[0];
}

TEST(ema_is_evaluated_and_kept_but_not_trained) {
    tk_trainer *trainer = averaging_run(tk, "4ba");
    for (int batch = 0; batch < 3; batch++)
        tk_advance(trainer);
    CHECK_NEAR(tk_latest(trainer, "eval/loss"), tiny_loss(halving_average(3)), 1e-5);
    double output = 0;
    tk_trainer_desc other = tiny_run(tk, NULL);
    tk_predict(trainer, &other.eval, note_output, &output);
    CHECK_NEAR(output, halving_average(3), 1e-6);
    CHECK_NEAR(weight_of(trainer), live[3], 1e-6);
    tk_fit(trainer);
    tk_evaluate(trainer);
    CHECK_NEAR(weight_of(trainer), halving_average(4), 1e-6);

    // As when the best model is restored. Training goes on from there, to 7.9 and 7.32.
    tk_assign(tk, tk_weight(tk_trainer_state(trainer)->model, "weight"),
              tk_full(tk, TK_SHAPE(1, 1), 9));
    tk_evaluate(trainer);
    CHECK_NEAR(tk_latest(trainer, "eval/loss"), tiny_loss(9), 1e-5);
    tk_trainer *resumed = averaging_run(tk, "2ep");
    carry_over(trainer, resumed);
    CHECK(weight_of(resumed) == 9);
    tk_set_duration(trainer, "2ep");
    tk_fit(trainer);
    tk_fit(resumed);
    CHECK_NEAR(weight_of(trainer), ((halving_average(4) + 7.9) / 2 + 7.32) / 2, 1e-6);
    CHECK(weight_of(resumed) == weight_of(trainer));
}

TEST(ema_counts_time_in_any_unit) {
    // Updates after batches 4 and 6, with three samples between them.
    tk_ema_desc desc = {.half_life = "6sp", .interval = "2ba", .start = "0.5dur"};
    tk_trainer *trainer = trainer_with(tk, tiny_run(tk, "2ep"), tk_ema(tk, &desc));
    tk_fit(trainer);
    CHECK_NEAR(weight_of(trainer), live[6] + sqrt(0.5) * (live[4] - live[6]), 1e-6);
    desc = (tk_ema_desc){.decay = 0.9, .interval = "1ep"};
    trainer = trainer_with(tk, tiny_run(tk, "2ep"), tk_ema(tk, &desc));
    tk_fit(trainer);
    CHECK_NEAR(weight_of(trainer), 0.9 * live[3] + 0.1 * live[6], 1e-6);
}

static void fail_now(tk_state *state, void *user) {
    (void)user;
    tk_fail(state->tk, "on purpose");
}

static void fail_once(tk_trainer *trainer, tk_event event, int64_t time) {
    tk_add_hook(trainer, &(tk_hook_desc){.event = event, .function = fail_now, .once = time});
}

TEST(ema_gives_the_live_weights_back_after_a_failure) {
    tk_trainer *trainer = averaging_run(tk, "2ep");
    fail_once(trainer, TK_EVENT_EVAL_START, 1);
    fail_once(trainer, TK_EVENT_EVAL_END, 2);
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_USER, "on purpose");
    CHECK_NEAR(weight_of(trainer), live[3], 1e-6);
    tk_advance(trainer);
    tk_evaluate(trainer);
    CHECK_ERROR(tk, TK_ERR_USER, "on purpose");
    CHECK_NEAR(weight_of(trainer), live[4], 1e-6);
    tk_fit(trainer);
    CHECK_NEAR(weight_of(trainer), halving_average(6), 1e-6);
}

TEST(ema_leaves_a_mask_of_infinities_alone) {
    tk_trainer *runs[2];
    tk_tensor mask;
    for (int i = 0; i < 2; i++) {
        tk_trainer_desc desc = tiny_run(tk, "1ep");
        mask = tk_add_buffer(desc.model, "mask", tk_full(tk, TK_SHAPE(1), -INFINITY));
        runs[i] = trainer_with(tk, desc, tk_ema(tk, NULL));
    }
    tk_advance(runs[0]);
    carry_over(runs[0], runs[1]);
    tk_fit(runs[1]);
    CHECK(tk_item(tk, mask) == -INFINITY);
}

TEST(swa_puts_the_mean_in_the_model_at_its_end) {
    tk_swa_desc desc = {.start = "2ba", .end = "5ba", .interval = "2ba"};
    tk_trainer *trainer = trainer_with(tk, tiny_run(tk, "2ep"), tk_swa(tk, &desc));
    for (int batch = 0; batch < 5; batch++)
        tk_advance(trainer);
    double mean = (live[2] + live[4] + live[5]) / 3;
    CHECK_NEAR(weight_of(trainer), mean, 1e-6);
    tk_fit(trainer);
    CHECK_NEAR(weight_of(trainer), 0.8 * mean + 1, 1e-6);

    // A run that ends within the range evaluates once more.
    trainer = trainer_with(tk, tiny_run(tk, "1ep"), tk_swa(tk, &desc));
    tk_fit(trainer);
    CHECK_NEAR(tk_latest(trainer, "eval/loss"), tiny_loss((live[2] + live[3]) / 2), 1e-5);
}

TEST(swa_measures_or_averages_batch_norm_statistics) {
    static const float values[] = {1, 3, 5, 9, 10, 14};
    for (int averages = 0; averages < 2; averages++) {
        tk_trainer_desc desc = tiny_run(tk, "2ba");
        tk_array column = {.data = values, .shape = TK_SHAPE(1)};
        desc.train.dataset = tk_array_dataset(tk, &(tk_array_dataset_desc){6, {column, column}});
        desc.train.batch_size = 4;
        desc.microbatch_size = 2;
        desc.model = tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 1});
        tk_swa_desc swa = {.start = "0ba", .interval = "1ba", .average_statistics = averages};
        tk_fit(trainer_with(tk, desc, tk_swa(tk, &swa)));
        // The microbatches have the means 2, 7 and 12, and the variances 2, 8 and 8.
        tk_tensor mean = tk_weight(desc.model, "running_mean");
        CHECK_NEAR(tk_item(tk, mean), averages ? (0.88 + 1.992) / 2 : 7, 1e-6);
        if (averages)
            continue;
        CHECK_NEAR(tk_item(tk, tk_weight(desc.model, "running_var")), 6, 1e-6);
        tk_forward(desc.model, FLOATS(tk, TK_SHAPE(2, 1), -1, 1));
        CHECK_NEAR(tk_item(tk, mean), 6.3, 1e-6); // the momentum is 0.1 again
    }
}

// Five layers. Each step adds a digit for each: 1 if it has a gradient.
static void note_gradients(tk_state *state, tk_event event, void *user) {
    static const char *const names[] = {"0.bias", "2.bias", "4.bias", "6.bias", "8.bias"};
    for (int i = 0; event == TK_EVENT_BATCH_END && i < 5; i++) {
        tk_tensor gradient = tk_grad(state->tk, tk_weight(state->model, names[i]));
        append(user, 100, tk_exists(state->tk, gradient) ? "1" : "0");
        append(user, 100, i == 4 ? " " : "");
    }
}

TEST(layer_freezing_advances_and_leaves_the_users_choice) {
    tk_trainer_desc desc = tiny_run(tk, "2ep");
    desc.model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 1, .hidden = {2, 2, 2, 2}, .outputs = 1});
    desc.microbatch_size = 1;
    tk_set_frozen(desc.model, "2", true);
    tk_trainer *trainer =
        trainer_with(tk, desc, tk_layer_freezing(tk, &(tk_layer_freezing_desc){.start = "2ba"}));
    char steps[100] = "";
    add_hook(tk, trainer, note_gradients, steps);
    tk_fit(trainer);
    CHECK_TEXT(steps, "10111 10111 10111 00111 00011 00001 ");
    CHECK(tk_latest(trainer, "layer_freezing/layers_frozen") == 3);
    CHECK(tk_latest(trainer, "layer_freezing/percentage_frozen") == 0.75);

    tk_set_duration(trainer, "7ba");
    fail_once(trainer, TK_EVENT_AFTER_LOSS, 1);
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_USER, "on purpose");
    steps[0] = 0;
    desc.duration = "1ba";
    trainer = tk_trainer_create(tk, &desc);
    add_hook(tk, trainer, note_gradients, steps);
    tk_fit(trainer);
    CHECK_TEXT(steps, "10111 ");
}

TEST(algorithms_refuse_bad_options) {
    CHECK(!tk_gradient_clipping(tk, &(tk_gradient_clipping_desc){.threshold = -1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "threshold is -1");
    CHECK(!tk_ema(tk, &(tk_ema_desc){.decay = 1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "decay is 1");
    CHECK(!tk_ema(tk, &(tk_ema_desc){.half_life = "1ep", .decay = 0.5}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "not both");
    tk_fit(trainer_with(tk, tiny_run(tk, "1ba"), tk_ema(tk, &(tk_ema_desc){.half_life = "9tok"})));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the batch has none");
    CHECK(!tk_swa(tk, &(tk_swa_desc){.end = "0.5dur"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "start is 0.7dur, but must be before");
    CHECK(!tk_layer_freezing(tk, &(tk_layer_freezing_desc){.level = TK_SET(2)}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "level is 2");
}

static tk_trainer *run_with_everything(tk_context *tk) {
    tk_shape image = TK_SHAPE(1, 4, 4);
    tk_dataset *data =
        tk_random_image_dataset(tk, &(tk_random_dataset_desc){.size = 8, .shape = image});
    tk_trainer *trainer = tk_trainer_create(
        tk, &(tk_trainer_desc){.model = tk_cnn(tk, &(tk_cnn_desc){image, {2}, 4, 2, 0.1f}),
                               .train = {.dataset = data, .batch_size = 4, .shuffle = true},
                               .eval = {.dataset = data},
                               .microbatch_size = 3,
                               .duration = "3ep",
                               .progress = TK_PROGRESS_NONE});
    tk_add_callback(trainer, tk_schedule(tk, &(tk_schedule_desc){.kind = TK_SCHEDULE_ONE_CYCLE}));
    tk_add_callback(trainer, tk_label_smoothing(tk, NULL));
    tk_add_callback(trainer, tk_mixup(tk, NULL));
    tk_add_callback(trainer, tk_cutmix(tk, NULL));
    tk_add_callback(trainer, tk_cutout(tk, &(tk_cutout_desc){.holes = 2}));
    tk_add_callback(trainer, tk_gradient_clipping(tk, NULL));
    tk_add_callback(trainer, tk_swa(tk, &(tk_swa_desc){"1ep", "5ba", "1ba", false}));
    tk_add_callback(trainer, tk_ema(tk, &(tk_ema_desc){.half_life = "1ep"}));
    tk_add_callback(trainer, tk_layer_freezing(tk, &(tk_layer_freezing_desc){.start = "6sp"}));
    return trainer;
}

TEST(all_algorithms_together_resume_exactly_from_any_batch) {
    static char expected[4096], resumed[4096];
    for (int pause = 0; pause <= 6; pause++) {
        tk_trainer *first = run_with_everything(tk);
        tk_trainer *second = run_with_everything(tk);
        for (int batch = 0; batch < pause; batch++)
            tk_advance(first);
        static char checkpoint[65536];
        size_t size = tk_save_checkpoint_to_memory(first, checkpoint, sizeof checkpoint);
        if (pause < 6)
            tk_fit(first);
        tk_load_checkpoint(second,
                           &(tk_checkpoint_desc){.source = {.data = checkpoint, .size = size}});
        tk_fit(second);
        size = tk_save_weights_to_memory(tk_trainer_state(first)->model, expected, sizeof expected);
        tk_save_weights_to_memory(tk_trainer_state(second)->model, resumed, sizeof resumed);
        CHECK(size > 0 && memcmp(expected, resumed, size) == 0);
    }
}

TEST(all_algorithms_together_survive_the_refusal_of_any_allocation) {
    int64_t refused = 0;
    for (bool failed = true; failed;) {
        counted_heap heap = {.fail_from = ++refused};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_trainer *trainer = run_with_everything(own);
        tk_fit(trainer);
        tk_save_checkpoint_to_memory(trainer, NULL, 0);
        failed = tk_failed(own);
        if (failed)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
    CHECK(refused > 100);
}
