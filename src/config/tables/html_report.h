// The registry's entries for the report in HTML.
#pragma once

#include "callbacks/report/html_logger.h"
#include "config/tables/entry.h"

static const tk_field tk__html_logger_fields[] = {
    TK_FIELD(tk_html_logger_desc, filename, TEXT, "default {run_name}/report.html"),
    TK_FIELD(tk_html_logger_desc, refresh_seconds, DOUBLE, "between writes; default 2 or more"),
    TK_END_FIELDS,
};

TK__MAKER(html_logger, tk_html_logger_desc)

static TK__UNUSED const tk_registration tk__html_report_entries[] = {
    TK__ENTRY("logger", "HTMLLogger|HTML", html_logger, tk_html_logger_desc, tk__html_logger_fields,
              "keeps a page with the run's curves, samples and settings", NULL),
    TK__END_ENTRIES,
};
