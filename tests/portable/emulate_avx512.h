// Comes before the implementation, and replaces the AVX-512 intrinsics with SIMDe's portable
// ones. SIMDe 0.7 lacks a few, which are written out here from Intel's descriptions.
#include <immintrin.h>
#include <math.h>

#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define TK__EMULATED_AVX512
#define __m512 simde__m512
#define __m512i simde__m512i

typedef union emulated_lanes {
    simde__m512 vector;
    simde__m512i bits;
    float floats[16];
    int32_t ints[16];
} emulated_lanes;

#define EACH_LANE for (int lane = 0; lane < 16; lane++)

static inline simde__m512 emulated_masked_load(unsigned mask, const float *source) {
    emulated_lanes result;
    EACH_LANE
    result.floats[lane] = mask >> lane & 1 ? source[lane] : 0;
    return result.vector;
}

static inline void emulated_masked_store(float *target, unsigned mask, simde__m512 vector) {
    emulated_lanes value = {.vector = vector};
    EACH_LANE
    {
        if (mask >> lane & 1)
            target[lane] = value.floats[lane];
    }
}

static inline simde__m512i emulated_to_ints(simde__m512 vector) {
    emulated_lanes value = {.vector = vector};
    EACH_LANE
    value.ints[lane] = _mm_cvtss_si32(_mm_set_ss(value.floats[lane]));
    return value.bits;
}

static inline simde__m512 emulated_to_floats(simde__m512i bits) {
    emulated_lanes value = {.bits = bits};
    EACH_LANE
    value.floats[lane] = (float)value.ints[lane];
    return value.vector;
}

static inline float emulated_sum(simde__m512 vector) {
    emulated_lanes value = {.vector = vector};
    for (int half = 8; half > 0; half /= 2) {
        for (int lane = 0; lane < half; lane++)
            value.floats[lane] += value.floats[lane + half];
    }
    return value.floats[0];
}

#undef _mm512_maskz_loadu_ps
#define _mm512_maskz_loadu_ps emulated_masked_load
#undef _mm512_mask_storeu_ps
#define _mm512_mask_storeu_ps emulated_masked_store
#undef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32 emulated_to_ints
#undef _mm512_cvtepi32_ps
#define _mm512_cvtepi32_ps emulated_to_floats
#undef _mm512_reduce_add_ps
#define _mm512_reduce_add_ps emulated_sum
