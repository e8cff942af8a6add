// The vector layer for AVX2 with FMA: 8 lanes, 16 registers.
#pragma once

#include "kernels/vector/names.h"

#ifdef TK__X86

// GCC 12 warns about its own AVX-512 intrinsics in C++.
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <immintrin.h>
#endif

// On Windows gcc aligns the stack to 16 bytes only, yet keeps wider vectors there with moves that
// need more. These macros of the assembler make them the unaligned moves, which are just as fast.
#if defined(TK__WINDOWS) && defined(__GNUC__) && !defined(__clang__)
#define TK__RESPELL(from, to) ".macro " from " operands:vararg\n" to " \\operands\n.endm\n"
__asm__(".ifndef .Ltk_moves\n.set .Ltk_moves, 1\n" //
        TK__RESPELL("vmovaps", "vmovups")          //
        TK__RESPELL("vmovapd", "vmovupd")          //
        TK__RESPELL("vmovdqa", "vmovdqu")          //
        TK__RESPELL("vmovdqa32", "vmovdqu32")      //
        TK__RESPELL("vmovdqa64", "vmovdqu64") ".endif");
#endif

#define tk__isa(name) tk__##name##_avx2
#define TK__TARGET TK__FOR_CPU("avx2,fma")
#define TK__LANES 8
#define TK__TILE_VECTORS 2
#define TK__SQUARE 8

typedef __m256 tk__vec;
typedef __m256i tk__bits;

#define tk__vset_avx2 _mm256_set1_ps
#define tk__vload_avx2 _mm256_loadu_ps
#define tk__vstore_avx2 _mm256_storeu_ps
#define tk__vload_bytes_avx2(source)                                                               \
    _mm256_cvtepi32_ps(                                                                            \
        _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(const void *)(source))))
#define tk__vadd_avx2 _mm256_add_ps
#define tk__vsub_avx2 _mm256_sub_ps
#define tk__vmul_avx2 _mm256_mul_ps
#define tk__vdiv_avx2 _mm256_div_ps
#define tk__vfma_avx2 _mm256_fmadd_ps
#define tk__vsqrt_avx2 _mm256_sqrt_ps
#define tk__vmax_avx2 _mm256_max_ps
#define tk__vmin_avx2 _mm256_min_ps
#define tk__vif_greater_avx2(a, b, yes, no)                                                        \
    _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_GT_OQ))
#define tk__vif_equal_avx2(a, b, yes, no) _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_EQ_OQ))
#define tk__vround_avx2(a) _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#define tk__bset_avx2(value) _mm256_set1_epi32((int)(value))
#define tk__bload_avx2(source) _mm256_loadu_si256((const __m256i *)(const void *)(source))
#define tk__badd_avx2 _mm256_add_epi32
#define tk__bmul_avx2 _mm256_mullo_epi32
#define tk__bxor_avx2 _mm256_xor_si256
#define tk__bshift_avx2 _mm256_srli_epi32
#define tk__vbits_avx2 _mm256_castps_si256
#define tk__bfloat_avx2 _mm256_cvtepi32_ps

TK__INLINE __m256 tk__vload_part(const float *source, int64_t count) {
    return _mm256_maskload_ps(source,
                              _mm256_cmpgt_epi32(tk__bset(count), tk__bload(tk__lane_numbers)));
}

// In pieces of 4, 2 and 1, because the masked store is very slow on AMD.
TK__INLINE void tk__vstore_part(float *target, __m256 value, int64_t count) {
    __m128 rest = _mm256_castps256_ps128(value);
    if (count & 4) {
        _mm_storeu_ps(target, rest);
        rest = _mm256_extractf128_ps(value, 1);
        target += 4;
    }
    if (count & 2) {
        memcpy(target, &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
        target += 2;
    }
    if (count & 1)
        _mm_store_ss(target, rest);
}

TK__INLINE __m256 tk__vpow2(__m256 power) {
    __m256i exponent = _mm256_add_epi32(_mm256_cvtps_epi32(power), _mm256_set1_epi32(127));
    return _mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23));
}

TK__INLINE float tk__vsum(__m256 value) {
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

// Rows r and r + 4 are loaded into one register, which leaves two 4 x 4 transposes side by side.
TK__INLINE void tk__vtranspose(float *target, int64_t target_stride, const float *source,
                               int64_t source_stride) {
    TK__UNROLL
    for (int column = 0; column < 8; column += 4) {
        __m256 rows[4];
        TK__UNROLL
        for (int row = 0; row < 4; row++) {
            const float *upper = source + row * source_stride + column;
            rows[row] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(upper)),
                                             _mm_loadu_ps(upper + 4 * source_stride), 1);
        }
        __m256 left01 = _mm256_unpacklo_ps(rows[0], rows[1]);
        __m256 left23 = _mm256_unpacklo_ps(rows[2], rows[3]);
        __m256 right01 = _mm256_unpackhi_ps(rows[0], rows[1]);
        __m256 right23 = _mm256_unpackhi_ps(rows[2], rows[3]);
        float *out = target + column * target_stride;
        _mm256_storeu_ps(out, _mm256_shuffle_ps(left01, left23, 0x44));
        _mm256_storeu_ps(out + target_stride, _mm256_shuffle_ps(left01, left23, 0xee));
        _mm256_storeu_ps(out + 2 * target_stride, _mm256_shuffle_ps(right01, right23, 0x44));
        _mm256_storeu_ps(out + 3 * target_stride, _mm256_shuffle_ps(right01, right23, 0xee));
    }
}

#endif
