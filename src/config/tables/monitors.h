// The registry's entries for the monitors.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__monitors_entries[] = {
    TK__END_ENTRIES,
};
