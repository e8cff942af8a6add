// The default transport: a curl child process. All of a request goes in through its input, since
// anyone on the machine can read a command line.
#pragma once

#include "api/http.h"
#include "base/folder.h"
#include "base/process.h"
#include "formats/net/url.h"

// A line of curl's config file, whose value is `prefix` and `value`. NULL adds nothing.
TK__PRIVATE void tk__add_curl_option(tk_context *tk, tk__bytes *config, const char *name,
                                     const char *prefix, const char *value) {
    if (!value)
        return;
    tk__bytes_add_text(tk, config, tk__format("%s = \"%s", name, prefix).text);
    for (const char *at = value; *at; at++) {
        if (strchr("\"\\\n\r", *at))
            tk__bytes_add_text(tk, config, "\\");
        tk__bytes_add(tk, config, *at == '\n' ? "n" : *at == '\r' ? "r" : at, 1);
    }
    tk__bytes_add_text(tk, config, "\"\n");
}

// upload-file streams, but adds the file's name to a path that ends in a slash. A file named "-"
// would be curl's own input.
TK__PRIVATE void tk__add_curl_body(tk_context *tk, tk__bytes *config,
                                   const tk_http_request *request) {
    const char *path = request->url + tk__origin_length(request->url);
    size_t length = strcspn(path, "?#");
    const char *body = request->body_path;
    if (body && length > 0 && path[length - 1] != '/')
        tk__add_curl_option(tk, config, "upload-file", tk__is_absolute(body) ? "" : "./", body);
    else if (body)
        tk__add_curl_option(tk, config, "data-binary", tk__is_absolute(body) ? "@" : "@./", body);
}

TK__PRIVATE void tk__write_curl_config(tk_context *tk, const tk_http_request *request,
                                       tk__bytes *config) {
    tk__text seconds = tk__format("%.0f", ceil(request->timeout));
    const char *body = request->body_path;
    bool is_head = strcmp(request->method, "HEAD") == 0;
    tk__bytes_add_text(tk, config,
                       "silent\ninclude\nsuppress-connect-headers\nno-buffer\ngloboff\npath-as-is\n"
                       "proto = \"=http,https\"\nspeed-limit = 1\n");
    tk__bytes_add_text(tk, config, request->insecure ? "insecure\n" : "");
    tk__bytes_add_text(tk, config, is_head ? "head\n" : "");
    tk__add_curl_option(tk, config, "request", "", is_head ? NULL : request->method);
    tk__add_curl_option(tk, config, "url", "", request->url);
    tk__add_curl_option(tk, config, "user-agent", "trainkit/", TRAINKIT_VERSION);
    tk__add_curl_option(tk, config, "connect-timeout", "", seconds.text);
    tk__add_curl_option(tk, config, "speed-time", "", seconds.text);
    tk__add_curl_option(tk, config, "cacert", "", request->server_certificate_path);
    tk__add_curl_option(tk, config, "cert", "", request->client_certificate_path);
    tk__add_curl_body(tk, config, request);
    if (!body && request->method[0] == 'P')
        tk__add_curl_option(tk, config, "header", "", "Content-Length: 0");
    for (const char *const *header = request->headers; header && *header; header++)
        tk__add_curl_option(tk, config, "header", "", *header);
}

// What curl's exit status means, from its manual.
TK__PRIVATE const char *tk__curl_problem(int status) {
    switch (status) {
    case 0:
        return NULL;
    case TK__CHILD_NOT_STARTED:
    case 127:
        return "curl could not be started: install it, or set a transport";
    case TK__CHILD_STOPPED:
        return "the request was stopped";
    case 1:
    case 3:
        return "the address is no http or https URL";
    case 5:
    case 6:
        return "the name of the server or its proxy is unknown";
    case 7:
        return "the server takes no connection";
    case 26:
        return "the file to send cannot be read";
    case 28:
        return "the server took too long";
    case 35:
    case 58:
    case 60:
    case 77:
        return "TLS failed: check the certificates";
    default:
        return "the connection broke";
    }
}

TK__PRIVATE const char *tk__send_with_curl(tk_context *tk, const tk_http_request *request) {
    static const char *const arguments[] = {"curl", "-q", "-K", "-", NULL};
    FILE *body = request->body_path ? tk__fopen(request->body_path, "rb") : NULL;
    if (request->body_path && !body)
        return tk__curl_problem(26); // data-binary would send nothing in its place
    if (body)
        tk__fclose(body);
    tk__bytes config = TK__ZERO;
    tk__write_curl_config(tk, request, &config);
    tk__child_job job = {arguments, (const char *)config.data, config.size, request->receive,
                         request->receiver};
    int status = tk_failed(tk) ? TK__CHILD_STOPPED : tk__run_child(&job);
    tk__bytes_free(tk, &config);
    return tk__curl_problem(status);
}
