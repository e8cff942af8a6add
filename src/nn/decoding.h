// What a language model's forward pass must know while text is generated from it. Earlier tokens
// then come from a cache, which the attention layers see to, and its input is only the new ones.
#pragma once

#include "api/matrix.h"
#include "nn/module.h"
#include "tensor/slicing.h"

// The context points to this during such a pass. models/generation/cache.h has the rest.
typedef struct tk__decoding {
    int64_t past;
    tk_tensor positions;
    // In place of tk_attention, for the input's keys and values. It hides the padding. After the
    // first pass, a layer that `crosses` gives none, and its memory and mask are not read.
    tk_tensor (*attend)(tk_context *tk, tk_tensor query, tk_tensor key, tk_tensor value,
                        tk_attention_desc *desc, bool crosses);
} tk__decoding;

// The number of tokens, padding included, that come before the input.
TK__PRIVATE int64_t tk__past_tokens(const tk_context *tk) {
    return tk->decoding ? tk->decoding->past : 0;
}

// The positions of the input's `length` tokens: [length], or [B, length] while generating.
TK__PRIVATE tk_tensor tk__positions(tk_context *tk, int64_t length) {
    if (tk->decoding)
        return tk->decoding->positions;
    tk_scope op = tk_scope_begin(tk);
    TK__TRACE(tk, TK__OP_CONSTANT, tk__no_settings, TK_NO_TENSOR);
    tk__tensor *positions = tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(length), TK__ROW_MAJOR);
    for (int32_t t = 0; positions && t < length; t++)
        ((int32_t *)positions->data)[t] = t;
    return tk__op_end(tk, op, positions);
}

// The hidden states [B, T, width] that need logits: all, but only the last while generating.
TK__PRIVATE tk_tensor tk__states_for_logits(tk_context *tk, tk_tensor hidden) {
    return tk->decoding ? tk_slice(tk, hidden, 1, -1, INT64_MAX, 1) : hidden;
}
