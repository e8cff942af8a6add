// Tokenizers: for bytes, your own, and Hugging Face's.
#pragma once

#include "api/tensor.h"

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

#ifndef TRAINKIT_NO_PRETRAINED
/// Which files a hub name stands for. It has no effect on a folder.
typedef struct tk_hub_desc {
    const char *revision; ///< a branch, a tag or a commit; default "main"
} tk_hub_desc;

/// The tokenizer of a folder or of a hub name.
TK_API tk_tokenizer *tk_load_tokenizer(tk_context *tk, const char *name_or_path,
                                       const tk_hub_desc *desc);
#endif

/// Reads one tokenizer.json, from a file or from memory. What it asks for and this library lacks is
/// an error that names it. The tokenizer takes each run of bad UTF-8 in a text for U+FFFD.
TK_API tk_tokenizer *tk_read_tokenizer(tk_context *tk, tk_source source);

/// The ids of `text`, as integers [length], with the special tokens that the tokenizer adds.
TK_API tk_tensor tk_encode(tk_context *tk, const tk_tokenizer *tokenizer, const char *text);

typedef struct tk_decode_desc {
    bool skip_special_tokens;
    /// As Hugging Face's scripts score a text: drops white space at its ends and, if
    /// tokenizer_config.json has "clean_up_tokenization_spaces", before punctuation and
    /// contractions.
    bool clean_up;
} tk_decode_desc;

/// The text of `ids` [length], valid until the innermost scope ends; "" after a failure. It is
/// always UTF-8: a zero, or a byte that is no part of a character, becomes U+FFFD.
TK_API const char *tk_decode(tk_context *tk, const tk_tokenizer *tokenizer, tk_tensor ids,
                             const tk_decode_desc *desc);

/// Which text of a pair loses tokens.
typedef enum tk_truncation {
    TK_TRUNCATE_LONGEST_FIRST,
    TK_TRUNCATE_ONLY_FIRST,
    TK_TRUNCATE_ONLY_SECOND
} tk_truncation;

typedef struct tk_tokenize_desc {
    const char *pair;         ///< a second text; optional
    const char *const *words; ///< in place of the first text, its words, ending with NULL
    bool no_special_tokens;
    int max_length; ///< cuts tokens off the end to fit this, special ones included; default: none
    tk_truncation truncation;
    bool overflow; ///< keeps what is cut, in further windows, all padded to the longest
    int stride;    ///< the tokens that a window shares with the one before
    bool pad;      ///< pads to `max_length`, with the pad token, or else eos, or else 0
    bool pad_left; ///< puts any padding first
} tk_tokenize_desc;

/// Integers [length], or [windows, length] with `overflow`. A model takes the first three as
/// "input", "token_type_ids" and "attention_mask".
typedef struct tk_tokens {
    tk_tensor ids;
    tk_tensor type_ids;
    tk_tensor attention_mask; ///< 0 for padding
    tk_tensor special_mask;   ///< 1 for padding and for the tokens that were put around the texts,
    tk_tensor sequence_ids;   ///< which have -1 here, among 0 for the text and 1 for its pair,
    tk_tensor word_ids;       ///< and -1 here, among the numbers of the words within each text
    tk_tensor offsets; ///< [..., 2]: start and end in bytes, within the text or the given word
} tk_tokens;

/// Encodes a text, a pair or words, with all that is known of each token. To the byte tokenizer and
/// your own a text is one word, and each token of your own has the offsets of all of it.
TK_API tk_tokens tk_tokenize(tk_context *tk, const tk_tokenizer *tokenizer, const char *text,
                             const tk_tokenize_desc *desc);

typedef struct tk_tokenizer_info {
    int vocabulary; ///< the largest id and one; 0 if unknown
    int max_length; ///< the most tokens that its model takes; 0 if unknown
    int32_t pad;    ///< this and the rest are the ids of special tokens, or -1
    int32_t eos;
    int32_t bos;
    int32_t unk;
    int32_t mask;
    int32_t cls;
    int32_t sep;
} tk_tokenizer_info;

/// The sizes and the special tokens of a tokenizer.
TK_API tk_tokenizer_info tk_tokenizer_info_of(const tk_tokenizer *tokenizer);

/// The id of a token as the vocabulary spells it, or -1. The byte tokenizer and your own have none.
TK_API int32_t tk_token_id(const tk_tokenizer *tokenizer, const char *token);

/// The vocabulary's spelling of `id`, which lives as long as the tokenizer, or NULL.
TK_API const char *tk_token_text(const tk_tokenizer *tokenizer, int32_t id);
