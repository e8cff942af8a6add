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

// Options: two strides, two paddings, two dilations, the groups.
RUN(conv) {
    const int *o = test->options;
    return tk_conv2d(
        tk, in[0], in[1], in[2],
        &(tk_conv2d_desc){
            {o[0], o[1]}, {padding_option(o[2]), padding_option(o[3])}, {o[4], o[5]}, o[6]});
}

static int or_one(int option) {
    return option > 0 ? option : 1;
}

// Adds up every product of a convolution between `image`, its input, and `windows`, its output:
// into `windows` or, if it is transposed, into `image`.
static void convolve(array image, array weight, array windows, const int *o, bool transposed) {
    const int64_t *filter = weight.shape.dims;
    const int64_t *size = image.shape.dims;
    EACH (i, windows) {
        tk_shape out = index_of(windows.shape, i);
        int64_t first =
            out.dims[0] * size[1] + out.dims[1] / (filter[0] / or_one(o[6])) * filter[1];
        const double *w = &weight.values[out.dims[1] * filter[1] * filter[2] * filter[3]];
        for (int64_t c = first; c < first + filter[1]; c++) {
            for (int64_t dy = 0; dy < filter[2]; dy++) {
                int64_t row = out.dims[2] * o[0] - o[2] + dy * or_one(o[4]);
                for (int64_t dx = 0; dx < filter[3]; dx++, w++) {
                    int64_t column = out.dims[3] * o[1] - o[3] + dx * or_one(o[5]);
                    if (row < 0 || row >= size[2] || column < 0 || column >= size[3])
                        continue;
                    double *value = &image.values[(c * size[2] + row) * size[3] + column];
                    if (transposed)
                        *value += *w * windows.values[i];
                    else
                        windows.values[i] += *w * *value;
                }
            }
        }
    }
}

static array add_bias(array y, array bias) {
    EACH (i, y)
        y.values[i] += bias.values ? bias.values[index_of(y.shape, i).dims[1]] : 0;
    return y;
}

REFERENCE(conv) {
    const int *o = test->options;
    const int64_t *filter = in[1].shape.dims;
    array y = new_window_output(in[0], filter[0], (filter[2] - 1) * or_one(o[4]) + 1,
                                (filter[3] - 1) * or_one(o[5]) + 1, o);
    convolve(in[0], in[1], y, o, false);
    return add_bias(y, in[2]);
}

// Options: those of conv, and the output padding of the width.
RUN(conv_transpose) {
    const int *o = test->options;
    tk_conv_transpose2d_desc desc = {
        {o[0], o[1]}, {padding_option(o[2]), padding_option(o[3])}, {o[4], o[5]}, o[6], {0, o[7]}};
    return tk_conv_transpose2d(tk, in[0], in[1], in[2], &desc);
}

REFERENCE(conv_transpose) {
    const int *o = test->options;
    const int64_t *size = in[0].shape.dims;
    const int64_t *filter = in[1].shape.dims;
    tk_shape shape = TK_SHAPE(size[0], filter[1] * or_one(o[6]), 1, 1 + o[7]);
    for (int axis = 0; axis < 2; axis++)
        shape.dims[2 + axis] += (size[2 + axis] - 1) * o[axis] - 2 * (int64_t)o[2 + axis] +
                                (filter[2 + axis] - 1) * or_one(o[4 + axis]);
    array y = new_array(shape);
    convolve(y, in[1], in[0], o, true);
    return add_bias(y, in[2]);
}

// Options: stride, padding, dilation, groups, whether it is transposed, output padding.
RUN(conv1d) {
    const int *o = test->options;
    if (!o[4])
        return tk_conv1d(tk, in[0], in[1], in[2], &(tk_conv1d_desc){o[0], o[1], o[2], o[3]});
    return tk_conv_transpose1d(tk, in[0], in[1], in[2],
                               &(tk_conv_transpose1d_desc){o[0], o[1], o[2], o[3], o[5]});
}

REFERENCE(conv1d) {
    const int *o = test->options;
    op_case flat = {.options = {1, o[0], 0, o[1], 1, o[2], o[3], o[5]}};
    array images[] = {in[0], in[1], in[2]};
    for (int i = 0; i < 2; i++)
        images[i].shape =
            TK_SHAPE(in[i].shape.dims[0], in[i].shape.dims[1], 1, in[i].shape.dims[2]);
    array y = (o[4] ? reference_conv_transpose : reference_conv)(images, &flat);
    y.shape = TK_SHAPE(y.shape.dims[0], y.shape.dims[1], y.shape.dims[3]);
    return y;
}

// Options: two strides, two paddings, the kernel's height and width, whether to take the maximum,
// whether to exclude the padding.
RUN(pool) {
    const int *o = test->options;
    tk_pool2d_desc desc = {
        {o[4], o[5]}, {o[0], o[1]}, {padding_option(o[2]), padding_option(o[3])}, o[7]};
    return (o[6] ? tk_max_pool2d : tk_avg_pool2d)(tk, in[0], &desc);
}

// The maximum or the sum of the real pixels in a window of the plane that `out` indexes.
static double pool_window(array x, tk_shape out, bool takes_max, const int64_t corner[2],
                          const int64_t size[2], int *count) {
    double result = takes_max ? -INFINITY : 0;
    for (int64_t tap = 0; tap < size[0] * size[1]; tap++) {
        double value = pixel(x, out.dims[0], out.dims[1], corner[0] + tap / size[1],
                             corner[1] + tap % size[1], NAN);
        if (isnan(value))
            continue;
        result = takes_max ? fmax(result, value) : result + value;
        ++*count;
    }
    return result;
}

REFERENCE(pool) {
    const int *o = test->options;
    array y = new_window_output(*in, in->shape.dims[1], o[4], o[5], o);
    EACH (i, y) {
        tk_shape out = index_of(y.shape, i);
        int64_t corner[] = {out.dims[2] * o[0] - o[2], out.dims[3] * o[1] - o[3]};
        int count = 0;
        y.values[i] = pool_window(*in, out, o[6], corner, (int64_t[]){o[4], o[5]}, &count);
        if (!o[6])
            y.values[i] /= o[7] ? count : o[4] * o[5];
    }
    return y;
}

// Options: the output's height and width, whether to take the maximum.
RUN(adaptive_pool) {
    const int *o = test->options;
    tk_adaptive_pool2d_desc desc = {{o[0], o[1]}};
    return (o[2] ? tk_adaptive_max_pool2d : tk_adaptive_avg_pool2d)(tk, in[0], &desc);
}

REFERENCE(adaptive_pool) {
    const int *o = test->options;
    array y = new_array(TK_SHAPE(in->shape.dims[0], in->shape.dims[1], o[0], o[1]));
    EACH (i, y) {
        tk_shape out = index_of(y.shape, i);
        int64_t corner[2];
        int64_t size[2];
        for (int axis = 0; axis < 2; axis++) {
            int64_t length = in->shape.dims[2 + axis];
            corner[axis] = out.dims[2 + axis] * length / o[axis];
            size[axis] = ((out.dims[2 + axis] + 1) * length + o[axis] - 1) / o[axis] - corner[axis];
        }
        int count = 0;
        y.values[i] = pool_window(*in, out, o[2], corner, size, &count);
        y.values[i] /= o[2] ? 1 : count;
    }
    return y;
}

// Options: the output's height and width, the mode, whether to align the corners.
RUN(upsample) {
    const int *o = test->options;
    return tk_upsample2d(tk, in[0],
                         &(tk_upsample2d_desc){{o[0], o[1]}, {0}, (tk_upsample_mode)o[2], o[3]});
}

static double source_position(int64_t output, int64_t inputs, int outputs, const int *o) {
    double last = (double)inputs - 1;
    if (o[2] == TK_UPSAMPLE_NEAREST)
        return floor((double)(output * inputs) / outputs);
    if (o[3])
        return (double)output * last / fmax(outputs - 1, 1);
    return fmin(fmax(((double)output + 0.5) * (double)inputs / outputs - 0.5, 0), last);
}

REFERENCE(upsample) {
    const int *o = test->options;
    array y = new_array(TK_SHAPE(in->shape.dims[0], in->shape.dims[1], o[0], o[1]));
    EACH (i, y) {
        tk_shape out = index_of(y.shape, i);
        double row = source_position(out.dims[2], in->shape.dims[2], o[0], o);
        double column = source_position(out.dims[3], in->shape.dims[3], o[1], o);
        for (int corner = 0; corner < 4; corner++) {
            int64_t r = (int64_t)row + corner / 2;
            int64_t c = (int64_t)column + corner % 2;
            y.values[i] += (1 - fabs(row - (double)r)) * (1 - fabs(column - (double)c)) *
                           pixel(*in, out.dims[0], out.dims[1], r, c, 0);
        }
    }
    return y;
}

// Options: the groups.
RUN(group_norm) {
    return tk_group_norm(tk, in[0], &(tk_group_norm_desc){test->options[0], in[1], in[2], 0});
}

REFERENCE(group_norm) {
    array y = new_array(in->shape);
    int64_t size = count_of(y.shape) / y.shape.dims[0] / test->options[0];
    for (int64_t first = 0; first < count_of(y.shape); first += size) {
        const double *x = in->values + first;
        double mean = 0;
        double variance = 0;
        for (int64_t i = 0; i < size; i++)
            mean += x[i] / (double)size;
        for (int64_t i = 0; i < size; i++)
            variance += (x[i] - mean) * (x[i] - mean) / (double)size;
        for (int64_t i = 0; i < size; i++) {
            double weight = in[1].values ? in[1].values[index_of(y.shape, first + i).dims[1]] : 1;
            y.values[first + i] = (x[i] - mean) / sqrt(variance + 1e-5) * weight;
        }
    }
    return add_bias(y, in[2]);
}

OP(conv);
OP(conv_transpose);
OP(conv1d);
OP(pool);
OP(adaptive_pool);
OP(upsample);
OP(group_norm);
