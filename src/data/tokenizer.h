// Tokenizers: the handle that all kinds share, and the one for bytes.
#pragma once

#include "api/tokenizers.h"
#include "base/object.h"
#include "base/utf8.h"
#include "tensor/access.h"
#include "tensor/texts.h"

struct tk_tokenizer {
    tk__object object;
    tk_tokenizer_desc desc;
    tk_tokenizer_info info;
    bool cleans_spaces; // with tk_decode_desc's clean_up
    // Of a tokenizer.json. Its code is reached through pointers, so that other programs lack it.
    struct tk__text_pipeline *pipeline;
    tk_tensor (*encode)(tk_context *tk, const tk_tokenizer *tokenizer, const char *text,
                        bool is_plain);
    const char *(*decode)(tk_context *tk, const tk_tokenizer *tokenizer, const int32_t *ids,
                          int64_t count, bool is_plain);
};

TK_API tk_tokenizer_info tk_tokenizer_info_of(const tk_tokenizer *tokenizer) {
    tk_tokenizer_info unknown = {0, 0, -1, -1, -1, -1, -1, -1, -1};
    return tokenizer ? tokenizer->info : unknown;
}

// A tokenizer without a token for padding, such as GPT-2's, pads with its end token.
TK__PRIVATE int32_t tk__padding_id(const tk_tokenizer *tokenizer) {
    const tk_tokenizer_info *info = &tokenizer->info;
    return info->pad >= 0 ? info->pad : info->eos >= 0 ? info->eos : 0;
}

TK__PRIVATE tk_tokenizer *tk__new_tokenizer(tk_context *tk, const tk_tokenizer_desc *desc) {
    tk_tokenizer *tokenizer = TK__NEW_OBJECT(tk, tk_tokenizer, NULL);
    if (!tokenizer)
        return NULL;
    tokenizer->desc = *desc;
    tokenizer->info = tk_tokenizer_info_of(NULL);
    return tokenizer;
}

TK_API tk_tokenizer *tk_tokenizer_create(tk_context *tk, const tk_tokenizer_desc *desc) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, desc && desc->encode, "encode") ||
        !tk__check_given(tk, desc->decode != NULL, "decode"))
        return NULL;
    return tk__new_tokenizer(tk, desc);
}

TK__PRIVATE int64_t tk__encode_bytes(tk_context *tk, const char *text, int32_t *ids,
                                     int64_t capacity, void *user) {
    (void)tk;
    (void)user;
    int64_t count = (int64_t)strlen(text);
    for (int64_t i = 0; i < count && i < capacity; i++)
        ids[i] = (unsigned char)text[i];
    return count;
}

TK__PRIVATE int64_t tk__decode_bytes(tk_context *tk, const int32_t *ids, int64_t count, char *text,
                                     int64_t capacity, void *user) {
    (void)tk;
    (void)user;
    for (int64_t i = 0; i < count && i < capacity; i++)
        text[i] = (char)(ids[i] >= 0 && ids[i] < 256 ? ids[i] : 0);
    return count;
}

TK_API tk_tokenizer *tk_byte_tokenizer(tk_context *tk) {
    tk_tokenizer_desc desc = {tk__encode_bytes, tk__decode_bytes, NULL};
    tk_tokenizer *tokenizer = tk__enter(tk, __func__) ? tk__new_tokenizer(tk, &desc) : NULL;
    if (tokenizer)
        tokenizer->info.vocabulary = 256;
    return tokenizer;
}

// A tokenizer's function is asked twice: for the length, and then for that many items.
TK__PRIVATE bool tk__check_tokenizer_length(tk_context *tk, const char *call, int64_t length) {
    return tk__enter(tk, call) &&
           tk__check_range(tk, "the length from the tokenizer", (double)length, 0, INT32_MAX);
}

TK__PRIVATE bool tk__check_tokenizer_repeats(tk_context *tk, const char *call, int64_t first,
                                             int64_t second) {
    return tk__enter(tk, call) &&
           tk__check(tk, first == second, TK_ERR_ARGUMENT,
                     "the tokenizer gave the length %lld, and then %lld for the same input",
                     (long long)first, (long long)second);
}

// Plain ids, and plain text, are without special tokens.
TK__PRIVATE tk_tensor tk__encode_text(tk_context *tk, const tk_tokenizer *tokenizer,
                                      const char *text, bool is_plain) {
    if (tokenizer->encode)
        return tokenizer->encode(tk, tokenizer, text, is_plain);
    const char *call = tk->call;
    const tk_tokenizer_desc *desc = &tokenizer->desc;
    int64_t count = desc->encode(tk, text, NULL, 0, desc->user);
    if (!tk__check_tokenizer_length(tk, call, count))
        return TK_NO_TENSOR;
    const tk__tensor *ids = tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(count), TK__ROW_MAJOR);
    if (!ids)
        return TK_NO_TENSOR;
    int64_t written = desc->encode(tk, text, (int32_t *)ids->data, count, desc->user);
    return tk__check_tokenizer_repeats(tk, call, count, written) ? ids->handle : TK_NO_TENSOR;
}

TK_API tk_tensor tk_encode(tk_context *tk, const tk_tokenizer *tokenizer, const char *text) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, tokenizer != NULL, "the tokenizer") ||
        !tk__check_given(tk, text != NULL, "the text"))
        return TK_NO_TENSOR;
    return tk__encode_text(tk, tokenizer, text, false);
}

// `size` bytes with a zero after them, as UTF-8 that lives in the innermost scope.
TK__PRIVATE const char *tk__repaired_utf8(tk_context *tk, const char *bytes, int64_t size) {
    char *text = (char *)tk__allocate_in_scope(tk, 3 * (uint64_t)size + 1); // U+FFFD takes three
    if (!text)
        return "";
    char *out = text;
    for (const char *at = bytes; at < bytes + size;) {
        size_t length = *at ? tk__utf8_length(at) : 0;
        memcpy(out, at, length);
        out = length > 0 ? out + length : tk__put_utf8(out, 0xfffd);
        at += length > 0 ? length : 1;
    }
    *out = 0;
    return text;
}

// The tensor of a text's token ids, which messages call `what`.
TK__PRIVATE const tk__tensor *tk__token_argument(tk_context *tk, tk_tensor ids, const char *what) {
    const tk__tensor *x = tk__typed_argument(tk, ids, TK_DTYPE_I32, what);
    return x && tk__check_form(tk, x, x->shape.rank == 1, what, "[length]") ? x : NULL;
}

TK__PRIVATE const char *tk__decode_ids(tk_context *tk, const char *call,
                                       const tk_tokenizer *tokenizer, tk_tensor ids,
                                       bool is_plain) {
    if (!tk__enter(tk, call) || !tk__check_given(tk, tokenizer != NULL, "the tokenizer"))
        return "";
    const tk__tensor *x = tk__token_argument(tk, ids, "the tensor of ids");
    if (!x)
        return "";
    const tk_tokenizer_desc *desc = &tokenizer->desc;
    const int32_t *tokens = (const int32_t *)x->data;
    if (tokenizer->decode)
        return tokenizer->decode(tk, tokenizer, tokens, tk__numel(x), is_plain);
    int64_t size = desc->decode(tk, tokens, tk__numel(x), NULL, 0, desc->user);
    char *bytes = tk__check_tokenizer_length(tk, call, size) ? TK__NEW(tk, char, size + 1) : NULL;
    if (!bytes)
        return "";
    // The byte to spare lets a function that is built on snprintf write its zero.
    int64_t written = desc->decode(tk, tokens, tk__numel(x), bytes, size + 1, desc->user);
    bytes[size] = 0;
    const char *text = tk__check_tokenizer_repeats(tk, call, size, written)
                           ? tk__repaired_utf8(tk, bytes, size)
                           : "";
    tk__free(tk, bytes);
    return text;
}
