// Weights that several stages of a pipeline hold. The first holder alone has the optimizer's state:
// the others send it their gradients, and get the new values back.
#pragma once

#include "nn/pipeline/stages.h"
#include "train/ranks/buckets.h"

#ifdef TRAINKIT_DISTRIBUTED

TK__PRIVATE bool tk__is_tied_here(const tk__tensor *weight) {
    return weight->needs_grad && !weight->is_away && tk__has_copies(weight);
}

TK__PRIVATE void tk__send_tied_gradient(tk_context *tk, const tk__group *stages,
                                        tk__tensor *weight) {
    int first_holder = tk__first_stage(weight->holders);
    bool is_present = weight->grad != NULL;
    void *notice = tk__duplicate(tk, &is_present, sizeof is_present);
    tk__start_transfer(tk, TK__SEND, stages, notice, sizeof is_present, first_holder);
    if (is_present)
        tk__start_transfer(tk, TK__SEND, stages, weight->grad, tk__bytes_of(weight), first_holder);
    tk__free(tk, notice);
    tk__free(tk, weight->grad);
    weight->grad = NULL;
}

// It takes the pieces in which the gradient was sent one at a time, so as not to hold it twice.
TK__PRIVATE void tk__add_tied_gradient(tk_context *tk, const tk__group *stages, tk__tensor *weight,
                                       int from) {
    int64_t most = tk__min(tk__numel(weight), (int64_t)(TK__LARGEST_TRANSFER / sizeof(float)));
    bool *is_present = TK__NEW(tk, bool, 1);
    float *piece = tk__new_floats(tk, most);
    bool adds = tk__transfer_now(tk, TK__RECEIVE, stages, is_present, sizeof(bool), from) &&
                *is_present && tk__own_gradient(tk, weight);
    for (int64_t at = 0; adds && at < tk__numel(weight); at += most) {
        int64_t count = tk__min(most, tk__numel(weight) - at);
        adds =
            tk__transfer_now(tk, TK__RECEIVE, stages, piece, (size_t)count * sizeof *piece, from);
        if (adds)
            tk__arithmetic_kernel(tk, TK__ADD, weight->grad + at, weight->grad + at, piece, count);
    }
    tk__free(tk, is_present);
    tk__free(tk, piece);
}

TK__PRIVATE void tk__collect_tied_gradients(const tk_state *state, const tk__group *stages) {
    TK__FOR_OPTIMIZED (parameter, state) {
        tk__tensor *weight = parameter->weight;
        if (!tk__is_tied_here(weight))
            continue;
        if (weight->is_copy)
            tk__send_tied_gradient(state->tk, stages, weight);
        for (int stage = stages->rank + 1; !weight->is_copy && stage < stages->size; stage++) {
            if (weight->holders & tk__stage_bit(stage))
                tk__add_tied_gradient(state->tk, stages, weight, stage);
        }
    }
}

TK__PRIVATE void tk__spread_tied_weights(const tk_trainer *trainer) {
    const tk_state *state = &trainer->state;
    const tk__group *stages = &trainer->team.groups->stages;
    tk_context *tk = state->tk;
    TK__FOR_OPTIMIZED (parameter, state) {
        tk__tensor *weight = parameter->weight;
        if (!tk__is_tied_here(weight))
            continue;
        if (weight->is_copy && tk__make_writable(tk, weight))
            tk__start_transfer(tk, TK__RECEIVE, stages, weight->data, tk__bytes_of(weight),
                               tk__first_stage(weight->holders));
        for (int stage = stages->rank + 1; !weight->is_copy && stage < stages->size; stage++) {
            if (weight->holders & tk__stage_bit(stage))
                tk__start_transfer(tk, TK__SEND, stages, weight->data, tk__bytes_of(weight), stage);
        }
    }
    tk__await(tk, NULL);
}

#endif
