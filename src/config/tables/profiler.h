// The registry's entries for the profiler.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__profiler_entries[] = {
    TK__END_ENTRIES,
};
