// One number for each sample of a dataset, its label or its length, and the samples in its order.
#pragma once

#include "data/dataset.h"

typedef struct tk__keyed_sample {
    int64_t key;
    int64_t index;
} tk__keyed_sample;

// The key of a sample that cannot be loaded, where that is allowed.
#define TK__NO_KEY INT64_MIN

typedef enum tk__survey_kind {
    TK__SURVEY_LABELS,
    TK__SURVEY_LENGTHS
} tk__survey_kind;

TK__PRIVATE int tk__compare_keyed_samples(const void *first, const void *second) {
    const tk__keyed_sample *a = (const tk__keyed_sample *)first;
    const tk__keyed_sample *b = (const tk__keyed_sample *)second;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

TK__PRIVATE void tk__sort_keyed_samples(tk__keyed_sample *samples, int64_t count) {
    qsort(samples, (size_t)count, sizeof *samples, tk__compare_keyed_samples);
}

// Of sorted samples: the end of those that have the key of number `first`.
TK__PRIVATE int64_t tk__end_of_key(const tk__keyed_sample *samples, int64_t first, int64_t count) {
    int64_t end = first;
    while (end < count && samples[end].key == samples[first].key)
        end++;
    return end;
}

// A float will do if it is whole, as the targets of a binary loss are.
TK__PRIVATE int64_t tk__label_in_sample(tk_context *tk, const tk_batch *sample) {
    const tk__tensor *x = tk__peek(tk, sample, "target");
    if (!tk__check(tk, x && tk__numel(x) == 1, TK_ERR_SHAPE,
                   "it needs classes: a \"target\" of one whole number in each sample"))
        return 0;
    if (x->dtype == TK_DTYPE_I32)
        return *(const int32_t *)x->data;
    double label = *tk__values(x);
    return tk__check(tk, label == floor(label) && fabs(label) < 1e9, TK_ERR_ARGUMENT,
                     "it needs classes, but a \"target\" is %g", label)
               ? (int64_t)label
               : 0;
}

// The number of values in the first field that has an axis. It grows with the length, whichever
// axis that is.
TK__PRIVATE int64_t tk__length_of_sample(const tk_context *tk, const tk_batch *sample) {
    for (int field = 0; field < sample->count; field++) {
        const tk__tensor *x = tk__find(tk, sample->tensors[field]);
        if (x && x->shape.rank > 0)
            return tk__numel(x);
    }
    return 1;
}

// Loads the sample with random numbers of its own, so that the answer is always the same.
TK__PRIVATE int64_t tk__measure_sample(tk_context *tk, const tk_dataset *dataset, int64_t index,
                                       tk__survey_kind kind, bool forgives) {
    const char *call = tk->call;
    tk__random_state random = tk->random;
    tk_scope scope = tk_scope_begin(tk);
    const tk_dataset *source = tk__resolve_sample(dataset, &index);
    tk_batch sample;
    int64_t key = TK__NO_KEY;
    tk__reseed(tk, tk__seed_key(0, TK__USE_DATASET), index);
    tk__load_sample(tk, source, index, &sample);
    if (tk__enter(tk, call)) {
        key = kind == TK__SURVEY_LABELS ? tk__label_in_sample(tk, &sample)
                                        : tk__length_of_sample(tk, &sample);
        tk__blame_sample_of(tk, source, index);
    } else if (forgives && tk__is_fault_of_sample(tk)) {
        tk_clear_error(tk);
    }
    tk__enter(tk, call);
    tk_scope_end(tk, scope);
    tk->random = random;
    return key;
}

// The key of each sample, in the dataset's order; or NULL after a failure. If it `forgives`, a bad
// sample gets TK__NO_KEY.
TK__PRIVATE tk__keyed_sample *tk__survey(tk_context *tk, const tk_dataset *dataset,
                                         tk__survey_kind kind, bool forgives) {
    tk__keyed_sample *samples = TK__NEW(tk, tk__keyed_sample, dataset->size);
    for (int64_t i = 0; !tk_failed(tk) && i < dataset->size; i++) {
        int64_t index = i;
        const tk_dataset *origin = tk__origin_of_sample(dataset, &index);
        samples[i].index = i;
        if (kind == TK__SURVEY_LABELS && origin->label_of)
            samples[i].key = origin->label_of(origin, index);
        else if (kind == TK__SURVEY_LENGTHS && origin->length_of)
            samples[i].key = origin->length_of(origin, index);
        else
            samples[i].key = tk__measure_sample(tk, dataset, i, kind, forgives);
    }
    if (!tk_failed(tk))
        return samples;
    tk__discard(tk, samples);
    return NULL;
}

TK_API int64_t tk_sample_length(tk_dataset *dataset, int64_t index) {
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk || !tk__check_index(tk, dataset, index))
        return 0;
    int64_t inner = index;
    const tk_dataset *origin = tk__origin_of_sample(dataset, &inner);
    if (origin->length_of)
        return origin->length_of(origin, inner);
    return tk__max(tk__measure_sample(tk, dataset, index, TK__SURVEY_LENGTHS, false), 0);
}
