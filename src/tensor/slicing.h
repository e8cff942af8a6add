// Taking tensors apart and putting them together along one axis. All but tk_gather work in the
// layout that they are given.
#pragma once

#include "kernels/slicing.h"
#include "tensor/rearrange.h"

// `count` neighbouring entries from `first` on, along the logical `axis` of `whole`.
TK__PRIVATE tk__section tk__section_of(const tk__tensor *whole, int axis, int64_t first,
                                       int64_t count) {
    tk_shape shape = tk__stored_shape(whole);
    tk_axes order = tk__storage_order(whole->layout, shape.rank);
    int stored = (int)tk__inverse_order(&order).dims[axis];
    tk__section section = {tk__span(&shape, 0, stored),
                           shape.dims[stored],
                           tk__span(&shape, stored + 1, shape.rank),
                           count,
                           first,
                           1};
    return section;
}

// For tk_slice, and for tk_gather, which saves its indices. What was not taken has a gradient of 0.
TK__PRIVATE void tk__section_backward(tk_context *tk, tk__node *node) {
    const float zero = 0;
    const tk__section *section = TK__SETTINGS(tk__section, node);
    float *dx = tk__new_gradient(tk, node, 0);
    if (!dx)
        return;
    tk__fill_value_kernel(tk, dx, &zero, tk__numel(node->inputs[0]));
    if (node->saved[0])
        tk__gather_kernel(tk, TK__PART_TO_WHOLE, dx, node->grad, node->saved[0], section);
    else
        tk__section_kernel(tk, TK__PART_TO_WHOLE, dx, node->grad, section);
    tk__give_gradient(tk, node, 0, dx);
}

// `count` entries along `axis`, all in range. `x` itself if that is all of them.
TK__PRIVATE tk__tensor *tk__take_section(tk_context *tk, tk__tensor *x, int axis, int64_t first,
                                         int64_t count, int64_t step) {
    if (!x || count == x->shape.dims[axis])
        return x;
    tk_shape shape = x->shape;
    shape.dims[axis] = count;
    tk__tensor *y = tk__new_tensor(tk, x->dtype, shape, x->layout);
    if (!y)
        return NULL;
    tk__section section = tk__section_of(x, axis, first, count);
    section.step = count > 1 ? step : 1; // a step that is never taken may be huge
    tk__section_kernel(tk, TK__WHOLE_TO_PART, y->data, x->data, &section);
    tk__record(tk, tk__section_backward, y, &x, 1, &section, sizeof section);
    return y;
}

TK__PRIVATE int64_t tk__clip_index(int64_t index, int64_t length) {
    return index < 0 ? tk__max(index + length, 0) : tk__min(index, length);
}

TK_API tk_tensor tk_slice(tk_context *tk, tk_tensor x, int axis, int64_t begin, int64_t end,
                          int64_t step) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__argument(tk, x, "the input");
    if (!input || !tk__resolve_axis(tk, &input->shape, axis, &axis) ||
        !tk__check_positive(tk, "the step", step))
        return TK_NO_TENSOR;
    tk__slice_settings traced = {axis, begin, end, step};
    TK__TRACE(tk, TK__OP_SLICE, traced, x);
    begin = tk__clip_index(begin, input->shape.dims[axis]);
    end = tk__clip_index(end, input->shape.dims[axis]);
    int64_t count = end > begin ? (end - begin - 1) / step + 1 : 0;
    return tk__op_end(tk, op, tk__take_section(tk, input, axis, begin, count, step));
}

TK__PRIVATE void tk__place_part_backward(tk_context *tk, tk__node *node) {
    float *d_part = tk__new_gradient(tk, node, 1);
    if (d_part)
        tk__section_kernel(tk, TK__WHOLE_TO_PART, d_part, node->grad,
                           TK__SETTINGS(tk__section, node));
    tk__give_gradient(tk, node, 1, d_part);
    tk__pass_through(tk, node);
}

// Writes `part` into the unfinished `whole`, and returns the tensor to go on with. A node has only
// a few inputs, so each part gets its own, whose output is another view of the whole. The whole's
// gradient passes down that chain, and each part copies its share.
TK__PRIVATE tk__tensor *tk__place_part(tk_context *tk, tk__tensor *whole, tk__tensor *part,
                                       int axis, int64_t first) {
    part = tk__in_layout(tk, part, whole->layout);
    if (!part)
        return NULL;
    tk__section section = tk__section_of(whole, axis, first, part->shape.dims[axis]);
    tk__section_kernel(tk, TK__PART_TO_WHOLE, whole->data, part->data, &section);
    if (!tk__will_record(tk, part))
        return whole;
    tk__tensor *inputs[] = {whole, part};
    tk__tensor *view = tk__detached(tk, whole);
    tk__record(tk, tk__place_part_backward, view, inputs, 2, &section, sizeof section);
    return view;
}

// Checks the parts against the first, and returns an uninitialised tensor that has room for all.
TK__PRIVATE tk__tensor *tk__new_whole(tk_context *tk, const tk__tensor *first,
                                      const tk_tensor *parts, int count, int axis) {
    tk_shape shape = first->shape;
    tk__layout layout = first->layout;
    tk_shape across = tk__remove_axis(shape, axis);
    for (int i = 1; i < count; i++) {
        const tk__tensor *part = tk__typed_argument(tk, parts[i], first->dtype, "a part");
        if (!part)
            return NULL;
        bool fits = part->shape.rank == shape.rank;
        tk_shape other = fits ? tk__remove_axis(part->shape, axis) : across;
        if (!tk__check(tk, fits && tk__same_shape(&other, &across), TK_ERR_SHAPE,
                       "part %d is %s and part 0 is %s, but they may differ only along axis %d", i,
                       tk__shape_of(part).text, tk__shape_of(first).text, axis))
            return NULL;
        shape.dims[axis] += part->shape.dims[axis];
        if (!tk__check_shape(tk, &shape))
            return NULL;
        if (layout == TK__ROW_MAJOR)
            layout = part->layout;
    }
    return tk__new_tensor(tk, first->dtype, shape, layout);
}

TK__PRIVATE tk__tensor *tk__join_parts(tk_context *tk, const tk_tensor *parts, int count,
                                       int axis) {
    const tk__tensor *first = tk__argument(tk, parts[0], "a part");
    if (!first || !tk__resolve_axis(tk, &first->shape, axis, &axis))
        return NULL;
    tk__tensor *whole = tk__new_whole(tk, first, parts, count, axis);
    int64_t filled = 0;
    for (int i = 0; whole && i < count; i++) {
        tk__tensor *part = tk__find(tk, parts[i]);
        whole = tk__place_part(tk, whole, part, axis, filled);
        filled += part->shape.dims[axis];
    }
    return whole;
}

TK_API tk_tensor tk_concat(tk_context *tk, const tk_tensor *parts, int count, int axis) {
    tk_scope op = tk__op_begin(tk, __func__);
    if (!tk__check_positive(tk, "the count", count) ||
        !tk__check_given(tk, parts != NULL, "the array of parts"))
        return TK_NO_TENSOR;
    tk__tensor *whole = tk__join_parts(tk, parts, count, axis);
    if (whole && tk->tracer && tk__resolve_axis(tk, &whole->shape, axis, &axis))
        tk->tracer->begin_op(tk, TK__OP_CONCAT, &axis, sizeof axis, parts, count);
    return tk__op_end(tk, op, whole);
}

// A tensor like `x`, but with `count` entries along `axis` that all hold `value`.
TK__PRIVATE tk_tensor tk__constant_border(tk_context *tk, const tk__tensor *x, int axis,
                                          int64_t count, double value) {
    tk_shape shape = x->shape;
    shape.dims[axis] = count;
    tk__tensor *border = tk__new_tensor(tk, x->dtype, shape, x->layout);
    if (border && x->dtype == TK_DTYPE_F32) {
        float real = (float)value;
        tk__fill_value_kernel(tk, border->data, &real, tk__numel(border));
    } else if (border) {
        int32_t whole = (int32_t)value;
        tk__fill_value_kernel(tk, border->data, &whole, tk__numel(border));
    }
    return tk__handle(border);
}

TK_API tk_tensor tk_pad(tk_context *tk, tk_tensor x, int axis, int64_t before, int64_t after,
                        double value) {
    tk_scope op = tk__op_begin(tk, __func__);
    const tk__tensor *input = tk__argument(tk, x, "the input");
    if (!input || !tk__resolve_axis(tk, &input->shape, axis, &axis) ||
        !tk__check_range(tk, "the padding", (double)tk__min(before, after), 0, DBL_MAX))
        return TK_NO_TENSOR;
    bool is_integer = value >= INT32_MIN && value <= INT32_MAX && value == floor(value);
    if (!tk__check(tk, is_integer || input->dtype == TK_DTYPE_F32, TK_ERR_ARGUMENT,
                   "the value is %g, but the input holds 32-bit integers", value))
        return TK_NO_TENSOR;
    tk__pad_settings traced = {axis, before, after, value};
    TK__TRACE(tk, TK__OP_PAD, traced, x);
    tk_tensor front = tk__constant_border(tk, input, axis, before, value);
    tk_tensor parts[3] = {front, x, tk__constant_border(tk, input, axis, after, value)};
    return tk__op_end(tk, op, tk__join_parts(tk, parts, TK__COUNT_OF(parts), axis));
}

TK__PRIVATE bool tk__check_gather(tk_context *tk, const tk__tensor *x, int axis,
                                  const tk__tensor *indices) {
    bool fits = indices->shape.rank == x->shape.rank;
    for (int other = 0; fits && other < x->shape.rank; other++)
        fits = other == axis || indices->shape.dims[other] <= x->shape.dims[other];
    if (!tk__check(
            tk, fits, TK_ERR_SHAPE,
            "the indices %s must have the rank of the input %s, and be larger only along axis %d",
            tk__shape_of(indices).text, tk__shape_of(x).text, axis))
        return false;
    const int32_t *values = (const int32_t *)indices->data;
    for (int64_t i = 0, count = tk__numel(indices); i < count; i++) {
        if (!tk__check(tk, values[i] >= 0 && values[i] < x->shape.dims[axis], TK_ERR_ARGUMENT,
                       "index %d at position %lld is out of range for axis %d of %s",
                       (int)values[i], (long long)i, axis, tk__shape_of(x).text))
            return false;
    }
    return true;
}

TK_API tk_tensor tk_gather(tk_context *tk, tk_tensor x, int axis, tk_tensor indices) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__argument(tk, x, "the input");
    const tk__tensor *picks =
        tk__row_major(tk, tk__typed_argument(tk, indices, TK_DTYPE_I32, "the indices tensor"));
    if (!input || !picks || !tk__resolve_axis(tk, &input->shape, axis, &axis) ||
        !tk__check_gather(tk, input, axis, picks))
        return tk__op_end(tk, op, NULL);
    TK__TRACE(tk, TK__OP_GATHER, axis, x, indices);
    // Cut the input down to the indices on the other axes, so that both have one outer and inner.
    for (int other = 0; other < picks->shape.rank; other++) {
        if (other != axis)
            input = tk__take_section(tk, input, other, 0, picks->shape.dims[other], 1);
    }
    input = tk__row_major(tk, input);
    tk__tensor *y = input ? tk__new_tensor(tk, input->dtype, picks->shape, TK__ROW_MAJOR) : NULL;
    if (!y)
        return tk__op_end(tk, op, NULL);
    tk__section section = tk__section_of(input, axis, 0, picks->shape.dims[axis]);
    tk__gather_kernel(tk, TK__WHOLE_TO_PART, y->data, input->data, picks->data, &section);
    tk__node *node = tk__record(tk, tk__section_backward, y, &input, 1, &section, sizeof section);
    if (node)
        node->saved[0] = tk__share(picks->data);
    return tk__op_end(tk, op, y);
}
