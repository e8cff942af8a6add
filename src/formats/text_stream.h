// A window that moves over a text of any size: plain or gzip, in any encoding, read as UTF-8.
#pragma once

#include "api/table.h"
#include "base/utf8.h"
#include "formats/gzip.h"

#define TK__TEXT_CHUNK (4 * TK__INFLATE_STEP)
#define TK__RECORD_MIB 16

typedef struct tk__text_stream {
    tk_context *tk;
    FILE *file;      // until it has all been read
    tk__input input; // a window on the file, or all of the memory
    size_t input_at;
    tk__gunzipper *gzip;
    tk__bytes unpacked;
    size_t unpacked_at;
    tk_encoding encoding; // AUTO for as long as all is ASCII
    bool is_guessed;
    int high_bytes;      // in a row, in Windows-1252
    const char *problem; // with what comes after the window
    bool is_at_end;      // nothing comes after the window
    tk__bytes text;      // the window; a zero follows it, and none is within it
    size_t at;           // what comes before is done with
    int64_t line;        // at `at`
    int64_t decoded;     // bytes so far
} tk__text_stream;

TK__PRIVATE void tk__drop_first_bytes(tk__bytes *bytes, size_t count) {
    if (count > 0)
        memmove(bytes->data, bytes->data + count, bytes->size - count);
    bytes->size -= count;
}

// Makes the input reach a chunk ahead, or to the end of the file.
TK__PRIVATE bool tk__read_ahead(tk__text_stream *stream) {
    tk__input *input = &stream->input;
    size_t used = stream->gzip ? stream->gzip->inflater.position / 8 : stream->input_at;
    if (!stream->file || used + TK__TEXT_CHUNK <= input->size)
        return true;
    used = (size_t)tk__min((int64_t)used, (int64_t)input->size);
    tk__drop_first_bytes(&input->owned, used);
    stream->input_at = 0;
    if (stream->gzip) {
        stream->gzip->inflater.position -= 8 * used;
        stream->gzip->passed += used;
    }
    if (!tk__bytes_reserve(stream->tk, &input->owned, TK__TEXT_CHUNK))
        return false;
    size_t got = tk__fread(input->owned.data + input->owned.size, 1, TK__TEXT_CHUNK, stream->file);
    input->owned.size += got;
    input->data = input->owned.data;
    input->size = input->owned.size;
    if (tk__ferror(stream->file))
        return tk__file_error(stream->tk, "read", input->name);
    if (got < TK__TEXT_CHUNK) {
        tk__fclose(stream->file);
        stream->file = NULL;
    }
    return true;
}

// The same for the unpacked bytes, of which those that a match may reach are kept.
TK__PRIVATE bool tk__unpack_ahead(tk__text_stream *stream) {
    size_t *start = &stream->gzip->inflater.start;
    size_t spent = (size_t)tk__max((int64_t)stream->unpacked_at - TK__FARTHEST_MATCH, 0);
    tk__drop_first_bytes(&stream->unpacked, spent);
    stream->unpacked_at -= spent;
    *start = *start > spent ? *start - spent : 0;
    bool is_sound = tk__bytes_reserve(stream->tk, &stream->unpacked, TK__TEXT_CHUNK);
    while (is_sound && stream->unpacked.size - stream->unpacked_at <= TK__TEXT_CHUNK) {
        is_sound = tk__read_ahead(stream);
        if (!is_sound || tk__gunzip_is_done(&stream->input, stream->gzip))
            break;
        is_sound = tk__gunzip_step(stream->tk, &stream->input, stream->gzip, &stream->unpacked);
    }
    return is_sound;
}

// How many of the first `size` bytes are ASCII other than zero.
TK__PRIVATE size_t tk__ascii_span(const uint8_t *data, size_t size) {
    size_t at = 0;
    for (uint64_t word; at + 8 <= size; at += 8) {
        memcpy(&word, data + at, 8);
        if ((word | (word - 0x0101010101010101u)) & 0x8080808080808080u)
            break;
    }
    while (at < size && data[at] > 0 && data[at] < 0x80)
        at++;
    return at;
}

// Decodes the character at `*at` to `out`, and returns its length there, or 0 if it is bad.
TK__PRIVATE size_t tk__decode_character(tk__text_stream *stream, const uint8_t *data, size_t size,
                                        size_t *at, char *out) {
    memset(out, 0, 4);
    if (stream->encoding == TK_ENCODING_UTF16_LE || stream->encoding == TK_ENCODING_UTF16_BE) {
        if (*at + 2 <= size)
            tk__put_utf8(out,
                         tk__take_utf16(data, size, at, stream->encoding == TK_ENCODING_UTF16_LE));
        return *out ? tk__utf8_length(out) : 0;
    }
    memcpy(out, data + *at, size - *at < 4 ? size - *at : 4);
    size_t length = *out ? tk__utf8_length(out) : 0;
    if (stream->encoding == TK_ENCODING_AUTO)
        stream->encoding = length > 0 ? TK_ENCODING_UTF8 : TK_ENCODING_WINDOWS_1252;
    if (stream->encoding == TK_ENCODING_UTF8) {
        *at += length;
        return length;
    }
    // Western words have few accents in a row. Other scripts' code pages have little else.
    long code = tk__windows_1252_code(data[(*at)++]);
    if (code == 0 || (stream->is_guessed && ++stream->high_bytes > 3))
        return 0;
    return (size_t)(tk__put_utf8(out, code) - out);
}

// Appends the characters that start before `stop`, and returns the bytes that they took.
TK__PRIVATE size_t tk__decode_text(tk__text_stream *stream, const uint8_t *data, size_t size,
                                   size_t stop) {
    tk__bytes *text = &stream->text;
    bool is_wide =
        stream->encoding == TK_ENCODING_UTF16_LE || stream->encoding == TK_ENCODING_UTF16_BE;
    size_t at = 0;
    while (at < stop && !stream->problem) {
        size_t length = is_wide ? 0 : tk__ascii_span(data + at, stop - at);
        if (length > 0) {
            memcpy(text->data + text->size, data + at, length);
            at += length;
            stream->high_bytes = 0;
        } else if (!is_wide && data[at] == 0) {
            stream->problem = "a zero byte, which no text has; save it as CSV or plain text";
        } else {
            length = tk__decode_character(stream, data, size, &at, (char *)text->data + text->size);
            if (length == 0)
                stream->problem = "bytes of another encoding; save it as UTF-8, or set encoding";
        }
        text->size += length;
    }
    text->data[text->size] = 0;
    return at;
}

TK__PRIVATE bool tk__decode_chunk(tk__text_stream *stream) {
    if (!(stream->gzip ? tk__unpack_ahead(stream) : tk__read_ahead(stream)) ||
        !tk__bytes_reserve(stream->tk, &stream->text, 3 * TK__TEXT_CHUNK + 8))
        return false;
    size_t *at = stream->gzip ? &stream->unpacked_at : &stream->input_at;
    const uint8_t *data = (stream->gzip ? stream->unpacked.data : stream->input.data) + *at;
    size_t size = (stream->gzip ? stream->unpacked.size : stream->input.size) - *at;
    if (stream->decoded == 0 && size >= 4 && memcmp(data, "PK\3\4", 4) == 0)
        return tk__bad_input(stream->tk, &stream->input, "is %s: save the table as CSV",
                             "a zip archive or a workbook");
    int high = stream->decoded == 0 && stream->is_guessed ? tk__utf16_high_byte(data, size) : -1;
    if (high >= 0)
        stream->encoding = high == 1 ? TK_ENCODING_UTF16_LE : TK_ENCODING_UTF16_BE;
    // Unless this is the last chunk, stop early enough for a character to be whole.
    bool is_last = size < TK__TEXT_CHUNK;
    size_t used = tk__decode_text(stream, data, size, is_last ? size : TK__TEXT_CHUNK - 4);
    *at += used;
    stream->decoded += (int64_t)used;
    stream->is_at_end = is_last && !stream->problem;
    return true;
}

TK__PRIVATE const char *tk__stream_text(const tk__text_stream *stream) {
    return (const char *)stream->text.data + stream->at;
}

// The length of the line end at `text`, or 0.
static inline int tk__line_end_length(const char *text, tk_line_end kind) {
    if (text[0] == '\n')
        return kind == TK_LINE_END_ANY || kind == TK_LINE_END_LF;
    if (text[0] != '\r' || kind == TK_LINE_END_LF)
        return 0;
    return text[1] == '\n' && kind != TK_LINE_END_CR ? 2 : kind != TK_LINE_END_CRLF;
}

// The line ends in `text` up to `end`.
TK__PRIVATE int64_t tk__count_line_ends(const char *text, const char *end) {
    int64_t count = 0;
    for (; text < end; text++)
        count += *text == '\n' || (*text == '\r' && text[1] != '\n');
    return count;
}

// Moves the window on, for a record that starts at `at` and does not end within it. What is left
// at least doubles, so that scanning a long record again and again stays linear.
TK__PRIVATE bool tk__extend_text(tk__text_stream *stream) {
    size_t left = stream->text.size - stream->at;
    size_t limit = (size_t)TK__RECORD_MIB << 20;
    if (stream->problem) {
        const char *text = tk__stream_text(stream);
        return tk__bad_input(stream->tk, &stream->input, "has at line %lld %s",
                             (long long)(stream->line + tk__count_line_ends(text, text + left)),
                             stream->problem);
    }
    if (left > limit)
        return tk__bad_input(stream->tk, &stream->input,
                             "has a row of more than %d MiB at line %lld: is a quote left open?",
                             TK__RECORD_MIB, (long long)stream->line);
    tk__drop_first_bytes(&stream->text, stream->at);
    stream->at = 0;
    do {
        if (!tk__decode_chunk(stream))
            return false;
    } while (stream->text.size < 2 * left && stream->text.size <= limit && !stream->is_at_end &&
             !stream->problem);
    return true;
}

// Starts a zeroed stream, with its first chunk. Close it also after a failure.
TK__PRIVATE bool tk__open_text(tk_context *tk, const char *name, tk_source source,
                               tk_encoding encoding, tk__text_stream *stream) {
    stream->tk = tk;
    stream->line = 1;
    stream->encoding = encoding;
    stream->is_guessed = encoding == TK_ENCODING_AUTO;
    if (source.path)
        stream->file = tk__fopen(source.path, "rb");
    if (source.path ? !stream->file && !tk__file_error(tk, "open", source.path)
                    : !tk__input_open(tk, source, &stream->input))
        return false;
    stream->input.name = name;
    if (!tk__read_ahead(stream))
        return false;
    if (tk__is_gzip_at(&stream->input, 0))
        stream->gzip = TK__NEW(tk, tk__gunzipper, 1);
    if (tk_failed(tk) || !tk__decode_chunk(stream))
        return false;
    while (tk__starts_with(tk__stream_text(stream), "\xef\xbb\xbf"))
        stream->at += 3;
    return true;
}

TK__PRIVATE void tk__close_text(tk__text_stream *stream) {
    if (stream->file)
        tk__fclose(stream->file);
    tk__bytes_free(stream->tk, &stream->input.owned);
    tk__bytes_free(stream->tk, &stream->unpacked);
    tk__bytes_free(stream->tk, &stream->text);
    tk__discard(stream->tk, stream->gzip);
}
