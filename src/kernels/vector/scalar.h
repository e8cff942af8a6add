// The vector layer in plain C: a vector of one lane.
#pragma once

#include "kernels/vector/names.h"

#define tk__isa(name) tk__##name##_scalar
#define TK__TARGET
#define TK__LANES 1
#define TK__TILE_VECTORS 2
#define TK__SQUARE 1

typedef float tk__vec;
typedef uint32_t tk__bits;

// The x87 keeps a float wider until the compiler happens to store it. Then exp would not overflow,
// and a sum's bits would depend on its place in a tile.
#if defined(FLT_EVAL_METHOD) && FLT_EVAL_METHOD == 2
TK__INLINE float tk__narrowed(float value) {
    volatile float stored = value;
    return stored;
}
#else
#define tk__narrowed(value) (value)
#endif

#define tk__vset_scalar(value) (value)
#define tk__vload_scalar(source) (*(source))
#define tk__vstore_scalar(target, value) ((void)(*(target) = (value)))
#define tk__vload_part_scalar(source, count) 0.0f
#define tk__vstore_part_scalar(target, value, count) ((void)0)
#define tk__vload_bytes_scalar(source) ((float)*(source))
#define tk__vadd_scalar(a, b) tk__narrowed((a) + (b))
#define tk__vsub_scalar(a, b) tk__narrowed((a) - (b))
#define tk__vmul_scalar(a, b) tk__narrowed((a) * (b))
#define tk__vdiv_scalar(a, b) tk__narrowed((a) / (b))
#define tk__vfma_scalar(a, b, c) tk__narrowed((a) * (b) + (c))
#define tk__vsqrt_scalar(a) tk__narrowed(sqrtf(a))
#define tk__vif_greater_scalar(a, b, yes, no) ((a) > (b) ? (yes) : (no))
#define tk__vif_equal_scalar(a, b, yes, no) ((a) == (b) ? (yes) : (no))
#define tk__vsum_scalar(value) (value)
#define tk__bset_scalar(value) (value)
#define tk__bload_scalar(source) (*(source))
#define tk__badd_scalar(a, b) ((a) + (b))
#define tk__bmul_scalar(a, b) ((a) * (b))
#define tk__bxor_scalar(a, b) ((a) ^ (b))
#define tk__bshift_scalar(a, places) ((a) >> (places))
#define tk__bfloat_scalar(a) ((float)(a))

TK__INLINE float tk__vmax(float a, float b) {
    return a > b ? a : b;
}

TK__INLINE float tk__vmin(float a, float b) {
    return a < b ? a : b;
}

// For small values only. A NaN gives 0.
TK__INLINE float tk__vround(float value) {
    return tk__is_nan(value) ? 0 : (float)(int32_t)(value + (value < 0 ? -0.5f : 0.5f));
}

TK__INLINE float tk__vpow2(float power) {
    uint32_t bits = (uint32_t)((int32_t)power + 127) << 23;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TK__INLINE uint32_t tk__vbits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TK__INLINE void tk__vtranspose(float *target, int64_t target_stride, const float *source,
                               int64_t source_stride) {
    (void)target_stride;
    (void)source_stride;
    memcpy(target, source, sizeof(float));
}
