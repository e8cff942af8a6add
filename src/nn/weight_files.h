// Saving and loading a module's weights as safetensors, in PyTorch's layouts.
#pragma once

#include "nn/pipeline/fetch.h"
#include "nn/stored_values.h"

// A tied weight is written once, under its first name, as safetensors.torch.load_model expects.
TK__PRIVATE void tk__write_weights(tk_context *tk, const tk_module *module, tk__output *output) {
    tk__weight_list list = tk__list_weights(tk, module);
    tk__stored_tensor *stored = TK__NEW(tk, tk__stored_tensor, list.count);
    int count = 0;
    for (int i = 0; stored && i < list.count; i++) {
        if (list.items[i].is_repeat)
            continue;
        stored[count].name = list.items[i].name;
        stored[count].dtype = list.items[i].tensor->dtype;
        stored[count++].shape = list.items[i].tensor->shape;
    }
    if (stored)
        tk__write_safetensors_header(tk, output, stored, count, "");
    for (int i = 0; i < list.count; i++) {
        if (list.items[i].is_repeat)
            continue;
        tk_scope scope = tk_scope_begin(tk);
        const tk__tensor *values = tk__values_to_save(module, &list, list.items[i].tensor);
        if (values)
            tk__output_write(tk, output, values->data, (size_t)tk__numel(values) * sizeof(float));
        tk_scope_end(tk, scope);
    }
    tk__free(tk, stored);
    tk__free(tk, list.items);
}

TK_API void tk_save_weights(tk_module *module, const char *path) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || !tk__leads_saving(tk, module))
        return;
    tk__output output = TK__ZERO;
    if (tk__output_open(tk, path, &output))
        tk__write_weights(tk, module, &output);
    tk__output_close(tk, &output);
    tk__dismiss_stages(module);
}

#ifdef TRAINKIT_DISTRIBUTED
TK__PRIVATE void tk__write_weights_on_all_stages(tk_context *tk, const tk_module *module,
                                                 tk__output *output) {
    const tk__group *stages = tk__stages_of(module);
    tk__bytes copy = TK__ZERO;
    output->copy = &copy;
    if (stages->rank == 0)
        tk__write_weights(tk, module, output);
    else
        tk__serve_weights(tk, stages, module);
    tk__dismiss_stages(module);
    tk__spread_output(tk, stages, output);
}
#endif

TK_API size_t tk_save_weights_to_memory(tk_module *module, void *buffer, size_t capacity) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk)
        return 0;
    tk__output output = tk__memory_output(buffer, capacity);
    if (tk__stages_of(module))
        TK__WITH_RANKS(tk, tk__write_weights_on_all_stages(tk, module, &output));
    else
        tk__write_weights(tk, module, &output);
    return tk__finish_memory_output(tk, &output, "the file");
}

TK__PRIVATE bool tk__check_stored_weight(tk_context *tk, const tk__input *input,
                                         const tk__stored_tensor *stored,
                                         const tk__tensor *weight) {
    return tk__check(tk, tk__same_shape(&stored->shape, &weight->shape), TK_ERR_SHAPE,
                     "\"%s\" has \"%s\" as %s, but the model has it as %s", input->name,
                     stored->name, tk__shape_text(&stored->shape).text,
                     tk__shape_of(weight).text) &&
           tk__check(tk, tk__dtypes[stored->dtype].is_float == (weight->dtype == TK_DTYPE_F32),
                     TK_ERR_SHAPE, "\"%s\" has \"%s\" as %s, but the model has %s there",
                     input->name, stored->name, tk__dtypes[stored->dtype].name,
                     tk__kind_of_values(weight->dtype));
}

// Whether the file has weight number `index` under any of its names.
TK__PRIVATE bool tk__is_stored(const tk__safetensors *file, const tk__weight_list *list,
                               int index) {
    for (int i = index; i < list->count; i++) {
        if (list->items[i].first == index && tk__find_stored(file, list->items[i].name))
            return true;
    }
    return false;
}

// The entries under `prefix` that the patterns `ignored` do not match, as if they were a file. Its
// `tensors` are for tk__free.
TK__PRIVATE tk__safetensors tk__entries_within(tk_context *tk, const tk__safetensors *file,
                                               const char *prefix, const char *ignored) {
    tk__safetensors part = *file;
    part.count = 0;
    part.tensors = TK__NEW(tk, tk__stored_tensor, (int64_t)file->count);
    for (size_t i = 0; part.tensors && i < file->count; i++) {
        if (!tk__starts_with(file->tensors[i].name, prefix) ||
            tk__any_name_matches(ignored, file->tensors[i].name))
            continue;
        part.tensors[part.count] = file->tensors[i];
        part.tensors[part.count++].name += strlen(prefix);
    }
    return part;
}

// Names that the patterns `optional` match after `prefix` may be on one side only.
TK__PRIVATE bool tk__check_weights_match(tk_context *tk, const tk__input *input,
                                         const tk__safetensors *file, const tk__weight_list *list,
                                         const char *prefix, const char *optional) {
    tk__text missing = TK__ZERO;
    tk__text unused = TK__ZERO;
    bool *is_used = TK__NEW(tk, bool, (int64_t)file->count);
    for (int i = 0; is_used && i < list->count; i++) {
        const tk__stored_tensor *stored = tk__find_stored(file, list->items[i].name);
        if (stored)
            is_used[stored - file->tensors] =
                tk__check_stored_weight(tk, input, stored, list->items[i].tensor);
        else if (!tk__is_stored(file, list, list->items[i].first) &&
                 !tk__any_name_matches(optional,
                                       tk__format("%s%s", prefix, list->items[i].name).text))
            tk__append_item(&missing, tk__format("\"%s\"", list->items[i].name).text);
    }
    for (size_t i = 0; is_used && i < file->count; i++) {
        if (!is_used[i] &&
            !tk__any_name_matches(optional, tk__format("%s%s", prefix, file->tensors[i].name).text))
            tk__append_item(&unused, tk__format("\"%s\"", file->tensors[i].name).text);
    }
    tk__free(tk, is_used);
    if (missing.text[0] || unused.text[0])
        tk__raise(tk, TK_ERR_SHAPE,
                  "\"%s\" is of another model. It lacks: %.200s. The model lacks: %.200s",
                  input->name, missing.text[0] ? missing.text : "nothing",
                  unused.text[0] ? unused.text : "nothing");
    return !tk_failed(tk);
}

// The values for each weight of the list that is in the file and on this stage, at the place of its
// first name. The array is for tk__free.
TK__PRIVATE tk_tensor *tk__decode_weights(tk_context *tk, const tk__safetensors *file,
                                          const tk__weight_list *list) {
    tk_tensor *decoded = TK__NEW(tk, tk_tensor, list->count);
    for (int i = 0; decoded && i < list->count; i++) {
        const tk__named_weight *weight = &list->items[i];
        if (weight->tensor->is_away)
            continue;
        const tk__tensor *values = tk__decode_stored(tk, file, tk__find_stored(file, weight->name),
                                                     weight->tensor->layout);
        const tk__tensor *earlier = tk__find(tk, decoded[weight->first]);
        if (!earlier)
            decoded[weight->first] = tk__handle(values);
        else if (values && memcmp(values->data, earlier->data,
                                  (size_t)tk__numel(values) * sizeof(float)) != 0)
            tk__raise(tk, TK_ERR_SHAPE,
                      "\"%s\" is tied to \"%s\", but the file gives them different values",
                      weight->name, list->items[weight->first].name);
    }
    return decoded;
}

// Everything that can fail comes first, so that the weights change all together or not at all.
TK__PRIVATE void tk__replace_weights(tk_context *tk, const tk__safetensors *file,
                                     const tk__weight_list *list) {
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor *decoded = tk__decode_weights(tk, file, list);
    for (int i = 0; decoded && !tk_failed(tk) && i < list->count; i++) {
        const tk__tensor *values = tk__find(tk, decoded[list->items[i].first]);
        if (values && !list->items[i].tensor->is_away)
            tk__take_values(tk, list->items[i].tensor, values);
    }
    tk__free(tk, decoded);
    tk_scope_end(tk, scope);
}

TK__PRIVATE bool tk__is_any_stored(const tk__safetensors *file, const tk__weight_list *list) {
    for (int i = 0; i < list->count; i++) {
        if (tk__find_stored(file, list->items[i].name))
            return true;
    }
    return false;
}

TK__PRIVATE void tk__load_chosen_weights(tk_context *tk, const tk__input *input,
                                         const tk__safetensors *file, const tk__weight_list *list,
                                         const tk_weights_desc *desc) {
    tk__safetensors part = tk__entries_within(tk, file, "", desc->ignore_keys);
    // A file that has nothing for the module is the wrong file, even for a partial load.
    const char *optional = desc->partial && tk__is_any_stored(file, list) ? "*" : desc->ignore_keys;
    if (!tk_failed(tk) && tk__check_weights_match(tk, input, &part, list, "", optional))
        tk__replace_weights(tk, &part, list);
    tk__free(tk, part.tensors);
}

TK_API void tk_load_weights(tk_module *module, tk_source source, const tk_weights_desc *desc) {
    TK__OPTIONS(tk_weights_desc, options, desc);
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk)
        return;
    tk__input input = TK__ZERO;
    tk__safetensors file = TK__ZERO;
    tk__weight_list list = tk__list_weights(tk, module);
    if (tk__open_safetensors(tk, source, &input, &file))
        tk__load_chosen_weights(tk, &input, &file, &list, &options);
    tk__safetensors_free(tk, &file);
    tk__bytes_free(tk, &input.owned);
    tk__free(tk, list.items);
    tk__trim(tk); // the old weights would otherwise wait in the pool for good
}
