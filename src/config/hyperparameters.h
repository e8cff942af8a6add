// A callback that logs the config of its run, as "config/optimizer.lr" and so on.
#pragma once

#include "base/folder.h"
#include "config/settings.h"
#include "train/results.h"

// Each record is a name, then 'n' for a number or 't' for a text with the value after it.
typedef struct tk__config_log {
    tk_callback callback;
    tk__bytes records;
} tk__config_log;

// Loggers write to files and servers that others read.
TK__PRIVATE bool tk__is_secret_setting(const tk__setting *setting) {
    const char *last_word = strrchr(setting->key, '_');
    const char *host = strstr(setting->text, "://");
    return tk__is_among(last_word ? last_word + 1 : setting->key, "token|password|secret") ||
           strstr(setting->key, "api_key") || (host && host[3 + strcspn(host + 3, "@/")] == '@');
}

TK__PRIVATE void tk__flatten_settings(tk_context *tk, const tk__setting *setting,
                                      tk__bytes *records) {
    for (const tk__setting *member = setting->first; member; member = member->next)
        tk__flatten_settings(tk, member, records);
    if (!setting->text || setting->first)
        return;
    double number = 0;
    const char *text = tk__is_secret_setting(setting) ? "(hidden)" : setting->text;
    bool is_number = (setting->kind == TK__JSON_NUMBER || setting->is_untyped) &&
                     tk__parse_number(text, strlen(text), &number);
    tk__text name = tk__format("config/%s", tk__setting_path(setting).text);
    tk__bytes_add(tk, records, name.text, strlen(name.text) + 1);
    tk__bytes_add_text(tk, records, is_number ? "n" : "t");
    tk__bytes_add(tk, records, text, strlen(text) + 1);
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

TK__PRIVATE tk_callback *tk__new_config_log(tk_context *tk, const tk_config *config) {
    tk__config_log *log =
        TK__NEW_CALLBACK(tk, tk__config_log, "Config", TK__TURN_CALLBACK, tk__config_log_event);
    if (!log)
        return NULL;
    log->callback.destroy = tk__destroy_config_log;
    tk__flatten_settings(tk, config->root, &log->records);
    return (tk_callback *)tk__finish_object(tk, log);
}
