// Texts that last until the innermost scope ends. After a failure they are empty.
#pragma once

#include "api/context.h"

typedef struct tk_texts {
    int count;
    const char *const *items; ///< in those that the library makes, followed by NULL
} tk_texts;

/// What printf would print.
TK_API const char *tk_format_text(tk_context *tk, const char *format, ...) TK__PRINTF(2, 3);

typedef enum tk_quoting {
    TK_QUOTE_JSON, ///< a string, with its quotes
    TK_QUOTE_CELL, ///< a cell between commas or tabs, in quotes if it needs them
    TK_QUOTE_LINE  ///< one line: a space stands for each line end
} tk_quoting;

/// `text` in a form that stays one piece of text within a file of that kind. NULL is empty.
TK_API const char *tk_quote(tk_context *tk, const char *text, tk_quoting quoting);
