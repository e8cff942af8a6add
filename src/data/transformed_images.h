// An image transform over the samples of any dataset.
#pragma once

#include "data/images.h"

typedef struct tk__transformed_images {
    tk_dataset base;
    tk_image_transform transform;
} tk__transformed_images;

TK__PRIVATE void tk__get_transformed_image(tk_context *tk, int64_t index, tk_batch *sample,
                                           void *user) {
    const tk__transformed_images *self = (const tk__transformed_images *)user;
    const tk_dataset *source = tk__resolve_sample(self->base.wrapped, &index);
    const tk__image_folder *folder =
        source->get == tk__get_from_image_folder ? (const tk__image_folder *)source : NULL;
    if (folder && !tk__changes_images(&folder->desc.transform)) {
        // From the bytes, so that only what the crop takes is ever turned into floats.
        tk__load_image_sample(tk, folder, index, &self->transform, sample);
        return;
    }
    tk_scope scope = tk_scope_begin(tk);
    tk__load_sample(tk, source, index, sample);
    tk_tensor input = tk_get(tk, sample, "input");
    tk__enter(tk, "tk_transformed_dataset");
    tk_put(tk, sample, "input",
           tk__handle(tk__transform_tensor(tk, input, "\"input\"", &self->transform)));
    tk__drop_temporaries(tk, scope, sample->tensors, sample->count);
}

TK_API tk_dataset *tk_transformed_dataset(tk_dataset *dataset,
                                          const tk_image_transform *transform) {
    TK__OPTIONS(tk_image_transform, options, transform);
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk || !tk__check_image_transform(tk, &options) ||
        !tk__check_numbered(tk, dataset, "a transform"))
        return NULL;
    tk_dataset *self =
        tk__new_dataset(tk, sizeof(tk__transformed_images), tk__destroy_wrapper, dataset->size);
    if (!self)
        return NULL;
    ((tk__transformed_images *)self)->transform = options;
    self->get = tk__get_transformed_image;
    self->user = self;
    self->wrapped = dataset;
    tk__use(dataset);
    return self;
}
