// The folder that a run with LoRA leaves, and loading it again.
#pragma once

#include "api/tasks.h"
#include "config/pretrained/adapters_load.h"
#include "config/pretrained/load.h"

// The model's config with its head, label names and overrides. As "config.json" it would make
// readers look for a whole model in the folder.
#define TK__ADAPTED_CONFIG "adapted_config.json"

TK__PRIVATE void tk__save_task_adapter(tk_context *tk, tk_module *model, const char *folder) {
    tk__save_adapter(tk, model, folder);
    tk__save_kept_files(tk, model, folder);
    tk__bytes json = TK__ZERO;
    tk__describe_pretrained(tk, model, &json);
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, folder, "/", TK__ADAPTED_CONFIG);
    if (path)
        tk__write_file(tk, path, &json);
    tk__free(tk, path);
    tk__bytes_free(tk, &json);
}

// What --model_name_or_path names: a whole model, or an adapter and the model below it.
typedef struct tk__task_checkpoint {
    tk__repository named;
    tk__repository base;
    char *base_name; // NULL for a whole model
    bool has_adapted_config;
} tk__task_checkpoint;

TK__PRIVATE void tk__open_adapter_base(tk_context *tk, const tk_task_flags *task,
                                       tk__task_checkpoint *checkpoint) {
    tk__repository *named = &checkpoint->named;
    tk__input input = TK__ZERO;
    tk__json_document config = TK__ZERO;
    if (tk__read_small_file(tk, named, TK__ADAPTER_CONFIG, &input) &&
        tk__json_parse(tk, &input, 0, input.size, &config)) {
        const char *name = tk__string_or(config.values, "base_model_name_or_path", "");
        // A folder has no revisions, so there the flag can only mean the base's.
        const char *revision = named->hub.cache ? NULL : task->model_revision;
        revision = tk__text_or(revision, tk__string_or(config.values, "revision", "main"));
        if (tk__check(tk, name[0], TK_ERR_FORMAT, "\"base_model_name_or_path\" is not set"))
            checkpoint->base_name = tk__copy_text(tk, name);
        if (!tk__open_repository(tk, checkpoint->base_name, revision, &checkpoint->base))
            tk__extend_error(tk, " (for the base model in \"%s/" TK__ADAPTER_CONFIG "\")",
                             named->name);
        checkpoint->has_adapted_config = tk__repository_has(tk, named, TK__ADAPTED_CONFIG);
    }
    tk__json_free(tk, &config);
    tk__bytes_free(tk, &input.owned);
}

// Fills a zeroed checkpoint. Close it afterwards, also after a failure.
TK__PRIVATE void tk__open_task_checkpoint(tk_context *tk, const tk_task_flags *task,
                                          tk__task_checkpoint *checkpoint) {
    tk__repository *named = &checkpoint->named;
    if (!tk__open_repository(tk, task->model_name_or_path, task->model_revision, named))
        return;
    // The hub is not asked about an adapter if it has a whole model.
    char *config = named->hub.cache ? tk__repository_file(tk, named, "config.json") : NULL;
    if (!config)
        tk__open_adapter_base(tk, task, checkpoint);
    tk__free(tk, config);
}

TK__PRIVATE void tk__close_task_checkpoint(tk_context *tk, tk__task_checkpoint *checkpoint) {
    tk__close_repository(tk, &checkpoint->base);
    tk__close_repository(tk, &checkpoint->named);
    tk__free(tk, checkpoint->base_name);
}

// Reads the config that counts, and gives its path for tk__free. NULL if there is none.
TK__PRIVATE char *tk__read_task_config(tk_context *tk, tk__task_checkpoint *checkpoint,
                                       tk__input *input) {
    bool is_bases = checkpoint->base_name && !checkpoint->has_adapted_config;
    tk__repository *repository = is_bases ? &checkpoint->base : &checkpoint->named;
    const char *file = checkpoint->has_adapted_config ? TK__ADAPTED_CONFIG : "config.json";
    if (tk_failed(tk) || !tk__read_small_file(tk, repository, file, input))
        return NULL;
    char *path = tk__concatenate(tk, repository->name, "/", file);
    input->name = path;
    return path;
}

TK__PRIVATE tk_pretrained tk__load_adapted(tk_context *tk, tk__task_checkpoint *checkpoint,
                                           tk_pretrained_desc options) {
    tk__repository *named = &checkpoint->named;
    tk_pretrained loaded = TK__ZERO;
    tk__pretrained_config config = TK__ZERO;
    char *path = tk__read_task_config(tk, checkpoint, &config.input);
    // What did not fit the base when the adapter was trained is in the adapter.
    options.ignore_mismatched_sizes |= checkpoint->has_adapted_config;
    if (tk__check(tk, path, TK_ERR_FILE, "\"%s\" has no config.json", checkpoint->base_name))
        loaded.model = tk__load_pretrained(tk, &checkpoint->base, &config, &options);
    tk__free_pretrained_config(tk, &config);
    tk__free(tk, path);
    bool has_companions =
        tk__repository_has(tk, named, "tokenizer.json") || checkpoint->has_adapted_config;
    if (loaded.model && !tk_failed(tk))
        loaded.tokenizer =
            tk__load_companions(tk, has_companions ? named : &checkpoint->base, loaded.model);
    tk__free(tk, tk__repository_file(tk, named, TK__ADAPTER_WEIGHTS)); // fetches it
    tk_load_lora(loaded.model, named->folder, NULL);
    if (!tk_failed(tk)) // after the base's notice of new weights, which this may have replaced
        tk__print_line(tk,
                       tk__format("%.150s: its adapter and trained layers are loaded over %.150s",
                                  named->name, checkpoint->base_name));
    return loaded;
}
