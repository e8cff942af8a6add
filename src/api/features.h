// From a table to a model: an encoder turns rows into numbers, the same way for every file.
#pragma once

#include "api/confusion.h"
#include "api/table.h"

/// Turns a table's rows into a model's inputs and targets.
typedef struct tk_encoder tk_encoder;

typedef enum tk_problem {
    TK_PROBLEM_AUTO, ///< classes if the label is not numeric, has two values, or a few whole ones
    TK_PROBLEM_CLASSIFICATION,
    TK_PROBLEM_REGRESSION
} tk_problem;

/// Some rows of a table. Without `numbers` it is the first `count`, and zeroed it is all of them.
typedef struct tk_rows {
    const int64_t *numbers;
    int64_t count;
} tk_rows;

typedef struct tk_encoder_desc {
    const char *label; ///< the column to predict, in any case
    tk_problem problem;
    int max_categories; ///< of a column, the most frequent; default 100
    int word_buckets;   ///< inputs for a text column; default: 64 to 4096, by the amount of text
    bool keep_ids;      ///< also uses the columns that seem only to name or to number the rows
} tk_encoder_desc;

/// Learns means, deviations, categories and classes from those of `rows` that have a label.
TK_API tk_encoder *tk_fit_encoder(const tk_table *table, tk_rows rows, const tk_encoder_desc *desc);

typedef struct tk_encoder_info {
    int inputs;
    int outputs; ///< the number of classes, or 1
    tk_problem problem;
    double label_mean; ///< in regression, the label is label_mean + label_deviation * output
    double label_deviation;
} tk_encoder_info;

/// What a model for this encoder takes and gives.
TK_API tk_encoder_info tk_encoder_info_of(const tk_encoder *encoder);

/// Prints what becomes of each column.
TK_API void tk_print_encoder(const tk_encoder *encoder);

/// Whether two encoders treat every row alike.
TK_API bool tk_same_encoder(const tk_encoder *a, const tk_encoder *b);

/// Writes the encoder as JSON. Missing folders are made, and an older file is replaced atomically.
TK_API void tk_save_encoder(const tk_encoder *encoder, const char *path);

/// Writes the same bytes to `buffer`, and returns their number. With a NULL buffer it only counts.
TK_API size_t tk_save_encoder_to_memory(const tk_encoder *encoder, void *buffer, size_t capacity);

/// Reads what tk_save_encoder wrote.
TK_API tk_encoder *tk_load_encoder(tk_context *tk, tk_source source);

typedef struct tk_encode_table_desc {
    bool inputs_only;       ///< gives every row and no target, so the label may be absent
    tk_table_format format; ///< of the file, for tk_encode_file
} tk_encode_table_desc;

/// Samples of "input" [inputs] and "target", a class or a standardised number [1]. It shares the
/// encoder and the table. It prints how many rows it leaves out for lack of a label, and how many
/// cells hold an unknown category, which is encoded as zeros. An unknown class is an error.
TK_API tk_dataset *tk_encode_table(tk_encoder *encoder, tk_table *table, tk_rows rows,
                                   const tk_encode_table_desc *desc);

/// The same for all rows of a file, whose columns are read with the types that they had in the fit.
TK_API tk_dataset *tk_encode_file(tk_encoder *encoder, tk_source source,
                                  const tk_encode_table_desc *desc);

#define TK_MAX_LISTED_COLUMNS 64

typedef struct tk_table_sets_desc {
    tk_source source;
    tk_source eval_source; ///< default: rows held out of `source`, in proportion for each class
    double eval_fraction;  ///< how many are held out; default 0.2
    uint64_t seed;         ///< decides which
    tk_table_format format;
    tk_encoder_desc encoder;
    /// Names of columns, up to the first NULL. One that is given a type is never taken for an id.
    const char *ignore[TK_MAX_LISTED_COLUMNS];
    const char *numeric[TK_MAX_LISTED_COLUMNS];
    const char *categorical[TK_MAX_LISTED_COLUMNS];
    const char *text[TK_MAX_LISTED_COLUMNS];
} tk_table_sets_desc;

typedef struct tk_table_sets {
    tk_dataset *train;
    tk_dataset *eval;
    tk_encoder *encoder; ///< fitted on `train` alone
} tk_table_sets;

/// Reads a file, splits it, fits an encoder and encodes both sets. Each of the three is yours.
TK_API tk_table_sets tk_read_table_sets(tk_context *tk, const tk_table_sets_desc *desc);

/// Only reads `source`, as tk_read_table_sets would. It needs no label.
TK_API tk_table *tk_read_training_table(tk_context *tk, const tk_table_sets_desc *desc);

typedef struct tk_regression_scores {
    double mse;
    double mae;
    double r2; ///< 1 is perfect, 0 is as good as the set's mean; NaN if all its labels are equal
} tk_regression_scores;

/// Runs a model over a set that this encoder made, and gives its errors in the label's own units.
TK_API tk_regression_scores tk_score_regression(const tk_encoder *encoder, tk_module *model,
                                                tk_dataset *dataset);

/// Writes a CSV file with a line for each sample: "row" from 1, "prediction" as a class's name or
/// in the label's units, and for a class its "probability".
TK_API void tk_save_predictions(const tk_encoder *encoder, tk_module *model, tk_dataset *dataset,
                                const char *path);
