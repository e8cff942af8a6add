// A config is a tree of settings. Its values stay texts until a field gives them a type.
#pragma once

#include "api/config.h"
#include "base/object.h"
#include "config/names.h"
#include "formats/json.h"

typedef struct tk__setting {
    tk__json_kind kind;
    const char *key;  // in a list, its index
    const char *text; // of all but JSON's lists and objects
    bool is_untyped;  // from a command line, where 1 may be a number, a boolean or a text
    bool is_lasting;  // the text outlives the config
    int rank;         // the highest wins: -1 for a default, 0 in the file, then each override
    int line;
    int count;
    struct tk__setting *parent;
    struct tk__setting *first;
    struct tk__setting *last;
    struct tk__setting *next;
} tk__setting;

struct tk_config {
    tk__object object;
    tk__setting *root;
    const char *path;    // of the file, or NULL
    void **newest_block; // each block starts with the address of the one before
    int rank;            // that new settings get
    bool override_failed;
};

TK__PRIVATE void tk__destroy_config(void *object) {
    tk_config *config = (tk_config *)object;
    while (config->newest_block) {
        void **block = config->newest_block;
        config->newest_block = (void **)*block;
        tk__free(config->object.tk, block);
    }
}

// Zeroed memory that goes with the config.
TK__PRIVATE void *tk__config_memory(tk_config *config, size_t size) {
    tk_context *tk = config->object.tk;
    void **block = tk_failed(tk) ? NULL : TK__NEW(tk, void *, (int64_t)(size / sizeof *block) + 2);
    if (!block)
        return NULL;
    *block = config->newest_block;
    config->newest_block = block;
    return block + 1;
}

TK__PRIVATE char *tk__config_text(tk_config *config, const char *text, size_t length) {
    char *copy = (char *)tk__config_memory(config, length + 1);
    return copy ? (char *)memcpy(copy, text, length) : NULL;
}

// Appends a null. `key` is NULL in a list.
TK__PRIVATE tk__setting *tk__add_setting(tk_config *config, tk__setting *parent, const char *key) {
    tk__text index = tk__format("%d", parent ? parent->count : 0);
    key = tk__text_or(key, index.text);
    key = tk__config_text(config, key, strlen(key));
    tk__setting *setting = (tk__setting *)tk__config_memory(config, sizeof *setting);
    if (!key || !setting)
        return NULL;
    setting->key = key;
    setting->rank = config->rank;
    setting->parent = parent;
    if (parent) {
        *(parent->last ? &parent->last->next : &parent->first) = setting;
        parent->last = setting;
        parent->count++;
    }
    return setting;
}

// A config whose root is a null.
TK__PRIVATE tk_config *tk__new_config(tk_context *tk) {
    tk_config *config = TK__NEW_OBJECT(tk, tk_config, tk__destroy_config);
    if (config)
        config->root = tk__add_setting(config, NULL, "");
    return (tk_config *)tk__finish_object(tk, config);
}

// The member that wins among those that have one of these names, or NULL.
TK__PRIVATE tk__setting *tk__find_setting(const tk__setting *parent, const char *names) {
    tk__setting *found = NULL;
    for (tk__setting *member = parent ? parent->first : NULL; member; member = member->next) {
        if (tk__is_among(member->key, names) && (!found || member->rank > found->rank))
            found = member;
    }
    return found;
}

// Where a list is expected, one value counts as a list of one.
TK__PRIVATE const tk__setting *tk__first_item(const tk__setting *list) {
    return list && list->kind == TK__JSON_ARRAY ? list->first : list;
}

TK__PRIVATE const tk__setting *tk__next_item(const tk__setting *list, const tk__setting *item) {
    return item == list ? NULL : item->next;
}

// As "callbacks.0.patience".
TK__PRIVATE tk__text tk__setting_path(const tk__setting *setting) {
    if (!setting->parent)
        return tk__format("the config");
    if (!setting->parent->parent)
        return tk__format("%.100s", setting->key);
    return tk__format("%.100s.%.100s", tk__setting_path(setting->parent).text, setting->key);
}

// Ends the context's message with where a setting comes from.
TK__PRIVATE bool tk__blame_setting(tk_config *config, const tk__setting *setting) {
    tk_context *tk = config->object.tk;
    config->override_failed = setting->rank > 0;
    if (config->override_failed)
        tk__extend_error(tk, " (in an override)");
    else if (config->path)
        tk__extend_error(tk, " (\"%s\", line %d)", config->path, setting->line);
    return false;
}

TK__PRIVATE bool tk__copy_json(tk_config *config, const tk__input *input, const tk__json *value,
                               tk__json_place *place, tk__setting *setting) {
    tk_context *tk = config->object.tk;
    tk__json_move_to(input, place, value->at);
    setting->kind = value->kind;
    setting->line = place->line;
    if (!tk__is_utf8(setting->key) || !tk__is_utf8(tk__text_or(value->text, "")))
        return tk__bad_input(tk, input, "is not UTF-8 at line %d: save it as that", place->line);
    tk__text number = tk__number(value->number);
    if (value->kind == TK__JSON_BOOLEAN)
        setting->text = value->number != 0 ? "true" : "false";
    if (value->kind == TK__JSON_NUMBER)
        setting->text = tk__config_text(config, number.text, strlen(number.text));
    if (value->text)
        setting->text = tk__config_text(config, value->text, strlen(value->text));
    TK__FOR_ITEMS (item, value) {
        const tk__setting *twin = item->key ? tk__find_setting(setting, item->key) : NULL;
        tk__setting *member = tk__add_setting(config, setting, item->key);
        if (!member || !tk__copy_json(config, input, item, place, member))
            return false;
        if (twin)
            return tk__bad_input(tk, input, "has the key %s twice, at lines %d and %d",
                                 tk__setting_path(twin).text, twin->line, member->line);
    }
    return !tk_failed(tk);
}

// Fills a setting that is null.
TK__PRIVATE bool tk__parse_setting(tk_config *config, const tk__input *input,
                                   tk__setting *setting) {
    tk_context *tk = config->object.tk;
    tk__json_document document = TK__ZERO;
    tk__json_place place = {0, 1, 1};
    bool is_sound = setting && tk__json_parse(tk, input, 0, input->size, &document) &&
                    tk__copy_json(config, input, document.values, &place, setting);
    tk__json_free(tk, &document);
    return is_sound;
}

TK__PRIVATE bool tk__parse_setting_text(tk_config *config, const char *name, const char *json,
                                        tk__setting *setting) {
    tk__input input = {name, (const uint8_t *)json, strlen(json), TK__ZERO};
    return tk__parse_setting(config, &input, setting);
}

// `high` is the place of the high byte in each pair.
TK__PRIVATE bool tk__decode_utf16(tk_context *tk, tk__input *input, size_t high) {
    tk__bytes utf8 = TK__ZERO;
    if (input->size % 2 != 0)
        return tk__bad_input(tk, input, "is %s", "cut off within a UTF-16 character");
    if (!tk__bytes_reserve(tk, &utf8, input->size / 2 * 3))
        return false;
    char *end = (char *)utf8.data;
    for (size_t at = 0; at < input->size;)
        end = tk__put_utf8(end, tk__take_utf16(input->data, input->size, &at, high));
    utf8.size = (size_t)(end - (char *)utf8.data);
    tk__input_own(tk, input, utf8);
    return true;
}

// Leaves UTF-8 without a byte order mark.
TK__PRIVATE bool tk__decode_config(tk_context *tk, tk__input *input) {
    int high = tk__utf16_high_byte(input->data, input->size);
    if (high >= 0 && !tk__decode_utf16(tk, input, (size_t)high))
        return false;
    tk__skip_byte_order_mark(input);
    return input->size > 0 || tk__bad_input(tk, input, "is %s", "empty");
}

TK__PRIVATE tk_config *tk__read_config(tk_context *tk, tk_source source) {
    tk_config *config = tk__new_config(tk);
    tk__input input = TK__ZERO;
    if (config && source.path)
        config->path = tk__config_text(config, source.path, strlen(source.path));
    if (config && tk__input_open(tk, source, &input) && tk__decode_config(tk, &input) &&
        tk__parse_setting(config, &input, config->root) && config->root->kind != TK__JSON_OBJECT)
        tk__raise(tk, TK_ERR_FORMAT, "\"%s\" must hold a JSON object", input.name);
    tk__bytes_free(tk, &input.owned);
    return (tk_config *)tk__finish_object(tk, config);
}

TK_API tk_config *tk_read_config(tk_context *tk, tk_source source) {
    return tk__enter(tk, __func__) ? tk__read_config(tk, source) : NULL;
}
