// A checkpoint that is a folder of files. It is filled under a hidden name and then renamed, and it
// holds a list of its files, so that deleting it spares what others have put there.
#pragma once

#include "train/checkpoint_folder.h"

#define TK__STAGE ".checkpoint.tmp"
#define TK__FILE_LIST "checkpoint_files.txt"

TK__PRIVATE void tk__delete_in(tk_context *tk, const char *folder, const char *name) {
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, folder, "/", name);
    if (path && tk__remove(path) != 0 && errno != ENOENT)
        tk__file_error(tk, "delete", path);
    tk__free(tk, path);
}

// Returns whether the folder is gone. Hidden files would keep it.
TK__PRIVATE bool tk__clear_stage(tk_context *tk, const char *stage) {
    tk__bytes names = TK__ZERO;
    tk__list_folder(tk, stage, &names);
    TK__FOR_TEXTS (name, &names) {
        tk__delete_in(tk, stage, name);
    }
    tk__bytes_free(tk, &names);
    return !tk_failed(tk) && (tk__remove(stage) == 0 || errno == ENOENT);
}

// Adds the names that the folder both holds and lists. Returns whether it holds no others.
TK__PRIVATE bool tk__find_listed_files(tk_context *tk, const char *folder, tk__bytes *listed) {
    tk__bytes lines = TK__ZERO;
    tk__bytes names = TK__ZERO;
    char *path = tk__concatenate(tk, folder, "/", TK__FILE_LIST);
    tk__bytes_add_text(tk, &lines, "\n");
    if (path && tk__file_exists(tk, path))
        tk__read_file(tk, path, &lines);
    tk__bytes_add(tk, &lines, "", 1);
    tk__list_folder(tk, folder, &names);
    TK__FOR_TEXTS (name, &names) {
        if (!tk_failed(tk) && strstr((const char *)lines.data, tk__format("\n%s\n", name).text))
            tk__bytes_add(tk, listed, name, strlen(name) + 1);
    }
    bool is_all = listed->size == names.size;
    tk__bytes_free(tk, &names);
    tk__bytes_free(tk, &lines);
    tk__free(tk, path);
    return is_all;
}

// One that is all ours vanishes in one step, by way of `stage` if that is given. Any other first
// loses `file`, without which it is no checkpoint.
TK__PRIVATE void tk__delete_listed_files(tk_context *tk, const char *folder, const char *file,
                                         const char *stage) {
    tk__bytes listed = TK__ZERO;
    bool is_all_ours = tk__find_listed_files(tk, folder, &listed);
    if (is_all_ours && stage && tk__clear_stage(tk, stage) && tk__rename(folder, stage) == 0) {
        if (!tk__clear_stage(tk, stage))
            tk__rename(stage, folder);
    } else {
        tk__delete_in(tk, folder, file);
        TK__FOR_TEXTS (name, &listed) {
            tk__delete_in(tk, folder, name);
        }
    }
    tk__bytes_free(tk, &listed);
}

TK__PRIVATE void tk__write_file_list(tk_context *tk, const char *stage, tk__bytes *names) {
    tk__bytes lines = TK__ZERO;
    tk__list_folder(tk, stage, names);
    tk__bytes_add(tk, names, TK__FILE_LIST, sizeof TK__FILE_LIST);
    TK__FOR_TEXTS (name, names) {
        tk__bytes_add_text(tk, &lines, tk__format("%s\n", name).text);
    }
    tk__write_file_in(tk, stage, TK__FILE_LIST, &lines);
    tk__bytes_free(tk, &lines);
}

TK__PRIVATE void tk__move_file(tk_context *tk, const char *from, const char *to, const char *name) {
    char *source = tk__concatenate(tk, from, "/", name);
    char *target = tk__concatenate(tk, to, "/", name);
    if (!tk_failed(tk) && tk__rename(source, target) != 0)
        tk__file_error(tk, "replace", target);
    tk__free(tk, source);
    tk__free(tk, target);
}

// Into a folder that is there already the files move one by one, and `file` last.
TK__PRIVATE void tk__publish_stage(tk_context *tk, char *stage, const char *folder,
                                   const char *file) {
    tk__bytes names = TK__ZERO;
    tk__write_file_list(tk, stage, &names);
    if (!tk_failed(tk) && tk__rename(stage, folder) != 0) {
        tk__delete_listed_files(tk, folder, file, NULL);
        TK__FOR_TEXTS (name, &names) {
            if (strcmp(name, file) != 0)
                tk__move_file(tk, stage, folder, name);
        }
        tk__move_file(tk, stage, folder, file);
        tk__remove(stage);
    }
    tk__sync_folder_of(stage);
    tk__bytes_free(tk, &names);
}

// A slash must be the pattern's own, and have a name on either side that is not a hidden one.
TK__PRIVATE bool tk__has_valid_folder(const char *name, const char *pattern) {
    const char *slash = strchr(name, '/');
    return !slash || (strchr(pattern, '/') && slash == strrchr(name, '/') &&
                      !strchr("./", name[0]) && !strchr(".", slash[1]));
}

// The checkpoint's own folder, if it has one, goes too once it is empty.
TK__PRIVATE void tk__delete_checkpoint(tk_context *tk, const char *folder, const char *name,
                                       bool was_staged) {
    const char *slash = strchr(name, '/');
    char *subfolder = slash ? tk__subfolder_of(tk, folder, name) : NULL;
    char *stage = was_staged ? tk__concatenate(tk, folder, "/", TK__STAGE) : NULL;
    if (subfolder && stage)
        tk__delete_listed_files(tk, subfolder, slash + 1, stage);
    else
        tk__delete_in(tk, folder, name);
    if (subfolder && tk__is_folder(tk, subfolder))
        tk__remove(subfolder);
    tk__free(tk, subfolder);
    tk__free(tk, stage);
}

// Gives the staged folder its name. Returns the path of the checkpoint's file, or NULL.
TK__PRIVATE char *tk__publish_checkpoint(tk_context *tk, const char *folder, const char *name) {
    char *stage = tk__concatenate(tk, folder, "/", TK__STAGE);
    char *subfolder = tk__subfolder_of(tk, folder, name);
    char *path = tk__concatenate(tk, folder, "/", name);
    if (!tk_failed(tk))
        tk__publish_stage(tk, stage, subfolder, strchr(name, '/') + 1);
    tk__free(tk, stage);
    tk__free(tk, subfolder);
    if (!tk_failed(tk))
        return path;
    tk__free(tk, path);
    return NULL;
}
