// Copying the rows of an array dataset into a batch, as fast as memory allows. Shuffled rows lie
// far apart, and waiting for each would take longer than copying it, so they are asked for ahead.
#pragma once

#include "data/arrays.h"
#include "kernels/vector/names.h"
#include "kernels/widen.h"

// Of each row. In a longer one the processor's own prefetcher takes over.
#define TK__FORESEEN_BYTES 4096

// Fetches a line in every `stride` bytes, and the last. It does nothing for other kinds of dataset.
TK__PRIVATE void tk__foresee_sample(const tk_dataset *dataset, int64_t index, size_t stride) {
    for (int i = 0; dataset->fill == tk__fill_from_arrays && i < dataset->field_count; i++) {
        const tk_array *array = &((const tk__array_dataset *)dataset)->arrays[i];
        size_t size = (size_t)tk__count(&array->shape) * tk__dtypes[array->dtype].size;
        const char *row = (const char *)array->data + (size_t)index * size;
        size = size < TK__FORESEEN_BYTES ? size : TK__FORESEEN_BYTES;
        for (size_t at = 0; at < size; at += stride)
            tk__prefetch(row + at);
        tk__prefetch(row + size - (size > 0));
    }
}

// The dataset's `fill`, with a faster way for an array dataset whose first field is pixels.
TK__PRIVATE void tk__gather_sample(tk_context *tk, const tk_dataset *dataset, int64_t index,
                                   void *const *rows) {
    const tk_array *arrays =
        dataset->fill == tk__fill_from_arrays ? ((const tk__array_dataset *)dataset)->arrays : NULL;
    if (!arrays || arrays->dtype != TK_DTYPE_U8 || arrays->scale == 0) {
        dataset->fill(tk, dataset, index, rows);
        return;
    }
    for (int i = 0; i < dataset->field_count; i++) {
        const tk_array *array = &arrays[i];
        int64_t count = tk__count(&array->shape);
        const uint8_t *bytes =
            (const uint8_t *)array->data + (size_t)(index * count) * tk__dtypes[array->dtype].size;
        float *out = (float *)rows[i];
        int64_t done = i == 0 ? tk__widen_bytes(tk->isa, out, bytes, count, array->scale) : 0;
        if (dataset->fields[i].dtype == TK_DTYPE_F32)
            tk__decode_floats(out + done, bytes + done, array->dtype, count - done,
                              array->scale != 0 ? array->scale : 1);
        else
            tk__decode_ints(tk, (int32_t *)rows[i], bytes, array->dtype, count,
                            dataset->fields[i].name);
    }
}
