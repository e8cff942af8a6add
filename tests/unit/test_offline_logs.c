// The offline logs, as far as they can be judged without their vendors' readers.
#define _XOPEN_SOURCE 700
#include "logs.h"

#include <glob.h>

enum {
    WANDB,
    COMET,
    NEPTUNE,
    SERVICES
};

static tk_callback *service_logger(tk_context *tk, int service) {
    return service == WANDB   ? tk_wandb_logger(tk, NULL)
           : service == COMET ? tk_comet_logger(tk, NULL)
                              : tk_neptune_logger(tk, NULL);
}

static tk_trainer *tracked(tk_context *tk, const char *run, const char *duration, int service) {
    tk_trainer *trainer = quiet_trainer(tk, run, duration);
    tk_add_callback(trainer, service_logger(tk, service));
    return trainer;
}

typedef struct found_logs {
    int count;
    char first[1024];
    long long size; // of the first
} found_logs;

static found_logs find_logs(const char *run, int service) {
    static const char *const patterns[] = {"wandb/offline-run-*/run-*.wandb", "comet/*.zip",
                                           ".neptune/offline/run__*/data-1.log"};
    found_logs found = {0};
    glob_t matches;
    struct stat status;
    snprintf(found.first, sizeof found.first, "%s/%s", log_folder(run), patterns[service]);
    if (glob(found.first, 0, NULL, &matches) == 0 && stat(matches.gl_pathv[0], &status) == 0) {
        found.count = (int)matches.gl_pathc;
        found.size = status.st_size;
        snprintf(found.first, sizeof found.first, "%s", matches.gl_pathv[0]);
    }
    globfree(&matches);
    return found;
}

static int occurrences(const char *text, const char *words) {
    int count = 0;
    for (text = strstr(text, words); text; text = strstr(text + 1, words))
        count++;
    return count;
}

TEST(offline_logs_of_two_runs_with_one_seed_are_apart) {
    for (int service = 0; service < SERVICES; service++) {
        for (int run = 0; run < 2; run++) {
            tk_context *own = tk_create(&(tk_context_desc){.threads = 1});
            tk_fit(tracked(own, "twins", "1ep", service));
            CHECK(!tk_failed(own));
            tk_destroy(own);
        }
        CHECK(find_logs("twins", service).count == 2);
    }
}

TEST(offline_logs_go_on_in_their_file_after_a_resume) {
    for (int service = 0; service < SERVICES; service++) {
        tk_trainer *first = tracked(tk, "resumed", "1ep", service);
        tk_fit(first);
        found_logs before = find_logs("resumed", service);
        tk_trainer *second = tracked(tk, "resumed", "2ep", service);
        carry_over(first, second);
        tk_close(first);
        tk_fit(second);
        found_logs after = find_logs("resumed", service);
        CHECK(after.count == 1 && after.size > before.size && before.size > 0);
    }
    CHECK(occurrences(read_file(find_logs("resumed", NEPTUNE).first).bytes,
                      "\"metrics\",\"train\",\"loss\"]") >= 6);
}

TEST(offline_logs_stay_as_they_are_after_a_load_alone) {
    for (int service = 0; service < SERVICES; service++) {
        tk_trainer *first = tracked(tk, "loaded", "2ep", service);
        tk_trainer *second = tracked(tk, "loaded", "2ep", service);
        tk_advance(first);
        carry_over(first, second);
        tk_fit(first);
        tk_close(first);
        contents before = read_file(find_logs("loaded", service).first);
        tk_close(second);
        contents after = read_file(find_logs("loaded", service).first);
        CHECK(before.size > 0 && memcmp(&before, &after, sizeof before) == 0);
    }
}

TEST(offline_logs_warn_once_and_stay_small_on_a_full_disk) {
    static char name[4000];
    memset(name, 'x', sizeof name - 1);
    for (int service = 0; service < SERVICES; service++) {
        tk_trainer *trainer = tracked(tk, "full", "3ep", service);
        tk_advance(trainer);
        size_t memory = tk_memory(tk).in_use;
        rlim_t limit = limit_file_size(4096);
        for (int i = 0; i < 2000; i++)
            tk_log_record(trainer, &(tk_record){TK_RECORD_HYPERPARAMETER, name, .value = i});
        tk_fit(trainer);
        limit_file_size(limit);
        CHECK(tk_memory(tk).in_use - memory < 3 << 20);
        CHECK(tk_trainer_state(trainer)->time.epoch == 3);
        CHECK(find_logs("full", service).size <= 4096);
        tk_release(trainer);
        CHECK(find_logs("full", service).size >= 1 << 20); // what had waited
        CHECK(occurrences(printed(), "warning: ") == service + 1);
    }
    CHECK(occurrences(printed(), "cannot write") == SERVICES);
}

TEST(offline_logs_warn_once_without_a_folder) {
    write_file("logs_blocked", "x", 1);
    for (int service = 0; service < SERVICES; service++) {
        tk_trainer *trainer = tracked(tk, "blocked", "2ep", service);
        tk_tensor images = tk_full(tk, TK_SHAPE(1, 1, 2, 2), 0);
        tk_log_record(trainer, &(tk_record){TK_RECORD_IMAGES, "seen", .images = images});
        tk_fit(trainer);
        tk_close(trainer);
        CHECK(occurrences(printed(), "cannot create") == service + 1);
    }
}

TEST(offline_logs_of_wandb_drop_an_earlier_step) {
    tk_trainer *trainer = tracked(tk, "order", "1ep", WANDB);
    tk_log_record(trainer, &(tk_record){.name = "late", .step = TK_SET(5)});
    tk_log_record(trainer, &(tk_record){.name = "early", .step = TK_SET(4)});
    CHECK(strstr(printed(), "\"early\" is logged at step 4, but the log has gone on to step 5"));
}

TEST(offline_logs_of_neptune_in_debug_mode_leave_nothing) {
    tk_trainer *trainer = quiet_trainer(tk, "debug", "1ep");
    tk_neptune_logger_desc desc = {.mode = TK_NEPTUNE_DEBUG};
    tk_add_callback(trainer, tk_neptune_logger(tk, &desc));
    tk_fit(trainer);
    CHECK(tk_save_checkpoint_to_memory(trainer, NULL, 0) > 0);
    tk_close(trainer);
    CHECK(count_files(log_folder("debug")) == 0);
}

TEST(offline_logs_refuse_bad_options) {
    CHECK(!tk_wandb_logger(tk, &(tk_wandb_logger_desc){.flush_interval = -1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_wandb_logger: flush_interval is -1");
    CHECK(!tk_comet_logger(tk, &(tk_comet_logger_desc){.folder = ""}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "folder is missing");
    CHECK(!tk_neptune_logger(tk, &(tk_neptune_logger_desc){.base_namespace = "/"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "base_namespace is missing");
    CHECK(!tk_neptune_logger(tk, &(tk_neptune_logger_desc){.mode = (tk_neptune_mode)2}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "mode is 2");
}

static void log_every_kind(tk_context *tk, tk_trainer *trainer) {
    static const char *const texts[] = {"a", "b"};
    tk_tensor images = tk_full(tk, TK_SHAPE(2, 3, 2, 2), 0.5f);
    tk_log_metric(trainer, "two\nlines", 1);
    tk_log_record(trainer, &(tk_record){TK_RECORD_TABLE, "table", .table = {2, 1, texts, texts}});
    tk_log_record(trainer, &(tk_record){TK_RECORD_IMAGES, "images", .images = images});
    tk_log_record(trainer, &(tk_record){TK_RECORD_FILE, "file", .text = "a.txt"});
}

TEST(offline_logs_survive_every_failed_allocation) {
    for (int service = 0; service < SERVICES; service++) {
        bool was_refused = true;
        for (int64_t refused = 1; was_refused && CHECK(refused < 500); refused++) {
            counted_heap heap = {0};
            tk_context *own =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            tk_trainer *first = tracked(own, "starved", "1ba", service);
            tk_trainer *second = tracked(own, "starved", "1ba", service);
            heap.fail_from = heap.requests + refused;
            log_every_kind(own, first);
            carry_over(first, second);
            tk_log_metric(second, "after", 2);
            was_refused = heap.requests >= heap.fail_from;
            CHECK(!tk_failed(own) || (was_refused && tk_error_code_of(own) == TK_ERR_MEMORY));
            tk_destroy(own);
            CHECK(heap.live_bytes == 0);
        }
    }
}

TEST(offline_logs_take_their_options_from_a_config) {
    tk_trainer *trainer = quiet_trainer(tk, "config", "1ba");
    const char *json = "{\"type\": \"Neptune\", \"mode\": \"offline\", \"tags\": [\"a\", \"b\"]}";
    tk_add_callback(trainer, tk_build(tk_registry_create(tk), "logger", json, NULL));
    tk_fit(trainer);
    CHECK(strstr(read_file(find_logs("config", NEPTUNE).first).bytes, "\"values\":[\"a\",\"b\"]"));
}
