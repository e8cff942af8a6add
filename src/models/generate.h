// Generation: a language model's choice of the next token, again and again.
#pragma once

#include "data/tokenizer.h"
#include "models/generation/search.h"

TK__PRIVATE const tk__tensor *tk__prompt_argument(tk_context *tk, tk_tensor ids, int index) {
    tk__text what = tk__format("prompt %d", index);
    const tk__tensor *prompt = tk__token_argument(tk, ids, what.text);
    if (!prompt || !tk__check(tk, tk__numel(prompt) > 0, TK_ERR_ARGUMENT,
                              "%s is empty, but the model needs a token to go on from", what.text))
        return NULL;
    return prompt;
}

TK__PRIVATE void tk__limit_request(tk_context *tk, const tk__generation *run,
                                   tk__request *request) {
    const tk_generate_desc *options = &run->settings.options;
    bool has_encoder = run->model->language.has_encoder;
    int64_t first = has_encoder ? 1 : request->prompt.length;
    request->first_length = first;
    request->min_length = options->min_new_tokens.set
                              ? first + (int64_t)options->min_new_tokens.value
                              : (int64_t)run->settings.min_length;
    request->max_length = options->max_new_tokens > 0 || run->settings.max_length == 0
                              ? first + tk__int_or(options->max_new_tokens, 20)
                              : (int64_t)run->settings.max_length;
    if (has_encoder) // its window never slides, and the last token needs no position
        request->max_length = tk__min(request->max_length, first + options->window);
    if (request->max_length <= first)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "the model's max_length of %lld leaves no room after prompt %d: give "
                  "max_new_tokens",
                  (long long)request->max_length, request->prompt.request);
}

// The draws follow from the seed and the prompt, not from its place among the others. Only a
// prompt that comes again gets new ones.
TK__PRIVATE void tk__start_request(tk_context *tk, tk__generation *run, int index, tk_tensor ids) {
    tk__request *request = &run->requests[index];
    const tk__tensor *prompt = tk__prompt_argument(tk, ids, index);
    if (!prompt)
        return;
    tk__draft draft = {(int32_t *)tk__share(prompt->data), tk__numel(prompt), -1, 0, index, 0};
    request->prompt = draft;
    request->ended_scores = tk__new_floats(tk, run->settings.options.num_beams + 1);
    tk__limit_request(tk, run, request);
    request->key = tk__subkey(0, run->settings.options.seed);
    for (int64_t t = 0; t < draft.length; t++)
        request->key = tk__subkey(request->key, (uint64_t)draft.tokens[t]);
    for (const tk__request *earlier = run->requests; earlier < request; earlier++) {
        if (earlier->key == request->key)
            request->key = tk__subkey(request->key, UINT32_MAX);
    }
}

// Finds the results of the requests from `first` up to `end`.
TK__PRIVATE void tk__generate_batch(tk_context *tk, tk__generation *run, int first, int end) {
    tk_scope batch = tk_scope_begin(tk);
    for (int index = first; index < end; index++)
        tk__add_draft(tk, &run->rows, &run->requests[index].prompt);
    if (run->model->language.has_encoder)
        tk__encode_drafts(tk, run);
    while (run->rows.count > 0 && !tk_failed(tk)) {
        tk_scope step = tk_scope_begin(tk);
        tk__extend_drafts(tk, run);
        tk_scope_end(tk, step);
    }
    tk__clear_drafts(tk, &run->rows);
    tk__clear_key_cache(tk, &run->cache);
    tk_scope_end(tk, batch);
}

TK__PRIVATE void tk__generate_batches(tk_context *tk, tk__generation *run, int count) {
    int batch_size = tk__int_or(run->settings.options.batch_size, count);
    tk__random_state random = tk->random;
    bool was_enabled = tk_set_grad_enabled(tk, false);
    tk__count_evaluation(run->model, +1);
    for (int first = 0, end = 0; first < count && !tk_failed(tk); first = end) {
        end = first + (int)tk__min(batch_size, count - first);
        tk__generate_batch(tk, run, first, end);
    }
    tk__count_evaluation(run->model, -1);
    tk_set_grad_enabled(tk, was_enabled);
    tk->random = random;
}

TK__PRIVATE bool tk__fit_options_to_model(tk_context *tk, const tk_module *model,
                                          tk_generate_desc *options) {
    int positions = tk__int_or(model->language.positions, INT_MAX);
    options->window = tk__int_or(options->window, positions);
    return tk__check(tk, options->window <= positions, TK_ERR_SHAPE,
                     "the window is %d, but the model has %d positions", options->window,
                     positions) &&
           tk__check(tk, !model->language.has_encoder || options->start_token.set, TK_ERR_ARGUMENT,
                     "the model names no decoder_start_token_id: give start_token");
}

TK__PRIVATE void tk__generate(tk_context *tk, tk__generation *run, const tk_tensor *prompts,
                              int count, tk_tensor *continuations) {
    run->requests = TK__NEW(tk, tk__request, count);
    if (!run->requests)
        return;
    for (int i = 0; i < count; i++)
        tk__start_request(tk, run, i, prompts[i]);
    tk__generate_batches(tk, run, count);
    for (int i = 0; i < count; i++) {
        const tk__request *request = &run->requests[i];
        if (!tk_failed(tk))
            continuations[i] =
                tk_from_ints(tk, request->result.tokens + request->first_length,
                             TK_SHAPE(request->result.length - request->first_length));
        tk__free(tk, request->prompt.tokens);
        tk__free(tk, request->result.tokens);
        tk__free(tk, request->ended_scores);
    }
    tk__free(tk, run->requests);
}

TK_API tk_generate_desc tk_generate_options(tk_module *model, const tk_generate_desc *desc) {
    TK__OPTIONS(tk_generate_desc, options, desc);
    tk_context *tk = tk__enter_object(model, __func__);
    tk__generate_settings settings = TK__ZERO;
    settings.options = options;
    if (tk && tk__complete_generate_settings(tk, model, &settings))
        tk__fit_options_to_model(tk, model, &settings.options);
    return tk_failed(tk) ? options : settings.options;
}

TK_API void tk_generate(tk_module *model, const tk_tensor *prompts, int count,
                        tk_tensor *continuations, const tk_generate_desc *desc) {
    TK__OPTIONS(tk_generate_desc, options, desc);
    tk_context *tk = tk__enter_object(model, __func__);
    tk__generation run = TK__ZERO;
    run.model = model;
    run.settings.options = options;
    if (tk && tk__check_positive(tk, "the number of prompts", count) &&
        tk__check_given(tk, prompts != NULL, "the array of prompts") &&
        tk__check_given(tk, continuations != NULL, "the place for the continuations") &&
        tk__check(tk, !options.on_text, TK_ERR_ARGUMENT, "on_text needs tk_generate_text") &&
        tk__complete_generate_settings(tk, model, &run.settings) &&
        tk__fit_options_to_model(tk, model, &run.settings.options))
        tk__generate(tk, &run, prompts, count, continuations);
    for (int i = 0; tk_failed(tk) && continuations && i < count; i++)
        continuations[i] = TK_NO_TENSOR;
}
