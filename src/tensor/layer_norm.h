// Layer norm and RMS norm.
#pragma once

#include "api/norms.h"
#include "kernels/layer_norm.h"
#include "tensor/rearrange.h"
#include "tensor/remaking.h"

TK__PRIVATE void tk__row_norm_backward(tk_context *tk, tk__node *node) {
    tk__row_norm_job job = *TK__SETTINGS(tk__row_norm_job, node);
    int64_t width = job.norm.width;
    job.dy = node->grad;
    // A residual connection has left a gradient with the input already.
    tk__tensor *x = node->inputs[0];
    job.out = node->wants_grad[0] ? tk__reuse_gradient(tk, node) : NULL;
    job.dx_so_far = job.out && !tk->detect_nan ? x->grad : NULL;
    float *sums = node->wants_grad[1] || node->wants_grad[2] ? tk__new_floats(tk, 2 * width) : NULL;
    if (!tk_failed(tk))
        tk__row_norm_backward_kernel(tk, job, sums);
    if (job.dx_so_far && !tk_failed(tk) && !x->is_spent) {
        tk__free(tk, x->grad);
        x->grad = NULL;
    }
    tk__give_gradient(tk, node, 0, job.out);
    if (sums) {
        tk__give_copy(tk, node, 1, sums);
        tk__give_copy(tk, node, 2, sums + width);
    }
    tk__free(tk, sums);
}

TK__PRIVATE float *tk__remake_row_norm(tk_context *tk, const tk__node *node) {
    tk__row_norm_job job = *TK__SETTINGS(tk__row_norm_job, node);
    job.out = tk__new_floats(tk, tk__numel(node->output));
    job.has_stats = true;
    if (job.out)
        tk__row_norm_kernel(tk, &job);
    return job.out;
}

TK__PRIVATE tk_tensor tk__row_norm_op(tk_context *tk, const char *name, bool centres,
                                      tk_tensor input, const tk_layer_norm_desc *desc) {
    TK__OPTIONS(tk_layer_norm_desc, options, desc);
    tk_scope op = tk__op_begin(tk, name);
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    int64_t width = x && x->shape.rank > 0 ? x->shape.dims[x->shape.rank - 1] : 0;
    if (!x || !tk__check_form(tk, x, width > 0, "the input", "[..., width]") ||
        !tk__check_range(tk, "epsilon", options.epsilon, 0, FLT_MAX))
        return TK_NO_TENSOR;
    tk__tensor *weight = tk__optional_vector(tk, options.weight, width, "the weight");
    tk__tensor *bias = tk__optional_vector(tk, options.bias, width, "the bias");
    if (tk_failed(tk))
        tk__extend_error(tk, " for the input %s", tk__shape_of(x).text);
    tk__tensor *inputs[] = {tk__row_major(tk, x), weight, bias};
    tk__tensor *y = tk__new_like(tk, inputs[0]);
    int64_t rows = tk__numel(x) / width;
    float *stats = y ? tk__new_floats(tk, 2 * rows) : NULL;
    if (!stats)
        return tk__op_end(tk, op, NULL);
    tk__row_norm norm = {width, tk__values(weight), tk__values(bias),
                         (float)tk__double_or(options.epsilon, 1e-5), centres};
    tk__row_norm_job job = {tk,   norm, rows, tk__values(inputs[0]), stats, tk__values(y), NULL,
                            NULL, NULL, false};
    tk__norm_settings traced = {(double)norm.epsilon, 0};
    TK__TRACE(tk, centres ? TK__OP_LAYER_NORM : TK__OP_RMS_NORM, traced, input, options.weight,
              options.bias);
    tk__row_norm_kernel(tk, &job);
    tk__node *node = tk__record(tk, tk__row_norm_backward, y, inputs, 3, &job, sizeof job);
    if (node) {
        node->saved[0] = tk__share(job.x);
        node->saved[1] = tk__share(norm.weight);
        node->saved[2] = tk__share(stats);
        node->saved[3] = tk__share(norm.bias);
    }
    tk__offer_remaking(node, tk__remake_row_norm);
    tk__free(tk, stats);
    return tk__op_end(tk, op, y);
}

TK_API tk_tensor tk_layer_norm(tk_context *tk, tk_tensor x, const tk_layer_norm_desc *desc) {
    return tk__row_norm_op(tk, __func__, true, x, desc);
}

TK_API tk_tensor tk_rms_norm(tk_context *tk, tk_tensor x, const tk_layer_norm_desc *desc) {
    return tk__row_norm_op(tk, __func__, false, x, desc);
}
