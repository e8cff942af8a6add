// One HTTP request through the context's transport, and the reading of its answer.
#pragma once

#include "base/folder.h"
#include "formats/net/curl.h"
#include "formats/net/url.h"

#define TK__LONGEST_HTTP_HEAD (1 << 17)
#define TK__LONGEST_HTTP_BODY (1 << 26) // of one that is kept in memory

#ifdef TRAINKIT_NO_SERVICES
#define tk__send_with_curl(tk, request) "a build with TRAINKIT_NO_SERVICES has no curl"
#endif

// Fill in the request and the optional functions; tk__http_send fills in the rest.
typedef struct tk__http_call {
    tk_http_request request;
    bool (*goes_on)(void *user); // asked ten times a second or more
    // Takes the body of a 2xx answer, in place of `body`. A failure of the context stops the call.
    void (*take_body)(tk_context *tk, struct tk__http_call *call, const void *bytes, size_t size);
    void *user;

    tk_context *tk;
    int status;          // zero until the headers have come, and again if there is a problem
    const char *problem; // why no whole answer came, or NULL
    tk__bytes head;      // its lines, each with a closing zero
    tk__bytes body;      // with a closing zero that `size` does not count, unless it is empty
    int64_t body_size;
} tk__http_call;

TK_API void tk_set_http_transport(tk_context *tk, tk_http_transport transport) {
    if (tk)
        tk->transport = transport;
}

// The value of the answer's header with this lowercase name, or NULL.
TK__PRIVATE const char *tk__http_header(const tk__http_call *call, const char *name) {
    size_t length = strlen(name);
    TK__FOR_TEXTS (line, &call->head) {
        if (strncmp(tk__lowercase(line).text, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
    }
    return NULL;
}

// A head such as "100 Continue" has another behind it.
TK__PRIVATE void tk__finish_http_head(tk__http_call *call) {
    const char *line = (const char *)call->head.data;
    long status = tk__starts_with(line, "HTTP/") ? strtol(line + strcspn(line, " "), NULL, 10) : 0;
    if (status < 100 || status > 599)
        call->problem = "the answer is not HTTP";
    else if (status < 200)
        call->head.size = 0;
    else
        call->status = (int)status;
}

TK__PRIVATE void tk__take_http_head_byte(tk__http_call *call, char byte) {
    tk__bytes *head = &call->head;
    bool line_is_empty = head->size == 0 || head->data[head->size - 1] == 0;
    if (byte != '\r' && byte != 0)
        tk__bytes_add(call->tk, head, byte == '\n' ? "" : &byte, 1);
    if (head->size > TK__LONGEST_HTTP_HEAD)
        call->problem = "the answer's headers are over 128 KiB";
    else if (byte == '\n' && line_is_empty && !tk_failed(call->tk))
        tk__finish_http_head(call);
}

TK__PRIVATE void tk__take_http_body(tk__http_call *call, const char *bytes, size_t size) {
    call->body_size += (int64_t)size;
    if (call->take_body && call->status / 100 == 2) {
        call->take_body(call->tk, call, bytes, size);
    } else if (call->body_size > TK__LONGEST_HTTP_BODY) {
        call->problem = "the answer is over 64 MiB";
    } else if (tk__bytes_reserve(call->tk, &call->body, size + 1)) {
        tk__bytes_add(call->tk, &call->body, bytes, size);
        call->body.data[call->body.size] = 0;
    }
}

TK__PRIVATE bool tk__receive_http(const void *bytes, size_t size, void *receiver) {
    tk__http_call *call = (tk__http_call *)receiver;
    const char *at = (const char *)bytes;
    for (; size > 0 && call->status == 0 && !call->problem && !tk_failed(call->tk); size--)
        tk__take_http_head_byte(call, *at++);
    if (size > 0 && !call->problem && !tk_failed(call->tk))
        tk__take_http_body(call, at, size);
    if (tk_failed(call->tk) || (!call->problem && call->goes_on && !call->goes_on(call->user)))
        call->problem = "the request was stopped";
    return !call->problem;
}

// A line break would let a value pass for a header of its own.
TK__PRIVATE bool tk__is_clean_request(const tk_http_request *request) {
    bool is_clean = !strpbrk(request->url, "\r\n");
    for (const char *const *header = request->headers; header && *header; header++)
        is_clean = is_clean && !strpbrk(*header, "\r\n");
    return is_clean;
}

TK__PRIVATE bool tk__is_whole_answer(const tk__http_call *call) {
    if (call->status == 0)
        return false;
    const char *length = tk__http_header(call, "content-length");
    return !length || strcmp(call->request.method, "HEAD") == 0 ||
           call->body_size >= strtoll(length, NULL, 10);
}

TK__PRIVATE void tk__http_free(tk_context *tk, tk__http_call *call) {
    tk__bytes_free(tk, &call->head);
    tk__bytes_free(tk, &call->body);
}

// Returns whether the answer is a 2xx. Neither a refusal nor a problem fails the context. A call
// can be sent again, and needs tk__http_free at its end.
TK__PRIVATE bool tk__http_send(tk_context *tk, tk__http_call *call) {
    tk__http_free(tk, call);
    call->tk = tk;
    call->status = 0;
    call->body_size = 0;
    call->problem = NULL;
    call->request.timeout = tk__double_or(call->request.timeout, 60);
    call->request.receive = tk__receive_http;
    call->request.receiver = call;
    const char *problem = "the request was stopped";
    if (!tk_failed(tk) && !tk__is_clean_request(&call->request))
        problem = "the address, a token or a header holds a line break";
    else if (!tk_failed(tk) && tk->transport.send)
        problem = tk->transport.send(&call->request, tk->transport.user);
    else if (!tk_failed(tk))
        problem = tk__send_with_curl(tk, &call->request);
    call->problem = tk__text_or(call->problem, problem);
    if (!call->problem && !tk__is_whole_answer(call))
        call->problem = "the answer was cut off";
    if (call->problem)
        call->status = 0;
    return call->status / 100 == 2;
}

// Whether the same request may do better later.
TK__PRIVATE bool tk__is_passing_trouble(const tk__http_call *call) {
    int status = call->status;
    return status == 0 || status == 408 || status == 429 || (status >= 500 && status != 501);
}

// What became of a call that did not succeed, for a message.
TK__PRIVATE tk__text tk__http_outcome(const tk__http_call *call) {
    return call->problem ? tk__format("%s", call->problem)
                         : tk__format("the server answered %d", call->status);
}

// The seconds that the answer asks us to wait, up to ten minutes. A date counts as none.
TK__PRIVATE double tk__http_retry_after(const tk__http_call *call) {
    const char *text = call->status != 0 ? tk__http_header(call, "retry-after") : NULL;
    return text ? (double)tk__min(tk__max(strtoll(text, NULL, 10), 0), 600) : 0;
}
