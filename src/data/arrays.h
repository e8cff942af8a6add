// Datasets over arrays: the user's, or those of files.
#pragma once

#include "data/dataset.h"
#include "formats/idx.h"
#include "kernels/widen.h"

typedef struct tk__array_dataset {
    tk_dataset base;
    tk_array arrays[TK_MAX_FIELDS];
    tk__bytes owned[TK_MAX_FIELDS]; // what the arrays lie in, if they came from files
    const tk_array *labels;         // the target, if it is one integer
} tk__array_dataset;

TK__PRIVATE void tk__destroy_array_dataset(void *object) {
    tk__array_dataset *dataset = (tk__array_dataset *)object;
    for (int i = 0; i < TK_MAX_FIELDS; i++)
        tk__bytes_free(dataset->base.object.tk, &dataset->owned[i]);
}

TK__PRIVATE void tk__fill_from_arrays(tk_context *tk, const tk_dataset *self, int64_t index,
                                      void *const *rows) {
    for (int i = 0; i < self->field_count; i++) {
        const tk_array *array = &((const tk__array_dataset *)self)->arrays[i];
        int64_t count = tk__count(&array->shape);
        const uint8_t *bytes =
            (const uint8_t *)array->data + (size_t)(index * count) * tk__dtypes[array->dtype].size;
        bool has_pixels = array->dtype == TK_DTYPE_U8 && array->scale != 0;
        int64_t done =
            has_pixels ? tk__widen_bytes(tk->isa, (float *)rows[i], bytes, count, array->scale) : 0;
        if (self->fields[i].dtype == TK_DTYPE_F32)
            tk__decode_floats((float *)rows[i] + done, bytes + done, array->dtype, count - done,
                              array->scale != 0 ? array->scale : 1);
        else
            tk__decode_ints(tk, (int32_t *)rows[i], bytes, array->dtype, count,
                            self->fields[i].name);
    }
}

// A label that does not fit is -1 here, and an error once its sample is loaded.
TK__PRIVATE int32_t tk__label_in_array(const tk_dataset *self, int64_t index) {
    const tk_array *labels = ((const tk__array_dataset *)self)->labels;
    size_t offset = (size_t)index * tk__dtypes[labels->dtype].size;
    double label = tk__decode((const uint8_t *)labels->data + offset, labels->dtype);
    return label >= INT32_MIN && label <= INT32_MAX ? (int32_t)label : -1;
}

TK__PRIVATE tk__array_dataset *tk__new_array_dataset(tk_context *tk, int64_t size) {
    tk_dataset *dataset =
        tk__new_dataset(tk, sizeof(tk__array_dataset), tk__destroy_array_dataset, size);
    if (dataset)
        dataset->fill = tk__fill_from_arrays;
    return (tk__array_dataset *)dataset;
}

TK__PRIVATE void tk__add_array(tk_context *tk, tk__array_dataset *dataset, const tk_array *array) {
    int index = dataset->base.field_count;
    const char *name = tk__text_or(array->name, index == 0   ? "input"
                                                : index == 1 ? "target"
                                                             : NULL);
    if (tk_failed(tk) ||
        !tk__check(tk, name != NULL, TK_ERR_ARGUMENT, "array %d needs a name", index) ||
        !tk__check_range(tk, "the dtype", array->dtype, 0, TK__COUNT_OF(tk__dtypes) - 1))
        return;
    bool gives_floats = tk__dtypes[array->dtype].is_float || array->scale != 0;
    dataset->arrays[index] = *array;
    if (tk__add_field(&dataset->base, name, gives_floats ? TK_DTYPE_F32 : TK_DTYPE_I32,
                      array->shape) &&
        !gives_floats && strcmp(name, "target") == 0 && tk__count(&array->shape) == 1) {
        dataset->labels = &dataset->arrays[index];
        dataset->base.label_of = tk__label_in_array;
    }
}

TK_API tk_dataset *tk_array_dataset(tk_context *tk, const tk_array_dataset_desc *desc) {
    TK__OPTIONS(tk_array_dataset_desc, options, desc);
    tk__array_dataset *dataset =
        tk__enter(tk, __func__) ? tk__new_array_dataset(tk, options.size) : NULL;
    if (!dataset)
        return NULL;
    int count = TK_MAX_FIELDS;
    while (count > 1 && !options.arrays[count - 1].data && !options.arrays[count - 1].name)
        count--;
    for (int i = 0; i < count; i++) {
        if (tk__check(tk, options.arrays[i].data != NULL, TK_ERR_ARGUMENT, "array %d has no data",
                      i))
            tk__add_array(tk, dataset, &options.arrays[i]);
    }
    return tk__finish_dataset(tk, &dataset->base);
}

TK__PRIVATE tk_array tk__array_of_idx(const tk__idx *idx) {
    tk_array array = {NULL, idx->values, idx->dtype, tk__remove_axis(idx->shape, 0), 0};
    return array;
}

TK_API tk_dataset *tk_idx_dataset(tk_context *tk, const tk_idx_dataset_desc *desc) {
    TK__OPTIONS(tk_idx_dataset_desc, options, desc);
    tk__array_dataset *dataset = tk__enter(tk, __func__) ? tk__new_array_dataset(tk, 1) : NULL;
    if (!dataset)
        return NULL;
    tk__idx files[2];
    memset(files, 0, sizeof files);
    tk__idx *inputs = &files[0];
    tk__idx *targets = &files[1];
    if (tk__read_idx(tk, options.inputs, inputs)) {
        tk_array array = tk__array_of_idx(inputs);
        array.scale = array.dtype == TK_DTYPE_U8 ? 1 / 255.0f : 1;
        if (array.shape.rank == 2)
            array.shape = tk__insert_axis(array.shape, 0, 1);
        dataset->base.size = inputs->shape.dims[0];
        tk__add_array(tk, dataset, &array);
    }
    if (!tk_failed(tk) && (options.targets.path || options.targets.data) &&
        tk__read_idx(tk, options.targets, targets) &&
        tk__check(tk, targets->shape.dims[0] == dataset->base.size, TK_ERR_SHAPE,
                  "\"%s\" has %lld samples, but \"%s\" has %lld", inputs->input.name,
                  (long long)dataset->base.size, targets->input.name,
                  (long long)targets->shape.dims[0])) {
        tk_array array = tk__array_of_idx(targets);
        tk__add_array(tk, dataset, &array);
    }
    dataset->owned[0] = inputs->input.owned;
    dataset->owned[1] = targets->input.owned;
    return tk__finish_dataset(tk, &dataset->base);
}
