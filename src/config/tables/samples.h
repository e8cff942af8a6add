// The registry's entries for the samples.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__samples_entries[] = {
    TK__END_ENTRIES,
};
