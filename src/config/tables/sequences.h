// The registry's entries for text, and for splits in time order.
#pragma once

#include "config/tables/entry.h"
#include "data/ring.h"
#include "data/series.h"
#include "data/text_blocks.h"
#include "data/token_writer.h"

#define TK__MOST_LISTED_TEXTS 256

typedef struct tk__text_dataset_form {
    const char *path[TK__MOST_LISTED_TEXTS];
    tk_token_format format;
    int vocabulary;
    int block_size;
    bool random_shift;
} tk__text_dataset_form;

static const tk_field tk__text_dataset_fields[] = {
    TK_FIELD(tk__text_dataset_form, path, TEXT, "a file or a folder, or a list of them"),
    TK_CHOICE_FIELD(tk__text_dataset_form, format, "text|uint8|uint16|uint32",
                    "of files that are not .npy; default text, whose bytes are its tokens"),
    TK_POSITIVE_FIELD(tk__text_dataset_form, vocabulary, INT, "ids must be below it; optional"),
    TK_POSITIVE_FIELD(tk__text_dataset_form, block_size, INT, "tokens in a sample; default 128"),
    TK_FIELD(tk__text_dataset_form, random_shift, BOOL, "cuts in other places in each epoch"),
    TK_END_FIELDS,
};

TK__PRIVATE void *tk__make_text_dataset(tk_context *tk, const void *values, void *user) {
    const tk__text_dataset_form *form = (const tk__text_dataset_form *)values;
    (void)user;
    const char *paths[TK__MOST_LISTED_TEXTS + 1] = TK__ZERO;
    memcpy(paths, form->path, sizeof form->path);
    tk_text_dataset_desc desc = TK__ZERO;
    desc.paths = paths;
    desc.format = form->format;
    desc.vocabulary = form->vocabulary;
    desc.block_size = form->block_size;
    desc.random_shift = form->random_shift;
    return tk_text_dataset(tk, &desc);
}

typedef struct tk__ordered_split_form {
    tk_dataset *dataset;
    int part; // train or eval
    double eval_fraction;
} tk__ordered_split_form;

static const tk_field tk__ordered_split_fields[] = {
    TK_OBJECT_FIELD(tk__ordered_split_form, dataset, "dataset", "the whole"),
    TK_CHOICE_FIELD(tk__ordered_split_form, part, "train|eval", "the side to take; default train"),
    TK_POSITIVE_FIELD(tk__ordered_split_form, eval_fraction, DOUBLE, "default 0.1"),
    TK_END_FIELDS,
};

TK__PRIVATE void *tk__make_ordered_split(tk_context *tk, const void *values, void *user) {
    const tk__ordered_split_form *form = (const tk__ordered_split_form *)values;
    (void)user;
    if (!tk__enter(tk, "tk_ordered_split") ||
        !tk__check_given(tk, form->dataset != NULL, "the dataset"))
        return NULL;
    tk_split split = tk_ordered_split(form->dataset, tk__double_or(form->eval_fraction, 0.1));
    tk_release(form->part == 0 ? split.eval : split.train);
    return form->part == 0 ? split.train : split.eval;
}

static TK__UNUSED const tk_registration tk__sequences_entries[] = {
    TK__ENTRY("dataset", "TextDataset", text_dataset, tk__text_dataset_form,
              tk__text_dataset_fields, "blocks of text files or token shards",
              "{\"path\": \"book.txt\"}"),
    TK__ENTRY("dataset", "OrderedSplit", ordered_split, tk__ordered_split_form,
              tk__ordered_split_fields, "the earlier or the later part of another",
              "{\"dataset\": \"ArgmaxDataset\"}"),
    TK__END_ENTRIES,
};
