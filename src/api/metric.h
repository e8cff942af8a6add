// Metrics. A metric adds each batch to a few counts, and works its value out from them.
#pragma once

#include "api/tensor.h"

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

/// Adds a batch to the counts.
TK_API void tk_metric_update(tk_metric *metric, const tk_batch *batch, const tk_batch *outputs);

/// The value over the batches since the last reset.
TK_API double tk_metric_value(const tk_metric *metric);

/// Zeroes the counts.
TK_API void tk_metric_reset(tk_metric *metric);
