// The trainer: the loop, evaluation, and callbacks on its events.
#pragma once

#include "api/data.h"
#include "api/metric.h"
#include "api/optimizer.h"

typedef struct tk_trainer tk_trainer;
typedef struct tk_callback tk_callback;

#define TK_MAX_METRICS 8

typedef struct tk_trainer_desc {
    tk_module *model;
    tk_loader_desc train;
    tk_loader_desc eval;     ///< optional; its batch size defaults to that of `train`
    tk_optimizer *optimizer; ///< default: SGD with a rate of 0.1
    tk_loss loss;            ///< default: the model's
    /// Logged as "eval/NAME". Default: accuracy, for a classifier with no loss of its own.
    tk_metric *metrics[TK_MAX_METRICS];
    bool train_metrics; ///< also logs the metrics over each training epoch, as "train/NAME"
    /// A whole number of epochs, batches or samples: "10ep", "500ba", "1e6sp". Default "1ep".
    const char *duration;
    const char *eval_interval;    ///< default "1ep"; "0ep" is never. The run's end counts too.
    const char *iteration_length; ///< in epochs; turns on the ITERATION events
    bool no_progress;
} tk_trainer_desc;

/// Makes a trainer. It shares the model, datasets and optimizer, and on success takes over the
/// metrics.
TK_API tk_trainer *tk_trainer_create(tk_context *tk, const tk_trainer_desc *desc);

/// Trains until the duration is over, a callback stops the run, or something fails. Calling
/// it again goes on from there. It puts the model in training mode, and leaves it so.
TK_API void tk_fit(tk_trainer *trainer);

/// Evaluates now, and logs "eval/loss" and the metrics.
TK_API void tk_evaluate(tk_trainer *trainer);

typedef void (*tk_prediction_visitor)(tk_context *tk, const tk_batch *batch,
                                      const tk_batch *outputs, void *user);

/// Runs the model in evaluation mode over one epoch of `data`, and shows `visit` each batch.
TK_API void tk_predict(tk_trainer *trainer, const tk_loader_desc *data, tk_prediction_visitor visit,
                       void *user);

/// Ends the run after the current batch. The last evaluation still happens.
TK_API void tk_stop(tk_trainer *trainer);

/// Records a value under a name such as "train/noise", for tk_latest and for stoppers.
TK_API void tk_log_metric(tk_trainer *trainer, const char *name, double value);

/// The last value logged under `name`. An unknown name is an error that lists the known ones.
TK_API double tk_latest(tk_trainer *trainer, const char *name);

typedef struct tk_result {
    const char *name;
    double value;
} tk_result;

typedef struct tk_results {
    const tk_result *items;
    int count;
} tk_results;

/// The last value of everything logged, valid until the trainer logs again.
TK_API tk_results tk_all_results(const tk_trainer *trainer);

/// Writes "model.safetensors" and "all_results.json" into `folder`. In the JSON keys a slash
/// becomes an underscore.
TK_API void tk_save_run(tk_module *model, tk_results results, const char *folder);

/// In the order in which they happen. docs/training.md says what is valid at each.
typedef enum tk_event {
    TK_EVENT_INIT,
    TK_EVENT_BEFORE_LOAD,
    TK_EVENT_AFTER_LOAD,
    TK_EVENT_FIT_START,
    TK_EVENT_ITERATION_START,
    TK_EVENT_EPOCH_START,
    TK_EVENT_BEFORE_DATALOADER,
    TK_EVENT_AFTER_DATALOADER,
    TK_EVENT_BATCH_START,
    TK_EVENT_BEFORE_TRAIN_BATCH,
    TK_EVENT_BEFORE_FORWARD,
    TK_EVENT_AFTER_FORWARD,
    TK_EVENT_BEFORE_LOSS,
    TK_EVENT_AFTER_LOSS,
    TK_EVENT_BEFORE_BACKWARD,
    TK_EVENT_AFTER_BACKWARD,
    TK_EVENT_AFTER_TRAIN_BATCH,
    TK_EVENT_BATCH_END,
    TK_EVENT_BATCH_CHECKPOINT,
    TK_EVENT_EPOCH_END,
    TK_EVENT_EPOCH_CHECKPOINT,
    TK_EVENT_ITERATION_END,
    TK_EVENT_ITERATION_CHECKPOINT,
    TK_EVENT_FIT_END,
    TK_EVENT_EVAL_STANDALONE_START,
    TK_EVENT_EVAL_BEFORE_ALL,
    TK_EVENT_EVAL_START,
    TK_EVENT_EVAL_BATCH_START,
    TK_EVENT_EVAL_BEFORE_FORWARD,
    TK_EVENT_EVAL_AFTER_FORWARD,
    TK_EVENT_EVAL_BATCH_END,
    TK_EVENT_EVAL_END,
    TK_EVENT_EVAL_AFTER_ALL,
    TK_EVENT_EVAL_STANDALONE_END,
    TK_EVENT_PREDICT_START,
    TK_EVENT_PREDICT_BATCH_START,
    TK_EVENT_PREDICT_BEFORE_FORWARD,
    TK_EVENT_PREDICT_AFTER_FORWARD,
    TK_EVENT_PREDICT_BATCH_END,
    TK_EVENT_PREDICT_END
} tk_event;

/// The event's name in lower case, such as "batch_end".
TK_API const char *tk_event_name(tk_event event);

/// How much has been done. The counters advance just before the event that ends their unit.
typedef struct tk_timestamp {
    int64_t iteration;
    int64_t epoch;
    int64_t batch;
    int64_t sample;
    int64_t batch_in_epoch;
    int64_t sample_in_epoch;
} tk_timestamp;

/// What a callback sees. It may change `batch`, `outputs` and `loss`; the rest is for reading.
typedef struct tk_state {
    tk_context *tk;
    tk_trainer *trainer;
    tk_module *model;
    tk_optimizer *optimizer;
    const char *label; ///< "train", "eval" or "predict"
    tk_timestamp time;
    tk_timestamp eval_time; ///< within the current evaluation or prediction
    int64_t total_batches;  ///< that the duration comes to
    tk_batch batch;
    tk_batch outputs;
    tk_tensor loss;
} tk_state;

typedef struct tk_callback_desc {
    void (*on_event)(tk_state *state, tk_event event, void *user);
    void (*close)(void *user); ///< optional; called once, when the callback is freed
    void *user;
} tk_callback_desc;

/// Makes your own callback.
TK_API tk_callback *tk_callback_create(tk_context *tk, const tk_callback_desc *desc);

/// Hands a callback to one trainer. Callbacks run in the order added, but in reverse at INIT.
TK_API void tk_add_callback(tk_trainer *trainer, tk_callback *callback);

typedef enum tk_goal {
    TK_GOAL_AUTO, ///< minimise if the name holds "loss", "error", "perplexity", "mae" or "mse"
    TK_GOAL_MINIMIZE,
    TK_GOAL_MAXIMIZE
} tk_goal;

typedef struct tk_early_stopper_desc {
    const char *monitor; ///< default "eval/loss"
    tk_goal goal;
    double min_delta;     ///< a gain must be more than this to count
    const char *patience; ///< default "1ep"
} tk_early_stopper_desc;

/// Stops the run when more than `patience` has passed since the monitored value was best.
TK_API tk_callback *tk_early_stopper(tk_context *tk, const tk_early_stopper_desc *desc);
