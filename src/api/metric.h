// Metrics. A metric adds each batch to a few counts, and works its value out from them.
#pragma once

#include "api/tensor.h"

/// A score over all the batches since its last reset.
typedef struct tk_metric tk_metric;

typedef struct tk_metric_desc {
    const char *name;
    int counts; ///< how many it keeps; default 2
    void (*update)(tk_context *tk, const tk_batch *batch, const tk_batch *outputs, double *counts,
                   void *user);
    double (*compute)(const double *counts, void *user); ///< default: counts[0] / counts[1]
    void *user;
} tk_metric_desc;

/// Makes your own metric.
TK_API tk_metric *tk_metric_create(tk_context *tk, const tk_metric_desc *desc);

/// "accuracy": the share of "target" labels at which "output" [N, classes, ...] is largest.
/// The label -100 is left out. It also reads [B, T, classes]; where T equals the number of classes,
/// only if a pretrained model's head for tokens gave them.
TK_API tk_metric *tk_accuracy(tk_context *tk);

/// "mae": the mean absolute difference between "output" and "target".
TK_API tk_metric *tk_mean_absolute_error(tk_context *tk);

/// "mse": the mean squared difference between "output" and "target".
TK_API tk_metric *tk_mean_squared_error(tk_context *tk);

/// "pearson": the correlation of "output" and "target". NaN if either is constant.
TK_API tk_metric *tk_pearson(tk_context *tk);

/// "spearmanr": the same of their ranks; ties share a mean rank. It keeps 16 bytes for each value.
TK_API tk_metric *tk_spearman(tk_context *tk);

/// "perplexity": e to the mean cross-entropy of the labels, or infinity if that overflows.
/// This and those below read logits and labels as tk_accuracy does.
TK_API tk_metric *tk_perplexity(tk_context *tk);

/// "top_K_accuracy": the share of labels among the `k` largest logits; ties go to the lower class.
TK_API tk_metric *tk_top_k_accuracy(tk_context *tk, int k);

typedef enum tk_average {
    TK_AVERAGE_AUTO,    ///< binary for one label of two classes, otherwise macro
    TK_AVERAGE_BINARY,  ///< the scores of class 1
    TK_AVERAGE_MICRO,   ///< from the counts of all classes together
    TK_AVERAGE_MACRO,   ///< the mean of the classes' scores
    TK_AVERAGE_WEIGHTED ///< that mean, weighted by each class's true labels
} tk_average;

typedef struct tk_f1_desc {
    int classes; ///< default 2
    tk_average average;
    const char *prefix; ///< for the names, as "macro_", so that a trainer can have several
} tk_f1_desc;

/// "f1", "precision" and "recall". A target of 0s and 1s in the shape of the logits [N, classes]
/// means several labels a row, each chosen where its logit is positive. One logit a row, [N] or
/// [N, 1], stands for two classes.
TK_API tk_metric *tk_f1(tk_context *tk, const tk_f1_desc *desc);

/// "matthews_correlation", for one label a row. It is 0 if the labels or the guesses are all alike.
TK_API tk_metric *tk_matthews(tk_context *tk, int classes);

/// "roc_auc": the exact area under the ROC curve, for the targets of tk_f1. Past two classes, or
/// with several labels a row, it is the mean of each class against the rest. NaN if a class is
/// never or always true. It keeps 16 bytes for each row, or for each logit if it takes a mean.
TK_API tk_metric *tk_roc_auc(tk_context *tk);

typedef struct tk_entity_f1_desc {
    const char *const *tags; ///< of each class: "O", or B, I, E or S and a type, as "B-PER"
    int classes;
    bool by_type; ///< adds "PER_f1", "PER_precision", "PER_recall" and "PER_number" for each type
    const char *prefix; ///< for the names of the four overall scores, as "overall_"
} tk_entity_f1_desc;

/// "f1", "precision" and "recall" of whole entities, and the tokens' "accuracy", as seqeval has
/// them. Each row of the labels [B, T] is a sentence.
TK_API tk_metric *tk_entity_f1(tk_context *tk, const tk_entity_f1_desc *desc);

/// Adds a batch to the counts.
TK_API void tk_metric_update(tk_metric *metric, const tk_batch *batch, const tk_batch *outputs);

/// The value over the batches since the last reset. `name` picks one of several, such as tk_f1's
/// "recall"; NULL gives the first. A trainer logs them all.
TK_API double tk_metric_value(const tk_metric *metric, const char *name);

/// Zeroes the counts.
TK_API void tk_metric_reset(tk_metric *metric);
