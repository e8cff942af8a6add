// The folder that a model is saved into, and what it holds already.
#pragma once

#include "base/folder.h"
#include "base/print.h"
#include "config/pretrained/read_config.h"

#define TK__PREPROCESSOR_FILES "preprocessor_config.json|processor_config.json"
#define TK__VOCABULARY_FILES "tokenizer.json|vocab.txt|vocab.json" // a tokenizer has one of them

// Saving into a snapshot would change what its hub name means, for every program that shares the
// cache. The system follows "..", so this sees through links and relative paths.
TK__PRIVATE bool tk__check_outside_cache(tk_context *tk, const char *folder) {
    const char *const places[] = {"..", "../../snapshots", "../../blobs"};
    tk__file_facts found[3];
    bool has_all = true;
    for (int i = 0; i < 3 && has_all; i++) {
        char *path = tk__concatenate(tk, folder, "/", places[i]);
        has_all = path && tk__find_file(tk, path, &found[i]) && found[i].is_folder;
        tk__free(tk, path);
    }
    if (has_all && found[0].device == found[1].device && found[0].number == found[1].number)
        tk__raise(tk, TK_ERR_FILE, "\"%.300s\" is a snapshot in the hub's cache: save elsewhere",
                  folder);
    return !tk_failed(tk);
}

// The file may be the user's only copy, so it gets a name that is free, and is never removed.
TK__PRIVATE void tk__set_file_aside(tk_context *tk, const char *folder, const char *file) {
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, folder, "/", file);
    for (int number = 1; path && !tk_failed(tk) && tk__file_exists(tk, path); number++) {
        tk__text ending = tk__format(".old%d", number);
        char *aside = tk__concatenate(tk, path, ending.text, "");
        if (aside && !tk__file_exists(tk, aside) && !tk_failed(tk)) {
            if (tk__rename(path, aside) != 0)
                tk__file_error(tk, "rename", path);
            else
                tk__print_line(tk, tk__format("%s does not go with this model, and is now %s%s",
                                              file, file, ending.text));
        }
        tk__free(tk, aside);
    }
    tk__free(tk, path);
}

// Whether the model came with any of these files, whose names have bars between them.
TK__PRIVATE bool tk__keeps_any(const tk_module *model, const char *names) {
    tk__input file = TK__ZERO;
    for (const char *at = names; at; at = tk__other_names(at)) {
        if (tk__find_kept_file(model, tk__first_name(at).text, &file))
            return true;
    }
    return false;
}

TK__PRIVATE void tk__set_aside_unless_kept(tk_context *tk, const tk_module *model,
                                           const char *folder, const char *names) {
    for (const char *at = names; at; at = tk__other_names(at)) {
        if (!tk__keeps_any(model, tk__first_name(at).text))
            tk__set_file_aside(tk, folder, tk__first_name(at).text);
    }
}

// With such a list in the tokenizer's config, readers pass over the two files that it replaced.
TK__PRIVATE bool tk__lists_added_tokens(tk_context *tk, const tk_module *model) {
    tk__input file = TK__ZERO;
    tk__json_document config = TK__ZERO;
    bool lists = !tk_failed(tk) && tk__find_kept_file(model, "tokenizer_config.json", &file) &&
                 tk__json_parse(tk, &file, 0, file.size, &config) &&
                 tk__json_member(config.values, "added_tokens_decoder", TK__JSON_OBJECT);
    tk__json_free(tk, &config);
    return lists;
}

// Only what a reader would take in place of the model's own files, or on top of them.
TK__PRIVATE void tk__set_rivals_aside(tk_context *tk, const tk_module *model, const char *folder,
                                      bool held_another_model) {
    tk__set_aside_unless_kept(tk, model, folder,
                              "model.safetensors.index.json|adapter_config.json");
    if (held_another_model)
        tk__set_aside_unless_kept(tk, model, folder, "generation_config.json|modules.json");
    if (tk__keeps_any(model, TK__PREPROCESSOR_FILES))
        tk__set_aside_unless_kept(tk, model, folder, TK__PREPROCESSOR_FILES);
    if (!tk__keeps_any(model, TK__VOCABULARY_FILES))
        return;
    tk__set_aside_unless_kept(tk, model, folder, "tokenizer.json|tokenizer_config.json");
    if (!tk__keeps_any(model, "tokenizer.json|vocab.txt"))
        tk__set_aside_unless_kept(tk, model, folder, "vocab.txt|merges.txt");
    if (!tk__lists_added_tokens(tk, model))
        tk__set_aside_unless_kept(tk, model, folder, "special_tokens_map.json|added_tokens.json");
}
