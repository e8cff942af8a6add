// The report in HTML. tests/interop/test_report.py reads its curves with a real parser.
#define _XOPEN_SOURCE 700
#include "logs.h"

static const char *page_path(const char *run) {
    char name[256];
    snprintf(name, sizeof name, "logs_%s/report.html", run);
    return scratch_path(name);
}

// Valid until the next call. A missing page is empty.
static const char *page_of(const char *run) {
    static char page[1 << 21];
    FILE *file = fopen(page_path(run), "rb");
    page[file ? fread(page, 1, sizeof page - 1, file) : 0] = 0;
    if (file)
        fclose(file);
    return page;
}

static int occurrences(const char *text, const char *words) {
    int count = 0;
    for (const char *at = text; *at; at++)
        count += *at == *words && strncmp(at, words, strlen(words)) == 0;
    return count;
}

#define CHECK_PAGE(run, words) CHECK_THAT(strstr(page_of(run), words), "the page lacks %s", words)

// What the page lists as a curve's points.
static contents points_of(const char *run, const char *name) {
    contents points = {0};
    char start[100];
    snprintf(start, sizeof start, "data-name='%s' data-points='", name);
    const char *at = strstr(page_of(run), start);
    at = at ? at + strlen(start) : "";
    snprintf(points.bytes, sizeof points.bytes, "%.*s", (int)strcspn(at, "'"), at);
    return points;
}

static tk_trainer *reported(tk_context *tk, const char *run, const char *duration, double refresh) {
    tk_trainer *trainer = quiet_trainer(tk, run, duration);
    tk_add_callback(trainer, tk_html_logger(tk, &(tk_html_logger_desc){NULL, refresh}));
    return trainer;
}

static void log_at(tk_trainer *trainer, const char *name, double step, double value) {
    tk_log_record(trainer, &(tk_record){.name = name, .value = value, .step = TK_SET(step)});
}

static void log_setting(tk_trainer *trainer, const char *name, const char *text) {
    tk_log_record(trainer, &(tk_record){TK_RECORD_HYPERPARAMETER, name, .text = text});
}

static void log_samples(tk_context *tk, tk_trainer *trainer) {
    tk_batch masks = {0};
    tk_put(tk, &masks, "truth", INTS(tk, TK_SHAPE(1, 1, 2), -1, 2147483647));
    tk_log_record(trainer, &(tk_record){TK_RECORD_IMAGES, "seen", .masks = &masks,
                                        .images = FLOATS(tk, TK_SHAPE(1, 1, 1, 2), NAN, 7)});
    tk_text_table table = {1, 1, (const char *[]){"said"}, (const char *[]){"<hello>"}};
    tk_log_record(trainer, &(tk_record){TK_RECORD_TABLE, "words", .table = table});
}

TEST(a_report_refreshes_itself_only_while_the_run_goes) {
    tk_trainer *trainer = reported(tk, "live", "40ba", 1e-9);
    for (int i = 0; i < 16; i++)
        tk_advance(trainer);
    CHECK_PAGE("live", ">Running</b>\n<p>Step 16 of 40 ");
    CHECK_PAGE("live", "http-equiv='refresh'");
    tk_fit(trainer);
    CHECK_PAGE("live", ">Finished</b>\n<p>Step 40 ");
    CHECK_PAGE("live", "data-name='samples per second'");
    CHECK_PAGE("live", "data-name='reserved'");
    CHECK(!strstr(page_of("live"), "'refresh'"));
    tk_log_metric(trainer, "score", 0.125);
    tk_release(trainer);
    CHECK_PAGE("live", "<small>score</small><b>0.125</b>");
    CHECK(count_files(log_folder("live")) == 1);
}

static void give_up(tk_state *state, void *user) {
    (void)user;
    tk_fail(state->tk, "a <b>ad day");
}

TEST(a_report_waits_for_its_time_and_tells_how_a_run_ended) {
    tk_trainer *trainer = reported(tk, "left", "40ba", 1e6);
    for (int i = 0; i < 20; i++)
        tk_advance(trainer);
    CHECK_PAGE("left", "Step 0 ");
    tk_close(trainer);
    CHECK_PAGE("left", ">Stopped</b>\n<p>Step 20 of 40 ");

    trainer = reported(tk, "failed", "9ba", 0);
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_BATCH_END, give_up, .once = 2});
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_USER, "ad day");
    CHECK_PAGE("failed", ">Failed</b>");
    CHECK_PAGE("failed", "a &#60;b&#62;ad day");
    tk_fit(trainer);
    CHECK(!strstr(page_of("failed"), "ad day"));
}

TEST(a_reports_buckets_keep_spikes_in_any_order_of_steps) {
    const char *runs[] = {"forward", "scattered"};
    for (int i = 0; i < 2; i++) {
        tk_trainer *trainer = reported(tk, runs[i], "1ba", 0);
        for (int k = 0; k < 1024; k++) {
            int step = k * (i == 0 ? 1 : 389) % 1024;
            log_at(trainer, "reward", step,
                   step == 501 ? 401
                   : step == 9 ? (double)NAN
                               : step != 20);
        }
        tk_fit(trainer);
    }
    contents points = points_of("forward", "reward");
    CHECK(occurrences(points.bytes, ",") == 255 && strstr(points.bytes, ",499 1,503 101 1 401,"));
    CHECK_TEXT(points_of("scattered", "reward").bytes, points.bytes);
    CHECK_PAGE("forward",
               "<h3>reward</h3><small>log scale</small><small class='bad'>1 not finite<");
}

TEST(a_resumed_report_has_the_whole_history) {
    tk_fit(reported(tk, "whole", "700ba", 0));
    tk_trainer *first = reported(tk, "first", "700ba", 0);
    for (int i = 0; i < 300; i++)
        tk_advance(first);
    log_samples(tk, first);
    log_setting(first, "note", "old");
    CHECK(tk_save_checkpoint_to_memory(first, NULL, 0) < 50000);
    tk_trainer *second = reported(tk, "second", "700ba", 0);
    log_setting(second, "note", "new");
    log_at(second, "train/loss", 5, 1e6); // which the checkpoint takes back
    carry_over(first, second);
    tk_fit(second);
    const char *names[] = {"train/loss", "eval/loss", "learning rate"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        contents whole = points_of("whole", names[i]);
        CHECK(occurrences(whole.bytes, ",") > 100);
        CHECK_TEXT(points_of("second", names[i]).bytes, whole.bytes);
    }
    CHECK(occurrences(page_of("second"), "<img") == 2);
    CHECK_PAGE("second", "<td>&#60;hello&#62;</td>");
    CHECK_PAGE("second", "<dt>batch_size</dt><dd>2</dd>");
    CHECK_PAGE("second", "<dt>note</dt><dd>new</dd>");
}

TEST(a_report_hides_secrets_also_from_checkpoints) {
    static const char *const secrets[][2] = {{"hub_token", "XYZZY"},
                                             {"db/PASSWORD", "XYZZY"},
                                             {"clientSecret", "XYZZY"},
                                             {"wandb_api_key", "XYZZY"},
                                             {"a", "see http://plain/ and s3://me:XYZZY@host/x"},
                                             {"b", "https://host/x?v=1&access_token=XYZZY"},
                                             {"c", "hf_XYZZYXYZZYXYZZYXYZZY"},
                                             {"d", "Authorization: Bearer XYZZYXYZZYXYZZYXYZZY"}};
    static char checkpoint[1 << 15];
    tk_trainer *trainer = reported(tk, "secrets", "1ba", 0);
    for (int i = 0; i < COUNT_OF(secrets); i++)
        log_setting(trainer, secrets[i][0], secrets[i][1]);
    log_setting(trainer, "tokenizer", "hf_models/gpt2-with-a-long-name");
    log_setting(trainer, "max_new_tokens", "https://host/me@home");
    tk_fit(trainer);
    CHECK(!strstr(page_of("secrets"), "XYZZY"));
    CHECK(occurrences(page_of("secrets"), "(hidden)") == COUNT_OF(secrets));
    size_t size = tk_save_checkpoint_to_memory(trainer, checkpoint, sizeof checkpoint);
    for (size_t i = 0; CHECK(size <= sizeof checkpoint) && i + 5 <= size; i++)
        CHECK(memcmp(checkpoint + i, "XYZZY", 5) != 0);
}

TEST(a_report_stays_within_its_limits) {
    static const char *cells[100 * 20];
    static char long_text[3001];
    for (int i = 0; i < 3000; i += 3)
        memcpy(long_text + i, "\xe2\x82\xac", 4);
    for (int i = 0; i < COUNT_OF(cells); i++)
        cells[i] = i == 0 ? long_text : "x";
    tk_trainer *trainer = reported(tk, "limits", "1ba", 0);
    tk_log_record(trainer, &(tk_record){TK_RECORD_TABLE, "big", .table = {20, 100, cells, cells}});
    tk_log_record(trainer, &(tk_record){TK_RECORD_IMAGES, "many",
                                        .images = tk_full(tk, TK_SHAPE(20, 1, 200, 3), 1)});
    for (int i = 0; i < 1100; i++) {
        char name[32];
        snprintf(name, sizeof name, "monitor/%d", i);
        tk_log_metric(trainer, name, i);
    }
    tk_fit(trainer);
    CHECK_PAGE("limits", "The first 64 of 100 rows, and 16 of 20 columns.");
    CHECK_PAGE("limits", "\xe2\x82\xac\xe2\x80\xa6</td>");
    CHECK_PAGE("limits", "some are left out");
    CHECK_PAGE("limits", "data-name='train/loss'");
    CHECK(occurrences(page_of("limits"), "<img") == 16);
}

TEST(a_report_that_cannot_be_written_warns_once) {
    write_file("logs_blocked", "a file, where the folder should be", 4);
    tk_trainer *trainer = reported(tk, "blocked", "40ba", 1e-9);
    tk_fit(trainer);
    CHECK(!tk_failed(tk) && occurrences(printed(), "warning: the report") == 1);
    remove(log_folder("blocked"));
    tk_close(trainer);
    CHECK_PAGE("blocked", ">Finished</b>");

    CHECK(!tk_html_logger(tk, &(tk_html_logger_desc){.filename = ""}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "filename is missing");
    CHECK(!tk_html_logger(tk, &(tk_html_logger_desc){.refresh_seconds = -1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "refresh_seconds is -1");
}

TEST(a_report_with_samples_survives_the_refusal_of_any_allocation) {
    bool was_refused = true;
    for (int64_t refused = 1; was_refused && CHECK(refused < 2000); refused++) {
        counted_heap heap = {0};
        tk_context *own = tk_create(&(tk_context_desc){
            .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
        tk_trainer *first = reported(own, "starved", "2ba", 0);
        tk_trainer *second = reported(own, "starved", "2ba", 0);
        heap.fail_from = heap.requests + refused;
        log_samples(own, first);
        tk_advance(first);
        carry_over(first, second);
        tk_fit(second);
        was_refused = heap.requests >= heap.fail_from;
        CHECK(!tk_failed(own) || tk_error_code_of(own) == TK_ERR_MEMORY);
        if (!was_refused)
            CHECK(occurrences(page_of("starved"), "<img") == 2);
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
        CHECK(!page_of("starved")[0] || strstr(page_of("starved"), "</html>"));
    }
}
