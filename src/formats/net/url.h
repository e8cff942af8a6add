// Writing URLs, and showing them without their secrets.
#pragma once

#include "base/bytes.h"

// Percent-encodes all but letters, digits, "-._~" and the characters in `kept`.
TK__PRIVATE void tk__add_url_encoded(tk_context *tk, tk__bytes *url, const char *text,
                                     const char *kept) {
    for (; *text; text++) {
        int letter = *text | 0x20;
        bool is_plain = (letter >= 'a' && letter <= 'z') || tk__is_digit(*text) ||
                        strchr("-._~", *text) || strchr(kept, *text);
        if (is_plain)
            tk__bytes_add(tk, url, text, 1);
        else
            tk__bytes_add_text(tk, url, tk__format("%%%02X", (unsigned char)*text).text);
    }
}

// The number of bytes in "scheme://host:port".
TK__PRIVATE size_t tk__origin_length(const char *url) {
    const char *mark = strstr(url, "://");
    size_t start = mark ? (size_t)(mark - url) + 3 : 0;
    return start + strcspn(url + start, "/?#");
}

// For messages: without "user:password@" and without the query, which may hold a signature.
TK__PRIVATE tk__text tk__public_url(const char *url) {
    const char *mark = strstr(url, "://");
    const char *start = mark ? mark + 3 : url;
    const char *last_at = strrchr(start, '@');
    const char *host = last_at ? last_at + 1 : start;
    return tk__format("%.*s%.*s", (int)(start - url), url, (int)strcspn(host, "?#"), host);
}
