// Compiles the SIMD loops for each instruction set of this platform, and picks one at run time.
#pragma once

#include "base/op_watcher.h"
#include "base/pool.h"
#include "kernels/arguments/all.h"

#include "kernels/vector/scalar.h"
#include "kernels/simd/loops.h"

// A platform has at most one of the next three.
#include "kernels/vector/avx2.h"
#include "kernels/vector/neon.h"
#include "kernels/vector/wasm.h"
#ifdef tk__isa
#include "kernels/simd/loops.h"
#endif

#include "kernels/vector/avx512.h"
#ifdef tk__isa
#include "kernels/simd/loops.h"
#endif

// tk__simd(tk, sum)(x, count) calls that loop in the context's instruction set. There is no table
// of functions, so the linker can drop the loops that a program never uses.
#if defined(TK__X86)
#define tk__simd(tk, name)                                                                         \
    ((tk)->isa == TK_ISA_AVX512 ? tk__##name##_avx512                                              \
     : (tk)->isa == TK_ISA_AVX2 ? tk__##name##_avx2                                                \
                                : tk__##name##_scalar)
#elif defined(TK__ARM64)
#define tk__simd(tk, name) ((tk)->isa == TK_ISA_NEON ? tk__##name##_neon : tk__##name##_scalar)
#elif defined(TK__SIMD128)
#define tk__simd(tk, name)                                                                         \
    ((tk)->isa == TK_ISA_SIMD128 ? tk__##name##_simd128 : tk__##name##_scalar)
#else
#define tk__simd(tk, name) ((void)(tk), tk__##name##_scalar)
#endif

// Declares a task for tk__parallel whose body sees `job` as a const `type` *, with `begin`, `end`
// and `thread`.
#define TK__TASK(name, type)                                                                       \
    static void name##_body(const type *job, int64_t begin, int64_t end, int thread);              \
    TK__PRIVATE void name(const void *job, int64_t begin, int64_t end, int thread) {               \
        name##_body((const type *)job, begin, end, thread);                                        \
    }                                                                                              \
    static void name##_body(const type *job, int64_t begin, int64_t end, int thread TK__UNUSED)
