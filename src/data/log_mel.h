// Log-mel features: the power spectrum of each short frame, gathered into bands that widen with
// their frequency as those of hearing do.
#pragma once

#include "api/audio.h"
#include "kernels/fft.h"
#include "tensor/tensor.h"

#define TK__LONGEST_MEL_WINDOW 65536

// The triangles of neighbouring bands overlap, so each bin of the spectrum feeds two.
typedef struct tk__mel_bin {
    int band; // that rises here; the one before it falls. Either may not exist.
    float rising;
    float falling;
} tk__mel_bin;

// It never changes once it is made, so workers share it.
typedef struct tk__mel_plan {
    tk_log_mel_desc options; // with the defaults filled in
    tk__fft_plan fft;
    float *window;     // [fft_size]
    tk__mel_bin *bins; // [fft_size / 2 + 1]
} tk__mel_plan;

TK__PRIVATE void tk__free_mel_plan(tk_context *tk, tk__mel_plan *plan) {
    tk__free_fft_plan(tk, &plan->fft);
    tk__free(tk, plan->window);
    tk__free(tk, plan->bins);
}

TK__PRIVATE double tk__mel_of_hz(double hz, tk_mel_scale scale) {
    if (scale == TK_MEL_HTK)
        return 2595 * log10(1 + hz / 700);
    return hz < 1000 ? hz * 15 / 1000 : 15 + 27 * log(hz / 1000) / log(6.4);
}

// The frequency of one of the bands + 2 corners of the triangles, which are evenly spaced in mels.
TK__PRIVATE double tk__mel_corner(const tk_log_mel_desc *options, int corner) {
    double low = tk__mel_of_hz(options->low_hz, options->scale);
    double high = tk__mel_of_hz(options->high_hz, options->scale);
    double mel = low + (high - low) * corner / (options->bands + 1);
    if (options->scale == TK_MEL_HTK)
        return 700 * (pow(10, mel / 2595) - 1);
    return mel < 15 ? mel * 1000 / 15 : 1000 * pow(6.4, (mel - 15) / 27);
}

TK__PRIVATE double tk__mel_height(const tk_log_mel_desc *options, int band) {
    if (options->scale == TK_MEL_HTK)
        return 1;
    return 2 / (tk__mel_corner(options, band + 2) - tk__mel_corner(options, band));
}

TK__PRIVATE void tk__fill_mel_bins(tk__mel_bin *bins, const tk_log_mel_desc *options,
                                   int sample_rate) {
    int band = 0;
    for (int k = 0; k <= options->fft_size / 2; k++) {
        double hz = (double)k * sample_rate / options->fft_size;
        if (hz <= options->low_hz || hz >= options->high_hz)
            continue;
        while (band < options->bands && hz >= tk__mel_corner(options, band + 1))
            band++;
        double start = tk__mel_corner(options, band);
        double share = (hz - start) / (tk__mel_corner(options, band + 1) - start);
        bins[k].band = band;
        bins[k].rising = (float)(share * tk__mel_height(options, band));
        bins[k].falling = (float)((1 - share) * tk__mel_height(options, band - 1));
    }
}

// Fills a zeroed plan. Free it also after a failure.
TK__PRIVATE bool tk__plan_mel(tk_context *tk, const tk_log_mel_desc *desc, int sample_rate,
                              tk__mel_plan *plan) {
    tk_log_mel_desc *options = &plan->options;
    tk__copy_or_zero(options, desc, sizeof *options);
    options->bands = tk__int_or(options->bands, 64);
    int usual_window = (int)tk__min(sample_rate / 40, tk__int_or(options->fft_size, INT_MAX));
    options->window = tk__int_or(options->window, usual_window);
    options->hop = tk__int_or(options->hop, sample_rate / 100);
    options->fft_size = tk__int_or(options->fft_size, options->window);
    options->high_hz = tk__double_or(options->high_hz, sample_rate / 2.0);
    options->floor = tk__double_or(options->floor, 1e-10);
    if (!tk__check_range(tk, "bands", options->bands, 1, 4096) ||
        !tk__check_range(tk, "window", options->window, 2, TK__LONGEST_MEL_WINDOW) ||
        !tk__check_positive(tk, "hop", options->hop) ||
        !tk__check_range(tk, "fft_size", options->fft_size, options->window,
                         TK__LONGEST_MEL_WINDOW) ||
        !tk__check_range(tk, "high_hz", options->high_hz, 1, sample_rate / 2.0) ||
        !tk__check_range(tk, "low_hz", options->low_hz, 0, options->high_hz - 1) ||
        !tk__check_range(tk, "scale", options->scale, TK_MEL_HTK, TK_MEL_SLANEY) ||
        !tk__check_range(tk, "floor", options->floor, 1e-37, 1e37))
        return false;
    plan->window = TK__NEW(tk, float, options->fft_size);
    plan->bins = TK__NEW(tk, tk__mel_bin, options->fft_size / 2 + 1);
    if (!plan->window || !plan->bins)
        return false;
    float *hann = plan->window + (options->fft_size - options->window) / 2;
    for (int i = 0; i < options->window; i++)
        hann[i] = (float)(0.5 - 0.5 * cos(2 * TK__FFT_PI * i / options->window));
    tk__fill_mel_bins(plan->bins, options, sample_rate);
    return tk__plan_fft(tk, options->fft_size, &plan->fft);
}

TK__PRIVATE int64_t tk__mel_frames(const tk_log_mel_desc *options, int64_t length) {
    return 1 + (length - options->fft_size % 2) / options->hop;
}

// Beyond its ends a signal is mirrored, again and again if it is short.
static inline float tk__mirrored_sample(const float *x, int64_t length, int64_t at) {
    if (at >= 0 && at < length)
        return x[at];
    int64_t period = tk__max(2 * (length - 1), 1);
    at = (at < 0 ? -at : at) % period;
    return x[at < length ? at : period - at];
}

// sums [1 + bands + 1, TK__FFT_SIGNALS] = the power in each band, for the frames from `first` on.
// The outer two rows take what falls before the first band and rises after the last.
TK__PRIVATE void tk__mel_powers(const tk__mel_plan *plan, float *sums, tk__fft_value *work,
                                const float *x, int64_t length, int64_t first) {
    const tk_log_mel_desc *options = &plan->options;
    memset(work, 0, (size_t)options->fft_size * sizeof *work);
    for (int frame = 0; frame < TK__FFT_SIGNALS; frame++) {
        int64_t start = (first + frame) * options->hop - options->fft_size / 2;
        for (int i = 0; i < options->fft_size; i++)
            work[i].real[frame] = plan->window[i] * tk__mirrored_sample(x, length, start + i);
    }
    const tk__fft_value *spectrum = tk__fft(&plan->fft, work);
    memset(sums, 0, (size_t)(options->bands + 2) * TK__FFT_SIGNALS * sizeof(float));
    for (int k = 0; k <= options->fft_size / 2; k++) {
        tk__mel_bin bin = plan->bins[k];
        tk__fft_value value = spectrum[k];
        float *pair = sums + (int64_t)bin.band * TK__FFT_SIGNALS;
        for (int frame = 0; frame < TK__FFT_SIGNALS; frame++) {
            float power = value.real[frame] * value.real[frame] +
                          value.imaginary[frame] * value.imaginary[frame];
            pair[frame] += bin.falling * power;
            pair[TK__FFT_SIGNALS + frame] += bin.rising * power;
        }
    }
}

// The features of `sound`, which is not empty: [bands, frames], or [frames, bands].
TK__PRIVATE tk__tensor *tk__log_mel(tk_context *tk, const tk__mel_plan *plan,
                                    const tk__tensor *sound) {
    const tk_log_mel_desc *options = &plan->options;
    int64_t bands = options->bands;
    int64_t frames = tk__mel_frames(options, tk__numel(sound));
    tk_shape shape = options->time_first ? TK_SHAPE(frames, bands) : TK_SHAPE(bands, frames);
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    tk__fft_value *work = (tk__fft_value *)tk__allocate(tk, plan->fft.size, 2 * sizeof *work);
    float *sums = tk__new_floats(tk, (bands + 2) * TK__FFT_SIGNALS);
    float least = (float)options->floor;
    for (int64_t first = 0; y && work && sums && first < frames; first += TK__FFT_SIGNALS) {
        tk__mel_powers(plan, sums, work, tk__values(sound), tk__numel(sound), first);
        for (int64_t frame = first; frame < tk__min(first + TK__FFT_SIGNALS, frames); frame++) {
            for (int64_t band = 0; band < bands; band++) {
                float power = sums[(band + 1) * TK__FFT_SIGNALS + frame - first];
                int64_t place = options->time_first ? frame * bands + band : band * frames + frame;
                tk__values(y)[place] = logf(power < least ? least : power);
            }
        }
    }
    tk__free(tk, work);
    tk__free(tk, sums);
    return tk_failed(tk) ? NULL : y;
}
