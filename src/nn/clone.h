// Cloning a module, in its own context or into another.
#pragma once

#include "base/lending.h"
#include "nn/pipeline/stages.h"
#include "tensor/access.h"

typedef struct tk__twin {
    const void *original;
    void *copy;
} tk__twin;

// The modules and weights that have been copied, so that one with two names is copied once.
typedef struct tk__twins {
    tk__twin *items;
    int count;
} tk__twins;

TK__PRIVATE void *tk__find_twin(const tk__twins *twins, const void *original) {
    for (int i = 0; i < twins->count; i++) {
        if (twins->items[i].original == original)
            return twins->items[i].copy;
    }
    return NULL;
}

TK__PRIVATE void tk__add_twin(tk_context *tk, tk__twins *twins, const void *original, void *copy) {
    tk__twin twin = {original, copy};
    tk__twin *items = (tk__twin *)tk__grow(tk, twins->items, twins->count, sizeof twin);
    if (!items)
        return;
    items[twins->count++] = twin;
    twins->items = items;
}

// The two weights share their values until one of them is written to.
TK__PRIVATE tk__tensor *tk__twin_of_weight(tk_context *tk, const tk__tensor *weight) {
    if (!weight->is_away)
        return tk__detached(tk, weight);
    tk__tensor *twin =
        tk__wrap(tk, tk__new_floats(tk, 0), weight->dtype, weight->shape, weight->layout);
    if (twin) {
        tk__free(tk, twin->data);
        twin->data = NULL;
        twin->is_away = true;
    }
    return twin;
}

TK__PRIVATE void tk__clone_weight(tk_context *tk, tk__twins *twins, tk_module *clone,
                                  const tk__member *member) {
    tk__tensor *twin = (tk__tensor *)tk__find_twin(twins, member->weight);
    tk__tensor *weight =
        tk__attach_weight(clone, member->name, twin ? twin : tk__twin_of_weight(tk, member->weight),
                          member->is_parameter);
    if (!weight)
        return;
    weight->needs_grad = member->weight->needs_grad;
    weight->is_new = member->weight->is_new;
    weight->is_copy = member->weight->is_copy;
    weight->holders = member->weight->holders;
    if (!twin)
        tk__add_twin(tk, twins, member->weight, weight);
}

// Copies all fields, whatever kind of layer it is, and then resets those that are its own.
TK__PRIVATE tk_module *tk__clone_without_members(tk_context *tk, const tk_module *module) {
    tk_module *clone = tk__new_module(tk, module->type, module->settings, module->settings_size);
    if (!clone)
        return NULL;
    tk_module fields = *module;
    fields.object = clone->object;
    fields.settings = clone->settings;
    if (module->loss.user && module->loss.user == module->settings)
        fields.loss.user = clone->settings;
    fields.members = NULL;
    fields.member_count = 0;
    fields.parent = NULL;
    fields.evaluations = 0;
    fields.observers = 0;
    fields.observed = TK_NO_TENSOR;
    fields.pipeline = NULL; // a clone of a split model only keeps this stage's weights
    fields.cloned_stages = tk__stages_of(module);
    fields.gate = NULL;
    fields.stages = 0;
    fields.is_open = false;
    *clone = fields;
    tk__share(clone->recipe);
    tk__share(clone->kept_files);
    tk__share((const void *)clone->labels);
    return clone;
}

TK__PRIVATE tk_module *tk__clone(tk_context *tk, tk__twins *twins, const tk_module *module) {
    tk_module *clone = (tk_module *)tk__find_twin(twins, module);
    if (clone)
        return clone;
    clone = tk__clone_without_members(tk, module);
    for (int i = 0; clone && !tk_failed(tk) && i < module->member_count; i++) {
        const tk__member *member = &module->members[i];
        if (member->weight) {
            tk__clone_weight(tk, twins, clone, member);
            continue;
        }
        tk_module *child = tk__clone(tk, twins, member->child);
        if (child && !tk__attach_child(clone, member->name, child))
            tk_release(child);
    }
    if (!tk_failed(tk))
        tk__add_twin(tk, twins, module, clone);
    return (tk_module *)tk__finish_object(tk, clone);
}

TK__PRIVATE tk_module *tk__clone_tree(tk_context *tk, const tk_module *module) {
    tk_scope scope = tk_scope_begin(tk);
    tk__twins twins = TK__ZERO;
    tk_module *clone = tk__clone(tk, &twins, module);
    tk__free(tk, twins.items);
    tk_scope_end(tk, scope);
    return clone;
}

TK_API tk_module *tk_clone(tk_module *module) {
    tk_context *tk = tk__enter_object(module, __func__);
    return tk ? tk__clone_tree(tk, module) : NULL;
}

// Lends every block that a clone shares with its original.
TK__PRIVATE void tk__lend_module(tk_context *owner, const tk_module *module) {
    tk__lend(owner, module->recipe);
    tk__lend(owner, module->kept_files);
    tk__lend(owner, (const void *)module->labels);
    TK__FOR_MEMBERS (member, module) {
        if (member->weight)
            tk__lend(owner, member->weight->data);
        else
            tk__lend_module(owner, member->child);
    }
}

TK_API tk_module *tk_borrow_model(tk_context *tk, tk_module *model) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, model != NULL, "the model") ||
        !tk__check_not_split(tk, model))
        return NULL;
    tk__lend_module(model->object.tk, model);
    tk_module *borrowed = tk__clone_tree(tk, model);
    tk_set_training(borrowed, false);
    return borrowed;
}
