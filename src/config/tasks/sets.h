// A task's sets as the trainer gets them: cut to size, and labelled as the model has its classes.
#pragma once

#include "api/task_run.h"
#include "config/tasks/classifier.h"
#include "data/map.h"
#include "tensor/access.h"

typedef struct tk__task_set {
    tk_dataset *dataset; // NULL if the run has no use for the set
    int32_t *labels;     // the model's number for each class of the set
} tk__task_set;

// The value of a sample's integer field with one element, or -1 if it has no such field.
TK__PRIVATE int64_t tk__row_of_sample(tk_context *tk, tk_dataset *dataset, int64_t index) {
    tk_scope scope = tk_scope_begin(tk);
    tk_batch sample;
    tk_dataset_get(dataset, index, &sample);
    const tk__tensor *row = tk__peek(tk, &sample, "row");
    int64_t value = row && tk__numel(row) == 1 ? (int64_t)tk__element(row, 0) : -1;
    tk_scope_end(tk, scope);
    return value;
}

TK__PRIVATE bool tk__has_targets(tk_context *tk, tk_dataset *dataset) {
    tk_scope scope = tk_scope_begin(tk);
    tk_batch sample;
    tk_dataset_get(dataset, 0, &sample);
    bool has_target = tk__peek(tk, &sample, "target") != NULL;
    tk_scope_end(tk, scope);
    return has_target;
}

// How many samples the first `rows` rows have. Without a field "row", each sample is one.
TK__PRIVATE int64_t tk__samples_in_rows(tk_context *tk, tk_dataset *dataset, int64_t rows) {
    int64_t current = tk__row_of_sample(tk, dataset, 0);
    if (current < 0)
        return rows;
    for (int64_t index = 1; index < dataset->size && !tk_failed(tk); index++) {
        int64_t row = tk__row_of_sample(tk, dataset, index);
        if (row != current && --rows == 0)
            return index;
        current = row;
    }
    return dataset->size;
}

// Always a new dataset, for the caller to release.
TK__PRIVATE tk_dataset *tk__cap_samples(tk_context *tk, tk_dataset *dataset, int64_t most,
                                        bool at_random) {
    if (most <= 0 || most >= dataset->size)
        return tk_subset(dataset, NULL, dataset->size);
    if (!at_random)
        return tk_subset(dataset, NULL, tk__samples_in_rows(tk, dataset, most));
    tk_dataset *subset = tk__new_subset(tk, dataset, most, true);
    uint64_t key = tk__seed_key(tk->random.seed, TK__USE_SPLIT);
    for (int64_t i = 0; subset && i < most; i++)
        subset->indices[i] = tk__permuted(key, i, dataset->size);
    return subset;
}

TK__PRIVATE void tk__renumber_target(tk_context *tk, tk_batch *sample, void *user) {
    const tk__task_set *set = (const tk__task_set *)user;
    const tk__tensor *target = tk__peek(tk, sample, "target");
    if (!target || target->dtype != TK_DTYPE_I32 || tk__numel(target) != 1)
        return;
    int label = (int)tk__element(target, 0);
    if (label >= 0 && label < tk_class_count(set->dataset))
        tk_put(tk, sample, "target", tk_from_ints(tk, &set->labels[label], target->shape));
}

TK__PRIVATE void tk__label_as_model(tk_context *tk, tk__task_set *set, const tk_module *model) {
    int classes = tk_class_count(set->dataset);
    if (classes == 0)
        return;
    if (!tk_label_name(model, 0)) { // then they are taken in the set's order
        if (tk__label_count(model) > 0 && classes > tk__label_count(model))
            tk__raise(tk, TK_ERR_ARGUMENT,
                      "the model has %d classes without names, but the data has %d: to make a new "
                      "head for them, give the training set too",
                      tk__label_count(model), classes);
        return;
    }
    set->labels = TK__NEW(tk, int32_t, classes);
    for (int i = 0; set->labels && i < classes; i++)
        set->labels[i] = tk_label_index(model, tk_class_name(set->dataset, i));
    tk_dataset *unlabelled = set->dataset;
    set->dataset = tk_mapped_dataset(unlabelled, tk__renumber_target, set);
    tk_release(unlabelled);
}

TK__PRIVATE void tk__prepare_task_sets(tk_context *tk, const tk_task_flags *flags,
                                       const tk_task_desc *task, tk__task_set *sets) {
    static const char *const names[] = {"training", "validation", "test"};
    static const char *const needs[] = {"--do_train needs --train_file",
                                        "--do_eval needs --validation_file",
                                        "--do_predict needs --test_file"};
    const bool is_used[] = {flags->do_train, flags->do_eval, flags->do_predict};
    const int most[] = {flags->max_train_samples, flags->max_eval_samples,
                        flags->max_predict_samples};
    tk__random_state random = tk->random; // a look at a random sample must not change the training
    for (int i = 0; i < TK_TASK_SETS && tk__enter(tk, "tk_run_task"); i++) {
        tk_dataset *given = task->sets[i];
        if (!is_used[i] || !tk__check(tk, given, TK_ERR_ARGUMENT, "%s", needs[i]))
            continue;
        if (tk__check_object(tk, given, "a set") && tk__check_numbered(tk, given, "a task") &&
            tk__check_dataset_size(tk, given->size))
            sets[i].dataset = tk__cap_samples(tk, given, most[i], task->cap_at_random);
        tk__label_as_model(tk, &sets[i], task->pretrained.model);
        if (tk_failed(tk))
            tk__extend_error(tk, " (in the %s set)", names[i]);
    }
    tk->random = random;
}
