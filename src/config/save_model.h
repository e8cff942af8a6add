// Writing a model's folder: its weights, and a config.json that says how to build it.
#pragma once

#include "base/folder.h"
#include "base/print.h"
#include "config/describe.h"
#include "config/model_folder.h"
#include "config/results_json.h"
#include "nn/labels.h"
#include "nn/weight_files.h"

TK__PRIVATE void tk__check_saved_limits(const tk__describer *to, const tk__weight_list *list) {
    double stored = 0;
    double named = 0;
    for (int i = 0; i < list->count; i++) {
        named += (double)tk__numel(list->items[i].tensor);
        stored += list->items[i].is_repeat ? 0 : (double)tk__numel(list->items[i].tensor);
    }
    tk__check_describable(to, tk__within_saved_limits(list->count, stored, named),
                          "has too many weights or ties");
}

TK__PRIVATE void tk__describe_ties_and_frozen(const tk__describer *to,
                                              const tk__weight_list *list) {
    tk__say(to, ",\n  \"tied\": {");
    for (int i = 0, written = 0; i < list->count; i++) {
        if (!list->items[i].is_repeat)
            continue;
        tk__say(to, written++ > 0 ? ", " : "");
        tk__json_add_string(to->tk, to->json, list->items[i].name);
        tk__say(to, ": ");
        tk__json_add_string(to->tk, to->json, list->items[list->items[i].first].name);
    }
    tk__say(to, "},\n  \"frozen\": [");
    for (int i = 0, written = 0; i < list->count; i++) {
        if (!list->items[i].is_parameter || list->items[i].tensor->needs_grad)
            continue;
        tk__say(to, written++ > 0 ? ", " : "");
        tk__json_add_string(to->tk, to->json, list->items[i].name);
    }
    tk__say(to, "]");
}

TK__PRIVATE void tk__describe_model(tk_context *tk, const tk_module *model, tk__bytes *json) {
    tk__describer to = {tk, json, model, 0};
    tk__say(&to, tk__format("{\n  \"%s\": %d,\n  \"%s\": ", TK__MODEL_FORMAT_KEY, TK__MODEL_FORMAT,
                            TK__MODEL_KEY)
                     .text);
    tk__describe_module(to, model);
    tk__weight_list list = tk__list_weights(tk, model);
    tk__check_saved_limits(&to, &list);
    tk__describe_ties_and_frozen(&to, &list);
    tk__free(tk, list.items);
    tk__say(&to, ",\n  \"labels\": [");
    for (int i = 0; i < model->label_count; i++) {
        tk__say(&to, i > 0 ? ", " : "");
        tk__json_add_quoted(tk, json, model->labels[i]);
    }
    tk__say(&to, "]\n}\n");
    tk__check_describable(&to, json->size <= TK__LARGEST_MODEL_CONFIG,
                          "needs a config.json of more than 4 MiB");
}

typedef enum tk__older_config {
    TK__CONFIG_STALE, // of another model, or missing
    TK__CONFIG_SAME,
    TK__CONFIG_FOREIGN // the user's own, such as a run's config
} tk__older_config;

// A model's config, ours or Hugging Face's, belongs to the weights that are being replaced.
TK__PRIVATE tk__older_config tk__judge_older_config(tk_context *tk, const char *path,
                                                    const tk__bytes *json) {
    if (!tk__could_be_model_config(tk, path))
        return TK__CONFIG_FOREIGN;
    tk__bytes older = TK__ZERO;
    tk__older_config verdict = TK__CONFIG_STALE;
    if (tk__file_exists(tk, path) && tk__read_file(tk, path, &older) && older.size > 0) {
        bool is_same = older.size == json->size && memcmp(older.data, json->data, json->size) == 0;
        tk__bytes_add(tk, &older, "", 1);
        const char *text = tk_failed(tk) ? "" : (const char *)older.data;
        if (is_same)
            verdict = TK__CONFIG_SAME;
        else if (!strstr(text, "\"" TK__MODEL_FORMAT_KEY "\"") && !strstr(text, "\"model_type\""))
            verdict = TK__CONFIG_FOREIGN;
    }
    tk__bytes_free(tk, &older);
    return verdict;
}

TK__PRIVATE tk__text tk__foreign_config_refusal(const char *path) {
    return tk__format("\"%.300s\" describes no model, and is left as it is", path);
}

typedef void (*tk__weight_writer)(tk_context *tk, const tk_module *model, tk__output *output);

// A stale config goes once the new weights are safely on disk, and before they take their name. So
// a crash never leaves weights beside the config of others. `stale_config` may be NULL.
TK__PRIVATE void tk__close_saved_weights(tk_context *tk, tk__output *output,
                                         const char *stale_config) {
    if (!tk_failed(tk) && !tk__flush_to_disk(output->file))
        tk__file_error(tk, "write", output->path);
    if (!tk_failed(tk) && stale_config && tk__remove(stale_config) != 0 && errno != ENOENT)
        tk__file_error(tk, "remove", stale_config);
    tk__output_close(tk, output);
}

TK__PRIVATE void tk__replace_saved_weights(tk_context *tk, const tk_module *model,
                                           const char *folder, const char *stale_config,
                                           tk__weight_writer write) {
    char *path = tk__concatenate(tk, folder, "/", "model.safetensors");
    tk__output output = TK__ZERO;
    if (!tk_failed(tk) && tk__output_open(tk, path, &output)) {
        const char *call = tk->call;
        write(tk, model, &output);
        tk__enter(tk, call);
    }
    tk__close_saved_weights(tk, &output, stale_config);
    tk__free(tk, path);
}

TK__PRIVATE tk__text tk__write_model_files(tk_context *tk, tk_module *model, const char *folder) {
    tk__text refusal = TK__ZERO;
    if (model->save_adapter) {
        model->save_adapter(tk, model, folder);
        return refusal;
    }
    if (model->save)
        return model->save(tk, model, folder);
    tk__bytes json = TK__ZERO;
    tk__describe_model(tk, model, &json);
    if (tk->error == TK_ERR_ARGUMENT) {
        refusal = tk__format("%s", tk->message + strlen(tk->call) + strlen(": "));
        tk__bytes_free(tk, &json);
        tk_clear_error(tk);
    }
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, folder, "/", "config.json");
    tk__older_config older = path ? tk__judge_older_config(tk, path, &json) : TK__CONFIG_SAME;
    if (older == TK__CONFIG_FOREIGN && !refusal.text[0])
        refusal = tk__foreign_config_refusal(path);
    tk__replace_saved_weights(tk, model, folder, older == TK__CONFIG_STALE ? path : NULL,
                              tk__write_weights);
    if (older == TK__CONFIG_STALE && !refusal.text[0])
        tk__write_file(tk, path, &json);
    tk__free(tk, path);
    tk__bytes_free(tk, &json);
    return refusal;
}

// Returns why only the weights were saved, or an empty text.
TK__PRIVATE tk__text tk__save_model(tk_context *tk, tk_module *model, const char *folder) {
    tk__text refusal = TK__ZERO;
    if (!tk__leads_saving(tk, model))
        return refusal;
    refusal = tk__write_model_files(tk, model, folder);
    tk__dismiss_stages(model);
    return refusal;
}

TK_API void tk_save_model(tk_module *model, const char *folder) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk || !tk__check_given(tk, folder && folder[0], "the folder"))
        return;
    tk__text refusal = tk__save_model(tk, model, folder);
    if (refusal.text[0])
        tk__raise(tk, TK_ERR_ARGUMENT, "only the weights are saved: %s", refusal.text);
}

TK_API void tk_save_run(tk_module *model, tk_results results, const char *folder) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk || !tk__check_given(tk, folder && folder[0], "the folder") ||
        !tk__check_given(tk, results.items || results.count <= 0, "the array of results"))
        return;
    tk__text refusal = tk__save_model(tk, model, folder);
    if (!tk__enter(tk, __func__) || tk->rank > 0)
        return;
    // Of other models, nobody expects more.
    if (refusal.text[0] && (model->recipe || model->fields || model->save))
        tk__print_line(tk, tk__format("only the weights are saved: %s", refusal.text));
    char *path = tk__concatenate(tk, folder, "/", "all_results.json");
    tk__save_results(tk, results, path);
    tk__free(tk, path);
}
