// A run's names in a bucket, and fetching its latest checkpoint for a machine that has none.
#pragma once

#include "callbacks/checkpoint_saver.h"
#include "formats/net/bucket.h"

// Adds the parts of a path with slashes between them, but none that could lead out of the bucket.
TK__PRIVATE void tk__add_key_parts(tk_context *tk, tk__bytes *key, const char *path,
                                   bool only_last) {
    for (const char *at = path; *at; at += strspn(at, TK__SEPARATORS)) {
        size_t length = strcspn(at, TK__SEPARATORS);
        if (length > 2 || strspn(at, ".") < length) {
            key->size = only_last ? 0 : key->size;
            tk__bytes_add_text(tk, key, key->size > 0 ? "/" : "");
            tk__bytes_add(tk, key, at, length);
        }
        at += length;
    }
}

// What {remote_file_name} stands for, with `ending`, for tk__free: the last part of the run's name,
// which is the same on any machine, and then the path within the run's folder or else `name`.
TK__PRIVATE char *tk__remote_file_name(const tk_state *state, const char *path, const char *name,
                                       const char *ending) {
    tk_context *tk = state->tk;
    size_t length = strlen(state->run_name);
    bool is_within =
        length > 0 && tk__starts_with(path, state->run_name) &&
        (strspn(path + length, TK__SEPARATORS) || strspn(path + length - 1, TK__SEPARATORS));
    tk__bytes key = TK__ZERO;
    tk__add_key_parts(tk, &key, state->run_name, true);
    tk__add_key_parts(tk, &key, is_within ? path + length : name, false);
    tk__bytes_add_text(tk, &key, key.size > 0 ? ending : "");
    tk__bytes_add(tk, &key, "", 1);
    char *text = tk_failed(tk) ? NULL : tk__copy_text(tk, (const char *)key.data);
    tk__bytes_free(tk, &key);
    return text;
}

// The same for a file in a saver's folder; both may hold placeholders.
TK__PRIVATE char *tk__remote_saver_name(const tk_state *state, const char *folder, const char *file,
                                        const char *ending) {
    char *path = tk__file_path(state, folder, file, "");
    char *name =
        path ? tk__remote_file_name(state, path, path + tk__folder_length(path), ending) : NULL;
    tk__free(state->tk, path);
    return name;
}

typedef struct tk__fetch {
    tk__transfer transfer;
    const tk_state *state;
    const tk__saver *saver;
    bool is_late;    // the saver's moment to resume has passed
    char *folder;    // the saver's, on this machine
    char *uri;       // and in the bucket, with a slash at its end
    tk__bytes names; // of what is there
} tk__fetch;

TK__PRIVATE bool tk__is_checkpoint_name(const tk__fetch *fetch, const char *name) {
    bool is_ahead;
    const char *rest =
        tk__match_file_name(fetch->state, fetch->saver->desc.filename, name, &is_ahead);
    return rest && !rest[0] && !strchr(name, '/');
}

// Returns the file's path, for tk__free.
TK__PRIVATE char *tk__fetch_file(tk__fetch *fetch, const char *name) {
    tk_context *tk = fetch->transfer.tk;
    char *uri = tk__concatenate(tk, fetch->uri, name, "");
    char *path = tk__concatenate(tk, fetch->folder, "/", name);
    if (!tk_failed(tk))
        tk__download(&fetch->transfer, uri, path);
    tk__free(tk, uri);
    return path;
}

// The listed checkpoint that the pointer names. Any other text is an error.
TK__PRIVATE const char *tk__follow_pointer(tk__fetch *fetch, const char *pointer) {
    tk_context *tk = fetch->transfer.tk;
    const char *found = NULL;
    tk__bytes text = TK__ZERO;
    char *path = tk__fetch_file(fetch, pointer);
    if (!tk_failed(tk)) {
        tk__read_file(tk, path, &text);
        tk__remove(path);
    }
    while (text.size > 0 && strchr("\r\n", text.data[text.size - 1])) // after an edit by hand
        text.size--;
    TK__FOR_TEXTS (name, &fetch->names) {
        if (text.data && strlen(name) == text.size && memcmp(name, text.data, text.size) == 0 &&
            tk__is_checkpoint_name(fetch, name))
            found = name;
    }
    if (!found)
        tk__raise(tk, TK_ERR_FILE, "\"%s%s\" names no checkpoint beside it", fetch->uri, pointer);
    tk__bytes_free(tk, &text);
    tk__free(tk, path);
    return found;
}

// Without a pointer it is the one with the highest numbers: an object is whole or absent.
TK__PRIVATE const char *tk__latest_in_bucket(tk__fetch *fetch) {
    tk_context *tk = fetch->transfer.tk;
    char *link = tk__file_name(fetch->state, fetch->saver->desc.latest_filename);
    char *pointer = link ? tk__concatenate(tk, link, ".symlink", "") : NULL;
    const char *latest = "";
    bool has_pointer = false;
    TK__FOR_TEXTS (name, &fetch->names) {
        bool is_higher = strlen(name) == strlen(latest) ? strcmp(name, latest) > 0
                                                        : strlen(name) > strlen(latest);
        latest = is_higher && tk__is_checkpoint_name(fetch, name) ? name : latest;
        has_pointer = has_pointer || (pointer && strcmp(name, pointer) == 0);
    }
    latest = has_pointer ? tk__follow_pointer(fetch, pointer) : latest;
    tk__free(tk, link);
    tk__free(tk, pointer);
    return !tk_failed(tk) && latest && latest[0] ? latest : NULL;
}

TK__PRIVATE void tk__fetch_latest(tk__fetch *fetch, const char *bucket_uri, const char *root) {
    tk_context *tk = fetch->transfer.tk;
    char *local =
        tk__local_path(bucket_uri) ? tk__file_name(fetch->state, tk__local_path(bucket_uri)) : NULL;
    // A disk that is not mounted must not pass for an empty bucket.
    if (local && !tk__is_folder(tk, local))
        tk__raise(tk, TK_ERR_FILE, "the bucket's folder \"%s\" does not exist: make it or mount it",
                  local);
    char *folder = tk__remote_saver_name(fetch->state, fetch->saver->desc.folder, "", "/");
    fetch->uri = folder ? tk__concatenate(tk, root, folder, "") : NULL;
    bool is_listed = fetch->uri && tk__list_bucket(&fetch->transfer, fetch->uri, &fetch->names);
    const char *latest = is_listed ? tk__latest_in_bucket(fetch) : NULL;
    if (latest && fetch->is_late)
        tk__refuse_late_resume(fetch->saver, tk);
    if (latest)
        tk__free(tk, tk__fetch_file(fetch, latest));
    if (tk->error == TK_ERR_FILE)
        tk__extend_error(tk, " (the bucket may hold a checkpoint to resume from; to start afresh, "
                             "turn auto_resume off or give --overwrite_output_dir)");
    tk__free(tk, local);
    tk__free(tk, folder);
    tk__free(tk, fetch->uri);
    tk__bytes_free(tk, &fetch->names);
}

// Loggers get INIT before savers do, so each saver then finds the checkpoint in its folder.
// FIT_START is for the savers that were added too late for that.
TK__PRIVATE void tk__fetch_for_savers(const tk_state *state, const tk_bucket_desc *bucket,
                                      const char *bucket_uri, const char *root, tk_event event) {
    tk_context *tk = state->tk;
    TK__FOR_CALLBACKS (callback, state->trainer) {
        tk__fetch fetch = TK__ZERO;
        fetch.transfer.tk = tk;
        fetch.transfer.desc = bucket;
        fetch.state = state;
        fetch.saver = tk__as_saver(callback);
        if (fetch.saver && strchr(fetch.saver->desc.filename, '/')) {
            tk__raise(tk, TK_ERR_ARGUMENT,
                      "it cannot copy checkpoints whose filename has a folder, as \"%.100s\" does",
                      fetch.saver->desc.filename);
            return;
        }
        if (!fetch.saver || !fetch.saver->desc.auto_resume || state->time.batch > 0 ||
            (event == TK_EVENT_FIT_START && fetch.saver->has_tried_resuming))
            continue;
        fetch.is_late = event == TK_EVENT_FIT_START || fetch.saver->has_tried_resuming;
        fetch.folder = tk__file_name(state, fetch.saver->desc.folder);
        if (!fetch.folder)
            return;
        tk__checkpoint_list found =
            tk__find_checkpoints(state, fetch.folder, fetch.saver->desc.filename, false);
        if (found.count == 0 && !tk_failed(tk))
            tk__fetch_latest(&fetch, bucket_uri, root);
        tk__free_checkpoint_list(tk, &found);
        tk__free(tk, fetch.folder);
    }
}
