// TensorBoard's logger and writer. What its own readers make of the files is in tests/interop.
#define _XOPEN_SOURCE 700
#include "logs.h"

typedef struct events_found {
    int all;
    int matching;
    bool is_whole; // every frame is, and has the right checksums
} events_found;

static uint32_t masked_crc(const char *bytes, size_t size) {
    uint32_t crc = ~0u;
    for (size_t i = 0; i < size; i++) {
        crc ^= (unsigned char)bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78u : 0);
    }
    return (~crc >> 15 | ~crc << 17) + 0xa282ead8u;
}

static bool read_checked(FILE *file, void *bytes, size_t size) {
    uint32_t checksum;
    return fread(bytes, 1, size, file) == size && fread(&checksum, 4, 1, file) == 1 &&
           checksum == masked_crc(bytes, size);
}

static void find_in_file(FILE *file, const char *words, events_found *found) {
    static char event[1 << 17];
    while (found->is_whole && ungetc(getc(file), file) != EOF) {
        uint64_t size;
        found->is_whole = read_checked(file, &size, sizeof size) && size <= sizeof event &&
                          read_checked(file, event, size);
        bool matches = false;
        for (size_t at = 0; found->is_whole && !matches && at + strlen(words) <= size; at++)
            matches = event[at] == words[0] && memcmp(event + at, words, strlen(words)) == 0;
        found->all += found->is_whole;
        found->matching += matches;
    }
}

static const char *event_folder(const char *run) {
    char name[256];
    snprintf(name, sizeof name, "%s/tensorboard", run);
    return log_folder(name);
}

// Goes through all files of the run.
static events_found find_events(const char *run, const char *words) {
    events_found found = {.is_whole = true};
    DIR *listing = opendir(event_folder(run));
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s", event_folder(run), entry->d_name);
        FILE *file = strstr(entry->d_name, "tfevents") ? fopen(path, "rb") : NULL;
        if (!file)
            continue;
        find_in_file(file, words, &found);
        fclose(file);
    }
    if (listing)
        closedir(listing);
    return found;
}

static int count_events(const char *run, const char *words) {
    events_found found = find_events(run, words);
    return found.is_whole ? found.matching : -1;
}

static int count_warnings(void) {
    int count = 0;
    for (const char *at = printed(); (at = strstr(at, "warning")); at++)
        count++;
    return count;
}

#define PURGE "\x3a\x02\x08\x01"
#define SUCCESS "\x22\x02\x08\x01"
#define FAILURE "\x22\x02\x08\x02"

static tk_summary_writer *open_writer(tk_context *tk, const char *run) {
    return tk_summary_writer_create(tk, &(tk_summary_writer_desc){.log_dir = event_folder(run)});
}

static tk_trainer *board_trainer(tk_context *tk, const char *run, const char *duration,
                                 const tk_tensorboard_logger_desc *desc) {
    tk_trainer *trainer = quiet_trainer(tk, run, duration);
    tk_add_callback(trainer, tk_tensorboard_logger(tk, desc));
    return trainer;
}

static void write_one_of_each(tk_context *tk, tk_summary_writer *writer) {
    tk_batch masks = {0};
    tk_put(tk, &masks, "truth", INTS(tk, TK_SHAPE(1, 1, 2), 1, -1));
    tk_profile *profile = tk_profile_create(tk, &(tk_profile_desc){.max_spans = 4});
    tk_tensor images = tk_relu(tk, FLOATS(tk, TK_SHAPE(1, 1, 1, 2), 0, 1));
    const char *cells[] = {"a<b"};
    tk_write_summary(writer, &(tk_record){.name = "loss", .value = 1});
    tk_write_summary(writer, &(tk_record){TK_RECORD_HYPERPARAMETER, "beta", .value = NAN});
    tk_write_summary(writer, &(tk_record){TK_RECORD_TABLE, "rows", .table = {1, 1, cells, cells}});
    tk_write_summary(writer,
                     &(tk_record){TK_RECORD_IMAGES, "seen", .images = images, .masks = &masks});
    tk_write_text_summary(writer, "note", "*\n\xff", 1);
    tk_write_histogram_summary(writer, "spread", FLOATS(tk, TK_SHAPE(3), 1, NAN, 2), 1);
    tk_write_rate_summary(writer, &(tk_training_update){.step = 1, .rate = 2});
    tk_write_profile_summary(writer, profile, 1);
    tk_flush_summaries(writer);
    tk_release(profile);
}

TEST(summary_writer_writes_each_kind) {
    tk_summary_writer *writer = open_writer(tk, "kinds");
    CHECK(count_events("kinds", "TensorboardStartTimestamp") == 1);
    write_one_of_each(tk, writer);
    const char *once[] = {"brain.Event:2",
                          "loss",
                          "NaN",
                          "<th>a&#60;b</th>",
                          "seen/truth",
                          "*<br>\\xff",
                          "spread/non_finite",
                          "average_examples/sec",
                          "op_report",
                          "op/relu__TotalSamples"};
    for (int i = 0; i < COUNT_OF(once); i++)
        CHECK_THAT(count_events("kinds", once[i]) == 1, "%s is not there once", once[i]);
    tk_write_summary(writer, &(tk_record){TK_RECORD_HYPERPARAMETER, "beta", .value = NAN});
    tk_write_summary(writer, &(tk_record){TK_RECORD_HYPERPARAMETER, "late", .value = 0.5});
    tk_fail(tk, "the program gave up");
    tk_release(writer);
    CHECK_ERROR(tk, TK_ERR_USER, "gave up");
    CHECK(count_events("kinds", "beta") == 1 && count_events("kinds", "hyperparameters/late") == 1);
}

TEST(summary_writer_hides_secrets_but_not_a_vocabularys_tokens) {
    static const char *const settings[][2] = {{"hub_token", "sesame"},
                                              {"backend_token", "sesame"},
                                              {"data", "https://me:sesame@host/x"},
                                              {"pad_token/password", "sesame"},
                                              {"config/callbacks.0.end_token", "shown_end"},
                                              {"pad_token", "shown_pad"}};
    tk_summary_writer *writer = open_writer(tk, "secrets");
    for (int i = 0; i < COUNT_OF(settings); i++)
        tk_write_summary(
            writer, &(tk_record){TK_RECORD_HYPERPARAMETER, settings[i][0], .text = settings[i][1]});
    tk_release(writer);
    CHECK(count_events("secrets", "sesame") == 0 && count_events("secrets", "(hidden)") == 1);
    CHECK(count_events("secrets", "shown_end") == 1 && count_events("secrets", "shown_pad") == 1);
}

TEST(summary_writer_without_a_folder_ignores_everything) {
    CHECK(!tk_summary_writer_create(tk, NULL));
    tk_summary_writer *writer =
        tk_summary_writer_create(tk, &(tk_summary_writer_desc){.log_dir = ""});
    write_one_of_each(tk, writer);
    tk_fit(board_trainer(tk, "nowhere", "1ep", &(tk_tensorboard_logger_desc){.log_dir = ""}));
    CHECK(!writer && count_files(log_folder("nowhere")) == 0 && count_warnings() == 0);
}

TEST(summary_writer_refuses_bad_input) {
    tk_summary_writer *writer = open_writer(tk, "bad");
    tk_write_summary(writer, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the name is missing");
    tk_write_text_summary(writer, "note", NULL, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the text is missing");
    tk_write_histogram_summary(writer, "spread", tk_full(tk, TK_SHAPE(1), 0), -1);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the step is -1");
    tk_write_profile_summary(writer, NULL, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the profile is missing");
    tk_write_histogram_summary(writer, "empty", tk_full(tk, TK_SHAPE(0), 0), 0);
    tk_write_summary(writer, &(tk_record){TK_RECORD_IMAGES, "empty",
                                          .images = tk_full(tk, TK_SHAPE(0, 1, 2, 2), 0)});
    tk_release(writer);
    CHECK(find_events("bad", "empty").all == 2);
    tk_summary_writer_create(tk, &(tk_summary_writer_desc){event_folder("bad"), TK_SET(-1)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "purge_step is -1");
    END_HERE_ON_WEBASSEMBLY("Emscripten gives another cause for a file in a folder's place");
    tk_summary_writer_create(tk, &(tk_summary_writer_desc){.log_dir = write_file("plain", "", 0)});
    CHECK_ERROR(tk, TK_ERR_FILE, "Not a directory");
    tk_tensorboard_logger(tk, &(tk_tensorboard_logger_desc){.flush_interval = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "flush_interval is -1");
    tk_tensorboard_logger(tk, &(tk_tensorboard_logger_desc){.histogram_interval = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "histogram_interval is -1");
}

TEST(summary_writer_leaves_whole_frames_when_any_allocation_fails) {
    bool was_refused = true;
    for (int refused = 1; was_refused && CHECK(refused < 500); refused++) {
        char run[32];
        snprintf(run, sizeof run, "starved%d", refused);
        counted_heap heap = {0};
        tk_context *starved =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        heap.fail_from = heap.requests + refused;
        tk_summary_writer *writer = open_writer(starved, run);
        write_one_of_each(starved, writer);
        was_refused = tk_failed(starved);
        if (was_refused)
            CHECK_ERROR(starved, TK_ERR_MEMORY, "out of memory");
        heap.fail_from = 0;
        tk_write_text_summary(writer, "afterwards", "", 0);
        tk_destroy(starved);
        CHECK(heap.live_bytes == 0 && count_events(run, "afterwards") == (writer != NULL));
    }
}

TEST(summary_writer_holds_a_bounded_backlog_on_a_full_disk) {
    static char name[1 << 16];
    memset(name, 'a', sizeof name - 1);
    tk_summary_writer *writer = open_writer(tk, "backlog");
    rlim_t limit = limit_file_size(1000);
    for (int i = 0; i < 300; i++)
        tk_write_summary(writer, &(tk_record){.name = name});
    limit_file_size(limit);
    CHECK(tk_memory(tk).in_use < 10 << 20 && count_warnings() == 1);
    tk_release(writer);
    CHECK(count_events("backlog", "aaaaaaaa") == 63); // 4 MiB of them
}

TEST(tensorboard_logger_logs_a_fit) {
    tk_trainer *trainer = board_trainer(
        tk, "fit", "2ep", &(tk_tensorboard_logger_desc){NULL, 2, .histogram_interval = 3});
    tk_add_callback(trainer, tk_profiler(tk, &(tk_profiler_desc){.no_files = true}));
    tk_advance(trainer);
    CHECK(count_events("fit", "batch_size") == 1 && count_events("fit", "average_ex") == 0);
    tk_advance(trainer);
    CHECK(count_events("fit", "average_ex") == 2);
    tk_fit(trainer);
    CHECK(count_events("fit", "train/loss") == 6 && count_events("fit", "eval/loss") == 2);
    CHECK(count_events("fit", "weights/weight") == 2 && count_events("fit", "gradients/") == 2);
    CHECK(count_events("fit", "op_report") == 2 && count_events("fit", "aten_ops_sum") == 0);
    tk_close(trainer);
    CHECK(count_events("fit", SUCCESS) == 1 && count_events("fit", PURGE) == 0);
}

static void give_up(tk_state *state, void *user) {
    (void)user;
    tk_fail(state->tk, "gave up");
}

TEST(tensorboard_logger_gives_the_last_fits_status) {
    for (int retries = 0; retries < 2; retries++) {
        const char *run = retries ? "retried" : "failed";
        tk_trainer *trainer = board_trainer(tk, run, "1ep", NULL);
        tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_BATCH_START, give_up, .once = 2});
        tk_fit(trainer);
        CHECK_ERROR(tk, TK_ERR_USER, "gave up");
        CHECK(count_events(run, "train/loss") == 1);
        if (retries)
            tk_fit(trainer);
        tk_release(trainer);
        CHECK(count_events(run, SUCCESS) == retries && count_events(run, FAILURE) == !retries);
    }
}

TEST(tensorboard_logger_purges_only_to_train_on) {
    tk_trainer *first = board_trainer(tk, "again", "1ep", NULL);
    tk_trainer *second = board_trainer(tk, "again", "2ep", NULL);
    tk_fit(first);
    tk_log_metric(first, "at_the_checkpoint", 1);
    carry_over(first, second);
    tk_evaluate(second);
    CHECK(count_events("again", PURGE) == 0 && count_events("again", "at_the_checkpoint") == 1);
    tk_fit(second);
    CHECK(count_events("again", PURGE) == 2 && count_events("again", "at_the_checkpoint") == 2);
    CHECK(count_warnings() == 0);
}

TEST(tensorboard_logger_removes_only_a_loggers_files_and_only_if_told) {
    tk_release(open_writer(tk, "twice"));
    for (int run = 0; run < 3; run++) {
        tk_trainer *trainer =
            board_trainer(tk, "twice", "1ep", &(tk_tensorboard_logger_desc){.overwrite = run == 2});
        tk_fit(trainer);
        tk_release(trainer);
        CHECK(count_files(event_folder("twice")) == 2 + (run == 1));
        CHECK(count_warnings() == (run > 0));
    }
}

TEST(tensorboard_logger_never_fails_a_run) {
    for (int size = 0; size < 3; size++) {
        char run[32];
        snprintf(run, sizeof run, "full%d", size);
        tk_trainer *trainer = board_trainer(tk, run, "3ep", NULL);
        rlim_t limit = limit_file_size((rlim_t)size * 333);
        tk_fit(trainer);
        limit_file_size(limit);
        tk_close(trainer);
        CHECK(count_warnings() == size + 1 && count_events(run, "train/loss") == 9);
    }
    tk_tensorboard_logger_desc blocked = {.log_dir = write_file("in_the_way", "", 0)};
    tk_trainer *trainer = board_trainer(tk, "blocked", "2ep", &blocked);
    tk_fit(trainer);
    tk_close(trainer);
    CHECK(count_warnings() == 4 && strstr(printed(), "Not a directory"));
}
