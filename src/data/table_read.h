// Reading a table: the checks of its options, and the passes over its file.
#pragma once

#include "data/table_csv.h"
#include "data/table_json.h"

TK__PRIVATE bool tk__check_table_desc(tk_context *tk, const tk_table_desc *desc) {
    const tk_table_format *format = &desc->format;
    int separator = tk__csv_character(tk__text_or(format->separator, ","));
    int quote = tk__csv_character(tk__text_or(format->quote, "\""));
    if (!tk__check_given(tk, desc->rules || desc->rule_count == 0, "the list of rules"))
        return false;
    for (int i = 0; i < desc->rule_count; i++) {
        if (!tk__check_given(tk, desc->rules[i].name != NULL, "a rule's name") ||
            !tk__check_range(tk, "a rule's type", desc->rules[i].type, 0, TK_COLUMN_IGNORED))
            return false;
    }
    return tk__check(tk, separator >= 0, TK_ERR_ARGUMENT,
                     "the separator must be one ASCII character, tab, space or none") &&
           tk__check(tk, quote == 0 || (quote > ' ' && quote != separator), TK_ERR_ARGUMENT,
                     "the quote must be one ASCII character other than the separator, or none") &&
           tk__check_range(tk, "rule_count", desc->rule_count, 0, DBL_MAX) &&
           tk__check_range(tk, "other_columns", desc->other_columns, 0, TK_COLUMN_IGNORED) &&
           tk__check_range(tk, "syntax", format->syntax, 0, TK_SYNTAX_JSON) &&
           tk__check_range(tk, "header", format->header, 0, TK_HEADER_NO) &&
           tk__check_range(tk, "encoding", format->encoding, 0, TK_ENCODING_WINDOWS_1252) &&
           tk__check_range(tk, "line_end", format->line_end, 0, TK_LINE_END_CR) &&
           tk__check_range(tk, "decimal", format->decimal, 0, TK_DECIMAL_COMMA) &&
           tk__check_range(tk, "first_line", (double)format->first_line, 0, DBL_MAX) &&
           tk__check_range(tk, "last_line", (double)format->last_line, 0, DBL_MAX);
}

TK__PRIVATE void tk__read_table_rows(tk__table_reader *reader) {
    static const char *const encodings[] = {"UTF-8", "UTF-8", "UTF-16LE", "UTF-16BE",
                                            "Windows-1252"};
    const tk_table_format *format = &reader->desc->format;
    tk__text_stream *stream = &reader->stream;
    tk_table *table = reader->table;
    while (stream->line < format->first_line && tk__skip_table_line(stream))
        continue;
    if (tk_failed(reader->tk))
        return;
    bool is_json = format->syntax == TK_SYNTAX_AUTO
                       ? !format->separator && tk__is_json_table(tk__stream_text(stream))
                       : format->syntax == TK_SYNTAX_JSON;
    if (!(is_json ? tk__read_json_table(reader) : tk__read_csv_table(reader)))
        return;
    if (table->rows == 0 || table->column_count == 0)
        tk__raise(reader->tk, TK_ERR_FORMAT, "\"%s\" %s", table->name,
                  table->column_count > 0 ? "has a header but no rows" : "is empty");
    else if (reader->restart_row == 0)
        tk__settle_columns(reader);
    tk__append(&table->how, ", %s%s", encodings[stream->encoding], stream->gzip ? ", gzip" : "");
}

// Leaves in the reader its table, and what it has learnt for the next pass.
TK__PRIVATE void tk__make_table_pass(tk__table_reader *reader, const char *name, tk_source source) {
    tk_context *tk = reader->tk;
    tk_table *table = TK__NEW_OBJECT(tk, tk_table, tk__destroy_table);
    reader->table = table;
    if (!table)
        return;
    table->name = tk__store_word(tk, &table->words, tk__cell_of(name), 0, TK__CELL_WORD);
    if (table->name &&
        tk__open_text(tk, name, source, reader->desc->format.encoding, &reader->stream))
        tk__read_table_rows(reader);
    tk__close_text(&reader->stream);
    tk__discard(tk, reader->csv.cells);
    tk__bytes_free(tk, &reader->csv.doubled);
    tk__discard(tk, reader->names.slots);
    for (int i = 0; i < reader->names.count; i++)
        tk__discard(tk, reader->tallies[i].categories.slots);
}

TK__PRIVATE tk_table *tk__read_table(tk_context *tk, const tk_table_desc *desc, bool as_written) {
    if (!tk__check_table_desc(tk, desc))
        return NULL;
    // A pipe cannot be read twice, so it is held in memory.
    tk_source source = desc->source;
    tk__input piped = TK__ZERO;
    if (source.path && !tk__is_plain_or_absent(tk, source.path) && !tk_failed(tk) &&
        tk__input_open(tk, source, &piped)) {
        tk_source held = {NULL, piped.data, piped.size};
        source = held;
    }
    tk__table_reader last = TK__ZERO;
    while (!tk_failed(tk) && (!last.table || last.restart_row > 0)) {
        tk__table_reader reader = TK__ZERO;
        reader.tk = tk;
        reader.csv.tk = tk;
        reader.desc = desc;
        reader.as_written = as_written;
        reader.earlier = last.tallies;
        reader.earlier_count = last.names.count;
        tk_release(last.table);
        tk__make_table_pass(&reader, tk__text_or(desc->source.path, "(memory)"), source);
        tk__discard(tk, last.tallies);
        last = reader;
    }
    tk__discard(tk, last.tallies);
    tk__bytes_free(tk, &piped.owned);
    return (tk_table *)tk__finish_object(tk, last.table);
}

TK_API tk_table *tk_read_table(tk_context *tk, const tk_table_desc *desc) {
    TK__OPTIONS(tk_table_desc, options, desc);
    return tk__enter(tk, __func__) ? tk__read_table(tk, &options, false) : NULL;
}
