// Drawing from distributions that tensors describe.
#pragma once

#include "kernels/softmax.h"
#include "tensor/access.h"
#include "tensor/arithmetic.h"

TK_API tk_tensor tk_sample_categorical(tk_context *tk, tk_tensor logits) {
    tk_scope op = tk__op_begin(tk, __func__);
    const tk__tensor *x = tk__snapshot(tk, tk__float_argument(tk, logits, "the logits tensor"));
    int64_t classes = x && x->shape.rank > 0 ? x->shape.dims[x->shape.rank - 1] : 0;
    if (!x || !tk__check_form(tk, x, classes > 0 && classes <= INT32_MAX, "the logits tensor",
                              "[..., classes], with from 1 to 2^31 - 1 classes"))
        return tk__op_end(tk, op, NULL);
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_I32, tk__remove_axis(x->shape, x->shape.rank - 1),
                                   TK__ROW_MAJOR);
    if (!y)
        return tk__op_end(tk, op, NULL);
    int32_t *choices = (int32_t *)y->data;
    int64_t rows = tk__numel(y);
    tk__categorical_kernel(tk, choices, tk__values(x), rows, classes);
    for (int64_t row = 0; row < rows && !tk_failed(tk); row++) {
        if (choices[row] < 0)
            tk__raise(tk, TK_ERR_NUMERIC,
                      "row %lld of the logits %s holds a NaN or infinity, or rules out every class",
                      (long long)row, tk__shape_of(x).text);
    }
    return tk__op_end(tk, op, y);
}

TK_API tk_tensor tk_sample_normal(tk_context *tk, tk_tensor mean, tk_tensor deviation) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *centre = tk__float_argument(tk, mean, "the mean");
    tk__tensor *spread = tk__float_argument(tk, deviation, "the deviation");
    tk_shape shape;
    if (!centre || !spread || !tk__broadcast_shape(tk, &centre->shape, &spread->shape, &shape))
        return TK_NO_TENSOR;
    const float *deviations = tk__values(spread);
    for (int64_t i = 0, count = tk__numel(spread); i < count; i++) {
        if (!tk__check(tk, deviations[i] >= 0, TK_ERR_ARGUMENT,
                       "a deviation is %g, but must be at least 0", (double)deviations[i]))
            return TK_NO_TENSOR;
    }
    tk__tensor *noise = tk__random_tensor(tk, TK__STREAM_OPS, tk__random_normal, shape, 0, 1);
    return tk__op_end(tk, op,
                      tk__combine(tk, TK__ADD, centre, tk__combine(tk, TK__MUL, spread, noise)));
}
