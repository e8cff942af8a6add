// Finding the checkpoints in a folder, and resuming from the newest whole one.
#pragma once

#include "train/checkpoint_loading.h"
#include "train/report.h"
#include "train/run_files.h"

// A file whose header cannot be read comes first, so that a resume says what is wrong with it.
#define TK__UNKNOWN_SEQUENCE INT64_MAX

typedef struct tk__found_checkpoint {
    char *path;
    int64_t sequence;
    bool is_ahead; // of the trainer's time, by its name
} tk__found_checkpoint;

typedef struct tk__checkpoint_list {
    tk__found_checkpoint *items; // the newest first
    int count;
} tk__checkpoint_list;

// If `name` starts as `pattern` does, with any numbers in its placeholders, returns the rest of it.
TK__PRIVATE const char *tk__match_file_name(const tk_state *state, const char *pattern,
                                            const char *name, bool *is_ahead) {
    *is_ahead = state->time.batch == 0;
    while (*pattern) {
        tk__text now;
        size_t length = tk__placeholder(state, pattern, &now);
        if (length > 0 && tk__is_digit(*name)) {
            char *end;
            bool is_later = strtoll(name, &end, 10) > strtoll(now.text, NULL, 10);
            if (is_later && tk__starts_with(pattern, "{rank}"))
                return NULL;
            *is_ahead = *is_ahead || (is_later && !tk__starts_with(pattern, "{batch_in_epoch}"));
            pattern += length;
            name = end;
        } else if (tk__starts_with(pattern, "{run_name}") &&
                   tk__starts_with(name, state->run_name)) {
            pattern += strlen("{run_name}");
            name += strlen(state->run_name);
        } else if (*pattern++ != *name++) {
            return NULL;
        }
    }
    return name;
}

// The metadata comes first in the header, so a few bytes are enough.
TK__PRIVATE int64_t tk__read_sequence(tk_context *tk, const char *path) {
    static const char key[] = "\"sequence\":\"";
    char start[160] = "";
    FILE *file = tk__open_optional(tk, path);
    size_t size = file ? tk__fread(start, 1, sizeof start - 1, file) : 0;
    tk__close_optional(tk, file, path);
    const char *found = size > 8 ? strstr(start + 8, key) : NULL;
    long long sequence = found ? strtoll(found + strlen(key), NULL, 10) : -1;
    return sequence >= 0 && sequence < INT64_MAX / 2 ? sequence : TK__UNKNOWN_SEQUENCE;
}

TK__PRIVATE int tk__by_newness(const void *first, const void *second) {
    const tk__found_checkpoint *a = (const tk__found_checkpoint *)first;
    const tk__found_checkpoint *b = (const tk__found_checkpoint *)second;
    if (a->sequence != b->sequence)
        return a->sequence > b->sequence ? -1 : 1;
    return strcmp(b->path, a->path);
}

TK__PRIVATE void tk__add_found_checkpoint(tk_context *tk, tk__checkpoint_list *list, char *path,
                                          bool is_ahead) {
    tk__found_checkpoint *items =
        (tk__found_checkpoint *)tk__grow(tk, list->items, list->count, sizeof *items);
    if (!items) {
        tk__free(tk, path);
        return;
    }
    tk__found_checkpoint found = {path, tk->rank == 0 ? tk__read_sequence(tk, path) : 0, is_ahead};
    items[list->count++] = found;
    list->items = items;
}

// "FOLDER/SUB" for a name "SUB/FILE", for tk__free.
TK__PRIVATE char *tk__subfolder_of(tk_context *tk, const char *folder, const char *name) {
    size_t length = strlen(folder);
    char *path =
        tk__concatenate(tk, folder, length > 0 && folder[length - 1] == '/' ? "" : "/", name);
    if (path)
        *strrchr(path, '/') = 0;
    return path;
}

// For a pattern with a folder in it: adds "SUB/FILE" for the files of each folder that fits.
TK__PRIVATE void tk__list_subfolders(const tk_state *state, const char *folder, const char *pattern,
                                     tk__bytes *names) {
    tk_context *tk = state->tk;
    tk__text head = tk__format("%.*s", (int)strcspn(pattern, "/"), pattern);
    tk__bytes subfolders = TK__ZERO;
    tk__list_folder(tk, folder, &subfolders);
    TK__FOR_TEXTS (subfolder, &subfolders) {
        bool is_ahead;
        const char *rest = tk__match_file_name(state, head.text, subfolder, &is_ahead);
        char *path = rest && !*rest ? tk__concatenate(tk, folder, "/", subfolder) : NULL;
        tk__bytes files = TK__ZERO;
        if (path && tk__is_folder(tk, path))
            tk__list_folder(tk, path, &files);
        TK__FOR_TEXTS (file, &files) {
            tk__text name = tk__format("%s/%s", subfolder, file);
            tk__bytes_add(tk, names, name.text, strlen(name.text) + 1);
        }
        tk__bytes_free(tk, &files);
        tk__free(tk, path);
    }
    tk__bytes_free(tk, &subfolders);
}

// With `tidies`, it removes the temporary files of a run that was killed while it wrote one.
// Only rank 0 looks.
TK__PRIVATE tk__checkpoint_list tk__find_checkpoints(const tk_state *state, const char *folder,
                                                     const char *pattern, bool tidies) {
    tk_context *tk = state->tk;
    tk__checkpoint_list list = TK__ZERO;
    tk__bytes names = TK__ZERO;
    if (tk->rank > 0)
        return list;
    if (strchr(pattern, '/'))
        tk__list_subfolders(state, folder, pattern, &names);
    else
        tk__list_folder(tk, folder, &names);
    TK__FOR_TEXTS (name, &names) {
        bool is_ahead;
        const char *rest = tk__match_file_name(state, pattern, name, &is_ahead);
        char *path = rest ? tk__concatenate(tk, folder, "/", name) : NULL;
        if (path && tidies && tk__is_temporary_ending(rest))
            tk__remove(path);
        if (path && *rest == 0)
            tk__add_found_checkpoint(tk, &list, path, is_ahead);
        else
            tk__free(tk, path);
    }
    tk__bytes_free(tk, &names);
    if (list.count > 1)
        qsort(list.items, (size_t)list.count, sizeof *list.items, tk__by_newness);
    return list;
}

TK__PRIVATE void tk__free_checkpoint_list(tk_context *tk, tk__checkpoint_list *list) {
    for (int i = 0; i < list->count; i++)
        tk__free(tk, list->items[i].path);
    tk__free(tk, list->items);
}

#ifdef TRAINKIT_DISTRIBUTED
// Gives the other ranks the paths of rank 0's list, so that all try the same ones in turn.
TK__PRIVATE void tk__share_checkpoint_list(tk_context *tk, tk__checkpoint_list *list) {
    tk__bytes paths = TK__ZERO;
    for (int i = 0; i < list->count; i++)
        tk__bytes_add(tk, &paths, list->items[i].path, strlen(list->items[i].path) + 1);
    if (tk__hear_from_rank_0(tk, "the search for checkpoints", &paths) && tk->rank > 0) {
        TK__FOR_TEXTS (path, &paths) {
            tk__add_found_checkpoint(tk, list, tk__copy_text(tk, path), false);
        }
    }
    tk__bytes_free(tk, &paths);
}
#endif

// The number for the next checkpoint of the list's folder, which is `least` or more.
TK__PRIVATE int64_t tk__sequence_after(const tk__checkpoint_list *list, int64_t least) {
    for (int i = 0; i < list->count; i++) {
        if (list->items[i].sequence != TK__UNKNOWN_SEQUENCE)
            least = tk__max(least, list->items[i].sequence + 1);
    }
    return least;
}

// Only a damaged file is skipped: one of another model means that the folder is another run's. If
// none is whole, starting afresh would overwrite what might be saved, so that is an error too.
TK__PRIVATE void tk__resume_from_newest(tk_trainer *trainer, const tk__checkpoint_list *list) {
    tk_context *tk = trainer->object.tk;
    const char *call = tk->call;
    for (int i = 0; i < list->count && tk__enter(tk, call); i++) {
        tk_checkpoint_desc load = TK__ZERO;
        load.source.path = list->items[i].path;
        tk__load_checkpoint(tk, trainer, &load);
        if (!tk_failed(tk)) {
            tk__announce(trainer,
                         tk__format("resuming from \"%s\", at batch %lld", load.source.path,
                                    (long long)trainer->state.time.batch));
            return;
        }
        if (tk->error != TK_ERR_FORMAT || i == list->count - 1)
            break;
        tk__print_line(tk, tk__format("skipping a checkpoint: %s", tk->message + strlen(call) + 2));
        tk_clear_error(tk);
    }
    if (list->count > 0)
        tk__extend_error(tk, " (cannot resume; to start afresh, overwrite or use another folder)");
}
