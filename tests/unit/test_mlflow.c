// The MLflow logger and its outbox. tests/interop/test_mlflow.py has a real server judge them.
#define _XOPEN_SOURCE 700
#include "fake_server.h"

#define ONLINE(...) ((tk_mlflow_logger_desc){.tracking_uri = FAKE_URI, __VA_ARGS__})

static const tk_mlflow_logger_desc online = {.tracking_uri = FAKE_URI};

static void log_at(tk_trainer *trainer, const char *name, double value, int step) {
    tk_log_record(trainer, &(tk_record){.name = name, .value = value, .step = TK_SET(step)});
}

TEST(mlflow_without_a_server_keeps_records_for_later) {
    fake_server *server = serve_fake(tk);
    setenv("MLFLOW_TRACKING_TOKEN", "hush", 1);
    fit_and_close(logged_run(tk, "2ep", (tk_mlflow_logger_desc){.tracking_uri = "sqlite:///x"}));
    CHECK(server->calls == 0 && count_of_text(printed(), "the records wait in") == 1);
    send_outbox(tk);
    CHECK(count_of_text(server->log, "runs/create") == 1);
    CHECK(count_of_text(server->log, "\"time/batch\"") == 6);
    CHECK(count_of_text(server->log, "Authorization: Bearer hush") == server->calls);
    server = serve_fake(tk);
    send_outbox(tk);
    CHECK(server->calls == 0);
}

TEST(mlflow_filters_renames_and_thins_metrics) {
    fake_server *server = serve_fake(tk);
    tk_trainer *trainer =
        logged_run(tk, "6ba",
                   ONLINE(.ignore_metrics = {"time/*_in_*h", "?", "ep*"}, .log_interval = 2,
                          .rename_metrics = {"flat=level"}, .ignore_hyperparameters = {"se?d"},
                          .log_duplicated_metric_every_n_steps = 4));
    for (int step = 0; step < 10; step++)
        log_at(trainer, "flat", 1, step);
    log_at(trainer, "é", 1, 0);
    log_at(trainer, "fla", 1, 0);
    fit_and_close(trainer);
    CHECK(count_of_text(server->log, "\"level\"") == 3 && strstr(server->log, "\"fla\""));
    CHECK(count_of_text(server->log, "\"time/batch\"") == 3 && strstr(server->log, "batch_size"));
    CHECK(!strstr(server->log, "_in_epoch") && !strstr(server->log, "é"));
    CHECK(!strstr(server->log, "\"seed\""));
}

TEST(mlflow_sends_a_thousand_metrics_at_most) {
    fake_server *server = serve_fake(tk);
    tk_trainer *trainer = logged_run(tk, "1ba", online);
    for (int step = 0; step < 2001; step++)
        log_at(trainer, "x", step, step);
    tk_close(trainer);
    CHECK(count_of_text(server->log, "\"metrics\"") == 3 && strstr(server->log, "\"FINISHED\""));
    CHECK(count_of_text(server->log, "\"step\":2000,") == 1);
}

TEST(mlflow_trouble_costs_one_warning) {
    for (int kind = 0; kind < 3; kind++) {
        fake_server *server = serve_fake(tk);
        server->hangs = kind == 0;
        server->problem = kind == 1 ? "no route" : NULL;
        server->answer = kind == 2 ? "HTTP/1.1 429 Slow\r\nRetry-After: 500\r\n\r\n" : NULL;
        fit_and_close(logged_run(tk, "3ep", ONLINE(.close_timeout = 0.1, .flush_interval = 1e-9)));
        CHECK(!tk_failed(tk) && count_of_text(printed(), "warning: MLflow") == kind + 1);
        CHECK(kind == 1 || server->calls <= 1);
    }
    // The next run in the folder sends it all.
    fake_server *server = serve_fake(tk);
    fit_and_close(logged_run(tk, "1ba", online));
    CHECK(count_of_text(server->log, "runs/create") == 4);
    CHECK(count_of_text(server->log, "\"time/batch\"") == 28);
}

TEST(mlflow_sets_aside_what_is_refused_or_damaged) {
    fake_server *server = serve_fake(tk);
    fit_and_close(logged_run(tk, "1ba", (tk_mlflow_logger_desc){0}));
    write_file("outbox/000000001.item", "trainkit mlf", 12);
    server->only = "log-batch";
    server->answer = "HTTP/1.1 400 No\r\n\r\n{\"error_code\": \"X\", \"message\": \"too odd\"}";
    send_outbox(tk);
    CHECK_ERROR(tk, TK_ERR_FILE, "400: too odd; what is refused stays");
    CHECK(strstr(server->log, "\"FINISHED\"") && !strstr(server->log, "\"RUNNING\""));
    CHECK(read_file(scratch_path("outbox/000000001.refused")).size == 12);
    write_file("outbox/000000009.item", "someone else's", 14);
    send_outbox(tk);
    CHECK_ERROR(tk, TK_ERR_FILE, "records of another kind");
}

TEST(mlflow_survives_damaged_notes) {
    serve_fake(tk);
    fit_and_close(logged_run(tk, "1ba", (tk_mlflow_logger_desc){0}));
    contents notes[] = {read_file(scratch_path("outbox/000000002.item")),
                        read_file(scratch_path("outbox/000000003.item"))};
    send_outbox(tk);
    CHECK(notes[0].size > 100 && notes[1].size > 100);
    for (uint64_t seed = 0; seed < 100 && notes[seed % 2].size > 0; seed++) {
        contents note = notes[seed % 2];
        serve_fake(tk);
        flip_bytes((unsigned char *)note.bytes, note.size, seed);
        write_file("outbox/000000000.item", note.bytes, note.size - seed * 7 % note.size);
        send_outbox(tk);
        CHECK(!tk_failed(tk) || tk_error_code_of(tk) == TK_ERR_FILE);
        tk_clear_error(tk);
    }
}

TEST(mlflow_runs_can_share_a_folder) {
    END_HERE_ON_WEBASSEMBLY("Emscripten has no locks on files");
    fake_server *server = serve_fake(tk);
    tk_trainer *first = logged_run(tk, "2ba", (tk_mlflow_logger_desc){0});
    tk_advance(first);
    fit_and_close(logged_run(tk, "2ba", (tk_mlflow_logger_desc){0}));
    send_outbox(tk);
    CHECK_ERROR(tk, TK_ERR_STATE, "another run is sending");
    tk_close(first);
    send_outbox(tk);
    CHECK(count_of_text(server->log, "runs/create") == 2);
    CHECK(strstr(server->log, "\"KILLED\"") && strstr(server->log, "\"FINISHED\""));
}

TEST(mlflow_trains_on_when_its_folder_has_room_for_no_more_runs) {
    END_HERE_ON_WEBASSEMBLY("Emscripten has no locks on files");
    serve_fake(tk);
    keep_scratch_in_memory();
    for (int runs = 1; runs <= 65; runs++) {
        CHECK(tk_advance(logged_run(tk, "2ba", (tk_mlflow_logger_desc){.tracking_uri = ""})));
        CHECK(count_of_text(printed(), "records are lost") == (runs > 64));
    }
}

TEST(mlflow_keeps_a_file_that_is_rotated_away) {
    fake_server *server = serve_fake(tk);
    tk_trainer *trainer = logged_run(tk, "1ba", (tk_mlflow_logger_desc){.upload_files = true});
    write_file("weights", "the contents", 12);
    CHECK(symlink("weights", scratch_path("latest")) == 0);
    const char *names[] = {"weights", "latest", "missing", "."};
    for (int i = 0; i < COUNT_OF(names); i++)
        tk_log_record(
            trainer,
            &(tk_record){.kind = TK_RECORD_FILE, .name = names[i], .text = scratch_path(names[i])});
    CHECK(remove(scratch_path("weights")) == 0);
    tk_close(trainer);
    send_outbox(tk);
    CHECK(count_of_text(server->log, "PUT ") == 2 && count_of_text(server->log, "contents") == 2);
    CHECK(count_of_text(printed(), "records are lost") == 1);
}

TEST(mlflow_sends_a_file_as_it_was_when_logged) {
    fake_server *server = serve_fake(tk);
    tk_trainer *trainer =
        logged_run(tk, "1ba", (tk_mlflow_logger_desc){.tracking_uri = "", .upload_files = true});
    const char *texts[] = {"first words", "later words"};
    for (int i = 0; i < COUNT_OF(texts); i++)
        tk_log_record(trainer, &(tk_record){.kind = TK_RECORD_FILE,
                                            .name = i ? "b" : "a",
                                            .text = write_file("reused", texts[i], 11)});
    tk_close(trainer);
    send_outbox(tk);
    CHECK(count_of_text(server->log, texts[0]) == 1 && count_of_text(server->log, texts[1]) == 1);
}

TEST(mlflow_drops_the_oldest_files_past_its_bound) {
    fake_server *server = serve_fake(tk);
    tk_trainer *trainer =
        logged_run(tk, "1ba", (tk_mlflow_logger_desc){.tracking_uri = "", .upload_files = true});
    const char *path = write_file("small", "words", 5);
    tk_log_record(trainer, &(tk_record){.kind = TK_RECORD_FILE, .name = "older", .text = path});
    // It follows the tags and the status. A hole takes no room.
    if (sizeof(off_t) < 8 ||
        truncate(scratch_path("outbox/000000002.data"), (off_t)(11LL << 30)) != 0) {
        skip_test("this system makes no file of 11 GiB");
        return;
    }
    tk_log_record(
        trainer,
        &(tk_record){.kind = TK_RECORD_FILE, .name = "newer", .text = scratch_path("small")});
    tk_close(trainer);
    send_outbox(tk);
    CHECK(count_of_text(server->log, "PUT ") == 1 && strstr(server->log, "files/newer"));
    CHECK(count_of_text(printed(), "oldest are dropped") == 1);
}

TEST(mlflow_trains_on_without_its_folder) {
    serve_fake(tk);
    write_file("file", "x", 1);
    fit_and_close(logged_run(tk, "2ep", ONLINE(.folder = scratch_path("file/outbox"))));
    CHECK(!tk_failed(tk) && count_of_text(printed(), "records are lost") == 1);
    rlim_t limit = limit_file_size(20);
    fit_and_close(logged_run(tk, "2ep", online));
    limit_file_size(limit);
    CHECK(!tk_failed(tk) && count_of_text(printed(), "records are lost") == 2);
    CHECK(count_files(scratch_path("outbox")) == 1);
}

TEST(mlflow_refuses_bad_options) {
    serve_fake(tk);
    tk_mlflow_logger(tk, &ONLINE(.tags = {"lonely"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tags holds \"lonely\"");
    tk_mlflow_logger(tk, &ONLINE(.rename_metrics = {"=b"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "rename_metrics holds");
    tk_mlflow_logger(tk, &ONLINE(.close_timeout = -1));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "close_timeout is -1");
    setenv("MLFLOW_TAGS", "[1]", 1);
    tk_mlflow_logger(tk, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "MLFLOW_TAGS must be a JSON object");
    serve_fake(tk);
    setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "many", 1);
    tk_mlflow_logger(tk, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "MAX_RETRIES is \"many\"");
    serve_fake(tk);
    tk_send_mlflow_logs(tk, scratch_path("outbox"), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "MLFLOW_TRACKING_URI");
    send_outbox(tk);
    CHECK_ERROR(tk, TK_ERR_FILE, "is not an MLflow logger's folder");
}

TEST(mlflow_when_any_allocation_fails) {
    const char *cell[] = {"a"};
    bool was_refused = true;
    for (int64_t refused = 1; was_refused && CHECK(refused < 1000); refused++) {
        counted_heap heap = {0};
        tk_context *own = tk_create(&(tk_context_desc){
            .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
        serve_fake(own);
        tk_trainer_desc desc = tiny_run(own, "1ba");
        tk_trainer *trainer = tk_trainer_create(own, &desc);
        tk_batch masks = {1, {INTS(own, TK_SHAPE(1, 1, 2), 0, 1)}, {"truth"}};
        tk_tensor images = FLOATS(own, TK_SHAPE(1, 1, 1, 2), 0, 1);
        heap.fail_from = heap.requests + refused;
        tk_add_callback(trainer, tk_mlflow_logger(own, &ONLINE(.folder = scratch_path("outbox"),
                                                               .tags = {"a=b"})));
        tk_log_record(trainer, &(tk_record){TK_RECORD_TABLE, "t", .table = {1, 1, cell, cell}});
        tk_log_record(trainer,
                      &(tk_record){TK_RECORD_IMAGES, "i", .images = images, .masks = &masks});
        fit_and_close(trainer);
        send_outbox(own);
        was_refused = heap.requests >= heap.fail_from;
        CHECK_THAT(!tk_failed(own) || tk_error_code_of(own) == TK_ERR_MEMORY, "%s", tk_error(own));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
