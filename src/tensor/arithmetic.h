// Broadcasting arithmetic.
#pragma once

#include "tensor/reduce.h"

TK__PRIVATE bool tk__broadcast_shape(tk_context *tk, const tk_shape *a, const tk_shape *b,
                                     tk_shape *result) {
    *result = tk__with_rank(*a, b->rank);
    tk_shape other = tk__with_rank(*b, a->rank);
    for (int axis = 0; axis < result->rank; axis++) {
        if (result->dims[axis] == 1)
            result->dims[axis] = other.dims[axis];
        else if (other.dims[axis] != 1 && other.dims[axis] != result->dims[axis])
            return tk__fail(tk, TK_ERR_SHAPE, "the shapes %s and %s do not broadcast",
                            tk__shape_text(a).text, tk__shape_text(b).text);
    }
    return true;
}

// An operand with the rank and the layout of the result.
TK__PRIVATE tk__tensor *tk__aligned(tk_context *tk, tk__tensor *x, int rank, tk__layout layout) {
    return tk__in_layout(tk, tk__reshape(tk, x, tk__with_rank(x->shape, rank)), layout);
}

// Aligns both operands, and returns an uninitialised tensor for their result.
TK__PRIVATE tk__tensor *tk__new_broadcast(tk_context *tk, tk_dtype dtype, tk__tensor **a,
                                          tk__tensor **b) {
    tk_shape shape;
    if (!*a || !*b || !tk__broadcast_shape(tk, &(*a)->shape, &(*b)->shape, &shape))
        return NULL;
    tk__layout layout = (*a)->layout != TK__ROW_MAJOR ? (*a)->layout : (*b)->layout;
    if (shape.rank > 4)
        layout = TK__ROW_MAJOR;
    *a = tk__aligned(tk, *a, shape.rank, layout);
    *b = tk__aligned(tk, *b, shape.rank, layout);
    return *a && *b ? tk__new_tensor(tk, dtype, shape, layout) : NULL;
}

// Returns the block `grad` op `operand`, in the output's shape, and frees `grad`.
TK__PRIVATE float *tk__combine_gradient(tk_context *tk, const tk__node *node, float *grad,
                                        tk__arithmetic op, const float *operand,
                                        tk_shape operand_shape) {
    tk_shape shape = tk__stored_shape(node->output);
    float *result = grad ? tk__new_floats(tk, tk__count(&shape)) : NULL;
    if (result)
        tk__broadcast_kernel(tk, op, result, &shape, grad, &shape, operand, &operand_shape);
    tk__free(tk, grad);
    return result;
}

// A broadcast operand was used many times, so its gradient is a sum. Frees `grad`.
TK__PRIVATE void tk__give_broadcast_gradient(tk_context *tk, const tk__node *node, int input,
                                             float *grad) {
    tk_shape target = tk__stored_shape(node->inputs[input]);
    float *sums = tk__sum_to_shape(tk, grad, tk__stored_shape(node->output), &target);
    tk__free(tk, grad);
    tk__give_gradient(tk, node, input, sums);
}

TK__PRIVATE void tk__arithmetic_backward(tk_context *tk, tk__node *node) {
    const float minus_one = -1;
    tk__arithmetic op = *TK__SETTINGS(tk__arithmetic, node);
    tk_shape a_shape = tk__stored_shape(node->inputs[0]);
    tk_shape b_shape = tk__stored_shape(node->inputs[1]);
    if (node->wants_grad[0]) {
        float *da = (float *)tk__share(node->grad);
        if (op != TK__ADD && op != TK__SUB)
            da = tk__combine_gradient(tk, node, da, op, tk__saved(node, 1), b_shape);
        tk__give_broadcast_gradient(tk, node, 0, da);
    }
    if (!node->wants_grad[1])
        return;
    // For a division this comes to -grad * a / b / b.
    float *db = (float *)tk__share(node->grad);
    if (op == TK__MUL || op == TK__DIV)
        db = tk__combine_gradient(tk, node, db, TK__MUL, tk__saved(node, 0), a_shape);
    for (int twice = 0; op == TK__DIV && twice < 2; twice++)
        db = tk__combine_gradient(tk, node, db, TK__DIV, tk__saved(node, 1), b_shape);
    if (op == TK__SUB || op == TK__DIV)
        db = tk__combine_gradient(tk, node, db, TK__MUL, &minus_one,
                                  tk__with_rank(tk__scalar_shape(), b_shape.rank));
    tk__give_broadcast_gradient(tk, node, 1, db);
}

// One of the four arithmetic ops, or TK__KEEP_IF or TK__KEEP_UNLESS with a constant `b`.
TK__PRIVATE tk__tensor *tk__combine(tk_context *tk, tk__arithmetic op, tk__tensor *a,
                                    tk__tensor *b) {
    tk__tensor *y = tk__new_broadcast(tk, TK_DTYPE_F32, &a, &b);
    if (!y)
        return NULL;
    tk_shape stored[3] = {tk__stored_shape(y), tk__stored_shape(a), tk__stored_shape(b)};
    tk__broadcast_kernel(tk, op, tk__values(y), &stored[0], tk__values(a), &stored[1],
                         tk__values(b), &stored[2]);
    tk__tensor *inputs[] = {a, b};
    tk__node *node = tk__record(tk, tk__arithmetic_backward, y, inputs, 2, &op, sizeof op);
    if (node && op != TK__ADD && op != TK__SUB) {
        node->saved[0] = b->needs_grad ? tk__share(a->data) : NULL;
        node->saved[1] = a->needs_grad || op == TK__DIV ? tk__share(b->data) : NULL;
    }
    return y;
}

// x * factor: a sum over no axes.
TK__PRIVATE tk__tensor *tk__times(tk_context *tk, tk__tensor *x, float factor) {
    return x ? tk__scaled_sum(tk, x, x->shape, factor) : NULL;
}

TK__PRIVATE tk_tensor tk__arithmetic_op(tk_context *tk, const char *name, tk__arithmetic kind,
                                        tk_tensor a, tk_tensor b) {
    tk_scope op = tk__op_begin(tk, name);
    TK__TRACE(tk, (tk__op_kind)(TK__OP_ADD + (int)kind), tk__no_settings, a, b);
    tk__tensor *first = tk__float_argument(tk, a, "the first operand");
    return tk__op_end(
        tk, op, tk__combine(tk, kind, first, tk__float_argument(tk, b, "the second operand")));
}

TK_API tk_tensor tk_add(tk_context *tk, tk_tensor a, tk_tensor b) {
    return tk__arithmetic_op(tk, __func__, TK__ADD, a, b);
}

TK_API tk_tensor tk_sub(tk_context *tk, tk_tensor a, tk_tensor b) {
    return tk__arithmetic_op(tk, __func__, TK__SUB, a, b);
}

TK_API tk_tensor tk_mul(tk_context *tk, tk_tensor a, tk_tensor b) {
    return tk__arithmetic_op(tk, __func__, TK__MUL, a, b);
}

TK_API tk_tensor tk_div(tk_context *tk, tk_tensor a, tk_tensor b) {
    return tk__arithmetic_op(tk, __func__, TK__DIV, a, b);
}

TK_API tk_tensor tk_scale(tk_context *tk, tk_tensor x, float factor) {
    tk_scope op = tk__op_begin(tk, __func__);
    TK__TRACE(tk, TK__OP_SCALE, factor, x);
    return tk__op_end(tk, op, tk__times(tk, tk__float_argument(tk, x, "the input"), factor));
}
