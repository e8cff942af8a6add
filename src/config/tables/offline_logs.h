// The registry's entries for the offline logs of Weights & Biases, Comet and Neptune.
#pragma once

#include "callbacks/services/comet.h"
#include "callbacks/services/neptune.h"
#include "callbacks/services/wandb.h"
#include "config/tables/entry.h"

#define TK__OFFLINE_LOG_FIELDS(desc)                                                               \
    TK_FIELD(desc, folder, TEXT, "where the log goes; default: under {run_name}/"),                \
        TK_FIELD(desc, name, TEXT, "the run's name in the service; default: run_name"),            \
        TK_FIELD(desc, tags, TEXT, "the run's tags"),                                              \
        TK_FIELD(desc, flush_interval, INT, "batches between writes; default 100")

static const tk_field tk__wandb_logger_fields[] = {
    TK__OFFLINE_LOG_FIELDS(tk_wandb_logger_desc),
    TK_FIELD(tk_wandb_logger_desc, project, TEXT, "the project; default uncategorized"),
    TK_FIELD(tk_wandb_logger_desc, entity, TEXT, "the user or team"),
    TK_FIELD(tk_wandb_logger_desc, group, TEXT, "the group of runs"),
    TK_END_FIELDS,
};

static const tk_field tk__comet_logger_fields[] = {
    TK__OFFLINE_LOG_FIELDS(tk_comet_logger_desc),
    TK_FIELD(tk_comet_logger_desc, workspace, TEXT, "the workspace"),
    TK_FIELD(tk_comet_logger_desc, project_name, TEXT, "the project"),
    TK_END_FIELDS,
};

static const tk_field tk__neptune_logger_fields[] = {
    TK__OFFLINE_LOG_FIELDS(tk_neptune_logger_desc),
    TK_FIELD(tk_neptune_logger_desc, base_namespace, TEXT, "starts each path; default training"),
    TK_CHOICE_FIELD(tk_neptune_logger_desc, mode, "offline|debug", "debug writes nothing"),
    TK_FIELD(tk_neptune_logger_desc, upload_checkpoints, BOOL, "queue logged files by their paths"),
    TK_END_FIELDS,
};

TK__MAKER(wandb_logger, tk_wandb_logger_desc)
TK__MAKER(comet_logger, tk_comet_logger_desc)
TK__MAKER(neptune_logger, tk_neptune_logger_desc)

static TK__UNUSED const tk_registration tk__offline_logs_entries[] = {
    TK__ENTRY("logger", "WandBLogger|WandB", wandb_logger, tk_wandb_logger_desc,
              tk__wandb_logger_fields, "writes an offline run for wandb sync", NULL),
    TK__ENTRY("logger", "CometMLLogger|CometML|Comet", comet_logger, tk_comet_logger_desc,
              tk__comet_logger_fields, "writes an offline archive for comet upload", NULL),
    TK__ENTRY("logger", "NeptuneLogger|Neptune", neptune_logger, tk_neptune_logger_desc,
              tk__neptune_logger_fields, "writes the offline queue of Neptune's client", NULL),
    TK__END_ENTRIES,
};
