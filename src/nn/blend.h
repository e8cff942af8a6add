// Blending one module's weights into another's.
#pragma once

#include "kernels/update.h"
#include "nn/weights.h"
#include "tensor/access.h"

TK__PRIVATE bool tk__check_same_weights(tk_context *tk, const tk__weight_list *targets,
                                        const tk__weight_list *sources) {
    for (int i = 0; i < targets->count && i < sources->count; i++) {
        const tk__named_weight *a = &targets->items[i];
        const tk__named_weight *b = &sources->items[i];
        if (strcmp(a->name, b->name) != 0 || a->tensor->dtype != b->tensor->dtype ||
            !tk__same_shape(&a->tensor->shape, &b->tensor->shape))
            return tk__fail(tk, TK_ERR_SHAPE,
                            "the target has \"%s\" (%s %s) where the source has \"%s\" (%s %s)",
                            a->name, tk__kind_of_values(a->tensor->dtype),
                            tk__shape_of(a->tensor).text, b->name,
                            tk__kind_of_values(b->tensor->dtype), tk__shape_of(b->tensor).text);
        if (b->tensor->is_away && !a->tensor->is_away)
            return tk__fail(tk, TK_ERR_STATE,
                            "the source's \"%s\" is on another stage of the pipeline", b->name);
    }
    return tk__check(tk, targets->count == sources->count, TK_ERR_SHAPE,
                     "the target has %d weights, but the source has %d", targets->count,
                     sources->count);
}

// Everything that can fail comes first, so that the weights change all together or not at all.
TK__PRIVATE void tk__blend_weights(tk_context *tk, const tk__weight_list *targets,
                                   const tk__weight_list *sources, double share) {
    tk__update *blends = TK__NEW(tk, tk__update, targets->count);
    tk_tensor *copies = TK__NEW(tk, tk_tensor, targets->count);
    for (int i = 0; blends && copies && i < targets->count; i++) {
        if (targets->items[i].is_repeat || targets->items[i].tensor->is_away)
            continue;
        tk__tensor *target = targets->items[i].tensor;
        const tk__tensor *values =
            tk__in_layout(tk, tk__detached(tk, sources->items[i].tensor), target->layout);
        if (share == 1 || !targets->items[i].is_parameter) {
            copies[i] = tk__handle(values);
        } else if (values && tk__make_writable(tk, target)) {
            blends[i].rule = TK__RULE_BLEND;
            blends[i].weights = tk__values(target);
            blends[i].gradient = tk__values(values);
            blends[i].count = tk__numel(target);
            blends[i].rate = (float)share;
        }
    }
    if (blends && !tk_failed(tk))
        tk__update_kernel(tk, blends, targets->count);
    for (int i = 0; copies && !tk_failed(tk) && i < targets->count; i++) {
        const tk__tensor *values = tk__find(tk, copies[i]);
        if (values)
            tk__take_values(tk, targets->items[i].tensor, values);
    }
    tk__free(tk, copies);
    tk__free(tk, blends);
}

TK_API void tk_blend_weights(tk_module *target, tk_module *source, double share) {
    tk_context *tk = tk__enter_object(target, __func__);
    if (!tk || !tk__check_object(tk, source, "the source") ||
        !tk__check_range(tk, "the share", share, 0, 1))
        return;
    tk_scope scope = tk_scope_begin(tk);
    tk__weight_list targets = tk__list_weights(tk, target);
    tk__weight_list sources = tk__list_weights(tk, source);
    if (!tk_failed(tk) && tk__check_same_weights(tk, &targets, &sources))
        tk__blend_weights(tk, &targets, &sources, share);
    tk__free(tk, sources.items);
    tk__free(tk, targets.items);
    tk_scope_end(tk, scope);
}
