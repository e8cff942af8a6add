// Writing JSON from a pattern.
#pragma once

#include "formats/json_write.h"

// Adds `pattern`, with " for each ', and in turn a string or null for %s, an int for %d, a bool
// for %b, and the text as it is for %t.
TK__PRIVATE void tk__add_json(tk_context *tk, tk__bytes *json, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    for (; *pattern; pattern++) {
        int kind = *pattern == '%' ? *++pattern : 0;
        const char *text = kind == 's' || kind == 't' ? va_arg(arguments, const char *) : NULL;
        if (kind == 0)
            tk__bytes_add(tk, json, *pattern == '\'' ? "\"" : pattern, 1);
        else if (kind == 'd')
            tk__bytes_add_text(tk, json, tk__format("%d", va_arg(arguments, int)).text);
        else if (kind == 'b')
            tk__bytes_add_text(tk, json, va_arg(arguments, int) ? "true" : "false");
        else if (kind == 's' && text)
            tk__json_add_string(tk, json, text);
        else
            tk__bytes_add_text(tk, json, tk__text_or(text, "null"));
    }
    va_end(arguments);
}

// The comma before an item, unless it is the first of its array or object.
TK__PRIVATE const char *tk__json_comma(const tk__bytes *json) {
    return json->size == 0 || strchr("[{", json->data[json->size - 1]) ? "" : ", ";
}
