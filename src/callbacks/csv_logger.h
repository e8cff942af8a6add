// A log in CSV: a row for each step, and a column for each metric. Columns are only ever added at
// the right, so an older or newer file of the same run differs just in how many it has.
#pragma once

#include "callbacks/step_log.h"

// A spreadsheet would run a cell that starts like a formula, but not after an apostrophe. A name
// that starts with an apostrophe gets one too, so that each can be read back.
TK__PRIVATE void tk__add_csv_heading(tk_context *tk, tk__bytes *line, const char *name) {
    const char *quote = strpbrk(name, "\",\r\n;\t") ? "\"" : "";
    tk__bytes_add_text(tk, line, ",");
    tk__bytes_add_text(tk, line, quote);
    tk__bytes_add_text(tk, line, strspn(name, "=+-@\t\r'") > 0 ? "'" : "");
    for (const char *at = name; *at; at++) {
        tk__bytes_add(tk, line, at, 1);
        if (*at == '"')
            tk__bytes_add(tk, line, at, 1);
    }
    tk__bytes_add_text(tk, line, quote);
}

// Decodes the heading after the comma at `at` into `name`, and returns its end.
TK__PRIVATE const char *tk__read_csv_heading(tk_context *tk, const char *at, tk__bytes *name) {
    bool is_quoted = *++at == '"';
    at += is_quoted;
    at += *at == '\'';
    name->size = 0;
    for (; *at && (is_quoted || *at != ','); at++) {
        if (*at == '"' && at[1] != '"') {
            is_quoted = false;
            continue;
        }
        at += *at == '"';
        tk__bytes_add(tk, name, at, 1);
    }
    tk__bytes_add(tk, name, "", 1);
    return at;
}

// Whether the file's columns are the logger's, as far as both go. After a checkpoint that knows
// nothing of the log, the logger takes the file's.
TK__PRIVATE bool tk__accept_csv_header(tk_context *tk, tk__step_log *rows, const char *header) {
    tk__metric_columns *columns = &rows->columns;
    bool adopts = columns->count == 0 && rows->step > 0;
    bool matches = strcmp(header, "step") == 0 || tk__starts_with(header, "step,");
    tk__bytes name = TK__ZERO;
    const char *at = matches ? header + strlen("step") : "";
    for (int i = 0; *at && matches && (adopts || i < columns->count); i++) {
        at = tk__read_csv_heading(tk, at, &name);
        const char *text = (const char *)name.data;
        matches = !tk_failed(tk) && i == (adopts ? tk__metric_column_for(tk, columns, text)
                                                 : tk__find_metric_column(columns, text));
    }
    tk__bytes_free(tk, &name);
    return matches;
}

// Writes a row of numbers with `width` cells after the step, dropping or adding some.
TK__PRIVATE void tk__copy_csv_row(tk_context *tk, const char *row, int width, tk__output *output) {
    size_t length = strcspn(row, ",");
    int cells = 0;
    for (; cells < width && row[length] == ','; cells++)
        length += 1 + strcspn(row + length + 1, ",");
    tk__output_write(tk, output, row, length);
    for (; cells < width; cells++)
        tk__output_write(tk, output, ",", 1);
    tk__output_write(tk, output, "\n", 1);
}

TK__PRIVATE int tk__copy_csv(tk_context *tk, tk__log_file *log, FILE *old, tk__output *output) {
    tk__step_log *self = (tk__step_log *)log;
    const tk__metric_columns *columns = &self->columns;
    tk__bytes line = TK__ZERO;
    if (!output->temporary)
        tk__raise(tk, TK_ERR_FILE, "\"%s\" must be a regular file, to gain columns", log->path);
    bool has_header = tk__read_log_line(tk, old, true, &line);
    bool keeps = has_header && tk__accept_csv_header(tk, self, tk__log_line_text(&line));
    if (has_header && !keeps)
        tk__refuse_foreign_log(tk, log);
    line.size = 0;
    tk__bytes_add_text(tk, &line, "step");
    for (int i = 0; i < columns->count; i++)
        tk__add_csv_heading(tk, &line, columns->items[i].name);
    tk__bytes_add_text(tk, &line, "\n");
    tk__output_write(tk, output, line.data, line.size);
    while (keeps && tk__read_log_line(tk, old, false, &line)) {
        const char *row = tk__log_line_text(&line);
        keeps = tk__is_earlier_step(self, row);
        if (keeps)
            tk__copy_csv_row(tk, row, columns->count, output);
    }
    tk__bytes_free(tk, &line);
    return columns->count;
}

// Gives the file the columns that have come since it was last rewritten.
TK__PRIVATE bool tk__widen_csv(tk_context *tk, tk__log_file *log) {
    const tk__step_log *self = (const tk__step_log *)log;
    if (!tk__start_log(tk, log) || log->width == self->columns.count)
        return !tk_failed(tk);
    return tk__write_log_lines(tk, log, log->lines.size) && tk__rewrite_log(tk, log);
}

TK__PRIVATE void tk__add_csv_row(tk_context *tk, tk__log_file *log) {
    const tk__step_log *self = (const tk__step_log *)log;
    if (self->columns.set_count == 0 || !tk__widen_csv(tk, log))
        return;
    size_t before = log->lines.size;
    tk__add_row_number(tk, &log->lines, (double)self->step);
    for (int i = 0; i < self->columns.count; i++) {
        tk__bytes_add(tk, &log->lines, ",", 1);
        if (self->columns.items[i].is_set)
            tk__add_row_number(tk, &log->lines, self->columns.items[i].value);
    }
    tk__bytes_add(tk, &log->lines, "\n", 1);
    if (tk_failed(tk))
        log->lines.size = before;
}

TK_API tk_callback *tk_csv_logger(tk_context *tk, const tk_log_file_desc *desc) {
    static const tk__log_format format = {
        "CSVLogger",         "{run_name}/metrics.csv", sizeof(tk__step_log),
        tk__step_log_record, tk__pack_step_log,        tk__unpack_step_log,
        tk__copy_csv,        tk__add_csv_row,          tk__destroy_step_log,
    };
    tk__enter(tk, __func__);
    return tk__new_log_file(tk, &format, desc);
}
