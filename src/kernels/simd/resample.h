// Weighted sums of pixels, with a vector across the channels.
#include "kernels/simd/alone.h"

// Resamples the row `source` [sources, C] along its width, and adds it, times `row_weight`, to
// `target` [targets, C].
TK__KERNEL void tk__isa(add_resampled_row)(const tk__tap_table *table, float *target,
                                           const float *source, float row_weight,
                                           int64_t channels) {
    for (int64_t x = 0; x < table->targets; x++, target += channels) {
        const tk__tap *end = table->taps + table->starts[x + 1];
        for (const tk__tap *tap = table->taps + table->starts[x]; tap < end; tap++) {
            const float *pixel = source + tap->source * channels;
            tk__vec weight = tk__vset(row_weight * tap->weight);
            for (int64_t c = 0; c < channels; c += TK__LANES) {
                int64_t left = channels - c;
                tk__vec sum =
                    tk__vfma(tk__vget(pixel + c, left), weight, tk__vget(target + c, left));
                tk__vput(target + c, sum, left);
            }
        }
    }
}
