// What a process has even without files: its variables, its id, the calendar, and sleep.
#pragma once

#include "base/system/win32.h"

#define TK__LONGEST_PATH 4096

#ifdef TK__POSIX
#include <sys/select.h>
#ifndef __cplusplus // strict C11 hides these declarations
extern struct tm *gmtime_r(const time_t *, struct tm *);
extern struct tm *localtime_r(const time_t *, struct tm *);
#endif
#endif

TK__PRIVATE const char *tk__getenv(const char *name) {
#ifdef TRAINKIT_NO_OS
    (void)name;
    return NULL;
#else
    return getenv(name);
#endif
}

#ifdef TK__WINDOWS
#define TK__HOME_VARIABLE "USERPROFILE"
#else
#define TK__HOME_VARIABLE "HOME"
#endif

// A variable that holds a path, which on Windows getenv would give in the system's code page. It
// may be put into `room`.
TK__PRIVATE const char *tk__path_variable(const char *name, char room[TK__LONGEST_PATH]) {
#ifdef TK__WINDOWS
    wchar_t key[64];
    wchar_t value[TK__LONGEST_PATH];
    tk__to_utf16(name, -1, key, TK__COUNT_OF(key));
    tk__dword length = GetEnvironmentVariableW(key, value, TK__LONGEST_PATH);
    if (length > 0 && length < TK__LONGEST_PATH && tk__from_utf16(value, room, TK__LONGEST_PATH))
        return room;
#endif
    room[0] = 0;
    return tk__text_or(tk__getenv(name), room);
}

// Zero where there are no processes.
TK__PRIVATE int64_t tk__process_id(void) {
#ifdef TK__POSIX
    return getpid();
#elif defined(TK__WINDOWS)
    return GetCurrentProcessId();
#else
    return 0;
#endif
}

TK__PRIVATE bool tk__split_time(time_t stamp, bool is_local, struct tm *parts) {
#if defined(TRAINKIT_NO_OS)
    (void)stamp;
    (void)is_local;
    (void)parts;
    return false;
#elif defined(TK__POSIX)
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
#elif defined(TK__WINDOWS)
    Sleep((tk__dword)ceil(1000 * seconds));
#endif
    (void)seconds;
}
