// Logits over a large vocabulary that are worked out only if somebody reads them. Cross-entropy and
// accuracy do not: they go from the states and the weight to their results, at the labelled rows.
//
// The product has its usual node on the tape from the start, which gets what it must save once the
// values are made. Until then no gradient can reach it. The loss's node bypasses it.
#pragma once

#include "base/ranks/job.h"
#include "tensor/loss.h"
#include "tensor/token_pass.h"

#define TK__LARGE_VOCABULARY 4096
#define TK__FEW_TOKENS 32

typedef struct tk__deferred_logits {
    tk__deferred base;
    tk__product product;
    const float *operands[3]; // shared, and so as they were when the model ran
    uint64_t node_serial;     // zero off the tape
    float *values;            // once they are made, for the other reshapes
    tk__token_pass pass;      // the latest, if it has `all_labels`
} tk__deferred_logits;

TK__PRIVATE tk__deferred_logits *tk__deferred_logits_of(const tk__tensor *x) {
    return (tk__deferred_logits *)(void *)x->deferred;
}

TK__PRIVATE tk__node *tk__product_node(const tk__deferred_logits *self) {
    tk__node *node = self->node_serial > 0 ? self->base.tk->tape->newest_node : NULL;
    while (node && node->serial > self->node_serial)
        node = node->older;
    return node && node->serial == self->node_serial ? node : NULL;
}

TK__PRIVATE void tk__forget_operands(tk__deferred_logits *self) {
    for (int i = 0; i < 3; i++) {
        tk__free(self->base.tk, self->operands[i]);
        self->operands[i] = NULL;
    }
    tk__forget_pass(self->base.tk, &self->pass);
}

TK__PRIVATE void tk__release_logits(tk__tensor *x) {
    tk__deferred_logits *self = tk__deferred_logits_of(x);
    x->deferred = NULL;
    if (!tk__is_shared(self)) {
        tk__forget_operands(self);
        tk__free(self->base.tk, self->values);
    }
    tk__free(self->base.tk, self);
}

// To a profile it is an op of its own, within the one that asked.
TK__PRIVATE void tk__multiply_out(tk_context *tk, tk__deferred_logits *self) {
    const tk__product *p = &self->product;
    const char *reader = tk->op_watcher ? tk->op_watcher->forward_name : NULL;
    tk__stopwatch stopwatch = TK__ZERO;
    tk__start_stopwatch(tk, &stopwatch);
    tk__forget_pass(tk, &self->pass);
    float *values = tk__new_floats(tk, p->rows * p->columns);
    tk__product_output out = {values, self->operands[TK__BIAS], NULL, TK_ACTIVATION_RELU};
    tk__thin_product product = {
        tk,      self->operands[TK__LEFT], self->operands[TK__RIGHT], out, p->rows, p->columns,
        p->depth};
    if (values)
        tk__linear_kernel(tk, &product);
    tk__stop_stopwatch(tk, &stopwatch, "tk_linear", false);
    if (tk->op_watcher)
        tk->op_watcher->forward_name = reader;
    if (tk_failed(tk)) {
        tk__free(tk, values);
        return;
    }
    self->values = values;
    tk__node *node = tk__product_node(self);
    for (int side = TK__LEFT; node && side <= TK__RIGHT; side++)
        node->saved[side] = node->wants_grad[1 - side] ? tk__share(self->operands[side]) : NULL;
    tk__forget_operands(self);
}

TK__PRIVATE bool tk__compute_logits(tk__tensor *x) {
    tk__deferred_logits *self = tk__deferred_logits_of(x);
    if (!self->values && !tk_failed(self->base.tk))
        tk__multiply_out(self->base.tk, self);
    if (!self->values)
        return false;
    x->data = tk__share(self->values);
    tk__release_logits(x);
    return true;
}

// A tensor that takes a share of `self` over, even if this fails.
TK__PRIVATE tk__tensor *tk__wrap_deferred(tk_context *tk, tk__deferred *self, tk_shape shape) {
    tk__tensor *x = tk__wrap(tk, self, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    if (x) {
        x->data = NULL;
        x->deferred = self;
    }
    return x;
}

TK__PRIVATE tk__tensor *tk__reshape_logits(tk__tensor *x, tk_shape shape) {
    tk_context *tk = x->deferred->tk;
    tk__tensor *y = tk__wrap_deferred(tk, (tk__deferred *)tk__share(x->deferred), shape);
    tk__record(tk, tk__pass_through, y, &x, 1, NULL, 0);
    return y;
}

// The pass for these terms. NULL after a failure, or where whole logits are the better way: if they
// would be one full tile anyway, holding on to a trained weight only makes its optimizer copy it.
TK__PRIVATE tk__token_pass *tk__pass_for(tk_context *tk, const tk__entropy_terms *terms,
                                         const tk__tensor *labels) {
    tk__deferred_logits *self = tk__deferred_logits_of(terms->logits);
    tk__token_pass *pass = &self->pass;
    const tk__product *p = &self->product;
    const tk__node *node = tk__product_node(self);
    bool records = tk__will_record(tk, terms->logits);
    int64_t rows = tk__count_labels(tk, terms->logits, labels, terms->ignored);
    if (rows <= 0 || self->values || terms->logits->shape.dims[1] != p->columns ||
        (records && !node) ||
        (node && node->wants_grad[TK__RIGHT] && rows <= tk__most_wide_rows(p->depth) &&
         rows > p->rows - TK__FEW_TOKENS))
        return NULL;
    if (tk__has_same_labels(pass, labels, terms->ignored) && pass->smoothing == terms->smoothing &&
        pass->class_weights == tk__values(terms->weights) && (pass->has_gradients || !records))
        return pass;
    // A trainer's metrics come before its loss, which will want the gradients.
    bool is_first = !pass->all_labels;
    tk__forget_pass(tk, pass);
    pass->all_labels = (const int32_t *)tk__share(labels->data);
    pass->class_weights = (const float *)tk__share(tk__values(terms->weights));
    pass->smoothing = terms->smoothing;
    pass->ignored = terms->ignored;
    tk__run_token_pass(tk, pass, p, self->operands, rows, records || is_first ? node : NULL);
    if (!tk_failed(tk))
        return pass;
    tk__forget_pass(tk, pass);
    return NULL;
}

TK__PRIVATE tk__tensor *tk__deferred_entropy(tk_context *tk, const tk__entropy_terms *terms,
                                             const tk__tensor *labels, tk_reduction reduction) {
    tk__token_pass *pass = tk__pass_for(tk, terms, labels);
    if (!pass)
        return NULL;
    double sum = 0;
    for (int64_t row = 0; row < pass->job.rows; row++)
        sum += (double)pass->job.scores[row].loss;
    pass->factor = reduction == TK_REDUCE_MEAN ? tk__reciprocal(pass->denominator) : 1;
    tk__tensor *loss = tk__full(tk, tk__scalar_shape(), (float)(sum * (double)pass->factor));
    if (!loss || !tk__will_record(tk, terms->logits))
        return loss;
    const tk__node *product = tk__product_node(tk__deferred_logits_of(terms->logits));
    tk__node *node =
        tk__add_node(tk, tk__token_pass_backward, loss, product->inputs, 3, pass, sizeof *pass);
    if (!node)
        return NULL;
    memcpy(node->wants_grad, product->wants_grad, sizeof node->wants_grad);
    node->saved[0] = tk__share(pass->places);
    node->release = tk__release_token_pass;
    pass->has_gradients = false;
    return loss;
}

TK__PRIVATE tk__tensor *tk__deferred_guesses(tk_context *tk, tk__tensor *logits,
                                             const tk__tensor *labels) {
    const tk__token_pass *pass = &tk__deferred_logits_of(logits)->pass;
    tk__entropy_terms terms = {logits, NULL, 0, TK__IGNORED_LABEL};
    if (logits->shape.dims[1] != pass->job.classes ||
        !tk__has_same_labels(pass, labels, terms.ignored))
        pass = tk__pass_for(tk, &terms, labels);
    int32_t *guesses = pass ? TK__NEW(tk, int32_t, tk__numel(labels)) : NULL;
    for (int64_t row = 0; guesses && row < pass->job.rows; row++)
        guesses[pass->places[row]] = pass->job.scores[row].guess;
    return tk__wrap(tk, guesses, TK_DTYPE_I32, labels->shape, TK__ROW_MAJOR);
}

// Whether the operands fit, the logits are large, and nothing is going on that must see each op.
TK__PRIVATE bool tk__should_defer(tk_context *tk, tk__tensor *const inputs[3], bool has_bias) {
    const tk__tensor *x = inputs[TK__LEFT];
    const tk__tensor *w = inputs[TK__RIGHT];
    if (tk_failed(tk) || !x || !w || x->shape.rank != 3 || w->shape.rank != 2)
        return false;
    TK__WITH_RANKS(tk, if (tk->job->relay) return false);
    for (int i = 0; i < 2 + has_bias; i++) {
        if (!inputs[i] || inputs[i]->dtype != TK_DTYPE_F32 || inputs[i]->is_away)
            return false;
    }
    return w->shape.dims[0] >= TK__LARGE_VOCABULARY && w->shape.dims[0] <= INT32_MAX &&
           tk__span(&x->shape, 0, 2) > TK__FEW_TOKENS && x->shape.dims[2] == w->shape.dims[1] &&
           (!has_bias || tk__numel(inputs[TK__BIAS]) == w->shape.dims[0]) && !tk->decoding &&
           !tk->allowance && !tk->reach_weight && !tk__sees_each_op(tk);
}

// The same as tk_linear on states [B, T, width], or no tensor where that should be called instead.
TK__PRIVATE tk_tensor tk__defer_logits(tk_context *tk, tk_tensor states, tk_tensor weight,
                                       tk_tensor bias) {
    tk__tensor *inputs[] = {tk__find(tk, states), tk__find(tk, weight), tk__find(tk, bias)};
    if (!tk__should_defer(tk, inputs, bias.generation != 0))
        return TK_NO_TENSOR;
    tk_scope op = tk__op_begin(tk, "tk_linear");
    tk_shape shape = inputs[TK__LEFT]->shape;
    shape.dims[2] = inputs[TK__RIGHT]->shape.dims[0];
    tk__deferred_logits *self =
        tk__check_shape(tk, &shape) ? TK__NEW(tk, tk__deferred_logits, 1) : NULL;
    tk__tensor *y = self ? tk__wrap_deferred(tk, &self->base, shape) : NULL;
    if (!y)
        return TK_NO_TENSOR;
    tk__deferred base = {tk,
                         tk__compute_logits,
                         tk__release_logits,
                         tk__reshape_logits,
                         tk__deferred_entropy,
                         tk__deferred_guesses};
    tk__product *p = &self->product;
    self->base = base;
    p->rows = tk__span(&shape, 0, 2);
    p->columns = shape.dims[2];
    p->depth = inputs[TK__RIGHT]->shape.dims[1];
    p->b_transposed = true;
    p->batches = 1;
    for (int i = 0; i < 3; i++)
        self->operands[i] = (const float *)tk__share(tk__values(inputs[i]));
    const tk__node *node = tk__record(tk, tk__product_backward, y, inputs, 3, p, sizeof *p);
    self->node_serial = node ? node->serial : 0;
    return tk__op_end(tk, op, y);
}

TK__PRIVATE tk_tensor tk__vocabulary_logits(tk_context *tk, tk_tensor states, tk_tensor weight,
                                            tk_tensor bias) {
    tk_tensor logits = tk__defer_logits(tk, states, weight, bias);
    return logits.generation != 0 ? logits : tk_linear(tk, states, weight, bias);
}
