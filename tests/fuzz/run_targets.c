// What describes a run: JSON, checkpoints, times and flags.
#define _GNU_SOURCE
#include "fuzz.h"

#define MOST_EVENTS 120

static void count_event(tk_state *state, tk_event event, void *user) {
    (void)event;
    if (++*(int *)user == MOST_EVENTS)
        tk_fail(state->tk, "fit_briefly: that is enough");
}

// An input may well ask for a run without end.
static void fit_briefly(tk_context *tk, tk_trainer *trainer) {
    static int events;
    events = 0;
    tk_add_callback(trainer, tk_callback_create(tk, &(tk_callback_desc){count_event, &events}));
    tk_fit(trainer);
    settle(tk);
    tk_close(trainer);
    settle(tk);
}

static tk_trainer_desc tiny_run(tk_context *tk) {
    tk_dataset *data = tk_argmax_dataset(tk, &(tk_argmax_desc){5, 2});
    return (tk_trainer_desc){.model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .outputs = 2}),
                             .train = {data, 2, .shuffle = true},
                             .eval = {.dataset = data},
                             .duration = "2ep",
                             .sanity_batches = TK_SET(0)};
}

static char *as_text(input in) {
    return memcpy(calloc(in.size + 1, 1), in.data, in.size);
}

// JSON is read as a run's config, as a table and as a saved encoder.
static void use_json(tk_context *tk, input in) {
    tk_config *config = tk_read_config(tk, source_of(in));
    tk_trainer *trainer = config ? tk_build_trainer(tk_registry_create(tk), config) : NULL;
    if (accepted(tk)) {
        fit_briefly(tk, trainer);
        return;
    }
    tk_encoder *encoder = tk_load_encoder(tk, source_of(in));
    if (accepted(tk)) {
        static const char rows[] = "a,b,label\n1,x,yes\n2,y,no\n";
        tk_print_encoder(encoder);
        tk_dataset_get(tk_encode_file(encoder, TK_MEMORY(rows, strlen(rows)), NULL), 0,
                       &(tk_batch){0});
    } else if (in.size > 0 && (in.data[0] == '[' || memmem(in.data, in.size, "}\n{", 3))) {
        use_table(tk, in);
    }
}

// A run for each entry of the registry, with the entry's example in its place.
static void add_entry_seed(tk_context *tk, const tk_registry *registry,
                           const tk_registration *entry) {
    static const char *const keys[][2] = {{"optimizer", "optimizer"}, {"metric", "metrics"},
                                          {"schedule", "schedule"},   {"algorithm", "algorithms"},
                                          {"callback", "callbacks"},  {"logger", "loggers"}};
    const char *model =
        "{\"type\":\"CNN\",\"image\":[1,4,4],\"channels\":[2],\"hidden\":2,\"outputs\":2}";
    const char *dataset = "{\"type\":\"RandomImageDataset\",\"size\":3,\"shape\":[1,4,4]}";
    const char *options = entry->example && strchr(entry->example, '"') ? entry->example + 1 : NULL;
    char object[1000];
    char more[1100] = "";
    char run[4000];
    snprintf(object, sizeof object, "{\"type\":\"%.*s\"%s%s", (int)strcspn(entry->name, "|"),
             entry->name, options ? "," : "", options ? options : "}");
    for (int i = 0; i < COUNT_OF(keys); i++) {
        if (strcmp(entry->kind, keys[i][0]) == 0)
            snprintf(more, sizeof more, ",\"%s\":%s", keys[i][1], object);
    }
    bool is_dataset = strcmp(entry->kind, "dataset") == 0;
    bool is_layer = strcmp(entry->kind, "layer") == 0;
    snprintf(run, sizeof run,
             "{\"model\":%s%s%s,\"train\":{\"dataset\":%s,\"batch_size\":2},"
             "\"eval\":{\"dataset\":%s},\"duration\":\"2ba\"%s}",
             is_layer ? "{\"type\":\"Sequential\",\"layers\":[" : "",
             more[0] || is_dataset ? model : object, is_layer ? "]}" : "",
             is_dataset ? object : dataset, dataset, more);
    // Some examples name files, or are too large to fuzz.
    tk_config *config = tk_read_config(tk, TK_MEMORY(run, strlen(run)));
    size_t before = tk_memory(tk).in_use;
    tk_trainer *trainer = tk_build_trainer(registry, config);
    bool is_small = tk_memory(tk).in_use < before + (1 << 20);
    tk_release(trainer);
    if (settle(tk) && is_small)
        add_seed(run, strlen(run));
}

static void add_json_seeds(tk_context *tk) {
    static const char rows[] = "[{\"a\": 1.5e1, \"b\": \"\\u00e9\\ud83d\\ude00\", \"label\": true},"
                               " {\"a\": null, \"b\": \"x\", \"label\": false},"
                               " {\"a\": 2, \"b\": \"x\", \"label\": true}]";
    const tk_registry *registry = tk_registry_create(tk);
    for (int i = 0; tk_registry_entry(registry, i); i++)
        add_entry_seed(tk, registry, tk_registry_entry(registry, i));
    add_seed(rows, strlen(rows));
    add_text_seed("{'a': [1, -2], 'b': {'text': 'x'}}\n{'a': [], 'c': '\\n'}\n");
    char file[4000];
    tk_table *table = tk_read_table(tk, &(tk_table_desc){{NULL, rows, strlen(rows)}});
    add_seed(file, tk_save_encoder_to_memory(
                       tk_fit_encoder(table, (tk_rows){0}, &(tk_encoder_desc){"label"}), file,
                       sizeof file));
}

// With the callbacks that keep something in a checkpoint.
static tk_trainer *stateful_trainer(tk_context *tk) {
    static const char *const parts[][2] = {
        {"schedule", "{\"type\": \"Plateau\"}"},
        {"algorithm", "{\"type\": \"EMA\"}"},
        {"algorithm", "{\"type\": \"SWA\"}"},
        {"algorithm", "{\"type\": \"LayerFreezing\"}"},
        {"callback",
         "{\"type\": \"EarlyStopper\", \"monitor\": \"eval/loss\", \"patience\": \"9ep\"}"},
        {"callback", "{\"type\": \"LoadBestModel\"}"},
        {"callback", "{\"type\": \"SpeedMonitor\"}"},
        {"callback", "{\"type\": \"RuntimeEstimator\"}"},
        {"logger", "{\"type\": \"InMemoryLogger\"}"},
        {"callback",
         "{\"type\": \"CheckpointSaver\", \"keep\": 1, \"top_k\": 1, \"overwrite\": true}"},
        {"logger", "{\"type\": \"CSVLogger\", \"overwrite\": true}"},
        {"logger", "{\"type\": \"HTMLLogger\"}"},
        {"logger", "{\"type\": \"TensorBoardLogger\"}"}};
    tk_registry *registry = tk_registry_create(tk);
    tk_trainer_desc desc = tiny_run(tk);
    desc.optimizer = tk_adamw(tk, NULL);
    desc.train_metrics = true;
    desc.metrics[0] = tk_roc_auc(tk);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    for (int i = 0; i < COUNT_OF(parts); i++)
        tk_add_callback(trainer, tk_build(registry, parts[i][0], parts[i][1], NULL));
    return trainer;
}

// A program without a trainer, with one of each thing that an archive takes.
typedef struct own_loop {
    tk_module *model;
    tk_optimizer *optimizer;
    tk_ring *ring;
    tk_tensor last_loss;
    int64_t step;
} own_loop;

static own_loop new_own_loop(tk_context *tk) {
    tk_ring_desc steps = {.capacity = 2,
                          .fields = {{.name = "input", .shape = TK_SHAPE(2)},
                                     {.name = "target", .dtype = TK_DTYPE_U8}}};
    own_loop self = {.model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .outputs = 2})};
    self.optimizer = tk_adam(tk, NULL);
    self.ring = tk_ring_create(tk, &steps);
    tk_optimize(self.optimizer, self.model, NULL);
    return self;
}

static void persist_own_loop(tk_archive *archive, void *user) {
    own_loop *self = user;
    tk_archive_weights(archive, "model", self->model);
    tk_archive_optimizer(archive, "optimizer", self->optimizer, self->model);
    tk_archive_ring(archive, "ring", self->ring);
    tk_archive_tensor(archive, "last_loss", &self->last_loss);
    tk_archive_integers(archive, "step", &self->step, 1);
}

static void step_own_loop(tk_context *tk, own_loop *self) {
    tk_batch batch;
    tk_ring_add(self->ring, (const void *[]){(float[]){1, 2}, (uint8_t[]){1}}, 1);
    tk_ring_sample(self->ring, 2, 0, &batch);
    tk_tensor logits = tk_forward(self->model, tk_get(tk, &batch, "input"));
    tk_tensor loss = tk_cross_entropy(tk, logits, tk_get(tk, &batch, "target"), NULL);
    tk_zero_grad(self->optimizer);
    tk_backward(tk, loss);
    tk_step(self->optimizer);
    tk_drop(tk, self->last_loss);
    self->last_loss = tk_keep(tk, loss);
}

// The loop goes on after a refusal too, since some parts may have loaded.
static void use_own_archive(tk_context *tk, input in) {
    own_loop loop = new_own_loop(tk);
    tk_load_archive(tk, source_of(in), &(tk_archive_desc){persist_own_loop, &loop});
    accepted(tk);
    step_own_loop(tk, &loop);
    settle(tk);
}

static void use_checkpoint(tk_context *tk, input in) {
    repair_checkpoint(in);
    tk_trainer *trainer = stateful_trainer(tk);
    tk_load_checkpoint(trainer, &(tk_checkpoint_desc){source_of(in)});
    if (accepted(tk))
        fit_briefly(tk, trainer);
    else
        use_own_archive(tk, in);
}

static void add_checkpoint_seeds(tk_context *tk) {
    static char file[1 << 16];
    tk_trainer *trainer = stateful_trainer(tk);
    do
        add_seed(file, tk_save_checkpoint_to_memory(trainer, file, sizeof file));
    while (tk_advance(trainer));
    own_loop loop = new_own_loop(tk);
    tk_archive_desc desc = {persist_own_loop, &loop};
    for (; loop.step < 4; loop.step++) {
        add_seed(file, tk_save_archive_to_memory(tk, file, sizeof file, &desc));
        step_own_loop(tk, &loop);
    }
}

// Each line is the time of one option.
static void use_times(tk_context *tk, input in) {
    char *text = as_text(in);
    char *rest = text;
    tk_trainer_desc run = tiny_run(tk);
    tk_schedule_desc schedule = {.kind = (tk_schedule_kind)(in.size % (TK_SCHEDULE_PLATEAU + 1))};
    tk_checkpoint_saver_desc saver = {.interval = "0ep"};
    bool is_plateau = schedule.kind == TK_SCHEDULE_PLATEAU;
    bool has_steps = schedule.kind == TK_SCHEDULE_STEP;
    schedule.period = has_steps ? "1ba" : NULL;
    const char **options[] = {
        &run.duration,
        &run.eval_interval,
        &schedule.warmup,
        is_plateau ? &schedule.patience : has_steps ? &schedule.period : &schedule.length,
        &saver.interval,
        &run.iteration_length};
    for (int i = 0; i < COUNT_OF(options) && rest; i++)
        *options[i] = strsep(&rest, "\n");
    tk_trainer *trainer = tk_trainer_create(tk, &run);
    if (accepted(tk)) {
        tk_add_callback(trainer, tk_schedule(tk, &schedule));
        settle(tk);
        tk_add_callback(trainer, tk_checkpoint_saver(tk, &saver));
        settle(tk);
        fit_briefly(tk, trainer);
    }
    free(text);
}

static void add_time_seeds(tk_context *tk) {
    (void)tk;
    add_text_seed("2ep\n1\n1ba\n0.5dur\n2ep\n1ep");
    add_text_seed("5ba\n0.25dur\n4sp\n1e1sp");
    add_text_seed("1h20m30s\n90sec\n1e9tok\n3BA\n1m");
    add_text_seed("2iter\n1iter\n0.1dur\n1ep\n1iter\n1ep");
}

typedef struct own_flags {
    int sizes[3];
    tk_shape shape;
    tk_table_format format;
    const char *names[2];
} own_flags;

static bool parse_flags(char *text, tk_flags_desc *desc) {
    char *arguments[64] = {"fuzz"};
    int count = 1;
    while (text && count < COUNT_OF(arguments) - 1)
        arguments[count++] = strsep(&text, "\n");
    return tk_parse_flags(count, arguments, desc, NULL);
}

// Each line is an argument: of a plain program, and of a task's. A first line that is no flag is
// an override of a config, or else all is a JSON file of flags.
static void use_flags(tk_context *tk, input in) {
    const tk_field fields[] = {TK_FIELD(own_flags, sizes, INT, ""),
                               TK_FIELD(own_flags, shape, SHAPE, ""),
                               TK_GROUP_FIELD(own_flags, format, tk_table_format_fields(), ""),
                               TK_FIELD(own_flags, names, TEXT, ""), TK_END_FIELDS};
    static const char config[] = "{\"model\": {\"type\": \"MLP\", \"inputs\": 2, \"outputs\": 2}, "
                                 "\"callbacks\": [\"LRMonitor\"],"
                                 "\"train\": {\"dataset\": \"ArgmaxDataset\"}}";
    int first = in.size > 0 ? in.data[0] : 0;
    if (first == '{')
        write_file("flags.json", in.data, in.size);
    for (int is_task = 0; is_task < 2 && (first == '-' || first == '{'); is_task++) {
        char *text = first == '{' ? strdup("flags.json") : as_text(in);
        own_flags own = {0};
        tk_run_flags run = {0};
        tk_task_flags task;
        tk_flags_desc desc = {.run = &run, .fields = fields, .values = &own};
        if (is_task)
            tk_add_task_flags(&desc, &task);
        if (parse_flags(text, &desc)) {
            tk_trainer_desc trainer = tiny_run(tk);
            tk_trainer *made = tk_trainer_from_flags(tk, &run, &trainer);
            if (accepted(tk))
                fit_briefly(tk, made);
            tk_release(made);
        }
        free(text);
    }
    if (first == '-' || first == '{')
        return;
    char *text = as_text(in);
    tk_config *overridden = tk_read_config(tk, TK_MEMORY(config, strlen(config)));
    tk_override(overridden, text);
    tk_build_trainer(tk_registry_create(tk), overridden);
    accepted(tk);
    free(text);
}

static void add_flag_seeds(tk_context *tk) {
    (void)tk;
    add_text_seed("--max_steps=2\n--sizes\n1\n2\n--shape=[2 3]\n--names\na\n--no_group_by_length");
    add_text_seed("--output_dir\nout\n--report_to\ncsv\njsonl\n--save_steps\n1\n--eval_steps\n1\n--"
                  "load_best\n--max_steps\n2");
    add_text_seed(
        "--output_dir=o\n--do_train\n--fp16\n--optim\nadamw_torch\n--warmup_steps\n0.1\n"
        "--ipu_config_overrides\ndevice_iterations=2,matmul_proportion=[0.1 0.2]\n--lora_r\n2");
    add_text_seed(
        "{'learning_rate': 1e-2, 'report_to': ['none'], 'num_train_epochs': 0.5, 'sizes': [1]}");
    add_text_seed("model.hidden=[4 3],optimizer.type=Adam,optimizer.lr=0.01,train.shuffle=yes");
    add_text_seed(
        "callbacks.1={'type': 'NaNMonitor'},callbacks.0=null,input_mapping='x=input,y=target'");
}

const target run_targets[] = {
    {"json", use_json, add_json_seeds},
    {"checkpoint", use_checkpoint, add_checkpoint_seeds},
    {"time", use_times, add_time_seeds},
    {"flags", use_flags, add_flag_seeds},
    {0},
};
