// Checkpoints: exact resumes, and files that must be refused.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

// A run with every kind of state: shuffling, workers, dropout, batch norm, filters, two optimizers,
// metrics, iterations and a stopper. An epoch has three batches.
static tk_trainer *rich_run(uint64_t seed, const char *duration) {
    tk_context *tk =
        tk_create(&(tk_context_desc){.threads = 1, .seed = seed, .print = print_nothing});
    tk_dataset *data =
        tk_random_image_dataset(tk, &(tk_random_dataset_desc){10, TK_SHAPE(2, 4, 4), .seed = 1});
    tk_module *model = tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(2, 4, 4), {3}, 4, 2, 0.2f});
    tk_optimizer *adam = tk_adamw(tk, &(tk_adamw_desc){.lr = 0.01});
    tk_optimizer *sgd = tk_sgd(tk, &(tk_sgd_desc){.momentum = 0.9});
    tk_optimize(adam, model, &(tk_optimize_desc){.names = "*weight"});
    tk_optimize(sgd, model, &(tk_optimize_desc){.names = "*bias"});
    tk_trainer *trainer =
        tk_trainer_create(tk, &(tk_trainer_desc){.model = model,
                                                 .train = {data, 2, .shuffle = true, .workers = 1},
                                                 .eval = {data, 10},
                                                 .optimizer = adam,
                                                 .train_metrics = true,
                                                 .duration = duration,
                                                 .iteration_length = "2ep",
                                                 .accumulation_steps = 2});
    tk_add_optimizer(trainer, sgd);
    tk_add_callback(trainer, tk_early_stopper(tk, &(tk_early_stopper_desc){.min_delta = 100,
                                                                           .patience = "2ep"}));
    tk_add_callback(trainer, tk_best_model_callback(tk, &(tk_best_model_callback_desc){
                                                            .monitor = "train/epoch_loss"}));
    return trainer;
}

static tk_context *context_of(tk_trainer *trainer) {
    return tk_trainer_state(trainer)->tk;
}

static contents weights_of(tk_trainer *trainer) {
    contents weights = {0};
    weights.size = tk_save_weights_to_memory(tk_trainer_state(trainer)->model, weights.bytes,
                                             sizeof weights.bytes);
    return weights;
}

static bool has_weights(tk_trainer *trainer, const contents *expected) {
    contents weights = weights_of(trainer);
    return weights.size > 0 && weights.size == expected->size &&
           memcmp(weights.bytes, expected->bytes, weights.size) == 0;
}

typedef struct moments {
    int count;
    int ends[64]; // how many ends of epochs and iterations had come at each
    int seen_ends;
} moments;

static const char *moment_path(int index) {
    char name[40];
    snprintf(name, sizeof name, "moments/%d", index);
    return scratch_path(name);
}

static void count_ends(tk_state *state, tk_event event, void *user) {
    (void)state;
    *(int *)user += event == TK_EVENT_EPOCH_END || event == TK_EVENT_ITERATION_END;
}

static void save_each_moment(tk_state *state, tk_event event, void *user) {
    moments *self = user;
    count_ends(state, event, &self->seen_ends);
    if (event != TK_EVENT_FIT_START && event != TK_EVENT_FIT_END &&
        !strstr(tk_event_name(event), "_checkpoint"))
        return;
    self->ends[self->count] = self->seen_ends;
    tk_save_checkpoint(state->trainer, moment_path(self->count++));
}

TEST(a_run_resumes_exactly_from_every_moment) {
    static const char *const names[] = {"train/epoch_loss", "train/accuracy", "eval/loss", "epoch",
                                        "best/batch"};
    moments saved = {0};
    tk_trainer *whole = rich_run(1, "9ep");
    add_hook(context_of(whole), whole, save_each_moment, &saved);
    tk_fit(whole);
    contents weights = weights_of(whole);
    CHECK(tk_latest(whole, "epoch") == 4 && saved.count == 1 + 12 + 4 + 2 + 1);
    for (int i = 0; i < saved.count; i++) {
        tk_trainer *resumed = rich_run(2, "9ep");
        int ends = saved.ends[i];
        add_hook(context_of(resumed), resumed, count_ends, &ends);
        tk_load_checkpoint(resumed, &(tk_checkpoint_desc){.source.path = moment_path(i)});
        tk_fit(resumed);
        CHECK_THAT(has_weights(resumed, &weights) && ends == 6, "moment %d %s", i,
                   tk_error(context_of(resumed)));
        for (int k = 0; k < COUNT_OF(names); k++)
            CHECK_THAT(tk_latest(resumed, names[k]) == tk_latest(whole, names[k]), "%s from %d",
                       names[k], i);
        tk_destroy(context_of(resumed));
    }
    tk_destroy(context_of(whole));
}

TEST(a_stopped_run_goes_on_only_with_a_new_duration) {
    tk_trainer_desc desc = tiny_run(tk, "9ba");
    tk_trainer *stopped = tk_trainer_create(tk, &desc);
    tk_advance(stopped);
    tk_stop(stopped);
    tk_fit(stopped);
    for (int longer = 0; longer < 2; longer++) {
        desc = tiny_run(tk, longer ? "10ba" : "9ba");
        tk_trainer *resumed = tk_trainer_create(tk, &desc);
        carry_over(stopped, resumed);
        tk_fit(resumed);
        CHECK(tk_trainer_state(resumed)->time.batch == (longer ? 10 : 1));
    }
}

TEST(a_duration_in_batches_holds_for_another_batch_size) {
    tk_trainer_desc desc = tiny_run(tk, "9ba");
    tk_trainer *first = tk_trainer_create(tk, &desc);
    tk_advance(first);
    desc = tiny_run(tk, "9ba");
    desc.train.batch_size = 1;
    tk_trainer *resumed = tk_trainer_create(tk, &desc);
    carry_over(first, resumed);
    CHECK(tk_trainer_state(resumed)->total_batches == 9);
}

TEST(a_cut_or_altered_checkpoint_is_refused_and_changes_nothing) {
    tk_trainer *source = rich_run(1, "4ba");
    tk_trainer *target = rich_run(2, "4ba");
    tk_fit(source);
    contents before = weights_of(target);
    size_t size = tk_save_checkpoint_to_memory(source, NULL, 0);
    unsigned char *good = malloc(size);
    CHECK(tk_save_checkpoint_to_memory(source, good, size) == size);
    for (uint64_t seed = 0; seed < 300; seed++) {
        size_t length = seed % 3 == 0 ? size * seed / 300 : size;
        unsigned char *bytes = exact_copy(good, length);
        if (length == size)
            flip_bytes(bytes, size, seed);
        tk_load_checkpoint(target, &(tk_checkpoint_desc){.source = {NULL, bytes, length}});
        CHECK_ERROR(context_of(target), TK_ERR_FORMAT,
                    length < size ? "is cut off" : "\"(memory)\"");
        free(bytes);
    }
    good[size - 5] ^= 1;
    tk_load_checkpoint(target,
                       &(tk_checkpoint_desc){.source = {NULL, good, size}, .weights_only = true});
    CHECK_ERROR(context_of(target), TK_ERR_FORMAT, "its checksum does not match");
    CHECK(has_weights(target, &before) && tk_trainer_state(target)->time.batch == 0);
    tk_save_checkpoint_to_memory(source, good, size - 1);
    CHECK_ERROR(context_of(source), TK_ERR_ARGUMENT, "but the buffer has");
    free(good);
    tk_destroy(context_of(source));
    tk_destroy(context_of(target));
}

// The start of the values of an entry of this type and length, or NULL.
static const char *entry_in(const contents *file, const char *name, const char *dtype, int count) {
    char head[200];
    snprintf(head, sizeof head, "\"%s\":{\"dtype\":\"%s\",\"shape\":[%d],\"data_offsets\":[", name,
             dtype, count);
    const char *found = strstr(file->bytes + 8, head);
    uint64_t header_size;
    memcpy(&header_size, file->bytes, sizeof header_size);
    return found ? file->bytes + 8 + header_size + atoi(found + strlen(head)) : NULL;
}

static void check_entry(const contents *file, const char *name, const char *dtype, int count,
                        const void *expected, size_t size) {
    const char *values = entry_in(file, name, dtype, count);
    CHECK_THAT(values && memcmp(values, expected, size) == 0, "%s %s", name,
               values ? "has other values" : "is missing");
}

TEST(a_checkpoint_names_its_values_and_holds_no_struct_or_enum) {
    tk_trainer_desc desc = tiny_run(tk, "2ba");
    desc.run_name = scratch_path("run");
    desc.metrics[0] = tk_spearman(tk);
    desc.train_metrics = true;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_speed_monitor(tk, NULL));
    tk_add_callback(trainer, tk_runtime_estimator(tk, NULL));
    tk_add_callback(trainer,
                    tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.filename = "at{batch}",
                                                                        .interval = "1ba"}));
    tk_fit(trainer);
    contents file = {0};
    CHECK(tk_save_checkpoint_to_memory(trainer, file.bytes, sizeof file.bytes - 1) > 0);
    check_entry(&file, "trainer.duration", "U8", 3, "2ba", 3);
    check_entry(&file, "random.op_draws", "I64", 1, (int64_t[]){0}, 8);
    check_entry(&file, "epoch_metric.spearmanr.targets", "F32", 4, (float[]){1, 2, 3, 4}, 16);
    check_entry(&file, "callback.SpeedMonitor.0.samples", "F64", 2, (double[]){2, 4}, 16);
    check_entry(&file, "callback.RuntimeEstimator.0.start.sp", "F64", 1, (double[]){2}, 8);
    check_entry(&file, "callback.CheckpointSaver.0.names", "U8", 8, "at1\0at2", 8);
    check_entry(&file, "callback.CheckpointSaver.0.batches", "I64", 2, (int64_t[]){1, 2}, 16);
}

// Its checksum is wrong by our rule, but it must not be passed over as if it were damaged.
TEST(a_checkpoint_of_a_later_version_stops_a_resume) {
    tk_checkpoint_saver_desc saver = {
        .folder = "{run_name}", .filename = "at{batch}", .interval = "1ba", .auto_resume = true};
    tk_trainer *trainers[2];
    for (int i = 0; i < 2; i++) {
        tk_trainer_desc desc = tiny_run(tk, "2ba");
        desc.run_name = scratch_path("run");
        trainers[i] = tk_trainer_create(tk, &desc);
        tk_add_callback(trainers[i], tk_checkpoint_saver(tk, &saver));
    }
    tk_fit(trainers[0]);
    contents file = read_file(scratch_path("run/at2"));
    char *version = strstr(file.bytes + 8, "\"trainkit_checkpoint\":\"1\"");
    CHECK(version != NULL);
    if (version)
        *strchr(version, '1') = '2';
    write_file("run/at2", file.bytes, file.size);
    tk_fit(trainers[1]);
    CHECK_ERROR(tk, TK_ERR_STATE,
                "has format version 2, but trainkit " TRAINKIT_VERSION " reads up to 1: update it");
    CHECK(tk_trainer_state(trainers[1])->time.batch == 0);
}

TEST(a_checkpoint_of_another_run_is_refused_and_changes_nothing) {
    tk_trainer_desc desc = tiny_run(tk, "1ba");
    tk_trainer *source = tk_trainer_create(tk, &desc);
    tk_fit(source);
    static const char *const causes[] = {
        "has \"weight\" as [1, 1], but the model has it as [2, 1]",
        "is of another model. It lacks: \"bias\"", "trained with SGD, not Adam",
        "within an epoch of 5 samples, but the training set has 4"};
    for (int i = 0; i < COUNT_OF(causes); i++) {
        desc = tiny_run(tk, "2ba");
        if (i < 2)
            desc.model = tk_linear_layer(tk, &(tk_linear_layer_desc){1, 2 - i, i == 0});
        desc.optimizer = i == 2 ? tk_adam(tk, NULL) : tk_sgd(tk, &(tk_sgd_desc){.lr = 7});
        desc.train.dataset = tk_subset(desc.train.dataset, NULL, i == 3 ? 4 : 5);
        tk_trainer *target = tk_trainer_create(tk, &desc);
        contents before = weights_of(target);
        carry_over(source, target);
        CHECK_ERROR(tk, TK_ERR_SHAPE, causes[i]);
        CHECK(has_weights(target, &before) && tk_trainer_state(target)->time.batch == 0);
        CHECK(tk_lr(desc.optimizer) != 0.1 && tk_all_results(target).count == 0);
    }
}

TEST(parts_of_a_checkpoint_can_be_loaded) {
    tk_trainer_desc desc = {.model = tk_mlp(tk, &(tk_mlp_desc){10, {3}, 10, .dropout = 0}),
                            .train = {.dataset = tk_argmax_dataset(tk, NULL)},
                            .optimizer = tk_adam(tk, NULL)};
    tk_module *trained = desc.model;
    tk_trainer *source = tk_trainer_create(tk, &desc);
    tk_fit(source);
    tk_save_checkpoint(source, scratch_path("parts"));
    tk_save_weights(trained, scratch_path("parts.weights"));
    desc.model = tk_mlp(tk, &(tk_mlp_desc){10, {3}, 12, .dropout = 0});
    desc.optimizer = NULL;
    tk_trainer *target = tk_trainer_create(tk, &desc);
    tk_load_checkpoint(target, &(tk_checkpoint_desc){.source.path = scratch_path("parts"),
                                                     .ignore_keys = "model.2, optimizer"});
    CHECK(same_bits(tk, tk_weight(desc.model, "0.weight"), tk_weight(trained, "0.weight")));
    CHECK(tk_trainer_state(target)->time.epoch == 1);

    desc.model = tk_mlp(tk, &(tk_mlp_desc){10, {0}, 3, .dropout = 0});
    target = tk_trainer_create(tk, &desc);
    tk_checkpoint_desc load = {.source.path = scratch_path("parts.weights")};
    tk_load_checkpoint(target, &load);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "holds only weights");
    load.weights_only = true;
    tk_load_checkpoint(target, &load);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "The model lacks: \"2.bias\", \"2.weight\"");
    load.partial = true;
    tk_load_checkpoint(target, &load);
    CHECK(same_bits(tk, tk_weight(desc.model, "0.bias"), tk_weight(trained, "0.bias")));
    CHECK(tk_trainer_state(target)->time.epoch == 0);
}

typedef struct belongings {
    double numbers[2];
    int64_t integer;
    tk_tensor tensor;
    tk_module *module;
    int found;
    int loads;
} belongings;

static void persist_belongings(tk_archive *archive, void *user) {
    belongings *self = user;
    self->loads += tk_is_loading(archive);
    self->found = tk_archive_numbers(archive, "numbers", self->numbers, 2) +
                  tk_archive_integers(archive, "integer", &self->integer, 1) +
                  tk_archive_tensor(archive, "tensor", &self->tensor) +
                  tk_archive_weights(archive, "module", self->module);
}

static void refuse_to_save_within_a_batch(tk_state *state, tk_event event, void *user) {
    (void)user;
    if (event != TK_EVENT_AFTER_LOSS)
        return;
    tk_save_checkpoint_to_memory(state->trainer, NULL, 0);
    CHECK_ERROR(state->tk, TK_ERR_STATE, "save at a CHECKPOINT event");
    tk_load_checkpoint(state->trainer, NULL);
    CHECK_ERROR(state->tk, TK_ERR_STATE, "only weights can be loaded");
}

TEST(a_callbacks_own_state_goes_through_the_archive) {
    belongings all[3] = {
        {{0.1, NAN}, INT64_MAX, .tensor = tk_keep(tk, INTS(tk, TK_SHAPE(2, 1), 4, 5))}};
    tk_trainer *trainers[3];
    for (int i = 0; i < 3; i++) {
        all[i].module = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .outputs = 2});
        tk_trainer_desc desc = tiny_run(tk, "1ba");
        trainers[i] = tk_trainer_create(tk, &desc);
        tk_add_callback(trainers[i],
                        tk_callback_create(tk, &(tk_callback_desc){refuse_to_save_within_a_batch,
                                                                   &all[i], i < 2 ? "Mine" : "New",
                                                                   .persist = persist_belongings}));
    }
    tk_fit(trainers[0]);
    carry_over(trainers[0], trainers[1]);
    carry_over(trainers[0], trainers[2]);
    CHECK(all[1].numbers[0] == 0.1 && isnan(all[1].numbers[1]) && all[1].integer == INT64_MAX);
    CHECK(same_bits(tk, all[1].tensor, all[0].tensor));
    CHECK(same_bits(tk, tk_weight(all[1].module, "0.bias"), tk_weight(all[0].module, "0.bias")));
    CHECK(all[0].loads == 0 && all[1].loads == 1 && all[1].found == 4);
    CHECK(all[2].found == 0 && all[2].integer == 0);
}

// The layer is trained, but is no part of the trainer's model.
static void loss_with_a_layer(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                              tk_loss_terms *terms, void *user) {
    (void)batch;
    tk_add_loss_term(tk, terms, "sum",
                     tk_sum(tk, tk_forward(user, tk_get(tk, outputs, "output")), NULL), 1, 1);
}

TEST(checkpoints_hold_parameters_from_outside_the_model) {
    tk_module *layers[2];
    tk_trainer *trainers[2];
    for (int i = 0; i < 2; i++) {
        tk_trainer_desc desc = tiny_run(tk, "2ba");
        layers[i] = tk_linear_layer(tk, &(tk_linear_layer_desc){1, 2, false});
        desc.loss = (tk_loss){loss_with_a_layer, layers[i]};
        desc.optimizer = tk_adam(tk, NULL);
        tk_optimize(desc.optimizer, layers[i], NULL);
        trainers[i] = tk_trainer_create(tk, &desc);
    }
    tk_advance(trainers[0]);
    carry_over(trainers[0], trainers[1]);
    tk_fit(trainers[0]);
    tk_fit(trainers[1]);
    CHECK(same_bits(tk, tk_weight(layers[0], "bias"), tk_weight(layers[1], "bias")));
}

TEST(the_loader_loads_at_its_event_and_once) {
    tk_trainer_desc desc = tiny_run(tk, "1ba");
    tk_trainer *source = tk_trainer_create(tk, &desc);
    tk_fit(source);
    tk_save_checkpoint(source, scratch_path("first"));
    // From the weight 0.3, the batches of an epoch lead to 0.54, 1.132 and 1.9056.
    static const struct {
        tk_event event;
        bool weights_only;
        double weight;
    } cases[] = {{0, false, 1.752},
                 {TK_EVENT_FIT_START, false, 1.752},
                 {0, true, 1.9056},
                 {TK_EVENT_BATCH_END, true, 1.752},
                 {TK_EVENT_EPOCH_END, true, 0.3}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        desc = tiny_run(tk, "1ep");
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        tk_add_callback(
            trainer, tk_checkpoint_loader(
                         tk, &(tk_checkpoint_loader_desc){{.source.path = scratch_path("first"),
                                                           .weights_only = cases[i].weights_only},
                                                          cases[i].event}));
        tk_fit(trainer);
        CHECK_NEAR(tiny_weight(tk, desc.model), cases[i].weight, 1e-6);
    }
    tk_checkpoint_loader(tk,
                         &(tk_checkpoint_loader_desc){{.source.path = "x"}, TK_EVENT_BATCH_END});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "at batch_end only weights can be loaded");
    tk_checkpoint_loader(tk, &(tk_checkpoint_loader_desc){{.source.path = "x"}, TK_EVENT_INIT});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the earliest event is before_load");
}

// The weight goes 0.3, 0.94, 1.752, 1.7016; the last evaluation follows FIT_END.
TEST(the_best_model_comes_back_after_the_last_evaluation) {
    for (int batches = 3; batches <= 4; batches++) {
        tk_trainer_desc desc = tiny_run(tk, batches == 3 ? "3ba" : "4ba");
        desc.eval_interval = batches == 3 ? "2ba" : "1ba";
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        tk_add_callback(trainer, tk_best_model_callback(tk, &(tk_best_model_callback_desc){
                                                                .path = scratch_path("best")}));
        tk_fit(trainer);
        CHECK_NEAR(tiny_weight(tk, desc.model), 1.752, 1e-6);
        CHECK(tk_latest(trainer, "best/batch") == 3);
        CHECK_NEAR(tk_latest(trainer, "best/eval/loss"), 2 + 1.248 * 1.248, 1e-5);
        tk_module *other = tiny_run(tk, NULL).model;
        tk_load_weights(other, TK_FILE(scratch_path("best")), NULL);
        CHECK(tiny_weight(tk, other) == tiny_weight(tk, desc.model));
    }
}
