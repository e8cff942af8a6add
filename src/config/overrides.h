// Overrides: "optimizer.lr=0.01,model.hidden=[64 32]".
#pragma once

#include "config/settings.h"

// The member or item with this key, which is added if it is new.
TK__PRIVATE tk__setting *tk__reach_member(tk_config *config, tk__setting *parent, const char *key) {
    tk_context *tk = config->object.tk;
    if (parent->kind == TK__JSON_STRING) { // short for {"type": name}
        tk__setting *type = tk__add_setting(config, parent, "type");
        if (!type)
            return NULL;
        type->kind = TK__JSON_STRING;
        type->text = parent->text;
        type->rank = parent->rank;
        type->line = parent->line;
        parent->kind = TK__JSON_OBJECT;
    }
    if (parent->kind == TK__JSON_NULL)
        parent->kind = tk__is_digit(key[0]) ? TK__JSON_ARRAY : TK__JSON_OBJECT;
    if (!tk__check(tk, parent->kind >= TK__JSON_ARRAY, TK_ERR_ARGUMENT,
                   "%s is a single value, and has no \"%s\"", tk__setting_path(parent).text, key))
        return NULL;
    parent->text = NULL;
    parent->is_untyped = false;
    tk__setting *member = tk__find_setting(parent, key);
    bool is_next = strcmp(key, tk__format("%d", parent->count).text) == 0;
    if (!tk__check(tk, member || is_next || parent->kind == TK__JSON_OBJECT, TK_ERR_ARGUMENT,
                   "%s is a list, and takes an index from 0 to %d, not \"%s\"",
                   tk__setting_path(parent).text, parent->count, key))
        return NULL;
    return member ? member : tk__add_setting(config, parent, key);
}

// Makes the setting at a dotted path null, for an override to fill.
TK__PRIVATE tk__setting *tk__clear_setting(tk_config *config, const char *path, size_t length) {
    tk__setting *setting = config->root;
    config->rank++;
    for (size_t at = 0, depth = 0; setting && at <= length; at++, depth++) {
        size_t end = at;
        while (end < length && path[end] != '.')
            end++;
        if (!tk__check(config->object.tk, end > at && depth < TK__JSON_DEPTH, TK_ERR_ARGUMENT,
                       "\"%.*s\" is not a key", (int)length, path))
            return NULL;
        setting =
            tk__reach_member(config, setting, tk__format("%.*s", (int)(end - at), path + at).text);
        at = end;
    }
    if (!setting)
        return NULL;
    setting->kind = TK__JSON_NULL;
    setting->text = NULL;
    setting->is_untyped = false;
    setting->rank = config->rank;
    setting->count = 0;
    setting->first = NULL;
    setting->last = NULL;
    return setting;
}

TK__PRIVATE void tk__set_untyped(tk__setting *setting, const char *text) {
    if (!setting || !text)
        return;
    setting->kind = TK__JSON_STRING;
    setting->text = text;
    setting->is_untyped = true;
}

// The same, but "[1 2 3]" is also a list.
TK__PRIVATE void tk__set_untyped_list(tk_config *config, tk__setting *setting, const char *text) {
    tk__set_untyped(setting, text);
    size_t length = strlen(text);
    if (text[0] != '[' || text[length - 1] != ']')
        return;
    setting->kind = TK__JSON_ARRAY;
    for (size_t at = 1 + strspn(text + 1, " ,"); at < length - 1; at += strspn(text + at, " ,")) {
        size_t size =
            (size_t)tk__min((int64_t)strcspn(text + at, " ,"), (int64_t)(length - 1 - at));
        const char *item = tk__config_text(config, text + at, size);
        tk__set_untyped(tk__add_setting(config, setting, NULL), item);
        at += size;
    }
}

// Up to the first comma outside of brackets and quotes, and without the spaces before that.
TK__PRIVATE size_t tk__override_length(const char *text) {
    size_t length = 0;
    bool is_quoted = false;
    for (int depth = 0; text[length] && (text[length] != ',' || is_quoted || depth > 0); length++) {
        char character = text[length];
        if (character == '"')
            is_quoted = !is_quoted;
        else if (is_quoted)
            length += character == '\\' && text[length + 1];
        else
            depth +=
                (character == '[' || character == '{') - (character == ']' || character == '}');
    }
    while (length > 0 && text[length - 1] == ' ')
        length--;
    return length;
}

// A brace alone does not make JSON, for the sake of "{run_name}/logs".
TK__PRIVATE bool tk__looks_like_json(const char *value) {
    return strcmp(value, "null") == 0 || strcmp(value, "{}") == 0 ||
           (strchr(value, '"') && strchr("\"[{", value[0]));
}

TK__PRIVATE void tk__apply_override(tk_config *config, const char *text, size_t length) {
    size_t key_length = strcspn(text, "= ");
    size_t equals = key_length + strspn(text + key_length, " ");
    if (!tk__check(config->object.tk, equals < length && text[equals] == '=', TK_ERR_ARGUMENT,
                   "\"%.*s\" is not of the form key=value", (int)length, text))
        return;
    char *value = tk__config_text(config, text + equals + 1, length - equals - 1);
    tk__setting *setting = value ? tk__clear_setting(config, text, key_length) : NULL;
    if (!setting)
        return;
    value += strspn(value, " ");
    if (tk__looks_like_json(value))
        tk__parse_setting_text(config, tk__setting_path(setting).text, value, setting);
    else
        tk__set_untyped_list(config, setting, value);
}

TK_API void tk_override(tk_config *config, const char *overrides) {
    tk_context *tk = tk__enter_object(config, __func__);
    if (!tk || !tk__check_given(tk, overrides != NULL, "the text"))
        return;
    for (const char *at = overrides + strspn(overrides, " ,"); *at && !tk_failed(tk);
         at += strspn(at, " ,")) {
        size_t length = tk__override_length(at);
        tk__apply_override(config, at, length);
        at += length;
    }
    config->override_failed = tk_failed(tk) && tk_error_code_of(tk) != TK_ERR_MEMORY;
}

TK_API void tk_override_key(tk_config *config, const char *key, const char *value) {
    tk_context *tk = tk__enter_object(config, __func__);
    if (!tk || !tk__check_given(tk, key && value, "the key or the value"))
        return;
    const char *copy = tk__config_text(config, value, strlen(value));
    if (copy)
        tk__set_untyped(tk__clear_setting(config, key, strlen(key)), copy);
    config->override_failed = tk_failed(tk) && tk_error_code_of(tk) != TK_ERR_MEMORY;
}

TK_API bool tk_override_failed(const tk_config *config) {
    return config && config->override_failed;
}
