// The buffered, append-only file of a logger that must never cost a run.
//
// Whole records gather in `waiting`, and go to the file at each flush. A write that fails is taken
// back, so the file never ends in half a record, and is tried again at the next flush. Meanwhile
// the logger drops what it has no room for.
//
// Records may be followed by a tail, such as an archive's directory. It makes the file whole after
// every flush, and the next flush writes over it.
#pragma once

#include "base/file.h"
#include "base/print.h"

#define TK__MOST_WAITING_BYTES (1 << 20)

// Zero it, and set `path`. The first flush makes the file and its folders.
typedef struct tk__service_file {
    char *path; // owned
    FILE *stream;
    int64_t size; // of the records in the file
    tk__bytes waiting;
    tk__bytes written; // by the last flush that went well, for its tail
    size_t tail_size;
} tk__service_file;

// Once it is full, flush it. If it is still full, drop records.
TK__PRIVATE bool tk__is_service_file_full(const tk__service_file *file) {
    return file->waiting.size >= TK__MOST_WAITING_BYTES;
}

// Writes after the records, and ends the file there. The stream has no buffer, so that a write
// that failed leaves nothing behind to come out later.
TK__PRIVATE bool tk__replace_service_tail(tk__service_file *file, const tk__bytes *bytes,
                                          size_t size) {
    tk__clearerr(file->stream);
    if (tk__seek(file->stream, file->size, SEEK_SET) != 0 ||
        (size > 0 && tk__fwrite(bytes->data + bytes->size - size, 1, size, file->stream) != size))
        return false;
    return !TK__CAN_TRUNCATE || tk__truncate(file->stream, file->size + (int64_t)size);
}

// With a `size` it goes on from there in a file that exists.
TK__PRIVATE bool tk__open_service_file(tk_context *tk, tk__service_file *file) {
    file->stream = tk__open_with_folders(file->path, file->size > 0 ? "r+b" : "wb");
    if (file->stream)
        tk__unbuffer(file->stream);
    return file->stream || tk__file_error(tk, "create", file->path);
}

// Writes `waiting`, of which the last `tail_size` bytes are the tail. After a failure the file is
// as it was, and the records still wait, without the tail.
TK__PRIVATE bool tk__flush_service_file(tk_context *tk, tk__service_file *file, size_t tail_size) {
    tk__bytes bytes = file->waiting;
    file->waiting.size -= tail_size;
    if (tk_failed(tk) || (!file->stream && !tk__open_service_file(tk, file)))
        return false;
    if (!tk__replace_service_tail(file, &bytes, bytes.size)) {
        tk__file_error(tk, "write", file->path);
        tk__replace_service_tail(file, &file->written, file->tail_size);
        return false;
    }
    file->size += (int64_t)file->waiting.size;
    file->waiting = file->written;
    file->waiting.size = 0;
    file->written = bytes;
    file->tail_size = tail_size;
    return true;
}

// Closes it without a flush, and zeroes it.
TK__PRIVATE void tk__free_service_file(tk_context *tk, tk__service_file *file) {
    if (file->stream)
        tk__fclose(file->stream);
    tk__free(tk, file->path);
    tk__bytes_free(tk, &file->waiting);
    tk__bytes_free(tk, &file->written);
    memset(file, 0, sizeof *file);
}

// Ends a logger's turn: clears its error, and prints the first as a warning. A lack of memory
// stays an error, as it is everywhere.
TK__PRIVATE void tk__forgive_logger(tk_context *tk, bool *has_warned) {
    if (!tk_failed(tk) || tk->error == TK_ERR_MEMORY)
        return;
    if (!*has_warned)
        tk__print_line(tk, tk__format("warning: %s; the run goes on, but this log may have gaps",
                                      tk->message));
    *has_warned = true;
    tk_clear_error(tk);
}
