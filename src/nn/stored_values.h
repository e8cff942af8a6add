// From a safetensors file to tensors, one at a time, so that the file is never in memory as a
// whole.
#pragma once

#include "base/ranks/reading.h"
#include "formats/safetensors.h"
#include "kernels/update.h"
#include "tensor/rearrange.h"

// Fills a zeroed input and file. Free both afterwards, also after a failure. A pipe is read whole,
// and so is a file that rank 0 reads for all.
TK__PRIVATE bool tk__open_safetensors(tk_context *tk, tk_source source, tk__input *input,
                                      tk__safetensors *file) {
    tk__file_facts facts;
    input->name = source.path;
    if (source.path && !tk->job && tk__find_file(tk, source.path, &facts) && facts.is_regular)
        return tk__stream_safetensors(tk, input, file);
    return (tk->job || !tk_failed(tk)) && tk__input_open_for_all(tk, source, input) &&
           tk__read_safetensors(tk, input, file);
}

#define TK__HALVES_AT_ONCE 16384

// F16 or BF16. Compilers turn these loops of fixed length into vector code.
TK__PRIVATE void tk__widen_halves(uint32_t *wide, const uint16_t *halves, tk_dtype dtype) {
    if (dtype == TK_DTYPE_BF16) {
        for (int i = 0; i < TK__HALVES_AT_ONCE; i++)
            wide[i] = (uint32_t)halves[i] << 16;
        return;
    }
    for (int i = 0; i < TK__HALVES_AT_ONCE; i++) {
        int32_t size = halves[i] & 0x7fff;
        float subnormal = (float)size / 16777216.0f; // its value if it is one
        uint32_t small_bits;
        memcpy(&small_bits, &subnormal, sizeof subnormal);
        // The exponent's bias grows by 112, and by as much again for infinities and NaNs.
        uint32_t bits = (uint32_t)((size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23));
        uint32_t is_small = 0 - (uint32_t)(size < 0x400);
        wide[i] = (small_bits & is_small) | (bits & ~is_small) | (halves[i] & 0x8000u) << 16;
    }
}

// Other types than F32 pass through a small buffer.
TK__PRIVATE void tk__convert_stored(tk_context *tk, const tk__safetensors *file,
                                    const tk__stored_tensor *stored, tk__tensor *x) {
    size_t size = tk__dtypes[stored->dtype].size;
    uint8_t *buffer = (uint8_t *)tk__allocate(tk, tk__min(TK__HALVES_AT_ONCE, tk__numel(x)), size);
    for (int64_t done = 0; done < tk__numel(x); done += TK__HALVES_AT_ONCE) {
        int64_t count = tk__min(TK__HALVES_AT_ONCE, tk__numel(x) - done);
        if (!tk__read_stored_bytes(tk, file, file->data_start + stored->begin + (size_t)done * size,
                                   buffer, (size_t)count * size))
            break;
        if (x->dtype != TK_DTYPE_F32)
            tk__decode_ints(tk, (int32_t *)x->data + done, buffer, stored->dtype, count,
                            stored->name);
        else if (size == 2 && count == TK__HALVES_AT_ONCE)
            tk__widen_halves((uint32_t *)x->data + done, (const uint16_t *)buffer, stored->dtype);
        else
            tk__decode_floats(tk__values(x) + done, buffer, stored->dtype, count, 1);
    }
    tk__free(tk, buffer);
}

// The stored values, which may be NULL, as a tensor.
TK__PRIVATE tk__tensor *tk__decode_stored(tk_context *tk, const tk__safetensors *file,
                                          const tk__stored_tensor *stored, tk__layout layout) {
    if (!stored)
        return NULL;
    tk_dtype dtype = tk__dtypes[stored->dtype].is_float ? TK_DTYPE_F32 : TK_DTYPE_I32;
    tk__tensor *x = tk__new_tensor(tk, dtype, stored->shape, TK__ROW_MAJOR);
    if (x && tk->threads > 1) // one thread reads, but all can fetch the pages
        tk__zero_kernel(tk, tk__values(x), tk__numel(x));
    if (x && stored->dtype == TK_DTYPE_F32)
        tk__read_stored(tk, file, stored, x->data);
    else if (x)
        tk__convert_stored(tk, file, stored, x);
    tk__tensor *values = tk_failed(tk) ? NULL : tk__in_layout(tk, x, layout);
    if (values && values != x)
        tk__drop(tk, x);
    return values;
}

// Frees the values of a new model's weight, so that those from its file take the same memory. After
// a failure the model can only be released.
TK__PRIVATE void tk__vacate(tk_context *tk, tk__tensor *weight) {
    tk__free(tk, weight->data);
    weight->data = NULL;
}
