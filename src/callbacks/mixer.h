// What MixUp and CutMix share: a partner for each sample, a weight, and a loss against both.
//
// The partners' row numbers travel as a field of the batch, so they are cut into microbatches with
// the rest. A batch without that field, as in evaluation, gets the plain loss.
#pragma once

#include "api/algorithms.h"
#include "nn/loss.h"
#include "train/results.h"

typedef struct tk__mixer {
    tk_callback base;
    double alpha;
    bool wraps_loss;
    tk_loss inner; // the trainer's loss before that, which may be another mixer's

    // Of the current step.
    tk_batch unmixed;
    char field[TK_MAX_NAME];
    double weight; // of a sample's own target
} tk__mixer;

// The logarithm of a Gamma(shape) variate: Marsaglia and Tsang's method for shape + 1, times
// u^(1 / shape). For a small shape the variate itself would round to zero.
TK__PRIVATE double tk__random_log_gamma(uint64_t key, double shape) {
    double boost = log(1 - (double)tk__random_uniform(key, 0)) / shape;
    double d = shape + 2.0 / 3;
    for (int64_t draw = 1;; draw += 2) {
        double x = (double)tk__random_normal(key, draw);
        double v = pow(1 + x / sqrt(9 * d), 3);
        double u = 1 - (double)tk__random_uniform(key, draw + 1);
        if (v > 0 && log(u) < x * x / 2 + d * (1 - v + log(v)))
            return log(d * v) + boost;
    }
}

// Beta(alpha, alpha) is a / (a + b) for two Gamma(alpha) variates.
TK__PRIVATE double tk__random_beta(uint64_t key, double alpha) {
    double log_a = tk__random_log_gamma(tk__subkey(key, 0), alpha);
    double log_b = tk__random_log_gamma(tk__subkey(key, 1), alpha);
    return (1 + tanh((log_a - log_b) / 2)) / 2;
}

// Row numbers [count]: the batch, rotated so that nobody is their own partner unless alone.
TK__PRIVATE tk__tensor *tk__draw_partners(tk_context *tk, int64_t count) {
    uint64_t key = tk__next_key(tk, TK__STREAM_OPS);
    int64_t shift = 1 + (int64_t)(key % (uint64_t)tk__max(count - 1, 1));
    tk__tensor *partners = tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(count), TK__ROW_MAJOR);
    for (int64_t row = 0; partners && row < count; row++)
        ((int32_t *)partners->data)[row] = (int32_t)((row + shift) % count);
    return partners;
}

// x[partners], in row-major order, for either type.
TK__PRIVATE tk__tensor *tk__partner_rows(tk_context *tk, const tk__tensor *x,
                                         const tk__tensor *partners) {
    x = tk__snapshot(tk, x);
    if (!x || !partners)
        return NULL;
    tk_shape shape = x->shape;
    shape.dims[0] = tk__numel(partners);
    int64_t width = tk__span(&shape, 1, shape.rank);
    tk__tensor *rows = tk__new_tensor(tk, x->dtype, shape, TK__ROW_MAJOR);
    for (int64_t row = 0; rows && row < shape.dims[0]; row++) {
        int64_t partner = (int64_t)tk__element(partners, row);
        if (!tk__check_range(tk, "a partner", (double)partner, 0, (double)x->shape.dims[0] - 1))
            return NULL;
        memcpy(tk__values(rows) + row * width, tk__values(x) + partner * width,
               (size_t)width * sizeof(float));
    }
    return rows;
}

// All but the input goes with a partner: its target, and also any weights or masks.
TK__PRIVATE void tk__put_partner_fields(tk_context *tk, const tk_batch *unmixed,
                                        const tk__tensor *partners, tk_batch *batch) {
    int64_t rows = tk__rows_of(tk, unmixed);
    for (int field = 0; field < unmixed->count; field++) {
        const char *name = unmixed->names[field];
        const tk__tensor *x = tk__argument(tk, unmixed->tensors[field], name);
        if (x && x->shape.rank > 0 && x->shape.dims[0] == rows && strcmp(name, "input") != 0)
            tk_put(tk, batch, name, tk__handle(tk__partner_rows(tk, x, partners)));
    }
}

// Sums and denominators are blended apart. Over a whole batch both denominators are the same, so
// this blends the two means, however the microbatches are cut.
TK__PRIVATE void tk__blend_terms(tk_context *tk, tk_loss_terms *terms, const tk_loss_terms *others,
                                 double weight) {
    bool are_alike = terms->count == others->count;
    for (int i = 0; are_alike && i < terms->count; i++) {
        tk_loss_term *term = &terms->terms[i];
        const tk_loss_term *other = &others->terms[i];
        are_alike = strcmp(term->name, other->name) == 0;
        term->sum = tk_add(tk, tk_scale(tk, term->sum, (float)weight),
                           tk_scale(tk, other->sum, (float)(1 - weight)));
        term->denominator += (1 - weight) * (other->denominator - term->denominator);
    }
    if (!are_alike && tk__enter(tk, "tk_fit"))
        tk__raise(tk, TK_ERR_ARGUMENT, "the loss must have the same terms for both mixed targets");
}

TK__PRIVATE void tk__mixed_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                tk_loss_terms *terms, void *user) {
    const tk__mixer *self = (const tk__mixer *)user;
    const tk__tensor *partners = tk__peek(tk, batch, self->field);
    tk__collect_terms(tk, self->inner, batch, outputs, terms);
    if (!partners || !tk__enter(tk, self->base.name) ||
        !tk__check(tk, tk__find_field(outputs, "loss") < 0, TK_ERR_ARGUMENT,
                   "the model's output \"loss\" knows only one of the two targets: work the loss "
                   "out in a tk_loss instead"))
        return;
    tk_batch swapped = *batch;
    tk_loss_terms others;
    tk__put_partner_fields(tk, &self->unmixed, partners, &swapped);
    tk__collect_terms(tk, self->inner, &swapped, outputs, &others);
    if (!tk_failed(tk))
        tk__blend_terms(tk, terms, &others, self->weight);
}

// Makes this step's loss count the partners' targets too. A later mixer wraps an earlier one, and
// so hands it the partners of its own partners.
TK__PRIVATE void tk__mix_targets(tk__mixer *self, tk_state *state, const tk__tensor *partners) {
    tk_loss *loss = &state->trainer->desc.loss;
    if (!self->wraps_loss) {
        self->wraps_loss = true;
        self->inner = *loss;
        loss->function = tk__mixed_loss;
        loss->user = self;
        // Named by how deep it is, since there may be two of a kind.
        int depth = 0;
        for (tk_loss inner = self->inner; inner.function == tk__mixed_loss; depth++)
            inner = ((const tk__mixer *)inner.user)->inner;
        tk__snprintf(self->field, sizeof self->field, "mixing_partners_%d", depth);
    }
    self->unmixed = state->batch;
    tk_put(state->tk, &state->batch, self->field, tk__handle(partners));
}

TK__PRIVATE tk_callback *tk__new_mixer(tk_context *tk, const char *name, double alpha,
                                       void (*on_event)(tk_state *, tk_event, void *)) {
    tk__mixer *self = TK__NEW_CALLBACK(tk, tk__mixer, name, TK__TURN_ALGORITHM, on_event);
    if (!self)
        return NULL;
    self->alpha = alpha;
    tk__check_range(tk, "alpha", alpha, 1e-6, 1e6);
    return (tk_callback *)tk__finish_object(tk, self);
}
