// A dataset's classes and their names.
#pragma once

#include "api/data.h"
#include "data/dataset.h"
#include "tensor/texts.h"

// Follows subsets and wrappers down to the first dataset that names its classes, if there is one.
TK__PRIVATE const tk_dataset *tk__namer_of_classes(const tk_dataset *dataset) {
    while (dataset && dataset->class_count == 0)
        dataset = dataset->parent ? dataset->parent : dataset->wrapped;
    return dataset;
}

TK_API int tk_class_count(const tk_dataset *dataset) {
    const tk_dataset *namer = tk__namer_of_classes(dataset);
    return namer ? namer->class_count : 0;
}

TK_API const char *tk_class_name(const tk_dataset *dataset, int label) {
    const tk_dataset *namer = tk__namer_of_classes(dataset);
    return namer && label >= 0 && label < namer->class_count ? namer->class_names[label] : NULL;
}

TK_API tk_texts tk_class_names(const tk_dataset *dataset) {
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk)
        return tk__no_texts();
    tk__bytes names = TK__ZERO;
    for (int label = 0; label < tk_class_count(dataset); label++) {
        const char *name = tk_class_name(dataset, label);
        tk__bytes_add(tk, &names, name, strlen(name) + 1);
    }
    return tk__texts_in_scope(tk, &names);
}

TK__PRIVATE void tk__add_class_name(tk_dataset *dataset, const char *name) {
    tk_context *tk = dataset->object.tk;
    char **names = (char **)tk__grow(tk, dataset->class_names, dataset->class_count, sizeof *names);
    if (!names)
        return;
    dataset->class_names = names;
    names[dataset->class_count] = tk__copy_text(tk, name);
    dataset->class_count += names[dataset->class_count] != NULL;
}

TK__PRIVATE void tk__free_class_names(tk_dataset *dataset) {
    for (int i = 0; i < dataset->class_count; i++)
        tk__free(dataset->object.tk, dataset->class_names[i]);
    tk__free(dataset->object.tk, dataset->class_names);
}

TK__PRIVATE void tk__destroy_named_dataset(void *object) {
    tk_dataset *self = (tk_dataset *)object;
    tk__free_class_names(self);
    tk__stop_using(self->parent);
}

// It is a subset of all the samples, so a loader reads straight from `dataset`.
TK_API tk_dataset *tk_named_dataset(tk_dataset *dataset, tk_texts classes) {
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk || !tk__check_numbered(tk, dataset, "naming classes") ||
        !tk__check_range(tk, "the number of classes", classes.count, 1, INT_MAX) ||
        !tk__check_given(tk, classes.items != NULL, "the array of names"))
        return NULL;
    tk_dataset *self = tk__new_dataset(tk, sizeof *self, tk__destroy_named_dataset, dataset->size);
    if (!self)
        return NULL;
    self->parent = dataset;
    tk__use(dataset);
    for (int label = 0; label < classes.count && !tk_failed(tk); label++) {
        const char *name = classes.items[label];
        if (tk__check_given(tk, name != NULL, tk__format("name %d", label).text))
            tk__add_class_name(self, name);
    }
    return tk__finish_dataset(tk, self);
}

// Among the dataset's own names; -1 if there is no such class.
TK__PRIVATE int32_t tk__class_named(const tk_dataset *dataset, const char *name) {
    for (int32_t label = 0; label < dataset->class_count; label++) {
        if (strcmp(dataset->class_names[label], name) == 0)
            return label;
    }
    return -1;
}

// The class that a row of scores votes for: of equals, the first.
TK__PRIVATE int32_t tk__index_of_largest(const float *values, int64_t count) {
    int32_t best = 0;
    for (int32_t i = 1; i < count; i++)
        best = values[i] > values[best] ? i : best;
    return best;
}
