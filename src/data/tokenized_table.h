// A dataset of a table's texts and labels.
#pragma once

#include "api/inference.h"
#include "data/class_folders.h"
#include "data/table_read.h"
#include "data/tokenized_texts.h"

typedef struct tk__tokenized_table {
    tk_dataset base;
    tk__tokenized_texts texts;
    int32_t *labels; // for classes,
    float *values;   // or for regression, or neither
} tk__tokenized_table;

TK__PRIVATE void tk__destroy_tokenized_table(void *object) {
    tk__tokenized_table *self = (tk__tokenized_table *)object;
    tk_context *tk = self->base.object.tk;
    tk__free_tokenized_texts(tk, &self->texts);
    tk__free(tk, self->labels);
    tk__free(tk, self->values);
    for (int i = 0; i < self->base.class_count; i++)
        tk__free(tk, self->base.class_names[i]);
    tk__free(tk, self->base.class_names);
}

TK__PRIVATE void tk__get_tokenized_row(tk_context *tk, int64_t index, tk_batch *sample,
                                       void *user) {
    const tk__tokenized_table *self = (const tk__tokenized_table *)user;
    tk__put_tokenized_text(tk, &self->texts, index, sample);
    if (self->labels)
        tk_put(tk, sample, "target", tk_from_ints(tk, self->labels + index, tk__scalar_shape()));
    if (self->values)
        tk_put(tk, sample, "target", tk_from_floats(tk, self->values + index, tk__scalar_shape()));
}

TK__PRIVATE int32_t tk__tokenized_row_label(const tk_dataset *self, int64_t index) {
    return ((const tk__tokenized_table *)self)->labels[index];
}

TK__PRIVATE int64_t tk__tokenized_row_length(const tk_dataset *self, int64_t index) {
    return tk__tokenized_length(&((const tk__tokenized_table *)self)->texts, index);
}

// Numbers by value, so that the label 10 is class 10, and then words.
TK__PRIVATE int tk__compare_class_names(const void *first, const void *second) {
    const char *a = *(const char *const *)first;
    const char *b = *(const char *const *)second;
    double x = 0;
    double y = 0;
    bool a_is_number = tk__parse_number(a, strlen(a), &x);
    bool b_is_number = tk__parse_number(b, strlen(b), &y);
    if (a_is_number != b_is_number)
        return a_is_number ? -1 : 1;
    return a_is_number && x != y ? (x < y ? -1 : 1) : strcmp(a, b);
}

TK__PRIVATE int tk__class_named(const tk_dataset *dataset, const char *name) {
    for (int i = 0; i < dataset->class_count; i++) {
        if (strcmp(dataset->class_names[i], name) == 0)
            return i;
    }
    return -1;
}

TK__PRIVATE void tk__name_text_classes(tk_context *tk, tk_dataset *dataset, const tk_table *table,
                                       int column, const tk_dataset *classes_of) {
    if (classes_of) {
        if (!tk__check(tk, tk_class_count(classes_of) > 0, TK_ERR_ARGUMENT,
                       "classes_of has no classes"))
            return;
        for (int i = 0; i < tk_class_count(classes_of) && !tk_failed(tk); i++)
            tk__add_class_name(dataset, tk_class_name(classes_of, i));
        return;
    }
    for (int64_t row = 0; row < table->rows && !tk_failed(tk); row++) {
        const char *name = tk_cell_text(table, row, column);
        if (name && tk__class_named(dataset, name) < 0 &&
            tk__check(tk, dataset->class_count < TK_MAX_TEXT_CLASSES, TK_ERR_FORMAT,
                      "\"%s\" has more than %d classes; for numbers, ask for regression",
                      table->name, TK_MAX_TEXT_CLASSES))
            tk__add_class_name(dataset, name);
    }
    if (!tk_failed(tk) && dataset->class_count > 0)
        qsort(dataset->class_names, (size_t)dataset->class_count, sizeof(char *),
              tk__compare_class_names);
}

TK__PRIVATE void tk__read_row_label(tk_context *tk, tk__tokenized_table *self,
                                    const tk_table *table, int64_t row, int column) {
    const char *name = tk_cell_text(table, row, column);
    double value = tk_cell_number(table, row, column);
    if (!tk__check(tk, self->values ? tk__is_finite(value) : name != NULL, TK_ERR_FORMAT,
                   "the label is missing"))
        return;
    if (self->values) {
        if (tk__check_range(tk, "the label", value, -FLT_MAX, FLT_MAX))
            self->values[row] = (float)value;
        return;
    }
    self->labels[row] = tk__class_named(&self->base, name);
    if (self->labels[row] < 0)
        tk__raise(tk, TK_ERR_FORMAT, "the label \"%.100s\" is not among the classes", name);
}

TK__PRIVATE int tk__text_column(tk_context *tk, const tk_table *table, const char *name, int pair,
                                int label) {
    if (name)
        return tk_column_index(table, name);
    int found = tk__find_table_column(table, "text");
    found = found >= 0 ? found : tk__find_table_column(table, "sentence");
    if (found >= 0 && found != pair && found != label)
        return found;
    tk__text others = TK__ZERO;
    int count = 0;
    for (int i = 0; i < table->column_count; i++) {
        if (i == pair || i == label)
            continue;
        tk__append_item(&others, tk_column_at(table, i).name);
        found = i;
        count++;
    }
    if (count != 1)
        tk__raise(tk, TK_ERR_ARGUMENT, "say which column of \"%s\" has the texts; it has %s",
                  table->name, count > 0 ? others.text : "none left");
    return found;
}

TK__PRIVATE void tk__tokenize_rows(tk_context *tk, tk__tokenized_table *self, const tk_table *table,
                                   const tk_tokenized_table_desc *options) {
    const char *call = tk->call;
    int label = options->label_column ? tk_column_index(table, options->label_column)
                                      : tk__find_table_column(table, "label");
    int pair = options->pair_column ? tk_column_index(table, options->pair_column) : -1;
    int text = tk__text_column(tk, table, options->text_column, pair, label);
    if (!tk__enter(tk, call) ||
        !tk__check(tk, label < 0 || (label != text && label != pair), TK_ERR_ARGUMENT,
                   "the labels and the texts are in the same column"))
        return;
    if (label >= 0 && options->regression) {
        self->values = TK__NEW(tk, float, table->rows);
    } else if (label >= 0) {
        self->labels = TK__NEW(tk, int32_t, table->rows);
        self->base.label_of = tk__tokenized_row_label;
        tk__name_text_classes(tk, &self->base, table, label, options->classes_of);
    }
    int limit =
        tk__int_or(options->max_length, tk_tokenizer_info_of(options->tokenizer).max_length);
    for (int64_t row = 0; row < table->rows && !tk_failed(tk); row++) {
        if (label >= 0)
            tk__read_row_label(tk, self, table, row, label);
        tk__add_tokenized_text(
            tk, &self->texts, options->tokenizer, tk__text_or(tk_cell_text(table, row, text), ""),
            pair >= 0 ? tk__text_or(tk_cell_text(table, row, pair), "") : NULL, limit);
        if (tk_failed(tk))
            tk__extend_error(tk, " (in \"%s\", line %lld)", table->name,
                             (long long)tk_row_line(table, row));
    }
}

TK_API tk_dataset *tk_tokenized_table(tk_context *tk, const tk_tokenized_table_desc *desc) {
    TK__OPTIONS(tk_tokenized_table_desc, options, desc);
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, options.tokenizer != NULL, "the tokenizer") ||
        !tk__check_range(tk, "max_length", options.max_length, 0, INT_MAX))
        return NULL;
    tk_column_rule numbers = {tk__text_or(options.label_column, "label"), TK_COLUMN_NUMERIC};
    tk_table_desc reading = {options.source, options.format, &numbers, options.regression,
                             TK_COLUMN_TEXT};
    // Among texts, nothing tells a header from a row, and "None" is a word like any other.
    if (reading.format.header == TK_HEADER_AUTO)
        reading.format.header = TK_HEADER_YES;
    reading.format.missing = tk__text_or(reading.format.missing, "");
    tk_table *table = tk_read_table(tk, &reading);
    tk__tokenized_table *self = NULL;
    if (tk__enter(tk, __func__))
        self = (tk__tokenized_table *)tk__new_dataset(tk, sizeof *self, tk__destroy_tokenized_table,
                                                      table->rows);
    if (self) {
        self->base.get = tk__get_tokenized_row;
        self->base.user = self;
        self->base.length_of = tk__tokenized_row_length;
        tk__tokenize_rows(tk, self, table, &options);
        self->base.pad_id.set = true;
        self->base.pad_id.value = self->texts.pad_id;
    }
    tk_release(table);
    return (tk_dataset *)tk__finish_object(tk, self);
}
