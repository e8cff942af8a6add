// Objects in S3: uploading them whole or in parts, downloading and listing.
#pragma once

#include "formats/net/s3_request.h"

#define TK__MOST_S3_PARTS 10000

// The size of the plain file at `path`, or -1 if there is none.
TK__PRIVATE int64_t tk__plain_file_size(const char *path) {
    tk__file_facts facts;
    return tk__inspect(path, &facts) && facts.is_regular ? facts.size : -1;
}

// Reads up to `limit` bytes, and writes them to `output`. Returns their hash, if it `hashes`.
TK__PRIVATE tk__digest tk__pass_bytes(tk__transfer *transfer, FILE *file, int64_t limit,
                                      tk__output *output, bool hashes) {
    tk_context *tk = transfer->tk;
    tk__sha256 hash = tk__sha256_start();
    char buffer[32768];
    while (limit > 0 && !tk_failed(tk) && !tk__feof(file) && !tk__ferror(file)) {
        size_t size = tk__fread(buffer, 1, (size_t)tk__min(limit, sizeof buffer), file);
        tk__sha256_add(&hash, buffer, hashes ? size : 0);
        tk__output_write(tk, output, buffer, size);
        limit -= (int64_t)size;
        if (!tk__transfer_goes_on(transfer))
            tk__raise(tk, TK_ERR_FILE, "the time to finish ran out");
    }
    if (tk__ferror(file))
        tk__raise(tk, TK_ERR_FILE, "cannot read the file to copy: %s", tk__strerror(errno));
    return tk__sha256_finish(hash);
}

// A transport takes bodies from files, so a part needs one of its own for a while.
TK__PRIVATE void tk__open_s3_body(const tk__transfer *transfer, tk__output *body) {
    body->path = transfer->scratch;
    if (tk_failed(transfer->tk) || !tk__open_temporary(transfer->tk, body))
        return;
    tk__set_permissions(body->temporary, 0600);
}

// Sends the body, and removes it.
TK__PRIVATE bool tk__ask_s3_with_body(tk__transfer *transfer, tk__s3_request *request,
                                      tk__output *body) {
    if (body->file) {
        if (tk__fclose(body->file) != 0)
            tk__file_error(transfer->tk, "write", body->temporary);
        request->body_path = body->temporary;
        tk__ask_s3(transfer, request);
        tk__remove(body->temporary);
    }
    tk__free(transfer->tk, body->temporary);
    return !tk_failed(transfer->tk);
}

// `head`, and then `value` encoded for a query, for tk__free.
TK__PRIVATE char *tk__query_with(tk_context *tk, const char *head, const char *value) {
    tk__bytes query = TK__ZERO;
    tk__bytes_add_text(tk, &query, head);
    tk__add_url_encoded(tk, &query, value, "");
    tk__bytes_add(tk, &query, "", 1);
    char *text = tk_failed(tk) ? NULL : tk__copy_text(tk, (const char *)query.data);
    tk__bytes_free(tk, &query);
    return text;
}

typedef struct tk__multipart {
    const char *uri;
    char *query;     // "uploadId=..."
    tk__bytes parts; // the XML that will name them all
} tk__multipart;

TK__PRIVATE bool tk__check_s3_gave(tk_context *tk, const void *given, const char *uri,
                                   const char *what) {
    return tk__check(tk, given, TK_ERR_FILE, "the server's answer about \"%.300s\" has no %s", uri,
                     what);
}

TK__PRIVATE void tk__begin_multipart(tk__transfer *transfer, tk__multipart *upload) {
    tk_context *tk = transfer->tk;
    tk__s3_request request = tk__new_s3_request(transfer, "POST", upload->uri, "uploads=");
    char *id =
        tk__ask_s3(transfer, &request) ? tk__answer_text(tk, &request.call, "UploadId") : NULL;
    if (tk__check_s3_gave(tk, id, upload->uri, "UploadId"))
        upload->query = tk__query_with(tk, "uploadId=", id);
    tk__bytes_add_text(tk, &upload->parts, "<CompleteMultipartUpload>");
    tk__free(tk, id);
    tk__http_free(tk, &request.call);
}

TK__PRIVATE void tk__upload_part(tk__transfer *transfer, tk__multipart *upload, int number,
                                 FILE *file, int64_t size) {
    tk_context *tk = transfer->tk;
    char *query = tk__concatenate(tk, tk__format("partNumber=%d&", number).text, upload->query, "");
    tk__s3_request request = tk__new_s3_request(transfer, "PUT", upload->uri, query);
    tk__output body = TK__ZERO;
    tk__open_s3_body(transfer, &body);
    request.body_hash = tk__pass_bytes(transfer, file, size, &body, true);
    if ((int64_t)body.size != size)
        tk__raise(tk, TK_ERR_FILE, "the file for \"%.300s\" shrank while it was sent", upload->uri);
    const char *tag = tk__ask_s3_with_body(transfer, &request, &body)
                          ? tk__http_header(&request.call, "etag")
                          : NULL;
    if (tk__check_s3_gave(tk, tag, upload->uri, "ETag")) {
        tk__bytes_add_text(tk, &upload->parts,
                           tk__format("<Part><PartNumber>%d</PartNumber><ETag>", number).text);
        tk__bytes_add_text(tk, &upload->parts, tag);
        tk__bytes_add_text(tk, &upload->parts, "</ETag></Part>");
    }
    tk__http_free(tk, &request.call);
    tk__free(tk, query);
}

// The answer must say that it is done: one that was cut short may hold only white space.
TK__PRIVATE void tk__complete_multipart(tk__transfer *transfer, tk__multipart *upload) {
    tk_context *tk = transfer->tk;
    tk__s3_request request = tk__new_s3_request(transfer, "POST", upload->uri, upload->query);
    tk__output body = TK__ZERO;
    tk__bytes_add_text(tk, &upload->parts, "</CompleteMultipartUpload>");
    tk__open_s3_body(transfer, &body);
    tk__output_write(tk, &body, upload->parts.data, upload->parts.size);
    request.body_hash = tk__sha256_of(upload->parts.data, upload->parts.size);
    if (tk__ask_s3_with_body(transfer, &request, &body))
        tk__check_s3_gave(tk, tk__find_in_answer(&request.call, "<CompleteMultipartUploadResult"),
                          upload->uri, "result");
    tk__http_free(tk, &request.call);
}

TK__PRIVATE bool tk__is_before(void *deadline) {
    return tk_seconds() < *(const double *)deadline;
}

// Parts that are left take up room unseen. It gets two seconds, even when the time has run out.
TK__PRIVATE void tk__abort_multipart(tk__transfer *transfer, const tk__multipart *upload) {
    tk__saved_error failure = tk__set_error_aside(transfer->tk);
    tk__s3_request request = tk__new_s3_request(transfer, "DELETE", upload->uri, upload->query);
    double deadline = tk_seconds() + 2;
    request.call.goes_on = tk__is_before;
    request.call.user = &deadline;
    tk__send_to_s3(transfer, &request);
    tk__http_free(transfer->tk, &request.call);
    tk__restore_error(transfer->tk, &failure);
}

TK__PRIVATE void tk__upload_in_parts(tk__transfer *transfer, FILE *file, int64_t size,
                                     const char *uri) {
    tk_context *tk = transfer->tk;
    int64_t part_size = tk__max(transfer->desc->part_size, tk__ceil_div(size, TK__MOST_S3_PARTS));
    tk__multipart upload = TK__ZERO;
    upload.uri = uri;
    tk__begin_multipart(transfer, &upload);
    for (int number = 1; size > 0 && !tk_failed(tk); number++, size -= part_size)
        tk__upload_part(transfer, &upload, number, file, tk__min(size, part_size));
    tk__complete_multipart(transfer, &upload);
    if (upload.query && tk_failed(tk))
        tk__abort_multipart(transfer, &upload);
    tk__free(tk, upload.query);
    tk__bytes_free(tk, &upload.parts);
}

// `file` is the one at `path`, opened.
TK__PRIVATE void tk__upload_to_s3(tk__transfer *transfer, FILE *file, const char *path,
                                  const char *uri) {
    int64_t size = tk__plain_file_size(path);
    if (size > transfer->desc->part_size) {
        tk__upload_in_parts(transfer, file, size, uri);
        return;
    }
    tk__s3_request request = tk__new_s3_request(transfer, "PUT", uri, NULL);
    tk__output nowhere = TK__ZERO;
    request.body_path = path;
    request.body_hash = tk__pass_bytes(transfer, file, INT64_MAX, &nowhere, true);
    tk__ask_s3(transfer, &request);
    tk__http_free(transfer->tk, &request.call);
}

TK__PRIVATE void tk__take_s3_object(tk_context *tk, tk__http_call *call, const void *bytes,
                                    size_t size) {
    tk__output_write(tk, ((tk__transfer *)call->user)->download, bytes, size);
}

// An answer in chunks has a mark at its end, which the transport checks.
TK__PRIVATE void tk__check_downloaded_size(tk_context *tk, const tk__s3_request *request) {
    const tk__http_call *call = &request->call;
    const char *length = tk__http_header(call, "content-length");
    bool is_whole = length ? strtoll(length, NULL, 10) == call->body_size
                           : tk__http_header(call, "transfer-encoding") != NULL;
    if (!is_whole || call->status != 200)
        tk__raise(tk, TK_ERR_FILE,
                  "cannot read \"%.300s\": %lld bytes came, which may not be the whole",
                  request->uri, (long long)call->body_size);
}

TK__PRIVATE void tk__download_from_s3(tk__transfer *transfer, const char *uri, const char *path) {
    tk_context *tk = transfer->tk;
    tk__s3_request request = tk__new_s3_request(transfer, "GET", uri, NULL);
    request.call.take_body = tk__take_s3_object;
    for (int attempt = 1; attempt == 1 || tk__tries_again(transfer, attempt - 1); attempt++) {
        tk__output output = TK__ZERO;
        transfer->download = &output;
        if (tk__output_open(tk, path, &output))
            tk__send_to_s3(transfer, &request);
        if (tk__check_s3_answer(transfer, &request))
            tk__check_downloaded_size(tk, &request);
        if (output.size > 0 && !output.temporary) // a pipe cannot start over
            transfer->may_pass = false;
        tk__output_close(tk, &output);
        transfer->download = NULL;
    }
    tk__http_free(tk, &request.call);
}

TK__PRIVATE bool tk__is_in_s3(tk__transfer *transfer, const char *uri) {
    tk__s3_request request = tk__new_s3_request(transfer, "HEAD", uri, NULL);
    bool is_there = tk__ask_s3(transfer, &request) && request.call.status != 404;
    tk__http_free(transfer->tk, &request.call);
    return is_there;
}

// Adds a page's names. Returns the token for the next page, for tk__free, or NULL after the last.
TK__PRIVATE char *tk__read_s3_page(tk_context *tk, const tk__s3_request *request,
                                   const char *prefix, tk__bytes *names) {
    const char *at = (const char *)request->call.body.data;
    if (!tk__check_s3_gave(tk, tk__find_in_answer(&request->call, "</ListBucketResult>"),
                           request->uri, "list"))
        return NULL;
    for (char *key = tk__next_xml_text(tk, &at, "Key"); key;
         key = tk__next_xml_text(tk, &at, "Key")) {
        if (tk__starts_with(key, prefix))
            tk__bytes_add(tk, names, key + strlen(prefix), strlen(key + strlen(prefix)) + 1);
        tk__free(tk, key);
    }
    if (!tk__find_in_answer(&request->call, "<IsTruncated>true"))
        return NULL;
    char *token = tk__answer_text(tk, &request->call, "NextContinuationToken");
    tk__check_s3_gave(tk, token, request->uri, "NextContinuationToken");
    return token;
}

// `uri` is "s3://bucket/" and a prefix that is empty or ends in a slash.
TK__PRIVATE void tk__list_s3(tk__transfer *transfer, const char *uri, tk__bytes *names) {
    tk_context *tk = transfer->tk;
    const char *prefix = strchr(uri + strlen("s3://"), '/') + 1;
    tk__text bucket = tk__format("%.*s", (int)(prefix - 1 - uri), uri);
    char *rest = tk__query_with(tk, "delimiter=%2F&list-type=2&prefix=", prefix);
    char *token = NULL;
    for (int page = 0; (page == 0 || token) && !tk_failed(tk); page++) {
        char *start = token ? tk__query_with(tk, "continuation-token=", token) : NULL;
        char *query = tk__concatenate(tk, tk__text_or(start, ""), start ? "&" : "", rest);
        tk__s3_request request = tk__new_s3_request(transfer, "GET", bucket.text, query);
        tk__free(tk, token);
        token =
            tk__ask_s3(transfer, &request) ? tk__read_s3_page(tk, &request, prefix, names) : NULL;
        if (token && page == 999)
            tk__raise(tk, TK_ERR_FILE, "the list of \"%.300s\" has over 1000 pages", uri);
        tk__http_free(tk, &request.call);
        tk__free(tk, query);
        tk__free(tk, start);
    }
    tk__free(tk, token);
    tk__free(tk, rest);
}
