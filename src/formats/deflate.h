// A small DEFLATE compressor (RFC 1951): one block of the fixed codes, and the latest match only.
// It does well on masks, labels and padding, and leaves the last tenths to zlib.
#pragma once

#include "base/bytes.h"

typedef struct tk__deflater {
    uint8_t *next;
    uint32_t bits; // that do not fill a byte yet
    int bit_count;
} tk__deflater;

TK__PRIVATE void tk__deflate_bits(tk__deflater *out, int value, int count) {
    out->bits |= (uint32_t)value << out->bit_count;
    for (out->bit_count += count; out->bit_count >= 8; out->bit_count -= 8) {
        *out->next++ = (uint8_t)out->bits;
        out->bits >>= 8;
    }
}

// Huffman codes go out with their highest bit first.
TK__PRIVATE void tk__deflate_code(tk__deflater *out, int code, int length) {
    int reversed = 0;
    for (int bit = 0; bit < length; bit++)
        reversed = 2 * reversed + (code >> bit & 1);
    tk__deflate_bits(out, reversed, length);
}

// The fixed code of literals and lengths, from section 3.2.6.
TK__PRIVATE void tk__deflate_symbol(tk__deflater *out, int symbol) {
    if (symbol < 144)
        tk__deflate_code(out, 48 + symbol, 8);
    else if (symbol < 256)
        tk__deflate_code(out, 400 + symbol - 144, 9);
    else if (symbol < 280)
        tk__deflate_code(out, symbol - 256, 7);
    else
        tk__deflate_code(out, 192 + symbol - 280, 8);
}

// A length or a distance is a symbol for its top bits, and then the other bits as they are.
TK__PRIVATE void tk__deflate_match(tk__deflater *out, int length, int distance) {
    int extra = 0;
    while ((length - 3) >> extra >= 8)
        extra++;
    tk__deflate_symbol(out, 257 + 4 * extra + ((length - 3) >> extra));
    tk__deflate_bits(out, (length - 3) % (1 << extra), extra);
    extra = 0;
    while ((distance - 1) >> extra >= 4)
        extra++;
    tk__deflate_code(out, 2 * extra + ((distance - 1) >> extra), 5);
    tk__deflate_bits(out, (distance - 1) % (1 << extra), extra);
}

// Appends the stream for `data` to `packed`.
TK__PRIVATE bool tk__deflate(tk_context *tk, const uint8_t *data, size_t size, tk__bytes *packed) {
    size_t *latest = TK__NEW(tk, size_t, 1 << 14); // where four bytes with each hash were last seen
    if (!latest || !tk__bytes_reserve(tk, packed, size + size / 8 + 8)) {
        tk__free(tk, latest);
        return false;
    }
    tk__deflater out = {packed->data + packed->size, 0, 0};
    tk__deflate_bits(&out, 3, 3); // the last block, with fixed codes
    for (size_t at = 0; at < size;) {
        uint32_t word = 0;
        if (at + sizeof word <= size)
            memcpy(&word, data + at, sizeof word);
        size_t *seen = &latest[word * 0x9e3779b1u >> 18];
        size_t distance = at - *seen;
        size_t longest =
            distance > 0 && distance <= 32768 ? (size_t)tk__min((int64_t)(size - at), 257) : 0;
        size_t length = 0;
        while (length < longest && data[at + length] == data[*seen + length])
            length++;
        *seen = at;
        if (length >= 4)
            tk__deflate_match(&out, (int)length, (int)distance);
        else
            tk__deflate_symbol(&out, data[at]);
        at += length >= 4 ? length : 1;
    }
    tk__deflate_symbol(&out, 256);
    tk__deflate_bits(&out, 0, 7);
    packed->size = (size_t)(out.next - packed->data);
    tk__free(tk, latest);
    return true;
}
