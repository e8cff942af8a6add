// Sums, maxima, softmax, and sums of probabilities that are held as logarithms.
#include "kernels/simd/alone.h"

TK__KERNEL float tk__isa(sum)(const float *x, int64_t count) {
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
TK__KERNEL void tk__isa(sum_rows)(float *sums, const float *x, int64_t stride, int64_t rows,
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
TK__KERNEL float tk__isa(largest)(const float *x, int64_t count) {
    tk__vec best = tk__vset(-INFINITY);
    int64_t i = 0;
    // Four vectors are compared among themselves first, which need not wait for `best`.
    for (; i + 4 * TK__LANES <= count; i += 4 * TK__LANES) {
        tk__vec front = tk__vmax(tk__vload(x + i), tk__vload(x + i + TK__LANES));
        tk__vec back = tk__vmax(tk__vload(x + i + 2 * TK__LANES), tk__vload(x + i + 3 * TK__LANES));
        best = tk__vmax(tk__vmax(front, back), best);
    }
    for (; i < count; i += TK__LANES)
        best = tk__vmax(tk__vmask(tk__vget(x + i, count - i), count - i, -INFINITY), best);
    float lanes[TK__LANES];
    tk__vstore(lanes, best);
    for (int lane = 1; lane < TK__LANES; lane++)
        lanes[0] = lanes[lane] > lanes[0] ? lanes[lane] : lanes[0];
    return lanes[0];
}

// Slower than `largest`, but gives NaN if there is one.
TK__KERNEL float tk__isa(largest_or_nan)(const float *x, int64_t count) {
    tk__vec best = tk__vset(-INFINITY);
    for (int64_t i = 0; i < count; i += TK__LANES)
        best = tk__vlarger(tk__vmask(tk__vget(x + i, count - i), count - i, -INFINITY), best);
    float lanes[TK__LANES];
    tk__vstore(lanes, best);
    for (int lane = 1; lane < TK__LANES; lane++)
        lanes[0] = lanes[lane] > lanes[0] || tk__is_nan(lanes[lane]) ? lanes[lane] : lanes[0];
    return lanes[0];
}

// Returns the sum of exp(x - shift), and stores the terms times `factor` unless `y` is NULL.
TK__KERNEL float tk__isa(shifted_exp)(float *y, const float *x, int64_t count, float shift,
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
TK__KERNEL void tk__isa(softmax_backward)(float *dx, const float *y, const float *dy,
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

// dx = dy - exp(y) * the sum of dy.
TK__KERNEL void tk__isa(log_softmax_backward)(float *dx, const float *y, const float *dy,
                                              int64_t count) {
    tk__vec minus_sum = tk__vset(-tk__isa(sum)(dy, count));
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec share = tk__vexp(tk__vget(y + i, count - i));
        tk__vput(dx + i, tk__vfma(share, minus_sum, tk__vget(dy + i, count - i)), count - i);
    }
}

// out[i] = log(exp(x[i]) + exp(x[i + step]) + exp(x[i + 2 step] + gates[i])).
TK__KERNEL void tk__isa(log_add_neighbours)(float *out, const float *x, int64_t step,
                                            const float *gates, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        int64_t left = count - i;
        tk__vec terms[] = {tk__vget(x + i, left), tk__vget(x + i + step, left),
                           tk__vadd(tk__vget(x + i + 2 * step, left), tk__vget(gates + i, left))};
        // The shift stays finite even if all three are minus infinity.
        tk__vec shift =
            tk__vmax(tk__vmax(terms[0], terms[1]), tk__vmax(terms[2], tk__vset(-FLT_MAX)));
        tk__vec sum = tk__vset(0.0f);
        for (int term = 0; term < 3; term++)
            sum = tk__vadd(sum, tk__vexp(tk__vsub(terms[term], shift)));
        tk__vput(out + i, tk__vadd(shift, tk__vlog(sum)), left);
    }
}
