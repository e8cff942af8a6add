// What a program asks of a table of texts: lists in cells, a column's classes, and rows to blame.
#pragma once

#include "data/table.h"
#include "formats/literal.h"
#include "tensor/texts.h"

TK_API int tk_find_column(const tk_table *table, const char *names) {
    int found = -1;
    while (table && names && *names && found < 0) {
        size_t length = strcspn(names, "|");
        found = tk__find_table_column(table, tk__format("%.*s", (int)length, names).text);
        names += length + (names[length] == '|');
    }
    return found;
}

// pandas gives them no name, which is read as "column_1", and "Unnamed: 0" if it reads them back.
TK__PRIVATE bool tk__starts_with_row_numbers(const tk_table *table) {
    const tk_column *first = &table->columns[0].about;
    bool are_numbers = tk__cell_is_among(tk__cell_of(first->name), "column_1|Unnamed: 0") &&
                       first->type == TK_COLUMN_TEXT;
    for (int64_t row = 0; are_numbers && row < table->rows; row++) {
        const char *cell = tk_cell_text(table, row, 0);
        are_numbers = cell && !cell[strspn(cell, "0123456789")];
    }
    return are_numbers;
}

TK_API int tk_content_column(const tk_table *table, int place) {
    for (int i = 0; table && i < table->column_count; i++) {
        bool is_id = tk__cell_is_among(
                         tk__cell_of(tk__lowercase(table->columns[i].about.name).text), "id|idx") ||
                     (i == 0 && tk__starts_with_row_numbers(table));
        if (!is_id && place-- == 0)
            return i;
    }
    return -1;
}

// Adds the file and the line to the context's error, once. A long message makes room for them.
TK__PRIVATE void tk__blame_row(const tk_table *table, int64_t row) {
    tk_context *tk = table->object.tk;
    const char *earlier = strstr(tk->message, " (in \"");
    if (!tk_failed(tk) || (earlier && strstr(earlier, "\", line ")))
        return;
    tk__text place =
        tk__format(" (in \"%.300s\", line %lld)", table->name, (long long)tk_row_line(table, row));
    tk->message[sizeof tk->message - 1 - strlen(place.text)] = 0;
    tk__extend_error(tk, "%s", place.text);
}

TK_API void tk_fail_at_row(const tk_table *table, int64_t row, const char *format, ...) {
    if (!table)
        return;
    tk_context *tk = table->object.tk;
    if (!tk_failed(tk)) {
        tk->error = TK_ERR_USER;
        va_list arguments;
        va_start(arguments, format);
        tk__extend_error_list(tk, tk__text_or(format, "a bad row"), arguments);
        va_end(arguments);
    }
    tk__blame_row(table, row);
}

TK__PRIVATE void tk__add_cell_item(tk_context *tk, tk__bytes *items, tk__cell item) {
    tk__bytes_add(tk, items, item.text, item.length);
    tk__bytes_add(tk, items, "", 1);
}

TK__PRIVATE void tk__add_separated_items(tk_context *tk, tk__bytes *items, const char *text,
                                         const char *separators) {
    for (const char *at = text;; at += tk__max((int64_t)tk__utf8_length(at), 1)) {
        tk__text character = tk__format("%.*s", (int)tk__max((int64_t)tk__utf8_length(at), 1), at);
        if (*at && !strstr(separators, character.text))
            continue;
        tk__cell piece = {text, (size_t)(at - text)};
        piece = tk__trim_cell(piece);
        if (piece.length > 0)
            tk__add_cell_item(tk, items, piece);
        if (!*at)
            return;
        text = at + strlen(character.text);
    }
}

// Adds the items of a sound value. Returns what is wrong with it, or NULL.
TK__PRIVATE const char *tk__add_literal_items(tk_context *tk, tk__bytes *items, const char *at,
                                              const char *key, bool is_item) {
    at = tk__unwrap_literal(at);
    const char *fault = NULL;
    if (*at == '[' && !is_item) {
        for (at = tk__next_literal(at + 1); !fault && *at != ']'; at = tk__literal_after(at))
            fault = tk__add_literal_items(tk, items, at, key, true);
        return fault;
    }
    if (key) {
        at = *at == '{' ? tk__literal_member(tk, at, key) : NULL;
        return at ? tk__add_literal_items(tk, items, at, NULL, false) : "has no member ";
    }
    if (tk__is_null_literal(at))
        return is_item ? "has a missing item" : NULL;
    return tk__add_literal(tk, items, at) ? NULL : "has a bad escape";
}

// Tells a broken list from a text such as "[music]" or "[1] See there".
TK__PRIVATE bool tk__is_meant_as_list(const char *text) {
    if (*text != '[')
        return false;
    const char *first = tk__next_literal(text + 1);
    const char *close = strchr(text, ']');
    if (tk__starts_string(first) || *first == '{' ||
        tk__starts_with(first, "\xe2\x80")) // curly quotes
        return true;
    if (close && *tk__next_literal(close + 1))
        return false;
    return strchr(text, ',') || strstr(text, " ... ") || (!close && tk__is_digit(*first));
}

// Adds each item of the cell and a zero. Without `lists`, the cell is one item.
TK__PRIVATE void tk__add_cell_items(tk_context *tk, tk__bytes *items, const tk_table *table,
                                    int64_t row, int column, const tk_cell_list_desc *lists) {
    const tk__table_value *value = tk__table_value_at(table, tk->call, row, column);
    if (!value)
        return;
    const tk_column *about = &table->columns[column].about;
    tk__text number;
    const char *text = value->word;
    if (about->type == TK_COLUMN_NUMERIC) {
        number = tk__number(value->number);
        text = number.text;
    }
    const char *start = text + strspn(text, TK__LITERAL_BLANKS);
    bool may_nest = lists && (*start == '[' || (*start == '{' && lists->key));
    const char *end = may_nest ? tk__end_of_literal(start, 0) : NULL;
    const char *fault = NULL;
    if (end && !end[strspn(end, TK__LITERAL_BLANKS)])
        fault = tk__add_literal_items(tk, items, start, lists->key, false);
    else if (lists && lists->key)
        fault = "is no JSON object with the member ";
    else if (lists && tk__is_meant_as_list(start))
        fault = "is no whole JSON list";
    else if (lists && lists->separators)
        tk__add_separated_items(tk, items, text, lists->separators);
    else
        tk__add_cell_item(tk, items, tk__cell_of(text));
    if (!fault)
        return;
    bool names_key = strstr(fault, "member") != NULL;
    tk__raise(tk, TK_ERR_FORMAT, "the cell of \"%.100s\" %s%s: %s", about->name, fault,
              names_key ? tk__format("\"%.100s\"", lists->key).text : "",
              tk__show_cell(tk__cell_of(text)).text);
    tk__blame_row(table, row);
}

TK_API tk_texts tk_cell_list(const tk_table *table, int64_t row, int column,
                             const tk_cell_list_desc *desc) {
    TK__OPTIONS(tk_cell_list_desc, options, desc);
    tk_context *tk = tk__enter_object(table, __func__);
    if (!tk)
        return tk__no_texts();
    tk__bytes items = TK__ZERO;
    tk__add_cell_items(tk, &items, table, row, column, &options);
    return tk__texts_in_scope(tk, &items);
}

// Numbers by value, so that the label 10 is class 10, and then words.
TK__PRIVATE int tk__compare_class_names(const void *first, const void *second) {
    const char *a = *(const char *const *)first;
    const char *b = *(const char *const *)second;
    double x = 0;
    double y = 0;
    bool a_is_number = tk__parse_number(a, strlen(a), &x);
    bool b_is_number = tk__parse_number(b, strlen(b), &y);
    if (a_is_number != b_is_number)
        return a_is_number ? -1 : 1;
    return a_is_number && x != y ? (x < y ? -1 : 1) : strcmp(a, b);
}

TK_API tk_texts tk_column_classes(const tk_table *table, int column,
                                  const tk_cell_list_desc *lists) {
    tk_context *tk = tk__enter_object(table, __func__);
    if (!tk)
        return tk__no_texts();
    tk__lexicon seen = TK__ZERO;
    tk__bytes items = TK__ZERO;
    tk__bytes distinct = TK__ZERO;
    for (int64_t row = 0; row < table->rows && !tk_failed(tk); row++) {
        items.size = 0;
        tk__add_cell_items(tk, &items, table, row, column, lists);
        for (size_t at = 0; !tk_failed(tk) && at < items.size;) {
            tk__cell item = tk__cell_of((const char *)items.data + at);
            at += item.length + 1;
            item = tk__trim_cell(item);
            int known = seen.set.count;
            if (item.length > 0 && tk__number_word(tk, &seen, item) == known)
                tk__add_cell_item(tk, &distinct, item);
        }
    }
    tk__free_lexicon(tk, &seen);
    tk__bytes_free(tk, &items);
    tk_texts classes = tk__texts_in_scope(tk, &distinct);
    if (classes.count > 1)
        qsort((void *)(uintptr_t)classes.items, (size_t)classes.count, sizeof *classes.items,
              tk__compare_class_names);
    return classes;
}
