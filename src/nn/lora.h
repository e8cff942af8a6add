// A linear layer with a low-rank adapter: y = x W' + b + (alpha / rank) dropout(x) A' B'. The layer
// keeps its place and its weights' names, and gets "lora_A" [rank, in] and "lora_B" [out, rank].
#pragma once

#include "api/lora.h"
#include "nn/parts.h"
#include "nn/weights.h"
#include "tensor/arithmetic.h"
#include "tensor/matmul.h"

// An adapted layer's settings; a plain linear layer has none.
typedef struct tk__lora {
    double alpha;
    int rank;
    float dropout;
    int first; // the member that is A; B follows
} tk__lora;

// The place of the base layer's output among the inputs of the node that adds to it.
#define TK__LORA_BASE (TK__BIAS + 1)

TK__PRIVATE void tk__add_adapter_backward(tk_context *tk, tk__node *node) {
    tk__product_backward(tk, node);
    tk__give_gradient(tk, node, TK__LORA_BASE, (float *)tk__share(node->grad));
}

// base [..., out] + low [..., rank] B', added into the very block of `base`, which is used up.
TK__PRIVATE tk_tensor tk__add_adapter(tk_context *tk, tk_tensor base, tk_tensor low, tk_tensor b) {
    tk_scope op = tk__op_begin(tk, "tk_linear");
    tk__tensor *inputs[] = {tk__find(tk, low), tk__argument(tk, b, "the weight"), NULL,
                            tk__find(tk, base)};
    tk__tensor *y = tk__detached(tk, inputs[TK__LORA_BASE]);
    if (!y)
        return TK_NO_TENSOR;
    const tk_shape *shape = &inputs[TK__RIGHT]->shape;
    int64_t rows = tk__span(&y->shape, 0, y->shape.rank - 1);
    tk__product p = {rows, shape->dims[0], shape->dims[1], false, true, tk__no_epilogue, 1};
    tk__node *node = tk__record(tk, tk__add_adapter_backward, y, inputs, 4, &p, sizeof p);
    tk__gemm gemm =
        tk__matrix_product(NULL, tk__values(inputs[TK__LEFT]), false, tk__values(inputs[TK__RIGHT]),
                           true, rows, p.columns, p.depth);
    gemm.out = tk__prepare_product(tk, node, p.epilogue, y, inputs);
    gemm.accumulates = true;
    tk__counted_gemm(tk, &gemm);
    return tk__op_end(tk, op, y);
}

TK__PRIVATE tk_tensor tk__lora_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    const tk__lora *lora = (const tk__lora *)self->settings;
    tk_tensor bias = lora->first > 1 ? tk__own_weight(self, 1) : TK_NO_TENSOR;
    tk_tensor base = tk_linear(tk, x, tk__own_weight(self, 0), bias);
    tk_tensor low = tk_linear(tk, tk__training_dropout(tk, self, x, lora->dropout),
                              tk__own_weight(self, lora->first), TK_NO_TENSOR);
    low = tk_scale(tk, low, (float)(lora->alpha / lora->rank));
    tk_tensor b = tk__own_weight(self, lora->first + 1);
    return tk->tracer ? tk_add(tk, base, tk_linear(tk, low, b, TK_NO_TENSOR))
                      : tk__add_adapter(tk, base, low, b);
}

// The layer's adapter, or NULL.
TK__PRIVATE const tk__lora *tk__lora_of(const tk_module *layer) {
    return layer->forward == tk__lora_forward ? (const tk__lora *)layer->settings : NULL;
}

// The first adapter in the model, or NULL.
TK__PRIVATE const tk__lora *tk__find_lora(const tk_module *model) {
    const tk__lora *lora = tk__lora_of(model);
    TK__FOR_MEMBERS (member, model) {
        if (!lora && member->child)
            lora = tk__find_lora(member->child);
    }
    return lora;
}

// A starts as a linear layer's weight does, unless it is shared with the adapted layer `sibling`,
// and B as zeros. An activation has to see the sum, so it is no longer fused.
TK__PRIVATE void tk__adapt_layer(tk_context *tk, tk_module *layer, tk__lora lora,
                                 const tk_module *sibling) {
    tk_shape shape = layer->members[0].weight->shape;
    float bound = 1 / sqrtf((float)shape.dims[1]);
    lora.first = layer->member_count;
    void *settings = tk_failed(tk) ? NULL : tk__duplicate(tk, &lora, sizeof lora);
    if (!settings)
        return;
    tk__free(tk, layer->settings);
    layer->settings = settings;
    layer->settings_size = sizeof lora;
    layer->forward = tk__lora_forward;
    layer->forward_fused = NULL;
    tk__tensor *a = sibling
                        ? sibling->members[tk__lora_of(sibling)->first].weight
                        : tk__random_tensor(tk, TK__STREAM_WEIGHTS, tk__random_uniform,
                                            TK_SHAPE(lora.rank, shape.dims[1]), -bound, 2 * bound);
    tk__attach_weight(layer, "lora_A", a, true);
    tk__attach_weight(layer, "lora_B", tk__full(tk, TK_SHAPE(shape.dims[0], lora.rank), 0), true);
}

// It needs no memory, so it can undo a failure.
TK__PRIVATE void tk__remove_adapters(tk_context *tk, tk_module *module) {
    const tk__lora *lora = tk__lora_of(module);
    if (lora) {
        for (int i = lora->first; i < module->member_count && i < lora->first + 2; i++)
            tk__disown(tk, module->members[i].weight);
        int rest = (int)tk__max(module->member_count - lora->first - 2, 0);
        if (rest > 0)
            memmove(module->members + lora->first, module->members + lora->first + 2,
                    (size_t)rest * sizeof *module->members);
        module->member_count = lora->first + rest;
        module->settings_size = 0;
        module->forward = tk__forward_unfused;
        module->forward_fused = tk__linear_forward;
    }
    module->save_adapter = NULL;
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__remove_adapters(tk, member->child);
    }
}

// The module that holds the weight with this dotted name.
TK__PRIVATE tk_module *tk__holder_of(tk_module *model, const char *name) {
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(name, '.')) {
        model = tk__find_member(model, name, (size_t)(dot - name))->child;
        name = dot + 1;
    }
    return model;
}

// W + (alpha / rank) B A if weight `index` is an adapted layer's W, and otherwise no tensor.
TK__PRIVATE tk_tensor tk__merged_weight(tk_context *tk, tk_module *model,
                                        const tk__weight_list *list, int index) {
    const tk__named_weight *weight = &list->items[index];
    const tk_module *layer = tk__holder_of(model, weight->name);
    const tk__lora *lora = tk__lora_of(layer);
    if (!lora || weight->tensor != layer->members[0].weight)
        return TK_NO_TENSOR;
    for (const tk__named_weight *other = list->items; other < list->items + list->count; other++) {
        if (other->tensor == weight->tensor && tk__holder_of(model, other->name) != layer)
            tk__raise(tk, TK_ERR_STATE, "\"%s\" is tied to \"%s\", which merging would change too",
                      weight->name, other->name);
    }
    if (weight->tensor->is_away)
        return TK_NO_TENSOR; // its own stage merges it
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor b =
        tk_scale(tk, tk__own_weight(layer, lora->first + 1), (float)(lora->alpha / lora->rank));
    tk_tensor merged = tk_add(tk, weight->tensor->handle,
                              tk_matmul(tk, b, tk__own_weight(layer, lora->first), NULL));
    tk__drop_temporaries(tk, scope, &merged, 1);
    tk__enter(tk, "tk_merge_lora");
    return merged;
}

// Everything that can fail comes first, so that the weights change all together or not at all.
TK__PRIVATE void tk__merge_adapters(tk_context *tk, tk_module *model) {
    tk__weight_list list = tk__list_weights(tk, model);
    tk_tensor *merged = TK__NEW(tk, tk_tensor, list.count);
    tk_scope scope = tk_scope_begin(tk);
    bool was_enabled = tk_set_grad_enabled(tk, false);
    for (int i = 0; !tk_failed(tk) && i < list.count; i++)
        merged[i] = tk__merged_weight(tk, model, &list, i);
    tk_set_grad_enabled(tk, was_enabled);
    for (int i = 0; !tk_failed(tk) && i < list.count; i++) {
        const tk__tensor *values = tk__find(tk, merged[i]);
        if (values)
            tk__take_values(tk, list.items[i].tensor, values);
        list.items[i].tensor->needs_grad = list.items[i].is_parameter;
        list.items[i].tensor->is_new = false;
    }
    if (!tk_failed(tk))
        tk__remove_adapters(tk, model);
    tk_scope_end(tk, scope);
    tk__free(tk, merged);
    tk__free(tk, list.items);
    tk__trim(tk); // the old weights would otherwise wait in the pool for good
}
