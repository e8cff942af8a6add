// TensorBoard's event files: a logger for the trainer, and a writer for your own loops.
// docs/tensorboard.md says what shows up where.
#pragma once

#include "api/callback.h"
#include "api/profile.h"
#include "api/progress.h"

typedef struct tk_tensorboard_logger_desc {
    const char *log_dir; ///< default "{run_name}/tensorboard"; if empty, nothing is logged
    int flush_interval; ///< in batches; default 100. Epochs, evaluations and fits end with a flush.
    int histogram_interval; ///< in batches, for each parameter and its gradient; default: never
    bool overwrite;         ///< a run that starts afresh removes an earlier logger's files
} tk_tensorboard_logger_desc;

/// Logs all records but files, the samples a second, and a profiler's reports. A resumed run
/// replaces what followed its checkpoint. A write that fails is a warning, not an error.
TK_API tk_callback *tk_tensorboard_logger(tk_context *tk, const tk_tensorboard_logger_desc *desc);

/// One of TensorBoard's event files, open for writing.
typedef struct tk_summary_writer tk_summary_writer;

typedef struct tk_summary_writer_desc {
    const char *log_dir;
    tk_optional purge_step; ///< for a resumed run: hides what the folder has from this step on
} tk_summary_writer_desc;

/// Starts an event file, with the scalar "TensorboardStartTimestamp". tk_release flushes and closes
/// it. Without a `log_dir`, or on a rank that does not log, the result is NULL, which is no error
/// and ignores all calls.
TK_API tk_summary_writer *tk_summary_writer_create(tk_context *tk,
                                                   const tk_summary_writer_desc *desc);

/// Writes a metric, a hyperparameter, a table or images; the step's default is 0. The HParams tab
/// gets the hyperparameters that come before a flush, and later ones go to the Text tab.
TK_API void tk_write_summary(tk_summary_writer *writer, const tk_record *record);

/// Writes plain text: nothing in it is taken for Markdown or HTML.
TK_API void tk_write_text_summary(tk_summary_writer *writer, const char *name, const char *text,
                                  int64_t step);

/// Writes a histogram of the finite values in `x`. The scalar "NAME/non_finite" counts any others.
TK_API void tk_write_histogram_summary(tk_summary_writer *writer, const char *name, tk_tensor x,
                                       int64_t step);

/// Writes the update's two rates, as "examples/sec" and "average_examples/sec".
TK_API void tk_write_rate_summary(tk_summary_writer *writer, const tk_training_update *update);

/// Writes tk_profile_tags as scalars, and tk_profile_report as the text "op_report".
TK_API void tk_write_profile_summary(tk_summary_writer *writer, tk_profile *profile, int64_t step);

/// Puts all so far into the file. A write that fails warns once, and is tried again later.
TK_API void tk_flush_summaries(tk_summary_writer *writer);
