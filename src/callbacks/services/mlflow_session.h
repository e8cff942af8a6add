// Calls of MLflow's REST API, and what their answers mean for the item being sent.
#pragma once

#include "callbacks/services/mlflow_server.h"
#include "callbacks/services/outbox.h"
#include "formats/json.h"
#include "formats/json_write.h"

// The calls for one item. Once one has gone wrong, the others do nothing.
typedef struct tk__mlflow_session {
    tk_context *tk;
    tk__delivery *delivery;
    tk__mlflow_server *server;
    tk__verdict verdict;
    tk__bytes text;           // of the next call: its JSON, or the end of its address
    tk__json_document answer; // to the last call; it has no values unless that was JSON
} tk__mlflow_session;

TK__PRIVATE bool tk__is_session_well(const tk__mlflow_session *session) {
    return session->verdict == TK__DELIVERED && !tk_failed(session->tk);
}

TK__PRIVATE void tk__end_session(tk__mlflow_session *session, tk__verdict verdict,
                                 const char *problem) {
    if (!tk__is_session_well(session))
        return;
    session->verdict = verdict;
    session->delivery->problem = tk__format("%s", problem);
}

// Adds `json` as it is, and then `value` as a string, if there is one.
TK__PRIVATE void tk__add_to_call(tk__mlflow_session *session, const char *json, const char *value) {
    tk__bytes_add_text(session->tk, &session->text, json);
    if (value)
        tk__json_add_quoted(session->tk, &session->text, value);
}

// The member at a path of keys such as "run.info", or NULL. `value` may be NULL too.
TK__PRIVATE const tk__json *tk__json_at(const tk__json *value, const char *path,
                                        tk__json_kind kind) {
    size_t length = strcspn(path, ".");
    if (!value || !path[length])
        return value ? tk__json_member(value, path, kind) : NULL;
    tk__text key = tk__format("%.*s", (int)length, path);
    return tk__json_at(tk__json_member(value, key.text, TK__JSON_OBJECT), path + length + 1, kind);
}

// Empty if there is none.
TK__PRIVATE const char *tk__json_text_at(const tk__json *value, const char *path) {
    const tk__json *found = tk__json_at(value, path, TK__JSON_STRING);
    return found ? found->text : "";
}

TK__PRIVATE void tk__forget_answer(tk__mlflow_session *session) {
    tk__json_free(session->tk, &session->answer);
    memset(&session->answer, 0, sizeof session->answer);
}

// Only MLflow's own word on the request refuses it for good. A wrong address or token, or a login
// page in the way, can be put right, and then the item is wanted.
TK__PRIVATE void tk__judge_mlflow_answer(tk__mlflow_session *session, const tk__http_call *call) {
    tk_context *tk = session->tk;
    tk__input input = {"the answer", call->body.data, call->body.size, TK__ZERO};
    if (tk_failed(tk) || call->status == 0)
        return;
    if (!input.data || !tk__json_parse(tk, &input, 0, input.size, &session->answer)) {
        tk__forget_answer(session);
        if (tk->error == TK_ERR_FORMAT)
            tk_clear_error(tk);
    }
    const tk__json *answer = session->answer.values;
    const char *code = tk__json_text_at(answer, "error_code");
    bool is_refusal = (call->status == 400 && code[0]) || call->status == 413 ||
                      (call->status == 404 && strcmp(code, "RESOURCE_DOES_NOT_EXIST") == 0);
    if (!answer && (input.data || strcmp(call->request.method, "PUT") != 0)) // that may be empty
        tk__end_session(session, TK__TRY_LATER, "the answer is not MLflow's: check the address");
    if (session->verdict != TK__DELIVERED)
        session->verdict = is_refusal ? TK__REFUSED : TK__TRY_LATER;
    if (is_refusal && code[0])
        tk__append(&session->delivery->problem, ": %s", tk__json_text_at(answer, "message"));
}

// Sends the session's text: as the body of a POST, or else at the end of the address. A PUT sends
// the item's file.
TK__PRIVATE bool tk__call_mlflow(tk__mlflow_session *session, const char *method,
                                 const char *path) {
    tk_context *tk = session->tk;
    const tk__mlflow_server *server = session->server;
    bool is_post = strcmp(method, "POST") == 0;
    const char *headers[] = {is_post ? "Content-Type: application/json"
                                     : "Content-Type: application/octet-stream",
                             "Expect:", server->authorization, NULL};
    char *body = tk__concatenate(tk, session->delivery->outbox->desc.folder, "/.request", "");
    if (is_post && tk__is_session_well(session))
        tk__write_unsynced(tk, body, &session->text);
    session->text.size = is_post ? 0 : session->text.size;
    tk__bytes_add(tk, &session->text, "", 1);
    char *url = tk__is_session_well(session)
                    ? tk__concatenate(tk, server->uri, tk__format("/api/2.0/%s", path).text,
                                      (const char *)session->text.data)
                    : NULL;
    tk__http_call call = TK__ZERO;
    call.request.method = method;
    call.request.url = url;
    call.request.headers = headers;
    call.request.body_path = is_post ? body : method[0] == 'P' ? session->delivery->path : NULL;
    call.request.timeout = server->timeout;
    call.request.insecure = server->insecure;
    call.request.server_certificate_path = server->server_certificate_path;
    call.request.client_certificate_path = server->client_certificate_path;
    tk__forget_answer(session);
    if (url) {
        session->verdict = tk__deliver_http(session->delivery, &call);
        tk__judge_mlflow_answer(session, &call);
    }
    if (body)
        tk__remove(body);
    session->text.size = 0;
    tk__http_free(tk, &call);
    tk__free(tk, url);
    tk__free(tk, body);
    return tk__is_session_well(session);
}
