// Listing a module's weights under their dotted names.
#pragma once

#include "nn/module.h"

typedef struct tk__named_weight {
    char name[256];
    tk__tensor *tensor;
    bool is_parameter;
    bool is_repeat; // the same tensor came earlier, under another name
} tk__named_weight;

typedef struct tk__weight_list {
    tk__named_weight *items; // for tk__free
    int count;
} tk__weight_list;

TK__PRIVATE void tk__list_weight(tk_context *tk, tk__weight_list *list, const char *name,
                                 const tk__member *member) {
    tk__named_weight item = TK__ZERO;
    if (!tk__check(tk, strlen(name) < sizeof item.name, TK_ERR_ARGUMENT,
                   "the name \"%s\" is longer than 255 bytes", name))
        return;
    memcpy(item.name, name, strlen(name));
    item.tensor = member->weight;
    item.is_parameter = member->is_parameter;
    for (int i = 0; i < list->count; i++)
        item.is_repeat = item.is_repeat || list->items[i].tensor == item.tensor;
    tk__named_weight *items =
        (tk__named_weight *)tk__grow(tk, list->items, list->count, sizeof item);
    if (!items)
        return;
    items[list->count++] = item;
    list->items = items;
}

TK__PRIVATE void tk__list_weights_under(tk_context *tk, tk__weight_list *list,
                                        const tk_module *module, const char *prefix) {
    TK__FOR_MEMBERS (member, module) {
        if (member->weight)
            tk__list_weight(tk, list, tk__format("%s%s", prefix, member->name).text, member);
    }
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__list_weights_under(tk, list, member->child,
                                   tk__format("%s%s.", prefix, member->name).text);
    }
}

// In the order of PyTorch's state_dict. After a failure the list is empty.
TK__PRIVATE tk__weight_list tk__list_weights(tk_context *tk, const tk_module *module) {
    tk__weight_list list = TK__ZERO;
    if (!tk_failed(tk))
        tk__list_weights_under(tk, &list, module, "");
    if (tk_failed(tk))
        list.count = 0;
    return list;
}

TK_API void tk_visit_weights(tk_module *module, tk_weight_visitor visit, void *user) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || !tk__check_given(tk, visit != NULL, "the visitor"))
        return;
    tk__weight_list list = tk__list_weights(tk, module);
    for (int i = 0; i < list.count && !tk_failed(tk); i++)
        visit(tk, list.items[i].name, list.items[i].tensor->handle, list.items[i].is_parameter,
              user);
    tk__free(tk, list.items);
}

TK_API int64_t tk_parameter_count(tk_module *module) {
    tk_context *tk = tk__enter_object(module, __func__);
    tk__weight_list list = tk__list_weights(tk, module);
    int64_t count = 0;
    for (int i = 0; i < list.count; i++) {
        if (list.items[i].is_parameter && !list.items[i].is_repeat)
            count += tk__numel(list.items[i].tensor);
    }
    tk__free(tk, list.items);
    return count;
}
