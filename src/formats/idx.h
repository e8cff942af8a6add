// Reading IDX: two zero bytes, a type, a rank, the sizes and the values, all big-endian.
#pragma once

#include "base/shape.h"
#include "formats/gzip.h"

typedef struct tk__idx {
    tk__input input; // always owns its bytes
    tk_dtype dtype;
    tk_shape shape;
    const uint8_t *values; // little-endian by now
} tk__idx;

TK__PRIVATE bool tk__idx_dtype(int code, tk_dtype *dtype) {
    switch (code) {
    case 8:
        *dtype = TK_DTYPE_U8;
        return true;
    case 9:
        *dtype = TK_DTYPE_I8;
        return true;
    case 11:
        *dtype = TK_DTYPE_I16;
        return true;
    case 12:
        *dtype = TK_DTYPE_I32;
        return true;
    case 13:
        *dtype = TK_DTYPE_F32;
        return true;
    case 14:
        *dtype = TK_DTYPE_F64;
        return true;
    default:
        return false;
    }
}

TK__PRIVATE bool tk__parse_idx(tk_context *tk, tk__idx *idx) {
    const tk__input *input = &idx->input;
    uint8_t *bytes = input->owned.data;
    if (input->size >= 4 &&
        (bytes[0] != 0 || bytes[1] != 0 || !tk__idx_dtype(bytes[2], &idx->dtype)))
        return tk__bad_input(tk, input, "is not an IDX file: it starts with %02x %02x %02x %02x",
                             bytes[0], bytes[1], bytes[2], bytes[3]);
    int rank = input->size >= 4 ? bytes[3] : 1;
    size_t header = 4 + 4 * (size_t)rank;
    if (rank < 1 || rank > TK_MAX_RANK)
        return tk__bad_input(tk, input, "has %d axes, but must have from 1 to %d", rank,
                             TK_MAX_RANK);
    if (input->size < header)
        return tk__bad_input(tk, input, "is cut off: its %zu bytes are less than an IDX header",
                             input->size);

    size_t width = tk__dtypes[idx->dtype].size;
    double needed = (double)width;
    tk__swap_bytes(bytes + 4, header - 4, 4);
    for (idx->shape.rank = 0; idx->shape.rank < rank; idx->shape.rank++) {
        idx->shape.dims[idx->shape.rank] =
            (int64_t)tk__little_endian(bytes + 4 + 4 * (size_t)idx->shape.rank, 4);
        needed *= (double)idx->shape.dims[idx->shape.rank];
    }
    size_t found = input->size - header;
    if (needed != (double)found)
        return tk__bad_input(tk, input, "is %s: the shape %s needs %.0f bytes, but it holds %zu",
                             needed > (double)found ? "cut off" : "too long",
                             tk__shape_text(&idx->shape).text, needed, found);
    if (found == 0)
        return tk__bad_input(tk, input, "is empty: its shape is %s",
                             tk__shape_text(&idx->shape).text);
    tk__swap_bytes(bytes + header, found, width);
    idx->values = bytes + header;
    return true;
}

// Fills a zeroed `idx`. Free its input's bytes afterwards, also after a failure.
TK__PRIVATE bool tk__read_idx(tk_context *tk, tk_source source, tk__idx *idx) {
    tk__input *input = &idx->input;
    if (!tk__input_open(tk, source, input) || !tk__gunzip_if_needed(tk, input))
        return false;
    if (!input->owned.data) {
        tk__bytes copy = TK__ZERO;
        tk__bytes_add(tk, &copy, input->data, input->size);
        tk__input_own(tk, input, copy);
    }
    return !tk_failed(tk) && tk__parse_idx(tk, idx);
}
