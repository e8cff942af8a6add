// Activations, softmax and dropout.
#pragma once

#include "kernels/elementwise.h"
#include "kernels/softmax.h"
#include "tensor/rearrange.h"
#include "tensor/remaking.h"

// Replaces the node's gradient with the one behind an activation.
TK__PRIVATE bool tk__undo_activation(tk_context *tk, tk__node *node, tk_activation kind,
                                     const float *saved) {
    float *grad = tk__reuse_gradient(tk, node);
    if (!grad)
        return false;
    tk__activation_kernel(tk, kind, grad, saved, node->grad, tk__numel(node->output));
    tk__free(tk, node->grad);
    node->grad = grad;
    return true;
}

TK__PRIVATE void tk__activation_backward(tk_context *tk, tk__node *node) {
    if (tk__undo_activation(tk, node, *TK__SETTINGS(tk_activation, node), tk__saved(node, 0)))
        tk__pass_through(tk, node);
}

// The node's output again, from the side of the activation that it saved.
TK__PRIVATE float *tk__activate_again(tk_context *tk, const tk__node *node, tk_activation kind,
                                      const float *saved) {
    if (tk__saves_output(kind))
        return (float *)tk__share(saved);
    float *y = tk__new_floats(tk, tk__numel(node->output));
    if (y)
        tk__activation_kernel(tk, kind, y, saved, NULL, tk__numel(node->output));
    return y;
}

TK__PRIVATE float *tk__remake_activation(tk_context *tk, const tk__node *node) {
    return tk__activate_again(tk, node, *TK__SETTINGS(tk_activation, node), tk__saved(node, 0));
}

TK__PRIVATE tk_tensor tk__activation_op(tk_context *tk, const char *name, tk_activation kind,
                                        tk_tensor input) {
    tk_scope op = tk__op_begin(tk, name);
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    tk__tensor *y = tk__new_like(tk, x);
    if (!y)
        return TK_NO_TENSOR;
    TK__TRACE(tk, TK__OP_ACTIVATION, kind, input);
    tk__activation_kernel(tk, kind, tk__values(y), tk__values(x), NULL, tk__numel(x));
    tk__node *node = tk__record(tk, tk__activation_backward, y, &x, 1, &kind, sizeof kind);
    if (node)
        node->saved[0] = tk__share(tk__saves_output(kind) ? y->data : x->data);
    tk__offer_remaking(node, tk__remake_activation);
    return tk__op_end(tk, op, y);
}

TK_API tk_tensor tk_relu(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACTIVATION_RELU, x);
}

TK_API tk_tensor tk_relu6(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACTIVATION_RELU6, x);
}

TK_API tk_tensor tk_sigmoid(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACTIVATION_SIGMOID, x);
}

TK_API tk_tensor tk_tanh(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACTIVATION_TANH, x);
}

TK_API tk_tensor tk_gelu(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACTIVATION_GELU, x);
}

TK_API tk_tensor tk_gelu_tanh(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACTIVATION_GELU_TANH, x);
}

TK_API tk_tensor tk_silu(tk_context *tk, tk_tensor x) {
    return tk__activation_op(tk, __func__, TK_ACTIVATION_SILU, x);
}

// tk__softmax_kernel or tk__log_softmax_kernel.
typedef void (*tk__softmax_variant)(tk_context *tk, float *out, const float *x, const float *dy,
                                    int64_t rows, int64_t classes);

TK__PRIVATE void tk__softmax_backward(tk_context *tk, tk__node *node) {
    tk__softmax_variant kernel = *TK__SETTINGS(tk__softmax_variant, node);
    const tk_shape *shape = &node->output->shape;
    float *dx = tk__reuse_gradient(tk, node);
    if (dx)
        kernel(tk, dx, tk__saved(node, 0), node->grad, tk__span(shape, 0, shape->rank - 1),
               shape->dims[shape->rank - 1]);
    tk__give_gradient(tk, node, 0, dx);
}

TK__PRIVATE tk__tensor *tk__softmax_along(tk_context *tk, tk__softmax_variant kernel, tk__tensor *x,
                                          int axis) {
    if (!x || !tk__resolve_axis(tk, &x->shape, axis, &axis))
        return NULL;
    int last = x->shape.rank - 1;
    tk_axes order =
        tk__insert_axis(tk__remove_axis(tk__identity_order(last + 1), axis), last, axis);
    tk__tensor *rows = tk__rearrange(tk, x, order, TK__ROW_MAJOR);
    tk__tensor *y = tk__new_like(tk, rows);
    if (!y)
        return NULL;
    kernel(tk, tk__values(y), tk__values(rows), NULL, tk__span(&y->shape, 0, last),
           y->shape.dims[last]);
    tk__node *node = tk__record(tk, tk__softmax_backward, y, &rows, 1, &kernel, sizeof kernel);
    if (node)
        node->saved[0] = tk__share(y->data);
    return tk__rearrange(tk, y, tk__inverse_order(&order), x->layout);
}

TK_API tk_tensor tk_softmax(tk_context *tk, tk_tensor x, int axis) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    tk__trace_along(tk, TK__OP_SOFTMAX, input, axis);
    return tk__op_end(tk, op, tk__softmax_along(tk, tk__softmax_kernel, input, axis));
}

TK_API tk_tensor tk_log_softmax(tk_context *tk, tk_tensor x, int axis) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    tk__trace_along(tk, TK__OP_LOG_SOFTMAX, input, axis);
    return tk__op_end(tk, op, tk__softmax_along(tk, tk__log_softmax_kernel, input, axis));
}

TK__PRIVATE void tk__dropout_backward(tk_context *tk, tk__node *node) {
    float *dx = tk__reuse_gradient(tk, node);
    if (dx)
        tk__dropout_kernel(tk, TK__SETTINGS(tk__dropout_mask, node), dx, node->grad,
                           tk__numel(node->output));
    tk__give_gradient(tk, node, 0, dx);
}

TK__PRIVATE float *tk__remake_dropout(tk_context *tk, const tk__node *node) {
    const float *x = tk__remade(tk, node->inputs[0]);
    float *y = x ? tk__new_floats(tk, tk__numel(node->output)) : NULL;
    if (y)
        tk__dropout_kernel(tk, TK__SETTINGS(tk__dropout_mask, node), y, x, tk__numel(node->output));
    return y;
}

TK_API tk_tensor tk_dropout(tk_context *tk, tk_tensor x, float probability) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    if (!input || !tk__check_range(tk, "the probability", probability, 0, 1))
        return TK_NO_TENSOR;
    if (probability == 0)
        return tk__op_end(tk, op, input);
    tk__tensor *y = tk__new_like(tk, input);
    if (!y)
        return TK_NO_TENSOR;
    const tk__packing *packing = tk->packed.rows;
    int64_t sample_size = tk__span(&y->shape, packing ? 2 : y->shape.rank > 1, y->shape.rank);
    tk__dropout_mask mask = {tk__next_key(tk, TK__STREAM_OPS), sample_size, probability, packing};
    tk__dropout_kernel(tk, &mask, tk__values(y), tk__values(input), tk__numel(y));
    tk__node *node = tk__record(tk, tk__dropout_backward, y, &input, 1, &mask, sizeof mask);
    if (node)
        node->saved[0] = tk__share(packing);
    if (tk__can_remake(input))
        tk__offer_remaking(node, tk__remake_dropout);
    return tk__op_end(tk, op, y);
}
