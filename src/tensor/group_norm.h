// Group norm.
#pragma once

#include "api/group_norm.h"
#include "kernels/group_norm.h"
#include "tensor/rearrange.h"

// The node's inputs are x, the weight and the bias; it saves x and the tables.
TK__PRIVATE void tk__group_norm_backward(tk_context *tk, tk__node *node) {
    const tk__group_norm *norm = TK__SETTINGS(tk__group_norm, node);
    int64_t channels = norm->channels;
    bool wants_affine = node->wants_grad[1] || node->wants_grad[2];
    float *d_affine = wants_affine ? tk__new_floats(tk, 2 * channels) : NULL;
    float *dx = node->wants_grad[0] ? tk__reuse_gradient(tk, node) : NULL;
    if (tk__saved(node, 0))
        tk__group_norm_gradients(tk, norm, dx, d_affine, tk__saved(node, 1), tk__saved(node, 0),
                                 node->grad);
    else if (d_affine) // only the bias learns
        tk__sum_kernel(tk, d_affine, node->grad, 1, norm->samples * norm->rows, channels);
    tk__give_gradient(tk, node, 0, dx);
    if (d_affine) {
        tk__give_copy(tk, node, 1, d_affine + channels);
        tk__give_copy(tk, node, 2, d_affine);
    }
    tk__free(tk, d_affine);
}

TK__PRIVATE bool tk__check_group_norm_options(tk_context *tk, int64_t channels, int groups,
                                              double epsilon) {
    return tk__check_positive(tk, "groups", groups) &&
           tk__check(tk, channels % groups == 0, TK_ERR_SHAPE,
                     "%lld channels do not divide into %d groups", (long long)channels, groups) &&
           tk__check_range(tk, "epsilon", epsilon, 0, DBL_MAX);
}

TK_API tk_tensor tk_group_norm(tk_context *tk, tk_tensor x, const tk_group_norm_desc *desc) {
    TK__OPTIONS(tk_group_norm_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__float_argument(tk, x, "the input");
    int groups = tk__int_or(options.groups, 1);
    if (!input || !tk__check_form(tk, input, input->shape.rank >= 2, "the input", "[N, C, ...]") ||
        !tk__check_group_norm_options(tk, input->shape.dims[1], groups, options.epsilon))
        return TK_NO_TENSOR;
    tk_shape shape = input->shape;
    // An empty input has no statistics, so it counts as no samples.
    tk__group_norm norm = {tk__numel(input) > 0 ? shape.dims[0] : 0,
                           tk__span(&shape, 2, shape.rank), shape.dims[1], groups,
                           tk__double_or(options.epsilon, 1e-5)};
    tk__tensor *weight = tk__optional_vector(tk, options.weight, norm.channels, "the weight");
    tk__tensor *bias = tk__optional_vector(tk, options.bias, norm.channels, "the bias");
    tk__norm_settings traced = {norm.epsilon, groups};
    TK__TRACE(tk, TK__OP_GROUP_NORM, traced, x, options.weight, options.bias);
    tk__tensor *inputs[] = {tk__channels_innermost(tk, input), weight, bias};
    tk__tensor *y = tk__new_like(tk, inputs[0]);
    float *tables = y ? tk__new_floats(tk, norm.samples * TK__GROUP_ROWS * norm.channels) : NULL;
    if (tables)
        tk__group_norm_kernel(tk, &norm, tk__values(y), tables, tk__values(inputs[0]),
                              tk__values(weight), tk__values(bias));
    tk__node *node = tk__record(tk, tk__group_norm_backward, y, inputs, 3, &norm, sizeof norm);
    if (node && (node->wants_grad[0] || node->wants_grad[1])) {
        node->saved[0] = tk__share(inputs[0]->data);
        node->saved[1] = tk__share(tables);
    }
    tk__free(tk, tables);
    return tk__op_end(tk, op, tk__reshape(tk, y, shape));
}
