// The training loop.
#pragma once

#include "train/evaluate.h"

TK_API void tk_stop(tk_trainer *trainer) {
    if (trainer)
        trainer->stops = true;
}

TK__PRIVATE void tk__evaluate_if(tk_trainer *trainer, bool is_due) {
    if (!is_due || !trainer->eval_loader || tk_failed(trainer->object.tk))
        return;
    trainer->evaluated_at = trainer->state.time.batch;
    tk__evaluate(trainer);
}

TK__PRIVATE bool tk__is_between_iterations(const tk_trainer *trainer) {
    return trainer->iteration_length.count > 0 &&
           trainer->state.time.epoch % trainer->iteration_length.count == 0;
}

TK__PRIVATE void tk__start_epoch(tk_trainer *trainer) {
    if (tk__is_between_iterations(trainer))
        tk__emit(trainer, TK_EVENT_ITERATION_START);
    tk__reset_tally(trainer, &trainer->epoch_tally);
    tk__emit(trainer, TK_EVENT_EPOCH_START);
}

TK__PRIVATE void tk__log_epoch(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    tk__log_tally(trainer, &trainer->epoch_tally, "train", "train/epoch_loss");
    tk_log_metric(trainer, "epoch",
                  (double)time->epoch +
                      (double)time->batch_in_epoch / (double)tk_batch_count(trainer->train_loader));
}

TK__PRIVATE void tk__end_epoch(tk_trainer *trainer) {
    tk_timestamp *time = &trainer->state.time;
    tk_timestamp before = *time;
    time->epoch++;
    time->batch_in_epoch = 0;
    time->sample_in_epoch = 0;
    tk__start_next_epoch(trainer->train_loader);
    tk__log_epoch(trainer);
    if (trainer->duration.unit == TK__EPOCHS)
        tk__close_display(trainer, TK__TRAIN_DISPLAY, &trainer->epoch_tally);
    tk__emit(trainer, TK_EVENT_EPOCH_END);
    tk__evaluate_if(trainer, tk__crosses(trainer->eval_interval, &before, time));
    tk__emit(trainer, TK_EVENT_EPOCH_CHECKPOINT);
    if (!tk__is_between_iterations(trainer))
        return;
    time->iteration++;
    tk__emit(trainer, TK_EVENT_ITERATION_END);
    tk__emit(trainer, TK_EVENT_ITERATION_CHECKPOINT);
}

TK__PRIVATE void tk__forward_and_backward(tk_trainer *trainer, tk_loss_terms *terms) {
    tk_state *state = &trainer->state;
    tk__emit(trainer, TK_EVENT_BEFORE_FORWARD);
    tk_forward_batch(state->model, &state->batch, &state->outputs);
    tk__emit(trainer, TK_EVENT_AFTER_FORWARD);
    tk__emit(trainer, TK_EVENT_BEFORE_LOSS);
    tk__enter(state->tk, "tk_fit");
    state->loss = tk__compute_loss(state->tk, trainer->loss, &state->batch, &state->outputs, terms);
    tk__emit(trainer, TK_EVENT_AFTER_LOSS);
    tk__emit(trainer, TK_EVENT_BEFORE_BACKWARD);
    tk_backward(state->tk, state->loss);
    tk__emit(trainer, TK_EVENT_AFTER_BACKWARD);
}

TK__PRIVATE void tk__train_batch(tk_trainer *trainer) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk_loss_terms terms;
    tk_scope scope = tk_scope_begin(tk);
    tk__emit(trainer, TK_EVENT_BEFORE_DATALOADER);
    int64_t samples = tk__fetch_batch(state, trainer->train_loader);
    tk__emit(trainer, TK_EVENT_AFTER_DATALOADER);
    tk__emit(trainer, TK_EVENT_BATCH_START);
    tk__emit(trainer, TK_EVENT_BEFORE_TRAIN_BATCH);
    tk_zero_grad(state->optimizer);
    tk__forward_and_backward(trainer, &terms);
    tk_log_metric(trainer, "train/loss", tk_item(tk, state->loss));
    tk__emit(trainer, TK_EVENT_AFTER_TRAIN_BATCH);
    tk_step(state->optimizer);
    if (!tk_failed(tk)) {
        tk__count_batch(&state->time, samples);
        tk__tally_terms(tk, &trainer->epoch_tally, &terms);
        if (trainer->train_metrics)
            tk__tally_metrics(trainer, &trainer->epoch_tally);
        tk__advance_display(trainer, TK__TRAIN_DISPLAY, &trainer->epoch_tally);
        tk__emit(trainer, TK_EVENT_BATCH_END);
    }
    tk__end_batch_scope(state, scope);
}

// One batch, with whatever starts before it and ends after it.
TK__PRIVATE void tk__advance(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    tk_timestamp before = *time;
    if (time->batch_in_epoch == 0)
        tk__start_epoch(trainer);
    tk__open_train_display(trainer);
    // After a failure at the very end of an epoch, only that end is left to do.
    if (!tk__is_at_epoch_end(trainer->train_loader)) {
        tk__train_batch(trainer);
        tk__evaluate_if(trainer, tk__crosses(trainer->eval_interval, &before, time));
        tk__emit(trainer, TK_EVENT_BATCH_CHECKPOINT);
    }
    if (!tk_failed(trainer->object.tk) && tk__is_at_epoch_end(trainer->train_loader))
        tk__end_epoch(trainer);
}

TK__PRIVATE bool tk__has_time_left(const tk_trainer *trainer) {
    return tk__elapsed(&trainer->state.time, trainer->duration.unit) < trainer->duration.count;
}

TK__PRIVATE void tk__end_fit(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    tk__stop_workers(trainer->train_loader);
    tk__close_display(trainer, TK__TRAIN_DISPLAY, &trainer->epoch_tally);
    tk__flush_report(trainer);
    if (time->batch > 0) {
        tk__log_epoch(trainer);
        tk_log_metric(trainer, "train/samples",
                      (double)trainer->train_loader->recipe.desc.dataset->size);
        tk__log_speed(trainer, "train", time, trainer->train_seconds);
    }
    tk__emit(trainer, TK_EVENT_FIT_END);
    trainer->is_fitting = false;
    tk__evaluate_if(trainer,
                    trainer->eval_interval.count > 0 && trainer->evaluated_at != time->batch);
}

TK_API void tk_fit(tk_trainer *trainer) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk ||
        !tk__check_given(tk, trainer->train_loader != NULL, "the training set (train.dataset)") ||
        !tk__check(tk, !trainer->is_fitting && !trainer->is_evaluating, TK_ERR_STATE,
                   "the trainer is running already") ||
        !tk__check(tk, tk__has_time_left(trainer), TK_ERR_STATE,
                   "no time is left: the duration is %lld%s", (long long)trainer->duration.count,
                   tk__unit_names[trainer->duration.unit]))
        return;
    trainer->is_fitting = true;
    trainer->stops = false;
    tk__initialize(trainer);
    // A batch that failed in an earlier call was not counted, and so comes again.
    tk_loader_position position = {trainer->state.time.epoch, trainer->state.time.sample_in_epoch};
    tk_loader_seek(trainer->train_loader, position);
    tk_set_training(trainer->state.model, true);
    bool was_enabled = tk_set_grad_enabled(tk, true);
    double start = tk_seconds();
    tk__emit(trainer, TK_EVENT_FIT_START);
    while (!tk_failed(tk) && !trainer->stops && tk__has_time_left(trainer))
        tk__advance(trainer);
    trainer->train_seconds += tk_seconds() - start;
    tk__end_fit(trainer);
    tk_set_grad_enabled(tk, was_enabled);
}
