// Building a whole run from a config. It goes through the config twice: to check it, and to build.
#pragma once

#include "base/context.h"
#include "config/build.h"
#include "config/hyperparameters.h"
#include "config/split_edges.h"
#include "train/report.h"

typedef struct tk__run_plan {
    tk__run_config run;
    tk__shared_options training;
    tk__shared_options inference;
    tk_optimizer *optimizers[TK_MAX_OPTIMIZERS];
} tk__run_plan;

TK__PRIVATE bool tk__read_run_plan(tk__config_reader *reader, tk__run_plan *plan) {
    const tk__setting *root = reader->config->root;
    const tk_field *shared = tk__shared_option_fields;
    tk__run_config *run = &plan->run;
    memset(plan, 0, sizeof *plan);
    run->threads = -1;
    run->memory_limit = -1;
    plan->training.seed = -1;
    tk__form forms[] = {{tk__run_config_fields, run}, {shared, &plan->training}};
    if (!tk__read_forms(reader, root, forms, TK__COUNT_OF(forms)))
        return false;
    plan->inference = plan->training;
    if ((run->train_cfg && !tk__read_form(reader, run->train_cfg, shared, &plan->training)) ||
        (run->eval_cfg && !tk__read_form(reader, run->eval_cfg, shared, &plan->inference)))
        return false;
    const tk__setting *model = tk__find_setting(root, "model");
    if (!model || model->kind == TK__JSON_NULL)
        return tk__refuse_setting(reader, root, "must contain the key \"model\"");
    run->trainer.split_edges = tk__read_split_edges(reader, plan->training.split_edges);
    return !tk_failed(reader->tk);
}

TK__PRIVATE void tk__report_idle_options(tk_context *tk, const tk_config *config,
                                         const tk__run_config *run) {
    const tk__setting *places[] = {config->root, run->train_cfg, run->eval_cfg};
    const tk_field *field = tk__shared_option_fields;
    tk__text names = TK__ZERO;
    while (strcmp(field->name, TK__FIRST_IDLE_OPTION) != 0)
        field++;
    for (; field->name; field++) {
        const tk__setting *given = NULL;
        for (int i = 0; !given && i < TK__COUNT_OF(places); i++)
            given = tk__find_setting(places[i], field->name);
        if (given)
            tk__append_item(&names, given->key);
    }
    if (names.text[0])
        tk__print_line(tk, tk__format("options that have no effect on a CPU: %s", names.text));
}

// The streams start anew with the seed, so that a config always gives the same run.
TK__PRIVATE void tk__configure_context(tk_context *tk, const tk__run_plan *plan) {
    if (plan->training.seed >= 0) {
        memset(&tk->random, 0, sizeof tk->random);
        tk->random.seed = (uint64_t)plan->training.seed;
    }
    uint64_t limit = tk->heap->limit; // a config may only lower it
    if (plan->run.memory_limit > 0 && (limit == 0 || (uint64_t)plan->run.memory_limit < limit)) {
        tk__take_guard(&tk->heap->lock);
        tk->heap->limit = (size_t)tk__min(plan->run.memory_limit, (int64_t)(SIZE_MAX / 2));
        tk__drop_guard(&tk->heap->lock);
    }
    if (plan->run.threads >= 0 && plan->run.threads != tk->threads) {
        tk__pool_destroy(tk);
        tk->threads = 1;
        tk->scratch_per_thread = 0; // the next kernel reserves it for the new number
        tk__start_threads(tk, plan->run.threads);
    }
}

// Gives an optimizer its parameters. While the config is only checked, the optimizer is NULL.
TK__PRIVATE bool tk__assign_parameters(tk__config_reader *reader, const tk__setting *setting,
                                       const tk__parameter_choice *choice, tk_optimizer *optimizer,
                                       tk_module *model) {
    for (int i = 0; optimizer && i < TK__MOST_LISTED && (i == 0 || choice->names[i]); i++) {
        tk_optimize_desc all = TK__ZERO;
        all.names = choice->names[i];
        tk_optimize(optimizer, model, &all);
    }
    if (!tk__check_built(reader, setting))
        return false;
    for (const tk__setting *item = tk__first_item(choice->groups); item;
         item = tk__next_item(choice->groups, item)) {
        tk_optimize_desc group = TK__ZERO;
        if (!tk__read_form(reader, item, tk__parameter_group_fields, &group))
            return false;
        if (optimizer)
            tk_optimize(optimizer, model, &group);
        if (!tk__check_built(reader, item))
            return false;
    }
    return true;
}

TK__PRIVATE bool tk__build_optimizers(tk__builder *builder, tk__run_plan *plan) {
    tk__config_reader *reader = &builder->reader;
    const tk__setting *list = plan->run.optimizers;
    int count = list && list->kind == TK__JSON_ARRAY ? list->count : 1;
    if (count > TK_MAX_OPTIMIZERS)
        return tk__refuse_setting(reader, list, "takes at most %d items, not %d", TK_MAX_OPTIMIZERS,
                                  count);
    tk_optimizer **optimizer = plan->optimizers;
    for (const tk__setting *item = tk__first_item(list); item; item = tk__next_item(list, item)) {
        tk__parameter_choice choice = TK__ZERO;
        tk__form extra = {tk__parameter_choice_fields, &choice};
        *optimizer = (tk_optimizer *)tk__hold_part(
            builder, tk__build_object(builder, item, "optimizer", extra));
        if (count > 1 && !choice.names[0])
            return tk__refuse_setting(reader, item, "needs \"names\", as one of several");
        if (tk_failed(reader->tk) ||
            !tk__assign_parameters(reader, item, &choice, *optimizer++, plan->run.trainer.model))
            return false;
    }
    return true;
}

TK__PRIVATE void tk__share_with_training(tk_trainer_desc *desc, const tk__shared_options *options) {
    desc->train.batch_size = tk__int_or(desc->train.batch_size, options->batch_size);
    desc->train.workers = tk__int_or(desc->train.workers, options->workers);
    desc->accumulation_steps = options->accumulation_steps;
    desc->device_iterations = options->device_iterations;
    desc->replication_factor = options->replication_factor;
    desc->pipeline_stages = options->pipeline_stages;
    desc->execution_strategy = options->execution_strategy;
}

TK__PRIVATE void tk__share_with_evaluation(tk_loader_desc *loader, const tk__run_plan *plan) {
    const tk__shared_options *options = &plan->inference;
    int fallback = tk__int_or(plan->run.trainer.train.batch_size, TK__DEFAULT_BATCH_SIZE);
    int64_t size = tk__int_or(loader->batch_size, tk__int_or(options->batch_size, fallback));
    loader->batch_size = (int)tk__min(size * tk__int_or(options->device_iterations, 1), INT_MAX);
    loader->workers = tk__int_or(loader->workers, options->workers);
    if (loader->seed == 0 && options->seed >= 0 && options->seed != plan->training.seed)
        loader->seed = (uint64_t)options->seed;
}

TK__PRIVATE bool tk__build_evaluators(tk__config_reader *reader, const tk__run_plan *plan,
                                      tk_trainer *trainer) {
    const tk__setting *list = plan->run.evaluators;
    for (const tk__setting *item = tk__first_item(list); item; item = tk__next_item(list, item)) {
        tk_evaluator_desc desc = TK__ZERO;
        if (item->kind == TK__JSON_NULL)
            continue;
        if (!tk__read_form(reader, item, tk__evaluator_fields, &desc))
            return false;
        tk__share_with_evaluation(&desc.data, plan);
        tk_add_evaluator(trainer, &desc);
        if (!tk__check_built(reader, item))
            return false;
    }
    return true;
}

// While the config is only checked, every object is NULL, and calls on them do nothing.
TK__PRIVATE tk_trainer *tk__assemble_run(tk__builder *builder, tk__run_plan *plan) {
    tk__config_reader *reader = &builder->reader;
    tk_context *tk = reader->tk;
    tk_trainer_desc *desc = &plan->run.trainer;
    if (!tk__read_run_plan(reader, plan) || !tk__build_optimizers(builder, plan))
        return NULL;
    tk__share_with_training(desc, &plan->training);
    tk__share_with_evaluation(&desc->eval, plan);
    desc->optimizer = plan->optimizers[0];
    tk_trainer *trainer = builder->only_checks ? NULL : tk_trainer_create(tk, desc);
    for (int i = 1; i < TK_MAX_OPTIMIZERS && plan->optimizers[i]; i++)
        tk_add_optimizer(trainer, plan->optimizers[i]);
    if (!tk__check_built(reader, reader->config->root) ||
        !tk__build_evaluators(reader, plan, trainer) || !trainer)
        return trainer;
    tk__announce_turns(trainer);
    tk_callback *log =
        (tk_callback *)tk__hold_part(builder, tk__new_config_log(tk, reader->config));
    tk_add_callback(trainer, log);
    for (int list = 0; list < TK__COUNT_OF(plan->run.callbacks); list++) {
        for (int i = 0; i < TK__MOST_LISTED && plan->run.callbacks[list][i]; i++)
            tk_add_callback(trainer, plan->run.callbacks[list][i]);
    }
    return trainer;
}

TK_API tk_trainer *tk_build_trainer(const tk_registry *registry, tk_config *config) {
    tk_context *tk = tk__enter_object(registry, __func__);
    if (!tk || !tk__check_object(tk, config, "the config"))
        return NULL;
    tk__builder builder = tk__start_build(registry, config);
    tk__run_plan plan;
    builder.only_checks = true;
    tk__assemble_run(&builder, &plan);
    if (tk_failed(tk))
        return NULL;
    tk__report_idle_options(tk, config, &plan.run);
    tk__configure_context(tk, &plan);
    builder.only_checks = false;
    tk_trainer *trainer = tk_failed(tk) ? NULL : tk__assemble_run(&builder, &plan);
    tk__end_build(&builder);
    return (tk_trainer *)tk__finish_object(tk, trainer);
}
