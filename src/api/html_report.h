// A report on a run, as one HTML page that needs no server and no network. See docs/report.md.
#pragma once

#include "api/callback.h"

typedef struct tk_html_logger_desc {
    const char *filename;   ///< may hold {run_name} and {rank}; default "{run_name}/report.html"
    double refresh_seconds; ///< default: 2, or more if writing would take over 0.5% of the time
} tk_html_logger_desc;

/// Keeps a page current with the run's curves, speed, memory, images, tables and settings. It
/// replaces any file of that name. A failure of its own gives one warning, and the run goes on.
TK_API tk_callback *tk_html_logger(tk_context *tk, const tk_html_logger_desc *desc);
