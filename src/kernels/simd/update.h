// Optimizer updates: decay, moments and the step in one sweep over elements `begin` up to `end`.
// The settings come by value, so that the compiler knows that no store changes them.
#include "kernels/simd/alone.h"

TK__KERNEL void tk__isa(sgd)(tk__update update, int64_t begin, int64_t end) {
    tk__vec momentum = tk__vset(update.beta1);
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec step = tk__vmul(tk__vget(update.gradient + i, left), tk__vset(update.scale));
        step = tk__vfma(weight, tk__vset(update.decay), step);
        if (update.first_moment) {
            tk__vec velocity = tk__vfma(tk__vget(update.first_moment + i, left), momentum, step);
            tk__vput(update.first_moment + i, velocity, left);
            step = update.nesterov ? tk__vfma(velocity, momentum, step) : velocity;
        }
        tk__vput(update.weights + i, tk__vfma(step, tk__vset(-update.rate), weight), left);
    }
}

// The bias corrections are already part of `rate` and `epsilon`.
TK__KERNEL void tk__isa(adam)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec grad = tk__vmul(tk__vget(update.gradient + i, left), tk__vset(update.scale));
        grad = tk__vfma(weight, tk__vset(update.decay), grad);
        tk__vec first = tk__vmul(tk__vget(update.first_moment + i, left), tk__vset(update.beta1));
        tk__vec second = tk__vmul(tk__vget(update.second_moment + i, left), tk__vset(update.beta2));
        first = tk__vfma(grad, tk__vset(update.gain1), first);
        second = tk__vfma(tk__vmul(grad, grad), tk__vset(update.gain2), second);
        tk__vec step = tk__vdiv(first, tk__vadd(tk__vsqrt(second), tk__vset(update.epsilon)));
        weight = tk__vfma(step, tk__vset(-update.rate), tk__vmul(weight, tk__vset(update.shrink)));
        tk__vput(update.first_moment + i, first, left);
        tk__vput(update.second_moment + i, second, left);
        tk__vput(update.weights + i, weight, left);
    }
}

TK__KERNEL void tk__isa(rmsprop)(tk__update update, int64_t begin, int64_t end) {
    tk__vec gain = tk__vset(update.gain2);
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec grad = tk__vmul(tk__vget(update.gradient + i, left), tk__vset(update.scale));
        grad = tk__vfma(weight, tk__vset(update.decay), grad);
        tk__vec square = tk__vmul(tk__vget(update.second_moment + i, left), tk__vset(update.beta2));
        square = tk__vfma(tk__vmul(grad, grad), gain, square);
        tk__vput(update.second_moment + i, square, left);
        if (update.mean_gradient) {
            tk__vec mean = tk__vget(update.mean_gradient + i, left);
            mean = tk__vfma(tk__vsub(grad, mean), gain, mean);
            tk__vput(update.mean_gradient + i, mean, left);
            // Rounding can take the variance of a steady gradient below zero.
            square = tk__vmax(tk__vset(0.0f), tk__vsub(square, tk__vmul(mean, mean)));
        }
        tk__vec step = tk__vdiv(grad, tk__vadd(tk__vsqrt(square), tk__vset(update.epsilon)));
        if (update.first_moment) {
            step = tk__vfma(tk__vget(update.first_moment + i, left), tk__vset(update.beta1), step);
            tk__vput(update.first_moment + i, step, left);
        }
        tk__vput(update.weights + i, tk__vfma(step, tk__vset(-update.rate), weight), left);
    }
}

TK__KERNEL void tk__isa(blend)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        tk__vec weight = tk__vget(update.weights + i, end - i);
        tk__vec gap = tk__vsub(tk__vget(update.gradient + i, end - i), weight);
        tk__vput(update.weights + i, tk__vfma(gap, tk__vset(update.rate), weight), end - i);
    }
}

TK__KERNEL void tk__isa(clip)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        tk__vec value = tk__vmul(tk__vget(update.weights + i, end - i), tk__vset(update.shrink));
        value = tk__vmin(tk__vset(update.limit), tk__vmax(tk__vset(-update.limit), value));
        tk__vput(update.weights + i, value, end - i);
    }
}

TK__KERNEL float tk__isa(squared_norm)(const float *x, int64_t count) {
    // Two sums take turns, so that an addition does not wait for the one before it.
    tk__vec even = tk__vset(0.0f);
    tk__vec odd = tk__vset(0.0f);
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec value = tk__vget(x + i, count - i);
        tk__vec sum = tk__vfma(value, value, even);
        even = odd;
        odd = sum;
    }
    return tk__vsum(tk__vadd(even, odd));
}
