// The steps of attention between its products. A tile of scores is [keys, queries], with rows
// `stride` apart and padded to whole vectors, so each lane follows one query down the keys.
#include "kernels/simd/alone.h"

// Turns scores into exp(score - the largest so far). When the largest rises, what has been summed
// under the old one shrinks to match: `sums`, and the `width` rows of `outputs`.
TK__KERNEL void tk__isa(running_softmax)(float *scores, int64_t keys, int64_t queries,
                                         int64_t stride, float *largest, float *sums,
                                         float *outputs, int64_t width) {
    for (int64_t q = 0; q < queries; q += TK__LANES) {
        tk__vec before = tk__vload(largest + q);
        tk__vec best = before;
        for (int64_t k = 0; k < keys; k++)
            best = tk__vmax(tk__vload(scores + k * stride + q), best);
        tk__vec shrink = tk__vexp(tk__vsub(before, best));
        tk__vec sum = tk__vmul(tk__vload(sums + q), shrink);
        for (float *score = scores + q; score < scores + keys * stride; score += stride) {
            tk__vec weight = tk__vexp(tk__vsub(tk__vload(score), best));
            sum = tk__vadd(sum, weight);
            tk__vstore(score, weight);
        }
        for (float *output = outputs + q; output < outputs + width * stride; output += stride)
            tk__vstore(output, tk__vmul(tk__vload(output), shrink));
        tk__vstore(largest + q, best);
        tk__vstore(sums + q, sum);
    }
}

// Turns `scores` into the weights P again, and their gradient into the scores': P * (dP - delta).
TK__KERNEL void tk__isa(score_gradients)(float *scores, float *gradients, int64_t keys,
                                         int64_t queries, int64_t stride, const float *largest,
                                         const float *shares, const float *deltas) {
    for (int64_t q = 0; q < queries; q += TK__LANES) {
        tk__vec best = tk__vload(largest + q);
        tk__vec share = tk__vload(shares + q);
        tk__vec delta = tk__vload(deltas + q);
        for (int64_t at = q; at < keys * stride; at += stride) {
            tk__vec weight = tk__vmul(tk__vexp(tk__vsub(tk__vload(scores + at), best)), share);
            tk__vstore(scores + at, weight);
            tk__vstore(gradients + at,
                       tk__vmul(weight, tk__vsub(tk__vload(gradients + at), delta)));
        }
    }
}

TK__KERNEL float tk__isa(dot)(const float *a, const float *b, int64_t count) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES)
        sum = tk__vfma(tk__vget(a + i, count - i), tk__vget(b + i, count - i), sum);
    return tk__vsum(sum);
}

TK__KERNEL void tk__isa(add_scaled)(float *sum, const float *x, float factor, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec term = tk__vget(x + i, count - i);
        tk__vput(sum + i, tk__vfma(term, tk__vset(factor), tk__vget(sum + i, count - i)),
                 count - i);
    }
}

// Turns the pairs (i, i + half) of one head. `turns` is [2, half]: the cosines, then the sines.
TK__KERNEL void tk__isa(rotate)(float *y, const float *x, const float *turns, int64_t half,
                                float direction) {
    for (int64_t i = 0; i < half; i += TK__LANES) {
        int64_t left = half - i;
        tk__vec cosine = tk__vget(turns + i, left);
        tk__vec sine = tk__vmul(tk__vget(turns + half + i, left), tk__vset(direction));
        tk__vec first = tk__vget(x + i, left);
        tk__vec second = tk__vget(x + half + i, left);
        tk__vput(y + i, tk__vsub(tk__vmul(first, cosine), tk__vmul(second, sine)), left);
        tk__vput(y + half + i, tk__vfma(second, cosine, tk__vmul(first, sine)), left);
    }
}
