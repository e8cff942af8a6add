// Looking at folders, and the links in them. Without POSIX, every folder seems empty.
#pragma once

#include "base/file.h"

#ifdef TK__POSIX
#include <dirent.h>
#endif

// Adds the name of each entry but the hidden ones to `names`, with its closing zero. A folder that
// does not exist is empty.
TK__PRIVATE bool tk__list_folder(tk_context *tk, const char *folder, tk__bytes *names) {
#ifdef TK__POSIX
    DIR *listing = opendir(folder);
    if (!listing)
        return errno == ENOENT || tk__file_error(tk, "list", folder);
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        if (entry->d_name[0] != '.')
            tk__bytes_add(tk, names, entry->d_name, strlen(entry->d_name) + 1);
    }
    closedir(listing);
#endif
    (void)folder;
    (void)names;
    return !tk_failed(tk);
}

// Visits texts that lie back to back in a tk__bytes, each with its closing zero.
#define TK__FOR_TEXTS(text, bytes)                                                                 \
    for (const char *text = (const char *)(bytes)->data;                                           \
         text && text < (const char *)(bytes)->data + (bytes)->size; text += strlen(text) + 1)

TK__PRIVATE bool tk__is_folder(const char *path) {
#ifdef TK__POSIX
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
#else
    (void)path;
    return false;
#endif
}

TK__PRIVATE bool tk__file_exists(const char *path) {
    FILE *file = fopen(path, "rb" TK__NO_INHERIT);
    if (file)
        fclose(file);
    return file != NULL;
}

#if defined(TK__POSIX) && !defined(__cplusplus)
extern int symlink(const char *target, const char *path); // strict C11 hides the declaration
#endif

// Points the link at `path` to `target`, atomically. File systems without links go without.
TK__PRIVATE void tk__replace_link(tk_context *tk, const char *path, const char *target) {
#ifdef TK__POSIX
    char *temporary = tk__concatenate(tk, path, ".tmp", "");
    if (!temporary)
        return;
    remove(temporary);
    if ((symlink(target, temporary) != 0 || rename(temporary, path) != 0) && errno != EPERM &&
        errno != ENOTSUP && errno != ENOSYS)
        tk__file_error(tk, "link", path);
    remove(temporary);
    tk__free(tk, temporary);
#endif
    (void)tk;
    (void)path;
    (void)target;
}

// Removes what a process left behind that was killed while it replaced the file at `path`.
TK__PRIVATE void tk__remove_leftovers(tk_context *tk, const char *path) {
    const char *slash = strrchr(path, '/');
    const char *file = slash ? slash + 1 : path;
    char *folder = tk__concatenate(tk, slash ? "" : "./", path, "");
    tk__bytes names = TK__ZERO;
    if (folder && !tk_failed(tk)) {
        strrchr(folder, '/')[1] = 0;
        if (!tk__list_folder(tk, folder, &names) && tk->error == TK_ERR_FILE)
            tk_clear_error(tk); // writing the file will say what is wrong
    }
    TK__FOR_TEXTS (name, &names) {
        bool is_left = tk__starts_with(name, file) && tk__is_temporary_ending(name + strlen(file));
        char *leftover = is_left ? tk__concatenate(tk, folder, name, "") : NULL;
        if (leftover)
            remove(leftover);
        tk__free(tk, leftover);
    }
    tk__bytes_free(tk, &names);
    tk__free(tk, folder);
}

// Makes the folder, and tries it out: better to fail now than after an hour of training.
TK__PRIVATE bool tk__check_can_write_in(tk_context *tk, const char *folder) {
    tk__output probe = TK__ZERO;
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, folder, "/", "probe");
    probe.path = path;
    if (path)
        tk__remove_leftovers(tk, path);
    if (path && !tk_failed(tk) && tk__open_temporary(tk, &probe)) {
        fclose(probe.file);
        remove(probe.temporary);
    }
    tk__free(tk, probe.temporary);
    tk__free(tk, path);
    return !tk_failed(tk);
}
