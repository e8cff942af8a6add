// A dataset of the recordings that a table names.
#pragma once

#include "data/audio_folder.h"
#include "data/table.h"

TK__PRIVATE void tk__get_recording_of_row(tk_context *tk, int64_t index, tk_batch *sample,
                                          void *user) {
    int32_t row = (int32_t)index;
    tk__get_recording(tk, index, sample, user);
    tk_put(tk, sample, "row", tk_from_ints(tk, &row, tk__scalar_shape()));
}

// A relative path starts at the folder of the table's file.
TK__PRIVATE char *tk__path_in_table(tk_context *tk, const tk_table *table, const char *cell) {
    bool is_absolute = cell[0] == '/' || cell[0] == '\\' || (cell[0] && cell[1] == ':');
    size_t folder = is_absolute ? 0 : strlen(table->name);
    while (folder > 0 && !strchr("/\\", table->name[folder - 1]))
        folder--;
    char *path = tk__concatenate(tk, table->name, cell, "");
    if (path)
        memcpy(path + folder, cell, strlen(cell) + 1);
    return path;
}

// A cell that is missing or blank fails.
TK__PRIVATE const char *tk__needed_cell(const tk_table *table, int64_t row, int column) {
    const char *cell = tk_cell_text(table, row, column);
    if (cell && cell[strspn(cell, " \t\r\n")])
        return cell;
    tk_fail_at_row(table, row, "the cell of \"%s\" is empty", tk_column_at(table, column).name);
    return "";
}

// Blanks around the cell do not count, as in tk_column_classes.
TK__PRIVATE int32_t tk__class_in_cell(tk_context *tk, const tk_dataset *dataset, const char *cell) {
    cell += strspn(cell, " \t\r\n");
    for (int label = 0; label < dataset->class_count; label++) {
        const char *name = dataset->class_names[label];
        if (tk__starts_with(cell, name) &&
            !cell[strlen(name) + strspn(cell + strlen(name), " \t\r\n")])
            return label;
    }
    tk__raise(tk, TK_ERR_ARGUMENT, "\"%.200s\" is a class that the other dataset does not have",
              cell);
    return -1;
}

TK__PRIVATE void tk__list_table_files(tk_context *tk, tk__folder_dataset *self,
                                      const tk_table *table,
                                      const tk_audio_table_dataset_desc *options) {
    int paths = tk_column_index(table, tk__text_or(options->audio_column, "audio"));
    int labels = options->label_column ? tk_column_index(table, options->label_column) : -1;
    if (labels >= 0) {
        tk_scope scope = tk_scope_begin(tk);
        const tk_dataset *other = options->reading.classes_of;
        tk_texts classes = other ? tk_class_names(other) : tk_column_classes(table, labels, NULL);
        for (int i = 0; i < classes.count; i++)
            tk__add_class_name(&self->base, classes.items[i]);
        tk_scope_end(tk, scope);
        self->base.label_of = tk__label_of_file;
    }
    for (int64_t row = 0; row < table->rows && !tk_failed(tk); row++) {
        char *path = tk__path_in_table(tk, table, tk__needed_cell(table, row, paths));
        int32_t label =
            labels < 0 ? -1
                       : tk__class_in_cell(tk, &self->base, tk__needed_cell(table, row, labels));
        if (tk__enter(tk, "tk_audio_table_dataset"))
            tk__add_labelled_file(self, path, label);
        else
            tk_fail_at_row(table, row, NULL);
        tk__free(tk, path);
    }
}

TK_API tk_dataset *tk_audio_table_dataset(const tk_table *table,
                                          const tk_audio_table_dataset_desc *desc) {
    TK__OPTIONS(tk_audio_table_dataset_desc, options, desc);
    tk_context *tk = tk__enter_object(table, __func__);
    if (!tk || !tk__check_range(tk, "the number of rows", (double)table->rows, 1, INT32_MAX) ||
        !tk__check(tk, !options.reading.folder, TK_ERR_ARGUMENT,
                   "it takes no folder: paths start at the table's"))
        return NULL;
    options.reading.check_files = true;
    tk__audio_folder *self = tk__new_recordings(tk, options.reading);
    if (!self)
        return NULL;
    tk_dataset *dataset = &self->folder.base;
    dataset->get = tk__get_recording_of_row;
    dataset->name_of = tk__path_of_file;
    dataset->length_of = tk__length_of_recording;
    tk__list_table_files(tk, &self->folder, table, &options);
    int64_t sound_rows = tk_failed(tk) ? dataset->size : tk__measure_recordings(tk, self);
    if (sound_rows < dataset->size)
        tk_fail_at_row(table, sound_rows, NULL);
    return tk__finish_dataset(tk, dataset);
}
