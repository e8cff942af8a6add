// A transport that keeps the requests, and answers each as an MLflow server with one run might.
// Define _XOPEN_SOURCE as 700 before any include.
#pragma once

#include "files.h"
#include "tiny_run.h"

#include <poll.h>

#define FAKE_URI "http://fake.invalid"
#define FAKE_HEAD "HTTP/1.1 200 OK\r\n\r\n"
#define FAKE_BODY                                                                                  \
    "{\"experiment\": {\"experiment_id\": \"7\"}, \"run\": {\"info\": {\"run_id\": \"r1\", "       \
    "\"artifact_uri\": \"mlflow-artifacts:/7/r1/artifacts\"}}}"

typedef struct fake_server {
    const char *answer;  // with its head; default: a good one
    const char *problem; // that the transport reports
    const char *only;    // if set, the two above are only for addresses that hold this
    size_t piece;        // bytes handed over at a time; default: all
    bool hangs;
    int calls;
    char log[1 << 18]; // each request's method, address, headers and body, on a line
} fake_server;

static inline const char *answer_fake(const tk_http_request *request, void *user) {
    static char body[1 << 17];
    fake_server *server = user;
    FILE *file = request->body_path ? fopen(request->body_path, "rb") : NULL;
    body[file ? fread(body, 1, sizeof body - 1, file) : 0] = 0;
    if (file)
        fclose(file);
    const char *parts[] = {request->method, " ", request->url, " "};
    for (int i = 0; i < COUNT_OF(parts); i++)
        append(server->log, sizeof server->log, parts[i]);
    for (const char *const *header = request->headers; *header; header++)
        append(server->log, sizeof server->log, *header);
    append(server->log, sizeof server->log, body);
    append(server->log, sizeof server->log, "\n");
    server->calls++;
    while (server->hangs && request->receive("", 0, request->receiver))
        poll(NULL, 0, 1);
    bool is_meant = !server->only || strstr(request->url, server->only);
    const char *answer = is_meant && server->answer ? server->answer : FAKE_HEAD FAKE_BODY;
    for (size_t left = strlen(answer); left > 0;) {
        size_t size = server->piece && server->piece < left ? server->piece : left;
        if (!request->receive(answer, size, request->receiver))
            return "stopped";
        answer += size;
        left -= size;
    }
    return is_meant ? server->problem : NULL;
}

// A new server, in place of the last. A failed request is not tried again at the end.
static inline fake_server *serve_fake(tk_context *tk) {
    static const char *const variables[] = {
        "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID",     "MLFLOW_RUN_ID",
        "MLFLOW_TRACKING_TOKEN",  "MLFLOW_TRACKING_USERNAME", "MLFLOW_TAGS"};
    static fake_server server;
    memset(&server, 0, sizeof server);
    for (int i = 0; i < COUNT_OF(variables); i++)
        unsetenv(variables[i]);
    setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0", 1);
    tk_set_http_transport(tk, (tk_http_transport){answer_fake, &server});
    return &server;
}

static inline int count_of_text(const char *text, const char *part) {
    int count = 0;
    for (text = strstr(text, part); text; text = strstr(text + 1, part))
        count++;
    return count;
}

// The folder is "outbox", unless the desc has one.
static inline tk_trainer *logged_run(tk_context *tk, const char *duration,
                                     tk_mlflow_logger_desc desc) {
    tk_trainer_desc run = tiny_run(tk, duration);
    tk_trainer *trainer = tk_trainer_create(tk, &run);
    desc.folder = desc.folder ? desc.folder : scratch_path("outbox");
    tk_add_callback(trainer, tk_mlflow_logger(tk, &desc));
    return trainer;
}

static inline void fit_and_close(tk_trainer *trainer) {
    tk_fit(trainer);
    tk_close(trainer);
}

static inline void send_outbox(tk_context *tk) {
    tk_send_mlflow_logs(tk, scratch_path("outbox"), FAKE_URI);
}
