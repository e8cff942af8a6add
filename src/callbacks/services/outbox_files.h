// A folder of numbered items that wait to be sent, as it lies on the disk.
//
// An item is a note, "000000012.item", which says what to do, and maybe a file, "000000012.data".
// The note gets its name last, so an item is whole or absent. One that the server will never take
// is kept as "000000012.refused".
#pragma once

#include "base/folder.h"

#define TK__MOST_STAGED_BYTES ((int64_t)10 << 30)

// An item's file: the one at `path`, or else `contents`.
typedef struct tk__item_file {
    const char *path;
    bool is_final; // it may be removed or replaced, but is never written to, as a checkpoint
    const tk__bytes *contents;
} tk__item_file;

// For tk__free.
TK__PRIVATE char *tk__item_path(tk_context *tk, const char *folder, int64_t number,
                                const char *ending) {
    return tk__concatenate(tk, folder, tk__format("/%09lld.", (long long)number).text, ending);
}

// The ending of an item's file name, or NULL for any other name.
TK__PRIVATE const char *tk__item_ending(const char *name) {
    return strspn(name, "0123456789") == 9 && name[9] == '.' ? name + 10 : NULL;
}

// Finds the lowest number that waits, and the lowest above all that are in use.
TK__PRIVATE bool tk__survey_items(tk_context *tk, const char *folder, int64_t *first,
                                  int64_t *end) {
    tk__bytes names = TK__ZERO;
    *first = INT64_MAX;
    *end = 0;
    tk__list_folder(tk, folder, &names);
    TK__FOR_TEXTS (name, &names) {
        const char *ending = tk__item_ending(name);
        if (ending)
            *end = tk__max(*end, strtoll(name, NULL, 10) + 1);
        if (ending && strcmp(ending, "item") == 0)
            *first = tk__min(*first, strtoll(name, NULL, 10));
    }
    *first = tk__min(*first, *end);
    tk__bytes_free(tk, &names);
    return !tk_failed(tk);
}

// Makes the folder, and holds it until the result is closed: two senders would send all twice.
TK__PRIVATE FILE *tk__claim_folder(tk_context *tk, const char *folder) {
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, folder, "/.lock", "");
    if (!path)
        return NULL;
    FILE *claim = tk__open_with_folders(path, "ab");
    if (!claim)
        tk__file_error(tk, "write in", folder);
    if (claim && tk__is_locked_elsewhere(claim)) {
        tk__raise(tk, TK_ERR_STATE, "another run is sending from \"%s\"", folder);
        tk__fclose(claim);
        claim = NULL;
    }
    tk__free(tk, path);
    return claim;
}

TK__PRIVATE bool tk__is_outbox(tk_context *tk, const char *folder) {
    char *lock = tk__concatenate(tk, folder, "/.lock", "");
    int64_t first = 0;
    int64_t end = 0;
    bool is_outbox = lock && tk__is_folder(tk, folder) &&
                     (tk__file_exists(tk, lock) || // a copy may lack the hidden files
                      (tk__survey_items(tk, folder, &first, &end) && first < end));
    tk__free(tk, lock);
    return is_outbox;
}

// Unlike tk__write_file it does not wait for the disk, which would hold up a training step.
TK__PRIVATE void tk__write_unsynced(tk_context *tk, const char *path, const tk__bytes *bytes) {
    FILE *file = tk__fopen(path, "wb");
    bool is_written =
        file && (bytes->size == 0 || tk__fwrite(bytes->data, 1, bytes->size, file) == bytes->size);
    if ((file && tk__fclose(file) != 0) || !is_written)
        tk__file_error(tk, "write", path);
}

// A second name costs nothing, and keeps the contents when the first is removed or replaced. A
// file that may be written to again needs a copy.
TK__PRIVATE void tk__link_or_copy(tk_context *tk, const char *from, const char *to, bool is_final) {
    tk__file_facts facts;
    if (tk__inspect(from, &facts) && !facts.is_regular) {
        tk__raise(tk, TK_ERR_FILE, "\"%s\" is not a plain file", from);
        return;
    }
    if (is_final && tk__hard_link(from, to))
        return;
    char buffer[32768];
    tk__output output = TK__ZERO;
    FILE *file = tk__fopen(from, "rb");
    if (!file) {
        tk__file_error(tk, "open", from);
        return;
    }
    tk__output_open(tk, to, &output);
    while (!tk_failed(tk) && !tk__feof(file) && !tk__ferror(file))
        tk__output_write(tk, &output, buffer, tk__fread(buffer, 1, sizeof buffer, file));
    if (tk__ferror(file))
        tk__file_error(tk, "read", from);
    tk__fclose(file);
    tk__output_close(tk, &output);
}

// `file` is NULL for an item that has none.
TK__PRIVATE bool tk__write_item(tk_context *tk, const char *folder, int64_t number,
                                const tk__bytes *note, const tk__item_file *file) {
    char *data = tk__item_path(tk, folder, number, "data");
    char *draft = tk__item_path(tk, folder, number, "draft");
    char *item = tk__item_path(tk, folder, number, "item");
    if (!tk_failed(tk) && file && file->path)
        tk__link_or_copy(tk, file->path, data, file->is_final);
    else if (!tk_failed(tk) && file)
        tk__write_unsynced(tk, data, file->contents);
    if (!tk_failed(tk))
        tk__write_unsynced(tk, draft, note);
    if (!tk_failed(tk) && tk__rename(draft, item) != 0)
        tk__file_error(tk, "write", item);
    if (tk_failed(tk) && data && draft) {
        tk__remove(data);
        tk__remove(draft);
    }
    tk__free(tk, data);
    tk__free(tk, draft);
    tk__free(tk, item);
    return !tk_failed(tk);
}

// The bytes that removing the file would free: none while it has another name.
TK__PRIVATE int64_t tk__bytes_held_alone(const char *path) {
    tk__file_facts facts;
    return tk__inspect(path, &facts) && facts.name_count == 1 ? facts.size : 0;
}

TK__PRIVATE void tk__remove_item_file(tk_context *tk, const char *folder, int64_t number,
                                      const char *ending) {
    char *path = tk__item_path(tk, folder, number, ending);
    if (path)
        tk__remove(path);
    tk__free(tk, path);
}

TK__PRIVATE int tk__highest_first(const void *first, const void *second) {
    int64_t a = *(const int64_t *)first;
    int64_t b = *(const int64_t *)second;
    return (a < b) - (a > b);
}

// Keeps the newest items that fit in `room`, and in any case the `last` and the one that is
// `spared`. Returns whether any went.
TK__PRIVATE bool tk__drop_oldest_items(tk_context *tk, const char *folder, int64_t last,
                                       int64_t room, int64_t spared) {
    tk__bytes names = TK__ZERO;
    tk__bytes found = TK__ZERO;
    bool has_dropped = false;
    tk__list_folder(tk, folder, &names);
    TK__FOR_TEXTS (name, &names) {
        int64_t number = strtoll(name, NULL, 10);
        if (strcmp(tk__text_or(tk__item_ending(name), ""), "data") == 0 && number != spared &&
            number != last)
            tk__bytes_add(tk, &found, &number, sizeof number);
    }
    int64_t *numbers = (int64_t *)(void *)found.data;
    size_t count = found.size / sizeof *numbers;
    if (count > 1)
        qsort(numbers, count, sizeof *numbers, tk__highest_first);
    for (size_t i = 0; i < count && !tk_failed(tk); i++) {
        char *data = tk__item_path(tk, folder, numbers[i], "data");
        int64_t size = data ? tk__bytes_held_alone(data) : 0;
        room -= size;
        if (size > 0 && room < 0) {
            tk__remove_item_file(tk, folder, numbers[i], "item");
            tk__remove_item_file(tk, folder, numbers[i], "refused");
            has_dropped = tk__remove(data) == 0 || has_dropped;
        }
        tk__free(tk, data);
    }
    tk__bytes_free(tk, &names);
    tk__bytes_free(tk, &found);
    return has_dropped;
}
