// Writing ZIP. It is always ZIP64, so that small archives take the same path as huge ones.
#pragma once

#include "formats/zip.h"

// Writes little-endian numbers. Each digit of `widths` is the size of one, in bytes.
TK__PRIVATE void tk__write_zip_numbers(tk_context *tk, tk__output *output, const char *widths,
                                       const uint64_t *numbers) {
    for (int i = 0; widths[i]; i++)
        tk__output_write(tk, output, &numbers[i], (size_t)(widths[i] - '0'));
}

// The header before a member's bytes, or its entry in the directory, which says a little more.
TK__PRIVATE void tk__write_zip_header(tk_context *tk, tk__output *output,
                                      const tk__zip_member *member, bool is_entry) {
    enum {
        version = 45,
        names_are_utf8 = 0x800,
        first_of_1980 = 0x210000
    };
    uint64_t wide_size = is_entry ? 24 : 16;
    uint64_t flags = names_are_utf8 | (uint64_t)member->flags;
    uint64_t common[] = {
        version,    flags,      (uint64_t)member->method, first_of_1980, member->checksum,
        UINT32_MAX, UINT32_MAX, strlen(member->name),     4 + wide_size};
    uint64_t place[] = {0, 0, 0, 0, UINT32_MAX}; // no comment, disk or attributes; the offset
    uint64_t wide[] = {1, wide_size, member->size, member->packed_size, member->offset};
    tk__output_write(tk, output, is_entry ? "PK\1\2\55\0" : "PK\3\4", is_entry ? 6 : 4);
    tk__write_zip_numbers(tk, output, "222444422", common);
    tk__write_zip_numbers(tk, output, is_entry ? "22244" : "", place);
    tk__output_write(tk, output, member->name, strlen(member->name));
    tk__write_zip_numbers(tk, output, is_entry ? "22888" : "2288", wide);
}

// Ends an archive whose members have been written.
TK__PRIVATE void tk__write_zip_directory(tk_context *tk, tk__output *output, const tk__zip *zip) {
    uint64_t start = output->size;
    for (int i = 0; i < zip->count; i++)
        tk__write_zip_header(tk, output, &zip->members[i], true);
    uint64_t count = (uint64_t)zip->count;
    uint64_t size = output->size - start;
    uint64_t wide[] = {44, 45, 45, 0, 0, count, count, size, start}; // length, versions, disks
    uint64_t locator[] = {0, output->size, 1};
    uint64_t end[] = {0, 0, count, count, size, start < UINT32_MAX ? start : UINT32_MAX, 0};
    if (count > 0) { // NumPy knows an empty archive by the last record's mark
        tk__output_write(tk, output, "PK\6\6", 4);
        tk__write_zip_numbers(tk, output, "822448888", wide);
        tk__output_write(tk, output, "PK\6\7", 4);
        tk__write_zip_numbers(tk, output, "484", locator);
    }
    tk__output_write(tk, output, "PK\5\6", 4);
    tk__write_zip_numbers(tk, output, "2222442", end);
}
