// Arithmetic, activations, functions and dropout over runs of floats. A result may overwrite an
// input.
#include "kernels/simd/alone.h"

// The kinds of tk__arithmetic that choose between values.
TK__INLINE tk__vec tk__isa(choice)(tk__arithmetic op, tk__vec a, tk__vec b) {
    tk__vec zero = tk__vset(0.0f);
    if (op == TK__LARGER)
        return tk__vlarger(a, b);
    if (op == TK__EQUAL)
        return tk__vif_equal(a, b, tk__vset(1.0f), zero);
    return op == TK__KEEP_IF ? tk__vif_equal(b, zero, zero, a) : tk__vif_equal(b, zero, a, zero);
}

// A step of 0 repeats that operand's first value.
TK__KERNEL void tk__isa(arithmetic)(tk__arithmetic op, float *out, const float *a, int64_t a_step,
                                    const float *b, int64_t b_step, int64_t count) {
    tk__vec a_first = tk__vset(a[0]);
    tk__vec b_first = tk__vset(b[0]);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec x = a_step ? tk__vget(a + i, count - i) : a_first;
        tk__vec y = b_step ? tk__vget(b + i, count - i) : b_first;
        if (op == TK__ADD)
            x = tk__vadd(x, y);
        else if (op == TK__MUL)
            x = tk__vmul(x, y);
        else if (op == TK__SUB)
            x = tk__vsub(x, y);
        else if (op == TK__DIV)
            x = tk__vdiv(x, y);
        else
            x = tk__isa(choice)(op, x, y);
        tk__vput(out + i, x, count - i);
    }
}

TK__INLINE tk__vec tk__isa(bell)(tk__vec x) {
    return tk__vexp(tk__vmul(tk__vmul(x, x), tk__vset(-0.5f)));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), and 2u = x * (p + q x^2).
#define TK__GELU_P 1.595769122f
#define TK__GELU_Q (TK__GELU_P * 0.044715f)

TK__INLINE tk__vec tk__isa(gelu_gate)(tk__vec x) {
    return tk__vsigmoid(
        tk__vmul(x, tk__vfma(tk__vmul(x, x), tk__vset(TK__GELU_Q), tk__vset(TK__GELU_P))));
}

TK__INLINE tk__vec tk__isa(clamp)(tk__vec x, float low, float high) {
    return tk__vmin(tk__vset(high), tk__vmax(tk__vset(low), x));
}

// `grad` strictly between the bounds, and 0 elsewhere.
TK__INLINE tk__vec tk__isa(clamp_gradient)(tk__vec x, float low, float high, tk__vec grad) {
    if (low > -INFINITY)
        grad = tk__vif_greater(x, tk__vset(low), grad, tk__vset(0.0f));
    return high < INFINITY ? tk__vif_greater(tk__vset(high), x, grad, tk__vset(0.0f)) : grad;
}

// `value` where x is positive, and `slope` times it elsewhere.
TK__INLINE tk__vec tk__isa(leak)(tk__vec x, tk__vec value, float slope) {
    return tk__vif_greater(x, tk__vset(0.0f), value, tk__vmul(value, tk__vset(slope)));
}

TK__INLINE tk__vec tk__isa(activation)(tk_activation kind, tk__vec x) {
    switch (kind) {
    case TK_ACTIVATION_RELU:
        return tk__vmax(tk__vset(0.0f), x);
    case TK_ACTIVATION_RELU6:
        return tk__isa(clamp)(x, 0, 6);
    case TK_ACTIVATION_LEAKY_RELU:
        return tk__isa(leak)(x, x, TK__LEAKY_SLOPE);
    case TK_ACTIVATION_SIGMOID:
        return tk__vsigmoid(x);
    case TK_ACTIVATION_TANH:
        return tk__vtanh(x);
    case TK_ACTIVATION_GELU:
        return tk__vmul(x, tk__vnormal_cdf(x, tk__isa(bell)(x)));
    case TK_ACTIVATION_GELU_TANH:
        return tk__vmul(x, tk__isa(gelu_gate)(x));
    default:
        return tk__vmul(x, tk__vsigmoid(x));
    }
}

// The slope of x * gate, where gate = sigmoid(u) and u has the slope `inner`.
TK__INLINE tk__vec tk__isa(gated_slope)(tk__vec x, tk__vec gate, tk__vec inner) {
    tk__vec gate_slope = tk__vmul(gate, tk__vsub(tk__vset(1.0f), gate));
    return tk__vfma(tk__vmul(x, gate_slope), inner, gate);
}

// `saved` is the output for the ReLUs, sigmoid and tanh, and the input for the others.
TK__INLINE tk__vec tk__isa(activation_gradient)(tk_activation kind, tk__vec saved, tk__vec grad) {
    tk__vec one = tk__vset(1.0f);
    tk__vec square = tk__vmul(saved, saved);
    switch (kind) {
    case TK_ACTIVATION_RELU:
        return tk__vif_greater(saved, tk__vset(0.0f), grad, tk__vset(0.0f));
    case TK_ACTIVATION_RELU6:
        return tk__isa(clamp_gradient)(saved, 0, 6, grad);
    case TK_ACTIVATION_LEAKY_RELU:
        return tk__isa(leak)(saved, grad, TK__LEAKY_SLOPE);
    case TK_ACTIVATION_SIGMOID:
        return tk__vmul(grad, tk__vmul(saved, tk__vsub(one, saved)));
    case TK_ACTIVATION_TANH:
        return tk__vmul(grad, tk__vsub(one, square));
    case TK_ACTIVATION_GELU: {
        tk__vec bell = tk__isa(bell)(saved);
        tk__vec density = tk__vmul(bell, tk__vset(0.398942280f));
        return tk__vmul(grad, tk__vfma(saved, density, tk__vnormal_cdf(saved, bell)));
    }
    case TK_ACTIVATION_GELU_TANH: {
        tk__vec inner = tk__vfma(square, tk__vset(3 * TK__GELU_Q), tk__vset(TK__GELU_P));
        return tk__vmul(grad, tk__isa(gated_slope)(saved, tk__isa(gelu_gate)(saved), inner));
    }
    default:
        return tk__vmul(grad, tk__isa(gated_slope)(saved, tk__vsigmoid(saved), one));
    }
}

TK__INLINE void tk__isa(activate_run)(tk_activation kind, float *y, const float *x, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES)
        tk__vput(y + i, tk__isa(activation)(kind, tk__vget(x + i, count - i)), count - i);
}

// The common kinds have their own loops, with no switch inside and their constants in registers.
TK__KERNEL void tk__isa(activate)(tk_activation kind, float *y, const float *x, int64_t count) {
    int64_t i = 0;
    for (; kind == TK_ACTIVATION_RELU && i + TK__LANES <= count; i += TK__LANES)
        tk__vstore(y + i, tk__isa(activation)(TK_ACTIVATION_RELU, tk__vload(x + i)));
    if (kind == TK_ACTIVATION_GELU)
        tk__isa(activate_run)(TK_ACTIVATION_GELU, y, x, count);
    else if (kind == TK_ACTIVATION_GELU_TANH)
        tk__isa(activate_run)(TK_ACTIVATION_GELU_TANH, y, x, count);
    else
        tk__isa(activate_run)(kind, y + i, x + i, count - i);
}

TK__KERNEL void tk__isa(activate_backward)(tk_activation kind, float *dx, const float *saved,
                                           const float *dy, int64_t count) {
    int64_t i = 0;
    for (; kind == TK_ACTIVATION_RELU && i + TK__LANES <= count; i += TK__LANES)
        tk__vstore(dx + i, tk__isa(activation_gradient)(TK_ACTIVATION_RELU, tk__vload(saved + i),
                                                        tk__vload(dy + i)));
    for (; i < count; i += TK__LANES) {
        int64_t left = count - i;
        tk__vput(
            dx + i,
            tk__isa(activation_gradient)(kind, tk__vget(saved + i, left), tk__vget(dy + i, left)),
            left);
    }
}

// A whole power is made by repeated squaring, which suits negative x too.
TK__KERNEL tk__vec tk__isa(power)(tk__vec x, float exponent) {
    int32_t whole = (int32_t)exponent;
    if ((float)whole != exponent)
        return tk__vexp(tk__vmul(tk__vlog(x), tk__vset(exponent)));
    tk__vec product = tk__vset(1.0f);
    for (int32_t bits = abs(whole); bits > 0; bits >>= 1) {
        if (bits & 1)
            product = tk__vmul(product, x);
        x = tk__vmul(x, x);
    }
    return whole < 0 ? tk__vdiv(tk__vset(1.0f), product) : product;
}

// max(x, 0) + log(1 + exp(-|x|)). What the rounding of that sum loses is added back, so that a
// tiny result keeps its digits.
TK__INLINE tk__vec tk__isa(softplus)(tk__vec x) {
    tk__vec one = tk__vset(1.0f);
    tk__vec tail = tk__vexp(tk__vsub(tk__vset(0.0f), tk__vabs(x)));
    tk__vec sum = tk__vadd(one, tail);
    tk__vec lost = tk__vsub(tail, tk__vsub(sum, one));
    return tk__vadd(tk__vmax(tk__vset(0.0f), x), tk__vadd(tk__vlog(sum), lost));
}

TK__INLINE tk__vec tk__isa(function_value)(tk__function f, tk__vec x) {
    switch (f.kind) {
    case TK__EXP:
        return tk__vexp(x);
    case TK__LOG:
        return tk__vlog(x);
    case TK__SQRT:
        return tk__vsqrt(x);
    case TK__POW:
        return tk__isa(power)(x, f.parameter);
    case TK__CLAMP:
        return tk__isa(clamp)(x, f.parameter, f.upper_bound);
    case TK__LEAKY_RELU:
        return tk__isa(leak)(x, x, f.parameter);
    case TK__ABS:
        return tk__vabs(x);
    case TK__HUBER: {
        tk__vec slope = tk__isa(clamp)(x, -f.parameter, f.parameter);
        return tk__vmul(slope, tk__vfma(slope, tk__vset(-0.5f), x));
    }
    default:
        return tk__isa(softplus)(tk__vmul(x, tk__vset(f.parameter)));
    }
}

// `saved` is the output for exp and sqrt, and the input for the others.
TK__INLINE tk__vec tk__isa(function_gradient)(tk__function f, tk__vec saved, tk__vec grad) {
    tk__vec zero = tk__vset(0.0f);
    tk__vec parameter = tk__vset(f.parameter);
    switch (f.kind) {
    case TK__EXP:
        return tk__vmul(grad, saved);
    case TK__LOG:
        return tk__vdiv(grad, saved);
    case TK__SQRT:
        return tk__vdiv(grad, tk__vadd(saved, saved));
    case TK__POW:
        if (f.parameter == 0)
            return zero;
        return tk__vmul(grad, tk__vmul(parameter, tk__isa(power)(saved, f.parameter - 1)));
    case TK__CLAMP:
        return tk__isa(clamp_gradient)(saved, f.parameter, f.upper_bound, grad);
    case TK__LEAKY_RELU:
        return tk__isa(leak)(saved, grad, f.parameter);
    case TK__ABS:
        return tk__vif_equal(saved, zero, zero, tk__isa(leak)(saved, grad, -1.0f));
    case TK__HUBER:
        return tk__vmul(grad, tk__isa(clamp)(saved, -f.parameter, f.parameter));
    default:
        return tk__vmul(tk__vmul(grad, parameter), tk__vsigmoid(tk__vmul(saved, parameter)));
    }
}

// Without `dy`, the function of `x`. With it, the input's gradient, where `x` was saved.
TK__KERNEL void tk__isa(apply_function)(tk__function f, float *out, const float *x, const float *dy,
                                        int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec value = tk__vget(x + i, count - i);
        if (dy)
            value = tk__isa(function_gradient)(f, value, tk__vget(dy + i, count - i));
        else
            value = tk__isa(function_value)(f, value);
        tk__vput(out + i, value, count - i);
    }
}

// Whether an element is dropped is a hash of `key` and its number, counted from `first`. So the
// backward pass is this same function on the gradient, and no mask is stored.
TK__KERNEL void tk__isa(dropout)(float *y, const float *x, int64_t count, uint64_t key,
                                 int64_t first, float probability) {
    float gain = tk__dropout_gain(probability);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec factor = tk__isa(dropout_factor)(key, first + i, probability, gain);
        tk__vput(y + i, tk__vmul(tk__vget(x + i, count - i), factor), count - i);
    }
}
