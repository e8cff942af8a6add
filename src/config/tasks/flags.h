// The flags that all tasks share: their table, defaults and rules.
#pragma once

#include "config/tasks/dataset_folder.h"
#include "config/tasks/device_options.h"

static const tk_field tk__task_flag_fields[] = {
    TK_FIELD(tk_task_flags, do_train, BOOL, "train"),
    TK_FIELD(tk_task_flags, do_eval, BOOL, "evaluate on the validation set"),
    TK_FIELD(tk_task_flags, do_predict, BOOL, "predict for the test set"),
    TK_FIELD(tk_task_flags, prediction_loss_only, BOOL, "evaluate the loss, and no metrics"),
    TK_FIELD(tk_task_flags, model_name_or_path, TEXT, "the checkpoint: a folder or a hub name"),
    TK_FIELD(tk_task_flags, model_revision, TEXT, "its branch, tag or commit; default main"),
    TK_FIELD(tk_task_flags, model_type, TEXT, "a family, such as bert, to train from scratch"),
    TK_FIELD(tk_task_flags, config_name, TEXT, "a model whose config to train from scratch"),
    TK_FIELD(tk_task_flags, config_overrides, TEXT, "changes the config, as n_layer=2,n_head=4"),
    TK_FIELD(tk_task_flags, tokenizer_name, TEXT, "a folder or a hub name; default: the model's"),
    TK_FIELD(tk_task_flags, ignore_mismatched_sizes, BOOL, "start weights of other shapes anew"),
    TK_FIELD(tk_task_flags, gradient_checkpointing, BOOL, "save memory by running blocks twice"),
    TK__FIELD("lora_rank|lora_r", tk_task_flags, lora_rank, TK_FIELD_INT,
              "if positive, train only adapters of this rank", NULL, NULL, 0, INT_MAX),
    TK_POSITIVE_FIELD(tk_task_flags, lora_alpha, DOUBLE, "adapters are scaled by alpha / rank"),
    TK_RANGE_FIELD(tk_task_flags, lora_dropout, FLOAT, 0, 0.999999, "of an adapter's input"),
    TK_NAMED_FIELD("lora_targets|lora_target_modules", tk_task_flags, lora_targets, TEXT,
                   "the layers to adapt; default: queries and values"),
    TK_FIELD(tk_task_flags, dataset_name, TEXT, "a folder with train, validation and test files"),
    TK_FIELD(tk_task_flags, dataset_config_name, TEXT, "a folder within that"),
    TK_NAMED_FIELD("train_file|train_dir", tk_task_flags, train_file, TEXT, "the training set"),
    TK_NAMED_FIELD("validation_file|validation_dir|eval_file", tk_task_flags, validation_file, TEXT,
                   "the validation set"),
    TK_NAMED_FIELD("test_file|test_dir", tk_task_flags, test_file, TEXT, "the test set"),
    TK_RANGE_FIELD(tk_task_flags, max_train_samples, INT, 1, INT_MAX, "the most to train on"),
    TK_RANGE_FIELD(tk_task_flags, max_eval_samples, INT, 1, INT_MAX, "the most to evaluate on"),
    TK_RANGE_FIELD(tk_task_flags, max_predict_samples, INT, 1, INT_MAX, "the most to predict for"),
    TK_FIELD(tk_task_flags, ipu_config_name, TEXT, "a JSON file of device options, or its folder"),
    TK_FIELD(tk_task_flags, ipu_config_overrides, TEXT, "changes those, as device_iterations=2"),
    TK_RANGE_FIELD(tk_task_flags, n_ipu, INT, 1, INT_MAX, "the replicas times their stages"),
    TK_END_FIELDS,
};

TK__PRIVATE bool tk__settle_task_flags(tk__flag_parser *parser) {
    tk_context *tk = parser->reader.tk;
    const tk_run_flags *run = parser->desc->run;
    tk_task_flags *task = (tk_task_flags *)parser->desc->tk__extension_values;
    const tk__setting *lora = tk__find_setting(
        parser->reader.config->root, "lora_alpha|lora_dropout|lora_targets|lora_target_modules");
    if (lora && lora->kind != TK__JSON_NULL && task->lora_rank == 0)
        return tk__refuse_setting(&parser->reader, lora, "needs --lora_rank");
    task->do_eval = task->do_eval || run->evaluation_strategy != TK_STRATEGY_NO;
    return tk__check(tk, run->output_dir, TK_ERR_ARGUMENT, "--output_dir is required") &&
           tk__check(tk, task->do_train || task->do_eval || task->do_predict, TK_ERR_ARGUMENT,
                     "there is nothing to do: give --do_train, --do_eval or --do_predict") &&
           tk__apply_device_options(parser, task) && tk__resolve_dataset(parser, task);
}

TK__PRIVATE void tk__rename_flag(tk__setting *root, const char *name, const char *new_name) {
    for (tk__setting *flag = root->first; flag; flag = flag->next)
        flag->key = strcmp(flag->key, name) == 0 ? new_name : flag->key;
}

// Version 5 of transformers has other words for --warmup_ratio and --group_by_length.
TK__PRIVATE bool tk__sift_task_flags(tk__flag_parser *parser) {
    tk__setting *root = parser->reader.config->root;
    const tk__setting *warmup = tk__find_setting(root, "warmup_steps");
    tk__setting *order = tk__find_setting(root, "train_sampling_strategy");
    double share = 0;
    if (warmup && warmup->text && !tk__field_named(parser->desc->fields, warmup->key) &&
        tk__parse_number(warmup->text, strlen(warmup->text), &share) && share > 0 && share < 1)
        tk__rename_flag(root, "warmup_steps", "warmup_ratio");
    if (order && order->text && !tk__field_named(parser->desc->fields, order->key) &&
        strcmp(order->text, "group_by_length") == 0) {
        tk__rename_flag(root, "train_sampling_strategy", "group_by_length");
        tk__set_untyped(order, "true");
    }
    return tk__sift_foreign_flags(parser);
}

static const tk__flag_extension tk__task_extension = {
    tk__task_flag_fields, tk__foreign_flags, tk__sift_task_flags, tk__settle_task_flags,
    "Flags for other hardware or for Python, such as --fp16, are accepted with a notice."};

TK_API void tk_add_task_flags(tk_flags_desc *desc, tk_task_flags *task) {
    if (!desc)
        return;
    desc->tk__extension = &tk__task_extension;
    desc->tk__extension_values = task;
    tk_run_flags *run = desc->run;
    if (!task || !run) // which tk_parse_flags reports
        return;
    memset(task, 0, sizeof *task);
    task->lora_alpha = 8;
    memset(run, 0, sizeof *run);
    run->seed = 42;
    run->per_device_train_batch_size = 8;
    run->per_device_eval_batch_size = 8;
    run->num_train_epochs = 3;
    run->learning_rate = 5e-5;
    run->max_grad_norm = 1;
    run->lr_scheduler_type = TK_LR_LINEAR;
    run->evaluation_strategy = TK_STRATEGY_NO;
    run->logging_strategy = TK_STRATEGY_STEPS;
    run->save_strategy = TK_STRATEGY_STEPS;
    run->report_to = "none";
    run->transformers_layout = true;
}
