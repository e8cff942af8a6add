// The MLflow logger's options: filling them in from the environment, and its lists.
#pragma once

#include "api/mlflow.h"
#include "callbacks/services/mlflow_notes.h"
#include "callbacks/services/mlflow_server.h"

#define TK__MOST_MLFLOW_TEXTS 100 // params or tags in one request

// The text after "name=" in a list of pairs, or else the name.
TK__PRIVATE const char *tk__renamed(const char *const *pairs, const char *name) {
    for (int i = 0; i < TK_MAX_MLFLOW_LIST; i++) {
        if (pairs[i] && tk__starts_with(pairs[i], name) && pairs[i][strlen(name)] == '=')
            return pairs[i] + strlen(name) + 1;
    }
    return name;
}

// "*" stands for any text, and "?" for one character. Only the last "*" is ever gone back to.
TK__PRIVATE bool tk__fits_pattern(const char *pattern, const char *name) {
    const char *after_star = NULL;
    const char *tried_from = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            tried_from = name;
        } else if (*pattern == '?' || *pattern == *name) {
            name += *pattern++ == '?' ? tk__max((int64_t)tk__utf8_length(name), 1) : 1;
        } else if (after_star) {
            pattern = after_star;
            name = ++tried_from;
        } else {
            return false;
        }
    }
    return !pattern[strspn(pattern, "*")];
}

TK__PRIVATE bool tk__fits_any_pattern(const char *const *patterns, const char *name) {
    for (int i = 0; i < TK_MAX_MLFLOW_LIST; i++) {
        if (patterns[i] && tk__fits_pattern(patterns[i], name))
            return true;
    }
    return false;
}

TK__PRIVATE void tk__add_mlflow_tag(tk_context *tk, tk__bytes *tags, const char *name,
                                    const char *text) {
    tk__add_note_text(tk, tags, tk__mlflow_name(name).text, 250);
    tk__add_note_text(tk, tags, text, 5000);
}

// MLFLOW_TAGS is a JSON object. A value that is no string goes as it is written.
TK__PRIVATE void tk__add_variable_tags(tk_context *tk, tk__bytes *tags) {
    const char *json = tk__text_or(tk__option_or_variable(NULL, "MLFLOW_TAGS"), "{}");
    tk__input input = {"MLFLOW_TAGS", (const uint8_t *)json, strlen(json), TK__ZERO};
    tk__json_document document = TK__ZERO;
    int most = TK__MOST_MLFLOW_TEXTS - TK_MAX_MLFLOW_LIST - 1;
    if (!tk_failed(tk) && tk__json_parse(tk, &input, 0, input.size, &document) &&
        tk__check(tk, document.values->kind == TK__JSON_OBJECT && document.values->count <= most,
                  TK_ERR_ARGUMENT, "MLFLOW_TAGS must be a JSON object of at most %d tags", most)) {
        TK__FOR_ITEMS (tag, document.values) {
            tk__text written = tk__format("%.*s", (int)(tag->end - tag->at), json + tag->at);
            tk__add_mlflow_tag(tk, tags, tag->key,
                               tag->kind == TK__JSON_STRING ? tag->text : written.text);
        }
    }
    tk__json_free(tk, &document);
}

TK__PRIVATE bool tk__check_pair(tk_context *tk, const char *list, const char *pair) {
    return pair && tk__check(tk, pair[0] != '=' && strchr(pair, '='), TK_ERR_ARGUMENT,
                             "%s holds \"%.80s\", but takes pairs such as \"a=b\"", list, pair);
}

// The run's tags, as the entries of a note. Of two with one name, the later counts.
TK__PRIVATE void tk__gather_mlflow_tags(tk_context *tk, const char *const *pairs, tk__bytes *tags) {
    tk__add_variable_tags(tk, tags);
    for (int i = 0; i < TK_MAX_MLFLOW_LIST; i++) {
        if (!tk__check_pair(tk, "tags", pairs[i]))
            continue;
        int length = (int)strcspn(pairs[i], "=");
        tk__add_mlflow_tag(tk, tags, tk__format("%.*s", length, pairs[i]).text,
                           pairs[i] + length + 1);
    }
}

// Fills zeroed options with the defaults, and with copies of the texts that are read later.
TK__PRIVATE void tk__keep_mlflow_options(tk_context *tk, const tk_mlflow_logger_desc *given,
                                         tk_mlflow_logger_desc *kept) {
    const char *experiment =
        tk__option_or_variable(given->experiment_name, "MLFLOW_EXPERIMENT_NAME");
    kept->experiment_name = tk__copy_text(tk, experiment);
    kept->run_name = tk__copy_text(tk, given->run_name);
    kept->run_id = tk__copy_text(tk, tk__option_or_variable(given->run_id, "MLFLOW_RUN_ID"));
    kept->folder = tk__copy_text(tk, tk__text_or(given->folder, "{run_name}/mlflow"));
    for (int i = 0; i < TK_MAX_MLFLOW_LIST; i++) {
        if (tk__check_pair(tk, "rename_metrics", given->rename_metrics[i]))
            kept->rename_metrics[i] = tk__copy_text(tk, given->rename_metrics[i]);
        kept->ignore_metrics[i] = tk__copy_text(tk, given->ignore_metrics[i]);
        kept->ignore_hyperparameters[i] = tk__copy_text(tk, given->ignore_hyperparameters[i]);
    }
    kept->resume = given->resume;
    kept->upload_files = given->upload_files;
    kept->log_interval = tk__int_or(given->log_interval, 1);
    kept->log_duplicated_metric_every_n_steps =
        tk__int_or(given->log_duplicated_metric_every_n_steps, 100);
    kept->flush_interval = tk__double_or(given->flush_interval, 10);
    kept->close_timeout = tk__double_or(given->close_timeout, 20);
    tk__check_given(tk, !given->folder || given->folder[0], "folder");
    tk__check_positive(tk, "log_interval", kept->log_interval);
    tk__check_positive(tk, "log_duplicated_metric_every_n_steps",
                       kept->log_duplicated_metric_every_n_steps);
    tk__check_range(tk, "flush_interval", kept->flush_interval, 0, DBL_MAX);
    tk__check_range(tk, "close_timeout", kept->close_timeout, 0, DBL_MAX);
}

TK__PRIVATE void tk__free_mlflow_options(tk_context *tk, const tk_mlflow_logger_desc *kept) {
    tk__free(tk, kept->experiment_name);
    tk__free(tk, kept->run_name);
    tk__free(tk, kept->run_id);
    tk__free(tk, kept->folder);
    for (int i = 0; i < TK_MAX_MLFLOW_LIST; i++) {
        tk__free(tk, kept->rename_metrics[i]);
        tk__free(tk, kept->ignore_metrics[i]);
        tk__free(tk, kept->ignore_hyperparameters[i]);
    }
}
