// Loss functions.
#pragma once

#include "api/losses.h"
#include "kernels/softmax.h"
#include "tensor/arithmetic.h"

#define TK__IGNORED_LABEL (-100)

TK__PRIVATE tk__tensor *tk__reduce_losses(tk_context *tk, tk__tensor *losses,
                                          tk_reduction reduction, double denominator) {
    if (!losses || !tk__check_range(tk, "the reduction", reduction, TK_REDUCE_MEAN, TK_REDUCE_NONE))
        return NULL;
    if (reduction == TK_REDUCE_NONE)
        return losses;
    return tk__total(tk, losses, reduction == TK_REDUCE_MEAN ? tk__reciprocal(denominator) : 1);
}

// Checks the labels against the logits [N, classes, ...]. Returns how many count, or -1.
TK__PRIVATE int64_t tk__count_labels(tk_context *tk, const tk__tensor *logits,
                                     const tk__tensor *labels, int32_t ignored) {
    if (!logits || !labels ||
        !tk__check_form(tk, logits, logits->shape.rank >= 2, "the logits tensor",
                        "[N, classes, ...]"))
        return -1;
    tk_shape expected = tk__remove_axis(logits->shape, 1);
    if (!tk__check(tk, tk__same_shape(&labels->shape, &expected), TK_ERR_SHAPE,
                   "the labels are %s, but the logits %s need %s", tk__shape_of(labels).text,
                   tk__shape_of(logits).text, tk__shape_text(&expected).text))
        return -1;
    const int32_t *values = (const int32_t *)labels->data;
    int64_t classes = logits->shape.dims[1];
    int64_t counted = 0;
    for (int64_t i = 0, count = tk__numel(labels); i < count; i++) {
        if (values[i] == ignored)
            continue;
        if (!tk__check(tk, values[i] >= 0 && values[i] < classes, TK_ERR_ARGUMENT,
                       "label %d at position %lld is out of range: the logits have %lld classes, 0 "
                       "to %lld",
                       (int)values[i], (long long)i, (long long)classes, (long long)classes - 1))
            return -1;
        counted++;
    }
    return counted;
}

TK__PRIVATE void tk__cross_entropy_backward(tk_context *tk, tk__node *node) {
    tk__entropy_job job = *TK__SETTINGS(tk__entropy_job, node);
    job.out = tk__new_gradient(tk, node, 0);
    job.d_losses = node->grad;
    if (job.out)
        tk__entropy_kernel(tk, &job, tk__numel(node->output));
    tk__give_gradient(tk, node, 0, job.out);
}

// The loss at each label. `counted` gets the number of those that are not ignored.
TK__PRIVATE tk__tensor *tk__cross_entropies(tk_context *tk, tk_tensor logits, tk_tensor labels,
                                            int32_t ignored, int64_t *counted) {
    tk__tensor *x = tk__float_argument(tk, logits, "the logits tensor");
    tk__tensor *targets =
        tk__row_major(tk, tk__typed_argument(tk, labels, TK_DTYPE_I32, "the labels tensor"));
    *counted = tk__count_labels(tk, x, targets, ignored);
    if (*counted < 0)
        return NULL;
    x = tk__channels_innermost(tk, x);
    tk__tensor *losses = tk__new_like(tk, targets);
    float *normalizers = losses ? tk__new_floats(tk, 2 * tk__numel(losses)) : NULL;
    if (!normalizers)
        return NULL;
    tk__entropy_job job = {tk,
                           tk__values(x),
                           (const int32_t *)targets->data,
                           x->shape.dims[1],
                           ignored,
                           normalizers,
                           tk__values(losses),
                           NULL};
    tk__entropy_kernel(tk, &job, tk__numel(losses));
    tk__node *node = tk__record(tk, tk__cross_entropy_backward, losses, &x, 1, &job, sizeof job);
    if (node) {
        node->saved[0] = tk__share(job.logits);
        node->saved[1] = tk__share(job.labels);
        node->saved[2] = tk__share(normalizers);
    }
    tk__free(tk, normalizers);
    return losses;
}

TK_API tk_tensor tk_cross_entropy(tk_context *tk, tk_tensor logits, tk_tensor labels,
                                  const tk_cross_entropy_desc *desc) {
    TK__OPTIONS(tk_cross_entropy_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    double ignored = tk__optional_or(options.ignore_label, TK__IGNORED_LABEL);
    if (!tk__check_range(tk, "ignore_label", ignored, INT32_MIN, INT32_MAX))
        return TK_NO_TENSOR;
    int64_t counted;
    tk__tensor *losses = tk__cross_entropies(tk, logits, labels, (int32_t)ignored, &counted);
    return tk__op_end(tk, op, tk__reduce_losses(tk, losses, options.reduction, (double)counted));
}

// x - target. They do not broadcast, since [N, 1] against [N] would silently give [N, N].
TK__PRIVATE tk__tensor *tk__residuals(tk_context *tk, tk_tensor input, tk_tensor target) {
    tk__tensor *x = tk__float_argument(tk, input, "the prediction");
    tk__tensor *wanted = tk__float_argument(tk, target, "the target");
    if (!x || !wanted ||
        !tk__check(tk, tk__same_shape(&x->shape, &wanted->shape), TK_ERR_SHAPE,
                   "the prediction is %s, but the target is %s", tk__shape_of(x).text,
                   tk__shape_of(wanted).text))
        return NULL;
    return tk__combine(tk, TK__SUB, x, wanted);
}

TK_API tk_tensor tk_mse(tk_context *tk, tk_tensor x, tk_tensor target, tk_reduction reduction) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *residuals = tk__residuals(tk, x, target);
    tk__tensor *squares = tk__combine(tk, TK__MUL, residuals, residuals);
    return tk__op_end(
        tk, op,
        tk__reduce_losses(tk, squares, reduction, squares ? (double)tk__numel(squares) : 0));
}
