// UTF-8.
#pragma once

#include "base/platform.h"

// The length of the well-formed UTF-8 character at `text`, or 0.
TK__PRIVATE size_t tk__utf8_length(const char *text) {
    int lead = (unsigned char)text[0];
    size_t length = lead < 0x80   ? 1
                    : lead < 0xc2 ? 0
                    : lead < 0xe0 ? 2
                    : lead < 0xf0 ? 3
                    : lead < 0xf5 ? 4
                                  : 0;
    for (size_t i = 1; i < length; i++) {
        int byte = (unsigned char)text[i];
        int low = i == 1 && lead == 0xe0 ? 0xa0 : i == 1 && lead == 0xf0 ? 0x90 : 0x80;
        int high = i == 1 && lead == 0xed ? 0x9f : i == 1 && lead == 0xf4 ? 0x8f : 0xbf;
        if (byte < low || byte > high)
            return 0;
    }
    return length;
}

// Writes one character, and returns the place after it.
TK__PRIVATE char *tk__put_utf8(char *out, long code) {
    int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    *out++ = (char)(more == 0 ? code : 0xff80 >> more | code >> 6 * more);
    while (more-- > 0)
        *out++ = (char)(0x80 | (code >> 6 * more & 63));
    return out;
}
