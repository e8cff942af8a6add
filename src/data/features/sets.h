// From a file to a training set, an evaluation set and their encoder.
#pragma once

#include "data/features/encoded.h"
#include "data/features/fit.h"
#include "data/stratify.h"

typedef struct tk__listed_columns {
    tk_column_rule rules[4 * TK_MAX_LISTED_COLUMNS + 1]; // the one more is for the label
    int count;
} tk__listed_columns;

TK__PRIVATE void tk__list_columns(const tk_table_sets_desc *desc, tk__listed_columns *listed) {
    static const tk_column_type types[] = {TK_COLUMN_IGNORED, TK_COLUMN_NUMERIC,
                                           TK_COLUMN_CATEGORICAL, TK_COLUMN_TEXT};
    const char *const *lists[] = {desc->ignore, desc->numeric, desc->categorical, desc->text};
    listed->count = 0;
    for (int list = 0; list < TK__COUNT_OF(lists); list++) {
        for (int i = 0; i < TK_MAX_LISTED_COLUMNS && lists[list][i]; i++) {
            tk_column_rule rule = {lists[list][i], types[list]};
            listed->rules[listed->count++] = rule;
        }
    }
    // So that a word among the labels is refused with its line.
    tk_column_rule label = {desc->encoder.label, TK_COLUMN_NUMERIC};
    if (label.name && desc->encoder.problem == TK_PROBLEM_REGRESSION)
        listed->rules[listed->count++] = label;
}

TK_API tk_table *tk_read_training_table(tk_context *tk, const tk_table_sets_desc *desc) {
    TK__OPTIONS(tk_table_sets_desc, options, desc);
    TK__OPTIONS(tk_table_desc, reading, NULL);
    tk__listed_columns listed;
    tk__list_columns(&options, &listed);
    reading.source = options.source;
    reading.format = options.format;
    reading.rules = listed.rules;
    reading.rule_count = listed.count;
    tk_table *table = tk_read_table(tk, &reading);
    // The reader passes over a rule for no column, but a misspelt name must not go unnoticed.
    for (int i = 0; i < listed.count && tk__enter(tk, __func__); i++) {
        int column = tk__needed_column(tk, table, listed.rules[i].name);
        if (column >= 0 && tk_column_at(table, column).type != listed.rules[i].type)
            tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" is given two types", listed.rules[i].name);
    }
    return (tk_table *)tk__finish_object(tk, table);
}

// The table's rows in one side of a split, for tk__free.
TK__PRIVATE tk_rows tk__rows_of_side(tk_context *tk, const tk_dataset *side) {
    int64_t *numbers = side ? TK__NEW(tk, int64_t, side->size) : NULL;
    tk_rows rows = {numbers, numbers ? side->size : 0};
    for (int64_t i = 0; i < rows.count; i++) {
        int64_t index = i;
        const tk_dataset *whole = tk__resolve_sample(side, &index);
        numbers[i] = ((const tk__encoded_table *)whole)->rows.numbers[index];
    }
    return rows;
}

// Deals the labelled rows into two sides. A stratified split must know the classes first, so this
// also settles the problem.
TK__PRIVATE void tk__split_table_rows(tk_context *tk, tk_table *table, tk_table_sets_desc *options,
                                      tk_rows *train, tk_rows *eval) {
    const char *call = tk->call;
    TK__OPTIONS(tk__column_fit, fit, NULL);
    fit.tk = tk;
    tk_rows all = TK__ZERO;
    tk_encoder *labels = tk__start_encoder(&fit, table, all, &options->encoder);
    tk_dataset *whole = tk__encode_table(tk, labels, table, all, false);
    options->encoder.problem = tk_encoder_info_of(labels).problem;
    double fraction = tk__double_or(options->eval_fraction, 0.2);
    tk_split split = options->encoder.problem == TK_PROBLEM_CLASSIFICATION
                         ? tk_stratified_split(whole, fraction, options->seed)
                         : tk_random_split(whole, fraction, options->seed);
    tk__enter(tk, call);
    *train = tk__rows_of_side(tk, split.train);
    *eval = tk__rows_of_side(tk, split.eval);
    tk_release(split.train);
    tk_release(split.eval);
    tk_release(whole);
    tk_release(labels);
    tk__free(tk, fit.rows.numbers);
}

TK__PRIVATE tk_encoder *tk__fit_with_lists(tk_context *tk, const tk_table *table, tk_rows rows,
                                           const tk_table_sets_desc *options) {
    tk__listed_columns listed;
    tk__list_columns(options, &listed);
    bool *is_typed = tk_failed(tk) ? NULL : TK__NEW(tk, bool, tk_column_count(table));
    if (!is_typed)
        return NULL;
    for (int i = 0; i < listed.count; i++) {
        int column = tk__needed_column(tk, table, listed.rules[i].name);
        if (column >= 0)
            is_typed[column] = true;
    }
    tk_encoder *encoder = tk__fit_encoder(tk, table, rows, &options->encoder, is_typed);
    tk__free(tk, is_typed);
    return encoder;
}

TK_API tk_table_sets tk_read_table_sets(tk_context *tk, const tk_table_sets_desc *desc) {
    TK__OPTIONS(tk_table_sets_desc, options, desc);
    tk_table_sets sets = TK__ZERO;
    tk_table *table = tk_read_training_table(tk, &options);
    if (!table || !tk__enter(tk, __func__))
        return sets;
    bool is_split = !options.eval_source.path && !options.eval_source.data;
    tk_rows train = TK__ZERO;
    tk_rows eval = TK__ZERO;
    if (is_split)
        tk__split_table_rows(tk, table, &options, &train, &eval);
    sets.encoder = tk__fit_with_lists(tk, table, train, &options);
    if (sets.encoder) {
        tk_encode_table_desc encoding = TK__ZERO;
        encoding.format = options.format;
        sets.train = tk__encode_table(tk, sets.encoder, table, train, false);
        sets.eval = is_split ? tk__encode_table(tk, sets.encoder, table, eval, false)
                             : tk_encode_file(sets.encoder, options.eval_source, &encoding);
    }
    tk__free(tk, train.numbers);
    tk__free(tk, eval.numbers);
    tk_release(table);
    sets.train = tk__finish_dataset(tk, sets.train);
    sets.encoder = (tk_encoder *)tk__finish_object(tk, sets.encoder);
    return sets;
}
