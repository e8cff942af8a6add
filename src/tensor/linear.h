// The product behind tk_matmul and tk_linear, and the bias and activation that a product can take
// on.
#pragma once

#include "api/matrix.h"
#include "kernels/thin_product.h"
#include "tensor/activation.h"

// What follows a product within the same pass over its output.
typedef struct tk__epilogue {
    bool activates;
    tk_activation activation;
} tk__epilogue;

static const tk__epilogue tk__no_epilogue = {false, TK_ACTIVATION_RELU};

// The places of a product's operands in a node, both among the inputs and the saved blocks.
enum {
    TK__LEFT,
    TK__RIGHT,
    TK__BIAS,
    TK__BEFORE_ACTIVATION = TK__BIAS
};

// Saves in `node`, which may be NULL, what the backward pass of a product will read. Returns where
// the kernel should write.
TK__PRIVATE tk__product_output tk__prepare_product(tk_context *tk, tk__node *node,
                                                   tk__epilogue epilogue, const tk__tensor *y,
                                                   tk__tensor *const inputs[3]) {
    tk__product_output out = {tk__values(y), tk__values(inputs[TK__BIAS]),
                              epilogue.activates ? tk__values(y) : NULL, epilogue.activation};
    if (!node)
        return out;
    // Each operand's gradient needs only the other operand.
    node->saved[TK__LEFT] = node->wants_grad[TK__RIGHT] ? tk__share(inputs[TK__LEFT]->data) : NULL;
    node->saved[TK__RIGHT] = node->wants_grad[TK__LEFT] ? tk__share(inputs[TK__RIGHT]->data) : NULL;
    if (epilogue.activates) {
        out.c = tk__saves_output(epilogue.activation) ? (float *)tk__share(y->data)
                                                      : tk__new_floats(tk, tk__numel(y));
        node->saved[TK__BEFORE_ACTIVATION] = out.c;
    }
    return out;
}

// Leaves the gradient of the bare product in the node, and gives the bias its own.
TK__PRIVATE bool tk__undo_epilogue(tk_context *tk, tk__node *node, tk__epilogue epilogue,
                                   int64_t rows, int64_t columns) {
    if (epilogue.activates &&
        !tk__undo_activation(tk, node, epilogue.activation, tk__saved(node, TK__BEFORE_ACTIVATION)))
        return false;
    float *d_bias = tk__new_gradient(tk, node, TK__BIAS);
    if (d_bias)
        tk__sum_kernel(tk, d_bias, node->grad, 1, rows, columns);
    tk__give_gradient(tk, node, TK__BIAS, d_bias);
    return !tk_failed(tk);
}

typedef struct tk__product {
    int64_t rows;
    int64_t columns;
    int64_t depth;
    bool a_transposed;
    bool b_transposed;
    tk__epilogue epilogue;
    int64_t batches;
} tk__product;

TK__PRIVATE void tk__give_product(tk_context *tk, const tk__node *node, int input, tk__gemm gemm) {
    gemm.extra_batches = TK__SETTINGS(tk__product, node)->batches - 1;
    gemm.out.c = tk__gradient_to_add_to(tk, node, input, &gemm.accumulates);
    if (gemm.out.c)
        tk__counted_gemm(tk, &gemm);
    tk__finish_gradient(tk, node, input, gemm.out.c, gemm.accumulates);
}

// For C = A B, dA = dC B' and dB = A' dC. An operand that is stored transposed gets the transpose.
TK__PRIVATE void tk__product_backward(tk_context *tk, tk__node *node) {
    tk__product p = *TK__SETTINGS(tk__product, node);
    if (!tk__undo_epilogue(tk, node, p.epilogue, p.rows, p.columns))
        return;
    const float *a = node->wants_grad[TK__RIGHT] ? tk__saved_or_remade(tk, node, TK__LEFT) : NULL;
    const float *b = tk__saved(node, TK__RIGHT);
    const float *dc = node->grad;

    tk__gemm da =
        p.a_transposed
            ? tk__matrix_product(NULL, b, p.b_transposed, dc, true, p.depth, p.rows, p.columns)
            : tk__matrix_product(NULL, dc, false, b, !p.b_transposed, p.rows, p.depth, p.columns);
    tk__gemm db =
        p.b_transposed
            ? tk__matrix_product(NULL, dc, true, a, p.a_transposed, p.columns, p.depth, p.rows)
            : tk__matrix_product(NULL, a, !p.a_transposed, dc, false, p.depth, p.columns, p.rows);
    tk__give_product(tk, node, TK__LEFT, da);
    tk__give_product(tk, node, TK__RIGHT, db);
}

TK__PRIVATE float *tk__remake_activated(tk_context *tk, const tk__node *node) {
    return tk__activate_again(tk, node, TK__SETTINGS(tk__product, node)->epilogue.activation,
                              tk__saved(node, TK__BEFORE_ACTIVATION));
}

TK__PRIVATE void tk__plan_remaking(tk_context *tk, tk__node *node, const tk__product *p) {
    if (p->epilogue.activates)
        tk__offer_remaking(node, tk__remake_activated);
    // In a narrow model the extra pass would show. An adapter is narrow, but its model is not.
    if (tk__min(p->columns, p->depth) >= 256 || p->depth >= 768)
        tk__rely_on_remaking(tk, node, TK__LEFT);
}

TK__PRIVATE tk__tensor *tk__multiply(tk_context *tk, const tk__product *p,
                                     tk__tensor *const inputs[3], tk_shape shape) {
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    if (!y)
        return NULL;
    tk__node *node = tk__record(tk, tk__product_backward, y, inputs, 3, p, sizeof *p);
    tk__product_output out = tk__prepare_product(tk, node, p->epilogue, y, inputs);
    if (tk_failed(tk))
        return y;
    if (node)
        tk__plan_remaking(tk, node, p);
    const float *a = tk__values(inputs[TK__LEFT]);
    const float *b = tk__values(inputs[TK__RIGHT]);
    if (p->b_transposed && !p->a_transposed && p->batches == 1) {
        tk__thin_product linear = {tk, a, b, out, p->rows, p->columns, p->depth};
        tk__linear_kernel(tk, &linear);
        return y;
    }
    tk__gemm gemm = tk__matrix_product(NULL, a, p->a_transposed, b, p->b_transposed, p->rows,
                                       p->columns, p->depth);
    gemm.extra_batches = p->batches - 1;
    gemm.out = out;
    tk__counted_gemm(tk, &gemm);
    return y;
}

TK__PRIVATE tk_tensor tk__fused_linear(tk_context *tk, tk_tensor input, tk_tensor weight,
                                       tk_tensor bias, tk__epilogue epilogue) {
    tk_scope op = tk__op_begin(tk, "tk_linear");
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    tk__tensor *w = tk__float_argument(tk, weight, "the weight");
    if (!x || !w || !tk__check_form(tk, x, x->shape.rank >= 1, "the input", "[..., in]") ||
        !tk__check_form(tk, w, w->shape.rank == 2, "the weight", "[out, in]"))
        return TK_NO_TENSOR;
    tk_shape shape = x->shape;
    int last = shape.rank - 1;
    tk__product p = {
        tk__span(&shape, 0, last), w->shape.dims[0], w->shape.dims[1], false, true, epilogue, 1};
    if (!tk__check(tk, shape.dims[last] == p.depth, TK_ERR_SHAPE,
                   "the input %s has %lld features, but the weight %s takes %lld",
                   tk__shape_of(x).text, (long long)shape.dims[last], tk__shape_of(w).text,
                   (long long)p.depth))
        return TK_NO_TENSOR;
    if (!epilogue.activates)
        TK__TRACE(tk, TK__OP_LINEAR, tk__no_settings, input, weight, bias);
    shape.dims[last] = p.columns;
    tk__tensor *inputs[] = {tk__row_major(tk, x), w,
                            tk__optional_vector(tk, bias, p.columns, "the bias")};
    return tk__op_end(tk, op, tk__multiply(tk, &p, inputs, shape));
}

TK_API tk_tensor tk_linear(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias) {
    return tk__fused_linear(tk, x, weight, bias, tk__no_epilogue);
}
