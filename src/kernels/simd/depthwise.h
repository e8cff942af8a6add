// Depthwise convolution, with a vector across the channels.
#include "kernels/simd/alone.h"

// `vectors` (a constant, 1 or 2) of channels from `c` on, each with up to `left` of them. Every
// row is read before any is written, so a short strip can repeat its last row.
TK__INLINE void tk__isa(depthwise_tile)(const tk__depthwise_strip *strip, int64_t c,
                                        int64_t vectors, int64_t left) {
    tk__vec sums[2][TK__DEPTHWISE_ROWS];
    TK__UNROLL
    for (int64_t i = 0; i < vectors * TK__DEPTHWISE_ROWS; i++) {
        const float *start = strip->start[i / vectors];
        int64_t at = c + i % vectors * TK__LANES;
        sums[i % vectors][i / vectors] = start ? tk__vget(start + at, left) : tk__vset(0.0f);
    }
    for (int64_t k = 0; k < strip->depth; k++) {
        TK__UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            tk__vec b = tk__vget(strip->b + (strip->b_depth[k] + c) + v * TK__LANES, left);
            int64_t at = strip->a_depth[k] + c;
            TK__UNROLL
            for (int r = 0; r < TK__DEPTHWISE_ROWS; r++)
                sums[v][r] =
                    tk__vfma(tk__vget(strip->a[r] + at + v * TK__LANES, left), b, sums[v][r]);
        }
    }
    tk__vec lowest = tk__vset(strip->relu ? 0.0f : -INFINITY);
    TK__UNROLL
    for (int64_t i = 0; i < vectors * TK__DEPTHWISE_ROWS; i++) {
        float *target = strip->c[i / vectors] + c + i % vectors * TK__LANES;
        tk__vput(target, tk__vmax(lowest, sums[i % vectors][i / vectors]), left);
    }
}

TK__KERNEL void tk__isa(depthwise_sums)(const tk__depthwise_strip *strip) {
    const int64_t pair = 2 * (int64_t)TK__LANES;
    int64_t c = 0;
    for (; c + pair <= strip->channels; c += pair)
        tk__isa(depthwise_tile)(strip, c, 2, TK__LANES);
    for (; c < strip->channels; c += TK__LANES)
        tk__isa(depthwise_tile)(strip, c, 1, strip->channels - c);
}
