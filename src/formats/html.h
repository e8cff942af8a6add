// Writing any text into HTML or SVG.
#pragma once

#include "base/bytes.h"

// For an element's contents or a quoted attribute. A byte that is not UTF-8, and a control
// character other than a tab or a line's end, becomes the four characters \xNN.
TK__PRIVATE void tk__add_html(tk_context *tk, tk__bytes *html, const char *text) {
    while (*text) {
        unsigned char byte = (unsigned char)*text;
        size_t length = tk__utf8_length(text);
        if (strchr("<>&\"'", byte))
            tk__bytes_add_text(tk, html, tk__format("&#%d;", byte).text);
        else if (length == 0 || byte == 0x7f || (byte < ' ' && !strchr("\t\r\n", byte)))
            tk__bytes_add_text(tk, html, tk__format("\\x%02x", byte).text);
        else
            tk__bytes_add(tk, html, text, length);
        text += length > 0 ? length : 1;
    }
}
