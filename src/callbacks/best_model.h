// Ending a fit with the weights that did best.
#pragma once

#include "nn/clone.h"
#include "train/archive.h"
#include "train/run_files.h"
#include "train/watch.h"

typedef struct tk__best_model {
    tk_callback base;
    tk__watch watch;
    char *path;
    tk_module *copy; // it shares the model's blocks until those change
    double best;
    int64_t best_batch;
    bool is_new;      // the evaluation under way found the best
    tk__bytes values; // all that it logged under its name: each a name, a zero and a double
} tk__best_model;

TK__PRIVATE bool tk__make_best_copy(tk__best_model *self) {
    if (!self->copy) {
        self->copy = tk_clone(self->base.trainer->state.model);
        tk__adopt(self->copy);
    }
    return self->copy != NULL;
}

TK__PRIVATE void tk__keep_best_model(tk__best_model *self, const tk_state *state, double value) {
    if (tk__make_best_copy(self))
        tk_blend_weights(self->copy, state->model, 1);
    if (tk_failed(state->tk))
        return;
    self->best = value;
    self->best_batch = state->time.batch;
    self->is_new = state->trainer->is_evaluating;
    char *path = self->path ? tk__file_name(state, self->path) : NULL;
    if (path)
        tk_save_weights(self->copy, path);
    tk__free(state->tk, path);
}

TK__PRIVATE void tk__keep_best_results(tk__best_model *self, const tk_state *state) {
    const tk__result_table *table = &state->trainer->results;
    size_t length = strcspn(self->watch.name.text, "/") + 1;
    self->is_new = false;
    self->values.size = 0;
    for (const tk_result *item = table->items; item < table->items + table->count; item++) {
        if (strncmp(item->name, self->watch.name.text, length) != 0)
            continue;
        tk__bytes_add(state->tk, &self->values, item->name, strlen(item->name) + 1);
        tk__bytes_add(state->tk, &self->values, &item->value, sizeof item->value);
    }
}

// The results must describe the weights that the model ends with. The loggers have had these.
TK__PRIVATE void tk__restore_best_results(const tk__best_model *self, const tk_state *state) {
    for (size_t at = 0; at < self->values.size && !tk_failed(state->tk); at += sizeof(double)) {
        const char *name = (const char *)self->values.data + at;
        double value;
        at += strlen(name) + 1;
        if (at + sizeof value > self->values.size)
            return;
        memcpy(&value, self->values.data + at, sizeof value);
        tk__set_result(state->tk, &state->trainer->results, name, value);
    }
}

TK__PRIVATE void tk__restore_best_model(const tk__best_model *self, const tk_state *state) {
    tk_blend_weights(state->model, self->copy, 1);
    tk__restore_best_results(self, state);
    tk__log_under(state->trainer, "best", self->watch.name.text, self->best);
    tk_log_metric(state->trainer, "best/batch", (double)self->best_batch);
    if (!tk_failed(state->tk))
        tk__announce(state->trainer,
                     tk__format("restored the best weights: %s was %g at batch %lld",
                                self->watch.name.text, self->best, (long long)self->best_batch));
}

TK__PRIVATE void tk__best_model_event(tk_state *state, tk_event event, void *user) {
    tk__best_model *self = (tk__best_model *)user;
    double value;
    if (tk__watch_reads(&self->watch, state, event, false, &value) &&
        tk__is_better(&self->watch, value, self->best, 0))
        tk__keep_best_model(self, state, value);
    if (self->is_new && (event == TK_EVENT_EVAL_AFTER_ALL || event == TK_EVENT_FAILURE))
        tk__keep_best_results(self, state);
    if (event == TK_EVENT_AFTER_FIT && tk__is_finite(self->best))
        tk__restore_best_model(self, state);
}

TK__PRIVATE void tk__best_model_persist(tk_archive *archive, void *user) {
    tk__best_model *self = (tk__best_model *)user;
    double best = self->best;
    if (!tk_archive_numbers(archive, "best", &best, 1))
        return;
    tk_archive_integers(archive, "best_batch", &self->best_batch, 1);
    tk__archive_bytes(archive, "results", &self->values);
    bool has_weights = tk__is_finite(best) && tk__make_best_copy(self) &&
                       tk_archive_weights(archive, "model", self->copy);
    if (tk_is_loading(archive))
        self->best = has_weights ? best : (double)NAN;
}

TK__PRIVATE void tk__best_model_after_fork(tk_context *tk, void *user) {
    tk__best_model *self = (tk__best_model *)user;
    tk__free(tk, self->path);
    self->path = NULL;
}

TK__PRIVATE void tk__best_model_destroy(tk_context *tk, void *user) {
    tk__best_model *self = (tk__best_model *)user;
    tk__bytes_free(tk, &self->values);
    tk__free(tk, self->path);
    tk__stop_using(self->copy);
}

TK_API tk_callback *tk_best_model_callback(tk_context *tk,
                                           const tk_best_model_callback_desc *desc) {
    TK__OPTIONS(tk_best_model_callback_desc, options, desc);
    tk__enter(tk, __func__);
    tk__best_model *self = TK__NEW_CALLBACK(tk, tk__best_model, "LoadBestModel", TK__TURN_CALLBACK,
                                            tk__best_model_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__best_model_persist;
    self->base.destroy = tk__best_model_destroy;
    self->base.after_fork = tk__best_model_after_fork;
    self->path = tk__copy_text(tk, options.path);
    self->best = (double)NAN;
    tk__start_watch(tk, &self->watch, options.monitor, options.goal);
    return (tk_callback *)tk__finish_object(tk, self);
}
