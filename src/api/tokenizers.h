// Hugging Face's tokenizers.
#pragma once

#include "api/generation.h"

/// The tokenizer of a folder or of a hub name.
TK_API tk_tokenizer *tk_load_tokenizer(tk_context *tk, const char *name_or_path);
