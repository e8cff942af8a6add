// The discrete Fourier transform of any length, for several signals at once.
#pragma once

#include "base/memory.h"

#define TK__FFT_PI 3.14159265358979323846
#define TK__FFT_SIGNALS 8
#define TK__FFT_LARGEST_RADIX 61

// One complex value of each signal. Compilers turn loops over these into vector code.
typedef struct tk__fft_value {
    float real[TK__FFT_SIGNALS];
    float imaginary[TK__FFT_SIGNALS];
} tk__fft_value;

typedef struct tk__phasor {
    float real;
    float imaginary;
} tk__phasor;

// A length with a large prime factor goes by Bluestein's way: between two multiplications by a
// chirp, the transform is a convolution, which transforms of any longer size can do.
typedef struct tk__fft_plan {
    int length;
    int size;           // of the transforms that are really done
    tk__phasor *turns;  // [size]: exp(-2 pi i k / size)
    tk__phasor *chirp;  // [length]: exp(-pi i k^2 / length); NULL if the size is the length
    tk__phasor *kernel; // [size]: the transform of the conjugate chirp, divided by the size
} tk__fft_plan;

TK__PRIVATE void tk__free_fft_plan(tk_context *tk, tk__fft_plan *plan) {
    tk__free(tk, plan->turns);
    tk__free(tk, plan->chirp);
    tk__free(tk, plan->kernel);
}

// The factor to split off next.
TK__PRIVATE int tk__fft_radix(int size) {
    int radix = size % 4 == 0 ? 4 : 2;
    while (size % radix != 0)
        radix++;
    return radix;
}

// sum += x * factor. They must not overlap.
static inline void tk__fft_add_product(tk__fft_value *sum, const tk__fft_value *x,
                                       tk__phasor factor) {
    for (int i = 0; i < TK__FFT_SIGNALS; i++) {
        sum->real[i] += x->real[i] * factor.real - x->imaginary[i] * factor.imaginary;
        sum->imaginary[i] += x->real[i] * factor.imaginary + x->imaginary[i] * factor.real;
    }
}

// Stockham's form, which needs no reordering. `x` is [done, rest]: column s is the transform of the
// samples s, s + rest, s + 2 rest and so on. Each pass joins `radix` columns into one that is as
// many times as long. The passes go between `x` and `spare`; it returns the one with the result.
TK__PRIVATE tk__fft_value *tk__fft_passes(const tk__fft_plan *plan, tk__fft_value *x,
                                          tk__fft_value *spare) {
    for (int done = 1, rest = plan->size; rest > 1;) {
        int radix = tk__fft_radix(rest);
        rest /= radix;
        for (int k = 0; k < done * radix; k++) {
            int row = k % done * radix * rest;
            for (int s = 0; s < rest; s++) {
                tk__fft_value sum = x[row + s];
                for (int part = 1, turn = 0; part < radix; part++) {
                    turn += k * rest;
                    turn -= turn >= plan->size ? plan->size : 0;
                    tk__fft_add_product(&sum, &x[row + part * rest + s], plan->turns[turn]);
                }
                spare[k * rest + s] = sum;
            }
        }
        done *= radix;
        tk__fft_value *result = spare;
        spare = x;
        x = result;
    }
    return x;
}

TK__PRIVATE void tk__fft_multiply(tk__fft_value *x, const tk__phasor *factors, int count) {
    for (int k = 0; k < count; k++) {
        tk__fft_value product = TK__ZERO;
        tk__fft_add_product(&product, &x[k], factors[k]);
        x[k] = product;
    }
}

// `work` is [2, size], and starts with the signals. Returns where in it their transforms are.
TK__PRIVATE const tk__fft_value *tk__fft(const tk__fft_plan *plan, tk__fft_value *work) {
    tk__fft_value *spare = work + plan->size;
    if (!plan->chirp)
        return tk__fft_passes(plan, work, spare);
    tk__fft_multiply(work, plan->chirp, plan->length);
    memset(work + plan->length, 0, (size_t)(plan->size - plan->length) * sizeof *work);
    tk__fft_value *x = tk__fft_passes(plan, work, spare);
    tk__fft_multiply(x, plan->kernel, plan->size);
    x = tk__fft_passes(plan, x, x == work ? spare : work);
    // Transforming twice reverses the order, so this makes the second transform the inverse.
    for (int k = 1; k < plan->length; k++)
        x[k] = x[plan->size - k];
    tk__fft_multiply(x, plan->chirp, plan->length);
    return x;
}

// exp(-2 pi i part / whole)
TK__PRIVATE tk__phasor tk__fft_turn(int64_t part, int64_t whole) {
    double angle = -2 * TK__FFT_PI * (double)(part % whole) / (double)whole;
    tk__phasor turn = {(float)cos(angle), (float)sin(angle)};
    return turn;
}

TK__PRIVATE void tk__plan_fft_chirp(tk_context *tk, tk__fft_plan *plan) {
    plan->chirp = TK__NEW(tk, tk__phasor, plan->length);
    plan->kernel = TK__NEW(tk, tk__phasor, plan->size);
    tk__fft_value *work = TK__NEW(tk, tk__fft_value, 2 * (int64_t)plan->size);
    if (plan->chirp && plan->kernel && work) {
        for (int k = 0; k < plan->length; k++) {
            plan->chirp[k] = tk__fft_turn((int64_t)k * k, 2 * (int64_t)plan->length);
            work[k].real[0] = plan->chirp[k].real / (float)plan->size;
            work[k].imaginary[0] = -plan->chirp[k].imaginary / (float)plan->size;
            work[k > 0 ? plan->size - k : 0] = work[k];
        }
        const tk__fft_value *x = tk__fft_passes(plan, work, work + plan->size);
        for (int k = 0; k < plan->size; k++) {
            plan->kernel[k].real = x[k].real[0];
            plan->kernel[k].imaginary = x[k].imaginary[0];
        }
    }
    tk__free(tk, work);
}

// Fills a zeroed plan. Free it also after a failure.
TK__PRIVATE bool tk__plan_fft(tk_context *tk, int length, tk__fft_plan *plan) {
    int rest = length;
    while (rest > 1 && tk__fft_radix(rest) <= TK__FFT_LARGEST_RADIX)
        rest /= tk__fft_radix(rest);
    plan->length = length;
    plan->size = rest == 1 ? length : 1;
    while (rest > 1 && plan->size < 2 * length)
        plan->size *= 2;
    plan->turns = TK__NEW(tk, tk__phasor, plan->size);
    for (int k = 0; plan->turns && k < plan->size; k++)
        plan->turns[k] = tk__fft_turn(k, plan->size);
    if (plan->turns && rest > 1)
        tk__plan_fft_chirp(tk, plan);
    return !tk_failed(tk);
}
