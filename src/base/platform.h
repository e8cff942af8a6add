// What differs between compilers and systems, and the helpers that every part uses.
#pragma once

#include "api/common.h"

#include <errno.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined(TRAINKIT_NO_OS)
// Whatever system there is goes unused.
#elif defined(_WIN32)
#define TK__WINDOWS 1
#elif defined(__unix__) || defined(__APPLE__)
#define TK__POSIX 1
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#if defined(__EMSCRIPTEN__) && !defined(__EMSCRIPTEN_PTHREADS__)
// WebAssembly has threads only with -pthread.
#elif defined(TK__POSIX) && defined(__GNUC__) && !defined(TRAINKIT_NO_THREADS)
#define TK__THREADS 1
#elif defined(TK__WINDOWS) && !defined(TRAINKIT_NO_THREADS)
#define TK__THREADS 1
#endif

#if defined(TRAINKIT_NO_SIMD)
// Every CPU counts as unknown.
#elif defined(__GNUC__) && defined(__x86_64__)
#define TK__X86 1
#elif defined(_MSC_VER) && defined(_M_X64) && !defined(_M_ARM64EC) && !defined(__clang__)
#define TK__X86 1
#elif defined(__GNUC__) && defined(__aarch64__)
#define TK__ARM64 1
#elif defined(__wasm_simd128__)
#define TK__SIMD128 1
#endif

#ifdef __GNUC__
#define TK__FOR_CPU(features) __attribute__((target(features)))
#else
#define TK__FOR_CPU(features) // MSVC allows any intrinsic anywhere
#endif

#if defined(_MSC_VER) && !defined(__GNUC__)
#include <intrin.h>
#endif

#define TK__PRIVATE static TK__UNUSED

#ifdef __cplusplus
// clang-format off
#define TK__ZERO {}
#else
#define TK__ZERO {0}
// clang-format on
#endif

#ifdef __cplusplus
#define TK__EXTERN_C extern "C"
#else
#define TK__EXTERN_C extern
#endif

#define TK__COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// Declares `name` as a copy of `*desc`, or as all zeros if `desc` is NULL.
#define TK__OPTIONS(type, name, desc)                                                              \
    type name;                                                                                     \
    tk__copy_or_zero(&(name), desc, sizeof(type))

TK__PRIVATE void tk__copy_or_zero(void *target, const void *source, size_t size) {
    if (source)
        memcpy(target, source, size);
    else
        memset(target, 0, size);
}

TK__PRIVATE int64_t tk__min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

TK__PRIVATE int64_t tk__max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

TK__PRIVATE int64_t tk__ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

TK__PRIVATE int64_t tk__round_up(int64_t value, int64_t multiple) {
    return tk__ceil_div(value, multiple) * multiple;
}

TK__PRIVATE int tk__int_or(int value, int fallback) {
    return value != 0 ? value : fallback;
}

TK__PRIVATE double tk__double_or(double value, double fallback) {
    return value != 0 ? value : fallback;
}

TK__PRIVATE double tk__optional_or(tk_optional option, double fallback) {
    return option.set ? option.value : fallback;
}

TK__PRIVATE const char *tk__text_or(const char *text, const char *fallback) {
    return text ? text : fallback;
}

// These two look at the bits, because -ffast-math lets the compiler assume that isnan is false.
TK__PRIVATE bool tk__is_nan(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & 0x7fffffffu) > 0x7f800000u;
}

TK__PRIVATE bool tk__is_finite(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits >> 52 & 0x7ff) != 0x7ff;
}
