// UTF-8, and the encodings that are turned into it.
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

TK__PRIVATE bool tk__is_utf8(const char *text) {
    while (*text && tk__utf8_length(text) > 0)
        text += tk__utf8_length(text);
    return !*text;
}

// A byte that is no UTF-8 is a character of its own, with the code of a surrogate.
TK__PRIVATE long tk__take_code(const char **text) {
    size_t length = tk__utf8_length(*text);
    long code = (unsigned char)*(*text)++ & (length > 1 ? 0x7f >> length : 0xff);
    for (size_t i = 1; i < length; i++)
        code = code << 6 | (*(*text)++ & 63);
    return length > 0 ? code : 0xdc00 + code;
}

TK__PRIVATE bool tk__is_stray_byte(long code) {
    return code >> 8 == 0xdc;
}

// Reads a character, as a small letter if it is a capital of Latin-1, Latin Extended-A, Greek or
// Cyrillic.
TK__PRIVATE long tk__take_folded(const char **text) {
    long code = tk__take_code(text);
    if (tk__is_stray_byte(code))
        code &= 0xff;
    if ((code >= 'A' && code <= 'Z') || (code >= 0xc0 && code <= 0xde && code != 0xd7) ||
        (code >= 0x391 && code <= 0x3ab) || (code >= 0x410 && code <= 0x42f))
        return code + 32;
    if ((code >= 0x139 && code <= 0x148) || (code >= 0x179 && code <= 0x17e))
        return code + code % 2;
    if (code >= 0x100 && code <= 0x177)
        return code | 1;
    return code >= 0x400 && code <= 0x40f ? code + 80 : code;
}

TK__PRIVATE bool tk__equal_in_any_case(const char *a, const char *b) {
    while (*a && *b) {
        if (tk__take_folded(&a) != tk__take_folded(&b))
            return false;
    }
    return *a == *b;
}

// The place of the high byte in each pair of a UTF-16 text, or -1 for another encoding. It shows
// by a byte order mark, or by the zero byte of a first character in ASCII.
TK__PRIVATE int tk__utf16_high_byte(const uint8_t *data, size_t size) {
    int start = size >= 2 ? data[0] << 8 | data[1] : -1;
    if (start == 0xfeff || (start > 0 && start < 0x80))
        return 0;
    return start == 0xfffe || (start > 0 && start % 256 == 0) ? 1 : -1;
}

// The character for which two units of UTF-16 stand, or -1 if they are no surrogate pair.
TK__PRIVATE long tk__join_surrogates(long high, long low) {
    bool is_pair = high >> 10 == 0xd800 >> 10 && low >> 10 == 0xdc00 >> 10;
    return is_pair ? 0x10000 + (high & 1023) * 1024 + (low & 1023) : -1;
}

// Reads the character at `*at`, where two bytes or more are left. Half a surrogate pair comes
// back as it is, and so makes bad UTF-8.
TK__PRIVATE long tk__take_utf16(const uint8_t *data, size_t size, size_t *at, size_t high) {
    const uint8_t *pair = data + *at;
    long code = pair[high] << 8 | pair[1 - high];
    *at += 2;
    long joined =
        *at + 2 <= size ? tk__join_surrogates(code, pair[2 + high] << 8 | pair[3 - high]) : -1;
    if (joined < 0)
        return code;
    *at += 2;
    return joined;
}

// Windows-1252 is Latin-1 but for 32 bytes. Five of those mean nothing, and give zero.
TK__PRIVATE long tk__windows_1252_code(int byte) {
    static const uint16_t codes[32] = {
        0x20ac, 0,      0x201a, 0x192,  0x201e, 0x2026, 0x2020, 0x2021, 0x2c6,  0x2030, 0x160,
        0x2039, 0x152,  0,      0x17d,  0,      0,      0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
        0x2013, 0x2014, 0x2dc,  0x2122, 0x161,  0x203a, 0x153,  0,      0x17e,  0x178};
    return byte >= 0x80 && byte < 0xa0 ? codes[byte - 0x80] : byte;
}
