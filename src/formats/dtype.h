// The element types of arrays and files, and their conversion to those of tensors.
#pragma once

#include "api/data.h"
#include "base/shape.h"

typedef struct tk__dtype_info {
    const char *name; // as in safetensors
    size_t size;
    bool is_float;
} tk__dtype_info;

// In the order of tk_dtype.
static const tk__dtype_info tk__dtypes[] = {
    {"F32", 4, true},  {"I32", 4, false}, {"F64", 8, true},   {"F16", 2, true}, {"BF16", 2, true},
    {"I64", 8, false}, {"I16", 2, false}, {"I8", 1, false},   {"U8", 1, false}, {"U16", 2, false},
    {"U32", 4, false}, {"U64", 8, false}, {"BOOL", 1, false},
};

// Of one sample, or of a whole array to be saved. The shape has been checked.
TK__PRIVATE uint64_t tk__array_bytes(const tk_array *array) {
    return (uint64_t)tk__count(&array->shape) * tk__dtypes[array->dtype].size;
}

// Reads a little-endian number from any address.
TK__PRIVATE uint64_t tk__little_endian(const uint8_t *bytes, size_t size) {
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

TK__PRIVATE void tk__swap_bytes(uint8_t *values, size_t size, size_t width) {
    for (size_t first = 0; width > 1 && first < size; first += width) {
        for (size_t low = first, high = first + width - 1; low < high; low++, high--) {
            uint8_t byte = values[low];
            values[low] = values[high];
            values[high] = byte;
        }
    }
}

TK__PRIVATE float tk__from_half(uint32_t bits) {
    int exponent = (int)(bits >> 10 & 31);
    uint32_t fraction = bits & 1023;
    float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                 : exponent == 0 ? ldexpf((float)fraction, -24)
                                 : ldexpf((float)(fraction + 1024), exponent - 25);
    return bits >> 15 ? -size : size;
}

TK__PRIVATE double tk__decode(const uint8_t *bytes, tk_dtype dtype) {
    uint64_t bits = tk__little_endian(bytes, tk__dtypes[dtype].size);
    uint32_t single_bits = (uint32_t)(dtype == TK_DTYPE_BF16 ? bits << 16 : bits);
    float single;
    double wide;
    memcpy(&single, &single_bits, sizeof single);
    memcpy(&wide, &bits, sizeof wide);
    switch (dtype) {
    case TK_DTYPE_F32:
    case TK_DTYPE_BF16:
        return (double)single;
    case TK_DTYPE_F64:
        return wide;
    case TK_DTYPE_F16:
        return (double)tk__from_half(single_bits);
    case TK_DTYPE_I64:
        return (double)(int64_t)bits;
    case TK_DTYPE_I32:
        return (int32_t)bits;
    case TK_DTYPE_I16:
        return (int16_t)bits;
    case TK_DTYPE_I8:
        return (int8_t)bits;
    default:
        return (double)(dtype == TK_DTYPE_BOOL ? bits != 0 : bits);
    }
}

TK__PRIVATE void tk__decode_floats(float *out, const uint8_t *bytes, tk_dtype dtype, int64_t count,
                                   float scale) {
    if (dtype == TK_DTYPE_F32 && scale == 1) {
        memcpy(out, bytes, (size_t)count * sizeof(float));
        return;
    }
    int64_t done = 0;
    // Pixels are the common case. Compilers turn this loop of fixed length into vector code.
    for (; dtype == TK_DTYPE_U8 && done + 16 <= count; done += 16) {
        uint8_t pixels[16];
        memcpy(pixels, bytes + done, sizeof pixels);
        for (int i = 0; i < 16; i++)
            out[done + i] = (float)pixels[i] * scale;
    }
    for (; done < count; done++)
        out[done] = (float)tk__decode(bytes + (size_t)done * tk__dtypes[dtype].size, dtype) * scale;
}

// For integer types. `name` is the array's, for the message about a value that is too large.
TK__PRIVATE bool tk__decode_ints(tk_context *tk, int32_t *out, const uint8_t *bytes, tk_dtype dtype,
                                 int64_t count, const char *name) {
    for (int64_t i = 0; i < count; i++) {
        double value = tk__decode(bytes + (size_t)i * tk__dtypes[dtype].size, dtype);
        if (value < INT32_MIN || value > INT32_MAX)
            return tk__fail(tk, TK_ERR_ARGUMENT,
                            "\"%s\" holds %.0f, which does not fit a 32-bit integer", name, value);
        out[i] = (int32_t)value;
    }
    return true;
}
