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
    char *path = self->path ? tk__file_name(state, self->path) : NULL;
    if (path)
        tk_save_weights(self->copy, path);
    tk__free(state->tk, path);
}

TK__PRIVATE void tk__restore_best_model(const tk__best_model *self, const tk_state *state) {
    tk_blend_weights(state->model, self->copy, 1);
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
    if (event == TK_EVENT_AFTER_FIT && tk__is_finite(self->best))
        tk__restore_best_model(self, state);
}

TK__PRIVATE void tk__best_model_persist(tk_archive *archive, void *user) {
    tk__best_model *self = (tk__best_model *)user;
    double best = self->best;
    if (!tk_archive_numbers(archive, "best", &best, 1))
        return;
    tk_archive_integers(archive, "best_batch", &self->best_batch, 1);
    bool has_weights = tk__is_finite(best) && tk__make_best_copy(self) &&
                       tk_archive_weights(archive, "model", self->copy);
    if (tk_is_loading(archive))
        self->best = has_weights ? best : (double)NAN;
}

TK__PRIVATE void tk__best_model_destroy(tk_context *tk, void *user) {
    const tk__best_model *self = (const tk__best_model *)user;
    tk__free(tk, self->path);
    tk__stop_using(self->copy);
}

TK_API tk_callback *tk_load_best_model(tk_context *tk, const tk_load_best_model_desc *desc) {
    TK__OPTIONS(tk_load_best_model_desc, options, desc);
    tk__enter(tk, __func__);
    tk__best_model *self = TK__NEW_CALLBACK(tk, tk__best_model, "LoadBestModel", TK__TURN_CALLBACK,
                                            tk__best_model_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__best_model_persist;
    self->base.destroy = tk__best_model_destroy;
    self->path = tk__copy_text(tk, options.path);
    self->best = (double)NAN;
    tk__start_watch(tk, &self->watch, options.monitor, options.goal);
    return (tk_callback *)tk__finish_object(tk, self);
}
