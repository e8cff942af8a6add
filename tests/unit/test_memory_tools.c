// MemoryMonitor, MemorySnapshot and OOMObserver. The interop tests parse their files in full.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

static bool file_has(const char *name, const char *words) {
    static char text[1 << 18];
    FILE *file = fopen(scratch_path(name), "rb");
    if (!file)
        return false;
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    return strstr(text, words) != NULL;
}

static void keep_printed(const char *text, void *user) {
    append(user, 4096, text);
}

static tk_context *limited_context(size_t limit, char output[4096]) {
    return tk_create(&(tk_context_desc){
        .threads = 1, .memory_limit = limit, .print = keep_printed, .print_user = output});
}

// The hidden layer's output takes 1 MiB for a batch.
static tk_trainer *wide_trainer(tk_context *tk, int microbatch_size) {
    tk_trainer_desc desc = {
        .model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .hidden = {1024}, .outputs = 2}),
        .train = {tk_argmax_dataset(tk, &(tk_argmax_desc){256, 2, 0}), 256},
        .microbatch_size = microbatch_size};
    return tk_trainer_create(tk, &desc);
}

static void count_file_records(tk_state *state, const tk_record *record, void *user) {
    (void)state;
    *(int *)user += record->kind == TK_RECORD_FILE && read_file(record->text).size > 0;
}

static void follow_files(tk_context *tk, tk_trainer *trainer, int *count) {
    tk_add_callback(trainer,
                    tk_callback_create(
                        tk, &(tk_callback_desc){.on_record = count_file_records, .user = count}));
}

// Leaves 8 MiB in the pool in the first batch, and asks for 4 MiB in the second.
static void make_large_tensor(tk_state *state, tk_event event, void *user) {
    (void)user;
    if (event == TK_EVENT_BATCH_START)
        tk_full(state->tk, TK_SHAPE(state->time.batch == 0 ? 2 << 20 : 1 << 20), 0);
}

static void expect_gigabytes(tk_trainer *trainer, const char *name, double mebibytes) {
    double rest = tk_latest(trainer, name) * 1e9 - mebibytes * (1 << 20);
    CHECK_THAT(rest > -500 && rest < 200000, "%s is off by %g bytes", name, rest);
}

TEST(memory_monitor_follows_the_pool) {
    char output[4096] = "";
    for (int is_limited = 0; is_limited < 2; is_limited++) {
        tk_context *own = limited_context(is_limited ? 10 << 20 : 0, output);
        tk_trainer_desc desc = tiny_run(own, "2ba");
        tk_trainer *trainer = tk_trainer_create(own, &desc);
        tk_add_callback(trainer, tk_memory_monitor(own, NULL));
        add_hook(own, trainer, make_large_tensor, NULL);
        tk_fit(trainer);
        expect_gigabytes(trainer, "memory/current_allocated_mem", 4);
        expect_gigabytes(trainer, "memory/current_active_mem", 4);
        expect_gigabytes(trainer, "memory/current_inactive_mem", is_limited ? 0 : 8);
        expect_gigabytes(trainer, "memory/current_reserved_mem", is_limited ? 4 : 12);
        expect_gigabytes(trainer, "memory/peak_allocated_mem", 8);
        expect_gigabytes(trainer, "memory/peak_active_mem", 8);
        expect_gigabytes(trainer, "memory/peak_inactive_mem", 8);
        expect_gigabytes(trainer, "memory/peak_reserved_mem", is_limited ? 8 : 12);
        CHECK(tk_latest(trainer, "memory/alloc_retries") == is_limited);
        double hundreds = tk_latest(trainer, "memory/peak_active_mem") * 1e7; // five digits
        CHECK_NEAR(hundreds, round(hundreds), 1e-9);
        CHECK_THAT(!tk_failed(own), "%s", tk_error(own));
        tk_destroy(own);
    }
}

TEST(memory_monitor_logs_the_chosen_keys) {
    tk_trainer_desc desc = tiny_run(tk, "1ba");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(
        trainer, tk_memory_monitor(
                     tk, &(tk_memory_monitor_desc){{"alloc_retries", "peak_reserved_mem=peak"}}));
    tk_fit(trainer);
    CHECK(tk_latest(trainer, "memory/alloc_retries") == 0 && tk_latest(trainer, "memory/peak") > 0);
    tk_latest(trainer, "memory/peak_active_mem");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has not been logged");
    CHECK(!tk_memory_monitor(tk, &(tk_memory_monitor_desc){{"peak"}}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the keys are: current_allocated_mem");
}

static tk_trainer *snapshot_trainer(tk_context *tk, const char *duration, const char *folder,
                                    bool overwrite) {
    tk_trainer_desc desc = tiny_run(tk, duration);
    desc.optimizer = tk_adam(tk, NULL);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(
        trainer, tk_memory_snapshot(tk, &(tk_memory_snapshot_desc){.folder = scratch_path(folder),
                                                                   .overwrite = overwrite}));
    return trainer;
}

TEST(memory_snapshot_records_one_interval_also_across_resumes) {
    tk_trainer *first = snapshot_trainer(tk, "9ba", "snapshot", false);
    tk_trainer *second = snapshot_trainer(tk, "9ba", "snapshot", false);
    int files = 0;
    follow_files(tk, second, &files);
    tk_advance(first);
    tk_advance(first);
    carry_over(first, second);
    tk_fit(second);
    const char *data = "snapshot/rank0.4.memory_snapshot.json";
    CHECK(file_has(data, "\"optimizer\", \"module\": \"\", \"op\": \"weight second moment\""));
    CHECK(file_has(data, "\"backward\", \"module\": \"\", \"op\": \"tk_linear\""));
    CHECK(file_has("snapshot/rank0.4.memory_snapshot.html", "In use at the peak"));
    tk_trainer *third = snapshot_trainer(tk, "20ba", "snapshot", false);
    carry_over(second, third);
    tk_fit(third);
    CHECK(files == 2 && count_files(scratch_path("snapshot")) == 2);

    tk_fit(snapshot_trainer(tk, "2ba", "snapshot", false));
    CHECK_ERROR(tk, TK_ERR_FILE, "is not empty");
    tk_fit(snapshot_trainer(tk, "2ba", "snapshot", true));
    CHECK(file_has("snapshot/rank0.2.memory_snapshot.json", "\"batch\": 2,"));
}

TEST(memory_recorders_check_their_options) {
    CHECK(!tk_memory_snapshot(tk, &(tk_memory_snapshot_desc){.interval = "0"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "interval is zero");
    CHECK(!tk_memory_snapshot(tk, &(tk_memory_snapshot_desc){.skip_batches = TK_SET(-1)}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "skip_batches is -1");
    CHECK(!tk_oom_observer(tk, &(tk_oom_observer_desc){.max_entries = -1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "max_entries is -1");
    CHECK(!tk_oom_observer(tk, &(tk_oom_observer_desc){.folder = ""}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the folder is missing");
    write_file("no_folder", "", 0);
    tk_fit(snapshot_trainer(tk, "5ba", "no_folder", true));
    CHECK_ERROR(tk, TK_ERR_FILE, "MemorySnapshot: cannot create");
}

TEST(a_tape_outlives_the_snapshot_that_named_its_layers) {
    tk_trainer *first = snapshot_trainer(tk, "9ba", "outlived", false);
    tk_trainer *second = snapshot_trainer(tk, "9ba", "outlived", false);
    tk_advance(first);
    tk_advance(second);
    tk_module *model = tk_trainer_state(first)->model;
    tk_zero_grad(tk_trainer_state(first)->optimizers[0]);
    tk_tensor y = tk_forward(model, FLOATS(tk, TK_SHAPE(1, 1), 3));
    tk_close(second);
    tk_backward(tk, y);
    CHECK_VALUES(tk, tk_grad(tk, tk_weight(model, "weight")), 0, 3);
}

TEST(oom_observer_shows_the_request_that_failed) {
    char output[4096] = "";
    tk_context *own = limited_context(900000, output);
    tk_trainer *trainer = wide_trainer(own, 0);
    int files = 0;
    follow_files(own, trainer, &files);
    tk_add_callback(trainer,
                    tk_oom_observer(own, &(tk_oom_observer_desc){.folder = scratch_path("oom")}));
    tk_fit(trainer);
    CHECK_ERROR(own, TK_ERR_MEMORY, "the memory limit of 900000 (in layer \"0\"");
    CHECK(files == 5 && count_files(scratch_path("oom")) == 5);
    CHECK(file_has("oom/rank0_oom_segment_plot.html",
                   "forward, <b>refused</b></td><td>0</td><td>tk_linear"));
    CHECK(file_has("oom/rank0_oom_memory_flamegraph.svg", "weight (8.2 kB)"));
    CHECK(strstr(output, "rank0_oom_trace_plot.html"));
    tk_destroy(own);
}

TEST(oom_observer_leaves_the_run_alone_even_if_it_cannot_write) {
    write_file("blocked", "", 0);
    const char *const folders[] = {NULL, "halved", "blocked"};
    double losses[3];
    for (int i = 0; i < 3; i++) {
        char output[4096] = "";
        tk_context *own = limited_context(900000, output);
        tk_trainer *trainer = wide_trainer(own, TK_AUTO_MICROBATCH);
        if (folders[i])
            tk_add_callback(trainer, tk_oom_observer(own, &(tk_oom_observer_desc){
                                                              .folder = scratch_path(folders[i]),
                                                              .overwrite = true}));
        tk_fit(trainer);
        losses[i] = tk_latest(trainer, "train/loss");
        CHECK(losses[i] == losses[0] && tk_trainer_state(trainer)->microbatch_size == 64);
        CHECK((strstr(output, "OOMObserver: cannot create") != NULL) == (i == 2));
        CHECK_THAT(!tk_failed(own), "%s", tk_error(own));
        tk_destroy(own);
    }
    CHECK(count_files(scratch_path("halved")) == 5);
}

static void get_huge_sample(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    (void)user;
    tk_put(tk, sample, "input", tk_full(tk, TK_SHAPE(1 << 20), (float)index));
}

TEST(oom_observer_reports_a_workers_failure) {
    char output[4096] = "";
    tk_context *own = limited_context(900000, output);
    tk_trainer_desc desc = tiny_run(own, "1ba");
    desc.train.dataset =
        tk_function_dataset(own, &(tk_function_dataset_desc){2, get_huge_sample, NULL});
    desc.train.workers = 1;
    tk_trainer *trainer = tk_trainer_create(own, &desc);
    tk_add_callback(
        trainer, tk_oom_observer(own, &(tk_oom_observer_desc){.folder = scratch_path("worker")}));
    tk_fit(trainer);
    CHECK_ERROR(own, TK_ERR_MEMORY, "the memory limit");
    CHECK(file_has("worker/rank0_oom_snapshot.json", "\"error\": \"tk_full: out of memory"));
    tk_destroy(own);
}

TEST(all_monitors_survive_the_refusal_of_any_allocation) {
    char output[4096] = "";
    int refused = 1;
    for (bool has_failed = true; has_failed; refused++) {
        counted_heap heap = {.fail_from = refused};
        tk_context *own = tk_create(&(tk_context_desc){.threads = 1,
                                                       .allocator = counting_allocator(&heap),
                                                       .print = keep_printed,
                                                       .print_user = output});
        tk_trainer_desc desc = tiny_run(own, "2ba");
        tk_trainer *trainer = tk_trainer_create(own, &desc);
        // The folder is a file, so the reports are built but cost no time on the disk.
        const char *folder = write_file("refusing", "", 0);
        tk_callback *all[] = {
            tk_lr_monitor(own),
            tk_nan_monitor(own),
            tk_free_outputs_callback(own),
            tk_memory_monitor(own, NULL),
            tk_optimizer_monitor(own, &(tk_optimizer_monitor_desc){1, false}),
            tk_activation_monitor(own, &(tk_activation_monitor_desc){"1", {"Dropout"}}),
            tk_memory_snapshot(own, &(tk_memory_snapshot_desc){.folder = scratch_path("refused"),
                                                               .overwrite = true}),
            tk_oom_observer(own, &(tk_oom_observer_desc){10, folder, NULL, true})};
        for (int i = 0; i < COUNT_OF(all); i++)
            tk_add_callback(trainer, all[i]);
        tk_fit(trainer);
        has_failed = tk_failed(own);
        if (has_failed && !CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory"))
            has_failed = false;
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
    CHECK(refused > 50);
}
