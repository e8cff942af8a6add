// The flags of Hugging Face's task scripts, and the model that they ask for. See docs/flags.md.
#pragma once

#include "api/flags.h"
#include "api/pretrained.h"

typedef struct tk_task_flags {
    bool do_train;
    bool do_eval; ///< also on if there is a strategy for evaluation
    bool do_predict;
    bool prediction_loss_only; ///< for the program to honour, by adding no metrics

    const char *model_name_or_path; ///< a checkpoint: a folder or a hub name
    const char *model_type;         ///< or new weights for a family, such as "bert",
    const char *config_name;        ///< or for the config.json of this folder or hub name
    const char *config_overrides;
    const char *tokenizer_name;
    const char *model_revision;
    bool ignore_mismatched_sizes;
    bool gradient_checkpointing;
    int lora_rank; ///< zero trains without adapters
    double lora_alpha;
    float lora_dropout;
    const char *lora_targets;

    const char *dataset_name; ///< a folder, from which the parser fills in the three files
    const char *dataset_config_name;
    const char *train_file; ///< each is NULL if there is none
    const char *validation_file;
    const char *test_file;
    int max_train_samples; ///< for the program to honour; zero is all
    int max_eval_samples;
    int max_predict_samples;

    const char *ipu_config_name; ///< the parser applies these two to the run's flags
    const char *ipu_config_overrides;
    int n_ipu; ///< sets the run's replication_factor to this over its pipeline_stages
} tk_task_flags;

/// Makes tk_parse_flags fill `task` too, and know the other flags of Hugging Face's scripts. It
/// sets all of `task` and of `desc->run`, which must be given, to transformers' defaults: change
/// any afterwards.
TK_API void tk_add_task_flags(tk_flags_desc *desc, tk_task_flags *task);

/// The model that the flags ask for, with this head, and with any adapters and activation
/// checkpointing. A head for text always comes with a tokenizer. `labels` is the number of classes,
/// or zero for the config's. For TK_HEAD_CTC it is the size of a new vocabulary that ends with the
/// blank, and then the checkpoint's tokenizer is left out. A head for images or sound always comes
/// with a preprocessor's config.
TK_API tk_pretrained tk_pretrained_from_flags(tk_context *tk, const tk_task_flags *flags,
                                              tk_head head, int labels);
