// A forward pass through the stages of a split model, which needs no change to the model's code.
//
// Each stage calls the model's forward function from its start. The layers of earlier stages are
// skipped: a trail that came with the message tells what shapes they gave, and they give
// placeholders. So the stage comes to its edge with the same live tensors as the stage before, and
// swaps their values for the real ones. At the next edge it sends its own, and leaves the forward
// function as any failure does: every call does nothing until the error is cleared.
#pragma once

#include "nn/pipeline/stages.h"
#include "nn/pipeline/trail.h"

#ifdef TRAINKIT_DISTRIBUTED

typedef enum tk__relay_state {
    TK__RELAY_READY,
    TK__RELAY_REPLAYING,
    TK__RELAY_RUNNING,
    TK__RELAY_HANDED_OVER, // the context's error is only the way out
    TK__RELAY_OVER
} tk__relay_state;

// One pass, on one stage.
typedef struct tk__relay {
    const tk__group *stages;
    tk__relay_state state;
    tk_scope scope;
    int depth; // of calls that are not open
    bool detects_nan;
    tk__bytes trail;   // of all stages so far
    tk__bytes message; // from the stage before
    tk__parcel unread_trail;
    tk__parcel live_tensors;
    tk__crossing received;
    tk__crossing sent;
} tk__relay;

// A message is this, the trail, and the live tensors.
typedef struct tk__baton {
    int from;
    int to; // the stages between pass it on
    uint64_t trail_size;
} tk__baton;

TK__PRIVATE tk__relay tk__new_relay(const tk__group *stages) {
    TK__OPTIONS(tk__relay, relay, NULL);
    relay.stages = stages;
    relay.received.stage = -1;
    relay.sent.stage = -1;
    return relay;
}

TK__PRIVATE void tk__free_relay(tk_context *tk, tk__relay *relay) {
    tk__free_crossing(tk, &relay->received);
    tk__free_crossing(tk, &relay->sent);
}

TK__PRIVATE void tk__leave_forward_pass(tk_context *tk, tk__relay *relay) {
    if (!tk_failed(tk))
        relay->state = TK__RELAY_HANDED_OVER;
    tk__raise(tk, TK_ERR_STATE, "the forward pass goes on in another stage");
}

// Whoever started the pass calls this after it.
TK__PRIVATE void tk__end_relay(tk_context *tk, tk__relay *relay) {
    if (relay->state == TK__RELAY_HANDED_OVER)
        tk_clear_error(tk);
    relay->state = TK__RELAY_OVER;
}

TK__PRIVATE void tk__hand_over(tk_context *tk, tk__relay *relay, int stage) {
    tk__baton baton = {relay->stages->rank, stage, relay->trail.size};
    tk__bytes message = TK__ZERO;
    TK__PACK(tk, &message, baton);
    tk__bytes_add(tk, &message, relay->trail.data, relay->trail.size);
    tk__pack_live_tensors(tk, relay->scope, &message, &relay->sent);
    tk__send_message(tk, relay->stages, &message, baton.from + 1);
    relay->sent.stage = stage;
    tk__leave_forward_pass(tk, relay);
}

TK__PRIVATE void tk__receive_baton(tk_context *tk, tk__relay *relay) {
    int stage = relay->stages->rank;
    tk__receive_message(tk, relay->stages, &relay->message, stage - 1);
    tk__parcel parcel = {relay->message.data, relay->message.size};
    tk__baton baton;
    TK__UNPACK(tk, &parcel, baton);
    if (baton.to != stage) {
        tk__send_message(tk, relay->stages, &relay->message, stage + 1);
        tk__leave_forward_pass(tk, relay);
        return;
    }
    relay->unread_trail.left = (size_t)baton.trail_size;
    relay->unread_trail.at = (const uint8_t *)tk__take_bytes(tk, &parcel, relay->unread_trail.left);
    tk__bytes_add(tk, &relay->trail, relay->unread_trail.at, relay->unread_trail.left);
    relay->live_tensors = parcel;
    relay->received.stage = baton.from;
    relay->state = TK__RELAY_REPLAYING;
    tk->detect_nan = false;
}

// At the end of the trail, this stage is where the one before left off.
TK__PRIVATE void tk__take_over_if_due(tk_context *tk, tk__relay *relay) {
    if (relay->state != TK__RELAY_REPLAYING || relay->unread_trail.left > 0 || tk_failed(tk))
        return;
    tk__unpack_live_tensors(tk, relay->scope, &relay->live_tensors, &relay->received);
    tk->detect_nan = relay->detects_nan;
    relay->state = TK__RELAY_RUNNING;
}

TK__PRIVATE void tk__call_behind_gate(tk_context *tk, tk_module *self, bool takes_batch,
                                      const tk_batch *batch, tk_batch *outputs) {
    if (tk_failed(tk))
        return;
    if (self->forward_checkpointed)
        self->forward_checkpointed(tk, self, takes_batch, batch, outputs);
    else if (takes_batch)
        self->forward_batch(tk, self, batch, outputs);
    else
        tk_put(tk, outputs, "output", self->forward(tk, self, batch->tensors[0]));
}

TK__PRIVATE void tk__replay_call(tk_context *tk, tk__relay *relay, tk_module *self,
                                 bool takes_batch, const tk_batch *batch, tk_batch *outputs) {
    char type[TK_MAX_NAME];
    bool is_open;
    TK__UNPACK(tk, &relay->unread_trail, type);
    TK__UNPACK(tk, &relay->unread_trail, is_open);
    tk__check_same_path(tk, strcmp(type, self->type) == 0 && is_open == self->is_open);
    if (self->is_open)
        tk__call_behind_gate(tk, self, takes_batch, batch, outputs);
    else
        tk__skip_call(tk, &relay->unread_trail, outputs);
}

TK__PRIVATE void tk__run_call(tk_context *tk, tk__relay *relay, tk_module *self, bool takes_batch,
                              const tk_batch *batch, tk_batch *outputs) {
    tk_scope call = tk_scope_begin(tk);
    TK__PACK(tk, &relay->trail, self->type);
    TK__PACK(tk, &relay->trail, self->is_open);
    relay->depth += !self->is_open;
    tk__call_behind_gate(tk, self, takes_batch, batch, outputs);
    relay->depth -= !self->is_open;
    if (!self->is_open && !tk_failed(tk))
        tk__record_call(tk, &relay->trail, call, outputs);
}

// This stage's part of a call of the whole model. The last stage always gets the outputs, even if
// the pass has left out all its layers.
TK__PRIVATE void tk__run_relay(tk_context *tk, tk__relay *relay, tk_module *model, bool takes_batch,
                               const tk_batch *batch, tk_batch *outputs) {
    relay->scope = tk_scope_begin(tk);
    relay->detects_nan = tk->detect_nan;
    relay->state = TK__RELAY_RUNNING;
    if (relay->stages->rank > 0)
        tk__receive_baton(tk, relay);
    tk__call_behind_gate(tk, model, takes_batch, batch, outputs);
    tk__take_over_if_due(tk, relay);
    tk__check_same_path(tk, relay->state != TK__RELAY_REPLAYING);
    if (!tk_failed(tk) && relay->stages->rank < relay->stages->size - 1)
        tk__hand_over(tk, relay, relay->stages->size - 1);
    if (relay->state != TK__RELAY_HANDED_OVER)
        relay->state = TK__RELAY_OVER;
    tk->detect_nan = relay->detects_nan;
    tk__free(tk, relay->trail.data); // to the pool, since the next pass will be alike
    tk__free(tk, relay->message.data);
}

// Outside a training step, the stages run one after the other, and all get the outputs.
TK__PRIVATE void tk__forward_on_all_stages(tk_context *tk, tk_module *model, bool takes_batch,
                                           const tk_batch *batch, tk_batch *outputs) {
    const tk__group *stages = model->pipeline->stages;
    tk__relay relay = tk__new_relay(stages);
    tk__bytes message = TK__ZERO;
    bool was_enabled = tk_set_grad_enabled(tk, false);
    bool is_last = stages->rank == stages->size - 1;
    tk__meet(tk, stages, "a forward pass of a split model");
    tk->job->relay = &relay;
    tk__run_relay(tk, &relay, model, takes_batch, batch, outputs);
    tk->job->relay = NULL;
    tk__end_relay(tk, &relay);
    tk__free_relay(tk, &relay);
    if (is_last) {
        TK__PACK(tk, &message, tk->random);
        tk__pack_batch(tk, &message, outputs);
    }
    if (tk__broadcast_message(tk, stages, &message, stages->size - 1) && !is_last) {
        tk__parcel parcel = {message.data, message.size};
        TK__UNPACK(tk, &parcel, tk->random);
        tk__unpack_batch(tk, &parcel, outputs);
    }
    tk__bytes_free(tk, &message);
    tk_set_grad_enabled(tk, was_enabled);
}

// The stage that should run a call that this one has come to.
TK__PRIVATE int tk__stage_for(const tk_module *module, int stage) {
    uint64_t from_here = module->stages >> stage;
    return from_here ? stage + tk__first_stage(from_here) : stage;
}

// Every call of a module with a gate comes here.
TK__PRIVATE void tk__pass_gate(tk_context *tk, tk_module *self, bool takes_batch,
                               const tk_batch *batch, tk_batch *outputs) {
    tk__relay *relay = tk->job->relay;
    bool is_in_pass =
        relay && (relay->state == TK__RELAY_REPLAYING || relay->state == TK__RELAY_RUNNING);
    outputs->count = 0;
    tk__poll_transfers(tk, NULL);
    if (self->pipeline && !is_in_pass) {
        if (!relay)
            tk__forward_on_all_stages(tk, self, takes_batch, batch, outputs);
        else if (tk__check(tk, relay->state == TK__RELAY_READY, TK_ERR_STATE,
                           "a split model runs only once for each microbatch of a training step"))
            tk__run_relay(tk, relay, self, takes_batch, batch, outputs);
        return;
    }
    if (!is_in_pass || relay->depth > 0) {
        tk__call_behind_gate(tk, self, takes_batch, batch, outputs);
        return;
    }
    tk__take_over_if_due(tk, relay);
    int stage = tk__stage_for(self, relay->stages->rank);
    if (relay->state == TK__RELAY_REPLAYING)
        tk__replay_call(tk, relay, self, takes_batch, batch, outputs);
    else if (stage == relay->stages->rank)
        tk__run_call(tk, relay, self, takes_batch, batch, outputs);
    else if (!tk_failed(tk))
        tk__hand_over(tk, relay, stage);
}

#endif
