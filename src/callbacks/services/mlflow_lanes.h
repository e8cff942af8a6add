// The outboxes in an MLflow logger's folder, and sending what a run has left in them.
#pragma once

#include "api/mlflow.h"
#include "callbacks/services/mlflow_delivery.h"

#define TK__MLFLOW_LANES 64 // runs that can share a folder at one time

// Runs that share a folder take a lane each: the folder itself, then "2", "3" and so on within it.
TK__PRIVATE char *tk__mlflow_lane(tk_context *tk, const char *folder, int lane) {
    return tk__concatenate(tk, folder, lane > 1 ? tk__format("/%d", lane).text : "", "");
}

TK__PRIVATE tk__outbox *tk__open_mlflow_outbox(tk_context *tk, tk__mlflow_server *server,
                                               const char *folder, bool is_quiet) {
    tk__outbox_desc desc = TK__ZERO;
    desc.service = "MLflow";
    desc.folder = folder;
    desc.deliver = server->uri ? tk__deliver_to_mlflow : NULL;
    desc.user = server;
    desc.attempts = (int)server->retries + 1;
    desc.first_wait = server->first_wait;
    desc.pause = 0.25; // each item costs a process, and the cores are there for training
    desc.is_quiet = is_quiet;
    return tk__open_outbox(tk, &desc);
}

TK__PRIVATE void tk__send_mlflow_lane(tk_context *tk, tk__mlflow_server *server, const char *lane) {
    tk__outbox *outbox = tk__open_mlflow_outbox(tk, server, lane, true);
    if (outbox && !tk__drain_outbox(tk, outbox, 1e9))
        tk__raise(tk, TK_ERR_FILE, "%s: %s; the rest waits in \"%s\"",
                  tk__public_url(server->uri).text, outbox->problems[TK__TRY_LATER].text, lane);
    else if (outbox && outbox->refused > 0)
        tk__raise(tk, TK_ERR_FILE, "%s; what is refused stays in \"%s\"",
                  outbox->problems[TK__REFUSED].text, lane);
    tk__free_outbox(tk, outbox);
}

TK_API void tk_send_mlflow_logs(tk_context *tk, const char *folder, const char *tracking_uri) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, folder && folder[0], "the folder"))
        return;
    tk__mlflow_server server = TK__ZERO;
    tk__find_mlflow_server(tk, tracking_uri, &server);
    tk__check_given(tk, server.uri != NULL, "an http or https address (MLFLOW_TRACKING_URI)");
    for (int number = 1; number <= TK__MLFLOW_LANES && !tk_failed(tk); number++) {
        char *lane = tk__mlflow_lane(tk, folder, number);
        if (lane && tk__is_outbox(tk, lane))
            tk__send_mlflow_lane(tk, &server, lane);
        else if (number == 1)
            tk__raise(tk, TK_ERR_FILE, "\"%s\" is not an MLflow logger's folder", folder);
        tk__free(tk, lane);
    }
    tk__free_mlflow_server(tk, &server);
}
