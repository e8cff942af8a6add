// The MLflow logger. On the training thread it only gathers records, and now and then writes them
// to its outbox as one note.
#pragma once

#include "callbacks/checkpoint_saver.h"
#include "callbacks/services/mlflow_artifacts.h"
#include "callbacks/services/mlflow_run.h"
#include "train/run_files.h"

#define TK__MOST_MLFLOW_METRICS 1000 // in one request

// NULL if memory is out.
TK__PRIVATE tk__mlflow_series *tk__mlflow_series_for(tk_context *tk, tk__mlflow_logger *self,
                                                     const char *name) {
    int index = tk__find_metric_column(&self->names, name);
    if (index >= 0)
        return &self->series[index];
    tk__mlflow_series *all =
        (tk__mlflow_series *)tk__grow(tk, self->series, self->names.count, sizeof *all);
    tk__mlflow_series series = {NULL, {0, INT64_MAX, 0}};
    self->series = all ? all : self->series;
    if (!tk__fits_any_pattern(self->options.ignore_metrics, name))
        series.name = tk__copy_text(
            tk, tk__mlflow_name(tk__renamed(self->options.rename_metrics, name)).text);
    index = tk_failed(tk) ? -1 : tk__metric_column_for(tk, &self->names, name);
    if (index < 0) {
        tk__free(tk, series.name);
        return NULL;
    }
    self->series[index] = series;
    return &self->series[index];
}

TK__PRIVATE void tk__log_mlflow_metric(const tk_state *state, tk__mlflow_logger *self,
                                       const tk_record *record) {
    tk_context *tk = state->tk;
    tk__mlflow_point point = {record->value, (int64_t)record->step.value, tk__unix_milliseconds()};
    if (state->trainer->is_in_batch && point.step % self->options.log_interval != 0)
        return;
    tk__mlflow_series *series = tk__mlflow_series_for(tk, self, record->name);
    if (!series || !series->name)
        return;
    int64_t age = point.step - series->last.step;
    if (age >= 0 && age < self->options.log_duplicated_metric_every_n_steps &&
        tk__is_finite(point.value) && point.value == series->last.value)
        return;
    if (self->metrics.count == TK__MOST_MLFLOW_METRICS)
        tk__flush_mlflow(tk, self);
    size_t size = strlen(series->name) + 1;
    if (tk_failed(tk) || !tk__bytes_reserve(tk, &self->metrics.entries, size + sizeof point))
        return;
    tk__bytes_add(tk, &self->metrics.entries, series->name, size);
    tk__bytes_add(tk, &self->metrics.entries, &point, sizeof point);
    self->metrics.count++;
    series->last = point;
}

TK__PRIVATE void tk__log_mlflow_param(tk_context *tk, tk__mlflow_logger *self,
                                      const tk_record *record) {
    tk__bytes *entries = &self->params.entries;
    // A request may have a million bytes, and JSON can make six of one.
    if (self->params.count == TK__MOST_MLFLOW_TEXTS || entries->size > 64000)
        tk__post_mlflow_batch(tk, self, "params", &self->params);
    size_t before = entries->size;
    tk__text number = tk__exact_number(record->value, "");
    tk__add_note_text(tk, entries, tk__mlflow_name(record->name).text, 250);
    tk__add_note_text(tk, entries, tk__text_or(record->text, number.text), 6000);
    if (tk_failed(tk))
        entries->size = before;
    else
        self->params.count++;
}

// The path is "FOLDER/NAME" and the ending.
TK__PRIVATE void tk__post_mlflow_artifact(tk_context *tk, tk__mlflow_logger *self,
                                          const char *folder, const tk_record *record,
                                          const char *ending, tk__bytes *contents) {
    char *path = tk__concatenate(tk, folder, tk__mlflow_name(record->name).text, ending);
    bool is_checkpoint = tk__saver_of(&self->base.trainer->state, record) != NULL;
    tk__item_file file = {contents ? NULL : record->text, is_checkpoint, contents};
    if (path && tk__start_mlflow_run(tk, self))
        tk__post_mlflow_note(tk, self, "artifact", path, strlen(path) + 1, &file);
    if (contents)
        tk__bytes_free(tk, contents);
    tk__free(tk, path);
}

TK__PRIVATE void tk__log_mlflow_images(tk_context *tk, tk__mlflow_logger *self,
                                       const tk_record *record, const char *step) {
    tk_shape shape = tk_shape_of(tk, record->images);
    int masks = record->masks ? record->masks->count : 0;
    for (int64_t i = 0; i < shape.dims[0] && shape.dims[2] * shape.dims[3] > 0; i++) {
        for (int mask = -1; mask < masks && !tk_failed(tk); mask++) {
            tk__bytes png = TK__ZERO;
            tk__text ending = tk__format("%s_%lld", step, (long long)i);
            if (mask >= 0)
                tk__append(&ending, "_%s", tk__mlflow_name(record->masks->names[mask]).text);
            tk__append(&ending, ".png");
            tk__add_record_png(tk, &png, record, i, mask);
            tk__post_mlflow_artifact(tk, self, "images/", record, ending.text, &png);
        }
    }
}

// While the server is away, the checkpoints that rotation removes must not fill the disk here.
TK__PRIVATE void tk__log_mlflow_file(tk_context *tk, tk__mlflow_logger *self,
                                     const tk_record *record) {
    tk__post_mlflow_artifact(tk, self, "files/", record, "", NULL);
    const tk__outbox *outbox = self->outbox;
    if (outbox && !tk_failed(tk) &&
        tk__drop_oldest_items(tk, outbox->desc.folder, outbox->end - 1, TK__MOST_STAGED_BYTES, -1))
        tk__raise(tk, TK_ERR_FILE, "over 10 GiB of files wait, so the oldest are dropped");
    tk__excuse_file_error(tk, self);
}

TK__PRIVATE void tk__mlflow_record(tk_state *state, const tk_record *record, void *user) {
    tk__mlflow_logger *self = (tk__mlflow_logger *)user;
    tk_context *tk = state->tk;
    if (record->kind == TK_RECORD_METRIC) {
        tk__log_mlflow_metric(state, self, record);
        return;
    }
    tk__text step = tk__format("/step_%08lld", (long long)record->step.value);
    tk__bytes json = TK__ZERO;
    if (record->kind == TK_RECORD_TABLE) {
        tk__append(&step, ".json");
        tk__add_mlflow_table(tk, &json, &record->table);
        tk__post_mlflow_artifact(tk, self, "tables/", record, step.text, &json);
    } else if (record->kind == TK_RECORD_IMAGES) {
        tk__log_mlflow_images(tk, self, record, step.text);
    } else if (record->kind == TK_RECORD_FILE) {
        if (self->options.upload_files)
            tk__log_mlflow_file(tk, self, record);
    } else if (!tk__fits_any_pattern(self->options.ignore_hyperparameters, record->name)) {
        tk__log_mlflow_param(tk, self, record);
    }
}

TK__PRIVATE void tk__change_mlflow_status(tk_context *tk, tk__mlflow_logger *self,
                                          const char *status) {
    tk__start_mlflow_run(tk, self);
    tk__flush_mlflow(tk, self);
    tk__post_mlflow_status(tk, self, status);
}

TK__PRIVATE void tk__mlflow_event(tk_state *state, tk_event event, void *user) {
    tk__mlflow_logger *self = (tk__mlflow_logger *)user;
    tk_context *tk = state->tk;
    if (event == TK_EVENT_INIT) {
        tk__free(tk, self->folder);
        self->folder = tk__file_name(state, self->options.folder);
        if (!self->options.run_name)
            self->options.run_name = tk__copy_text(tk, state->run_name);
    } else if (event == TK_EVENT_FIT_START || event == TK_EVENT_AFTER_FIT) {
        self->is_fitting = event == TK_EVENT_FIT_START;
        tk__change_mlflow_status(tk, self, self->is_fitting ? "RUNNING" : "FINISHED");
    } else if (event == TK_EVENT_FAILURE && self->status) { // a failed load starts no run
        tk__change_mlflow_status(tk, self, state->trainer->is_interrupted ? "KILLED" : "FAILED");
    } else if (event == TK_EVENT_EVAL_STANDALONE_START) {
        tk__start_mlflow_run(tk, self);
    } else if (event == TK_EVENT_BATCH_END || event == TK_EVENT_EVAL_BATCH_END ||
               event == TK_EVENT_EVAL_STANDALONE_END) {
        if (event == TK_EVENT_EVAL_STANDALONE_END ||
            tk_seconds() - self->flushed_at >= self->options.flush_interval)
            tk__flush_mlflow(tk, self);
        if (self->outbox)
            tk__warn_of_outbox(tk, self->outbox);
    }
}

// A checkpoint must never be ahead of the records on the disk.
TK__PRIVATE void tk__pack_mlflow(tk_context *tk, void *user, tk__bytes *state) {
    tk__mlflow_logger *self = (tk__mlflow_logger *)user;
    if (self->status)
        tk__flush_mlflow(tk, self);
    tk__bytes_add_text(tk, state, self->key);
}

// Once the run has started, it stays the same whatever is loaded.
TK__PRIVATE void tk__mlflow_persist(tk_archive *archive, void *user) {
    tk__mlflow_logger *self = (tk__mlflow_logger *)user;
    if (self->status)
        tk__drop_logger_state(archive->tk, &self->loaded);
    tk__persist_logger(archive, &self->loaded, tk__pack_mlflow, self);
}

// A few hyperparameters alone are no reason to make a run.
TK__PRIVATE void tk__mlflow_close(tk_context *tk, void *user) {
    tk__mlflow_logger *self = (tk__mlflow_logger *)user;
    if (self->status || self->metrics.count > 0)
        tk__flush_mlflow(tk, self);
    if (self->status && strcmp(self->status, "RUNNING") == 0)
        tk__post_mlflow_status(tk, self, self->is_fitting ? "KILLED" : "FINISHED");
    if (self->outbox)
        tk__drain_outbox(tk, self->outbox, self->options.close_timeout);
    tk__free_outbox(tk, self->outbox);
    self->outbox = NULL;
}

TK__PRIVATE void tk__mlflow_after_fork(tk_context *tk, void *user) {
    tk__abandon_outbox(tk, &((tk__mlflow_logger *)user)->outbox);
}

TK__PRIVATE void tk__destroy_mlflow(tk_context *tk, void *user) {
    tk__mlflow_logger *self = (tk__mlflow_logger *)user;
    for (int i = 0; i < self->names.count; i++)
        tk__free(tk, self->series[i].name);
    tk__free(tk, self->series);
    tk__free_metric_columns(tk, &self->names);
    tk__free_mlflow_options(tk, &self->options);
    tk__free_mlflow_server(tk, &self->server);
    tk__free(tk, self->experiment_id);
    tk__free(tk, self->folder);
    tk__free(tk, self->loaded);
    tk__bytes_free(tk, &self->metrics.entries);
    tk__bytes_free(tk, &self->params.entries);
    tk__bytes_free(tk, &self->tags);
}

TK_API tk_callback *tk_mlflow_logger(tk_context *tk, const tk_mlflow_logger_desc *desc) {
    TK__OPTIONS(tk_mlflow_logger_desc, given, desc);
    tk__enter(tk, __func__);
    tk__mlflow_logger *self =
        TK__NEW_CALLBACK(tk, tk__mlflow_logger, "MLFlowLogger", TK__TURN_LOGGER, tk__mlflow_event);
    if (!self)
        return NULL;
    self->base.desc.on_record = tk__mlflow_record;
    self->base.desc.persist = tk__mlflow_persist;
    self->base.desc.close = tk__mlflow_close;
    self->base.destroy = tk__destroy_mlflow;
    self->base.after_fork = tk__mlflow_after_fork;
    self->base.writes_files = true;
    self->flushed_at = tk_seconds();
    // Not from the seed: two runs with one seed are still two runs.
    uint64_t key = tk__subkey(tk__subkey((uintptr_t)self, (uint64_t)(tk_seconds() * 1e9)),
                              (uint64_t)(tk__unix_seconds() * 1e6));
    tk__snprintf(self->key, sizeof self->key, "%016llx", (unsigned long long)key);
    tk__keep_mlflow_options(tk, &given, &self->options);
    if (!self->options.experiment_name)
        self->experiment_id =
            tk__copy_text(tk, tk__option_or_variable(NULL, "MLFLOW_EXPERIMENT_ID"));
    tk__gather_mlflow_tags(tk, given.tags, &self->tags);
    tk__find_mlflow_server(tk, given.tracking_uri, &self->server);
    return (tk_callback *)tk__finish_object(tk, self);
}
