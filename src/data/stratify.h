// Splits that keep the proportions of the classes.
#pragma once

#include "data/survey.h"

typedef struct tk__stratum {
    int64_t first; // among the samples, sorted by label
    int64_t size;
    int64_t held_out;
} tk__stratum;

// Each class gets the whole part of its share of `wanted`, and the rest goes to those with the
// largest remainders. Every class keeps a sample for training. Returns the number held out.
TK__PRIVATE int64_t tk__apportion_strata(tk_context *tk, tk__stratum *strata, int64_t count,
                                         int64_t wanted, uint64_t key) {
    tk__keyed_sample *claims = TK__NEW(tk, tk__keyed_sample, count);
    if (!claims)
        return 0;
    double size = (double)(strata[count - 1].first + strata[count - 1].size);
    int64_t total = 0;
    for (int64_t i = 0; i < count; i++) {
        double share = (double)strata[i].size * (double)wanted / size;
        strata[i].held_out = tk__min((int64_t)share, strata[i].size - 1);
        total += strata[i].held_out;
        // The low bits settle ties by lot.
        claims[i].key =
            -llround((share - floor(share)) * 1e9) * 65536 + tk__random_below(key, i, 65536);
        claims[i].index = i;
    }
    tk__sort_keyed_samples(claims, count);
    for (int64_t i = 0; i < count && total < wanted; i++) {
        tk__stratum *stratum = &strata[claims[i].index];
        bool has_spare = stratum->held_out < stratum->size - 1;
        stratum->held_out += has_spare;
        total += has_spare;
    }
    tk__free(tk, claims);
    return total;
}

// Both sides come in a random order, so that the first samples of one are of all classes.
TK__PRIVATE void tk__deal_strata(const tk__keyed_sample *samples, const tk__stratum *strata,
                                 int64_t count, tk_split split, uint64_t key) {
    tk_dataset *sides[] = {split.train, split.eval};
    int64_t dealt[] = {0, 0};
    for (int64_t s = 0; s < count; s++) {
        for (int64_t i = 0; i < strata[s].size; i++) {
            int side = i < strata[s].held_out;
            int64_t member = tk__permuted(tk__subkey(key, (uint64_t)s), i, strata[s].size);
            sides[side]->indices[tk__permuted(key, dealt[side]++, sides[side]->size)] =
                samples[strata[s].first + member].index;
        }
    }
}

TK_API tk_split tk_stratified_split(tk_dataset *dataset, double eval_fraction, uint64_t seed) {
    tk_split split = {NULL, NULL};
    tk_context *tk = tk__enter_object(dataset, __func__);
    int64_t wanted = tk ? tk__samples_to_hold_out(tk, dataset, eval_fraction) : 0;
    tk__keyed_sample *samples = wanted ? tk__survey(tk, dataset, TK__SURVEY_LABELS, false) : NULL;
    if (!samples)
        return split;
    int64_t size = dataset->size;
    tk__sort_keyed_samples(samples, size);
    int64_t count = 0;
    for (int64_t first = 0; first < size; first = tk__end_of_key(samples, first, size))
        count++;
    tk__stratum *strata = TK__NEW(tk, tk__stratum, count);
    for (int64_t i = 0, first = 0; strata && i < count; first += strata[i++].size) {
        strata[i].first = first;
        strata[i].size = tk__end_of_key(samples, first, size) - first;
    }
    uint64_t key = tk__seed_key(seed, TK__USE_SPLIT);
    int64_t held_out = strata ? tk__apportion_strata(tk, strata, count, wanted, ~key) : 0;
    if (tk__check(tk, held_out > 0, TK_ERR_ARGUMENT,
                  "each of the %lld samples has a class of its own: use tk_random_split",
                  (long long)size))
        split = tk__new_split(tk, dataset, held_out);
    if (split.train)
        tk__deal_strata(samples, strata, count, split, key);
    tk__free(tk, strata);
    tk__discard(tk, samples);
    return split;
}
