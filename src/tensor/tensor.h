// Tensors, and the table that turns handles into them.
#pragma once

#include "api/custom.h"
#include "api/losses.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/shape.h"

// How a tensor's values lie in memory. Users see only the logical, row-major order.
typedef enum tk__layout {
    TK__ROW_MAJOR,
    TK__CHANNELS_LAST, // images [N, C, H, W], stored as [N, H, W, C]
    TK__FILTER         // filters [out, in, KH, KW], stored as [KH, KW, in, out]; or with one K
} tk__layout;

// The values go when the handle is dropped. The rest stays while a node of the tape refers to it.
// Blocks are shared freely and copied on writing, so what a node has saved never changes.
typedef struct tk__tensor {
    tk_tensor handle;
    tk_dtype dtype;
    tk__layout layout;
    tk_shape shape;
    void *data;
    struct tk__deferred *deferred; // in place of `data`, until somebody reads the values
    float *grad;                   // in the same layout; NULL when absent
    bool needs_grad;               // it is, or was made from, a tensor that keeps its gradient
    bool keeps_grad;               // a parameter, or marked by tk_require_grad
    bool is_spent;                 // the node that made it has had its backward pass
    bool has_classes_last;         // logits [B, T, classes], which their shape does not always tell
    bool is_new;        // a weight that the model's checkpoint lacks, and so an adapter must hold
    bool is_away;       // a weight of another stage of a pipeline: `data` is NULL
    bool is_copy;       // a weight that this stage reads, and another trains
    uint64_t holders;   // the stages that have this weight; zero outside a pipeline
    uint64_t first_use; // see train/ranks/buckets.h
    int references;     // the handle, and nodes
    int owners;         // modules and optimizers, if it is a weight
    int traced;         // for the tracer; zero unless it knows where the values come from
    uint64_t serial;    // when it was made, in a scope; zero outside scopes
    struct tk__node *maker; // the node that made it, if that can make its values again
    bool has_changed;       // in place, since it was made
    struct tk__tensor *older;
    struct tk__tensor *newer;
} tk__tensor;

struct tk__entropy_terms;

// How to get a deferred tensor's values, and what can be had without; see tensor/deferred_logits.h.
// The last two take [rows, classes], and give NULL where the values should be read after all.
typedef struct tk__deferred {
    tk_context *tk;
    bool (*compute)(tk__tensor *x);
    void (*release)(tk__tensor *x);
    tk__tensor *(*reshape)(tk__tensor *x, tk_shape shape);
    tk__tensor *(*entropy)(tk_context *tk, const struct tk__entropy_terms *terms,
                           const tk__tensor *labels, tk_reduction reduction);
    tk__tensor *(*guesses)(tk_context *tk, tk__tensor *logits, const tk__tensor *labels);
} tk__deferred;

#define TK__MAX_SAVED (TK_MAX_OP_INPUTS + 2)

// One op on the tape. The op's settings follow it in memory.
typedef struct tk__node {
    const char *op;
    const char *title; // in profiles, if `op` does not say enough
    const char *layer; // see tk_context
    void (*backward)(tk_context *tk, struct tk__node *node);
    void (*release)(tk_context *tk, struct tk__node *node); // frees what the settings hold, if any
    float *(*remake)(tk_context *tk, const struct tk__node *node); // see tensor/remaking.h
    float *remade;
    tk__tensor *output;
    tk__tensor *inputs[TK_MAX_OP_INPUTS];
    bool wants_grad[TK_MAX_OP_INPUTS];
    const void *saved[TK__MAX_SAVED]; // the blocks that backward will read
    float *grad;                      // the output's, during backward
    uint64_t serial;
    struct tk__node *older;
} tk__node;

typedef struct tk__slot {
    tk__tensor *tensor;
    uint32_t generation;
    uint32_t next_free; // counted from 1
} tk__slot;

// Tensors and nodes are listed in the order of their making, so a scope is just a serial number.
typedef struct tk__tape {
    tk__slot *slots;
    uint32_t slot_count;
    uint32_t first_free; // counted from 1
    uint64_t serial;
    tk__tensor *newest_tensor;
    tk__node *newest_node;
} tk__tape;

TK__PRIVATE int64_t tk__numel(const tk__tensor *x) {
    return tk__count(&x->shape);
}

// Both types take four bytes.
TK__PRIVATE size_t tk__bytes_of(const tk__tensor *x) {
    return (size_t)tk__numel(x) * sizeof(float);
}

TK__PRIVATE float *tk__values(const tk__tensor *x) {
    return x ? (float *)x->data : NULL;
}

TK__PRIVATE tk__text tk__shape_of(const tk__tensor *x) {
    return tk__shape_text(&x->shape);
}

TK__PRIVATE tk_tensor tk__handle(const tk__tensor *x) {
    return x ? x->handle : TK_NO_TENSOR;
}

// Stored axis i is the logical axis order[i].
TK__PRIVATE tk_axes tk__storage_order(tk__layout layout, int rank) {
    if (layout == TK__ROW_MAJOR)
        return tk__identity_order(rank);
    if (rank == 3)
        return TK_AXES(2, 1, 0);
    return layout == TK__CHANNELS_LAST ? TK_AXES(0, 2, 3, 1) : TK_AXES(2, 3, 1, 0);
}

TK__PRIVATE tk_shape tk__stored_shape(const tk__tensor *x) {
    tk_axes order = tk__storage_order(x->layout, x->shape.rank);
    return tk__reordered(&x->shape, &order);
}

TK__PRIVATE void tk__unreference(tk_context *tk, tk__tensor *x) {
    if (!x || --x->references > 0)
        return;
    tk__free(tk, x->grad);
    tk__free(tk, x);
}

TK__PRIVATE void tk__leave_scope(tk_context *tk, tk__tensor *x) {
    if (x->serial == 0)
        return;
    x->serial = 0;
    if (x->older)
        x->older->newer = x->newer;
    if (x->newer)
        x->newer->older = x->older;
    else
        tk->tape->newest_tensor = x->older;
}

TK__PRIVATE void tk__drop(tk_context *tk, tk__tensor *x) {
    tk__slot *slot = &tk->tape->slots[x->handle.slot];
    slot->tensor = NULL;
    slot->generation = slot->generation % UINT32_MAX + 1;
    slot->next_free = tk->tape->first_free;
    tk->tape->first_free = x->handle.slot + 1;
    tk__leave_scope(tk, x);
    if (x->deferred)
        x->deferred->release(x);
    tk__free(tk, x->data);
    x->data = NULL;
    tk__unreference(tk, x);
}

TK__PRIVATE void tk__free_node(tk_context *tk, tk__node *node) {
    if (node->release)
        node->release(tk, node);
    if (node->remake)
        node->output->maker = NULL;
    tk__free(tk, node->remade);
    for (int i = 0; i < TK__MAX_SAVED; i++)
        tk__free(tk, node->saved[i]);
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++)
        tk__unreference(tk, node->inputs[i]);
    tk__unreference(tk, node->output);
    tk__free(tk, node->grad);
    tk__free(tk, node);
}

TK__PRIVATE void tk__free_nodes_since(tk_context *tk, uint64_t serial) {
    while (tk->tape->newest_node && tk->tape->newest_node->serial >= serial) {
        tk__node *node = tk->tape->newest_node;
        tk->tape->newest_node = node->older;
        tk__free_node(tk, node);
    }
}

TK__PRIVATE void tk__destroy_tape(tk_context *tk) {
    tk__free_nodes_since(tk, 0);
    for (uint32_t slot = 0; slot < tk->tape->slot_count; slot++) {
        if (tk->tape->slots[slot].tensor)
            tk__drop(tk, tk->tape->slots[slot].tensor);
    }
    tk__free(tk, tk->tape->slots);
    tk__free(tk, tk->tape);
    tk->tape = NULL;
}

TK__PRIVATE bool tk__ensure_free_slot(tk_context *tk) {
    if (!tk->tape)
        tk->tape = TK__NEW(tk, tk__tape, 1);
    tk__tape *tape = tk->tape;
    if (!tape || tape->first_free)
        return tape != NULL;
    tk->destroy_tape = tk__destroy_tape;
    tk__slot *slots = (tk__slot *)tk__grow(tk, tape->slots, tape->slot_count, sizeof *slots);
    if (!slots)
        return false;
    // Generations start apart in each context, so that another's handle is not taken for ours.
    tk__slot slot = {NULL, (uint32_t)tk__subkey((uintptr_t)tk, tape->slot_count) | 1, 0};
    slots[tape->slot_count++] = slot;
    tape->slots = slots;
    tape->first_free = tape->slot_count;
    return true;
}

// A tensor in the innermost scope that takes the block `data` over, even if this fails.
TK__PRIVATE tk__tensor *tk__wrap(tk_context *tk, void *data, tk_dtype dtype, tk_shape shape,
                                 tk__layout layout) {
    tk__tensor *x =
        data && !tk_failed(tk) && tk__ensure_free_slot(tk) ? TK__NEW(tk, tk__tensor, 1) : NULL;
    if (!x) {
        tk__free(tk, data);
        return NULL;
    }
    tk__tape *tape = tk->tape;
    tk__slot *slot = &tape->slots[tape->first_free - 1];
    x->handle.slot = tape->first_free - 1;
    x->handle.generation = slot->generation;
    tape->first_free = slot->next_free;
    slot->tensor = x;
    x->dtype = dtype;
    x->layout = layout;
    x->shape = shape;
    x->data = data;
    x->references = 1;
    x->serial = ++tape->serial;
    x->older = tape->newest_tensor;
    if (x->older)
        x->older->newer = x;
    tape->newest_tensor = x;
    return x;
}

TK__PRIVATE bool tk__spend_allowance(tk_context *tk, const tk_shape *shape) {
    tk->allowance->values -= (double)tk__count(shape);
    return tk__check(tk, --tk->allowance->tensors >= 0 && tk->allowance->values >= 0, TK_ERR_SHAPE,
                     "with a tensor %s the model %s", tk__shape_text(shape).text,
                     tk__text_or(tk->allowance->excess, "is far larger than its saved weights"));
}

TK__PRIVATE bool tk__only_counts(const tk_context *tk) {
    return tk->allowance && tk->allowance->only_counts;
}

// How many values are in the block of a tensor that is made now.
TK__PRIVATE int64_t tk__values_to_fill(const tk_context *tk, const tk_shape *shape) {
    return tk__only_counts(tk) ? 0 : tk__count(shape);
}

// Its values are uninitialised.
TK__PRIVATE tk__tensor *tk__new_tensor(tk_context *tk, tk_dtype dtype, tk_shape shape,
                                       tk__layout layout) {
    if (tk_failed(tk) || !tk__check_shape(tk, &shape) ||
        (tk->allowance && !tk__spend_allowance(tk, &shape)))
        return NULL;
    return tk__wrap(tk, tk__new_floats(tk, tk__values_to_fill(tk, &shape)), dtype, shape, layout);
}

TK__PRIVATE tk__tensor *tk__new_like(tk_context *tk, const tk__tensor *x) {
    return x ? tk__new_tensor(tk, TK_DTYPE_F32, x->shape, x->layout) : NULL;
}

TK__PRIVATE tk__tensor *tk__detached(tk_context *tk, const tk__tensor *x) {
    return x ? tk__wrap(tk, tk__share(x->data), x->dtype, x->shape, x->layout) : NULL;
}

// Returns a block with the same `count` values and no other owner, in place of `block`. After a
// failure it returns NULL, and `block` is still the caller's.
TK__PRIVATE void *tk__unshared(tk_context *tk, void *block, int64_t count) {
    if (!tk__is_shared(block))
        return block;
    void *copy = tk__duplicate_values(tk, block, (size_t)count * sizeof(float));
    if (copy)
        tk__free(tk, block);
    return copy;
}

// Call this before changing a tensor's values in place.
TK__PRIVATE bool tk__make_writable(tk_context *tk, tk__tensor *x) {
    void *data = tk__unshared(tk, x->data, tk__numel(x));
    if (data)
        x->data = data;
    x->has_changed = true;
    return data != NULL;
}

TK__PRIVATE void tk__disown(tk_context *tk, tk__tensor *weight) {
    if (--weight->owners == 0)
        tk__drop(tk, weight);
}

// Its values may be deferred.
TK__PRIVATE tk__tensor *tk__find_unread(const tk_context *tk, tk_tensor x) {
    if (!tk || !tk->tape || x.slot >= tk->tape->slot_count)
        return NULL;
    const tk__slot *slot = &tk->tape->slots[x.slot];
    return slot->generation == x.generation ? slot->tensor : NULL;
}

// `x`, once it has its values. NULL if they cannot be made.
TK__PRIVATE tk__tensor *tk__computed(tk__tensor *x) {
    return x && x->deferred && !x->deferred->compute(x) ? NULL : x;
}

TK__PRIVATE tk__tensor *tk__find(const tk_context *tk, tk_tensor x) {
    return tk__computed(tk__find_unread(tk, x));
}
