// The sequential container, which runs a layer and the activation after it as one op. Batch norm
// also takes on max pooling, or in evaluation goes to the convolution before it.
#pragma once

#include "nn/layers.h"

TK__PRIVATE bool tk__can_fuse(const tk_module *layer, const tk_module *next) {
    return layer->forward_fused && next && next->as_epilogue.activates && tk__is_unwatched(layer) &&
           tk__is_unwatched(next) &&
           (!layer->fuses_only_relu || next->as_epilogue.activation == TK_ACTIVATION_RELU);
}

// Runs a layer, the activation after it and, unless it is NULL, the max pooling after that.
TK__PRIVATE tk_tensor tk__forward_together(tk_context *tk, tk_module *layer, tk_tensor x,
                                           const tk_module *activation, tk_module *pool) {
    const char *outer = tk__enter_module(tk, layer, &x, 1);
    x = pool ? layer->forward_pooled(tk, layer, x, pool)
             : layer->forward_fused(tk, layer, x, activation->as_epilogue);
    tk__leave_module(tk, layer, outer, &x, 1);
    tk__blame(tk, layer);
    return x;
}

TK__PRIVATE tk_module *tk__layer_at(const tk_module *sequence, int index) {
    return sequence && index < sequence->member_count ? sequence->members[index].child : NULL;
}

TK__PRIVATE bool tk__can_pool(const tk_module *layer, const tk_module *pool) {
    return layer->forward_pooled && pool && pool->is_max_pool && tk__is_unwatched(pool);
}

// Runs layer number `index` on `*x`, with those that it takes on. Returns how many that makes.
TK__PRIVATE int tk__forward_from(tk_context *tk, tk_module *self, int index, tk_tensor *x) {
    tk_module *layer = tk__layer_at(self, index);
    const tk_module *next = tk__layer_at(self, index + 1);
    tk_module *third = tk__layer_at(self, index + 2);
    if (!layer)
        return 1;
    if (tk__can_fuse(layer, next)) {
        bool pools = tk__can_pool(layer, third);
        *x = tk__forward_together(tk, layer, *x, next, pools ? third : NULL);
        return pools ? 3 : 2;
    }
    if (layer->forward_normed && next) {
        bool relu = tk__can_fuse(next, third);
        // A norm that pools first has less to do still.
        bool pools = relu && tk__can_pool(next, tk__layer_at(self, index + 3));
        if (!pools && layer->forward_normed(tk, layer, x, next, relu, TK_NO_TENSOR))
            return relu ? 3 : 2;
    }
    *x = tk_forward(layer, *x);
    return 1;
}

TK__PRIVATE tk_tensor tk__sequential_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    tk_scope scope = tk_scope_begin(tk);
    for (int i = 0; i < self->member_count && !tk_failed(tk);) {
        i += tk__forward_from(tk, self, i, &x);
        tk__drop_temporaries(tk, scope, &x, 1);
    }
    return x;
}

// Adds a layer under the next number. It is released if that fails.
TK__PRIVATE void tk__append_layer(tk_module *sequence, tk_module *layer) {
    if (!sequence || !tk_add_child(sequence, tk__format("%d", sequence->member_count).text, layer))
        tk_release(layer);
}

TK_API tk_module *tk_sequential(tk_context *tk, tk_module *const *layers, int count) {
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "the count", count, 0, INT_MAX) ||
        !tk__check_given(tk, layers || count == 0, "the array of layers"))
        return NULL;
    for (int i = 0; i < count; i++) {
        if (!tk__check_object(tk, layers[i], tk__format("layer %d", i).text))
            return NULL;
    }
    tk_module *sequence = tk__new_layer(tk, "Sequential", tk__sequential_forward, NULL, 0);
    sequence = tk__seal(tk, sequence, NULL, 0); // its layers are saved as they are at the time
    for (int i = 0; sequence && i < count; i++)
        tk_add_child(sequence, tk__format("%d", i).text, layers[i]);
    return tk__finish_module(tk, sequence);
}
