// The vector layer for WebAssembly's SIMD: 4 lanes, with no fused multiply-add. A module cannot ask
// what its engine can do, so -msimd128 decides. The tile is cut for an engine with 16 registers.
#pragma once

#include "kernels/vector/names.h"

#ifdef TK__SIMD128

#include <wasm_simd128.h>

#define tk__isa(name) tk__##name##_simd128
#define TK__TARGET
#define TK__LANES 4
#define TK__TILE_VECTORS 2
#define TK__SQUARE 4

typedef v128_t tk__vec;
typedef v128_t tk__bits;

#define tk__vset_simd128 wasm_f32x4_splat
#define tk__vload_simd128 wasm_v128_load
#define tk__vstore_simd128 wasm_v128_store
#define tk__vadd_simd128 wasm_f32x4_add
#define tk__vsub_simd128 wasm_f32x4_sub
#define tk__vmul_simd128 wasm_f32x4_mul
#define tk__vdiv_simd128 wasm_f32x4_div
#define tk__vfma_simd128(a, b, c) wasm_f32x4_add(wasm_f32x4_mul(a, b), c)
#define tk__vsqrt_simd128 wasm_f32x4_sqrt
// These two let a NaN in their first argument through, and are one instruction on x86.
#define tk__vmax_simd128(a, b) wasm_f32x4_pmax(b, a)
#define tk__vmin_simd128(a, b) wasm_f32x4_pmin(b, a)
#define tk__vif_greater_simd128(a, b, yes, no) wasm_v128_bitselect(yes, no, wasm_f32x4_gt(a, b))
#define tk__vif_equal_simd128(a, b, yes, no) wasm_v128_bitselect(yes, no, wasm_f32x4_eq(a, b))
#define tk__vround_simd128 wasm_f32x4_nearest
#define tk__bset_simd128(value) wasm_i32x4_splat((int32_t)(value))
#define tk__bload_simd128 wasm_v128_load
#define tk__badd_simd128 wasm_i32x4_add
#define tk__bmul_simd128 wasm_i32x4_mul
#define tk__bxor_simd128 wasm_v128_xor
#define tk__bshift_simd128 wasm_u32x4_shr
#define tk__vbits_simd128(value) (value)
#define tk__bfloat_simd128 wasm_f32x4_convert_i32x4

TK__INLINE v128_t tk__vload_part(const float *source, int64_t count) {
    v128_t value = wasm_v128_load32_zero(source);
    if (count > 1)
        value = wasm_v128_load32_lane(source + 1, value, 1);
    if (count > 2)
        value = wasm_v128_load32_lane(source + 2, value, 2);
    return value;
}

TK__INLINE void tk__vstore_part(float *target, v128_t value, int64_t count) {
    wasm_v128_store32_lane(target, value, 0);
    if (count > 1)
        wasm_v128_store32_lane(target + 1, value, 1);
    if (count > 2)
        wasm_v128_store32_lane(target + 2, value, 2);
}

TK__INLINE v128_t tk__vload_bytes(const uint8_t *source) {
    v128_t halves = wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(source));
    return tk__bfloat(wasm_u32x4_extend_low_u16x8(halves));
}

// Adding 2^23 leaves a whole number in the lowest bits, and is quicker than the conversion.
TK__INLINE v128_t tk__vpow2(v128_t power) {
    return wasm_i32x4_shl(tk__vadd(power, tk__vset(8388608.0f + 127)), 23);
}

TK__INLINE float tk__vsum(v128_t value) {
    v128_t two = tk__vadd(value, wasm_i32x4_shuffle(value, value, 2, 3, 2, 3));
    return wasm_f32x4_extract_lane(two, 0) + wasm_f32x4_extract_lane(two, 1);
}

TK__INLINE void tk__vtranspose(float *target, int64_t target_stride, const float *source,
                               int64_t source_stride) {
    v128_t rows[4];
    TK__UNROLL
    for (int row = 0; row < 4; row++)
        rows[row] = tk__vload(source + row * source_stride);
    v128_t left01 = wasm_i32x4_shuffle(rows[0], rows[1], 0, 4, 1, 5);
    v128_t left23 = wasm_i32x4_shuffle(rows[2], rows[3], 0, 4, 1, 5);
    v128_t right01 = wasm_i32x4_shuffle(rows[0], rows[1], 2, 6, 3, 7);
    v128_t right23 = wasm_i32x4_shuffle(rows[2], rows[3], 2, 6, 3, 7);
    tk__vstore(target, wasm_i64x2_shuffle(left01, left23, 0, 2));
    tk__vstore(target + target_stride, wasm_i64x2_shuffle(left01, left23, 1, 3));
    tk__vstore(target + 2 * target_stride, wasm_i64x2_shuffle(right01, right23, 0, 2));
    tk__vstore(target + 3 * target_stride, wasm_i64x2_shuffle(right01, right23, 1, 3));
}

#endif
