// Command-line flags for training programs, named as in Hugging Face's scripts.
#pragma once

#include "api/config.h"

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
    int eval_steps; ///< batches between evaluations; default: an epoch
    bool dataloader_drop_last;
    int dataloader_num_workers;
} tk_run_flags;

/// One of your own flags. Point exactly one of the four targets at a variable with its default.
typedef struct tk_flag {
    const char *name; ///< without the dashes
    const char *help;
    const char **text;
    int *integer;
    double *number;
    bool *boolean;       ///< given bare, or with true or false
    const char *choices; ///< for text: the values allowed, as "mlp|cnn"
    bool positive;       ///< for numbers: refuses zero and less
} tk_flag;

#define TK_MAX_FLAGS 32

typedef struct tk_flags_desc {
    const char *about; ///< the first line of the help
    tk_run_flags *run; ///< optional
    tk_flag flags[TK_MAX_FLAGS];
} tk_flags_desc;

/// Reads "--name value" and "--name=value"; a unique prefix of a name will do, and the last
/// value wins. Returns true if the program should go on. Otherwise it has printed the help
/// (`exit_status` is 0) or what is wrong (2).
TK_API bool tk_parse_flags(int argc, char **argv, const tk_flags_desc *desc, int *exit_status);

/// Fills in the loaders' options, the duration and an AdamW optimizer from the flags. Give `desc`
/// its training set first. The duration's text lives as long as the context.
TK_API void tk_apply_flags(tk_context *tk, const tk_run_flags *run, tk_trainer_desc *desc);
