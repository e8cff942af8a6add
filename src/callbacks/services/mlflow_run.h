// What the MLflow logger holds, and how it starts its run and posts notes for it.
#pragma once

#include "callbacks/services/mlflow_lanes.h"
#include "callbacks/services/mlflow_options.h"

// What was worked out for a metric's name, and the last point that was sent.
typedef struct tk__mlflow_series {
    char *name; // NULL if it is ignored
    tk__mlflow_point last;
} tk__mlflow_series;

typedef struct tk__mlflow_batch {
    tk__bytes entries;
    int count;
} tk__mlflow_batch;

typedef struct tk__mlflow_logger {
    tk_callback base;
    tk_mlflow_logger_desc options;
    tk__mlflow_server server;
    char *experiment_id;
    char *folder; // with its placeholders filled in
    char key[17];
    tk__logger_state *loaded; // the key of a checkpoint's run
    tk__outbox *outbox;       // NULL before the start, and if the folder cannot be used
    tk__metric_columns names;
    tk__mlflow_series *series; // one for each name
    tk__mlflow_batch metrics;
    tk__mlflow_batch params;
    tk__bytes tags;
    const char *status; // the last that was posted; NULL before the start
    double flushed_at;
    bool is_fitting;
    bool has_warned;
} tk__mlflow_logger;

TK__PRIVATE int64_t tk__unix_milliseconds(void) {
    return (int64_t)(tk__unix_seconds() * 1000);
}

// A folder that is full or out of reach costs records, but not the run.
TK__PRIVATE void tk__excuse_file_error(tk_context *tk, tk__mlflow_logger *self) {
    if (tk->error != TK_ERR_FILE && tk->error != TK_ERR_STATE)
        return;
    tk__text warning = tk__format("warning: MLflow: records are lost: %s", tk_error(tk));
    tk_clear_error(tk);
    if (!self->has_warned)
        tk__print_line(tk, warning);
    self->has_warned = true;
}

TK__PRIVATE void tk__post_mlflow_note(tk_context *tk, tk__mlflow_logger *self, const char *kind,
                                      const void *entries, size_t size, const tk__item_file *file) {
    if (tk_failed(tk) || !self->outbox)
        return;
    const tk_mlflow_logger_desc *options = &self->options;
    tk__text now = tk__format("%lld", (long long)tk__unix_milliseconds());
    const char *fields[TK__MLFLOW_FIELDS] = {TK__MLFLOW_FORMAT,
                                             self->key,
                                             tk__text_or(options->experiment_name, "Default"),
                                             tk__text_or(self->experiment_id, ""),
                                             tk__text_or(options->run_id, ""),
                                             options->resume ? "resume" : "",
                                             options->run_name,
                                             now.text,
                                             kind};
    tk__bytes note = TK__ZERO;
    for (int i = 0; i < TK__MLFLOW_FIELDS; i++)
        tk__add_note_text(tk, &note, fields[i], i == TK__MLFLOW_EXPERIMENT ? 500 : 250);
    tk__bytes_add(tk, &note, entries, size);
    tk__post_item(tk, self->outbox, &note, file);
    tk__bytes_free(tk, &note);
    tk__excuse_file_error(tk, self);
}

TK__PRIVATE void tk__post_mlflow_status(tk_context *tk, tk__mlflow_logger *self,
                                        const char *status) {
    if (!self->status || strcmp(status, self->status) != 0)
        tk__post_mlflow_note(tk, self, "status", status, strlen(status) + 1, NULL);
    if (!tk_failed(tk))
        self->status = status;
}

TK__PRIVATE void tk__claim_mlflow_lane(tk_context *tk, tk__mlflow_logger *self) {
    for (int number = 1; number <= TK__MLFLOW_LANES && !self->outbox && !tk_failed(tk); number++) {
        char *lane = tk__mlflow_lane(tk, self->folder, number);
        self->outbox = tk__open_mlflow_outbox(tk, &self->server, lane, false);
        if (tk->error == TK_ERR_STATE && number < TK__MLFLOW_LANES)
            tk_clear_error(tk);
        tk__free(tk, lane);
    }
    tk__excuse_file_error(tk, self);
}

// Put off until there is something to send, since a checkpoint may yet name the run.
TK__PRIVATE bool tk__start_mlflow_run(tk_context *tk, tk__mlflow_logger *self) {
    if (self->status || tk_failed(tk))
        return !tk_failed(tk);
    const char *key = self->loaded ? tk__read_logger_state(self->loaded).at : "";
    if (strspn(key, "0123456789abcdef") == 16)
        memcpy(self->key, key, 16);
    tk__drop_logger_state(tk, &self->loaded);
    tk__claim_mlflow_lane(tk, self);
    // A run that is found by its name or id learns the key from this tag.
    size_t size = self->tags.size;
    tk__add_mlflow_tag(tk, &self->tags, TK__MLFLOW_KEY_TAG, self->key);
    tk__post_mlflow_note(tk, self, "tags", self->tags.data, self->tags.size, NULL);
    self->tags.size = size;
    tk__post_mlflow_status(tk, self, "RUNNING");
    if (self->status && self->outbox && !self->server.uri)
        tk__print_line(tk, tk__format("MLflow: no http or https tracking URI is set, so the "
                                      "records wait in \"%s\"",
                                      self->folder));
    return !tk_failed(tk);
}

TK__PRIVATE void tk__post_mlflow_batch(tk_context *tk, tk__mlflow_logger *self, const char *kind,
                                       tk__mlflow_batch *batch) {
    if (batch->count > 0 && tk__start_mlflow_run(tk, self))
        tk__post_mlflow_note(tk, self, kind, batch->entries.data, batch->entries.size, NULL);
    if (tk_failed(tk))
        return;
    batch->entries.size = 0;
    batch->count = 0;
}

TK__PRIVATE void tk__flush_mlflow(tk_context *tk, tk__mlflow_logger *self) {
    tk__post_mlflow_batch(tk, self, "params", &self->params);
    tk__post_mlflow_batch(tk, self, "metrics", &self->metrics);
    self->flushed_at = tk_seconds();
}
