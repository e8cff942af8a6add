// One optimizer step, in as many microbatches as it takes.
//
// The gradient must be that of one large batch: each term's sum over all microbatches, divided by
// all their denominators. Those are known only at the end. So each microbatch's mean loss gets a
// weight in proportion to its denominator, and the gradients are divided by the weights' total.
// One factor cannot serve several terms whose denominators vary apart. For such a loss a first pass
// without gradients counts them.
#pragma once

#include "nn/clipping.h"
#include "train/evaluate.h"
#include "train/ranks/tallies.h"

typedef struct tk__step {
    tk_batch batch;
    int64_t rows;
    tk_scope microbatch_scope;
    bool only_counts;
    tk__tally *totals;  // the denominators, if they were counted first
    double denominator; // a guess at the first term's total, which keeps the weights near 1
    double weights;
    double weighted_loss;
    bool is_uneven; // it should have counted first

    // For going back to the start.
    tk__random_state random;
    tk_tensor *buffers; // pairs: a buffer, and the values that it had
    int buffer_count;
} tk__step;

TK__PRIVATE void tk__remember_buffers(tk_context *tk, tk__step *step, const tk_module *module) {
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__remember_buffers(tk, step, member->child);
        if (member->child || member->is_parameter)
            continue;
        tk_tensor *pairs =
            (tk_tensor *)tk__grow(tk, step->buffers, step->buffer_count, 2 * sizeof *pairs);
        if (!pairs)
            return;
        step->buffers = pairs;
        pairs += 2 * step->buffer_count++;
        pairs[0] = member->weight->handle;
        pairs[1] = tk__handle(tk__detached(tk, member->weight));
    }
}

// Undoes the microbatches so far, so that another try gives what a first one would have.
TK__PRIVATE void tk__rewind_step(tk_trainer *trainer, tk__step *step) {
    tk_context *tk = trainer->object.tk;
    tk__end_batch_scope(&trainer->state, step->microbatch_scope);
    tk->random = step->random;
    for (int i = 0; i < step->buffer_count; i++) {
        tk__tensor *buffer = tk__find(tk, step->buffers[2 * i]);
        const tk__tensor *values = tk__find(tk, step->buffers[2 * i + 1]);
        if (buffer && values)
            tk__take_values(tk, buffer, values);
    }
}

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
    if (share >= 1 || terms->count == 0)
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

TK__PRIVATE void tk__run_microbatch(tk_trainer *trainer, tk__step *step, double share) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk_loss_terms terms;
    tk__emit(trainer, TK_EVENT_BEFORE_FORWARD);
    int64_t step_size = (int64_t)trainer->desc.train.batch_size * trainer->desc.accumulation_steps;
    tk__run_model(trainer, trainer->train_loader, tk__min(state->microbatch_size, step_size));
    tk__emit(trainer, TK_EVENT_AFTER_FORWARD);
    tk__tally_metrics(tk, &trainer->step_tally, &state->batch, &state->outputs);
    tk__emit(trainer, TK_EVENT_BEFORE_LOSS);
    tk__enter(tk, "tk_fit");
    tk__collect_terms(tk, trainer->desc.loss, &state->batch, &state->outputs, &terms);
    if (share < 1 && !trainer->counts_first && !tk_failed(tk))
        step->is_uneven = !tk__keeps_proportions(&trainer->step_tally, &terms);
    tk__tally_terms(tk, &trainer->step_tally, &terms);
    double weight = tk__weigh_terms(tk, step, &terms, share);
    state->loss = tk__value_of_terms(tk, &terms);
    tk__emit(trainer, TK_EVENT_AFTER_LOSS);
    if (step->only_counts || step->is_uneven)
        return;
    tk__emit(trainer, TK_EVENT_BEFORE_BACKWARD);
    float factor = (float)(weight * trainer->desc.loss_scale);
    tk_backward(tk, factor == 1 ? state->loss : tk_scale(tk, state->loss, factor));
    step->weights += weight;
    step->weighted_loss += weight * tk_item(tk, state->loss);
    tk__emit(trainer, TK_EVENT_AFTER_BACKWARD);
}

// The last microbatch's tensors stay, for the events that follow.
TK__PRIVATE void tk__run_microbatches(tk_trainer *trainer, tk__step *step, int64_t size) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk__reset_tally(&trainer->step_tally);
    step->denominator = 0;
    step->weights = 0;
    step->weighted_loss = 0;
    step->is_uneven = false;
    for (int64_t first = 0; first < step->rows && !tk_failed(tk) && !step->is_uneven;
         first += size) {
        int64_t end = tk__min(first + size, step->rows);
        tk__end_batch_scope(state, step->microbatch_scope);
        state->microbatch = (int)(first / size);
        if (size < step->rows)
            tk__slice_batch(tk, &step->batch, first, end, &state->batch);
        else
            state->batch = step->batch;
        tk__run_microbatch(trainer, step, (double)(end - first) / (double)step->rows);
    }
}

TK__PRIVATE void tk__compute_gradients(tk_trainer *trainer, tk__step *step, int64_t size) {
    tk_state *state = &trainer->state;
    tk__tally totals;
    for (int i = 0; i < state->optimizer_count; i++)
        tk_zero_grad(state->optimizers[i]);
    if (trainer->counts_first && size < step->rows) {
        step->only_counts = true;
        tk_set_grad_enabled(state->tk, false);
        tk__run_microbatches(trainer, step, size);
        tk_set_grad_enabled(state->tk, true);
        step->only_counts = false;
        totals = trainer->step_tally;
        step->totals = &totals;
        tk__rewind_step(trainer, step);
    }
    tk__run_microbatches(trainer, step, size);
    step->totals = NULL;
}

// Whether the step must be done again, in another way.
TK__PRIVATE bool tk__prepares_retry(tk_trainer *trainer, tk__step *step, int64_t *size) {
    tk_context *tk = trainer->object.tk;
    if (step->is_uneven && !tk_failed(tk)) {
        trainer->counts_first = true;
    } else if (tk->error == TK_ERR_MEMORY && trainer->desc.microbatch_size == TK_AUTO) {
        if (*size == 1) {
            tk__extend_error(tk, " (even with a microbatch of one sample)");
            return false;
        }
        tk_clear_error(tk);
        *size /= 2;
        trainer->state.microbatch_size = (int)*size;
        tk__announce(trainer,
                     tk__format("out of memory: the microbatch size is now %d", (int)*size));
    } else {
        return false;
    }
    tk__rewind_step(trainer, step);
    return true;
}

// Leaves the gradients and the loss of the state's whole batch, which came as `samples` samples.
TK__PRIVATE void tk__accumulate_gradients(tk_trainer *trainer, int64_t samples) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    TK__OPTIONS(tk__step, step, NULL);
    step.batch = state->batch;
    step.rows = tk__max(tk__rows_of(tk, &step.batch), 1);
    // A collate function or a hook may make more rows than samples, which is no reason to split.
    int64_t size = samples <= state->microbatch_size &&
                           state->microbatch_size >= trainer->desc.train.batch_size
                       ? step.rows
                       : tk__min(state->microbatch_size, step.rows);
    step.random = tk->random;
    if (size < step.rows || trainer->desc.microbatch_size == TK_AUTO)
        tk__remember_buffers(tk, &step, state->model);
    step.microbatch_scope = tk_scope_begin(tk);
    for (bool tries = !tk_failed(tk); tries; tries = tk__prepares_retry(trainer, &step, &size))
        tk__compute_gradients(trainer, &step, size);
    tk__free(tk, step.buffers);
    state->batch = step.batch;
    double weights = tk__double_or(step.weights, 1);
    float factor = (float)(1 / (weights * trainer->desc.loss_scale));
    for (int i = 0; factor != 1 && !tk_failed(tk) && i < state->optimizer_count; i++)
        tk__clip_gradients(tk, state->optimizers[i], factor, INFINITY);
    if (size < step.rows)
        state->loss =
            tk_full(tk, tk_shape_of(tk, state->loss), (float)(step.weighted_loss / weights));
}

TK__PRIVATE void tk__take_step(tk_trainer *trainer, int64_t samples) {
    tk_state *state = &trainer->state;
    tk__emit(trainer, TK_EVENT_BEFORE_TRAIN_BATCH);
    tk__accumulate_gradients(trainer, samples);
    tk__reserve_tally(state->tk, &trainer->epoch_tally, &trainer->step_tally);
    tk__send_value(trainer, TK_RECORD_METRIC, "trainer/device_train_microbatch_size",
                   state->microbatch_size, NULL);
    tk_log_metric(trainer, "train/loss", tk_item(state->tk, state->loss));
    tk__emit(trainer, TK_EVENT_AFTER_TRAIN_BATCH);
    for (int i = 0; i < state->optimizer_count; i++)
        tk_step(state->optimizers[i]);
    if (!tk_failed(state->tk))
        tk__add_tally(state->tk, &trainer->epoch_tally, &trainer->step_tally);
}

// One step for each of the device_iterations, on its part of the state's batch.
TK__PRIVATE void tk__take_steps(tk_trainer *trainer, int64_t samples) {
    tk_state *state = &trainer->state;
    if (trainer->desc.device_iterations == 1) {
        tk__take_step(trainer, samples);
        return;
    }
    tk_batch whole = state->batch;
    int64_t rows = tk__rows_of(state->tk, &whole);
    int64_t size = (int64_t)trainer->desc.train.batch_size * trainer->desc.accumulation_steps;
    tk_scope scope = tk_scope_begin(state->tk);
    for (int64_t first = 0; first < rows && !tk_failed(state->tk); first += size) {
        tk__end_batch_scope(state, scope);
        tk__slice_batch(state->tk, &whole, first, first + size, &state->batch);
        tk__take_step(trainer, tk__min(size, rows - first));
    }
    state->batch = whole;
}
