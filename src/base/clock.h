// The clock behind rates and spinning, and the time of day.
#pragma once

#include "api/context.h"
#include "base/platform.h"

TK_API double tk_seconds(void) {
    struct timespec now;
    // Strict C11 hides the steady clock, and a header cannot undo that after the first #include.
#ifdef CLOCK_MONOTONIC
    clock_gettime(CLOCK_MONOTONIC, &now);
#else
    timespec_get(&now, TIME_UTC);
#endif
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// Seconds since 1970, for logs that others will read.
TK__PRIVATE double tk__unix_seconds(void) {
    struct timespec now;
#ifdef CLOCK_REALTIME // tcc's own dialect is C99, which has no timespec_get
    clock_gettime(CLOCK_REALTIME, &now);
#else
    timespec_get(&now, TIME_UTC);
#endif
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
