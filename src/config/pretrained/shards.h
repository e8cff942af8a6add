// A checkpoint's safetensors files, from which tensors are read one at a time.
#pragma once

#include "config/model_folder.h"
#include "config/pretrained/repository.h"
#include "formats/safetensors.h"
#include "tensor/tensor.h"

#define TK__MOST_SHARDS 200
#define TK__SHARD_INDEX "model.safetensors.index.json"

typedef struct tk__shard {
    char *path;
    FILE *file;
    size_t data_start;
    tk__safetensors contents; // without its `data`
} tk__shard;

typedef struct tk__shards {
    tk__shard items[TK__MOST_SHARDS];
    int count;
    int64_t tensors; // in all of them
    double values;
} tk__shards;

TK__PRIVATE void tk__close_shards(tk_context *tk, tk__shards *shards) {
    for (int i = 0; shards && i < shards->count; i++) {
        if (shards->items[i].file)
            tk__fclose(shards->items[i].file);
        tk__safetensors_free(tk, &shards->items[i].contents);
        tk__free(tk, shards->items[i].path);
    }
    tk__free(tk, shards);
}

TK__PRIVATE bool tk__read_from_shard(tk_context *tk, const tk__shard *shard, uint64_t at,
                                     void *target, size_t size) {
    if (at <= INT64_MAX && tk__seek(shard->file, (int64_t)at, SEEK_SET) == 0 &&
        tk__fread(target, 1, size, shard->file) == size)
        return true;
    return tk__feof(shard->file) ? tk__fail(tk, TK_ERR_FORMAT, "\"%s\" is cut off", shard->path)
                                 : tk__file_error(tk, "read", shard->path);
}

// The reader is told the file's whole size, but looks at no more than the header.
TK__PRIVATE bool tk__read_shard_header(tk_context *tk, tk__shard *shard) {
    uint8_t start[10] = {0};
    int64_t size = tk__seek(shard->file, 0, SEEK_END) == 0 ? tk__tell(shard->file) : -1;
    if (size < 0)
        return tk__file_error(tk, "read", shard->path);
    if ((int64_t)(size_t)size != size)
        return tk__refuse_large_file(tk, "read", shard->path);
    tk__input input = {shard->path, start, (size_t)size, TK__ZERO};
    size_t header_size = 0;
    if (!tk__read_from_shard(tk, shard, 0, start, (size_t)tk__min(size, sizeof start)) ||
        !tk__read_header_size(tk, &input, &header_size))
        return false;
    shard->data_start = 8 + header_size;
    size_t wanted = (size_t)tk__max((int64_t)shard->data_start, sizeof start);
    uint8_t *header = (uint8_t *)tk__allocate(tk, 1, wanted);
    input.data = header;
    bool is_read = header && tk__read_from_shard(tk, shard, 0, header, wanted) &&
                   tk__read_safetensors_header(tk, &input, &shard->contents);
    tk__discard(tk, header);
    return is_read;
}

// Takes `path` over.
TK__PRIVATE void tk__open_shard(tk_context *tk, tk__shards *shards, char *path) {
    tk__shard *shard = &shards->items[shards->count++];
    shard->path = path;
    if (!tk__check(tk, tk__is_plain_or_absent(tk, path), TK_ERR_FORMAT,
                   "\"%s\" is not a plain file", path))
        return;
    shard->file = tk__fopen(path, "rb");
    if (!(shard->file ? tk__read_shard_header(tk, shard) : tk__file_error(tk, "open", path)))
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

#define TK__HALVES_AT_ONCE 16384

// F16 or BF16. Compilers turn these loops of fixed length into vector code.
TK__PRIVATE void tk__widen_halves(uint32_t *wide, const uint16_t *halves, tk_dtype dtype) {
    if (dtype == TK_DTYPE_BF16) {
        for (int i = 0; i < TK__HALVES_AT_ONCE; i++)
            wide[i] = (uint32_t)halves[i] << 16;
        return;
    }
    for (int i = 0; i < TK__HALVES_AT_ONCE; i++) {
        int32_t size = halves[i] & 0x7fff;
        float subnormal = (float)size / 16777216.0f; // its value if it is one
        uint32_t small_bits;
        memcpy(&small_bits, &subnormal, sizeof subnormal);
        // The exponent's bias grows by 112, and by as much again for infinities and NaNs.
        uint32_t bits = (uint32_t)((size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23));
        uint32_t is_small = 0 - (uint32_t)(size < 0x400);
        wide[i] = (small_bits & is_small) | (bits & ~is_small) | (halves[i] & 0x8000u) << 16;
    }
}

// Other types than F32 pass through a small buffer.
TK__PRIVATE void tk__convert_from_shard(tk_context *tk, const tk__shard *shard,
                                        const tk__stored_tensor *stored, tk__tensor *x) {
    size_t size = tk__dtypes[stored->dtype].size;
    uint8_t *buffer = (uint8_t *)tk__allocate(tk, TK__HALVES_AT_ONCE, size);
    for (int64_t done = 0; !tk_failed(tk) && done < tk__numel(x); done += TK__HALVES_AT_ONCE) {
        int64_t count = tk__min(TK__HALVES_AT_ONCE, tk__numel(x) - done);
        if (!tk__read_from_shard(tk, shard, shard->data_start + stored->begin + (size_t)done * size,
                                 buffer, (size_t)count * size))
            break;
        if (x->dtype != TK_DTYPE_F32)
            tk__decode_ints(tk, (int32_t *)x->data + done, buffer, stored->dtype, count,
                            stored->name);
        else if (size == 2 && count == TK__HALVES_AT_ONCE)
            tk__widen_halves((uint32_t *)x->data + done, (const uint16_t *)buffer, stored->dtype);
        else
            tk__decode_floats(tk__values(x) + done, buffer, stored->dtype, count, 1);
    }
    tk__free(tk, buffer);
}

TK__PRIVATE tk__tensor *tk__tensor_from_shard(tk_context *tk, const tk__shard *shard,
                                              const tk__stored_tensor *stored) {
    tk_dtype dtype = tk__dtypes[stored->dtype].is_float ? TK_DTYPE_F32 : TK_DTYPE_I32;
    tk__tensor *x = tk__new_tensor(tk, dtype, stored->shape, TK__ROW_MAJOR);
    if (x && stored->dtype == TK_DTYPE_F32)
        tk__read_from_shard(tk, shard, shard->data_start + stored->begin, x->data,
                            (size_t)(stored->end - stored->begin));
    else if (x)
        tk__convert_from_shard(tk, shard, stored, x);
    return tk_failed(tk) ? NULL : x;
}
