// The files of a run: their names, and who may write them.
#pragma once

#include "api/callback.h"
#include "base/folder.h"
#include "nn/weight_files.h"

// The text for the placeholder at `at`, such as "{batch}". Returns its length, or 0 if it is none.
TK__PRIVATE size_t tk__placeholder(const tk_state *state, const char *at, tk__text *value) {
    static const char *const names[] = {"{rank}",           "{epoch}",  "{batch}",
                                        "{batch_in_epoch}", "{sample}", "{token}"};
    const tk_timestamp *time = &state->time;
    int64_t numbers[] = {state->tk->rank,      time->epoch,  time->batch,
                         time->batch_in_epoch, time->sample, time->token};
    for (int i = 0; i < TK__COUNT_OF(names); i++) {
        if (!tk__starts_with(at, names[i]))
            continue;
        *value = tk__format("%lld", (long long)numbers[i]);
        return strlen(names[i]);
    }
    return 0;
}

// `pattern` with {run_name}, {rank}, {epoch}, {batch} and the like filled in, for tk__free. Other
// braces stay as they are.
TK__PRIVATE char *tk__file_name(const tk_state *state, const char *pattern) {
    tk_context *tk = state->tk;
    tk__bytes name = TK__ZERO;
    for (const char *at = pattern; *at;) {
        tk__text number;
        size_t length = tk__placeholder(state, at, &number);
        if (length > 0) {
            tk__bytes_add_text(tk, &name, number.text);
            at += length;
        } else if (tk__starts_with(at, "{run_name}")) {
            tk__bytes_add_text(tk, &name, state->run_name);
            at += strlen("{run_name}");
        } else {
            tk__bytes_add(tk, &name, at++, 1);
        }
    }
    tk__bytes_add(tk, &name, "", 1);
    char *text = tk_failed(tk) ? NULL : tk__copy_text(tk, (const char *)name.data);
    tk__bytes_free(tk, &name);
    return text;
}

// The same for a file in a folder, with `ending` after it.
TK__PRIVATE char *tk__file_path(const tk_state *state, const char *folder, const char *file,
                                const char *ending) {
    tk_context *tk = state->tk;
    char *head = tk__concatenate(tk, folder, "/", file);
    char *pattern = head ? tk__concatenate(tk, head, ending, "") : NULL;
    char *path = pattern ? tk__file_name(state, pattern) : NULL;
    tk__free(tk, head);
    tk__free(tk, pattern);
    return path;
}

// Other ranks leave a tool's files to rank 0, unless each has names of its own.
TK__PRIVATE bool tk__writes_own_files(const tk_context *tk, const char *folder, const char *file) {
    return tk->rank == 0 || strstr(folder, "{rank}") || strstr(file, "{rank}");
}

// For the callbacks that want a folder to themselves, unless they may overwrite. They look before
// their first batch, which no rank starts until all have come to it.
TK__PRIVATE bool tk__check_empty_folder(const tk_state *state, const char *pattern) {
    tk_context *tk = state->tk;
    tk__bytes names = TK__ZERO;
    char *folder = tk__file_name(state, pattern);
    if (folder && tk__list_folder(tk, folder, &names) && names.size > 0)
        tk__raise(tk, TK_ERR_FILE,
                  "the folder \"%s\" is not empty: choose another, or set overwrite", folder);
    tk__bytes_free(tk, &names);
    tk__free(tk, folder);
    return !tk_failed(tk);
}

TK__PRIVATE void tk__write_file_in(tk_context *tk, const char *folder, const char *name,
                                   const tk__bytes *bytes) {
    char *path = tk__concatenate(tk, folder, "/", name);
    tk__write_file(tk, path, bytes);
    tk__free(tk, path);
}
