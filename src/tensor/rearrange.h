// Ops that move values without changing them: reshaping, permuting, and changes of layout.
#pragma once

#include "tensor/tape.h"

TK__PRIVATE void tk__rearrange_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__new_gradient(tk, node, 0);
    if (!dx)
        return;
    tk_shape shape = tk__stored_shape(node->output);
    tk_axes back = tk__inverse_order(TK__SETTINGS(tk_axes, node));
    tk__walk walk = tk__plan_permutation(&shape, &back);
    tk__take_slow_path(tk, TK__SLOW_LAYOUT_CHANGE);
    tk__permute_kernel(tk, dx, node->grad, &walk);
    tk__give_gradient(tk, node, 0, dx);
}

// Axis i of the result is axis order[i] of `x`, and it is stored in `layout`.
TK__PRIVATE tk__tensor *tk__rearrange(tk_context *tk, tk__tensor *x, tk_axes order,
                                      tk__layout layout) {
    if (!x)
        return NULL;
    tk_shape shape = tk__reordered(&x->shape, &order);
    tk_axes source_order = tk__storage_order(x->layout, shape.rank);
    tk_axes target_order = tk__storage_order(layout, shape.rank);
    tk_axes stored_at = tk__inverse_order(&source_order);
    tk_axes logical = tk__reordered(&order, &target_order);
    tk_axes stored = tk__reordered(&stored_at, &logical);
    tk_shape source_shape = tk__stored_shape(x);
    tk__walk walk = tk__plan_permutation(&source_shape, &stored);
    if (tk__moves_nothing(&walk))
        return tk__view(tk, x, shape, layout);
    tk__tensor *y = tk__new_tensor(tk, x->dtype, shape, layout);
    if (!y)
        return NULL;
    tk__take_slow_path(tk, TK__SLOW_LAYOUT_CHANGE);
    tk__permute_kernel(tk, y->data, x->data, &walk);
    tk__record(tk, tk__rearrange_backward, y, &x, 1, &stored, sizeof stored);
    return y;
}

// `x` itself if it is stored that way already.
TK__PRIVATE tk__tensor *tk__in_layout(tk_context *tk, tk__tensor *x, tk__layout layout) {
    if (!x || x->layout == layout)
        return x;
    return tk__rearrange(tk, x, tk__identity_order(x->shape.rank), layout);
}

TK__PRIVATE tk__tensor *tk__row_major(tk_context *tk, tk__tensor *x) {
    return tk__in_layout(tk, x, TK__ROW_MAJOR);
}

TK__PRIVATE tk__tensor *tk__reshape(tk_context *tk, tk__tensor *x, tk_shape shape) {
    if (!x || tk__same_shape(&x->shape, &shape))
        return x;
    x = tk__row_major(tk, x);
    return x ? tk__view(tk, x, shape, TK__ROW_MAJOR) : NULL;
}

// x [N, C, ...] in a form that is stored as [everything else, C].
TK__PRIVATE tk__tensor *tk__channels_innermost(tk_context *tk, tk__tensor *x) {
    if (x->shape.rank == 2)
        return x;
    if (x->shape.rank != 4)
        x = tk__reshape(
            tk, x,
            TK_SHAPE(x->shape.dims[0], x->shape.dims[1], 1, tk__span(&x->shape, 2, x->shape.rank)));
    return tk__in_layout(tk, x, TK__CHANNELS_LAST);
}

// Works out a size of -1, and checks that the element counts agree.
TK__PRIVATE bool tk__complete_shape(tk_context *tk, const tk__tensor *x, tk_shape *shape) {
    if (!tk__check_rank(tk, shape->rank))
        return false;
    tk_shape asked = *shape;
    int open = 0;
    while (open < shape->rank && shape->dims[open] != -1)
        open++;
    if (open < shape->rank)
        shape->dims[open] = 1;
    if (!tk__check_shape(tk, shape))
        return false;
    if (open < shape->rank && tk__count(shape) > 0)
        shape->dims[open] = tk__numel(x) / tk__count(shape);
    return tk__check(tk, tk__count(shape) == tk__numel(x), TK_ERR_SHAPE,
                     "the %lld elements of %s do not fit the shape %s", (long long)tk__numel(x),
                     tk__shape_of(x).text, tk__shape_text(&asked).text);
}

TK_API tk_tensor tk_reshape(tk_context *tk, tk_tensor x, tk_shape shape) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__passed_argument(tk, x, "the input");
    if (!input || !tk__complete_shape(tk, input, &shape))
        return TK_NO_TENSOR;
    if (input->deferred)
        return tk__op_end(tk, op, input->deferred->reshape(input, shape));
    TK__TRACE(tk, TK__OP_RESHAPE, tk__no_settings, x);
    return tk__op_end(tk, op, tk__reshape(tk, input, shape));
}

// Turns negative axes into indices, and checks that none is named twice.
TK__PRIVATE bool tk__resolve_axes(tk_context *tk, const tk_shape *shape, tk_axes *axes) {
    if (!tk__check_rank(tk, axes->rank))
        return false;
    bool is_named[TK_MAX_RANK] = {false};
    for (int i = 0; i < axes->rank; i++) {
        int axis = 0;
        if (!tk__resolve_axis(tk, shape, axes->dims[i], &axis))
            return false;
        if (!tk__check(tk, !is_named[axis], TK_ERR_ARGUMENT, "axis %d is named twice", axis))
            return false;
        is_named[axis] = true;
        axes->dims[i] = axis;
    }
    return true;
}

TK_API tk_tensor tk_permute(tk_context *tk, tk_tensor x, tk_axes order) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__argument(tk, x, "the input");
    if (!input || !tk__resolve_axes(tk, &input->shape, &order))
        return TK_NO_TENSOR;
    if (!tk__check(tk, order.rank == input->shape.rank, TK_ERR_SHAPE,
                   "the order %s must name every axis of %s", tk__shape_text(&order).text,
                   tk__shape_of(input).text))
        return TK_NO_TENSOR;
    if (tk->tracer)
        tk->tracer->begin_op(tk, TK__OP_PERMUTE, order.dims, (size_t)order.rank * sizeof(int64_t),
                             &x, 1);
    return tk__op_end(tk, op, tk__rearrange(tk, input, order, TK__ROW_MAJOR));
}
