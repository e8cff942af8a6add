// Base64 (RFC 4648).
#pragma once

#include "base/bytes.h"

#define TK__BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

TK__PRIVATE void tk__add_base64(tk_context *tk, tk__bytes *text, const void *data, size_t size) {
    static const char digits[] = TK__BASE64_DIGITS;
    const uint8_t *bytes = (const uint8_t *)data;
    for (size_t at = 0; at < size; at += 3) {
        uint32_t bits = 0;
        for (size_t i = 0; i < 3; i++)
            bits = bits << 8 | (at + i < size ? bytes[at + i] : 0u);
        char group[4];
        for (size_t i = 0; i < 4; i++)
            group[i] = at + i <= size ? digits[bits >> (18 - 6 * i) & 63] : (char)'=';
        tk__bytes_add(tk, text, group, sizeof group);
    }
}
