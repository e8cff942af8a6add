// Adding up the tallies of several ranks. They are added in the ranks' order, so all get the same
// bits.
#pragma once

#include "tensor/parcel.h"
#include "train/tally.h"

#ifdef TRAINKIT_DISTRIBUTED

TK__PRIVATE void tk__pack_tally(tk_context *tk, tk__bytes *bytes, const tk__tally *tally) {
    TK__PACK(tk, bytes, tally->term_count);
    tk__bytes_add(tk, bytes, tally->terms, (size_t)tally->term_count * sizeof *tally->terms);
    TK__PACK(tk, bytes, tally->has_metrics);
    for (int i = 0; tally->has_metrics && i < tally->metric_count; i++) {
        const tk__metric_state *state = &tally->states[i];
        tk__bytes_add(tk, bytes, state->counts,
                      (size_t)tally->metrics[i]->desc.counts * sizeof *state->counts);
        TK__PACK(tk, bytes, state->pair_count);
        tk__bytes_add(tk, bytes, state->pairs, (size_t)state->pair_count * sizeof *state->pairs);
    }
}

TK__PRIVATE void tk__add_packed_metric(tk_context *tk, tk__parcel *parcel, const tk_metric *metric,
                                       tk__metric_state *state) {
    for (int i = 0; i < metric->desc.counts; i++) {
        double count;
        TK__UNPACK(tk, parcel, count);
        state->counts[i] += count;
    }
    int64_t pairs;
    TK__UNPACK(tk, parcel, pairs);
    size_t size = (size_t)pairs * sizeof *state->pairs;
    const void *theirs = tk__take_bytes(tk, parcel, size);
    if (!theirs || pairs == 0 || !tk__reserve_pairs(tk, state, pairs))
        return;
    memcpy(state->pairs + state->pair_count, theirs, size);
    state->pair_count += pairs;
}

// Returns whether the terms' denominators are in the ratio of those that the tally had.
TK__PRIVATE bool tk__add_packed_tally(tk_context *tk, tk__parcel *parcel, tk__tally *tally) {
    int count;
    tk_loss_terms terms = TK__ZERO;
    tk__term_total theirs[TK_MAX_LOSS_TERMS];
    TK__UNPACK(tk, parcel, count);
    for (; terms.count < tk__min(count, TK_MAX_LOSS_TERMS); terms.count++) {
        TK__UNPACK(tk, parcel, theirs[terms.count]);
        memcpy(terms.terms[terms.count].name, theirs[terms.count].name, TK_MAX_NAME);
        terms.terms[terms.count].denominator = theirs[terms.count].denominator;
    }
    bool is_even = terms.count == 0 || tk__keeps_proportions(tally, &terms);
    for (int i = 0; i < terms.count; i++)
        tk__add_total(tk, tally, &theirs[i]);
    bool has_metrics;
    TK__UNPACK(tk, parcel, has_metrics);
    tally->has_metrics = tally->has_metrics || has_metrics;
    for (int i = 0; has_metrics && i < tally->metric_count; i++)
        tk__add_packed_metric(tk, parcel, tally->metrics[i], &tally->states[i]);
    return is_even;
}

// Makes `tally` that of the whole group, and likewise sums `count` further numbers. Returns whether
// the terms' denominators were in one ratio on all ranks.
TK__PRIVATE bool tk__sum_tally_and_numbers(tk_context *tk, const tk__group *group,
                                           const char *purpose, tk__tally *tally, double *numbers,
                                           int count) {
    tk__bytes own = TK__ZERO;
    tk__bytes_add(tk, &own, numbers, (size_t)count * sizeof *numbers);
    tk__pack_tally(tk, &own, tally);
    tk__exchanged all = tk__exchange(tk, group, purpose, own.data, own.size);
    bool is_even = true;
    tk__reset_tally(tally);
    for (int rank = 0; rank < all.count; rank++) {
        tk__parcel parcel = tk__parcel_from(&all, rank);
        for (int i = 0; i < count; i++) {
            double theirs;
            TK__UNPACK(tk, &parcel, theirs);
            numbers[i] = rank == 0 ? theirs : numbers[i] + theirs;
        }
        is_even = tk__add_packed_tally(tk, &parcel, tally) && is_even;
    }
    tk__free_exchanged(tk, &all);
    tk__free(tk, own.data); // to the pool, for the next step
    return is_even;
}

TK__PRIVATE void tk__sum_tally(tk_context *tk, const tk__group *group, tk__tally *tally) {
    tk__sum_tally_and_numbers(tk, group, "the end of an evaluation", tally, NULL, 0);
}

#endif
