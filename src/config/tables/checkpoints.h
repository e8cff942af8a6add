// The registry's entries for the checkpoints.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__checkpoints_entries[] = {
    TK__END_ENTRIES,
};
