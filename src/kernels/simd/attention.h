// The steps of attention between its products. A tile of scores is [keys, queries], with rows
// `stride` apart and padded to whole vectors, so each lane follows one query down the keys.
#include "kernels/simd/alone.h"

TK__INLINE tk__vec tk__isa(tile_factor)(tk__tile_dropout dropout, float gain, int64_t key,
                                        int64_t query) {
    return tk__isa(dropout_factor)(dropout.row_keys[key], dropout.first_query + query,
                                   dropout.probability, gain);
}

// Turns scores into exp(score - the largest so far). When the largest rises, what has been summed
// under the old one shrinks to match: `sums`, and the `width` rows of `outputs`. Dropout comes
// after the sums.
TK__KERNEL void tk__isa(running_softmax)(float *scores, int64_t keys, int64_t queries,
                                         int64_t stride, float *largest, float *sums,
                                         float *outputs, int64_t width, tk__tile_dropout dropout) {
    float gain = tk__dropout_gain(dropout.probability);
    for (int64_t q = 0; q < queries; q += TK__LANES) {
        tk__vec before = tk__vload(largest + q);
        tk__vec best = before;
        for (int64_t k = 0; k < keys; k++)
            best = tk__vmax(tk__vload(scores + k * stride + q), best);
        tk__vec shrink = tk__vexp(tk__vsub(before, best));
        tk__vec sum = tk__vmul(tk__vload(sums + q), shrink);
        for (int64_t k = 0; k < keys; k++) {
            float *score = scores + k * stride + q;
            tk__vec weight = tk__vexp(tk__vsub(tk__vload(score), best));
            sum = tk__vadd(sum, weight);
            if (dropout.probability > 0)
                weight = tk__vmul(weight, tk__isa(tile_factor)(dropout, gain, k, q));
            tk__vstore(score, weight);
        }
        for (float *output = outputs + q; output < outputs + width * stride; output += stride)
            tk__vstore(output, tk__vmul(tk__vload(output), shrink));
        tk__vstore(largest + q, best);
        tk__vstore(sums + q, sum);
    }
}

// Turns `scores` into the weights P again, and their gradient into the scores': P * (dP - delta).
// One mask drops both dP, beforehand, and P, afterwards.
TK__KERNEL void tk__isa(score_gradients)(float *scores, float *gradients, int64_t keys,
                                         int64_t queries, int64_t stride, const float *largest,
                                         const float *shares, const float *deltas,
                                         tk__tile_dropout dropout) {
    float gain = tk__dropout_gain(dropout.probability);
    for (int64_t q = 0; q < queries; q += TK__LANES) {
        tk__vec best = tk__vload(largest + q);
        tk__vec share = tk__vload(shares + q);
        tk__vec delta = tk__vload(deltas + q);
        for (int64_t k = 0; k < keys; k++) {
            int64_t at = k * stride + q;
            tk__vec weight = tk__vmul(tk__vexp(tk__vsub(tk__vload(scores + at), best)), share);
            tk__vec kept = weight;
            tk__vec gradient = tk__vload(gradients + at);
            if (dropout.probability > 0) {
                tk__vec factor = tk__isa(tile_factor)(dropout, gain, k, q);
                kept = tk__vmul(kept, factor);
                gradient = tk__vmul(gradient, factor);
            }
            tk__vstore(scores + at, kept);
            tk__vstore(gradients + at, tk__vmul(weight, tk__vsub(gradient, delta)));
        }
    }
}

// target[r][c] = source[r][c] * factors[r * factor_step].
TK__KERNEL void tk__isa(scale_rows)(float *target, int64_t target_stride, const float *source,
                                    int64_t source_stride, int64_t rows, int64_t width,
                                    const float *factors, int64_t factor_step) {
    for (int64_t r = 0; r < rows; r++) {
        float *to = target + r * target_stride;
        const float *from = source + r * source_stride;
        tk__vec factor = tk__vset(factors[r * factor_step]);
        int64_t c = 0;
        for (; c + TK__LANES <= width; c += TK__LANES)
            tk__vstore(to + c, tk__vmul(tk__vload(from + c), factor));
        if (c < width)
            tk__vput(to + c, tk__vmul(tk__vget(from + c, width - c), factor), width - c);
    }
}

TK__KERNEL float tk__isa(dot)(const float *a, const float *b, int64_t count) {
    tk__vec sum = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES)
        sum = tk__vfma(tk__vget(a + i, count - i), tk__vget(b + i, count - i), sum);
    return tk__vsum(sum);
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
