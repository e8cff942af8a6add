// Logging the learning rates.
#pragma once

#include "api/monitors.h"
#include "train/results.h"

// Whether no parameter before this one has its rate and decay.
TK__PRIVATE bool tk__starts_lr_group(const tk_optimizer *optimizer, int index) {
    const tk__optimized *parameter = &optimizer->parameters[index];
    for (const tk__optimized *other = optimizer->parameters; other < parameter; other++) {
        if (other->lr_scale == parameter->lr_scale &&
            other->weight_decay == parameter->weight_decay)
            return false;
    }
    return true;
}

// "lr-SGD" for the first of its type, then "lr-SGD-1".
TK__PRIVATE tk__text tk__lr_label(const tk_state *state, int index) {
    const char *type = tk__optimizer_name(state->optimizers[index]);
    int earlier = 0;
    for (int i = 0; i < index; i++)
        earlier += strcmp(tk__optimizer_name(state->optimizers[i]), type) == 0;
    return earlier > 0 ? tk__format("lr-%s-%d", type, earlier) : tk__format("lr-%s", type);
}

TK__PRIVATE void tk__lr_monitor_event(tk_state *state, tk_event event, void *user) {
    (void)user;
    for (int i = 0; event == TK_EVENT_BATCH_END && i < state->optimizer_count; i++) {
        const tk_optimizer *optimizer = state->optimizers[i];
        int groups = 0;
        for (int k = 0; k < optimizer->count; k++) {
            if (tk__starts_lr_group(optimizer, k))
                tk__log_under(state->trainer, tk__lr_label(state, i).text,
                              tk__format("group%d", groups++).text,
                              tk_lr(optimizer) * optimizer->parameters[k].lr_scale);
        }
    }
}

TK_API tk_callback *tk_lr_monitor(tk_context *tk) {
    tk__enter(tk, __func__);
    return TK__NEW_CALLBACK(tk, tk_callback, "LRMonitor", TK__TURN_CALLBACK, tk__lr_monitor_event);
}
