// The registry's entries for exports.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__export_entries[] = {
    TK__END_ENTRIES,
};
