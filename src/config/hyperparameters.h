// A callback that logs the config or the flags of its run, as "config/optimizer.lr" or
// "flags/seed".
#pragma once

#include "base/folder.h"
#include "config/help.h"
#include "train/results.h"

// Each record is a name, then 'n' for a number or 't' for a text with the value after it.
typedef struct tk__config_log {
    tk_callback callback;
    tk__bytes records;
} tk__config_log;

TK__PRIVATE void tk__add_logged_setting(tk_context *tk, tk__bytes *records, tk__text name,
                                        const char *text, bool may_be_number) {
    double number = 0;
    bool is_number = may_be_number && tk__parse_number(text, strlen(text), &number);
    tk__bytes_add(tk, records, name.text, strlen(name.text) + 1);
    tk__bytes_add_text(tk, records, is_number ? "n" : "t");
    tk__bytes_add(tk, records, text, strlen(text) + 1);
}

TK__PRIVATE void tk__flatten_settings(tk_context *tk, const tk__setting *setting,
                                      tk__bytes *records) {
    for (const tk__setting *member = setting->first; member; member = member->next)
        tk__flatten_settings(tk, member, records);
    if (setting->text && !setting->first)
        tk__add_logged_setting(tk, records, tk__format("config/%s", tk__setting_path(setting).text),
                               setting->text,
                               setting->kind == TK__JSON_NUMBER || setting->is_untyped);
}

// The flags that have a value, as the help would show it.
TK__PRIVATE void tk__flatten_flags(tk_context *tk, const tk_field *fields, const void *values,
                                   tk__bytes *records) {
    for (const tk_field *field = fields; field->name; field++) {
        tk__text shown = tk__field_default(field, values); // as " (0.001)"
        bool is_text = field->type == TK_FIELD_TEXT;
        if (!shown.text[0])
            continue;
        shown.text[strlen(shown.text) - 1] = 0;
        const void *member = (const char *)values + field->offset;
        tk__add_logged_setting(tk, records,
                               tk__format("flags/%s", tk__first_name(field->name).text),
                               is_text ? *(const char *const *)member : shown.text + 2, !is_text);
    }
}

TK__PRIVATE void tk__config_log_event(tk_state *state, tk_event event, void *user) {
    const tk__config_log *log = (const tk__config_log *)user;
    if (event != TK_EVENT_FIT_START)
        return;
    const char *name = NULL;
    TK__FOR_TEXTS (text, &log->records) {
        double number = 0;
        bool is_number =
            name && *text == 'n' && tk__parse_number(text + 1, strlen(text + 1), &number);
        if (name)
            tk__send_value(state->trainer, TK_RECORD_HYPERPARAMETER, name, number,
                           is_number ? NULL : text + 1);
        name = name ? NULL : text;
    }
}

TK__PRIVATE void tk__destroy_config_log(tk_context *tk, void *user) {
    tk__bytes_free(tk, &((tk__config_log *)user)->records);
}

TK__PRIVATE tk__config_log *tk__new_empty_config_log(tk_context *tk) {
    tk__config_log *log =
        TK__NEW_CALLBACK(tk, tk__config_log, "Config", TK__TURN_CALLBACK, tk__config_log_event);
    if (log)
        log->callback.destroy = tk__destroy_config_log;
    return log;
}

TK__PRIVATE tk_callback *tk__new_config_log(tk_context *tk, const tk_config *config) {
    tk__config_log *log = tk__new_empty_config_log(tk);
    if (!log)
        return NULL;
    tk__flatten_settings(tk, config->root, &log->records);
    return (tk_callback *)tk__finish_object(tk, log);
}

TK__PRIVATE tk_callback *tk__new_flag_log(tk_context *tk, const tk_field *fields,
                                          const void *values) {
    tk__config_log *log = tk__new_empty_config_log(tk);
    if (!log)
        return NULL;
    tk__flatten_flags(tk, fields, values, &log->records);
    return (tk_callback *)tk__finish_object(tk, log);
}
