// Optimizer updates: decay, moments and the step in one sweep over elements `begin` up to `end`.
// The settings come by value, so that the compiler knows that no store changes them.
#include "kernels/simd/alone.h"

TK__KERNEL void TK__ISA(sgd)(tk__update update, int64_t begin, int64_t end) {
    tk__vec momentum = tk__vset(update.beta1);
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec step =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
        if (update.first_moment) {
            tk__vec velocity = tk__vfma(tk__vget(update.first_moment + i, left), momentum, step);
            tk__vput(update.first_moment + i, velocity, left);
            step = update.nesterov ? tk__vfma(velocity, momentum, step) : velocity;
        }
        tk__vput(update.weights + i, tk__vfma(step, tk__vset(-update.rate), weight), left);
    }
}

// The bias corrections are already part of `rate` and `epsilon`.
TK__KERNEL void TK__ISA(adam)(tk__update update, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += TK__LANES) {
        int64_t left = end - i;
        tk__vec weight = tk__vget(update.weights + i, left);
        tk__vec grad =
            tk__vfma(weight, tk__vset(update.decay), tk__vget(update.gradient + i, left));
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
