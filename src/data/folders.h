// Walking through folders of data, in the same order on every system.
#pragma once

#include "base/folder.h"

#define TK__DEEPEST_FOLDER 16

TK__PRIVATE int tk__by_text(const void *first, const void *second) {
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

// The entries of a folder in the order of their bytes, and then NULL. They point into `names`.
TK__PRIVATE const char **tk__sorted_entries(tk_context *tk, const char *folder, tk__bytes *names) {
    size_t count = 0;
    tk__list_folder(tk, folder, names);
    TK__FOR_TEXTS (name, names) {
        count++;
    }
    const char **sorted = tk_failed(tk) ? NULL : TK__NEW(tk, const char *, (int64_t)count + 1);
    if (!sorted)
        return NULL;
    count = 0;
    TK__FOR_TEXTS (name, names) {
        sorted[count++] = name;
    }
    qsort(sorted, count, sizeof *sorted, tk__by_text);
    return sorted;
}

// `endings` is as " png jpg ", with a space on either side of each.
TK__PRIVATE bool tk__has_ending(const char *name, const char *endings) {
    const char *dot = strrchr(name, '.');
    return dot && !strchr(dot, ' ') &&
           strstr(endings, tk__lowercase(tk__format(" %s ", dot + 1).text).text);
}

TK__PRIVATE bool tk__check_folder_depth(tk_context *tk, const char *folder, int depth) {
    return tk__check(tk, depth < TK__DEEPEST_FOLDER, TK_ERR_FILE,
                     "\"%s\" lies %d folders deep: does a link lead in a circle?", folder, depth);
}
