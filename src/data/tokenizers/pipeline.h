// What a tokenizer.json describes, and the way of a text through it: added tokens are cut out, the
// rest is normalised and cut into words, and the model cuts those into tokens.
#pragma once

#include "data/tokenizer.h"
#include "data/tokenizers/added_tokens.h"
#include "data/tokenizers/decoders.h"

#define TK__MAX_TEXT_STEPS 16
#define TK__MAX_TEMPLATE 32
#define TK__MAX_TEXT_BYTES (1 << 28)

typedef struct tk__text_steps {
    tk__text_step items[TK__MAX_TEXT_STEPS];
    int count;
} tk__text_steps;

typedef struct tk__template_item {
    int sequence; // 0 for the text, 1 for its pair, -1 for a special token
    int32_t id;
    int32_t type_id;
} tk__template_item;

// Where the texts go among special tokens.
typedef struct tk__token_template {
    tk__template_item items[TK__MAX_TEMPLATE];
    int count;
} tk__token_template;

typedef struct tk__text_pipeline {
    tk__bytes json; // as it was read, for saving
    char *strings;  // of that JSON, which the rest points into
    tk__vocabulary added;
    bool *is_special;          // by id, below added.count
    tk__added_tokens found[2]; // in the text as it is given, and once it is normalised
    tk__text_steps normalizers;
    tk__text_steps pre_tokenizers;
    tk__token_model model;
    tk__token_template templates[2]; // for one text and for a pair; empty if nothing is added
    bool trims_offsets;              // leaves a token's spaces out of them,
    bool keeps_first_space;          // but for one before the first token
    tk__text_steps decoders;
} tk__text_pipeline;

TK_API const char *tk_token_text(const tk_tokenizer *tokenizer, int32_t id) {
    const tk__text_pipeline *pipeline = tokenizer ? tokenizer->pipeline : NULL;
    if (!pipeline || id < 0)
        return NULL;
    if (id < pipeline->added.count && pipeline->added.texts[id])
        return pipeline->added.texts[id];
    return id < pipeline->model.vocabulary.count ? pipeline->model.vocabulary.texts[id] : NULL;
}

TK_API int32_t tk_token_id(const tk_tokenizer *tokenizer, const char *token) {
    const tk__text_pipeline *pipeline = tokenizer ? tokenizer->pipeline : NULL;
    if (!pipeline || !token)
        return -1;
    int32_t id = tk__find_token(&pipeline->added, token, strlen(token));
    return id >= 0 ? id : tk__find_token(&pipeline->model.vocabulary, token, strlen(token));
}

// Leaves the result in `text`. `spare` is working memory.
TK__PRIVATE void tk__apply_text_steps(tk_context *tk, const tk__text_steps *steps, tk__pieces *text,
                                      tk__pieces *spare) {
    int64_t limit = TK__MOST_TEXT_GROWTH * (text->count + 8);
    for (int i = 0; i < steps->count; i++) {
        const tk__text_step *step = &steps->items[i];
        spare->count = 0;
        spare->limit = limit;
        for (int64_t at = 0, end = 0; at < text->count && !tk_failed(tk); at = end) {
            end =
                step->takes_all_words ? text->count : tk__end_of_word(text->items, at, text->count);
            int64_t first = spare->count;
            step->apply(tk, step, text->items + at, end - at, spare);
            tk__mark_word(spare, first);
        }
        (void)tk__check_growth(tk, spare);
        spare->limit = 0;
        tk__pieces result = *spare;
        *spare = *text;
        *text = result;
    }
}

// The tokens of one text, and the memory for finding them.
typedef struct tk__token_run {
    tk__pieces tokens;
    tk__pieces openers; // if offsets are trimmed: each token as it is when it opens a window
    bool needs_offsets;
    int32_t words;
    const char *text;
    tk__pieces stages[3]; // characters: as given, normalised, and in words
    tk__pieces spare;
    tk__bytes word;
} tk__token_run;

TK__PRIVATE void tk__free_token_run(tk_context *tk, tk__token_run *run) {
    tk__free(tk, run->tokens.items);
    tk__free(tk, run->openers.items);
    for (int i = 0; i < 3; i++)
        tk__free(tk, run->stages[i].items);
    tk__free(tk, run->spare.items);
    tk__free(tk, run->word.data);
}

// Moves a token's ends inwards, by characters of the original text.
TK__PRIVATE tk__piece tk__trimmed(const char *text, tk__piece token, int64_t left, int64_t right) {
    size_t start = (size_t)token.start;
    for (; left > 0 && start < (size_t)token.end; left--)
        tk__take_character(text, (size_t)token.end, &start);
    token.start = (int32_t)start;
    for (; right > 0 && token.end > token.start; right--) {
        do
            token.end--;
        while (token.end > token.start && (text[token.end] & 0xc0) == 0x80);
    }
    return token;
}

static inline bool tk__spells_space(tk__piece character) {
    return character.value == tk__byte_to_character(' ') ||
           tk__unicode_is(character.value, TK__WHITE_SPACE);
}

// Gives a token the offsets of the `count` characters that spell it, and the number of its word.
static inline void tk__place_token(tk_context *tk, const tk__text_pipeline *pipeline,
                                   tk__token_run *run, tk__piece *token, const tk__piece *in,
                                   int64_t count) {
    token->start = in[0].start;
    token->end = (int32_t)tk__max(in[0].start, in[count - 1].end);
    token->word = run->words;
    if (!pipeline->trims_offsets || !run->needs_offsets ||
        !tk__reserve_pieces(tk, &run->openers, 1))
        return;
    int64_t left = 0;
    int64_t right = 0;
    while (left < count && tk__spells_space(in[left]))
        left++;
    while (right < count && tk__spells_space(in[count - 1 - right]))
        right++;
    int64_t opener_left = pipeline->keeps_first_space && left == 1 ? 0 : left;
    run->openers.items[run->openers.count++] = tk__trimmed(run->text, *token, opener_left, right);
    *token = tk__trimmed(run->text, *token, token->start == 0 ? opener_left : left, right);
}

static inline int32_t tk__utf8_size_of(tk__piece character) {
    return 1 + (character.value >= 0x80) + (character.value >= 0x800) + (character.value > 0xffff);
}

TK__PRIVATE void tk__tokenize_word(tk_context *tk, const tk__text_pipeline *pipeline,
                                   tk__token_run *run, const tk__piece *in, int64_t count) {
    run->word.size = 0;
    tk__bytes_add_characters(tk, &run->word, in, count);
    if (tk_failed(tk) || !tk__check(tk, run->word.size < INT32_MAX, TK_ERR_ARGUMENT,
                                    "a word of the text is 2 GiB long once it is normalised"))
        return;
    int64_t first_token = run->tokens.count;
    pipeline->model.split(tk, &pipeline->model, (const char *)run->word.data,
                          (int32_t)run->word.size, &run->tokens);
    // From bytes of the word to its characters: `byte` is where in[first] ends.
    int64_t first = 0;
    int32_t byte = tk__utf8_size_of(in[0]);
    for (int64_t i = first_token; run->needs_offsets && i < run->tokens.count; i++) {
        tk__piece *token = &run->tokens.items[i];
        while (byte <= token->start)
            byte += tk__utf8_size_of(in[++first]);
        int64_t last = first;
        for (int32_t end = byte; end < token->end;)
            end += tk__utf8_size_of(in[++last]);
        tk__place_token(tk, pipeline, run, token, in + first, last + 1 - first);
    }
    run->words++;
}

// Finds the added tokens of stage 0 or 1, and takes what lies between them to the next stage.
TK__PRIVATE void tk__tokenize_stage(tk_context *tk, const tk__text_pipeline *pipeline,
                                    tk__token_run *run, int stage) {
    const tk__piece *in = run->stages[stage].items;
    int64_t count = run->stages[stage].count;
    tk__pieces *next = &run->stages[stage + 1];
    for (int64_t at = 0; at < count && !tk_failed(tk);) {
        tk__added_match match = tk__next_added_token(&pipeline->found[stage], in, at, count);
        next->count = 0;
        if (!tk__reserve_pieces(tk, next, match.start - at))
            return;
        tk__copy_characters(tk, in + at, match.start - at, next);
        tk__apply_text_steps(tk, stage == 0 ? &pipeline->normalizers : &pipeline->pre_tokenizers,
                             next, &run->spare);
        if (stage == 0)
            tk__tokenize_stage(tk, pipeline, run, 1);
        for (int64_t start = 0, end = 0; stage == 1 && start < next->count; start = end) {
            end = tk__end_of_word(next->items, start, next->count);
            tk__tokenize_word(tk, pipeline, run, next->items + start, end - start);
        }
        if (match.token && tk__reserve_pieces(tk, &run->tokens, 1)) {
            tk__piece *token = &run->tokens.items[run->tokens.count++];
            token->value = match.token->id;
            tk__place_token(tk, pipeline, run, token, in + match.start, match.end - match.start);
            run->words++;
        }
        at = match.end;
    }
}

// Adds the tokens of `text` to the run's.
TK__PRIVATE void tk__run_pipeline(tk_context *tk, const tk__text_pipeline *pipeline,
                                  tk__token_run *run, const char *text) {
    size_t size = strlen(text);
    tk__pieces *characters = &run->stages[0];
    characters->count = 0;
    run->text = text;
    if (!tk__check(tk, size <= TK__MAX_TEXT_BYTES, TK_ERR_ARGUMENT,
                   "the text has %zu bytes, but may have at most %d", size, TK__MAX_TEXT_BYTES) ||
        !tk__reserve_pieces(tk, characters, (int64_t)size))
        return;
    for (size_t at = 0; at < size;) {
        int32_t start = (int32_t)at;
        int32_t code = tk__take_character(text, size, &at);
        tk__add_piece(tk, characters, code, start, (int32_t)at);
    }
    tk__tokenize_stage(tk, pipeline, run, 0);
}

// An added token that is found in normalised text is spelled in its normal form.
TK__PRIVATE void tk__spell_token(tk_context *tk, const tk__text_pipeline *pipeline, int32_t id,
                                 const char *token, tk__pieces *text) {
    const tk__added_tokens *normal = &pipeline->found[1];
    bool is_added = id < pipeline->added.count && pipeline->added.texts[id];
    for (int64_t i = 0; is_added && i < normal->count; i++) {
        if (normal->tokens[i].id == id) {
            tk__copy_characters(tk, normal->tokens[i].characters, normal->tokens[i].count, text);
            return;
        }
    }
    tk__add_characters(tk, text, token, 0, 0);
}

// In the innermost scope; "" after a failure.
TK__PRIVATE const char *tk__text_of_characters(tk_context *tk, const tk__piece *in, int64_t count) {
    tk__bytes bytes = TK__ZERO;
    tk__bytes_add_characters(tk, &bytes, in, count);
    const char *text =
        tk_failed(tk) ? "" : tk__repaired_utf8(tk, (const char *)bytes.data, (int64_t)bytes.size);
    tk__free(tk, bytes.data);
    return text;
}

// Ids without a token are left out. With no decoder, spaces join the tokens.
TK__PRIVATE const char *tk__decode_by_pipeline(tk_context *tk, const tk_tokenizer *tokenizer,
                                               const int32_t *ids, int64_t count, bool is_plain) {
    const tk__text_pipeline *pipeline = tokenizer->pipeline;
    tk__pieces text = TK__ZERO;
    tk__pieces spare = TK__ZERO;
    for (int64_t i = 0; i < count; i++) {
        const char *token = tk_token_text(tokenizer, ids[i]);
        if (!token || (is_plain && ids[i] < pipeline->added.count && pipeline->is_special[ids[i]]))
            continue;
        int64_t first = text.count;
        if (first > 0 && pipeline->decoders.count == 0)
            tk__add_piece(tk, &text, ' ', 0, 0);
        tk__spell_token(tk, pipeline, ids[i], token, &text);
        tk__mark_word(&text, first);
    }
    tk__apply_text_steps(tk, &pipeline->decoders, &text, &spare);
    const char *result = tk__text_of_characters(tk, text.items, text.count);
    tk__free(tk, text.items);
    tk__free(tk, spare.items);
    return result;
}

TK_API const char *tk_decode(tk_context *tk, const tk_tokenizer *tokenizer, tk_tensor ids,
                             const tk_decode_desc *desc) {
    TK__OPTIONS(tk_decode_desc, options, desc);
    const char *plain = tk__decode_ids(tk, __func__, tokenizer, ids, options.skip_special_tokens);
    if (tk_failed(tk) || !options.clean_up)
        return plain;
    tk__pieces text = TK__ZERO;
    tk__add_characters(tk, &text, plain, 0, 0);
    if (tokenizer->cleans_spaces)
        tk__tidy_spaces(&text, 0, false);
    while (text.count > 0 && tk__unicode_is(text.items[text.count - 1].value, TK__WHITE_SPACE))
        text.count--;
    int64_t first = 0;
    while (first < text.count && tk__unicode_is(text.items[first].value, TK__WHITE_SPACE))
        first++;
    const char *result =
        text.count > 0 ? tk__text_of_characters(tk, text.items + first, text.count - first) : "";
    tk__free(tk, text.items);
    return result;
}
