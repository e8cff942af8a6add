// Text generation.
#pragma once

#include "api/module.h"
#include "api/tokenizers.h"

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
