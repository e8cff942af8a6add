// Clipping gradients, by their joint norm, unit by unit or element by element.
#pragma once

#include "base/ranks/messages.h"
#include "nn/optimizer.h"

// An entry for each parameter, for tk__free. Those that will not step have no elements.
TK__PRIVATE tk__update *tk__list_gradients(tk_context *tk, const tk_optimizer *optimizer) {
    tk__settle_gradients(tk);
    tk__update *updates = TK__NEW(tk, tk__update, optimizer->count);
    for (int i = 0; updates && i < optimizer->count; i++) {
        const tk__optimized *parameter = &optimizer->parameters[i];
        updates[i].gradient = parameter->weight->grad;
        updates[i].count = tk__will_step(parameter) ? tk__numel(parameter->weight) : 0;
    }
    return updates;
}

// Settles the gradients that will step, and makes them the parameters' own to change.
TK__PRIVATE bool tk__own_gradients(tk_context *tk, tk_optimizer *optimizer) {
    tk__settle_gradients(tk);
    for (int i = 0; i < optimizer->count && !tk_failed(tk); i++) {
        tk__tensor *weight = optimizer->parameters[i].weight;
        void *gradient = tk__will_step(&optimizer->parameters[i])
                             ? tk__unshared(tk, weight->grad, tk__numel(weight))
                             : NULL;
        if (gradient)
            weight->grad = (float *)gradient;
    }
    return !tk_failed(tk);
}

TK__PRIVATE void tk__clip_gradient(tk_context *tk, const tk__tensor *weight, float factor,
                                   float limit) {
    tk__update update = TK__ZERO;
    update.rule = TK__RULE_CLIP;
    update.weights = weight->grad;
    update.count = weight->grad ? tk__numel(weight) : 0;
    update.shrink = factor;
    update.limit = limit;
    tk__update_kernel(tk, &update, 1);
}

TK__PRIVATE void tk__apply_owed_factor(tk_context *tk) {
    tk_optimizer *optimizer = tk->owing_optimizer;
    tk->owing_optimizer = NULL;
    for (int i = 0; i < optimizer->count; i++) {
        if (optimizer->parameters[i].lacks_factor)
            tk__clip_gradient(tk, optimizer->parameters[i].weight, optimizer->factor, INFINITY);
        optimizer->parameters[i].lacks_factor = false;
    }
}

// Multiplies the gradients by `factor` for all who will read them, or after a failure none of them.
TK__PRIVATE void tk__scale_gradients(tk_context *tk, tk_optimizer *optimizer, float factor) {
    if (!tk__own_gradients(tk, optimizer))
        return;
    for (int i = 0; i < optimizer->count; i++)
        optimizer->parameters[i].lacks_factor = tk__will_step(&optimizer->parameters[i]);
    optimizer->factor = factor;
    tk->owing_optimizer = optimizer;
    tk->settle_gradients = tk__apply_owed_factor;
}

TK__PRIVATE void tk__clamp_gradients(tk_context *tk, tk_optimizer *optimizer, float limit) {
    bool are_own = tk__own_gradients(tk, optimizer);
    for (int i = 0; are_own && i < optimizer->count; i++) {
        if (tk__will_step(&optimizer->parameters[i]))
            tk__clip_gradient(tk, optimizer->parameters[i].weight, 1, limit);
    }
}

#ifdef TRAINKIT_DISTRIBUTED
TK__PRIVATE double tk__norm_over_stages(tk_context *tk, const tk__group *stages, double norm) {
    double squares = norm * norm;
    if (tk__check(tk, !tk->job->relay, TK_ERR_STATE,
                  "a pipeline's gradients have no norm before TK_EVENT_AFTER_TRAIN_BATCH"))
        tk__sum_doubles(tk, stages, "the norm of the gradients", &squares, 1);
    return sqrt(squares);
}
#endif

TK__PRIVATE double tk__norm_of_gradients(tk_context *tk, const tk_optimizer *optimizer) {
    tk__update *updates = tk__list_gradients(tk, optimizer);
    double norm = updates ? tk__gradient_norm_kernel(tk, updates, optimizer->count) : 0;
    tk__free(tk, updates);
    if (optimizer->stages)
        TK__WITH_RANKS(tk, norm = tk__norm_over_stages(tk, optimizer->stages, norm));
    return norm;
}

// `norm` is that of these gradients, maybe together with others.
TK__PRIVATE void tk__limit_gradient_norm(tk_context *tk, tk_optimizer *optimizer, double norm,
                                         double max_norm) {
    double factor = max_norm / (norm + 1e-6);
    if (!tk_failed(tk) && factor < 1)
        tk__scale_gradients(tk, optimizer, (float)factor);
}

// One unit's `count` weights and their gradient lie `stride` apart.
TK__PRIVATE void tk__clip_unit(const float *weights, float *gradient, int64_t count, int64_t stride,
                               double threshold) {
    double weight_squares = 0;
    double gradient_squares = 0;
    for (int64_t at = 0; at < count * stride; at += stride) {
        weight_squares += (double)weights[at] * (double)weights[at];
        gradient_squares += (double)gradient[at] * (double)gradient[at];
    }
    // Without the floor, weights that start at zero would stay there.
    double limit = threshold * fmax(sqrt(weight_squares), 1e-3);
    if (gradient_squares <= limit * limit)
        return;
    float factor = (float)(limit / sqrt(gradient_squares));
    for (int64_t at = 0; at < count * stride; at += stride)
        gradient[at] *= factor;
}

// Adaptive clipping (Brock et al., 2021). A unit is a row or a filter, or a vector as a whole.
TK__PRIVATE void tk__clip_adaptively(tk_context *tk, tk_optimizer *optimizer, double threshold) {
    bool are_own = tk__own_gradients(tk, optimizer);
    for (int i = 0; are_own && i < optimizer->count; i++) {
        tk__tensor *weight = optimizer->parameters[i].weight;
        if (!tk__will_step(&optimizer->parameters[i]))
            continue;
        int64_t units = weight->shape.rank < 2 ? 1 : weight->shape.dims[0];
        bool interleaves = weight->layout == TK__FILTER;
        for (int64_t unit = 0; unit < units; unit++) {
            int64_t count = tk__numel(weight) / units;
            int64_t first = interleaves ? unit : unit * count;
            tk__clip_unit(tk__values(weight) + first, weight->grad + first, count,
                          interleaves ? units : 1, threshold);
        }
    }
}

TK_API double tk_clip_grad_norm(tk_optimizer *optimizer, double max_norm) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (!tk ||
        !tk__check(tk, max_norm >= 0, TK_ERR_ARGUMENT, "max_norm is %g, but must be at least 0",
                   max_norm) ||
        !tk__check_has_parameters(tk, optimizer))
        return (double)NAN;
    double norm = tk__norm_of_gradients(tk, optimizer);
    tk__limit_gradient_norm(tk, optimizer, norm, max_norm);
    return tk_failed(tk) ? (double)NAN : norm;
}

TK_API void tk_clip_grad_value(tk_optimizer *optimizer, double limit) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (tk && tk__check_range(tk, "the limit", limit, 0, (double)FLT_MAX) &&
        tk__check_has_parameters(tk, optimizer))
        tk__clamp_gradients(tk, optimizer, (float)limit);
}
