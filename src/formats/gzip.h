// Reading gzip (RFC 1952): one or more DEFLATE streams, each with a header and a checksum.
#pragma once

#include "base/file.h"
#include "formats/dtype.h"
#include "formats/inflate.h"

// Data may unpack to the larger of this size and this multiple of its own.
#define TK__UNPACKED_MIB 64
#define TK__UNPACKED_RATIO 100

TK__PRIVATE bool tk__check_unpacked_size(tk_context *tk, const char *name, uint64_t packed,
                                         uint64_t unpacked) {
    return tk__check(
        tk, unpacked <= (uint64_t)TK__UNPACKED_MIB << 20 || unpacked / TK__UNPACKED_RATIO <= packed,
        TK_ERR_FORMAT,
        "\"%s\" unpacks to more than the limit of %d MiB and %d times its size: unpack it first",
        name, TK__UNPACKED_MIB, TK__UNPACKED_RATIO);
}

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

// Unpacks step by step, from an input that may be a window on a file. Start with zeros.
typedef struct tk__gunzipper {
    tk__inflater inflater; // its position counts from the start of the window
    tk__crc checksum;
    size_t passed; // packed bytes before the window
    uint64_t unpacked;
    uint32_t member_size; // wraps round, as in the trailer
    bool is_within_member;
    bool is_padding;
} tk__gunzipper;

// Between members: starts the next, or passes the zeros with which tapes and some archivers pad.
TK__PRIVATE bool tk__start_gzip_member(tk_context *tk, const tk__input *input,
                                       tk__gunzipper *gzip) {
    tk__inflater *in = &gzip->inflater;
    size_t at = in->position / 8;
    if (gzip->is_padding || !tk__is_gzip_at(input, at)) {
        gzip->is_padding = true;
        while (at < input->size && input->data[at] == 0)
            at++;
        in->position = 8 * at;
        return at == input->size ||
               tk__bad_input(tk, input, "is damaged: other data follows the gzip data at byte %zu",
                             gzip->passed + at);
    }
    // DEFLATE is method 8. The top three flags are reserved, and could change the header's length.
    if (at + 4 <= input->size && (input->data[at + 2] != 8 || input->data[at + 3] >= 32))
        return tk__bad_input(tk, input, "is damaged: bad gzip header at byte %zu",
                             gzip->passed + at);
    in->position = 8 * tk__skip_gzip_header(input, at);
    in->start = in->out->size;
    in->is_last_block = false;
    if (gzip->checksum.tables[0][1] == 0)
        tk__crc_start(&gzip->checksum, TK__CRC32);
    gzip->checksum.value = 0;
    gzip->member_size = 0;
    gzip->is_within_member = true;
    return true;
}

TK__PRIVATE bool tk__gunzip_is_done(const tk__input *input, const tk__gunzipper *gzip) {
    return !gzip->is_within_member && gzip->inflater.position / 8 >= input->size;
}

// Appends to `out`, which must still end with the last TK__FARTHEST_MATCH bytes. The input must
// reach three steps ahead, or to the end of the file.
TK__PRIVATE bool tk__gunzip_step(tk_context *tk, const tk__input *input, tk__gunzipper *gzip,
                                 tk__bytes *out) {
    tk__inflater *in = &gzip->inflater;
    in->tk = tk;
    in->data = input->data;
    in->size = input->size;
    in->out = out;
    if (!gzip->is_within_member)
        return tk__start_gzip_member(tk, input, gzip);
    size_t before = out->size;
    bool is_sound = tk__inflate_step(in);
    size_t at = (in->position + 7) / 8;
    if (at + (is_sound ? 8 : 0) > input->size)
        return tk__bad_input(tk, input, "is cut off: its gzip data ends early, after %zu bytes",
                             gzip->passed + input->size);
    if (!is_sound)
        return tk__bad_input(tk, input, "is damaged: bad gzip data near byte %zu",
                             gzip->passed + at);
    tk__crc_add(&gzip->checksum, out->data + before, out->size - before);
    gzip->member_size += (uint32_t)(out->size - before);
    gzip->unpacked += out->size - before;
    if (!tk__is_inflated(in))
        return tk__check_unpacked_size(tk, input->name, gzip->passed + at, gzip->unpacked);
    gzip->is_within_member = false;
    in->position = 8 * (at + 8);
    uint64_t trailer = (uint64_t)gzip->member_size << 32 | gzip->checksum.value;
    if (trailer != tk__little_endian(input->data + at, 8))
        return tk__bad_input(tk, input, "is damaged: the gzip checksum at byte %zu does not match",
                             gzip->passed + at);
    return tk__check_unpacked_size(tk, input->name, gzip->passed + at, gzip->unpacked);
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
        tk, &out, (uint64_t)tk__min(claimed, 8 * (int64_t)input->size) + TK__MATCH_ROOM);
    tk__gunzipper gzip = TK__ZERO;
    while (is_sound && !tk__gunzip_is_done(input, &gzip))
        is_sound = tk__gunzip_step(tk, input, &gzip, &out);
    tk__input_own(tk, input, out);
    return is_sound;
}
