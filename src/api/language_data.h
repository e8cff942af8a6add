// What language models learn from: lines of text, and hidden tokens.
// See docs/tasks/language_models.md.
#pragma once

#include "api/texts.h"
#include "api/tokenizers.h"

/// The lines of a text, plain or gzip, in any encoding that tables may have, as UTF-8. LF, CRLF and
/// CR end a line, and with `keep_ends` each leaves a "\n". An empty text is an error.
TK_API tk_texts tk_read_lines(tk_context *tk, tk_source source, bool keep_ends);

typedef struct tk_masking_desc {
    const tk_tokenizer *tokenizer; ///< must have a mask token
    float probability;             ///< that a token is chosen; default 0.15
} tk_masking_desc;

/// Makes a sample or a batch for a masked language model, as BERT's were made. It chooses tokens of
/// "input" at random, but no special ones, such as padding. "target" gets those, and -100 for the
/// rest. In "input", 80% of them become the mask token and 10% a random token; 10% stay.
TK_API void tk_mask_tokens(tk_context *tk, tk_batch *sample, const tk_masking_desc *desc);
