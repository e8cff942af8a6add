// Copying the rows of an array dataset into a batch, as fast as memory allows. Shuffled rows lie
// far apart, and waiting for each would take longer than copying it, so they are asked for ahead.
#pragma once

#include "data/arrays.h"
#include "kernels/vector/names.h"

// Of each row. In a longer one the processor's own prefetcher takes over.
#define TK__FORESEEN_BYTES 4096

// Fetches a line in every `stride` bytes, and the last. It does nothing for other kinds of dataset.
TK__PRIVATE void tk__foresee_sample(const tk_dataset *dataset, int64_t index, size_t stride) {
    for (int i = 0; dataset->fill == tk__fill_from_arrays && i < dataset->field_count; i++) {
        const tk_array *array = &((const tk__array_dataset *)dataset)->arrays[i];
        size_t size = (size_t)tk__array_bytes(array);
        const char *row = (const char *)array->data + (size_t)index * size;
        size = size < TK__FORESEEN_BYTES ? size : TK__FORESEEN_BYTES;
        for (size_t at = 0; at < size; at += stride)
            tk__prefetch(row + at);
        tk__prefetch(row + size - (size > 0));
    }
}
