// Buckets of either kind, by URI, and the settings that come from the environment.
#pragma once

#include "formats/net/s3.h"

// The path in a "file://" URI, or NULL for any other.
TK__PRIVATE const char *tk__local_path(const char *uri) {
    return tk__starts_with(uri, "file://") ? uri + strlen("file://") : NULL;
}

TK__PRIVATE bool tk__check_bucket_uri(tk_context *tk, const char *uri, bool names_object) {
    if (!tk__check_given(tk, uri && uri[0], "the URI"))
        return false;
    bool is_s3 = tk__starts_with(uri, "s3://");
    const char *rest = is_s3 ? uri + strlen("s3://") : tk__local_path(uri);
    if (!rest || !rest[0])
        return tk__fail(tk, TK_ERR_ARGUMENT, "\"%s\" is neither s3://BUCKET/... nor file://PATH",
                        tk__public_url(uri).text);
    size_t length = is_s3 ? strspn(rest, TK__LETTERS_AND_DIGITS "._-") : 0;
    if (is_s3 && (length == 0 || length > 255 || (rest[length] && rest[length] != '/')))
        return tk__fail(
            tk, TK_ERR_ARGUMENT,
            "a bucket's name has 1 to 255 letters, digits, dots, hyphens and underscores");
    return tk__check(tk, !is_s3 || strlen(rest + length) <= 1025, TK_ERR_ARGUMENT,
                     "the key in \"%.100s...\" is over 1024 bytes", uri) &&
           tk__check(tk, !names_object || (rest[length] && uri[strlen(uri) - 1] != '/'),
                     TK_ERR_ARGUMENT, "\"%.300s\" must end in a file's name", uri);
}

// `given`, or else the variable. An empty text counts as none.
TK__PRIVATE const char *tk__given_or_variable(const char *given, const char *variable) {
    const char *text = given && given[0] ? given : tk__getenv(variable);
    return text && text[0] ? text : NULL;
}

// The host is signed, so it must be written as clients send it: without the scheme's usual port.
TK__PRIVATE char *tk__settle_endpoint(tk_context *tk, const char *url) {
    bool is_secure = tk__starts_with(url, "https://");
    size_t length = tk__origin_length(url);
    if (!tk__check(tk,
                   (is_secure || tk__starts_with(url, "http://")) &&
                       length > (is_secure ? 8u : 7u) && length < 300 &&
                       strspn(url, TK__LETTERS_AND_DIGITS "._-:/[]") >= length &&
                       (!url[length] || strcmp(url + length, "/") == 0),
                   TK_ERR_ARGUMENT,
                   "the endpoint must be http://HOST[:PORT] or https://HOST[:PORT], and no more"))
        return NULL;
    tk__text origin = tk__lowercase(tk__format("%.*s", (int)length, url).text);
    char *port = strrchr(origin.text, ':');
    if (strcmp(port, is_secure ? ":443" : ":80") == 0)
        *port = 0;
    return tk__copy_text(tk, origin.text);
}

TK__PRIVATE void tk__settle_credentials(tk_context *tk, const tk_bucket_desc *given,
                                        tk_bucket_desc *desc) {
    const char *texts[] = {given->access_key_id, given->secret_access_key, given->session_token};
    const char *variables[] = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"};
    const char **copies[] = {&desc->access_key_id, &desc->secret_access_key, &desc->session_token};
    bool is_given = texts[0] || texts[1] || texts[2];
    for (int i = 0; i < TK__COUNT_OF(texts); i++) {
        const char *text = tk__text_or(is_given ? texts[i] : tk__getenv(variables[i]), "");
        if (strpbrk(text, " \t\r\n"))
            tk__raise(tk, TK_ERR_ARGUMENT, "the value for %s holds a space or a line break",
                      variables[i]);
        *copies[i] = text[0] ? tk__copy_text(tk, text) : NULL;
    }
    if (!desc->access_key_id || !desc->secret_access_key)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give "
                  "both in the desc");
}

// Fills a zeroed `desc` with the defaults, and copies of the texts that `uri` needs. Always finish
// with tk__free_bucket.
TK__PRIVATE bool tk__settle_bucket(tk_context *tk, const char *uri, const tk_bucket_desc *given,
                                   tk_bucket_desc *desc) {
    desc->part_size = given->part_size != 0 ? given->part_size : 64 << 20;
    desc->num_attempts = tk__int_or(given->num_attempts, 3);
    desc->timeout = tk__double_or(given->timeout, 60);
    if (desc->part_size < 5 << 20 || desc->part_size > (int64_t)5 << 30)
        tk__raise(tk, TK_ERR_ARGUMENT, "part_size is %lld, but must be from 5 MiB to 5 GiB",
                  (long long)desc->part_size);
    tk__check_range(tk, "num_attempts", desc->num_attempts, 1, 100);
    tk__check_range(tk, "timeout", desc->timeout, 0, 1e6);
    if (tk_failed(tk) || tk__local_path(uri))
        return !tk_failed(tk);
    const char *endpoint = tk__given_or_variable(given->endpoint, "AWS_ENDPOINT_URL_S3");
    endpoint = tk__given_or_variable(tk__given_or_variable(endpoint, "AWS_ENDPOINT_URL"),
                                     "S3_ENDPOINT_URL");
    desc->endpoint = endpoint ? tk__settle_endpoint(tk, endpoint) : NULL;
    const char *region = tk__given_or_variable(given->region, "AWS_REGION");
    region = tk__text_or(tk__given_or_variable(region, "AWS_DEFAULT_REGION"), "us-east-1");
    if (strlen(region) > 63 || region[strspn(region, TK__LETTERS_AND_DIGITS "-_")])
        tk__raise(tk, TK_ERR_ARGUMENT, "\"%.100s\" is not the name of a region", region);
    desc->region = tk__copy_text(tk, region);
    tk__settle_credentials(tk, given, desc);
    return !tk_failed(tk);
}

TK__PRIVATE void tk__free_bucket(tk_context *tk, const tk_bucket_desc *desc) {
    tk__free(tk, desc->endpoint);
    tk__free(tk, desc->region);
    tk__free(tk, desc->access_key_id);
    tk__free(tk, desc->secret_access_key);
    tk__free(tk, desc->session_token);
}

// Opening a pipe would wait, and a folder opens but cannot be read.
TK__PRIVATE FILE *tk__open_plain_file(tk_context *tk, const char *path) {
    if (tk_failed(tk) || !tk__check(tk, tk__is_plain_or_absent(tk, path), TK_ERR_FILE,
                                    "\"%s\" is not a plain file", path))
        return NULL;
    FILE *file = tk__fopen(path, "rb");
    if (!file)
        tk__file_error(tk, "open", path);
    return file;
}

TK__PRIVATE void tk__copy_plain_file(tk__transfer *transfer, const char *from, const char *to) {
    tk_context *tk = transfer->tk;
    tk__output output = TK__ZERO;
    FILE *file = tk__open_plain_file(tk, from);
    if (!file)
        return;
    tk__file_facts facts; // to try such a name again would only hold up the files behind it
    bool is_possible = tk__inspect(to, &facts) || (errno != EINVAL && errno != ENAMETOOLONG);
    if (tk__check(tk, is_possible, TK_ERR_ARGUMENT, "no file can be called \"%s\"", to) &&
        tk__check(tk, !tk__is_folder(tk, to), TK_ERR_ARGUMENT, "\"%s\" is a folder", to) &&
        tk__output_open(tk, to, &output))
        tk__pass_bytes(transfer, file, INT64_MAX, &output, false);
    tk__output_close(tk, &output);
    tk__fclose(file);
}

TK__PRIVATE void tk__upload(tk__transfer *transfer, const char *path, const char *uri) {
    if (tk__local_path(uri)) {
        tk__copy_plain_file(transfer, path, tk__local_path(uri));
        return;
    }
    FILE *file = tk__open_plain_file(transfer->tk, path);
    if (!file)
        return;
    tk__upload_to_s3(transfer, file, path, uri);
    tk__fclose(file);
}

TK__PRIVATE void tk__download(tk__transfer *transfer, const char *uri, const char *path) {
    if (tk__local_path(uri))
        tk__copy_plain_file(transfer, tk__local_path(uri), path);
    else if (!tk_failed(transfer->tk))
        tk__download_from_s3(transfer, uri, path);
}

TK__PRIVATE bool tk__is_in_bucket(tk__transfer *transfer, const char *uri) {
    return tk__local_path(uri) ? tk__plain_file_size(tk__local_path(uri)) >= 0
                               : tk__is_in_s3(transfer, uri);
}

// Adds the names right below `uri`, which ends in a slash, as tk__list_folder does.
TK__PRIVATE bool tk__list_bucket(tk__transfer *transfer, const char *uri, tk__bytes *names) {
    if (tk__local_path(uri))
        tk__list_folder(transfer->tk, tk__local_path(uri), names);
    else
        tk__list_s3(transfer, uri, names);
    return !tk_failed(transfer->tk);
}

TK__PRIVATE void tk__transfer_file(tk_context *tk, const char *path, const char *uri,
                                   const tk_bucket_desc *desc, bool uploads) {
    TK__OPTIONS(tk_bucket_desc, options, desc);
    tk_bucket_desc settled = TK__ZERO;
    tk__transfer transfer = TK__ZERO;
    transfer.tk = tk;
    transfer.desc = &settled;
    transfer.scratch = tk__concatenate(
        tk, tk__text_or(tk__given_or_variable(NULL, "TMPDIR"), "/tmp"), "/", "trainkit-part");
    bool is_ready = tk__check_given(tk, path && path[0], "the path") &&
                    tk__check_bucket_uri(tk, uri, true) &&
                    tk__settle_bucket(tk, uri, &options, &settled);
    if (is_ready && uploads)
        tk__upload(&transfer, path, uri);
    else if (is_ready)
        tk__download(&transfer, uri, path);
    tk__free(tk, transfer.scratch);
    tk__free_bucket(tk, &settled);
}

TK_API void tk_upload_file(tk_context *tk, const char *path, const char *uri,
                           const tk_bucket_desc *desc) {
    if (tk__enter(tk, __func__))
        tk__transfer_file(tk, path, uri, desc, true);
}

TK_API void tk_download_file(tk_context *tk, const char *uri, const char *path,
                             const tk_bucket_desc *desc) {
    if (tk__enter(tk, __func__))
        tk__transfer_file(tk, path, uri, desc, false);
}
