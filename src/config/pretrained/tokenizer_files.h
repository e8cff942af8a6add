// The files that make up a tokenizer, and what holds where they are silent.
#pragma once

#include "api/tokenizers.h"
#include "data/tokenizers/pieces.h"

typedef enum tk__tokenizer_kind {
    TK__OTHER_TOKENIZER,
    TK__BERT_TOKENIZER,
    TK__GPT2_TOKENIZER,
    TK__ROBERTA_TOKENIZER,
    TK__T5_TOKENIZER,
    TK__LLAMA_TOKENIZER,
    TK__CTC_TOKENIZER,
    TK__TOKENIZER_KINDS
} tk__tokenizer_kind;

// What special tokens are for, in the order of tk_tokenizer_info.
enum {
    TK__PAD_ROLE,
    TK__EOS_ROLE,
    TK__BOS_ROLE,
    TK__UNK_ROLE,
    TK__MASK_ROLE,
    TK__CLS_ROLE,
    TK__SEP_ROLE,
    TK__ROLES
};

static const char *const tk__role_keys[TK__ROLES] = {
    "pad_token", "eos_token", "bos_token", "unk_token", "mask_token", "cls_token", "sep_token"};

TK__PRIVATE int32_t *tk__role_id(tk_tokenizer_info *info, int role) {
    int32_t *ids[TK__ROLES] = {&info->pad,  &info->eos, &info->bos, &info->unk,
                               &info->mask, &info->cls, &info->sep};
    return ids[role];
}

static const struct {
    const char *names; // model types, and classes up to "Tokenizer" in small letters
    const char *tokens[TK__ROLES];
} tk__tokenizer_defaults[TK__TOKENIZER_KINDS] = {
    {"", {NULL}},
    {" bert distilbert electra ", {"[PAD]", NULL, NULL, "[UNK]", "[MASK]", "[CLS]", "[SEP]"}},
    {" gpt2 ", {NULL, "<|endoftext|>", "<|endoftext|>", "<|endoftext|>"}},
    {" roberta bart ", {"<pad>", "</s>", "<s>", "<unk>", "<mask>", "<s>", "</s>"}},
    {" t5 ", {"<pad>", "</s>", NULL, "<unk>"}},
    {" llama ", {NULL, "</s>", "<s>", "<unk>"}},
    {" wav2vec2 wav2vec2ctc ", {"<pad>", "</s>", "<s>", "<unk>"}},
};

TK__PRIVATE tk__tokenizer_kind tk__tokenizer_kind_of(const char *name) {
    const char *end = strstr(name, "Tokenizer");
    int length = (int)(end ? (size_t)(end - name) : strlen(name));
    tk__text word = tk__lowercase(tk__format(" %.*s ", length, name).text);
    int kind = TK__TOKENIZER_KINDS - 1;
    while (kind > 0 && !strstr(tk__tokenizer_defaults[kind].names, word.text))
        kind--;
    return (tk__tokenizer_kind)kind;
}

typedef struct tk__tokenizer_file {
    char *path;
    tk__input input; // without a name if there is no such file
    tk__json_document json;
} tk__tokenizer_file;

typedef struct tk__tokenizer_files {
    tk__tokenizer_kind kind;
    tk__tokenizer_file whole;      // tokenizer.json, or else:
    tk__tokenizer_file vocabulary; // vocab.json or vocab.txt
    tk__tokenizer_file merges;
    tk__tokenizer_file config;
    tk__tokenizer_file special_tokens;
    tk__tokenizer_file added_tokens;
} tk__tokenizer_files;

TK__PRIVATE void tk__free_tokenizer_file(tk_context *tk, tk__tokenizer_file *file) {
    tk__free(tk, file->path);
    tk__bytes_free(tk, &file->input.owned);
    tk__json_free(tk, &file->json);
}

TK__PRIVATE void tk__free_tokenizer_files(tk_context *tk, tk__tokenizer_files *files) {
    tk__free_tokenizer_file(tk, &files->whole);
    tk__free_tokenizer_file(tk, &files->vocabulary);
    tk__free_tokenizer_file(tk, &files->merges);
    tk__free_tokenizer_file(tk, &files->config);
    tk__free_tokenizer_file(tk, &files->special_tokens);
    tk__free_tokenizer_file(tk, &files->added_tokens);
}

TK__PRIVATE bool tk__parse_tokenizer_file(tk_context *tk, tk__tokenizer_file *file) {
    return !tk_failed(tk) && tk__json_parse(tk, &file->input, 0, file->input.size, &file->json) &&
           (file->json.values->kind == TK__JSON_OBJECT ||
            tk__bad_input(tk, &file->input, "needs to be %s", "a JSON object"));
}

TK__PRIVATE const tk__json *tk__empty_object(void) {
    static const tk__json empty[2] = {{TK__JSON_OBJECT, NULL, NULL, 0, 0, 1, 0, 0}};
    return empty;
}

// The file's object, which is empty if there is no such file.
TK__PRIVATE const tk__json *tk__root_of(const tk__tokenizer_file *file) {
    return file->json.values ? file->json.values : tk__empty_object();
}

// The member with this key, of whatever kind, or NULL.
TK__PRIVATE const tk__json *tk__any_member(const tk__json *object, const char *key) {
    TK__FOR_ITEMS (item, object) {
        if (item->key && strcmp(item->key, key) == 0)
            return item;
    }
    return NULL;
}

TK__PRIVATE const tk__json *tk__token_setting(const tk__tokenizer_files *files, const char *key) {
    const tk__json *older = tk__any_member(tk__root_of(&files->special_tokens), key);
    return older ? older : tk__any_member(tk__root_of(&files->config), key);
}

// Files give a token as a string, or as an object with options.
TK__PRIVATE const char *tk__token_content(const tk__json *token) {
    return token->kind == TK__JSON_STRING ? token->text : tk__string_or(token, "content", NULL);
}

TK__PRIVATE const char *tk__role_token(const tk__tokenizer_files *files, int role) {
    const tk__json *token = tk__token_setting(files, tk__role_keys[role]);
    return token ? tk__token_content(token) : tk__tokenizer_defaults[files->kind].tokens[role];
}
