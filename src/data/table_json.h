// One pass over JSON objects: one after another, or in an array. Only one is parsed at a time.
#pragma once

#include "data/table_types.h"
#include "formats/json.h"

// Objects with ever new keys would make a huge table from a small file.
#define TK__FREE_JSON_CELLS (1 << 24)
#define TK__JSON_CELLS_PER_BYTE 16

// Also after a comment or a code fence, so that the error is JSON's.
TK__PRIVATE bool tk__is_json_table(const char *text) {
    text += strspn(text, " \t\r\n");
    if (*text && strchr("/#`", *text))
        text += strcspn(text, "\r\n");
    text += strspn(text, " \t\r\n");
    int next = *text ? text[1 + strspn(text + 1, " \t\r\n")] : 0;
    return next && (*text == '{' || *text == '[') &&
           strchr(*text == '{' ? "\"'}" : "{[]\"-0123456789", next);
}

// Passes white space, and returns the next byte: zero at the end, and on failure.
TK__PRIVATE char tk__next_json_byte(tk__text_stream *stream) {
    for (;;) {
        const char *text = tk__stream_text(stream);
        size_t length = strspn(text, " \t\r\n");
        bool is_found = text[length] || stream->is_at_end;
        length -= !is_found && length > 0; // it may be half of a line end
        stream->line += tk__count_line_ends(text, text + length);
        stream->at += length;
        if (is_found)
            return text[length];
        if (!tk__extend_text(stream))
            return 0;
    }
}

// The length of the object at `text`, by its brackets alone, or of all the text if it is open.
TK__PRIVATE size_t tk__json_record_length(const char *text) {
    const char *at = text;
    bool is_in_string = false;
    for (int depth = 0; *at && (depth > 0 || at == text) && depth <= TK__JSON_DEPTH; at++) {
        if (is_in_string && *at == '\\' && at[1])
            at++;
        else if (*at == '"')
            is_in_string = !is_in_string;
        else if (!is_in_string)
            depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        else if (*at == '\n')
            return (size_t)(at + 1 - text); // bad JSON, as the parser will say
    }
    return (size_t)(at - text);
}

TK__PRIVATE bool tk__put_json_value(tk__table_reader *reader, const char *record,
                                    const tk__json *item) {
    tk_table *table = reader->table;
    tk__cell name = tk__trim_cell(tk__cell_of(item->key));
    name = name.length > 0 ? name : tk__cell_of("column_0");
    tk__word_slot *slot = tk__find_word(reader->tk, &reader->names, name);
    if (!slot || (!slot->word && !tk__add_table_column(reader, slot, name)))
        return false;
    int index = (int)tk__word_tag(slot->word).number;
    tk__column_tally *tally = &reader->tallies[index];
    tk_column_type type = table->columns[index].about.type;
    tk__cell cell = {record + item->at, item->end - item->at};
    if (type == TK_COLUMN_IGNORED)
        return true;
    if (tk__table_slot(&table->columns[index], table->rows - 1)->bits != TK__MISSING_BITS)
        return tk__bad_cell(reader, table->rows - 1, index, cell, "the key comes twice");
    if (item->kind == TK__JSON_NULL)
        return true;
    const char *spellings = reader->desc->format.missing;
    bool is_number = item->kind == TK__JSON_NUMBER && (tally->has_rule || !tk__cell_is_code(cell));
    if (type == TK_COLUMN_NUMERIC && !(spellings && tk__is_missing_cell(cell, spellings)) &&
        (is_number || (item->kind == TK__JSON_BOOLEAN && tally->has_rule))) {
        tk__put_number(reader, index, item->number);
        return true;
    }
    tally->has_nesting |= item->kind == TK__JSON_ARRAY || item->kind == TK__JSON_OBJECT;
    cell = item->text ? tk__cell_of(item->text) : cell;
    return tk__put_cell(reader, index, reader->as_written ? cell : tk__trim_cell(cell));
}

// At an opening brace. `strings` is room for the parser's decoded texts.
TK__PRIVATE bool tk__read_json_row(tk__table_reader *reader, tk__json_document *document,
                                   tk__bytes *strings) {
    tk__text_stream *stream = &reader->stream;
    tk_table *table = reader->table;
    size_t length = tk__json_record_length(tk__stream_text(stream));
    while (stream->at + length == stream->text.size && !stream->is_at_end) {
        if (!tk__extend_text(stream))
            return false;
        length = tk__json_record_length(tk__stream_text(stream));
    }
    if (!tk__bytes_reserve(reader->tk, strings, length))
        return false;
    const char *record = tk__stream_text(stream);
    tk__input input = {table->name, (const uint8_t *)record, length, TK__ZERO};
    tk__json_parser parser = {reader->tk,  &input, 0, 0, length, document, (char *)strings->data,
                              stream->line};
    document->count = 0;
    if (!tk__json_value(&parser, NULL, 0) || !tk__add_table_row(table, stream->line))
        return false;
    int64_t most_cells = TK__FREE_JSON_CELLS + TK__JSON_CELLS_PER_BYTE * stream->decoded;
    TK__FOR_ITEMS (item, document->values) {
        if (table->rows * table->column_count > most_cells)
            return tk__bad_input(reader->tk, table,
                                 "has too many different keys for a table: %d by line %lld",
                                 table->column_count, (long long)stream->line);
        if (!tk__put_json_value(reader, record, item))
            return false;
    }
    stream->line += tk__count_line_ends(record, record + parser.at);
    stream->at += parser.at;
    return true;
}

TK__PRIVATE bool tk__expected_in_json_table(tk__table_reader *reader, const char *what) {
    const char *text = tk__stream_text(&reader->stream);
    tk__cell found = {text, strcspn(text, "\r\n")};
    return tk__bad_input(reader->tk, reader->table, "has at line %lld \"%s\": expected %s",
                         (long long)reader->stream.line, tk__show_cell(found).text,
                         *text ? what : "more JSON, so it is cut off");
}

// The place after the start of `text` that fits the pattern, or NULL. A space stands for any white
// space, and "*" for a value that holds neither a comma nor the pattern's next character.
TK__PRIVATE const char *tk__after_pattern(const char *text, const char *pattern) {
    for (; *pattern; pattern++) {
        const char ends[] = {',', pattern[1], 0};
        size_t length = *pattern == ' '   ? strspn(text, " \t\r\n")
                        : *pattern == '*' ? strcspn(text, ends)
                                          : (size_t)(*text == *pattern);
        if (length == 0 && *pattern != ' ')
            return NULL;
        text += length;
    }
    return text;
}

// Passes what stands before the rows in {"version": "1.1", "data": [{...}]}, which is how Hugging
// Face's script for question answering takes them. The version is optional.
TK__PRIVATE bool tk__pass_data_wrapper(tk__text_stream *stream) {
    const char *text = tk__stream_text(stream);
    const char *list = tk__after_pattern(text, " { \"data\" : ");
    if (!list)
        list = tk__after_pattern(text, " { \"version\" : *, \"data\" : ");
    if (!list || !tk__after_pattern(list, "[ {"))
        return false;
    stream->line += tk__count_line_ends(text, list);
    stream->at += (size_t)(list - text);
    return true;
}

// The same after the rows, where the version may stand too.
TK__PRIVATE bool tk__pass_wrapper_end(tk__table_reader *reader) {
    tk__text_stream *stream = &reader->stream;
    if (!stream->is_at_end && !tk__extend_text(stream))
        return false;
    const char *text = tk__stream_text(stream);
    const char *end = tk__after_pattern(text, " }");
    if (!end)
        end = tk__after_pattern(text, " , \"version\" : *}");
    if (!end)
        return tk__expected_in_json_table(reader, "a closing brace after the rows of \"data\"");
    stream->line += tk__count_line_ends(text, end);
    stream->at += (size_t)(end - text);
    return true;
}

TK__PRIVATE bool tk__read_json_rows(tk__table_reader *reader, tk__json_document *document,
                                    tk__bytes *strings) {
    tk__text_stream *stream = &reader->stream;
    int64_t last_line = reader->desc->format.last_line;
    bool is_wrapped = reader->as_written && tk__pass_data_wrapper(stream);
    bool is_array = tk__next_json_byte(stream) == '[';
    char closing = is_array ? ']' : 0;
    stream->at += is_array;
    tk__append(&reader->table->how, "JSON %s", is_array ? "array" : "lines");
    for (char next = tk__next_json_byte(stream); next != closing;
         next = tk__next_json_byte(stream)) {
        if (is_array && reader->table->rows > 0) {
            if (next != ',')
                return tk__expected_in_json_table(reader, "a comma or a closing bracket");
            stream->at++;
            next = tk__next_json_byte(stream);
        }
        if (tk__is_time_to_restart(reader) || (last_line > 0 && stream->line > last_line))
            return true;
        if (next != '{')
            return tk__expected_in_json_table(reader, "a JSON object for each row; look for a "
                                                      "comment or a stray comma");
        if (!tk__read_json_row(reader, document, strings))
            return false;
    }
    stream->at += is_array;
    if (is_wrapped && !tk__pass_wrapper_end(reader))
        return false;
    return !tk__next_json_byte(stream) || tk__expected_in_json_table(reader, "the end");
}

TK__PRIVATE bool tk__read_json_table(tk__table_reader *reader) {
    tk__json_document document = TK__ZERO;
    tk__bytes strings = TK__ZERO;
    const tk_table *table = reader->table;
    bool is_sound = tk__read_json_rows(reader, &document, &strings) && !tk_failed(reader->tk);
    tk__json_free(reader->tk, &document);
    tk__bytes_free(reader->tk, &strings);
    // pandas writes an object of columns by default, and services wrap their rows in an object.
    bool is_wrapper = table->rows == 1 && reader->desc->format.syntax == TK_SYNTAX_AUTO;
    for (int i = 0; is_sound && is_wrapper && i < table->column_count; i++)
        is_wrapper = reader->tallies[i].has_nesting && !reader->tallies[i].has_rule;
    if (is_sound && is_wrapper && table->column_count > 0)
        return tk__bad_input(reader->tk, table, "is one object of lists or objects: %s",
                             "write an object for each row, or set syntax to json if it is a row");
    return is_sound;
}
