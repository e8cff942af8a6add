// What a trainer holds, and how it is made.
#pragma once

#include "data/loader.h"
#include "nn/metric.h"
#include "nn/optimizer.h"
#include "train/progress.h"
#include "train/time.h"

struct tk_callback {
    tk__object object;
    tk_callback_desc desc;
    tk_trainer *trainer;
    bool is_initialized;
    tk_callback *next;
};

// A loss term, summed over batches.
typedef struct tk__term_total {
    char name[TK_MAX_NAME];
    double sum; // times the coefficient, which may differ from batch to batch
    double denominator;
} tk__term_total;

// The losses and metrics of an epoch or of an evaluation so far.
typedef struct tk__tally {
    tk__term_total terms[TK_MAX_LOSS_TERMS];
    int term_count;
    double *counts[TK_MAX_METRICS];
    bool has_metrics;
} tk__tally;

// The trainer's progress displays, one for training and one for evaluating or predicting.
typedef struct tk__report {
    bool is_on;
    tk_progress displays[2];
    bool is_open[2];
    // In a log, the closing lines of one batch count are a round: all printed, or all held back.
    int64_t rounds;
    int64_t round_batch;
    bool shows_round;
    double last_shown; // seconds
    tk__text held[2];
} tk__report;

struct tk_trainer {
    tk__object object;
    tk_state state;
    tk_loader *train_loader;
    tk_loader *eval_loader;
    tk_loss loss;
    tk_metric *metrics[TK_MAX_METRICS];
    int metric_count;
    bool guesses_metrics; // the only metric is accuracy, to be used where it applies
    bool train_metrics;
    tk__time duration;
    tk__time eval_interval;
    tk__time iteration_length;
    tk_callback *first_callback;

    bool is_initialized;
    bool is_fitting;
    bool is_evaluating; // or predicting
    bool stops;
    int64_t evaluated_at; // a batch count, or -1
    double train_seconds;
    tk__tally epoch_tally;
    tk__tally eval_tally;
    tk_result *results;
    int result_count;
    tk__report report;
};

TK__PRIVATE void tk__destroy_trainer(void *object) {
    tk_trainer *trainer = (tk_trainer *)object;
    tk_context *tk = trainer->object.tk;
    while (trainer->first_callback) {
        tk_callback *callback = trainer->first_callback;
        trainer->first_callback = callback->next;
        tk__stop_using(callback);
    }
    for (int i = 0; i < trainer->metric_count; i++) {
        tk__free(tk, trainer->epoch_tally.counts[i]);
        tk__free(tk, trainer->eval_tally.counts[i]);
        tk__stop_using(trainer->metrics[i]);
    }
    for (int i = 0; i < trainer->result_count; i++)
        tk__free(tk, trainer->results[i].name);
    tk__free(tk, trainer->results);
    tk__stop_using(trainer->train_loader);
    tk__stop_using(trainer->eval_loader);
    tk__stop_using(trainer->state.optimizer);
    tk__stop_using(trainer->state.model);
}

TK__PRIVATE void tk__add_metric(tk_context *tk, tk_trainer *trainer, tk_metric *metric) {
    if (!metric || !tk__check_object(tk, metric, "a metric"))
        return;
    for (int i = 0; i < trainer->metric_count; i++) {
        if (strcmp(trainer->metrics[i]->name, metric->name) == 0)
            tk__raise(tk, TK_ERR_ARGUMENT, "two metrics are called \"%s\"", metric->name);
    }
    if (tk_failed(tk))
        return;
    int index = trainer->metric_count++;
    tk__use(metric);
    trainer->metrics[index] = metric;
    trainer->epoch_tally.counts[index] = TK__NEW(tk, double, metric->desc.counts);
    trainer->eval_tally.counts[index] = TK__NEW(tk, double, metric->desc.counts);
}

TK__PRIVATE void tk__set_up_metrics(tk_context *tk, tk_trainer *trainer,
                                    const tk_trainer_desc *desc) {
    for (int i = 0; i < TK_MAX_METRICS; i++)
        tk__add_metric(tk, trainer, desc->metrics[i]);
    // A model with a loss of its own may have its classes on another axis.
    trainer->guesses_metrics = trainer->metric_count == 0 && !desc->model->loss.function;
    tk_metric *guess = trainer->guesses_metrics ? tk_accuracy(tk) : NULL;
    tk__add_metric(tk, trainer, guess);
    tk_release(guess);
}

TK__PRIVATE void tk__set_up_times(tk_context *tk, tk_trainer *trainer,
                                  const tk_trainer_desc *desc) {
    tk__parse_time(tk, "duration", tk__text_or(desc->duration, "1ep"), &trainer->duration);
    tk__parse_time(tk, "eval_interval", tk__text_or(desc->eval_interval, "1ep"),
                   &trainer->eval_interval);
    tk__parse_time(tk, "iteration_length", tk__text_or(desc->iteration_length, "0ep"),
                   &trainer->iteration_length);
    if (trainer->iteration_length.unit != TK__EPOCHS)
        tk__raise(tk, TK_ERR_ARGUMENT, "iteration_length is \"%s\", but must be in epochs",
                  desc->iteration_length);
}

TK__PRIVATE int64_t tk__batches_in(tk__time time, const tk_loader *loader) {
    const tk__recipe *recipe = &loader->recipe;
    int64_t per_epoch = tk_batch_count(loader);
    if (time.unit == TK__EPOCHS)
        return time.count <= INT64_MAX / per_epoch ? time.count * per_epoch : INT64_MAX;
    if (time.unit == TK__BATCHES)
        return time.count;
    return time.count / recipe->epoch_samples * per_epoch +
           tk__ceil_div(time.count % recipe->epoch_samples, recipe->desc.batch_size);
}

// A trainer that only evaluates or predicts needs no training set.
TK__PRIVATE void tk__set_up_loaders(tk_context *tk, tk_trainer *trainer, tk_trainer_desc *desc) {
    desc->eval.batch_size = tk__int_or(desc->eval.batch_size, desc->train.batch_size);
    if (desc->train.dataset)
        trainer->train_loader = tk__new_loader(tk, &desc->train, "the training set");
    if (desc->eval.dataset)
        trainer->eval_loader = tk__new_loader(tk, &desc->eval, "the evaluation set");
    tk__adopt(trainer->train_loader);
    tk__adopt(trainer->eval_loader);
    if (trainer->train_loader)
        trainer->state.total_batches = tk__batches_in(trainer->duration, trainer->train_loader);
}

TK__PRIVATE void tk__set_up_optimizer(tk_context *tk, tk_trainer *trainer, tk_optimizer *given) {
    tk_optimizer *optimizer = given ? given : tk_sgd(tk, NULL);
    if (given)
        tk__use(optimizer);
    else
        tk__adopt(optimizer);
    trainer->state.optimizer = optimizer;
    if (optimizer && optimizer->count == 0)
        tk_optimize(optimizer, trainer->state.model, NULL);
}

TK_API tk_trainer *tk_trainer_create(tk_context *tk, const tk_trainer_desc *desc) {
    TK__OPTIONS(tk_trainer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_object(tk, options.model, "the model") ||
        (options.optimizer && !tk__check_object(tk, options.optimizer, "the optimizer")))
        return NULL;
    tk_trainer *trainer = TK__NEW_OBJECT(tk, tk_trainer, tk__destroy_trainer);
    if (!trainer)
        return NULL;
    tk__use(options.model);
    trainer->state.tk = tk;
    trainer->state.trainer = trainer;
    trainer->state.model = options.model;
    trainer->state.label = "train";
    trainer->loss = options.loss.function ? options.loss : options.model->loss;
    trainer->train_metrics = options.train_metrics;
    trainer->evaluated_at = -1;
    trainer->report.is_on = !options.no_progress;
    tk__set_up_times(tk, trainer, &options);
    tk__set_up_loaders(tk, trainer, &options);
    tk__set_up_metrics(tk, trainer, &options);
    tk__set_up_optimizer(tk, trainer, options.optimizer);
    // After a failure the program keeps its metrics, so that it can try the same desc again.
    for (int i = 0; !tk_failed(tk) && i < TK_MAX_METRICS; i++)
        tk_release(options.metrics[i]);
    return (tk_trainer *)tk__finish_object(tk, trainer);
}
