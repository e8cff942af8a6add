// The registry's entries for the report in HTML.
#pragma once

#include "config/tables/entry.h"

static TK__UNUSED const tk_registration tk__html_report_entries[] = {
    TK__END_ENTRIES,
};
