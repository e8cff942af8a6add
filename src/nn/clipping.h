// Clipping gradients, by their joint norm or element by element.
#pragma once

#include "nn/optimizer.h"

// An entry for each parameter, for tk__free. Those that will not step have no elements.
TK__PRIVATE tk__update *tk__list_gradients(tk_context *tk, const tk_optimizer *optimizer) {
    tk__update *updates = TK__NEW(tk, tk__update, optimizer->count);
    for (int i = 0; updates && i < optimizer->count; i++) {
        const tk__optimized *parameter = &optimizer->parameters[i];
        updates[i].gradient = parameter->weight->grad;
        updates[i].count = tk__will_step(parameter) ? tk__numel(parameter->weight) : 0;
    }
    return updates;
}

// Multiplies the gradients by `factor` and clamps them: all of them, or after a failure none.
TK__PRIVATE void tk__clip_gradients(tk_context *tk, tk_optimizer *optimizer, float factor,
                                    float limit) {
    tk__update *updates = tk__list_gradients(tk, optimizer);
    for (int i = 0; updates && i < optimizer->count; i++) {
        if (updates[i].count == 0)
            continue;
        tk__tensor *weight = optimizer->parameters[i].weight;
        updates[i].weights = (float *)tk__unshared(tk, weight->grad, updates[i].count);
        if (!updates[i].weights)
            break;
        weight->grad = updates[i].weights;
        updates[i].rule = TK__RULE_CLIP;
        updates[i].shrink = factor;
        updates[i].limit = limit;
    }
    if (updates && !tk_failed(tk))
        tk__update_kernel(tk, updates, optimizer->count);
    tk__free(tk, updates);
}

TK_API double tk_clip_grad_norm(tk_optimizer *optimizer, double max_norm) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (!tk ||
        !tk__check(tk, max_norm >= 0, TK_ERR_ARGUMENT, "max_norm is %g, but must be at least 0",
                   max_norm) ||
        !tk__check_has_parameters(tk, optimizer))
        return (double)NAN;
    tk__update *updates = tk__list_gradients(tk, optimizer);
    double norm = updates ? tk__gradient_norm_kernel(tk, updates, optimizer->count) : 0;
    tk__free(tk, updates);
    double factor = max_norm / (norm + 1e-6);
    if (!tk_failed(tk) && factor < 1)
        tk__clip_gradients(tk, optimizer, (float)factor, INFINITY);
    return tk_failed(tk) ? (double)NAN : norm;
}

TK_API void tk_clip_grad_value(tk_optimizer *optimizer, double limit) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (tk && tk__check_range(tk, "the limit", limit, 0, (double)FLT_MAX) &&
        tk__check_has_parameters(tk, optimizer))
        tk__clip_gradients(tk, optimizer, 1, (float)limit);
}
