// Random datasets. A sample is a function of the seed and its index, so none is stored.
#pragma once

#include "data/classes.h"

typedef enum tk__random_kind {
    TK__RANDOM_CLASSIFICATION,
    TK__RANDOM_REGRESSION,
    TK__RANDOM_IMAGE,
    TK__RANDOM_SEGMENTATION,
    TK__RANDOM_TEXT,
    TK__RANDOM_ARGMAX
} tk__random_kind;

typedef struct tk__random_dataset {
    tk_dataset base;
    tk__random_kind kind;
    uint64_t key;
    int32_t classes;
} tk__random_dataset;

// The targets' random numbers follow the inputs', and for text overlap them, shifted by one.
TK__PRIVATE void tk__fill_at_random(tk_context *tk, const tk_dataset *self, int64_t index,
                                    void *const *rows) {
    (void)tk;
    const tk__random_dataset *dataset = (const tk__random_dataset *)self;
    tk__random_kind kind = dataset->kind;
    uint64_t key = tk__subkey(dataset->key, (uint64_t)index);
    int64_t inputs = tk__count(&self->fields[0].shape);
    bool is_image = kind == TK__RANDOM_IMAGE || kind == TK__RANDOM_SEGMENTATION;
    for (int64_t i = 0; i < inputs; i++) {
        if (kind == TK__RANDOM_TEXT)
            ((int32_t *)rows[0])[i] = tk__random_below(key, i, dataset->classes);
        else
            ((float *)rows[0])[i] =
                is_image ? tk__random_uniform(key, i) : tk__random_normal(key, i);
    }
    int64_t first = kind == TK__RANDOM_TEXT ? 1 : inputs;
    for (int64_t i = 0, targets = tk__count(&self->fields[1].shape); i < targets; i++) {
        if (kind == TK__RANDOM_REGRESSION)
            ((float *)rows[1])[i] = tk__random_normal(key, first + i);
        else if (kind == TK__RANDOM_ARGMAX)
            ((int32_t *)rows[1])[i] = tk__index_of_largest((const float *)rows[0], inputs);
        else
            ((int32_t *)rows[1])[i] = tk__random_below(key, first + i, dataset->classes);
    }
}

TK__PRIVATE tk_shape tk__random_target_shape(tk__random_kind kind, tk_shape input) {
    if (kind == TK__RANDOM_SEGMENTATION)
        return tk__remove_axis(input, 0);
    if (kind == TK__RANDOM_REGRESSION)
        return TK_SHAPE(1);
    return kind == TK__RANDOM_TEXT ? input : tk__scalar_shape();
}

TK__PRIVATE tk_dataset *tk__new_random_dataset(tk_context *tk, const char *call,
                                               tk__random_kind kind,
                                               const tk_random_dataset_desc *desc,
                                               tk_shape default_shape) {
    TK__OPTIONS(tk_random_dataset_desc, options, desc);
    int classes = tk__int_or(options.classes, kind == TK__RANDOM_TEXT ? 10 : 2);
    tk_shape shape = options.shape.rank != 0 ? options.shape : default_shape;
    if (!tk__enter(tk, call) || !tk__check_positive(tk, "classes", classes))
        return NULL;
    tk__random_dataset *dataset = (tk__random_dataset *)tk__new_dataset(
        tk, sizeof *dataset, NULL, options.size != 0 ? options.size : 100);
    if (!dataset)
        return NULL;
    dataset->base.fill = tk__fill_at_random;
    dataset->kind = kind;
    dataset->key = tk__seed_key(options.seed, TK__USE_DATASET);
    dataset->classes = classes;
    if (tk__add_field(&dataset->base, "input",
                      kind == TK__RANDOM_TEXT ? TK_DTYPE_I32 : TK_DTYPE_F32, shape))
        tk__add_field(&dataset->base, "target",
                      kind == TK__RANDOM_REGRESSION ? TK_DTYPE_F32 : TK_DTYPE_I32,
                      tk__random_target_shape(kind, shape));
    return tk__finish_dataset(tk, &dataset->base);
}

TK_API tk_dataset *tk_random_classification_dataset(tk_context *tk,
                                                    const tk_random_dataset_desc *desc) {
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_CLASSIFICATION, desc, TK_SHAPE(1, 1, 1));
}

TK_API tk_dataset *tk_random_regression_dataset(tk_context *tk,
                                                const tk_random_dataset_desc *desc) {
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_REGRESSION, desc, TK_SHAPE(1, 1, 1));
}

TK_API tk_dataset *tk_random_image_dataset(tk_context *tk, const tk_random_dataset_desc *desc) {
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_IMAGE, desc, TK_SHAPE(3, 32, 32));
}

TK_API tk_dataset *tk_random_segmentation_dataset(tk_context *tk,
                                                  const tk_random_dataset_desc *desc) {
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_SEGMENTATION, desc, TK_SHAPE(3, 32, 32));
}

TK_API tk_dataset *tk_random_text_dataset(tk_context *tk, const tk_random_dataset_desc *desc) {
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_TEXT, desc, TK_SHAPE(8));
}

TK_API tk_dataset *tk_argmax_dataset(tk_context *tk, const tk_argmax_desc *desc) {
    TK__OPTIONS(tk_argmax_desc, options, desc);
    int classes = tk__int_or(options.classes, 10);
    tk_random_dataset_desc random = {options.size, TK_SHAPE(classes), classes, options.seed};
    return tk__new_random_dataset(tk, __func__, TK__RANDOM_ARGMAX, &random, random.shape);
}
