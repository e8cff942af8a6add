// Tokenizers made from a user's text. Each is written as its usual files, in memory, and loaded.
#pragma once

#include "api/vocabularies.h"
#include "config/pretrained/tokenizer_json.h"
#include "data/tokenizers/train_bpe.h"

// Loads and frees files of which only the `owned` bytes are filled in.
TK__PRIVATE tk_tokenizer *tk__load_written_files(tk_context *tk, tk__tokenizer_files *files) {
    tk__input *inputs[] = {&files->vocabulary.input, &files->merges.input, &files->config.input};
    for (int i = 0; i < 3; i++) {
        inputs[i]->name = "(the new vocabulary)";
        inputs[i]->data = inputs[i]->owned.data;
        inputs[i]->size = inputs[i]->owned.size;
    }
    tk__parse_tokenizer_file(tk, &files->config);
    tk_tokenizer *tokenizer = tk__tokenizer_of_files(tk, files);
    tk__free_tokenizer_files(tk, files);
    return tokenizer;
}

TK__PRIVATE void tk__start_bpe_tokens(tk__bpe_trainer *trainer, const char *const *special,
                                      tk__bytes *config) {
    tk_context *tk = trainer->tk;
    for (int i = 0; special[i]; i++) {
        if (tk__check(tk, special[i][0] && tk__is_utf8(special[i]), TK_ERR_ARGUMENT,
                      "special token %d is empty, or not UTF-8", i) &&
            tk__number_key(tk, &trainer->tokens, special[i], strlen(special[i])) != i)
            (void)tk__fail(tk, TK_ERR_ARGUMENT, "the special token \"%s\" comes twice", special[i]);
    }
    tk__add_json(tk, config,
                 "{'eos_token': %s, 'bos_token': %s, 'unk_token': null, 'extra_special_tokens': [",
                 special[0], special[0]);
    for (; *special; special++)
        tk__add_json(tk, config, "%t%s", tk__json_comma(config), *special);
    tk__add_json(tk, config, "]}");
    tk__add_byte_alphabet(trainer);
}

TK_API tk_tokenizer *tk_train_bpe(tk_context *tk, const tk_bpe_desc *desc) {
    static const char *const usual[] = {"<|endoftext|>", NULL};
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, desc && (desc->texts || desc->files), "a list of texts or files") ||
        !tk__check_range(tk, "min_frequency", desc->min_frequency, 0, INT32_MAX))
        return NULL;
    tk__tokenizer_files files = TK__ZERO;
    tk__bpe_trainer trainer = TK__ZERO;
    files.kind = TK__GPT2_TOKENIZER;
    trainer.tk = tk;
    int size = desc->vocabulary ? desc->vocabulary : 8192;
    tk__start_bpe_tokens(&trainer, desc->special_tokens ? desc->special_tokens : usual,
                         &files.config.input.owned);
    tk__check_range(tk, "vocabulary", size, trainer.tokens.set.count, TK__MAX_TOKEN_ID + 1);
    for (const char *const *text = desc->texts; text && *text; text++)
        tk__count_bpe_text(&trainer, *text, strlen(*text));
    for (const char *const *path = desc->files; path && *path && !tk_failed(tk); path++)
        tk__count_bpe_file(&trainer, *path);
    if (tk__check(tk, trainer.words.set.count > 0, TK_ERR_ARGUMENT,
                  "there is no text to learn from"))
        tk__learn_merges(&trainer, size, desc->min_frequency);
    tk__bytes *json = &files.vocabulary.input.owned;
    for (int id = 0; id < trainer.tokens.set.count; id++)
        tk__add_json(tk, json, "%t%s: %d", id == 0 ? "{" : ", ", trainer.tokens.keys[id], id);
    tk__add_json(tk, json, "}");
    tk__bytes_add(tk, &files.merges.input.owned, "#version: 0.2\n", 14);
    if (trainer.merges.data)
        tk__bytes_add(tk, &files.merges.input.owned, trainer.merges.data, trainer.merges.size);
    tk__free_bpe_trainer(&trainer);
    return tk__load_written_files(tk, &files);
}

TK_API tk_tokenizer *tk_ctc_tokenizer(tk_context *tk, const char *const *transcripts) {
    enum {
        END = 0x110000
    };
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, transcripts && *transcripts, "a transcript"))
        return NULL;
    uint8_t *seen = TK__NEW(tk, uint8_t, END / 8);
    for (size_t i = 0; seen && transcripts[i]; i++) {
        (void)tk__check(tk, tk__is_utf8(transcripts[i]), TK_ERR_ARGUMENT,
                        "transcript %zu is not UTF-8", i);
        for (size_t at = 0, size = strlen(transcripts[i]); at < size;) {
            int32_t code = tk__take_character(transcripts[i], size, &at);
            seen[code / 8] |= (uint8_t)(1 << code % 8);
        }
    }
    tk__tokenizer_files files = TK__ZERO;
    tk__bytes *json = &files.vocabulary.input.owned;
    files.kind = TK__CTC_TOKENIZER;
    int count = 0;
    for (int32_t code = 0; seen && code < END; code++) {
        if (code != ' ' && (code == '|' || !(seen[code / 8] >> code % 8 & 1)))
            continue;
        char token[8] = TK__ZERO;
        tk__put_utf8(token, code == ' ' ? '|' : code);
        tk__add_json(tk, json, "%t%s: %d", count == 0 ? "{" : ", ", token, count);
        count++;
    }
    tk__free(tk, seen);
    tk__add_json(tk, json, ", '[UNK]': %d, '[PAD]': %d}", count, count + 1);
    tk__add_json(
        tk, &files.config.input.owned,
        "{'unk_token': '[UNK]', 'pad_token': '[PAD]', 'bos_token': null, 'eos_token': null}");
    return tk__load_written_files(tk, &files);
}
