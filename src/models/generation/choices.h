// From the scores of a vocabulary to its best tokens, or to a draw.
#pragma once

#include "kernels/softmax.h"
#include "models/generation/scores.h"

// Few of a vocabulary's scores matter, so they are looked at in spans, by their largest first.
#define TK__SCORE_SPAN 128

typedef struct tk__candidate {
    float score;
    int32_t row;
    int32_t token;
} tk__candidate;

// The better first; of equals, the earlier.
TK__PRIVATE int tk__compare_candidates(const void *first, const void *second) {
    const tk__candidate *a = (const tk__candidate *)first;
    const tk__candidate *b = (const tk__candidate *)second;
    if (a->score != b->score)
        return a->score < b->score ? 1 : -1;
    return a->row != b->row ? a->row - b->row : a->token - b->token;
}

// The best `wanted` candidates so far. It collects up to twice as many, and then keeps the better
// half, whose worst is the bar for all that follow. So most scores cost one comparison.
typedef struct tk__shortlist {
    tk__candidate *items;
    int64_t wanted;
    int64_t count;
    float bar;
} tk__shortlist;

TK__PRIVATE void tk__sort_shortlist(tk__shortlist *list) {
    if (list->count > 0)
        qsort(list->items, (size_t)list->count, sizeof *list->items, tk__compare_candidates);
    list->count = tk__min(list->count, list->wanted);
    if (list->count == list->wanted)
        list->bar = list->items[list->count - 1].score;
}

TK__PRIVATE void tk__offer_tokens(const tk_context *tk, tk__shortlist *list, int64_t row,
                                  const float *scores, int64_t count, float offset) {
    for (int64_t first = 0; first < count; first += TK__SCORE_SPAN) {
        int64_t end = tk__min(first + TK__SCORE_SPAN, count);
        if (tk__simd(tk, largest)(scores + first, end - first) + offset <= list->bar)
            continue;
        for (int64_t token = first; token < end; token++) {
            tk__candidate candidate = {scores[token] + offset, (int32_t)row, (int32_t)token};
            if (candidate.score <= list->bar)
                continue;
            list->items[list->count++] = candidate;
            if (list->count == 2 * list->wanted)
                tk__sort_shortlist(list);
        }
    }
}

// The first token whose score is `best`, the largest.
TK__PRIVATE int32_t tk__best_token(const tk_context *tk, const float *scores, int64_t count,
                                   float best) {
    int64_t token = 0;
    while (token + TK__SCORE_SPAN < count &&
           tk__simd(tk, largest)(scores + token, TK__SCORE_SPAN) < best)
        token += TK__SCORE_SPAN;
    while (scores[token] < best)
        token++;
    return (int32_t)token;
}

// The float whose bits these are.
TK__PRIVATE float tk__weight_of(uint32_t bits) {
    float weight;
    memcpy(&weight, &bits, sizeof weight);
    return weight;
}

// Adds up the weights whose bits start with `prefix`, by their next ten, which end at `shift`.
TK__PRIVATE void tk__sum_by_digit(const tk_context *tk, double *sums, const float *weights,
                                  int64_t count, uint32_t prefix, int shift, bool by_number) {
    float least = tk__weight_of(prefix << (shift + 10));
    for (int64_t first = 0; first < count; first += TK__SCORE_SPAN) {
        int64_t end = tk__min(first + TK__SCORE_SPAN, count);
        float largest = tk__simd(tk, largest)(weights + first, end - first);
        for (int64_t i = first; largest > 0 && largest >= least && i < end; i++) {
            uint32_t bits;
            memcpy(&bits, &weights[i], sizeof bits);
            if (bits >> (shift + 10) == prefix)
                sums[bits >> shift & 1023] += by_number ? 1 : (double)weights[i];
        }
    }
}

// Keeps the fewest of the largest weights that add up to `wanted`, or with `by_number` that many,
// and any that tie with the last. Weights from 0 to 1 are in the order of their low 30 bits, so the
// cutoff is found ten bits at a time, without sorting.
TK__PRIVATE void tk__keep_likeliest(const tk_context *tk, float *weights, int64_t count,
                                    double wanted, bool by_number) {
    uint32_t cutoff = 0;
    for (int shift = 20; shift >= 0; shift -= 10) {
        double sums[1024] = {0};
        tk__sum_by_digit(tk, sums, weights, count, cutoff, shift, by_number);
        uint32_t digit = 1023;
        for (; digit > 0 && sums[digit] < wanted; digit--)
            wanted -= sums[digit];
        cutoff = cutoff << 10 | digit;
    }
    float least = tk__weight_of(cutoff);
    for (int64_t first = 0; first < count; first += TK__SCORE_SPAN) {
        int64_t end = tk__min(first + TK__SCORE_SPAN, count);
        if (tk__simd(tk, largest)(weights + first, end - first) < least) {
            memset(weights + first, 0, (size_t)(end - first) * sizeof(float));
            continue;
        }
        for (int64_t i = first; i < end; i++)
            weights[i] = weights[i] < least ? 0 : weights[i];
    }
}

// The token at `position`, from 0 up to 1, in the tempered softmax of `scores`, which it spoils.
TK__PRIVATE int32_t tk__draw_token(const tk_context *tk, const tk_generate_desc *options,
                                   float *scores, int64_t count, float best, double position) {
    float sharpness = (float)fmax(fmin(1 / options->temperature, FLT_MAX), FLT_MIN);
    tk__simd(tk, arithmetic)(TK__SUB, scores, scores, 1, &best, 0, count);
    tk__simd(tk, arithmetic)(TK__MUL, scores, scores, 1, &sharpness, 0, count);
    tk__simd(tk, shifted_exp)(scores, scores, count, 0, 1);
    if (options->top_k > 0)
        tk__keep_likeliest(tk, scores, count, options->top_k, true);
    if (options->top_p < 1)
        tk__keep_likeliest(tk, scores, count,
                           options->top_p * (double)tk__simd(tk, sum)(scores, count), false);
    return tk__weighted_choice(scores, count, position);
}
