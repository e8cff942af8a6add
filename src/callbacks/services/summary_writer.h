// The summary writer: records and reports as TensorBoard's events, with or without a trainer.
#pragma once

#include "api/tensorboard.h"
#include "callbacks/record_text.h"
#include "callbacks/services/summary_tensors.h"
#include "train/profile_report.h"

struct tk_summary_writer {
    tk__object object;
    tk__event_file events;
    tk__bytes hparams; // a SessionStartInfo, of which TensorBoard reads only a run's first
    bool has_session;  // that has been written
};

TK__PRIVATE bool tk__holds_bytes(const tk__bytes *all, const tk__bytes *part) {
    for (size_t at = 0; at + part->size <= all->size; at++) {
        if (memcmp(all->data + at, part->data, part->size) == 0)
            return true;
    }
    return false;
}

// The HParams tab cannot take a number that is not finite. What comes too late for it becomes text,
// unless it is there already.
TK__PRIVATE void tk__summarize_hyperparameter(tk_context *tk, tk_summary_writer *writer,
                                              const tk_record *record) {
    double value = record->value;
    const char *text =
        record->text || tk__is_finite(value) ? record->text : tk__name_of_non_finite(value);
    tk__bytes entry = TK__ZERO;
    tk__add_hparam(tk, &entry, record->name, text, value);
    if (!writer->has_session && writer->hparams.size + entry.size <= TK__EVENT_BYTES_TO_WRITE)
        tk__bytes_add(tk, &writer->hparams, entry.data, entry.size);
    else if (!tk_failed(tk) && !tk__holds_bytes(&writer->hparams, &entry))
        tk__add_text_event(tk, &writer->events, "hyperparameters", record->name,
                           tk__text_or(text, tk__number(value).text), (int64_t)record->step.value);
    tk__bytes_free(tk, &entry);
}

TK__PRIVATE void tk__summarize_table(tk_context *tk, tk__event_file *events,
                                     const tk_record *record) {
    const tk_text_table *table = &record->table;
    const char *const *cell = table->cells;
    tk__bytes html = TK__ZERO;
    tk__bytes_add_text(tk, &html, "<table><thead><tr>");
    for (int column = 0; column < table->columns; column++)
        tk__add_one_line_element(tk, &html, "<th>", table->headings[column], "</th>");
    tk__bytes_add_text(tk, &html, "</tr></thead><tbody>");
    for (int row = 0; row < table->rows; row++) {
        tk__bytes_add_text(tk, &html, "<tr>");
        for (int column = 0; column < table->columns; column++)
            tk__add_one_line_element(tk, &html, "<td>", *cell++, "</td>");
        tk__bytes_add_text(tk, &html, "</tr>");
    }
    tk__bytes_add_text(tk, &html, "</tbody></table>");
    tk__add_html_event(tk, events, record->name, NULL, &html, (int64_t)record->step.value);
}

// The record has been checked, and has its step.
TK__PRIVATE void tk__summarize_record(tk_context *tk, tk_summary_writer *writer,
                                      const tk_record *record) {
    if (record->kind == TK_RECORD_METRIC)
        tk__add_scalar_event(tk, &writer->events, record->name, NULL, record->value,
                             (int64_t)record->step.value);
    if (record->kind == TK_RECORD_HYPERPARAMETER)
        tk__summarize_hyperparameter(tk, writer, record);
    if (record->kind == TK_RECORD_TABLE)
        tk__summarize_table(tk, &writer->events, record);
    if (record->kind == TK_RECORD_IMAGES)
        tk__summarize_images(tk, &writer->events, record);
}

TK__PRIVATE void tk__add_start_timestamp(tk_context *tk, tk__event_file *events) {
    tk__add_scalar_event(tk, events, "TensorboardStartTimestamp", NULL, tk__unix_seconds(), 0);
}

// The start's timestamp is at step 0, and so may be hidden with the rest.
TK__PRIVATE void tk__purge_summaries(tk_context *tk, tk__event_file *events, int64_t step) {
    tk__add_purge_events(tk, events, step);
    if (step == 0)
        tk__add_start_timestamp(tk, events);
}

TK__PRIVATE void tk__flush_summaries(tk_context *tk, tk_summary_writer *writer) {
    if (!writer->has_session && writer->hparams.size > 0) {
        tk__add_session_event(tk, &writer->events, false, writer->hparams.data,
                              writer->hparams.size);
        writer->has_session = !tk_failed(tk);
    }
    tk__write_events(tk, &writer->events);
}

// What led up to a failure is worth seeing. A writer whose making failed has nothing to show.
TK__PRIVATE void tk__destroy_summary_writer(void *object) {
    tk_summary_writer *writer = (tk_summary_writer *)object;
    tk_context *tk = writer->object.tk;
    tk__saved_error earlier = tk__set_error_aside(tk);
    if (writer->events.file)
        tk__flush_summaries(tk, writer);
    tk__restore_error(tk, &earlier);
    tk__free_event_file(tk, &writer->events);
    tk__bytes_free(tk, &writer->hparams);
}

// It has no file yet.
TK__PRIVATE tk_summary_writer *tk__new_summary_writer(tk_context *tk, const char *folder,
                                                      const char *ending) {
    tk_summary_writer *writer = TK__NEW_OBJECT(tk, tk_summary_writer, tk__destroy_summary_writer);
    if (!writer)
        return NULL;
    tk__start_event_file(tk, &writer->events, folder, ending);
    tk__add_start_timestamp(tk, &writer->events);
    return (tk_summary_writer *)tk__finish_object(tk, writer);
}

TK__PRIVATE bool tk__check_summary(tk_context *tk, const char *name, int64_t step) {
    return tk__check_given(tk, name && name[0], "the name") &&
           tk__check_range(tk, "the step", (double)step, 0, 9e15);
}

TK_API tk_summary_writer *tk_summary_writer_create(tk_context *tk,
                                                   const tk_summary_writer_desc *desc) {
    if (!tk__enter(tk, __func__) || !desc || !desc->log_dir || !desc->log_dir[0] || tk->is_silent ||
        !tk__check_range(tk, "purge_step", tk__optional_or(desc->purge_step, 0), 0, 9e15))
        return NULL;
    tk_summary_writer *writer = tk__new_summary_writer(tk, desc->log_dir, "");
    if (!writer)
        return NULL;
    errno = tk__create_event_file(&writer->events);
    if (!writer->events.file)
        tk__file_error(tk, "create", writer->events.path);
    if (desc->purge_step.set)
        tk__purge_summaries(tk, &writer->events, (int64_t)desc->purge_step.value);
    tk_flush_summaries(writer);
    return (tk_summary_writer *)tk__finish_object(tk, writer);
}

TK_API void tk_write_summary(tk_summary_writer *writer, const tk_record *record) {
    tk_context *tk = tk__enter_object(writer, __func__);
    if (!tk || !tk__check_record(tk, record))
        return;
    tk_record stepped = *record;
    tk__hide_secret_setting(&stepped);
    stepped.step = TK_SET(tk__optional_or(record->step, 0));
    tk__summarize_record(tk, writer, &stepped);
}

TK_API void tk_write_text_summary(tk_summary_writer *writer, const char *name, const char *text,
                                  int64_t step) {
    tk_context *tk = tk__enter_object(writer, __func__);
    if (tk && tk__check_summary(tk, name, step) && tk__check_given(tk, text != NULL, "the text"))
        tk__add_text_event(tk, &writer->events, name, NULL, text, step);
}

TK_API void tk_write_histogram_summary(tk_summary_writer *writer, const char *name, tk_tensor x,
                                       int64_t step) {
    tk_context *tk = tk__enter_object(writer, __func__);
    const tk__tensor *values = tk__enter_tensor(tk, x, __func__);
    if (values && tk__check_summary(tk, name, step))
        tk__summarize_values(tk, &writer->events, name, values, step);
}

TK__PRIVATE void tk__summarize_rates(tk_context *tk, tk__event_file *events, double rate,
                                     double average, int64_t step) {
    tk__add_scalar_event(tk, events, "examples/sec", NULL, rate, step);
    tk__add_scalar_event(tk, events, "average_examples/sec", NULL, average, step);
}

TK_API void tk_write_rate_summary(tk_summary_writer *writer, const tk_training_update *update) {
    TK__OPTIONS(tk_training_update, values, update);
    tk_context *tk = tk__enter_object(writer, __func__);
    if (tk && tk__check_summary(tk, "examples/sec", values.step))
        tk__summarize_rates(tk, &writer->events, values.rate, values.global_rate, values.step);
}

TK_API void tk_write_profile_summary(tk_summary_writer *writer, tk_profile *profile, int64_t step) {
    tk_context *tk = tk__enter_object(writer, __func__);
    if (!tk || !tk__check_object(tk, profile, "the profile"))
        return;
    tk_write_text_summary(writer, "op_report", tk_profile_report(profile), step);
    tk_results tags = tk_profile_tags(profile);
    for (int i = 0; i < tags.count; i++)
        tk__add_scalar_event(tk, &writer->events, tags.items[i].name, NULL, tags.items[i].value,
                             step);
}

TK_API void tk_flush_summaries(tk_summary_writer *writer) {
    tk_context *tk = tk__enter_object(writer, __func__);
    if (tk)
        tk__flush_summaries(tk, writer);
}
