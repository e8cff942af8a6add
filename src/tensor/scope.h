// How long tensors live.
#pragma once

#include "tensor/arguments.h"

TK_API tk_scope tk_scope_begin(tk_context *tk) {
    tk_scope scope = {tk && tk->tape ? tk->tape->serial + 1 : 1};
    return scope;
}

TK_API void tk_scope_end(tk_context *tk, tk_scope scope) {
    if (!tk || !tk->tape || scope.first == 0)
        return;
    tk__free_nodes_since(tk, scope.first);
    while (tk->tape->newest_tensor && tk->tape->newest_tensor->serial >= scope.first)
        tk__drop(tk, tk->tape->newest_tensor);
}

// Drops the tensors made since `scope` began, but for the results and those whose gradient
// somebody wants to read. The tape stays, and holds on to just the values that it needs.
TK__PRIVATE void tk__drop_temporaries(tk_context *tk, tk_scope scope, const tk_tensor *results,
                                      int count) {
    tk__tensor *x = tk && tk->tape ? tk->tape->newest_tensor : NULL;
    while (x && x->serial >= scope.first) {
        tk__tensor *older = x->older;
        bool stays = x->keeps_grad;
        for (int i = 0; i < count; i++)
            stays = stays || tk__find_unread(tk, results[i]) == x;
        if (!stays)
            tk__drop(tk, x);
        x = older;
    }
}

TK_API bool tk_exists(const tk_context *tk, tk_tensor x) {
    return tk__find_unread(tk, x) != NULL;
}

// The same as tk__detached, for a tensor that the program gets.
TK__PRIVATE tk__tensor *tk__alias(tk_context *tk, const tk__tensor *x) {
    tk__tensor *alias = tk__detached(tk, x);
    if (alias)
        alias->traced = x->traced;
    return alias;
}

TK_API tk_tensor tk_detach(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return TK_NO_TENSOR;
    return tk__handle(tk__alias(tk, tk__argument(tk, x, "the tensor")));
}

TK_API tk_tensor tk_keep(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return TK_NO_TENSOR;
    tk__tensor *kept = tk__alias(tk, tk__argument(tk, x, "the tensor"));
    if (kept)
        tk__leave_scope(tk, kept);
    return tk__handle(kept);
}

TK_API void tk_drop(tk_context *tk, tk_tensor x) {
    tk__tensor *tensor = tk__find_unread(tk, x);
    if (tensor && tensor->owners == 0)
        tk__drop(tk, tensor);
    else if (tensor && tk__enter(tk, __func__))
        tk__raise(tk, TK_ERR_ARGUMENT, "the tensor is a weight: release its module instead");
}
