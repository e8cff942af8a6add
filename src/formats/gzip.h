// Reading gzip (RFC 1952): one or more DEFLATE streams, each with a header and a checksum.
#pragma once

#include "base/file.h"
#include "formats/dtype.h"
#include "formats/inflate.h"

// Also if the input ends within the two bytes that mark a member.
TK__PRIVATE bool tk__is_gzip_at(const tk__input *input, size_t at) {
    return at < input->size && input->data[at] == 0x1f &&
           (at + 1 == input->size || input->data[at + 1] == 0x8b);
}

// Where the stream starts, after the header at `at` and its optional parts. May pass the end.
TK__PRIVATE size_t tk__skip_gzip_header(const tk__input *input, size_t at) {
    enum {
        has_checksum = 2,
        has_extra = 4,
        has_name = 8,
        has_comment = 16
    };
    int flags = at + 3 < input->size ? input->data[at + 3] : 0;
    at += 10;
    if ((flags & has_extra) && at + 2 <= input->size)
        at += 2 + (size_t)tk__little_endian(input->data + at, 2);
    for (int text = has_name; text <= has_comment; text *= 2) {
        while ((flags & text) && at < input->size && input->data[at] != 0)
            at++;
        at += (flags & text) != 0;
    }
    return flags & has_checksum ? at + 2 : at;
}

TK__PRIVATE bool tk__gunzip_member(tk_context *tk, const tk__input *input, size_t *at,
                                   tk__bytes *out) {
    size_t start = out->size;
    // DEFLATE is method 8. The top three flags are reserved, and could change the header's length.
    if (*at + 4 <= input->size && (input->data[*at + 2] != 8 || input->data[*at + 3] >= 32))
        return tk__bad_input(tk, input, "is damaged: bad gzip header at byte %zu", *at);
    *at = tk__skip_gzip_header(input, *at);
    bool is_sound = tk__inflate(tk, input->data, input->size, at, out);
    if (*at + (is_sound ? 8 : 0) > input->size)
        return tk__bad_input(tk, input, "is cut off: its gzip data ends early, after %zu bytes",
                             input->size);
    if (!is_sound)
        return tk__bad_input(tk, input, "is damaged: bad gzip data near byte %zu", *at);
    uint64_t trailer =
        (uint64_t)(out->size - start) << 32 | tk__crc32(out->data + start, out->size - start);
    *at += 8;
    return trailer == tk__little_endian(input->data + *at - 8, 8) ||
           tk__bad_input(tk, input, "is damaged: the gzip checksum at byte %zu does not match",
                         *at - 8);
}

// If the input is gzip, replaces its contents with what they unpack to.
TK__PRIVATE bool tk__gunzip_if_needed(tk_context *tk, tk__input *input) {
    if (!tk__is_gzip_at(input, 0))
        return true;
    // The last four bytes claim the size. They are trusted only as far as is plausible.
    int64_t claimed =
        input->size >= 4 ? (int64_t)tk__little_endian(input->data + input->size - 4, 4) : 0;
    tk__bytes out = TK__ZERO;
    bool is_sound = tk__bytes_reserve(
        tk, &out, (size_t)tk__min(claimed, 8 * (int64_t)input->size) + TK__LONGEST_MATCH);
    size_t at = 0;
    while (is_sound && tk__is_gzip_at(input, at))
        is_sound = tk__gunzip_member(tk, input, &at, &out);
    while (is_sound && at < input->size && input->data[at] == 0)
        at++; // tapes and some archivers pad with zeros
    if (is_sound && at < input->size)
        is_sound = tk__bad_input(tk, input,
                                 "is damaged: other data follows the gzip data at byte %zu", at);
    tk__input_own(tk, input, out);
    return is_sound;
}
