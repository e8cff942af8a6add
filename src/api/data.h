// Datasets, which are numbered samples or streams, and loaders, which turn them into batches.
#pragma once

#include "api/tensor.h"
#include "api/texts.h"

/// Numbered samples, or a stream of them.
typedef struct tk_dataset tk_dataset;

/// Turns a dataset into batches, epoch after epoch.
typedef struct tk_loader tk_loader;

/// One field of every sample, stored sample after sample.
typedef struct tk_array {
    const char *name; ///< default: "input" for the first array, "target" for the second
    const void *data; ///< borrowed: it must outlive the dataset
    tk_dtype dtype;   ///< float types give float tensors, integer types integer ones
    tk_shape shape;   ///< of one sample; default: a scalar
    float scale;      ///< if not zero, gives floats times this, such as 1 / 255.0f for pixels
} tk_array;

typedef struct tk_array_dataset_desc {
    int64_t size;
    tk_array arrays[TK_MAX_FIELDS];
} tk_array_dataset_desc;

/// A dataset over your own arrays, without a copy.
TK_API tk_dataset *tk_array_dataset(tk_context *tk, const tk_array_dataset_desc *desc);

typedef struct tk_function_dataset_desc {
    int64_t size;
    /// Puts the fields of one sample, made in the context given. With workers it runs on several
    /// threads at once. Under a loader, random ops in it depend on the seeds, the epoch and `index`
    /// alone.
    void (*get)(tk_context *tk, int64_t index, tk_batch *sample, void *user);
    void *user;
} tk_function_dataset_desc;

/// A dataset whose samples your function makes.
TK_API tk_dataset *tk_function_dataset(tk_context *tk, const tk_function_dataset_desc *desc);

typedef struct tk_list_dataset_desc {
    /// With it, loaders pad the samples unasked, along each field's last axis: "input" with its pad
    /// id, an integer "target" with -100 and the rest with 0. They add an "attention_mask" in the
    /// shape of "input".
    const struct tk_tokenizer *tokenizer;
    int pad_to; ///< the least length of a batch's "input", and of the fields that are as long
} tk_list_dataset_desc;

/// An empty dataset that keeps what tk_add_sample gives it. It knows its samples' lengths and
/// scalar labels, so grouping by length and tk_stratified_split are quick.
TK_API tk_dataset *tk_list_dataset(tk_context *tk, const tk_list_dataset_desc *desc);

/// Adds a copy of `sample` to a tk_list_dataset, which nothing else may use yet.
TK_API void tk_add_sample(tk_dataset *list, const tk_batch *sample);

typedef struct tk_stream_dataset_desc {
    /// Puts the fields of the next sample and returns true, or returns false at the end. For
    /// a bad sample it fails and returns true; a failure with false is never skipped.
    bool (*next)(tk_context *tk, tk_batch *sample, void *user);
    /// Goes back to the first sample. The same epoch must give the same samples again.
    void (*restart)(tk_context *tk, int64_t epoch, void *user);
    void *user;
} tk_stream_dataset_desc;

/// A source of unknown length, or without an end. A loader reads it on its caller's thread, and
/// reaches a position by reading it again from the start.
TK_API tk_dataset *tk_stream_dataset(tk_context *tk, const tk_stream_dataset_desc *desc);

/// Changes, adds or replaces fields of `sample`, with tensors made in the context given.
typedef void (*tk_sample_function)(tk_context *tk, tk_batch *sample, void *user);

/// The samples of a dataset or stream after `function`, which runs like a function dataset's `get`.
/// Class names, and labels and lengths that are known without loading, stay those of `dataset`.
TK_API tk_dataset *tk_mapped_dataset(tk_dataset *dataset, tk_sample_function function, void *user);

typedef struct tk_idx_dataset_desc {
    tk_source inputs;  ///< floats; unsigned bytes are scaled to 0..1; [H, W] becomes [1, H, W]
    tk_source targets; ///< optional
} tk_idx_dataset_desc;

/// "input" and "target" from IDX files, the format of MNIST, plain or gzip. It keeps a copy.
TK_API tk_dataset *tk_idx_dataset(tk_context *tk, const tk_idx_dataset_desc *desc);

typedef struct tk_random_dataset_desc {
    int64_t size;   ///< default 100
    tk_shape shape; ///< of one input; each kind has its default
    int classes;    ///< default 2; for text the vocabulary, default 10
    uint64_t seed;
} tk_random_dataset_desc;

/// Normal inputs (default [1, 1, 1]) and unrelated labels: it tests a pipeline, and cannot be
/// learnt.
TK_API tk_dataset *tk_random_classification_dataset(tk_context *tk,
                                                    const tk_random_dataset_desc *desc);

/// Normal inputs (default [1, 1, 1]) and unrelated normal targets [1].
TK_API tk_dataset *tk_random_regression_dataset(tk_context *tk, const tk_random_dataset_desc *desc);

/// Images (default [3, 32, 32]) with pixels from 0 to 1, and unrelated labels.
TK_API tk_dataset *tk_random_image_dataset(tk_context *tk, const tk_random_dataset_desc *desc);

/// The same images, with a label for each pixel [H, W].
TK_API tk_dataset *tk_random_segmentation_dataset(tk_context *tk,
                                                  const tk_random_dataset_desc *desc);

/// Token ids (default [8]). The target at each position is the next token.
TK_API tk_dataset *tk_random_text_dataset(tk_context *tk, const tk_random_dataset_desc *desc);

typedef struct tk_argmax_desc {
    int64_t size; ///< default 100
    int classes;  ///< default 10
    uint64_t seed;
} tk_argmax_desc;

/// Normal inputs [classes], labelled with the index of their largest value. It can be learnt.
TK_API tk_dataset *tk_argmax_dataset(tk_context *tk, const tk_argmax_desc *desc);

/// The samples at `indices`, in that order. With NULL indices, the first `count`.
TK_API tk_dataset *tk_subset(tk_dataset *dataset, const int64_t *indices, int64_t count);

/// Two sets made of one, which they share.
typedef struct tk_split {
    tk_dataset *train;
    tk_dataset *eval;
} tk_split;

/// Deals the samples at random into two sets, neither empty, with `eval_fraction` in the second.
TK_API tk_split tk_random_split(tk_dataset *dataset, double eval_fraction, uint64_t seed);

/// The same, with each class in the same proportion on both sides. The class is the "target". Each
/// keeps a sample for training, so a class of one goes there.
TK_API tk_split tk_stratified_split(tk_dataset *dataset, double eval_fraction, uint64_t seed);

typedef struct tk_cached_dataset_desc {
    int64_t max_bytes; ///< default: 1 GiB, or half of the memory limit or buffer if that is less
} tk_cached_dataset_desc;

/// Keeps each sample as it was first loaded, until it is full. Random ops below it give the same
/// in every epoch, so put augmentation above it.
TK_API tk_dataset *tk_cached_dataset(tk_dataset *dataset, const tk_cached_dataset_desc *desc);

/// The same samples, with names for the labels 0, 1, 2 and so on, which are copied. Splits and
/// other datasets that are made from it have them too.
TK_API tk_dataset *tk_named_dataset(tk_dataset *dataset, tk_texts classes);

/// The number of samples; 0 for a stream.
TK_API int64_t tk_dataset_size(const tk_dataset *dataset);

/// The number of classes, for a dataset that knows their names; otherwise 0.
TK_API int tk_class_count(const tk_dataset *dataset);

/// The name of a class, or NULL if there is none with this label.
TK_API const char *tk_class_name(const tk_dataset *dataset, int label);

/// The names of all classes, in the innermost scope.
TK_API tk_texts tk_class_names(const tk_dataset *dataset);

/// The path of a sample that is a file, as long as the dataset lives; otherwise NULL.
TK_API const char *tk_sample_name(const tk_dataset *dataset, int64_t index);

/// The length that group_by_length goes by, such as a recording's samples. It loads the sample only
/// if the dataset does not know.
TK_API int64_t tk_sample_length(tk_dataset *dataset, int64_t index);

/// Fills `sample` with the fields of one sample, in the innermost scope.
TK_API void tk_dataset_get(tk_dataset *dataset, int64_t index, tk_batch *sample);

typedef struct tk_padding_desc {
    /// The fields that are padded with `values`. Others get 0, but an integer "target" or "labels"
    /// gets -100, which losses and metrics ignore.
    const char *fields[TK_MAX_FIELDS];
    double values[TK_MAX_FIELDS];
    bool left;    ///< puts the padding before the values
    int multiple; ///< rounds the length up to a multiple of this
    int axis;     ///< of a sample; -1 is the last
} tk_padding_desc;

typedef struct tk_loader_desc {
    tk_dataset *dataset;
    int batch_size; ///< default 32
    bool shuffle;   ///< in a new order each epoch
    bool drop_last; ///< leaves out a short last batch
    uint64_t seed;  ///< joins the context's seed
    int workers;    ///< threads that prepare batches ahead, at most 64; no effect on the batches
    /// Makes a batch of `count` samples, in the context given. Default: tk_stack_samples.
    void (*collate)(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch,
                    void *user);
    void *collate_user;
    bool pad; ///< collates with tk_pad_samples; any option in `padding` implies it
    tk_padding_desc padding;
    bool group_by_length; ///< puts samples of like length in a batch, each still once an epoch
    /// Fills a short batch by repeating its rows; see tk_real_rows. In a trainer only the model
    /// sees them.
    bool pad_on_batch_axis;
    /// One for each sample; copied. An epoch then draws as many samples as there are, with
    /// replacement, in proportion to these.
    const double *weights;
    bool balance_classes;  ///< the same, with weights that make every class equally likely
    int shuffle_buffer;    ///< samples of a stream to draw from; default 1000 with `shuffle`
    bool skip_bad_samples; ///< leaves out and counts samples that fail to load
    /// `shards` loaders take an epoch's batches in turns, and this one has turn `shard`, from 0.
    /// All give as many batches: one that has no samples left repeats another's first, and
    /// tk_real_rows is then 0. A trainer sets these itself.
    int shards;
    int shard;
} tk_loader_desc;

/// All that a loader needs to go on where another stopped.
typedef struct tk_loader_position {
    int64_t epoch;
    int64_t sample; ///< how many of this epoch have been handed out or, if numbered, skipped
} tk_loader_position;

/// Makes a loader, at the start of epoch 0.
TK_API tk_loader *tk_loader_create(tk_context *tk, const tk_loader_desc *desc);

/// Fills `batch` in the innermost scope. At the end of an epoch it returns false once, and the
/// next call starts the next epoch. It returns false after a failure too.
TK_API bool tk_next_batch(tk_loader *loader, tk_batch *batch);

/// How many rows of the last batch are no padding. They come first.
TK_API int64_t tk_real_rows(const tk_loader *loader);

/// How many messages a loader keeps about bad samples.
#define TK_SKIPPED_ERRORS 3

typedef struct tk_skipped {
    int64_t count; ///< over all epochs: a sample counts each time that it comes up
    const char *errors[TK_SKIPPED_ERRORS]; ///< of the first few, or NULL; the loader owns them
} tk_skipped;

/// The bad samples that the loader has left out so far.
TK_API tk_skipped tk_skipped_samples(const tk_loader *loader);

/// The number of batches in an epoch, of which any with only bad samples are skipped; 0 for a
/// stream.
TK_API int64_t tk_batch_count(const tk_loader *loader);

/// Where the loader is.
TK_API tk_loader_position tk_loader_tell(const tk_loader *loader);

/// Moves the loader, at no cost for the samples that it passes, unless they are a stream's.
TK_API void tk_loader_seek(tk_loader *loader, tk_loader_position position);

/// Stacks each field of the samples along a new first axis.
TK_API void tk_stack_samples(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch);

/// Pads the sequences to the longest and stacks the samples. It adds an "attention_mask" [N, L] of
/// integers, which is 1 where the first field with an axis has real values.
TK_API void tk_pad_samples(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch,
                           const tk_padding_desc *desc);
