// Making a tokenizer from your own text, and saving one.
#pragma once

#include "api/tokenizers.h"

/// Each list ends with NULL. Give texts, files or both.
typedef struct tk_bpe_desc {
    const char *const *texts;
    const char *const *files; ///< plain or gzip; each line, with its end, counts as a text
    int vocabulary;    ///< the most tokens, with the special ones and 256 bytes; default 8192
    int min_frequency; ///< pairs that are rarer are not merged
    const char *const *special_tokens; ///< the first ids, led by eos; default "<|endoftext|>"
} tk_bpe_desc;

/// Learns a byte-level BPE vocabulary, of GPT-2's kind. It can encode any text.
TK_API tk_tokenizer *tk_train_bpe(tk_context *tk, const tk_bpe_desc *desc);

/// A tokenizer for speech, with a token for each character of `transcripts`, which end with NULL.
/// The ids follow the code points, with "|" for the space; then come "[UNK]" and the blank,
/// "[PAD]".
TK_API tk_tokenizer *tk_ctc_tokenizer(tk_context *tk, const char *const *transcripts);

/// `text` as a speech model should write it: without the characters of `ignored`, in small letters,
/// and with one space after each word. If `tokenizer` has a letter only as a capital, it is given
/// as that. Both may be NULL. Valid until the innermost scope ends; "" after a failure.
TK_API const char *tk_clean_transcript(tk_context *tk, const char *text, const char *ignored,
                                       const tk_tokenizer *tokenizer);

/// Writes tokenizer.json and tokenizer_config.json, and for speech vocab.json, into `folder`. Both
/// tk_load_tokenizer and Hugging Face's libraries load them. Not for the byte tokenizer or your
/// own.
TK_API void tk_save_tokenizer(tk_context *tk, const tk_tokenizer *tokenizer, const char *folder);
