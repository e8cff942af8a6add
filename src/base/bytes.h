// A growing run of bytes: a file's contents, or text being built.
#pragma once

#include "base/memory.h"
#include "base/utf8.h"

typedef struct tk__bytes {
    uint8_t *data;
    size_t size;
    size_t capacity;
} tk__bytes;

TK__PRIVATE void tk__bytes_free(tk_context *tk, tk__bytes *bytes) {
    tk__discard(tk, bytes->data);
    memset(bytes, 0, sizeof *bytes);
}

// Makes room for `extra` more bytes.
TK__PRIVATE bool tk__bytes_reserve(tk_context *tk, tk__bytes *bytes, uint64_t extra) {
    if (bytes->data && extra <= bytes->capacity - bytes->size)
        return true;
    int64_t doubled = tk__min(2 * (int64_t)bytes->capacity, (int64_t)TK__MAX_BYTES);
    int64_t capacity = tk__max((int64_t)(bytes->size + extra), doubled);
    uint8_t *data = (uint8_t *)tk__allocate(tk, capacity, 1);
    if (!data)
        return false;
    if (bytes->data)
        memcpy(data, bytes->data, bytes->size);
    tk__discard(tk, bytes->data);
    bytes->data = data;
    bytes->capacity = (size_t)capacity;
    return true;
}

// Gives up the spare room, at the cost of a copy.
TK__PRIVATE bool tk__bytes_fit(tk_context *tk, tk__bytes *bytes) {
    uint8_t *data = (uint8_t *)tk__duplicate(tk, bytes->data, bytes->size);
    if (!data)
        return false;
    tk__discard(tk, bytes->data);
    bytes->data = data;
    bytes->capacity = bytes->size;
    return true;
}

// Does nothing once the context has failed, so a writer checks once, at its end.
TK__PRIVATE void tk__bytes_add(tk_context *tk, tk__bytes *bytes, const void *data, size_t size) {
    if (tk_failed(tk) || !tk__bytes_reserve(tk, bytes, size))
        return;
    tk__copy_or_zero(bytes->data + bytes->size, data, size);
    bytes->size += size;
}

TK__PRIVATE void tk__bytes_add_text(tk_context *tk, tk__bytes *bytes, const char *text) {
    tk__bytes_add(tk, bytes, text, strlen(text));
}

// For a log, which takes any text: a byte that is not UTF-8 becomes the four characters \xNN.
TK__PRIVATE void tk__bytes_add_utf8(tk_context *tk, tk__bytes *bytes, const char *text) {
    while (*text) {
        const char *end = text;
        while (*end && tk__utf8_length(end) > 0)
            end += tk__utf8_length(end);
        tk__bytes_add(tk, bytes, text, (size_t)(end - text));
        if (*end)
            tk__bytes_add_text(tk, bytes, tk__format("\\x%02x", (unsigned char)*end++).text);
        text = end;
    }
}

// `head`, `middle` and `tail` as one string, for tk__free.
TK__PRIVATE char *tk__concatenate(tk_context *tk, const char *head, const char *middle,
                                  const char *tail) {
    size_t size = strlen(head) + strlen(middle) + strlen(tail) + 1;
    char *text = (char *)tk__allocate(tk, 1, size);
    if (text)
        tk__snprintf(text, size, "%s%s%s", head, middle, tail);
    return text;
}

// A copy for tk__free. NULL stays NULL.
TK__PRIVATE char *tk__copy_text(tk_context *tk, const char *text) {
    return text ? (char *)tk__duplicate(tk, text, strlen(text) + 1) : NULL;
}
