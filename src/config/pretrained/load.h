// From a repository to a model and its tokenizer.
#pragma once

#include "config/pretrained/load_tokenizer.h"
#include "config/pretrained/load_weights.h"
#include "config/pretrained/save.h"
#include "config/sizing.h"

#define TK__MOST_NEW_HEAD_VALUES 1e8 // beyond what a checkpoint accounts for

// What the family may make. A tied weight is made for each of its names before it is tied.
TK__PRIVATE tk__allowance tk__pretrained_allowance(const tk__shards *shards) {
    tk__allowance allowance = tk__new_model_allowance();
    if (shards) {
        allowance.tensors = 4 * shards->tensors + 1000;
        allowance.values = 4 * shards->values + TK__MOST_NEW_HEAD_VALUES;
        allowance.excess = NULL;
    }
    return allowance;
}

TK__PRIVATE tk_module *tk__build_family(tk_context *tk, const tk__pretrained_settings *settings,
                                        tk__allowance *allowance) {
    tk__text type = tk__format("%.*s", TK_MAX_NAME - 1, tk__class_name(settings).text);
    tk_module *model = tk__new_module(tk, type.text, settings, settings->family->settings_size);
    if (!model)
        return NULL;
    tk__allowance *outer = tk->allowance;
    tk_scope scope = tk_scope_begin(tk);
    tk->allowance = allowance;
    settings->family->build(tk, model);
    tk->allowance = outer;
    tk_scope_end(tk, scope);
    if (!tk__enter(tk, "tk_from_pretrained"))
        tk__extend_error(tk, " (in the config of this %s)", model->type);
    model->save = tk__save_pretrained;
    model->language.cannot_generate =
        settings->head != TK_HEAD_CAUSAL_LM && settings->head != TK_HEAD_SEQ2SEQ_LM;
    model->is_classifier = tk__has_labels(settings->head) || settings->head == TK_HEAD_MASKED_LM ||
                           settings->head == TK_HEAD_MULTIPLE_CHOICE;
    return tk__finish_module(tk, model);
}

TK__PRIVATE void tk__size_family(tk_context *tk, const tk__pretrained_settings *settings) {
    tk__sizing sizing;
    tk__begin_sizing(tk, &sizing);
    tk_module *hollow = tk__build_family(tk, settings, &sizing.allowance);
    tk__add_to_sizing(&sizing, hollow);
    tk__enter(tk, "tk_from_pretrained");
    tk__end_sizing(tk, &sizing);
}

TK__PRIVATE bool tk__keep_if_there(tk_context *tk, tk__repository *repository, tk_module *model,
                                   const char *name) {
    tk__input file = TK__ZERO;
    bool is_there = tk__read_small_file(tk, repository, name, &file);
    if (is_there)
        tk__keep_file(tk, model, &file);
    tk__bytes_free(tk, &file.owned);
    return is_there;
}

// Asks only for the files that the model can use, since each may cost a request.
TK__PRIVATE tk_tokenizer *tk__load_companions(tk_context *tk, tk__repository *repository,
                                              tk_module *model) {
    const tk__pretrained_settings *settings = (const tk__pretrained_settings *)model->settings;
    bool sees = tk__find_architecture(settings->family, TK_HEAD_IMAGE_CLASSIFICATION) != NULL;
    bool hears = tk__find_architecture(settings->family, TK_HEAD_CTC) != NULL;
    if (sees || hears) {
        if (!tk__keep_if_there(tk, repository, model, "preprocessor_config.json"))
            tk__keep_if_there(tk, repository, model, "processor_config.json");
    } else if (settings->head == TK_HEAD_CAUSAL_LM || settings->head == TK_HEAD_SEQ2SEQ_LM) {
        tk__keep_if_there(tk, repository, model, "generation_config.json");
    } else if (settings->head == TK_HEAD_NONE &&
               tk__keep_if_there(tk, repository, model, "modules.json")) {
        tk__keep_if_there(tk, repository, model, "sentence_bert_config.json");
        tk__keep_if_there(tk, repository, model, "1_Pooling/config.json");
    }
    return sees || tk_failed(tk) ? NULL : tk__repository_tokenizer(tk, repository, model);
}

// `repository` is NULL for a model from a family's name alone.
TK__PRIVATE tk_module *tk__load_pretrained(tk_context *tk, tk__repository *repository,
                                           tk__pretrained_config *config,
                                           const tk_pretrained_desc *options) {
    if (!tk__parse_pretrained_config(tk, config))
        return NULL;
    tk__pretrained_settings *settings =
        (tk__pretrained_settings *)tk__allocate_zeroed(tk, 1, config->family->settings_size);
    tk__shards *shards = NULL;
    bool is_counted = tk__only_counts(tk); // as a part of a config's model, which is being sized
    if (settings && tk__read_pretrained_settings(tk, config, options, settings) &&
        !options->from_scratch)
        shards = tk__open_shards(tk, repository);
    if (shards && strlen(repository->name) < sizeof settings->source)
        memcpy(settings->source, repository->name, strlen(repository->name));
    if (!tk_failed(tk) && !shards && !is_counted)
        tk__size_family(tk, settings);
    tk__allowance allowance = tk__pretrained_allowance(shards);
    tk_module *model =
        tk_failed(tk) ? NULL
                      : tk__build_family(tk, settings, is_counted ? tk->allowance : &allowance);
    if (model && !is_counted) {
        tk__read_label_names(tk, config, model);
        tk__keep_config(tk, config, model);
        tk__fill_pretrained(tk, model, shards, repository ? repository->name : "",
                            options->ignore_mismatched_sizes);
    }
    tk__close_shards(tk, shards);
    tk__trim(tk); // the tensors that were read on the way make room for the tokenizer
    tk__free(tk, settings);
    return model;
}

TK__PRIVATE tk_pretrained tk__load_repository(tk_context *tk, tk__repository *repository,
                                              const tk_pretrained_desc *options) {
    tk_pretrained loaded = TK__ZERO;
    tk__pretrained_config config = TK__ZERO;
    char *path = tk__concatenate(tk, repository->name, "/", "config.json");
    if (path && tk__check(tk, tk__read_small_file(tk, repository, "config.json", &config.input),
                          TK_ERR_FILE, "\"%s\" has no config.json%s", repository->name,
                          tk__repository_has(tk, repository, "adapter_config.json")
                              ? ", but an adapter: load its base model, then call tk_load_lora"
                              : "")) {
        config.input.name = path;
        loaded.model = tk__load_pretrained(tk, repository, &config, options);
    }
    tk__free_pretrained_config(tk, &config);
    tk__free(tk, path);
    if (loaded.model && !repository->hub.cache && !options->from_scratch &&
        tk__repository_has(tk, repository, "adapter_config.json"))
        tk__print_line(tk, tk__format("\"%.300s\" also has an adapter, which takes tk_load_lora",
                                      repository->name));
    if (loaded.model && !tk__only_counts(tk) && tk__enter(tk, "tk_from_pretrained"))
        loaded.tokenizer = tk__load_companions(tk, repository, loaded.model);
    return loaded;
}

TK__PRIVATE tk_module *tk__new_of_family(tk_context *tk, const char *model_type,
                                         const tk_pretrained_desc *options) {
    tk__text json = tk__format("{\"model_type\": \"%s\"}", model_type);
    tk__pretrained_config config = TK__ZERO;
    tk__input input = {model_type, (const uint8_t *)json.text, strlen(json.text), TK__ZERO};
    config.input = input;
    tk_module *model = tk__load_pretrained(tk, NULL, &config, options);
    tk__free_pretrained_config(tk, &config);
    return model;
}

TK_API tk_pretrained tk_from_pretrained(tk_context *tk, const char *name_or_path,
                                        const tk_pretrained_desc *desc) {
    TK__OPTIONS(tk_pretrained_desc, options, desc);
    tk_pretrained loaded = TK__ZERO;
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, name_or_path && name_or_path[0], "the name") ||
        !tk__check_range(tk, "head", options.head, 0, TK_HEAD_CTC) ||
        !tk__check_range(tk, "labels", options.labels, 0, TK__MOST_LABELS))
        return loaded;
    if (options.from_scratch && tk__find_family(name_or_path) && !tk__is_folder(tk, name_or_path)) {
        loaded.model = tk__new_of_family(tk, name_or_path, &options);
    } else {
        tk__repository repository = TK__ZERO;
        if (tk__open_repository(tk, name_or_path, options.revision, &repository))
            loaded = tk__load_repository(tk, &repository, &options);
        tk__close_repository(tk, &repository);
    }
    tk_set_training(loaded.model, false);
    loaded.tokenizer = (tk_tokenizer *)tk__finish_object(tk, loaded.tokenizer);
    loaded.model = tk__finish_module(tk, loaded.model);
    tk__trim(tk); // what was read on the way would otherwise wait in the pool for good
    return loaded;
}
