// Samples cut from one long sequence: blocks of text, windows of a time series, and a ring buffer.
#pragma once

#include "api/data.h"
#include "api/generation.h"

/// What a file holds. A .npy file says so itself, whatever is chosen here.
typedef enum tk_token_format {
    TK_TOKENS_TEXT,
    TK_TOKENS_UINT8, ///< this and the next two are little-endian ids without a header
    TK_TOKENS_UINT16,
    TK_TOKENS_UINT32
} tk_token_format;

typedef struct tk_text_dataset_desc {
    tk_source source;         ///< a file, a folder of them, or memory that outlives the dataset
    const char *const *paths; ///< more files or folders, ending with NULL; optional
    tk_token_format format;
    const tk_tokenizer *tokenizer; ///< for text; default: each byte is a token
    int vocabulary;                ///< if given, an id that is not below it is an error
    int block_size;                ///< default 128
    bool random_shift; ///< starts each block up to block_size - 1 tokens later, anew in each epoch
} tk_text_dataset_desc;

/// The files' tokens, end to end, cut into blocks: "input" [block_size], and "target", the token
/// after each. Files are mapped, so they may exceed memory, and must not shrink meanwhile. What
/// comes out of gzip or a tokenizer is kept in memory.
TK_API tk_dataset *tk_text_dataset(tk_context *tk, const tk_text_dataset_desc *desc);

/// Writes all the tokens of `desc` to one .npy file, atomically and a piece at a time, and returns
/// their number. Ids take 16 bits if a vocabulary of at most 65,536 is given, and otherwise 32.
TK_API int64_t tk_save_tokens(tk_context *tk, const char *path, const tk_text_dataset_desc *desc);

typedef struct tk_window_dataset_desc {
    const void *data; ///< [steps, features]; borrowed: it must outlive the dataset
    tk_dtype dtype;
    int64_t steps;
    int features;       ///< default 1
    int window;         ///< the steps that the model sees
    int horizon;        ///< the steps after them that it predicts; default 1
    int stride;         ///< from one window to the next; default 1
    const int *targets; ///< the features to predict; default: all
    int target_count;
    bool skip_missing; ///< leaves out windows with a NaN or an infinity, which are otherwise errors
} tk_window_dataset_desc;

/// Sliding windows over your array, without a copy: floats "input" [window, features] and "target"
/// [horizon, targets].
TK_API tk_dataset *tk_window_dataset(tk_context *tk, const tk_window_dataset_desc *desc);

/// Puts the last `eval_fraction` of the samples in the second set. Of windows and blocks, the first
/// set keeps only those that end before the second's first target; the second is never shifted.
TK_API tk_split tk_ordered_split(tk_dataset *dataset, double eval_fraction);

typedef struct tk_extent {
    int64_t first;   ///< the dataset reads no step or token before this one,
    int64_t end;     ///< and none from this one on
    int64_t skipped; ///< windows with a missing value, in the whole series
} tk_extent;

/// Where a text or window dataset, or a side of its ordered split, lies in the whole sequence.
TK_API tk_extent tk_extent_of(const tk_dataset *dataset);

/// The latest steps of a game or a sensor, to draw batches from.
typedef struct tk_ring tk_ring;

typedef struct tk_ring_field {
    const char *name;
    tk_dtype dtype; ///< as it is added and stored
    tk_shape shape; ///< of one step; default: a scalar
    float scale;    ///< as in tk_array
} tk_ring_field;

typedef struct tk_ring_desc {
    int64_t capacity; ///< in steps
    tk_ring_field fields[TK_MAX_FIELDS];
} tk_ring_desc;

/// Makes a ring buffer, which keeps the latest steps. It takes all its memory now.
TK_API tk_ring *tk_ring_create(tk_context *tk, const tk_ring_desc *desc);

/// Copies in `count` steps, over the oldest. `values` has an array [count, ...] for each field, in
/// the desc's order. Any thread may call it, so it sets no error: it returns false, and adds
/// nothing, if an array is missing or holds a NaN.
TK_API bool tk_ring_add(tk_ring *ring, const void *const *values, int64_t count);

/// The number of steps that it holds. Any thread may call it.
TK_API int64_t tk_ring_size(tk_ring *ring);

/// Draws `count` steps uniformly, with replacement: each field is [count, ...]. If `window` is not
/// zero it draws runs of that many consecutive steps, [count, window, ...].
TK_API void tk_ring_sample(tk_ring *ring, int count, int window, tk_batch *batch);

/// A dataset for a trainer, each of whose samples is one such draw from what the ring holds then.
/// `size` only says how many make an epoch. It shares the ring.
TK_API tk_dataset *tk_ring_dataset(tk_ring *ring, int64_t size, int window);
