// A batch norm in evaluation, which a convolution that records nothing applies to its own output.
// Nothing is kept from one call to the next, so nothing can go stale.
#pragma once

#include "tensor/batch_norm.h"

typedef struct tk__folded_norm {
    tk_batch_norm_desc desc; // complete, and with the convolution's channels
    bool relu;
    tk_tensor shortcut; // optional; of the output's shape
} tk__folded_norm;

// Fills `map`. Returns the block that it points into, for tk__free.
TK__PRIVATE float *tk__fold_norm(tk_context *tk, const tk__folded_norm *folded, int64_t channels,
                                 tk__channel_map *map) {
    const tk_batch_norm_desc *desc = &folded->desc;
    tk__batch_norm norm = {0, channels, true, folded->relu, false, TK__ZERO};
    const tk__tensor *weight = tk__optional_vector(tk, desc->weight, channels, "the weight");
    const tk__tensor *bias = tk__optional_vector(tk, desc->bias, channels, "the bias");
    float *table = tk__new_floats(tk, TK__NORM_ROWS * channels);
    if (table && tk__batch_statistics(tk, &norm, desc, NULL, table, NULL)) {
        tk__complete_norm_table(table, channels, tk__double_or(desc->epsilon, 1e-5),
                                tk__values(weight), tk__values(bias));
        *map = tk__batch_norm_map(&norm, table);
    }
    return table;
}
