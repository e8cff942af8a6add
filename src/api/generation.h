// Text generation.
#pragma once

#include "api/module.h"
#include "api/tokenizers.h"

#define TK_MAX_END_TOKENS 8

/// When a beam search stops, once as many beams have ended as it keeps.
typedef enum tk_beam_stopping {
    TK_BEAM_STOP_DEFAULT, ///< the model's, or else the next
    TK_BEAM_STOP_GUESS,   ///< when no beam would beat them if it ended now; transformers' False
    TK_BEAM_STOP_AT_ONCE, ///< transformers' True
    TK_BEAM_STOP_NEVER    ///< when no beam can beat them at any length
} tk_beam_stopping;

/// What is left at zero comes from a pretrained model's generation_config.json, or else from its
/// config.json, before the defaults given here. A token of -1 turns the model's off.
typedef struct tk_generate_desc {
    int max_new_tokens;         ///< default 20
    tk_optional min_new_tokens; ///< rules the end tokens out until then
    /// Each ends a continuation, and is no part of it.
    tk_optional end_tokens[TK_MAX_END_TOKENS];

    // Any of the next three asks for random draws. Without them the likeliest token is taken.
    double temperature; ///< divides the logits; default 1
    int top_k;          ///< draws among the k likeliest
    double top_p;       ///< and among the fewest of those that hold this share of the probability
    uint64_t seed;      ///< of the draws; the context's streams are left alone
    bool greedy;        ///< never draws, even if the model's settings ask for it

    int num_beams; ///< above 1, a beam search
    tk_optional
        length_penalty; ///< a beam's score is divided by its length to this power; default 1
    tk_beam_stopping early_stopping;

    double repetition_penalty;        ///< above 1, makes the tokens so far less likely
    tk_optional no_repeat_ngram_size; ///< no run of this many tokens comes twice
    tk_tensor logit_bias; ///< [vocabulary], added to the logits; -INFINITY rules a token out
    tk_optional forced_first_token;
    tk_optional forced_last_token; ///< of a continuation that reaches its limit
    tk_optional start_token;       ///< what the decoder of an encoder-decoder model starts from
    bool ignore_model_settings;    ///< takes only its start and end tokens

    /// The most tokens that the model sees; default: its positions. Past that, a causal model sees
    /// the latest ones, at the cost of a whole pass for each token, and a decoder stops.
    int window;
    int batch_size; ///< the most prompts in one forward pass; default: all

    /// Gets each new token at once, with the index of its prompt; those of a beam search when it is
    /// over. Returning false ends that continuation after the token. Optional.
    bool (*on_token)(tk_context *tk, int prompt, int32_t token, void *user);
    /// The same for tk_generate_text, with pieces of the text: always whole UTF-8 characters.
    bool (*on_text)(tk_context *tk, int prompt, const char *text, void *user);
    void *user;
} tk_generate_desc;

/// `desc` with what the model's settings add to it, such as its `start_token`. It fails for the
/// same options as tk_generate, so that a program can learn of that before it trains.
TK_API tk_generate_desc tk_generate_options(tk_module *model, const tk_generate_desc *desc);

/// Continues `count` prompts, each integers [length], and puts only their new tokens in
/// `continuations`. A tk_gpt or a pretrained model runs with a key-value cache. Your own must be
/// causal, from "input" [B, T] to "output" [B, T, vocabulary], and sees its whole window each time.
/// The model runs in evaluation mode and off the tape, and each layer keeps the mode that it had.
TK_API void tk_generate(tk_module *model, const tk_tensor *prompts, int count,
                        tk_tensor *continuations, const tk_generate_desc *desc);

/// The same from strings to strings, without special tokens. They are valid until the innermost
/// scope ends, and "" after a failure. `continuations` may be NULL, if `on_text` is all that you
/// need.
TK_API void tk_generate_text(tk_module *model, const tk_tokenizer *tokenizer,
                             const char *const *prompts, int count, const char **continuations,
                             const tk_generate_desc *desc);
