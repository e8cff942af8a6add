// Callbacks that end a run early.
//
// A `monitor` is the name of a logged metric. An evaluator's is read after each of its evaluations
// during a fit, and any other after each epoch.
#pragma once

#include "api/callback.h"

typedef enum tk_goal {
    /// Minimises if the name holds "loss", "error", "perplexity", "mae" or "mse", or the word "wer"
    /// or "cer".
    TK_GOAL_AUTO,
    TK_GOAL_MINIMIZE,
    TK_GOAL_MAXIMIZE
} tk_goal;

typedef struct tk_early_stopper_desc {
    const char *monitor; ///< default "eval/loss"
    tk_goal goal;
    double min_delta;     ///< a gain must be more than this to count
    const char *patience; ///< default "1ep"; if not in epochs, training values count each batch
} tk_early_stopper_desc;

/// Stops the run when more than `patience` has passed since the monitored value was best.
TK_API tk_callback *tk_early_stopper(tk_context *tk, const tk_early_stopper_desc *desc);

typedef struct tk_threshold_stopper_desc {
    const char *monitor; ///< default "eval/loss"
    tk_goal goal;
    double threshold;
    bool stop_on_batch; ///< reads a training value after each batch, too
} tk_threshold_stopper_desc;

/// Stops the run once the monitored value is strictly better than the threshold.
TK_API tk_callback *tk_threshold_stopper(tk_context *tk, const tk_threshold_stopper_desc *desc);
