// The profiler's files: a trace for each cycle, and one that joins them all.
#pragma once

#include "train/profile_trace.h"
#include "train/run_files.h"
#include "train/trainer.h"

typedef struct tk__trace_files {
    char *folder_pattern;
    char *name_pattern;
    bool overwrite;
    double kept; // -1 is all

    bool is_restored; // from a checkpoint, whose run may have left traces
    char *folder;     // once it has been checked
    char *merged_path;
    bool extends_merged; // the file there is this run's
    tk__bytes names;     // of the traces that may yet be deleted, oldest first
} tk__trace_files;

TK__PRIVATE void tk__free_trace_files(tk_context *tk, tk__trace_files *files) {
    tk__free(tk, files->folder_pattern);
    tk__free(tk, files->name_pattern);
    tk__free(tk, files->folder);
    tk__free(tk, files->merged_path);
    tk__bytes_free(tk, &files->names);
}

// The time at which one of our traces ends, in nanoseconds. It is -1 for any other file, or none.
TK__PRIVATE int64_t tk__end_of_trace(tk_context *tk, const char *path) {
    char tail[140] = "";
    FILE *file = tk__open_optional(tk, path);
    if (!file)
        return -1;
    size_t size = tk__seek(file, 1 - (long)sizeof tail, SEEK_END) == 0
                      ? tk__fread(tail, 1, sizeof tail - 1, file)
                      : 0;
    tk__close_optional(tk, file, path);
    const char *end = strstr(tail, TK__TRACE_END);
    const char *time = end ? strstr(end, "\"ts\": ") : NULL;
    if (!time || strcmp(tail + size - strlen(TK__TRACE_TAIL), TK__TRACE_TAIL) != 0)
        return -1;
    time += strlen("\"ts\": ");
    double microseconds = -1;
    bool is_valid = tk__parse_number(time, strcspn(time, ","), &microseconds) &&
                    microseconds >= 0 && microseconds < 1e15;
    return is_valid ? (int64_t)ceil(1e3 * microseconds) : -1;
}

// A resumed run adds to its merged trace, so the profile's clock goes on from the end of that.
TK__PRIVATE void tk__open_trace_files(const tk_state *state, tk__trace_files *files,
                                      tk_profile *profile) {
    tk_context *tk = state->tk;
    bool may_resume = state->trainer->may_resume || files->is_restored;
    if (files->folder ||
        !(files->overwrite || may_resume || tk__check_empty_folder(state, files->folder_pattern)))
        return;
    char *folder = tk__file_name(state, files->folder_pattern);
    tk__text ending = tk->rank > 0 ? tk__format("-rank%d.json", tk->rank) : tk__format(".json");
    files->merged_path = folder ? tk__concatenate(tk, folder, "/merged_trace", ending.text) : NULL;
    if (!files->merged_path) {
        tk__free(tk, folder);
        return;
    }
    files->folder = folder;
    int64_t end = may_resume ? tk__end_of_trace(tk, files->merged_path) : -1;
    files->extends_merged = end >= 0;
    profile->watcher.now = tk__max(profile->watcher.now, end);
    if (end >= 0)
        profile->watcher.origin = fmin(profile->watcher.origin, tk_seconds() - 1e-9 * (double)end);
}

// Copies a trace but for its tail, in pieces, since a merged one has no bound.
TK__PRIVATE void tk__copy_trace_events(tk_context *tk, const char *path, tk__output *output) {
    FILE *file = tk__fopen(path, "rb");
    if (!file) {
        tk__file_error(tk, "open", path);
        return;
    }
    char piece[8192];
    size_t tail = strlen(TK__TRACE_TAIL);
    size_t size = tk__fread(piece, 1, sizeof piece, file);
    while (size > tail && !tk_failed(tk)) {
        tk__output_write(tk, output, piece, size - tail);
        memmove(piece, piece + size - tail, tail);
        size = tail + tk__fread(piece + tail, 1, sizeof piece - tail, file);
    }
    if (tk__ferror(file))
        tk__file_error(tk, "read", path);
    tk__fclose(file);
}

TK__PRIVATE void tk__merge_trace(tk_context *tk, tk__trace_files *files, const tk__bytes *json) {
    tk__output output = TK__ZERO;
    size_t skipped = 0;
    if (tk_failed(tk))
        return;
    if (tk__output_open(tk, files->merged_path, &output) && files->extends_merged &&
        tk__end_of_trace(tk, files->merged_path) >= 0) {
        tk__copy_trace_events(tk, files->merged_path, &output);
        tk__output_write(tk, &output, ",\n", 2);
        skipped = strlen(TK__TRACE_HEAD);
    }
    tk__output_write(tk, &output, json->data + skipped, json->size - skipped);
    tk__output_close(tk, &output);
    files->extends_merged = files->extends_merged || !tk_failed(tk);
}

// The names may come from a checkpoint, and so are not trusted to stay within the folder.
TK__PRIVATE void tk__delete_old_traces(tk_context *tk, tk__trace_files *files) {
    while (files->names.size > 0 && !tk_failed(tk)) {
        const char *oldest = (const char *)files->names.data;
        int count = 0;
        int namesakes = 0;
        TK__FOR_TEXTS (name, &files->names) {
            count++;
            namesakes += strcmp(name, oldest) == 0;
        }
        char *path = count > files->kept ? tk__concatenate(tk, files->folder, "/", oldest) : NULL;
        if (!path)
            return;
        if (namesakes == 1 && tk__stays_inside(oldest) && tk__remove(path) != 0 && errno != ENOENT)
            tk__file_error(tk, "delete", path);
        tk__free(tk, path);
        size_t size = strlen(oldest) + 1;
        files->names.size -= size;
        memmove(files->names.data, oldest + size, files->names.size);
    }
}

// `prefix` goes before the file's name.
TK__PRIVATE void tk__save_trace_files(const tk_state *state, tk__trace_files *files,
                                      tk_profile *profile, const char *prefix) {
    tk_context *tk = state->tk;
    char *pattern = tk__concatenate(tk, prefix, files->name_pattern, "");
    char *name = pattern ? tk__file_name(state, pattern) : NULL;
    char *path = name ? tk__concatenate(tk, files->folder, "/", name) : NULL;
    if (path) {
        tk__write_trace(tk, profile);
        tk__write_file(tk, path, &profile->text);
        tk__merge_trace(tk, files, &profile->text);
        tk__bytes_free(tk, &profile->text);
    }
    if (path && files->kept >= 0) {
        tk__bytes_add(tk, &files->names, name, strlen(name) + 1);
        tk__delete_old_traces(tk, files);
    }
    tk__free(tk, pattern);
    tk__free(tk, name);
    tk__free(tk, path);
}
