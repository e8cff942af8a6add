// Loading an adapter in PEFT's format. Its tensors say which layers it is for, so the many ways in
// which its config can name them do not matter.
#pragma once

#include "base/mapped_file.h"
#include "config/pretrained/adapters.h"

// Whether an option changes nothing here. Any that is unknown must be off, as new ones are at
// first.
TK__PRIVATE bool tk__is_known_peft_option(const tk__json *option) {
    const char *text = option->kind == TK__JSON_STRING ? option->text : "";
    if (strcmp(option->key, "peft_type") == 0)
        return strcmp(text, "LORA") == 0;
    if (strcmp(option->key, "bias") == 0)
        return strcmp(text, "none") == 0;
    if (strcmp(option->key, "init_lora_weights") == 0) // the other ways change the base model
        return !text[0] || tk__is_among(text, "gaussian|eva|orthogonal");
    bool is_off = !text[0] && option->number == 0 && option->count == 0;
    return is_off ||
           tk__is_among(option->key,
                        "r|lora_alpha|lora_dropout|use_rslora|task_type|auto_mapping|peft_version|"
                        "base_model_name_or_path|revision|inference_mode|target_modules|"
                        "exclude_modules|modules_to_save|layers_to_transform|layers_pattern|"
                        "fan_in_fan_out|megatron_core|qalora_group_size|eva_config|runtime_config");
}

TK__PRIVATE tk__lora tk__lora_from_config(tk_context *tk, const char *name, const tk__json *root) {
    const tk__json *rank = tk__json_member(root, "r", TK__JSON_NUMBER);
    const tk__json *alpha = tk__json_member(root, "lora_alpha", TK__JSON_NUMBER);
    const tk__json *dropout = tk__json_member(root, "lora_dropout", TK__JSON_NUMBER);
    const tk__json *stabilized = tk__json_member(root, "use_rslora", TK__JSON_BOOLEAN);
    tk__lora lora = TK__ZERO;
    TK__FOR_ITEMS (option, root) {
        if (option->key && !tk__is_known_peft_option(option))
            tk__raise(tk, TK_ERR_FORMAT, "\"%s\" sets \"%.100s\" in a way that is not implemented",
                      name, option->key);
    }
    if (!tk__check(tk, rank && alpha && rank->number == floor(rank->number), TK_ERR_FORMAT,
                   TK__ADAPTER_CONFIG " of \"%s\" needs a whole \"r\" and a \"lora_alpha\"",
                   name) ||
        !tk__check_range(tk, "\"r\"", rank->number, 1, TK__LARGEST_LORA_RANK) ||
        !tk__check_range(tk, "\"lora_dropout\"", dropout ? dropout->number : 0, 0, 1))
        return lora;
    lora.rank = (int)rank->number;
    // rsLoRA divides by the root of the rank.
    lora.alpha = alpha->number * (stabilized && stabilized->number != 0 ? sqrt(rank->number) : 1);
    lora.dropout = dropout ? (float)dropout->number : 0;
    return lora;
}

TK__PRIVATE tk__lora tk__read_adapter_config(tk_context *tk, tk__repository *repository) {
    tk__input input = TK__ZERO;
    tk__json_document config = TK__ZERO;
    tk__lora lora = TK__ZERO;
    if (tk__check(tk, tk__read_small_file(tk, repository, TK__ADAPTER_CONFIG, &input), TK_ERR_FILE,
                  "\"%s\" has no " TK__ADAPTER_CONFIG, repository->name) &&
        tk__json_parse(tk, &input, 0, input.size, &config))
        lora = tk__lora_from_config(tk, repository->name, config.values);
    tk__json_free(tk, &config);
    tk__bytes_free(tk, &input.owned);
    return lora;
}

TK__PRIVATE const tk__stored_tensor *tk__find_peft_tensor(const tk__safetensors *file,
                                                          const tk_module *model,
                                                          const tk__peft_weight *item) {
    const tk__stored_tensor *stored = NULL;
    for (int spelling = 0; spelling < TK__PEFT_SPELLINGS && !stored; spelling++)
        stored = tk__find_stored(file, tk__peft_key(model, item, spelling).text);
    return stored;
}

// Adapts each linear layer for which the file has an A.
TK__PRIVATE void tk__adapt_as_stored(tk_context *tk, tk_module *model, const tk__safetensors *file,
                                     tk__lora lora) {
    tk__peft_view view = tk__view_as_peft(tk, model);
    TK__FOR_PEFT_WEIGHTS(item, &view) {
        if (!item->is_matrix)
            continue;
        tk__text name =
            tk__format("%.*slora_A", (int)(strlen(item->ours) - strlen("weight")), item->ours);
        tk__peft_weight a = *item;
        a.ours = name.text;
        a.is_adapter = true;
        item->is_chosen = tk__find_peft_tensor(file, model, &a) != NULL;
    }
    tk__adapt_chosen(tk, &view, lora);
    tk__free_peft_view(tk, &view);
}

// The weight's part of a stored tensor.
TK__PRIVATE tk_tensor tk__decode_peft_tensor(tk_context *tk, const tk__safetensors *file,
                                             const tk__stored_tensor *stored,
                                             const tk__peft_weight *item) {
    const tk__tensor *weight = item->tensor;
    bool is_third = item->form >= TK__FIRST_THIRD && !tk__ends_in_name(item->ours, "lora_A");
    tk_shape shape = item->is_adapter ? weight->shape : tk__their_shape(weight->shape, item->form);
    shape.dims[0] *= item->is_adapter && is_third ? 3 : 1;
    if (!tk__check(tk,
                   tk__same_shape(&stored->shape, &shape) &&
                       tk__dtypes[stored->dtype].is_float == (weight->dtype == TK_DTYPE_F32),
                   TK_ERR_SHAPE, "the adapter has \"%s\" as %s %s, but the model needs %s %s",
                   stored->name, tk__dtypes[stored->dtype].name,
                   tk__shape_text(&stored->shape).text, tk__kind_of_values(weight->dtype),
                   tk__shape_text(&shape).text))
        return TK_NO_TENSOR;
    tk__tensor *x = tk__decode_stored(tk, file, stored, TK__ROW_MAJOR);
    x = item->is_adapter ? x : tk__turn_over(tk, x, item->form);
    if (x && is_third) {
        int64_t first = weight->shape.dims[0] * ((int)item->form - TK__FIRST_THIRD);
        x = tk__find(tk, tk_slice(tk, x->handle, 0, first, first + weight->shape.dims[0], 1));
        tk__enter(tk, "tk_load_lora");
    }
    return tk__handle(tk__in_layout(tk, x, weight->layout));
}

// Gives each weight that the file has its `values`, and chooses those that differ from the model's.
// PEFT also stores the unchanged weight of an adapted output layer.
TK__PRIVATE void tk__decode_adapter(tk_context *tk, const tk__peft_view *view,
                                    const tk__safetensors *file) {
    bool *is_used = TK__NEW(tk, bool, (int64_t)file->count);
    TK__FOR_PEFT_WEIGHTS(item, view) {
        const tk__stored_tensor *stored = tk__find_peft_tensor(file, view->model, item);
        if (!stored && item->is_adapter)
            tk__raise(tk, TK_ERR_SHAPE, "the adapter lacks \"%s\"",
                      tk__peft_key(view->model, item, 0).text);
        if (!stored || tk_failed(tk))
            continue;
        is_used[stored - file->tensors] = true;
        item->values = tk__decode_peft_tensor(tk, file, stored, item);
        const tk__tensor *values = tk__find(tk, item->values);
        item->is_chosen = values && (!tk__lora_of(item->layer) ||
                                     memcmp(values->data, item->tensor->data,
                                            (size_t)tk__numel(values) * sizeof(float)) != 0);
    }
    for (size_t i = 0; !tk_failed(tk) && i < file->count; i++) {
        if (!is_used[i])
            tk__raise(tk, TK_ERR_SHAPE,
                      "the adapter has \"%s\", which is for no linear layer or weight of this %s",
                      file->tensors[i].name, view->model->type);
    }
    tk__free(tk, is_used);
}

// PEFT unties what it trains in full. Here a tied weight must end up the same under all its names.
TK__PRIVATE void tk__check_adapter_ties(tk_context *tk, const tk__peft_view *view) {
    for (int i = 0; !tk_failed(tk) && i < view->list.count; i++) {
        const tk__peft_weight *pair[] = {&view->items[i], &view->items[view->list.items[i].first]};
        const void *data[2];
        for (int k = 0; k < 2; k++)
            data[k] = (pair[k]->is_chosen ? tk__find(tk, pair[k]->values) : pair[k]->tensor)->data;
        if (data[0] != data[1] &&
            memcmp(data[0], data[1], (size_t)tk__numel(pair[0]->tensor) * sizeof(float)) != 0)
            tk__raise(tk, TK_ERR_SHAPE,
                      "\"%s\" is tied to \"%s\", but the adapter gives them different values",
                      pair[0]->ours, pair[1]->ours);
    }
}

// Everything that can fail comes first, so that the weights change all together or not at all.
TK__PRIVATE void tk__apply_adapter(tk_context *tk, tk_module *model, const tk__safetensors *file,
                                   tk__lora lora) {
    tk__adapt_as_stored(tk, model, file, lora);
    tk_scope scope = tk_scope_begin(tk);
    tk__peft_view view = tk__view_as_peft(tk, model);
    tk__decode_adapter(tk, &view, file);
    tk__check_adapter_ties(tk, &view);
    if (!tk__find_lora(model))
        tk__raise(tk, TK_ERR_SHAPE, "the adapter has no LoRA weights");
    TK__FOR_PEFT_WEIGHTS(item, &view) {
        if (item->is_chosen && !tk_failed(tk))
            tk__take_values(tk, item->tensor, tk__find(tk, item->values));
    }
    if (tk_failed(tk))
        tk__remove_adapters(tk, model);
    else
        tk__freeze_base(tk, &view);
    tk__free_peft_view(tk, &view);
    tk_scope_end(tk, scope);
}

TK_API void tk_load_lora(tk_module *model, const char *name_or_path, const tk_hub_desc *desc) {
    TK__OPTIONS(tk_hub_desc, options, desc);
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk)
        return;
    tk__repository repository = TK__ZERO;
    tk__lora lora = TK__ZERO;
    tk__mapped_file mapped = TK__ZERO;
    tk__safetensors file = TK__ZERO;
    if (tk__open_repository(tk, name_or_path, options.revision, &repository))
        lora = tk__read_adapter_config(tk, &repository);
    char *path = !tk_failed(tk) && tk__check_lora(tk, model, &lora)
                     ? tk__repository_file(tk, &repository, TK__ADAPTER_WEIGHTS)
                     : NULL;
    tk_source source = {path, NULL, 0};
    if (tk__check(tk, path != NULL, TK_ERR_FILE,
                  "\"%s\" has no " TK__ADAPTER_WEIGHTS "; PEFT can save a pickled adapter as one",
                  name_or_path) &&
        tk__map_source(tk, source, &mapped) && tk__read_safetensors(tk, &mapped.input, &file))
        tk__apply_adapter(tk, model, &file, lora);
    tk__safetensors_free(tk, &file);
    tk__unmap_source(tk, &mapped);
    tk__free(tk, path);
    tk__close_repository(tk, &repository);
}
