// Pooling for one row of outputs, with a vector across the channels. `image` and `d_image` are
// [H, W, C]; the other arrays are that row, [OW, C].
#include "kernels/simd/alone.h"

// `winners` gets the place of each maximum within its window, as a float; it may be NULL.
TK__KERNEL void TK__ISA(max_pool_row)(const tk__window *window, float *out, float *winners,
                                      const float *image, int64_t out_y) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    for (int64_t out_x = 0; out_x < window->x.output; out_x++) {
        tk__range xs = tk__inputs_of(&window->x, out_x);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec best = tk__vset(-INFINITY);
            tk__vec place = tk__vset(0.0f);
            tk__vec winner = place;
            for (int64_t y = ys.begin; y < ys.end; y++) {
                for (int64_t x = xs.begin; x < xs.end; x++) {
                    tk__vec value = tk__vget(image + y * row_stride + x * channels + c, left);
                    winner = tk__vif_greater(value, best, place, winner);
                    best = tk__vif_equal(best, best, tk__vmax(best, value), best); // a NaN stays
                    place = tk__vadd(place, tk__vset(1.0f));
                }
            }
            tk__vput(out + out_x * channels + c, best, left);
            if (winners)
                tk__vput(winners + out_x * channels + c, winner, left);
        }
    }
}

TK__KERNEL void TK__ISA(avg_pool_row)(const tk__window *window, float *out, const float *image,
                                      int64_t out_y) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    tk__vec share = tk__vset(1.0f / (float)(window->y.kernel * window->x.kernel));
    tk__range ys = tk__inputs_of(&window->y, out_y);
    for (int64_t out_x = 0; out_x < window->x.output; out_x++) {
        tk__range xs = tk__inputs_of(&window->x, out_x);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            tk__vec sum = tk__vset(0.0f);
            for (int64_t y = ys.begin; y < ys.end; y++) {
                for (int64_t x = xs.begin; x < xs.end; x++)
                    sum = tk__vadd(
                        sum, tk__vget(image + y * row_stride + x * channels + c, channels - c));
            }
            tk__vput(out + out_x * channels + c, tk__vmul(sum, share), channels - c);
        }
    }
}

// Adds each output's gradient to its winner or, without `winners`, evenly to its window.
TK__KERNEL void TK__ISA(unpool_row)(const tk__window *window, float *d_image, const float *d_out,
                                    const float *winners, int64_t out_y) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    tk__vec share = tk__vset(winners ? 0.0f : 1.0f / (float)(window->y.kernel * window->x.kernel));
    tk__range ys = tk__inputs_of(&window->y, out_y);
    for (int64_t out_x = 0; out_x < window->x.output; out_x++) {
        tk__range xs = tk__inputs_of(&window->x, out_x);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec grad = tk__vget(d_out + out_x * channels + c, left);
            tk__vec winner =
                winners ? tk__vget(winners + out_x * channels + c, left) : tk__vset(-1.0f);
            tk__vec for_others = winners ? share : tk__vmul(grad, share);
            tk__vec place = tk__vset(0.0f);
            for (int64_t y = ys.begin; y < ys.end; y++) {
                for (int64_t x = xs.begin; x < xs.end; x++) {
                    float *target = d_image + y * row_stride + x * channels + c;
                    tk__vec part = tk__vif_equal(winner, place, grad, for_others);
                    tk__vput(target, tk__vadd(tk__vget(target, left), part), left);
                    place = tk__vadd(place, tk__vset(1.0f));
                }
            }
        }
    }
}
