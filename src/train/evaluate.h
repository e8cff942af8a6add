// Evaluation and prediction: one pass over a loader, in evaluation mode and off the tape.
#pragma once

#include "train/batch.h"
#include "train/ranks/passes.h"
#include "train/report.h"
#include "train/setup.h"

typedef struct tk__pass {
    tk_loader *loader;
    const char *label;
    tk_event start; // the five events after it follow in one order, for both kinds of pass
    tk__tally *tally;
    tk_prediction_visitor visit;
    void *user;
    int64_t visited; // samples, if there are several replicas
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

TK__PRIVATE void tk__visit_batch(tk_trainer *trainer, tk__pass *pass, int64_t samples) {
    tk_state *state = &trainer->state;
    if (!pass->visit || state->is_sanity_check || tk_failed(state->tk))
        return;
    if (trainer->team.replicas == 1)
        pass->visit(state->tk, &state->batch, &state->outputs, pass->user);
    else
        TK__WITH_RANKS(state->tk,
                       tk__visit_round(trainer, samples, &pass->visited, pass->visit, pass->user));
    (void)samples;
}

// A batch without samples is a stand-in, for a replica that has none left. It counts for nothing.
TK__PRIVATE void tk__run_pass_batch(tk_trainer *trainer, tk__pass *pass) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk_scope scope = tk_scope_begin(tk);
    int64_t samples = tk__fetch_batch(trainer, pass->loader);
    int64_t tokens = samples > 0 ? tk__count_tokens(trainer) : 0;
    tk__emit_in_pass(trainer, pass, TK__PASS_BATCH_START);
    tk__emit_in_pass(trainer, pass, TK__PASS_BEFORE_FORWARD);
    tk__run_model(trainer, pass->loader, pass->loader->recipe.desc.batch_size,
                  pass->visit ? NULL : pass->tally);
    tk__emit_in_pass(trainer, pass, TK__PASS_AFTER_FORWARD);
    if (pass->tally && tk__enter(tk, "tk_evaluate")) {
        tk_loss_terms terms;
        tk__collect_terms(tk, trainer->desc.loss, &state->batch, &state->outputs, &terms);
        state->loss = tk__value_of_terms(tk, &terms);
        if (samples > 0) {
            tk__tally_terms(tk, pass->tally, &terms);
            tk__tally_metrics(tk, pass->tally, &state->batch, &state->outputs);
        }
    }
    tk__visit_batch(trainer, pass, samples);
    tk__count_batch(&state->eval_time, samples, tokens);
    tk__advance_display(trainer, TK__EVAL_DISPLAY, pass->tally);
    tk__emit_in_pass(trainer, pass, TK__PASS_BATCH_END);
    tk__end_batch_scope(state, scope);
}

TK__PRIVATE void tk__run_pass_batches(tk_trainer *trainer, tk__pass *pass, double most) {
    const tk_state *state = &trainer->state;
    tk_loader_position beginning = {0, 0};
    tk_loader_seek(pass->loader, beginning);
    if (pass->tally)
        tk__reset_tally(pass->tally);
    pass->loader->skips.count = 0;
    while (!tk_failed(state->tk) && (double)state->eval_time.batch < most) {
        if (tk__is_at_epoch_end(pass->loader)) {
            tk__start_next_epoch(pass->loader);
            break;
        }
        tk__run_pass_batch(trainer, pass);
    }
    tk__rest_loader(pass->loader);
}

TK__PRIVATE void tk__run_whole_pass(tk_trainer *trainer, tk__pass *pass) {
    tk_state *state = &trainer->state;
    double start = tk_seconds();
    tk__emit(trainer, pass->start);
    tk__open_pass_display(trainer, pass->label, tk_batch_count(pass->loader));
    tk__run_pass_batches(trainer, pass, DBL_MAX);
    state->eval_time.seconds = tk_seconds() - start;
    TK__WITH_RANKS(state->tk, tk__sum_pass(trainer, pass->loader, pass->tally));
    if (pass->tally && !tk_failed(state->tk)) {
        tk__log_losses(trainer, pass->tally, tk__format("%s/loss", pass->label).text);
        tk__log_metrics(trainer, pass->tally, pass->label);
        tk__log_under(trainer, pass->label, "samples", (double)state->eval_time.sample);
        tk__log_speed(trainer, pass->label, &state->eval_time);
    }
    tk__close_display(trainer, TK__EVAL_DISPLAY, pass->tally);
    tk__report_skips(trainer, pass->loader, pass->label, true);
    tk__erase_open_line(state->tk);
    tk__emit_in_pass(trainer, pass, TK__PASS_END);
}

// A callback may start a pass in the middle of a training batch, so the state is put back after.
// So are the random numbers: how often a run is evaluated must not change its weights.
TK__PRIVATE void tk__run_pass(tk_trainer *trainer, tk__pass *pass) {
    tk_state *state = &trainer->state;
    tk_state before = *state;
    tk__random_state random = state->tk->random;
    bool was_enabled = tk_set_grad_enabled(state->tk, false);
    tk__count_evaluation(state->model, +1);
    state->label = pass->label;
    memset(&state->eval_time, 0, sizeof state->eval_time);
    if (state->is_sanity_check)
        tk__run_pass_batches(trainer, pass, trainer->desc.sanity_batches.value);
    else
        tk__run_whole_pass(trainer, pass);
    tk__count_evaluation(state->model, -1);
    tk_set_grad_enabled(state->tk, was_enabled);
    if (pass->tally)
        state->tk->random = random;
    state->label = before.label;
    state->batch = before.batch;
    state->outputs = before.outputs;
    state->loss = before.loss;
}

TK__PRIVATE void tk__run_evaluator(tk_trainer *trainer, tk__evaluator *evaluator) {
    tk__pass pass = {evaluator->loader,
                     evaluator->name,
                     TK_EVENT_EVAL_START,
                     &evaluator->tally,
                     evaluator->visit,
                     evaluator->user,
                     0};
    if (!tk_failed(trainer->object.tk))
        tk__run_pass(trainer, &pass);
}

// Takes the time since `start` out of the training time.
TK__PRIVATE void tk__book_evaluation(tk_trainer *trainer, double start) {
    if (!trainer->is_advancing)
        return;
    double seconds = tk_seconds() - start;
    trainer->clock_mark += seconds;
    trainer->eval_seconds += seconds;
}

// Runs the evaluators whose bits are set in `chosen`.
TK__PRIVATE void tk__evaluate(tk_trainer *trainer, unsigned chosen) {
    double start = tk_seconds();
    trainer->is_evaluating = true;
    tk__emit(trainer, TK_EVENT_EVAL_BEFORE_ALL);
    for (int i = 0; i < trainer->evaluator_count; i++) {
        if (chosen >> i & 1)
            tk__run_evaluator(trainer, trainer->evaluators[i]);
    }
    tk__emit(trainer, TK_EVENT_EVAL_AFTER_ALL);
    trainer->is_evaluating = false;
    tk__book_evaluation(trainer, start);
}

// At the run's end, every evaluator is due that has not seen these weights.
TK__PRIVATE void tk__evaluate_if_due(tk_trainer *trainer) {
    int64_t batch = trainer->state.time.batch;
    unsigned due = 0;
    for (int i = 0; i < trainer->evaluator_count; i++) {
        const tk__evaluator *evaluator = trainer->evaluators[i];
        if (evaluator->interval.count > 0 && evaluator->evaluated_at != batch &&
            (trainer->is_ending || tk__is_due(trainer, evaluator->interval)))
            due |= 1u << i;
    }
    if (due == 0 || tk_failed(trainer->object.tk))
        return;
    trainer->is_scheduled = true;
    tk__evaluate(trainer, due);
    trainer->is_scheduled = false;
    for (int i = 0; i < trainer->evaluator_count && !tk_failed(trainer->object.tk); i++) {
        if (due >> i & 1)
            trainer->evaluators[i]->evaluated_at = batch;
    }
}

// A few batches of each evaluator, with their batch events only. Nothing is logged.
TK__PRIVATE void tk__check_sanity(tk_trainer *trainer) {
    tk_context *tk = trainer->object.tk;
    if (tk_failed(tk) || trainer->evaluator_count == 0 || trainer->desc.sanity_batches.value == 0)
        return;
    double start = tk_seconds();
    trainer->is_evaluating = true;
    trainer->state.is_sanity_check = true;
    tk__emit(trainer, TK_EVENT_SANITY_CHECK_START);
    for (int i = 0; i < trainer->evaluator_count && !tk_failed(tk); i++) {
        tk__run_evaluator(trainer, trainer->evaluators[i]);
        if (tk_failed(tk))
            tk__extend_error(tk, " (in the sanity check of \"%s\")", trainer->evaluators[i]->name);
    }
    tk__emit(trainer, TK_EVENT_SANITY_CHECK_END);
    trainer->state.is_sanity_check = false;
    trainer->is_evaluating = false;
    tk__book_evaluation(trainer, start);
}

TK__PRIVATE bool tk__check_can_evaluate(tk_context *tk, const tk_trainer *trainer) {
    return tk__check_open(tk, trainer) &&
           tk__check(tk, !trainer->is_evaluating, TK_ERR_STATE,
                     "the trainer is evaluating or predicting already");
}

// A pass that only some ranks ask for is an error. Within a pipeline's step any pass is one.
TK__PRIVATE void tk__initialize_for_pass(tk_trainer *trainer, const char *call) {
    tk_context *tk = trainer->object.tk;
    TK__WITH_RANKS(tk, if (!tk->job->relay) tk__meet(tk, &tk->job->world, call));
    tk__initialize(trainer);
    (void)call;
}

// Within tk_advance the fit does that, unless the hook that asked for the pass clears the error.
TK__PRIVATE void tk__report_failed_pass(tk_trainer *trainer) {
    TK__WITH_RANKS(trainer->object.tk, tk__share_failure(trainer->object.tk));
    if (tk_failed(trainer->object.tk) && !trainer->is_advancing)
        tk__emit_failure(trainer);
}

TK_API void tk_evaluate(tk_trainer *trainer) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk ||
        !tk__check_given(tk, trainer->evaluator_count > 0, "the evaluation set (eval.dataset)") ||
        !tk__check_can_evaluate(tk, trainer))
        return;
    tk__initialize_for_pass(trainer, __func__);
    trainer->is_evaluating = true;
    tk__emit(trainer, TK_EVENT_EVAL_STANDALONE_START);
    tk__evaluate(trainer, UINT_MAX);
    tk__emit(trainer, TK_EVENT_EVAL_STANDALONE_END);
    tk__report_failed_pass(trainer);
}

// With a `tally`, it also logs the loss and the metrics.
TK__PRIVATE void tk__predict(tk_context *tk, tk_trainer *trainer, const tk_loader_desc *data,
                             tk__tally *tally, tk_prediction_visitor visit, void *user) {
    TK__OPTIONS(tk_loader_desc, options, data);
    options = tk__shard_for(trainer, options);
    tk__pass pass = {tk__new_loader(tk, &options, "the dataset"),
                     "predict",
                     TK_EVENT_PREDICT_START,
                     tally,
                     visit,
                     user,
                     0};
    if (!pass.loader)
        return;
    tk__initialize_for_pass(trainer, "tk_predict");
    TK__WITH_RANKS(tk, tk__take_value_of_rank_0(tk, &pass.loader->recipe.key, sizeof(uint64_t)));
    double start = tk_seconds();
    trainer->is_evaluating = true;
    tk__run_pass(trainer, &pass);
    trainer->is_evaluating = false;
    tk__book_evaluation(trainer, start);
    tk_release(pass.loader);
    tk__report_failed_pass(trainer);
}

TK_API void tk_predict(tk_trainer *trainer, const tk_loader_desc *data, tk_prediction_visitor visit,
                       void *user) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (tk && tk__check_can_evaluate(tk, trainer))
        tk__predict(tk, trainer, data, NULL, visit, user);
}
