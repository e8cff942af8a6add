// The registry's entries for MLflow.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__mlflow_entries[] = {
    TK__END_ENTRIES,
};
