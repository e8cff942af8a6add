// The registry's entries for MLflow.
#pragma once

#include "callbacks/services/mlflow.h"
#include "config/tables/entry.h"

#define TK__MLFLOW_OPTION(member, type, help)                                                      \
    TK__FIELD(#member, tk_mlflow_logger_desc, member, TK_FIELD_##type, help, NULL, NULL, 0, 0)

static const tk_field tk__mlflow_logger_fields[] = {
    TK__MLFLOW_OPTION(tracking_uri, TEXT, "the server; default MLFLOW_TRACKING_URI"),
    TK__MLFLOW_OPTION(experiment_name, TEXT, "default MLFLOW_EXPERIMENT_NAME, or Default"),
    TK__MLFLOW_OPTION(run_name, TEXT, "default: the trainer's"),
    TK__MLFLOW_OPTION(run_id, TEXT, "a run to go on with; default MLFLOW_RUN_ID"),
    TK__MLFLOW_OPTION(resume, BOOL, "go on with the newest run of this name"),
    TK__MLFLOW_OPTION(tags, TEXT, "each key=value"),
    TK__MLFLOW_OPTION(rename_metrics, TEXT, "each old=new"),
    TK__MLFLOW_OPTION(ignore_metrics, TEXT, "patterns with * and ?"),
    TK__MLFLOW_OPTION(ignore_hyperparameters, TEXT, "patterns with * and ?"),
    TK__MLFLOW_OPTION(log_interval, INT, "send the metrics of each n-th batch; default 1"),
    TK__MLFLOW_OPTION(log_duplicated_metric_every_n_steps, INT,
                      "how often an unchanged value is sent; default 100"),
    TK__MLFLOW_OPTION(upload_files, BOOL, "send checkpoints and other files too"),
    TK__MLFLOW_OPTION(folder, TEXT, "where records wait; default {run_name}/mlflow"),
    TK__MLFLOW_OPTION(flush_interval, DOUBLE, "seconds between batches of metrics; default 10"),
    TK__MLFLOW_OPTION(close_timeout, DOUBLE, "seconds to send the rest at the end; default 20"),
    TK_END_FIELDS,
};

TK__MAKER(mlflow_logger, tk_mlflow_logger_desc)

static TK__UNUSED const tk_registration tk__mlflow_entries[] = {
    TK__ENTRY("logger", "MLFlowLogger|MLFlow", mlflow_logger, tk_mlflow_logger_desc,
              tk__mlflow_logger_fields, "sends the run to an MLflow server", NULL),
    TK__END_ENTRIES,
};
