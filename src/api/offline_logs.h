// The offline logs of Weights & Biases, Comet and Neptune. They use no network: each writes what
// the service's own client writes offline. A failed write is a warning, and a resumed run keeps its
// id. docs/trackers.md has the rest.
#pragma once

#include "api/callback.h"

#define TK_MAX_RUN_TAGS 16

typedef struct tk_wandb_logger_desc {
    const char *folder;  ///< default "{run_name}/wandb"
    const char *project; ///< default "uncategorized"
    const char *entity;  ///< the user or team; default: that of whoever uploads
    const char *group;
    const char *name; ///< default: the trainer's run_name
    const char *tags[TK_MAX_RUN_TAGS];
    int flush_interval; ///< in batches; default 100. Epochs, evaluations and fits end with a flush.
} tk_wandb_logger_desc;

/// Writes metrics, hyperparameters, tables and images to a run folder for `wandb sync`.
TK_API tk_callback *tk_wandb_logger(tk_context *tk, const tk_wandb_logger_desc *desc);

typedef struct tk_comet_logger_desc {
    const char *folder;       ///< default "{run_name}/comet"
    const char *workspace;    ///< default: that of whoever uploads
    const char *project_name; ///< likewise
    const char *name;         ///< default: the trainer's run_name
    const char *tags[TK_MAX_RUN_TAGS];
    int flush_interval; ///< in batches; default 100
} tk_comet_logger_desc;

/// Writes metrics, hyperparameters and tables to an archive for `comet upload`.
TK_API tk_callback *tk_comet_logger(tk_context *tk, const tk_comet_logger_desc *desc);

typedef enum tk_neptune_mode {
    TK_NEPTUNE_OFFLINE,
    TK_NEPTUNE_DEBUG ///< takes every record, and keeps none
} tk_neptune_mode;

typedef struct tk_neptune_logger_desc {
    const char *folder;         ///< default "{run_name}/.neptune"
    const char *base_namespace; ///< the start of every field's path; default "training"
    const char *name;           ///< default: the trainer's run_name
    const char *tags[TK_MAX_RUN_TAGS];
    tk_neptune_mode mode;
    bool upload_checkpoints; ///< also queues the paths of checkpoints and other logged files
    int flush_interval;      ///< in batches; default 100
} tk_neptune_logger_desc;

/// Writes every kind of record to the offline queue of Neptune's 1.x client. Neptune's hosted
/// service has closed.
TK_API tk_callback *tk_neptune_logger(tk_context *tk, const tk_neptune_logger_desc *desc);
