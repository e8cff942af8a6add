// A user's program for trainkit 1.0.0. NEVER EDIT IT: if it fails or warns, mend the library.
//
//     cc -O2 -I. tests/releases/1.0.0/program.c -lm -pthread && ./a.out SCRATCH_FOLDER
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#if TRAINKIT_VERSION_MAJOR < 1
#error "this needs trainkit 1.0.0 or later"
#endif

#define EXPECT(condition) expect(tk, condition, #condition, __LINE__)
#define HOLDS(x, ...)                                                                              \
    expect(tk, holds(tk, x, (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__})), #x, __LINE__)

static const char *folder;

static void expect(tk_context *tk, bool is_true, const char *text, int line) {
    if (!is_true)
        tk_fail(tk, "line %d is wrong: %s", line, text);
}

static bool holds(tk_context *tk, tk_tensor x, const float *expected, size_t size) {
    const float *values = tk_floats(tk, tk_cast(tk, x, TK_DTYPE_F32));
    bool is_same = values && (size_t)tk_numel(tk, x) == size / sizeof(float);
    for (size_t i = 0; is_same && i < size / sizeof(float); i++)
        is_same = fabsf(values[i] - expected[i]) < 1e-4f;
    return is_same;
}

static double distance(tk_context *tk, tk_tensor a, tk_tensor b) {
    return tk_item(tk, tk_max(tk, tk_abs(tk, tk_sub(tk, a, b)), NULL));
}

static bool is_text(const char *text, const char *expected) {
    return text && strcmp(text, expected) == 0;
}

static const char *path_of(tk_context *tk, const char *name) {
    return tk_format_text(tk, "%s/%s", folder, name);
}

static bool file_has(tk_context *tk, const char *name, const char *words) {
    tk_texts lines = tk_read_lines(tk, TK_FILE(path_of(tk, name)), false);
    for (int i = 0; i < lines.count; i++) {
        if (strstr(lines.items[i], words))
            return true;
    }
    return false;
}

static void print_nothing(const char *text, void *user) {
    (void)text;
    (void)user;
}

static void use_ops(tk_context *tk) {
    tk_tensor x = tk_from_floats(tk, (float[]){1, -2, 3, 4}, TK_SHAPE(2, 2));
    tk_tensor ids = tk_from_ints(tk, (int32_t[]){1, 0}, TK_SHAPE(2));
    tk_tensor two = tk_full(tk, TK_SHAPE(1), 2);
    HOLDS(tk_div(tk, tk_add(tk, tk_mul(tk, x, x), two), two), 1.5f, 3, 5.5f, 9);
    HOLDS(tk_matmul(tk, x, x, &(tk_matmul_desc){.transpose_b = true}), 5, -5, -5, 25);
    HOLDS(tk_linear(tk, x, x, TK_NO_TENSOR), 5, -5, -5, 25);
    HOLDS(tk_sum(tk, x, &(tk_reduce_desc){.axes = TK_AXES(-1)}), -1, 7);
    HOLDS(tk_mean(tk, tk_relu(tk, x), NULL), 2);
    HOLDS(tk_clamp(tk, x, &(tk_clamp_desc){.min = TK_SET(0), .max = TK_SET(3)}), 1, 0, 3, 3);
    HOLDS(tk_where(tk, tk_compare(tk, x, TK_COMPARE_LESS, two), two, x), 2, 2, 3, 4);
    HOLDS(tk_reshape(tk, tk_permute(tk, x, TK_AXES(1, 0)), TK_SHAPE(-1)), 1, 3, -2, 4);
    HOLDS(tk_slice(tk, tk_concat(tk, (tk_tensor[]){x, x}, 2, 1), 1, 1, 3, 1), -2, 1, 4, 3);
    HOLDS(tk_argmax(tk, x, 1), 0, 1);
    HOLDS(tk_embedding(tk, ids, x, NULL), 3, 4, 1, -2);
    HOLDS(tk_softmax(tk, x, -1), 0.952574f, 0.047426f, 0.268941f, 0.731059f);
    HOLDS(tk_cross_entropy(tk, x, ids, NULL), 2.180925f);
    HOLDS(tk_l1_loss(tk, x, tk_scale(tk, x, 2), TK_REDUCE_SUM), 10);

    tk_tensor sequence = tk_reshape(tk, x, TK_SHAPE(1, 2, 2));
    tk_tensor alike = tk_full(tk, TK_SHAPE(1, 2, 2), 1);
    HOLDS(tk_attention(tk, alike, alike, sequence, &(tk_attention_desc){.causal = true}), 1, -2, 2,
          1);
    tk_backward(tk, tk_sum(tk, tk_pow(tk, tk_require_grad(tk, x), 2), NULL));
    HOLDS(tk_grad(tk, x), 2, -4, 6, 8);
}

static void use_errors_and_scopes(tk_context *tk) {
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor passing = tk_full(tk, TK_SHAPE(2), 7);
    tk_tensor kept = tk_keep(tk, passing);
    tk_scope_end(tk, scope);
    EXPECT(!tk_exists(tk, passing));
    HOLDS(kept, 7, 7);
    if (tk_failed(tk))
        return;
    tk_add(tk, kept, tk_full(tk, TK_SHAPE(3), 1));
    bool sticks = isnan(tk_item(tk, tk_full(tk, TK_SHAPE(1), 1))) && tk_error(tk)[0];
    tk_error_code code = tk_error_code_of(tk);
    tk_clear_error(tk);
    EXPECT(sticks && code == TK_ERR_SHAPE);
    tk_drop(tk, kept);
}

static void cube_forward(const tk_op_call *call) {
    for (int64_t i = 0; i < call->output_count; i++)
        call->output[i] = call->inputs[0][i] * call->inputs[0][i] * call->inputs[0][i];
}

static void cube_backward(const tk_op_call *call) {
    for (int64_t i = 0; i < call->output_count; i++)
        call->input_grads[0][i] =
            3 * call->inputs[0][i] * call->inputs[0][i] * call->output_grad[i];
}

static tk_tensor cube(tk_context *tk, const tk_tensor *inputs, void *user) {
    (void)user;
    return tk_custom_op(tk, &(tk_op_desc){.name = "cube",
                                          .inputs = {inputs[0]},
                                          .shape = tk_shape_of(tk, inputs[0]),
                                          .forward = cube_forward,
                                          .backward = cube_backward});
}

static void use_own_op(tk_context *tk) {
    tk_tensor x = tk_from_floats(tk, (float[]){1, -2}, TK_SHAPE(2));
    HOLDS(cube(tk, &x, NULL), 1, -8);
    EXPECT(tk_check_gradients(tk, &(tk_gradient_check_desc){.function = cube, .inputs = {x}}) <
           0.01);
}

typedef struct line_settings {
    float gain;
} line_settings;

static const tk_field line_fields[] = {
    TK_FIELD(line_settings, gain, FLOAT, "multiplies the output"),
    TK_END_FIELDS,
};

static tk_tensor line_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    const line_settings *settings = tk_module_settings(self);
    tk_tensor y = tk_add(tk, tk_forward(tk_child(self, "slope"), x), tk_weight(self, "offset"));
    return tk_scale(tk, y, settings->gain);
}

static void *create_line(tk_context *tk, const void *settings, void *user) {
    (void)user;
    tk_module *line = tk_module_create(tk, &(tk_module_desc){.type = "Line",
                                                             .forward = line_forward,
                                                             .settings = settings,
                                                             .settings_size = sizeof(line_settings),
                                                             .fields = line_fields});
    tk_add_parameter(line, "offset", tk_full(tk, TK_SHAPE(1), 0));
    tk_linear_layer_desc slope = {.inputs = 1, .outputs = 1, .no_bias = true};
    tk_add_child(line, "slope", tk_linear_layer(tk, &slope));
    return line;
}

static void use_own_loop_and_module(tk_context *tk) {
    static const float xs[] = {-1, -0.5f, 0.5f, 1};
    static const float ys[] = {-5, -2, 4, 7};
    tk_array_dataset_desc points = {
        .size = 4,
        .arrays = {{.data = xs, .shape = TK_SHAPE(1)}, {.data = ys, .shape = TK_SHAPE(1)}}};
    tk_loader *loader =
        tk_loader_create(tk, &(tk_loader_desc){.dataset = tk_array_dataset(tk, &points)});
    tk_module *line = create_line(tk, &(line_settings){2}, NULL);
    tk_optimizer *sgd = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.1, .momentum = 0.2});
    tk_optimize(sgd, line, NULL);
    for (int step = 0; step < 80; step++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch batch = {0};
        if (tk_next_batch(loader, &batch)) {
            tk_zero_grad(sgd);
            tk_tensor y = tk_forward(line, tk_get(tk, &batch, "input"));
            tk_backward(tk, tk_mse_loss(tk, y, tk_get(tk, &batch, "target"), TK_REDUCE_MEAN));
            tk_clip_grad_norm(sgd, 10);
            tk_step(sgd);
        }
        tk_scope_end(tk, scope);
    }
    EXPECT(tk_loader_tell(loader).epoch == 40 && tk_parameter_count(line) == 2);
    HOLDS(tk_weight(line, "slope.weight"), 3);

    tk_registry *registry = tk_registry_create(tk);
    tk_registration entry = {.kind = "model",
                             .name = "Line",
                             .help = "a straight line",
                             .desc_size = sizeof(line_settings),
                             .fields = line_fields,
                             .create = create_line};
    tk_register(registry, &entry, NULL);
    tk_save_model(line, path_of(tk, "line"));
    tk_module *loaded =
        tk_load_model(tk, path_of(tk, "line"), &(tk_load_model_desc){.registry = registry});
    HOLDS(tk_forward(loaded, tk_full(tk, TK_SHAPE(1, 1), 0.25f)), 2.5f);
}

static void use_layers(tk_context *tk) {
    tk_module *layers[] = {
        tk_conv2d_layer(tk, &(tk_conv2d_layer_desc){.inputs = 1, .outputs = 2}),
        tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 2}),
        tk_activation_layer(tk, TK_ACTIVATION_GELU),
        tk_dropout_layer(tk, 0.5f),
        tk_global_avg_pool_layer(tk),
        tk_softmax_layer(tk, -1),
    };
    tk_module *model = tk_sequential(tk, layers, 6);
    tk_tensor images = tk_normal(tk, TK_SHAPE(2, 1, 5, 5), 0, 1);
    tk_set_training(model, false);
    tk_tensor y = tk_forward(model, images);
    HOLDS(tk_sum(tk, y, &(tk_reduce_desc){.axes = TK_AXES(1)}), 1, 1);
    EXPECT(tk_parameter_count(model) == 24);

    char bytes[2048];
    size_t size = tk_save_weights_to_memory(model, bytes, sizeof bytes);
    tk_module *copy = tk_clone(model);
    tk_assign(tk, tk_weight(copy, "1.running_mean"), tk_uniform(tk, TK_SHAPE(2), 3, 4));
    EXPECT(distance(tk, tk_forward(copy, images), y) > 0);
    tk_load_weights(copy, TK_MEMORY(bytes, size), NULL);
    EXPECT(distance(tk, tk_forward(copy, images), y) == 0);

    tk_module *lstm = tk_lstm_layer(
        tk, &(tk_recurrent_layer_desc){.inputs = 2, .hidden = 3, .bidirectional = true});
    tk_shape shape = tk_shape_of(tk, tk_forward(lstm, tk_full(tk, TK_SHAPE(1, 4, 2), 1)));
    EXPECT(shape.rank == 3 && shape.dims[1] == 4 && shape.dims[2] == 6);
}

static void get_point(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    (void)user;
    int32_t side = (int32_t)(index % 2);
    float point[] = {side ? 1.0f : -1.0f, (float)(index % 7) / 7};
    tk_put(tk, sample, "input", tk_from_floats(tk, point, TK_SHAPE(2)));
    tk_put(tk, sample, "target", tk_from_ints(tk, &side, (tk_shape){0}));
}

static void own_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                     tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor labels = tk_get(tk, batch, "target");
    tk_tensor sum = tk_cross_entropy(tk, tk_get(tk, outputs, "output"), labels,
                                     &(tk_cross_entropy_desc){.reduction = TK_REDUCE_SUM});
    tk_add_loss_term(tk, terms, "own", sum, (double)tk_numel(tk, labels), 1);
}

static void count_ones(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                       double *counts, void *user) {
    (void)batch;
    (void)user;
    tk_tensor guesses = tk_argmax(tk, tk_get(tk, outputs, "output"), -1);
    counts[0] += tk_item(tk, tk_sum(tk, tk_cast(tk, guesses, TK_DTYPE_F32), NULL));
    counts[1] += (double)tk_numel(tk, guesses);
}

static void count_batches(tk_state *state, tk_event event, void *user) {
    int64_t *count = user;
    if (event == TK_EVENT_BATCH_END)
        tk_log_metric(state->trainer, "own/count", (double)++*count);
}

static void persist_count(tk_archive *archive, void *user) {
    tk_archive_integers(archive, "count", user, 1);
}

static void stop_now(tk_state *state, void *user) {
    (void)user;
    tk_stop(state->trainer);
}

static void count_rows(tk_context *tk, const tk_batch *batch, const tk_batch *outputs, void *user) {
    (void)batch;
    *(int64_t *)user += tk_shape_of(tk, tk_get(tk, outputs, "output")).dims[0];
}

static tk_trainer *make_trainer(tk_context *tk, tk_split sets, int64_t *count) {
    tk_trainer_desc desc = {
        .model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .hidden = {8}, .outputs = 2}),
        .train = {.dataset = sets.train, .batch_size = 8, .shuffle = true},
        .eval = {.dataset = sets.eval},
        .optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 0.05, .weight_decay = 0.01}),
        .loss = {.function = own_loss},
        .metrics = {tk_accuracy(tk), tk_f1(tk, NULL),
                    tk_metric_create(tk, &(tk_metric_desc){.name = "ones", .update = count_ones})},
        .duration = "6ep",
        .microbatch_size = 4,
        .progress = TK_PROGRESS_NONE,
    };
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_callback_desc counter = {
        .name = "Counter", .on_event = count_batches, .persist = persist_count, .user = count};
    tk_add_callback(trainer, tk_callback_create(tk, &counter));
    tk_schedule_desc cosine = {.kind = TK_SCHEDULE_COSINE, .warmup = "2ba"};
    tk_add_callback(trainer, tk_schedule(tk, &cosine));
    tk_add_callback(trainer, tk_gradient_clipping(tk, NULL));
    return trainer;
}

static void use_trainer(tk_context *tk) {
    static int64_t counts[2];
    memset(counts, 0, sizeof counts);
    tk_dataset *points =
        tk_function_dataset(tk, &(tk_function_dataset_desc){.size = 40, .get = get_point});
    tk_split sets = tk_stratified_split(points, 0.2, 1);
    tk_trainer *first = make_trainer(tk, sets, &counts[0]);
    tk_callback *memory = tk_in_memory_logger(tk);
    tk_add_callback(first, memory);
    tk_log_file_desc log = {.filename = path_of(tk, "log.csv"), .overwrite = true};
    tk_add_callback(first, tk_csv_logger(tk, &log));
    for (int i = 0; i < 10; i++)
        tk_advance(first);
    tk_save_checkpoint(first, path_of(tk, "checkpoint.safetensors"));
    tk_fit(first);
    tk_close(first);
    EXPECT(tk_latest(first, "eval/accuracy") == 1 && tk_latest(first, "eval/f1") == 1);
    EXPECT(tk_latest(first, "eval/ones") == 0.5 && counts[0] == 24);
    EXPECT(tk_metric_history(memory, "eval/loss").count == 6);
    EXPECT(file_has(tk, "log.csv", "own/count"));

    tk_trainer *second = make_trainer(tk, sets, &counts[1]);
    tk_checkpoint_desc saved = {.source = TK_FILE(path_of(tk, "checkpoint.safetensors"))};
    tk_load_checkpoint(second, &saved);
    EXPECT(counts[1] == 10);
    tk_fit(second);
    EXPECT(tk_latest(second, "eval/loss") == tk_latest(first, "eval/loss"));
    tk_set_duration(second, "100ep");
    tk_add_hook(second,
                &(tk_hook_desc){.event = TK_EVENT_BATCH_END, .function = stop_now, .once = 3});
    tk_fit(second);
    EXPECT(!tk_failed(tk) && tk_trainer_state(second)->time.batch == 27);
    int64_t rows = 0;
    tk_predict(second, &(tk_loader_desc){.dataset = points}, count_rows, &rows);
    EXPECT(rows == 40);
}

static void use_table_and_export(tk_context *tk) {
    static const char csv[] = "size,colour,kind\n1.5,red,ant\n9.5,grey,ox\n,red,ant\n8.5,grey,ox\n"
                              "2.5,red,ant\n7.5,grey,ox\n";
    tk_table *table = tk_read_table(tk, &(tk_table_desc){.source = TK_MEMORY(csv, strlen(csv))});
    EXPECT(tk_row_count(table) == 6 && tk_column_at(table, 0).missing == 1);
    EXPECT(tk_cell_number(table, 1, 0) == 9.5);
    EXPECT(is_text(tk_cell_text(table, 1, tk_column_index(table, "colour")), "grey"));
    tk_encoder *encoder = tk_fit_encoder(table, (tk_rows){0}, &(tk_encoder_desc){.label = "kind"});
    tk_dataset *rows = tk_encode_table(encoder, table, (tk_rows){0}, NULL);
    tk_encoder_info info = tk_encoder_info_of(encoder);
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = info.inputs, .outputs = info.outputs});
    tk_trainer_desc desc = {.model = model, .train = {.dataset = rows}, .duration = "40ba"};
    tk_fit(tk_trainer_create(tk, &desc));
    HOLDS(tk_confusion_matrix(model, rows), 3, 0, 0, 3);

    tk_set_label_names(model, tk_class_names(rows));
    EXPECT(is_text(tk_label_name(model, 1), "ox"));
    tk_export_c(model, NULL, path_of(tk, "animal.c"), &(tk_c_export_desc){.encoder = encoder});
    EXPECT(file_has(tk, "animal.c", "\"ox\"") && file_has(tk, "animal.h", "animal_"));
    tk_batch sample = {0};
    tk_put(tk, &sample, "input", tk_full(tk, TK_SHAPE(2, info.inputs), 1));
    EXPECT(tk_export_onnx_to_memory(model, &sample, NULL, 0, NULL) >
           (size_t)tk_parameter_count(model) * sizeof(float));
    tk_array array = {.data = (double[]){1, 2}, .dtype = TK_DTYPE_F64, .shape = TK_SHAPE(2)};
    tk_save_npy(tk, array, path_of(tk, "pair.npy"));
    HOLDS(tk_read_npy_tensor(tk, TK_FILE(path_of(tk, "pair.npy")), NULL), 1, 2);
}

static void use_text(tk_context *tk) {
    const char *texts[] = {"low lower lowest", "low low", NULL};
    tk_tokenizer *bpe = tk_train_bpe(tk, &(tk_bpe_desc){.texts = texts, .vocabulary = 260});
    tk_tensor ids = tk_encode(tk, bpe, "low tide");
    EXPECT(tk_numel(tk, ids) == 6 && is_text(tk_decode(tk, bpe, ids, NULL), "low tide"));
    tk_tokenize_desc padded = {.max_length = 3, .pad = true};
    HOLDS(tk_tokenize(tk, bpe, "low", &padded).attention_mask, 1, 0, 0);

    static const uint8_t letters[] = "abcabca";
    tk_array_dataset_desc lesson = {
        .size = 1,
        .arrays = {{.data = letters, .dtype = TK_DTYPE_U8, .shape = TK_SHAPE(6)},
                   {.data = letters + 1, .dtype = TK_DTYPE_U8, .shape = TK_SHAPE(6)}}};
    tk_trainer_desc desc = {
        .model =
            tk_gpt(tk, &(tk_gpt_desc){.vocabulary = 256, .positions = 6, .layers = 1, .width = 16}),
        .train = {.dataset = tk_array_dataset(tk, &lesson)},
        .optimizer = tk_adam(tk, &(tk_adam_desc){.lr = 0.01}),
        .duration = "80ba",
    };
    tk_fit(tk_trainer_create(tk, &desc));
    const char *prompt = "ab";
    const char *text = NULL;
    tk_generate_text(desc.model, tk_byte_tokenizer(tk), &prompt, 1, &text,
                     &(tk_generate_desc){.max_new_tokens = 4, .num_beams = 2});
    EXPECT(is_text(text, "cabc"));
}

static void use_config(tk_context *tk) {
    static const char json[] =
        "{\"model\": {\"type\": \"MLP\", \"inputs\": 3, \"outputs\": 3},"
        " \"train\": {\"dataset\": {\"type\": \"ArgmaxDataset\", \"size\": 256, \"classes\": 3}},"
        " \"eval\": {\"dataset\": {\"type\": \"ArgmaxDataset\", \"classes\": 3, \"seed\": 1}},"
        " \"optimizer\": {\"type\": \"Adam\", \"lr\": 1e-9}, \"metrics\": [\"Accuracy\"]}";
    tk_config *config = tk_read_config(tk, TK_MEMORY(json, strlen(json)));
    tk_override(config, "optimizer.lr=0.1,duration=4ep");
    tk_trainer *trainer = tk_build_trainer(tk_registry_create(tk), config);
    tk_fit(trainer);
    EXPECT(tk_latest(trainer, "eval/accuracy") > 0.8);
}

static void use_flags(tk_context *tk) {
    char *words[] = {"program",
                     "--output_dir",
                     (char *)path_of(tk, "run"),
                     "--max_steps=3",
                     "--gain",
                     "4",
                     "--learning_rate",
                     "0.25",
                     "--overwrite_output_dir",
                     "--report_to=jsonl",
                     NULL};
    tk_run_flags run = {.per_device_train_batch_size = 5};
    line_settings own = {1};
    tk_flags_desc flags = {.about = "a test", .run = &run, .fields = line_fields, .values = &own};
    int status = 0;
    EXPECT(tk_parse_flags(10, words, &flags, &status));
    EXPECT(own.gain == 4 && run.learning_rate == 0.25);
    tk_trainer_desc desc = {.model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 10, .outputs = 10}),
                            .train = {.dataset = tk_argmax_dataset(tk, NULL)}};
    tk_trainer *trainer = tk_trainer_from_flags(tk, &run, &desc);
    tk_fit(trainer);
    EXPECT(!tk_failed(tk) && tk_trainer_state(trainer)->time.sample == 15);
    tk_save_run(desc.model, tk_all_results(trainer), run.output_dir);
    tk_release(trainer);
    EXPECT(file_has(tk, "run/all_results.json", "\"train_loss\""));
    EXPECT(file_has(tk, "run/metrics.jsonl", "\"train/loss\""));
}

int main(int argc, char **argv) {
    void (*const parts[])(tk_context *) = {use_ops,
                                           use_errors_and_scopes,
                                           use_own_op,
                                           use_own_loop_and_module,
                                           use_layers,
                                           use_trainer,
                                           use_table_and_export,
                                           use_text,
                                           use_config,
                                           use_flags};
    if (argc != 2)
        return 2;
    folder = argv[1];
    int status = 0;
    for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++) {
        tk_context *tk =
            tk_create(&(tk_context_desc){.threads = 2, .seed = 1, .print = print_nothing});
        parts[i](tk);
        if (tk_failed(tk)) {
            printf("%s, part %d: %s\n", __FILE__, (int)i + 1, tk_error(tk));
            status = 1;
        }
        tk_destroy(tk);
    }
    return status;
}
