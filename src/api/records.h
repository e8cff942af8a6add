// What a run logs, and the last value of each metric.
#pragma once

#include "api/trainer.h"

typedef enum tk_record_kind {
    TK_RECORD_METRIC,         ///< `value`
    TK_RECORD_HYPERPARAMETER, ///< `text`, or else `value`
    TK_RECORD_TABLE,          ///< `table`
    TK_RECORD_IMAGES,         ///< `images`, and maybe `masks`
    TK_RECORD_FILE            ///< `text` is the path of a finished file, such as a checkpoint
} tk_record_kind;

typedef struct tk_text_table {
    int columns;
    int rows;
    const char *const *headings; ///< [columns]
    const char *const *cells;    ///< [rows, columns]
} tk_text_table;

/// One thing for the loggers. What it points to is valid only during the call.
typedef struct tk_record {
    tk_record_kind kind;
    const char *name;
    double value;
    const char *text;
    tk_text_table table;
    tk_tensor images;      ///< floats [N, C, H, W] from 0 to 1, with 1 or 3 channels
    const tk_batch *masks; ///< named class numbers [N, H, W]
    tk_optional step;      ///< default: the batch count; loggers always get it set
} tk_record;

/// Sends a record to every logger.
TK_API void tk_log_record(tk_trainer *trainer, const tk_record *record);

/// Logs a number under a name such as "train/noise", for loggers, monitors and tk_latest.
TK_API void tk_log_metric(tk_trainer *trainer, const char *name, double value);

/// The last value logged under `name`. An unknown name is an error that lists the known ones.
TK_API double tk_latest(tk_trainer *trainer, const char *name);

typedef struct tk_result {
    const char *name;
    double value;
} tk_result;

/// Named numbers, such as "eval/loss".
typedef struct tk_results {
    const tk_result *items;
    int count;
} tk_results;

/// The last value of every metric, valid until the trainer logs again.
TK_API tk_results tk_all_results(const tk_trainer *trainer);

/// tk_save_model, and "all_results.json", in whose keys a slash becomes an underscore. It is no
/// error if only the model's weights can be saved.
TK_API void tk_save_run(tk_module *model, tk_results results, const char *folder);

/// Writes "train_results.json", "eval_results.json" and "predict_results.json", each only if some
/// names start with its word, as "eval/loss" does. "all_results.json" merges those in the folder.
/// Only rank 0 writes.
TK_API void tk_save_results(tk_context *tk, tk_results results, const char *folder);
