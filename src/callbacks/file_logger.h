// A log of text, with a line for each record.
#pragma once

#include "callbacks/log_file.h"
#include "callbacks/record_text.h"

TK__PRIVATE void tk__file_logger_record(tk_state *state, const tk_record *record, void *user) {
    tk_context *tk = state->tk;
    tk__log_file *log = (tk__log_file *)user;
    if (!tk__catch_up_log(tk, log))
        return;
    size_t before = log->lines.size;
    tk__add_tagged_record(tk, &log->lines, record);
    tk__bytes_add_text(tk, &log->lines, record->kind <= TK_RECORD_HYPERPARAMETER ? " \n" : "\n");
    if (tk_failed(tk))
        log->lines.size = before;
    tk__note_log_record(tk, log, record);
}

TK__PRIVATE void tk__pack_text_log(tk_context *tk, const tk__log_file *log, tk__bytes *state) {
    tk__bytes_add(tk, state, &log->size, sizeof log->size);
}

// A checkpoint that knows nothing of the log leaves all of it.
TK__PRIVATE void tk__unpack_text_log(tk_context *tk, tk__log_file *log, tk__state_reader state) {
    (void)tk;
    log->size = INT64_MAX;
    tk__take_state_value(&state, &log->size, sizeof log->size);
}

TK__PRIVATE int tk__copy_text_log(tk_context *tk, tk__log_file *log, FILE *old,
                                  tk__output *output) {
    tk__bytes line = TK__ZERO;
    while (tk__read_log_line(tk, old, false, &line) &&
           (int64_t)(output->size + line.size) <= log->size)
        tk__output_write(tk, output, line.data, line.size);
    tk__bytes_free(tk, &line);
    return 0;
}

TK_API tk_callback *tk_file_logger(tk_context *tk, const tk_log_file_desc *desc) {
    static const tk__log_format format = {
        "FileLogger",
        "{run_name}/logs-rank{rank}.txt",
        sizeof(tk__log_file),
        tk__file_logger_record,
        tk__pack_text_log,
        tk__unpack_text_log,
        tk__copy_text_log,
        NULL,
        NULL,
    };
    tk__enter(tk, __func__);
    return tk__new_log_file(tk, &format, desc);
}
