// The loggers: to the console, to memory, and to files of text, CSV or JSON lines.
// docs/logging.md has the formats.
#pragma once

#include "api/stoppers.h"

typedef struct tk_console_logger_desc {
    const char *log_interval; ///< default "1ba"; the first batch or epoch and the end count too
    bool to_stdout;           ///< not stderr; the context's print function comes before both
} tk_console_logger_desc;

/// Prints the hyperparameters, the newest metrics at each interval, and evaluations as they go.
TK_API tk_callback *tk_console_logger(tk_context *tk, const tk_console_logger_desc *desc);

/// For the three loggers that write a file. A resumed run cuts the file back to its checkpoint.
typedef struct tk_log_file_desc {
    const char *filename; ///< may hold {run_name} and {rank}; each logger has its own default
    int flush_interval; ///< in batches; default 100. Epochs, evaluations and fits end with a flush.
    bool overwrite;     ///< without it an existing log is an error, unless the run is resumed
} tk_log_file_desc;

/// Writes a line of text for each record, by default to "{run_name}/logs-rank{rank}.txt".
TK_API tk_callback *tk_file_logger(tk_context *tk, const tk_log_file_desc *desc);

/// Writes a row for each step and a column for each metric, by default to "{run_name}/metrics.csv".
TK_API tk_callback *tk_csv_logger(tk_context *tk, const tk_log_file_desc *desc);

/// Writes each step's metrics as one line of JSON, by default to "{run_name}/metrics.jsonl".
TK_API tk_callback *tk_jsonl_logger(tk_context *tk, const tk_log_file_desc *desc);

/// Keeps every value of every metric, in memory and in checkpoints. See tk_metric_history.
TK_API tk_callback *tk_in_memory_logger(tk_context *tk);

typedef struct tk_history_point {
    tk_timestamp time;
    int64_t step; ///< the batch count, unless the record gave another
    double value;
} tk_history_point;

typedef struct tk_history {
    const tk_history_point *points; ///< the latest is last
    int64_t count;
} tk_history;

/// What an in-memory logger holds under `name`, valid until the trainer logs or loads again. It
/// works after tk_close, too. An unknown name is an error that lists the known ones.
TK_API tk_history tk_metric_history(tk_callback *logger, const char *name);
