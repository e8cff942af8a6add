// A logger that prints blocks of text. Each goes out in one piece, after any bar has been erased.
#pragma once

#include "api/loggers.h"
#include "callbacks/logger_state.h"
#include "callbacks/record_text.h"
#include "train/clock.h"
#include "train/report.h"

#define TK__CONSOLE_RULE "******************************\n"

typedef struct tk__console_logger {
    tk_callback base;
    tk__time interval;
    bool to_stdout;
    // What is waiting to be printed.
    tk__metric_columns train;
    tk__metric_columns eval;
    tk__bytes config;
    tk__bytes block;
    tk__logger_state *loaded;
} tk__console_logger;

TK__PRIVATE void tk__print_console_block(tk_context *tk, tk__console_logger *self) {
    tk__bytes_add(tk, &self->block, "", 1);
    self->block.size = 0;
    if (tk_failed(tk))
        return;
    tk__erase_open_line(tk);
    tk__print_raw_to(tk, self->to_stdout ? TK__STDOUT : TK__STDERR, (const char *)self->block.data);
}

TK__PRIVATE void tk__print_console_config(tk_context *tk, tk__console_logger *self) {
    if (self->config.size == 0)
        return;
    tk__bytes_add_text(tk, &self->block, TK__CONSOLE_RULE "Config:\n");
    tk__bytes_add(tk, &self->block, self->config.data, self->config.size);
    tk__bytes_add_text(tk, &self->block, TK__CONSOLE_RULE);
    tk__print_console_block(tk, self);
    self->config.size = 0;
}

// Ends the block's heading, adds a line for each value that is waiting, and prints it all.
TK__PRIVATE void tk__print_console_values(tk_context *tk, tk__console_logger *self,
                                          tk__metric_columns *columns, const char *start) {
    tk_record record = TK__ZERO;
    tk__bytes_add_text(tk, &self->block, ":\n");
    for (int i = 0; i < columns->count; i++) {
        if (!columns->items[i].is_set)
            continue;
        record.name = columns->items[i].name;
        record.value = columns->items[i].value;
        tk__bytes_add_text(tk, &self->block, start);
        tk__add_record_text(tk, &self->block, &record);
        tk__bytes_add_text(tk, &self->block, "\n");
    }
    tk__clear_metric_columns(columns);
    tk__print_console_block(tk, self);
}

// How far the run is, in its duration's unit.
TK__PRIVATE tk__text tk__console_heading(const tk_trainer *trainer) {
    static const char *const units[] = {"iteration", "epoch", "batch", "sample", "token", "second"};
    const tk_timestamp *time = &trainer->state.time;
    tk__time duration = trainer->duration;
    if (duration.unit != TK__EPOCHS || !trainer->train_loader)
        return tk__format("[%s=%.0f/%.0f]", units[duration.unit],
                          floor(tk__elapsed(time, duration.unit)), duration.count);
    int64_t batches = tk_batch_count(trainer->train_loader);
    bool is_after_epoch = time->batch_in_epoch == 0 && time->epoch > 0;
    if (batches == 0) // a stream
        return tk__format("[epoch=%lld][batch=%lld]", (long long)tk__shown_epoch(time),
                          (long long)time->batch);
    return tk__format("[epoch=%lld][batch=%lld/%lld]", (long long)tk__shown_epoch(time),
                      (long long)(is_after_epoch ? batches : time->batch_in_epoch),
                      (long long)batches);
}

TK__PRIVATE void tk__print_console_training(tk_context *tk, tk__console_logger *self) {
    tk__print_console_config(tk, self);
    if (self->train.set_count == 0)
        return;
    tk__bytes_add_text(tk, &self->block, tk__console_heading(self->base.trainer).text);
    tk__print_console_values(tk, self, &self->train, "\t Train ");
}

TK__PRIVATE const tk__evaluator *tk__running_evaluator_of(const tk_state *state) {
    return state->trainer->is_evaluating
               ? tk__find_evaluator(state->trainer, state->label, strlen(state->label))
               : NULL;
}

// A line for the first batch and for each tenth of them; the last comes with the metrics.
TK__PRIVATE void tk__print_console_evaluation(const tk_state *state, tk__console_logger *self,
                                              bool is_over) {
    tk_context *tk = state->tk;
    int64_t done = state->eval_time.batch;
    // A stream's length is known only at its end, so that is its one line.
    int64_t total = tk_batch_count(tk__running_evaluator_of(state)->loader);
    total = total > 0 ? total : done;
    if (!is_over && (done >= total || (done > 1 && 10 * done / total == 10 * (done - 1) / total)))
        return;
    tk__bytes_add_text(
        tk, &self->block,
        tk__format("[Eval batch=%lld/%lld] Eval on ", (long long)done, (long long)total).text);
    tk__json_add_escaped(tk, &self->block, state->label);
    tk__bytes_add_text(tk, &self->block, is_over ? " data" : " data\n");
    if (is_over)
        tk__print_console_values(tk, self, &self->eval, "\t Eval ");
    else
        tk__print_console_block(tk, self);
}

TK__PRIVATE bool tk__is_console_due(const tk_state *state, tk_event event, tk__time interval) {
    tk_event end = interval.unit == TK__ITERATIONS ? TK_EVENT_ITERATION_END
                   : interval.unit == TK__EPOCHS   ? TK_EVENT_EPOCH_END
                                                   : TK_EVENT_BATCH_END;
    if (event != end || interval.count == 0)
        return false;
    tk__unit counted = end == TK_EVENT_BATCH_END ? TK__BATCHES : interval.unit;
    return tk__elapsed(&state->time, counted) == 1 || tk__is_due(state->trainer, interval);
}

TK__PRIVATE bool tk__catch_up_console(tk_context *tk, tk__console_logger *self) {
    if (!self->loaded)
        return true;
    tk__unpack_metric_columns(tk, &self->train, tk__read_logger_state(self->loaded));
    return tk__drop_logger_state(tk, &self->loaded);
}

TK__PRIVATE void tk__console_event(tk_state *state, tk_event event, void *user) {
    tk__console_logger *self = (tk__console_logger *)user;
    if (state->is_sanity_check || !tk__catch_up_console(state->tk, self))
        return;
    if (event == TK_EVENT_FIT_START || event == TK_EVENT_EVAL_STANDALONE_START)
        tk__print_console_config(state->tk, self);
    else if (event == TK_EVENT_EVAL_BATCH_END || event == TK_EVENT_EVAL_END)
        tk__print_console_evaluation(state, self, event == TK_EVENT_EVAL_END);
    else if (event == TK_EVENT_FIT_END || event == TK_EVENT_AFTER_FIT ||
             event == TK_EVENT_FAILURE || tk__is_console_due(state, event, self->interval))
        tk__print_console_training(state->tk, self);
}

TK__PRIVATE void tk__console_record(tk_state *state, const tk_record *record, void *user) {
    tk_context *tk = state->tk;
    tk__console_logger *self = (tk__console_logger *)user;
    if (!tk__catch_up_console(tk, self))
        return;
    if (record->kind == TK_RECORD_METRIC) {
        tk__set_metric_column(tk, tk__running_evaluator_of(state) ? &self->eval : &self->train,
                              record->name, record->value);
    } else if (record->kind == TK_RECORD_HYPERPARAMETER) {
        tk__add_record_text(tk, &self->config, record);
        tk__bytes_add_text(tk, &self->config, "\n");
    } else {
        tk__add_tagged_record(tk, &self->block, record);
        tk__bytes_add_text(tk, &self->block, "\n");
        tk__print_console_block(tk, self);
    }
}

TK__PRIVATE void tk__pack_console(tk_context *tk, void *user, tk__bytes *state) {
    tk__pack_metric_columns(tk, &((const tk__console_logger *)user)->train, state);
}

TK__PRIVATE void tk__console_persist(tk_archive *archive, void *user) {
    tk__persist_logger(archive, &((tk__console_logger *)user)->loaded, tk__pack_console, user);
}

TK__PRIVATE void tk__console_close(tk_context *tk, void *user) {
    tk__print_console_training(tk, (tk__console_logger *)user);
}

TK__PRIVATE void tk__console_after_fork(tk_context *tk, void *user) {
    tk__console_logger *self = (tk__console_logger *)user;
    (void)tk;
    self->config.size = 0;
    tk__clear_metric_columns(&self->train);
}

TK__PRIVATE void tk__console_destroy(tk_context *tk, void *user) {
    tk__console_logger *self = (tk__console_logger *)user;
    tk__free_metric_columns(tk, &self->train);
    tk__free_metric_columns(tk, &self->eval);
    tk__bytes_free(tk, &self->config);
    tk__bytes_free(tk, &self->block);
    tk__free(tk, self->loaded);
}

TK_API tk_callback *tk_console_logger(tk_context *tk, const tk_console_logger_desc *desc) {
    TK__OPTIONS(tk_console_logger_desc, options, desc);
    tk__enter(tk, __func__);
    tk__console_logger *self = TK__NEW_CALLBACK(tk, tk__console_logger, "ConsoleLogger",
                                                TK__TURN_LOGGER, tk__console_event);
    if (!self)
        return NULL;
    self->base.desc.on_record = tk__console_record;
    self->base.desc.persist = tk__console_persist;
    self->base.desc.close = tk__console_close;
    self->base.destroy = tk__console_destroy;
    self->base.after_fork = tk__console_after_fork;
    self->base.is_muted = tk->is_silent;
    self->to_stdout = options.to_stdout;
    tk__parse_time(tk, "log_interval", tk__text_or(options.log_interval, "1ba"), &self->interval);
    return (tk_callback *)tk__finish_object(tk, self);
}
