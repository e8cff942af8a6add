// What the CSV and JSON-lines loggers share: one row of metrics for each step.
//
// A step's values come on both sides of a checkpoint: the counters advance before BATCH_END, so
// step n has what follows batch n, and then the loss of batch n + 1. So a row stays open until a
// later step comes, and a checkpoint holds it. On a resume the file keeps the rows of earlier
// steps, which needs no trust in its length.
#pragma once

#include "callbacks/log_file.h"
#include "callbacks/record_text.h"

typedef struct tk__step_log {
    tk__log_file log;
    int64_t step; // of the open row
    tk__metric_columns columns;
    tk__bytes name; // room for one that must be changed
} tk__step_log;

// Exact, and so that Python's float and JavaScript's Number read it.
TK__PRIVATE void tk__add_row_number(tk_context *tk, tk__bytes *line, double value) {
    tk__bytes_add_text(tk, line,
                       !tk__is_finite(value)        ? tk__name_of_non_finite(value)
                       : tk__is_whole_number(value) ? tk__format("%lld", (long long)value).text
                                                    : tk__number(value).text);
}

// Whether `text` starts with the number of a step before the open one.
TK__PRIVATE bool tk__is_earlier_step(const tk__step_log *self, const char *text) {
    return tk__is_digit(text[0]) && strtoll(text, NULL, 10) < self->step;
}

// A line that was read, without its end, or the marks that an editor on Windows adds.
TK__PRIVATE const char *tk__log_line_text(tk__bytes *line) {
    char *text = (char *)line->data;
    bool has_return = line->size > 1 && text[line->size - 2] == '\r';
    text[line->size - 1 - has_return] = 0;
    return tk__starts_with(text, "\xef\xbb\xbf") ? text + 3 : text;
}

TK__PRIVATE void tk__refuse_foreign_log(tk_context *tk, const tk__log_file *log) {
    if (!log->options.overwrite)
        tk__raise(tk, TK_ERR_FILE,
                  "\"%s\" is not this run's log: choose another name, or set overwrite", log->path);
}

// The name as the file has it: in UTF-8, and other than "step". It is valid until the next call.
TK__PRIVATE const char *tk__row_key(tk_context *tk, tk__step_log *self, const char *name) {
    if (strcmp(name, "step") == 0)
        return "metric/step";
    const char *at = name;
    while (*at && (unsigned char)*at < 0x80)
        at++;
    if (!*at)
        return name;
    self->name.size = 0;
    tk__bytes_add_utf8(tk, &self->name, name);
    tk__bytes_add(tk, &self->name, "", 1);
    return tk_failed(tk) ? NULL : (const char *)self->name.data;
}

TK__PRIVATE void tk__step_log_record(tk_state *state, const tk_record *record, void *user) {
    tk_context *tk = state->tk;
    tk__step_log *self = (tk__step_log *)user;
    int64_t step = (int64_t)record->step.value;
    if (record->kind != TK_RECORD_METRIC || !tk__catch_up_log(tk, &self->log) ||
        !tk__check(tk, step >= self->step, TK_ERR_ARGUMENT,
                   "\"%s\" is logged at step %lld, but \"%s\" has gone on to step %lld",
                   record->name, (long long)step, self->log.path, (long long)self->step))
        return;
    if (step > self->step) {
        self->log.format->add_open_line(tk, &self->log);
        if (tk_failed(tk))
            return;
        tk__clear_metric_columns(&self->columns);
        self->step = step;
    }
    const char *key = tk__row_key(tk, self, record->name);
    if (key)
        tk__set_metric_column(tk, &self->columns, key, record->value);
    tk__note_log_record(tk, &self->log, record);
}

TK__PRIVATE void tk__pack_step_log(tk_context *tk, const tk__log_file *log, tk__bytes *state) {
    const tk__step_log *self = (const tk__step_log *)log;
    // A logger that has seen nothing yet makes no claim that the steps so far are not in the file.
    if (self->columns.count == 0)
        return;
    tk__bytes_add(tk, state, &self->step, sizeof self->step);
    tk__pack_metric_columns(tk, &self->columns, state);
}

TK__PRIVATE void tk__unpack_step_log(tk_context *tk, tk__log_file *log, tk__state_reader state) {
    tk__step_log *self = (tk__step_log *)log;
    self->step = log->base.trainer->state.time.batch;
    tk__take_state_value(&state, &self->step, sizeof self->step);
    tk__unpack_metric_columns(tk, &self->columns, state);
}

TK__PRIVATE void tk__destroy_step_log(tk_context *tk, tk__log_file *log) {
    tk__step_log *self = (tk__step_log *)log;
    tk__free_metric_columns(tk, &self->columns);
    tk__bytes_free(tk, &self->name);
}
