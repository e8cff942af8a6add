// Tables from CSV, TSV, JSON lines and JSON arrays, plain or gzip.
#pragma once

#include "api/context.h"

typedef struct tk_table tk_table;

typedef enum tk_column_type {
    TK_COLUMN_AUTO,
    TK_COLUMN_NUMERIC,
    TK_COLUMN_CATEGORICAL,
    TK_COLUMN_TEXT,
    TK_COLUMN_IGNORED ///< neither checked nor kept: all its cells read as missing
} tk_column_type;

typedef struct tk_column_rule {
    const char *name; ///< in any case; a file may lack it
    tk_column_type type;
} tk_column_rule;

/// How a file is written. Whatever is left at zero is found from its contents.
typedef struct tk_table_format {
    const char *separator;
} tk_table_format;

typedef struct tk_table_desc {
    tk_source source;
    tk_table_format format;
    const tk_column_rule *rules; ///< types for some of the columns
    int rule_count;
    tk_column_type other_columns; ///< the type of those without a rule
} tk_table_desc;

/// Reads a whole table.
TK_API tk_table *tk_read_table(tk_context *tk, const tk_table_desc *desc);

/// The number of rows, without the header.
TK_API int64_t tk_row_count(const tk_table *table);

/// The number of columns.
TK_API int tk_column_count(const tk_table *table);

typedef struct tk_column {
    const char *name;
    tk_column_type type;
    int64_t missing; ///< cells
    int categories;  ///< of a categorical column, numbered as they first appear
} tk_column;

/// What column number `column` is.
TK_API tk_column tk_column_at(const tk_table *table, int column);

/// The number of the column with this name, in any case. An unknown one is an error that lists
/// the names, and gives -1.
TK_API int tk_column_index(const tk_table *table, const char *name);

/// A cell's value, or the number of its category. NaN if it is missing.
TK_API double tk_cell_number(const tk_table *table, int64_t row, int column);

/// A categorical or text cell, in UTF-8, as long as the table lives. NULL if it is missing.
TK_API const char *tk_cell_text(const tk_table *table, int64_t row, int column);

/// Prints how the file was read, and each column's type and statistics.
TK_API void tk_print_table(const tk_table *table);
