// One tokenizer.json from all of a tokenizer's files, which does what AutoTokenizer would.
#pragma once

#include "config/pretrained/token_lists.h"
#include "data/tokenizers/read.h"

// A part of tokenizer.json as it was given, or an empty object.
TK__PRIVATE const tk__json *tk__given_part(const tk__tokenizer_files *files, const char *key) {
    const tk__json *part = tk__json_member(tk__root_of(&files->whole), key, TK__JSON_OBJECT);
    return part ? part : tk__empty_object();
}

// Whether the part is ours to write: there was no tokenizer.json, or the part has the usual type.
TK__PRIVATE bool tk__is_usual_part(const tk__tokenizer_files *files, const char *key,
                                   const char *type) {
    return files->vocabulary.input.name ||
           strcmp(tk__string_or(tk__given_part(files, key), "type", ""), type) == 0;
}

TK__PRIVATE const char *tk__word_delimiter(const tk__tokenizer_files *files) {
    const tk__json *token = tk__token_setting(files, "word_delimiter_token");
    return tk__text_or(token ? tk__token_content(token) : NULL, "|");
}

// With do_lower_case, wav2vec2's vocabulary has capitals, and its texts have small letters.
TK__PRIVATE void tk__write_ctc_normalizer(tk__tokenizer_writer *writer) {
    const char *replace = "%t{'type': 'Replace', 'pattern': {'String': %s}, 'content': %s}";
    bool lowers = tk__flag_or(tk__root_of(&writer->files->config), "do_lower_case", false);
    tk__add_json(writer->tk, &writer->json, "{'type': 'Sequence', 'normalizers': [");
    tk__add_json(writer->tk, &writer->json, replace, "", " ", tk__word_delimiter(writer->files));
    TK__FOR_ITEMS (token, tk__root_of(&writer->files->vocabulary)) {
        char letter[8] = TK__ZERO;
        size_t size = strlen(token->key);
        size_t at = 0;
        tk__put_utf8(letter, tk__small_letter(tk__take_character(token->key, size, &at)));
        if (lowers && at == size && strcmp(letter, token->key) != 0)
            tk__add_json(writer->tk, &writer->json, replace, ", ", letter, token->key);
    }
    tk__add_json(writer->tk, &writer->json, "]}");
}

// This and the next three write nothing if the part stays as it was given.
TK__PRIVATE void tk__write_normalizer(tk__tokenizer_writer *writer, const tk__json *config,
                                      const tk__json *given) {
    const tk__tokenizer_files *files = writer->files;
    if (files->kind == TK__CTC_TOKENIZER && files->vocabulary.input.name)
        tk__write_ctc_normalizer(writer);
    if (files->kind != TK__BERT_TOKENIZER ||
        !tk__is_usual_part(files, "normalizer", "BertNormalizer"))
        return;
    bool lowers = tk__flag_or(config, "do_lower_case", tk__flag_or(given, "lowercase", true));
    bool spaces = tk__flag_or(given, "handle_chinese_chars", true);
    tk__add_json(writer->tk, &writer->json,
                 "{'type': 'BertNormalizer', 'clean_text': %b, 'handle_chinese_chars': %b, "
                 "'strip_accents': %b, 'lowercase': %b}",
                 tk__flag_or(given, "clean_text", true),
                 tk__flag_or(config, "tokenize_chinese_chars", spaces),
                 tk__flag_or(config, "strip_accents", tk__flag_or(given, "strip_accents", lowers)),
                 lowers);
}

TK__PRIVATE void tk__write_byte_level(tk__tokenizer_writer *writer, bool adds_space, bool splits) {
    tk__add_json(writer->tk, &writer->json,
                 "{'type': 'ByteLevel', 'add_prefix_space': %b, 'trim_offsets': true, "
                 "'use_regex': %b}",
                 adds_space, splits);
}

TK__PRIVATE void tk__write_pre_tokenizer(tk__tokenizer_writer *writer, const tk__json *config,
                                         const tk__json *given) {
    const tk__tokenizer_files *files = writer->files;
    bool has_bytes = files->kind == TK__GPT2_TOKENIZER || files->kind == TK__ROBERTA_TOKENIZER;
    bool adds_space = tk__flag_or(given, "add_prefix_space", false);
    if (has_bytes && tk__is_usual_part(files, "pre_tokenizer", "ByteLevel"))
        tk__write_byte_level(writer, tk__flag_or(config, "add_prefix_space", adds_space),
                             tk__flag_or(given, "use_regex", true));
    else if (files->kind == TK__BERT_TOKENIZER && files->vocabulary.input.name)
        tk__add_json(writer->tk, &writer->json, "{'type': 'BertPreTokenizer'}");
    else if (files->kind == TK__T5_TOKENIZER &&
             tk__is_usual_part(files, "pre_tokenizer", "Metaspace"))
        tk__add_json(writer->tk, &writer->json,
                     "{'type': 'Sequence', 'pretokenizers': [{'type': 'WhitespaceSplit'}, {'type': "
                     "'Metaspace', 'replacement': '\\u2581', 'prepend_scheme': 'always'}]}");
}

// GPT-2's, which may put bos before each text, and eos after it.
TK__PRIVATE void tk__write_template(tk__tokenizer_writer *writer, bool adds_bos, bool adds_eos) {
    const char *item = "%t{%s: {'id': %s, 'type_id': %d}}";
    const char *special = "%t%s: {'id': %s, 'ids': [%d], 'tokens': [%s]}";
    tk_context *tk = writer->tk;
    tk__bytes *json = &writer->json;
    tk__add_json(tk, json, "{'type': 'TemplateProcessing', 'single': [");
    for (int i = 0; i < 3; i++) { // one text, and then the two of a pair
        tk__add_json(tk, json, i == 1 ? "], 'pair': [" : "");
        if (adds_bos)
            tk__add_json(tk, json, item, tk__json_comma(json), "SpecialToken", "bos", i / 2);
        tk__add_json(tk, json, item, tk__json_comma(json), "Sequence", i < 2 ? "A" : "B", i / 2);
        if (adds_eos)
            tk__add_json(tk, json, item, ", ", "SpecialToken", "eos", i / 2);
    }
    tk__add_json(tk, json, "], 'special_tokens': {");
    if (adds_bos)
        tk__add_json(tk, json, special, "", "bos", "bos", writer->role_ids[TK__BOS_ROLE],
                     tk__role_token(writer->files, TK__BOS_ROLE));
    if (adds_eos)
        tk__add_json(tk, json, special, tk__json_comma(json), "eos", "eos",
                     writer->role_ids[TK__EOS_ROLE], tk__role_token(writer->files, TK__EOS_ROLE));
    tk__add_json(tk, json, "}}");
}

TK__PRIVATE void tk__write_post_processor(tk__tokenizer_writer *writer, const tk__json *config,
                                          const tk__json *given) {
    const tk__tokenizer_files *files = writer->files;
    const int32_t *ids = writer->role_ids;
    bool is_roberta = files->kind == TK__ROBERTA_TOKENIZER;
    const char *type = is_roberta ? "RobertaProcessing" : "BertProcessing";
    if (files->kind == TK__GPT2_TOKENIZER && files->vocabulary.input.name)
        tk__write_template(writer,
                           ids[TK__BOS_ROLE] >= 0 && tk__flag_or(config, "add_bos_token", false),
                           ids[TK__EOS_ROLE] >= 0 && tk__flag_or(config, "add_eos_token", false));
    if (!(is_roberta || files->kind == TK__BERT_TOKENIZER) || ids[TK__SEP_ROLE] < 0 ||
        ids[TK__CLS_ROLE] < 0 || !tk__is_usual_part(files, "post_processor", type))
        return;
    tk__add_json(writer->tk, &writer->json, "{'type': %s, 'sep': [%s, %d], 'cls': [%s, %d]", type,
                 tk__role_token(files, TK__SEP_ROLE), ids[TK__SEP_ROLE],
                 tk__role_token(files, TK__CLS_ROLE), ids[TK__CLS_ROLE]);
    tk__add_json(
        writer->tk, &writer->json,
        is_roberta ? ", 'trim_offsets': %b, 'add_prefix_space': %b}" : "}",
        tk__flag_or(config, "trim_offsets", tk__flag_or(given, "trim_offsets", true)),
        tk__flag_or(config, "add_prefix_space", tk__flag_or(given, "add_prefix_space", false)));
}

TK__PRIVATE void tk__write_decoder(tk__tokenizer_writer *writer, const tk__json *config,
                                   const tk__json *given) {
    const tk__tokenizer_files *files = writer->files;
    (void)given;
    if (!files->vocabulary.input.name)
        return;
    if (files->kind == TK__BERT_TOKENIZER)
        tk__add_json(writer->tk, &writer->json,
                     "{'type': 'WordPiece', 'prefix': '##', 'cleanup': true}");
    else if (files->kind == TK__CTC_TOKENIZER)
        tk__add_json(writer->tk, &writer->json,
                     "{'type': 'CTC', 'pad_token': %s, 'word_delimiter_token': %s, "
                     "'cleanup': false, 'lowercase': %b}",
                     tk__text_or(tk__role_token(files, TK__PAD_ROLE), ""),
                     tk__word_delimiter(files), tk__flag_or(config, "do_lower_case", false));
    else
        tk__write_byte_level(writer, true, true);
}

TK__PRIVATE void tk__write_tokenizer_parts(tk__tokenizer_writer *writer) {
    static const struct {
        const char *key;
        void (*write)(tk__tokenizer_writer *writer, const tk__json *config, const tk__json *given);
    } parts[] = {{"normalizer", tk__write_normalizer},
                 {"pre_tokenizer", tk__write_pre_tokenizer},
                 {"post_processor", tk__write_post_processor},
                 {"decoder", tk__write_decoder},
                 {"model", NULL}};
    const tk__tokenizer_files *files = writer->files;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        const tk__json *given = tk__any_member(tk__root_of(&files->whole), parts[i].key);
        tk__add_json(writer->tk, &writer->json, ",\n%s: ", parts[i].key);
        size_t start = writer->json.size;
        if (parts[i].write)
            parts[i].write(writer, tk__root_of(&files->config),
                           tk__given_part(files, parts[i].key));
        if (writer->json.size == start && given)
            tk__add_json_value(writer->tk, &writer->json, &files->whole.input, given);
        else if (writer->json.size == start)
            tk__add_json(writer->tk, &writer->json, "null");
    }
}

// The tokenizer of files that are in memory, and parsed but for the vocabulary and the merges.
TK__PRIVATE tk_tokenizer *tk__tokenizer_of_files(tk_context *tk, tk__tokenizer_files *files) {
    if (tk_failed(tk) || (files->vocabulary.input.name && !tk__convert_vocabulary(tk, files)))
        return NULL;
    tk__tokenizer_writer writer = TK__ZERO;
    writer.tk = tk;
    writer.files = files;
    memset(writer.role_ids, -1, sizeof writer.role_ids);
    const tk__json *tokens = tk__any_member(tk__given_part(files, "model"), "vocab");
    if (!tokens)
        (void)tk__bad_input(tk, &files->whole.input, "has no model with a \"%s\"", "vocab");
    else if (tk__read_distinct_ids(tk, &files->whole.input, tokens, &writer.vocabulary)) {
        tk__add_json(tk, &writer.json, "{'version': '1.0',\n");
        tk__write_added_tokens(&writer);
        tk__write_tokenizer_parts(&writer);
        tk__add_json(tk, &writer.json, "}\n");
    }
    tk__free_vocabulary(tk, &writer.vocabulary);
    tk__free_vocabulary(tk, &writer.added);
    tk__input input = {files->whole.input.name, writer.json.data, writer.json.size, TK__ZERO};
    tk_tokenizer *tokenizer = tk_failed(tk) ? NULL : tk__read_tokenizer(tk, &input);
    tk__bytes_free(tk, &writer.json);
    if (!tokenizer)
        return NULL;
    for (int role = 0; role < TK__ROLES; role++) {
        // Without a word on it from the files or the family, the reader's guess stands.
        if (files->kind != TK__OTHER_TOKENIZER || tk__token_setting(files, tk__role_keys[role]))
            *tk__role_id(&tokenizer->info, role) = writer.role_ids[role];
    }
    const tk__json *length = tk__token_setting(files, "model_max_length");
    length = length ? length : tk__token_setting(files, "max_len");
    tokenizer->info.max_length = (int)tk__max(tk__natural_number(length), 0);
    tokenizer->cleans_spaces = // transformers ignores it for BPE, whose spaces are the text's own
        tk__flag_or(tk__root_of(&files->config), "clean_up_tokenization_spaces", false) &&
        tokenizer->pipeline->model.split != tk__split_by_merges;
    return tokenizer;
}
