// The user's function over the samples of another dataset.
#pragma once

#include "data/dataset.h"

typedef struct tk__mapped_dataset {
    tk_dataset base;
    tk_sample_function function;
    void *user;
} tk__mapped_dataset;

TK__PRIVATE void tk__get_mapped(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    const tk__mapped_dataset *self = (const tk__mapped_dataset *)user;
    const tk_dataset *source = tk__resolve_sample(self->base.wrapped, &index);
    tk__load_sample(tk, source, index, sample);
    if (!tk_failed(tk))
        self->function(tk, sample, self->user);
}

TK__PRIVATE bool tk__next_mapped(tk_context *tk, tk_batch *sample, void *user) {
    const tk__mapped_dataset *self = (const tk__mapped_dataset *)user;
    const tk_stream_dataset_desc *source = &self->base.wrapped->stream;
    bool has_sample = source->next(tk, sample, source->user);
    if (has_sample && !tk_failed(tk))
        self->function(tk, sample, self->user);
    return has_sample;
}

TK_API tk_dataset *tk_mapped_dataset(tk_dataset *dataset, tk_sample_function function, void *user) {
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk || !tk__check_given(tk, function != NULL, "the function"))
        return NULL;
    tk__mapped_dataset *self = TK__NEW_OBJECT(tk, tk__mapped_dataset, tk__destroy_wrapper);
    if (!self)
        return NULL;
    self->function = function;
    self->user = user;
    self->base.size = dataset->size;
    self->base.wrapped = dataset;
    tk__use(dataset);
    if (dataset->stream.next) {
        self->base.stream.next = tk__next_mapped; // the reader restarts the innermost stream itself
        self->base.stream.user = self;
    } else {
        self->base.get = tk__get_mapped;
        self->base.user = self;
    }
    return &self->base;
}
