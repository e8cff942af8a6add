// The names of a model's classes.
#pragma once

#include "api/saved_models.h"
#include "nn/module.h"

// One block holds the pointers, and then the texts.
TK__PRIVATE void tk__set_labels(tk_context *tk, tk_module *model, const char *const *names,
                                int count) {
    size_t size = (size_t)count * sizeof *names;
    for (int i = 0; i < count; i++) {
        if (!tk__check_given(tk, names[i] != NULL, tk__format("name %d", i).text))
            return;
        size += strlen(names[i]) + 1;
    }
    const char **labels = (const char **)tk__allocate(tk, 1, size);
    if (!labels)
        return;
    char *text = (char *)(labels + count);
    for (int i = 0; i < count; i++) {
        size_t length = strlen(names[i]) + 1;
        labels[i] = (const char *)memcpy(text, names[i], length);
        text += length;
    }
    tk__free(tk, (const void *)model->labels);
    model->labels = labels;
    model->label_count = count;
}

TK_API void tk_set_label_names(tk_module *model, tk_texts names) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (tk && tk__check_range(tk, "the count", names.count, 0, INT_MAX) &&
        tk__check_given(tk, names.items || names.count == 0, "the array of names"))
        tk__set_labels(tk, model, names.items, names.count);
}

TK_API const char *tk_label_name(const tk_module *model, int index) {
    return model && index >= 0 && index < model->label_count ? model->labels[index] : NULL;
}
