// Packing texts, and padding them again; kernels/packing.h has the two forms.
#pragma once

#include "kernels/packing.h"
#include "tensor/rearrange.h"

// It has no rows yet: call tk__add_span for each text in turn.
TK__PRIVATE tk__packing *tk__new_packing(tk_context *tk, int64_t texts, int64_t length) {
    tk__packing *packing = (tk__packing *)tk__allocate_zeroed(
        tk, 1, sizeof *packing + (size_t)texts * sizeof(tk__text_span));
    if (packing)
        packing->length = length;
    return packing;
}

TK__PRIVATE void tk__add_span(tk__packing *packing, int64_t first, int64_t end) {
    tk__text_span span = {first, end, packing->rows - first};
    ((tk__text_span *)(void *)(packing + 1))[packing->texts++] = span;
    packing->rows += end - first;
}

TK__PRIVATE void tk__free_packings(tk_context *tk, const tk__packings *packings) {
    tk__free(tk, packings->rows);
    tk__free(tk, packings->input);
    tk__free(tk, packings->memory);
}

TK__PRIVATE void tk__repack_backward(tk_context *tk, tk__node *node) {
    const tk__repack_job *forward = TK__SETTINGS(tk__repack_job, node);
    tk__repack_job job = {forward->length, forward->width, forward->to,
                          forward->from,   node->grad,     tk__new_gradient(tk, node, 0)};
    if (job.target)
        tk__repack_kernel(tk, &job, tk__span(&node->inputs[0]->shape, 0, 2));
    tk__give_gradient(tk, node, 0, job.target);
}

// Takes x from one packing of the same texts to another. New positions get zeros.
TK__PRIVATE tk_tensor tk__repack(tk_context *tk, tk_tensor x, const tk__packing *from,
                                 const tk__packing *to) {
    if (from == to)
        return x;
    tk_scope op = tk__op_begin(tk, "tk_repack");
    tk__tensor *input = tk__row_major(tk, tk__float_argument(tk, x, "the input"));
    if (!input)
        return TK_NO_TENSOR;
    int64_t width = input->shape.dims[2];
    tk_shape shape = to ? TK_SHAPE(1, to->rows, width) : TK_SHAPE(from->texts, from->length, width);
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    tk__repack_job job = {(to ? to : from)->length, width,        from, to,
                          tk__values(input),        tk__values(y)};
    if (y)
        tk__repack_kernel(tk, &job, tk__span(&shape, 0, 2));
    tk__node *node = tk__record(tk, tk__repack_backward, y, &input, 1, &job, sizeof job);
    if (node) {
        node->saved[0] = tk__share(from);
        node->saved[1] = tk__share(to);
    }
    return tk__op_end(tk, op, y);
}
