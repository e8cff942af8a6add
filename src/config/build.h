// Building an object, and the objects within it, from settings.
#pragma once

#include "config/registry.h"
#include "config/sizing.h"

// An object that was built for another. The builder uses it until the end, since a constructor that
// fails may have freed what it took over.
typedef struct tk__built_part {
    void *object;
    bool stays_held; // a user's constructor has it, and cannot count itself as its user
} tk__built_part;

typedef struct tk__builder {
    tk__config_reader reader;
    const tk_registry *registry;
    bool only_checks; // so that a wrong key shows before a large dataset is read
    bool is_in_users_type;
    tk__sizing *sizing; // of the model that is being sized or built
    tk__built_part *parts;
    int part_count;
} tk__builder;

static const tk_field tk__type_field[] = {
    {"type", TK_FIELD_TEXT, 0, sizeof(char *), 0, 0, NULL, NULL, NULL},
    TK_END_FIELDS,
};

// An override within `setting` whose key the message names, or NULL.
TK__PRIVATE const tk__setting *tk__override_named_in(const tk__setting *setting,
                                                     const char *message) {
    for (const tk__setting *member = setting->first; member; member = member->next) {
        const tk__setting *found = tk__override_named_in(member, message);
        if (found)
            return found;
        if (member->rank > 0 && !tk__is_digit(member->key[0]) && strstr(message, member->key))
            return member;
    }
    return NULL;
}

// Says which part of the config a library call has failed on. Returns whether all is well.
TK__PRIVATE bool tk__check_built(tk__config_reader *reader, const tk__setting *setting) {
    tk_context *tk = reader->tk;
    if (!tk_failed(tk))
        return true;
    tk__saved_error cause = tk__set_error_aside(tk);
    bool is_bad_value = cause.code == TK_ERR_ARGUMENT;
    const tk__setting *culprit =
        is_bad_value ? tk__override_named_in(setting, cause.message) : NULL;
    tk__enter(tk, reader->call);
    tk__raise(tk, cause.code, "%s%scannot build %s: %s", tk__text_or(reader->owner, ""),
              reader->owner ? ": " : "", tk__setting_path(setting).text, cause.message);
    tk__blame_setting(reader->config, culprit ? culprit : setting);
    reader->config->override_failed = reader->config->override_failed && is_bad_value;
    return false;
}

// The setting that names the type. A name alone is short for {"type": name}.
TK__PRIVATE const tk__setting *tk__type_setting(tk__config_reader *reader,
                                                const tk__setting *setting) {
    if (setting->kind == TK__JSON_STRING && setting->parent)
        return setting;
    const tk__setting *type = tk__find_setting(setting, "type");
    if (setting->kind != TK__JSON_OBJECT)
        tk__expected_setting(reader, setting, "an object");
    else if (!type)
        tk__refuse_as(reader, setting, TK_ERR_ARGUMENT,
                      tk__format("must contain the key \"type\""));
    return tk_failed(reader->tk) ? NULL : type;
}

TK__PRIVATE const tk__registered *tk__find_type(tk__builder *builder, const tk__setting *type,
                                                const char *kind) {
    if (type->kind != TK__JSON_STRING) {
        tk__expected_setting(&builder->reader, type, "a name");
        return NULL;
    }
    const tk__registered *item = tk__find_registered(builder->registry, kind, type->text);
    if (!item)
        tk__refuse_as(&builder->reader, type, TK_ERR_ARGUMENT,
                      tk__format("is \"%.80s\", which is not a registered %s%s", type->text, kind,
                                 tk__registry_hint(builder->registry, kind, type->text).text));
    return item;
}

TK__PRIVATE bool tk__is_module_type(const tk__registered *item) {
    return tk__has_kind(item, "model") || tk__has_kind(item, "layer");
}

// A user's constructor may read its weights. A container's parts are sized one by one.
TK__PRIVATE bool tk__can_be_sized(const tk__registered *item) {
    for (const tk_field *field = item->entry.fields; field && field->name; field++) {
        if (field->type == TK_FIELD_OBJECT)
            return false;
    }
    return item->is_built_in && tk__is_module_type(item);
}

TK__PRIVATE void *tk__construct(tk__builder *builder, const tk__setting *setting,
                                const tk__setting *type, const tk__registered *item,
                                tk__form extra) {
    tk__config_reader *reader = &builder->reader;
    tk_context *tk = reader->tk;
    bool sizes = builder->only_checks && builder->sizing && tk__can_be_sized(item);
    void *desc = tk__allocate_zeroed(tk, 1, item->entry.desc_size);
    if (!desc)
        return NULL;
    tk_registration entry = item->entry; // a constructor may register more
    const char *outer_owner = reader->owner;
    bool was_in_users_type = builder->is_in_users_type;
    reader->owner = type->text;
    builder->is_in_users_type = !item->is_built_in;
    // A user's constructor may read the weights of its parts too.
    bool sets_weights = tk->allowance && tk->allowance->leaves_weights_unset && !item->is_built_in;
    if (sets_weights)
        tk->allowance->leaves_weights_unset = false;
    const char *name = NULL;
    tk__form forms[3] = {{entry.fields, desc}, extra, {tk__type_field, (void *)&name}};
    void *object = NULL;
    if ((type == setting || tk__read_forms(reader, setting, forms, TK__COUNT_OF(forms))) &&
        (sizes || !builder->only_checks)) {
        object = entry.create(tk, desc, entry.user);
        if (!object)
            tk_fail(tk, "its constructor returned NULL");
        tk__check_built(reader, setting);
    }
    if (sets_weights)
        tk->allowance->leaves_weights_unset = true;
    reader->owner = outer_owner;
    builder->is_in_users_type = was_in_users_type;
    tk__free(tk, desc);
    if (sizes)
        tk__add_to_sizing(builder->sizing, (tk_module *)object);
    return sizes ? NULL : object;
}

// `extra` takes further keys, which are not the type's own. A new model is sized first, as a whole.
TK__PRIVATE void *tk__build_object(tk__builder *builder, const tk__setting *setting,
                                   const char *kind, tk__form extra) {
    tk__config_reader *reader = &builder->reader;
    tk_context *tk = reader->tk;
    const tk__setting *type = tk__type_setting(reader, setting);
    const tk__registered *item = type ? tk__find_type(builder, type, kind) : NULL;
    if (!item)
        return NULL;
    if (builder->only_checks || builder->sizing || tk->allowance || !tk__is_module_type(item))
        return tk__construct(builder, setting, type, item, extra);
    tk__sizing sizing;
    tk__begin_sizing(tk, &sizing);
    builder->sizing = &sizing;
    builder->only_checks = true;
    tk__construct(builder, setting, type, item, extra);
    builder->only_checks = false;
    bool is_sound = !tk_failed(tk);
    void *model = NULL;
    if (tk__end_sizing(tk, &sizing))
        model = tk__construct(builder, setting, type, item, extra);
    else if (is_sound)
        tk__check_built(reader, setting);
    builder->sizing = NULL;
    return model;
}

TK__PRIVATE void *tk__hold_part(tk__builder *builder, void *object) {
    tk_context *tk = builder->reader.tk;
    if (!object)
        return NULL;
    tk__built_part *parts =
        (tk__built_part *)tk__grow(tk, builder->parts, builder->part_count, sizeof *parts);
    if (!parts) {
        tk_release(object);
        return NULL;
    }
    tk__built_part part = {object, builder->is_in_users_type};
    builder->parts = parts;
    parts[builder->part_count++] = part;
    tk__use(object);
    return object;
}

TK__PRIVATE void *tk__build_part(tk__config_reader *reader, const tk__setting *setting,
                                 const char *kind) {
    tk__builder *builder = (tk__builder *)(void *)reader;
    tk__form no_extra = TK__ZERO;
    return tk__hold_part(builder, tk__build_object(builder, setting, kind, no_extra));
}

TK__PRIVATE tk__builder tk__start_build(const tk_registry *registry, tk_config *config) {
    TK__OPTIONS(tk__builder, builder, NULL);
    builder.reader.tk = registry->object.tk;
    builder.reader.config = config;
    builder.reader.call = registry->object.tk->call;
    builder.reader.build = tk__build_part;
    builder.registry = registry;
    config->override_failed = false;
    return builder;
}

// From here on the parts live only as long as the objects that use them.
TK__PRIVATE void tk__end_build(tk__builder *builder) {
    tk_context *tk = builder->reader.tk;
    for (int i = builder->part_count - 1; i >= 0; i--) {
        if (tk_failed(tk) || !builder->parts[i].stays_held)
            tk_release(builder->parts[i].object);
        tk__stop_using(builder->parts[i].object);
    }
    tk__free(tk, builder->parts);
}

// Puts the members of `defaults`, which have a lower rank, after those of `root`.
TK__PRIVATE void tk__add_defaults(tk__setting *root, tk__setting *defaults) {
    if (root->kind != TK__JSON_OBJECT || defaults->kind != TK__JSON_OBJECT || !defaults->first)
        return;
    *(root->last ? &root->last->next : &root->first) = defaults->first;
    root->last = defaults->last;
    for (tk__setting *member = defaults->first; member; member = member->next)
        member->parent = root;
}

TK__PRIVATE bool tk__check_kind(const tk_registry *registry, const char *kind) {
    tk__nearest_name nearest = TK__ZERO;
    for (int i = 0; i < registry->count; i++) {
        if (tk__has_kind(&registry->items[i], kind) && registry->items[i].entry.create)
            return true;
    }
    for (int i = 0; i < registry->count; i++) {
        if (registry->items[i].entry.create)
            tk__consider_names(&nearest, kind, registry->items[i].entry.kind);
    }
    return tk__fail(registry->object.tk, TK_ERR_FORMAT,
                    "the registry builds nothing of the kind \"%s\"%s", kind, nearest.hint.text);
}

TK_API void *tk_build(const tk_registry *registry, const char *kind, const char *json,
                      const char *defaults) {
    tk_context *tk = tk__enter_object(registry, __func__);
    tk_config *config =
        tk && tk__check_given(tk, kind && json, "the kind or the JSON") ? tk__new_config(tk) : NULL;
    if (!config)
        return NULL;
    tk__builder builder = tk__start_build(registry, config);
    tk__setting fallback = TK__ZERO;
    tk__form no_extra = TK__ZERO;
    void *object = NULL;
    fallback.key = "";
    tk__parse_setting_text(config, "(the config)", json, config->root);
    config->rank = -1;
    if (tk__parse_setting_text(config, "(the defaults)", tk__text_or(defaults, "{}"), &fallback))
        tk__add_defaults(config->root, &fallback);
    if (!tk_failed(tk) && tk__type_setting(&builder.reader, config->root) &&
        tk__check_kind(registry, kind) &&
        tk__check(tk, fallback.kind == TK__JSON_OBJECT, TK_ERR_FORMAT,
                  "the defaults must be a JSON object"))
        object = tk__build_object(&builder, config->root, kind, no_extra);
    tk__end_build(&builder);
    tk_release(config);
    return tk_failed(tk) ? NULL : object;
}
