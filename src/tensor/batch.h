// Named tensors.
#pragma once

#include "tensor/arguments.h"

// The field's index, or -1.
TK__PRIVATE int tk__find_field(const tk_batch *batch, const char *name) {
    for (int field = 0; field < batch->count; field++) {
        if (strcmp(batch->names[field], name) == 0)
            return field;
    }
    return -1;
}

// The field's tensor, or NULL if it is missing or has expired.
TK__PRIVATE tk__tensor *tk__peek(const tk_context *tk, const tk_batch *batch, const char *name) {
    int field = tk__find_field(batch, name);
    return field < 0 ? NULL : tk__find(tk, batch->tensors[field]);
}

// The length of the first axis of the first field that has one, or 1.
TK__PRIVATE int64_t tk__rows_of(const tk_context *tk, const tk_batch *batch) {
    for (int field = 0; field < batch->count; field++) {
        const tk__tensor *x = tk__find(tk, batch->tensors[field]);
        if (x && x->shape.rank > 0)
            return x->shape.dims[0];
    }
    return 1;
}

TK__PRIVATE bool tk__check_batch(tk_context *tk, const tk_batch *batch) {
    return tk__check_given(tk, batch != NULL, "the batch") &&
           tk__check(tk, batch->count >= 0 && batch->count <= TK_MAX_FIELDS, TK_ERR_ARGUMENT,
                     "the batch claims %d fields: start from a zeroed one", batch->count);
}

TK_API void tk_put(tk_context *tk, tk_batch *batch, const char *name, tk_tensor x) {
    if (!tk__enter(tk, __func__) || !tk__check_batch(tk, batch) ||
        !tk__check_given(tk, name != NULL, "the name") || !tk__passed_argument(tk, x, name))
        return;
    int field = tk__find_field(batch, name);
    if (field < 0) {
        if (!tk__check(tk, batch->count < TK_MAX_FIELDS, TK_ERR_ARGUMENT,
                       "no room for \"%s\": a batch has at most %d fields", name, TK_MAX_FIELDS))
            return;
        if (!tk__copy_name(tk, batch->names[batch->count], name))
            return;
        field = batch->count++;
    }
    batch->tensors[field] = x;
    tk__leave(tk);
}

TK__PRIVATE tk__text tk__field_names(const tk_batch *batch) {
    tk__text names = TK__ZERO;
    for (int field = 0; field < batch->count; field++)
        tk__append_item(&names, batch->names[field]);
    return batch->count > 0 ? names : tk__format("none");
}

TK_API tk_tensor tk_get(tk_context *tk, const tk_batch *batch, const char *name) {
    if (!tk__enter(tk, __func__) || !tk__check_batch(tk, batch) ||
        !tk__check_given(tk, name != NULL, "the name"))
        return TK_NO_TENSOR;
    int field = tk__find_field(batch, name);
    if (!tk__check(tk, field >= 0, TK_ERR_ARGUMENT, "the batch has no field \"%s\"; it has: %s",
                   name, tk__field_names(batch).text))
        return TK_NO_TENSOR;
    tk__leave(tk);
    return batch->tensors[field];
}
