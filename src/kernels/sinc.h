// Changing a signal's sample rate: each output is a dot product of the inputs round its moment with
// a windowed sinc, which keeps only the frequencies that both rates can hold.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/fft.h"

// With these, frequencies up to 0.87 of the lower Nyquist frequency pass, and those above it are
// down by more than 85 dB.
#define TK__SINC_REACH 48 // samples of the lower rate, to each side
#define TK__SINC_CUTOFF 0.935
#define TK__SINC_STEEPNESS 9.5f
#define TK__SINC_PHASES 512 // for each sample of the lower rate, at most

// Output i lies at input i * down / up. The weights depend on the fraction of that, which has `up`
// values. If those are too many, two rows of a coarser table are blended.
typedef struct tk__sinc_filter {
    int64_t up;
    int64_t down;
    int64_t phases;
    int64_t reach;  // in inputs
    float *weights; // [phases + 1, 2 reach]; row p is for the fraction p / phases
} tk__sinc_filter;

// The window is the exponential of a semicircle: much like Kaiser's, without the Bessel function.
// The table is made for each recording, so the sines come from a recurrence.
TK__PRIVATE void tk__fill_sinc_row(float *row, int64_t reach, double fraction, double cutoff) {
    double distance = 1 - (double)reach - fraction;
    double step = TK__FFT_PI * cutoff;
    double twice_cosine = 2 * cos(step);
    double before = sin(step * (distance - 1));
    double sine = sin(step * distance);
    for (int64_t tap = 0; tap < 2 * reach; tap++) {
        float place = (float)distance / (float)reach;
        float window = expf(TK__SINC_STEEPNESS * (sqrtf(fabsf(1 - place * place)) - 1));
        row[tap] =
            window * (float)(fabs(distance) < 1e-6 ? cutoff : sine / (TK__FFT_PI * distance));
        double next = twice_cosine * sine - before;
        before = sine;
        sine = next;
        distance += 1;
    }
}

// The weights are NULL after a failure, and otherwise for tk__free.
TK__PRIVATE tk__sinc_filter tk__new_sinc_filter(tk_context *tk, int from_rate, int to_rate) {
    int common = from_rate;
    for (int other = to_rate; other != 0;) {
        int remainder = common % other;
        common = other;
        other = remainder;
    }
    tk__sinc_filter filter = {to_rate / common, from_rate / common, 0, 0, NULL};
    double narrowing = fmin(1, (double)to_rate / from_rate);
    filter.phases = tk__min(filter.up, (int64_t)ceil(TK__SINC_PHASES * narrowing));
    filter.reach = (int64_t)ceil(TK__SINC_REACH / narrowing);
    filter.weights = tk__new_floats(tk, (filter.phases + 1) * 2 * filter.reach);
    for (int64_t phase = 0; filter.weights && phase <= filter.phases; phase++)
        tk__fill_sinc_row(filter.weights + phase * 2 * filter.reach, filter.reach,
                          (double)phase / (double)filter.phases, TK__SINC_CUTOFF * narrowing);
    return filter;
}

TK__PRIVATE int64_t tk__length_at_rate(int64_t length, int64_t from_rate, int64_t to_rate) {
    return tk__ceil_div(length * to_rate, from_rate);
}

// out [count] = the outputs from number `first` on, for x [length] with silence round it.
TK__PRIVATE void tk__sinc_resample(tk_context *tk, float *out, int64_t first, int64_t count,
                                   const float *x, int64_t length, int from_rate, int to_rate) {
    if (from_rate == to_rate) {
        memcpy(out, x + first, (size_t)count * sizeof(float));
        return;
    }
    tk__sinc_filter filter = tk__new_sinc_filter(tk, from_rate, to_rate);
    int64_t taps = 2 * filter.reach;
    for (int64_t i = 0; filter.weights && i < count; i++) {
        int64_t moment = (first + i) * filter.down;
        int64_t start = moment / filter.up + 1 - filter.reach;
        int64_t phase = moment % filter.up * filter.phases; // in rows, times `up`
        int64_t skipped = tk__max(-start, 0);
        int64_t used = tk__min(taps, length - start) - skipped;
        const float *row = filter.weights + phase / filter.up * taps + skipped;
        out[i] = tk__simd(tk, dot)(x + (start + skipped), row, used);
        if (phase % filter.up != 0) {
            float next = tk__simd(tk, dot)(x + (start + skipped), row + taps, used);
            out[i] += (next - out[i]) * (float)(phase % filter.up) / (float)filter.up;
        }
    }
    tk__free(tk, filter.weights);
}
