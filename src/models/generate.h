// Text generation: a causal model's choice of the next token, again and again.
//
// Prompts of unequal length share a batch by padding on the right. A causal model's logits at a
// prompt's last token depend on nothing after it, so it needs no mask and no shifted positions.
#pragma once

#include "data/tokenizer.h"
#include "kernels/softmax.h"
#include "models/gpt.h"

// One prompt, and what has been added to it.
typedef struct tk__draft {
    int32_t *tokens;
    int64_t prompt_length;
    int64_t length;
    uint64_t key; // of its draws
    bool has_ended;
} tk__draft;

typedef struct tk__generation {
    tk_module *model;
    tk_generate_desc options;
    tk__draft *drafts;
} tk__generation;

// Fills in the defaults that need neither the model nor the prompts.
TK__PRIVATE bool tk__complete_generate_options(tk_context *tk, tk_generate_desc *options) {
    options->max_new_tokens = tk__int_or(options->max_new_tokens, 20);
    options->temperature = tk__double_or(options->temperature, options->top_k > 0);
    double end_token = tk__optional_or(options->end_token, 0);
    return tk__check_positive(tk, "max_new_tokens", options->max_new_tokens) &&
           tk__check_range(tk, "temperature", options->temperature, 0, DBL_MAX) &&
           tk__check_range(tk, "top_k", options->top_k, 0, DBL_MAX) &&
           tk__check_range(tk, "window", options->window, 0, DBL_MAX) &&
           tk__check_range(tk, "batch_size", options->batch_size, 0, DBL_MAX) &&
           tk__check_range(tk, "end_token", end_token, 0, INT32_MAX) &&
           tk__check(tk, end_token == floor(end_token), TK_ERR_ARGUMENT,
                     "end_token is %g, but must be a whole number", end_token);
}

TK__PRIVATE const tk__tensor *tk__prompt_argument(tk_context *tk, tk_tensor ids, int index) {
    tk__text what = tk__format("prompt %d", index);
    const tk__tensor *prompt = tk__token_argument(tk, ids, what.text);
    if (!prompt || !tk__check(tk, tk__numel(prompt) > 0, TK_ERR_ARGUMENT,
                              "%s is empty, but the model needs a token to go on from", what.text))
        return NULL;
    return prompt;
}

// The draws follow from the seed and the prompt, not from its place among the others. Only a
// prompt that comes again gets new ones.
TK__PRIVATE void tk__start_draft(tk_context *tk, tk__generation *run, int index, tk_tensor ids) {
    tk__draft *draft = &run->drafts[index];
    const tk__tensor *prompt = tk__prompt_argument(tk, ids, index);
    if (!prompt)
        return;
    draft->prompt_length = tk__numel(prompt);
    draft->tokens = TK__NEW(tk, int32_t, draft->prompt_length + run->options.max_new_tokens);
    draft->key = tk__subkey(0, run->options.seed);
    for (; draft->tokens && draft->length < draft->prompt_length; draft->length++) {
        int32_t token = ((const int32_t *)prompt->data)[draft->length];
        draft->tokens[draft->length] = token;
        draft->key = tk__subkey(draft->key, (uint64_t)token);
    }
    for (const tk__draft *earlier = run->drafts; earlier < draft; earlier++) {
        if (earlier->key == draft->key)
            draft->key = tk__subkey(draft->key, UINT32_MAX);
    }
}

TK__PRIVATE int64_t tk__tokens_in_window(const tk__generation *run, const tk__draft *draft) {
    return tk__min(draft->length, run->options.window);
}

// The last tokens of the drafts from `first` up to `end` that still go on: [B, T], padded with 0.
TK__PRIVATE const tk__tensor *tk__draft_windows(tk_context *tk, const tk__generation *run,
                                                int first, int end) {
    int64_t rows = 0;
    int64_t longest = 0;
    for (const tk__draft *draft = run->drafts + first; draft < run->drafts + end; draft++) {
        if (draft->has_ended)
            continue;
        rows++;
        longest = tk__max(longest, tk__tokens_in_window(run, draft));
    }
    const tk__tensor *ids =
        tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(rows, longest), TK__ROW_MAJOR);
    int32_t *row = ids ? (int32_t *)ids->data : NULL;
    for (const tk__draft *draft = run->drafts + first; row && draft < run->drafts + end; draft++) {
        if (draft->has_ended)
            continue;
        int64_t seen = tk__tokens_in_window(run, draft);
        for (int64_t t = 0; t < longest; t++)
            *row++ = t < seen ? draft->tokens[draft->length - seen + t] : 0;
    }
    return ids;
}

// Row-major logits [B, T, vocabulary].
TK__PRIVATE const tk__tensor *tk__window_logits(tk_context *tk, tk_module *model,
                                                const tk__tensor *ids) {
    tk_batch batch = {1, {ids->handle}, {"input"}};
    tk_batch outputs;
    tk_shape rows = ids->shape;
    tk_forward_batch(model, &batch, &outputs);
    tk_tensor output = tk_get(tk, &outputs, "output");
    tk__enter(tk, "tk_generate");
    const tk__tensor *logits = tk__float_argument(tk, output, "the model's output");
    if (!logits)
        return NULL;
    const int64_t *dims = logits->shape.dims;
    bool fits = logits->shape.rank == 3 && dims[0] == rows.dims[0] && dims[1] == rows.dims[1] &&
                dims[2] > 0 && dims[2] <= INT32_MAX;
    return tk__check_form(tk, logits, fits, "the model's output", "[batch, length, vocabulary]")
               ? tk__snapshot(tk, logits)
               : NULL;
}

TK__PRIVATE int tk__compare_scores_downward(const void *a, const void *b) {
    return (*(const float *)a < *(const float *)b) - (*(const float *)a > *(const float *)b);
}

// The token at `position`, from 0 up to 1, in the softmax of the best `top_k` scores and any that
// tie with them. `weights` has room for `count`.
TK__PRIVATE int32_t tk__draw_token(const tk_generate_desc *options, const float *scores,
                                   int64_t count, float best, double position, float *weights) {
    float cutoff = -FLT_MAX;
    if (options->top_k > 0 && options->top_k < count) {
        memcpy(weights, scores, (size_t)count * sizeof(float));
        qsort(weights, (size_t)count, sizeof(float), tk__compare_scores_downward);
        cutoff = weights[options->top_k - 1];
    }
    for (int64_t i = 0; i < count; i++) {
        double gap = (double)scores[i] - (double)best;
        weights[i] = scores[i] < cutoff ? 0 : (float)exp(gap / options->temperature);
    }
    return tk__weighted_choice(weights, count, position);
}

// The token that follows the draft, from its logits [count]; -1 after a failure.
TK__PRIVATE int32_t tk__choose_token(tk_context *tk, const tk__generation *run, int index,
                                     const float *logits, int64_t count) {
    const tk__draft *draft = &run->drafts[index];
    const float *bias =
        tk__values(tk__optional_vector(tk, run->options.logit_bias, count, "logit_bias"));
    float *scores = tk_failed(tk) ? NULL : tk__new_floats(tk, 2 * count);
    if (!scores)
        return -1;
    int32_t token = 0;
    bool has_nan = false;
    for (int32_t i = 0; i < count; i++) {
        scores[i] = logits[i] + (bias ? bias[i] : 0);
        has_nan = has_nan || tk__is_nan(scores[i]);
        token = scores[i] > scores[token] ? i : token;
    }
    if (has_nan || !tk__is_finite((double)scores[token])) {
        tk__raise(tk, TK_ERR_NUMERIC,
                  "the logits for prompt %d hold a NaN or infinity, or rule out every token",
                  index);
    } else if (run->options.temperature > 0) {
        // Prompts extend the key with their tokens, so the draws branch off where no token does.
        uint64_t draws = tk__subkey(draft->key, UINT32_MAX + 1ull);
        double position = (double)(tk__subkey(draws, (uint64_t)draft->length) >> 16) * 0x1p-48;
        token =
            tk__draw_token(&run->options, scores, count, scores[token], position, scores + count);
    }
    tk__free(tk, scores);
    return tk_failed(tk) ? -1 : token;
}

// Adds one token to each draft from `first` up to `end`. Returns whether any of them goes on.
TK__PRIVATE bool tk__extend_drafts(tk_context *tk, tk__generation *run, int first, int end) {
    const tk_generate_desc *options = &run->options;
    const tk__tensor *ids = tk__draft_windows(tk, run, first, end);
    const tk__tensor *logits = ids ? tk__window_logits(tk, run->model, ids) : NULL;
    bool goes_on = false;
    int64_t row = 0;
    for (int index = first; logits && index < end && tk__enter(tk, "tk_generate"); index++) {
        tk__draft *draft = &run->drafts[index];
        if (draft->has_ended)
            continue;
        int64_t vocabulary = logits->shape.dims[2];
        int64_t last = row++ * logits->shape.dims[1] + tk__tokens_in_window(run, draft) - 1;
        int32_t token =
            tk__choose_token(tk, run, index, tk__values(logits) + last * vocabulary, vocabulary);
        draft->has_ended = token < 0 || token == tk__optional_or(options->end_token, -1);
        if (draft->has_ended)
            continue;
        draft->tokens[draft->length++] = token;
        goes_on = true;
        if (options->on_token)
            options->on_token(tk, index, token, options->user);
    }
    return goes_on && tk__enter(tk, "tk_generate");
}

TK__PRIVATE void tk__finish_drafts(tk_context *tk, tk__generation *run, int count) {
    tk__random_state random = tk->random;
    bool was_enabled = tk_set_grad_enabled(tk, false);
    tk__count_evaluation(run->model, +1);
    for (int first = 0, end = 0; first < count && !tk_failed(tk); first = end) {
        end = first + (int)tk__min(run->options.batch_size, count - first);
        bool goes_on = true;
        for (int added = 0; goes_on && added < run->options.max_new_tokens; added++) {
            tk_scope scope = tk_scope_begin(tk);
            goes_on = tk__extend_drafts(tk, run, first, end);
            tk_scope_end(tk, scope);
        }
    }
    tk__count_evaluation(run->model, -1);
    tk_set_grad_enabled(tk, was_enabled);
    tk->random = random;
}

TK__PRIVATE void tk__generate(tk_context *tk, tk__generation *run, const tk_tensor *prompts,
                              int count, tk_tensor *continuations) {
    const tk_module *model = run->model;
    int positions = model->forward == tk__gpt_forward
                        ? ((const tk_gpt_desc *)model->settings)->positions
                        : INT_MAX;
    run->options.window = tk__int_or(run->options.window, positions);
    run->options.batch_size = tk__int_or(run->options.batch_size, count);
    run->drafts = TK__NEW(tk, tk__draft, count);
    if (!run->drafts)
        return;
    for (int i = 0; i < count; i++)
        tk__start_draft(tk, run, i, prompts[i]);
    tk__finish_drafts(tk, run, count);
    for (int i = 0; i < count; i++) {
        const tk__draft *draft = &run->drafts[i];
        if (!tk_failed(tk))
            continuations[i] = tk_from_ints(tk, draft->tokens + draft->prompt_length,
                                            TK_SHAPE(draft->length - draft->prompt_length));
        tk__free(tk, draft->tokens);
    }
    tk__free(tk, run->drafts);
}

TK_API void tk_generate(tk_module *model, const tk_tensor *prompts, int count,
                        tk_tensor *continuations, const tk_generate_desc *desc) {
    TK__OPTIONS(tk_generate_desc, options, desc);
    tk_context *tk = tk__enter_object(model, __func__);
    if (tk && tk__check_positive(tk, "the number of prompts", count) &&
        tk__check_given(tk, prompts != NULL, "the array of prompts") &&
        tk__check_given(tk, continuations != NULL, "the place for the continuations") &&
        tk__complete_generate_options(tk, &options)) {
        tk__generation run = {model, options, NULL};
        tk__generate(tk, &run, prompts, count, continuations);
    }
    for (int i = 0; tk_failed(tk) && continuations && i < count; i++)
        continuations[i] = TK_NO_TENSOR;
}
