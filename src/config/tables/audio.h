// The registry's entries for audio.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__audio_entries[] = {
    TK__END_ENTRIES,
};
