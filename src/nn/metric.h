// Metrics.
#pragma once

#include "api/metric.h"
#include "nn/loss.h"
#include "tensor/access.h"

struct tk_metric {
    tk__object object;
    char name[TK_MAX_NAME];
    tk_metric_desc desc;
    double *counts;
};

TK__PRIVATE void tk__destroy_metric(void *object) {
    tk_metric *metric = (tk_metric *)object;
    tk__free(metric->object.tk, metric->counts);
}

TK_API tk_metric *tk_metric_create(tk_context *tk, const tk_metric_desc *desc) {
    TK__OPTIONS(tk_metric_desc, options, desc);
    options.counts = tk__int_or(options.counts, 2);
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, options.update != NULL, "the update function") ||
        !tk__check_range(tk, "counts", options.counts, options.compute ? 1 : 2, INT_MAX))
        return NULL;
    tk_metric *metric = TK__NEW_OBJECT(tk, tk_metric, tk__destroy_metric);
    if (!metric)
        return NULL;
    metric->desc = options;
    metric->desc.name = metric->name;
    metric->counts = TK__NEW(tk, double, options.counts);
    tk__copy_name(tk, metric->name, options.name);
    return (tk_metric *)tk__finish_object(tk, metric);
}

// A trainer keeps counts of its own, one set for training and one for evaluation.
TK__PRIVATE void tk__update_counts(const tk_metric *metric, double *counts, const tk_batch *batch,
                                   const tk_batch *outputs) {
    tk_context *tk = metric->object.tk;
    if (tk_failed(tk))
        return;
    tk_scope scope = tk_scope_begin(tk);
    bool was_enabled = tk_set_grad_enabled(tk, false);
    metric->desc.update(tk, batch, outputs, counts, metric->desc.user);
    if (tk_failed(tk))
        tk__extend_error(tk, " (in the metric \"%s\")", metric->name);
    tk_set_grad_enabled(tk, was_enabled);
    tk_scope_end(tk, scope);
}

TK__PRIVATE double tk__value_of_counts(const tk_metric *metric, const double *counts) {
    if (metric->desc.compute)
        return metric->desc.compute(counts, metric->desc.user);
    return counts[1] != 0 ? counts[0] / counts[1] : (double)NAN;
}

TK_API void tk_metric_update(tk_metric *metric, const tk_batch *batch, const tk_batch *outputs) {
    tk_context *tk = tk__enter_object(metric, __func__);
    if (tk && tk__check_batch(tk, batch) && tk__check_batch(tk, outputs))
        tk__update_counts(metric, metric->counts, batch, outputs);
}

TK_API double tk_metric_value(const tk_metric *metric) {
    return tk__enter_object(metric, __func__) ? tk__value_of_counts(metric, metric->counts)
                                              : (double)NAN;
}

TK_API void tk_metric_reset(tk_metric *metric) {
    if (metric)
        memset(metric->counts, 0, (size_t)metric->desc.counts * sizeof(double));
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
    const tk__tensor *output = tk__peek(tk, outputs, "output");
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

TK__PRIVATE void tk__update_accuracy(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                     double *counts, void *user) {
    (void)user;
    tk_tensor output = tk_get(tk, outputs, "output");
    tk_tensor target = tk_get(tk, batch, "target");
    if (tk__are_token_logits(tk__find(tk, output), tk__find(tk, target))) {
        output = tk_reshape(tk, output, TK_SHAPE(-1, tk_shape_of(tk, output).dims[2]));
        target = tk_reshape(tk, target, TK_SHAPE(-1));
    }
    tk__enter(tk, "tk_accuracy");
    tk__tensor *logits = tk__float_argument(tk, output, "the output");
    const tk__tensor *labels =
        tk__row_major(tk, tk__typed_argument(tk, target, TK_DTYPE_I32, "the target"));
    int64_t counted = tk__count_labels(tk, logits, labels, TK__IGNORED_LABEL);
    const tk__tensor *guesses = counted >= 0 ? tk__argmax(tk, logits, 1) : NULL;
    if (!guesses)
        return;
    for (int64_t i = tk__numel(labels); i-- > 0;)
        counts[0] += tk__element(guesses, i) == tk__element(labels, i);
    counts[1] += (double)counted;
}

TK_API tk_metric *tk_accuracy(tk_context *tk) {
    tk_metric_desc desc = {"accuracy", 2, tk__update_accuracy, NULL, NULL};
    return tk_metric_create(tk, &desc);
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
