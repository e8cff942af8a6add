// Padding: of samples to the longest in their batch, and of a short batch to its full size.
#pragma once

#include "data/dataset.h"
#include "data/stack.h"

TK__PRIVATE bool tk__check_padding(tk_context *tk, const tk_padding_desc *desc) {
    for (int i = 0; i < TK_MAX_FIELDS; i++) {
        if (!desc->fields[i] && desc->values[i] != 0)
            tk__raise(tk, TK_ERR_ARGUMENT, "padding value %d has no name in fields", i);
    }
    return !tk_failed(tk) && tk__check_range(tk, "the multiple", desc->multiple, 0, 1 << 20) &&
           tk__check_range(tk, "the padded axis", desc->axis, 1 - TK_MAX_RANK, TK_MAX_RANK - 2);
}

// The axis to pad. A field with too few, such as a target [T] beside an input [C, T], has its
// nearest one padded.
TK__PRIVATE int tk__padded_axis(const tk__tensor *x, int axis) {
    int rank = x->shape.rank;
    return (int)tk__max(tk__min(axis < 0 ? rank + axis : axis, rank - 1), 0);
}

// 0 if the field is missing or a scalar.
TK__PRIVATE int64_t tk__padded_length(const tk_context *tk, const tk_batch *sample,
                                      const char *name, int axis) {
    const tk__tensor *x = tk__peek(tk, sample, name);
    return x && x->shape.rank > 0 ? x->shape.dims[tk__padded_axis(x, axis)] : 0;
}

// The field's place in the desc, or -1.
TK__PRIVATE int tk__find_padding_value(const tk_padding_desc *desc, const char *name) {
    for (int i = 0; i < TK_MAX_FIELDS; i++) {
        if (desc->fields[i] && strcmp(desc->fields[i], name) == 0)
            return i;
    }
    return -1;
}

// The length that the field gets, or 0 if it is no sequence, such as a target of five scores. A
// sequence is named in the desc, or uneven, or as long as the `leader` in each sample. `list` is
// the dataset if it pads unasked; it has seen all samples, so a batch's chance cannot mislead it.
TK__PRIVATE int64_t tk__length_after_padding(const tk_context *tk, const tk_batch *samples,
                                             int count, const tk_padding_desc *desc,
                                             const tk_dataset *list, const char *name,
                                             const char *leader) {
    int64_t longest = 0;
    bool is_uneven = false;
    bool follows = true;
    for (int i = 0; i < count; i++) {
        int64_t length = tk__padded_length(tk, &samples[i], name, desc->axis);
        is_uneven = is_uneven || (i > 0 && length != longest);
        follows = follows && length == tk__padded_length(tk, &samples[i], leader, desc->axis);
        longest = tk__max(longest, length);
    }
    for (int i = 0; list && i < list->field_count; i++) {
        if ((list->unlike_input >> i & 1) && strcmp(list->fields[i].name, name) == 0)
            follows = false;
    }
    if (list && follows)
        longest = tk__max(longest, list->pad_to);
    bool is_sequence = is_uneven || follows || tk__find_padding_value(desc, name) >= 0;
    return is_sequence ? tk__round_up(longest, tk__int_or(desc->multiple, 1)) : 0;
}

// The four bytes that fill a field of this type.
TK__PRIVATE int32_t tk__padding_bits(tk_context *tk, const tk_padding_desc *desc, const char *name,
                                     tk_dtype dtype) {
    int given = tk__find_padding_value(desc, name);
    bool is_label = strcmp(name, "target") == 0 || strcmp(name, "labels") == 0;
    double value = given >= 0 ? desc->values[given] : is_label && dtype == TK_DTYPE_I32 ? -100 : 0;
    int32_t bits = 0;
    if (dtype == TK_DTYPE_F32) {
        float single = (float)value;
        memcpy(&bits, &single, sizeof bits);
    } else if (tk__check(tk, value == floor(value) && value >= INT32_MIN && value <= INT32_MAX,
                         TK_ERR_ARGUMENT, "\"%s\" holds integers, but is padded with %g", name,
                         value)) {
        bits = (int32_t)value;
    }
    return bits;
}

// A copy of row-major `x` whose padded axis has this length.
TK__PRIVATE tk__tensor *tk__lengthened(tk_context *tk, const tk__tensor *x,
                                       const tk_padding_desc *desc, int64_t length, int32_t bits) {
    int axis = tk__padded_axis(x, desc->axis);
    tk_shape shape = x->shape;
    shape.dims[axis] = length;
    tk__tensor *padded = tk__new_tensor(tk, x->dtype, shape, TK__ROW_MAJOR);
    if (!padded)
        return NULL;
    int64_t inner = 1;
    for (int i = axis + 1; i < shape.rank; i++)
        inner *= shape.dims[i];
    int32_t *out = (int32_t *)padded->data;
    int64_t total = tk__numel(padded);
    for (int64_t i = 0; i < total; i++)
        memcpy(out + i, &bits, sizeof bits);
    int64_t real = x->shape.dims[axis] * inner; // in each run of length * inner values
    for (int64_t run = 0; run * length * inner < total; run++)
        memcpy(out + run * length * inner + (desc->left ? length * inner - real : 0),
               (const int32_t *)x->data + run * real, (size_t)real * sizeof bits);
    return padded;
}

// How many of the ids in one row of `x` [..., T] come before the padding that evened out its rows.
TK__PRIVATE int64_t tk__unpadded_length(const tk__tensor *x, int64_t row, double pad_id) {
    int64_t length = x->shape.dims[x->shape.rank - 1];
    const int32_t *ids = (const int32_t *)x->data + row * length;
    while (length > 1 && ids[length - 1] == pad_id)
        length--;
    return length;
}

// [N, L], or [N, choices, L] for a list whose samples have several rows of ids.
TK__PRIVATE tk__tensor *tk__padding_mask(tk_context *tk, const tk_batch *samples, int count,
                                         const tk_padding_desc *desc, const tk_dataset *list,
                                         const tk__tensor *stacked, const char *leader) {
    int64_t length = tk__length_after_padding(tk, samples, count, desc, list, leader, leader);
    bool has_rows =
        list && desc->axis == -1 && stacked->dtype == TK_DTYPE_I32 && stacked->shape.rank > 2;
    tk_shape shape = has_rows ? stacked->shape : TK_SHAPE(count, length);
    tk__tensor *mask = tk__new_tensor(tk, TK_DTYPE_I32, shape, TK__ROW_MAJOR);
    int64_t rows = tk__count(&shape) / tk__max(count * length, 1); // in each sample
    for (int64_t row = 0; mask && row < count * rows; row++) {
        const tk_batch *sample = &samples[row / rows];
        int64_t real = tk__padded_length(tk, sample, leader, desc->axis);
        int64_t first = desc->left ? length - real : 0;
        const tk__tensor *ids = has_rows ? tk__row_major(tk, tk__peek(tk, sample, leader)) : NULL;
        if (ids)
            real = tk__unpadded_length(ids, row % rows, list->pad_id.value);
        for (int64_t k = 0; k < length; k++)
            ((int32_t *)mask->data)[row * length + k] = k >= first && k < first + real;
    }
    return mask;
}

// The name of the first field with an axis, or NULL after a failure.
TK__PRIVATE const char *tk__leading_sequence(tk_context *tk, const tk_batch *samples, int count,
                                             const tk_padding_desc *desc) {
    for (int i = 0; i < count && !tk_failed(tk); i++)
        (void)tk__check_batch(tk, &samples[i]);
    for (int i = 0; i < TK_MAX_FIELDS && !tk_failed(tk); i++) {
        if (desc->fields[i] && tk__find_field(samples, desc->fields[i]) < 0)
            tk__raise(tk, TK_ERR_ARGUMENT, "there is no field \"%s\" to pad; the samples have: %s",
                      desc->fields[i], tk__field_names(samples).text);
    }
    for (int field = 0; !tk_failed(tk) && field < samples->count; field++) {
        const tk__tensor *x = tk__argument(tk, samples->tensors[field], samples->names[field]);
        if (x && x->shape.rank > 0)
            return samples->names[field];
    }
    tk__raise(tk, TK_ERR_SHAPE, "the samples have no field with an axis to pad");
    return NULL;
}

TK__PRIVATE void tk__pad_samples(tk_context *tk, const tk_batch *samples, int count,
                                 const tk_padding_desc *desc, const tk_dataset *list,
                                 tk_batch *batch) {
    const char *call = "tk_pad_samples";
    TK__OPTIONS(tk_padding_desc, options, desc);
    if (batch)
        batch->count = 0;
    if (!tk__enter(tk, call) || !tk__check_positive(tk, "the count", count) ||
        !tk__check_batch(tk, samples) || !tk__check_batch(tk, batch) ||
        !tk__check_padding(tk, &options))
        return;
    const char *leader = tk__leading_sequence(tk, samples, count, &options);
    if (list && tk__padded_length(tk, samples, "input", options.axis) > 0)
        leader = "input";
    tk_scope scope = tk_scope_begin(tk);
    tk_batch *padded = (tk_batch *)tk__duplicate(tk, samples, (size_t)count * sizeof *samples);
    for (int field = 0; !tk_failed(tk) && field < samples->count; field++) {
        const char *name = samples->names[field];
        int64_t length = tk__length_after_padding(tk, samples, count, &options, list, name, leader);
        for (int i = 0; length > 0 && i < count && !tk_failed(tk); i++) {
            const tk__tensor *x = tk__sample_field(tk, samples, i, name);
            if (x && x->shape.rank > 0)
                padded[i].tensors[tk__find_field(&padded[i], name)] = tk__handle(tk__lengthened(
                    tk, x, &options, length, tk__padding_bits(tk, &options, name, x->dtype)));
        }
    }
    tk_stack_samples(tk, padded, count, batch);
    if (tk__enter(tk, call) && tk__find_field(batch, "attention_mask") < 0)
        tk_put(tk, batch, "attention_mask",
               tk__handle(tk__padding_mask(tk, samples, count, &options, list,
                                           tk__peek(tk, batch, leader), leader)));
    tk__free(tk, padded);
    tk__drop_temporaries(tk, scope, batch->tensors, batch->count);
}

TK_API void tk_pad_samples(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch,
                           const tk_padding_desc *desc) {
    tk__pad_samples(tk, samples, count, desc, NULL, batch);
}

// Fills a batch up to `size` rows by going through its own again and again.
TK__PRIVATE void tk__cycle_rows(tk_context *tk, tk_batch *batch, int64_t size) {
    int64_t rows = tk__rows_of(tk, batch);
    for (int field = 0; rows > 0 && rows < size && field < batch->count; field++) {
        const char *name = batch->names[field];
        const tk__tensor *x = tk__row_major(tk, tk__argument(tk, batch->tensors[field], name));
        if (!x || x->shape.rank == 0 ||
            !tk__check(
                tk, x->shape.dims[0] == rows, TK_ERR_SHAPE,
                "the batch cannot be padded: \"%s\" is %s, but the first field has %lld rows", name,
                tk__shape_of(x).text, (long long)rows))
            continue;
        tk_shape shape = x->shape;
        shape.dims[0] = size;
        tk__tensor *full = tk__new_tensor(tk, x->dtype, shape, TK__ROW_MAJOR);
        size_t row_size = (size_t)(tk__numel(x) / rows) * sizeof(float);
        for (int64_t row = 0; full && row < size; row += rows)
            memcpy((char *)full->data + (size_t)row * row_size, x->data,
                   (size_t)tk__min(rows, size - row) * row_size);
        batch->tensors[field] = tk__handle(full);
    }
}
