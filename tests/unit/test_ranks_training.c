// Replicas on several ranks, judged by one process with the same global batch.
#include "thread_ranks.h"
#include "tiny_run.h"

enum {
    LENGTH = 5,
    VOCABULARY = 7,
    MOST_VALUES = 2048
};

typedef enum network {
    MLP,
    CNN,
    GPT,
    BRANCHES
} network;

typedef struct scenario {
    const char *name;
    network network;
    int samples;
    int batch_size; // of one replica; default 2
    int accumulation;
    int microbatch;
    int iterations;
    double loss_scale;
    bool has_two_terms;
    bool recomputes;
    bool is_stream;
    bool drops_last;
    bool pads_rows;
    uint64_t bad; // a bit for each sample
} scenario;

static const scenario scenarios[] = {
    {"mlp", MLP, .samples = 24},
    {"short_last_batch", MLP, .samples = 25},
    {"one_sample", MLP, .samples = 1},
    {"drop_last", MLP, .samples = 23, .drops_last = true},
    {"padded_batches", MLP, .samples = 25, .pads_rows = true},
    {"cnn", CNN, .samples = 13},
    {"gpt", GPT, .samples = 13},
    {"accumulation", GPT, .samples = 26, .accumulation = 3},
    {"microbatches", GPT, .samples = 17, .batch_size = 3, .microbatch = 2},
    {"device_iterations", MLP, .samples = 27, .iterations = 3},
    {"loss_scale", MLP, .samples = 13, .accumulation = 2, .loss_scale = 1024},
    {"two_terms", GPT, .samples = 13, .has_two_terms = true},
    {"two_terms_in_microbatches", GPT, .samples = 17, .batch_size = 3, .microbatch = 2,
     .has_two_terms = true},
    {"unused_and_frozen_parameters", BRANCHES, .samples = 25},
    {"recomputed_tied_weight", GPT, .samples = 13, .accumulation = 2, .recomputes = true},
    {"stream", MLP, .samples = 25, .is_stream = true},
    {"stream_with_bad_samples", MLP, .samples = 25, .is_stream = true, .bad = 0x1000c31},
    {"bad_samples", MLP, .samples = 26, .bad = 0x1000c23},
    {"rounds_of_bad_samples", MLP, .samples = 37, .bad = 0x1000fff000},
};

typedef struct values {
    int count;
    float items[MOST_VALUES];
} values;

typedef struct outcome {
    values weights;
    values losses;
    tk_timestamp time;
    int64_t microbatch_size;
    double logged[5]; // NaN for what was not logged
} outcome;

static const char *const logged_names[] = {"train/epoch_loss", "train/skipped_samples", "eval/loss",
                                           "eval/accuracy", "eval/skipped_samples"};

typedef struct source {
    const scenario *scenario;
    int64_t at;
    int interleaved; // the number of replicas whose device_iterations it imitates, or 0
} source;

// Each replica takes its part of a batch in one piece, and cuts that into its steps.
static int64_t interleaved_index(const source *self, int64_t place) {
    int64_t size = 2;
    int64_t steps = self->scenario->iterations;
    int64_t round = size * steps * self->interleaved;
    int64_t replica = place / size % self->interleaved;
    int64_t step = place % round / (size * self->interleaved);
    return place - place % round + (replica * steps + step) * size + place % size;
}

// Texts have 2 to 5 tokens, and some have no target at all.
static void get_sample(tk_context *tk, int64_t place, tk_batch *sample, void *user) {
    const source *self = user;
    int i = (int)(self->interleaved ? interleaved_index(self, place) : place);
    if (i >= self->scenario->samples || (i < 64 && self->scenario->bad >> i & 1))
        tk_fail(tk, "sample %d is broken", i);
    float inputs[16];
    int32_t ids[LENGTH];
    int32_t targets[LENGTH];
    for (int k = 0; k < 16; k++)
        inputs[k] = sinf((float)(i * 17 + k * k));
    for (int t = 0; t < LENGTH; t++) {
        ids[t] = (i * 3 + t * t) % VOCABULARY;
        targets[t] = t < i * i % 6 ? (i + t) % VOCABULARY : -100;
    }
    if (self->scenario->network == GPT) {
        tk_put(tk, sample, "input", tk_from_ints(tk, ids, TK_SHAPE(2 + i % 4)));
        tk_put(tk, sample, "target", tk_from_ints(tk, targets, TK_SHAPE(2 + i % 4)));
        return;
    }
    tk_shape shape = self->scenario->network == CNN ? TK_SHAPE(1, 4, 4) : TK_SHAPE(16);
    tk_put(tk, sample, "input", tk_from_floats(tk, inputs, shape));
    tk_put(tk, sample, "target", INTS(tk, (tk_shape){0}, i % 3 == 0));
    tk_put(tk, sample, "rare", FLOATS(tk, TK_SHAPE(1), (float)(i == 3)));
}

static bool next_sample(tk_context *tk, tk_batch *sample, void *user) {
    source *self = user;
    if (self->at == self->scenario->samples)
        return false;
    get_sample(tk, self->at++, sample, self);
    return true;
}

static void restart(tk_context *tk, int64_t epoch, void *user) {
    (void)tk;
    (void)epoch;
    ((source *)user)->at = 0;
}

static tk_loader_desc loader_of(tk_context *tk, source *from, int batch_size) {
    const scenario *plan = from->scenario;
    int round = 2 * plan->iterations * from->interleaved;
    int size = round ? (plan->samples + round - 1) / round * round : plan->samples;
    tk_dataset *data =
        plan->is_stream
            ? tk_stream_dataset(tk, &(tk_stream_dataset_desc){next_sample, restart, from})
            : tk_function_dataset(tk, &(tk_function_dataset_desc){size, get_sample, from});
    return (tk_loader_desc){data,
                            batch_size,
                            .shuffle = !plan->iterations && (!plan->bad || plan->is_stream),
                            .drop_last = plan->drops_last,
                            .pad = plan->network == GPT,
                            .pad_on_batch_axis = plan->pads_rows,
                            .skip_bad_samples = plan->bad || round};
}

// Only a batch with the one rare sample uses "rare", and none uses "unused".
static void forward_branches(tk_context *tk, tk_module *self, const tk_batch *batch,
                             tk_batch *outputs) {
    tk_tensor output = tk_forward(tk_child(self, "mlp"), tk_get(tk, batch, "input"));
    tk_tensor rare = tk_get(tk, batch, "rare");
    if (tk_item(tk, tk_sum(tk, rare, NULL)) > 0)
        output = tk_add(tk, output, tk_mul(tk, rare, tk_weight(self, "rare")));
    tk_put(tk, outputs, "output", output);
}

static tk_module *model_of(tk_context *tk, const scenario *plan) {
    if (plan->network == GPT) {
        tk_module *gpt =
            tk_gpt(tk, &(tk_gpt_desc){VOCABULARY, LENGTH, .layers = 1, .width = 8, .heads = 2});
        tk_set_activation_checkpointing(gpt, plan->recomputes);
        return gpt;
    }
    if (plan->network == CNN) {
        tk_module *layers[4];
        layers[0] = tk_conv2d_layer(tk, &(tk_conv2d_layer_desc){.inputs = 1, .outputs = 3});
        layers[1] = tk_activation_layer(tk, TK_ACTIVATION_TANH);
        layers[2] = tk_flatten_layer(tk);
        layers[3] = tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 12, .outputs = 2});
        return tk_sequential(tk, layers, COUNT_OF(layers));
    }
    tk_module *mlp = tk_mlp(tk, &(tk_mlp_desc){16, {6}, 2, .activation = TK_ACTIVATION_TANH});
    if (plan->network == MLP)
        return mlp;
    tk_module *model = tk_module_create(tk, &(tk_module_desc){.forward_batch = forward_branches});
    tk_add_child(model, "mlp", mlp);
    tk_add_parameter(model, "rare", FLOATS(tk, TK_SHAPE(2), 1, -1));
    tk_add_parameter(model, "unused", FLOATS(tk, TK_SHAPE(2), 1, 2));
    tk_set_frozen(model, "mlp.0.weight", true);
    return model;
}

// One term for each target, and one for each sample's first position.
static void two_terms(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                      tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor logits = tk_get(tk, outputs, "output");
    tk_tensor targets = tk_reshape(tk, tk_get(tk, batch, "target"), TK_SHAPE(-1));
    int counted = 0;
    for (int i = 0; i < tk_numel(tk, targets); i++)
        counted += tk_ints(tk, targets)[i] >= 0;
    tk_tensor sum = tk_cross_entropy(tk, tk_reshape(tk, logits, TK_SHAPE(-1, VOCABULARY)), targets,
                                     &(tk_cross_entropy_desc){.reduction = TK_REDUCE_SUM});
    tk_tensor first = tk_slice(tk, logits, 1, 0, 1, 1);
    tk_add_loss_term(tk, terms, "tokens", sum, counted, 1);
    tk_add_loss_term(tk, terms, "size", tk_sum(tk, tk_mul(tk, first, first), NULL),
                     (double)tk_shape_of(tk, logits).dims[0], 0.5);
}

// What one replica runs, or with `joined` above 1 the one process that does the work of all.
static tk_trainer_desc run_of(tk_context *tk, source *from, int joined) {
    const scenario *plan = from->scenario;
    int size = (plan->batch_size ? plan->batch_size : 2) * joined;
    tk_module *model = model_of(tk, plan);
    return (tk_trainer_desc){
        .model = model,
        .train = loader_of(tk, from, size),
        .optimizer = tk_sgd(tk, &(tk_sgd_desc){0.05, .momentum = 0.9, .weight_decay = 0.01}),
        .loss = {.function = plan->has_two_terms ? two_terms : NULL},
        .duration = "2ep",
        .progress = TK_PROGRESS_NONE,
        .accumulation_steps = plan->accumulation,
        .microbatch_size = joined > 1 ? 0 : plan->microbatch,
        .device_iterations = joined > 1 ? 0 : plan->iterations,
        .loss_scale = plan->loss_scale,
    };
}

static void collect_weight(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                           void *user) {
    (void)name;
    (void)is_parameter;
    values *all = user;
    const float *floats = tk_dtype_of(tk, weight) == TK_DTYPE_F32 ? tk_floats(tk, weight) : NULL;
    for (int i = 0; floats && i < tk_numel(tk, weight) && CHECK(all->count < MOST_VALUES); i++)
        all->items[all->count++] = floats[i];
}

// A step without any target has the loss 0. One process does not even take it if all is skipped.
static void collect_loss(tk_state *state, tk_event event, void *user) {
    values *losses = user;
    if (event == TK_EVENT_AFTER_TRAIN_BATCH && losses->count < MOST_VALUES &&
        tk_latest(state->trainer, "train/loss") != 0)
        losses->items[losses->count++] = (float)tk_latest(state->trainer, "train/loss");
}

static void fit_and_note(tk_context *tk, const tk_trainer_desc *desc, outcome *result) {
    tk_trainer *trainer = tk_trainer_create(tk, desc);
    add_hook(tk, trainer, collect_loss, &result->losses);
    tk_fit(trainer);
    if (tk_failed(tk))
        return;
    tk_visit_weights(desc->model, collect_weight, &result->weights);
    result->microbatch_size = tk_trainer_state(trainer)->microbatch_size;
    result->time = tk_trainer_state(trainer)->time;
    for (int i = 0; i < COUNT_OF(logged_names); i++) {
        double value = tk_latest(trainer, logged_names[i]);
        result->logged[i] = tk_failed(tk) ? NAN : value;
        tk_clear_error(tk);
    }
}

typedef struct comparison {
    const scenario *scenario;
    int ranks;
    outcome alone;
    outcome of_rank[4];
} comparison;

static void train_scenario(tk_context *tk, void *user) {
    comparison *self = user;
    bool is_alone = tk_world_size(tk) == 1;
    source train = {self->scenario, 0, is_alone && self->scenario->iterations ? self->ranks : 0};
    source eval = {.scenario = self->scenario};
    tk_trainer_desc desc = run_of(tk, &train, is_alone ? self->ranks : 1);
    desc.eval = loader_of(tk, &eval, is_alone ? 3 * self->ranks : 3);
    desc.metrics[0] = self->scenario->network == GPT ? NULL : tk_accuracy(tk);
    fit_and_note(tk, &desc, is_alone ? &self->alone : &self->of_rank[tk_rank(tk)]);
}

static void check_close(const values *found, const values *expected, const char *what) {
    CHECK_THAT(found->count == expected->count, "%d %s, not %d", found->count, what,
               expected->count);
    for (int i = 0; i < expected->count; i++) {
        if (!CHECK_THAT(fabsf(found->items[i] - expected->items[i]) < 2e-5f,
                        "%s: number %d is %.8g, not %.8g", what, i, found->items[i],
                        expected->items[i]))
            return;
    }
}

static bool same_bytes(const void *a, const void *b, size_t size) {
    return memcmp(a, b, size) == 0;
}

static void check_same_bits(const outcome *of_rank, int ranks) {
    for (int rank = 1; rank < ranks; rank++)
        CHECK_THAT(same_bytes(&of_rank[rank], of_rank, sizeof *of_rank), "rank %d differs", rank);
}

// Each rank has a seed of its own, and so other weights and another order until the fit starts.
static void compare_with_one_process(tk_context *tk, int row) {
    (void)tk;
    const tk_context_desc descs[] = {{.seed = 0}, {.seed = 1}, {.seed = 2}, {.seed = 3}};
    for (int ranks = 2; ranks <= 4; ranks++) {
        comparison self = {&scenarios[row], .ranks = ranks};
        if (!run_ranks(1, train_scenario, &self))
            return;
        run_ranks_with(ranks, descs, train_scenario, &self);
        const outcome *found = self.of_rank;
        check_same_bits(found, ranks);
        check_close(&found->weights, &self.alone.weights, "weights");
        check_close(&found->losses, &self.alone.losses, "losses");
        CHECK(found->weights.count > 0 && found->time.epoch == 2);
        CHECK(found->time.sample == self.alone.time.sample);
        CHECK(found->time.token == self.alone.time.token);
        for (int i = 0; i < COUNT_OF(logged_names); i++) {
            // The one process imitates device_iterations by skipping.
            double expected = i == 1 && !self.scenario->bad ? NAN : self.alone.logged[i];
            CHECK_THAT(fabs(found->logged[i] - expected) < 2e-5 ||
                           (isnan(expected) && isnan(found->logged[i])),
                       "%s is %g, not %g", logged_names[i], found->logged[i], expected);
        }
    }
}

__attribute__((constructor)) static void add_scenarios(void) {
    for (int row = 0; row < COUNT_OF(scenarios); row++) {
        char name[100];
        snprintf(name, sizeof name, "replicas_match_one_process_%s", scenarios[row].name);
        add_case(name, compare_with_one_process, row);
    }
}

static void sum_over_ranks(tk_context *tk, void *user) {
    (void)user;
    double numbers[100]; // more than an envelope holds
    for (int count = 1; count <= 100; count += 99) {
        for (int i = 0; i < count; i++)
            numbers[i] = i + (1 << tk_rank(tk));
        tk_sum_over_ranks(tk, numbers, count);
        CHECK(tk_world_size(tk) == 3 && numbers[0] == 7 && numbers[count - 1] == 3 * count + 4);
    }
    tk_sum_over_ranks(tk, NULL, 0);
    tk_sum_over_ranks(tk, numbers, 1 + tk_rank(tk));
    CHECK(strstr(tk_error(tk), "different numbers of values"));
    tk_clear_error(tk);
}

TEST(ranks_know_their_place_and_sum_numbers) {
    double alone = 5;
    tk_sum_over_ranks(tk, &alone, 1);
    CHECK(tk_rank(tk) == 0 && tk_world_size(tk) == 1 && alone == 5);
    run_ranks(3, sum_over_ranks, NULL);
}

static void note_first_output(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_AFTER_FORWARD && state->time.batch == 0)
        collect_weight(state->tk, "", tk_get(state->tk, &state->outputs, "output"), false, user);
}

// The inputs are 1, 2, 4, 8, ..., or with dropout all 1. What the first layer makes of them is
// noted.
static void run_first_layer(tk_context *tk, bool drops, values *seen) {
    static const float powers[] = {1, 2, 4, 8};
    float ones[128];
    for (int i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    const float *data = drops ? ones : powers;
    tk_module *model = tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 1});
    if (drops)
        model = tk_sequential(tk, (tk_module *[]){tk_dropout_layer(tk, 0.5f), model}, 2);
    tk_array array = {.data = data, .shape = TK_SHAPE(1)};
    tk_dataset *set =
        tk_array_dataset(tk, &(tk_array_dataset_desc){drops ? 128 : 4, {array, array}});
    tk_trainer *trainer = tk_trainer_create(
        tk, &(tk_trainer_desc){
                model, {set, .batch_size = drops ? 64 : 2}, .progress = TK_PROGRESS_NONE});
    add_hook(tk, trainer, note_first_output, seen);
    tk_fit(trainer);
    collect_weight(tk, "",
                   drops ? tk_uniform(tk, TK_SHAPE(1), 0, 1) : tk_weight(model, "running_mean"),
                   false, seen);
}

static void run_dropout(tk_context *tk, void *user) {
    run_first_layer(tk, true, (values *)user + tk_rank(tk));
}

static void note_noise(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_AFTER_TRAIN_BATCH)
        collect_weight(state->tk, "", tk_uniform(state->tk, TK_SHAPE(1), 0, 1), false, user);
}

static void run_with_noise(tk_context *tk, void *user) {
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 10, .hidden = {4}, .outputs = 10});
    tk_dataset *set = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 16});
    tk_trainer *trainer = tk_trainer_create(tk, &(tk_trainer_desc){model,
                                                                   {set, .batch_size = 2},
                                                                   .device_iterations = 2,
                                                                   .progress = TK_PROGRESS_NONE});
    add_hook(tk, trainer, note_noise, (values *)user + tk_rank(tk));
    tk_fit(trainer);
}

TEST(replicas_draw_alike_and_afresh_once_their_gradients_are_summed) {
    values seen[2] = {{0}};
    if (!run_ranks(2, run_with_noise, seen))
        return;
    CHECK(seen[0].count == 4);
    for (int i = 0; i < 4; i++)
        CHECK(seen[0].items[i] == seen[1].items[i] &&
              seen[0].items[i] != seen[0].items[(i + 1) % 4]);
}

TEST(replicas_drop_out_differently_and_draw_alike_afterwards) {
    values seen[2] = {{0}};
    if (!run_ranks(2, run_dropout, seen))
        return;
    int differing = 0;
    for (int i = 0; i < 64; i++)
        differing += (seen[0].items[i] > 0) != (seen[1].items[i] > 0);
    CHECK(differing > 16 && differing < 48);
    CHECK(seen[0].count == 65 && seen[0].items[64] == seen[1].items[64]);
}

static void run_batch_norm(tk_context *tk, void *user) {
    (void)user;
    values seen = {0};
    run_first_layer(tk, false, &seen);
    CHECK_NEAR(seen.items[0], -1, 1e-4);
    CHECK_NEAR(seen.items[1], 1, 1e-4);
    CHECK_NEAR(seen.items[2], 0.15, 1e-6);
}

TEST(replicas_normalize_their_own_batches_and_keep_the_first_ones_statistics) {
    run_ranks(2, run_batch_norm, NULL);
}

// It is the model's first layer and is recomputed, so its last run is at the end of backward.
static _Thread_local int sums_at_first_layer;

static tk_tensor watch_sums(tk_context *tk, tk_module *self, tk_tensor input) {
    sums_at_first_layer = sums_started;
    return tk_mul(tk, input, tk_weight(self, "scale"));
}

static void check_sums(tk_state *state, tk_event event, void *user) {
    (void)state;
    int *per_step = user;
    if (event == TK_EVENT_BEFORE_TRAIN_BATCH)
        sums_started = 0;
    if (event == TK_EVENT_BEFORE_BACKWARD)
        CHECK(sums_started == 0);
    if (event == TK_EVENT_AFTER_TRAIN_BATCH) {
        CHECK(sums_at_first_layer > 0 && sums_at_first_layer < sums_started);
        *per_step = sums_started;
    }
}

static void run_large_layers(tk_context *tk, void *user) {
    (void)user;
    int per_step[2] = {0};
    for (int i = 0; i < 2; i++) {
        source from = {.scenario = &(scenario){"", MLP, .samples = 12, .accumulation = 1 + 2 * i}};
        tk_trainer_desc desc = run_of(tk, &from, 1);
        tk_module *first = tk_module_create(tk, &(tk_module_desc){.forward = watch_sums});
        tk_add_parameter(first, "scale", tk_full(tk, TK_SHAPE(1), 1));
        tk_set_activation_checkpointing(first, true);
        tk_module *rest = tk_mlp(tk, &(tk_mlp_desc){16, {256, 512}, .outputs = 2});
        desc.model = tk_sequential(tk, (tk_module *[]){first, rest}, 2);
        desc.duration = "1ba";
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        add_hook(tk, trainer, check_sums, &per_step[i]);
        tk_fit(trainer);
    }
    CHECK(per_step[0] > 1 && per_step[0] == per_step[1]);
}

TEST(replicas_sum_gradients_during_backward_and_once_a_step) {
    run_ranks(2, run_large_layers, NULL);
}

typedef struct shortage {
    outcome of_rank[3];
    size_t peak;
} shortage;

static void run_with_large_activations(tk_context *tk, void *user) {
    static const float zeros[3 * 1024];
    shortage *self = user;
    float inputs[COUNT_OF(zeros)];
    for (int i = 0; i < COUNT_OF(inputs); i++)
        inputs[i] = sinf((float)i);
    tk_dataset *data = tk_array_dataset(
        tk, &(tk_array_dataset_desc){COUNT_OF(zeros),
                                     {{.data = inputs, .shape = TK_SHAPE(1)}, {.data = zeros}}});
    tk_trainer_desc desc = {
        tk_mlp(tk, &(tk_mlp_desc){1, {128}, 1, .activation = TK_ACTIVATION_TANH}),
        {data, .batch_size = 512},
        .optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.01}),
        .progress = TK_PROGRESS_NONE,
        .microbatch_size = TK_AUTO_MICROBATCH};
    fit_and_note(tk, &desc, &self->of_rank[tk_rank(tk)]);
    if (tk_rank(tk) == 1)
        self->peak = tk_memory(tk).peak_reserved;
}

TEST(replicas_all_halve_the_microbatch_if_one_lacks_memory) {
    static shortage roomy;
    static shortage tight;
    if (!run_ranks(3, run_with_large_activations, &roomy))
        return;
    CHECK(roomy.of_rank->microbatch_size == 512);
    for (size_t percent = 30; percent < 90; percent += 25) {
        tk_context_desc descs[3] = {[1] = {.memory_limit = roomy.peak * percent / 100}};
        memset(&tight, 0, sizeof tight);
        run_ranks_with(3, descs, run_with_large_activations, &tight);
        CHECK(tight.of_rank->microbatch_size < 512);
        check_same_bits(tight.of_rank, 3);
        check_close(&tight.of_rank->weights, &roomy.of_rank->weights, "weights");
        check_close(&tight.of_rank->losses, &roomy.of_rank->losses, "losses");
    }
}

static void stop_on_rank_2(tk_state *state, tk_event event, void *user) {
    if (event == *(const tk_event *)user && state->time.batch == 2 && tk_rank(state->tk) == 2)
        tk_stop(state->trainer);
}

static void run_until_stopped(tk_context *tk, void *user) {
    source from = {.scenario = &scenarios[0]};
    tk_trainer_desc desc = run_of(tk, &from, 1);
    desc.eval = desc.train;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    add_hook(tk, trainer, stop_on_rank_2, user);
    tk_fit(trainer);
    int batches = *(const tk_event *)user == TK_EVENT_BEFORE_FORWARD ? 3 : 2;
    CHECK(tk_trainer_state(trainer)->time.batch == batches);
    CHECK(tk_latest(trainer, "eval/samples") == 24);
    tk_set_duration(trainer, "5ba");
    tk_fit(trainer);
    CHECK(tk_trainer_state(trainer)->time.batch == 5);
}

TEST(replicas_all_stop_if_one_does) {
    run_ranks(3, run_until_stopped, &(tk_event){TK_EVENT_BEFORE_FORWARD});
    run_ranks(3, run_until_stopped, &(tk_event){TK_EVENT_BATCH_CHECKPOINT});
}

static void stop_between_advances(tk_context *tk, void *user) {
    (void)user;
    source from = {.scenario = &scenarios[0]};
    tk_trainer_desc desc = run_of(tk, &from, 1);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    if (tk_rank(tk) == 1) {
        CHECK(tk_advance(trainer) && tk_advance(trainer));
        tk_stop(trainer);
    }
    tk_fit(trainer);
    CHECK(tk_trainer_state(trainer)->time.batch == 2);
}

TEST(replicas_within_a_fit_stop_with_one_that_has_its_own_loop) {
    run_ranks(3, stop_between_advances, NULL);
}

typedef struct timed_run {
    const char *duration;
    outcome of_rank[3];
} timed_run;

static void run_for_a_time(tk_context *tk, void *user) {
    timed_run *self = user;
    source from = {.scenario = &(scenario){"", GPT, .samples = 13}};
    tk_trainer_desc desc = run_of(tk, &from, tk_world_size(tk) == 1 ? 3 : 1);
    desc.duration = self->duration;
    fit_and_note(tk, &desc, &self->of_rank[tk_rank(tk)]);
}

TEST(replicas_agree_on_durations_in_tokens_and_seconds) {
    timed_run alone = {.duration = "70tok"};
    timed_run tokens = {.duration = "70tok"};
    timed_run seconds = {.duration = "1sec"};
    if (!run_ranks(1, run_for_a_time, &alone))
        return;
    run_ranks(3, run_for_a_time, &tokens);
    check_same_bits(tokens.of_rank, 3);
    CHECK(tokens.of_rank->time.token >= 70 &&
          tokens.of_rank->time.token == alone.of_rank->time.token);
    run_ranks(3, run_for_a_time, &seconds);
    check_same_bits(seconds.of_rank, 3);
    CHECK(seconds.of_rank->time.seconds >= 1);
}

static const char *const scores[] = {"eval/samples", "eval/accuracy", "eval/roc_auc", "eval/loss"};

static void evaluate_1001(tk_context *tk, void *user) {
    double *found = (double *)user + tk_rank(tk) * COUNT_OF(scores);
    source from = {.scenario = &(scenario){"", MLP, .samples = 1001}};
    tk_trainer_desc desc = {model_of(tk, from.scenario), .eval = loader_of(tk, &from, 50),
                            .metrics = {tk_accuracy(tk), tk_roc_auc(tk)},
                            .progress = TK_PROGRESS_NONE};
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_evaluate(trainer);
    for (int i = 0; i < COUNT_OF(scores); i++)
        found[i] = tk_latest(trainer, scores[i]);
}

TEST(replicas_evaluate_each_sample_once) {
    double alone[COUNT_OF(scores)];
    double found[4][COUNT_OF(scores)];
    if (!run_ranks(1, evaluate_1001, alone))
        return;
    for (int ranks = 2; ranks <= 4; ranks++) {
        run_ranks(ranks, evaluate_1001, found);
        CHECK(found[0][0] == 1001 && found[0][1] == alone[1] && found[0][2] == alone[2]);
        CHECK_NEAR(found[0][3], alone[3], 1e-6);
        for (int rank = 1; rank < ranks; rank++)
            CHECK(same_bytes(found[rank], found[0], sizeof alone));
    }
}

// The first rank to see a fault names it, and the others may only pass that on.
static void expect_words(tk_context *tk, const char *words) {
    CHECK_THAT(strstr(tk_error(tk), words), "rank %d has \"%s\", without \"%s\"", tk_rank(tk),
               tk_error(tk), words);
    tk_clear_error(tk);
}

static const char *const differences[] = {"rank 1 differs from rank 0 in its model",
                                          "rank 1 differs from rank 0 in its parameters",
                                          "rank 1 differs from rank 0 in its training set",
                                          "rank 1 differs from rank 0 in its batch size",
                                          "rank 1 differs from rank 0 in its duration",
                                          "the ranks are out of step"};

static void run_unlike_rank_1(tk_context *tk, void *user) {
    int row = tk_rank(tk) == 1 ? *(const int *)user : -1;
    source from = {.scenario = &(scenario){"", row == 0 ? BRANCHES : MLP, row == 2 ? 23 : 24,
                                           .batch_size = row == 3 ? 3 : 2}};
    tk_trainer_desc desc = run_of(tk, &from, 1);
    tk_set_frozen(desc.model, "*bias", row == 1);
    desc.duration = row == 4 ? "3ep" : "2ep";
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_advance(trainer);
    if (row == 5)
        tk_sum_over_ranks(tk, &(double){1}, 1);
    tk_fit(trainer);
    expect_words(tk, differences[*(const int *)user]);
}

TEST(ranks_that_differ_say_how) {
    for (int row = 0; row < COUNT_OF(differences); row++)
        run_ranks(3, run_unlike_rank_1, &row);
}

static void fail_on_rank_1(tk_state *state, tk_event event, void *user) {
    if (event == *(const tk_event *)user && tk_rank(state->tk) == 1)
        tk_fail(state->tk, "the disk is on fire");
}

// The sum at the end brings even the latest failure to all.
static void fit_and_meet(tk_context *tk, tk_event *failing) {
    source from = {.scenario = &(scenario){"", MLP, .samples = 7, .accumulation = 2, .bad = 2}};
    tk_trainer_desc desc = run_of(tk, &from, 1);
    desc.eval = desc.train;
    desc.duration = "1ep";
    desc.metrics[0] = tk_roc_auc(tk);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    if (failing)
        add_hook(tk, trainer, fail_on_rank_1, failing);
    tk_fit(trainer);
    tk_sum_over_ranks(tk, &(double){1}, 1);
}

static void run_until_failure(tk_context *tk, void *user) {
    fit_and_meet(tk, user);
    CHECK(tk_rank(tk) == 1 || strstr(tk_error(tk), "rank 1 failed"));
    expect_words(tk, "the disk is on fire");
    tk_sum_over_ranks(tk, &(double){1}, 1);
    CHECK_ERROR(tk, TK_ERR_STATE, "the job cannot go on");
}

TEST(ranks_all_end_with_the_cause_if_one_fails) {
    tk_event events[] = {
        TK_EVENT_INIT,          TK_EVENT_FIT_START,      TK_EVENT_AFTER_DATALOADER,
        TK_EVENT_AFTER_FORWARD, TK_EVENT_AFTER_BACKWARD, TK_EVENT_AFTER_TRAIN_BATCH,
        TK_EVENT_BATCH_END,     TK_EVENT_EPOCH_END,      TK_EVENT_EVAL_BATCH_END,
        TK_EVENT_EVAL_END,      TK_EVENT_AFTER_FIT};
    for (int i = 0; i < COUNT_OF(events); i++)
        run_ranks(3, run_until_failure, &events[i]);
}

static void run_out_of_memory(tk_context *tk, void *user) {
    fit_and_meet(tk, NULL);
    snprintf(((char(*)[700])user)[tk_world_size(tk) == 2 ? tk_rank(tk) : 1], 700, "%s",
             tk_error(tk));
    tk_clear_error(tk);
}

TEST(ranks_all_end_if_any_allocation_fails_on_one) {
    for (int64_t first = 1;; first++) {
        char errors[2][700] = {""};
        counted_heap heap = {.fail_from = first};
        tk_context_desc descs[2] = {{.print = print_nothing},
                                    {.allocator = counting_allocator(&heap)}};
        if (!run_ranks_with(2, descs, run_out_of_memory, errors))
            return;
        CHECK_THAT(heap.live_bytes == 0, "a leak after allocation %d", (int)first);
        if (heap.requests < first) {
            CHECK(first > 30 && !errors[0][0] && !errors[1][0]);
            return;
        }
        CHECK_THAT(strstr(errors[0], "rank 1") && strstr(errors[0], "memory") &&
                       strstr(errors[1], "memory"),
                   "allocation %d gives \"%s\" and \"%s\"", (int)first, errors[0], errors[1]);
    }
}
