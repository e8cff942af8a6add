#include "reference.h"

#define OP(name) const op name##_op = {#name, run_##name, reference_##name}
#define RUN(name)                                                                                  \
    static tk_tensor run_##name(tk_context *tk, const tk_tensor *in,                               \
                                const op_case *test __attribute__((unused)))
#define REFERENCE(name)                                                                            \
    static array reference_##name(const array *in, const op_case *test __attribute__((unused)))

int64_t count_of(tk_shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= shape.dims[axis];
    return count;
}

array new_array(tk_shape shape) {
    return (array){shape, calloc((size_t)count_of(shape) + 1, sizeof(double))};
}

// The index along each axis of element number `element`.
static tk_shape index_of(tk_shape shape, int64_t element) {
    tk_shape index = shape;
    for (int axis = shape.rank - 1; axis >= 0; element /= shape.dims[axis--])
        index.dims[axis] = element % shape.dims[axis];
    return index;
}

// The element at an index, which may have more axes; axes of size 1 broadcast.
static double *at(array x, tk_shape index) {
    int64_t element = 0;
    for (int axis = 0; axis < x.shape.rank; axis++) {
        int64_t size = x.shape.dims[axis];
        element = element * size + (size == 1 ? 0 : index.dims[index.rank - x.shape.rank + axis]);
    }
    return &x.values[element];
}

#define EACH(i, x) for (int64_t i = 0, i##_count = count_of((x).shape); i < i##_count; i++)

// Options: one of + - * /.
RUN(arithmetic) {
    int sign = test->options[0];
    return (sign == '+'   ? tk_add
            : sign == '-' ? tk_sub
            : sign == '*' ? tk_mul
                          : tk_div)(tk, in[0], in[1]);
}

REFERENCE(arithmetic) {
    bool first_is_longer = in[0].shape.rank >= in[1].shape.rank;
    tk_shape shape = in[!first_is_longer].shape;
    tk_shape other = in[first_is_longer].shape;
    for (int back = 1; back <= other.rank; back++) {
        if (other.dims[other.rank - back] != 1)
            shape.dims[shape.rank - back] = other.dims[other.rank - back];
    }
    array y = new_array(shape);
    int sign = test->options[0];
    EACH (i, y) {
        double a = *at(in[0], index_of(shape, i));
        double b = *at(in[1], index_of(shape, i));
        y.values[i] = sign == '+' ? a + b : sign == '-' ? a - b : sign == '*' ? a * b : a / b;
    }
    return y;
}

RUN(scale) {
    return tk_scale(tk, in[0], -2.5f);
}

REFERENCE(scale) {
    array y = new_array(in->shape);
    EACH (i, y)
        y.values[i] = -2.5 * in->values[i];
    return y;
}

// Options: the tk_activation.
RUN(activation) {
    tk_tensor (*const ops[])(tk_context *, tk_tensor) = {tk_relu, tk_sigmoid,   tk_tanh,
                                                         tk_gelu, tk_gelu_tanh, tk_silu};
    return ops[test->options[0]](tk, in[0]);
}

static double activate(tk_activation kind, double x) {
    switch (kind) {
    case TK_ACT_RELU:
        return fmax(x, 0);
    case TK_ACT_SIGMOID:
        return 1 / (1 + exp(-x));
    case TK_ACT_TANH:
        return tanh(x);
    case TK_ACT_GELU:
        return x * erfc(-x / sqrt(2)) / 2;
    case TK_ACT_GELU_TANH:
        return x * (1 + tanh(sqrt(2 / acos(-1)) * (x + 0.044715 * x * x * x))) / 2;
    default:
        return x / (1 + exp(-x));
    }
}

REFERENCE(activation) {
    array y = new_array(in->shape);
    EACH (i, y)
        y.values[i] = activate((tk_activation)test->options[0], in->values[i]);
    return y;
}

// The sums of exp(x) along an axis, which keeps a size of 1.
static array sum_of_exp(array x, int axis) {
    tk_shape shape = x.shape;
    shape.dims[axis] = 1;
    array sums = new_array(shape);
    EACH (i, x)
        *at(sums, index_of(x.shape, i)) += exp(x.values[i]);
    return sums;
}

// Options: the axis.
RUN(softmax) {
    return tk_softmax(tk, in[0], test->options[0]);
}

REFERENCE(softmax) {
    array sums = sum_of_exp(*in, (test->options[0] + in->shape.rank) % in->shape.rank);
    array y = new_array(in->shape);
    EACH (i, y)
        y.values[i] = exp(in->values[i]) / *at(sums, index_of(y.shape, i));
    free(sums.values);
    return y;
}

// Options: a bit for each axis (none is all), whether to average, keepdim.
RUN(reduce) {
    tk_reduce_desc desc = {.keepdim = test->options[2]};
    for (int axis = 0; axis < TK_MAX_RANK; axis++) {
        if (test->options[0] >> axis & 1)
            desc.axes.dims[desc.axes.rank++] = axis;
    }
    return (test->options[1] ? tk_mean : tk_sum)(tk, in[0], &desc);
}

REFERENCE(reduce) {
    tk_shape kept = in->shape;
    tk_shape rest = {0};
    for (int axis = 0; axis < kept.rank; axis++) {
        if (test->options[0] == 0 || test->options[0] >> axis & 1)
            kept.dims[axis] = 1;
        else
            rest.dims[rest.rank++] = kept.dims[axis];
    }
    array y = new_array(kept);
    double share = test->options[1] ? (double)count_of(kept) / (double)count_of(in->shape) : 1;
    EACH (i, *in)
        *at(y, index_of(in->shape, i)) += share * in->values[i];
    return (array){test->options[2] ? kept : rest, y.values};
}

// Options: the number of rows.
RUN(reshape) {
    return tk_reshape(tk, in[0], TK_SHAPE(test->options[0], -1));
}

REFERENCE(reshape) {
    array y = new_array(TK_SHAPE(test->options[0], count_of(in->shape) / test->options[0]));
    EACH (i, y)
        y.values[i] = in->values[i];
    return y;
}

// Options: the order.
RUN(permute) {
    tk_axes order = test->shapes[0];
    for (int axis = 0; axis < order.rank; axis++)
        order.dims[axis] = test->options[axis];
    return tk_permute(tk, in[0], order);
}

static tk_shape permuted(tk_shape list, const int *order) {
    tk_shape result = list;
    for (int axis = 0; axis < list.rank; axis++)
        result.dims[axis] = list.dims[order[axis]];
    return result;
}

REFERENCE(permute) {
    array y = new_array(permuted(in->shape, test->options));
    EACH (i, *in)
        *at(y, permuted(index_of(in->shape, i), test->options)) = in->values[i];
    return y;
}

// Options: whether to transpose a, and b.
RUN(matmul) {
    return tk_matmul(tk, in[0], in[1], &(tk_matmul_desc){test->options[0], test->options[1]});
}

REFERENCE(matmul) {
    int flips_a = test->options[0];
    int flips_b = test->options[1];
    int64_t rows = in[0].shape.dims[flips_a];
    int64_t depth = in[0].shape.dims[!flips_a];
    int64_t columns = in[1].shape.dims[!flips_b];
    array y = new_array(TK_SHAPE(rows, columns));
    EACH (i, y) {
        int64_t m = i / columns;
        int64_t n = i % columns;
        for (int64_t k = 0; k < depth; k++)
            y.values[i] += in[0].values[flips_a ? k * rows + m : m * depth + k] *
                           in[1].values[flips_b ? n * depth + k : k * columns + n];
    }
    return y;
}

RUN(linear) {
    return tk_linear(tk, in[0], in[1], in[2]);
}

REFERENCE(linear) {
    int64_t outputs = in[1].shape.dims[0];
    int64_t inputs = in[1].shape.dims[1];
    tk_shape shape = in[0].shape;
    shape.dims[shape.rank - 1] = outputs;
    array y = new_array(shape);
    EACH (i, y) {
        y.values[i] = in[2].values ? in[2].values[i % outputs] : 0;
        for (int64_t k = 0; k < inputs; k++)
            y.values[i] +=
                in[0].values[i / outputs * inputs + k] * in[1].values[i % outputs * inputs + k];
    }
    return y;
}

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

// Options: whether to evaluate, with a running mean of 0.5 and a running variance of 2.
RUN(batch_norm) {
    tk_shape channels = TK_SHAPE(test->shapes[0].dims[1]);
    tk_batch_norm_desc desc = {in[1], in[2], tk_full(tk, channels, 0.5f), tk_full(tk, channels, 2),
                               .eval = test->options[0]};
    return tk_batch_norm(tk, in[0], &desc);
}

REFERENCE(batch_norm) {
    int64_t channels = in->shape.dims[1];
    double share = (double)channels / (double)count_of(in->shape);
    array moments = new_array(TK_SHAPE(channels, 2));
    EACH (i, *in) {
        double *moment = &moments.values[2 * index_of(in->shape, i).dims[1]];
        moment[0] += share * in->values[i];
        moment[1] += share * in->values[i] * in->values[i];
    }
    array y = new_array(in->shape);
    EACH (i, y) {
        int64_t c = index_of(y.shape, i).dims[1];
        double mean = test->options[0] ? 0.5 : moments.values[2 * c];
        double variance = test->options[0] ? 2 : moments.values[2 * c + 1] - mean * mean;
        y.values[i] = (in->values[i] - mean) / sqrt(variance + 1e-5);
        if (in[1].values)
            y.values[i] = y.values[i] * in[1].values[c] + in[2].values[c];
    }
    free(moments.values);
    return y;
}

static array reduce_losses(array losses, int reduction, double count) {
    if (reduction == TK_REDUCE_NONE)
        return losses;
    array total = new_array((tk_shape){0});
    EACH (i, losses)
        total.values[0] += losses.values[i] / (reduction == TK_REDUCE_MEAN ? count : 1);
    free(losses.values);
    return total;
}

// Options: the reduction. The label 1 is ignored.
RUN(cross_entropy) {
    return tk_cross_entropy(tk, in[0], in[1],
                            &(tk_cross_entropy_desc){.reduction = (tk_reduction)test->options[0],
                                                     .ignore_label = TK_SET(1)});
}

REFERENCE(cross_entropy) {
    array losses = sum_of_exp(in[0], 1);
    double counted = 0;
    EACH (i, losses) {
        tk_shape index = index_of(losses.shape, i);
        index.dims[1] = (int64_t)in[1].values[i];
        losses.values[i] = index.dims[1] == 1 ? 0 : log(losses.values[i]) - *at(in[0], index);
        counted += index.dims[1] != 1;
    }
    losses.shape = in[1].shape;
    return reduce_losses(losses, test->options[0], counted);
}

// Options: the reduction.
RUN(mse) {
    return tk_mse(tk, in[0], in[1], (tk_reduction)test->options[0]);
}

REFERENCE(mse) {
    array losses = new_array(in->shape);
    EACH (i, losses)
        losses.values[i] = pow(in[0].values[i] - in[1].values[i], 2);
    return reduce_losses(losses, test->options[0], (double)count_of(in->shape));
}

OP(arithmetic);
OP(scale);
OP(activation);
OP(softmax);
OP(reduce);
OP(reshape);
OP(permute);
OP(matmul);
OP(linear);
OP(conv);
OP(pool);
OP(batch_norm);
OP(cross_entropy);
OP(mse);
