// The trainer: the loop, evaluation and prediction.
//
// A time is a whole number with a unit: "2iter", "10ep", "500ba", "1e6sp" (samples), "1e9tok",
// "90sec" or "1h20m30s". "0.1dur" is a fraction of the run's duration. A bare number is epochs.
#pragma once

#include "api/data.h"
#include "api/metric.h"
#include "api/optimizer.h"
#include "api/progress.h"

/// Runs a model over its data, and sends events to callbacks.
typedef struct tk_trainer tk_trainer;

#define TK_MAX_METRICS 8
#define TK_MAX_OPTIMIZERS 4
#define TK_MAX_EVALUATORS 16

/// A microbatch size that starts as the batch size, and halves whenever memory runs out.
#define TK_AUTO_MICROBATCH (-1)

/// Adapts the names of a batch or of outputs: first the renames, then the function.
typedef struct tk_mapping {
    const char *renames; ///< "pixels=input,label=target"; other fields pass through
    void (*function)(tk_context *tk, tk_batch *fields, void *user);
    void *user;
} tk_mapping;

typedef enum tk_execution_strategy {
    TK_EXECUTION_PIPELINED, ///< microbatches overlap: one forward, one backward
    TK_EXECUTION_SHARDED    ///< each goes through all stages and back before the next starts
} tk_execution_strategy;

typedef struct tk_trainer_desc {
    tk_module *model;
    tk_loader_desc train;
    tk_loader_desc eval;     ///< the evaluator "eval", if any; the batch size defaults to `train`'s
    tk_optimizer *optimizer; ///< default: SGD with a rate of 0.1
    tk_loss loss;            ///< default: the model's
    /// Logged as "eval/NAME". Default: accuracy, for a classifier that is pretrained or has no
    /// loss of its own.
    tk_metric *metrics[TK_MAX_METRICS];
    bool train_metrics;           ///< also logs the metrics over the epoch so far, as "train/NAME"
    const char *duration;         ///< default "1ep"
    const char *eval_interval;    ///< default "1ep"; "0ep" is never. The run's end counts too.
    const char *iteration_length; ///< in epochs; turns on the ITERATION events
    tk_progress_style progress;
    const char *run_name; ///< stands for {run_name} in the names of files; default "run"

    /// Joins this many batches for one optimizer step. The trainer's time counts them as one.
    int accumulation_steps;
    /// The most samples in one forward pass, or TK_AUTO_MICROBATCH; default: a batch.
    int microbatch_size;
    int device_iterations; ///< optimizer steps in each batch, which grows by this factor
    double loss_scale;     ///< multiplies the loss for backward, and divides the gradients after it
    tk_optional sanity_batches; ///< evaluated before training, to fail early; default 2
    tk_mapping input_mapping;
    tk_mapping output_mapping;
    /// Default: the ones in "attention_mask", or else the integers in "input" or "input_ids".
    int64_t (*count_tokens)(tk_context *tk, const tk_batch *batch, void *user);
    void *count_tokens_user;

    /// Copies of the model, each with batches of its own; default: as many as the ranks allow. If
    /// there are too few ranks, they take turns, as accumulation steps.
    int replication_factor;
    /// The ranks that share one copy. Default: what `split_edges` or `replication_factor` imply, or
    /// else 1. One process alone runs the model whole.
    int pipeline_stages;
    /// The layers at which the stages after the first begin, as "blocks.4,blocks.8". "#17" is a
    /// layer's index in pre-order, where the model is 0, and "=2" after a layer gives its stage.
    /// Default: the edges that balance the stages' memory.
    const char *split_edges;
    tk_execution_strategy execution_strategy;
} tk_trainer_desc;

/// Makes a trainer. It shares the model, datasets and optimizer, and on success takes over the
/// metrics.
TK_API tk_trainer *tk_trainer_create(tk_context *tk, const tk_trainer_desc *desc);

/// Adds an optimizer that steps with the first. Give each its own parameters with tk_optimize.
TK_API void tk_add_optimizer(tk_trainer *trainer, tk_optimizer *optimizer);

typedef struct tk_evaluator_desc {
    const char *name;                   ///< its values are logged as "NAME/loss" and "NAME/METRIC"
    tk_loader_desc data;                ///< the batch size defaults to that of training
    tk_metric *metrics[TK_MAX_METRICS]; ///< taken over on success; default: the trainer's
    const char *interval;               ///< default: the trainer's eval_interval
} tk_evaluator_desc;

/// Adds another set to evaluate on.
TK_API void tk_add_evaluator(tk_trainer *trainer, const tk_evaluator_desc *desc);

/// Trains on one batch, with any evaluation and checkpoint that follow it, for a host that has its
/// own loop. Returns false when the run has ended or failed. It puts the model in training mode.
TK_API bool tk_advance(tk_trainer *trainer);

/// Calls tk_advance until the run ends. After a cleared error it goes on from the failed batch.
TK_API void tk_fit(tk_trainer *trainer);

/// Sets the length of the whole run anew, so that a run that is over or stopped can be fitted
/// again.
TK_API void tk_set_duration(tk_trainer *trainer, const char *duration);

/// Ends the run after the current batch; the last evaluation and checkpoint still happen. Any
/// thread may call it.
TK_API void tk_stop(tk_trainer *trainer);

/// Runs every evaluator now, and logs their losses and metrics.
TK_API void tk_evaluate(tk_trainer *trainer);

typedef void (*tk_prediction_visitor)(tk_context *tk, const tk_batch *batch,
                                      const tk_batch *outputs, void *user);

/// Runs the model in evaluation mode over one epoch of `data`, and shows `visit` each batch.
/// Several replicas share the work, and every rank is shown all batches, in order.
TK_API void tk_predict(tk_trainer *trainer, const tk_loader_desc *data, tk_prediction_visitor visit,
                       void *user);

/// Closes the callbacks, so that their last errors can be seen; releasing the trainer does it too.
/// The results stay readable, but the trainer cannot run again. A second call does nothing.
TK_API void tk_close(tk_trainer *trainer);
