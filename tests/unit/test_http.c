// Reading answers, through a replaced transport. tests/interop/test_http.py has curl itself.
#define _XOPEN_SOURCE 700
#include "fake_server.h"

// Leaves records in the outbox.
static fake_server *prepare(tk_context *tk) {
    fake_server *server = serve_fake(tk);
    fit_and_close(logged_run(tk, "1ba", (tk_mlflow_logger_desc){0}));
    return server;
}

TEST(http_answers_come_in_pieces_of_any_size) {
    static const char *const answers[] = {
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 Created\r\nX: y\r\n\r\n" FAKE_BODY,
        "HTTP/2 200\ncontent-length: 3\n\n" FAKE_BODY,
    };
    for (size_t piece = 1; piece < 8; piece++) {
        fake_server *server = prepare(tk);
        server->answer = answers[piece % 2];
        server->piece = piece;
        send_outbox(tk);
        CHECK(count_of_text(server->log, "\"FINISHED\"") == 1);
    }
}

TEST(http_trouble_is_named_and_loses_nothing) {
    static const char *const cases[][2] = {
        {"", "the answer was cut off"},
        {"HTTP/1.1 200 OK\r\nX: y", "the answer was cut off"},
        {"HTTP/1.1 200 OK\r\nCONTENT-Length:  900\r\n\r\n{}", "the answer was cut off"},
        {"SSH-2.0\r\n\r\n", "the answer is not HTTP"},
        {"\r\n", "the answer is not HTTP"},
        {"HTTP/1.1 999 What\r\n\r\n", "the answer is not HTTP"},
        {"HTTP/1.1 302 Found\r\nLocation: /login\r\n\r\n", "the server answered 302"},
        {"HTTP/1.1 401 No\r\n\r\n{\"error_code\": \"X\"}", "the server answered 401"},
        {"HTTP/1.1 404 No\r\n\r\n<html>", "the server answered 404"},
        {"HTTP/1.1 503 No\r\nRetry-After: -5\r\n\r\n", "the server answered 503"},
        {FAKE_HEAD "<html>Sign in</html>", "the answer is not MLflow's"},
        {FAKE_HEAD "[1]", "the answer names no experiment"},
    };
    fake_server *server = prepare(tk);
    int files = count_files(scratch_path("outbox"));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        server->answer = cases[i][0];
        send_outbox(tk);
        CHECK_ERROR(tk, TK_ERR_FILE, cases[i][1]);
    }
    server->answer = NULL;
    server->problem = "the cable is out";
    tk_send_mlflow_logs(tk, scratch_path("outbox"), "http://me:secret@fake.invalid/");
    CHECK_ERROR(tk, TK_ERR_FILE, ": " FAKE_URI ": the cable is out");
    CHECK(count_files(scratch_path("outbox")) == files);
    server->problem = NULL;
    send_outbox(tk);
    CHECK(count_files(scratch_path("outbox")) == 1); // the lock
}

TEST(http_refuses_endless_headers_and_line_breaks) {
    static char endless[200000] = "HTTP/1.1 200 OK\r\nX: ";
    memset(endless + 20, 'x', sizeof endless - 21);
    fake_server *server = prepare(tk);
    server->answer = endless;
    send_outbox(tk);
    CHECK_ERROR(tk, TK_ERR_FILE, "over 128 KiB");
    server = serve_fake(tk);
    setenv("MLFLOW_TRACKING_TOKEN", "pasted with its newline\n", 1);
    send_outbox(tk);
    unsetenv("MLFLOW_TRACKING_TOKEN");
    CHECK_ERROR(tk, TK_ERR_FILE, "holds a line break");
    CHECK(server->calls == 0);
}

TEST(http_survives_damaged_answers) {
    for (uint64_t seed = 0; seed < 60; seed++) {
        char answer[] = "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n" FAKE_BODY;
        flip_bytes((unsigned char *)answer, sizeof answer - 1, seed);
        fake_server *server = seed % 6 == 0 ? prepare(tk) : serve_fake(tk);
        server->answer = answer;
        send_outbox(tk);
        CHECK(!tk_failed(tk) || tk_error_code_of(tk) == TK_ERR_FILE);
        tk_clear_error(tk);
    }
}
