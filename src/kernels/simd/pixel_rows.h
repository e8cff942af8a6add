// Loops over the pixels of one image, with a vector along its rows.
#include "kernels/simd/alone.h"

// target[i] = the sum over `taps` rows of weights[row] * source[row * stride + i]
TK__KERNEL void tk__isa(blend_rows)(float *target, const float *source, int64_t stride,
                                    const float *weights, int64_t taps, int64_t length) {
    for (int64_t i = 0; i < length; i += TK__LANES) {
        tk__vec sum = tk__vset(0.0f);
        for (int64_t row = 0; row < taps; row++)
            sum = tk__vfma(tk__vget(source + row * stride + i, length - i), tk__vset(weights[row]),
                           sum);
        tk__vput(target + i, sum, length - i);
    }
}

// The same from bytes, of which 255 counts as 1. It works in whole vectors, so both the source and
// the target need room for up to 15 values past `length`.
TK__KERNEL void tk__isa(blend_byte_rows)(float *target, const uint8_t *source, int64_t stride,
                                         const float *weights, int64_t taps, int64_t length) {
    for (int64_t i = 0; i < length; i += TK__LANES) {
        tk__vec sum = tk__vset(0.0f);
        for (int64_t row = 0; row < taps; row++)
            sum = tk__vfma(tk__vload_bytes(source + row * stride + i), tk__vset(weights[row]), sum);
        tk__vstore(target + i, tk__vmul(sum, tk__vset(1 / 255.0f)));
    }
}

// x = x * scale + shift, kept between `low` and `high`.
TK__KERNEL void tk__isa(rescale_pixels)(float *x, int64_t count, float scale, float shift,
                                        float low, float high) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec value = tk__vfma(tk__vget(x + i, count - i), tk__vset(scale), tk__vset(shift));
        tk__vput(x + i, tk__vmin(tk__vset(high), tk__vmax(tk__vset(low), value)), count - i);
    }
}

// Turns the hue of an image [3, area] by up to half a turn, and keeps each pixel's largest and
// smallest value. Hues count in sixths of a turn: red is 0, green 2 and blue 4.
TK__KERNEL void tk__isa(shift_hue)(float *image, int64_t area, float turns) {
    for (int64_t i = 0; i < area; i += TK__LANES) {
        tk__vec red = tk__vget(image + i, area - i);
        tk__vec green = tk__vget(image + area + i, area - i);
        tk__vec blue = tk__vget(image + 2 * area + i, area - i);
        tk__vec high = tk__vmax(red, tk__vmax(green, blue));
        tk__vec range = tk__vsub(high, tk__vmin(red, tk__vmin(green, blue)));
        tk__vec nearest = tk__vif_equal(high, red, tk__vset(0.0f),
                                        tk__vif_equal(high, green, tk__vset(2.0f), tk__vset(4.0f)));
        tk__vec lean =
            tk__vif_equal(high, red, tk__vsub(green, blue),
                          tk__vif_equal(high, green, tk__vsub(blue, red), tk__vsub(red, green)));
        tk__vec hue = tk__vadd(nearest, tk__vdiv(lean, tk__vmax(range, tk__vset(1e-20f))));
        for (int c = 0; c < 3; c++) {
            // A channel is full within one sixth of its own hue, and fades over the next.
            tk__vec away = tk__vadd(hue, tk__vset(6 * turns - 2 * (float)c));
            away = tk__vfma(tk__vround(tk__vmul(away, tk__vset(1 / 6.0f))), tk__vset(-6.0f), away);
            tk__vec fade = tk__vsub(tk__vabs(away), tk__vset(1.0f));
            fade = tk__vmin(tk__vset(1.0f), tk__vmax(tk__vset(0.0f), fade));
            tk__vput(image + c * area + i, tk__vsub(high, tk__vmul(range, fade)), area - i);
        }
    }
}
