// Fitting an encoder. It looks at the training rows alone.
#pragma once

#include "data/features/encoder.h"
#include "data/twin_categories.h"

#define TK__FEW_CLASSES 10  // a label with more whole values is a quantity
#define TK__ROWS_FOR_IDS 20 // fewer rows may all differ by chance

typedef struct tk__column_fit {
    tk_context *tk;
    const tk_table *table;
    tk_rows rows;
    tk_encoder_desc options;
    int column;
    bool is_numeric;
    bool may_be_id;
} tk__column_fit;

TK__PRIVATE tk__feature_cell tk__fitted_cell(const tk__column_fit *fit, int64_t i) {
    return tk__feature_cell_at(fit->table, fit->rows.numbers[i], fit->column);
}

// The deviation is that of the column with its gaps filled by the mean. Returns whether it varies.
TK__PRIVATE bool tk__fit_number(const tk__column_fit *fit, tk__feature *feature) {
    double count = 0;
    double squares = 0;
    for (int64_t i = 0; i < fit->rows.count; i++) {
        tk__feature_cell cell = tk__fitted_cell(fit, i);
        if (cell.is_missing)
            continue;
        double step = cell.number - feature->mean; // Welford's update, exact for a constant
        feature->mean += step / ++count;
        squares += step * (cell.number - feature->mean);
    }
    double deviation = sqrt(squares / (double)fit->rows.count);
    if (!tk__is_finite(deviation))
        tk__raise(fit->tk, TK_ERR_FORMAT, "\"%s\" has numbers in \"%s\" too large to standardise",
                  fit->table->name, feature->name);
    feature->kind = TK__FEATURE_NUMBER;
    feature->width = 1;
    feature->deviation = tk__double_or(deviation, 1);
    return deviation > 0;
}

typedef struct tk__level_count {
    const char *text;
    int64_t count;
} tk__level_count;

TK__PRIVATE int tk__compare_level_texts(const void *a, const void *b) {
    return strcmp(((const tk__level_count *)a)->text, ((const tk__level_count *)b)->text);
}

// The most frequent first.
TK__PRIVATE int tk__compare_level_counts(const void *a, const void *b) {
    int64_t lead = ((const tk__level_count *)a)->count - ((const tk__level_count *)b)->count;
    return lead != 0 ? (lead < 0) - (lead > 0) : tk__compare_level_texts(a, b);
}

TK__PRIVATE void tk__fit_categories(const tk__column_fit *fit, tk__feature *feature) {
    tk_context *tk = fit->tk;
    int all = tk_column_at(fit->table, fit->column).categories;
    tk__level_count *levels = TK__NEW(tk, tk__level_count, all);
    if (!levels)
        return;
    for (int64_t i = 0; i < fit->rows.count; i++) {
        const char *text = tk__fitted_cell(fit, i).text;
        if (!text)
            continue;
        int category = (int)tk_cell_number(fit->table, fit->rows.numbers[i], fit->column);
        levels[category].text = text;
        levels[category].count++;
    }
    int seen = 0;
    for (int i = 0; i < all; i++) {
        if (levels[i].text)
            levels[seen++] = levels[i];
    }
    feature->kind = TK__FEATURE_CATEGORIES;
    feature->width = (int)tk__min(seen, tk__int_or(fit->options.max_categories, 100));
    qsort(levels, (size_t)seen, sizeof *levels, tk__compare_level_counts);
    qsort(levels, (size_t)feature->width, sizeof *levels, tk__compare_level_texts);
    feature->levels = TK__NEW(tk, char *, feature->width);
    for (int i = 0; feature->levels && i < feature->width; i++)
        feature->levels[i] = tk__copy_text(tk, levels[i].text);
    tk__free(tk, levels);
}

TK__PRIVATE void tk__fit_words(const tk__column_fit *fit, tk__feature *feature) {
    int64_t words = 0;
    for (int64_t i = 0; i < fit->rows.count && words < 1 << 20; i++) {
        const char *text = tk__text_or(tk__fitted_cell(fit, i).text, "");
        for (uint64_t hash; tk__hash_next_word(&text, &hash);)
            words++;
    }
    int buckets = 64;
    while (buckets < 4096 && buckets < words / 16)
        buckets *= 2;
    feature->kind = TK__FEATURE_WORDS;
    feature->width = tk__int_or(fit->options.word_buckets, buckets);
}

TK__PRIVATE int tk__compare_feature_cells(const void *first, const void *second) {
    const tk__feature_cell *a = (const tk__feature_cell *)first;
    const tk__feature_cell *b = (const tk__feature_cell *)second;
    return a->text ? strcmp(a->text, b->text) : (a->number > b->number) - (a->number < b->number);
}

// "id", "user_id", "User ID" or "userId", but not "paid".
TK__PRIVATE bool tk__is_named_as_id(const char *name) {
    size_t length = strlen(name);
    if (length < 2 || strcmp(tk__lowercase(name + length - 2).text, "id") != 0)
        return false;
    return length == 2 || strchr("_- .", name[length - 3]) ||
           (name[length - 2] == 'I' && name[length - 3] >= 'a');
}

// An id differs in every row. It is a text without spaces, the row's own number, or a whole number
// in a column named as an id.
TK__PRIVATE bool tk__is_id_column(const tk__column_fit *fit, const char *name) {
    tk_column column = tk_column_at(fit->table, fit->column);
    int64_t count = fit->rows.count;
    if (!fit->may_be_id || count < TK__ROWS_FOR_IDS ||
        (column.type == TK_COLUMN_CATEGORICAL && column.categories < count))
        return false;
    bool is_named = tk__is_named_as_id(name);
    double first = tk__fitted_cell(fit, 0).number - (double)fit->rows.numbers[0];
    for (int64_t i = 0; i < count; i++) {
        tk__feature_cell cell = tk__fitted_cell(fit, i);
        bool counts_rows =
            (first == 0 || first == 1) && cell.number == first + (double)fit->rows.numbers[i];
        if (cell.is_missing ||
            !(cell.text ? !strchr(cell.text, ' ')
                        : counts_rows || (is_named && cell.number == floor(cell.number))))
            return false;
    }
    tk__feature_cell *cells = TK__NEW(fit->tk, tk__feature_cell, count);
    if (!cells)
        return false;
    for (int64_t i = 0; i < count; i++)
        cells[i] = tk__fitted_cell(fit, i);
    qsort(cells, (size_t)count, sizeof *cells, tk__compare_feature_cells);
    int64_t different = 1;
    while (different < count &&
           tk__compare_feature_cells(&cells[different - 1], &cells[different]) != 0)
        different++;
    tk__free(fit->tk, cells);
    return different == count;
}

// Whether the column gives nothing to learn from, and then the reason.
TK__PRIVATE bool tk__is_useless_column(const tk__column_fit *fit, tk__feature *feature) {
    feature->kind = TK__FEATURE_IGNORED;
    if (tk_column_at(fit->table, fit->column).type == TK_COLUMN_IGNORED)
        return true;
    int64_t missing = 0;
    bool varies = false;
    tk__feature_cell first = tk__fitted_cell(fit, 0);
    for (int64_t i = 0; i < fit->rows.count; i++) {
        tk__feature_cell cell = tk__fitted_cell(fit, i);
        missing += cell.is_missing;
        varies = varies || missing > 0 || tk__compare_feature_cells(&first, &cell) != 0;
    }
    feature->kind = missing == fit->rows.count ? TK__FEATURE_EMPTY
                    : varies                   ? TK__FEATURE_ID
                                               : TK__FEATURE_CONSTANT;
    if (feature->kind != TK__FEATURE_ID || tk__is_id_column(fit, feature->name))
        return true;
    feature->has_indicator = missing > 0;
    return false;
}

TK__PRIVATE void tk__fit_feature(const tk__column_fit *fit, tk__feature *feature) {
    if (tk__is_useless_column(fit, feature))
        return;
    if (fit->is_numeric)
        tk__fit_number(fit, feature);
    else if (tk_column_at(fit->table, fit->column).type == TK_COLUMN_CATEGORICAL)
        tk__fit_categories(fit, feature);
    else
        tk__fit_words(fit, feature);
}

// Two values, or a few whole ones that come again and again.
TK__PRIVATE bool tk__looks_like_classes(const tk__column_fit *fit) {
    double seen[TK__FEW_CLASSES];
    int count = 0;
    bool is_whole = true;
    for (int64_t i = 0; i < fit->rows.count; i++) {
        double number = tk__fitted_cell(fit, i).number;
        int place = 0;
        while (place < count && seen[place] != number)
            place++;
        if (place == TK__FEW_CLASSES)
            return false;
        seen[place] = number;
        count += place == count;
        is_whole = is_whole && number == floor(number);
    }
    return count <= 2 || (is_whole && 2 * (int64_t)count <= fit->rows.count);
}

TK__PRIVATE void tk__fit_classes(const tk__column_fit *fit, tk__feature *label) {
    tk_context *tk = fit->tk;
    label->kind = fit->is_numeric ? TK__FEATURE_NUMBERED_CLASSES : TK__FEATURE_CATEGORIES;
    label->levels = TK__NEW(tk, char *, TK__MAX_LABEL_CLASSES);
    label->values = TK__NEW(tk, double, TK__MAX_LABEL_CLASSES);
    for (int64_t i = 0; i < fit->rows.count && !tk_failed(tk); i++) {
        tk__feature_cell cell = tk__fitted_cell(fit, i);
        int place = -1 - tk__find_level(label, cell);
        if (place < 0 || !tk__check(tk, label->width < TK__MAX_LABEL_CLASSES, TK_ERR_FORMAT,
                                    "\"%s\" has more than %d classes in \"%s\"", fit->table->name,
                                    TK__MAX_LABEL_CLASSES, label->name))
            continue;
        size_t after = (size_t)(label->width++ - place);
        memmove(label->levels + place + 1, label->levels + place, after * sizeof *label->levels);
        memmove(label->values + place + 1, label->values + place, after * sizeof *label->values);
        label->levels[place] =
            tk__copy_text(tk, tk__text_or(cell.text, tk__number(cell.number).text));
        label->values[place] = cell.number;
    }
}

TK__PRIVATE void tk__fit_label(const tk__column_fit *fit, tk__feature *label) {
    tk_problem problem = fit->options.problem;
    if (!tk__check(fit->tk, fit->is_numeric || problem != TK_PROBLEM_REGRESSION, TK_ERR_ARGUMENT,
                   "regression needs numbers, but \"%s\" is not numeric", label->name))
        return;
    bool varies;
    if (!fit->is_numeric || problem == TK_PROBLEM_CLASSIFICATION ||
        (problem == TK_PROBLEM_AUTO && tk__looks_like_classes(fit))) {
        tk__fit_classes(fit, label);
        varies = label->width > 1;
    } else {
        varies = tk__fit_number(fit, label);
    }
    if (!varies)
        tk__raise(fit->tk, TK_ERR_FORMAT,
                  "\"%s\" has the same \"%s\" in every training row: there is nothing to learn",
                  fit->table->name, label->name);
}

// Turns the fit to a column, and gives the encoder a feature for it. Returns NULL on failure.
TK__PRIVATE tk__feature *tk__begin_feature(tk__column_fit *fit, tk_encoder *encoder, int column) {
    tk_column about = tk_column_at(fit->table, column);
    tk__feature *feature = &encoder->features[encoder->count++];
    fit->column = column;
    fit->is_numeric = about.type == TK_COLUMN_NUMERIC;
    feature->name = tk__copy_text(fit->tk, about.name);
    return feature->name ? feature : NULL;
}

// Makes an encoder of the label alone. Free the fit's rows afterwards, also after a failure.
TK__PRIVATE tk_encoder *tk__start_encoder(tk__column_fit *fit, const tk_table *table, tk_rows rows,
                                          const tk_encoder_desc *desc) {
    tk_context *tk = fit->tk;
    tk_encoder_desc *options = &fit->options;
    tk__copy_or_zero(options, desc, sizeof *options);
    fit->table = table;
    if (!tk__check_given(tk, options->label != NULL, "the label's column") ||
        !tk__check_range(tk, "the problem", options->problem, TK_PROBLEM_AUTO,
                         TK_PROBLEM_REGRESSION) ||
        !tk__check_range(tk, "max_categories", options->max_categories, 0, 1 << 20) ||
        !tk__check_range(tk, "word_buckets", options->word_buckets, 0, 1 << 20))
        return NULL;
    int column = tk__needed_column(tk, table, options->label);
    if (column < 0 || !tk__check(tk, tk_column_at(table, column).type != TK_COLUMN_IGNORED,
                                 TK_ERR_ARGUMENT, "the label \"%s\" is ignored", options->label))
        return NULL;
    fit->rows = tk__labelled_rows(tk, table, rows, column);
    tk_encoder *encoder = tk_failed(tk) ? NULL : tk__new_encoder(tk, tk_column_count(table));
    tk__feature *label = encoder ? tk__begin_feature(fit, encoder, column) : NULL;
    if (label)
        tk__fit_label(fit, label);
    return (tk_encoder *)tk__finish_object(tk, encoder);
}

// `is_typed` is NULL, or marks the columns that the user has given a type.
TK__PRIVATE tk_encoder *tk__fit_encoder(tk_context *tk, const tk_table *table, tk_rows rows,
                                        const tk_encoder_desc *desc, const bool *is_typed) {
    TK__OPTIONS(tk__column_fit, fit, NULL);
    fit.tk = tk;
    tk_encoder *encoder = tk__start_encoder(&fit, table, rows, desc);
    int label = fit.column;
    for (int column = 0; !tk_failed(tk) && column < tk_column_count(table); column++) {
        tk__feature *feature = column != label ? tk__begin_feature(&fit, encoder, column) : NULL;
        fit.may_be_id = !fit.options.keep_ids && !(is_typed && is_typed[column]);
        if (feature)
            tk__fit_feature(&fit, feature);
        if (!tk_failed(tk) && tk_column_at(table, column).categories > 1)
            tk__warn_of_twin_categories(table, column);
    }
    tk__free(tk, fit.rows.numbers);
    return encoder ? tk__finish_encoder(tk, encoder) : NULL;
}

TK_API tk_encoder *tk_fit_encoder(const tk_table *table, tk_rows rows,
                                  const tk_encoder_desc *desc) {
    tk_context *tk = tk__enter_object(table, __func__);
    return tk ? tk__fit_encoder(tk, table, rows, desc, NULL) : NULL;
}
