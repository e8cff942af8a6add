// Evaluation and prediction: one pass over a loader, in evaluation mode and off the tape.
#pragma once

#include "train/events.h"
#include "train/report.h"

typedef struct tk__pass {
    tk_loader *loader;
    const char *label;
    tk_event start; // the five events after it follow in one order, for both kinds of pass
    tk__tally *tally;
    tk_prediction_visitor visit;
    void *user;
} tk__pass;

enum {
    TK__PASS_BATCH_START = 1,
    TK__PASS_BEFORE_FORWARD,
    TK__PASS_AFTER_FORWARD,
    TK__PASS_BATCH_END,
    TK__PASS_END
};

TK__PRIVATE void tk__emit_in_pass(tk_trainer *trainer, const tk__pass *pass, int offset) {
    tk__emit(trainer, (tk_event)((int)pass->start + offset));
}

// Fills the state's batch, and returns the number of its samples.
TK__PRIVATE int64_t tk__fetch_batch(tk_state *state, tk_loader *loader) {
    int64_t before = loader->position.sample;
    tk_next_batch(loader, &state->batch);
    return loader->position.sample - before;
}

TK__PRIVATE void tk__run_pass_batch(tk_trainer *trainer, const tk__pass *pass) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk_scope scope = tk_scope_begin(tk);
    int64_t samples = tk__fetch_batch(state, pass->loader);
    tk__emit_in_pass(trainer, pass, TK__PASS_BATCH_START);
    tk__emit_in_pass(trainer, pass, TK__PASS_BEFORE_FORWARD);
    tk_forward_batch(state->model, &state->batch, &state->outputs);
    tk__emit_in_pass(trainer, pass, TK__PASS_AFTER_FORWARD);
    if (pass->tally && tk__enter(tk, "tk_evaluate")) {
        tk_loss_terms terms;
        state->loss = tk__compute_loss(tk, trainer->loss, &state->batch, &state->outputs, &terms);
        tk__tally_terms(tk, pass->tally, &terms);
        tk__tally_metrics(trainer, pass->tally);
    }
    if (pass->visit && !tk_failed(tk))
        pass->visit(tk, &state->batch, &state->outputs, pass->user);
    tk__count_batch(&state->eval_time, samples);
    tk__advance_display(trainer, TK__EVAL_DISPLAY, pass->tally);
    tk__emit_in_pass(trainer, pass, TK__PASS_BATCH_END);
    tk__end_batch_scope(state, scope);
}

TK__PRIVATE void tk__log_evaluation(tk_trainer *trainer, double seconds) {
    tk__log_tally(trainer, &trainer->eval_tally, "eval", "eval/loss");
    tk_log_metric(trainer, "eval/samples", (double)trainer->state.eval_time.sample);
    tk__log_speed(trainer, "eval", &trainer->state.eval_time, seconds);
}

// A callback may start a pass in the middle of a training batch, so the state is put back after.
TK__PRIVATE void tk__run_pass(tk_trainer *trainer, const tk__pass *pass) {
    tk_state *state = &trainer->state;
    tk_state before = *state;
    double start = tk_seconds();
    tk_loader_position beginning = {0, 0};
    tk_loader_seek(pass->loader, beginning);
    bool was_enabled = tk_set_grad_enabled(state->tk, false);
    tk__count_evaluation(state->model, +1);
    state->label = pass->label;
    memset(&state->eval_time, 0, sizeof state->eval_time);

    tk__emit(trainer, pass->start);
    tk__open_pass_display(trainer, pass->label, tk_batch_count(pass->loader));
    while (!tk_failed(state->tk) && !tk__is_at_epoch_end(pass->loader))
        tk__run_pass_batch(trainer, pass);
    tk__stop_workers(pass->loader);
    if (pass->tally && !tk_failed(state->tk))
        tk__log_evaluation(trainer, tk_seconds() - start);
    tk__close_display(trainer, TK__EVAL_DISPLAY, pass->tally);
    tk__erase_open_line(state->tk);
    tk__emit_in_pass(trainer, pass, TK__PASS_END);

    tk__count_evaluation(state->model, -1);
    tk_set_grad_enabled(state->tk, was_enabled);
    before.eval_time = state->eval_time;
    *state = before;
    if (trainer->is_fitting)
        trainer->train_seconds -= tk_seconds() - start;
}

TK__PRIVATE void tk__evaluate(tk_trainer *trainer) {
    tk__pass pass = {trainer->eval_loader, "eval", TK_EVENT_EVAL_START,
                     &trainer->eval_tally, NULL,   NULL};
    trainer->is_evaluating = true;
    tk__reset_tally(trainer, pass.tally);
    tk__emit(trainer, TK_EVENT_EVAL_BEFORE_ALL);
    tk__run_pass(trainer, &pass);
    tk__emit(trainer, TK_EVENT_EVAL_AFTER_ALL);
    trainer->is_evaluating = false;
}

TK__PRIVATE bool tk__check_not_evaluating(tk_context *tk, const tk_trainer *trainer) {
    return tk__check(tk, !trainer->is_evaluating, TK_ERR_STATE,
                     "the trainer is evaluating or predicting already");
}

TK_API void tk_evaluate(tk_trainer *trainer) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk ||
        !tk__check_given(tk, trainer->eval_loader != NULL, "the evaluation set (eval.dataset)") ||
        !tk__check_not_evaluating(tk, trainer))
        return;
    tk__initialize(trainer);
    trainer->is_evaluating = true;
    tk__emit(trainer, TK_EVENT_EVAL_STANDALONE_START);
    tk__evaluate(trainer);
    tk__emit(trainer, TK_EVENT_EVAL_STANDALONE_END);
}

TK_API void tk_predict(tk_trainer *trainer, const tk_loader_desc *data, tk_prediction_visitor visit,
                       void *user) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_not_evaluating(tk, trainer))
        return;
    tk__pass pass = {tk__new_loader(tk, data, "the dataset"),
                     "predict",
                     TK_EVENT_PREDICT_START,
                     NULL,
                     visit,
                     user};
    if (!pass.loader)
        return;
    tk__initialize(trainer);
    trainer->is_evaluating = true;
    tk__run_pass(trainer, &pass);
    trainer->is_evaluating = false;
    tk_release(pass.loader);
}
