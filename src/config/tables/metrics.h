// The registry's entries for the metrics.
#pragma once

#include "config/tables/entry.h"

typedef struct tk__metric_form {
    int k;
    int classes;
} tk__metric_form;

static const tk_field tk__top_k_fields[] = {
    TK_POSITIVE_FIELD(tk__metric_form, k, INT, "how many guesses count; default 5"),
    TK_END_FIELDS,
};

TK__PRIVATE void *tk__make_top_k_accuracy(tk_context *tk, const void *form, void *user) {
    (void)user;
    return tk_top_k_accuracy(tk, tk__int_or(((const tk__metric_form *)form)->k, 5));
}

static const tk_field tk__matthews_fields[] = {
    TK_POSITIVE_FIELD(tk__metric_form, classes, INT, "default 2"),
    TK_END_FIELDS,
};

TK__PRIVATE void *tk__make_matthews(tk_context *tk, const void *form, void *user) {
    (void)user;
    return tk_matthews(tk, tk__int_or(((const tk__metric_form *)form)->classes, 2));
}

static const tk_field tk__f1_fields[] = {
    TK_POSITIVE_FIELD(tk_f1_desc, classes, INT, "default 2"),
    TK_CHOICE_FIELD(tk_f1_desc, average, "auto|binary|micro|macro|weighted",
                    "auto is binary for one label of two classes, otherwise macro"),
    TK_FIELD(tk_f1_desc, prefix, TEXT, "for the names, such as macro_"),
    TK_END_FIELDS,
};

typedef struct tk__entity_f1_form {
    const char *tags[256];
    bool by_type;
} tk__entity_f1_form;

static const tk_field tk__entity_f1_fields[] = {
    TK_FIELD(tk__entity_f1_form, tags, TEXT, "a list with the tag of each class, such as B-PER"),
    TK_FIELD(tk__entity_f1_form, by_type, BOOL, "adds the scores of each type"),
    TK_END_FIELDS,
};

TK__PRIVATE void *tk__make_entity_f1(tk_context *tk, const void *values, void *user) {
    const tk__entity_f1_form *form = (const tk__entity_f1_form *)values;
    (void)user;
    tk_entity_f1_desc desc = {form->tags[0] ? form->tags : NULL, 0, form->by_type, NULL};
    while (desc.classes < TK__COUNT_OF(form->tags) && form->tags[desc.classes])
        desc.classes++;
    return tk_entity_f1(tk, &desc);
}

TK__PLAIN_MAKER(accuracy)
TK__PLAIN_MAKER(mean_absolute_error)
TK__PLAIN_MAKER(mean_squared_error)
TK__PLAIN_MAKER(pearson)
TK__PLAIN_MAKER(spearman)
TK__PLAIN_MAKER(perplexity)
TK__PLAIN_MAKER(roc_auc)
TK__MAKER(f1, tk_f1_desc)

static TK__UNUSED const tk_registration tk__metrics_entries[] = {
    TK__PLAIN_ENTRY("metric", "Accuracy|MulticlassAccuracy", accuracy, "logged as accuracy"),
    TK__PLAIN_ENTRY("metric", "MeanAbsoluteError|MAE", mean_absolute_error, "logged as mae"),
    TK__PLAIN_ENTRY("metric", "MeanSquaredError|MSE", mean_squared_error, "logged as mse"),
    TK__PLAIN_ENTRY("metric", "Pearson", pearson, "logged as pearson"),
    TK__PLAIN_ENTRY("metric", "Spearman", spearman, "logged as spearmanr"),
    TK__PLAIN_ENTRY("metric", "Perplexity", perplexity, "logged as perplexity"),
    TK__PLAIN_ENTRY("metric", "RocAuc|AUROC", roc_auc, "logged as roc_auc"),
    TK__ENTRY("metric", "TopKAccuracy", top_k_accuracy, tk__metric_form, tk__top_k_fields,
              "logged as top_K_accuracy", NULL),
    TK__ENTRY("metric", "F1", f1, tk_f1_desc, tk__f1_fields, "logged as f1, precision and recall",
              NULL),
    TK__ENTRY("metric", "Matthews", matthews, tk__metric_form, tk__matthews_fields,
              "logged as matthews_correlation", NULL),
    TK__ENTRY("metric", "EntityF1", entity_f1, tk__entity_f1_form, tk__entity_f1_fields,
              "of tagged entities; logged as f1, precision, recall and accuracy",
              "{\"tags\": [\"O\", \"B-PER\", \"I-PER\"]}"),
    TK__END_ENTRIES,
};
