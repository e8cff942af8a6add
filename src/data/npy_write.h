// Saving arrays as .npy and .npz files.
#pragma once

#include "api/npy.h"
#include "formats/deflate.h"
#include "formats/npy.h"
#include "formats/zip_write.h"
#include "tensor/access.h"

TK_API tk_array tk_array_of_tensor(tk_context *tk, const char *name, tk_tensor x) {
    tk_array array = TK__ZERO;
    const tk__tensor *values = tk__snapshot(tk, tk__enter_tensor(tk, x, __func__));
    if (values) {
        array.name = name;
        array.data = values->data;
        array.dtype = values->dtype;
        array.shape = values->shape;
    }
    return array;
}

TK__PRIVATE bool tk__check_npy_array(tk_context *tk, const tk_array *array) {
    return tk__check_range(tk, "the dtype", array->dtype, 0, TK__COUNT_OF(tk__dtypes) - 1) &&
           tk__check(tk, array->dtype != TK_DTYPE_BF16, TK_ERR_ARGUMENT, "NumPy has no BF16") &&
           tk__check(tk, array->scale == 0, TK_ERR_ARGUMENT, "NumPy's files cannot hold a scale") &&
           tk__check_shape(tk, &array->shape) &&
           tk__check(tk, tk__array_bytes(array) <= SIZE_MAX / 2, TK_ERR_SHAPE,
                     "an array of the shape %s cannot be in this program's memory",
                     tk__shape_text(&array->shape).text) &&
           tk__check_given(tk, array->data || tk__count(&array->shape) == 0, "the array's data");
}

TK_API void tk_save_npy(tk_context *tk, tk_array array, const char *path) {
    if (!tk__enter(tk, __func__) || !tk__check_npy_array(tk, &array))
        return;
    tk__output output = TK__ZERO;
    if (tk__output_open(tk, path, &output))
        tk__write_npy(tk, &output, &array);
    tk__output_close(tk, &output);
}

TK_API size_t tk_save_npy_to_memory(tk_context *tk, tk_array array, void *buffer, size_t capacity) {
    tk__output output = tk__memory_output(buffer, capacity);
    if (tk__enter(tk, __func__) && tk__check_npy_array(tk, &array))
        tk__write_npy(tk, &output, &array);
    return tk__finish_memory_output(tk, &output, "the file");
}

// The header holds the size and the checksum, so a first pass finds those. To be compressed, the
// bytes are gathered in memory.
TK__PRIVATE void tk__write_npz_member(tk_context *tk, tk__output *output, const tk_array *array,
                                      bool compress, tk__zip_member *member) {
    tk__crc crc;
    tk__crc_start(&crc, TK__CRC32);
    tk__output trial = TK__ZERO;
    trial.checksum = &crc;
    tk__write_npy(tk, &trial, array);
    tk__bytes plain = TK__ZERO;
    tk__bytes packed = TK__ZERO;
    if (tk__check(tk, trial.size / 1024 < TK__ZIP_LARGEST_MEMBER / 1024, TK_ERR_ARGUMENT,
                  "\"%s\" passes the limit of 16 GiB: save it as an .npy file", member->name) &&
        compress && tk__bytes_reserve(tk, &plain, trial.size)) {
        tk__output gathered = tk__memory_output(plain.data, trial.size);
        tk__write_npy(tk, &gathered, array);
        tk__deflate(tk, plain.data, trial.size, &packed);
    }
    bool is_packed = packed.size > 0 && packed.size < trial.size;
    member->method = is_packed ? TK__ZIP_DEFLATED : 0;
    member->checksum = crc.value;
    member->size = trial.size;
    member->packed_size = is_packed ? packed.size : trial.size;
    member->offset = output->size;
    tk__write_zip_header(tk, output, member, false);
    if (is_packed)
        tk__output_write(tk, output, packed.data, packed.size);
    else
        tk__write_npy(tk, output, array);
    tk__bytes_free(tk, &plain);
    tk__bytes_free(tk, &packed);
}

// Adds a member that has only its name yet.
TK__PRIVATE bool tk__name_npz_member(tk_context *tk, tk__zip *zip, const char *name) {
    tk__text numbered = tk__format("arr_%d", zip->count);
    char *file = tk__concatenate(tk, tk__text_or(name, numbered.text), ".npy", "");
    zip->members[zip->count++].name = file;
    for (int i = 0; file && i < zip->count - 1; i++) {
        if (strcmp(zip->members[i].name, file) == 0)
            return tk__fail(tk, TK_ERR_ARGUMENT, "two arrays would be called \"%s\"", file);
    }
    return file && tk__check(tk, strlen(file) <= 255, TK_ERR_ARGUMENT,
                             "the name \"%.100s\" is longer than 251 bytes", file);
}

TK__PRIVATE void tk__write_npz(tk_context *tk, tk__output *output, const tk_array *arrays,
                               int count, const tk_npz_desc *desc) {
    TK__OPTIONS(tk_npz_desc, options, desc);
    if (!tk__check_range(tk, "count", count, 0, TK__ZIP_MOST_MEMBERS) ||
        !tk__check_given(tk, arrays || count == 0, "the list of arrays"))
        return;
    tk__zip zip = {TK__NEW(tk, tk__zip_member, count), 0, 0};
    for (int i = 0; zip.members && i < count && !tk_failed(tk); i++) {
        const tk_array *array = &arrays[i];
        if (tk__check_npy_array(tk, array) && tk__name_npz_member(tk, &zip, array->name))
            tk__write_npz_member(tk, output, array, options.compress, &zip.members[i]);
    }
    if (!tk_failed(tk))
        tk__write_zip_directory(tk, output, &zip);
    tk__free_zip(tk, &zip);
}

TK_API void tk_save_npz(tk_context *tk, const tk_array *arrays, int count, const char *path,
                        const tk_npz_desc *desc) {
    if (!tk__enter(tk, __func__))
        return;
    tk__output output = TK__ZERO;
    if (tk__output_open(tk, path, &output))
        tk__write_npz(tk, &output, arrays, count, desc);
    tk__output_close(tk, &output);
}

TK_API size_t tk_save_npz_to_memory(tk_context *tk, const tk_array *arrays, int count, void *buffer,
                                    size_t capacity, const tk_npz_desc *desc) {
    tk__output output = tk__memory_output(buffer, capacity);
    if (tk__enter(tk, __func__))
        tk__write_npz(tk, &output, arrays, count, desc);
    return tk__finish_memory_output(tk, &output, "the file");
}
