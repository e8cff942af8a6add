// The registry's entries for TensorBoard's event files.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__tensorboard_entries[] = {
    TK__END_ENTRIES,
};
