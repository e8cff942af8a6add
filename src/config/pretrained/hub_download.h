// Downloading a file into the cache: under Python's lock, from where an earlier attempt ended, and
// checked before it gets its name.
#pragma once

#include "base/sha256.h"
#include "config/pretrained/hub_request.h"
#include "train/progress.h"

#define TK__MEGABYTE 1000000

typedef struct tk__blob_download {
    const tk__hub *hub;
    const char *name;
    const tk__hub_file *about;
    char *path; // of the incomplete blob
    FILE *file;
    int64_t size;      // so far
    tk__sha256 hash;   // likewise
    bool is_answered;  // the body of the current request has begun
    bool is_misplaced; // and it is another part than was asked for
    tk_progress *progress;
} tk__blob_download;

// Waits for the blob's lock, which lasts until the file is closed or the process ends. A file
// system without locks goes without.
TK__PRIVATE FILE *tk__lock_blob(tk_context *tk, const tk__blob_download *download) {
    const tk__hub *hub = download->hub;
    char *path = tk__concatenate(tk, hub->cache, tk__format("/.locks/%s/", hub->model.text).text,
                                 tk__format("%s.lock", download->about->etag.text).text);
    FILE *lock = NULL;
    for (int waits = 0; path && !lock; waits++) {
        lock = tk__open_with_folders(path, "ab");
        if (!lock) {
            tk__file_error(tk, "create", path);
            break;
        }
        tk__file_facts facts; // some versions of Python remove the file as they let go of it
        tk__set_permissions(path, 0664); // a group may share the cache
        if (tk__is_locked_elsewhere(lock) ||
            (tk__inspect_open(lock, &facts) && facts.name_count == 0)) {
            tk__fclose(lock);
            lock = NULL;
            tk__sleep(0.05);
        }
        if (!lock && waits == 10)
            tk__print_line(tk, tk__format("waiting for another download of %s", download->name));
    }
    tk__free(tk, path);
    return lock;
}

// Opens the incomplete blob for adding to it, and hashes what it holds.
TK__PRIVATE void tk__open_download(tk_context *tk, tk__blob_download *download, bool starts_over) {
    if (download->file)
        tk__fclose(download->file);
    if (starts_over)
        tk__remove(download->path);
    download->size = 0;
    download->hash = tk__sha256_start();
    download->file = tk__open_with_folders(download->path, "a+b");
    if (!download->file) {
        tk__file_error(tk, "create", download->path);
        return;
    }
    uint8_t piece[1 << 14];
    bool is_read = tk__seek(download->file, 0, SEEK_SET) == 0;
    while (is_read && !tk__feof(download->file)) {
        size_t count = tk__fread(piece, 1, sizeof piece, download->file);
        tk__sha256_add(&download->hash, piece, count);
        download->size += (int64_t)count;
        is_read = !tk__ferror(download->file);
    }
    if (!is_read)
        tk__file_error(tk, "read", download->path);
}

// A server may pass over the Range header, and send the whole file.
TK__PRIVATE void tk__begin_download_body(tk_context *tk, tk__blob_download *download,
                                         const tk__http_call *call) {
    const char *range = tk__text_or(tk__http_header(call, "content-range"), "");
    download->is_answered = true;
    if (call->status == 206)
        download->is_misplaced =
            !tk__starts_with(range, tk__format("bytes %lld-", (long long)download->size).text);
    else if (download->size > 0)
        tk__open_download(tk, download, true);
}

TK__PRIVATE void tk__take_download(tk_context *tk, tk__http_call *call, const void *bytes,
                                   size_t size) {
    tk__blob_download *download = (tk__blob_download *)call->user;
    if (!download->is_answered)
        tk__begin_download_body(tk, download, call);
    if (download->is_misplaced)
        call->problem = "it sent another part of the file than was asked for";
    if (call->problem || tk_failed(tk))
        return;
    if (tk__fwrite(bytes, 1, size, download->file) != size)
        tk__file_error(tk, "write", download->path);
    tk__sha256_add(&download->hash, bytes, size);
    download->size += (int64_t)size;
    if (download->about->size >= 0 && download->size > download->about->size)
        call->problem = "it sent more than it announced";
    const char *public_call = tk->call;
    tk_progress_update(download->progress, download->size / TK__MEGABYTE, "%s", "");
    tk->call = public_call;
}

// Asks for the rest until it has come. Only attempts that get no further than before are counted.
TK__PRIVATE void tk__download_rest(tk_context *tk, tk__blob_download *download) {
    const tk__hub *hub = download->hub;
    int64_t total = download->about->size;
    int64_t furthest = download->size;
    tk__http_call call = TK__ZERO;
    call.request.method = "GET";
    call.take_body = tk__take_download;
    call.user = download;
    for (int attempt = 1; !tk_failed(tk) && (total < 0 || download->size < total); attempt++) {
        tk__text range = tk__format("Range: bytes=%lld-", (long long)download->size);
        bool resumes = download->size > 0 && total >= 0;
        download->is_answered = download->is_misplaced = false;
        bool is_whole =
            tk__send_to_hub(tk, &call, tk__hub_url(tk, hub, hub->commit.text, download->name),
                            resumes ? range.text : NULL, NULL);
        if (is_whole || (total >= 0 && download->size >= total))
            break;
        if (download->size > furthest)
            attempt = 0;
        furthest = tk__max(furthest, download->size);
        if (resumes && !tk_failed(tk) && (download->is_misplaced || call.status == 416))
            tk__open_download(tk, download, true);
        else if (!tk__asks_hub_again(tk, &call, attempt, 4))
            tk__raise(tk, TK_ERR_FILE, "cannot download %s of \"%s\": %s", download->name,
                      hub->name, tk__hub_refusal(&call).text);
    }
    tk__http_free(tk, &call);
}

// What is wrong with the bytes, or NULL. The etag of a large file is its SHA-256.
TK__PRIVATE const char *tk__download_flaw(const tk__blob_download *download) {
    const tk__hub_file *about = download->about;
    if (about->size >= 0 && download->size != about->size)
        return "size";
    bool has_hash = tk__is_hex(about->etag.text, 64);
    return has_hash && strcmp(tk__sha256_finish(download->hash).hex, about->etag.text) != 0
               ? "SHA-256"
               : NULL;
}

// Small files come without a display.
TK__PRIVATE void tk__download_with_progress(tk_context *tk, tk__blob_download *download) {
    const char *public_call = tk->call;
    tk_progress_desc desc = {download->name, download->about->size / TK__MEGABYTE, "MB", 0};
    download->progress = desc.total > 0 ? tk_progress_create(tk, &desc) : NULL;
    if (download->progress)
        download->progress->first = download->size / TK__MEGABYTE;
    tk->call = public_call;
    bool was_begun = download->size > 0;
    tk__download_rest(tk, download);
    if (was_begun && !tk_failed(tk) && tk__download_flaw(download)) {
        tk__open_download(tk, download, true); // the older part may be the damaged one
        tk__download_rest(tk, download);
    }
    tk_progress_finish(download->progress, "%s", "");
    tk->call = public_call;
}

// An unfinished file stays for the next attempt, and a wrong one goes.
TK__PRIVATE void tk__download_blob(tk_context *tk, tk__blob_download *download, char *blob) {
    download->path = tk__concatenate(tk, blob, ".incomplete", "");
    if (!download->path)
        return;
    tk__open_download(tk, download, download->about->size < 0);
    if (!tk_failed(tk))
        tk__download_with_progress(tk, download);
    if (!tk_failed(tk) && !tk__flush_to_disk(download->file))
        tk__file_error(tk, "write", download->path);
    if (download->file && tk__fclose(download->file) != 0)
        tk__file_error(tk, "write", download->path);
    const char *flaw = tk_failed(tk) ? NULL : tk__download_flaw(download);
    if (flaw) {
        tk__raise(tk, TK_ERR_FILE, "%s of \"%s\" came with another %s than the server announced",
                  download->name, download->hub->name, flaw);
        tk__remove(download->path);
    }
    if (!tk_failed(tk) && tk__rename(download->path, blob) != 0)
        tk__file_error(tk, "create", blob);
    tk__free(tk, download->path);
}

// Puts the file into the snapshot. Another revision, or another process, may have brought its blob.
TK__PRIVATE void tk__fetch_hub_file(tk_context *tk, const tk__hub *hub, const char *name,
                                    const tk__hub_file *about) {
    tk__blob_download download = TK__ZERO;
    download.hub = hub;
    download.name = name;
    download.about = about;
    char *blob = tk__cache_path(tk, hub, tk__format("blobs/%s", about->etag.text));
    FILE *lock = blob ? tk__lock_blob(tk, &download) : NULL;
    if (lock) {
        if (!tk__file_exists(tk, blob))
            tk__download_blob(tk, &download, blob);
        tk__link_blob(tk, hub, name, blob);
        tk__fclose(lock);
    }
    tk__free(tk, blob);
}
