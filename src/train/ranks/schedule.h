// The order of a step's microbatches in a pipeline.
//
// A stage first runs as many forward passes as there are stages after it, and from then on one
// forward and one backward in turn. So all stages are busy, and none holds the activations of more
// microbatches than there are stages. In the sharded order, none runs ahead.
#pragma once

#include "nn/pipeline/relay.h"
#include "train/microbatch.h"
#include "train/ranks/tied_weights.h"

#ifdef TRAINKIT_DISTRIBUTED

// Each microbatch has this many random draws to itself, so that a stage can start one before the
// later stages have told how many the last one took.
#define TK__DRAWS_OF_A_MICROBATCH 65536

// A microbatch between its forward and its backward pass.
typedef struct tk__flight {
    tk__relay relay;
    tk_scope start;
    tk_scope end;
} tk__flight;

// Scopes nest, but microbatches overlap. So one's tensors go at once, and its part of the tape when
// its turn has come.
TK__PRIVATE void tk__free_nodes_between(tk_context *tk, tk_scope start, tk_scope end) {
    tk__node **link = &tk->tape->newest_node;
    while (*link && (*link)->serial >= start.first) {
        tk__node *node = *link;
        if (node->serial >= end.first) {
            link = &node->older;
            continue;
        }
        *link = node->older;
        tk__free_node(tk, node);
    }
}

// A forward function that ends its scope when a call fails has cut the tape at the handover.
TK__PRIVATE void tk__check_gradients_used(tk_context *tk, const tk__relay *relay) {
    for (int i = 0; i < relay->sent.count; i++) {
        const tk__tensor *x = relay->sent.tensors[i];
        bool is_used = !x->grad || x->keeps_grad;
        for (int k = 0; k < relay->received.count; k++)
            is_used = is_used || relay->received.tensors[k] == x; // it goes further back
        if (!is_used)
            tk__raise(tk, TK_ERR_STATE,
                      "the tape was cut before an edge: a forward function around it must not call "
                      "tk_scope_end after a failure");
    }
}

TK__PRIVATE void tk__forward_stage(tk_trainer *trainer, tk__step *step, tk__flight *flight,
                                   int64_t index) {
    tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    bool is_last = trainer->team.stage == trainer->team.stages - 1;
    if (is_last)
        tk__end_batch_scope(state, step->microbatch_scope);
    flight->start = tk_scope_begin(tk);
    flight->relay = tk__new_relay(&trainer->team.groups->stages);
    flight->relay.state = TK__RELAY_OVER; // until the callbacks have had their turn
    tk->job->relay = &flight->relay;
    tk->random = step->random;
    tk->random.draws[TK__STREAM_OPS] += (uint64_t)index * TK__DRAWS_OF_A_MICROBATCH;
    tk__start_microbatch(trainer, step, index);
    flight->relay.state = TK__RELAY_READY;
    tk__forward_microbatch(trainer);
    tk__end_relay(tk, &flight->relay);
    flight->end = tk_scope_begin(tk);
    if (is_last)
        return;
    tk__drop_temporaries(tk, flight->start, NULL, 0);
    state->batch = step->batch;
    state->outputs.count = 0;
}

TK__PRIVATE void tk__backward_stage(tk_trainer *trainer, tk__step *step, tk__flight *flight,
                                    int64_t index) {
    tk_context *tk = trainer->object.tk;
    const tk__group *stages = flight->relay.stages;
    if (stages->rank == stages->size - 1) {
        tk__finish_microbatch(trainer, step, index);
    } else if (!step->only_counts && tk__enter(tk, "tk_backward")) {
        tk__receive_gradients(tk, stages, &flight->relay.sent);
        if (tk__is_last_microbatch(step, index))
            tk__arm_buckets(tk, step->buckets);
        tk__walk_tape(tk, flight->start);
        tk__check_gradients_used(tk, &flight->relay);
        tk__free_nodes_between(tk, flight->start, flight->end);
    }
    if (!step->only_counts)
        tk__send_gradients(tk, stages, &flight->relay.received);
    tk__free_relay(tk, &flight->relay);
}

TK__PRIVATE void tk__run_schedule(tk_trainer *trainer, tk__step *step) {
    tk_context *tk = trainer->object.tk;
    const tk__team *team = &trainer->team;
    int64_t count = tk__ceil_div(step->rows, step->size);
    bool overlaps = trainer->desc.execution_strategy == TK_EXECUTION_PIPELINED;
    int lead = overlaps ? team->stages - 1 - team->stage : 0;
    tk__flight *flights = TK__NEW(tk, tk__flight, lead + 1);
    for (int64_t turn = 0; turn < count + lead && !tk_failed(tk); turn++) {
        if (turn < count)
            tk__forward_stage(trainer, step, &flights[turn % (lead + 1)], turn);
        if (turn >= lead)
            tk__backward_stage(trainer, step, &flights[(turn - lead) % (lead + 1)], turn - lead);
    }
    tk->job->relay = NULL;
    tk->random = step->random;
    tk->random.draws[TK__STREAM_OPS] += (uint64_t)count * TK__DRAWS_OF_A_MICROBATCH;
    for (int i = 0; flights && i <= lead; i++)
        tk__free_relay(tk, &flights[i].relay);
    tk__free(tk, flights);
    if (!step->only_counts)
        tk__collect_tied_gradients(&trainer->state, &team->groups->stages);
}

#endif
