// The callbacks SystemMetricsMonitor and MLPerfCallback.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

#include <sys/stat.h>

static void write_text(const char *name, const char *text) {
    write_file(name, text, strlen(text));
}

static void count_readings(tk_state *state, const tk_record *record, void *user) {
    (void)state;
    *(int *)user += strcmp(record->name, "disk_memory_total") == 0;
}

static int results_under(const tk_trainer *trainer, const char *start) {
    tk_results results = tk_all_results(trainer);
    int count = 0;
    for (int i = 0; i < results.count; i++)
        count += strncmp(results.items[i].name, start, strlen(start)) == 0;
    return count;
}

static tk_trainer *monitored_run(tk_context *tk, const char *disk, const char *proc) {
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    desc.sanity_batches = TK_SET(1);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer,
                    tk_system_metrics_monitor(tk, &(tk_system_metrics_monitor_desc){disk, proc}));
    return trainer;
}

TEST(system_reports_read_the_load_from_proc) {
    END_HERE_ON_WEBASSEMBLY("Emscripten cannot measure a disk");
    mkdir(scratch_path("proc"), 0777);
    mkdir(scratch_path("proc/net"), 0777);
    write_text("proc/stat", "cpu  10 0 10 80 0 0 0 0 0 0\ncpu0 1 1 1 1 1 1 1 1 1 1\n");
    write_text("proc/meminfo", "MemTotal: 1000 kB\nMemFree: 100 kB\nMemAvailable: 750 kB\n"
                               "Cached: 30 kB\nSwapCached: 7 kB\nActive: 5 kB\n"
                               "Active(anon): 4 kB\nSReclaimable: 2 kB\nSlab: unknown\n");
    write_text("proc/net/dev", "Inter-| Receive | Transmit\n face |bytes packets\n"
                               "    lo: 1 2 3 4 0 0 0 0 5 6 7 8 0 0 0 0\n"
                               "eth0:1:5000000000 20 30 40 9 9 9 9 50 60 70 80 9 9 9 9\n");
    tk_trainer *trainer = monitored_run(tk, NULL, scratch_path("proc"));
    int readings = 0;
    tk_add_callback(trainer, tk_callback_create(tk, &(tk_callback_desc){.on_record = count_readings,
                                                                        .user = &readings}));
    tk_advance(trainer);
    CHECK(tk_latest(trainer, "cpu_percentage") == 20);
    write_text("proc/stat", "cpu  20 1 11 83 2 1 1 1 99 99\n"); // 15 ticks busy, and 5 not
    tk_fit(trainer);
    CHECK(tk_latest(trainer, "cpu_percentage") == 75);
    CHECK(tk_latest(trainer, "cpu_memory_used") == 250 * 1024);
    CHECK(tk_latest(trainer, "cpu_memory_percent") == 25);
    CHECK(tk_latest(trainer, "cpu_memory_cached") == 32 * 1024);
    CHECK(tk_latest(trainer, "cpu_memory_active") == 5 * 1024);
    CHECK(results_under(trainer, "cpu_memory_") == 7);
    CHECK(tk_latest(trainer, "network_bytes_recv") == 5000000001);
    CHECK(tk_latest(trainer, "network_dropin") == 44);
    CHECK(tk_latest(trainer, "network_packets_sent") == 66);
    CHECK(tk_latest(trainer, "disk_memory_used") <= tk_latest(trainer, "disk_memory_total"));
    tk_predict(trainer, &(tk_loader_desc){.dataset = tiny_run(tk, NULL).train.dataset}, NULL, NULL);
    CHECK(readings == 3 + 3 + 1);
}

TEST(system_reports_leave_out_what_they_cannot_read) {
    tk_trainer *trainer = monitored_run(tk, scratch_path("nowhere"), scratch_path("nowhere"));
    tk_fit(trainer);
    CHECK(results_under(trainer, "train/loss") == 1);
    CHECK(!results_under(trainer, "cpu_") && !results_under(trainer, "disk_") &&
          !results_under(trainer, "network_"));
}

// The accuracy is a quarter for each epoch done.
static void invent_accuracy(tk_state *state, tk_event event, void *user) {
    (void)user;
    if (event == TK_EVENT_EVAL_END)
        tk_log_metric(state->trainer, "eval/accuracy", (double)state->time.epoch / 4);
}

static tk_trainer *submitted_run(tk_context *tk, const char *duration,
                                 tk_mlperf_callback_desc desc) {
    tk_trainer_desc run = tiny_run(tk, duration);
    run.progress = TK_PROGRESS_NONE;
    run.microbatch_size = 1;
    desc.root_folder = scratch_path("mlperf");
    desc.system_name = desc.system_name ? desc.system_name : "box";
    tk_trainer *trainer = tk_trainer_create(tk, &run);
    add_hook(tk, trainer, invent_accuracy, NULL);
    tk_add_callback(trainer, tk_mlperf_callback(tk, &desc));
    return trainer;
}

// The log as "key=value:metadata ...", without quotes, nulls and the metadata's names.
static const char *digest(const char *benchmark, int index) {
    static char text[2048];
    char name[64];
    snprintf(name, sizeof name, "mlperf/results/box/%s/result_%d.txt", benchmark, index);
    contents log = read_file(scratch_path(name));
    text[0] = 0;
    for (char *line = strtok(log.bytes, "\n"); line; line = strtok(NULL, "\n")) {
        char key[64] = "", value[64] = "", note[64] = "";
        CHECK(sscanf(line,
                     ":::MLLOG {\"namespace\": \"\", \"time_ms\": %*[0-9], \"event_type\": %*s "
                     "\"key\": \"%63[^\"]\", \"value\": %63[^,], \"metadata\": {\"%*[^:]: %63[^,}]",
                     key, value, note) >= 2);
        bool is_null = strcmp(value, "null") == 0;
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s%s%s%s ", key,
                 is_null ? "" : "=", is_null ? "" : value, note[0] ? ":" : "", note);
    }
    return text;
}

static const char two_epochs[] =
    "init_start submission_benchmark=\"resnet\" submission_division=\"open\" "
    "submission_org=\"trainkit\" submission_platform=\"box\" submission_status=\"onprem\" "
    "seed=0 global_batch_size=2 device_train_microbatch_size=1 train_samples=5 eval_samples=5 "
    "init_stop run_start "
    "epoch_start:0 block_start:0 epoch_stop:1 "
    "eval_start:1 eval_stop:1 eval_accuracy=0.25:1 block_stop:1 "
    "epoch_start:1 block_start:1 epoch_stop:2 "
    "eval_start:2 eval_stop:2 eval_accuracy=0.5:2 block_stop:2 run_stop:\"success\" ";

TEST(system_reports_mlperf_log_ends_once_the_target_is_exceeded) {
    for (int exits = 0; exits < 2; exits++) {
        tk_mlperf_callback_desc desc = {.index = exits, .target = TK_SET(0.25)};
        desc.exit_at_target = exits;
        tk_trainer *trainer = submitted_run(tk, "4ep", desc);
        tk_evaluate(trainer); // no part of the run
        tk_fit(trainer);
        CHECK_TEXT(digest("resnet", exits), two_epochs);
        CHECK(tk_trainer_state(trainer)->time.epoch == (exits ? 2 : 4));
    }
    contents system = read_file(scratch_path("mlperf/systems/box.json"));
    CHECK(strstr(system.bytes, "\"system_name\": \"box\""));

    tk_fit(submitted_run(tk, "1ep", (tk_mlperf_callback_desc){.benchmark = "bert"}));
    CHECK(strstr(digest("bert", 0), "epoch_stop:5 eval_start:5") &&
          !strstr(digest("bert", 0), "run_stop"));
}

TEST(system_reports_mlperf_goes_on_with_its_own_log_only) {
    tk_mlperf_callback_desc desc = {.index = 2, .target = TK_SET(0.25)};
    tk_trainer *first = submitted_run(tk, "1ep", desc);
    tk_trainer *second = submitted_run(tk, "2ep", desc);
    tk_fit(first);
    carry_over(first, second);
    tk_set_duration(first, "2ep");
    tk_fit(first);
    CHECK_TEXT(digest("resnet", 2), two_epochs);
    tk_fit(second);
    CHECK_TEXT(digest("resnet", 2), two_epochs);

    tk_fit(submitted_run(tk, "1ep", desc));
    CHECK_ERROR(tk, TK_ERR_FILE, "result_2.txt\" exists already");
    CHECK_TEXT(digest("resnet", 2), two_epochs);

    write_text("mlperf/results/box/resnet/result_2.txt", "another run's\n");
    tk_trainer *third = submitted_run(tk, "3ep", desc);
    carry_over(first, third);
    tk_fit(third);
    CHECK_ERROR(tk, TK_ERR_FILE, "exists already");
}

TEST(system_reports_mlperf_names_what_is_wrong) {
    submitted_run(tk, "1ep", (tk_mlperf_callback_desc){.benchmark = "gpt"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "benchmark is \"gpt\", but must be one of: resnet, bert");
    submitted_run(tk, "1ep", (tk_mlperf_callback_desc){.division = "closed"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "division is \"closed\"");
    submitted_run(tk, "1ep", (tk_mlperf_callback_desc){.system_name = "a/b"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "system_name is \"a/b\"");
    tk_fit(submitted_run(tk, "1ep", (tk_mlperf_callback_desc){.monitor = "train/loss"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no metric of the evaluator \"eval\"");
    tk_fit(submitted_run(tk, "1ep", (tk_mlperf_callback_desc){.index = 3, .monitor = "eval/f1"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"eval/f1\" has not been logged");
    tk_trainer *trainer = submitted_run(tk, "1ep", (tk_mlperf_callback_desc){0});
    tk_add_evaluator(trainer,
                     &(tk_evaluator_desc){.name = "test", .data = tiny_run(tk, NULL).eval});
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "one evaluator, but the trainer has 2");
}

TEST(system_reports_survive_the_refusal_of_any_allocation) {
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {.fail_from = refused};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_trainer *trainer =
            submitted_run(own, "1ep", (tk_mlperf_callback_desc){.index = 100 + refused});
        tk_add_callback(trainer, tk_system_metrics_monitor(own, NULL));
        tk_fit(trainer);
        was_refused = tk_failed(own);
        CHECK(!was_refused || tk_error_code_of(own) == TK_ERR_MEMORY);
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
