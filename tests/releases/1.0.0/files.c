// The program that wrote files/ with trainkit 1.0.0, and that opens them with today's library.
// NEVER EDIT IT, or them: if it fails, mend the library.
//
//     files write FOLDER SCRATCH   saves each thing, and records what it gives in FOLDER/*.txt
//     files check FOLDER SCRATCH   loads each thing, and compares what it gives with the record
//     files drop FOLDER SCRATCH    shows that the check fails without any one part of the state
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// What was stored must come back exactly. What is computed from it varies with the instruction set.
#define EXACT 0
#define ROUNDED 2e-5

#define MARK "98765" // a value that is logged after each batch, and easy to find in a log

enum {
    SAVED_AT = 17, // the second of five batches in the fourth epoch
    SAVER_INTERVAL = 4,
    MOST_BATCHES = 50
};

typedef struct session {
    tk_context *tk;
    const char *folder;
    const char *scratch;
    const char *dropped; // entries of the checkpoint
    bool writes;
    FILE *record;
    int differences;
    int printed_marks;
    int64_t hook_calls;
    int64_t batches; // this and the next two are the state of a user's callback
    double loss_sum;
    tk_tensor input_sum;
} session;

static const char *stored(const session *s, const char *name) {
    return tk_format_text(s->tk, "%s/%s", s->folder, name);
}

static const char *in_scratch(const session *s, const char *name) {
    return tk_format_text(s->tk, "%s/%s", s->scratch, name);
}

// Writes the record's next line, or compares with it.
static void note(session *s, const char *name, double value, double tolerance) {
    if (tk_failed(s->tk))
        return;
    if (s->writes) {
        fprintf(s->record, "%s %.*g\n", name, tolerance > 0 ? 7 : 17, value);
        return;
    }
    char line[200] = "nothing\n";
    size_t length = strlen(name);
    if (fgets(line, sizeof line, s->record) && strncmp(line, name, length) == 0 &&
        fabs(strtod(line + length, NULL) - value) <= tolerance * (1 + fabs(value)))
        return;
    if (s->differences++ < 3 && !s->dropped)
        printf("%s: %s is %.17g, but the record has %s", s->folder, name, value, line);
}

static uint32_t hash(uint32_t sum, const void *data, size_t size) {
    for (size_t i = 0; data && i < size; i++)
        sum = sum * 16777619u + ((const unsigned char *)data)[i] + 1;
    return sum;
}

static void note_text(session *s, const char *name, const char *text) {
    note(s, name, hash(0, text, text ? strlen(text) : 0), EXACT);
}

static void note_bits(tk_context *tk, const char *name, tk_tensor x, bool is_parameter,
                      void *user) {
    (void)is_parameter;
    const float *values = tk_floats(tk, tk_cast(tk, x, TK_DTYPE_F32));
    note(user, name, hash(0, values, (size_t)tk_numel(tk, x) * sizeof(float)), EXACT);
}

static void note_values(session *s, const char *name, tk_tensor x) {
    const float *values = tk_floats(s->tk, x);
    for (int64_t i = 0; values && i < tk_numel(s->tk, x); i++)
        note(s, name, values[i], ROUNDED);
}

// Values from -1 to 1 that depend on no random generator.
static tk_tensor pattern(tk_context *tk, tk_shape shape, int64_t start) {
    float values[64];
    for (int64_t i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)(((start + i) * (start + i) * 37 + i * 11) % 127 - 63) / 64;
    return tk_from_floats(tk, values, shape);
}

static int count_marks(const char *text) {
    int count = 0;
    for (const char *at = strstr(text, MARK); at; at = strstr(at + 1, MARK))
        count += at == text || !strchr(".0123456789", at[-1]);
    return count;
}

static void count_printed_marks(const char *text, void *user) {
    ((session *)user)->printed_marks += count_marks(text);
}

static void copy_file(tk_context *tk, const char *from, const char *to) {
    FILE *source = fopen(from, "rb");
    FILE *target = source ? fopen(to, "wb") : NULL;
    for (int byte; target && (byte = fgetc(source)) != EOF;)
        fputc(byte, target);
    if (!target || fclose(target) != 0)
        tk_fail(tk, "cannot copy %s to %s", from, to);
    if (source)
        fclose(source);
}

// The checkpoint of a trainer.

static const char *const log_names[] = {"metrics.csv", "metrics.jsonl", "log.txt"};

static void get_sample(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    (void)user;
    int32_t label = (int32_t)(index % 2);
    tk_put(tk, sample, "input", pattern(tk, TK_SHAPE(3), index * 3));
    tk_put(tk, sample, "target", tk_from_ints(tk, &label, (tk_shape){0}));
}

static int64_t count_tokens(tk_context *tk, const tk_batch *batch, void *user) {
    (void)user;
    return tk_numel(tk, tk_get(tk, batch, "input"));
}

// "own/error" is best after the first epoch, so the plateau and the stopper act at known times.
static void on_event(tk_state *state, tk_event event, void *user) {
    session *s = user;
    tk_context *tk = s->tk;
    if (event == TK_EVENT_AFTER_LOSS) {
        tk_tensor sum = tk_sum(tk, tk_get(tk, &state->batch, "input"), NULL);
        tk_assign(tk, s->input_sum, tk_add(tk, s->input_sum, sum));
        s->loss_sum += tk_item(tk, state->loss);
    } else if (event == TK_EVENT_BATCH_END) {
        s->batches++;
        tk_log_metric(state->trainer, "own/mark", strtod(MARK, NULL));
        tk_log_metric(state->trainer, "own/error", (double)state->time.epoch);
        if (state->time.batch == SAVED_AT) // the console logger prints it a batch later
            tk_log_metric(state->trainer, "own/once", strtod(MARK, NULL));
    }
}

static void persist(tk_archive *archive, void *user) {
    session *s = user;
    tk_archive_integers(archive, "batches", &s->batches, 1);
    tk_archive_numbers(archive, "loss_sum", &s->loss_sum, 1);
    tk_archive_tensor(archive, "input_sum", &s->input_sum);
}

static void count_call(tk_state *state, void *user) {
    ((session *)user)->hook_calls += state->time.batch;
}

static tk_trainer *make_trainer(tk_context *tk, double lr) {
    tk_module *layers[] = {
        tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 3, .outputs = 4, .no_bias = true}),
        tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 4}),
        tk_activation_layer(tk, TK_ACTIVATION_TANH),
        tk_dropout_layer(tk, 0.25f),
        tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 4, .outputs = 2}),
    };
    tk_dataset *samples =
        tk_function_dataset(tk, &(tk_function_dataset_desc){.size = 40, .get = get_sample});
    tk_trainer_desc desc = {
        .model = tk_sequential(tk, layers, COUNT_OF(layers)),
        .train = {.dataset = samples, .batch_size = 8, .shuffle = true},
        .eval = {.dataset = tk_subset(samples, NULL, 12), .shuffle = true, .drop_last = true},
        .optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = lr, .weight_decay = 0.1}),
        .metrics = {tk_accuracy(tk), tk_roc_auc(tk)},
        .train_metrics = true,
        .duration = "10ep",
        .eval_interval = "4ba",
        .iteration_length = "2ep",
        .count_tokens = count_tokens,
        .progress = TK_PROGRESS_NONE,
    };
    tk_optimizer *second = tk_rmsprop(
        tk,
        &(tk_rmsprop_desc){.lr = lr / 10, .alpha = TK_SET(0.8), .momentum = 0.5, .centered = true});
    tk_optimize(desc.optimizer, desc.model, &(tk_optimize_desc){.names = "0"});
    tk_optimize(desc.optimizer, desc.model, &(tk_optimize_desc){.names = "4"});
    tk_optimize(second, desc.model, &(tk_optimize_desc){.names = "1"});
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_optimizer(trainer, second);
    return trainer;
}

static void add_callbacks(session *s, tk_trainer *trainer) {
    tk_context *tk = s->tk;
    tk_callback *callbacks[] = {
        tk_callback_create(tk,
                           &(tk_callback_desc){
                               .name = "Own", .on_event = on_event, .persist = persist, .user = s}),
        tk_schedule(tk, &(tk_schedule_desc){.kind = TK_SCHEDULE_COSINE, .warmup = "3ba"}),
        tk_schedule(tk, &(tk_schedule_desc){.kind = TK_SCHEDULE_PLATEAU,
                                            .monitor = "own/error",
                                            .patience = "1ep",
                                            .factor = 0.7}),
        tk_ema(tk, &(tk_ema_desc){.half_life = "6ba"}),
        tk_swa(tk,
               &(tk_swa_desc){
                   .start = "10ba", .end = "22ba", .interval = "3ba", .average_statistics = true}),
        tk_early_stopper(tk, &(tk_early_stopper_desc){.monitor = "own/error", .patience = "4ep"}),
        tk_best_model_callback(tk, &(tk_best_model_callback_desc){.monitor = "own/error"}),
        tk_speed_monitor(tk, &(tk_speed_monitor_desc){.window_size = 28}),
        tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.folder = s->scratch,
                                                            .filename = "{batch}.safetensors",
                                                            .latest_filename = "",
                                                            .interval = "4ba",
                                                            .keep = TK_SET(4)}),
        tk_csv_logger(
            tk, &(tk_log_file_desc){.filename = in_scratch(s, log_names[0]), .flush_interval = 1}),
        tk_jsonl_logger(
            tk, &(tk_log_file_desc){.filename = in_scratch(s, log_names[1]), .flush_interval = 1}),
        tk_file_logger(
            tk, &(tk_log_file_desc){.filename = in_scratch(s, log_names[2]), .flush_interval = 1}),
        tk_console_logger(tk, &(tk_console_logger_desc){.log_interval = "3ba"}),
    };
    for (int i = 0; i < COUNT_OF(callbacks); i++)
        tk_add_callback(trainer, callbacks[i]);
    tk_hook_desc hook = {
        .event = TK_EVENT_BATCH_END, .function = count_call, .user = s, .every = 7};
    tk_add_hook(trainer, &hook);
}

static const char *saver_file(const session *s, int batch) {
    return in_scratch(s, tk_format_text(s->tk, "%d.safetensors", batch));
}

static bool exists(const char *path) {
    FILE *file = fopen(path, "rb");
    return file && fclose(file) == 0;
}

static void keep_logs(tk_state *state, void *user) {
    for (int i = 0; i < COUNT_OF(log_names); i++)
        copy_file(state->tk, in_scratch(user, log_names[i]), stored(user, log_names[i]));
}

// The logs are kept as a run leaves them that is killed two batches after its checkpoint.
static void save_run(session *s, tk_trainer *trainer) {
    tk_linear_layer(s->tk, &(tk_linear_layer_desc){.inputs = 1, .outputs = 1}); // draws weights
    for (int i = 0; i < SAVED_AT; i++)
        tk_advance(trainer);
    tk_save_checkpoint(trainer, stored(s, "checkpoint.safetensors"));
    tk_hook_desc hook = {
        .event = TK_EVENT_BATCH_START, .function = keep_logs, .user = s, .once = 3};
    tk_add_hook(trainer, &hook);
}

// The scratch folder gets the logs, which a resume cuts back, and stand-ins for the
// saver's earlier files, which it deletes in their turn.
static void load_run(session *s, tk_trainer *trainer) {
    tk_context *tk = s->tk;
    tk_array nothing = {.data = &(float){0}};
    for (int batch = 1; batch <= MOST_BATCHES; batch++)
        remove(saver_file(s, batch));
    for (int batch = SAVER_INTERVAL; batch < SAVED_AT; batch += SAVER_INTERVAL)
        tk_save_npy(tk, nothing, saver_file(s, batch));
    for (int i = 0; i < COUNT_OF(log_names); i++)
        copy_file(tk, stored(s, log_names[i]), in_scratch(s, log_names[i]));
    tk_checkpoint_desc desc = {.source = TK_FILE(stored(s, "checkpoint.safetensors")),
                               .ignore_keys = s->dropped};
    tk_load_checkpoint(trainer, &desc);
}

static void note_time(session *s, tk_timestamp time) {
    const int64_t counters[] = {time.iteration, time.epoch,          time.batch,
                                time.sample,    time.batch_in_epoch, time.sample_in_epoch,
                                time.token,     time.token_in_epoch};
    for (int i = 0; i < COUNT_OF(counters); i++)
        note(s, "time", (double)counters[i], EXACT);
}

static void note_state(session *s, tk_trainer *trainer, double tolerance) {
    const tk_state *state = tk_trainer_state(trainer);
    if (tk_failed(s->tk))
        return;
    note_time(s, state->time);
    note(s, "lr", tk_lr(state->optimizers[0]), tolerance);
    note(s, "lr", tk_lr(state->optimizers[1]), tolerance);
    note(s, "eval/loss", tk_latest(trainer, "eval/loss"), tolerance);
    note(s, "batches", (double)s->batches, EXACT);
    note(s, "loss_sum", s->loss_sum, tolerance);
    note(s, "input_sum", tk_item(s->tk, s->input_sum), tolerance);
}

static void note_histories(session *s, tk_callback *memory) {
    static const char *const names[] = {"train/loss", "train/accuracy", "train/roc_auc",
                                        "train/epoch_loss", "eval/loss"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        tk_history history = tk_metric_history(memory, names[i]);
        note(s, "points", (double)history.count, EXACT);
        for (int64_t j = 0; j < history.count; j++) {
            const tk_history_point *point = &history.points[j];
            note(s, tk_format_text(s->tk, "%s@%d", names[i], (int)point->step), point->value,
                 point->time.batch <= SAVED_AT ? EXACT : ROUNDED);
        }
    }
    tk_history batches = tk_metric_history(memory, "throughput/batches_per_sec");
    tk_history tokens = tk_metric_history(memory, "throughput/tokens_per_sec");
    note(s, "speeds", (double)batches.count, EXACT);
    if (batches.count > 0 && tokens.count > 0)
        note(s, "tokens_a_batch", tokens.points[0].value / batches.points[0].value, ROUNDED);
}

static void note_outputs(session *s) {
    for (int i = 0; i < COUNT_OF(log_names); i++) {
        tk_texts lines = tk_read_lines(s->tk, TK_FILE(in_scratch(s, log_names[i])), false);
        int marks = 0;
        for (int j = 0; j < lines.count; j++)
            marks += count_marks(lines.items[j]);
        note(s, log_names[i], marks, EXACT);
    }
    for (int batch = 1; batch <= MOST_BATCHES; batch++) {
        if (exists(saver_file(s, batch)))
            note(s, "kept", batch, EXACT);
    }
    note(s, "printed", s->printed_marks, EXACT);
    note(s, "hook", (double)s->hook_calls, EXACT);
}

static void checkpoint(session *s) {
    tk_context *tk = s->tk;
    tk_trainer *trainer = make_trainer(tk, s->writes ? 0.05 : 0.5);
    tk_callback *memory = tk_in_memory_logger(tk);
    s->input_sum = tk_keep(tk, tk_full(tk, (tk_shape){0}, 0));
    add_callbacks(s, trainer);
    tk_add_callback(trainer, memory);
    (s->writes ? save_run : load_run)(s, trainer);
    if (tk_failed(tk))
        return;
    const tk_state *state = tk_trainer_state(trainer);
    tk_visit_weights(state->model, note_bits, s);
    note(s, "seconds", state->time.seconds, EXACT);
    note_state(s, trainer, EXACT);

    s->printed_marks = 0;
    s->hook_calls = 0;
    tk_fit(trainer);
    tk_close(trainer);
    note_state(s, trainer, ROUNDED);
    note(s, "best/batch", tk_latest(trainer, "best/batch"), EXACT);
    tk_visit_weights(state->model, note_bits, s); // the best, which are from before the checkpoint
    tk_module *fresh = tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 1, .outputs = 1});
    note_values(s, "next_weight", tk_weight(fresh, "weight"));
    note_histories(s, memory);
    note_outputs(s);
}

// The checkpoint of a program with its own loop.

typedef struct player {
    tk_module *model;
    tk_optimizer *optimizer;
    tk_ring *ring;
} player;

static void persist_player(tk_archive *archive, void *user) {
    player *self = user;
    tk_archive_weights(archive, "model", self->model);
    tk_archive_optimizer(archive, "optimizer", self->optimizer, self->model);
    tk_archive_ring(archive, "ring", self->ring);
}

static void play(tk_context *tk, const player *self, int first_step) {
    for (int step = first_step; step < first_step + 5; step++) {
        const void *values[] = {tk_floats(tk, pattern(tk, TK_SHAPE(2), step))};
        tk_ring_add(self->ring, values, 1);
        tk_batch batch = {0};
        tk_ring_sample(self->ring, 3, 0, &batch);
        tk_tensor y = tk_forward(self->model, tk_get(tk, &batch, "input"));
        tk_zero_grad(self->optimizer);
        tk_backward(tk, tk_mean(tk, tk_mul(tk, y, y), NULL));
        tk_step(self->optimizer);
    }
}

static void archive(session *s) {
    tk_context *tk = s->tk;
    tk_ring_desc ring = {.capacity = 4, .fields = {{.name = "input", .shape = TK_SHAPE(2)}}};
    player self = {tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 2, .outputs = 2}),
                   tk_sgd(tk, &(tk_sgd_desc){.momentum = 0.9}), tk_ring_create(tk, &ring)};
    tk_optimize(self.optimizer, self.model, NULL);
    tk_archive_desc desc = {.persist = persist_player, .user = &self};
    if (s->writes) {
        play(tk, &self, 0);
        tk_save_archive(tk, stored(s, "archive.safetensors"), &desc);
    } else {
        tk_load_archive(tk, TK_FILE(stored(s, "archive.safetensors")), &desc);
    }
    tk_visit_weights(self.model, note_bits, s);
    play(tk, &self, 5);
    note_values(s, "weight", tk_weight(self.model, "weight"));
    note(s, "random", tk_random(tk), EXACT);
}

// Saved models.

static void built_in_model(session *s) {
    tk_context *tk = s->tk;
    tk_tensor images = pattern(tk, TK_SHAPE(2, 1, 4, 4), 0);
    tk_cnn_desc desc = {
        .image = TK_SHAPE(1, 4, 4), .channels = {2}, .hidden = 8, .outputs = 3, .dropout = 0.5f};
    tk_module *model = s->writes ? tk_cnn(tk, &desc) : tk_load_model(tk, stored(s, "cnn"), NULL);
    if (s->writes) {
        tk_forward(model, images); // moves batch norm's statistics
        tk_set_training(model, false);
        tk_set_label_names(model, (tk_texts){3, (const char *[]){"cat", "\"dog\"", "f\xc3\xb8x"}});
        tk_save_model(model, stored(s, "cnn"));
    }
    tk_visit_weights(model, note_bits, s);
    note_values(s, "output", tk_forward(model, images));
    for (int i = 0; i < desc.outputs; i++)
        note_text(s, "label", tk_label_name(model, i));
}

// New weights are too small, or zero, for a fault to show in the outputs.
static void enlarge(tk_context *tk, const char *name, tk_tensor x, bool is_parameter, void *user) {
    if (is_parameter && strstr(name, user))
        tk_assign(tk, x, tk_uniform(tk, tk_shape_of(tk, x), -0.7f, 0.7f));
}

static tk_pretrained save_pretrained(session *s) {
    tk_context *tk = s->tk;
    const char *texts[] = {"the cat sat on the mat", NULL};
    tk_pretrained_desc desc = {.head = TK_HEAD_SEQUENCE_CLASSIFICATION,
                               .labels = 3,
                               .from_scratch = true,
                               .config_overrides =
                                   "vocab_size=262,max_position_embeddings=16,num_hidden_layers=1,"
                                   "num_attention_heads=2,hidden_size=4,intermediate_size=8"};
    tk_pretrained saved = {tk_from_pretrained(tk, "bert", &desc).model,
                           tk_train_bpe(tk, &(tk_bpe_desc){.texts = texts, .vocabulary = 262})};
    tk_visit_weights(saved.model, enlarge, "");
    tk_set_label_names(saved.model, (tk_texts){3, (const char *[]){"no", "maybe", "yes"}});
    tk_save_model(saved.model, stored(s, "bert"));
    tk_save_tokenizer(tk, saved.tokenizer, stored(s, "bert"));
    return saved;
}

static void note_classes(session *s, tk_pretrained pretrained) {
    const tk_classification *result = tk_classify(pretrained, (const char *[]){"the hat"}, 1, NULL);
    for (int i = 0; result && i < result->classes; i++) {
        note(s, "probability", result->probabilities[i], ROUNDED);
        note_text(s, "label", tk_label_name(pretrained.model, i));
    }
}

static void pretrained_model(session *s) {
    tk_context *tk = s->tk;
    tk_pretrained bert =
        s->writes ? save_pretrained(s) : tk_from_pretrained(tk, stored(s, "bert"), NULL);
    tk_visit_weights(bert.model, note_bits, s);
    note_bits(tk, "ids", tk_encode(tk, bert.tokenizer, "the cat<|endoftext|>"), false, s);
    note_classes(s, bert);
    if (s->writes) {
        tk_add_lora(bert.model, &(tk_lora_desc){.rank = 2, .alpha = 6});
        tk_visit_weights(bert.model, enlarge, "lora");
        tk_save_model(bert.model, stored(s, "adapter"));
    } else {
        tk_load_lora(bert.model, stored(s, "adapter"), NULL);
    }
    tk_visit_weights(bert.model, note_bits, s);
    note_classes(s, bert);
}

static void table_encoder(session *s) {
    static const char csv[] = "size,colour,remark,kind\n1.5,red,very small,ant\n9.5,grey,big,ox\n"
                              ",red,small,ant\n8.5,brown,very big,ox\n";
    static const char unseen[] = "kind,remark,colour,size\nox,very big,grey,7\nant,small,blue,\n";
    tk_context *tk = s->tk;
    if (s->writes) {
        tk_column_rule rules[] = {{"colour", TK_COLUMN_CATEGORICAL}, {"remark", TK_COLUMN_TEXT}};
        tk_table_desc table = {
            .source = TK_MEMORY(csv, strlen(csv)), .rules = rules, .rule_count = 2};
        tk_encoder_desc desc = {.label = "kind", .word_buckets = 8, .keep_ids = true};
        tk_save_encoder(tk_fit_encoder(tk_read_table(tk, &table), (tk_rows){0}, &desc),
                        stored(s, "encoder.json"));
    }
    tk_encoder *encoder = tk_load_encoder(tk, TK_FILE(stored(s, "encoder.json")));
    tk_dataset *rows = tk_encode_file(encoder, TK_MEMORY(unseen, strlen(unseen)), NULL);
    for (int i = 0; i < 2; i++) {
        tk_batch sample = {0};
        tk_dataset_get(rows, i, &sample);
        note_values(s, "input", tk_get(tk, &sample, "input"));
        note(s, "target", tk_item(tk, tk_get(tk, &sample, "target")), EXACT);
        note_text(s, "class", tk_class_name(rows, i));
    }
}

// Whether the part ran, and gave all that its record has. The seed differs from the writer's, so
// that only a file can bring the same random numbers.
static bool passes(session s, const char *record, void (*part)(session *)) {
    s.tk = tk_create(&(tk_context_desc){
        .threads = 1, .seed = s.writes ? 5 : 6, .print = count_printed_marks, .print_user = &s});
    char path[1024];
    snprintf(path, sizeof path, "%s/%s", s.folder, record);
    s.record = fopen(path, s.writes ? "wb" : "rb");
    if (s.record) {
        part(&s);
        note(&s, "end", 0, EXACT);
    }
    if (!s.record || fclose(s.record) != 0)
        tk_fail(s.tk, "cannot use the record");
    if (tk_failed(s.tk) && !s.dropped)
        printf("%s: %s\n", path, tk_error(s.tk));
    bool has_passed = !tk_failed(s.tk) && s.differences == 0;
    tk_destroy(s.tk);
    return has_passed;
}

static bool misses_each_part(session s) {
    static const char *const parts[] = {
        "model.1.running_var",
        "optimizer.0.lr",
        "optimizer.0.*.steps",
        "optimizer.0.*.first_moment",
        "optimizer.0.*.second_moment",
        "optimizer.1.*.mean_gradient",
        "time.sample_in_epoch",
        "time.token",
        "time.seconds",
        "random.seed",
        "random.weight_draws",
        "random.op_draws",
        "random.loader",
        "evaluator",
        "epoch_loss",
        "epoch_metric.accuracy",
        "epoch_metric.roc_auc",
        "results",
        "callback.Schedule.0",
        "callback.Schedule.1",
        "callback.EMA",
        "callback.SWA",
        "callback.Own",
        "callback.EarlyStopper",
        "callback.LoadBestModel",
        "callback.SpeedMonitor",
        "callback.Hook",
        "callback.CheckpointSaver",
        "callback.CSVLogger",
        "callback.JSONLLogger",
        "callback.FileLogger",
        "callback.ConsoleLogger",
        "callback.InMemoryLogger",
    };
    s.dropped = "nothing";
    bool is_sharp = passes(s, "checkpoint.txt", checkpoint);
    for (int i = 0; i < COUNT_OF(parts); i++) {
        s.dropped = parts[i];
        if (passes(s, "checkpoint.txt", checkpoint)) {
            printf("%s: the check passes without %s\n", s.folder, parts[i]);
            is_sharp = false;
        }
    }
    return is_sharp;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    session s = {.folder = argv[2], .scratch = argv[3], .writes = strcmp(argv[1], "write") == 0};
    if (strcmp(argv[1], "drop") == 0)
        return !misses_each_part(s);
    int failures = !passes(s, "checkpoint.txt", checkpoint);
    failures += !passes(s, "archive.txt", archive);
    failures += !passes(s, "cnn.txt", built_in_model);
    failures += !passes(s, "bert.txt", pretrained_model);
    failures += !passes(s, "encoder.txt", table_encoder);
    return failures > 0;
}
