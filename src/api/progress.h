// Progress printing, for the trainer and for your own loops.
#pragma once

#include "api/context.h"

typedef struct tk_progress tk_progress;

/// How a trainer shows its progress.
typedef enum tk_progress_style {
    TK_PROGRESS_BAR, ///< plain lines where there is no terminal
    TK_PROGRESS_NONE
} tk_progress_style;

typedef struct tk_progress_desc {
    const char *label;
    int64_t total;    ///< zero if unknown
    const char *unit; ///< what is counted, for the rate; default "it"
    double interval;  ///< seconds between updates; default 0.1 on a terminal, otherwise 10
} tk_progress_desc;

/// Starts a display. On a terminal it is a bar that fits the width, with the rate and the time
/// left, in colour unless NO_COLOR is set. Elsewhere it is plain lines.
TK_API tk_progress *tk_progress_create(tk_context *tk, const tk_progress_desc *desc);

/// Reports that `done` of the total are done, with a printf-style note such as "loss %.4f", or
/// NULL. It is cheap to call at every step.
TK_API void tk_progress_update(tk_progress *progress, int64_t done, const char *format, ...)
    TK__PRINTF(3, 4);

/// Prints the closing line, with a note or NULL, and releases the display.
TK_API void tk_progress_finish(tk_progress *progress, const char *format, ...) TK__PRINTF(2, 3);
