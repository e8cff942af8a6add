// Writing Hugging Face's config.json: the text that came with the model, and what has changed.
#pragma once

#include "config/pretrained/read_config.h"
#include "formats/json_write.h"

// Starts a member of the outermost object, and the object too if `json` is empty.
TK__PRIVATE void tk__add_config_key(tk_context *tk, tk__bytes *json, const char *key) {
    tk__bytes_add_text(tk, json, json->size > 0 ? ",\n  " : "{\n  ");
    tk__json_add_quoted(tk, json, key);
    tk__bytes_add_text(tk, json, ": ");
}

TK__PRIVATE void tk__add_config_member(tk_context *tk, tk__bytes *json, const tk__input *input,
                                       const tk__json *member) {
    tk__add_config_key(tk, json, member->key);
    tk__add_json_value(tk, json, input, member);
}

// An override's type is its field's, if it has one, or else what it looks like.
TK__PRIVATE void tk__add_single_value(tk_context *tk, tk__bytes *json, const tk__setting *setting,
                                      const tk_field *field) {
    const char *text = setting->text;
    double number = 0;
    bool is_quoted = setting->kind == TK__JSON_STRING && !setting->is_untyped;
    bool is_truth =
        (field && tk__is_switch(field)) || tk__is_among(tk__lowercase(text).text, "true|false");
    if (!is_quoted && is_truth) {
        tk__bytes_add_text(tk, json, tk__truth_of(text) == 1 ? "true" : "false");
    } else if (!is_quoted && tk__parse_number(text, strlen(text), &number)) {
        bool is_float = field ? field->type == TK_FIELD_FLOAT || field->type == TK_FIELD_DOUBLE
                              : strchr(text, '.') != NULL;
        tk__text plain = tk__number(number);
        tk__bytes_add_text(tk, json, plain.text);
        tk__bytes_add_text(tk, json, is_float && !strpbrk(plain.text, ".e") ? ".0" : "");
    } else {
        tk__json_add_quoted(tk, json, text);
    }
}

TK__PRIVATE void tk__add_setting_value(tk_context *tk, tk__bytes *json, const tk__setting *setting,
                                       const tk_field *field) {
    if (setting->kind == TK__JSON_NULL) {
        tk__bytes_add_text(tk, json, "null");
        return;
    }
    bool is_object = setting->kind == TK__JSON_OBJECT;
    // Where one number may stand for a height and a width, transformers takes no list of one.
    bool needs_list =
        field && tk__is_list_field(field) && !tk__is_among(field->name, "image_size|patch_size");
    if (!is_object && setting->kind != TK__JSON_ARRAY && !needs_list) {
        tk__add_single_value(tk, json, setting, field);
        return;
    }
    tk__bytes_add_text(tk, json, is_object ? "{" : "[");
    if (setting->kind < TK__JSON_ARRAY)
        tk__add_single_value(tk, json, setting, field); // one value for a list of one
    for (const tk__setting *item = setting->first; item; item = item->next) {
        tk__bytes_add_text(tk, json, item != setting->first ? ", " : "");
        if (is_object) {
            tk__json_add_quoted(tk, json, item->key);
            tk__bytes_add_text(tk, json, ": ");
        }
        tk__add_setting_value(tk, json, item, NULL);
    }
    tk__bytes_add_text(tk, json, is_object ? "}" : "]");
}

// The override that counts for a key, under any of its names, or NULL.
TK__PRIVATE const tk__setting *tk__override_of(const tk__pretrained_config *config,
                                               const char *key) {
    const tk_field *field = tk__find_config_key(config->family, key);
    const tk__setting *winner = tk__find_setting(config->settings->root, field ? field->name : key);
    return winner && tk__is_overridden(winner) ? winner : NULL;
}

// The model keeps its config, with the overrides worked in, as one of its files.
TK__PRIVATE void tk__keep_config(tk_context *tk, const tk__pretrained_config *config,
                                 tk_module *model) {
    tk__bytes json = TK__ZERO;
    TK__FOR_ITEMS (member, config->document.values) {
        if (!tk__override_of(config, member->key))
            tk__add_config_member(tk, &json, &config->input, member);
    }
    for (const tk__setting *item = config->settings->root->first; item; item = item->next) {
        // Generation reads the file alone, and to transformers T5 has no start token by default.
        bool is_default_token = item->rank < 0 &&
                                tk__find_setting(config->settings->root, item->key) == item &&
                                tk__is_among(item->key, "decoder_start_token_id|eos_token_id");
        if (tk__override_of(config, item->key) != item && !is_default_token)
            continue;
        const tk_field *field = tk__find_config_key(config->family, item->key);
        tk__add_config_key(tk, &json, field ? tk__first_name(field->name).text : item->key);
        tk__add_setting_value(tk, &json, item, field);
    }
    tk__bytes_add_text(tk, &json, "\n}\n");
    tk__input file = {"config.json", json.data, json.size, TK__ZERO};
    if (!tk_failed(tk))
        tk__keep_file(tk, model, &file);
    tk__bytes_free(tk, &json);
}

// "id2label", or its inverse "label2id".
TK__PRIVATE void tk__add_label_map(tk_context *tk, tk__bytes *json, const tk_module *model,
                                   int count, bool by_id) {
    tk__add_config_key(tk, json, by_id ? "id2label" : "label2id");
    for (int i = 0; i < count; i++) {
        tk__text unnamed = tk__format("LABEL_%d", i);
        tk__bytes_add_text(tk, json, i > 0 ? ",\n    " : "{\n    ");
        tk__bytes_add_text(tk, json, by_id ? tk__format("\"%d\": ", i).text : "");
        tk__json_add_quoted(tk, json, tk__text_or(tk_label_name(model, i), unnamed.text));
        tk__bytes_add_text(tk, json, by_id ? "" : tk__format(": %d", i).text);
    }
    tk__bytes_add_text(tk, json, "\n  }");
}

TK__PRIVATE void tk__describe_pretrained(tk_context *tk, const tk_module *model, tk__bytes *json) {
    const tk__pretrained_settings *settings = (const tk__pretrained_settings *)model->settings;
    int labels = settings->head == TK_HEAD_QUESTION_ANSWERING ? 2 // an answer's start and end
                 : tk__has_labels(settings->head)             ? settings->labels
                                                              : 0;
    tk__add_config_key(tk, json, "architectures");
    tk__bytes_add_text(tk, json, tk__format("[\"%s\"]", tk__class_name(settings).text).text);
    tk__add_config_key(tk, json, "dtype");
    tk__bytes_add_text(tk, json, "\"float32\"");
    // The first targets may have settled this; see tk__note_problem_type.
    const char *problem = settings->problem_type == TK__PROBLEM_REGRESSION ? "\"regression\""
                          : settings->problem_type == TK__PROBLEM_MULTI_LABEL
                              ? "\"multi_label_classification\""
                              : NULL;
    if (problem) {
        tk__add_config_key(tk, json, "problem_type");
        tk__bytes_add_text(tk, json, problem);
    }
    tk__input kept = TK__ZERO;
    tk__json_document document = TK__ZERO;
    if (tk__find_kept_file(model, "config.json", &kept) &&
        tk__json_parse(tk, &kept, 0, kept.size, &document)) {
        TK__FOR_ITEMS (member, document.values) {
            if (!tk__is_among(member->key, "architectures|dtype|torch_dtype") &&
                !(problem && strcmp(member->key, "problem_type") == 0) &&
                !(labels && tk__is_among(member->key, "id2label|label2id|num_labels|_num_labels")))
                tk__add_config_member(tk, json, &kept, member);
        }
    }
    tk__json_free(tk, &document);
    if (labels > 0) {
        tk__add_label_map(tk, json, model, labels, true);
        tk__add_label_map(tk, json, model, labels, false);
    }
    tk__bytes_add_text(tk, json, "\n}\n");
}
