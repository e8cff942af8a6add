// Layer freezing. Layers are frozen only while a step's gradients are worked out, and an optimizer
// skips what has none. So whatever is frozen between steps is the user's doing, and stays so.
#pragma once

#include "api/algorithms.h"
#include "callbacks/stretch.h"
#include "train/archive.h"
#include "train/results.h"

typedef struct tk__frozen_weight {
    tk__tensor *tensor;
    int layer;
} tk__frozen_weight;

typedef struct tk__layer_freezing {
    tk_callback base;
    tk__time start;
    double level;
    double started_at; // see tk__share_between

    // Of the current step.
    tk__frozen_weight *weights; // in the order of their layers
    int count;
    int layers; // that could be trained
    int frozen_layers;
} tk__layer_freezing;

// A layer is a module with parameters of its own to train. A tied one is in the first that has it.
TK__PRIVATE void tk__freeze_all_layers(tk_context *tk, tk__layer_freezing *self,
                                       const tk_module *module) {
    int before = self->count;
    TK__FOR_MEMBERS (member, module) {
        if (!member->is_parameter || !member->weight->needs_grad)
            continue;
        tk__frozen_weight weight = {member->weight, self->layers};
        tk__frozen_weight *weights =
            (tk__frozen_weight *)tk__grow(tk, self->weights, self->count, sizeof weight);
        if (!weights)
            return;
        weights[self->count++] = weight;
        self->weights = weights;
        member->weight->needs_grad = false;
    }
    self->layers += self->count > before;
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__freeze_all_layers(tk, self, member->child);
    }
}

TK__PRIVATE void tk__thaw_layers_from(tk_context *tk, tk__layer_freezing *self, int layer) {
    while (self->count > 0 && self->weights[self->count - 1].layer >= layer)
        self->weights[--self->count].tensor->needs_grad = true;
    if (self->count > 0)
        return;
    tk__free(tk, self->weights);
    self->weights = NULL;
}

TK__PRIVATE void tk__freeze_early_layers(tk__layer_freezing *self, const tk_state *state) {
    const tk_trainer *trainer = state->trainer;
    double share =
        self->level * tk__share_between(trainer, self->start, trainer->duration, &self->started_at);
    self->layers = 0;
    tk__freeze_all_layers(state->tk, self, state->model);
    // Rounding must not make a whole number of layers one less.
    double wanted = fmin(share * self->layers + 1e-9, self->layers - 1);
    self->frozen_layers = tk_failed(state->tk) ? 0 : (int)fmax(wanted, 0);
    tk__thaw_layers_from(state->tk, self, self->frozen_layers);
}

TK__PRIVATE void tk__layer_freezing_event(tk_state *state, tk_event event, void *user) {
    tk__layer_freezing *self = (tk__layer_freezing *)user;
    if (event == TK_EVENT_FIT_START)
        tk__check_countable(state->trainer, &self->start, 1);
    // Ranks settle which gradients to sum before the first microbatch.
    tk_event start = state->tk->job ? TK_EVENT_BEFORE_TRAIN_BATCH : TK_EVENT_BEFORE_FORWARD;
    if (event == start && self->count == 0)
        tk__freeze_early_layers(self, state);
    if (event == TK_EVENT_AFTER_TRAIN_BATCH || event == TK_EVENT_FAILURE)
        tk__thaw_layers_from(state->tk, self, 0);
    if (event != TK_EVENT_AFTER_TRAIN_BATCH)
        return;
    tk_log_metric(state->trainer, "layer_freezing/layers_frozen", self->frozen_layers);
    tk_log_metric(state->trainer, "layer_freezing/percentage_frozen",
                  self->frozen_layers / fmax(self->layers, 1));
}

TK__PRIVATE void tk__layer_freezing_persist(tk_archive *archive, void *user) {
    tk_archive_numbers(archive, "started_at", &((tk__layer_freezing *)user)->started_at, 1);
}

TK_API tk_callback *tk_layer_freezing(tk_context *tk, const tk_layer_freezing_desc *desc) {
    TK__OPTIONS(tk_layer_freezing_desc, options, desc);
    tk__enter(tk, __func__);
    tk__layer_freezing *self = TK__NEW_CALLBACK(tk, tk__layer_freezing, "LayerFreezing",
                                                TK__TURN_ALGORITHM, tk__layer_freezing_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__layer_freezing_persist;
    self->level = tk__optional_or(options.level, 1);
    self->started_at = (double)NAN;
    tk__check_range(tk, "level", self->level, 0, 1);
    tk__parse_time(tk, "start", tk__text_or(options.start, "0.5dur"), &self->start);
    return (tk_callback *)tk__finish_object(tk, self);
}
