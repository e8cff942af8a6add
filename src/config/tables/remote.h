// The registry's entries for buckets.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__remote_entries[] = {
    TK__END_ENTRIES,
};
