// Mending checksums takes the library's own inflater. This file has a copy of its own, which the
// fuzzer does not watch.
#define _GNU_SOURCE
#define TRAINKIT_STATIC
#define TRAINKIT_IMPLEMENTATION
#include "fuzz.h"

#define MOST_UNPACKED (1 << 20)

static void put_32(uint8_t *place, uint64_t value) {
    memcpy(place, &value, 4);
}

static tk_context *new_context(void) {
    return tk_create(&(tk_context_desc){.threads = 1, .print = print_nothing});
}

// Returns the number of packed bytes that the stream at `data` takes, or 0 if it is a bad one.
static size_t inflate_all(tk_context *tk, const uint8_t *data, size_t size, tk__bytes *out) {
    tk__inflater in = {.tk = tk, .data = data, .size = size, .out = out};
    out->size = 0;
    while (!tk__is_inflated(&in)) {
        if (!tk__inflate_step(&in) || out->size > MOST_UNPACKED)
            return 0;
    }
    return (in.position + 7) / 8;
}

// An odd time stamp leaves a member as it is, so that bad trailers are tried too.
void repair_gzip(input in) {
    tk_context *tk = new_context();
    tk__input file = {.name = "", .data = in.data, .size = in.size};
    tk__bytes out = {0};
    for (size_t at = 0; at + 18 < in.size && tk__is_gzip_at(&file, at) && in.data[at + 4] % 2 == 0;
         at += 8) {
        at = tk__skip_gzip_header(&file, at);
        size_t packed = at < in.size ? inflate_all(tk, in.data + at, in.size - at, &out) : 0;
        at += packed;
        if (packed == 0 || at + 8 > in.size)
            break;
        put_32(in.data + at, tk__crc32(out.data, out.size));
        put_32(in.data + at + 4, out.size);
    }
    tk__bytes_free(tk, &out);
    tk_destroy(tk);
}

static void repair_zip_entry(tk_context *tk, input in, uint8_t *entry, tk__bytes *out) {
    uint64_t start = tk__little_endian(entry + 42, 4);
    uint64_t packed = tk__little_endian(entry + 20, 4);
    if (start + 30 > in.size)
        return;
    const uint8_t *header = in.data + start;
    start += 30 + tk__little_endian(header + 26, 2) + tk__little_endian(header + 28, 2);
    if (start + packed > in.size)
        return;
    if (entry[10] == 0) {
        put_32(entry + 16, tk__crc32(in.data + start, packed));
    } else if (inflate_all(tk, in.data + start, packed, out)) {
        put_32(entry + 16, tk__crc32(out->data, out->size));
        put_32(entry + 24, out->size);
    }
}

// Likewise for each entry of the directory.
void repair_zip(input in) {
    tk_context *tk = new_context();
    tk__bytes out = {0};
    for (size_t at = 0; at + 46 <= in.size; at++) {
        if (in.data[at] == 'P' && !memcmp(in.data + at, "PK\1\2", 4) && in.data[at + 12] % 2 == 0)
            repair_zip_entry(tk, in, in.data + at, &out);
    }
    tk__bytes_free(tk, &out);
    tk_destroy(tk);
}

void repair_checkpoint(input in) {
    if (in.size > 4)
        put_32(in.data + in.size - 4, tk__crc32(in.data, in.size - 4));
}

void add_gzip_seed(const void *data, size_t size) {
    static const uint8_t header[] = {0x1f, 0x8b, 8, 12, 0, 0, 0, 0, 0, 3, 1, 0, 'x', 'a', 0};
    tk_context *tk = new_context();
    tk__bytes file = {0};
    uint32_t trailer[] = {tk__crc32(data, size), (uint32_t)size};
    tk__bytes_add(tk, &file, header, sizeof header);
    tk__deflate(tk, data, size, &file);
    tk__bytes_add(tk, &file, trailer, sizeof trailer);
    add_seed(file.data, file.size);
    tk__bytes_free(tk, &file);
    tk_destroy(tk);
}
