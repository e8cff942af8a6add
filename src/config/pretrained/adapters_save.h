// Saving an adapter in PEFT's format.
#pragma once

#include "config/pretrained/adapters_names.h"

#define TK__ADAPTER_CONFIG "adapter_config.json"
#define TK__ADAPTER_WEIGHTS "adapter_model.safetensors"

// The entry of "modules_to_save" that covers a weight which is saved in full. It is empty for a
// weight that is no layer's own, or an adapted layer's: PEFT loads those without being told.
TK__PRIVATE tk__text tk__module_to_save(const tk_module *model, const tk__peft_weight *item) {
    const char *module = item->layer == model || tk__lora_of(item->layer) ? "" : item->module.text;
    size_t length = tk__is_in_task_head(model, item) ? strcspn(module, ".") : strlen(module);
    return tk__format("%.*s", (int)length, module);
}

// The adapters, all that may differ from the base model, and the rest of the modules that hold it.
TK__PRIVATE void tk__choose_adapter_weights(const tk__peft_view *view) {
    TK__FOR_PEFT_WEIGHTS(item, view) {
        item->is_chosen = item->is_chosen || item->is_adapter;
        if (item->is_adapter || !(item->tensor->is_new || item->tensor->needs_grad ||
                                  tk__is_in_task_head(view->model, item)))
            continue;
        bool is_whole =
            tk__module_to_save(view->model, item).text[0] || item->form >= TK__FIRST_THIRD;
        TK__FOR_PEFT_WEIGHTS(other, view) {
            if (other == item || (is_whole && strcmp(other->module.text, item->module.text) == 0))
                other->is_chosen = true;
        }
    }
}

// The stored tensor that the weight is, or is the first third of. Thirds share their A.
TK__PRIVATE tk__tensor *tk__peft_values(tk_context *tk, const tk__peft_view *view,
                                        const tk__peft_weight *item) {
    tk__tensor *x = tk__values_to_save(view->model, &view->list, item->tensor);
    const char *last = strrchr(item->ours, '.');
    if (item->form == TK__FIRST_THIRD && last && strcmp(last, ".lora_A") != 0) {
        tk_tensor thirds[3] = TK__ZERO;
        TK__FOR_PEFT_WEIGHTS(other, view) {
            if (tk__are_one_layer(other, item) && strcmp(strrchr(other->ours, '.'), last) == 0)
                thirds[other->form - TK__FIRST_THIRD] =
                    tk__handle(tk__values_to_save(view->model, &view->list, other->tensor));
        }
        x = tk__find(tk, tk_concat(tk, thirds, 3, 0));
    }
    return item->is_adapter ? x : tk__turn_over(tk, x, item->form);
}

TK__PRIVATE void tk__write_adapter_weights(tk_context *tk, const tk__peft_view *view,
                                           tk__output *output) {
    tk__text *keys = TK__NEW(tk, tk__text, view->list.count);
    tk__stored_tensor *stored = TK__NEW(tk, tk__stored_tensor, view->list.count);
    const char *call = tk->call;
    tk_scope scope = tk_scope_begin(tk);
    int count = 0;
    TK__FOR_PEFT_WEIGHTS(item, view) {
        const tk__tensor *values = item->is_chosen && item->form <= TK__FIRST_THIRD
                                       ? tk__peft_values(tk, view, item)
                                       : NULL;
        if (!values || tk_failed(tk))
            continue;
        item->values = values->handle;
        keys[count] = tk__peft_key(view->model, item, 0);
        stored[count].name = keys[count].text;
        stored[count].dtype = values->dtype;
        stored[count++].shape = values->shape;
    }
    if (tk__enter(tk, call))
        tk__write_safetensors_header(tk, output, stored, count, "");
    TK__FOR_PEFT_WEIGHTS(item, view) {
        const tk__tensor *values = tk__find(tk, item->values);
        if (values)
            tk__output_write(tk, output, values->data, (size_t)tk__numel(values) * sizeof(float));
    }
    tk_scope_end(tk, scope);
    tk__free(tk, stored);
    tk__free(tk, keys);
}

// The members of "target_modules", or else of "modules_to_save", each once.
TK__PRIVATE void tk__list_peft_modules(tk_context *tk, const tk__peft_view *view, bool adapted,
                                       tk__bytes *json) {
    tk__bytes names = TK__ZERO;
    TK__FOR_PEFT_WEIGHTS(item, view) {
        tk__text name = adapted ? item->module : tk__module_to_save(view->model, item);
        bool is_wanted = item->is_chosen && item->is_adapter == adapted && name.text[0];
        TK__FOR_TEXTS (earlier, &names) {
            is_wanted = is_wanted && strcmp(earlier, name.text) != 0;
        }
        if (!is_wanted)
            continue;
        tk__bytes_add_text(tk, json, names.size > 0 ? ",\n    " : "[\n    ");
        tk__json_add_string(tk, json, name.text);
        tk__bytes_add(tk, &names, name.text, strlen(name.text) + 1);
    }
    tk__bytes_add_text(tk, json, names.size > 0 ? "\n  ]" : "null");
    tk__bytes_free(tk, &names);
}

TK__PRIVATE const char *tk__peft_task(const tk__pretrained_settings *settings) {
    switch (settings ? settings->head : TK_HEAD_NONE) {
    case TK_HEAD_CAUSAL_LM:
        return "\"CAUSAL_LM\"";
    case TK_HEAD_SEQ2SEQ_LM:
        return "\"SEQ_2_SEQ_LM\"";
    case TK_HEAD_SEQUENCE_CLASSIFICATION:
        return "\"SEQ_CLS\"";
    case TK_HEAD_TOKEN_CLASSIFICATION:
        return "\"TOKEN_CLS\"";
    case TK_HEAD_QUESTION_ANSWERING:
        return "\"QUESTION_ANS\"";
    default:
        return "null";
    }
}

TK__PRIVATE void tk__describe_adapter(tk_context *tk, const tk__peft_view *view,
                                      const tk__lora *lora, tk__bytes *json) {
    const tk__pretrained_settings *settings = tk__settings_if_pretrained(view->model);
    bool is_transposed = false;
    TK__FOR_PEFT_WEIGHTS(item, view) {
        is_transposed = is_transposed || (item->is_adapter && item->form != TK__AS_IT_IS);
    }
    tk__text head = tk__format(
        "{\n  \"peft_type\": \"LORA\",\n  \"task_type\": %s,\n  \"r\": %d,\n  \"lora_alpha\": %s,\n"
        "  \"lora_dropout\": %s,\n  \"fan_in_fan_out\": %s,\n  \"bias\": \"none\",\n"
        "  \"base_model_name_or_path\": ",
        tk__peft_task(settings), lora->rank, tk__number(lora->alpha).text,
        tk__number(round((double)lora->dropout * 1e7) / 1e7).text,
        is_transposed ? "true" : "false");
    tk__bytes_add_text(tk, json, head.text);
    if (settings && settings->source[0])
        tk__json_add_quoted(tk, json, settings->source);
    else
        tk__bytes_add_text(tk, json, "null");
    tk__bytes_add_text(tk, json, ",\n  \"target_modules\": ");
    tk__list_peft_modules(tk, view, true, json);
    tk__bytes_add_text(tk, json, ",\n  \"modules_to_save\": ");
    tk__list_peft_modules(tk, view, false, json);
    tk__bytes_add_text(tk, json, "\n}\n");
}

TK__PRIVATE void tk__save_adapter(tk_context *tk, tk_module *model, const char *folder) {
    const tk__lora *lora = tk__find_lora(model);
    if (!tk__check(
            tk, lora != NULL, TK_ERR_STATE,
            "the adapters were merged part by part: call tk_merge_lora on the whole model") ||
        !tk__check_outside_cache(tk, folder))
        return;
    tk__peft_view view = tk__view_as_peft(tk, model);
    tk__choose_adapter_weights(&view);
    tk__bytes json = TK__ZERO;
    tk__describe_adapter(tk, &view, lora, &json);
    char *config = tk__concatenate(tk, folder, "/", TK__ADAPTER_CONFIG);
    char *path = tk__concatenate(tk, folder, "/", TK__ADAPTER_WEIGHTS);
    bool is_same = !tk_failed(tk) && tk__judge_older_config(tk, config, &json) == TK__CONFIG_SAME;
    tk__output output = TK__ZERO;
    if (!tk_failed(tk) && tk__output_open(tk, path, &output))
        tk__write_adapter_weights(tk, &view, &output);
    tk__close_saved_weights(tk, &output, is_same ? NULL : config);
    if (!is_same)
        tk__write_file(tk, config, &json);
    tk__free(tk, path);
    tk__free(tk, config);
    tk__bytes_free(tk, &json);
    tk__free_peft_view(tk, &view);
}
