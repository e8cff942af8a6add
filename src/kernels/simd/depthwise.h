// Depthwise convolution, with a vector across the channels.
#include "kernels/simd/alone.h"

// A tile is `pixels` targets from `first`, by `vectors` of channels from `c`, each with up to
// `left` of them. It takes `width` taps at a time: 1, or 3 that share their sources. These three
// counts are constants.
TK__INLINE void tk__isa(depthwise_tile)(const tk__depthwise_row *row, int64_t first, int pixels,
                                        int64_t c, int vectors, int64_t left, int width) {
    tk__vec sums[2][4];
    TK__UNROLL
    for (int i = 0; i < vectors * pixels; i++) {
        int64_t at = c + i / pixels * TK__LANES;
        sums[i / pixels][i % pixels] = row->bias ? tk__vget(row->bias + at, left) : tk__vset(0.0f);
    }
    int64_t step = width > 1 ? 1 : row->step;
    for (const tk__depthwise_tap *tap = row->taps; tap < row->taps_end; tap += width) {
        const float *const *sources = tap->sources + first * step;
        TK__UNROLL
        for (int v = 0; v < vectors; v++) {
            int64_t at = c + v * TK__LANES;
            TK__UNROLL
            for (int i = 0; i < width * pixels; i++) {
                tk__vec weight = tk__vget(tap[i / pixels].weights + at, left);
                tk__vec value = tk__vget(sources[i % pixels * step + i / pixels] + at, left);
                sums[v][i % pixels] = tk__vfma(value, weight, sums[v][i % pixels]);
            }
        }
    }
    tk__vec lowest = tk__vset(row->relu ? 0.0f : -INFINITY);
    int64_t stride = row->target_stride;
    float *target = row->targets + first * stride + c;
    TK__UNROLL
    for (int i = 0; i < pixels * vectors; i++)
        tk__vput(target + i / vectors * stride + i % vectors * TK__LANES,
                 tk__vmax(lowest, sums[i % vectors][i / vectors]), left);
}

// The same for the filters' gradient: it reads the targets from `fresh` on, and adds to the
// weights.
TK__INLINE void tk__isa(depthwise_gradient_tile)(const tk__depthwise_row *row, int64_t first,
                                                 int64_t fresh, int pixels, int64_t c, int vectors,
                                                 int64_t left, int width) {
    tk__vec grads[2][4];
    TK__UNROLL
    for (int i = 0; i < pixels * vectors; i++) {
        int64_t pixel = first + i / vectors;
        const float *target = row->targets + pixel * row->target_stride + c;
        grads[i % vectors][i / vectors] =
            pixel < fresh ? tk__vset(0.0f) : tk__vget(target + i % vectors * TK__LANES, left);
    }
    int64_t step = width > 1 ? 1 : row->step;
    for (const tk__depthwise_tap *tap = row->taps; tap < row->taps_end; tap += width) {
        const float *const *sources = tap->sources + first * step;
        tk__vec sums[2][3];
        TK__UNROLL
        for (int i = 0; i < vectors * width; i++) {
            int64_t at = c + i / width * TK__LANES;
            tk__vec sum = tk__vget(tap[i % width].weights + at, left);
            TK__UNROLL
            for (int p = 0; p < pixels; p++)
                sum = tk__vfma(tk__vget(sources[p * step + i % width] + at, left),
                               grads[i / width][p], sum);
            sums[i / width][i % width] = sum;
        }
        TK__UNROLL
        for (int i = 0; i < width; i++) {
            float *weights = tap[i].weights + c;
            TK__UNROLL
            for (int v = 0; v < vectors; v++)
                tk__vput(weights + v * TK__LANES, sums[v][i], left);
        }
    }
}

// Either tile. Meanwhile it asks for as much of the memory that the next row will need.
TK__INLINE void tk__isa(depthwise_step)(const tk__depthwise_row *row, int64_t fresh, int pixels,
                                        int64_t c, int vectors, int64_t left, int width) {
    int64_t first = tk__min(fresh, row->count - pixels);
    for (int i = 0; i < row->ahead_count; i++) {
        TK__UNROLL
        for (int line = 0; line < pixels * vectors * TK__LANES; line += 16)
            tk__prefetch(row->ahead[i] + first * row->channels + c * pixels + line);
    }
    if (row->is_gradient)
        tk__isa(depthwise_gradient_tile)(row, first, fresh, pixels, c, vectors, left, width);
    else
        tk__isa(depthwise_tile)(row, first, pixels, c, vectors, left, width);
}

// The last tile overlaps the one before it, so only the shortest rows go pixel by pixel.
TK__KERNEL void tk__isa(run_depthwise_row)(const tk__depthwise_row *row) {
    const int64_t pair = 2 * (int64_t)TK__LANES;
    int64_t channels = row->channels;
    bool is_short = row->count < 4;
    for (int64_t fresh = 0; fresh < row->count; fresh += is_short ? 1 : 4) {
        int64_t c = 0;
        for (; is_short && c < channels; c += TK__LANES)
            tk__isa(depthwise_step)(row, fresh, 1, c, 1, channels - c, 1);
        for (; row->has_triples && c + pair <= channels; c += pair)
            tk__isa(depthwise_step)(row, fresh, 4, c, 2, TK__LANES, 3);
        for (; c + pair <= channels; c += pair)
            tk__isa(depthwise_step)(row, fresh, 4, c, 2, TK__LANES, 1);
        for (; c < channels; c += TK__LANES)
            tk__isa(depthwise_step)(row, fresh, 4, c, 1, channels - c, 1);
    }
}
