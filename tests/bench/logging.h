// What it costs to log every step to TensorBoard and MLflow.
#pragma once

#include "trainkit.h"

// Trains `model` on images [1, 28, 28] of ten classes, with and without the two loggers, and prints
// the time of a step. MLFLOW_TRACKING_URI names the server. The logs go to the current folder.
void time_logging(tk_context *tk, tk_module *model, int batch_size, double seconds);
