// Padding of sequences and of short batches, and batches grouped by length.
#include "loading.h"

TEST(padding_fills_each_field_with_its_value) {
    tk_batch samples[2] = {{0}};
    tk_put(tk, &samples[0], "input", INTS(tk, TK_SHAPE(3), 1, 2, 3));
    tk_put(tk, &samples[1], "input", INTS(tk, TK_SHAPE(1), 4));
    for (int i = 0; i < 2; i++) {
        tk_put(tk, &samples[i], "target", tk_get(tk, &samples[i], "input"));
        tk_put(tk, &samples[i], "scores", FLOATS(tk, TK_SHAPE(2), 7, 8));
    }
    tk_batch batch;
    tk_pad_samples(tk, samples, 2, &batch, NULL);
    CHECK_VALUES(tk, tk_get(tk, &batch, "input"), 0, 1, 2, 3, 4, 0, 0);
    CHECK_VALUES(tk, tk_get(tk, &batch, "target"), 0, 1, 2, 3, 4, -100, -100);
    CHECK_VALUES(tk, tk_get(tk, &batch, "attention_mask"), 0, 1, 1, 1, 1, 0, 0);
    tk_padding_desc desc = {.fields = {"input"}, .values = {9}, .left = true, .multiple = 4};
    tk_pad_samples(tk, samples, 2, &batch, &desc);
    CHECK_VALUES(tk, tk_get(tk, &batch, "input"), 0, 9, 1, 2, 3, 9, 9, 9, 4);
    CHECK_VALUES(tk, tk_get(tk, &batch, "attention_mask"), 0, 0, 1, 1, 1, 0, 0, 0, 1);
    CHECK_VALUES(tk, tk_get(tk, &batch, "scores"), 0, 7, 8, 7, 8);
    desc.values[0] = 0.5;
    tk_pad_samples(tk, samples, 2, &batch, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "holds integers, but is padded with 0.5");
    desc.fields[0] = "inptu";
    tk_pad_samples(tk, samples, 2, &batch, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no field \"inptu\"");

    memset(samples, 0, sizeof samples);
    tk_put(tk, &samples[0], "input", FLOATS(tk, TK_SHAPE(2, 1), 1, 2));
    tk_put(tk, &samples[1], "input", FLOATS(tk, TK_SHAPE(2, 2), 3, 4, 5, 6));
    desc = (tk_padding_desc){.fields = {"input"}, .values = {-0.5}, .axis = -1};
    tk_pad_samples(tk, samples, 2, &batch, &desc);
    CHECK_VALUES(tk, tk_get(tk, &batch, "input"), 0, 1, -0.5, 2, -0.5, 3, 4, 5, 6);
    tk_pad_samples(tk, samples, 2, &batch, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "\"input\" is");
}

TEST(padding_comes_from_a_config) {
    tk_loader *loader = tk_build(
        tk_registry_create(tk), "loader",
        "{\"type\": \"Loader\", \"batch_size\": 1, \"group_by_length\": true, \"dataset\": "
        "{\"type\": \"RandomTextDataset\", \"shape\": [3]}, \"padding\": {\"multiple\": 4, "
        "\"fields\": [\"input\"], \"values\": [77]}}",
        NULL);
    tk_batch batch;
    if (CHECK(tk_next_batch(loader, &batch)))
        CHECK(tk_ints(tk, tk_get(tk, &batch, "input"))[3] == 77 &&
              tk_ints(tk, tk_get(tk, &batch, "target"))[3] == -100);
}

static int length_of(int64_t index) {
    return 2 + (int)(index * 37 % 61);
}

static void get_sequence(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    get_numbered(tk, index, sample, user);
    tk_put(tk, sample, "input", tk_uniform(tk, TK_SHAPE(length_of(index)), 0, 1));
}

static int padding_in(epoch_seen seen, int batch_size) {
    int padding = 0;
    for (int i = 0; i < seen.count; i++) {
        int longest = 0;
        for (int k = i - i % batch_size; k < seen.count && k / batch_size == i / batch_size; k++)
            longest = length_of(seen.ids[k]) > longest ? length_of(seen.ids[k]) : longest;
        padding += longest - length_of(seen.ids[i]);
    }
    return padding;
}

static void keep_two(tk_context *tk, tk_batch *batch, void *user) {
    (void)user;
    tk_put(tk, batch, "input", tk_slice(tk, tk_get(tk, batch, "input"), 1, 0, 2, 1));
}

TEST(padding_shrinks_when_batches_are_grouped_by_length) {
    tk_dataset *data =
        tk_function_dataset(tk, &(tk_function_dataset_desc){803, get_sequence, NULL});
    tk_loader_desc desc = {.dataset = data, .batch_size = 8, .shuffle = true, .pad = true};
    int plain = padding_in(read_epoch(tk, tk_loader_create(tk, &desc)), 8);
    desc.group_by_length = true;
    tk_loader *loader = tk_loader_create(tk, &desc);
    desc.workers = 3;
    tk_loader *threaded = tk_loader_create(tk, &desc);
    epoch_seen seen[2];
    for (int epoch = 0; epoch < 2; epoch++) {
        seen[epoch] = read_epoch(tk, loader);
        CHECK(has_each_once(seen[epoch], 803) && padding_in(seen[epoch], 8) < plain / 10);
        CHECK(same_epoch(seen[epoch], read_epoch(tk, threaded)));
    }
    int falls = 0; // sorted batches would have three
    for (int i = 8; i < 800; i += 8)
        falls += length_of(seen[0].ids[i]) < length_of(seen[0].ids[i - 8]);
    CHECK(falls > 30 && memcmp(seen[0].ids, seen[1].ids, 32) != 0);
    desc.dataset = tk_subset(data, NULL, 35);
    check_every_resume(tk, desc, (tk_mapping){.function = keep_two});
}

TEST(padding_on_the_batch_axis_cycles_the_rows) {
    tk_loader *loader = tk_loader_create(tk, &(tk_loader_desc){.dataset = numbered(tk, 7, NULL),
                                                               .batch_size = 5,
                                                               .pad_on_batch_axis = true});
    tk_batch batch;
    CHECK(tk_next_batch(loader, &batch) && tk_real_rows(loader) == 5);
    CHECK(tk_next_batch(loader, &batch) && tk_real_rows(loader) == 2);
    CHECK_VALUES(tk, tk_get(tk, &batch, "id"), 0, 5, 6, 5, 6, 5);
    check_every_resume(tk,
                       (tk_loader_desc){.dataset = numbered(tk, 7, NULL),
                                        .batch_size = 5,
                                        .pad_on_batch_axis = true},
                       (tk_mapping){0});
}

typedef enum model_kind {
    PLAIN,
    WITH_OWN_MEAN, // an output over the whole batch
    WITH_BATCH_NORM
} model_kind;

typedef struct probe {
    model_kind kind;
    tk_module *inner;
    uint64_t sizes; // a bit for each number of rows that it has seen
} probe;

static void probe_forward(tk_context *tk, tk_module *self, const tk_batch *batch,
                          tk_batch *outputs) {
    probe *seen = *(probe *const *)tk_module_settings(self);
    tk_tensor input = tk_get(tk, batch, "input");
    tk_tensor output = tk_forward(seen->inner, input);
    seen->sizes |= 1u << tk_shape_of(tk, input).dims[0];
    tk_put(tk, outputs, "output", output);
    if (seen->kind == WITH_OWN_MEAN)
        tk_put(tk, outputs, "loss",
               tk_cross_entropy(tk, output, tk_get(tk, batch, "target"), NULL));
}

static void count_predictions(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                              void *user) {
    ((int64_t *)user)[0] += tk_shape_of(tk, tk_get(tk, batch, "id")).dims[0];
    ((int64_t *)user)[1] += tk_shape_of(tk, tk_get(tk, outputs, "output")).dims[0];
}

// Gives the training loss, the evaluation's loss and its accuracy.
static void run_probe(probe *seen, bool pads, int microbatch_size, double results[3]) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_loader_desc data = {.dataset = numbered(tk, 11, NULL)};
    tk_module *model = tk_module_create(tk, &(tk_module_desc){.forward_batch = probe_forward,
                                                              .settings = &seen,
                                                              .settings_size = sizeof(probe *)});
    tk_module *mlp = tk_mlp(tk, &(tk_mlp_desc){2, {8}, 3, .dropout = 0.2f});
    tk_module *norm = tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 3});
    seen->inner =
        seen->kind == WITH_BATCH_NORM ? tk_sequential(tk, (tk_module *[]){mlp, norm}, 2) : mlp;
    tk_add_child(model, "inner", seen->inner);
    tk_trainer *trainer =
        tk_trainer_from_flags(tk,
                              &(tk_run_flags){.per_device_train_batch_size = 8,
                                              .num_train_epochs = 4,
                                              .learning_rate = 0.05,
                                              .pad_on_batch_axis = pads},
                              &(tk_trainer_desc){.model = model,
                                                 .train = data,
                                                 .eval = data,
                                                 .microbatch_size = microbatch_size,
                                                 .progress = TK_PROGRESS_NONE});
    tk_fit(trainer);
    results[0] = tk_latest(trainer, "train/epoch_loss");
    results[1] = tk_latest(trainer, "eval/loss");
    results[2] = tk_latest(trainer, "eval/accuracy");
    CHECK(tk_latest(trainer, "eval/samples") == 11 && tk_trainer_state(trainer)->time.sample == 44);
    int64_t rows[2] = {0};
    data.batch_size = 8;
    data.pad_on_batch_axis = pads;
    tk_predict(trainer, &data, count_predictions, rows);
    CHECK_THAT(rows[0] == 11 && rows[1] == 11 && !tk_failed(tk), "%s", tk_error(tk));
    tk_destroy(tk);
}

TEST(padding_on_the_batch_axis_reaches_only_the_model) {
    for (int kind = PLAIN; kind <= WITH_BATCH_NORM; kind++) {
        for (int microbatch_size = 0; microbatch_size <= 5; microbatch_size += 5) {
            double results[2][3];
            probe seen;
            for (int pads = 0; pads < 2; pads++) {
                seen = (probe){(model_kind)kind, NULL, 0};
                run_probe(&seen, pads, microbatch_size, results[pads]);
            }
            for (int i = 0; i < 3; i++)
                CHECK_NEAR(results[1][i], results[0][i], 1e-4);
            if (kind == PLAIN)
                CHECK(seen.sizes == (microbatch_size ? 1 << 8 | 1 << 5 : 1 << 8));
        }
    }
}
