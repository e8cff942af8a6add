// One microbatch, and its weight within an optimizer step.
//
// The gradient must be that of one large batch: each term's sum over all microbatches, divided by
// all their denominators. Those are known only at the end. So each microbatch's mean loss gets a
// weight in proportion to its denominator, and the gradients are divided by the weights' total.
// One factor cannot serve several terms whose denominators vary apart. For such a loss a first pass
// without gradients counts them. The microbatches of other ranks are just more of the same.
#pragma once

#include "train/batch.h"
#include "train/ranks/buckets.h"

typedef struct tk__step {
    tk_batch batch;
    int64_t rows;
    int64_t size;                // the rows of a full microbatch
    double all_rows;             // of all replicas; a guess, unless they were counted first
    struct tk__buckets *buckets; // NULL without other ranks
    tk_scope microbatch_scope;
    tk__tally *totals;  // the denominators, if they were counted first
    double denominator; // a guess at the first term's total, which keeps the weights near 1
    double weights;
    double weighted_loss;
    bool is_split;  // over microbatches or ranks
    bool stands_in; // this replica has no samples, and what it runs counts for nothing
    bool only_counts;
    bool is_uneven; // it should have counted first

    // For going back to the start.
    tk__random_state random;
    tk_tensor *buffers; // pairs: a buffer, and the values that it had
    int buffer_count;
} tk__step;

// Rows `first` up to `end` of every field but the scalars.
TK__PRIVATE void tk__slice_batch(tk_context *tk, const tk_batch *batch, int64_t first, int64_t end,
                                 tk_batch *part) {
    int64_t rows = tk__rows_of(tk, batch);
    *part = *batch;
    if (first == 0 && end >= rows)
        return;
    for (int field = 0; field < batch->count && tk__enter(tk, "tk_fit"); field++) {
        const tk__tensor *x = tk__argument(tk, batch->tensors[field], batch->names[field]);
        if (x && x->shape.rank > 0 &&
            tk__check(tk, x->shape.dims[0] == rows, TK_ERR_SHAPE,
                      "the batch cannot be split: \"%s\" is %s, but the first field has %lld rows",
                      batch->names[field], tk__shape_of(x).text, (long long)rows))
            part->tensors[field] = tk_slice(tk, x->handle, 0, first, end, 1);
    }
}

// The weight of a microbatch that has this share of the rows. It may change the denominators.
TK__PRIVATE double tk__weigh_terms(tk_context *tk, tk__step *step, tk_loss_terms *terms,
                                   double share) {
    if (!step->is_split || terms->count == 0)
        return 1;
    if (!step->totals) {
        step->denominator = tk__double_or(step->denominator, terms->terms[0].denominator / share);
        return step->denominator > 0 ? terms->terms[0].denominator / step->denominator : 0;
    }
    for (tk_loss_term *term = terms->terms; term < terms->terms + terms->count; term++) {
        const tk__term_total *total = tk__total_named(tk, step->totals, term->name);
        if (total && term->denominator > 0)
            term->denominator = total->denominator * share;
    }
    return share;
}

TK__PRIVATE bool tk__is_last_microbatch(const tk__step *step, int64_t index) {
    return (index + 1) * step->size >= step->rows;
}

TK__PRIVATE void tk__start_microbatch(tk_trainer *trainer, const tk__step *step, int64_t index) {
    tk_state *state = &trainer->state;
    state->microbatch = (int)index;
    if (step->size < step->rows)
        tk__slice_batch(state->tk, &step->batch, index * step->size,
                        tk__min((index + 1) * step->size, step->rows), &state->batch);
    else
        state->batch = step->batch;
    tk__emit(trainer, TK_EVENT_BEFORE_FORWARD);
}

// The samples of one optimizer step, on one replica.
TK__PRIVATE int64_t tk__step_size(const tk_trainer *trainer) {
    return (int64_t)trainer->desc.train.batch_size * trainer->desc.accumulation_steps;
}

TK__PRIVATE void tk__forward_microbatch(tk_trainer *trainer) {
    tk__run_model(trainer, trainer->train_loader,
                  tk__min(trainer->state.microbatch_size, tk__step_size(trainer)),
                  &trainer->step_tally);
}

TK__PRIVATE void tk__backward_microbatch(tk_trainer *trainer, tk__step *step, double weight,
                                         bool is_last) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    float factor = (float)(weight * trainer->desc.loss_scale);
    tk_tensor loss = factor == 1 ? state->loss : tk_scale(tk, state->loss, factor);
    if (is_last)
        TK__WITH_RANKS(tk, tk__arm_buckets(tk, step->buckets));
    if (!step->stands_in) {
        tk_backward(tk, loss);
        step->weights += weight;
        step->weighted_loss += weight * tk_item(tk, state->loss);
    }
    if (is_last)
        TK__WITH_RANKS(tk, tk__finish_buckets(tk, step->buckets));
}

// From the outputs on.
TK__PRIVATE void tk__finish_microbatch(tk_trainer *trainer, tk__step *step, int64_t index) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    double share = (double)tk__min(step->size, step->rows - index * step->size) / step->all_rows;
    tk_loss_terms terms;
    tk__emit(trainer, TK_EVENT_AFTER_FORWARD);
    tk__tally_metrics(tk, &trainer->step_tally, &state->batch, &state->outputs);
    tk__emit(trainer, TK_EVENT_BEFORE_LOSS);
    tk__enter(tk, "tk_fit");
    tk__collect_terms(tk, trainer->desc.loss, &state->batch, &state->outputs, &terms);
    if (step->is_split && !trainer->counts_first && !tk_failed(tk) &&
        !tk__keeps_proportions(&trainer->step_tally, &terms))
        step->is_uneven = true;
    tk__tally_terms(tk, &trainer->step_tally, &terms);
    double weight = tk__weigh_terms(tk, step, &terms, share);
    state->loss = tk__value_of_terms(tk, &terms);
    tk__emit(trainer, TK_EVENT_AFTER_LOSS);
    if (step->only_counts || step->is_uneven)
        return;
    tk__emit(trainer, TK_EVENT_BEFORE_BACKWARD);
    tk__backward_microbatch(trainer, step, weight, tk__is_last_microbatch(step, index));
    tk__emit(trainer, TK_EVENT_AFTER_BACKWARD);
}
