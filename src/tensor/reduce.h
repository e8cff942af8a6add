// Sums, means and argmax.
#pragma once

#include "kernels/reduce.h"
#include "tensor/rearrange.h"

// Sums the block `x` over the axes on which `target` has size 1, one run of neighbouring axes at
// a time. Returns a block: `x` again if there are none.
TK__PRIVATE float *tk__sum_to_shape(tk_context *tk, const float *x, tk_shape shape,
                                    const tk_shape *target) {
    float *sums = (float *)tk__share(x);
    for (int end = shape.rank; sums && end > 0; end--) {
        int first = end;
        while (first > 0 && target->dims[first - 1] == 1)
            first--;
        int64_t length = tk__span(&shape, first, end);
        if (length == 1)
            continue;
        int64_t outer = tk__span(&shape, 0, first);
        int64_t inner = tk__span(&shape, end, shape.rank);
        float *smaller = tk__new_floats(tk, outer * inner);
        if (smaller)
            tk__sum_kernel(tk, smaller, sums, outer, length, inner);
        tk__free(tk, sums);
        sums = smaller;
        for (int axis = first; axis < end; axis++)
            shape.dims[axis] = 1;
    }
    return sums;
}

// Every element that went into a sum gets the sum's gradient.
TK__PRIVATE void tk__sum_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__new_gradient(tk, node, 0);
    if (!dx)
        return;
    tk_shape shape = tk__stored_shape(node->inputs[0]);
    tk_shape sums = tk__stored_shape(node->output);
    tk_shape ones = tk__with_rank(tk__scalar_shape(), shape.rank);
    tk__broadcast_kernel(tk, TK__MUL, dx, &shape, node->grad, &sums, TK__SETTINGS(float, node),
                         &ones);
    tk__give_gradient(tk, node, 0, dx);
}

// `factor` times the sum over the axes on which `kept` has size 1.
TK__PRIVATE tk__tensor *tk__scaled_sum(tk_context *tk, tk__tensor *x, tk_shape kept, float factor) {
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, kept, x->layout);
    if (!y)
        return NULL;
    tk_shape target = tk__stored_shape(y);
    float *sums = tk__sum_to_shape(tk, tk__values(x), tk__stored_shape(x), &target);
    if (sums)
        tk__scale_kernel(tk, tk__values(y), sums, factor, tk__numel(y));
    tk__free(tk, sums);
    tk__record(tk, tk__sum_backward, y, &x, 1, &factor, sizeof factor);
    return y;
}

// `factor` times the sum of everything, as a scalar.
TK__PRIVATE tk__tensor *tk__total(tk_context *tk, tk__tensor *x, float factor) {
    if (!x)
        return NULL;
    tk_shape ones = tk__with_rank(tk__scalar_shape(), x->shape.rank);
    return tk__reshape(tk, tk__scaled_sum(tk, x, ones, factor), tk__scalar_shape());
}

// The mean of nothing is NaN, as in PyTorch.
TK__PRIVATE float tk__reciprocal(double count) {
    return count != 0 ? (float)(1 / count) : NAN;
}

// Finds the shape after a reduction: `kept` with sizes of 1, and `result` as the desc wants it.
TK__PRIVATE bool tk__reduced_shapes(tk_context *tk, const tk__tensor *x, const tk_reduce_desc *desc,
                                    tk_shape *kept, tk_shape *result) {
    TK__OPTIONS(tk_reduce_desc, options, desc);
    if (options.axes.rank == 0)
        options.axes = tk__identity_order(x->shape.rank);
    if (!tk__resolve_axes(tk, &x->shape, &options.axes))
        return false;
    *kept = x->shape;
    *result = x->shape;
    for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
        for (int i = 0; i < options.axes.rank; i++) {
            if (options.axes.dims[i] != axis)
                continue;
            kept->dims[axis] = 1;
            *result = tk__remove_axis(*result, axis);
        }
    }
    if (options.keepdim)
        *result = *kept;
    return true;
}

TK__PRIVATE tk__tensor *tk__sum(tk_context *tk, tk__tensor *x, const tk_reduce_desc *desc,
                                bool averages) {
    tk_shape kept;
    tk_shape result;
    if (!x || !tk__reduced_shapes(tk, x, desc, &kept, &result))
        return NULL;
    int64_t terms = tk__numel(x) / tk__max(tk__count(&kept), 1);
    return tk__reshape(
        tk, tk__scaled_sum(tk, x, kept, averages ? tk__reciprocal((double)terms) : 1), result);
}

TK_API tk_tensor tk_sum(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__sum(tk, tk__float_argument(tk, x, "the input"), desc, false));
}

TK_API tk_tensor tk_mean(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__sum(tk, tk__float_argument(tk, x, "the input"), desc, true));
}

TK__PRIVATE tk__tensor *tk__argmax(tk_context *tk, tk__tensor *x, int axis) {
    if (!x || !tk__resolve_axis(tk, &x->shape, axis, &axis))
        return NULL;
    tk_shape shape = x->shape;
    if (!tk__check(tk, shape.dims[axis] > 0 && shape.dims[axis] <= INT32_MAX, TK_ERR_SHAPE,
                   "axis %d of %s must have from 1 to 2^31 - 1 entries", axis,
                   tk__shape_of(x).text))
        return NULL;
    x = tk__row_major(tk, tk__detached(tk, x));
    tk__tensor *indices =
        tk__new_tensor(tk, TK_DTYPE_I32, tk__remove_axis(shape, axis), TK__ROW_MAJOR);
    if (indices)
        tk__argmax_kernel(tk, (int32_t *)indices->data, tk__values(x), tk__span(&shape, 0, axis),
                          shape.dims[axis], tk__span(&shape, axis + 1, shape.rank));
    return indices;
}

TK_API tk_tensor tk_argmax(tk_context *tk, tk_tensor x, int axis) {
    tk_scope op = tk__op_begin(tk, __func__);
    return tk__op_end(tk, op, tk__argmax(tk, tk__float_argument(tk, x, "the input"), axis));
}
