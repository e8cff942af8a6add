// The training loop, a batch at a time. All that is left to do follows from the counters, so a run
// goes on in the same way after a call, a failure or a checkpoint.
#pragma once

#include "train/evaluate.h"
#include "train/step.h"

TK__PRIVATE tk_loader_position tk__training_position(const tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    tk_loader_position position = {time->epoch, time->sample_in_epoch + trainer->passed_over};
    return position;
}

TK__PRIVATE bool tk__is_epoch_over(const tk_trainer *trainer) {
    tk_loader *loader = trainer->train_loader;
    tk_loader_position position = tk__training_position(trainer);
    return position.sample > 0 &&
           (loader->looks_ahead ? tk__is_at_epoch_end(loader)
                                : tk__samples_at(&loader->recipe, position) <= 0);
}

TK__PRIVATE bool tk__is_iteration_over(const tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    double length = trainer->iteration_length.count;
    return length > 0 && (double)time->epoch >= (double)(time->iteration + 1) * length;
}

TK__PRIVATE bool tk__has_work_left(const tk_trainer *trainer) {
    return !tk_failed(trainer->object.tk) &&
           (tk__has_time_left(trainer) || tk__is_epoch_over(trainer) ||
            tk__is_iteration_over(trainer));
}

TK__PRIVATE void tk__send_count(tk_trainer *trainer, const char *name, int64_t count) {
    tk__send_value(trainer, TK_RECORD_METRIC, name, (double)count, NULL);
}

TK__PRIVATE void tk__send_time(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    tk__send_count(trainer, "time/batch", time->batch);
    tk__send_count(trainer, "time/sample", time->sample);
    tk__send_count(trainer, "time/batch_in_epoch", time->batch_in_epoch);
    tk__send_count(trainer, "time/sample_in_epoch", time->sample_in_epoch);
    if (time->token == 0)
        return;
    tk__send_count(trainer, "time/token", time->token);
    tk__send_count(trainer, "time/token_in_epoch", time->token_in_epoch);
}

TK__PRIVATE void tk__start_epoch(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    double length = trainer->iteration_length.count;
    if (length > 0 && fmod((double)time->epoch, length) == 0)
        tk__emit(trainer, TK_EVENT_ITERATION_START);
    tk__reset_tally(&trainer->epoch_tally);
    tk__emit(trainer, TK_EVENT_EPOCH_START);
    tk__send_count(trainer, "time/epoch", time->epoch);
}

TK__PRIVATE void tk__log_epoch(tk_trainer *trainer) {
    tk__log_losses(trainer, &trainer->epoch_tally, "train/epoch_loss");
    tk_log_metric(trainer, "epoch", tk__fractional_epoch(trainer));
}

// After the counters have caught up with the loader.
TK__PRIVATE void tk__book_skips(tk_trainer *trainer) {
    tk_loader *loader = trainer->train_loader;
    TK__WITH_RANKS(trainer->object.tk, tk__agree_on_skips(trainer));
    if (!loader->looks_ahead && trainer->passed_over == 0)
        return;
    trainer->passed_over = loader->position.sample - trainer->state.time.sample_in_epoch;
    if (trainer->skipped == loader->skips.count)
        return;
    trainer->skipped = loader->skips.count;
    tk__report_skips(trainer, loader, "train", false);
}

// What follows each advance of the counters. After a failure, the next fit starts with it.
TK__PRIVATE void tk__evaluate_and_save(tk_trainer *trainer, tk_event checkpoint) {
    tk__evaluate_if_due(trainer);
    tk__emit(trainer, checkpoint);
    trainer->owed_event = tk_failed(trainer->object.tk) ? checkpoint : TK_EVENT_NONE;
}

TK__PRIVATE void tk__end_epoch(tk_trainer *trainer) {
    tk_timestamp *time = &trainer->state.time;
    trainer->previous = *time;
    time->epoch++;
    time->batch_in_epoch = 0;
    time->sample_in_epoch = 0;
    time->token_in_epoch = 0;
    tk__start_next_epoch(trainer->train_loader);
    tk__book_skips(trainer);
    tk__update_fraction_done(trainer);
    tk__log_epoch(trainer);
    if (trainer->duration.unit == TK__EPOCHS)
        tk__close_display(trainer, TK__TRAIN_DISPLAY, &trainer->epoch_tally);
    tk__report_skips(trainer, trainer->train_loader, "train", true);
    tk__emit(trainer, TK_EVENT_EPOCH_END);
    tk__evaluate_and_save(trainer, TK_EVENT_EPOCH_CHECKPOINT);
}

TK__PRIVATE void tk__end_iteration(tk_trainer *trainer) {
    trainer->previous = trainer->state.time;
    trainer->state.time.iteration++;
    tk__update_fraction_done(trainer);
    tk__emit(trainer, TK_EVENT_ITERATION_END);
    tk__evaluate_and_save(trainer, TK_EVENT_ITERATION_CHECKPOINT);
}

// The clock, too, advances only with a batch, so that no interval's moment is missed.
TK__PRIVATE void tk__book_batch(tk_trainer *trainer, int64_t samples, int64_t tokens) {
    tk_timestamp *time = &trainer->state.time;
    double now = tk_seconds();
    double seconds = fmax(trainer->unbooked_seconds + (now - trainer->clock_mark), 0);
    TK__WITH_RANKS(trainer->object.tk, tk__agree_on_batch(trainer, &samples, &tokens, &seconds));
    trainer->previous = *time;
    tk__count_batch(time, samples, tokens);
    time->seconds += seconds;
    trainer->unbooked_seconds = 0;
    trainer->clock_mark = now;
    tk__book_skips(trainer);
    tk__update_fraction_done(trainer);
    if (trainer->duration.unit == TK__TOKENS && time->token == 0)
        tk__raise(trainer->object.tk, TK_ERR_ARGUMENT,
                  "the duration is in tokens, but the batch has none: give count_tokens");
}

TK__PRIVATE void tk__train_batch(tk_trainer *trainer) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk_scope scope = tk_scope_begin(tk);
    tk__random_state random = tk->random;
    trainer->is_in_batch = true;
    TK__WITH_RANKS(tk, tk->random.draws[TK__STREAM_OPS] += tk__draws_of_replica(trainer));
    tk__age_results(&trainer->results);
    tk__emit(trainer, TK_EVENT_BEFORE_DATALOADER);
    int64_t samples = tk__fetch_batch(trainer, trainer->train_loader);
    int64_t tokens = tk__count_tokens(trainer);
    tk__emit(trainer, TK_EVENT_AFTER_DATALOADER);
    tk__emit(trainer, TK_EVENT_BATCH_START);
    tk__send_time(trainer);
    tk__take_steps(trainer, samples);
    bool is_trained = tk__enter(tk, "tk_fit");
    if (is_trained) {
        tk__book_batch(trainer, samples, tokens);
        tk__log_metrics(trainer, &trainer->epoch_tally, "train");
        tk__advance_display(trainer, TK__TRAIN_DISPLAY, &trainer->epoch_tally);
        tk__emit(trainer, TK_EVENT_BATCH_END);
    }
    trainer->is_in_batch = false;
    tk__end_batch_scope(state, scope);
    for (int i = 0; i < state->optimizer_count; i++)
        tk__forget_gradients(state->optimizers[i]); // an evaluation can use their memory
    if (is_trained)
        tk__evaluate_and_save(trainer, TK_EVENT_BATCH_CHECKPOINT);
    else
        tk->random = random; // the batch comes again
}

// One batch, with whatever starts before it and ends after it. After a failure or a checkpoint at
// the very end of an epoch, only that end is left to do.
TK__PRIVATE void tk__do_next_work(tk_trainer *trainer) {
    const tk_context *tk = trainer->object.tk;
    if (!tk__is_epoch_over(trainer) && !tk__is_iteration_over(trainer)) {
        if (trainer->state.time.batch_in_epoch == 0)
            tk__start_epoch(trainer);
        tk__open_train_display(trainer);
        tk__train_batch(trainer);
    }
    if (!tk_failed(tk) && tk__is_epoch_over(trainer))
        tk__end_epoch(trainer);
    if (!tk_failed(tk) && tk__is_iteration_over(trainer))
        tk__end_iteration(trainer);
}

TK__PRIVATE void tk__send_settings(tk_trainer *trainer) {
    const tk_trainer_desc *desc = &trainer->desc;
    tk_record_kind kind = TK_RECORD_HYPERPARAMETER;
    tk__send_value(trainer, kind, "run_name", 0, desc->run_name);
    tk__send_value(trainer, kind, "seed", (double)trainer->object.tk->random.seed, NULL);
    tk__send_value(trainer, kind, "duration", 0, tk__time_text(trainer->duration).text);
    tk__send_value(trainer, kind, "batch_size",
                   (double)trainer->train_loader->recipe.desc.batch_size * trainer->team.replicas,
                   NULL);
    TK__WITH_RANKS(trainer->object.tk, tk__send_value(trainer, kind, "world_size",
                                                      trainer->object.tk->world_size, NULL));
    tk__send_value(trainer, kind, "trainkit_version", 0, TRAINKIT_VERSION);
}

TK__PRIVATE void tk__start_fit(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    tk__initialize(trainer);
    trainer->is_fitting = true;
    trainer->team.goes_on = false;
    trainer->clock_mark = tk_seconds();
    tk_set_training(trainer->state.model, true);
    if (time->batch == 0) {
        tk__send_settings(trainer);
        tk__check_sanity(trainer);
    }
    tk__emit(trainer, TK_EVENT_FIT_START);
    // A batch that failed in an earlier call was not counted, and so comes again.
    tk_loader_seek(trainer->train_loader, tk__training_position(trainer));
    trainer->train_loader->skips.count = trainer->skipped;
    if (trainer->owed_event != TK_EVENT_NONE)
        tk__evaluate_and_save(trainer, trainer->owed_event);
}

TK__PRIVATE void tk__end_fit(tk_trainer *trainer) {
    tk_context *tk = trainer->object.tk;
    const tk_timestamp *time = &trainer->state.time;
    tk__stop_workers(trainer->train_loader);
    tk__close_display(trainer, TK__TRAIN_DISPLAY, &trainer->epoch_tally);
    tk__flush_report(trainer);
    if (time->batch_in_epoch > 0) {
        tk__log_epoch(trainer);
        tk__report_skips(trainer, trainer->train_loader, "train", true);
    }
    int64_t size = trainer->train_loader->recipe.desc.dataset->size;
    if (time->batch > 0 && size > 0)
        tk_log_metric(trainer, "train/samples", (double)size);
    if (time->batch > 0)
        tk__log_speed(trainer, "train", time);
    trainer->is_ending = true;
    tk__emit(trainer, TK_EVENT_FIT_END);
    tk__evaluate_if_due(trainer);
    tk__emit(trainer, TK_EVENT_AFTER_FIT);
    TK__WITH_RANKS(tk, tk__share_failure(tk));
    if (tk_failed(tk))
        tk__emit_failure(trainer);
    trainer->has_ended = !tk_failed(tk);
    trainer->is_ending = false;
    trainer->is_fitting = false;
}

// A run whose checkpoint is at its end has not ended here, and goes through that end once more.
TK__PRIVATE bool tk__check_can_advance(tk_context *tk, const tk_trainer *trainer) {
    return tk__check_open(tk, trainer) &&
           tk__check_given(tk, trainer->train_loader != NULL, "the training set (train.dataset)") &&
           tk__check(tk, !trainer->is_advancing && !trainer->is_evaluating, TK_ERR_STATE,
                     "the trainer is running already") &&
           tk__check(tk, !trainer->has_ended || tk__has_time_left(trainer), TK_ERR_STATE,
                     "no time is left: %s %s; tk_set_duration gives it more",
                     tk__atomic_load(&trainer->stops) ? "the run was stopped before"
                                                      : "the duration is",
                     tk__time_text(trainer->duration).text);
}

TK__PRIVATE bool tk__advance(tk_context *tk, tk_trainer *trainer, bool returns_to_host) {
    if (!tk || !tk__check_can_advance(tk, trainer))
        return false;
    bool was_enabled = tk_set_grad_enabled(tk, true);
    tk__notice_fork(trainer);
    trainer->is_advancing = true;
    trainer->clock_mark = tk_seconds();
    if (!trainer->is_fitting)
        tk__start_fit(trainer);
    if (!trainer->state.model->training) // the host has used it since the last call
        tk_set_training(trainer->state.model, true);
    if (!trainer->team.goes_on)
        TK__WITH_RANKS(tk, tk__agree_on_stop(trainer, false));
    if (tk__has_work_left(trainer))
        tk__do_next_work(trainer);
    TK__WITH_RANKS(tk, tk__agree_on_stop(trainer, returns_to_host));
    (void)returns_to_host;
    bool goes_on = tk__has_work_left(trainer);
    if (goes_on)
        trainer->unbooked_seconds += tk_seconds() - trainer->clock_mark;
    else
        tk__end_fit(trainer);
    trainer->is_advancing = false;
    tk_set_grad_enabled(tk, was_enabled);
    return goes_on;
}

TK_API bool tk_advance(tk_trainer *trainer) {
    return tk__advance(tk__enter_object(trainer, __func__), trainer, true);
}

TK_API void tk_fit(tk_trainer *trainer) {
    while (tk__advance(tk__enter_object(trainer, __func__), trainer, false))
        continue;
}
