// One optimizer step, in as many microbatches as it takes.
#pragma once

#include "nn/clipping.h"
#include "train/ranks/agreement.h"
#include "train/ranks/schedule.h"

TK__PRIVATE void tk__remember_buffers(tk_context *tk, tk__step *step, const tk_module *module) {
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__remember_buffers(tk, step, member->child);
        if (member->child || member->is_parameter || member->weight->is_away)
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

// The last microbatch's tensors stay, for the events that follow.
TK__PRIVATE void tk__run_in_turn(tk_trainer *trainer, tk__step *step) {
    tk_state *state = &trainer->state;
    for (int64_t index = 0;
         index * step->size < step->rows && !tk_failed(state->tk) && !step->is_uneven; index++) {
        tk__end_batch_scope(state, step->microbatch_scope);
        tk__start_microbatch(trainer, step, index);
        tk__forward_microbatch(trainer);
        tk__finish_microbatch(trainer, step, index);
    }
}

TK__PRIVATE void tk__run_microbatches(tk_trainer *trainer, tk__step *step) {
    tk_context *tk = trainer->object.tk;
    tk__reset_tally(&trainer->step_tally);
    step->denominator = tk->job ? step->all_rows : 0; // ranks must make the same guess
    step->weights = 0;
    step->weighted_loss = 0;
    step->is_uneven = false;
    if (trainer->team.stages == 1)
        tk__run_in_turn(trainer, step);
    else
        TK__WITH_RANKS(tk, tk__run_schedule(trainer, step));
    TK__WITH_RANKS(tk, tk__agree_on_step(trainer, step));
}

TK__PRIVATE void tk__compute_gradients(tk_trainer *trainer, tk__step *step) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk__tally totals;
    step->is_split = step->size < step->rows || tk->job;
    for (int i = 0; i < state->optimizer_count; i++)
        tk_zero_grad(state->optimizers[i]);
    if (trainer->counts_first && step->is_split) {
        step->only_counts = true;
        tk_set_grad_enabled(tk, false);
        tk__run_microbatches(trainer, step);
        tk_set_grad_enabled(tk, true);
        step->only_counts = false;
        totals = trainer->step_tally;
        step->totals = &totals;
        tk__rewind_step(trainer, step);
    }
    if (!tk_failed(tk)) {
        TK__WITH_RANKS(tk, step->buckets = tk__lay_out_buckets(trainer));
        tk__run_microbatches(trainer, step);
        TK__WITH_RANKS(tk, tk__free_buckets(tk, step->buckets));
    }
    step->totals = NULL;
}

// Whether the step must be done again, in another way.
TK__PRIVATE bool tk__prepares_retry(tk_trainer *trainer, tk__step *step) {
    tk_context *tk = trainer->object.tk;
    if (step->is_uneven && !tk_failed(tk)) {
        trainer->counts_first = true;
    } else if (tk->error == TK_ERR_MEMORY && trainer->desc.microbatch_size == TK_AUTO_MICROBATCH) {
        if (step->size == 1) {
            tk__extend_error(tk, " (even with a microbatch of one sample)");
            return false;
        }
        TK__WITH_RANKS(tk, if (tk->job->is_broken) return false);
        tk_clear_error(tk);
        step->size /= 2;
        trainer->state.microbatch_size = (int)step->size;
        tk__announce(trainer,
                     tk__format("out of memory: the microbatch size is now %d", (int)step->size));
    } else {
        return false;
    }
    tk__rewind_step(trainer, step);
    return true;
}

// The state's whole batch, which came as `samples` samples.
TK__PRIVATE tk__step tk__plan_step(const tk_trainer *trainer, int64_t samples) {
    const tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    TK__OPTIONS(tk__step, step, NULL);
    step.batch = state->batch;
    step.rows = tk__max(tk__rows_of(tk, &step.batch), 1);
    step.all_rows = (double)(tk->job ? tk__step_size(trainer) * trainer->team.replicas : step.rows);
    step.stands_in = tk->job && samples == 0;
    // A collate function or a hook may make more rows than samples, which is no reason to split.
    bool is_whole = (step.stands_in ? step.rows : samples) <= state->microbatch_size &&
                    state->microbatch_size >= trainer->desc.train.batch_size;
    step.size = is_whole ? step.rows : tk__min(state->microbatch_size, step.rows);
    step.random = tk->random;
    return step;
}

// Leaves the gradients and the loss of the state's whole batch.
TK__PRIVATE void tk__accumulate_gradients(tk_trainer *trainer, int64_t samples) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk__step step = tk__plan_step(trainer, samples);
    if (step.size < step.rows || trainer->desc.microbatch_size == TK_AUTO_MICROBATCH || tk->job)
        tk__remember_buffers(tk, &step, state->model);
    step.microbatch_scope = tk_scope_begin(tk);
    for (bool tries = !tk_failed(tk); tries; tries = tk__prepares_retry(trainer, &step))
        tk__compute_gradients(trainer, &step);
    tk__free(tk, step.buffers);
    state->batch = step.batch;
    double weights = tk__double_or(step.weights, 1);
    float factor = (float)(1 / (weights * trainer->desc.loss_scale));
    for (int i = 0; factor != 1 && !tk_failed(tk) && i < state->optimizer_count; i++)
        tk__scale_gradients(tk, state->optimizers[i], factor);
    tk_shape shape = tk_exists(tk, state->loss) ? tk_shape_of(tk, state->loss) : tk__scalar_shape();
    if (step.is_split)
        state->loss = tk_full(tk, shape, (float)(step.weighted_loss / weights));
}

// All replicas draw rank 0's random numbers here, or noise on the gradients would part them.
TK__PRIVATE void tk__update_weights(tk_trainer *trainer) {
    tk_state *state = &trainer->state;
    uint64_t *draws = &state->tk->random.draws[TK__STREAM_OPS];
    uint64_t lead = state->tk->job ? *draws - trainer->team.draws : 0;
    *draws -= lead;
    tk__emit(trainer, TK_EVENT_AFTER_TRAIN_BATCH);
    for (int i = 0; i < state->optimizer_count; i++)
        tk_step(state->optimizers[i]);
    *draws += lead;
    TK__WITH_RANKS(state->tk, tk__spread_tied_weights(trainer));
}

// Deferred outputs hold on to a weight, which the optimizer would then have to copy. From here on
// only the program's own callbacks and hooks might read them.
TK__PRIVATE void tk__drop_deferred_outputs(tk_trainer *trainer) {
    tk_state *state = &trainer->state;
    TK__FOR_CALLBACKS (callback, trainer) {
        if (callback->may_read_outputs)
            return;
    }
    for (int i = 0; i < state->outputs.count; i++) {
        tk__tensor *output = tk__find_unread(state->tk, state->outputs.tensors[i]);
        if (output && output->deferred)
            tk__drop(state->tk, output);
    }
}

TK__PRIVATE void tk__take_step(tk_trainer *trainer, int64_t samples) {
    tk_state *state = &trainer->state;
    tk__emit(trainer, TK_EVENT_BEFORE_TRAIN_BATCH);
    tk__accumulate_gradients(trainer, samples);
    tk__reserve_tally(state->tk, &trainer->epoch_tally, &trainer->step_tally);
    tk__send_value(trainer, TK_RECORD_METRIC, "trainer/device_train_microbatch_size",
                   state->microbatch_size, NULL);
    tk_log_metric(trainer, "train/loss", tk_item(state->tk, state->loss));
    tk__drop_deferred_outputs(trainer);
    tk__update_weights(trainer);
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
    int64_t size = tk__step_size(trainer);
    int64_t longest = samples > 0 ? rows : 0;
    TK__WITH_RANKS(state->tk, longest = tk__most_of_ranks(state->tk, "a batch", longest));
    tk_scope scope = tk_scope_begin(state->tk);
    for (int64_t first = 0; first < longest && !tk_failed(state->tk); first += size) {
        bool stands_in = samples == 0 || first >= rows;
        int64_t start = stands_in ? 0 : first;
        tk__end_batch_scope(state, scope);
        tk__slice_batch(state->tk, &whole, start, start + size, &state->batch);
        tk__take_step(trainer, stands_in ? 0 : tk__min(size, rows - first));
    }
    state->batch = whole;
}
