// The trainer_state.json of transformers: how far a run has come, and what it has logged.
#pragma once

#include "config/results_json.h"
#include "train/checkpoint_folder.h"
#include "train/rotation.h"
#include "train/run_files.h"

typedef struct tk__loss_sum {
    double sum;
    double steps;
} tk__loss_sum;

typedef struct tk__log_history {
    tk__time interval;
    tk__bytes rows;      // JSON objects, with commas between them
    tk__loss_sum batch;  // it counts only once it has gone well
    tk__loss_sum recent; // since the last row
    tk__loss_sum run;
    double learning_rate; // of the last step
    unsigned evaluated;   // a bit for each evaluator of the round under way
} tk__log_history;

TK__PRIVATE void tk__add_number_member(tk_context *tk, tk__bytes *json, const char *name,
                                       double value, const char *after) {
    tk_result result = {name, value};
    tk__add_result_to_json(tk, json, &result);
    tk__bytes_add_text(tk, json, after);
}

TK__PRIVATE void tk__open_history_row(tk_context *tk, tk__bytes *rows, bool is_first) {
    tk__bytes_add_text(tk, rows, is_first ? "\n    {" : ",\n    {");
}

TK__PRIVATE void tk__close_history_row(const tk_state *state, tk__bytes *rows) {
    tk__add_number_member(state->tk, rows, "epoch", tk__fractional_epoch(state->trainer), ", ");
    tk__add_number_member(state->tk, rows, "step", (double)state->time.batch, "}");
}

// The results under `label`, but for those that transformers keeps out of its history.
TK__PRIVATE void tk__add_results_row(const tk_state *state, tk__bytes *rows, bool is_first,
                                     const char *label) {
    tk_results results = tk_all_results(state->trainer);
    tk__open_history_row(state->tk, rows, is_first);
    for (const tk_result *item = results.items; item < results.items + results.count; item++) {
        if (tk__is_result_of(item->name, label, "/") &&
            strcmp(item->name + strlen(label), "/samples") != 0)
            tk__add_number_member(state->tk, rows, item->name, item->value, ", ");
    }
    tk__close_history_row(state, rows);
}

TK__PRIVATE void tk__add_loss_row(tk__log_history *self, const tk_state *state) {
    tk_context *tk = state->tk;
    tk__open_history_row(tk, &self->rows, self->rows.size == 0);
    tk__add_number_member(tk, &self->rows, "loss", self->recent.sum / self->recent.steps, ", ");
    tk__add_number_member(tk, &self->rows, "learning_rate", self->learning_rate, ", ");
    tk__close_history_row(state, &self->rows);
    if (!tk_failed(tk))
        memset(&self->recent, 0, sizeof self->recent);
}

TK__PRIVATE void tk__add_losses(tk__loss_sum *total, double sum, double steps) {
    total->sum += sum;
    total->steps += steps;
}

// A round's rows wait for its end, so that they have what other callbacks log at EVAL_END.
TK__PRIVATE void tk__follow_evaluations(tk__log_history *self, const tk_state *state,
                                        tk_event event) {
    const tk_trainer *trainer = state->trainer;
    if (event == TK_EVENT_EVAL_BEFORE_ALL)
        self->evaluated = 0;
    for (int i = 0; i < trainer->evaluator_count; i++) {
        const char *label = trainer->evaluators[i]->name;
        if (event == TK_EVENT_EVAL_END && state->label == label)
            self->evaluated |= 1u << i;
        if (event == TK_EVENT_EVAL_AFTER_ALL && self->evaluated >> i & 1)
            tk__add_results_row(state, &self->rows, self->rows.size == 0, label);
    }
}

// Call it at every event. After the fit, the result "train/loss" is the run's mean.
TK__PRIVATE void tk__follow_history(tk__log_history *self, const tk_state *state, tk_event event) {
    tk_context *tk = state->tk;
    tk_trainer *trainer = state->trainer;
    size_t whole_rows = self->rows.size;
    if (event == TK_EVENT_BATCH_START)
        memset(&self->batch, 0, sizeof self->batch);
    if (event == TK_EVENT_AFTER_TRAIN_BATCH) {
        tk__add_losses(&self->batch, tk__latest(tk, trainer, "train/loss"), 1);
        self->learning_rate = tk_lr(state->optimizers[0]);
    }
    if (event == TK_EVENT_BATCH_END) {
        tk__add_losses(&self->recent, self->batch.sum, self->batch.steps);
        tk__add_losses(&self->run, self->batch.sum, self->batch.steps);
    }
    if ((event == TK_EVENT_BATCH_END || event == TK_EVENT_EPOCH_END) && self->recent.steps > 0 &&
        tk__is_due(trainer, self->interval))
        tk__add_loss_row(self, state);
    if (trainer->is_scheduled)
        tk__follow_evaluations(self, state, event);
    if (event == TK_EVENT_AFTER_FIT && self->run.steps > 0)
        tk__set_result(tk, &trainer->results, "train/loss", self->run.sum / self->run.steps);
    if (tk_failed(tk))
        self->rows.size = whole_rows;
}

TK__PRIVATE void tk__persist_history(tk_archive *archive, tk__log_history *self) {
    tk__archive_bytes(archive, "rows", &self->rows);
    tk_archive_numbers(archive, "recent_loss", &self->recent.sum, 1);
    tk_archive_numbers(archive, "recent_steps", &self->recent.steps, 1);
    tk_archive_numbers(archive, "run_loss", &self->run.sum, 1);
    tk_archive_numbers(archive, "run_steps", &self->run.steps, 1);
    tk_archive_numbers(archive, "learning_rate", &self->learning_rate, 1);
}

TK__PRIVATE void tk__add_best_checkpoint(const tk_state *state, tk__bytes *json,
                                         const tk__rotation *rotation) {
    tk_context *tk = state->tk;
    const tk__kept_checkpoint *best = NULL;
    for (int64_t i = 0; i < rotation->count; i++) {
        if (tk__rank_of(rotation, rotation->items[i].value, i) == 0)
            best = &rotation->items[i];
    }
    char *path = best ? tk__subfolder_of(tk, state->run_name, best->name) : NULL;
    tk__add_number_member(tk, json, "best_metric", best ? best->value : (double)NAN, ",\n  ");
    tk__bytes_add_text(tk, json, "\"best_model_checkpoint\": ");
    if (path)
        tk__json_add_quoted(tk, json, path);
    tk__bytes_add_text(tk, json, path ? ",\n  " : "null,\n  ");
    tk__free(tk, path);
}

// The closing row is not kept, since the run may yet be given more time.
TK__PRIVATE void tk__write_trainer_state(const tk__log_history *self, const tk__rotation *rotation,
                                         const tk_state *state, const char *folder, bool closes) {
    tk_context *tk = state->tk;
    tk__bytes json = TK__ZERO;
    tk__bytes_add_text(tk, &json, "{\n  ");
    tk__add_best_checkpoint(state, &json, rotation);
    tk__add_number_member(tk, &json, "epoch", tk__fractional_epoch(state->trainer), ",\n  ");
    tk__add_number_member(tk, &json, "global_step", (double)state->time.batch, ",\n  ");
    tk__add_number_member(tk, &json, "max_steps", (double)state->total_batches, ",\n  ");
    tk__bytes_add_text(tk, &json, "\"log_history\": [");
    if (self->rows.size > 0)
        tk__bytes_add(tk, &json, self->rows.data, self->rows.size);
    if (closes)
        tk__add_results_row(state, &json, self->rows.size == 0, "train");
    tk__bytes_add_text(tk, &json, "\n  ]\n}\n");
    tk__write_file_in(tk, folder, "trainer_state.json", &json);
    tk__bytes_free(tk, &json);
}
