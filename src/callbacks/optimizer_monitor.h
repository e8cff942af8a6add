// Logging the norms of gradients, weights, steps and moments.
#pragma once

#include "api/monitors.h"
#include "train/ranks/results.h"

// A parameter's values before the step. They are shared, so the step copies them on writing.
typedef struct tk__weight_before {
    tk_tensor weight;
    const float *values;
} tk__weight_before;

typedef struct tk__optimizer_monitor {
    tk_callback base;
    int interval;
    bool only_gradients;
    tk__weight_before *before;
    int before_count;
} tk__optimizer_monitor;

TK__PRIVATE void tk__forget_weights_before(tk_context *tk, void *user) {
    tk__optimizer_monitor *self = (tk__optimizer_monitor *)user;
    for (int i = 0; i < self->before_count; i++)
        tk__free(tk, self->before[i].values);
    tk__free(tk, self->before);
    self->before = NULL;
    self->before_count = 0;
}

TK__PRIVATE void tk__keep_weights_before(tk__optimizer_monitor *self, const tk_state *state) {
    tk__forget_weights_before(state->tk, self);
    tk__weight_list list = tk__choose_parameters(state->tk, state->model, NULL);
    self->before = TK__NEW(state->tk, tk__weight_before, list.count);
    for (int i = 0; self->before && i < list.count; i++) {
        const tk__tensor *weight = list.items[i].tensor;
        tk__weight_before before = {weight->handle, (const float *)tk__share(weight->data)};
        self->before[self->before_count++] = before;
    }
    tk__free(state->tk, list.items);
}

// Notes the 2-norm of `x` - `origin`, both in the parameter's shape. NULL is all zeros.
TK__PRIVATE void tk__note_l2_norm(tk_context *tk, tk__result_table *norms, const char *label,
                                  const tk__named_weight *parameter, const float *x,
                                  const float *origin) {
    double squares = 0;
    for (int64_t i = 0, count = tk__numel(parameter->tensor); i < count; i++) {
        double value = origin ? (double)x[i] - (double)origin[i] : (double)x[i];
        squares += value * value;
    }
    tk__set_result(tk, norms, tk__format("%s/%s", label, parameter->name).text, sqrt(squares));
}

TK__PRIVATE void tk__note_step_norms(const tk__optimizer_monitor *self, const tk_state *state,
                                     tk__result_table *norms, const tk__named_weight *parameter) {
    const tk__tensor *weight = parameter->tensor;
    tk__note_l2_norm(state->tk, norms, "l2_norm/param", parameter, tk__values(weight), NULL);
    for (int i = 0; i < self->before_count; i++) {
        if (tk__find(state->tk, self->before[i].weight) != weight)
            continue;
        tk__note_l2_norm(state->tk, norms, "l2_norm/update", parameter, tk__values(weight),
                         self->before[i].values);
        break;
    }
    for (int i = 0; i < state->optimizer_count; i++) {
        for (int k = 0; k < state->optimizers[i]->count; k++) {
            const tk__optimized *entry = &state->optimizers[i]->parameters[k];
            if (entry->weight == weight && entry->moments[0])
                tk__note_l2_norm(state->tk, norms, "l2_norm/moment", parameter, entry->moments[0],
                                 NULL);
        }
    }
}

TK__PRIVATE void tk__log_optimizer_norms(const tk__optimizer_monitor *self, const tk_state *state) {
    tk__weight_list list = tk__choose_parameters(state->tk, state->model, NULL);
    tk__result_table norms = TK__ZERO;
    tk__settle_gradients(state->tk);
    for (int i = 0; i < list.count; i++) {
        const tk__named_weight *parameter = &list.items[i];
        if (parameter->is_repeat || !parameter->tensor->grad)
            continue;
        tk__note_l2_norm(state->tk, &norms, "l2_norm/grad", parameter, parameter->tensor->grad,
                         NULL);
        if (!self->only_gradients)
            tk__note_step_norms(self, state, &norms, parameter);
    }
    tk__log_results_of_stages(state->trainer, &norms);
    double global = 0;
    for (int i = 0; i < norms.count; i++) {
        if (tk__starts_with(norms.items[i].name, "l2_norm/grad/"))
            global = hypot(global, norms.items[i].value);
    }
    tk_log_metric(state->trainer, "l2_norm/grad/global", global);
    tk__free_results(state->tk, &norms);
    tk__free(state->tk, list.items);
}

TK__PRIVATE void tk__optimizer_monitor_event(tk_state *state, tk_event event, void *user) {
    tk__optimizer_monitor *self = (tk__optimizer_monitor *)user;
    if (event == TK_EVENT_AFTER_TRAIN_BATCH && !self->only_gradients &&
        (state->time.batch + 1) % self->interval == 0)
        tk__keep_weights_before(self, state);
    if (event == TK_EVENT_BATCH_END && state->time.batch % self->interval == 0)
        tk__log_optimizer_norms(self, state);
    if (event == TK_EVENT_BATCH_END || event == TK_EVENT_FAILURE)
        tk__forget_weights_before(state->tk, self);
}

TK_API tk_callback *tk_optimizer_monitor(tk_context *tk, const tk_optimizer_monitor_desc *desc) {
    TK__OPTIONS(tk_optimizer_monitor_desc, options, desc);
    tk__enter(tk, __func__);
    tk__optimizer_monitor *self = TK__NEW_CALLBACK(tk, tk__optimizer_monitor, "OptimizerMonitor",
                                                   TK__TURN_CALLBACK, tk__optimizer_monitor_event);
    if (!self)
        return NULL;
    self->base.destroy = tk__forget_weights_before;
    self->interval = tk__int_or(options.batch_log_interval, 10);
    self->only_gradients = options.only_gradients;
    tk__check_positive(tk, "batch_log_interval", self->interval);
    return (tk_callback *)tk__finish_object(tk, self);
}
