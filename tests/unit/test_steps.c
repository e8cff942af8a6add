// One optimizer step in parts: accumulation, microbatches, loss scaling and several optimizers.
#include "tiny_run.h"

enum {
    SAMPLES = 23,
    LENGTH = 6,
    VOCABULARY = 11
};

// Texts of uneven lengths. The last ones have no label at all.
static tk_dataset *ragged_text(tk_context *tk) {
    static int32_t ids[SAMPLES][LENGTH];
    static int32_t labels[SAMPLES][LENGTH];
    for (int i = 0; i < SAMPLES; i++) {
        for (int t = 0; t < LENGTH; t++) {
            ids[i][t] = (i * 7 + t * t) % VOCABULARY;
            labels[i][t] = t < (i < 2 ? 0 : i * i % 7) ? (i + t) % VOCABULARY : -100;
        }
    }
    return tk_array_dataset(
        tk, &(tk_array_dataset_desc){
                SAMPLES,
                {{.data = ids, .dtype = TK_DTYPE_I32, .shape = TK_SHAPE(LENGTH)},
                 {.data = labels, .dtype = TK_DTYPE_I32, .shape = TK_SHAPE(LENGTH)}}});
}

// One term for each labelled token, and one for each sample.
static void two_terms(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                      tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor logits = tk_reshape(tk, tk_get(tk, outputs, "output"), TK_SHAPE(-1, VOCABULARY));
    tk_tensor labels = tk_reshape(tk, tk_get(tk, batch, "target"), TK_SHAPE(-1));
    const int32_t *values = tk_ints(tk, labels);
    int counted = 0;
    for (int i = 0; values && i < tk_numel(tk, labels); i++)
        counted += values[i] >= 0;
    tk_tensor sum =
        tk_cross_entropy(tk, logits, labels, &(tk_cross_entropy_desc){.reduction = TK_REDUCE_SUM});
    tk_add_loss_term(tk, terms, "tokens", sum, counted, 1);
    tk_add_loss_term(tk, terms, "size", tk_sum(tk, tk_mul(tk, logits, logits), NULL),
                     (double)tk_numel(tk, labels) / LENGTH, 0.1);
}

typedef struct outcome {
    float weights[VOCABULARY * 8];
    double loss;
    double epoch_loss;
    int64_t batches;
    int microbatch_size;
    size_t peak;
    char error[640];
} outcome;

static void quiet(const char *text, void *user) {
    (void)text;
    (void)user;
}

static outcome train_text(tk_trainer_desc desc, tk_context_desc context, tk_gpt_desc gpt) {
    outcome result = {0};
    context.print = quiet;
    context.threads = 1;
    tk_context *tk = tk_create(&context);
    gpt = (tk_gpt_desc){VOCABULARY, LENGTH, gpt.layers ? gpt.layers : 1, 8, 2, gpt.dropout};
    desc.model = tk_gpt(tk, &gpt);
    desc.train.dataset = ragged_text(tk);
    desc.duration = "2ep";
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    const float *weights = tk_floats(tk, tk_weight(desc.model, "token.weight"));
    result.loss = tk_latest(trainer, "train/loss");
    result.epoch_loss = tk_latest(trainer, "train/epoch_loss");
    if (weights) {
        memcpy(result.weights, weights, sizeof result.weights);
        result.batches = tk_trainer_state(trainer)->time.batch;
        result.microbatch_size = tk_trainer_state(trainer)->microbatch_size;
    }
    result.peak = tk_memory(tk).peak_reserved;
    snprintf(result.error, sizeof result.error, "%s", tk_error(tk));
    tk_destroy(tk);
    return result;
}

static outcome train_plainly(tk_trainer_desc desc) {
    return train_text(desc, (tk_context_desc){0}, (tk_gpt_desc){0});
}

static double largest_gap(const outcome *a, const outcome *b) {
    double gap = 0;
    CHECK_THAT(!a->error[0] && !b->error[0], "%s%s", a->error, b->error);
    for (int i = 0; i < COUNT_OF(a->weights); i++)
        gap = isnan(a->weights[i]) ? INFINITY : fmax(gap, fabsf(a->weights[i] - b->weights[i]));
    return gap;
}

// An epoch is 8, 8 and 7 samples, so the last window is short, and so is its last microbatch.
TEST(accumulation_equals_one_large_batch) {
    for (int terms = 1; terms <= 2; terms++) {
        tk_loss loss = {terms == 2 ? two_terms : NULL, NULL};
        outcome whole = train_plainly((tk_trainer_desc){.train.batch_size = 8, .loss = loss});
        tk_trainer_desc ways[] = {
            {.train.batch_size = 2, .accumulation_steps = 4},
            {.train.batch_size = 8, .microbatch_size = 3},
            {.train.batch_size = 4, .accumulation_steps = 2, .microbatch_size = 1},
            {.train.batch_size = 8, .microbatch_size = 5, .loss_scale = 1000},
        };
        for (int i = 0; i < COUNT_OF(ways); i++) {
            ways[i].loss = loss;
            outcome parts = train_plainly(ways[i]);
            CHECK_NEAR(largest_gap(&parts, &whole), 0, 2e-6);
            CHECK_NEAR(parts.loss, whole.loss, 1e-5);
            CHECK_NEAR(parts.epoch_loss, whole.epoch_loss, 1e-5);
            CHECK(parts.batches == 6);
        }
        outcome small = train_plainly((tk_trainer_desc){.train.batch_size = 4, .loss = loss});
        CHECK(largest_gap(&small, &whole) > 1e-3);
    }
}

TEST(device_iterations_change_the_count_of_batches_but_not_the_weights) {
    outcome plain =
        train_plainly((tk_trainer_desc){.train.batch_size = 2, .accumulation_steps = 2});
    outcome joined = train_plainly(
        (tk_trainer_desc){.train.batch_size = 2, .accumulation_steps = 2, .device_iterations = 4});
    CHECK(largest_gap(&plain, &joined) == 0);
    CHECK(plain.batches == 12 && joined.batches == 4);
}

TEST(auto_microbatches_halve_until_they_fit_and_give_the_same_bits) {
    tk_gpt_desc deep = {.layers = 6, .dropout = 0.1f};
    tk_trainer_desc desc = {.train.batch_size = 23, .microbatch_size = TK_AUTO_MICROBATCH};
    outcome free_run = train_text(desc, (tk_context_desc){0}, deep);
    CHECK(free_run.microbatch_size == 23);
    outcome tight =
        train_text(desc, (tk_context_desc){.memory_limit = free_run.peak * 6 / 10}, deep);
    CHECK_THAT(tight.microbatch_size == 11 || tight.microbatch_size == 5, "%d",
               tight.microbatch_size);
    outcome fixed = train_text(
        (tk_trainer_desc){.train.batch_size = 23, .microbatch_size = tight.microbatch_size},
        (tk_context_desc){0}, deep);
    CHECK(largest_gap(&tight, &fixed) == 0);
    desc.microbatch_size = 0;
    outcome refused =
        train_text(desc, (tk_context_desc){.memory_limit = free_run.peak * 6 / 10}, deep);
    CHECK(strstr(refused.error, "would pass the memory limit"));
}

// Runs out of memory while a microbatch has more samples than `*user`, after the model has run.
static void exhaust_memory(tk_state *state, void *user) {
    if (tk_shape_of(state->tk, tk_get(state->tk, &state->batch, "input")).dims[0] > *(int *)user)
        tk_full(state->tk, TK_SHAPE(1 << 24), 0);
}

static void keep_text(const char *text, void *user) {
    append(user, 4096, text);
}

TEST(a_retried_batch_counts_once_in_buffers_and_metrics) {
    char text[4096] = "";
    tk = tk_create(
        &(tk_context_desc){.memory_limit = 1 << 24, .print = keep_text, .print_user = text});
    tk_module *models[2];
    double accuracies[2];
    int most = 2;
    models[0] = tk_cnn(
        tk, &(tk_cnn_desc){.image = TK_SHAPE(1, 4, 4), .channels = {2}, .hidden = 3, .outputs = 2});
    models[1] = tk_clone(models[0]);
    tk_dataset *data = tk_random_image_dataset(
        tk, &(tk_random_dataset_desc){.size = 16, .shape = TK_SHAPE(1, 4, 4)});
    for (int run = 0; run < 2; run++) {
        tk_trainer *trainer = tk_trainer_create(
            tk, &(tk_trainer_desc){.model = models[run],
                                   .train = {data, 8},
                                   .train_metrics = true,
                                   .microbatch_size = run ? TK_AUTO_MICROBATCH : 2});
        tk_add_hook(trainer, &(tk_hook_desc){.event = TK_EVENT_AFTER_LOSS,
                                             .function = exhaust_memory,
                                             .user = &most});
        tk_fit(trainer);
        accuracies[run] = tk_latest(trainer, "train/accuracy");
        most = run ? 0 : 2;
        if (run == 0)
            continue;
        CHECK(same_bits(tk, tk_weight(models[0], "1.running_mean"),
                        tk_weight(models[1], "1.running_mean")));
        tk_set_duration(trainer, "2ep");
        tk_fit(trainer);
        CHECK_ERROR(tk, TK_ERR_MEMORY, "even with a microbatch of one sample");
    }
    CHECK(accuracies[0] == accuracies[1]);
    CHECK(strstr(text, "the microbatch size is now 4\n") && strstr(text, "is now 2\n"));
    tk_destroy(tk);
}

static void note_gradient(tk_state *state, void *user) {
    *(double *)user = tk_item(state->tk, tk_grad(state->tk, tk_weight(state->model, "weight")));
}

TEST(loss_scaling_is_undone_before_the_step) {
    tk_trainer_desc desc = tiny_run(tk, "1ba");
    desc.loss_scale = 64;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    double scaled = 0;
    double unscaled = 0;
    tk_add_hook(trainer, &(tk_hook_desc){.event = TK_EVENT_AFTER_BACKWARD,
                                         .function = note_gradient,
                                         .user = &scaled});
    tk_add_hook(trainer, &(tk_hook_desc){.event = TK_EVENT_AFTER_TRAIN_BATCH,
                                         .function = note_gradient,
                                         .user = &unscaled});
    tk_fit(trainer);
    CHECK(scaled == -3 * 64 && unscaled == -3);
    CHECK(tk_latest(trainer, "train/loss") == 2.5);
}

static void add_penalty(tk_state *state, void *user) {
    (void)user;
    tk_context *tk = state->tk;
    state->loss = tk_add(tk, state->loss, tk_sum(tk, tk_weight(state->model, "weight"), NULL));
}

// The gradient at w = 0 is -2 * 3, and 1 from the penalty.
TEST(what_a_hook_adds_to_the_loss_counts_once_over_the_microbatches) {
    tk_trainer_desc desc = tiny_run(tk, "1ba");
    desc.accumulation_steps = 3;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_hook(trainer, &(tk_hook_desc){.event = TK_EVENT_AFTER_LOSS, .function = add_penalty});
    tk_fit(trainer);
    CHECK_NEAR(tiny_weight(tk, desc.model), 0.5, 1e-6);
}

static void add_odd_field(tk_state *state, void *user) {
    tk_put(state->tk, &state->batch, "odd", tk_full(state->tk, *(tk_shape *)user, 0));
}

TEST(a_batch_splits_only_along_a_common_first_axis) {
    tk_trainer_desc desc = tiny_run(tk, "1ba");
    desc.microbatch_size = 1;
    tk_shape shape = TK_SHAPE(3);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_hook(
        trainer,
        &(tk_hook_desc){.event = TK_EVENT_BATCH_START, .function = add_odd_field, .user = &shape});
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "\"odd\" is [3], but the first field has 2 rows");
    shape.rank = 0;
    tk_fit(trainer);
    CHECK_NEAR(tiny_weight(tk, desc.model), 0.3, 1e-6);
}

// Both gradients are -3. Adam's first step is its rate.
TEST(several_optimizers_each_step_their_own_parameters) {
    tk_trainer_desc desc = tiny_run(tk, "1ba");
    desc.model = tk_linear_layer(tk, &(tk_linear_layer_desc){1, 1, false});
    tk_assign(tk, tk_weight(desc.model, "weight"), tk_full(tk, TK_SHAPE(1, 1), 0));
    tk_assign(tk, tk_weight(desc.model, "bias"), tk_full(tk, TK_SHAPE(1), 0));
    desc.optimizer = tk_sgd(tk, NULL);
    tk_optimize(desc.optimizer, desc.model, &(tk_optimize_desc){.names = "weight"});
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_optimizer *adam = tk_adam(tk, &(tk_adam_desc){.lr = 0.25});
    tk_add_optimizer(trainer, adam);
    CHECK_ERROR(tk, TK_ERR_STATE, "has no parameters");
    tk_optimize(adam, desc.model, &(tk_optimize_desc){.names = "bias"});
    tk_add_optimizer(trainer, adam);
    tk_add_optimizer(trainer, adam);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "shares a parameter with optimizer 1");
    tk_fit(trainer);
    CHECK_NEAR(tiny_weight(tk, desc.model), 0.3, 1e-6);
    CHECK_NEAR(tk_item(tk, tk_weight(desc.model, "bias")), 0.25, 1e-6);
}
