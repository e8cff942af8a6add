// Describing a table.
#pragma once

#include "base/print.h"
#include "data/table.h"
#include "data/twin_categories.h"

#define TK__SHOWN_CATEGORIES 5

TK__PRIVATE tk__text tk__show_statistic(double value) {
    return tk__with_point(tk__format("%.6g", value));
}

// Welford's running mean and sum of squares. The deviation is that of a sample, as in pandas.
TK__PRIVATE tk__text tk__describe_numbers(const tk_table *table, int column) {
    double low = DBL_MAX;
    double high = -DBL_MAX;
    double mean = 0;
    double squares = 0;
    double count = 0;
    for (int64_t row = 0; row < table->rows; row++) {
        double value = tk_cell_number(table, row, column);
        if (!tk__is_finite(value))
            continue;
        double step = value - mean;
        count++;
        mean += step / count;
        squares += step * (value - mean);
        low = fmin(low, value);
        high = fmax(high, value);
    }
    return tk__format("min %s, mean %s, max %s, std %s", tk__show_statistic(low).text,
                      tk__show_statistic(mean).text, tk__show_statistic(high).text,
                      tk__show_statistic(sqrt(squares / fmax(count - 1, 1))).text);
}

typedef struct tk__category_count {
    const char *word;
    int64_t count;
} tk__category_count;

// The most frequent first.
TK__PRIVATE tk__text tk__describe_categories(const tk_table *table, int column) {
    int categories = table->columns[column].about.categories;
    tk__category_count *counts = TK__NEW(table->object.tk, tk__category_count, categories);
    tk__text line = tk__format("%d categor%s:", categories, categories == 1 ? "y" : "ies");
    for (int64_t row = 0; counts && row < table->rows; row++) {
        const char *word = tk_cell_text(table, row, column);
        if (word) {
            counts[tk__word_tag(word).number].word = word;
            counts[tk__word_tag(word).number].count++;
        }
    }
    for (int shown = 0; counts && shown < tk__min(categories, TK__SHOWN_CATEGORIES); shown++) {
        tk__category_count *most = counts;
        for (int i = 1; i < categories; i++)
            most = counts[i].count > most->count ? &counts[i] : most;
        tk__append(&line, "%s %s (%lld)", shown > 0 ? "," : "",
                   tk__show_cell(tk__cell_of(most->word)).text, (long long)most->count);
        most->count = 0;
    }
    tk__append(&line, "%s", categories > TK__SHOWN_CATEGORIES ? ", ..." : "");
    tk__discard(table->object.tk, counts);
    return line;
}

TK__PRIVATE tk__text tk__describe_texts(const tk_table *table, int column) {
    const char *first = NULL;
    int64_t longest = 0;
    for (int64_t row = 0; row < table->rows; row++) {
        const char *text = tk_cell_text(table, row, column);
        first = tk__text_or(first, text);
        longest = tk__max(longest, (int64_t)strlen(tk__text_or(text, "")));
    }
    return tk__format("up to %lld bytes, such as \"%s\"", (long long)longest,
                      tk__show_cell(tk__cell_of(tk__text_or(first, ""))).text);
}

TK_API void tk_print_table(const tk_table *table) {
    static const char *const types[] = {"", "numeric", "categorical", "text", "ignored"};
    tk_context *tk = tk__enter_object(table, __func__);
    if (!tk)
        return;
    int width = 6;
    for (int i = 0; i < table->column_count; i++)
        width = (int)tk__max(width, tk__min((int64_t)strlen(table->columns[i].about.name), 43));
    tk__print_line(tk, tk__format("Read as %s", table->how.text));
    tk__print_line(
        tk, tk__format("%lld rows, %d columns", (long long)table->rows, table->column_count));
    tk__print_line(tk, tk__format("%-*s  %-11s  %7s  values", width, "column", "type", "missing"));
    for (int i = 0; i < table->column_count; i++) {
        tk_column column = table->columns[i].about;
        tk__text values = column.missing == table->rows      ? tk__format("none")
                          : column.type == TK_COLUMN_NUMERIC ? tk__describe_numbers(table, i)
                          : column.type == TK_COLUMN_TEXT    ? tk__describe_texts(table, i)
                                                             : tk__describe_categories(table, i);
        tk__print_line(tk, tk__format("%-*s  %-11s  %7lld  %s", width,
                                      tk__show_cell(tk__cell_of(column.name)).text,
                                      types[column.type], (long long)column.missing, values.text));
    }
    for (int i = 0; i < table->column_count; i++) {
        if (table->columns[i].about.categories > 1)
            tk__warn_of_twin_categories(table, i);
    }
}
