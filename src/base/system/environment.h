// What a process has even without files: its variables, its id, the calendar, and sleep.
#pragma once

#include "base/platform.h"

#ifdef TK__POSIX
#include <sys/select.h>
#ifndef __cplusplus // strict C11 hides these declarations
extern struct tm *gmtime_r(const time_t *, struct tm *);
extern struct tm *localtime_r(const time_t *, struct tm *);
#endif
#endif

TK__PRIVATE const char *tk__getenv(const char *name) {
    return getenv(name);
}

// Zero where there are no processes.
TK__PRIVATE int64_t tk__process_id(void) {
#ifdef TK__POSIX
    return getpid();
#else
    return 0;
#endif
}

TK__PRIVATE bool tk__split_time(time_t stamp, bool is_local, struct tm *parts) {
#ifdef TK__POSIX
    return (is_local ? localtime_r(&stamp, parts) : gmtime_r(&stamp, parts)) != NULL;
#else
    const struct tm *shared = is_local ? localtime(&stamp) : gmtime(&stamp);
    if (shared)
        *parts = *shared;
    return shared != NULL;
#endif
}

// It may end early, and at once where nothing can sleep. So whoever waits also watches the clock.
TK__PRIVATE void tk__sleep(double seconds) {
#if defined(TK__POSIX) && !defined(__EMSCRIPTEN__)
    struct timeval nap = {(time_t)seconds, (int)(fmod(seconds, 1) * 1e6)};
    select(0, NULL, NULL, NULL, &nap); // the one short sleep that strict C11 does not hide
#endif
    (void)seconds;
}
