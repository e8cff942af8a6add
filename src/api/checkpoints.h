// Checkpoints: all that a run needs to go on exactly. docs/checkpoints.md has the format.
#pragma once

#include "api/stoppers.h"

/// Saves the weights, optimizers, time, random state, results and every callback's state. An older
/// file is replaced only once the new one is whole. Call it between batches.
TK_API void tk_save_checkpoint(tk_trainer *trainer, const char *path);

/// Writes the same bytes to `buffer`, and returns their number. With a NULL buffer it only counts.
TK_API size_t tk_save_checkpoint_to_memory(tk_trainer *trainer, void *buffer, size_t capacity);

typedef struct tk_load_desc {
    tk_source source;
    bool weights_only;       ///< this takes a file from tk_save_weights too
    bool partial;            ///< lets weights be missing from the file or from the model
    const char *ignore_keys; ///< entries to leave out, such as "model.head,optimizer,callback.EMA"
} tk_load_desc;

/// Restores a checkpoint into a trainer that has all its callbacks, and is not within a fit. After
/// a failure the model, the optimizers and the time are as they were.
TK_API void tk_load_checkpoint(tk_trainer *trainer, const tk_load_desc *desc);
