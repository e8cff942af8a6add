// Making a trainer, and adding optimizers and evaluators to it.
#pragma once

#include "train/clock.h"
#include "train/events.h"
#include "train/mapping.h"
#include "train/ranks/roles.h"
#include "train/results.h"

TK__PRIVATE void tk__free_evaluator(tk_context *tk, tk__evaluator *evaluator) {
    tk__free_tally(tk, &evaluator->tally);
    tk__stop_using(evaluator->loader);
    tk__free(tk, evaluator);
}

TK__PRIVATE void tk__destroy_trainer(void *object) {
    tk_trainer *trainer = (tk_trainer *)object;
    tk_context *tk = trainer->object.tk;
    tk__close_callbacks(trainer);
    trainer->first_logger = NULL;
    while (trainer->first_callback) {
        tk_callback *callback = trainer->first_callback;
        trainer->first_callback = callback->next;
        tk__stop_using(callback);
    }
    for (int i = 0; i < trainer->evaluator_count; i++)
        tk__free_evaluator(tk, trainer->evaluators[i]);
    for (int i = 0; i < trainer->state.optimizer_count; i++)
        tk__stop_using(trainer->state.optimizers[i]);
    tk__free_tally(tk, &trainer->step_tally);
    tk__free_tally(tk, &trainer->epoch_tally);
    tk__free_tally(tk, &trainer->default_metrics);
    tk__free_results(tk, &trainer->results);
    tk__free(tk, trainer->desc.run_name);
    tk__free(tk, trainer->desc.split_edges);
    tk__free(tk, trainer->desc.input_mapping.renames);
    tk__free(tk, trainer->desc.output_mapping.renames);
    tk__stop_using(trainer->train_loader);
    tk__stop_using(trainer->state.model);
}

TK__PRIVATE bool tk__has_any_metric(tk_metric *const metrics[TK_MAX_METRICS]) {
    for (int i = 0; i < TK_MAX_METRICS; i++) {
        if (metrics[i])
            return true;
    }
    return false;
}

// After a failure the program keeps its metrics, so that it can try the same desc again.
TK__PRIVATE void tk__take_over_metrics(tk_context *tk, tk_metric *const metrics[TK_MAX_METRICS]) {
    for (int i = 0; !tk_failed(tk) && i < TK_MAX_METRICS; i++)
        tk_release(metrics[i]);
}

TK__PRIVATE void tk__set_up_metrics(tk_context *tk, tk_trainer *trainer,
                                    const tk_trainer_desc *desc) {
    // A model with a loss of its own may have its classes on another axis.
    bool guesses = !tk__has_any_metric(desc->metrics) &&
                   (!desc->model->loss.function || desc->model->is_classifier);
    tk_metric *guess[TK_MAX_METRICS] = {guesses ? tk_accuracy(tk) : NULL};
    tk_metric *const *metrics = guesses ? guess : desc->metrics;
    tk__enter(tk, "tk_trainer_create");
    tk__start_tally(tk, &trainer->default_metrics, metrics, guesses);
    if (desc->train_metrics) {
        tk__start_tally(tk, &trainer->step_tally, metrics, guesses);
        tk__start_tally(tk, &trainer->epoch_tally, metrics, guesses);
    }
    tk_release(guess[0]);
}

TK__PRIVATE bool tk__check_evaluator_name(tk_context *tk, const tk_trainer *trainer,
                                          const char *name) {
    return tk__check(
               tk, !strchr(name, '/') && strcmp(name, "train") != 0 && strcmp(name, "predict") != 0,
               TK_ERR_ARGUMENT,
               "an evaluator cannot be called \"%s\": \"train\", \"predict\" and slashes are taken",
               name) &&
           tk__check(tk, !tk__find_evaluator(trainer, name, strlen(name)), TK_ERR_ARGUMENT,
                     "two evaluators are called \"%s\"", name) &&
           tk__check(tk, trainer->evaluator_count < TK_MAX_EVALUATORS, TK_ERR_ARGUMENT,
                     "a trainer has at most %d evaluators", TK_MAX_EVALUATORS);
}

TK__PRIVATE void tk__add_evaluator(tk_context *tk, tk_trainer *trainer, tk_evaluator_desc desc) {
    tk__evaluator *evaluator = TK__NEW(tk, tk__evaluator, 1);
    if (!evaluator)
        return;
    evaluator->evaluated_at = -1;
    evaluator->interval = trainer->eval_interval;
    if (desc.interval)
        tk__parse_time(tk, "the interval", desc.interval, &evaluator->interval);
    if (tk__copy_name(tk, evaluator->name, desc.name))
        tk__check_evaluator_name(tk, trainer, desc.name);
    desc.data.batch_size = tk__int_or(desc.data.batch_size, trainer->desc.train.batch_size);
    desc.data = tk__shard_for(trainer, desc.data);
    evaluator->loader = tk__new_loader(tk, &desc.data, "the evaluation set");
    tk__adopt(evaluator->loader);
    const tk__tally *fallback = &trainer->default_metrics;
    if (tk__has_any_metric(desc.metrics))
        tk__start_tally(tk, &evaluator->tally, desc.metrics, false);
    else
        tk__start_tally(tk, &evaluator->tally, fallback->metrics, fallback->guesses);
    if (tk_failed(tk))
        tk__free_evaluator(tk, evaluator);
    else
        trainer->evaluators[trainer->evaluator_count++] = evaluator;
}

TK_API void tk_add_evaluator(tk_trainer *trainer, const tk_evaluator_desc *desc) {
    TK__OPTIONS(tk_evaluator_desc, options, desc);
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk)
        return;
    tk__add_evaluator(tk, trainer, options);
    tk__take_over_metrics(tk, options.metrics);
}

// One batch of the trainer holds all the samples of its optimizer steps. A trainer that only
// evaluates or predicts needs no training set.
TK__PRIVATE void tk__set_up_loaders(tk_context *tk, tk_trainer *trainer) {
    const tk_trainer_desc *desc = &trainer->desc;
    tk_loader_desc train = tk__shard_for(trainer, desc->train);
    double samples = (double)train.batch_size * desc->accumulation_steps * desc->device_iterations;
    if (!tk__check(tk, samples <= INT_MAX, TK_ERR_ARGUMENT,
                   "batch_size * accumulation_steps * device_iterations is %g, which is too many",
                   samples))
        return;
    train.batch_size = (int)samples;
    if (train.dataset)
        trainer->train_loader = tk__new_loader(tk, &train, "the training set");
    tk__adopt(trainer->train_loader);
    tk_evaluator_desc eval = TK__ZERO;
    eval.name = "eval";
    eval.data = desc->eval;
    if (desc->eval.dataset)
        tk__add_evaluator(tk, trainer, eval);
}

TK__PRIVATE bool tk__share_a_parameter(const tk_optimizer *a, const tk_optimizer *b) {
    for (int i = 0; i < a->count; i++) {
        for (int k = 0; k < b->count; k++) {
            if (a->parameters[i].weight == b->parameters[k].weight)
                return true;
        }
    }
    return false;
}

TK_API void tk_add_optimizer(tk_trainer *trainer, tk_optimizer *optimizer) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_object(tk, optimizer, "the optimizer") ||
        !tk__check_has_parameters(tk, optimizer) ||
        !tk__check(tk, trainer->state.optimizer_count < TK_MAX_OPTIMIZERS, TK_ERR_ARGUMENT,
                   "a trainer has at most %d optimizers", TK_MAX_OPTIMIZERS))
        return;
    tk_state *state = &trainer->state;
    for (int i = 0; i < state->optimizer_count; i++) {
        if (!tk__check(tk, !tk__share_a_parameter(optimizer, state->optimizers[i]), TK_ERR_ARGUMENT,
                       "it shares a parameter with optimizer %d: give each its own with "
                       "tk_optimize, before making the trainer",
                       i))
            return;
    }
    tk__use(optimizer);
    state->optimizers[state->optimizer_count++] = optimizer;
    tk__tell_optimizers_of_stages(state);
}

TK__PRIVATE void tk__set_up_optimizer(tk_context *tk, tk_trainer *trainer, tk_optimizer *given) {
    tk_optimizer *optimizer = given ? given : tk_sgd(tk, NULL);
    if (!optimizer)
        return;
    if (given)
        tk__use(optimizer);
    else
        tk__adopt(optimizer);
    trainer->state.optimizers[trainer->state.optimizer_count++] = optimizer;
    if (optimizer->count == 0)
        tk_optimize(optimizer, trainer->state.model, NULL);
}

TK__PRIVATE bool tk__complete_trainer_options(tk_context *tk, tk_trainer_desc *desc) {
    if (!tk__check_object(tk, desc->model, "the model") ||
        (desc->optimizer && !tk__check_object(tk, desc->optimizer, "the optimizer")))
        return false;
    desc->train.batch_size = tk__int_or(desc->train.batch_size, TK__DEFAULT_BATCH_SIZE);
    desc->accumulation_steps = tk__int_or(desc->accumulation_steps, 1);
    desc->device_iterations = tk__int_or(desc->device_iterations, 1);
    desc->loss_scale = tk__double_or(desc->loss_scale, 1);
    desc->sanity_batches.value = tk__optional_or(desc->sanity_batches, 2);
    if (!desc->loss.function)
        desc->loss = desc->model->loss;
    return tk__check_positive(tk, "batch_size", desc->train.batch_size) &&
           tk__check_positive(tk, "accumulation_steps", desc->accumulation_steps) &&
           tk__check_positive(tk, "device_iterations", desc->device_iterations) &&
           tk__check_range(tk, "microbatch_size", desc->microbatch_size, TK_AUTO_MICROBATCH,
                           INT_MAX) &&
           tk__check_range(tk, "loss_scale", desc->loss_scale, 1e-30, 1e30) &&
           tk__check_range(tk, "sanity_batches", desc->sanity_batches.value, 0, INT_MAX) &&
           tk__check_range(tk, "progress", desc->progress, TK_PROGRESS_BAR, TK_PROGRESS_NONE) &&
           tk__check_mapping(tk, &desc->input_mapping, "input_mapping") &&
           tk__check_mapping(tk, &desc->output_mapping, "output_mapping");
}

TK__PRIVATE void tk__set_up_state(tk_context *tk, tk_trainer *trainer,
                                  const tk_trainer_desc *desc) {
    trainer->desc = *desc;
    trainer->team = tk__assign_roles(tk, &trainer->desc);
    trainer->desc.split_edges = tk__copy_text(tk, desc->split_edges);
    trainer->desc.run_name = tk__copy_text(tk, tk__text_or(desc->run_name, "run"));
    trainer->desc.input_mapping.renames = tk__copy_text(tk, desc->input_mapping.renames);
    trainer->desc.output_mapping.renames = tk__copy_text(tk, desc->output_mapping.renames);
    tk__use(desc->model);
    tk_state *state = &trainer->state;
    state->tk = tk;
    state->trainer = trainer;
    state->model = desc->model;
    state->run_name = trainer->desc.run_name;
    state->label = "train";
    state->stage = trainer->team.stage;
    state->stages = trainer->team.stages;
    state->microbatch_size =
        desc->microbatch_size > 0 ? desc->microbatch_size : desc->train.batch_size;
    tk__parse_time(tk, "eval_interval", tk__text_or(desc->eval_interval, "1ep"),
                   &trainer->eval_interval);
    tk__parse_time(tk, "iteration_length", tk__text_or(desc->iteration_length, "0ep"),
                   &trainer->iteration_length);
    if (trainer->iteration_length.unit != TK__EPOCHS)
        tk__raise(tk, TK_ERR_ARGUMENT, "iteration_length is \"%s\", but must be in epochs",
                  desc->iteration_length);
}

TK_API tk_trainer *tk_trainer_create(tk_context *tk, const tk_trainer_desc *desc) {
    TK__OPTIONS(tk_trainer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__complete_trainer_options(tk, &options))
        return NULL;
    tk_trainer *trainer = TK__NEW_OBJECT(tk, tk_trainer, tk__destroy_trainer);
    if (!trainer)
        return NULL;
    tk__set_up_state(tk, trainer, &options);
    tk__set_up_metrics(tk, trainer, &options);
    tk__set_up_loaders(tk, trainer);
    tk__set_duration(tk, trainer, tk__text_or(options.duration, "1ep"));
    tk__set_up_optimizer(tk, trainer, options.optimizer);
    tk__take_over_metrics(tk, options.metrics);
    return (tk_trainer *)tk__finish_object(tk, trainer);
}
