// Between a table's labels and a model that classifies whole rows. See
// docs/tasks/classification.md.
#pragma once

#include "api/table.h"

typedef enum tk_label_kind {
    TK_LABEL_ONE_CLASS,
    TK_LABEL_SEVERAL_CLASSES, ///< each is there or not, whatever the others are
    TK_LABEL_NUMBER           ///< regression
} tk_label_kind;

/// Several classes if all the cells of a text column are lists; a real number if all are numbers,
/// and some are written with a point or an exponent. Missing cells do not count.
TK_API tk_label_kind tk_column_label_kind(const tk_table *table, int column);

/// False for a test set's column with nothing or -1 all the way down, and for the column -1.
TK_API bool tk_column_has_labels(const tk_table *table, int column);

/// The text cells of some columns, as "title,body", with `delimiter` between those that are not
/// missing. In the innermost scope; "" after a failure.
TK_API const char *tk_join_cells(const tk_table *table, int64_t row, const char *columns,
                                 const char *delimiter);

/// The names of all of a model's classes, in the innermost scope. One without a name has its
/// number.
TK_API tk_texts tk_label_names(const tk_module *model);

/// What a pretrained classifier predicts: as its config's "problem_type" says, or else a number if
/// it has one output. The functions below go by this, and take only such models.
TK_API tk_label_kind tk_model_label_kind(const tk_module *model);

typedef struct tk_label_desc {
    const char *separators; ///< between several classes; default: they are a JSON list
    tk_texts numbered;      ///< the classes that the file's labels 0, 1, 2... stand for; optional
} tk_label_desc;

/// The "target" for a cell of a text column: an integer, floats [classes] of 0 and 1, or a float.
TK_API tk_tensor tk_cell_target(const tk_module *model, const tk_table *table, int64_t row,
                                int column, const tk_label_desc *desc);

/// The way back, from a row of `logits` [N, classes]: a class's name, a number with three decimals,
/// or the names of the classes with positive logits. In the innermost scope; "" after a failure.
TK_API const char *tk_predicted_label(const tk_module *model, tk_tensor logits, int64_t row,
                                      const tk_label_desc *desc);

/// One metric with the values that `names` lists, as "accuracy,f1", and if they are several their
/// mean, "combined_score". NULL gives accuracy; micro F1 for several classes; mse for a number.
TK_API tk_metric *tk_named_metrics(const tk_module *model, const char *names);

/// The model's loss with a weight for each class: as `weights` says ("spam=5,ham=0.5"; others get
/// 1), or "balanced" by how rare it is in `dataset`. With several classes a row, it is the weight
/// of a class's presence. NULL gives the model's own. It lasts until the innermost scope ends.
TK_API tk_loss tk_weighted_loss(const tk_module *model, tk_dataset *dataset, const char *weights);
