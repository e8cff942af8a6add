// The vector layer for AVX-512F: 16 lanes, 32 registers. It follows avx2.h, and borrows from it.
#pragma once

#include "kernels/vector/names.h"

#ifdef TK__X86

#include <immintrin.h>

#define tk__isa(name) tk__##name##_avx512
#ifdef TK__EMULATED_AVX512 // the tests replace the intrinsics, on CPUs without them
#define TK__TARGET TK__FOR_CPU("avx2,fma")
#else
#define TK__TARGET TK__FOR_CPU("avx512f,avx2,fma")
#endif
#define TK__LANES 16
#define TK__TILE_VECTORS 4
#define TK__SQUARE 8

typedef __m512 tk__vec;
typedef __m512i tk__bits;

#define tk__first_lanes(count) ((__mmask16)((1u << (count)) - 1))

#define tk__vset_avx512 _mm512_set1_ps
#define tk__vload_avx512 _mm512_loadu_ps
#define tk__vstore_avx512 _mm512_storeu_ps
#define tk__vload_part_avx512(source, count) _mm512_maskz_loadu_ps(tk__first_lanes(count), source)
#define tk__vstore_part_avx512(target, value, count)                                               \
    _mm512_mask_storeu_ps(target, tk__first_lanes(count), value)
#define tk__vadd_avx512 _mm512_add_ps
#define tk__vsub_avx512 _mm512_sub_ps
#define tk__vmul_avx512 _mm512_mul_ps
#define tk__vdiv_avx512 _mm512_div_ps
#define tk__vfma_avx512 _mm512_fmadd_ps
#define tk__vsqrt_avx512 _mm512_sqrt_ps
#define tk__vmax_avx512 _mm512_max_ps
#define tk__vmin_avx512 _mm512_min_ps
#define tk__vif_greater_avx512(a, b, yes, no)                                                      \
    _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), no, yes)
#define tk__vif_equal_avx512(a, b, yes, no)                                                        \
    _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ), no, yes)
#define tk__vround_avx512(a) _mm512_cvtepi32_ps(_mm512_cvtps_epi32(a))
#define tk__vsum_avx512 _mm512_reduce_add_ps
#define tk__vtranspose_avx512 tk__vtranspose_avx2
#define tk__bset_avx512(value) _mm512_set1_epi32((int)(value))
#define tk__bload_avx512 _mm512_loadu_si512
#define tk__badd_avx512 _mm512_add_epi32
#define tk__bmul_avx512 _mm512_mullo_epi32
#define tk__bxor_avx512 _mm512_xor_si512
#define tk__bshift_avx512 _mm512_srli_epi32
#define tk__vbits_avx512 _mm512_castps_si512
#define tk__bfloat_avx512 _mm512_cvtepi32_ps

TK__INLINE __m512 tk__vload_bytes(const uint8_t *source) {
#ifdef TK__EMULATED_AVX512
    float values[16];
    tk__vstore_avx2(values, tk__vload_bytes_avx2(source));
    tk__vstore_avx2(values + 8, tk__vload_bytes_avx2(source + 8));
    return tk__vload(values);
#else
    return tk__bfloat(_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(const void *)source)));
#endif
}

TK__INLINE __m512 tk__vpow2(__m512 power) {
    __m512i exponent = _mm512_add_epi32(_mm512_cvtps_epi32(power), _mm512_set1_epi32(127));
    return _mm512_castsi512_ps(_mm512_slli_epi32(exponent, 23));
}

#endif
