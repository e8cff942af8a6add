// The registry's built-in entries. Nothing else refers to their tables.
#pragma once

#include "config/build_run.h"
#include "config/flags.h"
#include "config/overrides.h"
#include "config/run.h"
#include "config/tables/algorithms.h"
#include "config/tables/checkpoints.h"
#include "config/tables/datasets.h"
#include "config/tables/layers.h"
#include "config/tables/loggers.h"
#include "config/tables/metrics.h"
#include "config/tables/models.h"
#include "config/tables/monitors.h"
#include "config/tables/optimizers.h"
#include "config/tables/profiler.h"
#include "config/tables/samples.h"
#include "config/tables/system_reports.h"
#include "config/tables/schedules.h"
#include "config/tables/stoppers.h"
#include "config/tables/table.h"
#include "config/tables/features.h"
#include "config/tables/image_data.h"
#include "config/tables/audio.h"
#include "config/tables/npy.h"
#include "config/tables/sequences.h"
#include "config/tables/tensorboard.h"
#include "config/tables/mlflow.h"
#include "config/tables/offline_logs.h"
#include "config/tables/remote.h"
#include "config/tables/html_report.h"
#include "config/tables/export.h"
#include "config/tables/pretrained.h"

TK_API tk_registry *tk_registry_create(tk_context *tk) {
    const tk_registration *tables[] = {
        tk__trainer_entries,
        tk__models_entries,
        tk__layers_entries,
        tk__datasets_entries,
        tk__optimizers_entries,
        tk__metrics_entries,
        tk__schedules_entries,
        tk__algorithms_entries,
        tk__checkpoints_entries,
        tk__stoppers_entries,
        tk__monitors_entries,
        tk__samples_entries,
        tk__system_reports_entries,
        tk__profiler_entries,
        tk__loggers_entries,
        tk__features_entries,
        tk__image_data_entries,
        tk__audio_entries,
        tk__npy_entries,
        tk__sequences_entries,
        tk__html_report_entries,
        tk__export_entries,
#ifndef TRAINKIT_NO_SERVICES
        tk__tensorboard_entries,
        tk__mlflow_entries,
        tk__offline_logs_entries,
        tk__remote_entries,
#endif
#ifndef TRAINKIT_NO_PRETRAINED
        tk__pretrained_entries,
#endif
    };
    return tk__enter(tk, __func__) ? tk__new_registry(tk, tables, TK__COUNT_OF(tables)) : NULL;
}
