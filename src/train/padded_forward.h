// pad_on_batch_axis in a trainer. The padding exists only within the model's forward pass, so no
// callback, loss or metric can see it.
#pragma once

#include "data/padding.h"
#include "nn/module.h"
#include "tensor/slicing.h"

// In training, batch norm would carry the padding into the real rows.
TK__PRIVATE bool tk__uses_batch_statistics(const tk_module *module) {
    TK__FOR_MEMBERS (member, module) {
        if (member->child ? tk__uses_batch_statistics(member->child)
                          : strcmp(member->name, "running_mean") == 0)
            return true;
    }
    return false;
}

// Returns false if an output has not one row for each of the batch's, as a mean over them has not.
TK__PRIVATE bool tk__cut_padding_off(tk_context *tk, tk_batch *outputs, int64_t size,
                                     int64_t rows) {
    for (int field = 0; field < outputs->count && !tk_failed(tk); field++) {
        const tk__tensor *x = tk__argument(tk, outputs->tensors[field], outputs->names[field]);
        if (x && (x->shape.rank == 0 || x->shape.dims[0] != size))
            return false;
        outputs->tensors[field] = tk_slice(tk, outputs->tensors[field], 0, 0, rows, 1);
        if (!tk_failed(tk))
            tk__find(tk, outputs->tensors[field])->has_classes_last = x->has_classes_last;
    }
    return true;
}

// Shows the model `size` rows, unless its outputs for the real ones cannot be told apart.
TK__PRIVATE void tk__forward_padded(tk_context *tk, tk_module *model, const tk_batch *batch,
                                    int64_t size, bool trains, tk_batch *outputs) {
    int64_t rows = tk__rows_of(tk, batch);
    if (rows < size && !(trains && tk__uses_batch_statistics(model))) {
        tk__random_state random = tk->random;
        tk_scope scope = tk_scope_begin(tk);
        tk_batch padded = *batch;
        tk__cycle_rows(tk, &padded, size);
        tk_forward_batch(model, &padded, outputs);
        if (tk__cut_padding_off(tk, outputs, size, rows))
            return;
        tk_scope_end(tk, scope);
        tk->random = random;
    }
    tk_forward_batch(model, batch, outputs);
}
