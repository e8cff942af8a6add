// The registry's entries for npy.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__npy_entries[] = {
    TK__END_ENTRIES,
};
