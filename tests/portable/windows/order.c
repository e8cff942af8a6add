// The header before or after windows.h, as C or C++. With LIKE_MSVC it is shown MSVC's macros in
// place of gcc's, which is as near to that compiler as these tests get.
#ifdef _WIN32

#ifdef WINDOWS_FIRST
#include <windows.h>
#endif

#ifdef LIKE_MSVC
#include <errno.h>
#include <fcntl.h>
#include <intrin.h>
#include <io.h>
#include <math.h>
#include <process.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <wchar.h>
#undef __GNUC__
#undef __MINGW32__
#undef __SIZEOF_INT128__
#undef __x86_64__
#define _MSC_VER 1930
#undef __declspec
#undef __stdcall
#undef __forceinline
#define __declspec(what)
#define __stdcall
#define __forceinline inline
#pragma GCC poison __attribute__ __asm__ __typeof__ __int128 __atomic_load_n __atomic_store_n
#pragma GCC poison __builtin_clzll __builtin_ctz __builtin_ctzll __builtin_expect __builtin_prefetch
#endif

#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#if !defined(WINDOWS_FIRST) && !defined(LIKE_MSVC)
#if defined(min) || defined(ERROR) || defined(WIN32_LEAN_AND_MEAN)
#error "the header has brought or changed the macros of windows.h"
#endif
#include <winsock2.h> // which must come before windows.h

#include <windows.h>

// The twins have the sizes of what they stand for.
typedef char start_fits[sizeof(tk__child_start) == sizeof(STARTUPINFOEXW) ? 1 : -1];
typedef char console_fits[sizeof(tk__console) == sizeof(CONSOLE_SCREEN_BUFFER_INFO) ? 1 : -1];

SHELLEXECUTEINFOW missing_from_a_lean_windows_h;
#endif

#endif
