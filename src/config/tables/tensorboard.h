// The registry's entries for TensorBoard's event files.
#pragma once

#include "callbacks/services/tensorboard.h"
#include "config/tables/entry.h"

static const tk_field tk__tensorboard_logger_fields[] = {
    TK_FIELD(tk_tensorboard_logger_desc, log_dir, TEXT, "default {run_name}/tensorboard"),
    TK_FIELD(tk_tensorboard_logger_desc, flush_interval, INT,
             "batches between writes; default 100"),
    TK_FIELD(tk_tensorboard_logger_desc, histogram_interval, INT,
             "batches between histograms of weights and gradients; default: never"),
    TK_FIELD(tk_tensorboard_logger_desc, overwrite, BOOL, "remove an earlier run's event files"),
    TK_END_FIELDS,
};

TK__MAKER(tensorboard_logger, tk_tensorboard_logger_desc)

static TK__UNUSED const tk_registration tk__tensorboard_entries[] = {
    TK__ENTRY("logger", "TensorBoardLogger|TensorBoard", tensorboard_logger,
              tk_tensorboard_logger_desc, tk__tensorboard_logger_fields,
              "writes event files for TensorBoard", NULL),
    TK__END_ENTRIES,
};
