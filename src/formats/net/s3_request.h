// One request to S3: its address, its signature (AWS Signature Version 4), and its errors.
#pragma once

#include "api/remote.h"
#include "base/sha256.h"
#include "formats/net/http.h"

#define TK__LOWERCASE_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define TK__LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ" TK__LOWERCASE_AND_DIGITS

// One thread's work with a bucket. A failure goes to `tk`: as TK_ERR_ARGUMENT if the bucket will
// never take this file under this name.
typedef struct tk__transfer {
    tk_context *tk;
    const tk_bucket_desc *desc;  // from tk__settle_bucket
    const char *scratch;         // a path after which temporary files are named
    bool (*goes_on)(void *user); // optional
    void *user;
    tk__output *download; // while one is under way
    bool may_pass;        // the failure is one that another try may not meet
    double retry_after;   // seconds that the server asked for
} tk__transfer;

typedef struct tk__s3_request {
    const char *method;
    const char *uri;   // s3://bucket/key
    const char *query; // encoded, and sorted by name; optional
    const char *body_path;
    tk__digest body_hash; // if there is a body
    tk__http_call call;   // gets the answer
} tk__s3_request;

// What the next <tag> from `*at` on holds, for tk__free; or NULL. Moves `*at` past it.
TK__PRIVATE char *tk__next_xml_text(tk_context *tk, const char **at, const char *tag) {
    static const char *const entities[] = {"&&amp;", "<&lt;", ">&gt;", "\"&quot;", "'&apos;"};
    const char *start = *at ? strstr(*at, tk__format("<%s>", tag).text) : NULL;
    if (!start)
        return NULL;
    start += strlen(tag) + 2;
    *at = start + strcspn(start, "<");
    char *text = (char *)tk__allocate_zeroed(tk, *at - start + 1, 1);
    for (char *end = text; end && start < *at; end++) {
        size_t length = *start == '&' ? strcspn(start, ";<") + 1 : 1;
        *end = *start;
        for (int i = 0; i < TK__COUNT_OF(entities); i++) {
            if (tk__starts_with(start, entities[i] + 1))
                *end = entities[i][0];
        }
        if (tk__starts_with(start, "&#")) // servers write only ASCII in this way
            *end =
                (char)(start[2] == 'x' ? strtol(start + 3, NULL, 16) : strtol(start + 2, NULL, 10));
        start += length;
    }
    return text;
}

TK__PRIVATE char *tk__answer_text(tk_context *tk, const tk__http_call *call, const char *tag) {
    const char *at = (const char *)call->body.data;
    return tk__next_xml_text(tk, &at, tag);
}

TK__PRIVATE const char *tk__find_in_answer(const tk__http_call *call, const char *text) {
    return call->body.data ? strstr((const char *)call->body.data, text) : NULL;
}

// Such as "20130524T000000Z". tk__split_time would end in 2038 where time_t has 32 bits.
TK__PRIVATE tk__text tk__compact_utc(int64_t seconds) {
    int64_t day = seconds / 86400;
    int year = 1970;
    int month = 1;
    for (;;) {
        bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        int days = month == 2 ? 28 + is_leap : 30 + (month + month / 8) % 2;
        if (day < days)
            break;
        day -= days;
        year += month / 12;
        month = month % 12 + 1;
    }
    int rest = (int)(seconds % 86400);
    return tk__format("%d%02d%02dT%02d%02d%02dZ", year, month, (int)day + 1, rest / 3600,
                      rest / 60 % 60, rest % 60);
}

// AWS wants the bucket in the host's name, if its certificate covers that. Others take a path.
TK__PRIVATE void tk__add_s3_address(tk_context *tk, const tk_bucket_desc *desc, const char *uri,
                                    tk__bytes *url) {
    const char *bucket = uri + strlen("s3://");
    size_t length = strcspn(bucket, "/");
    bool is_host = !desc->endpoint && strspn(bucket, TK__LOWERCASE_AND_DIGITS "-") == length;
    tk__text aws = tk__format("https://%.*s%ss3.%s.amazonaws.com%s", is_host ? (int)length : 0,
                              bucket, is_host ? "." : "", desc->region,
                              tk__starts_with(desc->region, "cn-") ? ".cn" : "");
    tk__bytes_add_text(tk, url, tk__text_or(desc->endpoint, aws.text));
    tk__bytes_add_text(tk, url, "/");
    tk__add_url_encoded(tk, url, is_host ? bucket + length + (bucket[length] == '/') : bucket, "/");
    tk__bytes_add(tk, url, "", 1);
}

// The hash of the request in the form that the server will rebuild. `url` has no query yet.
TK__PRIVATE tk__digest tk__hash_s3_request(const tk__s3_request *request, const char *url,
                                           const char *time, const char *token,
                                           const char *signed_names) {
    const char *host = strstr(url, "://") + 3;
    const char *path = url + tk__origin_length(url);
    tk__text host_line = tk__format("\nhost:%.*s", (int)(path - host), host);
    // clang-format off
    const char *pieces[] = {
        request->method, "\n", path, "\n", tk__text_or(request->query, ""),
        host_line.text,
        "\nx-amz-content-sha256:", request->body_hash.hex,
        "\nx-amz-date:", time,
        token ? "\nx-amz-security-token:" : "", tk__text_or(token, ""),
        "\n\n", signed_names, "\n", request->body_hash.hex};
    // clang-format on
    tk__sha256 hash = tk__sha256_start();
    for (int i = 0; i < TK__COUNT_OF(pieces); i++)
        tk__sha256_add(&hash, pieces[i], strlen(pieces[i]));
    return tk__sha256_finish(hash);
}

// The Authorization header, for tk__free. The secret only starts a chain of keys, and is not sent.
TK__PRIVATE char *tk__sign_s3_request(tk_context *tk, const tk_bucket_desc *desc,
                                      const tk__s3_request *request, const char *url,
                                      const char *time) {
    tk__text names = tk__format("host;x-amz-content-sha256;x-amz-date%s",
                                desc->session_token ? ";x-amz-security-token" : "");
    tk__text day = tk__format("%.8s", time);
    tk__text scope = tk__format("%s/%s/s3/aws4_request", day.text, desc->region);
    tk__digest hash = tk__hash_s3_request(request, url, time, desc->session_token, names.text);
    tk__text summary = tk__format("AWS4-HMAC-SHA256\n%s\n%s\n%s", time, scope.text, hash.hex);
    char *first_key = tk__concatenate(tk, "AWS4", desc->secret_access_key, "");
    if (!first_key)
        return NULL;
    tk__digest key = tk__hmac_sha256(first_key, strlen(first_key), day.text);
    tk__free(tk, first_key);
    const char *chain[] = {desc->region, "s3", "aws4_request", summary.text};
    for (int i = 0; i < TK__COUNT_OF(chain); i++)
        key = tk__hmac_sha256(key.bytes, sizeof key.bytes, chain[i]);
    tk__text rest =
        tk__format("/%s, SignedHeaders=%s, Signature=%s", scope.text, names.text, key.hex);
    return tk__concatenate(tk, "Authorization: AWS4-HMAC-SHA256 Credential=", desc->access_key_id,
                           rest.text);
}

// Sends the request once, and leaves the answer unjudged.
TK__PRIVATE void tk__send_to_s3(const tk__transfer *transfer, tk__s3_request *request) {
    tk_context *tk = transfer->tk;
    const tk_bucket_desc *desc = transfer->desc;
    tk__bytes address = TK__ZERO;
    tk__add_s3_address(tk, desc, request->uri, &address);
    if (tk_failed(tk)) {
        tk__bytes_free(tk, &address);
        return;
    }
    if (!request->body_path)
        request->body_hash = tk__sha256_of("", 0);
    tk__text time = tk__compact_utc((int64_t)tk__unix_seconds());
    char *url = tk__concatenate(tk, (const char *)address.data, request->query ? "?" : "",
                                tk__text_or(request->query, ""));
    const char *headers[] = {
        tk__sign_s3_request(tk, desc, request, (const char *)address.data, time.text),
        tk__concatenate(tk, "x-amz-content-sha256: ", request->body_hash.hex, ""),
        tk__concatenate(tk, "x-amz-date: ", time.text, ""),
        desc->session_token ? tk__concatenate(tk, "x-amz-security-token: ", desc->session_token, "")
                            : NULL,
        NULL};
    request->call.request.method = request->method;
    request->call.request.url = url;
    request->call.request.headers = headers;
    request->call.request.body_path = request->body_path;
    request->call.request.timeout = desc->timeout;
    tk__http_send(tk, &request->call);
    request->call.request.headers = NULL;
    for (int i = 0; i < TK__COUNT_OF(headers); i++)
        tk__free(tk, headers[i]);
    tk__free(tk, url);
    tk__bytes_free(tk, &address);
}

// S3 may send its 200 before it knows the outcome. Of an error only the code is shown, since the
// rest may repeat the request with its token.
TK__PRIVATE bool tk__check_s3_answer(tk__transfer *transfer, const tk__s3_request *request) {
    tk_context *tk = transfer->tk;
    const tk__http_call *call = &request->call;
    bool is_accepted = call->status / 100 == 2;
    bool has_error = tk__find_in_answer(call, "<Error") != NULL;
    bool is_absent = call->status == 404 && strcmp(request->method, "HEAD") == 0;
    if (tk_failed(tk) || is_absent || (is_accepted && !has_error))
        return !tk_failed(tk);
    char *code = tk__answer_text(tk, call, "Code");
    tk__text outcome = tk__http_outcome(call);
    if (code)
        tk__append(&outcome, " (%.*s)",
                   (int)tk__min((int64_t)strspn(code, TK__LETTERS_AND_DIGITS), 60), code);
    if (call->status == 301)
        tk__append(&outcome, ": is the region right?");
    transfer->may_pass = !tk_failed(tk) && (is_accepted || tk__is_passing_trouble(call) ||
                                            strstr(outcome.text, "(RequestTimeout)"));
    transfer->retry_after = tk__http_retry_after(call);
    bool is_unfit = code && strstr(" KeyTooLongError EntityTooLarge InvalidObjectName InvalidURI ",
                                   tk__format(" %s ", code).text);
    tk__free(tk, code);
    return tk__fail(tk, is_unfit ? TK_ERR_ARGUMENT : TK_ERR_FILE, "cannot %s \"%.300s\": %s",
                    request->method[0] == 'P' ? "write" : "read", request->uri, outcome.text);
}

TK__PRIVATE bool tk__transfer_goes_on(void *argument) {
    const tk__transfer *transfer = (const tk__transfer *)argument;
    return !transfer->goes_on || transfer->goes_on(transfer->user);
}

// After a passing trouble, waits and clears the error, if there are attempts left.
TK__PRIVATE bool tk__tries_again(tk__transfer *transfer, int attempts_made) {
    double wait = fmax(transfer->retry_after, fmin(0.125 * pow(2, attempts_made), 8));
    bool may_try = transfer->may_pass && attempts_made < transfer->desc->num_attempts &&
                   wait <= transfer->desc->timeout + 8;
    transfer->may_pass = false;
    for (double end = tk_seconds() + wait; may_try && tk_seconds() < end;) {
        tk__sleep(0.02);
        may_try = tk__transfer_goes_on(transfer);
    }
    if (may_try)
        tk_clear_error(transfer->tk);
    return may_try;
}

// Free its `call` after any use.
TK__PRIVATE tk__s3_request tk__new_s3_request(tk__transfer *transfer, const char *method,
                                              const char *uri, const char *query) {
    tk__s3_request request = TK__ZERO;
    request.method = method;
    request.uri = uri;
    request.query = query;
    request.call.goes_on = tk__transfer_goes_on;
    request.call.user = transfer;
    return request;
}

// Sends the request until it succeeds or the attempts are used up.
TK__PRIVATE bool tk__ask_s3(tk__transfer *transfer, tk__s3_request *request) {
    for (int attempt = 1; !tk_failed(transfer->tk); attempt++) {
        tk__send_to_s3(transfer, request);
        if (tk__check_s3_answer(transfer, request) || !tk__tries_again(transfer, attempt))
            break;
    }
    return !tk_failed(transfer->tk);
}
