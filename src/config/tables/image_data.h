// The registry's entries for image_data.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__image_data_entries[] = {
    TK__END_ENTRIES,
};
