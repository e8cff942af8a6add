// Building a model from its folder. Of the registry this links only the models and the layers.
#pragma once

#include "base/folder.h"
#include "config/build.h"
#include "config/model_folder.h"
#include "config/tables/layers.h"
#include "nn/labels.h"
#include "nn/weight_files.h"

#define TK__MOST_OPTIONS 256 // in one object; finding a repeated key takes quadratic time

typedef struct tk__model_files {
    tk__input config;
    tk__json_document document;
    const tk__json *architecture;
    const tk__json *tied; // this and the next two hold texts, and are never NULL
    const tk__json *frozen;
    const tk__json *labels;
    tk__input weights;
    tk__safetensors stored;
} tk__model_files;

// The list or object of texts under `key`. If there is none, it is an empty one.
TK__PRIVATE const tk__json *tk__saved_texts(tk_context *tk, const tk__model_files *files,
                                            const char *key, tk__json_kind kind) {
    static const tk__json none[2] = {{TK__JSON_ARRAY, NULL, NULL, 0, 0, 1, 0, 0}, TK__ZERO};
    const tk__json *found = none;
    TK__FOR_ITEMS (member, files->document.values) {
        if (strcmp(member->key, key) != 0 || member->kind == TK__JSON_NULL)
            continue;
        bool is_sound = member->kind == kind && found == none;
        TK__FOR_ITEMS (item, member) {
            is_sound = is_sound && item->kind == TK__JSON_STRING && tk__is_utf8(item->text);
        }
        if (!is_sound)
            tk__raise(tk, TK_ERR_FORMAT, "\"%s\" is damaged: \"%s\" must be one %s of UTF-8 texts",
                      files->config.name, key, kind == TK__JSON_ARRAY ? "list" : "object");
        found = member;
    }
    return found;
}

TK__PRIVATE bool tk__check_model_format(tk_context *tk, const tk__input *input,
                                        const tk__json *root) {
    const tk__json *version = tk__json_member(root, TK__MODEL_FORMAT_KEY, TK__JSON_NUMBER);
    if (!version && tk__json_member(root, "model_type", TK__JSON_STRING))
        return tk__bad_input(tk, input, "is %s",
                             "a Hugging Face config: load it with tk_from_pretrained");
    if (!version || version->number < 1 || version->number != floor(version->number))
        return tk__bad_input(tk, input, "is not a saved model's: it has no version \"%s\"",
                             TK__MODEL_FORMAT_KEY);
    return version->number <= TK__MODEL_FORMAT ||
           tk__bad_input(tk, input, "has format %s, but trainkit %s reads up to %d: update it",
                         tk__number(version->number).text, TRAINKIT_VERSION, TK__MODEL_FORMAT);
}

TK__PRIVATE bool tk__read_model_config(tk_context *tk, const char *path, tk__model_files *files) {
    tk__input *input = &files->config;
    tk_source source = {path, NULL, 0};
    if (!tk__check(tk, tk__could_be_model_config(tk, path), TK_ERR_FORMAT,
                   "\"%s\" is not a plain file of at most 4 MiB", path) ||
        !tk__input_open(tk, source, input) || !tk__decode_config(tk, input) ||
        !tk__json_parse(tk, input, 0, input->size, &files->document) ||
        !tk__check_model_format(tk, input, files->document.values))
        return false;
    const tk__json *model = tk__json_member(files->document.values, TK__MODEL_KEY, TK__JSON_OBJECT);
    if (!model)
        return tk__bad_input(tk, input, "is damaged: it has no object \"%s\"", TK__MODEL_KEY);
    for (const tk__json *value = model; value < model + model->span; value++) {
        if (value->count >
            (value->kind == TK__JSON_ARRAY ? TK__LONGEST_SEQUENCE : TK__MOST_OPTIONS))
            return tk__bad_input(tk, input, "is damaged: a part of the model has %lld items",
                                 (long long)value->count);
    }
    files->architecture = model;
    files->tied = tk__saved_texts(tk, files, "tied", TK__JSON_OBJECT);
    files->frozen = tk__saved_texts(tk, files, "frozen", TK__JSON_ARRAY);
    files->labels = tk__saved_texts(tk, files, "labels", TK__JSON_ARRAY);
    return !tk_failed(tk);
}

// What the constructors may make: a few times what the weights' file accounts for, to leave room
// for their temporaries. A small mismatch gets past this, and is then named exactly.
TK__PRIVATE bool tk__plan_allowance(tk_context *tk, const tk__model_files *files,
                                    tk__allowance *allowance) {
    double stored = 0;
    for (size_t i = 0; i < files->stored.count; i++)
        stored += (double)tk__count(&files->stored.tensors[i].shape);
    double named = stored;
    TK__FOR_ITEMS (tie, files->tied) {
        const tk__stored_tensor *source = tk__find_stored(&files->stored, tie->text);
        if (!source)
            return tk__bad_input(tk, &files->config, "ties a weight to \"%.100s\", which %s",
                                 tie->text, "model.safetensors lacks");
        named += (double)tk__count(&source->shape);
    }
    int64_t names = (int64_t)files->stored.count + files->tied->count;
    allowance->leaves_weights_unset = true;
    allowance->tensors = 4 * names + 1000;
    allowance->values = 4 * named + TK__SPARE_VALUES;
    return tk__within_saved_limits(tk__max(names, files->frozen->count), stored, named) ||
           tk__bad_input(tk, &files->config, "is of a model with %s", "too many weights or ties");
}

TK__PRIVATE tk_module *tk__build_architecture(const tk_registry *registry,
                                              const tk__model_files *files) {
    tk_context *tk = registry->object.tk;
    tk__allowance allowance = TK__ZERO;
    tk_config *config = tk__plan_allowance(tk, files, &allowance) ? tk__new_config(tk) : NULL;
    if (!config)
        return NULL;
    config->path = files->config.name;
    tk__builder builder = tk__start_build(registry, config);
    tk__setting *setting = tk__add_setting(config, config->root, TK__MODEL_KEY);
    tk__json_place place = {0, 1, 1};
    tk__form no_extra = TK__ZERO;
    tk__allowance *outer = tk->allowance;
    void *model = NULL;
    tk->allowance = &allowance;
    if (setting && tk__copy_json(config, &files->config, files->architecture, &place, setting))
        model = tk__build_object(&builder, setting, "model|layer", no_extra);
    tk->allowance = outer;
    tk__end_build(&builder);
    tk_release(config);
    return (tk_module *)model;
}

// Unlike tk_tie_weights this ties buffers too, which a layer that is used twice has.
TK__PRIVATE void tk__restore_ties_and_frozen(tk_context *tk, tk_module *model,
                                             const tk__model_files *files) {
    TK__FOR_ITEMS (tie, files->tied) {
        tk__member *target = tk__look_up(tk, model, tie->key, false);
        const tk__member *source = tk__look_up(tk, model, tie->text, false);
        if (!target || !source ||
            !tk__check(tk,
                       target->is_parameter == source->is_parameter &&
                           target->weight->dtype == source->weight->dtype &&
                           tk__same_shape(&target->weight->shape, &source->weight->shape),
                       TK_ERR_SHAPE, "\"%s\" cannot be tied to \"%s\", which is of another form",
                       tie->key, tie->text))
            break;
        tk__tie(tk, target, source);
    }
    TK__FOR_ITEMS (name, files->frozen) {
        const tk__member *member = tk_failed(tk) ? NULL : tk__look_up(tk, model, name->text, false);
        if (member)
            member->weight->needs_grad = false;
    }
    if (tk_failed(tk))
        tk__extend_error(tk, " (in \"%s\")", files->config.name);
}

TK__PRIVATE void tk__restore_labels(tk_context *tk, tk_module *model, const tk__json *labels) {
    const char **names = TK__NEW(tk, const char *, labels->count);
    for (int i = 0; names && i < labels->count; i++)
        names[i] = labels[1 + i].text;
    if (names)
        tk__set_labels(tk, model, names, (int)labels->count);
    tk__free(tk, (const void *)names);
}

TK__PRIVATE void tk__restore_model(tk_context *tk, tk_module *model, const tk__model_files *files) {
    tk_set_frozen(model, NULL, false); // a user's constructor may have frozen some
    if (!tk__enter(tk, "tk_load_model"))
        return;
    tk__restore_ties_and_frozen(tk, model, files);
    tk__weight_list list = tk__list_weights(tk, model);
    if (!tk_failed(tk) &&
        tk__check_weights_match(tk, &files->weights, &files->stored, &list, "", NULL)) {
        tk__restore_labels(tk, model, files->labels);
        for (int i = 0; i < list.count; i++)
            tk__vacate(tk, list.items[i].tensor);
        tk__replace_weights(tk, &files->stored, &list);
    }
    tk__free(tk, list.items);
    tk_set_training(model, false);
}

// tk_save_run leaves such a folder, without a word, for a model that it cannot describe.
TK__PRIVATE bool tk__check_not_only_weights(tk_context *tk, const char *config_path,
                                            const char *weights_path) {
    bool only_weights = !tk__file_exists(tk, config_path) && tk__file_exists(tk, weights_path);
    return !tk_failed(tk) &&
           tk__check(tk, !only_weights, TK_ERR_FILE,
                     "\"%s\" has no config.json beside it: build the model in code, and call "
                     "tk_load_weights",
                     weights_path);
}

TK__PRIVATE tk_module *tk__load_model(const tk_registry *registry, const char *folder) {
    tk_context *tk = registry->object.tk;
    TK__OPTIONS(tk__model_files, files, NULL);
    char *config_path = tk__concatenate(tk, folder, "/", "config.json");
    char *weights_path = tk__concatenate(tk, folder, "/", "model.safetensors");
    files.weights.name = weights_path;
    tk_module *model = NULL;
    if (!tk_failed(tk) && tk__check_not_only_weights(tk, config_path, weights_path) &&
        tk__read_model_config(tk, config_path, &files) &&
        tk__check(tk, tk__is_plain_or_absent(tk, weights_path), TK_ERR_FORMAT,
                  "\"%s\" is not a plain file", weights_path) &&
        tk__stream_safetensors(tk, &files.weights, &files.stored))
        model = tk__build_architecture(registry, &files);
    if (model)
        tk__restore_model(tk, model, &files);
    tk__safetensors_free(tk, &files.stored);
    tk__json_free(tk, &files.document);
    tk__bytes_free(tk, &files.config.owned);
    tk__free(tk, weights_path);
    tk__free(tk, config_path);
    return (tk_module *)tk__finish_object(tk, model);
}

TK_API tk_module *tk_load_model(tk_context *tk, const char *folder,
                                const tk_load_model_desc *desc) {
    TK__OPTIONS(tk_load_model_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, folder && folder[0], "the folder") ||
        (options.registry && !tk__check_object(tk, options.registry, "the registry")))
        return NULL;
    const tk_registration *tables[] = {tk__models_entries, tk__layers_entries};
    tk_registry *own = options.registry ? NULL : tk__new_registry(tk, tables, TK__COUNT_OF(tables));
    const tk_registry *registry = options.registry ? options.registry : own;
    tk_module *model = registry ? tk__load_model(registry, folder) : NULL;
    tk_release(own);
    tk__trim(tk); // the initial weights would otherwise wait in the pool for good
    return model;
}
