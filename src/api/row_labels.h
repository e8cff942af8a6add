// Between a table's labels and a pretrained model that classifies whole texts or images. Such a
// model predicts one class, several classes or a number, as its config's "problem_type" says;
// without one, a single output is a number. See docs/tasks/classification.md.
#pragma once

#include "api/table.h"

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
