#include "reference.h"

int64_t count_of(tk_shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= shape.dims[axis];
    return count;
}

array new_array(tk_shape shape) {
    return (array){shape, calloc((size_t)count_of(shape) + 1, sizeof(double))};
}

tk_shape index_of(tk_shape shape, int64_t element) {
    tk_shape index = shape;
    for (int axis = shape.rank - 1; axis >= 0; element /= shape.dims[axis--])
        index.dims[axis] = element % shape.dims[axis];
    return index;
}

double *at(array x, tk_shape index) {
    int64_t element = 0;
    for (int axis = 0; axis < x.shape.rank; axis++) {
        int64_t size = x.shape.dims[axis];
        element = element * size + (size == 1 ? 0 : index.dims[index.rank - x.shape.rank + axis]);
    }
    return &x.values[element];
}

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
    tk_tensor (*const ops[])(tk_context *, tk_tensor) = {tk_relu,      tk_sigmoid, tk_tanh, tk_gelu,
                                                         tk_gelu_tanh, tk_silu,    tk_relu6};
    if (test->options[0] < COUNT_OF(ops))
        return ops[test->options[0]](tk, in[0]);
    tk_module *layer = tk_activation_layer(tk, (tk_activation)test->options[0]);
    tk_tensor y = tk_forward(layer, in[0]);
    tk_release(layer);
    return y;
}

static double activate(tk_activation kind, double x) {
    switch (kind) {
    case TK_ACTIVATION_RELU:
        return fmax(x, 0);
    case TK_ACTIVATION_RELU6:
        return fmin(fmax(x, 0), 6);
    case TK_ACTIVATION_LEAKY_RELU:
        return x > 0 ? x : 0.01 * x;
    case TK_ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-x));
    case TK_ACTIVATION_TANH:
        return tanh(x);
    case TK_ACTIVATION_GELU:
        return x * erfc(-x / sqrt(2)) / 2;
    case TK_ACTIVATION_GELU_TANH:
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

array sum_of_exp(array x, int axis) {
    tk_shape shape = x.shape;
    shape.dims[axis] = 1;
    array sums = new_array(shape);
    EACH (i, x)
        *at(sums, index_of(x.shape, i)) += exp(x.values[i]);
    return sums;
}

// Options: the axis, and whether to take the logarithm.
RUN(softmax) {
    return (test->options[1] ? tk_log_softmax : tk_softmax)(tk, in[0], test->options[0]);
}

REFERENCE(softmax) {
    array sums = sum_of_exp(*in, (test->options[0] + in->shape.rank) % in->shape.rank);
    array y = new_array(in->shape);
    EACH (i, y) {
        double share = exp(in->values[i]) / *at(sums, index_of(y.shape, i));
        y.values[i] = test->options[1] ? log(share) : share;
    }
    free(sums.values);
    return y;
}

// Options: a bit for each axis (none is all), the kind of reduction, keepdim.
RUN(reduce) {
    tk_reduce_desc desc = {.keepdim = test->options[2]};
    for (int axis = 0; axis < TK_MAX_RANK; axis++) {
        if (test->options[0] >> axis & 1)
            desc.axes.dims[desc.axes.rank++] = axis;
    }
    int kind = test->options[1];
    return (kind == REDUCE_MAX ? tk_max : kind == REDUCE_MEAN ? tk_mean : tk_sum)(tk, in[0], &desc);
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
    bool is_max = test->options[1] == REDUCE_MAX;
    EACH (i, y)
        y.values[i] = is_max ? -INFINITY : 0;
    EACH (i, *in) {
        double *result = at(y, index_of(in->shape, i));
        *result = is_max ? fmax(*result, in->values[i]) : *result + share * in->values[i];
    }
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

array reduce_losses(array losses, int reduction, double count) {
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
    return tk_mse_loss(tk, in[0], in[1], (tk_reduction)test->options[0]);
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
OP(cross_entropy);
OP(mse);
