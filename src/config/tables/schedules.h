// The registry's entries for the schedules.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__schedules_entries[] = {
    TK__END_ENTRIES,
};
