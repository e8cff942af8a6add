// Tables from CSV, TSV, JSON lines and JSON arrays, plain or gzip.
#pragma once

#include "api/config.h"
#include "api/texts.h"

/// Named columns of numbers, categories or text, in memory.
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

typedef enum tk_table_syntax {
    TK_SYNTAX_AUTO,
    TK_SYNTAX_CSV, ///< with any separator
    TK_SYNTAX_JSON ///< objects, one after another or in an array
} tk_table_syntax;

typedef enum tk_table_header {
    TK_HEADER_AUTO,
    TK_HEADER_YES,
    TK_HEADER_NO ///< the columns are then column_1, column_2 and so on
} tk_table_header;

/// How a file stores its characters.
typedef enum tk_encoding {
    TK_ENCODING_AUTO,
    TK_ENCODING_UTF8,
    TK_ENCODING_UTF16_LE,
    TK_ENCODING_UTF16_BE,
    TK_ENCODING_WINDOWS_1252
} tk_encoding;

typedef enum tk_line_end {
    TK_LINE_END_ANY,
    TK_LINE_END_LF,
    TK_LINE_END_CRLF,
    TK_LINE_END_CR
} tk_line_end;

typedef enum tk_decimal_mark {
    TK_DECIMAL_AUTO,
    TK_DECIMAL_POINT, ///< 1,234.5
    TK_DECIMAL_COMMA  ///< 1.234,5
} tk_decimal_mark;

/// How a file is written. Whatever is left at zero is found from its contents.
typedef struct tk_table_format {
    const char *separator; ///< one character, "tab", "space" for runs of blanks, or "none"
    const char *quote;     ///< one character or "none"; default: the double quote
    const char *missing;   ///< replaces the spellings of a missing value, as "NA|-999"
    tk_table_syntax syntax;
    tk_table_header header;
    tk_encoding encoding;
    tk_line_end line_end;
    tk_decimal_mark decimal;
    int64_t first_line; ///< of the table with its header, counted from 1
    int64_t last_line;  ///< rows that start below it are left out
} tk_table_format;

/// The fields of a tk_table_format, for flags and for a TK_GROUP_FIELD.
TK_API const tk_field *tk_table_format_fields(void);

typedef struct tk_table_desc {
    tk_source source;
    tk_table_format format;
    const tk_column_rule *rules; ///< types for some of the columns
    int rule_count;
    tk_column_type other_columns; ///< the type of those without a rule
} tk_table_desc;

/// Reads a whole table. docs/tables.md says what is guessed, and how.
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

/// The first of `names` ("text|sentence") that the table has, or -1. Never an error.
TK_API int tk_find_column(const tk_table *table, const char *names);

/// The column at `place`, from 0, among those that do more than tell the rows apart, or -1. It
/// passes over "id", "idx" and the row numbers that pandas writes first. Never an error.
TK_API int tk_content_column(const tk_table *table, int place);

/// A cell's value, or the number of its category: from 0, as they first appear in this table. NaN
/// if it is missing.
TK_API double tk_cell_number(const tk_table *table, int64_t row, int column);

/// A categorical or text cell, in UTF-8, as long as the table lives. NULL if it is missing.
TK_API const char *tk_cell_text(const tk_table *table, int64_t row, int column);

/// The line of the file on which a row starts, counted from 1.
TK_API int64_t tk_row_line(const tk_table *table, int64_t row);

typedef struct tk_cell_list_desc {
    const char *key; ///< takes this member of the cell's JSON object, such as "text" or "en"
    const char
        *separators; ///< cut a cell that is no list at each of these; default: it is one item
} tk_cell_list_desc;

/// The items of a cell that holds a JSON list, or Python's as pandas writes it in CSV. Numbers come
/// as their text. A single value is a list of one, and a missing cell an empty one.
TK_API tk_texts tk_cell_list(const tk_table *table, int64_t row, int column,
                             const tk_cell_list_desc *desc);

/// The distinct cells of a column, or with `lists` their distinct items, without blanks around
/// them and sorted (numbers by value). A NULL table has none. This is not the order in which
/// tk_cell_number counts categories.
TK_API tk_texts tk_column_classes(const tk_table *table, int column,
                                  const tk_cell_list_desc *lists);

/// tk_fail, followed by the table's file and the row's line. If the context has failed already, it
/// only adds those to the message, once; `format` may then be NULL.
TK_API void tk_fail_at_row(const tk_table *table, int64_t row, const char *format, ...)
    TK__PRINTF(3, 4);

/// Prints how the file was read, and each column's type and statistics.
TK_API void tk_print_table(const tk_table *table);
