// MixUp.
#pragma once

#include "callbacks/mixer.h"

TK__PRIVATE void tk__mixup_event(tk_state *state, tk_event event, void *user) {
    tk__mixer *self = (tk__mixer *)user;
    tk_context *tk = state->tk;
    if (event != TK_EVENT_BEFORE_TRAIN_BATCH)
        return;
    tk_tensor input = tk_get(tk, &state->batch, "input");
    tk__enter(tk, self->base.name);
    const tk__tensor *x = tk__float_argument(tk, input, "the input");
    if (!x || !tk__check_form(tk, x, x->shape.rank > 0, "the input", "[N, ...]"))
        return;
    // The larger part is the sample's own, so that training metrics judge by the likelier target.
    double weight = tk__random_beta(tk__next_key(tk, TK__STREAM_OPS), self->alpha);
    self->weight = fmax(weight, 1 - weight);
    const tk__tensor *partners = tk__draw_partners(tk, x->shape.dims[0]);
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor others = tk__handle(tk__partner_rows(tk, x, partners));
    tk_tensor mixed = tk_add(tk, tk_scale(tk, input, (float)self->weight),
                             tk_scale(tk, others, (float)(1 - self->weight)));
    tk__drop_temporaries(tk, scope, &mixed, 1);
    tk_put(tk, &state->batch, "input", mixed);
    tk__mix_targets(self, state, partners);
    tk_log_metric(state->trainer, "mixup/weight", self->weight);
}

TK_API tk_callback *tk_mixup(tk_context *tk, const tk_mixup_desc *desc) {
    TK__OPTIONS(tk_mixup_desc, options, desc);
    tk__enter(tk, __func__);
    return tk__new_mixer(tk, "MixUp", tk__double_or(options.alpha, 0.2), tk__mixup_event);
}
