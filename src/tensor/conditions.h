// Making conditions, and choosing by them.
#pragma once

#include "kernels/conditions.h"
#include "tensor/arithmetic.h"

TK_API tk_tensor tk_compare(tk_context *tk, tk_tensor a, tk_comparison comparison, tk_tensor b) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *first = tk__detached(tk, tk__argument(tk, a, "the first operand"));
    if (!first || !tk__check_range(tk, "the comparison", comparison, TK_COMPARE_EQUAL,
                                   TK_COMPARE_GREATER_EQUAL))
        return tk__op_end(tk, op, NULL);
    tk__tensor *second =
        tk__detached(tk, tk__typed_argument(tk, b, first->dtype, "the second operand"));
    TK__TRACE(tk, TK__OP_COMPARE, comparison, a, b);
    tk__tensor *y = tk__new_broadcast(tk, TK_DTYPE_I32, &first, &second);
    if (y) {
        tk_shape stored[3] = {tk__stored_shape(y), tk__stored_shape(first),
                              tk__stored_shape(second)};
        tk__compare_kernel(tk, comparison, first->dtype, (int32_t *)y->data, first->data,
                           second->data, stored);
    }
    return tk__op_end(tk, op, y);
}

// Each side is zeroed where it is not chosen, and the two are added. Broadcasting and the
// gradients then come from the arithmetic ops.
TK_API tk_tensor tk_where(tk_context *tk, tk_tensor condition, tk_tensor a, tk_tensor b) {
    tk_scope op = tk__op_begin(tk, __func__);
    const tk__tensor *chooser = tk__typed_argument(tk, condition, TK_DTYPE_I32, "the condition");
    tk__tensor *first = tk__float_argument(tk, a, "the first choice");
    tk__tensor *second = tk__float_argument(tk, b, "the second choice");
    tk__tensor *mask = tk__new_like(tk, chooser);
    if (!mask)
        return TK_NO_TENSOR;
    TK__TRACE(tk, TK__OP_WHERE, tk__no_settings, condition, a, b);
    tk__to_floats_kernel(tk, tk__values(mask), (const int32_t *)chooser->data, tk__numel(mask));
    first = tk__combine(tk, TK__KEEP_IF, first, mask);
    second = tk__combine(tk, TK__KEEP_UNLESS, second, mask);
    return tk__op_end(tk, op, tk__combine(tk, TK__ADD, first, second));
}
