// A classifier's metrics by their names, and its loss with a weight for each class.
#pragma once

#include "config/tasks/row_labels.h"
#include "data/dataset.h"
#include "nn/metrics/ranks.h"

#define TK__MOST_NAMED_METRICS 8

// The parts' counts lie one after another. At most one part keeps pairs, since no two metrics of
// ranks suit one kind of label.
typedef struct tk__metric_parts {
    int count;
    tk_metric *metrics[TK__MOST_NAMED_METRICS];
    int values[TK__MOST_NAMED_METRICS]; // the one that is shown of each
    int first_counts[TK__MOST_NAMED_METRICS + 1];
} tk__metric_parts;

TK__PRIVATE void tk__add_to_parts(tk_context *tk, const tk_metric *metric, tk__metric_state *state,
                                  const tk_batch *batch, const tk_batch *outputs) {
    const tk__metric_parts *parts = (const tk__metric_parts *)metric->settings;
    for (int i = 0; i < parts->count && !tk_failed(tk); i++) {
        state->counts += parts->first_counts[i];
        parts->metrics[i]->add(tk, parts->metrics[i], state, batch, outputs);
        state->counts -= parts->first_counts[i];
    }
}

// The value after the last part's is their mean.
TK__PRIVATE double tk__read_parts(const tk_metric *metric, const tk__metric_state *state,
                                  int index) {
    const tk__metric_parts *parts = (const tk__metric_parts *)metric->settings;
    double sum = 0;
    for (int i = 0; i < parts->count; i++) {
        tk__metric_state own = *state;
        own.counts += parts->first_counts[i];
        if (i == index || index == parts->count)
            sum += parts->metrics[i]->read(parts->metrics[i], &own, parts->values[i]);
    }
    return index == parts->count ? sum / parts->count : sum;
}

TK__PRIVATE void tk__destroy_named_metrics(void *object) {
    const tk__metric_parts *parts = (const tk__metric_parts *)((tk_metric *)object)->settings;
    for (int i = 0; i < parts->count; i++)
        tk__stop_using(parts->metrics[i]);
    tk__destroy_metric(object);
}

// For each kind of label; the first is the default.
static const char *const tk__metric_names[][7] = {
    {"accuracy", "f1", "precision", "recall", "matthews_correlation", "roc_auc", NULL},
    {"f1", "precision", "recall", "roc_auc", NULL},
    {"mse", "mae", "pearson", "spearmanr", NULL}};

TK__PRIVATE tk_metric *tk__metric_called(tk_context *tk, const char *name, tk__label_kind kind,
                                         int classes) {
    tk__text known = TK__ZERO;
    bool is_known = false;
    for (const char *const *other = tk__metric_names[kind]; *other; other++) {
        is_known = is_known || strcmp(name, *other) == 0;
        tk__append_item(&known, *other);
    }
    if (!tk__enter(tk, "tk_named_metrics") ||
        !tk__check(tk, is_known, TK_ERR_ARGUMENT,
                   "the metric \"%.100s\" is none of those for these labels: %s", name, known.text))
        return NULL;
    static const struct {
        const char *name;
        tk_metric *(*make)(tk_context *tk);
    } plain[] = {{"accuracy", tk_accuracy},      {"roc_auc", tk_roc_auc},
                 {"mse", tk_mean_squared_error}, {"mae", tk_mean_absolute_error},
                 {"pearson", tk_pearson},        {"spearmanr", tk_spearman}};
    for (int i = 0; i < TK__COUNT_OF(plain); i++) {
        if (strcmp(name, plain[i].name) == 0)
            return plain[i].make(tk);
    }
    if (strcmp(name, "matthews_correlation") == 0)
        return tk_matthews(tk, classes);
    bool is_micro =
        kind == TK__LABEL_SEVERAL_CLASSES && classes > 1; // one logit stands for two classes
    tk_f1_desc f1 = {classes > 1 ? classes : 2, is_micro ? TK_AVERAGE_MICRO : TK_AVERAGE_AUTO,
                     NULL};
    return tk_f1(tk, &f1);
}

// Moves `list` past its first item, to NULL after the last, and returns that without blanks.
TK__PRIVATE tk__text tk__take_listed_item(const char **list) {
    tk__cell item = {*list, strcspn(*list, ",")};
    *list = item.text[item.length] ? item.text + item.length + 1 : NULL;
    item = tk__trim_cell(item);
    return tk__format("%.*s", (int)item.length, item.text);
}

TK_API tk_metric *tk_named_metrics(const tk_module *model, const char *names) {
    tk__label_kind kind;
    tk_context *tk = tk__enter_classifier(model, __func__, &kind);
    tk__metric_parts *parts =
        tk ? (tk__metric_parts *)tk__allocate_zeroed(tk, 1, sizeof *parts) : NULL;
    if (!parts)
        return NULL;
    bool keeps_pairs = false;
    for (names = tk__text_or(names, tk__metric_names[kind][0]); names;) {
        tk__text name = tk__take_listed_item(&names);
        for (int i = 0; i < parts->count; i++) {
            if (tk__enter(tk, __func__) &&
                strcmp(tk__metric_value_name(parts->metrics[i], parts->values[i]), name.text) == 0)
                tk__raise(tk, TK_ERR_ARGUMENT, "the metric \"%s\" is named twice", name.text);
        }
        tk_metric *part = tk__metric_called(tk, name.text, kind, tk__label_count(model));
        if (!part)
            break;
        tk__adopt(part);
        keeps_pairs = keeps_pairs || part->keeps_pairs;
        parts->values[parts->count] = tk__find_metric_value(part, name.text);
        parts->first_counts[parts->count + 1] =
            parts->first_counts[parts->count] + part->desc.counts;
        parts->metrics[parts->count++] = part;
    }
    tk__metric_parts made = *parts;
    const char *first =
        made.count > 0 ? tk__metric_value_name(made.metrics[0], made.values[0]) : "";
    tk_metric *metric = tk__new_metric(tk, first, made.first_counts[made.count], tk__add_to_parts,
                                       tk__read_parts, parts);
    for (int i = 0; !metric && i < made.count; i++)
        tk__stop_using(made.metrics[i]);
    if (!metric)
        return NULL;
    metric->object.destroy = tk__destroy_named_metrics;
    metric->keeps_pairs = keeps_pairs;
    for (int i = 1; i < made.count; i++)
        tk__name_next_value(metric, "", tk__metric_value_name(made.metrics[i], made.values[i]));
    if (made.count > 1)
        tk__name_next_value(metric, "", "combined_score");
    return (tk_metric *)tk__finish_object(tk, metric);
}

// `user` is the handle of the weights [classes].
TK__PRIVATE void tk__weighted_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                   tk_loss_terms *terms, void *user) {
    tk_tensor weights = *(const tk_tensor *)user;
    tk_tensor logits = tk_get(tk, outputs, "output");
    tk_tensor target = tk_get(tk, batch, "target");
    if (tk_dtype_of(tk, target) == TK_DTYPE_F32) {
        tk_binary_cross_entropy_desc flags = {TK_REDUCE_SUM, weights};
        tk_tensor sum = tk_binary_cross_entropy(tk, logits, target, &flags);
        tk_add_loss_term(tk, terms, "binary_cross_entropy", sum, (double)tk_numel(tk, logits), 1);
        return;
    }
    tk_cross_entropy_desc options = TK__ZERO;
    options.reduction = TK_REDUCE_SUM;
    options.class_weights = weights;
    tk_tensor sum = tk_cross_entropy(tk, logits, target, &options); // which checks the labels
    const float *values = tk_floats(tk, weights);
    const int32_t *labels = tk_ints(tk, target);
    double total = 0;
    for (int64_t i = 0; i < tk_numel(tk, target) && !tk_failed(tk); i++)
        total += labels[i] == TK__IGNORED_LABEL ? 0 : (double)values[labels[i]];
    tk_add_loss_term(tk, terms, "cross_entropy", sum, total, 1);
}

TK__PRIVATE void tk__count_sample_classes(tk_context *tk, const tk_batch *sample,
                                          tk__label_kind kind, int classes, double *counts) {
    const tk__tensor *target = tk__find(tk, tk_get(tk, sample, "target"));
    bool is_one = kind == TK__LABEL_ONE_CLASS;
    if (!tk__enter(tk, "tk_weighted_loss") || !target ||
        !tk__check_form(tk, target, tk__numel(target) == (is_one ? 1 : classes), "a target",
                        is_one ? "a class" : "[classes]"))
        return;
    double first = tk__element(target, 0);
    if (is_one && first != TK__IGNORED_LABEL &&
        tk__check_range(tk, "a target", first, 0, classes - 1))
        counts[(int)first]++;
    for (int i = 0; !is_one && i < classes; i++)
        counts[i] += tk__element(target, i);
}

// All classes then weigh the same in all; or, of several, each one's presence as its absence.
TK__PRIVATE void tk__balance_weights(tk_context *tk, tk_dataset *dataset, tk__label_kind kind,
                                     int classes, float *weights) {
    if (!tk__check(tk, dataset, TK_ERR_ARGUMENT, "balanced weights need a training set") ||
        !tk__check_object(tk, dataset, "the dataset") ||
        !tk__check_numbered(tk, dataset, "the dataset"))
        return;
    double *counts = (double *)tk__allocate_zeroed(tk, classes, sizeof(double));
    for (int64_t i = 0; i < dataset->size && !tk_failed(tk); i++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch sample = TK__ZERO;
        tk_dataset_get(dataset, i, &sample);
        tk__count_sample_classes(tk, &sample, kind, classes, counts);
        tk_scope_end(tk, scope);
    }
    double rows = (double)dataset->size;
    for (int i = 0; i < classes && !tk_failed(tk); i++) {
        double even = kind == TK__LABEL_ONE_CLASS ? rows / classes : rows - counts[i];
        weights[i] = counts[i] > 0 && even > 0 ? (float)(even / counts[i]) : 1;
    }
    tk__free(tk, counts);
}

TK__PRIVATE void tk__read_class_weights(tk_context *tk, const tk_module *model, const char *list,
                                        float *weights) {
    while (list && tk__enter(tk, "tk_weighted_loss")) {
        tk__text pair = tk__take_listed_item(&list);
        char *mark = strrchr(pair.text, '=');
        double weight = 0;
        if (!tk__check(
                tk, mark && tk__cell_as_number(mark + 1, &weight) && weight >= 0 && weight <= 1e9,
                TK_ERR_ARGUMENT,
                "the class weights must be \"balanced\", or pairs such as spam=5 with weights "
                "from 0 to 1e9, not \"%.100s\"",
                pair.text))
            return;
        *mark = 0;
        int index = tk_label_index(model, pair.text);
        if (index >= 0)
            weights[index] = (float)weight;
        else
            tk__extend_error(tk, " (in the class weights)");
    }
}

TK_API tk_loss tk_weighted_loss(const tk_module *model, tk_dataset *dataset, const char *weights) {
    tk_loss loss = TK__ZERO;
    tk__label_kind kind;
    tk_context *tk = tk__enter_classifier(model, __func__, &kind);
    if (!tk || !weights ||
        !tk__check(tk, kind != TK__LABEL_NUMBER, TK_ERR_ARGUMENT,
                   "regression has no classes to weigh"))
        return loss;
    int classes = tk__label_count(model);
    tk_tensor vector = tk_full(tk, TK_SHAPE(classes), 1);
    tk_tensor *handle = (tk_tensor *)tk__allocate_in_scope(tk, sizeof *handle);
    if (!handle || !tk__enter(tk, __func__))
        return loss;
    *handle = vector;
    float *values = tk__values(tk__find(tk, vector));
    if (strcmp(weights, "balanced") == 0)
        tk__balance_weights(tk, dataset, kind, classes, values);
    else
        tk__read_class_weights(tk, model, weights, values);
    tk_loss weighted = {tk__weighted_loss, handle};
    return tk_failed(tk) ? loss : weighted;
}
