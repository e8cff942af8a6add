// The vector layer's vocabulary. Each instruction set defines these names with its own suffix,
// and the loops in kernels/simd are written once, in terms of them.
//
// A set also defines tk__isa(name), which adds its suffix; TK__TARGET, the attribute that lets
// the compiler use it in one function; TK__LANES, the floats in a vector; TK__TILE_VECTORS, the
// width of a GEMM tile; and TK__SQUARE, the side of the block that it can transpose.
#pragma once

#include "base/platform.h"

#define tk__vec tk__isa(vec)
#define tk__vset tk__isa(vset)
#define tk__vload tk__isa(vload)
#define tk__vstore tk__isa(vstore)
#define tk__vload_part tk__isa(vload_part)   // the first `count` lanes, and zeros
#define tk__vstore_part tk__isa(vstore_part) // the first `count` lanes
#define tk__vload_bytes tk__isa(vload_bytes) // a whole vector, from unsigned bytes
#define tk__vadd tk__isa(vadd)
#define tk__vsub tk__isa(vsub)
#define tk__vmul tk__isa(vmul)
#define tk__vdiv tk__isa(vdiv)
#define tk__vfma tk__isa(vfma) // a * b + c
#define tk__vsqrt tk__isa(vsqrt)
#define tk__vmax tk__isa(vmax)               // a NaN in the second argument comes through
#define tk__vmin tk__isa(vmin)               // likewise
#define tk__vif_greater tk__isa(vif_greater) // a > b ? yes : no
#define tk__vif_equal tk__isa(vif_equal)     // a == b ? yes : no
#define tk__vround tk__isa(vround)
#define tk__vpow2 tk__isa(vpow2) // 2^n for whole n up to 127; 0 at -127
#define tk__vsum tk__isa(vsum)   // across the lanes
#define tk__vtranspose tk__isa(vtranspose)

// Vectors of unsigned 32-bit integers, for hashing.
#define tk__bits tk__isa(bits)
#define tk__bset tk__isa(bset)
#define tk__bload tk__isa(bload)
#define tk__badd tk__isa(badd)
#define tk__bmul tk__isa(bmul)
#define tk__bxor tk__isa(bxor)
#define tk__bshift tk__isa(bshift) // right, by a constant
#define tk__bfloat tk__isa(bfloat) // converts values below 2^31
#define tk__vbits tk__isa(vbits)   // the bits of floats, unchanged

// Built on the above, in simd/math.h.
#define tk__vget tk__isa(vget)
#define tk__vput tk__isa(vput)
#define tk__vmask tk__isa(vmask)
#define tk__vexp tk__isa(vexp)
#define tk__vabs tk__isa(vabs)
#define tk__vlarger tk__isa(vlarger)
#define tk__vlog tk__isa(vlog)
#define tk__vsigmoid tk__isa(vsigmoid)
#define tk__vtanh tk__isa(vtanh)
#define tk__vnormal_cdf tk__isa(vnormal_cdf)

#define TK__KERNEL static TK__UNUSED TK__TARGET

#if defined(__clang__)
#define TK__INLINE static inline __attribute__((always_inline, unused)) TK__TARGET
#define TK__UNROLL _Pragma("unroll")
#elif defined(__GNUC__)
#define TK__INLINE static inline __attribute__((always_inline, unused)) TK__TARGET
#define TK__UNROLL _Pragma("GCC unroll 16")
#elif defined(_MSC_VER)
#define TK__INLINE static __forceinline
#define TK__UNROLL
#else
#define TK__INLINE static inline
#define TK__UNROLL
#endif

#ifdef __GNUC__
#define tk__prefetch(address) __builtin_prefetch(address)
#define tk__prefetch_to_l2(address) __builtin_prefetch(address, 0, 2)
#else
#define tk__prefetch(address) ((void)(address))
#define tk__prefetch_to_l2(address) ((void)(address))
#endif

static const uint32_t tk__lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
