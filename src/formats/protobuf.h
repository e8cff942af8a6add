// Writing protocol buffers. Each function adds one field to the end of `out`.
#pragma once

#include "base/bytes.h"

typedef enum tk__wire_type {
    TK__WIRE_VARINT = 0,
    TK__WIRE_EIGHT_BYTES = 1,
    TK__WIRE_SIZED = 2,
    TK__WIRE_FOUR_BYTES = 5
} tk__wire_type;

// Seven bits a byte, the lowest first. Returns the number of bytes.
TK__PRIVATE size_t tk__put_varint(uint8_t bytes[10], uint64_t value) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    return size;
}

TK__PRIVATE void tk__proto_varint(tk_context *tk, tk__bytes *out, uint64_t value) {
    uint8_t bytes[10];
    tk__bytes_add(tk, out, bytes, tk__put_varint(bytes, value));
}

TK__PRIVATE void tk__proto_key(tk_context *tk, tk__bytes *out, int field, tk__wire_type type) {
    tk__proto_varint(tk, out, (uint64_t)field << 3 | (uint64_t)type);
}

// Also for booleans and enums.
TK__PRIVATE void tk__proto_integer(tk_context *tk, tk__bytes *out, int field, int64_t value) {
    tk__proto_key(tk, out, field, TK__WIRE_VARINT);
    tk__proto_varint(tk, out, (uint64_t)value);
}

TK__PRIVATE void tk__proto_float(tk_context *tk, tk__bytes *out, int field, float value) {
    tk__proto_key(tk, out, field, TK__WIRE_FOUR_BYTES);
    tk__bytes_add(tk, out, &value, sizeof value);
}

TK__PRIVATE void tk__proto_double(tk_context *tk, tk__bytes *out, int field, double value) {
    tk__proto_key(tk, out, field, TK__WIRE_EIGHT_BYTES);
    tk__bytes_add(tk, out, &value, sizeof value);
}

// Also for packed floats and doubles.
TK__PRIVATE void tk__proto_bytes(tk_context *tk, tk__bytes *out, int field, const void *data,
                                 size_t size) {
    tk__proto_key(tk, out, field, TK__WIRE_SIZED);
    tk__proto_varint(tk, out, size);
    if (size > 0)
        tk__bytes_add(tk, out, data, size);
}

// Starts a message within a message. Add its fields, then give the result to tk__proto_end.
TK__PRIVATE size_t tk__proto_begin(tk_context *tk, tk__bytes *out, int field) {
    tk__proto_key(tk, out, field, TK__WIRE_SIZED);
    return out->size;
}

// The size comes first but is known last, so the fields move aside for it.
TK__PRIVATE void tk__proto_end(tk_context *tk, tk__bytes *out, size_t start) {
    uint8_t head[10];
    size_t size = out->size - start;
    size_t head_size = tk__put_varint(head, size);
    tk__bytes_add(tk, out, head, head_size);
    if (tk_failed(tk))
        return;
    memmove(out->data + start + head_size, out->data + start, size);
    memcpy(out->data + start, head, head_size);
}

// A reader refuses a whole message for one string that is not UTF-8.
TK__PRIVATE void tk__proto_text(tk_context *tk, tk__bytes *out, int field, const char *text) {
    size_t start = tk__proto_begin(tk, out, field);
    tk__bytes_add_utf8(tk, out, text);
    tk__proto_end(tk, out, start);
}
