// Metrics of ranks, which keep every value to be exact: ROC-AUC and Spearman's correlation.
// Their one count is of NaNs, which have no rank.
#pragma once

#include "nn/metrics/classes.h"
#include "nn/metrics/regression.h"

TK__PRIVATE tk_metric *tk__rank_metric(tk_context *tk, const char *name, tk__metric_adder add,
                                       tk__metric_reader read) {
    tk_metric *metric = tk__new_metric(tk, name, 1, add, read, NULL);
    if (metric)
        metric->keeps_pairs = true;
    return metric;
}

// There must be room.
TK__PRIVATE void tk__keep_pair(tk__metric_state *state, double score, double target, int64_t note) {
    tk__score_pair pair = {score, (float)target, (int32_t)note};
    if (tk__is_nan((float)score) || tk__is_nan(pair.target))
        state->counts[0]++;
    else
        state->pairs[state->pair_count++] = pair;
}

TK__PRIVATE int tk__pairs_by_target(const void *first, const void *second) {
    float a = ((const tk__score_pair *)first)->target;
    float b = ((const tk__score_pair *)second)->target;
    return (a > b) - (a < b);
}

// Ties go by the target, so that sums do not depend on the order in which the pairs came.
TK__PRIVATE int tk__pairs_by_score(const void *first, const void *second) {
    double a = ((const tk__score_pair *)first)->score;
    double b = ((const tk__score_pair *)second)->score;
    return a != b ? (a > b) - (a < b) : tk__pairs_by_target(first, second);
}

TK__PRIVATE int tk__pairs_by_note(const void *first, const void *second) {
    int32_t a = ((const tk__score_pair *)first)->note;
    int32_t b = ((const tk__score_pair *)second)->note;
    return a != b ? (a > b) - (a < b) : tk__pairs_by_score(first, second);
}

// The end of the run of equal scores that starts at `first`.
TK__PRIVATE int64_t tk__end_of_tie(const tk__score_pair *pairs, int64_t first, int64_t count) {
    int64_t end = first + 1;
    while (end < count && pairs[end].score == pairs[first].score)
        end++;
    return end;
}

// Each class's probability, and whether it is the label.
TK__PRIVATE void tk__keep_probabilities(tk__metric_state *state, const float *logits,
                                        int64_t classes, double label) {
    double largest = (double)logits[0];
    double total = 0;
    for (int64_t i = 1; i < classes; i++)
        largest = fmax(largest, (double)logits[i]);
    for (int64_t i = 0; i < classes; i++)
        total += exp((double)logits[i] - largest);
    for (int64_t i = 0; i < classes; i++)
        tk__keep_pair(state, exp((double)logits[i] - largest) / total, (double)i == label, i);
}

// A pair's note is its class.
TK__PRIVATE void tk__add_roc_pairs(tk_context *tk, const tk_metric *metric, tk__metric_state *state,
                                   const tk_batch *batch, const tk_batch *outputs) {
    (void)metric;
    tk__logit_rows rows;
    if (!tk__read_logit_rows(tk, batch, outputs, "tk_roc_auc", &rows))
        return;
    int64_t labels = tk__numel(rows.labels);
    bool has_one_score = rows.has_flags || rows.width == 2; // for each label
    if (!tk__reserve_pairs(tk, state, has_one_score ? labels : labels * rows.width))
        return;
    const float *logits = tk__values(rows.logits);
    for (int64_t i = 0; i < labels; i++) {
        double label = tk__element(rows.labels, i);
        if (label == TK__IGNORED_LABEL)
            continue;
        if (rows.has_flags)
            tk__keep_pair(state, (double)logits[i], label, i % rows.width);
        else if (has_one_score) // in the order of the probability, but never rounded to 1
            tk__keep_pair(state, (double)logits[2 * i + 1] - (double)logits[2 * i], label, 0);
        else
            tk__keep_probabilities(state, logits + i * rows.width, rows.width, label);
    }
}

// The chance that a positive scores above a negative, a tie counting half. The pairs are sorted.
TK__PRIVATE double tk__area_under_roc(const tk__score_pair *pairs, int64_t count) {
    double wins = 0;
    double negatives = 0;
    for (int64_t first = 0, end; first < count; first = end) {
        end = tk__end_of_tie(pairs, first, count);
        double tied_positives = 0;
        for (int64_t i = first; i < end; i++)
            tied_positives += (double)pairs[i].target;
        double tied_negatives = (double)(end - first) - tied_positives;
        wins += tied_positives * (negatives + tied_negatives / 2);
        negatives += tied_negatives;
    }
    double contests = negatives * ((double)count - negatives);
    return contests > 0 ? wins / contests : (double)NAN;
}

TK__PRIVATE double tk__read_roc_auc(const tk_metric *metric, const tk__metric_state *state,
                                    int index) {
    (void)metric;
    (void)index;
    tk__score_pair *pairs = state->pairs;
    int64_t count = state->pair_count;
    if (count == 0 || state->counts[0] > 0)
        return (double)NAN;
    qsort(pairs, (size_t)count, sizeof *pairs, tk__pairs_by_note);
    double sum = 0;
    double classes = 0;
    for (int64_t first = 0, end = 0; first < count; first = end) {
        while (end < count && pairs[end].note == pairs[first].note)
            end++;
        sum += tk__area_under_roc(pairs + first, end - first);
        classes++;
    }
    return sum / classes;
}

TK_API tk_metric *tk_roc_auc(tk_context *tk) {
    if (!tk__enter(tk, __func__))
        return NULL;
    return tk__rank_metric(tk, "roc_auc", tk__add_roc_pairs, tk__read_roc_auc);
}

TK__PRIVATE void tk__add_spearman_pairs(tk_context *tk, const tk_metric *metric,
                                        tk__metric_state *state, const tk_batch *batch,
                                        const tk_batch *outputs) {
    (void)metric;
    tk__predicted_values values = tk__read_predicted_values(tk, batch, outputs, "tk_spearman");
    if (!tk__reserve_pairs(tk, state, values.count))
        return;
    for (int64_t i = 0; i < values.count; i++)
        tk__keep_pair(state, (double)values.outputs[i], (double)values.targets[i], 0);
}

// Ranks are doubled and centred, which makes a tie's mean rank the whole number
// first + end - count. A pair's note takes that of its target.
TK__PRIVATE double tk__read_spearman(const tk_metric *metric, const tk__metric_state *state,
                                     int index) {
    (void)metric;
    (void)index;
    tk__score_pair *pairs = state->pairs;
    int64_t count = state->pair_count;
    if (count == 0 || state->counts[0] > 0)
        return (double)NAN;
    qsort(pairs, (size_t)count, sizeof *pairs, tk__pairs_by_target);
    for (int64_t first = 0, end; first < count; first = end) {
        end = first + 1;
        while (end < count && pairs[end].target == pairs[first].target)
            end++;
        for (int64_t i = first; i < end; i++)
            pairs[i].note = (int32_t)(first + end - count);
    }
    qsort(pairs, (size_t)count, sizeof *pairs, tk__pairs_by_score);
    double sums[TK__CORRELATION_SUMS] = {0};
    for (int64_t first = 0, end; first < count; first = end) {
        end = tk__end_of_tie(pairs, first, count);
        for (int64_t i = first; i < end; i++)
            tk__add_to_correlation(sums, (double)(first + end - count), pairs[i].note);
    }
    return tk__correlation_of(sums, NULL);
}

TK_API tk_metric *tk_spearman(tk_context *tk) {
    if (!tk__enter(tk, __func__))
        return NULL;
    return tk__rank_metric(tk, "spearmanr", tk__add_spearman_pairs, tk__read_spearman);
}
