// Users' own ops.
#pragma once

#include "tensor/rearrange.h"

// A node saves the inputs in their own places, and then these.
enum {
    TK__CUSTOM_OUTPUT = TK_MAX_OP_INPUTS,
    TK__CUSTOM_SETTINGS
};

typedef struct tk__custom {
    char name[TK_MAX_NAME];
    void (*backward)(const tk_op_call *call);
    tk_op_call call;
} tk__custom;

TK__PRIVATE void tk__custom_backward(tk_context *tk, tk__node *node) {
    const tk__custom *custom = TK__SETTINGS(tk__custom, node);
    tk_op_call call = custom->call;
    call.output_grad = node->grad;
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++) {
        if (node->wants_grad[i])
            call.input_grads[i] = tk__new_zeros(tk, tk__numel(node->inputs[i]));
    }
    if (!tk_failed(tk))
        custom->backward(&call);
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++)
        tk__give_gradient(tk, node, i, call.input_grads[i]);
}

TK__PRIVATE void tk__gather_custom_inputs(tk_context *tk, const tk_op_desc *desc,
                                          tk__tensor **inputs, tk_op_call *call) {
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++) {
        if (desc->inputs[i].generation != 0)
            inputs[i] = tk__row_major(tk, tk__argument(tk, desc->inputs[i], "an input"));
        if (!inputs[i])
            continue;
        call->shapes[i] = inputs[i]->shape;
        if (inputs[i]->dtype == TK_DTYPE_F32)
            call->inputs[i] = tk__values(inputs[i]);
        else
            call->integers[i] = (const int32_t *)inputs[i]->data;
    }
}

TK__PRIVATE void tk__record_custom(tk_context *tk, const tk__custom *custom, tk__tensor *y,
                                   tk__tensor *const *inputs) {
    tk__node *node =
        tk__record(tk, tk__custom_backward, y, inputs, TK_MAX_OP_INPUTS, custom, sizeof *custom);
    if (!node)
        return;
    node->op = TK__SETTINGS(tk__custom, node)->name;
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++)
        node->saved[i] = inputs[i] ? tk__share(inputs[i]->data) : NULL;
    node->saved[TK__CUSTOM_OUTPUT] = tk__share(y->data);
    node->saved[TK__CUSTOM_SETTINGS] = tk__share(custom->call.settings);
}

TK_API tk_tensor tk_custom_op(tk_context *tk, const tk_op_desc *desc) {
    TK__OPTIONS(tk_op_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__custom custom;
    memset(&custom, 0, sizeof custom);
    if (tk_failed(tk) || !tk__check_given(tk, options.forward != NULL, "the forward function") ||
        !tk__copy_name(tk, custom.name, tk__text_or(options.name, "your op")))
        return TK_NO_TENSOR;
    tk__watch_forward_op(tk, custom.name, op.first);
    tk__tensor *inputs[TK_MAX_OP_INPUTS] = {NULL};
    tk__gather_custom_inputs(tk, &options, inputs, &custom.call);
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, options.shape, TK__ROW_MAJOR);
    custom.backward = options.backward;
    custom.call.tk = tk;
    custom.call.settings = y ? tk__duplicate(tk, options.settings, options.settings_size) : NULL;
    if (custom.call.settings) {
        custom.call.output = tk__values(y);
        custom.call.output_count = tk__numel(y);
        options.forward(&custom.call);
        if (options.backward)
            tk__record_custom(tk, &custom, y, inputs);
    }
    tk__free(tk, custom.call.settings);
    tk_tensor result = tk__op_end(tk, op, y);
    if (tk_failed(tk))
        tk__extend_error(tk, " (in %s)", custom.name);
    return result;
}
