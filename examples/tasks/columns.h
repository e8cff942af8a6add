// What the programs that classify make of a table's columns, all of which are text.
#pragma once

#include "trainkit.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

// NaN unless the cell is a decimal number. Labels such as "inf" and "0x1" are names.
static inline double number_in(const char *cell) {
    char *end;
    double value = strtod(cell, &end);
    bool is_whole_cell = end > cell && !end[strspn(end, " \t")];
    return is_whole_cell && isfinite(value) && !strpbrk(cell, "xX") ? value : (double)NAN;
}

// A test set may lack the column, which is then -1, or have nothing or -1 all the way down.
static inline bool column_has_labels(const tk_table *table, int column) {
    for (int64_t row = 0; column != -1 && row < tk_row_count(table); row++) {
        const char *cell = tk_cell_text(table, row, column);
        if (cell && number_in(cell) != -1)
            return true;
    }
    return false;
}

typedef enum label_kind {
    ONE_CLASS,
    SEVERAL_CLASSES,
    REAL_NUMBER
} label_kind;

// Several classes if all the cells are lists; a real number if all are numbers, and some are
// written with a point or an exponent. Missing cells do not count.
static inline label_kind guess_label_kind(const tk_table *table, int column) {
    bool has_cells = false;
    bool are_lists = true;
    bool are_numbers = true;
    bool has_fraction = false;
    for (int64_t row = 0; row < tk_row_count(table) && (are_lists || are_numbers); row++) {
        const char *cell = tk_cell_text(table, row, column);
        if (!cell)
            continue;
        has_cells = true;
        are_lists = are_lists && cell[strspn(cell, " ")] == '[';
        are_numbers = are_numbers && !isnan(number_in(cell));
        has_fraction = has_fraction || strpbrk(cell, ".eE");
    }
    if (has_cells && are_lists)
        return SEVERAL_CLASSES;
    return are_numbers && has_fraction ? REAL_NUMBER : ONE_CLASS;
}

// tk_find_column alone would take a bar within the name for "or".
static inline bool is_column(const tk_table *table, const char *name) {
    for (int i = 0; i < tk_column_count(table); i++) {
        if (strcmp(tk_column_at(table, i).name, name) == 0)
            return true;
    }
    return !strchr(name, '|') && tk_find_column(table, name) >= 0;
}

// The cells of some columns, as "title,body", with `delimiter` between those that are not missing.
// The last name may have commas of its own.
static inline const char *join_cells(tk_context *tk, const tk_table *table, int64_t row,
                                     const char *columns, const char *delimiter) {
    const char *text = "";
    while (columns && !tk_failed(tk)) {
        size_t length = is_column(table, columns) ? strlen(columns) : strcspn(columns, ",");
        int column = tk_column_index(table, tk_format_text(tk, "%.*s", (int)length, columns));
        const char *cell = tk_cell_text(table, row, column);
        if (cell)
            text = tk_format_text(tk, "%s%s%s", text, *text ? delimiter : "", cell);
        columns = columns[length] ? columns + length + 1 : NULL;
    }
    return text;
}
