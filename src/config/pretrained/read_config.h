// From Hugging Face's config.json, and the overrides, to a family's settings.
#pragma once

#include "config/fields.h"
#include "config/overrides.h"
#include "config/pretrained/families.h"
#include "nn/labels.h"

#define TK__MOST_CONFIG_VALUES 1000 // keys, or values under one; settings are found by a search
#define TK__MOST_LABELS 1000000

// The file is kept as it is, since transformers tells 1.0 from 1. The settings are its smaller
// values, over the family's defaults and under the overrides.
typedef struct tk__pretrained_config {
    tk__input input;
    tk__json_document document;
    const tk__family *family;
    tk_config *settings;
    const tk__setting *fixed; // the options that have only one value here
} tk__pretrained_config;

// clang-format off
static const tk_field tk__common_keys[] = {
    TK_NAMED_FIELD("tie_word_embeddings", tk__pretrained_settings, ties_embeddings, BOOL, NULL),
    TK_RANGE_FIELD(tk__pretrained_settings, initializer_range, DOUBLE, 0, FLT_MAX, NULL),
    TK__FIELD("num_labels", tk__pretrained_settings, labels, TK_FIELD_INT, NULL, NULL, NULL, 0,
              TK__MOST_LABELS),
    TK_CHOICE_FIELD(tk__pretrained_settings, problem_type,
                    "auto|regression|single_label_classification|multi_label_classification", NULL),
    TK_END_FIELDS,
};
// clang-format on

// What every family's config may hold for the sake of tokenizers and generation.
#define TK__TOKEN_KEYS "pad_token_id|bos_token_id|eos_token_id|decoder_start_token_id"

TK__PRIVATE void tk__free_pretrained_config(tk_context *tk, tk__pretrained_config *config) {
    tk_release(config->settings);
    tk__json_free(tk, &config->document);
    tk__bytes_free(tk, &config->input.owned);
}

// Parses the input, and finds its family.
TK__PRIVATE bool tk__parse_pretrained_config(tk_context *tk, tk__pretrained_config *config) {
    tk__input *input = &config->input;
    if (!tk__decode_config(tk, input) ||
        !tk__json_parse(tk, input, 0, input->size, &config->document))
        return false;
    const tk__json *root = config->document.values;
    const tk__json *type = tk__json_member(root, "model_type", TK__JSON_STRING);
    if (!type)
        return tk__bad_input(tk, input, "has no \"model_type\"%s",
                             tk__json_member(root, "trainkit_format", TK__JSON_NUMBER)
                                 ? ": it is for tk_load_model"
                                 : "");
    if (root->count > TK__MOST_CONFIG_VALUES)
        return tk__bad_input(tk, input, "has more than %d keys", TK__MOST_CONFIG_VALUES);
    config->family = tk__find_family(type->text);
    return config->family ||
           tk__bad_input(tk, input, "is of the family \"%.60s\", which is not among these: %s",
                         type->text, tk__list_of_families().text);
}

TK__PRIVATE void tk__copy_config_file(tk_context *tk, tk__pretrained_config *config) {
    tk_config *settings = config->settings;
    tk__json_place place = {0, 1, 1};
    TK__FOR_ITEMS (member, config->document.values) {
        const tk__setting *twin = tk__find_setting(settings->root, member->key);
        if (twin && twin->rank == 0)
            tk__raise(tk, TK_ERR_FORMAT, "\"%s\" has the key %.100s twice", config->input.name,
                      member->key);
        tk__setting *setting = tk__add_setting(settings, settings->root, member->key);
        if (!setting)
            return;
        setting->kind = TK__JSON_OBJECT; // which no field takes for a number or a list
        if (member->span <= TK__MOST_CONFIG_VALUES && strcmp(member->key, "label2id") != 0)
            tk__copy_json(settings, &config->input, member, &place, setting);
    }
}

TK__PRIVATE bool tk__gather_settings(tk_context *tk, tk__pretrained_config *config,
                                     const char *overrides) {
    tk_config *settings = config->settings = tk__new_config(tk);
    if (!settings)
        return false;
    settings->path = config->input.name;
    settings->rank = -1;
    tk__setting *fixed = tk__add_setting(settings, NULL, "");
    config->fixed = fixed;
    tk__parse_setting_text(settings, "fixed", "{\"quantization_config\":null,\"pruned_heads\":{}}",
                           fixed);
    tk__parse_setting_text(settings, "fixed", tk__text_or(config->family->fixed, "{}"), fixed);
    tk__parse_setting_text(settings, "defaults", tk__text_or(config->family->defaults, "{}"),
                           settings->root);
    settings->rank = 0;
    tk__copy_config_file(tk, config);
    if (overrides)
        tk_override(settings, overrides);
    return tk__enter(tk, "tk_from_pretrained");
}

// Whether an override has changed the setting, or anything within it.
TK__PRIVATE bool tk__is_overridden(const tk__setting *setting) {
    for (const tk__setting *item = setting->first; item; item = item->next) {
        if (tk__is_overridden(item))
            return true;
    }
    return setting->rank > 0;
}

TK__PRIVATE const tk_field *tk__find_config_key(const tk__family *family, const char *key) {
    const tk_field *field = tk__field_named(family->keys, key);
    return field ? field : tk__field_named(tk__common_keys, key);
}

// The file may have any keys, but an override's must be known.
TK__PRIVATE bool tk__check_override(tk__config_reader *reader, const tk__pretrained_config *config,
                                    const tk__setting *setting) {
    if (tk__is_among(setting->key, "model_type|architectures|id2label|label2id"))
        return tk__refuse_setting(reader, setting, "cannot be overridden");
    if (tk__find_config_key(config->family, setting->key) ||
        tk__find_setting(config->fixed, setting->key) || tk__is_among(setting->key, TK__TOKEN_KEYS))
        return true;
    TK__FOR_ITEMS (member, config->document.values) {
        if (strcmp(member->key, setting->key) == 0)
            return true;
    }
    tk__form forms[] = {{config->family->keys, NULL}, {tk__common_keys, NULL}};
    return tk__check_key(reader, setting, forms, TK__COUNT_OF(forms));
}

TK__PRIVATE bool tk__same_setting(const tk__setting *found, const tk__setting *wanted) {
    if (!found || found->count != wanted->count)
        return false;
    for (const tk__setting *item = wanted->first; item; item = item->next) {
        if (!tk__same_setting(tk__find_setting(found, item->key), item))
            return false;
    }
    if (!wanted->text || !found->text)
        return found->kind == wanted->kind;
    double number = 0;
    if (wanted->kind == TK__JSON_BOOLEAN)
        return tk__truth_of(found->text) == tk__truth_of(wanted->text);
    if (wanted->kind == TK__JSON_NUMBER &&
        tk__parse_number(found->text, strlen(found->text), &number))
        return strcmp(tk__number(number).text, wanted->text) == 0;
    return strcmp(found->text, wanted->text) == 0;
}

TK__PRIVATE bool tk__check_config_keys(tk__config_reader *reader,
                                       const tk__pretrained_config *config) {
    const tk__setting *root = config->settings->root;
    for (const tk__setting *setting = root->first; setting; setting = setting->next) {
        if (tk__is_overridden(setting) && !tk__check_override(reader, config, setting))
            return false;
    }
    for (const tk__setting *wanted = config->fixed->first; wanted; wanted = wanted->next) {
        const tk__setting *found = tk__find_setting(root, wanted->key);
        if (!found || found->kind == TK__JSON_NULL || tk__same_setting(found, wanted))
            continue;
        if (!wanted->text)
            return tk__refuse_setting(reader, found, "is not implemented%s",
                                      wanted->count > 0 ? " with this value" : "");
        return tk__refuse_setting(reader, found, "is implemented only as %s", wanted->text);
    }
    return true;
}

// A null means "none" for some keys, but never for a size that has a default.
TK__PRIVATE bool tk__check_no_null_size(tk__config_reader *reader, const tk__family *family) {
    tk__setting *defaults = tk__add_setting(reader->config, NULL, "");
    if (!tk__parse_setting_text(reader->config, "defaults", tk__text_or(family->defaults, "{}"),
                                defaults))
        return false;
    for (const tk_field *field = family->keys; field->name; field++) {
        const tk__setting *usual = tk__find_setting(defaults, field->name);
        const tk__setting *found = tk__find_setting(reader->config->root, field->name);
        if (field->type == TK_FIELD_INT && usual && usual->kind != TK__JSON_NULL &&
            found->kind == TK__JSON_NULL && !tk__is_among(found->key, TK__TOKEN_KEYS))
            return tk__expected_setting(reader, found, "a whole number");
    }
    return true;
}

// Transformers has several names for some activations.
TK__PRIVATE void tk__resolve_activation(tk__setting *setting, const char *choices) {
    if (!setting->text || tk__is_among(setting->text, choices))
        return;
    if (tk__is_among(setting->text, "gelu_pytorch_tanh|gelu_fast"))
        setting->text = "gelu_new";
    else if (strcmp(setting->text, "swish") == 0)
        setting->text = "silu";
}

TK__PRIVATE bool tk__read_config_keys(tk__config_reader *reader, const tk__setting *object,
                                      const tk_field *fields, void *values) {
    for (const tk_field *field = fields; field && field->name; field++) {
        tk__setting *setting = tk__find_setting(object, field->name);
        if (!setting || setting->kind == TK__JSON_NULL)
            continue;
        if (field->type == TK_FIELD_CHOICE)
            tk__resolve_activation(setting, field->choices);
        if (field->type == TK_FIELD_GROUP && setting->kind != TK__JSON_OBJECT)
            return tk__expected_setting(reader, setting, "an object");
        if (field->type == TK_FIELD_GROUP
                ? !tk__read_config_keys(reader, setting, field->fields, values)
                : !tk__read_field(reader, setting, field, values))
            return false;
    }
    return true;
}

TK__PRIVATE bool tk__choose_head(tk_context *tk, const tk__pretrained_config *config,
                                 tk_head *head) {
    const tk__family *family = config->family;
    if (*head == TK_HEAD_AS_SAVED) {
        const tk__setting *name =
            tk__first_item(tk__find_setting(config->settings->root, "architectures"));
        const tk__architecture *row =
            name && name->text ? tk__find_class(family, name->text) : NULL;
        if (name && name->text && !row)
            return tk__bad_input(tk, &config->input,
                                 "is of a %.60s, which is not implemented; choose a head: %s",
                                 name->text, tk__list_of_heads(family).text);
        *head = row ? row->head : TK_HEAD_NONE;
    }
    return tk__check(tk, tk__find_architecture(family, *head) != NULL, TK_ERR_ARGUMENT,
                     "%s has no head %s; it has: %s", family->model_type, tk__head_name(*head).text,
                     tk__list_of_heads(family).text);
}

TK__PRIVATE const tk__json *tk__config_labels(const tk__pretrained_config *config) {
    return tk__json_member(config->document.values, "id2label", TK__JSON_OBJECT);
}

// Fills the zeroed settings of a family's model.
TK__PRIVATE bool tk__read_pretrained_settings(tk_context *tk, tk__pretrained_config *config,
                                              const tk_pretrained_desc *options,
                                              tk__pretrained_settings *settings) {
    if (!tk__gather_settings(tk, config, options->config_overrides))
        return false;
    tk__config_reader reader = TK__ZERO;
    reader.tk = tk;
    reader.config = config->settings;
    reader.call = tk->call;
    const tk__json *labels = tk__config_labels(config);
    settings->family = config->family;
    settings->head = options->head;
    settings->labels = labels ? (int)labels->count : 0;
    settings->ties_embeddings = true;
    settings->initializer_range = 0.02;
    if (!tk__choose_head(tk, config, &settings->head) || !tk__check_config_keys(&reader, config) ||
        !tk__check_no_null_size(&reader, config->family) ||
        !tk__read_config_keys(&reader, config->settings->root, tk__common_keys, settings) ||
        !tk__read_config_keys(&reader, config->settings->root, config->family->keys, settings))
        return false;
    settings->labels = tk__int_or(options->labels, tk__int_or(settings->labels, 2));
    return true;
}

// The names in "id2label" hold only while their number does.
TK__PRIVATE void tk__read_label_names(tk_context *tk, const tk__pretrained_config *config,
                                      tk_module *model) {
    const tk__pretrained_settings *settings = (const tk__pretrained_settings *)model->settings;
    const tk__json *labels = tk__config_labels(config);
    if (!labels || labels->count != settings->labels || !tk__has_labels(settings->head))
        return;
    const char **names = TK__NEW(tk, const char *, labels->count);
    TK__FOR_ITEMS (label, labels) {
        double id = -1;
        bool is_sound = names && tk__parse_number(label->key, strlen(label->key), &id) && id >= 0 &&
                        id < settings->labels && id == floor(id) && !names[(int)id] &&
                        label->kind == TK__JSON_STRING && tk__is_utf8(label->text);
        if (!tk__check(tk, is_sound, TK_ERR_FORMAT,
                       "\"%s\" must give one text in id2label for each id from 0 to %d; see \"%s\"",
                       config->input.name, settings->labels - 1, label->key))
            break;
        names[(int)id] = label->text;
    }
    if (!tk_failed(tk))
        tk__set_labels(tk, model, names, settings->labels);
    tk__free(tk, (const void *)names);
}
