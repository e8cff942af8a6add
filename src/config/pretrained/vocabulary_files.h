// Turning vocab.txt, or vocab.json and merges.txt, into the model of a tokenizer.json.
#pragma once

#include "config/pretrained/tokenizer_files.h"
#include "data/tokenizers/unicode.h"
#include "data/tokenizers/vocabulary.h"
#include "formats/json_template.h"

typedef struct tk__token_lines {
    const tk__input *input;
    char *text; // a copy, in which a zero ends each line that was taken
    size_t at;
    char line_end;
    int number; // of the last line taken, from 1
} tk__token_lines;

TK__PRIVATE tk__token_lines tk__open_token_lines(tk_context *tk, const tk__input *input) {
    tk__token_lines lines = {input, TK__NEW(tk, char, (int64_t)input->size + 1), 0, '\n', 0};
    if (lines.text && input->size > 0) {
        memcpy(lines.text, input->data, input->size);
        lines.line_end = strchr(lines.text, '\n') ? '\n' : '\r';
    }
    return lines;
}

// The next line without the white space at its end, or NULL.
TK__PRIVATE char *tk__next_token_line(tk_context *tk, tk__token_lines *lines) {
    if (tk_failed(tk) || lines->at >= lines->input->size)
        return NULL;
    char *line = lines->text + lines->at;
    size_t left = lines->input->size - lines->at;
    const char *end = (const char *)memchr(line, lines->line_end, left);
    size_t size = end ? (size_t)(end - line) : left;
    line[size] = 0;
    lines->at += size + 1;
    lines->number++;
    if (strlen(line) < size || !tk__is_utf8(line)) {
        (void)tk__bad_input(tk, lines->input, "is not UTF-8 text at line %d", lines->number);
        return NULL;
    }
    size_t kept = 0;
    for (size_t at = 0; at < size;)
        kept = tk__unicode_is(tk__take_character(line, size, &at), TK__WHITE_SPACE) ? kept : at;
    line[kept] = 0;
    return line;
}

// A token's id is its line's number, from 0.
TK__PRIVATE void tk__add_word_piece_model(tk_context *tk, const tk__tokenizer_files *files,
                                          tk__bytes *json) {
    const char *unknown = tk__text_or(tk__role_token(files, TK__UNK_ROLE), "[UNK]");
    bool has_unknown = false;
    tk__add_json(tk, json,
                 "'type': 'WordPiece', 'unk_token': %s, 'continuing_subword_prefix': '##', "
                 "'max_input_chars_per_word': 100, 'vocab': {",
                 unknown);
    tk__token_lines lines = tk__open_token_lines(tk, &files->vocabulary.input);
    for (const char *line; (line = tk__next_token_line(tk, &lines)) != NULL;) {
        tk__add_json(tk, json, "%t%s: %d", tk__json_comma(json), line, lines.number - 1);
        has_unknown = has_unknown || strcmp(line, unknown) == 0;
    }
    if (!has_unknown)
        (void)tk__bad_input(tk, lines.input, "has no line for the unknown token, %.100s", unknown);
    tk__free(tk, lines.text);
    tk__add_json(tk, json, "}");
}

TK__PRIVATE void tk__add_merges(tk_context *tk, const tk__input *input,
                                const tk__vocabulary *vocabulary, tk__bytes *json) {
    tk__token_lines lines = tk__open_token_lines(tk, input);
    for (char *left; (left = tk__next_token_line(tk, &lines)) != NULL;) {
        if (!left[0] || (lines.number == 1 && tk__starts_with(left, "#version")))
            continue;
        char *right = strchr(left, ' ');
        if (right)
            *right++ = 0;
        if (right && tk__find_token(vocabulary, left, strlen(left)) >= 0 &&
            tk__find_token(vocabulary, right, strlen(right)) >= 0 &&
            tk__find_joined_token(vocabulary, left, right, strlen(right)) >= 0)
            tk__add_json(tk, json, "%t[%s, %s]", tk__json_comma(json), left, right);
        else
            (void)tk__bad_input(tk, input,
                                "needs at line %d two tokens of vocab.json that make a third, with "
                                "one space between",
                                lines.number);
    }
    tk__free(tk, lines.text);
}

// Also refuses an id that two tokens have, since one of them could not be decoded.
TK__PRIVATE bool tk__read_distinct_ids(tk_context *tk, const tk__input *input, const tk__json *json,
                                       tk__vocabulary *vocabulary) {
    if (!tk__read_vocabulary(tk, input, json, vocabulary))
        return false;
    TK__FOR_ITEMS (item, json) {
        const char *last = item->key ? vocabulary->texts[(int32_t)item->number] : NULL;
        if (last && strcmp(last, item->key) != 0)
            return tk__bad_input(tk, input, "gives the id %d to both \"%.100s\" and \"%.100s\"",
                                 (int)item->number, item->key, last);
    }
    return true;
}

// A token of two characters can only come from a merge, so the file has lost its contents.
TK__PRIVATE void tk__check_needs_no_merges(tk_context *tk, const tk__input *merges,
                                           const tk__json *tokens) {
    TK__FOR_ITEMS (token, tokens) {
        const char *rest = token->key + (token->key[0] ? tk__utf8_length(token->key) : 0);
        if (rest[0] && !rest[tk__utf8_length(rest)])
            (void)tk__bad_input(tk, merges, "is empty, but vocab.json has \"%s\"", token->key);
    }
}

// The characters for speech are a BPE model without merges.
TK__PRIVATE void tk__add_bpe_model(tk_context *tk, const tk__tokenizer_files *files,
                                   tk__bytes *json) {
    const tk__input *input = &files->vocabulary.input;
    const tk__json *tokens = tk__root_of(&files->vocabulary);
    bool is_ctc = files->kind == TK__CTC_TOKENIZER;
    tk__vocabulary vocabulary = TK__ZERO;
    if (tokens->count == 0)
        (void)tk__bad_input(tk, input, "has no %s", "tokens");
    else if (tk__read_distinct_ids(tk, input, tokens, &vocabulary)) {
        tk__add_json(tk, json, "'type': 'BPE', 'unk_token': %s, 'vocab': ",
                     is_ctc ? tk__role_token(files, TK__UNK_ROLE) : NULL);
        tk__add_json_value(tk, json, input, tokens);
        tk__add_json(tk, json, ", 'merges': [");
        tk__add_merges(tk, &files->merges.input, &vocabulary, json);
        tk__add_json(tk, json, "]");
        if (!is_ctc && files->merges.input.size == 0)
            tk__check_needs_no_merges(tk, &files->merges.input, tokens);
    }
    tk__free_vocabulary(tk, &vocabulary);
}

// Makes `whole` a tokenizer.json that has only a model.
TK__PRIVATE bool tk__convert_vocabulary(tk_context *tk, tk__tokenizer_files *files) {
    tk__bytes json = TK__ZERO;
    tk__add_json(tk, &json, "{'model': {");
    if (files->kind == TK__BERT_TOKENIZER)
        tk__add_word_piece_model(tk, files, &json);
    else if (tk__parse_tokenizer_file(tk, &files->vocabulary))
        tk__add_bpe_model(tk, files, &json);
    tk__add_json(tk, &json, "}}");
    files->whole.input.name = files->vocabulary.input.name;
    tk__input_own(tk, &files->whole.input, json);
    return tk__parse_tokenizer_file(tk, &files->whole);
}
