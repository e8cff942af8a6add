// Running a task: train and save, evaluate, predict.
#pragma once

#include "api/lora.h"
#include "config/pretrained/save_tokenizer.h"
#include "config/run.h"
#include "config/tasks/flags.h"
#include "config/tasks/rehearsal.h"
#include "train/staged_folder.h"

TK__PRIVATE bool tk__folder_has(tk_context *tk, const char *folder, const char *name) {
    char *path = tk__concatenate(tk, folder, "/", name);
    bool has_it = path && tk__file_exists(tk, path);
    tk__free(tk, path);
    return has_it;
}

// A run that only evaluates resumes nothing, and leaves the logs of a training in its folder alone.
TK__PRIVATE bool tk__adapt_run_to_task(tk_context *tk, tk_run_flags *run,
                                       const tk_task_flags *task) {
    if (run->evaluation_strategy == TK_STRATEGY_NO && !run->load_best_model_at_end)
        run->metric_for_best_model = NULL;
    if (task->do_train)
        return true;
    run->overwrite_output_dir = true;
    run->load_best_model_at_end = false;
    run->metric_for_best_model = NULL;
    run->num_train_epochs = 1;
    if (!tk__folder_has(tk, run->output_dir, "trainer_state.json"))
        return true;
    if (run->report_to && strcmp(run->report_to, "none") != 0)
        tk__print_line(tk, tk__format("--report_to has no effect: the logs in --output_dir are a "
                                      "training's, and stay"));
    run->report_to = "none";
    return false;
}

// Every run gets report.html, and its loggers get all the flags.
TK__PRIVATE void tk__add_task_logs(tk_context *tk, tk_trainer *trainer,
                                   const tk_flags_desc *flags) {
    const tk_run_flags *run = flags->run;
    if (!trainer->first_logger)
        tk_add_callback(trainer, tk__new_flag_log(tk, tk__run_flag_fields, run));
    if (run->logging_strategy == TK_STRATEGY_NO || !tk__any_name_matches(run->report_to, "html"))
        tk_add_callback(trainer, tk_html_logger(tk, NULL));
    tk_add_callback(trainer,
                    tk__new_flag_log(tk, tk__task_flag_fields, flags->tk__extension_values));
    if (flags->fields)
        tk_add_callback(trainer, tk__new_flag_log(tk, flags->fields, flags->values));
}

TK__PRIVATE tk_trainer *tk__new_task_trainer(tk_context *tk, const tk_flags_desc *flags,
                                             const tk_task_desc *task, const tk__task_set *sets) {
    const tk_task_flags *given = (const tk_task_flags *)flags->tk__extension_values;
    tk_run_flags run = *flags->run;
    bool logs = tk__adapt_run_to_task(tk, &run, given);
    tk_trainer_desc desc = TK__ZERO;
    desc.model = task->pretrained.model;
    desc.loss = task->loss;
    memcpy(desc.metrics, task->metrics, sizeof desc.metrics);
    desc.train = task->batches;
    desc.train.dataset = sets[TK_TASK_TRAIN].dataset;
    desc.train.shuffle = true;
    desc.eval.collate = task->batches.collate;
    desc.eval.collate_user = task->batches.collate_user;
    desc.eval.pad = task->batches.pad;
    desc.eval.padding = task->batches.padding;
    desc.eval.dataset = sets[TK_TASK_VALIDATION].dataset;
    tk_trainer *trainer = tk_trainer_from_flags(tk, &run, &desc);
    if (trainer && logs)
        tk__add_task_logs(tk, trainer, flags);
    if (trainer && given->prediction_loss_only) {
        tk__forget_metrics(tk, &trainer->default_metrics);
        for (int i = 0; i < trainer->evaluator_count; i++)
            tk__forget_metrics(tk, &trainer->evaluators[i]->tally);
    }
    return trainer;
}

// Batched as the validation set is, and scored too if it has targets.
TK__PRIVATE void tk__predict_test_set(tk_context *tk, tk_trainer *trainer,
                                      tk__task_passes *passes) {
    tk_dataset *test = passes->task.sets[TK_TASK_TEST];
    const tk__tally *defaults = &trainer->default_metrics;
    tk_loader_desc data = trainer->desc.eval;
    data.dataset = test;
    tk__tally tally = TK__ZERO;
    tk__start_tally(tk, &tally, defaults->metrics, defaults->guesses);
    bool is_scored = tk__has_targets(tk, test);
    if (tk__enter(tk, "tk_run_task"))
        tk__predict(tk, trainer, &data, is_scored ? &tally : NULL,
                    tk__task_visitor(passes, TK_TASK_TEST), passes);
    tk__free_tally(tk, &tally);
}

// Saves the results so far, and prints those of the step that has just ended.
TK__PRIVATE void tk__report_task_step(tk_context *tk, tk_trainer *trainer, const char *label) {
    int perplexity = tk__find_result(&trainer->results, "eval/perplexity");
    if (perplexity >= 0) // the one key that the scripts write without its prefix
        tk__set_result(tk, &trainer->results, "perplexity",
                       trainer->results.items[perplexity].value);
    tk_results results = tk_all_results(trainer);
    tk_save_results(tk, results, trainer->state.run_name);
    for (int i = 0; i < results.count && !tk_failed(tk); i++) {
        const tk_result *item = &results.items[i];
        if (tk__is_result_of(item->name, label, "/"))
            tk__print_line_to(
                tk, TK__STDOUT,
                tk__format("%s_%-*s %.7g", label, 30 - (int)strlen(label),
                           tk__replace_first(item->name + strlen(label) + 1, "/", "_").text,
                           item->value));
    }
}

// Adapters alone would be of no use without the new weights below them, which no folder has.
TK__PRIVATE void tk__save_task_model(tk_context *tk, tk_module *model, const tk_flags_desc *flags) {
    const tk_task_flags *given = (const tk_task_flags *)flags->tk__extension_values;
    if (model->save_adapter && given->lora_rank > 0 && !given->model_name_or_path &&
        !tk_failed(tk)) {
        tk__print_line(
            tk, tk__format("the model is new, so it is saved whole, with its adapters merged"));
        tk_merge_lora(model);
    }
    tk_save_model(model, flags->run->output_dir);
}

// A training writes at its start. Other runs would learn only at their end that they cannot.
TK__PRIVATE void tk__try_output_dir(tk_context *tk, const char *folder) {
    tk__bytes nothing = TK__ZERO;
    tk__write_file_in(tk, folder, ".trainkit_probe", &nothing);
    tk__delete_in(tk, folder, ".trainkit_probe");
    if (tk_failed(tk))
        tk__extend_error(tk, " (--output_dir must be a folder that takes files)");
}

// The model is saved before anything else can fail.
TK__PRIVATE void tk__do_task_steps(tk_context *tk, tk_trainer *trainer, tk__task_passes *passes,
                                   const tk_flags_desc *flags) {
    const tk_run_flags *run = flags->run;
    tk_dataset *const *sets = passes->task.sets;
    tk_goal goal;
    if (sets[TK_TASK_TRAIN] && sets[TK_TASK_VALIDATION] &&
        run->evaluation_strategy != TK_STRATEGY_NO)
        tk__check_monitor_early(tk, passes, tk__flag_monitor(run, &goal).text);
    if (sets[TK_TASK_TRAIN]) {
        tk_fit(trainer);
        tk__save_task_model(tk, trainer->state.model, flags);
        tk__report_task_step(tk, trainer, "train");
    }
    if (sets[TK_TASK_VALIDATION]) {
        if (passes->evaluated_at != trainer->state.time.batch || run->load_best_model_at_end)
            tk_evaluate(trainer);
        tk__report_task_step(tk, trainer, "eval");
    }
    if (sets[TK_TASK_TEST]) {
        tk__predict_test_set(tk, trainer, passes);
        tk__report_task_step(tk, trainer, "predict");
    }
    tk_close(trainer);
}

TK_API void tk_run_task(tk_context *tk, const tk_flags_desc *flags, const tk_task_desc *desc) {
    TK__OPTIONS(tk_task_desc, task, desc);
    if (!tk__enter(tk, __func__) ||
        !tk__check(tk,
                   flags && flags->tk__extension == &tk__task_extension &&
                       flags->tk__extension_values && flags->run && flags->run->output_dir,
                   TK_ERR_ARGUMENT,
                   "the flags must come from tk_add_task_flags and tk_parse_flags") ||
        !tk__check_object(tk, task.pretrained.model, "the model") ||
        !tk__check_outside_cache(tk, flags->run->output_dir))
        return;
    const tk_task_flags *given = (const tk_task_flags *)flags->tk__extension_values;
    tk__task_set sets[TK_TASK_SETS] = TK__ZERO;
    tk__prepare_task_sets(tk, given, &task, sets);
    for (int i = 0; i < TK_TASK_SETS; i++)
        task.sets[i] = sets[i].dataset;
    tk__keep_new_tokenizer(tk, task.pretrained);
    if (!given->do_train && tk->rank == 0 && tk__enter(tk, __func__))
        tk__try_output_dir(tk, flags->run->output_dir);
    tk_trainer *trainer = tk_failed(tk) ? NULL : tk__new_task_trainer(tk, flags, &task, sets);
    tk__task_passes *passes = tk__add_task_passes(tk, trainer, &task, given->prediction_loss_only);
    if (passes)
        tk__do_task_steps(tk, trainer, passes, flags);
    tk_release(trainer);
    for (int i = 0; i < TK_TASK_SETS; i++) {
        tk_release(sets[i].dataset);
        tk__free(tk, sets[i].labels);
    }
}
