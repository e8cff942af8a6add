// Tensors and batches as bytes, for another rank. Both ends run the same program on the same kind
// of machine, so structs travel as they lie in memory.
#pragma once

#include "base/ranks/messages.h"
#include "tensor/batch.h"

#ifdef TRAINKIT_DISTRIBUTED

// What is left to read of a message.
typedef struct tk__parcel {
    const uint8_t *at;
    size_t left;
} tk__parcel;

// The next `size` bytes, which may not be aligned. NULL after any failure.
TK__PRIVATE const void *tk__take_bytes(tk_context *tk, tk__parcel *parcel, size_t size) {
    if (tk_failed(tk) || !tk__check(tk, size <= parcel->left, TK_ERR_STATE,
                                    "a message from another rank is too short: do all ranks run "
                                    "the same program?"))
        return NULL;
    parcel->at += size;
    parcel->left -= size;
    return parcel->at - size;
}

// After a failure the value is all zeros.
#define TK__UNPACK(tk, parcel, value)                                                              \
    tk__copy_or_zero(&(value), tk__take_bytes(tk, parcel, sizeof(value)), sizeof(value))
#define TK__PACK(tk, bytes, value) tk__bytes_add(tk, bytes, &(value), sizeof(value))

// All of a tensor but its values.
typedef struct tk__tensor_label {
    tk_shape shape;
    tk_dtype dtype;
    tk__layout layout;
    bool needs_grad;
    bool has_classes_last;
} tk__tensor_label;

TK__PRIVATE void tk__pack_label(tk_context *tk, tk__bytes *bytes, const tk__tensor *x) {
    TK__OPTIONS(tk__tensor_label, label, NULL);
    label.shape = x->shape;
    label.dtype = x->dtype;
    label.layout = x->layout;
    label.needs_grad = x->needs_grad;
    label.has_classes_last = x->has_classes_last;
    TK__PACK(tk, bytes, label);
}

// A tensor off the tape, whose values are uninitialised.
TK__PRIVATE tk__tensor *tk__unpack_label(tk_context *tk, tk__parcel *parcel) {
    tk__tensor_label label;
    TK__UNPACK(tk, parcel, label);
    tk__tensor *x = tk__new_tensor(tk, label.dtype, label.shape, label.layout);
    if (x)
        x->has_classes_last = label.has_classes_last;
    return x;
}

TK__PRIVATE void tk__pack_batch(tk_context *tk, tk__bytes *bytes, const tk_batch *batch) {
    TK__PACK(tk, bytes, batch->count);
    for (int i = 0; i < batch->count; i++) {
        const tk__tensor *x = tk__argument(tk, batch->tensors[i], batch->names[i]);
        if (!x)
            return;
        TK__PACK(tk, bytes, batch->names[i]);
        tk__pack_label(tk, bytes, x);
        tk__bytes_add(tk, bytes, x->data, tk__bytes_of(x));
    }
}

// Its tensors are made in the innermost scope.
TK__PRIVATE void tk__unpack_batch(tk_context *tk, tk__parcel *parcel, tk_batch *batch) {
    int count;
    TK__UNPACK(tk, parcel, count);
    for (batch->count = 0; batch->count < count; batch->count++) {
        TK__UNPACK(tk, parcel, batch->names[batch->count]);
        tk__tensor *x = tk__unpack_label(tk, parcel);
        if (!x)
            return;
        tk__copy_or_zero(x->data, tk__take_bytes(tk, parcel, tk__bytes_of(x)), tk__bytes_of(x));
        batch->tensors[batch->count] = x->handle;
    }
}

TK__PRIVATE tk__parcel tk__parcel_from(const tk__exchanged *all, int rank) {
    tk__parcel parcel = {(const uint8_t *)tk__given_by(all, rank),
                         (size_t)all->envelopes[rank].size};
    return parcel;
}

#endif
