// A checkpoint's safetensors files, from which tensors are read one at a time.
#pragma once

#include "config/model_folder.h"
#include "config/pretrained/repository.h"
#include "nn/stored_values.h"

#define TK__MOST_SHARDS 200
#define TK__SHARD_INDEX "model.safetensors.index.json"

typedef struct tk__shard {
    char *path;
    tk__safetensors contents;
} tk__shard;

typedef struct tk__shards {
    tk__shard items[TK__MOST_SHARDS];
    int count;
    int64_t tensors; // in all of them
    double values;
} tk__shards;

TK__PRIVATE void tk__close_shards(tk_context *tk, tk__shards *shards) {
    for (int i = 0; shards && i < shards->count; i++) {
        tk__safetensors_free(tk, &shards->items[i].contents);
        tk__free(tk, shards->items[i].path);
    }
    tk__free(tk, shards);
}

// Takes `path` over.
TK__PRIVATE void tk__open_shard(tk_context *tk, tk__shards *shards, char *path) {
    tk__shard *shard = &shards->items[shards->count++];
    shard->path = path;
    if (!tk__check(tk, tk__is_plain_or_absent(tk, path), TK_ERR_FORMAT,
                   "\"%s\" is not a plain file", path))
        return;
    tk__input input = {path, NULL, 0, TK__ZERO};
    if (!tk__stream_safetensors(tk, &input, &shard->contents))
        return;
    shards->tensors += (int64_t)shard->contents.count;
    for (size_t i = 0; i < shard->contents.count; i++)
        shards->values += (double)tk__count(&shard->contents.tensors[i].shape);
}

// Reads one of a repository's small files into a zeroed input, whose name is then `file`. False if
// there is none, or after a failure.
TK__PRIVATE bool tk__read_small_file(tk_context *tk, tk__repository *repository, const char *file,
                                     tk__input *input) {
    char *path = tk__repository_file(tk, repository, file);
    tk_source source = {path, NULL, 0};
    bool is_read = path &&
                   tk__check(tk, tk__could_be_model_config(tk, path), TK_ERR_FORMAT,
                             "\"%s\" is not a plain file of at most 4 MiB", path) &&
                   tk__input_open(tk, source, input);
    input->name = file;
    tk__free(tk, path);
    return is_read;
}

TK__PRIVATE void tk__open_listed_shards(tk_context *tk, tk__repository *repository,
                                        const tk__input *index, const tk__json *map,
                                        tk__shards *shards) {
    const char *names[TK__MOST_SHARDS];
    TK__FOR_ITEMS (entry, map) {
        const char *name = entry->kind == TK__JSON_STRING ? entry->text : "";
        int known = 0;
        while (known < shards->count && strcmp(names[known], name) != 0)
            known++;
        if (known < shards->count)
            continue;
        if (!tk__check(tk, name[0] && name[0] != '.' && !strpbrk(name, "/\\:"), TK_ERR_FORMAT,
                       "%s puts \"%.100s\" in \"%.100s\", which is no file of its own folder",
                       index->name, entry->key, name) ||
            !tk__check(tk, known < TK__MOST_SHARDS, TK_ERR_FORMAT, "%s lists more than %d files",
                       index->name, TK__MOST_SHARDS))
            return;
        char *path = tk__repository_file(tk, repository, name);
        if (!tk__check(tk, path != NULL, TK_ERR_FILE, "\"%s\" lacks \"%.100s\", which %s lists",
                       repository->name, name, index->name))
            return;
        names[known] = name;
        tk__open_shard(tk, shards, path);
    }
}

TK__PRIVATE void tk__refuse_without_weights(tk_context *tk, tk__repository *repository) {
    if (tk__repository_has(tk, repository, "pytorch_model.bin") ||
        tk__repository_has(tk, repository, "pytorch_model.bin.index.json"))
        tk__raise(tk, TK_ERR_FORMAT,
                  "\"%.200s\" has its weights only as a pickle, which takes Python to read. "
                  "Convert them once with transformers: "
                  "AutoModel.from_pretrained(NAME).save_pretrained(FOLDER), with the AutoModelFor "
                  "class of its head if it has one",
                  repository->name);
    tk__raise(tk, TK_ERR_FILE, "\"%s\" has no model.safetensors; from_scratch needs none",
              repository->name);
}

// For tk__close_shards, also after a failure. A single file wins over an index.
TK__PRIVATE tk__shards *tk__open_shards(tk_context *tk, tk__repository *repository) {
    tk__shards *shards = TK__NEW(tk, tk__shards, 1);
    char *single = shards ? tk__repository_file(tk, repository, "model.safetensors") : NULL;
    tk__input index = TK__ZERO;
    tk__json_document document = TK__ZERO;
    if (single) {
        tk__open_shard(tk, shards, single);
    } else if (!shards || !tk__read_small_file(tk, repository, TK__SHARD_INDEX, &index)) {
        tk__refuse_without_weights(tk, repository);
    } else if (tk__json_parse(tk, &index, 0, index.size, &document)) {
        const tk__json *map = tk__json_member(document.values, "weight_map", TK__JSON_OBJECT);
        if (tk__check(tk, map != NULL, TK_ERR_FORMAT, "%s has no \"weight_map\"", index.name))
            tk__open_listed_shards(tk, repository, &index, map, shards);
    }
    tk__json_free(tk, &document);
    tk__bytes_free(tk, &index.owned);
    if (shards && shards->tensors > TK__MOST_SAVED_WEIGHTS)
        tk__raise(tk, TK_ERR_FORMAT, "\"%s\" has more than %d weights", repository->name,
                  TK__MOST_SAVED_WEIGHTS);
    return shards;
}
