// Arithmetic on shapes.
#pragma once

#include "api/tensor.h"
#include "base/error.h"

// More than any memory holds, and far from overflowing 64 bits.
#define TK__MAX_ELEMENTS ((int64_t)1 << 40)

TK__PRIVATE tk_shape tk__scalar_shape(void) {
    tk_shape shape = TK__ZERO;
    return shape;
}

// The product of the sizes of axes `first` up to `end`.
TK__PRIVATE int64_t tk__span(const tk_shape *shape, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++)
        count *= shape->dims[axis];
    return count;
}

TK__PRIVATE int64_t tk__count(const tk_shape *shape) {
    return tk__span(shape, 0, shape->rank);
}

TK__PRIVATE bool tk__same_shape(const tk_shape *a, const tk_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(int64_t)) == 0;
}

TK__PRIVATE tk__text tk__shape_text(const tk_shape *shape) {
    tk__text text = tk__format("[");
    for (int axis = 0; axis < shape->rank; axis++)
        tk__append(&text, "%s%lld", axis > 0 ? ", " : "", (long long)shape->dims[axis]);
    tk__append(&text, "]");
    return text;
}

TK__PRIVATE bool tk__check_rank(tk_context *tk, int rank) {
    return tk__check(tk, rank >= 0 && rank <= TK_MAX_RANK, TK_ERR_SHAPE,
                     "a shape has %d axes, but the limit is %d", rank, TK_MAX_RANK);
}

// An empty axis counts as one, since the product of the others may be needed too.
TK__PRIVATE bool tk__is_countable(const tk_shape *shape) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= (double)tk__max(shape->dims[axis], 1);
    return count <= (double)TK__MAX_ELEMENTS;
}

// After this check, no product of the shape's sizes can overflow.
TK__PRIVATE bool tk__check_shape(tk_context *tk, const tk_shape *shape) {
    if (!tk__check_rank(tk, shape->rank))
        return false;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0)
            return tk__fail(tk, TK_ERR_SHAPE, "the shape %s has a negative size",
                            tk__shape_text(shape).text);
    }
    return tk__check(tk, tk__is_countable(shape), TK_ERR_SHAPE,
                     "the shape %s has more than 2^40 elements", tk__shape_text(shape).text);
}

// Turns a possibly negative axis into its index.
TK__PRIVATE bool tk__resolve_axis(tk_context *tk, const tk_shape *shape, int64_t axis, int *index) {
    if (axis < -shape->rank || axis >= shape->rank)
        return tk__fail(tk, TK_ERR_SHAPE, "the shape %s has no axis %lld",
                        tk__shape_text(shape).text, (long long)axis);
    *index = (int)(axis < 0 ? axis + shape->rank : axis);
    return true;
}

// The shape must have room for one more axis.
TK__PRIVATE tk_shape tk__insert_axis(tk_shape shape, int axis, int64_t size) {
    for (int later = TK_MAX_RANK - 1; later > 0; later--)
        shape.dims[later] = shape.dims[later > axis ? later - 1 : later];
    shape.dims[axis] = size;
    shape.rank++;
    return shape;
}

TK__PRIVATE tk_shape tk__remove_axis(tk_shape shape, int axis) {
    shape.rank--;
    for (int later = axis; later < shape.rank; later++)
        shape.dims[later] = shape.dims[later + 1];
    shape.dims[shape.rank] = 0;
    return shape;
}

// Puts axes of size 1 in front, as broadcasting does.
TK__PRIVATE tk_shape tk__with_rank(tk_shape shape, int rank) {
    while (shape.rank < rank)
        shape = tk__insert_axis(shape, 0, 1);
    return shape;
}

// Entry i of the result is entry order[i] of `list`.
TK__PRIVATE tk_shape tk__reordered(const tk_shape *list, const tk_axes *order) {
    tk_shape result = *list;
    for (int axis = 0; axis < list->rank; axis++)
        result.dims[axis] = list->dims[order->dims[axis]];
    return result;
}

TK__PRIVATE tk_axes tk__identity_order(int rank) {
    tk_axes order = TK__ZERO;
    for (; order.rank < rank; order.rank++)
        order.dims[order.rank] = order.rank;
    return order;
}

TK__PRIVATE tk_axes tk__inverse_order(const tk_axes *order) {
    tk_axes inverse = *order;
    for (int axis = 0; axis < order->rank; axis++)
        inverse.dims[order->dims[axis]] = axis;
    return inverse;
}

// The row-major stride of each axis, and 0 for an axis of size 1, which then broadcasts.
TK__PRIVATE tk_shape tk__strides(const tk_shape *shape) {
    tk_shape strides = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        strides.dims[axis] = shape->dims[axis] == 1 ? 0 : tk__span(shape, axis + 1, shape->rank);
    return strides;
}
