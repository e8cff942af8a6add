// Sums, means, maxima and argmax.
#pragma once

#include "kernels/reduce.h"
#include "tensor/rearrange.h"

// Folds the block `x` with TK__ADD or TK__LARGER over the axes on which `target` has size 1, one
// run of neighbouring axes at a time. Returns a block: `x` again if there are none.
TK__PRIVATE float *tk__fold_to_shape(tk_context *tk, tk__arithmetic op, const float *x,
                                     tk_shape shape, const tk_shape *target) {
    float *folded = (float *)tk__share(x);
    for (int end = shape.rank; folded && end > 0; end--) {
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
            tk__fold_kernel(tk, op, smaller, folded, outer, length, inner);
        tk__free(tk, folded);
        folded = smaller;
        for (int axis = first; axis < end; axis++)
            shape.dims[axis] = 1;
    }
    return folded;
}

TK__PRIVATE float *tk__sum_to_shape(tk_context *tk, const float *x, tk_shape shape,
                                    const tk_shape *target) {
    return tk__fold_to_shape(tk, TK__ADD, x, shape, target);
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
// It also tells the tracer of the op.
TK__PRIVATE bool tk__reduced_shapes(tk_context *tk, tk__op_kind kind, const tk__tensor *x,
                                    const tk_reduce_desc *desc, tk_shape *kept, tk_shape *result) {
    TK__OPTIONS(tk_reduce_desc, options, desc);
    if (options.axes.rank == 0)
        options.axes = tk__identity_order(x->shape.rank);
    if (!tk__resolve_axes(tk, &x->shape, &options.axes))
        return false;
    tk__reduce_settings traced = {{false}, options.keepdim};
    *kept = x->shape;
    *result = x->shape;
    for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
        for (int i = 0; i < options.axes.rank; i++) {
            if (options.axes.dims[i] != axis)
                continue;
            traced.is_reduced[axis] = true;
            kept->dims[axis] = 1;
            *result = tk__remove_axis(*result, axis);
        }
    }
    TK__TRACE(tk, kind, traced, x->handle);
    if (options.keepdim)
        *result = *kept;
    return true;
}

TK__PRIVATE tk__tensor *tk__sum(tk_context *tk, tk__tensor *x, const tk_reduce_desc *desc,
                                bool averages) {
    tk_shape kept;
    tk_shape result;
    if (!x || !tk__reduced_shapes(tk, averages ? TK__OP_MEAN : TK__OP_SUM, x, desc, &kept, &result))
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

// The elements that equal their maximum share its gradient.
TK__PRIVATE void tk__max_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__new_gradient(tk, node, 0);
    if (!dx)
        return;
    tk_shape shape = tk__stored_shape(node->inputs[0]);
    tk_shape maxima = tk__stored_shape(node->output);
    tk__broadcast_kernel(tk, TK__EQUAL, dx, &shape, tk__saved(node, 0), &shape, tk__saved(node, 1),
                         &maxima);
    float *ties = tk__sum_to_shape(tk, dx, shape, &maxima);
    float *shares = ties ? tk__reuse_gradient(tk, node) : NULL;
    if (shares) {
        tk__arithmetic_kernel(tk, TK__DIV, shares, node->grad, ties, tk__count(&maxima));
        tk__broadcast_kernel(tk, TK__MUL, dx, &shape, dx, &shape, shares, &maxima);
    }
    tk__free(tk, shares);
    tk__free(tk, ties);
    tk__give_gradient(tk, node, 0, dx);
}

TK_API tk_tensor tk_max(tk_context *tk, tk_tensor x, const tk_reduce_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    tk_shape kept;
    tk_shape result;
    if (!input || !tk__reduced_shapes(tk, TK__OP_MAX, input, desc, &kept, &result))
        return TK_NO_TENSOR;
    for (int axis = 0; axis < kept.rank; axis++) {
        if (!tk__check(tk, input->shape.dims[axis] >= kept.dims[axis], TK_ERR_SHAPE,
                       "axis %d of %s is empty, so it has no largest value", axis,
                       tk__shape_of(input).text))
            return TK_NO_TENSOR;
    }
    tk_axes order = tk__storage_order(input->layout, kept.rank);
    tk_shape target = tk__reordered(&kept, &order);
    float *maxima =
        tk__fold_to_shape(tk, TK__LARGER, tk__values(input), tk__stored_shape(input), &target);
    tk__tensor *y = tk__wrap(tk, maxima, TK_DTYPE_F32, kept, input->layout);
    tk__node *node = tk__record(tk, tk__max_backward, y, &input, 1, NULL, 0);
    if (node) {
        node->saved[0] = tk__share(input->data);
        node->saved[1] = tk__share(maxima);
    }
    return tk__op_end(tk, op, tk__reshape(tk, y, result));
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
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    tk__trace_along(tk, TK__OP_ARGMAX, input, axis);
    return tk__op_end(tk, op, tk__argmax(tk, input, axis));
}
