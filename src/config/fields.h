// From settings to the members of a struct, as its table of fields says. Configs and flags share
// this.
//
// Two private uses of `choices`: an integer that has it also takes that word, for
// TK_AUTO_MICROBATCH, and an optional that has it is a boolean.
#pragma once

#include "api/images.h"
#include "config/settings.h"

#define TK__LARGEST_WHOLE_NUMBER 9007199254740991.0 // beyond it, doubles have gaps

// A struct to fill.
typedef struct tk__form {
    const tk_field *fields; // may be NULL
    void *values;
} tk__form;

typedef struct tk__config_reader {
    tk_context *tk;
    tk_config *config;
    const char *call;
    const char *owner;    // the type whose options are being read, or NULL
    bool reads_arguments; // of a command line, so that settings are called --name
    char *room;           // for texts that must outlive the config; optional
    size_t room_left;
    void *(*build)(struct tk__config_reader *reader, const tk__setting *setting, const char *kind);
} tk__config_reader;

TK__PRIVATE bool tk__refuse_as(tk__config_reader *reader, const tk__setting *setting,
                               tk_error_code code, tk__text reason) {
    if (!tk__enter(reader->tk, reader->call))
        return false;
    tk__raise(reader->tk, code, "%s%s%s%s %s", tk__text_or(reader->owner, ""),
              reader->owner ? ": " : "", reader->reads_arguments ? "--" : "",
              tk__setting_path(setting).text, reason.text);
    return !reader->reads_arguments && tk__blame_setting(reader->config, setting);
}

// The message starts with the setting's name. It is false, like tk__fail.
#define tk__refuse_setting(reader, setting, ...)                                                   \
    (tk__refuse_as(reader, setting, TK_ERR_FORMAT, tk__format(__VA_ARGS__)), false)

TK__PRIVATE bool tk__expected_setting(tk__config_reader *reader, const tk__setting *setting,
                                      const char *what) {
    if (setting->text && (setting->is_untyped || setting->kind == TK__JSON_STRING))
        return tk__refuse_setting(reader, setting, "takes %s, not \"%.80s\"", what, setting->text);
    const char *found = setting->kind == TK__JSON_NULL    ? "null"
                        : setting->kind == TK__JSON_ARRAY ? "a list"
                                                          : tk__text_or(setting->text, "an object");
    return tk__refuse_setting(reader, setting, "takes %s, not %s", what, found);
}

// An enum of one byte, as they are on bare ARM.
TK__PRIVATE bool tk__is_short_choice(const tk_field *field) {
    return field->type == TK_FIELD_CHOICE && field->size == 1;
}

// The size of one value. A field that is larger is an array.
TK__PRIVATE size_t tk__item_size(const tk_field *field) {
    static const size_t sizes[] = {sizeof(bool),        sizeof(int),    sizeof(int64_t),
                                   sizeof(uint64_t),    sizeof(float),  sizeof(double),
                                   sizeof(tk_optional), sizeof(char *), sizeof(tk_shape),
                                   sizeof(int),         sizeof(void *)};
    if (tk__is_short_choice(field))
        return 1;
    return (unsigned)field->type < TK__COUNT_OF(sizes) ? sizes[field->type] : field->size;
}

TK__PRIVATE bool tk__is_list_field(const tk_field *field) {
    return field->size > tk__item_size(field);
}

TK__PRIVATE bool tk__is_switch(const tk_field *field) {
    return field->type == TK_FIELD_BOOL || (field->type == TK_FIELD_OPTIONAL && field->choices);
}

TK__PRIVATE bool tk__is_whole_field(const tk_field *field) {
    return field->type >= TK_FIELD_INT && field->type <= TK_FIELD_UINT64;
}

TK__PRIVATE const tk_field *tk__field_named(const tk_field *fields, const char *name) {
    for (const tk_field *field = fields; field && field->name; field++) {
        if (tk__is_among(name, field->name))
            return field;
    }
    return NULL;
}

// 1, 0, or -1 if it is not a boolean.
TK__PRIVATE int tk__truth_of(const char *word) {
    tk__text lower = tk__lowercase(word);
    if (tk__is_among(lower.text, "true|1|y|yes"))
        return 1;
    return tk__is_among(lower.text, "false|0|n|no") ? 0 : -1;
}

TK__PRIVATE bool tk__check_setting_range(tk__config_reader *reader, const tk__setting *setting,
                                         double number, double low, double high) {
    if (number >= low && number <= high)
        return true;
    if (number < low && low == TK__ABOVE_ZERO)
        return tk__refuse_setting(reader, setting, "must be above 0, not %s", setting->text);
    return tk__refuse_setting(reader, setting, "must be at %s %s, not %s",
                              number < low ? "least" : "most",
                              tk__number(number < low ? low : high).text, setting->text);
}

TK__PRIVATE bool tk__setting_number(tk__config_reader *reader, const tk__setting *setting,
                                    const tk_field *field, double *number) {
    const char *text = tk__text_or(setting->text, "");
    if (tk__is_switch(field)) {
        *number =
            setting->is_untyped || setting->kind == TK__JSON_BOOLEAN ? tk__truth_of(text) : -1;
        return *number >= 0 || tk__expected_setting(reader, setting, "true or false");
    }
    *number = TK_AUTO_MICROBATCH;
    if (field->choices && strcmp(text, field->choices) == 0)
        return true;
    bool is_whole = tk__is_whole_field(field);
    if (!(setting->is_untyped || setting->kind == TK__JSON_NUMBER) ||
        !tk__parse_number(text, strlen(text), number) || (is_whole && *number != floor(*number)))
        return tk__expected_setting(reader, setting,
                                    tk__format("a %snumber%s%s", is_whole ? "whole " : "",
                                               field->choices ? " or " : "",
                                               tk__text_or(field->choices, ""))
                                        .text);
    double most = field->type == TK_FIELD_INT     ? INT_MAX
                  : field->type == TK_FIELD_FLOAT ? (double)FLT_MAX
                  : is_whole                      ? TK__LARGEST_WHOLE_NUMBER
                                                  : DBL_MAX;
    bool has_range = field->low != 0 || field->high != 0;
    return (!has_range ||
            tk__check_setting_range(reader, setting, *number, field->low, field->high)) &&
           tk__check_setting_range(reader, setting, *number,
                                   field->type == TK_FIELD_UINT64 ? 0 : -most, most);
}

TK__PRIVATE bool tk__read_number_field(tk__config_reader *reader, const tk__setting *setting,
                                       const tk_field *field, void *target) {
    double number = 0;
    if (!tk__setting_number(reader, setting, field, &number))
        return false;
    if (field->type == TK_FIELD_BOOL)
        *(bool *)target = number != 0;
    else if (field->type == TK_FIELD_INT)
        *(int *)target = (int)number;
    else if (tk__is_whole_field(field))
        *(int64_t *)target = (int64_t)number;
    else if (field->type == TK_FIELD_FLOAT)
        *(float *)target = (float)number;
    else if (field->type == TK_FIELD_DOUBLE)
        *(double *)target = number;
    else
        *(tk_optional *)target = TK_SET(number);
    return true;
}

// A number will do for a text, since "duration": 10 means ten epochs.
TK__PRIVATE bool tk__read_text_field(tk__config_reader *reader, const tk__setting *setting,
                                     const char **target) {
    if (!setting->text || setting->kind == TK__JSON_BOOLEAN)
        return tk__expected_setting(reader, setting, "a text");
    if (!reader->room || setting->is_lasting) {
        *target = setting->text;
        return true;
    }
    size_t size = strlen(setting->text) + 1;
    if (size > reader->room_left)
        return tk__refuse_setting(reader, setting, "is too long: give it on the command line");
    *target = (const char *)memcpy(reader->room, setting->text, size);
    reader->room += size;
    reader->room_left -= size;
    return true;
}

TK__PRIVATE bool tk__read_choice_field(tk__config_reader *reader, const tk__setting *setting,
                                       const tk_field *field, void *target) {
    const char *choices = tk__text_or(field->choices, "");
    int index = setting->text ? tk__name_index(choices, setting->text) : -1;
    if (index >= 0) {
        if (tk__is_short_choice(field))
            *(unsigned char *)target = (unsigned char)index;
        else
            memcpy(target, &index, sizeof index);
        return true;
    }
    tk__text expected = tk__format("one of %.150s%s", choices, strlen(choices) > 150 ? "..." : "");
    if (!setting->text)
        return tk__expected_setting(reader, setting, expected.text);
    tk__nearest_name nearest = TK__ZERO;
    tk__consider_names(&nearest, setting->text, choices);
    return tk__refuse_setting(reader, setting, "must be %s, not \"%.80s\"%s", expected.text,
                              setting->text, nearest.hint.text);
}

TK__PRIVATE bool tk__read_field(tk__config_reader *reader, const tk__setting *setting,
                                const tk_field *field, void *values);

TK__PRIVATE bool tk__read_shape_field(tk__config_reader *reader, const tk__setting *setting,
                                      tk_shape *shape) {
    static const tk_field dims = TK_RANGE_FIELD(tk_shape, dims, INT64, 0, INT_MAX, NULL);
    shape->rank = setting->kind == TK__JSON_ARRAY ? setting->count : 1;
    return tk__read_field(reader, setting, &dims, shape);
}

TK__PRIVATE bool tk__read_form(tk__config_reader *reader, const tk__setting *setting,
                               const tk_field *fields, void *values);

TK__PRIVATE bool tk__read_field_item(tk__config_reader *reader, const tk__setting *setting,
                                     const tk_field *field, void *target) {
    switch (field->type) {
    case TK_FIELD_TEXT:
        return tk__read_text_field(reader, setting, (const char **)target);
    case TK_FIELD_SHAPE:
        return tk__read_shape_field(reader, setting, (tk_shape *)target);
    case TK_FIELD_CHOICE:
        return tk__read_choice_field(reader, setting, field, target);
    case TK_FIELD_OBJECT: {
        if (!reader->build)
            return tk__refuse_setting(reader, setting, "is an object, which needs a config");
        void *object = reader->build(reader, setting, tk__text_or(field->choices, ""));
        memcpy(target, &object, sizeof object);
        return !tk_failed(reader->tk);
    }
    case TK_FIELD_GROUP:
        memset(target, 0, field->size);
        return tk__read_form(reader, setting, field->fields, target);
    case TK__FIELD_SETTING: // read later
        *(const tk__setting **)target = setting;
        return true;
    default:
        return tk__read_number_field(reader, setting, field, target);
    }
}

// Unlike C, a config can tell [1, 0] from [1], so there a zero width is no padding.
TK__PRIVATE bool tk__is_padding_pair(const tk_field *field) {
    return field->type == TK_FIELD_INT && field->size == 2 * sizeof(int) &&
           field->low == TK_NO_PADDING && tk__is_among(field->name, "padding|output_padding");
}

TK__PRIVATE void tk__keep_zero_width(int pair[2]) {
    if (pair[0] > 0 && pair[1] == 0)
        pair[1] = TK_NO_PADDING;
}

// A list replaces all of an array. In a list of objects, nulls are left out.
TK__PRIVATE bool tk__read_field(tk__config_reader *reader, const tk__setting *setting,
                                const tk_field *field, void *values) {
    char *target = (char *)values + field->offset;
    if (!tk__is_list_field(field))
        return tk__read_field_item(reader, setting, field, target);
    size_t size = tk__item_size(field);
    if (setting->kind == TK__JSON_ARRAY && (size_t)setting->count > field->size / size)
        return tk__refuse_setting(reader, setting, "takes at most %zu items, not %d",
                                  field->size / size, setting->count);
    memset(target, 0, field->size);
    for (const tk__setting *item = tk__first_item(setting); item;
         item = tk__next_item(setting, item)) {
        if (item->kind == TK__JSON_NULL && field->type == TK_FIELD_OBJECT)
            continue;
        if (!tk__read_field_item(reader, item, field, target))
            return false;
        target += size;
    }
    if (tk__is_padding_pair(field) && setting->kind == TK__JSON_ARRAY && setting->count == 2)
        tk__keep_zero_width((int *)(void *)((char *)values + field->offset));
    return true;
}

TK__PRIVATE bool tk__check_key(tk__config_reader *reader, const tk__setting *member,
                               const tk__form *forms, int count) {
    for (int i = 0; i < count; i++) {
        const tk_field *field = tk__field_named(forms[i].fields, member->key);
        if (!field)
            continue;
        const tk__setting *winner = tk__find_setting(member->parent, field->name);
        return winner == member || winner->rank > member->rank ||
               tk__refuse_setting(reader, member, "means the same as %s: give only one",
                                  winner->key);
    }
    tk__nearest_name nearest = TK__ZERO;
    for (int i = 0; i < count; i++) {
        for (const tk_field *field = forms[i].fields; field && field->name; field++)
            tk__consider_names(&nearest, member->key, field->name);
    }
    return tk__refuse_setting(reader, member, "is not a valid key%s", nearest.hint.text);
}

// Fills several structs from one object. It goes by the tables' order, so that the order of the
// keys has no effect on the run. A null leaves its member alone.
TK__PRIVATE bool tk__read_forms(tk__config_reader *reader, const tk__setting *setting,
                                const tk__form *forms, int count) {
    if (setting->kind != TK__JSON_OBJECT)
        return tk__expected_setting(reader, setting, "an object");
    for (const tk__setting *member = setting->first; member; member = member->next) {
        if (!tk__check_key(reader, member, forms, count))
            return false;
    }
    for (int i = 0; i < count; i++) {
        for (const tk_field *field = forms[i].fields; field && field->name; field++) {
            const tk__setting *member = tk__find_setting(setting, field->name);
            if (member && member->kind != TK__JSON_NULL &&
                !tk__read_field(reader, member, field, forms[i].values))
                return false;
        }
    }
    return true;
}

TK__PRIVATE bool tk__read_form(tk__config_reader *reader, const tk__setting *setting,
                               const tk_field *fields, void *values) {
    tk__form form = {fields, values};
    return tk__read_forms(reader, setting, &form, 1);
}
