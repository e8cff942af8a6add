// Saving a pretrained model as a folder that transformers loads.
#pragma once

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
TK__PRIVATE const tk__tensor *tk__their_values(tk_context *tk, const tk__weight_list *list,
                                               const tk__saved_weight *saved, int index) {
    tk__tensor *x = tk__snapshot(tk, list->items[index].tensor);
    if (saved[index].form == TK__FIRST_THIRD) {
        tk_tensor thirds[3] = TK__ZERO;
        for (int i = 0; i < list->count; i++) {
            if (saved[i].form >= TK__FIRST_THIRD &&
                strcmp(saved[i].name.text, saved[index].name.text) == 0)
                thirds[saved[i].form - TK__FIRST_THIRD] =
                    tk__handle(tk__snapshot(tk, list->items[i].tensor));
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
        const tk__tensor *values = tk__their_values(tk, &list, saved, i);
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

TK__PRIVATE void tk__remove_stale_file(tk_context *tk, const char *folder, const char *file) {
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, folder, "/", file);
    if (path && remove(path) != 0 && errno != ENOENT)
        tk__file_error(tk, "remove", path);
    tk__free(tk, path);
}

// Files that go together: if the model has some of them, the others would be another model's.
TK__PRIVATE void tk__remove_rival_files(tk_context *tk, const tk_module *model, const char *folder,
                                        const char *names) {
    tk__input file = TK__ZERO;
    bool has_some = false;
    for (const char *at = names; at; at = tk__other_names(at))
        has_some = has_some || tk__find_kept_file(model, tk__first_name(at).text, &file);
    for (const char *at = names; at && has_some; at = tk__other_names(at)) {
        if (!tk__find_kept_file(model, tk__first_name(at).text, &file))
            tk__remove_stale_file(tk, folder, tk__first_name(at).text);
    }
}

// The config comes last, so a folder that has a new one is whole.
TK__PRIVATE void tk__save_pretrained(tk_context *tk, tk_module *model, const char *folder) {
    tk__bytes json = TK__ZERO;
    tk__describe_pretrained(tk, model, &json);
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, folder, "/", "config.json");
    tk__older_config older = path ? tk__judge_older_config(tk, path, &json) : TK__CONFIG_SAME;
    tk__replace_saved_weights(tk, model, folder, older == TK__CONFIG_STALE ? path : NULL,
                              tk__write_their_weights);
    // With these, a reader might take older weights for the folder's.
    tk__remove_stale_file(tk, folder, TK__SHARD_INDEX);
    tk__remove_stale_file(tk, folder, "adapter_config.json");
    tk__remove_rival_files(tk, model, folder,
                           "tokenizer.json|tokenizer_config.json|vocab.txt|vocab.json|merges.txt|"
                           "special_tokens_map.json|added_tokens.json");
    tk__remove_rival_files(tk, model, folder, "preprocessor_config.json|processor_config.json");
    tk__save_kept_files(tk, model, folder);
    if (older == TK__CONFIG_STALE)
        tk__write_file(tk, path, &json);
    if (older == TK__CONFIG_FOREIGN)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "the config is not saved: \"%.300s\" describes no model, and is left as it is",
                  path);
    tk__free(tk, path);
    tk__bytes_free(tk, &json);
}
