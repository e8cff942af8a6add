// Label smoothing. The loss does the work: a field of the batch asks for it, and the name of a term
// tells that it was done. So no targets as large as the logits are made.
#pragma once

#include "api/algorithms.h"
#include "nn/loss.h"
#include "train/events.h"

typedef struct tk__label_smoothing {
    tk_callback base;
    float smoothing;
} tk__label_smoothing;

TK__PRIVATE bool tk__has_smoothed_term(const tk__tally *tally) {
    for (int i = 0; i < tally->term_count; i++) {
        if (strcmp(tally->terms[i].name, TK__SMOOTHED_TERM) == 0)
            return true;
    }
    return false;
}

TK__PRIVATE void tk__label_smoothing_event(tk_state *state, tk_event event, void *user) {
    const tk__label_smoothing *self = (const tk__label_smoothing *)user;
    tk_context *tk = state->tk;
    if (event == TK_EVENT_BEFORE_LOSS)
        tk_put(tk, &state->batch, TK__SMOOTHING_FIELD,
               tk_full(tk, tk__scalar_shape(), self->smoothing));
    if (event == TK_EVENT_AFTER_LOSS && !tk__has_smoothed_term(&state->trainer->step_tally))
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "it cannot smooth the loss \"%s\": it needs integer labels, and the default loss "
                  "or tk_gpt's; in your own, give tk_cross_entropy a label_smoothing instead",
                  state->trainer->step_tally.terms[0].name);
}

TK_API tk_callback *tk_label_smoothing(tk_context *tk, const tk_label_smoothing_desc *desc) {
    TK__OPTIONS(tk_label_smoothing_desc, options, desc);
    double smoothing = tk__optional_or(options.smoothing, 0.1);
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "smoothing", smoothing, 0, 1))
        return NULL;
    tk__label_smoothing *self = TK__NEW_CALLBACK(tk, tk__label_smoothing, "LabelSmoothing",
                                                 TK__TURN_ALGORITHM, tk__label_smoothing_event);
    if (!self)
        return NULL;
    self->smoothing = (float)smoothing;
    return &self->base;
}
