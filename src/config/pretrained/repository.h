// The files of a pretrained model: a folder's, or those of a name on the hub.
#pragma once

#include "config/pretrained/hub_cache.h"

typedef struct tk__repository {
    const char *name; // as given, for messages
    char *folder;
} tk__repository;

// Fills a zeroed repository. Close it afterwards, also after a failure. `revision` may be NULL.
TK__PRIVATE bool tk__open_repository(tk_context *tk, const char *name, const char *revision,
                                     tk__repository *repository) {
    repository->name = name;
    if (!tk__check_given(tk, name && name[0], "the name"))
        return false;
    repository->folder = tk__is_folder(name)
                             ? tk__copy_text(tk, name)
                             : tk__cached_snapshot(tk, name, tk__text_or(revision, "main"));
    if (!repository->folder)
        tk__fail(tk, TK_ERR_FILE, "\"%s\" is no folder, and is not in the hub's cache", name);
    return !tk_failed(tk);
}

// The path of one of its files, for tk__free. NULL if it has no such file, which is no failure.
TK__PRIVATE char *tk__repository_file(tk_context *tk, tk__repository *repository,
                                      const char *file) {
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, repository->folder, "/", file);
    if (!path || tk__file_exists(path))
        return path;
    tk__free(tk, path);
    return NULL;
}

// Whether it has the file, without fetching it.
TK__PRIVATE bool tk__repository_has(tk_context *tk, tk__repository *repository, const char *file) {
    char *path = tk__repository_file(tk, repository, file);
    tk__free(tk, path);
    return path != NULL;
}

TK__PRIVATE void tk__close_repository(tk_context *tk, tk__repository *repository) {
    tk__free(tk, repository->folder);
}
