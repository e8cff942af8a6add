// Metrics that compare a predicted text with its references: SQuAD, ROUGE, BLEU, WER and CER.
#pragma once

#include "api/records.h"

/// Each metric, with the names of its scores. WER and CER are fractions, which may pass 1; the
/// others go from 0 to 100.
typedef enum tk_text_metric {
    TK_METRIC_SQUAD = 1, ///< "exact_match", "f1"
    TK_METRIC_SQUAD_V2,  ///< "exact", "f1", "total"; the same after "HasAns_" and "NoAns_", if any
    TK_METRIC_ROUGE, ///< "rouge1", "rouge2", "rougeL", "rougeLsum", whose sentences end at newlines
    TK_METRIC_BLEU,  ///< "bleu"
    TK_METRIC_WER,   ///< "wer"
    TK_METRIC_CER    ///< "cer"
} tk_text_metric;

#define TK_TEXT_COUNTS 10

/// Start with a metric and zero counts. Two tallies of one metric join by adding their counts.
typedef struct tk_text_tally {
    tk_text_metric metric;
    double counts[TK_TEXT_COUNTS];
} tk_text_tally;

/// Adds a prediction with its `count` references: one for WER and CER, and else 1 to 1000. For
/// TK_METRIC_SQUAD_V2 none means that there is no answer, which "" predicts. A text may have 2^20
/// bytes. For ROUGE, WER and CER, the prediction's tokens times a reference's may be 2^30. A
/// failure leaves the tally as it was.
TK_API void tk_tally_text(tk_context *tk, tk_text_tally *tally, const char *prediction,
                          const char *const *references, int count);

/// The scores of all that was added, until the innermost scope ends. An empty tally has none.
TK_API tk_results tk_text_scores(tk_context *tk, const tk_text_tally *tally);

/// A copy of `text` with a newline after each sentence, for "rougeLsum". A sentence ends with '.',
/// '!' or '?' and any closing quotes and brackets, before a space or a tab; but not with the period
/// of an initial or of a common English title. Valid until the innermost scope ends; "" after a
/// failure.
TK_API const char *tk_split_sentences(tk_context *tk, const char *text);
