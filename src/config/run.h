// From the common flags to a trainer with its callbacks.
#pragma once

#include "callbacks/checkpoint_loader.h"
#include "callbacks/checkpoint_saver.h"
#include "callbacks/csv_logger.h"
#include "callbacks/file_logger.h"
#include "callbacks/gradient_clipping.h"
#include "callbacks/jsonl_logger.h"
#include "callbacks/best_model.h"
#include "callbacks/lr_monitor.h"
#include "callbacks/report/html_logger.h"
#include "callbacks/schedule.h"
#include "callbacks/services/comet.h"
#include "callbacks/services/mlflow.h"
#include "callbacks/services/neptune.h"
#include "callbacks/services/remote_uploader.h"
#include "callbacks/services/tensorboard.h"
#include "callbacks/services/wandb.h"
#include "config/hyperparameters.h"
#include "config/run_flags.h"
#include "config/run_folder.h"
#include "config/save_results.h"
#include "train/report.h"
#include "train/setup.h"

TK__PRIVATE tk__text tk__strategy_interval(tk_strategy strategy, int steps) {
    if (strategy == TK_STRATEGY_STEPS)
        return tk__format("%dba", steps > 0 ? steps : 500);
    return tk__format("%dep", strategy == TK_STRATEGY_EPOCH);
}

TK__PRIVATE tk__text tk__flag_duration(const tk_run_flags *run, const tk_loader *loader) {
    double epochs = run->num_train_epochs;
    if (run->max_steps > 0)
        return tk__format("%dba", run->max_steps);
    if (epochs == floor(epochs))
        return tk__format("%.0fep", epochs);
    if (tk__reads_stream(loader))
        tk__raise(loader->object.tk, TK_ERR_ARGUMENT,
                  "--num_train_epochs is %g, but the length of a stream is unknown: give whole "
                  "epochs or --max_steps",
                  epochs);
    return tk__format("%.0fba", ceil(epochs * (double)tk_batch_count(loader)));
}

TK__PRIVATE void tk__add_flag_schedule(tk_context *tk, tk_trainer *trainer,
                                       const tk_run_flags *run) {
    static const tk_schedule_kind kinds[] = {TK_SCHEDULE_CONSTANT, TK_SCHEDULE_LINEAR,
                                             TK_SCHEDULE_COSINE, TK_SCHEDULE_POLYNOMIAL,
                                             TK_SCHEDULE_CONSTANT};
    if (!tk__check_range(tk, "lr_scheduler_type", run->lr_scheduler_type, 0,
                         TK__COUNT_OF(kinds) - 1))
        return;
    tk__text warmup = run->warmup_steps > 0
                          ? tk__format("%dba", run->warmup_steps)
                          : tk__format("%sdur", tk__number(run->warmup_ratio).text);
    tk_schedule_desc schedule = TK__ZERO;
    schedule.kind = kinds[run->lr_scheduler_type];
    schedule.warmup = warmup.text;
    if (schedule.kind != TK_SCHEDULE_CONSTANT || run->warmup_steps > 0 || run->warmup_ratio > 0)
        tk_add_callback(trainer, tk_schedule(tk, &schedule));
}

// "accuracy" and "eval_accuracy" are "eval/accuracy".
TK__PRIVATE tk__text tk__flag_monitor(const tk_run_flags *run, tk_goal *goal) {
    const char *name = tk__text_or(run->metric_for_best_model, "loss");
    *goal = !run->greater_is_better.set         ? TK_GOAL_AUTO
            : run->greater_is_better.value != 0 ? TK_GOAL_MAXIMIZE
                                                : TK_GOAL_MINIMIZE;
    if (strchr(name, '/'))
        return tk__format("%s", name);
    return tk__format("eval/%s", tk__starts_with(name, "eval_") ? name + 5 : name);
}

// A run's folder, or that of its checkpoints, stands for the latest.
TK__PRIVATE void tk__add_flag_loader(tk_context *tk, tk_trainer *trainer, const char *given) {
    char *inner = tk__concatenate(tk, given, "/", "checkpoints");
    const char *folder = inner && tk__is_folder(tk, inner) ? inner : given;
    char *latest = tk__concatenate(tk, folder, "/", TK__LATEST_CHECKPOINT);
    tk_checkpoint_loader_desc loader = TK__ZERO;
    loader.load.source.path = tk__is_folder(tk, folder) ? latest : given;
    tk_add_callback(trainer, tk_checkpoint_loader(tk, &loader));
    tk__free(tk, inner);
    tk__free(tk, latest);
}

TK__PRIVATE void tk__note_resumed_flags(tk_state *state, tk_event event, void *user) {
    (void)user;
    if (event == TK_EVENT_AFTER_LOAD && state->time.batch > 0)
        tk__announce(state->trainer, tk__format("the checkpoint's seed and learning rate hold; "
                                                "--overwrite_output_dir starts afresh"));
}

TK__PRIVATE void tk__add_flag_checkpoints(tk_context *tk, tk_trainer *trainer,
                                          const tk_run_flags *run) {
    tk_best_model_callback_desc best = TK__ZERO;
    tk__text monitor = tk__flag_monitor(run, &best.goal);
    best.monitor = monitor.text;
    if (run->load_best_model_at_end)
        tk_add_callback(trainer, tk_best_model_callback(tk, &best));
    if (run->resume_from_checkpoint && run->transformers_layout &&
        tk__is_folder(tk, run->resume_from_checkpoint))
        tk__add_folder_loader(tk, trainer, run->resume_from_checkpoint);
    else if (run->resume_from_checkpoint)
        tk__add_flag_loader(tk, trainer, run->resume_from_checkpoint);
    tk_add_callback(trainer, TK__NEW_CALLBACK(tk, tk_callback, "ResumeNotice", TK__TURN_CALLBACK,
                                              tk__note_resumed_flags));

    tk__text interval = tk__strategy_interval(run->save_strategy, run->save_steps);
    tk_checkpoint_saver_desc saver = TK__ZERO;
    saver.interval = interval.text;
    saver.keep = TK_SET(run->save_total_limit > 0 ? run->save_total_limit : -1);
    saver.monitor = run->metric_for_best_model ? monitor.text : NULL;
    saver.goal = best.goal;
    saver.overwrite = true;
    saver.auto_resume = !run->overwrite_output_dir && !run->resume_from_checkpoint;
    saver.stop_on_signal = true;
    if (run->output_dir && run->transformers_layout)
        tk__add_run_folder(tk, trainer, run, saver,
                           tk__strategy_interval(run->logging_strategy, run->logging_steps).text);
    else if (run->output_dir)
        tk_add_callback(trainer, tk_checkpoint_saver(tk, &saver));

#ifndef TRAINKIT_NO_SERVICES
    tk_remote_uploader_desc uploader = TK__ZERO;
    uploader.bucket_uri = run->bucket_uri;
    uploader.overwrite = true;
    if (run->bucket_uri)
        tk_add_callback(trainer, tk_remote_uploader(tk, &uploader));
#endif
}

TK__PRIVATE void tk__add_flag_loggers(tk_context *tk, tk_trainer *trainer,
                                      const tk_run_flags *run) {
    tk_log_file_desc log = TK__ZERO;
    log.overwrite = true;
    log.flush_interval = run->logging_steps;
    if (run->logging_strategy == TK_STRATEGY_NO || !run->output_dir)
        return;
#define TK__ADD_REPORT_TARGET(name, logger)                                                        \
    if (tk__any_name_matches(run->report_to, name))                                                \
        tk_add_callback(trainer, logger);
    TK__FILE_TARGETS(TK__ADD_REPORT_TARGET)
#ifndef TRAINKIT_NO_SERVICES
    tk_tensorboard_logger_desc board = {NULL, run->logging_steps, 0, true};
    TK__SERVICE_TARGETS(TK__ADD_REPORT_TARGET)
#endif
    if (!trainer->first_logger)
        return;
    tk_add_callback(trainer, tk_lr_monitor(tk));
    tk_add_callback(trainer, tk__new_flag_log(tk, tk__run_flag_fields, run));
}

typedef struct tk__step_lines {
    tk_callback base;
    tk__time interval;
} tk__step_lines;

TK__PRIVATE void tk__print_step_line(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_BATCH_END &&
        tk__is_due(state->trainer, ((tk__step_lines *)user)->interval))
        tk__announce(state->trainer, tk__format("step %lld  loss %.4f  learning rate %.3g",
                                                (long long)state->time.batch,
                                                tk_latest(state->trainer, "train/loss"),
                                                tk_lr(state->optimizers[0])));
}

TK__PRIVATE void tk__add_flag_callbacks(tk_context *tk, tk_trainer *trainer,
                                        const tk_run_flags *run) {
    tk_gradient_clipping_desc clipping = {TK_CLIP_NORM, run->max_grad_norm};
    tk__add_flag_schedule(tk, trainer, run);
    if (run->max_grad_norm != 0)
        tk_add_callback(trainer, tk_gradient_clipping(tk, &clipping));
    tk__add_flag_checkpoints(tk, trainer, run);
    tk__add_flag_loggers(tk, trainer, run);
    if (run->logging_strategy != TK_STRATEGY_STEPS)
        return;
    tk__step_lines *lines =
        TK__NEW_CALLBACK(tk, tk__step_lines, "StepLines", TK__TURN_CALLBACK, tk__print_step_line);
    if (!lines)
        return;
    tk__parse_time(tk, "logging_steps",
                   tk__strategy_interval(TK_STRATEGY_STEPS, run->logging_steps).text,
                   &lines->interval);
    tk_add_callback(trainer, &lines->base);
}

TK__PRIVATE void tk__take_flags_for_ranks(tk_trainer_desc *desc, const tk_run_flags *run) {
    desc->replication_factor = tk__int_or(run->replication_factor, desc->replication_factor);
    desc->pipeline_stages = tk__int_or(run->pipeline_stages, desc->pipeline_stages);
    desc->split_edges = tk__text_or(run->split_edges, desc->split_edges);
    if (run->execution_strategy != TK_EXECUTION_PIPELINED)
        desc->execution_strategy = run->execution_strategy;
}

TK_API tk_trainer *tk_trainer_from_flags(tk_context *tk, const tk_run_flags *flags,
                                         const tk_trainer_desc *desc) {
    TK__OPTIONS(tk_run_flags, run, flags);
    TK__OPTIONS(tk_trainer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_destinations(tk, &run))
        return NULL;
    tk__fill_in_run_flags(&run);
    tk->is_silent = tk->is_silent && !run.log_on_each_node;
    tk__text eval_interval = tk__strategy_interval(run.evaluation_strategy, run.eval_steps);
    tk_adamw_desc adamw = {run.learning_rate, run.adam_beta1,   run.adam_beta2,
                           run.adam_epsilon,  run.weight_decay, true};
    tk_optimizer *own_optimizer = options.optimizer ? NULL : tk_adamw(tk, &adamw);
    options.optimizer = options.optimizer ? options.optimizer : own_optimizer;
    options.train.batch_size = run.per_device_train_batch_size;
    options.train.drop_last = run.dataloader_drop_last;
    options.train.workers = run.dataloader_num_workers;
    options.eval.batch_size = run.per_device_eval_batch_size;
    options.eval.workers = run.dataloader_num_workers;
    options.train.group_by_length = options.train.group_by_length || run.group_by_length;
    options.train.pad_on_batch_axis = options.train.pad_on_batch_axis || run.pad_on_batch_axis;
    options.eval.pad_on_batch_axis = options.eval.pad_on_batch_axis || run.pad_on_batch_axis;
    options.eval_interval = eval_interval.text;
    options.run_name = tk__text_or(run.output_dir, options.run_name);
    options.accumulation_steps = run.gradient_accumulation_steps;
    options.device_iterations = run.device_iterations;
    options.loss_scale = run.loss_scaling;
    tk__take_flags_for_ranks(&options, &run);
    tk_trainer *trainer = tk_trainer_create(tk, &options);
    tk_release(own_optimizer);
    if (!trainer)
        return NULL;
    tk__announce_turns(trainer);
    tk_set_duration(trainer, tk__flag_duration(&run, trainer->train_loader).text);
    tk__add_flag_callbacks(tk, trainer, &run);
    return (tk_trainer *)tk__finish_object(tk, trainer);
}

TK_API int tk_exit_status(const tk_context *tk) {
    if (!tk_failed(tk))
        return 0;
    tk__put_remark(tk ? tk->print : NULL, tk ? tk->print_user : NULL,
                   tk_rank(tk) > 0 ? tk__format("rank %d: ", tk->rank).text : "", tk_error(tk), "");
    return tk_error_code_of(tk) == TK_ERR_INTERRUPTED ? 128 + tk__atomic_load(&tk__caught_signal)
                                                      : 1;
}
