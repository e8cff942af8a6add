// MLflow. docs/mlflow.md has the MLFLOW_* variables, which stand in for options that are not set.
#pragma once

#include "api/callback.h"

#define TK_MAX_MLFLOW_LIST 16

typedef struct tk_mlflow_logger_desc {
    const char *tracking_uri;    ///< http or https; without one, the records stay in `folder`
    const char *experiment_name; ///< made if it is new; default "Default"
    const char *run_name;        ///< default: the trainer's
    const char *run_id;          ///< goes on with this run
    bool resume; ///< goes on with the newest run of this name. A checkpoint knows its run anyway.
    const char *tags[TK_MAX_MLFLOW_LIST];                   ///< each "key=value"
    const char *rename_metrics[TK_MAX_MLFLOW_LIST];         ///< each "old=new"
    const char *ignore_metrics[TK_MAX_MLFLOW_LIST];         ///< patterns with * and ?
    const char *ignore_hyperparameters[TK_MAX_MLFLOW_LIST]; ///< the same
    int log_interval; ///< sends the metrics of each n-th training batch; default 1
    int log_duplicated_metric_every_n_steps; ///< for a value that does not change; default 100
    bool upload_files;                       ///< such as checkpoints; tables and images always go
    const char *folder;    ///< where records wait to be sent; default "{run_name}/mlflow"
    double flush_interval; ///< in seconds; default 10. A thousand metrics go at once.
    double close_timeout;  ///< seconds that closing may take to send the rest; default 20
} tk_mlflow_logger_desc;

/// Logs to an MLflow server from a background thread. Trouble with the server or with `folder` is a
/// warning, never an error.
TK_API tk_callback *tk_mlflow_logger(tk_context *tk, const tk_mlflow_logger_desc *desc);

/// Sends what a logger left in `folder`, and fails if any of it is not taken. Calling it again
/// sends nothing twice. NULL stands for MLFLOW_TRACKING_URI.
TK_API void tk_send_mlflow_logs(tk_context *tk, const char *folder, const char *tracking_uri);
