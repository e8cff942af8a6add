// Reading JSON (RFC 8259) into a flat tree.
#pragma once

#include "base/decimal.h"
#include "base/file.h"
#include "base/utf8.h"

#define TK__JSON_DEPTH 64

typedef enum tk__json_kind {
    TK__JSON_NULL,
    TK__JSON_BOOLEAN,
    TK__JSON_NUMBER,
    TK__JSON_STRING,
    TK__JSON_ARRAY,
    TK__JSON_OBJECT
} tk__json_kind;

// Values lie in the order of the text, so a container's first item comes right after it.
typedef struct tk__json {
    tk__json_kind kind;
    const char *key; // within an object
    const char *text;
    double number; // 0 or 1 for a boolean
    int64_t count; // of items
    int64_t span;  // this value and all inside it
    size_t at;     // where it starts in the input
    size_t end;
} tk__json;

typedef struct tk__json_document {
    tk__json *values; // the first is the root
    int64_t count;
    char *strings; // decoded; never longer than the text
} tk__json_document;

#define TK__FOR_ITEMS(item, container)                                                             \
    for (const tk__json *item = (container) + 1; item < (container) + (container)->span;           \
         item += item->span)

// The member of an object that has this key and kind, or NULL.
TK__PRIVATE const tk__json *tk__json_member(const tk__json *object, const char *key,
                                            tk__json_kind kind) {
    TK__FOR_ITEMS (item, object) {
        if (item->key && strcmp(item->key, key) == 0)
            return item->kind == kind ? item : NULL;
    }
    return NULL;
}

typedef struct tk__json_parser {
    tk_context *tk;
    const tk__input *input;
    size_t begin;
    size_t at;
    size_t end;
    tk__json_document *document;
    char *next_string;
    int64_t record_line; // where the input starts, if it is one record of a table
} tk__json_parser;

// A place in a text, as an editor counts it.
typedef struct tk__json_place {
    size_t at;
    int line;
    int column;
} tk__json_place;

TK__PRIVATE void tk__json_move_to(const tk__input *input, tk__json_place *place, size_t at) {
    for (; place->at < at; place->at++) {
        int byte = input->data[place->at];
        int next = place->at + 1 < input->size ? input->data[place->at + 1] : 0;
        bool ends_line = byte == '\n' || (byte == '\r' && next != '\n');
        place->line += ends_line;
        place->column = ends_line ? 1 : place->column + (byte >> 6 != 2);
    }
}

// What people write in other languages, and JSON does not allow.
TK__PRIVATE const char *tk__json_hint(const tk__json_parser *parser) {
    int byte = parser->at < parser->end ? parser->input->data[parser->at] : 0;
    if (byte == '/' || byte == '#')
        return "; JSON has no comments";
    if (byte == 'I' || byte == 'N')
        return "; JSON has no Infinity, NaN or None";
    if (byte == '`')
        return "; remove the code fence";
    if (byte == '\'' || byte == 0xe2)
        return "; JSON needs straight double quotes";
    return byte == '}' || byte == ']' ? "; look for a stray comma or bracket" : "";
}

// JSON within a binary file has no lines to count.
TK__PRIVATE bool tk__json_expected(const tk__json_parser *parser, const char *what) {
    if (parser->begin > 0)
        return tk__bad_input(parser->tk, parser->input, "has bad JSON at byte %zu: expected %s",
                             parser->at, what);
    tk__json_place place = {0, 1, 1};
    tk__json_move_to(parser->input, &place, parser->at);
    if (parser->record_line > 0)
        return tk__bad_input(parser->tk, parser->input, "has bad JSON at line %lld: expected %s%s",
                             (long long)parser->record_line + place.line - 1, what,
                             tk__json_hint(parser));
    return tk__bad_input(parser->tk, parser->input,
                         "has bad JSON at line %d, column %d: expected %s%s", place.line,
                         place.column, what, tk__json_hint(parser));
}

// The next byte, or -1 at the end.
TK__PRIVATE int tk__json_peek(const tk__json_parser *parser) {
    return parser->at < parser->end ? parser->input->data[parser->at] : -1;
}

TK__PRIVATE bool tk__json_take(tk__json_parser *parser, const char *word) {
    size_t length = strlen(word);
    bool matches = parser->end - parser->at >= length &&
                   memcmp(parser->input->data + parser->at, word, length) == 0;
    parser->at += matches ? length : 0;
    return matches;
}

// Skips any of the bytes in `set`, and returns how many.
TK__PRIVATE size_t tk__json_skip(tk__json_parser *parser, const char *set) {
    size_t start = parser->at;
    while (tk__json_peek(parser) > 0 && strchr(set, tk__json_peek(parser)))
        parser->at++;
    return parser->at - start;
}

TK__PRIVATE bool tk__json_take_token(tk__json_parser *parser, const char *token) {
    tk__json_skip(parser, " \t\r\n");
    return tk__json_take(parser, token);
}

// The four hex digits after "\u", or -1.
TK__PRIVATE long tk__json_code_unit(tk__json_parser *parser) {
    size_t start = parser->at;
    if (tk__json_skip(parser, "0123456789abcdefABCDEF") < 4)
        return -1;
    parser->at = start + 4;
    return strtol(tk__format("%.4s", (const char *)parser->input->data + start).text, NULL, 16);
}

// After a backslash. Strings end with a zero byte here, so \u0000 is refused.
TK__PRIVATE bool tk__json_escape(tk__json_parser *parser) {
    static const char letters[] = "\"\\/bfnrt";
    const char *letter = tk__json_peek(parser) > 0 ? strchr(letters, tk__json_peek(parser)) : NULL;
    if (letter) {
        parser->at++;
        *parser->next_string++ = "\"\\/\b\f\n\r\t"[letter - letters];
        return true;
    }
    long code = tk__json_take(parser, "u") ? tk__json_code_unit(parser) : -1;
    if (code >> 10 == 0xd800 >> 10 && tk__json_take(parser, "\\u"))
        code = tk__join_surrogates(code, tk__json_code_unit(parser));
    if (code <= 0 || code >> 11 == 0xd800 >> 11)
        return tk__json_expected(parser, "a valid escape (a backslash is written twice)");
    parser->next_string = tk__put_utf8(parser->next_string, code);
    return true;
}

// After the opening quote.
TK__PRIVATE bool tk__json_string(tk__json_parser *parser, const char **text) {
    *text = parser->next_string;
    for (int byte = tk__json_peek(parser); byte >= ' '; byte = tk__json_peek(parser)) {
        parser->at++;
        if (byte != '\\')
            *parser->next_string++ = (char)(byte == '"' ? 0 : byte);
        else if (!tk__json_escape(parser))
            return false;
        if (byte == '"')
            return true;
    }
    return tk__json_expected(parser, "a closing quote");
}

TK__PRIVATE bool tk__json_number(tk__json_parser *parser, double *number) {
    const char *digits = "0123456789";
    size_t start = parser->at;
    tk__json_take(parser, "-");
    bool is_sound = tk__json_take(parser, "0") || tk__json_skip(parser, digits) > 0;
    if (is_sound && tk__json_take(parser, "."))
        is_sound = tk__json_skip(parser, digits) > 0;
    if (is_sound && tk__json_skip(parser, "eE") > 0)
        tk__json_skip(parser, "+-0123456789");
    const char *text = (const char *)parser->input->data;
    is_sound = is_sound && tk__parse_decimal(text + start, text + parser->at, '.', number);
    return is_sound || tk__json_expected(parser, "a value");
}

TK__PRIVATE bool tk__json_value(tk__json_parser *parser, const char *key, int depth);

// After the opening bracket.
TK__PRIVATE bool tk__json_items(tk__json_parser *parser, tk__json *container, int depth) {
    bool has_keys = container->kind == TK__JSON_OBJECT;
    const char *closing = has_keys ? "}" : "]";
    if (depth >= TK__JSON_DEPTH)
        return tk__json_expected(parser, "at most 64 levels of nesting");
    if (tk__json_take_token(parser, closing))
        return true;
    do {
        const char *key = NULL;
        if (has_keys && !(tk__json_take_token(parser, "\"") && tk__json_string(parser, &key) &&
                          tk__json_take_token(parser, ":")))
            return tk__json_expected(parser, "a key and a colon");
        if (!tk__json_value(parser, key, depth + 1))
            return false;
        container->count++;
    } while (tk__json_take_token(parser, ","));
    return tk__json_take_token(parser, closing) ||
           tk__json_expected(parser, "a comma or a closing bracket");
}

TK__PRIVATE bool tk__json_value(tk__json_parser *parser, const char *key, int depth) {
    tk__json_document *document = parser->document;
    tk__json *values =
        (tk__json *)tk__grow(parser->tk, document->values, document->count, sizeof *values);
    if (!values)
        return false;
    document->values = values;
    int64_t index = document->count++;
    tk__json_skip(parser, " \t\r\n");
    tk__json value = {TK__JSON_NULL, key, NULL, 0, 0, 0, parser->at, 0};
    bool is_sound = true;
    if (tk__json_take(parser, "{") || tk__json_take(parser, "[")) {
        value.kind = parser->input->data[parser->at - 1] == '{' ? TK__JSON_OBJECT : TK__JSON_ARRAY;
        is_sound = tk__json_items(parser, &value, depth);
    } else if (tk__json_take(parser, "\"")) {
        value.kind = TK__JSON_STRING;
        is_sound = tk__json_string(parser, &value.text);
    } else if (tk__json_take(parser, "true")) {
        value.kind = TK__JSON_BOOLEAN;
        value.number = 1;
    } else if (tk__json_take(parser, "false")) {
        value.kind = TK__JSON_BOOLEAN;
    } else if (!tk__json_take(parser, "null") &&
               !(parser->record_line > 0 && tk__json_take(parser, "NaN"))) { // as Python writes
        value.kind = TK__JSON_NUMBER;
        is_sound = tk__json_number(parser, &value.number);
    }
    value.end = parser->at;
    value.span = document->count - index;
    document->values[index] = value;
    return is_sound;
}

TK__PRIVATE void tk__json_free(tk_context *tk, tk__json_document *document) {
    tk__discard(tk, document->values);
    tk__discard(tk, document->strings);
}

// Reads bytes `begin` up to `end` into a zeroed document. Free it also after a failure.
TK__PRIVATE bool tk__json_parse(tk_context *tk, const tk__input *input, size_t begin, size_t end,
                                tk__json_document *document) {
    document->strings = (char *)tk__allocate(tk, 1, end - begin);
    tk__json_parser parser = {tk, input, begin, begin, end, document, document->strings, 0};
    if (!document->strings || !tk__json_value(&parser, NULL, 0))
        return false;
    tk__json_skip(&parser, " \t\r\n");
    return parser.at == end || tk__json_expected(&parser, "the end");
}

// Adds the text of a value, as its input has it.
TK__PRIVATE void tk__add_json_value(tk_context *tk, tk__bytes *json, const tk__input *input,
                                    const tk__json *value) {
    tk__bytes_add(tk, json, input->data + value->at, value->end - value->at);
}
