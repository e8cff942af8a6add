#include "reference.h"

// Options: the axis, begin, end, step.
RUN(slice) {
    return tk_slice(tk, in[0], test->options[0], test->options[1], test->options[2],
                    test->options[3]);
}

REFERENCE(slice) {
    const int *options = test->options;
    tk_shape shape = in->shape;
    shape.dims[options[0]] = (options[2] - options[1] + options[3] - 1) / options[3];
    array y = new_array(shape);
    EACH (i, y) {
        tk_shape index = index_of(shape, i);
        index.dims[options[0]] = options[1] + index.dims[options[0]] * options[3];
        y.values[i] = *at(*in, index);
    }
    return y;
}

static void place(array whole, array part, int axis, int64_t first) {
    EACH (i, part) {
        tk_shape index = index_of(part.shape, i);
        index.dims[axis] += first;
        *at(whole, index) = part.values[i];
    }
}

// Options: the axis.
RUN(concat) {
    return tk_concat(tk, in, (int)strlen(test->inputs), test->options[0]);
}

REFERENCE(concat) {
    int axis = test->options[0];
    tk_shape shape = in->shape;
    for (int i = 1; test->inputs[i]; i++)
        shape.dims[axis] += in[i].shape.dims[axis];
    array y = new_array(shape);
    int64_t filled = 0;
    for (int i = 0; test->inputs[i]; i++) {
        place(y, in[i], axis, filled);
        filled += in[i].shape.dims[axis];
    }
    return y;
}

// Options: the axis, before, after.
RUN(pad) {
    return tk_pad(tk, in[0], test->options[0], test->options[1], test->options[2], 1.5);
}

REFERENCE(pad) {
    tk_shape shape = in->shape;
    shape.dims[test->options[0]] += test->options[1] + test->options[2];
    array y = new_array(shape);
    EACH (i, y)
        y.values[i] = 1.5;
    place(y, *in, test->options[0], test->options[1]);
    return y;
}

// Options: the axis.
RUN(gather) {
    return tk_gather(tk, in[0], test->options[0], in[1]);
}

REFERENCE(gather) {
    array y = new_array(in[1].shape);
    EACH (i, y) {
        tk_shape index = index_of(y.shape, i);
        index.dims[test->options[0]] = (int64_t)in[1].values[i];
        y.values[i] = *at(in[0], index);
    }
    return y;
}

OP(slice);
OP(concat);
OP(pad);
OP(gather);
