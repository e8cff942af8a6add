// The registry's entries for the metrics.
#pragma once

#include "config/tables/entry.h"

TK__PLAIN_MAKER(accuracy)
TK__PLAIN_MAKER(mean_absolute_error)

static TK__UNUSED const tk_registration tk__metrics_entries[] = {
    TK__PLAIN_ENTRY("metric", "Accuracy|MulticlassAccuracy", accuracy, "logged as accuracy"),
    TK__PLAIN_ENTRY("metric", "MeanAbsoluteError|MAE", mean_absolute_error, "logged as mae"),
    TK__END_ENTRIES,
};
