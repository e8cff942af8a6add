// Making the batch at a position. It depends on nothing but the recipe and the position, so any
// thread can make any batch, and a saved position is two numbers.
#pragma once

#include "data/dataset.h"
#include "tensor/rearrange.h"

typedef struct tk__recipe {
    tk_loader_desc desc;
    uint64_t key;
    int64_t epoch_samples; // without a last batch that is dropped
} tk__recipe;

// The size of the batch at `position`: zero at the end of an epoch. A seek may have left the
// position off the multiples of the batch size.
TK__PRIVATE int tk__samples_at(const tk__recipe *recipe, tk_loader_position position) {
    int64_t left = recipe->desc.dataset->size - position.sample;
    if (left >= recipe->desc.batch_size)
        return recipe->desc.batch_size;
    return recipe->desc.drop_last ? 0 : (int)left;
}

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
                       "collate function can pad them",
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

// The parts of an epoch's key.
enum {
    TK__KEY_ORDER,
    TK__KEY_SAMPLES,
    TK__KEY_BATCHES
};

TK__PRIVATE uint64_t tk__epoch_key(const tk__recipe *recipe, int64_t epoch, int part) {
    return tk__subkey(tk__subkey(recipe->key, (uint64_t)epoch), (uint64_t)part);
}

// Finds the sample that comes `offset` after `position`. Returns the dataset that has it.
TK__PRIVATE const tk_dataset *tk__pick_sample(const tk__recipe *recipe, tk_loader_position position,
                                              int offset, int64_t *index) {
    *index = position.sample + offset;
    if (recipe->desc.shuffle)
        *index = tk__permuted(tk__epoch_key(recipe, position.epoch, TK__KEY_ORDER), *index,
                              recipe->desc.dataset->size);
    return tk__resolve_sample(recipe->desc.dataset, index);
}

TK__PRIVATE void tk__fill_batch(tk_context *tk, const tk__recipe *recipe, const tk_dataset *source,
                                tk_loader_position position, tk_batch *batch) {
    int count = tk__samples_at(recipe, position);
    void *rows[TK_MAX_FIELDS];
    if (!tk__new_fields(tk, source, count, batch, rows))
        return;
    for (int i = 0; i < count && !tk_failed(tk); i++) {
        int64_t index;
        tk__pick_sample(recipe, position, i, &index);
        source->fill(tk, source, index, rows);
        tk__blame_sample(tk, index);
        for (int field = 0; field < source->field_count; field++)
            rows[field] = (float *)rows[field] + tk__count(&source->fields[field].shape);
    }
}

TK__PRIVATE void tk__collate_batch(tk_context *tk, const tk__recipe *recipe,
                                   tk_loader_position position, tk_batch *batch) {
    int count = tk__samples_at(recipe, position);
    tk_batch *samples = (tk_batch *)tk__allocate(tk, count, sizeof *samples);
    tk__random_state callers_random = tk->random;
    for (int i = 0; samples && i < count && !tk_failed(tk); i++) {
        int64_t index;
        const tk_dataset *source = tk__pick_sample(recipe, position, i, &index);
        tk__reseed(tk, tk__epoch_key(recipe, position.epoch, TK__KEY_SAMPLES), index);
        tk__load_sample(tk, source, index, &samples[i]);
    }
    tk__reseed(tk, tk__epoch_key(recipe, position.epoch, TK__KEY_BATCHES), position.sample);
    if (!tk_failed(tk) && recipe->desc.collate)
        recipe->desc.collate(tk, samples, count, batch, recipe->desc.collate_user);
    else
        tk_stack_samples(tk, samples, count, batch);
    tk->random = callers_random;
    tk__free(tk, samples);
}

// Fills `batch` in `tk`, which may be a worker's.
TK__PRIVATE void tk__make_batch(tk_context *tk, const tk__recipe *recipe,
                                tk_loader_position position, tk_batch *batch) {
    tk_scope scope = tk__op_begin(tk, "tk_next_batch");
    bool was_enabled = tk_set_grad_enabled(tk, false);
    int64_t index = 0;
    const tk_dataset *source = tk__resolve_sample(recipe->desc.dataset, &index);
    batch->count = 0;
    if (source->fill && !recipe->desc.collate)
        tk__fill_batch(tk, recipe, source, position, batch);
    else
        tk__collate_batch(tk, recipe, position, batch);
    if (tk__enter(tk, "tk_next_batch") && batch->count == 0)
        tk__raise(tk, TK_ERR_ARGUMENT, "the collate function put no field: it must call tk_put");
    for (int field = 0; field < batch->count; field++)
        tk__argument(tk, batch->tensors[field], batch->names[field]);
    tk_set_grad_enabled(tk, was_enabled);
    tk__drop_temporaries(tk, scope, batch->tensors, batch->count);
}
