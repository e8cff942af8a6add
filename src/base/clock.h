// The clock behind rates and spinning, and the time of day.
#pragma once

#include "api/context.h"
#include "base/system/win32.h"

#ifdef TK__WINDOWS

TK_API double tk_seconds(void) {
    int64_t per_second = 1;
    QueryPerformanceFrequency((union _LARGE_INTEGER *)&per_second);
    return (double)tk__performance_count() / (double)per_second;
}

// Windows counts tenths of microseconds, from 1601.
TK__PRIVATE double tk__unix_seconds(void) {
    int64_t ticks = 0;
    GetSystemTimePreciseAsFileTime((struct _FILETIME *)&ticks);
    return 1e-7 * (double)(ticks - 116444736000000000);
}

// Its clock() is the time since the start, whether the process ran or not.
TK__PRIVATE clock_t tk__cpu_clock(void) {
    int64_t ticks[4] = {0}; // of the start, of the end, in the kernel, and in the program
    GetProcessTimes(GetCurrentProcess(), (struct _FILETIME *)&ticks[0],
                    (struct _FILETIME *)&ticks[1], (struct _FILETIME *)&ticks[2],
                    (struct _FILETIME *)&ticks[3]);
    return (clock_t)((ticks[2] + ticks[3]) / (10000000 / CLOCKS_PER_SEC) % INT_MAX);
}

#elif defined(TRAINKIT_NO_OS)

TK_API double tk_seconds(void) {
    return 0;
}

#define tk__unix_seconds tk_seconds
#define tk__cpu_clock() ((clock_t)-1)

#else

#define tk__cpu_clock clock

#ifdef __EMSCRIPTEN__
TK__EXTERN_C double emscripten_get_now(void);
#endif

TK_API double tk_seconds(void) {
#ifdef __EMSCRIPTEN__ // its time of day has only whole milliseconds
    return 1e-3 * emscripten_get_now();
#else
    struct timespec now;
    // Strict C11 hides the steady clock, and a header cannot undo that after the first #include.
#ifdef CLOCK_MONOTONIC
    clock_gettime(CLOCK_MONOTONIC, &now);
#else
    timespec_get(&now, TIME_UTC);
#endif
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
#endif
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

#endif
