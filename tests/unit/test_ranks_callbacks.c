// Printing, logging and callbacks on several ranks.
#define _XOPEN_SOURCE 700
#include "thread_ranks.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct layout {
    int replicas;
    int stages;
} layout;

// What a rank was left with.
typedef struct outcome {
    char printed[1 << 14];
    char run_name[600];
    size_t size;
    char weights[1 << 14];
    char names[600][96];
    double values[600];
    int64_t batches;
    int count; // of results
    int calls; // of the test's own logger
} outcome;

// A fit of two epochs of eight samples, in steps of four and microbatches of two.
typedef struct trial {
    layout ranks;
    const tk_registration *entry;
    void (*prepare)(tk_context *tk, tk_trainer *trainer, outcome *own);
    void (*inspect)(tk_context *tk, tk_trainer *trainer);
    const char *error; // that the fit must end with
    bool is_text;      // the model is a GPT, whose first and last stage share a weight
    bool shares_folder;
    bool all_ranks_log;
    tk_progress_style progress;
    int samples;
    outcome *of;
} trial;

static const layout ALONE = {1, 1};
static const layout LAYOUTS[] = {{2, 1}, {1, 2}, {2, 2}};
static outcome alone[1];
static outcome ranks[4];

static void keep_printing(const char *text, void *user) {
    char *all = ((outcome *)user)->printed;
    snprintf(all + strlen(all), sizeof alone->printed - strlen(all), "%s", text);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool has_file(const outcome *own, const char *name) {
    char path[700];
    snprintf(path, sizeof path, "%s/%s", own->run_name, name);
    return access(path, F_OK) == 0;
}

static bool file_holds(const outcome *own, const char *name, const char *words) {
    char text[4096] = "";
    snprintf(text, sizeof text, "%s/%s", own->run_name, name);
    FILE *file = fopen(text, "rb");
    if (!file)
        return false;
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    return strstr(text, words) != NULL;
}

static double result_of(const outcome *own, const char *name) {
    for (int i = 0; i < own->count; i++) {
        if (strcmp(own->names[i], name) == 0)
            return own->values[i];
    }
    return NAN;
}

static tk_trainer_desc describe_trainer(tk_context *tk, const trial *run, const outcome *own) {
    const char *example = run->entry ? run->entry->example : NULL;
    bool is_text = run->is_text || (example && strstr(example, "\"prompts\""));
    int size = run->samples ? run->samples : 8;
    tk_dataset *data =
        is_text
            ? tk_random_text_dataset(tk, &(tk_random_dataset_desc){size, TK_SHAPE(4), 256, 0})
            : tk_random_image_dataset(tk, &(tk_random_dataset_desc){size, TK_SHAPE(3, 4, 4), 2, 0});
    return (tk_trainer_desc){
        .model = is_text ? tk_gpt(tk, &(tk_gpt_desc){256, 32, 2, 4, 1, 0})
                         : tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(3, 4, 4), {2, 3}, 8, 2, 0}),
        .train = {data, .batch_size = 4 / run->ranks.replicas},
        .eval = {data, .batch_size = 2},
        .optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.05, .momentum = 0.5}),
        .duration = "2ep",
        .run_name = own->run_name,
        .microbatch_size = 2,
        .pipeline_stages = run->ranks.stages,
        .progress = run->progress,
    };
}

static void add_entry(tk_context *tk, tk_trainer *trainer, const tk_registration *entry) {
    char type[120];
    snprintf(type, sizeof type, "{\"type\": \"%.*s\"}", (int)strcspn(entry->name, "|"),
             entry->name);
    tk_add_callback(trainer, tk_build(tk_registry_create(tk), entry->kind, type, entry->example));
}

static void run_rank(tk_context *tk, void *user) {
    const trial *run = user;
    outcome *own = &run->of[tk_rank(tk)];
    tk_trainer_desc desc = describe_trainer(tk, run, own);
    if (run->entry && starts_with(run->entry->name, "LoadCheckpoint")) {
        char path[700];
        snprintf(path, sizeof path, "%s/start.safetensors", own->run_name);
        tk_save_checkpoint(tk_trainer_create(tk, &desc), path);
    }
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    if (run->entry)
        add_entry(tk, trainer, run->entry);
    if (run->prepare)
        run->prepare(tk, trainer, own);
    tk_fit(trainer);
    if (run->error) {
        CHECK_THAT(strstr(tk_error(tk), run->error), "it says: %s", tk_error(tk));
        tk_clear_error(tk);
        return;
    }
    if (run->inspect)
        run->inspect(tk, trainer);
    own->size = tk_save_weights_to_memory(desc.model, own->weights, sizeof own->weights);
    own->batches = tk_trainer_state(trainer)->time.batch;
    tk_results results = tk_all_results(trainer);
    for (; own->count < results.count && CHECK(own->count < COUNT_OF(own->values)); own->count++) {
        snprintf(own->names[own->count], sizeof own->names[0], "%s",
                 results.items[own->count].name);
        own->values[own->count] = results.items[own->count].value;
    }
    tk_close(trainer);
    CHECK_THAT(!tk_failed(tk), "%s on %d x %d: %s", run->entry ? run->entry->name : "the fit",
               run->ranks.replicas, run->ranks.stages, tk_error(tk));
}

// Fills `alone` or `ranks`, and checks that the ranks end with the same bits.
static bool fit_on(layout shape, trial run) {
    static int count;
    int size = shape.replicas * shape.stages;
    tk_context_desc descs[4];
    run.ranks = shape;
    run.of = size == 1 ? alone : ranks;
    count++;
    for (int rank = 0; rank < size; rank++) {
        outcome *own = &run.of[rank];
        memset(own, 0, sizeof *own);
        snprintf(own->run_name, sizeof own->run_name, "%s%d-%d", scratch_path("run"), count,
                 run.shares_folder ? 0 : rank);
        descs[rank] = (tk_context_desc){
            .print = keep_printing, .print_user = own, .all_ranks_log = run.all_ranks_log};
    }
    if (!run_ranks_with(size, descs, run_rank, &run))
        return false;
    for (int rank = 1; rank < size && !run.error; rank++) {
        CHECK_THAT(ranks[rank].size == ranks[0].size && ranks[0].size <= sizeof ranks->weights &&
                       memcmp(ranks[rank].weights, ranks[0].weights, ranks[0].size) == 0 &&
                       ranks[rank].batches == ranks[0].batches,
                   "%s: rank %d ends apart", run.entry ? run.entry->name : "the fit", rank);
    }
    return true;
}

// The results that start so are the same on all ranks, and one process's but for rounding.
static void check_results(layout shape, const char *start, const char *about) {
    for (int i = 0; i < alone->count; i++) {
        const char *name = alone->names[i];
        double value = result_of(ranks, name);
        if (!starts_with(name, start))
            continue;
        CHECK_THAT(fabs(value - alone->values[i]) <= 1e-4 * (1 + fabs(value)),
                   "%s on %d x %d: %s is %g, not %g", about, shape.replicas, shape.stages, name,
                   value, alone->values[i]);
        // Activations are those of a replica's own samples.
        int alike = shape.stages * (starts_with(name, "activations/") ? 1 : shape.replicas);
        for (int rank = 1; rank < alike; rank++)
            CHECK_THAT(result_of(&ranks[rank], name) == value, "%s differs by rank", name);
    }
}

static void check_entry_on(layout shape, const tk_registration *entry) {
    const char *name = entry->name;
    bool is_refused = shape.stages > 1 && starts_with(name, "ExportForInference");
    bool is_random = starts_with(name, "MixUp") || starts_with(name, "Cut");
    bool writes_per_rank = starts_with(name, "Profiler") || starts_with(name, "MemorySnapshot");
    fit_on(shape,
           (trial){.entry = entry, .error = is_refused ? "ExportForInference: a pipe" : NULL});
    CHECK_THAT(!ranks[1].printed[0], "%s prints on rank 1", name);
    CHECK_THAT(has_file(&ranks[1], "") == writes_per_rank, "%s: rank 1's files are wrong", name);
    if (is_refused || is_random)
        return;
    CHECK_THAT(has_file(ranks, "") == has_file(alone, ""), "%s: rank 0's files are wrong", name);
    check_results(shape, "train/epoch_loss", name);
    if (shape.replicas == 1) // else batch norm's running statistics are the first replica's
        check_results(shape, "eval/loss", name);
}

TEST(every_callback_runs_on_replicas_and_on_stages) {
    keep_scratch_in_memory();
    char home[4096] = "";
    const tk_registry *registry = tk_registry_create(tk);
    bool goes_on = CHECK(getcwd(home, sizeof home) && chdir(scratch_path("")) == 0);
    for (int i = 0; goes_on && tk_registry_entry(registry, i); i++) {
        const tk_registration *entry = tk_registry_entry(registry, i);
        if (!strstr("schedule algorithm callback logger", entry->kind))
            continue;
        goes_on = fit_on(ALONE, (trial){.entry = entry});
        for (int k = 0; goes_on && k < 2; k++)
            check_entry_on(LAYOUTS[k], entry);
    }
    CHECK(chdir(home) == 0);
}

static void clip_in_hook(tk_state *state, void *user) {
    (void)user;
    tk_log_metric(state->trainer, "hook/norm", tk_clip_grad_norm(state->optimizers[0], 0.05));
}

static void add_measures(tk_context *tk, tk_trainer *trainer, outcome *own) {
    (void)own;
    tk_add_callback(trainer,
                    tk_gradient_clipping(tk, &(tk_gradient_clipping_desc){.threshold = 0.1}));
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_AFTER_TRAIN_BATCH, .function = clip_in_hook});
    tk_add_callback(
        trainer, tk_optimizer_monitor(tk, &(tk_optimizer_monitor_desc){.batch_log_interval = 2}));
    tk_add_callback(trainer,
                    tk_activation_monitor(tk, &(tk_activation_monitor_desc){.interval = "2ba"}));
    tk_add_callback(
        trainer, tk_tensorboard_logger(tk, &(tk_tensorboard_logger_desc){.histogram_interval = 1}));
}

static void check_measures(trial run) {
    if (!fit_on(ALONE, run))
        return;
    CHECK(result_of(alone, "train/grad_norm") > 0.1);
    CHECK_NEAR(result_of(alone, "l2_norm/grad/global"), 0.05, 1e-4);
    for (int k = 0; k < COUNT_OF(LAYOUTS); k++) {
        fit_on(LAYOUTS[k], run);
        const char *starts[] = {"train/grad_norm", "hook/", "l2_norm/", "activations/"};
        for (int i = 0; i < COUNT_OF(starts); i++)
            check_results(LAYOUTS[k], starts[i], "measuring");
        CHECK(ranks->count == alone->count);
    }
}

TEST(norms_and_activations_cover_all_stages) {
    check_measures((trial){.prepare = add_measures});
    check_measures((trial){.prepare = add_measures, .is_text = true});
}

static void note_input(tk_state *state, void *user) {
    (void)user;
    tk_context *tk = state->tk;
    tk_tensor input = tk_get(tk, &state->batch, "input");
    const float *values = tk_floats(tk, input);
    double sum = 0;
    for (int i = 0; values && i < 2 * 3 * 4 * 4; i++)
        sum += i * values[i];
    tk_log_metric(state->trainer, "input", sum);
}

static void add_mixers(tk_context *tk, tk_trainer *trainer, outcome *own) {
    (void)own;
    tk_add_callback(trainer, tk_mixup(tk, &(tk_mixup_desc){.alpha = 1}));
    tk_add_callback(trainer, tk_cutmix(tk, NULL));
    tk_add_callback(trainer, tk_cutout(tk, NULL));
    tk_add_callback(trainer, tk_label_smoothing(tk, NULL));
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_BEFORE_FORWARD, .function = note_input});
}

TEST(stages_mix_alike_and_replicas_apart) {
    if (!fit_on(LAYOUTS[2], (trial){.prepare = add_mixers}))
        return;
    const char *names[] = {"input", "mixup/weight", "cutmix/weight"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        CHECK(result_of(&ranks[0], names[i]) == result_of(&ranks[1], names[i]));
        CHECK(result_of(&ranks[2], names[i]) == result_of(&ranks[3], names[i]));
    }
    CHECK(result_of(&ranks[0], "mixup/weight") != result_of(&ranks[2], "mixup/weight"));
}

static void clip_too_soon(tk_context *tk, tk_trainer *trainer, outcome *own) {
    (void)tk, (void)own;
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_AFTER_BACKWARD, .function = clip_in_hook});
}

TEST(a_pipeline_refuses_a_norm_within_its_step) {
    fit_on(LAYOUTS[1], (trial){.prepare = clip_too_soon, .error = "no norm before"});
}

static void add_averages(tk_context *tk, tk_trainer *trainer, outcome *own) {
    (void)own;
    tk_add_callback(trainer, tk_layer_freezing(tk, &(tk_layer_freezing_desc){.start = "0ba"}));
    tk_add_callback(trainer, tk_swa(tk, &(tk_swa_desc){.start = "1ba", .interval = "1ba"}));
}

// With ten samples, the second replica has none in the last batch.
TEST(swa_measures_batch_norm_over_the_samples_of_all_replicas) {
    trial run = {.prepare = add_averages, .samples = 10};
    for (int k = 0; k < COUNT_OF(LAYOUTS) && (k > 0 || fit_on(ALONE, run)); k++) {
        fit_on(LAYOUTS[k], run);
        check_results(LAYOUTS[k], "eval/loss", "SWA");
        check_results(LAYOUTS[k], "layer_freezing/", "SWA");
    }
}

// Only the last rank's first score is the worst, and only that rank logs "own/late".
static void log_own_scores(tk_state *state, void *user) {
    (void)user;
    bool is_last = tk_rank(state->tk) == tk_world_size(state->tk) - 1;
    tk_log_metric(state->trainer, "own/loss", (double)state->time.batch * (is_last ? -1 : 1));
    if (is_last)
        tk_log_metric(state->trainer, "own/late", (double)state->time.batch);
}

static void add_watchers(tk_context *tk, tk_trainer *trainer, outcome *own) {
    (void)own;
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_BATCH_END, .function = log_own_scores});
    tk_add_callback(trainer,
                    tk_best_model_callback(
                        tk, &(tk_best_model_callback_desc){.monitor = "own/loss",
                                                           .path = "{run_name}/best.safetensors"}));
    tk_add_callback(trainer,
                    tk_threshold_stopper(tk, &(tk_threshold_stopper_desc){.monitor = "own/late",
                                                                          .threshold = 4.5,
                                                                          .stop_on_batch = true}));
    tk_set_duration(trainer, "4ep");
}

TEST(ranks_decide_alike_on_values_of_their_own) {
    for (int k = 0; k < COUNT_OF(LAYOUTS) && fit_on(LAYOUTS[k], (trial){.prepare = add_watchers});
         k++) {
        CHECK(ranks->batches == 5 && strstr(ranks->printed, "own/late is 5"));
        CHECK(result_of(ranks, "best/batch") == 2 && result_of(&ranks[1], "best/batch") == 2);
        CHECK(has_file(ranks, "best.safetensors") && !has_file(&ranks[1], ""));
    }
}

static void spoil_last_loss(tk_state *state, void *user) {
    (void)user;
    CHECK(state->stage == state->stages - 1 && state->stage == tk_rank(state->tk) % state->stages);
    if (tk_rank(state->tk) == 1 && state->time.batch == 1)
        state->loss = tk_scale(state->tk, state->loss, NAN);
}

static void add_nan(tk_context *tk, tk_trainer *trainer, outcome *own) {
    (void)own;
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_AFTER_LOSS, .function = spoil_last_loss});
    tk_add_callback(trainer, tk_nan_monitor(tk));
}

TEST(a_nan_on_one_rank_fails_all) {
    for (int k = 0; k < 2; k++)
        fit_on(LAYOUTS[k], (trial){.prepare = add_nan, .error = "the loss is NaN in batch 1"});
}

static void count_record(tk_state *state, const tk_record *record, void *user) {
    (void)state, (void)record;
    ((outcome *)user)->calls++;
}

static void count_event(tk_state *state, tk_event event, void *user) {
    (void)event;
    count_record(state, NULL, user);
}

static void count_close(tk_context *tk, void *user) {
    (void)tk;
    count_record(NULL, NULL, user);
}

static void add_loggers(tk_context *tk, tk_trainer *trainer, outcome *own) {
    tk_callback *memory = tk_in_memory_logger(tk);
    tk_add_callback(trainer, tk_callback_create(tk, &(tk_callback_desc){.on_event = count_event,
                                                                        .on_record = count_record,
                                                                        .close = count_close,
                                                                        .user = own}));
    tk_add_callback(trainer, tk_console_logger(tk, NULL));
    tk_add_callback(trainer, tk_file_logger(tk, NULL));
    tk_add_callback(trainer, tk_csv_logger(tk, NULL));
    tk_add_callback(
        trainer, tk_jsonl_logger(tk, &(tk_log_file_desc){.filename = "{run_name}/{rank}.jsonl"}));
    tk_add_callback(trainer, memory);
    tk_log_metric(trainer, "early", 7); // it sends INIT, on all ranks together
    CHECK(tk_metric_history(memory, "early").count == 1);
    tk_release(tk_summary_writer_create(tk, &(tk_summary_writer_desc){.log_dir = own->run_name}));
}

TEST(only_rank_0_prints_and_logs) {
    if (!fit_on(LAYOUTS[0], (trial){.prepare = add_loggers, .progress = TK_PROGRESS_XLA}))
        return;
    CHECK(ranks[0].calls > 0 && ranks[1].calls == 0);
    CHECK(!ranks[1].printed[0] && !has_file(&ranks[1], ""));
    CHECK(strstr(ranks->printed, "\n| Training Device=CPU/0 Epoch=2 Step=4 "));
    CHECK(strstr(ranks->printed, "\n| Test Device=CPU/0 "));
    CHECK(file_holds(ranks, "logs-rank0.txt", "world_size: 2"));
}

TEST(all_ranks_log_in_lines_and_files_of_their_own) {
    if (!fit_on(
            LAYOUTS[0],
            (trial){.prepare = add_loggers, .progress = TK_PROGRESS_XLA, .all_ranks_log = true}))
        return;
    CHECK(ranks[1].calls == ranks[0].calls && ranks[1].calls > 0);
    CHECK(has_file(&ranks[1], "logs-rank1.txt") && file_holds(&ranks[1], "1.jsonl", "train/loss"));
    CHECK(has_file(ranks, "metrics.csv") && !has_file(&ranks[1], "metrics.csv"));
    CHECK(strstr(ranks[1].printed, "Device=CPU/1 ") && strstr(ranks[1].printed, "world_size"));
    for (int rank = 0; rank < 2; rank++) {
        for (const char *line = ranks[rank].printed; *line; line += strcspn(line, "\n") + 1)
            CHECK(starts_with(line, rank ? "[rank 1] " : "[rank 0] ") && strchr(line, '\n'));
    }
}

static void log_on_rank_1(tk_state *state, void *user) {
    (void)user;
    if (tk_rank(state->tk) == 1)
        tk_log_metric(state->trainer, "own", 1);
}

static void add_resumed_log(tk_context *tk, tk_trainer *trainer, outcome *own) {
    (void)own;
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_BATCH_START, .function = log_on_rank_1});
    tk_add_callback(trainer,
                    tk_csv_logger(tk, &(tk_log_file_desc){.filename = "{run_name}/{rank}.csv"}));
    tk_add_callback(trainer,
                    tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.overwrite = true}));
}

static void go_back_an_epoch(tk_context *tk, tk_trainer *trainer) {
    char path[700];
    (void)tk;
    snprintf(path, sizeof path, "%s/checkpoints/ep1-ba2-rank0.safetensors", ranks->run_name);
    tk_load_checkpoint(trainer, &(tk_checkpoint_desc){.source = {.path = path}});
    tk_fit(trainer);
}

TEST(another_ranks_log_keeps_its_own_columns_after_a_load) {
    if (!fit_on(LAYOUTS[0], (trial){.prepare = add_resumed_log,
                                    .inspect = go_back_an_epoch,
                                    .all_ranks_log = true}))
        return;
    CHECK(file_holds(&ranks[1], "1.csv", ",own,") && file_holds(&ranks[1], "1.csv", "\n0,"));
    CHECK(file_holds(&ranks[1], "1.csv", "\n4,") && !file_holds(ranks, "0.csv", ",own,"));
}

static void add_tools(tk_context *tk, tk_trainer *trainer, outcome *own) {
    (void)own;
    tk_add_callback(trainer, tk_profiler(tk, &(tk_profiler_desc){.max_spans = 50}));
    tk_add_callback(trainer, tk_memory_snapshot(tk, &(tk_memory_snapshot_desc){.max_entries = 50}));
    tk_add_callback(trainer, tk_memory_snapshot(tk, &(tk_memory_snapshot_desc){.filename = "shared",
                                                                               .max_entries = 50}));
    tk_add_callback(trainer, tk_oom_observer(tk, NULL));
    tk_add_callback(trainer, tk_speed_monitor(tk, &(tk_speed_monitor_desc){.window_size = 1}));
    tk_add_callback(trainer,
                    tk_mlperf_callback(tk, &(tk_mlperf_callback_desc){.system_name = "s"}));
}

static double flops_of_a_sample(const outcome *own) {
    return result_of(own, "throughput/flops_per_sec") /
           result_of(own, "throughput/samples_per_sec");
}

TEST(tools_share_a_folder_and_count_all_ranks) {
    trial run = {.prepare = add_tools, .shares_folder = true};
    for (int k = 0; k < 2 && (k > 0 || fit_on(ALONE, run)); k++) {
        fit_on(LAYOUTS[k], run);
        CHECK(file_holds(ranks, "traces/merged_trace.json", "\"pid\": 0,"));
        CHECK(file_holds(ranks, "traces/merged_trace-rank1.json", "\"pid\": 1,"));
        CHECK(!file_holds(ranks, "traces/ep0-ba2-rank1.json", "\"pid\": 0,"));
        CHECK(has_file(ranks, "traces/ep0-ba2-rank1.json"));
        CHECK(has_file(ranks, "torch_traces/rank0.4.memory_snapshot.json"));
        CHECK(has_file(ranks, "torch_traces/rank1.4.memory_snapshot.json"));
        CHECK(file_holds(ranks, "mlperf/results/s/resnet/result_0.txt",
                         "\"global_batch_size\", \"value\": 4,"));
        CHECK(result_of(ranks, "throughput/samples_per_sec") ==
              2 * result_of(ranks, "throughput/device/samples_per_sec"));
        CHECK_NEAR(flops_of_a_sample(ranks) / flops_of_a_sample(alone), 1, 1e-9);
    }
    run.shares_folder = false;
    if (fit_on(LAYOUTS[0], run))
        CHECK(has_file(ranks, "torch_traces/shared.json") &&
              !has_file(&ranks[1], "torch_traces/shared.json"));
}
