// Max pooling for one row of outputs, with a vector across the channels. `image` and `d_image`
// are [H, W, C]; the other arrays are that row, [OW, C]. A winner is the place of a maximum among
// the real pixels of its window, as a float.
#include "kernels/simd/alone.h"

// Any window, whose first pixel is `corner`. As in PyTorch, the first of equal values wins, and a
// NaN beats everything.
TK__INLINE void tk__isa(max_of_window)(const tk__window *window, float *out, float *winners,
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
                winner = tk__vif_greater(value, best, place, winner);
                winner = tk__vif_equal(value, value, winner, place);
                best = tk__vif_equal(value, value, tk__vmax(value, best), value);
                place = tk__vadd(place, tk__vset(1.0f));
            }
        }
        tk__vput(out + c, best, left);
        if (winners)
            tk__vput(winners + c, winner, left);
    }
}

// The outputs `run`, whose windows are whole and have at most `count` pixels, a constant. The
// last vector of channels overlaps the one before, so that every load is whole. Looking for NaNs
// would double the work, so this only sums the values, and returns false if the sum is a NaN.
TK__INLINE bool tk__isa(max_of_lists)(const tk__window *window, const tk__small_window *list,
                                      int count, tk__range run, float *out, float *winners,
                                      const float *row) {
    int64_t channels = window->channels;
    int64_t step = window->x.stride * channels;
    int64_t ahead = window->y.stride * window->x.input * channels; // the next row's windows
    int64_t start = tk__window_start(&window->x, run.begin) * channels;
    tk__vec zero = tk__vset(0.0f);
    tk__vec total = zero;
    for (int64_t at = run.begin * channels; at < run.end * channels;
         at += channels, start += step) {
        for (int64_t next = 0; next < channels; next += TK__LANES) {
            int64_t c = tk__min(next, channels - TK__LANES);
            const float *corner = row + start + c;
            tk__vec best = tk__vload(corner);
            tk__vec sum = best;
            tk__prefetch(corner + ahead);
            tk__vec winner = zero;
            TK__UNROLL
            for (int i = 1; i < count; i++) {
                tk__vec value = tk__vload(corner + list->offsets[i]);
                winner = tk__vif_greater(value, best, tk__vset((float)i), winner);
                best = tk__vmax(value, best);
                sum = tk__vadd(sum, value);
                tk__prefetch(corner + ahead + list->offsets[i]);
            }
            total = tk__vadd(total, sum);
            tk__vstore(out + at + c, best);
            if (winners)
                tk__vstore(winners + at + c, winner);
        }
    }
    return !tk__is_nan(tk__vsum(total));
}

// `winners` may be NULL.
TK__KERNEL void tk__isa(max_pool_row)(const tk__window *window, float *out, float *winners,
                                      const float *image, int64_t out_y) {
    int64_t channels = window->channels;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    int64_t height = ys.end - ys.begin;
    int64_t pixels = height * window->x.kernel;
    const float *row = image + ys.begin * window->x.input * channels;
    tk__range whole = tk__whole_windows(&window->x);
    bool did_whole = false;
    if (pixels <= TK__SMALL_WINDOW && channels >= TK__LANES) {
        tk__small_window list = tk__list_pixels(window, height);
        did_whole = pixels <= 4 ? tk__isa(max_of_lists)(window, &list, 4, whole, out, winners, row)
                                : tk__isa(max_of_lists)(window, &list, TK__SMALL_WINDOW, whole, out,
                                                        winners, row);
    }
    for (int64_t out_x = 0; out_x < window->x.output; out_x++) {
        if (did_whole && out_x >= whole.begin && out_x < whole.end)
            continue;
        tk__range xs = tk__inputs_of(&window->x, out_x);
        float *best = out + out_x * channels;
        float *winner = winners ? winners + out_x * channels : NULL;
        const float *corner = row + xs.begin * channels;
        tk__isa(max_of_window)(window, best, winner, corner, height, xs.end - xs.begin);
    }
}

// Hands each output's gradient to its winner. Call it for the rows in order: it adds to the
// pixels that earlier windows have reached, and writes the others. Those start from `norm`, whose
// x is this image; if that x is NULL, from zero. It touches only the image's `rows`.
TK__KERNEL void tk__isa(unpool_row)(const tk__window *window, float *d_image, const float *d_out,
                                    const float *winners, int64_t out_y, tk__range rows,
                                    tk__gradient_line norm) {
    int64_t channels = window->channels;
    int64_t row_stride = window->x.input * channels;
    int64_t ahead = window->y.stride * row_stride;
    tk__slide slide = window->x;
    tk__range ys = tk__inputs_of(&window->y, out_y);
    rows.begin = tk__max(rows.begin, ys.begin);
    rows.end = tk__min(rows.end, ys.end);
    if (rows.begin >= rows.end)
        return;
    int64_t reached_y = out_y > 0 ? tk__inputs_of(&window->y, out_y - 1).end : 0;
    int64_t reached_x = 0;
    tk__vec zero = tk__vset(0.0f);
    for (int64_t out_x = 0; out_x < slide.output; out_x++) {
        tk__range xs = tk__inputs_of(&slide, out_x);
        tk__vec first_place = tk__vset((float)((rows.begin - ys.begin) * (xs.end - xs.begin)));
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec grad = tk__vget(d_out + out_x * channels + c, left);
            tk__vec winner = tk__vget(winners + out_x * channels + c, left);
            tk__vec mean = norm.x ? tk__vget(norm.mean + c, left) : zero;
            tk__vec intercept = norm.x ? tk__vget(norm.line + c, left) : zero;
            tk__vec slope = norm.x ? tk__vget(norm.line + channels + c, left) : zero;
            tk__vec place = first_place;
            for (int64_t y = rows.begin; y < rows.end; y++) {
                int64_t at = y * row_stride + xs.begin * channels + c;
                int64_t fresh = y < reached_y ? xs.end : reached_x;
                for (int64_t x = xs.begin; x < xs.end; x++, at += channels) {
                    tk__vec sum = tk__vif_equal(winner, place, grad, zero);
                    if (x < fresh) {
                        sum = tk__vadd(sum, tk__vget(d_image + at, left));
                    } else if (norm.x) {
                        tk__vec centred = tk__vsub(tk__vget(norm.x + at, left), mean);
                        sum = tk__vadd(sum, tk__vfma(centred, slope, intercept));
                        tk__prefetch(norm.x + at + ahead);
                    }
                    tk__vput(d_image + at, sum, left);
                    tk__prefetch(d_image + at + ahead);
                    place = tk__vadd(place, tk__vset(1.0f));
                }
            }
        }
        reached_x = xs.end;
    }
}
