// The registry's entries for features.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__features_entries[] = {
    TK__END_ENTRIES,
};
