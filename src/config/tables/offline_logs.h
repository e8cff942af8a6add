// The registry's entries for the offline logs of Weights & Biases, Comet and Neptune.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__offline_logs_entries[] = {
    TK__END_ENTRIES,
};
