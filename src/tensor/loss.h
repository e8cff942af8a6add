// Loss functions.
#pragma once

#include "api/losses.h"
#include "tensor/access.h"
#include "tensor/activation.h"
#include "tensor/arithmetic.h"
#include "tensor/functions.h"

#define TK__IGNORED_LABEL (-100)

TK__PRIVATE tk__tensor *tk__reduce_losses(tk_context *tk, tk__tensor *losses,
                                          tk_reduction reduction, double denominator) {
    if (!losses || !tk__check_range(tk, "the reduction", reduction, TK_REDUCE_MEAN, TK_REDUCE_NONE))
        return NULL;
    if (reduction == TK_REDUCE_NONE)
        return losses;
    return tk__total(tk, losses, reduction == TK_REDUCE_MEAN ? tk__reciprocal(denominator) : 1);
}

// The same, where every loss counts once.
TK__PRIVATE tk__tensor *tk__reduce_each(tk_context *tk, tk__tensor *losses,
                                        tk_reduction reduction) {
    return losses ? tk__reduce_losses(tk, losses, reduction, (double)tk__numel(losses)) : NULL;
}

TK__PRIVATE tk__tensor *tk__logits_argument(tk_context *tk, tk_tensor logits) {
    tk__tensor *x = tk__float_argument(tk, logits, "the logits tensor");
    return x && tk__check_form(tk, x, x->shape.rank >= 2, "the logits tensor", "[N, classes, ...]")
               ? x
               : NULL;
}

// The tensor, if it is [rows, classes] and may stay deferred.
TK__PRIVATE tk__tensor *tk__deferred_rows(const tk_context *tk, tk_tensor logits) {
    tk__tensor *x = tk_failed(tk) ? NULL : tk__find_unread(tk, logits);
    return x && x->deferred && x->shape.rank == 2 && !tk__sees_each_op(tk) ? x : NULL;
}

// A target must have the prediction's shape. They do not broadcast, since [N, 1] against [N]
// would silently give [N, N].
TK__PRIVATE tk__tensor *tk__target_argument(tk_context *tk, tk_tensor target, const tk__tensor *x) {
    tk__tensor *wanted = tk__float_argument(tk, target, "the target");
    if (!x || !wanted)
        return NULL;
    if (tk__same_shape(&x->shape, &wanted->shape))
        return wanted;
    bool may_be_labels = x->shape.rank == wanted->shape.rank + 1 && x->shape.dims[1] > 1;
    tk__raise(tk, TK_ERR_SHAPE, "the prediction is %s, but the target is %s%s",
              tk__shape_of(x).text, tk__shape_of(wanted).text,
              may_be_labels ? " and holds floats: class labels must be integers" : "");
    return NULL;
}

// Checks the labels against the logits [N, classes, ...]. Returns how many count, or -1.
TK__PRIVATE int64_t tk__count_labels(tk_context *tk, const tk__tensor *logits,
                                     const tk__tensor *labels, int32_t ignored) {
    if (!logits || !labels)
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
    // Over a vocabulary the logits are the largest block of a step, so reuse them if nobody else
    // has them.
    job.out =
        tk__is_shared(job.logits) ? tk__new_gradient(tk, node, 0) : (float *)tk__share(job.logits);
    job.d_losses = node->grad;
    if (job.out)
        tk__entropy_kernel(tk, &job, tk__numel(node->output));
    tk__give_gradient(tk, node, 0, job.out);
}

// The loss at each label. `counted` gets the number of those that are not ignored.
TK__PRIVATE tk__tensor *tk__cross_entropies(tk_context *tk, tk_tensor logits, tk_tensor labels,
                                            int32_t ignored, int64_t *counted) {
    tk__tensor *x = tk__logits_argument(tk, logits);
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

// The arguments of tk_cross_entropy, checked.
typedef struct tk__entropy_terms {
    tk__tensor *logits;
    tk__tensor *weights; // [classes], or NULL
    float smoothing;
    int32_t ignored;
} tk__entropy_terms;

// -log(softmax(logits)) * class weights * `targets`, summed over the classes and multiplied by
// `factor`. Without targets, every class has a target of 1.
TK__PRIVATE tk__tensor *tk__soft_entropies(tk_context *tk, const tk__entropy_terms *terms,
                                           tk__tensor *targets, float factor) {
    tk_shape shape = terms->logits->shape;
    tk__tensor *logs = tk__softmax_along(tk, tk__log_softmax_kernel, terms->logits, 1);
    if (targets)
        logs = tk__combine(tk, TK__MUL, logs, targets);
    if (terms->weights) {
        tk_shape along_classes = tk__with_rank(tk__scalar_shape(), shape.rank);
        along_classes.dims[1] = shape.dims[1];
        logs = tk__combine(tk, TK__MUL, logs, tk__reshape(tk, terms->weights, along_classes));
    }
    shape.dims[1] = 1;
    return logs ? tk__reshape(tk, tk__scaled_sum(tk, logs, shape, -factor),
                              tk__remove_axis(shape, 1))
                : NULL;
}

// The part of a smoothed target that every class gets.
TK__PRIVATE float tk__even_share(const tk__entropy_terms *terms) {
    return terms->smoothing / (float)tk__max(terms->logits->shape.dims[1], 1);
}

TK__PRIVATE tk__tensor *tk__probability_loss(tk_context *tk, const tk__entropy_terms *terms,
                                             tk_tensor probabilities, tk_reduction reduction) {
    tk__tensor *targets = tk__target_argument(tk, probabilities, terms->logits);
    if (terms->smoothing > 0)
        targets = tk__combine(tk, TK__ADD, tk__times(tk, targets, 1 - terms->smoothing),
                              tk__full(tk, tk__scalar_shape(), tk__even_share(terms)));
    return targets ? tk__reduce_each(tk, tk__soft_entropies(tk, terms, targets, 1), reduction)
                   : NULL;
}

// Each label's entry in `weights`, or else 1, and 0 for an ignored one. `total` gets their sum.
TK__PRIVATE tk__tensor *tk__label_weights(tk_context *tk, const tk__tensor *labels,
                                          const float *weights, int32_t ignored, double *total) {
    tk__tensor *picked = tk__new_like(tk, labels);
    *total = 0;
    for (int64_t i = 0, count = picked ? tk__numel(picked) : 0; i < count; i++) {
        int32_t label = ((const int32_t *)labels->data)[i];
        float weight = label == ignored ? 0 : weights ? weights[label] : 1;
        tk__values(picked)[i] = weight;
        *total += (double)weight;
    }
    return picked;
}

TK__PRIVATE tk__tensor *tk__label_loss(tk_context *tk, const tk__entropy_terms *terms,
                                       tk_tensor labels, tk_reduction reduction) {
    int64_t counted;
    tk__tensor *losses =
        tk__cross_entropies(tk, terms->logits->handle, labels, terms->ignored, &counted);
    if (!losses)
        return NULL;
    const tk__tensor *classes = tk__find(tk, labels);
    double denominator = (double)counted;
    if (terms->weights)
        losses = tk__combine(tk, TK__MUL, losses,
                             tk__label_weights(tk, classes, tk__values(terms->weights),
                                               terms->ignored, &denominator));
    if (terms->smoothing > 0) {
        double unused;
        tk__tensor *is_counted = tk__label_weights(tk, classes, NULL, terms->ignored, &unused);
        tk__tensor *spread = tk__soft_entropies(tk, terms, NULL, tk__even_share(terms));
        spread = tk__combine(tk, TK__KEEP_IF, spread, is_counted);
        losses = tk__combine(tk, TK__ADD, tk__times(tk, losses, 1 - terms->smoothing), spread);
    }
    return tk__reduce_losses(tk, losses, reduction, denominator);
}

TK_API tk_tensor tk_cross_entropy(tk_context *tk, tk_tensor logits, tk_tensor labels,
                                  const tk_cross_entropy_desc *desc) {
    TK__OPTIONS(tk_cross_entropy_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    double ignored = tk__optional_or(options.ignore_label, TK__IGNORED_LABEL);
    tk__tensor *deferred = tk__deferred_rows(tk, logits);
    tk__tensor *x = deferred ? deferred : tk__logits_argument(tk, logits);
    const tk__tensor *targets = tk__argument(tk, labels, "the labels tensor");
    if (!x || !targets || !tk__check_range(tk, "ignore_label", ignored, INT32_MIN, INT32_MAX) ||
        !tk__check_range(tk, "label_smoothing", options.label_smoothing, 0, 1))
        return TK_NO_TENSOR;
    tk__tensor *weights =
        tk__optional_vector(tk, options.class_weights, x->shape.dims[1], "class_weights");
    tk__entropy_terms terms = {x, tk__detached(tk, weights), options.label_smoothing,
                               (int32_t)ignored};
    tk__loss_settings traced = {options.reduction, terms.smoothing, terms.ignored};
    TK__TRACE(tk, TK__OP_CROSS_ENTROPY, traced, logits, labels, options.class_weights);
    bool is_total = options.reduction == TK_REDUCE_MEAN || options.reduction == TK_REDUCE_SUM;
    tk__tensor *loss = x->deferred && is_total && targets->dtype == TK_DTYPE_I32 && !tk_failed(tk)
                           ? x->deferred->entropy(tk, &terms, targets, options.reduction)
                           : NULL;
    if (loss || !tk__computed(x))
        return tk__op_end(tk, op, loss);
    if (targets->dtype == TK_DTYPE_I32)
        return tk__op_end(tk, op, tk__label_loss(tk, &terms, labels, options.reduction));
    if (!tk__check(tk, ignored < 0, TK_ERR_ARGUMENT,
                   "ignore_label is %g, but the labels are probabilities", ignored))
        return TK_NO_TENSOR;
    return tk__op_end(tk, op, tk__probability_loss(tk, &terms, labels, options.reduction));
}

// `losses` times pos_weight, which must not change their shape.
TK__PRIVATE tk__tensor *tk__weigh_positives(tk_context *tk, tk__tensor *losses,
                                            tk_tensor pos_weight) {
    tk__tensor *weights = tk__float_argument(tk, pos_weight, "pos_weight");
    tk__tensor *weighted = tk__combine(tk, TK__MUL, losses, tk__detached(tk, weights));
    if (!weighted || !tk__check(tk, tk__same_shape(&weighted->shape, &losses->shape), TK_ERR_SHAPE,
                                "pos_weight %s does not broadcast to the logits %s",
                                tk__shape_of(weights).text, tk__shape_of(losses).text))
        return NULL;
    return weighted;
}

// -log(sigmoid(x)) is softplus(-x), and -log(1 - sigmoid(x)) is softplus(x). Keeping the two terms
// apart avoids a difference of large numbers.
TK_API tk_tensor tk_binary_cross_entropy(tk_context *tk, tk_tensor logits, tk_tensor target,
                                         const tk_binary_cross_entropy_desc *desc) {
    TK__OPTIONS(tk_binary_cross_entropy_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *x = tk__float_argument(tk, logits, "the logits tensor");
    tk__tensor *yes = tk__target_argument(tk, target, x);
    if (!yes)
        return TK_NO_TENSOR;
    tk__loss_settings traced = {options.reduction, 0, 0};
    TK__TRACE(tk, TK__OP_BINARY_CROSS_ENTROPY, traced, logits, target, options.pos_weight);
    yes = tk__in_layout(tk, yes, x->layout);
    tk__tensor *no = tk__combine(tk, TK__SUB, tk__full(tk, tk__scalar_shape(), 1), yes);
    if (options.pos_weight.generation != 0)
        yes = tk__weigh_positives(tk, yes, options.pos_weight);
    tk__tensor *positives = tk__combine(tk, TK__MUL, tk__apply(tk, TK__SOFTPLUS, -1, x), yes);
    tk__tensor *negatives = tk__combine(tk, TK__MUL, tk__apply(tk, TK__SOFTPLUS, 1, x), no);
    tk__tensor *losses = tk__combine(tk, TK__ADD, positives, negatives);
    return tk__op_end(tk, op, tk__reduce_each(tk, losses, options.reduction));
}

// x - target.
TK__PRIVATE tk__tensor *tk__residuals(tk_context *tk, tk_tensor input, tk_tensor target) {
    tk__tensor *x = tk__float_argument(tk, input, "the prediction");
    return tk__combine(tk, TK__SUB, x, tk__target_argument(tk, target, x));
}

TK_API tk_tensor tk_mse_loss(tk_context *tk, tk_tensor x, tk_tensor target,
                             tk_reduction reduction) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *residuals = tk__residuals(tk, x, target);
    tk__tensor *squares = tk__combine(tk, TK__MUL, residuals, residuals);
    tk__loss_settings traced = {reduction, 0, 0};
    TK__TRACE(tk, TK__OP_MSE, traced, x, target);
    return tk__op_end(tk, op, tk__reduce_each(tk, squares, reduction));
}

TK_API tk_tensor tk_l1_loss(tk_context *tk, tk_tensor x, tk_tensor target, tk_reduction reduction) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *losses = tk__apply(tk, TK__ABS, 0, tk__residuals(tk, x, target));
    tk__loss_settings traced = {reduction, 0, 0};
    TK__TRACE(tk, TK__OP_L1, traced, x, target);
    return tk__op_end(tk, op, tk__reduce_each(tk, losses, reduction));
}

TK_API tk_tensor tk_huber_loss(tk_context *tk, tk_tensor x, tk_tensor target,
                               const tk_huber_loss_desc *desc) {
    TK__OPTIONS(tk_huber_loss_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    if (!tk__check_range(tk, "delta", options.delta, 0, DBL_MAX))
        return TK_NO_TENSOR;
    float delta = (float)tk__double_or(options.delta, 1);
    tk__loss_settings traced = {options.reduction, delta, 0};
    TK__TRACE(tk, TK__OP_HUBER, traced, x, target);
    tk__tensor *losses = tk__apply(tk, TK__HUBER, delta, tk__residuals(tk, x, target));
    return tk__op_end(tk, op, tk__reduce_each(tk, losses, options.reduction));
}
