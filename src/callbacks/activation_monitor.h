// Logging statistics of what goes into and comes out of each module. They are worked out as the
// tensors pass, so no tensor lives longer and nothing is added to the tape.
#pragma once

#include "api/monitors.h"
#include "callbacks/stretch.h"
#include "train/archive.h"
#include "train/ranks/results.h"

typedef struct tk__activation_monitor {
    tk_callback base;
    tk__time interval;
    char *ignored[TK_MAX_MONITOR_NAMES];
    double logged_period; // the number of the last interval that was logged, or -1
    tk__memory_watcher watcher;
    tk__result_table found; // it waits for the step's end, since a microbatch may come again
} tk__activation_monitor;

// Sums over the rows of a tensor.
typedef struct tk__activation_sums {
    double l2_norm;
    double average;
    double max;
    double kurtosis;
    double varying_rows; // the others have no kurtosis
} tk__activation_sums;

TK__PRIVATE void tk__add_activation_row(tk__activation_sums *sums, const float *row, int64_t length,
                                        int64_t stride) {
    double total = 0;
    double squares = 0;
    float max = row[0];
    for (int64_t i = 0; i < length; i++) {
        float value = row[i * stride];
        total += (double)value;
        squares += (double)value * (double)value;
        max = value > max || tk__is_nan(value) ? value : max;
    }
    double mean = total / (double)length;
    double second = 0;
    double fourth = 0;
    for (int64_t i = 0; i < length; i++) {
        double gap = (double)row[i * stride] - mean;
        second += gap * gap;
        fourth += gap * gap * gap * gap;
    }
    sums->l2_norm += sqrt(squares);
    sums->average += mean;
    sums->max += (double)max;
    if (second == 0)
        return;
    sums->kurtosis += (double)length * fourth / (second * second);
    sums->varying_rows++;
}

// The rows run along the last logical axis, so the values are stored as [outer, length, stride].
TK__PRIVATE void tk__measure_activation(tk_context *tk, tk__result_table *found, const char *name,
                                        const tk__tensor *x) {
    const int64_t *dims = x->shape.dims;
    int64_t length = x->shape.rank > 0 ? dims[x->shape.rank - 1] : 1;
    int64_t stride = x->layout == TK__ROW_MAJOR       ? 1
                     : x->layout == TK__CHANNELS_LAST ? dims[1]
                                                      : dims[0] * dims[1];
    int64_t rows = tk__numel(x) / length;
    tk__activation_sums sums = TK__ZERO;
    for (int64_t row = 0; row < rows; row++)
        tk__add_activation_row(&sums, tk__values(x) + row / stride * length * stride + row % stride,
                               length, stride);
    static const char *const statistics[] = {"l2_norm", "average", "max", "kurtosis"};
    double totals[] = {sums.l2_norm, sums.average, sums.max, sums.kurtosis};
    double counts[] = {(double)rows, (double)rows, (double)rows, sums.varying_rows};
    for (int i = 0; i < TK__COUNT_OF(statistics); i++) {
        if (counts[i] > 0)
            tk__set_result(tk, found, tk__format("activations/%s/%s", statistics[i], name).text,
                           totals[i] / counts[i]);
    }
}

// Finds the first dotted name of `module` within `root`, which may not be its outermost holder.
TK__PRIVATE bool tk__name_within(const tk_module *root, const tk_module *module, tk__text *name) {
    name->text[0] = 0;
    TK__FOR_MEMBERS (member, root) {
        if (!member->child || !tk__name_within(member->child, module, name))
            continue;
        *name = tk__format("%s%s%s", member->name, name->text[0] ? "." : "", name->text);
        return true;
    }
    return root == module;
}

TK__PRIVATE void tk__inspect_activations(void *user, const tk_module *module, const char *side,
                                         const tk_tensor *tensors, int count) {
    tk__activation_monitor *self = (tk__activation_monitor *)user;
    const tk_trainer *trainer = self->base.trainer;
    tk_context *tk = trainer->object.tk;
    tk__text name;
    // A stage has only placeholders for the tensors of earlier ones.
    TK__WITH_RANKS(tk, if (tk->job->relay && tk->job->relay->state == TK__RELAY_REPLAYING) return );
    if (trainer->is_evaluating || !tk__name_within(trainer->state.model, module, &name))
        return;
    for (int i = 0; i < TK_MAX_MONITOR_NAMES; i++) {
        const char *ignored = self->ignored[i];
        if (ignored && (strstr(name.text, ignored) || strstr(module->type, ignored)))
            return;
    }
    for (int i = 0; i < count && !tk_failed(tk); i++) {
        const tk__tensor *x = tk__find(tk, tensors[i]);
        if (x && x->dtype == TK_DTYPE_F32 && tk__numel(x) > 0)
            tk__measure_activation(tk, &self->found,
                                   tk__format("%s_%s.%d", name.text, side, i).text, x);
    }
}

TK__PRIVATE bool tk__are_activations_due(const tk__activation_monitor *self) {
    double period = tk__current_period(self->base.trainer, self->interval);
    return period >= 0 && period != self->logged_period;
}

TK__PRIVATE void tk__forget_activations(tk_context *tk, tk__activation_monitor *self) {
    tk__set_memory_watcher(tk, &self->watcher, false);
    tk__free_results(tk, &self->found);
    memset(&self->found, 0, sizeof self->found);
}

TK__PRIVATE void tk__activation_monitor_event(tk_state *state, tk_event event, void *user) {
    tk__activation_monitor *self = (tk__activation_monitor *)user;
    tk_context *tk = state->tk;
    if (event == TK_EVENT_BEFORE_FORWARD && state->microbatch == 0) {
        tk__forget_activations(tk, self);
        tk__set_memory_watcher(tk, &self->watcher, tk__are_activations_due(self));
    } else if (event == TK_EVENT_AFTER_FORWARD || event == TK_EVENT_BEFORE_FORWARD) {
        // Most stages of a pipeline get only the second of these.
        tk__set_memory_watcher(tk, &self->watcher, false);
    } else if (event == TK_EVENT_AFTER_TRAIN_BATCH) {
        if (tk__are_activations_due(self))
            tk__log_results_of_stages(state->trainer, &self->found);
        self->logged_period = tk__current_period(self->base.trainer, self->interval);
    }
    if (event == TK_EVENT_AFTER_TRAIN_BATCH || event == TK_EVENT_FAILURE)
        tk__forget_activations(tk, self);
}

TK__PRIVATE void tk__activation_monitor_persist(tk_archive *archive, void *user) {
    tk__activation_monitor *self = (tk__activation_monitor *)user;
    tk_archive_numbers(archive, "logged_period", &self->logged_period, 1);
}

TK__PRIVATE void tk__activation_monitor_destroy(tk_context *tk, void *user) {
    tk__activation_monitor *self = (tk__activation_monitor *)user;
    tk__forget_activations(tk, self);
    for (int i = 0; i < TK_MAX_MONITOR_NAMES; i++)
        tk__free(tk, self->ignored[i]);
}

TK_API tk_callback *tk_activation_monitor(tk_context *tk, const tk_activation_monitor_desc *desc) {
    TK__OPTIONS(tk_activation_monitor_desc, options, desc);
    tk__enter(tk, __func__);
    tk__activation_monitor *self =
        TK__NEW_CALLBACK(tk, tk__activation_monitor, "ActivationMonitor", TK__TURN_CALLBACK,
                         tk__activation_monitor_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__activation_monitor_persist;
    self->base.destroy = tk__activation_monitor_destroy;
    self->watcher.inspect = tk__inspect_activations;
    self->watcher.user = self;
    self->logged_period = -1;
    tk__parse_time_in(tk, "interval", tk__text_or(options.interval, "25ba"), TK__BATCHES,
                      &self->interval);
    for (int i = 0; i < TK_MAX_MONITOR_NAMES; i++) {
        const char *ignored = options.ignore_module_types[i];
        if (tk__check(tk, !ignored || ignored[0], TK_ERR_ARGUMENT,
                      "ignore_module_types has an empty text, which every name holds"))
            self->ignored[i] = tk__copy_text(tk, ignored);
    }
    return (tk_callback *)tk__finish_object(tk, self);
}
