// Stacking samples of one shape into a batch.
#pragma once

#include "data/dataset.h"
#include "tensor/rearrange.h"

TK__PRIVATE tk__tensor *tk__sample_field(tk_context *tk, const tk_batch *samples, int index,
                                         const char *name) {
    const tk_batch *sample = &samples[index];
    if (!tk__check_batch(tk, sample))
        return NULL;
    int field = tk__find_field(sample, name);
    if (!tk__check(tk, field >= 0 && sample->count == samples->count, TK_ERR_SHAPE,
                   "sample %d of the batch has the fields %s, but the first has %s", index,
                   tk__field_names(sample).text, tk__field_names(samples).text))
        return NULL;
    return tk__row_major(tk, tk__detached(tk, tk__argument(tk, sample->tensors[field], name)));
}

TK__PRIVATE tk__tensor *tk__stack_field(tk_context *tk, const tk_batch *samples, int count,
                                        const char *name) {
    const tk__tensor *first = tk__sample_field(tk, samples, 0, name);
    if (!first || !tk__check_rank(tk, first->shape.rank + 1))
        return NULL;
    tk__tensor *stack =
        tk__new_tensor(tk, first->dtype, tk__insert_axis(first->shape, 0, count), TK__ROW_MAJOR);
    size_t size = (size_t)tk__numel(first) * sizeof(float);
    for (int i = 0; stack && i < count; i++) {
        const tk__tensor *x = tk__sample_field(tk, samples, i, name);
        if (!x ||
            !tk__check(tk, x->dtype == first->dtype && tk__same_shape(&x->shape, &first->shape),
                       TK_ERR_SHAPE,
                       "\"%s\" is %s %s in sample %d of the batch, but %s %s in the first; a "
                       "loader's pad option or a collate function can pad them",
                       name, tk__kind_of_values(x->dtype), tk__shape_of(x).text, i,
                       tk__kind_of_values(first->dtype), tk__shape_of(first).text))
            return NULL;
        memcpy((char *)stack->data + (size_t)i * size, x->data, size);
    }
    return stack;
}

TK_API void tk_stack_samples(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch) {
    if (batch)
        batch->count = 0;
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "the count", count) ||
        !tk__check_batch(tk, samples) || !tk__check_batch(tk, batch))
        return;
    for (int field = 0; field < samples->count; field++) {
        tk_scope op = tk__op_begin(tk, __func__);
        tk_put(tk, batch, samples->names[field],
               tk__op_end(tk, op, tk__stack_field(tk, samples, count, samples->names[field])));
    }
}
