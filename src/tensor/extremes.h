// The larger and the smaller of two tensors.
#pragma once

#include "tensor/arithmetic.h"

// Each operand gets the gradient where it equals the result: all of it, or on a tie half.
TK__PRIVATE void tk__maximum_backward(tk_context *tk, tk__node *node) {
    const float one = 1;
    tk_shape shape = tk__stored_shape(node->output);
    tk_shape ones = tk__with_rank(tk__scalar_shape(), shape.rank);
    tk_shape operands[2] = {tk__stored_shape(node->inputs[0]), tk__stored_shape(node->inputs[1])};
    float *shares = tk__new_floats(tk, tk__count(&shape));
    if (!shares)
        return;
    tk__broadcast_kernel(tk, TK__EQUAL, shares, &shape, tk__saved(node, 0), &operands[0],
                         tk__saved(node, 1), &operands[1]);
    tk__broadcast_kernel(tk, TK__ADD, shares, &shape, shares, &shape, &one, &ones);
    tk__broadcast_kernel(tk, TK__DIV, shares, &shape, node->grad, &shape, shares, &shape);
    for (int i = 0; i < 2; i++) {
        float *dx = node->wants_grad[i] ? tk__new_floats(tk, tk__count(&shape)) : NULL;
        if (!dx)
            continue;
        tk__broadcast_kernel(tk, TK__EQUAL, dx, &shape, tk__saved(node, i), &operands[i],
                             tk__saved(node, 2), &shape);
        tk__broadcast_kernel(tk, TK__KEEP_IF, dx, &shape, shares, &shape, dx, &shape);
        tk__give_broadcast_gradient(tk, node, i, dx);
    }
    tk__free(tk, shares);
}

TK__PRIVATE tk__tensor *tk__maximum(tk_context *tk, tk__tensor *a, tk__tensor *b) {
    tk__tensor *y = tk__new_broadcast(tk, TK_DTYPE_F32, &a, &b);
    if (!y)
        return NULL;
    tk_shape stored[3] = {tk__stored_shape(y), tk__stored_shape(a), tk__stored_shape(b)};
    tk__broadcast_kernel(tk, TK__LARGER, tk__values(y), &stored[0], tk__values(a), &stored[1],
                         tk__values(b), &stored[2]);
    tk__tensor *inputs[] = {a, b};
    tk__node *node = tk__record(tk, tk__maximum_backward, y, inputs, 2, NULL, 0);
    if (node) {
        node->saved[0] = tk__share(a->data);
        node->saved[1] = tk__share(b->data);
        node->saved[2] = tk__share(y->data);
    }
    return y;
}

TK_API tk_tensor tk_maximum(tk_context *tk, tk_tensor a, tk_tensor b) {
    tk_scope op = tk__op_begin(tk, __func__);
    TK__TRACE(tk, TK__OP_MAXIMUM, tk__no_settings, a, b);
    tk__tensor *first = tk__float_argument(tk, a, "the first operand");
    tk__tensor *second = tk__float_argument(tk, b, "the second operand");
    return tk__op_end(tk, op, tk__maximum(tk, first, second));
}

// -max(-a, -b).
TK_API tk_tensor tk_minimum(tk_context *tk, tk_tensor a, tk_tensor b) {
    tk_scope op = tk__op_begin(tk, __func__);
    TK__TRACE(tk, TK__OP_MINIMUM, tk__no_settings, a, b);
    tk__tensor *first = tk__times(tk, tk__float_argument(tk, a, "the first operand"), -1);
    tk__tensor *second = tk__times(tk, tk__float_argument(tk, b, "the second operand"), -1);
    return tk__op_end(tk, op, tk__times(tk, tk__maximum(tk, first, second), -1));
}
