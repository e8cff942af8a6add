// Samples kept outside any scope, each in one block of a size that is known ahead. Unlike a parcel
// from another rank (tensor/parcel.h), such a block is trusted when it is read.
#pragma once

#include "data/dataset.h"

// For each field the block has one of these, and then its values.
typedef struct tk__kept_field {
    tk__field field;
    tk__layout layout;
    bool is_last;
} tk__kept_field;

// 0 after a failure.
TK__PRIVATE size_t tk__packed_size(tk_context *tk, const tk_batch *sample) {
    size_t size = 0;
    for (int i = 0; i < sample->count; i++) {
        const tk__tensor *x = tk__argument(tk, sample->tensors[i], sample->names[i]);
        size += x ? sizeof(tk__kept_field) + tk__bytes_of(x) : 0;
    }
    return tk_failed(tk) ? 0 : size;
}

TK__PRIVATE void tk__pack_sample(const tk_context *tk, const tk_batch *sample, char *place) {
    for (int i = 0; i < sample->count; i++) {
        const tk__tensor *x = tk__find(tk, sample->tensors[i]);
        tk__kept_field kept = {{"", x->dtype, x->shape}, x->layout, i == sample->count - 1};
        size_t size = tk__bytes_of(x);
        memcpy(kept.field.name, sample->names[i], TK_MAX_NAME);
        memcpy(place, &kept, sizeof kept);
        memcpy(place + sizeof kept, x->data, size);
        place += sizeof kept + size;
    }
}

TK__PRIVATE void tk__unpack_sample(tk_context *tk, const char *place, tk_batch *sample) {
    tk__kept_field kept;
    sample->count = 0;
    do {
        memcpy(&kept, place, sizeof kept);
        size_t size = (size_t)tk__count(&kept.field.shape) * sizeof(float);
        void *values = tk__duplicate_values(tk, place + sizeof kept, size);
        tk_put(tk, sample, kept.field.name,
               tk__handle(tk__wrap(tk, values, kept.field.dtype, kept.field.shape, kept.layout)));
        place += sizeof kept + size;
    } while (!kept.is_last);
}
