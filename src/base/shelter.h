// Keeps the program's options and macros from changing what the implementation means.
#pragma once

// Masks are minus infinity, NaN stands for "no value", and exp rounds by adding a large number and
// taking it away again. -ffast-math would let the compiler assume all of that away.
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(_M_FP_FAST) ||              \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#if defined(__clang__) || defined(_MSC_VER)
#define TK__FLOAT_CONTROL 1
#pragma float_control(precise, on, push)
// clang still marks the results of calls and of ?: as finite, and folds the comparisons that look
// at them, unless it must keep each one in case it traps.
#if defined(__clang__) && __clang_major__ >= 12 && defined(__x86_64__)
#pragma clang fp exceptions(maytrap)
// Intrinsics keep the options under which they were read.
#if defined(__IMMINTRIN_H) && !defined(TRAINKIT_NO_SIMD)
#pragma GCC warning "with -ffast-math, include trainkit.h before immintrin.h, or ops will go wrong"
#endif
#endif
#elif defined(__GNUC__)
#define TK__FLOAT_OPTIONS 1
#pragma GCC push_options
#pragma GCC optimize("no-fast-math", "no-finite-math-only", "no-unsafe-math-optimizations")
#pragma GCC optimize("no-associative-math")
#endif
#endif

// Parameters and functions that some builds leave unused, ISO C's "unsafe" functions, and C11's
// arrays in returned structs.
#ifdef _MSC_VER
#pragma warning(push)
#pragma warning(disable : 4100 4505 4996 4223)
#endif

#if defined(__GNUC__) || defined(__clang__)
#pragma GCC diagnostic push
// Unrolling is only a wish, which clang may turn down under -Os or the pragmas above.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif
// In C++ a local variable counts as hiding a type, and windows.h has one called `byte`.
#if defined(__cplusplus) && defined(_WINDOWS_)
#pragma GCC diagnostic ignored "-Wshadow"
#endif
#endif

// Qt makes keywords of these.
#pragma push_macro("signals")
#pragma push_macro("slots")
#undef signals
#undef slots
