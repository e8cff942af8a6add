// Failing on a loss that is NaN.
#pragma once

#include "api/monitors.h"
#include "train/events.h"

// Several ranks wait for the loss of the whole step, so that all fail alike.
TK__PRIVATE void tk__nan_monitor_event(tk_state *state, tk_event event, void *user) {
    (void)user;
    if (event != (state->tk->job ? TK_EVENT_AFTER_TRAIN_BATCH : TK_EVENT_AFTER_LOSS))
        return;
    const tk__tensor *loss = tk__float_argument(state->tk, state->loss, "the loss");
    tk__text part = state->tk->job ? tk__format("on some rank")
                                   : tk__format("microbatch %d", state->microbatch);
    if (loss && tk__holds_nan(tk__values(loss), tk__numel(loss)))
        tk__raise(state->tk, TK_ERR_NUMERIC,
                  "the loss is NaN in batch %lld (batch %lld of epoch %lld, %s, all "
                  "counted from 0); tk_set_nan_detection finds the op that makes it",
                  (long long)state->time.batch, (long long)state->time.batch_in_epoch,
                  (long long)state->time.epoch, part.text);
}

TK_API tk_callback *tk_nan_monitor(tk_context *tk) {
    tk__enter(tk, __func__);
    return TK__NEW_CALLBACK(tk, tk_callback, "NaNMonitor", TK__TURN_CALLBACK,
                            tk__nan_monitor_event);
}
