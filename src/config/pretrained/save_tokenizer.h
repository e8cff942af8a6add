// Writing a tokenizer's files.
#pragma once

#include "api/vocabularies.h"
#include "config/pretrained/output_folder.h"
#include "config/pretrained/tokenizer_json.h"

// Where the files go: into a folder, or else to a model, which saves them with itself.
typedef struct tk__tokenizer_home {
    const char *folder;
    tk_module *model;
} tk__tokenizer_home;

TK__PRIVATE void tk__write_tokenizer_file(tk_context *tk, tk__tokenizer_home home, const char *name,
                                          const tk__bytes *bytes) {
    tk__input file = {name, bytes->data, bytes->size, TK__ZERO};
    char *path = tk_failed(tk) || home.model ? NULL : tk__concatenate(tk, home.folder, "/", name);
    if (path)
        tk__write_file(tk, path, bytes);
    else if (!tk_failed(tk))
        tk__keep_file(tk, home.model, &file);
    tk__free(tk, path);
}

// Wav2Vec2CTCTokenizer reads this, and not tokenizer.json.
TK__PRIVATE void tk__save_characters(tk_context *tk, const tk_tokenizer *tokenizer,
                                     tk__tokenizer_home home) {
    tk__bytes json = TK__ZERO;
    tk__add_json(tk, &json, "{");
    for (int32_t id = 0; id < tokenizer->info.vocabulary; id++) {
        const char *token = tk_token_text(tokenizer, id);
        if (token)
            tk__add_json(tk, &json, "%t%s: %d", tk__json_comma(&json), token, id);
    }
    tk__add_json(tk, &json, "}\n");
    tk__write_tokenizer_file(tk, home, "vocab.json", &json);
    tk__bytes_free(tk, &json);
}

// Whether the second text of a pair has its own type, as with BERT.
TK__PRIVATE bool tk__marks_second_text(const tk__json *processor) {
    for (const tk__json *value = processor; value < processor + processor->span; value++) {
        if (value->key && strcmp(value->key, "type_id") == 0 && value->number > 0)
            return true;
    }
    return strcmp(tk__string_or(processor, "type", ""), "BertProcessing") == 0;
}

// The class takes tokenizer.json as it is. The empty list of added tokens keeps readers from older
// files that the folder may hold.
TK__PRIVATE void tk__save_tokenizer_config(tk_context *tk, const tk_tokenizer *tokenizer,
                                           const tk__tokenizer_files *files,
                                           tk__tokenizer_home home) {
    const tk__json *decoder = tk__given_part(files, "decoder");
    bool is_ctc = strcmp(tk__string_or(decoder, "type", ""), "CTC") == 0;
    tk_tokenizer_info info = tokenizer->info;
    tk__bytes json = TK__ZERO;
    tk__add_json(tk, &json, "{\n  'tokenizer_class': %s,\n  'added_tokens_decoder': {}",
                 is_ctc ? "Wav2Vec2CTCTokenizer" : "PreTrainedTokenizerFast");
    for (int role = 0; role < TK__ROLES; role++)
        tk__add_json(tk, &json, ",\n  %s: %s", tk__role_keys[role],
                     tk_token_text(tokenizer, *tk__role_id(&info, role)));
    if (info.max_length > 0)
        tk__add_json(tk, &json, ",\n  'model_max_length': %d", info.max_length);
    if (tokenizer->cleans_spaces)
        tk__add_json(tk, &json, ",\n  'clean_up_tokenization_spaces': true");
    if (info.sep >= 0 && tk__marks_second_text(tk__given_part(files, "post_processor")))
        tk__add_json(tk, &json,
                     ",\n  'model_input_names': ['input_ids', 'token_type_ids', 'attention_mask']");
    if (is_ctc) {
        tk__add_json(tk, &json, ",\n  'word_delimiter_token': %s,\n  'do_lower_case': %b",
                     tk__string_or(decoder, "word_delimiter_token", "|"),
                     tk__flag_or(decoder, "lowercase", false));
        tk__save_characters(tk, tokenizer, home);
    }
    tk__add_json(tk, &json, "\n}\n");
    tk__write_tokenizer_file(tk, home, "tokenizer_config.json", &json);
    tk__bytes_free(tk, &json);
}

TK__PRIVATE void tk__write_tokenizer(tk_context *tk, const tk_tokenizer *tokenizer,
                                     tk__tokenizer_home home) {
    const tk__bytes *json = &tokenizer->pipeline->json;
    tk__tokenizer_files files = TK__ZERO;
    files.whole.input.name = "tokenizer.json";
    files.whole.input.data = json->data;
    files.whole.input.size = json->size;
    if (tk__parse_tokenizer_file(tk, &files.whole))
        tk__save_tokenizer_config(tk, tokenizer, &files, home);
    tk__write_tokenizer_file(tk, home, "tokenizer.json", json);
    tk__free_tokenizer_files(tk, &files);
}

TK_API void tk_save_tokenizer(tk_context *tk, const tk_tokenizer *tokenizer, const char *folder) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, tokenizer != NULL, "the tokenizer") ||
        !tk__check_given(tk, folder && folder[0], "the folder") ||
        !tk__check(tk, tokenizer->pipeline, TK_ERR_ARGUMENT,
                   "the byte tokenizer and your own have no files") ||
        !tk__check_outside_cache(tk, folder))
        return;
    tk__tokenizer_home home = {folder, NULL};
    tk__write_tokenizer(tk, tokenizer, home);
}

// A tokenizer that was made for the model, and did not come with it, is saved with it from now on.
TK__PRIVATE void tk__keep_new_tokenizer(tk_context *tk, tk_pretrained pretrained) {
    tk__tokenizer_home home = {NULL, pretrained.model};
    if (!tk_failed(tk) && pretrained.tokenizer && pretrained.tokenizer->pipeline &&
        tk__keeps_any(pretrained.model, "config.json") &&
        !tk__keeps_any(pretrained.model, TK__VOCABULARY_FILES))
        tk__write_tokenizer(tk, pretrained.tokenizer, home);
}
