// Sums and softmax.
#include "kernels/simd/alone.h"

TK__KERNEL float TK__ISA(sum)(const float *x, int64_t count) {
    // Two sums take turns, so that an addition does not wait for the one before it.
    tk__vec even = tk__vset(0.0f);
    tk__vec odd = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec sum = tk__vadd(even, tk__vget(x + i, count - i));
        even = odd;
        odd = sum;
    }
    return tk__vsum(tk__vadd(even, odd));
}

// sums[c] = the sum over r of x[r][c].
TK__KERNEL void TK__ISA(sum_rows)(float *sums, const float *x, int64_t stride, int64_t rows,
                                  int64_t columns) {
    memset(sums, 0, (size_t)columns * sizeof(float));
    for (int64_t first = 0; first < rows; first += 4) {
        int64_t end = tk__min(first + 4, rows);
        for (int64_t c = 0; c < columns; c += TK__LANES) {
            tk__vec sum = tk__vget(sums + c, columns - c);
            for (int64_t r = first; r < end; r++)
                sum = tk__vadd(sum, tk__vget(x + r * stride + c, columns - c));
            tk__vput(sums + c, sum, columns - c);
        }
    }
}

// May miss a NaN, which the callers meet again when they subtract the result.
TK__KERNEL float TK__ISA(largest)(const float *x, int64_t count) {
    tk__vec best = tk__vset(-INFINITY);
    for (int64_t i = 0; i < count; i += TK__LANES)
        best = tk__vmax(tk__vmask(tk__vget(x + i, count - i), count - i, -INFINITY), best);
    float lanes[TK__LANES];
    tk__vstore(lanes, best);
    for (int lane = 1; lane < TK__LANES; lane++)
        lanes[0] = lanes[lane] > lanes[0] ? lanes[lane] : lanes[0];
    return lanes[0];
}

// Returns the sum of exp(x - shift), and stores the terms times `factor` unless `y` is NULL.
TK__KERNEL float TK__ISA(shifted_exp)(float *y, const float *x, int64_t count, float shift,
                                      float factor) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec term = tk__vexp(tk__vsub(tk__vget(x + i, count - i), tk__vset(shift)));
        sum = tk__vadd(sum, tk__vmask(term, count - i, 0.0f));
        if (y)
            tk__vput(y + i, tk__vmul(term, tk__vset(factor)), count - i);
    }
    return tk__vsum(sum);
}

// dx = y * (dy - the sum of y * dy).
TK__KERNEL void TK__ISA(softmax_backward)(float *dx, const float *y, const float *dy,
                                          int64_t count) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES)
        sum = tk__vfma(tk__vget(y + i, count - i), tk__vget(dy + i, count - i), sum);
    sum = tk__vset(tk__vsum(sum));
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec centred = tk__vsub(tk__vget(dy + i, count - i), sum);
        tk__vput(dx + i, tk__vmul(tk__vget(y + i, count - i), centred), count - i);
    }
}
