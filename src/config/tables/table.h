// The registry's entries for table.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__table_entries[] = {
    TK__END_ENTRIES,
};
