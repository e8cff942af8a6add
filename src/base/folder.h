// Looking at folders, and the links in them.
#pragma once

#include "base/file.h"

typedef struct tk__name_list {
    tk_context *tk;
    tk__bytes *names;
} tk__name_list;

TK__PRIVATE void tk__add_visible_name(const char *name, void *visitor) {
    const tk__name_list *list = (const tk__name_list *)visitor;
    if (name[0] != '.')
        tk__bytes_add(list->tk, list->names, name, strlen(name) + 1);
}

// Adds the name of each entry but the hidden ones to `names`, with its closing zero. A folder that
// does not exist is empty.
TK__PRIVATE bool tk__list_folder(tk_context *tk, const char *folder, tk__bytes *names) {
    tk__name_list list = {tk, names};
    if (!tk__visit_folder(folder, tk__add_visible_name, &list))
        return errno == ENOENT || tk__file_error(tk, "list", folder);
    return !tk_failed(tk);
}

// Visits texts that lie back to back in a tk__bytes, each with its closing zero.
#define TK__FOR_TEXTS(text, bytes)                                                                 \
    for (const char *text = (const char *)(bytes)->data;                                           \
         text && text < (const char *)(bytes)->data + (bytes)->size; text += strlen(text) + 1)

TK__PRIVATE bool tk__is_folder(tk_context *tk, const char *path) {
    tk__file_facts facts;
    return tk__find_file(tk, path, &facts) && facts.is_folder;
}

TK__PRIVATE bool tk__file_exists(tk_context *tk, const char *path) {
    tk__file_facts facts;
    return tk__find_file(tk, path, &facts) || errno == EOVERFLOW;
}

// `target` starts from the link's folder. Where there are no symbolic links, a second name does.
TK__PRIVATE bool tk__make_link(tk_context *tk, const char *path, const char *target) {
    if (tk__symbolic_link(target, path))
        return true;
    char *file = errno == ENOSYS ? tk__concatenate(tk, path, target, "") : NULL;
    if (!file)
        return false;
    memcpy(file + tk__folder_length(path), target, strlen(target) + 1);
    bool is_linked = tk__hard_link(file, path);
    tk__free(tk, file);
    errno = ENOSYS;
    return is_linked;
}

// Whether a path from a file or a server is a relative one that cannot leave its folder, on any
// system: it has no drive letter, no backslash, and no part that is empty or only dots and spaces.
TK__PRIVATE bool tk__stays_inside(const char *path) {
    for (const char *at = path;; at++) {
        if ((at == path || at[-1] == '/') && strchr("/", at[strspn(at, ". ")]))
            return false;
        if ((unsigned char)*at < ' ' || *at == '\\' || (*at == ':' && at == path + 1))
            return *at == 0;
    }
}

// Points the link at `path` to `target`, atomically. File systems without links go without.
TK__PRIVATE void tk__replace_link(tk_context *tk, const char *path, const char *target) {
    char *temporary = tk__concatenate(tk, path, ".tmp", "");
    if (!temporary)
        return;
    int refusal = tk__make_parent_folders(temporary);
    tk__remove(temporary);
    if ((!tk__make_link(tk, temporary, target) || tk__rename(temporary, path) != 0) &&
        errno != ENOSYS) {
        errno = errno == ENOENT && refusal != 0 ? refusal : errno;
        tk__file_error(tk, "link", path);
    }
    tk__remove(temporary);
    tk__free(tk, temporary);
}

// Removes what a process left behind that was killed while it replaced the file at `path`.
TK__PRIVATE void tk__remove_leftovers(tk_context *tk, const char *path) {
    const char *file = path + tk__folder_length(path);
    char *folder = tk__concatenate(tk, file > path ? "" : "./", path, "");
    tk__bytes names = TK__ZERO;
    if (folder && !tk_failed(tk)) {
        folder[tk__folder_length(folder)] = 0;
        if (!tk__list_folder(tk, folder, &names) && tk->error == TK_ERR_FILE)
            tk_clear_error(tk); // writing the file will say what is wrong
    }
    TK__FOR_TEXTS (name, &names) {
        bool is_left = tk__starts_with(name, file) && tk__is_temporary_ending(name + strlen(file));
        char *leftover = is_left ? tk__concatenate(tk, folder, name, "") : NULL;
        if (leftover)
            tk__remove(leftover);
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
        tk__fclose(probe.file);
        tk__remove(probe.temporary);
    }
    tk__free(tk, probe.temporary);
    tk__free(tk, path);
    return !tk_failed(tk);
}
