// A dataset that keeps the samples it is given, end to end.
#pragma once

#include "api/tokenizers.h"
#include "data/classes.h"
#include "data/tokenizer.h"
#include "tensor/rearrange.h"
#include "tensor/texts.h"

typedef struct tk__listed_sample {
    size_t start;
    int64_t length;
    int32_t label;
} tk__listed_sample;

// The first sample gives `fields` their names, types and ranks.
typedef struct tk__sample_list {
    tk_dataset base;
    tk__bytes values; // for each field of each sample: its sizes, and then its values
    tk__listed_sample *samples;
} tk__sample_list;

TK__PRIVATE void tk__destroy_sample_list(void *object) {
    tk__sample_list *self = (tk__sample_list *)object;
    tk_context *tk = self->base.object.tk;
    tk__bytes_free(tk, &self->values);
    tk__discard(tk, self->samples);
    tk__free_class_names(&self->base);
}

TK__PRIVATE void tk__get_listed_sample(tk_context *tk, int64_t index, tk_batch *sample,
                                       void *user) {
    const tk__sample_list *self = (const tk__sample_list *)user;
    const uint8_t *at = self->values.data + self->samples[index].start;
    for (int i = 0; i < self->base.field_count; i++) {
        const tk__field *field = &self->base.fields[i];
        tk_shape shape = field->shape;
        memcpy(shape.dims, at, (size_t)shape.rank * sizeof *shape.dims);
        at += (size_t)shape.rank * sizeof *shape.dims;
        size_t size = (size_t)tk__count(&shape) * sizeof(float);
        void *values = tk__duplicate_values(tk, at, size);
        tk_put(tk, sample, field->name,
               tk__handle(tk__wrap(tk, values, field->dtype, shape, TK__ROW_MAJOR)));
        at += size;
    }
}

TK__PRIVATE int32_t tk__listed_label(const tk_dataset *self, int64_t index) {
    return ((const tk__sample_list *)self)->samples[index].label;
}

TK__PRIVATE int64_t tk__listed_length(const tk_dataset *self, int64_t index) {
    return ((const tk__sample_list *)self)->samples[index].length;
}

TK_API tk_dataset *tk_list_dataset(tk_context *tk, const tk_list_dataset_desc *desc) {
    TK__OPTIONS(tk_list_dataset_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "pad_to", options.pad_to, 0, 1 << 24))
        return NULL;
    tk__sample_list *self = TK__NEW_OBJECT(tk, tk__sample_list, tk__destroy_sample_list);
    if (!self)
        return NULL;
    self->base.get = tk__get_listed_sample;
    self->base.user = self;
    self->base.length_of = tk__listed_length;
    self->base.pad_to = options.pad_to;
    self->base.pad_id.set = options.tokenizer || options.pad_to > 0;
    if (options.tokenizer)
        self->base.pad_id.value = tk__padding_id(options.tokenizer);
    return &self->base;
}

// Whether the sample can be in a batch with the list's first one.
TK__PRIVATE bool tk__check_listed_sample(tk_context *tk, tk_dataset *list, const tk_batch *sample) {
    if (!tk__check_batch(tk, sample) ||
        !tk__check(tk, sample->count > 0, TK_ERR_ARGUMENT, "the sample has no fields"))
        return false;
    list->field_count = list->size > 0 ? list->field_count : 0;
    for (int i = 0; i < sample->count; i++) {
        const tk__tensor *x = tk__argument(tk, sample->tensors[i], sample->names[i]);
        if (!x || (list->size == 0 && !tk__add_field(list, sample->names[i], x->dtype, x->shape)))
            return false;
    }
    for (const tk__field *field = list->fields; field < list->fields + list->field_count; field++) {
        const tk__tensor *x = tk__peek(tk, sample, field->name);
        if (!x || x->dtype != field->dtype || x->shape.rank != field->shape.rank)
            return tk__fail(tk, TK_ERR_SHAPE,
                            "\"%s\" is missing, or differs from the first sample's in type or rank",
                            field->name);
    }
    const tk__tensor *input = tk__peek(tk, sample, "input");
    return tk__check(tk, sample->count == list->field_count, TK_ERR_SHAPE,
                     "the sample has more fields than the first one: %s",
                     tk__field_names(sample).text) &&
           tk__check(tk, !list->pad_id.set || (input && input->shape.rank > 0), TK_ERR_SHAPE,
                     "a list that pads needs an \"input\" with an axis");
}

// Returns the fields, as bits, whose last axis is not as long as the input's.
TK__PRIVATE uint32_t tk__store_listed_sample(tk_context *tk, tk__sample_list *self,
                                             const tk_batch *sample, tk__listed_sample *entry) {
    const tk__tensor *input = tk__peek(tk, sample, "input");
    int64_t width = input && input->shape.rank > 0 ? input->shape.dims[input->shape.rank - 1] : 0;
    uint32_t unlike_input = 0;
    entry->length = width > 0 ? tk__numel(input) : 0;
    for (int i = 0; i < self->base.field_count; i++) {
        const char *name = self->base.fields[i].name;
        const tk__tensor *x = tk__row_major(tk, tk__peek(tk, sample, name));
        if (!x)
            break;
        int rank = x->shape.rank;
        tk__bytes_add(tk, &self->values, x->shape.dims, (size_t)rank * sizeof *x->shape.dims);
        tk__bytes_add(tk, &self->values, x->data, (size_t)tk__numel(x) * sizeof(float));
        if (rank > 0 && x->shape.dims[rank - 1] != width)
            unlike_input |= 1u << i;
        if (rank > 0 && entry->length == 0)
            entry->length = tk__numel(x);
        if (rank == 0 && x->dtype == TK_DTYPE_I32 && strcmp(name, "target") == 0)
            entry->label = *(const int32_t *)x->data;
    }
    return unlike_input;
}

TK_API void tk_add_sample(tk_dataset *list, const tk_batch *sample) {
    tk_context *tk = tk__enter_object(list, __func__);
    if (!tk ||
        !tk__check(tk, list->get == tk__get_listed_sample, TK_ERR_ARGUMENT,
                   "the dataset is no tk_list_dataset") ||
        !tk__check(tk, list->object.users == 1, TK_ERR_STATE,
                   "the list is in use: add all samples before making a subset or a loader") ||
        !tk__check_listed_sample(tk, list, sample))
        return;
    tk__sample_list *self = (tk__sample_list *)list;
    void *samples = tk__grow(tk, self->samples, list->size, sizeof *self->samples);
    if (!samples)
        return;
    self->samples = (tk__listed_sample *)samples;
    tk__listed_sample entry = {self->values.size, 0, 0};
    tk_scope scope = tk_scope_begin(tk);
    uint32_t unlike_input = tk__store_listed_sample(tk, self, sample, &entry);
    tk_scope_end(tk, scope);
    if (tk_failed(tk))
        return;
    const tk__tensor *target = tk__peek(tk, sample, "target");
    const tk__tensor *input = tk__peek(tk, sample, "input");
    if (target && target->dtype == TK_DTYPE_I32 && target->shape.rank == 0)
        list->label_of = tk__listed_label;
    if (input && input->dtype == TK_DTYPE_F32) // such as sound, whose target alone is tokens
        list->pad_id.value = 0;
    list->unlike_input |= unlike_input;
    self->samples[list->size++] = entry;
}
