// Running a task as Hugging Face's scripts do: train, evaluate, predict. See docs/own_task.md.
#pragma once

#include "api/task_data.h"
#include "api/text_metrics.h"

/// One pass over the validation set or the test set, in the set's order.
typedef struct tk_task_pass {
    tk_context *tk;
    tk_trainer *trainer;
    tk_task_set set;
    const char *name;    ///< "eval" or "predict", under which its scores are logged
    int64_t first;       ///< the samples before this batch
    tk_text_tally tally; ///< empty at the start; its scores are logged at the end
} tk_task_pass;

typedef struct tk_task_desc {
    tk_pretrained pretrained;
    /// --max_*_samples keeps the first of each. Neighbours with the same integer "row", such as the
    /// windows of one text, count as one. If a set has class names, its "target" is renumbered as
    /// the model has them. The test set is scored too, if its samples have a "target".
    tk_dataset *sets[TK_TASK_SETS];
    bool cap_at_random;     ///< keeps a random choice instead, for sets that are sorted by class
    tk_loader_desc batches; ///< how all sets are collated and padded; the flags give the rest
    tk_loss loss;           ///< default: the model's
    tk_metric *metrics[TK_MAX_METRICS]; ///< default: the trainer's; a language model has perplexity
    tk_text_metric text_metric;         ///< of each pass's tally; optional

    /// Sees each batch of each pass. Without it, a model that gives a class for each sample has
    /// those of the test set written to predict_results.txt.
    void (*on_batch)(tk_task_pass *pass, const tk_batch *batch, const tk_batch *outputs,
                     void *user);
    void (*on_end)(tk_task_pass *pass, void *user); ///< before the tally is logged; optional
    void *user;
} tk_task_desc;

/// Does what the flags of tk_add_task_flags ask for, and leaves the model, the checkpoints, the
/// results and report.html in --output_dir. It takes over the metrics.
TK_API void tk_run_task(tk_context *tk, const tk_flags_desc *flags, const tk_task_desc *desc);

/// Adds text to a file in --output_dir, which is replaced when the pass has ended well.
TK_API void tk_pass_print(tk_task_pass *pass, const char *file_name, const char *format, ...)
    TK__PRINTF(3, 4);
