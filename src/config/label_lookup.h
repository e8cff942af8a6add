// Finding a model's classes by their names or numbers.
#pragma once

#include "config/pretrained/adapters_names.h"
#include "formats/cell.h"
#include "nn/labels.h"
#include "tensor/texts.h"

// The place of `name` among the names: exactly, or else in any case, or else as the same number.
TK__PRIVATE int tk__find_label_name(tk_texts names, const char *name) {
    double number = 0;
    for (int way = 0; way < 3; way++) {
        if (way == 2 && !tk__parse_number(name, strlen(name), &number))
            break;
        for (int i = 0; i < names.count; i++) {
            const char *known = names.items[i];
            double value = 0;
            if (way == 0   ? strcmp(known, name) == 0
                : way == 1 ? tk__equal_in_any_case(known, name)
                           : tk__parse_number(known, strlen(known), &value) && value == number)
                return i;
        }
    }
    return -1;
}

// The class below `count` whose number `name` is, or -1. Names that are numbers rule that out.
TK__PRIVATE int tk__find_label_number(tk_texts names, int count, const char *name) {
    double number = 0;
    for (int i = 0; i < names.count; i++) {
        if (tk__parse_number(names.items[i], strlen(names.items[i]), &number))
            return -1;
    }
    bool is_class = tk__parse_number(name, strlen(name), &number) && number >= 0 &&
                    number < count && number == floor(number);
    return is_class ? (int)number : -1;
}

TK__PRIVATE tk__text tk__list_labels(tk_texts names) {
    tk__text list = TK__ZERO;
    for (int i = 0; i < names.count && i < 20; i++)
        tk__append_item(&list, tk__show_cell(tk__cell_of(names.items[i])).text);
    tk__append(&list, "%s", names.count > 20 ? ", ..." : "");
    return tk__format("%.250s", list.text);
}

// A pretrained classifier's classes, named or not; for any other model, its label names.
TK__PRIVATE int tk__label_count(const tk_module *model) {
#ifndef TRAINKIT_NO_PRETRAINED
    const tk__pretrained_settings *settings = model ? tk__settings_if_pretrained(model) : NULL;
    if (settings && tk__has_labels(settings->head))
        return settings->labels;
#endif
    return model ? model->label_count : 0;
}

TK_API tk_texts tk_label_names(const tk_module *model) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk)
        return tk__no_texts();
    tk__bytes joined = TK__ZERO;
    for (int i = 0; i < tk__label_count(model); i++) {
        tk__bytes_add_text(tk, &joined,
                           tk__text_or(tk_label_name(model, i), tk__format("%d", i).text));
        tk__bytes_add(tk, &joined, "", 1);
    }
    return tk__texts_in_scope(tk, &joined);
}

TK_API int tk_label_index(const tk_module *model, const char *name) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk || !tk__check_given(tk, name != NULL, "the label"))
        return -1;
    int count = tk__label_count(model);
    tk_texts names = {(int)tk__min(model->label_count, count), model->labels};
    tk__cell cell = tk__trim_cell(tk__cell_of(name));
    char *trimmed = (char *)tk__allocate_zeroed(tk, 1, cell.length + 1);
    if (!trimmed)
        return -1;
    memcpy(trimmed, cell.text, cell.length);
    int found = cell.length < strlen(name) ? tk__find_label_name(names, name) : -1;
    found = found >= 0 ? found : tk__find_label_name(names, trimmed);
    found = found >= 0 ? found : tk__find_label_number(names, count, trimmed);
    if (found < 0)
        tk__raise(tk, TK_ERR_ARGUMENT, "the label \"%s\" is not among the model's %d classes%s%s",
                  tk__show_cell(cell).text, count, names.count > 0 ? ": " : "",
                  tk__list_labels(names).text);
    tk__free(tk, trimmed);
    return found;
}
