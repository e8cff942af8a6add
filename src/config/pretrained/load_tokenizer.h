// Finding a tokenizer's files in a repository.
#pragma once

#include "config/pretrained/repository.h"
#include "config/pretrained/tokenizer_json.h"
#include "nn/kept_files.h"

typedef struct tk__tokenizer_source {
    tk_context *tk;
    tk__repository *repository;
    tk_module *model; // keeps the files; optional
} tk__tokenizer_source;

// Returns whether there is such a file, and it was read.
TK__PRIVATE bool tk__fetch_tokenizer_file(tk__tokenizer_source source, const char *name,
                                          tk__tokenizer_file *file) {
    if (tk_failed(source.tk))
        return false;
    tk_source path = TK__ZERO;
    file->path = tk__repository_file(source.tk, source.repository, name);
    path.path = file->path;
    if (!file->path || !tk__input_open(source.tk, path, &file->input))
        return false;
    tk__skip_byte_order_mark(&file->input);
    tk__input kept = {name, file->input.data, file->input.size, TK__ZERO};
    if (source.model)
        tk__keep_file(source.tk, source.model, &kept);
    return !tk_failed(source.tk);
}

TK__PRIVATE bool tk__fetch_tokenizer_json(tk__tokenizer_source source, const char *name,
                                          tk__tokenizer_file *file) {
    return tk__fetch_tokenizer_file(source, name, file) &&
           tk__parse_tokenizer_file(source.tk, file);
}

// The tokenizer's class, or else the model's type, or else "".
TK__PRIVATE tk__text tk__tokenizer_class(tk__tokenizer_source source, const tk__json *config) {
    const char *name = tk__string_or(config, "tokenizer_class", NULL);
    tk__tokenizer_file file = TK__ZERO;
    source.model = NULL;
    if (!name && tk__fetch_tokenizer_json(source, "config.json", &file))
        name = tk__string_or(file.json.values, "tokenizer_class",
                             tk__string_or(file.json.values, "model_type", NULL));
    tk__text result = tk__format("%.100s", tk__text_or(name, ""));
    tk__free_tokenizer_file(source.tk, &file);
    return result;
}

// Without tokenizer.json, it takes a known class to give meaning to a vocabulary. If none is named,
// the files decide.
TK__PRIVATE void tk__settle_older_kind(tk__tokenizer_source source, const char *name,
                                       bool has_lines, tk__tokenizer_files *files) {
    if (!has_lines && files->kind != TK__CTC_TOKENIZER)
        tk__fetch_tokenizer_file(source, "merges.txt", &files->merges);
    tk__tokenizer_kind fitting = has_lines                  ? TK__BERT_TOKENIZER
                                 : files->merges.input.name ? TK__GPT2_TOKENIZER
                                                            : TK__CTC_TOKENIZER;
    bool has_bytes = files->kind == TK__GPT2_TOKENIZER || files->kind == TK__ROBERTA_TOKENIZER;
    if (!name[0])
        files->kind = fitting;
    else if (has_bytes ? fitting != TK__GPT2_TOKENIZER : fitting != files->kind)
        (void)tk__bad_input(source.tk, &files->vocabulary.input,
                            "is not enough for a tokenizer of the kind \"%s\": it needs %s", name,
                            has_bytes && !has_lines ? "merges.txt" : "tokenizer.json");
}

// Each file may cost a request, so this asks only for those that can matter.
TK__PRIVATE bool tk__fetch_tokenizer_files(tk__tokenizer_source source,
                                           tk__tokenizer_files *files) {
    bool is_whole = tk__fetch_tokenizer_json(source, "tokenizer.json", &files->whole);
    bool has_lines = !is_whole && tk__fetch_tokenizer_file(source, "vocab.txt", &files->vocabulary);
    if (!is_whole && !has_lines &&
        !tk__fetch_tokenizer_file(source, "vocab.json", &files->vocabulary))
        return false;
    tk__fetch_tokenizer_json(source, "tokenizer_config.json", &files->config);
    if (tk_failed(source.tk))
        return false;
    const tk__json *config = tk__root_of(&files->config);
    tk__text name = tk__tokenizer_class(source, config);
    files->kind = tk__tokenizer_kind_of(name.text);
    if (!is_whole)
        tk__settle_older_kind(source, name.text, has_lines, files);
    if (!tk__any_member(config, "added_tokens_decoder")) { // which took the place of two files
        tk__fetch_tokenizer_json(source, "special_tokens_map.json", &files->special_tokens);
        if (!is_whole)
            tk__fetch_tokenizer_json(source, "added_tokens.json", &files->added_tokens);
    }
    // These only the model keeps: transformers needs the first, and the second is for chat.
    tk__tokenizer_file unused = TK__ZERO;
    if (source.model && is_whole && files->kind == TK__CTC_TOKENIZER)
        tk__fetch_tokenizer_file(source, "vocab.json", &unused);
    else if (source.model && (!source.repository->hub.cache ||    // a folder costs no request
                              tk__any_member(config, "backend"))) // as transformers 5 writes
        tk__fetch_tokenizer_file(source, "chat_template.jinja", &unused);
    tk__free_tokenizer_file(source.tk, &unused);
    return !tk_failed(source.tk);
}

// NULL if the repository has no tokenizer, which is no failure. `model`, if given, keeps the files.
TK__PRIVATE tk_tokenizer *tk__repository_tokenizer(tk_context *tk, tk__repository *repository,
                                                   tk_module *model) {
    tk__tokenizer_source source = {tk, repository, model};
    tk__tokenizer_files files = TK__ZERO;
    tk_tokenizer *tokenizer =
        tk__fetch_tokenizer_files(source, &files) ? tk__tokenizer_of_files(tk, &files) : NULL;
    tk__free_tokenizer_files(tk, &files);
    return tokenizer;
}

TK_API tk_tokenizer *tk_load_tokenizer(tk_context *tk, const char *name_or_path,
                                       const tk_hub_desc *desc) {
    TK__OPTIONS(tk_hub_desc, options, desc);
    if (!tk__enter(tk, __func__))
        return NULL;
    tk__repository repository = TK__ZERO;
    tk_tokenizer *tokenizer = NULL;
    if (tk__open_repository(tk, name_or_path, options.revision, &repository))
        tokenizer = tk__repository_tokenizer(tk, &repository, NULL);
    if (!tokenizer && !tk_failed(tk))
        (void)tk__fail(tk, TK_ERR_FILE, "\"%s\" has no tokenizer.json, vocab.txt or vocab.json",
                       name_or_path);
    tk__close_repository(tk, &repository);
    return tokenizer;
}
