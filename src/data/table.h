// A table in memory. Each column is a list of pages, so that growing never copies or doubles it.
#pragma once

#include "api/table.h"
#include "base/object.h"
#include "base/utf8.h"
#include "data/word_set.h"

#define TK__PAGE_ROWS 1024
#define TK__MISSING_BITS UINT64_MAX // as a number, a NaN

typedef union tk__table_value {
    uint64_t bits;
    double number;
    const char *word;
} tk__table_value;

typedef struct tk__table_column {
    tk_column about;
    tk__table_value **pages; // none if it is ignored
    int64_t page_count;
} tk__table_column;

// Rows that lie `step` lines apart. Most files are one such run.
typedef struct tk__line_run {
    int64_t row;
    int64_t line;
    int64_t step;
} tk__line_run;

struct tk_table {
    tk__object object;
    const char *name; // of the file, for messages
    tk__text how;     // it was read
    tk__table_column *columns;
    int column_count;
    int64_t rows;
    int64_t room; // in rows
    tk__line_run *runs;
    int64_t run_count;
    tk__word_store words;
};

TK__PRIVATE void tk__free_column_pages(tk_context *tk, tk__table_column *column) {
    for (int64_t page = 0; page < column->page_count; page++)
        tk__discard(tk, column->pages[page]);
    tk__discard(tk, column->pages);
}

TK__PRIVATE void tk__destroy_table(void *object) {
    tk_table *table = (tk_table *)object;
    tk_context *tk = table->object.tk;
    for (int i = 0; i < table->column_count; i++)
        tk__free_column_pages(tk, &table->columns[i]);
    tk__discard(tk, table->columns);
    tk__discard(tk, table->runs);
    tk__free_word_store(tk, &table->words);
}

static inline tk__table_value *tk__table_slot(const tk__table_column *column, int64_t row) {
    return &column->pages[(uint64_t)row / TK__PAGE_ROWS][(uint64_t)row % TK__PAGE_ROWS];
}

// Gives a column that has room for `had` rows room for `room`, all missing. The first page starts
// small, for the sake of wide tables of few rows.
TK__PRIVATE bool tk__extend_column(tk_context *tk, tk__table_column *column, int64_t had,
                                   int64_t room) {
    int64_t rows = tk__min(room, TK__PAGE_ROWS);
    for (int64_t page = had / TK__PAGE_ROWS; page * TK__PAGE_ROWS < room; page++) {
        tk__table_value **pages =
            (tk__table_value **)tk__grow(tk, column->pages, page, sizeof *pages);
        if (!pages)
            return false;
        column->pages = pages;
        tk__table_value *values = (tk__table_value *)tk__allocate(tk, rows, sizeof *values);
        if (!values)
            return false;
        memset(values, 0xff, (size_t)rows * sizeof *values);
        if (page < column->page_count) {
            memcpy(values, pages[page], (size_t)had * sizeof *values);
            tk__discard(tk, pages[page]);
        }
        pages[page] = values;
        column->page_count = page + 1;
    }
    return true;
}

TK__PRIVATE bool tk__note_row_line(tk_table *table, int64_t line) {
    tk__line_run *run = table->runs ? &table->runs[table->run_count - 1] : NULL;
    if (run && table->rows == run->row + 1)
        run->step = line - run->line;
    if (run && line == run->line + (table->rows - run->row) * run->step)
        return true;
    run = (tk__line_run *)tk__grow(table->object.tk, table->runs, table->run_count, sizeof *run);
    if (!run)
        return false;
    tk__line_run next = {table->rows, line, 0};
    table->runs = run;
    table->runs[table->run_count++] = next;
    return true;
}

// Appends a row of missing values.
TK__PRIVATE bool tk__add_table_row(tk_table *table, int64_t line) {
    if (table->rows == table->room) {
        table->room += tk__min(tk__max(table->room, 8), TK__PAGE_ROWS);
        for (int i = 0; i < table->column_count; i++) {
            if (table->columns[i].about.type != TK_COLUMN_IGNORED &&
                !tk__extend_column(table->object.tk, &table->columns[i], table->rows, table->room))
                return false;
        }
    }
    bool is_noted = tk__note_row_line(table, line);
    table->rows++;
    return is_noted;
}

TK_API int64_t tk_row_count(const tk_table *table) {
    return table ? table->rows : 0;
}

TK_API int tk_column_count(const tk_table *table) {
    return table ? table->column_count : 0;
}

// Touches the context only on failure, so that several threads may read one table.
TK__PRIVATE bool tk__check_table_index(const tk_table *table, const char *call, const char *what,
                                       int64_t index, int64_t count) {
    if (index >= 0 && index < count)
        return true;
    tk_context *tk = tk__enter_object(table, call);
    return tk && tk__fail(tk, TK_ERR_ARGUMENT, "there is no %s %lld among %lld", what,
                          (long long)index, (long long)count);
}

TK_API tk_column tk_column_at(const tk_table *table, int column) {
    tk_column none = {"", TK_COLUMN_IGNORED, 0, 0};
    return tk__check_table_index(table, __func__, "column", column, tk_column_count(table))
               ? table->columns[column].about
               : none;
}

// The column of exactly this name, or else the first that has it in another case, or -1.
TK__PRIVATE int tk__find_table_column(const tk_table *table, const char *name) {
    int found = -1;
    for (int i = 0; i < table->column_count; i++) {
        if (strcmp(table->columns[i].about.name, name) == 0)
            return i;
        if (found < 0 && tk__equal_in_any_case(table->columns[i].about.name, name))
            found = i;
    }
    return found;
}

TK_API int tk_column_index(const tk_table *table, const char *name) {
    tk_context *tk = tk__enter_object(table, __func__);
    if (!tk || !tk__check_given(tk, name != NULL, "the name"))
        return -1;
    int found = tk__find_table_column(table, name);
    tk__text names = TK__ZERO;
    for (int i = 0; found < 0 && i < table->column_count; i++)
        tk__append_item(&names, table->columns[i].about.name);
    if (found < 0)
        tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" has no column \"%.100s\"; it has %s", table->name,
                  name, names.text);
    return found;
}

// NULL if it is missing.
TK__PRIVATE const tk__table_value *tk__table_value_at(const tk_table *table, const char *call,
                                                      int64_t row, int column) {
    if (!tk__check_table_index(table, call, "row", row, tk_row_count(table)) ||
        !tk__check_table_index(table, call, "column", column, table->column_count) ||
        table->columns[column].about.type == TK_COLUMN_IGNORED)
        return NULL;
    const tk__table_value *value = tk__table_slot(&table->columns[column], row);
    return value->bits == TK__MISSING_BITS ? NULL : value;
}

TK_API double tk_cell_number(const tk_table *table, int64_t row, int column) {
    const tk__table_value *value = tk__table_value_at(table, __func__, row, column);
    if (!value || table->columns[column].about.type == TK_COLUMN_TEXT)
        return (double)NAN;
    if (table->columns[column].about.type == TK_COLUMN_NUMERIC)
        return value->number;
    return tk__word_tag(value->word).number;
}

TK_API const char *tk_cell_text(const tk_table *table, int64_t row, int column) {
    const tk__table_value *value = tk__table_value_at(table, __func__, row, column);
    return value && table->columns[column].about.type != TK_COLUMN_NUMERIC ? value->word : NULL;
}

TK_API int64_t tk_row_line(const tk_table *table, int64_t row) {
    if (!tk__check_table_index(table, __func__, "row", row, tk_row_count(table)))
        return 0;
    const tk__line_run *run = table->runs;
    for (int64_t count = table->run_count; count > 1; count -= count / 2) {
        if (run[count / 2].row <= row)
            run += count / 2;
    }
    return run->line + (row - run->row) * run->step;
}
