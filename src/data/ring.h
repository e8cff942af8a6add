// The ring buffer. Step number n lies in slot n % capacity, and one lock guards the slots.
#pragma once

#include "api/sequences.h"
#include "data/arrays.h"

struct tk_ring {
    tk__object object;
    tk__array_dataset *slots; // a sample for each; the ring owns its arrays
    int64_t added;            // steps, ever
    tk__guard lock;
    bool has_lock;
};

TK__PRIVATE void tk__destroy_ring(void *object) {
    tk_ring *ring = (tk_ring *)object;
    for (int i = 0; ring->slots && i < TK_MAX_FIELDS; i++)
        tk__discard(ring->object.tk, ring->slots->arrays[i].data);
    tk__stop_using(ring->slots);
    if (ring->has_lock)
        tk__guard_destroy(&ring->lock);
}

TK__PRIVATE size_t tk__ring_step_size(const tk_array *array) {
    return (size_t)tk__array_bytes(array);
}

TK__PRIVATE void tk__add_ring_field(tk_context *tk, tk_ring *ring, const tk_ring_field *field) {
    tk_array *array = &ring->slots->arrays[ring->slots->base.field_count];
    tk_array wanted = {field->name, NULL, field->dtype, field->shape, field->scale};
    if (tk__check_given(tk, field->name != NULL, "a field's name"))
        tk__add_array(tk, ring->slots, &wanted);
    if (!tk_failed(tk))
        array->data = tk__allocate(tk, ring->slots->base.size, tk__array_bytes(array));
}

TK_API tk_ring *tk_ring_create(tk_context *tk, const tk_ring_desc *desc) {
    TK__OPTIONS(tk_ring_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "capacity", options.capacity))
        return NULL;
    tk_ring *ring = TK__NEW_OBJECT(tk, tk_ring, tk__destroy_ring);
    if (!ring)
        return NULL;
    ring->slots = tk__new_array_dataset(tk, options.capacity);
    tk__adopt(ring->slots);
    ring->has_lock = tk__guard_init(&ring->lock);
    if (!ring->has_lock)
        tk__raise(tk, TK_ERR_MEMORY, "the system refused a lock");
    int count = TK_MAX_FIELDS;
    while (count > 1 && !options.fields[count - 1].name)
        count--;
    for (int i = 0; i < count && !tk_failed(tk); i++)
        tk__add_ring_field(tk, ring, &options.fields[i]);
    return (tk_ring *)tk__finish_object(tk, ring);
}

TK__PRIVATE bool tk__steps_hold_nan(const tk_array *array, const uint8_t *values, int64_t count) {
    size_t size = (size_t)count * tk__ring_step_size(array);
    const tk__dtype_info *type = &tk__dtypes[array->dtype];
    for (size_t at = 0; type->is_float && at < size; at += type->size) {
        if (tk__is_nan((float)tk__decode(values + at, array->dtype)))
            return true;
    }
    return false;
}

TK_API bool tk_ring_add(tk_ring *ring, const void *const *values, int64_t count) {
    if (!ring || !values || count < 0)
        return false;
    const tk_array *arrays = ring->slots->arrays;
    int fields = ring->slots->base.field_count;
    int64_t capacity = ring->slots->base.size;
    for (int i = 0; i < fields; i++) {
        if (!values[i] || tk__steps_hold_nan(&arrays[i], (const uint8_t *)values[i], count))
            return false;
    }
    tk__take_guard(&ring->lock);
    for (int i = 0; i < fields; i++) {
        size_t size = tk__ring_step_size(&arrays[i]);
        uint8_t *slots = (uint8_t *)(uintptr_t)arrays[i].data;
        for (int64_t step = tk__max(count - capacity, 0); step < count; step++)
            memcpy(slots + (size_t)((ring->added + step) % capacity) * size,
                   (const uint8_t *)values[i] + (size_t)step * size, size);
    }
    ring->added += count;
    tk__drop_guard(&ring->lock);
    return true;
}

TK_API int64_t tk_ring_size(tk_ring *ring) {
    if (!ring)
        return 0;
    tk__take_guard(&ring->lock);
    int64_t held = tk__min(ring->added, ring->slots->base.size);
    tk__drop_guard(&ring->lock);
    return held;
}

// Writes `count` runs of `length` steps to `rows`. Runs are drawn by step number and not by slot,
// so none goes from the newest step on to the oldest.
TK__PRIVATE void tk__copy_ring_runs(tk_context *tk, tk_ring *ring, int count, int length,
                                    void **rows) {
    const tk_dataset *slots = &ring->slots->base;
    tk__take_guard_knowing(&ring->lock, &tk->process);
    int64_t held = tk__min(ring->added, slots->size);
    if (held < length)
        tk__raise(tk, TK_ERR_ARGUMENT, "the ring holds %lld steps, but a sample needs %d",
                  (long long)held, length);
    uint64_t key = tk_failed(tk) ? 0 : tk__next_key(tk, TK__STREAM_OPS);
    for (int run = 0; run < count && !tk_failed(tk); run++) {
        uint64_t offset = tk__subkey(key, (uint64_t)run) % (uint64_t)(held - length + 1);
        int64_t start = ring->added - held + (int64_t)offset;
        for (int64_t step = start; step < start + length; step++) {
            tk__fill_from_arrays(tk, slots, step % slots->size, rows);
            for (int i = 0; i < slots->field_count; i++)
                rows[i] = (float *)rows[i] + tk__count(&slots->fields[i].shape);
        }
    }
    tk__drop_guard(&ring->lock);
}

// A `count` or a `window` of zero stands for one, without an axis. `tk` may be a worker's.
TK__PRIVATE void tk__draw_from_ring(tk_context *tk, tk_ring *ring, int count, int window,
                                    tk_batch *batch) {
    const tk_dataset *slots = &ring->slots->base;
    void *rows[TK_MAX_FIELDS];
    for (int i = 0; i < slots->field_count; i++) {
        tk_shape shape = slots->fields[i].shape;
        shape = window > 0 ? tk__insert_axis(shape, 0, window) : shape;
        shape = count > 0 ? tk__insert_axis(shape, 0, count) : shape;
        const tk__tensor *x = tk__new_tensor(tk, slots->fields[i].dtype, shape, TK__ROW_MAJOR);
        if (!x)
            return;
        memcpy(batch->names[i], slots->fields[i].name, TK_MAX_NAME);
        batch->tensors[i] = x->handle;
        rows[i] = x->data;
    }
    tk__copy_ring_runs(tk, ring, tk__int_or(count, 1), tk__int_or(window, 1), rows);
    batch->count = tk_failed(tk) ? 0 : slots->field_count;
}

TK__PRIVATE bool tk__check_ring_window(tk_context *tk, const tk_ring *ring, int window) {
    const tk_dataset *slots = &ring->slots->base;
    for (int i = 0; window > 0 && i < slots->field_count; i++) {
        if (!tk__check_rank(tk, slots->fields[i].shape.rank + 2))
            return false;
    }
    return tk__check_range(tk, "the window", window, 0, (double)slots->size);
}

TK_API void tk_ring_sample(tk_ring *ring, int count, int window, tk_batch *batch) {
    if (batch)
        batch->count = 0;
    tk_context *tk = tk__enter_object(ring, __func__);
    if (tk && tk__check_batch(tk, batch) && tk__check_positive(tk, "the count", count) &&
        tk__check_ring_window(tk, ring, window))
        tk__draw_from_ring(tk, ring, count, window, batch);
}

typedef struct tk__ring_dataset {
    tk_dataset base;
    tk_ring *ring;
    int window;
} tk__ring_dataset;

TK__PRIVATE void tk__destroy_ring_dataset(void *object) {
    tk__stop_using(((tk__ring_dataset *)object)->ring);
}

TK__PRIVATE void tk__get_from_ring(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    const tk__ring_dataset *self = (const tk__ring_dataset *)user;
    (void)index; // the loader has keyed the random numbers by it
    tk__draw_from_ring(tk, self->ring, 0, self->window, sample);
}

TK_API tk_dataset *tk_ring_dataset(tk_ring *ring, int64_t size, int window) {
    tk_context *tk = tk__enter_object(ring, __func__);
    if (!tk || !tk__check_ring_window(tk, ring, window))
        return NULL;
    tk__ring_dataset *self =
        (tk__ring_dataset *)tk__new_dataset(tk, sizeof *self, tk__destroy_ring_dataset, size);
    if (!self)
        return NULL;
    tk__use(ring);
    self->ring = ring;
    self->window = window;
    self->base.get = tk__get_from_ring;
    self->base.user = self;
    return &self->base;
}
