// The registry's entries for the loggers.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__loggers_entries[] = {
    TK__END_ENTRIES,
};
