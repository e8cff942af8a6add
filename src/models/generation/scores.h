// From logits to the scores of a draft's next token, with transformers' rules in its order.
#pragma once

#include "kernels/softmax.h"
#include "models/generation/drafts.h"

TK__PRIVATE bool tk__is_end_token(const tk_generate_desc *options, int32_t token) {
    for (int i = 0; i < TK_MAX_END_TOKENS; i++) {
        if (token == tk__optional_or(options->end_tokens[i], -1))
            return true;
    }
    return false;
}

// A user's model may take tokens that it has no logit for.
TK__PRIVATE void tk__rule_out(float *scores, int64_t count, int32_t token) {
    if (token >= 0 && token < count)
        scores[token] = -INFINITY;
}

// Once for each token of the draft, however often it comes. `is_done` is room for `count` flags.
TK__PRIVATE void tk__penalize_repeats(const tk__draft *draft, float penalty, float *scores,
                                      bool *is_done, int64_t count) {
    memset(is_done, 0, (size_t)count * sizeof *is_done);
    for (int64_t t = 0; t < draft->length; t++) {
        int32_t token = draft->tokens[t];
        if (token < 0 || token >= count || is_done[token])
            continue;
        is_done[token] = true;
        scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
    }
}

TK__PRIVATE void tk__ban_repeated_ngrams(const tk__draft *draft, int64_t size, float *scores,
                                         int64_t count) {
    for (int64_t t = 0; size > 0 && t + size <= draft->length; t++) {
        const int32_t *tail = draft->tokens + draft->length - (size - 1);
        if (memcmp(draft->tokens + t, tail, (size_t)(size - 1) * sizeof(int32_t)) == 0)
            tk__rule_out(scores, count, draft->tokens[t + size - 1]);
    }
}

// The only token that may follow a draft, or -1.
TK__PRIVATE int64_t tk__forced_token(const tk__generation *run, const tk__draft *draft) {
    const tk_generate_desc *options = &run->settings.options;
    const tk__request *request = &run->requests[draft->request];
    int64_t last = (int64_t)tk__optional_or(options->forced_last_token, -1);
    if (last >= 0 && draft->length + 1 == request->max_length)
        return last;
    if (draft->length == (run->settings.forces_only_second_token ? 1 : request->first_length))
        return (int64_t)tk__optional_or(options->forced_first_token, -1);
    return -1;
}

// `scores` [count] is followed by room for as many flags.
TK__PRIVATE void tk__apply_rules(const tk__generation *run, const tk__draft *draft, float *scores,
                                 int64_t count) {
    const tk_generate_desc *options = &run->settings.options;
    const tk__request *request = &run->requests[draft->request];
    float penalty = (float)options->repetition_penalty;
    if (penalty != 1)
        tk__penalize_repeats(draft, penalty, scores, (bool *)(scores + count), count);
    tk__ban_repeated_ngrams(draft, (int64_t)tk__optional_or(options->no_repeat_ngram_size, 0),
                            scores, count);
    for (int i = 0; draft->length < request->min_length && i < TK_MAX_END_TOKENS; i++)
        tk__rule_out(scores, count, (int32_t)tk__optional_or(options->end_tokens[i], -1));
    int64_t forced = tk__forced_token(run, draft);
    for (int64_t i = 0; forced >= 0 && i < count; i++)
        scores[i] = i == forced ? 0 : -INFINITY;
}

// Fills `scores` [count] from a row's logits and an optional bias. Beams score log-probabilities.
TK__PRIVATE void tk__score_tokens(const tk_context *tk, const tk__generation *run, int64_t row,
                                  const float *logits, const float *bias, float *scores,
                                  int64_t count) {
    float log_sum = 0;
    if (run->settings.options.num_beams > 1) {
        float largest = tk__simd(tk, largest)(logits, count);
        log_sum = largest + logf(tk__simd(tk, shifted_exp)(NULL, logits, count, largest, 1));
    }
    tk__simd(tk, arithmetic)(TK__SUB, scores, logits, 1, &log_sum, 0, count);
    if (bias)
        tk__simd(tk, arithmetic)(TK__ADD, scores, scores, 1, bias, 1, count);
    tk__apply_rules(run, &run->rows.items[row], scores, count);
}
