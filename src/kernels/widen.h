// Bytes to scaled floats, which is most of the time that a batch of pixels takes.
#pragma once

#include "api/context.h"
#include "base/platform.h"

#ifdef TK__X86
#include <immintrin.h>

TK__PRIVATE TK__FOR_CPU("avx2") int64_t
    tk__widen_bytes_avx2(float *out, const uint8_t *bytes, int64_t count, float scale) {
    int64_t done = 0;
    for (; done + 32 <= count; done += 32) {
#ifdef __GNUC__
#pragma GCC unroll 4
#endif
        for (int i = 0; i < 32; i += 8) {
            __m128i eight = _mm_loadl_epi64((const __m128i *)(const void *)(bytes + done + i));
            __m256 values = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(eight));
            _mm256_storeu_ps(out + done + i, _mm256_mul_ps(values, _mm256_set1_ps(scale)));
        }
    }
    return done;
}
#endif

// Converts as many from the start as it can do faster than plain C, and returns their number.
TK__PRIVATE int64_t tk__widen_bytes(tk_isa isa, float *out, const uint8_t *bytes, int64_t count,
                                    float scale) {
#ifdef TK__X86
    if (isa >= TK_ISA_AVX2)
        return tk__widen_bytes_avx2(out, bytes, count, scale);
#endif
    (void)isa;
    (void)out;
    (void)bytes;
    (void)count;
    (void)scale;
    return 0;
}
