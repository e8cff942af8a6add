// Events, and your own code on them: hooks, callbacks, algorithms and loggers.
#pragma once

#include "api/records.h"
#include "api/sequences.h"

/// Code that hears of a trainer's events or records.
typedef struct tk_callback tk_callback;

/// docs/training.md gives their order, and what is valid at each. Callbacks must ignore events that
/// they do not know, since a later release may add some.
typedef enum tk_event {
    TK_EVENT_NONE, ///< never sent: what a desc holds if it names no event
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
    TK_EVENT_PREDICT_END,
    TK_EVENT_SANITY_CHECK_START,
    TK_EVENT_SANITY_CHECK_END,
    TK_EVENT_AFTER_FIT, ///< after FIT_END and the last evaluation
    TK_EVENT_FAILURE    ///< a fit, evaluation or prediction has failed; calls work while it is sent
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
    int64_t token;
    int64_t token_in_epoch;
    double seconds; ///< without evaluations, and without the time between calls of tk_advance
} tk_timestamp;

/// What a callback sees. It may change `batch`, `outputs` and `loss`; the rest is for reading.
/// A pretrained model may skip padding, and its `outputs` there then mean nothing.
typedef struct tk_state {
    tk_context *tk;
    tk_trainer *trainer;
    tk_module *model;
    tk_optimizer *optimizers[TK_MAX_OPTIMIZERS];
    int optimizer_count;
    const char *run_name;
    const char *label; ///< "train", "predict", or an evaluator's name
    tk_timestamp time;
    tk_timestamp eval_time; ///< within the current evaluation or prediction
    int64_t total_batches;  ///< that the duration comes to; zero if it is in tokens or seconds
    double fraction_done;   ///< of the duration
    int microbatch_size;    ///< the most samples in one forward pass of training
    int microbatch;         ///< the index of this one within its optimizer step
    int stage;              ///< this rank's in a pipeline, from 0; the last one works out the loss
    int stages;             ///< 1 without a pipeline
    bool is_sanity_check;
    const char *error; ///< the message, at TK_EVENT_FAILURE
    tk_batch batch;
    tk_batch outputs;
    tk_tensor loss;
} tk_state;

/// The trainer's state, for a host between calls of tk_advance. It lives as long as the trainer.
TK_API const tk_state *tk_trainer_state(const tk_trainer *trainer);

/// A plain function on one event. Each hook counts that event's occurrences from 1, across resumes.
typedef struct tk_hook_desc {
    tk_event event; ///< required
    void (*function)(tk_state *state, void *user);
    void *user;
    int64_t every;                                                  ///< only each n-th time
    int64_t once;                                                   ///< only the n-th time
    bool (*when)(const tk_state *state, int64_t count, void *user); ///< only if this says so
} tk_hook_desc;

/// Adds a hook, with at most one of the three filters. It runs among the callbacks.
TK_API void tk_add_hook(tk_trainer *trainer, const tk_hook_desc *desc);

/// A callback's part of a checkpoint that is being saved or loaded. See tk_archive_numbers.
typedef struct tk_archive tk_archive;

/// All functions are optional, but give `on_event`, `on_record` or `persist`. A logger's are called
/// only on rank 0, `close` included, unless the context has all_ranks_log: so another rank's
/// `close` cannot overwrite a file with an empty log. Let a logger take its memory and files at
/// TK_EVENT_INIT.
typedef struct tk_callback_desc {
    void (*on_event)(tk_state *state, tk_event event, void *user);
    void *user;
    const char *name;  ///< in checkpoints and traces; default "Callback"
    bool is_algorithm; ///< it changes the training, and so runs before those that only watch
    void (*on_record)(tk_state *state, const tk_record *record, void *user); ///< makes it a logger
    void (*persist)(tk_archive *archive, void *user); ///< saves and restores its own state
    /// Called once, at tk_close or when the callback is freed, also after a failure.
    void (*close)(tk_context *tk, void *user);
    /// Called once all callbacks have closed, unless its own `close` called tk_fail.
    void (*post_close)(tk_context *tk, void *user);
} tk_callback_desc;

/// Makes your own callback.
TK_API tk_callback *tk_callback_create(tk_context *tk, const tk_callback_desc *desc);

/// Hands a callback to one trainer. Algorithms run first, then callbacks, then loggers, each in
/// the order added; INIT goes the other way.
TK_API void tk_add_callback(tk_trainer *trainer, tk_callback *callback);

/// Saves `count` values under `name`, or loads them into `values`, so that one function does both.
/// Returns false, and leaves them alone, if the checkpoint being loaded lacks the name.
TK_API bool tk_archive_numbers(tk_archive *archive, const char *name, double *values,
                               int64_t count);

/// The same for integers.
TK_API bool tk_archive_integers(tk_archive *archive, const char *name, int64_t *values,
                                int64_t count);

/// The same for a tensor from tk_keep, or none. Loading drops it, and keeps a new one.
TK_API bool tk_archive_tensor(tk_archive *archive, const char *name, tk_tensor *x);

/// The same for all weights of a module other than the trainer's model. No other name may be this
/// one, or start with it and a dot.
TK_API bool tk_archive_weights(tk_archive *archive, const char *name, tk_module *module);

/// The same for the rate and the state of an optimizer that is not a trainer's. Its parameters go
/// by their names in `module`; any from elsewhere go by their places, with their values.
TK_API bool tk_archive_optimizer(tk_archive *archive, const char *name, tk_optimizer *optimizer,
                                 tk_module *module);

/// The same for the steps in a ring buffer. It loads into one with the same capacity and fields.
TK_API bool tk_archive_ring(tk_archive *archive, const char *name, tk_ring *ring);

/// Whether the archive is being loaded, not saved.
TK_API bool tk_is_loading(const tk_archive *archive);
