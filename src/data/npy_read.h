// Arrays, tensors and datasets from .npy and .npz files.
#pragma once

#include "data/arrays.h"
#include "formats/npy.h"
#include "formats/zip.h"
#include "tensor/tape.h"

// An array is unpacked when it is first asked for.
typedef struct tk__npy_slot {
    tk_array array;
    tk__bytes values;
} tk__npy_slot;

struct tk_npy {
    tk__object object;
    tk__input input; // with a copy of the name
    tk__zip zip;     // empty for an .npy file
    tk__npy_slot *slots;
    int count;
};

TK__PRIVATE void tk__destroy_npy(void *object) {
    tk_npy *file = (tk_npy *)object;
    tk_context *tk = file->object.tk;
    for (int i = 0; i < file->count; i++)
        tk__bytes_free(tk, &file->slots[i].values);
    tk__free(tk, file->slots);
    tk__free_zip(tk, &file->zip);
    tk__bytes_free(tk, &file->input.owned);
    tk__free(tk, file->input.name);
}

// Gives `slot` the values of an .npy input, aligned and in order. It may take the input's bytes.
TK__PRIVATE void tk__fill_npy_slot(tk_context *tk, tk__input *input, tk__npy_slot *slot) {
    tk__npy_header header;
    if (!tk__parse_npy_header(tk, input, &header))
        return;
    size_t size = input->size - header.offset;
    if (input->owned.data && !header.is_fortran) {
        slot->values = input->owned;
        memset(&input->owned, 0, sizeof input->owned);
    } else if (!tk__bytes_reserve(tk, &slot->values, size)) {
        return;
    }
    if (header.is_fortran)
        tk__npy_from_fortran(slot->values.data, input->data + header.offset, &header);
    else
        memmove(slot->values.data, input->data + header.offset, size);
    if (header.is_big_endian)
        tk__swap_bytes(slot->values.data, size, tk__dtypes[header.dtype].size);
    slot->array.data = slot->values.data;
    slot->array.dtype = header.dtype;
    slot->array.shape = header.shape;
}

TK__PRIVATE void tk__list_npy(tk_context *tk, tk_npy *file) {
    bool is_zip = tk__zip_record(&file->input, 0, "PK", 2) != NULL;
    if (is_zip && !tk__read_zip(tk, &file->input, &file->zip))
        return;
    file->slots = TK__NEW(tk, tk__npy_slot, is_zip ? file->zip.count : 1);
    if (!file->slots)
        return;
    for (; file->count < file->zip.count; file->count++) {
        char *name = file->zip.members[file->count].name;
        char *ending = strrchr(name, '.');
        if (ending && strcmp(ending, ".npy") == 0)
            *ending = 0;
        file->slots[file->count].array.name = name;
    }
    if (!is_zip) {
        file->slots[file->count++].array.name = "";
        tk__fill_npy_slot(tk, &file->input, file->slots);
        tk__bytes_free(tk, &file->input.owned);
    }
}

// The members of an archive in memory stay the caller's.
TK__PRIVATE tk_npy *tk__open_npy(tk_context *tk, tk_source source) {
    tk_npy *file = tk_failed(tk) ? NULL : TK__NEW_OBJECT(tk, tk_npy, tk__destroy_npy);
    if (!file)
        return NULL;
    if (tk__input_open(tk, source, &file->input))
        tk__list_npy(tk, file);
    file->input.name = tk__copy_text(tk, file->input.name);
    return (tk_npy *)tk__finish_object(tk, file);
}

TK_API tk_npy *tk_read_npy(tk_context *tk, tk_source source) {
    tk_npy *file = tk__enter(tk, __func__) ? tk__open_npy(tk, source) : NULL;
    if (file && file->zip.count > 0 && !file->input.owned.data) {
        tk__bytes copy = TK__ZERO;
        tk__bytes_add(tk, &copy, source.data, source.size);
        tk__input_own(tk, &file->input, copy);
    }
    return (tk_npy *)tk__finish_object(tk, file);
}

TK_API const char *tk_npy_name(const tk_npy *file, int index) {
    return file && index >= 0 && index < file->count ? file->slots[index].array.name : NULL;
}

// For messages: "file.npz:name", or just the file.
TK__PRIVATE tk__text tk__npy_title(const tk_npy *file, const tk__npy_slot *slot) {
    return tk__format("%s%s%s", file->input.name, file->zip.count > 0 ? ":" : "", slot->array.name);
}

TK__PRIVATE tk__npy_slot *tk__find_npy_slot(tk_context *tk, const tk_npy *file, const char *name) {
    tk__npy_slot *found = NULL;
    int matches = 0;
    tk__text names = tk__format("%s", "");
    for (int i = 0; i < file->count; i++) {
        tk__append_item(&names, tk__format("\"%s\"", file->slots[i].array.name).text);
        if (!name || strcmp(file->slots[i].array.name, name) == 0) {
            found = &file->slots[i];
            matches++;
        }
    }
    if (matches == 1)
        return found;
    if (name)
        tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" has %d arrays called \"%s\": its names are [%s]",
                  file->input.name, matches, name, names.text);
    else
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "\"%s\" has %d arrays, so one must be named: its names are [%s]",
                  file->input.name, matches, names.text);
    return NULL;
}

// The array called `name`, unpacked. `file` may be NULL after a failure.
TK__PRIVATE tk__npy_slot *tk__unpack_npy(tk_context *tk, tk_npy *file, const char *name) {
    tk__npy_slot *slot = file && !tk_failed(tk) ? tk__find_npy_slot(tk, file, name) : NULL;
    if (!slot || slot->values.data)
        return slot;
    tk__text title = tk__npy_title(file, slot);
    tk__input archive = file->input;
    tk__input member = TK__ZERO;
    tk__bytes bytes = TK__ZERO;
    archive.name = title.text;
    member.name = title.text;
    bool is_sound = tk__unzip(tk, &archive, &file->zip, (int)(slot - file->slots), &bytes);
    tk__input_own(tk, &member, bytes);
    if (is_sound)
        tk__fill_npy_slot(tk, &member, slot);
    tk__bytes_free(tk, &member.owned);
    return tk_failed(tk) ? NULL : slot;
}

TK_API tk_array tk_npy_array(tk_npy *file, const char *name) {
    tk_array none = TK__ZERO;
    const tk__npy_slot *slot = tk__unpack_npy(tk__enter_object(file, __func__), file, name);
    return slot ? slot->array : none;
}

TK_API tk_tensor tk_read_npy_tensor(tk_context *tk, tk_source source, const char *name) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk_npy *file = tk__open_npy(tk, source);
    const tk__npy_slot *slot = tk__unpack_npy(tk, file, name);
    tk__tensor *x = NULL;
    if (slot) {
        tk_dtype dtype = slot->array.dtype;
        bool is_float = tk__dtypes[dtype].is_float;
        x = tk__new_tensor(tk, is_float ? TK_DTYPE_F32 : TK_DTYPE_I32, slot->array.shape,
                           TK__ROW_MAJOR);
        if (x && is_float)
            tk__decode_floats(tk__values(x), slot->values.data, dtype, tk__numel(x), 1);
        else if (x)
            tk__decode_ints(tk, (int32_t *)x->data, slot->values.data, dtype, tk__numel(x),
                            tk__npy_title(file, slot).text);
    }
    tk_release(file);
    return tk__op_end(tk, op, x);
}

// Better now, and with the file's name, than at some batch.
TK__PRIVATE void tk__check_npy_integers(tk_context *tk, const tk_array *array, const char *title) {
    size_t width = tk__dtypes[array->dtype].size;
    if (tk__dtypes[array->dtype].is_float || width < 4 || array->dtype == TK_DTYPE_I32)
        return;
    int32_t piece[256];
    int64_t count = tk__count(&array->shape);
    for (int64_t done = 0; done < count && !tk_failed(tk); done += TK__COUNT_OF(piece))
        tk__decode_ints(tk, piece, (const uint8_t *)array->data + (size_t)done * width,
                        array->dtype, tk__min(count - done, TK__COUNT_OF(piece)), title);
}

// Moves the array called `name` into the dataset, as `field`.
TK__PRIVATE void tk__add_npy_field(tk__array_dataset *dataset, tk_npy *file, const char *name,
                                   const char *field, const tk_npy_dataset_desc *options) {
    tk_context *tk = dataset->base.object.tk;
    tk__npy_slot *slot = tk__unpack_npy(tk, file, name);
    if (!slot)
        return;
    tk__text title = tk__npy_title(file, slot);
    tk_array array = slot->array;
    int index = dataset->base.field_count;
    if (index == 0)
        dataset->base.size = array.shape.dims[0];
    if (!tk__check(tk, array.shape.dims[0] > 0, TK_ERR_SHAPE,
                   "\"%s\" has no samples: its shape is %s", title.text,
                   tk__shape_text(&array.shape).text) ||
        !tk__check(tk, index > 0 || tk__count(&array.shape) > 0, TK_ERR_SHAPE,
                   "the samples of \"%s\" have no values: its shape is %s", title.text,
                   tk__shape_text(&array.shape).text) ||
        !tk__check(tk, array.shape.dims[0] == dataset->base.size, TK_ERR_SHAPE,
                   "\"%s\" has %lld samples, but \"%s\" has %lld", title.text,
                   (long long)array.shape.dims[0], dataset->base.fields[0].name,
                   (long long)dataset->base.size))
        return;
    bool is_input = strcmp(field, "input") == 0;
    array.name = field;
    array.scale = is_input ? options->scale : 0;
    if (array.scale == 0)
        tk__check_npy_integers(tk, &array, title.text);
    array.shape = tk__remove_axis(array.shape, 0);
    if (is_input && options->shape.rank > 0 &&
        tk__check(tk, tk__count(&options->shape) == tk__count(&array.shape), TK_ERR_SHAPE,
                  "the samples of \"%s\" are %s, which cannot become %s", title.text,
                  tk__shape_text(&array.shape).text, tk__shape_text(&options->shape).text))
        array.shape = options->shape;
    dataset->owned[index] = slot->values;
    tk__add_array(tk, dataset, &array);
    memset(&slot->values, 0, sizeof slot->values);
}

TK__PRIVATE void tk__add_every_npy_field(tk__array_dataset *dataset, tk_npy *file,
                                         const tk_npy_dataset_desc *options) {
    tk_context *tk = dataset->base.object.tk;
    if (!tk__check(tk, file->count <= TK_MAX_FIELDS, TK_ERR_ARGUMENT,
                   "\"%s\" has %d arrays, but a sample has at most %d fields: name those to use",
                   file->input.name, file->count, TK_MAX_FIELDS))
        return;
    bool has_input = false;
    for (int i = 0; i < file->count; i++) {
        const char *name = tk_npy_name(file, i);
        has_input = has_input || strcmp(name, "input") == 0;
        tk__add_npy_field(dataset, file, name, name, options);
    }
    if (!has_input && (options->scale != 0 || options->shape.rank > 0))
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "scale and shape are for \"input\", which \"%s\" lacks: give an input_name",
                  file->input.name);
}

TK_API tk_dataset *tk_npy_dataset(tk_context *tk, const tk_npy_dataset_desc *desc) {
    TK__OPTIONS(tk_npy_dataset_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_shape(tk, &options.shape) ||
        !tk__check_range(tk, "scale", (double)options.scale, (double)-FLT_MAX, (double)FLT_MAX))
        return NULL;
    tk__array_dataset *dataset = tk__new_array_dataset(tk, 1);
    if (!dataset)
        return NULL;
    bool has_second_file = options.targets.path || options.targets.data;
    bool has_target = has_second_file || options.target_name;
    tk_npy *file = tk__open_npy(tk, options.inputs);
    if (file && file->count > 1 && !options.input_name && !has_target)
        tk__add_every_npy_field(dataset, file, &options);
    else
        tk__add_npy_field(dataset, file, options.input_name, "input", &options);
    // An archive can unpack any of its arrays again, but an .npy file has given its own away.
    if (has_second_file || (file && has_target && file->zip.count == 0)) {
        tk_release(file);
        file = tk__open_npy(tk, has_second_file ? options.targets : options.inputs);
    }
    if (has_target)
        tk__add_npy_field(dataset, file, options.target_name, "target", &options);
    tk_release(file);
    return tk__finish_dataset(tk, &dataset->base);
}
