// Callbacks, and the sending of events to them.
#pragma once

#include "train/trainer.h"

// In the order of tk_event.
static const char *const tk__event_names[] = {
    "init",
    "before_load",
    "after_load",
    "fit_start",
    "iteration_start",
    "epoch_start",
    "before_dataloader",
    "after_dataloader",
    "batch_start",
    "before_train_batch",
    "before_forward",
    "after_forward",
    "before_loss",
    "after_loss",
    "before_backward",
    "after_backward",
    "after_train_batch",
    "batch_end",
    "batch_checkpoint",
    "epoch_end",
    "epoch_checkpoint",
    "iteration_end",
    "iteration_checkpoint",
    "fit_end",
    "eval_standalone_start",
    "eval_before_all",
    "eval_start",
    "eval_batch_start",
    "eval_before_forward",
    "eval_after_forward",
    "eval_batch_end",
    "eval_end",
    "eval_after_all",
    "eval_standalone_end",
    "predict_start",
    "predict_batch_start",
    "predict_before_forward",
    "predict_after_forward",
    "predict_batch_end",
    "predict_end",
};

TK_API const char *tk_event_name(tk_event event) {
    return (unsigned)event < TK__COUNT_OF(tk__event_names) ? tk__event_names[event] : "unknown";
}

TK__PRIVATE void tk__destroy_callback(void *object) {
    const tk_callback *callback = (const tk_callback *)object;
    if (callback->desc.close)
        callback->desc.close(callback->desc.user);
}

// `size` is that of a struct that starts with a tk_callback. Its `user` is that struct.
TK__PRIVATE tk_callback *tk__new_callback(tk_context *tk, size_t size,
                                          void (*on_event)(tk_state *, tk_event, void *)) {
    tk_callback *callback = (tk_callback *)tk__new_object(tk, size, tk__destroy_callback);
    tk_callback_desc desc = {on_event, NULL, callback};
    if (callback)
        callback->desc = desc;
    return callback;
}

TK_API tk_callback *tk_callback_create(tk_context *tk, const tk_callback_desc *desc) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, desc && desc->on_event, "on_event"))
        return NULL;
    tk_callback *callback = tk__new_callback(tk, sizeof *callback, NULL);
    if (callback)
        callback->desc = *desc;
    return callback;
}

TK__PRIVATE void tk__send(tk_trainer *trainer, const tk_callback *callback, tk_event event) {
    if (!tk_failed(trainer->object.tk))
        callback->desc.on_event(&trainer->state, event, callback->desc.user);
}

TK__PRIVATE void tk__emit(tk_trainer *trainer, tk_event event) {
    for (const tk_callback *callback = trainer->first_callback; callback; callback = callback->next)
        tk__send(trainer, callback, event);
}

// From the last callback back to this one. Each gets INIT until it has once gone well.
TK__PRIVATE void tk__initialize_from(tk_trainer *trainer, tk_callback *callback) {
    if (!callback)
        return;
    tk__initialize_from(trainer, callback->next);
    if (callback->is_initialized)
        return;
    callback->is_initialized = true; // it may call the trainer, and so come here again
    tk__send(trainer, callback, TK_EVENT_INIT);
    callback->is_initialized = !tk_failed(trainer->object.tk);
}

// Callbacks are added after the trainer is made, so its first events wait for its first use.
TK__PRIVATE void tk__initialize(tk_trainer *trainer) {
    bool was_initialized = trainer->is_initialized;
    trainer->is_initialized = true;
    tk__initialize_from(trainer, trainer->first_callback);
    if (was_initialized)
        return;
    tk__emit(trainer, TK_EVENT_BEFORE_LOAD);
    tk__emit(trainer, TK_EVENT_AFTER_LOAD);
    trainer->is_initialized = !tk_failed(trainer->object.tk);
}

TK_API void tk_add_callback(tk_trainer *trainer, tk_callback *callback) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_object(tk, callback, "the callback") ||
        !tk__check(tk, !callback->trainer, TK_ERR_STATE,
                   "the callback belongs to a trainer already"))
        return;
    tk_callback **link = &trainer->first_callback;
    while (*link)
        link = &(*link)->next;
    *link = callback;
    callback->trainer = trainer;
    tk__adopt(callback);
    if (trainer->is_initialized)
        tk__initialize_from(trainer, callback);
}

// Ends a batch's scope, and leaves no expired handles in the state.
TK__PRIVATE void tk__end_batch_scope(tk_state *state, tk_scope scope) {
    tk_scope_end(state->tk, scope);
    state->batch.count = 0;
    state->outputs.count = 0;
    state->loss = TK_NO_TENSOR;
}
