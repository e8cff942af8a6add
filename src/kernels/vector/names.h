// The vector layer's vocabulary. Each instruction set defines these names with its own suffix,
// and the loops in kernels/simd are written once, in terms of them.
//
// A set also defines TK__ISA(name), which adds its suffix; TK__TARGET, the attribute that lets
// the compiler use it in one function; TK__LANES, the floats in a vector; TK__TILE_VECTORS, the
// width of a GEMM tile; and TK__SQUARE, the side of the block that it can transpose.
#pragma once

#include "base/platform.h"

#define tk__vec TK__ISA(vec)
#define tk__vset TK__ISA(vset)
#define tk__vload TK__ISA(vload)
#define tk__vstore TK__ISA(vstore)
#define tk__vload_part TK__ISA(vload_part)   // the first `count` lanes, and zeros
#define tk__vstore_part TK__ISA(vstore_part) // the first `count` lanes
#define tk__vadd TK__ISA(vadd)
#define tk__vsub TK__ISA(vsub)
#define tk__vmul TK__ISA(vmul)
#define tk__vdiv TK__ISA(vdiv)
#define tk__vfma TK__ISA(vfma) // a * b + c
#define tk__vsqrt TK__ISA(vsqrt)
#define tk__vmax TK__ISA(vmax)               // a NaN in the second argument comes through
#define tk__vmin TK__ISA(vmin)               // likewise
#define tk__vif_greater TK__ISA(vif_greater) // a > b ? yes : no
#define tk__vif_equal TK__ISA(vif_equal)     // a == b ? yes : no
#define tk__vround TK__ISA(vround)
#define tk__vpow2 TK__ISA(vpow2) // 2^n for whole n up to 127; 0 at -127
#define tk__vsum TK__ISA(vsum)   // across the lanes
#define tk__vtranspose TK__ISA(vtranspose)

// Vectors of unsigned 32-bit integers, for hashing.
#define tk__bits TK__ISA(bits)
#define tk__bset TK__ISA(bset)
#define tk__bload TK__ISA(bload)
#define tk__badd TK__ISA(badd)
#define tk__bmul TK__ISA(bmul)
#define tk__bxor TK__ISA(bxor)
#define tk__bshift TK__ISA(bshift) // right, by a constant
#define tk__bfloat TK__ISA(bfloat) // converts values below 2^31
#define tk__vbits TK__ISA(vbits)   // the bits of floats, unchanged

// Built on the above, in simd/math.h.
#define tk__vget TK__ISA(vget)
#define tk__vput TK__ISA(vput)
#define tk__vmask TK__ISA(vmask)
#define tk__vexp TK__ISA(vexp)
#define tk__vabs TK__ISA(vabs)
#define tk__vlarger TK__ISA(vlarger)
#define tk__vlog TK__ISA(vlog)
#define tk__vsigmoid TK__ISA(vsigmoid)
#define tk__vtanh TK__ISA(vtanh)
#define tk__vnormal_cdf TK__ISA(vnormal_cdf)

#define TK__KERNEL static TK__UNUSED TK__TARGET

#if defined(__clang__)
#define TK__INLINE static inline __attribute__((always_inline, unused)) TK__TARGET
#define TK__UNROLL _Pragma("unroll")
#elif defined(__GNUC__)
#define TK__INLINE static inline __attribute__((always_inline, unused)) TK__TARGET
#define TK__UNROLL _Pragma("GCC unroll 16")
#else
#define TK__INLINE static inline
#define TK__UNROLL
#endif

#ifdef __GNUC__
#define tk__prefetch(address) __builtin_prefetch(address)
#else
#define tk__prefetch(address) ((void)0)
#endif

static const uint32_t tk__lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
