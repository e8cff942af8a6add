// Finding the EXIF orientation in a JPEG or a PNG. Viewers show a file with damaged EXIF data as
// it is stored, and so do we.
#pragma once

#include "base/platform.h"

TK__PRIVATE size_t tk__exif_number(const uint8_t *bytes, size_t size, bool is_big_endian) {
    size_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[is_big_endian ? i : size - 1 - i];
    return value;
}

// EXIF data is a TIFF file: a byte order, and the offset of a list of entries of 12 bytes, each
// with a tag, a type, a count and a value.
TK__PRIVATE int tk__tiff_orientation(const uint8_t *tiff, size_t size) {
    if (size < 8 || (memcmp(tiff, "II*\0", 4) != 0 && memcmp(tiff, "MM\0*", 4) != 0))
        return 1;
    bool is_big = tiff[0] == 'M';
    size_t at = tk__exif_number(tiff + 4, 4, is_big);
    size_t entries = at <= size - 2 ? tk__exif_number(tiff + at, 2, is_big) : 0;
    for (at += 2; entries > 0 && size - at >= 12; entries--, at += 12) {
        if (tk__exif_number(tiff + at, 2, is_big) != 0x112)
            continue;
        bool is_long = tk__exif_number(tiff + at + 2, 2, is_big) == 4;
        size_t value = tk__exif_number(tiff + at + 8, is_long ? 4 : 2, is_big);
        return value >= 1 && value <= 8 ? (int)value : 1;
    }
    return 1;
}

// A segment is 0xff, a kind, and a length that counts itself. Kind 0xda starts the pixels.
TK__PRIVATE int tk__jpeg_orientation(const uint8_t *data, size_t size) {
    for (size_t at = 2; size - at >= 4 && data[at] == 0xff && data[at + 1] != 0xda;) {
        if (data[at + 1] == 0xff) { // filling
            at++;
            continue;
        }
        size_t length = tk__exif_number(data + at + 2, 2, true);
        if (length > size - at - 2)
            break;
        if (data[at + 1] == 0xe1 && length >= 8 && memcmp(data + at + 4, "Exif\0", 6) == 0)
            return tk__tiff_orientation(data + at + 10, length - 8);
        at += 2 + length;
    }
    return 1;
}

// A chunk is a length, a name, its contents and a checksum.
TK__PRIVATE int tk__png_orientation(const uint8_t *data, size_t size) {
    for (size_t at = 8; size - at >= 12;) {
        size_t length = tk__exif_number(data + at, 4, true);
        if (length > size - at - 12)
            break;
        if (memcmp(data + at + 4, "eXIf", 4) == 0)
            return tk__tiff_orientation(data + at + 8, length);
        at += 12 + length;
    }
    return 1;
}

// From 1, which is upright, to 8.
TK__PRIVATE int tk__exif_orientation(const uint8_t *data, size_t size) {
    if (size >= 2 && memcmp(data, "\xff\xd8", 2) == 0)
        return tk__jpeg_orientation(data, size);
    return size >= 8 && memcmp(data, "\x89PNG", 4) == 0 ? tk__png_orientation(data, size) : 1;
}
