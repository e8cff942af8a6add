// NumPy's .npy: a mark, a version, a header that is a Python dict, and the values.
#pragma once

#include "api/npy.h"
#include "base/file.h"
#include "base/shape.h"
#include "formats/dtype.h"

#define TK__NPY_MARK "\x93NUMPY"

typedef struct tk__npy_header {
    tk_dtype dtype;
    bool is_big_endian;
    bool is_fortran; // the first axis changes fastest
    tk_shape shape;
    size_t offset; // of the values
} tk__npy_header;

// The part of the header that is still to be read.
typedef struct tk__npy_cursor {
    const char *at;
    const char *end;
} tk__npy_cursor;

// NumPy's name for a dtype, without the byte order. It has none for BF16.
TK__PRIVATE tk__text tk__npy_type_code(tk_dtype dtype) {
    const tk__dtype_info *info = &tk__dtypes[dtype];
    return tk__lowercase(tk__format("%c%zu", info->name[0], info->size).text);
}

// Passes spaces, and then `word` if it comes next.
TK__PRIVATE bool tk__npy_take(tk__npy_cursor *cursor, const char *word) {
    while (cursor->at < cursor->end && *cursor->at && strchr(" \t\r\n", *cursor->at))
        cursor->at++;
    size_t length = strlen(word);
    if ((size_t)(cursor->end - cursor->at) < length || memcmp(cursor->at, word, length) != 0)
        return false;
    cursor->at += length;
    return true;
}

TK__PRIVATE bool tk__npy_take_string(tk__npy_cursor *cursor, tk__text *string) {
    if (!tk__npy_take(cursor, "'") && !tk__npy_take(cursor, "\""))
        return false;
    const char *close =
        (const char *)memchr(cursor->at, cursor->at[-1], (size_t)(cursor->end - cursor->at));
    if (!close)
        return false;
    *string = tk__format("%.*s", (int)tk__min(close - cursor->at, 40), cursor->at);
    cursor->at = close + 1;
    return true;
}

TK__PRIVATE const char *tk__npy_refused_kind(char letter) {
    switch (letter) {
    case 'O':
        return "Python objects";
    case 'S':
    case 'U':
        return "strings";
    case 'c':
        return "complex numbers";
    case 'V':
        return "raw records";
    case 'M':
    case 'm':
        return "dates or times";
    default:
        return "values";
    }
}

// This and the next two return false without an error for what is no header at all.
TK__PRIVATE bool tk__npy_take_dtype(tk_context *tk, const tk__input *input, tk__npy_cursor *cursor,
                                    tk__npy_header *header) {
    tk__text descr;
    if (tk__npy_take(cursor, "["))
        return tk__bad_input(tk, input,
                             "has a %s dtype, which cannot be read: save each field as an array",
                             "structured");
    if (!tk__npy_take_string(cursor, &descr) || !descr.text[0])
        return false;
    const char *code = descr.text + (strchr("<>|=", descr.text[0]) != NULL);
    header->is_big_endian = descr.text[0] == '>';
    for (int type = 0; type < TK__COUNT_OF(tk__dtypes); type++) {
        header->dtype = (tk_dtype)type;
        if (type != TK_DTYPE_BF16 && strcmp(tk__npy_type_code(header->dtype).text, code) == 0)
            return true;
    }
    return tk__bad_input(tk, input, "holds %s of the dtype '%s', which cannot be read",
                         tk__npy_refused_kind(code[0]), descr.text);
}

TK__PRIVATE bool tk__npy_take_shape(tk_context *tk, const tk__input *input, tk__npy_cursor *cursor,
                                    tk_shape *shape) {
    if (!tk__npy_take(cursor, "("))
        return false;
    double count = 1;
    for (bool may_go_on = true; !tk__npy_take(cursor, ")"); may_go_on = tk__npy_take(cursor, ",")) {
        if (!may_go_on || cursor->at == cursor->end || !tk__is_digit(*cursor->at))
            return false;
        double size = 0;
        while (cursor->at < cursor->end && tk__is_digit(*cursor->at) && size < 1e15)
            size = 10 * size + (*cursor->at++ - '0');
        tk__npy_take(cursor, "L"); // Python 2 wrote long integers so
        count *= fmax(size, 1);
        if (shape->rank == TK_MAX_RANK || count > (double)TK__MAX_ELEMENTS)
            return tk__bad_input(tk, input, "passes the limit of %d axes or of 2^40 elements",
                                 TK_MAX_RANK);
        shape->dims[shape->rank++] = (int64_t)size;
    }
    return true;
}

// Each of the three keys must come once, in any order.
TK__PRIVATE bool tk__npy_take_dict(tk_context *tk, const tk__input *input, tk__npy_cursor *cursor,
                                   tk__npy_header *header) {
    bool has_dtype = false;
    bool has_order = false;
    bool has_shape = false;
    for (int entry = 0; entry < 3; entry++) {
        tk__text key;
        if (!tk__npy_take(cursor, entry == 0 ? "{" : ",") || !tk__npy_take_string(cursor, &key) ||
            !tk__npy_take(cursor, ":"))
            return false;
        if (strcmp(key.text, "descr") == 0) {
            has_dtype = tk__npy_take_dtype(tk, input, cursor, header);
        } else if (strcmp(key.text, "shape") == 0) {
            has_shape = tk__npy_take_shape(tk, input, cursor, &header->shape);
        } else if (strcmp(key.text, "fortran_order") == 0) {
            header->is_fortran = tk__npy_take(cursor, "True");
            has_order = header->is_fortran || tk__npy_take(cursor, "False");
        }
    }
    tk__npy_take(cursor, ",");
    return has_dtype && has_order && has_shape && tk__npy_take(cursor, "}") &&
           tk__npy_take(cursor, "") && cursor->at == cursor->end;
}

TK__PRIVATE bool tk__is_npy(const tk__input *input) {
    return input->size >= 6 && memcmp(input->data, TK__NPY_MARK, 6) == 0;
}

// Reads the header, and checks that the values fill the rest of the input exactly. It allocates
// nothing and does not touch the values, so the input may be a mapped file.
TK__PRIVATE bool tk__parse_npy_header(tk_context *tk, const tk__input *input,
                                      tk__npy_header *header) {
    memset(header, 0, sizeof *header);
    if (!tk__is_npy(input))
        return tk__bad_input(tk, input, "is not a NumPy file: it lacks the mark %s", "NUMPY");
    int version = input->size >= 12 ? input->data[6] : 1;
    if (version < 1 || version > 3)
        return tk__bad_input(tk, input, "is .npy of version %d, but only 1 to 3 can be read",
                             version);
    size_t start = version == 1 ? 10 : 12;
    uint64_t length = input->size >= 12 ? tk__little_endian(input->data + 8, start - 8) : 12;
    if (start + length > input->size)
        return tk__bad_input(tk, input, "is cut off: it ends within its header, after %zu bytes",
                             input->size);
    header->offset = start + (size_t)length;
    const char *text = (const char *)input->data;
    tk__npy_cursor cursor = {text + start, text + header->offset};
    if (!tk__npy_take_dict(tk, input, &cursor, header))
        return tk__bad_input(tk, input, "is damaged: bad .npy header near byte %zu",
                             (size_t)(cursor.at - text));
    uint64_t needed = (uint64_t)tk__count(&header->shape) * tk__dtypes[header->dtype].size;
    size_t found = input->size - header->offset;
    return needed == found ||
           tk__bad_input(tk, input, "is %s: the shape %s needs %llu bytes, but it holds %zu",
                         needed > found ? "cut off" : "too long",
                         tk__shape_text(&header->shape).text, (unsigned long long)needed, found);
}

// Copies the values that follow a header into row-major order.
TK__PRIVATE void tk__npy_from_fortran(uint8_t *out, const uint8_t *values,
                                      const tk__npy_header *header) {
    const tk_shape *shape = &header->shape;
    size_t width = tk__dtypes[header->dtype].size;
    int64_t steps[TK_MAX_RANK] = {0};
    int64_t place[TK_MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        steps[axis] = tk__span(shape, 0, axis);
    int64_t source = 0;
    for (int64_t left = tk__count(shape); left > 0; left--, out += width) {
        memcpy(out, values + (size_t)source * width, width);
        // Count up like an odometer, whose last wheel turns fastest.
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            source += steps[axis];
            if (++place[axis] < shape->dims[axis])
                break;
            source -= steps[axis] * place[axis];
            place[axis] = 0;
        }
    }
}

// Writes version 1, whose header has room for every shape of ours. The array has been checked.
TK__PRIVATE void tk__write_npy(tk_context *tk, tk__output *output, const tk_array *array) {
    size_t width = tk__dtypes[array->dtype].size;
    tk__text dict = tk__format("{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                               width == 1 ? '|' : '<', tk__npy_type_code(array->dtype).text);
    for (int axis = 0; axis < array->shape.rank; axis++)
        tk__append(&dict, "%s%lld", axis > 0 ? ", " : "", (long long)array->shape.dims[axis]);
    tk__append(&dict, "%s), }", array->shape.rank == 1 ? "," : "");
    // Spaces and a newline make the values start at a multiple of 64 bytes.
    int unpadded = 10 + (int)strlen(dict.text) + 1;
    tk__append(&dict, "%*s\n", (int)tk__round_up(unpadded, 64) - unpadded, "");
    uint16_t length = (uint16_t)strlen(dict.text);
    tk__output_write(tk, output, TK__NPY_MARK "\1\0", 8);
    tk__output_write(tk, output, &length, sizeof length);
    tk__output_write(tk, output, dict.text, length);
    if (tk__count(&array->shape) > 0)
        tk__output_write(tk, output, array->data, (size_t)tk__count(&array->shape) * width);
}
