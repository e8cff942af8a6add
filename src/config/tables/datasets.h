// The registry's entries for the datasets that JSON can describe.
#pragma once

#include "api/data.h"
#include "config/tables/entry.h"
#include "data/cache.h"
#include "data/map.h"
#include "data/stratify.h"

// For a subset, a split or a cache.
typedef struct tk__dataset_part {
    tk_dataset *dataset;
    int64_t size;
    int part; // train or eval
    double eval_fraction;
    uint64_t seed;
    bool stratify;
    tk_cached_dataset_desc cache;
} tk__dataset_part;

static const tk_field tk__random_dataset_fields[] = {
    TK_FIELD(tk_random_dataset_desc, size, INT64, "samples; default 100"),
    TK_FIELD(tk_random_dataset_desc, shape, SHAPE, "of one input"),
    TK_FIELD(tk_random_dataset_desc, classes, INT,
             "default 2; for text the vocabulary, default 10"),
    TK_FIELD(tk_random_dataset_desc, seed, UINT64, "decides the samples"),
    TK_END_FIELDS,
};

static const tk_field tk__argmax_dataset_fields[] = {
    TK_FIELD(tk_argmax_desc, size, INT64, "samples; default 100"),
    TK_FIELD(tk_argmax_desc, classes, INT, "and so inputs; default 10"),
    TK_FIELD(tk_argmax_desc, seed, UINT64, "decides the samples"),
    TK_END_FIELDS,
};

static const tk_field tk__idx_dataset_fields[] = {
    TK_NAMED_FIELD("inputs", tk_idx_dataset_desc, inputs.path, TEXT, "a file, plain or gzip"),
    TK_NAMED_FIELD("targets", tk_idx_dataset_desc, targets.path, TEXT, "another; optional"),
    TK_END_FIELDS,
};

static const tk_field tk__subset_fields[] = {
    TK_OBJECT_FIELD(tk__dataset_part, dataset, "dataset", "the whole"),
    TK_POSITIVE_FIELD(tk__dataset_part, size, INT64, "the most samples to take; default all"),
    TK_END_FIELDS,
};

static const tk_field tk__split_fields[] = {
    TK_OBJECT_FIELD(tk__dataset_part, dataset, "dataset", "the whole"),
    TK_CHOICE_FIELD(tk__dataset_part, part, "train|eval", "the side to take; default train"),
    TK_POSITIVE_FIELD(tk__dataset_part, eval_fraction, DOUBLE, "default 0.1"),
    TK_FIELD(tk__dataset_part, seed, UINT64, "give both sides the same"),
    TK_FIELD(tk__dataset_part, stratify, BOOL, "keep the proportions of the classes"),
    TK_END_FIELDS,
};

static const tk_field tk__cache_fields[] = {
    TK_OBJECT_FIELD(tk__dataset_part, dataset, "dataset", "the samples to keep"),
    TK_NAMED_FIELD("max_bytes", tk__dataset_part, cache.max_bytes, INT64,
                   "default: 1 GiB, or half of the memory limit"),
    TK_END_FIELDS,
};

TK__PRIVATE void *tk__make_subset(tk_context *tk, const void *desc, void *user) {
    const tk__dataset_part *part = (const tk__dataset_part *)desc;
    (void)user;
    if (!tk__enter(tk, "tk_subset") || !tk__check_given(tk, part->dataset != NULL, "the dataset"))
        return NULL;
    int64_t all = tk_dataset_size(part->dataset);
    return tk_subset(part->dataset, NULL, part->size > 0 ? tk__min(part->size, all) : all);
}

TK__PRIVATE void *tk__make_split(tk_context *tk, const void *desc, void *user) {
    const tk__dataset_part *part = (const tk__dataset_part *)desc;
    (void)user;
    if (!tk__enter(tk, "tk_random_split") ||
        !tk__check_given(tk, part->dataset != NULL, "the dataset"))
        return NULL;
    double fraction = tk__double_or(part->eval_fraction, 0.1);
    tk_split split = part->stratify ? tk_stratified_split(part->dataset, fraction, part->seed)
                                    : tk_random_split(part->dataset, fraction, part->seed);
    tk_release(part->part == 0 ? split.eval : split.train);
    return part->part == 0 ? split.train : split.eval;
}

TK__PRIVATE void *tk__make_cache(tk_context *tk, const void *desc, void *user) {
    const tk__dataset_part *part = (const tk__dataset_part *)desc;
    (void)user;
    if (!tk__enter(tk, "tk_cached_dataset") ||
        !tk__check_given(tk, part->dataset != NULL, "the dataset"))
        return NULL;
    return tk_cached_dataset(part->dataset, &part->cache);
}

// No file vouches for a random dataset's size, and splits, caches and loaders allocate by it.
TK__PRIVATE void *tk__bound_random_dataset(tk_context *tk, tk_dataset *dataset) {
    if (dataset && tk__check_range(tk, "size", (double)dataset->size, 1, 1e7))
        tk__check_range(tk, "the number of values in a sample",
                        (double)tk__count(&dataset->fields[0].shape), 0, 4e6);
    return tk__finish_object(tk, dataset);
}

#define TK__RANDOM_MAKER(name, desc_type)                                                          \
    TK__PRIVATE void *tk__make_##name(tk_context *tk, const void *desc, void *user) {              \
        (void)user;                                                                                \
        return tk__bound_random_dataset(tk, tk_##name(tk, (const desc_type *)desc));               \
    }

TK__RANDOM_MAKER(argmax_dataset, tk_argmax_desc)
TK__MAKER(idx_dataset, tk_idx_dataset_desc)
TK__RANDOM_MAKER(random_classification_dataset, tk_random_dataset_desc)
TK__RANDOM_MAKER(random_regression_dataset, tk_random_dataset_desc)
TK__RANDOM_MAKER(random_image_dataset, tk_random_dataset_desc)
TK__RANDOM_MAKER(random_segmentation_dataset, tk_random_dataset_desc)
TK__RANDOM_MAKER(random_text_dataset, tk_random_dataset_desc)

#define TK__RANDOM_ENTRY(title, name, help)                                                        \
    TK__ENTRY("dataset", title, name, tk_random_dataset_desc, tk__random_dataset_fields, help, NULL)

static TK__UNUSED const tk_registration tk__datasets_entries[] = {
    TK__ENTRY("dataset", "ArgmaxDataset", argmax_dataset, tk_argmax_desc, tk__argmax_dataset_fields,
              "random inputs, labelled by the largest", NULL),
    TK__ENTRY("dataset", "IdxDataset", idx_dataset, tk_idx_dataset_desc, tk__idx_dataset_fields,
              "files in the format of MNIST", "{\"inputs\": \"images.idx\"}"),
    TK__RANDOM_ENTRY("RandomClassificationDataset", random_classification_dataset,
                     "random inputs and labels"),
    TK__RANDOM_ENTRY("RandomRegressionDataset", random_regression_dataset,
                     "random inputs and values"),
    TK__RANDOM_ENTRY("RandomImageDataset", random_image_dataset, "random images and labels"),
    TK__RANDOM_ENTRY("RandomSegmentationDataset", random_segmentation_dataset,
                     "random images, with a label for each pixel"),
    TK__RANDOM_ENTRY("RandomTextDataset", random_text_dataset, "random token ids"),
    TK__ENTRY("dataset", "Subset", subset, tk__dataset_part, tk__subset_fields,
              "the first samples of another", "{\"dataset\": \"ArgmaxDataset\"}"),
    TK__ENTRY("dataset", "Split", split, tk__dataset_part, tk__split_fields,
              "one side of a random split", "{\"dataset\": \"ArgmaxDataset\"}"),
    TK__ENTRY("dataset", "Cache", cache, tk__dataset_part, tk__cache_fields,
              "keeps the samples of another in memory", "{\"dataset\": \"ArgmaxDataset\"}"),
    TK__END_ENTRIES,
};
