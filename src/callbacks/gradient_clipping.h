// Gradient clipping, over all of a trainer's optimizers.
#pragma once

#include "api/algorithms.h"
#include "nn/clipping.h"
#include "train/results.h"

typedef struct tk__gradient_clipping {
    tk_callback base;
    tk_clipping_kind kind;
    double threshold;
} tk__gradient_clipping;

TK__PRIVATE void tk__gradient_clipping_event(tk_state *state, tk_event event, void *user) {
    const tk__gradient_clipping *self = (const tk__gradient_clipping *)user;
    tk_context *tk = state->tk;
    if (event != TK_EVENT_AFTER_TRAIN_BATCH)
        return;
    double norm = 0;
    for (int i = 0; i < state->optimizer_count; i++)
        norm = hypot(norm, tk__norm_of_gradients(tk, state->optimizers[i]));
    for (int i = 0; i < state->optimizer_count && !tk_failed(tk); i++) {
        tk_optimizer *optimizer = state->optimizers[i];
        if (self->kind == TK_CLIP_NORM)
            tk__limit_gradient_norm(tk, optimizer, norm, self->threshold);
        else if (self->kind == TK_CLIP_VALUE)
            tk__clamp_gradients(tk, optimizer, (float)self->threshold);
        else
            tk__clip_adaptively(tk, optimizer, self->threshold);
    }
    tk_log_metric(state->trainer, "train/grad_norm", norm);
}

TK_API tk_callback *tk_gradient_clipping(tk_context *tk, const tk_gradient_clipping_desc *desc) {
    TK__OPTIONS(tk_gradient_clipping_desc, options, desc);
    tk__enter(tk, __func__);
    tk__gradient_clipping *self = TK__NEW_CALLBACK(tk, tk__gradient_clipping, "GradientClipping",
                                                   TK__TURN_ALGORITHM, tk__gradient_clipping_event);
    if (!self)
        return NULL;
    self->kind = options.kind;
    self->threshold = tk__double_or(options.threshold, options.kind == TK_CLIP_ADAPTIVE ? 0.01 : 1);
    tk__check_range(tk, "the kind", options.kind, TK_CLIP_NORM, TK_CLIP_ADAPTIVE);
    tk__check_range(tk, "threshold", self->threshold, 0, (double)FLT_MAX);
    return (tk_callback *)tk__finish_object(tk, self);
}
