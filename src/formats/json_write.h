// Writing the strings and numbers of JSON.
#pragma once

#include "base/bytes.h"
#include "base/utf8.h"

// JSON must be UTF-8, so other text is an error.
TK__PRIVATE void tk__json_add_string(tk_context *tk, tk__bytes *json, const char *text) {
    tk__bytes_add_text(tk, json, "\"");
    for (const char *at = text; *at;) {
        size_t length = tk__utf8_length(at);
        if (!tk__check(tk, length > 0, TK_ERR_ARGUMENT, "the name \"%s\" is not UTF-8", text))
            return;
        if (*at == '"' || *at == '\\' || (unsigned char)*at < ' ')
            tk__bytes_add_text(tk, json, tk__format("\\u%04x", (unsigned)*at).text);
        else
            tk__bytes_add(tk, json, at, length);
        at += length;
    }
    tk__bytes_add_text(tk, json, "\"");
}

// JSON has no NaN or infinity, so those become null.
TK__PRIVATE void tk__json_add_number(tk_context *tk, tk__bytes *json, double value) {
    tk__bytes_add_text(tk, json, tk__is_finite(value) ? tk__number(value).text : "null");
}

// The inside of a string, for a log, which takes any text: a byte that is not UTF-8 reads back as
// the four characters \xNN.
TK__PRIVATE void tk__json_add_escaped(tk_context *tk, tk__bytes *json, const char *text) {
    static const char specials[] = "\"\\\n\r\t";
    const char *plain = text; // the start of what has not been added yet
    while (*text) {
        unsigned byte = (unsigned char)*text;
        size_t length = byte < 0x80 ? 1 : tk__utf8_length(text);
        if (length > 0 && byte >= ' ' && byte != '"' && byte != '\\' && byte != 0x7f) {
            text += length;
            continue;
        }
        const char *special = strchr(specials, *text);
        tk__text escape = special ? tk__format("\\%c", "\"\\nrt"[special - specials])
                                  : tk__format(length > 0 ? "\\u%04x" : "\\\\x%02x", byte);
        tk__bytes_add(tk, json, plain, (size_t)(text - plain));
        tk__bytes_add_text(tk, json, escape.text);
        plain = ++text;
    }
    tk__bytes_add(tk, json, plain, (size_t)(text - plain));
}

TK__PRIVATE void tk__json_add_quoted(tk_context *tk, tk__bytes *json, const char *text) {
    tk__bytes_add_text(tk, json, "\"");
    tk__json_add_escaped(tk, json, text);
    tk__bytes_add_text(tk, json, "\"");
}
