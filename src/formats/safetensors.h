// The safetensors format: the length of a JSON header, the header, and the tensors back to back.
#pragma once

#include "base/shape.h"
#include "formats/dtype.h"
#include "formats/json.h"
#include "formats/json_write.h"

#define TK__LARGEST_HEADER 100000000

typedef struct tk__stored_tensor {
    const char *name;
    tk_dtype dtype;
    tk_shape shape;
    uint64_t begin; // within the data
    uint64_t end;
} tk__stored_tensor;

typedef struct tk__safetensors {
    tk__json_document header;
    const char *name;
    const uint8_t *start; // of the whole file, unless it is read from
    FILE *stream;
    size_t data_start;
    tk__stored_tensor *tensors; // sorted by name
    size_t count;
} tk__safetensors;

// Reads an array of at most TK_MAX_RANK whole numbers that are not negative.
TK__PRIVATE bool tk__json_sizes(const tk__json *array, tk_shape *sizes) {
    if (!array || array->count > TK_MAX_RANK)
        return false;
    sizes->rank = 0;
    TK__FOR_ITEMS (item, array) {
        if (item->kind != TK__JSON_NUMBER || item->number < 0 || item->number > 9e15 ||
            item->number != floor(item->number))
            return false;
        sizes->dims[sizes->rank++] = (int64_t)item->number;
    }
    return true;
}

TK__PRIVATE bool tk__read_stored_tensor(tk_context *tk, const tk__input *input,
                                        const tk__json *entry, tk__stored_tensor *tensor) {
    const tk__json *dtype = tk__json_member(entry, "dtype", TK__JSON_STRING);
    tk_shape offsets;
    if (!dtype ||
        !tk__json_sizes(tk__json_member(entry, "shape", TK__JSON_ARRAY), &tensor->shape) ||
        !tk__json_sizes(tk__json_member(entry, "data_offsets", TK__JSON_ARRAY), &offsets) ||
        offsets.rank != 2)
        return tk__bad_input(
            tk, input,
            "is damaged: \"%s\" needs a dtype, a shape of at most %d axes, and two data_offsets",
            entry->key, TK_MAX_RANK);
    int type = 0;
    while (type < TK__COUNT_OF(tk__dtypes) && strcmp(tk__dtypes[type].name, dtype->text) != 0)
        type++;
    if (type == TK__COUNT_OF(tk__dtypes))
        return tk__bad_input(tk, input, "stores \"%s\" as %s, which cannot be read", entry->key,
                             dtype->text);
    tensor->name = entry->key;
    tensor->dtype = (tk_dtype)type;
    tensor->begin = (uint64_t)offsets.dims[0];
    tensor->end = (uint64_t)offsets.dims[1];
    if (!tk__is_countable(&tensor->shape))
        return tk__bad_input(tk, input, "is damaged: \"%s\" is %s, which passes 2^40 elements",
                             entry->key, tk__shape_text(&tensor->shape).text);
    int64_t needed = tk__count(&tensor->shape) * (int64_t)tk__dtypes[type].size;
    return needed == offsets.dims[1] - offsets.dims[0] ||
           tk__bad_input(tk, input, "is damaged: \"%s\" is %s %s, but has the data_offsets %s",
                         entry->key, dtype->text, tk__shape_text(&tensor->shape).text,
                         tk__shape_text(&offsets).text);
}

TK__PRIVATE int tk__by_place(const void *first, const void *second) {
    const tk__stored_tensor *a = (const tk__stored_tensor *)first;
    const tk__stored_tensor *b = (const tk__stored_tensor *)second;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

TK__PRIVATE int tk__by_name(const void *first, const void *second) {
    return strcmp(((const tk__stored_tensor *)first)->name,
                  ((const tk__stored_tensor *)second)->name);
}

// The tensors must fill the data exactly, and have different names.
TK__PRIVATE bool tk__check_stored_tensors(tk_context *tk, const tk__input *input,
                                          tk__safetensors *file, size_t data_size) {
    qsort(file->tensors, file->count, sizeof *file->tensors, tk__by_place);
    uint64_t end = 0;
    for (size_t i = 0; i < file->count; end = file->tensors[i++].end) {
        if (file->tensors[i].begin != end)
            return tk__bad_input(
                tk, input, "is damaged: \"%s\" overlaps the tensor before it, or leaves a gap",
                file->tensors[i].name);
    }
    if (end != data_size)
        return tk__bad_input(tk, input, "is %s: its tensors take %llu bytes, but it holds %zu",
                             end > data_size ? "cut off" : "too long", (unsigned long long)end,
                             data_size);
    qsort(file->tensors, file->count, sizeof *file->tensors, tk__by_name);
    for (size_t i = 1; i < file->count; i++) {
        if (tk__by_name(&file->tensors[i - 1], &file->tensors[i]) == 0)
            return tk__bad_input(tk, input, "is damaged: it names \"%s\" twice",
                                 file->tensors[i].name);
    }
    return true;
}

TK__PRIVATE bool tk__read_header_size(tk_context *tk, const tk__input *input, size_t *size) {
    if (input->size < 10)
        return tk__bad_input(
            tk, input, "is cut off: its %zu bytes are less than a safetensors header", input->size);
    uint64_t claimed = tk__little_endian(input->data, 8);
    if (input->data[8] != '{' || claimed > TK__LARGEST_HEADER) {
        bool is_pickle =
            memcmp(input->data, "PK", 2) == 0 || memcmp(input->data, "\x80\x02", 2) == 0;
        return tk__bad_input(
            tk, input, "is not a safetensors file%s",
            is_pickle ? "; if torch.save wrote it, use safetensors.torch.save_file instead" : "");
    }
    *size = (size_t)claimed;
    return *size <= input->size - 8 ||
           tk__bad_input(tk, input, "is cut off: its header takes %zu bytes, but it holds %zu",
                         *size, input->size - 8);
}

TK__PRIVATE void tk__safetensors_free(tk_context *tk, tk__safetensors *file) {
    if (file->stream)
        tk__fclose(file->stream);
    tk__json_free(tk, &file->header);
    tk__discard(tk, file->tensors);
}

// Fills a zeroed `file`, which points into the input. Free it also after a failure.
TK__PRIVATE bool tk__read_safetensors(tk_context *tk, const tk__input *input,
                                      tk__safetensors *file) {
    size_t size = 0;
    if (!tk__read_header_size(tk, input, &size) ||
        !tk__json_parse(tk, input, 8, 8 + size, &file->header))
        return false;
    file->name = input->name;
    file->start = input->data;
    file->data_start = 8 + size;
    const tk__json *root = file->header.values;
    file->tensors = TK__NEW(tk, tk__stored_tensor, root->count);
    if (!file->tensors)
        return false;
    TK__FOR_ITEMS (entry, root) {
        if (strcmp(entry->key, "__metadata__") != 0 &&
            !tk__read_stored_tensor(tk, input, entry, &file->tensors[file->count++]))
            return false;
    }
    return tk__check_stored_tensors(tk, input, file, input->size - 8 - size);
}

// `at` counts from the start of the file.
TK__PRIVATE bool tk__read_stored_bytes(tk_context *tk, const tk__safetensors *file, uint64_t at,
                                       void *target, size_t size) {
    if (!target || tk_failed(tk))
        return false;
    if (!file->stream) {
        memcpy(target, file->start + at, size);
        return true;
    }
    if (tk__seek(file->stream, (int64_t)at, SEEK_SET) == 0 &&
        tk__fread(target, 1, size, file->stream) == size)
        return true;
    return tk__feof(file->stream) ? tk__fail(tk, TK_ERR_FORMAT, "\"%s\" is cut off", file->name)
                                  : tk__file_error(tk, "read", file->name);
}

// All of a tensor's bytes, as they are stored.
TK__PRIVATE bool tk__read_stored(tk_context *tk, const tk__safetensors *file,
                                 const tk__stored_tensor *stored, void *target) {
    return tk__read_stored_bytes(tk, file, file->data_start + stored->begin, target,
                                 (size_t)(stored->end - stored->begin));
}

// Like tk__read_safetensors, but the values stay in the plain file that the zeroed `input` names,
// which gets only its size. The parser is told that size, and looks at no more than the header.
TK__PRIVATE bool tk__stream_safetensors(tk_context *tk, tk__input *input, tk__safetensors *file) {
    file->name = input->name;
    file->stream = tk__fopen(input->name, "rb");
    if (!file->stream)
        return tk__file_error(tk, "open", input->name);
    int64_t size = tk__seek(file->stream, 0, SEEK_END) == 0 ? tk__tell(file->stream) : -1;
    if (size < 0)
        return tk__file_error(tk, "read", input->name);
    if ((int64_t)(size_t)size != size)
        return tk__refuse_large_file(tk, "read", input->name);
    input->size = (size_t)size;
    uint8_t start[10] = {0};
    tk__input part = {input->name, start, input->size, TK__ZERO};
    size_t header_size = 0;
    if (!tk__read_stored_bytes(tk, file, 0, start, (size_t)tk__min(size, sizeof start)) ||
        !tk__read_header_size(tk, &part, &header_size))
        return false;
    size_t wanted = (size_t)tk__max(8 + (int64_t)header_size, sizeof start);
    uint8_t *header = (uint8_t *)tk__allocate(tk, 1, wanted);
    part.data = header;
    bool is_read =
        tk__read_stored_bytes(tk, file, 0, header, wanted) && tk__read_safetensors(tk, &part, file);
    tk__discard(tk, header);
    file->start = NULL;
    return is_read;
}

TK__PRIVATE const tk__stored_tensor *tk__find_stored(const tk__safetensors *file,
                                                     const char *name) {
    tk__stored_tensor wanted = TK__ZERO;
    wanted.name = name;
    return (const tk__stored_tensor *)bsearch(&wanted, file->tensors, file->count, sizeof wanted,
                                              tk__by_name);
}

// Writes all that comes before the values. Only the tensors' names, types and shapes are read.
// `metadata` is JSON members, each after a comma.
TK__PRIVATE void tk__write_safetensors_header(tk_context *tk, tk__output *output,
                                              const tk__stored_tensor *tensors, int64_t count,
                                              const char *metadata) {
    tk__bytes json = TK__ZERO;
    tk__bytes_add_text(tk, &json,
                       tk__format("{\"__metadata__\":{\"format\":\"pt\"%s}", metadata).text);
    long long offset = 0;
    for (const tk__stored_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        long long end =
            offset + tk__count(&tensor->shape) * (long long)tk__dtypes[tensor->dtype].size;
        tk__bytes_add_text(tk, &json, ",");
        tk__json_add_string(tk, &json, tensor->name);
        tk__bytes_add_text(
            tk, &json,
            tk__format(":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%lld,%lld]}",
                       tk__dtypes[tensor->dtype].name, tk__shape_text(&tensor->shape).text, offset,
                       end)
                .text);
        offset = end;
    }
    // Spaces align the values, for readers that map the file.
    tk__bytes_add(tk, &json, "}       ", 8 - json.size % 8);
    uint64_t size = json.size;
    tk__output_write(tk, output, &size, sizeof size);
    tk__output_write(tk, output, json.data, json.size);
    tk__bytes_free(tk, &json);
}
