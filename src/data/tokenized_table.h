// A dataset of a table's texts and labels.
#pragma once

#include "api/inference.h"
#include "data/class_folders.h"
#include "data/classes.h"
#include "data/sample_list.h"
#include "data/table_lists.h"
#include "data/table_read.h"

TK__PRIVATE void tk__name_text_classes(tk_context *tk, tk_dataset *dataset, const tk_table *table,
                                       int column, const tk_dataset *classes_of) {
    const char *call = tk->call;
    tk_scope scope = tk_scope_begin(tk);
    tk_texts names =
        classes_of ? tk_class_names(classes_of) : tk_column_classes(table, column, NULL);
    if (tk__enter(tk, call) && classes_of && names.count == 0)
        tk__raise(tk, TK_ERR_ARGUMENT, "classes_of has no classes");
    if (!classes_of && names.count > TK_MAX_TEXT_CLASSES)
        tk__raise(tk, TK_ERR_FORMAT,
                  "\"%s\" has more than %d classes; for numbers, ask for regression", table->name,
                  TK_MAX_TEXT_CLASSES);
    for (int i = 0; i < names.count && !tk_failed(tk); i++)
        tk__add_class_name(dataset, names.items[i]);
    tk_scope_end(tk, scope);
}

// The number in the cell, or its class in `dataset`.
TK__PRIVATE tk_tensor tk__row_target(tk_context *tk, const tk_dataset *dataset,
                                     const tk_table *table, int64_t row, int column,
                                     bool regression) {
    const char *name = tk_cell_text(table, row, column);
    double value = tk_cell_number(table, row, column);
    if (!tk__check(tk, regression ? tk__is_finite(value) : name != NULL, TK_ERR_FORMAT,
                   "the label is missing") ||
        (regression && !tk__check_range(tk, "the label", value, -FLT_MAX, FLT_MAX)))
        return TK_NO_TENSOR;
    float single = (float)value;
    if (regression)
        return tk_from_floats(tk, &single, tk__scalar_shape());
    int32_t label = tk__class_named(dataset, name);
    if (label >= 0)
        return tk_from_ints(tk, &label, tk__scalar_shape());
    tk__raise(tk, TK_ERR_FORMAT, "the label \"%.100s\" is not among the classes", name);
    return TK_NO_TENSOR;
}

TK__PRIVATE int tk__text_column(tk_context *tk, const tk_table *table, const char *name, int pair,
                                int label) {
    if (name)
        return tk_column_index(table, name);
    int found = tk_find_column(table, "text|sentence");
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

TK__PRIVATE void tk__tokenize_rows(tk_context *tk, tk_dataset *list, const tk_table *table,
                                   const tk_tokenized_dataset_desc *options) {
    const char *call = tk->call;
    int label = options->label_column ? tk_column_index(table, options->label_column)
                                      : tk__find_table_column(table, "label");
    int pair = options->pair_column ? tk_column_index(table, options->pair_column) : -1;
    int text = tk__text_column(tk, table, options->text_column, pair, label);
    if (!tk__enter(tk, call) ||
        !tk__check(tk, label < 0 || (label != text && label != pair), TK_ERR_ARGUMENT,
                   "the labels and the texts are in the same column"))
        return;
    if (label >= 0 && !options->regression)
        tk__name_text_classes(tk, list, table, label, options->classes_of);
    tk_tokenize_desc how = TK__ZERO;
    how.max_length =
        tk__int_or(options->max_length, tk_tokenizer_info_of(options->tokenizer).max_length);
    for (int64_t row = 0; row < table->rows && tk__enter(tk, call); row++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_tensor target = TK_NO_TENSOR;
        if (label >= 0)
            target = tk__row_target(tk, list, table, row, label, options->regression);
        how.pair = pair >= 0 ? tk__text_or(tk_cell_text(table, row, pair), "") : NULL;
        tk_tokens tokens = tk_tokenize(tk, options->tokenizer,
                                       tk__text_or(tk_cell_text(table, row, text), ""), &how);
        if (tk_numel(tk, tokens.ids) == 0 && tk__enter(tk, call))
            tk__raise(tk, TK_ERR_ARGUMENT, "the text has no tokens");
        tk_batch sample;
        sample.count = 0;
        tk_put(tk, &sample, "input", tokens.ids);
        if (pair >= 0)
            tk_put(tk, &sample, "token_type_ids", tokens.type_ids);
        if (label >= 0)
            tk_put(tk, &sample, "target", target);
        tk_add_sample(list, &sample);
        tk_scope_end(tk, scope);
        tk__blame_row(table, row);
    }
}

TK_API tk_dataset *tk_tokenized_dataset(tk_context *tk, const tk_tokenized_dataset_desc *desc) {
    TK__OPTIONS(tk_tokenized_dataset_desc, options, desc);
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
    tk_list_dataset_desc padding = {options.tokenizer, 0};
    tk_dataset *list = tk_list_dataset(tk, &padding);
    if (tk__enter(tk, __func__))
        tk__tokenize_rows(tk, list, table, &options);
    tk_release(table);
    return tk__finish_dataset(tk, list);
}
