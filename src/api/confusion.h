// Which classes a classifier takes for which.
#pragma once

#include "api/data.h"
#include "api/module.h"

/// Runs a model, in evaluation mode, over a dataset that knows its classes (see tk_named_dataset).
/// Returns integers [classes, classes]: how many samples of the row's class were taken for the
/// column's.
TK_API tk_tensor tk_confusion_matrix(tk_module *model, tk_dataset *dataset);

/// Prints to stdout each class's precision, recall and F1, and for up to 30 classes the matrix.
/// The dataset gives the names. A score that would divide by zero is 0.
TK_API void tk_print_confusion(const tk_dataset *dataset, tk_tensor matrix);
