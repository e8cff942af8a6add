// Rotary positions.
#pragma once

#include "kernels/rotary.h"
#include "tensor/attention.h"

TK__PRIVATE void tk__rotary_backward(tk_context *tk, tk__node *node) {
    tk__rotary_job job = *TK__SETTINGS(tk__rotary_job, node);
    job.direction = -1;
    job.x = node->grad;
    job.y = tk__reuse_gradient(tk, node);
    if (job.y)
        tk__rotary_kernel(tk, &job);
    tk__give_gradient(tk, node, 0, job.y);
}

TK_API tk_tensor tk_rotary(tk_context *tk, tk_tensor x, const tk_rotary_desc *desc) {
    TK__OPTIONS(tk_rotary_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *input = tk__heads_argument(tk, x, "the input");
    int64_t heads = tk__int_or(options.heads, 1);
    if (!input || !tk__check_positive(tk, "heads", heads) ||
        !tk__check_range(tk, "the base", options.base, 0, DBL_MAX) ||
        !tk__check(tk, input->shape.dims[2] % (2 * heads) == 0, TK_ERR_SHAPE,
                   "the input %s does not split into %lld heads of an even width",
                   tk__shape_of(input).text, (long long)heads))
        return TK_NO_TENSOR;
    tk__rotary_settings traced = {tk__double_or(options.base, 10000), (int)heads, options.offset};
    TK__TRACE(tk, TK__OP_ROTARY, traced, x);
    const int64_t *size = input->shape.dims;
    tk__tensor *y = tk__new_like(tk, input);
    float *turns = y ? tk__new_floats(tk, size[1] * size[2] / heads) : NULL;
    tk__rotary_job job = {tk,    size[0] * size[1],   size[1],
                          heads, size[2] / heads / 2, turns,
                          1,     tk__values(y),       tk__values(input)};
    if (turns) {
        tk__fill_turns(turns, job.length, job.half, traced.base, options.offset);
        tk__rotary_kernel(tk, &job);
    }
    tk__node *node = tk__record(tk, tk__rotary_backward, y, &input, 1, &job, sizeof job);
    if (node)
        node->saved[0] = tk__share(turns);
    tk__free(tk, turns);
    return tk__op_end(tk, op, y);
}
