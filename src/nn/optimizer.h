// SGD, Adam, AdamW and RMSprop.
#pragma once

#include "api/optimizer.h"
#include "kernels/update.h"
#include "nn/weights.h"

#define TK__MOMENTS 3
#define TK__SMALLEST_RESTING 65536 // elements in a parameter for which `has_moved` is kept

// A parameter and its state, which has the parameter's layout and is made at its first step.
typedef struct tk__optimized {
    tk__tensor *weight;
    double lr_scale;
    double weight_decay;
    float *moments[TK__MOMENTS]; // the first, the second, and the mean gradient
    bool *has_moved;             // see tk__update; NULL if that is not known
    int64_t steps;
    bool lacks_factor; // its gradient is yet to be multiplied by the optimizer's
} tk__optimized;

typedef struct tk__optimizer_settings {
    tk__update_rule rule;
    double lr;
    double beta1; // or the momentum
    double beta2; // or RMSprop's alpha
    double epsilon;
    double weight_decay;
    bool decouples_decay;
    bool nesterov;
    bool centered;
    bool no_decay_on_vectors;
} tk__optimizer_settings;

struct tk_optimizer {
    tk__object object;
    tk__optimizer_settings settings;
    tk__optimized *parameters;
    int count;
    float factor;                   // see tk__settle_gradients
    const struct tk__group *stages; // that each step a part of the parameters, or NULL
};

TK__PRIVATE void tk__destroy_optimizer(void *object) {
    tk_optimizer *optimizer = (tk_optimizer *)object;
    tk_context *tk = optimizer->object.tk;
    tk__settle_gradients(tk);
    for (int i = 0; i < optimizer->count; i++) {
        for (int moment = 0; moment < TK__MOMENTS; moment++)
            tk__free(tk, optimizer->parameters[i].moments[moment]);
        tk__free(tk, optimizer->parameters[i].has_moved);
        tk__disown(tk, optimizer->parameters[i].weight);
    }
    tk__free(tk, optimizer->parameters);
}

TK__PRIVATE tk_optimizer *tk__new_optimizer(tk_context *tk,
                                            const tk__optimizer_settings *settings) {
    if (!tk__check_range(tk, "lr", settings->lr, 0, DBL_MAX) ||
        !tk__check_range(tk, "weight_decay", settings->weight_decay, 0, DBL_MAX) ||
        !tk__check_range(tk, "epsilon", settings->epsilon, 0, DBL_MAX))
        return NULL;
    tk_optimizer *optimizer = TK__NEW_OBJECT(tk, tk_optimizer, tk__destroy_optimizer);
    if (optimizer)
        optimizer->settings = *settings;
    return optimizer;
}

TK_API tk_optimizer *tk_sgd(tk_context *tk, const tk_sgd_desc *desc) {
    TK__OPTIONS(tk_sgd_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "momentum", options.momentum, 0, 1) ||
        !tk__check(tk, !options.nesterov || options.momentum > 0, TK_ERR_ARGUMENT,
                   "nesterov needs a momentum above 0"))
        return NULL;
    tk__optimizer_settings settings = TK__ZERO;
    settings.rule = TK__RULE_SGD;
    settings.lr = tk__double_or(options.lr, 0.1);
    settings.beta1 = options.momentum;
    settings.weight_decay = options.weight_decay;
    settings.nesterov = options.nesterov;
    return tk__new_optimizer(tk, &settings);
}

TK__PRIVATE bool tk__check_beta(tk_context *tk, const char *name, double beta) {
    return tk__check(tk, beta >= 0 && beta < 1, TK_ERR_ARGUMENT,
                     "%s is %g, but must be at least 0 and below 1", name, beta);
}

TK__PRIVATE tk_optimizer *tk__new_adam(tk_context *tk, const tk_adam_desc *desc,
                                       bool decouples_decay) {
    TK__OPTIONS(tk_adam_desc, options, desc);
    tk__optimizer_settings settings = TK__ZERO;
    settings.rule = TK__RULE_ADAM;
    settings.lr = tk__double_or(options.lr, 1e-3);
    settings.beta1 = tk__optional_or(options.beta1, 0.9);
    settings.beta2 = tk__optional_or(options.beta2, 0.999);
    settings.epsilon = tk__double_or(options.epsilon, 1e-8);
    settings.weight_decay = options.weight_decay;
    settings.decouples_decay = decouples_decay;
    settings.no_decay_on_vectors = options.no_decay_on_vectors;
    if (!tk__check_beta(tk, "beta1", settings.beta1) ||
        !tk__check_beta(tk, "beta2", settings.beta2))
        return NULL;
    return tk__new_optimizer(tk, &settings);
}

TK_API tk_optimizer *tk_adam(tk_context *tk, const tk_adam_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_adam(tk, desc, false) : NULL;
}

TK_API tk_optimizer *tk_adamw(tk_context *tk, const tk_adamw_desc *desc) {
    return tk__enter(tk, __func__) ? tk__new_adam(tk, desc, true) : NULL;
}

TK_API tk_optimizer *tk_rmsprop(tk_context *tk, const tk_rmsprop_desc *desc) {
    TK__OPTIONS(tk_rmsprop_desc, options, desc);
    tk__optimizer_settings settings = TK__ZERO;
    settings.rule = TK__RULE_RMSPROP;
    settings.lr = tk__double_or(options.lr, 0.01);
    settings.beta1 = options.momentum;
    settings.beta2 = tk__optional_or(options.alpha, 0.99);
    settings.epsilon = tk__double_or(options.epsilon, 1e-8);
    settings.weight_decay = options.weight_decay;
    settings.centered = options.centered;
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "momentum", options.momentum, 0, 1) ||
        !tk__check_beta(tk, "alpha", settings.beta2))
        return NULL;
    return tk__new_optimizer(tk, &settings);
}

// The optimizer's entry for `weight`, which is added if it is new. There must be room for it.
TK__PRIVATE tk__optimized *tk__take_parameter(tk_optimizer *optimizer, tk__tensor *weight) {
    for (int i = 0; i < optimizer->count; i++) {
        if (optimizer->parameters[i].weight == weight)
            return &optimizer->parameters[i];
    }
    tk__optimized *parameter = &optimizer->parameters[optimizer->count++];
    parameter->weight = weight;
    parameter->lr_scale = 1;
    parameter->weight_decay = optimizer->settings.weight_decay;
    weight->owners++;
    return parameter;
}

TK_API void tk_optimize(tk_optimizer *optimizer, tk_module *module, const tk_optimize_desc *desc) {
    TK__OPTIONS(tk_optimize_desc, options, desc);
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (!tk || !tk__check_object(tk, module, "the module") ||
        !tk__check_range(tk, "lr_scale", tk__optional_or(options.lr_scale, 1), 0, DBL_MAX) ||
        !tk__check_range(tk, "weight_decay", tk__optional_or(options.weight_decay, 0), 0, DBL_MAX))
        return;
    tk__weight_list list = tk__choose_parameters(tk, module, options.names);
    tk__optimized *parameters = TK__NEW(tk, tk__optimized, optimizer->count + list.count);
    if (parameters) {
        tk__copy_or_zero(parameters, optimizer->parameters,
                         (size_t)optimizer->count * sizeof *parameters);
        tk__free(tk, optimizer->parameters);
        optimizer->parameters = parameters;
    }
    for (int i = 0; parameters && i < list.count; i++) {
        tk__optimized *parameter = tk__take_parameter(optimizer, list.items[i].tensor);
        parameter->lr_scale = tk__optional_or(options.lr_scale, parameter->lr_scale);
        parameter->weight_decay = tk__optional_or(options.weight_decay, parameter->weight_decay);
    }
    tk__free(tk, list.items);
}

TK__PRIVATE void tk__forget_gradients(tk_optimizer *optimizer) {
    for (int i = 0; i < optimizer->count; i++) {
        tk__tensor *weight = optimizer->parameters[i].weight;
        tk__free(optimizer->object.tk, weight->grad);
        weight->grad = NULL;
        optimizer->parameters[i].lacks_factor = false;
    }
}

TK_API void tk_zero_grad(tk_optimizer *optimizer) {
    if (tk__enter_object(optimizer, __func__))
        tk__forget_gradients(optimizer);
}

TK__PRIVATE bool tk__check_has_parameters(tk_context *tk, const tk_optimizer *optimizer) {
    return tk__check(tk, optimizer->count > 0, TK_ERR_STATE,
                     "the optimizer has no parameters: give it some with tk_optimize");
}

// One that was frozen between the forward and the backward pass has a gradient all the same.
TK__PRIVATE bool tk__will_step(const tk__optimized *parameter) {
    return parameter->weight->grad && parameter->weight->needs_grad;
}

// Does all that can fail, so that a step changes every parameter or none.
TK__PRIVATE bool tk__prepare_update(tk_context *tk, const tk__optimizer_settings *settings,
                                    tk__optimized *parameter) {
    bool is_needed[TK__MOMENTS] = {settings->rule == TK__RULE_ADAM || settings->beta1 > 0,
                                   settings->rule != TK__RULE_SGD, settings->centered};
    int64_t count = tk__numel(parameter->weight);
    bool starts = !parameter->moments[0] && !parameter->moments[1] && !parameter->has_moved;
    if (starts && settings->rule == TK__RULE_ADAM && count >= TK__SMALLEST_RESTING)
        parameter->has_moved = TK__NEW(tk, bool, tk__ceil_div(count, TK__RESTING_CHUNK));
    for (int i = 0; i < TK__MOMENTS; i++) {
        if (!is_needed[i])
            continue;
        // A checkpoint that is being written in the background shares the old block.
        float *moment = parameter->moments[i]
                            ? (float *)tk__unshared(tk, parameter->moments[i], count)
                            : tk__zero_kernel(tk, tk__new_floats(tk, count), count);
        if (moment)
            parameter->moments[i] = moment;
    }
    return !tk_failed(tk) && tk__make_writable(tk, parameter->weight);
}

TK__PRIVATE tk__update tk__next_update(const tk_optimizer *optimizer, tk__optimized *parameter) {
    const tk__optimizer_settings *settings = &optimizer->settings;
    double steps = (double)++parameter->steps;
    // Adam's bias corrections, moved out of the loop over the elements.
    bool is_adam = settings->rule == TK__RULE_ADAM;
    double first_correction = is_adam ? 1 - pow(settings->beta1, steps) : 1;
    double root_correction = is_adam ? sqrt(1 - pow(settings->beta2, steps)) : 1;
    double decay = settings->no_decay_on_vectors && parameter->weight->shape.rank < 2
                       ? 0
                       : parameter->weight_decay;
    double lr = settings->lr * parameter->lr_scale;
    tk__update update = TK__ZERO;
    update.rule = settings->rule;
    update.weights = tk__values(parameter->weight);
    update.gradient = parameter->weight->grad;
    update.first_moment = parameter->moments[0];
    update.second_moment = parameter->moments[1];
    update.mean_gradient = parameter->moments[2];
    update.has_moved = parameter->has_moved;
    update.count = tk__numel(parameter->weight);
    update.scale = parameter->lacks_factor ? optimizer->factor : 1;
    update.rate = (float)(lr * root_correction / first_correction);
    update.decay = settings->decouples_decay ? 0 : (float)decay;
    update.shrink = settings->decouples_decay ? (float)(1 - lr * decay) : 1;
    update.beta1 = (float)settings->beta1;
    update.gain1 = (float)(1 - settings->beta1);
    update.beta2 = (float)settings->beta2;
    update.gain2 = (float)(1 - settings->beta2);
    update.epsilon = (float)(settings->epsilon * root_correction);
    update.nesterov = settings->nesterov;
    return update;
}

TK__PRIVATE void tk__update_parameters(tk_context *tk, tk_optimizer *optimizer) {
    if (tk->owing_optimizer != optimizer)
        tk__settle_gradients(tk);
    for (int i = 0; i < optimizer->count; i++) {
        if (tk__will_step(&optimizer->parameters[i]) &&
            !tk__prepare_update(tk, &optimizer->settings, &optimizer->parameters[i]))
            return;
    }
    tk__update *updates = (tk__update *)tk__allocate(tk, optimizer->count, sizeof *updates);
    int count = 0;
    for (int i = 0; updates && i < optimizer->count; i++) {
        if (tk__will_step(&optimizer->parameters[i]))
            updates[count++] = tk__next_update(optimizer, &optimizer->parameters[i]);
    }
    tk__update_kernel(tk, updates, count);
    tk__free(tk, updates);
}

TK_API void tk_step(tk_optimizer *optimizer) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (!tk || !tk__check_has_parameters(tk, optimizer))
        return;
    tk__stopwatch stopwatch = TK__ZERO;
    tk__start_stopwatch(tk, &stopwatch);
    tk__update_parameters(tk, optimizer);
    tk__stop_stopwatch(tk, &stopwatch, "optimizer_step", false);
}

TK_API double tk_lr(const tk_optimizer *optimizer) {
    return optimizer ? optimizer->settings.lr : 0;
}

TK_API void tk_set_lr(tk_optimizer *optimizer, double lr) {
    tk_context *tk = tk__enter_object(optimizer, __func__);
    if (tk && tk__check_range(tk, "lr", lr, 0, DBL_MAX))
        optimizer->settings.lr = lr;
}

TK__PRIVATE const char *tk__optimizer_name(const tk_optimizer *optimizer) {
    const tk__optimizer_settings *settings = &optimizer->settings;
    if (settings->rule == TK__RULE_ADAM)
        return settings->decouples_decay ? "AdamW" : "Adam";
    return settings->rule == TK__RULE_SGD ? "SGD" : "RMSprop";
}
