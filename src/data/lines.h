// A text file as a list of lines.
#pragma once

#include "api/language_data.h"
#include "formats/text_stream.h"
#include "tensor/texts.h"

// Moves the stream's window into `joined`, with a zero after each line that ends there.
TK__PRIVATE void tk__take_lines(tk__text_stream *stream, bool keep_ends, tk__bytes *joined) {
    for (int end = 1; end > 0;) {
        const char *text = tk__stream_text(stream);
        size_t length = strcspn(text, "\r\n");
        end = tk__line_end_length(text + length, TK_LINE_END_ANY);
        if (text[length] == '\r' && !text[length + 1] && !stream->is_at_end)
            end = 0; // it may be half of a CRLF
        tk__bytes_add(stream->tk, joined, text, length);
        if (end > 0)
            tk__bytes_add(stream->tk, joined, keep_ends ? "\n" : "", keep_ends ? 2 : 1);
        stream->at += length + (size_t)end;
        stream->line += end > 0;
    }
}

TK_API tk_texts tk_read_lines(tk_context *tk, tk_source source, bool keep_ends) {
    if (!tk__enter(tk, __func__))
        return tk__no_texts();
    const char *name = tk__text_or(source.path, "(memory)");
    tk__text_stream stream = TK__ZERO;
    tk__bytes joined = TK__ZERO;
    bool has_more = tk__open_text(tk, name, source, TK_ENCODING_AUTO, &stream);
    while (has_more) {
        tk__take_lines(&stream, keep_ends, &joined);
        has_more = !stream.is_at_end && !tk_failed(tk) && tk__extend_text(&stream);
    }
    tk__close_text(&stream);
    if (joined.size == 0)
        tk__raise(tk, TK_ERR_FORMAT, "\"%s\" is empty", name);
    else if (joined.data[joined.size - 1] != 0)
        tk__bytes_add(tk, &joined, "", 1);
    return tk__texts_in_scope(tk, &joined);
}
