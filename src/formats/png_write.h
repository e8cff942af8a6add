// Writing PNG: grey or RGB, eight bits a value.
#pragma once

#include "base/crc.h"
#include "formats/deflate.h"

TK__PRIVATE void tk__add_big_endian(tk_context *tk, tk__bytes *out, uint32_t value) {
    uint8_t bytes[] = {(uint8_t)(value >> 24), (uint8_t)(value >> 16), (uint8_t)(value >> 8),
                       (uint8_t)value};
    tk__bytes_add(tk, out, bytes, sizeof bytes);
}

// `chunk` starts with its type, in four letters.
TK__PRIVATE void tk__add_png_chunk(tk_context *tk, tk__bytes *png, tk__bytes *chunk) {
    if (tk_failed(tk))
        return;
    tk__add_big_endian(tk, png, (uint32_t)chunk->size - 4);
    tk__bytes_add(tk, png, chunk->data, chunk->size);
    tk__add_big_endian(tk, png, tk__crc32(chunk->data, chunk->size));
    chunk->size = 0;
}

TK__PRIVATE uint32_t tk__adler32(const uint8_t *data, size_t size) {
    uint32_t low = 1;
    uint32_t high = 0;
    for (size_t i = 0; i < size; i++) {
        low = (low + data[i]) % 65521;
        high = (high + low) % 65521;
    }
    return high << 16 | low;
}

// Each row is a zero, for "no filter", and then its pixels. NaN is black.
TK__PRIVATE void tk__fill_png_rows(uint8_t *rows, const float *image, int64_t channels,
                                   int64_t height, int64_t width) {
    for (int64_t y = 0; y < height; y++) {
        *rows++ = 0;
        for (int64_t i = 0; i < width * channels; i++) {
            float value = image[(i % channels * height + y) * width + i / channels];
            bool is_black = tk__is_nan(value) || value <= 0;
            *rows++ = is_black ? 0 : value >= 1 ? 255 : (uint8_t)lrintf(value * 255);
        }
    }
}

// Appends the file for `image` [1 or 3, H, W], whose values go from 0 to 1.
TK__PRIVATE void tk__add_png(tk_context *tk, tk__bytes *png, const float *image, int64_t channels,
                             int64_t height, int64_t width) {
    int64_t size = height * (1 + width * channels);
    if (tk_failed(tk) || !tk__check(tk, height > 0 && width > 0 && size <= 1 << 30, TK_ERR_ARGUMENT,
                                    "an image of %lld x %lld pixels is empty, or over 1 GiB",
                                    (long long)height, (long long)width))
        return;
    uint8_t *rows = (uint8_t *)tk__allocate(tk, size, 1);
    if (!rows)
        return;
    tk__fill_png_rows(rows, image, channels, height, width);
    tk__bytes chunk = TK__ZERO;
    tk__bytes_add_text(tk, png, "\x89PNG\r\n\x1a\n");
    tk__bytes_add_text(tk, &chunk, "IHDR");
    tk__add_big_endian(tk, &chunk, (uint32_t)width);
    tk__add_big_endian(tk, &chunk, (uint32_t)height);
    tk__bytes_add(tk, &chunk, channels == 3 ? "\10\2\0\0" : "\10\0\0\0", 5); // depth, colour type
    tk__add_png_chunk(tk, png, &chunk);
    tk__bytes_add_text(tk, &chunk, "IDAT\x78\x01"); // with zlib's header
    if (!tk_failed(tk))
        tk__deflate(tk, rows, (size_t)size, &chunk);
    tk__add_big_endian(tk, &chunk, tk__adler32(rows, (size_t)size));
    tk__add_png_chunk(tk, png, &chunk);
    tk__bytes_add_text(tk, &chunk, "IEND");
    tk__add_png_chunk(tk, png, &chunk);
    tk__bytes_free(tk, &chunk);
    tk__discard(tk, rows);
}
