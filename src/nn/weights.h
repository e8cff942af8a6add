// A module's weights under their dotted names: listing, choosing, freezing and tying them.
#pragma once

#include "nn/module.h"

typedef struct tk__named_weight {
    char name[256];
    tk__tensor *tensor;
    bool is_parameter;
    bool is_repeat; // the same tensor came earlier, under another name
    int first;      // the place in the list of the tensor's first name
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
    while (item.first < list->count && list->items[item.first].tensor != item.tensor)
        item.first++;
    item.is_repeat = item.first < list->count;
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

// For what needs all of a module's weights on this rank, or changes which weights there are. All
// stages refuse alike, also those that hold all of the module.
TK__PRIVATE bool tk__check_not_split(tk_context *tk, const tk_module *module) {
    TK__FOR_MEMBERS (member, module) {
        if (member->child && !tk__check_not_split(tk, member->child))
            return false;
        if (member->weight && member->weight->holders)
            return tk__fail(tk, TK_ERR_STATE,
                            "the model is split into the stages of a pipeline: do this before it "
                            "is trained, or save it and load it again");
    }
    return true;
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

// Whether `pattern` matches all of `name`, or all of it up to a dot.
TK__PRIVATE bool tk__name_matches(const char *pattern, const char *name) {
    const char *after_star = NULL;
    const char *star_end = NULL; // in the name; it moves on each time that the rest fails to match
    while (*pattern || (*name && *name != '.')) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = name;
        } else if (*pattern && *pattern == *name) {
            pattern++;
            name++;
        } else if (after_star && *star_end) {
            pattern = after_star;
            name = ++star_end;
        } else {
            return false;
        }
    }
    return true;
}

// Whether any of the comma-separated `patterns`, which may be NULL, matches.
TK__PRIVATE bool tk__any_name_matches(const char *patterns, const char *name) {
    for (const char *at = tk__text_or(patterns, ""); *at; at += strspn(at, ", ")) {
        size_t length = strcspn(at, ", ");
        if (length > 0 && tk__name_matches(tk__format("%.*s", (int)length, at).text, name))
            return true;
        at += length;
    }
    return false;
}

// The parameters that `pattern` matches, or all if it is NULL. A tied one may come twice.
TK__PRIVATE tk__weight_list tk__choose_parameters(tk_context *tk, const tk_module *module,
                                                  const char *pattern) {
    tk__weight_list list = tk__list_weights(tk, module);
    int count = 0;
    for (int i = 0; i < list.count; i++) {
        if (list.items[i].is_parameter &&
            (!pattern || tk__name_matches(pattern, list.items[i].name)))
            list.items[count++] = list.items[i];
    }
    list.count = count;
    if (pattern && count == 0 && !tk_failed(tk))
        tk__raise(tk, TK_ERR_ARGUMENT, "no parameter of %s matches \"%.200s\"", module->type,
                  pattern);
    return list;
}

TK_API void tk_set_frozen(tk_module *module, const char *names, bool frozen) {
    tk_context *tk = tk__enter_object(module, __func__);
    tk__weight_list list = tk__choose_parameters(tk, module, names);
    for (int i = 0; i < list.count; i++) {
        tk__tensor *weight = list.items[i].tensor;
        if (weight->needs_grad != frozen)
            continue; // it is that way already
        weight->needs_grad = !frozen;
        tk__free(tk, weight->grad);
        weight->grad = NULL;
    }
    tk__free(tk, list.items);
}

TK__PRIVATE void tk__tie(tk_context *tk, tk__member *target, const tk__member *source) {
    source->weight->owners++;
    tk__disown(tk, target->weight);
    target->weight = source->weight;
}

TK_API void tk_tie_weights(tk_module *module, const char *name, const char *source_name) {
    tk_context *tk = tk__enter_object(module, __func__);
    tk__member *target = tk__look_up(tk, module, name, false);
    const tk__member *source = target ? tk__look_up(tk, module, source_name, false) : NULL;
    if (!source || !tk__check_not_split(tk, module) ||
        !tk__check(tk, target->is_parameter && source->is_parameter, TK_ERR_ARGUMENT,
                   "\"%s\" is a buffer, but only parameters can be tied",
                   target->is_parameter ? source_name : name) ||
        !tk__check(tk, tk__same_shape(&target->weight->shape, &source->weight->shape), TK_ERR_SHAPE,
                   "\"%s\" is %s, but \"%s\" is %s", name, tk__shape_of(target->weight).text,
                   source_name, tk__shape_of(source->weight).text))
        return;
    tk__tie(tk, target, source);
}
