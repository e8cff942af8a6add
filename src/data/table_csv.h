// One pass over a CSV file.
#pragma once

#include "data/table_types.h"
#include "formats/csv_layout.h"

TK__PRIVATE bool tk__skip_table_line(tk__text_stream *stream) {
    size_t length = strcspn(tk__stream_text(stream), "\r\n");
    while (stream->at + length + 1 >= stream->text.size && !stream->is_at_end) {
        if (!tk__extend_text(stream))
            return false;
        length = strcspn(tk__stream_text(stream), "\r\n");
    }
    length += (size_t)tk__line_end_length(tk__stream_text(stream) + length, TK_LINE_END_ANY);
    stream->at += length;
    stream->line++;
    return length > 0;
}

// The character that an option names: zero for none, or -1 if it names nothing.
TK__PRIVATE int tk__csv_character(const char *option) {
    if (tk__cell_is_among(tk__cell_of(option), "tab|\\t"))
        return '\t';
    if (strcmp(option, "space") == 0)
        return ' ';
    if (strcmp(option, "none") == 0)
        return 0;
    return (signed char)option[0] > 0 && !option[1] && !strchr("\r\n", option[0]) ? option[0] : -1;
}

// Passes Excel's "sep=;" line, and returns the separator that it or the options give, or -1.
TK__PRIVATE int tk__stated_separator(tk__table_reader *reader) {
    const char *text = tk__stream_text(&reader->stream);
    const char *option = reader->desc->format.separator;
    int stated = -1;
    text += *text == '"';
    if ((tk__starts_with(text, "sep=") || tk__starts_with(text, "SEP=")) &&
        (signed char)text[4] > 0 && (text[5] == text[4] || strchr("\"\r\n", text[5]))) {
        stated = (unsigned char)text[4];
        tk__skip_table_line(&reader->stream);
    }
    return option ? tk__csv_character(option) : stated;
}

// Sets the separator, passes the title, and finds whether a header comes next.
TK__PRIVATE bool tk__find_csv_layout(tk__table_reader *reader, bool *has_header) {
    const tk_table_format *format = &reader->desc->format;
    tk__text_stream *stream = &reader->stream;
    tk__csv *csv = &reader->csv;
    tk__csv_sample sample;
    csv->quote = (char)tk__csv_character(tk__text_or(format->quote, "\""));
    csv->line_end = format->line_end;
    int separator = tk__stated_separator(reader);
    // Wide rows need a larger window, to show a few of them.
    while (!stream->is_at_end && !stream->problem && stream->text.size < 1 << 22 &&
           tk__count_line_ends(tk__stream_text(stream),
                               (const char *)stream->text.data + stream->text.size) < 10) {
        if (!tk__extend_text(stream))
            return false;
    }
    if (separator < 0 && reader->as_written)
        separator = (unsigned char)tk__separator_of_header(csv, stream, &sample);
    if (separator < 0)
        separator = (unsigned char)tk__guess_separator(csv, stream, &sample);
    tk__sample_csv(csv, stream, (char)separator, &sample);
    int first = format->first_line > 0 ? 0 : tk__count_title_rows(&sample);
    if (sample.count > 0) {
        stream->line += tk__count_line_ends(tk__stream_text(stream), sample.rows[first].start);
        stream->at += (size_t)(sample.rows[first].start - tk__stream_text(stream));
    }
    tk_table_header header = format->header;
    if (header == TK_HEADER_AUTO)
        header = tk__guess_header(csv, &sample, first);
    *has_header = header == TK_HEADER_YES;
    tk__text shown = tk__format("\"%c\"", separator);
    tk__append(&reader->table->how, "CSV, separator %s, %s line %lld",
               separator == '\t' ? "tab"
               : separator       ? shown.text
                                 : "none",
               *has_header ? "header at" : "no header, from", (long long)stream->line);
    return header != TK_HEADER_AUTO ||
           tk__bad_input(reader->tk, reader->table,
                         "has numbers at line %lld that may be names or values: set header to "
                         "yes or no",
                         (long long)stream->line);
}

// An empty name becomes column_3, and a second "x" becomes x_2 or the like.
TK__PRIVATE bool tk__name_csv_columns(tk__table_reader *reader, bool has_header) {
    for (int i = 0; i < reader->csv.count; i++) {
        tk__text made = tk__format("column_%d", i + 1);
        tk__cell name = reader->csv.cells[i];
        if (!has_header || name.length == 0)
            name = tk__cell_of(made.text);
        tk__word_slot *slot = tk__find_word(reader->tk, &reader->names, name);
        tk__text stem = tk__show_cell(name);
        for (int copy = 2; slot && slot->word; copy = copy < 9 ? copy + 1 : copy + i) {
            made = tk__format("%s_%d", stem.text, copy);
            name = tk__cell_of(made.text);
            slot = tk__find_word(reader->tk, &reader->names, name);
        }
        if (!slot || !tk__add_table_column(reader, slot, name))
            return false;
    }
    return true;
}

// `width` is that of the first row. It may differ from the header's by a separator at the end.
TK__PRIVATE bool tk__put_csv_row(tk__table_reader *reader, int64_t line, bool last_is_unnamed,
                                 int *width) {
    const tk__csv *csv = &reader->csv;
    int columns = reader->table->column_count;
    bool has_spare = csv->count == columns + 1 && csv->cells[columns].length == 0 &&
                     !(reader->as_written && columns == 1);
    if (reader->table->rows == 0)
        *width = has_spare || (last_is_unnamed && csv->count == columns - 1) ? csv->count : columns;
    if (csv->count != *width || (csv->count > columns && !has_spare)) {
        int expected = csv->count == *width ? columns : *width;
        const char *hint = columns == 1 ? "; set first_line to pass a title, or separator to none "
                                          "for one column"
                                        : "";
        if (reader->as_written)
            hint = "; the header must come first, and a text with a separator in it needs quotes";
        return tk__bad_input(reader->tk, reader->table,
                             "has %d cells at line %lld, not %d: column %d is %s, in the row that "
                             "starts \"%s\" (read as %s)%s",
                             csv->count, (long long)line, expected,
                             (int)tk__min(csv->count, expected) + 1,
                             csv->count < expected ? "absent" : "one too many",
                             tk__show_cell(csv->cells[0]).text, reader->table->how.text, hint);
    }
    bool is_sound = tk__add_table_row(reader->table, line);
    for (int i = 0; is_sound && i < csv->count && i < columns; i++)
        is_sound = tk__put_cell(reader, i, csv->cells[i]);
    return is_sound;
}

// Dashes alone, as under a header that is underlined or has no units.
TK__PRIVATE bool tk__is_dashed_row(const tk__csv *csv) {
    for (int i = 0; i < csv->count; i++) {
        if (tk__strip_cell(csv->cells[i], "-").length > 0)
            return false;
    }
    return csv->count > 1;
}

// A spreadsheet's sums would pass for one more sample.
TK__PRIVATE bool tk__check_no_totals(tk__table_reader *reader) {
    const tk_table *table = reader->table;
    int64_t last = table->rows - 1;
    if (last < 1 || reader->as_written || reader->desc->format.last_line > 0 ||
        reader->restart_row > 0)
        return true;
    for (int i = 0; i < table->column_count; i++) {
        const char *word = tk_cell_text(table, last, i);
        if (!word)
            continue;
        bool is_total = tk__cell_is_among(tk__cell_of(tk__lowercase(word).text),
                                          "total|totals|total:|grand total|sum|summe|gesamt");
        for (int64_t row = 0; is_total && row < last; row++)
            is_total = tk_cell_text(table, row, i) != word;
        return !is_total || tk__bad_cell(reader, last, i, tk__cell_of(word),
                                         "it looks like a row of totals; remove it, or set "
                                         "last_line to the last line that holds a sample");
    }
    return true;
}

TK__PRIVATE bool tk__read_csv_table(tk__table_reader *reader) {
    tk_table *table = reader->table;
    tk__csv *csv = &reader->csv;
    int64_t last_line = reader->desc->format.last_line;
    bool has_header = false;
    if (!tk__find_csv_layout(reader, &has_header))
        return false;
    int unnamed = 0; // columns at the end
    int width = 0;
    int64_t blank_rows = 0;
    for (int64_t line = reader->stream.line; last_line == 0 || line <= last_line;
         line = reader->stream.line) {
        if (tk__is_time_to_restart(reader) || !tk__next_csv_row(csv, &reader->stream))
            break;
        bool is_first = table->column_count == 0;
        if (tk__is_blank_csv_row(csv) || (table->rows == 0 && tk__is_dashed_row(csv))) {
            blank_rows++;
            continue;
        }
        while (is_first && unnamed < csv->count - 1 && !csv->cells[csv->count - 1 - unnamed].length)
            unnamed++;
        if (is_first && !tk__name_csv_columns(reader, has_header))
            return false;
        csv->keeps_blanks = reader->as_written; // from the row after the header
        if (!(is_first && has_header) && !tk__put_csv_row(reader, line, unnamed > 0, &width))
            return false;
    }
    // Separators at the end of every line make no column.
    for (; unnamed > 0 && reader->tallies[table->column_count - 1].present == 0; unnamed--)
        tk__free_column_pages(reader->tk, &table->columns[--table->column_count]);
    if (blank_rows > 0)
        tk__append(&table->how, ", blank rows left out: %lld", (long long)blank_rows);
    return !tk_failed(reader->tk) && tk__check_no_totals(reader);
}
