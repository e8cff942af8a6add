// An MLflow server: its address and credentials, from the options and the environment.
#pragma once

#include "base/decimal.h"
#include "base/system/all.h"
#include "formats/base64.h"

typedef struct tk__mlflow_server {
    char *uri;           // without a closing slash; NULL if there is no http or https address
    char *authorization; // a header, or NULL
    char *server_certificate_path;
    char *client_certificate_path;
    bool insecure;
    double timeout;
    double retries;
    double first_wait;
    // The run that the last note was for. Only the courier touches these.
    uint64_t run_hash;
    tk__text run_id;
    tk__text artifact_uri;
} tk__mlflow_server;

// An option if it is given, or else a variable. Empty counts as none, which is NULL.
TK__PRIVATE const char *tk__option_or_variable(const char *option, const char *variable) {
    const char *text = option ? option : tk__getenv(variable);
    return text && text[0] ? text : NULL;
}

TK__PRIVATE double tk__mlflow_number(tk_context *tk, const char *variable, double fallback) {
    const char *text = tk__option_or_variable(NULL, variable);
    double value = fallback;
    if (text && (!tk__parse_number(text, strlen(text), &value) || value < 0 || value > 1e6))
        tk__raise(tk, TK_ERR_ARGUMENT, "%s is \"%.40s\", but must be a number from 0 to 1000000",
                  variable, text);
    return tk_failed(tk) ? fallback : value;
}

// As in MLflow's own client, a password comes before a token.
TK__PRIVATE char *tk__mlflow_authorization(tk_context *tk) {
    const char *user = tk__option_or_variable(NULL, "MLFLOW_TRACKING_USERNAME");
    const char *password = tk__option_or_variable(NULL, "MLFLOW_TRACKING_PASSWORD");
    const char *token = tk__option_or_variable(NULL, "MLFLOW_TRACKING_TOKEN");
    if (!user || !password)
        return token ? tk__concatenate(tk, "Authorization: Bearer ", token, "") : NULL;
    tk__bytes code = TK__ZERO;
    char *pair = tk__concatenate(tk, user, ":", password);
    if (pair)
        tk__add_base64(tk, &code, pair, strlen(pair));
    tk__bytes_add(tk, &code, "", 1);
    char *header =
        tk_failed(tk) ? NULL : tk__concatenate(tk, "Authorization: Basic ", (char *)code.data, "");
    tk__bytes_free(tk, &code);
    tk__free(tk, pair);
    return header;
}

TK__PRIVATE void tk__find_mlflow_server(tk_context *tk, const char *uri,
                                        tk__mlflow_server *server) {
    uri = tk__text_or(tk__option_or_variable(uri, "MLFLOW_TRACKING_URI"), "");
    tk__text lower = tk__lowercase(uri);
    if (tk__starts_with(lower.text, "http://") || tk__starts_with(lower.text, "https://"))
        server->uri = tk__copy_text(tk, uri);
    for (size_t end = strlen(uri); server->uri && server->uri[end - 1] == '/';)
        server->uri[--end] = 0;
    tk__text insecure = tk__lowercase(tk__text_or(tk__getenv("MLFLOW_TRACKING_INSECURE_TLS"), ""));
    server->insecure = strcmp(insecure.text, "true") == 0 || strcmp(insecure.text, "1") == 0;
    server->authorization = tk__mlflow_authorization(tk);
    server->server_certificate_path =
        tk__copy_text(tk, tk__option_or_variable(NULL, "MLFLOW_TRACKING_SERVER_CERT_PATH"));
    server->client_certificate_path =
        tk__copy_text(tk, tk__option_or_variable(NULL, "MLFLOW_TRACKING_CLIENT_CERT_PATH"));
    server->timeout = tk__mlflow_number(tk, "MLFLOW_HTTP_REQUEST_TIMEOUT", 0);
    server->retries = tk__mlflow_number(tk, "MLFLOW_HTTP_REQUEST_MAX_RETRIES", 3);
    server->first_wait =
        fmax(tk__mlflow_number(tk, "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", 0.25), 0.01);
}

TK__PRIVATE void tk__free_mlflow_server(tk_context *tk, const tk__mlflow_server *server) {
    tk__free(tk, server->uri);
    tk__free(tk, server->authorization);
    tk__free(tk, server->server_certificate_path);
    tk__free(tk, server->client_certificate_path);
}
