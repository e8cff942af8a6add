// Tokenizers and text generation.
#pragma once

#include "api/module.h"

/// Turns text into token ids and back. It never changes, so other contexts may borrow it.
typedef struct tk_tokenizer tk_tokenizer;

/// Each byte is a token, so a model needs a vocabulary of 256. Other ids decode to U+FFFD.
TK_API tk_tokenizer *tk_byte_tokenizer(tk_context *tk);

/// Both functions work like snprintf: they write at most `capacity` items, which may be none, and
/// return the number that the whole result has. They report errors with tk_fail.
typedef struct tk_tokenizer_desc {
    int64_t (*encode)(tk_context *tk, const char *text, int32_t *ids, int64_t capacity, void *user);
    /// The bytes need no closing zero, and need not be UTF-8.
    int64_t (*decode)(tk_context *tk, const int32_t *ids, int64_t count, char *text,
                      int64_t capacity, void *user);
    void *user;
} tk_tokenizer_desc;

/// Makes your own tokenizer.
TK_API tk_tokenizer *tk_tokenizer_create(tk_context *tk, const tk_tokenizer_desc *desc);

/// The ids of `text`, as integers [length].
TK_API tk_tensor tk_encode(tk_context *tk, const tk_tokenizer *tokenizer, const char *text);

/// The text of `ids` [length], valid until the innermost scope ends; "" after a failure. It is
/// always UTF-8: a zero, or a byte that is no part of a character, becomes U+FFFD.
TK_API const char *tk_decode(tk_context *tk, const tk_tokenizer *tokenizer, tk_tensor ids);

typedef struct tk_generate_desc {
    int max_new_tokens;    ///< default 20
    double temperature;    ///< divides the logits for a draw; default: the likeliest token, no draw
    int top_k;             ///< draws among the k likeliest, at a default temperature of 1
    uint64_t seed;         ///< of the draws; the context's streams are left alone
    tk_optional end_token; ///< ends a continuation, and is no part of it
    int window;            ///< the most tokens that the model sees; default: a tk_gpt's, or all
    int batch_size;        ///< the most prompts in one forward pass; default: all
    tk_tensor logit_bias;  ///< [vocabulary], added to the logits; -INFINITY rules a token out
    /// Gets each new token at once, with the index of its prompt. Optional.
    void (*on_token)(tk_context *tk, int prompt, int32_t token, void *user);
    void *user;
} tk_generate_desc;

/// Continues `count` prompts, each integers [length], and puts only their new tokens in
/// `continuations`. The model must be causal, from "input" [B, T] to "output" [B, T, vocabulary].
/// It runs in evaluation mode and off the tape, and each layer keeps the mode that it had.
TK_API void tk_generate(tk_module *model, const tk_tensor *prompts, int count,
                        tk_tensor *continuations, const tk_generate_desc *desc);
