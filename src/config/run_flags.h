// The flags that every training program takes: their table, defaults and rules.
#pragma once

#include "api/flags.h"
#include "config/fields.h"

// The names that --report_to takes, and their loggers. config/run.h makes those, where `tk` and
// the descs `log` and `board` are at hand.
// clang-format off
#define TK__FILE_TARGETS(ROW) \
    ROW("csv", tk_csv_logger(tk, &log)) \
    ROW("html", tk_html_logger(tk, NULL)) \
    ROW("jsonl", tk_jsonl_logger(tk, &log)) \
    ROW("file", tk_file_logger(tk, &log))
#define TK__SERVICE_TARGETS(ROW) \
    ROW("tensorboard", tk_tensorboard_logger(tk, &board)) \
    ROW("mlflow", tk_mlflow_logger(tk, NULL)) \
    ROW("wandb", tk_wandb_logger(tk, NULL)) \
    ROW("comet_ml", tk_comet_logger(tk, NULL)) \
    ROW("neptune", tk_neptune_logger(tk, NULL))
// clang-format on
#define TK__REPORT_TARGET_NAME(name, logger) " " name ","
#define TK__REPORT_TARGET_NAMES                                                                    \
    TK__FILE_TARGETS(TK__REPORT_TARGET_NAME) TK__SERVICE_TARGETS(TK__REPORT_TARGET_NAME)

#define TK__STRATEGIES "epoch|steps|no"
#define TK__EVALUATION_STRATEGY "evaluation_strategy|eval_strategy"
#define TK__COUNT_FLAG(member, low, help)                                                          \
    TK_RANGE_FIELD(tk_run_flags, member, INT, low, INT_MAX, help)

static const tk_field tk__run_flag_fields[] = {
    TK_FIELD(tk_run_flags, output_dir, TEXT,
             "the folder for all files; its checkpoints are resumed"),
    TK_FIELD(tk_run_flags, overwrite_output_dir, BOOL, "start afresh, whatever the folder holds"),
    TK_FIELD(tk_run_flags, resume_from_checkpoint, TEXT,
             "a checkpoint, or a run's folder, to go on from"),
    TK_FIELD(tk_run_flags, bucket_uri, TEXT,
             "s3://bucket/prefix or file://folder, to upload checkpoints and resume"),
    TK_RANGE_FIELD(tk_run_flags, threads, INT, 0, 1024,
                   "threads to train with; 0 is one for each core"),
    TK__COUNT_FLAG(seed, 0, "decides the initial weights, shuffling and dropout"),
    TK__COUNT_FLAG(per_device_train_batch_size, 1, "a replica's samples in a training batch"),
    TK__COUNT_FLAG(per_device_eval_batch_size, 1, "a replica's samples in an evaluation batch"),
    TK__COUNT_FLAG(gradient_accumulation_steps, 1, "batches for one optimizer step"),
    TK__COUNT_FLAG(device_iterations, 1, "optimizer steps that count as one batch"),
    TK_RANGE_FIELD(tk_run_flags, num_train_epochs, DOUBLE, TK__ABOVE_ZERO, 1e9,
                   "passes over the training set; may have a fraction"),
    TK__COUNT_FLAG(max_steps, -1, "if positive, batches to train for instead"),
    TK_POSITIVE_FIELD(tk_run_flags, learning_rate, DOUBLE, "AdamW's step size"),
    TK_CHOICE_FIELD(tk_run_flags, lr_scheduler_type,
                    "constant|linear|cosine|polynomial|constant_with_warmup",
                    "how the rate falls over the run"),
    TK_RANGE_FIELD(tk_run_flags, warmup_ratio, DOUBLE, 0, 1,
                   "the part of the run in which the rate rises from zero"),
    TK__COUNT_FLAG(warmup_steps, 0, "if positive, batches to warm up for instead"),
    TK_RANGE_FIELD(tk_run_flags, weight_decay, DOUBLE, 0, 1e38,
                   "AdamW's decay, not on biases or norms"),
    TK_RANGE_FIELD(tk_run_flags, adam_beta1, OPTIONAL, 0, 0.999999,
                   "the decay of AdamW's mean gradient"),
    TK_RANGE_FIELD(tk_run_flags, adam_beta2, OPTIONAL, 0, 0.999999,
                   "the decay of AdamW's mean square"),
    TK_POSITIVE_FIELD(tk_run_flags, adam_epsilon, DOUBLE, "keeps AdamW from dividing by zero"),
    TK_RANGE_FIELD(tk_run_flags, max_grad_norm, DOUBLE, 0, 1e38,
                   "clips the gradients to this norm; 0 is off"),
    TK_RANGE_FIELD(tk_run_flags, loss_scaling, DOUBLE, 1e-30, 1e30,
                   "multiplies the loss for the backward pass"),
    TK__FIELD(TK__EVALUATION_STRATEGY, tk_run_flags, evaluation_strategy, TK_FIELD_CHOICE,
              "when to evaluate", TK__STRATEGIES, NULL, 0, 0),
    TK__COUNT_FLAG(eval_steps, 0, "batches between evaluations"),
    TK_CHOICE_FIELD(tk_run_flags, logging_strategy, TK__STRATEGIES,
                    "when to print the loss; no also turns the logs off"),
    TK__COUNT_FLAG(logging_steps, 1, "batches between lines with the loss; default 500"),
    TK_FIELD(tk_run_flags, report_to, TEXT,
             "the logs to write, any of:" TK__REPORT_TARGET_NAMES " or none"),
    TK_FIELD(tk_run_flags, log_on_each_node, BOOL, "every rank prints and logs, not only rank 0"),
    TK_CHOICE_FIELD(tk_run_flags, save_strategy, TK__STRATEGIES, "when to save checkpoints"),
    TK__COUNT_FLAG(save_steps, -1, "batches between checkpoints; 0 is 500"),
    TK_FIELD(tk_run_flags, save_total_limit, INT, "checkpoints to keep; 0 keeps all"),
    TK_FIELD(tk_run_flags, load_best_model_at_end, BOOL, "end with the best checkpoint's weights"),
    TK_FIELD(tk_run_flags, metric_for_best_model, TEXT, "what decides the best; default loss"),
    TK__FIELD("greater_is_better", tk_run_flags, greater_is_better, TK_FIELD_OPTIONAL,
              "default: false for losses and errors", "false|true", NULL, 0, 0),
    TK_FIELD(tk_run_flags, dataloader_drop_last, BOOL, "leave out a short last training batch"),
    TK_FIELD(tk_run_flags, pad_on_batch_axis, BOOL, "fill short batches, for the model alone"),
    TK_FIELD(tk_run_flags, group_by_length, BOOL, "train on batches of samples of like length"),
    TK_RANGE_FIELD(tk_run_flags, dataloader_num_workers, INT, 0, 64,
                   "threads that prepare batches ahead"),
    TK__COUNT_FLAG(replication_factor, 1, "copies of the model; default: as the ranks allow"),
    TK_RANGE_FIELD(tk_run_flags, pipeline_stages, INT, 1, 64, "the ranks that share one copy"),
    TK_FIELD(tk_run_flags, split_edges, TEXT, "the layers that begin stages; default: balanced"),
    TK_CHOICE_FIELD(tk_run_flags, execution_strategy, "pipelined|sharded",
                    "whether a pipeline's microbatches overlap"),
    TK_END_FIELDS,
};

// Taken so that command lines written for other programs work.
typedef struct tk__fixed_flags {
    bool do_train;
    bool do_eval;
} tk__fixed_flags;

static const tk_field tk__fixed_flag_fields[] = {
    TK_FIELD(tk__fixed_flags, do_train, BOOL, "always on"),
    TK_FIELD(tk__fixed_flags, do_eval, BOOL, "always on"),
    TK_END_FIELDS,
};

TK__PRIVATE tk_strategy tk__default_strategy(tk_strategy strategy, int steps) {
    return strategy == TK_STRATEGY_EPOCH && steps > 0 ? TK_STRATEGY_STEPS : strategy;
}

// So that the help shows what a zero stands for.
TK__PRIVATE void tk__fill_in_run_flags(tk_run_flags *run) {
    run->per_device_train_batch_size = tk__int_or(run->per_device_train_batch_size, 32);
    run->gradient_accumulation_steps = tk__int_or(run->gradient_accumulation_steps, 1);
    run->device_iterations = tk__int_or(run->device_iterations, 1);
    run->num_train_epochs = tk__double_or(run->num_train_epochs, 1);
    run->learning_rate = tk__double_or(run->learning_rate, 1e-3);
    run->adam_beta1.value = tk__optional_or(run->adam_beta1, 0.9);
    run->adam_beta2.value = tk__optional_or(run->adam_beta2, 0.999);
    run->adam_beta1.set = true;
    run->adam_beta2.set = true;
    run->adam_epsilon = tk__double_or(run->adam_epsilon, 1e-8);
    run->loss_scaling = tk__double_or(run->loss_scaling, 1);
    run->evaluation_strategy = tk__default_strategy(run->evaluation_strategy, run->eval_steps);
    run->logging_strategy = tk__default_strategy(run->logging_strategy, run->logging_steps);
    run->save_strategy = tk__default_strategy(run->save_strategy, run->save_steps);
}

TK__PRIVATE bool tk__is_flag_given(const tk__setting *given, const char *names) {
    const tk__setting *flag = tk__find_setting(given, names);
    return flag && flag->kind != TK__JSON_NULL;
}

// Steps that the user gives choose the strategy, unless that is given too. Returns the steps,
// which are zero unless the strategy counts them.
TK__PRIVATE int tk__settle_strategy(const tk__setting *given, const char *strategy_name,
                                    tk_strategy *strategy, const char *steps_name, int steps,
                                    int fallback) {
    if (tk__is_flag_given(given, steps_name) && !tk__is_flag_given(given, strategy_name))
        *strategy = steps > 0 ? TK_STRATEGY_STEPS : TK_STRATEGY_EPOCH;
    return *strategy == TK_STRATEGY_STEPS ? tk__int_or(steps, fallback) : 0;
}

TK__PRIVATE bool tk__check_report_to(tk_context *tk, const char *names) {
    for (const char *at = tk__text_or(names, ""); *at; at += strspn(at, ", ")) {
        tk__text name = tk__format(" %.*s,", (int)strcspn(at, ", "), at);
        if (!tk__check(tk, strstr(TK__REPORT_TARGET_NAMES " none,", name.text), TK_ERR_ARGUMENT,
                       "--report_to has \"%s\", but takes" TK__REPORT_TARGET_NAMES " or none",
                       names))
            return false;
#ifdef TRAINKIT_NO_SERVICES
        if (strstr(TK__SERVICE_TARGETS(TK__REPORT_TARGET_NAME), name.text))
            return tk__fail(
                tk, TK_ERR_ARGUMENT,
                "--report_to has%s but TRAINKIT_NO_SERVICES leaves it out of this build",
                name.text);
#endif
        at += strcspn(at, ", ");
    }
    return true;
}

TK__PRIVATE bool tk__check_destinations(tk_context *tk, const tk_run_flags *run) {
#ifdef TRAINKIT_NO_SERVICES
    if (run->bucket_uri)
        return tk__fail(
            tk, TK_ERR_ARGUMENT,
            "--bucket_uri is given, but TRAINKIT_NO_SERVICES leaves it out of this build");
#endif
    return tk__check_report_to(tk, run->report_to);
}

// Applies the rules that span several flags.
TK__PRIVATE bool tk__settle_run_flags(tk_context *tk, const tk__setting *given, tk_run_flags *run) {
    // Epochs that the user asks for win over steps that are only the program's default.
    if (tk__is_flag_given(given, "num_train_epochs") && !tk__is_flag_given(given, "max_steps"))
        run->max_steps = 0;
    run->eval_steps =
        tk__settle_strategy(given, TK__EVALUATION_STRATEGY, &run->evaluation_strategy, "eval_steps",
                            run->eval_steps, tk__int_or(run->logging_steps, 500));
    run->logging_steps = tk__settle_strategy(given, "logging_strategy", &run->logging_strategy,
                                             "logging_steps", run->logging_steps, 500);
    run->save_steps = tk__settle_strategy(given, "save_strategy", &run->save_strategy, "save_steps",
                                          run->save_steps, 500);
    if (!tk__check_destinations(tk, run) ||
        !tk__check(tk, !run->bucket_uri || run->output_dir, TK_ERR_ARGUMENT,
                   "--bucket_uri needs --output_dir") ||
        !tk__check(tk, run->save_steps >= 0, TK_ERR_ARGUMENT,
                   "--save_steps must be above 0 with --save_strategy steps"))
        return false;
    return !run->load_best_model_at_end ||
           (tk__check(tk,
                      run->save_strategy == run->evaluation_strategy &&
                          run->save_strategy != TK_STRATEGY_NO,
                      TK_ERR_ARGUMENT,
                      "--load_best_model_at_end needs --save_strategy and --evaluation_strategy "
                      "to be both epoch or both steps") &&
            tk__check(tk, run->eval_steps <= 0 || run->save_steps % run->eval_steps == 0,
                      TK_ERR_ARGUMENT,
                      "--load_best_model_at_end needs --save_steps (%d) to be a multiple of "
                      "--eval_steps (%d)",
                      run->save_steps, run->eval_steps));
}
