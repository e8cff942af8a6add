// Losses and metrics, added up over the batches of a step, an epoch or an evaluation.
#pragma once

#include "api/trainer.h"
#include "nn/metric.h"

typedef struct tk__term_total {
    char name[TK_MAX_NAME];
    double sum; // times the coefficient, which may differ from batch to batch
    double denominator;
} tk__term_total;

typedef struct tk__tally {
    tk__term_total terms[TK_MAX_LOSS_TERMS];
    int term_count;
    tk_metric *metrics[TK_MAX_METRICS];
    tk__metric_state states[TK_MAX_METRICS];
    int metric_count;
    bool guesses;     // the only metric is accuracy, to be used where it applies
    bool has_metrics; // they have seen a batch
} tk__tally;

// Gives a zeroed tally those of `metrics` that are not NULL. Free it also after a failure.
TK__PRIVATE void tk__start_tally(tk_context *tk, tk__tally *tally,
                                 tk_metric *const metrics[TK_MAX_METRICS], bool guesses) {
    tally->guesses = guesses;
    for (int given = 0; given < TK_MAX_METRICS; given++) {
        tk_metric *metric = metrics[given];
        if (!metric || !tk__check_object(tk, metric, "a metric"))
            continue;
        for (int i = 0; i < tally->metric_count; i++) {
            for (int k = 0; k < metric->value_count; k++) {
                const char *name = tk__metric_value_name(metric, k);
                if (tk__find_metric_value(tally->metrics[i], name) >= 0)
                    tk__raise(tk, TK_ERR_ARGUMENT, "two metrics are called \"%s\"", name);
            }
        }
        tk__use(metric);
        tally->metrics[tally->metric_count] = metric;
        tally->states[tally->metric_count++].counts = TK__NEW(tk, double, metric->desc.counts);
    }
}

TK__PRIVATE void tk__free_tally(tk_context *tk, tk__tally *tally) {
    for (int i = 0; i < tally->metric_count; i++) {
        tk__free_metric_state(tk, &tally->states[i]);
        tk__stop_using(tally->metrics[i]);
    }
}

TK__PRIVATE void tk__reset_tally(tk__tally *tally) {
    tally->term_count = 0;
    tally->has_metrics = false;
    for (int i = 0; i < tally->metric_count; i++)
        tk__reset_metric_state(tally->metrics[i], &tally->states[i]);
}

// The total of this name, which is added if it is new. NULL if there is no room.
TK__PRIVATE tk__term_total *tk__total_named(tk_context *tk, tk__tally *tally, const char *name) {
    for (int i = 0; i < tally->term_count; i++) {
        if (strcmp(tally->terms[i].name, name) == 0)
            return &tally->terms[i];
    }
    if (!tk__check(tk, tally->term_count < TK_MAX_LOSS_TERMS, TK_ERR_ARGUMENT,
                   "the loss's terms have more than %d names", TK_MAX_LOSS_TERMS))
        return NULL;
    tk__term_total *total = &tally->terms[tally->term_count++];
    memset(total, 0, sizeof *total);
    memcpy(total->name, name, strlen(name));
    return total;
}

TK__PRIVATE void tk__tally_terms(tk_context *tk, tk__tally *tally, const tk_loss_terms *terms) {
    for (const tk_loss_term *term = terms->terms; term < terms->terms + terms->count; term++) {
        tk__term_total *total = tk__total_named(tk, tally, term->name);
        if (!total || term->denominator == 0)
            continue;
        total->sum += term->coefficient * tk_item(tk, term->sum);
        total->denominator += term->denominator;
    }
}

// Whether the terms' denominators are in the same ratio as those before them in this step.
TK__PRIVATE bool tk__keeps_proportions(const tk__tally *before, const tk_loss_terms *terms) {
    if (before->term_count > 0 && before->term_count != terms->count)
        return false;
    double first = terms->terms[0].denominator;
    for (int i = 0; i < terms->count; i++) {
        const tk_loss_term *term = &terms->terms[i];
        if (first == 0 && term->denominator > 0)
            return false;
        if (before->term_count == 0)
            continue;
        double expected = before->terms[i].denominator * first;
        if (strcmp(before->terms[i].name, term->name) != 0 ||
            fabs(term->denominator * before->terms[0].denominator - expected) > 1e-9 * expected)
            return false;
    }
    return true;
}

TK__PRIVATE void tk__tally_metrics(tk_context *tk, tk__tally *tally, const tk_batch *batch,
                                   const tk_batch *outputs) {
    if (tally->metric_count == 0 || (tally->guesses && !tk__is_classification(tk, batch, outputs)))
        return;
    tally->has_metrics = true;
    for (int i = 0; i < tally->metric_count; i++)
        tk__update_metric_state(tally->metrics[i], &tally->states[i], batch, outputs);
}

// Takes the memory for tk__add_tally, which comes when the weights have changed for good.
TK__PRIVATE void tk__reserve_tally(tk_context *tk, tk__tally *tally, const tk__tally *part) {
    for (int i = 0; i < part->metric_count && !tk_failed(tk); i++)
        tk__reserve_pairs(tk, &tally->states[i], part->states[i].pair_count);
}

TK__PRIVATE void tk__add_total(tk_context *tk, tk__tally *tally, const tk__term_total *part) {
    tk__term_total *total = tk__total_named(tk, tally, part->name);
    if (!total)
        return;
    total->sum += part->sum;
    total->denominator += part->denominator;
}

// Both have the same metrics, and tk__reserve_tally has made room.
TK__PRIVATE void tk__add_tally(tk_context *tk, tk__tally *tally, const tk__tally *part) {
    for (int i = 0; i < part->term_count; i++)
        tk__add_total(tk, tally, &part->terms[i]);
    tally->has_metrics = tally->has_metrics || part->has_metrics;
    for (int i = 0; i < part->metric_count; i++) {
        tk__metric_state *state = &tally->states[i];
        for (int k = 0; k < part->metrics[i]->desc.counts; k++)
            state->counts[k] += part->states[i].counts[k];
        for (int64_t k = 0; k < part->states[i].pair_count; k++)
            state->pairs[state->pair_count++] = part->states[i].pairs[k];
    }
}

TK__PRIVATE double tk__term_value(const tk__term_total *total) {
    return total->denominator > 0 ? total->sum / total->denominator : 0;
}

TK__PRIVATE double tk__mean_loss(const tk__tally *tally) {
    double loss = 0;
    for (int i = 0; i < tally->term_count; i++)
        loss += tk__term_value(&tally->terms[i]);
    return loss;
}

// The first value of metric number `index`.
TK__PRIVATE double tk__metric_value_in(const tk__tally *tally, int index) {
    return tally->metrics[index]->read(tally->metrics[index], &tally->states[index], 0);
}
