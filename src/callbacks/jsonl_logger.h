// A log in JSON lines: one object for each step.
#pragma once

#include "callbacks/step_log.h"

#define TK__JSONL_START "{\"step\": "

// JSON has no NaN or infinity, so their names go in quotes.
TK__PRIVATE void tk__add_jsonl_row(tk_context *tk, tk__log_file *log) {
    const tk__step_log *self = (const tk__step_log *)log;
    tk__bytes *line = &log->lines;
    size_t before = line->size;
    if (self->columns.set_count == 0)
        return;
    tk__bytes_add_text(tk, line, TK__JSONL_START);
    tk__add_row_number(tk, line, (double)self->step);
    for (int i = 0; i < self->columns.count; i++) {
        const tk__metric_column *column = &self->columns.items[i];
        if (!column->is_set)
            continue;
        tk__bytes_add_text(tk, line, ", ");
        tk__json_add_quoted(tk, line, column->name);
        tk__bytes_add_text(tk, line, ": ");
        if (tk__is_finite(column->value))
            tk__add_row_number(tk, line, column->value);
        else
            tk__json_add_quoted(tk, line, tk__name_of_non_finite(column->value));
    }
    tk__bytes_add_text(tk, line, "}\n");
    if (tk_failed(tk))
        line->size = before;
}

TK__PRIVATE int tk__copy_jsonl(tk_context *tk, tk__log_file *log, FILE *old, tk__output *output) {
    tk__bytes line = TK__ZERO;
    while (tk__read_log_line(tk, old, false, &line)) {
        const char *text = tk__log_line_text(&line);
        bool is_row = tk__starts_with(text, TK__JSONL_START);
        if (!is_row && output->size == 0 && text[0])
            tk__refuse_foreign_log(tk, log);
        if (!is_row ||
            !tk__is_earlier_step((const tk__step_log *)log, text + strlen(TK__JSONL_START)))
            break;
        tk__output_write(tk, output, text, strlen(text));
        tk__output_write(tk, output, "\n", 1);
    }
    tk__bytes_free(tk, &line);
    return 0;
}

TK_API tk_callback *tk_jsonl_logger(tk_context *tk, const tk_log_file_desc *desc) {
    static const tk__log_format format = {
        "JSONLLogger",       "{run_name}/metrics.jsonl", sizeof(tk__step_log),
        tk__step_log_record, tk__pack_step_log,          tk__unpack_step_log,
        tk__copy_jsonl,      tk__add_jsonl_row,          tk__destroy_step_log,
    };
    tk__enter(tk, __func__);
    return tk__new_log_file(tk, &format, desc);
}
