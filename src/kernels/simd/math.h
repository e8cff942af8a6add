// Ragged ends, and the functions that activations and dropout are made of. The polynomials are
// minimax fits from tools/fit_polynomials.py.
#define TK__READING_MATH
#include "kernels/simd/alone.h"

// Loads a vector, or the `left` values that remain. With this and tk__vput a loop needs no
// separate tail, so an element gets the same arithmetic wherever a task ends.
TK__INLINE tk__vec tk__vget(const float *source, int64_t left) {
    return left >= TK__LANES ? tk__vload(source) : tk__vload_part(source, left);
}

TK__INLINE void tk__vput(float *target, tk__vec value, int64_t left) {
    if (left >= TK__LANES)
        tk__vstore(target, value);
    else
        tk__vstore_part(target, value, left);
}

// Puts `fill` in the lanes past the `left` values that remain.
TK__INLINE tk__vec tk__vmask(tk__vec value, int64_t left, float fill) {
    if (left >= TK__LANES)
        return value;
    tk__vec lanes = tk__bfloat(tk__bload(tk__lane_numbers));
    return tk__vif_greater(tk__vset((float)left), lanes, value, tk__vset(fill));
}

// exp(x) = 2^n * exp(r), where r = x - n ln 2 is small. Gives 0 below -87 and infinity above 88.7.
TK__INLINE tk__vec tk__vexp(tk__vec x) {
    x = tk__vmin(tk__vset(89.0f), tk__vmax(tk__vset(-87.4f), x));
    tk__vec n = tk__vround(tk__vmul(x, tk__vset(1.44269504f)));
    tk__vec r = tk__vfma(n, tk__vset(-0.693145752f), x); // the leading 16 bits of ln 2: exact
    r = tk__vfma(n, tk__vset(-1.42860677e-6f), r);
    // The polynomial is doubled and the power halved, since 2^128 is no float.
    tk__vec sum = tk__vfma(r, tk__vset(2 * 1.381316933e-3f), tk__vset(2 * 8.369413518e-3f));
    sum = tk__vfma(sum, r, tk__vset(2 * 4.166845608e-2f));
    sum = tk__vfma(sum, r, tk__vset(2 * 1.666651484e-1f));
    sum = tk__vfma(sum, r, tk__vset(2 * 4.999999305e-1f));
    sum = tk__vfma(sum, r, tk__vset(2.0f));
    sum = tk__vfma(sum, r, tk__vset(2.0f));
    return tk__vmul(sum, tk__vpow2(tk__vsub(n, tk__vset(1.0f))));
}

TK__INLINE tk__vec tk__vabs(tk__vec x) {
    return tk__vmax(tk__vsub(tk__vset(0.0f), x), x);
}

// Like tk__vmax, but a NaN in either argument comes through.
TK__INLINE tk__vec tk__vlarger(tk__vec a, tk__vec b) {
    return tk__vif_equal(a, a, tk__vmax(a, b), a);
}

// x = 2^n * m with m near 1, and log(m) = 2 atanh(s), where s = (m - 1) / (m + 1) is so small that
// five terms of Taylor's series are enough.
TK__INLINE tk__vec tk__vlog(tk__vec x) {
    tk__vec zero = tk__vset(0.0f);
    tk__vec one = tk__vset(1.0f);
    tk__vec n = tk__vsub(tk__bfloat(tk__bshift(tk__vbits(x), 23)), tk__vset(127.0f));
    tk__bits fraction = tk__bshift(tk__bmul(tk__vbits(x), tk__bset(1u << 9)), 9);
    tk__vec m = tk__vfma(tk__bfloat(fraction), tk__vset(FLT_EPSILON), one);
    tk__vec root_two = tk__vset(1.41421356f);
    n = tk__vif_greater(m, root_two, tk__vadd(n, one), n);
    m = tk__vif_greater(m, root_two, tk__vmul(m, tk__vset(0.5f)), m);
    tk__vec s = tk__vdiv(tk__vsub(m, one), tk__vadd(m, one));
    tk__vec square = tk__vmul(s, s);
    tk__vec sum = tk__vfma(square, tk__vset(2.0f / 9), tk__vset(2.0f / 7));
    sum = tk__vfma(sum, square, tk__vset(2.0f / 5));
    sum = tk__vfma(sum, square, tk__vset(2.0f / 3));
    sum = tk__vfma(sum, square, tk__vset(2.0f));
    tk__vec y = tk__vfma(n, tk__vset(0.693147181f), tk__vmul(sum, s));
    y = tk__vif_greater(tk__vset(INFINITY), x, y, x); // infinity and NaN stay as they are
    y = tk__vif_greater(zero, x, tk__vset(NAN), y);
    return tk__vif_equal(x, zero, tk__vset(-INFINITY), y);
}

TK__INLINE tk__vec tk__vsigmoid(tk__vec x) {
    tk__vec one = tk__vset(1.0f);
    return tk__vdiv(one, tk__vadd(one, tk__vexp(tk__vsub(tk__vset(0.0f), x))));
}

// 2 sigmoid(2x) - 1 cancels near zero, where a polynomial takes over.
TK__INLINE tk__vec tk__vtanh(tk__vec x) {
    tk__vec square = tk__vmul(x, x);
    tk__vec sum = tk__vfma(square, tk__vset(-5.704933962e-3f), tk__vset(2.063904187e-2f));
    sum = tk__vfma(sum, square, tk__vset(-5.373970187e-2f));
    sum = tk__vfma(sum, square, tk__vset(1.333144205e-1f));
    sum = tk__vfma(sum, square, tk__vset(-3.333328194e-1f));
    tk__vec inner = tk__vfma(tk__vmul(sum, square), x, x);
    tk__vec outer = tk__vfma(tk__vsigmoid(tk__vadd(x, x)), tk__vset(2.0f), tk__vset(-1.0f));
    return tk__vif_greater(tk__vset(0.625f * 0.625f), square, inner, outer);
}

// The normal distribution function, given bell = exp(-x^2 / 2). Its tail is the bell times a
// polynomial in 1 / (1 + |x| / 4).
TK__INLINE tk__vec tk__vnormal_cdf(tk__vec x, tk__vec bell) {
    tk__vec one = tk__vset(1.0f);
    tk__vec t = tk__vdiv(one, tk__vfma(tk__vabs(x), tk__vset(0.25f), one));
    tk__vec sum = tk__vfma(t, tk__vset(-9.534543698e-2f), tk__vset(3.586816176e-1f));
    sum = tk__vfma(sum, t, tk__vset(-2.989342539e-1f));
    sum = tk__vfma(sum, t, tk__vset(3.124872614e-1f));
    sum = tk__vfma(sum, t, tk__vset(7.867676870e-3f));
    sum = tk__vfma(sum, t, tk__vset(1.169706407e-1f));
    sum = tk__vfma(sum, t, tk__vset(9.827248061e-2f));
    tk__vec tail = tk__vmul(tk__vmul(sum, t), bell);
    return tk__vif_greater(x, tk__vset(0.0f), tk__vsub(one, tail), tail);
}

TK__INLINE tk__bits tk__isa(scramble)(tk__bits bits) {
    bits = tk__bmul(tk__bxor(bits, tk__bshift(bits, 16)), tk__bset(TK__HASH_FIRST));
    return tk__bmul(tk__bxor(bits, tk__bshift(bits, 13)), tk__bset(TK__HASH_SECOND));
}

// 0 or `gain`, for a vector of elements from number `first` on.
TK__INLINE tk__vec tk__isa(dropout_factor)(uint64_t key, int64_t first, float probability,
                                           float gain) {
    tk__bits bits = tk__badd(tk__bload(tk__lane_numbers), tk__bset((uint32_t)first));
    bits = tk__isa(scramble)(tk__badd(bits, tk__bset((uint32_t)key)));
    bits = tk__isa(scramble)(tk__bxor(bits, tk__bset((uint32_t)(key >> 32))));
    return tk__vif_greater(tk__vset(probability * 16777216), tk__bfloat(tk__bshift(bits, 8)),
                           tk__vset(0.0f), tk__vset(gain));
}
