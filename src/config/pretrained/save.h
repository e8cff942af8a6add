// Saving a pretrained model as a folder that transformers loads.
#pragma once

#include "config/pretrained/output_folder.h"
#include "config/pretrained/shards.h"
#include "config/pretrained/weight_names.h"
#include "config/pretrained/write_config.h"
#include "config/save_model.h"
#include "tensor/slicing.h"

typedef struct tk__saved_weight {
    tk__text name;
    tk__stored_as form;
} tk__saved_weight;

// The row-major values of the stored tensor that weight `index` is, or is the first third of.
TK__PRIVATE const tk__tensor *tk__their_values(tk_context *tk, const tk_module *model,
                                               const tk__weight_list *list,
                                               const tk__saved_weight *saved, int index) {
    tk__tensor *x = tk__values_to_save(model, list, list->items[index].tensor);
    if (saved[index].form == TK__FIRST_THIRD) {
        tk_tensor thirds[3] = TK__ZERO;
        for (int i = 0; i < list->count; i++) {
            if (saved[i].form >= TK__FIRST_THIRD &&
                strcmp(saved[i].name.text, saved[index].name.text) == 0)
                thirds[saved[i].form - TK__FIRST_THIRD] = tk__handle(
                    i == index ? x : tk__values_to_save(model, list, list->items[i].tensor));
        }
        x = tk__find(tk, tk_concat(tk, thirds, 3, 0));
    }
    return tk__turn_over(tk, x, saved[index].form);
}

// A tied weight is written once, under its first name.
TK__PRIVATE void tk__write_their_weights(tk_context *tk, const tk_module *model,
                                         tk__output *output) {
    tk__weight_list list = tk__list_weights(tk, model);
    tk__saved_weight *saved = TK__NEW(tk, tk__saved_weight, list.count);
    tk__stored_tensor *stored = TK__NEW(tk, tk__stored_tensor, list.count);
    int count = 0;
    for (int i = 0; !tk_failed(tk) && i < list.count; i++) {
        saved[i].name = tk__their_name(model, list.items[i].name, &saved[i].form);
        if (list.items[i].is_repeat || saved[i].form > TK__FIRST_THIRD)
            continue;
        stored[count].name = saved[i].name.text;
        stored[count].dtype = list.items[i].tensor->dtype;
        stored[count++].shape = tk__their_shape(list.items[i].tensor->shape, saved[i].form);
    }
    if (!tk_failed(tk))
        tk__write_safetensors_header(tk, output, stored, count, "");
    for (int i = 0; !tk_failed(tk) && i < list.count; i++) {
        if (list.items[i].is_repeat || saved[i].form > TK__FIRST_THIRD)
            continue;
        tk_scope scope = tk_scope_begin(tk);
        const tk__tensor *values = tk__their_values(tk, model, &list, saved, i);
        if (values)
            tk__output_write(tk, output, values->data, (size_t)tk__numel(values) * sizeof(float));
        tk_scope_end(tk, scope);
    }
    tk__free(tk, stored);
    tk__free(tk, saved);
    tk__free(tk, list.items);
}

// All but the config.
TK__PRIVATE void tk__save_kept_files(tk_context *tk, const tk_module *model, const char *folder) {
    tk__input file = TK__ZERO;
    for (const uint8_t *at = model->kept_files; tk__next_kept_file(&at, &file);) {
        if (tk_failed(tk) || strcmp(file.name, "config.json") == 0)
            continue;
        char *path = tk__concatenate(tk, folder, "/", file.name);
        tk__output output = TK__ZERO;
        if (path && tk__output_open(tk, path, &output))
            tk__output_write(tk, &output, file.data, file.size);
        tk__output_close(tk, &output);
        tk__free(tk, path);
    }
}

// The config comes last, so a folder that has a new one is whole.
TK__PRIVATE tk__text tk__save_pretrained(tk_context *tk, tk_module *model, const char *folder) {
    tk__text refusal = TK__ZERO;
    if (!tk__check_outside_cache(tk, folder))
        return refusal;
    tk__bytes json = TK__ZERO;
    tk__describe_pretrained(tk, model, &json);
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, folder, "/", "config.json");
    tk__older_config older = path ? tk__judge_older_config(tk, path, &json) : TK__CONFIG_SAME;
    bool held_another_model = older == TK__CONFIG_STALE && tk__file_exists(tk, path);
    tk__replace_saved_weights(tk, model, folder, older == TK__CONFIG_STALE ? path : NULL,
                              tk__write_their_weights);
    tk__set_rivals_aside(tk, model, folder, held_another_model);
    tk__save_kept_files(tk, model, folder);
    if (older == TK__CONFIG_STALE)
        tk__write_file(tk, path, &json);
    if (older == TK__CONFIG_FOREIGN)
        refusal = tk__foreign_config_refusal(path);
    tk__free(tk, path);
    tk__bytes_free(tk, &json);
    return refusal;
}

// NULL for a model of no family.
TK__PRIVATE tk__pretrained_settings *tk__settings_if_pretrained(const tk_module *model) {
    return model->save == tk__save_pretrained ? (tk__pretrained_settings *)model->settings : NULL;
}
