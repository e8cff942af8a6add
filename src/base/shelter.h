// Keeps the program's options and macros from changing what the implementation means.
#pragma once

// Masks are minus infinity, NaN stands for "no value", and exp rounds by adding a large number and
// taking it away again. -ffast-math would let the compiler assume all of that away. clang's pragma
// is not enough: there some ops still go wrong on NaNs and infinities, as CTC and max pooling do.
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(_M_FP_FAST) ||              \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#if defined(__clang__) || defined(_MSC_VER)
#define TK__FLOAT_CONTROL 1
#pragma float_control(precise, on, push)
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

// Qt makes keywords of these.
#pragma push_macro("signals")
#pragma push_macro("slots")
#undef signals
#undef slots
