// The vector layer for NEON on AArch64: 4 lanes, 32 registers.
#pragma once

#include "kernels/vector/names.h"

#ifdef TK__ARM64

#include <arm_neon.h>

#define tk__isa(name) tk__##name##_neon
#define TK__TARGET
#define TK__LANES 4
#define TK__TILE_VECTORS 4
#define TK__SQUARE 4

typedef float32x4_t tk__vec;
typedef uint32x4_t tk__bits;

#define tk__vset_neon vdupq_n_f32
#define tk__vload_neon vld1q_f32
#define tk__vstore_neon vst1q_f32
#define tk__vadd_neon vaddq_f32
#define tk__vsub_neon vsubq_f32
#define tk__vmul_neon vmulq_f32
#define tk__vdiv_neon vdivq_f32
#define tk__vfma_neon(a, b, c) vfmaq_f32(c, a, b)
#define tk__vsqrt_neon vsqrtq_f32
#define tk__vmax_neon vmaxq_f32
#define tk__vmin_neon vminq_f32
#define tk__vif_greater_neon(a, b, yes, no) vbslq_f32(vcgtq_f32(a, b), yes, no)
#define tk__vif_equal_neon(a, b, yes, no) vbslq_f32(vceqq_f32(a, b), yes, no)
#define tk__vround_neon vrndnq_f32
#define tk__vsum_neon vaddvq_f32
#define tk__bset_neon vdupq_n_u32
#define tk__bload_neon vld1q_u32
#define tk__badd_neon vaddq_u32
#define tk__bmul_neon vmulq_u32
#define tk__bxor_neon veorq_u32
#define tk__bshift_neon vshrq_n_u32
#define tk__vbits_neon vreinterpretq_u32_f32
#define tk__bfloat_neon vcvtq_f32_u32

TK__INLINE float32x4_t tk__vload_part(const float *source, int64_t count) {
    float32x4_t value = vld1q_lane_f32(source, vdupq_n_f32(0), 0);
    if (count > 1)
        value = vld1q_lane_f32(source + 1, value, 1);
    if (count > 2)
        value = vld1q_lane_f32(source + 2, value, 2);
    return value;
}

TK__INLINE void tk__vstore_part(float *target, float32x4_t value, int64_t count) {
    vst1q_lane_f32(target, value, 0);
    if (count > 1)
        vst1q_lane_f32(target + 1, value, 1);
    if (count > 2)
        vst1q_lane_f32(target + 2, value, 2);
}

TK__INLINE float32x4_t tk__vload_bytes(const uint8_t *source) {
    uint32_t four;
    memcpy(&four, source, sizeof four);
    return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four)))));
}

TK__INLINE float32x4_t tk__vpow2(float32x4_t power) {
    int32x4_t exponent = vaddq_s32(vcvtq_s32_f32(power), vdupq_n_s32(127));
    return vreinterpretq_f32_s32(vshlq_n_s32(exponent, 23));
}

TK__INLINE void tk__vtranspose(float *target, int64_t target_stride, const float *source,
                               int64_t source_stride) {
    float32x4x2_t even = vzipq_f32(vld1q_f32(source), vld1q_f32(source + 2 * source_stride));
    float32x4x2_t odd =
        vzipq_f32(vld1q_f32(source + source_stride), vld1q_f32(source + 3 * source_stride));
    TK__UNROLL
    for (int half = 0; half < 2; half++) {
        float32x4x2_t columns = vzipq_f32(even.val[half], odd.val[half]);
        vst1q_f32(target + 2 * half * target_stride, columns.val[0]);
        vst1q_f32(target + (2 * half + 1) * target_stride, columns.val[1]);
    }
}

#endif
