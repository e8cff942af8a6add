// Metrics of logits and labels: perplexity, top-k accuracy, F1 and Matthews' correlation.
#pragma once

#include "nn/metric.h"

// A batch as rows of logits.
typedef struct tk__logit_rows {
    tk__tensor *logits; // stored as [count, width]
    const tk__tensor *labels;
    int64_t count;
    int64_t width;
    bool has_flags; // each logit has a label, 0 or 1; otherwise each row has a class
} tk__logit_rows;

TK__PRIVATE bool tk__read_class_rows(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                     const char *call, tk__logit_rows *rows) {
    tk_tensor output = tk_get(tk, outputs, "output");
    tk_tensor target = tk_get(tk, batch, "target");
    tk__flatten_token_logits(tk, &output, &target);
    tk__enter(tk, call);
    tk__tensor *logits = tk__float_argument(tk, output, "the output");
    rows->labels = tk__row_major(tk, tk__typed_argument(tk, target, TK_DTYPE_I32, "the target"));
    if (!logits || !rows->labels ||
        !tk__check_form(tk, logits, logits->shape.rank >= 2, "the output", "[N, classes, ...]") ||
        tk__count_labels(tk, logits, rows->labels, TK__IGNORED_LABEL) < 0)
        return false;
    rows->count = tk__numel(rows->labels);
    rows->width = logits->shape.dims[1];
    rows->has_flags = false;
    rows->logits = tk__channels_innermost(tk, logits);
    return rows->logits != NULL;
}

// The same, unless the target has the shape of the logits [N] or [N, width].
TK__PRIVATE bool tk__read_logit_rows(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                     const char *call, tk__logit_rows *rows) {
    tk_tensor output = tk_get(tk, outputs, "output");
    tk__tensor *labels = tk__find(tk, tk__regression_target(tk, batch, output));
    tk__tensor *logits = tk__enter(tk, call) ? tk__float_argument(tk, output, "the output") : NULL;
    if (!logits || !labels || logits->shape.rank < 1 || logits->shape.rank > 2 ||
        !tk__same_shape(&logits->shape, &labels->shape))
        return tk__read_class_rows(tk, batch, outputs, call, rows);
    for (int64_t i = 0; i < tk__numel(labels); i++) {
        double flag = tk__element(labels, i);
        if (flag != 0 && flag != 1 && flag != TK__IGNORED_LABEL)
            return tk__fail(tk, TK_ERR_ARGUMENT,
                            "the target has a label for each logit, but the one at position %lld "
                            "is not 0, 1 or -100",
                            (long long)i);
    }
    rows->logits = logits;
    rows->labels = labels;
    rows->count = logits->shape.dims[0];
    rows->width = logits->shape.rank == 2 ? logits->shape.dims[1] : 1;
    rows->has_flags = true;
    return true;
}

TK__PRIVATE bool tk__check_metric_classes(tk_context *tk, int64_t found, int classes) {
    return tk__check(tk, found == classes, TK_ERR_SHAPE,
                     "the logits have %lld classes, but the metric was made for %d",
                     (long long)found, classes);
}

TK__PRIVATE void tk__update_perplexity(tk_context *tk, const tk_batch *batch,
                                       const tk_batch *outputs, double *counts, void *user) {
    (void)user;
    tk_tensor output = tk_get(tk, outputs, "output");
    tk_tensor target = tk_get(tk, batch, "target");
    tk__flatten_token_logits(tk, &output, &target);
    tk_loss_terms terms = TK__ZERO;
    tk__add_entropy_term(tk, &terms, output, target, NULL);
    if (tk_failed(tk))
        return;
    counts[0] += tk_item(tk, terms.terms[0].sum);
    counts[1] += terms.terms[0].denominator;
}

TK__PRIVATE double tk__perplexity_of(const double *counts, void *user) {
    (void)user;
    return counts[1] > 0 ? exp(counts[0] / counts[1]) : (double)NAN;
}

TK_API tk_metric *tk_perplexity(tk_context *tk) {
    tk_metric_desc desc = {"perplexity", 2, tk__update_perplexity, tk__perplexity_of, NULL};
    return tk__metric_of_labels(tk, &desc);
}

// How many classes come before the label, in tk_argmax's order: NaN is the largest.
TK__PRIVATE int64_t tk__classes_ahead(const float *logits, int64_t classes, int64_t label) {
    float own = logits[label];
    int64_t ahead = 0;
    for (int64_t i = 0; i < label; i++)
        ahead += tk__is_nan(logits[i]) || logits[i] >= own;
    for (int64_t i = label + 1; i < classes && !tk__is_nan(own); i++)
        ahead += tk__is_nan(logits[i]) || logits[i] > own;
    return ahead;
}

TK__PRIVATE void tk__add_top_k(tk_context *tk, const tk_metric *metric, tk__metric_state *state,
                               const tk_batch *batch, const tk_batch *outputs) {
    tk__logit_rows rows;
    if (!tk__read_class_rows(tk, batch, outputs, "tk_top_k_accuracy", &rows))
        return;
    for (int64_t row = 0; row < rows.count; row++) {
        int64_t label = (int64_t)tk__element(rows.labels, row);
        if (label == TK__IGNORED_LABEL)
            continue;
        const float *logits = tk__values(rows.logits) + row * rows.width;
        state->counts[0] += tk__classes_ahead(logits, rows.width, label) < *(int *)metric->settings;
        state->counts[1]++;
    }
}

TK_API tk_metric *tk_top_k_accuracy(tk_context *tk, int k) {
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "k", k, 1, INT_MAX))
        return NULL;
    return tk__new_metric(tk, tk__format("top_%d_accuracy", k).text, 2, tk__add_top_k,
                          tk__read_by_desc, tk__duplicate(tk, &k, sizeof k));
}

#define TK__MOST_METRIC_CLASSES (1 << 24)

// The three counts of a class, and the scores that follow from them.
enum {
    TK__CLASS_HITS,
    TK__CLASS_CHOSEN,
    TK__CLASS_PRESENT,
    TK__CLASS_COUNTS
};
enum {
    TK__SCORE_F1,
    TK__SCORE_PRECISION,
    TK__SCORE_RECALL
};

// Nothing to divide by gives 0, as in scikit-learn and seqeval.
TK__PRIVATE double tk__class_score(const double *counts, int score) {
    double chosen = counts[TK__CLASS_CHOSEN];
    double present = counts[TK__CLASS_PRESENT];
    double denominators[] = {(chosen + present) / 2, chosen, present};
    return denominators[score] > 0 ? counts[TK__CLASS_HITS] / denominators[score] : 0;
}

TK__PRIVATE double tk__micro_score(const double *counts, int64_t classes, int score) {
    double totals[TK__CLASS_COUNTS] = {0};
    for (int64_t i = 0; i < classes * TK__CLASS_COUNTS; i++)
        totals[i % TK__CLASS_COUNTS] += counts[i];
    return tk__class_score(totals, score);
}

// The counts are: labels of rows, labels of single logits, and then those of each class.
TK__PRIVATE void tk__count_flags(const tk__logit_rows *rows, double *counts) {
    for (int64_t i = 0; i < rows->count * rows->width; i++) {
        double flag = tk__element(rows->labels, i);
        if (flag == TK__IGNORED_LABEL)
            continue;
        bool is_chosen = tk__element(rows->logits, i) > 0;
        double *own = counts + 2 + i % rows->width * TK__CLASS_COUNTS;
        own[TK__CLASS_HITS] += is_chosen * flag;
        own[TK__CLASS_CHOSEN] += is_chosen;
        own[TK__CLASS_PRESENT] += flag;
        counts[1]++;
    }
}

TK__PRIVATE void tk__count_guesses(tk_context *tk, const tk__logit_rows *rows, double *counts) {
    const tk__tensor *guesses = rows->has_flags ? rows->logits : tk__argmax(tk, rows->logits, 1);
    for (int64_t row = 0; guesses && row < rows->count; row++) {
        int64_t label = (int64_t)tk__element(rows->labels, row);
        if (label == TK__IGNORED_LABEL)
            continue;
        double value = tk__element(guesses, row);
        int64_t guess = rows->has_flags ? value > 0 : (int64_t)value;
        counts[2 + guess * TK__CLASS_COUNTS + TK__CLASS_HITS] += guess == label;
        counts[2 + guess * TK__CLASS_COUNTS + TK__CLASS_CHOSEN]++;
        counts[2 + label * TK__CLASS_COUNTS + TK__CLASS_PRESENT]++;
        counts[0]++;
    }
}

typedef struct tk__class_settings {
    const char *call;
    int classes;
    tk_average average;
    bool needs_one_label;
} tk__class_settings;

TK__PRIVATE void tk__add_class_counts(tk_context *tk, const tk_metric *metric,
                                      tk__metric_state *state, const tk_batch *batch,
                                      const tk_batch *outputs) {
    const tk__class_settings *settings = (const tk__class_settings *)metric->settings;
    tk__logit_rows rows;
    if (!tk__read_logit_rows(tk, batch, outputs, settings->call, &rows))
        return;
    bool is_one_logit = rows.has_flags && rows.width == 1;
    if (!tk__check_metric_classes(tk, is_one_logit ? 2 : rows.width, settings->classes))
        return;
    if (!rows.has_flags || is_one_logit)
        tk__count_guesses(tk, &rows, state->counts);
    else if (tk__check(tk, !settings->needs_one_label, TK_ERR_SHAPE,
                       "the target has several labels a row, but must have one"))
        tk__count_flags(&rows, state->counts);
}

TK__PRIVATE tk_metric *tk__class_metric(tk_context *tk, const char *name, tk__metric_reader read,
                                        const tk__class_settings *settings) {
    if (!tk__check_range(tk, "classes", settings->classes, 2, TK__MOST_METRIC_CLASSES))
        return NULL;
    return tk__new_metric(tk, name, 2 + settings->classes * TK__CLASS_COUNTS, tk__add_class_counts,
                          read, tk__duplicate(tk, settings, sizeof *settings));
}

TK__PRIVATE double tk__read_f1(const tk_metric *metric, const tk__metric_state *state, int score) {
    const tk__class_settings *settings = (const tk__class_settings *)metric->settings;
    const double *counts = state->counts + 2;
    bool has_flags = state->counts[1] > 0;
    if (state->counts[0] == 0 && !has_flags)
        return (double)NAN;
    if (settings->average == TK_AVERAGE_BINARY ||
        (settings->average == TK_AVERAGE_AUTO && settings->classes == 2 && !has_flags))
        return tk__class_score(counts + TK__CLASS_COUNTS, score);
    if (settings->average == TK_AVERAGE_MICRO)
        return tk__micro_score(counts, settings->classes, score);
    double sum = 0;
    double weights = 0;
    for (int i = 0; i < settings->classes; i++, counts += TK__CLASS_COUNTS) {
        // With one label a row, scikit-learn knows only the classes that have come up.
        bool is_known = has_flags || counts[TK__CLASS_CHOSEN] + counts[TK__CLASS_PRESENT] > 0;
        double weight =
            settings->average == TK_AVERAGE_WEIGHTED ? counts[TK__CLASS_PRESENT] : is_known;
        sum += weight * tk__class_score(counts, score);
        weights += weight;
    }
    return weights > 0 ? sum / weights : 0;
}

TK_API tk_metric *tk_f1(tk_context *tk, const tk_f1_desc *desc) {
    TK__OPTIONS(tk_f1_desc, options, desc);
    tk__class_settings settings = {"tk_f1", tk__int_or(options.classes, 2), options.average,
                                   options.average == TK_AVERAGE_BINARY};
    const char *prefix = tk__text_or(options.prefix, "");
    if (!tk__enter(tk, __func__) ||
        !tk__check_range(tk, "average", options.average, TK_AVERAGE_AUTO, TK_AVERAGE_WEIGHTED) ||
        !tk__check(tk, options.average != TK_AVERAGE_BINARY || settings.classes == 2,
                   TK_ERR_ARGUMENT, "the binary average needs 2 classes, not %d", settings.classes))
        return NULL;
    tk_metric *metric =
        tk__class_metric(tk, tk__format("%sf1", prefix).text, tk__read_f1, &settings);
    if (!metric)
        return NULL;
    tk__name_next_value(metric, prefix, "precision");
    tk__name_next_value(metric, prefix, "recall");
    return (tk_metric *)tk__finish_object(tk, metric);
}

// The correlation of the one-hot labels and the one-hot guesses.
TK__PRIVATE double tk__read_matthews(const tk_metric *metric, const tk__metric_state *state,
                                     int index) {
    (void)index;
    double rows = state->counts[0];
    double covariance = 0;
    double guess_variance = 0;
    double label_variance = 0;
    for (int i = 2; i < metric->desc.counts; i += TK__CLASS_COUNTS) {
        double chosen = state->counts[i + TK__CLASS_CHOSEN];
        double present = state->counts[i + TK__CLASS_PRESENT];
        covariance += rows * state->counts[i + TK__CLASS_HITS] - chosen * present;
        guess_variance += chosen * (rows - chosen);
        label_variance += present * (rows - present);
    }
    double scale = sqrt(guess_variance * label_variance);
    if (rows == 0)
        return (double)NAN;
    return scale > 0 ? covariance / scale : 0;
}

TK_API tk_metric *tk_matthews(tk_context *tk, int classes) {
    tk__class_settings settings = {"tk_matthews", classes, TK_AVERAGE_AUTO, true};
    if (!tk__enter(tk, __func__))
        return NULL;
    return tk__class_metric(tk, "matthews_correlation", tk__read_matthews, &settings);
}
