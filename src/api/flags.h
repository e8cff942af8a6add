// Command-line flags for training programs, named as in Hugging Face's scripts.
#pragma once

#include "api/config.h"

typedef enum tk_lr_scheduler_type {
    TK_LR_CONSTANT,
    TK_LR_LINEAR,
    TK_LR_COSINE,
    TK_LR_POLYNOMIAL,
    TK_LR_CONSTANT_WITH_WARMUP
} tk_lr_scheduler_type;

/// When to evaluate, to log or to save. A number of steps without a strategy selects STEPS.
typedef enum tk_strategy {
    TK_STRATEGY_EPOCH,
    TK_STRATEGY_STEPS,
    TK_STRATEGY_NO
} tk_strategy;

/// The flags that every training program takes. Fill in your defaults, then parse.
typedef struct tk_run_flags {
    const char *output_dir;
    int threads;
    int seed;
    int per_device_train_batch_size;
    int per_device_eval_batch_size;
    double num_train_epochs; ///< may have a fraction
    int max_steps;           ///< if positive, overrides the epochs
    double learning_rate;
    double weight_decay; ///< never on biases or the weights of norms
    tk_optional adam_beta1;
    tk_optional adam_beta2;
    double adam_epsilon;
    int eval_steps; ///< batches between evaluations; default: logging_steps
    bool dataloader_drop_last;
    int dataloader_num_workers;
    int gradient_accumulation_steps;
    double max_grad_norm; ///< zero is off
    tk_lr_scheduler_type lr_scheduler_type;
    double warmup_ratio;
    int warmup_steps; ///< if positive, overrides the ratio
    tk_strategy evaluation_strategy;
    tk_strategy logging_strategy;
    tk_strategy save_strategy;
    int logging_steps;    ///< default 500
    int save_steps;       ///< default 500
    int save_total_limit; ///< zero or less keeps all checkpoints
    bool load_best_model_at_end;
    const char *metric_for_best_model; ///< default "loss"
    tk_optional greater_is_better;     ///< 0 or 1; default: by the name, as TK_GOAL_AUTO
    const char *resume_from_checkpoint;
    bool overwrite_output_dir;
    const char *report_to; ///< loggers, such as "csv,html", or "none"; --help lists them
    double loss_scaling;
    int device_iterations;
    bool pad_on_batch_axis; ///< for training and evaluation
    bool group_by_length;   ///< for training
    const char *bucket_uri; ///< a bucket for copies of the checkpoints; see tk_remote_uploader
    int replication_factor; ///< these four are tk_trainer_desc's, and replace those unless zero
    int pipeline_stages;
    const char *split_edges;
    tk_execution_strategy execution_strategy;
    bool log_on_each_node;    ///< every rank prints and logs, not only rank 0
    bool transformers_layout; ///< no flag: leave checkpoint-N folders and trainer_state.json
} tk_run_flags;

#define TK_MAX_WORDS 32

/// The parser writes to it, and texts may point into it: keep it as long as the flags.
typedef struct tk_flags_desc {
    const char *about;      ///< the first line of the help
    tk_run_flags *run;      ///< optional
    const tk_field *fields; ///< your own flags, ending with TK_END_FIELDS; optional
    void *values;           ///< the struct that `fields` describes, holding your defaults
    const char *usage;      ///< for a program that takes words besides flags, as "FILE [NAME...]"
    const char *words[TK_MAX_WORDS + 1];         ///< gets those words, and then NULL
    char texts[8192];                            ///< gets the texts of a JSON file
    void (*print)(const char *text, void *user); ///< takes the help and the errors; optional
    void *print_user;
    const struct tk__flag_extension *tk__extension; // private; tk_add_task_flags sets these two
    void *tk__extension_values;
} tk_flags_desc;

/// Reads "--name value" and "--name=value"; a unique prefix of a name will do, and the last value
/// wins. A lone argument that ends in ".json" is a file of flags, unless the program takes words.
/// Returns true if the program should go on. Otherwise it has printed the help (`exit_status` is
/// 0) or what is wrong (2). With TRAINKIT_MPI it starts MPI, unless the program has; then only rank
/// 0 prints these and keeps its stdout, unless --log_on_each_node is given.
TK_API bool tk_parse_flags(int argc, char **argv, tk_flags_desc *desc, int *exit_status);

/// Makes the trainer of `desc` with what the flags say in place of its batch sizes and times. It
/// has AdamW, unless `desc` has an optimizer; the flags' schedule, clipping and loggers; and
/// checkpoints in `output_dir`, from which it resumes and which SIGINT and SIGTERM save.
TK_API tk_trainer *tk_trainer_from_flags(tk_context *tk, const tk_run_flags *flags,
                                         const tk_trainer_desc *desc);

/// What main should return: 0; or, after printing the error, 1; or 128 plus the number of the
/// signal that interrupted the run. On other ranks than 0 the line starts with "rank N: ".
TK_API int tk_exit_status(const tk_context *tk);
