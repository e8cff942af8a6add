// The registry's entries for the algorithms.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__algorithms_entries[] = {
    TK__END_ENTRIES,
};
