// What all metrics share, and the two that most programs use. nn/metrics/ has the others.
#pragma once

#include "api/metric.h"
#include "nn/loss.h"
#include "tensor/access.h"

#define TK__MOST_PAIRS (1 << 30) // twice a rank must fit in a pair's note

// What a metric of ranks keeps of one prediction.
typedef struct tk__score_pair {
    double score;
    float target;
    int32_t note; // the metric's own
} tk__score_pair;

// What a metric has seen. Two of these are merged by adding the counts and joining the pairs, whose
// order means nothing. A trainer has its own, for training and for each evaluator.
typedef struct tk__metric_state {
    double *counts;
    tk__score_pair *pairs; // NULL for most metrics
    int64_t pair_count;
    int64_t pair_capacity;
} tk__metric_state;

typedef void (*tk__metric_adder)(tk_context *tk, const tk_metric *metric, tk__metric_state *state,
                                 const tk_batch *batch, const tk_batch *outputs);
// Value number `index`. It may sort the pairs, and cannot fail.
typedef double (*tk__metric_reader)(const tk_metric *metric, const tk__metric_state *state,
                                    int index);

struct tk_metric {
    tk__object object;
    char name[TK_MAX_NAME];          // of its first value
    char (*more_names)[TK_MAX_NAME]; // of the others
    int value_count;
    tk_metric_desc desc;
    tk__metric_adder add;
    tk__metric_reader read;
    void *settings; // for those two; freed with the metric
    bool keeps_pairs;
    bool sees_padding; // it may read outputs that have no label
    tk__metric_state state;
};

TK__PRIVATE void tk__free_metric_state(tk_context *tk, tk__metric_state *state) {
    tk__free(tk, state->counts);
    tk__free(tk, state->pairs);
}

TK__PRIVATE void tk__reset_metric_state(const tk_metric *metric, tk__metric_state *state) {
    memset(state->counts, 0, (size_t)metric->desc.counts * sizeof(double));
    state->pair_count = 0;
}

// Makes room for `extra` more pairs.
TK__PRIVATE bool tk__reserve_pairs(tk_context *tk, tk__metric_state *state, int64_t extra) {
    int64_t needed = state->pair_count + extra;
    if (needed <= state->pair_capacity)
        return true;
    if (needed > TK__MOST_PAIRS)
        return tk__fail(tk, TK_ERR_ARGUMENT, "a metric keeps at most %d values", TK__MOST_PAIRS);
    int64_t capacity = tk__max(needed, tk__min(2 * state->pair_capacity, TK__MOST_PAIRS));
    tk__score_pair *pairs = TK__NEW(tk, tk__score_pair, capacity);
    if (!pairs)
        return false;
    tk__copy_or_zero(pairs, state->pairs, (size_t)state->pair_count * sizeof *pairs);
    tk__free(tk, state->pairs);
    state->pairs = pairs;
    state->pair_capacity = capacity;
    return true;
}

TK__PRIVATE void tk__destroy_metric(void *object) {
    tk_metric *metric = (tk_metric *)object;
    tk__free_metric_state(metric->object.tk, &metric->state);
    tk__free(metric->object.tk, metric->more_names);
    tk__free(metric->object.tk, metric->settings);
}

// `settings`, if any, are taken over, even if this fails.
TK__PRIVATE tk_metric *tk__new_metric(tk_context *tk, const char *name, int counts,
                                      tk__metric_adder add, tk__metric_reader read,
                                      void *settings) {
    tk_metric *metric = TK__NEW_OBJECT(tk, tk_metric, tk__destroy_metric);
    if (!metric) {
        tk__free(tk, settings);
        return NULL;
    }
    metric->value_count = 1;
    metric->desc.counts = counts;
    metric->add = add;
    metric->read = read;
    metric->settings = settings;
    metric->state.counts = TK__NEW(tk, double, counts);
    tk__copy_name(tk, metric->name, name);
    return (tk_metric *)tk__finish_object(tk, metric);
}

// Gives the metric one more value.
TK__PRIVATE void tk__name_next_value(tk_metric *metric, const char *prefix, const char *name) {
    tk_context *tk = metric->object.tk;
    void *names = tk__grow(tk, metric->more_names, metric->value_count - 1, TK_MAX_NAME);
    if (!names)
        return;
    metric->more_names = (char(*)[TK_MAX_NAME])names;
    tk__copy_name(tk, metric->more_names[metric->value_count++ - 1],
                  tk__format("%s%s", prefix, name).text);
}

TK__PRIVATE const char *tk__metric_value_name(const tk_metric *metric, int index) {
    return index == 0 ? metric->name : metric->more_names[index - 1];
}

// The index of the value, or -1.
TK__PRIVATE int tk__find_metric_value(const tk_metric *metric, const char *name) {
    int index = metric->value_count - 1;
    while (index >= 0 && strcmp(tk__metric_value_name(metric, index), name) != 0)
        index--;
    return index;
}

TK__PRIVATE void tk__add_by_desc(tk_context *tk, const tk_metric *metric, tk__metric_state *state,
                                 const tk_batch *batch, const tk_batch *outputs) {
    metric->desc.update(tk, batch, outputs, state->counts, metric->desc.user);
}

TK__PRIVATE double tk__read_by_desc(const tk_metric *metric, const tk__metric_state *state,
                                    int index) {
    (void)index;
    const double *counts = state->counts;
    if (metric->desc.compute)
        return metric->desc.compute(counts, metric->desc.user);
    return counts[1] != 0 ? counts[0] / counts[1] : (double)NAN;
}

TK_API tk_metric *tk_metric_create(tk_context *tk, const tk_metric_desc *desc) {
    TK__OPTIONS(tk_metric_desc, options, desc);
    options.counts = tk__int_or(options.counts, 2);
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, options.update != NULL, "the update function") ||
        !tk__check_range(tk, "counts", options.counts, options.compute ? 1 : 2, INT_MAX))
        return NULL;
    tk_metric *metric =
        tk__new_metric(tk, options.name, options.counts, tk__add_by_desc, tk__read_by_desc, NULL);
    if (!metric)
        return NULL;
    metric->desc = options;
    metric->desc.name = metric->name;
    metric->sees_padding = true;
    return metric;
}

// For a metric that reads only the outputs that have a label.
TK__PRIVATE tk_metric *tk__metric_of_labels(tk_context *tk, const tk_metric_desc *desc) {
    tk_metric *metric = tk_metric_create(tk, desc);
    if (metric)
        metric->sees_padding = false;
    return metric;
}

TK__PRIVATE void tk__update_metric_state(const tk_metric *metric, tk__metric_state *state,
                                         const tk_batch *batch, const tk_batch *outputs) {
    tk_context *tk = metric->object.tk;
    if (tk_failed(tk))
        return;
    tk_scope scope = tk_scope_begin(tk);
    bool was_enabled = tk_set_grad_enabled(tk, false);
    metric->add(tk, metric, state, batch, outputs);
    if (tk_failed(tk))
        tk__extend_error(tk, " (in the metric \"%s\")", metric->name);
    tk_set_grad_enabled(tk, was_enabled);
    tk_scope_end(tk, scope);
}

TK_API void tk_metric_update(tk_metric *metric, const tk_batch *batch, const tk_batch *outputs) {
    tk_context *tk = tk__enter_object(metric, __func__);
    if (tk && tk__check_batch(tk, batch) && tk__check_batch(tk, outputs))
        tk__update_metric_state(metric, &metric->state, batch, outputs);
}

TK_API double tk_metric_value(const tk_metric *metric, const char *name) {
    tk_context *tk = tk__enter_object(metric, __func__);
    if (!tk)
        return (double)NAN;
    int index = name ? tk__find_metric_value(metric, name) : 0;
    if (index >= 0)
        return metric->read(metric, &metric->state, index);
    tk__text names = TK__ZERO;
    for (int i = 0; i < metric->value_count; i++)
        tk__append_item(&names, tk__metric_value_name(metric, i));
    tk__raise(tk, TK_ERR_ARGUMENT, "the metric has no \"%.100s\", only: %s", name, names.text);
    return (double)NAN;
}

TK_API void tk_metric_reset(tk_metric *metric) {
    if (metric)
        tk__reset_metric_state(metric, &metric->state);
}

TK__PRIVATE bool tk__labels_fit(const tk__tensor *logits, int class_axis,
                                const tk__tensor *labels) {
    tk_shape expected = tk__remove_axis(logits->shape, class_axis);
    return tk__same_shape(&labels->shape, &expected);
}

// Whether accuracy means anything for this batch.
TK__PRIVATE bool tk__is_classification(const tk_context *tk, const tk_batch *batch,
                                       const tk_batch *outputs) {
    const tk__tensor *target = tk__peek(tk, batch, "target");
    int field = tk__find_field(outputs, "output");
    const tk__tensor *output = field < 0 ? NULL : tk__find_unread(tk, outputs->tensors[field]);
    if (!target || !output || target->dtype != TK_DTYPE_I32 || output->dtype != TK_DTYPE_F32 ||
        output->shape.rank < 2)
        return false;
    int axis = output->has_classes_last ? output->shape.rank - 1 : 1;
    return output->shape.dims[axis] >= 2 && tk__labels_fit(output, axis, target);
}

// Whether these are the logits [B, T, classes] of the labels [B, T].
TK__PRIVATE bool tk__are_token_logits(const tk__tensor *logits, const tk__tensor *labels) {
    return logits && labels && logits->shape.rank == 3 && tk__labels_fit(logits, 2, labels) &&
           (logits->has_classes_last || !tk__labels_fit(logits, 1, labels));
}

// Makes such logits [B * T, classes], and their labels [B * T].
TK__PRIVATE void tk__flatten_token_logits(tk_context *tk, tk_tensor *output, tk_tensor *target) {
    if (!tk__are_token_logits(tk__find_unread(tk, *output), tk__find(tk, *target)))
        return;
    *output = tk_reshape(tk, *output, TK_SHAPE(-1, tk_shape_of(tk, *output).dims[2]));
    *target = tk_reshape(tk, *target, TK_SHAPE(-1));
}

TK__PRIVATE void tk__update_accuracy(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                     double *counts, void *user) {
    (void)user;
    tk_tensor output = tk_get(tk, outputs, "output");
    tk_tensor target = tk_get(tk, batch, "target");
    tk__flatten_token_logits(tk, &output, &target);
    tk__enter(tk, "tk_accuracy");
    tk__tensor *deferred = tk__deferred_rows(tk, output);
    tk__tensor *logits = deferred ? deferred : tk__float_argument(tk, output, "the output");
    const tk__tensor *labels =
        tk__row_major(tk, tk__typed_argument(tk, target, TK_DTYPE_I32, "the target"));
    int64_t counted = tk__count_labels(tk, logits, labels, TK__IGNORED_LABEL);
    if (counted < 0)
        return;
    const tk__tensor *guesses =
        logits->deferred ? logits->deferred->guesses(tk, logits, labels) : NULL;
    if (!guesses)
        guesses = tk__argmax(tk, tk__computed(logits), 1);
    if (!guesses)
        return;
    for (int64_t i = tk__numel(labels); i-- > 0;)
        counts[0] += tk__element(guesses, i) == tk__element(labels, i);
    counts[1] += (double)counted;
}

TK_API tk_metric *tk_accuracy(tk_context *tk) {
    tk_metric_desc desc = {"accuracy", 2, tk__update_accuracy, NULL, NULL};
    return tk__metric_of_labels(tk, &desc);
}

TK__PRIVATE void tk__update_absolute_error(tk_context *tk, const tk_batch *batch,
                                           const tk_batch *outputs, double *counts, void *user) {
    (void)user;
    tk_tensor output = tk_get(tk, outputs, "output");
    tk_tensor target = tk__regression_target(tk, batch, output);
    tk__enter(tk, "tk_mean_absolute_error");
    const tk__tensor *residuals = tk__residuals(tk, output, target);
    if (!residuals)
        return;
    for (int64_t i = tk__numel(residuals); i-- > 0;)
        counts[0] += fabs(tk__element(residuals, i));
    counts[1] += (double)tk__numel(residuals);
}

TK_API tk_metric *tk_mean_absolute_error(tk_context *tk) {
    tk_metric_desc desc = {"mae", 2, tk__update_absolute_error, NULL, NULL};
    return tk_metric_create(tk, &desc);
}
