// Learning before a training whether its evaluations will give the score that picks the best model.
#pragma once

#include "config/tasks/pass.h"
#include "config/tasks/sets.h"
#include "train/evaluate.h"

TK__PRIVATE void tk__forget_metrics(tk_context *tk, tk__tally *tally) {
    tk__free_tally(tk, tally);
    memset(tally, 0, sizeof *tally);
}

// Evaluates the first `rows` rows, or all, with a trainer that neither logs nor writes, and returns
// that trainer.
TK__PRIVATE tk_trainer *tk__rehearse_evaluation(tk_context *tk, const tk__task_passes *passes,
                                                int64_t rows) {
    const tk_trainer *real = passes->base.trainer;
    const tk__tally *metrics = &real->default_metrics;
    tk_trainer_desc desc = TK__ZERO;
    desc.model = real->state.model;
    desc.loss = real->desc.loss;
    desc.progress = TK_PROGRESS_NONE;
    desc.replication_factor = real->desc.replication_factor; // these three decide the stages
    desc.pipeline_stages = real->desc.pipeline_stages;
    desc.split_edges = real->desc.split_edges;
    desc.eval = real->desc.eval;
    desc.eval.dataset = tk__cap_samples(tk, desc.eval.dataset, rows, false);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_release(desc.eval.dataset);
    tk__task_passes *own =
        tk__add_task_passes(tk, trainer, &passes->task, passes->scores_only_loss);
    if (!own)
        return trainer;
    own->writes_nothing = true;
    tk__forget_metrics(tk, &trainer->evaluators[0]->tally);
    tk__start_tally(tk, &trainer->evaluators[0]->tally, metrics->metrics, metrics->guesses);
    tk_evaluate(trainer);
    return trainer;
}

// A program may log any score, so only a pass can tell. A few rows settle it, unless they lack the
// kind of row that has the score.
TK__PRIVATE void tk__check_monitor_early(tk_context *tk, const tk__task_passes *passes,
                                         const char *monitor) {
    if (!tk__starts_with(monitor, "eval/") || strcmp(monitor, "eval/loss") == 0)
        return;
    tk_trainer *trainer = tk__rehearse_evaluation(tk, passes, 2);
    if (trainer && tk__find_result(&trainer->results, monitor) < 0) {
        tk_release(trainer);
        trainer = tk__rehearse_evaluation(tk, passes, 0);
    }
    if (tk__enter(tk, "--metric_for_best_model"))
        tk__latest(tk, trainer, monitor);
    tk_release(trainer);
}
