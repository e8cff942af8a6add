// Saving, loading and resuming on several ranks. Each rank has a folder of its own, so whatever a
// rank other than 0 read there would be missed, and whatever it wrote would be seen.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "thread_ranks.h"
#include "tiny_run.h"

enum {
    SAMPLES = 24,
    LENGTH = 4,
    CAPACITY = 1 << 17
};

typedef struct saved_bytes {
    size_t size;
    char bytes[CAPACITY];
} saved_bytes;

// What a job is to do, and what its ranks found.
typedef struct job {
    const char *name; // of its folders
    int stages;
    int batch_size; // default 3
    float dropout;
    int batches;      // it is cut short after so many
    int signal_after; // a batch count
    bool weights_only;
    saved_bytes weights[4];
    int seen[4][SAMPLES]; // in the first epoch
    int64_t starts[4];    // the batch count
    tk_state ends[4];
} job;

static const char *path_of(const char *name, int rank, const char *file) {
    char path[200];
    snprintf(path, sizeof path, "%s%d%s", name, rank, file);
    return scratch_path(path);
}

static const char *own_path(tk_context *tk, const job *self, const char *file) {
    return path_of(self->name, tk_rank(tk), file);
}

static bool only_rank_0_wrote(const char *name) {
    bool others_did = false;
    for (int rank = 1; rank < 4; rank++)
        others_did = others_did || access(path_of(name, rank, ""), F_OK) == 0;
    return count_files(path_of(name, 0, "")) > 0 && !others_did;
}

static void take_weights(tk_module *model, saved_bytes *weights) {
    weights->size = tk_save_weights_to_memory(model, weights->bytes, CAPACITY);
}

static bool are_same(const saved_bytes *a, const saved_bytes *b) {
    return a->size > 0 && a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

static bool has_weights(tk_module *model, const saved_bytes *expected) {
    saved_bytes *weights = calloc(1, sizeof *weights);
    take_weights(model, weights);
    bool has = are_same(weights, expected);
    free(weights);
    return has;
}

static bool are_near(const saved_bytes *a, const saved_bytes *b, float tolerance) {
    uint64_t header;
    memcpy(&header, a->bytes, sizeof header);
    bool is_near = a->size > 0 && a->size == b->size;
    for (size_t at = 8 + header; is_near && at < a->size; at += sizeof(float)) {
        float x, y;
        memcpy(&x, a->bytes + at, sizeof x);
        memcpy(&y, b->bytes + at, sizeof y);
        is_near = fabsf(x - y) <= tolerance;
    }
    return is_near;
}

// A sample's first token is its number.
static tk_dataset *numbered_texts(tk_context *tk) {
    static _Thread_local int32_t tokens[SAMPLES * LENGTH + 1];
    for (int i = 0; i < COUNT_OF(tokens); i++)
        tokens[i] = (i % LENGTH == 0 ? i / LENGTH : i * 7) % SAMPLES;
    return tk_array_dataset(
        tk, &(tk_array_dataset_desc){
                SAMPLES,
                {{.data = tokens, .dtype = TK_DTYPE_I32, .shape = TK_SHAPE(LENGTH)},
                 {.data = tokens + 1, .dtype = TK_DTYPE_I32, .shape = TK_SHAPE(LENGTH)}}});
}

// Its embedding is tied, so the first stage and the last both hold it.
static tk_module *small_gpt(tk_context *tk, float dropout) {
    return tk_gpt(tk, &(tk_gpt_desc){SAMPLES, LENGTH, 2, 4, 1, dropout});
}

static tk_trainer_desc desc_of(tk_context *tk, const job *self) {
    tk_dataset *data = numbered_texts(tk);
    return (tk_trainer_desc){
        .model = small_gpt(tk, self->dropout),
        .train = {data, self->batch_size ? self->batch_size : 3, .shuffle = true},
        .eval = {data, 12},
        .optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.1, .momentum = 0.9}),
        .duration = "2ep",
        .progress = TK_PROGRESS_NONE,
        .run_name = own_path(tk, self, ""),
        .microbatch_size = 2,
        .pipeline_stages = self->stages};
}

static void watch_job(tk_state *state, tk_event event, void *user) {
    job *self = user;
    tk_context *tk = state->tk;
    if (event == TK_EVENT_FIT_START)
        self->starts[tk_rank(tk)] = state->time.batch;
    if (event == TK_EVENT_BATCH_END && state->time.batch == self->signal_after &&
        tk_rank(tk) == tk_world_size(tk) - 1)
        raise(SIGTERM);
    if (event != TK_EVENT_BATCH_START || state->time.epoch > 0)
        return;
    const int32_t *tokens = tk_ints(tk, state->batch.tensors[0]);
    for (int row = 0; tokens && row < tk_shape_of(tk, state->batch.tensors[0]).dims[0]; row++)
        self->seen[tk_rank(tk)][tokens[row * LENGTH]]++;
}

static void train(tk_context *tk, void *user) {
    job *self = user;
    tk_trainer_desc desc = desc_of(tk, self);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    add_hook(tk, trainer, watch_job, self);
    tk_add_callback(trainer, tk_ema(tk, &(tk_ema_desc){.half_life = "3ba"}));
    tk_add_callback(trainer, tk_schedule(tk, &(tk_schedule_desc){.kind = TK_SCHEDULE_LINEAR}));
    tk_add_callback(trainer,
                    tk_checkpoint_saver(
                        tk, &(tk_checkpoint_saver_desc){.interval = "1ba",
                                                        .keep = TK_SET(2),
                                                        .weights_only = self->weights_only,
                                                        .in_background = true,
                                                        .auto_resume = !self->weights_only,
                                                        .stop_on_signal = self->signal_after > 0}));
    while (tk_advance(trainer) && tk_trainer_state(trainer)->time.batch != self->batches)
        continue;
    self->ends[tk_rank(tk)] = *tk_trainer_state(trainer);
    if (self->signal_after > 0)
        CHECK_ERROR(tk, TK_ERR_INTERRUPTED, tk_rank(tk) == 0 ? "came; saved" : "SIGTERM came");
    else
        take_weights(desc.model, &self->weights[tk_rank(tk)]);
    tk_close(trainer);
}

static job *new_job(const char *name, int stages, float dropout) {
    job *self = calloc(1, sizeof *self);
    self->name = name;
    self->stages = stages;
    self->dropout = dropout;
    return self;
}

static const int layouts[][2] = {{2, 1}, {2, 2}, {3, 3}, {4, 2}}; // ranks and stages

static void resumes_exactly(tk_context *tk, int row) {
    (void)tk;
    keep_scratch_in_memory();
    int ranks = layouts[row][0];
    job *whole = new_job("whole", layouts[row][1], 0.2f);
    job *cut = new_job("cut", layouts[row][1], 0.2f);
    if (run_ranks(ranks, train, whole)) {
        for (cut->batches = 1; cut->batches <= 7; cut->batches += 3) {
            run_ranks(ranks, train, cut);
            CHECK(!are_same(&cut->weights[0], &whole->weights[0]));
        }
        cut->batches = 0;
        run_ranks(ranks, train, cut);
        for (int rank = 0; rank < ranks; rank++)
            CHECK_THAT(are_same(&cut->weights[rank], &whole->weights[0]), "rank %d", rank);
        CHECK(cut->starts[ranks - 1] == 7);
        CHECK(only_rank_0_wrote("cut") && count_files(path_of("cut", 0, "/checkpoints")) == 3);
    }
    free(whole);
    free(cut);
}

// The global batch is 6 throughout.
static void changes_layout(tk_context *tk, int row) {
    keep_scratch_in_memory();
    job *whole = new_job("whole", 1, 0);
    job *cut = new_job("cut", layouts[row][1], 0);
    whole->batch_size = 6;
    train(tk, whole);
    bool has_run = true;
    for (int part = 0; has_run && part < 3; part++) {
        cut->batches = part == 2 ? 0 : 2 + 3 * part;
        cut->batch_size = part == 1 ? 6 * layouts[row][1] / layouts[row][0] : 6;
        if (part == 1) {
            has_run = run_ranks(layouts[row][0], train, cut);
            continue;
        }
        tk_context *alone = tk_create(&(tk_context_desc){.threads = 1, .print = print_nothing});
        train(alone, cut);
        CHECK_THAT(!tk_failed(alone), "%s", tk_error(alone));
        tk_destroy(alone);
    }
    CHECK(!has_run || are_near(&cut->weights[0], &whole->weights[0], 1e-5f));
    CHECK(!has_run || (cut->starts[1] == 2 && cut->starts[0] == 5));
    free(whole);
    free(cut);
}

static void stops_on_signal(tk_context *tk, int row) {
    (void)tk;
    keep_scratch_in_memory();
    job *self = new_job("run", layouts[row][1], 0);
    self->signal_after = 2;
    if (run_ranks(layouts[row][0], train, self)) {
        for (int rank = 0; rank < layouts[row][0]; rank++)
            CHECK(self->ends[rank].time.batch == 3);
        CHECK(access(path_of("run", 0, "/checkpoints/ep0-ba3-rank0.safetensors"), F_OK) == 0);
    }
    free(self);
}

static void save_everything(tk_context *tk, void *user) {
    job *self = user;
    tk_trainer_desc desc = desc_of(tk, self);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_best_model_callback(
                                 tk, &(tk_best_model_callback_desc){.path = "{run_name}/best"}));
    tk_add_callback(
        trainer, tk_export_callback(tk, &(tk_export_callback_desc){.format = TK_EXPORT_SAFETENSORS,
                                                                   .path = "{run_name}/exported"}));
    tk_fit(trainer);
    saved_bytes *weights = &self->weights[tk_rank(tk)];
    take_weights(desc.model, weights);
    tk_save_weights(desc.model, own_path(tk, self, "/weights"));
    tk_save_model(desc.model, own_path(tk, self, "/model"));
    tk_save_run(desc.model, tk_all_results(trainer), own_path(tk, self, "/run"));
    tk_save_results(tk, tk_all_results(trainer), own_path(tk, self, "/results"));
    tk_save_checkpoint(trainer, own_path(tk, self, "/checkpoint"));
    if (tk_rank(tk) == 0 && self->stages == 1)
        tk_save_checkpoint(trainer, own_path(tk, self, "/checkpoint"));
    carry_over(trainer, trainer);
    CHECK(has_weights(desc.model, weights));

    tk_set_duration(trainer, "3ep");
    tk_advance(trainer);
    CHECK(!has_weights(desc.model, weights));
    tk_load_weights(desc.model, TK_FILE(own_path(tk, self, "/missing")), NULL);
    CHECK_ERROR(tk, TK_ERR_FILE, "run0/missing");
    tk_load_weights(desc.model, TK_FILE(own_path(tk, self, "/weights")), NULL);
    CHECK(has_weights(desc.model, weights));
}

static void saves_what_one_process_loads(tk_context *tk, int row) {
    static const char *const files[] = {"/weights", "/best", "/exported", "/run/model.safetensors",
                                        "/checkpoint"};
    keep_scratch_in_memory();
    job *self = new_job("run", layouts[row][1], 0);
    if (run_ranks(layouts[row][0], save_everything, self)) {
        CHECK(only_rank_0_wrote("run") && count_files(path_of("run", 0, "/results")) == 3);
        CHECK(has_weights(tk_load_model(tk, path_of("run", 0, "/model"), NULL), &self->weights[1]));
        for (int i = 0; i < COUNT_OF(files); i++) {
            tk_trainer_desc desc = desc_of(tk, self);
            tk_load_checkpoint(tk_trainer_create(tk, &desc),
                               &(tk_checkpoint_desc){.source.path = path_of("run", 0, files[i]),
                                                     .weights_only = i < COUNT_OF(files) - 1});
            CHECK_THAT(has_weights(desc.model, &self->weights[1]), "%s", files[i]);
        }
    }
    free(self);
}

__attribute__((constructor)) static void add_layouts(void) {
    static const char *const names[] = {"resumes_exactly", "changes_layout", "stops_on_signal",
                                        "saves_what_one_process_loads"};
    void (*const runs[])(tk_context *, int) = {resumes_exactly, changes_layout, stops_on_signal,
                                               saves_what_one_process_loads};
    for (int i = 0; i < COUNT_OF(runs); i++) {
        for (int row = 0; row < COUNT_OF(layouts); row++) {
            char name[100];
            snprintf(name, sizeof name, "a_job_of_%d_ranks_and_%d_stages_%s", layouts[row][0],
                     layouts[row][1], names[i]);
            add_case(name, runs[i], row);
        }
    }
}

TEST(another_global_batch_finishes_the_epoch_and_the_schedule) {
    keep_scratch_in_memory();
    job *self = new_job("run", 1, 0);
    self->batches = 1;
    if (run_ranks(2, train, self)) { // 6 samples
        self->batches = 2;
        run_ranks(3, train, self); // 9
        CHECK(self->ends[2].time.sample == 15 && self->ends[2].total_batches == 1 + 2 + 3);
        self->batches = 0;
        self->batch_size = 2;
        train(tk, self); // 2, 2, 2, 2 and 1
        for (int i = 0; i < SAMPLES; i++)
            CHECK(self->seen[0][i] + self->seen[1][i] + self->seen[2][i] == 1);
        const tk_state *end = &self->ends[0];
        CHECK(end->time.sample == 2 * SAMPLES && end->time.batch == 2 + 5 + 12);
        CHECK(end->total_batches == end->time.batch && end->fraction_done == 1);
    }
    free(self);
}

TEST(all_ranks_pass_over_a_damaged_checkpoint) {
    keep_scratch_in_memory();
    job *self = new_job("run", 1, 0);
    self->batches = 2;
    if (run_ranks(2, train, self)) {
        saved_bytes *before = &self->weights[2];
        *before = self->weights[0];
        CHECK(truncate(path_of("run", 0, "/checkpoints/ep0-ba2-rank0.safetensors"), 999) == 0);
        run_ranks(2, train, self);
        CHECK(strstr(printed(), "skipping a checkpoint") && self->starts[1] == 1);
        CHECK(are_same(&self->weights[1], before));
    }
    free(self);
}

TEST(a_pipeline_saves_the_average_as_its_weights) {
    keep_scratch_in_memory();
    job *self = new_job("run", 2, 0);
    self->weights_only = true;
    if (run_ranks(2, train, self)) {
        tk_trainer_desc desc = desc_of(tk, self);
        const char *path = path_of("run", 0, "/checkpoints/latest-rank0.safetensors");
        tk_load_checkpoint(tk_trainer_create(tk, &desc),
                           &(tk_checkpoint_desc){.source.path = path, .weights_only = true});
        CHECK(has_weights(desc.model, &self->weights[1]));
    }
    free(self);
}

static void count_losses(tk_state *state, tk_event event, void *user) {
    (void)state;
    *(int64_t *)user += event == TK_EVENT_AFTER_LOSS;
}

static void persist_count(tk_archive *archive, void *user) {
    tk_archive_integers(archive, "count", user, 1);
}

static void keep_last_stages_count(tk_context *tk, void *user) {
    int64_t count = 0;
    tk_trainer_desc desc = desc_of(tk, user);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_callback_create(tk, &(tk_callback_desc){.on_event = count_losses,
                                                                        .persist = persist_count,
                                                                        .user = &count}));
    tk_fit(trainer);
    CHECK(count == (tk_rank(tk) == 1 ? 32 : 0));
    carry_over(trainer, trainer);
    CHECK(count == 32);
    tk_export_onnx_to_memory(desc.model, &(tk_batch){0}, NULL, 0, NULL);
    CHECK_ERROR(tk, TK_ERR_STATE, "split into the stages");
    tk_release(trainer);
}

TEST(a_callbacks_state_is_the_last_stages) {
    job *self = new_job("run", 2, 0);
    run_ranks(2, keep_last_stages_count, self);
    free(self);
}

static void train_adapter_from_flags(tk_context *tk, void *user) {
    job *self = user;
    tk_trainer_desc desc = desc_of(tk, self);
    tk_add_lora(desc.model, &(tk_lora_desc){.rank = 2});
    tk_run_flags flags = {.output_dir = desc.run_name,
                          .per_device_train_batch_size = 3,
                          .max_steps = self->batches,
                          .learning_rate = 0.01,
                          .save_steps = 2,
                          .save_total_limit = 2,
                          .report_to = "csv",
                          .transformers_layout = true};
    desc.optimizer = NULL;
    tk_trainer *trainer = tk_trainer_from_flags(tk, &flags, &desc);
    add_hook(tk, trainer, watch_job, self);
    tk_fit(trainer);
    take_weights(desc.model, &self->weights[tk_rank(tk)]);
}

TEST(ranks_leave_checkpoint_folders_with_an_adapter) {
    keep_scratch_in_memory();
    job *self = new_job("run", 2, 0);
    self->batches = 2;
    if (run_ranks(4, train_adapter_from_flags, self)) {
        self->batches = 4;
        run_ranks(4, train_adapter_from_flags, self);
        for (int i = 0; i < SAMPLES; i++)
            CHECK(self->seen[1][i] + self->seen[3][i] == 1);
        CHECK(only_rank_0_wrote("run"));
        tk_module *model = small_gpt(tk, 0);
        tk_load_lora(model, path_of("run", 0, "/checkpoint-4"), NULL);
        CHECK(has_weights(model, &self->weights[3]));
    }
    free(self);
}

static void save_to_nowhere(tk_context *tk, void *user) {
    tk_trainer_desc desc = desc_of(tk, user);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_save_checkpoint(trainer, scratch_path("file/checkpoint"));
    CHECK_ERROR(tk, tk_rank(tk) == 0 ? TK_ERR_FILE : TK_ERR_SYSTEM, "file/checkpoint");
}

TEST(the_stages_hear_that_rank_0_cannot_write) {
    job *self = new_job("run", 2, 0);
    write_file("file", "x", 1);
    run_ranks(2, save_to_nowhere, self);
    free(self);
}
