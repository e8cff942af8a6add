// Gathering the added tokens that a tokenizer's files name, in the way of AutoTokenizer.
#pragma once

#include "config/pretrained/vocabulary_files.h"

#define TK__ID_GAPS 65536 // the most unused ids between the vocabulary and the added tokens

// A tokenizer.json that is being written from all the files.
typedef struct tk__tokenizer_writer {
    tk_context *tk;
    const tk__tokenizer_files *files;
    tk__bytes json;
    tk__vocabulary vocabulary; // the model's
    tk__vocabulary added;      // so far
    int32_t next_id;
    int32_t role_ids[TK__ROLES];
} tk__tokenizer_writer;

TK__PRIVATE bool tk__claim_token_id(tk__tokenizer_writer *writer, const char *content, int32_t id) {
    const tk__vocabulary *owner =
        id < writer->vocabulary.count ? &writer->vocabulary : &writer->added;
    const char *other = id < owner->count ? owner->texts[id] : NULL;
    if (id >= writer->added.capacity)
        return tk__bad_input(writer->tk, &writer->files->whole.input,
                             "ends far before the id %d of the added token \"%.100s\"", (int)id,
                             content);
    if (other && strcmp(other, content) != 0)
        return tk__bad_input(
            writer->tk, &writer->files->whole.input,
            "with its added tokens gives the id %d to both \"%.100s\" and \"%.100s\"", (int)id,
            content, other);
    tk__add_token(&writer->added, content, id);
    writer->next_id = (int32_t)tk__max(writer->next_id, id + 1);
    return true;
}

// The first mention of a token counts. `options` may be any value; `id` may be -1.
TK__PRIVATE void tk__write_added_token(tk__tokenizer_writer *writer, const char *content,
                                       const tk__json *options, int32_t id, bool is_special) {
    size_t size = content ? strlen(content) : 0;
    if (size == 0 || tk_failed(writer->tk) || tk__find_token(&writer->added, content, size) >= 0)
        return;
    int32_t known = tk__find_token(&writer->vocabulary, content, size);
    id = known >= 0 ? known : id >= 0 ? id : writer->next_id;
    if (!tk__claim_token_id(writer, content, id))
        return;
    is_special = tk__flag_or(options, "special", is_special);
    for (int role = 0; role < TK__ROLES; role++) {
        if (strcmp(content, tk__text_or(tk__role_token(writer->files, role), "")) == 0) {
            writer->role_ids[role] = id;
            is_special = true;
        }
    }
    bool strips = writer->files->kind == TK__CTC_TOKENIZER && known >= 0;
    tk__add_json(writer->tk, &writer->json,
                 "%t{'id': %d, 'content': %s, 'single_word': %b, 'lstrip': %b, 'rstrip': %b, "
                 "'normalized': %b, 'special': %b}",
                 tk__json_comma(&writer->json), id, content,
                 tk__flag_or(options, "single_word", false),
                 strips || tk__flag_or(options, "lstrip", false),
                 strips || tk__flag_or(options, "rstrip", false),
                 !strips && tk__flag_or(options, "normalized", !is_special), is_special);
}

// The items are tokens with an "id", or have their ids as keys, or are ids with tokens as keys.
TK__PRIVATE void tk__write_numbered_tokens(tk__tokenizer_writer *writer, const tk__input *input,
                                           const tk__json *list) {
    if (!list)
        return;
    TK__FOR_ITEMS (item, list) {
        bool is_id = item->kind == TK__JSON_NUMBER;
        const char *content = is_id ? item->key : tk__token_content(item);
        const tk__json *given = is_id ? item : tk__any_member(item, "id");
        tk__json key = {TK__JSON_NUMBER, NULL, NULL, -1, 0, 1, 0, 0};
        if (!given && item->key && tk__parse_number(item->key, strlen(item->key), &key.number))
            given = &key;
        int32_t id = tk__natural_number(given);
        if (!content || id < 0 || id > TK__MAX_TOKEN_ID)
            (void)tk__bad_input(writer->tk, input,
                                "needs a token with an id from 0 to %d at byte %zu",
                                TK__MAX_TOKEN_ID, item->at);
        tk__write_added_token(writer, content, item, id, false);
    }
}

TK__PRIVATE void tk__write_special_tokens(tk__tokenizer_writer *writer) {
    static const int order[TK__ROLES] = {TK__BOS_ROLE, TK__EOS_ROLE, TK__UNK_ROLE, TK__SEP_ROLE,
                                         TK__PAD_ROLE, TK__CLS_ROLE, TK__MASK_ROLE};
    const tk__tokenizer_files *files = writer->files;
    const tk__json *no_options = tk__empty_object();
    for (int i = 0; i < TK__ROLES; i++) {
        const tk__json *given = tk__token_setting(files, tk__role_keys[order[i]]);
        const char *content = tk__role_token(files, order[i]);
        // A mere default does not add an id to a tokenizer.json, for which no model has a row.
        if (given || files->vocabulary.input.name ||
            (content && tk__find_token(&writer->vocabulary, content, strlen(content)) >= 0))
            tk__write_added_token(writer, content, given ? given : no_options, -1, true);
    }
    for (int i = 0; i < 2; i++) {
        const tk__json *list =
            tk__token_setting(files, i == 0 ? "extra_special_tokens" : "additional_special_tokens");
        TK__FOR_ITEMS (item, list ? list : no_options)
            tk__write_added_token(writer, tk__token_content(item), item, -1, true);
    }
}

TK__PRIVATE void tk__write_added_tokens(tk__tokenizer_writer *writer) {
    const tk__tokenizer_files *files = writer->files;
    const tk__json *config = tk__root_of(&files->config);
    const tk__json *listed =
        tk__json_member(tk__root_of(&files->whole), "added_tokens", TK__JSON_ARRAY);
    const tk__json *characters =
        files->kind == TK__CTC_TOKENIZER ? tk__root_of(&files->vocabulary) : tk__empty_object();
    int64_t most = TK__ROLES + config->span + (listed ? listed->count : 0) + characters->count +
                   files->special_tokens.json.count + files->added_tokens.json.count;
    int64_t ids = tk__min(writer->vocabulary.count + most + TK__ID_GAPS, TK__MAX_TOKEN_ID + 1);
    if (!tk__start_vocabulary(writer->tk, &writer->added, most, (int32_t)ids))
        return;
    writer->next_id = writer->vocabulary.count;
    tk__add_json(writer->tk, &writer->json, "'added_tokens': [");
    tk__write_numbered_tokens(writer, &files->config.input,
                              tk__json_member(config, "added_tokens_decoder", TK__JSON_OBJECT));
    tk__write_numbered_tokens(writer, &files->whole.input, listed);
    tk__write_numbered_tokens(writer, &files->added_tokens.input,
                              tk__root_of(&files->added_tokens));
    tk__write_special_tokens(writer);
    TK__FOR_ITEMS (item, characters) { // a token of several characters is found whole
        if (strlen(item->key) > tk__utf8_length(item->key))
            tk__write_added_token(writer, item->key, item, -1, false);
    }
    tk__add_json(writer->tk, &writer->json, "]");
}
