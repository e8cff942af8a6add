// Values that are worked out again rather than saved. An activation or a norm saves its input, and
// from that its output costs one pass, which is next to nothing beside a wide product. So a product
// that would save that output asks the node that made it, in the backward pass.
#pragma once

#include "tensor/tape.h"

// `remake` returns a block with the values of the node's output, or NULL after a failure. `node`
// may be NULL.
TK__PRIVATE void tk__offer_remaking(tk__node *node,
                                    float *(*remake)(tk_context *, const tk__node *)) {
    if (!node)
        return;
    node->remake = remake;
    node->output->maker = node;
}

TK__PRIVATE bool tk__can_remake(const tk__tensor *x) {
    return x->maker && !x->has_changed;
}

// The values of an input for which tk__can_remake held, or NULL after a failure. The maker keeps
// them until its own turn, for the other nodes that read them.
TK__PRIVATE const float *tk__remade(tk_context *tk, const tk__tensor *x) {
    if (!x->maker)
        tk__refuse_spent_tape(tk);
    else if (!x->maker->remade && !tk_failed(tk))
        x->maker->remade = x->maker->remake(tk, x->maker);
    return tk_failed(tk) ? NULL : x->maker->remade;
}

// Frees the values of an input that the node has saved in that input's own place, if they can be
// made again.
TK__PRIVATE void tk__rely_on_remaking(tk_context *tk, tk__node *node, int input) {
    if (!tk__can_remake(node->inputs[input]))
        return;
    tk__free(tk, node->saved[input]);
    node->saved[input] = NULL;
}

// Those values, in the backward pass. NULL after a failure.
TK__PRIVATE const float *tk__saved_or_remade(tk_context *tk, const tk__node *node, int input) {
    return node->saved[input] ? tk__saved(node, input) : tk__remade(tk, node->inputs[input]);
}
