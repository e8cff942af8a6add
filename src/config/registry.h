// The registry: adding entries, finding them by name, and printing them.
#pragma once

#include "config/help.h"

typedef struct tk__registered {
    tk_registration entry;
    char scope[TK_MAX_NAME]; // empty in the root
    bool is_built_in;
} tk__registered;

struct tk_registry {
    tk__object object;
    tk__registered *items;
    int count;
};

TK__PRIVATE void tk__destroy_registry(void *object) {
    tk_registry *registry = (tk_registry *)object;
    tk__free(registry->object.tk, registry->items);
}

// `kinds` is a list of names, or NULL for all.
TK__PRIVATE bool tk__has_kind(const tk__registered *item, const char *kinds) {
    return !kinds || tk__is_among(item->entry.kind, kinds);
}

// The newest wins, since it may have taken one alias of an older one by force.
TK__PRIVATE const tk__registered *tk__find_in_scope(const tk_registry *registry, const char *kinds,
                                                    const char *scope, const char *name) {
    for (int i = registry->count - 1; i >= 0; i--) {
        const tk__registered *item = &registry->items[i];
        if (tk__has_kind(item, kinds) && strcmp(item->scope, scope) == 0 &&
            tk__is_among(name, item->entry.name))
            return item;
    }
    return NULL;
}

// "scope.Name" is looked for in that scope, and then in the root.
TK__PRIVATE const tk__registered *tk__find_registered(const tk_registry *registry,
                                                      const char *kinds, const char *name) {
    const char *dot = strchr(name, '.');
    if (!dot)
        return tk__find_in_scope(registry, kinds, "", name);
    tk__text scope = tk__format("%.*s", (int)(dot - name), name);
    const tk__registered *item = tk__find_in_scope(registry, kinds, scope.text, dot + 1);
    return item ? item : tk__find_in_scope(registry, kinds, "", dot + 1);
}

TK__PRIVATE tk__text tk__scoped_name(const tk__registered *item, const char *name) {
    return tk__format("%s%s%s", item->scope, item->scope[0] ? "." : "", name);
}

// The switch that has left this type out of the build, or NULL.
TK__PRIVATE const char *tk__switch_against(const char *name) {
#ifdef TRAINKIT_NO_SERVICES
    if (tk__is_among(name,
                     "TensorBoardLogger|TensorBoard|MLFlowLogger|MLFlow|WandBLogger|WandB|"
                     "CometMLLogger|CometML|Comet|NeptuneLogger|Neptune|RemoteUploaderDownloader"))
        return "TRAINKIT_NO_SERVICES";
#endif
#ifdef TRAINKIT_NO_PRETRAINED
    if (tk__is_among(name, "Pretrained|PretrainedTokenizer"))
        return "TRAINKIT_NO_PRETRAINED";
#endif
    (void)name;
    return NULL;
}

// The end of a message about a name that was not found.
TK__PRIVATE tk__text tk__registry_hint(const tk_registry *registry, const char *kinds,
                                       const char *name) {
    const tk__registered *other = tk__find_registered(registry, NULL, name);
    if (other)
        return tk__format("; it is of the kind \"%s\"", other->entry.kind);
    const char *cause = tk__switch_against(name);
    if (cause)
        return tk__format("; %s leaves it out of this build", cause);
    tk__nearest_name nearest = TK__ZERO;
    for (int i = 0; i < registry->count; i++) {
        const tk__registered *item = &registry->items[i];
        const char *names = tk__has_kind(item, kinds) ? item->entry.name : NULL;
        for (; names; names = tk__other_names(names))
            tk__consider_names(&nearest, name,
                               tk__scoped_name(item, tk__first_name(names).text).text);
    }
    return nearest.hint;
}

TK__PRIVATE void tk__add_registered(tk_registry *registry, const tk__registered *item) {
    tk__registered *items = (tk__registered *)tk__grow(registry->object.tk, registry->items,
                                                       registry->count, sizeof *items);
    if (!items)
        return;
    registry->items = items;
    items[registry->count++] = *item;
}

// A registry of the built-in entries in these tables.
TK__PRIVATE tk_registry *tk__new_registry(tk_context *tk, const tk_registration *const *tables,
                                          int count) {
    tk_registry *registry = TK__NEW_OBJECT(tk, tk_registry, tk__destroy_registry);
    for (int i = 0; registry && i < count; i++) {
        for (const tk_registration *entry = tables[i]; entry->name; entry++) {
            tk__registered item = {*entry, "", true};
            tk__add_registered(registry, &item);
        }
    }
    return (tk_registry *)tk__finish_object(tk, registry);
}

TK__PRIVATE bool tk__check_field_table(tk_context *tk, const tk_field *fields, size_t size) {
    for (const tk_field *field = fields; field && field->name; field++) {
        bool fits = (unsigned)field->type <= TK_FIELD_GROUP && field->size > 0 &&
                    field->size % tk__item_size(field) == 0 && field->size <= size &&
                    field->offset <= size - field->size;
        if (!tk__check(tk, fits, TK_ERR_ARGUMENT,
                       "the field \"%s\" does not fit its type or its desc", field->name) ||
            !tk__check_field_table(tk, field->fields, field->size))
            return false;
    }
    return true;
}

TK__PRIVATE bool tk__check_new_names(const tk_registry *registry, const tk__registered *item,
                                     bool force) {
    tk_context *tk = registry->object.tk;
    const char *kind = item->entry.kind;
    for (const char *names = item->entry.name; names; names = tk__other_names(names)) {
        tk__text name = tk__first_name(names);
        if (!tk__check(tk, name.text[0] && !strchr(name.text, '.') && !strchr(item->scope, '.'),
                       TK_ERR_ARGUMENT, "names and scopes cannot be empty or hold dots") ||
            !tk__check(tk, force || !tk__find_in_scope(registry, kind, item->scope, name.text),
                       TK_ERR_ARGUMENT, "the %s \"%s\" is registered already: set force", kind,
                       tk__scoped_name(item, name.text).text))
            return false;
    }
    return true;
}

TK__PRIVATE bool tk__keeps_a_name(const tk_registry *registry, const tk__registered *item) {
    for (const char *names = item->entry.name; names; names = tk__other_names(names)) {
        if (item ==
            tk__find_in_scope(registry, item->entry.kind, item->scope, tk__first_name(names).text))
            return true;
    }
    return false;
}

TK_API void tk_register(tk_registry *registry, const tk_registration *entry,
                        const tk_register_desc *desc) {
    TK__OPTIONS(tk_register_desc, options, desc);
    TK__OPTIONS(tk__registered, item, NULL);
    tk_context *tk = tk__enter_object(registry, __func__);
    if (!tk || !tk__check_given(tk, entry && entry->kind && entry->name && entry->create,
                                "the entry's kind, name or create"))
        return;
    item.entry = *entry;
    if ((options.scope && !tk__copy_name(tk, item.scope, options.scope)) ||
        !tk__check_field_table(tk, entry->fields, entry->desc_size) ||
        !tk__check_new_names(registry, &item, options.force))
        return;
    tk__add_registered(registry, &item);
    for (int i = registry->count - 1; options.force && i >= 0; i--) {
        tk__registered *old = &registry->items[i];
        if (!tk__keeps_a_name(registry, old))
            memmove(old, old + 1, (size_t)(--registry->count - i) * sizeof *old);
    }
}

TK_API const tk_registration *tk_registry_entry(const tk_registry *registry, int index) {
    return registry && index >= 0 && index < registry->count ? &registry->items[index].entry : NULL;
}

// Prints the entries of the kind that starts at `first`. Does nothing if an earlier one has it.
TK__PRIVATE void tk__print_kind(const tk_registry *registry, int first) {
    tk_context *tk = registry->object.tk;
    const char *kind = registry->items[first].entry.kind;
    for (int i = 0; i < registry->count; i++) {
        const tk__registered *item = &registry->items[i];
        if (!tk__has_kind(item, kind))
            continue;
        if (i < first)
            return;
        if (i == first)
            tk__print_line(tk, tk__format("%ss:", kind));
        tk__print_help_row(tk, tk__format("  %s", tk__scoped_name(item, item->entry.name).text),
                           tk__text_or(item->entry.help, ""));
    }
}

TK_API void tk_print_registry(const tk_registry *registry, const char *name) {
    tk_context *tk = tk__enter_object(registry, __func__);
    for (int i = 0; tk && !name && i < registry->count; i++)
        tk__print_kind(registry, i);
    if (!tk || !name)
        return;
    const tk__registered *item = tk__find_registered(registry, NULL, name);
    if (!tk__check(tk, item, TK_ERR_ARGUMENT, "\"%s\" is not registered%s", name,
                   tk__registry_hint(registry, NULL, name).text))
        return;
    const tk_registration *entry = &item->entry;
    tk__print_line(tk, tk__format("%s (%s): %s", tk__scoped_name(item, entry->name).text,
                                  entry->kind, tk__text_or(entry->help, "")));
    tk__print_fields(tk, entry->fields, NULL, "  ");
    if (entry->example)
        tk__print_line(tk, tk__format("example: %s", entry->example));
}
