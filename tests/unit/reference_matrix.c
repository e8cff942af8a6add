#include "reference.h"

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

OP(matmul);
OP(linear);
OP(batch_norm);
