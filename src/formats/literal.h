// Lists and objects within a table's cell: in JSON, or as Python and NumPy print them.
#pragma once

#include "base/bytes.h"
#include "formats/cell.h"

#define TK__LITERAL_DEPTH 64
#define TK__LITERAL_BLANKS " \t\r\n"

TK__PRIVATE bool tk__starts_string(const char *at) {
    return *at == '"' || *at == '\'';
}

// NumPy puts no commas between items, so they are optional.
TK__PRIVATE const char *tk__next_literal(const char *at) {
    at += strspn(at, TK__LITERAL_BLANKS);
    at += *at == ',' || *at == ':';
    return at + strspn(at, TK__LITERAL_BLANKS);
}

TK__PRIVATE size_t tk__bare_word_length(const char *at) {
    return strcspn(at, TK__LITERAL_BLANKS ",:()[]{}\"'");
}

// What stands inside array(...) or np.int64(...), or else the value itself.
TK__PRIVATE const char *tk__unwrap_literal(const char *at) {
    bool is_call = tk__starts_with(at, "array(") || tk__starts_with(at, "np.");
    size_t length = is_call ? tk__bare_word_length(at) : 0;
    return is_call && at[length] == '(' ? at + length + 1 : at;
}

TK__PRIVATE bool tk__is_null_literal(const char *at) {
    tk__cell word = {at, tk__bare_word_length(at)};
    return tk__cell_is_among(word, "null|None|nan|NaN");
}

// Where the value at `at` ends, or NULL if it is none.
TK__PRIVATE const char *tk__end_of_literal(const char *at, int depth) {
    if (depth > TK__LITERAL_DEPTH)
        return NULL;
    if (tk__unwrap_literal(at) != at) {
        const char *end = tk__end_of_literal(tk__unwrap_literal(at), depth + 1);
        end = end ? strchr(end, ')') : NULL;
        return end ? end + 1 : NULL;
    }
    if (tk__starts_string(at)) {
        const char *end = at + 1;
        while (*end && *end != *at)
            end += *end == '\\' && end[1] ? 2 : 1;
        return *end ? end + 1 : NULL;
    }
    if (*at == '[' || *at == '{') {
        bool is_object = *at == '{';
        int64_t count = 0;
        for (at = tk__next_literal(at + 1); *at != (is_object ? '}' : ']'); count++) {
            const char *end = tk__end_of_literal(at, depth + 1);
            if (!end || !strchr(TK__LITERAL_BLANKS ",:]}", *end))
                return NULL;
            at = tk__next_literal(end);
        }
        return is_object && count % 2 != 0 ? NULL : at + 1;
    }
    tk__cell word = {at, tk__bare_word_length(at)};
    double number;
    bool is_value = tk__parse_decimal(at, at + word.length, '.', &number) ||
                    tk__is_null_literal(at) || tk__cell_is_among(word, "true|false|True|False");
    return is_value ? at + word.length : NULL;
}

// Of a sound list or object: what follows the value at `at`.
TK__PRIVATE const char *tk__literal_after(const char *at) {
    return tk__next_literal(tk__end_of_literal(at, 0));
}

// Passes an escape such as \n, \xe9, \u00e9 or \U000000e9. Returns its character, or -1.
TK__PRIVATE long tk__take_escape(const char **at) {
    static const char letters[] = "\"'\\/bfnrt";
    char letter = (*at)[1];
    *at += 2;
    if (strchr(letters, letter))
        return "\"'\\/\b\f\n\r\t"[strchr(letters, letter) - letters];
    int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    if (!strchr("xuU", letter) || strspn(*at, "0123456789abcdefABCDEF") < (size_t)digits)
        return -1;
    *at += digits;
    return strtol(tk__format("%.*s", digits, *at - digits).text, NULL, 16);
}

// Adds a sound value and a zero: a string decoded, and any other as it is written. Returns false
// for a bad escape.
TK__PRIVATE bool tk__add_literal(tk_context *tk, tk__bytes *texts, const char *at) {
    at = tk__unwrap_literal(at);
    bool is_string = tk__starts_string(at);
    const char *end = tk__end_of_literal(at, 0) - is_string;
    if (!tk__bytes_reserve(tk, texts, (size_t)(end - at) + 1))
        return false;
    char *out = (char *)texts->data + texts->size;
    for (at += is_string; at < end;) {
        if (!is_string || *at != '\\') {
            *out++ = *at++;
            continue;
        }
        long code = tk__take_escape(&at);
        if (code >> 10 == 0xd800 >> 10 && tk__starts_with(at, "\\u"))
            code = tk__join_surrogates(code, tk__take_escape(&at));
        if (code <= 0 || code > 0x10ffff || code >> 11 == 0xd800 >> 11)
            return false;
        out = tk__put_utf8(out, code);
    }
    *out++ = 0;
    texts->size = (size_t)(out - (char *)texts->data);
    return true;
}

// The value under `key` in a sound object, or NULL.
TK__PRIVATE const char *tk__literal_member(tk_context *tk, const char *object, const char *key) {
    tk__bytes name = TK__ZERO;
    const char *found = NULL;
    for (const char *at = tk__next_literal(object + 1); !found && *at != '}';) {
        name.size = 0;
        bool is_it = tk__add_literal(tk, &name, at) && strcmp((const char *)name.data, key) == 0;
        at = tk__literal_after(at);
        found = is_it ? at : NULL;
        at = tk__literal_after(at);
    }
    tk__bytes_free(tk, &name);
    return found;
}
