// Generation from strings to strings.
//
// A token's text may depend on those before it: it may end a character, or start with a space that
// is dropped at the start of a text. So new tokens are decoded after the last ones that are already
// text, and what that adds is their piece.
#pragma once

#include "base/bytes.h"
#include "models/generate.h"

typedef struct tk__reply {
    tk__bytes tokens; // those of the last piece, or the prompt; then the new ones
    int64_t known;    // how many come before the new ones
    tk__bytes text;
} tk__reply;

typedef struct tk__text_generation {
    const tk_tokenizer *tokenizer;
    tk_generate_desc given;
    tk__reply *replies;
} tk__text_generation;

// Adds the new tokens' piece to the text, unless more tokens may yet complete its last character.
// Returns whether the continuation is to go on.
TK__PRIVATE bool tk__flush_reply(tk_context *tk, const tk__text_generation *run, int index,
                                 bool is_last) {
    tk__reply *reply = &run->replies[index];
    int32_t *tokens = (int32_t *)(void *)reply->tokens.data;
    int64_t count = (int64_t)(reply->tokens.size / sizeof(int32_t));
    if (count == reply->known)
        return true;
    const tk_decode_desc plain = {true, false}; // without special tokens
    const char *before =
        tk_decode(tk, run->tokenizer, tk_from_ints(tk, tokens, TK_SHAPE(reply->known)), &plain);
    const char *all =
        tk_decode(tk, run->tokenizer, tk_from_ints(tk, tokens, TK_SHAPE(count)), &plain);
    const char *piece = all;
    for (; *before && *before == *piece; before++)
        piece++;
    while (piece > all && (*piece & 0xc0) == 0x80)
        piece--;
    size_t size = strlen(piece);
    if (size == 0 || (!is_last && size >= 3 && strcmp(piece + size - 3, "\xef\xbf\xbd") == 0))
        return true;
    tk__bytes_add(tk, &reply->text, piece, size);
    reply->known = count - reply->known;
    reply->tokens.size = (size_t)reply->known * sizeof(int32_t);
    memmove(tokens, tokens + count - reply->known, reply->tokens.size);
    return !run->given.on_text || run->given.on_text(tk, index, piece, run->given.user);
}

TK__PRIVATE bool tk__add_to_reply(tk_context *tk, int index, int32_t token, void *user) {
    const tk__text_generation *run = (const tk__text_generation *)user;
    const tk_generate_desc *given = &run->given;
    tk__bytes_add(tk, &run->replies[index].tokens, &token, sizeof token);
    bool goes_on = !given->on_token || given->on_token(tk, index, token, given->user);
    return (!given->on_text || tk__flush_reply(tk, run, index, false)) && goes_on;
}

TK__PRIVATE void tk__write_replies(tk_context *tk, tk_module *model, tk__text_generation *run,
                                   const char *const *prompts, int count) {
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor *ids = TK__NEW(tk, tk_tensor, count);
    for (int i = 0; i < count && !tk_failed(tk); i++) {
        ids[i] = tk_encode(tk, run->tokenizer, prompts[i]);
        const tk__tensor *prompt = tk__find(tk, ids[i]);
        if (!prompt || tk__numel(prompt) == 0 || model->language.has_encoder)
            continue;
        run->replies[i].known = tk__numel(prompt);
        tk__bytes_add(tk, &run->replies[i].tokens, prompt->data,
                      (size_t)tk__numel(prompt) * sizeof(int32_t));
    }
    tk_generate_desc options = run->given;
    options.on_token = tk__add_to_reply;
    options.on_text = NULL;
    options.user = run;
    tk_generate(model, ids, count, ids, &options);
    for (int i = 0; i < count && !tk_failed(tk); i++)
        tk__flush_reply(tk, run, i, true);
    tk__free(tk, ids);
    tk_scope_end(tk, scope);
}

TK_API void tk_generate_text(tk_module *model, const tk_tokenizer *tokenizer,
                             const char *const *prompts, int count, const char **continuations,
                             const tk_generate_desc *desc) {
    TK__OPTIONS(tk_generate_desc, options, desc);
    tk_context *tk = tk__enter_object(model, __func__);
    tk__text_generation run = {tokenizer, options, NULL};
    if (tk && tk__check_given(tk, tokenizer != NULL, "the tokenizer") &&
        tk__check_positive(tk, "the number of prompts", count) &&
        tk__check_given(tk, prompts != NULL, "the array of prompts"))
        run.replies = TK__NEW(tk, tk__reply, count);
    if (run.replies)
        tk__write_replies(tk, model, &run, prompts, count);
    for (int i = 0; run.replies && i < count; i++) {
        tk__bytes *text = &run.replies[i].text;
        tk__bytes_add(tk, text, "", 1);
        if (continuations && !tk_failed(tk))
            continuations[i] =
                tk__repaired_utf8(tk, (const char *)text->data, (int64_t)text->size - 1);
        tk__bytes_free(tk, text);
        tk__bytes_free(tk, &run.replies[i].tokens);
    }
    tk__free(tk, run.replies);
    for (int i = 0; tk_failed(tk) && continuations && i < count; i++)
        continuations[i] = "";
}
