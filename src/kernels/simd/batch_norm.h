// Batch norm over x [rows, channels], with a vector across the channels.
#include "kernels/simd/alone.h"

// The loops take eight rows at a time, an order that the CPU cannot foresee. So they ask for the
// memory that lies this far ahead.
TK__INLINE int64_t tk__isa(rows_ahead)(int64_t stride) {
    return tk__max(8 * stride, 512);
}

// Adds up d and d^2 in sums [2, channels], where d = x - the first row. Measured from a real
// value like this, a large mean does not swamp the variance.
TK__KERNEL void tk__isa(channel_moments)(float *sums, const float *x, int64_t rows,
                                         int64_t channels) {
    int64_t ahead = tk__isa(rows_ahead)(channels);
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec origin = tk__vget(x + c, left);
            tk__vec sum = tk__vget(sums + c, left);
            tk__vec squares = tk__vget(sums + channels + c, left);
            for (int64_t r = first; r < end; r++) {
                tk__vec d = tk__vsub(tk__vget(x + r * channels + c, left), origin);
                tk__prefetch(x + r * channels + c + ahead);
                sum = tk__vadd(sum, d);
                squares = tk__vfma(d, d, squares);
            }
            tk__vput(sums + c, sum, left);
            tk__vput(sums + channels + c, squares, left);
        }
    }
}

// `shortcut`, if given, is added before the ReLU. The rows of all three are `stride` apart.
TK__KERNEL void tk__isa(map_channels)(const tk__channel_map *map, float *y, const float *x,
                                      const float *shortcut, int64_t rows, int64_t stride) {
    int64_t channels = map->channels;
    int64_t ahead = tk__isa(rows_ahead)(stride);
    tk__vec lowest = tk__vset(map->relu ? 0.0f : -INFINITY);
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            for (int64_t at = first * stride + c; at < end * stride; at += stride) {
                tk__vec value = tk__vfma(tk__vsub(tk__vget(x + at, left), mean), scale, bias);
                tk__prefetch(x + at + ahead);
                tk__prefetch(y + at + ahead);
                if (shortcut) {
                    value = tk__vadd(value, tk__vget(shortcut + at, left));
                    tk__prefetch(shortcut + at + ahead);
                }
                tk__vput(y + at, tk__vmax(lowest, value), left);
            }
        }
    }
}

// The gradient behind the ReLU, if there is one. Its input is worked out again, not stored.
TK__INLINE tk__vec tk__isa(ungate)(bool relu, tk__vec grad, tk__vec centred, tk__vec scale,
                                   tk__vec bias) {
    tk__vec zero = tk__vset(0.0f);
    return relu ? tk__vif_greater(tk__vfma(centred, scale, bias), zero, grad, zero) : grad;
}

// Adds up dy and dy * (x - mean) in sums [2, channels].
TK__KERNEL void tk__isa(channel_gradient_sums)(const tk__channel_map *map, float *sums,
                                               const float *x, const float *dy, int64_t rows) {
    int64_t channels = map->channels;
    int64_t ahead = tk__isa(rows_ahead)(channels);
    bool relu = map->relu;
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            tk__vec sum = tk__vget(sums + c, left);
            tk__vec products = tk__vget(sums + channels + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec centred = tk__vsub(tk__vget(x + at, left), mean);
                tk__vec grad = tk__isa(ungate)(relu, tk__vget(dy + at, left), centred, scale, bias);
                tk__prefetch(x + at + ahead);
                tk__prefetch(dy + at + ahead);
                sum = tk__vadd(sum, grad);
                products = tk__vfma(grad, centred, products);
            }
            tk__vput(sums + c, sum, left);
            tk__vput(sums + channels + c, products, left);
        }
    }
}

// dx = scale * dy + line[0] + line[1] * (x - mean), where line is [2, channels].
TK__KERNEL void tk__isa(channel_input_gradient)(const tk__channel_map *map, const float *line,
                                                float *dx, const float *x, const float *dy,
                                                int64_t rows) {
    int64_t channels = map->channels;
    int64_t ahead = tk__isa(rows_ahead)(channels);
    bool relu = map->relu;
    for (int64_t first = 0; first < rows; first += 8) {
        int64_t end = tk__min(first + 8, rows);
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec bias = tk__vget(map->bias + c, left);
            tk__vec intercept = tk__vget(line + c, left);
            tk__vec slope = tk__vget(line + channels + c, left);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                tk__vec centred = tk__vsub(tk__vget(x + at, left), mean);
                tk__vec grad = tk__isa(ungate)(relu, tk__vget(dy + at, left), centred, scale, bias);
                tk__prefetch(x + at + ahead);
                tk__prefetch(dy + at + ahead);
                tk__vput(dx + at, tk__vfma(grad, scale, tk__vfma(centred, slope, intercept)), left);
            }
        }
    }
}

// The same behind max pooling of 2 x 2: dy is [width, channels], and x and dx are [2, 2 * width,
// channels]. It finds the maxima again, and the first of equal values gets the gradient.
TK__KERNEL void tk__isa(norm_pool_squares)(const tk__channel_map *map, const float *line, float *dx,
                                           const float *x, const float *dy, int64_t width) {
    int64_t channels = map->channels;
    int64_t row_size = 2 * width * channels;
    const int64_t places[] = {0, channels, row_size, row_size + channels};
    tk__vec zero = tk__vset(0.0f);
    for (int64_t pixel = 0; pixel < width * channels; pixel += channels) {
        for (int64_t c = 0; c < channels; c += TK__LANES) {
            int64_t left = channels - c;
            int64_t at = 2 * pixel + c;
            tk__vec values[4];
            TK__UNROLL
            for (int i = 0; i < 4; i++) {
                values[i] = tk__vget(x + at + places[i], left);
                tk__prefetch(x + at + places[i] + 2 * row_size);
            }
            tk__prefetch(dy + pixel + c + width * channels);
            tk__vec best = tk__vmax(tk__vmax(values[0], values[1]), tk__vmax(values[2], values[3]));
            tk__vec mean = tk__vget(map->mean + c, left);
            tk__vec scale = tk__vget(map->scale + c, left);
            tk__vec intercept = tk__vget(line + c, left);
            tk__vec slope = tk__vget(line + channels + c, left);
            tk__vec grad =
                tk__isa(ungate)(map->relu, tk__vget(dy + pixel + c, left), tk__vsub(best, mean),
                                scale, tk__vget(map->bias + c, left));
            TK__UNROLL
            for (int i = 0; i < 4; i++) {
                tk__vec own_part = tk__vfma(tk__vsub(values[i], mean), slope, intercept);
                tk__vec won = tk__vif_equal(values[i], best, grad, zero);
                tk__vput(dx + at + places[i], tk__vfma(won, scale, own_part), left);
                grad = tk__vif_equal(values[i], best, zero, grad);
            }
        }
    }
}
