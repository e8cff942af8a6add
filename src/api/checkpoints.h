// Checkpoints: all that a run needs to go on exactly. docs/checkpoints.md has the format.
#pragma once

#include "api/stoppers.h"

/// Saves the weights, optimizers, time, random state, results and every callback's state. An older
/// file is replaced only once the new one is whole. Call it between batches. Only rank 0
/// writes, but all the stages of a pipeline must call it.
TK_API void tk_save_checkpoint(tk_trainer *trainer, const char *path);

/// Writes the same bytes to `buffer`, and returns their number. With a NULL buffer it only counts.
TK_API size_t tk_save_checkpoint_to_memory(tk_trainer *trainer, void *buffer, size_t capacity);

typedef struct tk_checkpoint_desc {
    tk_source source;
    bool weights_only;       ///< this takes a file from tk_save_weights too
    bool partial;            ///< lets weights be missing from the file or from the model
    const char *ignore_keys; ///< entries to leave out, such as "model.head,optimizer,callback.EMA"
} tk_checkpoint_desc;

/// Restores a checkpoint into a trainer that has all its callbacks, and is not within a fit. After
/// a failure the model, the optimizers and the time are as they were. With a path, all ranks must
/// call it, and get rank 0's file.
TK_API void tk_load_checkpoint(tk_trainer *trainer, const tk_checkpoint_desc *desc);

typedef struct tk_checkpoint_loader_desc {
    tk_checkpoint_desc load; ///< bytes in memory must last until the event
    tk_event event;          ///< BEFORE_LOAD (default) or later; past FIT_START, weights_only
} tk_checkpoint_loader_desc;

/// Loads a checkpoint the first time that the event comes, unless the run has resumed past it.
TK_API tk_callback *tk_checkpoint_loader(tk_context *tk, const tk_checkpoint_loader_desc *desc);

typedef struct tk_checkpoint_saver_desc {
    const char *folder; ///< default "{run_name}/checkpoints"
    /// Default "ep{epoch}-ba{batch}-rank{rank}.safetensors". It may have one folder in it.
    const char *filename;
    const char *latest_filename; ///< a link; default "latest-rank{rank}.safetensors"; "" for none
    const char *interval;        ///< default "1ep"; "0ep" is never. The run's end counts too.
    tk_optional keep;            ///< how many of those stay, the best among them; default: all
    int top_k;           ///< also saves whenever `monitor` is among its k best, and keeps those
    const char *monitor; ///< default "eval/loss", if there is that evaluator
    tk_goal goal;
    bool weights_only;
    const char *ignore_keys; ///< as in tk_checkpoint_desc
    bool overwrite;          ///< otherwise a checkpoint from later in a run is an error
    bool auto_resume;        ///< goes on from the newest whole checkpoint in the folder, if any
    bool in_background;      ///< writes on another thread, which holds the old weights meanwhile
    /// During a fit, SIGINT and SIGTERM finish the batch, save, and fail the context with
    /// TK_ERR_INTERRUPTED. A second signal ends the process at once.
    bool stop_on_signal;
} tk_checkpoint_saver_desc;

/// Saves checkpoints as the run goes, at most one for a batch count, and deletes old ones.
TK_API tk_callback *tk_checkpoint_saver(tk_context *tk, const tk_checkpoint_saver_desc *desc);

typedef struct tk_best_model_callback_desc {
    const char *monitor; ///< default "eval/loss"
    tk_goal goal;
    const char *path; ///< if given, the best weights so far are also saved there
} tk_best_model_callback_desc;

/// Keeps a copy of the weights that did best, and puts them in the model when the fit is over. It
/// then logs "best/MONITOR" and "best/batch".
TK_API tk_callback *tk_best_model_callback(tk_context *tk, const tk_best_model_callback_desc *desc);

/// What a program without a trainer keeps in its checkpoints.
typedef struct tk_archive_desc {
    /// Calls tk_archive_weights, tk_archive_optimizer and the like, to save and to load alike.
    void (*persist)(tk_archive *archive, void *user);
    void *user;
} tk_archive_desc;

/// Saves all that `persist` names, and the context's random state, in one file. Missing folders are
/// made, and an older file is replaced only once the new one is whole. Only rank 0 writes.
TK_API void tk_save_archive(tk_context *tk, const char *path, const tk_archive_desc *desc);

/// Writes the same bytes to `buffer`, and returns their number. With a NULL buffer it only counts.
TK_API size_t tk_save_archive_to_memory(tk_context *tk, void *buffer, size_t capacity,
                                        const tk_archive_desc *desc);

/// Restores them. A damaged file changes nothing; one of another program may fail after some parts
/// have loaded. With a path, all ranks must call it, and get rank 0's file.
TK_API void tk_load_archive(tk_context *tk, tk_source source, const tk_archive_desc *desc);
