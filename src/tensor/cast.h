// Converting between floats and integers.
#pragma once

#include "kernels/conditions.h"
#include "tensor/tape.h"

TK__PRIVATE void tk__truncate_floats(tk_context *tk, int32_t *out, const tk__tensor *x) {
    const float *values = tk__values(x);
    for (int64_t i = 0, count = tk__numel(x); i < count; i++) {
        if (!(values[i] >= -2147483648.0f && values[i] < 2147483648.0f)) { // a NaN is neither
            tk__raise(tk, TK_ERR_NUMERIC, "the input %s holds %g, which is no 32-bit integer",
                      tk__shape_of(x).text, (double)values[i]);
            return;
        }
        out[i] = (int32_t)values[i];
    }
}

TK_API tk_tensor tk_cast(tk_context *tk, tk_tensor x, tk_dtype dtype) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__argument(tk, x, "the input");
    if (!input || !tk__check(tk, dtype == TK_DTYPE_F32 || dtype == TK_DTYPE_I32, TK_ERR_ARGUMENT,
                             "the type must be TK_DTYPE_F32 or TK_DTYPE_I32"))
        return tk__op_end(tk, op, NULL);
    if (input->dtype == dtype)
        return tk__op_end(tk, op, input);
    TK__TRACE(tk, TK__OP_CAST, tk__no_settings, x);
    tk__tensor *y = tk__new_tensor(tk, dtype, input->shape, input->layout);
    if (y && dtype == TK_DTYPE_F32)
        tk__to_floats_kernel(tk, tk__values(y), (const int32_t *)input->data, tk__numel(y));
    else if (y)
        tk__truncate_floats(tk, (int32_t *)y->data, input);
    return tk__op_end(tk, op, y);
}
