// Reading tokenizer.json. Its own truncation and padding are ignored: each call chooses those.
#pragma once

#include "data/tokenizers/bpe.h"
#include "data/tokenizers/post_processors.h"
#include "data/tokenizers/tokenize.h"
#include "data/tokenizers/unigram.h"
#include "data/tokenizers/word_piece.h"

// Reads the step or the Sequence of them in `json`, which may be NULL. `what` is its key.
TK__PRIVATE void tk__read_text_steps(tk_context *tk, const tk__input *input, const tk__json *json,
                                     const char *what, tk__step_reader read,
                                     tk__text_steps *steps) {
    if (!json || tk_failed(tk))
        return;
    const char *type = tk__string_or(json, "type", "");
    if (strcmp(type, "Sequence") == 0) {
        TK__FOR_ITEMS (list, json) { // its one other member
            TK__FOR_ITEMS (item, list)
                tk__read_text_steps(tk, input, item, what, read, steps);
        }
    } else if (steps->count == TK__MAX_TEXT_STEPS) {
        (void)tk__bad_input(tk, input, "has a %s of more than %d steps", what, TK__MAX_TEXT_STEPS);
    } else {
        tk__text_step *step = &steps->items[steps->count++];
        read(tk, input, json, type, step);
        if (!step->apply)
            (void)tk__tokenizer_lacks(tk, input, what, type);
    }
}

// Older files do not name the type.
TK__PRIVATE const char *tk__token_model_type(const tk__json *json) {
    bool has_limit = tk__json_member(json, "max_input_chars_per_word", TK__JSON_NUMBER) != NULL;
    return tk__string_or(json, "type",
                         tk__json_member(json, "merges", TK__JSON_ARRAY)  ? "BPE"
                         : tk__json_member(json, "vocab", TK__JSON_ARRAY) ? "Unigram"
                         : has_limit                                      ? "WordPiece"
                                                                          : "WordLevel");
}

TK__PRIVATE bool tk__read_token_model(tk_context *tk, const tk__input *input, const tk__json *json,
                                      tk__token_model *model) {
    const char *type = json ? tk__token_model_type(json) : "";
    bool is_unigram = strcmp(type, "Unigram") == 0;
    const tk__json *tokens =
        json ? tk__json_member(json, "vocab", is_unigram ? TK__JSON_ARRAY : TK__JSON_OBJECT) : NULL;
    if (!tokens)
        return tk__bad_input(tk, input, "is no tokenizer: it has no %s",
                             "\"model\" with a \"vocab\"");
    if (!tk__read_vocabulary(tk, input, tokens, &model->vocabulary))
        return false;
    const char *unknown = tk__string_or(json, "unk_token", NULL);
    model->unknown = unknown ? tk__find_token(&model->vocabulary, unknown, strlen(unknown)) : -1;
    if (is_unigram)
        tk__read_unigram(tk, input, json, model);
    else if (strcmp(type, "BPE") == 0)
        tk__read_bpe(tk, input, json, model);
    else if (strcmp(type, "WordPiece") == 0)
        tk__read_word_piece(json, model);
    else if (strcmp(type, "WordLevel") == 0)
        model->split = tk__look_up_word;
    else
        return tk__tokenizer_lacks(tk, input, "model", type);
    return !tk_failed(tk);
}

// The model's id for an added token wins over the one beside it. -1 if it is not sound.
TK__PRIVATE int32_t tk__added_token_id(const tk__text_pipeline *pipeline, const tk__json *json) {
    const char *text = tk__string_or(json, "content", NULL);
    int32_t id = text ? tk__find_token(&pipeline->model.vocabulary, text, strlen(text)) : -1;
    if (text && id < 0)
        id = tk__natural_number(tk__json_member(json, "id", TK__JSON_NUMBER));
    return id <= TK__MAX_TOKEN_ID ? id : -1;
}

TK__PRIVATE void tk__read_added_token(tk_context *tk, const tk__json *json,
                                      tk__text_pipeline *pipeline) {
    const char *text = tk__string_or(json, "content", "");
    int32_t id = tk__added_token_id(pipeline, json);
    tk__add_token(&pipeline->added, text, id);
    pipeline->is_special[id] = tk__flag_or(json, "special", false);
    bool is_normalized = tk__flag_or(json, "normalized", !pipeline->is_special[id]);
    tk__pieces characters = TK__ZERO;
    tk__pieces spare = TK__ZERO;
    tk__add_characters(tk, &characters, text, 0, 0);
    if (is_normalized)
        tk__apply_text_steps(tk, &pipeline->normalizers, &characters, &spare);
    tk__free(tk, spare.items);
    tk__keep_added_token(tk, &pipeline->found[is_normalized], json, id, characters);
}

TK__PRIVATE void tk__read_added_tokens(tk_context *tk, const tk__input *input, const tk__json *root,
                                       tk__text_pipeline *pipeline) {
    tk__json none = {TK__JSON_ARRAY, NULL, NULL, 0, 0, 1, 0, 0};
    const tk__json *list = tk__json_member(root, "added_tokens", TK__JSON_ARRAY);
    list = list ? list : &none;
    int32_t capacity = 0;
    TK__FOR_ITEMS (item, list) {
        int32_t id = tk__added_token_id(pipeline, item);
        if (id < 0)
            (void)tk__bad_input(tk, input, "needs a content and an id from 0 to %d at byte %zu",
                                TK__MAX_TOKEN_ID, item->at);
        capacity = (int32_t)tk__max(capacity, id + 1);
    }
    pipeline->is_special = tk_failed(tk) ? NULL : TK__NEW(tk, bool, capacity);
    if (!pipeline->is_special || !tk__start_vocabulary(tk, &pipeline->added, list->count, capacity))
        return;
    TK__FOR_ITEMS (item, list)
        tk__read_added_token(tk, item, pipeline);
    for (tk__added_tokens *set = pipeline->found; set < pipeline->found + 2; set++) {
        if (set->count > 1)
            qsort(set->tokens, (size_t)set->count, sizeof *set->tokens, tk__compare_added_tokens);
    }
}

TK__PRIVATE void tk__read_pipeline(tk_context *tk, const tk__input *input, const tk__json *root,
                                   tk__text_pipeline *pipeline) {
    static const char keys[][16] = {"normalizer", "pre_tokenizer", "decoder"};
    tk__step_reader readers[] = {tk__read_normalizer, tk__read_pre_tokenizer, tk__read_decoder};
    tk__text_steps *steps[] = {&pipeline->normalizers, &pipeline->pre_tokenizers,
                               &pipeline->decoders};
    const tk__json *processor = tk__json_member(root, "post_processor", TK__JSON_OBJECT);
    if (!tk__read_token_model(tk, input, tk__json_member(root, "model", TK__JSON_OBJECT),
                              &pipeline->model))
        return;
    for (int i = 0; i < 3; i++)
        tk__read_text_steps(tk, input, tk__json_member(root, keys[i], TK__JSON_OBJECT), keys[i],
                            readers[i], steps[i]);
    if (processor)
        tk__read_post_processor(tk, input, processor, pipeline);
    tk__read_added_tokens(tk, input, root, pipeline);
}

// The id of the first of two usual spellings that is an added token, or `otherwise`.
TK__PRIVATE int32_t tk__usual_token(const tk__text_pipeline *pipeline, const char *first,
                                    const char *second, int32_t otherwise) {
    int32_t id = tk__find_token(&pipeline->added, first, strlen(first));
    id = id >= 0 ? id : tk__find_token(&pipeline->added, second, strlen(second));
    return id >= 0 ? id : otherwise;
}

// tokenizer.json does not say what its special tokens are for.
TK__PRIVATE void tk__guess_tokenizer_info(const tk__text_pipeline *pipeline,
                                          tk_tokenizer_info *info) {
    info->vocabulary = (int)tk__max(pipeline->model.vocabulary.count, pipeline->added.count);
    info->pad = tk__usual_token(pipeline, "[PAD]", "<pad>", -1);
    info->eos = tk__usual_token(pipeline, "</s>", "<|endoftext|>", -1);
    info->bos = tk__usual_token(pipeline, "<s>", "<|endoftext|>", -1);
    info->unk = tk__usual_token(pipeline, "[UNK]", "<unk>", pipeline->model.unknown);
    info->mask = tk__usual_token(pipeline, "[MASK]", "<mask>", -1);
    info->cls = tk__usual_token(pipeline, "[CLS]", "<cls>", -1);
    info->sep = tk__usual_token(pipeline, "[SEP]", "<sep>", -1);
}

TK__PRIVATE void tk__destroy_pipeline(void *object) {
    tk_tokenizer *tokenizer = (tk_tokenizer *)object;
    tk_context *tk = tokenizer->object.tk;
    tk__text_pipeline *pipeline = tokenizer->pipeline;
    if (!pipeline)
        return;
    for (int i = 0; i < TK__MAX_TEXT_STEPS; i++) {
        tk__free(tk, pipeline->normalizers.items[i].table);
        tk__free(tk, pipeline->pre_tokenizers.items[i].table);
        tk__free(tk, pipeline->decoders.items[i].table);
    }
    tk__free_added_tokens(tk, &pipeline->found[0]);
    tk__free_added_tokens(tk, &pipeline->found[1]);
    tk__free_vocabulary(tk, &pipeline->added);
    tk__free_vocabulary(tk, &pipeline->model.vocabulary);
    tk__discard(tk, pipeline->model.table);
    tk__discard(tk, pipeline->is_special);
    tk__discard(tk, pipeline->strings);
    tk__bytes_free(tk, &pipeline->json);
    tk__free(tk, pipeline);
}

// The caller may go on to correct the tokenizer's `info`.
TK__PRIVATE tk_tokenizer *tk__read_tokenizer(tk_context *tk, const tk__input *input) {
    tk_tokenizer *tokenizer = TK__NEW_OBJECT(tk, tk_tokenizer, tk__destroy_pipeline);
    if (!tokenizer)
        return NULL;
    tk__text_pipeline *pipeline = TK__NEW(tk, tk__text_pipeline, 1);
    tokenizer->pipeline = pipeline;
    tokenizer->encode = tk__encode_by_pipeline;
    tokenizer->decode = tk__decode_by_pipeline;
    tk__json_document document = TK__ZERO;
    if (pipeline && tk__json_parse(tk, input, 0, input->size, &document)) {
        pipeline->strings = document.strings;
        document.strings = NULL;
        tk__read_pipeline(tk, input, document.values, pipeline);
        tk__bytes_add(tk, &pipeline->json, input->data, input->size);
    }
    tk__json_free(tk, &document);
    if (pipeline && !tk_failed(tk))
        tk__guess_tokenizer_info(pipeline, &tokenizer->info);
    return (tk_tokenizer *)tk__finish_object(tk, tokenizer);
}

TK_API tk_tokenizer *tk_read_tokenizer(tk_context *tk, tk_source source) {
    if (!tk__enter(tk, __func__))
        return NULL;
    tk__input input = TK__ZERO;
    tk_tokenizer *tokenizer =
        tk__input_open(tk, source, &input) ? tk__read_tokenizer(tk, &input) : NULL;
    tk__bytes_free(tk, &input.owned);
    return tokenizer;
}
