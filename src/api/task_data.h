// From a task's files to its samples and labels. See docs/own_task.md.
#pragma once

#include "api/table.h"
#include "api/tasks.h"
#include "api/texts.h"

typedef enum tk_task_set {
    TK_TASK_TRAIN,
    TK_TASK_VALIDATION,
    TK_TASK_TEST
} tk_task_set;

#define TK_TASK_SETS 3

/// The file or folder of a set, or NULL if the run has no use for it. The training set's comes
/// without --do_train too, for its labels or to be split. It fails if the flags ask for work and
/// give nothing to do it on.
TK_API const char *tk_task_file(tk_context *tk, const tk_task_flags *flags, tk_task_set set);

/// That file as a table with a header and at least one row, or NULL. Every column is text, as it
/// was written, and only an empty cell is missing.
TK_API tk_table *tk_task_table(tk_context *tk, const tk_task_flags *flags, tk_task_set set);

/// The same as tk_pretrained_from_flags, for a head with these classes. A checkpoint that knows
/// them all keeps its own head and order, and so it does if there are none.
TK_API tk_pretrained tk_classifier_from_flags(tk_context *tk, const tk_task_flags *flags,
                                              tk_head head, tk_texts classes);

/// The same for a CTC head. The vocabulary is that of --tokenizer_name; or the checkpoint's, if it
/// has such a head and --ignore_mismatched_sizes is off; or else tk_ctc_tokenizer's, of
/// `transcripts`. The blank is the tokenizer's padding.
TK_API tk_pretrained tk_ctc_from_flags(tk_context *tk, const tk_task_flags *flags,
                                       const char *const *transcripts);

/// `wanted`, or the most tokens that the model takes if that is less, or if `wanted` is zero. It
/// prints a line if it cuts a number that `flag` gave; that may be NULL.
TK_API int tk_token_limit(tk_pretrained pretrained, int wanted, const char *flag);
