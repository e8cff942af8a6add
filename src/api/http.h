// How requests reach a server: through a `curl` child process, or through your own transport.
#pragma once

#include "api/context.h"

typedef struct tk_http_request {
    const char *method;
    const char *url;            ///< http or https; a redirect is an answer, and is not followed
    const char *const *headers; ///< lines like "Name: value", up to a NULL; they may hold secrets
    const char *body_path;      ///< the file to send, if any
    double timeout;             ///< seconds that may pass without any progress
    bool insecure;              ///< accepts any certificate
    const char *server_certificate_path;
    const char *client_certificate_path;
    /// Takes the answer as it comes: the status line, the headers, an empty line, and the body
    /// without any chunk marks. While there is nothing new, call it with no bytes, ten times a
    /// second or more. Once it returns false, give up.
    bool (*receive)(const void *bytes, size_t size, void *receiver);
    void *receiver;
} tk_http_request;

typedef struct tk_http_transport {
    /// Makes one request. Returns NULL if the whole answer came, whatever its status; or else what
    /// went wrong, as a text that lasts. Several threads may call it at once.
    const char *(*send)(const tk_http_request *request, void *user);
    void *user;
} tk_http_transport;

/// Replaces curl for the loggers and downloads that start from now on. A zeroed one brings it back.
TK_API void tk_set_http_transport(tk_context *tk, tk_http_transport transport);
