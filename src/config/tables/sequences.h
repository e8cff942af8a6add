// The registry's entries for sequences.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__sequences_entries[] = {
    TK__END_ENTRIES,
};
