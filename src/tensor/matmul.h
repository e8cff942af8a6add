// The public matrix product, with PyTorch's rules for vectors and for batches.
#pragma once

#include "tensor/access.h"
#include "tensor/arithmetic.h"
#include "tensor/linear.h"

// All axes but the last two.
TK__PRIVATE tk_shape tk__batch_axes(const tk__tensor *x) {
    tk_shape shape = x->shape;
    shape.rank -= 2;
    return shape;
}

TK__PRIVATE tk_shape tk__with_matrix_axes(tk_shape batch, int64_t rows, int64_t columns) {
    return tk__insert_axis(tk__insert_axis(batch, batch.rank, rows), batch.rank + 1, columns);
}

// Repeats the matrices of `x` to fill the batch. Multiplying by ones does that, gradient and all.
TK__PRIVATE tk__tensor *tk__fill_batch_axes(tk_context *tk, tk__tensor *x, tk_shape batch) {
    tk_shape own = tk__batch_axes(x);
    if (tk__count(&own) != tk__count(&batch)) {
        tk__take_slow_path(tk, TK__SLOW_REPEATED_OPERAND);
        x = tk__combine(tk, TK__MUL, x, tk__full(tk, tk__with_matrix_axes(batch, 1, 1), 1));
    }
    return tk__row_major(tk, x);
}

TK__PRIVATE tk__tensor *tk__batched_product(tk_context *tk, tk__tensor *a, tk__tensor *b,
                                            tk_matmul_desc options) {
    if (!a || !b)
        return NULL;
    const int64_t *a_sizes = a->shape.dims + a->shape.rank - 2;
    const int64_t *b_sizes = b->shape.dims + b->shape.rank - 2;
    tk__product p = {a_sizes[options.transpose_a],
                     b_sizes[!options.transpose_b],
                     a_sizes[!options.transpose_a],
                     options.transpose_a,
                     options.transpose_b,
                     tk__no_epilogue,
                     1};
    tk_shape a_batch = tk__batch_axes(a);
    tk_shape b_batch = tk__batch_axes(b);
    tk_shape batch;
    if (!tk__check(tk, b_sizes[options.transpose_b] == p.depth, TK_ERR_SHAPE,
                   "the inner sizes of %s%s x %s%s differ", tk__shape_of(a).text,
                   p.a_transposed ? " transposed" : "", tk__shape_of(b).text,
                   p.b_transposed ? " transposed" : "") ||
        !tk__broadcast_shape(tk, &a_batch, &b_batch, &batch))
        return NULL;
    tk_shape shape = tk__with_matrix_axes(batch, p.rows, p.columns);
    if (!tk__check_shape(tk, &shape))
        return NULL;
    // Matrices that all meet the same B are one tall matrix.
    bool stacks = tk__count(&b_batch) == 1 && !p.a_transposed;
    if (stacks)
        p.rows *= tk__count(&batch);
    else
        p.batches = tk__count(&batch);
    tk__tensor *inputs[] = {tk__fill_batch_axes(tk, a, batch),
                            tk__fill_batch_axes(tk, b, stacks ? b_batch : batch), NULL};
    return tk__multiply(tk, &p, inputs, shape);
}

TK__PRIVATE tk__tensor *tk__matmul_operand(tk_context *tk, tk_tensor handle, const char *what) {
    tk__tensor *x = tk__float_argument(tk, handle, what);
    return x && tk__check_form(tk, x, x->shape.rank > 0, what, "a vector or matrices") ? x : NULL;
}

TK_API tk_tensor tk_matmul(tk_context *tk, tk_tensor a, tk_tensor b, const tk_matmul_desc *desc) {
    TK__OPTIONS(tk_matmul_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *left = tk__matmul_operand(tk, a, "the first operand");
    tk__tensor *right = tk__matmul_operand(tk, b, "the second operand");
    if (!left || !right)
        return TK_NO_TENSOR;
    bool is_row = left->shape.rank == 1;
    bool is_column = right->shape.rank == 1;
    options.transpose_a = options.transpose_a && !is_row;
    options.transpose_b = options.transpose_b && !is_column;
    bool transposes[] = {options.transpose_a, options.transpose_b};
    TK__TRACE(tk, TK__OP_MATMUL, transposes, a, b);
    if (is_row)
        left = tk__reshape(tk, left, TK_SHAPE(1, tk__numel(left)));
    if (is_column)
        right = tk__reshape(tk, right, TK_SHAPE(tk__numel(right), 1));
    tk__tensor *y = tk__batched_product(tk, left, right, options);
    if (y && is_row)
        y = tk__reshape(tk, y, tk__remove_axis(y->shape, y->shape.rank - 2));
    if (y && is_column)
        y = tk__reshape(tk, y, tk__remove_axis(y->shape, y->shape.rank - 1));
    return tk__op_end(tk, op, y);
}
