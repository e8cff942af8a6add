// The monitors of rates, losses, gradients and activations, and FreeOutputs.
#include "tiny_run.h"

static tk_trainer *trainer_with(tk_context *tk, const tk_trainer_desc *desc, tk_callback *monitor) {
    tk_trainer *trainer = tk_trainer_create(tk, desc);
    tk_add_callback(trainer, monitor);
    return trainer;
}

static int count_results(const tk_trainer *trainer, const char *words) {
    tk_results results = tk_all_results(trainer);
    int count = 0;
    for (int i = 0; i < results.count; i++)
        count += strstr(results.items[i].name, words) != NULL;
    return count;
}

// The steps at which one metric was logged, as "0 2 4 ".
typedef struct logged_steps {
    const char *name;
    char text[100];
} logged_steps;

static void note_step(tk_state *state, const tk_record *record, void *user) {
    (void)state;
    logged_steps *steps = user;
    char step[20];
    snprintf(step, sizeof step, "%d ", (int)record->step.value);
    if (strcmp(record->name, steps->name) == 0)
        append(steps->text, sizeof steps->text, step);
}

static void follow_steps(tk_context *tk, tk_trainer *trainer, logged_steps *steps) {
    tk_add_callback(trainer, tk_callback_create(
                                 tk, &(tk_callback_desc){.on_record = note_step, .user = steps}));
}

TEST(lr_monitor_tells_groups_and_optimizers_apart) {
    tk_trainer_desc desc = {
        .model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 10, .hidden = {4, 4}, .outputs = 10}),
        .train.dataset = tk_argmax_dataset(tk, NULL),
        .optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.5}),
        .duration = "1ba"};
    tk_optimize(desc.optimizer, desc.model, &(tk_optimize_desc){.names = "0"});
    tk_optimize(desc.optimizer, desc.model,
                &(tk_optimize_desc){"2.weight", .lr_scale = TK_SET(0.5)});
    tk_optimize(desc.optimizer, desc.model,
                &(tk_optimize_desc){"2.bias", .weight_decay = TK_SET(0.1)});
    tk_optimizer *second = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.125});
    tk_optimizer *third = tk_adamw(tk, NULL);
    tk_optimize(second, desc.model, &(tk_optimize_desc){.names = "4.weight"});
    tk_optimize(third, desc.model, &(tk_optimize_desc){.names = "4.bias"});
    tk_trainer *trainer = trainer_with(tk, &desc, tk_lr_monitor(tk));
    tk_add_optimizer(trainer, second);
    tk_add_optimizer(trainer, third);
    tk_fit(trainer);
    CHECK(count_results(trainer, "lr-") == 5);
    CHECK(tk_latest(trainer, "lr-SGD/group0") == 0.5);
    CHECK(tk_latest(trainer, "lr-SGD/group1") == 0.25);
    CHECK(tk_latest(trainer, "lr-SGD/group2") == 0.5);
    CHECK(tk_latest(trainer, "lr-SGD-1/group0") == 0.125);
    CHECK(tk_latest(trainer, "lr-AdamW/group0") == 1e-3);
}

static void spoil_fifth_loss(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_AFTER_LOSS && state->time.batch == 4)
        state->loss =
            tk_add(state->tk, state->loss, tk_full(state->tk, TK_SHAPE(1), *(float *)user));
}

TEST(nan_monitor_names_the_batch_and_lets_infinity_pass) {
    tk_trainer_desc desc = tiny_run(tk, "2ep");
    float extra = NAN;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    add_hook(tk, trainer, spoil_fifth_loss, &extra);
    tk_add_callback(trainer, tk_nan_monitor(tk));
    for (int i = 0; i < 4; i++)
        tk_advance(trainer);
    double weight = tiny_weight(tk, desc.model);
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_NUMERIC, "NaNMonitor: the loss is NaN in batch 4 (batch 1 of epoch 1,");
    CHECK(tiny_weight(tk, desc.model) == weight);
    extra = INFINITY;
    tk_fit(trainer);
    CHECK(tk_trainer_state(trainer)->time.batch == 6);
}

typedef struct gpt_outcome {
    size_t peak;
    double loss;
} gpt_outcome;

static gpt_outcome train_wide_gpt(bool frees) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_trainer_desc desc = {
        .model = tk_gpt(tk, &(tk_gpt_desc){4096, 16, 1, 4, 1, 0}),
        .train = {tk_random_text_dataset(tk, &(tk_random_dataset_desc){8, TK_SHAPE(16), 4096, 0}),
                  4},
        .progress = TK_PROGRESS_NONE};
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    if (frees)
        tk_add_callback(trainer, tk_free_outputs_callback(tk));
    tk_fit(trainer);
    gpt_outcome outcome = {tk_memory(tk).peak_in_use, tk_latest(trainer, "train/loss")};
    CHECK_THAT(!tk_failed(tk), "%s", tk_error(tk));
    tk_destroy(tk);
    return outcome;
}

TEST(free_outputs_lowers_the_peak_of_a_language_model) {
    const size_t logits = sizeof(float) * 4 * 16 * 4096;
    gpt_outcome plain = train_wide_gpt(false);
    gpt_outcome freed = train_wide_gpt(true);
    CHECK_THAT(freed.peak + logits * 9 / 10 < plain.peak, "%zu, %zu", freed.peak, plain.peak);
    CHECK(freed.loss == plain.loss);
}

static void expect_only_the_batch(tk_state *state, tk_event event, void *user) {
    (void)user;
    if (event == TK_EVENT_BEFORE_BACKWARD)
        CHECK(state->outputs.count == 0 && tk_exists(state->tk, state->batch.tensors[0]));
}

static void pass_input_on(tk_context *tk, tk_module *self, const tk_batch *batch,
                          tk_batch *outputs) {
    tk_put(tk, outputs, "output", tk_forward(tk_child(self, "net"), batch->tensors[0]));
    tk_put(tk, outputs, "input", batch->tensors[0]);
    tk_put(tk, outputs, "weight", tk_weight(self, "net.0.weight"));
}

TEST(free_outputs_spares_train_metrics_and_what_is_not_its_own) {
    tk_module *model = tk_module_create(tk, &(tk_module_desc){.forward_batch = pass_input_on});
    tk_add_child(model, "net",
                 tk_mlp(tk, &(tk_mlp_desc){.inputs = 10, .hidden = {8}, .outputs = 10}));
    tk_trainer_desc desc = {.model = tk_clone(model),
                            .train.dataset = tk_argmax_dataset(tk, NULL),
                            .train_metrics = true};
    tk_trainer *plain = tk_trainer_create(tk, &desc);
    desc.model = model;
    tk_trainer *trainer = trainer_with(tk, &desc, tk_free_outputs_callback(tk));
    add_hook(tk, trainer, expect_only_the_batch, NULL);
    tk_fit(plain);
    tk_fit(trainer);
    CHECK(tk_latest(trainer, "train/accuracy") == tk_latest(plain, "train/accuracy"));
    CHECK(tk_latest(trainer, "train/accuracy") > 0);
}

// The gradients are -3 and 2 * (0.3 - 3.5), so the momentum is -1.5 - 6.4 and w goes to 1.09.
TEST(optimizer_monitor_logs_the_norms_of_a_step) {
    tk_trainer_desc desc = tiny_run(tk, "5ba");
    desc.optimizer = tk_sgd(tk, &(tk_sgd_desc){.momentum = 0.5});
    tk_trainer *trainer =
        trainer_with(tk, &desc, tk_optimizer_monitor(tk, &(tk_optimizer_monitor_desc){2, false}));
    logged_steps steps = {"l2_norm/grad/global", ""};
    follow_steps(tk, trainer, &steps);
    tk_advance(trainer);
    tk_advance(trainer);
    CHECK_NEAR(tk_latest(trainer, "l2_norm/grad/weight"), 6.4, 1e-5);
    CHECK_NEAR(tk_latest(trainer, "l2_norm/grad/global"), 6.4, 1e-5);
    CHECK_NEAR(tk_latest(trainer, "l2_norm/moment/weight"), 7.9, 1e-5);
    CHECK_NEAR(tk_latest(trainer, "l2_norm/update/weight"), 0.79, 1e-5);
    CHECK_NEAR(tk_latest(trainer, "l2_norm/param/weight"), 1.09, 1e-5);
    tk_fit(trainer);
    CHECK_TEXT(steps.text, "2 4 ");

    trainer =
        trainer_with(tk, &desc, tk_optimizer_monitor(tk, &(tk_optimizer_monitor_desc){1, true}));
    tk_fit(trainer);
    CHECK(count_results(trainer, "l2_norm/") == 2);
    CHECK(!tk_optimizer_monitor(tk, &(tk_optimizer_monitor_desc){-1, false}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "batch_log_interval is -1");
}

// The linear layer negates, and the ReLU gives the rows (0, 0, 0, 4) and (0, 0, 0, 0).
TEST(activation_monitor_sees_between_fused_and_checkpointed_layers) {
    static const float inputs[] = {1, 1, 1, -4, 3, 3, 0, 0, 9, 9, 9, 9};
    static const int32_t labels[] = {0, 1, 2};
    tk_module *layers[] = {tk_linear_layer(tk, &(tk_linear_layer_desc){4, 4, true}),
                           tk_activation_layer(tk, TK_ACTIVATION_RELU)};
    tk_assign(tk, tk_weight(layers[0], "weight"),
              FLOATS(tk, TK_SHAPE(4, 4), -1, 0, 0, 0, 0, -1, 0, 0, 0, 0, -1, 0, 0, 0, 0, -1));
    tk_trainer_desc desc = {
        .model = tk_sequential(tk, layers, 2),
        .train.dataset = tk_array_dataset(
            tk, &(tk_array_dataset_desc){3,
                                         {{.data = inputs, .shape = TK_SHAPE(4)},
                                          {.data = labels, .dtype = TK_DTYPE_I32}}}),
        .microbatch_size = 2};
    tk_set_activation_checkpointing(desc.model, true);
    tk_trainer *trainer = trainer_with(tk, &desc, tk_activation_monitor(tk, NULL));
    tk_fit(trainer);
    CHECK(count_results(trainer, "activations/") == 3 * 2 * 4);
    CHECK_NEAR(tk_latest(trainer, "activations/max/_input.0"), 2, 1e-12);
    CHECK_NEAR(tk_latest(trainer, "activations/average/0_output.0"), -5.0 / 8, 1e-12);
    CHECK_NEAR(tk_latest(trainer, "activations/l2_norm/1_input.0"), (sqrt(19) + sqrt(18)) / 2,
               1e-12);
    CHECK_NEAR(tk_latest(trainer, "activations/kurtosis/1_input.0"), (7.0 / 3 + 1) / 2, 1e-12);
    CHECK_NEAR(tk_latest(trainer, "activations/kurtosis/1_output.0"), 7.0 / 3, 1e-12);

    tk_activation_monitor_desc options = {.ignore_module_types = {"Sequen", "1"}};
    trainer = trainer_with(tk, &desc, tk_activation_monitor(tk, &options));
    tk_fit(trainer);
    CHECK(count_results(trainer, "activations/") == 8 && count_results(trainer, "/0_") == 8);
    CHECK(!tk_activation_monitor(tk, &(tk_activation_monitor_desc){.interval = "often"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "interval is \"often\"");
    CHECK(!tk_activation_monitor(tk, &(tk_activation_monitor_desc){.ignore_module_types = {""}}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "an empty text");
}

static void expect_observed_output(tk_state *state, tk_event event, void *user) {
    (void)user;
    if (event == TK_EVENT_AFTER_BACKWARD)
        CHECK(tk_exists(state->tk, tk_grad(state->tk, tk_observed_output(state->model))));
}

TEST(activation_monitor_keeps_its_interval_across_a_resume) {
    logged_steps steps = {"activations/max/_output.0", ""};
    tk_trainer *trainers[2];
    for (int i = 0; i < 2; i++) {
        tk_trainer_desc desc = tiny_run(tk, "7ba");
        desc.microbatch_size = 1;
        tk_set_observed(desc.model, true);
        trainers[i] = trainer_with(
            tk, &desc, tk_activation_monitor(tk, &(tk_activation_monitor_desc){.interval = "3"}));
        add_hook(tk, trainers[i], expect_observed_output, NULL);
        follow_steps(tk, trainers[i], &steps);
    }
    tk_advance(trainers[0]);
    carry_over(trainers[0], trainers[1]);
    tk_fit(trainers[1]);
    CHECK_TEXT(steps.text, "0 3 6 ");
}

// Trains a model of one of the three kinds that fuse layers, and returns its last loss.
static double train_fusing_model(int kind, bool is_monitored) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_random_dataset_desc images = {.size = 8, .shape = TK_SHAPE(3, 8, 8)};
    tk_trainer_desc desc = {.train.batch_size = 4, .duration = "3ba", .progress = TK_PROGRESS_NONE};
    desc.optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.01});
    desc.train.dataset =
        kind == 0 ? tk_random_text_dataset(tk, NULL) : tk_random_image_dataset(tk, &images);
    desc.model = kind == 0   ? tk_gpt(tk, &(tk_gpt_desc){10, 8, 1, 8, 2, 0.1f})
                 : kind == 1 ? tk_resnet(tk, &(tk_resnet_desc){.width = 2, .outputs = 2})
                             : tk_cnn(tk, &(tk_cnn_desc){images.shape, {4}, 4, 2, 0.1f});
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    if (is_monitored)
        tk_add_callback(trainer,
                        tk_activation_monitor(tk, &(tk_activation_monitor_desc){.interval = "1"}));
    tk_fit(trainer);
    static const char *const hidden[] = {"/blocks.0.mlp.up_output.0", "/layer1.0.bn2_output.0",
                                         "/1_output.0"};
    CHECK(count_results(trainer, hidden[kind]) == (is_monitored ? 4 : 0));
    double loss = tk_latest(trainer, "train/loss");
    CHECK_THAT(!tk_failed(tk), "%s", tk_error(tk));
    tk_destroy(tk);
    return loss;
}

TEST(activation_monitor_changes_no_more_than_the_rounding) {
    for (int kind = 0; kind < 3; kind++)
        CHECK_NEAR(train_fusing_model(kind, true), train_fusing_model(kind, false),
                   kind == 0 ? 0 : 1e-3);
}
