// Files that lie in one folder for each class.
#pragma once

#include "data/classes.h"
#include "data/folders.h"

typedef struct tk__labelled_file {
    char *path;
    int32_t label; // -1 if there are no classes
} tk__labelled_file;

// The first member of a dataset whose samples are such files.
typedef struct tk__folder_dataset {
    tk_dataset base;
    tk__labelled_file *files; // by class, and then by name
} tk__folder_dataset;

TK__PRIVATE void tk__free_folder_dataset(void *object) {
    tk__folder_dataset *self = (tk__folder_dataset *)object;
    tk_context *tk = self->base.object.tk;
    for (int64_t i = 0; i < self->base.size; i++)
        tk__free(tk, self->files[i].path);
    tk__free(tk, self->files);
    tk__free_class_names(&self->base);
}

// Archives from macOS bring "__MACOSX", and some network drives "@eaDir".
TK__PRIVATE bool tk__is_data_folder(tk_context *tk, const char *path, const char *name) {
    return strcmp(name, "__MACOSX") != 0 && strcmp(name, "@eaDir") != 0 && tk__is_folder(tk, path);
}

TK__PRIVATE void tk__add_labelled_file(tk__folder_dataset *self, const char *path, int32_t label) {
    tk__labelled_file *files = (tk__labelled_file *)tk__grow(self->base.object.tk, self->files,
                                                             self->base.size, sizeof *files);
    if (!files)
        return;
    self->files = files;
    files[self->base.size].path = (char *)tk__share(path);
    files[self->base.size++].label = label;
}

TK__PRIVATE void tk__add_files_under(tk__folder_dataset *self, const char *folder,
                                     const char *endings, int32_t label, int depth) {
    tk_context *tk = self->base.object.tk;
    if (!tk__check_folder_depth(tk, folder, depth))
        return;
    tk__bytes names = TK__ZERO;
    const char **sorted = tk__sorted_entries(tk, folder, &names);
    for (const char **name = sorted; name && *name && !tk_failed(tk); name++) {
        char *path = tk__concatenate(tk, folder, "/", *name);
        if (path && tk__is_data_folder(tk, path, *name))
            tk__add_files_under(self, path, endings, label, depth + 1);
        else if (path && tk__has_ending(*name, endings))
            tk__add_labelled_file(self, path, label);
        tk__free(tk, path);
    }
    tk__free(tk, sorted);
    tk__bytes_free(tk, &names);
}

TK__PRIVATE void tk__add_class_folder(tk__folder_dataset *self, const char *path, const char *name,
                                      const char *endings, bool has_all_classes) {
    tk_context *tk = self->base.object.tk;
    int label = has_all_classes ? tk__class_named(&self->base, name) : self->base.class_count;
    if (!has_all_classes)
        tk__add_class_name(&self->base, name);
    int64_t before = self->base.size;
    if (tk__check(tk, label >= 0 && label < self->base.class_count, TK_ERR_ARGUMENT,
                  "\"%s\" is a class that the other dataset does not have", path))
        tk__add_files_under(self, path, endings, label, 1);
    if (self->base.size == before && !has_all_classes)
        tk__raise(tk, TK_ERR_FILE, "the class \"%s\" has no file with any of the endings%s", path,
                  endings);
}

TK__PRIVATE int32_t tk__label_of_file(const tk_dataset *self, int64_t index) {
    return ((const tk__folder_dataset *)self)->files[index].label;
}

TK__PRIVATE const char *tk__path_of_file(const tk_dataset *self, int64_t index) {
    return ((const tk__folder_dataset *)self)->files[index].path;
}

TK__PRIVATE void tk__put_file_label(tk_context *tk, tk_batch *sample,
                                    const tk__labelled_file *file) {
    tk_shape scalar = TK__ZERO;
    if (file->label >= 0)
        tk_put(tk, sample, "target", tk_from_ints(tk, &file->label, scalar));
}

TK__PRIVATE bool tk__any_has_ending(const char *const *names, const char *endings) {
    while (names && *names && !tk__has_ending(*names, endings))
        names++;
    return names && *names;
}

// Fills a dataset that was made with any size, and whose destroy function calls
// tk__free_folder_dataset. Classes are numbered as `classes_of` has them, or else in the order of
// their names. Hidden files and other endings are left out, and so are files outside the classes'
// folders, unless the folder `may_be_flat`.
TK__PRIVATE bool tk__scan_class_folders(tk__folder_dataset *self, const char *folder,
                                        const char *endings, const tk_dataset *classes_of,
                                        bool may_be_flat) {
    tk_context *tk = self->base.object.tk;
    self->base.size = 0;
    self->base.label_of = tk__label_of_file;
    self->base.name_of = tk__path_of_file;
    if (!tk__check_given(tk, folder && folder[0], "the folder") ||
        !tk__check(tk, tk__is_folder(tk, folder), TK_ERR_FILE, "there is no folder \"%s\"", folder))
        return false;
    tk__bytes names = TK__ZERO;
    const char **sorted = tk__sorted_entries(tk, folder, &names);
    bool is_flat = may_be_flat && tk__any_has_ending(sorted, endings);
    if (is_flat) {
        self->base.label_of = NULL;
        tk__add_files_under(self, folder, endings, -1, 0);
    }
    for (int i = 0; !is_flat && i < tk_class_count(classes_of); i++)
        tk__add_class_name(&self->base, tk_class_name(classes_of, i));
    for (const char **name = sorted; !is_flat && name && *name && !tk_failed(tk); name++) {
        char *path = tk__concatenate(tk, folder, "/", *name);
        if (path && tk__is_data_folder(tk, path, *name))
            tk__add_class_folder(self, path, *name, endings, tk_class_count(classes_of) > 0);
        tk__free(tk, path);
    }
    tk__free(tk, sorted);
    tk__bytes_free(tk, &names);
    return !tk_failed(tk) &&
           tk__check(tk, self->base.size > 0, TK_ERR_FILE,
                     "\"%s\" must hold %sfiles whose endings are among%s", folder,
                     may_be_flat ? "" : "a folder for each class, with ", endings);
}
