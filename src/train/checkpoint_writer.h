// Writing a checkpoint, on this thread or on another.
#pragma once

#include "base/context.h"
#include "train/checkpoint.h"

typedef struct tk__checkpoint_writer {
    tk_archive archive;
    int64_t sequence;
    char *path;         // NULL while there is nothing to finish
    tk_context context; // the writing's own, for its memory and its error
    tk__thread thread;
    bool has_thread;
    int is_done; // atomic
} tk__checkpoint_writer;

TK__PRIVATE void *tk__checkpoint_writer_main(void *argument) {
    tk__checkpoint_writer *writer = (tk__checkpoint_writer *)argument;
    tk__write_checkpoint_file(&writer->context, &writer->archive, writer->sequence, writer->path);
    tk__atomic_store(&writer->is_done, 1);
    return NULL;
}

// Give it an archive, a sequence and a path first. Without a thread to be had, it writes at once.
TK__PRIVATE void tk__start_writing(tk_context *tk, tk__checkpoint_writer *writer,
                                   bool in_background) {
    memset(&writer->context, 0, sizeof writer->context);
    tk__init_worker_context(tk, &writer->context);
    writer->context.call = tk->call;
    writer->is_done = 0;
    writer->has_thread =
        in_background && tk__thread_start(&writer->thread, tk__checkpoint_writer_main, writer);
    if (!writer->has_thread)
        tk__checkpoint_writer_main(writer);
}

// Waits, and returns whether the file was written. If not, its error becomes that of `tk`.
TK__PRIVATE bool tk__finish_writing(tk_context *tk, tk__checkpoint_writer *writer) {
    if (writer->has_thread)
        tk__thread_join(writer->thread);
    writer->has_thread = false;
    tk__saved_error error = tk__set_error_aside(&writer->context);
    if (!tk_failed(tk))
        tk__restore_error(tk, &error);
    tk__empty_context(&writer->context);
    tk__free_archive(&writer->archive);
    tk__free(tk, writer->path);
    writer->path = NULL;
    return error.code == TK_ERR_NONE;
}

// In the child of a fork. A thread that was not done may have been anywhere, so its memory is given
// up. The file is for the parent to finish.
TK__PRIVATE void tk__abandon_writing(tk_context *tk, tk__checkpoint_writer *writer) {
    if (!writer->path)
        return;
    writer->has_thread = false;
    if (!writer->is_done)
        memset(&writer->context, 0, sizeof writer->context);
    tk_clear_error(&writer->context);
    tk__finish_writing(tk, writer);
}
