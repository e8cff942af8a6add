// The counts that each text metric keeps, and its scores. The first count is of the examples.
#pragma once

#include "data/text_metrics/matching.h"
#include "tensor/texts.h"

#define TK__MOST_TEXT_SCORES 9

// One prediction with its references.
typedef struct tk__text_example {
    tk__terms prediction;
    tk__terms *references;
    int count;
} tk__text_example;

// The harmonic mean of precision and recall.
TK__PRIVATE double tk__overlap_f1(int shared, int predicted, int wanted) {
    return shared > 0 ? 2.0 * shared / (predicted + wanted) : 0;
}

// Counts: examples, exact matches and F1; in version 2 again for the questions with an answer, and
// for those without. Version 2 passes over references that have no terms.
TK__PRIVATE void tk__count_squad(tk_context *tk, const tk__text_example *example, bool is_version_2,
                                 double *counts) {
    const tk__terms *prediction = &example->prediction;
    bool expects_nothing = is_version_2;
    for (int r = 0; r < example->count; r++) {
        const tk__terms *reference = &example->references[r];
        if (is_version_2 && reference->count == 0)
            continue;
        expects_nothing = false;
        if (prediction->count == reference->count &&
            memcmp(prediction->ids, reference->ids, (size_t)reference->count * sizeof(int32_t)) ==
                0)
            counts[1] = 1;
        int shared = tk__shared_ngrams(tk, prediction, reference, 1, 1);
        counts[2] = fmax(counts[2], tk__overlap_f1(shared, prediction->count, reference->count));
    }
    if (expects_nothing && prediction->count == 0)
        counts[1] = counts[2] = 1;
    if (is_version_2)
        memcpy(counts + (example->count > 0 ? 3 : 6), counts, 3 * sizeof *counts);
}

// Counts: examples, and the four F1s, each against the reference that suits it best.
TK__PRIVATE void tk__count_rouge(tk_context *tk, const tk__text_example *example, double *counts) {
    const tk__terms *prediction = &example->prediction;
    for (int r = 0; r < example->count && !tk_failed(tk); r++) {
        const tk__terms *reference = &example->references[r];
        int matches[4] = {0, 0, 0, 0};
        tk__subsequence_matches(tk, prediction, reference, matches + 2);
        matches[0] = tk__shared_ngrams(tk, prediction, reference, 1, 1);
        matches[1] = tk__shared_ngrams(tk, prediction, reference, 1, 2);
        for (int i = 0; i < 4; i++) {
            int fewer = i == 1; // a text has one bigram less than it has terms
            double f1 =
                tk__overlap_f1(matches[i], prediction->count - fewer, reference->count - fewer);
            counts[1 + i] = fmax(counts[1 + i], f1);
        }
    }
}

// Counts: examples, the matched n-grams for n from 1 to 4, the predicted ones, and the length of
// the reference that is nearest to the prediction's, or the shorter of two.
TK__PRIVATE void tk__count_bleu(tk_context *tk, const tk__text_example *example, double *counts) {
    int length = example->prediction.count;
    for (int n = 1; n <= 4; n++) {
        counts[n] =
            tk__shared_ngrams(tk, &example->prediction, example->references, example->count, n);
        counts[4 + n] = (double)tk__max(length - n + 1, 0);
    }
    int nearest = example->references[0].count;
    for (int r = 1; r < example->count; r++) {
        int other = example->references[r].count;
        int gain = abs(nearest - length) - abs(other - length);
        nearest = gain > 0 || (gain == 0 && other < nearest) ? other : nearest;
    }
    counts[9] = nearest;
}

TK__PRIVATE double tk__bleu(const double *counts) {
    if (counts[1] == 0 || counts[8] == 0)
        return 0;
    double logarithm = fmin(1 - counts[9] / counts[5], 0); // the penalty for being short
    double stand_in = 1;                                   // halved for each order without a match
    for (int n = 1; n <= 4; n++) {
        stand_in /= counts[n] > 0 ? 1 : 2;
        logarithm += log((counts[n] > 0 ? counts[n] : stand_in) / counts[4 + n]) / 4;
    }
    return 100 * exp(logarithm);
}

TK__PRIVATE void tk__count_example(tk_context *tk, const tk__text_example *example,
                                   tk_text_tally *tally) {
    double counts[TK_TEXT_COUNTS] = {1};
    if (tally->metric == TK_METRIC_SQUAD || tally->metric == TK_METRIC_SQUAD_V2) {
        tk__count_squad(tk, example, tally->metric == TK_METRIC_SQUAD_V2, counts);
    } else if (tally->metric == TK_METRIC_ROUGE) {
        tk__count_rouge(tk, example, counts);
    } else if (tally->metric == TK_METRIC_BLEU) {
        tk__count_bleu(tk, example, counts);
    } else {
        counts[1] = tk__term_edits(tk, &example->prediction, example->references);
        counts[2] = example->references->count;
    }
    for (int i = 0; i < TK_TEXT_COUNTS && !tk_failed(tk); i++)
        tally->counts[i] += counts[i];
}

TK_API void tk_tally_text(tk_context *tk, tk_text_tally *tally, const char *prediction,
                          const char *const *references, int count) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, tally != NULL, "the tally"))
        return;
    tk_text_metric metric = tally->metric;
    if (!tk__check_range(tk, "the tally's metric", metric, TK_METRIC_SQUAD, TK_METRIC_CER) ||
        !tk__check_range(tk, "the number of references", count,
                         metric == TK_METRIC_SQUAD_V2 ? 0 : 1,
                         metric == TK_METRIC_WER || metric == TK_METRIC_CER ? 1 : 1000) ||
        !tk__check_given(tk, references || count == 0, "the list of references"))
        return;
    tk__lexicon lexicon = TK__ZERO;
    tk__text_example example = {tk__terms_of(tk, &lexicon, metric, prediction, "the prediction"),
                                TK__NEW(tk, tk__terms, count), count};
    for (int r = 0; example.references && r < count && !tk_failed(tk); r++)
        example.references[r] = tk__terms_of(tk, &lexicon, metric, references[r], "a reference");
    if (example.references && !tk_failed(tk))
        tk__count_example(tk, &example, tally);
    for (int r = 0; example.references && r < count; r++)
        tk__free_terms(tk, &example.references[r]);
    tk__free(tk, example.references);
    tk__free_terms(tk, &example.prediction);
    tk__free_lexicon(tk, &lexicon);
}

TK__PRIVATE tk_result tk__text_score(const char *name, double value) {
    tk_result score = {name, value};
    return score;
}

// Returns their number.
TK__PRIVATE int tk__fill_text_scores(const tk_text_tally *tally, tk_result *scores) {
    static const char rouge[][10] = {"rouge1", "rouge2", "rougeL", "rougeLsum"};
    static const char squad[][13] = {"exact",        "f1",        "total",
                                     "HasAns_exact", "HasAns_f1", "HasAns_total",
                                     "NoAns_exact",  "NoAns_f1",  "NoAns_total"};
    int count = 0;
    const double *counts = tally->counts;
    if (tally->metric == TK_METRIC_SQUAD) {
        scores[count++] = tk__text_score("exact_match", 100 * counts[1] / counts[0]);
        scores[count++] = tk__text_score("f1", 100 * counts[2] / counts[0]);
    } else if (tally->metric == TK_METRIC_SQUAD_V2) {
        for (int i = 0; i < TK__MOST_TEXT_SCORES; i += 3) {
            if (counts[i] == 0)
                continue;
            scores[count++] = tk__text_score(squad[i], 100 * counts[i + 1] / counts[i]);
            scores[count++] = tk__text_score(squad[i + 1], 100 * counts[i + 2] / counts[i]);
            scores[count++] = tk__text_score(squad[i + 2], counts[i]);
        }
    } else if (tally->metric == TK_METRIC_ROUGE) {
        for (int i = 0; i < 4; i++) // to four decimals
            scores[count++] =
                tk__text_score(rouge[i], round(1e6 * counts[1 + i] / counts[0]) / 1e4);
    } else if (tally->metric == TK_METRIC_BLEU) {
        scores[count++] = tk__text_score("bleu", tk__bleu(counts));
    } else if (tally->metric == TK_METRIC_WER || tally->metric == TK_METRIC_CER) {
        const char *name = tally->metric == TK_METRIC_WER ? "wer" : "cer";
        scores[count++] = tk__text_score(name, counts[1] / fmax(counts[2], 1));
    }
    return count;
}

TK_API tk_results tk_text_scores(tk_context *tk, const tk_text_tally *tally) {
    tk_results scores = TK__ZERO;
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, tally != NULL, "the tally") ||
        tally->counts[0] == 0)
        return scores;
    tk_result *items = (tk_result *)tk__allocate_in_scope(tk, TK__MOST_TEXT_SCORES * sizeof *items);
    scores.items = items;
    scores.count = items ? tk__fill_text_scores(tally, items) : 0;
    return scores;
}
