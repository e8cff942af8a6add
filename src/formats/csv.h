// Cutting CSV (RFC 4180, with any separator) into rows of cells.
#pragma once

#include "formats/cell.h"
#include "formats/text_stream.h"

#define TK__MAX_COLUMNS 100000

typedef enum tk__csv_result {
    TK__CSV_ROW,
    TK__CSV_OPEN_QUOTE,
    TK__CSV_STRAY_QUOTE,
    TK__CSV_TOO_WIDE // or memory ran out
} tk__csv_result;

typedef struct tk__csv {
    tk_context *tk;
    char separator; // a space stands for runs of spaces and tabs; zero for none
    char quote;     // zero for none
    tk_line_end line_end;
    bool may_end_cell[256];
    bool keeps_blanks; // around cells, which are otherwise trimmed

    // The last row that was cut. Its cells point into the text.
    tk__cell *cells;
    int count;
    int capacity;
    int64_t lines; // that it takes
    bool has_quotes;
    tk__bytes doubled; // the numbers, as ints, of the cells that hold doubled quotes
    const char *end;   // after its line end, or where the cutting stopped
} tk__csv;

TK__PRIVATE void tk__set_csv_separator(tk__csv *csv, char separator) {
    csv->separator = separator;
    for (int byte = 0; byte < 256; byte++)
        csv->may_end_cell[byte] = byte == 0 || byte == '\n' || byte == '\r' || byte == separator ||
                                  (byte == '\t' && separator == ' ');
}

static inline const char *tk__skip_csv_blanks(const tk__csv *csv, const char *at) {
    while (*at == ' ' || (*at == '\t' && csv->separator != '\t'))
        at++;
    return at;
}

static inline bool tk__ends_csv_cell(const tk__csv *csv, const char *at) {
    return csv->may_end_cell[(unsigned char)*at] &&
           ((*at != '\n' && *at != '\r') || tk__line_end_length(at, csv->line_end) > 0);
}

// From an opening quote. Leaves `end` at what follows the cell.
TK__PRIVATE tk__csv_result tk__cut_quoted_cell(tk__csv *csv, const char *open, tk__cell *cell) {
    const char *close = strchr(open + 1, csv->quote);
    const char *first = close;
    while (close && close[1] == csv->quote)
        close = strchr(close + 2, csv->quote);
    if (!close) {
        csv->end = open + strlen(open);
        return TK__CSV_OPEN_QUOTE;
    }
    csv->end = csv->separator == ' ' ? close + 1 : tk__skip_csv_blanks(csv, close + 1);
    if (!tk__ends_csv_cell(csv, csv->end))
        return TK__CSV_STRAY_QUOTE;
    cell->text = open + 1;
    cell->length = (size_t)(close - cell->text);
    csv->has_quotes = true;
    if (close != first)
        tk__bytes_add(csv->tk, &csv->doubled, &csv->count, sizeof csv->count);
    csv->lines += tk__count_line_ends(open, close);
    return TK__CSV_ROW;
}

TK__PRIVATE bool tk__add_room_for_cells(tk__csv *csv) {
    int capacity = (int)tk__min(2 * csv->capacity + 16, TK__MAX_COLUMNS);
    tk__cell *cells = capacity > csv->capacity ? TK__NEW(csv->tk, tk__cell, capacity) : NULL;
    if (!cells)
        return false;
    tk__copy_or_zero(cells, csv->cells, (size_t)csv->capacity * sizeof *cells);
    tk__discard(csv->tk, csv->cells);
    csv->cells = cells;
    csv->capacity = capacity;
    return true;
}

// Cuts the row at `at`, in a text that ends with a zero. The text stays as it is, so a row can be
// cut again with another separator, or once more of it has been read.
TK__PRIVATE tk__csv_result tk__cut_csv_row(tk__csv *csv, const char *at) {
    csv->count = 0;
    csv->lines = 1;
    csv->has_quotes = false;
    csv->doubled.size = 0;
    for (;; at++) {
        csv->end = at;
        if (csv->count == csv->capacity && !tk__add_room_for_cells(csv))
            return TK__CSV_TOO_WIDE;
        const char *start = at;
        at = tk__skip_csv_blanks(csv, at);
        tk__cell cell = {at, 0};
        bool is_quoted = *at == csv->quote && *at;
        tk__csv_result result = is_quoted ? tk__cut_quoted_cell(csv, at, &cell) : TK__CSV_ROW;
        // TSV is often written without quoting, and a sentence may start with a quote.
        if (result == TK__CSV_STRAY_QUOTE && csv->separator == '\t')
            is_quoted = false;
        else if (result != TK__CSV_ROW)
            return result;
        if (is_quoted) {
            at = csv->end;
        } else {
            while (!tk__ends_csv_cell(csv, at))
                at++;
            cell.text = csv->keeps_blanks ? start : cell.text;
            cell.length = (size_t)(at - cell.text);
        }
        csv->cells[csv->count++] = csv->keeps_blanks ? cell : tk__trim_cell(cell);
        if (csv->separator == ' ' && (*at == ' ' || *at == '\t')) {
            at = tk__skip_csv_blanks(csv, at);
            at -= !tk__ends_csv_cell(csv, at);
        }
        if (*at == '\n' || *at == '\r' || !*at)
            break;
    }
    csv->end = at + tk__line_end_length(at, csv->line_end);
    return TK__CSV_ROW;
}

// Nothing but blanks and separators. A lone "" is how a row of one missing value is written.
TK__PRIVATE bool tk__is_blank_csv_row(const tk__csv *csv) {
    for (int i = 0; i < csv->count; i++) {
        if (tk__trim_cell(csv->cells[i]).length > 0)
            return false;
    }
    return csv->count > 1 || !csv->has_quotes;
}

// Turns "" into " within the quoted cells, in place.
TK__PRIVATE void tk__undouble_csv_quotes(tk__csv *csv) {
    for (size_t i = 0; i < csv->doubled.size / sizeof(int); i++) {
        tk__cell *cell = &csv->cells[((const int *)(void *)csv->doubled.data)[i]];
        char *text = (char *)(uintptr_t)cell->text;
        size_t length = 0;
        for (size_t at = 0; at < cell->length; at += text[at] == csv->quote ? 2 : 1)
            text[length++] = text[at];
        cell->length = length;
    }
}

// Reads the next row, which may be blank. Returns false at the end, and on failure.
TK__PRIVATE bool tk__next_csv_row(tk__csv *csv, tk__text_stream *stream) {
    tk__csv_result result = tk__cut_csv_row(csv, tk__stream_text(stream));
    while (!*csv->end && !stream->is_at_end) {
        if (!tk__extend_text(stream))
            return false;
        result = tk__cut_csv_row(csv, tk__stream_text(stream));
    }
    if (result == TK__CSV_TOO_WIDE)
        return tk__bad_input(csv->tk, &stream->input, "has more than %d columns at line %lld",
                             TK__MAX_COLUMNS, (long long)stream->line);
    if (result != TK__CSV_ROW)
        return tk__bad_input(csv->tk, &stream->input,
                             "has at line %lld, column %d %s; double any quote within a cell%s",
                             (long long)(stream->line + csv->lines - 1), csv->count + 1,
                             result == TK__CSV_OPEN_QUOTE ? "a quote that is never closed"
                                                          : "a quote that ends within a cell",
                             // Cells are kept as written for a task, which has no such option.
                             csv->keeps_blanks ? ", and put that cell in quotes"
                                               : ", or set quote to none");
    const char *row = tk__stream_text(stream);
    tk__undouble_csv_quotes(csv);
    stream->at += (size_t)(csv->end - row);
    stream->line += csv->lines;
    return csv->end > row && !tk_failed(csv->tk);
}

// Adds `text` as one cell, in quotes if it needs them.
TK__PRIVATE void tk__add_csv_cell(tk_context *tk, tk__bytes *row, const char *text) {
    tk__cell cell = tk__cell_of(text);
    bool is_quoted = strpbrk(text, ",;\t\"\r\n") || tk__trim_cell(cell).length < cell.length;
    tk__bytes_add_text(tk, row, is_quoted ? "\"" : "");
    for (const char *quote; (quote = strchr(text, '"')) != NULL; text = quote + 1) {
        tk__bytes_add(tk, row, text, (size_t)(quote - text));
        tk__bytes_add_text(tk, row, "\"\"");
    }
    tk__bytes_add_text(tk, row, text);
    tk__bytes_add_text(tk, row, is_quoted ? "\"" : "");
}
