// A forward pass that changes nothing, and notes in which order modules run and weights are read.
#pragma once

#include "nn/pipeline/edges.h"

#ifdef TRAINKIT_DISTRIBUTED

// A call begins, or a weight comes up. Its place in the list is its time.
typedef struct tk__moment {
    tk_module *module; // that is called; NULL for a weight
    int weight;        // its place in the list of weights
    int caller;        // the time of the call in progress, or -1
    bool is_read;      // or else the weight only lies within the caller, which may read it some day
    bool is_open;      // the call may span stages; the planner sets this
} tk__moment;

typedef struct tk__dry_run {
    tk_context *tk;
    tk__weight_list weights;
    tk__moment *moments; // the first is the call of the model
    int count;
    int caller;
} tk__dry_run;

// The times at which the stages begin, and then the end.
typedef struct tk__cuts {
    int stages;
    int times[TK__MOST_STAGES + 1];
} tk__cuts;

TK__PRIVATE void tk__add_moment(tk__dry_run *run, tk_module *module, int weight, bool is_read) {
    tk__moment moment = {module, weight, run->caller, is_read, false};
    void *moments = tk__grow(run->tk, run->moments, run->count, sizeof moment);
    if (!moments)
        return;
    run->moments = (tk__moment *)moments;
    run->moments[run->count++] = moment;
}

// Returns whether it is one of the model's.
TK__PRIVATE bool tk__note_weight(tk__dry_run *run, const tk__tensor *weight, bool is_read) {
    for (int i = 0; i < run->weights.count; i++) {
        if (run->weights.items[i].tensor == weight) {
            tk__add_moment(run, NULL, i, is_read);
            return true;
        }
    }
    return false;
}

TK__PRIVATE void tk__note_weights_within(tk__dry_run *run, const tk_module *module) {
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__note_weights_within(run, member->child);
        else
            tk__note_weight(run, member->weight, false);
    }
}

TK__PRIVATE void tk__note_call(void *user, const tk_module *module, const char *side,
                               const tk_tensor *tensors, int count) {
    tk__dry_run *run = (tk__dry_run *)user;
    (void)tensors;
    (void)count;
    if (tk_failed(run->tk))
        return;
    if (strcmp(side, "input") != 0) {
        run->caller = run->moments[run->caller].caller;
        return;
    }
    tk__add_moment(run, (tk_module *)(uintptr_t)module, -1, false);
    run->caller = run->count - 1;
    tk__note_weights_within(run, module);
}

TK__PRIVATE bool tk__note_read(tk_context *tk, tk__tensor *weight) {
    const tk__memory_watcher *watcher = tk->memory_watcher;
    while (watcher->inspect != tk__note_call)
        watcher = watcher->next;
    return tk__note_weight((tk__dry_run *)watcher->user, weight, true);
}

TK__PRIVATE void tk__watch_forward_pass(tk__dry_run *run, tk_module *model,
                                        const tk_batch *sample) {
    tk_context *tk = run->tk;
    tk__memory_watcher watcher = {NULL, NULL, tk__note_call, run, NULL};
    bool (*reach_weight)(tk_context *, tk__tensor *) = tk->reach_weight;
    const char *call = tk->call;
    tk__random_state random = tk->random;
    bool was_enabled = tk_set_grad_enabled(tk, false);
    tk_scope scope = tk_scope_begin(tk);
    tk__count_evaluation(model, 1);
    tk__set_memory_watcher(tk, &watcher, true);
    tk->reach_weight = tk__note_read;

    tk_batch outputs;
    tk_forward_batch(model, sample, &outputs);

    tk->reach_weight = reach_weight;
    tk__set_memory_watcher(tk, &watcher, false);
    tk__count_evaluation(model, -1);
    tk_scope_end(tk, scope);
    tk_set_grad_enabled(tk, was_enabled);
    tk->random = random;
    tk__enter(tk, call);
}

// Call tk__free_dry_run afterwards, also after a failure. All weights seem to be away during the
// pass, so that each read of one is reported, and they get their values back after it.
TK__PRIVATE tk__dry_run tk__make_dry_run(tk_context *tk, tk_module *model, const tk_batch *sample) {
    tk__dry_run run = {tk, tk__list_weights(tk, model), NULL, 0, -1};
    void **values = TK__NEW(tk, void *, run.weights.count);
    if (!values)
        return run;
    for (int i = 0; i < run.weights.count; i++) {
        values[i] = tk__share(run.weights.items[i].tensor->data);
        run.weights.items[i].tensor->is_away = true;
    }
    tk__watch_forward_pass(&run, model, sample);
    for (int i = 0; i < run.weights.count; i++) {
        tk__tensor *weight = run.weights.items[i].tensor;
        tk__free(tk, weight->data);
        weight->data = values[i];
        weight->is_away = false;
    }
    tk__free(tk, (void *)values);
    return run;
}

TK__PRIVATE void tk__free_dry_run(tk__dry_run *run) {
    tk__free(run->tk, run->weights.items);
    tk__free(run->tk, run->moments);
}

// The time of the module's first call, or -1.
TK__PRIVATE int tk__first_call(const tk__dry_run *run, const tk_module *module) {
    for (int time = 0; time < run->count; time++) {
        if (run->moments[time].module == module)
            return time;
    }
    return -1;
}

// Whether the moment belongs to an open module's own code, which all later stages run again.
TK__PRIVATE bool tk__is_in_the_open(const tk__dry_run *run, const tk__moment *moment) {
    return moment->caller < 0 || run->moments[moment->caller].is_open;
}

// Whether the stage of this moment must hold a weight for it.
TK__PRIVATE bool tk__needs_weight(const tk__dry_run *run, const tk__moment *moment) {
    return !moment->module && (moment->is_read || !tk__is_in_the_open(run, moment));
}

#endif
