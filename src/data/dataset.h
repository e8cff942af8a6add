// What every dataset has in common, users' own, and subsets.
#pragma once

#include "api/data.h"
#include "base/object.h"
#include "tensor/batch.h"
#include "tensor/scope.h"

typedef struct tk__field {
    char name[TK_MAX_NAME];
    tk_dtype dtype;
    tk_shape shape; // of one sample
} tk__field;

// A dataset is of one of four kinds: the last is a stream.
struct tk_dataset {
    tk__object object;
    int64_t size;

    // With fields of fixed shapes, `fill` writes a sample straight into its rows of the batch.
    // Workers call it at once, so it changes nothing else.
    void (*fill)(tk_context *tk, const tk_dataset *self, int64_t index, void *const *rows);
    void (*foresee)(const tk_dataset *self, int64_t index); // optional: prefetches for `fill`
    tk__field fields[TK_MAX_FIELDS];
    int field_count;

    // The user's function.
    void (*get)(tk_context *tk, int64_t index, tk_batch *sample, void *user);
    void *user;

    // A subset. Without indices it is the parent's first samples.
    tk_dataset *parent;
    int64_t *indices;

    // What is known of a sample without loading it. Each is optional.
    int32_t (*label_of)(const tk_dataset *self, int64_t index);
    int64_t (*length_of)(const tk_dataset *self, int64_t index);
    const char *(*name_of)(const tk_dataset *self, int64_t index); // for messages, such as a path
    char **class_names;
    int class_count;
    tk_optional pad_id;    // if set, loaders pad the samples unasked, and "input" with this
    int pad_to;            // and to at least this length,
    uint32_t unlike_input; // but for these `fields`, as bits, which do not go with its positions
    // A dataset that makes its sample i from sample i of another leaves those to that one.
    tk_dataset *wrapped;

    tk_stream_dataset_desc stream; // with `next`, it has no numbered samples, and its size is 0
    int64_t restarts;              // of the stream, by all loaders
};

TK__PRIVATE bool tk__check_dataset_size(tk_context *tk, int64_t size) {
    return tk__check(tk, size > 0, TK_ERR_ARGUMENT, "the dataset is empty: its size is %lld",
                     (long long)size) &&
           tk__check_range(tk, "the dataset's size", (double)size, 1, (double)TK__MAX_ELEMENTS);
}

// `object_size` is that of a struct that starts with a tk_dataset.
TK__PRIVATE tk_dataset *tk__new_dataset(tk_context *tk, size_t object_size, void (*destroy)(void *),
                                        int64_t size) {
    tk_dataset *dataset = tk__check_dataset_size(tk, size)
                              ? (tk_dataset *)tk__new_object(tk, object_size, destroy)
                              : NULL;
    if (dataset)
        dataset->size = size;
    return dataset;
}

// For a dataset that holds nothing but the one that it wraps.
TK__PRIVATE void tk__destroy_wrapper(void *object) {
    tk__stop_using(((tk_dataset *)object)->wrapped);
}

TK__PRIVATE tk_dataset *tk__finish_dataset(tk_context *tk, tk_dataset *dataset) {
    return (tk_dataset *)tk__finish_object(tk, dataset);
}

TK__PRIVATE bool tk__check_numbered(tk_context *tk, const tk_dataset *dataset, const char *what) {
    return tk__check(tk, !dataset->stream.next, TK_ERR_ARGUMENT,
                     "%s needs numbered samples, but the dataset is a stream", what);
}

TK__PRIVATE bool tk__add_field(tk_dataset *dataset, const char *name, tk_dtype dtype,
                               tk_shape shape) {
    tk_context *tk = dataset->object.tk;
    tk__field *field = &dataset->fields[dataset->field_count];
    if (!tk__copy_name(tk, field->name, name) || !tk__check_shape(tk, &shape) ||
        !tk__check(tk, shape.rank < TK_MAX_RANK, TK_ERR_SHAPE,
                   "\"%s\" has %d axes, which leaves none for the batch", name, shape.rank))
        return false;
    for (const tk__field *other = dataset->fields; other < field; other++) {
        if (!tk__check(tk, strcmp(other->name, name) != 0, TK_ERR_ARGUMENT,
                       "two fields are called \"%s\"", name))
            return false;
    }
    field->dtype = dtype;
    field->shape = shape;
    dataset->field_count++;
    return true;
}

// Follows subsets down to the dataset that has the samples.
TK__PRIVATE const tk_dataset *tk__resolve_sample(const tk_dataset *dataset, int64_t *index) {
    for (; dataset->parent; dataset = dataset->parent)
        *index = dataset->indices ? dataset->indices[*index] : *index;
    return dataset;
}

// Follows subsets and wrappers down to the dataset that knows about the sample.
TK__PRIVATE const tk_dataset *tk__origin_of_sample(const tk_dataset *dataset, int64_t *index) {
    dataset = tk__resolve_sample(dataset, index);
    return dataset->wrapped ? tk__origin_of_sample(dataset->wrapped, index) : dataset;
}

TK_API const char *tk_sample_name(const tk_dataset *dataset, int64_t index) {
    if (!dataset || index < 0 || index >= dataset->size)
        return NULL;
    const tk_dataset *origin = tk__origin_of_sample(dataset, &index);
    return origin->name_of ? origin->name_of(origin, index) : NULL;
}

// Makes a tensor for each fixed field: of `count` samples, or of one with no batch axis if
// `count` is 0. `rows` gets their starts.
TK__PRIVATE bool tk__new_fields(tk_context *tk, const tk_dataset *dataset, int64_t count,
                                tk_batch *batch, void **rows) {
    for (batch->count = 0; batch->count < dataset->field_count; batch->count++) {
        const tk__field *field = &dataset->fields[batch->count];
        const tk__tensor *x = tk__new_tensor(
            tk, field->dtype, count > 0 ? tk__insert_axis(field->shape, 0, count) : field->shape,
            TK__ROW_MAJOR);
        if (!x)
            return false;
        memcpy(batch->names[batch->count], field->name, TK_MAX_NAME);
        batch->tensors[batch->count] = x->handle;
        rows[batch->count] = x->data;
    }
    return true;
}

TK__PRIVATE void tk__blame_sample(tk_context *tk, int64_t index) {
    if (tk_failed(tk))
        tk__extend_error(tk, " (in sample %lld)", (long long)index);
}

// Says once which sample failed, however many wrappers the error passes, and by name if it can.
TK__PRIVATE void tk__blame_sample_of(tk_context *tk, const tk_dataset *dataset, int64_t index) {
    if (!tk_failed(tk) || strstr(tk->message, " (in sample "))
        return;
    const tk_dataset *origin = tk__origin_of_sample(dataset, &index);
    const char *name = origin->name_of ? origin->name_of(origin, index) : NULL;
    if (name && !strstr(tk->message, name))
        tk__extend_error(tk, " (in sample %lld, \"%s\")", (long long)index, name);
    else
        tk__blame_sample(tk, index);
}

// Whether the context's error is one that would come again for this sample, on any machine.
TK__PRIVATE bool tk__is_fault_of_sample(const tk_context *tk) {
    return tk_failed(tk) && tk->error != TK_ERR_MEMORY && tk->error != TK_ERR_SYSTEM &&
           tk->error != TK_ERR_INTERRUPTED;
}

TK__PRIVATE void tk__reseed(tk_context *tk, uint64_t key, int64_t number) {
    memset(&tk->random, 0, sizeof tk->random);
    tk->random.seed = tk__subkey(key, (uint64_t)number);
}

// One sample of a dataset that is no subset, made in `tk`, which may be a worker's.
TK__PRIVATE void tk__load_sample(tk_context *tk, const tk_dataset *dataset, int64_t index,
                                 tk_batch *sample) {
    void *rows[TK_MAX_FIELDS];
    sample->count = 0;
    if (dataset->fill) {
        if (tk__new_fields(tk, dataset, 0, sample, rows))
            dataset->fill(tk, dataset, index, rows);
    } else {
        const char *call = tk->call;
        dataset->get(tk, index, sample, dataset->user);
        if (tk__enter(tk, call) && sample->count == 0)
            tk__raise(tk, TK_ERR_ARGUMENT,
                      "the dataset's function put no field: it must call tk_put");
    }
    tk__blame_sample_of(tk, dataset, index);
}

TK__PRIVATE bool tk__check_index(tk_context *tk, const tk_dataset *dataset, int64_t index) {
    return tk__check_numbered(tk, dataset, "an index") &&
           tk__check(tk, index >= 0 && index < dataset->size, TK_ERR_ARGUMENT,
                     "index %lld is out of range: the dataset has %lld samples", (long long)index,
                     (long long)dataset->size);
}

TK_API void tk_dataset_get(tk_dataset *dataset, int64_t index, tk_batch *sample) {
    if (sample)
        sample->count = 0;
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk || !tk__check_given(tk, sample != NULL, "the place for the sample") ||
        !tk__check_index(tk, dataset, index))
        return;
    const tk_dataset *source = tk__resolve_sample(dataset, &index);
    tk__load_sample(tk, source, index, sample);
}

TK_API int64_t tk_dataset_size(const tk_dataset *dataset) {
    return dataset ? dataset->size : 0;
}

TK_API tk_dataset *tk_function_dataset(tk_context *tk, const tk_function_dataset_desc *desc) {
    TK__OPTIONS(tk_function_dataset_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, options.get != NULL, "the get function"))
        return NULL;
    tk_dataset *dataset = tk__new_dataset(tk, sizeof *dataset, NULL, options.size);
    if (!dataset)
        return NULL;
    dataset->get = options.get;
    dataset->user = options.user;
    return dataset;
}

TK__PRIVATE void tk__destroy_subset(void *object) {
    tk_dataset *subset = (tk_dataset *)object;
    tk__free(subset->object.tk, subset->indices);
    tk__stop_using(subset->parent);
}

TK__PRIVATE tk_dataset *tk__new_subset(tk_context *tk, tk_dataset *parent, int64_t size,
                                       bool has_indices) {
    tk_dataset *subset = tk__new_dataset(tk, sizeof *subset, tk__destroy_subset, size);
    if (!subset)
        return NULL;
    subset->parent = parent;
    tk__use(parent);
    if (has_indices)
        subset->indices = TK__NEW(tk, int64_t, size);
    return tk__finish_dataset(tk, subset);
}

TK_API tk_dataset *tk_subset(tk_dataset *dataset, const int64_t *indices, int64_t count) {
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk || (!indices && count > 0 && !tk__check_index(tk, dataset, count - 1)))
        return NULL;
    tk_dataset *subset = tk__new_subset(tk, dataset, count, indices != NULL);
    for (int64_t i = 0; subset && indices && i < count && tk__check_index(tk, dataset, indices[i]);
         i++)
        subset->indices[i] = indices[i];
    return tk__finish_dataset(tk, subset);
}

// At least one, and never all; or 0 after a failure.
TK__PRIVATE int64_t tk__samples_to_hold_out(tk_context *tk, const tk_dataset *dataset,
                                            double eval_fraction) {
    if (!tk__check_numbered(tk, dataset, "a split") ||
        !tk__check(tk, eval_fraction > 0 && eval_fraction < 1, TK_ERR_ARGUMENT,
                   "eval_fraction is %g, but must be between 0 and 1", eval_fraction) ||
        !tk__check(tk, dataset->size > 1, TK_ERR_ARGUMENT,
                   "a dataset of one sample cannot be split"))
        return 0;
    int64_t size = dataset->size;
    return tk__min(tk__max((int64_t)llround(eval_fraction * (double)size), 1), size - 1);
}

// Two subsets whose indices are still to be filled in, or neither.
TK__PRIVATE tk_split tk__new_split(tk_context *tk, tk_dataset *dataset, int64_t held_out) {
    tk_split none = {NULL, NULL};
    tk_split split = {tk__new_subset(tk, dataset, dataset->size - held_out, true), NULL};
    split.eval = tk__new_subset(tk, dataset, held_out, true);
    if (split.train && split.eval)
        return split;
    tk_release(split.train);
    return none;
}

TK_API tk_split tk_random_split(tk_dataset *dataset, double eval_fraction, uint64_t seed) {
    tk_split none = {NULL, NULL};
    tk_context *tk = tk__enter_object(dataset, __func__);
    int64_t held_out = tk ? tk__samples_to_hold_out(tk, dataset, eval_fraction) : 0;
    if (held_out == 0)
        return none;
    int64_t size = dataset->size;
    tk_split split = tk__new_split(tk, dataset, held_out);
    for (int64_t i = 0; split.train && i < size; i++) {
        int64_t *place =
            i < held_out ? &split.eval->indices[i] : &split.train->indices[i - held_out];
        *place = tk__permuted(tk__seed_key(seed, TK__USE_SPLIT), i, size);
    }
    return split;
}
