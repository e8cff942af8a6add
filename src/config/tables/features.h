// The registry's entry for a table as a dataset.
#pragma once

#include "config/tables/entry.h"
#include "config/tables/table.h"
#include "data/features/encoder_file.h"
#include "data/features/predictions.h"
#include "data/features/sets.h"

typedef struct tk__table_part {
    tk_table_sets_desc sets;
    const char *contents;
    int part; // train or eval
    const char *encoder_file;
} tk__table_part;

#define TK__TABLE_KEY(name, member, type, help)                                                    \
    TK__FIELD(name, tk__table_part, sets.member, TK_FIELD_##type, help, NULL, NULL, 0, 0)

static const tk_field tk__table_dataset_fields[] = {
    TK__TABLE_KEY("file", source.path, TEXT, "the training table: CSV, TSV or JSON"),
    TK_FIELD(tk__table_part, contents, TEXT, "a small table itself, instead of a file"),
    TK__TABLE_KEY("label", encoder.label, TEXT, "the column to predict"),
    TK_CHOICE_FIELD(tk__table_part, part, "train|eval",
                    "the side to take; give both sides the same other keys"),
    TK__TABLE_KEY("eval_file", eval_source.path, TEXT, "default: rows held out of the file"),
    TK__TABLE_KEY("eval_fraction", eval_fraction, DOUBLE, "how many are held out; default 0.2"),
    TK__TABLE_KEY("seed", seed, UINT64, "decides which"),
    TK__FIELD("task", tk__table_part, sets.encoder.problem, TK_FIELD_CHOICE,
              "default: by the label", "auto|classification|regression", NULL, 0, 0),
    TK__TABLE_KEY("max_categories", encoder.max_categories, INT, "of a column; default 100"),
    TK__TABLE_KEY("word_buckets", encoder.word_buckets, INT, "inputs for a text column"),
    TK__TABLE_KEY("keep_ids", encoder.keep_ids, BOOL, "also use columns that look like ids"),
    TK__TABLE_KEY("ignore", ignore, TEXT, "columns to leave out"),
    TK__TABLE_KEY("numeric", numeric, TEXT, "columns to read as numbers"),
    TK__TABLE_KEY("categorical", categorical, TEXT, "columns to read as categories"),
    TK__TABLE_KEY("text", text, TEXT, "columns to read as words"),
    TK__FIELD("format", tk__table_part, sets.format, TK_FIELD_GROUP,
              "overrides the reader's guesses", NULL, tk__table_format_fields, 0, 0),
    TK_FIELD(tk__table_part, encoder_file, TEXT, "where to save the encoder; optional"),
    TK_END_FIELDS,
};

// Each side fits the encoder for itself, on the same training rows.
TK__PRIVATE void *tk__make_table_dataset(tk_context *tk, const void *desc, void *user) {
    TK__OPTIONS(tk__table_part, options, desc);
    (void)user;
    if (!tk__enter(tk, "TableDataset") ||
        !tk__check(tk, !options.contents != !options.sets.source.path, TK_ERR_ARGUMENT,
                   "give either file or contents"))
        return NULL;
    options.sets.source.data = options.contents;
    options.sets.source.size = options.contents ? strlen(options.contents) : 0;
    tk_table_sets sets = tk_read_table_sets(tk, &options.sets);
    if (options.part == 0)
        tk_print_encoder(sets.encoder);
    if (options.encoder_file)
        tk_save_encoder(sets.encoder, options.encoder_file);
    tk_release(sets.encoder);
    tk_release(options.part == 0 ? sets.eval : sets.train);
    return tk__finish_dataset(tk, options.part == 0 ? sets.train : sets.eval);
}

static TK__UNUSED const tk_registration tk__features_entries[] = {
    TK__ENTRY("dataset", "TableDataset", table_dataset, tk__table_part, tk__table_dataset_fields,
              "one side of a table, encoded as its training rows decide",
              "{\"contents\": \"x,y\\n1,a\\n2,b\\n3,a\\n4,b\\n\", \"label\": \"y\"}"),
    TK__END_ENTRIES,
};
