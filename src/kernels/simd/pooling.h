// Max pooling for one row of outputs, with a vector across the channels. `image` and `d_image`
// are [H, W, C]; the other arrays are that row, [OW, C]. A winner is the place of a maximum among
// the real pixels of its window, as a float.
#include "kernels/simd/alone.h"

// As in PyTorch, the first of equal values wins, and a NaN beats everything.
TK__INLINE void TK__ISA(challenge)(tk__vec *best, tk__vec *winner, tk__vec value, tk__vec place) {
    *winner = tk__vif_equal(value, value, tk__vif_greater(value, *best, place, *winner), place);
    *best = tk__vif_equal(value, value, tk__vmax(value, *best), value);
}

// Any window. `corner` is its first pixel.
TK__INLINE void TK__ISA(max_of_window)(const tk__window *window, float *out, float *winners,
                                       const float *corner, int64_t height, int64_t width) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    for (int64_t c = 0; c < channels; c += TK__LANES) {
        int64_t left = channels - c;
        tk__vec best = tk__vset(-INFINITY);
        tk__vec place = tk__vset(0.0f);
        tk__vec winner = place;
        for (int64_t y = 0; y < height; y++) {
            for (int64_t x = 0; x < width; x++) {
                tk__vec value = tk__vget(corner + y * row_stride + x * channels + c, left);
                TK__ISA(challenge)(&best, &winner, value, place);
                place = tk__vadd(place, tk__vset(1.0f));
            }
        }
        tk__vput(out + c, best, left);
        if (winners)
            tk__vput(winners + c, winner, left);
    }
}

// A window of at most `count` pixels, a constant, with at least a vector of channels. The last
// vector overlaps the one before, so that every load is whole.
TK__INLINE void TK__ISA(max_of_list)(const tk__small_window *list, int count, float *out,
                                     float *winners, const float *corner, int64_t channels) {
    for (int64_t next = 0; next < channels; next += TK__LANES) {
        int64_t c = tk__min(next, channels - TK__LANES);
        tk__vec best = tk__vload(corner + c);
        tk__vec winner = tk__vset(0.0f);
        TK__UNROLL
        for (int i = 1; i < count; i++) {
            tk__vec value = tk__vload(corner + c + list->offsets[i]);
            TK__ISA(challenge)(&best, &winner, value, tk__vset(list->places[i]));
        }
        tk__vstore(out + c, best);
        if (winners)
            tk__vstore(winners + c, winner);
    }
}

// `winners` may be NULL.
TK__KERNEL void TK__ISA(max_pool_row)(const tk__window *window, float *out, float *winners,
                                      const float *image, int64_t out_y) {
    int64_t channels = window->channels;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    int64_t height = ys.end - ys.begin;
    int64_t pixels = height * window->x.kernel;
    bool is_small = pixels <= TK__SMALL_WINDOW && channels >= TK__LANES;
    tk__small_window list = TK__ZERO;
    if (is_small)
        tk__list_pixels(&list, window, height);
    for (int64_t out_x = 0; out_x < window->x.output; out_x++) {
        tk__range xs = tk__inputs_of(&window->x, out_x);
        int64_t width = xs.end - xs.begin;
        const float *corner = image + (ys.begin * window->x.input + xs.begin) * channels;
        float *best = out + out_x * channels;
        float *winner = winners ? winners + out_x * channels : NULL;
        if (!is_small || width < window->x.kernel) {
            TK__ISA(max_of_window)(window, best, winner, corner, height, width);
        } else if (pixels <= 4) {
            TK__ISA(max_of_list)(&list, 4, best, winner, corner, channels);
        } else {
            TK__ISA(max_of_list)(&list, TK__SMALL_WINDOW, best, winner, corner, channels);
        }
    }
}

// Writes or adds to one pixel the gradients of the channels that it won, as number `place`.
TK__INLINE void TK__ISA(unpool_pixel)(float *pixel, bool adds, const float *grads,
                                      const float *winners, tk__vec place, int64_t channels) {
    tk__vec zero = tk__vset(0.0f);
    int64_t c = 0;
    for (; c + TK__LANES <= channels; c += TK__LANES) {
        tk__vec part = tk__vif_equal(tk__vload(winners + c), place, tk__vload(grads + c), zero);
        tk__vstore(pixel + c, adds ? tk__vadd(tk__vload(pixel + c), part) : part);
    }
    int64_t left = channels - c;
    if (left == 0)
        return;
    tk__vec part =
        tk__vif_equal(tk__vget(winners + c, left), place, tk__vget(grads + c, left), zero);
    tk__vput(pixel + c, adds ? tk__vadd(tk__vget(pixel + c, left), part) : part, left);
}

// Hands each output's gradient to its winner. Call it for the rows in order: it adds to the
// pixels that earlier windows have reached, and writes the others.
TK__KERNEL void TK__ISA(unpool_row)(const tk__window *window, float *d_image, const float *d_out,
                                    const float *winners, int64_t out_y) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    tk__slide slide = window->x;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    int64_t reached_y = out_y > 0 ? tk__inputs_of(&window->y, out_y - 1).end : 0;
    int64_t reached_x = 0;
    for (int64_t out_x = 0; out_x < slide.output; out_x++) {
        tk__range xs = tk__inputs_of(&slide, out_x);
        tk__vec place = tk__vset(0.0f);
        for (int64_t y = ys.begin; y < ys.end; y++) {
            for (int64_t x = xs.begin; x < xs.end; x++) {
                float *pixel = d_image + y * row_stride + x * channels;
                bool adds = y < reached_y || x < reached_x;
                TK__ISA(unpool_pixel)(pixel, adds, d_out, winners, place, channels);
                place = tk__vadd(place, tk__vset(1.0f));
            }
        }
        reached_x = xs.end;
        d_out += channels;
        winners += channels;
    }
}
