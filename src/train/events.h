// Callbacks, and the sending of events to them.
#pragma once

#include "base/print.h"
#include "train/ranks/start.h"
#include "train/trainer.h"

// In the order of tk_event.
static const char *const tk__event_names[] = {
    "none",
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
    "sanity_check_start",
    "sanity_check_end",
    "after_fit",
    "failure",
};

TK_API const char *tk_event_name(tk_event event) {
    return (unsigned)event < TK__COUNT_OF(tk__event_names) ? tk__event_names[event] : "unknown";
}

// Runs `close` or `post_close`, also after a failure. Returns whether it went well.
TK__PRIVATE bool tk__run_closer(const tk_callback *callback, void (*closer)(tk_context *, void *)) {
    tk_context *tk = callback->object.tk;
    if (!closer || callback->is_muted)
        return true;
    tk__saved_error earlier = tk__set_error_aside(tk);
    tk__enter(tk, "tk_close");
    closer(tk, callback->desc.user);
    bool went_well = !tk_failed(tk);
    tk__restore_error(tk, &earlier);
    return went_well;
}

TK__PRIVATE void tk__close_callback(tk_callback *callback) {
    if (callback->is_closed)
        return;
    callback->is_closed = true;
    callback->awaits_post_close = tk__run_closer(callback, callback->desc.close);
}

TK__PRIVATE void tk__post_close_callback(tk_callback *callback) {
    if (!callback->awaits_post_close)
        return;
    callback->awaits_post_close = false;
    tk__run_closer(callback, callback->desc.post_close);
}

// Two processes must not write the same files, so in the child of a fork the callbacks that have
// started on theirs fall silent.
TK__PRIVATE void tk__notice_fork(tk_trainer *trainer) {
    if (!trainer->process || !tk__is_inherited(trainer->process))
        return;
    tk_context *tk = trainer->object.tk;
    tk__text names = TK__ZERO;
    trainer->process = tk__this_process();
    TK__FOR_CALLBACKS (callback, trainer) {
        if (!callback->is_initialized || callback->is_closed || callback->is_muted)
            continue;
        if (callback->after_fork)
            callback->after_fork(tk, callback->desc.user);
        callback->is_muted = callback->writes_files;
        if (callback->is_muted)
            tk__append_item(&names, callback->name);
    }
    if (names.text[0] && !trainer->is_closed)
        tk__print_line(tk,
                       tk__format("warning: after a fork, only the parent runs %s", names.text));
}

TK__PRIVATE void tk__close_callbacks(tk_trainer *trainer) {
    trainer->is_closed = true;
    tk__notice_fork(trainer);
    TK__FOR_CALLBACKS (callback, trainer) {
        tk__close_callback(callback);
    }
    TK__FOR_CALLBACKS (callback, trainer) {
        tk__post_close_callback(callback);
    }
}

TK_API void tk_close(tk_trainer *trainer) {
    if (!trainer)
        return;
    tk_context *tk = trainer->object.tk;
    tk__enter(tk, __func__);
    if (tk__check(tk, !trainer->is_advancing && !trainer->is_evaluating, TK_ERR_STATE,
                  "the trainer is running: a callback ends a run with tk_stop"))
        tk__close_callbacks(trainer);
}

TK__PRIVATE void tk__destroy_callback(void *object) {
    tk_callback *callback = (tk_callback *)object;
    tk__close_callback(callback);
    tk__post_close_callback(callback);
    if (callback->destroy)
        callback->destroy(callback->object.tk, callback->desc.user);
}

// `size` is that of a struct that starts with a tk_callback. Its `user` is that struct.
TK__PRIVATE tk_callback *tk__new_callback(tk_context *tk, size_t size, const char *name,
                                          tk__turn turn,
                                          void (*on_event)(tk_state *, tk_event, void *)) {
    tk_callback *callback =
        tk_failed(tk) ? NULL : (tk_callback *)tk__new_object(tk, size, tk__destroy_callback);
    if (!callback)
        return NULL;
    callback->desc.on_event = on_event;
    callback->desc.user = callback;
    callback->turn = turn;
    callback->is_muted = turn == TK__TURN_LOGGER && tk->rank > 0;
    tk__copy_name(tk, callback->name, name);
    return (tk_callback *)tk__finish_object(tk, callback);
}

#define TK__NEW_CALLBACK(tk, type, name, turn, on_event)                                           \
    ((type *)(void *)tk__new_callback(tk, sizeof(type), name, turn, on_event))

// With all_ranks_log, a logger also runs on the other ranks if each has a `path` of its own.
TK__PRIVATE void tk__unmute_if_per_rank(tk_callback *logger, const char *path) {
    if (path && strstr(path, "{rank}"))
        logger->is_muted = logger->object.tk->is_silent;
}

TK_API tk_callback *tk_callback_create(tk_context *tk, const tk_callback_desc *desc) {
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, desc && (desc->on_event || desc->on_record || desc->persist),
                         "on_event"))
        return NULL;
    tk__turn turn = desc->on_record      ? TK__TURN_LOGGER
                    : desc->is_algorithm ? TK__TURN_ALGORITHM
                                         : TK__TURN_CALLBACK;
    tk_callback *callback =
        TK__NEW_CALLBACK(tk, tk_callback, tk__text_or(desc->name, "Callback"), turn, NULL);
    if (!callback)
        return NULL;
    callback->desc = *desc;
    callback->is_own = true;
    callback->may_read_outputs = true;
    callback->is_muted = turn == TK__TURN_LOGGER && tk->is_silent;
    return callback;
}

TK__PRIVATE void tk__notice(const tk_trainer *trainer, const tk_callback *callback, tk_event event,
                            bool begins) {
    if (trainer->event_watcher.notice)
        trainer->event_watcher.notice(trainer->event_watcher.user, callback, event, begins);
}

// Errors within start with the callback's name, unless a public function gives its own. So those
// that a user's code runs into end with it; what that code says with tk_fail stays as it is.
TK__PRIVATE void tk__send(tk_trainer *trainer, const tk_callback *callback, tk_event event) {
    tk_context *tk = trainer->object.tk;
    if (!callback->desc.on_event || callback->is_muted || !tk__enter(tk, callback->name))
        return;
    tk__notice(trainer, callback, event, true);
    callback->desc.on_event(&trainer->state, event, callback->desc.user);
    if (callback->is_own && tk_failed(tk) && tk->error != TK_ERR_USER)
        tk__extend_error(tk, " (in %s, at %s)", callback->name, tk_event_name(event));
    tk__notice(trainer, callback, event, false);
    tk__enter(tk, "tk_fit");
}

TK__PRIVATE void tk__emit(tk_trainer *trainer, tk_event event) {
    if (!trainer->first_callback)
        return;
    tk__notice(trainer, NULL, event, true);
    TK__FOR_CALLBACKS (callback, trainer) {
        tk__send(trainer, callback, event);
    }
    tk__notice(trainer, NULL, event, false);
}

// Tells each callback of the context's error, which stays the first whatever they do.
TK__PRIVATE void tk__emit_failure(tk_trainer *trainer) {
    tk_context *tk = trainer->object.tk;
    trainer->is_interrupted = tk->error == TK_ERR_INTERRUPTED;
    TK__FOR_CALLBACKS (callback, trainer) {
        if (!callback->is_initialized)
            continue;
        tk__saved_error failure = tk__set_error_aside(tk);
        trainer->state.error = failure.message;
        tk__send(trainer, callback, TK_EVENT_FAILURE);
        trainer->state.error = NULL;
        tk__restore_error(tk, &failure);
    }
}

// From the last callback back to this one. Each gets INIT until it has once gone well.
TK__PRIVATE void tk__initialize_from(tk_trainer *trainer, tk_callback *callback) {
    if (!callback)
        return;
    tk__initialize_from(trainer, callback->next);
    if (callback->is_initialized)
        return;
    if (callback->writes_files || callback->after_fork)
        trainer->process = tk__this_process();
    callback->is_initialized = true; // it may call the trainer, and so come here again
    tk__send(trainer, callback, TK_EVENT_INIT);
    callback->is_initialized = !tk_failed(trainer->object.tk);
}

TK__PRIVATE void tk__tell_optimizers_of_stages(const tk_state *state) {
    for (int i = 0; state->model->pipeline && i < state->optimizer_count; i++)
        state->optimizers[i]->stages = state->model->pipeline->stages;
}

// Callbacks are added after the trainer is made, so its first events wait for its first use.
TK__PRIVATE void tk__initialize(tk_trainer *trainer) {
    bool was_initialized = trainer->is_initialized;
    tk__notice_fork(trainer);
    trainer->is_initialized = true;
    TK__WITH_RANKS(trainer->object.tk, tk__start_team(trainer));
    tk__tell_optimizers_of_stages(&trainer->state);
    tk__initialize_from(trainer, trainer->first_callback);
    if (was_initialized)
        return;
    tk__emit(trainer, TK_EVENT_BEFORE_LOAD);
    TK__FOR_CALLBACKS (callback, trainer) {
        if (callback->resume && tk__enter(trainer->object.tk, callback->name))
            callback->resume(&trainer->state, callback->desc.user);
    }
    tk__emit(trainer, TK_EVENT_AFTER_LOAD);
    trainer->is_initialized = !tk_failed(trainer->object.tk);
}

TK__PRIVATE bool tk__check_open(tk_context *tk, const tk_trainer *trainer) {
    return tk__check(tk, !trainer->is_closed, TK_ERR_STATE, "the trainer has been closed");
}

TK_API void tk_add_callback(tk_trainer *trainer, tk_callback *callback) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_open(tk, trainer) || !tk__check_object(tk, callback, "the callback") ||
        !tk__check(tk, !callback->trainer, TK_ERR_STATE,
                   "the callback belongs to a trainer already"))
        return;
    tk__notice_fork(trainer);
    tk_callback **link = &trainer->first_callback;
    while (*link && (*link)->turn <= callback->turn)
        link = &(*link)->next;
    callback->next = *link;
    *link = callback;
    callback->trainer = trainer;
    tk__adopt(callback);
    if (callback->turn == TK__TURN_LOGGER && !trainer->first_logger)
        trainer->first_logger = callback;
    if (callback->resume)
        trainer->may_resume = true;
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
