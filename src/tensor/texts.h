// Texts that belong to a scope. Each lies in the block of a tensor that nobody else sees.
#pragma once

#include "api/texts.h"
#include "formats/csv.h"
#include "formats/json_write.h"
#include "tensor/scope.h"

// NULL after a failure.
TK__PRIVATE void *tk__allocate_in_scope(tk_context *tk, uint64_t size) {
    tk_shape shape = TK_SHAPE((int64_t)(size / sizeof(int32_t)) + 1);
    void *block = tk_failed(tk) ? NULL : tk__allocate(tk, shape.dims[0], sizeof(int32_t));
    return tk__wrap(tk, block, TK_DTYPE_I32, shape, TK__ROW_MAJOR) ? block : NULL;
}

TK__PRIVATE tk_texts tk__no_texts(void) {
    static const char *const none[] = {NULL};
    tk_texts texts = {0, none};
    return texts;
}

// Moves texts that lie end to end, each with its zero, into the innermost scope.
TK__PRIVATE tk_texts tk__texts_in_scope(tk_context *tk, tk__bytes *joined) {
    size_t count = 0;
    for (size_t at = 0; at < joined->size; at++)
        count += joined->data[at] == 0;
    tk_texts texts = tk__no_texts();
    const char **items = NULL;
    if (count > 0 && tk__check_range(tk, "the number of texts", (double)count, 0, INT_MAX))
        items = (const char **)tk__allocate_in_scope(tk, ((uint64_t)count + 1) * sizeof *items +
                                                             joined->size);
    if (items) {
        const char *text =
            (const char *)memcpy((void *)(items + count + 1), joined->data, joined->size);
        for (size_t i = 0; i < count; i++, text += strlen(text) + 1)
            items[i] = text;
        items[count] = NULL;
        texts.count = (int)count;
        texts.items = items;
    }
    tk__bytes_free(tk, joined);
    return texts;
}

TK__PRIVATE const char *tk__format_in_scope(tk_context *tk, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = tk__vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (!tk__check(tk, length >= 0, TK_ERR_ARGUMENT, "printf cannot make this text"))
        return "";
    char *text = (char *)tk__allocate_in_scope(tk, (size_t)length + 1);
    if (!text)
        return "";
    tk__vsnprintf(text, (size_t)length + 1, format, arguments);
    return text;
}

TK_API const char *tk_format_text(tk_context *tk, const char *format, ...) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, format != NULL, "the format"))
        return "";
    va_list arguments;
    va_start(arguments, format);
    const char *text = tk__format_in_scope(tk, format, arguments);
    va_end(arguments);
    return text;
}

TK__PRIVATE void tk__add_as_one_line(tk_context *tk, tk__bytes *line, const char *text) {
    while (*text) {
        size_t length = strcspn(text, "\r\n");
        tk__bytes_add(tk, line, text, length);
        tk__bytes_add_text(tk, line, text[length] ? " " : "");
        text += length + (size_t)tk__line_end_length(text + length, TK_LINE_END_ANY);
    }
}

TK_API const char *tk_quote(tk_context *tk, const char *text, tk_quoting quoting) {
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "quoting", quoting, 0, TK_QUOTE_LINE))
        return "";
    tk__bytes quoted = TK__ZERO;
    text = tk__text_or(text, "");
    if (quoting == TK_QUOTE_JSON)
        tk__json_add_quoted(tk, &quoted, text);
    else if (quoting == TK_QUOTE_CELL)
        tk__add_csv_cell(tk, &quoted, text);
    else
        tk__add_as_one_line(tk, &quoted, text);
    tk__bytes_add(tk, &quoted, "", 1);
    return tk__text_or(tk__texts_in_scope(tk, &quoted).items[0], "");
}
