// Depthwise convolution, with a vector across the channels.
#include "kernels/simd/alone.h"

// The `left` channels from `c` on, or a vector of them. Every row is read before any is written,
// so a short strip can repeat its last row.
TK__INLINE void TK__ISA(depthwise_vector)(const tk__depthwise_strip *strip, int64_t c,
                                          int64_t left) {
    tk__vec sums[TK__DEPTHWISE_ROWS];
    TK__UNROLL
    for (int r = 0; r < TK__DEPTHWISE_ROWS; r++)
        sums[r] = strip->start[r] ? tk__vget(strip->start[r] + c, left) : tk__vset(0.0f);
    for (int64_t k = 0; k < strip->depth; k++) {
        tk__vec b = tk__vget(strip->b + (strip->b_depth[k] + c), left);
        int64_t at = strip->a_depth[k] + c;
        TK__UNROLL
        for (int r = 0; r < TK__DEPTHWISE_ROWS; r++)
            sums[r] = tk__vfma(tk__vget(strip->a[r] + at, left), b, sums[r]);
    }
    tk__vec lowest = tk__vset(strip->relu ? 0.0f : -INFINITY);
    TK__UNROLL
    for (int r = 0; r < TK__DEPTHWISE_ROWS; r++)
        tk__vput(strip->c[r] + c, tk__vmax(lowest, sums[r]), left);
}

TK__KERNEL void TK__ISA(depthwise_sums)(const tk__depthwise_strip *strip) {
    int64_t c = 0;
    for (; c + TK__LANES <= strip->channels; c += TK__LANES)
        TK__ISA(depthwise_vector)(strip, c, TK__LANES);
    if (c < strip->channels)
        TK__ISA(depthwise_vector)(strip, c, strip->channels % TK__LANES);
}
