// Reading ZIP: members, a directory of them, and a last record that says where that is. Sizes come
// from the directory. One that is all ones there is in a ZIP64 field instead.
#pragma once

#include "formats/gzip.h"

#define TK__ZIP_LARGEST_MEMBER ((uint64_t)1 << 34)
#define TK__ZIP_MOST_MEMBERS 65535
#define TK__ZIP_DEFLATED 8

typedef struct tk__zip_member {
    char *name;
    int flags;
    int method; // 0 if it is stored as it is
    uint32_t checksum;
    uint64_t size;
    uint64_t packed_size;
    uint64_t offset; // of its own header
} tk__zip_member;

typedef struct tk__zip {
    tk__zip_member *members;
    int count;
    uint64_t unpacked_size; // of all members, which may overlap in the archive
} tk__zip;

TK__PRIVATE void tk__free_zip(tk_context *tk, tk__zip *zip) {
    for (int i = 0; i < zip->count; i++)
        tk__free(tk, zip->members[i].name);
    tk__free(tk, zip->members);
}

// The record at `at`, if it starts with `mark` and has room for `size` bytes.
TK__PRIVATE const uint8_t *tk__zip_record(const tk__input *input, uint64_t at, const char *mark,
                                          size_t size) {
    bool fits = at <= input->size && size <= input->size - at;
    return fits && memcmp(input->data + at, mark, strlen(mark)) == 0 ? input->data + at : NULL;
}

TK__PRIVATE bool tk__find_zip_directory(tk_context *tk, const tk__input *input, uint64_t *start,
                                        uint64_t *size, uint64_t *count) {
    const uint8_t *end = NULL;
    // A comment of up to 65535 bytes may follow the last record.
    for (size_t back = 22; !end && back <= input->size && back <= 22 + 65535; back++)
        end = tk__zip_record(input, input->size - back, "PK\5\6", 22);
    if (!end)
        return tk__bad_input(tk, input, "is cut off: its %zu bytes end without a ZIP directory",
                             input->size);
    const uint8_t *locator =
        tk__zip_record(input, (uint64_t)(end - input->data) - 20, "PK\6\7", 20);
    const uint8_t *wide =
        locator ? tk__zip_record(input, tk__little_endian(locator + 8, 8), "PK\6\6", 56) : NULL;
    *count = wide ? tk__little_endian(wide + 32, 8) : tk__little_endian(end + 10, 2);
    *size = wide ? tk__little_endian(wide + 40, 8) : tk__little_endian(end + 12, 4);
    *start = wide ? tk__little_endian(wide + 48, 8) : tk__little_endian(end + 16, 4);
    if (*size > input->size || *count > *size / 46)
        return tk__bad_input(tk, input, "is damaged: its ZIP directory cannot hold %llu members",
                             (unsigned long long)*count);
    return *count <= TK__ZIP_MOST_MEMBERS ||
           tk__bad_input(tk, input, "passes the limit of %d members", TK__ZIP_MOST_MEMBERS);
}

// Each extra field is a tag, a length and data. Tag 1 has those numbers that were too wide.
TK__PRIVATE void tk__read_zip64_field(tk__zip_member *member, const uint8_t *extra, size_t size) {
    size_t at = 0;
    while (at + 4 <= size && tk__little_endian(extra + at, 2) != 1)
        at += 4 + (size_t)tk__little_endian(extra + at + 2, 2);
    at += 4;
    uint64_t *numbers[] = {&member->size, &member->packed_size, &member->offset};
    for (int i = 0; i < 3 && at + 8 <= size; i++) {
        if (*numbers[i] == UINT32_MAX) {
            *numbers[i] = tk__little_endian(extra + at, 8);
            at += 8;
        }
    }
}

// Reads the directory's entry at `*at`, and moves on.
TK__PRIVATE bool tk__read_zip_entry(tk_context *tk, const tk__input *input, uint64_t *at,
                                    tk__zip_member *member) {
    const uint8_t *entry = tk__zip_record(input, *at, "PK\1\2", 46);
    size_t name_size = entry ? (size_t)tk__little_endian(entry + 28, 2) : 0;
    size_t extra_size = entry ? (size_t)tk__little_endian(entry + 30, 2) : 0;
    if (!entry || !tk__zip_record(input, *at, "", 46 + name_size + extra_size))
        return tk__bad_input(tk, input, "is damaged: bad ZIP directory at byte %llu",
                             (unsigned long long)*at);
    member->flags = (int)tk__little_endian(entry + 8, 2);
    member->method = (int)tk__little_endian(entry + 10, 2);
    member->checksum = (uint32_t)tk__little_endian(entry + 16, 4);
    member->packed_size = tk__little_endian(entry + 20, 4);
    member->size = tk__little_endian(entry + 24, 4);
    member->offset = tk__little_endian(entry + 42, 4);
    tk__read_zip64_field(member, entry + 46 + name_size, extra_size);
    *at += 46 + name_size + extra_size + tk__little_endian(entry + 32, 2);
    // No checksum covers the name, but the member's own header repeats it.
    const uint8_t *header = tk__zip_record(input, member->offset, "PK\3\4", 30 + name_size);
    if (!header || tk__little_endian(header + 26, 2) != name_size ||
        memcmp(header + 30, entry + 46, name_size) != 0)
        return tk__bad_input(tk, input, "is damaged: the member at byte %llu is not the one listed",
                             (unsigned long long)member->offset);
    member->name = TK__NEW(tk, char, (int64_t)name_size + 1);
    if (member->name)
        memcpy(member->name, entry + 46, name_size);
    return member->name != NULL;
}

// Fills a zeroed `zip`. Free it also after a failure.
TK__PRIVATE bool tk__read_zip(tk_context *tk, const tk__input *input, tk__zip *zip) {
    uint64_t start = 0;
    uint64_t size = 0;
    uint64_t count = 0;
    if (!tk__find_zip_directory(tk, input, &start, &size, &count))
        return false;
    zip->members = TK__NEW(tk, tk__zip_member, (int64_t)count);
    uint64_t at = start;
    while (zip->members && (uint64_t)zip->count < count &&
           tk__read_zip_entry(tk, input, &at, &zip->members[zip->count]))
        zip->count++;
    for (int i = 0; i < zip->count; i++) {
        if (zip->members[i].size <= TK__ZIP_LARGEST_MEMBER) // the others are never unpacked
            zip->unpacked_size += zip->members[i].size;
    }
    return !tk_failed(tk) &&
           (at - start == size ||
            tk__bad_input(tk, input, "is damaged: %d members do not fill its ZIP directory",
                          zip->count));
}

// Stops at the first step that passes the size that the member claims.
TK__PRIVATE bool tk__inflate_member(tk_context *tk, const uint8_t *data,
                                    const tk__zip_member *member, tk__bytes *out) {
    TK__OPTIONS(tk__inflater, in, NULL);
    in.tk = tk;
    in.data = data;
    in.size = (size_t)member->packed_size;
    in.out = out;
    bool is_sound = true;
    while (is_sound && !tk__is_inflated(&in))
        is_sound = tk__inflate_step(&in) && out->size <= member->size;
    return is_sound && out->size == member->size;
}

// Fills the empty `out` with a member's bytes. Errors blame `input`, which is the whole archive.
TK__PRIVATE bool tk__unzip(tk_context *tk, const tk__input *input, const tk__zip *zip, int index,
                           tk__bytes *out) {
    const tk__zip_member *member = &zip->members[index];
    if (member->flags & 1)
        return tk__bad_input(tk, input, "is %s, which cannot be read", "encrypted");
    if (member->method != 0 && member->method != TK__ZIP_DEFLATED)
        return tk__bad_input(tk, input,
                             "is packed with ZIP method %d, but must be stored or deflated",
                             member->method);
    if (member->size > TK__ZIP_LARGEST_MEMBER)
        return tk__bad_input(tk, input, "claims %llu bytes, which passes the limit of 16 GiB",
                             (unsigned long long)member->size);
    const uint8_t *header = input->data + member->offset;
    uint64_t start =
        member->offset + 30 + tk__little_endian(header + 26, 2) + tk__little_endian(header + 28, 2);
    // DEFLATE needs at least two bits for 258 bytes.
    if (start > input->size || member->packed_size > input->size - start ||
        member->size > member->packed_size * (member->method == 0 ? 1 : 1032))
        return tk__bad_input(tk, input, "is damaged: it cannot hold the %llu bytes that it claims",
                             (unsigned long long)member->size);
    size_t slack = member->method == 0 ? 0 : TK__INFLATE_STEP + 1024; // for a step too many
    if (!tk__check_unpacked_size(tk, input->name, input->size, zip->unpacked_size) ||
        !tk__bytes_reserve(tk, out, member->size + slack))
        return false;
    if (member->method == 0)
        tk__bytes_add(tk, out, input->data + start, (size_t)member->size);
    else if (!tk__inflate_member(tk, input->data + start, member, out))
        return tk__bad_input(tk, input,
                             "is damaged: it does not unpack to the %llu bytes that it claims",
                             (unsigned long long)member->size);
    if (out->size < 64 * slack && !tk__bytes_fit(tk, out))
        return false;
    return tk__crc32(out->data, out->size) == member->checksum ||
           tk__bad_input(tk, input, "is damaged: its %s does not match", "checksum");
}
