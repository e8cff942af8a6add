// Losses as sums of named terms, and the default loss.
#pragma once

#include "nn/module.h"
#include "tensor/loss.h"

// A batch asks for label smoothing with this field, and a loss that obeys gives this term.
#define TK__SMOOTHING_FIELD "label_smoothing"
#define TK__SMOOTHED_TERM "smoothed_cross_entropy"

TK_API void tk_add_loss_term(tk_context *tk, tk_loss_terms *terms, const char *name, tk_tensor sum,
                             double denominator, double coefficient) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, terms != NULL, "the list of terms"))
        return;
    const tk__tensor *value = tk__float_argument(tk, sum, "the sum");
    if (!value || !tk__check_form(tk, value, tk__numel(value) == 1, "the sum", "a single value") ||
        !tk__check_range(tk, "the denominator", denominator, 0, DBL_MAX) ||
        !tk__check_range(tk, "the coefficient", coefficient, -FLT_MAX, FLT_MAX) ||
        !tk__check(tk, terms->count >= 0 && terms->count < TK_MAX_LOSS_TERMS, TK_ERR_ARGUMENT,
                   "a loss has at most %d terms", TK_MAX_LOSS_TERMS))
        return;
    tk_loss_term *term = &terms->terms[terms->count];
    if (!tk__copy_name(tk, term->name, name))
        return;
    for (const tk_loss_term *other = terms->terms; other < term; other++) {
        if (!tk__check(tk, strcmp(other->name, name) != 0, TK_ERR_ARGUMENT,
                       "two terms are called \"%s\"", name))
            return;
    }
    term->sum = sum;
    term->denominator = denominator;
    term->coefficient = coefficient;
    terms->count++;
}

// A regression's target, with [N] made [N, 1] if the output is that.
TK__PRIVATE tk_tensor tk__regression_target(tk_context *tk, const tk_batch *batch,
                                            tk_tensor output) {
    tk_tensor target = tk_get(tk, batch, "target");
    const tk__tensor *wanted = tk__find(tk, target);
    const tk__tensor *x = tk__find(tk, output);
    bool is_column =
        x && wanted && x->shape.rank == 2 && x->shape.dims[1] == 1 && wanted->shape.rank == 1;
    return is_column ? tk_reshape(tk, target, TK_SHAPE(-1, 1)) : target;
}

// `smoothing` is a scalar, or NULL.
TK__PRIVATE void tk__add_entropy_term(tk_context *tk, tk_loss_terms *terms, tk_tensor logits,
                                      tk_tensor labels, const tk__tensor *smoothing) {
    tk_cross_entropy_desc options = TK__ZERO;
    options.reduction = TK_REDUCE_SUM;
    options.label_smoothing = smoothing ? (float)tk_item(tk, smoothing->handle) : 0;
    tk_tensor sum = tk_cross_entropy(tk, logits, labels, &options);
    if (tk_failed(tk))
        return;
    int64_t counted =
        tk__count_labels(tk, tk__find_unread(tk, logits), tk__find(tk, labels), TK__IGNORED_LABEL);
    tk_add_loss_term(tk, terms, smoothing ? TK__SMOOTHED_TERM : "cross_entropy", sum,
                     (double)counted, 1);
}

TK__PRIVATE void tk__default_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                  tk_loss_terms *terms, void *user) {
    (void)user;
    if (tk__find_field(outputs, "loss") >= 0) {
        double samples = (double)tk__rows_of(tk, batch);
        tk_tensor sum = tk_scale(tk, tk_get(tk, outputs, "loss"), (float)samples);
        tk_add_loss_term(tk, terms, "loss", sum, samples, 1);
        return;
    }
    if (tk_failed(tk))
        return;
    tk_tensor output = tk_get(tk, outputs, "output");
    tk_tensor target = tk_get(tk, batch, "target");
    if (tk_failed(tk))
        tk__extend_error(tk, " (the default loss compares \"output\" with \"target\"; for any "
                             "other, set the trainer's loss)");
    if (tk_dtype_of(tk, target) == TK_DTYPE_F32) {
        tk_tensor sum =
            tk_mse_loss(tk, output, tk__regression_target(tk, batch, output), TK_REDUCE_SUM);
        tk_add_loss_term(tk, terms, "mse", sum, (double)tk_numel(tk, target), 1);
        return;
    }
    tk__add_entropy_term(tk, terms, output, target, tk__peek(tk, batch, TK__SMOOTHING_FIELD));
}

// The default loss, with every token as a sample.
TK__PRIVATE void tk__token_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor logits = tk_get(tk, outputs, "output");
    tk_shape shape = tk_shape_of(tk, logits);
    tk_shape ids = TK_SHAPE(shape.dims[0], shape.dims[1]);
    // Once flattened, a transposed target would fit too, and pair the wrong tokens.
    const tk__tensor *target = tk__argument(tk, tk_get(tk, batch, "target"), "the target");
    if (!target || !tk__enter(tk, "the loss over tokens") ||
        !tk__typed_argument(tk, target->handle, TK_DTYPE_I32, "the target") ||
        !tk__check_has_shape(tk, target, &ids, "the target"))
        return;
    tk_tensor rows = tk_reshape(tk, logits, TK_SHAPE(-1, shape.dims[2]));
    tk_tensor labels = tk_reshape(tk, target->handle, TK_SHAPE(-1));
    tk__add_entropy_term(tk, terms, rows, labels, tk__peek(tk, batch, TK__SMOOTHING_FIELD));
}

TK__PRIVATE double tk__term_factor(double coefficient, double denominator) {
    return denominator > 0 ? coefficient / denominator : 0;
}

// Runs a loss. Of all that it makes, only the terms' sums stay.
TK__PRIVATE void tk__collect_terms(tk_context *tk, tk_loss loss, const tk_batch *batch,
                                   const tk_batch *outputs, tk_loss_terms *terms) {
    terms->count = 0;
    if (tk_failed(tk))
        return;
    const char *call = tk->call;
    tk_scope scope = tk_scope_begin(tk);
    (loss.function ? loss.function : tk__default_loss)(tk, batch, outputs, terms, loss.user);
    if (tk__enter(tk, call) && terms->count == 0)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "the loss function added no term: it must call tk_add_loss_term");
    tk_tensor sums[TK_MAX_LOSS_TERMS];
    for (int i = 0; i < terms->count; i++)
        sums[i] = terms->terms[i].sum;
    tk__drop_temporaries(tk, scope, sums, terms->count);
}

TK__PRIVATE void tk__value_of_terms_backward(tk_context *tk, tk__node *node) {
    for (int i = 0; i < TK_MAX_LOSS_TERMS; i++) {
        float *grad = tk__new_gradient(tk, node, i);
        if (grad)
            grad[0] = node->grad[0] * TK__SETTINGS(float, node)[i];
        tk__give_gradient(tk, node, i, grad);
    }
}

// One op of its own, since a small model's step would feel the cost of the general ones.
TK__PRIVATE tk_tensor tk__value_of_terms(tk_context *tk, const tk_loss_terms *terms) {
    tk_scope op = tk__op_begin(tk, "tk_add_loss_term");
    tk__tensor *sums[TK_MAX_LOSS_TERMS];
    float factors[TK_MAX_LOSS_TERMS] = {0};
    float total = 0;
    for (int i = 0; i < terms->count; i++) {
        const tk_loss_term *term = &terms->terms[i];
        sums[i] = tk__float_argument(tk, term->sum, "a term's sum");
        factors[i] = (float)tk__term_factor(term->coefficient, term->denominator);
        total += sums[i] ? factors[i] * tk__values(sums[i])[0] : 0;
    }
    tk_shape scalar = TK__ZERO;
    tk__tensor *value = tk__new_tensor(tk, TK_DTYPE_F32, scalar, TK__ROW_MAJOR);
    if (value)
        tk__values(value)[0] = total;
    tk__record(tk, tk__value_of_terms_backward, value, sums, terms->count, factors, sizeof factors);
    return tk__op_end(tk, op, value);
}
