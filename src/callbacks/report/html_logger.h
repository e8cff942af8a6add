// The logger that keeps a report current: what it notes, what it measures, and when it writes.
#pragma once

#include "api/html_report.h"
#include "callbacks/report/page.h"
#include "train/run_files.h"

#define TK__SPEED_WINDOW 0.05 // seconds of training for one point of throughput and memory

typedef struct tk__html_logger {
    tk_callback base;
    tk_html_logger_desc options;
    char *path; // from INIT on
    tk__logger_state *loaded;
    tk__journal journal;
    tk__run_status status;
    tk_timestamp measured; // where the window for the throughput starts
    double next_write;     // on the steady clock
    bool has_news;
    bool has_warned;
} tk__html_logger;

// The logger is only ever called while all is well, so a failure is its own. It costs no run.
TK__PRIVATE void tk__forgive_html_logger(tk_context *tk, tk__html_logger *self) {
    if (!tk_failed(tk))
        return;
    if (!self->has_warned)
        tk__print_line(tk, tk__format("warning: the report is not up to date: %s", tk_error(tk)));
    self->has_warned = true;
    tk_clear_error(tk);
}

// Goes back to a checkpoint, if one has been loaded. Call it before the journal is used.
TK__PRIVATE bool tk__catch_up_journal(tk_context *tk, tk__html_logger *self) {
    if (!self->loaded)
        return true;
    tk__unpack_journal(tk, &self->journal, tk__read_logger_state(self->loaded));
    return tk__drop_logger_state(tk, &self->loaded);
}

// The page is not synced: a run should not wait for the disk, and the next write makes it anew.
TK__PRIVATE void tk__write_html_report(tk_context *tk, tk__html_logger *self) {
    double start = tk_seconds();
    tk__page page = {tk, &self->journal, TK__ZERO};
    tk__output output = TK__ZERO;
    output.skips_sync = true;
    tk__show_run(&page, &self->status);
    if (!tk_failed(tk) && tk__output_open(tk, self->path, &output))
        tk__output_write(tk, &output, page.html.data, page.html.size);
    tk__output_close(tk, &output);
    tk__bytes_free(tk, &page.html);
    self->has_news = tk_failed(tk);
    double end = tk_seconds();
    self->next_write =
        end + tk__double_or(self->options.refresh_seconds, fmax(2, 200 * (end - start)));
}

// The losses and metrics of training and of evaluators get charts, and so does a program's own
// "reward". Counts, timings and what the monitors log get a row each.
TK__PRIVATE bool tk__deserves_chart(const tk_state *state, const char *name) {
    const char *quantity = tk__quantity_of(name);
    size_t length = (size_t)(quantity - name);
    size_t word = tk__leading_word(quantity, "epoch_loss|epoch|runtime|samples_per_second|samples|"
                                             "steps_per_second|skipped_samples|");
    if (word > 0 && (!quantity[word] || quantity[word] == '/'))
        return false;
    if (length == 0)
        return !tk__leading_word(name, "cpu_|disk_|network_|");
    return tk__leading_word(name, "train/|eval/|") ||
           tk__find_evaluator(state->trainer, name, length - 1);
}

TK__PRIVATE void tk__note_report_metric(const tk_state *state, tk__journal *journal,
                                        const tk_record *record) {
    int index = tk__find_metric_column(&journal->names, record->name);
    tk__curve *curve = index >= 0 ? &journal->curves[index]
                                  : tk__new_curve(state->tk, journal, record->name,
                                                  tk__deserves_chart(state, record->name));
    if (curve)
        tk__add_to_curve(state->tk, curve, (int64_t)record->step.value, record->value);
}

TK__PRIVATE void tk__note_report_setting(tk_context *tk, tk__journal *journal, const char *name,
                                         const char *text) {
    tk__bytes kept = TK__ZERO;
    tk__keep_text(tk, &kept, text);
    tk__put_exhibit(tk, journal, name, TK_RECORD_HYPERPARAMETER, 0, kept);
}

TK__PRIVATE void tk__note_report_exhibit(tk_context *tk, tk__journal *journal,
                                         const tk_record *record) {
    tk__bytes kept = TK__ZERO;
    if (record->kind == TK_RECORD_HYPERPARAMETER) {
        tk__note_report_setting(tk, journal, record->name,
                                tk__text_or(record->text, tk__in_digits(record->value, 15).text));
        return;
    }
    if (record->kind == TK_RECORD_TABLE)
        tk__keep_table(tk, &kept, &record->table);
    else
        tk__keep_images(tk, &kept, record);
    tk__put_exhibit(tk, journal, record->name, record->kind, (int64_t)record->step.value, kept);
}

// The trainer's counts come at every step, and would only draw straight lines.
TK__PRIVATE bool tk__is_step_counter(const char *name) {
    if (name[0] != 't')
        return false;
    if (name[1] != 'i')
        return strcmp(name, "trainer/device_train_microbatch_size") == 0;
    return tk__starts_with(name, "time/batch") || tk__starts_with(name, "time/sample") ||
           tk__starts_with(name, "time/token") || tk__starts_with(name, "time/epoch");
}

TK__PRIVATE void tk__html_logger_record(tk_state *state, const tk_record *record, void *user) {
    tk__html_logger *self = (tk__html_logger *)user;
    if (record->kind == TK_RECORD_FILE || tk__is_step_counter(record->name))
        return;
    self->has_news = true;
    if (tk__catch_up_journal(state->tk, self)) {
        if (record->kind == TK_RECORD_METRIC)
            tk__note_report_metric(state, &self->journal, record);
        else
            tk__note_report_exhibit(state->tk, &self->journal, record);
    }
    tk__forgive_html_logger(state->tk, self);
}

TK__PRIVATE void tk__measure_for_report(const tk_state *state, tk__html_logger *self) {
    tk_context *tk = state->tk;
    const tk_timestamp *time = &state->time;
    tk__curve *curves = self->journal.curves;
    double seconds = time->seconds - self->measured.seconds;
    if (seconds > 0 && time->sample > self->measured.sample) {
        tk_memory_stats memory = tk_memory(tk);
        tk__add_to_curve(tk, &curves[TK__SPEED_CURVE], time->batch,
                         (double)(time->sample - self->measured.sample) / seconds);
        tk__add_to_curve(tk, &curves[TK__IN_USE_CURVE], time->batch, (double)memory.in_use);
        tk__add_to_curve(tk, &curves[TK__RESERVED_CURVE], time->batch, (double)memory.reserved);
    }
    self->measured = *time;
}

// Writes the page with `word` as the run's status.
TK__PRIVATE void tk__refresh_report(const tk_state *state, tk__html_logger *self,
                                    const char *word) {
    tk_context *tk = state->tk;
    if (!self->status.word)
        tk__remove_leftovers(tk, self->path);
    self->status.word = word;
    self->status.time = state->time;
    self->status.total_batches = state->total_batches;
    self->status.fraction_done = state->fraction_done;
    self->has_news = true;
    if (tk__catch_up_journal(tk, self))
        tk__write_html_report(tk, self);
}

TK__PRIVATE void tk__start_report_of_fit(const tk_state *state, tk__html_logger *self) {
    tk_context *tk = state->tk;
    tk__journal *journal = &self->journal;
    tk__free(tk, self->status.error);
    self->status.error = NULL;
    self->measured = state->time;
    tk__note_report_setting(tk, journal, "duration", tk__time_text(state->trainer->duration).text);
    if (state->optimizer_count > 0)
        tk__note_report_setting(tk, journal, "optimizer", tk__optimizer_name(state->optimizers[0]));
    tk__note_report_setting(tk, journal, "parameters",
                            tk__grouped_count(tk_parameter_count(state->model)).text);
    tk__note_report_setting(tk, journal, "instruction_set", tk_isa_name(tk));
    tk__note_report_setting(tk, journal, "threads", tk__format("%d", tk->threads).text);
    tk__refresh_report(state, self, "Running");
}

// Quick steps look at the clock only now and then.
TK__PRIVATE void tk__report_after_batch(const tk_state *state, tk__html_logger *self) {
    const tk_timestamp *time = &state->time;
    bool is_measured = fabs(time->seconds - self->measured.seconds) >= TK__SPEED_WINDOW;
    self->status.time = *time;
    if (!tk__catch_up_journal(state->tk, self))
        return;
    tk__add_to_curve(state->tk, &self->journal.curves[TK__RATE_CURVE], time->batch,
                     tk_lr(state->optimizers[0]));
    if (is_measured)
        tk__measure_for_report(state, self);
    if ((is_measured || time->batch % 16 == 0) && tk_seconds() >= self->next_write)
        tk__refresh_report(state, self, "Running");
}

// A resume that fails before the fit has started leaves the old page as it is.
TK__PRIVATE void tk__report_failure(const tk_state *state, tk__html_logger *self) {
    if (!self->status.word)
        return;
    tk__free(state->tk, self->status.error);
    self->status.error = tk__copy_text(state->tk, state->error);
    tk__refresh_report(state, self, state->trainer->is_interrupted ? "Interrupted" : "Failed");
}

TK__PRIVATE void tk__html_logger_event(tk_state *state, tk_event event, void *user) {
    tk__html_logger *self = (tk__html_logger *)user;
    tk_context *tk = state->tk;
    switch (event) {
    case TK_EVENT_INIT:
        tk__free(tk, self->path);
        tk__free(tk, self->status.run_name);
        self->path = tk__file_name(state, self->options.filename);
        self->status.run_name = tk__copy_text(tk, state->run_name);
        return; // memory that is out already is the run's problem
    case TK_EVENT_FIT_START:
        tk__start_report_of_fit(state, self);
        break;
    case TK_EVENT_BATCH_END:
        tk__report_after_batch(state, self);
        break;
    case TK_EVENT_EVAL_END:
        if (tk__is_running(&self->status) && tk_seconds() >= self->next_write)
            tk__refresh_report(state, self, "Running");
        break;
    case TK_EVENT_EVAL_STANDALONE_END:
        if (!tk__is_running(&self->status))
            tk__refresh_report(state, self, tk__text_or(self->status.word, "Finished"));
        break;
    case TK_EVENT_AFTER_FIT:
        tk__measure_for_report(state, self);
        tk__refresh_report(state, self, state->fraction_done < 1 ? "Stopped" : "Finished");
        break;
    case TK_EVENT_FAILURE:
        tk__report_failure(state, self);
        break;
    default:
        return;
    }
    tk__forgive_html_logger(tk, self);
}

TK__PRIVATE void tk__pack_html_logger(tk_context *tk, void *user, tk__bytes *state) {
    tk__pack_journal(tk, &((tk__html_logger *)user)->journal, state);
}

TK__PRIVATE void tk__html_logger_persist(tk_archive *archive, void *user) {
    tk__persist_logger(archive, &((tk__html_logger *)user)->loaded, tk__pack_html_logger, user);
}

// What the program has logged since the fit ended goes in now.
TK__PRIVATE void tk__html_logger_close(tk_context *tk, void *user) {
    tk__html_logger *self = (tk__html_logger *)user;
    bool was_running = tk__is_running(&self->status);
    if (was_running)
        self->status.word = "Stopped";
    if (self->status.word && (was_running || self->has_news))
        tk__write_html_report(tk, self);
    tk__forgive_html_logger(tk, self);
}

TK__PRIVATE void tk__html_logger_destroy(tk_context *tk, void *user) {
    tk__html_logger *self = (tk__html_logger *)user;
    tk__free_journal(tk, &self->journal);
    tk__free(tk, self->options.filename);
    tk__free(tk, self->path);
    tk__free(tk, self->loaded);
    tk__free(tk, self->status.run_name);
    tk__free(tk, self->status.error);
}

TK_API tk_callback *tk_html_logger(tk_context *tk, const tk_html_logger_desc *desc) {
    TK__OPTIONS(tk_html_logger_desc, options, desc);
    tk__enter(tk, __func__);
    tk__html_logger *self =
        TK__NEW_CALLBACK(tk, tk__html_logger, "HTMLLogger", TK__TURN_LOGGER, tk__html_logger_event);
    if (!self)
        return NULL;
    const char *filename = tk__text_or(options.filename, "{run_name}/report.html");
    self->base.desc.on_record = tk__html_logger_record;
    self->base.desc.persist = tk__html_logger_persist;
    self->base.desc.close = tk__html_logger_close;
    self->base.destroy = tk__html_logger_destroy;
    self->base.writes_files = true;
    tk__unmute_if_per_rank(&self->base, filename);
    self->options.filename = tk__copy_text(tk, filename);
    self->options.refresh_seconds = options.refresh_seconds;
    tk__check_given(tk, filename[0] != 0, "filename");
    tk__check_range(tk, "refresh_seconds", options.refresh_seconds, 0, DBL_MAX);
    tk__start_journal(tk, &self->journal);
    return (tk_callback *)tk__finish_object(tk, self);
}
