// Layer norm and RMS norm for one row. `stats` is its mean and 1 / its deviation. The mean is
// measured from the row's first value, so that a large one loses no precision.
#include "kernels/simd/alone.h"

TK__INLINE tk__vec tk__isa(centred)(const float *x, int64_t left, tk__vec origin, tk__vec mean) {
    return tk__vmask(tk__vsub(tk__vsub(tk__vget(x, left), origin), mean), left, 0.0f);
}

TK__KERNEL void tk__isa(row_stats)(tk__row_norm norm, float *stats, const float *x) {
    int64_t width = norm.width;
    tk__vec origin = tk__vset(norm.centres ? x[0] : 0.0f);
    tk__vec zero = tk__vset(0.0f);
    tk__vec sum = zero;
    for (int64_t i = 0; norm.centres && i < width; i += TK__LANES)
        sum = tk__vadd(sum, tk__isa(centred)(x + i, width - i, origin, zero));
    stats[0] = tk__vsum(sum) / (float)width;
    tk__vec mean = tk__vset(stats[0]);
    sum = zero;
    for (int64_t i = 0; i < width; i += TK__LANES) {
        tk__vec d = tk__isa(centred)(x + i, width - i, origin, mean);
        sum = tk__vfma(d, d, sum);
    }
    stats[1] = 1 / sqrtf(tk__vsum(sum) / (float)width + norm.epsilon);
}

TK__KERNEL void tk__isa(norm_row)(tk__row_norm norm, float *y, const float *stats, const float *x) {
    int64_t width = norm.width;
    tk__vec origin = tk__vset(norm.centres ? x[0] : 0.0f);
    tk__vec mean = tk__vset(stats[0]);
    tk__vec inverse = tk__vset(stats[1]);
    for (int64_t i = 0; i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec value = tk__vmul(tk__isa(centred)(x + i, left, origin, mean), inverse);
        if (norm.weight)
            value = tk__vmul(value, tk__vget(norm.weight + i, left));
        if (norm.bias)
            value = tk__vadd(value, tk__vget(norm.bias + i, left));
        tk__vput(y + i, value, left);
    }
}

// With n the normalised row and g = dy * weight, dx = (g - mean(g) - n * mean(g n)) / deviation.
// Adds dy * n and dy to sums [2, width]. Adds `so_far` to dx. Any of the three may be NULL.
TK__KERNEL void tk__isa(norm_row_backward)(tk__row_norm norm, float *dx, const float *so_far,
                                           float *sums, const float *stats, const float *x,
                                           const float *dy) {
    int64_t width = norm.width;
    tk__vec origin = tk__vset(norm.centres ? x[0] : 0.0f);
    tk__vec mean = tk__vset(stats[0]);
    tk__vec inverse = tk__vset(stats[1]);
    tk__vec total = tk__vset(0.0f);
    tk__vec along = tk__vset(0.0f);
    for (int64_t i = 0; i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec n = tk__vmul(tk__isa(centred)(x + i, left, origin, mean), inverse);
        tk__vec g = tk__vget(dy + i, left);
        if (sums) {
            tk__vput(sums + i, tk__vfma(g, n, tk__vget(sums + i, left)), left);
            tk__vput(sums + width + i, tk__vadd(g, tk__vget(sums + width + i, left)), left);
        }
        if (norm.weight)
            g = tk__vmul(g, tk__vget(norm.weight + i, left));
        total = tk__vadd(total, g);
        along = tk__vfma(g, n, along);
    }
    total = tk__vset(norm.centres ? tk__vsum(total) / (float)width : 0.0f);
    along = tk__vset(-tk__vsum(along) * stats[1] / (float)width);
    for (int64_t i = 0; dx && i < width; i += TK__LANES) {
        int64_t left = width - i;
        tk__vec g = tk__vget(dy + i, left);
        if (norm.weight)
            g = tk__vmul(g, tk__vget(norm.weight + i, left));
        g = tk__vfma(tk__isa(centred)(x + i, left, origin, mean), along, tk__vsub(g, total));
        g = tk__vmul(g, inverse);
        tk__vput(dx + i, so_far ? tk__vadd(g, tk__vget(so_far + i, left)) : g, left);
    }
}
