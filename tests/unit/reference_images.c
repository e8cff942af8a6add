#include "reference.h"

static int padding_option(int padding) {
    return padding > 0 ? padding : TK_NO_PADDING;
}

// The pixel of x [N, C, H, W], or `outside`.
static double pixel(array x, int64_t image, int64_t channel, int64_t row, int64_t column,
                    double outside) {
    const int64_t *size = x.shape.dims;
    if (row < 0 || row >= size[2] || column < 0 || column >= size[3])
        return outside;
    return x.values[((image * size[1] + channel) * size[2] + row) * size[3] + column];
}

// `slide` is the two strides and the two paddings.
static array new_window_output(array x, int64_t channels, int64_t height, int64_t width,
                               const int *slide) {
    return new_array(TK_SHAPE(x.shape.dims[0], channels,
                              (x.shape.dims[2] + 2 * slide[2] - height) / slide[0] + 1,
                              (x.shape.dims[3] + 2 * slide[3] - width) / slide[1] + 1));
}

// Options: two strides, two paddings.
RUN(conv) {
    const int *o = test->options;
    return tk_conv2d(tk, in[0], in[1], in[2],
                     &(tk_conv2d_desc){{o[0], o[1]}, {padding_option(o[2]), padding_option(o[3])}});
}

REFERENCE(conv) {
    const int *o = test->options;
    const int64_t *filter = in[1].shape.dims;
    array y = new_window_output(in[0], filter[0], filter[2], filter[3], o);
    EACH (i, y) {
        tk_shape out = index_of(y.shape, i);
        const double *weight = &in[1].values[out.dims[1] * filter[1] * filter[2] * filter[3]];
        y.values[i] = in[2].values ? in[2].values[out.dims[1]] : 0;
        for (int64_t c = 0; c < filter[1]; c++) {
            for (int64_t dy = 0; dy < filter[2]; dy++) {
                for (int64_t dx = 0; dx < filter[3]; dx++)
                    y.values[i] +=
                        *weight++ * pixel(in[0], out.dims[0], c, out.dims[2] * o[0] - o[2] + dy,
                                          out.dims[3] * o[1] - o[3] + dx, 0);
            }
        }
    }
    return y;
}

// Options: two strides, two paddings, the kernel's height and width, whether to take the maximum.
RUN(pool) {
    const int *o = test->options;
    tk_pool2d_desc desc = {
        {o[4], o[5]}, {o[0], o[1]}, {padding_option(o[2]), padding_option(o[3])}};
    return (o[6] ? tk_max_pool2d : tk_avg_pool2d)(tk, in[0], &desc);
}

REFERENCE(pool) {
    const int *o = test->options;
    double nothing = o[6] ? -INFINITY : 0;
    array y = new_window_output(*in, in->shape.dims[1], o[4], o[5], o);
    EACH (i, y) {
        tk_shape out = index_of(y.shape, i);
        y.values[i] = nothing;
        for (int tap = 0; tap < o[4] * o[5]; tap++) {
            double value =
                pixel(*in, out.dims[0], out.dims[1], out.dims[2] * o[0] - o[2] + tap / o[5],
                      out.dims[3] * o[1] - o[3] + tap % o[5], nothing);
            y.values[i] = o[6] ? fmax(y.values[i], value) : y.values[i] + value / (o[4] * o[5]);
        }
    }
    return y;
}

OP(conv);
OP(pool);
