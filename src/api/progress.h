// Progress printing, for the trainer and for your own loops.
#pragma once

#include "api/context.h"

/// A progress bar, or plain lines where there is no terminal.
typedef struct tk_progress tk_progress;

/// How a trainer shows its progress.
typedef enum tk_progress_style {
    TK_PROGRESS_BAR,   ///< plain lines where there is no terminal
    TK_PROGRESS_PLAIN, ///< plain lines, on a terminal too
    TK_PROGRESS_XLA,   ///< the lines of tk_print_training_update and tk_print_test_update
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

/// Measures samples per second.
typedef struct tk_rate_tracker tk_rate_tracker;

typedef struct tk_rate_tracker_desc {
    tk_optional smoothing; ///< from 0 to 1; default: the variable RATE_TRACKER_SMOOTHING, or 0.4
    double (*clock)(void *user); ///< in seconds; default: tk_seconds
    void *user;
} tk_rate_tracker_desc;

/// Starts measuring samples per second. tk_release frees it.
TK_API tk_rate_tracker *tk_rate_tracker_create(tk_context *tk, const tk_rate_tracker_desc *desc);

/// Counts more samples.
TK_API void tk_rate_tracker_add(tk_rate_tracker *tracker, int64_t samples);

/// The rate since the last call, mixed with that call's result, whose share is the smoothing.
TK_API double tk_smoothed_rate(tk_rate_tracker *tracker);

/// All samples over all the time, or zero if none has passed.
TK_API double tk_global_rate(const tk_rate_tracker *tracker);

typedef struct tk_training_update {
    int64_t step;
    double loss;
    double rate;
    double global_rate;
    tk_optional epoch;
    tk_optional ordinal; ///< of the device, as in "CPU/0"
} tk_training_update;

/// Prints "| Training Device=CPU Epoch=1 Step=20 Loss=0.31250 Rate=..." with the local time, to the
/// context's print function or else to stdout.
TK_API void tk_print_training_update(tk_context *tk, const tk_training_update *update);

typedef struct tk_test_update {
    tk_optional step;
    tk_optional epoch;
    tk_optional accuracy; ///< by custom in percent
    tk_optional ordinal;
} tk_test_update;

/// Prints "| Test Device=CPU Step=20 Epoch=1 Accuracy=97.50 Time=..." in the same way.
TK_API void tk_print_test_update(tk_context *tk, const tk_test_update *update);
