// Asking the hub about a file: its address, the token, redirects, and what the answers mean.
// Nothing that a server wrote goes into a message, since it might repeat the token.
#pragma once

#include "config/pretrained/hub_cache.h"
#include "formats/net/http.h"

#define TK__MOST_REDIRECTS 10

typedef struct tk__hub_file {
    tk__text commit;
    tk__text etag;
    int64_t size; // -1 if the server does not say
} tk__hub_file;

TK__PRIVATE const char *tk__hub_endpoint(void) {
    const char *endpoint = tk__text_or(tk__getenv("HF_ENDPOINT"), "");
    return endpoint[0] ? endpoint : "https://huggingface.co";
}

TK__PRIVATE bool tk__is_hub_offline(void) {
    tk__text value = tk__format(" %s ", tk__text_or(tk__getenv("HF_HUB_OFFLINE"), ""));
    return strstr(" 1 on yes true ", tk__lowercase(value.text).text) != NULL;
}

// The header line with the user's token, for tk__free. NULL if there is no token.
TK__PRIVATE char *tk__hub_authorization(tk_context *tk) {
    const char *token = tk__text_or(tk__getenv("HF_TOKEN"), "");
    token += strspn(token, " \t\r\n");
    char *path = token[0] ? NULL : tk__path_in_hub_home(tk, "HF_TOKEN_PATH", "token");
    char *saved = tk__read_trimmed(tk, path);
    token = tk__text_or(saved, token);
    char *line = token[0] ? tk__concatenate(tk, "Authorization: Bearer ", token, "") : NULL;
    for (size_t end = line ? strlen(line) : 0; end > 0 && strchr(" \t\r\n", line[end - 1]); end--)
        line[end - 1] = 0;
    tk__free(tk, saved);
    tk__free(tk, path);
    return line;
}

TK__PRIVATE tk__bytes tk__hub_url(tk_context *tk, const tk__hub *hub, const char *revision,
                                  const char *file) {
    tk__bytes url = TK__ZERO;
    tk__bytes_add_text(tk, &url, tk__hub_endpoint());
    while (url.size > 0 && url.data[url.size - 1] == '/')
        url.size--;
    tk__bytes_add_text(tk, &url, tk__format("/%s/resolve/", hub->name).text);
    tk__add_url_encoded(tk, &url, revision, "");
    tk__bytes_add_text(tk, &url, "/");
    tk__add_url_encoded(tk, &url, file, "/");
    tk__bytes_add(tk, &url, "", 1);
    return url;
}

// How much of `url` goes before a redirect's `location`.
TK__PRIVATE size_t tk__kept_of_url(const char *url, const char *location) {
    size_t origin = tk__origin_length(url);
    if (location[strcspn(location, ":/?#")] == ':')
        return 0;
    if (location[0] == '/')
        return location[1] == '/' ? strcspn(url, "/") : origin;
    size_t kept = strcspn(url, "?#");
    while (location[0] != '?' && kept > origin && url[kept - 1] != '/')
        kept--;
    return kept;
}

TK__PRIVATE bool tk__is_same_origin(const char *url, const char *other) {
    size_t length = tk__origin_length(url);
    return length == tk__origin_length(other) && strncmp(url, other, length) == 0;
}

// The first answer that names a commit or a linked etag counts: a storage server has etags of its
// own. Returns whether all is known.
TK__PRIVATE bool tk__note_hub_file(const tk__http_call *call, tk__hub_file *file) {
    bool is_final = call->status / 100 == 2;
    const char *etag = tk__http_header(call, "x-linked-etag");
    const char *size = tk__http_header(call, "x-linked-size");
    if (is_final) {
        etag = tk__text_or(etag, tk__http_header(call, "etag"));
        size = tk__text_or(size, tk__http_header(call, "content-length"));
    }
    if (!file->commit.text[0])
        file->commit = tk__format("%s", tk__text_or(tk__http_header(call, "x-repo-commit"), ""));
    if (etag && !file->etag.text[0]) {
        etag += tk__starts_with(etag, "W/") ? 2 : 0;
        etag += strspn(etag, "\"");
        file->etag = tk__format("%.*s", (int)strcspn(etag, "\""), etag);
    }
    if (size && tk__is_digit(size[0]))
        file->size = strtoll(size, NULL, 10);
    return file->commit.text[0] && file->etag.text[0] && file->size >= 0;
}

// Points `url` to where the answer redirects, if it does and that is allowed.
TK__PRIVATE bool tk__follow_redirect(tk_context *tk, tk__http_call *call, tk__bytes *url,
                                     int followed) {
    const char *location = call->status / 100 == 3 ? tk__http_header(call, "location") : NULL;
    if (!location)
        return false;
    bool was_secure = tk__starts_with((const char *)url->data, "https:");
    url->size = tk__kept_of_url((const char *)url->data, location);
    tk__bytes_add(tk, url, location, strlen(location) + 1);
    const char *next = tk_failed(tk) ? "" : (const char *)url->data;
    if (followed == TK__MOST_REDIRECTS)
        call->problem = "it redirects more than ten times";
    else if (!tk__starts_with(next, "https://") &&
             (was_secure || !tk__starts_with(next, "http://")))
        call->problem = "it redirects to an address that is not https";
    return !call->problem;
}

// Sends `call` for a file, with the header `range` unless that is NULL, and follows redirects. Only
// the endpoint's own origin gets the token. With `about`, it stops as soon as that is filled in.
TK__PRIVATE bool tk__send_to_hub(tk_context *tk, tk__http_call *call, tk__bytes url,
                                 const char *range, tk__hub_file *about) {
    char *authorization = tk__hub_authorization(tk);
    bool succeeds = false;
    for (int followed = 0; !tk_failed(tk); followed++) {
        const char *headers[4] = {"Accept-Encoding: identity", range, NULL, NULL};
        call->request.url = (const char *)url.data;
        call->request.headers = headers;
        if (tk__is_same_origin(call->request.url, tk__hub_endpoint()))
            headers[range ? 2 : 1] = authorization;
        succeeds = tk__http_send(tk, call);
        if (about && call->status != 0 && tk__note_hub_file(call, about) && call->status < 400)
            succeeds = true;
        if (succeeds || !tk__follow_redirect(tk, call, &url, followed))
            break;
    }
    call->request.url = NULL;
    call->request.headers = NULL;
    tk__free(tk, authorization);
    tk__bytes_free(tk, &url);
    return succeeds && !tk_failed(tk);
}

// After a passing trouble, waits before the next of at most `attempts`.
TK__PRIVATE bool tk__asks_hub_again(tk_context *tk, const tk__http_call *call, int attempts_made,
                                    int attempts) {
    double wait = fmax(tk__http_retry_after(call), 0.125 * pow(2, attempts_made));
    if (tk_failed(tk) || !tk__is_passing_trouble(call) || attempts_made >= attempts || wait > 60)
        return false;
    tk__sleep(wait);
    return true;
}

TK__PRIVATE tk__text tk__hub_refusal(const tk__http_call *call) {
    const char *code = call->status != 0 ? tk__http_header(call, "x-error-code") : NULL;
    code = tk__text_or(code, "");
    const char *meaning = NULL;
    if (strcmp(code, "GatedRepo") == 0)
        meaning = "the model is gated: accept its terms on its page, and set HF_TOKEN";
    else if (strcmp(code, "RevisionNotFound") == 0)
        meaning = "the model has no such revision";
    else if (strcmp(code, "RepoNotFound") == 0 || call->status == 401 || call->status == 403)
        meaning = "the hub has no such model, or it is private: check the spelling, and HF_TOKEN";
    tk__text place = tk__public_url(tk__hub_endpoint());
    if (meaning)
        return tk__format("%s (%.100s answered %d)", meaning, place.text, call->status);
    return tk__format("%.100s failed: %s", place.text, tk__http_outcome(call).text);
}

// Whether the server has the file. If it does not say, the hub's `trouble` is set, and it is not
// asked again. A mirror's bare 404 may also mean that it lacks the whole model.
TK__PRIVATE bool tk__ask_about_file(tk_context *tk, tk__hub *hub, const char *revision,
                                    const char *file, tk__hub_file *about) {
    if (tk_failed(tk) || hub->trouble.text[0])
        return false;
    tk__http_call call = TK__ZERO;
    call.request.method = "HEAD";
    call.request.timeout = 10;
    bool is_there = false;
    for (int attempt = 1;; attempt++) {
        memset(about, 0, sizeof *about);
        about->size = -1;
        is_there = tk__send_to_hub(tk, &call, tk__hub_url(tk, hub, revision, file), NULL, about);
        // No answer at all is not tried again: the cache may do, and should do so soon.
        if (is_there || call.status == 0 || !tk__asks_hub_again(tk, &call, attempt, 3))
            break;
    }
    const char *code = call.status == 404 ? tk__http_header(&call, "x-error-code") : "";
    const char *etag = about->etag.text;
    if (!is_there && code && strcmp(code, "EntryNotFound") != 0)
        hub->trouble = tk__hub_refusal(&call);
    else if (is_there &&
             (!tk__is_hex(about->commit.text, 40) || !tk__is_hub_word(etag, strlen(etag))))
        hub->trouble = tk__format("%.100s is no hub: its answer lacks a valid commit or etag",
                                  tk__public_url(tk__hub_endpoint()).text);
    else if (is_there && hub->commit.text[0] && strcmp(about->commit.text, hub->commit.text) != 0)
        hub->trouble = tk__format("the server offers another commit than %s", hub->commit.text);
    tk__http_free(tk, &call);
    return is_there && !hub->trouble.text[0];
}
